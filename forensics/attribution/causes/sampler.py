"""Decoding: sampling far from the maker's, together with the damage that it does."""

from dataclasses import replace
from difflib import get_close_matches

from forensics.attribution.causes.limits import runs_in_a_loop
from forensics.attribution.facts import Facts
from forensics.attribution.grounding import conversation, invented, near_copy, resemblance
from forensics.attribution.mechanism import Diagnosis, mechanism
from forensics.attribution.problem import WRITING, Problem
from forensics.attribution.sampling import (
    Setting,
    as_request_fields,
    extreme_settings,
    greedy_against_advice,
    is_junk,
    penalties,
)
from forensics.domain.quoting import code, listed, quote
from forensics.domain.values import leaves, value_at

_NEAR = 0.6
_MIN_RAMBLE_TOKENS = 32


def _diagnosis(settings: list[Setting], damage: str, seen: bool) -> Diagnosis:
    evidence = [listed([str(one) for one in settings]) + ".", damage]
    return Diagnosis(f"Send {as_request_fields(settings)}.", "setting", seen, evidence)


@mechanism("decoding", *WRITING)
def sampling_derails_output(facts: Facts, problem: Problem) -> Diagnosis | None:
    """Extreme sampling settings turn the output into junk, a loop or a broken call."""
    if settings := extreme_settings(facts):
        damage = _derailment(facts, problem)
        return _diagnosis(settings, *damage) if damage else None
    greedy = greedy_against_advice(facts)
    if greedy and (loop := runs_in_a_loop(facts)):
        return _diagnosis([greedy], f"The output repeats {quote(loop)} up to the limit.", True)
    return None


def _derailment(facts: Facts, problem: Problem) -> tuple[str, bool] | None:
    """The damage, and whether it is beyond what a model does under sound settings."""
    if problem.is_cut and (facts.hit_limit or facts.request.stop):
        is_filled = is_junk(facts.written(problem.attempt, None))
        return ("The call is filled with junk.", False) if is_filled else None
    if problem.kind in ("malformed", "unparsable"):
        return "Broken syntax is the damage that such a setting does.", facts.has_raw
    if is_junk(facts.answer):
        return f"The output is junk: {quote(facts.answer)}.", not facts.calls
    length = facts.completion_tokens or facts.request.max_tokens or 0
    if facts.hit_limit and length >= _MIN_RAMBLE_TOKENS and len(facts.answer) > len(facts.text) / 2:
        return f"The output rambles up to the token limit: {quote(facts.answer)}.", False
    call = problem.call
    if call is None or _miscopied(facts, problem):
        return None
    if made_up := next(invented(facts, call, conversation(facts)), None):
        return f"{quote(made_up[1])} appears nowhere in the conversation.", False
    if any(isinstance(value, str) and is_junk(value) for _, value in leaves(call.arguments)):
        return "A value is junk.", False
    return None


@mechanism("decoding", "different", "unknown_tool", "schema", "tool_failed")
def sampling_spoils_copy(facts: Facts, problem: Problem) -> Diagnosis | None:
    """A penalty or a high temperature keeps the model from copying a value exactly."""
    settings = extreme_settings(facts) or penalties(facts)
    damage = _miscopied(facts, problem) if settings else None
    if damage is None:
        return None
    found = _diagnosis(settings, damage, False)
    return replace(found, outcome="wrong_arguments") if problem.kind == "tool_failed" else found


def _miscopied(facts: Facts, problem: Problem) -> str | None:
    call, difference = problem.call, problem.difference
    if difference:
        is_near = resemblance(difference.got, difference.due) >= _NEAR
        return "The value is a near copy of the right one." if is_near else None
    if call is None:
        return None
    if problem.kind == "unknown_tool":
        is_near = bool(get_close_matches(call.name, list(facts.schemas or ()), 1, 0.8))
        return "The name is a near copy of an offered one." if is_near else None
    for violation in problem.violations:
        if violation.keyword == "required":
            written = list(value_at(call.arguments, violation.path[:-1], ()))
            due = [str(violation.path[-1])]
        elif violation.keyword == "enum" and isinstance(violation.constraint, list):
            written = [value_at(call.arguments, violation.path)]
            due = [str(value) for value in violation.constraint]
        else:
            continue
        for word in written:
            if close := get_close_matches(str(word), due, 1, _NEAR):
                return f"{quote(word)} is a near copy of the schema's {code(close[0])}."
    if copy := near_copy(facts, call):
        return f"{quote(copy[1])} is a near copy of {quote(copy[2])} in the conversation."
    return None
