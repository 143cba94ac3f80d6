"""A team's own schema: a mapping from native keys to its columns."""

import difflib
from collections.abc import Mapping
from typing import Any

from forensics.domain.errors import BadArgument
from forensics.domain.exchange import Json
from forensics.readers.entry import as_object, completion, objects, tool_call, unpacked
from forensics.readers.record import DEPLOYMENT_FIELDS, whole_number

_RECORD = (
    "id", "timestamp", "conversation_id", "deployment", "request", "prompt", "raw_output",
    "raw_chunks", "raw_token_ids", "raw_finish_reason", "response", "error", "expected",
    "tool_results", "status",
)  # fmt: skip
_REQUEST = ("messages", "tools", "tool_choice", "temperature", "max_tokens", "stop", "stream")
_MESSAGE = (
    "content",
    "reasoning",
    "tool_calls",
    "finish_reason",
    "prompt_tokens",
    "completion_tokens",
)
TARGETS = (*_RECORD, *_REQUEST, *_MESSAGE, *DEPLOYMENT_FIELDS[1:])
_TEXT = (
    "id",
    "conversation_id",
    "prompt",
    "raw_output",
    "content",
    "reasoning",
    "chat_template",
    "reference_template",
)


def checked_mapping(columns: Mapping[str, str] | None) -> dict[str, str]:
    for target in columns or ():
        if target.partition(".")[0] not in TARGETS:
            near = difflib.get_close_matches(target, TARGETS, 1)
            hint = f"Did you mean {near[0]}?" if near else f"Use one of: {', '.join(TARGETS)}."
            raise BadArgument(
                f"The mapping names {target!r}, which is no key of a record. Write KEY=YOUR_COLUMN."
                f" {hint}"
            )
    return dict(columns or {})


def from_row(row: Mapping[str, Any]) -> Json:
    """A table's row as an item: empty cells left out, JSON cells decoded, dotted names nested."""
    item: Json = {}
    for name, cell in row.items():
        if cell is not None and (cell != "" or name == "raw_output"):
            (
                _put(item, name, cell)
                if name.partition(".")[0] in _RECORD
                else item.setdefault(name, cell)
            )
    if item.get("raw_output") == "":
        del item["raw_output"]
    return item


def mapped(item: Json, columns: Mapping[str, str]) -> Json:
    if not columns:
        return item
    record = {
        key: value
        for key, value in item.items()
        if key not in columns.values() and (key in _RECORD or key not in TARGETS)
    }
    parts: Json = {}
    for target, source in columns.items():
        if (value := _get(item, source)) in (None, ""):
            continue
        if target in _MESSAGE:
            parts[target] = value
        else:
            group = (
                "request."
                if target in _REQUEST
                else "deployment."
                if target in DEPLOYMENT_FIELDS
                else ""
            )
            _put(record, group + target, value)
    if parts:
        calls = [
            (call.get("id"), as_object(call.get("function")) or call)
            for call in objects(parts.get("tool_calls"))
        ]
        message = {key: parts[key] for key in ("content", "reasoning") if key in parts}
        message["tool_calls"] = [
            tool_call(call_id, f.get("name"), f.get("arguments")) for call_id, f in calls
        ]
        tokens = (
            whole_number(parts.get("prompt_tokens")),
            whole_number(parts.get("completion_tokens")),
        )
        record["response"] = completion(message, parts.get("finish_reason"), tokens)
    return record


def _get(item: Any, source: str) -> Any:
    if source in item:
        return item[source]
    for step in source.split("."):
        item = unpacked(item)
        item = (
            item[int(step)]
            if isinstance(item, list) and step.isdigit() and int(step) < len(item)
            else as_object(item).get(step)
        )
    return item


def _put(record: Json, target: str, value: Any) -> None:
    *parents, last = target.split(".")
    for step in parents:
        record[step] = dict(as_object(record.get(step)))
        record = record[step]
    if isinstance(value, str) and last not in _TEXT:
        value = _typed(value) if target.startswith("request.") else unpacked(value)
    record[last] = {"name": value} if target == "deployment" and isinstance(value, str) else value


def _typed(cell: str) -> Any:
    if cell.strip().lower() in ("true", "false"):
        return cell.strip().lower() == "true"
    try:
        return float(cell.replace(",", ".")) if not cell.strip().isdigit() else int(cell)
    except ValueError:
        return unpacked(cell)
