"""Re-parsing one exchange's text under another parser."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from forensics.attribution.checks import violations_of
from forensics.attribution.delivery import match_delivery
from forensics.attribution.facts import Facts
from forensics.domain.exchange import Call, Response
from forensics.formats.catalogue import Format
from forensics.formats.reading import best_reading

OUR_READER = "our reader"


class Parser(Protocol):
    """One column of the matrix."""

    @property
    def name(self) -> str: ...

    @property
    def flag(self) -> str:
        """The value of `--tool-call-parser`."""

    @property
    def basis(self) -> str:
        """Whose code parses: `OUR_READER`, or an engine and its version."""

    @property
    def formats(self) -> tuple[Format, ...]: ...

    def parse(self, facts: Facts, reasoning: bool) -> Sequence[Call] | None:
        """The calls that the client would get; `None` if that cannot be said."""


@dataclass(frozen=True)
class FaithfulParser:
    """A parser that reads its formats without fault. It shows what a flag can do at best."""

    flag: str
    formats: tuple[Format, ...]
    basis: str = OUR_READER

    @property
    def name(self) -> str:
        return self.flag

    def parse(self, facts: Facts, reasoning: bool) -> Sequence[Call] | None:
        if not has_text(facts):
            return None
        assert facts.output
        opened = bool(facts.output.reading.thinking)
        reading = best_reading(
            facts.text, self.formats, facts.schemas, opened=opened, cut=facts.hit_limit
        )
        # Without a reasoning parser, a draft in thinking is a call like any other.
        found = reading.calls if reasoning else (*reading.drafts, *reading.calls)
        return [
            one.call for one in found if all(defect.kind == "unclosed" for defect in one.defects)
        ]


def has_text(facts: Facts) -> bool:
    """All that the model wrote: logged, or left whole in a response that has no calls."""
    return facts.has_raw or (facts.output is not None and not facts.delivered)


def was_valid(facts: Facts) -> bool:
    return facts.error is None and _is_valid(facts)


def would_be_valid(facts: Facts, calls: Sequence[Call]) -> bool:
    """Whether a client that got `calls` got all that was attempted, and all of it fits its schema."""
    return _is_valid(_with_delivered(facts, calls))


def would_be_intact(facts: Facts, calls: Sequence[Call]) -> bool:
    """Whether `calls` are what the model wrote. One to a tool that was not offered may be dropped."""
    delivery = match_delivery(_with_delivered(facts, calls))
    owed = [attempt for attempt in delivery.undelivered if facts.is_offered(attempt.name)]
    return not owed and not delivery.unexplained


def _with_delivered(facts: Facts, calls: Sequence[Call]) -> Facts:
    response = replace(facts.response or Response(), calls=tuple(calls))
    capture = replace(
        facts.capture, lacks=tuple(one for one in facts.capture.lacks if one != "names")
    )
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
