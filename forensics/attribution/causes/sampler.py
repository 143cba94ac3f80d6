"""Decoding: sampling far from the maker's, together with the damage that it does."""

from forensics.attribution.causes.limits import runs_in_a_loop
from forensics.attribution.facts import Facts
from forensics.attribution.grounding import conversation, invented, near_copy, resemblance
from forensics.attribution.mechanism import Diagnosis, mechanism
from forensics.attribution.problem import WRITING, Problem
from forensics.attribution.sampling import (
    Setting,
    extreme_settings,
    greedy_against_advice,
    is_junk,
    penalties,
)
from forensics.domain.quoting import listed, quote
from forensics.domain.values import leaves


def _diagnosis(settings: list[Setting], damage: str, seen: bool) -> Diagnosis:
    fix = "Send " + listed([f'`"{s.field}": {s.advised:g}`' for s in settings]) + "."
    return Diagnosis(fix, "setting", seen, [listed([str(s) for s in settings]) + ".", damage])


def _miscopied(facts: Facts, problem: Problem) -> str | None:
    if (difference := problem.difference) and resemblance(difference.got, difference.due) >= 0.6:
        return "The value is a near copy of the right one."
    if problem.kind == "unknown_tool" and problem.call and facts.tools:
        if any(resemblance(problem.call.name, name) >= 0.8 for name in facts.tools.tools):
            return "The name is a near copy of an offered one."
    if (
        problem.kind in ("tool_failed", "schema")
        and problem.call
        and (copy := near_copy(facts, problem.call))
    ):
        return f"{quote(copy[1])} is a near copy of {quote(copy[2])} in the conversation."
    return None


@mechanism("decoding", *WRITING)
def sampling_derails_output(facts: Facts, problem: Problem) -> Diagnosis | None:
    """Extreme sampling settings turn the output into junk, rambling or a broken call."""
    settings = extreme_settings(facts)
    if not settings:
        loop, greedy = runs_in_a_loop(facts), greedy_against_advice(facts)
        return (
            _diagnosis([greedy], f"The output repeats {quote(loop)} up to the limit.", True)
            if loop and greedy
            else None
        )
    attempt, call = problem.attempt, problem.call
    if attempt and attempt.has("cut", "unclosed") and (facts.hit_limit or facts.request.stop):
        return (
            _diagnosis(settings, "The call is filled with junk.", False)
            if is_junk(facts.text[attempt.start :])
            else None
        )
    if problem.kind in ("malformed", "unparsable"):
        return _diagnosis(
            settings, "A broken envelope is the damage that such a setting does.", facts.has_raw
        )
    if not facts.calls and facts.output and not facts.output.reading.thinking_open:
        if is_junk(facts.text):
            return _diagnosis(settings, f"The output is junk: {quote(facts.text)}.", True)
        if facts.hit_limit and (facts.completion_tokens or facts.request.max_tokens or 0) >= 32:
            return _diagnosis(
                settings, f"The output rambles up to the token limit: {quote(facts.text)}.", False
            )
    if (
        call
        and (made_up := next(invented(facts, call, conversation(facts)), None))
        and not _miscopied(facts, problem)
    ):
        return _diagnosis(
            settings, f"{quote(made_up[1])} appears nowhere in the conversation.", False
        )
    if call and any(
        isinstance(value, str) and is_junk(value) for _, value in leaves(call.arguments)
    ):
        return _diagnosis(settings, "A value is junk.", False)
    return None


@mechanism("decoding", "different", "unknown_tool", "schema", "tool_failed")
def sampling_spoils_copy(facts: Facts, problem: Problem) -> Diagnosis | None:
    """A penalty or a high temperature keeps the model from copying a value exactly."""
    settings = extreme_settings(facts) or penalties(facts)
    damage = _miscopied(facts, problem) if settings else None
    if damage is None:
        return None
    found = _diagnosis(settings, damage, False)
    outcome = "wrong_arguments" if problem.kind == "tool_failed" else None
    return Diagnosis(found.fix, found.remedy, False, found.evidence, outcome=outcome)  # type: ignore[arg-type]
