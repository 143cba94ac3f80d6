"""Re-parsing one exchange's text under another parser: a faultless one, or an engine's own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from forensics.attribution.checks import violations_of
from forensics.attribution.delivery import match_delivery
from forensics.attribution.facts import Facts
from forensics.domain.exchange import NO_PARSER, Call, Response
from forensics.engines.worker import CouldNotReplay, Worker, same_calls
from forensics.experiments.setups import (
    deliveries,
    generation_of,
    is_after_thinking,
    reasoning_parser_for,
    thinks,
)
from forensics.formats.catalogue import Format
from forensics.formats.identify import alike, formats_of_parser
from forensics.formats.reading import best_reading

OUR_READER = "our reader"


class Parser(ABC):
    """One column of the matrix."""

    name: str
    flag: str  # the value of `--tool-call-parser`
    formats: tuple[Format, ...]
    basis = OUR_READER  # whose code parses
    engine: str | None = None  # as `forensics engines add` takes it
    obstacle: str | None = None  # the first reason why it could not parse a text

    @abstractmethod
    def parse(self, facts: Facts, reasoning: bool) -> Sequence[Call] | None:
        """The calls that the client would get; `None` if that cannot be said."""


class FaithfulParser(Parser):
    """A parser that reads its formats without fault. It shows what a flag can do at best."""

    def __init__(self, flag: str, formats: tuple[Format, ...]) -> None:
        self.name = self.flag = flag
        self.formats = formats

    def parse(self, facts: Facts, reasoning: bool) -> Sequence[Call] | None:
        if not facts.output or not _has_text(facts):
            # Valid calls came from text in the logged parser's format.
            reads_it = any(alike(a, b) for a in self.formats for b in facts.parser_formats)
            return facts.delivered if reads_it and was_valid(facts) else None
        reading = best_reading(
            facts.text, self.formats, facts.schemas, opened=thinks(facts), cut=facts.hit_limit
        )
        # Without a reasoning parser, a draft in thinking is a call like any other.
        found = reading.calls if reasoning else (*reading.drafts, *reading.calls)
        calls = [one.call for one in found if all(d.kind == "unclosed" for d in one.defects)]
        drafts_got_loose = reading.drafts and not reasoning and _splits_thinking(facts)
        if self.flag == facts.deployment.tool_parser and facts.response and not drafts_got_loose:
            # Where the real one coped, by a repair or under a forced `tool_choice`, so does this.
            return facts.delivered if was_valid(facts) else calls
        return calls


class EngineParser(Parser):
    """An installed engine's own code, streamed as the exchange was."""

    def __init__(self, flag: str, worker: Worker) -> None:
        self.name, self.flag = f"{flag} on {worker.engine.title}", flag
        self.formats = formats_of_parser(flag, worker.engine.name)
        self.basis, self.engine = worker.engine.title, worker.engine.spec
        self._worker = worker

    def parse(self, facts: Facts, reasoning: bool) -> Sequence[Call] | None:
        try:
            generation = generation_of(facts)
        except CouldNotReplay:
            return None
        # A reasoning parser that the log does not name is added only for text that thinks.
        is_on = (
            reasoning
            and not is_after_thinking(facts)
            and (_splits_thinking(facts) or thinks(facts))
        )
        reasoning_parser = reasoning_parser_for(facts, self._worker.engine) if is_on else None
        setups = [
            replace(delivery, tool_parser=self.flag, reasoning_parser=reasoning_parser)
            for delivery in deliveries(facts)
            if not delivery.end_with_last_chunk
        ]
        try:
            first, *others = (self._worker.run(generation, setup) for setup in setups)
        except CouldNotReplay as reason:
            self.obstacle = self.obstacle or str(reason)
            return None
        if any(served.error for served in (first, *others)):
            self.obstacle = self.obstacle or "it answered with an error"
        elif not all(same_calls(first.response.calls, other.response.calls) for other in others):
            self.obstacle = self.obstacle or "the result depends on chunks, which the log lacks"
        else:
            return [replace(call, id=None) for call in first.response.calls]
        return None


def _splits_thinking(facts: Facts) -> bool:
    return facts.deployment.reasoning_parser not in (None, NO_PARSER)


def _has_text(facts: Facts) -> bool:
    """All that the model wrote: logged, or left whole in a response that has no calls."""
    return facts.has_raw or not facts.delivered


def was_valid(facts: Facts) -> bool:
    return facts.error is None and _is_valid(facts)


def would_be_valid(facts: Facts, calls: Sequence[Call]) -> bool:
    """Whether a client that got `calls` got all that was attempted, and all of it fits its schema."""
    if facts.error is None and facts.delivered is not None and same_calls(calls, facts.delivered):
        return _is_valid(facts)
    return _is_valid(_with_delivered(facts, calls))


def would_be_intact(facts: Facts, calls: Sequence[Call]) -> bool:
    """Whether `calls` are what the model wrote. One to a tool that was not offered may be dropped."""
    delivery = match_delivery(_with_delivered(facts, calls))
    owed = [attempt for attempt in delivery.undelivered if facts.is_offered(attempt.name)]
    return not owed and not delivery.unexplained


def _with_delivered(facts: Facts, calls: Sequence[Call]) -> Facts:
    response = replace(facts.response or Response(), calls=tuple(calls))
    lacks = tuple(one for one in facts.capture.lacks if one != "names")
    capture = replace(facts.capture, lacks=lacks)
    other = Facts(replace(facts.exchange, response=response, error=None, capture=capture))
    other.output = facts.output and replace(facts.output, whole=True)
    return other


def _is_valid(facts: Facts) -> bool:
    delivery = match_delivery(facts)
    if delivery.undelivered or delivery.unexplained:
        return False
    return all(
        c.readable and facts.is_offered(c.name) and not violations_of(facts, c) for c in facts.calls
    )
