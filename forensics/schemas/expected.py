"""Comparing calls with `expected`. Parallel calls match in any order."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from forensics.domain.exchange import Call, Json
from forensics.domain.json_values import Path, dotted, same
from forensics.formats.attempt import Schemas
from forensics.formats.declared_types import schema_at

# A question mark of any script, or the usual English ways to ask without one.
_ASKS = re.compile(
    r"[?？؟](?![\w=&])|[？؟¿]|\blet (?:me|us) know\b|\b(?:I|we)(?:'ll| will| would)? need\b"
    r"|\b(?:please|kindly)"
    r" (?:provide|tell|give|share|send|specify|confirm|clarify|enter|approve|reply)",
    re.I,
)


class _Absent:
    def __repr__(self) -> str:
        return "absent"


ABSENT: Any = _Absent()


class Difference(Struct, frozen=True):
    path: Path
    got: Any  # `ABSENT` if the argument is missing
    due: Any  # `ABSENT` if it should not be there


class Comparison(Struct, frozen=True):
    missing: tuple[Json, ...] = ()
    extra: tuple[int, ...] = ()  # positions among the calls
    different: tuple[tuple[int, Difference], ...] = ()

    def __bool__(self) -> bool:
        """Whether anything differs."""
        return bool(self.missing or self.extra or self.different)


def names_of(expected_call: Json) -> list[str]:
    name = expected_call["name"]
    return name if isinstance(name, list) else [name]


def pair_up(left: int, right: int, fits: Callable[[int, int], bool]) -> dict[int, int]:
    """As many pairs as can be made, each item in one pair at most: left position to right."""
    options = [[j for j in range(right) if fits(i, j)] for i in range(left)]
    holder: dict[int, int] = {}

    def place(i: int, tried: set[int]) -> bool:
        for j in sorted(options[i], key=holder.__contains__):
            if j not in tried and len(tried) < 200:
                tried.add(j)
                if j not in holder or place(holder[j], tried):
                    holder[j] = i
                    return True
        return False

    for i in range(left):
        place(i, set())
    return {i: j for j, i in holder.items()}


def compare(calls: Sequence[Call], expected: Json, schemas: Schemas) -> Comparison:
    due = expected["calls"]
    loose = expected.get("strings") == "loose"

    def differences(i: int, j: int) -> list[Difference]:
        arguments = calls[i].arguments
        found = list(_forbidden(arguments, due[j].get("forbid") or (), ()))
        if due[j].get("arguments") is None:
            return found
        root = (schemas or {}).get(calls[i].name)
        return found + _differences(arguments, due[j]["arguments"], (), root, loose)

    def named(i: int, j: int) -> bool:
        return calls[i].name in names_of(due[j])

    pairs = pair_up(len(calls), len(due), lambda i, j: named(i, j) and not differences(i, j))
    missing = [j for j in range(len(due)) if j not in pairs.values()]
    extra, different = [], []
    for i in (i for i in range(len(calls)) if i not in pairs):
        near = {j: differences(i, j) for j in missing if named(i, j)}
        if near:
            closest = min(near, key=lambda j: len(near[j]))
            missing.remove(closest)
            different += [(i, difference) for difference in near[closest]]
        else:
            extra.append(i)
    return Comparison(tuple(due[j] for j in missing), tuple(extra), tuple(different))


def unasked(expected: Json, answer: str) -> str | None:
    """What the answer should have asked the user for, if it asks for nothing."""
    if _ASKS.search(answer):
        return None
    if expected.get("approval"):
        return "a request for approval"
    return "a question back" if expected.get("question") else None


def named_paths(due: Any, path: Path = ()) -> Iterator[Path]:
    """The way to every argument that expected arguments name, outermost first."""
    if _is_choice(due):
        for one in due["$one_of"]:
            yield from named_paths(one, path)
    elif isinstance(due, list):
        for index, one in enumerate(due):
            yield from named_paths(one, (*path, index))
    elif isinstance(due, dict) and not _is_anything(due):
        for key, one in due.items():
            yield (*path, key)
            yield from named_paths(one, (*path, key))


def _forbidden(value: Any, names: Sequence[str], path: Path) -> Iterator[Difference]:
    """`a.b` names `b` inside `a`, or inside any item of `a`. A null counts as left out."""
    if not names or value is None:
        return
    if dotted(tuple(step for step in path if isinstance(step, str))) in names:
        yield Difference(path, value, ABSENT)
    elif isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _forbidden(inner, names, (*path, step))


def _is_anything(due: Any) -> bool:
    return isinstance(due, dict) and due.get("$any") is True


def _is_choice(due: Any) -> bool:
    return isinstance(due, dict) and isinstance(due.get("$one_of"), list)


def _differences(got: Any, due: Any, path: Path, root: Any, loose: bool) -> list[Difference]:
    if _is_anything(due):
        is_lacking = (got is ABSENT or got is None) and not due.get("$optional")
        return [Difference(path, got, due)] if is_lacking else []
    if _is_choice(due):
        if got is ABSENT and due.get("$optional"):
            return []
        tries = [_differences(got, one, path, root, loose) for one in due["$one_of"]]
        return min(tries, key=len) if tries else [Difference(path, got, ABSENT)]
    if isinstance(got, dict) and isinstance(due, dict):
        return [
            difference
            for key in {**due, **got}
            for difference in _differences(
                got.get(key, ABSENT), due.get(key, ABSENT), (*path, key), root, loose
            )
        ]
    if isinstance(got, list) and isinstance(due, list) and len(got) == len(due):
        return [
            difference
            for index, (one, other) in enumerate(zip(got, due, strict=True))
            for difference in _differences(one, other, (*path, index), root, loose)
        ]
    if got is ABSENT or due is ABSENT:
        # Leaving an argument out is the same as giving its default, or null where it has none.
        default = (schema_at(root, path) or {}).get("default")
        equal = not loose and same(due if got is ABSENT else got, default)
    elif loose and isinstance(got, str) and isinstance(due, str):
        equal = _plain(got) == _plain(due)
    else:
        equal = same(got, due)
    return [] if equal else [Difference(path, got, due)]


def _plain(text: str) -> str:
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')
