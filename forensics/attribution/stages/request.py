"""The request: its schemas are valid, its history is well formed, and what it demands is possible."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from forensics.attribution.results import Defect, StageResult
from forensics.domain.changed_copy import replace
from forensics.domain.earlier_turns import Task
from forensics.domain.exchange import Request
from forensics.domain.json_values import decoded_or, value_at
from forensics.domain.messages import text_of
from forensics.domain.quotes import as_json, code, quote
from forensics.domain.wordings import any_of
from forensics.formats.json_calls import is_cut_json
from forensics.schemas.expected import names_of
from forensics.schemas.tools import Tool, Toolset
from forensics.schemas.walk import TO_A_DEFINITION, subschemas
from forensics.trace.trace import Trace

# What an error says if it is about a defect that we found ourselves.
_ABOUT_A_SCHEMA = any_of(r"schema|param|grammar|propert|required|\btype")
_ABOUT_A_REFERENCE = any_of(r"\bref|pointer|defs|definition|resolv")
_ABOUT_MESSAGES = any_of(r"\btool|role|function|order|\bids?\b")
_ABOUT_JSON = any_of(
    r"json|expecting|mapping|items|arguments|extra data|unterminated|EOF|unexpected end"
)
_ABOUT_THE_CHOICE = any_of(r"tool")
_ABOUT_THE_END = any_of(r"\blast\b|prefill|at the end")
# What JavaScript and Python print for an object that has no text.
_HANDLE = re.compile(r"(?:\[object \w+\],?)+|undefined|<[^<>]*\bobject\b[^<>]* at 0x\w+>")
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_CALL_IN_TEXT = re.compile(r"""\{\s*["']\w+["']\s*:|\w\((?:\w+ ?=|\))|</\w+>|```""")
_PLAIN_HISTORY = Task(None)
_FAILS = ("unexplained_error",)


def check(trace: Trace) -> StageResult:
    defects = list(tool_defects(trace.tools)) if trace.tools else []
    if not trace.has_request:
        return StageResult(tuple(defects), needs="The log does not have the whole request.")
    defects += _demands(trace)
    if not _is_plain_history(trace.request):
        defects += (
            _as_logged(one) if trace.is_from_a_trajectory else one for one in _history(trace)
        )
    lacks_tools = "tools" in trace.capture.lacks and not trace.tools
    return StageResult(
        tuple(defects), needs="The log does not have the tools." if lacks_tools else None
    )


def _as_logged(defect: Defect) -> Defect:
    """The order of a trajectory's messages may be the log's alone, unless the server objects."""
    if defect.kind not in ("orphan_result", "unanswered_call", "ends_with_assistant"):
        return defect
    return replace(defect, weight="doubt", seen=False, suggests=(), allows=_FAILS)


@lru_cache(maxsize=128)
def tool_defects(tools: Toolset) -> tuple[Defect, ...]:
    defects = []
    for name, tool in tools.tools.items():
        if problem := tool.checker.problem:
            evidence = (f"In `tools[{tools.places[name]}]`, {code(name)}: {problem}.",)
            defects.append(
                Defect(
                    "invalid_schema",
                    evidence,
                    "fault" if tool.checker.unusable else "usual",
                    subject=name,
                    topic=_ABOUT_A_SCHEMA,
                    suggests=_FAILS,
                )
            )
        elif defect := _in_valid_schema(tool):
            defects.append(defect)
    for name in dict.fromkeys(tools.repeated):
        evidence = (f"The request offers more than one tool named {code(name)}.",)
        defects.append(Defect("duplicate_tool", evidence, subject=name, suggests=_FAILS))
    return tuple(defects)


@lru_cache(maxsize=4096)
def _in_valid_schema(tool: Tool) -> Defect | None:
    if pointer := _dangling_reference(tool.schema):
        return Defect(
            "dangling_reference",
            (f"The schema of {code(tool.name)} refers to {code(pointer)}, which it lacks.",),
            subject=tool.name,
            topic=_ABOUT_A_REFERENCE,
            suggests=_FAILS,
        )
    if key := _required_and_undeclared(tool.schema):
        return Defect(
            "undeclared_required",
            (f"The schema of {code(tool.name)} requires {code(key)}, and does not declare it.",),
            "usual",
            subject=tool.name,
            topic=re.compile(rf"\b{re.escape(key)}\b"),
        )
    return None


def _dangling_reference(schema: Any) -> str | None:
    for _, part in subschemas(schema):
        pointer = part.get("$ref")
        is_plain = isinstance(pointer, str) and "%" not in pointer and "~" not in pointer
        if is_plain and (found := TO_A_DEFINITION.fullmatch(str(pointer))):
            if value_at(schema, found.groups()) is None and "$id" not in as_json(schema):
                return pointer
    return None


def _required_and_undeclared(schema: Any) -> str | None:
    for _, part in subschemas(schema):
        if isinstance(part.get("properties"), dict) and isinstance(part.get("required"), list):
            if missing := [key for key in part["required"] if key not in part["properties"]]:
                return str(missing[0])
    return None


def _demands(trace: Trace) -> Iterator[Defect]:
    request, window = trace.request, trace.deployment.max_model_len
    if window and request.max_tokens and request.max_tokens >= window:
        evidence = f"`max_tokens` is {request.max_tokens:,}, and the context has {window:,} tokens."
        # Some servers lower it in silence.
        yield Defect("too_long", (evidence,), "usual", suggests=(*_FAILS, "unanswered"))
    if "tools" in trace.capture.lacks:
        return
    if request.forced and not (
        request.tools
        and trace.is_offered(request.named_tool or next(iter(trace.schemas or ()), None))
    ):
        named = f"names {trace.named(request.named_tool)}, which is not among `tools`"
        evidence = (
            "`tool_choice`"
            f" {named if request.tools else 'demands a call, and the request offers no tool'}."
        )
        yield Defect(
            "impossible_choice",
            (evidence,),
            topic=_ABOUT_THE_CHOICE,
            causes=("missing", "disobeyed"),
            suggests=_FAILS,
        )
    for call in (trace.exchange.expected or {}).get("calls", ()):
        names = names_of(call)
        if request.tool_choice == "none":
            evidence = "`tool_choice` is `none`, which forbids any call."
            yield Defect("calls_forbidden", (evidence,), causes=("missing",))
        elif request.tools is None or not any(map(trace.is_offered, names)):
            evidence = f"The request does not offer {quote(names[0])}."
            yield Defect(
                "tool_not_offered",
                (evidence,),
                subject=names[0],
                causes=("missing", "other_tool"),
                suggests=("unknown_tool", "malformed"),
            )
        elif request.allowed_tools is not None and not set(names) & set(request.allowed_tools):
            evidence = f"`tool_choice` does not allow {trace.named(names[0])}."
            yield Defect("calls_forbidden", (evidence,), causes=("missing", "other_tool"))


def _is_plain_history(request: Request) -> bool:
    """Most histories are so regular that their calls need not be read: see `_history` for the rules."""
    waiting: list[object] = []
    try:
        for message in _PLAIN_HISTORY.resume(request)[0]:
            if (role := message["role"]) == "tool":
                if message["tool_call_id"] != waiting.pop(0) or _HANDLE.match(message["content"]):
                    return False
            elif waiting or role == "function" or "function_call" in message:
                return False
            for entry in message.get("tool_calls") or ():
                waiting.append(entry["id"])
                _OBJECT(entry["function"]["arguments"])
    except (LookupError, TypeError, ValueError, RecursionError):
        return False
    if waiting or request.messages[-1]["role"] == "assistant":
        return False
    _PLAIN_HISTORY.finish(request, None)
    return True


def _history(trace: Trace) -> Iterator[Defect]:
    """Each call has one result, right after it, and its arguments are a JSON object."""
    waiting: list[str | None] = []
    made: set[str | None] = set()
    for index, (message, calls) in enumerate(zip(trace.request.messages, trace.turns, strict=True)):
        if message.get("role") in ("tool", "function"):
            content = message.get("content")
            if isinstance(content, str) and (handle := _HANDLE.fullmatch(content)):
                evidence = (
                    f"The tool result in `messages[{index}]` is {quote(handle[0])}: an object that"
                    " was not written as JSON."
                )
                yield Defect("facts_missing", (evidence,), suggests=("after_result", "invented"))
            answers = message.get("tool_call_id")
            if isinstance(answers, str) and answers in waiting:
                waiting.remove(answers)
            elif waiting and (not isinstance(answers, str) or None in waiting):
                waiting.pop(0)  # some clients give their calls no ids
            elif not _follows_a_call_in_text(trace, index):
                fault = (
                    "it is not right after its call"
                    if isinstance(answers, str) and answers in made
                    else "no earlier message makes its call"
                )
                evidence = f"`messages[{index}]` is a tool result, and {fault}."
                yield Defect(
                    "orphan_result",
                    (evidence,),
                    topic=_ABOUT_MESSAGES,
                    suggests=(*_FAILS, "repeat", "misses_last_result"),
                )
            continue
        if waiting:
            yield _unanswered(index)
            waiting = []
        if calls:
            waiting = [call.id for call in calls]
            made.update(waiting)
    if waiting:
        yield _unanswered(len(trace.turns))
    elif trace.last_role == "assistant" and not trace.request.body.get("continue_final_message"):
        evidence = (
            "The request ends with a message of the assistant, so the model has nothing to answer."
        )
        yield Defect(
            "ends_with_assistant",
            (evidence,),
            "doubt",
            topic=_ABOUT_THE_END,
            suggests=(*_FAILS, "no_call"),
        )
    # A client that encodes arguments again does so to all. Otherwise it kept what it was sent.
    texts = [call for call in trace.earlier_calls if isinstance(call.arguments, str)]
    are_all_text = len(texts) == len(trace.earlier_calls)
    for call in texts:
        is_cut = not call.readable and call.arguments and is_cut_json(call.arguments)
        is_twice = call.readable and isinstance(decoded_or(call.arguments), dict)
        fault = "are encoded twice" if is_twice else "are not a JSON object"
        fault = "break off" if is_cut else fault
        evidence = (
            f"The arguments of the request's earlier call to {trace.named(call.name)} {fault}:"
            f" {quote(as_json(call.arguments) if is_twice else call.arguments)}."
        )
        yield Defect(
            "cut_arguments" if is_cut else "broken_arguments",
            (evidence,),
            topic=_ABOUT_JSON,
            causes=("quoted_arguments",) if is_twice and are_all_text else (),
            suggests=_FAILS,
        )


def _follows_a_call_in_text(trace: Trace, index: int) -> bool:
    """Some logs, and some applications, keep a call in the history as the model wrote it."""
    earlier = (one for one in reversed(trace.request.messages[:index]) if one.get("role") != "tool")
    reply = next(earlier, {})
    text = text_of(reply.get("content")) if reply.get("role") == "assistant" else ""
    return not reply.get("tool_calls") and bool(_CALL_IN_TEXT.search(text))


def _unanswered(index: int) -> Defect:
    evidence = f"A call before `messages[{index}]` has no result right after it."
    return Defect(
        "unanswered_call",
        (evidence,),
        topic=_ABOUT_MESSAGES,
        suggests=(*_FAILS, "repeat", "invented"),
    )
