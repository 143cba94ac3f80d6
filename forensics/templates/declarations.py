"""The tools as a prompt declares them, and whether a given constraint got there."""

import json
import re
from functools import lru_cache
from typing import Any

from forensics.domain.exchange import Json
from forensics.domain.quoting import as_json, code, quote
from forensics.domain.values import Path, decode_at, dotted
from forensics.domain.verdict import Violation
from forensics.formats.declared import branches, schema_at
from forensics.formats.literals import PYTHON, LiteralError, Notation, read_value
from forensics.schemas.tools import Tool, Toolset

_JSON_TOOL = re.compile(r"""\{\s*(["'])(?:name|description|parameters)\1\s*:""")
_GEMMA_TOOL = re.compile(r"declaration:([\w.:-]+)(?=\{)")
_FOREIGN = re.compile(r"map\[[\w ]*:|<nil>|\[object Object\]")


def declared_in(prompt: str) -> list[Json]:
    """The tool definitions that can be read back from a prompt, as request entries."""
    return [
        {"type": "function", "function": function} for function, _ in _definitions(prompt).values()
    ]


@lru_cache(maxsize=8)
def _definitions(prompt: str) -> dict[str, tuple[Json, tuple[int, int]]]:
    found: dict[str, tuple[Json, tuple[int, int]]] = {}
    position = 0
    for _ in range(2000):
        start = _JSON_TOOL.search(prompt, position)
        if not start:
            break
        position = start.end()
        try:
            as_python = start[1] == "'"
            value, end = (
                read_value(prompt, start.start(), PYTHON)
                if as_python
                else decode_at(prompt, start.start())
            )
        except (ValueError, LiteralError):
            continue
        schema = value.get("parameters")
        is_schema = isinstance(schema, dict) and (
            schema.get("type") in ("object", "dict") or "properties" in schema
        )
        if isinstance(value.get("name"), str) and (is_schema or "description" in value):
            found.setdefault(value["name"], (value, (start.start(), end)))
            position = end
    for start in _GEMMA_TOOL.finditer(prompt):
        try:
            value, end = read_value(prompt, start.end(), Notation('<|"|>'))
        except LiteralError:
            continue
        found.setdefault(
            start[1], ({**_lower_types(value), "name": start[1]}, (start.start(), end))
        )
    return found


def _lower_types(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        k: v.lower() if k == "type" and isinstance(v, str) else _lower_types(v)
        for k, v in value.items()
    }


def declaration_span(prompt: str, tool: Tool, tools: Toolset) -> tuple[int, int] | None:
    if known := _definitions(prompt).get(tool.name):
        return known[1]
    start = prompt.find(tool.name)
    if start < 0:
        return None
    # In a notation that we cannot read, the declaration runs to the next tool's at most.
    limit = start + 2 * len(as_json(tool.schema)) + len(tool.description) + 200
    described = (
        start
        + len(tool.name)
        + (len(tool.description) if tool.description in prompt[start:limit] else 0)
    )
    later = [prompt.find(name, described, limit) for name in tools.tools if name not in tool.name]
    turn = re.compile(r"<\|(?:im_end|end|eot_id|end_of_text|user)\|>|</tools>").search(
        prompt, start, limit
    )
    ends = [end for end in later if end > 0 and prompt[end - 20 : end].count(":") < 3]
    return start, min([*ends, turn.start() if turn else limit, len(prompt)])


def lost_constraint(prompt: str, tool: Tool, tools: Toolset, violation: Violation) -> str | None:
    """How the prompt fails to show the constraint that was violated; `None` if it shows it."""
    span = declaration_span(prompt, tool, tools)
    if span is None or not violation.path:
        return None
    text = prompt[span[0] : span[1]]
    if foreign := _FOREIGN.search(text):
        return f"prints the schema in another language's notation ({code(foreign[0])})"
    place = (code if violation.declared else quote)(dotted(violation.path))
    values = violation.constraint if violation.keyword == "enum" else [violation.constraint]
    if violation.keyword in ("enum", "const") and isinstance(values, list):
        if escaped := escaped_value(text, values):
            return f"shows the allowed values of {place} only as escapes: {code(escaped)}"
    known = _definitions(prompt).get(tool.name)
    if violation.keyword == "additionalProperties":
        parent = schema_at(tool.schema, violation.path[:-1])
        names = [name for b in branches(parent, tool.schema) for name in b.get("properties", ())]
        hidden = [
            n for n in names if not shows_argument(prompt, tool, tools, (*violation.path[:-1], n))
        ]
        return f"does not declare {code(hidden[0])}" if hidden else None
    if not shows_argument(prompt, tool, tools, violation.path):
        return f"does not declare {place}"
    if violation.keyword == "required":
        unmarked = known and not _has(known[0].get("parameters"), violation.path[:-1], "required")
        return f"does not mark {place} as required" if unmarked else None
    if known:
        shown = _has(known[0].get("parameters"), violation.path, violation.keyword)
    elif violation.keyword in ("type", "anyOf", "oneOf"):
        shown = not re.search(rf"\b{re.escape(str(violation.path[-1]))}\??: any\b", text)
    else:
        scalars = values if isinstance(values, list) else []
        shown = all(str(value) in text or as_json(value) in text for value in scalars)
    return None if shown else f"does not show {code(violation.keyword)} for {place}"


def escaped_value(text: str, values: list[Any]) -> str | None:
    for value in values:
        if isinstance(value, str) and value not in text and json.dumps(value)[1:-1] in text:
            return json.dumps(value)[1:-1] if not value.isascii() else None
    return None


def shows_argument(prompt: str, tool: Tool, tools: Toolset, path: Path) -> bool:
    """False only if the request declares the argument and the prompt's declaration does not."""
    span = declaration_span(prompt, tool, tools)
    if span is None or schema_at(tool.schema, path) is None:
        return True
    if known := _definitions(prompt).get(tool.name):
        return schema_at(known[0].get("parameters"), path) is not None
    text = prompt[span[0] : span[1]]
    return all(step in text for step in path if isinstance(step, str))


def _has(root: Any, path: Path, keyword: str) -> bool:
    kinds = ("type", "anyOf", "oneOf")
    for branch in branches(schema_at(root, path), root):
        if keyword in kinds and any(branch.get(kind) for kind in kinds):
            return True
        if branch.get(keyword) not in (None, [], ""):
            return True
    return False
