"""The log cannot separate the suspects. Each verdict names them, and what would settle it."""

from forensics.attribution.mechanisms.mechanism import Failure, mechanism
from forensics.domain.changed_copy import replace
from forensics.domain.fix import Fix
from forensics.domain.quotes import listed, quote
from forensics.servers.error_signatures import UNAVAILABLE
from forensics.servers.fixes import DOCTOR, log_raw_output
from forensics.trace.sampling import as_request_fields, extreme_settings


def _to_settle(failure: Failure, step: str, why: str = "") -> Fix:
    suspects = f"Suspects: {listed(failure.suspects, 'or')}." if failure.suspects else ""
    text = f"To settle it, {step}."
    if failure.trace.has_request:
        text = f"To find the cause, run {DOCTOR}, which sends such requests again. Or {step}."
    elif failure.kind == "no_output":
        text += f" To check the server itself, run {DOCTOR}."
    return Fix(
        "get_evidence",
        text,
        "none_known",
        because=(f"{why} {suspects}".strip(),),
    )


@mechanism("undetermined", "error")
def server_unavailable(failure: Failure) -> Fix | None:
    """The server was busy, down or out of memory. That says nothing about tool calling."""
    if failure.trace.error_signature is not UNAVAILABLE:
        return None
    text = "Retry such requests, and look at the server's load, memory and rate limits."
    return Fix("change_server", text, "none_known", "server")


@mechanism("undetermined", "no_raw_output", "unknown_end")
def raw_output_not_logged(failure: Failure) -> Fix | None:
    """The client got a broken call, and only the raw output can say who broke it."""
    if "parser" not in failure.suspects:
        return None
    return _to_settle(failure, log_raw_output(failure.trace.deployment))


@mechanism("undetermined", "unknown_format")
def format_unknown(failure: Failure) -> Fix:
    """The output has a call that was not delivered, and the model's own format is not known."""
    return _to_settle(
        failure,
        "load the log with `--model-dir`, or name the `model` and `tool_parser` in `--deployment`",
    )


@mechanism("undetermined", "unknown_end")
def end_of_output_unknown(failure: Failure) -> Fix:
    """The text breaks off inside a call, and the log does not say why generation ended."""
    return _to_settle(failure, "log `usage`, `max_tokens` and the sampler's own finish reason")


@mechanism("undetermined", "extreme_sampling")
def sampling_or_model(failure: Failure) -> Fix:
    """The call is wrong under extreme sampling, but nothing shows that the sampling caused it."""
    return _to_settle(
        failure,
        f"send the same request again with {as_request_fields(extreme_settings(failure.trace))}",
    )


@mechanism("undetermined", "no_output")
def parser_raised(failure: Failure) -> Fix | None:
    """The tool parser failed on an output that was not logged. Either may be at fault."""
    if not (raised := failure.trace.capture.parser_error):
        return None
    why = (
        "The model may have written a broken call, or text that only looks like one. Or the token"
        " limit cut a call, or the parser failed on a valid one."
    )
    fix = _to_settle(failure, log_raw_output(failure.trace.deployment), why)
    # The rest of a message is about one output, and would keep equal failures apart.
    kind = raised if raised.startswith("KeyError") else raised.partition(": ")[0]
    return replace(fix, text=f"The parser reported {quote(kind, 80)}. {fix.text}")


@mechanism("undetermined", "no_output")
def never_answered(failure: Failure) -> Fix:
    """The server logged the request and no output."""
    why = (
        "A server may log nothing when a response has neither content nor calls, for example when"
        " thinking uses all the tokens or contains the call. A crash looks the same."
    )
    return _to_settle(
        failure,
        "load the client's or gateway's log of the same traffic together with this one",
        why,
    )


@mechanism("undetermined")
def unexplained(failure: Failure) -> Fix:
    """The exchange failed, and the evidence fits more than one stage."""
    if failure.symptom.kind == "error" and "error_message" in failure.trace.capture.lacks:
        return _to_settle(
            failure,
            "load the client's or gateway's log together with this one, for the error's message",
            "The server logged the status and no reason.",
        )
    if failure.symptom.kind == "error":
        return _to_settle(
            failure,
            "read the server's own log at this time for a traceback",
            "The message does not say which stage failed.",
        )
    if failure.kind == "no_request":
        return _to_settle(failure, "log the request")
    return _to_settle(
        failure, "send the request again with one change at a time: `forensics regenerate`"
    )
