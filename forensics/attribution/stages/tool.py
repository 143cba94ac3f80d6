"""The tool: each call ran. An error is the tool's own unless it is about a value that looks wrong."""

import re
from itertools import chain

from forensics.attribution.results import StageResult, Symptom
from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Call, ToolResult
from forensics.domain.json_values import leaves
from forensics.domain.quotes import quote
from forensics.domain.verdict import Evidence
from forensics.servers.tool_errors import (
    ABOUT_A_VALUE,
    CRASHED,
    DENIED,
    OUT_OF_TIME,
    OUTAGE_CODE,
    OUTAGE_WORDS,
    REPORTS_AN_ERROR,
    own_words,
)
from forensics.trace.argument_spans import argument, attempt_behind, pointing
from forensics.trace.failed_programs import line_of_a_wrapper, runs_a_program
from forensics.trace.odd_values import is_composed
from forensics.trace.rejected_values import quotes_a_passage, repeats, suspect_value, texts_of
from forensics.trace.trace import Trace
from forensics.trace.value_sources import undeclared_argument

_FIRST_SENTENCE = 150
_OUT_OF_TIME = re.compile(r"(?i)(?:\w*error\b.{0,40}|command |execution )(?:timed out|time limit)")
_STOPPED = re.compile(
    r"(?i)(?:\w*error: )?(?:the )?(?:command|execution|code)\b.{0,20}(?:blocked|denied|not allowed)"
    r"|[a-z]+_\w+ failed\b(?s:.*)\b(?:blocked|rejected)\b"
)
_NO_HIT = re.compile(r"(?i)(?:\w*error: )?no \w+s (?:were )?found\b")
_OF_A_PROGRAM = re.compile(r'File "<(?:string|stdin)>"|(?i:exit(?:ed with)? code)')


def check(trace: Trace) -> StageResult:
    results = trace.exchange.tool_results
    if not trace.calls or not results:
        return StageResult(
            needs="The tool's result is not in the log." if trace.calls else "No tool ran."
        )
    failed = [
        (_call_of(trace, one, position), one) for position, one in enumerate(results) if not one.ok
    ]
    found = (_symptom(trace, call, result) for call, result in failed)
    return StageResult(symptoms=tuple(filter(None, found)))


def _call_of(trace: Trace, result: ToolResult, position: int) -> Call:
    by_id = (call for call in trace.calls if call.id and call.id == result.call_id)
    by_argument = (call for call in trace.calls if undeclared_argument(trace, call, result.error))
    by_passage = (call for call in trace.calls if quotes_a_passage(result.error, call))
    return next(
        chain(by_id, by_argument, by_passage), trace.calls[min(position, len(trace.calls) - 1)]
    )


def _symptom(trace: Trace, call: Call, result: ToolResult) -> Symptom | None:
    error = result.error
    checked = "fits its schema" if trace.tools else "is well formed"
    said = Evidence(
        f"The call to {trace.named(call.name)} {checked}, and the tool answered"
        f" {quote(error, 160)}."
    )
    repeated = (path for path, value in leaves(call.arguments) if repeats(error, value))
    failure = Symptom(
        "refused",
        "tool",
        "execution_error",
        (said,),
        call,
        path=next(repeated, ()),
        result=result,
        seen=not result.guessed,
        is_clear=trace.arguments_are_confirmed,
    )
    # An agent flags whatever a tool raises, and every program that fails.
    is_a_hint = result.guessed or trace.is_from_a_trajectory
    if is_a_hint and _found_no_hit(call, error):
        return None
    suspect = None if trace.arguments_are_confirmed else suspect_value(trace, call, error)
    if runs_a_program(call) and not suspect:
        if line := line_of_a_wrapper(call, error):
            sentence = f"The shell refuses a line that is not in the call: {quote(line)}."
            return replace(failure, kind="crashed", evidence=(said, Evidence(sentence)))
        if _OUT_OF_TIME.match(error) or OUT_OF_TIME.search(error):
            return replace(failure, kind="exited")
        # What a program prints is its result, whatever the words.
        has_run = is_a_hint and not _was_not_run(error, result.guessed)
        return None if has_run else replace(failure, kind="exited")
    if result.guessed and _is_an_output(call, error):
        return None
    if _says(OUTAGE_CODE, error, call) and not (suspect and suspect.is_certain):
        return replace(failure, kind="outage", is_clear=True)
    # An outage may repeat a value too, as in the address that it could not reach.
    is_at_fault = suspect and suspect.is_named and ABOUT_A_VALUE.search(error[:_FIRST_SENTENCE])
    if _says(OUTAGE_WORDS, error, call) and not (is_at_fault or (suspect and suspect.is_certain)):
        return replace(failure, kind="outage")
    if suspect is None:
        # "Nothing was found" may be just an answer.
        is_an_error = not result.guessed or REPORTS_AN_ERROR.match(error) or CRASHED.search(error)
        return failure if is_an_error else None
    subject = argument(trace, call.name, suspect.path) if suspect.path else "The call"
    why = pointing(trace, f"{subject} {suspect.reason}.", attempt_behind(trace, call), suspect.path)
    return replace(
        failure,
        kind="rejected",
        stage="output",
        outcome="wrong_arguments",
        evidence=(said, why),
        path=suspect.path,
        is_clear=False,
    )


def _was_not_run(error: str, is_guessed: bool) -> bool:
    if is_guessed:  # the tool speaks for itself, and no program prints
        return bool(_STOPPED.match(error))
    is_an_outage = len(error) < _FIRST_SENTENCE and OUTAGE_WORDS.search(error)
    return bool(is_an_outage or DENIED.search(error[:_FIRST_SENTENCE]))


def _found_no_hit(call: Call, error: str) -> bool:
    return bool(_NO_HIT.match(error)) and any(
        is_composed(path) for path, _ in leaves(call.arguments)
    )


def _is_an_output(call: Call, text: str) -> bool:
    """A file or a log with a traceback in it, or what a program printed that another call started."""
    if runs_a_program(call):
        return False
    is_printed = _OF_A_PROGRAM.search(text) and not text.lstrip().startswith("Error")
    is_long = text.count("\n") > 1 and not REPORTS_AN_ERROR.match(text)
    return bool(is_long or (is_printed and not text.lstrip().startswith("File")))


def _says(pattern: re.Pattern[str], error: str, call: Call) -> bool:
    """ "Order 503 not found" and "unexpected keyword 'timeout'" only repeat the call."""
    in_call = {
        str(word).lower() for path, value in leaves(call.arguments) for word in (*path, value)
    }
    words = pattern.findall(own_words(error, texts_of(call)))
    return any(word.lower() not in in_call for word in words)
