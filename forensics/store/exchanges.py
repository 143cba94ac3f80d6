"""Native records out of the case again, in pages that fit in memory."""

from collections.abc import Iterable, Iterator, Sequence

from forensics.domain.exchange import Json
from forensics.readers.log_entry import as_object, parse_json
from forensics.store.database import Connection, Database, rows
from forensics.store.temp_tables import stage

PAGE_ROWS, PAGE_BYTES = 2000, 32 * 2**20
_USUAL_SIZE = 2**16  # for rows of format version 1, which have none
_STRETCH = 8192  # rows
_TEXTS = ("prompt", "raw_output", "rest")


def rows_by_key(
    connection: Connection, table: str, key: str, keys: Iterable[int | None], columns: str = "*"
) -> dict[int, Json]:
    if not (wanted := set(keys) - {None}):
        return {}
    stage(connection, "wanted", [{key: one} for one in wanted], f"{key} BIGINT")
    is_wanted = f"{key} IN (FROM wanted)"
    # A filter on the key alone would unpack the texts of every row. One on `rowid` skips them.
    stretches = connection.execute(
        f"SELECT min(rowid), max(rowid) FROM {table} WHERE {is_wanted} GROUP BY rowid // {_STRETCH}"
    ).fetchall()
    query = f"SELECT {columns} FROM {table} WHERE {is_wanted} AND rowid BETWEEN "
    found = (rows(connection, f"{query}{first} AND {last}") for first, last in stretches)
    return {row[key]: row for stretch in found for row in stretch}


def join_pieces(connection: Connection, found: Iterable[Json], *columns: str) -> None:
    """Make these texts whole in each row. It is quicker than the views, which do the same."""
    cut = [(row, one, keys) for row in found for one in columns if (keys := row[f"{one}_pieces"])]
    pieces = rows_by_key(connection, "pieces", "piece_key", (k for *_, keys in cut for k in keys))
    for row, column, keys in cut:
        row[column] = "".join([*(pieces[key]["body"] for key in keys), row[column]])


def fetch_records(connection: Connection, keys: Sequence[int]) -> dict[int, Json]:
    """Each exchange as the record that it was stored from, in the order of `keys`."""
    texts = ", ".join(f"{column}, {column}_pieces" for column in _TEXTS)
    columns = f"exchange, deployment_key, tools_key, message_keys, {texts}"
    found = rows_by_key(connection, "exchange_rows", "exchange", keys, columns).values()
    join_pieces(connection, found, *_TEXTS)
    messages = _messages(connection, (key for row in found for key in row["message_keys"]))
    tools = _tool_lists(connection, (row["tools_key"] for row in found))
    used = (row["deployment_key"] for row in found)
    deployments = _decoded(rows_by_key(connection, "deployments", "deployment_key", used), "fields")
    records = {}
    for row in found:
        record = as_object(row["rest"])
        record["deployment"] = deployments[row["deployment_key"]] | record.get("deployment", {})
        if row["message_keys"]:
            record["request"]["messages"] = [messages[key] for key in row["message_keys"]]
        offered = tools.get(row["tools_key"])
        if offered and offered != record["request"].get("functions"):
            record["request"]["tools"] = offered
        records[row["exchange"]] = record | {
            key: row[key] for key in ("prompt", "raw_output") if row[key] is not None
        }
    return {key: records[key] for key in keys if key in records}


def request_settings(connection: Connection, keys: Iterable[int]) -> dict[int, Json]:
    """Each exchange's request, less its messages and tools."""
    found = rows_by_key(
        connection, "exchange_rows", "exchange", keys, "exchange, rest, rest_pieces"
    )
    join_pieces(connection, found.values(), "rest")
    return {key: as_object(row["rest"]).get("request") or {} for key, row in found.items()}


def _decoded(found: dict[int, Json], column: str = "body") -> dict[int, Json]:
    return {key: parse_json(row[column]) for key, row in found.items()}


def _messages(connection: Connection, keys: Iterable[int]) -> dict[int, Json]:
    found = rows_by_key(connection, "message_rows", "message_key", keys)
    join_pieces(connection, found.values(), "body")
    return _decoded(found)


def _tool_lists(connection: Connection, keys: Iterable[int | None]) -> dict[int, list[Json]]:
    """Lists that have a tool in common share its object."""
    lists = rows_by_key(connection, "tool_list_rows", "tools_key", keys)
    used = (key for row in lists.values() for key in row["tool_keys"])
    tools = _decoded(rows_by_key(connection, "tool_definitions", "tool_key", used))
    return {key: [tools[one] for one in row["tool_keys"]] for key, row in lists.items()}


def pages_of_groups(
    connection: Connection, groups: Sequence[Sequence[int]], most: int = PAGE_ROWS
) -> list[list[Sequence[int]]]:
    """Groups of exchanges, in order, in pages of at most `most` groups and about `PAGE_BYTES`."""
    if len(groups) < 2:
        return [list(groups)] if groups else []
    stage(connection, "wanted", [{"keys": [key for one in groups for key in one]}], "keys BIGINT[]")
    query = """SELECT exchange, record_bytes FROM exchange_rows
        WHERE exchange IN (SELECT unnest(keys) FROM wanted)"""
    sizes = dict(connection.execute(query).fetchall())
    paged: list[list[Sequence[int]]] = []
    size = PAGE_BYTES
    for group in groups:
        if size >= PAGE_BYTES or len(paged[-1]) >= most:
            paged.append([])
            size = 0
        paged[-1].append(group)
        size += sum(sizes.get(key) or _USUAL_SIZE for key in group)
    return paged


def pages(connection: Connection, keys: Iterable[int], most: int = PAGE_ROWS) -> list[list[int]]:
    paged = pages_of_groups(connection, [(key,) for key in keys], most)
    return [[key for (key,) in page] for page in paged]


def pages_in(database: Database, keys: Iterable[int]) -> list[list[int]]:
    """For a caller that lets the file's lock go between pages."""
    if len(keys := list(keys)) < 2:
        return [keys] if keys else []
    with database.reading() as connection:
        return pages(connection, keys)


def each_record(database: Database, keys: Iterable[int]) -> Iterator[tuple[int, Json]]:
    """The file's lock is let go between pages, and while the caller works."""
    for page in pages_in(database, keys):
        with database.reading() as connection:
            records = fetch_records(connection, page)
        yield from records.items()
