"""A mechanism gives a name and a fix to a cause that is already chosen."""

from collections.abc import Callable
from itertools import takewhile

from msgspec import Struct

from forensics.attribution.results import Defect, Symptom
from forensics.domain.fix import Fix
from forensics.domain.vocabulary import Cause
from forensics.trace.argument_spans import argument
from forensics.trace.trace import Trace


class Failure(Struct, frozen=True):
    """`kind` is that of the linked defect, or else that of the symptom."""

    trace: Trace
    symptom: Symptom
    kind: str
    defect: Defect | None
    suspects: tuple[Cause, ...]

    @property
    def subject(self) -> str:
        return self.defect.subject if self.defect else ""

    @property
    def tool(self) -> str:
        """The tool that was called, for a sentence."""
        return self.trace.named(self.symptom.call.name if self.symptom.call else None)

    @property
    def argument(self) -> str:
        """The argument at fault and its tool, for a sentence."""
        symptom = self.symptom
        paths = (one.path for one in (symptom, symptom.difference, *symptom.violations) if one)
        # Every item of a list needs the same change.
        path = tuple(takewhile(lambda step: isinstance(step, str), next(filter(None, paths), ())))
        name = argument(self.trace, symptom.call.name if symptom.call else None, path)
        return f"{name} of {self.tool}"


class Mechanism(Struct, frozen=True):
    slug: str
    cause: Cause
    summary: str
    kinds: tuple[str, ...]  # none for the general mechanism of a cause
    fix: Callable[[Failure], Fix | None]  # `None` if the name does not apply after all


def mechanism(cause: Cause, *kinds: str) -> Callable[[Callable[[Failure], Fix | None]], Mechanism]:
    """The function's name is the slug, and its docstring is the finding's one sentence."""

    def declare(fix: Callable[[Failure], Fix | None]) -> Mechanism:
        return Mechanism(fix.__name__, cause, " ".join((fix.__doc__ or "").split()), kinds, fix)

    return declare
