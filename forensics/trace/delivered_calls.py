"""Which attempted calls reached the client as they were written."""

import re
from typing import Any

from msgspec import Struct

from forensics.domain.exchange import Call
from forensics.domain.json_values import Path, decoded_or, leaves, same
from forensics.domain.lazy import kept_with_its_argument
from forensics.formats.attempt import Attempt
from forensics.formats.catalogue import FORMATS
from forensics.formats.channels import Channels
from forensics.formats.tag_calls import TagCalls
from forensics.schemas.expected import ABSENT, Difference, pair_up
from forensics.trace.trace import Trace


class Delivery(Struct, frozen=True):
    undelivered: tuple[Attempt, ...] = ()  # attempts that did not arrive as written
    unexplained: tuple[Call, ...] = ()  # delivered calls that match no attempt


@kept_with_its_argument
def match_delivery(trace: Trace) -> Delivery:
    attempts, delivered = trace.attempts, trace.delivered
    if delivered is None:
        if trace.error:
            return Delivery(attempts)
        return Delivery(tuple(a for a in attempts if any(d.kind != "unclosed" for d in a.defects)))
    if len(attempts) == len(delivered) and all(map(_identical, attempts, delivered)):
        return Delivery()
    if trace.request.body.get("parallel_tool_calls") is False and len(delivered) == 1:
        # Servers honour this by dropping every call but the first.
        if attempts and _faithful(trace, attempts[0], delivered[0]):
            return Delivery()
    attempts = tuple(attempt for attempt in attempts if not _is_echo(trace, attempt))
    pairs = pair_up(
        len(attempts), len(delivered), lambda i, j: _faithful(trace, attempts[i], delivered[j])
    )
    if pairs and not trace.has_raw and trace.exchange.tool_results:
        # The text stands beside a call that ran, so the application read it and chose what to run.
        return Delivery()
    undelivered = tuple(attempt for i, attempt in enumerate(attempts) if i not in pairs)
    matched = set(pairs.values())
    unexplained = tuple(call for j, call in enumerate(delivered) if j not in matched)
    return Delivery(undelivered, unexplained if trace.has_raw else ())


def _is_echo(trace: Trace, attempt: Attempt) -> bool:
    """Some parsers send a call's first characters as `content` before they recognise it."""
    if trace.has_raw or not attempt.has("cut") or trace.hit_limit or trace.request.stop:
        return False
    return any(
        call.readable and attempt.name in (None, call.name) for call in trace.delivered or ()
    )


def _identical(attempt: Attempt, call: Call) -> bool:
    return (
        attempt.name == call.name
        and call.readable
        and isinstance(call.arguments, dict)
        and same(attempt.arguments, call.arguments)
    )


def _faithful(trace: Trace, attempt: Attempt, call: Call) -> bool:
    """Whether the client got what the model meant. A repair that loses nothing counts."""
    if not call.readable or not isinstance(call.arguments, dict):
        return False
    if attempt.name not in (call.name, None) and attempt.name != f"functions.{call.name}":
        return (
            attempt.has("call_id")
            and same(attempt.arguments, call.arguments)
            and trace.is_valid(call)
        )
    if attempt.arguments is None:
        # We cannot read it and the parser could: a repair, unless the result is visibly a stump.
        return not attempt.has("cut") and _looks_whole(trace, call) and trace.is_valid(call)
    if first_difference(attempt, call) is None:
        return True
    if not trace.is_valid(call) or not _retyped(attempt.arguments, call.arguments):
        return False
    # A change of type is a repair if the call needed it. Untyped text leaves the parser the choice.
    return bool(attempt.spans) if trace.tools is None else not trace.is_valid(attempt.call)


def _looks_whole(trace: Trace, call: Call) -> bool:
    """No quote marks or markers were taken for a part of a key or value."""
    markers = trace.format.syntax.markers if trace.format else ()
    if not call.arguments or any(marker in key for key in call.arguments for marker in markers):
        return False
    texts = (value for _, value in leaves(call.arguments) if isinstance(value, str))
    keeps_quotes = any(len(text) > 1 and text[0] == text[-1] == '"' for text in texts)
    return not keeps_quotes and not leaked_marker(trace, call)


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


# The end of one argument and the start of the next, in any format that has tags for them.
_ARGUMENT_JOINT = re.compile(
    "|".join(
        {
            rf"{re.escape(tags[1].strip())}\s*{re.escape(tags[0].partition('{')[0])}": None
            for tags in (one.syntax.argument for one in FORMATS if isinstance(one.syntax, TagCalls))
        }
    )
)


def leaked_marker(trace: Trace, call: Call) -> str | None:
    """A marker of the format in the call's name or id, at the edge of a value, or joining two."""
    markers = trace.format.syntax.markers if trace.format else ()
    if "<" in f"{call.id}{call.name}":  # no format's marker belongs in an id or a name
        markers = tuple(marker for format in FORMATS for marker in format.syntax.markers)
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
        if any(value.endswith(stumps) for value in values) and not _asked_for(trace, marker):
            return marker
    joint = next(filter(None, map(_ARGUMENT_JOINT.search, values)), None)
    return joint[0] if joint and not _asked_for(trace, joint[0]) else None


def _asked_for(trace: Trace, marker: str) -> bool:
    return any(marker[:6] in str(message.get("content")) for message in trace.request.messages)


def shown_only(trace: Trace, call: Call) -> Attempt | None:
    """The draft or quoted example that this delivered call was made from."""
    reading = trace.output.reading if trace.output else None
    unmeant = (*reading.drafts, *reading.quoted) if reading else ()
    return next((a for a in unmeant if a.name == call.name and not first_difference(a, call)), None)


def read_the_markers(trace: Trace) -> bool:
    """Whether the server split off the thinking, in a format whose calls have the same markers."""
    has_channels = trace.format is not None and isinstance(trace.format.syntax, Channels)
    is_split = trace.response and trace.response.reasoning and trace.response.content
    return has_channels and bool(is_split)
