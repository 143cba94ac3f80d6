"""A load: plan the shards, run them, and store all of it in one transaction."""

import hashlib
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from forensics.attribution.rules import Rule
from forensics.domain.exchange import Json
from forensics.readers.completing import completed
from forensics.readers.entry import Entry
from forensics.readers.options import ReadOptions
from forensics.readers.sources import Source
from forensics.store.assembly import assemble
from forensics.store.database import Connection, Database, rows
from forensics.store.records import fetch_records, pages, rewrite
from forensics.store.rows import as_text
from forensics.store.shards import Shard, ShardResult, run_shard, split, to_batches
from forensics.store.spool import Spool
from forensics.system.workers import process_pool

# Below this, starting workers costs more than it saves.
POOL_FROM_BYTES = 24 * 2**20

Progress = Callable[[int, int], None]


@dataclass
class LoadReport:
    read: int = 0
    added: int = 0
    joined: int = 0
    known_files: int = 0
    rejected: int = 0
    first_rejected: list[Json] = field(default_factory=list)


@dataclass
class _Plan:
    source: Source
    size: int
    start: int = 0
    lines_before: int = 0
    lines: int = 0
    shards: list[Shard] = field(default_factory=list)
    is_known: bool = False
    had_other_options: bool = False


def load_into(
    database: Database,
    sources: Sequence[Source],
    given: Sequence[tuple[str, Iterable[Entry]]],
    options: ReadOptions,
    rules: tuple[Rule, ...] = (),
    *,
    jobs: int | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> LoadReport:
    """`given` are entries that were read already, such as a DataFrame's, with a name for them."""
    told = hashlib.sha256(
        repr((options.deployment, options.named, options.maker, options.tokenizer)).encode()
    ).hexdigest()[:16]
    earlier = {row["file"]: row for row in database.query("SELECT * FROM sources")}
    plans = [_plan(source, earlier.get(source.name), options, rules, told) for source in sources]
    total, done = sum(plan.size - plan.start for plan in plans if plan.shards), 0
    with Spool() as spool, ExitStack() as stack:
        shards = [(plan, shard) for plan in plans for shard in plan.shards]
        workers = min(jobs or os.cpu_count() or 1, len(shards))
        if (
            executor is None
            and workers > 1
            and (jobs or total >= POOL_FROM_BYTES)
            and _can_travel(rules)
        ):
            executor = stack.enter_context(process_pool(workers))
        for (plan, shard), result in zip(
            shards, _in_order(executor, [shard for _, shard in shards], workers), strict=True
        ):
            for batch in result.batches:
                spool.add(
                    batch, plan.source.name, plan.lines_before + plan.lines, plan.lines_before
                )
            plan.lines += result.lines
            done += (shard.end or plan.size) - shard.start
            if progress:
                progress(done, total)
        for name, entries in given:
            for batch in to_batches(entries, options, rules):
                spool.add(batch, name)
        with database.writing() as connection:
            return _store(
                connection, spool, plans, [name for name, _ in given], options, rules, told
            )


def _can_travel(rules: tuple[Rule, ...]) -> bool:
    """A function from a notebook or a lambda cannot be imported by a worker, so it runs here."""

    def importable(rule: Any) -> bool:
        module = sys.modules.get(getattr(rule, "__module__", ""))
        return (
            module is not None
            and module.__name__ != "__main__"
            and getattr(module, getattr(rule, "__qualname__", ""), None) is rule
        )

    return all(map(importable, rules))


def _in_order(
    executor: Executor | None, shards: list[Shard], workers: int
) -> Iterator[ShardResult]:
    """Only a few results are ever waiting, so memory does not grow with the log."""
    if executor is None:
        yield from map(run_shard, shards)
        return
    running: deque[Future[ShardResult]] = deque()
    try:
        for shard in shards:
            running.append(executor.submit(run_shard, shard))
            if len(running) > max(4 * workers, 64):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()


def _fingerprint(path: Path, length: int) -> str:
    """Samples of the first `length` bytes: all of a small file, and of a large one its ends and 64 places."""
    digest = hashlib.sha256(str(length).encode())
    step = max(2**16, length // 64)
    with path.open("rb") as file:
        for position in (*range(0, length, step), max(0, length - 2**16)):
            file.seek(position)
            digest.update(file.read(min(2**16, length - position)))
    return digest.hexdigest()[:24]


def _whole_lines(path: Path, size: int) -> int:
    """The end of the last complete line. One that is still being written is read again next time."""
    with path.open("rb") as file:
        for start in range(size, 0, -(2**16)):
            file.seek(max(0, start - 2**16))
            if (found := file.read(min(start, 2**16)).rfind(b"\n")) >= 0:
                return max(0, start - 2**16) + found + 1
    return 0


def _plan(
    source: Source, earlier: Json | None, options: ReadOptions, rules: tuple[Rule, ...], told: str
) -> _Plan:
    plan = _Plan(source, source.path.stat().st_size)
    if (
        earlier
        and earlier["bytes_read"] <= plan.size
        and earlier["fingerprint"] == _fingerprint(source.path, earlier["bytes_read"])
    ):
        plan.is_known = True
        plan.had_other_options = options.adds_anything and earlier["options"] != told
        if (source.splittable or earlier["bytes_read"] == plan.size) and not (
            options.columns or options.references
        ):
            plan.start, plan.lines_before = earlier["bytes_read"], earlier["lines_read"]
    whole = Shard(source, options, rules)
    if source.splittable:
        plan.shards = [
            replace(whole, start=start, end=end)
            for start, end in split(source, plan.start, plan.size)
        ]
    elif plan.start < plan.size:
        plan.shards = [whole]
    return plan


def _store(
    connection: Connection,
    spool: Spool,
    plans: list[_Plan],
    names: list[str],
    options: ReadOptions,
    rules: tuple[Rule, ...],
    told: str,
) -> LoadReport:
    report = LoadReport(read=spool.records, known_files=sum(plan.is_known for plan in plans))
    connection.execute("SET memory_limit = '600MB'")
    for plan in plans:
        source = plan.source
        length = _whole_lines(source.path, plan.size) if source.splittable else plan.size
        if plan.is_known and plan.shards:
            connection.execute(
                "DELETE FROM rejected_lines WHERE file = ? AND line > ?",
                [source.name, plan.lines_before],
            )
        connection.execute("DELETE FROM sources WHERE file = ?", [source.name])
        connection.execute(
            "INSERT INTO sources VALUES (?, ?, ?, ?, ?, ?, now() AT TIME ZONE 'UTC')",
            [
                source.name,
                source.layout,
                length,
                plan.lines_before + plan.lines,
                _fingerprint(source.path, length),
                told,
            ],
        )
    report.added = spool.insert_new(connection)
    if report.added:
        report.joined = assemble(connection, rules)
        connection.execute("DELETE FROM meta WHERE key = 'matrix'")
    # What the user tells a second load also applies to the exchanges that the first one stored.
    again = [
        plan.source.name for plan in plans if plan.had_other_options or (rules and plan.is_known)
    ]
    keys = (
        connection.execute(
            "SELECT DISTINCT exchange FROM origins WHERE list_contains(?, file) ORDER BY 1", [again]
        ).fetchall()
        if again
        else []
    )
    for page in pages(key for (key,) in keys):
        rewrite(
            connection,
            {
                key: completed(record, options)
                for key, record in fetch_records(connection, page).items()
            },
            rules,
        )
    rejected = rows(
        connection,
        "SELECT file, line, reason, count(*) OVER () AS total FROM rejected_lines WHERE"
        " list_contains(from_json(?, '[\"VARCHAR\"]'), file) ORDER BY file, line LIMIT 3",
        [as_text([*names, *(plan.source.name for plan in plans)])],
    )
    report.rejected, report.first_rejected = rejected[0]["total"] if rejected else 0, rejected
    return report
