"""One exchange in, one verdict out. The same input always gives the same verdict."""

from dataclasses import replace

from forensics.attribution.cautions import warnings_for
from forensics.attribution.checks import violations_of
from forensics.attribution.confidence import confidence_in, unchecked_layers, unseen_layers
from forensics.attribution.facts import Facts
from forensics.attribution.mechanism import Diagnosis, Mechanism
from forensics.attribution.order import MECHANISMS
from forensics.attribution.problem import Problem
from forensics.attribution.problems import Problems, find_problems
from forensics.attribution.rules import Rule
from forensics.attribution.skimming import skimmed
from forensics.domain.exchange import Exchange, Response
from forensics.domain.quoting import quote
from forensics.domain.verdict import Evidence, Verdict

_MAX_VALIDATED_CALLS = 50


def judge(exchange: Exchange, rules: tuple[Rule, ...] = ()) -> Verdict:
    """The verdict on the first choice that failed, or else on the first."""
    verdict = _judge(Facts(exchange, rules))
    if verdict.outcome != "ok":
        return verdict
    for number, choice in enumerate(exchange.other_choices, start=1):
        other = _judge(Facts(_with_choice(exchange, choice), rules))
        if other.outcome != "ok":
            place = Evidence(f"This is about `choices[{number}]`.")
            return replace(other, evidence=(place, *other.evidence))
    return verdict


def explain(facts: Facts, problem: Problem) -> tuple[Mechanism, Diagnosis]:
    for mechanism in MECHANISMS:
        if problem.kind in mechanism.explains and (diagnosis := mechanism.test(facts, problem)):
            return mechanism, diagnosis
    raise AssertionError("the last mechanism explains every problem")


def _with_choice(exchange: Exchange, choice: Response) -> Exchange:
    """The raw text and the tool results belong to the first choice."""
    return replace(
        exchange,
        response=choice,
        raw_output=None,
        raw_chunks=None,
        raw_finish_reason=None,
        tool_results=(),
    )


def _judge(facts: Facts) -> Verdict:
    if output := skimmed(facts):
        facts.output = output
    problems = find_problems(facts)
    if output and problems.found:
        facts = Facts(facts.exchange, facts.rules)
        problems = find_problems(facts)
    unseen = unseen_layers(facts)
    attempted = tuple(attempt.call for attempt in facts.attempts)
    all_attempts_known = facts.has_raw or (attempted and not facts.delivered)
    healthy = Verdict(
        id=facts.exchange.id,
        deployment=facts.deployment.label,
        outcome="ok",
        cause="none",
        mechanism="none",
        confidence="inferred" if unseen else "observed",
        unchecked=unseen,
        warnings=() if problems.found else warnings_for(facts, ()),
        attempted=attempted if all_attempts_known else None,
        delivered=facts.delivered,
        format=facts.format.name if facts.format else None,
    )
    return _failed(facts, problems, healthy) if problems.found else healthy


def _failed(facts: Facts, problems: Problems, healthy: Verdict) -> Verdict:
    problem, *others = problems.found
    mechanism, diagnosis = explain(facts, problem)
    cause = mechanism.cause
    evidence = _evidence(facts, problem, mechanism, diagnosis)
    unchecked = unchecked_layers(facts, problem, cause)
    remaining = dict.fromkeys(explain(facts, other)[0].cause for other in others)
    calls = facts.calls[:_MAX_VALIDATED_CALLS]
    return replace(
        healthy,
        outcome=diagnosis.outcome or problems.outcome,
        cause=cause,
        mechanism=mechanism.slug,
        confidence=(
            confidence_in(facts, problem, cause, unchecked) if diagnosis.seen else "inferred"
        ),
        evidence=evidence,
        fix=diagnosis.fix,
        remedy=diagnosis.remedy,
        also=tuple(other for other in remaining if other != cause),
        unchecked=unchecked,
        suspects=diagnosis.suspects,
        violations=tuple(one for call in calls for one in violations_of(facts, call)),
        warnings=warnings_for(facts, evidence, cause),
    )


def _evidence(
    facts: Facts, problem: Problem, mechanism: Mechanism, diagnosis: Diagnosis
) -> tuple[Evidence, ...]:
    """What is wrong, then why this cause."""
    found = [*problem.evidence, *diagnosis.evidence]
    if facts.capture.parser_error and mechanism.cause in ("parser", "model"):
        found.append(
            f"The server's parser raised {quote(facts.capture.parser_error, 160)} at about this"
            " time (inferred: the line has no id)."
        )
    return tuple(Evidence(one) if isinstance(one, str) else one for one in found)
