"""Ollama's raw generation. Its /v1/completions would put the prompt into the template again."""

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Json
from forensics.domain.json_values import value_at
from forensics.domain.quotes import as_json
from forensics.engines.http import Reply, Server
from forensics.readers.log_entry import as_object, present

GENERATE = "/api/generate"
_OPTIONS = {"max_tokens": "num_predict", "repetition_penalty": "repeat_penalty"}


def raw_request(prompt: str, settings: Json, seed: int) -> Json:
    options = {_OPTIONS.get(name, name): value for name, value in settings.items()}
    shape = as_object(options.pop("response_format", None))
    any_json = "json" if shape.get("type") == "json_object" else None
    return present(
        prompt=prompt,
        raw=True,
        stream=True,
        think=False,  # or it takes the reasoning out of the text, even when raw
        truncate=False,
        format=value_at(shape, ("json_schema", "schema"), any_json),
        options=options | {"seed": seed},
    )


def as_completion(reply: Reply) -> Reply:
    """The lines of its stream, as the reply of a completions endpoint."""
    if reply.status_code != 200:
        return reply
    lines = [as_object(line) for line in reply.text.split("\n") if line.strip()]
    last = lines[-1] if lines else {}
    if not last.get("done"):
        return replace(reply, text=as_json({"error": last.get("error") or "The answer broke off."}))
    text = "".join(str(line.get("response") or "") for line in lines)
    choice = {"text": text, "finish_reason": last.get("done_reason")}
    usage = {"completion_tokens": last.get("eval_count")}
    return replace(reply, text=as_json({"choices": [choice], "usage": usage}))


def added_token(server: Server, model: str) -> str:
    """The token that Ollama puts before every prompt of this model, if there is one."""
    facts = as_object(server.send("/api/show", {"model": model}).body.get("model_info"))
    number = facts.get("tokenizer.ggml.bos_token_id")
    if facts.get("tokenizer.ggml.add_bos_token") is False or not isinstance(number, int):
        return ""
    shown = server.send("/api/show", {"model": model, "verbose": True}).body
    token = value_at(shown, ("model_info", "tokenizer.ggml.tokens", number))
    return token if isinstance(token, str) else ""
