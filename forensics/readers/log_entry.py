"""What a reader yields, and how readers pick at JSON that may have any shape."""

import json
import re
from typing import Any

import msgspec
from msgspec import Struct

from forensics.domain.errors import BadRecord
from forensics.domain.exchange import Json
from forensics.domain.json_values import storable, too_deep

MAX_NESTING = 200
# What a reader raises when a field that it relies on has another shape.
MISSHAPEN = (TypeError, AttributeError, LookupError, ValueError, OverflowError, RecursionError)


class Entry(Struct, frozen=True):
    """A native record, or the `reason` why this line gives none. `text` is the line itself."""

    line: int
    kind: str
    record: Json | None = None
    text: bytes | None = None
    reason: str | None = None
    is_open: bool = False  # the log ended, and later lines might have changed it
    ends_file: bool = False  # nothing after this rejected line could be read


def parse_json(data: bytes | str) -> Any:
    """Fast where it can be, and lenient about NaN and lone surrogates. Raises `BadRecord`."""
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError):
        return _leniently(data)


def _leniently(data: bytes | str) -> Any:
    try:
        value = json.loads(data.decode() if isinstance(data, bytes) else data)
        if not isinstance(value, dict | list) or not too_deep(value, MAX_NESTING):
            return storable(value)
    except UnicodeDecodeError as error:
        raise BadRecord(f"byte {error.start + 1} is not UTF-8; save the log as UTF-8") from None
    except json.JSONDecodeError as error:
        raise BadRecord(_not_json(error)) from None
    except ValueError:
        raise BadRecord("a number has more than 4,300 digits; write it as a string") from None
    except RecursionError:
        pass
    raise BadRecord(f"nested more than {MAX_NESTING} deep, which no real record is")


def _not_json(error: json.JSONDecodeError) -> str:
    problem = f"not JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
    if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
        return f"{problem}; the line breaks off, so it was cut or is still being written"
    return f"{problem}; fix or remove it"


def unpacked(value: Any) -> Any:
    """A value that may have been stored as a JSON string."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return parse_json(value)
        except BadRecord:
            return value
    return value


def as_object(value: Any) -> Json:
    if type(value) is dict:
        return value
    value = unpacked(value)
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[Json]:
    value = unpacked(value)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def first_of(item: Json, *keys: str) -> Any:
    return next((item[key] for key in keys if item.get(key) not in (None, "", {})), None)


def under(item: Json, key: re.Pattern[str]) -> Any:
    """The value of the first key that fits the pattern."""
    return next((value for name, value in item.items() if key.fullmatch(name)), None)


def present(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def note(record: Json, key: str, *values: str) -> None:
    """Add to one of the lists in the record's `capture`."""
    if values:
        capture = record["capture"] = dict(record.get("capture") or {})
        capture[key] = list(dict.fromkeys([*(capture.get(key) or ()), *values]))


def tool_call(call_id: Any, name: Any, arguments: Any) -> Json:
    if not isinstance(arguments, str):
        arguments = json.dumps({} if arguments is None else arguments, ensure_ascii=False)
    return present(id=call_id, type="function", function={"name": name, "arguments": arguments})


def function_tool(name: Any, description: Any, parameters: Any, strict: Any = None) -> Json:
    function = present(name=name, description=description, parameters=parameters, strict=strict)
    return {"type": "function", "function": function}


def completion(
    message: Json, finish: Any, tokens: tuple[Any, Any] = (None, None), **more: Any
) -> Json:
    usage = present(prompt_tokens=tokens[0], completion_tokens=tokens[1])
    choice = {"message": {"role": "assistant", **message}, "finish_reason": finish}
    return {**present(**more), "choices": [choice], **present(usage=usage or None)}
