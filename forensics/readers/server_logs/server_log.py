"""What the server log readers share: walking the lines, and the exchanges that are open."""

import re
import sys
from abc import ABC, abstractmethod
from bisect import bisect, insort
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar

from forensics.domain.exchange import Json
from forensics.readers.files.container_prefixes import Unwrapped
from forensics.readers.log_entry import MISSHAPEN, Entry, note

# Requests that stay open past this many later ones are given up as never answered.
MAX_OPEN = 5000
# The oldest are also given up when all take more memory than this.
MAX_OPEN_BYTES = 400 * 10**6
_CHECKS_OF_MEMORY = 25  # while so much of the log is read
# A second load knows a server's record by its digest. Other fields, or another order, would make
# it add the exchanges of an earlier release's load again.
SAMPLING_FIELDS = (
    "temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty",
    "repetition_penalty", "max_tokens", "stop", "ignore_eos", "skip_special_tokens",
)  # fmt: skip
_STARTUP = re.compile(rb"non-default args: |server_args=")
_NOT_UTF_8 = "bytes that are not UTF-8 are read as U+FFFD from here on; save the log as UTF-8"
_OTHER_FILE = "The server's flags come from the startup line of another file (inferred)."
_PENDING = "This request is pending: the log ends before its output."
_CROWDED_OUT = "Too many requests were open at once to follow this one to its end."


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

    def pending(self, reason: str) -> None:
        del self.record["capture"]["unanswered"]
        note(self.record, "lacks", "ending")
        note(self.record, "notes", reason)

    @cached_property
    def memory(self) -> int:
        """About how many bytes it takes, when that is first asked."""
        size, values = 0, [*self.record.values(), self.scratch]
        while values:
            size += sys.getsizeof(value := values.pop())
            if isinstance(value, list) and value and type(value[0]) is int:  # token ids
                size += 32 * len(value)
            elif isinstance(value, dict | list) and value is not self.record.get("deployment"):
                values += value.values() if isinstance(value, dict) else value
        return size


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

    def waiting(self) -> Iterable[Open]:
        """The open exchanges that may be large, and many."""
        return ()

    def give_up(self, one: Open) -> Iterable[Open]:
        """Stop waiting for one of those, unless that has happened; give it as far as it is known."""
        return ()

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

    def unfinished(ones: Iterable[Open], reason: str, is_open: bool) -> Iterator[Entry]:
        for one in ones:
            if one.is_unanswered and not overtaking.is_lost(one):
                one.pending(reason)
            yield entry(one, is_open)

    logs: dict[bytes, ServerLog] = {}
    checks_bytes, overtaking, unchecked = kind.is_text, _Overtaking(), 0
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
            if (unchecked := unchecked + len(text)) * _CHECKS_OF_MEMORY > MAX_OPEN_BYTES:
                unchecked = 0
                yield from unfinished(_past_the_limit(logs.values()), _CROWDED_OUT, _is_cut(text))
        except MISSHAPEN as error:
            yield _rejected(kind.kind, line, error)
    for log in logs.values():
        try:
            yield from unfinished(log.finish(), _PENDING, True)
        except MISSHAPEN as error:
            yield _rejected(kind.kind, Unwrapped(log.line, b""), error)


def _past_the_limit(logs: Iterable[ServerLog]) -> Iterator[Open]:
    waiting = [(one, log) for log in logs for one in log.waiting()]
    excess = sum(one.memory for one, _ in waiting) - MAX_OPEN_BYTES
    for one, log in sorted(waiting, key=lambda pair: pair[0].line):
        if excess <= 0:
            return
        excess -= one.memory
        yield from log.give_up(one)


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
