"""What a format reader reports."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Call

Span = tuple[int, int]

# Each offered tool's parameter schema by name, or `None` if the tools are not known.
Schemas = Mapping[str, Any] | None

DefectKind = Literal[
    "cut",  # the text ends inside the call
    "unclosed",  # the call is all there; the text ends before its closing marker
    "syntax",
    "no_opener",
    "no_closer",
    "call_id",
    "quoted_arguments",  # a string that holds JSON, where an object belongs
    "narrated",  # a tool's name and its arguments, in words or a notation of no format
    "unmarked",  # a call with none of the format's markers
    "stripped",  # what is left of the format when its markers are taken out
    "fenced",
]


class Defect(Struct, frozen=True):
    kind: DefectKind
    start: int
    end: int
    message: str


class Attempt(Struct, frozen=True):
    """One call in the text. `arguments` is our best reading, or `None` if there is none."""

    name: str | None
    arguments: Any
    start: int
    end: int
    defects: tuple[Defect, ...] = ()
    id: str | None = None
    spans: Mapping[str, Span] = {}
    # Other values that an untyped argument's text could fairly stand for.
    alternatives: Mapping[str, tuple[Any, ...]] = {}

    @property
    def call(self) -> Call:
        return Call(self.name or "", self.arguments, self.arguments is not None, self.id)

    def has(self, *kinds: DefectKind) -> bool:
        return bool(self.defects) and any(defect.kind in kinds for defect in self.defects)

    def flawed(self, kind: DefectKind, start: int, end: int, message: str) -> "Attempt":
        return replace(self, defects=(*self.defects, Defect(kind, start, end, message)))


def broken(name: str | None, start: int, end: int, defect: Defect) -> Attempt:
    return Attempt(name, None, start, end, (defect,))


def cut_off(text: str, name: str | None, start: int) -> Attempt:
    end = len(text)
    defect = Defect("cut", max(start, end - 20), end, "the text ends inside the call")
    return broken(name, start, end, defect)
