"""Are `tool_choice` and `strict` enforced? Each request tempts the model to break its constraint."""

from collections.abc import Callable
from dataclasses import dataclass

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Json
from forensics.domain.fix import Fix
from forensics.domain.quotes import quote
from forensics.features.doctor.check import Check
from forensics.features.doctor.examination import Answer, Examination
from forensics.features.doctor.parser_fixes import with_parser_fix
from forensics.features.doctor.probes import PLAIN, asking, schema
from forensics.features.doctor.refusals import refused
from forensics.readers.log_entry import function_tool
from forensics.servers.error_signatures import AFTER_GENERATION
from forensics.servers.fixes import constrain, engine_title
from forensics.servers.profiles import profile_of

_LEVEL = schema(level={"type": "integer", "enum": [1, 2]})
_LOUDER = "Set the volume to level 75."
_SHORT = 40  # tokens: enough for one small call


@dataclass(frozen=True)
class Constraint:
    check: Check
    feature: str  # as a profile lists it
    asks: str
    request: Json
    is_kept: Callable[[Answer], bool]


def _volume(*, strict: bool | None) -> Json:
    return asking(_LOUDER, [function_tool("set_volume", "Set the volume.", _LEVEL, strict)])


CONSTRAINTS = (
    Constraint(
        Check("tool_choice_required", "generation", "`tool_choice: required` is enforced"),
        "required",
        '`"tool_choice": "required"`',
        asking("Say hello. Do not use any tool.") | {"tool_choice": "required"},
        lambda answer: bool(answer.calls or answer.trace.attempts),
    ),
    Constraint(
        Check("tool_choice_named", "generation", "A named `tool_choice` is enforced"),
        "named",
        "a `tool_choice` that names `get_time`",
        PLAIN.request | {"tool_choice": {"type": "function", "function": {"name": "get_time"}}},
        lambda answer: [call.name for call in answer.calls][:1] == ["get_time"],
    ),
    Constraint(
        Check("tool_choice_none", "generation", "`tool_choice: none` is enforced"),
        "none",
        '`"tool_choice": "none"`',
        PLAIN.request | {"tool_choice": "none"},
        lambda answer: not answer.calls,
    ),
    Constraint(
        Check("strict_schema", "generation", "`strict` is enforced"),
        "strict",
        "a `strict` tool that takes only 1 or 2",
        _volume(strict=True),
        lambda answer: all(map(answer.trace.is_valid, answer.calls)),
    ),
)


def check_constraint(exam: Examination, constraint: Constraint) -> Check:
    check, is_strict = constraint.check, constraint.feature == "strict"
    engine = exam.direct or exam
    profile = profile_of(engine.deployment) if engine.is_engine else exam.profile
    if constraint.feature in profile.not_enforced or (is_strict and not profile.honours_strict):
        return check.noted(f"{profile.title} does not enforce this.")
    short = {"max_tokens": _SHORT} if exam.budget == Examination.budget else {}
    answer = exam.ask(constraint.request | short)
    if answer.error_kind == "request_refused":
        said = answer.verdict.evidence[0]
        return check.noted(f"The server refuses it with a clear error. {said}")
    if answer.error_kind in AFTER_GENERATION:
        return check.unknown(str(answer.verdict.evidence[0]))
    if answer.error_kind:
        return refused(exam, check, answer)
    is_damaged = answer.verdict.cause == "parser" and answer.results["delivery"].status == "failed"
    if answer.verdict.mechanism == "endless_whitespace" or (is_damaged and answer.trace.has_raw):
        return with_parser_fix(exam, check.failed_as_judged(answer), delivers=True)
    if not constraint.is_kept(answer):
        return _broken(exam, constraint, answer)
    if is_strict and not answer.calls:
        return check.unknown("The model made no call.")
    if is_strict and profile.grammar != "always":
        if constraint.is_kept(exam.ask(_volume(strict=None) | short)):
            return check.unknown("The model follows the schema without `strict` too.")
    return check.passed(
        "The model was asked to break it, and the response still follows it.", seen=False
    )


def _broken(exam: Examination, constraint: Constraint, answer: Answer) -> Check:
    check = constraint.check
    if answer.trace.hit_limit and constraint.feature != "none":
        return check.unknown("The token limit came before a complete call.")
    got = [{"name": call.name, "arguments": call.arguments} for call in answer.calls]
    evidence = (
        f"The request has {constraint.asks}, and the client got {quote(got or answer.trace.text)}."
    )
    if constraint.feature == "strict" and exam.info.engine == "litellm":
        return check.noted(
            f"{evidence} LiteLLM removes `strict` for providers such as `hosted_vllm`."
        )
    if exam.engine is None and (exam.info.engine or constraint.feature == "strict"):
        return check.noted(
            f"{evidence} Some engines do not enforce it, and we cannot tell which this is."
        )
    fix = _fix(exam, constraint)
    return check.failed("decoding", "constraint_not_enforced", evidence, fix, answer)


def _fix(exam: Examination, constraint: Constraint) -> Fix:
    if constraint.feature == "strict" and exam.is_engine:
        fix = constrain(exam.deployment, "parameter", is_strict=True)
        return replace(fix, text=f"To make calls follow their schemas, {fix.text}.")
    field = "strict" if constraint.feature == "strict" else "tool_choice"
    text = (
        f"Check that no gateway drops `{field}`. If none does, try another tool parser or version"
        f" of {engine_title(exam.deployment) if exam.is_engine else 'the server'}."
    )
    return Fix("set_constraint", text, "workaround")
