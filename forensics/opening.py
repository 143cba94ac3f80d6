"""`load` and `open`: from what a user has to a case."""

import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from forensics.attribution.rules import Rule, checked_rules
from forensics.case import Case, checked_target
from forensics.domain.errors import BadArgument, NothingToRead
from forensics.domain.quoting import count
from forensics.readers.columns import checked_mapping
from forensics.readers.entry import Entry
from forensics.readers.items import ItemReader
from forensics.readers.options import DeploymentGiven, ReadOptions, read_options
from forensics.readers.sources import Source, detect, expand
from forensics.readers.tables import read_rows
from forensics.store.database import Database
from forensics.store.loading import LoadReport, load_into
from forensics.views.progress import progress_bar, tell

_HOW_TO_MAP = (
    "If it holds exchanges under your own names, map them: --map request=YOUR_KEY --map"
    " response=YOUR_KEY (in Python, columns={...}). docs/sources.md lists the kinds that need no"
    " mapping."
)


def open(db: str | Path, *, target: float = 0.01) -> Case:
    """Open a case file that `load` or `forensics analyze --db` made."""
    return Case(Database(db), target)


def load(
    *logs: Any,
    db: str | Path | None = None,
    deployment: DeploymentGiven = None,
    tokenizer: str | Path | None = None,
    model_dir: str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    server: str | None = None,
    rules: Iterable[Rule] | Rule | None = None,
    target: float = 0.01,
    jobs: int | None = None,
    executor: Executor | None = None,
) -> Case:
    """Read logs, judge every exchange, and return the case.

    logs: files, folders, globs, "-", DataFrames, or lists of dicts.
    db: the case file, which is created or added to. Without it, the case is temporary.
    deployment: what the log does not say, as a dict or a TOML or JSON file.
    tokenizer: a tokenizer.json, a folder or a Hugging Face name, to decode logged token ids.
    model_dir: the maker's template, tokenizer and sampling defaults at once.
    columns: native keys mapped to your own, such as {"request": "payload.body"}.
    server: a running vLLM or llama.cpp that renders the prompts which the log lacks.
    rules: functions `rule(name, arguments)` that return a message to refuse a call.
    target: the share of exchanges that the model may get wrong.
    jobs, executor: how many processes to use, or a `concurrent.futures.Executor` of your own.
    """
    checked_target(target)
    if jobs is not None and jobs < 1:
        raise BadArgument(f"`jobs` is {jobs}; give 1 or more, or leave it out to use every core.")
    options = read_options(deployment, tokenizer, model_dir, checked_mapping(columns))
    own_rules = checked_rules(rules)
    paths, tables = _sort_out(logs)
    with ExitStack() as stack:
        sources, options = _sources(paths, options, stack, bool(tables))
        reader = ItemReader(None, options)
        given: list[tuple[str, Iterable[Entry]]] = [
            (name, read_rows(rows, is_table, reader)) for name, rows, is_table in tables
        ]
        database = Database(db, create=True)
        with progress_bar("Loading") as progress:
            report = load_into(
                database,
                sources,
                given,
                options,
                own_rules,
                jobs=jobs,
                executor=executor,
                progress=progress,
            )
    _tell(report, database)
    if server:
        from forensics.experiments.server_prompts import render_on_server

        render_on_server(database, server, own_rules, tell)
    return Case(database, target)


def _sort_out(
    logs: Sequence[Any],
) -> tuple[list[str | Path], list[tuple[str, Iterable[Any], bool]]]:
    paths: list[str | Path] = []
    tables: list[tuple[str, Iterable[Any], bool]] = []
    for number, log in enumerate(logs, start=1):
        if isinstance(log, str | Path):
            paths.append(log)
        elif hasattr(log, "itertuples"):
            tables.append((f"(DataFrame {number})", _frame_rows(log), True))
        elif isinstance(log, Iterable):
            items = [log] if isinstance(log, Mapping) else list(log)
            if items and all(isinstance(item, str | Path) for item in items):
                paths += items
            else:
                tables.append((f"(list {number})", items, False))
        else:
            raise BadArgument(
                f"Cannot load a {type(log).__name__}. Give a path, a DataFrame or a list of dicts."
            )
    if not logs:
        raise BadArgument("Nothing to load. Give a path, a DataFrame or a list of dicts.")
    return paths, tables


def _frame_rows(frame: Any) -> Iterator[dict[str, Any]]:
    names = list(map(str, frame.columns))
    return (dict(zip(names, row, strict=True)) for row in frame.itertuples(index=False))


def _sources(
    paths: list[str | Path], options: ReadOptions, stack: ExitStack, has_more: bool
) -> tuple[list[Source], ReadOptions]:
    found = []
    for path, named in expand([path for path in paths if path != "-"]) + [(Path("-"), True)] * (
        "-" in paths
    ):
        name = str(path.resolve()) if path.is_file() else "(standard input)"
        if not path.is_file():  # a pipe can be read only once
            copy = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="forensics-")), "input"
            )
            with copy.open("wb") as file:
                shutil.copyfileobj(
                    sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb")),
                    file,
                )
            path = copy
        found.append(detect(path, name, options, named))
    sources = [source for source in found if source.layout not in ("unknown", "reference")]
    skipped = [source for source in found if source.layout == "unknown"]
    if not sources and not has_more:
        first = next((source for source in skipped if source.first_line), None)
        if first is None:
            raise NothingToRead(
                f"No log in {', '.join(map(str, paths))}: nothing is there, or only empty files and"
                " files of other kinds."
            )
        raise NothingToRead(
            f"{first.name} is not a log of any known kind. Its first line is: {first.first_line} "
            f" {_HOW_TO_MAP}"
        )
    if skipped:
        names = [source.path.name for source in skipped]
        more = f" and {len(names) - 5} more" * (len(names) > 5)
        tell(f"Skipped {count(len(names), 'file')} of no known kind: {', '.join(names[:5])}{more}.")
    for source in (
        source
        for source in skipped
        if source.first_line and source.name in {str(Path(p).resolve()) for p in paths}
    ):
        tell(f"The first line of {source.name} is: {source.first_line}  {_HOW_TO_MAP}")
    references = tuple(
        str(source.path.resolve()) for source in found if source.layout == "reference"
    )
    return sources, replace(options, references=references)


def _tell(report: LoadReport, database: Database) -> None:
    for line in report.first_rejected:
        tell(f"Rejected {line['file']}, line {line['line']}: {line['reason']}.")
    if report.rejected > len(report.first_rejected):
        where = "Load with --db FILE to keep them all" if database.is_temporary else "All are kept"
        tell(
            f"{count(report.rejected, 'line')} were rejected in all. {where} in the table"
            " `rejected_lines`."
        )
    if report.joined:
        tell(f"{count(report.joined, 'record')} completed others, and were joined to them.")
    if not report.read and not database.query("SELECT 1 FROM exchanges LIMIT 1"):
        raise NothingToRead(
            f"No exchange could be read{': every line was rejected' * bool(report.rejected)}."
            f" {_HOW_TO_MAP}"
        )
