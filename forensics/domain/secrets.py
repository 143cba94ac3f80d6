"""Keys and tokens: kept out of the case file where they have a known place, masked elsewhere."""

import re
from functools import lru_cache
from typing import Any, Literal

from forensics.domain.exchange import Json

MASK = "[masked]"

_NAME = r"""(?: api[-_ ]?key | authorization | cookie | password | passwd | secret(?:[-_]?key)?
              | (?:hf|access|auth|api|refresh|session|bearer)[-_]?token )"""
_SECRET_KEY = re.compile(rf"{_NAME} s? (?:_hash)? $ | ^token$", re.IGNORECASE | re.VERBOSE)
# A word also starts after an escape, such as the `\n` of a JSON string.
_START = r"(?: \b | (?<=\\[nrt]) | (?<=\\u[0-9a-fA-F]{4}) )"
# What a named group matches stays; the rest of the match is masked.
_SECRET_TEXT = re.compile(
    r"""START (?: (?:sk|pk|rk)[-_][\w-]{12,} | hf_\w{12,} | gh[pousr]_\w{16,} | github_pat_\w{16,}
                | glpat-[\w-]{12,} | xox[abprs]-[\w-]{10,} | (?:AKIA|ASIA)[A-Z0-9]{12,} | AIza[\w-]{24,}
                | eyJ[\w-]{8,}\.[\w-]{8,}(?:\.[\w-]*)? )
      | -----BEGIN[ ][A-Z ]*PRIVATE[ ]KEY----- [^-]* (?:-----END[ ][A-Z ]*PRIVATE[ ]KEY-----)?
      | (?P<scheme> START (?:Bearer|Basic)[ ] ) (?=[\w.~+/=-]*[\d=_-]) [\w.~+/=-]{8,}
      | (?P<user> ://[^/\s:@]{1,100}: ) [^/\s@]{1,200} (?=@)
      | (?P<name> (?i:NAME) \\{0,3}["']? \s{0,3}[:=]\s{0,3} \[?\\{0,3}["']? (?:Bearer[ ]|Basic[ ])? )
        (?!None|null|\[masked) [^\s"'\\,;«»{}\[\]<>]{4,}
    """.replace("NAME", _NAME).replace("START", _START),
    re.VERBOSE | re.ASCII,
)
_NAMED_IN_SENTENCE = re.compile(rf"{_NAME} s? [`»]", re.IGNORECASE | re.VERBOSE)
# A conversation is evidence and is stored as it is. The views mask it.
_CONVERSATION = {
    "messages", "tools", "functions", "choices", "expected", "response_format", "input",
    "special_tokens",
}  # fmt: skip
_MAX_DEPTH = 8
_MOST_KEYS_KEPT = 100  # of one object, in the cache
_Holds = Literal["secret", "address or headers"] | None


def mask(text: str) -> str:
    return _SECRET_TEXT.sub(lambda m: (m["scheme"] or m["user"] or m["name"] or "") + MASK, text)


def mask_sentence(sentence: str) -> str:
    """One of ours that names an argument such as `password` goes on to quote its value."""
    if "«" in sentence and (found := _NAMED_IN_SENTENCE.search(sentence)):
        rest = re.sub("«[^»]*»", f"«{MASK}»", sentence[found.end() :])
        sentence = sentence[: found.end()] + rest
    return mask(sentence)


def mask_in_place(text: str) -> str:
    """Masked with as many characters as it had, so that spans still fit."""

    def dots(found: re.Match[str]) -> str:
        return (found["scheme"] or found["user"] or found["name"] or "").ljust(len(found[0]), "•")

    return _SECRET_TEXT.sub(dots, text)


def without_credentials(record: Json, depth: int = 0) -> Json:
    """The record with the values of keys such as `api_key` and `Authorization` masked."""
    look = _worth_a_look if len(record) <= _MOST_KEYS_KEPT else _worth_a_look.__wrapped__
    keys = look(tuple(record), tuple(map(type, record.values())))
    cleared = record.copy() if keys else record
    for key, holds in keys:
        if not (value := record[key]):
            continue
        if holds == "secret":
            cleared[key] = value if isinstance(value, int | float) else MASK
        elif isinstance(value, dict) and depth < _MAX_DEPTH:
            cleared[key] = without_credentials(value, depth + 1)
        elif isinstance(value, str) and (holds or (key == "name" and "://" in value)):
            cleared[key] = mask(value)
        elif holds == "address or headers" and isinstance(value, list):
            cleared[key] = [MASK if _SECRET_KEY.search(str(_header_name(h))) else h for h in value]
    return cleared


@lru_cache(maxsize=1024)
def _worth_a_look(keys: tuple[str, ...], types: tuple[type, ...]) -> list[tuple[str, _Holds]]:
    """The records of a log have few shapes, and in most objects no key needs a look."""
    return [
        (key, _may_hold(key))
        for key, kind in zip(keys, types, strict=True)
        if key not in _CONVERSATION and (_may_hold(key) or key == "name" or issubclass(kind, dict))
    ]


@lru_cache(maxsize=4096)
def _may_hold(key: str) -> _Holds:
    if _SECRET_KEY.search(key):
        return "secret"
    name = key.lower()
    return "address or headers" if "header" in name or name.endswith(("url", "base")) else None


def _header_name(header: Any) -> Any:
    if isinstance(header, dict):
        return header.get("name", header.get("key"))
    return header[0] if isinstance(header, list) and header else str(header).partition(":")[0]
