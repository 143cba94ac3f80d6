"""Rows: CSV and Parquet files, DataFrames and lists of dicts."""

import csv
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any

from forensics.domain.json_values import storable
from forensics.domain.quotes import as_json
from forensics.formats.literals import PYTHON, LiteralError, read_value
from forensics.readers.files.columns import from_row
from forensics.readers.files.lines import MAX_LINE_BYTES, Line, Unreadable
from forensics.readers.log_entry import Entry, as_object
from forensics.readers.registry import ItemReader

# A header has at least one of these, or a mapped column.
_TELLING = {
    "request", "response", "raw_output", "messages", "input", "output", "request_body",
    "response_body", "requestBody", "responseBody", "proxy_server_request",
}  # fmt: skip
_NULLS = ("", "null", "none", "nan", "n/a", "na", "\\n")
_EXACT = ("raw_output", "prompt", "content", "reasoning")  # their spaces are evidence
_TOTAL = re.compile(r"(?i)(?:grand |sub)?(?:totals?|sum|average|count):?")
_FIGURE = re.compile(r"[\d.,% -]+")
_HEADER_WITHIN = 30  # lines
_TOO_DEEP = "the record is nested too deep, or contains itself"


def _plain_name(name: str, columns: Mapping[str, str]) -> str:
    """`Raw Output` is `raw_output`. A mapped column takes the mapping's spelling."""
    name = name[:200].strip().strip('"').strip()
    plain = re.sub(r"[\s-]+", "_", name.lower())
    for source in columns.values():
        for known in (source, source.partition(".")[0]):
            if plain == re.sub(r"[\s-]+", "_", known.lower()):
                return known
    return name if re.search("[a-z][A-Z]", name) else plain


def find_header(lines: list[Line], columns: Mapping[str, str]) -> tuple[int, str] | None:
    """The header's position among the lines, and the delimiter. Titles may stand above it."""
    telling = _TELLING | {source.partition(".")[0] for source in columns.values()}
    for index, (_, line) in enumerate(lines[:_HEADER_WITHIN]):
        text = line[:20_000].decode(errors="replace")
        delimiter = max(",;\t|", key=text.count)
        names = {_plain_name(name, columns).partition(".")[0] for name in text.split(delimiter)}
        if names & telling and "{" not in text:
            return index, delimiter
    return None


def read_csv(lines: Iterable[Line], reader: ItemReader) -> Iterator[Entry]:
    source, columns = iter(lines), reader.options.columns
    head = list(itertools.islice(source, 1000))
    filled = [line for line in head if line[1].strip()]
    position, delimiter = find_header(filled, columns) or (0, ",")
    skipped = head.index(filled[position]) if filled else 0
    rows = _rows(itertools.chain(head[skipped:], source), delimiter, skipped)
    _, header, _ = next(rows, (0, [], b""))
    names = [_plain_name(cell, columns) for cell in header]
    exact = {*_EXACT, *(columns[key] for key in _EXACT if key in columns)}
    for line, cells, text in rows:
        if cells == header or not any(cell.strip() for cell in cells):
            continue
        if reason := _fault(names, cells, text) or _only_totals(cells):
            yield Entry(line, "table", text=text, reason=reason)
        else:
            yield from reader.read(line, from_row(_row(names, cells, exact)), text)


def _rows(
    lines: Iterable[Line], delimiter: str, skipped: int
) -> Iterator[tuple[int, list[str], bytes]]:
    """Each row's first line, its cells, and its text."""
    taken: list[bytes] = []

    def texts() -> Iterator[str]:
        for _, line in lines:
            taken.append(line)
            yield line.decode(errors="surrogateescape")

    rows = csv.reader(texts(), delimiter=delimiter, skipinitialspace=delimiter != "\t")
    while True:
        line = skipped + rows.line_num + 1
        # The limit is the whole process's, so it is raised only while one row is read.
        limit = csv.field_size_limit(MAX_LINE_BYTES)
        try:
            cells = next(rows, None)
        except csv.Error as error:
            raise Unreadable(line, f"not CSV from here on ({error}); check the quoting") from None
        finally:
            csv.field_size_limit(limit)
        if cells is None:
            return
        yield line, cells, b"".join(taken).rstrip(b"\r\n")
        taken.clear()


def _fault(names: list[str], cells: list[str], text: bytes) -> str | None:
    try:
        text.decode()
    except UnicodeDecodeError:
        return "the row is not UTF-8; save the file as CSV UTF-8"
    if any(cell.strip() for cell in cells[len(names) :]):
        sizes = f"the row has {len(cells)} cells and the header {len(names)}"
        return f"{sizes}; quote cells that contain the delimiter"
    if len(cells) < len(names) and text.count(b'"') % 2:
        return "the row breaks off inside a cell, so it was cut or is still being written"
    return None


def _only_totals(cells: list[str]) -> str | None:
    label, *others = (cell.strip() for cell in cells if cell.strip())
    if _TOTAL.fullmatch(label) and all(map(_FIGURE.fullmatch, others)):
        return "this is a row of totals, and no exchange"
    return None


def _row(names: list[str], cells: list[str], exact: set[str]) -> dict[str, str]:
    row = {}
    for name, cell in zip(names, cells, strict=False):
        word = cell.strip().lower()
        # `none` is a value of these: no parser is configured, or no call is allowed.
        is_value = word == "none" and name.endswith(("_parser", "tool_choice"))
        if name and (is_value or word not in _NULLS):
            row[name] = cell if name in exact else _as_json(name, cell.strip())
    return row


def _as_json(name: str, cell: str) -> str:
    """`DataFrame.to_csv` writes a dict as Python prints it. A model's own text is left alone."""
    if not cell.startswith(("{'", "[{'")) or name.endswith(("content", "reasoning", "arguments")):
        return cell
    try:
        value, end = read_value(cell, 0, PYTHON)
    except LiteralError:
        return cell
    return as_json(value) if end == len(cell) else cell


def read_parquet(path: Path, reader: ItemReader) -> Iterator[Entry]:
    import duckdb

    from forensics.system.query_interrupts import interruptible

    number = 0
    # DuckDB takes a path for a glob, so its wildcards are escaped.
    pattern = re.sub(r"[*?\[]", r"[\g<0>]", str(path))
    query = "SELECT to_json(t)::VARCHAR FROM read_parquet(?, hive_partitioning = false) t"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:

        @interruptible(connection)
        def next_rows() -> list[Any]:
            return connection.fetchmany(32)

        try:
            with interruptible(connection):
                connection.execute("SET TimeZone = 'UTC'")
                # Each thread would hold a row group, and the cache all that was read.
                connection.execute("SET threads = 1; SET enable_external_file_cache = false")
                connection.execute(query, [pattern])
            while rows := next_rows():
                for (text,) in rows:
                    number += 1
                    yield from reader.read(number, from_row(_without_nulls(as_object(text))))
        except duckdb.Error as error:
            reason = f"the Parquet file cannot be read ({str(error)[:100]}); export it again"
            raise Unreadable(number + 1, reason) from None


def _without_nulls(value: Any) -> Any:
    """Parquet gives every row every key of a nested column, so there null means absent."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def plain_value(value: Any) -> Any:
    """A Python, NumPy, pandas or pydantic value as JSON would hold it."""
    if value is None or type(value) in (bool, int):
        return value
    if isinstance(value, Enum):
        return plain_value(value.value)
    if isinstance(value, str):
        return storable(str(value))
    if isinstance(value, Mapping):
        return {storable(str(key)): plain_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_value(item) for item in value]
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, date):
        return value.isoformat()
    if hasattr(value, "model_dump"):
        return plain_value(value.model_dump(exclude_unset=True))
    if hasattr(value, "tolist"):
        return plain_value(value.tolist())
    return value.decode(errors="replace") if isinstance(value, bytes) else storable(str(value))


def read_rows(rows: Iterable[Any], is_table: bool, reader: ItemReader) -> Iterator[Entry]:
    for number, row in enumerate(rows, start=1):
        try:
            item = plain_value(row)
        except RecursionError:
            yield Entry(number, "native", text=b"", reason=_TOO_DEEP)
        else:
            yield from reader.read(number, from_row(item) if is_table else item)
