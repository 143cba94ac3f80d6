"""Rows from Python, on their way into one of the case's tables."""

from forensics.domain.exchange import Json
from forensics.store.database import Connection, rows
from forensics.store.spool import stage


def stage_like(connection: Connection, table: str, values: list[Json]) -> None:
    """Put rows into the temporary table `staged`, which has the columns of `table`."""
    described = rows(connection, f"DESCRIBE {table}")
    columns = ", ".join(f"{one['column_name']} {one['column_type']}" for one in described)
    stage(connection, "staged", values, columns)
