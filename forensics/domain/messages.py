"""Reading chat messages, whatever shape their content has."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

from forensics.domain.earlier_turns import Task
from forensics.domain.exchange import Call, Json, Request
from forensics.domain.json_values import decode

_CALLS: Task[list[tuple[Call, ...]]] = Task([])


def parts_of(content: Any) -> list[str]:
    """The texts in a message's content: a string, a list of parts, or nothing."""
    if isinstance(content, str):
        return [content]
    if not isinstance(content, list):
        return []
    parts = (part.get("text") if isinstance(part, dict) else part for part in content)
    return [part for part in parts if isinstance(part, str)]


def text_of(content: Any) -> str:
    if content is None:
        return ""
    return content if isinstance(content, str) else "\n".join(parts_of(content))


def roles_of(messages: list[Json]) -> list[Any]:
    return list(map(dict.get, messages, repeat("role")))


def reasoning_of(message: Json) -> str:
    return text_of(
        message.get("reasoning") or message.get("reasoning_content") or message.get("thinking")
    )


def calls_of(message: Json) -> tuple[Call, ...]:
    return tuple([_call(*_parts(entry)) for entry in _entries(message) if isinstance(entry, dict)])


def ids_and_names(message: Json) -> list[tuple[str | None, str]]:
    """Of its calls, without the work of decoding their arguments."""
    return [_parts(entry)[:2] for entry in _entries(message) if isinstance(entry, dict)]


def _entries(message: Json) -> list[Any]:
    entries = message.get("tool_calls")
    if (
        not entries
        and isinstance(message.get("function_call"), dict)
        and any(message["function_call"].values())
    ):
        return [message["function_call"]]
    return entries if isinstance(entries, list) else []


def qualified_name(namespace: Any, name: str) -> str:
    """The one name of a tool in a namespace, which is how vLLM shows it to the model."""
    return f"{namespace}__{name}" if namespace and isinstance(namespace, str) else name


def _parts(entry: Json) -> tuple[str | None, str, Any]:
    """The id, the name and the arguments."""
    if not isinstance(function := entry.get("function"), dict):
        function = entry
        if isinstance(custom := entry.get("custom"), dict):  # free text, as the one argument
            function = {"name": custom.get("name"), "arguments": {"input": custom.get("input")}}
    call_id = None if entry.get("id") is None else str(entry["id"])
    return call_id, str(function.get("name") or ""), function.get("arguments")


def _call(call_id: str | None, name: str, arguments: Any) -> Call:
    if arguments is None:
        return Call(name, "", readable=False, id=call_id)
    if not isinstance(arguments, str):
        return Call(name, arguments, id=call_id)
    try:
        return Call(name, decode(arguments), True, call_id)
    except ValueError:
        return Call(name, arguments, readable=False, id=call_id)


def earlier_calls(messages: list[Json]) -> Iterator[Call]:
    for calls in calls_by_message(messages):
        yield from calls


def calls_by_message(messages: list[Json]) -> list[tuple[Call, ...]]:
    return [calls_of(one) if one.get("role") == "assistant" else () for one in messages]


def turns_of(request: Request) -> list[tuple[Call, ...]]:
    """The calls of each message."""
    messages, known = _CALLS.resume(request)
    _CALLS.finish(request, turns := known + calls_by_message(messages))
    return turns


def said_by(messages: list[Json], *roles: str) -> list[str]:
    return [text_of(m.get("content")) for m in messages if m.get("role") in roles]
