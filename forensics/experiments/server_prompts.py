"""`--server`: prompts for a log that holds none, as the user's server renders them now."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from forensics.attribution.rules import Rule
from forensics.domain.exchange import Json
from forensics.domain.quoting import count
from forensics.engines.client import Server
from forensics.engines.live_rendering import LiveRenderer
from forensics.store.database import Database
from forensics.store.records import fetch_records, pages, rewrite

MAX_REQUESTS = 5000
CONCURRENCY = 4

# Only failures, answers without a call, and turns after a tool result can change their verdict.
_CANDIDATES = """
    SELECT exchange, count(*) OVER () AS total FROM exchanges JOIN judged_verdicts USING (exchange)
    WHERE prompt IS NULL AND list_contains(holds, 'request') AND (outcome <> 'ok' OR coalesce(delivered_calls, 0) = 0 OR turn > 1)
    ORDER BY outcome = 'ok', hash(exchange) LIMIT ?
"""


def render_on_server(
    database: Database, url: str, rules: tuple[Rule, ...], tell: Callable[[str], None]
) -> None:
    candidates = database.query(_CANDIDATES, [MAX_REQUESTS])
    rendered = 0
    with Server(url, seconds=30, tries=2) as server, ThreadPoolExecutor(CONCURRENCY) as pool:
        renderer = LiveRenderer(server)
        models = {row["model"] for row in database.query("SELECT DISTINCT model FROM deployments")}
        # With one model in the case, the user can only mean that one, whatever its name here.
        ours = {model for model in models if len(models) == 1 or renderer.serves(str(model))}

        def prompt_for(record: Json) -> str | None:
            return (
                renderer.prompt(record["request"])
                if record["deployment"].get("model") in ours
                else None
            )

        for page in pages(row["exchange"] for row in candidates):
            with database.reading() as connection:
                records = fetch_records(connection, page)
            done = {
                key: (
                    record
                    | {
                        "prompt": prompt,
                        "capture": {**record.get("capture", {}), "prompt_rendered_now": True},
                    }
                )
                for (key, record), prompt in zip(
                    records.items(), pool.map(prompt_for, records.values()), strict=True
                )
                if prompt is not None
            }
            with database.writing() as connection:
                rewrite(connection, done, rules)
            rendered += len(done)
    total = candidates[0]["total"] if candidates else 0
    tell(
        f"The server rendered {rendered:,} of the {count(total, 'request')} whose verdict a prompt"
        " could change."
    )
