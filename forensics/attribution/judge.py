"""One exchange in, one verdict out. The same input always gives the same verdict."""

from collections.abc import Sequence

from forensics.attribution.links import Attribution, attribute, unchecked
from forensics.attribution.mechanisms import name_and_fix
from forensics.attribution.results import Results, Symptom
from forensics.attribution.setup_faults import setup_faults
from forensics.attribution.stages import PASSED, check_stages, with_signs
from forensics.attribution.symptom import symptoms_of
from forensics.attribution.warnings import warnings_for
from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Exchange
from forensics.domain.lockstep import Steps, finished
from forensics.domain.quotes import quote
from forensics.domain.verdict import Evidence, Verdict
from forensics.domain.vocabulary import Stage
from forensics.schemas.rules import Rule
from forensics.trace.plain_output import plain_output
from forensics.trace.trace import Trace

_MAX_VALIDATED_CALLS = 50
_NOT_RULED_OUT = "The evidence does not rule this stage out."


def judge(exchange: Exchange, rules: tuple[Rule, ...] = ()) -> Verdict:
    return finished(judging(exchange, rules))[0]


def examine(trace: Trace) -> tuple[Verdict, Results]:
    return finished(_examining(trace))


def judging(exchange: Exchange, rules: tuple[Rule, ...]) -> Steps[tuple[Verdict, Results]]:
    first = _examining(Trace(exchange, rules))
    return _among_choices(first, exchange, rules) if exchange.other_choices else first


def _among_choices(
    first: Steps[tuple[Verdict, Results]], exchange: Exchange, rules: tuple[Rule, ...]
) -> Steps[tuple[Verdict, Results]]:
    """The first choice that failed, or else the first."""
    found = yield from first
    for number, other in enumerate(_other_choices(exchange) if found[0].outcome == "ok" else (), 1):
        verdict, results = examine(Trace(other, rules))
        if verdict.outcome != "ok":
            place = Evidence(f"This is about `choices[{number}]`.")
            return replace(verdict, evidence=(place, *verdict.evidence)), results
    return found


def _examining(trace: Trace) -> Steps[tuple[Verdict, Results]]:
    """Check all six stages, find the symptom, link it to a defect, and name that."""
    output = plain_output(trace)  # quicker, and enough to show that an exchange is healthy
    for one in (trace.with_output(output), trace) if output else (trace,):
        yield
        results = yield from check_stages(one)
        symptoms = symptoms_of(one, results)
        yield
        if not symptoms:
            return _healthy(one, results), results
    symptom, *remaining = symptoms
    also = [
        attribute(trace, one, finished(with_signs(trace, one, results))).cause for one in remaining
    ]
    results = yield from with_signs(trace, symptom, results)
    yield
    found = attribute(trace, symptom, results)
    yield
    mechanism, fix = name_and_fix(trace, symptom, found)
    yield
    evidence = _evidence(symptom, found, (*fix.because, _parser_traceback(trace, found)))
    verdict = _healthy(trace, results, mechanism.slug)
    return replace(
        verdict,
        outcome=symptom.outcome,
        cause=found.cause,
        mechanism=mechanism.slug,
        confidence=found.confidence,
        evidence=evidence,
        **fix.columns(),
        also=tuple(cause for cause in dict.fromkeys(also) if cause != found.cause),
        unchecked=tuple(cause for cause in found.unchecked if cause not in also),
        suspects=found.suspects,
        stages=verdict.stages | ({found.stage: "failed"} if found.stage else {}),
        violations=tuple(
            v for c in trace.calls[:_MAX_VALIDATED_CALLS] for v in trace.violations(c)
        ),
        warnings=warnings_for(trace, results, evidence),
        failed_tool=failed.name if (failed := symptom.call or symptom.attempt) else None,
    ), results


def _healthy(trace: Trace, results: Results, blamed: str = "") -> Verdict:
    unknown = unchecked(results, None)
    attempted = tuple([attempt.call for attempt in trace.attempts])
    return Verdict(
        id=trace.exchange.id,
        deployment=trace.deployment.label,
        outcome="ok",
        cause="none",
        mechanism="none",
        confidence="inferred" if unknown else "observed",
        unchecked=unknown,
        warnings=warnings_for(trace, results, ()),
        attempted=attempted if trace.has_raw or (attempted and not trace.delivered) else None,
        delivered=trace.delivered,
        format=trace.format.name if trace.format else None,
        stages={stage: result.status for stage, result in results.items()},
        setup_faults=setup_faults(trace, results, blamed),
    )


def _evidence(
    symptom: Symptom, found: Attribution, more: tuple[Evidence | str, ...]
) -> tuple[Evidence, ...]:
    """What is wrong, then the defect behind it, then what ties the two together."""
    why = (*found.link.defect.evidence, found.link.reason) if found.link else ()
    said = (one for one in (*symptom.evidence, *why, *more) if one)
    return tuple(dict.fromkeys(Evidence(one) if isinstance(one, str) else one for one in said))


def _parser_traceback(trace: Trace, found: Attribution) -> str:
    if not trace.capture.parser_error or found.stage not in ("delivery", "output", None):
        return ""
    raised = quote(trace.capture.parser_error, 160)
    return f"The server's parser raised {raised} at about this time (inferred: the line has no id)."


def _other_choices(exchange: Exchange) -> list[Exchange]:
    """The raw text and the tool results belong to the first choice."""
    bare = replace(
        exchange, raw_output=None, raw_chunks=None, raw_finish_reason=None, tool_results=()
    )
    return [replace(bare, response=choice, other_choices=()) for choice in exchange.other_choices]


def failing_choice(exchange: Exchange) -> Exchange:
    """The exchange with the choice that its verdict is about as its response."""
    choices = [exchange, *_other_choices(exchange)] if exchange.other_choices else []
    return next((one for one in choices if examine(Trace(one))[0].outcome != "ok"), exchange)


def stage_notes(trace: Trace) -> dict[Stage, str]:
    """For each stage, why it passed, failed or is unknown."""
    verdict, results = examine(trace)
    notes = {}
    for stage, result in results.items():
        found: list[Sequence[Evidence | str]] = [one.evidence for one in result.symptoms]
        for weight in ("fault", "doubt"):
            found += [one.evidence for one in result.defects if one.weight == weight]
        said = [str(evidence[0]) for evidence in found if evidence]
        if verdict.stages[stage] == "failed":
            notes[stage] = said[0] if said else str(verdict.evidence[0])
        else:
            notes[stage] = result.needs or next(
                iter(said), _NOT_RULED_OUT if result.status == "unknown" else PASSED[stage]
            )
    return notes
