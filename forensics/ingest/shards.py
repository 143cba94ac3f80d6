"""The work of a worker: records in, compressed rows out. It runs inline, in a pool or on Dask."""

import gc
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import zstandard
from msgspec import Struct

from forensics.attribution.judge import judging
from forensics.attribution.results import Results
from forensics.domain.changed_copy import replace
from forensics.domain.earlier_turns import Conversations
from forensics.domain.errors import BadCaseFile, BadRecord
from forensics.domain.exchange import Exchange, Json, Request
from forensics.domain.json_values import too_deep
from forensics.domain.lockstep import Steps, in_lockstep
from forensics.domain.secrets import mask
from forensics.domain.verdict import Verdict
from forensics.readers.log_entry import MAX_NESTING, Entry
from forensics.readers.native_record import to_exchange
from forensics.readers.options import ReadOptions, completed
from forensics.readers.server_logs.catalogue import SERVERS
from forensics.readers.sources import Source, read_source
from forensics.readers.trajectories.conversation import TurnEntry
from forensics.schemas.rules import Rule
from forensics.schemas.tools import offered_in
from forensics.store.encoding import digest, encode
from forensics.store.tables import Rows

_BATCH_BYTES = 16 * 2**20  # of log text; the records of a batch are all in memory at once
_SHARED_MESSAGE_BYTES = 8  # what a turn's reference to one of them counts for
_MAX_REJECTED_TEXT = 2**20
_MOST_ENCODED_BYTES = 2**19
_SAFE_NESTING = MAX_NESTING // 4


class Part(NamedTuple):
    source: Source
    start: int = 0
    end: int | None = None  # `None` for a file that can only be read whole


class Shard(Struct, frozen=True):
    parts: tuple[Part, ...]
    options: ReadOptions
    rules: tuple[Rule, ...] = ()
    judge_now: bool = True  # false if its records are expected to join others
    folder: Path | None = None  # where a worker on this machine leaves its rows as it goes


@dataclass
class Batch:
    """Compressed JSON lines by table. Exchanges count from 0, and lines from their part's start."""

    in_memory: dict[str, bytes]
    deployments: dict[int, Json]
    records: int
    largest_row: int
    remarks: Counter[str] = field(default_factory=Counter)  # for the user, with their records
    on_disk: dict[str, Path] = field(default_factory=dict)

    def park(self, folder: Path) -> None:
        """Move what is in memory to files in `folder`."""
        for table, data in self.in_memory.items():
            self.on_disk[table] = folder / uuid.uuid4().hex
            try:
                self.on_disk[table].write_bytes(data)
            except OSError as error:
                raise BadCaseFile(
                    f"Could not write to {folder}: {error.strerror}. The case is as it was; free"
                    " some space or set TMPDIR, and run it again."
                ) from None
        self.in_memory = {}


class ShardResult(Struct, frozen=True):
    batches: list[Batch]
    lines: list[int]  # of each part


def run_shard(shard: Shard) -> ShardResult:
    parts = (read_source(source, shard.options, start, end) for source, start, end in shard.parts)
    batches = batches_of(shard, parts)
    return ShardResult(
        batches, [_line_ends(one.path, a, z) if z else 0 for one, a, z in shard.parts]
    )


def batches_of(shard: Shard, parts: Iterable[Iterable[Entry]]) -> list[Batch]:
    batches = []
    for batch in to_batches(parts, shard.options, shard.rules, shard.judge_now):
        if shard.folder:
            batch.park(shard.folder)
        batches.append(batch)
    return batches


def _line_ends(path: Path, start: int, end: int) -> int:
    ends = 0
    with path.open("rb", buffering=0) as file:
        file.seek(start)
        while start < end and (block := file.read(min(end - start, 2**17))):
            start += len(block)
            at = 0
            while at := block.find(b"\n", at) + 1:  # quicker than `count`, as lines are long
                ends += 1
    return ends


def packed(rows: Rows, records: int) -> Batch:
    compress = zstandard.ZstdCompressor(level=-40).compress
    for table, keys in rows.shared_keys.items():
        if keys:  # apart from their rows, so that a load finds the new ones without reading those
            rows.write("shared_keys", {"of_table": table, "keys": keys})
    return Batch(
        {table: compress(lines) for table, lines in rows.tables.items()},
        rows.deployments,
        records,
        rows.largest_row,
    )


def is_whole(entry: Entry) -> bool:
    """It has a request and an answer, so it does not wait for another half."""
    record = entry.record or {}
    has_both = record.get("request") and (record.get("response") or record.get("error"))
    return bool(has_both) or isinstance(entry, TurnEntry)


def _is_deep(entry: Entry, record: Json) -> bool:
    if isinstance(entry, TurnEntry):  # its reader checked each message once
        record = record["request"] | {"messages": None}
    return too_deep(record, _SAFE_NESTING)


def to_batches(
    parts: Iterable[Iterable[Entry]], options: ReadOptions, rules: tuple[Rule, ...], judge_now: bool
) -> Iterator[Batch]:
    """With `judge_now`, the records that no join is expected to change get their verdicts too."""
    remaining = ((part, entry) for part, entries in enumerate(parts) for entry in entries)
    for first in remaining:
        with _without_garbage_collection():
            batch = _BatchBuilder(options, rules, judge_now).build(chain([first], remaining))
        yield batch


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Searching a batch's records for cycles, which they never have, takes a fifth of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class _Waiting(Struct, frozen=True):
    """Its row is written already. The case takes that only if the row of its origin follows."""

    origin: Json
    entry: Entry
    text: bytes
    record: Json
    exchange: Exchange
    size: int
    reply_key: int | None


def _groups(waiting: list[_Waiting]) -> Iterator[list[_Waiting]]:
    """Of records to judge together. What the judge works out for a turn is as large as its history."""
    start = size = 0
    for end, one in enumerate(waiting, 1):
        size += one.size
        if size > _BATCH_BYTES or end == len(waiting):
            yield waiting[start:end]
            start, size = end, 0


class _BatchBuilder:
    """Reads all of its records before it judges any, to see which of them the others complete."""

    def __init__(self, options: ReadOptions, rules: tuple[Rule, ...], judge_now: bool) -> None:
        self.options, self.rules, self.judge_now = options, rules, judge_now
        self.rows, self.size, self.stored = Rows(), 0, 0
        self.waiting: list[_Waiting] = []
        self.conversations = Conversations()
        self.remarks: Counter[str] = Counter()
        self.failed_replies: set[int] = set()  # a later request reports their tool's error
        self.has_versions, self.encoded_bytes = False, 0
        self.encoded_tools: dict[tuple[int, ...], tuple[bytes, list[Json]]] = {}

    def build(self, entries: Iterator[tuple[int, Entry]]) -> Batch:
        """Takes as many entries as fill a batch."""
        in_lockstep(self._reading(entries))
        for group in _groups(self.waiting):
            due = [one for one in group if self._is_due(one)]
            jobs = (judging(one.exchange, self.rules) for one in due)
            judged = in_lockstep(jobs, BadRecord, RecursionError)
            by_record = dict(zip(map(id, due), judged, strict=True))
            for one in group:
                self._store(one, by_record.get(id(one)))
        return replace(packed(self.rows, self.stored), remarks=self.remarks)

    def _reading(self, entries: Iterator[tuple[int, Entry]]) -> Iterator[Steps[None]]:
        for part, entry in entries:
            text = entry.text if entry.text is not None else encode(entry.record)
            self.size += len(text)
            if isinstance(entry, TurnEntry) and entry.record:
                self.size += _SHARED_MESSAGE_BYTES * len(entry.record["request"]["messages"])
            yield self._read(part, entry, text)
            if self.size > _BATCH_BYTES:
                break

    def _read(self, part: int, entry: Entry, text: bytes) -> Steps[None]:
        try:
            if entry.reason is not None or entry.record is None:
                raise BadRecord(entry.reason)
            record = completed(entry.record, self.options)
            exchange = to_exchange(record)
            yield
            self._reuse_encoding(exchange.request)
            self.conversations.add(exchange.request)
            row = self.rows.exchange_row(len(self.waiting), record, exchange)
            self.rows.write("exchange_rows", row)
        except (BadRecord, RecursionError) as error:
            self._reject(part, entry, text, error)
            return
        if entry.text is not None and (known := offered_in(exchange.request)):
            # Most of a record is its tools. One copy of them for the whole batch saves memory and time.
            assert exchange.request.tools is not None
            exchange.request.tools[:] = known.definitions
        origin = {"exchange": row["exchange"], "part": part, "line": entry.line, "kind": entry.kind}
        origin["digest"], origin["is_open"] = digest(text), entry.is_open
        size, reply_key = row["record_bytes"], row.get("reply_key")
        self.waiting.append(_Waiting(origin, entry, text, record, exchange, size, reply_key))
        if exchange.unread:
            self.remarks.update(exchange.unread)
        self.has_versions |= exchange.deployment.engine_version is not None
        if "follows_results" in row:
            self.failed_replies.add(row["follows_key"])

    def _reuse_encoding(self, request: Request) -> None:
        """Readers give the same objects for the same tools, so those are encoded once."""
        key = tuple(map(id, request.tools or ()))
        if known := self.encoded_tools.get(key):
            vars(request)["tools_json"] = known[0]
        elif request.tools and self.encoded_bytes < _MOST_ENCODED_BYTES:
            self.encoded_bytes += len(request.tools_json)
            # The copy keeps the tools alive, so that no other object gets their ids.
            self.encoded_tools[key] = request.tools_json, request.tools.copy()

    def _is_due(self, one: _Waiting) -> bool:
        # A record that is too deep for the judge must be rejected while its line is known.
        return self._is_final(one) or _is_deep(one.entry, one.record)

    def _store(self, one: _Waiting, judged: tuple[Verdict, Results] | Exception | None) -> None:
        try:
            if isinstance(judged, Exception):
                raise judged
            if judged:
                self.rows.add_verdict(one.origin["exchange"], one.exchange, judged[0])
        except (BadRecord, RecursionError) as error:
            self._reject(one.origin["part"], one.entry, one.text, error)
            return
        self.rows.write("origins", one.origin)
        self.stored += 1

    def _is_final(self, one: _Waiting) -> bool:
        """A wrong answer costs only time: an exchange that changes later is judged again."""
        entry, exchange = one.entry, one.exchange
        gets_results = one.reply_key in self.failed_replies and not exchange.tool_results
        lacks_version = self.has_versions and exchange.deployment.engine_version is None
        gets_version = lacks_version and (exchange.request.stream or exchange.response is None)
        is_complete = is_whole(entry) or entry.kind in SERVERS
        return self.judge_now and is_complete and not (gets_results or gets_version)

    def _reject(self, part: int, entry: Entry, text: bytes, error: Exception) -> None:
        reason = str(error)
        if isinstance(error, RecursionError):
            if not too_deep(entry.record, _SAFE_NESTING):
                raise error
            reason = "nested too deep to be checked, which no real record is"
        kept = mask(text[:_MAX_REJECTED_TEXT].decode(errors="backslashreplace"))
        row = {"part": part, "line": entry.line, "reason": reason, "text": kept}
        self.rows.write("rejected_lines", row | {"ends_file": entry.ends_file})


class Page(NamedTuple):
    """Stored records by key, and the earlier verdicts on them that a user's rules gave."""

    records: dict[int, Json]
    breaches: dict[int, Json]


def judge_page(rules: tuple[Rule, ...], page: Page) -> Batch:
    rows = Rows()
    exchanges = list(map(to_exchange, page.records.values()))
    conversations = Conversations()
    for exchange in exchanges:
        conversations.add(exchange.request)
    judged = in_lockstep(judging(exchange, rules) for exchange in exchanges)
    for key, exchange, (verdict, _) in zip(page.records, exchanges, judged, strict=True):
        kept = page.breaches.get(key) if verdict.outcome == "ok" else None
        rows.add_verdict(key, exchange, verdict, kept)
    return packed(rows, len(page.records))
