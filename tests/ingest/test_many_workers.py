"""The same verdicts inline, in a pool and on a Dask cluster."""

import gzip
import os
import signal
import sys
import threading
import time

import pytest
from builders import traffic
from conftest import ROOT, missing, run

import forensics
from forensics.ingest import load, plan, server_log_relay


@pytest.fixture
def logs(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "SHARD_BYTES", 40_000)
    folder = tmp_path / "logs"
    folder.mkdir()
    zipped = traffic.write(tmp_path / "zipped.jsonl", range(3000, 3100))
    (folder / "zipped.jsonl.gz").write_bytes(gzip.compress(zipped.read_bytes()))
    with traffic.write(folder / "large.jsonl", range(1500)).open("a") as file:
        file.write("{broken\n")
    traffic.write(folder / "large.jsonl", range(1500, 3000))
    return folder


def contents(case):
    tables = ("verdicts", "origins", "calls", "rejected_lines")
    return [case.sql(f"FROM {table} ORDER BY ALL").to_csv() for table in tables]


@pytest.fixture
def cluster():
    try:
        from distributed import Client, LocalCluster
    except ImportError:
        missing("dask", 'Dask is not installed: pip install ".[dask]"')
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def test_a_pool_gives_what_one_process_gives(logs):
    inline = forensics.load(logs, jobs=1)
    assert list(inline.sql("SELECT line FROM rejected_lines").line) == [1501]
    assert contents(forensics.load(logs, jobs=2)) == contents(inline)


def test_exchanges_that_wait_for_a_join_are_judged_alike_in_a_pool_and_on_dask(logs, cluster):
    labels = [{"id": f"r{number}", "request": {}, "expected": []} for number in range(0, 3000, 50)]
    inline = forensics.load(logs, labels, jobs=1)
    assert len(inline) == 3100
    assert inline.show("r50").verdict["outcome"] != "ok"
    assert contents(forensics.load(logs, labels, jobs=2)) == contents(inline)
    on_dask = forensics.load(logs, labels, executor=cluster.get_executor(pure=False))
    assert contents(on_dask) == contents(inline)


@pytest.fixture
def server_log(request, tmp_path, monkeypatch):
    """With a line that cannot be read. Its exchanges reach the workers in many groups."""
    monkeypatch.setattr(load, "SHARD_BYTES", 10_000)
    monkeypatch.setattr(server_log_relay, "GROUP_BYTES", 8_000)
    name = getattr(request, "param", "vllm-0.35.0.debug")
    text = gzip.decompress((ROOT / "tests/data/readers" / f"{name}.log.gz").read_bytes())
    path = tmp_path / "server.log"
    path.write_bytes(text + b"caf\xe9\n")
    return path


@pytest.mark.parametrize(
    "server_log",
    ["vllm-0.11.0.info", "vllm-0.35.0.debug", "sglang-0.5.23.text-level2"],
    indirect=True,
)
def test_workers_judge_a_servers_log_as_one_process_does(server_log, tmp_path):
    inline = forensics.load(server_log, jobs=1)
    assert len(inline) >= 18
    assert len(inline.sql("FROM rejected_lines")) == 1
    db = tmp_path / "case.duckdb"
    assert contents(forensics.load(server_log, db=db, jobs=2)) == contents(inline)
    with server_log.open("ab") as file:
        file.write(b"\n")
    assert len(forensics.load(server_log, db=db, jobs=1)) == len(inline)


def test_no_depth_of_a_request_in_a_servers_log_stops_the_workers(server_log):
    depths = range(sys.getrecursionlimit() - 200, sys.getrecursionlimit())
    with server_log.open("a") as file:
        for depth in depths:
            body = f'{{"messages": [], "metadata": {"[" * depth}{"]" * depth}}}'
            file.write(f"Request deep{depth} JSON body: {body}\n")
    case = forensics.load(server_log, jobs=2)
    assert len(case) + len(case.sql("FROM rejected_lines")) == 18 + 1 + len(depths)


def test_dask_judges_a_servers_log_as_one_process_does(server_log, cluster):
    on_dask = forensics.load(server_log, executor=cluster.get_executor(pure=False))
    assert cluster.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > 5
    assert contents(on_dask) == contents(forensics.load(server_log, jobs=1))


def test_a_rule_that_cannot_travel_still_applies(logs):
    case = forensics.load(
        logs, jobs=2, rules=lambda _, a: "no" if a["query"] == "order 1" else None
    )
    assert case.show("r1").verdict["outcome"] == "wrong_arguments"


def test_dask_gives_the_same_also_when_a_worker_is_killed(logs, cluster):
    victim = next(iter(cluster.run(os.getpid).values()))
    was_busy = threading.Event()

    def kill_at_work():
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline and not all(cluster.processing().values()):
            time.sleep(0.01)
        if time.monotonic() < deadline:
            was_busy.set()
        os.kill(victim, signal.SIGKILL)

    killer = threading.Thread(target=kill_at_work)
    killer.start()
    case = forensics.load(logs, executor=cluster.get_executor(pure=False))
    killer.join()
    assert was_busy.is_set()
    assert contents(case) == contents(forensics.load(logs, jobs=1))


def test_the_command_runs_on_a_scheduler(logs, cluster):
    command = ("verdicts", logs, "--format", "jsonl")
    remote = run(*command, "--scheduler", cluster.scheduler.address).stdout
    assert cluster.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) >= 1
    assert remote == run(*command).stdout
