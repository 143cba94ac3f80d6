"""A judged record as rows of the case's tables. This runs in workers, and needs no database."""

import hashlib
from typing import Any

import msgspec

from forensics.attribution.judge import judge
from forensics.attribution.rules import Rule
from forensics.domain.errors import BadRecord
from forensics.domain.exchange import Call, Exchange, Json
from forensics.domain.messages import calls_of, text_of
from forensics.domain.secrets import without_credentials
from forensics.domain.values import dotted, storable, too_deep
from forensics.domain.verdict import Verdict
from forensics.domain.version import __version__
from forensics.readers.entry import MAX_NESTING, as_object
from forensics.readers.next_turn import last_reply, results_after
from forensics.readers.record import DEPLOYMENT_FIELDS, deployment_fields, to_exchange
from forensics.schemas.expectations import names_of
from forensics.schemas.tools import toolset

# The tables whose rows belong to one exchange, and those whose rows are shared.
OWN_TABLES = ("exchanges", "judged_verdicts", "calls", "violations")
SHARED_TABLES = {"messages": "message_key", "tool_lists": "tools_key"}

encode = msgspec.json.Encoder().encode


def digest(data: bytes) -> int:
    return int.from_bytes(hashlib.sha1(data, usedforsecurity=False).digest()[:8], signed=True)


def as_text(value: Any) -> str:
    return encode(value).decode()


class Rows:
    """Rows as JSON lines, table by table. Messages and tool lists are written once."""

    def __init__(self, rules: tuple[Rule, ...] = ()) -> None:
        self.rules = rules
        self.tables: dict[str, bytearray] = {}
        self.deployments: dict[int, Json] = {}
        self.largest = 0
        self._keys: dict[bytes, int] = {}

    def write(self, table: str, row: Json) -> None:
        try:
            line = encode(row)
        except UnicodeEncodeError:
            line = encode(storable(row))
        self.largest = max(self.largest, len(line))
        self.tables.setdefault(table, bytearray()).extend(line + b"\n")

    def add(self, number: int, record: Json) -> None:
        """Judge the record and write its rows under `number`. Raises `BadRecord`."""
        try:
            exchange = to_exchange(record)
            verdict = judge(exchange, self.rules)
            row = self._exchange(without_credentials(record), exchange, verdict)
        except RecursionError:
            if too_deep(record, MAX_NESTING // 4):
                raise BadRecord("nested too deep to be checked, which no real record is") from None
            raise
        offered = toolset(exchange.request.tools) if exchange.request.tools else None
        self.write("exchanges", {"exchange": number, **row})
        self._verdict(number, verdict, exchange, offered)

    def _shared(self, table: str, value: Any, **more: Any) -> int:
        data = encode(value)
        key = self._keys.get(data)
        if key is None:
            key = self._keys[data] = digest(data)
            self.write(table, {SHARED_TABLES[table]: key, "body": data.decode(), **more})
        return key

    def _deployment(self, record: Json) -> int:
        fields = {
            k: v
            for k, v in deployment_fields(record).items()
            if v is not None or k.endswith("_parser")
        }
        data = b"deployment" + encode(sorted(fields.items()))
        key = self._keys.get(data)
        if key is None:
            key = self._keys[data] = digest(data)
            self.deployments[key] = fields
        return key

    def _exchange(self, record: Json, exchange: Exchange, verdict: Verdict) -> Json:
        request, response, capture = exchange.request, exchange.response, exchange.capture
        keys = [
            self._shared("messages", message, role=str(message.get("role")))
            for message in request.messages
        ]
        rest = {
            key: value
            for key, value in record.items()
            if key not in ("prompt", "raw_output", "deployment")
        }
        if unknown := {
            k: v for k, v in (record.get("deployment") or {}).items() if k not in DEPLOYMENT_FIELDS
        }:
            rest["deployment"] = unknown
        if request.body:
            rest["request"] = {
                k: v for k, v in rest["request"].items() if k not in ("messages", "tools") or not v
            }
        reply = last_reply(request.messages)
        results = results_after(request.messages, reply) if reply is not None else []
        before = request.messages[reply] if reply is not None else {}
        asked = next((m for m in reversed(request.messages) if m.get("role") == "user"), {})
        holds = {
            "request": bool(request.messages),
            "tools": bool(request.tools),
            "prompt": (
                exchange.prompt is not None
                and "prompt" not in capture.cut
                and not capture.prompt_rendered_now
            ),
            "raw_output": exchange.raw_output is not None and "raw_output" not in capture.cut,
            "raw_token_ids": bool(record.get("raw_token_ids")),
            "response": response is not None,
            "error": exchange.error is not None,
            "expected": exchange.expected is not None,
            "tool_results": bool(exchange.tool_results),
            "server": exchange.deployment.tool_parser is not None,
        }
        ids = (
            None if "id" in capture.lacks else exchange.id,
            as_object(record.get("response")).get("id"),
        )
        aliases = [
            *(one for one in ids if isinstance(one, str)),
            *map(str, as_object(record.get("capture")).get("aliases") or ()),
        ]
        return {
            "id": exchange.id,
            "timestamp": exchange.timestamp and exchange.timestamp.replace(tzinfo=None),
            "deployment_key": self._deployment(record),
            "conversation_id": exchange.conversation_id,
            "turn": (
                1 + sum(m.get("role") == "assistant" for m in request.messages)
                if request.messages
                else None
            ),
            "stream": request.stream,
            "temperature": _number(request.body.get("temperature")),
            "penalty": _penalty(request.body),
            "max_tokens": request.max_tokens,
            "tool_choice": request.tool_choice,
            "prompt_tokens": (response and response.prompt_tokens) or capture.prompt_tokens,
            "completion_tokens": (
                (response and response.completion_tokens) or capture.completion_tokens
            ),
            "finish_reason": response and response.finish_reason,
            "holds": [part for part, is_there in holds.items() if is_there],
            "tools_key": (
                self._shared("tool_lists", request.body["tools"])
                if request.body.get("tools")
                else None
            ),
            "message_keys": keys,
            "asked": text_of(asked.get("content"))[:300] or None,
            "prompt": exchange.prompt,
            "raw_output": exchange.raw_output,
            "rest": as_text(rest),
            "aliases": list(dict.fromkeys(aliases)),
            "reply_key": (
                _link(keys, response.calls, response.content) if response and keys else None
            ),
            "follows_key": (
                _link(keys[:reply], calls_of(before), text_of(before.get("content")))
                if before
                else None
            ),
            "follows_results": (
                as_text(results) if not all(result["ok"] for result in results) else None
            ),
        }

    def _verdict(self, number: int, verdict: Verdict, exchange: Exchange, offered: Any) -> None:
        due = [
            Call(names_of(c)[0], c.get("arguments"))
            for c in (exchange.expected or {}).get("calls", ())
        ]
        sides = {
            "delivered": verdict.delivered or (),
            "attempted": verdict.attempted or (),
            "expected": due,
        }
        named = [
            call.name
            for calls in sides.values()
            for call in calls
            if offered and call.name in offered
        ]
        for side, calls in sides.items():
            for position, call in enumerate(calls):
                row = {
                    "side": side,
                    "position": position,
                    "name": call.name,
                    "arguments": as_text(call.arguments),
                }
                self.write(
                    "calls",
                    {
                        "exchange": number,
                        **row,
                        "readable": call.readable,
                        "offered": call.name in named,
                    },
                )
        for one in verdict.violations:
            row = {
                "tool": one.tool,
                "path": dotted(one.path),
                "keyword": one.keyword,
                "message": one.message,
            }
            self.write("violations", {"exchange": number, **row, "declared": one.declared})
        delivered = verdict.delivered or ()
        self.write(
            "judged_verdicts",
            {
                "exchange": number,
                **{key: getattr(verdict, key) for key in _VERDICT_FIELDS},
                "tool": (
                    verdict.violations[0].tool if verdict.violations else next(iter(named), None)
                ),
                "attempted_calls": None if verdict.attempted is None else len(verdict.attempted),
                "delivered_calls": None if verdict.delivered is None else len(delivered),
                "looked_fine": (
                    bool(delivered)
                    and all(c.readable and (not offered or c.name in named) for c in delivered)
                ),
                "version": __version__,
            },
        )


_VERDICT_FIELDS = (
    "outcome", "cause", "mechanism", "confidence", "evidence", "fix", "remedy", "also", "unchecked",
    "suspects", "warnings", "format",
)  # fmt: skip


def _number(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and abs(value) < 1e9 else None


def _penalty(body: Json) -> float | None:
    neutral = {
        "repetition_penalty": 1,
        "repeat_penalty": 1,
        "frequency_penalty": 0,
        "presence_penalty": 0,
    }
    above = (
        value - base
        for key, base in neutral.items()
        if (value := _number(body.get(key))) is not None
    )
    return max(above, default=None)


def _link(message_keys: list[int], calls: tuple[Call, ...], content: str) -> int:
    return digest(
        encode([message_keys, [call.id or call.name for call in calls] or content.strip()])
    )
