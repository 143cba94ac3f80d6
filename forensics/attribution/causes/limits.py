"""Decoding: generation ended too early, or did not end, or its text lost its special tokens."""

import re
from collections.abc import Iterator

from forensics.attribution.facts import Facts
from forensics.attribution.flags import budget_range, larger_context
from forensics.attribution.mechanism import Diagnosis, mechanism
from forensics.attribution.phrases import any_of
from forensics.attribution.problem import WRITING, Problem
from forensics.attribution.sampling import loop_in
from forensics.attribution.traces import passed_end_token
from forensics.domain.exchange import Call
from forensics.domain.messages import earlier_calls
from forensics.domain.quoting import as_json, code, count, quote
from forensics.domain.verdict import Evidence
from forensics.domain.words import Outcome
from forensics.formats.attempt import Attempt
from forensics.formats.catalogue import Format
from forensics.formats.json_calls import read_json
from forensics.formats.reading import END_OF_TURN
from forensics.schemas.expectations import ABSENT, names_of

_ABOUT_JSON = any_of(r"unterminated|expecting|json|EOF|unexpected end")
_ENDS_EARLY = any_of(r"EOF while parsing|unexpected end of|unterminated string")
_DSML = "｜DSML｜"
_ANY_ARGUMENTS = {"a": "b", "c": 1}


def is_stump(text: str) -> bool:
    """Whether `text` is the start of a JSON value and no more."""
    defect = read_json(text.strip(), 0, "")[2]
    return defect is not None and defect.kind == "cut"


def ends_early(facts: Facts, problem: Problem) -> bool:
    """Whether the problem is one that more text could have mended."""
    if problem.kind == "malformed":
        return problem.is_cut
    if problem.kind in ("missing", "unanswered", "vanished"):
        return True
    if facts.has_raw or not facts.calls or problem.call != facts.calls[-1]:
        return False
    if problem.kind == "unparsable":
        return is_stump(facts.calls[-1].arguments)
    # Some parsers close the stump into valid JSON.
    if difference := problem.difference:
        return difference.got is ABSENT or str(difference.due).startswith(str(difference.got))
    return any(one.keyword in ("required", "enum") for one in problem.violations)


def runs_in_a_loop(facts: Facts) -> str | None:
    if not facts.hit_limit:
        return None
    return loop_in(facts.text or facts.written(None, facts.calls[-1] if facts.calls else None))


@mechanism("decoding", *WRITING, "unanswered", "vanished")
def cut_by_token_limit(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The token limit ends generation before the call is complete."""
    if (
        problem.kind == "vanished"
        and facts.request.forced
        and _ENDS_EARLY.search(facts.error_message)
    ):
        evidence = "A grammar lets no call end unfinished, so the token limit cut this one."
        return Diagnosis(_larger_budget(facts), "setting", False, [evidence])
    if not facts.hit_limit or not ends_early(facts, problem):
        return None
    found, fix = [_limit_evidence(facts)], _larger_budget(facts)
    if loop := runs_in_a_loop(facts):
        found.append(f"The output ends in repeats of {quote(loop)}, and may never have ended.")
        fix += " If it still repeats itself, use the maker's sampling settings."
    elif facts.still_thinking:
        found.append("The model was still thinking.")
    was_at_work = problem.kind in ("malformed", "unparsable") or facts.still_thinking
    return Diagnosis(fix, "setting", was_at_work and not loop, found)


def _limit_evidence(facts: Facts) -> str:
    budget, used = facts.request.max_tokens, facts.completion_tokens
    if budget and used and used >= budget:
        sentence = f"The output has {count(used, 'token')}, and `max_tokens` is {budget:,}."
    elif facts.context_is_full:
        sentence = (
            f"Prompt and output fill the context of {facts.deployment.max_model_len:,} tokens."
        )
    elif budget:
        sentence = f"Generation ended with `length`; `max_tokens` is {budget:,}."
    else:
        sentence = "Generation ended with `length`."
    finish = facts.response.finish_reason if facts.response else None
    if finish in (None, "length"):
        return sentence
    return f"{sentence} The client was told {code(finish)}."


def _larger_budget(facts: Facts) -> str:
    window = facts.deployment.max_model_len
    used = facts.completion_tokens or facts.request.max_tokens or 128
    room = window - facts.prompt_tokens if window and facts.prompt_tokens else None
    if window and room is not None and room <= used:
        larger = larger_context(facts.deployment, 2 * window)
        return f"The context is full: raise it with {larger}, or shorten the history."
    low, high = budget_range(used, room)
    reason = ", which the context leaves" if room else ""
    return f'Send `"max_tokens": {low}` or more, up to {high:,}{reason}.'


@mechanism("decoding", "error", "vanished")
def cut_call_replayed(facts: Facts, problem: Problem) -> Diagnosis | None:
    """An earlier call was cut short, and the server cannot decode it when it comes back."""
    if not _ABOUT_JSON.search(facts.error_message):
        return None
    for call in earlier_calls(facts.request.messages):
        if not call.readable and call.arguments and is_stump(call.arguments):
            evidence = (
                f"The history holds a call to {facts.named(call.name)} whose arguments break off:"
                f" {quote(call.arguments)}."
            )
            low, _ = budget_range(facts.request.max_tokens or 1024, None)
            fix = (
                f'Send `"max_tokens": {low}`, and keep calls with unparsable arguments out of the'
                " history."
            )
            return Diagnosis(fix, "setting", False, [evidence], outcome="request_error")
    return None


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
        if fired in END_OF_TURN:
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
    outcome: Outcome | None = None
    if passed := passed_end_token(facts):
        token, start = passed
        sentence = f"The model ended its turn with {code(token)}, and generation went on."
        evidence = facts.at(sentence, start, start + len(token))
        fix = (
            f"Add {code(token)} to `eos_token_id` in generation_config.json, or send it in `stop`."
        )
    elif facts.hit_limit and (problem.kind == "duplicate" or _copies_itself(facts)):
        outcome = "unexpected_call"
        evidence = "A complete call is followed by copies of itself up to the token limit."
        fix = (
            "Check that `eos_token_id` in generation_config.json lists the token that ends a turn,"
            " and that no grammar masks it."
        )
    else:
        return None
    if facts.request.body.get("ignore_eos"):
        fix = 'Remove `"ignore_eos": true` from the request.'
    return Diagnosis(fix, "setting", bool(passed), [evidence], outcome=outcome)


def _copies_itself(facts: Facts) -> bool:
    calls = [(call.name, call.arguments) for call in facts.calls]
    return bool(calls) and calls.count(calls[0]) >= 3


@mechanism("decoding", "malformed", "missing")
def special_tokens_stripped(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The call's markers are special tokens, and decoding removes them before the parser runs."""
    formats = [*facts.parser_formats, *facts.own_formats, *filter(None, [facts.taught])]
    markers = [marker for format in formats for marker in format.syntax.markers]
    fix = 'Send `"skip_special_tokens": false`.'
    if full := facts.capture.with_special_tokens:
        gone = next((one for one in markers if one in full and one not in facts.text), None)
        evidence = f"The token ids hold {code(gone)}; the text that the parser got does not."
        return Diagnosis(fix, "setting", True, [evidence]) if gone else None
    if not problem.attempt or facts.request.body.get("skip_special_tokens") is False:
        return None
    if not _lacks_every_special_token(facts.text, problem.attempt, formats):
        return None
    signs = list(_signs_of_stripping(facts, problem.attempt, formats))
    return Diagnosis(fix, "setting", False, signs) if signs else None


def _lacks_every_special_token(text: str, attempt: Attempt, formats: list[Format]) -> bool:
    """One missing marker is the model's slip, and so is a code fence in their place."""
    if attempt.has("no_opener"):
        # Where only the outer tags are special tokens, the inner ones stay.
        outer = [tag.strip() for format in formats for tag in format.syntax.section or ()]
        return bool(outer) and not any(tag in text for tag in outer)
    if any(marker in text for format in formats for marker in format.syntax.markers):
        return False
    if attempt.has("unmarked"):
        return "```" not in text
    return attempt.has("stripped") or _holds_hollow_marker(text, formats)


def _holds_hollow_marker(text: str, formats: list[Format]) -> bool:
    """DeepSeek's tags are plain text around one special token."""
    markers = (marker for format in formats for marker in format.syntax.markers)
    return any(one.replace(_DSML, "") in text for one in markers if _DSML in one)


def _signs_of_stripping(facts: Facts, attempt: Attempt, formats: list[Format]) -> Iterator[str]:
    text, billed = facts.text, facts.completion_tokens or 0
    if attempt.has("stripped") or _holds_hollow_marker(text, formats):
        yield "What is left is the format's own text, less its markers."
    if re.fullmatch(r"\n[{<].*[}>]\n", text, re.S):
        yield "The line breaks that stand inside the markers are still there."
    shows_all = facts.has_raw or (facts.response is not None and not facts.response.reasoning)
    if shows_all and "reasoning" not in facts.capture.lacks and billed > len(text) / 2.5 + 2:
        yield f"{billed} tokens were generated, more than the {len(text)} characters need."
    if facts.request.body.get("skip_special_tokens") is True:
        yield "The request sets `skip_special_tokens`."
    if text.lstrip().startswith("[") and any(one.name == "mistral_list" for one in formats):
        yield "In this format the marker is a control token."
