"""`--server`: prompts for a log that holds none, as the user's server renders them now."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from forensics.domain.changed_copy import replace
from forensics.domain.errors import Unreachable
from forensics.domain.exchange import Json
from forensics.domain.quotes import code, count, listed
from forensics.domain.secrets import mask
from forensics.engines.http import Server
from forensics.engines.identify import ServerInfo, identify
from forensics.engines.server_render import rendered_prompt
from forensics.ingest.revise import judge_pending, rewrite
from forensics.schemas.rules import Rule
from forensics.store.database import Database
from forensics.store.exchanges import fetch_records, pages_in

MAX_REQUESTS = 5000
CONCURRENCY = 4
_HELLO = {"messages": [{"role": "user", "content": "Hello"}]}

# Only failures, answers without a call, and turns after a tool result can change their verdict.
_CANDIDATES = """
    SELECT exchange, deployment_key, count(*) OVER () AS total
    FROM exchange_rows JOIN judged_verdicts USING (exchange)
    WHERE prompt IS NULL AND holds.request
        AND (outcome <> 'ok' OR coalesce(delivered_calls, 0) = 0 OR turn > 1)
        AND deployment_key IN (SELECT unnest(?::BIGINT[]))
    ORDER BY outcome = 'ok', hash(exchange) LIMIT ?
"""


def render_on_server(
    database: Database, url: str, rules: tuple[Rule, ...], tell: Callable[[str], None]
) -> None:
    rendered = 0
    with Server(url, seconds=60, tries=2) as server, ThreadPoolExecutor(CONCURRENCY) as pool:
        info = identify(server)
        names = _served_names(database, info, tell)
        info = _able_to_render(server, info, next(iter(names.values()), info.model))
        candidates = database.query(_CANDIDATES, [list(names), MAX_REQUESTS])
        # One model after the other, because a server may have to load each.
        for name in dict.fromkeys(names.values()):
            keys = (row["exchange"] for row in candidates if names[row["deployment_key"]] == name)
            with_prompt = partial(_with_prompt, server, info, name)
            for page in pages_in(database, keys):
                with database.reading() as connection:
                    records = fetch_records(connection, page)
                done = pool.map(with_prompt, records.values())
                changed = {key: record for key, record in zip(records, done, strict=True) if record}
                with database.writing() as connection:
                    rewrite(connection, changed)
                    judge_pending(connection, rules)
                rendered += len(changed)
    total = candidates[0]["total"] if candidates else 0
    tell(
        f"The server rendered {rendered:,} of the {count(total, 'request')} whose verdict a prompt"
        " could change."
    )


def _served_names(
    database: Database, info: ServerInfo, tell: Callable[[str], None]
) -> dict[int, str | None]:
    """The server's name for the model of each deployment that it serves."""
    deployments = database.query("SELECT deployment_key, model FROM deployments")
    models = {row["model"] for row in deployments}
    names = {model: name for model in models if (name := _served_name(info, model))}
    # With one model in the case and one on the server, the user can only mean that one.
    if len(models) == 1 and not names and not info.has_many_templates:
        return {row["deployment_key"]: info.model for row in deployments}
    # Another model's template would put flaws into prompts that never had them.
    if others := models - set(names):
        unknown = listed(sorted(code(model or "unknown") for model in others))
        tell(f"The server does not list {unknown}, so those requests were not rendered.")
    return {
        row["deployment_key"]: names[row["model"]] for row in deployments if row["model"] in names
    }


def _served_name(info: ServerInfo, model: str | None) -> str | None:
    if name := info.listed_as(model):
        return name
    # llama.cpp lists the file of its one model, and takes any name for it.
    file = info.model or ""
    is_file = info.engine == "llamacpp" or file.endswith(".gguf")
    return file if is_file and model and _plain(model) in _plain(file) else None


def _plain(model: str) -> str:
    """A model's name without its owner, folder and punctuation."""
    return re.sub(r"[\W_]", "", model.rpartition("/")[2].lower())


def _able_to_render(server: Server, info: ServerInfo, model: str | None) -> ServerInfo:
    """A server that does not say what it is may still have one engine's endpoints."""
    if model is None and info.has_many_templates:
        return info
    for engine in [info.engine] if info.engine else ["llamacpp", "vllm"]:
        tried = replace(info, engine=engine)
        if rendered_prompt(server, tried, _HELLO | {"model": model}) is not None:
            return tried
    raise Unreachable(
        f"{mask(server.root)} does not give its prompts. Give the address of a recent vLLM, SGLang,"
        " llama.cpp or Ollama: the server's own address, not a gateway's."
    )


def _with_prompt(server: Server, info: ServerInfo, model: str | None, record: Json) -> Json | None:
    capture = record.get("capture") or {}
    if {"request", "tools"} & {*capture.get("cut", ()), *capture.get("lacks", ())}:
        return None
    prompt = rendered_prompt(server, info, record["request"] | {"model": model})
    if prompt is None:
        return None
    return record | {"prompt": prompt, "capture": capture | {"prompt_rendered_now": True}}
