"""Verdicts as rows: all of them for export, or a filtered page for the explorer."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from forensics.domain.exchange import Json
from forensics.readers.entry import parse_json
from forensics.store.database import Connection, Database, rows, scalar

COLUMNS = (
    "id", "deployment", "outcome", "level", "cause", "mechanism", "confidence", "evidence", "fix",
    "remedy", "also", "unchecked", "suspects", "warnings", "attempted", "delivered", "format", "tool",
    "timestamp", "exchange", "decided_by", "note",
)  # fmt: skip
_PAGE = 50_000
_HOLDING_TEXT = """
    WITH wanted AS (SELECT lower(?) AS text)
    SELECT exchange FROM exchanges, wanted WHERE contains(lower(concat_ws(' ', id, asked, raw_output)), text)
    UNION ALL SELECT exchange FROM calls, wanted WHERE contains(lower(name || ' ' || arguments), text)
    UNION ALL SELECT exchange FROM judged_verdicts, wanted
        WHERE outcome <> 'ok' AND contains(lower(evidence::VARCHAR), text)
"""


@dataclass(frozen=True)
class Selection:
    """A field that is `None` selects everything."""

    deployment: str | None = None
    cause: str | None = None
    outcome: str | None = None  # or `failures`
    tool: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    text: str | None = None
    exchanges: tuple[int, ...] | None = None

    def where(self) -> tuple[str, list[Any]]:
        """The condition on the view `verdicts`, and its parameters."""
        failures = self.outcome == "failures"
        tests = {
            "deployment = ?": self.deployment,
            "cause = ?": self.cause,
            "outcome = ?": None if failures else self.outcome,
            "outcome <> ?": "ok" if failures else None,
            "exchange IN (SELECT exchange FROM calls WHERE name = ?)": self.tool,
            "timestamp >= ?": self.since,
            "timestamp <= ?": self.until,
            "exchange IN (SELECT unnest(?::BIGINT[]))": self.exchanges,
            f"exchange IN ({_HOLDING_TEXT})": self.text or None,
        }
        given = {test: value for test, value in tests.items() if value is not None}
        return " AND ".join(given) or "true", list(given.values())


EVERYTHING = Selection()


def verdict_rows(database: Database, selection: Selection = EVERYTHING) -> Iterator[Json]:
    """In the order of loading. The file's lock is let go between pages."""
    where, given = selection.where()
    with database.reading() as connection:
        last = scalar(connection, "SELECT coalesce(max(exchange), 0) FROM exchanges")
    for start in range(0, last, _PAGE):
        span = f"exchange > {start} AND exchange <= {start + _PAGE}"
        with database.reading() as connection:
            page = rows(
                connection,
                f"SELECT * FROM verdicts WHERE {span} AND {where} ORDER BY exchange",
                given,
            )
            calls = connection.execute(
                f"""SELECT exchange, side, name, arguments FROM calls WHERE {span} AND side <> 'expected'
                    AND exchange IN (SELECT exchange FROM verdicts WHERE {span} AND {where})
                    ORDER BY exchange, position""",
                given,
            ).fetchall()
        by_key = {row["exchange"]: row for row in page}
        for row in page:
            row |= {
                side: None if row[f"{side}_calls"] is None else []
                for side in ("attempted", "delivered")
            }
        for exchange, side, name, arguments in calls:
            by_key[exchange][side].append({"name": name, "arguments": parse_json(arguments)})
        yield from ({column: row[column] for column in COLUMNS} for row in page)


def page_of(connection: Connection, selection: Selection, offset: int, size: int) -> list[Json]:
    where, given = selection.where()
    return rows(
        connection,
        f"""SELECT exchange, id, timestamp, deployment, outcome, cause, tool, decided_by FROM verdicts WHERE {where}
            ORDER BY exchange LIMIT {size} OFFSET {offset}""",
        given,
    )


def size_of(connection: Connection, selection: Selection) -> int:
    where, given = selection.where()
    return int(scalar(connection, f"SELECT count(*) FROM verdicts WHERE {where}", given))


def counts_of(connection: Connection, selection: Selection) -> list[Json]:
    where, given = selection.where()
    return rows(
        connection,
        f"SELECT outcome, cause, count(*) AS count FROM verdicts WHERE {where} GROUP BY ALL ORDER"
        " BY ALL",
        given,
    )
