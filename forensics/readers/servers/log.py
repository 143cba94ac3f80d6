"""What the server log readers share: walking the lines, and exchanges that are still open."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, ClassVar

from forensics.domain.errors import BadRecord
from forensics.domain.exchange import Json
from forensics.domain.values import storable
from forensics.readers.entry import Entry
from forensics.readers.wrappers import Unwrapped

# Requests that stay open past this many later ones are given up as never answered.
MAX_OPEN = 5000
SAMPLING_FIELDS = (
    "temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty",
    "repetition_penalty", "max_tokens", "stop", "ignore_eos", "skip_special_tokens",
)  # fmt: skip


@dataclass
class Open:
    """An exchange whose lines are still coming."""

    line: int
    record: Json
    scratch: dict[str, Any] = field(default_factory=dict)


class ServerLog(ABC):
    """The state of one server process's log."""

    kind: ClassVar[str]

    def __init__(self, written: datetime) -> None:
        self.written = written  # when the file was last changed, for logs that give no year
        self.deployment: Json = {}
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


def read_server_log(
    kind: type[ServerLog], lines: Iterable[Unwrapped], modified: float
) -> Iterator[Entry]:
    """Replicas that share a file, as under `kubectl logs --prefix`, are followed apart."""
    logs: dict[bytes, ServerLog] = {}

    def entries(done: Iterable[Open]) -> list[Entry]:
        return [Entry(one.line, kind.kind, storable(one.record)) for one in done]

    for number, line, time, replica in lines:
        log = logs.get(replica) or logs.setdefault(
            replica, kind(datetime.fromtimestamp(modified, UTC))
        )
        log.line, log.time = number, time
        try:
            yield from entries(log.feed(line))
        except (BadRecord, ValueError, TypeError, AttributeError, LookupError) as error:
            startup = b"args" in line[:300]  # it may hold keys under any name
            reason = (
                f"this {kind.kind} line cannot be read ({error}); it was probably cut on its way to"
                " the file"
            )
            yield Entry(number, kind.kind, text=line[:100] if startup else line, reason=reason)
    for log in logs.values():
        yield from entries(log.finish())
