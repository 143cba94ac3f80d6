"""A request and a response in any API and any packing, as one native record."""

import re
from typing import Any

from forensics.domain.errors import BadRecord
from forensics.domain.exchange import Json
from forensics.readers.apis import anthropic, ollama, responses
from forensics.readers.apis.stream import Stream, fold_chat, is_sse, parse_sse
from forensics.readers.entry import as_object, completion, note, objects, present, unpacked
from forensics.readers.record import error_in, whole_number

LITELLM_CUT = "litellm_truncated"
_RAW_KEYS = frozenset(("token_ids", "response_token_ids", "provider_specific_fields", "logprobs"))
_PROMPT_KEYS = frozenset(("prompt_token_ids", "prompt_text", "__verbose", "sglext", "engine"))


def is_request(body: Json) -> bool:
    return (
        isinstance(body.get("messages"), list)
        or responses.is_request(body)
        or ("prompt" in body and "model" in body)
    )


def is_response(body: Json) -> bool:
    return isinstance(body.get("choices"), list) or any(
        api.is_response(body) for api in (anthropic, responses, ollama)
    )


def exchange_record(request: Any, response: Any, status: Any = None, **rest: Any) -> Json:
    record = present(**rest)
    if request is not None:
        _add_request(record, unpacked(request))
    if response is not None:
        _add_response(record, unpacked(response), whole_number(status))
    elif (whole_number(status) or 0) >= 400:
        record.setdefault("error", {"status": status, "message": ""})
    if isinstance(record.get("error"), str) and whole_number(status):
        record["error"] = {"status": status, "message": record["error"]}
    return record


def _add_request(record: Json, body: Any) -> None:
    if (
        isinstance(body, dict)
        and "messages" not in body
        and is_request(as_object(body.get("body")))
    ):
        body = as_object(body["body"])
    if isinstance(body, list):
        body = {"messages": body}
    if not isinstance(body, dict):
        raise BadRecord("`request` is neither an object nor JSON text; give the request's body")
    if isinstance(body.get("extra_body"), dict):
        body = body["extra_body"] | {
            key: value for key, value in body.items() if key != "extra_body"
        }
    if isinstance(body.get("prompt"), str) and "messages" not in body and "options" not in body:
        record.setdefault("prompt", body["prompt"])
    if body.get("previous_response_id"):
        note(record, "cut", "request")
    if window := as_object(body.get("options")).get("num_ctx"):
        record["deployment"] = {"max_model_len": window, **as_object(record.get("deployment"))}
    api = next((api for api in (responses, anthropic, ollama) if api.is_request(body)), None)
    record["request"] = api.to_request(body) if api else body


def _add_response(record: Json, given: Any, status: int | None) -> None:
    if isinstance(given, dict) and "body" in given and not is_response(given):
        status = whole_number(given.get("status_code") or given.get("status")) or status
        given = unpacked(given["body"]) or {}
    streamed = isinstance(given, list) or (
        isinstance(given, str) and (is_sse(given) or '"done":' in given[-2000:])
    )
    if streamed:
        if isinstance(given, list) and all(isinstance(line, str) for line in given):
            given = "\n".join(
                line if line.startswith(("data:", "event:")) else f"data: {line}" for line in given
            )
        stream = parse_sse(given) if isinstance(given, str) else Stream(objects(given))
        given = _fold(stream)
        note(record, "irregular", *stream.irregular)
        record["request"] = {**record.get("request", {}), "stream": True}
    if not isinstance(given, dict):
        if (status or 0) < 400:
            raise BadRecord(
                "`response` is text that is neither JSON nor server-sent events; give the"
                " response's body"
            )
        given = {"error": str(given)}
    api = next(
        (
            api
            for api in (anthropic, responses, ollama)
            if "choices" not in given and api.is_response(given)
        ),
        None,
    )
    body = api.to_response(given) if api else given
    if body.get("role") == "assistant":
        body = completion(body, None)
    if error := error_in(body) or (
        (status or 0) >= 400 and (body.get("detail") or body or "no message")
    ):
        inner = error if isinstance(error, dict) else {}
        record["error"] = {
            "status": status if (status or 0) >= 400 else inner.get("code"),
            "message": inner.get("message", error),
        }
    elif body:
        record["response"] = _lift_raw(record, body)
    if body.get("id") is not None:
        record.setdefault("id", body["id"])


def _fold(stream: Stream) -> Json:
    if not stream.events:
        raise BadRecord("the response's stream holds no event; log its `data:` lines")
    first = stream.events[0]
    if first.get("type") == "message_start":
        return anthropic.fold(stream.events)
    if str(first.get("type")).startswith("response."):
        return responses.fold(stream.events)
    if ollama.is_response(first):
        return ollama.fold(stream.events)
    return (
        first if first.get("role") == "assistant" and len(stream.events) == 1 else fold_chat(stream)
    )


def _lift_raw(record: Json, body: Json) -> Json:
    """Move the prompt and raw output that some servers add to a response to their own keys."""
    choices = objects(body.get("choices"))
    if not choices or (
        _RAW_KEYS.isdisjoint(choices[0])
        and _PROMPT_KEYS.isdisjoint(body)
        and "text" not in choices[0]
    ):
        return body
    body, choice = (
        dict(body),
        {**as_object(choices[0].get("provider_specific_fields")), **choices[0]},
    )
    choice.pop("provider_specific_fields", None)
    body["choices"] = [choice, *choices[1:]]
    extension, verbose = as_object(body.pop("sglext", None)), as_object(body.pop("__verbose", None))
    ids = (
        choice.pop("token_ids", None)
        or choice.pop("response_token_ids", None)
        or next(iter(extension.get("output_ids") or ()), None)
    )
    prompt_ids = (
        body.pop("prompt_token_ids", None)
        or choice.pop("prompt_token_ids", None)
        or extension.get("input_ids")
    )
    prompt = body.pop("prompt_text", None) or verbose.get("prompt")
    billed = (
        whole_number(as_object(body.get("usage")).get("completion_tokens"))
        if len(choices) == 1
        else None
    )
    # vLLM 0.11 streams no ids for the steps that its parser swallowed. Later versions sign their replies.
    sizes = choice.pop("token_chunks", None)
    if isinstance(ids, list) and (
        len(ids) < billed - 1 if billed else sizes and not body.get("system_fingerprint")
    ):
        note(record, "cut", "raw_token_ids")
    found = present(
        raw_token_ids=ids,
        raw_token_chunks=sizes,
        prompt=prompt,
        prompt_token_ids=None if prompt else prompt_ids,
        raw_output=verbose.get("content") or _from_logprobs(choice, billed) or choice.get("text"),
        raw_finish_reason={"limit": "length", "eos": "stop", "word": "stop"}.get(
            str(verbose.get("stop_type"))
        ),
    )
    record |= {key: value for key, value in found.items() if record.get(key) is None}
    if engine := "llama.cpp" if verbose else body.pop("engine", None):
        record["deployment"] = {"engine": engine, **as_object(record.get("deployment"))}
    if verbose:
        choice |= present(stop_reason=verbose.get("stopping_word") or None)
        settings = as_object(verbose.get("generation_settings"))
        effective = {
            k: v
            for k, v in settings.items()
            if re.search("temperature$|_penalty$|dry_multiplier|xtc_prob", k)
        }
        record["request"] = effective | record.get("request", {})
    if "text" in choice and "message" not in choice:
        # A plain completion was never parsed, so there is raw text and no response to hold against it.
        record["raw_finish_reason"] = choice.get("finish_reason")
        return {}
    return body


def _from_logprobs(choice: Json, billed: int | None) -> str | None:
    tokens = objects(as_object(choice.get("logprobs")).get("content"))
    if (
        not tokens
        or (billed and len(tokens) < billed - 1)
        or str(tokens[0].get("token")).startswith("token_id:")
    ):
        return None
    try:
        data = b"".join(
            (
                bytes(t["bytes"])
                if isinstance(t.get("bytes"), list)
                else str(t.get("token") or "").encode()
            )
            for t in tokens
        )
    except (TypeError, ValueError):
        return None
    del choice["logprobs"]
    return data.decode(errors="replace")
