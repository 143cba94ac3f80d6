"""Python reprs in log lines: dataclass calls, enums, and values with their middle cut out."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from forensics.domain.json_values import MAX_DEPTH, storable
from forensics.formats.literals import PYTHON, LiteralError, read_value
from forensics.formats.syntax import skip_space

_INTEGERS = re.compile(r"\[\d++[,\]]")
_decode_integers = msgspec.json.Decoder(list[int]).decode
_CALL = re.compile(r"[\w.]+\(")
_KEY = re.compile(r"(\w+)=")
_OPAQUE = re.compile(r"<[^<>]*>|[^,)\]}:]*")
_CLOSERS = {"{": "}", "[": "]", "(": ")"}
# Stands for the middle of a string that the logger left out.
CUT_MARK = "[... cut by the logger ...]"


def read_repr(text: str, start: int, depth: int = 0) -> tuple[Any, int]:
    """The value at `start`. A call gives its keyword arguments; a cut list gives `None`."""
    value, end = _read_one(text, start, depth)
    if text.startswith(" ... ", end):
        tail, end = _read_one(text, end + 5, depth)
        value = f"{value}{CUT_MARK}{tail}" if isinstance(value, str) else None
    return value, end


def _read_one(text: str, start: int, depth: int) -> tuple[Any, int]:
    if depth > MAX_DEPTH or start >= len(text):
        raise ValueError("the value breaks off")
    if _INTEGERS.match(text, start):
        with suppress(ValueError):
            end = text.index("]", start) + 1
            return _decode_integers(text[start:end]), end
    if call := _CALL.match(text, start):
        return _read_members(text, call.end(), ")", depth, as_object=True)
    if closer := _CLOSERS.get(text[start]):
        return _read_members(text, start + 1, closer, depth, as_object=closer == "}")
    try:
        value, end = read_value(text, start, PYTHON)
        return storable(value), end
    except LiteralError:
        if text[start] in "'\"":
            raise ValueError("a string breaks off") from None
        opaque = _OPAQUE.match(text, start)
        assert opaque
        return opaque[0], opaque.end()


def _read_members(
    text: str, position: int, closer: str, depth: int, as_object: bool
) -> tuple[Any, int]:
    named: dict[str, Any] = {}
    items: list[Any] = []
    while not text.startswith(closer, position := skip_space(text, position)):
        key = _KEY.match(text, position)
        value, end = read_repr(text, key.end() if key else position, depth + 1)
        if key:
            named[key[1]] = value
        elif text.startswith(":", end):
            named[str(value)], end = read_repr(text, skip_space(text, end + 1), depth + 1)
        else:
            items.append(value)
        if not text.startswith((",", closer), end):
            raise ValueError("a comma is missing")
        position = end + text.startswith(",", end)
    return named if as_object else items, position + 1


def read_fields(text: str, pattern: str) -> dict[str, Any]:
    """A row of named values. `pattern` matches what stands before a value, and captures its name."""
    fields: dict[str, Any] = {}
    head, position = re.compile(pattern), 0
    while found := head.search(text, position):
        fields[found[1]], position = read_repr(text, found.end())
        position = max(position, found.end())
    return fields
