"""Taking off what container runtimes and terminals put around each line."""

import re
from collections.abc import Iterable, Iterator

from forensics.domain.errors import BadRecord
from forensics.readers.entry import as_object, parse_json
from forensics.readers.files import MAX_LINE_BYTES, Line

# The line's number in the file, its text, and the runtime's timestamp and replica, if any.
Unwrapped = tuple[int, bytes, str | None, bytes]

_TIME = rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)"
_CRI = re.compile(rb"(" + _TIME + rb") (stdout|stderr) ([PF]) ?")
_PREFIX = re.compile(
    rb"(?P<replica>\[pod/[^\]]+\] |[\w.-]+ +\| |[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \S+"
    rb" [\w.-]+\[\d+\]: )?(?:(?P<time>" + _TIME + rb") )?"
)
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[A-Za-z]")


def is_wrapped(lines: list[Line]) -> bool:
    return any(
        text != line
        for (_, line), (_, text, _, _) in zip(lines[:20], unwrap(lines[:20]), strict=False)
    )


def unwrap(lines: Iterable[Line]) -> Iterator[Unwrapped]:
    """Long lines are split by Docker and CRI, and are put together again here."""
    partial: dict[bytes, tuple[int, bytearray]] = {}
    for number, line in lines:
        time, stream, complete = None, b"", True
        if line.startswith(b'{"log":') or (
            line.startswith(b"{") and b'"stream":"std' in line[-120:]
        ):
            try:
                item = as_object(parse_json(line))
            except BadRecord:
                item = {}
            if isinstance(item.get("log"), str):
                line, time, stream = (
                    item["log"].encode(),
                    item.get("time"),
                    str(item.get("stream")).encode(),
                )
                complete = line.endswith(b"\n")
        elif cri := _CRI.match(line):
            time, stream, complete = cri[1].decode(), cri[2], cri[3] == b"F"
            line = line[cri.end() :] if complete else line[cri.end() :].removesuffix(b"\n")
        if stream in partial or not complete:
            number, gathered = partial.setdefault(stream, (number, bytearray()))
            gathered += line
            if not complete and len(gathered) < MAX_LINE_BYTES:
                continue
            line = bytes(partial.pop(stream)[1])
        yield _without_prefix(number, line, time)
    for number, gathered in partial.values():
        yield _without_prefix(number, bytes(gathered), None)


def _without_prefix(number: int, line: bytes, time: str | None) -> Unwrapped:
    if b"\x1b" in line:
        line = _COLOUR.sub(b"", line)
    prefix = _PREFIX.match(line)
    if not prefix or not prefix.end():
        return number, line, time, b""
    replica = prefix["replica"] or b""
    # A journal's prefix holds the time too, so only its host and process tell replicas apart.
    replica = replica[16:] if replica.endswith(b"]: ") else replica
    return (
        number,
        line[prefix.end() :],
        prefix["time"].decode() if prefix["time"] else time,
        replica,
    )
