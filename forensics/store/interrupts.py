"""Stopping a query with Ctrl-C."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

import duckdb


@contextmanager
def as_keyboard_interrupt() -> Iterator[None]:
    """DuckDB turns Ctrl-C during a query into an error of its own."""
    try:
        yield
    except (RuntimeError, duckdb.Error) as error:
        if isinstance(stop := error.__cause__ or error.__context__, KeyboardInterrupt):
            raise stop from None
        if isinstance(error, duckdb.InterruptException) or str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise


@contextmanager
def stopped_by(number: signal.Signals, connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """Ends the running query if the program's handler of this signal raises an exception.

    Without this, DuckDB's own threads go on with the query, and the exception waits for them.
    """
    usual = signal.getsignal(number)
    if not callable(usual):
        yield
        return

    def handle(number: int, frame: FrameType | None) -> None:
        try:
            usual(number, frame)
        except BaseException:
            with suppress(duckdb.ConnectionException):  # already closed
                connection.interrupt()
            raise

    with suppress(ValueError):  # only the main thread handles signals
        signal.signal(number, handle)
    try:
        yield
    finally:
        if signal.getsignal(number) is handle:
            with suppress(ValueError):
                signal.signal(number, usual)
