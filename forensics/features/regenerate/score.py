"""Judging a new generation.

Every arm is held to the yardstick that found the logged failure. Some failures are found only
beside a flawed prompt or an extreme setting, so under a sound one the very same mistake would pass.
"""

from dataclasses import dataclass

from forensics.attribution.judge import judge
from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Capture, Exchange, Json
from forensics.domain.verdict import Verdict
from forensics.engines.completions import Generated
from forensics.engines.process import same_calls
from forensics.features.regenerate.arms import Arm
from forensics.formats.identify import alike
from forensics.trace.trace import Trace

# The output shows no fault, and the log cannot tell whether it is right.
UNCHECKED = "unchecked"
_OTHER_REQUEST = ("tools", "system", "other_model", "unconstrained")


@dataclass(frozen=True, slots=True)
class Score:
    """`cause` and `mechanism` are the judge's for this output under the arm's own set-up."""

    outcome: str
    cause: str = "none"
    mechanism: str = "none"
    fix: str | None = None

    @property
    def failed(self) -> bool:
        return self.outcome not in ("ok", UNCHECKED)


class Scorer:
    def __init__(self, trace: Trace, verdict: Verdict) -> None:
        self._logged, self._outcome = trace, verdict.outcome
        self._failed = self._outcome != "ok"
        # A tool's error or a team's rule found the failure, and neither is at hand for a new call.
        bare = replace(trace.exchange, tool_results=())
        self._is_blind = self._failed and judge(bare).outcome == "ok"
        self._scores: dict[tuple[str, Generated], Score] = {}

    def score(self, arm: Arm, generated: Generated) -> Score:
        """Seeds often give the same text, which is judged once."""
        key = (arm.name, replace(generated, seconds=None))
        if key not in self._scores:
            self._scores[key] = self._score(arm, generated)
        return self._scores[key]

    def _score(self, arm: Arm, generated: Generated) -> Score:
        own = _with_output(arm.setup, generated)
        base = arm.setup if arm.name in _OTHER_REQUEST else self._logged.exchange
        trace = Trace(_with_output(base, generated))
        if _is_unreadable_to_server(trace):
            taught = Trace(own).taught
            is_taught = taught and trace.format and alike(taught, trace.format)
            return Score("parse_failure", "template" if is_taught else "model")
        outcome: str = judge(trace.exchange).outcome
        if outcome == "ok":
            outcome = self._beyond_the_judge(arm, trace)
        if outcome in ("ok", UNCHECKED):
            return Score(outcome)
        verdict = judge(own)
        return Score(outcome, verdict.cause, verdict.mechanism, verdict.fix)

    def _beyond_the_judge(self, arm: Arm, new: Trace) -> str:
        """The judge finds no fault. Is the logged failure gone, or only out of its sight?"""
        if not self._failed:
            return "ok"
        if self._is_blind:
            return self._outcome if same_calls(new.calls, self._logged.calls) else UNCHECKED
        expected = new.exchange.expected
        if arm.name == "constrained" and not _settles(expected, self._outcome):
            return UNCHECKED  # a blocked "12.50" may have become a valid and wrong 12
        if expected is None and not new.calls:
            gave_up = self._outcome != "unexpected_call" and (
                self._logged.attempts or self._logged.calls
            )
            return UNCHECKED if gave_up or new.hit_limit else "ok"
        return "ok"


def _with_output(setup: Exchange, generated: Generated) -> Exchange:
    logged = setup.capture
    capture = Capture(
        cut=tuple(field for field in logged.cut if field in ("request", "tools", "prompt")),
        lacks=tuple(part for part in logged.lacks if part == "tools"),
        completion_tokens=generated.completion_tokens,
    )
    return Exchange(
        timestamp=setup.timestamp,
        deployment=setup.deployment,
        request=setup.request,
        prompt=setup.prompt,
        raw_output=generated.text,
        raw_finish_reason=generated.finish_reason,
        expected=setup.expected,
        capture=capture,
    )


def _is_unreadable_to_server(trace: Trace) -> bool:
    """Our readers know every format, and the deployment's parser only one."""
    proper, written = (*trace.parser_formats, *trace.own_formats), trace.format
    if not (trace.attempts and proper and written):
        return False
    return not any(alike(written, format) for format in proper)


def _settles(expected: Json | None, outcome: str) -> bool:
    """Whether the expected calls say enough to tell a right call from one that is only valid."""
    if expected is None:
        return False
    return outcome == "wrong_tool" or all("arguments" in call for call in expected["calls"])
