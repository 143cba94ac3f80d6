"""Defects that will make calls fail sooner or later, although this exchange may look fine."""

from forensics.attribution.links import Attribution, Link, Strength
from forensics.attribution.mechanisms import name_and_fix
from forensics.attribution.mechanisms.mechanism import Mechanism
from forensics.attribution.results import Defect, Results, Symptom
from forensics.domain.fix import Fix
from forensics.domain.verdict import SetupFault
from forensics.domain.vocabulary import Confidence, Stage
from forensics.trace.trace import Trace

_OF_THE_SETUP = (
    "tools_not_rendered",
    "tools_partly_rendered",
    "results_dropped",
    "calls_dropped",
    "message_dropped",
    "context_cut",
    "wrong_parser",
    "no_parser",
)
_NOT_YET = Symptom("missing", "output", "ok", ())


def setup_faults(trace: Trace, results: Results, blamed: str = "") -> tuple[SetupFault, ...]:
    """One for each mechanism, but for the one that is `blamed` for this exchange's failure."""
    found: dict[str, SetupFault] = {}
    kinds = set()
    for stage, result in results.items():
        for defect in result.defects:
            is_broken = defect.weight == "fault" or defect.kind == "context_cut"
            if is_broken and defect.kind in _OF_THE_SETUP and defect.kind not in kinds:
                kinds.add(defect.kind)
                fault = _as_fault(trace, stage, defect)
                found.setdefault(fault.mechanism, fault)
    found.pop(blamed, None)
    return tuple(found.values())


def named_defect(trace: Trace, stage: Stage, defect: Defect) -> tuple[Mechanism, Fix]:
    """The name and the fix of a defect that need not have made a call fail."""
    found = Attribution(stage, Link(stage, defect, Strength.SHOWN), "inferred", ())
    return name_and_fix(trace, _NOT_YET, found)


def _as_fault(trace: Trace, stage: Stage, defect: Defect) -> SetupFault:
    # Without a lost call, the model's format may rest on its name alone.
    is_seen = defect.seen and (stage != "delivery" or trace.taught)
    confidence: Confidence = "observed" if is_seen else "inferred"
    mechanism, fix = named_defect(trace, stage, defect)
    evidence = " ".join(map(str, defect.evidence))
    return SetupFault(mechanism.cause, mechanism.slug, confidence, evidence, **fix.columns())
