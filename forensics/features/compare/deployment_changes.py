"""What differs between two sides in how the model was served and asked."""

import difflib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Json
from forensics.domain.secrets import mask
from forensics.features.compare.judged_traffic import Side
from forensics.store.deployment_labels import template_id
from forensics.views.text import logged

_MOST_LINES, _MOST_SHOWN = 12, 5
_UNKNOWN, _NOT_SET = "unknown", "not set"
_NAMES = (
    "model", "engine", "engine_version", "tool_parser", "reasoning_parser", "chat_template", "tool_choice",
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class DeploymentChange:
    field: str
    baseline: str
    candidate: str
    lines: tuple[str, ...] = ()  # of a template: those removed (-) and added (+)
    is_logged: bool = False  # whether the values are free text, and not names or numbers

    def shown(self) -> Self:
        lines = tuple(line[:1] + logged(line[1:]) for line in self.lines)
        if not self.is_logged:
            return replace(self, lines=lines)
        before, after = (
            one if one in (_UNKNOWN, _NOT_SET) else logged(one)
            for one in (self.baseline, self.candidate)
        )
        return replace(self, baseline=before, candidate=after, lines=lines)

    def to_dict(self) -> Json:
        sides = {"baseline": self.baseline, "candidate": self.candidate}
        return {"field": self.field, **sides, "lines": list(self.lines)}


def changes(baseline: Side, candidate: Side) -> list[DeploymentChange]:
    found = list(_fields(baseline.served, candidate.served))
    if baseline.settings and candidate.settings:  # both logs hold requests
        found += _fields(baseline.settings, candidate.settings)
    return [*found, *_tools(baseline, candidate)]


def _fields(
    baseline: dict[str, set[str]], candidate: dict[str, set[str]]
) -> Iterator[DeploymentChange]:
    for field in baseline | candidate:
        before, after = baseline.get(field, set()), candidate.get(field, set())
        if field not in ("name", "reference_template") and before != after:
            lines = _lines(field, before, after)
            is_free = any(one.startswith(('"', "[", "{")) for one in before | after)
            sides = _shown(field, before), _shown(field, after)
            yield DeploymentChange(field, *sides, lines, is_free and field not in _NAMES)


def _shown(field: str, values: set[str]) -> str:
    texts = sorted(_one_shown(field, value) for value in values)
    more = f" and {len(texts) - _MOST_SHOWN} more" if len(texts) > _MOST_SHOWN else ""
    return ", ".join(texts[:_MOST_SHOWN]) + more or _UNKNOWN


def _one_shown(field: str, written: str) -> str:
    value = json.loads(written)
    if value is None:
        return _NOT_SET
    if field == "chat_template":
        return template_id(value) or _NOT_SET
    return mask(value if isinstance(value, str) else written)[:120]


def _lines(field: str, before: set[str], after: set[str]) -> tuple[str, ...]:
    old, new = before - after or before, after - before
    if field != "chat_template" or len(old) != 1 or len(new) != 1:
        return ()
    source, target = (str(json.loads(min(one))).split("\n") for one in (old, new))
    lines = list(difflib.unified_diff(source, target, n=0, lineterm=""))[2:]
    changed = [mask(line)[:200] for line in lines if not line.startswith("@@")]
    if len(changed) > _MOST_LINES:
        return (*changed[:_MOST_LINES], f"… {len(changed) - _MOST_LINES} more lines")
    return tuple(changed)


def _tools(baseline: Side, candidate: Side) -> Iterator[DeploymentChange]:
    before, after = baseline.tools, candidate.tools
    if not before or not after:
        return
    if before.keys() != after.keys():
        yield DeploymentChange(
            "tools on one side", _names(before.keys() - after), _names(after.keys() - before)
        )
    if redefined := {name for name in before.keys() & after if before[name] != after[name]}:
        yield DeploymentChange(
            "tools redefined", _names(redefined), "another description or schema"
        )


def _names(names: set[str]) -> str:
    return _shown("tools", set(map(json.dumps, names))) if names else "none"
