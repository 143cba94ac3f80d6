"""The native record: checking one, and turning it into an `Exchange`."""

import json
import re
from collections.abc import Iterator
from dataclasses import fields
from functools import lru_cache
from typing import Any

from forensics.domain.changed_copy import replace
from forensics.domain.errors import BadRecord
from forensics.domain.exchange import (
    NO_PARSER,
    BadField,
    Capture,
    Deployment,
    Exchange,
    Json,
    Overflow,
    Request,
    Response,
    ServerError,
    ToolResult,
)
from forensics.domain.json_values import MAX_DEPTH, decoded_or, encoded, fails_for_depth
from forensics.domain.messages import calls_of, reasoning_of, text_of
from forensics.domain.quotes import as_json
from forensics.formats.declared_types import json_type
from forensics.readers.result_envelopes import opened
from forensics.readers.timestamps import to_time
from forensics.servers.profiles import signed_by

ESSENTIAL = ("request", "response", "error", "raw_output")
DEPLOYMENT_FIELDS = tuple(field.name for field in fields(Deployment))
_NUMBERS = ("temperature", "top_p", "repetition_penalty", "frequency_penalty", "presence_penalty")
_AMBIGUOUS_TIME = (
    "the day and the month of `timestamp` could be either way round, so the time is left empty;"
    " write it as 2026-12-07T14:03:39Z"
)
_NOT_A_NUMBER = "`{}` is not a number, and is ignored"
_WHOLE = Capture()
_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}


def checked(holder: Json, key: str, kind: type, place: str = "") -> Any:
    value = holder.get(key)
    if value is None or isinstance(value, kind):
        return value
    raise BadRecord(
        f"`{place}{key}` is of type {json_type(value)}; write it as {_KINDS[kind]}, or leave it out"
    )


def _objects(holder: Json, key: str, place: str = "") -> list[Json]:
    items: list[Any] = checked(holder, key, list, place) or []
    for item in items:
        if not isinstance(item, dict):
            index = list(map(id, items)).index(id(item))
            raise BadRecord(
                f"`{place}{key}[{index}]` is of type {json_type(item)}; write it as an object"
            )
    return items


def whole_number(value: Any) -> int | None:
    if value is None:
        return None
    if isinstance(value, str) and re.fullmatch(r"\d{1,18}(\.0*)?", value.strip()):
        value = float(value) if "." in value else int(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 2**62:
        return None
    return int(value)


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else as_json(value)


def to_exchange(record: Any) -> Exchange:
    if not isinstance(record, dict):
        raise BadRecord(f"a record is a JSON object, and this is of type {json_type(record)}")
    if record.get("request") is None and all(record.get(key) is None for key in ESSENTIAL):
        raise BadRecord("a record needs one of `request`, `response`, `error` or `raw_output`")
    chunks = checked(record, "raw_chunks", list)
    if chunks and not all(isinstance(chunk, str) for chunk in chunks):
        raise BadRecord(
            "`raw_chunks` contains something other than strings; token ids go in `raw_token_ids`"
        )
    raw = checked(record, "raw_output", str)
    response = checked(record, "response", dict) or {}
    choices = _choices(response)
    request = to_request(checked(record, "request", dict) or {})
    capture = _capture(checked(record, "capture", dict))
    deployment = to_deployment(deployment_fields(record))
    error = _error(record.get("error") or (None if choices else error_in(response)))
    if error and error.status == 400 and "error_message" in capture.lacks:
        lacks_parser = deployment.server == "vllm" and deployment.tool_parser == NO_PARSER
        may_offer_tools = bool(request.tools) or not request.messages
        error = replace(error, fits_no_parser=lacks_parser and may_offer_tools)
    written = record.get("timestamp", response.get("created"))
    time = to_time(written)
    return Exchange(
        id=_text(record.get("id", response.get("id"))),
        timestamp=time,
        conversation_id=_text(record.get("conversation_id")),
        deployment=deployment,
        request=request if "stream" not in capture.lacks else replace(request, stream=None),
        prompt=checked(record, "prompt", str),
        raw_output="".join(chunks) if raw is None and chunks else raw,
        raw_chunks=tuple(chunks) if chunks else None,
        raw_finish_reason=checked(record, "raw_finish_reason", str),
        response=choices[0] if choices else None,
        other_choices=tuple(choices[1:]),
        error=error,
        expected=_expected(record.get("expected")),
        tool_results=tuple(map(_tool_result, _objects(record, "tool_results"))),
        capture=capture,
        unread=(_AMBIGUOUS_TIME,) * bool(written and not time) + _not_numbers(request.body),
    )


def _as_text(body: Json) -> list[str]:
    """The keys that should have a number, and have a string."""
    if body.keys().isdisjoint(_NUMBERS):
        return []
    return [key for key in _NUMBERS if type(body.get(key)) is str]


def _not_numbers(body: Json) -> tuple[str, ...]:
    return tuple(map(_NOT_A_NUMBER.format, _as_text(body)))


def _with_numbers(body: Json) -> Json:
    """Servers take `"0.7"` for a number, and tables store numbers so."""
    for key in _as_text(body):
        if type(number := decoded_or(body[key])) in (int, float):
            body = body | {key: number}
    return body


def deployment_fields(record: Json) -> Json:
    """The record's `deployment`, with what its request and response give away."""
    given: Json = checked(record, "deployment", dict) or {}
    known = {key: given[key] for key in filter(given.__contains__, DEPLOYMENT_FIELDS)}
    request, response = _body(record, "request"), _body(record, "response")
    if not known.get("model"):
        model = request.get("model") or response.get("model")
        if isinstance(model, str):
            known["model"] = model
    signed = signed_by(str(response.get("system_fingerprint")))
    if signed and ("engine" not in known or _is_same_engine(known["engine"], signed["engine"])):
        known = signed | known
    elif _is_ollamas(record.get("error")):
        known.setdefault("engine", "ollama")
    return known


def _is_same_engine(stated: object, signed: str) -> bool:
    return Deployment(engine=str(stated)).server == Deployment(engine=signed).server


def _is_ollamas(error: Any) -> bool:
    """Ollama names a model by its registry, even one that was imported from a file."""
    return error is not None and "ollama.ai/" in str(error)


def _body(record: Json, key: str) -> Json:
    body = record.get(key)
    return body if isinstance(body, dict) else {}


def to_deployment(given: Json) -> Deployment:
    return _deployment(encoded(given))


@lru_cache(maxsize=64)
def _deployment(written: bytes) -> Deployment:
    given: Json = json.loads(written)
    values: Json = {}
    for key, value in given.items():
        if key in ("generation_config", "special_tokens"):
            values[key] = checked(given, key, dict, "deployment.")
        elif key.endswith("template"):
            values[key] = checked(given, key, str, "deployment.") or None
        elif key == "max_model_len":
            values[key] = whole_number(value)
        elif key.endswith("_parser"):
            values[key] = str(value).lower() if value else NO_PARSER
        elif value not in (None, False, ""):
            values[key] = _text(value)
    return Deployment(**values)


def to_request(body: Json) -> Request:
    body = _with_numbers(body)
    choice = body.get("tool_choice", body.get("function_call"))
    named, allowed = _name_in(choice), None
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        inner = checked(choice, "allowed_tools", dict, "request.tool_choice.") or choice
        listed = _objects(inner, "tools", "request.tool_choice.")
        choice, allowed = inner.get("mode"), tuple(filter(None, map(_name_in, listed)))
    tools = checked(body, "tools", list, "request.")
    if named:
        choice = "named"
    elif choice not in ("none", "required"):
        choice = "auto"
    return Request(
        body=body,
        messages=_objects(body, "messages", "request."),
        tools=checked(body, "functions", list, "request.") if tools is None else tools,
        tool_choice=choice,
        named_tool=named,
        allowed_tools=allowed,
        stream=bool(body.get("stream")) if "stream" in body or body.get("messages") else None,
        max_tokens=whole_number(body.get("max_completion_tokens") or body.get("max_tokens")),
        stop=_stops(body["stop"]) if "stop" in body else (),
    )


def _stops(given: Any) -> tuple[str, ...]:
    stops = given if isinstance(given, list) else [given]
    return tuple(stop for stop in stops if stop and isinstance(stop, str))


def _name_in(tool: Any) -> str | None:
    inner = tool.get("function", tool.get("custom", tool)) if isinstance(tool, dict) else None
    return _text(inner.get("name")) if isinstance(inner, dict) else None


def _choices(body: Json) -> list[Response]:
    if body and "choices" not in body and not error_in(body):
        raise BadRecord("`response` has no `choices`; give the whole chat.completion body")
    usage = checked(body, "usage", dict, "response.") or {}
    choices = _objects(body, "choices", "response.")
    if len(choices) > 1:  # the count is their sum, which says nothing about one
        usage = {"prompt_tokens": usage.get("prompt_tokens")}
    return [_choice(choice, usage) for choice in choices]


def _choice(choice: Json, usage: Json) -> Response:
    message = checked(choice, "message", dict, "response.choices[].")
    message = message or {"content": choice.get("text")}
    entries = _objects(message, "tool_calls", "response.choices[].message.")
    calls = calls_of(message)
    for call in calls:
        if not call.readable and fails_for_depth(call.arguments):
            raise BadRecord(
                f"a call's arguments are nested more than {MAX_DEPTH} deep, past our limit"
            )
    stop = choice.get("stop_reason", choice.get("matched_stop"))
    return Response(
        content=text_of(message.get("content")) or text_of(message.get("refusal")),
        reasoning=reasoning_of(message),
        calls=calls,
        finish_reason=_text(choice.get("finish_reason")),
        stop_reason=stop if isinstance(stop, str | int) else None,
        prompt_tokens=whole_number(usage.get("prompt_tokens")) or None,
        completion_tokens=whole_number(usage.get("completion_tokens")) or None,
        reasoning_tokens=whole_number(
            _body(usage, "completion_tokens_details").get("reasoning_tokens")
        ),
        bad_fields=tuple(_bad_fields(entries)) if entries or not calls else ("function_call",),
    )


def _bad_fields(entries: list[Json]) -> Iterator[BadField]:
    """An id or a type that is left out, and not empty, may be the work of a logger."""
    if len(entries) > 1:
        indexes = [entry["index"] for entry in entries if isinstance(entry.get("index"), int)]
        if len(set(indexes)) < len(indexes):
            yield "index"
    for entry in entries:
        if "id" in entry and not (entry["id"] and isinstance(entry["id"], str)):
            yield "id"
        if "function" in entry and entry.get("type", "function") != "function":
            yield "type"
        if isinstance(_body(entry, "function").get("arguments"), dict):
            yield "arguments"


def error_in(body: Json) -> Any:
    return body if body.get("object") == "error" else body.get("error")


def _error(error: Any) -> ServerError | None:
    if not error:
        return None
    if not isinstance(error, dict):
        return ServerError(None, _text(error) or "")
    inner = error["error"] if isinstance(error.get("error"), dict) else error
    status = error.get("status") or error.get("status_code") or inner.get("code")
    return ServerError(whole_number(status), _text(inner.get("message", inner.get("error"))) or "")


def _expected(expected: Any) -> Json | None:
    if expected is None:
        return None
    if isinstance(expected, list):
        expected = {"calls": expected}
    if not isinstance(expected, dict) or not isinstance(expected.get("calls"), list):
        raise BadRecord(
            '`expected` must be {"calls": [...]}; use an empty list where no call is expected'
        )
    calls = enumerate(_objects(expected, "calls", "expected."))
    return {**expected, "calls": [_due_call(call, f"expected.calls[{i}]") for i, call in calls]}


def _due_call(call: Json, place: str) -> Json:
    names = call["name"] if isinstance(call.get("name"), list) else [call.get("name")]
    if not names or not all(isinstance(name, str) for name in names):
        raise BadRecord(f"`{place}` needs a `name`")
    if isinstance(arguments := call.get("arguments"), str):
        call = {**call, "arguments": decoded_or(arguments, arguments)}
    checked(call, "arguments", dict, f"{place}.")
    if not all(isinstance(key, str) for key in checked(call, "forbid", list, f"{place}.") or ()):
        raise BadRecord(f"`{place}.forbid` must list argument names")
    return call


def _tool_result(result: Json) -> ToolResult:
    error = _text(result.get("error")) or ""
    ok = result.get("ok")
    return ToolResult(
        _text(result.get("tool_call_id")),
        not error if ok is None else bool(ok),
        opened(error)[0],
        bool(result.get("guessed")),
    )


def _capture(given: Json | None) -> Capture:
    if not given:
        return _WHOLE
    lists: Json = {
        key: tuple(map(str, checked(given, key, list, "capture.") or ()))
        for key in filter(given.__contains__, ("cut", "lacks", "notes", "irregular", "aliases"))
    }
    return Capture(
        **lists,
        parser_error=checked(given, "parser_error", str, "capture."),
        overflow=_overflow(checked(given, "overflow", dict, "capture.")),
        unanswered=bool(given.get("unanswered")),
        with_special_tokens=checked(given, "with_special_tokens", str, "capture."),
        prompt_rendered_now=bool(given.get("prompt_rendered_now")),
        prompt_tokens=whole_number(given.get("prompt_tokens")),
        completion_tokens=whole_number(given.get("completion_tokens")),
    )


def _overflow(given: Json | None) -> Overflow | None:
    if given is None:
        return None
    counts = (whole_number(given.get(key)) for key in ("context", "default", "needed", "kept"))
    context, default, needed, kept = counts
    return Overflow(context, default, needed, kept, bool(given.get("by_output")))
