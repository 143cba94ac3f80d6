"""How far a verdict can be trusted, and which layers the log cannot clear."""

from forensics.attribution.causes.limits import ends_early
from forensics.attribution.facts import Facts
from forensics.attribution.problem import EXPECTATION, Problem
from forensics.attribution.sampling import extreme_settings, penalties
from forensics.attribution.traces import echoed_markup
from forensics.domain.messages import reasoning_of
from forensics.domain.words import STACK, Cause, Confidence
from forensics.templates.audit import shows


def unseen_layers(facts: Facts) -> tuple[Cause, ...]:
    """A clean render of ours does not clear the template: engines change the messages first."""
    has_request = bool(facts.request.messages) and "request" not in facts.capture.cut
    seen: dict[Cause, bool] = {
        "parser": facts.delivered is not None and (facts.has_raw or bool(facts.attempts)),
        "template": facts.prompt_was_logged and has_request,
        "decoding": bool(facts.request.body) and "sampling" not in facts.capture.lacks,
    }
    return tuple(layer for layer, is_seen in seen.items() if not is_seen)


def unchecked_layers(facts: Facts, problem: Problem, cause: Cause) -> tuple[Cause, ...]:
    """The model is blamed by elimination, so a layer must be sound as well as seen."""
    layers = set(unseen_layers(facts))
    if cause == "model":
        if "template" not in layers and _prompt_is_doubtful(facts):
            layers.add("template")
        if _decoding_is_doubtful(facts, problem):
            layers.add("decoding")
    return tuple(layer for layer in STACK if layer in layers and layer != cause)


def confidence_in(
    facts: Facts, problem: Problem, cause: Cause, unchecked: tuple[Cause, ...]
) -> Confidence:
    """For a mechanism that saw both its defect and the damage."""
    if problem.presumed or (cause == "model" and unchecked):
        return "inferred"
    if facts.expectation_is_unconfirmed and problem.kind in EXPECTATION:
        return "inferred"
    # The right parser may drop a call to a tool that was not offered, which only the tools show.
    if cause == "parser" and facts.tools is None and problem.kind in ("lost", "added"):
        return "inferred" if facts.format in facts.parser_formats else "observed"
    return "observed"


def _prompt_is_doubtful(facts: Facts) -> bool:
    prompt = facts.prompt
    if prompt is None or any(flaw.kind != "doubled_bos" for flaw in prompt.flaws):
        return True
    # Dropping old thinking is often by design, and now and then why a model goes astray.
    thoughts = (reasoning_of(message).strip()[:80] for message in facts.request.messages)
    if not all(shows(prompt.text, thought) for thought in thoughts):
        return True
    reference = facts.deployment.reference_template
    if reference is None:
        return bool(echoed_markup(facts))
    if facts.deployment.chat_template in (None, reference) or facts.rendering is None:
        return False
    return facts.rendering.text != facts.reference_prompt


def _decoding_is_doubtful(facts: Facts, problem: Problem) -> bool:
    if facts.constrained or extreme_settings(facts) or penalties(facts):
        return True
    if any(facts.request.body.get(field) for field in ("logit_bias", "bad_words")):
        return True
    may_be_cut = bool(facts.stop_strings) or not facts.stopped_by_itself
    return may_be_cut and ends_early(facts, problem)
