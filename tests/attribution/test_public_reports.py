import pytest
import reports_batch_1
import reports_batch_2
import reports_batch_3

import forensics

REPORTS = reports_batch_1.REPORTS | reports_batch_2.REPORTS | reports_batch_3.REPORTS
# Without the raw text, these cannot be told from the model's own mistake.
KNOWN_MISSES = {"raullenchai/Rapid-MLX#1102", "smg-project/smg#2422"}


@pytest.mark.parametrize("source", sorted(KNOWN_MISSES))
def test_a_known_miss_names_the_right_cause_as_a_suspect(source):
    causes, record = REPORTS[source]
    verdict = forensics.diagnose(record)
    assert verdict.confidence == "inferred"
    assert causes[0] in (verdict.cause, *verdict.suspects, *verdict.unchecked)


@pytest.mark.parametrize("source", sorted(REPORTS.keys() - KNOWN_MISSES))
def test_the_cause_is_one_that_the_report_supports(source):
    causes, record = REPORTS[source]
    verdict = forensics.diagnose(record)
    assert verdict.cause in causes, verdict.evidence
