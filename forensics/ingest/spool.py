"""Batches wait on disk while workers run, so the case is locked only for the final insert."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import NamedTuple, Self

from forensics.domain.exchange import Json
from forensics.ingest.shards import Batch
from forensics.store.database import Connection, literal, scalar
from forensics.store.deployment_labels import add_deployments
from forensics.store.encoding import encode
from forensics.store.tables import OWN_TABLES, SHARED_TABLES
from forensics.store.temp_tables import stage
from forensics.system.private_folder import scratch_folder

_SCAN = r"""(
    SELECT * EXCLUDE (filename), regexp_extract(filename, '(\d+)\.json\.zst$', 1)::INTEGER AS batch
    FROM read_json([{files}], columns = {{{columns}}}, format = 'newline_delimited', filename = true,
        hive_partitioning = false, maximum_object_size = {largest})
)"""
# Equal lines in one file are separate exchanges. The same lines in another file are not.
_FRESH = """
    CREATE OR REPLACE TEMP TABLE fresh AS
    WITH earlier AS (
        SELECT file, digest, count(*) AS seen FROM origins
        JOIN (SELECT DISTINCT file, resumed_after FROM batches) USING (file)
        WHERE line <= resumed_after GROUP BY ALL
    ), read AS (
        SELECT batch, exchange, file, line + lines_before AS line, kind, digest, is_open,
            coalesce(seen, 0) + row_number() OVER (PARTITION BY file, digest ORDER BY batch, exchange) AS occurrence
        FROM {origins} JOIN batches USING (batch, part) LEFT JOIN earlier USING (file, digest)
    ), new AS (
        SELECT * FROM read ANTI JOIN origins USING (digest, occurrence)
        QUALIFY row_number() OVER (PARTITION BY digest, occurrence ORDER BY batch, exchange) = 1
    )
    SELECT *, (SELECT coalesce(max(exchange), 0) FROM exchange_rows)
        + row_number() OVER (ORDER BY batch, exchange) AS key
    FROM new
"""


class Place(NamedTuple):
    file: str
    lines_before: int = 0
    resumed_after: int = 0  # the lines that earlier loads have read


class Spool:
    def __init__(self) -> None:
        self._folder = scratch_folder()
        self.folder = Path(self._folder.name)
        self._files: dict[str, list[str]] = {}
        self._places: list[bytes] = []  # of each batch, encoded: a million objects would be large
        self._deployments: dict[int, Json] = {}
        self._largest_row = 2**21
        self.records = 0
        self.remarks: Counter[str] = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._folder.cleanup()

    def add(self, batch: Batch, places: Sequence[Place] = ()) -> None:
        """`places` are those of the parts that the batch was read from."""
        number = len(self._places)
        self._places.append(encode([place._asdict() for place in places]))
        self.remarks += batch.remarks
        self._deployments |= batch.deployments
        self.records += batch.records
        self._largest_row = max(self._largest_row, batch.largest_row + 1)
        batch.park(self.folder)
        for table, parked in batch.on_disk.items():
            path = parked.rename(self.folder / f"{table}-{number}.json.zst")
            self._files.setdefault(table, []).append(str(path))

    def _scan(self, connection: Connection, table: str) -> str:
        """A table expression for the spooled rows, with their batch."""
        described = connection.execute(f"FROM {table} LIMIT 0").description
        columns = ", ".join(
            # A worker knows a file only by its place among the shard's parts.
            "part: 'INTEGER'" if name == "file" else f"{literal(name)}: {literal(kind)}"
            for name, kind, *_ in described
            if name != "occurrence"
        )
        files = ", ".join(map(literal, self._files[table]))
        return _SCAN.format(files=files, columns=columns, largest=self._largest_row)

    def insert_new(self, connection: Connection) -> int:
        """Store what the case does not have yet. Leaves the new keys in `temp.fresh`."""
        stage(
            connection,
            "batches",
            (
                {"batch": batch, "part": part, **place}
                for batch, places in enumerate(self._places)
                for part, place in enumerate(json.loads(places))
            ),
            "batch INTEGER, part INTEGER, file VARCHAR, lines_before BIGINT, resumed_after BIGINT",
        )
        if "rejected_lines" in self._files:
            connection.execute(f"""INSERT INTO rejected_lines
                    SELECT file, line + lines_before, reason, text, ends_file
                    FROM {self._scan(connection, "rejected_lines")} JOIN batches USING (batch, part)
                    EXCEPT SELECT * FROM rejected_lines ORDER BY 1, 2""")
        if "origins" not in self._files:
            connection.execute(
                "CREATE OR REPLACE TEMP TABLE fresh AS SELECT 0::BIGINT AS key, 0 AS line WHERE false"
            )
            return 0
        connection.execute(_FRESH.format(origins=self._scan(connection, "origins")))
        connection.execute("""INSERT INTO origins
               SELECT key, file, line, kind, digest, occurrence, is_open FROM fresh ORDER BY key""")
        added = int(scalar(connection, "SELECT count(*) FROM fresh"))
        if added:
            # Joined as written, the spool streams through in its order. Left to choose, DuckDB
            # would hash all of it, and rows out of order compress badly and are slow to find.
            connection.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
            for table in (name for name in OWN_TABLES if name in self._files):
                connection.execute(f"""INSERT INTO {table} SELECT key, s.* EXCLUDE (exchange, batch)
                        FROM {self._scan(connection, table)} s
                        JOIN (SELECT batch, exchange, key FROM fresh) USING (batch, exchange)""")
            self._insert_shared(connection)
            connection.execute("RESET disabled_optimizers")
        return added

    def copies(self, connection: Connection) -> int:
        """After `insert_new`: how many records were left out because another file has them."""
        if self.records == scalar(connection, "SELECT count(*) FROM fresh"):
            return 0
        query = f"""SELECT count(*) FROM {self._scan(connection, "origins")} JOIN batches USING (batch, part)
            ANTI JOIN fresh USING (batch, exchange) ANTI JOIN origins USING (file, digest)"""
        return int(scalar(connection, query))

    def insert_with_keys(self, connection: Connection) -> None:
        """Store rows that already carry the case's own keys."""
        for table in (name for name in OWN_TABLES if name in self._files):
            scan = self._scan(connection, table)
            connection.execute(f"INSERT INTO {table} SELECT * EXCLUDE (batch) FROM {scan}")
        self._insert_shared(connection)

    def _insert_shared(self, connection: Connection) -> None:
        tables = [table for table in SHARED_TABLES if table in self._files]
        if tables:
            connection.execute(
                "CREATE OR REPLACE TEMP TABLE shared_keys (of_table VARCHAR, keys BIGINT[])"
            )
            listed = self._scan(connection, "shared_keys")
            connection.execute(f"CREATE OR REPLACE TEMP TABLE listed AS FROM {listed}")
        for table in tables:
            key = SHARED_TABLES[table]
            listed = f"SELECT unnest(keys) AS {key}, batch FROM listed WHERE of_table = '{table}'"
            connection.execute(
                f"""INSERT INTO {table} SELECT * EXCLUDE (batch) FROM {self._scan(connection, table)} SEMI JOIN (
                        SELECT {key}, min(batch) AS batch FROM ({listed}) ANTI JOIN {table} USING ({key})
                        GROUP BY ALL
                    ) USING ({key}, batch)"""
            )
        add_deployments(connection, self._deployments)
