"""The case: the exchanges under investigation, in one DuckDB file. A thin face on the layers."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from forensics.analysis.summary import Summary, summarise
from forensics.analysis.verdict_rows import COLUMNS, verdict_rows
from forensics.attribution.rules import Rule, checked_rules
from forensics.comparison_methods import ComparisonMethods
from forensics.decoding_methods import DecodingMethods
from forensics.domain.errors import BadArgument
from forensics.domain.exchange import Json
from forensics.domain.quoting import without_quotes
from forensics.results import ExchangeResult, Finding, Matrix, frame
from forensics.store import notes
from forensics.store.database import Database, scalar
from forensics.store.records import fetch_records, pages, rewrite
from forensics.views.progress import progress_bar, tell

if TYPE_CHECKING:
    import pandas as pd

    from forensics.views.charts import Charts
    from forensics.views.explorer import Explorer


def checked_target(target: float) -> float:
    if not 0 < target < 1:
        raise BadArgument(
            f"`target` is {target}; give a share between 0 and 1, such as 0.01 for 1%."
        )
    return target


def _several(given: Iterable[str | Path] | str | Path | None) -> list[str]:
    return [str(given)] if isinstance(given, str | Path) else [str(one) for one in given or ()]


class Case(ComparisonMethods, DecodingMethods):
    """Made by `forensics.load` or `forensics.open`. It holds no lock between calls."""

    def __init__(self, database: Database, target: float = 0.01) -> None:
        self._database, self._target = database, checked_target(target)

    @property
    def path(self) -> Path:
        """The case file."""
        return self._database.path

    def __len__(self) -> int:
        with self._database.reading() as connection:
            return int(scalar(connection, "SELECT count(*) FROM exchanges"))

    def __repr__(self) -> str:
        summary = self._summary()
        return f"<Case: {summary.scope}. {summary.answer}>"

    def _repr_html_(self) -> str:
        from forensics.views.html import fragment

        return fragment("case", self._summary())

    def _summary(self) -> Summary:
        with self._database.reading() as connection:
            return summarise(connection, self._target)

    def verdicts(self) -> "pd.DataFrame":
        """One row for each exchange, healthy ones too."""
        return frame(verdict_rows(self._database), COLUMNS)

    def findings(self) -> "pd.DataFrame":
        """One row for each deployment and mechanism that has failures, ranked."""
        return Finding.table(self._summary().findings)

    def finding(self, rank: int) -> Finding:
        """The finding of this rank, counted from 1."""
        findings = self._summary().findings
        if not 1 <= rank <= len(findings):
            raise BadArgument(
                f"There is no finding {rank}: this case has {len(findings)}, counted from 1."
            )
        return Finding(**vars(findings[rank - 1]), _database=self._database)

    def decisions(self) -> "pd.DataFrame":
        """One row for each model: keep it, fix the stack first, trial another, or gather more."""
        return frame(
            {
                "model": d.model,
                "decision": d.choice,
                "model_failures": d.own.count,
                "exchanges": d.own.total,
            }
            | {
                "low": d.own.interval[0],
                "high": d.own.interval[1],
                "stack_failures": d.stack,
                "undetermined": d.undetermined,
            }
            | {"meaning_checked": d.meaning_checked, "reason": d.reason, "next_step": d.next_step}
            for d in self._summary().decisions
        )

    def sql(self, query: str, parameters: Sequence[Any] | None = None) -> "pd.DataFrame":
        """Run a read-only query on the case's tables. Give values as `?` parameters."""
        with self._database.reading() as connection:
            try:
                return connection.execute(query, parameters).df()
            except duckdb.Error as error:
                raise BadArgument(
                    f"{error}\nThe case is read-only here; case.sql('SHOW TABLES') lists its"
                    " tables."
                ) from None

    def show(self, exchange: str | int) -> ExchangeResult:
        """One exchange with its defect marked: by the log's id, or by the case's own number."""
        return ExchangeResult(self._database, self._key(exchange))

    def _keys(self, exchange: str | int) -> list[int]:
        if isinstance(exchange, str):
            found = self._database.query(
                "SELECT exchange FROM exchanges WHERE id = ? ORDER BY 1", [exchange]
            )
            if not found and exchange.startswith("#") and exchange[1:].isdecimal():
                return self._keys(int(exchange[1:]))
        else:
            found = self._database.query(
                "SELECT exchange FROM exchanges WHERE exchange = ?", [int(exchange)]
            )
        if not found:
            raise BadArgument(
                f"This case has no exchange {exchange!r}. Its verdicts list the ids, and the"
                " numbers to give as #N."
            )
        return [row["exchange"] for row in found]

    def _key(self, exchange: str | int) -> int:
        keys = self._keys(exchange)
        if len(keys) > 1:
            raise BadArgument(
                f"{len(keys)} exchanges have the id {exchange!r}. Give one of their numbers:"
                f" {keys[:10]}."
            )
        return keys[0]

    def overrule(
        self, exchange: str | int, cause: str | None, *, outcome: str | None = None, note: str = ""
    ) -> None:
        """Store your own verdict, which then stands everywhere. `cause=None` takes it back."""
        notes.overrule(self._database, self._key(exchange), cause, outcome, note)

    def mark_state_changing(self, tools: Iterable[str]) -> None:
        """Name all the tools that change state. Findings on them rank first."""
        notes.mark_state_changing(self._database, [tools] if isinstance(tools, str) else tools)

    def rejudge(self, *, rules: Iterable[Rule] | Rule | None = None) -> None:
        """Judge every exchange again with this release. The logs are not needed; notes stay."""
        own_rules = checked_rules(rules)
        with self._database.writing() as connection, progress_bar("Judging") as progress:
            keys = [
                key
                for (key,) in connection.execute(
                    "SELECT exchange FROM exchanges ORDER BY 1"
                ).fetchall()
            ]
            for page in pages(keys):
                rewrite(connection, fetch_records(connection, page), own_rules)
                progress(page[-1], keys[-1])

    def replay(self) -> "pd.DataFrame":
        """Run the failures, and a sample of the rest, through the installed engines' own code.

        Returns one row for each deployment and mechanism. The table `replays` has every run.
        """
        from forensics.experiments.replay import COLUMNS

        return frame(self._replay(), COLUMNS)

    def _replay(self, redact: bool = False) -> list[Json]:
        from forensics.experiments.replay import replay_case, replay_notes, replay_summary

        with progress_bar("Replaying") as progress:
            replay_case(self._database, progress)
        summary = replay_summary(self._database)
        for note in replay_notes(summary):
            tell(without_quotes(note) if redact else note)
        return summary

    def matrix(
        self,
        parsers: Iterable[str] | None = None,
        templates: Iterable[str | Path] | str | Path | None = None,
        *,
        engines: Iterable[str] | None = None,
    ) -> Matrix:
        """Re-parse under each parser and render under each template. Left out, both are chosen.

        `engines` adds the own parsers of installed engines: `["vllm==0.35.0"]`, or `"installed"`.
        """
        from forensics.engines.installed import installed_engines, named_engine
        from forensics.experiments.matrix import run_matrix
        from forensics.templates.sources import load_template

        loaded = {source: load_template(source) for source in _several(templates)}
        if engines == "installed":
            chosen = installed_engines()
        else:
            chosen = list(dict.fromkeys(map(named_engine, _several(engines))))
        with progress_bar("Re-parsing") as progress:
            result = run_matrix(
                self._database, _several(parsers), loaded, chosen, progress=progress
            )
        return Matrix(self._database, result)

    @property
    def charts(self) -> "Charts":
        """Altair charts of the case, such as `case.charts.fix_or_replace()`."""
        from forensics.views.charts import Charts

        return Charts(self._database)

    def explore(self) -> "Explorer":
        """Filter, read, overrule and review exchanges in a notebook."""
        from forensics.views.explorer import Explorer

        return Explorer(self._database)

    def report(self, path: str | Path, *, redact: bool = False) -> Path:
        """Write one self-contained HTML file. `redact` leaves out all logged conversation text."""
        from forensics.views.report import write_report

        return write_report(self._database, self._summary(), Path(path), redact)
