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
# Most members are a key and a plain value. One match reads both, and the comma after them.
_PLAIN_MEMBER = re.compile(
    r"""(?: (\w++)= | '([^'\\]*+)':[ ] )?
        (?: (?: '([^'\\]*+)' | (None|True|False) | (-?[0-9]{1,18}+(\.[0-9]{1,18}+)?) )
            (?:,[ ]|(?=[])}])) )?""",
    re.VERBOSE,
)
_WORDS = {"None": None, "True": True, "False": False}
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
    if text[start] == "[" and _INTEGERS.match(text, start):
        with suppress(ValueError):
            end = text.index("]", start) + 1
            return _decode_integers(text[start:end]), end
    if closer := _CLOSERS.get(text[start]):
        return _read_members(text, start + 1, closer, depth, as_object=closer == "}")
    if call := _CALL.match(text, start):
        return _read_members(text, call.end(), ")", depth, as_object=True)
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
    while not text.startswith(closer, position):
        found = _PLAIN_MEMBER.match(text, position)
        assert found
        name, quoted_name, value, word, number, fraction = found.groups()
        key, position = name or quoted_name, found.end()
        if word or number:
            value = _WORDS[word] if word else float(number) if fraction else int(number)
        elif value is None:
            start = position if name else skip_space(text, position)
            if key is None and start > position:
                position = start
                continue
            value, end = read_repr(text, start, depth + 1)
            if key is None and text.startswith(":", end):
                key = str(value)
                value, end = read_repr(text, skip_space(text, end + 1), depth + 1)
            if not text.startswith((",", closer), end):
                raise ValueError("a comma is missing")
            position = skip_space(text, end + text.startswith(",", end))
        if key is None:
            items.append(value)
        else:
            named[key] = value
    return named if as_object else items, position + 1


def read_fields(text: str, pattern: str) -> dict[str, Any]:
    """A row of named values. `pattern` matches what stands before a value, and captures its name."""
    fields: dict[str, Any] = {}
    head, position = re.compile(pattern), 0
    while found := head.search(text, position):
        fields[found[1]], position = read_repr(text, found.end())
        position = max(position, found.end())
    return fields
