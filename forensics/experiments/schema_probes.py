"""What a grammar backend makes of a schema, found by compiling it and offering it values.

No keyword is known in advance to be refused or ignored. A keyword is refused if its part of the
schema compiles without it and not with it. It is ignored if a value that breaks this keyword
alone still passes.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal

from forensics.domain.exchange import Json
from forensics.domain.quoting import as_json
from forensics.domain.values import Path, decoded_or
from forensics.engines.grammars.backend import Backend
from forensics.engines.grammars.guidance import example_of
from forensics.engines.grammars.layouts import NoGrammar
from forensics.schemas.subschemas import DEFINITIONS, definitions_of, subschemas
from forensics.schemas.validation import Checker, Undecided

MAX_PARTS = 300
LONGEST_VALUE = 5000
_ANY_TYPE: tuple[Any, ...] = (None, True, 0, 1, -1, 7, 0.123, "", "a", "Z", "0", "? ?", [], {})
_NO_FORMAT = "? ?"


@dataclass(frozen=True, slots=True)
class Probe:
    """`detail` is the backend's message, or the JSON value that shows it."""

    path: Path
    keyword: str
    effect: Literal["refused", "ignored"]
    detail: str


class Prober:
    """Equal parts of schemas are common, and each is probed once."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._errors: dict[str, str | None] = {}
        self._passing: dict[str, dict[str, str]] = {}

    def probe(self, schema: Json) -> list[Probe]:
        mended = deepcopy(schema)
        found = list(self._refused(mended)) if self._error(mended) else []
        if error := self._error(mended):
            return [*found, Probe((), "", "refused", error)]
        for path, part in list(subschemas(mended))[:MAX_PARTS]:
            passing = self._ignored(part, definitions_of(mended))
            found += [Probe(path, key, "ignored", value) for key, value in passing.items()]
        return found

    def _error(self, schema: Json) -> str | None:
        key = as_json(schema)
        if key not in self._errors:
            try:
                self._backend.accepts(schema, [])
                self._errors[key] = None
            except NoGrammar as error:
                self._errors[key] = str(error)
        return self._errors[key]

    def _refused(self, schema: Json) -> Iterator[Probe]:
        """Takes each refused keyword out of `schema`, from the inside outwards."""
        blanks = {key: {name: {} for name in all} for key, all in definitions_of(schema).items()}
        for path, part in list(subschemas(schema))[:MAX_PARTS]:
            if not self._error(part | blanks):
                continue
            kept = dict(blanks)
            for keyword in sorted(part.keys() - set(DEFINITIONS), key=_structure_first):
                if error := self._error(kept | {keyword: part[keyword]}):
                    del part[keyword]
                    yield Probe(path, keyword, "refused", error)
                else:
                    kept[keyword] = part[keyword]

    def _ignored(self, part: Json, definitions: Json) -> dict[str, str]:
        """By keyword, a value that breaks it and passes."""
        alone = {**definitions, **part}
        key = as_json(alone)
        if key not in self._passing:
            self._passing[key] = {}
            for keyword, texts in _witnesses(part, definitions).items():
                try:
                    accepted = self._backend.accepts(alone, texts)
                except NoGrammar:  # a reference into the rest of the schema
                    break
                if any(accepted):
                    self._passing[key][keyword] = texts[accepted.index(True)]
        return self._passing[key]


def _structure_first(keyword: str) -> tuple[bool, bool, str]:
    return keyword != "type", keyword not in ("properties", "items"), keyword


def _witnesses(part: Json, definitions: Json) -> dict[str, list[str]]:
    """By keyword, JSON texts that break it and no other. A note such as `title` has none."""
    checker = Checker("", {**definitions, "properties": {"value": part}})
    found: dict[str, list[str]] = {}
    for value in _candidates({**definitions, **part}):
        try:
            broken = {one.schema_path for one in checker.violations({"value": value})}
        except Undecided:
            return {}
        # A longer path leads into an inner part, which has its own turn.
        if len(broken) == 1 and len(path := broken.pop()) == 3:
            found.setdefault(str(path[-1]), []).append(as_json(value))
    if "format" in part and part.get("type") == "string" and "enum" not in part:
        found["format"] = [as_json(_NO_FORMAT)]  # validators take `format` as a note
    return found


def _example(schema: Json) -> Any:
    return decoded_or(example_of(schema) or "")


def _candidates(schema: Json) -> Iterator[Any]:
    """Values of every type, and others close to what the schema allows."""
    yield from _ANY_TYPE
    numbers = [v for v in schema.values() if isinstance(v, int | float) and not isinstance(v, bool)]
    for number in numbers:
        yield from (number, number - 1, number + 1, number * 1.5)
    sizes = {int(n) + step for n in numbers for step in (-1, 1) if 0 < n < LONGEST_VALUE} | {1, 2}
    example = _example(schema)
    if isinstance(example, str):
        yield from (example + "?", "?" + example)
        yield from ((example + (example[-1:] or "a") * size)[:size] for size in sizes)
    elif isinstance(example, list):
        items = schema.get("items")
        item = _example({**definitions_of(schema), **items}) if isinstance(items, dict) else 0
        yield from ([item] * size for size in sizes)
        yield from (list(range(size)) for size in sizes)
        yield from ([str(index) for index in range(size)] for size in sizes)
    elif isinstance(example, dict):
        yield from _near_objects(schema, example)


def _near_objects(schema: Json, example: Json) -> Iterator[Json]:
    for key in example:
        yield {name: value for name, value in example.items() if name != key}
    for value in (0, "a"):
        yield example | {"? ?": value}
    properties = schema.get("properties")
    for key, inner in properties.items() if isinstance(properties, dict) else ():
        if key not in example and isinstance(inner, dict):
            yield example | {key: _example({**definitions_of(schema), **inner})}
