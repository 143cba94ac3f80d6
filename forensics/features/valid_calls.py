"""Whether a client could use the calls that it got, or those that another parser would give."""

from collections.abc import Sequence

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Call, Response
from forensics.engines.process import same_calls
from forensics.trace.delivered_calls import match_delivery
from forensics.trace.trace import Trace


def is_usable(trace: Trace, call: Call) -> bool:
    """It names an offered tool, and its arguments are an object that fits the schema."""
    is_object = call.readable and isinstance(call.arguments, dict)
    return is_object and trace.is_offered(call.name) and not trace.violations(call)


def was_valid(trace: Trace) -> bool:
    return trace.error is None and _is_valid(trace)


def would_be_valid(trace: Trace, calls: Sequence[Call]) -> bool:
    """Whether a client that got `calls` got all that was attempted, and all of it fits its schema."""
    if trace.error is None and trace.delivered is not None and same_calls(calls, trace.delivered):
        return _is_valid(trace)
    return _is_valid(_with_delivered(trace, calls))


def would_be_intact(trace: Trace, calls: Sequence[Call]) -> bool:
    """Whether `calls` are what the model wrote. One to a tool that was not offered may be dropped."""
    delivery = match_delivery(_with_delivered(trace, calls))
    owed = [attempt for attempt in delivery.undelivered if trace.is_offered(attempt.name)]
    return not owed and not delivery.unexplained


def _with_delivered(trace: Trace, calls: Sequence[Call]) -> Trace:
    response = replace(trace.response or Response(), calls=tuple(calls))
    lacks = tuple(one for one in trace.capture.lacks if one != "names")
    capture = replace(trace.capture, lacks=lacks)
    other = Trace(replace(trace.exchange, response=response, error=None, capture=capture))
    return other.with_output(trace.output and replace(trace.output, whole=True))


def _is_valid(trace: Trace) -> bool:
    delivery = match_delivery(trace)
    if delivery.undelivered or delivery.unexplained:
        return False
    return all(is_usable(trace, call) for call in trace.calls)
