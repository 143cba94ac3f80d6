"""Earlier calls as the prompt prints them, held against the request and the output."""

import re
from collections.abc import Iterator

from forensics.attribution.facts import Facts
from forensics.attribution.grounding import conversation
from forensics.domain.exchange import Call
from forensics.domain.messages import earlier_calls, said_by
from forensics.formats.attempt import Attempt, Span
from forensics.formats.catalogue import Format

_MAX_LEAD = 40
_MIN_LEAD = 4


def printed_calls(facts: Facts, format: Format) -> Iterator[tuple[Call, Attempt]]:
    """Each earlier call of the request that the prompt holds in `format`, and how it reads there."""
    if not facts.prompt:
        return
    waiting = list(earlier_calls(facts.request.messages))
    for printed in format.syntax.scan(facts.prompt.text, _after_tools(facts), facts.schemas):
        if call := next((one for one in waiting if one.name == printed.name), None):
            waiting.remove(call)
            yield call, printed


def copied_notation(facts: Facts) -> Span | None:
    """Where the prompt gives an earlier call in words or markup of its own, as the output does."""
    earlier = {call.name for call in earlier_calls(facts.request.messages)}
    leads = list(_leads(facts)) if earlier else []
    formats = facts.own_formats or facts.parser_formats
    if not leads or not formats or not facts.prompt:
        return None
    if any(next(printed_calls(facts, format), None) for format in formats):
        return None
    for lead in leads:
        for name in sorted(earlier):
            start = facts.prompt.text.find(lead + name, _after_tools(facts))
            if start >= 0 and lead + name not in conversation(facts):
                return start, start + len(lead + name)
    return None


def _leads(facts: Facts) -> Iterator[str]:
    """What stands in the output before a tool's name, on the same line."""
    for name in facts.schemas or ():
        if (end := facts.text.find(name)) > 0:
            lead = facts.text[max(0, end - _MAX_LEAD) : end].rpartition("\n")[2]
            if len(lead) >= _MIN_LEAD and re.search(r"[<\[{:=]", lead):
                yield lead


def _after_tools(facts: Facts) -> int:
    """Where the conversation starts. Declarations and examples stand before that."""
    first = next(iter(said_by(facts.request.messages, "user")), "")
    return max(0, facts.prompt.text.find(first.strip()[:200])) if facts.prompt else 0
