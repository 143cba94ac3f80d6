"""The one view model behind the terminal, the notebook and the report."""

from concurrent.futures import Future
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from forensics.analysis import breakdowns
from forensics.analysis.actions import ActionList, action_lists
from forensics.analysis.costs import costs
from forensics.analysis.decision import UNKNOWN_MODEL, decide, model_counts
from forensics.analysis.faults import Fault, faults_of
from forensics.analysis.findings import find
from forensics.analysis.log_gaps import Gap, gaps
from forensics.domain.exchange import Json
from forensics.domain.finding import REFUSAL, Decision, Finding
from forensics.domain.quotes import count, listed
from forensics.domain.stats import Rate
from forensics.domain.vocabulary import FIXABLE, STACK
from forensics.store.annotations import reviewed_rate
from forensics.store.database import Connection, Database, bound_memory, rows
from forensics.system.query_interrupts import thread_for

QUESTION = "Do we replace the model?"
# The most urgent decision first, as it is said when it holds for only some of the models.
_FOR_SOME = {
    "trial another model": "For {}, yes: try another model.",
    "fix, then measure again": "Not yet: for {}, fix the set-up first.",
    "not enough evidence": "For {}, this log is not enough to decide.",
    "keep": "No: keep {}.",
}
_URGENCY = list(_FOR_SOME)
_OTHER_CAUSES = {
    "application": "from the application",
    "tool": "from the tools",
    "undetermined": "undetermined",
}


@dataclass(frozen=True)
class Figure:
    number: int
    label: str
    detail: str


@dataclass(frozen=True)
class Summary:
    exchanges: int
    unchecked: int  # the log has no output for them, and no sign of a failure
    rejected: int
    cut_files: int  # that could not be read to their end
    first_seen: datetime | None
    last_seen: datetime | None
    causes: dict[str, int]
    looked_fine: int
    doubtful: int  # the model's failures for which the earlier stages are not ruled out
    findings: list[Finding]
    decisions: list[Decision]
    gaps: list[Gap]
    deployments: list[Json]
    warnings: list[Json]
    reviewed: Rate
    target: float
    actions: list[ActionList]

    @property
    def failures(self) -> int:
        return sum(self.causes.values())

    @property
    def scope(self) -> str:
        parts = [count(self.exchanges, "exchange"), count(len(self.deployments), "deployment")]
        if self.first_seen and self.last_seen:
            parts.append(period(self.first_seen, self.last_seen))
        if lines := self.rejected - self.cut_files:
            parts.append(f"{count(lines, 'line')} rejected")
        if self.cut_files:
            parts.append(f"{count(self.cut_files, 'file')} read only in part")
        return " · ".join(parts)

    @cached_property
    def faults(self) -> list[Fault]:
        return faults_of(self.findings)

    @property
    def first_faults(self) -> list[Fault]:
        """In the order in which to work on them: the model is last, but for very small faults."""
        counted = (one for one in self.faults if one.mechanism != REFUSAL and one.changes)
        small = self.failures / 50
        return sorted(counted, key=lambda one: one.cause not in FIXABLE or one.rate.count < small)

    @property
    def worst_decisions(self) -> list[Decision]:
        return sorted(
            self.decisions,
            key=lambda one: (_URGENCY.index(one.choice), -one.own.interval[0], -one.stack),
        )

    @property
    def decisions_by_answer(self) -> dict[str, list[Decision]]:
        grouped: dict[str, list[Decision]] = {}
        for one in self.worst_decisions:
            grouped.setdefault(one.answer, []).append(one)
        return grouped

    @property
    def headline(self) -> str:
        """The answer to "do we replace the model?", in one sentence."""
        if not self.decisions:
            return "This case has no exchanges."
        worst = self.worst_decisions[0]
        if len(self.decisions_by_answer) == 1:
            return worst.answer
        if all(one.choice == worst.choice for one in self.decisions):
            return _FOR_SOME[worst.choice].format(f"all {len(self.decisions):,} models")
        alike = sum(one.choice == worst.choice for one in self.decisions)
        return _FOR_SOME[worst.choice].format(f"{alike:,} of {len(self.decisions):,} models")

    @property
    def figures(self) -> list[Figure]:
        """All failures, the serving stack's, and the model's."""
        stack = {cause: self.causes[cause] for cause in STACK if cause in self.causes}
        failures = "failure" if self.failures == 1 else "failures"
        like = "a success" if self.looked_fine == 1 else "successes"
        return [
            Figure(
                self.failures,
                f"{failures} in {count(self.exchanges - self.unchecked, 'exchange')}",
                f"{self.looked_fine:,} looked like {like} to the client"
                if self.looked_fine
                else "",
            ),
            Figure(
                sum(stack.values()),
                "from the serving stack",
                ", ".join(f"{cause} {number:,}" for cause, number in stack.items()),
            ),
            Figure(
                self.causes.get("model", 0),
                "probably from the model"
                if 2 * self.doubtful > self.causes.get("model", 0)
                else "from the model",
                f"{self.doubtful:,} of them not confirmed" if self.doubtful else "",
            ),
        ]

    @property
    def answer(self) -> str:
        """The figures and the remarks, as sentences."""
        if not self.failures:
            return " ".join(self.remarks)
        total, *parts = self.figures
        shares = (f"{one.number:,} {one.label}" for one in parts)
        return " ".join([f"{total.number:,} {total.label}: {', '.join(shares)}.", *self.remarks])

    @property
    def remarks(self) -> list[str]:
        """What the three figures leave out."""
        exchanges = count(self.exchanges, "exchange")
        silent = next((one for one in self.faults if one.rate.count > one.failures), None)
        refused = sum(one.failures for one in self.findings if one.mechanism == REFUSAL)
        others = [
            f"{self.causes[cause]:,} {words}"
            for cause, words in _OTHER_CAUSES.items()
            if cause in self.causes
        ]
        sentences = [f"The others: {listed(others)}."] if others else []
        if silent and not self.failures:
            sentences.append(
                f"No call visibly failed, but the set-up is broken: see finding {silent.rank}."
            )
        elif self.unchecked and self.unchecked == self.exchanges:
            return [f"The log has {exchanges} and no output, so nothing could be checked."]
        elif not self.failures and not any(decision.own.total for decision in self.decisions):
            sentences.append("This log contains no tool call, so nothing could be checked.")
        elif not self.failures:
            checked = count(self.exchanges - self.unchecked, "exchange")
            sentences.append(f"No failure was found in {checked}.")
        elif silent:
            touched = count(silent.rate.count - silent.failures, "other exchange")
            sentences.append(f"The fault of finding {silent.rank} also affected {touched}.")
        if refused:
            sentences.append(f"Not counted: {count(refused, 'ordinary refusal')} by tools.")
        if self.unchecked:
            sentences.append(
                f"Unchecked, because the log has no output: {self.unchecked:,} of {exchanges}."
            )
        if self.reviewed.total:
            sentences.append(f"In a reviewed sample of ok exchanges, {self.reviewed} were wrong.")
        return sentences

    @property
    def caveat(self) -> str:
        """How far the meaning of calls could be checked."""
        unknown = self.exchanges - sum(decision.meaning_checked for decision in self.decisions)
        if not unknown:
            return ""
        if unknown == self.exchanges:
            return "The log has no expected calls, so a wrong choice of tool may pass as ok."
        have = "has" if unknown == 1 else "have"
        return (
            f"{unknown:,} of {count(self.exchanges, 'exchange')} {have} no expected calls, so a"
            " wrong choice of tool may pass as ok."
        )


def period(first: datetime, last: datetime) -> str:
    end = f"{last:%H:%M}" if first.date() == last.date() else f"{last:%Y-%m-%d %H:%M}"
    start = f"{first:%Y-%m-%d %H:%M}"
    return f"{start} UTC" if start.endswith(end) else f"{start} to {end} UTC"


def summarise(database: Database, target: float) -> Summary:
    with database.reading() as connection:
        bound_memory(connection)
        # Most of these queries' time goes into planning them, which takes one core.
        with connection.cursor() as other, thread_for(other) as thread:
            other.execute("USE forensics")
            spending = thread.submit(costs, other)
            others = thread.submit(_apart_from_findings, other)
            return _summary(connection, find(connection, spending), others, target)


def _apart_from_findings(connection: Connection) -> Json:
    return {
        "models": model_counts(connection),
        "gaps": gaps(connection),
        "deployments": breakdowns.deployments(connection),
        "warnings": breakdowns.warnings(connection),
        "reviewed": reviewed_rate(connection),
    }


def _first_fix(model: str, findings: list[Finding]) -> str:
    for one in findings:
        if one.cause in FIXABLE and (one.model or UNKNOWN_MODEL) == model:
            return f"Start with finding {one.rank}, on {one.deployment}."
    return "Start with the fixes of the findings."


def _summary(
    connection: Connection, findings: list[Finding], others: Future[Json], target: float
) -> Summary:
    causes: dict[str, int] = {}
    for finding in findings:
        if finding.failures and finding.mechanism != REFUSAL:
            causes[finding.cause] = causes.get(finding.cause, 0) + finding.failures
    (totals,) = rows(
        connection,
        """SELECT count(*) AS exchanges, min(timestamp) AS first_seen, max(timestamp) AS last_seen,
               count(*) FILTER (NOT (holds.response OR holds.raw_output OR holds.error)
                   AND exchange IN (SELECT exchange FROM verdicts WHERE outcome = 'ok')) AS unchecked,
               (SELECT count(*) FROM rejected_lines) AS rejected,
               (SELECT count(*) FROM rejected_lines WHERE ends_file) AS cut_files
           FROM exchange_rows""",
    )
    actions = action_lists(connection, findings)
    rest = others.result()
    models = rest.pop("models")
    return Summary(
        **totals,
        causes=causes,
        looked_fine=sum(finding.looked_fine for finding in findings),
        findings=findings,
        doubtful=sum(one.doubtful for one in models),
        decisions=[decide(one, target, _first_fix(one.model, findings)) for one in models],
        **rest,
        target=target,
        actions=actions,
    )
