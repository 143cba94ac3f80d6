"""The review queue: a random sample of exchanges that pass only because nothing says what was due."""

from forensics.domain.finding import Rate
from forensics.store.database import Connection


def next_to_review(connection: Connection) -> int | None:
    """The order is a fixed shuffle, so the reviewed ones are always a random sample."""
    row = connection.execute("""SELECT exchange FROM judged_verdicts JOIN exchanges USING (exchange)
           ANTI JOIN reviews USING (exchange)
           WHERE outcome = 'ok' AND NOT holds.expected
               AND (holds.response OR holds.raw_output)
           ORDER BY hash(exchange), exchange LIMIT 1""").fetchone()
    return row[0] if row else None


def reviewed_rate(connection: Connection) -> Rate:
    return Rate(
        *connection.execute(
            "SELECT count(*) FILTER (outcome <> 'ok'), count(*) FROM reviews"
        ).fetchall()[0]
    )
