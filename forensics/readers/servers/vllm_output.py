"""What vLLM's `Generated response` lines say. They are raw text for streams, a summary otherwise."""

import re

from forensics.domain.exchange import Json
from forensics.domain.values import decode_at
from forensics.readers.entry import completion, note, tool_call
from forensics.readers.servers.log import Open

_CALLS = "[tool_calls: "
_NEXT_CALL = re.compile(r"\), (?=[\w.-]+\()")


def add_delta(one: Open, fields: Json) -> None:
    if fields.get("finish_reason"):
        one.scratch["finish"] = fields["finish_reason"]
    if isinstance(text := fields.get("output"), str):
        one.scratch.setdefault("deltas", []).append(text)


def add_output(one: Open, fields: Json, *, streamed: bool, cut: bool) -> None:
    record, text, finish = one.record, str(fields["output"]), fields.get("finish_reason")
    ids = record.get("raw_token_ids")
    if ids and "raw_token_ids" not in record["capture"].get("cut", ()):
        record["capture"]["completion_tokens"] = len(ids)
    record["request"].setdefault("stream", streamed)
    if streamed or not str(record["id"]).startswith("chatcmpl"):
        _add_raw(one, text, cut, one.scratch.get("finish") if streamed else finish)
        return
    if finish == "length":
        record["raw_finish_reason"] = finish
    if text.startswith(_CALLS):
        message = {"tool_calls": _summarised_calls(text[len(_CALLS) :].removesuffix(")]"))}
    elif finish == "tool_calls" or isinstance(record["request"].get("tool_choice"), dict):
        note(
            record,
            "notes",
            "vLLM logs no calls for a response that also has content, so what the client got is"
            " unknown.",
        )
        return
    else:
        message = {"content": text}  # type: ignore[dict-item]
    record["response"] = completion(message, finish)
    note(record, "lacks", "reasoning", "exact_response")
    note(record, "cut", *["response"] * cut)


def _add_raw(one: Open, text: str, cut: bool, finish: str | None) -> None:
    record, deployment = one.record, one.record["deployment"]
    numbers = re.match(r"(\d+)\.(\d+)", str(deployment.get("engine_version")))
    release = (int(numbers[1]), int(numbers[2])) if numbers else None
    if deployment.get("tool_parser") == "openai" and "<|channel|>" not in text:
        note(
            record,
            "notes",
            "This version logs gpt-oss's streams without their markers, so the raw text is"
            " unknown.",
        )
        return
    record["raw_output"] = text
    note(record, "cut", *["raw_output"] * cut)
    if finish == "length":
        record["raw_finish_reason"] = finish
    if release and release < (0, 20):
        note(record, "lacks", "reasoning")  # the text starts again where the thinking ends
    deltas = one.scratch.get("deltas", [])
    pieces = [
        delta.partition(_CALLS)[2][:-1]
        for delta in deltas
        if _CALLS in delta and delta.endswith("]")
    ]
    if pieces and not cut:
        # Deltas show the arguments that the client got, and no names.
        record["response"] = completion({"tool_calls": _split_arguments("".join(pieces))}, finish)
        note(record, "lacks", "reasoning", "exact_response", "names")


def _split_arguments(text: str) -> list[Json]:
    calls, position = [], 0
    while text[position:].strip():
        try:
            end = decode_at(text, position)[1]
            end = end if text[end:].lstrip()[:1] in ("", "{") else len(text)
        except ValueError:
            end = len(text)
        calls.append(tool_call(None, "", text[position:end]))
        position = len(text) - len(text[end:].lstrip())
    return calls


def _summarised_calls(text: str) -> list[Json]:
    """`a({...}), b({...}`: JSON is read as JSON, since a value may hold `), x(`."""
    calls, position = [], 0
    while (start := text.find("(", position)) >= 0:
        try:
            end = decode_at(text, start + 1)[1]
        except ValueError:
            end = start + 1
        following = _NEXT_CALL.search(text, end)
        calls.append(
            tool_call(
                None,
                text[position:start],
                text[start + 1 : following.start() if following else None],
            )
        )
        if not following:
            break
        position = following.end()
    return calls
