"""The prompt and raw output that vLLM, SGLang, llama.cpp and Ollama add when asked."""

from typing import Any

from forensics.domain.exchange import Json
from forensics.readers.apis.logprobs import text_of_logprobs
from forensics.readers.log_entry import as_object, note, objects, present
from forensics.readers.native_record import whole_number

_IN_CHOICE = {"token_ids", "response_token_ids", "provider_specific_fields", "logprobs", "text"}
_IN_BODY = {"prompt_token_ids", "prompt_text", "__verbose", "sglext"}
_LLAMA_CPP_FINISH = {"limit": "length", "eos": "stop", "word": "stop"}
_LLAMA_CPP_SAMPLING = (
    "temperature", "repeat_penalty", "presence_penalty", "frequency_penalty", "dry_multiplier",
    "xtc_probability",
)  # fmt: skip


def lift_extras(record: Json, body: Json) -> Json | None:
    """Move them to the record's own keys, and return the response without them.

    A plain completion was never parsed: it gives raw text, and no response to hold against it.
    """
    choices = objects(body.get("choices"))
    if not choices or (_IN_CHOICE.isdisjoint(choices[0]) and _IN_BODY.isdisjoint(body)):
        return body
    if not (any(map(choices[0].get, _IN_CHOICE)) or any(map(body.get, _IN_BODY))):
        return body
    choice = dict(choices[0])
    choice = as_object(choice.pop("provider_specific_fields", None)) | choice  # LiteLLM's place
    body = {**body, "choices": [choice, *choices[1:]]}
    usage = as_object(body.get("usage"))
    billed = whole_number(usage.get("completion_tokens")) if len(choices) == 1 else None
    _lift_token_ids(record, body, choice, billed)
    if verbose := as_object(body.pop("__verbose", None)):
        _lift_verbose(record, choice, verbose)
    if (text := text_of_logprobs(record, choice, billed)) is not None:
        _fill(record, raw_output=text)
        del choice["logprobs"]
    if "message" in choice or not isinstance(choice.get("text"), str):
        return body
    _fill(record, raw_output=choice["text"], raw_finish_reason=choice.get("finish_reason"))
    record["capture"] = present(completion_tokens=billed) | as_object(record.get("capture"))
    return None


def lift_rendering(record: Json, body: Json) -> bool:
    """Ollama answers `_debug_render_only` with the prompt, and generates nothing."""
    prompt = as_object(body["_debug_info"]).get("rendered_template")
    if not isinstance(prompt, str):
        return False
    _fill(record, prompt=prompt)
    record["deployment"] = {"engine": "ollama"} | as_object(record.get("deployment"))
    if "request" in record:
        record["request"] = {
            k: v for k, v in record["request"].items() if k != "_debug_render_only"
        }
    note(record, "lacks", "id")
    return True


def lift_response_messages(record: Json, body: Json) -> None:
    """vLLM's Responses API gives both texts for `enable_response_messages`, except with Harmony."""
    for source, key in (("input_messages", "prompt"), ("output_messages", "raw_output")):
        found = objects(body.get(source))
        if len(found) == 1 and isinstance(found[0].get("message"), str):
            _fill(record, **{key: found[0]["message"] or None})


def _fill(record: Json, **fields: Any) -> None:
    for key, value in fields.items():
        if value is not None and record.get(key) is None:
            record[key] = value


def _lift_token_ids(record: Json, body: Json, choice: Json, billed: int | None) -> None:
    sglang = as_object(body.pop("sglext", None))
    ids = choice.pop("token_ids", None) or choice.pop("response_token_ids", None)
    if not ids and sglang.get("output_ids"):
        ids = sglang["output_ids"][0]
    prompt_ids = body.pop("prompt_token_ids", None) or choice.pop("prompt_token_ids", None)
    sizes = choice.pop("token_chunks", None)
    _fill(record, prompt=body.pop("prompt_text", None), raw_token_ids=ids, raw_token_chunks=sizes)
    if record.get("prompt") is None:
        _fill(record, prompt_token_ids=prompt_ids or sglang.get("input_ids"))
    if isinstance(ids, list):
        # vLLM 0.11 streams no ids for the steps that its parser swallowed. Without a count,
        # the sign of such a version is that it does not sign its replies.
        is_old_stream = bool(sizes) and not body.get("system_fingerprint")
        if len(ids) < billed - 1 if billed else is_old_stream:
            note(record, "cut", "raw_token_ids")


def _lift_verbose(record: Json, choice: Json, verbose: Json) -> None:
    _fill(
        record,
        prompt=verbose.get("prompt"),
        raw_output=verbose.get("content") or None,  # a stream's is empty
        raw_finish_reason=_LLAMA_CPP_FINISH.get(str(verbose.get("stop_type"))),
    )
    _fill(choice, stop_reason=verbose.get("stopping_word") or None)
    settings = as_object(verbose.get("generation_settings"))
    effective = {key: settings[key] for key in _LLAMA_CPP_SAMPLING if key in settings}
    record["request"] = effective | record.get("request", {})
    record["deployment"] = {"engine": "llama.cpp"} | as_object(record.get("deployment"))
