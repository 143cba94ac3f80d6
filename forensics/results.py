"""What a case's methods return, besides DataFrames. Each has a rich repr."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from forensics.analysis.verdict_rows import Selection, verdict_rows
from forensics.domain import finding as plain
from forensics.domain.errors import BadArgument
from forensics.domain.exchange import Json
from forensics.store.database import Database
from forensics.store.records import each_record

if TYPE_CHECKING:
    import pandas as pd

    from forensics.experiments.matrix import MatrixResult
    from forensics.views.exchange_view import ExchangeView
    from forensics.views.html import Html

_FINDING_COLUMNS = (
    "rank", "deployment", "cause", "mechanism", "outcome", "count", "exchanges", "rate", "low", "high",
    "confidence", "diagnosis", "fix", "remedy", "first_seen", "last_seen", "example", "evidence",
    "patterns", "tools", "changes_state", "looked_fine", "would_remain", "wasted_tokens", "retries",
    "follow_on", "never_recovered", "model",
)  # fmt: skip


def frame(rows: Iterable[Json], columns: Sequence[str] | None = None) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(list(rows), columns=None if columns is None else list(columns))


class ExchangeResult:
    """One exchange: its native `record`, and the `verdict` that stands."""

    def __init__(self, database: Database, key: int) -> None:
        ((_, self.record),) = each_record(database, [key])
        (self.verdict,) = verdict_rows(database, Selection(exchanges=(key,)))

    def _view(self) -> "ExchangeView":
        from forensics.views.exchange_view import view_exchange

        return view_exchange(self.record, self.verdict)

    def __repr__(self) -> str:
        return "<Exchange {id!r} on {deployment!r}: {outcome}, cause {cause}>".format(
            **self.verdict
        )

    def _repr_html_(self) -> str:
        from forensics.views.html import fragment

        return fragment("exchange", self._view())

    def prompt_difference(self) -> "Html":
        """This request's prompt against the one that the reference template gives."""
        from forensics.attribution.facts import Facts
        from forensics.readers.record import to_exchange
        from forensics.templates.difference import prompt_difference
        from forensics.views.html import Html, fragment
        from forensics.views.marking import diff_pieces

        facts = Facts(to_exchange(self.record))
        if facts.prompt is None or facts.reference_prompt is None:
            raise BadArgument(
                "This needs a prompt or a template, and a reference template. Load the log with"
                " `model_dir=`."
            )
        lines = prompt_difference(facts.prompt.text, facts.reference_prompt)
        return Html(fragment("difference", diff_pieces(lines), self.verdict), "\n".join(lines))


@dataclass(frozen=True, repr=False, kw_only=True)
class Finding(plain.Finding):
    _database: Database = field(compare=False)

    def __repr__(self) -> str:
        return (
            f"<Finding {self.rank}: {self.cause} on {self.deployment!r}, {self.rate}."
            f" {self.diagnosis}>"
        )

    def _repr_html_(self) -> str:
        from forensics.views.html import fragment

        return fragment("finding", self, [self.example()._view()], True)

    def example(self) -> ExchangeResult:
        """Its shortest typical exchange."""
        return ExchangeResult(self._database, self.examples[0])

    def reproduction(self) -> str:
        """Markdown for a bug tracker: the smallest example, with its text replaced."""
        from forensics.experiments.reproduction import reproduction

        return reproduction(self._database, self)

    @staticmethod
    def table(findings: Iterable[plain.Finding]) -> "pd.DataFrame":
        return frame(map(_finding_row, findings), _FINDING_COLUMNS)


def _finding_row(finding: plain.Finding) -> Json:
    low, high = finding.rate.interval
    return {
        **vars(finding),
        **asdict(finding.cost),
        "count": finding.rate.count,
        "exchanges": finding.rate.total,
        "rate": finding.rate.share,
        "low": low,
        "high": high,
        "example": finding.example_id,
    }


class Matrix:
    """One row for each deployment, parser and template. Index it as you would its `table`."""

    def __init__(self, database: Database, result: "MatrixResult") -> None:
        self._database, self._result = database, result

    @property
    def table(self) -> "pd.DataFrame":
        return frame(self._result.rows)

    @property
    def recommendations(self) -> dict[str, list[str]]:
        """For each deployment: sentences, and last a command line if anything should change."""
        return self._result.recommendations

    def __len__(self) -> int:
        return len(self._result.rows)

    def __getitem__(self, key: Any) -> Any:
        return self.table[key]

    def cells(self) -> "pd.DataFrame":
        """One row for each exchange in each cell, as the last matrix stored them."""
        return frame(self._database.query("SELECT * FROM matrix_cells ORDER BY ALL"))

    def chart(self) -> Any:
        """The matrix as an Altair heat map."""
        from forensics.views.matrix_chart import matrix_chart

        return matrix_chart(self._result.rows)

    def explore(self) -> Any:
        """The heat map as a widget: click a cell for the exchanges that it fixes or breaks."""
        from forensics.views.matrix_explorer import MatrixExplorer

        return MatrixExplorer(self._database, self._result)

    def __repr__(self) -> str:
        return "\n".join(
            f"{name}: {' '.join(lines)}" for name, lines in self.recommendations.items()
        )

    def _repr_html_(self) -> str:
        from forensics.views.html import fragment

        return fragment("matrix", self._result)
