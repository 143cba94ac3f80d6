"""Attempted calls against delivered ones."""

from dataclasses import dataclass
from typing import Any

from forensics.attribution.facts import Facts
from forensics.attribution.locating import argument, pointing, shown
from forensics.attribution.problem import Problem
from forensics.domain.exchange import Call
from forensics.domain.quoting import count, quote
from forensics.domain.values import Path, decoded_or, leaves, same
from forensics.domain.verdict import Evidence
from forensics.formats.attempt import Attempt
from forensics.schemas.expectations import ABSENT, Difference, pair_up
from forensics.schemas.validation import Undecided

_HOLDERS = {"raw_output": "The raw text", "error": "The error message"}


@dataclass(frozen=True, slots=True)
class Delivery:
    undelivered: tuple[Attempt, ...] = ()  # attempts that did not arrive as written
    unexplained: tuple[Call, ...] = ()  # delivered calls that match no attempt


def match_delivery(facts: Facts) -> Delivery:
    attempts, delivered = facts.attempts, facts.delivered
    if delivered is None:
        if facts.error:
            return Delivery(attempts)
        return Delivery(tuple(a for a in attempts if any(d.kind != "unclosed" for d in a.defects)))
    if len(attempts) == len(delivered) and all(map(_identical, attempts, delivered)):
        return Delivery()
    if facts.request.body.get("parallel_tool_calls") is False and len(delivered) == 1:
        # Servers honour this by dropping every call but the first.
        if attempts and _faithful(facts, attempts[0], delivered[0]):
            return Delivery()
    attempts = tuple(attempt for attempt in attempts if not _is_echo(facts, attempt))
    pairs = pair_up(
        len(attempts), len(delivered), lambda i, j: _faithful(facts, attempts[i], delivered[j])
    )
    undelivered = tuple(attempt for i, attempt in enumerate(attempts) if i not in pairs)
    matched = set(pairs.values())
    unexplained = tuple(call for j, call in enumerate(delivered) if j not in matched)
    return Delivery(undelivered, unexplained if facts.has_raw else ())


def _is_echo(facts: Facts, attempt: Attempt) -> bool:
    """Some parsers send a call's first characters as `content` before they recognise it."""
    if facts.has_raw or not attempt.has("cut") or facts.hit_limit or facts.request.stop:
        return False
    return any(
        call.readable and attempt.name in (None, call.name) for call in facts.delivered or ()
    )


def _identical(attempt: Attempt, call: Call) -> bool:
    return (
        attempt.name == call.name
        and call.readable
        and isinstance(call.arguments, dict)
        and same(attempt.arguments, call.arguments)
    )


def _is_valid(facts: Facts, call: Call) -> bool:
    try:
        return facts.tools is None or (
            call.name in facts.tools and not facts.tools.violations(call)
        )
    except Undecided:
        return True


def _faithful(facts: Facts, attempt: Attempt, call: Call) -> bool:
    """Whether the client got what the model meant. A repair that loses nothing counts."""
    if not call.readable or not isinstance(call.arguments, dict):
        return False
    if attempt.name not in (call.name, None) and attempt.name != f"functions.{call.name}":
        return (
            attempt.has("call_id")
            and same(attempt.arguments, call.arguments)
            and _is_valid(facts, call)
        )
    if attempt.arguments is None:
        # We cannot read it and the parser could: a repair, unless the result is visibly a stump.
        return not attempt.has("cut") and _looks_whole(facts, call) and _is_valid(facts, call)
    if first_difference(attempt, call) is None:
        return True
    if not _is_valid(facts, call) or not _retyped(attempt.arguments, call.arguments):
        return False
    # A change of type is a repair if the call needed it. Untyped text leaves the parser the choice.
    return bool(attempt.spans) if facts.tools is None else not _is_valid(facts, attempt.call)


def _looks_whole(facts: Facts, call: Call) -> bool:
    """No quote marks or markers were taken for a part of a key or value."""
    markers = facts.format.syntax.markers if facts.format else ()
    if not call.arguments or any(marker in key for key in call.arguments for marker in markers):
        return False
    texts = (value for _, value in leaves(call.arguments) if isinstance(value, str))
    keeps_quotes = any(len(text) > 1 and text[0] == text[-1] == '"' for text in texts)
    return not keeps_quotes and not leaked_marker(facts, call)


def _retyped(written: Any, got: Any) -> bool:
    if isinstance(written, str) != isinstance(got, str):
        text, value = (written, got) if isinstance(written, str) else (got, written)
        return same(decoded_or(text, ABSENT), value) or same(
            decoded_or(text.lower(), ABSENT), value
        )
    if isinstance(written, dict) and isinstance(got, dict):
        return written.keys() == got.keys() and all(_retyped(v, got[k]) for k, v in written.items())
    if isinstance(written, list) and isinstance(got, list):
        return len(written) == len(got) and all(map(_retyped, written, got))
    return same(written, got)


def first_difference(attempt: Attempt, call: Call) -> Difference | None:
    def walk(written: Any, got: Any, path: Path) -> Difference | None:
        fair = attempt.alternatives.get(str(path[0]), ()) if len(path) == 1 else ()
        if same(written, got) or any(same(other, got) for other in fair):
            return None
        if not (isinstance(written, dict) and isinstance(got, dict)):
            return Difference(path, got, written)
        inner = (
            walk(written.get(k, ABSENT), got.get(k, ABSENT), (*path, k)) for k in {**written, **got}
        )
        return next(filter(None, inner), None)

    return walk(attempt.arguments, call.arguments, ())


def leaked_marker(facts: Facts, call: Call) -> str | None:
    """A marker of the format in the call's name or id, or left at the edge of a value."""
    markers = facts.format.syntax.markers if facts.format else ()
    arguments = call.arguments.values() if isinstance(call.arguments, dict) else ()
    values = [
        value.strip()
        for value in arguments
        if isinstance(value, str) and ("<" in value or "[" in value)
    ]
    for marker in markers:
        if (
            marker in call.name
            or marker in (call.id or "")
            or (not call.readable and marker in call.arguments)
        ):
            return marker
        # No value ends in `</` or `<|` by chance, as one may in `<t`.
        shortest = 2 if marker.startswith(("</", "<|")) else min(6, len(marker))
        stumps = tuple(marker[:n] for n in range(shortest, len(marker) + 1))
        if any(value.endswith(stumps) for value in values) and not _asked_for(facts, marker):
            return marker
    return None


def _asked_for(facts: Facts, marker: str) -> bool:
    return any(marker[:6] in str(message.get("content")) for message in facts.request.messages)


def mismatch(facts: Facts, delivery: Delivery) -> Problem | None:
    """What went wrong between sound text and the client. Outcomes are settled by the caller."""
    if any(attempt.defects for attempt in delivery.undelivered):
        return None
    owed = [a for a in delivery.undelivered if facts.is_offered(a.name) or a.name is None]
    surplus = len(delivery.unexplained) - len(delivery.undelivered)
    if not owed:
        return _added(facts, delivery.unexplained[-1]) if surplus > 0 else None
    attempt = owed[0]
    if surplus < 0:
        return _lost(facts, attempt)
    namesakes = [
        c for c in delivery.unexplained if c.name == attempt.name and not shown_only(facts, c)
    ]
    call = (namesakes or delivery.unexplained)[0]
    if call.name != attempt.name or not call.readable:
        return _garbled(facts, attempt, call)
    return _altered(facts, attempt, call)


def _added(facts: Facts, call: Call) -> Problem:
    sentence = (
        f"The client got {count(len(facts.calls), 'call')}, one of them to"
        f" {facts.named(call.name)}; the raw text makes {len(facts.attempts) or 'none'}."
    )
    return Problem("added", "unexpected_call", (Evidence(sentence),), call)


def _lost(facts: Facts, attempt: Attempt) -> Problem:
    assert facts.output
    field, format = facts.output.field, facts.output.reading.format
    holder = _HOLDERS.get(field, f"The response's `{field}`")
    got = (
        f"an error: {quote(facts.error.message, 120)}"
        if facts.error
        else len(facts.delivered or ()) or "none"
    )
    sentence = (
        f"{holder} holds {count(len(facts.attempts), 'complete call')} in the {format.title}"
        f" format, and the client got {got}."
    )
    if not facts.has_raw and facts.delivered:
        name = facts.named(attempt.name)
        sentence = f"{holder} holds a complete call to {name}, which the client did not get."
    return Problem("lost", "parse_failure", (pointing(facts, sentence, attempt),), None, attempt)


def _garbled(facts: Facts, attempt: Attempt, call: Call) -> Problem:
    if call.name == attempt.name:
        got = f"the unparsable arguments {quote(call.arguments)}"
    else:
        got = f"a call to {facts.named(call.name) if call.name else 'no name'}"
    name = facts.named(attempt.name)
    sentence = f"The raw text holds a well-formed call to {name}, and the client got {got}."
    return Problem("garbled", "wrong_tool", (pointing(facts, sentence, attempt),), call, attempt)


def _altered(facts: Facts, attempt: Attempt, call: Call) -> Problem:
    difference = first_difference(attempt, call) or Difference(
        (), call.arguments, attempt.arguments
    )
    sentence = (
        f"In the call to {facts.named(call.name)}, the model wrote"
        f" {argument(facts, call.name, difference.path)} as {shown(difference.due)}, and the client"
        f" got {shown(difference.got)}."
    )
    evidence = pointing(facts, sentence, attempt, difference.path)
    return Problem("altered", "wrong_arguments", (evidence,), call, attempt, difference)


def shown_only(facts: Facts, call: Call) -> Attempt | None:
    """The draft or quoted example that this delivered call was made from."""
    reading = facts.output.reading if facts.output else None
    unmeant = (*reading.drafts, *reading.quoted) if reading else ()
    return next((a for a in unmeant if a.name == call.name and not first_difference(a, call)), None)
