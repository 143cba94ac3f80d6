"""One exchange through the engines: first as it was logged, then with one thing changed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import NO_PARSER, Deployment
from forensics.domain.fix import Fix
from forensics.domain.quotes import code, count, listed, quote
from forensics.domain.verdict import Verdict
from forensics.domain.vocabulary import Confidence
from forensics.engines.cache import (
    Engine,
    engine_of,
    newest_supported,
    spec_of,
    version_numbers,
)
from forensics.engines.process import CouldNotReplay, Served, Setup, Workers, same_calls
from forensics.features.replay import engine_jobs
from forensics.features.replay.engine_jobs import EngineChange
from forensics.features.valid_calls import would_be_intact
from forensics.servers.fixes import engine_title
from forensics.trace.trace import Trace

AS_LOGGED = "as logged"
Result = Literal["same_as_logged", "differs_from_log", "intact", "damaged", "could_not_replay"]


@dataclass(frozen=True, slots=True)
class ReplayRun:
    """One row of the `replays` table."""

    engine: str | None
    change: str
    result: Result
    detail: str


@dataclass(frozen=True, slots=True)
class ReplayConclusion:
    """What replay adds to a parser fault's verdict. A field that is `None` stays as judged."""

    evidence: str
    confidence: Confidence | None = None
    fix: Fix | None = None


class Replay:
    """`runs[0]` is the run as logged, which is made at once."""

    def __init__(self, trace: Trace, workers: Workers) -> None:
        self._trace, self._workers = trace, workers
        self._engine = engine_of(trace.deployment, workers.engines)
        self._others = [engine for engine in workers.engines if engine != self._engine]
        self._setup: Setup | None = None
        self._is_runnable = False
        try:
            self.runs = [self._as_logged()]
        except CouldNotReplay as reason:
            spec = self._engine.spec if self._engine else None
            self.runs = [ReplayRun(spec, AS_LOGGED, "could_not_replay", str(reason))]

    def _as_logged(self) -> ReplayRun:
        trace, engine = self._trace, self._engine
        self._generation = engine_jobs.generation_of(trace)
        self._is_runnable = True
        if engine is None:
            raise CouldNotReplay(_why_no_engine(trace.deployment))
        first: Served | None = None
        for setup in engine_jobs.logged_setups(trace, engine):
            served = self._workers[engine].run(self._generation, setup)
            if not _shows_result(trace):
                return self._judged(engine, AS_LOGGED, served)
            if self._matches_log(served):
                self._setup = setup
                return ReplayRun(
                    engine.spec, AS_LOGGED, "same_as_logged", _delivered(trace, served)
                )
            first = first or served
        if first and first.error:
            raise _crashed(engine, first)
        if first is None or not trace.has_raw:
            raise CouldNotReplay(
                "the log has no raw output, and `content` alone gives another result"
            )
        return ReplayRun(engine.spec, AS_LOGGED, "differs_from_log", _delivered(trace, first))

    def _matches_log(self, served: Served) -> bool:
        trace = self._trace
        if trace.delivered is None:
            return served.error is not None
        return same_calls(served.response.calls, trace.delivered)

    def _judged(self, engine: Engine, label: str, served: Served) -> ReplayRun:
        if served.error:
            return ReplayRun(engine.spec, label, "could_not_replay", str(_crashed(engine, served)))
        intact = would_be_intact(self._trace, served.response.calls)
        return ReplayRun(
            engine.spec, label, "intact" if intact else "damaged", _delivered(self._trace, served)
        )

    def _works(self, change: EngineChange) -> bool:
        try:
            served = self._workers[change.engine].run(self._generation, change.setup)
        except CouldNotReplay as reason:
            self.runs.append(
                ReplayRun(change.engine.spec, change.label, "could_not_replay", str(reason))
            )
        else:
            self.runs.append(self._judged(change.engine, change.label, served))
        return self.runs[-1].result == "intact"

    def _working(self, changes: Iterable[EngineChange]) -> list[EngineChange]:
        return [change for change in changes if self._works(change)]

    def conclude(self, judged: Verdict) -> ReplayConclusion | None:
        """For a fault of the parser: try the changes, and say what they show."""
        if self._engine and self._setup:
            return self._after_reproducing(self._engine, self._setup, judged)
        if self._engine and self.runs[0].result == "differs_from_log":
            evidence = (
                f"It does not reproduce: given this text, {self._engine.title}'s own code delivers"
                f" {self.runs[0].detail}. The server's version or flags may not be the logged ones,"
                " or a proxy or client changed the response."
            )
            return ReplayConclusion(evidence, "inferred")
        is_absent = self._is_runnable and self._engine is None
        return self._without_reproducing(judged) if is_absent else None

    def _after_reproducing(self, engine: Engine, setup: Setup, judged: Verdict) -> ReplayConclusion:
        trace = self._trace
        working = self._working(engine_jobs.flag_changes(trace, engine, setup))
        # Where the flag was simply the wrong one, other versions have nothing to add.
        if not (working and judged.remedy == "setting"):
            versions = self._working(engine_jobs.version_changes(trace, self._others, setup))
            newer = [change for change in versions if change.engine.is_newer_than(engine)]
            older = [change for change in versions if change not in newer]
            working = [
                *newer,
                *working,
                *self._working(engine_jobs.stream_changes(engine, setup)),
                *older,
            ]
        if not working:
            working = self._working(engine_jobs.engine_changes(trace, self._others, setup))
        if not working:
            combined = engine_jobs.combined_changes(trace, self._workers.engines, setup)
            working = next(([change] for change in combined if self._works(change)), [])
        shown = f"{engine.title}'s own code gives the logged calls{_assumed(trace, setup)}"
        if not working:
            ran = [run.engine for run in self.runs if run.result != "could_not_replay"]
            titles = [one.title for one in self._workers.engines if one.spec in ran]
            evidence = (
                f"{shown}, and no flag or stream setting of {listed(titles, 'or')} avoids it."
            )
            return ReplayConclusion(evidence, "observed", self._without_a_fix(engine, judged))
        labels = "; ".join(change.label for change in working)
        evidence = f"{shown}. The same text arrives intact with each of: {labels}."
        if len(working) == 1:
            evidence = f"{shown}. The same text arrives intact with {labels}."
        best = working[0]
        is_clean = best.fix.remedy == "setting" or best.engine.is_newer_than(engine)
        hint = "" if is_clean else self._untried_version(engine)
        return ReplayConclusion(
            evidence, "reproduced", replace(best.fix, text=_fix(working) + hint)
        )

    def _without_a_fix(self, engine: Engine, judged: Verdict) -> Fix | None:
        """Keep only advice that these runs did not put to the test."""
        names_another_version = judged.remedy == "upgrade" and self._untried_version(engine)
        changes_the_schema = (judged.mechanism, judged.remedy) == ("value_converted", "workaround")
        if names_another_version or changes_the_schema:
            return None
        fix = (
            "No setting or installed version fixes this; `finding.reproduction()` writes a bug"
            " report."
        )
        return Fix("upgrade", fix + self._untried_version(engine), "none_known", "server")

    def _untried_version(self, engine: Engine) -> str:
        """A sentence to add, if a newer tested version is not installed."""
        newest = newest_supported(engine.name)
        is_newer = version_numbers(newest.partition("==")[2]) > version_numbers(engine.version)
        if is_newer and all(other.spec != newest for other in self._others):
            return f" To try an upgrade, run `forensics engines add {newest}` and replay again."
        return ""

    def _without_reproducing(self, judged: Verdict) -> ReplayConclusion | None:
        """The logged version is not installed. Newer ones can still show that they deliver it."""
        trace = self._trace
        if judged.remedy == "setting" or not trace.deployment.release:
            return None
        changes = [
            change
            for engine in reversed(self._others)
            if engine.release > trace.deployment.release
            for change in engine_jobs.version_changes(
                trace, [engine], engine_jobs.logged_setups(trace, engine)[0]
            )
        ]
        if not (working := self._working(changes)):
            return None
        evidence = (
            f"Replayed with {listed([change.label for change in working], 'or')}, the same text is"
            f" delivered intact. The logged set-up was not reproduced: {self.runs[0].detail}."
        )
        return ReplayConclusion(evidence, None, working[0].fix)


def _shows_result(trace: Trace) -> bool:
    """Whether the log says, in full, what the client got."""
    has_calls = trace.delivered is not None and "response" not in trace.capture.cut
    return has_calls or trace.error is not None


def _crashed(engine: Engine, served: Served) -> CouldNotReplay:
    """An error that the log does not show may come from running without a model."""
    return CouldNotReplay(f"{engine.title} answered with the error {quote(served.error, 120)}")


def _fix(working: list[EngineChange]) -> str:
    """The best change that worked, and the best one of another kind."""
    best = working[0].fix
    other = next((one.fix.text for one in working if one.fix.remedy != best.remedy), None)
    return f"{best.text} Failing that, {other[0].lower()}{other[1:]}" if other else best.text


def _why_no_engine(deployment: Deployment) -> str:
    if deployment.engine and deployment.server not in ("vllm", "sglang"):
        return f"only vLLM and SGLang can be replayed, and this is {engine_title(deployment)}"
    if spec := spec_of(deployment):
        return f"{engine_title(deployment)} is not installed; run `forensics engines add {spec}`"
    return "the log does not give `engine` and `engine_version`; add them with `--deployment FILE`"


def _assumed(trace: Trace, setup: Setup) -> str:
    """What the log left open, and the choice that reproduced it."""
    deployment, choices = trace.deployment, []
    if deployment.tool_parser is None:
        choices.append(f"the tool parser {code(setup.tool_parser or NO_PARSER)}")
    if deployment.reasoning_parser is None and setup.reasoning_parser:
        choices.append(f"the reasoning parser {code(setup.reasoning_parser)}")
    if setup.stream and not setup.chunks:
        choices.append(f"{count(setup.tokens_per_chunk, 'token')} a chunk")
    return f" (with {listed(choices)}, which the log does not say)" if choices else ""


def _delivered(trace: Trace, served: Served) -> str:
    calls = served.response.calls
    if served.error:
        return f"the error {quote(served.error, 120)}"
    if not calls:
        return "no call"
    shown = [f"{trace.named(call.name)} with {quote(call.arguments, 120)}" for call in calls[:3]]
    return listed(shown if len(calls) <= 3 else [*shown, f"{len(calls) - 3} more"])
