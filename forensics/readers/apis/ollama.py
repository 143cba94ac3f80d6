"""Ollama's native API: /api/chat and /api/generate."""

from forensics.domain.exchange import Json
from forensics.readers.entry import as_object, completion, objects, present, tool_call


def is_request(body: Json) -> bool:
    return isinstance(body.get("options"), dict) or "keep_alive" in body or "think" in body


def to_request(body: Json) -> Json:
    options = dict(as_object(body.get("options")))
    budget = options.pop("num_predict", None)
    shape = {"type": "json_schema"} if body.get("format") else None
    kept = {key: value for key, value in body.items() if key != "options"}
    return {"stream": True, **kept, **options} | present(max_tokens=budget, response_format=shape)


def is_response(body: Json) -> bool:
    return (
        "done" in body
        and "model" in body
        and ("message" in body or isinstance(body.get("response"), str))
    )


def to_response(body: Json) -> Json:
    return fold([body])


def fold(events: list[Json]) -> Json:
    parts = [
        as_object(event.get("message"))
        or {"content": event.get("response"), "thinking": event.get("thinking")}
        for event in events
    ]
    functions = [
        (call.get("id"), as_object(call.get("function")))
        for part in parts
        for call in objects(part.get("tool_calls"))
    ]
    last = events[-1]
    if last.get("error"):
        return last
    message = {
        "content": "".join(str(part.get("content") or "") for part in parts),
        "reasoning": "".join(str(part.get("thinking") or "") for part in parts),
        "tool_calls": [
            tool_call(call_id, f.get("name"), f.get("arguments")) for call_id, f in functions
        ],
    }
    tokens = (last.get("prompt_eval_count"), last.get("eval_count"))
    return completion(
        message,
        last.get("done_reason"),
        tokens,
        model=last.get("model"),
        created=last.get("created_at"),
        engine="ollama",
    )
