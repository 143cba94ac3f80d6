"""A file of a known kind, and its entries."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from forensics.domain.changed_copy import replace
from forensics.domain.errors import BadRecord
from forensics.domain.exchange import Json
from forensics.readers.files import documents, tables
from forensics.readers.files.container_prefixes import unwrap
from forensics.readers.files.lines import (
    MAX_LINE_BYTES,
    Line,
    TooLong,
    Unreadable,
    read_lines,
)
from forensics.readers.files.rotation import PartsAsOne
from forensics.readers.log_entry import Entry
from forensics.readers.options import ReadOptions, with_tools
from forensics.readers.recordings import yaml_cassette
from forensics.readers.registry import ItemReader
from forensics.readers.server_logs.catalogue import SERVERS
from forensics.readers.server_logs.server_log import read_server_log
from forensics.readers.trajectories import inspect_log
from forensics.readers.trajectories.catalogue import SESSIONS
from forensics.readers.trajectories.conversation import TurnEntry

_TOO_LONG = f"the line is longer than {MAX_LINE_BYTES // 2**20} MiB; only its start is kept"


class Source(Struct, frozen=True):
    """A log's `layout` is lines, document, lists, events, csv, parquet, cassette, inspect, or
    the name of a server or an agent.

    Other files are a reference (BFCL's questions, answers and function docs), a saved experiment, or unknown.
    """

    file: str  # as text, since a load may hold a million of them
    name: str
    layout: str
    wrapped: bool = False
    splittable: bool = False  # its lines can be read from any byte position
    is_array: bool = False  # a transcript whose lines were put into one JSON array
    is_unchanged: bool = False  # since a load read it, so it was not examined again
    first_line: str = ""
    startup: Json | None = None  # a server's deployment, from another file of its log
    tools: list[Json] | None = None  # from a file beside it
    older: tuple["Source", ...] = ()  # the parts of a rotated log that come before this one

    @property
    def path(self) -> Path:
        return Path(self.file)

    @property
    def is_log(self) -> bool:
        return self.layout not in ("reference", "experiment", "unknown")


class ReadBefore(NamedTuple):
    """What a case remembers of a file: a row of its table `sources`."""

    file: str
    layout: str
    bytes_read: int
    lines_read: int
    fingerprint: str
    head: str | None
    stamp: str | None
    options: str | None


def stamp_of(status: os.stat_result) -> str:
    """It changes whenever the file does."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def read_source(
    source: Source, options: ReadOptions, start: int = 0, end: int | None = None
) -> Iterator[Entry]:
    """The entries of the file; of a `splittable` one, those between two byte positions."""
    if source.layout in SERVERS:
        return server_entries(source, lines_of(source))
    entries = _entries(source, ItemReader(source.path, options), start, end)
    if (tools := source.tools) is None:
        return entries
    return (
        replace(one, record=with_tools(one.record, tools))
        if isinstance(one, TurnEntry) and one.record
        else one
        for one in entries
    )


def columns_in(source: Source, options: ReadOptions, sample: int) -> set[str]:
    """The mapped columns that the first `sample` entries have."""
    reader = ItemReader(source.path, options)
    if source.layout not in SERVERS:
        for _ in itertools.islice(_entries(source, reader, 0, None), sample):
            pass
    return reader.columns_found


def _ending(source: Source, damage: Unreadable) -> Entry:
    return Entry(damage.line, source.layout, text=b"", reason=str(damage), ends_file=True)


def lines_of(source: Source) -> PartsAsOne:
    return PartsAsOne([part.path for part in (*source.older, source)])


def server_entries(source: Source, lines: PartsAsOne) -> Iterator[Entry]:
    written = datetime.fromtimestamp(source.path.stat().st_mtime, UTC)
    entries = read_server_log(SERVERS[source.layout], unwrap(lines), written, source.startup)
    damage = (_ending(source, one) for one in lines.damage)
    for entry in itertools.chain(entries, damage):
        if entry.reason and source.older:
            yield replace(entry, reason=f"{entry.reason} (it is {lines.place(entry.line)})")
        else:
            yield entry


def _entries(source: Source, reader: ItemReader, start: int, end: int | None) -> Iterator[Entry]:
    damage: list[Unreadable] = []

    def lines() -> Iterator[Line]:
        # A damaged file just ends, so that its reader can finish what it has.
        try:
            in_pieces = source.is_array or source.layout in ("document", "lists", "cassette")
            yield from read_lines(source.path, start, end, in_pieces=in_pieces)
        except Unreadable as error:
            damage.append(error)

    try:
        yield from _read(source, lines(), reader)
    except Unreadable as error:
        damage.append(error)
    for one in damage:
        yield _ending(source, one)


def _read(source: Source, lines: Iterable[Line], reader: ItemReader) -> Iterator[Entry]:
    if source.layout == "parquet":
        return tables.read_parquet(source.path, reader)
    if source.layout == "inspect":
        return _read_items(enumerate(inspect_log.archived_samples(source.path), start=1), reader)
    if source.layout == "cassette":
        interactions = yaml_cassette.interactions(lines)
        return _read_items(((n, tables.plain_value(one)) for n, one in interactions), reader)
    if source.wrapped:
        lines = ((line.number, line.text) for line in unwrap(lines))
    if source.layout in ("document", "lists"):
        return documents.read_document(
            lines, reader.read_line, whole_arrays=source.layout == "lists"
        )
    if source.layout in SESSIONS:
        session = SESSIONS[source.layout](reader.name)
        read = documents.read_document if source.is_array else _read_lines
        return itertools.chain(read(lines, session.read_line), session.entries())
    if source.layout == "events":
        return documents.read_events(lines, reader)
    if source.layout == "csv":
        return tables.read_csv(lines, reader)
    return _read_lines(lines, reader.read_line)


def _read_items(
    items: Iterable[tuple[int, Json | BadRecord]], reader: ItemReader
) -> Iterator[Entry]:
    for number, item in items:
        if isinstance(item, BadRecord):
            yield Entry(number, "native", text=b"", reason=str(item))
        else:
            yield from reader.read(number, item)


def _read_lines(
    lines: Iterable[Line], read: Callable[[int, bytes], Iterable[Entry]]
) -> Iterator[Entry]:
    for number, line in lines:
        if isinstance(line, TooLong):
            yield Entry(number, "native", text=line, reason=_TOO_LONG)
        elif text := line.strip(b" \t\r\n\x00\x1a\x1e"):
            yield from read(number, text)
