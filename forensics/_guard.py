"""`guard`: one response in, one piece of advice out. It has no loop and no client."""

import json
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any

from forensics.attribution.guard_actions import Action, Objection, objections
from forensics.attribution.judge import examine
from forensics.domain.changed_copy import replace
from forensics.domain.errors import BadArgument, BadRecord
from forensics.domain.exchange import Call, Exchange, Json
from forensics.domain.messages import qualified_name, text_of
from forensics.domain.quotes import as_json, code, count
from forensics.domain.vocabulary import Cause, Outcome
from forensics.readers.apis.bodies import exchange_record
from forensics.readers.log_entry import as_object, objects, tool_call
from forensics.readers.native_record import to_exchange
from forensics.schemas.rules import Rule, checked_rules
from forensics.schemas.tools import offered_in, toolset
from forensics.trace.trace import Trace

NeedsApproval = str | Collection[str] | Callable[[str, Json], object] | None

# Starts each of our messages to the model, so that retries can be counted in a conversation.
REFUSED = "Not accepted:"
_BYSTANDER = f"{REFUSED} another call in this reply was refused. Make this one again with it."
_CLIENTS_VIEW = ("request", "response", "error", "tool_results", "capture")
_DECLARE_ARGUMENTS = (
    "properties", "patternProperties", "additionalProperties", "$ref", "allOf", "anyOf", "oneOf",
)  # fmt: skip
_FIRST_BUDGET = 1024
# Where calls are refused for different reasons, the first of these decides.
_PRECEDENCE: tuple[Action, ...] = ("stop", "raise_budget", "ask_user", "retry", "retry_tool")


@dataclass(frozen=True)
class Advice:
    """What to do next. `calls` holds only calls that passed every check."""

    action: Action
    reason: str
    outcome: Outcome = "ok"
    cause: Cause = "none"
    calls: tuple[Call, ...] = ()
    message: str | None = None  # for the model in `retry`, and for the user in `ask_user`
    messages: tuple[Json, ...] = ()  # in `retry`: what to add to the conversation
    max_tokens: int | None = None  # in `raise_budget`

    def __bool__(self) -> bool:
        """Whether the calls may run now, so that `if guard(...)` lets nothing else through."""
        return self.action == "execute"

    def __repr__(self) -> str:
        return f"<Advice {self.action}: {self.reason}>"


def guard(
    request: Any,
    response: Any,
    *,
    rules: Iterable[Rule] | Rule | None = None,
    needs_approval: NeedsApproval = None,
    tool_results: Iterable[Mapping[str, Any]] = (),
    retries: int = 0,
    max_retries: int = 2,
) -> Advice:
    """Check a response before its calls run, and say what to do.

    request, response: bodies as dicts, JSON or SDK objects; a stream as a list of its chunks.
    rules: functions `rule(name, arguments)` that return a message to refuse a call.
    needs_approval: names of tools, or a function `(name, arguments)` that says whether.
    tool_results: once the calls have run, `{"tool_call_id", "ok", "error"}` for each.
    retries: how often this turn was tried before. Our refusals in `request` are counted anyway.
    """
    own_rules = checked_rules(rules)
    body = _request_body(request)
    try:
        exchange = _exchange(body, response, tool_results)
    except BadRecord as error:
        return Advice("stop", f"It cannot be read: {error}.", "request_error", "undetermined")
    names = _own_names(body)
    if not names:
        return _advice(Trace(exchange, own_rules), needs_approval, retries, max_retries)
    # The checks know a tool as `namespace__name`, and the caller's code by its own name.
    trace = Trace(exchange, tuple(_by_own_name(rule, names) for rule in own_rules))
    if callable(needs_approval):
        needs_approval = _by_own_name(needs_approval, names)
    else:
        listed = _listed(needs_approval)
        needs_approval = [*listed, *(whole for whole, own in names.items() if own in listed)]
    advice = _advice(trace, needs_approval, retries, max_retries)
    offered = Counter(names.get(name, name) for name in trace.schemas or ())
    unique = {whole: own for whole, own in names.items() if offered[own] == 1}
    calls = (replace(call, name=unique.get(call.name, call.name)) for call in advice.calls)
    return replace(advice, calls=tuple(calls))


def _own_names(body: Any) -> dict[str, str]:
    """The own name of each tool in a namespace."""
    return {
        qualified_name(group.get("name"), name): name
        for group in objects(as_object(body).get("tools"))
        if group.get("type") == "namespace"
        for name in toolset(objects(group.get("tools"))).tools
    }


def _by_own_name(function: Callable[..., Any], names: dict[str, str]) -> Callable[..., Any]:
    @wraps(function)
    def renamed(name: str, *rest: Any) -> Any:
        return function(names.get(name, name), *rest)

    return renamed


def _advice(trace: Trace, needs_approval: NeedsApproval, retries: int, max_retries: int) -> Advice:
    exchange = trace.exchange
    spent = max(retries, _refusals_in(exchange.request.messages))
    verdict, results = examine(trace)
    found = objections(trace, results, spent > 0)
    if not found:
        return replace(
            _go_ahead(trace, needs_approval), outcome=verdict.outcome, cause=verdict.cause
        )
    first = min(found, key=lambda objection: _PRECEDENCE.index(objection.action))
    judged = first if verdict.outcome == "ok" else verdict
    advice = Advice(first.action, first.reason, judged.outcome, judged.cause, message=first.message)
    if first.action in ("stop", "ask_user"):
        return advice
    if spent >= max_retries:
        reason = f"{first.reason} No retry is left after {count(spent + 1, 'attempt')}."
        return replace(advice, action="stop", reason=reason, message=None)
    if first.action == "raise_budget":
        budget = exchange.request.max_tokens or max(trace.completion_tokens or 0, _FIRST_BUDGET)
        return replace(advice, max_tokens=2 * budget)
    if first.action == "retry_tool":
        calls = tuple(objection.call for objection in found if objection.call)
        # A call that timed out may have taken effect, so an approval does not carry over.
        action: Action = "wait_for_approval" if _held(calls, needs_approval) else "retry_tool"
        return replace(advice, action=action, calls=calls)
    return replace(advice, messages=_turn(trace, found) if first.message else ())


def _go_ahead(trace: Trace, needs_approval: NeedsApproval) -> Advice:
    calls = trace.calls
    if not calls:
        return Advice("proceed", "The reply is an answer in words.")
    if trace.exchange.tool_results:
        return Advice("proceed", "Every call succeeded. Give the results to the model.")
    if held := _held(calls, needs_approval):
        return Advice("wait_for_approval", f"{code(held.name)} needs approval.", calls=calls)
    return Advice("execute", "Every call is valid.", calls=calls)


def _held(calls: tuple[Call, ...], needs_approval: NeedsApproval) -> Call | None:
    if callable(needs_approval):
        return next((call for call in calls if needs_approval(call.name, call.arguments)), None)
    names = _listed(needs_approval)
    return next((call for call in calls if call.name in names), None)


def _listed(needs_approval: str | Collection[str] | None) -> list[str]:
    names = [needs_approval] if isinstance(needs_approval, str) else list(needs_approval or ())
    if not all(isinstance(name, str) for name in names):
        raise BadArgument("`needs_approval` takes names of tools, or one function.")
    return names


def _plain(value: Any) -> Any:
    """An SDK's object as a dict."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else value


def _request_body(request: Any) -> Any:
    body = _plain(request)
    if not isinstance(body, Mapping | str):
        raise BadArgument(
            f"`request` is a {type(request).__name__}. Give the request's body, with its"
            " `messages` and `tools`."
        )
    if isinstance(body, str):
        return body
    lists = (key for key in ("messages", "tools") if isinstance(body.get(key), list | tuple))
    return {**body, **{key: list(map(_plain, body[key])) for key in lists}}


def _exchange(request: Any, response: Any, tool_results: Iterable[Mapping[str, Any]]) -> Exchange:
    given = list(map(_plain, response)) if isinstance(response, list | tuple) else _plain(response)
    try:
        record = exchange_record(request, given, tool_results=list(tool_results))
        # Only what the client got may run, whatever else the server added to its reply.
        exchange = to_exchange({key: record[key] for key in _CLIENTS_VIEW if key in record})
    except (TypeError, AttributeError, LookupError, RecursionError):
        raise BadRecord("a field has an unexpected shape") from None
    if exchange.response is None or not exchange.response.calls:
        return exchange
    message = record["response"]["choices"][0]["message"]
    entries = objects(message.get("tool_calls")) or [message.get("function_call")]
    calls = tuple(map(_strictly, exchange.response.calls, entries))
    calls = tuple(_without_arguments(call, exchange) or call for call in calls)
    if calls == exchange.response.calls:
        return exchange
    return replace(exchange, response=replace(exchange.response, calls=calls))


def _without_arguments(call: Call, exchange: Exchange) -> Call | None:
    """An empty string means `{}`, if the tool declares no argument that could have been lost."""
    tools = offered_in(exchange.request) if call.arguments == "" else None
    schema = tools.schemas.get(call.name) if tools else None
    is_bare = isinstance(schema, dict) and not any(map(schema.get, _DECLARE_ARGUMENTS))
    return replace(call, arguments={}, readable=True) if is_bare else None


def _strictly(call: Call, entry: Json) -> Call:
    """Unreadable too, if two JSON readers could differ: a repeated key, or no finite number."""
    if "function" not in entry and "custom" in entry:  # free text
        return call
    function = entry["function"] if isinstance(entry.get("function"), dict) else entry
    text = function.get("arguments")
    try:
        written = text if isinstance(text, str) else json.dumps(text)
        is_same = _STRICT.decode(written) == call.arguments
    except (ValueError, TypeError, RecursionError):
        is_same = False
    return call if is_same else replace(call, readable=False)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return value


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("not a finite number")
    return number


_STRICT = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_float=_finite, parse_constant=_finite
)


def _refusals_in(messages: list[Json]) -> int:
    """How many replies in a row we refused at the end of this conversation."""
    refusals, is_refused = 0, False
    for message in reversed(messages):
        if message.get("role") != "assistant":
            is_refused |= text_of(message.get("content")).startswith(REFUSED)
        elif is_refused:
            refusals, is_refused = refusals + 1, False
        else:
            break
    return refusals


def _turn(trace: Trace, found: list[Objection]) -> tuple[Json, ...]:
    """The refused reply, and an answer to it that every server accepts."""
    content = trace.response.content if trace.response else ""
    if not trace.calls:
        said = {"role": "user", "content": f"{REFUSED} {found[0].message}"}
        return {"role": "assistant", "content": content.strip() or "..."}, said
    entries, answers = [], []
    for number, call in enumerate(trace.calls, start=1):
        call_id = call.id or f"call{number:05}"
        entries.append(_entry(trace, call, call_id))
        own = next((one for one in found if one.call is call or one.call is None), None)
        if own:
            answers.append(_answer(call_id, f"{REFUSED} {own.message or own.reason}"))
        elif not trace.exchange.tool_results:  # else it has run, and the caller has its result
            answers.append(_answer(call_id, _BYSTANDER))
    return {"role": "assistant", "content": content, "tool_calls": entries}, *answers


def _entry(trace: Trace, call: Call, call_id: str) -> Json:
    # A server refuses a history whose arguments are not a JSON object.
    arguments = call.arguments if call.readable and isinstance(call.arguments, dict) else {}
    customs = (as_object(tool.get("custom")) for tool in objects(trace.request.tools))
    if any(custom.get("name") == call.name for custom in customs):
        custom = {"name": call.name, "input": str(arguments.get("input") or "")}
        return {"id": call_id, "type": "custom", "custom": custom}
    return tool_call(call_id, call.name, as_json(arguments))


def _answer(call_id: str, text: str) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": text}
