"""The text was valid in the model's format and was not delivered faithfully."""

import re
from collections.abc import Sequence
from dataclasses import replace

from forensics.attribution import damage
from forensics.attribution.checks import violations_of
from forensics.attribution.damage import is_only_mistyped
from forensics.attribution.delivery import shown_only
from forensics.attribution.facts import Facts
from forensics.attribution.fixed_in import fixing_version, mode_of
from forensics.attribution.flags import engine_title, use_parser
from forensics.attribution.intent import ASKS_FOR_JSON
from forensics.attribution.mechanism import Diagnosis, mechanism
from forensics.attribution.problem import DELIVERY, Problem
from forensics.attribution.triggers import TRIGGERS, triggers_of
from forensics.domain.exchange import NO_PARSER
from forensics.domain.quoting import as_json, code, count, quote
from forensics.domain.values import leaves
from forensics.domain.verdict import Evidence
from forensics.formats.attempt import Attempt
from forensics.formats.catalogue import Format
from forensics.formats.identify import alike
from forensics.formats.reading import Reading
from forensics.schemas.expectations import ABSENT, Difference

_NO_PARSER = re.compile(r"tool.call.parser|enable.auto.tool.choice|requires --jinja", re.I)
_NO_STREAM = 'send `"stream": false` on requests with tools'


def _takes_no_flag(facts: Facts) -> bool:
    """These servers choose the parser themselves."""
    return facts.deployment.server in ("llamacpp", "ollama")


def _is_sure(facts: Facts) -> bool:
    """We saw the text, and know both the model's format and the parser that was to read it."""
    flag = facts.deployment.tool_parser
    knows_parser = facts.parser_formats or flag == NO_PARSER or (not flag and _takes_no_flag(facts))
    saw_text = facts.attempts or facts.has_raw
    return bool(saw_text and (facts.own_formats or facts.taught) and knows_parser)


def _among(format: Format | None, formats: Sequence[Format | None]) -> bool:
    return format is not None and any(other and alike(format, other) for other in formats)


def is_foreign(facts: Facts) -> bool:
    """Whether the text is in a format that is neither the model's, the prompt's nor the parser's."""
    known = (*facts.own_formats, *facts.parser_formats)
    if not facts.own_formats or _among(facts.format, known):
        return False
    return not _among(facts.format, [facts.taught])


def _other_parser(facts: Facts, format: Format | None, evidence: str) -> Diagnosis:
    if format is None:
        fix = "Set `--tool-call-parser` to the parser that the model's card names."
        return Diagnosis(fix, "setting", False, [evidence])
    if flag := use_parser(facts.deployment, format):
        return Diagnosis(flag, "setting", _is_sure(facts), [evidence])
    fix = f"No parser of {engine_title(facts.deployment)} is known to read {format.title}."
    return Diagnosis(fix, "none_known", _is_sure(facts), [evidence])


def _a_bug(
    facts: Facts,
    problem: Problem,
    slug: str,
    *evidence: Evidence | str,
    workaround: str | None = None,
) -> Diagnosis:
    """A fault in the parser's code: another version may fix it, or there is a way around it."""
    name = facts.deployment.tool_parser
    parser = f"the {code(name)} parser" if name and name != NO_PARSER else "the tool parser"
    if slug == "swallowed_by_reasoning":
        parser = "the reasoning parser"
    place = f"The fault is in {parser} of {engine_title(facts.deployment)}"
    if version := fixing_version(facts, problem, slug):
        fix = f"Upgrade to vLLM {version}, whose own code delivered such calls intact in our tests."
        if workaround:
            fix += f" Until then, {workaround}."
        return Diagnosis(fix, "upgrade", _is_sure(facts), evidence)
    if workaround:
        fix = f"{workaround[0].upper()}{workaround[1:]}. {place}."
        return Diagnosis(fix, "workaround", _is_sure(facts), evidence)
    fix = f"No setting is known to fix this. {place}: try another version, or report it."
    return Diagnosis(fix, "none_known", _is_sure(facts), evidence)


def _unless_whole(facts: Facts) -> str | None:
    return _NO_STREAM if mode_of(facts) == "stream" else None


@mechanism("parser", "lost", "error")
def no_parser(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The server has no tool parser, so calls stay text or the request is refused."""
    if facts.error and _NO_PARSER.search(facts.error.message):
        evidence = "The server itself says that no tool parser is configured."
        return replace(_other_parser(facts, facts.format, evidence), seen=True)
    has_none = facts.deployment.tool_parser == NO_PARSER and not _takes_no_flag(facts)
    if problem.kind == "lost" and has_none and not facts.error:
        return _other_parser(facts, facts.format, "The deployment has no tool parser.")
    return None


@mechanism("parser", "lost", "garbled", "altered", "vanished", "unknown_tool", "unparsable")
def wrong_parser(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The configured tool parser reads a different format from the one that the model writes."""
    if not facts.parser_formats:
        return None
    if problem.kind in DELIVERY:
        written = [facts.format] if facts.format and not is_foreign(facts) else []
    else:
        written = [] if facts.has_raw else list(facts.own_formats)
    name = problem.call.name if problem.call else ""
    if not written or (problem.kind == "unknown_tool" and re.fullmatch(r"[\w.-]+", name)):
        return None
    if any(_among(format, facts.parser_formats) for format in written):
        if not _is_too_strict(facts, problem):
            return None
    evidence = (
        f"The model writes {written[0].title}; the {code(facts.deployment.tool_parser)} parser"
        f" reads {facts.parser_formats[0].title}."
    )
    return _other_parser(facts, written[0], evidence)


def _is_too_strict(facts: Facts, problem: Problem) -> bool:
    """Two formats differ in line breaks alone, and this parser reads only the other one."""
    format = facts.format
    return (
        problem.kind == "lost"
        and not facts.delivered
        and format is not None
        and format in facts.own_formats
        and format not in facts.parser_formats
        and bool(format.parsers(facts.deployment.server))
        and facts.response is not None
        and not facts.response.reasoning
    )


@mechanism("parser", "lost", "malformed")
def swallowed_by_reasoning(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The reasoning parser keeps a complete call as thinking, so the tool parser never sees it."""
    response, attempt = facts.response, problem.attempt
    if not response or not attempt or not facts.output:
        return None
    if problem.kind == "malformed":
        return _opener_swallowed(facts, problem)
    reading, written = facts.output.reading, facts.text[attempt.start : attempt.end]
    in_reasoning = written[-40:] in response.reasoning or (
        bool(attempt.arguments) and as_json(attempt.arguments) in response.reasoning
    )
    # Older streaming code waits for the end of thinking, and meanwhile sends text as content.
    waited = facts.request.stream and not response.calls and written in response.content
    if (in_reasoning or waited) and _never_thinks(facts, reading, attempt):
        parser = code(facts.deployment.reasoning_parser)
        evidence = f"The output has no thinking, and the {parser} reasoning parser is on."
        fix = "If this model does not think, start the server without `--reasoning-parser`."
        return Diagnosis(fix, "setting", in_reasoning and _is_sure(facts), [evidence])
    if not in_reasoning:
        return None
    slug = "swallowed_by_reasoning"
    if not reading.calls_in_thinking:
        evidence = "The call stands outside the model's thinking, and was delivered as `reasoning`."
        return _a_bug(facts, problem, slug, evidence, workaround=_unless_whole(facts))
    evidence = (
        "The model went from thinking straight into the call, and all of it was delivered as"
        " `reasoning`."
    )
    workaround = (
        'send `"chat_template_kwargs": {"enable_thinking": false}`, or start the server without'
        " `--reasoning-parser`"
    )
    found = _a_bug(facts, problem, slug, evidence, workaround=workaround)
    return replace(found, seen=found.seen and reading.thinking_open)


def _opener_swallowed(facts: Facts, problem: Problem) -> Diagnosis | None:
    """What looks like a call without its opening marker, where `reasoning` ends with that marker."""
    thought = facts.response.reasoning.rstrip() if facts.response else ""
    if facts.has_raw or not facts.format or not problem.attempt or problem.attempt.start > 2:
        return None
    if not problem.attempt.has("no_opener", "unmarked"):
        return None
    if not thought.endswith(facts.format.syntax.markers):
        return None
    evidence = "`reasoning` ends with the call's opening marker, and `content` holds the rest."
    slug = "swallowed_by_reasoning"
    return _a_bug(facts, problem, slug, evidence, workaround=_unless_whole(facts))


def _has_reasoning_parser(facts: Facts) -> bool:
    return facts.deployment.reasoning_parser not in (None, NO_PARSER)


def _never_thinks(facts: Facts, reading: Reading, attempt: Attempt) -> bool:
    """No thinking tag is in the text, and what stands before the call is not opened thinking."""
    opener = reading.format.thinking[0]
    if not _has_reasoning_parser(facts) or any(
        tag in facts.text for tag in reading.format.thinking
    ):
        return False
    prompt = facts.logged_prompt
    stays_closed = prompt is not None and facts.has_raw and not prompt.rstrip().endswith(opener)
    return stays_closed or not facts.text[: attempt.start].strip()


@mechanism("parser", "added", "altered", "duplicate", "unknown_tool")
def made_up_call(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The parser turns a draft, a quoted example or a plain answer into a call."""
    slug = "made_up_call"
    if problem.kind in ("duplicate", "unknown_tool"):
        sign = _thinking_broken_off(facts) if problem.kind == "duplicate" else _json_taken(facts)
        if not sign:
            return None
        return replace(_a_bug(facts, problem, slug, sign), seen=False, outcome="unexpected_call")
    source = next(filter(None, (shown_only(facts, call) for call in facts.delivered or ())), None)
    if source is None or facts.output is None:
        if problem.kind != "added" or facts.attempts:
            return None
        answer = f"The output is an answer: {quote(facts.text)}."
        return _a_bug(facts, problem, slug, answer, workaround=_unless_whole(facts))
    is_draft = source in facts.output.reading.drafts
    what = "a draft inside the model's thinking" if is_draft else "an example in a code fence"
    sentence = f"The delivered call to {facts.named(source.name)} is {what}."
    evidence = facts.at(sentence, source.start, source.end)
    if is_draft and facts.deployment.reasoning_parser == NO_PARSER:
        usual = facts.output.reading.format.reasoning_parser(facts.deployment.server)
        flag = f"`--reasoning-parser {usual}`" if usual else "the model's `--reasoning-parser`"
        return Diagnosis(f"Start the server with {flag}.", "setting", _is_sure(facts), [evidence])
    return _a_bug(facts, problem, slug, evidence)


def _json_taken(facts: Facts) -> str | None:
    """Where a call is bare JSON, a parser can take any object with a `name` for one."""
    is_bare = facts.format is not None and getattr(facts.format.syntax, "bare", False)
    if facts.has_raw or facts.due or not is_bare or not ASKS_FOR_JSON.search(facts.last_asked):
        return None
    return "The user asked for JSON, and in this format a JSON answer looks like a call."


def _thinking_broken_off(facts: Facts) -> str | None:
    response = facts.response
    if facts.has_raw or not response or not facts.format or not response.reasoning:
        return None
    closer = facts.format.thinking[1]
    if closer not in response.content:
        return None
    return (
        f"`content` holds {code(closer)}, so the parser took the first call out of the model's"
        " thinking."
    )


@mechanism("parser", "lost", "garbled", "altered")
def marker_inside_value(facts: Facts, problem: Problem) -> Diagnosis | None:
    """An argument's value holds one of the format's own markers, and the parser acts on it."""
    if not problem.attempt or not facts.format:
        return None
    texts = [value for _, value in leaves(problem.attempt.arguments) if isinstance(value, str)]
    for marker in (*facts.format.syntax.markers, *facts.format.thinking):
        if any(marker in text for text in texts):
            evidence = f"A string value holds {code(marker)}, which is legal there."
            return _a_bug(facts, problem, "marker_inside_value", evidence)
    return None


@mechanism("parser", "altered", "schema")
def value_converted(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The parser changes a value's type or text on the way to the client."""
    evidence = []
    if problem.kind == "altered":
        if not problem.difference or not _is_conversion(facts, problem.difference):
            return None
    elif (
        facts.has_raw
        or not facts.format
        or facts.format.syntax.typed
        or not is_only_mistyped(facts, problem)
    ):
        return None
    else:
        title = facts.format.title
        evidence.append(
            f"{title} gives values no type, so the parser chose it; the text fits the schema."
        )
    workaround = None
    if problem.call and violations_of(facts, problem.call):
        schema = as_json((facts.schemas or {}).get(problem.call.name))
        if word := next((w for w in ("$ref", "anyOf", "oneOf") if f'"{w}"' in schema), None):
            workaround = (
                f"give the argument a plain `type` in the tool's schema, in place of `{word}`"
            )
    return _a_bug(facts, problem, "value_converted", *evidence, workaround=workaround)


def _is_conversion(facts: Facts, difference: Difference) -> bool:
    """In a stream, other changes to a value are more often pieces that were lost."""
    got, written = difference.got, difference.due
    if got is ABSENT or written is ABSENT:
        return False
    trimmed = isinstance(written, str) and written.strip(" \t\n\"'") == str(got).strip()
    return type(got) is not type(written) or trimmed or not facts.request.stream


@mechanism("parser", *DELIVERY, "unparsable", "unknown_tool", "duplicate", "markup")
def broken_by_streaming(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The streaming parser loses, repeats or garbles parts of a well-formed call."""
    if mode_of(facts) != "stream":
        return None
    chunks = facts.exchange.raw_chunks
    in_chunks = f" in {count(len(chunks), 'chunk')}" if chunks else ""
    evidence = [f"The response was streamed{in_chunks}."]
    if problem.kind not in DELIVERY:
        if facts.has_raw or not (sign := _stream_damage(facts, problem)):
            return None
        evidence.append(sign)
    elif problem.kind == "lost" and (is_foreign(facts) or not _parser_is_there(facts)):
        return None
    if facts.deployment.speculative:
        evidence.append(
            "Speculative decoding puts several tokens in a chunk, which triggers such faults."
        )
    return _a_bug(facts, problem, "broken_by_streaming", *evidence, workaround=_NO_STREAM)


def _stream_damage(facts: Facts, problem: Problem) -> str | None:
    if problem.kind != "markup":
        return damage.joined_wrongly(facts, problem)
    # Models do garble the markup around a name.
    return None if problem.outcome == "wrong_tool" else "Models do not write markup there."


def _parser_is_there(facts: Facts) -> bool:
    return bool(facts.parser_formats or facts.delivered or _takes_no_flag(facts))


@mechanism("parser", *DELIVERY, "vanished", "unparsable", "markup", "unknown_tool")
def extracted_wrongly(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The parser drops or mangles a call that is valid in the model's format."""
    slug = "extracted_wrongly"
    workaround = None
    if facts.request.forced and problem.kind != "added":
        workaround = 'send `"tool_choice": "auto"`, since a forced call takes another code path'
    if problem.kind not in DELIVERY:
        sign = None if facts.has_raw else _extraction_damage(facts, problem)
        return _a_bug(facts, problem, slug, sign, workaround=workaround) if sign else None
    if problem.kind == "lost" and is_foreign(facts):
        return None
    if problem.kind == "lost" and not facts.error and not _parser_is_there(facts):
        unknown = (
            "We do not know this parser"
            if facts.deployment.tool_parser
            else "The log does not say which parser ran"
        )
        return _other_parser(
            facts, facts.format, f"{unknown}; a missing or wrong one is the usual reason."
        )
    triggers = triggers_of(facts, problem)
    leads = ", ".join(words for trigger, words in TRIGGERS.items() if trigger in triggers)
    evidence = [f"Possible triggers, all legal in the format: {leads}."] if leads else []
    return _a_bug(facts, problem, slug, *evidence, workaround=workaround)


def _extraction_damage(facts: Facts, problem: Problem) -> str | None:
    if problem.call is None:
        announced = facts.response is not None and facts.response.finish_reason == "tool_calls"
        return "The parser saw the start of a call, and extracted none." if announced else None
    sign = damage.cut_out_wrongly(facts, problem)
    if sign or facts.hit_limit or problem.kind == "markup":
        return sign
    if problem.kind == "unparsable":
        sign = damage.json_of_the_server(facts, problem.call)
    return sign or damage.joined_wrongly(facts, problem)
