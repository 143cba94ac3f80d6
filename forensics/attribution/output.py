"""What the model attempted: from the raw text, or from wherever raw text survived."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from forensics.attribution.debris import debris_of_call
from forensics.attribution.phrases import any_of
from forensics.domain.exchange import NO_PARSER, Exchange
from forensics.domain.messages import said_by
from forensics.formats.attempt import Attempt, Schemas, broken
from forensics.formats.catalogue import BY_NAME, FORMATS, Format
from forensics.formats.identify import formats_of_parser
from forensics.formats.json_calls import read_json, with_arguments
from forensics.formats.reading import Reading, best_reading, sense, without_end_tokens
from forensics.formats.syntax import close, skip_space
from forensics.formats.unmarked import stripped_calls, unmarked_calls

_IN_ERROR = re.compile(
    r"(?:parse input at pos \d+|unparsed [\w-]+ output): (?P<text>.*)"
    r"|raw='(?P<arguments>.*)', err=",
    re.S,
)
_ASKS_FOR_TEXT = any_of(
    r"\b(?:example|explain|describe|document|docs|syntax|json|snippet|sample)\b",
    r"\b(?:looks? like|show (?:me )?(?:how|what)|would you (?:write|call))\b",
    r"(?:\bwithout|\bnot|n't|\bnever) (?:\w+ )?(?:call|mak|run|execut|invok)",
)
_COULD_HOLD_A_CALL = re.compile(r"[<\[{]")


@dataclass(frozen=True, slots=True)
class Output:
    """`whole`: this is all that the model wrote, so a call that is not here was never attempted."""

    reading: Reading
    field: str
    whole: bool

    @property
    def text(self) -> str:
        return self.reading.text

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        return self.reading.calls


class OutputFinder:
    def __init__(
        self,
        exchange: Exchange,
        likely: Sequence[Format],
        schemas: Schemas,
        opened: bool,
        cut: bool,
    ) -> None:
        self.exchange, self.schemas, self.opened, self.cut = exchange, schemas, opened, cut
        self.likely = list(likely)
        self.delivered = exchange.response.calls if exchange.response else ()
        self.due = None if exchange.expected is None else bool(exchange.expected["calls"])

    def find(self) -> Output | None:
        exchange, response = self.exchange, self.exchange.response
        if exchange.raw_output is not None and "raw_output" not in exchange.capture.cut:
            # The reasoning parser's own split shows that the prompt opened thinking.
            text, thought = exchange.raw_output, response.reasoning.strip()[:40] if response else ""
            reading = self._read(
                text, self.opened or bool(thought and text.lstrip().startswith(thought))
            )
            return Output(reading, "raw_output", not self._is_beyond_us(reading))
        if response and "response" not in exchange.capture.cut:
            if response.reasoning and not response.content.strip() and not response.calls:
                return Output(self._read(response.reasoning, True), "reasoning", False)
            return Output(self._read(response.content, False), "content", False)
        if exchange.error and (found := _IN_ERROR.search(exchange.error.message)):
            return self._in_error(exchange.error.message, found)
        return None

    def _is_beyond_us(self, reading: Reading) -> bool:
        """Whether a parser that we do not know found calls in text where we find none."""
        if not self.delivered or reading.calls or reading.quoted or reading.drafts:
            return False
        flag = self.exchange.deployment.tool_parser
        known = self.likely and (flag in (None, NO_PARSER) or formats_of_parser(flag))
        return not known and all(call.name in reading.text for call in self.delivered)

    def _in_error(self, message: str, found: re.Match[str]) -> Output:
        if found["text"] is not None:
            return Output(self._read(message, False), "error", False)
        start, end = found.span("arguments")
        value, after, defect = read_json(message[:end], skip_space(message, start), "")
        if defect:
            attempt = broken(None, start, end, defect)
        else:
            attempt = with_arguments(None, value, start, after)
            if message[after:end].strip():
                attempt = attempt.flawed("syntax", after, end, "stray text follows the arguments")
        return Output(Reading(message, BY_NAME["harmony"], (attempt,)), "error", False)

    def _read(self, text: str, opened: bool) -> Reading:
        reading = best_reading(
            text, self.likely or FORMATS[:1], self.schemas, opened=opened, cut=self.cut
        )
        if not self._tools_were_offered():
            return replace(reading, calls=())
        sound = reading.calls and not any(call.defects for call in reading.calls)
        if sound and text[: reading.calls[0].start].rstrip().endswith(">") and not reading.thinking:
            sound = False  # JSON without markers may stand inside another format's
        # A relative of the format, with other think tags, would take a draft for a call.
        sound = sound or any(draft.arguments is not None for draft in reading.drafts)
        if not (sound and self.likely) and _COULD_HOLD_A_CALL.search(text):
            reading = self._in_any_format(reading, opened)
        if not reading.calls:
            reading = self._unmarked(reading)
        if self._is_json_answer(reading):
            return replace(reading, calls=())
        reading = self._settle_quotes(reading)
        return reading if reading.calls or self.delivered else self._with_debris(reading)

    def _is_json_answer(self, reading: Reading) -> bool:
        """JSON that was asked for, and that only has the keys of a call in a format without markers."""
        if (
            not reading.calls
            or self.schemas is None
            or self.due
            or reading.text.lstrip()[:1] != "{"
        ):
            return False
        if any(call.name in self.schemas for call in reading.calls):
            return False
        return (
            bool(self.exchange.request.body.get("response_format"))
            or "json" in self._asked().lower()
        )

    def _with_debris(self, reading: Reading) -> Reading:
        if reading.quoted or reading.thinking_open or self.due is False:
            return reading
        found = debris_of_call(
            reading.text, _after_thinking(reading), self.likely, self.schemas or ()
        )
        if found is None or (not self.due and self._asked_for_text()):
            return reading
        return replace(reading, calls=(found,))

    def _tools_were_offered(self) -> bool:
        request = self.exchange.request
        known = bool(request.messages) and "tools" not in self.exchange.capture.lacks
        return bool(request.tools or self.delivered or self.due or not known or self.schemas)

    def _in_any_format(self, reading: Reading, opened: bool) -> Reading:
        """Another format is believed only if it reads a whole call, or if none was likely."""
        text = reading.text
        others = [f for f in FORMATS if f not in self.likely and self._may_be(f, text)]
        if not others:
            return reading
        other = best_reading(text, others, self.schemas, opened=opened, cut=self.cut)
        found = other.calls or other.quoted
        if not other.format.syntax.markers and self.schemas is not None:
            # Without markers, only an offered name tells a call from an answer.
            if not all(call.name in self.schemas for call in found):
                return reading
        # `<tool_call> and </tool_call>` in prose reads as a call, without arguments, to "and".
        readable = any(
            call.arguments or (call.arguments == {} and self._is_offered(call)) for call in found
        )
        stump = self.cut and not reading.calls and any(call.has("cut") for call in found)
        believed = readable or stump or not self.likely
        return other if believed and sense(other) > sense(reading) else reading

    def _is_offered(self, call: Attempt) -> bool:
        return self.schemas is None or call.name in self.schemas

    def _may_be(self, format: Format, text: str) -> bool:
        if format.name == "pythonic":
            return True
        if getattr(format.syntax, "bare", False) and not self.likely:
            # With nothing known of the model, bare JSON that was delivered is in its own format.
            return bool(self.delivered) or self.cut or any(m in text for m in format.syntax.markers)
        return any(marker in text for marker in format.syntax.markers[:2])

    def _unmarked(self, reading: Reading) -> Reading:
        text, start = reading.text, _after_thinking(reading)
        if reading.thinking_open or "{" not in text:
            return reading
        if calls := self._forced(text, start):
            return replace(reading, calls=calls)
        calls = unmarked_calls(text, start, self.schemas)
        if not calls:
            return (
                reading
                if reading.quoted or reading.drafts
                else replace(reading, calls=stripped_calls(text, self.schemas))
            )
        if self.delivered and text.lstrip().startswith((",", ";")):
            # The rest of a list, whose first call the parser took.
            calls = tuple(replace(call, defects=()) for call in calls)
        meant = self.delivered or self.due or (self.due is None and not self._asked_for_text())
        return replace(reading, calls=calls) if meant else reading

    def _forced(self, text: str, start: int) -> tuple[Attempt, ...]:
        """Under a forced `tool_choice`, servers may ask for plain JSON, whatever the model's format."""
        request, body = self.exchange.request, skip_space(text, start)
        if request.tool_choice == "required":
            return tuple(BY_NAME["xlam"].syntax.scan(text, start, self.schemas))
        if not request.named_tool or not text.startswith("{", body):
            return ()
        arguments, end, defect = read_json(text, body, "")
        if defect:
            return (broken(request.named_tool, body, end, defect),)
        if arguments.get("name") == request.named_tool:
            return ()
        return (close(text, Attempt(request.named_tool, arguments, body, end), ""),)

    def _asked(self) -> str:
        return next(reversed(said_by(self.exchange.request.messages, "user")), "")

    def _asked_for_text(self) -> bool:
        return bool(_ASKS_FOR_TEXT.search(self._asked()))

    def _settle_quotes(self, reading: Reading) -> Reading:
        """Decide whether a call amid prose was only shown, and whether one in a fence was meant."""
        if not reading.calls:
            return self._with_fenced_calls(reading)
        if self.delivered or self.due:
            return reading
        before = reading.text[_after_thinking(reading) : reading.calls[0].start]
        after = reading.text[reading.calls[-1].end :]
        if len(before.split()) > 3 and len(after.split()) > 3 and self._asked_for_text():
            return replace(reading, calls=(), quoted=(*reading.quoted, *reading.calls))
        return reading

    def _with_fenced_calls(self, reading: Reading) -> Reading:
        offered = self.schemas or ()
        real = [one for one in reading.quoted if one.arguments is not None and one.name in offered]
        if not real or self.due is False:
            return reading
        before = re.sub(
            r"`+\w*", "", reading.text[_after_thinking(reading) : real[0].start]
        ).strip()
        after = without_end_tokens(reading.text[real[-1].end :]).strip("` \n")
        if not self.due and (after or self._asked_for_text() or (before and not self.delivered)):
            return reading
        message = "the call stands in a code fence"
        meant = tuple(one.flawed("fenced", one.start, one.end, message) for one in real)
        return replace(reading, calls=meant, quoted=())


def _after_thinking(reading: Reading) -> int:
    if not reading.thinking:
        return 0
    end, closer = reading.thinking[-1][1], reading.format.thinking[1]
    return end + len(closer) if reading.text.startswith(closer, end) else end
