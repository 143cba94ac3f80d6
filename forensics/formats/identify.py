"""Which format: from a model's name, a parser's flag, or what a prompt teaches."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache

from forensics.formats.catalogue import BY_NAME, FORMATS, Format

ENGINES = ("vllm", "sglang", "ollama")

_TAG = re.compile("<(?=(..))")
# A fine-tune's name often holds its base model's too, and the fine-tune decides the format.
_FINE_TUNES = (
    ("xlam", "xlam"),
    ("toolace", "pythonic"),
    ("hermes", "hermes"),
    ("deepseek-?r1", "deepseek_v3"),
    (r"kanana-?[2-9]", "hermes"),
)


@lru_cache(maxsize=256)
def formats_of_model(model: str | None) -> tuple[Format, ...]:
    """The formats that this model was trained on; none if the name does not tell."""
    name, *folders = reversed(
        re.split(r"/|\\|--", (model or "").lower().replace(" ", "-").rstrip("/"))
    )
    # A checkpoint may lie in its model's folder. An owner's or a user's name has no version in it.
    names = [name, *(one for one in folders if re.search(r"\d", one))]
    return next(filter(None, map(_formats_named, names)), ())


def _formats_named(name: str) -> tuple[Format, ...]:
    for pattern, format_name in _FINE_TUNES:
        if re.search(pattern, name):
            return (BY_NAME[format_name],)
    return tuple(format for format in FORMATS if re.search(format.models, name))


@lru_cache(maxsize=256)
def formats_of_parser(flag: str | None, engine: str = "") -> tuple[Format, ...]:
    """The formats that this parser reads. Other engines borrow these engines' names."""
    for engines in ((engine,), ENGINES):
        found = [f for f in FORMATS if any(flag in f.parsers(name) for name in engines)]
        if found:
            return tuple(found)
    return ()


def alike(one: Format, other: Format) -> bool:
    """Whether two formats differ in white space alone, as EXAONE's and Hermes do."""
    return one is other or one.syntax.signature == other.syntax.signature


def is_among(format: Format | None, formats: Iterable[Format | None]) -> bool:
    return format is not None and any(other and alike(format, other) for other in formats)


@lru_cache(maxsize=1)
def _by_signature_start() -> dict[str, list[Format]]:
    formats = defaultdict(list)
    for format in FORMATS:
        for start in format.syntax.signature_starts:
            formats[start].append(format)
    return formats


@lru_cache(maxsize=256)
def _possible_starts(tags: frozenset[str]) -> list[str]:
    """Most begin with `<`. The two characters after it rule out most of those."""
    starts = _by_signature_start()
    return [one for one in starts if not (tag := _TAG.match(one)) or tag[1] in tags]


@cache
def _signature(format: Format) -> re.Pattern[str]:
    return re.compile(format.syntax.signature)


def format_taught(prompt: str) -> Format | None:
    """The format that a prompt's instructions or earlier turns show. Markers outrank bare JSON."""
    starts = filter(prompt.__contains__, _possible_starts(frozenset(_TAG.findall(prompt))))
    possible = {format for start in starts for format in _by_signature_start()[start]}
    found = [
        (
            not hit[0].lstrip().startswith(("[{", "{", "[ ")) and bool(format.syntax.markers),
            len(hit[0]),
            format,
        )
        for format in filter(possible.__contains__, FORMATS)
        if (hit := _signature(format).search(prompt))
    ]
    return max(found, key=lambda one: one[:2])[2] if found else None
