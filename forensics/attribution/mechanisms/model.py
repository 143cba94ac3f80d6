"""The model's own text is wrong, and no earlier stage explains it.

A grammar can block some of these, but what the model would write under it is unknown. So the
remedy is `none_known`, and the fix names what to try.
"""

from forensics.attribution.mechanisms.mechanism import Failure, mechanism
from forensics.domain.changed_copy import replace
from forensics.domain.fix import Fix
from forensics.domain.json_values import dotted
from forensics.domain.quotes import code, listed, quote
from forensics.domain.vocabulary import FixAction
from forensics.schemas.validation import written_rule
from forensics.servers.fixes import GUARD, NO_GRAMMAR_LEFT, REQUIRED, capitalised, upgrade
from forensics.servers.parsers import can_force_a_call
from forensics.trace.constraint import Level, further_constraint
from forensics.trace.sampling import runs_in_a_loop
from forensics.trace.trace import Trace
from forensics.trace.value_sources import undeclared_argument


def _to_try(action: FixAction, advice: str, *because: str) -> Fix:
    return Fix(action, advice, "none_known", "client", because=because)


def _no_call(failure: Failure, *because: str) -> Fix:
    advice = f"Say in the system prompt when not to call {failure.tool}, then measure again."
    return _to_try("change_instructions", advice, *because)


def _a_grammar(failure: Failure, level: Level, *because: str, lead: str = "") -> Fix:
    call = failure.symptom.call
    if call and failure.trace.call_expected is False:
        return _no_call(failure, *because)  # a grammar would only make a needless call valid
    how = further_constraint(failure.trace, level, call.name if call else None)
    advice = f"A grammar would block this. Try one, and measure what the model writes instead: {how.text}."
    if how is NO_GRAMMAR_LEFT:
        advice = f"{capitalised(GUARD)}."
    return replace(_to_try("set_constraint", lead + advice, *because), component=how.component)


def _or_required(trace: Trace) -> str:
    is_of_use = can_force_a_call(trace.deployment) and not trace.request.forced
    return f", or {REQUIRED}" if is_of_use else ""


@mechanism("model", "foreign", "malformed")
def foreign_format(failure: Failure) -> Fix | None:
    """The model writes its call in a format that is neither its own nor the prompt's."""
    attempt, own = failure.symptom.attempt, failure.trace.own_formats
    if failure.kind == "malformed" and not (
        attempt and attempt.has("unmarked", "fenced", "stripped")
    ):
        return None
    because = (
        [f"The model's own format is {own[0].title}."]
        if own and failure.kind == "malformed"
        else []
    )
    advice = f"Show one call in the right format in the system prompt{_or_required(failure.trace)}."
    return _to_try("change_instructions", advice, *because)


@mechanism("model", "bad_header")
def malformed_header(failure: Failure) -> Fix:
    """The model writes a message header that the format's reference library refuses."""
    because = "The message is from Harmony's own library, which reads the model's tokens strictly."
    advice = (
        f"Retry such requests. A later version may tolerate it. {upgrade(failure.trace.deployment)}"
    )
    return _to_try("change_request", advice, because)


@mechanism("model", "malformed", "unparsable", "markup", "invalid_call")
def malformed_call(failure: Failure) -> Fix:
    """The model's own text is not a well-formed call."""
    trace, attempt = failure.trace, failure.symptom.attempt
    because = (
        ["No token limit cut it: the model stopped by itself."] if trace.stopped_by_itself else []
    )
    if loop := runs_in_a_loop(trace):
        because = [f"The output repeats {quote(loop)} up to the limit."]
    if attempt and attempt.has("no_opener"):
        # Under `auto`, a grammar starts only at the opening marker.
        return _to_try("set_constraint", f"{capitalised(GUARD)}{_or_required(trace)}.", *because)
    return _a_grammar(failure, "parameter", *because)


@mechanism("model", "unknown_tool")
def unknown_tool(failure: Failure) -> Fix:
    """The model calls a tool that was not offered."""
    return _a_grammar(failure, "function")


@mechanism("model", "schema")
def schema_violation(failure: Failure) -> Fix:
    """The model's arguments break the tool's schema."""
    violation = failure.symptom.violations[0]
    line = written_rule(violation.keyword, violation.constraint)
    place = code(dotted(("parameters", *violation.schema_path[:-1])))
    rule = f"The call breaks the rule {line}, at {place} of {code(violation.tool)}."
    return _a_grammar(failure, "parameter", lead=f"{rule} ")


@mechanism("model", "other_tool")
def wrong_choice_of_tool(failure: Failure) -> Fix:
    """The model calls a different tool from the expected one."""
    names = listed(list(map(failure.trace.named, sorted(failure.symptom.about)))) or "the tools"
    advice = f"Make the descriptions of {names} say when to use each, then measure again."
    return _to_try("change_schema", advice)


@mechanism("model", "missing")
def empty_turn(failure: Failure) -> Fix | None:
    """The model ends its turn with neither a call nor an answer, or with thinking alone."""
    trace = failure.trace
    if trace.calls or trace.answer or trace.output is None or trace.call_expected:
        return None
    return _to_try("change_request", "Send such a request again, or ask the model to continue.")


@mechanism("model", "missing")
def no_call_made(failure: Failure) -> Fix:
    """The model does not make a call that was expected."""
    trace = failure.trace
    because = (
        [f"It answers in words: {quote(trace.answer)}."] if trace.answer and not trace.calls else []
    )
    wanted = trace.named(next(iter(failure.symptom.tools), None))
    advice = f"Say in the system prompt when to call {wanted}{_or_required(trace)}."
    return _to_try("change_instructions", advice, *because)


@mechanism("model", "unasked")
def user_not_asked(failure: Failure) -> Fix:
    """The model does not ask the user for missing information or for approval."""
    return _to_try(
        "change_instructions", "Say in the system prompt when to ask first, then measure again."
    )


@mechanism("model", "extra", "duplicate")
def needless_call(failure: Failure) -> Fix:
    """The model makes a call that was not needed."""
    return _no_call(failure)


@mechanism("model", "loop")
def call_loop(failure: Failure) -> Fix:
    """The model makes the same call again and again, although the result does not change."""
    return _to_try(
        "change_history",
        "In the application, answer a repeated call with a message that says so, or end the turn.",
    )


@mechanism("model", "prose")
def call_in_prose(failure: Failure) -> Fix:
    """The model writes a call, or a tool's result that it made up, as text in its answer."""
    return _to_try(
        "change_instructions",
        "Check that the request has `tools` and that the template shows them to the model.",
    )


@mechanism("model", "rule")
def broken_rule(failure: Failure) -> Fix:
    """The model's call fits the schema and breaks one of the team's own rules."""
    return _to_try(
        "change_schema",
        f"State the rule in the description of {failure.tool}, and check it before the tool runs.",
    )


@mechanism("model")
def wrong_value(failure: Failure) -> Fix:
    """The model gives an argument a value that fits the schema and is wrong."""
    call, path = failure.symptom.call, failure.symptom.path
    if call and path and undeclared_argument(failure.trace, call, str(path[0])) == path[0]:
        return _to_try(
            "change_schema",
            f'Add `"additionalProperties": false` to the schema of {failure.tool}, so that a grammar or'
            " `forensics.guard` refuses arguments that it does not declare.",
        )
    return _to_try(
        "change_schema",
        f"In the description of {failure.argument}, say where the value comes from. Then measure again.",
    )
