"""Generation: it stopped by itself, kept what was promised, and no request field could have bent it."""

import re
from collections.abc import Iterator

from forensics.attribution.results import Defect, StageResult, Symptom, possibility, proof, sign
from forensics.attribution.stages.early_stops import stop_defects
from forensics.attribution.stages.grammar_effects import grammar_defects
from forensics.attribution.stages.prompt import cut_by_context
from forensics.attribution.traits import ends_early
from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Overflow
from forensics.domain.quotes import as_json, code, count, listed, quote
from forensics.domain.wordings import any_of
from forensics.formats.attempt import Attempt
from forensics.formats.catalogue import Format
from forensics.servers.request_fields import END_MASKS, SAMPLING, TOKEN_FILTERS, unknown_fields
from forensics.trace.constraint import has_grammar
from forensics.trace.delivered_calls import read_the_markers
from forensics.trace.end_tokens import passed_end_token
from forensics.trace.sampling import (
    extreme_settings,
    greedy_against_advice,
    penalties,
    warm_setting,
)
from forensics.trace.token_counts import cut_by_window, tokens_needed
from forensics.trace.trace import Trace

_ENDS_EARLY = any_of(
    r"EOF while parsing|unexpected end of|unterminated string|missing closing quote"
)
_DSML = "｜DSML｜"
# How vocabularies spell a space and a line break, and what half a character becomes.
_UNDECODED = re.compile(
    r'[,:>}][ĠĊ]|[ĠĊ]["{<]|\w[Ġ▁](?<!tool▁)(?<!calls▁)(?<!call▁)\w|<0x[0-9A-F]{2}>|\ufffd'
)
_SETTINGS = {*SAMPLING, *TOKEN_FILTERS, *END_MASKS}
_ENDLESS_CALLS = 5
_FIRST_TOKEN, _OVERFLOWED = "!", 40
_FEWEST_CHARACTERS_PER_TOKEN = 2.5


def check(trace: Trace) -> StageResult:
    settings = () if _SETTINGS.isdisjoint(trace.request.body) else _settings(trace)
    defects = [*_context(trace), *settings, *_ending(trace)]
    return StageResult(tuple(defects), needs=_needs(trace))


def _needs(trace: Trace) -> str | None:
    if not trace.request.body or "sampling" in trace.capture.lacks:
        return "The log does not have the request's settings."
    if unknown := unknown_fields(trace.request.body):
        return (
            f"We do not know what {listed([quote(name) for name in unknown[:3]])} does to"
            " generation."
        )
    if not trace.stopped_by_itself and not trace.hit_limit:
        return "The log has neither a reliable finish reason nor a token count."
    return None


def _overflow(overflow: Overflow) -> Defect:
    if overflow.by_output:
        said = "The server reported that prompt and output filled its context."
        return Defect("token_limit", (said,), causes=("unanswered",), suggests=("ends_early",))
    said = "The server warned that the conversation did not fit its context"
    if overflow.needed and overflow.kept:
        said = f"The server warned that it cut a prompt of {overflow.needed:,} tokens to {overflow.kept:,}"
    elif overflow.context:
        said += f" of {overflow.context:,} tokens"
    return Defect("context_cut", (f"{said}.",), causes=("unanswered",), suggests=("writing",))


def _context(trace: Trace) -> Iterator[Defect]:
    if trace.capture.overflow:
        yield _overflow(trace.capture.overflow)
    if trace.prompt_tokens is None:
        return
    window = f"`prompt_tokens` is {trace.prompt_tokens:,}, which is where a context window cuts."
    for loss in cut_by_context(trace):
        yield replace(loss, kind="context_cut", evidence=(*loss.evidence, window))
    if not trace.prompt_was_logged and cut_by_window(trace):
        needed = f"The request's messages and tools need about {tokens_needed(trace):,} tokens."
        yield Defect("context_cut", (needed, window), "doubt", False, suggests=("writing",))


def _settings(trace: Trace) -> Iterator[Defect]:
    body = trace.request.body
    if settings := extreme_settings(trace):
        said = (listed([str(one) for one in settings]) + ".",)
        yield Defect(
            "extreme_sampling",
            said,
            "doubt",
            False,
            suggests=("miscopied", "derailed", "invented"),
            allows=("meaning",),
        )
    elif settings := penalties(trace):
        said = (listed([str(one) for one in settings]) + ".",)
        yield Defect("penalty", said, "doubt", False, suggests=("miscopied",))
    elif warm := warm_setting(trace):
        yield Defect("warm_sampling", (f"{warm}.",), "doubt", False)
    elif greedy := greedy_against_advice(trace):
        yield Defect("greedy_sampling", (f"{greedy}.",), "usual", False, suggests=("endless_text",))
    for field in filter(body.get, TOKEN_FILTERS):
        said = (f"The request sets {code(field)}, which forbids or favours some tokens.",)
        words = body[field] if isinstance(body[field], list) else ()
        banned = "\n".join(word for word in words if isinstance(word, str))
        yield Defect(
            "token_filter", said, "doubt", False, field, lost=banned, suggests=("writing",)
        )
    for field in filter(body.get, END_MASKS):
        said = (f"{code(field)} keeps the model from ending its turn.",)
        yield Defect(
            "end_masked",
            said,
            "doubt",
            False,
            field,
            suggests=("extra", "duplicate", "overrun", "endless_text"),
        )


def _ending(trace: Trace) -> Iterator[Defect]:
    if passed := passed_end_token(trace):
        token, start = passed
        said = trace.at(
            f"The model ended its turn with {code(token)}, and generation went on.",
            start,
            start + len(token),
        )
        yield Defect(
            "end_token_passed",
            (said,),
            subject=token,
            causes=("writing", "malformed", "lost", "garbled", "overrun"),
        )
    if trace.hit_limit:
        yield Defect(
            "token_limit", (_about_limit(trace),), causes=("interrupted",), suggests=("ends_early",)
        )


def _about_limit(trace: Trace) -> str:
    budget, used = trace.request.max_tokens, trace.completion_tokens
    if budget and used and used >= budget:
        sentence = f"The output has {count(used, 'token')}, and `max_tokens` is {budget:,}."
    elif trace.context_is_full:
        sentence = (
            f"Prompt and output fill the context of {trace.deployment.max_model_len:,} tokens."
        )
    else:
        sentence = "The token limit cut the output" + (
            f"; `max_tokens` is {budget:,}." if budget else "."
        )
    finish = trace.response.finish_reason if trace.response else None
    return (
        sentence
        if finish in (None, "length")
        else f"{sentence} The client was told {quote(finish)}."
    )


def signs(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    yield from grammar_defects(trace, symptom)
    if symptom.kind == "error" and not trace.error_signature:
        yield possibility("unknown_error")
    if symptom.kind == "unanswered":
        yield possibility("no_output")
    if (
        symptom.kind == "vanished"
        and (trace.request.forced or has_grammar(trace))
        and _ENDS_EARLY.search(trace.error_message)
    ):
        yield sign(
            "token_limit",
            "A grammar does not allow an unfinished call, so the token limit cut this one.",
        )
    if trace.hit_limit:
        yield from _endless_calls(trace, symptom)
        if trace.text.endswith(_FIRST_TOKEN * _OVERFLOWED):
            yield sign(
                "overflow",
                "The output ends in exclamation marks, which happens when the logits are NaN.",
            )
    elif ends_early(trace, symptom):
        yield from stop_defects(trace, symptom)
    if symptom.kind in ("malformed", "missing"):
        yield from _stripped_markers(trace, symptom)
    if symptom.kind in (
        "malformed",
        "unparsable",
        "different",
        "unknown_tool",
        "schema",
        "rejected",
    ):
        written = trace.written(symptom.attempt, None) or as_json(
            symptom.call and symptom.call.arguments
        )
        found = _UNDECODED.search(written)
        if found and not symptom.is_cut and found[0] not in trace.conversation:
            yield sign(
                "undecoded",
                f"The call has {quote(found[0])}, which is left when tokens are decoded wrongly.",
            )


def _endless_calls(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    calls = [(call.name, call.arguments) for call in trace.calls or trace.attempts]
    if symptom.kind == "duplicate" or (calls and calls.count(calls[0]) >= 3):
        evidence = "A complete call is followed by copies of itself up to the token limit."
        yield proof("endless_copies", evidence, seen=False)
    elif trace.request.forced and symptom.kind == "extra" and len(calls) >= _ENDLESS_CALLS:
        yield sign(
            "endless_calls",
            "Under a forced `tool_choice`, one call follows another up to the token limit.",
        )


def _stripped_markers(trace: Trace, symptom: Symptom) -> Iterator[Defect]:
    formats = [*trace.parser_formats, *trace.own_formats, *filter(None, [trace.taught])]
    if full := trace.capture.with_special_tokens:
        markers = (marker for format in formats for marker in format.syntax.markers)
        if gone := next((one for one in markers if one in full and one not in trace.text), None):
            yield proof(
                "markers_stripped",
                f"The token ids have {code(gone)}; the text that the parser got does not.",
            )
    elif symptom.attempt and trace.request.body.get("skip_special_tokens") is not False:
        if read_the_markers(trace):
            return
        if _lacks_every_special_token(trace.text, symptom.attempt, formats):
            if found := list(_signs_of_stripping(trace, symptom.attempt, formats)):
                yield sign("markers_stripped", *found)


def _lacks_every_special_token(text: str, attempt: Attempt, formats: list[Format]) -> bool:
    """One missing marker is the model's slip, and so is a code fence in their place."""
    if attempt.has("no_opener"):
        # Where only the outer tags are special tokens, the inner ones stay.
        outer = [tag.strip() for format in formats for tag in format.syntax.section or ()]
        return bool(outer) and not any(tag in text for tag in outer)
    if any(marker in text for format in formats for marker in format.syntax.markers):
        return False
    if attempt.has("unmarked"):
        return "```" not in text and not attempt.has("narrated")
    return attempt.has("stripped") or _has_hollow_marker(text, formats)


def _has_hollow_marker(text: str, formats: list[Format]) -> bool:
    """DeepSeek's tags are plain text around one special token."""
    markers = (marker for format in formats for marker in format.syntax.markers)
    return any(one.replace(_DSML, "") in text for one in markers if _DSML in one)


def _signs_of_stripping(trace: Trace, attempt: Attempt, formats: list[Format]) -> Iterator[str]:
    text, billed = trace.text, trace.completion_tokens or 0
    if attempt.has("stripped") or _has_hollow_marker(text, formats):
        yield "This is what remains when special tokens are skipped in decoding."
    if re.fullmatch(r"\n[{<].*[}>]\n", text, re.S):
        yield "The line breaks inside the markers are still there."
    shows_all = trace.has_raw or (trace.response is not None and not trace.response.reasoning)
    if (
        shows_all
        and "reasoning" not in trace.capture.lacks
        and billed > len(text) / _FEWEST_CHARACTERS_PER_TOKEN + 2
    ):
        yield f"{billed} tokens were generated, more than the {len(text)} characters need."
    if trace.request.body.get("skip_special_tokens") is True:
        yield "The request sets `skip_special_tokens`."
    if text.lstrip().startswith("[") and any(one.name == "mistral_list" for one in formats):
        yield "In this format the marker is a control token."
