"""The commonest output needs no reading: it is the delivered call, exactly as its format writes it."""

from forensics.domain.json_values import encoded
from forensics.formats.attempt import Attempt
from forensics.formats.output_reader import Reading
from forensics.trace.raw_output import Output
from forensics.trace.trace import Trace


def plain_output(trace: Trace) -> Output | None:
    """It has no spans, so it can show that an exchange is healthy and cannot explain a failure."""
    raw, response = trace.exchange.raw_output, trace.response
    if not raw or not response or len(response.calls) != 1 or not trace.own_formats:
        return None
    call, format = response.calls[0], trace.own_formats[0]
    is_plain = isinstance(call.arguments, dict) and trace.tools and call.name in trace.tools
    if not is_plain or trace.capture.cut or not raw.startswith(format.syntax.markers):
        return None
    if trace.violations(call):
        return None
    # A value that holds markup may have swallowed the arguments after it.
    if b"<" in encoded(call.arguments) or raw != format.syntax.write([call]):
        return None
    attempt = Attempt(call.name, call.arguments, 0, len(raw))
    return Output(Reading(raw, format, (attempt,)), "raw_output", whole=True)
