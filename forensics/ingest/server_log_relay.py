"""A server's log cannot be split. One process reads it, and workers judge its exchanges meanwhile."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from functools import partial

from msgspec import Struct

from forensics.domain.changed_copy import replace
from forensics.domain.errors import BadRecord
from forensics.ingest.shards import Batch, Shard, batches_of
from forensics.readers.log_entry import Entry, parse_json
from forensics.readers.sources import Source, lines_of, server_entries
from forensics.store.encoding import encode
from forensics.system.process_pool import in_order

GROUP_BYTES = 2**20
_GROUPS_AT_ONCE = 16


class _Passed(Struct, frozen=True):
    """An entry on its way to a worker. Its record is encoded at once, before the reader goes on."""

    entry: Entry
    record: bytes | None

    def received(self) -> Entry:
        if self.record is None:
            return self.entry
        text = self.record if self.entry.text is None else self.entry.text
        try:
            return replace(self.entry, record=parse_json(self.record), text=text)
        except BadRecord as error:  # nested so deep that it only just fitted the reader's stack
            return replace(self.entry, reason=str(error), text=text)


def relayed(
    source: Source, task: Shard, executor: Executor, progress: Callable[[int], None]
) -> Iterator[Batch]:
    lines = lines_of(source)

    def groups() -> Iterator[list[_Passed]]:
        for group in _groups(server_entries(source, lines)):
            progress(lines.bytes_read)
            yield group

    for batches in in_order(executor, partial(_run_group, task), groups(), _GROUPS_AT_ONCE):
        yield from batches


def _groups(entries: Iterable[Entry]) -> Iterator[list[_Passed]]:
    group: list[_Passed] = []
    size = 0
    for entry in entries:
        record = None if entry.record is None else encode(entry.record)
        group.append(_Passed(replace(entry, record=None), record))
        size += len(record or b"") + len(entry.text or b"")
        if size >= GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _run_group(task: Shard, group: list[_Passed]) -> list[Batch]:
    return batches_of(task, [map(_Passed.received, group)])
