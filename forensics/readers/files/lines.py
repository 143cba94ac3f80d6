"""A file as numbered lines of UTF-8, whatever its compression and encoding."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

MAX_LINE_BYTES = 64 * 2**20
# A compressed file may give this much, plus so many times its own size.
FREE_BYTES, MAX_RATIO = 128 * 2**20, 20_000
_HEAD_BYTES = 2**16
_DEFLATED = (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")
_UTF_8 = ("utf-8", "utf-8-sig")

Line = tuple[int, bytes]


class Unreadable(Exception):
    """The rest of the file cannot be read. The lines before `line` stand."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line


class TooLong(bytes):
    """The start of a line that is past the limit."""


class _Zstandard(io.RawIOBase):
    """The library's reader, with its errors as `OSError`."""

    def __init__(self, file: IO[bytes]) -> None:
        import zstandard

        self._error = zstandard.ZstdError
        decompressor = zstandard.ZstdDecompressor(max_window_size=2**28)
        self._reader = decompressor.stream_reader(file, read_across_frames=True)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._reader.readinto(buffer)
        except self._error as error:
            raise OSError(str(error)) from None


_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": lambda file: io.BufferedReader(_Zstandard(file), 2**20),
    b"\xfd7zXZ\x00": lzma.open,
    b"BZh": bz2.open,
}


def decompressed(data: bytes, limit: int) -> bytes:
    """A body or an archive's member, which may be plain. Raises `ValueError`."""
    unpack = next((one for magic, one in _UNPACKERS.items() if data.startswith(magic)), None)
    try:
        if unpack:
            data = unpack(io.BytesIO(data)).read(limit + 1)
        elif data.startswith(_DEFLATED):
            data = zlib.decompressobj().decompress(data, limit + 1)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(str(error)) from None
    if len(data) > limit:
        raise ValueError(f"it is over {limit // 2**20} MiB")
    return data


def _encoding(head: bytes) -> str:
    # A log that was rotated by truncation starts with a run of zeros, which is not its text.
    return json.detect_encoding(head.lstrip(b"\0") if head.startswith(b"\0" * 4) else head)


def _ends_lines_with_cr(head: bytes) -> bool:
    first_line = head.partition(b"\n")[0]
    return b"\r" in first_line.rstrip(b"\r")


def decoded_text(data: bytes) -> str:
    return data.decode(_encoding(data))


def is_plain(path: Path) -> bool:
    """Whether byte positions in the file are positions in its lines, so that it can be split."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    is_packed = head.startswith(tuple(_UNPACKERS))
    return not is_packed and _encoding(head) in _UTF_8 and not _ends_lines_with_cr(head)


def read_lines(
    path: Path, start: int = 0, end: int | None = None, *, in_pieces: bool = False
) -> Iterator[Line]:
    """The lines from byte `start`, which begins one, to byte `end`. They are numbered from 1.

    A line past the limit comes as `TooLong`, or with `in_pieces` as several lines.
    """
    number, position, skipping = 0, start, False
    stored = path.stat().st_size
    allowed = FREE_BYTES + MAX_RATIO * stored
    with path.open("rb", buffering=min(2**20, stored + 16)) as file:
        try:
            for line in _pieces(file, start):
                position += len(line)
                if position > allowed:
                    reason = f"the file expands more than {MAX_RATIO:,} times; unpack it yourself"
                    raise Unreadable(number + 1, reason)
                if (skipping or len(line) >= MAX_LINE_BYTES) and not in_pieces:
                    is_a_later_piece = skipping
                    skipping = len(line) >= MAX_LINE_BYTES and not line.endswith(b"\n")
                    if is_a_later_piece:
                        continue
                    line = TooLong(line[:4096]) if skipping else line
                number += 1
                # Files that were concatenated have a mark in the middle.
                yield number, line[3:] if line.startswith(codecs.BOM_UTF8) else line
                if end is not None and position >= end:
                    return
        except (OSError, EOFError, zlib.error, lzma.LZMAError, UnicodeError) as error:
            reason = f"the file is damaged or cut short from here on ({error}); copy it again"
            raise Unreadable(number + 1, reason) from None


def _pieces(file: Any, start: int) -> Iterator[bytes]:
    """Each line in UTF-8, in pieces if it is past the limit."""
    stream = file
    for magic, unpack in _UNPACKERS.items():
        if file.peek(8).startswith(magic):
            stream = unpack(file)
            break
    head = stream.peek(_HEAD_BYTES)[:_HEAD_BYTES]
    if start:
        file.seek(start)
    if (encoding := _encoding(head)) not in _UTF_8:
        text = io.TextIOWrapper(stream, encoding, errors="replace", newline=None)
        return map(str.encode, iter(partial(text.readline, MAX_LINE_BYTES), ""))
    if _ends_lines_with_cr(head):
        text = io.TextIOWrapper(stream, "latin-1", newline=None)  # latin-1 changes no byte
        return (one.encode("latin-1") for one in iter(partial(text.readline, MAX_LINE_BYTES), ""))
    return iter(partial(stream.readline, MAX_LINE_BYTES), b"")
