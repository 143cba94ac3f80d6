"""The files of one server's log, after it was rotated or split, read as the one log that they are."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

from forensics.readers.files.lines import Line, Unreadable, read_lines

_PACKED = re.compile(r"\.(?:gz|zstd?|bz2|xz)$")
_DATE = r"\d{4}-?\d\d-?\d\d[\dT_.-]*"
# x.log.1, x.log-20261231, x.log.aa, x.1.log, x-2026-12-31.log, and the xaa of `split`.
_PART = re.compile(
    rf"""(?P<log> .+\.(?:log|out|err|txt) ) [._-] (?P<mark> (?:part)?\d+ | {_DATE} | a[a-z] )
       | (?P<stem> .+? ) (?: \.(?P<number>\d{{1,3}}) | [._-](?P<date>{_DATE}) ) (?P<suffix> \.log )
       | x (?P<piece> a[a-z] | \d\d )""",
    re.VERBOSE,
)
_TIME = re.compile(rb"(\d{4}[-/])?\d\d[-/]\d\d[ T]\d\d:\d\d:\d\d")

File = TypeVar("File")


def _family_and_mark(path: Path) -> tuple[Path, str]:
    name = _PACKED.sub("", path.name)
    if not (found := _PART.fullmatch(name)):
        return path.with_name(name), ""
    family = found["log"] or (found["stem"] and found["stem"] + found["suffix"]) or "x"
    mark = found["mark"] or found["number"] or found["date"] or found["piece"]
    return path.with_name(family), mark


def families(files: Iterable[File], path_of: Callable[[File], Path]) -> list[list[File]]:
    """Files whose names say that they are parts of one log, in no order."""
    grouped: dict[Path, dict[str, File]] = defaultdict(dict)
    copies = []
    for file in files:
        family, mark = _family_and_mark(path_of(file))
        if grouped[family].setdefault(mark, file) is not file:  # such as x.log.gz beside x.log
            copies.append([file])
    return [*(list(parts.values()) for parts in grouped.values()), *copies]


def oldest_first(parts: list[File], path_of: Callable[[File], Path]) -> list[File]:
    """Rotation counts backwards in time, and `split` forwards. The lines' own times overrule both."""
    marks = [_family_and_mark(path_of(part))[1] for part in parts]
    is_rotated = all(re.fullmatch(r"0|[1-9]\d{0,2}|", mark) for mark in marks)
    order = sorted(range(len(parts)), key=lambda i: (len(marks[i]), marks[i]), reverse=is_rotated)
    ordered = [parts[index] for index in sorted(order, key=lambda i: not marks[i])]
    first, last = (_first_time(path_of(part)) for part in (ordered[0], ordered[-1]))
    is_backwards = first and last and len(first) == len(last) and first > last
    return ordered[::-1] if is_backwards and all(marks) else ordered


def _first_time(path: Path) -> bytes | None:
    with suppress(Unreadable, OSError):
        for _, line in islice(read_lines(path), 1, 200):  # the first may start anywhere
            if found := _TIME.search(line, 0, 80):
                return found[0]
    return None


class PartsAsOne:
    """The lines of several files, numbered through. A line that a cut divides is put together."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self.damage: list[Unreadable] = []
        self.bytes_read = 0  # after unpacking
        self._lines_before: list[int] = []

    def __iter__(self) -> Iterator[Line]:
        number, start = 0, b""
        for path in self.paths:
            self._lines_before.append(number)
            try:
                for _, line in read_lines(path):
                    self.bytes_read += len(line)
                    line, start = start + line if start else line, b""
                    if type(line) is bytes and not line.endswith(b"\n"):
                        start = line
                    else:
                        yield (number := number + 1), line
            except Unreadable as error:
                self.damage.append(Unreadable(number + 1, str(error)))
        if start:
            yield number + 1, start

    def place(self, number: int) -> str:
        before, path = max(
            (one for one in zip(self._lines_before, self.paths, strict=False) if one[0] < number),
            key=lambda one: one[0],
        )
        return f"line {number - before} of {path.name}"
