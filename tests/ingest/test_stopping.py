"""However a load is stopped, no worker and no logged text stays behind."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from builders import traffic
from conftest import run

import forensics
from forensics.store.database import Database

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# Holds the load inside a long query. Its parts keep DuckDB's own threads busy, which Ctrl-C alone
# does not stop.
SLOW = """
from forensics.cli import main
from forensics.analysis import summary
from forensics.ingest.spool import Spool
def slow(connection):
    connection.execute("SET threads = 4")
    print("running", flush=True)
    parts = [f"SELECT sum(hash(n + {part})) FROM range(100000000000) t(n)" for part in range(8)]
    connection.execute(" UNION ALL ".join(parts)).fetchall()
"""
WRITING = SLOW + "Spool.insert_new = lambda self, connection: slow(connection); main()"
READING = SLOW + "summary.bound_memory = slow; main()"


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


@pytest.mark.parametrize(("program", "stored"), [(WRITING, 0), (READING, 5)], ids=["write", "read"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_long_query_with_one_line(tmp_path, program, stored, number):
    log = traffic.write(tmp_path / "log.jsonl", range(5))
    with started(["-c", program], log, tmp_path) as load:
        assert load.stdout.readline() == "running\n"
        time.sleep(0.3)
        load.send_signal(number)
        said = load.communicate(timeout=60)[1]
    assert (load.returncode, len(said.splitlines())) == (128 + number, 1), said
    assert len(forensics.open(tmp_path / "case.duckdb")) == stored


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
