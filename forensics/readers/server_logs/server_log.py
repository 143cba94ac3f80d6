"""What the server log readers share: walking the lines, open exchanges, and finding their bodies."""

import re
from abc import ABC, abstractmethod
from bisect import bisect, insort
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar

from forensics.domain.exchange import Json
from forensics.domain.messages import text_of
from forensics.readers.files.container_prefixes import Unwrapped
from forensics.readers.log_entry import MISSHAPEN, Entry, as_object, note, objects

# Requests that stay open past this many later ones are given up as never answered.
MAX_OPEN = 5000
# A second load knows a server's record by its digest. Other fields, or another order, would make
# it add the exchanges of an earlier release's load again.
SAMPLING_FIELDS = (
    "temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty",
    "repetition_penalty", "max_tokens", "stop", "ignore_eos", "skip_special_tokens",
)  # fmt: skip
_STARTUP = re.compile(rb"non-default args: |server_args=")
_NOT_UTF_8 = "bytes that are not UTF-8 are read as U+FFFD from here on; save the log as UTF-8"
_OTHER_FILE = "The server's flags come from the startup line of another file (inferred)."
JOINED_BY_CONTENT = "The request's body was joined by order and content, not by id (inferred)."
# A body is logged just before its request, so older ones belong to requests that were refused.
_NEAREST = 256
# Templates escape quotes and trim spaces, so only runs of plain words are looked for.
_PLAIN = re.compile(r"\w[\w ]*\w|\w")


@dataclass(eq=False)
class Open:
    """An exchange whose lines are still coming."""

    line: int
    record: Json
    scratch: dict[str, Any] = field(default_factory=dict)
    kind: str | None = None  # where it is not the log's own
    text: bytes | None = None  # what a second load knows it by, where its record says too little
    problem: str | None = None  # set if it is no request, but something that the user must know

    def unanswered(self) -> "Open":
        self.record.setdefault("capture", {})["unanswered"] = True
        return self

    @property
    def is_unanswered(self) -> bool:
        return "unanswered" in self.record.get("capture", ())

    def pending(self) -> None:
        del self.record["capture"]["unanswered"]
        note(self.record, "lacks", "ending")
        note(self.record, "notes", "This request is pending: the log ends before its output.")


class ServerLog(ABC):
    """The state of one server process's log."""

    kind: ClassVar[str]
    signs: ClassVar[re.Pattern[bytes]]  # what tells this log from others
    is_text: ClassVar[bool] = True  # false if a line may hold part of a character

    def __init__(self, written: datetime) -> None:
        self.written = written  # when the file was last changed, for logs that give no year
        self.deployment: Json = {"engine": self.kind}
        self.line = 0
        self.time: str | None = None

    @abstractmethod
    def feed(self, line: bytes) -> Iterable[Open]:
        """Take one line; give the exchanges that it completes."""

    @abstractmethod
    def finish(self) -> Iterable[Open]:
        """The exchanges that are still open at the end."""

    def open(self, **record: Any) -> Open:
        return Open(self.line, {"timestamp": self.time, "deployment": self.deployment, **record})


class _Overtaking:
    """Tells a request that is lost from one that still runs: more later ones have ended than is usual."""

    def __init__(self) -> None:
        self._starts: list[int] = []  # of the requests that have ended, in order
        self._most = 0

    def _later(self, one: Open) -> int:
        return len(self._starts) - bisect(self._starts, one.line)

    def saw(self, one: Open) -> None:
        if one.kind is None and not one.is_unanswered:
            self._most = max(self._most, self._later(one))
            insort(self._starts, one.line)

    def is_lost(self, one: Open) -> bool:
        return self._later(one) > 2 * self._most


def read_server_log(
    kind: type[ServerLog], lines: Iterable[Unwrapped], written: datetime, startup: Json | None
) -> Iterator[Entry]:
    """Replicas that share a file, as under `kubectl logs --prefix`, are followed apart."""

    def entry(one: Open, is_open: bool) -> Entry:
        if one.problem:
            return Entry(one.line, kind.kind, text=one.text, reason=one.problem)
        if startup and one.record["deployment"] == {"engine": kind.kind}:
            one.record["deployment"] = startup
            note(one.record, "notes", _OTHER_FILE)
        return Entry(one.line, one.kind or kind.kind, one.record, one.text, is_open=is_open)

    logs: dict[bytes, ServerLog] = {}
    checks_bytes, overtaking = kind.is_text, _Overtaking()
    for line in lines:
        text = line.text
        if checks_bytes and not (text.isascii() or _is_cut(text) or _is_utf_8(text)):
            checks_bytes = False
            yield Entry(line.number, kind.kind, text=b"", reason=_NOT_UTF_8)
        if line.replica not in logs:
            logs[line.replica] = kind(written)
        log = logs[line.replica]
        log.line, log.time = line.number, line.time
        try:
            for one in log.feed(text):
                overtaking.saw(one)
                yield entry(one, _is_cut(text))
        except MISSHAPEN as error:
            yield _rejected(kind.kind, line, error)
    for log in logs.values():
        try:
            for one in log.finish():
                if one.is_unanswered and not overtaking.is_lost(one):
                    one.pending()
                yield entry(one, True)
        except MISSHAPEN as error:
            yield _rejected(kind.kind, Unwrapped(log.line, b""), error)


def _is_cut(text: bytes) -> bool:
    return not text.endswith(b"\n")


def _is_utf_8(text: bytes) -> bool:
    return text.decode(errors="ignore").encode() == text


def _rejected(kind: str, line: Unwrapped, error: Exception) -> Entry:
    # A startup line may hold keys under any name, so its values are not kept.
    startup = _STARTUP.search(line.text, 0, 500)
    text = line.text[: startup.end()] if startup else line.text
    reason = f"this {kind} line cannot be read ({error}); it was probably cut on its way here"
    return Entry(line.number, kind, text=text, reason=reason)


def best_body(bodies: Sequence[Open], prompt: str | None) -> Open | None:
    """The one whose messages and tools stand in the prompt. Of equals, or with no prompt, the last."""
    if prompt is None:
        return bodies[-1] if bodies else None
    fitting = [body for body in bodies[-_NEAREST:] if _ends_in(body.record["request"], prompt)]
    if len(fitting) < 2:
        return fitting[0] if fitting else None
    return max(reversed(fitting), key=lambda body: _score(body.record["request"], prompt))


def _ends_in(request: Json, prompt: str) -> bool:
    """Whether the last message is there; or the last question, as a template may drop a message."""
    messages = objects(request.get("messages"))
    questions = [message for message in messages if message.get("role") == "user"]
    return any(_shows(prompt, message) for message in (*messages[-1:], *questions[-1:]))


def _shows(prompt: str, message: Json) -> bool:
    return all(run in prompt for run in _PLAIN.findall(text_of(message.get("content"))[-200:]))


def _score(request: Json, prompt: str) -> int:
    """Each message and tool that the prompt has counts for the body, and each other against it."""
    found = [_shows(prompt, message) for message in objects(request.get("messages"))]
    for tool in objects(request.get("tools")):
        found.append(str(as_object(tool.get("function")).get("name")) in prompt)
    return found.count(True) - found.count(False)
