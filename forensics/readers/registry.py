"""One JSON item in, entries out. Each item's kind is told from its own shape."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from forensics.domain.errors import BadRecord
from forensics.domain.exchange import Json
from forensics.formats.declared_types import json_type
from forensics.readers.files.columns import mapped
from forensics.readers.gateways import batch, bfcl, k2vv, langfuse, litellm, pairs, spans
from forensics.readers.log_entry import (
    MISSHAPEN,
    Entry,
    first_of,
    note,
    objects,
    present,
)
from forensics.readers.options import ReadOptions
from forensics.readers.recordings import http
from forensics.readers.repeated_lists import RepeatedLists
from forensics.readers.trajectories import bfcl_multi_turn, responses_run
from forensics.readers.trajectories.ai_sdk_steps import as_run
from forensics.readers.trajectories.catalogue import PRODUCERS
from forensics.readers.trajectories.conversation import Conversation
from forensics.readers.trajectories.message_lists import (
    MessageLists,
    has_turns,
    is_finished,
    is_message_list,
)

# From the most particular shape to the least.
_KINDS: dict[str, Callable[[Json], bool]] = {
    "k2vv": k2vv.is_k2vv,
    "litellm": litellm.is_litellm,
    "batch": batch.is_batch,
    "langfuse": langfuse.is_langfuse,
    "spans": spans.is_spans,
    "llama-stack": http.is_llama_stack,
    "bfcl-multi-turn": bfcl_multi_turn.is_multi_turn,
    "bfcl": bfcl.is_result,
    "native": pairs.is_pair,
    "body": pairs.is_body,
}
_HAVE_NO_REQUEST = ("litellm", "batch", "bfcl-multi-turn", "bfcl")
_BESIDE_A_REQUEST = [one for one in _KINDS.items() if one[0] not in _HAVE_NO_REQUEST]
# Whole runs and recordings. Few have a `request` of their own, so a native record skips these.
_CONTAINERS: dict[str, Callable[[Json], bool]] = {
    "vcr": http.is_cassette,
    "har": http.is_har,
    **{kind: producer.fits for kind, producer in PRODUCERS.items()},
}
_RECORDINGS: dict[str, Callable[[Json], list[Json]]] = {
    "vcr": http.cassette_exchanges,
    "har": http.har_exchanges,
    "llama-stack": http.llama_stack_exchanges,
}
_CONVERSATIONS = (*PRODUCERS, "bfcl-multi-turn", "messages")
# K2-Vendor-Verifier's and BFCL's readers also need the file's place: see `ItemReader._records`.
_READERS: dict[str, Callable[[Json], Iterator[Json]]] = {
    "litellm": litellm.read_litellm,
    "batch": batch.read_batch,
    "langfuse": langfuse.read_langfuse,
    "spans": spans.read_spans,
    "native": pairs.read_pair,
    "body": pairs.read_body,
}
_HALF = re.compile(r"(.*)(?:request|response)(?!s)(.*)")
_SUFFIXES = re.compile(r"(\.(jsonl?|ndjson|ya?ml|har|traj|eval|parquet|gz|zstd?|bz2|xz))+$")
_PAGE_KEYS = ("data", "records", "results", "logs", "items", "rows", "exchanges")
_UNKNOWN = (
    "a record needs one of `request`, `response`, `error` or `raw_output`, or a list of messages"
    " with a reply in it; name your own keys with --map"
)


def kind_of(item: Json) -> str | None:
    """Any other item may still have lists of messages: see `has_turns`."""
    if "request" not in item or responses_run.is_run(item):
        for kind, fits in _CONTAINERS.items():
            if fits(item):
                return kind
    for kind, fits in _BESIDE_A_REQUEST if "request" in item else _KINDS.items():
        if fits(item):
            return kind
    return None


def inner_items(value: Any) -> list[Any]:
    """The items of a list, or of a page such as `{"data": [...]}`; otherwise the value itself."""
    if isinstance(value, list):
        if run := as_run(value):
            return [run]
        if is_conversation(value):
            return _by_conversation(value)
        if value and all(map(is_conversation, value)):
            return [{"messages": one} for one in value]
        if objects(value) or not value:
            return value
    if isinstance(value, dict) and "request" not in value:
        for page in map(value.get, _PAGE_KEYS):
            if isinstance(page, list) and objects(page) and not kind_of(value):
                return [value] if is_conversation(page) else page
    return [value]


def is_conversation(value: Any) -> bool:
    """A list of messages, and not of responses that have a role too."""
    return is_message_list(value) and not kind_of(value[0])


def _by_conversation(messages: list[Any]) -> list[Json]:
    items: dict[str, Json] = {}
    for message in messages:
        own = message if isinstance(message, dict) else {}
        name = first_of(own, "conversation_id", "session_id")
        items.setdefault(str(name), present(conversation_id=name, messages=[]))["messages"].append(
            message
        )
    return list(items.values())


class ItemReader:
    """Reads the items of one file, or with no `path` those of a list or DataFrame."""

    def __init__(self, path: Path | None, options: ReadOptions) -> None:
        self.path, self.options = path, options
        self.alias = _file_alias(path) if path else None
        self.name = _file_name(path) if path else "run"
        self.columns_found: set[str] = set()
        self._message_lists = MessageLists()
        self._lists = RepeatedLists()

    def read_line(self, line: int, text: bytes) -> Iterator[Entry]:
        try:
            items = inner_items(self._lists.parse(text))
        except BadRecord as error:
            yield Entry(line, "native", text=text, reason=str(error))
            return
        for item in items:
            yield from self.read(line, item, text if len(items) == 1 else None)

    def read(self, line: int, item: Any, text: bytes | None = None) -> Iterable[Entry]:
        kind = "native"
        try:
            if not isinstance(item, dict):
                raise BadRecord(f"a record is a JSON object, and this is of type {json_type(item)}")
            given = mapped(item, self.options.columns, self.columns_found)
            kind = self._kind(given)
            if kind in _RECORDINGS:
                parts = _RECORDINGS[kind](given)
                return [entry for part in parts for entry in self._exchanges(line, kind, part)]
            if kind in _CONVERSATIONS:
                parts = PRODUCERS[kind].split(given) if kind in PRODUCERS else [given]
                return self._turns(line, kind, parts)
            records = list(self._records(kind, given))
            for record in records if self.alias else ():
                note(record, "aliases", str(self.alias))
        except (BadRecord, *MISSHAPEN) as error:
            return [_rejected(line, kind, item, text, error)]
        # The text identifies a record, unless it gives several or the file's place matters too.
        if len(records) > 1 or kind in ("bfcl", "k2vv") or self.alias:
            text = None
        return [Entry(line, kind, record, text) for record in records]

    def _kind(self, item: Json) -> str:
        kind = kind_of(item)
        may_be_a_half = kind == "body" and self.alias and not is_finished(item)
        if kind in (None, "body") and not may_be_a_half and has_turns(item):
            return "messages"
        if kind is None:
            raise BadRecord(_UNKNOWN)
        return kind

    def _exchanges(self, line: int, kind: str, part: Json) -> list[Entry]:
        try:
            return [Entry(line, kind, record) for record in http.read_exchange(part, self.name)]
        except (BadRecord, *MISSHAPEN) as error:
            return [_rejected(line, kind, part, None, error)]

    def _turns(self, line: int, kind: str, parts: list[Json]) -> Iterator[Entry]:
        for part in parts:
            try:
                for conversation in list(self._conversations(kind, part)):
                    yield from conversation.entries(line, kind)
            except (BadRecord, *MISSHAPEN) as error:
                yield _rejected(line, kind, part, None, error)

    def _conversations(self, kind: str, item: Json) -> Iterator[Conversation]:
        if kind == "messages":
            return self._message_lists.read(item)
        if kind == "bfcl-multi-turn":
            question = self._bfcl_questions.get(str(item["id"]), {})
            tools = self._bfcl_docs.tools(question)
            return bfcl_multi_turn.read_multi_turn(item, self._bfcl_run, question, tools)
        return PRODUCERS[kind].read(item, self.name)

    def _records(self, kind: str, item: Json) -> Iterator[Json]:
        if kind == "k2vv":
            return k2vv.read_k2vv(item, self._k2vv_run)
        if kind == "bfcl":
            return bfcl.read_result(item, self._bfcl_run, self._bfcl_questions)
        return _READERS[kind](item)

    @cached_property
    def _k2vv_run(self) -> str | None:
        return k2vv.run_name(self.path) if self.path else None

    @cached_property
    def _bfcl_run(self) -> str:
        return bfcl.run_name(self.path) if self.path else "bfcl"

    @cached_property
    def _bfcl_questions(self) -> dict[str, Json]:
        return bfcl.references(self.path, self.options.references)

    @cached_property
    def _bfcl_docs(self) -> bfcl.FunctionDocs:
        return bfcl.FunctionDocs(self.path, self.options.references)


def _rejected(line: int, kind: str, item: Any, text: bytes | None, error: Exception) -> Entry:
    reason = str(error)
    if not isinstance(error, BadRecord):
        reason = (
            f"it looks like a {kind} record, but a field has an unexpected shape"
            f" ({type(error).__name__}); compare it with docs/sources.md"
        )
    return Entry(line, kind, {"item": item}, text, reason)


def _file_name(path: Path) -> str:
    return _SUFFIXES.sub("", path.name) or path.name


def _file_alias(path: Path) -> str | None:
    """`7.request.json` and `7.response.json` are the two halves of one exchange."""
    name = path.name.lower()
    if not name.endswith((".json", ".sse", ".ndjson", ".txt")):
        return None
    found = _HALF.fullmatch(name.rpartition(".")[0])
    return f"file:{path.resolve().parent}/{found[1]}{found[2]}" if found else None
