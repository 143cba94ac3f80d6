"""Finding the problems of an exchange, and the outcome that the client saw."""

import re
from dataclasses import dataclass, replace

from forensics.attribution.checks import check_calls
from forensics.attribution.delivery import Delivery, match_delivery, mismatch
from forensics.attribution.facts import Facts
from forensics.attribution.problem import Problem
from forensics.attribution.sampling import extreme_settings, is_junk
from forensics.attribution.token_counts import too_few_for_tools
from forensics.domain.quoting import count, quote
from forensics.domain.verdict import Evidence
from forensics.domain.words import Outcome
from forensics.formats.attempt import Attempt

PARSING_FAILED = re.compile(
    r"pars\w+ (?:of )?(?:the )?(?:tool.?call|input at|function.?call|output)|tool.?call pars\w+"
    r" (?:fail|err)"
    r"|XML syntax|extract\w* tool call|unparsed|unexpected tokens? remaining|HarmonyError|invalid"
    r" diff",
    re.I,
)


@dataclass(frozen=True, slots=True)
class Problems:
    """`found[0]` is the one to explain. The others would remain once it is fixed."""

    outcome: Outcome = "ok"
    found: tuple[Problem, ...] = ()


def find_problems(facts: Facts) -> Problems:
    if facts.error and not facts.attempts:
        said = f"{facts.error.status or 'an error'}: {quote(facts.error.message, 200)}"
        evidence = (Evidence(f"The server answered {said}.", "error", 0, len(facts.error.message)),)
        if PARSING_FAILED.search(facts.error.message):
            return _one(Problem("vanished", "parse_failure", evidence))
        return _one(Problem("error", "request_error", evidence))
    if facts.response is None and not facts.has_raw and not facts.attempts:
        return _without_output(facts)
    if facts.request.tool_choice == "none" and facts.attempts and not facts.delivered:
        return _one(check_calls(facts, [attempt.call for attempt in facts.attempts]))
    if "response" in facts.capture.cut:
        # The logger's cut would pass for the parser's or the model's, so only names are checked.
        return _one(
            check_calls(facts, [replace(call, readable=False) for call in facts.calls])
            if facts.calls
            else None
        )
    delivery = match_delivery(facts)
    if delivery.undelivered or delivery.unexplained:
        return _with_undelivered(facts, delivery)
    if facts.attempts and any(attempt.defects for attempt in facts.attempts):
        flaw = next(defect for attempt in facts.attempts for defect in attempt.defects)
        facts.warnings.append(
            f"The call is not strictly well formed ({flaw.message}); a stricter parser would"
            " drop it."
        )
    if not facts.calls:
        return _one(_vanished(facts) or check_calls(facts, ()) or _silence(facts))
    return _one(check_calls(facts, facts.calls) or _tool_failure(facts))


def _one(problem: Problem | None) -> Problems:
    return Problems(problem.outcome, (problem,)) if problem else Problems()


def _without_output(facts: Facts) -> Problems:
    if facts.capture.unanswered:
        sentence = "The server logged this request and no output for it."
        outcome: Outcome = "missed_call" if facts.hit_limit else "request_error"
        return _one(Problem("unanswered", outcome, (Evidence(sentence),)))
    if facts.exchange.raw_output is None and facts.rendering and facts.rendering.error:
        return _one(
            Problem(
                "error", "request_error", (Evidence("The log holds no output for this request."),)
            )
        )
    facts.warnings.append(
        "The log holds no usable output for this request, so nothing was checked."
    )
    return Problems()


def _with_undelivered(facts: Facts, delivery: Delivery) -> Problems:
    defective = next((attempt for attempt in delivery.undelivered if attempt.defects), None)
    written = [
        attempt.call for attempt in facts.attempts if attempt.arguments is not None and attempt.name
    ]
    if not facts.has_raw:
        written = [*(facts.delivered or ()), *written]
    if defective:
        malformed = _malformed(facts, defective)
        # Calls that were complete and wrong before a cut would be wrong with any budget.
        before = [a.call for a in facts.attempts if a.end <= defective.start and not a.defects]
        earlier = (
            check_calls(facts, before, more_were_coming=True)
            if defective.has("cut") and before
            else None
        )
        found = [earlier, malformed]
    else:
        own = check_calls(facts, written) if written or facts.has_raw else None
        lost = mismatch(facts, delivery)
        if (
            lost
            and own
            and lost.difference
            and any(v.path == lost.difference.path for v in own.violations)
        ):
            # The value was invalid as written. If it still is, the parser made nothing worse.
            seen = check_calls(facts, facts.calls)
            lost = None if seen and seen.kind == "schema" else lost
        found = [lost, own]
    problems = tuple(problem for problem in found if problem)
    return Problems(_outcome(facts, delivery, problems[0]), problems) if problems else Problems()


def _malformed(facts: Facts, attempt: Attempt) -> Problem:
    defect = attempt.defects[0]
    there = quote(facts.text[defect.start : defect.end], 60)
    subject = f"The call to {facts.named(attempt.name)}" if attempt.name else "The call"
    sentence = f"{subject} is malformed: {defect.message}, at {there}."
    if defect.kind in ("cut", "unclosed"):
        sentence = f"{subject} is incomplete: {defect.message}, after {there}."
    return Problem(
        "malformed",
        "parse_failure",
        (facts.at(sentence, defect.start, defect.end),),
        attempt.call,
        attempt,
    )


def _outcome(facts: Facts, delivery: Delivery, first: Problem) -> Outcome:
    """What the client saw, which is not always what the model did."""
    if facts.delivered is None:
        return "parse_failure"
    if first.kind == "added" and not facts.attempts:
        return "unexpected_call"
    cut = any(attempt.has("cut") for attempt in delivery.undelivered)
    if cut or len(delivery.unexplained) < len(delivery.undelivered):
        return "parse_failure"
    seen = check_calls(facts, facts.delivered)
    if seen and seen.kind in ("unparsable", "unknown_tool", "schema"):
        return seen.outcome
    if len(facts.delivered) > len(facts.attempts):
        return "unexpected_call"
    return first.outcome if first.kind != "malformed" else "wrong_arguments"


def _vanished(facts: Facts) -> Problem | None:
    response = facts.response
    if response is None or facts.has_raw:
        return None
    if response.finish_reason == "tool_calls" and not facts.hit_limit:
        sentence = "`finish_reason` is `tool_calls`, and the response holds no call."
        return Problem("vanished", "parse_failure", (Evidence(sentence),))
    visible = response.content.strip() + response.reasoning.strip()
    billed = facts.completion_tokens or 0
    # No tokenizer needs more than one token for a byte.
    hidden = billed - len(visible.encode(errors="replace"))
    if hidden >= 8 and facts.request.tools and not facts.hit_limit and not response.content.strip():
        if "reasoning" not in facts.capture.lacks:
            sentence = (
                f"{count(billed, 'token')} were generated, and the response shows"
                f" {count(len(visible), 'character')} and no call."
            )
            return Problem("vanished", "parse_failure", (Evidence(sentence),))
    return None


def _silence(facts: Facts) -> Problem | None:
    """No call and no `expected`: a failure only if the model had no chance to make one."""
    request = facts.request
    if (
        facts.due is False
        or request.tool_choice == "none"
        or (request.messages and not facts.tools and "tools" not in facts.capture.lacks)
    ):
        return None
    answer = facts.output.reading.content if facts.output else "?"
    if facts.output and facts.output.field == "reasoning":
        answer = ""
    prompt = facts.prompt if facts.prompt_is_worth_a_look else None
    if prompt.flaw("tools_not_rendered") if prompt else too_few_for_tools(facts, surely=True):
        sentence = "The request offers tools, and the output makes no call."
    elif not answer and (facts.hit_limit or request.stop):
        sentence = "The output ends before any call or answer."
    elif not answer and facts.output and facts.output.reading.reasoning.strip():
        sentence = "The output is all thinking, with no call and no answer."
    elif extreme_settings(facts) and is_junk(answer):
        sentence = "The output is neither a call nor an answer."
    else:
        if facts.hit_limit:
            facts.warnings.append(
                "The answer was cut at the token limit; a call may have been about to follow."
            )
        return None
    return Problem("missing", "missed_call", (Evidence(sentence),))


def _tool_failure(facts: Facts) -> Problem | None:
    results = facts.exchange.tool_results
    for position, result in enumerate(results):
        if not result.ok:
            by_id = (call for call in facts.calls if call.id == result.call_id)
            call = next(by_id, facts.calls[min(position, len(facts.calls) - 1)])
            checked = "fits its schema" if facts.tools else "is well formed"
            sentence = (
                f"The call to {facts.named(call.name)} {checked}, and the tool answered"
                f" {quote(result.error, 160)}."
            )
            return Problem(
                "tool_failed", "execution_error", (Evidence(sentence),), call, result=result
            )
    return None
