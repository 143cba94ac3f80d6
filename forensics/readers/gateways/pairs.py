"""Native records, request and response pairs under their usual names, and bodies by themselves."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

from forensics.domain.errors import BadRecord
from forensics.domain.exchange import Json
from forensics.readers.apis.bodies import exchange_record, is_request, is_response
from forensics.readers.apis.stream import is_stream
from forensics.readers.files.columns import flat_response, request_field
from forensics.readers.log_entry import as_object, first_of, objects, present, unpacked
from forensics.readers.native_record import DEPLOYMENT_FIELDS, whole_number
from forensics.readers.timestamps import to_time
from forensics.readers.trajectories.message_lists import has_turns, is_finished

# Each in the order in which they are tried. The value's shape decides, not the name alone.
_REQUEST_KEYS = (
    "request_body", "requestBody", "req", "req_body", "request_json", "request_data", "input",
    "inputs", "kwargs", "payload", "params", "body",
)  # fmt: skip
_RESPONSE_KEYS = (
    "response_body", "responseBody", "res", "resp", "res_body", "resp_body", "response_json",
    "response_data", "response_text", "response_obj", "output", "outputs", "completion", "result",
    "body", "payload", "sse", "stream", "chunks", "events",
)  # fmt: skip
_TIME_KEYS = ("time", "ts", "@timestamp", "created_at", "start_time", "startTime")
_STATUS_KEYS = ("status_code", "statusCode", "http_status", "response_status", "status")
_REQUEST_FIELDS = (
    "model", "messages", "tools", "tool_choice", "parallel_tool_calls", "temperature", "top_p",
    "max_tokens", "max_completion_tokens", "stop", "stream", "response_format",
)  # fmt: skip


def is_pair(item: Json) -> bool:
    if item.get("request") is not None or item.get("raw_output") is not None:
        return True
    if "done" in item or item.get("object") == "response":  # a body with a key of such a name
        return False
    if isinstance(item.get("response"), dict):
        return True
    if key := _request_key(item):  # beside an agent's input, its output may be the whole run
        return _response_key(item) is not None or not has_turns(item | {key: None})
    if item.get("error") is not None:
        # Any program's log may have an `error`, so the rest has to look like ours.
        is_bare = item.keys() <= {"error", "id", "timestamp", "status", "conversation_id"}
        is_request_of_ours = ("deployment" in item or "messages" in item) and not is_finished(item)
        if is_bare or is_request_of_ours:
            return True
    if "messages" in item:
        key = _response_key(item)
        is_final_text = key == "response" and is_finished(item) and not _is_answer(item[key])
        return key is not None and not is_final_text
    return any(_is_answer(item.get(key)) for key in ("response", *_RESPONSE_KEYS))


def read_pair(item: Json) -> Iterator[Json]:
    request_key, response_key = _request_key(item), _response_key(item)
    rest = item.copy()
    for key in filter(None, (request_key, response_key)):
        rest.pop(key, None)
    request = item[request_key] if request_key else None
    if request is None and "messages" in item:
        request = {key: request_field(key, rest.pop(key)) for key in _REQUEST_FIELDS if key in rest}
    if "timestamp" not in rest:
        rest["timestamp"] = _other_time(item)
    if "deployment" not in rest:
        flat = {key: item[key] for key in DEPLOYMENT_FIELDS[1:] if isinstance(item.get(key), str)}
        rest["deployment"] = flat or None
    rest.pop("response", None)
    response = item[response_key] if response_key else _flat_reply(item)
    record = exchange_record(request, response, _status(item), **rest)
    if record.get("id") is None:
        record |= present(id=first_of(item, "request_id", "requestId"))
    yield record


def _flat_reply(item: Json) -> Json | None:
    """Text alone could be the raw output or the right answer, and its calls could be anywhere."""
    if item.get("error") or item.get("raw_output") is not None:
        return None
    text = first_of(item, "content", "response_text", "output_text")
    if not objects(item.get("tool_calls")):
        offers_tools = as_object(item.get(_request_key(item) or "")).get("tools")
        if not text or not (
            "tool_calls" in item or (item.get("finish_reason") and not offers_tools)
        ):
            return None
    thought = first_of(item, "reasoning", "reasoning_content", "reasoning_text", "thinking_text")
    return flat_response(
        as_object(item.get("usage")) | item | present(content=text, reasoning=thought)
    )


def _request_key(item: Json) -> str | None:
    if item.get("request") is not None:
        return "request"
    for key in _REQUEST_KEYS:
        if key in item and is_request(as_object(item[key])):
            return key
    return None


def _response_key(item: Json) -> str | None:
    if item.get("response") not in (None, ""):
        return "response"
    refused = (_status(item) or 0) >= 400
    for key in _RESPONSE_KEYS:
        if not (value := item.get(key)) or isinstance(value, bool):
            continue
        body = as_object(value)
        if _is_answer(value) or "error" in body or body.get("object") == "error":
            return key
        if body.get("role") == "assistant" or (refused and not is_request(body)):
            return key
    is_reply = (isinstance(one, dict) and one.get("role") == "assistant" for one in item.values())
    return next(compress(item, is_reply), None) if _request_key(item) else None


def _is_answer(value: Any) -> bool:
    value = unpacked(value)
    if isinstance(value, list):
        first = next(iter(objects(value)), {})
        return is_response(first) or (bool(value) and is_stream(str(value[0])))
    return is_stream(value) if isinstance(value, str) else is_response(as_object(value))


def _status(item: Json) -> int | None:
    for key in _STATUS_KEYS:
        if key in item and (status := whole_number(item[key])):
            return status
    return None


def _other_time(item: Json) -> Any:
    """A time under another name. If it is no date it may be a duration, and is left alone."""
    for key in _TIME_KEYS:
        try:
            moment = to_time(item.get(key))
        except BadRecord:
            continue
        if moment and moment.year > 2000:
            return item[key]
    return None


def is_body(item: Json) -> bool:
    return is_response(item) or is_request(item)


def read_body(item: Json) -> Iterator[Json]:
    """A request or a response by itself."""
    yield exchange_record(None, item) if is_response(item) else exchange_record(item, None)
