"""A conversation as a reader builds it up, and its turns as native records."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
from xxhash import xxh3_128_digest

from forensics.domain.changed_copy import replace
from forensics.domain.errors import BadRecord
from forensics.domain.exchange import Json
from forensics.domain.json_values import too_deep
from forensics.domain.messages import text_of
from forensics.domain.quotes import as_json
from forensics.formats.literals import PYTHON, LiteralError, read_value
from forensics.readers.apis.messages import assistant_message, chat_messages
from forensics.readers.log_entry import Entry, completion, objects, present
from forensics.readers.timestamps import to_time
from forensics.readers.tool_results import results_after
from forensics.readers.trajectories.calls_in_text import calls_in_text, results_in_text

_MAX_NESTING = 50
# An agent stores much else on a message, such as its cost or the whole response.
_MESSAGE_KEYS = frozenset({
    "role", "content", "name", "tool_calls", "tool_call_id", "is_error", "reasoning",
    "reasoning_content", "thinking", "refusal", "provider_calls",
})  # fmt: skip
_FINISH_REASONS = {
    "end_turn": "stop", "stop_sequence": "stop", "tool_use": "tool_calls", "toolUse": "tool_calls",
    "tool-calls": "tool_calls", "max_tokens": "length", "model_length": "length",
    "model_context_window_exceeded": "length", "content-filter": "content_filter",
    "refusal": "content_filter", "tool_call": "tool_calls", "unknown": None,
}  # fmt: skip
_STATUS = re.compile(r"""(?:^|API Error: |Error code: |["']code["']: ?)([45]\d\d)\b""")
_CALLS_IN_TEXT = "The agent read calls from the model's text. They are shown as delivered."
_NO_CALLS = "The log has the results of this turn's calls, but not the calls."
_encode = msgspec.json.Encoder().encode


class TurnEntry(Entry, frozen=True):
    """Its messages are the same objects as those of the other turns, and its `text` is short."""


@dataclass
class Facts:
    """What a log may say about one generation, besides its message."""

    model: Any = None
    timestamp: Any = None
    finish_reason: Any = None
    tokens: tuple[Any, Any] = (None, None)  # of the prompt and of the completion
    response_id: Any = None
    message_id: str | None = None  # need not be unique in the log
    raw_output: str | None = None
    is_parsed: bool = True  # false if the log has only `raw_output`
    expected: Json | None = None
    lacks: tuple[str, ...] = ()
    request: Json = field(default_factory=dict)  # fields that differ from the conversation's


@dataclass
class Turn:
    """The request's messages are `history[:position]`."""

    history: list[Json]
    position: int
    line: int | None
    facts: Facts
    message: Json = field(default_factory=dict)
    error: Json | None = None
    results: list[Json] = field(default_factory=list)


@dataclass
class Conversation:
    id: str
    deployment: Json = field(default_factory=dict)
    request: Json = field(default_factory=dict)  # the tools and the sampling settings
    reward: Any = None
    notes: tuple[str, ...] = ()
    line: int | None = None  # the one being read, in a file with one event a line
    history: list[Json] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    known_turns: int = 0  # an earlier item of the log gave these already
    last_turn_id: Any = None
    _callers: dict[str, Turn] = field(default_factory=dict)

    def add_context(self, *items: Any) -> None:
        """Messages that the model did not generate here, even if they have its role."""
        for message in chat_messages(list(items)):
            self._append(_trimmed(message))

    def add(self, *items: Any, facts: Facts | None = None) -> None:
        """Messages in any shape. Each one of the assistant's is a turn."""
        for message in map(_trimmed, chat_messages(list(items))):
            if message["role"] == "assistant":
                if before := self.open_turn():  # it may be only the first piece of this reply
                    before.facts = replace(before.facts, lacks=("content",))
                turn = Turn(self.history, len(self.history), self.line, facts or Facts(), message)
                self.turns.append(turn)
                self._note_calls(turn)
            for one in self._as_results(message) or [message]:
                self._append(one)

    def _as_results(self, message: Json) -> list[Json]:
        """If this answers a call in the last turn's text, that turn gets the call."""
        turn = self.open_turn() if message["role"] == "user" else None
        if not turn or turn.message.get("tool_calls"):
            return []
        results = results_in_text(text_of(message.get("content")))
        if not results or not (calls := calls_in_text(text_of(turn.message.get("content")))):
            return []
        turn.message["tool_calls"] = [
            call | {"id": f"text_{len(self.turns)}_{index}"} for index, call in enumerate(calls)
        ]
        self.notes = tuple(dict.fromkeys((*self.notes, _CALLS_IN_TEXT)))
        return results

    def extend(self, turn: Turn, item: Any) -> None:
        """More of a reply that the log writes in pieces."""
        whole = _trimmed(assistant_message([turn.message, item]))
        turn.message.update(whole)
        self._note_calls(turn)

    def open_turn(self) -> Turn | None:
        """The last turn, if nothing has followed its reply."""
        is_open = self.turns and self.history and self.history[-1] is self.turns[-1].message
        return self.turns[-1] if is_open else None

    def interrupt(self) -> None:
        """The user stopped the model. What it had written is no turn, unless it made a call."""
        if (turn := self.open_turn()) and not turn.message.get("tool_calls"):
            self.turns.pop()

    def add_error(self, message: Any, status: Any = None, facts: Facts | None = None) -> None:
        """A request that got an error, perhaps after the start of a reply."""
        if status is None and (found := _STATUS.search(str(message))):
            status = int(found[1])
        position = len(self.history)
        while position and self.history[position - 1]["role"] == "assistant":
            position -= 1
        error = {"status": status, "message": message or "error"}
        self.turns.append(Turn(self.history, position, self.line, facts or Facts(), error=error))

    def restart(self, history: list[Json]) -> None:
        """Later turns continue these messages, as after a compaction or on another branch."""
        self.history = list(history)

    def _note_calls(self, turn: Turn) -> None:
        for call in objects(turn.message.get("tool_calls")):
            self._callers[str(call.get("id"))] = turn

    def _append(self, message: Json) -> None:
        if message["role"] == "tool" and self.turns:
            call_id = message.get("tool_call_id")
            turn = self.turns[-1]
            if call_id is not None:
                turn = self._callers.get(str(call_id), turn)
            elif call := objects(turn.message.get("tool_calls"))[len(turn.results) :]:
                message = message | present(tool_call_id=call[0].get("id"))
            turn.results.append(message)
            if calls := objects(turn.message.get("tool_calls")):
                turn.message["tool_calls"] = [_unprinted(one, message) for one in calls]
        self.history.append(message)

    def entries(self, line: int, kind: str) -> Iterator[TurnEntry]:
        """Each is identified by a digest of its history, so that no turn encodes all of it."""
        digests: dict[int, list[bytes]] = {}
        for number, turn in enumerate(self.turns[self.known_turns :], start=self.known_turns + 1):
            if id(turn.history) not in digests:
                digests[id(turn.history)] = prefix_digests(turn.history)
            before = digests[id(turn.history)][turn.position].hex()
            # A session that is resumed or forked repeats earlier responses under its own id.
            name = turn.facts.response_id or [self.id, number]
            text = _encode([name, before, turn.error or turn.message])
            yield TurnEntry(turn.line or line, kind, self._record(turn, number), text)

    def _record(self, turn: Turn, number: int) -> Json:
        facts = turn.facts
        request = self.request | facts.request | {"messages": turn.history[: turn.position]}
        lacks = ["id", "exact_request", "exact_response", "sampling", *facts.lacks]
        lacks += [key for key in ("tools", "stream") if request.get(key) is None]
        if facts.raw_output is None and not turn.message.keys() & {
            "reasoning",
            "reasoning_content",
        }:
            lacks.append("reasoning")
        own_id = self.last_turn_id if number == len(self.turns) else None
        model = facts.model if isinstance(facts.model, str) else None
        record = present(
            id=own_id or f"{self.id}#{number}",
            conversation_id=self.id,
            timestamp=_time(facts.timestamp),
            deployment=self.deployment | present(model=model),
            request=request,
            raw_output=facts.raw_output,
            error=turn.error,
            expected=facts.expected,
            tool_results=results_after([turn.message, *turn.results], 0) or None,
            reward=float(self.reward) if isinstance(self.reward, int | float) else None,
            capture=present(lacks=lacks, notes=list(self.notes) or None),
        )
        if not facts.is_parsed:
            prompt, used = facts.tokens
            record["capture"] |= present(prompt_tokens=prompt, completion_tokens=used)
        elif _lost_its_calls(turn):
            record["capture"]["notes"] = [*self.notes, _NO_CALLS]
            del record["tool_results"]
        elif not turn.error:
            finish = _FINISH_REASONS.get(str(facts.finish_reason), facts.finish_reason)
            record["response"] = completion(
                turn.message, finish, facts.tokens, id=facts.response_id
            )
        return record


def _unprinted(call: Json, result: Json) -> Json:
    """Arguments that ran, and are logged as Python prints a dict, were valid when they came."""
    text = call["function"].get("arguments")
    is_printed = isinstance(text, str) and text.startswith("{'")
    if is_printed and call.get("id") == result.get("tool_call_id"):
        with suppress(LiteralError):
            if results_after([result], -1)[0]["ok"]:
                arguments = as_json(read_value(text, 0, PYTHON)[0])
                return call | {"function": call["function"] | {"arguments": arguments}}
    return call


def _lost_its_calls(turn: Turn) -> bool:
    """With text, the calls may be in the text."""
    has_output = turn.message.get("tool_calls") or text_of(turn.message.get("content")).strip()
    return bool(turn.results and not has_output and not turn.error and not turn.facts.raw_output)


def marked(name: Any, conversation: Conversation) -> str:
    """Many runs may share a name. Its start tells this one from the others, even as it grows."""
    start = conversation.history[: conversation.turns[0].position + 1] if conversation.turns else []
    return f"{name}-{prefix_digests(start)[-1].hex()[:6]}"


def prefix_digests(messages: list[Json]) -> list[bytes]:
    """One for each start of the list, from the empty one to the whole."""
    digests = [b""]
    for message in messages:
        digests.append(xxh3_128_digest(digests[-1] + _encode(message)))
    return digests


def total(usage: Json, *keys: str) -> int | None:
    """The sum of some token counts. Many logs count the cached part of a prompt apart."""
    return sum(usage[key] for key in keys if isinstance(usage.get(key), int)) or None


def response_facts(response: Json, timestamp: Any = None) -> Facts:
    """From a chat completion that an agent stored beside its message."""
    choice = next(iter(objects(response.get("choices"))), response)
    usage = response["usage"] if isinstance(response.get("usage"), dict) else {}
    return Facts(
        model=response.get("model"),
        timestamp=timestamp,
        finish_reason=choice.get("finish_reason") or response.get("stop_reason"),
        tokens=(
            total(usage, "prompt_tokens") or total(usage, "input_tokens"),
            total(usage, "completion_tokens") or total(usage, "output_tokens"),
        ),
    )


def _trimmed(message: Json) -> Json:
    kept = {k: v for k, v in message.items() if k in _MESSAGE_KEYS and v is not None}
    if too_deep(kept, _MAX_NESTING):
        raise BadRecord(f"a message is nested more than {_MAX_NESTING} deep, which no real one is")
    if kept["role"] == "tool" and isinstance(kept.get("content"), list):
        kept["content"] = text_of(kept["content"])
    return kept


def _time(value: Any) -> Any:
    """A time that cannot be read does not cost the turn."""
    try:
        return value if to_time(value) else None
    except BadRecord:
        return None
