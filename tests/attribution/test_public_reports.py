import more_public_reports
import public_reports
import pytest

import forensics

REPORTS = public_reports.REPORTS | more_public_reports.REPORTS


@pytest.mark.parametrize("source", REPORTS)
def test_the_cause_is_one_that_the_report_supports(source):
    causes, record = REPORTS[source]
    verdict = forensics.diagnose(record)
    assert verdict.cause in causes, verdict.evidence
