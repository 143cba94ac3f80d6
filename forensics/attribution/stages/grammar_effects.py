"""What a constraint did to the output: it forced it, bent it, or was promised and not applied."""

import re
from collections.abc import Iterator
from typing import Any

from forensics.attribution.results import Defect, Symptom, proof, sign
from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Call
from forensics.domain.json_values import dotted, value_at
from forensics.domain.quotes import as_json, code, count, quote
from forensics.formats.declared_types import branches, schema_at
from forensics.schemas.expected import ABSENT, Difference
from forensics.servers.fixes import engine_title
from forensics.servers.parsers import lacks_tag
from forensics.trace.constraint import (
    answer_shape,
    has_grammar,
    is_constrained,
    is_forced,
    level_in_force,
    shapes_text,
    strict_level,
)
from forensics.trace.schema_suspects import suspect_keywords
from forensics.trace.trace import Trace

_BLANKS_AT_THE_LIMIT, _BLANKS_ANYWHERE = 24, 200
_ABOUT_A_SCHEMA = re.compile(r"/\$defs/|json.schema|schema conversion|regex", re.IGNORECASE)


def grammar_defects(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    if symptom.kind == "error":
        yield from _refusal(trace)
    elif symptom.stage == "output":
        yield from _endless_whitespace(trace)
        yield from _forced(trace, symptom)
        yield from _not_enforced(trace, symptom)
        if symptom.kind == "different" and has_grammar(trace):
            yield from _bent_value(trace, symptom)


def _refusal(trace: Trace) -> Iterator[Defect]:
    found, message = trace.error_signature, trace.error_message
    if found and found.stage is None:
        return
    is_on = has_grammar(trace) or answer_shape(trace)
    if trace.deployment.speculative and (found.kind == "grammar_derailed" if found else is_on):
        yield sign(
            "speculation",
            f"Speculative decoding ({quote(trace.deployment.speculative)}) and a constraint are"
            " both on.",
        )
    # Backends often name only what they cannot compile, or a definition that they lost.
    names_a_keyword = _ABOUT_A_SCHEMA.search(message) or any(
        one.is_named for one in suspect_keywords(trace)
    )
    is_open = not found or (found.stage != "prompt" and not found.is_exact)
    if has_grammar(trace) and names_a_keyword and is_open:
        yield proof(
            "grammar_refused",
            "A grammar was on, and the message names a part of a tool's schema.",
            seen=False,
        )


def _endless_whitespace(trace: Trace) -> Iterator[Defect]:
    unparsed = [str(call.arguments) for call in trace.delivered or () if not call.readable]
    text = max([trace.text, *unparsed], key=lambda one: len(one) - len(one.rstrip()))
    blank = len(text) - len(text.rstrip())
    if blank >= (_BLANKS_AT_THE_LIMIT if trace.hit_limit else _BLANKS_ANYWHERE):
        if has_grammar(trace) or answer_shape(trace):
            sentence = (
                f"The output ends in {blank:,} characters of white space, under a constraint."
            )
            yield proof(
                "endless_whitespace",
                trace.at(sentence, len(text) - blank, len(text))
                if text is trace.text
                else sentence,
            )


def _forced(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    """The constraint left the model no way to give the right output."""
    request, kind, written = trace.request, symptom.kind, trace.format
    has_tag = level_in_force(trace) is not None and not lacks_tag(trace.deployment)
    allows_calls = trace.profile.shape_allows_calls and has_tag and trace.deployment.release
    if (field := answer_shape(trace)) and not allows_calls:
        is_answer = (
            kind == "missing"
            and not trace.calls
            and (trace.answer.startswith(("{", "[")) or shapes_text(trace))
        )
        if is_answer or (symptom.attempt and symptom.attempt.has("unmarked")):
            evidence = (
                f"The request sets both `tools` and {code(field)}, and the output has that shape:"
                f" {quote(trace.answer or trace.text)}."
            )
            yield proof("answer_shape", evidence, subject=field)
        else:
            yield Defect(
                "answer_shape", (f"The request sets {code(field)}.",), "doubt", subject=field
            )
    named = request.named_tool if is_forced(trace) else None
    if kind == "other_tool" and symptom.call and named == symptom.call.name:
        yield proof(
            "forced_call",
            f"`tool_choice` names {trace.named(request.named_tool)}, and allows no other.",
        )
    if is_forced(trace) and kind in ("extra", "duplicate", "ungrounded", "loop", "other_tool"):
        if trace.call_expected is False or trace.repeats_earlier(symptom.call):
            yield proof("forced_call", "`tool_choice` left the model no way to answer in words.")
    expected = (trace.exchange.expected or {}).get("calls", ())
    if kind == "missing" and len(trace.calls) == 1 < len(expected):
        numbers = f"and {count(len(expected), 'call')} were expected"
        is_honoured = "parallel_tool_calls" not in trace.profile.ignored_fields
        if is_honoured and request.body.get("parallel_tool_calls") is False:
            yield sign(
                "one_call",
                f"`parallel_tool_calls` is false, {numbers}.",
                subject="parallel_tool_calls",
            )
        elif named:
            yield sign(
                "one_call", f"`tool_choice` names one tool, {numbers}.", subject="tool_choice"
            )
    # Any grammar allows only the offered names.
    is_allowed = kind == "foreign" and all(trace.is_offered(one.name) for one in trace.attempts)
    if is_allowed and written and is_constrained(trace) and has_grammar(trace):
        yield sign(
            "other_grammar",
            f"A constraint was on, and the text is {written.title}, where the model's own format"
            f" is {trace.own_formats[0].title}.",
        )


def _not_enforced(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    request = trace.request
    if symptom.kind == "disobeyed" and request.tool_choice == "none":
        yield proof("calls_not_blocked", "Nothing kept the model from writing a call.")
    elif symptom.kind == "disobeyed" or (
        symptom.kind == "missing" and request.forced and not trace.calls
    ):
        evidence = (
            "A grammar would have prevented this output, so"
            f" {engine_title(trace.deployment)} applied none."
        )
        if not trace.hit_limit and not trace.stop_strings:
            yield proof("choice_not_enforced", evidence, seen=trace.has_raw)
    elif promise := _promise(trace, symptom):
        found = sign("not_enforced", f"A grammar should have refused this: {promise}.")
        yield replace(found, weight="fault") if trace.has_raw else found


def _promise(trace: Trace, symptom: Symptom) -> str | None:
    """The setting by which this call should have been impossible."""
    name = symptom.call.name if symptom.call else None
    tool = trace.tools.tools.get(name or "") if trace.tools else None
    level = (
        "parameter" if tool and tool.strict else strict_level(trace) or level_in_force(trace, name)
    )
    # Text without its opening marker passes as prose, so only broken syntax inside a call counts.
    flaws = {defect.kind for defect in symptom.attempt.defects} if symptom.attempt else set()
    is_inside = flaws <= {"syntax", "quoted_arguments"} and trace.format in trace.parser_formats
    is_broken = {
        "schema": level == "parameter",
        "malformed": is_inside and level_in_force(trace, name) is not None,
        "unknown_tool": level is not None,
    }.get(symptom.kind)
    if not is_broken or (trace.is_from_a_trajectory and not strict_level(trace)):
        return None  # an agent may keep `strict` to itself
    if tool and tool.strict:
        return "the tool is `strict`"
    if strict_level(trace):
        return f"the strict level is {code(trace.deployment.tool_strict_level)}"
    return "`tool_choice` forces a call" if trace.request.forced else "a tool is `strict`"


def _bent_value(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    call, difference = symptom.call, symptom.difference
    assert call and difference
    schema = (trace.schemas or {}).get(call.name)
    # A grammar that allows only declared keys leaves nothing to an object that declares none.
    path = difference.path if difference.got == {} else difference.path[:-1]
    parts = list(branches(schema_at(schema, path), schema))
    if (
        path
        and value_at(call.arguments, path) == {}
        and parts
        and not any(one.get("properties") for one in parts)
    ):
        yield sign(
            "emptied_object",
            f"A constraint was on, and {code(dotted(path))} declares no keys and came out empty.",
            subject=dotted(path),
        )
    elif difference.got is ABSENT and _is_lost_to_key_order(trace, call, difference, schema):
        key = str(difference.path[-1])
        yield sign(
            "key_order",
            "The grammar takes keys in declared order only, and the model wrote a later one"
            f" before {code(key)}.",
            subject=key,
        )
    elif following := _stopped_before(difference):
        yield sign(
            "value_ends_early",
            f"A constraint was on, and the value ends just before {quote(following)}.",
        )
    elif is_constrained(trace) and str(difference.due).startswith(str(difference.got)):
        yield Defect(
            "value_ends_early",
            ("A constraint was on, and may have ended the value early.",),
            "doubt",
        )


def _is_lost_to_key_order(trace: Trace, call: Call, difference: Difference, schema: Any) -> bool:
    """Once a later key is written, an optional one before it can no longer follow."""
    *parent, key = difference.path or ("",)
    holder = schema_at(schema, tuple(parent))
    part = next(
        (one for one in branches(holder, schema) if isinstance(one.get("properties"), dict)), {}
    )
    declared, required = list(part.get("properties", ())), part.get("required")
    if key not in declared:
        return False
    later = declared[declared.index(key) + 1 :]
    if trace.profile.required_keys_first and isinstance(required, list):
        later = [name for name in later if name not in required]
    elif trace.deployment.server == "vllm" and level_in_force(trace, call.name) != "parameter":
        return False
    return bool(set(later) & set(value_at(call.arguments, tuple(parent), {})))


def _stopped_before(difference: Difference) -> str | None:
    """The character at which the value breaks off, if a model would hardly stop there by choice."""
    got, due = difference.got, difference.due
    if isinstance(got, str) and isinstance(due, str):
        following = due[len(got) : len(got) + 1]
        needs_care = following in ('"', "\\", "\n", "\t") or not following.isascii()
        return following if got and due.startswith(got) and needs_care else None
    if not all(type(value) in (int, float) for value in (got, due)):
        return None
    short, whole = as_json(got), as_json(due)
    rest = whole.removeprefix(short)
    # 2 for 20 is an everyday mistake, and so is 150 for 15000, where the unit is in doubt.
    if not whole.startswith(short) or not rest.strip("0."):
        return None
    return rest[0] if len(short) >= 3 or rest[0] == "." else None
