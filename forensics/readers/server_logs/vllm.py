"""vLLM's server log, 0.11 to 0.35. Messages are matched by their text, never by their file."""

import copy
import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from forensics.domain.exchange import Json
from forensics.domain.json_values import encoded
from forensics.readers.apis.bodies import exchange_record, is_response
from forensics.readers.log_entry import as_object, note, parse_json
from forensics.readers.server_logs import vllm_output
from forensics.readers.server_logs.access_lines import UVICORN, add_parser_error, is_chat, refuse
from forensics.readers.server_logs.bodies_by_content import JOINED_BY_CONTENT, best_body
from forensics.readers.server_logs.python_repr import read_fields
from forensics.readers.server_logs.server_log import (
    MAX_OPEN,
    SAMPLING_FIELDS,
    Open,
    ServerLog,
)
from forensics.readers.server_logs.uvicorn_requests import UvicornRequests
from forensics.readers.server_logs.vllm_startup import Startup

_REQUEST = re.compile(
    r"""(?P<verb>Request|Received[ ]request|Generated[ ]response)[ ](?P<name>\S+)
        (?:[ ]\(streaming[ ](?P<stage>\w+)\))? (?P<part>[ ]JSON[ ]body|[ ]details)? :[ ]""",
    re.VERBOSE,
)
_FIELD = r"(?:^|, )(prompt|params|prompt_token_ids|output|output_token_ids|finish_reason): "
# Pooling and speech requests are logged like chat requests, and never get an output line.
_NOT_CHAT = re.compile(r"(?:embd|pool\w*|score|rerank|classify|tok\w+|trans\w+)-")
# The engine numbers the generations of a Responses request. Its body and answer have no number.
_GENERATION = re.compile(r"(resp_\w+)_(\d+)")
_CONVERTED = "Convert to OpenAI request "
_RESPONSE_BODY = "response_body={{"
_SHORT = 1000
_DELTA = b" (streaming delta)"
_NO_ID = "N/A"  # a body that was sent to /tokenize or /detokenize
_PROCESS = re.compile(r"\(\w[\w:.-]* pid=\d+\) ?")
_ENVELOPE = re.compile(
    r"""(?P<level>DEBUG|INFO|WARNING|ERROR|CRITICAL)[ ]+
        (?P<time>(?:\d{4}-)?\d\d-\d\d[ T]\d\d:\d\d:\d\d\S*)[ ] \[?[^\s\]]+:\d+\][ ]?""",
    re.VERBOSE,
)
_TIME = re.compile(r"(\d{4}-)?(\d\d-\d\d)[ T](\d\d:\d\d:\d\d)([.,]\d+)?(Z|[+-]\d\d:?\d\d)?")


class VllmLog(ServerLog):
    kind = "vllm"
    signs = re.compile(
        rb"""non-default[ ]args:[ ] | vLLM[ ]API[ ]server[ ]version | LLM[ ]engine[ ]\(v
           | Received[ ]request[ ]\S+:[ ](?:prompt|params) | Generated[ ]response[ ]\S+
           | \(APIServer[ ]pid= | Avg[ ]prompt[ ]throughput:""",
        re.VERBOSE,
    )

    def __init__(self, written: datetime) -> None:
        super().__init__(written)
        self.startup = Startup()
        self.deployment = self.startup.deployment
        self.access = UvicornRequests(self)
        self.tracebacks = self.access.tracebacks
        self.requests: dict[str, Open] = {}
        self.bodies: dict[str, Open] = {}  # logged before the request has its full id
        self.body_endings = ["", "}"]  # the likelier first: 0.31.0 leaves out a body's last brace
        self.clock: str | None = None  # the latest time seen, for lines that have none

    def feed(self, line: bytes) -> Iterable[Open]:
        """Most lines of a stream are short deltas. Both of their halves repeat, and are read once."""
        if len(line) >= _SHORT or _DELTA not in (parts := line.partition(_DELTA)):
            return self._any_line(line)
        time, name = _delta_head(parts[0], self.written)
        if name not in self.requests or (fields := _delta_fields(parts[2])) is None:
            return self._any_line(line)
        self.clock = time or self.clock
        self.time = self.time or self.clock
        if self.tracebacks.waiting:
            self._blame_open_request()
        self.startup.logs_requests = True
        vllm_output.add_delta(self.requests[name], fields)
        return self.access.release() if self.access.held else ()

    def _any_line(self, line: bytes) -> Iterator[Open]:
        level, time, message = split_line(line, self.written)
        self.clock = time or self.clock
        self.time = self.time or self.clock
        if found := _REQUEST.match(message):
            if not _NOT_CHAT.match(found["name"]) and found["name"] != _NO_ID:
                yield from self._request_line(found, message[found.end() :])
        elif problem := self.startup.refusal_to_start(message):
            yield Open(self.line, {}, text=message.encode(), problem=problem)
        elif level == "ERROR" or message.startswith("create_error_response called"):
            self.tracebacks.add(message)
        elif message.startswith(_CONVERTED):
            if self.startup.is_before(0, 31):  # later versions log the body again
                self._add_body(f"line {self.line}", message.removeprefix(_CONVERTED))
        elif message.startswith(_RESPONSE_BODY):
            yield from self._exact_response(message[len(_RESPONSE_BODY) - 1 : -1])
        elif access := UVICORN.search(message, 0, 500):
            yield from self._access_line(access, line)
        elif message.startswith("Aborted request"):
            yield from self._aborted(re.split(r"[ ,]+", message.removesuffix(".")))
        else:
            self._other_line(level, message)
        if self.access.held:
            yield from self.access.release()
        for waiting in (self.requests, self.bodies):
            if len(waiting) > MAX_OPEN:
                yield from self.give_up(next(iter(waiting.values())))

    def _other_line(self, level: str, message: str) -> None:
        if not level:  # a parser's plug-in and Uvicorn print tracebacks without vLLM's prefix
            self.tracebacks.add(message)
        if message.endswith("Application startup complete."):
            self.tracebacks.take_last("other")
        self.startup = self.startup.after(message)
        self.deployment = self.startup.deployment

    def finish(self) -> Iterator[Open]:
        self._blame_open_request()
        yield from self.access.finish()
        for one in sorted(self.waiting(), key=lambda one: one.line):
            yield from self._unfinished(one)

    def waiting(self) -> list[Open]:
        return [*self.requests.values(), *self.bodies.values()]

    def give_up(self, one: Open) -> Iterator[Open]:
        for waiting in (self.requests, self.bodies):
            if name := next((name for name, other in waiting.items() if other is one), None):
                yield from self._unfinished(waiting.pop(name))
                return

    def _unfinished(self, one: Open) -> Iterator[Open]:
        """No output is a finding only where the server logs outputs, which is not the default."""
        name = str(one.record["id"])
        if one.scratch.get("choice") or name.startswith("cmpl-"):
            return
        if "deltas" in one.scratch:
            note(one.record, "notes", "The log stops before this stream is complete.")
        elif "params" not in one.scratch or one.scratch["startup"].logs_outputs:
            one.unanswered()
        yield one

    def _request_line(self, found: re.Match[str], rest: str) -> Iterator[Open]:
        name, generation = _request_in(found["name"])
        self._blame_open_request()
        self.startup.logs_requests = True
        if found["part"] == " JSON body":
            self._add_body(name, rest)
            return
        read = _short_fields if len(rest) < _SHORT else _fields
        fields = read(rest)
        is_input = found["verb"] != "Generated response"
        was_received = name in self.requests and "params" in self.requests[name].scratch
        if is_input and was_received and not generation:
            yield from self._unfinished(self.requests.pop(name))  # a retry with its X-Request-Id
        if name not in self.requests:
            self.requests[name] = self._begin(name, fields.get("prompt"), is_input)
        one = self.requests[name]
        if is_input:
            self._add_input(one, fields)
        elif found["stage"] == "delta":
            vllm_output.add_delta(one, fields)
        else:
            self._keep(one.record, "raw_token_ids", fields.get("output_token_ids"))
            if "output" in fields:
                yield self._answered(name, fields, streamed=found["stage"] is not None)

    def _add_body(self, name: str, text: str) -> None:
        if not (body := as_object(text + self.body_endings[0])):
            self.body_endings.reverse()
            body = as_object(text + self.body_endings[0])
        is_responses = name.startswith("resp_")
        if body and not is_responses and "messages" not in body and "tools" not in body:
            return
        full_id = name if is_responses else f"chatcmpl-{name}"
        one = self.bodies[name] = self.open(id=full_id, request={})
        if body:
            one.record |= exchange_record(body, None)
        else:
            note(one.record, "cut", "request")
        note(one.record, "lacks", "id")

    def _begin(self, name: str, prompt: Any, is_input: bool) -> Open:
        one = self.bodies.pop(name.removeprefix("chatcmpl-"), None)
        if one is None and is_input:
            one = self._body_with_another_id(prompt)
        one = one or self.open(request={})
        one.record["id"] = name
        capture = one.record.setdefault("capture", {})
        capture["lacks"] = [] if one.record["request"].get("messages") else ["tools"]
        if not is_input:  # the request was received before this log begins
            note(one.record, "lacks", "sampling")
        return one

    def _body_with_another_id(self, prompt: Any) -> Open | None:
        """With X-Request-Id, the body's line keeps an id of its own."""
        bodies = list(self.bodies.values())
        is_whole = isinstance(prompt, str) and not self.startup.was_cut(prompt)
        one = best_body(bodies, prompt if is_whole else None)
        if one:
            self.bodies = {name: body for name, body in self.bodies.items() if body is not one}
            note(one.record, "notes", JOINED_BY_CONTENT)
        return one

    def _add_input(self, one: Open, fields: Json) -> None:
        record, ids = one.record, fields.get("prompt_token_ids")
        self._keep(record, "prompt", fields.get("prompt"))
        if ids and not self.startup.was_cut(ids):
            record["capture"]["prompt_tokens"] = len(ids)
            if "prompt" not in record or self.startup.was_cut(record["prompt"]):
                record["prompt_token_ids"] = ids
        if "params" in fields:
            params = as_object(fields["params"])
            one.scratch |= {"params": params, "startup": self.startup}
            # These are the effective values, after the model's own defaults.
            record["request"] |= {
                key: params[key] for key in SAMPLING_FIELDS if params.get(key) not in (None, [])
            }

    def _keep(self, record: Json, key: str, value: Any) -> None:
        if isinstance(value, str | list):
            record[key] = value
            if self.startup.was_cut(value):
                note(record, "cut", key)

    def _answered(self, name: str, fields: Json, streamed: bool) -> Open:
        one = self.requests.pop(name)
        self.startup.logs_outputs = True
        choices, choice = one.scratch.get("params", {}).get("n") or 1, one.scratch.get("choice", 0)
        if choices > 1:  # they share an id and come in order; their deltas cannot be told apart
            one.scratch = {"params": one.scratch["params"], "choice": choice + 1}
            if choice + 1 < choices:
                self.requests[name] = copy.deepcopy(one)
            if choice:
                one.record["id"] = f"{name}#{choice}"
        vllm_output.add_output(one, fields, self.startup, streamed)
        # A parser's exception belongs to the next response that it could have damaged.
        if raised := self.tracebacks.take_last("streaming parser" if streamed else "parser"):
            add_parser_error(one, raised)
        return one

    def _exact_response(self, text: str) -> Iterator[Open]:
        """With VLLM_DEBUG_LOG_API_SERVER_RESPONSE. It is joined to its request later, by id."""
        if is_response(body := as_object(text)):
            one = self.open(**exchange_record(None, body, deployment=self.deployment))
            one.kind = "vllm response"
            yield one

    def _aborted(self, names: list[str]) -> Iterator[Open]:
        for name in names:
            # The engine adds a hyphen and eight characters to the request's id.
            exact, shortened = _request_in(name)[0], _request_in(name[:-9])[0]
            if one := self.requests.pop(exact, None) or self.requests.pop(shortened, None):
                note(one.record, "notes", "The client went away before the response was complete.")
                yield one

    def _access_line(self, found: re.Match[str], line: bytes) -> Iterator[Open]:
        status = int(found["status"])
        self.access.settle()
        reason = self.tracebacks.take_last("other") if status >= 400 else None
        if not is_chat(found["path"]):
            return
        if status >= 400 and self.bodies:
            yield refuse(self.bodies.popitem()[1], status, reason, found["phrase"])
        elif status >= 400:
            self._name_model(self.access.refused(status, reason, found["phrase"]))
        elif self.startup.logs_requests:
            self._blame_open_request()
        elif status < 300:
            self._name_model(one := self.access.served(line))
            if raised := self.tracebacks.take("parser"):
                add_parser_error(one, raised)
            self.tracebacks.pass_request()

    def _name_model(self, one: Open) -> None:
        """Clients know the model only by the names that it is served under."""
        one.text = one.text or encoded(one.record)
        note(one.record, "served_as", *self.startup.served_names)

    def _blame_open_request(self) -> None:
        """Where requests are logged and outputs are not, no line says which request has ended."""
        if self.startup.logs_outputs or not self.requests or not self.tracebacks.waiting:
            return
        streaming = self.tracebacks.take_last("streaming parser")
        raised = [*self.tracebacks.take_all("parser"), *filter(None, [streaming])]
        latest = reversed(self.requests.values())
        free = (one for one in latest if "parser_error" not in one.record["capture"])
        for message, one in zip(raised, free, strict=False):
            add_parser_error(one, message)


def _fields(text: str) -> Json:
    return read_fields(text.removesuffix("."), _FIELD)


# Sampling settings repeat. What this gives is never changed.
_short_fields = lru_cache(maxsize=4096)(_fields)


@lru_cache(maxsize=1024)
def _delta_head(head: bytes, written: datetime) -> tuple[str | None, str | None]:
    """The time and the request's id, from what stands before `_DELTA` in a line of plain text."""
    if b"{" in head:
        return None, None
    _, time, message = split_line(head + _DELTA + b":", written)
    found = _REQUEST.fullmatch(message + " ")
    is_output = found and found["verb"] == "Generated response"
    return time, _request_in(found["name"])[0] if found and is_output else None


@lru_cache(maxsize=4096)
def _delta_fields(rest: bytes) -> Json | None:
    label, is_labelled, text = rest.decode(errors="replace").rstrip(" \r\n").partition(": ")
    return _fields(text) if is_labelled and label in ("", " details") else None


def _request_in(name: str) -> tuple[str, int]:
    """The request's id, and how many generations it had before this one."""
    found = _GENERATION.fullmatch(name)
    return (found[1], int(found[2])) if found else (name, 0)


def split_line(line: bytes, written: datetime) -> tuple[str, str | None, str]:
    """The level, the time and the message, from plain text or from the JSON formatter."""
    text = line.decode(errors="replace").rstrip(" \r\n")
    if process := _PROCESS.match(text):
        text = text[process.end() :]
    if text.startswith("{") and '"message"' in text:  # which other keys it has is configured
        item = as_object(parse_json(text))
        message = "\n".join(str(item[key]) for key in ("message", "exc_info") if item.get(key))
        return str(item.get("levelname", "")), _dated(str(item.get("asctime")), written), message
    if envelope := _ENVELOPE.search(text, 0, 400):
        return envelope["level"], _dated(envelope["time"], written), text[envelope.end() :]
    return "", None, text


@lru_cache(maxsize=16)
def _dated(stamp: str, written: datetime) -> str | None:
    """Where the log gives no year, take the latest in which the line is not in the future."""
    if not (found := _TIME.match(stamp)):
        return None
    given, day, clock, _, zone = found.groups()
    latest = written + timedelta(days=2)
    year = latest.year if day <= latest.strftime("%m-%d") else latest.year - 1
    if day == "02-29":
        year -= year % 4
    return f"{given or f'{year}-'}{day}T{clock}{zone or ''}"
