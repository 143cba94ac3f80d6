"""Text in the shape of a call: was it meant as one, or only shown?"""

import re
from collections.abc import Sequence
from functools import cached_property

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Exchange
from forensics.domain.json_values import leaves
from forensics.domain.messages import earlier_calls, said_by
from forensics.formats.attempt import Attempt, Schemas, broken
from forensics.formats.broken_calls import broken_call, run_together
from forensics.formats.catalogue import BY_NAME, Format
from forensics.formats.json_calls import read_json
from forensics.formats.output_reader import Reading, without_end_tokens
from forensics.formats.syntax import close, skip_space, starts_line
from forensics.formats.unmarked_calls import narrated_call, stripped_calls, unmarked_calls
from forensics.trace.user_words import ASKS_FOR_JSON, ASKS_FOR_TEXT

_JSON_BLOCK = re.compile(r"^(?:```|[{\[])", re.M)
_WORDS_OF_PROSE = 4
# Two characters count as a word in scripts that use no spaces.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]{1,2}|\S+")


class Intent:
    """Users ask for examples, so the shape alone is never enough."""

    def __init__(self, exchange: Exchange, likely: list[Format], schemas: Schemas) -> None:
        self.request, self.likely, self.schemas = exchange.request, likely, schemas
        self.delivered = exchange.response.calls if exchange.response else ()
        self.has_results = bool(exchange.tool_results)
        self.call_expected = None if exchange.expected is None else bool(exchange.expected["calls"])

    def settle(self, reading: Reading) -> Reading:
        """The reading, with the calls that the model meant as its `calls`."""
        if not reading.calls:
            reading = replace(reading, calls=self._without_markers(reading))
        if not reading.calls:
            if fenced := self._in_a_fence(reading):
                return replace(reading, calls=fenced, quoted=())
            return replace(reading, calls=self._broken(reading))
        if self._is_json_answer(reading):
            return replace(reading, calls=())
        if self._is_shown_amid_prose(reading):
            return replace(reading, calls=(), quoted=(*reading.quoted, *reading.calls))
        return reading

    @cached_property
    def _asked(self) -> str:
        return next(reversed(said_by(self.request.messages, "user")), "")

    def _text_was_wanted(self, calls: Sequence[Attempt]) -> bool:
        """`expected` says, or else the user's message."""
        return (
            self._may_ask_for_text(calls) if self.call_expected is None else not self.call_expected
        )

    def _is_json_answer(self, reading: Reading) -> bool:
        """JSON that was asked for, and only happens to have the keys of a call."""
        if self.call_expected or self.schemas is None or not reading.text.lstrip().startswith("{"):
            return False
        is_plainly_text = self.call_expected is False and not self.delivered
        if not is_plainly_text and any(call.name in self.schemas for call in reading.calls):
            return False
        return bool(self.request.body.get("response_format") or ASKS_FOR_JSON.search(self._asked))

    def _is_shown_amid_prose(self, reading: Reading) -> bool:
        if self.delivered or self.call_expected:
            return False
        before = reading.text[_after_thinking(reading) : reading.calls[0].start]
        after = reading.text[reading.calls[-1].end :]
        if not _is_prose(after):
            return False
        if all(reading.text[call.start : call.end] in self._asked for call in reading.calls):
            return True
        is_in_a_sentence = not starts_line(reading.text, reading.calls[0].start)
        return _is_prose(before) and (is_in_a_sentence or self._may_ask_for_text(reading.calls))

    def _may_ask_for_text(self, calls: Sequence[Attempt]) -> bool:
        """Whoever asks about a call, in any language, names its tool and gives it no values."""
        if ASKS_FOR_TEXT.search(self._asked):
            return True
        is_named = any(call.name and call.name in self._asked for call in calls)
        return is_named and not self._has_the_users_values(calls)

    def _has_the_users_values(self, calls: Sequence[Attempt]) -> bool:
        said = "\n".join(said_by(self.request.messages, "user", "tool")).lower()
        values = [str(value).lower() for call in calls for _, value in leaves(call.arguments or {})]
        return any(len(value) > 1 and value in said for value in values)

    def _without_markers(self, reading: Reading) -> tuple[Attempt, ...]:
        text, start = reading.text, _after_thinking(reading)
        if reading.thinking_open or "{" not in text:
            return ()
        if forced := self._forced(text, start):
            return forced
        calls = unmarked_calls(text, start, self.schemas) or self._after_a_sentence(text, start)
        if not calls:
            return () if reading.quoted or reading.drafts else stripped_calls(text, self.schemas)
        if self.delivered and text.lstrip().startswith((",", ";")):
            # The rest of a list, whose first call the parser took.
            return tuple(replace(call, defects=()) for call in calls)
        return calls if self.delivered or not self._text_was_wanted(calls) else ()

    def _forced(self, text: str, start: int) -> tuple[Attempt, ...]:
        """Under a forced `tool_choice`, servers may ask for plain JSON, whatever the format."""
        name, body = self.request.named_tool, skip_space(text, start)
        if self.request.tool_choice == "required":
            return tuple(BY_NAME["xlam"].syntax.scan(text, start, self.schemas))
        if not name or not text.startswith("{", body):
            return ()
        arguments, end, defect = read_json(text, body, "")
        if defect:
            return (broken(name, body, end, defect),)
        if arguments.get("name") == name:
            return ()
        return (close(text, Attempt(name, arguments, body, end), ""),)

    def _after_a_sentence(self, text: str, start: int) -> tuple[Attempt, ...]:
        found = _JSON_BLOCK.search(text, start)
        calls = unmarked_calls(text, found.start(), self.schemas) if found else ()
        is_meant = self.call_expected or self.delivered or self._has_the_users_values(calls)
        return calls if is_meant and not self._text_was_wanted(calls) else ()

    def _in_a_fence(self, reading: Reading) -> tuple[Attempt, ...]:
        real = [one for one in reading.quoted if self._may_be_meant(one)]
        if not real or self._text_was_wanted(real):
            return ()
        before = re.sub(r"`+\w*", "", reading.text[_after_thinking(reading) : real[0].start])
        after = without_end_tokens(reading.text[real[-1].end :]).strip("` \n")
        is_used = self.delivered or self.has_results
        is_sure = self.call_expected or (is_used and self._has_the_users_values(real))
        if not is_sure and (after or (before.strip() and not (is_used or real[0].defects))):
            return ()
        if self.has_results and not self.delivered:
            return tuple(real)
        message = "the call is in a code fence"
        return tuple(one.flawed("fenced", one.start, one.end, message) for one in real)

    def _may_be_meant(self, call: Attempt) -> bool:
        """Without the tools, it must have been delivered or run, or be too broken for an example."""
        if self.schemas is not None:
            return call.arguments is not None and call.name in self.schemas
        is_delivered = any(one.name == call.name for one in self.delivered)
        return bool(call.name and (is_delivered or self.has_results or call.defects))

    def _broken(self, reading: Reading) -> tuple[Attempt, ...]:
        if self.delivered or reading.quoted or reading.thinking_open:
            return ()
        start = _after_thinking(reading)
        found = broken_call(reading.text, start, self.likely, self.schemas or ())
        found = found or run_together(reading.text, start, self.schemas)
        found = found or self._narrated(reading.text, start)
        return (found,) if found and not self._text_was_wanted([found]) else ()

    def _narrated(self, text: str, start: int) -> Attempt | None:
        """Not an earlier call that the model retells."""
        found = narrated_call(text, start, self.schemas)
        for call in earlier_calls(self.request.messages) if found else ():
            values = (str(value) for _, value in leaves(call.arguments))
            if (
                found
                and call.name == found.name
                and all(one in text[found.start :] for one in values)
            ):
                return None
        return found


def _after_thinking(reading: Reading) -> int:
    if not reading.thinking:
        return 0
    end, closer = reading.thinking[-1][1], reading.format.thinking[1]
    return end + len(closer) if reading.text.startswith(closer, end) else end


def _is_prose(text: str) -> bool:
    return len(_WORD.findall(text[:500])) >= _WORDS_OF_PROSE
