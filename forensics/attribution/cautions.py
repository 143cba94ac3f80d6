"""A verdict's warnings: defects that did no damage here, and limits of the evidence."""

from collections.abc import Iterator

from forensics.attribution.facts import Facts
from forensics.attribution.sampling import extreme_settings
from forensics.domain.quoting import quote
from forensics.domain.verdict import Evidence
from forensics.domain.words import Cause
from forensics.templates.rendering import encoder_of


def warnings_for(
    facts: Facts, evidence: tuple[Evidence, ...], cause: Cause = "none"
) -> tuple[str, ...]:
    """`evidence` is empty for a healthy exchange. What it already says is not said again."""
    found = [*facts.warnings, *_about_capture(facts)]
    found += [f"{setting}." for setting in extreme_settings(facts)]
    if cause not in ("none", "parser", "decoding") or facts.prompt_is_worth_a_look:
        found += _about_prompt(facts)
    if evidence:
        found += _about_encoder(facts)
    if evidence and facts.expectation_is_unconfirmed:
        found.append("The expectation was taken from a log, and nobody has confirmed it.")
    if not found:
        return ()
    said = " ".join(one.text for one in evidence)
    return tuple(warning for warning in dict.fromkeys(found) if warning not in said)


def _about_capture(facts: Facts) -> Iterator[str]:
    yield from facts.capture.notes
    for field in facts.capture.cut:
        yield f"The logger shortened `{field}`, so it was not used as evidence."
    for note in facts.capture.irregular:
        yield f"The stream was irregular: {note}."
    if facts.output and facts.output.field == "raw_output" and not facts.output.whole:
        yield "The raw text is in a format that we cannot read, so the parser was not checked."


def _about_prompt(facts: Facts) -> list[str]:
    if prompt := facts.prompt:
        return [prompt.evidence(flaw).text for flaw in prompt.flaws]
    rendering = facts.rendering
    if rendering is None or facts.error or not (facts.response or facts.has_raw):
        return []
    reason = rendering.error if rendering.runaway else quote(rendering.error)
    return [
        f"The template could not be rendered for this request, so it was not checked: {reason}."
    ]


def _about_encoder(facts: Facts) -> list[str]:
    encoder = encoder_of(facts.deployment)
    if not encoder or facts.deployment.server == "ollama":
        return []
    audit = (
        "its logged prompt was audited"
        if facts.logged_prompt
        else "only a logged prompt can be audited"
    )
    return [f"This deployment builds prompts with {encoder}, not with Jinja: {audit}."]
