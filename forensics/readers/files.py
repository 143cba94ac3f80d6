"""A file as numbered lines of UTF-8, whatever its compression and encoding."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

MAX_LINE_BYTES = 64 * 2**20
# A compressed file may give this much, plus so many times its own size.
FREE_BYTES, MAX_RATIO = 128 * 2**20, 400

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)

Line = tuple[int, bytes]


class Unreadable(Exception):
    """The rest of the file cannot be read. The lines before `line` stand."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line


class TooLong(bytes):
    """The start of a line that is past the limit."""


def wide_encoding(head: bytes) -> str | None:
    if marked := next((name for mark, name in _MARKS if head.startswith(mark)), None):
        return marked
    if len(head) >= 4 and head[:4].count(0) == 2 and head[0:1] != head[1:2]:
        return (
            "utf-16-le"
            if head[1] == head[3] == 0
            else "utf-16-be"
            if head[0] == head[2] == 0
            else None
        )
    return None


def decoded_text(data: bytes) -> str:
    return data.decode(wide_encoding(data[:4]) or "utf-8-sig")


def is_plain(path: Path) -> bool:
    """Whether byte positions in the file are positions in its lines, so that it can be split."""
    with path.open("rb") as file:
        head = file.read(4096)
    return (
        _decompressor(head) is None
        and wide_encoding(head) is None
        and not _ends_lines_with_cr(head)
    )


def _ends_lines_with_cr(head: bytes) -> bool:
    return b"\r" in head[:-1] and b"\n" not in head


def _decompressor(head: bytes) -> Any:
    if head.startswith(b"\x1f\x8b"):
        return lambda file: gzip.GzipFile(fileobj=file)
    if head.startswith(b"\x28\xb5\x2f\xfd"):
        return lambda file: io.BufferedReader(_Zstandard(file), 2**20)
    return None


class _Zstandard(io.RawIOBase):
    """The library's reader, with its errors as `OSError`."""

    def __init__(self, file: IO[bytes]) -> None:
        import zstandard

        self._error = zstandard.ZstdError
        self._reader = zstandard.ZstdDecompressor(max_window_size=2**28).stream_reader(
            file, read_across_frames=True
        )

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._reader.readinto(buffer)
        except self._error as error:
            raise OSError(str(error)) from None


def read_lines(path: Path, start: int = 0, end: int | None = None) -> Iterator[Line]:
    """The lines from byte `start`, which begins one, to byte `end`. They are numbered from 1."""
    number = 0
    with path.open("rb", buffering=2**20) as file:
        try:
            unpack = _decompressor(file.peek(4)[:4])
            allowed = FREE_BYTES + MAX_RATIO * path.stat().st_size
            stream = unpack(file) if unpack else file
            head = stream.peek(2**16)[: 2**16]
            if start:
                file.seek(start)
            position = start
            for line, size in _split(stream, head):
                number += 1
                position += size
                yield (
                    number,
                    (
                        line.removeprefix(codecs.BOM_UTF8)
                        if line.startswith(codecs.BOM_UTF8)
                        else line
                    ),
                )
                if end is not None and position >= end:
                    return
                if position > allowed:
                    raise Unreadable(
                        number + 1,
                        f"the file expands more than {MAX_RATIO} times; unpack it yourself if it is"
                        " real",
                    )
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            raise Unreadable(
                number + 1,
                f"the file is damaged or cut short from here on ({error}); copy it again",
            ) from None


def _split(stream: Any, head: bytes) -> Iterator[tuple[bytes, int]]:
    encoding = wide_encoding(head)
    if encoding or _ends_lines_with_cr(head):
        text = io.TextIOWrapper(stream, encoding or "latin-1", newline="\n" if encoding else "\r")
        while line := text.readline(MAX_LINE_BYTES):
            yield line.encode("utf-8" if encoding else "latin-1"), len(line)
        return
    while data := stream.readline(MAX_LINE_BYTES):
        if len(data) < MAX_LINE_BYTES or data.endswith(b"\n"):
            yield data, len(data)
            continue
        size = len(data)
        while size < 16 * MAX_LINE_BYTES and (more := stream.readline(2**22)):
            size += len(more)
            if more.endswith(b"\n"):
                break
        yield TooLong(data[:4096]), size
