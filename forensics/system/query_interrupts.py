"""Stopping DuckDB's queries with Ctrl-C or SIGTERM."""

import signal
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from types import FrameType

import duckdb


@contextmanager
def interruptible(connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """If the program's handler of a signal raises an exception, that ends the running query.

    Otherwise DuckDB's own threads would go on, and it would raise an error of its own instead.
    """
    with _stopped_by(signal.SIGINT, connection), _stopped_by(signal.SIGTERM, connection):
        yield


@contextmanager
def thread_for(connection: duckdb.DuckDBPyConnection) -> Iterator[Executor]:
    """A thread for the queries of `connection`. At the end, those that remain are stopped."""
    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread
        finally:
            last = thread.submit(int)
            while wait([last], timeout=0.01).not_done:
                connection.interrupt()  # again and again: it has no effect between two queries


@contextmanager
def _stopped_by(number: signal.Signals, connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    usual = signal.getsignal(number)
    if not callable(usual):
        yield
        return
    stops: list[BaseException] = []

    def handle(number: int, frame: FrameType | None) -> None:
        try:
            usual(number, frame)
        except BaseException as stop:
            stops.append(stop)
            with suppress(duckdb.ConnectionException):  # already closed
                connection.interrupt()
            raise

    with suppress(ValueError):  # only the main thread handles signals
        signal.signal(number, handle)
    try:
        yield
    except Exception:
        if stops:
            raise stops[0] from None
        raise
    finally:
        if signal.getsignal(number) is handle:
            with suppress(ValueError):
                signal.signal(number, usual)
