"""A pool of worker processes that is safe to start from a script, a notebook or a thread."""

import multiprocessing
import sys
import types
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager


@contextmanager
def process_pool(workers: int) -> Iterator[Executor]:
    """Workers are spawned, never forked: DuckDB and Jupyter run threads, and Windows cannot fork."""
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
    # A spawned worker runs the caller's script again unless it finds no main module to import.
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        for _ in range(workers):
            pool.submit(int)
    finally:
        sys.modules["__main__"] = main
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
