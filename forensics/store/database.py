"""Opening the case file. Connections are short, so no kernel holds its lock between calls."""

import os
import re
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
from forensics.store.migrations import MIGRATIONS
from forensics.system.private_folder import private_folder
from forensics.system.query_interrupts import interruptible

FORMAT_VERSION = 2
LEAST_MEMORY = 700 * 10**6
LOCK_SECONDS = 120.0
_LONGEST_PAUSE = 0.5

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


def bound_memory(connection: Connection, more_exchanges: int = 0) -> None:
    """What does not fit goes to disk. Some queries need a little for each exchange, and each thread."""
    exchanges = more_exchanges + scalar(connection, "SELECT count(*) FROM exchange_rows")
    limit, threads = max(LEAST_MEMORY, 500 * exchanges), min(4, os.cpu_count() or 1)
    connection.execute(f"SET memory_limit = '{limit}B'; SET threads = {threads}")


class Database:
    def __init__(
        self, path: str | Path | None, tell: Callable[[str], None], *, create: bool = False
    ) -> None:
        self._tell = tell
        self.is_temporary = path is None
        self.path = Path(self._temporary_file() if path is None else path).expanduser().resolve()
        self._file = self.path  # or a copy, if the case is read-only and has to change
        self._lock = _locks.setdefault(self.path, threading.RLock())
        self.is_new = False  # this object made the file
        if not self.path.exists() or (
            self.path.is_file() and not self.path.stat().st_size and create
        ):
            if not create:
                raise BadCaseFile(
                    f"There is no case file {path}. Make one with: forensics analyze LOGS --db"
                    f" {path}"
                )
            self._create()
        if not self.is_new:
            self._migrate()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._opened("READ_ONLY") as connection:
            yield connection

    @property
    def _is_read_only(self) -> bool:
        return not all(os.access(place, os.W_OK) for place in (self.path, self.path.parent))

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction: all of it is stored, or none."""
        if self._is_read_only or self._file != self.path:
            raise BadCaseFile(
                f"{self.path} is read-only. Copy it to a place that you can write to, and open the"
                " copy."
            )
        with self._transaction() as connection:
            yield connection

    @contextmanager
    def writing_results(self) -> Iterator[Connection]:
        """For what can be computed again. Of a read-only case, a temporary copy takes it."""
        if self._is_read_only:
            self._use_copy()
            self._tell(f"{self.path} is read-only, so these results are not stored in it.")
        with self._transaction() as connection:
            yield connection

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        # The smallest size. Larger groups are written again when they are not full.
        with self._opened("ROW_GROUP_SIZE 2048") as connection:
            try:
                connection.execute("BEGIN")
                yield connection
                connection.execute("COMMIT")
            except (
                duckdb.IOException,
                duckdb.FatalException,
                duckdb.OutOfMemoryException,
                duckdb.TransactionException,
            ) as error:
                raise BadCaseFile(_why_not_written(error, self.path)) from None

    def query(self, query: str, parameters: Any = None) -> list[Json]:
        with self.reading() as connection:
            return rows(connection, query, parameters)

    @contextmanager
    def _opened(self, options: str) -> Iterator[Connection]:
        with self._lock, self._connect(self._file, options) as connection:
            yield connection

    @contextmanager
    def _connect(self, path: Path, options: str) -> Iterator[Connection]:
        # Attaching to an empty database sidesteps DuckDB's cache of files that this process opened.
        deadline, pause = time.monotonic() + LOCK_SECONDS, 0.02
        while True:
            with duckdb.connect(":memory:", config=_CONFIG) as opened, interruptible(opened):
                if not (lock := _attach(opened, path, options)):
                    yield opened
                    return
            if time.monotonic() > deadline:
                raise BadCaseFile(
                    f"{path} is locked by another program. Close it there, then try again. ({lock})"
                )
            if pause < _LONGEST_PAUSE <= pause * 1.5:
                self._tell(f"Waiting for another program to let go of {path}.")
            time.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)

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
                    self.is_new = True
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
                version = _version(connection)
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
        if version == FORMAT_VERSION:
            return
        if self._is_read_only:
            self._use_copy()
        with self._transaction() as connection:
            # Another process may have migrated the file while this one waited for its lock.
            for step in range(_version(connection), FORMAT_VERSION):
                connection.execute(MIGRATIONS[step])
            schema = SCHEMA.read_text("utf-8")
            for table in re.findall(r"(?ms)^CREATE TABLE (.*?;)$", schema):
                connection.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            for view in re.findall(r"(?ms)^CREATE (VIEW .*?;)$", schema):
                connection.execute(f"CREATE OR REPLACE {view}")
            connection.execute(
                f"UPDATE meta SET value = '{FORMAT_VERSION}' WHERE key = 'format_version'"
            )

    def _use_copy(self) -> None:
        if self._file == self.path:
            self._file = Path(shutil.copyfile(self.path, self._temporary_file()))

    def _temporary_file(self) -> Path:
        """A name in a private folder, which is deleted with this object."""
        folder = tempfile.mkdtemp(dir=private_folder())
        weakref.finalize(self, _remove, folder, os.getpid())
        return Path(folder, "case.duckdb")


def _attach(connection: Connection, path: Path, options: str) -> str | None:
    """Returns DuckDB's message if another program has locked the file."""
    spill = private_folder() / f"spill-{id(connection)}"
    try:
        connection.execute(
            f"ATTACH {literal(path)} AS forensics (TYPE duckdb, {options}); USE forensics; "
            f"SET enable_progress_bar = false; SET temp_directory = {literal(spill)}"
        )
    except duckdb.Error as error:
        said = str(error).lower()
        signs = ("lock", "being used by another", "already open", "handle conflict")
        if "block" in said or not any(sign in said for sign in signs):
            raise BadCaseFile(f"{path} cannot be opened as a case file: {error}") from None
        return str(error)
    return None


def _why_not_written(error: duckdb.Error, path: Path) -> str:
    """DuckDB reports a full disk as a lack of memory if it was moving data there, and the reverse."""
    said = str(error).partition("\n")[0]
    if "offload" in said or str(private_folder()) in said:
        return (
            f"Could not write to the temporary folder: {said}. The case is as it was; free some"
            " space or set TMPDIR, and run it again."
        )
    if isinstance(error, duckdb.OutOfMemoryException) or re.search("failed to (pin|alloc)", said):
        return (
            f"There was not enough memory to write to {path}: {said}. The case is as it was; load"
            " fewer files at a time."
        )
    return f"Could not write to {path}: {said}. The case is as it was; free some space and run it again."


def _version(connection: Connection) -> int:
    return int(scalar(connection, "SELECT value FROM meta WHERE key = 'format_version'"))


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
