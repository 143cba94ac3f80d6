"""Faults in how a prompt shows calls, found by looking in it for the fault that the output has."""

import re
from collections.abc import Iterator

from forensics.attribution.results import Defect, Symptom, proof, sign
from forensics.domain.messages import said_by
from forensics.domain.quotes import as_json, code, quote
from forensics.formats.attempt import Attempt
from forensics.formats.identify import is_among
from forensics.trace.copied_from_prompt import copied_notation, echoed_markup, printed_calls
from forensics.trace.trace import Trace

_ESCAPES = (re.compile(r"&(?:#\d+|quot|amp|lt|gt);"), re.compile(r"\\u(?!00[0-7])[0-9a-f]{4}"))
_NUMBERED_ID = re.compile(r"functions\..+:\d+")
_PYTHON_CONTAINER = re.compile(r"[\[{]'")
_PYTHON_WORD = re.compile(r"\b(?:None|True|False)\b")
_ADDED_QUOTE = re.compile(r'"\\"')
_FRAME = 40  # characters before a tool result
_NOT_READ = ("lost", "foreign", "malformed", "missing")


def copied_faults(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    kind = symptom.kind
    if kind in (*_NOT_READ, "unknown_tool", "vanished"):
        yield from _foreign_id(trace, symptom)
    if symptom.is_cut:
        return
    if kind in ("malformed", "schema", "unparsable"):
        yield from _misprinted_call(trace, symptom)
    if kind in (*_NOT_READ, "garbled"):
        yield from _other_format_taught(trace, symptom)
    if kind in _NOT_READ and not trace.calls:
        yield from _other_notation(trace, symptom)
    if kind in ("schema", "different", "altered"):
        yield from _changed_arguments(trace, symptom)
    if symptom.stage == "output" or kind == "lost":
        yield from _stray_markup(trace, symptom)
    if kind in ("different", "schema", "rejected", "refused"):
        yield from _escapes(trace, symptom)
    if kind in ("missing", "extra"):
        yield from _other_frame(trace, symptom)


def _foreign_id(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    formats = (*trace.own_formats, *trace.parser_formats)
    if not any(getattr(format.syntax, "numbered", False) for format in formats):
        return
    ids = (call.id or "" for call in trace.earlier_calls)
    odd = next((one for one in ids if one and not _NUMBERED_ID.fullmatch(one)), None)
    if odd is None or (trace.prompt and odd not in trace.prompt.text):
        return
    evidence = f"The history has the id {quote(odd)}, where this format needs `functions.NAME:N`."
    written = symptom.attempt.id if symptom.attempt else None
    if symptom.kind == "unknown_tool" and symptom.call and symptom.call.name[:5] == odd[:5]:
        written = written or symptom.call.name  # the parser takes the name from the id
    if written is not None and not written.startswith("functions."):
        copy = f"The output copies that shape: {quote(written)}."
        yield proof("foreign_call_id", evidence, copy, seen=trace.prompt_was_logged)
    elif symptom.kind in ("missing", "vanished") and not trace.answer and not trace.hit_limit:
        yield sign("foreign_call_id", evidence)


def _misprinted_call(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    """A call that the template printed, as history or as an example, with this call's fault."""
    earlier = trace.earlier_calls
    faults = _faults(symptom.attempt, trace.text) if symptom.attempt else set()
    strays = _strays(trace, symptom)
    if not (faults or strays) or not trace.format or not trace.prompt:
        return
    if not all(isinstance(call.arguments, dict) for call in earlier):
        return
    strays -= {key for call in earlier for key in call.arguments}
    prompt = trace.prompt.text
    for printed in trace.format.syntax.scan(prompt, 0, trace.schemas):
        text, shared = prompt[printed.start : printed.end], faults & _faults(printed, prompt)
        if any(printed.name == call.name for call in earlier):
            is_model = shared or (
                isinstance(printed.arguments, dict) and strays & set(printed.arguments)
            )
        else:
            # An example's placeholders are no fault, and only JSON tells them from real ones.
            is_example = "name" in text and not trace.format.syntax.server_writes_json
            is_placeholder = printed.has("cut") or bool(re.search(r'":\s*[^\s"{\[\d]', text))
            is_model = (
                shared
                if is_example and not (is_placeholder and _breaks_at_a_value(printed, prompt))
                else set()
            )
        if is_model and text[:60] not in trace.conversation:
            evidence = trace.prompt.says(
                f"shows a call with the same fault: {quote(text, 120)}",
                (printed.start, printed.end),
            )
            yield proof("misprinted_call", evidence, seen=trace.prompt_was_logged, subject=text)
            return


def _breaks_at_a_value(printed: Attempt, prompt: str) -> bool:
    return all(
        one.kind == "cut" or prompt[: one.start].rstrip().endswith(":") for one in printed.defects
    )


def _strays(trace: Trace, symptom: Symptom) -> set[str]:
    """The call's keys that its tool does not declare, or that may wrap the real arguments."""
    if not symptom.call or not isinstance(symptom.call.arguments, dict):
        return set()
    declared = as_json((trace.schemas or {}).get(symptom.call.name))
    return {
        key
        for key, value in symptom.call.arguments.items()
        if isinstance(value, dict) or f"{as_json(key)}:" not in declared
    }


def _faults(attempt: Attempt, text: str) -> set[tuple[str, str]]:
    """Each defect's message, and the character at which it starts."""
    return {(one.message, text[one.start : one.start + 1]) for one in attempt.defects}


def _other_format_taught(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    own, parsed = trace.own_formats, trace.parser_formats
    taught = trace.taught if own else None
    has_reference = trace.deployment.reference_template is not None
    if not taught or is_among(taught, own) or (symptom.kind == "missing" and not has_reference):
        return
    if symptom.kind in ("lost", "garbled"):
        # A parser that matches the template means that the team chose this format on purpose.
        parser_is_right = not parsed or any(format in parsed for format in own)
        if (
            trace.format in own
            or is_among(taught, parsed)
            or not (parser_is_right or has_reference)
        ):
            return
    source = "the reference template teaches" if has_reference else "this model was trained on"
    sentence = f"teaches {taught.title}, where {source} {own[0].title}"
    evidence = trace.prompt.says(sentence) if trace.prompt else f"The template {sentence}."
    yield proof(
        "other_format_taught", evidence, seen=trace.prompt_was_logged and symptom.kind != "missing"
    )


def _other_notation(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    if symptom.kind == "lost" and trace.format in (trace.own_formats or trace.parser_formats):
        return
    if (span := copied_notation(trace)) and trace.prompt:
        shown = quote(trace.prompt.text[slice(*span)])
        evidence = trace.prompt.says(
            f"gives an earlier call as {shown}, and so does the output", span
        )
        yield proof("other_notation", evidence, seen=trace.prompt_was_logged)


def _changed_arguments(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    if not trace.format or not symptom.call:
        return
    texts = {trace.text, *(as_json(call.arguments) for call in (symptom.call, *trace.calls))}
    marks = (_PYTHON_CONTAINER, _PYTHON_WORD, _ADDED_QUOTE)
    looks_changed = not symptom.call.arguments or any(
        mark.search(text) for mark in marks for text in texts
    )
    if not looks_changed or not trace.prompt:
        return
    for earlier, printed in printed_calls(trace, trace.format):
        if isinstance(earlier.arguments, dict) and isinstance(printed.arguments, dict):
            text = trace.prompt.text[printed.start : printed.end]
            change = _shared_change(symptom, earlier.arguments, printed.arguments)
            if change := change or _shared_python(trace, earlier.arguments, text):
                sentence = f"shows an earlier call {change}, like this one: {quote(text, 120)}"
                evidence = trace.prompt.says(sentence, (printed.start, printed.end))
                # A parser may be expected to read Python's notation, so it stays a suspect.
                yield proof(
                    "call_changed",
                    evidence,
                    seen=trace.prompt_was_logged and symptom.kind != "altered",
                )
                return


def _shared_change(symptom: Symptom, sent: dict[str, object], shown: dict[str, object]) -> str:
    written = symptom.call.arguments if symptom.call else None
    if symptom.kind == "altered" or not isinstance(written, dict):
        return ""
    if sent and not shown and not written:
        return "without its arguments"
    were_quoted = any(
        isinstance(value, str) and shown.get(key) == as_json(value) for key, value in sent.items()
    )
    is_quoted = any(isinstance(value, str) and value.startswith('"') for value in written.values())
    return "with quotation marks added to its values" if were_quoted and is_quoted else ""


def _shared_python(trace: Trace, sent: dict[str, object], printed: str) -> str:
    """Where values have no types, `True` and `None` are usual and parsers read them."""
    arguments = [as_json(call.arguments) for call in trace.calls]
    marks = [_PYTHON_CONTAINER]
    if trace.format and trace.format.syntax.typed:
        marks.append(_PYTHON_WORD)
    for mark in marks:
        was_added = mark.search(printed) and not mark.search(as_json(sent))
        if was_added and any(map(mark.search, arguments)):
            return "with values as Python prints them"
    return ""


def _stray_markup(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    """Tags that the template wrote, and that are no part of the model's format."""
    echoed = echoed_markup(trace)
    if symptom.kind == "malformed" and trace.deployment.reference_template and trace.prompt:
        # A key of the call's envelope, such as `"args":` where `"arguments":` belongs.
        keys = re.findall(r'"\w+":', trace.written(symptom.attempt, None))
        echoed += [key for key in keys[:2] if key in trace.prompt.text]
    if not echoed or not trace.prompt:
        return
    if (reference := trace.reference_prompt) is None:
        yield Defect(
            "stray_markup", (f"The output repeats the prompt's {code(echoed[0])}.",), "doubt"
        )
    elif tag := next((one for one in echoed if one not in reference), None):
        shown, copied = trace.prompt.text.index(tag), trace.text.index(tag)
        sentence = f"has {code(tag)}, which the reference template does not write"
        yield proof(
            "stray_markup",
            trace.prompt.says(sentence, (shown, shown + len(tag))),
            trace.at(f"The output copies {code(tag)}.", copied, copied + len(tag)),
            seen=trace.prompt_was_logged,
            subject=tag,
        )


def _escapes(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    written = trace.written(symptom.attempt, None) or as_json(
        symptom.call and symptom.call.arguments
    )
    escape = next((one for one in _ESCAPES if one.search(written)), None)
    if (
        not escape
        or not trace.prompt
        or escape.search(trace.conversation + as_json(trace.request.tools))
    ):
        return
    if found := escape.search(trace.prompt.text):
        evidence = trace.prompt.says(
            f"has the escape {code(found[0])}, which is in no message", found.span()
        )
        yield sign(
            "escapes", evidence, "The call is written with such escapes too.", subject=found[0]
        )


def _other_frame(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    """A model that does not recognise a result loses the thread."""
    results = said_by(trace.request.messages, "tool")
    if not results or (trace.calls and not trace.repeats_earlier(symptom.call)):
        return
    if not trace.reference_prompt or not trace.prompt:
        return
    served, wanted = (
        _frame_of(results[-1], text) for text in (trace.prompt.text, trace.reference_prompt)
    )
    if served and wanted and served != wanted:
        sentence = (
            f"has {quote(served)} before a tool result, where the reference has {quote(wanted)}"
        )
        yield sign("other_frame", trace.prompt.says(sentence))


def _frame_of(result: str, prompt: str) -> str:
    """The last tag before a result, and the words after it."""
    before = prompt[: max(0, prompt.rfind(result.strip()))]
    found = re.search(r"[<\[][^<\[]*$", before[-_FRAME:])
    return " ".join(found[0].split()) if found else ""
