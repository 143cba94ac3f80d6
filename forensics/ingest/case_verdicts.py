"""The case's own layer of verdicts: what other exchanges settle about one that is in doubt.

The cause of an `observed` verdict is never changed, and another only to one that its own evidence
leaves open. The rules are tried in order.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cache
from itertools import chain, islice

from msgspec import Struct

from forensics.domain.exchange import Json
from forensics.domain.stats import SIGNIFICANT, Rate, fisher
from forensics.formats.catalogue import BY_NAME
from forensics.ingest.case_setup_faults import deployment_of
from forensics.ingest.case_tool_errors import about_tools
from forensics.servers.fixes import addressed, set_parser, upgrade
from forensics.store.database import Connection, rows
from forensics.store.temp_tables import stage_like

_PAGE = 50_000
_FEWEST = 3
_USUAL_SHARE = 0.9

# Requests set the same task if they have the same tools and system prompt.
_TASK = """CASE WHEN tools_key IS NOT NULL THEN hash(tools_key, CASE WHEN message_keys[1] IN (
    SELECT message_key FROM message_rows WHERE role IN ('system', 'developer')) THEN message_keys[1] END) END"""
# Failures look alike if the client saw the same: the outcome, whether calls came, and which keyword broke.
_FAILURES = f"""
    CREATE OR REPLACE TEMP TABLE failures AS
    SELECT exchange, deployment_key, cause, mechanism, confidence, fix, remedy, component, fix_action, fix_value,
        stream, {_TASK} AS task, timestamp, conversation_id,
        concat_ws(' ', outcome, delivered_calls > 0, looked_fine, keywords) AS symptom,
        holds.raw_output AND cause = 'model' AS is_in_raw_text,
        outcome IN ('parse_failure', 'schema_mismatch') AS is_about_format,
        CASE WHEN cause = 'undetermined' THEN suspects
            WHEN cause = 'model' AND confidence = 'inferred' THEN unchecked ELSE [] END AS open_causes
    FROM judged_verdicts JOIN exchange_rows USING (exchange)
    LEFT JOIN (SELECT exchange, list_sort(list(DISTINCT keyword)) AS keywords FROM violations GROUP BY ALL)
        USING (exchange)
    WHERE outcome NOT IN ('ok', 'request_error', 'execution_error')
"""
_TOUCHED = """
    SELECT exchange, s.cause, s.mechanism, s.evidence, s.fix, s.remedy, s.component, s.fix_action, s.fix_value
    FROM case_setup_faults s JOIN failures f USING (exchange)
    WHERE NOT is_about_format AND len(open_causes) > 0
        AND (s.cause = 'application' OR list_contains(open_causes, s.cause))
    QUALIFY row_number() OVER (PARTITION BY exchange ORDER BY s.cause, s.mechanism) = 1
"""
_PROVED = f"""
    WITH proved AS (
        SELECT deployment_key, symptom, cause, mechanism, count(*) AS n,
            sum(count(*)) OVER (PARTITION BY deployment_key, symptom) AS total,
            min({{'fix': fix, 'remedy': remedy, 'component': component, 'fix_action': fix_action,
                'fix_value': fix_value}}) AS advice
        FROM failures WHERE confidence = 'observed' GROUP BY deployment_key, symptom, cause, mechanism
    )
    SELECT exchange, p.cause, p.mechanism, unnest(advice),
        format('The log proves this cause for {{:,}} of the {{:,}} failures of this deployment that look the same'
            || ' and have enough evidence.', n, total::BIGINT) AS evidence
    FROM failures f JOIN proved p USING (deployment_key, symptom)
    WHERE n >= {_FEWEST} AND n >= {_USUAL_SHARE} * total AND list_contains(open_causes, p.cause)
"""
_NOTHING_ARRIVES = """
    SELECT deployment_key, count(*) FILTER (outcome = 'parse_failure') AS n, mode(format ORDER BY format) AS format,
        list(exchange) FILTER (confidence = 'inferred' AND mechanism IN ('broken_by_streaming', 'extracted_wrongly')
            OR list_contains(suspects, 'parser')) AS keys
    FROM judged_verdicts JOIN exchange_rows USING (exchange) JOIN deployments USING (deployment_key)
    WHERE tool_parser IS NULL AND delivered_calls IS NOT NULL AND outcome <> 'request_error' GROUP BY ALL
    HAVING sum(delivered_calls) = 0 AND bool_or(cause = 'parser' AND NOT stream) AND len(keys) >= 2
"""
_PARSER_WORKS = f"""
    WITH working AS (
        SELECT deployment_key, format, count(*) AS n FROM judged_verdicts JOIN exchange_rows USING (exchange)
        WHERE delivered_calls > 0 AND tool_choice = 'auto' GROUP BY ALL HAVING n >= {_FEWEST}
    )
    SELECT exchange, deployment_key, cause, 'extracted_wrongly' AS mechanism, 'none_known' AS remedy,
        'server' AS component, 'upgrade' AS fix_action,
        format('This deployment delivers calls in {{:,}} other exchanges, so it has a parser for this format.', n)
            AS evidence
    FROM judged_verdicts JOIN exchange_rows USING (exchange) JOIN working USING (deployment_key, format)
    WHERE mechanism IN ('extracted_wrongly', 'wrong_parser') AND fix_action = 'set_parser'
        AND (mechanism = 'extracted_wrongly' AND confidence = 'inferred'
            OR deployment_key IN (SELECT deployment_key FROM deployments WHERE tool_parser IS NULL))
"""
# The same mistake in the raw text has another outcome under another parser.
# One row stands for all the failures that no split can tell apart.
_SYMPTOMS = f"""
    FROM (SELECT deployment_key, task, stream, cause, date_trunc('hour', timestamp) AS timestamp,
        if(is_in_raw_text, mechanism, symptom) AS kind, if(is_about_format, open_causes, []) AS causes_left,
        list(exchange) AS exchanges, count(*) FILTER (conversation_id IS NULL) AS alone,
        list(DISTINCT hash(conversation_id)) FILTER (conversation_id IS NOT NULL) AS conversations
    FROM failures GROUP BY ALL
    )
    QUALIFY count(*) FILTER (len(causes_left) > 0) OVER (PARTITION BY kind) > 0
        AND sum(len(exchanges)) OVER (PARTITION BY kind) >= {_FEWEST}
    ORDER BY list_min(exchanges)
"""
# Exchanges in which a call could have been damaged, by what may separate them.
_EXPOSED = f"""
    SELECT deployment_key, model, {_TASK} AS task, stream,
        date_trunc('hour', timestamp) AS timestamp, count(*) AS n
    FROM exchange_rows JOIN judged_verdicts USING (exchange) JOIN deployments USING (deployment_key)
    WHERE holds.response AND (delivered_calls > 0 OR outcome = 'parse_failure') GROUP BY ALL
"""


def settle_verdicts(connection: Connection) -> None:
    connection.execute("DELETE FROM case_verdicts")
    connection.execute(_FAILURES)
    add = "INSERT INTO case_verdicts BY NAME FROM ({}) ANTI JOIN case_verdicts USING (exchange) ORDER BY exchange"
    for query in (_TOUCHED, _PROVED):
        connection.execute(add.format(query))
    rules = (_nothing_arrives, _only_in_one_group, _parser_works, about_tools)
    found = chain.from_iterable(rule(connection) for rule in rules)
    while page := list(islice(found, _PAGE)):
        stage_like(
            connection, "case_verdicts", list({r["exchange"]: r for r in page[::-1]}.values())
        )
        connection.execute(add.format("FROM staged"))


def _nothing_arrives(connection: Connection) -> Iterator[Json]:
    """A parser with a bug still delivers some calls. One for another format delivers none."""
    for row in rows(connection, _NOTHING_ARRIVES):
        deployment = deployment_of(connection, row["deployment_key"])
        fix = addressed(set_parser(deployment, BY_NAME.get(row["format"])), deployment)
        for key in row["keys"]:
            yield {
                "exchange": key,
                "cause": "parser",
                "mechanism": "wrong_parser",
                "evidence": f"This deployment delivered no call at all, and lost {row['n']:,}.",
                **fix.columns(),
            }


def _parser_works(connection: Connection) -> Iterator[Json]:
    next_step = cache(lambda key: upgrade(deployment_of(connection, key)))
    for row in rows(connection, _PARSER_WORKS):
        said = "The tool parser drops some valid calls, and no setting is known to fix it."
        yield row | {"fix": f"{said} {next_step(row['deployment_key'])}"}


class _Split(Struct, frozen=True):
    """Two groups of exchanges that ask the same of the same model."""

    inside: str
    outside: str
    is_inside: Callable[[Json], bool]
    is_outside: Callable[[Json], bool]
    verdict: Json


def _only_in_one_group(connection: Connection) -> Iterator[Json]:
    """A model does not know how it is served, so a failure that depends on that is not its own."""
    failures: dict[str, list[Json]] = defaultdict(list)
    for row in rows(connection, _SYMPTOMS):
        failures[row["kind"]].append(row)
    cells = rows(connection, _EXPOSED) if failures else []
    models = {cell["deployment_key"]: cell["model"] for cell in cells}
    for alike in failures.values():
        for key in dict.fromkeys(one["deployment_key"] for one in alike if one["causes_left"]):
            own = [one for one in alike if one["deployment_key"] == key]
            tasks = {one["task"] for one in own} - {None}
            peers = {other for other, model in models.items() if model and model == models.get(key)}
            exposed = [cell for cell in cells if cell["task"] in tasks]
            comparable = [one for one in alike if one["task"] in tasks]
            for split in _splits(key, peers - {key}, own):
                if evidence := _contrast(split, comparable, exposed):
                    yield from _settled([one for one in own if one["task"]], split, evidence)
                    break


def _splits(key: int, peers: set[int], own: list[Json]) -> Iterator[_Split]:
    def here(test: Callable[[Json], object]) -> Callable[[Json], bool]:
        return lambda row: row["deployment_key"] == key and bool(test(row))

    streamed, whole = here(lambda row: row["stream"]), here(lambda row: row["stream"] is False)
    yield _Split("with streaming", "without it", streamed, whole, _BY_STREAMING)
    yield _Split(
        "on this deployment",
        "on the model's other deployments",
        here(bool),
        lambda row: row["deployment_key"] in peers,
        _not_the_model("this deployment and another with `forensics compare`"),
    )
    if times := [one["timestamp"] for one in own if one["timestamp"]]:
        start: datetime = min(times)
        yield _Split(
            f"from {start:%Y-%m-%d %H:00} UTC on",
            "before",
            here(lambda row: row["timestamp"] and row["timestamp"] >= start),
            here(lambda row: row["timestamp"] and row["timestamp"] < start),
            _not_the_model("the server's version and flags before and after that time"),
        )


def _contrast(split: _Split, failures: list[Json], cells: list[Json]) -> str | None:
    here, there = (
        Rate(
            sum(len(one["exchanges"]) for one in failures if side(one)),
            sum(cell["n"] for cell in cells if side(cell)),
        )
        for side in (split.is_inside, split.is_outside)
    )
    # Turns of one conversation fail together, and the first failure may have set the threshold.
    inside = list(filter(split.is_inside, failures))
    named = {key for one in inside for key in one["conversations"] or ()}
    conversations = len(named) + sum(one["alone"] for one in inside)
    if there.count or not there.total or conversations < _FEWEST or here.count > here.total:
        return None
    repeats = here.count - conversations + 1
    free = Rate(here.count - repeats, here.total - repeats)
    if fisher(free, there, only_fewer=True) >= SIGNIFICANT:
        return None
    return (
        f"The same failure is in {here.count:,} of {here.total:,} exchanges with calls {split.inside},"
        f" and in 0 of {there.total:,} {split.outside}."
    )


def _settled(failures: list[Json], split: _Split, evidence: str) -> Iterator[Json]:
    for one in filter(split.is_inside, failures):
        stack = [cause for cause in one["causes_left"] if cause != "model"]
        verdict = split.verdict
        if verdict["cause"] == "undetermined" and stack == ["parser"]:
            verdict = verdict | {"cause": "parser", "mechanism": "extracted_wrongly"}
        clears_the_model = stack and one["cause"] == "model" and verdict["cause"] == "undetermined"
        if verdict["cause"] in stack or clears_the_model:
            yield from (verdict | {"exchange": k, "evidence": evidence} for k in one["exchanges"])


_BY_STREAMING = {
    "cause": "parser",
    "mechanism": "broken_by_streaming",
    "fix": 'Send `"stream": false` on requests with tools.',
    "remedy": "workaround",
    "component": "client",
    "fix_action": "stop_streaming",
}


def _not_the_model(to_compare: str) -> Json:
    return {
        "cause": "undetermined",
        "mechanism": "depends_on_the_setup",
        "fix": f"The same model does not fail like this elsewhere. Compare {to_compare}.",
        "remedy": "none_known",
        "fix_action": "get_evidence",
    }
