"""Names and fixes, one module for each cause. A wrong match here gives a wrong name, never a wrong cause."""

from functools import cache

from forensics.attribution.links import Attribution
from forensics.attribution.mechanisms import (
    application,
    decoding,
    model,
    parser,
    template,
    tool,
    undetermined,
)
from forensics.attribution.mechanisms.mechanism import Failure, Mechanism
from forensics.attribution.results import Symptom
from forensics.domain.fix import Fix
from forensics.domain.vocabulary import Cause
from forensics.servers.fixes import addressed
from forensics.trace.trace import Trace

MECHANISMS = tuple(
    one
    for module in (application, template, decoding, model, parser, tool, undetermined)
    for one in vars(module).values()
    if isinstance(one, Mechanism)
)
BY_SLUG = {one.slug: one for one in MECHANISMS}


def name_and_fix(trace: Trace, symptom: Symptom, found: Attribution) -> tuple[Mechanism, Fix]:
    """The first mechanism of this cause that applies. The last of each cause always does."""
    defect = found.link.defect if found.link else None
    failure = Failure(
        trace, symptom, defect.kind if defect else symptom.kind, defect, found.suspects
    )
    for one in _candidates(found.cause, failure.kind):
        if fix := one.fix(failure):
            return one, addressed(fix, trace.deployment)
    raise AssertionError(f"the cause {found.cause} has no general mechanism")


@cache
def _candidates(cause: Cause, kind: str) -> list[Mechanism]:
    return [one for one in MECHANISMS if one.cause == cause and kind in (one.kinds or (kind,))]
