"""Records and verdicts as rows of the case's tables. This runs in workers, and needs no database."""

from collections import defaultdict
from typing import Any

from forensics.domain.earlier_turns import Task
from forensics.domain.exchange import Capture, Deployment, Exchange, Json, Request
from forensics.domain.json_values import each_encoded, storable
from forensics.domain.messages import ids_and_names, roles_of, text_of
from forensics.domain.secrets import without_credentials
from forensics.domain.verdict import Verdict
from forensics.readers.native_record import DEPLOYMENT_FIELDS, deployment_fields
from forensics.readers.tool_results import last_reply, results_after
from forensics.schemas.tools import offered_in
from forensics.servers.request_fields import PENALTIES
from forensics.store.encoding import as_text, digest, encode
from forensics.store.verdict_tables import verdict_tables

# The tables whose rows belong to one exchange, and those whose rows are shared.
OWN_TABLES = ("exchange_rows", "judged_verdicts", "call_rows", "violations")
SHARED_TABLES = {
    "message_rows": "message_key",
    "tool_list_rows": "tools_key",
    "tool_definitions": "tool_key",
    "pieces": "piece_key",
}
# DuckDB works on 2,048 rows at a time, so only short rows keep its memory bounded.
PIECE_LENGTH = 8192
# Each turn's prompt repeats the one before. Shorter pieces leave less that is stored again.
_PROMPT_PIECE_LENGTH = 2048
# The columns of `judged_verdicts` that describe the exchange, whatever the verdict is.
_DESCRIPTIVE = ("format", "attempted_calls", "delivered_calls", "looked_fine")
_ASKED_LENGTH = 300
_NEUTRAL_PENALTIES = {key: one.neutral for key, one in PENALTIES.items() if key.endswith("penalty")}


class Rows:
    """Rows as JSON lines, table by table. Messages, tools and pieces of long texts are written once."""

    def __init__(self) -> None:
        self.tables: dict[str, bytearray] = defaultdict(bytearray)
        self.largest_row = 0
        self.deployments: dict[int, Json] = {}
        self._deployment_keys: dict[int, tuple[int, Deployment]] = {}
        self.shared_keys: dict[str, set[int]] = {table: set() for table in SHARED_TABLES}
        self._written_messages: Task[tuple[list[int], int]] = Task(([], 0))
        self._written_prompt: Task[tuple[str, list[int]]] = Task(("", []))

    def write(self, table: str, row: Json) -> None:
        try:
            line = encode(row)
        except UnicodeEncodeError:
            line = encode(storable(row))
        lines = self.tables[table]
        lines += line
        lines += b"\n"
        if len(line) > self.largest_row:
            self.largest_row = len(line)

    def exchange_row(self, number: int, record: Json, exchange: Exchange) -> Json:
        """The row to write to `exchange_rows`. The shared rows that it refers to are written here."""
        record = without_credentials(record)
        keys, size = self._messages(exchange.request)
        row = _columns(record, exchange, keys)
        if exchange.prompt:
            size += len(exchange.prompt)
            self._cut_prompt(row, exchange.prompt, exchange.request)
        for column in ("raw_output", "rest"):
            if text := row[column]:
                size += len(text)
                if len(text) >= PIECE_LENGTH:
                    self._cut(row, column)
        row["exchange"], row["tools_key"] = number, self._tools(exchange.request)
        row["deployment_key"] = self._deployment(record, exchange.deployment)
        row["record_bytes"] = size + len(exchange.request.tools_json)
        return row

    def add_verdict(
        self, number: int, exchange: Exchange, verdict: Verdict, kept: Json | None = None
    ) -> None:
        """`kept` is an earlier row of `judged_verdicts` that stands in place of this verdict."""
        offered = offered_in(exchange.request)
        for table, row in verdict_tables(
            verdict, exchange.expected, offered.tools if offered else ()
        ):
            if kept and table == "judged_verdicts":
                row.update(kept | {column: row[column] for column in _DESCRIPTIVE})
            if table == "call_rows" and len(row["arguments"]) >= PIECE_LENGTH:
                self._cut(row, "arguments")
            row["exchange"] = number
            self.write(table, row)

    def _is_new(self, table: str, key: int) -> bool:
        is_new = key not in self.shared_keys[table]
        self.shared_keys[table].add(key)
        return is_new

    def _cut(self, row: Json, column: str) -> None:
        """Leave only the end of a long text in the row. What comes before it goes to `pieces`."""
        keys = row[f"{column}_pieces"] = self._pieces(row[column], 0, PIECE_LENGTH)
        row[column] = row[column][len(keys) * PIECE_LENGTH :]

    def _cut_prompt(self, row: Json, prompt: str, request: Request) -> None:
        start, keys = self._written_prompt.resume(request)[1]
        if not prompt.startswith(start):
            start, keys = "", []
        if keys := keys + self._pieces(prompt, len(start), _PROMPT_PIECE_LENGTH):
            end = len(keys) * _PROMPT_PIECE_LENGTH
            row["prompt_pieces"], row["prompt"] = keys, prompt[end:]
            self._written_prompt.finish(request, (prompt[:end], keys))

    def _pieces(self, text: str, start: int, length: int) -> list[int]:
        """The keys of the whole pieces from `start` on."""
        keys = []
        for end in range(start + length, len(text) + 1, length):
            piece = text[end - length : end]
            keys.append(key := digest(piece.encode(errors="surrogatepass")))
            if self._is_new("pieces", key):
                self.write("pieces", {"piece_key": key, "body": piece})
        return keys

    def _messages(self, request: Request) -> tuple[list[int], int]:
        """Their keys and their size."""
        added, (keys, size) = self._written_messages.resume(request)
        keys, known = keys.copy(), self.shared_keys["message_rows"]
        for message in added:
            body = encode(message)
            size += len(body)
            keys.append(key := digest(body))
            if key not in known:
                known.add(key)
                row: Json = {"message_key": key, "role": str(message.get("role"))}
                row["body"] = body.decode()
                if len(row["body"]) >= PIECE_LENGTH:
                    self._cut(row, "body")
                self.write("message_rows", row)
        self._written_messages.finish(request, (keys, size))
        return keys, size

    def _tools(self, request: Request) -> int | None:
        if not request.tools:
            return None
        if self._is_new("tool_list_rows", key := digest(request.tools_json)):
            keys = []
            for data in each_encoded(request.tools_json):
                keys.append(own := digest(data))
                if self._is_new("tool_definitions", own):
                    self.write("tool_definitions", {"tool_key": own, "body": data.decode()})
            self.write("tool_list_rows", {"tools_key": key, "tool_keys": keys})
        return key

    def _deployment(self, record: Json, deployment: Deployment) -> int:
        """Records with equal fields get the same object, so the key is worked out once."""
        if known := self._deployment_keys.get(id(deployment)):
            return known[0]
        # A parser that is null is known to be none. Any other field that is null is unknown.
        fields = {
            name: value
            for name, value in deployment_fields(record).items()
            if value is not None or name.endswith("_parser")
        }
        key = digest(b"deployment" + encode(sorted(fields.items())))
        self.deployments[key] = fields
        self._deployment_keys[id(deployment)] = key, deployment  # which keeps its id its own
        return key


def _columns(record: Json, exchange: Exchange, message_keys: list[int]) -> Json:
    request, response, capture = exchange.request, exchange.response, exchange.capture
    roles = roles_of(request.messages)
    asked = request.messages[-1 - roles[::-1].index("user")] if "user" in roles else {}
    return {
        "id": exchange.id,
        "timestamp": exchange.timestamp,  # always in UTC
        "conversation_id": exchange.conversation_id,
        "turn": 1 + roles.count("assistant") if roles else None,
        "stream": request.stream,
        "temperature": _number(request.body.get("temperature")),
        "penalty": _penalty(request.body),
        "max_tokens": request.max_tokens,
        "tool_choice": request.tool_choice,
        "prompt_tokens": (response and response.prompt_tokens) or capture.prompt_tokens,
        "completion_tokens": (response and response.completion_tokens) or capture.completion_tokens,
        "finish_reason": response and response.finish_reason,
        "holds": _holds(record, exchange),
        "message_keys": message_keys,
        "asked": text_of(asked.get("content"))[:_ASKED_LENGTH] or None,
        "prompt": exchange.prompt,
        "raw_output": exchange.raw_output,
        "rest": as_text(_rest(record)),
        "capture": _capture(capture),
        "reward": _number(record.get("reward")),
        "aliases": _aliases(record, exchange),
        **_links(exchange, message_keys),
    }


def _holds(record: Json, exchange: Exchange) -> dict[str, bool]:
    capture = exchange.capture
    prompt_is_sound = "prompt" not in capture.cut and not capture.prompt_rendered_now
    return {
        "request": bool(exchange.request.messages),
        "tools": bool(exchange.request.tools),
        "prompt": exchange.prompt is not None and prompt_is_sound,
        "raw_output": exchange.raw_output is not None and "raw_output" not in capture.cut,
        "raw_token_ids": bool(record.get("raw_token_ids")),
        "response": exchange.response is not None,
        "error": exchange.error is not None,
        "expected": exchange.expected is not None,
        "tool_results": bool(exchange.tool_results),
        "server": exchange.deployment.tool_parser is not None,
    }


def _capture(capture: Capture) -> str | None:
    if not (capture.cut or capture.lacks or capture.unanswered):
        return None
    return as_text({"cut": capture.cut, "lacks": capture.lacks, "unanswered": capture.unanswered})


def _rest(record: Json) -> Json:
    """What no column and no shared table holds."""
    rest = record.copy()
    rest.pop("prompt", None)
    rest.pop("raw_output", None)
    deployment = rest.pop("deployment", None) or {}
    if unknown := {key: deployment[key] for key in deployment if key not in DEPLOYMENT_FIELDS}:
        rest["deployment"] = unknown
    if isinstance(request := rest.get("request"), dict):
        # A shared list that equals the older `functions` field is taken to have come from there.
        has_twins = request.get("tools") == request.get("functions")
        shared = ("messages",) if has_twins else ("messages", "tools")
        rest["request"] = {
            key: value for key, value in request.items() if key not in shared or not value
        }
    return rest


def _aliases(record: Json, exchange: Exchange) -> list[str]:
    ids = [] if exchange.id is None or "id" in exchange.capture.lacks else [exchange.id]
    if isinstance(answer := (record.get("response") or {}).get("id"), str):
        ids.append(answer)
    return list(dict.fromkeys([*ids, *exchange.capture.aliases]))


def _links(exchange: Exchange, keys: list[int]) -> Json:
    """A later turn's history repeats this turn's messages and reply, so both give one key."""
    links: Json = {}
    messages, response = exchange.request.messages, exchange.response
    if response and keys:
        calls = [call.id or call.name for call in response.calls]
        links["reply_key"] = _link(keys, calls, response.content)
    elif exchange.raw_output and keys:  # a harness that keeps the model's text as the history
        links["reply_key"] = _link(keys, [], exchange.raw_output)
    if (reply := last_reply(messages)) is not None:
        before = messages[reply]
        calls = [call_id or name for call_id, name in ids_and_names(before)]
        links["follows_key"] = _link(keys[:reply], calls, before.get("content"))
        results = results_after(messages, reply)
        if not all(result["ok"] for result in results):
            links["follows_results"] = as_text(results)
    return links


def _link(message_keys: list[int], calls: list[str], content: Any) -> int:
    return digest(encode([message_keys, calls or text_of(content).strip()]))


def _number(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and abs(value) < 1e9 else None


def _penalty(body: Json) -> float | None:
    if body.keys().isdisjoint(_NEUTRAL_PENALTIES):
        return None
    above = [
        value - neutral
        for key, neutral in _NEUTRAL_PENALTIES.items()
        if key in body and (value := _number(body[key])) is not None
    ]
    return max(above, default=None)
