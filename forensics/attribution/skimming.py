"""The commonest output needs no reading: it is the delivered call, exactly as its format writes it."""

from forensics.attribution.facts import Facts
from forensics.attribution.output import Output
from forensics.domain.values import encoded
from forensics.formats.attempt import Attempt
from forensics.formats.reading import Reading


def skimmed(facts: Facts) -> Output | None:
    """It has no spans, so it can show that an exchange is healthy and cannot explain a failure."""
    raw, response = facts.exchange.raw_output, facts.response
    if not raw or not response or len(response.calls) != 1 or not facts.own_formats:
        return None
    call, format = response.calls[0], facts.own_formats[0]
    is_plain = isinstance(call.arguments, dict) and facts.tools and call.name in facts.tools
    if not is_plain or facts.capture.cut or not raw.startswith(format.syntax.markers):
        return None
    # A value that holds markup may have swallowed the arguments after it.
    if b"<" in encoded(call.arguments) or raw != format.syntax.write([call]):
        return None
    attempt = Attempt(call.name, call.arguments, 0, len(raw))
    return Output(Reading(raw, format, (attempt,)), "raw_output", whole=True)
