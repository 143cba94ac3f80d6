"""Langfuse observations, from a blob export (snake_case) or the API (camelCase)."""

from collections.abc import Iterator

from forensics.domain.errors import BadRecord
from forensics.domain.exchange import Json
from forensics.readers.apis.bodies import exchange_record, is_response
from forensics.readers.entry import (
    as_object,
    completion,
    first_of,
    note,
    objects,
    present,
    unpacked,
)


def is_langfuse(item: Json) -> bool:
    return (
        ("trace_id" in item or "traceId" in item)
        and str(item.get("type")).isupper()
        and ("input" in item or "output" in item)
    )


def read_langfuse(item: Json) -> Iterator[Json]:
    if item["type"] != "GENERATION":
        return
    given, output = unpacked(item.get("input")), unpacked(item.get("output"))
    if not given and not output:
        raise BadRecord("this generation has no input or output; export with the `io` field group")
    request = (
        dict(given)
        if isinstance(given, dict)
        else {"messages": objects(given) or [{"role": "user", "content": given}]}
    )
    # The wrapper fills in sampling values that were never sent, so only the budget is taken.
    settings = as_object(first_of(item, "model_parameters", "modelParameters"))
    request |= present(max_tokens=first_of(settings, "max_completion_tokens", "max_tokens"))
    usage = as_object(first_of(item, "usage_details", "usageDetails", "usage"))
    produced = [
        n
        for key, n in usage.items()
        if key.startswith("output") and isinstance(n, int) and "Cost" not in key
    ]
    response = None
    if isinstance(output, dict) and is_response(output):
        response = output
    elif output:
        message = (
            output
            if isinstance(output, dict)
            else next(iter(objects(output)), None) or {"content": item["output"]}
        )
        finish = as_object(item.get("metadata")).get("finish_reason")
        response = completion(message, finish, (usage.get("input"), sum(produced) or None))
    record = exchange_record(
        request,
        response,
        timestamp=first_of(item, "start_time", "startTime"),
        conversation_id=first_of(item, "session_id", "sessionId"),
        deployment=present(
            model=first_of(item, "provided_model_name", "providedModelName", "model")
        ),
    )
    if item.get("level") == "ERROR":
        record["error"] = {"message": first_of(item, "status_message", "statusMessage") or ""}
    if "id" not in record:
        record["id"] = item.get("id")
        note(record, "lacks", "id", "reasoning", "sampling", "stream")
    yield record
