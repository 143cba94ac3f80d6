"""From the stages' defects to one cause, and how sure it is. No other code decides either."""

from collections.abc import Iterator
from enum import IntEnum
from functools import cache
from typing import Any

from msgspec import Struct

from forensics.attribution.results import Defect, Results, Symptom
from forensics.attribution.traits import has_trait
from forensics.domain.json_values import leaves, value_at
from forensics.domain.quotes import as_json, quote
from forensics.domain.vocabulary import CAUSE_OF_STAGE, CAUSES, STACK, Cause, Confidence, Stage
from forensics.servers.error_signatures import concerns_content
from forensics.templates.flaw import Place
from forensics.trace.trace import Trace
from forensics.trace.value_sources import occurs

_BEFORE_THE_MODEL: tuple[Stage, ...] = ("request", "prompt", "generation", "delivery")
_ONLY_IF_EXPECTED = ("different", "other_tool", "missing", "extra", "unasked")
_ABOUT_A_VALUE = ("description", "format", "default", "examples", "enum", "const", "pattern")


class Strength(IntEnum):
    POSSIBLE = 1  # the defect can produce such a symptom
    LIKELY = 2  # a sign, a keyword, a count or a threshold points to it
    SHOWN = 3  # the symptom can be followed back to it


class Link(Struct, frozen=True):
    stage: Stage
    defect: Defect
    strength: Strength
    reason: str | None = None


class Attribution(Struct, frozen=True):
    """`stage` is `None` if the cause is undetermined. Without a `link`, nothing else explains it."""

    stage: Stage | None
    link: Link | None
    confidence: Confidence
    unchecked: tuple[Cause, ...]
    suspects: tuple[Cause, ...] = ()

    @property
    def cause(self) -> Cause:
        return CAUSE_OF_STAGE[self.stage] if self.stage else "undetermined"


def attribute(trace: Trace, symptom: Symptom, results: Results) -> Attribution:
    """The strongest link gives the cause; among equals, the earliest stage.

    With no link, the stage in which the symptom shows is the cause. That is the only way in which
    the model is ever blamed.
    """
    links = [
        link
        for stage, result in results.items()
        for defect in result.defects
        if (link := _link(stage, defect, symptom, trace))
    ]
    if symptom.stage == "delivery":
        # The symptom is the difference between this stage's input and output. Signs cannot outweigh that.
        links = [one for one in links if one.stage == "delivery" or one.strength == Strength.SHOWN]
    best = max(links, key=lambda link: link.strength, default=None)
    stage = best.stage if best else symptom.stage
    if stage is None or (best and best.strength == Strength.POSSIBLE and stage != symptom.stage):
        possible = {
            CAUSE_OF_STAGE[one] for one in (*(link.stage for link in links), symptom.stage) if one
        }
        suspects = tuple(cause for cause in CAUSES if cause in possible)
        return Attribution(None, best, "inferred", unchecked(results, None), suspects)
    is_seen = symptom.seen and not _rests_on_a_guess(trace, symptom)
    if best:
        is_seen &= best.strength == Strength.SHOWN and best.defect.seen
    else:
        is_seen &= symptom.is_clear
    if stage == "output":
        is_seen &= all(results[one].status == "passed" for one in _BEFORE_THE_MODEL)
    return Attribution(
        stage, best, "observed" if is_seen else "inferred", unchecked(results, stage)
    )


def unchecked(results: Results, blamed: Stage | None) -> tuple[Cause, ...]:
    """The causes, other than the blamed one, that the stage checks did not clear."""
    stages = [one for one in _BEFORE_THE_MODEL if one != blamed and results[one].status != "passed"]
    if "request" in stages and results["request"].needs:
        stages.remove("request")  # a log without requests is no reason to suspect the application
    return _causes_of(tuple(stages))


@cache
def _causes_of(stages: tuple[Stage, ...]) -> tuple[Cause, ...]:
    causes = {CAUSE_OF_STAGE[stage] for stage in stages}
    return tuple(cause for cause in (*STACK, "application") if cause in causes)


def _rests_on_a_guess(trace: Trace, symptom: Symptom) -> bool:
    return trace.expectation_is_unconfirmed and symptom.kind in _ONLY_IF_EXPECTED


def _link(stage: Stage, defect: Defect, symptom: Symptom, trace: Trace) -> Link | None:
    found = (
        *_lacks(defect, symptom, trace),
        *_copies(defect, symptom, trace),
        *_concerns(defect, symptom),
        *_is_reported(defect, symptom, trace),
        *_produces(defect, symptom, trace),
    )
    strongest = max(found, key=lambda one: one[0], default=None)
    return Link(stage, defect, *strongest) if strongest else None


_Found = Iterator[tuple[Strength, str | None]]


def _lacks(defect: Defect, symptom: Symptom, trace: Trace) -> _Found:
    """The expected value stands in what the stage lost."""
    for value in _expected_values(trace, symptom) if defect.lost else ():
        for exactly in (True, False):
            if occurs(value, defect.lost, exactly=exactly) and not occurs(
                value, defect.added, exactly=exactly
            ):
                if not trace.prompt or not occurs(value, trace.prompt.text, exactly=exactly):
                    yield (
                        Strength.SHOWN,
                        f"The expected value {quote(value)} is only in the text that the prompt lost.",
                    )
                elif defect.weight == "fault":
                    yield (
                        Strength.LIKELY,
                        f"The expected value {quote(value)} is in the text that the prompt lost.",
                    )


def _copies(defect: Defect, symptom: Symptom, trace: Trace) -> _Found:
    """The wrong text stands in what the stage changed or added, and not in the request."""
    if defect.mark and (found := defect.mark.search(_wrong_text(trace, symptom))):
        yield (
            Strength.SHOWN,
            f"The output has the same fault: {quote(found[0])}.",
        )
    for value in wrong_values(symptom) if defect.added else ():
        if occurs(value, defect.added, exactly=True) and is_not_in_request(value, trace):
            # A short number is in any long text by chance.
            strength = Strength.SHOWN if len(str(value)) > 2 else Strength.LIKELY
            yield strength, f"The call copies {quote(value)}, which is not in the request."


def _concerns(defect: Defect, symptom: Symptom) -> _Found:
    """The symptom is about the very tool, argument or constraint that the defect is about."""
    for place in (one for one in defect.places if one.tool in symptom.about):
        if place.keyword == "name" or _breaks(place, symptom):
            yield Strength.SHOWN, None
        elif place.keyword in _ABOUT_A_VALUE and _is_within(symptom.path, place):
            if place.path or symptom.kind != "schema":
                yield Strength.LIKELY, None


def _is_reported(defect: Defect, symptom: Symptom, trace: Trace) -> _Found:
    """The server's error is about a defect that we found ourselves."""
    if (
        defect.topic
        and symptom.kind == "error"
        and trace.error
        and concerns_content(trace.error, trace.error_signature)
    ):
        if defect.topic.search(trace.error.message):
            yield Strength.SHOWN, None


def _produces(defect: Defect, symptom: Symptom, trace: Trace) -> _Found:
    """The symptom has a trait that such a defect produces, as a token limit produces a cut."""
    for strength, traits in (
        (Strength.SHOWN, defect.causes),
        (Strength.LIKELY, defect.suggests),
        (Strength.POSSIBLE, defect.allows),
    ):
        for trait in traits:
            if how := has_trait(trait, trace, symptom):
                yield strength, how if isinstance(how, str) else None
                return


def _breaks(place: Place, symptom: Symptom) -> bool:
    if place.keyword == "properties" and symptom.difference:
        return _is_within(symptom.difference.path, place)
    for one in symptom.violations:
        keyword = "type" if one.keyword in ("anyOf", "oneOf") else one.keyword
        # An argument that the model could not see may be why it guessed another name.
        is_guess = keyword == "additionalProperties" and _is_within(
            one.path, Place("", place.path[:-1])
        )
        is_about_it = place.keyword in (keyword, "properties") and _is_within(one.path, place)
        if is_about_it or (is_guess and place.keyword == "properties"):
            return True
    return False


def _is_within(path: tuple[str | int, ...], place: Place) -> bool:
    return (
        tuple(0 if isinstance(step, int) else step for step in path[: len(place.path)])
        == place.path
    )


def _expected_values(trace: Trace, symptom: Symptom) -> list[Any]:
    calls = (trace.exchange.expected or {}).get("calls", ())
    if symptom.stage != "output" or symptom.kind in ("malformed", "foreign", "unparsable"):
        return []
    if symptom.difference:
        return _scalars(symptom.difference.due)
    return _scalars([value_at(call.get("arguments"), symptom.path) for call in calls])


def wrong_values(symptom: Symptom) -> list[Any]:
    """What the call has where it is wrong: a value, an argument's name, or the tool's name."""
    if symptom.call is None or symptom.stage != "output":
        return []
    if symptom.kind == "unknown_tool":
        return [symptom.call.name]
    stray = [one.path[-1] for one in symptom.violations if one.keyword == "additionalProperties"]
    return _scalars(
        [stray, value_at(symptom.call.arguments, symptom.path) if symptom.path else None]
    )


def is_not_in_request(value: Any, trace: Trace) -> bool:
    request = f"{trace.conversation}\n{as_json(trace.request.tools)}"
    return not occurs(value, request, exactly=True)


def _scalars(value: Any) -> list[Any]:
    return [one for _, one in leaves(value) if type(one) in (str, int, float) and str(one).strip()]


def _wrong_text(trace: Trace, symptom: Symptom) -> str:
    if symptom.result or symptom.kind in ("error", "vanished", "contract"):
        return ""
    return trace.text + trace.written(None, symptom.call)
