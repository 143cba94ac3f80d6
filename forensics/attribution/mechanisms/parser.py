"""The model's text was valid, and did not reach the client faithfully."""

import re

from forensics.attribution.mechanisms.mechanism import Failure, mechanism
from forensics.domain.changed_copy import replace
from forensics.domain.exchange import NO_PARSER
from forensics.domain.fix import Fix
from forensics.domain.json_values import leaves
from forensics.domain.quotes import as_json, code, count, quote
from forensics.domain.verdict import Evidence
from forensics.formats.attempt import Attempt
from forensics.formats.catalogue import BY_NAME
from forensics.schemas.expected import ABSENT
from forensics.servers.fixes import capitalised, engine_title, serving_side, set_parser, upgrade
from forensics.servers.known_bugs import fixing_version
from forensics.servers.parsers import reasoning_parser_for
from forensics.servers.profile import Way
from forensics.trace.call_features import TRIGGERS, triggers_of
from forensics.trace.constraint import is_forced
from forensics.trace.delivered_calls import shown_only
from forensics.trace.trace import Trace

_NO_STREAM = 'send `"stream": false` on requests with tools'
_IN_DELIVERY = ("lost", "garbled", "altered", "added")

_TRIPLES = re.compile(r"(?=([A-Za-z0-9*•#]{3}))")


def _triggers(failure: Failure) -> frozenset[str]:
    symptom = failure.symptom
    return triggers_of(failure.trace, symptom.attempt.call if symptom.attempt else symptom.call)


def _a_bug(
    failure: Failure, slug: str, *because: Evidence | str, workaround: str | None = None
) -> Fix:
    """A fault in the parser's code: another version may fix it, or there is a way around it."""
    trace, deployment = failure.trace, failure.trace.deployment
    name, where = deployment.tool_parser, serving_side(deployment)
    parser = f"the {code(name)} parser" if name and name != NO_PARSER else "the tool parser"
    if slug == "swallowed_by_reasoning":
        parser = "the reasoning parser"
    place = f"The fault is in {parser} of {engine_title(deployment)}"
    if trace.profile.is_gateway:
        place = f"The fault is in {engine_title(deployment)} or in the server behind it"
    if trace.format and (
        version := fixing_version(
            deployment, trace.format.name, slug, trace.is_streamed, _triggers(failure)
        )
    ):
        text = (
            f"Upgrade to vLLM {version}, whose own code delivered such calls intact in our tests."
        )
        return Fix(
            "upgrade",
            text + (f" Until then, {workaround}." if workaround else ""),
            "upgrade",
            where,
            version,
            because,
        )
    if workaround:
        text = f"{capitalised(workaround)}. {place}. {upgrade(deployment)}"
        return Fix(
            "stop_streaming" if workaround == _NO_STREAM else "change_request",
            text,
            "workaround",
            "client",
            None,
            because,
        )
    text = f"{place}, and no setting is known to fix it. {upgrade(deployment)}"
    return Fix("upgrade", text, "none_known", where, None, because)


def _if_streamed(trace: Trace) -> str | None:
    return _NO_STREAM if trace.is_streamed else None


@mechanism("parser", "no_parser")
def no_parser(failure: Failure) -> Fix:
    """The server has no tool parser, so calls stay text or the request is refused."""
    trace = failure.trace
    said = ("The server itself says that no tool parser is configured.",) if trace.error else ()
    deployment, signature = trace.deployment, trace.error_signature
    if not deployment.engine and signature and signature.is_exact:  # the message is one engine's
        deployment = replace(deployment, engine=signature.source)
    return replace(set_parser(deployment, trace.format), because=said)


@mechanism("parser", "wrong_parser", "unknown_parser")
def wrong_parser(failure: Failure) -> Fix:
    """The configured tool parser reads a different format from the one that the model writes."""
    return set_parser(failure.trace.deployment, BY_NAME[failure.subject])


@mechanism("parser", "contract")
def response_breaks_contract(failure: Failure) -> Fix:
    """The response breaks the API's contract, so a client may ignore or refuse a valid call."""
    deployment = failure.trace.deployment
    text = (
        f"{upgrade(deployment)} Until then, make the client run every entry of `tool_calls`, and"
        f" accept this: {failure.symptom.evidence[0]}"
    )
    return Fix("upgrade", text, "workaround", serving_side(deployment))


@mechanism("parser", "altered")
def rewritten_after_parsing(failure: Failure) -> Fix | None:
    """A delivered value has text that the model never wrote, which no parser adds."""
    trace, difference = failure.trace, failure.symptom.difference
    if not difference or not isinstance(difference.got, str) or not isinstance(difference.due, str):
        return None
    source = trace.text + difference.due
    if difference.got in source:
        return None
    pieces, written = _TRIPLES.findall(difference.got), set(_TRIPLES.findall(source))
    if sum(piece not in written for piece in pieces) * 2 <= len(pieces):
        return None
    text = (
        "Look for a gateway, proxy or filter that rewrites responses. To confirm it, send the same"
        " request straight to the server."
    )
    return Fix(
        "change_server",
        text,
        "workaround",
        "gateway",
        because=("That text is not in the raw output.",),
    )


@mechanism("parser", "lost", "opener_in_reasoning")
def swallowed_by_reasoning(failure: Failure) -> Fix | None:
    """The reasoning parser keeps a complete call as thinking, so the tool parser never sees it."""
    trace, attempt, slug = failure.trace, failure.symptom.attempt, "swallowed_by_reasoning"
    response = trace.response
    if failure.kind == "opener_in_reasoning":
        return _a_bug(failure, slug, workaround=_if_streamed(trace))
    if not response or not attempt or not trace.output:
        return None
    written = trace.text[attempt.start : attempt.end]
    in_reasoning = written[-40:] in response.reasoning or (
        bool(attempt.arguments) and as_json(attempt.arguments) in response.reasoning
    )
    # Older streaming code waits for the end of thinking, and meanwhile sends text as content.
    waited = trace.request.stream and not response.calls and written in response.content
    if (in_reasoning or waited) and _never_thinks(trace, attempt):
        name = trace.deployment.reasoning_parser
        parser = f"the {code(name)} reasoning parser" if name else "a reasoning parser"
        because = f"The output has no thinking, and {parser} is on."
        how = trace.profile.without_reasoning_parser or Way(
            "turn off the server's reasoning parser"
        )
        text = f"If this model does not think, {how.text}."
        if how.component == "client":
            return Fix("change_request", text, "setting", "client", because=(because,))
        return Fix("set_reasoning_parser", text, "setting", "server", NO_PARSER, (because,))
    if not in_reasoning:
        return None
    if not trace.output.reading.calls_in_thinking:
        because = "The call is outside the model's thinking, and was delivered as `reasoning`."
        return _a_bug(failure, slug, because, workaround=_if_streamed(trace))
    because = (
        "The model went from thinking straight into the call, and all of it was delivered as"
        " `reasoning`."
    )
    return _a_bug(failure, slug, because, workaround=_without_thinking(trace))


def _without_thinking(trace: Trace) -> str | None:
    body, profile = trace.request.body, trace.profile
    kwargs = body.get("chat_template_kwargs")
    asked = (body.get("think"), kwargs.get("enable_thinking") if isinstance(kwargs, dict) else None)
    is_off = False in asked or body.get("reasoning_effort") == "none"
    other = profile.without_reasoning_parser
    ways = (None if is_off else profile.without_thinking, other.text if other else None)
    return ", or ".join(filter(None, ways)) or None


def _never_thinks(trace: Trace, attempt: Attempt) -> bool:
    """No thinking tag is in the text, and what stands before the call is not opened thinking."""
    assert trace.output
    tags, prompt = trace.output.reading.format.thinking, trace.logged_prompt
    parser = trace.deployment.reasoning_parser
    if parser == NO_PARSER or any(tag in trace.text for tag in tags):
        return False
    stays_closed = prompt is not None and trace.has_raw and not prompt.rstrip().endswith(tags[0])
    if parser is None:
        return stays_closed and not trace.profile.chooses_parser
    return stays_closed or not trace.text[: attempt.start].strip()


@mechanism("parser", "added", "altered", "made_up_call")
def made_up_call(failure: Failure) -> Fix | None:
    """The parser turns a draft, a quoted example or a plain answer into a call."""
    trace, slug = failure.trace, "made_up_call"
    if failure.kind == slug:
        return _a_bug(failure, slug)
    source = next(filter(None, (shown_only(trace, call) for call in trace.delivered or ())), None)
    if source is None or trace.output is None:
        if failure.kind != "added" or trace.attempts:
            return None
        return _a_bug(
            failure,
            slug,
            f"The output is an answer: {quote(trace.text)}.",
            workaround=_if_streamed(trace),
        )
    is_draft = source in trace.output.reading.drafts
    what = "a draft inside the model's thinking" if is_draft else "an example in a code fence"
    because = trace.at(
        f"The delivered call to {trace.named(source.name)} is {what}.", source.start, source.end
    )
    closer = trace.output.reading.format.thinking[1]
    is_unparsed = (
        trace.deployment.reasoning_parser is None
        and closer in trace.text
        and not (trace.response and trace.response.reasoning)
        and trace.deployment.server in ("vllm", "sglang")
        and "reasoning" not in trace.capture.lacks
    )
    if is_draft and (trace.deployment.reasoning_parser == NO_PARSER or is_unparsed):
        usual = reasoning_parser_for(trace.deployment, trace.output.reading.format)
        flag = "the reasoning parser that the model's card names"
        if usual and trace.profile.reasoning_flag:
            flag = f"`{trace.profile.reasoning_flag.format(usual)}`"
        return Fix(
            "set_reasoning_parser",
            f"Start the server with {flag}.",
            "setting",
            "server",
            usual,
            (because,),
        )
    return _a_bug(failure, slug, because)


@mechanism("parser", "lost", "garbled", "altered")
def marker_inside_value(failure: Failure) -> Fix | None:
    """An argument's value contains one of the format's own markers, and the parser acts on it."""
    attempt, format = failure.symptom.attempt, failure.trace.format
    if not attempt or not format:
        return None
    texts = [value for _, value in leaves(attempt.arguments) if isinstance(value, str)]
    for marker in (*format.syntax.markers, *format.thinking):
        if any(marker in text for text in texts):
            return _a_bug(
                failure,
                "marker_inside_value",
                f"A string value contains {code(marker)}, which is legal there.",
            )
    return None


@mechanism("parser", "altered", "value_converted")
def value_converted(failure: Failure) -> Fix | None:
    """The parser changes a value's type or text on the way to the client."""
    trace, call, difference = failure.trace, failure.symptom.call, failure.symptom.difference
    if failure.kind == "altered":
        assert difference
        got, written = difference.got, difference.due
        trimmed = isinstance(written, str) and written.strip(" \t\n\"'") == str(got).strip()
        # In a stream, other changes to a value are more often pieces that were lost.
        is_conversion = type(got) is not type(written) or trimmed or not trace.request.stream
        if got is ABSENT or written is ABSENT or not is_conversion:
            return None
    schema = (
        as_json((trace.schemas or {}).get(call.name)) if call and trace.violations(call) else ""
    )
    word = next((one for one in ("$ref", "anyOf", "oneOf") if f'"{one}"' in schema), None)
    workaround = f"give {failure.argument} a plain `type` in the schema, in place of `{word}`"
    return _a_bug(failure, "value_converted", workaround=workaround if word else None)


def _parser_is_there(trace: Trace) -> bool:
    return bool(trace.parser_formats or trace.delivered or trace.profile.chooses_parser)


@mechanism("parser", *_IN_DELIVERY, "joined_wrongly", "tokens_lost", "stream_lost_track")
def broken_by_streaming(failure: Failure) -> Fix | None:
    """The streaming parser loses, repeats or damages parts of a well-formed call."""
    trace = failure.trace
    if not trace.is_streamed or (failure.kind == "lost" and not _parser_is_there(trace)):
        return None
    chunks = trace.exchange.raw_chunks
    because = [
        f"The response was streamed{' in ' + count(len(chunks), 'chunk') if chunks else ''}."
    ]
    if trace.deployment.speculative:
        because.append(
            "Speculative decoding puts several tokens in a chunk, which triggers such faults."
        )
    return _a_bug(failure, "broken_by_streaming", *because, workaround=_NO_STREAM)


@mechanism("parser")
def extracted_wrongly(failure: Failure) -> Fix:
    """The parser drops or damages a call that is valid in the model's format."""
    trace, because = failure.trace, []
    if failure.kind == "lost" and not trace.error and not _parser_is_there(trace):
        unknown = (
            "We do not know this parser"
            if trace.deployment.tool_parser
            else "The log does not say which parser ran"
        )
        return replace(
            set_parser(trace.deployment, trace.format),
            because=(f"{unknown}; a missing or wrong one is the usual reason.",),
        )
    triggers = _triggers(failure) if failure.kind in _IN_DELIVERY else ()
    if leads := ", ".join(words for trigger, words in TRIGGERS.items() if trigger in triggers):
        because.append(f"Possible triggers, all legal in the format: {leads}.")
    workaround = 'send `"tool_choice": "auto"`, since a forced call takes another code path'
    is_other_path = is_forced(trace) and failure.kind != "added"
    return _a_bug(
        failure, "extracted_wrongly", *because, workaround=workaround if is_other_path else None
    )
