"""Key and value tags: Qwen's XML, GLM, DSML, MiniMax and their relatives.

Values are not escaped in these formats, so a value ends only at a closing tag that is followed
by something which can follow a value.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Call
from forensics.domain.json_values import decode
from forensics.domain.quotes import as_json, code
from forensics.formats.attempt import Attempt, Defect, Schemas, Span, broken, cut_off
from forensics.formats.declared_types import json_type, schema_at, typed
from forensics.formats.syntax import Syntax, close, ends_within, loose, skip_space, starts_line

_HOLES = {
    "name": r"""\s*+(?P<name>[^\s<>"{\[]{1,200}+)\s*+""",
    "key": r"""(?P<key>[^<>"\n]{1,200}+)""",
    "string": "(?P<string>true|false)",
    "type": "(?P<string>[a-z]+)",
    "number": r"\d+",
    "type_tag": r"\s*+(?:<[\w|]*arg_type>[^<]{0,80}</[\w|]*arg_type>\s*+)?",
}
_GAP = re.compile(r"\n|(?<=>)(?=<)")
_CDATA = re.compile(r"\s*<!\[CDATA\[(.*)\]\]>\s*", re.DOTALL)


def _pattern(layout: str) -> str:
    """A layout such as `<parameter={key}>` as a pattern. White space may stand between tags."""
    pieces = re.split(r"\{(\w+)\}", layout.strip())
    return "".join(
        _HOLES[piece] if odd % 2 else r"\s*+".join(map(re.escape, _GAP.split(piece)))
        for odd, piece in enumerate(pieces)
    )


def _lead(layout: str) -> str:
    return layout.partition("{")[0].strip()


@dataclass(frozen=True, kw_only=True)
class TagCalls(Syntax):
    """`call` and `argument` are layouts: what stands before and after the contents."""

    typed: ClassVar[bool] = False
    server_writes_json: ClassVar[bool] = True

    call: tuple[str, str]
    argument: tuple[str, str]
    cdata: bool = False  # a value may be wrapped as XML's character data
    self_closing: bool = False  # a call without arguments may be one tag that ends with `/>`
    escaped: bool = False  # `&` and `"` in a name or key are written as XML's entities

    @property
    def call_opener(self) -> str:
        return loose(_lead(self.call[0]))

    @property
    def call_markers(self) -> tuple[str, ...]:
        inner = re.findall(r"</?[^<>{}]+>", self.argument[0] + self.argument[1])
        return (_lead(self.call[0]), _lead(self.argument[0]), *inner, self.call[1])

    @property
    def signature(self) -> str:
        section = loose(self.section[0]) + r"\s*" if self.section else ""
        name = r"[^<\n]{1,200}(?:<[^<>\s]*sep[^<>\s]*>)?\s*"
        return section + self.call_opener + name + loose(_lead(self.argument[0]))

    @cached_property
    def _head(self) -> re.Pattern[str]:
        return re.compile(_pattern(self.call[0]))

    @cached_property
    def _empty_call(self) -> re.Pattern[str]:
        return re.compile(_pattern(self.call[0].strip().removesuffix(">")) + r"\s*+/>")

    def _escape(self, name: str) -> str:
        return name.replace("&", "&amp;").replace('"', "&quot;") if self.escaped else name

    def _unescape(self, name: str) -> str:
        return name.replace("&quot;", '"').replace("&amp;", "&") if self.escaped else name

    @cached_property
    def _key(self) -> re.Pattern[str]:
        return re.compile(_pattern(self.argument[0]))

    @cached_property
    def _value_end(self) -> re.Pattern[str]:
        follows = f"{loose(_lead(self.argument[0]))}|{loose(self.call[1])}"
        return re.compile(rf"{loose(self.argument[1])}(?=\s*+(?:{follows}|\Z|<[^>]{{0,40}}\Z))")

    def write_call(self, call: Call, index: int) -> str:
        written = self.call[0].format(name=self._escape(call.name), number=index + 1)
        for key, value in call.arguments.items():
            is_text = isinstance(value, str)
            kind = json_type(value).replace("integer", "number")
            text = value if is_text else as_json(value)
            if self.cdata and re.search(r"[<&\n]", text):
                text = f"<![CDATA[{text}]]>"
            opening = self.argument[0].format(
                key=self._escape(key), string=as_json(is_text), type=kind, type_tag=""
            )
            written += opening + text + self.argument[1]
        return written + self.call[1]

    def read_call(self, text: str, start: int, schemas: Schemas) -> list[Attempt]:
        head = self._head.match(text, start)
        if not head:
            if self.self_closing and (empty := self._empty_call.match(text, start)):
                return [Attempt(empty["name"], {}, start, empty.end())]
            return self._headless(text, start)
        name = self._unescape(head["name"])
        position = skip_space(text, head.end())
        follows = text.startswith((_lead(self.argument[0]), self.call[1].strip()), position)
        offered = any(name.startswith(tool) for tool in schemas or ())
        if not (follows or offered or self.section or starts_line(text, start)):
            if not ends_within(text, position, self.argument[0]):
                return []
        attempt = Attempt(name, {}, start, head.end())
        return [self._read_arguments(text, attempt, (schemas or {}).get(name))]

    def _headless(self, text: str, start: int) -> list[Attempt]:
        after = start + len(_lead(self.call[0]))
        if re.compile(r"""[^\s<>]*\s*(?:<?[^<>]{0,12})?\Z""").match(text, after):
            return [cut_off(text, None, start)]
        if not self.section and not starts_line(text, start):
            return []
        return [self._malformed(text, Attempt(None, None, start, after), after, "a name")]

    def _malformed(self, text: str, attempt: Attempt, position: int, due: str) -> Attempt:
        closing = self.call[1].strip()
        found = text.find(closing, position)
        end = len(text) if found < 0 else found + len(closing)
        defect = Defect("syntax", position, min(end, position + 30), f"{due} is expected here")
        return broken(attempt.name, attempt.start, end, defect)

    def _read_arguments(self, text: str, attempt: Attempt, schema: Any) -> Attempt:
        arguments: dict[str, Any] = {}
        spans: dict[str, Span] = {}
        alternatives: dict[str, tuple[Any, ...]] = {}
        end = attempt.end
        position = skip_space(text, end)
        while key := self._key.match(text, position):
            name = self._unescape(key["key"].strip())
            ends = self._find_value_end(text, key.end(), schema, {*arguments, name})
            if ends is None:
                return cut_off(text, attempt.name, attempt.start)
            if ends[0] == ends[1]:
                missing = f"{code(self.argument[1].strip())} is missing"
                attempt = attempt.flawed("no_closer", max(0, ends[0] - 10), ends[0], missing)
            written = text[key.end() : ends[0]]
            arguments[name], alternatives[name] = self._value(written, key, schema, name)
            spans[name] = (position, ends[1])
            end = ends[1]
            position = skip_space(text, end)
        closing = self.call[1].strip()
        is_closed = text.startswith(closing, position)
        end = position + len(closing) if is_closed else end
        attempt = replace(
            attempt, arguments=arguments, spans=spans, alternatives=alternatives, end=end
        )
        if is_closed:
            return attempt
        if arguments and ends_within(text, position, closing):
            return close(text, attempt, closing)
        if self._ends_in_key(text, position) or ends_within(text, position, closing):
            return cut_off(text, attempt.name, attempt.start)
        if self.section and text.startswith(self.section[1].strip(), position):
            return close(text, attempt, closing)
        due = f"{code(_lead(self.argument[0]))} or {code(closing)}"
        return self._malformed(text, attempt, position, due)

    def _ends_in_key(self, text: str, position: int) -> bool:
        lead = _lead(self.argument[0])
        begun = text.startswith(lead, position) and self.call[1].strip() not in text[position:]
        return ends_within(text, position, lead) or (begun and len(text) - position < 300)

    def _find_value_end(self, text: str, start: int, schema: Any, seen: set[str]) -> Span | None:
        """Where the closing tag starts and ends. An empty span means that it is missing."""
        found = self._value_end.search(text, start)
        limit = found.start() if found else len(text)
        for key in self._key.finditer(text, start, limit):
            name = self._unescape(key["key"].strip())
            own_line = starts_line(text, key.start()) or "\n" not in self.argument[1]
            if own_line and name not in seen and schema_at(schema, (name,)) is not None:
                return key.start(), key.start()
        if found:
            return found.span()
        plain = text.find(self.argument[1].strip(), start)
        closing = text.rfind(self.call[1].strip(), start)
        if closing < 0:
            last = self.section[1].strip() if self.section else None
            if plain < 0 or not last or not text.rstrip().endswith(last):
                return None
        if plain >= 0:
            return plain, plain + len(self.argument[1].strip())
        after = text[closing + len(self.call[1].strip()) :].strip()
        finished = not after or (self.section and after.startswith(self.section[1].strip()))
        return (closing, closing) if finished else None

    def _value(
        self, written: str, key: re.Match[str], schema: Any, name: str
    ) -> tuple[Any, tuple[Any, ...]]:
        if self.cdata and (wrapped := _CDATA.fullmatch(written)):
            written = wrapped[1]
        trimmed = written.removeprefix("\n").removesuffix("\n")
        if self.argument[0].endswith("\n"):
            written = trimmed
        flag = key.groupdict().get("string")
        if flag in ("true", "string"):
            return written, ()
        if flag:
            try:
                return decode(written), ()
            except ValueError:
                pass
        value, others = typed(written, schema, (name,))
        on_own_lines = written == f"\n{trimmed}\n"
        return value, (*others, trimmed) if on_own_lines else others
