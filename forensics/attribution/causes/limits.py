"""Decoding: generation ended too early, or did not end, or its text lost its special tokens."""

import re

from forensics.attribution.facts import Facts
from forensics.attribution.flags import budget_range, larger_context
from forensics.attribution.mechanism import Diagnosis, mechanism
from forensics.attribution.problem import WRITING, Problem
from forensics.attribution.sampling import loop_in
from forensics.domain.exchange import Call
from forensics.domain.messages import earlier_calls
from forensics.domain.quoting import as_json, code, count, quote
from forensics.formats.json_calls import read_json
from forensics.formats.reading import END_OF_TURN
from forensics.schemas.expectations import names_of


def is_stump(text: str) -> bool:
    """Whether `text` is the start of a JSON value and no more."""
    defect = read_json(text.strip(), 0, "")[2]
    return defect is not None and defect.kind == "cut"


def ends_early(facts: Facts, problem: Problem) -> bool:
    """Whether the problem is one that more text could have mended."""
    if problem.kind == "malformed":
        return problem.attempt is not None and problem.attempt.has("cut", "unclosed")
    if problem.kind in ("missing", "unanswered", "vanished"):
        return True
    if facts.has_raw or not facts.calls or problem.call != facts.calls[-1]:
        return False
    if problem.kind == "unparsable":
        return is_stump(facts.calls[-1].arguments)
    # Some parsers close the stump into valid JSON.
    if difference := problem.difference:
        return repr(difference.got) == "absent" or str(difference.due).startswith(
            str(difference.got)
        )
    return problem.kind == "schema" and any(
        v.keyword in ("required", "enum") for v in problem.violations
    )


def _limit_evidence(facts: Facts) -> str:
    budget, used = facts.request.max_tokens, facts.completion_tokens
    if budget and used and used >= budget:
        sentence = f"{count(used, 'token')} were generated, and `max_tokens` is {budget:,}."
    elif facts.context_is_full:
        sentence = (
            f"Prompt and output fill the context of {facts.deployment.max_model_len:,} tokens."
        )
    else:
        sentence = "Generation ended with `length`" + (
            f"; `max_tokens` is {budget:,}." if budget else "."
        )
    finish = facts.response.finish_reason if facts.response else None
    return sentence + (
        f" The client was told {code(finish)}." if finish not in (None, "length") else ""
    )


@mechanism("decoding", *WRITING, "unanswered", "vanished")
def cut_by_token_limit(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The token limit ends generation before the call is complete."""
    if not facts.hit_limit or not ends_early(facts, problem):
        return None
    window, used = (
        facts.deployment.max_model_len,
        facts.completion_tokens or facts.request.max_tokens or 128,
    )
    room = window - facts.prompt_tokens if window and facts.prompt_tokens else None
    if window and room is not None and room <= used:
        fix = (
            f"The context is full: raise it with {larger_context(facts.deployment, 2 * window)}, or"
            " shorten the history."
        )
    else:
        low, high = budget_range(used, room)
        fix = f'Send `"max_tokens": {low}` or more, up to {high:,}' + (
            ", which the context leaves." if room else "."
        )
    in_thinking = bool(facts.output and facts.output.reading.thinking_open)
    evidence = [_limit_evidence(facts), *["The model was still thinking."] * in_thinking]
    return Diagnosis(
        fix, "setting", problem.kind in ("malformed", "unparsable") or in_thinking, evidence
    )


@mechanism("decoding", "error")
def cut_call_replayed(facts: Facts, problem: Problem) -> Diagnosis | None:
    """An earlier call was cut short, and the server cannot decode it when it comes back as history."""
    stump = next(
        (
            c
            for c in earlier_calls(facts.request.messages)
            if not c.readable and c.arguments and is_stump(c.arguments)
        ),
        None,
    )
    if (
        not stump
        or not facts.error
        or not re.search(
            r"unterminated|expecting|json|EOF|unexpected end", facts.error.message, re.I
        )
    ):
        return None
    evidence = [
        f"The history holds a call to {facts.named(stump.name)} whose arguments break off:"
        f" {quote(stump.arguments)}."
    ]
    low, _ = budget_range(facts.request.max_tokens or 1024, None)
    return Diagnosis(
        f'Send `"max_tokens": {low}`, and keep calls with unparsable arguments out of the history.',
        "setting",
        False,
        evidence,
    )


def _stop_in_the_way(facts: Facts, problem: Problem, stops: list[str]) -> tuple[str, bool] | None:
    """A stop string that the call would have had to hold, and whether it comes exactly next."""
    expected = (facts.exchange.expected or {}).get("calls") or []
    calls = [Call(names_of(c)[0], c.get("arguments") or {"a": "b"}) for c in expected]
    calls = calls or [Call((problem.call and problem.call.name) or "f", {"a": "b", "c": 1})]
    written = facts.format.syntax.write(calls) if facts.format else as_json(calls[0].arguments)
    tail = facts.text[facts.attempts[0].start :] if facts.attempts else ""
    if written.startswith(tail) and (tail or not facts.text.strip()):
        if stop := next((s for s in stops if written.startswith(s, len(tail))), None):
            return stop, True
    if stop := next((s for s in stops if s in written), None):
        return stop, False
    unfinished = (
        facts.text[problem.attempt.start :]
        if problem.attempt
        else str(problem.call.arguments if problem.call else "")
    )
    in_value = problem.kind != "missing" and (
        len(re.findall(r'(?<!\\)"', unfinished)) % 2 == 1
        or bool(facts.format and not facts.format.syntax.typed)
    )
    silent = (
        problem.kind == "missing"
        and facts.output is not None
        and (facts.output.reading.thinking_open or not facts.output.reading.content)
        and not facts.attempts
    )
    between = facts.attempts and any(not stop.strip() for stop in stops)
    return (min(stops, key=len), False) if in_value or silent or between else None


@mechanism("decoding", *WRITING, "vanished")
def cut_by_stop_string(facts: Facts, problem: Problem) -> Diagnosis | None:
    """One of the request's stop strings ends generation before the call is complete."""
    stops = [stop for stop in facts.request.stop if stop not in END_OF_TURN]
    fired = facts.response.stop_reason if facts.response else None
    if not (stops or isinstance(fired, str)) or facts.hit_limit or not ends_early(facts, problem):
        return None
    if isinstance(fired, str) and fired not in END_OF_TURN:
        stop, seen, sentence = fired, True, f"The server reports that it stopped at {quote(fired)}."
    elif fired is None and (found := _stop_in_the_way(facts, problem, stops)):
        stop, seen = found
        relation = (
            "is exactly what comes next in the call"
            if seen
            else "can occur in what was still to be written"
        )
        sentence = (
            f"The stop string {quote(stop)} {relation}. Servers leave it out of the text and report"
            " `stop`."
        )
    else:
        return None
    return Diagnosis(
        f"Remove {quote(stop)} from `stop` on requests with tools.", "setting", seen, [sentence]
    )


@mechanism("decoding", *WRITING, "lost", "garbled")
def end_token_missed(facts: Facts, problem: Problem) -> Diagnosis | None:
    """Generation goes on past the end of the turn, because the end token does not stop it."""
    first = facts.attempts[0] if facts.attempts else None
    after = facts.text[first.end :] if first and not first.defects else ""
    is_harmony = facts.format is not None and facts.format.name == "harmony"
    tokens = ("<|call|>",) if is_harmony and facts.hit_limit else () if is_harmony else END_OF_TURN
    passed = next((t for t in tokens if after.partition(t)[2].strip()), None)
    if passed and first:
        start = facts.text.index(passed, first.end)
        evidence = facts.at(
            f"The model ended its turn with {code(passed)}, and generation went on.",
            start,
            start + len(passed),
        )
        fix = (
            f"Add {code(passed)} to `eos_token_id` in generation_config.json, or send it in `stop`."
        )
    elif facts.hit_limit and problem.kind == "duplicate":
        evidence = facts.at(
            "A complete call is followed by copies of itself up to the token limit.",
            0,
            len(facts.text),
        )
        fix = (
            "Check that `eos_token_id` in generation_config.json lists the token that ends a turn,"
            " and that no grammar masks it."
        )
    else:
        return None
    if facts.request.body.get("ignore_eos"):
        fix = 'Remove `"ignore_eos": true` from the request.'
    return Diagnosis(fix, "setting", bool(passed), [evidence if facts.has_raw else evidence.text])


@mechanism("decoding", "malformed", "missing")
def special_tokens_stripped(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The call's markers are special tokens, and decoding removes them before the parser runs."""
    attempt, text, full = problem.attempt, facts.text, facts.capture.with_special_tokens
    formats = (*facts.parser_formats, *facts.own_formats, *filter(None, [facts.taught]))
    markers = [marker for format in formats for marker in format.syntax.markers]
    fix = 'Send `"skip_special_tokens": false`.'
    if full and (gone := next((m for m in markers if m in full and m not in text), None)):
        return Diagnosis(
            fix,
            "setting",
            True,
            [f"The token ids hold {code(gone)}; the text that the parser got does not."],
        )
    skipping = facts.request.body.get("skip_special_tokens")
    if not attempt or not attempt.has("unmarked", "stripped") or skipping is False or full:
        return None
    if any(marker in text for marker in markers) or ("```" in text and attempt.has("unmarked")):
        return None
    billed = facts.completion_tokens or 0
    signs = {
        "What is left is the format's own text, less its markers.": attempt.has("stripped"),
        "The line breaks that stand inside the markers are still there.": bool(
            re.fullmatch(r"\n\{.*\}\n", text, re.S)
        ),
        f"{billed} tokens were generated, more than the {len(text)} characters need.": (
            facts.has_raw and billed > len(text) / 2.5 + 2
        ),
        "The request sets `skip_special_tokens`.": skipping is True,
        "In this format the marker is a control token.": (
            any(f.name == "mistral_list" for f in formats) and text.lstrip().startswith("[")
        ),
    }
    found = [sign for sign, holds in signs.items() if holds]
    return Diagnosis(fix, "setting", False, found) if found else None


def runs_in_a_loop(facts: Facts) -> str | None:
    arguments = facts.calls[-1].arguments if facts.calls and not facts.calls[-1].readable else ""
    return loop_in(facts.text or arguments) if facts.hit_limit else None
