"""Re-parsing one exchange's text under another parser: a faultless one, or an engine's own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import NO_PARSER, Call
from forensics.engines.process import CouldNotReplay, Worker, same_calls
from forensics.features.replay.engine_jobs import (
    deliveries,
    generation_of,
    is_after_thinking,
    reasoning_parser_for,
    thinks,
)
from forensics.features.valid_calls import was_valid
from forensics.formats.catalogue import Format
from forensics.formats.identify import alike, formats_of_parser
from forensics.formats.output_reader import best_reading
from forensics.trace.trace import Trace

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
    def parse(self, trace: Trace, reasoning: bool) -> Sequence[Call] | None:
        """The calls that the client would get; `None` if that cannot be said."""


class FaithfulParser(Parser):
    """A parser that reads its formats without fault. It shows what a flag can do at best."""

    def __init__(self, flag: str, formats: tuple[Format, ...]) -> None:
        self.name = self.flag = flag
        self.formats = formats

    def parse(self, trace: Trace, reasoning: bool) -> Sequence[Call] | None:
        if not trace.output or not _has_text(trace):
            # Valid calls came from text in the logged parser's format.
            reads_it = any(alike(a, b) for a in self.formats for b in trace.parser_formats)
            return trace.delivered if reads_it and was_valid(trace) else None
        reading = best_reading(
            trace.text, self.formats, trace.schemas, opened=thinks(trace), cut=trace.hit_limit
        )
        # Without a reasoning parser, a draft in thinking is a call like any other.
        found = reading.calls if reasoning else (*reading.drafts, *reading.calls)
        calls = [one.call for one in found if all(d.kind == "unclosed" for d in one.defects)]
        drafts_got_loose = reading.drafts and not reasoning and _splits_thinking(trace)
        if self.flag == trace.deployment.tool_parser and trace.response and not drafts_got_loose:
            # Where the real one coped, by a repair or under a forced `tool_choice`, so does this.
            return trace.delivered if was_valid(trace) else calls
        return calls


class EngineParser(Parser):
    """An installed engine's own code, streamed as the exchange was."""

    def __init__(self, flag: str, worker: Worker) -> None:
        self.name, self.flag = f"{flag} on {worker.engine.title}", flag
        self.formats = formats_of_parser(flag, worker.engine.name)
        self.basis, self.engine = worker.engine.title, worker.engine.spec
        self._worker = worker

    def parse(self, trace: Trace, reasoning: bool) -> Sequence[Call] | None:
        try:
            generation = generation_of(trace)
        except CouldNotReplay:
            return None
        # A reasoning parser that the log does not name is added only for text that thinks.
        is_on = (
            reasoning
            and not is_after_thinking(trace)
            and (_splits_thinking(trace) or thinks(trace))
        )
        reasoning_parser = reasoning_parser_for(trace, self._worker.engine) if is_on else None
        setups = [
            replace(delivery, tool_parser=self.flag, reasoning_parser=reasoning_parser)
            for delivery in deliveries(trace)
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


def _splits_thinking(trace: Trace) -> bool:
    return trace.deployment.reasoning_parser not in (None, NO_PARSER)


def _has_text(trace: Trace) -> bool:
    """All that the model wrote: logged, or left whole in a response that has no calls."""
    return trace.has_raw or not trace.delivered
