"""Where an argument's value came from: the conversation, a near copy of it, or nowhere."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from forensics.attribution.facts import Facts
from forensics.domain.exchange import Call
from forensics.domain.messages import earlier_calls, text_of
from forensics.domain.quoting import as_json
from forensics.domain.values import Path, leaves, same
from forensics.formats.declared import branches, schema_at


def conversation(facts: Facts) -> str:
    messages = facts.request.messages
    earlier = [call.arguments for call in earlier_calls(messages)]
    return "\n".join([*(text_of(message.get("content")) for message in messages), as_json(earlier)])


def occurs(value: Any, text: str) -> bool:
    """Whether the value stands in the text as a whole token. `397` is not in `VAS-397`."""
    if isinstance(value, str):
        written, after = re.escape(value.strip()), r"(?![A-Za-z0-9])"
    else:
        number = int(value) if isinstance(value, float) and value.is_integer() else value
        written = re.escape(str(number).removeprefix("-")) + (
            r"0*" if isinstance(number, float) else r"(?:\.0+)?"
        )
        after, text = r"(?!\.?\d)", re.sub(r"(?<=\d),(?=\d{3})", "", text)
    return re.search(rf"(?<![A-Za-z0-9])(?<![A-Za-z]-){written}{after}", text, re.I) is not None


def invented(facts: Facts, call: Call, text: str) -> Iterator[tuple[Path, Any]]:
    """Values of the kind that is copied, not composed, which stand nowhere in `text`."""
    root = (facts.schemas or {}).get(call.name)
    for path, value in leaves(call.arguments):
        if value is None or isinstance(value, bool) or value in (0, 1, ""):
            continue
        if isinstance(value, str) and (
            len(value.split()) > 2 or re.match(r"\d{4}-\d\d-\d\d|\d\d?:\d\d", value)
        ):
            continue
        listed = any(
            "enum" in b or "const" in b or same(b.get("default"), value)
            for b in branches(schema_at(root, path), root)
        )
        if not listed and not occurs(value, text):
            yield path, value


def near_copy(facts: Facts, call: Call) -> tuple[Path, str, str] | None:
    """A value that is almost, but not quite, a stretch of the conversation: path, value, source."""
    text = conversation(facts)[-20_000:]
    for path, value in leaves(call.arguments):
        written = str(value)
        if (
            isinstance(value, bool)
            or not 5 <= len(written) <= 2000
            or written.lower() in text.lower()
        ):
            continue
        block = SequenceMatcher(
            None, text, written, autojunk=len(written) > 200
        ).find_longest_match()
        start = max(0, block.a - block.b)
        source = max(
            (text[start : start + len(written) + more] for more in range(-3, 4)),
            key=lambda one: resemblance(one, written),
        )
        if resemblance(source, written) >= 0.8:
            return path, written, source
    return None


def resemblance(one: object, other: object) -> float:
    return SequenceMatcher(None, str(one)[:2000], str(other)[:2000], autojunk=False).ratio()
