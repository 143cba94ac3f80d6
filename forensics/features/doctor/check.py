"""One check of a server, and the ways in which it can end."""

from dataclasses import dataclass
from typing import Self

from forensics.attribution.results import Defect
from forensics.attribution.setup_faults import named_defect
from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Json
from forensics.domain.fix import Fix
from forensics.domain.vocabulary import (
    STACK,
    Cause,
    Component,
    Confidence,
    FixAction,
    Remedy,
    Stage,
    Status,
)
from forensics.features.doctor.examination import Answer

COLUMNS = (
    "check", "status", "cause", "component", "mechanism", "confidence", "evidence", "fix", "stage",
    "title", "remedy", "is_note",
)  # fmt: skip


@dataclass(frozen=True)
class Check:
    """Declared without a result. Each of its methods returns a copy that has one."""

    check: str
    stage: Stage
    title: str
    status: Status = "unknown"
    evidence: str = ""
    cause: Cause = "none"
    mechanism: str = "none"
    confidence: Confidence = "inferred"
    component: Component | None = None
    fix: str | None = None
    remedy: Remedy | None = None
    fix_action: FixAction | None = None
    fix_value: str | None = None
    is_note: bool = False  # a known limit of the engine, and no fault of this set-up
    is_blocked: bool = False
    is_compared: bool = False  # it rests on two answers being the same output
    record: Json | None = None  # the exchange that shows a failure

    @property
    def has_failed(self) -> bool:
        return self.status == "failed"

    @property
    def blames_the_stack(self) -> bool:
        is_served = self.cause in (*STACK, "undetermined") or self.component == "gateway"
        return self.has_failed and is_served

    def passed(self, evidence: str, *, seen: bool = True) -> Self:
        confidence: Confidence = "observed" if seen else "inferred"
        return replace(self, status="passed", evidence=evidence, confidence=confidence)

    def unknown(self, evidence: str) -> Self:
        return replace(self, status="unknown", evidence=evidence)

    def noted(self, evidence: str) -> Self:
        return replace(self.unknown(evidence), is_note=True)

    def blocked_by(self, other: "Check") -> Self:
        said = f"Not checked, because the check `{other.check}` failed."
        return replace(self.unknown(said), is_blocked=True)

    def failed(
        self,
        cause: Cause,
        mechanism: str,
        evidence: str,
        fix: Fix,
        answer: Answer | None = None,
        *,
        seen: bool = True,
    ) -> Self:
        return replace(
            self.with_fix(fix),
            status="failed",
            cause=cause,
            mechanism=mechanism,
            evidence=evidence,
            confidence="observed" if seen else "inferred",
            is_note=False,
            record=answer.record if answer else None,
        )

    def failed_as_judged(self, answer: Answer) -> Self:
        verdict = answer.verdict
        fix = Fix(
            verdict.fix_action or "get_evidence",
            verdict.fix or "",
            verdict.remedy or "none_known",
            verdict.component,
            verdict.fix_value,
        )
        is_seen = verdict.confidence == "observed"
        return self.failed(
            verdict.cause, verdict.mechanism, answer.evidence, fix, answer, seen=is_seen
        )

    def failed_by(self, defect: Defect, answer: Answer) -> Self:
        """The judge's mechanisms give a defect of this check's stage its name and its fix."""
        mechanism, fix = named_defect(answer.trace, self.stage, defect)
        evidence = " ".join(map(str, defect.evidence))
        return self.failed(mechanism.cause, mechanism.slug, evidence, fix, answer, seen=defect.seen)

    def with_fix(self, fix: Fix) -> Self:
        return replace(
            self,
            fix=fix.text,
            remedy=fix.remedy,
            component=fix.component,
            fix_action=fix.action,
            fix_value=fix.value,
        )

    def adding(self, sentence: str) -> Self:
        return replace(self, evidence=f"{self.evidence} {sentence}")

    def to_row(self) -> Json:
        return {column: getattr(self, column) for column in COLUMNS}
