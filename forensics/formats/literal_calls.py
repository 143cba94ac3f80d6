"""Calls written with literals: Python's `[f(a="x")]` and Gemma's `call:f{a:...}`."""

import builtins
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Call
from forensics.formats.attempt import Attempt, Defect, Schemas, broken, cut_off
from forensics.formats.literals import PYTHON, LiteralError, Notation, read_pairs, write_value
from forensics.formats.syntax import (
    MAX_OPENERS,
    Syntax,
    close,
    ends_within,
    loose,
    skip_space,
    starts_line,
)

_NAME = re.compile(r"[^\W\d][\w.:/-]{0,200}+")


def _failed(text: str, name: str | None, start: int, error: LiteralError, closing: str) -> Attempt:
    found = text.find(closing, error.position) if closing else -1
    if error.cut and not (closing and text.rstrip().endswith(closing)):
        return cut_off(text, name, start)
    end = len(text) if found < 0 else found + len(closing)
    defect = Defect("syntax", error.position, min(end, error.position + 20), str(error))
    return broken(name, start, end, defect)


@dataclass(frozen=True, kw_only=True)
class PythonCalls(Syntax):
    server_writes_json: ClassVar[bool] = True

    opening: str = ""
    closing: str = ""
    brackets: bool = True

    @property
    def call_opener(self) -> str:
        return loose(self.opening) or rf"\[\s*+{_NAME.pattern}(?:\(|\Z)"

    @property
    def call_markers(self) -> tuple[str, ...]:
        return (self.opening, self.closing)

    @property
    def signature(self) -> str:
        bracket = r"\[" if self.brackets else ""
        start = rf"{loose(self.opening)}\s*" if self.opening else ""
        return rf"{start}{bracket}{_NAME.pattern}\(\w+\s*="

    def write(self, calls: Sequence[Call]) -> str:
        written = [self.write_call(call, index) for index, call in enumerate(calls)]
        body = f"[{', '.join(written)}]" if self.brackets else "\n".join(written)
        return self.opening + body + self.closing

    def write_call(self, call: Call, index: int) -> str:
        pairs = (f"{key}={write_value(value, PYTHON)}" for key, value in call.arguments.items())
        return f"{call.name}({', '.join(pairs)})"

    def read_call(self, text: str, start: int, schemas: Schemas) -> list[Attempt]:
        position = skip_space(text, start + len(self.opening.strip()))
        listed = text.startswith("[", position)
        attempts = self._read_calls(text, skip_space(text, position + listed), listed)
        if not self._is_meant(text, start, attempts[0], schemas):
            return []
        attempts[0] = replace(attempts[0], start=start)
        if attempts[-1].arguments is not None and not attempts[-1].defects:
            attempts[-1] = close(text, attempts[-1], self.closing)
        return attempts

    def _is_meant(self, text: str, start: int, first: Attempt, schemas: Schemas) -> bool:
        """Without a marker, a list of calls may be a Python expression that the user asked for."""
        if schemas is not None and first.name in schemas:
            return True
        if self.opening:
            return first.name is not None or first.has("cut") or starts_line(text, start)
        leads = not text[:start].rpartition(">")[2].strip()
        if first.name is None:
            return leads and any(name.startswith(text[start + 1 :]) for name in schemas or ())
        return leads and not hasattr(builtins, first.name) and not first.has("syntax")

    def _read_calls(self, text: str, position: int, listed: bool) -> list[Attempt]:
        attempts: list[Attempt] = []
        while True:
            attempt = self._read_one(text, position)
            if attempt.arguments is None:
                return [*attempts, attempt]
            position = skip_space(text, attempt.end)
            comma = text.startswith(",", position)
            position = skip_space(text, position + comma)
            if listed and text.startswith("]", position):
                return [*attempts, replace(attempt, end=position + 1)]
            more = comma if listed else _NAME.match(text, position)
            if not more or len(attempts) >= MAX_OPENERS:
                return [*attempts, close(text, attempt, "]" if listed else "")]
            attempts.append(attempt)

    def _read_one(self, text: str, start: int) -> Attempt:
        named = _NAME.match(text, start)
        after = named.end() if named else start
        name = named[0] if named and text.startswith("(", after) else None
        try:
            if name is None:
                raise LiteralError("a call is `name(key=value)`", start, ends_within(text, after))
            arguments, spans, end = read_pairs(text, after + 1, "=", ")", PYTHON)
        except LiteralError as error:
            return _failed(text, name, start, error, self.closing.strip() or ")]")
        return Attempt(name, arguments, start, end, spans=spans)


@dataclass(frozen=True, kw_only=True)
class BraceCalls(Syntax):
    server_writes_json: ClassVar[bool] = True

    opening: str
    closing: str
    delimiter: str

    @property
    def call_opener(self) -> str:
        return loose(self.opening)

    @property
    def call_markers(self) -> tuple[str, ...]:
        return (self.opening, self.delimiter, self.closing)

    @property
    def signature(self) -> str:
        return (
            rf"{loose(self.opening)}call:|declaration:[\w.-]+\{{description:{loose(self.delimiter)}"
        )

    @property
    def signature_starts(self) -> tuple[str, ...]:
        return *super().signature_starts, "declaration:"

    def write_call(self, call: Call, index: int) -> str:
        arguments = write_value(call.arguments, Notation(self.delimiter))
        return f"{self.opening}call:{call.name}{arguments}{self.closing}"

    def read_call(self, text: str, start: int, schemas: Schemas) -> list[Attempt]:
        position = skip_space(text, start + len(self.opening))
        if ends_within(text, position, "call:"):
            return [cut_off(text, None, start)]
        prefixed = text.startswith("call:", position)
        if not prefixed and not starts_line(text, start):
            return []
        named = _NAME.match(text, position + 5) if prefixed else None
        name, after = (named[0], named.end()) if named else (None, position + 5 * prefixed)
        try:
            if name is None or not text.startswith("{", after):
                raise LiteralError("a call is `call:name{...}`", after, ends_within(text, after))
            arguments, spans, end = read_pairs(text, after + 1, ":", "}", Notation(self.delimiter))
        except LiteralError as error:
            return [_failed(text, name, start, error, self.closing)]
        return [close(text, Attempt(name, arguments, start, end, spans=spans), self.closing)]
