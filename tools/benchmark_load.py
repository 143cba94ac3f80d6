"""Time a command on each log, beside a bare `json.loads` pass over it.

    python tools/benchmark_load.py LOG... [--runs 5] [--command schemas] [--again] [--no-bare]

Each run is a whole process, start-up included, with a new case. The figures are medians.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import duckdb

import forensics

BARE = """
import json, sys
for line in open(sys.argv[1], "rb"):
    json.loads(line)
"""


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    largest_process_mb: float


def measured(*arguments: object) -> Run:
    begun = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {arguments}")
    cpu = usage.ru_utime + usage.ru_stime
    return Run(time.perf_counter() - begun, cpu, usage.ru_maxrss / 1e3)  # Linux counts kilobytes


def benchmark(log: Path, given: argparse.Namespace) -> None:
    runs: dict[str, list[Run]] = {given.command: [], "the same again": [], "json.loads": []}
    for _ in range(given.runs):
        with tempfile.TemporaryDirectory() as folder:
            case = Path(folder, "case.duckdb")
            command = ("-m", "forensics", given.command, log, "--db", case)
            runs[given.command].append(measured(*command))
            if given.again:
                runs["the same again"].append(measured(*command))
            if log.suffix == ".jsonl" and given.bare:
                runs["json.loads"].append(measured("-c", BARE, log))
            size = case.stat().st_size
            with duckdb.connect(case, read_only=True) as connection:
                causes = dict(
                    connection.sql("SELECT cause, count(*) FROM verdicts GROUP BY 1").fetchall()
                )
    read = sum(one.stat().st_size for one in (log.iterdir() if log.is_dir() else [log]))
    print(f"{log.name}: {read / 1e6:.0f} MB, case file {size / 1e6:.0f} MB, {causes}")
    for name, own in runs.items():
        if own:
            seconds, cpu, memory = map(statistics.median, zip(*own, strict=True))
            spread = f"{min(own).seconds:.1f} to {max(own).seconds:.1f}"
            print(
                f"  {name:14} {seconds:6.1f} s ({spread}), {cpu:.1f} s of CPU, {memory:.0f} MB",
                flush=True,
            )
    pairs = zip(runs[given.command], runs["json.loads"], strict=False)
    if ratios := sorted(ours.seconds / bare.seconds for ours, bare in pairs):
        spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
        print(f"  {statistics.median(ratios):.2f} times json.loads ({spread})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, nargs="+")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--command", default="analyze")
    parser.add_argument("--again", action="store_true", help="also run it on the finished case")
    parser.add_argument("--bare", action=argparse.BooleanOptionalAction, default=True)
    given = parser.parse_args()
    compileall.compile_dir(Path(forensics.__file__).parent, quiet=1)  # as an installer does
    for log in given.logs:
        benchmark(log, given)


if __name__ == "__main__":
    main()
