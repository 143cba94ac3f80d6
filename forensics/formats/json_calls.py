"""JSON in markers: the whole call as one object, or the name in markup and the arguments in JSON."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Call
from forensics.domain.json_values import decode_at
from forensics.domain.quotes import as_json, code
from forensics.formats.attempt import Attempt, Defect, Schemas, broken, cut_off
from forensics.formats.syntax import (
    MAX_OPENERS,
    Syntax,
    close,
    ends_within,
    loose,
    skip_space,
    starts_line,
)

_STUMP = re.compile(
    r"(?:t|tr|tru|f|fa|fal|fals|n|nu|nul|-|\.|[eE][-+]?|\\?u[0-9a-fA-F]{0,4})?\s*\Z"
)
_ENVELOPE_KEYS = {"name", "arguments", "parameters", "type", "id"}


def read_json(text: str, start: int, closing: str) -> tuple[Any, int, Defect | None]:
    """The value at `start` and its end; or the defect, and where the broken call ends."""
    try:
        value, end = decode_at(text, start)
    except json.JSONDecodeError as error:
        open_string = error.msg.startswith("Unterminated")
        closed = bool(closing) and text.rstrip().endswith(closing)
        if (open_string and not closed) or _STUMP.match(text, error.pos):
            return None, len(text), cut_off(text, None, start).defects[0]
        position, problem = error.pos, error.msg.removesuffix(" at").removesuffix(" starting")
    except ValueError as error:
        position, problem = start, str(error)[:80]
    else:
        return value, end, None
    found = text.find(closing, position) if closing else -1
    end = len(text) if found < 0 else found + len(closing)
    message = f"the JSON is invalid ({problem[0].lower()}{problem[1:]})"
    return None, end, Defect("syntax", position, min(position + 12, len(text)), message)


def with_arguments(name: str | None, arguments: Any, start: int, end: int) -> Attempt:
    attempt = Attempt(name, arguments, start, end)
    if isinstance(arguments, dict):
        return attempt
    if isinstance(arguments, str):
        message = "the arguments are a quoted string, not an object"
        return attempt.flawed("quoted_arguments", start, end, message)
    return attempt.flawed("syntax", start, end, "the arguments are not an object")


def _are_declared(arguments: dict[str, Any], schemas: Schemas) -> bool:
    """Whether these could be an offered tool's arguments. Nothing else marks a nameless call."""
    declared = (one.get("properties") for one in (schemas or {}).values() if isinstance(one, dict))
    return bool(arguments) and (
        schemas is None
        or any(isinstance(keys, dict) and arguments.keys() & keys.keys() for keys in declared)
    )


@dataclass(frozen=True, kw_only=True)
class JsonCalls(Syntax):
    """`{"name": ..., "arguments": {...}}` between two markers, alone or in a list."""

    opening: str = ""
    closing: str = ""
    other_openings: tuple[str, ...] = ()
    bare: bool = False  # the opening marker may be left out
    listed: bool = False
    name_key: str | None = "name"  # `None`: the name is the object's only key
    argument_keys: tuple[str, ...] = ("arguments",)

    @cached_property
    def _marker(self) -> re.Pattern[str]:
        markers = [m for m in (self.opening, *self.other_openings) if m]
        return re.compile("|".join(map(loose, markers)) or "(?!)")

    @cached_property
    def _name(self) -> re.Pattern[str]:
        key = rf"""["']?{self.name_key}["']?\s*:\s*""" if self.name_key else r"\{\s*"
        return re.compile(key + r"""["']([^"'\n]{0,200})["']""")

    @property
    def call_opener(self) -> str:
        if not self.bare and not self.closing:
            return self._marker.pattern
        body = r"""\{\s*+["'](?:name|arguments|parameters|type)["']\s*:"""
        if self.listed:
            return rf"{self._marker.pattern}|\[\s*+{body}"
        return rf"""{self._marker.pattern}|{body}|(?<=\}}; )\{{["']?\w{{0,10}}["']?\Z"""

    @property
    def call_markers(self) -> tuple[str, ...]:
        return (self.opening, self.closing)

    @property
    def signature(self) -> str:
        key = self.name_key or r"\w+"
        body = (
            r"\[\s*" if self.listed else ""
        ) + rf"""\{{\{{*\s*\\?["'](?:{key}|arguments|tool_call_id)"""
        if self.bare and not (self.listed and self.opening):
            # Without a marker, only a name that is followed by arguments tells a call from a tool.
            keys = self.argument_keys[0]
            return rf"""{body}\\?["']:[^,{{}}]{{1,60}},\s*\\?["']{keys}\\?["']:(?!\s*\{{\s*"(?:type|properties)")"""
        return rf"{loose(self.opening)}\s*{body}"

    def write(self, calls: Sequence[Call]) -> str:
        if not self.listed:
            return super().write(calls)
        return self.opening + as_json([self._object(call) for call in calls]) + self.closing

    def write_call(self, call: Call, index: int) -> str:
        return ("" if self.bare else self.opening) + as_json(self._object(call)) + self.closing

    def _object(self, call: Call) -> dict[str, Any]:
        if self.name_key is None:
            return {call.name: call.arguments}
        return {self.name_key: call.name, self.argument_keys[0]: call.arguments}

    def read_call(self, text: str, start: int, schemas: Schemas) -> list[Attempt]:
        marker = self._marker.match(text, start)
        body = skip_space(text, marker.end()) if marker else start
        if marker and body < len(text) and text[body] not in "{[" and not starts_line(text, start):
            return []
        is_list = text.startswith("[", body)
        attempts = self._read_list(text, body) if is_list else [self._read_object(text, body)]
        if not attempts:
            return []
        if body >= len(text):
            return [cut_off(text, None, start)]
        if is_list != self.listed and body < len(text) and text[body] in "{[":
            shape = "a list of calls" if self.listed else "one object for each call"
            attempts[0] = attempts[0].flawed("syntax", body, body + 1, f"the format has {shape}")
        attempts[0] = replace(attempts[0], start=start)
        if attempts[-1].arguments is not None and not attempts[-1].has("cut", "no_closer"):
            attempts[-1] = close(text, attempts[-1], self.closing)
        return attempts if marker else self._without_marker(text, attempts, schemas)

    def _without_marker(
        self, text: str, attempts: list[Attempt], schemas: Schemas
    ) -> list[Attempt]:
        first = attempts[0]
        offered = schemas is not None and first.name in schemas
        if not self.bare:
            if not offered or not text.endswith(self.closing.strip(), 0, attempts[-1].end):
                return []
            missing = f"the opening {code(self.opening.strip())} is missing"
            return [first.flawed("no_opener", first.start, first.start + 1, missing), *attempts[1:]]
        # Bare JSON is also how a model answers in JSON, so it must look like nothing but a call.
        has_arguments = re.search(
            r"""["'](arguments|parameters)["']\s*:""", text[first.start : first.end]
        )
        if offered:
            return attempts if has_arguments or first.has("cut") else []
        if first.name is None and isinstance(first.arguments, dict):
            if not _are_declared(first.arguments, schemas):
                return []
        before = text[: first.start].rpartition(">")[2].strip(";, \n\t")
        leads = not before or self._ends_with_call(before, schemas)
        if first.has("cut") and (first.name is None or before):
            return attempts if leads else []
        return attempts if leads and has_arguments and self._only_envelope(text, first) else []

    def _ends_with_call(self, text: str, schemas: Schemas) -> bool:
        """What follows a call to an offered tool is a call too, whatever it names."""
        return text.endswith("}") and any(
            name in (schemas or ()) for name in self._name.findall(text[-2000:])
        )

    def _only_envelope(self, text: str, attempt: Attempt) -> bool:
        value, _, defect = read_json(text, text.find("{", attempt.start), "")
        return defect is not None or (isinstance(value, dict) and value.keys() <= _ENVELOPE_KEYS)

    def _read_list(self, text: str, start: int) -> list[Attempt]:
        attempts: list[Attempt] = []
        position = skip_space(text, start + 1)
        if text.startswith("]", position):
            return []
        while len(attempts) < MAX_OPENERS:
            attempt = self._read_object(text, position)
            position = skip_space(text, attempt.end)
            if attempt.arguments is None:
                return [*attempts, attempt]
            if text.startswith("]", position):
                return [*attempts, replace(attempt, end=position + 1)]
            if not text.startswith(",", position):
                return [*attempts, close(text, attempt, "]")]
            attempts.append(attempt)
            position = skip_space(text, position + 1)
        return attempts

    def _read_object(self, text: str, start: int) -> Attempt:
        value, end, defect = read_json(text, start, self.closing.strip())
        if defect:
            named = self._name.search(text, start, end)
            return broken(named[1] if named else None, start, end, defect)
        if not isinstance(value, dict):
            return broken(None, start, end, Defect("syntax", start, end, "a call is an object"))
        if self.name_key is None and len(value) == 1:
            return with_arguments(*next(iter(value.items())), start, end)
        name = value.get(self.name_key)
        key = next(
            (k for k in (*self.argument_keys, "arguments", "parameters") if k in value), None
        )
        attempt = with_arguments(
            name if isinstance(name, str) else None, value.get(key, {}), start, end
        )
        if attempt.name is None:
            return attempt.flawed("syntax", start, end, "the call has no name")
        if key not in self.argument_keys:
            return attempt.flawed(
                "syntax", start, end, f"the call has no {code(self.argument_keys[0])}"
            )
        return attempt


@dataclass(frozen=True, kw_only=True)
class NamedJson(Syntax):
    """A name in markup, then the arguments as a JSON object."""

    opening: str
    middle: str
    closing: str = ""
    middle_pattern: str = ""  # where more than one spelling of `middle` is right
    numbered: bool = False  # the name is an id: `functions.NAME:0`

    @property
    def call_opener(self) -> str:
        return loose(self.opening) + (r"(?!\s*\[)" if not self.closing else "")

    @property
    def call_markers(self) -> tuple[str, ...]:
        closing = self.closing.replace("```", "")
        return (self.opening, self.middle.replace("```json", ""), closing)

    @cached_property
    def _head(self) -> re.Pattern[str]:
        middle = self.middle_pattern or loose(self.middle)
        return re.compile(
            rf"{loose(self.opening)}\s*+([^\s<>\[{{｜`]{{1,200}}+)\s*+(?:{middle})\s*+"
        )

    @property
    def signature(self) -> str:
        middle = self.middle_pattern or loose(self.middle)
        not_typed = "" if "function" in self.opening else "(?!function<)"
        body = r"\s*\{" if len(self.middle) < 3 else ""
        return rf"{loose(self.opening)}{not_typed}\s*[^\s<>\[]{{1,200}}\s*(?:{middle}){body}"

    def write_call(self, call: Call, index: int) -> str:
        name = call.name
        if self.numbered:
            own = (call.id or "").removeprefix(f"functions.{name}:")
            name = f"functions.{name}:{own if own.isdecimal() else index}"
        return self.opening + name + self.middle + as_json(call.arguments) + self.closing

    def read_call(self, text: str, start: int, schemas: Schemas) -> list[Attempt]:
        last_marker = self.call_markers[-1].strip()
        head = self._head.match(text, start)
        if not head:
            return self._headless(text, start, last_marker)
        name, call_id = head[1], None
        if self.numbered:
            call_id, name = name, re.sub(r"^functions\.|:\d+$", "", name)
        value, end, defect = read_json(text, head.end(), last_marker)
        if defect:
            return [replace(broken(name, start, end, defect), id=call_id)]
        attempt = replace(with_arguments(name, value, start, end), id=call_id)
        if call_id is not None and not re.fullmatch(r".+:\d+", call_id):
            message = "the call's id is not `functions.NAME:N`, so it names no tool"
            attempt = attempt.flawed("call_id", *head.span(1), message)
        for marker in re.split("(?<=```)", self.closing):
            if not attempt.has("unclosed", "no_closer"):
                attempt = close(text, attempt, marker)
        return [attempt]

    def _headless(self, text: str, start: int, closing: str) -> list[Attempt]:
        named = re.compile(rf"{loose(self.opening)}\s*+([^\s<>\[{{｜`]*)").match(text, start)
        assert named
        if ends_within(text, named.end(), self.middle):
            return [cut_off(text, None, start)]
        found = text.find(closing, named.end()) if closing else -1
        if found < 0 and not self.section and not starts_line(text, start):
            return []
        end = len(text) if found < 0 else found + len(closing)
        message = f"{code(self.middle.strip())} should follow the name"
        defect = Defect("syntax", named.end(), min(end, named.end() + 20), message)
        return [broken(named[1] or None, start, end, defect)]


def is_cut_json(text: str) -> bool:
    """Whether `text` is the start of a JSON value and no more."""
    defect = read_json(text.strip(), 0, "")[2]
    return defect is not None and defect.kind == "cut"
