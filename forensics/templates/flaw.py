"""A flaw of a prompt. It is a cause only where the output shows its damage."""

from dataclasses import dataclass
from typing import Literal

FlawKind = Literal[
    "tools_not_rendered",
    "tools_partly_rendered",
    "results_dropped",
    "calls_dropped",
    "message_dropped",
    "arguments_encoded_twice",
    "arguments_as_repr",
    "doubled_braces",
    "repr_in_prompt",
    "no_generation_prompt",
    "thinking_left_open",
    "thinking_stripped",
    "doubled_bos",
]


@dataclass(frozen=True, slots=True)
class Flaw:
    kind: FlawKind
    sentence: str
    span: tuple[int, int] | None = None  # in the prompt
    subjects: tuple[str, ...] = ()  # the tools, results or stray text that it is about
