"""Does the client get what the model wrote, with streaming and without?"""

from collections import Counter

from forensics.domain.changed_copy import replace
from forensics.domain.quotes import count, quote
from forensics.domain.vocabulary import STACK
from forensics.features.doctor.check import Check
from forensics.features.doctor.dictation import Dictation, dictation_for, has_written, undictated
from forensics.features.doctor.examination import Answer, Examination
from forensics.features.doctor.parser_fixes import parser_bug, with_parser_fix
from forensics.features.doctor.probes import PARALLEL, PLAIN, PROBES, STRICT, THINKING, Probe
from forensics.features.doctor.refusals import refused
from forensics.servers.error_signatures import AFTER_GENERATION

CHECKS = {probe.name: Check(probe.name, "delivery", probe.title) for probe in PROBES}
_THINKING_BUDGET = 2048
_FEWEST_ALIKE = 3
_TWO_CALLS = 1.7  # times the tokens of one


class Delivery:
    """Runs the probes. `written` has the model's own answer to each, where it was not dictated."""

    def __init__(self, exam: Examination, *, takes_one_call: bool) -> None:
        self.exam, self.takes_one_call = exam, takes_one_call
        self.plain = exam.ask(PLAIN.request, PLAIN.calls)
        if self.plain.used_its_budget and self.plain.thinks:
            exam.budget = _THINKING_BUDGET
            self.plain = exam.ask(PLAIN.request, PLAIN.calls)
        self.dictation: Dictation | None = dictation_for(exam, self.plain)
        self.written: dict[str, Answer] = {PLAIN.name: self.plain}
        self.dictated: list[tuple[str, Answer]] = []
        self.answers: dict[str, list[Answer]] = {}
        self.was_dictated: set[str] = set()
        self.crashed: list[Answer] = []

    def checks(self) -> list[Check]:
        results: list[Check] = []
        for probe in PROBES:
            failed = next((one for one in results if one.has_failed), None)
            if failed and not self.delivers:
                results.append(CHECKS[probe.name].blocked_by(failed))
            else:
                results.append(self._check(probe))
        results = self._by_recurrence(results)
        return [with_parser_fix(self.exam, one, delivers=self.delivers) for one in results]

    @property
    def delivers(self) -> bool:
        return any(one.calls for own in self.answers.values() for one in own)

    def _check(self, probe: Probe) -> Check:
        check = CHECKS[probe.name]
        if probe is PARALLEL and self.takes_one_call:
            return check.noted("The template takes one call a turn.")
        if probe is THINKING and self.plain.thinks:
            pair = self.answers[PLAIN.name]
        elif probe is THINKING and not self.dictation:
            return check.unknown("This model wrote no thinking.")
        else:
            pair = self.answers[probe.name] = self._ask(probe)
        for answer in pair:
            if result := self._fault_in(check, probe, answer):
                return result
        return self._compared(check, probe, pair) or self._without_fault(check, probe, pair)

    def _ask(self, probe: Probe) -> list[Answer]:
        """Without streaming, and with it."""
        attempts = self.plain.trace.attempts
        is_written = probe is PLAIN and attempts and not attempts[0].defects
        # A `strict` tool brings a grammar of its own.
        if self.dictation and probe is not STRICT and not is_written:
            text = self.dictation.text_of(probe, thinks=probe is THINKING)
            pair = self.dictation.ask(probe, text)
            self.dictated.append((text, pair[0]))
            if has_written(pair[0], text):
                self.was_dictated.add(probe.name)
                return [undictated(one) for one in pair]
        whole = self.plain if probe is PLAIN else self.exam.ask(probe.request, probe.calls)
        self.written[probe.name] = whole
        return [whole, self.exam.ask(probe.request | {"stream": True}, probe.calls)]

    def _fault_in(self, check: Check, probe: Probe, answer: Answer) -> Check | None:
        """Only what a weak model cannot bring about."""
        verdict, kind = answer.verdict, answer.error_kind
        if kind and kind not in AFTER_GENERATION:
            if probe is STRICT and kind == "request_refused":
                return check.noted(f"This server does not take `strict`. {answer.evidence}")
            breaks_off = self.crashed and answer.trace.error and not answer.trace.error.status
            if (kind == "unknown" or breaks_off) and self._fails_after_generating(answer):
                return self._crash(check, answer) if probe.name in self.was_dictated else None
            return refused(self.exam, check, answer)
        if breach := _breach(probe, answer):
            fix = parser_bug(self.exam, is_streamed=answer.trace.is_streamed)
            return check.failed("parser", "response_breaks_contract", breach, fix, answer)
        if verdict.cause not in STACK or answer.trace.hit_limit:
            return None
        is_in_delivery = verdict.cause == "parser" and answer.results["delivery"].symptoms
        is_ours = verdict.mechanism in ("cut_by_stop_string", "constraint_not_enforced")
        if is_in_delivery or (verdict.confidence == "observed" and not is_ours):
            return check.failed_as_judged(answer)
        return None

    def _fails_after_generating(self, answer: Answer) -> bool:
        """A parser may raise on a weak model's call, too."""
        if self.crashed or not self.exam.count(answer.request).error_kind:
            self.crashed.append(answer)
        return answer in self.crashed

    def _crash(self, check: Check, answer: Answer) -> Check:
        evidence = (
            f"{answer.verdict.evidence[0]} The same request works if it ends after one token."
        )
        fix = parser_bug(self.exam, is_streamed=answer.trace.is_streamed)
        return check.failed("parser", "extracted_wrongly", evidence, fix, answer, seen=False)

    def _compared(self, check: Check, probe: Probe, pair: list[Answer]) -> Check | None:
        """At temperature 0, a request has one output, however and wherever it is sent."""
        whole, streamed = pair
        exam, direct = self.exam, self.exam.direct
        if _are_comparable(whole, streamed) and _differ(exam, whole, exam, streamed):
            return replace(_streaming_differs(exam, check, whole, streamed), is_compared=True)
        if whole.trace.has_raw or whole.verdict.outcome == "ok":
            return None
        if direct and (own := direct.again(whole)).verdict.outcome == "ok":
            is_same_output = own.trace.completion_tokens == whole.trace.completion_tokens
            if is_same_output and _differ(exam, whole, direct, own):
                evidence = f"Through the gateway the client got {_calls(whole)}, and without it {_calls(own)}."
                return check.failed(
                    "parser", "extracted_wrongly", evidence, parser_bug(exam), whole
                )
        return self._lost_second_call(check, whole) if probe is PARALLEL else None

    def _lost_second_call(self, check: Check, answer: Answer) -> Check | None:
        one, both = self.plain.trace.completion_tokens, answer.trace.completion_tokens
        is_bare = not answer.trace.text.strip() and not answer.thinks and not answer.trace.hit_limit
        if len(answer.calls) != 1 or not is_bare or not self.plain.calls or not one or not both:
            return None
        if both < _TWO_CALLS * one or answer.calls[0].name != self.plain.calls[0].name:
            return None
        evidence = f"The client got one call and no text. {both} tokens were generated, and one such call takes {one}."
        fix = parser_bug(self.exam)
        return check.failed("parser", "extracted_wrongly", evidence, fix, answer, seen=False)

    def _without_fault(self, check: Check, probe: Probe, pair: list[Answer]) -> Check:
        whole, streamed = pair
        if all(one.verdict.outcome == "ok" for one in pair):
            how = "dictated" if probe.name in self.was_dictated else "expected"
            said = f"The {how} {'calls' if probe.calls[1:] else 'call'} arrived intact, with streaming and without."
            return check.passed(said, seen=whole.trace.has_raw)
        is_faithful = whole.trace.has_raw and whole.results["delivery"].status == "passed"
        if is_faithful and probe.shows(whole.calls) and whole.has_same_calls(streamed):
            return check.passed("The model's call was not the expected one, and it arrived intact.")
        wrong = whole if whole.verdict.outcome != "ok" else streamed
        why = "The model did not write such a call."
        if wrong.verdict.cause != "model" or not wrong.trace.has_raw:
            why = "The response is not the expected one, and we cannot see what the model wrote."
        if wrong.trace.hit_limit:
            why = "A token limit cut the output."
        return check.unknown(f"{why} {wrong.verdict.evidence[0]}")

    def _by_recurrence(self, results: list[Check]) -> list[Check]:
        """A weak sign of one fault becomes a strong one if it is in every answer."""
        if any(one.has_failed for one in results):
            return results
        for mode in (0, 1):
            answers = [pair[mode] for pair in self.answers.values()]
            if len(answers) >= _FEWEST_ALIKE and all(one in self.crashed for one in answers):
                return [self._crash(CHECKS[PLAIN.name], answers[0]), *results[1:]]
            signs = Counter(
                one.verdict.mechanism
                for one in answers
                if one.verdict.cause in ("parser", "template") and not one.trace.hit_limit
            )
            for mechanism, times in signs.most_common(1):
                if times >= _FEWEST_ALIKE and all(one.verdict.outcome != "ok" for one in answers):
                    example = next(one for one in answers if one.verdict.mechanism == mechanism)
                    failed = CHECKS[PLAIN.name].failed_as_judged(example)
                    said = f"{times} of {count(len(answers), 'request')} failed like this, and none succeeded."
                    return [failed.adding(said), *results[1:]]
        return results


def _differ(exam: Examination, one: Answer, other_exam: Examination, other: Answer) -> bool:
    """Sampling at temperature 0 is not always repeatable, so a difference must be."""
    if one.has_same_calls(other) or one.trace.hit_limit or other.trace.hit_limit:
        return False
    return exam.repeats(one) and other_exam.repeats(other)


def _calls(answer: Answer) -> str:
    calls = [{"name": call.name, "arguments": call.arguments} for call in answer.calls]
    return quote(calls, 200) if calls else "no call"


def _streaming_differs(exam: Examination, check: Check, whole: Answer, streamed: Answer) -> Check:
    evidence = f"Without streaming the client got {_calls(whole)}, and with it {_calls(streamed)}, each time."
    if streamed.verdict.outcome == "ok":
        return check.failed(
            "parser", "extracted_wrongly", evidence, parser_bug(exam), whole, seen=False
        )
    fix = parser_bug(exam, is_streamed=True)
    return check.failed("parser", "broken_by_streaming", evidence, fix, streamed, seen=False)


def _are_comparable(whole: Answer, streamed: Answer) -> bool:
    """A parser may rightly treat a broken call in two ways, and a model may answer in words once."""
    if whole.trace.has_raw and (streamed.trace.has_raw or not whole.calls):
        return False
    for one, other in ((whole, streamed), (streamed, whole)):
        is_words = not one.calls and one.trace.answer and not one.trace.attempts
        counts = {one.trace.completion_tokens, other.trace.completion_tokens} - {None}
        if is_words and len(counts) > 1:
            return False
    return any(one.calls and all(call.readable for call in one.calls) for one in (whole, streamed))


def _breach(probe: Probe, answer: Answer) -> str | None:
    """What no model can cause, and a log alone cannot hold against a server."""
    response = answer.trace.response
    if response is None or not answer.calls or answer.trace.hit_limit:
        return None
    how = "streamed response" if answer.trace.is_streamed else "response"
    if response.finish_reason != "tool_calls":
        return f"The {how} has a call, and its `finish_reason` is {quote(response.finish_reason)}."
    if not probe.calls[0].arguments and answer.calls[0].arguments in ("", None):
        return f"In the {how}, a call with no arguments does not have `{{}}` in `arguments`."
    return None
