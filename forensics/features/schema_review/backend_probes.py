"""What a grammar backend makes of a schema, found by compiling it and offering it values.

No keyword is known in advance to be refused or ignored. A keyword is refused if its part of the
schema compiles without it and not with it. It is ignored if a value that breaks this keyword
alone still passes, and enforced if such a value passes only without it. Where no value shows
either, nothing is said.
"""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Json
from forensics.domain.json_values import Path, decoded_or, value_at
from forensics.domain.quotes import as_json
from forensics.engines.grammars.backend import Backend
from forensics.engines.grammars.guidance import example_of
from forensics.engines.grammars.layouts import NoGrammar
from forensics.schemas.validation import Checker, Undecided
from forensics.schemas.walk import DEFINITIONS, TO_A_DEFINITION, definitions_of, subschemas

MAX_PARTS = 300
LONGEST_VALUE = 5000
_ANY_TYPE: tuple[Any, ...] = (None, True, 0, 1, -1, 7, 0.123, "", "a", "Z", "0", "? ?", [], {})
_NO_FORMAT = "? ?"
# Under these, a part without a type means something only together with its neighbours.
_FRAGMENTS = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}


@dataclass(frozen=True, slots=True)
class KeywordProbe:
    """`detail` is the backend's message, or the JSON value that shows it.

    `narrowed` is of a whole part and has no keyword: a value that it allows does not pass.
    """

    path: Path
    keyword: str
    effect: Literal["refused", "ignored", "enforced", "narrowed"]
    detail: str


class Prober:
    """Equal parts of schemas are common, and each is probed once."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._errors: dict[str, str | None] = {}
        self._tried: dict[str, list[KeywordProbe]] = {}

    def probe(self, schema: Json) -> list[KeywordProbe]:
        mended = deepcopy(schema)
        found = list(self._refused(mended)) if self._error(mended) else []
        if error := self._error(mended):
            return [*found, KeywordProbe((), "", "refused", error)]
        for path, part in list(subschemas(mended))[:MAX_PARTS]:
            if _FRAGMENTS.intersection(path[-2:]) and "type" not in part:
                continue
            if part.keys() == {"$ref"}:  # its target has a turn of its own
                continue
            # Deep references are slow to compile, and seldom matter to a part's own keywords.
            probes = self._probes(_alone(part, mended, depth=0 if "type" in part else 1))
            if any(probe.effect != "enforced" for probe in probes):
                probes = self._probes(_alone(part, mended))
            found += [replace(probe, path=path) for probe in probes]
        return found

    def _probes(self, part: Json) -> list[KeywordProbe]:
        if (key := as_json(part)) not in self._tried:
            self._tried[key] = []
            with suppress(NoGrammar, Undecided):  # a reference into the rest of the schema
                self._tried[key] = list(self._try_values(part))
        return self._tried[key]

    def _error(self, schema: Json) -> str | None:
        key = as_json(schema)
        if key not in self._errors:
            try:
                self._backend.accepts(schema, [])
                self._errors[key] = None
            except NoGrammar as error:
                self._errors[key] = str(error)
        return self._errors[key]

    def _refused(self, schema: Json) -> Iterator[KeywordProbe]:
        """Takes each refused keyword out of `schema`, from the inside outwards."""
        blanks: Json = {
            key: {name: {} for name in named} for key, named in definitions_of(schema).items()
        }
        for path, part in list(subschemas(schema))[:MAX_PARTS]:
            if not self._error(part | blanks):
                continue
            kept = dict(blanks)
            for keyword in sorted(part.keys() - set(DEFINITIONS), key=_structure_first):
                if error := self._error(kept | {keyword: part[keyword]}):
                    del part[keyword]
                    yield KeywordProbe(path, keyword, "refused", error)
                else:
                    kept[keyword] = part[keyword]

    def _try_values(self, schema: Json) -> Iterator[KeywordProbe]:
        valid, breaking = _sorted_values(schema)
        if refused := self._first(schema, valid, passes=False):
            yield KeywordProbe((), "", "narrowed", refused)
        for keyword, texts in breaking.items():
            without = {key: value for key, value in schema.items() if key != keyword}
            if passing := self._first(schema, texts, passes=True):
                yield KeywordProbe((), keyword, "ignored", passing)
            elif held := self._first(without, texts, passes=True):
                yield KeywordProbe((), keyword, "enforced", held)

    def _first(self, schema: Json, texts: list[str], *, passes: bool) -> str | None:
        accepted = self._backend.accepts(schema, texts) if texts else []
        return texts[accepted.index(passes)] if passes in accepted else None


def _alone(part: Json, whole: Json, depth: int = MAX_PARTS) -> Json:
    """The part with the definitions that it needs. Those beyond `depth` references allow anything."""
    needed: Json = {}
    part = {key: value for key, value in part.items() if key not in DEFINITIONS}
    waiting = [(part, depth)]
    for outer, left in waiting:
        for _, inner in subschemas(outer):
            if "$ref" not in inner:
                continue
            found = TO_A_DEFINITION.match(str(inner["$ref"]))
            if not found or (target := value_at(whole, found.groups())) is None:
                return {**definitions_of(whole), **part}
            if found[2] not in needed.setdefault(found[1], {}):
                needed[found[1]][found[2]] = target if left else {}
                waiting += [(target, left - 1)] if left else []
    return {**needed, **part}


def _structure_first(keyword: str) -> tuple[bool, bool, str]:
    return keyword != "type", keyword not in ("properties", "items"), keyword


def _sorted_values(schema: Json) -> tuple[list[str], dict[str, list[str]]]:
    """As JSON texts: values that are valid, and by keyword those that break it and no other."""
    checker = Checker("", {**definitions_of(schema), "properties": {"value": schema}})
    valid: list[str] = []
    breaking: dict[str, list[str]] = {}
    for value in _candidates(schema):
        broken = {one.schema_path for one in checker.violations({"value": value})}
        if not broken and _is_plainly_allowed(value, schema):
            valid.append(as_json(value))
        # A longer path leads into an inner part, which has its own turn.
        elif len(broken) == 1 and (len(path := broken.pop()) == 3 or "allOf" in path[2:3]):
            breaking.setdefault(str(path[2]), []).append(as_json(value))
    if "format" in schema and schema.get("type") == "string" and "enum" not in schema:
        breaking["format"] = [as_json(_NO_FORMAT)]  # validators take `format` as a note
    return valid, breaking


def _is_plainly_allowed(value: Any, schema: Json) -> bool:
    """Not what grammars refuse by design: undeclared or reordered keys, or 2.0 for 2."""
    if "type" not in schema or {"format", "properties", "items"} & schema.keys():
        return False
    return not (isinstance(value, float) and value.is_integer())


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
        item = _example(_alone(items, schema)) if isinstance(items, dict) else 0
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
            yield example | {key: _example(_alone(inner, schema))}
