"""A whole output: its thinking, its content, and which of the calls in it are meant."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct

from forensics.formats.attempt import Attempt, Schemas, Span
from forensics.formats.catalogue import Format
from forensics.formats.channels import Channels, channel_bodies

END_OF_TURN = (
    "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|endoftext|>", "<|eot|>",
    "<|eom|>", "<end_of_turn>", "<turn|>", "</s>", "<eos>", "<|end|>", "<|return|>",
    "[|endofturn|]", "<｜end▁of▁sentence｜>", "<|observation|>", "[e~[", "<seed:eos>",
)  # fmt: skip

_TICKS = re.compile(r"`+|~~~+|\n")


class Reading(Struct, frozen=True):
    text: str
    format: Format
    calls: tuple[Attempt, ...] = ()  # what the model attempted
    drafts: tuple[Attempt, ...] = ()  # inside thinking
    quoted: tuple[Attempt, ...] = ()  # inside a code fence or backticks
    thinking: tuple[Span, ...] = ()
    thinking_open: bool = False  # the text ends before thinking is closed
    calls_in_thinking: bool = False  # `calls` stand in thinking, and nothing follows them

    @property
    def reasoning(self) -> str:
        return "".join(self.text[start:end] for start, end in self.thinking)

    @property
    def content(self) -> str:
        """What is left for the user when thinking and calls are taken out."""
        if isinstance(self.format.syntax, Channels) and "<|message|>" in self.text:
            return "".join(self.text[start:end] for start, end in channel_bodies(self.text)[1])
        taken = [(call.start, call.end) for call in self.calls]
        if self.thinking:
            taken.append((0, self.thinking[-1][1] + len(self.format.thinking[1])))
        return without_end_tokens("".join(self.text[a:b] for a, b in gaps(taken, len(self.text))))


def gaps(spans: Iterable[Span], length: int, position: int = 0) -> list[Span]:
    between = []
    for start, end in sorted(spans):
        if start > position:
            between.append((position, start))
        position = max(position, end)
    return [*between, (position, length)] if position < length else between


def without_end_tokens(text: str) -> str:
    for token in END_OF_TURN if "<" in text or "[" in text else ():
        text = text.replace(token, "")
    return text.strip()


def read(
    text: str, format: Format, schemas: Schemas = None, *, opened: bool = False, cut: bool = False
) -> Reading:
    """Read `text`. `opened`: the prompt opened thinking. `cut`: generation was stopped."""
    attempts = format.syntax.scan(text, 0, schemas)
    if isinstance(format.syntax, Channels):
        thinking, _ = channel_bodies(text)
        if not text.lstrip().startswith(("<|", "to=")):
            # Prose comes first, so this is an answer that may quote the format.
            calls, _, quoted = _split_quoted(text, 0, attempts, format, ())
            if quoted and not calls:
                return Reading(text, format, quoted=quoted)
        still_open = bool(thinking) and thinking[-1][1] == len(text)
        return Reading(
            text, format, tuple(attempts), thinking=tuple(thinking), thinking_open=still_open
        )
    opener, closer = format.thinking
    explicit = text.lstrip().startswith(opener)
    begin = text.index(opener) + len(opener) if explicit else 0
    end = _end_of_thinking(text, closer, attempts, explicit or opened)
    if end is None and not (explicit or opened):
        return Reading(text, format, *_split_quoted(text, 0, attempts, format, ()))
    if end is None:
        meant = () if cut else _meant_in_thinking(text, attempts, len(text))
        if not (cut or explicit or meant) and attempts and not text[: attempts[0].start].strip():
            meant = tuple(attempts)  # it begins with a call and has no tag: nothing was thought
        drafts = tuple(attempt for attempt in attempts if attempt not in meant)
        return Reading(text, format, meant, drafts, (), ((begin, len(text)),), True, bool(meant))
    after = end + len(closer)
    drafts = tuple(format.syntax.scan(text[:end], begin, schemas)) if attempts else ()
    if (
        not cut
        and not without_end_tokens(text[after:])
        and (meant := _meant_in_thinking(text, drafts, end))
    ):
        return Reading(text, format, meant, thinking=((begin, end),), calls_in_thinking=True)
    if any(attempt.start < after for attempt in attempts):
        attempts = format.syntax.scan(text, after, schemas)
    return Reading(
        text, format, *_split_quoted(text, after, attempts, format, drafts), ((begin, end),)
    )


def _end_of_thinking(
    text: str, closer: str, attempts: Sequence[Attempt], opened: bool
) -> int | None:
    """The first closing tag that is not inside a call's value."""
    if closer not in text:
        return None
    solid = [
        (a.start, a.end)
        for a in attempts
        if a.arguments is not None or (not opened and a.start == 0)
    ]
    for start, end in gaps(solid, len(text)):
        if (found := text.find(closer, start, end)) >= 0:
            return found
    return None


def _meant_in_thinking(text: str, attempts: Sequence[Attempt], end: int) -> tuple[Attempt, ...]:
    """The run of calls with which thinking ends. An earlier call, followed by prose, is a draft."""
    meant: list[Attempt] = []
    for attempt in reversed(attempts):
        if without_end_tokens(text[attempt.end : end]).strip(",;") or attempt.name is None:
            break
        meant.append(attempt)
        end = attempt.start
    return tuple(reversed(meant))


def _split_quoted(
    text: str,
    position: int,
    attempts: Sequence[Attempt],
    format: Format,
    drafts: tuple[Attempt, ...],
) -> tuple[tuple[Attempt, ...], tuple[Attempt, ...], tuple[Attempt, ...]]:
    """Calls, drafts and quoted calls. Backticks inside a call's values open nothing."""
    if format.fenced or not attempts or ("`" not in text and "~~~" not in text):
        return tuple(attempts), drafts, ()
    calls: list[Attempt] = []
    quoted: list[Attempt] = []
    fence = ""
    for attempt in attempts:
        for mark in _TICKS.findall(text, position, attempt.start):
            if mark == "\n":
                fence = fence if len(fence) >= 3 else ""
            elif not fence:
                fence = mark
            elif mark.startswith(fence):
                fence = ""
        # A fence that is never closed quotes nothing: the model forgot it before its call.
        closed = bool(fence) and text.find(fence, attempt.start) >= 0
        (quoted if closed else calls).append(attempt)
        position = attempt.start + 1 if closed and attempt.arguments is None else attempt.end
    return tuple(calls), drafts, tuple(quoted)


def best_reading(
    text: str,
    formats: Iterable[Format],
    schemas: Schemas,
    *,
    opened: bool = False,
    cut: bool = False,
) -> Reading:
    """The reading that makes most sense of the text. The earlier format wins a tie."""
    readings: list[Reading] = []
    showing: list[Reading] = []
    for format in formats:
        reading = read(text, format, schemas, opened=opened, cut=cut)
        if reading.calls and any(_only_shows(earlier, reading.calls) for earlier in showing):
            continue
        if reading.calls and not any(call.defects for call in reading.calls):
            if not reading.calls[0].start or not reading.content:
                return reading
        readings.append(reading)
        if reading.drafts or reading.quoted:
            showing.append(reading)
    return max(readings, key=sense) if len(readings) > 1 else readings[0]


def _only_shows(reading: Reading, calls: Sequence[Attempt]) -> bool:
    """Whether each of `calls` is the inside of one of this reading's drafts or examples."""
    shown = [one for one in (*reading.drafts, *reading.quoted) if not one.defects]
    return all(any(one.start < call.start < one.end for one in shown) for call in calls)


def sense(reading: Reading) -> tuple[int, ...]:
    calls = reading.calls
    # A call inside another format's string value starts later than the call around it.
    return (
        any(call.arguments is not None and call.name is not None for call in calls),
        any(not call.defects for call in calls),
        -calls[0].start if calls else -len(reading.text) - 1,
        sum(not call.defects for call in calls),
        sum(call.name is not None for call in calls),
        sum(call.arguments is not None for call in (*reading.quoted, *reading.drafts)),
        len(reading.thinking),
    )
