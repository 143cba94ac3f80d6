"""One JSON item in, entries out. Each item's kind is told from its own shape."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from forensics.domain.errors import BadRecord
from forensics.domain.exchange import Json
from forensics.formats.declared import json_type
from forensics.readers.columns import mapped
from forensics.readers.entry import Entry, note, objects, parse_json
from forensics.readers.gateways import bfcl, k2vv, langfuse, litellm, pairs, spans
from forensics.readers.options import ReadOptions

# From the most particular shape to the least.
_KINDS: dict[str, Callable[[Json], bool]] = {
    "k2vv": k2vv.is_k2vv,
    "litellm": litellm.is_litellm,
    "batch": pairs.is_batch,
    "langfuse": langfuse.is_langfuse,
    "spans": spans.is_spans,
    "bfcl": bfcl.is_result,
    "native": pairs.is_pair,
    "body": pairs.is_body,
}
_READERS: dict[str, Callable[[Json], Iterator[Json]]] = {
    "k2vv": k2vv.read_k2vv,
    "litellm": litellm.read_litellm,
    "batch": pairs.read_batch,
    "langfuse": langfuse.read_langfuse,
    "spans": spans.read_spans,
    "native": pairs.read_pair,
    "body": pairs.read_body,
}
_UNKNOWN = (
    "a record needs one of `request`, `response`, `error` or `raw_output`; name your own keys with"
    " --map"
)


def kind_of(item: Any) -> str | None:
    if not isinstance(item, dict):
        return None
    return next((kind for kind, fits in _KINDS.items() if fits(item)), None)


def inner_items(value: Any) -> list[Any]:
    """The items of a list, or of a page such as `{"data": [...]}`; otherwise the value itself."""
    if isinstance(value, dict) and len(value) <= 4 and "request" not in value:
        pages = (value.get(key) for key in ("data", "records", "results", "logs", "items", "rows"))
        value = next((page for page in pages if isinstance(page, list) and objects(page)), value)
    return value if isinstance(value, list) and (objects(value) or not value) else [value]


class ItemReader:
    def __init__(self, path: Path | None, options: ReadOptions) -> None:
        self.path, self.options = path, options

    @cached_property
    def _bfcl(self) -> tuple[str, dict[str, Json]]:
        return bfcl.run_name(self.path) if self.path else "bfcl", bfcl.references(
            self.options.references
        )

    def read_line(self, line: int, text: bytes) -> Iterator[Entry]:
        try:
            value = parse_json(text)
        except BadRecord as error:
            yield Entry(line, "native", text=text, reason=str(error))
            return
        items = inner_items(value)
        for item in items:
            yield from self.read(line, item, text if len(items) == 1 else None)

    def read(self, line: int, item: Any, text: bytes | None = None) -> Iterator[Entry]:
        kind = "native"
        try:
            if not isinstance(item, dict):
                raise BadRecord(f"a record is a JSON object, and this is of type {json_type(item)}")
            given = mapped(item, self.options.columns)
            kind = kind_of(given) or ""
            if not kind:
                raise BadRecord(_UNKNOWN)
            records = list(
                bfcl.read_result(given, *self._bfcl) if kind == "bfcl" else _READERS[kind](given)
            )
        except BadRecord as error:
            yield Entry(line, kind, {"item": item}, text, str(error))
        except (TypeError, AttributeError, LookupError, ValueError, RecursionError) as error:
            reason = (
                f"it looks like a {kind} record, but a field has an unexpected shape"
                f" ({type(error).__name__}); compare it with docs/sources.md"
            )
            yield Entry(line, kind, None if text else {"item": repr(item)[:10_000]}, text, reason)
        else:
            for record in records:
                if self.path and (stem := body_stem(self.path)):
                    note(record, "aliases", stem)
                # BFCL's records depend on their folder, and a line of spans gives many.
                yield Entry(
                    line, kind, record, text if len(records) == 1 and kind != "bfcl" else None
                )


def body_stem(path: Path) -> str | None:
    """`7.request.json` and `7.response.json` are the two halves of one exchange."""
    name = path.name.lower()
    if "req" not in name and "res" not in name or not name.endswith((".json", ".sse")):
        return None
    for word in ("request", "response"):
        if word in name and f"{word}s" not in name:
            return f"file:{path.resolve().parent}/{name.rpartition('.')[0].replace(word, '')}"
    return None
