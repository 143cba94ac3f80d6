"""Questions put to a template once: which format it teaches, and what it loses."""

from functools import lru_cache
from typing import Any

from msgspec import Struct

from forensics.domain.exchange import Call, Deployment, Json, Request
from forensics.domain.json_values import same
from forensics.domain.quotes import as_json
from forensics.formats.catalogue import FORMATS, Format
from forensics.formats.identify import format_taught
from forensics.schemas.tools import toolset
from forensics.templates import sandbox
from forensics.templates.audit import audit
from forensics.templates.flaw import Flaw
from forensics.templates.render import render, template_variables

_THINKING_OPENERS = tuple({format.thinking[0] for format in FORMATS})
_SCHEMA = {
    "type": "object",
    "properties": {
        "harbour": {"type": "string", "description": "Name of the harbour."},
        "berths": {"type": "integer"},
    },
    "required": ["harbour"],
}
TOOL = {
    "type": "function",
    "function": {
        "name": "reserve_mooring",
        "description": "Reserve a place for a boat.",
        "parameters": _SCHEMA,
    },
}
# Nine letters and digits: the only ids that Mistral's templates take.
FIRST = Call("reserve_mooring", {"harbour": "Vardholm", "berths": 2}, id="probe0001")
SECOND = Call("reserve_mooring", {"harbour": "Kelsmouth", "berths": 3}, id="probe0002")
RESULT = "Pontoon Quillon, code 48213"
ASKED = {"role": "user", "content": "Please find my two boats somewhere to stay overnight."}


def calling(*calls: Call, content: str | None = "") -> Json:
    entries = [
        {
            "id": c.id,
            "type": "function",
            "function": {"name": c.name, "arguments": as_json(c.arguments)},
        }
        for c in calls
    ]
    return {"role": "assistant", "content": content, "tool_calls": entries}


def answering(call: Call, content: Any) -> Json:
    return {"role": "tool", "tool_call_id": call.id, "name": call.name, "content": content}


def conversation(*messages: Json, tools: list[Any] | None = None) -> Request:
    return Request(messages=[ASKED, *messages], tools=tools or [TOOL])


PARALLEL = conversation(
    calling(FIRST, SECOND), answering(FIRST, RESULT), answering(SECOND, "Jetty Marlow")
)


class Probe(Struct, frozen=True):
    teaches: Format | None
    readable_as: tuple[Format, ...]  # formats in which a rendered call reads back equal
    flaws: tuple[Flaw, ...]
    error: str | None
    opens_thinking: bool
    keeps_parallel_calls: bool


def probe(template: str, deployment: Deployment) -> Probe:
    return _probe(template, deployment.engine, deployment.engine_version)


@lru_cache(maxsize=256)
def _probe(template: str, engine: str | None, version: str | None) -> Probe:
    deployment = Deployment(engine=engine, engine_version=version)
    first_turn = render(template, conversation(), deployment)
    answered = after_a_call()
    second_turn = render(template, answered, deployment)
    with_call = second_turn.text or ""
    if FIRST.arguments["harbour"] not in with_call:
        with_call = _coaxed(template)
    readable, teaches = _read_back(with_call), taught_by(first_turn.text or "", with_call)
    flaws = () if second_turn.text is None else audit(answered, second_turn.text, toolset([TOOL]))
    flaws = tuple(flaw for flaw in flaws if not flaw.is_usual or flaw.kind == "doubled_bos")
    opens = opens_thinking(first_turn.text or "")
    keeps_both = SECOND.arguments["harbour"] in (render(template, PARALLEL, deployment).text or "")
    return Probe(teaches, readable, flaws, first_turn.error or second_turn.error, opens, keeps_both)


def after_a_call(tools: list[Any] | None = None) -> Request:
    return conversation(calling(FIRST), answering(FIRST, RESULT), tools=tools)


def taught_by(first_turn: str, with_call: str) -> Format | None:
    """The format of two prompts: one with the probe's tool, and one with its first call too."""
    return _best(_read_back(with_call), format_taught(first_turn) or format_taught(with_call))


def _best(readable: tuple[Format, ...], told: Format | None) -> Format | None:
    """The format that the prompt describes, unless the call that it prints needs other parsers."""
    printed = next(iter(readable), None)
    if printed is None or told is None or told not in readable:
        return printed or told
    if told.parsers("vllm")[:1] == printed.parsers("vllm")[:1]:
        return told
    recommended = [
        (engine, name) for engine in ("vllm", "sglang") for name in told.parsers(engine)[:1]
    ]
    return told if all(name in printed.parsers(engine) for engine, name in recommended) else printed


def opens_thinking(prompt: str) -> bool:
    return prompt[-40:].rstrip().endswith(_THINKING_OPENERS)


def _coaxed(template: str) -> str:
    """A call from a template that prints one only with null content or arguments as text."""
    for content in (None, ""):
        request = conversation(calling(FIRST, content=content), answering(FIRST, RESULT))
        decoded = template_variables(template, request, Deployment())
        for variables in (decoded, decoded | {"messages": request.messages}):
            text = sandbox.run(template, variables).text
            if text and FIRST.arguments["harbour"] in text:
                return text
    return ""


@lru_cache(maxsize=1)
def _read_back(prompt: str) -> tuple[Format, ...]:
    """The formats that read the probe's call and account for most of its markup."""
    text = prompt.partition(ASKED["content"])[2]
    widths = {format: width for format in FORMATS if (width := _width_of_call(text, format))}
    widest = max(widths.values(), default=0)
    best = (format for format, width in widths.items() if width == widest)
    # Among formats that differ in white space alone, the one that matches it comes first.
    return tuple(sorted(best, key=lambda format: format.syntax.write([FIRST]) not in text))


def _width_of_call(text: str, format: Format) -> int:
    for attempt in format.syntax.scan(text, 0, {FIRST.name: _SCHEMA}):
        sound = all(defect.kind == "call_id" for defect in attempt.defects)
        named = attempt.name in (FIRST.name, FIRST.id)
        if sound and named and same(attempt.arguments, FIRST.arguments):
            return attempt.end - attempt.start
    return 0
