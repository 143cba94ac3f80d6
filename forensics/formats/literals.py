"""Literals that are not JSON: Python's, and Gemma's with its string delimiter. Nothing is run."""

import re
import unicodedata
from typing import Any

from msgspec import Struct

from forensics.domain.json_values import MAX_DEPTH
from forensics.domain.quotes import as_json
from forensics.formats.attempt import Span
from forensics.formats.syntax import ends_within, skip_space

_STRING = re.compile(
    r"""([rRuU]?)(?:'''((?:[^\\]|\\.)*?)'''|\"\"\"((?:[^\\]|\\.)*?)\"\"\""""
    r"""|'((?:[^'\\]++|\\.)*+)'|"((?:[^"\\]++|\\.)*+)")""",
    re.DOTALL,
)
_ESCAPE = re.compile(
    r"\\(u[0-9a-fA-F]{4}|U00[01][0-9a-fA-F]{5}|x[0-9a-fA-F]{2}|[0-7]{1,3}|N\{[^}]{1,90}\}|.)",
    re.DOTALL,
)
_SHORT = dict(zip("ntrbfav\\'\"\n", [*"\n\t\r\b\f\a\v\\'\"", ""], strict=True))
_NUMBER = re.compile(r"[-+]?(?:\d[\d_]{0,400}(\.\d*)?|(\.\d+))([eE][-+]?\d{1,3})?(?![\w.])")
_WORD = re.compile(r"[\w.$+-]*")
_WORDS = {"True": True, "False": False, "None": None, "true": True, "false": False, "null": None}
_BARE_KEY = re.compile(r"[^\s:=,(){}\[\]<>\"'][^:=,(){}\[\]<>\"'\n]{0,200}")


class Notation(Struct, frozen=True):
    """`delimiter` stands on both sides of a string, with no escapes. Without one: Python."""

    delimiter: str = ""


PYTHON = Notation()


class LiteralError(Exception):
    def __init__(self, message: str, position: int, cut: bool) -> None:
        super().__init__(message)
        self.position, self.cut = position, cut


def _fail(text: str, position: int, message: str, notation: Notation) -> LiteralError:
    word = _WORD.match(text, position)
    at_end = ends_within(text, word.end() if word else position, notation.delimiter)
    return LiteralError(message, position, at_end)


def read_value(text: str, start: int, notation: Notation, depth: int = 0) -> tuple[Any, int]:
    """The literal at `start`, and where it ends."""
    if depth > MAX_DEPTH:
        raise LiteralError(f"a value is nested more than {MAX_DEPTH} deep", start, False)
    if string := _read_string(text, start, notation):
        return string
    if text.startswith("{", start):
        pairs, _, end = read_pairs(text, start + 1, ":", "}", notation, depth + 1)
        return pairs, end
    if text.startswith(("[", "("), start):
        return _read_items(text, start, notation, depth + 1)
    if number := _NUMBER.match(text, start):
        digits = number[0].replace("_", "")
        value = float(digits) if any(number.groups()) else int(digits)
        if abs(value) != float("inf"):
            return value, number.end()
    word = _WORD.match(text, start)
    if word and word[0] in _WORDS:
        return _WORDS[word[0]], word.end()
    raise _fail(text, start, "a value is not a literal (a string needs its delimiters)", notation)


def _read_string(text: str, start: int, notation: Notation) -> tuple[str, int] | None:
    if mark := notation.delimiter:
        if not text.startswith(mark, start):
            return None
        end = text.find(mark, start + len(mark))
        if end >= 0:
            return text[start + len(mark) : end], end + len(mark)
    elif found := _STRING.match(text, start):
        body = found[found.lastindex or 0]
        if found[1].lower() != "r" and "\\" in body:
            if "\\" in (plain := body.replace("\\n", "\n")):  # which is the commonest escape
                plain = _ESCAPE.sub(_unescape, body)
            body = plain
            if not body.isascii():
                body = body.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return body, found.end()
    elif not text.startswith(("'", '"'), start):
        return None
    raise LiteralError("a string is never closed", start, True)


def _unescape(found: re.Match[str]) -> str:
    if (body := found[1]) in _SHORT:
        return _SHORT[body]
    try:
        if body[0] in "uUx" and len(body) > 1:
            return chr(int(body[1:], 16))
        if body[0] in "01234567":
            return chr(int(body, 8))
        if body.startswith("N{"):
            return unicodedata.lookup(body[2:-1])
    except (KeyError, ValueError):
        pass
    return found[0]


def _after_item(text: str, position: int, closer: str, notation: Notation) -> int:
    position = skip_space(text, position)
    if text.startswith(",", position):
        return skip_space(text, position + 1)
    if not text.startswith(closer, position):
        raise _fail(text, position, f"a comma or `{closer}` is expected here", notation)
    return position


def _read_items(text: str, start: int, notation: Notation, depth: int) -> tuple[list[Any], int]:
    closer = "]" if text[start] == "[" else ")"
    items, position = [], skip_space(text, start + 1)
    while not text.startswith(closer, position):
        item, position = read_value(text, position, notation, depth)
        items.append(item)
        position = _after_item(text, position, closer, notation)
    return items, position + 1


def read_pairs(
    text: str, start: int, sign: str, closer: str, notation: Notation, depth: int = 0
) -> tuple[dict[str, Any], dict[str, Span], int]:
    """`key <sign> value, ...` up to `closer`: the values, their places, and the end."""
    pairs: dict[str, Any] = {}
    spans: dict[str, Span] = {}
    position = skip_space(text, start)
    while not text.startswith(closer, position):
        if sign == "=" and text.startswith("**{", position):
            # Python's only way to pass a key that is one of its keywords.
            more, places, end = read_pairs(text, position + 3, ":", "}", notation, depth + 1)
            pairs, spans = pairs | more, spans | places
            position = _after_item(text, end, closer, notation)
            continue
        if quoted := _read_string(text, position, notation) or _read_string(text, position, PYTHON):
            key, after = quoted
        elif bare := _BARE_KEY.match(text, position):
            key, after = bare[0].rstrip(), bare.end()
        else:
            raise _fail(text, position, "an argument has no name", notation)
        after = skip_space(text, after)
        if not text.startswith(sign, after):
            raise LiteralError("an argument has no name", position, after >= len(text))
        pairs[key], end = read_value(text, skip_space(text, after + 1), notation, depth)
        spans[key] = (position, end)
        position = _after_item(text, end, closer, notation)
    return pairs, spans, position + 1


def write_value(value: Any, notation: Notation) -> str:
    if not notation.delimiter:
        return repr(value)
    if isinstance(value, str):
        return notation.delimiter + value + notation.delimiter
    if isinstance(value, dict):
        return "{" + ",".join(f"{k}:{write_value(v, notation)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(write_value(item, notation) for item in value) + "]"
    return as_json(value)
