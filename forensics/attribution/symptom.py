"""What the client saw go wrong, taken from the results of the stage checks."""

from forensics.attribution.results import Results, Symptom
from forensics.attribution.silent_failures import silent_failure
from forensics.attribution.stages.output import faults_in
from forensics.domain.changed_copy import replace
from forensics.domain.quotes import quote
from forensics.domain.verdict import Evidence
from forensics.domain.vocabulary import Outcome
from forensics.servers.error_signatures import AFTER_GENERATION
from forensics.trace.constraint import is_constrained
from forensics.trace.delivered_calls import match_delivery
from forensics.trace.trace import Trace

_REFUSES_TOOLS = (
    "The log gives no reason. vLLM was started without a tool parser, and then gives this status to"
    " every request that offers tools."
)


def symptoms_of(trace: Trace, results: Results) -> list[Symptom]:
    """The first is the one to explain. The others would remain after its fix."""
    if trace.error and not trace.attempts:
        return [_server_error(trace)]
    if trace.response is None and not trace.has_raw and not trace.attempts:
        return _without_output(trace)
    on_the_way, written = list(results["delivery"].symptoms), list(results["output"].symptoms)
    if on_the_way and on_the_way[0].kind == "contract" and written:
        on_the_way, written = written, on_the_way  # a wrong call matters more than its wrapping
    elif on_the_way and is_constrained(trace):
        # The grammar comes from the parser, so the right parser also enforces the syntax.
        written = [one for one in written if one.kind != "malformed" or one.is_cut]
    found = (
        [*on_the_way, *written]
        or silent_failure(trace, results)
        or list(results["tool"].symptoms[:1])
    )
    return [replace(found[0], outcome=_outcome(trace, found[0])), *found[1:]] if found else []


def _server_error(trace: Trace) -> Symptom:
    error, signature = trace.error, trace.error_signature
    assert error
    sentence = f"The server answered {error.status or 'an error'}: {quote(error.message, 200)}."
    evidence: tuple[Evidence, ...] = (Evidence(sentence, "error", 0, len(error.message)),)
    if error.fits_no_parser:
        evidence += (Evidence(_REFUSES_TOOLS),)
    # A server that cannot parse a call may mean one in the history.
    if signature and all(call.readable for call in trace.earlier_calls):
        if signature.kind in AFTER_GENERATION:
            return Symptom("vanished", "output", "parse_failure", evidence, is_clear=False)
    return Symptom("error", None, "request_error", evidence)


def _without_output(trace: Trace) -> list[Symptom]:
    if trace.capture.overflow:
        evidence = (Evidence("The request did not fit, and the log does not have its output."),)
        return [Symptom("unanswered", "generation", "request_error", evidence, seen=False)]
    if trace.capture.parser_error:
        evidence = (Evidence("The tool parser failed, and the log does not have its input."),)
        return [Symptom("unanswered", "output", "parse_failure", evidence, seen=False)]
    if trace.capture.unanswered:
        evidence = (Evidence("The server logged this request and no output for it."),)
        outcome: Outcome = "missed_call" if trace.hit_limit else "request_error"
        return [Symptom("unanswered", None, outcome, evidence, seen=False)]
    if trace.exchange.raw_output is None and trace.rendering and trace.rendering.error:
        evidence = (Evidence("The log has no output for this request."),)
        return [Symptom("error", None, "request_error", evidence, seen=False)]
    return []


def _outcome(trace: Trace, first: Symptom) -> Outcome:
    """What the client saw, which is not always what the model did."""
    missed, unexplained = match_delivery(trace).undelivered, match_delivery(trace).unexplained
    if not (missed or unexplained) or first.kind in ("disobeyed", "contract") or trace.capture.cut:
        return first.outcome
    if first.kind == "added" and not trace.attempts:
        return "unexpected_call"
    if (
        trace.delivered is None
        or len(unexplained) < len(missed)
        or any(one.has("cut") for one in missed)
    ):
        return "parse_failure"
    seen = next(faults_in(trace, trace.delivered), None)
    if seen and seen.kind in ("unparsable", "unknown_tool", "schema"):
        return seen.outcome
    if len(trace.delivered) > len(trace.attempts):
        return "unexpected_call"
    return first.outcome if first.kind != "malformed" else "wrong_arguments"
