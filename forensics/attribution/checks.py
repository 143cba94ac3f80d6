"""What is wrong with a list of calls, taken by themselves. The first check that fails counts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from forensics.attribution.delivery import leaked_marker
from forensics.attribution.facts import Facts
from forensics.attribution.grounding import conversation, invented
from forensics.attribution.locating import argument, attempt_behind, pointing, shown
from forensics.attribution.phrases import any_of
from forensics.attribution.problem import Kind, Problem
from forensics.attribution.rules import first_breach
from forensics.attribution.traces import end_tokens
from forensics.domain.exchange import Call
from forensics.domain.messages import earlier_calls
from forensics.domain.quoting import code, count, listed, quote, quote_value
from forensics.domain.values import Path, same
from forensics.domain.verdict import Evidence, Violation
from forensics.domain.words import Outcome
from forensics.schemas.expectations import compare, names_of, unasked
from forensics.schemas.validation import Undecided
from forensics.templates.audit import some_names

_ASKS_FOR_REPEATS = any_of(
    r"\b(?:twice|two|three|four|five|both|again|another|repeat|times|each|pair|[2-9])\b"
)
_ASKS_TO_RETRY = any_of(
    r"error|fail|time.?out|try again|retry|busy|queued|pending|running|in progress|\b5\d\d\b"
)
_MAX_COMPARED = 200


def check_calls(
    facts: Facts, calls: Sequence[Call], *, more_were_coming: bool = False
) -> Problem | None:
    for check in _CHECKS:
        for problem in check(facts, calls):
            if not (more_were_coming and problem.kind == "missing"):
                return problem
    return None


def _about(
    facts: Facts, kind: Kind, outcome: Outcome, call: Call, sentence: str, path: Path = ()
) -> Problem:
    attempt = attempt_behind(facts, call)
    return Problem(kind, outcome, (pointing(facts, sentence, attempt, path),), call, attempt)


def _readable(facts: Facts, calls: Sequence[Call]) -> Iterator[Problem]:
    for call in calls if "response" not in facts.capture.cut else ():
        name = facts.named(call.name)
        if not facts.has_raw and (marker := leaked_marker(facts, call)):
            outcome: Outcome = "wrong_arguments" if facts.is_offered(call.name) else "wrong_tool"
            if marker in (call.id or "") or not call.readable:
                outcome = "parse_failure"
            sentence = f"The delivered call to {name} holds the format's own {code(marker)}."
            yield _about(facts, "markup", outcome, call, sentence)
        elif not call.readable:
            sentence = f"The arguments delivered for {name} are not JSON: {quote(call.arguments)}."
            yield _about(facts, "unparsable", "parse_failure", call, sentence)


def _offered(facts: Facts, calls: Sequence[Call]) -> Iterator[Problem]:
    for call in calls:
        if not call.name or not facts.is_offered(call.name):
            offered = some_names(list(facts.schemas or ()), 5) or "no tool"
            sentence = f"The call names {quote(call.name)}; the request offers {offered}."
            yield _about(facts, "unknown_tool", "wrong_tool", call, sentence)


def violations_of(facts: Facts, call: Call) -> tuple[Violation, ...]:
    if facts.tools is None or call.name not in facts.tools or not call.readable:
        return ()
    try:
        return facts.tools.violations(call)
    except Undecided as reason:
        problem = facts.tools.tools[call.name].checker.problem
        facts.warnings.append(
            f"The call to {code(call.name)} was not validated: {problem or reason}."
        )
        return ()


def _fits_schema(facts: Facts, calls: Sequence[Call]) -> Iterator[Problem]:
    for call in calls:
        if violations := violations_of(facts, call):
            attempt = attempt_behind(facts, call)
            evidence = tuple(
                pointing(facts, f"In the call to {code(call.name)}, {v.message}.", attempt, v.path)
                for v in violations[:3]
            )
            yield Problem(
                "schema", "schema_mismatch", evidence, call, attempt, violations=violations
            )


def _obeys_request(facts: Facts, calls: Sequence[Call]) -> Iterator[Problem]:
    request = facts.request
    if request.tool_choice == "none" and calls:
        sentence = f"`tool_choice` is `none`, and the output calls {facts.named(calls[0].name)}."
        yield _about(facts, "disobeyed", "unexpected_call", calls[0], sentence)
    if request.named_tool and calls and all(call.name != request.named_tool for call in calls):
        sentence = (
            f"`tool_choice` names {facts.named(request.named_tool)}, and the call is to"
            f" {facts.named(calls[0].name)}."
        )
        yield _about(facts, "disobeyed", "wrong_tool", calls[0], sentence)
    for call in calls if request.allowed_tools is not None else ():
        if call.name not in (request.allowed_tools or ()):
            sentence = f"`tool_choice` does not allow {facts.named(call.name)}, which is called."
            yield _about(facts, "disobeyed", "wrong_tool", call, sentence)
    if request.body.get("parallel_tool_calls") is False and len(calls) > 1:
        sentence = f"`parallel_tool_calls` is false, and there are {len(calls)} calls."
        yield _about(facts, "disobeyed", "unexpected_call", calls[1], sentence)
    if request.forced and not calls and facts.due is not False:
        sentence = "`tool_choice` demands a call, and the output makes none."
        yield Problem("missing", "missed_call", (Evidence(sentence),))


def _as_expected(facts: Facts, calls: Sequence[Call]) -> Iterator[Problem]:
    expected = facts.exchange.expected
    if expected is None or not all(call.readable for call in calls):
        return
    comparison = compare(calls, expected, facts.schemas)
    due = tuple(name for call in comparison.missing for name in names_of(call))
    wanted = listed([facts.named(name) for name in dict.fromkeys(due)][:4])
    for index in comparison.extra:
        call = calls[index]
        name = facts.named(call.name)
        if due:
            sentence = f"The call is to {name}, where one to {wanted} was expected."
            yield replace(_about(facts, "other_tool", "wrong_tool", call, sentence), tools=due)
        else:
            number = count(len(expected["calls"]), "call") if expected["calls"] else "no call"
            sentence = f"The call to {name} was not due: `expected` lists {number}."
            kind: Kind = "duplicate" if any(_equal(call, one) for one in calls[:index]) else "extra"
            yield _about(facts, kind, "unexpected_call", call, sentence)
    if due:
        sentence = f"A call to {wanted} was expected, and the output makes none."
        if calls:
            sentence = f"The output makes {count(len(calls), 'call')}, and lacks one to {wanted}."
        yield Problem("missing", "missed_call", (Evidence(sentence),), tools=due)
    for index, difference in comparison.different:
        call = calls[index]
        sentence = (
            f"In the call to {facts.named(call.name)},"
            f" {argument(facts, call.name, difference.path)} is {shown(difference.got)}; expected:"
            f" {shown(difference.due)}."
        )
        problem = _about(facts, "different", "wrong_arguments", call, sentence, difference.path)
        yield replace(problem, difference=difference)
    if not calls and (lacking := unasked(expected, facts.answer)):
        sentence = f"The reply is {quote(facts.answer)}, where {lacking} was expected."
        yield Problem("unasked", "missed_call", (Evidence(sentence),))


def _keeps_rules(facts: Facts, calls: Sequence[Call]) -> Iterator[Problem]:
    for call in calls if facts.rules else ():
        if not call.readable or not isinstance(call.arguments, dict):
            continue
        if breach := first_breach(facts.rules, call, facts.request.body):
            sentence = (
                f"The call to {facts.named(call.name)} breaks the rule {code(breach.rule)}:"
                f" {quote(breach.message, 300)}."
            )
            outcome: Outcome = "wrong_tool" if breach.wrong_tool else "wrong_arguments"
            yield _about(facts, "rule", outcome, call, sentence)


def _equal(one: Call, other: Call) -> bool:
    return one.name == other.name and same(one.arguments, other.arguments)


def _needed(facts: Facts, calls: Sequence[Call]) -> Iterator[Problem]:
    """Without `expected`: copies of a call, and calls written after the turn had ended."""
    if facts.due is not None or len(calls) < 2 or "response" in facts.capture.cut:
        return
    repeats_are_wanted = not facts.hit_limit and _ASKS_FOR_REPEATS.search(facts.last_asked)
    for index, call in enumerate(calls[:_MAX_COMPARED]):
        twin = next((other for other in calls[:index] if _equal(call, other)), None)
        if twin and (not repeats_are_wanted or (twin.id and twin.id == call.id)):
            times = sum(_equal(call, other) for other in calls)
            sentence = f"The same call to {facts.named(call.name)} is made {times} times."
            yield _about(facts, "duplicate", "unexpected_call", call, sentence)
    for one, later in pairwise(facts.attempts):
        between = facts.text[one.end : later.start]
        if "<" in between and any(token in between for token in end_tokens(facts)):
            sentence = (
                f"The call to {facts.named(later.name)} comes after the model had ended its turn."
            )
            evidence = pointing(facts, sentence, later)
            yield Problem("extra", "unexpected_call", (evidence,), later.call, later)


def repeats_earlier(facts: Facts, call: Call | None) -> bool:
    return call is not None and any(
        _equal(call, one) for one in earlier_calls(facts.request.messages)
    )


def _not_forced_again(facts: Facts, calls: Sequence[Call]) -> Iterator[Problem]:
    """Without `expected`: a forced call that asks again for what a tool has just answered."""
    if not facts.request.forced or facts.due is not None or not _was_just_answered(facts):
        return
    if calls and all(repeats_earlier(facts, call) for call in calls):
        yield _repeat(facts, calls[0])


def _was_just_answered(facts: Facts) -> bool:
    last = facts.request.messages[-1] if facts.request.messages else {}
    return last.get("role") == "tool" and not _ASKS_TO_RETRY.search(str(last.get("content")))


def _repeat(facts: Facts, call: Call) -> Problem:
    name = facts.named(call.name)
    sentence = f"The model repeats its call to {name}, which was already answered."
    return _about(facts, "ungrounded", "unexpected_call", call, sentence)


def _grounded(facts: Facts, calls: Sequence[Call]) -> Iterator[Problem]:
    """Without `expected`: the damage that a prompt without its tool results does."""
    if not calls or facts.arguments_are_confirmed or not facts.prompt_is_worth_a_look:
        return
    flaw = facts.flaw("results_dropped", "calls_dropped")
    if not flaw:
        return
    last = facts.request.messages[-1]
    if last.get("role") == "tool":
        answered = _was_just_answered(facts)
    else:
        answered = flaw.kind == "results_dropped" and not _ASKS_FOR_REPEATS.search(facts.last_asked)
    for call in calls:
        if answered and facts.due is None and repeats_earlier(facts, call):
            yield _repeat(facts, call)
        if flaw.kind == "results_dropped":
            for path, value in invented(facts, call, conversation(facts)):
                if last.get("role") == "user" and not isinstance(value, str) and abs(value) < 100:
                    continue  # a small quantity may be the user's, said in words
                sentence = (
                    f"{argument(facts, call.name, path)} is {quote_value(value)}, which appears"
                    " nowhere in the conversation."
                )
                yield _about(facts, "ungrounded", "wrong_arguments", call, sentence, path)


_CHECKS = (
    _readable,
    _offered,
    _fits_schema,
    _obeys_request,
    _as_expected,
    _needed,
    _not_forced_again,
    _grounded,
    _keeps_rules,
)
