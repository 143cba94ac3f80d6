"""Files that are not one item a line: JSON arrays, pretty-printed objects, and event streams."""

import json
import re
from collections.abc import Iterable, Iterator

from forensics.domain.errors import BadRecord
from forensics.readers.apis.bodies import exchange_record
from forensics.readers.entry import Entry, note
from forensics.readers.files import Line
from forensics.readers.items import ItemReader, body_stem

_BETWEEN = re.compile(r"[\s,\[\]]*")
_DECODER = json.JSONDecoder(parse_int=lambda _: 0)
_BLOCK = 2**22


def read_document(lines: Iterable[Line], reader: ItemReader) -> Iterator[Entry]:
    """Each top-level object, or each object of a top-level array. A broken one costs no other."""
    source, text, position, line, exhausted = iter(lines), "", 0, 1, False
    while True:
        start = _BETWEEN.match(text, position).end()  # type: ignore[union-attr]
        end, error = _end_of_item(text, start)
        if end is None and not exhausted:
            more = _take(source, max(_BLOCK, len(text) - position))
            text, position, exhausted = text[position:] + more, 0, not more
            continue
        if start >= len(text):
            return
        line += text.count("\n", position, start)
        end = len(text) if end is None else end
        data = text[start:end].encode(errors="surrogateescape")
        if error:
            yield Entry(line, "native", text=data, reason=error)
        else:
            yield from reader.read_line(line, data)
        line += text.count("\n", start, end)
        position = end


def _take(lines: Iterator[Line], size: int) -> str:
    taken = bytearray()
    for _, line in lines:
        taken += line
        if len(taken) >= size:
            break
    return taken.decode(errors="surrogateescape")


def _end_of_item(text: str, start: int) -> tuple[int | None, str | None]:
    """Where the item ends, or `None` if more text is needed; and why it is broken, if it is."""
    try:
        return _DECODER.raw_decode(text, start)[1], None
    except (ValueError, RecursionError) as error:
        problem = getattr(error, "msg", "nested too deep").removesuffix(" at")
        indent = text[text.rfind("\n", 0, start) + 1 : start].replace("[", "")
        following = (
            re.compile(rf"\n{re.escape(indent)}\{{").search(text, start + 1)
            if not indent.strip()
            else None
        )
        return (
            following.start() if following else None
        ), f"not JSON: {problem} in the object that starts here; mend or remove it"


def read_events(lines: Iterable[Line], reader: ItemReader) -> Iterator[Entry]:
    """A capture of one or more streamed responses, with no request."""
    gathered: list[Line] = []
    for number, line in lines:
        if gathered or line.strip():
            gathered.append((number, line))
        if line.strip() == b"data: [DONE]" or re.search(
            rb'"done": ?true|"(?:message_stop|response.completed)"', line
        ):
            yield _stream_entry(gathered, reader)
            gathered = []
    if gathered:
        yield _stream_entry(gathered, reader)


def _stream_entry(lines: list[Line], reader: ItemReader) -> Entry:
    data = b"".join(line for _, line in lines)
    try:
        record = exchange_record(None, data.decode(errors="replace"))
    except (BadRecord, TypeError, AttributeError, LookupError) as error:
        return Entry(lines[0][0], "stream", text=data, reason=str(error))
    if reader.path and (stem := body_stem(reader.path)):
        note(record, "aliases", stem)
    return Entry(lines[0][0], "stream", record, data)
