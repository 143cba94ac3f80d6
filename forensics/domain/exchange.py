"""One request and what came of it."""

import re
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct

from forensics.domain.json_values import encoded, same
from forensics.domain.lazy import lazy

Json = dict[str, Any]

# The value of `tool_parser` or `reasoning_parser` when none is configured. `None` means unknown.
NO_PARSER = "none"


@dataclass(frozen=True)
class Deployment:
    """How a model was served. A field is `None` where the log does not say."""

    name: str | None = None
    model: str | None = None
    engine: str | None = None
    engine_version: str | None = None
    tool_parser: str | None = None
    reasoning_parser: str | None = None
    chat_template: str | None = None
    reference_template: str | None = None
    generation_config: Json | None = None
    special_tokens: Json | None = None
    structured_output_backend: str | None = None
    tool_strict_level: str | None = None
    speculative: str | None = None
    quantization: str | None = None
    max_model_len: int | None = None

    @lazy
    def label(self) -> str:
        """The name, or one made from the other fields. A case adds what makes it unique."""
        if self.name:
            return self.name
        engine = " ".join(filter(None, (self.engine, self.engine_version)))
        parser = "no parser" if self.tool_parser == NO_PARSER else self.tool_parser
        return " / ".join(filter(None, (self.model, engine, parser))) or "unknown deployment"

    @lazy
    def server(self) -> str:
        """The engine's name in one spelling: `vllm`, `sglang`, `ollama`, `llamacpp`..."""
        name = re.sub(r"[^a-z]", "", (self.engine or "").lower())
        return "llamacpp" if name == "llamaserver" else name

    @lazy
    def release(self) -> tuple[int, int] | None:
        """The first two numbers of the engine's version."""
        found = re.match(r"v?(\d{1,6})\.(\d{1,6})", self.engine_version or "")
        return (int(found[1]), int(found[2])) if found else None


class Request(Struct, frozen=True, dict=True):
    """A chat-completions request. `body` is all of it; the rest is read from there."""

    body: Json = {}
    messages: list[Json] = []
    tools: list[Any] | None = None
    tool_choice: str = "auto"  # auto, none, required or named
    named_tool: str | None = None
    allowed_tools: tuple[str, ...] | None = None  # if `tool_choice` narrows the offer
    stream: bool | None = None
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()

    @property
    def forced(self) -> bool:
        return self.tool_choice in ("required", "named")

    @lazy
    def tools_json(self) -> bytes:
        """By which a list of tools is recognised, so that it is prepared and stored once."""
        return encoded(self.tools)

    @lazy
    def progress(self) -> dict[object, tuple[int, Any]]:
        """Shared with the other turns of its conversation: see `earlier_turns`."""
        return {}


@dataclass(frozen=True, slots=True)
class Call:
    """A call with its arguments decoded. If they are not `readable`, they stay as text."""

    name: str
    arguments: Any
    readable: bool = True
    id: str | None = None

    def equals(self, other: "Call") -> bool:
        """The same tool and arguments, whatever the ids."""
        return self.name == other.name and same(self.arguments, other.arguments)


# A field of a call that does not have the type which the API promises.
BadField = Literal["id", "index", "type", "arguments", "function_call"]


class Response(Struct, frozen=True):
    """One choice of what the client got."""

    content: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    finish_reason: str | None = None
    stop_reason: str | int | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None
    bad_fields: tuple[BadField, ...] = ()


class ServerError(Struct, frozen=True):
    status: int | None
    message: str
    fits_no_parser: bool = False  # a 400 with no logged reason, from a vLLM without a tool parser


class ToolResult(Struct, frozen=True):
    call_id: str | None
    ok: bool
    error: str = ""
    guessed: bool = False  # only the wording of the result says that it is an error


class Irregular(StrEnum):
    """What can be wrong with a stream. Case files store these values, so they never change."""

    NOT_JSON = "an event is not JSON"
    NO_DONE = "it does not end with [DONE]"
    NO_FINISH_REASON = "it has no finish reason"
    NO_INDEX = "a call's delta has no index"
    NO_ID = "a call has no id"
    NO_TYPE = "a call has no type"
    SHARED_INDEX = "two calls share one index"
    NAME_TWICE = "a call's name is sent twice"


class Overflow(Struct, frozen=True):
    """The server's own warning that a request did not fit its context. All counts are tokens."""

    context: int | None = None
    default: int | None = None  # the server's context, where a request or a model can set another
    needed: int | None = None  # by the prompt
    kept: int | None = None
    by_output: bool = False  # the prompt fitted, and the output ran into the end


class Capture(Struct, frozen=True):
    """What the logging itself did to the evidence."""

    cut: tuple[str, ...] = ()  # fields that the logger shortened
    lacks: tuple[str, ...] = ()  # parts that this kind of log never holds: tools, reasoning...
    notes: tuple[str, ...] = ()  # joins and recoveries that are inferred
    irregular: tuple[str, ...] = ()  # values of `Irregular`
    aliases: tuple[str, ...] = ()  # ids under which other logs may know the exchange
    parser_error: str | None = None  # a traceback of the server's parser
    overflow: Overflow | None = None
    unanswered: bool = False  # the server logged the request and no output
    with_special_tokens: str | None = None  # the token ids, decoded with nothing left out
    prompt_rendered_now: bool = False  # `prompt` comes from a live server, not from the log
    prompt_tokens: int | None = None  # counts, where the log has them and no response
    completion_tokens: int | None = None


class Exchange(Struct, frozen=True):
    id: str | None = None
    timestamp: datetime | None = None
    conversation_id: str | None = None
    deployment: Deployment = Deployment()
    request: Request = Request()
    prompt: str | None = None
    raw_output: str | None = None
    raw_chunks: tuple[str, ...] | None = None
    raw_finish_reason: str | None = None
    response: Response | None = None
    other_choices: tuple[Response, ...] = ()
    error: ServerError | None = None
    expected: Json | None = None
    tool_results: tuple[ToolResult, ...] = ()
    capture: Capture = Capture()
    unread: tuple[str, ...] = ()  # what the record has and we had to leave out, for the user
