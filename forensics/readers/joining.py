"""Two records of one exchange, made into one. They must complete each other without conflict."""

from forensics.domain.exchange import Exchange, Json
from forensics.domain.messages import said_by
from forensics.domain.values import same
from forensics.readers.entry import as_object

# What each of `capture.lacks` is a weakness of. The joined record has it only if its part came
# from a record that had it.
_WEAKNESS_OF = {
    "reasoning": "response",
    "exact_response": "response",
    "names": "response",
    "id": "id",
    "error_message": "error",
}


def in_conflict(one: Exchange, other: Exchange) -> bool:
    def differ(left: object, right: object, field: str = "") -> bool:
        is_cut = field in one.capture.cut or field in other.capture.cut
        return left is not None and right is not None and left != right and not is_cut

    own_ids = "id" not in one.capture.lacks and "id" not in other.capture.lacks
    fields = ("name", "engine_version", "tool_parser", "reasoning_parser", "chat_template")
    served = one.response is not None and other.response is not None
    asked = [said_by(e.request.messages, "user")[-1:] or None for e in (one, other)]
    return (
        (own_ids and differ(one.id, other.id))
        or any(differ(getattr(one.deployment, f), getattr(other.deployment, f)) for f in fields)
        or differ(one.deployment.server or None, other.deployment.server or None)
        or _other_model(one, other)
        or differ(*asked, "request")
        or differ(one.request.max_tokens, other.request.max_tokens)
        and bool(one.request.messages and other.request.messages)
        and not own_ids
        or differ(one.prompt, other.prompt, "prompt")
        or _other_text(one, other)
        or differ(one.expected, other.expected)
        or differ(one.error and one.error.status, other.error and other.error.status)
        or any(
            a.error
            and not a.response
            and (b.response or b.raw_output)
            and not b.error
            and not own_ids
            for a, b in ((one, other), (other, one))
        )
        or (served and _other_response(one, other))
    )


def _other_model(one: Exchange, other: Exchange) -> bool:
    """A gateway may know a model by an alias, so a server's own id outranks the name."""
    names = [(e.deployment.model or "").lower().rpartition("/")[2] for e in (one, other)]
    unique_id = one.id is not None and one.id == other.id and len(one.id) >= 20
    return all(names) and names[0] != names[1] and not unique_id


def _other_text(one: Exchange, other: Exchange) -> bool:
    left, right = one.raw_output, other.raw_output
    if left is None or right is None or "raw_output" in (*one.capture.cut, *other.capture.cut):
        return False
    return left.strip() not in right and right.strip() not in left


def _other_response(one: Exchange, other: Exchange) -> bool:
    assert one.response and other.response
    weak = {*one.capture.lacks, *other.capture.lacks, *one.capture.cut, *other.capture.cut}
    if weak & {"exact_response", "response"}:
        return False
    ours, theirs = one.response.calls, other.response.calls
    equal = len(ours) == len(theirs) and all(
        a.name == b.name and same(a.arguments, b.arguments)
        for a, b in zip(ours, theirs, strict=True)
    )
    return not equal or one.response.content.strip() != other.response.content.strip()


def joined(records: list[Json]) -> Json:
    """Each part comes from the record that has it whole and exact; ties go to the earlier one."""
    captures = [as_object(record.get("capture")) for record in records]

    def weakness(index: int, key: str) -> tuple[bool, int, bool, int]:
        lacks = [one for one in captures[index].get("lacks", ()) if _WEAKNESS_OF.get(one) == key]
        value = records[index][key]
        no_messages = key == "request" and not as_object(value).get("messages")
        fuller = -len(value) if key == "raw_output" else 0
        return key in captures[index].get("cut", ()), len(lacks), no_messages, fuller

    result: Json = {}
    capture: Json = {"cut": [], "lacks": []}
    for key in dict.fromkeys(key for record in records for key in record if key != "capture"):
        holders = sorted(
            (i for i, record in enumerate(records) if record.get(key) is not None),
            key=lambda i: weakness(i, key),
        )
        if not holders:
            continue
        best = holders[0]
        result[key] = records[best][key]
        if key in ("request", "deployment"):
            # A server's record knows the real model and the effective sampling values.
            order = (
                sorted(holders, key=lambda i: "tool_parser" not in records[i][key])
                if key == "deployment"
                else holders
            )
            result[key] = {k: v for i in reversed(order) for k, v in records[i][key].items()}
        capture["cut"] += [key] * (key in captures[best].get("cut", ()))
        capture["lacks"] += [
            one for one in captures[best].get("lacks", ()) if _WEAKNESS_OF.get(one) == key
        ]
    for lacked in ("tools", "sampling", "stream"):
        capture["lacks"] += [lacked] * all(
            lacked in c.get("lacks", ()) or "request" not in r
            for c, r in zip(captures, records, strict=True)
        )
    for given in captures:
        for key, value in given.items():
            if key in ("notes", "irregular", "aliases"):
                capture[key] = list(dict.fromkeys([*capture.get(key, ()), *value]))
            elif key not in ("cut", "lacks"):
                capture.setdefault(key, value)
    if "response" in result:
        capture["notes"] = [
            one for one in capture.get("notes", ()) if "what the client got is unknown" not in one
        ]
    if {"response", "error", "raw_output"} & result.keys():
        capture.pop("unanswered", None)
    return result | {"capture": {key: value for key, value in capture.items() if value}}
