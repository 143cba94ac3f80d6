"""One side of a comparison: its exchanges, each cut down to what is compared."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec

from forensics.analysis.decision import ModelCounts, model_counts
from forensics.analysis.shared_fixes import SharedFixes
from forensics.domain.changed_copy import replace
from forensics.domain.errors import BadArgument, NothingToRead
from forensics.domain.exchange import Json
from forensics.domain.messages import calls_of, said_by, text_of
from forensics.domain.quotes import as_json, listed
from forensics.domain.stats import Rate
from forensics.domain.verdict import StoredVerdict
from forensics.features.compare import vendor_verifier
from forensics.features.valid_calls import is_usable
from forensics.readers.log_entry import as_object, objects
from forensics.schemas.tools import toolset
from forensics.servers.request_fields import SAMPLING
from forensics.store.database import Database, rows
from forensics.store.encoding import digest
from forensics.store.verdicts import Selection, StoredExchange, stored_exchanges
from forensics.trace.token_counts import fewest_tokens
from forensics.views.exchange_view import ExchangeView, view_exchange
from forensics.views.progress import tell
from forensics.views.redaction import Declared, aliased, declared_in

# The format level is also given in its three parts, since each has other fixes.
GROUPS = ("request", "parse", "schema", "format", "semantic", "execution", "all")
_FORMAT_GROUPS = {"request_error": "request", "parse_failure": "parse", "schema_mismatch": "schema"}
_SETTINGS = (*SAMPLING, "parallel_tool_calls", "chat_template_kwargs", "reasoning_effort")
_SETUP_FAULTS = """
    SELECT mechanism, min(fix) AS fix, count(*) AS count FROM setup_faults
    WHERE exchange IN (SELECT unnest(?::BIGINT[])) GROUP BY ALL ORDER BY count DESC, 1
"""
_MOST_VALUES = 20
_IDS_AND_DATES = re.compile(r"(?<![\w-])[^\W\d]*+[\d-][\w-]*+")  # they differ from run to run


@dataclass(frozen=True, slots=True)
class ComparedExchange:
    """An exchange's verdict, and the digests by which its request is recognised."""

    verdict: StoredVerdict
    data_index: str | int | None
    suite_id: str | None
    conversation: int | None  # without the system prompt; `None` if it was not logged
    request: int | None  # with it, and with the names of the tools
    stream: bool
    called: tuple[str, ...]
    attempted_calls: int
    valid_calls: int
    score: vendor_verifier.VerifierScore | None
    has_expected: bool
    expects_no_call: bool
    has_results: bool
    unconfirmed: bool
    prompt: int | None  # a digest of its words
    prompt_tokens: int | None
    result_tokens: int  # the fewest that the request's tool results can take

    @property
    def failed(self) -> bool:
        return self.verdict.outcome != "ok"

    def fails(self, group: str) -> bool:
        groups = (_FORMAT_GROUPS.get(self.verdict.outcome), self.verdict.level, "all")
        return self.failed and group in groups

    @property
    def title(self) -> str:
        if self.data_index is not None:
            return f"data_index {self.shown_index}"
        return self.shown_id or f"#{self.verdict.exchange}"

    @property
    def shown_id(self) -> str | None:
        return self.verdict.id and aliased("request", self.verdict.id)

    @property
    def shown_index(self) -> str | int | None:
        index = self.data_index
        return aliased("request", index) if isinstance(index, str) else index

    @property
    def is_uncounted(self) -> bool:
        """A call failed, and schema accuracy does not hold that against the server."""
        is_broken = self.valid_calls < self.attempted_calls and self.failed
        return is_broken and self.score is not None and self.score.valid is not False

    @property
    def is_dropped(self) -> bool:
        return self.score is not None and len(self.called) < self.attempted_calls


@dataclass
class Side:
    name: str
    declared: Declared
    database: Database
    fixes: SharedFixes
    exchanges: list[ComparedExchange] = field(default_factory=list)
    without_output: int = 0
    rejected_lines: int = 0
    models: list[ModelCounts] = field(default_factory=list)
    deployments: list[str] = field(default_factory=list)
    # By mechanism: how many exchanges it touched with no visible failure, and its fix.
    setup_faults: dict[str, Json] = field(default_factory=dict)
    # The values that each field of the deployment and each request setting takes, as JSON.
    served: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    settings: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    tools: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))

    @property
    def failed(self) -> list[ComparedExchange]:
        return [one for one in self.exchanges if one.failed]

    def fix_of(self, one: ComparedExchange) -> str | None:
        """As its finding gives it."""
        verdict = one.verdict
        key = (verdict.deployment, verdict.cause, verdict.mechanism)
        return self.fixes.in_place_of(key, verdict.fix)

    def view(self, one: ComparedExchange) -> ExchangeView:
        (stored,) = stored_exchanges(self.database, [one.verdict.exchange])
        return view_exchange(stored.trace, stored.verdict, limit=1200)

    def failures(self, group: str) -> Rate:
        return Rate(sum(one.fails(group) for one in self.exchanges), len(self.exchanges))

    @cached_property
    def verifier(self) -> Json:
        return vendor_verifier.summary(one.score for one in self.exchanges)

    @property
    def valid_responses(self) -> Rate:
        valid = self.verifier["successful_tool_call_count"]
        return Rate(valid, valid + self.verifier["schema_validation_error_count"])

    @property
    def valid_calls(self) -> Rate:
        """Of the calls that the model attempted, those that arrived and fit their schema."""
        attempted = sum(one.attempted_calls for one in self.exchanges)
        return Rate(sum(one.valid_calls for one in self.exchanges), attempted)

    @property
    def causes(self) -> dict[str, int]:
        return dict(Counter(one.verdict.cause for one in self.failed).most_common())

    @property
    def uncounted(self) -> list[ComparedExchange]:
        return [one for one in self.exchanges if one.is_uncounted]


def find_side(
    given: str | Path | Database,
    case: Database | None,
    load_log: Callable[[str], Database],
    open_case: Callable[[Path], Database] = lambda path: Database(path, tell),
) -> Side:
    """A case that is open, a deployment of `case`, a case file, or logs, which are loaded apart."""
    if isinstance(given, Database):
        return _read_side(given)
    name, path = str(given), Path(given).expanduser()
    names_files = name == "-" or any(sign in name for sign in "*?[") or os.path.lexists(path)
    if case and isinstance(given, str) and (_labels_of(case, name) or not names_files):
        return _read_side(case, deployment=name)
    return _read_side(open_case(path) if _is_case_file(path) else load_log(name), name)


def _is_case_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(12).endswith(b"DUCK")


def _read_side(database: Database, name: str | None = None, deployment: str | None = None) -> Side:
    """All of a case, or one deployment of it."""
    labels = _labels_of(database, deployment)
    if deployment is not None and not labels:
        some = listed(list(map(repr, _labels_of(database, None)[:20])))
        raise BadArgument(f"This case has no deployment {deployment!r}. It has {some}.")
    name = name or deployment or listed(labels[:3])
    rejected = database.query("SELECT count(*) AS count FROM rejected_lines")[0]["count"]
    with database.reading() as connection:
        fixes = SharedFixes(connection)
    side = Side(
        name,
        declared_in(database),
        database,
        fixes,
        deployments=labels,
        rejected_lines=0 if deployment else rejected,
    )
    found = database.query(
        """SELECT exchange FROM exchange_rows JOIN deployments USING (deployment_key)
           WHERE list_contains(?::VARCHAR[], label) ORDER BY 1""",
        [labels],
    )
    latest: dict[object, tuple[str, ComparedExchange]] = {}
    for stored in stored_exchanges(database, (row["exchange"] for row in found)):
        verdict = stored.verdict
        if verdict.outcome == "ok" and not _has_output(stored.record):
            side.without_output += 1
            continue
        judged = _compared(stored)
        _note_settings(side, stored)
        # An interrupted run of the verifier repeats an index, and the last try counts.
        index = (verdict.deployment, judged.data_index, judged.request)
        slot = stored.key if judged.data_index is None else index
        when = str(verdict.timestamp or "")
        if slot not in latest or latest[slot][0] <= when:
            latest[slot] = when, judged
    side.exchanges = [judged for _, judged in latest.values()]
    if not labels:
        raise NothingToRead(f"No exchange could be read from {name}. `forensics analyze` says why.")
    if not side.exchanges:
        raise NothingToRead(
            f"{name} contains no response, so there is nothing to compare. If it is a suite, run it"
            " first: forensics suite run FILE --base-url URL"
        )
    with database.reading() as connection:
        keys = tuple(one.verdict.exchange for one in side.exchanges)
        side.models = model_counts(connection, Selection(exchanges=keys))
        faults = rows(connection, _SETUP_FAULTS, [keys])
    side.setup_faults = {fault["mechanism"]: fault for fault in faults}
    return side


def _labels_of(database: Database, deployment: str | None) -> list[str]:
    """A label names one deployment; a name or a model names all that have it."""
    known = database.query("""SELECT label, name, model FROM deployments
           WHERE deployment_key IN (SELECT deployment_key FROM exchange_rows) ORDER BY label""")
    for column in ("label", "name", "model"):
        if found := [row["label"] for row in known if deployment in (None, row[column])]:
            return found
    return []


def _has_output(record: Json) -> bool:
    return any(record.get(key) is not None for key in ("response", "raw_output", "raw_chunks"))


def _compared(stored: StoredExchange) -> ComparedExchange:
    record, verdict, request = stored.record, stored.verdict, stored.trace.request
    tools = None if request.tools is None else toolset(request.tools)
    turns = list(_turns(request.messages))
    spoken = [turn for turn in turns if turn[0] not in ("system", "developer")]
    prompt = _digest(record["prompt"]) if record.get("prompt") else None
    names = sorted(tools.tools) if tools else []
    attempted, valid = _count_calls(stored)
    got = verdict.delivered if verdict.delivered is not None else verdict.attempted
    index = record.get("data_index")
    expected = record.get("expected")
    return ComparedExchange(
        verdict=replace(verdict, attempted=None, delivered=None),  # to save memory
        data_index=index if isinstance(index, str | int) else None,
        suite_id=str(record["suite_id"]) if "suite_id" in record else None,
        conversation=_digest(spoken) if turns else prompt,
        request=_digest([turns, names]) if turns else prompt,
        stream=bool(request.stream),
        called=tuple(call.name for call in got or ()),
        attempted_calls=attempted,
        valid_calls=valid,
        score=vendor_verifier.score(record),
        has_expected=expected is not None,
        expects_no_call=as_object(stored.trace.exchange.expected).get("calls") == [],
        has_results=bool(record.get("tool_results")),
        unconfirmed=bool(as_object(expected).get("unconfirmed")),
        prompt=_digest(_IDS_AND_DATES.sub("", record["prompt"])) if prompt else None,
        prompt_tokens=stored.trace.prompt_tokens,
        result_tokens=sum(map(fewest_tokens, said_by(request.messages, "tool"))),
    )


def _turns(messages: list[Json]) -> Iterator[tuple[object, ...]]:
    """Without the ids of calls, which differ from run to run."""
    for message in messages:
        calls = [(call.name, call.arguments) for call in calls_of(message)]
        content = message.get("content")
        media = [part for part in objects(content) if "text" not in part]
        yield (
            message.get("role"),
            text_of(content),
            calls,
            media if isinstance(content, list) else [],
        )


def _digest(value: object) -> int:
    return digest(msgspec.json.encode(value, order="sorted"))


def _count_calls(stored: StoredExchange) -> tuple[int, int]:
    """How many were attempted, and how many of those the client could use."""
    verdict = stored.verdict
    written, delivered = verdict.attempted or (), verdict.delivered
    got = written if delivered is None else delivered
    valid = sum(is_usable(stored.trace, call) for call in got)
    attempted = max(len(written), len(delivered or ()))
    if verdict.outcome != "parse_failure":
        return attempted, valid
    # At least one call was lost, even where its text is not in the log.
    if delivered is None:
        return max(attempted, 1), max(0, min(valid, attempted - 1))
    return max(attempted, valid + 1), valid


def _note_settings(side: Side, stored: StoredExchange) -> None:
    _note(side.served, as_object(stored.record.get("deployment")))
    request = stored.trace.request
    if not request.messages:
        return
    tools = toolset(request.tools or []).tools.values()
    for tool in tools:
        side.tools[tool.name].add(_digest([tool.description, tool.schema]))
    _note(side.settings, {key: request.body.get(key) for key in _SETTINGS})
    _note(
        side.settings,
        {
            "max_tokens": request.max_tokens,
            "tool_choice": request.tool_choice,
            "stop": list(request.stop) or None,
            "stream": bool(request.stream),
            "response_format": as_object(request.body.get("response_format")).get("type"),
            "strict": any(tool.strict for tool in tools),
        },
    )


def _note(seen: dict[str, set[str]], found: Json) -> None:
    for key, value in found.items():
        if len(seen[key]) < _MOST_VALUES:
            is_whole = isinstance(value, float) and value.is_integer()
            seen[key].add(as_json(int(value) if is_whole else value))
