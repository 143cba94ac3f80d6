"""Does each part of a request reach the model? By the prompt itself, and by token counts."""

from forensics.attribution.results import Defect
from forensics.attribution.stages import prompt as prompt_stage
from forensics.domain.changed_copy import replace
from forensics.domain.fix import Fix
from forensics.domain.quotes import listed
from forensics.engines.server_render import rendered_prompt
from forensics.features.doctor import prompt_growth as growth
from forensics.features.doctor.check import Check
from forensics.features.doctor.examination import Answer, Examination
from forensics.features.doctor.gateway import at_the_gateway
from forensics.features.doctor.prompt_growth import Growth, Layout, Part, measure, padded
from forensics.features.doctor.recall_checks import recalled_results, sees_tools
from forensics.features.doctor.refusals import refused

TOOLS = Check("tools_in_prompt", "prompt", "Tools reach the prompt")
MESSAGES = Check("messages_in_prompt", "prompt", "Messages reach the prompt")
CALLS = Check("calls_in_prompt", "prompt", "Earlier calls reach the prompt")
RESULTS = Check("results_in_prompt", "prompt", "Tool results reach the prompt")
UNCHANGED = Check("prompt_unchanged", "prompt", "Text is unchanged and in order")
COUNTED = (TOOLS, MESSAGES, CALLS, RESULTS)
CHECKS = (*COUNTED, UNCHANGED)

_CHECK_OF = {
    "tools_not_rendered": TOOLS,
    "tools_partly_rendered": TOOLS,
    "schema_lost": TOOLS,
    "description_lost": TOOLS,
    "hint_lost": TOOLS,
    "message_dropped": MESSAGES,
    "calls_dropped": CALLS,
    "call_changed": CALLS,
    "arguments_encoded_twice": CALLS,
    "arguments_as_repr": CALLS,
    "results_dropped": RESULTS,
}
_FEWEST_FILLER_TOKENS = 8
_ALWAYS_KEPT = ("name", "description", "enum")


def check_prompt(exam: Examination) -> list[Check]:
    # These two give the prompt in answer to the chat request itself, so counts could add nothing.
    shows_prompt = exam.info.engine in ("vllm", "ollama")
    long_parts = [growth.FIRST_TOOL, growth.RESULT] if shows_prompt else []
    first = exam.ask(padded(growth.conversation, long_parts) | {"max_tokens": 1})
    if first.error_kind:
        return _without_a_prompt(exam, first)
    if shows_prompt and not first.trace.prompt_was_logged:
        long_parts, first = [], exam.ask(padded(growth.conversation) | {"max_tokens": 1})
    found = _Findings(exam, None if long_parts else _tokens_of_filler(exam, first))
    found.add(first, growth.conversation, (*growth.OF_TOOLS, *growth.OF_MESSAGES))
    for layout, parts, check in (
        (growth.with_listed_result, [growth.LISTED_RESULT], RESULTS),
        (growth.with_parallel_calls, [growth.SECOND_ARGUMENTS, growth.SECOND_RESULT], CALLS),
    ):
        if not found.result(RESULTS).has_failed:
            answer = exam.ask(padded(layout, long_parts[:1]) | {"max_tokens": 1})
            if answer.error_kind:
                found.refusals[check.check] = _refused_variant(exam, check, answer)
            else:
                found.add(answer, layout, parts)
    results = {check.check: found.result(check) for check in CHECKS}
    return list((results if found.has_prompt else _with_recall(exam, results)).values())


def _with_recall(exam: Examination, results: dict[str, Check]) -> dict[str, Check]:
    """Some gateways estimate `prompt_tokens` from the text of the messages alone."""
    tools = results[TOOLS.check]
    if tools.mechanism == "tools_not_rendered" or tools.status == "unknown":
        if sees_tools(exam):
            said = "The server's token counts leave out parts of the request."
            results = {
                name: one if not one.has_failed else _fresh(name).unknown(said)
                for name, one in results.items()
            }
            said = "The model called a tool that only `tools` names. Their descriptions were not checked."
            results[TOOLS.check] = TOOLS.passed(said, seen=False)
        elif tools.has_failed:
            return results
    if results[RESULTS.check].status == "unknown":
        results[RESULTS.check] = recalled_results(exam, results[RESULTS.check])
    return results


def _fresh(name: str) -> Check:
    return next(one for one in CHECKS if one.check == name)


def _without_a_prompt(exam: Examination, refusal: Answer) -> list[Check]:
    """Is it the tools that the server refuses, or the history?"""
    alone = exam.count(refusal.request | {"messages": refusal.request["messages"][:2]})
    if alone.error_kind == "no_parser":
        return [check.unknown("The server refuses requests with tools.") for check in CHECKS]
    failed = refused(exam, TOOLS, alone) if alone.error_kind else refused(exam, RESULTS, refusal)
    if not failed.has_failed:
        return [check.unknown(failed.evidence) for check in CHECKS]
    return [failed if one.check == failed.check else one.blocked_by(failed) for one in CHECKS]


def _refused_variant(exam: Examination, check: Check, answer: Answer) -> Check:
    result = refused(exam, check, answer)
    if result.has_failed and check is CALLS:
        # Some models are trained for one call a turn, and their templates say so.
        return check.noted(f"A message with text and two calls is refused. {result.evidence}")
    return result.adding("The request has a tool result that is a list of text parts.")


def _tokens_of_filler(exam: Examination, first: Answer) -> int | None:
    before = first.trace.prompt_tokens
    after = exam.count(padded(growth.conversation, [growth.QUESTION])).trace.prompt_tokens
    return after - before if before and after and after - before >= _FEWEST_FILLER_TOKENS else None


class _Findings:
    def __init__(self, exam: Examination, unit: int | None) -> None:
        self.exam, self.unit = exam, unit
        self.defects: list[tuple[Defect, Answer]] = []
        self.growths: list[Growth] = []
        self.refusals: dict[str, Check] = {}
        self.has_prompt = False

    def add(self, base: Answer, layout: Layout, parts: tuple[Part, ...] | list[Part]) -> None:
        if base.trace.logged_prompt is not None:
            self.has_prompt = True
            defects = prompt_stage.check(base.trace, thoroughly=True).defects
            self.defects += [(one, base) for one in defects if one.weight == "fault"]
        if self.unit and (tokens := base.trace.prompt_tokens):
            self.growths += measure(self.exam, layout, parts, tokens, self.unit)

    def result(self, check: Check) -> Check:
        for defect, answer in self.defects:
            if _CHECK_OF.get(defect.kind, UNCHANGED) is check and not self._is_known(defect):
                return self._placed(check.failed_by(defect, answer), defect, answer)
        own = [one for one in self.growths if _CHECK_OF[one.part.kind] is check]
        if lost := [one for one in own if one.is_lost]:
            return self._by_count(check, lost)
        if check.check in self.refusals:
            return self.refusals[check.check]
        is_counted = own and all(one.counted is not None for one in own)
        if self.has_prompt:
            return check.passed("The server's own prompt shows it.")
        if is_counted:
            return check.passed("When these parts grow, `prompt_tokens` grows by as much.")
        if check is UNCHANGED:
            return check.unknown("The server does not show its prompt, and counts cannot see this.")
        return check.unknown("The server shows neither its prompt nor usable token counts.")

    def _is_known(self, defect: Defect) -> bool:
        """Such an engine keeps an argument's type, description and `enum`, and may drop the rest."""
        is_kept = any(len(one.path) < 2 and one.keyword in _ALWAYS_KEPT for one in defect.places)
        return bool(defect.places) and not is_kept and self.exam.profile.rebuilds_schemas

    def _by_count(self, check: Check, lost: list[Growth]) -> Check:
        first, parts = lost[0], [one.part for one in lost]
        evidence = (
            f"We added {first.added} tokens to {first.part.title}, and `prompt_tokens` grew by"
            f" {max(0, first.counted or 0)}."
        )
        kind: str = first.part.kind
        if set(parts) == set(growth.OF_TOOLS):
            kind, evidence = "tools_not_rendered", f"{evidence} No part of any tool is counted."
        elif set(parts) == {growth.LAST_TOOL, growth.NESTED}:
            kind, evidence = "tools_partly_rendered", f"{evidence} The first tool is counted."
        elif parts[1:]:
            evidence += f" Also affected: {listed([part.title for part in parts[1:]])}."
        defect = Defect(kind, (evidence,), seen=self.exam.is_engine)
        result = check.failed_by(defect, first.answer)
        if (first.counted or 0) > (self.unit or 0) // 2:
            text = f"Remove the limit on the length of {first.part.title}, in the chat template or in a gateway."
            result = result.with_fix(Fix("set_template", text, component=result.component))
        return self._placed(result, defect, first.answer)

    def _placed(self, result: Check, defect: Defect, answer: Answer) -> Check:
        """A gateway may pass on the server's other endpoints, and change only chat requests."""
        prompt = rendered_prompt(self.exam.server, self.exam.info, answer.request)
        if prompt is None:
            return result
        own = Answer(answer.record | {"prompt": prompt})
        defects = prompt_stage.check(own.trace, thoroughly=True).defects
        if any(one.weight == "fault" and not self._is_known(one) for one in defects):
            return result
        if self.exam.info.engine == "ollama" or defect.kind == "doubled_bos":
            return result
        return replace(at_the_gateway(result), confidence="inferred").adding(
            "The server's own rendering of this request is complete, so something before the server changes it."
        )
