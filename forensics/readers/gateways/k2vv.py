"""K2-Vendor-Verifier's results.jsonl."""

import re
from collections.abc import Iterator

from forensics.domain.exchange import Json
from forensics.readers.apis.bodies import exchange_record
from forensics.readers.entry import as_object, note


def is_k2vv(item: Json) -> bool:
    return "data_index" in item and "request" in item and "status" in item


def read_k2vv(item: Json) -> Iterator[Json]:
    request = as_object(item["request"]) | as_object(item.get("extra_body"))
    response, failed = as_object(item.get("response")), item["status"] != "success"
    record = exchange_record(
        request,
        None if failed else response,
        timestamp=item.get("last_run_at"),
        data_index=item["data_index"],
    )
    if failed:
        message = str(response.get("error_message") or response.get("error") or "")
        status = re.match(r"Error code: (\d+)", message)
        record["error"] = {"status": int(status[1]) if status else None, "message": message}
    if "id" not in record:
        record["id"] = str(item["data_index"])
        note(record, "lacks", "id")
    if request.get("stream"):
        note(record, "lacks", "reasoning")  # its stream folding drops vLLM's `reasoning`
    yield record
