"""All checks of one server, in the order in which they depend on each other."""

from forensics.domain.changed_copy import replace
from forensics.domain.errors import Unreachable
from forensics.domain.exchange import Json
from forensics.domain.fix import Fix
from forensics.domain.quotes import count, listed
from forensics.domain.secrets import mask
from forensics.engines.identify import identify
from forensics.features.doctor import delivery_checks, prompt_checks
from forensics.features.doctor.check import Check
from forensics.features.doctor.constraint_checks import CONSTRAINTS, check_constraint
from forensics.features.doctor.context_check import CONTEXT, check_context, history
from forensics.features.doctor.delivery_checks import Delivery
from forensics.features.doctor.ending_checks import (
    END,
    LIMIT,
    STOPS,
    check_end,
    check_limit,
    check_stops,
)
from forensics.features.doctor.examination import Answer, Examination
from forensics.features.doctor.gateway import located, unlocated
from forensics.features.doctor.own_tools_check import OWN_TOOLS, check_own_tools
from forensics.features.doctor.sampling_check import SAMPLING, check_sampling

MODEL = Check("model_calls", "output", "The model makes the expected calls")
CHECKS = (
    *prompt_checks.CHECKS,
    CONTEXT,
    LIMIT,
    STOPS,
    END,
    SAMPLING,
    *(one.check for one in CONSTRAINTS),
    *delivery_checks.CHECKS.values(),
    MODEL,
)
USUAL_REQUESTS = 35
_MOST_LISTED = 10


def examine(exam: Examination, tools: list[Json] | None) -> list[Check]:
    """With `exam.direct`, each fault is placed in the gateway or in the server."""
    direct = _checks(exam.direct, tools) if exam.direct else None
    checks = _checks(exam, tools)
    if direct:
        checks = [located(*pair) for pair in zip(checks, direct, strict=True)]
    else:
        checks = [unlocated(exam, one) for one in checks]
    if broken := next((one for one in checks if one.blames_the_stack), None):
        checks = [
            MODEL.blocked_by(broken) if one.stage == "output" and one.status != "passed" else one
            for one in checks
        ]
    return checks


def _checks(exam: Examination, tools: list[Json] | None) -> list[Check]:
    done: dict[str, Check] = {}
    blocker = _run(exam, done, tools)
    for name, one in done.items():
        if one.is_compared and exam.varies:
            said = "The server's answers vary at temperature 0, so two of them cannot be compared."
            done[name] = delivery_checks.CHECKS[name].unknown(said)
    wanted = (*CHECKS, OWN_TOOLS) if tools else CHECKS
    return [done.get(one.check) or one.blocked_by(blocker or CONTEXT) for one in wanted]


def _run(exam: Examination, done: dict[str, Check], tools: list[Json] | None) -> Check | None:
    """Returns the failure that made further checks useless."""

    def add(*checks: Check) -> Check | None:
        done.update({one.check: one for one in checks})
        return next((one for one in checks if one.has_failed), None)

    greeting = _greeting(exam)
    if greeting.error_kind:
        return add(prompt_checks.MESSAGES.failed_as_judged(greeting))
    if failed := add(check_context(exam, greeting)):
        return failed
    broken_prompt = add(*prompt_checks.check_prompt(exam))
    if done[prompt_checks.TOOLS.check].mechanism in ("tools_not_rendered", "rendering_raises"):
        return done[prompt_checks.TOOLS.check]
    delivery = Delivery(exam, takes_one_call=done[prompt_checks.CALLS.check].is_note)
    if delivery.plain.error_kind == "no_parser":
        return add(delivery_checks.CHECKS["plain_call"].failed_as_judged(delivery.plain))
    delivered = delivery.checks()
    limit = check_limit(exam)
    early = add(limit, check_stops(exam, delivery, limit), check_end(exam, delivery))
    if early and not delivery.delivers:
        return early  # a cut call says nothing about the parser
    if early:  # what a cut leaves of a call can look like the parser's work
        delivered = [
            delivery_checks.CHECKS[one.check].blocked_by(early)
            if one.has_failed and one.confidence == "inferred"
            else one
            for one in delivered
        ]
    lost_calls = done[prompt_checks.CALLS.check]
    if lost_calls.has_failed and exam.profile.chooses_parser and not delivery.delivers:
        return lost_calls  # these engines learn from the template how to read a call
    if (failed := add(*delivered)) and not delivery.delivers:
        return failed
    if tools and not done[prompt_checks.TOOLS.check].has_failed:
        add(check_own_tools(exam, tools, delivery.dictation))
    spoiled = add(check_sampling(exam, delivery))
    if early or spoiled:
        return early or spoiled
    add(*(check_constraint(exam, one) for one in CONSTRAINTS), _model(delivery, done))
    return broken_prompt


def _greeting(exam: Examination) -> Answer:
    """The first request. Ollama tells its context only when a request has loaded the model."""
    answer = exam.count(history(0))
    if answer.error_kind and answer.verdict.cause != "template":
        models = exam.info.models[:_MOST_LISTED]
        advice = f"Choose a model with --model: {listed(models, 'or')}."
        if not models or exam.info.listed_as(exam.info.model):
            advice = "Check the address and the model's name (--model), and read the server's log."
        raise Unreachable(
            f"{mask(exam.server.root)} did not answer a plain chat request."
            f" {answer.verdict.evidence[0]} {advice}"
        )
    if exam.info.engine == "ollama" and not exam.deployment.max_model_len:
        loaded = identify(exam.server, exam.info.model)
        exam.info = replace(loaded, deployment=exam.info.deployment | loaded.deployment)
    return answer


def _model(delivery: Delivery, done: dict[str, Check]) -> Check:
    answers = list(delivery.written.values())
    wrong = [one for one in answers if one.verdict.outcome != "ok"]
    score = f"{len(answers) - len(wrong)} of {count(len(answers), 'easy request')} got the expected call."
    if not wrong:
        return MODEL.passed(score)
    own = [one for one in wrong if one.verdict.cause == "model" and one.trace.has_raw]
    if not own or any(done[one.check].status != "passed" for one in prompt_checks.COUNTED):
        return MODEL.unknown(f"{score} The server does not show enough to blame the model.")
    text = "The server is not at fault. To judge the model, run `forensics analyze` on your own traffic."
    return MODEL.failed(
        "model",
        own[0].verdict.mechanism,
        f"{score} {own[0].evidence}",
        Fix("get_evidence", text, "none_known"),
        own[0],
        seen=own[0].verdict.confidence == "observed",
    )
