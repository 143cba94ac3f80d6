"""What the model attempted: from the raw text, or from wherever raw text survived."""

import re
from collections.abc import Sequence

from msgspec import Struct

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import NO_PARSER, Exchange
from forensics.formats.attempt import Attempt, Schemas, broken
from forensics.formats.catalogue import BY_NAME, FORMATS, Format
from forensics.formats.identify import formats_of_parser
from forensics.formats.json_calls import read_json, with_arguments
from forensics.formats.literals import PYTHON, LiteralError, read_value
from forensics.formats.output_reader import Reading, best_reading, sense
from forensics.formats.syntax import skip_space
from forensics.trace.call_or_example import Intent

_IN_ERROR = re.compile(
    r"(?:parse input at pos \d+|unparsed [\w-]+ output): (?P<text>.*)"
    r"|raw='(?P<arguments>.*)', err=",
    re.S,
)
_FAILED_GENERATION = re.compile(r"""["']failed_generation["']:\s*(?=["'])""")
_COULD_HOLD_A_CALL = re.compile(r"[<\[{]")


class Output(Struct, frozen=True):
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
        self.call_expected = None if exchange.expected is None else bool(exchange.expected["calls"])

    def find(self) -> Output | None:
        exchange, response = self.exchange, self.exchange.response
        if exchange.raw_output is not None and "raw_output" not in exchange.capture.cut:
            # The reasoning parser's own split shows that the prompt opened thinking.
            thought = response.reasoning.strip()[:40] if response else ""
            thinks_first = bool(thought) and exchange.raw_output.lstrip().startswith(thought)
            reading = self._read(exchange.raw_output, self.opened or thinks_first)
            return Output(reading, "raw_output", not self._is_beyond_us(reading))
        if response and "response" not in exchange.capture.cut:
            if response.reasoning and not response.content.strip() and not response.calls:
                return Output(self._read(response.reasoning, True), "reasoning", False)
            return Output(self._read(response.content, False), "content", False)
        if exchange.error and (text := _failed_generation(exchange.error.message)):
            return Output(self._read(text, False), "failed_generation", False)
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
        if self.schemas is None and self.likely and len(reading.calls) < len(self.delivered):
            # Without markers, a call is known by its name. The delivered ones are all we have.
            names: Schemas = {call.name: {} for call in self.delivered}
            reading = best_reading(text, self.likely, names, opened=opened, cut=self.cut)
        if not self._tools_were_offered():
            return self._without_tools(reading, opened)
        if not (self.likely and _is_settled(reading)) and _COULD_HOLD_A_CALL.search(text):
            reading = self._in_any_format(reading, opened)
        return Intent(self.exchange, self.likely, self.schemas).settle(reading)

    def _without_tools(self, reading: Reading, opened: bool) -> Reading:
        """An application may read calls from the text itself. It cannot read a broken one either."""
        if self.exchange.request.tools is None and "<" in reading.text:
            found = self._in_any_format(reading, opened)
            found = Intent(self.exchange, self.likely, None).settle(found)
            is_own = found.format in self.likely
            is_broken = found.calls and all(
                one.defects and (one.name or is_own) for one in found.calls
            )
            if is_broken and not self.exchange.tool_results:
                return found
            if self.exchange.tool_results and self.exchange.response is None:
                # They ran, so their notation is the one that the application asks for.
                ran = (one for one in found.calls if one.name and one.arguments is not None)
                return replace(found, calls=tuple(replace(one, defects=()) for one in ran))
        return replace(reading, calls=())

    def _tools_were_offered(self) -> bool:
        request = self.exchange.request
        known = bool(request.messages) and "tools" not in self.exchange.capture.lacks
        if request.tools is None and any(one.get("tool_calls") for one in request.messages):
            known = False  # the history has calls, so the log left the tools out
        return bool(
            request.tools or self.delivered or self.call_expected or not known or self.schemas
        )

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
        return any(map(text.__contains__, format.syntax.markers[:2]))


def _failed_generation(message: str) -> str | None:
    """Some hosts refuse a call themselves, and put its text in a field of the error."""
    found = _FAILED_GENERATION.search(message)
    try:
        return str(read_value(message, found.end(), PYTHON)[0]) if found else None
    except LiteralError:
        return None


def _is_settled(reading: Reading) -> bool:
    """Whether the likely format reads the text so well that no other need be tried."""
    # A relative of the format, with other think tags, would take a draft for a call.
    if any(draft.arguments is not None for draft in reading.drafts):
        return True
    if not reading.calls or any(call.defects for call in reading.calls):
        return False
    # JSON without markers may stand inside another format's.
    before = reading.text[: reading.calls[0].start]
    return bool(reading.thinking) or not before.rstrip().endswith(">")
