"""One exchange in, one verdict out. The same input always gives the same verdict."""

from dataclasses import replace

from forensics.attribution.checks import violations_of
from forensics.attribution.facts import Facts
from forensics.attribution.mechanism import Diagnosis, Mechanism
from forensics.attribution.order import MECHANISMS
from forensics.attribution.problem import Problem
from forensics.attribution.problems import find_problems
from forensics.attribution.rules import Rule
from forensics.attribution.sampling import extreme_settings
from forensics.domain.exchange import Exchange
from forensics.domain.messages import reasoning_of
from forensics.domain.quoting import quote
from forensics.domain.verdict import Evidence, Verdict
from forensics.domain.words import Cause
from forensics.templates.audit import shows
from forensics.templates.rendering import encoder_of


def judge(exchange: Exchange, rules: tuple[Rule, ...] = ()) -> Verdict:
    verdict = _judge(Facts(exchange, rules))
    # The raw text and the tool results belong to the first choice; the others are judged bare.
    for number, choice in enumerate(exchange.other_choices, start=1):
        if verdict.outcome != "ok":
            break
        bare = replace(
            exchange,
            response=choice,
            raw_output=None,
            raw_chunks=None,
            raw_finish_reason=None,
            tool_results=(),
        )
        if (other := _judge(Facts(bare, rules))).outcome != "ok":
            verdict = replace(
                other, evidence=(Evidence(f"This is about `choices[{number}]`."), *other.evidence)
            )
    return verdict


def explain(facts: Facts, problem: Problem) -> tuple[Mechanism, Diagnosis]:
    for mechanism in MECHANISMS:
        if problem.kind in mechanism.explains and (diagnosis := mechanism.test(facts, problem)):
            return mechanism, diagnosis
    raise AssertionError("the last mechanism explains every problem")


def _judge(facts: Facts) -> Verdict:
    problems = find_problems(facts)
    unchecked = _unchecked(facts)
    attempted = tuple(attempt.call for attempt in facts.attempts)
    healthy = Verdict(
        id=facts.exchange.id,
        deployment=facts.deployment.label,
        outcome="ok",
        cause="none",
        mechanism="none",
        confidence="inferred" if unchecked else "observed",
        unchecked=unchecked,
        attempted=attempted if facts.has_raw or (attempted and not facts.delivered) else None,
        delivered=facts.delivered,
        format=facts.format.name if facts.format else None,
    )
    if not problems.found:
        return (
            replace(healthy, warnings=warnings) if (warnings := _warnings(facts, ())) else healthy
        )
    first = problems.found[0]
    mechanism, diagnosis = explain(facts, first)
    remaining = (explain(facts, problem)[0].cause for problem in problems.found[1:])
    evidence = (
        *first.evidence,
        *(Evidence(e) if isinstance(e, str) else e for e in diagnosis.evidence),
    )
    if facts.capture.parser_error and mechanism.cause in ("parser", "model"):
        raised = quote(facts.capture.parser_error, 160)
        evidence += (
            Evidence(
                f"The server's parser raised {raised} at about this time (inferred: the line has no"
                " id)."
            ),
        )
    if mechanism.cause == "model" and facts.constrained and "decoding" not in unchecked:
        unchecked += ("decoding",)
    if mechanism.cause == "model" and "template" not in unchecked and _thinking_was_dropped(facts):
        unchecked += ("template",)
    seen = diagnosis.seen and not (mechanism.cause == "model" and unchecked)
    return replace(
        healthy,
        outcome=diagnosis.outcome or problems.outcome,
        cause=mechanism.cause,
        mechanism=mechanism.slug,
        confidence="observed" if seen else "inferred",
        evidence=evidence,
        fix=diagnosis.fix,
        remedy=diagnosis.remedy,
        also=tuple(dict.fromkeys(cause for cause in remaining if cause != mechanism.cause)),
        unchecked=tuple(layer for layer in unchecked if layer != mechanism.cause),
        suspects=diagnosis.suspects,
        warnings=_warnings(facts, evidence),
        violations=tuple(v for call in facts.calls[:50] for v in violations_of(facts, call)),
    )


def _thinking_was_dropped(facts: Facts) -> bool:
    """Often by design, and now and then the reason why a model goes astray."""
    thoughts = (reasoning_of(message).strip()[:80] for message in facts.request.messages)
    return any(not shows(facts.logged_prompt or "", thought) for thought in thoughts)


def _unchecked(facts: Facts) -> tuple[Cause, ...]:
    """The layers that this log cannot clear. A clean render of ours does not clear the template."""
    has_request = bool(facts.request.messages) and "request" not in facts.capture.cut
    logged_prompt = facts.logged_prompt is not None and not facts.capture.prompt_rendered_now
    seen: dict[Cause, bool] = {
        "parser": facts.delivered is not None and (facts.has_raw or bool(facts.attempts)),
        "template": logged_prompt and has_request,
        "decoding": bool(facts.request.body) and "sampling" not in facts.capture.lacks,
    }
    return tuple(layer for layer, is_seen in seen.items() if not is_seen)


def _warnings(facts: Facts, evidence: tuple[Evidence, ...]) -> tuple[str, ...]:
    """Defects that did no damage here, and limits of the evidence."""
    capture = facts.capture
    found = [*facts.warnings, *capture.notes]
    found += [
        f"The logger shortened `{field}`, so it was not used as evidence." for field in capture.cut
    ]
    found += [f"The stream was irregular: {note}." for note in capture.irregular]
    found += [f"{setting}." for setting in extreme_settings(facts)]
    if evidence or facts.prompt_is_worth_a_look:
        if prompt := facts.prompt:
            found += [prompt.evidence(flaw).text for flaw in prompt.flaws]
        elif (
            (rendering := facts.rendering) and not facts.error and (facts.response or facts.has_raw)
        ):
            reason = rendering.error if rendering.runaway else quote(rendering.error)
            found.append(
                "The template could not be rendered for this request, so it was not checked:"
                f" {reason}."
            )
    if (
        evidence
        and facts.deployment.server != "ollama"
        and (encoder := encoder_of(facts.deployment))
    ):
        source = (
            "its logged prompt was audited"
            if facts.logged_prompt
            else "only a logged prompt can be audited"
        )
        found.append(f"This deployment builds prompts with {encoder}, not with Jinja: {source}.")
    said = " ".join(one.text for one in evidence)
    return tuple(warning for warning in dict.fromkeys(found) if warning not in said)
