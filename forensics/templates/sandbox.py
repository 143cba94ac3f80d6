"""Running an untrusted template, in a child process with a deadline and a memory cap."""

import re
import signal
import sys
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from forensics.domain.exchange import Json
from forensics.system.child_process import Child, ChildStopped

PROCESSOR_SECONDS = 2.0
DEADLINE_SECONDS = 10.0

_child = Child([sys.executable, "-P", str(Path(__file__).with_name("sandbox_child.py"))])
# A template that ran away is not run again on a conversation with the same roles, so it costs
# a few seconds in all and not a few for each request.
_runaways: dict[str, dict[frozenset[str], Json]] = {}


@dataclass(frozen=True, slots=True)
class Rendering:
    text: str | None = None
    error: str | None = None
    line: int | None = None
    runaway: bool = False
    undefined: dict[str, int] = field(default_factory=dict)  # printed as nothing: name to line

    @property
    def failure(self) -> str:
        """Why there is no text. It may repeat the messages, so it is not for logged requests."""
        line = f" at line {self.line}" if self.line else ""
        return f"rendering fails{line}: {self.error}" if self.error else ""


class Traits(Struct, frozen=True):
    loops_over_content: bool = False
    loops_in_macro: bool = False


@lru_cache(maxsize=64)
def is_jinja(template: str) -> bool:
    """Ollama's templates are Go's, which read `{{ .Messages }}`."""
    return not re.search(r"\{\{-?\s*(?:(?:if|range|with)\s+[$.]|\.[A-Z])", template)


def run(template: str, variables: Json, now: datetime | None = None) -> Rendering:
    """`now` is what `strftime_now` sees. It is fixed, so that a verdict does not age."""
    moment = (now or datetime(2026, 1, 1)).isoformat()
    roles = frozenset(str(message.get("role")) for message in variables["messages"])
    return Rendering(**_ask({"template": template, "variables": variables, "now": moment}, roles))


@lru_cache(maxsize=64)
def traits(template: str) -> Traits:
    answer = _ask({"template": template}, frozenset())
    return Traits() if "error" in answer else Traits(**answer)


def _ask(job: Json, roles: frozenset[str]) -> Json:
    for fatal_roles, known in _runaways.get(job["template"], {}).items():
        if fatal_roles <= roles:
            return known
    try:
        answer = _child.ask({**job, "seconds": PROCESSOR_SECONDS}, DEADLINE_SECONDS)
    except ChildStopped as stop:
        answer = {"error": _why(stop), "runaway": True}
    if answer.get("runaway"):
        _child.close()
        _runaways.setdefault(job["template"], {})[roles] = answer
    return answer


def _why(stop: ChildStopped) -> str:
    out_of_time = hasattr(signal, "SIGPROF") and stop.status == -signal.SIGPROF
    if stop.timed_out or out_of_time:
        return f"it does not finish within {PROCESSOR_SECONDS:g} seconds"
    return "it ended the process that ran it"
