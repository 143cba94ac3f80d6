"""How logged text enters a sentence.

Everything that comes from a conversation stands between « and », and nowhere else. That one rule
lets a reader tell the log's words from ours, and lets a report remove them all.
"""

import json

from forensics.domain.secrets import mask, mask_in_place

_LONGEST_SECRET = 2000
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)


def quote(value: object, limit: int = 80) -> str:
    """Logged text as it stands, on one line; any other value as JSON."""
    text = value if isinstance(value, str) else as_json(value)
    # Before the cut, which would leave the end of a key that no pattern knows.
    text = mask(text if len(text) < 4000 else text[:2000] + text[-2000:])
    return "«" + _without_guillemets(shortened(text, limit)).replace("\n", "\\n") + "»"


def _without_guillemets(text: str) -> str:
    return text.replace("«", "‹").replace("»", "›")


def shortened(text: str, limit: int) -> str:
    """Both ends stay, since texts often differ only at the end."""
    return text if len(text) <= limit else f"{text[: limit * 2 // 3]}…{text[-(limit // 3) :]}"


def quote_span(text: str, start: int, end: int, limit: int = 80) -> str:
    """Part of a logged text. It may begin inside a secret, which only the whole shows."""
    before = max(0, start - _LONGEST_SECRET)
    masked = mask_in_place(text[before : end + _LONGEST_SECRET])
    return quote(masked[max(0, start) - before : end - before], limit)


def quote_value(value: object) -> str:
    """An argument's value, with its type visible: `"5"` is not `5`."""
    return quote(as_json(value))


def code(name: object) -> str:
    """Something that the team declared: a tool, a property, a flag."""
    return "`" + _without_guillemets(str(name)[:160]).replace("\n", " ") + "`"


def as_json(value: object) -> str:
    if type(value) is bool:
        return "true" if value else "false"
    return repr(value) if type(value) is int else _ENCODER.encode(value)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(words: list[str] | tuple[str, ...], joiner: str = "and") -> str:
    return f"{', '.join(words[:-1])} {joiner} {words[-1]}" if len(words) > 1 else "".join(words)


def first_few(names: list[str]) -> str:
    first = ", ".join(names[:5])
    return f"{first} and {len(names) - 5} more" if len(names) > 5 else first
