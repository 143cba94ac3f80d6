"""LiteLLM: `StandardLoggingPayload`, and rows of `LiteLLM_SpendLogs`."""

from collections.abc import Iterator

from forensics.domain.errors import BadRecord
from forensics.domain.exchange import Json
from forensics.readers.apis.bodies import exchange_record, is_response
from forensics.readers.gateways.missing_tools import NO_TOOLS, note_missing_tools
from forensics.readers.log_entry import as_object, first_of, note, objects, present

_CUT_MARK = "litellm_truncated"
_NOT_CHAT = ("embedding", "image", "speech", "transcription", "rerank", "moderation", "mcp")
# Key hashes, users, addresses and headers.
_PRIVATE = ("metadata", "litellm_metadata", "secret_fields", "proxy_server_request", "headers")
_NO_CONTENT = (
    "LiteLLM stored no content here; set `store_prompts_in_spend_logs: true` and"
    " `turn_off_message_logging: false`"
)


def is_litellm(item: Json) -> bool:
    if "call_type" not in item:
        return False
    return "model_parameters" in item or "proxy_server_request" in item or "request_id" in item


def read_litellm(item: Json) -> Iterator[Json]:
    if any(word in str(item["call_type"]) for word in _NOT_CHAT):
        return
    request, response = _request(item), as_object(item.get("response"))
    failed = item.get("status") == "failure"
    has_content = request.get("messages") or is_response(response)
    if "redacted-by-litellm" in str(request.get("messages", ())[:1]) or not (has_content or failed):
        raise BadRecord(_NO_CONTENT)
    record = exchange_record(
        request,
        response if is_response(response) else None,
        id=response.get("id") or first_of(item, "id", "request_id"),
        timestamp=item.get("startTime"),
        deployment=_deployment(item),
    )
    if failed:
        record["error"] = _error(item)
        note(record, "lacks", "id")
    for key in ("request", "response", "prompt", "raw_output"):
        if _CUT_MARK in str(record.get(key)):
            note(record, "cut", key)
    if "model_parameters" not in item and _is_partial(item):
        note(record, "lacks", "sampling", "stream")
        note_missing_tools(record)
        if as_object(item.get("proxy_server_request")) and NO_TOOLS in record["capture"].get(
            "notes", ()
        ):
            note(record, "cut", "request")  # a request that got calls had more than this
    elif not record["request"].get("messages"):
        note_missing_tools(record)
    yield record


def _is_partial(row: Json) -> bool:
    """With `spend_logs_prompt_storage: latest_turn`, only the model and last question are kept."""
    sent = as_object(row.get("proxy_server_request"))
    return sent.keys() <= {"model", "messages", "input"} and len(objects(sent.get("messages"))) < 2


def _request(item: Json) -> Json:
    sent = as_object(item.get("proxy_server_request"))
    given = as_object(item.get("model_parameters")) | (as_object(sent.get("body")) or sent)
    request = {key: value for key, value in given.items() if key not in _PRIVATE}
    if "input" not in request:
        messages = objects(request.get("messages")) or objects(item.get("messages"))
        request["messages"] = messages
    if item.get("stream") is True:
        request["stream"] = True
    return request


def _deployment(item: Json) -> Json:
    provider = str(item.get("custom_llm_provider"))
    model = str(item.get("model") or "").removeprefix(f"{provider}/")
    engine = next((name for name in ("vllm", "ollama") if name in provider), None)
    return present(model=model or None, engine=engine)


def _error(item: Json) -> Json:
    metadata = as_object(item.get("metadata"))
    failure = as_object(item.get("error_information") or metadata.get("error_information"))
    message = item.get("error_str") or failure.get("error_message")
    return {"status": failure.get("error_code"), "message": message}
