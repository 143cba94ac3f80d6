"""OpenAI's Responses API."""

from forensics.domain.exchange import Json
from forensics.domain.messages import text_of
from forensics.readers.entry import as_object, completion, objects, present, tool_call


def is_request(body: Json) -> bool:
    return (
        "messages" not in body
        and isinstance(body.get("input"), str | list)
        and ("model" in body or "tools" in body)
    )


def to_request(body: Json) -> Json:
    given = body.get("input")
    messages = (
        [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    )
    messages += (
        [{"role": "user", "content": given}]
        if isinstance(given, str)
        else _messages(objects(given))
    )
    tools = [
        {"type": "function", "function": {k: v for k, v in tool.items() if k != "type"}}
        for tool in objects(body.get("tools"))
        if tool.get("type") == "function"
    ]
    kept = {
        k: v
        for k, v in body.items()
        if k not in ("input", "instructions", "max_output_tokens", "tools")
    }
    shape = as_object(as_object(body.get("text")).get("format"))
    return kept | present(
        messages=messages,
        tools=tools or None,
        max_tokens=body.get("max_output_tokens"),
        response_format=shape or None,
    )


def _messages(items: list[Json]) -> list[Json]:
    """An assistant's turn is several items here, and one message in chat."""
    messages: list[Json] = []
    for item in items:
        kind = item.get("type", "message")
        if kind == "function_call_output":
            messages.append(
                {"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")}
            )
        elif kind == "message" and item.get("role") != "assistant":
            messages.append({"role": item.get("role"), "content": text_of(item.get("content"))})
        else:
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            turn = messages[-1]
            if kind == "function_call":
                turn.setdefault("tool_calls", []).append(
                    tool_call(item.get("call_id"), item.get("name"), item.get("arguments"))
                )
            elif kind == "reasoning":
                turn["reasoning"] = turn.get("reasoning", "") + text_of(
                    item.get("content") or item.get("summary")
                )
            else:
                turn["content"] += text_of(item.get("content"))
    return messages


def is_response(body: Json) -> bool:
    return isinstance(body.get("output"), list) and (
        body.get("object") == "response" or "status" in body
    )


def to_response(body: Json) -> Json:
    if body.get("error"):
        return {"id": body.get("id"), "error": body["error"]}
    message = next((m for m in _messages(objects(body["output"])) if m["role"] == "assistant"), {})
    usage = as_object(body.get("usage"))
    finish = (
        "length"
        if body.get("status") == "incomplete"
        else "tool_calls"
        if "tool_calls" in message
        else "stop"
    )
    tokens = (usage.get("input_tokens"), usage.get("output_tokens"))
    return completion(
        message,
        finish,
        tokens,
        id=body.get("id"),
        model=body.get("model"),
        created=body.get("created_at"),
    )


def fold(events: list[Json]) -> Json:
    """The last event holds the whole response. Without it, the finished items are all there is."""
    last = as_object(events[-1].get("response"))
    if last.get("status") in ("completed", "incomplete", "failed"):
        return {"output": [], **last}
    items = [
        event.get("item") for event in events if event.get("type") == "response.output_item.done"
    ]
    return {**as_object(events[0].get("response")), "object": "response", "output": items}
