"""What kind of file this is, told from its first lines and never from its name."""

import itertools
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from forensics.domain.changed_copy import replace
from forensics.domain.errors import BadRecord
from forensics.domain.exchange import Json
from forensics.domain.secrets import mask
from forensics.readers.apis import ollama
from forensics.readers.apis.stream import is_sse
from forensics.readers.files import documents, tables
from forensics.readers.files.columns import mapped
from forensics.readers.files.container_prefixes import is_wrapped, unwrap
from forensics.readers.files.lines import Line, TooLong, Unreadable, is_plain, read_lines
from forensics.readers.files.rotation import families, oldest_first
from forensics.readers.gateways import bfcl
from forensics.readers.log_entry import MISSHAPEN, Entry, as_object, parse_json
from forensics.readers.options import ReadOptions
from forensics.readers.recordings.yaml_cassette import IS_CASSETTE
from forensics.readers.registry import ItemReader, inner_items, is_conversation, kind_of
from forensics.readers.server_logs import sglang
from forensics.readers.server_logs.catalogue import SERVERS
from forensics.readers.sources import Source
from forensics.readers.trajectories import inspect_log
from forensics.readers.trajectories.ai_sdk_steps import as_run
from forensics.readers.trajectories.catalogue import SESSIONS
from forensics.readers.trajectories.message_lists import VISIBLE_CALL, has_turns, role_of

# Passed over in a folder without being opened.
NEVER_LOGS = (
    ".duckdb", ".wal", ".ipynb", ".html", ".md", ".py", ".jinja", ".toml", ".png", ".gguf",
    ".safetensors", ".pkl",
)  # fmt: skip
_HEAD_LINES, _HEAD_BYTES = 20_000, 2**21
_FIRST_ITEMS = 20
_OPENS_AN_ARRAY = re.compile(rb"\s*\[\s*(?:\{|$)")
_EXPERIMENT = re.compile(rb'\s*\{\s*"recorded_(?:experiment|checkup)"')
# What lies beside logs and is none: K2-Vendor-Verifier's summary, BFCL's scores, llama.cpp's /props.
_COMPANION = re.compile(
    rb"""\s*\{\s*(?: "model":[^,]*,\s*"success_count" | "accuracy":[^,]*,\s*"correct_count"
                  | "default_generation_settings" )""",
    re.VERBOSE,
)
_NATIVE_KEY = re.compile(rb'"(?:request|response|raw_output)"\s*:\s*["{]')
_LIST_OF_A_LOG = re.compile(
    rb"""["](?:resourceSpans|resourceLogs|messages|entries|(?:http_)?interactions|traj|trajectory)\\?"\s*:\s*\[
       | "(?:agent_info|eval)"\s*:\s*\{ | "role"\s*:\s*"assistant" | "schema_version"\s*:\s*"ATIF""",
    re.VERBOSE,
)
_BEFORE_FIRST_OBJECT = re.compile(r"\s*\[[\s\[]*(?=\{)")


def detect(file: str, name: str, options: ReadOptions, named: bool) -> Source:
    """`name` is the file's in the case. A `named` file was asked for by itself."""
    path = Path(file)
    if not named and path.suffix in NEVER_LOGS:
        return Source(file, name, "unknown")
    try:
        head = _head(path)
    except OSError as error:
        return Source(file, name, "unknown", first_line=f"(cannot be opened: {error.strerror})")
    except Unreadable as error:
        return Source(file, name, "unknown", first_line=f"({error})")
    start = b"".join(line[:200] for _, line in head[:5])
    if _EXPERIMENT.match(start):
        return Source(file, name, "experiment")
    if not head or _COMPANION.match(start):
        return Source(file, name, "unknown")
    if head[0][1].startswith(b"PAR1"):
        return Source(file, name, "parquet")
    if head[0][1].startswith(b"PK\x03\x04") and inspect_log.is_archive(path):
        return Source(file, name, "inspect")
    if not head[0][1].lstrip().startswith((b"{", b"[")) and IS_CASSETTE.search(start):
        return Source(file, name, "cassette")
    if not named and path.suffix in (".yaml", ".yml"):
        return Source(file, name, "unknown")
    if session := _session_in_an_array(head, options):
        return Source(file, name, session, is_array=True)
    layout, inner = _layout(head, options), []
    if layout != "csv" and is_wrapped(head):
        inner = [(line.number, line.text) for line in unwrap(head) if line.text.strip()]
        layout = _layout(inner, options) if inner else layout
    first_line = _shown(head[0][1]) if layout == "unknown" else ""
    splittable = layout == "lines" and not inner and is_plain(path)
    return Source(file, name, layout, bool(inner), splittable, first_line=first_line)


def with_rotated_parts(sources: list[Source]) -> list[Source]:
    """Each rotated server log as one source. A part need not look like a log by itself."""
    if not any(one.layout in SERVERS for one in sources):
        return sources
    replaced: dict[str, Source | None] = {}
    files = (one for one in sources if one.first_line or one.is_log)
    for parts in families(files, lambda one: Path(one.name)):
        if len(parts) > 1 and any(one.layout in SERVERS for one in parts):
            parts = oldest_first(parts, lambda one: one.path)
            layout = next(one.layout for one in parts if one.layout in SERVERS)
            *older, newest = (replace(one, layout=layout, splittable=False) for one in parts)
            replaced |= {one.name: None for one in older}
            replaced[newest.name] = replace(newest, older=tuple(older))
    return [kept for one in sources if (kept := replaced.get(one.name, one))]


def with_shared_startup(sources: list[Source]) -> list[Source]:
    """SGLang writes its startup line to its main log, and may write requests to other files."""
    startups = []
    for source in sources:
        if source.layout == "sglang":
            lines = [line.text for line in unwrap(_head((*source.older, source)[0].path))]
            with suppress(*MISSHAPEN):
                if (startup := sglang.lone_startup(lines)) and startup not in startups:
                    startups.append(startup)
    if len(startups) != 1:
        return sources
    return [replace(s, startup=startups[0]) if s.layout == "sglang" else s for s in sources]


def _head(path: Path) -> list[Line]:
    """The first lines that are not blank."""
    head: list[Line] = []
    size = 0
    try:
        for line in itertools.islice(read_lines(path), _HEAD_LINES):
            if line[1].strip():
                head.append(line)
            size += len(line[1])
            if size > _HEAD_BYTES and len(head) > 2:
                break
    except Unreadable:
        if not head:
            raise
    return head


def _shown(line: bytes) -> str:
    if b"\x00" in line[:200] or line.startswith(b"PK\x03\x04"):
        return "(not text; unpack an archive, and save a spreadsheet as CSV)"
    return mask(line[:2000].decode(errors="replace").strip())[:200]


def _server_in(text: bytes) -> str | None:
    return next((name for name, log in SERVERS.items() if log.signs.search(text)), None)


def _layout(lines: list[Line], options: ReadOptions) -> str:
    text = b"".join(line for _, line in lines)
    if _opens_a_conversation(text):
        return "lists"
    is_array = _OPENS_AN_ARRAY.match(lines[0][1]) is not None
    is_document = is_array or lines[0][1].strip() == b"{"
    is_json = is_array or text.lstrip().startswith(b"{")
    if not is_json and tables.find_header(lines[:1], options.columns):
        return "csv"
    if not is_json and (server := _server_in(text)):  # its prompts may have lines of JSON
        return server
    if not is_document and (layout := _layout_of_lines(lines, options) or _server_in(text)):
        return layout
    if is_sse(text[:4000].decode(errors="replace")):
        return "events"
    if not is_json:
        return "csv" if tables.find_header(lines, options.columns) else "unknown"
    if _holds_records(lines, options):
        return "document"
    # One item that is longer than the head, or records that are all cut short.
    if _NATIVE_KEY.search(text, 0, 20_000) or (is_document and _is_a_long_log(lines, text)):
        return "document" if is_document else "lines"
    if isinstance(lines[0][1], TooLong) and _LIST_OF_A_LOG.search(text):
        return "document"
    if VISIBLE_CALL.search(text):  # so that it is rejected with a reason, and not passed over
        return "document" if is_document else "lines"
    return "unknown"


def _session_in_an_array(lines: list[Line], options: ReadOptions) -> str | None:
    if not _OPENS_AN_ARRAY.match(lines[0][1]):
        return None
    with suppress(Unreadable):
        items = documents.read_document(lines, lambda line, text: [Entry(line, "", text=text)])
        first = [(one.line, one.text or b"") for one in itertools.islice(items, _FIRST_ITEMS)]
        layout = _layout_of_lines(first, options)
        return layout if layout in SESSIONS and layout != "messages" else None
    return None


def _opens_a_conversation(text: bytes) -> bool:
    """A list of messages or steps, a list of such lists, or one of them on each line."""
    if not text[:1000].lstrip().startswith(b"["):
        return False
    decoded = text.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        if found := _BEFORE_FIRST_OBJECT.match(decoded):
            first = [json.JSONDecoder().raw_decode(decoded, found.end())[0]]
            return bool(as_run(first)) or is_conversation(first)
    return False


def _layout_of_lines(lines: list[Line], options: ReadOptions) -> str | None:
    """The layout, if some line is a whole item by itself."""
    layouts = filter(None, (_layout_of_item(item, options) for item in _first_items(lines)))
    first = next(layouts, None)
    # Any log may have a line that looks like a message, and a reply may look like a response.
    if first == "messages":
        others = (_layout_of_item(one, options) for one in _first_items(lines) if not role_of(one))
        return next((layout for layout in others if layout not in (None, first)), first)
    return first


def _first_items(lines: list[Line]) -> Iterator[Json]:
    for _, line in lines:
        if line.lstrip(b" \t\x1e").startswith(b"{"):
            with suppress(BadRecord):
                yield from map(as_object, inner_items(parse_json(line.strip(b"\x1e")))[:1])


def _layout_of_item(item: Json, options: ReadOptions) -> str | None:
    if ollama.is_response(item) and item["done"] is False:
        return "events"
    if item.get("object") == "chat.completion.chunk":
        return "events"
    if bfcl.is_reference(item) and "id" not in item:  # function docs have a `response`
        return "reference"
    if kind_of(mapped(item, options.columns, set())):
        return "lines"
    if bfcl.is_reference(item):
        return "reference"
    session = next((kind for kind, one in SESSIONS.items() if one.fits(item)), None)
    return session or ("lines" if has_turns(item) else None)


def _holds_records(lines: list[Line], options: ReadOptions) -> bool:
    with suppress(Unreadable):
        entries = itertools.islice(
            documents.read_document(lines, ItemReader(None, options).read_line), 200
        )
        return any(entry.reason is None or entry.kind != "native" for entry in entries)
    return False


def _is_a_long_log(lines: list[Line], text: bytes) -> bool:
    goes_on = len(text) > _HEAD_BYTES or lines[-1][0] > _HEAD_LINES // 2 or len(lines) == 1
    return goes_on and _LIST_OF_A_LOG.search(text) is not None
