"""Native records, request and response pairs under their usual names, and OpenAI batch files."""

from collections.abc import Iterator

from forensics.domain.exchange import Json
from forensics.readers.apis.bodies import exchange_record, is_request, is_response
from forensics.readers.apis.stream import is_sse
from forensics.readers.entry import as_object, first_of, note, objects, present, unpacked
from forensics.readers.record import ESSENTIAL

_REQUEST = (
    "request",
    "request_body",
    "requestBody",
    "req",
    "request_json",
    "input",
    "kwargs",
    "payload",
    "params",
    "body",
)
_RESPONSE = (
    "response",
    "response_body",
    "responseBody",
    "res",
    "resp",
    "response_json",
    "output",
    "completion",
    "result",
    "body",
    "sse",
    "stream",
    "chunks",
    "events",
)
_TIME = ("timestamp", "time", "ts", "@timestamp", "created_at", "start_time", "startTime")
_STATUS = ("status", "status_code", "statusCode", "http_status", "response_status")
_REQUEST_FIELDS = (
    "model",
    "messages",
    "tools",
    "tool_choice",
    "temperature",
    "top_p",
    "max_tokens",
    "stop",
    "stream",
    "response_format",
)


def _request_key(item: Json) -> str | None:
    if item.get("request") is not None:
        return "request"
    return next((key for key in _REQUEST if key in item and is_request(as_object(item[key]))), None)


def _response_key(item: Json) -> str | None:
    if item.get("response") not in (None, ""):
        return "response"
    for key in _RESPONSE:
        value = unpacked(item.get(key))
        body = value if isinstance(value, dict) else next(iter(objects(value)), {})
        is_error = body.get("object") == "error" or "error" in body
        if is_response(body) or is_error or (isinstance(value, str) and is_sse(value)):
            return key
    return None


def is_pair(item: Json) -> bool:
    if any(item.get(key) is not None for key in ("request", "raw_output")) or isinstance(
        item.get("response"), dict
    ):
        return True
    if item.get("error") is not None and (
        item.keys() <= {"error", "id", "timestamp", "status"} or "deployment" in item
    ):
        return True
    with_messages = isinstance(unpacked(item.get("messages")), list)
    return bool(
        _request_key(item)
        or (
            (key := _response_key(item))
            and (with_messages or key != "body")
            and ("error" not in as_object(item[key]) or with_messages)
        )
    )


def read_pair(item: Json) -> Iterator[Json]:
    request_key, response_key = _request_key(item), _response_key(item)
    rest = {
        key: value
        for key, value in item.items()
        if key not in (request_key, response_key, "request", "response", "status")
    }
    request = item[request_key] if request_key else None
    if request is None and "messages" in item:
        request = {
            key: unpacked(rest.pop(key)) for key in _REQUEST_FIELDS if rest.get(key) is not None
        }
    if "timestamp" not in rest:
        rest |= present(timestamp=first_of(item, *_TIME))
    if (
        response_key is None
        and (first_of(item, *_STATUS) or 0) != 200
        and isinstance(item.get("body"), str)
        and request_key != "body"
    ):
        response_key = "body"
    record = exchange_record(
        request, item[response_key] if response_key else None, first_of(item, *_STATUS), **rest
    )
    record |= present(status=item.get("status"))
    if record.get("id") is None:
        record |= present(id=first_of(item, "request_id", "requestId"))
    yield record if any(key in record for key in ESSENTIAL) else item


def is_body(item: Json) -> bool:
    return is_response(item) or is_request(item)


def read_body(item: Json) -> Iterator[Json]:
    """A request or a response by itself."""
    yield exchange_record(None, item) if is_response(item) else exchange_record(item, None)


def is_batch(item: Json) -> bool:
    return "custom_id" in item and ("body" in item or "response" in item or "error" in item)


def read_batch(item: Json) -> Iterator[Json]:
    """Input and output lines are joined later, by `custom_id`."""
    reply = as_object(item.get("response"))
    record = exchange_record(
        item.get("body"),
        reply.get("body") or None,
        reply.get("status_code"),
        custom_id=item["custom_id"],
    )
    if error := item.get("error"):
        inner = as_object(as_object(error).get("error") or error)
        record["error"] = {
            "status": reply.get("status_code") or inner.get("code"),
            "message": inner.get("message", error),
        }
    if "id" not in record:
        record["id"] = item["custom_id"]
        note(record, "lacks", "id")
    note(record, "aliases", f"batch:{item['custom_id']}")
    yield record
