"""SGLang's request log, as JSON or as text. It holds the raw output, and never the response."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from forensics.domain.exchange import Json
from forensics.readers.log_entry import as_object, note, parse_json, present
from forensics.readers.server_logs.access_lines import UVICORN, add_parser_error, is_chat
from forensics.readers.server_logs.bodies_by_content import (
    JOINED_BY_CONTENT,
    best_body,
    nearest_before,
    owner_of,
)
from forensics.readers.server_logs.python_repr import CUT_MARK, read_fields, read_repr
from forensics.readers.server_logs.server_log import (
    MAX_OPEN,
    SAMPLING_FIELDS,
    Open,
    ServerLog,
)
from forensics.readers.server_logs.uvicorn_requests import UvicornRequests

_ENVELOPE = re.compile(r"\[(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)[^\]]*\] ")
_TEXT_EVENT = re.compile(r"(Receive OpenAI|Receive|Finish)(?=: obj=)")
_EVENTS = {
    "Receive OpenAI": "request.received.openai",
    "Receive": "request.received",
    "Finish": "request.finished",
}
_WINDOW = re.compile(r"\bcontext_len=(\d+)")
_KEPT = 1024  # level 2 keeps this many characters or items at each end of a value


class SglangLog(ServerLog):
    kind = "sglang"
    signs = re.compile(
        rb"""server_args=(?:\{|ServerArgs)
           | "event":[ ]?"request\.(?:received|finished)
           | (?:Receive|Finish|Receive[ ]OpenAI):[ ]obj=
           | \][ ](?:Prefill|Decode)[ ]batch\b.{0,20}\#(?:new-seq|running-req):""",
        re.VERBOSE,
    )

    def __init__(self, written: datetime) -> None:
        super().__init__(written)
        self.bodies: list[Open] = []  # the OpenAI event has no request id
        self.requests: dict[str, Open] = {}
        self.access = UvicornRequests(self)
        self.logs_requests = False  # if so, an access line is about a request that is counted
        self.served_name: str | None = None

    def feed(self, line: bytes) -> Iterator[Open]:
        text = line.decode(errors="replace").rstrip("\r\n")
        if envelope := _ENVELOPE.match(text):
            self.time, text = self.time or envelope[1], text[envelope.end() :]
        if event := _event(text):
            self.logs_requests = True
            yield from self._take(event)
        elif access := UVICORN.search(text, 0, 500):
            self._access_line(access, line)
        else:
            self.access.tracebacks.add(text)
            self._startup(text)
        yield from self.access.release()
        if len(self.requests) > MAX_OPEN:
            yield from self.give_up(next(iter(self.requests.values())))
        if len(self.bodies) > MAX_OPEN:
            yield from self.give_up(self.bodies[0])

    def waiting(self) -> list[Open]:
        return [*self.requests.values(), *self.bodies]

    def give_up(self, one: Open) -> Iterator[Open]:
        name = one.record.get("id") or owner_of(one, self.requests.items(), self._body_of)
        if name in self.requests:
            yield self._with_body(self.requests.pop(name)).unanswered()
        elif one in self.bodies:
            self.bodies.remove(one)
            yield one.unanswered()

    def _access_line(self, found: re.Match[str], line: bytes) -> None:
        status, tracebacks = int(found["status"]), self.access.tracebacks
        if self.logs_requests:
            tracebacks.waiting.clear()
            return
        self.access.settle()
        reason = tracebacks.take_last("other") if status >= 400 else None
        if not is_chat(found["path"]) or 300 <= status < 400:
            return
        raised = tracebacks.take_last("parser")  # it may warn of each call of one response
        if status >= 400:
            one = self.access.refused(status, raised or reason, found["phrase"])
            one.text = line.strip()
        else:
            one = self.access.served(line)
            tracebacks.pass_request()
            if raised:
                add_parser_error(one, raised)
        note(one.record, "served_as", *filter(None, [self.served_name]))

    def finish(self) -> Iterator[Open]:
        if self.logs_requests:
            self.access.tracebacks.waiting.clear()
        yield from self.access.finish()
        for one in self.requests.values():
            yield self._with_body(one).unanswered()
        for body in self.bodies:
            yield body.unanswered()

    def _take(self, event: Json) -> Iterator[Open]:
        given = as_object(event.get("obj"))
        name = str(event.get("rid") or given.get("rid"))
        if event.get("event") == "request.received.openai":
            if "messages" in given:
                self.bodies.append(self.open(request=given))
        elif name.startswith("HEALTH") or not _generates(given):
            return
        elif event.get("event") == "request.received":
            self.requests[name] = self._received(name, given)
        elif event.get("event") == "request.finished":
            one = self.requests.pop(name, None) or self._received(name, given)
            out = event.get("out")
            first = out[0] if isinstance(out, list) and out else out  # a list when `n` is above 1
            _add_output(one.record, given, as_object(first))
            yield self._with_body(one)

    def _startup(self, text: str) -> None:
        if text.startswith("server_args="):
            given = as_object(read_repr(text, len("server_args="))[0])
            self.deployment, self.served_name = (
                sglang_deployment(given),
                given.get("served_model_name"),
            )
            self.logs_requests = False
        elif text.endswith("ready to roll!"):
            self.access.tracebacks.take_last("other")
        elif text.startswith("Using default chat sampling params"):
            defaults = as_object(read_repr(text, text.index("{"))[0])
            self.deployment = self.deployment | {"generation_config": defaults}
        elif window := _WINDOW.search(text, 0, 500):
            self.deployment = self.deployment | {"max_model_len": int(window[1])}

    def _received(self, name: str, given: Json) -> Open:
        params = as_object(given.get("sampling_params"))
        params["max_tokens"] = params.get("max_new_tokens")
        request = {key: params[key] for key in SAMPLING_FIELDS if params.get(key) is not None}
        one = self.open(id=name, request=request | present(stream=given.get("stream")))
        if isinstance(ids := given.get("input_ids"), list) and not _is_cut(ids):
            one.record["prompt_token_ids"] = ids
        return one

    def _with_body(self, one: Open) -> Open:
        record = one.record
        if (body := self._body_of(one)) is None:
            note(record, "lacks", "tools")
            return one
        self.bodies.remove(body)
        record["request"] = body.record["request"] | record["request"]
        if _is_cut(body.record["request"]):
            note(record, "cut", "request")
        if body.record["request"].get("rid") != record["id"]:
            note(record, "notes", JOINED_BY_CONTENT)
        return one

    def _body_of(self, one: Open) -> Open | None:
        near, settings = nearest_before(self.bodies, one), one.record["request"]
        for named in near:
            if named.record["request"].get("rid") == one.record["id"]:
                return named
        earlier = [body for body in near if _same_settings(body.record["request"], settings)]
        prompt = one.record.get("prompt")
        body = best_body(earlier, prompt)
        if body is None and _is_cut(prompt) and len(earlier) == 1:  # the cut may hide the question
            return earlier[0]
        return body


def lone_startup(lines: list[bytes]) -> Json | None:
    """The deployment, if these lines start a server and log none of its requests."""
    log = SglangLog(datetime.now(UTC))
    for line in lines:
        list(log.feed(line))
        if log.logs_requests:
            return None
    return log.deployment if "tool_parser" in log.deployment else None


def _event(text: str) -> Json | None:
    if text.startswith("{") and '"event"' in text[:200]:
        return as_object(parse_json(text))
    if found := _TEXT_EVENT.match(text):
        fields = read_fields(text[found.end() :], r"[:,] (obj|out|headers)=")
        return {"event": _EVENTS[found[1]], **fields}
    return None


def _generates(given: Json) -> bool:
    """An embedding is logged in the same way, with a budget of no tokens."""
    return as_object(given.get("sampling_params")).get("max_new_tokens") != 0


def _same_settings(body: Json, effective: Json) -> bool:
    budget = body.get("max_completion_tokens") or body.get("max_tokens")
    if budget and effective.get("max_tokens") not in (None, budget):
        return False
    return effective.get("stream") in (None, bool(body.get("stream")))


def sglang_deployment(given: Json) -> Json:
    """Only known, harmless keys are taken: the line also holds the server's API key."""
    return {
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


def _add_output(record: Json, given: Json, out: Json) -> None:
    meta, ids = as_object(out.get("meta_info")), out.get("output_ids")
    used = meta.get("completion_tokens")
    record["capture"] = present(prompt_tokens=meta.get("prompt_tokens"), completion_tokens=used)
    logged = present(prompt=given.get("text"), raw_output=out.get("text"), raw_token_ids=ids)
    for key, value in logged.items():
        record[key] = value.replace(CUT_MARK, "...") if isinstance(value, str) else value
        if _is_cut(value):
            note(record, "cut", key)
    if isinstance(ids, list) and not _is_cut(ids) and len(ids) < (used or 0) - 1:
        note(record, "cut", "raw_output", "raw_token_ids")  # an incremental stream's last piece
    if "prompt" in logged and not _is_cut(logged["prompt"]):
        record.pop("prompt_token_ids", None)
    reason = as_object(meta.get("finish_reason"))
    if reason.get("type") != "abort":
        record |= present(raw_finish_reason=reason.get("type"))
    elif reason.get("status_code"):
        record["error"] = {"status": reason["status_code"], "message": reason.get("message")}
        record.pop("raw_output", None)
    else:
        note(record, "cut", "raw_output", "raw_token_ids")
        note(record, "notes", "The client went away before the response was complete.")


def _is_cut(value: Any) -> bool:
    if isinstance(value, str):
        return CUT_MARK in value or (len(value) == 2 * _KEPT + 3 and value[_KEPT:-_KEPT] == "...")
    if isinstance(value, list):
        if len(value) == 2 * _KEPT + 1 and value[_KEPT] == "...":
            return True
        return any(_is_cut(item) for item in value if not isinstance(item, int))
    return isinstance(value, dict) and any(map(_is_cut, value.values()))
