"""The team's own tool definitions: valid, accepted by the server, and whole in the prompt."""

import re
from copy import deepcopy

from forensics.attribution.results import Defect
from forensics.attribution.stages import prompt as prompt_stage
from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Call, Json
from forensics.domain.fix import Fix
from forensics.domain.quotes import code, count, listed
from forensics.features.doctor.check import Check
from forensics.features.doctor.dictation import Dictation, dictated, has_written
from forensics.features.doctor.examination import Answer, Examination
from forensics.features.doctor.minimal_request import minimise
from forensics.features.doctor.probes import FILLER, asking
from forensics.features.doctor.refusals import refused
from forensics.schemas.tools import toolset

OWN_TOOLS = Check("own_tools", "prompt", "Your own tools work on this server")
_QUESTION = "Which of your tools would you use first?"
_FEWEST_ADDED_TOKENS = 8
_MOST_NAMES = 3


def check_own_tools(exam: Examination, tools: list[Json], dictation: Dictation | None) -> Check:
    problems = {name: tool.checker.unusable for name, tool in toolset(tools).tools.items()}
    if invalid := [name for name, problem in problems.items() if problem]:
        text = f"Correct the schema of {listed([code(name) for name in invalid])}."
        evidence = " ".join(
            f"The schema of {code(name)} cannot be used: {problems[name]}." for name in invalid[:3]
        )
        return OWN_TOOLS.failed(
            "application",
            "invalid_schema",
            evidence,
            Fix("change_schema", text, component="client"),
        )
    request = asking(_QUESTION, tools) | {"max_tokens": 1}
    plain = exam.ask(request)
    if plain.error_kind:
        return _refusal(exam, plain)
    if lost := _lost(exam, plain):
        return lost
    # A forced call makes the server build a grammar from the schemas.
    if exam.engine in ("vllm", "sglang"):
        forced = exam.count(request | {"tool_choice": "required"})
        if forced.error_kind == "grammar_refused":
            return _refusal(exam, forced)
    if dictation and (lost := _lost_name(exam, tools, dictation)):
        return lost
    accepted = f"The server accepts all {count(len(tools), 'tool')}"
    if plain.trace.logged_prompt is not None:
        return OWN_TOOLS.passed(f"{accepted}, and its prompt has each of them in full.")
    if plain.trace.prompt_tokens:
        return OWN_TOOLS.passed(
            f"{accepted}, and the last one is counted in the prompt.", seen=False
        )
    return OWN_TOOLS.unknown(f"{accepted}. It shows neither its prompt nor token counts.")


def _lost_name(exam: Examination, tools: list[Json], dictation: Dictation) -> Check | None:
    """Some parsers take only letters, digits and underscores for a name."""
    unusual = [name for name in toolset(tools).tools if not re.fullmatch(r"\w+", name, re.ASCII)]
    for name in unusual[:_MOST_NAMES]:
        text = dictation.format.syntax.write([Call(name, {})])
        answer = exam.ask(asking(_QUESTION, tools) | dictated(text))
        if has_written(answer, text) and [call.name for call in answer.calls] != [name]:
            advice = f"Rename {code(name)}, with only letters, digits and underscores."
            fix = Fix("change_schema", advice, "workaround", "client")
            evidence = f"A dictated call to {code(name)} did not arrive. Calls to other tools do."
            return OWN_TOOLS.failed("parser", "extracted_wrongly", evidence, fix, answer)
    return None


def _refusal(exam: Examination, answer: Answer) -> Check:
    if answer.error_kind == "too_long":
        text = "Raise the server's context, or offer fewer tools in one request."
        fix = Fix("raise_context", text, component="server")
        return OWN_TOOLS.failed("decoding", "prompt_cut_by_context", answer.evidence, fix, answer)
    result = refused(exam, OWN_TOOLS, answer)
    if not result.has_failed:
        return result

    def fails(request: Json) -> bool:
        return exam.send(request, evidence=False).error_kind == answer.error_kind

    result = result.adding(minimise(answer.request, fails, (), by_form=True).sentence)
    # The server takes doctor's own tools, so the fault is not the client's alone.
    return replace(result, component=None) if result.component == "client" else result


def _lost(exam: Examination, answer: Answer) -> Check | None:
    if answer.trace.logged_prompt is not None:
        defects = prompt_stage.check(answer.trace, thoroughly=True).defects
        for defect in (one for one in defects if one.weight == "fault"):
            if defect.kind in ("schema_lost", "hint_lost") and exam.profile.rebuilds_schemas:
                return OWN_TOOLS.noted(
                    f"{defect.evidence[0]} {exam.profile.title} keeps only some schema keywords, so"
                    " repeat such limits in the description."
                )
            return OWN_TOOLS.failed_by(defect, answer)
    tools = deepcopy(answer.request["tools"])
    last = tools[-1]["function"]
    last["description"] = FILLER.strip() + " " + str(last.get("description") or "")
    before = answer.trace.prompt_tokens
    after = exam.count(answer.request | {"tools": tools}).trace.prompt_tokens
    if not before or not after or after - before >= _FEWEST_ADDED_TOKENS:
        return None
    said = f"We added a sentence to the description of {code(last['name'])}, and `prompt_tokens` stayed at {after:,}."
    if answer.trace.context_is_full or exam.profile.long_prompts == "cut":
        fix = Fix(
            "raise_context", "Raise the server's context, or offer fewer tools in one request."
        )
        return OWN_TOOLS.failed("decoding", "prompt_cut_by_context", said, fix, answer, seen=False)
    return OWN_TOOLS.failed_by(Defect("tools_partly_rendered", (said,), seen=False), answer)
