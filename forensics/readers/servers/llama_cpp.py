"""llama-server's verbose log (`-v`)."""

import re
from collections.abc import Iterator
from datetime import datetime

from forensics.domain.exchange import Json
from forensics.readers.apis.bodies import exchange_record
from forensics.readers.entry import as_object, note, parse_json, present
from forensics.readers.servers.log import Open, ServerLog

_STAMP = re.compile(rb"(?:\d+\.\d\d\.\d{3}\.\d{3} [A-Z] |(?:srv|slot|res|que) )")
_TOKEN = re.compile(rb"id +(\d+) \| task \d+ \| n_decoded = (\d+),.*?next token: +\d+ '", re.S)
_DONE = re.compile(rb"request: POST (\S+) \S+ (\d{3})")
_BODY = re.compile(rb"log_server_r\w*: (request|response): +(.*)|streamed chunk: (data: .*)")
_STARTUP = {
    "engine_version": re.compile(rb"\bbuild:? (\d+) \("),
    "model": re.compile(rb"general\.name += (.+)"),
    "max_model_len": re.compile(rb"(?:n_ctx_slot|new slot, n_ctx) = (\d+)"),
}
SIGNS = re.compile(rb"log_server_r\w*: |llama_model_loader: |slot launch_slot_|srv +load_model: ")


class LlamaCppLog(ServerLog):
    kind = "llama.cpp"

    def __init__(self, written: datetime) -> None:
        super().__init__(written)
        self.deployment = {"engine": "llama.cpp"}
        self.slots: dict[int, list[bytes]] = {}
        self.piece: list[bytes] | None = None  # a token's text may go on over several lines
        self.status: int | None = None  # of the chat request whose bodies come next
        self.current: Open | None = None
        self.waiting: list[Open] = []
        self.streams: dict[str, Open] = {}

    def feed(self, line: bytes) -> Iterator[Open]:
        if self.piece is not None and not _STAMP.match(line):
            self.piece[-1] += line
            return
        if self.piece is not None:
            self.piece[-1] = self.piece[-1].rstrip(b"\r\n").removesuffix(b"'")
            self.piece = None
        if token := _TOKEN.search(line, 0, 300):
            if token[2] == b"1":
                self.slots[int(token[1])] = []
            self.piece = self.slots.setdefault(int(token[1]), [])
            self.piece.append(line[token.end() :])
        elif body := _BODY.search(line):
            yield from self._body(
                body[1], (body[2] or body[3] or b"").decode(errors="replace").strip()
            )
        elif line.startswith(b"data: "):
            yield from self._chunk(line.decode(errors="replace").strip())
        elif done := _DONE.search(line, 0, 200):
            self.status = (
                int(done[2])
                if done[1].endswith((b"chat/completions", b"/messages", b"/responses"))
                else None
            )
        else:
            for key, pattern in _STARTUP.items():
                if found := pattern.search(line, 0, 200):
                    value = found[1].decode(errors="replace").strip()
                    self.deployment = {
                        **self.deployment,
                        key: f"b{value}" if key == "engine_version" else value,
                    }

    def finish(self) -> Iterator[Open]:
        yield from (
            self._answered(one, "\n".join(one.scratch["events"])) for one in self.streams.values()
        )
        for one in self.waiting:
            one.record["capture"] = {"unanswered": True}
            yield one

    def _body(self, side: bytes | None, text: str) -> Iterator[Open]:
        if side == b"request" and self.status:
            self.current = self.open(request=as_object(parse_json(text)))
            self.current.scratch["status"] = self.status
        elif side == b"response" and self.current:
            one, self.current, self.status = self.current, None, None
            if text:
                yield self._answered(one, text)
            else:
                self.waiting.append(one)
        elif side is None:
            yield from self._chunk(text)

    def _chunk(self, text: str) -> Iterator[Open]:
        """Several events may be logged at once, each on a line of its own."""
        event = as_object(text.removeprefix("data: "))
        name = str(event.get("id") or next(reversed(self.streams), ""))
        if name not in self.streams and event:
            self.streams[name] = self.waiting.pop(0) if self.waiting else self.open()
            if self.waiting:
                note(
                    self.streams[name].record,
                    "notes",
                    "The request was joined to its stream by order (inferred).",
                )
        if one := self.streams.get(name):
            one.scratch.setdefault("events", []).append(text)
            if "__verbose" in event or "timings" in event or "error" in event:
                yield self._answered(
                    self.streams.pop(name), "\n".join([*one.scratch["events"], "data: [DONE]"])
                )

    def _answered(self, one: Open, response: str) -> Open:
        rest: Json = {
            key: value
            for key, value in one.record.items()
            if key != "request" and value is not None
        }
        one.record = exchange_record(
            one.record.get("request"), response, one.scratch.get("status"), **rest
        )
        slot = re.search(r'"id_slot":(\d+)', response)
        pieces = self.slots.get(int(slot[1])) if slot else None
        if pieces and not one.record.get("raw_output") and "response" in one.record:
            text = b"".join(pieces).decode(errors="replace")
            # The tokens keep the stop string, which the parser did not get.
            stop = one.record["response"]["choices"][0].get("stop_reason")
            one.record |= present(raw_output=text.partition(stop)[0] if stop else text)
        return one
