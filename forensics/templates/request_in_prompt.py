"""Does every part of every message, and every earlier call, reach the prompt unchanged and in order?

Long texts are located first. They divide the prompt into gaps, and each call and each short text
is then looked for in its own gap, where a copy elsewhere cannot stand in for it.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from forensics.domain.exchange import Call, Json, Request
from forensics.domain.json_values import decode, decoded_or, leaves
from forensics.domain.messages import parts_of, reasoning_of
from forensics.domain.quotes import as_json, code, quote
from forensics.formats.attempt import Span
from forensics.templates.flaw import Flaw, FlawKind

_SEARCHED = 24
_LONG = 24  # characters: a text this long does not appear by chance
_CONTEXT = 12  # characters that are quoted before a change
_MARKUP = 200  # characters, at most, between the parts of a call
# After a key: the rest of its tag, or the tag that closes it and the one that opens the value.
_TAGS = re.compile(r'(?:"[^<>\n]{0,40})?>\n?|</\w+>\n?<\w+>')
_PLAIN_KEYS = {"role", "content", "tool_calls", "tool_call_id", "name"}
_RESULTS = ("tool", "function")
_INSTRUCTIONS = ("system", "developer")
_WORD = re.compile(r"\w+(?:[.-]\w+)*")
_THINKING_SWITCH = re.compile(r"/(?:no_?)?think\b|/system_override\b")
_HTML_SAFE = str.maketrans({one: f"\\u{ord(one):04x}" for one in "<>&'"})


def locate(text: str, prompt: str, start: int = 0, end: int | None = None) -> Span | None:
    """Where the prompt has `text`, in any spelling that keeps its meaning."""
    end = len(prompt) if end is None else end
    for form in _spellings(text):
        at = prompt.find(form, start, end)
        while at >= 0 and len(text) < _LONG and _is_inside_a_word(form, prompt, at):
            at = prompt.find(form, at + 1, end)
        if at >= 0:
            return at, at + len(form)
    return None


def _spellings(text: str) -> Iterator[str]:
    yield text
    yield (escaped := as_json(text)[1:-1])
    yield json.dumps(text)[1:-1]
    yield escaped.translate(_HTML_SAFE)
    yield escaped.translate(_HTML_SAFE).replace("\\u0027", "'")
    yield as_json(escaped)[1:-1]
    yield repr(text)[1:-1]
    if _THINKING_SWITCH.search(text):
        yield _THINKING_SWITCH.sub("", text).strip()
    if text.startswith(("{", "[")) and (value := decoded_or(text)):
        yield repr(value)
        layouts: list[dict[str, Any]] = [
            {},
            {"separators": (",", ":")},
            {"indent": 2},
            {"indent": 4},
        ]
        for layout in layouts:
            for ascii_only, in_order in (
                (False, False),
                (False, True),
                (True, False),
                (True, True),
            ):
                yield json.dumps(value, ensure_ascii=ascii_only, sort_keys=in_order, **layout)


def _is_inside_a_word(form: str, prompt: str, at: int) -> bool:
    end = at + len(form)
    if _is_joined(prompt[end - 1 : end + 1]):
        return True
    is_joined = at > 0 and _is_joined(prompt[at - 1 : at + 1])
    return is_joined and prompt[max(0, at - 2) : at] not in ("\\n", "\\t")


def _is_joined(pair: str) -> bool:
    return pair.isalnum() and len(pair) == 2 and pair.isascii()


def end_of_verbatim(messages: list[Json], prompt: str, at: int) -> int | None:
    """Where they end, if all stand after `at`, in order and to the letter. Most prompts are so."""
    for message in messages:
        text = message.get("content") or ""
        if not isinstance(text, str) or not message.keys() <= _PLAIN_KEYS:
            return None
        if text := text.strip():
            # A long text is slow to search for, and usually stands where its start does.
            start = prompt.find(text[:_SEARCHED], at)
            at = start if start < 0 or prompt.startswith(text, start) else prompt.find(text, start)
            if at < 0 or (len(text) < _LONG and _is_inside_a_word(text, prompt, at)):
                return None
            at += len(text)
        try:
            for entry in message.get("tool_calls") or ():
                name, arguments = entry["function"]["name"], entry["function"]["arguments"]
                at = _end_of_arguments(arguments, prompt, prompt.index(name, at) + len(name))
        except (LookupError, TypeError, ValueError):
            return None
    return at


def _end_of_arguments(arguments: str, prompt: str, at: int) -> int:
    """They follow the name as they were sent, or with each value between tags. Raises `ValueError`."""
    if (start := prompt.find(arguments, at, at + _MARKUP + len(arguments))) >= 0:
        return start + len(arguments)
    if not isinstance(given := decode(arguments), dict):
        raise ValueError("the arguments are not an object")
    for key, value in given.items():
        at = prompt.index(key, at, at + _MARKUP + len(key))
        text = value if isinstance(value, str) else as_json(value)
        tags = prompt[at - 1] in '=">' and _TAGS.match(prompt, at + len(key))
        if not tags or not prompt.startswith(text, tags.end()):
            raise ValueError("a value does not follow its key")
        at = tags.end() + len(text)
        if not prompt.startswith(("<", "\n<"), at):
            raise ValueError("a value goes on")
    return at


@dataclass(slots=True)
class _Part:
    index: int  # of its message
    role: str
    text: str = ""
    calls: tuple[Call, ...] = ()
    is_alone: bool = True  # its message has no other text, which a template could join to it
    span: Span | None = None


class MessageCheck:
    """`turns` has the calls of each message of the request."""

    def __init__(self, request: Request, turns: Sequence[tuple[Call, ...]], prompt: str) -> None:
        self.request, self.turns, self.prompt = request, turns, prompt
        self.ordered: list[_Part] = []
        self.anywhere: list[_Part] = []  # templates move instructions, and the text beside calls
        for index, (message, calls) in enumerate(zip(request.messages, turns, strict=True)):
            role, texts = str(message.get("role")), parts_of(message.get("content"))
            for text in texts:
                text = (text.rpartition("</think>")[2] if role == "assistant" else text).strip()
                if text:
                    place = self.anywhere if calls or role in _INSTRUCTIONS else self.ordered
                    place.append(_Part(index, role, text, is_alone=len(texts) == 1))
            if calls:
                self.ordered.append(_Part(index, role, calls=calls))

    def flaws(self) -> Iterator[Flaw]:
        moved = self._place_long_texts()
        if moved:
            sentence = f"has `messages[{moved.index}]` out of order: {quote(moved.text)}"
            yield Flaw("out_of_order", sentence, locate(moved.text, self.prompt))
        yield from self._in_gaps(use_order=moved is None)
        for part in self.anywhere:
            if span := self._find(part, 0, len(self.prompt)):
                yield from self._escapes(part, span)
            else:
                yield self._damage(part, 0, len(self.prompt))
        yield from self._thinking()

    def _find(self, part: _Part, start: int, end: int) -> Span | None:
        at = -1 if part.is_alone else self.prompt.find(part.text, start, end)
        return (at, at + len(part.text)) if at >= 0 else locate(part.text, self.prompt, start, end)

    @cached_property
    def _said(self) -> str:
        return "\n".join(part.text for part in (*self.ordered, *self.anywhere))

    def _place_long_texts(self) -> _Part | None:
        """Returns a part that is in the prompt, but not in its place."""
        long, arguments = [], ""
        for part in self.ordered:
            if part.calls:
                arguments = str([call.arguments for call in part.calls])
            elif len(part.text) >= _LONG and repr(part.text[:_LONG])[1:-1] not in arguments:
                long.append(part)  # else a result repeats its call, and would be found there
        if not self._place(long):
            return None
        # One copy of a repeated text is missing, and may have been taken for another.
        unique = [part for part in long if self._said.count(part.text) == 1]
        for part in long:
            part.span = None
        missing = self._place(unique)
        return next(filter(self._has_moved, missing), None)

    def _place(self, parts: list[_Part]) -> list[_Part]:
        at = 0
        for part in parts:
            part.span = locate(part.text, self.prompt, at)
            at = part.span[1] if part.span else at
        return [part for part in parts if not part.span]

    def _has_moved(self, part: _Part) -> bool:
        span = locate(part.text, self.prompt)
        elsewhere = as_json([self.request.tools, [c.arguments for t in self.turns for c in t]])
        return span is not None and not locate(part.text, elsewhere)

    def _in_gaps(self, use_order: bool) -> Iterator[Flaw]:
        placed = [(n, part.span) for n, part in enumerate(self.ordered) if part.span]
        numbers, at, length = [n for n, _ in placed], 0, len(self.prompt)
        for number, part in enumerate(self.ordered):
            following = bisect_right(numbers, number)
            end = placed[following][1][0] if use_order and following < len(placed) else length
            start = at if use_order else 0
            if part.calls:
                yield from self._calls(number, start, end)
                at = max(at, self._end_of_call(part.calls[0], start, end))
            elif span := part.span or self._find(part, start, end):
                at = span[1]
                yield from self._escapes(part, span)
            else:
                yield self._damage(part, start, end)

    def _escapes(self, part: _Part, span: Span) -> Iterator[Flaw]:
        if not part.text.isascii() and (shown := self.prompt[slice(*span)]).isascii():
            sentence = f"writes the letters of `messages[{part.index}]` as escapes: {quote(shown)}"
            yield Flaw("text_changed", sentence, span, part.text, shown, is_usual=True)

    def _damage(self, part: _Part, start: int, end: int) -> Flaw:
        """A text that is not in its gap was changed, if most of it is still there, or dropped."""
        text, gap = part.text, self.prompt[start:end]
        kept = _longest_start(text, gap)
        nearby = [call.arguments for turn in self.turns[: part.index + 1] for call in turn]
        others = as_json([self.request.tools, nearby]).lower()
        if part in self.anywhere:
            others += self._said.replace(text, "", 1).lower()
        own = {word for word in _WORD.findall(text[:4000].lower()) if word not in others}
        found = own & set(_WORD.findall(gap.lower()))
        if (kept < _LONG or text[:kept].lower() in others) and len(found) * 2 <= len(own):
            kind: FlawKind = "results_dropped" if part.role in _RESULTS else "message_dropped"
            what = "tool result" if part.role in _RESULTS else f"{_role(part)} message"
            is_usual = bool(self.turns[part.index])  # many formats have no place for it
            return Flaw(kind, f"lacks the {what} {quote(text)}", None, text, gap, is_usual=is_usual)
        sentence, span = f"changes `messages[{part.index}]`, which is {quote(text)}", None
        if kept >= _CONTEXT // 2:
            first = max(0, kept - _CONTEXT)
            at = start + gap.find(text[:kept]) + first
            span = at, min(end, at + 4 * _CONTEXT)
            sentence = (
                f"has {quote(self.prompt[slice(*span)])} where `messages[{part.index}]` has"
                f" {quote(text[first : first + 4 * _CONTEXT])}"
            )
        return Flaw("text_changed", sentence, span, text, gap)

    def _calls(self, number: int, start: int, end: int) -> Iterator[Flaw]:
        calls, text = self.ordered[number].calls, self.prompt[start:end]
        if len(calls) > 1:
            # Some formats put each result right after its call.
            for part, later in zip(
                self.ordered[number + 1 :], self.ordered[number + 2 :], strict=False
            ):
                if part.role not in _RESULTS or later.role not in _RESULTS:
                    break
                if part.span:
                    stop = later.span[0] if later.span else len(self.prompt)
                    text += self.prompt[part.span[1] : stop]
        for position, call in enumerate(calls):
            if call.name in text and as_json(call.arguments) in text:
                continue
            written = _written(call)
            absent = [one for one in written if not _shows(text, one)]
            twins = 1 + sum(other.name == call.name for other in calls[:position])
            is_named = text.count(call.name) >= twins
            has_id = bool(call.id) and str(call.id) in text
            if not absent and (is_named or has_id):
                continue
            arguments = as_json(call.arguments)
            if not is_named and not has_id and (absent or not written):
                sentence = f"lacks an earlier call to {self._named(call)}"
                yield Flaw("calls_dropped", sentence, None, arguments, text)
            else:
                what = quote(absent[0]) if absent else "its name"
                sentence = f"shows an earlier call to {self._named(call)} without {what}"
                lost = "\n".join(map(str, [call.name, *written]))
                yield Flaw("call_changed", sentence, (start, end), lost, text)

    def _end_of_call(self, call: Call, start: int, end: int) -> int:
        """No later than where the call really ends."""
        arguments = as_json(call.arguments)
        if call.arguments and (at := self.prompt.find(arguments, start, end)) >= 0:
            return at + len(arguments)
        name = self.prompt.find(call.name, start, end)
        plain = [
            text for text in map(str, _written(call)) if text.isascii() and _WORD.fullmatch(text)
        ]
        spans = [locate(text, self.prompt, name, end) for text in plain if name >= 0]
        return max((span[1] for span in spans if span), default=start) if all(spans) else start

    def _named(self, call: Call) -> str:
        is_declared = as_json(call.name) in as_json(self.request.tools)
        return code(call.name) if is_declared else quote(call.name)

    def _thinking(self) -> Iterator[Flaw]:
        """Dropping the thinking of finished turns is by design. Within a turn the model needs it."""
        is_finished = False
        for message in reversed(self.request.messages):
            is_finished |= message.get("role") == "user"
            thought = reasoning_of(message).strip() if message.get("role") == "assistant" else ""
            if thought and not locate(thought, self.prompt):
                turn = "an earlier" if is_finished else "the current"
                sentence = f"lacks the thinking of {turn} turn: {quote(thought)}"
                yield Flaw("thinking_stripped", sentence, lost=thought, is_usual=is_finished)


def _role(part: _Part) -> str:
    return part.role if part.role in ("user", "assistant", *_INSTRUCTIONS) else quote(part.role)


def _longest_start(text: str, gap: str) -> int:
    """How many characters from the start of `text` stand in `gap`."""
    return bisect_right(range(1, len(text) + 1), False, key=lambda size: text[:size] not in gap)


def _written(call: Call) -> list[str | float]:
    """The keys and values that every notation must show. Each spells `true` and `null` its own way."""
    if not isinstance(call.arguments, dict):
        return []
    values, keys = [], []
    for path, value in leaves(call.arguments):
        keys += [step for step in path if isinstance(step, str)]
        if type(value) in (str, int, float):
            values.append(value.strip() if isinstance(value, str) else value)
    return [one for one in dict.fromkeys([*values, *keys]) if one != ""]


def _shows(text: str, value: str | float) -> bool:
    if isinstance(value, float) and locate(f"{value:g}", text):
        return True
    return locate(str(value), text) is not None
