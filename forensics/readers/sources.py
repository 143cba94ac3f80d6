"""From the paths that a user gives to files of known kinds, and from such a file to its entries."""

import glob
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forensics.domain.errors import BadArgument, BadRecord
from forensics.domain.secrets import mask
from forensics.readers import documents, tables
from forensics.readers.apis import ollama
from forensics.readers.apis.stream import is_sse
from forensics.readers.columns import mapped
from forensics.readers.entry import Entry, as_object, parse_json
from forensics.readers.files import MAX_LINE_BYTES, Line, TooLong, Unreadable, is_plain, read_lines
from forensics.readers.gateways import bfcl
from forensics.readers.items import ItemReader, inner_items, kind_of
from forensics.readers.options import ReadOptions
from forensics.readers.servers import llama_cpp, sglang, vllm
from forensics.readers.servers.log import ServerLog, read_server_log
from forensics.readers.wrappers import is_wrapped, unwrap

_SERVERS: dict[str, tuple[re.Pattern[bytes], type[ServerLog]]] = {
    "vllm": (vllm.SIGNS, vllm.VllmLog),
    "sglang": (sglang.SIGNS, sglang.SglangLog),
    "llama.cpp": (llama_cpp.SIGNS, llama_cpp.LlamaCppLog),
}
_NEVER_LOGS = (
    ".duckdb",
    ".wal",
    ".ipynb",
    ".html",
    ".md",
    ".py",
    ".jinja",
    ".toml",
    ".gguf",
    ".safetensors",
    ".pkl",
)
_HEAD_LINES, _HEAD_BYTES = 5000, 2**21


@dataclass(frozen=True)
class Source:
    """`layout` is lines, document, events, csv, parquet, reference, a server's name, or unknown."""

    path: Path
    name: str
    layout: str
    wrapped: bool = False
    first_line: str = ""

    @property
    def splittable(self) -> bool:
        return self.layout == "lines" and not self.wrapped and is_plain(self.path)


def expand(paths: Sequence[str | Path]) -> list[tuple[Path, bool]]:
    """Each file once, in order, and whether it was named by itself."""
    found: dict[Path, tuple[Path, bool]] = {}
    for given in paths:
        path = Path(given).expanduser()
        matches = (
            [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
        )  # noqa: PTH207
        if not matches:
            raise BadArgument(
                f"{given} does not exist. Give a log file, a folder, a glob in quotes, or - for"
                " standard input."
            )
        for match in matches:
            inside = (
                p
                for p in sorted(match.rglob("*"))
                if not any(part.startswith(".") for part in p.relative_to(match).parts)
            )
            for file in filter(Path.is_file, inside) if match.is_dir() else [match]:
                found.setdefault(file.resolve() if file.is_file() else file, (file, file == path))
    return list(found.values())


def detect(path: Path, name: str, options: ReadOptions, named: bool) -> Source:
    if not named and path.suffix in _NEVER_LOGS:
        return Source(path, name, "unknown")
    try:
        head = _head(path)
    except OSError as error:
        return Source(path, name, "unknown", first_line=f"(cannot be opened: {error.strerror})")
    if head and head[0][1].startswith(b"PAR1"):
        return Source(path, name, "parquet")
    wrapped = is_wrapped(head)
    lines = [(number, text) for number, text, _, _ in unwrap(head)] if wrapped else head
    lines = [line for line in lines if line[1].strip()]
    first = mask(lines[0][1][:2000].decode(errors="replace").strip())[:200] if lines else ""
    return Source(path, name, _layout(lines, options), wrapped, first)


def _head(path: Path) -> list[Line]:
    head, size = [], 0
    with suppress(Unreadable):
        for line in itertools.islice(read_lines(path), _HEAD_LINES):
            head.append(line)
            if (size := size + len(line[1])) > _HEAD_BYTES and len(head) > 2:
                break
    return head


def _layout(lines: list[Line], options: ReadOptions) -> str:
    if not lines:
        return "unknown"
    alone = [
        line
        for _, line in lines[:200]
        if line.startswith(b"{") or len(lines) == 1 or line.lstrip().startswith(b'{"')
    ]
    is_array = lines[0][1].lstrip().startswith(b"[") and lines[0][1].lstrip()[1:].lstrip()[:1] in (
        b"",
        b"{",
    )
    for line in () if is_array else alone[:30]:
        with suppress(BadRecord):
            if layout := _layout_of_item(
                next(iter(inner_items(parse_json(line))), None), options, "lines"
            ):
                return layout
    text = b"".join(line for _, line in lines)
    for name, (signs, _) in _SERVERS.items():
        if signs.search(text) and not is_array and lines[0][1].strip() != b"{":
            return name
    if is_sse(text[:4000].decode(errors="replace")):
        return "events"
    if is_array or text.lstrip().startswith(b"{"):
        with suppress(Unreadable):
            entries = itertools.islice(
                documents.read_document(lines, ItemReader(None, options)), 30
            )
            if any(entry.reason is None for entry in entries) or (
                len(text) > _HEAD_BYTES // 2 and b'"messages"' in text
            ):
                return "document"
        # Records that are all cut short are still records, and each gets its own reason.
        telling = re.search(rb'"(?:request|response|raw_output)"\s*:', text[:20_000])
        return (
            ("document" if is_array or lines[0][1].strip() == b"{" else "lines")
            if telling
            else "unknown"
        )
    return "csv" if tables.find_header(lines, options.columns) else "unknown"


def _layout_of_item(item: Any, options: ReadOptions, layout: str) -> str | None:
    body = as_object(item)
    if bfcl.is_reference(body):
        return "reference"
    if ollama.is_response(body) and body["done"] is False:
        return "events"
    return layout if body and kind_of(mapped(body, options.columns)) else None


def read_source(
    source: Source, options: ReadOptions, start: int = 0, end: int | None = None
) -> Iterator[Entry]:
    reader = ItemReader(source.path, options)
    try:
        if source.layout == "parquet":
            yield from tables.read_parquet(source.path, reader)
            return
        lines: Iterable[Line] = read_lines(source.path, start, end)
        if source.layout in _SERVERS:
            yield from _to_the_end(
                lines,
                lambda kept: read_server_log(
                    _SERVERS[source.layout][1], unwrap(kept), source.path.stat().st_mtime
                ),
            )
            return
        if source.wrapped:
            lines = ((number, text) for number, text, _, _ in unwrap(lines))
        read = {
            "document": documents.read_document,
            "events": documents.read_events,
            "csv": tables.read_csv,
        }
        yield from _to_the_end(
            lines, lambda kept: read.get(source.layout, _read_lines)(kept, reader)
        )
    except Unreadable as error:
        yield Entry(error.line, source.layout, text=b"", reason=str(error))


def _to_the_end(lines: Iterable[Line], read: Any) -> Iterator[Entry]:
    """Let the reader finish what it has before a damaged file's error is raised."""
    damage: list[Unreadable] = []

    def kept() -> Iterator[Line]:
        try:
            yield from lines
        except Unreadable as error:
            damage.append(error)

    yield from read(kept())
    if damage:
        raise damage[0]


def _read_lines(lines: Iterable[Line], reader: ItemReader) -> Iterator[Entry]:
    for number, line in lines:
        if isinstance(line, TooLong):
            yield Entry(
                number,
                "native",
                text=line,
                reason=(
                    f"the line is longer than {MAX_LINE_BYTES // 2**20} MiB; only its start is kept"
                ),
            )
        elif text := line.strip(b" \t\r\n\x00\x1a\x1e"):
            yield from reader.read_line(number, text)
