"""Decoding: a stop string ended generation too early, or the end token did not end it."""

import re

from forensics.attribution.causes.limits import ends_early
from forensics.attribution.facts import Facts
from forensics.attribution.mechanism import Diagnosis, mechanism
from forensics.attribution.problem import WRITING, Problem
from forensics.attribution.traces import passed_end_token
from forensics.domain.exchange import Call
from forensics.domain.quoting import as_json, code, quote
from forensics.domain.verdict import Evidence
from forensics.domain.words import Outcome
from forensics.formats.reading import END_OF_TURN
from forensics.schemas.expectations import names_of

_ANY_ARGUMENTS = {"a": "b", "c": 1}
_MASKS_THE_END = ("ignore_eos", "min_tokens")
_ENDLESS_CALLS = 5


@mechanism("decoding", *WRITING, "vanished")
def cut_by_stop_string(facts: Facts, problem: Problem) -> Diagnosis | None:
    """One of the request's stop strings ends generation before the call is complete."""
    stops = facts.stop_strings
    fired = facts.response.stop_reason if facts.response else None
    if not (stops or fired) or facts.hit_limit or not ends_early(facts, problem):
        return None
    if isinstance(fired, int):
        return _stopped_at_token(facts, fired)
    silently = "Servers leave it out of the text and report `stop`."
    if fired is not None:
        if fired in END_OF_TURN and fired not in stops:
            return None
        stop, seen, sentence = fired, True, f"The server reports that it stopped at {quote(fired)}."
    elif stop := _stop_that_comes_next(facts, problem, stops):
        seen, sentence = (
            True,
            f"The stop string {quote(stop)} is exactly what comes next. {silently}",
        )
    elif stop := _stop_that_may_come(facts, problem, stops):
        seen = False
        sentence = f"The stop string {quote(stop)} can occur in what was still to come. {silently}"
    else:
        return None
    return Diagnosis(
        f"Remove {quote(stop)} from `stop` on requests with tools.", "setting", seen, [sentence]
    )


def _stopped_at_token(facts: Facts, token: int) -> Diagnosis | None:
    """Only one that the request added, and only if it did not end a finished answer."""
    added = facts.request.body.get("stop_token_ids")
    if not isinstance(added, list) or token not in added or _ends_a_sentence(facts):
        return None
    evidence = f"The server reports that it stopped at token {token}, one of `stop_token_ids`."
    return Diagnosis(f"Remove {token} from `stop_token_ids`.", "setting", False, [evidence])


def _ends_a_sentence(facts: Facts) -> bool:
    """A model that stops by itself leaves no space or line break after its last word."""
    return bool(facts.answer) and not facts.calls and facts.text.endswith(tuple(".!?。"))


def _due_text(facts: Facts, problem: Problem) -> str:
    """The calls that were due as the model would write them, or else a call like this one."""
    expected = (facts.exchange.expected or {}).get("calls") or []
    calls = [Call(names_of(call)[0], call.get("arguments") or _ANY_ARGUMENTS) for call in expected]
    calls = calls or [Call(next(iter(problem.about), "") or "f", _ANY_ARGUMENTS)]
    return facts.format.syntax.write(calls) if facts.format else as_json(calls[0].arguments)


def _stop_that_comes_next(facts: Facts, problem: Problem, stops: list[str]) -> str:
    due = _due_text(facts, problem)
    so_far = facts.text[facts.attempts[0].start :] if facts.attempts else facts.text.strip()
    return next((stop for stop in stops if due.startswith(so_far + stop)), "")


def _stop_that_may_come(facts: Facts, problem: Problem, stops: list[str]) -> str:
    due = _due_text(facts, problem)
    blanks = [stop for stop in stops if not stop.strip()]
    if not facts.attempts and _ends_a_sentence(facts):
        # After a finished sentence, only a call's very start or the space before it can follow.
        return next((stop for stop in stops if stop in blanks or due.startswith(stop)), "")
    if stop := next((stop for stop in stops if stop in due), ""):
        return stop
    if facts.attempts and blanks:
        return blanks[0]
    if problem.kind == "missing":
        in_free_text = facts.output is not None and not facts.attempts and not facts.calls
    else:
        open_string = len(re.findall(r'(?<!\\)"', facts.written(problem.attempt, problem.call))) % 2
        in_free_text = bool(open_string or (facts.format and not facts.format.syntax.typed))
    return min(stops, key=len) if in_free_text else ""


@mechanism("decoding", *WRITING, "lost", "garbled", "overrun")
def end_token_missed(facts: Facts, problem: Problem) -> Diagnosis | None:
    """Generation goes on past the end of the turn, because the end token does not stop it."""
    evidence: Evidence | str
    outcome: Outcome | None = "unexpected_call" if facts.calls and _copies_itself(facts) else None
    masking = next((field for field in _MASKS_THE_END if facts.request.body.get(field)), None)
    many_calls = len(facts.calls) >= _ENDLESS_CALLS
    if passed := passed_end_token(facts):
        token, start = passed
        sentence = f"The model ended its turn with {code(token)}, and generation went on."
        evidence = facts.at(sentence, start, start + len(token))
        fix = (
            f"Add {code(token)} to `eos_token_id` in generation_config.json, or send it in `stop`."
        )
    elif facts.hit_limit and (problem.kind == "duplicate" or _copies_itself(facts)):
        outcome = "unexpected_call" if facts.calls else None
        evidence = "A complete call is followed by copies of itself up to the token limit."
        fix = (
            "Check that `eos_token_id` in generation_config.json lists the token that ends a turn,"
            " and that no grammar masks it."
        )
    elif facts.hit_limit and facts.request.forced and problem.kind == "extra" and many_calls:
        evidence = "Under a forced `tool_choice`, one call follows another up to the token limit."
        fix = 'Send `"tool_choice": "auto"` or `"parallel_tool_calls": false`.'
    elif masking and problem.kind in ("duplicate", "extra") and len(facts.calls) > 1:
        evidence, fix = f"{code(masking)} keeps the model from ending after its first call.", ""
    else:
        return None
    if masking:
        fix = f"Remove {code(masking)} from the request."
    return Diagnosis(fix, "setting", bool(passed), [evidence], outcome=outcome)


def _copies_itself(facts: Facts) -> bool:
    calls = [(call.name, call.arguments) for call in facts.calls or facts.attempts]
    return bool(calls) and calls.count(calls[0]) >= 3
