"""Making exchanges whole: joining the records that share one, and adding the next turn's results."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from forensics.attribution.rules import Rule
from forensics.domain.exchange import Json
from forensics.readers.entry import note, parse_json
from forensics.readers.joining import in_conflict, joined
from forensics.readers.record import to_exchange
from forensics.store.database import Connection, scalar
from forensics.store.records import fetch_records, pages, rewrite
from forensics.store.spool import stage

MAX_GROUP = 24
_KEPT_WITH_EXCHANGE = ("origins", "analyst_verdicts", "reviews")

# Two exchanges complete each other if one holds a part that the other lacks, or if they come from
# different kinds of log. Equal records of one kind are separate exchanges.
_PARTS = """
    SELECT e.exchange, e.aliases, e.holds, e.asked, e.timestamp, o.kinds, o.files, e.exchange IN (SELECT key FROM fresh) AS is_fresh
    FROM exchanges e JOIN (
        SELECT exchange, list_sort(list(DISTINCT kind)) AS kinds, list(DISTINCT file) AS files FROM origins {which} GROUP BY ALL
    ) o USING (exchange)
"""
_BY_ID = f"""
    WITH named AS MATERIALIZED (
        SELECT exchange, alias FROM (SELECT exchange, unnest(aliases) AS alias FROM exchanges)
        QUALIFY count(*) OVER (PARTITION BY alias) BETWEEN 2 AND {MAX_GROUP}
    ), parts AS MATERIALIZED ({_PARTS.format(which="WHERE exchange IN (SELECT exchange FROM named)")})
    SELECT DISTINCT a.exchange, b.exchange
    FROM named x JOIN named y ON x.alias = y.alias AND x.exchange < y.exchange
    JOIN parts a ON a.exchange = x.exchange JOIN parts b ON b.exchange = y.exchange
    WHERE (a.is_fresh OR b.is_fresh) AND (a.holds <> b.holds OR a.kinds <> b.kinds)
"""
# Server logs give no time zone, so times agree if they differ by whole quarters of an hour.
_BY_CONTENT = f"""
    WITH parts AS MATERIALIZED ({_PARTS.format(which="")}),
    nameless AS (SELECT * FROM parts WHERE len(list_filter(aliases, lambda a: NOT regexp_matches(a, '^(span|batch|file):'))) = 0),
    near AS (
        SELECT a.*, b.exchange AS other, b.kinds AS other_kinds, b.files AS other_files, b.is_fresh AS other_is_fresh, b.timestamp AS other_time
        FROM nameless a JOIN parts b ON a.asked = b.asked
        UNION ALL
        SELECT a.*, b.exchange, b.kinds, b.files, b.is_fresh, b.timestamp
        FROM nameless a JOIN parts b ON epoch(a.timestamp)::BIGINT // 86400 = epoch(b.timestamp)::BIGINT // 86400
        WHERE a.asked IS NULL AND list_contains(a.holds, 'error') AND list_contains(b.holds, 'error')
    )
    SELECT DISTINCT least(exchange, other), greatest(exchange, other) FROM near
    WHERE (is_fresh OR other_is_fresh) AND NOT list_has_any(kinds, other_kinds) AND NOT list_has_any(files, other_files)
        AND abs(epoch(timestamp) - epoch(other_time)) < 15 * 3600 AND (abs(epoch(timestamp) - epoch(other_time)) + 10) % 900 <= 20
"""


def assemble(connection: Connection, rules: tuple[Rule, ...]) -> int:
    """Join what the load in `temp.fresh` touches. Returns how many records were joined to others."""
    merged = _join(connection, connection.execute(_BY_ID).fetchall(), None, rules)
    if scalar(connection, "SELECT count(DISTINCT kind) FROM origins") > 1:
        inferred = "Two logs were joined by content and time, not by id (inferred)."
        merged += _join(connection, connection.execute(_BY_CONTENT).fetchall(), inferred, rules)
    _add_tool_results(connection, rules)
    return merged


def _join(
    connection: Connection,
    pairs: list[tuple[int, int]],
    remark: str | None,
    rules: tuple[Rule, ...],
) -> int:
    groups = [group for group in _components(pairs) if len(group) <= MAX_GROUP]
    candidates, merged = set(pairs), 0
    for page in pages(range(len(groups))):
        records = fetch_records(connection, [key for index in page for key in groups[index]])
        cliques = [
            clique for index in page for clique in _unambiguous(groups[index], candidates, records)
        ]
        whole = {clique[0]: joined([records[key] for key in clique]) for clique in cliques}
        for record in whole.values() if remark else ():
            note(record, "notes", str(remark))
        moves = [{"old": key, "new": clique[0]} for clique in cliques for key in clique[1:]]
        rewrite(connection, whole, rules, gone=[move["old"] for move in moves])
        stage(connection, "moves", moves, "old BIGINT, new BIGINT")
        connection.execute("INSERT INTO fresh BY NAME SELECT new AS key FROM moves")
        for table in _KEPT_WITH_EXCHANGE:
            taken = "" if table == "origins" else f"AND new NOT IN (SELECT exchange FROM {table})"
            connection.execute(
                f"UPDATE {table} SET exchange = new FROM moves WHERE exchange = old {taken}"
            )
        merged += len(moves)
    return merged


def _components(pairs: list[tuple[int, int]]) -> Iterator[list[int]]:
    neighbours: dict[int, set[int]] = defaultdict(set)
    for one, other in pairs:
        neighbours[one].add(other)
        neighbours[other].add(one)
    seen: set[int] = set()
    for start in sorted(neighbours):
        group, waiting = [], [start]
        while waiting:
            if (key := waiting.pop()) not in seen:
                seen.add(key)
                group.append(key)
                waiting += neighbours[key]
        if group:
            yield sorted(group)


def _unambiguous(
    group: list[int], candidates: set[tuple[int, int]], records: dict[int, Json]
) -> Iterator[list[int]]:
    """A record that would fit two others which do not fit each other is joined to neither."""
    exchanges = {key: to_exchange(records[key]) for key in group}
    agree = {
        pair
        for pair in combinations(group, 2)
        if not in_conflict(exchanges[pair[0]], exchanges[pair[1]])
    }
    fitting = agree & candidates
    partners = {
        key: [other for other in group if tuple(sorted((key, other))) in fitting] for key in group
    }
    clear = {
        key
        for key, others in partners.items()
        if all(pair in agree for pair in combinations(others, 2))
    }
    for clique in _components([pair for pair in fitting if clear.issuperset(pair)]):
        if all(pair in agree for pair in combinations(clique, 2)):
            yield clique


def _add_tool_results(connection: Connection, rules: tuple[Rule, ...]) -> None:
    """A failed tool shows only in the next request's history."""
    results = dict(
        connection.execute(
            """SELECT earlier.exchange, min(later.follows_results)
               FROM exchanges later JOIN turns USING (exchange) JOIN exchanges earlier ON earlier.exchange = previous
               WHERE later.follows_results IS NOT NULL AND NOT list_contains(earlier.holds, 'tool_results') GROUP BY ALL"""
        ).fetchall()
    )
    for page in pages(sorted(results)):
        records = fetch_records(connection, page)
        for key, record in records.items():
            record["tool_results"] = parse_json(results[key])
            note(
                record,
                "notes",
                "The tool's error was read from the next turn's history (inferred).",
            )
        rewrite(connection, records, rules)
