"""What is wrong with a list of calls, taken by themselves. The first check that fails counts."""

import re
from collections.abc import Iterator, Sequence

from forensics.attribution.delivery import leaked_marker
from forensics.attribution.facts import Facts
from forensics.attribution.grounding import conversation, invented
from forensics.attribution.locating import argument, attempt_behind, pointing, shown
from forensics.attribution.problem import Kind, Problem
from forensics.attribution.rules import first_breach
from forensics.domain.exchange import Call
from forensics.domain.messages import earlier_calls
from forensics.domain.quoting import code, count, listed, quote, quote_value
from forensics.domain.values import Path, same
from forensics.domain.verdict import Evidence, Violation
from forensics.domain.words import Outcome
from forensics.formats.reading import END_OF_TURN
from forensics.schemas.expectations import compare, names_of
from forensics.schemas.validation import Undecided

_ASKS_FOR_REPEATS = re.compile(
    r"\b(?:twice|two|three|four|five|both|again|times|each|pair|[2-9])\b", re.I
)


def check_calls(
    facts: Facts, calls: Sequence[Call], *, more_were_coming: bool = False
) -> Problem | None:
    checks = (
        _readable,
        _offered,
        _fits_schema,
        _obeys_request,
        _as_expected,
        _needed,
        _grounded,
        _keeps_rules,
    )
    for check in checks:
        for problem in check(facts, calls):
            if not (more_were_coming and problem.kind == "missing"):
                return problem
    return None


def _about(
    facts: Facts,
    kind: Kind,
    outcome: Outcome,
    call: Call,
    sentence: str,
    path: Path = (),
    **more: object,
) -> Problem:
    attempt = attempt_behind(facts, call)
    return Problem(
        kind, outcome, (pointing(facts, sentence, attempt, path),), call, attempt, **more
    )  # type: ignore[arg-type]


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
            offered = list(facts.tools.tools) if facts.tools else []
            some = listed(
                [*map(code, offered[:5]), *[f"{len(offered) - 5} more"] * (len(offered) > 5)]
            )
            sentence = f"The call names {quote(call.name)}; the request offers {some or 'no tool'}."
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
            f"`tool_choice` names {code(request.named_tool)}, and the call is to"
            f" {facts.named(calls[0].name)}."
        )
        yield _about(facts, "disobeyed", "wrong_tool", calls[0], sentence)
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
        if due:
            sentence = (
                f"The call is to {facts.named(call.name)}, where one to {wanted} was expected."
            )
            yield _about(facts, "other_tool", "wrong_tool", call, sentence, tools=due)
        else:
            sentence = (
                f"The call to {facts.named(call.name)} was not due:"
                f" {count(len(expected['calls']), 'call')} expected, {len(calls)} made."
            )
            is_copy = any(_equal(call, other) for other in calls[:index])
            yield _about(
                facts, "duplicate" if is_copy else "extra", "unexpected_call", call, sentence
            )
    if due:
        sentence = (
            f"A call to {wanted} was expected, and the output makes"
            f" {f'only {len(calls)}' if calls else 'none'}."
        )
        yield Problem("missing", "missed_call", (Evidence(sentence),), tools=due)
    for index, difference in comparison.different:
        call = calls[index]
        sentence = (
            f"In the call to {facts.named(call.name)},"
            f" {argument(facts, call.name, difference.path)} is {shown(difference.got)}; expected:"
            f" {shown(difference.due)}."
        )
        yield _about(
            facts,
            "different",
            "wrong_arguments",
            call,
            sentence,
            difference.path,
            difference=difference,
        )


def _keeps_rules(facts: Facts, calls: Sequence[Call]) -> Iterator[Problem]:
    for call in calls if facts.rules else ():
        if (
            call.readable
            and isinstance(call.arguments, dict)
            and (breach := first_breach(facts.rules, call, facts.request.body))
        ):
            sentence = (
                f"The call to {facts.named(call.name)} breaks the rule {code(breach.rule)}:"
                f" {quote(breach.message, 300)}."
            )
            yield _about(
                facts,
                "rule",
                "wrong_tool" if breach.wrong_tool else "wrong_arguments",
                call,
                sentence,
            )


def _equal(one: Call, other: Call) -> bool:
    return one.name == other.name and same(one.arguments, other.arguments)


def _needed(facts: Facts, calls: Sequence[Call]) -> Iterator[Problem]:
    """Without `expected`: copies of a call, and calls written after the turn had ended."""
    if facts.due is not None or len(calls) < 2 or "response" in facts.capture.cut:
        return
    for index, call in enumerate(calls[:200]):
        twin = next((other for other in calls[:index] if _equal(call, other)), None)
        same_id = twin is not None and twin.id is not None and twin.id == call.id
        if twin and (same_id or facts.hit_limit or not _ASKS_FOR_REPEATS.search(facts.last_asked)):
            sentence = (
                f"The same call to {facts.named(call.name)} is made"
                f" {sum(_equal(call, c) for c in calls)} times."
            )
            yield _about(facts, "duplicate", "unexpected_call", call, sentence)
    if facts.format and facts.format.name != "harmony":
        for one, other in zip(facts.attempts, facts.attempts[1:], strict=False):
            if any(token in facts.text[one.end : other.start] for token in END_OF_TURN):
                sentence = (
                    f"The call to {facts.named(other.name)} comes after the model had ended its"
                    " turn."
                )
                yield Problem(
                    "extra",
                    "unexpected_call",
                    (pointing(facts, sentence, other),),
                    other.call,
                    other,
                )


def repeats_earlier(facts: Facts, call: Call | None) -> bool:
    return call is not None and any(
        _equal(call, one) for one in earlier_calls(facts.request.messages)
    )


def _grounded(facts: Facts, calls: Sequence[Call]) -> Iterator[Problem]:
    """Without `expected`: the damage that a prompt without its tool results does."""
    expected = facts.exchange.expected
    if not calls or (expected and all("arguments" in call for call in expected["calls"])):
        return
    prompt = facts.prompt if facts.prompt_is_worth_a_look else None
    flaw = prompt.flaw("results_dropped", "calls_dropped") if prompt else None
    if not flaw:
        return
    just_answered = facts.request.messages[-1].get("role") == "tool"
    failed = re.search(
        r"error|fail|time.?out|try again|\b5\d\d\b",
        str(facts.request.messages[-1].get("content")),
        re.I,
    )
    for call in calls:
        if just_answered and not failed and expected is None and repeats_earlier(facts, call):
            sentence = (
                f"The model repeats its call to {facts.named(call.name)}, which was already"
                " answered."
            )
            yield _about(facts, "ungrounded", "unexpected_call", call, sentence)
        for path, value in (
            invented(facts, call, conversation(facts)) if flaw.kind == "results_dropped" else ()
        ):
            sentence = (
                f"{argument(facts, call.name, path)} is {quote_value(value)}, which appears nowhere"
                " in the conversation."
            )
            yield _about(facts, "ungrounded", "wrong_arguments", call, sentence, path)
