"""llama-server's log. Only with `-v` does it have the bodies."""

import re
from collections.abc import Iterator
from datetime import datetime

from forensics.domain.exchange import Json
from forensics.readers.apis.bodies import exchange_record
from forensics.readers.log_entry import as_object, note, objects, parse_json, present
from forensics.readers.server_logs.bodies_by_content import (
    JOINED_BY_CONTENT,
    best_body,
    nearest_before,
    owner_of,
)
from forensics.readers.server_logs.llama_cpp_requests import LlamaCppRequests
from forensics.readers.server_logs.server_log import (
    MAX_OPEN,
    Open,
    ServerLog,
)

_STAMP = re.compile(rb"\d+\.\d\d\.\d{3}\.\d{3} [A-Z] |(?:srv|slot|res|que) +\S+: |Parsed message: ")
_TOKEN = re.compile(rb"id +(\d+) \| task \d+ \| n_decoded = (\d+),.*?next token: +\d+ '")
_DONE = re.compile(rb"request: POST (\S+) \S+ (\d{3})")
_BODY = re.compile(rb"log_server_r\w*: (request|response): *")
_CHUNK = re.compile(rb"(?:^|streamed chunk: |data stream, to_send: )(?=data: )")
_BUILD = re.compile(rb"\b(?:build:? |build_info: b)(\d+)(?: \(|-)")
_MODEL = re.compile(rb"general\.name += (.+)")
_WINDOW = re.compile(rb"(?:n_ctx_slot|new slot, n_ctx) = (\d+)")
_CHAT_PATHS = (b"chat/completions", b"/messages", b"/responses")


class LlamaCppLog(ServerLog):
    kind = "llama.cpp"
    is_text = False
    signs = re.compile(
        rb"log_server_r\w*: |llama_model_loader: |slot launch_slot_|srv +load_model:"
    )

    def __init__(self, written: datetime) -> None:
        super().__init__(written)
        self.slots: dict[int, list[bytes]] = {}  # the tokens of each slot's latest task
        self.unfinished: list[bytes] | None = None  # a token's text may go on over several lines
        self.status: int | None = None  # of the chat request whose bodies come next
        self.current: Open | None = None  # whose response comes next
        self.bodies: list[Open] = []  # of streamed requests, whose chunks do not name them
        self.streams: dict[str, Open] = {}
        self.access: LlamaCppRequests | None = LlamaCppRequests(self)  # until a body is seen

    def feed(self, line: bytes) -> Iterator[Open]:
        if self.unfinished is not None:
            if not _STAMP.match(line):
                self.unfinished[-1] += line
                return
            self.unfinished[-1] = self.unfinished[-1].rstrip(b"\r\n").removesuffix(b"'")
            self.unfinished = None
        if self.access and (_BODY.search(line, 0, 100) or _CHUNK.search(line, 0, 100)):
            yield from self.access.before_bodies()
            self.access = None
        if self.access:
            yield from self.access.feed(line)
        if chunk := _CHUNK.search(line, 0, 100):
            yield from self._chunk(line[chunk.end() :].decode(errors="replace").strip())
        elif body := _BODY.search(line, 0, 100):
            yield from self._body(body[1], line[body.end() :].decode(errors="replace").strip())
        elif token := _TOKEN.search(line, 0, 300):
            if token[2] == b"1":
                self.slots[int(token[1])] = []
            self.unfinished = self.slots.setdefault(int(token[1]), [])
            self.unfinished.append(line[token.end() :])
        elif done := _DONE.search(line, 0, 200):
            self.status = int(done[2]) if done[1].endswith(_CHAT_PATHS) else None
        else:
            self._startup(line[:200])
        if len(self.bodies) > MAX_OPEN:
            yield from self.give_up(self.bodies[0])

    def waiting(self) -> list[Open]:
        return [*self.bodies, *self.streams.values()]

    def give_up(self, one: Open) -> Iterator[Open]:
        own = next((name for name, stream in self.streams.items() if stream is one), None)
        if name := own or owner_of(one, self.streams.items(), self._body_of):
            yield self._end_stream(name)
        elif one in self.bodies:
            self.bodies.remove(one)
            yield one.unanswered()

    def finish(self) -> Iterator[Open]:
        if self.access:
            yield from self.access.finish()
        for name in list(self.streams):
            yield self._end_stream(name)
        for one in self.bodies:
            yield one.unanswered()

    def _startup(self, line: bytes) -> None:
        if build := _BUILD.search(line):
            self.access = self.access or LlamaCppRequests(self)
            self.deployment = {"engine": self.kind, "engine_version": f"b{int(build[1])}"}
        elif model := _MODEL.search(line):  # a draft model is loaded second
            self.deployment = {"model": model[1].decode(errors="replace").strip()} | self.deployment
        elif window := _WINDOW.search(line):
            self.deployment = self.deployment | {"max_model_len": int(window[1])}

    def _body(self, side: bytes, text: str) -> Iterator[Open]:
        if side == b"request" and self.status:
            self.current = self.open(request=as_object(parse_json(text)))
        elif side == b"response" and self.current:
            one, status = self.current, self.status
            self.current = self.status = None
            if not text:
                self.bodies.append(one)
                return
            one.scratch["verbose"] = as_object(as_object(text).get("__verbose"))
            self._keep_tokens(one)
            yield self._answered(one, one.record["request"], text, status)

    def _chunk(self, text: str) -> Iterator[Open]:
        event = as_object(text.removeprefix("data: "))
        if text == "data: [DONE]":
            ended = [name for name, one in self.streams.items() if "ended" in one.scratch]
            yield from map(self._end_stream, ended[:1])
        elif name := event.get("id") or next(reversed(self.streams), None):
            if name not in self.streams:
                self.streams[name] = self.open()
            one = self.streams[name]
            one.scratch.setdefault("events", []).append(text)
            if "__verbose" in event:
                one.scratch["verbose"] = as_object(event["__verbose"])
                self._keep_tokens(one)
            if any(choice.get("finish_reason") for choice in objects(event.get("choices"))):
                one.scratch["ended"] = True
            if "error" in event:
                yield self._end_stream(name)

    def _keep_tokens(self, one: Open) -> None:
        """The slot's tokens, taken before its next task replaces them."""
        one.scratch["tokens"] = b"".join(self.slots.get(one.scratch["verbose"].get("id_slot"), ()))

    def _body_of(self, stream: Open) -> Open | None:
        prompt = stream.scratch.get("verbose", {}).get("prompt")
        return best_body(nearest_before(self.bodies, stream), prompt)

    def _end_stream(self, name: str) -> Open:
        one = self.streams.pop(name)
        if asked := self._body_of(one):
            if len(nearest_before(self.bodies, one)) > 1:
                note(one.record, "notes", JOINED_BY_CONTENT)
            self.bodies.remove(asked)
            one.line = asked.line
        events = [*one.scratch["events"], "data: [DONE]"]
        if "ended" not in one.scratch:  # the client went away, or the log stops here
            note(one.record, "cut", "response")
        request = asked.record["request"] if asked else None
        return self._answered(one, request, "\n".join(events), None)

    def _answered(self, one: Open, request: Json | None, response: str, status: int | None) -> Open:
        rest = {key: value for key, value in one.record.items() if key != "request"}
        one.record = exchange_record(request, response, status, **rest)
        if "id" not in one.record:
            note(one.record, "lacks", "id")
        if one.scratch.get("tokens") and "raw_output" not in one.record:
            text = one.scratch["tokens"].decode(errors="replace")
            # The tokens keep the stop string, which the parser did not get.
            stop = one.scratch["verbose"].get("stopping_word")
            one.record |= present(raw_output=text.partition(stop)[0] if stop else text)
        return one
