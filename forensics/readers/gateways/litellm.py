"""LiteLLM: `StandardLoggingPayload`, and rows of `LiteLLM_SpendLogs`."""

from collections.abc import Iterator

from forensics.domain.errors import BadRecord
from forensics.domain.exchange import Json
from forensics.readers.apis.bodies import LITELLM_CUT, exchange_record, is_response
from forensics.readers.entry import as_object, first_of, note, objects, present


def is_litellm(item: Json) -> bool:
    return "call_type" in item and (
        "model_parameters" in item or "proxy_server_request" in item or "request_id" in item
    )


def read_litellm(item: Json) -> Iterator[Json]:
    if any(
        word in str(item["call_type"])
        for word in ("embedding", "image", "speech", "transcription", "rerank")
    ):
        return
    sent = as_object(item.get("proxy_server_request"))
    request = {**as_object(item.get("model_parameters")), **(as_object(sent.get("body")) or sent)}
    request.pop("metadata", None)  # key hashes, users and addresses
    if messages := request.get("messages") or objects(item.get("messages")):
        request["messages"] = messages
    response = as_object(item.get("response"))
    failure = as_object(
        item.get("error_information") or as_object(item.get("metadata")).get("error_information")
    )
    failed = item.get("status") == "failure"
    if "redacted-by-litellm" in str(messages[:1]) or not (
        messages or is_response(response) or failed
    ):
        raise BadRecord(
            "LiteLLM stored no content here; set `store_prompts_in_spend_logs: true` and"
            " `turn_off_message_logging: false`"
        )
    provider = str(item.get("custom_llm_provider"))
    engine = "vllm" if "vllm" in provider else "ollama" if "ollama" in provider else None
    record = exchange_record(
        request | present(stream=item.get("stream") or request.get("stream")),
        response if is_response(response) else None,
        id=response.get("id") or first_of(item, "id", "request_id"),
        timestamp=item.get("startTime"),
        deployment=present(
            model=str(item.get("model") or "").removeprefix(f"{provider}/") or None, engine=engine
        ),
    )
    if failed:
        record["error"] = {
            "status": failure.get("error_code"),
            "message": item.get("error_str") or failure.get("error_message"),
        }
        note(record, "lacks", "id")
    note(
        record,
        "cut",
        *(key for key in ("request", "response") if LITELLM_CUT in str(record.get(key))),
    )
    yield record
