"""Delivery: the client got the calls that the model wrote, in a response that keeps the API's contract."""

from collections.abc import Iterator

from forensics.attribution.results import Defect, StageResult, Symptom, possibility, sign
from forensics.attribution.stages.parser_damage import damage_in_call
from forensics.domain.changed_copy import replace
from forensics.domain.exchange import NO_PARSER, Call, Irregular
from forensics.domain.json_values import decoded_or
from forensics.domain.quotes import code, count, quote
from forensics.domain.verdict import Evidence
from forensics.formats.attempt import Attempt
from forensics.formats.broken_calls import UNREADABLE
from forensics.formats.catalogue import Format
from forensics.schemas.expected import Difference
from forensics.trace.argument_spans import argument, pointing, shown
from forensics.trace.constraint import is_constrained
from forensics.trace.delivered_calls import first_difference, match_delivery, shown_only
from forensics.trace.trace import Trace

_HOLDERS = {
    "raw_output": "The raw text",
    "error": "The error message",
    "failed_generation": "The error message",
}
_BAD_FIELDS = {
    "function_call": "The request has `tools`, and the call is in the older field `function_call`.",
    "id": "A delivered call has no id, so the client cannot answer it.",
    "index": "Two delivered calls have the same `index`, so a client may merge them.",
    "type": "A delivered call's `type` is not `function`.",
    "arguments": "A call's `arguments` is an object, where the API promises a string of JSON.",
}
_BAD_STREAM = (
    Irregular.NO_INDEX,
    Irregular.SHARED_INDEX,
    Irregular.NAME_TWICE,
    Irregular.NO_FINISH_REASON,
    Irregular.NO_ID,
)


def check(trace: Trace) -> StageResult:
    defects = tuple(_configuration(trace))
    if "response" in trace.capture.cut:
        return StageResult(defects, needs="The logger shortened the response.")
    found = _mismatch(trace, is_misconfigured=bool(defects)) or _contract(trace)
    needs = None
    if trace.delivered is None:
        needs = (
            "The response is not in the log." if not trace.error else "The server sent an error."
        )
    elif not trace.has_raw and not trace.attempts:
        needs = "The raw output is not in the log."
    return StageResult(defects, (found,) if found else (), needs)


def _configuration(trace: Trace) -> Iterator[Defect]:
    """The parser must read the format that the model writes, or that the prompt teaches."""
    may_have_tools = trace.tools or "tools" in trace.capture.lacks or not trace.request.messages
    if not may_have_tools or (trace.request.forced and trace.delivered):
        return
    if trace.has_raw and trace.delivered and not match_delivery(trace).undelivered:
        return
    flag, seen = trace.deployment.tool_parser, _is_sure(trace)
    damage = ("lost", "garbled", "altered")
    if (
        flag == NO_PARSER
        and trace.tools
        and not trace.profile.chooses_parser
        and not trace.delivered
    ):
        yield Defect(
            "no_parser", ("The deployment has no tool parser.",), seen=seen, causes=("lost",)
        )
    elif _was_swallowed(trace):
        assert trace.format
        yield Defect(
            "unknown_parser",
            (
                "The prompt teaches this format, and the client got neither the call nor its text."
                " A parser for this format would have delivered one of them.",
            ),
            subject=trace.format.name,
            causes=("lost",),
        )
    elif format := _format_to_read(trace):
        evidence = (
            f"The model writes {format.title}; the {code(flag)} parser reads"
            f" {trace.parser_formats[0].title}."
        )
        yield Defect(
            "wrong_parser",
            (evidence,),
            "fault" if trace.attempts or not trace.delivered else "usual",
            seen,
            format.name,
            causes=damage,
            suggests=("vanished", "unanswered", "unparsable", "garbled_name"),
        )


def _was_swallowed(trace: Trace) -> bool:
    """A finished call in the taught format went into an unnamed parser, and nothing came out."""
    response, attempts = trace.response, trace.attempts
    if not (trace.has_raw and trace.prompt_was_logged and response and attempts):
        return False
    if trace.deployment.tool_parser is not None or trace.profile.chooses_parser:
        return False
    if response.calls or response.content.strip() or response.reasoning.strip():
        return False
    if trace.request.tool_choice == "none" or trace.format != trace.taught:
        return False
    first = attempts[0]
    if first.has("cut", "unclosed") or not trace.is_offered(first.name):
        return False
    # The right parser may drop a malformed call, but under its grammar there would be none.
    return not first.defects or is_constrained(trace)


def _format_to_read(trace: Trace) -> Format | None:
    """The model's format, if the configured parser does not read it."""
    if not trace.parser_formats:
        return None
    if trace.attempts and not trace.attempts[0].has("unmarked", "stripped", "no_opener"):
        format = trace.format
        if not format or trace.is_foreign:
            return None
        # Two formats may differ in line breaks alone, and a strict parser reads only one of them.
        is_strict = (
            format in trace.own_formats
            and format not in trace.parser_formats
            and format.parsers(trace.deployment.server)
            and trace.response is not None
            and not trace.delivered
            and not trace.response.reasoning
        )
        return format if is_strict or not trace.parser_reads(format) else None
    if any(map(trace.parser_reads, trace.own_formats)):
        return None
    formats = [*filter(None, [trace.taught]), *trace.own_formats]
    return None if any(map(trace.parser_reads, formats)) else next(iter(formats), None)


def _is_sure(trace: Trace) -> bool:
    """We saw the text, and know both the model's format and the parser that was to read it."""
    flag = trace.deployment.tool_parser
    knows_parser = (
        trace.parser_formats or flag == NO_PARSER or (not flag and trace.profile.chooses_parser)
    )
    return bool(knows_parser and (trace.own_formats or trace.taught))


def _mismatch(trace: Trace, is_misconfigured: bool) -> Symptom | None:
    undelivered, unexplained = match_delivery(trace).undelivered, match_delivery(trace).unexplained
    if trace.request.tool_choice == "none" and not trace.delivered:
        return None
    if trace.is_from_a_trajectory and trace.delivered and not trace.has_raw:
        if {one.name for one in undelivered} <= {call.name for call in trace.delivered}:
            return None  # the agent read its calls from the text, and logged both
    if (
        is_misconfigured
        and trace.attempts
        and not trace.delivered
        and not trace.attempts[0].has("cut", "unmarked", "stripped", "fenced", "no_opener")
    ):
        # This parser would lose the call even if it were perfect.
        return replace(_lost(trace, trace.attempts[0]), seen=trace.response is not None)
    if (
        not (undelivered or unexplained)
        or any(one.defects for one in undelivered)
        or (trace.writes_foreign_format and undelivered)
    ):
        return None
    owed = [one for one in undelivered if trace.is_offered(one.name) or one.name is None]
    surplus = len(unexplained) - len(undelivered)
    if not owed:
        is_added = surplus > 0 and not _is_unread(trace, unexplained[-1])
        found = _added(trace, unexplained[-1]) if is_added else None
    elif surplus < 0:
        found = None if _list_was_refused(trace) else _lost(trace, owed[0])
    else:
        namesakes = [
            one for one in unexplained if one.name == owed[0].name and not shown_only(trace, one)
        ]
        found = _changed(trace, owed[0], (namesakes or unexplained)[0])
    # The right parser may drop a call to a tool that was not offered, which only the tools show.
    is_excused = trace.tools is None and trace.format in trace.parser_formats
    is_compared = found is not None and found.kind in ("garbled", "altered") and trace.has_raw
    reading = trace.output.reading if trace.output else None
    may_be_a_draft = reading is not None and reading.calls_in_thinking and not reading.thinking_open
    is_clear = is_compared or (_is_sure(trace) and not is_excused and not may_be_a_draft)
    return found and replace(found, is_clear=is_clear)


def _is_unread(trace: Trace, call: Call) -> bool:
    """In a format without markers, we know a second call only by an offered name."""
    times = sum(one.name == call.name for one in trace.calls)
    is_written = trace.text.count(call.name) >= times and not shown_only(trace, call)
    return bool(trace.attempts) and not trace.is_offered(call.name) and is_written


def _list_was_refused(trace: Trace) -> bool:
    """The right parser may refuse a whole list of calls for one unknown name."""
    is_right = trace.format in trace.parser_formats or trace.deployment.tool_parser is None
    has_unknown = not all(trace.is_offered(one.name) for one in trace.attempts)
    return has_unknown and not trace.delivered and is_right and trace.format in trace.own_formats


def _added(trace: Trace, call: Call) -> Symptom:
    sentence = (
        f"The client got {count(len(trace.calls), 'call')}, one of them to"
        f" {trace.named(call.name)}; the raw text makes {len(trace.attempts) or 'none'}."
    )
    return Symptom("added", "delivery", "unexpected_call", (Evidence(sentence),), call)


def _lost(trace: Trace, attempt: Attempt) -> Symptom:
    assert trace.output
    field, format = trace.output.field, trace.output.reading.format
    holder = _HOLDERS.get(field, f"The response's `{field}`")
    got = f"the client got {len(trace.delivered or ()) or 'none'}"
    if trace.error:
        got = f"the client got an error: {quote(trace.error.message, 120)}"
    elif trace.response is None:
        got = "this server cannot deliver it"
    sentence = (
        f"{holder} has {count(len(trace.attempts), 'call')} in the {format.title}"
        f" format, and {got}."
    )
    if not trace.has_raw and trace.delivered:
        sentence = (
            f"{holder} has a complete call to {trace.named(attempt.name)}, which the client did"
            " not get."
        )
    return Symptom(
        "lost", "delivery", "parse_failure", (pointing(trace, sentence, attempt),), None, attempt
    )


def _changed(trace: Trace, attempt: Attempt, call: Call) -> Symptom | None:
    if call.name != attempt.name or not call.readable:
        got = f"a call to {trace.named(call.name) if call.name else 'no name'}"
        if call.name == attempt.name:
            got = f"the unparsable arguments {quote(call.arguments)}"
        sentence = (
            f"The raw text has a well-formed call to {trace.named(attempt.name)}, and the client"
            f" got {got}."
        )
        return Symptom(
            "garbled",
            "delivery",
            "wrong_tool",
            (pointing(trace, sentence, attempt),),
            call,
            attempt,
        )
    difference = first_difference(attempt, call) or Difference(
        (), call.arguments, attempt.arguments
    )
    path = difference.path
    if trace.violations(call) and any(one.path == path for one in trace.violations(attempt.call)):
        return None  # the value was invalid as written, and the parser made nothing worse
    sentence = (
        f"In the call to {trace.named(call.name)}, the model wrote"
        f" {argument(trace, call.name, path)} as"
        f" {shown(difference.due)}, and the client got {shown(difference.got)}."
    )
    evidence = (pointing(trace, sentence, attempt, path),)
    return Symptom(
        "altered", "delivery", "wrong_arguments", evidence, call, attempt, path, difference
    )


def _contract(trace: Trace) -> Symptom | None:
    """Only a response as the server sent it can break the contract, and only if its calls did not run."""
    if not trace.response or "exact_response" in trace.capture.lacks:
        return None
    results = trace.exchange.tool_results
    if results and (any(one.ok for one in results) or "id" not in trace.response.bad_fields):
        return None
    sentence = next(_breaches(trace), None)
    if sentence is None:
        return None
    return Symptom(
        "contract",
        "delivery",
        "parse_failure",
        (Evidence(sentence),),
        is_clear=bool(trace.deployment.engine),
    )


def _breaches(trace: Trace) -> Iterator[str]:
    response = trace.response
    assert response
    if not response.calls:
        if response.finish_reason == "tool_calls" and trace.has_raw and not trace.attempts:
            yield "`finish_reason` is `tool_calls`, and the model made no call."
        return
    ids = [call.id for call in response.calls if call.id]
    if len(set(ids)) < len(ids):
        yield "Two delivered calls have the same id, so the client cannot match their results."
    if irregular := trace.capture.irregular:
        yield from (f"The stream was irregular: {one}." for one in _BAD_STREAM if one in irregular)
    if not trace.has_raw and trace.output and trace.output.field == "content":
        if any(not one.defects for one in trace.attempts):
            yield "The call was delivered, and its markup was also sent to the user as `content`."
        elif not trace.attempts and trace.answer.startswith("{"):
            if any(
                call.arguments and call.arguments == decoded_or(trace.answer)
                for call in response.calls
            ):
                yield "The call's arguments were also sent to the user as `content`."
    # Only a stream may come without token counts. Any other response was rebuilt by a logger.
    is_as_sent = response.completion_tokens or (trace.deployment.engine and trace.is_streamed)
    if not is_as_sent or not trace.profile.keeps_call_contract:
        return
    if Irregular.NO_TYPE in trace.capture.irregular:
        yield f"The stream was irregular: {Irregular.NO_TYPE}."
    # With a forced call, `stop` is what the API itself reports.
    if response.finish_reason == "stop" and not trace.request.forced:
        yield (
            "The response has a call, and `finish_reason` is `stop`, so a client may never run it."
        )
    if response.completion_tokens and response.finish_reason:
        asks_for_functions = "tools" not in trace.request.body or "functions" in trace.request.body
        for field in response.bad_fields:
            if field != "function_call" or not asks_for_functions:
                yield _BAD_FIELDS[field]


def signs(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    """Without the raw text, the response alone can still show the parser's work."""
    if symptom.kind == "unanswered":
        yield possibility("no_output")
    if symptom.kind == "error" and not trace.error_signature and trace.tools:
        yield possibility("unknown_error")
    if symptom.kind == "missing" and _is_unaccounted_stream(trace):
        yield possibility("no_raw_output", "The stream is empty, and has no count of tokens.")
    if symptom.kind == "malformed" and not symptom.is_cut and _lacks_its_grammar(trace):
        assert trace.format
        yield sign(
            "unknown_parser",
            "The client got none of this text, and the grammar that was asked for did not apply."
            " Both come from the parser, so it is probably one for another format.",
            subject=trace.format.name,
        )
    attempt = symptom.attempt
    if (
        attempt
        and attempt.defects
        and not (trace.own_formats or trace.parser_formats or trace.taught)
    ):
        if attempt.has("unmarked") or attempt.defects[0].message == UNREADABLE:
            yield possibility(
                "unknown_format", "The log does not say how this model should write its calls."
            )
    if (
        trace.has_raw
        or symptom.stage not in ("output", "tool")
        or symptom.kind in ("outage", "exited", "crashed")
    ):
        return
    if symptom.kind == "vanished" and _format_to_read(trace) and trace.tools:
        return  # the wrong parser says more
    found = trace.error_signature
    if (
        symptom.kind == "vanished"
        and trace.response
        and trace.response.finish_reason == "tool_calls"
    ):
        yield sign("extracted_wrongly", "The parser saw the start of a call, and extracted none.")
    elif symptom.kind == "vanished" and not trace.error:
        yield sign("tokens_lost", "Whatever the model wrote, the server did not pass it on.")
    elif symptom.kind == "vanished" and not (found and found.stage == "output"):
        yield possibility("no_raw_output", "The raw output is not in the log.")
    yield from damage_in_call(trace, symptom)


def _is_unaccounted_stream(trace: Trace) -> bool:
    is_empty = not (trace.has_raw or trace.calls or trace.text.strip())
    return is_empty and trace.is_streamed and not trace.completion_tokens


def _lacks_its_grammar(trace: Trace) -> bool:
    response = trace.response
    is_empty = response is not None and not (response.calls or response.content.strip())
    is_unknown = trace.deployment.tool_parser is None and not trace.profile.chooses_parser
    return is_empty and is_unknown and trace.format is not None and is_constrained(trace)
