"""The gateway or the server? The same checks, with the gateway and without it."""

from forensics.domain.changed_copy import replace
from forensics.domain.fix import Fix
from forensics.features.doctor.check import Check
from forensics.features.doctor.examination import Examination

_ON_THE_WAY_IN = {
    "tools_in_prompt": "drops or shortens `tools`",
    "messages_in_prompt": "drops or shortens messages",
    "calls_in_prompt": "drops or changes the `tool_calls` of earlier messages",
    "results_in_prompt": "drops or shortens `tool` messages",
    "prompt_unchanged": "rewrites messages",
    "long_history": "shortens the history or sets the context",
    "tool_choice_required": "drops `tool_choice`",
    "tool_choice_named": "drops `tool_choice`",
    "tool_choice_none": "drops `tool_choice`",
    "strict_schema": "drops `strict`",
    "own_tools": "drops, changes or refuses `tools`",
}
_DECODING = {
    "token_limit": "sets `max_tokens`",
    "stop_strings": "adds `stop`",
    "end_of_turn": "sets `ignore_eos` or `min_tokens`",
    "sampling_defaults": "sets the temperature or a penalty",
}
_ON_THE_WAY_OUT = (
    "Turn off the gateway's hooks and filters on responses, and have it pass them on in the OpenAI"
    " format. If it has none, try another version of the gateway."
)


def at_the_gateway(check: Check) -> Check:
    """The same failure, with the cause and the fix that it has in a gateway."""
    does = _ON_THE_WAY_IN.get(check.check) or _DECODING.get(check.check)
    text = f"In the gateway, remove the setting or hook that {does}." if does else _ON_THE_WAY_OUT
    check = check.with_fix(Fix("change_server", text, component="gateway"))
    if check.check in _ON_THE_WAY_IN and check.mechanism != "prompt_cut_by_context":
        return replace(check, cause="application", mechanism="changed_by_gateway")
    if check.stage == "delivery" and check.mechanism in ("wrong_parser", "unexplained"):
        return replace(check, cause="parser", mechanism="extracted_wrongly")
    return check


def located(through: Check, direct: Check) -> Check:
    if direct.blames_the_stack and through.status != "passed":
        return direct.adding("It fails without the gateway too.")
    if direct.blames_the_stack:
        return through.adding("Without the gateway, this check fails.")
    if not through.blames_the_stack:
        return through
    if direct.status == "passed":
        found = at_the_gateway(through).adding("Without the gateway, this check passes.")
        return replace(found, confidence="reproduced")
    found = at_the_gateway(through).adding("Without the gateway, this fault does not show.")
    return replace(found, confidence="inferred")


def unlocated(exam: Examination, check: Check) -> Check:
    """A fault may be in a gateway, even at an address that answers like an engine."""
    if not check.blames_the_stack or check.mechanism == "no_parser" or check.component == "gateway":
        return check
    if exam.is_engine and check.remedy == "setting":
        return check
    text = f"{check.fix} If a gateway is in front, add `--direct URL` to see which is at fault."
    if exam.info.engine and not exam.is_engine:
        text = f"Add `--direct URL` to see if the gateway is at fault. If it is the server: {check.fix}"
    return replace(check, fix=text, component=check.component if exam.is_engine else None)
