"""SGLang's request log, as JSON or as text. It holds the raw output and never the parsed response."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from forensics.domain.exchange import Json
from forensics.domain.messages import text_of
from forensics.readers.entry import as_object, note, objects, parse_json, present
from forensics.readers.servers.log import MAX_OPEN, SAMPLING_FIELDS, Open, ServerLog
from forensics.readers.servers.python_repr import CutText, read_fields, read_repr

_ENVELOPE = re.compile(r"\[(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)[^\]]*\] ")
_EVENTS = {
    "Receive OpenAI": "request.received.openai",
    "Receive": "request.received",
    "Finish": "request.finished",
}
SIGNS = re.compile(
    rb'server_args=(?:\{|ServerArgs)|"event":'
    rb' ?"request\.(?:received|finished)|(?:Receive|Finish|Receive OpenAI): obj='
)


def _is_cut(value: Any) -> bool:
    """Level 2 keeps the first and last 1,024 characters or items."""
    if isinstance(value, str):
        return isinstance(value, CutText) or (len(value) == 2051 and value[1024:1027] == "...")
    if isinstance(value, list):
        return "..." in value or any(_is_cut(item) for item in value if not isinstance(item, int))
    return isinstance(value, dict) and any(map(_is_cut, value.values()))


class SglangLog(ServerLog):
    kind = "sglang"

    def __init__(self, written: datetime) -> None:
        super().__init__(written)
        self.deployment = {"engine": "sglang"}
        self.bodies: list[Open] = []  # the OpenAI event has no request id
        self.requests: dict[str, Open] = {}
        self.keeps_slow_only = False

    def feed(self, line: bytes) -> Iterator[Open]:
        text = line.decode(errors="replace").rstrip("\r\n")
        if envelope := _ENVELOPE.match(text):
            self.time, text = self.time or envelope[1], text[envelope.end() :]
        if text.startswith("{") and '"event"' in text[:200]:
            event = as_object(parse_json(text))
        elif (name := text.partition(": obj=")[0]) in _EVENTS:
            event = {
                "event": _EVENTS[name],
                **read_fields(text[len(name) :], r"[:,] (obj|out|headers)="),
            }
        else:
            self._startup(text)
            return
        given = as_object(event.get("obj"))
        name = str(event.get("rid") or given.get("rid"))
        if event.get("event") == "request.received.openai":
            self.bodies.append(self.open(request=given))
        elif event.get("event") == "request.received" and not name.startswith("HEALTH"):
            self.requests[name] = self._received(name, given)
        elif event.get("event") == "request.finished" and not name.startswith("HEALTH"):
            one = self.requests.pop(name, None) or self._received(name, given)
            yield self._finished(one, given, as_object(event.get("out")))
        if len(self.requests) > MAX_OPEN:
            yield self._unanswered(self.requests.pop(next(iter(self.requests))))
        if len(self.bodies) > MAX_OPEN:
            yield self._unanswered(self.bodies.pop(0))

    def finish(self) -> Iterator[Open]:
        for one in self.requests.values():
            budget = one.record["request"].get("max_tokens")
            same_budget = (
                b for b in self.bodies if b.record["request"].get("max_tokens", budget) == budget
            )
            yield self._unanswered(self._with_body(one, next(same_budget, None)))
        yield from map(self._unanswered, self.bodies)

    def _unanswered(self, one: Open) -> Open:
        one.record["capture"] = {**one.record.get("capture", {}), "unanswered": True}
        return one

    def _startup(self, text: str) -> None:
        if text.startswith("server_args="):
            given = as_object(read_repr(text, len("server_args="))[0])
            self.deployment = {
                "engine": "sglang",
                "tool_parser": given.get("tool_call_parser"),
                "reasoning_parser": given.get("reasoning_parser"),
            } | present(
                model=given.get("model_path"),
                engine_version=given.get("version"),
                chat_template_path=given.get("chat_template"),
                max_model_len=given.get("context_length"),
                quantization=given.get("quantization"),
                speculative=given.get("speculative_algorithm"),
            )
        elif text.startswith("Using default chat sampling params"):
            self.deployment["generation_config"] = as_object(read_repr(text, text.index("{"))[0])
        elif window := re.search(r"context_len=(\d+)", text[:500]):
            self.deployment["max_model_len"] = int(window[1])

    def _received(self, name: str, given: Json) -> Open:
        params = as_object(given.get("sampling_params"))
        params["max_tokens"] = params.get("max_new_tokens")
        request = {key: params[key] for key in SAMPLING_FIELDS if params.get(key) is not None}
        one = self.open(id=name, request=request | present(stream=given.get("stream")))
        if isinstance(ids := given.get("input_ids"), list) and not _is_cut(ids):
            one.record["prompt_token_ids"] = ids
        return one

    def _finished(self, one: Open, given: Json, out: Json) -> Open:
        record, meta = one.record, as_object(out.get("meta_info"))
        reason, ids = as_object(meta.get("finish_reason")), out.get("output_ids")
        record["capture"] = present(
            prompt_tokens=meta.get("prompt_tokens"), completion_tokens=meta.get("completion_tokens")
        )
        for key, value in (
            ("prompt", given.get("text")),
            ("raw_output", out.get("text")),
            ("raw_token_ids", ids),
        ):
            if value is not None:
                record[key] = value
                note(record, "cut", *[key] * _is_cut(value))
        if (
            isinstance(ids, list)
            and not _is_cut(ids)
            and len(ids) < (meta.get("completion_tokens") or 0) - 1
        ):
            note(
                record, "cut", "raw_output", "raw_token_ids"
            )  # an incremental stream logs its last piece
        if record.get("prompt") and not _is_cut(record["prompt"]):
            record.pop("prompt_token_ids", None)
        if reason.get("type") == "abort":
            record["error"] = {
                "status": reason.get("status_code"),
                "message": reason.get("message") or "aborted",
            }
        else:
            record |= present(raw_finish_reason=reason.get("type"))
        return self._with_body(one, self._body_of(one))

    def _body_of(self, one: Open) -> Open | None:
        """The waiting body whose last messages stand in the prompt; the longest if several do."""
        prompt = one.record.get("prompt")
        fitting = []
        for body in self.bodies:
            request = body.record["request"]
            if request.get("rid") == one.record["id"]:
                return body
            texts = [
                text_of(message.get("content")).strip()[-60:]
                for message in objects(request.get("messages"))
            ]
            if body.line < one.line and (
                not isinstance(prompt, str) or all(text in prompt for text in texts[-1:])
            ):
                fitting.append((-sum(text in str(prompt) for text in texts), body.line, body))
        if not fitting:  # the template may have dropped the last message: take the nearest in order
            fitting = (
                [(0, -body.line, body) for body in self.bodies if body.line < one.line][-1:]
                if not self.requests
                else []
            )
        return min(fitting, key=lambda fit: fit[:2])[2] if fitting else None

    def _with_body(self, one: Open, body: Open | None) -> Open:
        if body is None:
            note(one.record, "lacks", "tools")
            return one
        self.bodies = [other for other in self.bodies if other is not body]
        one.record["request"] = body.record["request"] | one.record["request"]
        note(one.record, "cut", *["request"] * _is_cut(body.record["request"]))
        if body.record["request"].get("rid") != one.record["id"]:
            note(
                one.record,
                "notes",
                "The request's body was joined by order and content, not by id (inferred).",
            )
        return one
