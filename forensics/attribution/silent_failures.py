"""Failures that need no `expected`: an output that looks fine, where an earlier stage shows that it is not."""

import re
from collections.abc import Iterator
from itertools import takewhile

from forensics.attribution.links import is_not_in_request
from forensics.attribution.results import Results, Symptom
from forensics.attribution.stages.output import about_call
from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Call
from forensics.domain.json_values import encoded, leaves
from forensics.domain.messages import said_by, text_of
from forensics.domain.quotes import quote, quote_value
from forensics.domain.verdict import Evidence
from forensics.domain.vocabulary import Outcome
from forensics.domain.wordings import any_of
from forensics.trace.argument_spans import argument
from forensics.trace.constraint import answer_shape
from forensics.trace.conversation_signs import (
    announces_a_call,
    call_in_answer,
    result_in_answer,
    times_in_a_row,
)
from forensics.trace.copied_from_prompt import (
    copied_notation,
    echoed_repr,
    notation_of_instructions,
    own_header,
)
from forensics.trace.end_tokens import passed_end_token
from forensics.trace.sampling import extreme_settings, is_junk, runs_in_a_loop
from forensics.trace.token_counts import cut_by_window, too_few_for_tools
from forensics.trace.trace import Trace
from forensics.trace.user_words import ASKS_FOR_JSON, ASKS_FOR_REPEATS
from forensics.trace.value_sources import invented, occurs

# Any other answer after a lost result may be harmless, and gets only a warning.
_GOT_NOTHING = any_of(
    r"(?:not|n't|never) (?:\w+ )?(?:receive|return|get|got|see|come back)",
    r"\b(?:no|empty|blank) (?:result|response|output|data)|(?:returned|received|got) nothing",
    r"(?:result|response|output) (?:is|was|came back|appears(?: to be)?) (?:empty|blank)",
    r"keine? (?:ergebnis|antwort|daten)|ningún resultado|aucun résultat|nenhum resultado|nessun risultato",
    r"нет (?:результат|данных)|没有(?:返回|收到)|未(?:返回|收到)|結果が(?:空|ありません)|결과가 없",
)
_LOOP = 3
_SHORT_REQUEST = 500  # characters
_ONLY_TWO = any_of(r"\b(?:twice|two|both|another|pair)\b")
_FEWEST_JUNK_CHARACTERS = 150
_NO_CHARACTER = "\ufffd"  # what half a character is decoded to
_IDENTIFIER = re.compile(r"(?<![A-Za-z0-9_-])(?=[A-Za-z_-]*\d)[A-Za-z0-9_-]{4,}")
_SPOKEN_NUMBERS = 100  # a smaller quantity may be the user's, said in words


def silent_failure(trace: Trace, results: Results) -> list[Symptom]:
    if "response" in trace.capture.cut:
        return []
    if not trace.calls:
        return _missed_call(trace) or _written_as_text(trace)
    found = next(_wrong_calls(trace, results), None)
    if found is None and trace.hit_limit and passed_end_token(trace):
        sentence = "The calls are complete, and the output continues up to the token limit."
        found = Symptom("overrun", None, "parse_failure", (Evidence(sentence),))
    return [found] if found else []


def _wrong_calls(trace: Trace, results: Results) -> Iterator[Symptom]:
    calls, is_open = trace.calls, trace.call_expected is None
    times = times_in_a_row(trace) if is_open else 1
    if times >= _LOOP and not _is_asked_to_repeat(trace, times):
        sentence = (
            f"The same call to {trace.named(calls[0].name)} is made {times} times in a row, and its"
            " result does not change."
        )
        yield replace(
            about_call(trace, "loop", "unexpected_call", calls[0], sentence), is_clear=False
        )
    if trace.request.forced and is_open and trace.was_just_answered:
        if all(map(trace.repeats_earlier, calls)):
            yield _repeat(trace, calls[0])
    for call in (one for one in calls if is_open and not encoded(one.arguments).isascii()):
        for path, value in leaves(call.arguments):
            if isinstance(value, str) and _NO_CHARACTER in value:
                if _NO_CHARACTER not in trace.conversation:
                    sentence = f"{argument(trace, call.name, path)} is {quote_value(value)}."
                    yield about_call(trace, "different", "wrong_arguments", call, sentence, path)
    defects = (*results["prompt"].defects, *results["generation"].defects)
    losses = [one for one in defects if one.lost and one.weight == "fault"]
    if not losses or trace.arguments_are_confirmed:
        return
    lost_results = trace.flaw("results_dropped")
    lost_text = "\n".join(one.lost for one in losses if not one.places)
    is_answered = trace.was_just_answered and trace.flaw("results_dropped", "calls_dropped")
    if trace.last_role == "user" and not ASKS_FOR_REPEATS.search(trace.last_asked):
        is_answered = lost_results
    for call in calls:
        if is_answered and is_open and trace.repeats_earlier(call):
            yield _repeat(trace, call)
        for path, value in leaves(call.arguments):
            if type(value) in (str, int, float) and len(str(value).strip()) > 2:
                is_copy = any(
                    occurs(value, one.added, exactly=True)
                    for one in losses
                    if one.kind.endswith("_changed")
                )
                if is_copy and is_not_in_request(value, trace):
                    sentence = f"{argument(trace, call.name, path)} is {quote_value(value)}."
                    yield about_call(trace, "ungrounded", "wrong_arguments", call, sentence, path)
        for path, value in invented(trace, call, trace.conversation):
            is_odd = (
                trace.last_role != "user" or isinstance(value, str) or abs(value) >= _SPOKEN_NUMBERS
            )
            if (lost_results and is_odd) or (
                lost_text and _stands_in_for_lost(value, lost_text, trace)
            ):
                sentence = (
                    f"{argument(trace, call.name, path)} is {quote_value(value)}, which appears"
                    " nowhere in the conversation."
                )
                yield about_call(trace, "ungrounded", "wrong_arguments", call, sentence, path)


def _is_asked_to_repeat(trace: Trace, times: int) -> bool:
    """A long task has words such as "again" by chance, so it excuses only the calls that it starts with."""
    roles = (one.get("role") for one in reversed(trace.request.messages))
    turns = sum(role == "assistant" for role in takewhile(lambda role: role != "user", roles))
    is_about_this = turns < times or len(trace.last_asked) < _SHORT_REQUEST
    return is_about_this and bool(ASKS_FOR_REPEATS.search(_ONLY_TWO.sub("", trace.last_asked)))


def _stands_in_for_lost(value: object, lost: str, trace: Trace) -> bool:
    """Whether the prompt lost an identifier of the same shape as this invented one."""
    if not trace.prompt or not isinstance(value, str) or not _IDENTIFIER.fullmatch(value):
        return False
    words = (word for word in _IDENTIFIER.findall(lost) if word not in trace.prompt.text)
    return any(_shape(word) == _shape(value) for word in words)


def _shape(identifier: str) -> str:
    return re.sub(r"\d+", "0", re.sub(r"[A-Za-z]+", "a", identifier))


def _last_text(trace: Trace) -> str:
    return text_of(trace.request.messages[-1].get("content")).strip()


def _repeat(trace: Trace, call: Call) -> Symptom:
    sentence = (
        f"The model repeats its call to {trace.named(call.name)}, which was already answered."
    )
    return about_call(trace, "ungrounded", "unexpected_call", call, sentence)


def _missed_call(trace: Trace) -> list[Symptom]:
    """No call is a failure only if the model had no chance to make one, or gave no answer."""
    request = trace.request
    offers_none = request.messages and not trace.schemas and "tools" not in trace.capture.lacks
    if trace.call_expected is False or request.tool_choice == "none" or offers_none:
        return []
    no_chance = _no_chance(trace)
    if not (sentence := no_chance or _no_answer(trace)):
        return []
    found = Symptom("missing", "output", "missed_call", (Evidence(sentence),), seen=not no_chance)
    is_attempt = notation_of_instructions(trace) or (
        trace.prompt_is_worth_a_look and copied_notation(trace)
    )
    return [replace(found, outcome="parse_failure") if is_attempt else found]


def _written_as_text(trace: Trace) -> list[Symptom]:
    if not trace.has_request or trace.call_expected is False or trace.request.tool_choice == "none":
        return []
    outcome: Outcome
    if span := result_in_answer(trace):
        outcome, sentence = "missed_call", "The answer has a tool's result that no tool gave"
    elif span := call_in_answer(trace):
        outcome, sentence = "parse_failure", "The answer has a call as text, and nothing ran"
    else:
        return []
    evidence = trace.at(f"{sentence}: {quote(trace.text[span[0] :])}.", *span)
    return [Symptom("prose", "output", outcome, (evidence,), seen=False)]


def _no_chance(trace: Trace) -> str | None:
    prompt = trace.prompt if trace.prompt_is_worth_a_look else None
    unseen = prompt.flaw("tools_not_rendered") if prompt else too_few_for_tools(trace, surely=True)
    # Elsewhere, a count near a power of two is too weak a sign to raise an alarm on.
    cuts_in_silence = trace.profile.long_prompts == "cut" and not trace.prompt_was_logged
    if unseen or (cuts_in_silence and trace.tools and cut_by_window(trace)):
        return "The request offers tools, and the output makes no call."
    if (
        prompt
        and prompt.text.rstrip().endswith(trace.last_asked.strip())
        and prompt.flaw("no_generation_prompt")
    ):
        return "The prompt leaves the user's turn open, and the output continues it."
    for flaw in prompt.flaws if prompt else ():
        if flaw.kind == "message_dropped" and flaw.lost == trace.last_asked.strip():
            return "The model never saw the user's last message, and the output makes no call."
        if (
            flaw.kind == "results_dropped"
            and flaw.lost == _last_text(trace)
            and _GOT_NOTHING.search(trace.answer)
        ):
            return (
                f"The tool answered, and the model says that it got nothing: {quote(trace.answer)}."
            )
    if trace.answer.startswith("{") and answer_shape(trace):
        if not said_by(trace.request.messages, "tool") and not ASKS_FOR_JSON.search(
            trace.last_asked
        ):
            return "The request offers tools, and the output answers before any was called."
    return None


def _no_answer(trace: Trace) -> str | None:
    if trace.output is None:
        return None
    if not trace.answer and (trace.hit_limit or trace.stop_strings):
        return "The output ends before any call or answer."
    has_ended = trace.response and trace.response.finish_reason
    may_go_on = trace.is_from_a_trajectory and "content" in trace.capture.lacks and not has_ended
    if not trace.answer and trace.output.reading.reasoning.strip() and not may_go_on:
        return "The output is all thinking, with no call and no answer."
    # A trace that has no reasoning may have lost the answer too. An agent keeps what it got.
    unlogged = {"content"} if trace.is_from_a_trajectory else {"content", "reasoning"}
    is_whole = trace.has_raw or (trace.response and unlogged.isdisjoint(trace.capture.lacks))
    if not trace.text.strip() and is_whole and trace.last_role in ("user", "tool"):
        return "The output is empty: it has no call and no answer."
    if announces_a_call(trace):
        return f"The output ends where it announces a call: {quote(trace.answer[-80:])}."
    # A short answer about code or in several scripts looks like junk too.
    is_long = trace.hit_limit or len(trace.answer) > _FEWEST_JUNK_CHARACTERS
    is_derailed = is_long and extreme_settings(trace) and is_junk(trace.answer)
    if is_derailed or _follows_a_broken_prompt(trace) or notation_of_instructions(trace):
        return "The output is neither a call nor an answer."
    return None


def _follows_a_broken_prompt(trace: Trace) -> bool:
    echo = echoed_repr(trace) if trace.answer.startswith(("None", "[")) else None
    # "None of them" is an answer; `None` by itself, or a list of parts, is not.
    if echo is not None and (trace.answer == "None" or trace.text[echo[0]] == "["):
        return True
    if not trace.prompt_is_worth_a_look:
        return False
    if trace.flaw("no_generation_prompt"):
        return bool(runs_in_a_loop(trace) or own_header(trace) or not trace.answer)
    return copied_notation(trace) is not None
