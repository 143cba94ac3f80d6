"""OpenAI batch files, which vLLM also writes. Input and output are joined later, by `custom_id`."""

from collections.abc import Iterator

from forensics.domain.exchange import Json
from forensics.readers.apis.bodies import exchange_record
from forensics.readers.log_entry import as_object, note


def is_batch(item: Json) -> bool:
    if "custom_id" not in item:
        return False
    return "body" in item or "error" in item or "body" in as_object(item.get("response"))


def read_batch(item: Json) -> Iterator[Json]:
    reply = as_object(item.get("response"))
    status = reply.get("status_code")
    record = exchange_record(
        item.get("body"), reply.get("body") or None, status, custom_id=item["custom_id"]
    )
    if error := item.get("error"):
        inner = as_object(as_object(error).get("error") or error)
        message = inner.get("message", error)
        record["error"] = {"status": status or inner.get("code"), "message": message}
    if "id" not in record:
        record["id"] = item["custom_id"]
        note(record, "lacks", "id")
    note(record, "aliases", f"batch:{item['custom_id']}")
    yield record
