"""What failures cost: tokens, retries, follow-on failures, and conversations that ended on one."""

from collections import Counter, defaultdict

from forensics.domain.finding import Cost
from forensics.store.database import Connection

Key = tuple[str, str]  # deployment, mechanism

# What came after a failure: the same request sent again within ten minutes, or the next turn.
_SUCCESSORS = """
    WITH failed AS MATERIALIZED (SELECT exchange FROM verdicts WHERE outcome <> 'ok'),
    sent AS (
        SELECT exchange, timestamp, deployment_key, hash(message_keys) AS asked FROM exchanges
        WHERE timestamp IS NOT NULL AND len(message_keys) > 0
    ), again AS (
        SELECT exchange AS previous, lead(exchange) OVER same AS exchange, lead(timestamp) OVER same - timestamp AS gap
        FROM sent WHERE asked IN (SELECT asked FROM sent SEMI JOIN failed USING (exchange))
        WINDOW same AS (PARTITION BY deployment_key, asked ORDER BY timestamp, exchange)
    )
    SELECT previous, exchange, true FROM again WHERE gap <= INTERVAL 10 MINUTE AND previous IN (FROM failed)
    UNION ALL
    SELECT previous, exchange, follows_results IS NOT NULL FROM turns JOIN exchanges USING (exchange) WHERE previous IN (FROM failed)
    ORDER BY 1, 3, 2
"""


def costs(connection: Connection) -> dict[Key, Cost]:
    failures = connection.execute(
        """SELECT exchange, deployment, mechanism, coalesce(prompt_tokens, 0) + coalesce(completion_tokens, 0)
           FROM verdicts JOIN exchanges USING (exchange) WHERE outcome <> 'ok' ORDER BY exchange"""
    ).fetchall()
    edges = {
        previous: (later, is_retry)
        for previous, later, is_retry in connection.execute(_SUCCESSORS).fetchall()
    }
    in_conversation = {
        key
        for (key,) in connection.execute(
            """SELECT exchange FROM verdicts WHERE outcome <> 'ok' AND exchange IN (
                   SELECT unnest([exchange, previous]) FROM turns
                   UNION ALL SELECT exchange FROM exchanges WHERE conversation_id IS NOT NULL)"""
        ).fetchall()
    }
    failed = {exchange for exchange, *_ in failures}
    followers = {later for later, _ in edges.values()}
    tally: dict[Key, Counter[str]] = defaultdict(Counter)
    for exchange, deployment, mechanism, tokens in failures:
        counts = tally[deployment, mechanism]
        counts["wasted_tokens"] += tokens
        if exchange in followers:  # it is counted with the failure that began its run
            continue
        run = {exchange}
        while exchange in edges and edges[exchange][0] not in run:
            exchange, is_retry = edges[exchange]
            counts["retries"] += is_retry
            if exchange not in failed:
                break
            run.add(exchange)
        counts["follow_on"] += len(run) - 1
        counts["never_recovered"] += exchange in failed and (
            exchange in in_conversation or len(run) > 1
        )
    return {key: Cost(**counts) for key, counts in tally.items()}
