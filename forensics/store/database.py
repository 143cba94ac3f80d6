"""Opening the case file. Connections are short, so no kernel holds its lock between calls."""

import os
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from forensics.domain.errors import BadCaseFile
from forensics.domain.exchange import Json

FORMAT_VERSION = 1
# The steps from one format version to the next, by the version that they start from.
MIGRATIONS: dict[int, Callable[["Connection"], None]] = {}
LOCK_SECONDS = 120.0

Connection = duckdb.DuckDBPyConnection
SCHEMA = Path(__file__).with_name("schema.sql")

_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,
}
_locks: dict[Path, threading.RLock] = {}


def literal(text: object) -> str:
    """For the few places where SQL takes no parameter. Never for logged text."""
    return "'" + str(text).replace("'", "''") + "'"


def rows(connection: Connection, query: str, parameters: Any = None) -> list[Json]:
    result = connection.execute(query, parameters)
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def scalar(connection: Connection, query: str, parameters: Any = None) -> Any:
    row = connection.execute(query, parameters).fetchone()
    return row[0] if row else None


class Database:
    def __init__(self, path: str | Path | None, *, create: bool = False) -> None:
        self.is_temporary = path is None
        if path is None:
            folder = tempfile.mkdtemp(prefix="forensics-")
            weakref.finalize(self, _remove, folder, os.getpid())
            path = Path(folder, "case.duckdb")
        self.path = Path(path).expanduser().resolve()
        self._lock = _locks.setdefault(self.path, threading.RLock())
        if not self.path.exists() or (
            self.path.is_file() and not self.path.stat().st_size and create
        ):
            if not create:
                raise BadCaseFile(
                    f"There is no case file {path}. Make one with: forensics analyze LOGS --db"
                    f" {path}"
                )
            self._create()
        self._migrate()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._lock, self._connect(self.path, "READ_ONLY") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction: all of it is stored, or none."""
        with self._lock, self._connect(self.path, "ROW_GROUP_SIZE 16384") as connection:
            try:
                connection.execute("BEGIN")
                yield connection
                connection.execute("COMMIT")
            except (
                duckdb.IOException,
                duckdb.FatalException,
                duckdb.TransactionException,
            ) as error:
                raise BadCaseFile(
                    f"Could not write to {self.path}: {error}. The case is as it was; free some"
                    " space and run it again."
                ) from None

    def query(self, query: str, parameters: Any = None) -> list[Json]:
        with self.reading() as connection:
            return rows(connection, query, parameters)

    def _connect(self, path: Path, options: str) -> Connection:
        # Attaching to an empty database sidesteps DuckDB's cache of files that this process opened.
        deadline, pause = time.monotonic() + LOCK_SECONDS, 0.02
        while True:
            connection = duckdb.connect(":memory:", config=_CONFIG)
            try:
                spill = Path(
                    tempfile.gettempdir(), f"forensics-spill-{os.getpid()}-{id(connection)}"
                )
                connection.execute(
                    f"ATTACH {literal(path)} AS forensics (TYPE duckdb, {options}); USE forensics; "
                    f"SET enable_progress_bar = false; SET temp_directory = {literal(spill)}"
                )
            except duckdb.Error as error:
                connection.close()
                busy = any(
                    sign in str(error).lower()
                    for sign in ("lock", "being used by another", "already open", "handle conflict")
                )
                if not busy or "block" in str(error).lower():
                    raise BadCaseFile(f"{path} cannot be opened as a case file: {error}") from None
                if time.monotonic() > deadline:
                    raise BadCaseFile(
                        f"{path} is held by another program. Close it there, then try again."
                        f" ({error})"
                    ) from None
                time.sleep(pause)
                pause = min(pause * 1.5, 0.5)
            else:
                return connection

    def _create(self) -> None:
        """Built beside its place and then linked in, so that no one ever sees half a case."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.path.parent, prefix=".forensics-") as folder:
                fresh = Path(folder, "case.duckdb")
                with self._connect(fresh, "STORAGE_VERSION 'v1.4.0'") as connection:
                    connection.execute(f"BEGIN; {SCHEMA.read_text('utf-8')}")
                    connection.execute(
                        f"INSERT INTO meta VALUES ('format_version', '{FORMAT_VERSION}'); COMMIT"
                    )
                fresh.chmod(0o600)
                with suppress(OSError):
                    os.link(fresh, self.path)
                if not self.path.exists() or not self.path.stat().st_size:  # no hard links here
                    fresh.replace(self.path)
        except (OSError, duckdb.Error) as error:
            raise BadCaseFile(
                f"Could not create {self.path}: {error}. Choose a place with room that you can"
                " write to."
            ) from None

    def _migrate(self) -> None:
        try:
            with self.reading() as connection:
                version = int(
                    scalar(connection, "SELECT value FROM meta WHERE key = 'format_version'")
                )
        except (duckdb.Error, TypeError, ValueError):
            raise BadCaseFile(
                f"{self.path} is a DuckDB file but not a case. Give another name for --db."
            ) from None
        if version > FORMAT_VERSION:
            raise BadCaseFile(
                f"{self.path} has format version {version}, and this release reads up to"
                f" {FORMAT_VERSION}. Upgrade toolcall-forensics to open it; the file was not"
                " changed."
            )
        for step in range(version, FORMAT_VERSION):
            with self.writing() as connection:
                MIGRATIONS[step](connection)
                connection.execute(
                    "UPDATE meta SET value = ? WHERE key = 'format_version'", [str(step + 1)]
                )


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
