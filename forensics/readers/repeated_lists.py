"""Most of a record is its tools and its earlier messages, which earlier lines have too.

Each is parsed once. In a later line, a stand-in takes the place of the text that is known.
"""

import secrets
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from forensics.domain.errors import BadRecord
from forensics.readers.log_entry import parse_json

_SHORTEST = 1024  # bytes; a shorter list is quick to parse
_WINDOW = 256  # bytes, by which a list is looked up
_STAND_IN = secrets.token_hex(16)  # no log can contain it
_WRITTEN = f'["{_STAND_IN}"'.encode()


class _Request(msgspec.Struct):
    messages: msgspec.Raw = msgspec.Raw()
    tools: msgspec.Raw = msgspec.Raw()


class _Record(msgspec.Struct):
    request: _Request


_texts_of = msgspec.json.Decoder(_Record).decode


class _Start(Struct, frozen=True):
    """A list that was parsed. Its text lacks the closing bracket, so that a later list can go on."""

    text: bytes
    items: list[Any]


def _window(text: bytes) -> bytes:
    """It ends at a power of two. Not the first bytes: many conversations have one system prompt."""
    end = 1 << len(text).bit_length() - 1
    return text[end - _WINDOW : end]


class _Starts:
    """The latest lists under one key of `request`."""

    def __init__(self, key: str, most_bytes: int) -> None:
        self.key, self._written_key = key, f'"{key}":'.encode()
        self._known: dict[bytes, _Start] = {}
        self._most_bytes, self._bytes = most_bytes, 0
        self._bytes_in_vain = 0  # learned since the last one was found again

    @property
    def is_useful(self) -> bool:
        return self._bytes_in_vain < self._most_bytes

    def shortened(self, line: bytes) -> tuple[bytes, _Start | None]:
        """The line with a stand-in for the known start of its list, and that start."""
        if self._known and (at := line.find(self._written_key)) >= 0:
            at += len(self._written_key)
            at += line.startswith(b" ", at)
            end = 1 << (len(line) - at).bit_length() >> 1
            while end >= _SHORTEST:
                start = self._known.get(line[at + end - _WINDOW : at + end])
                if start and line.startswith(start.text, at):
                    self._bytes_in_vain = 0
                    view = memoryview(line)
                    return _WRITTEN.join((view[:at], view[at + len(start.text) :])), start
                end //= 2
        return line, None

    def learn(self, written: msgspec.Raw, items: list[Any], start: _Start | None) -> None:
        """`written` is the list as it stands in the shortened line."""
        if start:
            text = start.text + memoryview(written)[len(_WRITTEN) : -1]
            self._forget(_window(start.text))
        else:
            text = bytes(written)[:-1]
        self._bytes_in_vain += max(len(text), 16 * _SHORTEST)
        if len(text) >= _SHORTEST:
            self._forget(window := _window(text))
            while self._bytes > self._most_bytes:
                self._forget(next(iter(self._known)))
            self._known[window] = _Start(text, items.copy())
            self._bytes += len(text)

    def _forget(self, window: bytes) -> None:
        if start := self._known.pop(window, None):
            self._bytes -= len(start.text)


class RepeatedLists:
    def __init__(self) -> None:
        self._tools, self._messages = _Starts("tools", 2**19), _Starts("messages", 2**23)

    def parse(self, line: bytes) -> Any:
        """What `parse_json` gives, except that two lines share the objects that they repeat."""
        short, messages = self._messages.shortened(line)
        short, tools = self._tools.shortened(short)
        if tools and not messages:  # the tools may have a key of that name
            short, messages = self._messages.shortened(short)
        if tools or messages:
            with suppress(BadRecord, LookupError, TypeError):
                return self._completed(short, {self._tools: tools, self._messages: messages})
        return self._completed(line, {self._tools: None, self._messages: None})

    def _completed(self, line: bytes, found: dict[_Starts, _Start | None]) -> Any:
        item = parse_json(line)
        request: Any = item.get("request") if isinstance(item, dict) else None
        new = []
        for starts, start in found.items():
            if start:
                if request[starts.key][0] != _STAND_IN:
                    raise LookupError("the known text stood in another place")
                request[starts.key][:1] = start.items
            items = request.get(starts.key) if isinstance(request, dict) else None
            if starts.is_useful and isinstance(items, list):
                if len(items) > (len(start.items) if start else 0):
                    new.append((starts, items, start))
        if new and (len(line) >= _SHORTEST or any(found.values())):
            with suppress(ValueError, RecursionError):  # only the lenient parser reads it
                texts = _texts_of(line).request
                for starts, items, start in new:
                    starts.learn(getattr(texts, starts.key), items, start)
        return item
