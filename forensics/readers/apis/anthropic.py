"""Anthropic's Messages API."""

from typing import Any

from forensics.domain.exchange import Json
from forensics.domain.messages import text_of
from forensics.readers.entry import as_object, completion, objects, present, tool_call

_FINISH = {
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "end_turn": "stop",
    "stop_sequence": "stop",
}
_CHOICE = {"any": "required", "none": "none", "auto": "auto"}


def is_request(body: Json) -> bool:
    tools = body.get("tools")
    if isinstance(tools, list) and tools and isinstance(tools[0], dict):
        return "input_schema" in tools[0]
    blocks = (
        b
        for m in objects(body.get("messages"))
        if isinstance(m.get("content"), list)
        for b in objects(m["content"])
    )
    return "messages" in body and (
        "system" in body or any(b.get("type") in ("tool_use", "tool_result") for b in blocks)
    )


def to_request(body: Json) -> Json:
    messages = (
        [{"role": "system", "content": text_of(body["system"])}] if body.get("system") else []
    )
    for message in objects(body.get("messages")):
        blocks = (
            objects(message.get("content")) if isinstance(message.get("content"), list) else None
        )
        if blocks is None:
            messages.append(message)
            continue
        messages += [
            {"role": "tool", "content": text_of(block.get("content"))}
            | present(tool_call_id=block.get("tool_use_id"), is_error=block.get("is_error"))
            for block in blocks
            if block.get("type") == "tool_result"
        ]
        if rest := [block for block in blocks if block.get("type") != "tool_result"]:
            messages.append({"role": message.get("role"), **_message(rest)})  # type: ignore[dict-item]
    tools = [
        {
            "type": "function",
            "function": present(
                name=t.get("name"),
                description=t.get("description"),
                parameters=t.get("input_schema"),
                strict=t.get("strict"),
            ),
        }
        for t in objects(body.get("tools"))
    ]
    choice = as_object(body.get("tool_choice"))
    named = {"type": "function", "function": {"name": choice.get("name")}}
    kept = {
        k: v
        for k, v in body.items()
        if k not in ("system", "stop_sequences", "tools", "tool_choice")
    }
    return kept | present(
        messages=messages,
        tools=tools or None,
        stop=body.get("stop_sequences"),
        tool_choice=named if choice.get("type") == "tool" else _CHOICE.get(str(choice.get("type"))),
        parallel_tool_calls=False if choice.get("disable_parallel_tool_use") else None,
    )


def _message(blocks: list[Json]) -> Json:
    calls = [
        tool_call(b.get("id"), b.get("name"), b.get("input"))
        for b in blocks
        if b.get("type") == "tool_use"
    ]
    thinking = "".join(str(block.get("thinking") or "") for block in blocks)
    return {
        "content": text_of(blocks),
        **present(tool_calls=calls or None, reasoning=thinking or None),
    }


def is_response(body: Json) -> bool:
    return body.get("type") == "message" and isinstance(body.get("content"), list)


def to_response(body: Json) -> Json:
    usage = as_object(body.get("usage"))
    counts = [
        usage.get(key)
        for key in ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    ]
    tokens = (sum(n for n in counts if isinstance(n, int)) or None, usage.get("output_tokens"))
    finish = _FINISH.get(str(body.get("stop_reason")), body.get("stop_reason"))
    response = completion(
        _message(objects(body["content"])),
        finish,
        tokens,
        id=body.get("id"),
        model=body.get("model"),
    )
    response["choices"][0] |= present(stop_reason=body.get("stop_sequence"))
    return response


def fold(events: list[Json]) -> Json:
    """A stream keeps malformed arguments as text, which a whole response cannot."""
    body: Json = {"type": "message", "usage": {}}
    blocks: dict[Any, Json] = {}
    for event in events:
        delta, index = as_object(event.get("delta")), str(event.get("index"))
        if event.get("type") == "error":
            return event
        if event.get("type") == "message_start":
            body |= as_object(event.get("message"))
        elif event.get("type") == "content_block_start":
            blocks[index] = dict(as_object(event.get("content_block")))
        elif event.get("type") == "content_block_delta" and index in blocks:
            for source, target in (
                ("text", "text"),
                ("thinking", "thinking"),
                ("partial_json", "input"),
            ):
                if delta.get(source):
                    so_far = blocks[index].get(target)
                    blocks[index][target] = (so_far if isinstance(so_far, str) else "") + str(
                        delta[source]
                    )
        elif event.get("type") == "message_delta":
            body |= delta | {"usage": as_object(body.get("usage")) | as_object(event.get("usage"))}
    return body | {"content": list(blocks.values())}
