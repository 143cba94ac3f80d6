"""vLLM's server log, 0.11 to 0.35. Messages are matched by their text, never by their file."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from forensics.domain.errors import BadRecord
from forensics.domain.exchange import Json
from forensics.domain.messages import said_by
from forensics.readers.apis.bodies import exchange_record
from forensics.readers.entry import as_object, note, objects, parse_json, present
from forensics.readers.servers import vllm_output, vllm_startup
from forensics.readers.servers.log import MAX_OPEN, SAMPLING_FIELDS, Open, ServerLog
from forensics.readers.servers.python_repr import read_fields

_ENVELOPE = re.compile(
    r"(?P<level>DEBUG|INFO|WARNING|ERROR|CRITICAL) (?P<time>(?:\d{4}-)?\d\d-\d\d["
    r" T]\d\d:\d\d:\d\d\S*) \[?[^\s\]]+:\d+\] ?"
)
_REQUEST = re.compile(
    r"(Request|Received request|Generated response) (\S+?)(?: \((streaming \w+)\))?( JSON body|"
    r" details)?: "
)
_FIELD = r"(?:^|, )(prompt|params|prompt_token_ids|output|output_token_ids|finish_reason): "
_ACCESS = re.compile(
    r'"POST /v1/(?:chat/completions|messages|responses)\S* HTTP/[\d.]+" ([45]\d\d) ?(.*)'
)
_PARSER_FAILED = re.compile(
    r"Error (?:in extracting tool call|trying to handle streaming tool call)"
)
SIGNS = re.compile(
    rb"non-default args: |vLLM API server version|Received request \S+: (?:prompt|params)|Generated"
    rb" response \S+|\(APIServer pid=|LLM engine \(v"
)


class VllmLog(ServerLog):
    kind = "vllm"

    def __init__(self, written: datetime) -> None:
        super().__init__(written)
        self.startup = vllm_startup.Startup()
        self.deployment = self.startup.deployment
        self.requests: dict[str, Open] = {}
        self.bodies: dict[str, Open] = {}
        self.failure: tuple[str, str] | None = (
            None  # the latest traceback: its title, its last line
        )
        self.clock: str | None = None

    def feed(self, line: bytes) -> Iterator[Open]:
        level, message = self._unwrap(line.decode(errors="replace").rstrip("\r\n"))
        if found := _REQUEST.match(message):
            yield from self._request_line(found, message[found.end() :])
        elif level == "ERROR":
            self._error_line(message)
        elif refused := _ACCESS.search(message):
            yield self._refused(int(refused[1]), refused[2])
        elif message.startswith("Aborted request"):
            for name in re.findall(r"[\w-]+", message.partition(" ")[2]):
                if one := self.requests.pop(name, None) or self.requests.pop(name[:-9], None):
                    note(
                        one.record,
                        "notes",
                        "The client went away before the response was complete.",
                    )
                    yield one
        else:
            self.startup = self.startup.after(message)
            self.deployment = self.startup.deployment
        for waiting in (self.requests, self.bodies):
            if len(waiting) > MAX_OPEN:
                yield self._unanswered(waiting.pop(next(iter(waiting))))

    def finish(self) -> Iterator[Open]:
        return map(
            self._unanswered,
            sorted([*self.requests.values(), *self.bodies.values()], key=lambda one: one.line),
        )

    def _unanswered(self, one: Open) -> Open:
        if self.startup.logs_outputs or "params" not in one.scratch:
            one.record["capture"] = {**one.record.get("capture", {}), "unanswered": True}
        return one

    def _unwrap(self, text: str) -> tuple[str, str]:
        if text.startswith("{") and '"levelname"' in text[:300]:
            item = as_object(parse_json(text))
            self.time = self.time or self._dated(str(item.get("asctime")))
            return str(item.get("levelname")), str(item.get("message"))
        if envelope := _ENVELOPE.search(text, 0, 400):
            self.clock = self._dated(envelope["time"]) or self.clock
            text = text[envelope.end() :]
        self.time = self.time or self.clock
        return envelope["level"] if envelope else "", text

    def _dated(self, stamp: str) -> str | None:
        """The log gives no year, so take the latest one in which the line is not in the future."""
        if re.match(r"\d{4}-", stamp):
            return stamp.replace(",", ".")
        latest = (self.written + timedelta(days=2)).strftime("%m-%d")
        dated = f"{(self.written + timedelta(days=2)).year - (stamp[:5] > latest)}-{stamp}"
        return (
            dated if re.match(r"\d\d-\d\d", stamp) and not dated.startswith("-02-29", 4) else None
        )

    def _request_line(self, found: re.Match[str], rest: str) -> Iterator[Open]:
        verb, name, stage, part = found.groups()
        if part == " JSON body":
            self.bodies[name] = self._body(name, rest)
            return
        fields = read_fields(rest.removesuffix("."), _FIELD)
        if (
            verb != "Generated response"
            and name in self.requests
            and "params" in self.requests[name].scratch
        ):
            yield self._unanswered(self.requests.pop(name))  # a retry under the same X-Request-Id
        one = self.requests.get(name) or self.requests.setdefault(
            name, self._begin(name, fields.get("prompt"))
        )
        if verb != "Generated response":
            self._add_input(one, fields)
        elif stage == "streaming delta":
            vllm_output.add_delta(one, fields)
        else:
            self._keep(one.record, "raw_token_ids", fields.get("output_token_ids"))
            if "output" in fields:
                self.startup.logs_outputs = True
                cut = len(str(fields["output"])) == self.startup.max_log_len
                vllm_output.add_output(one, fields, streamed=bool(stage), cut=cut)
                self._attach_failure(one)
                yield self.requests.pop(name)

    def _body(self, name: str, text: str) -> Open:
        one = self.open(id=f"chatcmpl-{name}", request={})
        note(one.record, "lacks", "id")
        # 0.31.0 leaves out the body's last brace.
        for attempt in (text, text + "}"):
            try:
                one.record |= exchange_record(as_object(parse_json(attempt)), None)
                return one
            except BadRecord:
                continue
        note(one.record, "cut", "request")
        return one

    def _begin(self, name: str, prompt: Any) -> Open:
        one = self.bodies.pop(name.removeprefix("chatcmpl-"), None)
        if one is None and self.bodies:
            # With X-Request-Id, the body line keeps an id of its own.
            asked = {
                key: said_by(objects(body.record["request"].get("messages")), "user")[-1:]
                for key, body in self.bodies.items()
            }
            fitting = [
                key
                for key, said in asked.items()
                if not isinstance(prompt, str) or all(s.strip()[-200:] in prompt for s in said)
            ]
            if fitting:
                one = self.bodies.pop(fitting[-1])
                note(
                    one.record,
                    "notes",
                    "The request's body was joined by order and content, not by id (inferred).",
                )
        one = one or self.open(request={})
        one.record["id"] = name
        lacks = [] if one.record["request"].get("messages") else ["tools"]
        one.record["capture"] = {**one.record.get("capture", {}), "lacks": lacks}
        return one

    def _add_input(self, one: Open, fields: Json) -> None:
        self._keep(one.record, "prompt", fields.get("prompt"))
        if ids := fields.get("prompt_token_ids"):
            if len(ids) != self.startup.max_log_len:
                one.record["capture"]["prompt_tokens"] = len(ids)
                one.record |= present(prompt_token_ids=None if one.record.get("prompt") else ids)
        if params := as_object(fields.get("params")):
            one.scratch["params"] = True
            # These are the effective values, after the model's own defaults.
            one.record["request"] |= {
                key: params[key] for key in SAMPLING_FIELDS if params.get(key) not in (None, [])
            }

    def _keep(self, record: Json, key: str, value: Any) -> None:
        """`--max-log-len` cuts without a mark, so a value of exactly that length counts as cut."""
        if isinstance(value, str | list):
            record[key] = value
            note(record, "cut", *[key] * (len(value) == self.startup.max_log_len))

    def _error_line(self, message: str) -> None:
        if message.startswith("Error "):
            self.failure = (message, message)
        elif self.failure and re.match(r"[\w.]+(?:Error|Exception)\b", message):
            self.failure = (self.failure[0], message)

    def _attach_failure(self, one: Open) -> None:
        """A parser's traceback has no id. It belongs to the next response that looks damaged."""
        if self.failure and _PARSER_FAILED.match(self.failure[0]):
            streaming = "streaming" in self.failure[0]
            message = next(
                iter(objects(as_object(one.record.get("response")).get("choices"))), {}
            ).get("message", {})
            if streaming == bool(one.record["request"].get("stream")) and (
                streaming or message.get("content")
            ):
                one.record["capture"]["parser_error"] = self.failure[1]
                self.failure = None

    def _refused(self, status: int, phrase: str) -> Open:
        one = self.bodies.pop(next(reversed(self.bodies))) if self.bodies else self.open()
        explained = self.failure is not None and not _PARSER_FAILED.match(self.failure[0])
        one.record["error"] = {
            "status": status,
            "message": self.failure[1] if self.failure and explained else phrase,
        }
        self.failure = None if explained else self.failure
        note(one.record, "lacks", "id", *["error_message"] * (not explained))
        note(
            one.record,
            "notes",
            "The status comes from an access line, which has no id (joined by order, inferred).",
        )
        return one
