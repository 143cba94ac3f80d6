"""What in the request may explain a failure: its instructions, its history and its schemas."""

import math
import re
from collections.abc import Iterator

from forensics.attribution.links import wrong_values
from forensics.attribution.results import Defect, Symptom, possibility, proof, sign
from forensics.attribution.stages.request import tool_defects
from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Call, Json
from forensics.domain.json_values import Path, leaves, value_at
from forensics.domain.messages import said_by, text_of
from forensics.domain.quotes import as_json, code, quote
from forensics.domain.wordings import any_of
from forensics.formats.declared_types import branches, schema_at
from forensics.formats.identify import alike, format_taught, is_among
from forensics.schemas.expected import Difference, names_of
from forensics.schemas.tools import toolset
from forensics.schemas.validation import Undecided
from forensics.servers.tool_errors import (
    ABOUT_THE_RESULT,
    LISTS_CHOICES,
    VALIDATION_FAILED,
    WRONG_SIGNATURE,
)
from forensics.trace.argument_spans import argument
from forensics.trace.copied_from_prompt import (
    leads,
    notation_of_instructions,
    shows_words_in_a_tag,
    tag_of_instructions,
)
from forensics.trace.failed_programs import runs_a_program
from forensics.trace.trace import Trace
from forensics.trace.value_sources import occurs, undeclared_argument

_WAS_REFUSED = any_of(r"error|unknown|not (?:found|available|exist)|no such|invalid")
_QUOTED_NAME = re.compile(r"""['"`]([A-Za-z_]\w*)['"`]""")
_IDENTIFIER = re.compile(r"(?=.*\d{3})(?=.*[A-Za-z])[\w#-]{5,}")
_ENTRY_OF_THE_API = re.compile(r"""\{\s*["']id["']:.{0,100}["']function["']:\s*\{""", re.S)
_VARIABLE = re.compile(r"\$?\{\{? ?[\w.]+ ?\}\}?|%\(\w+\)s|undefined")


def signs(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    if symptom.kind == "error" and not trace.error_signature:
        yield possibility("unknown_error")
    if symptom.kind in ("foreign", "malformed", "lost", "missing") and _instructions_teach_it(
        trace, symptom
    ):
        yield proof("teaches_format", "The system prompt shows a call written in this way.")
    for role in ("system", "user") if symptom.kind in ("foreign", "malformed") else ():
        if shows_words_in_a_tag(trace, "\n".join(said_by(trace.request.messages, role)[:1])):
            place = f"the first {role} message"
            yield proof(
                "teaches_format", f"A call is written in this way in {place}.", subject=place
            )
    if symptom.kind in ("foreign", "malformed", "lost", "missing") and _copies_the_history(trace):
        yield sign(
            "calls_as_text",
            "The history has an earlier call as text, and the output has the same notation.",
        )
    if symptom.kind == "lost" and _agent_reads_calls(trace):
        evidence = (
            "An earlier turn has both this notation and its call, so the agent reads calls itself."
        )
        yield replace(proof("call_not_run", evidence), seen=False)
    is_unmarked = symptom.attempt and symptom.attempt.has("unmarked")
    if trace.profile.is_gateway and not trace.prompt and (is_unmarked or symptom.kind == "foreign"):
        yield possibility(
            "gateway", "A gateway may replace the tools by instructions in a format of its own."
        )
    if symptom.kind == "unknown_tool" and symptom.call:
        yield from _source_of_name(trace, symptom.call.name)
    if symptom.kind == "schema":
        yield from _contradictions(trace, symptom)
        yield from _source_of_argument(trace, symptom)
    if symptom.kind in ("schema", "different", "rejected", "refused") and trace.tools:
        for defect in (one for one in tool_defects(trace.tools) if one.subject in symptom.about):
            if defect.weight == "fault":
                yield replace(defect, suggests=("any",))
    if symptom.stage == "output" and symptom.kind in ("different", "other_tool", "missing"):
        yield from _out_of_reach(trace, symptom)
    for value in wrong_values(symptom):
        if _VARIABLE.fullmatch(str(value)) and _is_first_given(trace, str(value)):
            evidence = f"The request has the variable {quote(value)}, which nobody filled in."
            yield sign("facts_missing", evidence)
    if symptom.difference:
        yield from _results_out_of_order(trace, symptom)
        if _is_another_unit(symptom.difference):
            evidence = (
                "The value is the expected one in another unit, which the schema may ask for."
            )
            yield Defect("unclear_unit", (evidence,), "doubt", seen=False)
    if symptom.result and symptom.call and symptom.kind in ("rejected", "refused"):
        if trace.tools and not runs_a_program(symptom.call):
            yield from _drift(trace, symptom.call, symptom.result.error)
        yield from _dictated_value(trace, symptom.call, symptom.result.error)


def _dictated_value(trace: Trace, call: Call, error: str) -> Iterator[Defect]:
    """The tool lists the values that it takes, and the system prompt names another."""
    for _, value in leaves(call.arguments) if LISTS_CHOICES.search(error) else ():
        if isinstance(value, str) and len(value) > 2 and occurs(value, error, exactly=True):
            if occurs(value, trace.instructions, exactly=True):
                yield sign("stale_value", f"The system prompt names {quote(value)}.", subject=value)


def _drift(trace: Trace, call: Call, error: str) -> Iterator[Defect]:
    """The tool demands more than its schema told the model."""
    if ABOUT_THE_RESULT.search(error) or undeclared_argument(trace, call, error):
        return
    schema = (trace.schemas or {}).get(call.name)
    named = (
        [key for key in call.arguments if occurs(key, error)]
        if isinstance(call.arguments, dict)
        else []
    )
    is_vague = any(_says_nothing_of_content(schema_at(schema, (key,))) for key in named)
    # A word in quotes that is neither in the call nor in the schema is an argument that it lacks.
    known = as_json([schema, call.arguments])
    is_lacking = not call.arguments and any(
        word not in known for word in _QUOTED_NAME.findall(error)
    )
    words = error if named or is_lacking else VALIDATION_FAILED.sub("", error)
    is_worded = bool(WRONG_SIGNATURE.search(words))
    if is_worded or is_vague or is_lacking:
        evidence = "The tool rejects a call that its declared schema allows."
        yield (proof if is_worded and named else sign)("schema_drift", evidence, subject=call.name)


def _says_nothing_of_content(schema: Json | None) -> bool:
    return (
        schema is not None
        and schema.get("type") in ("object", "array")
        and not (schema.get("properties") or schema.get("items"))
    )


def _instructions_teach_it(trace: Trace, symptom: Symptom) -> bool:
    served, instructions = (*trace.own_formats, *trace.parser_formats), trace.instructions
    if not trace.calls and (notation_of_instructions(trace) or tag_of_instructions(trace)):
        return True
    if not served or not instructions or not trace.format or not symptom.attempt:
        return False
    if not symptom.attempt.has("unmarked"):
        taught = format_taught(instructions)
        return (
            not is_among(trace.format, served)
            and taught is not None
            and alike(taught, trace.format)
        )
    # Without the model's markers, and with the same first key as this call.
    if any(marker in instructions for format in served for marker in format.syntax.markers):
        return False
    key = re.search(r'\{\s*("\w+")\s*:', trace.written(symptom.attempt, None))
    return key is not None and re.search(rf"\{{\s*{key[1]}\s*:", instructions) is not None


def _copies_the_history(trace: Trace) -> bool:
    """Earlier calls stand as text in a notation that is no model's, and the output has it too."""
    earlier = said_by(trace.request.messages, "assistant")
    if _ENTRY_OF_THE_API.search(trace.text) and any(map(_ENTRY_OF_THE_API.search, earlier)):
        return True
    if trace.earlier_calls or not any(one.has("narrated") for one in trace.attempts):
        return False
    names = trace.schemas or ()
    return any(lead + name in text for lead in leads(trace) for name in names for text in earlier)


def _source_of_name(trace: Trace, name: str) -> Iterator[Defect]:
    if len(name) < 3 or " " in name:  # a phrase is a description, and was never a tool's name
        return
    places = {"the system prompt": trace.instructions}
    for tool in trace.tools.tools.values() if trace.tools else ():
        if name not in tool.name:  # a description rightly mentions the tool's own family
            places[f"the description of {code(tool.name)}"] = tool.description
    word = re.escape(name)
    is_identifier = re.search(r"[_.\-\d]|[a-z][A-Z]", name)
    # A plain word such as "search" may be prose. It counts only where it is marked as a name.
    marked = rf"[`'\"]{word}[`'\"]|\b{word}\("
    in_prose = rf"\b{word} (?:tool|function)\b|\b(?:tool|function|[Cc]all|[Uu]se) {word}\b"
    for place, text in places.items():
        evidence = f"{quote(name)} is named in {place}."
        if re.search(
            rf"(?<![A-Za-z0-9_.-]){word}(?![A-Za-z0-9_-])" if is_identifier else marked, text
        ):
            yield proof("stale_name", evidence, subject=place)
        elif re.search(in_prose, text):
            yield sign("stale_name", evidence, subject=place)
    was_refused = any(map(_WAS_REFUSED.search, said_by(trace.request.messages, "tool")))
    unoffered = [call.name for call in trace.earlier_calls if not trace.is_offered(call.name)]
    if name in unoffered and not was_refused:
        yield sign("stale_name", f"The history has an answered call to {quote(name)}.")
    elif renaming := _renaming(trace, name):
        if other := next((one for one in unoffered if _renaming(trace, one) == renaming), None):
            if other != name:
                yield sign(
                    "stale_name", f"The history renames a tool in the same way: {quote(other)}."
                )


def _renaming(trace: Trace, name: str) -> tuple[str, str] | None:
    """What a name has before and after an offered one."""
    offered = max(
        (one for one in trace.schemas or () if one and one in name), key=len, default=None
    )
    return name.partition(offered)[::2] if offered else None


def _source_of_argument(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    """Only a wrong name can be the prompt's fault, and only where the prompt is about this tool."""
    misnamed = any(
        one.keyword in ("required", "additionalProperties") for one in symptom.violations
    )
    if symptom.call and misnamed and symptom.call.name in trace.instructions:
        marked = " ".join(re.findall(r"[`'\"]\w+[`'\"]|\w+=|\w+_\w+", trace.instructions))
        if key := undeclared_argument(trace, symptom.call, marked):
            evidence = f"The call uses {quote(key)}, which the system prompt names."
            yield sign("stale_argument", evidence, subject=key)


def _contradictions(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    """The schema leaves no way to write a call that is valid and useful."""
    for violation in (one for one in symptom.violations if one.path):
        parent, key = violation.path[:-1], violation.path[-1]
        schema = (trace.schemas or {})[violation.tool]
        holder = branches(schema_at(schema, parent), schema)
        has_keys = any({"properties", "patternProperties"} & one.keys() for one in holder)
        if (
            violation.keyword == "required"
            and has_keys
            and f"{as_json(key)}:" not in as_json(schema)
        ):
            evidence = f"The schema lists {code(key)} under `required`, and not under `properties`."
            yield sign("undeclared_required", evidence, subject=violation.tool)
        elif _allows_no_listed_value(trace, symptom, violation.path):
            place = argument(trace, violation.tool, violation.path)
            evidence = f"The schema of {place} refuses every value that its own `enum` lists."
            yield proof("no_value_allowed", evidence, subject=violation.tool)
        elif violation.keyword == "enum" and _is_null_by_type(trace, symptom, violation.path):
            place = argument(trace, violation.tool, violation.path)
            evidence = f"The `type` of {place} allows null, and its `enum` does not list it."
            yield proof("null_not_listed", evidence, subject=violation.tool)
        elif violation.keyword == "additionalProperties" and parent and not has_keys:
            place = argument(trace, violation.tool, parent)
            yield sign("no_keys_allowed", f"The schema allows {place} no key at all.")


def _is_null_by_type(trace: Trace, symptom: Symptom, path: Path) -> bool:
    assert symptom.call
    schema = (trace.schemas or {})[symptom.call.name]
    kinds = [one.get("type") for one in branches(schema_at(schema, path), schema) if "enum" in one]
    is_null = value_at(symptom.call.arguments, path, ...) is None
    return is_null and any(isinstance(kind, list) and "null" in kind for kind in kinds)


def _is_another_unit(difference: Difference) -> bool:
    numbers = [one for one in (difference.got, difference.due) if type(one) in (int, float) and one]
    return len(numbers) == 2 and any(
        math.isclose(small * factor, large)
        for small, large in (numbers, numbers[::-1])
        for factor in (60, 100, 1000, 3600)
        if abs(small) < 1e300 and abs(large) < 1e300
    )


def _out_of_reach(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    """The request does not let any model make the expected call."""
    for wanted in (trace.exchange.expected or {}).get("calls", ()):
        name, arguments = names_of(wanted)[0], wanted.get("arguments")
        if not isinstance(arguments, dict) or name not in symptom.about or not trace.has_request:
            continue
        wrong = symptom.path[:1] if symptom.difference else tuple(arguments)
        needed = Call(name, {key: arguments[key] for key in arguments if key in wrong})
        if key := undeclared_argument(trace, needed, " ".join(needed.arguments)):
            evidence = f"The expected call has {quote(key)}, which the schema does not declare."
            yield sign("schema_drift", evidence, subject=name)
        elif symptom.difference and type(symptom.difference.got) is not type(
            symptom.difference.due
        ):
            if any(
                one.path == symptom.path and one.keyword == "type"
                for one in trace.violations(needed)
            ):
                evidence = "The expected value has another type than the schema declares."
                yield sign("schema_drift", evidence, subject=name)
        for _, value in leaves(needed.arguments):
            if isinstance(value, str) and _IDENTIFIER.fullmatch(value):
                digits = max(re.findall(r"\d+", value), key=len)
                if digits not in f"{trace.conversation}\n{as_json(trace.request.tools)}":
                    evidence = (
                        f"The expected {quote(value)} is in no message and in no tool result."
                    )
                    yield sign("facts_missing", evidence)


def _allows_no_listed_value(trace: Trace, symptom: Symptom, path: Path) -> bool:
    assert symptom.call
    part = schema_at((trace.schemas or {}).get(symptom.call.name), path) or {}
    listed = part.get("enum")
    if not isinstance(listed, list) or not listed or "$ref" in part:
        return False
    probe = toolset([{"name": "probe", "parameters": {"properties": {"value": part}}}])
    try:
        return all(probe.violations(Call("probe", {"value": one})) for one in listed[:20])
    except Undecided:
        return False


def _results_out_of_order(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    assert symptom.difference
    messages = trace.request.messages
    answered = [one.get("tool_call_id") for one in messages if one.get("role") == "tool"]
    in_order = [call.id for call in trace.earlier_calls if call.id in answered]
    if len(in_order) != len(answered) or in_order == answered:
        return
    ids_are_shown = trace.prompt is not None and str(answered[0]) in trace.prompt.text
    if not ids_are_shown and str(symptom.difference.got) in "\n".join(said_by(messages, "tool")):
        yield sign(
            "results_out_of_order",
            "The results are not in the order of their calls, and most templates print no ids.",
        )


def _agent_reads_calls(trace: Trace) -> bool:
    """A server's parser would have taken the notation out of the text."""
    if not trace.is_from_a_trajectory or not trace.format:
        return False
    return any(
        attempt.name == calls[0].name
        for message, calls in zip(trace.request.messages, trace.turns, strict=True)
        if calls
        for attempt in trace.format.syntax.scan(text_of(message.get("content")), 0, None)
    )


def _is_first_given(trace: Trace, text: str) -> bool:
    """A tool's error may only repeat what the model wrote."""
    first = next((one for one in trace.request.messages if text in as_json(one)), None)
    return first is not None and first.get("role") != "assistant"
