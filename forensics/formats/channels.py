"""Channels: Harmony, where thinking, answers and calls are all messages with a header."""

import re
from dataclasses import dataclass

from forensics.domain.exchange import Call
from forensics.domain.quotes import as_json
from forensics.formats.attempt import Attempt, Schemas, Span, broken, cut_off
from forensics.formats.json_calls import read_json, with_arguments
from forensics.formats.syntax import Syntax, close, skip_space

_MESSAGE = "<|message|>"
_HEADER = re.compile(
    r"to=(?P<to>[^\s<]*)(?P<rest>(?:(?!<\|(?:message|end|start)\|>).){0,200})", re.S
)
_CHANNEL = re.compile(r"<\|channel\|>(\w+)((?:(?!<\|message\|>).){0,200})<\|message\|>", re.S)
_END = re.compile(r"<\|(?:end|call|return|start)\|>|\Z")


@dataclass(frozen=True, kw_only=True)
class Channels(Syntax):
    @property
    def call_opener(self) -> str:
        return r"(?:<\|start\|>assistant|<\|channel\|>\w+|\A)\s*+to="

    @property
    def call_markers(self) -> tuple[str, ...]:
        return ("<|channel|>", "<|constrain|>", _MESSAGE, "<|call|>", "<|start|>", "<|end|>")

    @property
    def signature(self) -> str:
        return r"namespace functions \{|to=functions\.\S+\s*<\|(?:channel|constrain)\|>"

    @property
    def signature_starts(self) -> tuple[str, ...]:
        return "namespace functions {", "to=functions."

    def write_call(self, call: Call, index: int) -> str:
        start = "<|start|>assistant" if index else ""
        header = f"<|channel|>commentary to=functions.{call.name} <|constrain|>json"
        return f"{start}{header}{_MESSAGE}{as_json(call.arguments)}<|call|>"

    def read_call(self, text: str, start: int, schemas: Schemas) -> list[Attempt]:
        header = _HEADER.search(text, start)
        assert header
        name = header["to"].removeprefix("functions.")
        if not text.startswith(_MESSAGE, header.end()):
            return [cut_off(text, None, start)] if header.end() == len(text) else []
        body = skip_space(text, header.end() + len(_MESSAGE))
        value, end, defect = read_json(text, body, "<|call|>")
        if name == header["to"] and name not in (schemas or ()) and defect:
            return []  # a built-in tool such as `python`, which takes no JSON
        attempt = (
            broken(name, start, end, defect) if defect else with_arguments(name, value, start, end)
        )
        if text.count("<|channel|>", start, header.end()) > 1:
            attempt = attempt.flawed("syntax", *header.span("rest"), "the header has two channels")
        # `<|call|>` ends the turn, so most logs do not hold it.
        after = skip_space(text, end)
        if defect or after == len(text) or text.startswith(("<|end|>", "<|start|>"), after):
            return [attempt]
        return [close(text, attempt, "<|call|>")]


def channel_bodies(text: str) -> tuple[list[Span], list[Span]]:
    """The messages that are addressed to no tool: the thinking, and the answers."""
    thinking: list[Span] = []
    answers: list[Span] = []
    position = 0
    while header := _CHANNEL.search(text, position):
        end = _END.search(text, header.end())
        assert end
        if "to=" not in text[position : header.end()]:
            (thinking if header[1] == "analysis" else answers).append((header.end(), end.start()))
        position = end.start()
    return thinking, answers
