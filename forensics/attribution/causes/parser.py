"""The text was valid in the model's format and was not delivered faithfully."""

import re

from forensics.attribution.checks import violations_of
from forensics.attribution.delivery import shown_only
from forensics.attribution.facts import Facts
from forensics.attribution.flags import engine_title, use_parser
from forensics.attribution.mechanism import Diagnosis, mechanism
from forensics.attribution.problem import DELIVERY, Problem
from forensics.domain.exchange import NO_PARSER, Call
from forensics.domain.quoting import as_json, code, quote
from forensics.domain.values import decode_at, decoded_or, leaves, value_at
from forensics.formats.catalogue import Format
from forensics.formats.identify import alike

_NO_PARSER = re.compile(r"tool.call.parser|enable.auto.tool.choice|requires --jinja", re.I)


def _is_sure(facts: Facts) -> bool:
    """We saw the text, and know both the model's format and the parser that was to read it."""
    flag_is_known = facts.parser_formats or facts.deployment.tool_parser == NO_PARSER
    has_no_flag = facts.deployment.tool_parser is None and facts.deployment.server in (
        "llamacpp",
        "ollama",
    )
    seen = facts.attempts or facts.has_raw
    return bool(seen and (facts.own_formats or facts.taught) and (flag_is_known or has_no_flag))


def _among(format: Format | None, formats: tuple[Format | None, ...]) -> bool:
    return format is not None and any(other and alike(format, other) for other in formats)


def is_foreign(facts: Facts) -> bool:
    """Whether the text is in a format that is neither the model's nor the prompt's nor the parser's."""
    known = (*facts.own_formats, *facts.parser_formats)
    return (
        bool(facts.own_formats)
        and not _among(facts.format, known)
        and not _among(facts.format, (facts.taught,))
    )


def _other_parser(facts: Facts, evidence: str) -> Diagnosis:
    fix = use_parser(facts.deployment, facts.format) if facts.format else None
    if fix:
        return Diagnosis(fix, "setting", _is_sure(facts), [evidence])
    if facts.format is None:
        return Diagnosis(
            "Set `--tool-call-parser` to the parser that the model's card names.",
            "setting",
            False,
            [evidence],
        )
    fix = f"No parser of {engine_title(facts.deployment)} is known to read {facts.format.title}."
    return Diagnosis(fix, "none_known", _is_sure(facts), [evidence])


def _a_bug(facts: Facts, *evidence: str, workaround: str | None = None) -> Diagnosis:
    name = facts.deployment.tool_parser
    parser = f"the {code(name)} parser" if name and name != NO_PARSER else "the tool parser"
    place = f"{parser} of {engine_title(facts.deployment)}"
    if workaround:
        return Diagnosis(
            f"{workaround} The fault is in {place}.", "workaround", _is_sure(facts), evidence
        )
    fix = (
        f"No setting is known to fix this. The fault is in {place}: try another version, or"
        " report it."
    )
    return Diagnosis(fix, "none_known", _is_sure(facts), evidence)


@mechanism("parser", "lost", "error")
def no_parser(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The server has no tool parser, so calls stay text or the request is refused."""
    if facts.error and _NO_PARSER.search(facts.error.message):
        found = _other_parser(facts, "The server itself says that no tool parser is configured.")
        return Diagnosis(found.fix, found.remedy, True, found.evidence)
    if problem.kind == "lost" and facts.deployment.tool_parser == NO_PARSER and not facts.error:
        if facts.deployment.server not in ("llamacpp", "ollama"):
            return _other_parser(facts, "The deployment has no tool parser.")
    return None


@mechanism("parser", "lost", "garbled", "altered", "vanished", "unknown_tool", "unparsable")
def wrong_parser(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The configured tool parser reads a different format from the one that the model writes."""
    written = (
        (facts.format,) if problem.kind in DELIVERY else () if facts.has_raw else facts.own_formats
    )
    if not facts.parser_formats or not written or (problem.kind in DELIVERY and is_foreign(facts)):
        return None
    if any(_among(format, facts.parser_formats) for format in written):
        return None
    if (
        problem.kind == "unknown_tool"
        and problem.call
        and re.fullmatch(r"[\w.-]+", problem.call.name)
    ):
        return None
    own = written[0]
    assert own
    evidence = (
        f"The model writes {own.title}; the {code(facts.deployment.tool_parser)} parser reads"
        f" {facts.parser_formats[0].title}."
    )
    fix = use_parser(facts.deployment, own)
    return (
        Diagnosis(fix, "setting", _is_sure(facts), [evidence])
        if fix
        else _other_parser(facts, evidence)
    )


@mechanism("parser", "lost")
def swallowed_by_reasoning(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The reasoning parser keeps a complete call as thinking, so the tool parser never sees it."""
    response, attempt, reading = (
        facts.response,
        problem.attempt,
        facts.output and facts.output.reading,
    )
    if not response or not attempt or not reading:
        return None
    written = facts.text[attempt.start : attempt.end]
    has_parser = facts.deployment.reasoning_parser not in (None, NO_PARSER)
    never_thinks = (
        has_parser and reading.format.thinking[1] not in facts.text and attempt.start == 0
    )
    in_reasoning = bool(response.reasoning) and (
        written[-40:] in response.reasoning or as_json(attempt.arguments) in response.reasoning
    )
    if never_thinks and (
        in_reasoning
        or (facts.request.stream and not response.calls and written in response.content)
    ):
        evidence = (
            f"The output has no thinking, and the {code(facts.deployment.reasoning_parser)}"
            " reasoning parser is on."
        )
        fix = "If this model does not think, start the server without `--reasoning-parser`."
        return Diagnosis(fix, "setting", in_reasoning and _is_sure(facts), [evidence])
    if not in_reasoning:
        return None
    if not reading.calls_in_thinking:
        fix = 'Send `"stream": false`.' if facts.request.stream else None
        return _a_bug(
            facts,
            "The call stands outside the model's thinking, and was delivered as `reasoning`.",
            workaround=fix,
        )
    evidence = (
        "The model went from thinking straight into the call, and all of it was delivered as"
        " `reasoning`."
    )
    fix = (
        'Send `"chat_template_kwargs": {"enable_thinking": false}`, or start the server without'
        " `--reasoning-parser`."
    )
    return Diagnosis(fix, "workaround", _is_sure(facts) and reading.thinking_open, [evidence])


@mechanism("parser", "added", "altered", "duplicate")
def made_up_call(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The parser turns a draft, a quoted example or a plain answer into a call."""
    source = next(filter(None, (shown_only(facts, call) for call in facts.delivered or ())), None)
    if source and facts.output and problem.kind != "duplicate":
        drafted = source in facts.output.reading.drafts
        where = "a draft inside the model's thinking" if drafted else "an example in a code fence"
        found = _a_bug(facts)
        if drafted and facts.deployment.reasoning_parser == NO_PARSER:
            found = Diagnosis(
                "Start the server with the model's `--reasoning-parser`.", "setting", found.seen
            )
        evidence = facts.at(
            f"The delivered call to {facts.named(source.name)} is {where}.",
            source.start,
            source.end,
        )
        return Diagnosis(found.fix, found.remedy, found.seen, [evidence])
    if problem.kind == "added" and not facts.attempts:
        stream = 'Send `"stream": false`.' if facts.request.stream else None
        return _a_bug(facts, f"The output is an answer: {quote(facts.text)}.", workaround=stream)
    return None


@mechanism("parser", "lost", "garbled", "altered")
def marker_inside_value(facts: Facts, problem: Problem) -> Diagnosis | None:
    """An argument's value holds one of the format's own markers, and the parser acts on it."""
    if not problem.attempt or not facts.format:
        return None
    markers = (*facts.format.syntax.markers, *facts.format.thinking)
    for _, value in leaves(problem.attempt.arguments):
        if marker := isinstance(value, str) and next((m for m in markers if m in value), None):
            return _a_bug(facts, f"A string value holds {code(marker)}, which is legal there.")
    return None


@mechanism("parser", "altered", "schema")
def value_converted(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The parser changes a value's type or text on the way to the client."""
    if problem.kind == "schema":
        if (
            facts.has_raw
            or not facts.format
            or facts.format.syntax.typed
            or not is_only_mistyped(facts, problem)
        ):
            return None
        seen = [
            f"{facts.format.title} gives values no type, so the parser chose it; the text fits the"
            " schema."
        ]
    else:
        difference = problem.difference
        assert difference
        retyped = type(difference.got) is not type(difference.due) and "absent" not in (
            repr(difference.got),
            repr(difference.due),
        )
        trimmed = (
            isinstance(difference.due, str)
            and difference.due.strip(" \t\n\"'") == str(difference.got).strip()
        )
        if not (retyped or trimmed) and (
            facts.request.stream or "absent" in (repr(difference.got), repr(difference.due))
        ):
            return None
        seen = []
    schema = as_json((facts.schemas or {}).get(problem.call.name if problem.call else ""))
    keyword = next((word for word in ("$ref", "anyOf", "oneOf") if f'"{word}"' in schema), None)
    mistyped = problem.call is not None and bool(violations_of(facts, problem.call))
    around = (
        f"Give the argument a plain `type` in the tool's schema, in place of `{keyword}`."
        if keyword and mistyped
        else None
    )
    return _a_bug(facts, *seen, workaround=around)


def is_only_mistyped(facts: Facts, problem: Problem) -> bool:
    """Whether the call would be valid if the text of each faulty value had been typed otherwise."""
    call = problem.call
    if (
        not call
        or not isinstance(call.arguments, dict)
        or not all(v.path for v in problem.violations)
    ):
        return False
    for key in {violation.path[0] for violation in problem.violations}:
        value = value_at(call.arguments, (key,), ...)
        if value is ...:
            return False
        others = (
            [decoded_or(value, decoded_or(value.lower(), value))]
            if isinstance(value, str)
            else [as_json(value)]
        )
        others += ["none", "None"] if value is None else []
        tries = (Call(call.name, {**call.arguments, key: other}) for other in others)
        if all(any(v.path[:1] == (key,) for v in violations_of(facts, one)) for one in tries):
            return False
    return True


def _stream_damage(facts: Facts, problem: Problem) -> str | None:
    """Damage that no model writes, and that joining deltas does."""
    call = problem.call
    if call is None:
        return None
    if facts.capture.irregular and problem.kind in ("unparsable", "unknown_tool", "duplicate"):
        if note := next((n for n in facts.capture.irregular if "index" in n or "name" in n), None):
            return f"The stream was irregular: {note}."
    names = list(facts.tools.tools) if facts.tools else []
    if not facts.is_offered(call.name) or not call.name:
        rest = (call.name.removeprefix(name) for name in names if call.name.startswith(name))
        if not call.name or any(
            one in names or (one and call.name == one * call.name.count(one)) for one in rest
        ):
            return "The name is empty, or is two names joined."
    if problem.kind == "duplicate":
        ids = [one.id for one in facts.calls if one.id]
        return "Two delivered calls have the same id." if len(set(ids)) < len(ids) else None
    if call.readable:
        return None
    if not call.arguments.strip():
        return "No arguments were sent at all, not even `{}`."
    content = facts.response.content.strip() if facts.response else ""
    if facts.format and content.endswith(facts.format.syntax.markers) and not facts.attempts:
        return "The call breaks off, and its end was delivered as `content`."
    for found in list(re.finditer(r"(?<=\S)\{", call.arguments))[:50]:
        try:
            _, end = decode_at(call.arguments, found.start())
        except ValueError:
            continue
        before = call.arguments[: found.start()]
        if not call.arguments[end:].strip() and not before.endswith((":", "[", ",")):
            return "A second object follows the first in the same arguments."
    return (
        "The arguments lack their opening brace."
        if re.match(r'\s*"[^"]+"\s*:', call.arguments)
        else None
    )


@mechanism("parser", *DELIVERY, "unparsable", "unknown_tool", "duplicate", "markup")
def broken_by_streaming(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The streaming parser loses, repeats or garbles parts of a well-formed call."""
    chunks = facts.exchange.raw_chunks
    if not (facts.request.stream or chunks):
        return None
    evidence = [f"The response was streamed{f' in {len(chunks)} chunks' if chunks else ''}."]
    if problem.kind not in DELIVERY:
        sign = (
            None
            if facts.has_raw
            else (
                "Models do not write markup there."
                if problem.kind == "markup"
                else _stream_damage(facts, problem)
            )
        )
        if not sign or (problem.kind == "markup" and problem.outcome == "wrong_tool"):
            return None
        evidence.append(sign)
    elif problem.kind == "lost" and (
        is_foreign(facts)
        or not (
            facts.parser_formats
            or facts.delivered
            or facts.deployment.server in ("llamacpp", "ollama")
        )
    ):
        return None
    if facts.deployment.speculative:
        evidence.append(
            "Speculative decoding puts several tokens in a chunk, which triggers such faults."
        )
    return _a_bug(
        facts,
        *evidence,
        workaround=(
            'Send `"stream": false` on requests with tools; whole responses take another code path.'
        ),
    )


@mechanism("parser", *DELIVERY, "vanished", "unparsable", "markup", "unknown_tool")
def extracted_wrongly(facts: Facts, problem: Problem) -> Diagnosis | None:
    """The parser drops or mangles a call that is valid in the model's format."""
    call = problem.call
    if problem.kind in DELIVERY:
        if problem.kind == "lost" and is_foreign(facts):
            return None
        if (
            problem.kind == "lost"
            and not facts.parser_formats
            and not facts.delivered
            and not facts.error
            and facts.format
        ):
            if facts.deployment.server not in ("llamacpp", "ollama"):
                unknown = (
                    "The log does not say which parser ran"
                    if not facts.deployment.tool_parser
                    else "We do not know this parser"
                )
                return _other_parser(
                    facts, f"{unknown}; a missing or wrong one is the usual reason."
                )
        return _a_bug(facts, *_features(facts, problem))
    if facts.has_raw:
        return None
    if problem.kind == "vanished":
        announced = facts.response is not None and facts.response.finish_reason == "tool_calls"
        return (
            _a_bug(facts, "The parser saw the start of a call, and extracted none.")
            if announced
            else None
        )
    assert call
    markers = facts.format.syntax.markers if facts.format else ()
    if (
        sum(marker in call.name + (call.id or "") for marker in markers) >= 2
        and problem.kind == "markup"
    ):
        return _a_bug(facts, "It runs from one call into the next, as a greedy pattern does.")
    if (
        problem.kind == "unparsable"
        and facts.format
        and facts.format.syntax.server_writes_json
        and not facts.hit_limit
    ):
        return _a_bug(facts, f"In {facts.format.title} the server writes the JSON, not the model.")
    sign = (
        _stream_damage(facts, problem) if problem.kind in ("unparsable", "unknown_tool") else None
    )
    return _a_bug(facts, sign) if sign and not facts.hit_limit else None


def _features(facts: Facts, problem: Problem) -> list[str]:
    """What is unusual about this call, as a lead for whoever reports the fault."""
    attempt = problem.attempt
    if attempt is None:
        return []
    values = [value for _, value in leaves(attempt.arguments)]
    before = facts.text[: facts.attempts[0].start].rpartition(">")[2]
    features = {
        "a hyphen or dot in the name": bool(re.search(r"[-.]", attempt.name or "")),
        "several calls": len(facts.attempts) > 1,
        "text before the call": bool(before.strip()) and facts.has_raw,
        "no arguments": attempt.arguments == {},
        "a negative number": any(isinstance(v, int | float) and v < 0 for v in values),
        "`&` or `<` in a value": any(isinstance(v, str) and re.search("[&<]", v) for v in values),
        "brackets in a string": any(
            isinstance(v, str) and re.search(r"[\[\]{}]", v) for v in values
        ),
    }
    found = [feature for feature, holds in features.items() if holds]
    return [f"Possible triggers, all legal in the format: {', '.join(found)}."] if found else []
