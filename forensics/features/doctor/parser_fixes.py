"""The fix for a parser's fault, given whether the server delivers any call at all."""

from forensics.domain.changed_copy import replace
from forensics.domain.fix import Fix
from forensics.domain.quotes import code
from forensics.features.doctor.check import Check
from forensics.features.doctor.examination import Answer, Examination
from forensics.servers.fixes import set_parser, upgrade


def parser_bug(exam: Examination, *, is_streamed: bool = False) -> Fix:
    next_step, where = upgrade(exam.deployment), exam.component
    if is_streamed:
        text = f'Send `"stream": false` on requests with tools. {next_step}'
        return Fix("stop_streaming", text, "workaround", where)
    text = f"No setting is known to fix this. {next_step}"
    return Fix("upgrade", text, "none_known", where)


def with_parser_fix(exam: Examination, check: Check, *, delivers: bool) -> Check:
    """A parser with a bug delivers some calls. One for another format delivers none."""
    if not check.has_failed or check.cause != "parser" or check.record is None:
        return check
    answer = Answer(check.record)
    lost = answer.verdict.evidence[0] if answer.verdict.evidence else check.evidence
    if delivers and check.fix_action == "set_parser":
        is_streamed = answer.trace.is_streamed
        name = "broken_by_streaming" if is_streamed else "extracted_wrongly"
        check = check.with_fix(parser_bug(exam, is_streamed=is_streamed))
        return replace(check, mechanism=name, evidence=f"{lost} Other calls arrive.")
    if not delivers and check.mechanism not in ("no_parser", "swallowed_by_reasoning"):
        check = check.with_fix(_other_parser(exam, answer))
        return replace(
            check, mechanism="wrong_parser", evidence=f"{lost} No call arrived in any answer."
        )
    return replace(check, component=exam.component)


def _other_parser(exam: Examination, answer: Answer) -> Fix:
    deployment, trace = exam.deployment, answer.trace
    format = trace.format if trace.attempts else trace.taught or trace.format
    if exam.engine and not exam.is_engine:
        deployment = replace(deployment, engine=exam.engine, engine_version=None)
    if exam.info.engine != "ollama" or not deployment.chat_template or not format:
        return set_parser(deployment, format)
    # With a template, Ollama needs no parser: it looks for what the template prints before a call.
    marker = code(next(iter(format.syntax.markers), "{"))
    text = f"Make the template print {marker} before each of `.ToolCalls`, as the model does."
    if deployment.tool_parser:
        text = f"Remove {code(f'PARSER {deployment.tool_parser}')} from the Modelfile."
    return Fix("set_parser", f"{text} Then run `ollama create` again.", component="server")
