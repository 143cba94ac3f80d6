"""JSON values: strict decoding with bounds, and equality as JSON means it."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any, NoReturn

import msgspec

MAX_DEPTH = 100

Path = tuple[str | int, ...]

_SURROGATE = re.compile("[\ud800-\udfff]")


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _finite(number: str) -> float | None:
    return value if math.isfinite(value := float(number)) else None


_DECODER = json.JSONDecoder(parse_constant=_refuse, parse_float=_finite)
_decode_plain = msgspec.json.Decoder().decode


def decode_at(text: str, start: int) -> tuple[Any, int]:
    """The JSON value at `start`, and where it ends. Raises only `ValueError`."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except RecursionError:
        raise ValueError(f"nested more than {MAX_DEPTH} deep") from None
    brackets = text.count("[", start, end) + text.count("{", start, end)
    if brackets > MAX_DEPTH and too_deep(value):
        raise ValueError(f"nested more than {MAX_DEPTH} deep")
    may_have_a_surrogate = text.find("\\u", start, end) >= 0
    return (storable(value) if may_have_a_surrogate else value), end


def storable(value: Any) -> Any:
    """Without what UTF-8 and JSON cannot hold: a lone surrogate becomes U+FFFD, infinity null."""
    if isinstance(value, str):
        return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {storable(str(key)): storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def decode(text: str) -> Any:
    """All of `text` as one JSON value. Raises only `ValueError`."""
    try:
        value = _decode_plain(text)
        if len(text) < 2 * MAX_DEPTH or not isinstance(value, dict | list) or not too_deep(value):
            return value
    except (ValueError, RecursionError):
        pass  # msgspec is quicker, but refuses some JSON and words its errors otherwise
    text = text.strip()
    value, end = decode_at(text, 0)
    if end < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def encoded(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except (TypeError, ValueError):  # a lone surrogate
        return json.dumps(value, default=str).encode()


def each_encoded(items: bytes) -> list[bytes]:
    """The items of an encoded list, without decoding them."""
    try:
        return list(map(bytes, msgspec.json.decode(items, type=list[msgspec.Raw])))
    except ValueError:  # a lone surrogate
        return list(map(encoded, json.loads(items)))


def decoded_or(text: str, default: Any = None) -> Any:
    try:
        return decode(text)
    except ValueError:
        return default


def fails_for_depth(text: str) -> bool:
    """Whether `decode` refuses this text for its depth alone. One that runs away never closes."""
    try:
        value = json.loads(text)
    except RecursionError:
        return text.count("[") + text.count("{") == text.count("]") + text.count("}")
    except ValueError:
        return False
    return isinstance(value, dict | list) and too_deep(value)


def too_deep(value: Any, limit: int = MAX_DEPTH) -> bool:
    level = [value]
    for _ in range(limit):
        level = [
            child
            for item in level
            for child in (item.values() if isinstance(item, dict) else item)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True


def same(left: Any, right: Any) -> bool:
    """Equal as JSON: 2 is 2.0, and `true` is not 1."""
    if left is right:
        return True
    if type(left) is str or left != right:
        return bool(left == right)
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(v, right[k]) for k, v in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every scalar inside `value`, with the way to it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from leaves(item, (*path, index))
    else:
        yield path, value


def value_at(value: Any, path: Path, default: Any = None) -> Any:
    for step in path:
        if isinstance(value, dict) and step in value:  # noqa: SIM114 (two kinds of container)
            value = value[step]
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return default
    return value


def dotted(path: Path) -> str:
    text = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return text.removeprefix(".")
