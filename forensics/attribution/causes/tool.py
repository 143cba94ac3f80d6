"""The call was right and the tool failed."""

import re

from forensics.attribution.facts import Facts
from forensics.attribution.mechanism import Diagnosis, mechanism
from forensics.attribution.problem import Problem

_UPSTREAM = re.compile(
    r"\b(?:5\d\d|429|401|403)\b|time[sd]?.?out|rate.?limit|unavailable|connection|refused|overload|quota|gateway|internal"
    r" (?:server )?error|try again|unauthori[sz]ed|forbidden|permission",
    re.I,
)


def _mend(facts: Facts, problem: Problem) -> str:
    name = facts.named(problem.call.name if problem.call else None)
    return (
        f"Look at the service behind {name}, and retry passing errors in the application. Nothing"
        " in the model or the server needs to change."
    )


@mechanism("tool", "tool_failed")
def upstream_error(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The call was valid, and the service behind the tool was down, slow or refusing."""
    if problem.result and _UPSTREAM.search(problem.result.error):
        return Diagnosis(_mend(facts, problem), "workaround", True)
    return None


@mechanism("tool", "tool_failed")
def tool_rejects_call(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The tool failed on a valid call whose values come from the conversation."""
    evidence = (
        "The call is the expected one."
        if facts.due
        else "Nothing shows that a value is wrong, but the log has no `expected` to confirm it."
    )
    fix = (
        f"Read the error of {facts.named(problem.call.name if problem.call else None)}; no fix in"
        " the serving stack applies."
    )
    return Diagnosis(fix, "none_known", bool(facts.due), [evidence])
