"""However a load is stopped, no worker and no logged text stays behind."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
import pytest
from builders import traffic
from conftest import run

import forensics
from forensics.store.database import Database

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# Holds the load inside a long query. Its parts keep DuckDB's own threads busy, which Ctrl-C alone
# does not stop.
SLOW = """
import duckdb
from forensics.cli import main
from forensics.analysis import summary
from forensics.ingest.spool import Spool
execute = duckdb.DuckDBPyConnection.execute
def slow(connection):
    execute(connection, "SET threads = 4")
    print("running", flush=True)
    parts = [f"SELECT sum(hash(n + {part})) FROM range(100000000000) t(n)" for part in range(8)]
    execute(connection, " UNION ALL ".join(parts)).fetchall()
def slow_at(words):
    duckdb.DuckDBPyConnection.execute = lambda connection, query, *more: (
        slow(connection) if words in query else execute(connection, query, *more)
    )
"""
# What is made slow, and how many exchanges the case has afterwards.
PLACES = {
    "parquet": ("slow_at('read_parquet')", 0),
    "create": ("slow_at('CREATE TABLE meta')", 0),
    "attach": ("slow_at('ROW_GROUP_SIZE')", 0),
    "write": ("Spool.insert_new = lambda self, connection: slow(connection)", 0),
    "read": ("summary.bound_memory = slow", 5),
    "read in a thread": ("summary.costs = summary.model_counts = slow", 5),
}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return traffic.write(tmp_path_factory.mktemp("log") / "log.jsonl", range(14_000), padding=2000)


def alive_in(session):
    found = []
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, _, own = status.read_text().rpartition(")")[2].split()[:4]
            found += [status.parent.name] * (int(own) == session and state != "Z")
    return found


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def started(program, log, folder):
    (folder / "tmp").mkdir()
    with subprocess.Popen(
        [sys.executable, *program, "analyze", log, "--db", folder / "case.duckdb", "--jobs", "2"],
        env=os.environ | {"TMPDIR": str(folder / "tmp")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as load:
        try:
            yield load
        finally:
            load.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_load_that_is_stopped_while_its_workers_run(log, tmp_path, number):
    temporary = tmp_path / "tmp"
    with started(["-m", "forensics"], log, tmp_path) as load:
        wait_until(lambda: any(temporary.glob("*/*/*")))
        assert len(alive_in(load.pid)) >= 3
        (os.killpg if number == signal.SIGINT else os.kill)(load.pid, number)  # as Ctrl-C does
        said = load.communicate(timeout=60)[1]
    wait_until(lambda: not alive_in(load.pid))
    if number == signal.SIGKILL:
        assert any(temporary.glob("*/*/*"))
        small = traffic.write(tmp_path / "small.jsonl", range(2))
        run("analyze", small, env=os.environ | {"TMPDIR": str(temporary)})
    else:
        assert (load.returncode, len(said.splitlines())) == (128 + number, 1)
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_long_query_with_one_line(tmp_path, place, number):
    change, stored = PLACES[place]
    log = traffic.write(tmp_path / "log.jsonl", range(5))
    if place == "parquet":
        duckdb.read_json(str(log)).write_parquet(str(log := tmp_path / "log.parquet"))
    with started(["-c", f"{SLOW}{change}; main()"], log, tmp_path) as load:
        assert load.stdout.readline() == "running\n"
        time.sleep(0.3)
        load.send_signal(number)
        said = load.communicate(timeout=60)[1]
    assert (load.returncode, len(said.splitlines())) == (128 + number, 1), said
    case = tmp_path / "case.duckdb"
    assert (len(forensics.open(case)) if case.exists() else 0) == stored
    assert not [*tmp_path.glob(".*"), *tmp_path.glob("tmp/*")]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_the_exit_does_not_disturb_it(tmp_path, number):
    log = traffic.write(tmp_path / "log.jsonl", range(5))
    late = f"import atexit, signal; atexit.register(signal.raise_signal, {int(number)})"
    with started(["-c", f"{late}; from forensics.cli import main; main()"], log, tmp_path) as load:
        said = load.communicate(timeout=60)[1]
    assert (load.returncode, said, list(tmp_path.glob("tmp/*"))) == (0, "", [])


def test_ctrl_c_during_a_query_of_the_user_is_not_called_a_wrong_query():
    case = forensics.load([traffic.record(1)])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            case.sql("SELECT sum(hash(n)) FROM range(100000000000) t(n)")
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)


def test_a_signal_that_the_program_handles_does_not_stop_a_query(tmp_path):
    seen = []

    def handler(number, frame):
        seen.append(number)

    database = Database(tmp_path / "case.duckdb", print, create=True)
    before = signal.signal(signal.SIGTERM, handler)
    try:
        with database.reading() as connection:
            connection.execute("SELECT n FROM range(3000000) t(n)")
            signal.raise_signal(signal.SIGTERM)
            assert len(connection.fetchall()) == 3_000_000
        assert (seen, signal.getsignal(signal.SIGTERM)) == ([signal.SIGTERM], handler)
    finally:
        signal.signal(signal.SIGTERM, before)


def test_a_load_leaves_the_files_of_a_running_process_alone(tmp_path):
    case = forensics.load([traffic.record(1)])
    run("analyze", traffic.write(tmp_path / "log.jsonl", range(2)))
    assert len(case) == 1
