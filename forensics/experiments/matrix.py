"""Every deployment under every parser and template.

Parsers are tried on the logged text, so their columns are measurements. Templates cannot be: the
model would have written something else. Their columns say only what the prompt would be free of.
"""

import difflib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

from forensics.attribution.facts import Facts
from forensics.attribution.judge import judge
from forensics.attribution.prompt import rendered
from forensics.domain.errors import BadArgument
from forensics.domain.exchange import NO_PARSER, Deployment, Exchange, Json
from forensics.experiments.recommendation import recommend
from forensics.experiments.reparsing import FaithfulParser, Parser, was_valid, would_be_valid
from forensics.formats.catalogue import BY_NAME, FORMATS
from forensics.formats.identify import ENGINES, alike, formats_of_model, formats_of_parser
from forensics.readers.entry import as_object
from forensics.readers.record import to_deployment, to_exchange
from forensics.store.database import Database
from forensics.store.labels import template_id
from forensics.store.records import each_record
from forensics.store.spool import stage
from forensics.templates.probe import probe
from forensics.templates.sandbox import is_jinja
from forensics.templates.sources import Template

AS_LOGGED = "as logged"
# For each deployment: so many failures, and a random sample of so many others.
MAX_FAILURES, MAX_OTHERS = 1500, 1000

_EXAMINED = """
    SELECT exchange, cause, mechanism, format, attempted_calls FROM verdicts WHERE deployment = ?
    QUALIFY row_number() OVER (PARTITION BY outcome = 'ok' ORDER BY hash(exchange)) <= CASE WHEN outcome = 'ok' THEN ? ELSE ? END
    ORDER BY exchange
"""


@dataclass
class MatrixResult:
    rows: list[Json] = field(default_factory=list)
    recommendations: dict[str, list[str]] = field(default_factory=dict)


def named_parser(flag: str, engine: str = "") -> FaithfulParser:
    formats = formats_of_parser(flag, engine) or ((BY_NAME[flag],) if flag in BY_NAME else ())
    if not formats:
        known = sorted(
            {name for format in FORMATS for one in ENGINES for name in format.parsers(one)}
        )
        near = difflib.get_close_matches(flag, known, 3)
        raise BadArgument(
            f"No parser is called {flag!r}. "
            + (f"Did you mean {' or '.join(near)}?" if near else "docs/formats.md lists them.")
        )
    return FaithfulParser(flag, formats)


def stored_matrix(database: Database) -> MatrixResult | None:
    found = database.query("SELECT value FROM meta WHERE key = 'matrix'")
    return MatrixResult(**json.loads(found[0]["value"])) if found else None


def run_matrix(
    database: Database,
    flags: Sequence[str] = (),
    templates: Sequence[Template] = (),
    *,
    store: bool = True,
    share: float = 1.0,
) -> MatrixResult:
    """`share` scales down how many exchanges of each deployment are examined."""
    for flag in flags:
        named_parser(flag)
    result = MatrixResult()
    parses: list[Json] = []
    renders: list[Json] = []
    deployments = database.query(
        "SELECT label, fields FROM deployments JOIN exchanges USING (deployment_key) GROUP BY ALL"
        " ORDER BY count(*) DESC, 1"
    )
    in_case = [to_deployment(as_object(row["fields"])) for row in deployments]
    for row, deployment in zip(deployments, in_case, strict=True):
        examined = database.query(
            _EXAMINED, [row["label"], int(MAX_OTHERS * share), int(MAX_FAILURES * share)]
        )
        parsers = _parsers(deployment, flags, examined, in_case)
        candidates = _templates(deployment, templates)
        own_parses, own_renders = _cells(database, examined, parsers, candidates)
        table = [
            _row(row["label"], deployment, p, name, text, own_parses, own_renders)
            for p in parsers
            for name, text in candidates.items()
        ]
        result.rows += table
        result.recommendations[row["label"]] = recommend(
            deployment, table, Counter(one["mechanism"] for one in examined)
        )
        parses += own_parses
        renders += own_renders
    if store:
        _store(database, result, parses, renders)
    return result


def _parsers(
    deployment: Deployment, flags: Sequence[str], examined: list[Json], in_case: list[Deployment]
) -> list[Parser]:
    engine = deployment.server if deployment.server in ENGINES else "vllm"
    if not flags:
        # The logged one, those that the model's other deployments use, and one for each format seen.
        siblings = [
            one.tool_parser
            for one in (deployment, *in_case)
            if one.model == deployment.model and one.server == deployment.server
        ]
        flags = [
            flag for flag in dict.fromkeys(siblings) if flag and formats_of_parser(flag, engine)
        ][:4]
        written = Counter(
            row["format"] for row in examined if row["attempted_calls"] and row["format"] in BY_NAME
        )
        for format in (
            *(BY_NAME[name] for name, _ in written.most_common(3)),
            *formats_of_model(deployment.model),
        ):
            if not any(format in named_parser(flag, engine).formats for flag in flags):
                flags = [*flags, next(iter(format.parsers(engine)), format.name)]
    return [named_parser(flag, engine) for flag in dict.fromkeys(flags or ["hermes"])]


def _templates(deployment: Deployment, given: Sequence[Template]) -> dict[str, str | None]:
    candidates = {AS_LOGGED: deployment.chat_template}
    if not given and deployment.reference_template not in (None, deployment.chat_template):
        candidates["reference"] = deployment.reference_template
    for one in given:
        candidates[
            f"{one.name} ({template_id(one.text)})" if one.name in candidates else one.name
        ] = one.text
    return candidates


def _cells(
    database: Database,
    examined: list[Json],
    parsers: list[Parser],
    templates: dict[str, str | None],
) -> tuple[list[Json], list[Json]]:
    parses: list[Json] = []
    renders: list[Json] = []
    faults = {row["exchange"]: row["mechanism"] for row in examined if row["cause"] == "template"}
    for key, record in each_record(database, (row["exchange"] for row in examined)):
        facts = Facts(to_exchange(record))
        before = was_valid(facts)
        known: dict[str, bool] = {}
        for parser in parsers:
            for reasoning in (True, False):
                calls = parser.parse(facts, reasoning)
                if calls is not None and repr(calls) not in known:
                    known[repr(calls)] = would_be_valid(facts, calls)
                cell = {
                    "exchange": key,
                    "parser": parser.name,
                    "reasoning": reasoning,
                    "was_valid": before,
                }
                parses.append(cell | {"valid": None if calls is None else known[repr(calls)]})
        for name, text in templates.items():
            removed = (
                key in faults
                and name != AS_LOGGED
                and _is_free_of(facts.exchange, text, faults[key])
            )
            renders.append(
                {
                    "exchange": key,
                    "template": name,
                    "fault_removed": faults[key] if removed else None,
                }
            )
    return parses, renders


def _is_free_of(exchange: Exchange, template: str | None, mechanism: str) -> bool:
    rendering = rendered(exchange, template)
    if rendering is None or rendering.text is None:
        return False
    if exchange.error:
        # Rendering works now. That is news only if the served template's did not, or is unknown.
        served = rendered(exchange, exchange.deployment.chat_template)
        return mechanism == "rendering_raises" and (served is None or served.error is not None)
    other = replace(
        exchange,
        prompt=rendering.text,
        deployment=replace(exchange.deployment, chat_template=template),
    )
    return judge(other).cause != "template"


def _row(
    label: str,
    deployment: Deployment,
    parser: Parser,
    name: str,
    template: str | None,
    parses: list[Json],
    renders: list[Json],
) -> Json:
    reasoning = deployment.reasoning_parser != NO_PARSER
    own = [cell for cell in parses if cell["parser"] == parser.name]
    cells = [cell for cell in own if cell["reasoning"] == reasoning]
    probed = probe(template, deployment) if template and is_jinja(template) else None
    taught = probed.readable_as or tuple(filter(None, [probed.teaches])) if probed else ()
    removed = Counter(
        cell["fault_removed"]
        for cell in renders
        if cell["template"] == name and cell["fault_removed"]
    )
    return {
        "deployment": label,
        "parser": parser.name,
        "template": name,
        "exchanges": len(cells),
        "valid": sum(cell["valid"] is True for cell in cells),
        "fixed": sum(cell["valid"] is True and not cell["was_valid"] for cell in cells),
        "broken": sum(cell["valid"] is False and cell["was_valid"] for cell in cells),
        "unknown": sum(cell["valid"] is None for cell in cells),
        "valid_reasoning_on": sum(cell["valid"] is True for cell in own if cell["reasoning"]),
        "valid_reasoning_off": sum(cell["valid"] is True for cell in own if not cell["reasoning"]),
        "template_faults_removed": removed.total(),
        "template_mechanisms": sorted(removed),
        "template_flaws": (
            [*(flaw.kind for flaw in probed.flaws), *["rendering_raises"] * bool(probed.error)]
            if probed
            else []
        ),
        "teaches": probed.teaches.name if probed and probed.teaches else None,
        "parser_reads_template": (
            any(alike(a, b) for a in taught for b in parser.formats)
            if probed and (taught or not probed.error)
            else None
        ),
        "needs_regeneration": template != deployment.chat_template,
        "flag": parser.flag,
        "parsed_by": parser.basis,
    }


def _store(
    database: Database, result: MatrixResult, parses: list[Json], renders: list[Json]
) -> None:
    with database.writing() as connection:
        stage(
            connection,
            "new_parses",
            parses,
            "exchange BIGINT, parser VARCHAR, reasoning BOOLEAN, was_valid BOOLEAN, valid BOOLEAN",
        )
        stage(
            connection,
            "new_renders",
            renders,
            "exchange BIGINT, template VARCHAR, fault_removed VARCHAR",
        )
        connection.execute("""DELETE FROM matrix_parses; INSERT INTO matrix_parses FROM new_parses;
               DELETE FROM matrix_renders; INSERT INTO matrix_renders FROM new_renders;
               DELETE FROM meta WHERE key = 'matrix'""")
        connection.execute("INSERT INTO meta VALUES ('matrix', ?)", [json.dumps(asdict(result))])
