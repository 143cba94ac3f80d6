"""Running an untrusted template, in a child process with a deadline and a memory cap."""

import re
import sys
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from pathlib import Path

from forensics.domain.exchange import Json
from forensics.system.child import Child, ChildStopped

DEADLINE_SECONDS = 3.0

_child = Child([sys.executable, "-P", str(Path(__file__).with_name("worker.py"))])
# A template that ran away once is not run again, so it costs one deadline and not one a request.
_runaways: dict[str, Json] = {}


@dataclass(frozen=True, slots=True)
class Rendering:
    text: str | None = None
    error: str | None = None
    line: int | None = None
    runaway: bool = False
    undefined: dict[str, int] = field(default_factory=dict)  # printed as nothing: name to line


@dataclass(frozen=True, slots=True)
class Traits:
    loops_over_content: bool = False
    loops_in_macro: bool = False
    variables: frozenset[str] = frozenset()


def is_jinja(template: str) -> bool:
    """Ollama's templates are Go's, which read `{{ .Messages }}`."""
    return not re.search(r"\{\{-?\s*(?:(?:if|range|with)\s+[$.]|\.[A-Z])", template)


def run(template: str, variables: Json, now: datetime | None = None) -> Rendering:
    """`now` is what `strftime_now` sees. It is fixed, so that a verdict does not age."""
    moment = (now or datetime(2026, 1, 1)).isoformat()
    return Rendering(**_ask({"template": template, "variables": variables, "now": moment}))


@lru_cache(maxsize=64)
def traits(template: str) -> Traits:
    answer = _ask({"template": template})
    if "error" in answer:
        return Traits()
    return Traits(
        answer["loops_over_content"], answer["loops_in_macro"], frozenset(answer["variables"])
    )


def _ask(job: Json) -> Json:
    if known := _runaways.get(job["template"]):
        return known
    try:
        answer = _child.ask(job, DEADLINE_SECONDS)
    except ChildStopped as stop:
        slow = f"it does not finish within {DEADLINE_SECONDS:g} seconds"
        answer = {
            "error": slow if stop.timed_out else "it ended the process that ran it",
            "runaway": True,
        }
    if answer.get("runaway"):
        _runaways[job["template"]] = answer
    return answer
