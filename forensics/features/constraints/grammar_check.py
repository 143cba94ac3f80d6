"""One exchange against the grammars of the two strict levels.

A grammar refuses two kinds of text: what is wrong, and what is only spelled in another way than
its own, such as keys in another order. Only the first is a blocked fault. To tell them apart, the
calls are written again in the grammar's own spelling and checked once more.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import NO_PARSER, Call
from forensics.domain.json_values import Path, leaves
from forensics.domain.quotes import as_json, quote_span
from forensics.domain.verdict import StoredVerdict
from forensics.engines.grammars.backend import Backend
from forensics.engines.grammars.layouts import LEVELS, Constraint, NoGrammar
from forensics.formats.attempt import Attempt
from forensics.formats.catalogue import BY_NAME, Format
from forensics.formats.declared_types import branches, schema_at
from forensics.formats.output_reader import END_OF_TURN
from forensics.servers.fixes import NO_GRAMMAR_LEFT, constrain, parser_flag
from forensics.servers.releases import releases
from forensics.trace.constraint import Level, further_constraint, level_in_force
from forensics.trace.trace import Trace

_END_TOKENS = re.compile("|".join(map(re.escape, (*END_OF_TURN, "<|call|>"))))
_UNDER_CONSTRAINT = {
    "endless_whitespace": "fights_format",
    "forced_call": "interaction",
    "one_call_allowed": "interaction",
    "grammar_of_another_format": "converted_wrongly",
    "grammar_refuses_schema": "converted_wrongly",
    "grammar_distorts_value": "converted_wrongly",
    "speculation_with_grammar": "interaction",
    "response_format_blocks_calls": "interaction",
}


@dataclass(frozen=True, slots=True)
class GrammarCheck:
    """A row of the table `grammar_checks`."""

    blocked_at: str = "never"
    position: int | None = None
    backend: str | None = None
    refused_at: str = "never"
    healthy_refused: bool = False
    under_constraint: str | None = None
    format: str | None = None
    note: str | None = None
    fix: str | None = None


def check_exchange(
    trace: Trace, verdict: StoredVerdict, backends: Sequence[Backend]
) -> GrammarCheck:
    """The first of `backends` that has a grammar for the exchange decides."""
    check = _check(trace, verdict, backends)
    return replace(check, under_constraint=_under_constraint(trace, verdict, check))


def constraint_of(trace: Trace, format: Format, level: Level) -> Constraint:
    """The grammar that this request would get."""
    request, schemas = trace.request, dict(trace.tools.schemas_as_sent if trace.tools else {})
    if request.named_tool in schemas:
        schemas = {request.named_tool: schemas[request.named_tool]}
    single = request.body.get("parallel_tool_calls") is False or request.tool_choice == "named"
    return Constraint(format.name, schemas, level, request.forced, single, _parser(trace, format))


def _parser(trace: Trace, format: Format) -> str | None:
    """The deployment's own if it has a grammar for this format, or else the first that has."""
    newest = releases("vllm")[-1]
    tagged = [flag for flag in format.parsers("vllm") if flag in newest.grammar_strict]
    own = trace.deployment.tool_parser
    return own if own in tagged else next(iter(tagged), None)


def proper_format(trace: Trace, *, trust_text: bool = False) -> Format | None:
    """The one that a grammar would be built for. A model may stray into another."""
    own, parsed = trace.own_formats, trace.parser_formats
    both = [format for format in own if format in parsed]
    format = next(iter((*both, *own, *parsed)), trace.format)
    if trace.attempts and (trust_text or trace.format in (*own, *parsed)):
        format = trace.format
    # A parser may read several spellings. Its tag has the one that it is named after.
    return BY_NAME.get(_parser(trace, format) or "", format) if format else None


def _check(trace: Trace, verdict: StoredVerdict, backends: Sequence[Backend]) -> GrammarCheck:
    if trace.tools is None:
        return GrammarCheck(
            "no_grammar", note="The log lacks the tools, so no grammar can be built."
        )
    if not trace.tools.tools or trace.request.tool_choice == "none":
        return GrammarCheck(note="No grammar applies to a request that allows no call.")
    known = proper_format(trace, trust_text=verdict.cause == "parser")
    format = known or BY_NAME["hermes"]
    trial = _GrammarTrial(trace, verdict, format)
    reason = ""
    for backend in backends:
        try:
            check = trial.run(backend)
        except NoGrammar as error:
            reason = str(error)
            continue
        if known is None:
            assumed = "The format is unknown; this result assumes a format that has a grammar."
            return replace(check, note=f"{assumed} {check.note or ''}".strip())
        return replace(check, format=format.name)
    if _parser(trace, format) is None:
        note = f"vLLM's strict levels have no grammar for {format.title}."
    else:
        note = f"No grammar could be built for {format.title} here: {reason}."
    return GrammarCheck("no_grammar", format=format.name, note=note)


class _GrammarTrial:
    def __init__(self, trace: Trace, verdict: StoredVerdict, format: Format) -> None:
        self.trace, self.verdict, self.format = trace, verdict, format
        causes = {verdict.cause, *verdict.also}
        self.is_sound = causes <= {"none", "parser", "tool"}
        self.is_rebuilt = not trace.has_raw and bool(trace.delivered)
        # Where a limit or a stop string may have ended the text, its end is no fault of the text.
        by_itself = trace.stopped_by_itself and not trace.request.stop
        self.was_cut = trace.hit_limit or verdict.mechanism == "cut_by_stop_string"
        self.ended = not self.was_cut and (by_itself or verdict.cause == "model")
        constraint = constraint_of(trace, format, "parameter")
        # Older engines answer a forced call in a shape of their own, so only its absence counts.
        has_calls = bool(trace.attempts or trace.delivered)
        self.constraint = replace(constraint, must_call=constraint.must_call and not has_calls)

    def run(self, backend: Backend) -> GrammarCheck:
        start, text = self._rebuilt() if self.is_rebuilt else self._after_thinking()
        refusals = {}
        for level in LEVELS:
            # Asked even without a text, to learn whether there is a grammar at all.
            position = backend.refusal(self.constraint.at(level), text or "", ended=self.ended)
            if position is not None and text is not None:
                refusals[level] = position
        if not refusals:
            return GrammarCheck(backend=backend.name, note=self._why_not(text))
        lowest = next(iter(refusals))
        blocked = next((level for level in refusals if self._is_fault(backend, level)), None)
        position = refusals[blocked or lowest]
        note = _refused_words(text or "", position)
        found = GrammarCheck("never", start + position, backend.name, lowest)
        if self.is_rebuilt:
            found = replace(found, position=None)
            note += " The log has no raw text, so the delivered calls were checked instead."
        if blocked:
            return replace(found, blocked_at=blocked, note=note, fix=self._fix(blocked))
        why = "The model's text is valid." if self.is_sound else "That is not what failed."
        return replace(found, healthy_refused=self.is_sound, note=f"{note} {why}")

    def _after_thinking(self) -> tuple[int, str | None]:
        """A server holds its grammar back until thinking ends, and never sees the end token."""
        output = self.trace.output
        if output is None or output.field == "error":
            return 0, None
        reading, start = output.reading, 0
        if reading.calls_in_thinking or reading.thinking_open:
            parses_reasoning = self.trace.deployment.reasoning_parser not in (None, NO_PARSER)
            if parses_reasoning or not reading.calls:
                return 0, None
            start = reading.calls[0].start
        elif reading.thinking and self.format.name != "harmony":
            start = reading.thinking[-1][1] + len(reading.format.thinking[1])
        last_call = reading.calls[-1].end - len("<|call|>") if reading.calls else 0
        end = _END_TOKENS.search(reading.text, max(start, last_call))
        has_more = self.format.name == "harmony" and not reading.calls
        return start, reading.text[start : end.start() if end and not has_more else None]

    def _rebuilt(self) -> tuple[int, str | None]:
        """Delivered calls stand for the text, unless the parser may have changed them."""
        calls = self.trace.calls
        doubted = self.verdict.cause in ("parser", "undetermined")
        if doubted or self.was_cut:
            return 0, None
        if all(isinstance(call.arguments, dict) for call in calls):
            return 0, self._written(calls)
        if self.format.syntax.server_writes_json or not self.format.syntax.typed:
            return 0, None
        # Broken JSON reached the client as the model wrote it, and goes back in unquoted.
        text = self._written(calls)
        for call in (call for call in calls if not call.readable):
            text = text.replace(as_json(call.arguments), call.arguments)
        return 0, text

    def _written(self, calls: Sequence[Call]) -> str:
        return self.format.syntax.write(calls).removesuffix("<|call|>")

    def _is_fault(self, backend: Backend, level: Level) -> bool:
        """Whether the grammar would refuse these calls however they were spelled."""
        if self.is_sound:
            return False
        attempts = () if self.is_rebuilt else self.trace.attempts
        calls = self.trace.calls if self.is_rebuilt else [attempt.call for attempt in attempts]
        constraint = self.constraint.at(level)
        if (
            any(map(self._is_malformed, attempts))
            or (self.is_rebuilt and not all(isinstance(call.arguments, dict) for call in calls))
            or any(call.name and call.name not in constraint.schemas for call in calls)
            or (constraint.must_call and not calls)
            or (constraint.single_call and len(calls) > 1)
        ):
            return True
        return any(self._is_held_to_schema(backend, constraint, call) for call in calls)

    def _is_held_to_schema(self, backend: Backend, constraint: Constraint, call: Call) -> bool:
        """Whether the call strays from its schema in a way that this grammar enforces."""
        if not call.name or not isinstance(call.arguments, dict):
            return False
        schema = constraint.schemas[call.name]
        undeclared = any(schema_at(schema, path) is None for path, _ in leaves(call.arguments))
        if not (undeclared or self.trace.violations(call)):
            return False
        if not call.arguments:  # some tags refuse every such call, for its white space
            return constraint.level == "parameter"
        text = self._written([replace(call, arguments=_respelled(call.arguments, schema))])
        return backend.refusal(constraint, text, ended=True) is not None

    def _is_malformed(self, attempt: Attempt) -> bool:
        """A flaw that the parser forgave is not what failed, and a cut is not the text's."""
        mattered = self.verdict.outcome == "parse_failure" or not isinstance(
            attempt.arguments, dict
        )
        flaws = [d for d in attempt.defects if self.ended or d.kind not in ("cut", "unclosed")]
        return mattered and bool(flaws)

    def _why_not(self, text: str | None) -> str | None:
        if self.verdict.outcome == "ok":
            return None
        if self.is_sound:
            return f"The model's text is valid; the fault is the {self.verdict.cause}'s."
        if text is None:
            return "The log has no text to check with a grammar."
        if self.was_cut:
            return (
                "The text fits the grammar as far as it goes, and a grammar cannot prevent a cut."
            )
        if any(one.defects or not self.trace.is_offered(one.name) for one in self.trace.attempts):
            return "The text lacks the marker that starts the grammar, so it passes as prose."
        if self.verdict.outcome == "schema_mismatch":
            return "The grammar does not enforce the rule that the call breaks."
        return "The text fits the grammar. A grammar cannot choose the right tool or value."

    def _fix(self, level: Level) -> str:
        deployment, parser = self.trace.deployment, self.constraint.parser
        call = next(iter(self.trace.calls), None)
        how, lead = further_constraint(self.trace, level, call.name if call else None), ""
        release = self.trace.profile.release
        is_there = deployment.server == "vllm" and release and parser in release.tool_parsers
        if parser and is_there and deployment.tool_parser not in (None, parser):
            how = constrain(replace(deployment, tool_parser=parser), level)
            lead = f"serve with `{parser_flag('vllm', parser)}` and "
        if how is NO_GRAMMAR_LEFT:
            return f"This server has no further grammar to turn on, so {how.text}."
        return f"To block it, {lead}{how.text}. Then measure what the model writes instead."


def _refused_words(text: str, position: int) -> str:
    refused = quote_span(text, position, position + 12) if position < len(text) else "to end"
    place = f"after {quote_span(text, position - 30, position)}" if position else "at the start"
    return f"The grammar refuses {refused} {place}."


def _respelled(value: Any, root: Any, path: Path = ()) -> Any:
    """The same value, with keys in declared order and whole numbers without a point."""
    if isinstance(value, list):
        return [_respelled(item, root, (*path, 0)) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, dict):
        return value
    declared = [
        key
        for branch in branches(schema_at(root, path), root)
        if isinstance(branch.get("properties"), dict)
        for key in branch["properties"]
        if key in value
    ]
    keys = dict.fromkeys([*declared, *value])
    return {key: _respelled(value[key], root, (*path, key)) for key in keys}


def _under_constraint(trace: Trace, verdict: StoredVerdict, check: GrammarCheck) -> str | None:
    """For a failure while a constraint was on: how the two are related."""
    if verdict.outcome == "ok":
        return None
    if verdict.mechanism in _UNDER_CONSTRAINT:
        return _UNDER_CONSTRAINT[verdict.mechanism]
    level = level_in_force(trace, verdict.tool)
    if level is None:
        return None
    if verdict.cause in ("parser", "tool", "application", "undetermined"):
        return "unrelated"
    if check.blocked_at in ("function", level):
        return "interaction" if trace.deployment.speculative else "not_enforced"
    if verdict.outcome == "schema_mismatch" and level == "parameter":
        return "not_enforced"
    return "fights_format" if verdict.cause == "model" and trace.hit_limit else "unrelated"
