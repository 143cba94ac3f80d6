"""Everything that a user hands to a load, sorted into files of known kinds and tables."""

import itertools
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any

from msgspec import Struct

from forensics.domain.changed_copy import replace
from forensics.domain.errors import BadArgument, NothingToRead
from forensics.domain.quotes import count, first_few
from forensics.readers.files.layouts import detect, with_rotated_parts, with_shared_startup
from forensics.readers.files.listing import files_at
from forensics.readers.files.rotation import families
from forensics.readers.files.tables import read_rows
from forensics.readers.log_entry import Entry
from forensics.readers.options import ReadOptions
from forensics.readers.registry import ItemReader
from forensics.readers.server_logs.catalogue import SERVERS
from forensics.readers.sources import ReadBefore, Source, columns_in, read_source, stamp_of
from forensics.readers.trajectories.tools_beside import best_fit, tool_files
from forensics.system.private_folder import scratch_folder

HOW_TO_MAP = (
    "If it contains exchanges under your own names, map them: --map request=YOUR_KEY --map"
    " response=YOUR_KEY (in Python, columns={...}). docs/load-logs.md lists the keys."
)
_WHAT_TO_GIVE = "Give a path, a DataFrame or a list of dicts."
_STANDARD_INPUT = "(standard input)"
_SAMPLE = 1000  # records of each log in which the mapped columns are looked for

Tell = Callable[[str], None]


class Inputs(Struct, frozen=True):
    sources: list[Source]
    tables: list[tuple[str, Iterable[Entry]]]  # each with a name for it
    options: ReadOptions


class _Table(Struct, frozen=True):
    name: str
    rows: Any  # a DataFrame or a list

    def entries(self, reader: ItemReader) -> Iterator[Entry]:
        if isinstance(self.rows, list):
            return read_rows(self.rows, False, reader)
        names = list(map(str, self.rows.columns))
        rows = self.rows.itertuples(index=False, name=None)
        return read_rows((dict(zip(names, row, strict=True)) for row in rows), True, reader)


@contextmanager
def gathered(
    logs: Sequence[Any], options: ReadOptions, tell: Tell, known: Mapping[str, ReadBefore]
) -> Iterator[Inputs]:
    """`known` has the case's row of `sources` for each file that it has read, by name.

    A pipe can be read only once, so it is copied to a file that lasts as long as this context.
    """
    paths, tables = _sort_out(logs)
    with ExitStack() as stack:
        named: set[str] = set()
        given = list(
            _detected(paths, options, {} if options.columns else known, named, stack, tell)
        )
        if any(source.layout == "reference" for source in given):  # so all are read again
            given = [
                detect(one.file, one.name, options, one.name in named) if one.name in known else one
                for one in given
            ]
        found = with_rotated_parts([*given, *_other_parts(given, known)])
        sources = [source for source in found if source.is_log]
        if not sources and not tables:
            raise NothingToRead(_why_nothing(found, paths))
        used: set[Path] = set()
        if not options.tools:
            sources, used = _with_tools_beside(sources, options, tell)
        skipped = (one for one in found if one.layout == "unknown" and Path(one.name) not in used)
        _tell_skipped([(one, one.name in named) for one in skipped], tell)
        references = [str(s.path.resolve()) for s in found if s.layout == "reference"]
        options = replace(options, references=tuple(references))
        if options.columns:
            _check_columns(sources, tables, options, tell)
        entries: list[tuple[str, Iterable[Entry]]] = [
            (table.name, table.entries(ItemReader(None, options))) for table in tables
        ]
        yield Inputs(with_shared_startup(sources), entries, options)


def _other_parts(given: list[Source], known: Mapping[str, ReadBefore]) -> list[Source]:
    """The parts of these rotated logs that earlier loads have read, and that are still there."""
    names = {source.name for source in given}
    others = [name for name, row in known.items() if row.layout in SERVERS and name not in names]
    return [
        Source(name, name, known[name].layout)
        for parts in (families([*names, *others], Path) if others else ())
        if names.intersection(parts)
        for name in parts
        if name not in names and Path(name).is_file()
    ]


def _with_tools_beside(
    sources: list[Source], options: ReadOptions, tell: Tell
) -> tuple[list[Source], set[Path]]:
    """The sources again, and the files of tools that some of them now use."""
    logs = {source.name for source in sources}
    beside = cache(lambda folder: tool_files(folder, logs))
    users: dict[Path, list[Source]] = {}
    completed = []
    for source in sources:
        files = beside(source.path.parent) if source.layout not in SERVERS else {}
        path = best_fit(read_source(source, options), files) if files else None
        completed.append(replace(source, tools=files[path]) if path else source)
        if path:
            users.setdefault(path.resolve(), []).append(source)
    for path, using in users.items():
        tell(
            f"Took the tools of {_names(using)} from {path.name}. To use others, give --tools FILE."
        )
    return completed, set(users)


def _sort_out(logs: Sequence[Any]) -> tuple[list[str | Path], list[_Table]]:
    if not logs:
        raise BadArgument(f"Nothing to load. {_WHAT_TO_GIVE}")
    paths: list[str | Path] = []
    tables = []
    for number, log in enumerate(logs, start=1):
        if isinstance(log, str | Path):
            paths.append(log)
        elif hasattr(log, "itertuples"):
            tables.append(_Table(f"(DataFrame {number})", log))
        elif hasattr(log, "read") or isinstance(log, bytes) or not isinstance(log, Iterable):
            raise BadArgument(
                f"Cannot load an object of type {type(log).__name__}. {_WHAT_TO_GIVE}"
            )
        else:
            items: list[Any] = [log] if isinstance(log, Mapping) else list(log)
            if items and all(isinstance(item, str | Path) for item in items):
                paths += items
            else:
                tables.append(_Table(f"(list {number})", items))
    return paths, tables


def _detected(
    paths: list[str | Path],
    options: ReadOptions,
    known: Mapping[str, ReadBefore],
    named: set[str],
    stack: ExitStack,
    tell: Tell,
) -> Iterator[Source]:
    """Each file's kind. Those that were asked for by themselves are added to `named`."""
    for name, file, is_named in files_at([path for path in paths if str(path) != "-"], tell):
        status = os.stat(file)  # noqa: PTH116
        if (row := known.get(name)) and row.stamp == stamp_of(status):
            source = Source(file, row.file, row.layout, is_unchanged=True)
        elif stat.S_ISREG(status.st_mode):
            source = detect(file, name, options, is_named)
        else:
            with Path(file).open("rb") as pipe:
                source, is_named = detect(_copied(pipe, stack), f"({file})", options, True), True
        if is_named:
            named.add(source.name)
        yield source
    if "-" in map(str, paths):
        named.add(_STANDARD_INPUT)
        yield detect(_copied(sys.stdin.buffer, stack), _STANDARD_INPUT, options, True)


def _copied(pipe: IO[bytes], stack: ExitStack) -> str:
    folder = stack.enter_context(scratch_folder())
    copy = Path(folder, "piped", "piped")  # a benchmark's run is named by its file or its folder
    copy.parent.mkdir()
    with copy.open("wb") as file:
        shutil.copyfileobj(pipe, file)
    return str(copy)


def _why_nothing(found: list[Source], paths: list[str | Path]) -> str:
    if any(source.layout == "reference" for source in found):
        return "These are BFCL's questions or answers. Give its result files too."
    for source in found:
        if source.first_line:
            return _of_no_kind(source)
    places = ", ".join(map(str, paths))
    return f"No log in {places}: any files there are empty, hidden or of other kinds."


def _of_no_kind(source: Source) -> str:
    return (
        f"{source.name} is not a log of any known kind. Its first line is: {source.first_line} "
        f" {HOW_TO_MAP}"
    )


def _tell_skipped(skipped: list[tuple[Source, bool]], tell: Tell) -> None:
    """A file with no `first_line` is empty, or has the suffix of something other than a log."""
    for source, named in skipped:
        if named and source.first_line:
            tell(f"Skipped: {_of_no_kind(source)}")
    if unknown := [source for source, named in skipped if source.first_line and not named]:
        hint = "Load one by itself to see how to map it."
        tell(f"Skipped {count(len(unknown), 'file')} of no known kind: {_names(unknown)}. {hint}")
    if others := [source for source, _ in skipped if not source.first_line]:
        what = "is not a log" if len(others) == 1 else "are not logs"
        tell(f"Skipped {count(len(others), 'file')} that {what}: {_names(others)}.")


def _names(sources: list[Source]) -> str:
    return first_few([Path(source.name).name for source in sources])


def _check_columns(
    sources: list[Source], tables: list[_Table], options: ReadOptions, tell: Tell
) -> None:
    """A misspelt column would give requests without responses, which all look healthy."""
    reader = ItemReader(None, options)
    for table in tables:
        list(itertools.islice(table.entries(reader), _SAMPLE))
    found = reader.columns_found
    for source in sources:
        if not found.issuperset(options.columns.values()):
            found |= columns_in(source, options, _SAMPLE)
    for target, column in options.columns.items():
        if column not in found:
            problem = f"{column!r}, mapped to `{target}`, is empty or absent in the first records"
            if target in ("request", "response", "messages"):
                raise BadArgument(f"{problem}. Check its spelling; write a nested key as a.b.")
            tell(f"{problem}.")
