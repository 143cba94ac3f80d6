"""What the log lacks, what that costs, and how to start logging it."""

from collections.abc import Callable
from dataclasses import dataclass

from forensics.attribution.flags import log_raw_output
from forensics.domain.exchange import Deployment
from forensics.store.database import Connection, rows


@dataclass(frozen=True, slots=True)
class Gap:
    what: str
    missing: int
    total: int
    cost: str
    advice: str


def _prompt_advice(deployment: Deployment) -> str:
    if deployment.server in ("sglang", "llamacpp"):
        return f"{log_raw_output(deployment)}, which logs prompts too"
    if deployment.server == "ollama":
        return (
            'send the request again with `"_debug_render_only": true`, and log the prompt that'
            " comes back"
        )
    field = (
        "return_prompt_text" if (deployment.release or (1, 0)) >= (0, 21) else "return_token_ids"
    )
    return (
        f'add `"{field}": true` to requests (vLLM), or load again with `--server URL` or'
        " `--model-dir DIR`"
    )


_GAPS: dict[str, tuple[str, str, str, Callable[[Deployment], str]]] = {
    "ids": (
        "a tokenizer for the logged token ids", "list_contains(holds, 'raw_token_ids') AND NOT list_contains(holds, 'raw_output')",
        "The raw output is in the log and cannot be read.", lambda _: "load again with `--tokenizer PATH_OR_NAME`",
    ),
    "raw": (
        "the raw output", "NOT list_has_any(holds, ['raw_output', 'raw_token_ids', 'error'])",
        "A parser that changes a value in silence goes unseen, and the parser cannot always be told from the model.", log_raw_output,
    ),
    "prompt": (
        "the rendered prompt", "NOT list_has_any(holds, ['prompt', 'error'])",
        "A template's fault can pass for the model's.", _prompt_advice,
    ),
    "request": (
        "the request", "NOT list_has_any(holds, ['request', 'error'])",
        "Calls cannot always be held against their schemas.",
        lambda _: "load the client's or gateway's log beside this one, or wrap the client in `forensics.record`",
    ),
    "response": (
        "the response that the client got", "NOT list_has_any(holds, ['response', 'error'])",
        "The parser is unchecked.",
        lambda _: "load the client's or gateway's log beside this one, or wrap the client in `forensics.record`",
    ),
    "server": (
        "the server's flags", "NOT list_contains(holds, 'server')",
        "Fixes cannot name the flag to change.", lambda _: "keep the server's startup lines, or state them with `--deployment FILE`",
    ),
    "expected": (
        "what was due", "NOT list_contains(holds, 'expected')",
        "A wrong choice of tool or value passes as ok.",
        lambda _: "review a random sample in `case.explore()`, or add `expected` to records",
    ),
}  # fmt: skip


def gaps(connection: Connection) -> list[Gap]:
    counts = ", ".join(
        f"count(*) FILTER ({test}) AS {key}" for key, (_, test, _, _) in _GAPS.items()
    )
    engines = rows(
        connection,
        f"SELECT engine, engine_version, count(*) AS total, {counts} FROM exchanges JOIN"
        " deployments USING (deployment_key) GROUP BY ALL ORDER BY ALL",
    )
    found = []
    for key, (what, _, cost, advise) in _GAPS.items():
        if missing := sum(row[key] for row in engines):
            lacking = sorted((row for row in engines if row[key]), key=lambda row: -row[key])
            ways = dict.fromkeys(
                advise(Deployment(engine=row["engine"], engine_version=row["engine_version"]))
                for row in lacking[:3]
            )
            found.append(
                Gap(
                    what,
                    missing,
                    sum(row["total"] for row in engines),
                    cost,
                    f"To get it, {'; or '.join(ways)}.",
                )
            )
    return found
