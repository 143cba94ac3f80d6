"""Rows: CSV and Parquet files, DataFrames and lists of dicts."""

import csv
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

from forensics.domain.values import storable
from forensics.readers.columns import from_row
from forensics.readers.entry import Entry, as_object
from forensics.readers.files import MAX_LINE_BYTES, Line, Unreadable
from forensics.readers.items import ItemReader

_TELLING = {
    "request",
    "response",
    "raw_output",
    "messages",
    "input",
    "output",
    "request_body",
    "response_body",
    "proxy_server_request",
}
_EMPTY = ("", "null", "none", "nan", "n/a", "na", "\\n")


def _plain_name(name: str, wanted: set[str]) -> str:
    name = name.strip().strip('"').strip()
    return (
        name
        if name in wanted or re.search("[a-z][A-Z]", name)
        else re.sub(r"[\s-]+", "_", name.lower())
    )


def find_header(lines: list[Line], columns: Mapping[str, str]) -> tuple[int, str] | None:
    """The header's position among the lines, and the delimiter. Titles may stand above it."""
    wanted = {source.partition(".")[0] for source in columns.values()} | set(columns.values())
    for index, (_, line) in enumerate(lines[:30]):
        text = line[:5000].decode(errors="replace")
        delimiter = max(",;\t|", key=text.count)
        names = {_plain_name(name, wanted) for name in text.split(delimiter)}
        if {name.partition(".")[0] for name in names} & _TELLING or names & wanted:
            return index, delimiter
    return None


def read_csv(lines: Iterable[Line], reader: ItemReader) -> Iterator[Entry]:
    source = iter(lines)
    head = list(itertools.islice(source, 30))
    skipped, delimiter = find_header(head, reader.options.columns) or (0, ",")
    texts = (
        line.decode(errors="surrogateescape") for _, line in itertools.chain(head[skipped:], source)
    )
    rows = csv.reader(texts, delimiter=delimiter, skipinitialspace=delimiter != "\t")
    wanted = {one.partition(".")[0] for one in reader.options.columns.values()} | set(
        reader.options.columns.values()
    )
    names: list[str] = []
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
        plain = [_plain_name(cell[:200], wanted) for cell in cells]
        if not names:
            names = plain
        elif any(cell.strip() for cell in cells) and plain != names:
            yield from _read_row(line, names, cells, delimiter, reader)


def _read_row(
    line: int, names: list[str], cells: list[str], delimiter: str, reader: ItemReader
) -> Iterator[Entry]:
    text = delimiter.join(cells).encode(errors="surrogateescape")
    if text.decode(errors="replace") != delimiter.join(cells):
        yield Entry(
            line, "table", text=text, reason="the row is not UTF-8; save the file as CSV UTF-8"
        )
    elif any(cell.strip() for cell in cells[len(names) :]):
        yield Entry(
            line,
            "table",
            text=text,
            reason=(
                f"the row has {len(cells)} cells and the header {len(names)}; quote cells that hold"
                " the delimiter"
            ),
        )
    else:
        exact = ("raw_output", "prompt")
        row = {
            name: cell if name in exact else cell.strip()
            for name, cell in zip(names, cells, strict=False)
            if name
        }
        yield from reader.read(
            line,
            from_row(
                {
                    k: v
                    for k, v in row.items()
                    if v.strip().lower() not in _EMPTY or (k.endswith("_parser") and v)
                }
            ),
            text,
        )


def read_parquet(path: Path, reader: ItemReader) -> Iterator[Entry]:
    import duckdb

    number = 0
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        try:
            connection.execute("SET TimeZone = 'UTC'")
            connection.execute("SELECT to_json(t)::VARCHAR FROM read_parquet(?) t", [str(path)])
            while rows := connection.fetchmany(500):
                for (text,) in rows:
                    number += 1
                    yield from reader.read(number, from_row(_without_nulls(as_object(text))))
        except duckdb.Error as error:
            raise Unreadable(
                number + 1, f"the Parquet file cannot be read ({str(error)[:100]}); export it again"
            ) from None


def _without_nulls(value: Any) -> Any:
    """Parquet gives every row every key of a nested column, so there null means absent."""
    if isinstance(value, dict):
        return {k: _without_nulls(v) for k, v in value.items() if v is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def plain_value(value: Any) -> Any:
    """A Python, NumPy, pandas or pydantic value as JSON would hold it."""
    if isinstance(value, Mapping):
        return {str(key): plain_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_value(item) for item in value]
    if (
        value is None
        or type(value).__name__ in ("NAType", "NaTType")
        or (isinstance(value, float) and not math.isfinite(value))
    ):
        return None
    if isinstance(value, str | bool | int | float):
        return storable(value)
    if isinstance(value, date | Decimal):
        return value.isoformat() if isinstance(value, date) else float(value)
    if hasattr(value, "model_dump") or hasattr(value, "tolist"):
        return plain_value(
            value.model_dump(exclude_unset=True) if hasattr(value, "model_dump") else value.tolist()
        )
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def read_rows(rows: Iterable[Any], is_table: bool, reader: ItemReader) -> Iterator[Entry]:
    for number, row in enumerate(rows, start=1):
        try:
            item = plain_value(row)
        except RecursionError:
            yield Entry(
                number, "native", text=b"", reason="the record is nested too deep, or holds itself"
            )
        else:
            yield from reader.read(number, from_row(item) if is_table else item)
