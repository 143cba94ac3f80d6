"""What every reader shares: walking from marker to marker, and the section around calls."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Call
from forensics.domain.quotes import code
from forensics.formats.attempt import Attempt, Defect, DefectKind, Schemas, broken, cut_off

# Reading one text stops after this many openers, which keeps the work linear.
MAX_OPENERS = 1000

_SPACE = re.compile(r"\s*")
# Characters of a pattern that stand for themselves, and cannot be left out.
_LITERAL = re.compile(r"(?:(?:[^\\.\[(|*+?{^$]|\\\W)(?![*?{]))+")


def skip_space(text: str, position: int) -> int:
    found = _SPACE.match(text, position)
    return found.end() if found else position


def loose(marker: str) -> str:
    """A pattern for a marker in which any line break may be any white space, or none."""
    return r"\s*+".join(map(re.escape, re.split(r"\n+", marker.strip())))


def ends_within(text: str, position: int, *markers: str) -> bool:
    """Whether the text ends at `position`, or part of the way into one of the markers."""
    if len(text) - position > 200:
        return False
    rest = text[position:].strip()
    return not rest or any(m.strip().startswith(rest) and m.strip() != rest for m in markers)


def starts_line(text: str, position: int) -> bool:
    return not text[max(0, position - 80) : position].rpartition("\n")[2].strip()


@dataclass(frozen=True, kw_only=True)
class Syntax(ABC):
    """A way of writing calls. A format is one instance of a subclass."""

    # Whether the text itself gives each value's type. If not, the server writes the JSON.
    typed: ClassVar[bool] = True
    # Whether the client gets the model's own JSON, or JSON that the server builds.
    server_writes_json: ClassVar[bool] = False

    section: tuple[str, str] | None = None
    section_per_call: bool = False
    separator: str = ""
    header: str = ""  # addresses the message that holds a call; readers need not see it

    @property
    @abstractmethod
    def call_opener(self) -> str:
        """A pattern for the start of one call."""

    @property
    @abstractmethod
    def call_markers(self) -> tuple[str, ...]:
        """The literal markers of one call, the opening one first."""

    @property
    @abstractmethod
    def signature(self) -> str:
        """A pattern that finds this format, and no other, in a prompt's instructions."""

    @property
    def signature_starts(self) -> tuple[str, ...]:
        """Each match begins with one of these. It is quicker to look for them than for the pattern."""
        literal = _LITERAL.match(self.signature)
        return (re.sub(r"\\(.)", r"\1", literal[0]) if literal else "",)

    @abstractmethod
    def read_call(self, text: str, start: int, schemas: Schemas) -> list[Attempt]:
        """The calls that begin at `start`; none if the marker is only mentioned there."""

    @abstractmethod
    def write_call(self, call: Call, index: int) -> str: ...

    @cached_property
    def markers(self) -> tuple[str, ...]:
        opening, closing = self.section or ("", "")
        every = (opening, *self.call_markers, closing)
        return tuple(dict.fromkeys(m.strip() for m in every if len(m.strip()) > 3))

    def write(self, calls: Sequence[Call]) -> str:
        """The calls as a model would write them."""
        written = [self.write_call(call, index) for index, call in enumerate(calls)]
        opening, closing = self.section or ("", "")
        if self.section_per_call or self.header:
            return self.separator.join(
                self.header.format(name=call.name) + opening + one + closing
                for call, one in zip(calls, written, strict=True)
            )
        return opening + self.separator.join(written) + closing

    @cached_property
    def _call(self) -> re.Pattern[str]:
        return re.compile(self.call_opener)

    @cached_property
    def _next(self) -> re.Pattern[str]:
        if not self.section:
            return self._call
        return re.compile(f"(?P<section>{loose(self.section[0])})|{self.call_opener}")

    def scan(self, text: str, start: int, schemas: Schemas) -> list[Attempt]:
        """Every call from `start` on, in order. A marker inside a call's value starts nothing."""
        attempts: list[Attempt] = []
        for _ in range(MAX_OPENERS):
            found = self._next.search(text, start)
            if not found:
                break
            if self.section:
                read = self._read_section(text, found, schemas)
            else:
                read = self.read_call(text, found.start(), schemas)
            attempts += read
            start = max(found.end(), read[-1].end if read else 0)
        return attempts

    def _read_section(self, text: str, found: re.Match[str], schemas: Schemas) -> list[Attempt]:
        assert self.section
        opening, closing = (marker.strip() for marker in self.section)
        opened = found["section"] is not None
        position = skip_space(text, found.end()) if opened else found.start()
        calls: list[Attempt] = []
        while len(calls) < MAX_OPENERS and self._call.match(text, position):
            read = self.read_call(text, position, schemas)
            if not read:
                break
            calls += read
            position = skip_space(text, read[-1].end)
        if not calls:
            return self._empty_section(text, found, position) if opened else []
        if opened:
            calls[0] = replace(calls[0], start=found.start())
        else:
            before = text[max(0, found.start() - 200) : found.start()].rpartition(closing)[2]
            missing = (
                f"stray text follows the opening {code(opening)}"
                if opening in before
                else f"the opening {code(opening)} is missing"
            )
            calls[0] = calls[0].flawed("no_opener", found.start(), found.end(), missing)
        last = calls[-1]
        if last.has("cut", "unclosed"):
            return calls
        if position < len(text) and ends_within(text, position, self.call_markers[0]):
            if not ends_within(text, position, closing):
                return [*calls, cut_off(text, None, position)]
        calls[-1] = close(text, last, closing)
        return calls

    def _empty_section(self, text: str, found: re.Match[str], position: int) -> list[Attempt]:
        assert self.section
        closing = self.section[1].strip()
        if ends_within(text, position, self.call_markers[0]):
            return [cut_off(text, None, found.start())]
        end = text.find(closing, position)
        if end == position or not (
            starts_line(text, found.start()) or "\n" in text[found.end() : position]
        ):
            return []
        end = len(text) if end < 0 else end + len(closing)
        message = f"{code(self.call_markers[0].strip())} should follow here"
        return [broken(None, found.start(), end, Defect("syntax", position, end, message))]


def close(text: str, attempt: Attempt, closing: str) -> Attempt:
    """The attempt with the marker that should follow it, or with the defect of its absence."""
    closing = closing.strip()
    position = skip_space(text, attempt.end)
    if not closing:
        if text.startswith("}", position):
            attempt = replace(attempt, end=position + 1)
            return attempt.flawed("syntax", position, position + 1, "a brace too many follows")
        return attempt
    if text.startswith(closing, position):
        return replace(attempt, end=position + len(closing))
    if ends_within(text, position, closing):
        message = f"the text ends before {code(closing)}"
        attempt = replace(attempt, end=len(text))
        # Parsers forgive a missing last marker, but not a list that stays open.
        kind: DefectKind = "cut" if closing == "]" else "unclosed"
        return attempt.flawed(kind, max(attempt.start, position - 20), len(text), message)
    end = min(len(text), position + 20)
    later = text.find(closing, position, position + 20 + len(closing))
    if later >= 0 and "<" not in text[position:later]:
        attempt = replace(attempt, end=later + len(closing))
        return attempt.flawed("syntax", position, later, "stray text follows the arguments")
    return attempt.flawed("no_closer", position, end, f"{code(closing)} is expected here")
