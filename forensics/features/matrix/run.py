"""Every deployment under every parser and template.

Parsers are tried on the logged text, so their columns are measurements. Templates cannot be: the
model would have written something else. Their columns say only what the prompt would be free of.
"""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from forensics.analysis import breakdowns
from forensics.attribution.judge import judge
from forensics.domain.changed_copy import replace
from forensics.domain.exchange import NO_PARSER, Deployment, Exchange, Json
from forensics.domain.quotes import count
from forensics.domain.verdict import StoredVerdict
from forensics.engines.cache import Engine
from forensics.engines.process import Workers
from forensics.features.matrix.candidates import (
    AS_LOGGED,
    TemplateCandidate,
    check_flags,
    parser_candidates,
    template_candidates,
)
from forensics.features.matrix.parsers import Parser
from forensics.features.matrix.recommendation import recommend
from forensics.features.matrix.result import Matrix
from forensics.features.valid_calls import was_valid, would_be_valid
from forensics.formats.identify import alike
from forensics.readers.log_entry import as_object
from forensics.readers.native_record import to_deployment
from forensics.store.database import Database
from forensics.store.temp_tables import stage_like
from forensics.store.verdicts import stored_exchanges
from forensics.templates.probe import probe
from forensics.templates.sandbox import is_jinja
from forensics.templates.sources import Template
from forensics.trace.prompt import rendered
from forensics.trace.trace import Trace
from forensics.views.progress import progress_bar

# For each deployment: a random sample of so many failures, and of so many others.
MAX_FAILURES, MAX_OTHERS = 1500, 1000

_DEPLOYMENTS = """
    SELECT label, fields, count(*) AS exchanges FROM deployments JOIN exchange_rows USING (deployment_key)
    GROUP BY ALL
"""
_EXAMINED = """
    SELECT exchange, format, attempted_calls FROM verdicts WHERE deployment = ?
    QUALIFY row_number() OVER (PARTITION BY outcome = 'ok' ORDER BY hash(exchange))
        <= CASE WHEN outcome = 'ok' THEN ? ELSE ? END
    ORDER BY exchange
"""
# It changes with any exchange, label or verdict, and then the stored matrix is out of date.
_STATE = """
    SELECT concat(count(*), ':', bit_xor(hash(exchange, deployment, cause, mechanism, fix))) AS state
    FROM verdicts
"""


def stored_matrix(database: Database) -> Matrix | None:
    """The last matrix, unless the case has changed since."""
    found = database.query("SELECT value FROM meta WHERE key = 'matrix'")
    stored = json.loads(found[0]["value"]) if found else {}
    if stored.get("state") != _state(database):
        return None
    rows = [{"in_use": False} | row for row in stored["rows"]]  # an earlier release has no such key
    return Matrix(database, rows, stored["recommendations"])


def _state(database: Database) -> str:
    return str(database.query(_STATE)[0]["state"])


def run_matrix(
    database: Database,
    flags: Sequence[str] = (),
    templates: Mapping[str, Template] | None = None,
    engines: Sequence[Engine] = (),
    *,
    store: bool = True,
    share: float = 1.0,
    worst: int | None = None,
) -> Matrix:
    """`share` scales down the sample of each deployment, and `worst` limits the deployments."""
    check_flags(flags, engines)
    with database.reading() as connection:
        order = [one["deployment"] for one in breakdowns.deployments(connection)]
    by_label = {row["label"]: row for row in database.query(_DEPLOYMENTS)}
    deployments = [by_label[label] for label in order]
    in_case = [to_deployment(as_object(row["fields"])) for row in deployments]
    limits = [int(MAX_OTHERS * share), int(MAX_FAILURES * share)]
    samples = [database.query(_EXAMINED, [row["label"], *limits]) for row in deployments[:worst]]
    total, done = sum(map(len, samples)), 0
    result, grids = Matrix(database, [], {}), []
    with Workers(engines) as workers, progress_bar("Re-parsing") as progress:
        for row, deployment, sample in zip(deployments, in_case, samples, strict=False):
            written = Counter(one["format"] for one in sample if one["attempted_calls"])
            grid = _Grid(
                deployment,
                parser_candidates(deployment, flags, written, in_case, workers),
                template_candidates(deployment, templates or {}),
            )
            verdicts = []
            for stored in stored_exchanges(database, (one["exchange"] for one in sample)):
                grid.add(stored.trace, stored.verdict)
                verdicts.append(stored.verdict)
                done += 1
                progress(done, total)
            rows = [{"deployment": row["label"], **one} for one in grid.rows()]
            result._rows += rows
            result.recommendations[row["label"]] = [
                *grid.limits(len(verdicts), row["exchanges"]),
                *recommend(deployment, rows, verdicts, grid.templates),
            ]
            grids.append(grid)
    if store:
        _store(database, result, grids)
    return result


@dataclass
class _Grid:
    """One deployment's cells, down to the exchange."""

    deployment: Deployment
    parsers: list[Parser]
    templates: list[TemplateCandidate]
    parses: list[Json] = field(default_factory=list)
    renders: list[Json] = field(default_factory=list)

    def add(self, trace: Trace, verdict: StoredVerdict) -> None:
        key = verdict.exchange
        as_logged = {"exchange": key, "was_valid": was_valid(trace)}
        validity: dict[str, bool | None] = {repr(None): None}  # most parsers give the same calls
        for parser in self.parsers:
            for reasoning in (True, False):
                calls = parser.parse(trace, reasoning)
                if calls is not None and repr(calls) not in validity:
                    validity[repr(calls)] = would_be_valid(trace, calls)
                cell = {
                    "parser": parser.name,
                    "reasoning": reasoning,
                    "valid": validity[repr(calls)],
                }
                self.parses.append(as_logged | cell)
        for template in self.templates:
            removed = None
            if verdict.cause == "template" and template.name != AS_LOGGED:
                if _is_free_of(trace.exchange, template.text, verdict.mechanism):
                    removed = verdict.mechanism
            self.renders.append(
                {"exchange": key, "template": template.name, "fault_removed": removed}
            )

    def rows(self) -> Iterator[Json]:
        for parser in self.parsers:
            measured = self._measured(parser)
            for template in self.templates:
                yield {
                    "parser": parser.name,
                    "template": template.name,
                    **measured,
                    **self._promised(parser, template),
                    "flag": parser.flag,
                    "parsed_by": parser.basis,
                    "engine": parser.engine,
                    "in_use": parser.engine is None and parser.flag == self.deployment.tool_parser,
                }

    def limits(self, examined: int, in_all: int) -> Iterator[str]:
        """What the counts leave out."""
        if examined < in_all:
            yield (
                f"The counts are of {examined:,} of its {count(in_all, 'exchange')}, sampled with"
                " failures first."
            )
        for parser in self.parsers:
            if parser.obstacle:
                yield f"Some exchanges are unknown under {parser.name}: {parser.obstacle}."

    def _measured(self, parser: Parser) -> Json:
        own = [cell for cell in self.parses if cell["parser"] == parser.name]
        as_logged = self.deployment.reasoning_parser != NO_PARSER
        cells = [cell for cell in own if cell["reasoning"] == as_logged]
        valid = Counter(cell["reasoning"] for cell in own if cell["valid"])
        return {
            "exchanges": len(cells),
            "valid": valid[as_logged],
            "fixed": sum(cell["valid"] is True and not cell["was_valid"] for cell in cells),
            "broken": sum(cell["valid"] is False and cell["was_valid"] for cell in cells),
            "unknown": sum(cell["valid"] is None for cell in cells),
            "valid_as_logged": sum(cell["was_valid"] for cell in cells),
            "valid_reasoning_on": valid[True],
            "valid_reasoning_off": valid[False],
        }

    def _promised(self, parser: Parser, template: TemplateCandidate) -> Json:
        removed = [
            cell["fault_removed"]
            for cell in self.renders
            if cell["template"] == template.name and cell["fault_removed"]
        ]
        columns: Json = {
            "template_faults_removed": len(removed),
            "template_mechanisms": sorted(set(removed)),
            "template_flaws": [],
            "teaches": None,
            "parser_reads_template": None,
            "needs_regeneration": template.text != self.deployment.chat_template,
        }
        if not template.text or not is_jinja(template.text):
            return columns
        probed = probe(template.text, self.deployment)
        columns["template_flaws"] = [flaw.kind for flaw in probed.flaws]
        if probed.error:
            columns["template_flaws"].append("rendering_raises")
        if probed.teaches:
            columns["teaches"] = probed.teaches.name
        taught = probed.readable_as or ([probed.teaches] if probed.teaches else [])
        if parser.formats and (taught or not probed.error):
            columns["parser_reads_template"] = any(
                alike(a, b) for a in taught for b in parser.formats
            )
        return columns


def _is_free_of(exchange: Exchange, template: str | None, mechanism: str) -> bool:
    rendering = rendered(exchange, template)
    if rendering is None or rendering.text is None:
        return False
    if exchange.error:
        # Rendering works now. That is news only if the served template's did not, or is unknown.
        served = rendered(exchange, exchange.deployment.chat_template)
        return mechanism == "rendering_raises" and (served is None or served.error is not None)
    deployment = replace(exchange.deployment, chat_template=template)
    return (
        judge(replace(exchange, prompt=rendering.text, deployment=deployment)).cause != "template"
    )


def _store(database: Database, result: Matrix, grids: list[_Grid]) -> None:
    stored = {
        "rows": result._rows,
        "recommendations": result.recommendations,
        "state": _state(database),
    }
    cells = {
        "matrix_parses": [cell for grid in grids for cell in grid.parses],
        "matrix_renders": [cell for grid in grids for cell in grid.renders],
    }
    with database.writing_results() as connection:
        for table, rows in cells.items():
            stage_like(connection, table, rows)
            connection.execute(f"DELETE FROM {table}; INSERT INTO {table} FROM staged")
        connection.execute("DELETE FROM meta WHERE key = 'matrix'")
        connection.execute("INSERT INTO meta VALUES ('matrix', ?)", [json.dumps(stored)])
