"""Taking off what container runtimes and terminals put around each line."""

import re
from collections.abc import Iterable, Iterator

from msgspec import Struct

from forensics.readers.files.lines import MAX_LINE_BYTES, Line
from forensics.readers.log_entry import as_object

_TIME = rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)"
_CRI = re.compile(rb"(?P<time>%b) (?P<stream>stdout|stderr) (?P<tag>[PF]) ?" % _TIME)
_PREFIX = re.compile(
    rb"""(?: (?P<kubectl> \[pod/[^\]]+\] )[ ]
           | (?P<compose> [\w.-]{1,200} )[ ]+\|[ ]
           | (?: [A-Z][a-z]{2}[ ][ \d]\d[ ]\d\d:\d\d:\d\d | %b )[ ] (?P<journal> \S+[ ][\w.@-]+ )\[\d+\]:[ ]
         )? (?: (?P<time> %b )[ ] )?"""
    % (_TIME, _TIME),
    re.VERBOSE,
)
# How Docker's JSON, a time, and each of those prefixes begin.
_MAY_BE_WRAPPED = re.compile(rb"[{\[\d]|[\w.-]++ +(?:\||[ \d]?\d \d\d:)")
_ESCAPE = 0x1B
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[A-Za-z]")
_DOCKER_KEYS = {"log", "stream", "time", "attrs"}


class Unwrapped(Struct, frozen=True):
    number: int  # in the file, of the line's first part
    text: bytes
    time: str | None = None  # by the runtime's clock
    replica: bytes = b""


class _Part(Struct, frozen=True):
    text: bytes
    time: str | None = None
    stream: str = ""
    is_last: bool = True


def is_wrapped(lines: list[Line]) -> bool:
    head = lines[:20]
    return [line for _, line in head] != [line.text for line in unwrap(head)]


def unwrap(lines: Iterable[Line]) -> Iterator[Unwrapped]:
    """Long lines are split by Docker and CRI, and are put together again here."""
    unfinished: dict[str, tuple[int, bytearray]] = {}
    for number, line in lines:
        if _ESCAPE not in line and not _MAY_BE_WRAPPED.match(line):
            yield Unwrapped(number, line)
            continue
        part = _docker_part(line) or _cri_part(line) or _Part(line)
        text = part.text
        if part.stream in unfinished or not part.is_last:
            number, gathered = unfinished.setdefault(part.stream, (number, bytearray()))
            gathered += text
            if not part.is_last and len(gathered) < MAX_LINE_BYTES:
                continue
            text = bytes(unfinished.pop(part.stream)[1])
        yield _without_prefix(number, text, part.time)
    for number, gathered in unfinished.values():
        yield _without_prefix(number, bytes(gathered), None)


def _docker_part(line: bytes) -> _Part | None:
    if not line.startswith(b"{") or b'"log"' not in line:
        return None
    item = as_object(line.decode(errors="replace"))
    if not isinstance(item.get("log"), str) or "request" in item or "stream" not in item:
        return None
    text = item["log"].encode()
    # Collectors such as Fluent Bit add keys, join the parts and drop the line break.
    if not text.endswith(b"\n") and not item.keys() <= _DOCKER_KEYS:
        text += b"\n"
    time = item.get("time") if isinstance(item.get("time"), str) else None
    return _Part(text, time, str(item["stream"]), text.endswith(b"\n"))


def _cri_part(line: bytes) -> _Part | None:
    if not (found := _CRI.match(line)):
        return None
    text, is_last = line[found.end() :], found["tag"] == b"F"
    if not is_last:
        text = text.removesuffix(b"\n").removesuffix(b"\r")
    return _Part(text, found["time"].decode(), found["stream"].decode(), is_last)


def _without_prefix(number: int, line: bytes, time: str | None) -> Unwrapped:
    if _ESCAPE in line:
        line = _COLOUR.sub(b"", line)
    prefix = _PREFIX.match(line)
    if not prefix or not prefix.end():
        return Unwrapped(number, line, time)
    replica = prefix["kubectl"] or prefix["compose"] or prefix["journal"] or b""
    if prefix["time"]:
        time = prefix["time"].decode()
    return Unwrapped(number, line[prefix.end() :], time, replica)
