"""OpenInference and OpenTelemetry GenAI spans, and GenAI log events, in OTLP JSON or flat."""

import re
from collections.abc import Iterator
from typing import Any

from forensics.domain.exchange import Json
from forensics.readers.apis.bodies import exchange_record, is_request, is_response
from forensics.readers.entry import (
    as_object,
    completion,
    first_of,
    note,
    objects,
    present,
    tool_call,
    unpacked,
)

_SAMPLING = (
    "model",
    "temperature",
    "top_p",
    "top_k",
    "max_tokens",
    "stream",
    "frequency_penalty",
    "presence_penalty",
    "seed",
)


def is_spans(item: Json) -> bool:
    if "resourceSpans" in item or "resourceLogs" in item:
        return True
    keys = (
        [*as_object(item.get("attributes")), *item]
        if "attributes" in item or "context.span_id" in item
        else ()
    )
    return any(
        key.startswith(("gen_ai.", "llm", "openinference", "attributes.llm")) for key in keys
    )


def read_spans(item: Json) -> Iterator[Json]:
    if "resourceLogs" in item:
        yield from _from_events(list(_within(item, "resourceLogs", "scopeLogs", "logRecords")))
        return
    for span in (
        _within(item, "resourceSpans", "scopeSpans", "spans") if "resourceSpans" in item else [item]
    ):
        columns = {
            key.removeprefix("attributes."): v
            for key, v in span.items()
            if key.startswith("attributes.")
        }
        attributes = _nested(_attributes(span.get("attributes")) | columns)
        if record := _openinference(attributes) or _gen_ai(
            as_object(attributes.get("gen_ai")), as_object(attributes.get("llm"))
        ):
            yield _with_span(record, span)


def _within(item: Json, *keys: str) -> Iterator[Json]:
    for inner in objects(item.get(keys[0])):
        yield from _within(inner, *keys[1:]) if keys[1:] else [inner]


def _value(typed: Any) -> Any:
    kind, value = next(iter(as_object(typed).items()), (None, None))
    if kind == "kvlistValue":
        return _attributes(as_object(value).get("values"))
    if kind == "arrayValue":
        return [_value(one) for one in objects(as_object(value).get("values"))]
    return int(value) if kind == "intValue" else value


def _attributes(given: Any) -> Json:
    return as_object(given) or {
        str(pair.get("key")): _value(pair.get("value")) for pair in objects(given)
    }


def _nested(flat: Json) -> Json:
    """`a.0.b` as a list in an object."""
    root: Json = {}
    for key, value in flat.items():
        *parents, last = key.split(".")[:20]
        node = root
        for step in parents:
            if not isinstance(node.get(step), dict):
                node[step] = {}
            node = node[step]
        if value is not None:
            node[last] = (
                [
                    _nested(v) if isinstance(v, dict) and any("." in k for k in v) else v
                    for v in value
                ]
                if isinstance(value, list)
                else value
            )
    return root


def _listed(value: Any) -> list[Json]:
    if isinstance(value, dict):
        return objects([value[key] for key in sorted(filter(str.isdigit, value), key=int)])
    return objects(value)


def _with_span(record: Json, span: Json) -> Json:
    span_id = first_of(span, "spanId", "span_id", "context.span_id") or as_object(
        span.get("context")
    ).get("span_id")
    status = as_object(span.get("status"))
    if (
        "ERROR" in str([status.get("code"), status.get("status_code"), span.get("status_code")])
        or status.get("code") == 2
    ):
        message = str(
            first_of(status, "message", "description") or span.get("status_message") or ""
        )
        number = re.search(r"Error code: (\d+)", message)
        record["error"] = {"status": int(number[1]) if number else None, "message": message}
        record.pop("response", None)
    if record.get("id") is None:
        record["id"] = span_id
        note(record, "lacks", "id")
    note(record, "aliases", *[f"span:{span_id}"] * bool(span_id))
    return record | present(
        timestamp=first_of(span, "startTimeUnixNano", "start_time", "timeUnixNano")
    )


def _openinference(attributes: Json) -> Json | None:
    llm = as_object(attributes.get("llm"))
    if not llm.keys() & {
        "input_messages",
        "output_messages",
        "invocation_parameters",
        "model_name",
    }:
        return None
    request, response = (
        as_object(as_object(attributes.get(side)).get("value")) for side in ("input", "output")
    )
    if not is_request(request):
        tools = [
            unpacked(as_object(one.get("tool")).get("json_schema"))
            for one in _listed(llm.get("tools"))
        ]
        messages = [_flat_message(one) for one in _listed(llm.get("input_messages"))]
        request = as_object(llm.get("invocation_parameters")) | present(
            model=llm.get("model_name"), messages=messages, tools=tools or None
        )
    rebuilt = not is_response(response)
    if rebuilt:
        tokens = as_object(llm.get("token_count"))
        written = _listed(llm.get("output_messages"))
        response = (
            completion(
                _flat_message(written[0]),
                llm.get("finish_reason"),
                (tokens.get("prompt"), tokens.get("completion")),
            )
            if written
            else {}
        )
    record = exchange_record(request, response or None)
    note(record, "lacks", *["reasoning"] * rebuilt)
    return record


def _flat_message(holder: Json) -> Json:
    message = as_object(holder.get("message")) or holder
    calls = [as_object(one.get("tool_call")) or one for one in _listed(message.get("tool_calls"))]
    functions = [(call.get("id"), as_object(call.get("function")) or call) for call in calls]
    parts = [as_object(one.get("message_content")) for one in _listed(message.get("contents"))]
    return {
        "role": message.get("role", "assistant"),
        "content": message.get("content", parts or None),
    } | present(
        tool_call_id=message.get("tool_call_id"),
        tool_calls=[
            tool_call(call_id, f.get("name"), f.get("arguments")) for call_id, f in functions
        ]
        or None,
    )


def _gen_ai(gen_ai: Json, llm: Json) -> Json | None:
    asked, answered, usage = (
        as_object(gen_ai.get(key)) for key in ("request", "response", "usage")
    )
    if as_object(gen_ai.get("operation")).get("name", "chat") != "chat" or not (asked or answered):
        return None
    system = (
        [{"role": "system", "parts": gen_ai["system_instructions"]}]
        if gen_ai.get("system_instructions")
        else []
    )
    sent = [*system, *objects(as_object(gen_ai.get("input")).get("messages"))]
    messages = [m for one in sent for m in _from_parts(one)] or [
        _flat_message(m) for m in _listed(gen_ai.get("prompt"))
    ]
    declared = objects(as_object(gen_ai.get("tool")).get("definitions")) or _listed(
        as_object(llm.get("request")).get("functions")
    )
    functions = [as_object(tool.get("function")) or tool for tool in declared]
    tools = [
        {
            "type": "function",
            "function": present(
                name=f.get("name"),
                description=f.get("description"),
                parameters=unpacked(f.get("parameters")),
            ),
        }
        for f in functions
    ]
    request = {key: asked[key] for key in _SAMPLING if key in asked}
    request |= present(
        stop=asked.get("stop_sequences"), messages=messages or None, tools=tools or None
    )
    outputs = objects(as_object(gen_ai.get("output")).get("messages"))
    written = [_from_parts(one)[-1] for one in outputs] or [
        _flat_message(m) for m in _listed(gen_ai.get("completion"))
    ]
    finish = next(
        iter(answered.get("finish_reasons") or [one.get("finish_reason") for one in outputs]), None
    )
    tokens = (
        first_of(usage, "input_tokens", "prompt_tokens"),
        first_of(usage, "output_tokens", "completion_tokens"),
    )
    response = (
        completion(written[0], "tool_calls" if finish == "tool_call" else finish, tokens)
        if written
        else None
    )
    record = exchange_record(request, response, id=answered.get("id"))
    record["capture"] = present(prompt_tokens=tokens[0], completion_tokens=tokens[1])
    note(
        record,
        "lacks",
        "reasoning",
        *["tools"] * (not tools),
        *["stream"] * ("stream" not in asked),
    )
    return record


def _from_parts(message: Json) -> list[Json]:
    parts = objects(message.get("parts"))
    results = [
        {
            "role": "tool",
            "tool_call_id": part.get("id"),
            "content": first_of(part, "response", "result"),
        }
        for part in parts
        if part.get("type") == "tool_call_response"
    ]
    texts = {
        kind: "".join(str(p.get("content") or "") for p in parts if p.get("type") == kind)
        for kind in ("text", "reasoning")
    }
    calls = [
        tool_call(p.get("id"), p.get("name"), p.get("arguments"))
        for p in parts
        if p.get("type") == "tool_call"
    ]
    own = {
        "role": message.get("role"),
        "content": texts["text"],
        **present(tool_calls=calls or None, reasoning=texts["reasoning"] or None),
    }
    return results if results and not texts["text"] else [*results, own]


def _from_events(events: list[Json]) -> Iterator[Json]:
    """Content that was logged as events. The span with the same id completes it later."""
    by_span: dict[str, Json] = {}
    for event in events:
        attributes = _attributes(event.get("attributes"))
        name, body = (
            str(event.get("eventName") or attributes.get("event.name")),
            as_object(_value(event.get("body"))),
        )
        if whole := name.endswith("operation.details") and _gen_ai(
            as_object(_nested(attributes).get("gen_ai")), {}
        ):
            yield _with_span(whole, event)
        elif name == "gen_ai.choice" or re.fullmatch(r"gen_ai\.\w+\.message", name):
            record = by_span.setdefault(
                str(event.get("spanId")), _with_span({"request": {"messages": []}}, event)
            )
            note(record, "lacks", "reasoning", "tools", "stream")
            if name == "gen_ai.choice":
                record.setdefault(
                    "response",
                    completion(as_object(body.get("message")), body.get("finish_reason")),
                )
            else:
                message = {"role": name.split(".")[1], **body} | present(
                    tool_call_id=body.get("id")
                )
                record["request"]["messages"].append(message)
    yield from by_span.values()
