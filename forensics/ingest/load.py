"""A load: read in shards, then join, judge and write in one transaction."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain, islice, tee
from sys import intern
from typing import Any

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Json
from forensics.ingest.grown_logs import replace_withdrawn, withdraw_open
from forensics.ingest.join import assemble
from forensics.ingest.plan import SHARD_BYTES, Plan, ReadingNotes, plan_for, shards_of
from forensics.ingest.revise import Progress, judge_pending, rewrite_each
from forensics.ingest.server_log_relay import relayed
from forensics.ingest.shards import Part, Shard, is_whole, run_shard, to_batches
from forensics.ingest.spool import Place, Spool
from forensics.readers.log_entry import Entry
from forensics.readers.options import ReadOptions, completed
from forensics.readers.server_logs.catalogue import SERVERS
from forensics.readers.sources import ReadBefore, Source, read_source
from forensics.schemas.rules import Rule
from forensics.store.database import Connection, Database, bound_memory, rows
from forensics.store.temp_tables import stage
from forensics.system.process_pool import can_travel, in_order, process_pool, workers_for

_SAMPLED_FILES = 100


@dataclass
class LoadReport:
    read: int = 0
    joined: int = 0
    copies: int = 0
    rejected: int = 0
    remarks: Counter[str] = field(default_factory=Counter)
    first_rejected: list[Json] = field(default_factory=list)


def load_into(
    database: Database,
    sources: Sequence[Source],
    given: Sequence[tuple[str, Iterable[Entry]]],
    options: ReadOptions,
    known: Mapping[str, ReadBefore],
    rules: tuple[Rule, ...] = (),
    *,
    jobs: int | None = None,
    executor: Executor | None = None,
    progress: Progress = lambda _done, _total: None,
) -> LoadReport:
    """`given` are entries that were read already, such as a DataFrame's, with a name for them.

    `known` is what `files_read` gave for this case.
    """
    plans = [plan_for(source, known, options) for source in sources]
    peeked = [(name, list(islice(rest := iter(entries), 1)), rest) for name, entries in given]
    # What the user tells a second load also applies to the exchanges that the first one stored.
    again = [p.source.name for p in plans if p.had_other_options or (rules and p.is_known)]
    judge_now = not again and _expects_no_join(database, plans, options, [p[1] for p in peeked])
    with Spool() as spool, ExitStack() as stack:
        size = sum(plan.whole_size - plan.start for plan in plans if plan.has_more)
        most = jobs or workers_for(size)
        workers = min(most, max(len(list(islice(shards_of(plans), most))), size // SHARD_BYTES))
        if executor is None and workers > 1 and all(map(can_travel, rules)):
            executor = stack.enter_context(process_pool(workers, run_shard.__module__))
        is_local = executor is None or isinstance(executor, ProcessPoolExecutor)
        task = Shard((), options, rules, judge_now, spool.folder if is_local else None)
        notes = ReadingNotes(known, options)
        notes.add(plan for plan in plans if not plan.has_more)
        grown = [p.source for p in plans if p.has_more and p.source.layout in SERVERS]

        def advance(done: int) -> None:
            progress(min(done, size), size)

        if executor and grown and sum(plan.has_more for plan in plans) == 1:
            (log,) = (plan for plan in plans if plan.has_more)
            for batch in relayed(log.source, task, executor, advance):
                spool.add(batch, [Place(log.source.name, log.lines_before, log.lines_before)])
            notes.add([log])
        else:
            _read(shards_of(plans), task, spool, notes, executor, advance)
        earlier = _read_logs(plans, known) if grown else []
        del plans  # for a million files, the inserts need their memory
        for name, first, others in peeked:
            for batch in to_batches([chain(first, others)], options, rules, judge_now):
                spool.add(batch, [Place(name)])
        report = LoadReport(read=spool.records, remarks=spool.remarks)
        with database.writing() as connection:
            bound_memory(connection, spool.records)
            withdraw_open(connection, grown, earlier)
            notes.store(connection)
            added = spool.insert_new(connection)
            report.copies = 0 if grown else spool.copies(connection)
            replace_withdrawn(connection)
            if added:
                report.joined = assemble(connection)
                connection.execute("DELETE FROM meta WHERE key = 'matrix'")
            _apply_options(connection, again, options)
            judge_pending(connection, rules, executor, progress)
            names = chain((name for name, _ in given), (source.name for source in sources))
            _count_rejected(connection, names, report)
    return report


def files_read(database: Database) -> dict[str, ReadBefore]:
    with database.reading() as connection:
        found = connection.execute(f"SELECT {', '.join(ReadBefore._fields)} FROM sources")
        return {row[0]: _read_before(*row) for row in iter(found.fetchone, None)}


def _read_before(file: str, layout: str, *others: Any) -> ReadBefore:
    """A million files have the same layout and options, so those texts are kept once."""
    row = ReadBefore(file, intern(layout), *others)
    return row._replace(options=row.options and intern(row.options))


def _read_logs(plans: list[Plan], known: Mapping[str, ReadBefore]) -> list[ReadBefore]:
    """The earlier files that a server's log may continue."""
    same = {one.source.name for plan in plans for one in (*plan.older, plan) if one.is_known}
    return [row for name, row in known.items() if row.head or name in same]


def _expects_no_join(
    database: Database, plans: list[Plan], options: ReadOptions, tables: list[list[Entry]]
) -> bool:
    """The case and the new logs are of one kind, going by the first record of each log."""
    sources = [plan.source for plan in plans if plan.has_more]
    stored = [] if database.is_new else database.query("SELECT DISTINCT kind FROM origins")
    kinds = {row["kind"] for row in stored}
    if not kinds and len(sources) + len(tables) == 1:
        return True
    if any(source.layout in SERVERS for source in sources):
        # A log that grew is read again from its start, and most of it has its verdicts already.
        return not (kinds or tables) and len({source.layout for source in sources}) == 1
    sample = sources[:: 1 + len(sources) // _SAMPLED_FILES]  # a wrong guess costs only time
    files = (islice(read_source(source, options), 1) for source in sample)
    for entry in chain.from_iterable(chain(tables, files)):
        if entry.record and entry.reason is None:
            kinds.add(entry.kind)
            if len(kinds) > 1 or not is_whole(entry):
                return False
    return True


def _read(
    shards: Iterable[list[tuple[Plan, Part]]],
    task: Shard,
    spool: Spool,
    notes: ReadingNotes,
    executor: Executor | None,
    progress: Callable[[int], None],
) -> None:
    shards, ahead = tee(shards)
    tasks = (replace(task, parts=tuple(part for _, part in parts)) for parts in ahead)
    done = 0
    for parts, result in zip(shards, in_order(executor, run_shard, tasks), strict=True):
        places = []
        for (plan, part), lines in zip(parts, result.lines, strict=True):
            places.append(
                Place(plan.source.name, plan.lines_before + plan.lines, plan.lines_before)
            )
            plan.lines += lines
            done += (part.end or plan.whole_size) - part.start
        notes.add(plan for plan, part in parts if part.end in (None, plan.size))
        for batch in result.batches:
            spool.add(batch, places)
        progress(done)


def _apply_options(connection: Connection, files: list[str], options: ReadOptions) -> None:
    query = "SELECT DISTINCT exchange FROM origins WHERE list_contains(?, file) ORDER BY 1"
    keys = [key for (key,) in connection.execute(query, [files]).fetchall()] if files else []
    rewrite_each(connection, keys, lambda _, record: completed(record, options))


def _count_rejected(connection: Connection, names: Iterable[str], report: LoadReport) -> None:
    stage(connection, "loaded", ({"file": name} for name in names), "file VARCHAR")
    report.first_rejected = rows(
        connection,
        """SELECT file, line, reason, count(*) OVER () AS total FROM rejected_lines
           SEMI JOIN loaded USING (file) ORDER BY file, line LIMIT 3""",
    )
    report.rejected = report.first_rejected[0]["total"] if report.first_rejected else 0
