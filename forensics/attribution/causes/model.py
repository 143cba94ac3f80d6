"""The model's own text is wrong, and nothing else explains it.

A grammar can hide some of these, but what the model would write under it is unknown. So the
remedy is `none_known`, and the fix names what to try.
"""

from forensics.attribution.causes.limits import runs_in_a_loop
from forensics.attribution.facts import Facts
from forensics.attribution.flags import constrain
from forensics.attribution.grounding import conversation, invented, near_copy
from forensics.attribution.locating import argument, attempt_behind, pointing
from forensics.attribution.mechanism import Diagnosis, mechanism
from forensics.attribution.problem import Problem
from forensics.domain.quoting import as_json, code, quote, quote_value
from forensics.domain.values import dotted

_NO_SETTING = "No server setting is known to fix this."


def _the_models(advice: str, *evidence: str) -> Diagnosis:
    return Diagnosis(f"{_NO_SETTING} {advice}", "none_known", True, evidence)


def _block(facts: Facts, level: str) -> str:
    return (
        "A grammar would block it, with a result still to be measured:"
        f" {constrain(facts.deployment, level)}."
    )


@mechanism("model", "lost", "malformed")
def foreign_format(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The model writes its call in a format that is neither its own nor the prompt's."""
    if problem.kind == "malformed" and not (
        problem.attempt and problem.attempt.has("unmarked", "fenced", "stripped")
    ):
        return None
    own = [f"Its own format is {facts.own_formats[0].title}."] if facts.own_formats else []
    return _the_models(
        'Show one call in the right format in the system prompt, or send `"tool_choice":'
        ' "required"`.',
        *own,
    )


@mechanism("model", "malformed", "unparsable")
def malformed_call(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The model's own text is not a well-formed call."""
    evidence = ["Generation stopped by itself."] * facts.stopped_by_itself
    if loop := runs_in_a_loop(facts):
        evidence = [f"The output repeats {quote(loop)} up to the limit."]
    return _the_models(_block(facts, "parameter"), *evidence)


@mechanism("model", "unknown_tool")
def unknown_tool(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The model calls a tool that was not offered."""
    return _the_models(_block(facts, "function"))


@mechanism("model", "schema")
def schema_violation(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The model's arguments break the tool's schema."""
    violation = problem.violations[0]
    line = code(f'"{violation.keyword}": {as_json(violation.constraint)}')
    place = code(dotted(("parameters", *violation.schema_path[:-1])))
    return _the_models(
        f"The rule that it breaks is {line}, at {place} of {code(violation.tool)}."
        f" {_block(facts, 'parameter')}"
    )


@mechanism("model", "other_tool")
def wrong_choice_of_tool(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The model picks another tool than the one that was due."""
    return _the_models("Make the tools' descriptions say when to use each, then measure again.")


@mechanism("model", "different", "tool_failed", "ungrounded")
def wrong_value(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The model gives an argument a value that fits the schema and is wrong."""
    advice = "Say in the argument's description where its value comes from, then measure again."
    call = problem.call
    if problem.kind != "tool_failed" or call is None:
        return _the_models(advice)
    confirmed = any("arguments" in one for one in (facts.exchange.expected or {}).get("calls", ()))
    if (
        confirmed
        or not facts.request.messages
        or "request" in facts.capture.cut
        or not problem.result
    ):
        return None
    schema = (facts.schemas or {}).get(call.name)
    declared = (schema.get("properties") if isinstance(schema, dict) else None) or call.arguments
    if stray := next(
        (key for key in call.arguments if key not in declared and key in problem.result.error), None
    ):
        path, sentence = (stray,), f"{quote(stray)} is not a declared argument."
    elif copy := near_copy(facts, call):
        path, sentence = (
            copy[0],
            (
                f"{argument(facts, call.name, copy[0])} is {quote(copy[1])}, where the conversation"
                f" has {quote(copy[2])}."
            ),
        )
    elif made_up := next(invented(facts, call, conversation(facts)), None):
        path, sentence = (
            made_up[0],
            (
                f"{argument(facts, call.name, made_up[0])} is {quote_value(made_up[1])}, which"
                " appears nowhere in the conversation."
            ),
        )
    else:
        return None
    evidence = [pointing(facts, sentence, attempt_behind(facts, call), path)]
    return Diagnosis(
        f"{_NO_SETTING} {advice}", "none_known", False, evidence, outcome="wrong_arguments"
    )


@mechanism("model", "missing")
def no_call_made(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The model does not make a call that was due."""
    answer = facts.output.reading.content if facts.output else ""
    said = [f"It answers in words: {quote(answer)}."] if answer and not facts.calls else []
    return _the_models(
        'Say in the system prompt when a call is due, or send `"tool_choice": "required"` on such'
        " turns.",
        *said,
    )


@mechanism("model", "extra", "duplicate")
def needless_call(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The model makes a call that was not due."""
    found = _the_models(
        "Say in the system prompt when to answer or ask instead of calling, then measure again."
    )
    return Diagnosis(found.fix, found.remedy, facts.due is not None)


@mechanism("model", "rule")
def broken_rule(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The model's call fits the schema and breaks one of the team's own rules."""
    return _the_models(
        "State the rule in the tool's description, and check it before the tool runs."
    )
