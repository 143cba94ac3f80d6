"""A stored exchange loses its verdict when it changes, and is judged when all changes are made."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial

from forensics.domain.earlier_turns import Conversations
from forensics.domain.exchange import Json
from forensics.ingest.case_setup_faults import find_setup_faults
from forensics.ingest.case_verdicts import settle_verdicts
from forensics.ingest.shards import Page, judge_page, packed
from forensics.ingest.spool import Spool
from forensics.readers.native_record import to_exchange
from forensics.schemas.rules import Rule
from forensics.store.database import Connection, rows
from forensics.store.exchanges import fetch_records, pages
from forensics.store.tables import OWN_TABLES, Rows
from forensics.store.temp_tables import stage
from forensics.system.process_pool import in_order

Progress = Callable[[int, int], None]

_PAGE, _PAGES_AT_ONCE = 500, 8
_FOUND_BY_A_RULE = "broken_rule"
_RESTING_ON_A_VERDICT = ("experiment_verdicts", "regenerations", "grammar_checks", "replays")
_WITHDRAWN = "CREATE TEMP TABLE IF NOT EXISTS withdrawn AS FROM judged_verdicts LIMIT 0"


def rewrite(connection: Connection, records: dict[int, Json], gone: Sequence[int] = ()) -> None:
    """Store these records under their keys. Call `judge_pending` in the same transaction."""
    if not records:
        return
    changed, conversations = Rows(), Conversations()
    for key, record in records.items():
        exchange = to_exchange(record)
        conversations.add(exchange.request)
        changed.write("exchange_rows", changed.exchange_row(key, record, exchange))
    keys = [{"exchange": key} for key in (*records, *gone)]
    stage(connection, "replaced", keys, "exchange BIGINT")
    connection.execute(
        f"{_WITHDRAWN}; INSERT INTO withdrawn FROM judged_verdicts WHERE exchange IN (FROM replaced)"
    )
    for table in OWN_TABLES:
        connection.execute(f"DELETE FROM {table} WHERE exchange IN (FROM replaced)")
    with Spool() as spool:
        spool.add(packed(changed, len(records)))
        spool.insert_with_keys(connection)


def rewrite_each(
    connection: Connection, keys: Sequence[int], change: Callable[[int, Json], Json]
) -> None:
    for page in pages(connection, keys):
        stored = fetch_records(connection, page)
        rewrite(connection, {key: change(key, record) for key, record in stored.items()})


def judge_pending(
    connection: Connection,
    rules: tuple[Rule, ...],
    executor: Executor | None = None,
    progress: Progress = lambda _done, _total: None,
    *,
    afresh: bool = False,
) -> None:
    """Judge each exchange that has no verdict, and then see what they show together.

    What the rules of an earlier load found stays, unless there are new ones or it is `afresh`.
    """
    connection.execute(_WITHDRAWN)
    keys = _keys(connection, "exchange_rows ANTI JOIN judged_verdicts USING (exchange)")
    found = rows(connection, "FROM withdrawn WHERE mechanism = ?", [_FOUND_BY_A_RULE])
    breaches = {} if rules or afresh else {row["exchange"]: row for row in found}

    paged = pages(connection, keys, _PAGE)

    def tasks() -> Iterator[Page]:
        for page in paged:
            kept = {key: breaches[key] for key in page if key in breaches}
            yield Page(fetch_records(connection, page), kept)

    if keys:
        workers, work = executor if len(paged) > 1 else None, partial(judge_page, rules)
        with Spool() as spool:
            for batch in in_order(workers, work, tasks(), _PAGES_AT_ONCE):
                spool.add(batch)
                progress(spool.records, len(keys))
            spool.insert_with_keys(connection)
    # What an experiment showed about the old verdict says nothing about a different one.
    changed = "SELECT exchange FROM withdrawn ANTI JOIN judged_verdicts USING (exchange, mechanism)"
    for table in _RESTING_ON_A_VERDICT:
        connection.execute(f"DELETE FROM {table} WHERE exchange IN ({changed})")
    find_setup_faults(connection)
    settle_verdicts(connection)


def rejudge(connection: Connection, rules: tuple[Rule, ...], progress: Progress) -> None:
    """The rows of `exchanges` are written again too, since this release may derive them anew."""
    rewrite_each(connection, _keys(connection, "exchange_rows"), lambda _, record: record)
    judge_pending(connection, rules, progress=progress, afresh=True)


def _keys(connection: Connection, source: str) -> list[int]:
    found = connection.execute(f"SELECT exchange FROM {source} ORDER BY 1")
    return [key for (key,) in found.fetchall()]
