"""What `doctor` returns. The terminal, the notebook and the page all show this."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec

from forensics.analysis.findings import diagnosis_of
from forensics.domain.changed_copy import replace
from forensics.domain.errors import BadArgument
from forensics.domain.exchange import Json
from forensics.domain.quotes import count, listed
from forensics.domain.vocabulary import Stage
from forensics.features.doctor.check import COLUMNS, Check
from forensics.features.doctor.examination import Answer, Examination
from forensics.features.doctor.retests import Retest
from forensics.schemas.tools import toolset
from forensics.servers.fixes import engine_title
from forensics.system.whole_file import write_whole
from forensics.views.exchange_view import ExchangeView, view_exchange
from forensics.views.frames import frame
from forensics.views.html import fragment, markup, page
from forensics.views.output_path import output_path
from forensics.views.redaction import Declared, in_force, redacting

if TYPE_CHECKING:
    import pandas as pd

_STAGES: dict[Stage, str] = {
    "prompt": "Prompt",
    "generation": "Generation",
    "delivery": "Delivery",
    "output": "Model",
}


def described(exam: Examination) -> dict[str, str]:
    """What the server tells of itself, under titles for people."""
    deployment = (exam.direct or exam).deployment
    engine = engine_title(deployment) if (exam.direct or exam).is_engine else exam.profile.title
    template = deployment.chat_template
    format = next((one.trace.taught for one in exam.answers if one.trace.taught), None)
    facts = {
        "Engine": engine or "unknown",
        "Gateway": engine_title(exam.deployment)
        if exam.info.engine and not exam.is_engine
        else None,
        "Model": exam.info.model or "unknown",
        "Context": f"{deployment.max_model_len:,} tokens"
        if deployment.max_model_len
        else "unknown",
        "Template": f"{len(template):,} characters" if template else "unknown",
        "Call format": format.title if format else None,
        "Tool parser": deployment.tool_parser,
    }
    return {title: value for title, value in facts.items() if value}


@dataclass(frozen=True)
class Fault:
    """Failed checks that have one fix."""

    checks: list[Check]

    @property
    def first(self) -> Check:
        return self.checks[0]

    @property
    def diagnosis(self) -> str:
        return diagnosis_of(self.first.mechanism)

    @property
    def example(self) -> ExchangeView | None:
        """Only if the exchange shows the fault by itself."""
        answer = Answer(self.first.record) if self.first.record else None
        if answer is None or answer.verdict.cause != self.first.cause:
            return None
        return view_exchange(answer.trace, answer.verdict, limit=1600)


@dataclass(frozen=True, repr=False)
class Checkup:
    url: str
    checked_at: datetime  # UTC
    server: dict[str, str]
    results: list[Check]
    retests: list[Retest] = field(default_factory=list)
    records: list[Json] = field(
        default_factory=list
    )  # each request and its answer, as native records
    settled: int = 0  # verdicts of the case
    recorded: str | None = None  # how the server was set up, if this was read from a file
    own_names: frozenset[str] = frozenset()  # of the team's tools and their arguments

    @property
    def ok(self) -> bool:
        """Whether no check of the serving stack failed. A weak model does not count."""
        # A logged request is sent as it was, so a fix in the client cannot show.
        retested = [one for one in self.retested if one.component != "client"]
        return not any(one.blames_the_stack for one in (*self.results, *retested))

    @property
    def checks(self) -> "pd.DataFrame":
        """One row for each check, and for each finding that was sent again."""
        return frame(
            self.rows(), (*COLUMNS, "result", "minimal_request") if self.retests else COLUMNS
        )

    def rows(self) -> Iterator[Json]:
        yield from (one.to_row() for one in self.results)
        for check, one in zip(self.retested, self.retests, strict=True):
            minimal = None if in_force() else one.minimal_request
            yield check.to_row() | {"result": one.result, "minimal_request": minimal}

    @property
    def retested(self) -> list[Check]:
        return [one.as_check() for one in self.retests]

    @property
    def faults(self) -> list[Fault]:
        by_fix: dict[tuple[str, str | None], list[Check]] = {}
        for one in self.results:
            if one.has_failed and one.cause != "model":
                by_fix.setdefault((one.cause, one.fix), []).append(one)
        return [Fault(checks) for checks in by_fix.values()]

    @property
    def stages(self) -> dict[str, list[Check]]:
        return {
            title: [one for one in self.results if one.stage == stage]
            for stage, title in _STAGES.items()
        }

    @property
    def headline(self) -> str:
        faults = [one.first for one in self.faults if one.first.blames_the_stack]
        if faults:
            causes = dict.fromkeys(
                "gateway" if one.component == "gateway" else one.cause for one in faults
            )
            return f"The serving stack has {count(len(faults), 'fault')}: {listed(list(causes))}"
        if not self.ok:
            return "Requests from your log still fail in the serving stack"
        if self.faults:
            return "No fault in the serving stack, and one in your tools"
        if not self._saw_a_call:
            return "No fault was shown, but no call could be checked"
        return "No fault found in the serving stack"

    @property
    def _saw_a_call(self) -> bool:
        return any(one.stage == "delivery" and one.status == "passed" for one in self.results)

    @property
    def answer(self) -> str:
        stack = [one for one in self.results if one.stage != "output"]
        numbers = {
            "passed": sum(one.status == "passed" for one in stack),
            "failed": sum(one.has_failed for one in stack),
            "could not be checked": sum(
                one.status == "unknown" and not one.is_note for one in stack
            ),
            "met a known limit": sum(one.is_note for one in stack),
        }
        parts = [f"{number} {words}" for words, number in numbers.items() if number]
        sentences = [f"Of {count(len(stack), 'check')} of the stack, {listed(parts)}."]
        if any(one.cause == "model" for one in self.results):
            sentences.append("The model makes mistakes of its own, which the server did not cause.")
        if self.ok and not self._saw_a_call:
            sentences.append(
                "Either the model cannot call tools, or the server hides the fault. Run this on the"
                " engine's own address, or with `--direct`."
            )
        if self.settled:
            sentences.append(f"This evidence decides {count(self.settled, 'verdict')} of the case.")
        return " ".join(sentences)

    @property
    def scope(self) -> str:
        return f"{self.url} · {self.checked_at:%Y-%m-%d %H:%M} UTC"

    def __repr__(self) -> str:
        return f"<Checkup{' (recorded)' if self.recorded else ''}: {self.headline}. {self.answer}>"

    def _repr_html_(self) -> str:
        self.declare()
        return fragment("doctor.checkup", self, False)

    def declare(self) -> None:
        """Tell the redaction in force, if there is one, which names are safe."""
        if redaction := in_force():
            offered = (toolset(one["request"].get("tools") or []) for one in self.records)
            served = {"model": self.server.get("Model"), "engine": self.server.get("Engine")}
            redaction.learn(
                Declared(self.own_names.union(*(one.names for one in offered)), (served,))
            )

    def report(self, path: str | Path, *, redact: bool = False) -> Path:
        """Write one self-contained HTML file. `redact` keeps only what is known to be safe."""
        path = output_path(path, [], is_html=True)
        with redacting(redact, key_beside=path):
            self.declare()
            write_whole(path, page("Server check", markup("doctor.checkup", self, True)).encode())
        return path

    def save(self, path: str | Path, where: str) -> None:
        """Write the checks as JSON, for `forensics.doctor(recording=...)`. `where` describes the set-up."""
        checks = [replace(one, record=None) for one in self.results]
        saved = _Recording(where, self.url, self.checked_at, self.server, checks)
        text = json.dumps(msgspec.to_builtins(saved), ensure_ascii=False, indent=1)
        Path(path).expanduser().write_text(text + "\n", "utf-8")

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            saved = msgspec.json.decode(path.read_bytes(), type=_Recording)
        except (OSError, ValueError) as error:
            raise BadArgument(
                f"{path} is not a recording of doctor ({error}). Make one with `checkup.save`."
            ) from None
        return cls(
            saved.url, saved.checked_at, saved.server, saved.checks, recorded=saved.recorded_checkup
        )


class _Recording(msgspec.Struct):
    recorded_checkup: str  # first, so that a load knows the file for no log
    url: str
    checked_at: datetime
    server: dict[str, str]
    checks: list[Check]
