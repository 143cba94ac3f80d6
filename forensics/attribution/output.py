"""What the model attempted: from the raw text, or from wherever raw text survived."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from forensics.domain.exchange import Exchange
from forensics.domain.messages import said_by
from forensics.formats.attempt import Attempt, Schemas, broken
from forensics.formats.catalogue import BY_NAME, FORMATS, Format
from forensics.formats.json_calls import read_json, with_arguments
from forensics.formats.reading import Reading, best_reading, sense, without_end_tokens
from forensics.formats.syntax import close, skip_space
from forensics.formats.unmarked import stripped_calls, unmarked_calls

_IN_ERROR = re.compile(
    r"(?:parse input at pos \d+|unparsed [\w-]+ output): (?P<text>.*)|raw='(?P<arguments>.*)',"
    r" err=",
    re.S,
)
_ASKS_FOR_TEXT = re.compile(
    r"\b(?:example|explain|describe|document|docs|syntax|looks? like|show (?:me"
    r" )?(?:how|what)|would you (?:write|call)"
    r"|(?:without|not|n't|never) (?:\w+ )?(?:call|mak|run|execut|invok)\w*|json|snippet|sample)\b",
    re.I,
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
            thought = response.reasoning.strip()[:40] if response else ""
            opened = self.opened or (
                bool(thought) and exchange.raw_output.lstrip().startswith(thought)
            )
            return Output(self._read(exchange.raw_output, opened), "raw_output", True)
        if response and "response" not in exchange.capture.cut:
            if response.reasoning and not response.content.strip() and not response.calls:
                return Output(self._read(response.reasoning, True), "reasoning", False)
            return Output(self._read(response.content, False), "content", False)
        if exchange.error and (found := _IN_ERROR.search(exchange.error.message)):
            return self._in_error(exchange.error.message, found)
        return None

    def _in_error(self, message: str, found: re.Match[str]) -> Output:
        if found["text"] is not None:
            return Output(self._read(message, False), "error", False)
        start, end = found.span("arguments")
        value, after, defect = read_json(message[:end], skip_space(message, start), "")
        attempt = (
            broken(None, start, end, defect)
            if defect
            else with_arguments(None, value, start, after)
        )
        if not defect and message[after:end].strip():
            attempt = attempt.flawed("syntax", after, end, "stray text follows the arguments")
        return Output(Reading(message, BY_NAME["harmony"], (attempt,)), "error", False)

    def _read(self, text: str, opened: bool) -> Reading:
        reading = best_reading(
            text, self.likely or FORMATS[:1], self.schemas, opened=opened, cut=self.cut
        )
        if not self._tools_were_offered():
            return replace(reading, calls=())
        sound = reading.calls and not any(call.defects for call in reading.calls)
        if not (sound and self.likely) and _COULD_HOLD_A_CALL.search(text):
            reading = self._in_any_format(reading, opened)
        if not reading.calls:
            reading = self._unmarked(reading)
        return self._settle_quotes(reading)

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
        readable = any(call.arguments is not None for call in found)
        stump = self.cut and not reading.calls and any(call.has("cut") for call in found)
        believed = readable or stump or not self.likely
        return other if believed and sense(other) > sense(reading) else reading

    def _may_be(self, format: Format, text: str) -> bool:
        if format.name == "pythonic":
            return True
        if getattr(format.syntax, "bare", False) and not self.likely:
            # With nothing known of the model, bare JSON that was delivered is in its own format.
            return bool(self.delivered) or self.cut or any(m in text for m in format.syntax.markers)
        return any(marker in text for marker in format.syntax.markers[:2])

    def _unmarked(self, reading: Reading) -> Reading:
        text, request = reading.text, self.exchange.request
        if reading.thinking_open or "{" not in text:
            return reading
        start = reading.thinking[-1][1] + len(reading.format.thinking[1]) if reading.thinking else 0
        if request.named_tool and text.startswith("{", body := skip_space(text, start)):
            # Under a named `tool_choice` the server asks for the arguments alone.
            value, end, defect = read_json(text, body, "")
            if defect:
                return replace(reading, calls=(broken(request.named_tool, body, end, defect),))
            if value.get("name") != request.named_tool:
                return replace(
                    reading, calls=(close(text, Attempt(request.named_tool, value, body, end), ""),)
                )
        if request.tool_choice == "required":
            # Under `required`, servers may ask for a plain JSON list, whatever the model's format.
            if listed := BY_NAME["xlam"].syntax.scan(text, start, self.schemas):
                return replace(reading, calls=tuple(listed))
        calls = unmarked_calls(text, start, self.schemas)
        if (
            calls
            and not (self.delivered or self.due)
            and (self.due is False or self._asked_for_text())
        ):
            return reading
        return replace(
            reading, calls=calls or (() if reading.quoted else stripped_calls(text, self.schemas))
        )

    def _asked_for_text(self) -> bool:
        asked = said_by(self.exchange.request.messages, "user")
        return bool(asked and _ASKS_FOR_TEXT.search(asked[-1]))

    def _settle_quotes(self, reading: Reading) -> Reading:
        """Decide whether a call in a fence was meant, and whether one amid prose was only shown."""
        if reading.calls:
            first, last = reading.calls[0], reading.calls[-1]
            before = reading.text[reading.thinking[-1][1] if reading.thinking else 0 : first.start]
            amid_prose = len(before.split()) > 3 and len(reading.text[last.end :].split()) > 3
            if amid_prose and not (self.delivered or self.due) and self._asked_for_text():
                return replace(reading, calls=(), quoted=(*reading.quoted, *reading.calls))
            return reading
        real = [
            q for q in reading.quoted if q.arguments is not None and q.name in (self.schemas or ())
        ]
        if not real or self.due is False:
            return reading
        start = reading.thinking[-1][1] + len(reading.format.thinking[1]) if reading.thinking else 0
        before = re.sub(r"`+\w*", "", reading.text[start : real[0].start]).strip()
        after = without_end_tokens(reading.text[real[-1].end :]).strip("` \n")
        if not self.due and (after or self._asked_for_text() or (before and not self.delivered)):
            return reading
        message = "the call stands in a code fence"
        meant = tuple(q.flawed("fenced", q.start, q.end, message) for q in real)
        return replace(reading, calls=meant, quoted=())
