"""The output: the model's calls are well formed, offered, valid, and what was expected."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from forensics.attribution.results import Defect, Kind, StageResult, Symptom, possibility
from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Call, ToolResult
from forensics.domain.json_values import Path, decoded_or, leaves
from forensics.domain.quotes import code, count, listed, quote, quote_span
from forensics.domain.verdict import Evidence
from forensics.domain.vocabulary import Outcome
from forensics.formats.attempt import Attempt
from forensics.schemas.expected import compare, names_of, unasked
from forensics.schemas.rules import first_breach
from forensics.servers.tool_errors import ABOUT_THE_TOOLS
from forensics.templates.tool_declarations import some_names
from forensics.trace.argument_spans import argument, attempt_behind, pointing, shown
from forensics.trace.constraint import answer_shape
from forensics.trace.copied_from_prompt import copied_notation, notation_of_instructions
from forensics.trace.delivered_calls import leaked_marker, match_delivery
from forensics.trace.end_tokens import end_tokens
from forensics.trace.rejected_values import is_the_tools_own
from forensics.trace.token_counts import unaccounted_tokens
from forensics.trace.trace import Trace
from forensics.trace.user_words import ASKS_FOR_JSON, ASKS_FOR_REPEATS
from forensics.trace.value_sources import occurs

_NO_NAME = re.compile(r'[{}<>"\n]')
_MAX_COMPARED = 200
_FEWEST_HIDDEN_TOKENS = 8


def check(trace: Trace) -> StageResult:
    if trace.output is None and not trace.calls:
        return StageResult(needs="The log has no output.")
    is_known = trace.has_raw or (trace.attempts and not trace.delivered)
    found = [one for one in _symptoms(trace) if one]
    return StageResult(
        symptoms=tuple(found), needs=None if is_known else "The raw output is not in the log."
    )


def _symptoms(trace: Trace) -> list[Symptom | None]:
    def first(calls: Sequence[Call]) -> Symptom | None:
        return next(faults_in(trace, calls), None)

    attempts, delivery = trace.attempts, match_delivery(trace)
    if trace.request.tool_choice == "none" and attempts and not trace.delivered:
        return [first([attempt.call for attempt in attempts])]
    if "response" in trace.capture.cut:
        # The logger's cut would pass for the parser's or the model's, so only names are checked.
        return (
            [first([replace(call, readable=False) for call in trace.calls])] if trace.calls else []
        )
    ran = [one for one in trace.exchange.tool_results if one.ok]
    if trace.is_from_a_trajectory and trace.delivered and len(ran) >= len(attempts) > 0:
        return [first(trace.calls)]  # the agent read them from a notation of its own
    if defective := next((one for one in delivery.undelivered if one.defects), None):
        before = [one.call for one in attempts if one.end <= defective.start and not one.defects]
        # Calls that were complete and wrong before a cut would be wrong with any budget.
        wrong = (one for one in faults_in(trace, before) if one.kind != "missing")
        return [
            next(wrong, None) if before and defective.has("cut") else None,
            _malformed(trace, defective),
        ]
    if not delivery.undelivered and not delivery.unexplained:
        return [(None if trace.calls else _vanished(trace)) or first(trace.calls)]
    written = [one.call for one in attempts if one.arguments is not None and one.name]
    written = written if trace.has_raw else [*(trace.delivered or ()), *written]
    return [_foreign(trace) or (first(written) if written or trace.has_raw else None)]


def signs(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    if symptom.kind == "refused" and not trace.has_request and not trace.arguments_are_confirmed:
        if symptom.call and symptom.result and is_the_tools_own(symptom.call, symptom.result.error):
            return
        yield possibility(
            "no_request",
            "Without the messages, we cannot distinguish a wrong value from a failing tool.",
        )


def faults_in(trace: Trace, calls: Sequence[Call]) -> Iterator[Symptom]:
    """What is wrong with these calls, taken by themselves. The most basic fault comes first."""
    for rule in (
        _readable,
        _offered,
        _fits_schema,
        _obeys_request,
        _as_expected,
        _needed,
        _keeps_rules,
    ):
        yield from rule(trace, calls)


def about_call(
    trace: Trace, kind: Kind, outcome: Outcome, call: Call, sentence: str, path: Path = ()
) -> Symptom:
    attempt = attempt_behind(trace, call)
    return Symptom(
        kind, "output", outcome, (pointing(trace, sentence, attempt, path),), call, attempt, path
    )


def _malformed(trace: Trace, attempt: Attempt) -> Symptom:
    defect = attempt.defects[0]
    there = quote_span(trace.text, defect.start, defect.end, 60)
    subject = f"The call to {trace.named(attempt.name)}" if attempt.name else "The call"
    sentence = f"{subject} is malformed: {defect.message}, at {there}."
    if defect.kind in ("cut", "unclosed"):
        sentence = f"{subject} is incomplete: {defect.message}, after {there}."
    evidence = (trace.at(sentence, defect.start, defect.end),)
    # A prompt that shows no call at all may be why the model uses no markers.
    is_clear = not attempt.has("unmarked", "fenced") or trace.taught is not None
    return Symptom(
        "malformed", "output", "parse_failure", evidence, attempt.call, attempt, is_clear=is_clear
    )


def _foreign(trace: Trace) -> Symptom | None:
    if not trace.writes_foreign_format or not match_delivery(trace).undelivered or not trace.format:
        return None
    attempt = match_delivery(trace).undelivered[0]
    sentence = (
        f"The call to {trace.named(attempt.name)} is written in {trace.format.title}, and the"
        f" model's own format is {trace.own_formats[0].title}."
    )
    evidence = (pointing(trace, sentence, attempt),)
    return Symptom(
        "foreign",
        "output",
        "parse_failure",
        evidence,
        None,
        attempt,
        is_clear=trace.taught is not None,
    )


def _vanished(trace: Trace) -> Symptom | None:
    """Signs of a call in a response that has neither the call nor its text."""
    response = trace.response
    if response is None or trace.has_raw or trace.hit_limit:
        return None
    visible = response.content.strip() + response.reasoning.strip()
    billed = trace.completion_tokens or 0
    is_hidden = unaccounted_tokens(trace) >= _FEWEST_HIDDEN_TOKENS and trace.request.tools
    if response.finish_reason == "tool_calls":
        sentence = "`finish_reason` is `tool_calls`, and the response has no call."
    elif is_hidden and not response.content.strip():
        sentence = (
            f"{count(billed, 'token')} were generated, and the response shows"
            f" {count(len(visible), 'character')} and no call."
        )
    elif name := _tool_of_bare_arguments(trace):
        sentence = f"`content` is only the arguments for {trace.named(name)}, and there is no call."
    else:
        return None
    return Symptom("vanished", "output", "parse_failure", (Evidence(sentence),), is_clear=False)


def _tool_of_bare_arguments(trace: Trace) -> str | None:
    """The tool whose declared arguments the answer is, if nobody asked for JSON."""
    given = decoded_or(trace.answer) if trace.answer.startswith("{") else None
    if not given or trace.last_role != "user" or trace.call_expected is False:
        return None
    asks_for_json = ASKS_FOR_JSON.search(f"{trace.instructions}\n{trace.last_asked}")
    if asks_for_json or answer_shape(trace) or trace.request.tool_choice != "auto":
        return None
    for name, schema in (trace.schemas or {}).items():
        declared = schema.get("properties") if isinstance(schema, dict) else None
        if isinstance(declared, dict) and given.keys() <= declared.keys():
            if trace.is_valid(Call(name, given)):
                return name
    return None


def _readable(trace: Trace, calls: Sequence[Call]) -> Iterator[Symptom]:
    for call in calls if "response" not in trace.capture.cut else ():
        if not trace.has_raw and (marker := leaked_marker(trace, call)):
            name = trace.named(call.name)
            outcome: Outcome = "wrong_arguments" if trace.is_offered(call.name) else "wrong_tool"
            if marker in (call.id or "") or not call.readable:
                outcome = "parse_failure"
            sentence = f"The delivered call to {name} contains the format's own {code(marker)}."
            yield about_call(trace, "markup", outcome, call, sentence)
        # Many clients take no text at all for `{}`.
        elif not call.readable and (call.arguments or not _ran(trace, call)):
            name = trace.named(call.name)
            sentence = f"The arguments delivered for {name} are not JSON: {quote(call.arguments)}."
            yield about_call(trace, "unparsable", "parse_failure", call, sentence)


def _results(trace: Trace, call: Call) -> list[ToolResult]:
    return [one for one in trace.exchange.tool_results if one.call_id in (call.id, None)]


def _ran(trace: Trace, call: Call) -> bool:
    results = _results(trace, call)
    return bool(results) and all(one.ok for one in results)


def _reached_a_tool(trace: Trace, call: Call) -> bool:
    """An agent that does not know a tool repeats its name, or speaks of its tools."""
    results = _results(trace, call)
    errors = [one.error for one in results if not one.ok]
    return bool(results) and all(
        error and call.name not in error and not ABOUT_THE_TOOLS.search(error) for error in errors
    )


def _offered(trace: Trace, calls: Sequence[Call]) -> Iterator[Symptom]:
    for call in calls:
        if trace.tools is None and _NO_NAME.search(call.name):
            sentence = f"The call names {quote(call.name)}, which cannot be a tool's name."
            yield about_call(trace, "unknown_tool", "wrong_tool", call, sentence)
        elif not call.name or not trace.is_offered(call.name):
            offered = some_names(list(trace.schemas or ()), 5) or "no tool"
            sentence = f"The call names {quote(call.name)}; the request offers {offered}."
            found = about_call(trace, "unknown_tool", "wrong_tool", call, sentence)
            if not trace.is_from_a_trajectory:
                yield found
            elif not _reached_a_tool(trace, call):  # an agent may have more than its log lists
                yield replace(found, seen=False)


def _fits_schema(trace: Trace, calls: Sequence[Call]) -> Iterator[Symptom]:
    for call in calls:
        if violations := trace.violations(call):
            attempt = attempt_behind(trace, call)
            evidence = tuple(
                pointing(trace, f"In the call to {code(call.name)}, {v.message}.", attempt, v.path)
                for v in violations[:3]
            )
            yield Symptom(
                "schema",
                "output",
                "schema_mismatch",
                evidence,
                call,
                attempt,
                violations[0].path,
                violations=violations,
            )


def _obeys_request(trace: Trace, calls: Sequence[Call]) -> Iterator[Symptom]:
    request = trace.request
    if request.tool_choice == "none" and calls:
        sentence = f"`tool_choice` is `none`, and the output calls {trace.named(calls[0].name)}."
        yield about_call(trace, "disobeyed", "unexpected_call", calls[0], sentence)
    if request.named_tool and calls and all(call.name != request.named_tool for call in calls):
        sentence = (
            f"`tool_choice` names {trace.named(request.named_tool)}, and the call is to"
            f" {trace.named(calls[0].name)}."
        )
        yield about_call(trace, "disobeyed", "wrong_tool", calls[0], sentence)
    for call in calls if request.allowed_tools is not None else ():
        if call.name not in (request.allowed_tools or ()):
            sentence = f"`tool_choice` does not allow {trace.named(call.name)}, which is called."
            yield about_call(trace, "disobeyed", "wrong_tool", call, sentence)
    if request.body.get("parallel_tool_calls") is False and len(calls) > 1:
        sentence = f"`parallel_tool_calls` is false, and there are {len(calls)} calls."
        yield about_call(trace, "disobeyed", "unexpected_call", calls[1], sentence)
    if request.forced and not calls and trace.call_expected is not False:
        sentence = "`tool_choice` demands a call, and the output makes none."
        yield Symptom("missing", "output", "missed_call", (Evidence(sentence),))


def _as_expected(trace: Trace, calls: Sequence[Call]) -> Iterator[Symptom]:
    expected = trace.exchange.expected
    if expected is None or not all(call.readable for call in calls):
        return
    comparison = compare(calls, expected, trace.schemas)
    names = tuple(name for call in comparison.missing for name in names_of(call))
    wanted = listed([trace.named(name) for name in dict.fromkeys(names)][:4])
    for index in comparison.extra:
        call = calls[index]
        name = trace.named(call.name)
        if names:
            sentence = f"The call is to {name}, where one to {wanted} was expected."
            yield replace(
                about_call(trace, "other_tool", "wrong_tool", call, sentence), tools=names
            )
        else:
            number = count(len(expected["calls"]), "call") if expected["calls"] else "no call"
            sentence = f"The call to {name} was not expected: `expected` lists {number}."
            kind: Kind = "duplicate" if any(map(call.equals, calls[:index])) else "extra"
            yield about_call(trace, kind, "unexpected_call", call, sentence)
    if names:
        sentence = f"A call to {wanted} was expected, and the output makes none."
        if calls:
            sentence = f"The output makes {count(len(calls), 'call')}, and lacks one to {wanted}."
        is_attempt = not calls and (notation_of_instructions(trace) or copied_notation(trace))
        outcome: Outcome = "parse_failure" if is_attempt else "missed_call"
        yield Symptom("missing", "output", outcome, (Evidence(sentence),), tools=names)
    for index, difference in comparison.different:
        call = calls[index]
        sentence = (
            f"In the call to {trace.named(call.name)},"
            f" {argument(trace, call.name, difference.path)} is {shown(difference.got)}; expected:"
            f" {shown(difference.due)}."
        )
        found = about_call(trace, "different", "wrong_arguments", call, sentence, difference.path)
        yield replace(found, difference=difference)
    if not calls and (lacking := unasked(expected, trace.answer)):
        sentence = f"The reply is {quote(trace.answer)}, where {lacking} was expected."
        yield Symptom("unasked", "output", "missed_call", (Evidence(sentence),))


def _keeps_rules(trace: Trace, calls: Sequence[Call]) -> Iterator[Symptom]:
    for call in calls if trace.rules else ():
        if not call.readable or not isinstance(call.arguments, dict):
            continue
        if breach := first_breach(trace.rules, call, trace.request.body):
            sentence = (
                f"The call to {trace.named(call.name)} breaks the rule {code(breach.rule)}:"
                f" {quote(breach.message, 300)}."
            )
            outcome: Outcome = "wrong_tool" if breach.wrong_tool else "wrong_arguments"
            yield replace(about_call(trace, "rule", outcome, call, sentence), breach=breach.message)


def _needed(trace: Trace, calls: Sequence[Call]) -> Iterator[Symptom]:
    """Without `expected`: copies of a call, and calls written after the turn had ended."""
    if trace.call_expected is not None or len(calls) < 2 or "response" in trace.capture.cut:
        return
    for index, call in enumerate(calls[:_MAX_COMPARED]):
        twin = next(filter(call.equals, calls[:index]), None)
        # If the raw text has both calls, a shared id is a fault of the delivery alone.
        is_copy = twin and twin.id and twin.id == call.id and not trace.has_raw
        if twin and (trace.hit_limit or is_copy or _acts_once(trace, call)):
            sentence = (
                f"The same call to {trace.named(call.name)} is made"
                f" {sum(map(call.equals, calls))} times."
            )
            yield replace(
                about_call(trace, "duplicate", "unexpected_call", call, sentence), is_clear=False
            )
    for one, later in pairwise(trace.attempts):
        between = trace.text[one.end : later.start]
        if "<" in between and any(token in between for token in end_tokens(trace)):
            sentence = (
                f"The call to {trace.named(later.name)} comes after the model had ended its turn."
            )
            evidence = (pointing(trace, sentence, later),)
            yield Symptom("extra", "output", "unexpected_call", evidence, later.call, later)


def _acts_once(trace: Trace, call: Call) -> bool:
    """A call that names something from the conversation is about that one thing. A roll of a die is not."""
    texts = (
        value for _, value in leaves(call.arguments) if isinstance(value, str) and value.strip()
    )
    is_specific = any(occurs(text, trace.conversation) for text in texts)
    return is_specific and not ASKS_FOR_REPEATS.search(trace.last_asked)
