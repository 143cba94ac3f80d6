"""One exchange as a path from request to tool result, with the failing step and its defect marked."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from forensics.analysis.shared_fixes import LIMITS, SharedFixes
from forensics.attribution.judge import failing_choice, judge, stage_notes
from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Call
from forensics.domain.messages import calls_of, text_of
from forensics.domain.quotes import as_json, count, shortened
from forensics.domain.verdict import StoredVerdict, Verdict
from forensics.domain.vocabulary import Stage, Status
from forensics.schemas.expected import names_of
from forensics.store.database import Database
from forensics.store.verdicts import StoredExchange, stored_exchanges
from forensics.trace.trace import Trace
from forensics.views.marked_text import Piece, difference, excerpt
from forensics.views.redaction import Declared, in_force
from forensics.views.text import exchange_name, masked

_MESSAGES, _CALLS = 4, 20
_ROLES = ("system", "developer", "user", "assistant", "tool")
_FAILING_STEP = {
    "application": "Request",
    "template": "Prompt",
    "decoding": "Raw output",
    "model": "Raw output",
    "parser": "Delivered",
    "tool": "Tool result",
}
_DECIDED_BY = {
    "case": "Other exchanges of the case changed the cause.",
    "analyst": "The analyst changed the cause.",
    "doctor": "`forensics doctor` examined this deployment; see the evidence.",
    "regeneration": "An experiment changed the cause.",
}
_PROMPT_NOTES = {
    "logged": "as logged",
    "server": "as your server renders it now",
    "rendered": "as we render it",
}


@dataclass(frozen=True)
class PathStep:
    title: str
    pieces: list[Piece]
    note: str = ""
    failing: bool = False


@dataclass(frozen=True)
class ExchangeView:
    name: str
    verdict: Verdict
    stages: list[tuple[Stage, Status, str]]  # each with a sentence on why
    steps: list[PathStep]
    is_overruled: bool
    note: str | None  # the analyst's

    def step(self, title: str) -> PathStep | None:
        return next((one for one in self.steps if one.title == title), None)


def view_exchange(trace: Trace, verdict: Verdict, *, limit: int = 4000) -> ExchangeView:
    stored = verdict if isinstance(verdict, StoredVerdict) else None
    if (redaction := in_force()) and trace.tools:
        redaction.learn(Declared(trace.tools.names))
    if trace.exchange.other_choices:
        trace = Trace(failing_choice(trace.exchange))
    return ExchangeView(
        name=exchange_name(verdict.id, stored.exchange if stored else None),
        verdict=verdict,
        stages=_stages(trace, verdict, stored.decided_by if stored else "judge"),
        steps=_Viewer(trace, verdict, limit).steps(),
        is_overruled=stored is not None and stored.decided_by == "analyst",
        note=stored.note if stored and not redaction else None,
    )


def _stages(trace: Trace, verdict: Verdict, decided_by: str) -> list[tuple[Stage, Status, str]]:
    """The sentences are made now, so one is used only if it is about the stored status."""
    notes, now = stage_notes(trace), judge(trace.exchange).stages
    other = _DECIDED_BY.get(decided_by, "It was judged with your rules, or by another release.")
    return [
        (stage, status, notes[stage] if status == now[stage] else other)
        for stage, status in verdict.stages.items()
    ]


def view_stored(database: Database, key: int) -> ExchangeView:
    (stored,) = stored_exchanges(database, [key])
    return view_of(database, stored)


def view_of(database: Database, stored: StoredExchange) -> ExchangeView:
    """If its fix raises a limit, the number is the finding's, which serves all such failures."""
    verdict = stored.verdict
    if verdict.fix_action in LIMITS:
        with database.reading() as connection:
            key = (verdict.deployment, verdict.cause, verdict.mechanism)
            verdict = replace(verdict, fix=SharedFixes(connection).in_place_of(key, verdict.fix))
    return view_exchange(stored.trace, verdict)


def calls_text(calls: Iterable[Call], limit: int) -> str:
    """One line for each call."""
    lines = [_call_text(call, limit) for call in islice(calls, _CALLS + 1)]
    return "\n".join([*lines[:_CALLS], *(["…"] if lines[_CALLS:] else [])])


def _call_text(call: Call, limit: int) -> str:
    name, arguments = call.name or "?", call.arguments
    if call.arguments is None:
        return masked(name)
    text = json.dumps(arguments, ensure_ascii=False) if call.readable else str(arguments)
    return shortened(masked(f"{name} {text}"), limit).rstrip()


class _Viewer:
    def __init__(self, trace: Trace, verdict: Verdict, limit: int) -> None:
        self.trace, self.verdict, self.limit = trace, verdict, limit

    def steps(self) -> list[PathStep]:
        always = (self._request(), self._prompt(), self._output(), self._delivered())
        found = [*always, *filter(None, (self._expected(), self._results()))]
        failing = _FAILING_STEP.get(self.verdict.cause)
        return [replace(step, failing=step.title == failing) for step in found]

    def _marked(self, text: str, field: str, limit: int, from_end: bool = False) -> list[Piece]:
        evidence = self.verdict.evidence
        spans = [(e.start or 0, e.end) for e in evidence if e.field == field and e.end]
        return excerpt(text, sorted(spans), limit, from_end)

    def _calls(self, calls: Iterable[Call]) -> str:
        return calls_text(calls, self.limit)

    def _request(self) -> PathStep:
        request = self.trace.request
        if not request.messages:
            return PathStep("Request", [], "not logged")
        pieces: list[Piece] = []
        for message in request.messages[-_MESSAGES:]:
            role = message.get("role") if message.get("role") in _ROLES else "other"
            pieces.append(("label", f"\n{role}: " if pieces else f"{role}: "))
            pieces += self._marked(text_of(message.get("content")), "", self.limit // 4)
            if calls := calls_of(message):
                pieces.append(("plain", calls_text(calls, self.limit // 4)))
        notes = []
        if len(request.messages) > _MESSAGES:
            notes.append(f"last {_MESSAGES} of {len(request.messages)} messages")
        if request.tools:
            notes.append(count(len(request.tools), "tool"))
        for key in ("temperature", "max_tokens", "stream"):
            if isinstance(value := request.body.get(key), int | float):
                notes.append(f"{key} {as_json(value)}")
        return PathStep("Request", pieces, ", ".join(notes))

    def _prompt(self) -> PathStep:
        prompt = self.trace.prompt
        if prompt is None:
            return PathStep("Prompt", [], "not logged")
        limit = self.limit if self.verdict.cause == "template" else self.limit // 5
        pieces = self._marked(prompt.text, "prompt", min(limit, 900), from_end=True)
        return PathStep("Prompt", pieces, _PROMPT_NOTES[prompt.origin])

    def _output(self) -> PathStep:
        output = self.trace.output
        if output is None or (not output.whole and not output.attempts):
            return PathStep("Raw output", [], "not logged")
        note = output.reading.format.title if output.attempts else "no call attempted"
        if not output.whole:
            note += f", as far as it survives in the response's {output.field}"
        pieces = self._marked(output.text, output.field, self.limit)
        return PathStep("Raw output", pieces or [("gap", "(empty)")], note)

    def _delivered(self) -> PathStep:
        trace = self.trace
        if trace.error:
            note = f"error {trace.error.status or ''}".strip()
            return PathStep("Delivered", self._marked(trace.error.message, "", self.limit), note)
        if trace.response is None or trace.delivered is None:
            return PathStep("Delivered", [], "not logged")
        attempted = self._calls(one.call for one in trace.attempts if one.arguments is not None)
        delivered = self._calls(trace.delivered)
        if attempted and attempted != delivered:
            return PathStep(
                "Delivered", difference(attempted, delivered), "compared with what the model wrote"
            )
        if delivered:
            return PathStep(
                "Delivered", [("plain", delivered)], count(len(trace.delivered), "call")
            )
        content = self._marked(trace.response.content, "", self.limit // 2)
        return PathStep("Delivered", content, "no call")

    def _expected(self) -> PathStep | None:
        expected = self.trace.exchange.expected
        if expected is None:
            return None
        due = self._calls(
            Call(names_of(one)[0], _plainly(one.get("arguments"))) for one in expected["calls"]
        )
        return (
            PathStep("Expected", [("plain", due)]) if due else PathStep("Expected", [], "no call")
        )

    def _results(self) -> PathStep | None:
        results = self.trace.exchange.tool_results
        if not results:
            return None
        errors = [result.error for result in results if not result.ok]
        pieces = self._marked("\n".join(errors), "", self.limit // 2)
        return PathStep("Tool result", pieces, "failed" if errors else "ok")


def _plainly(due: Any) -> Any:
    """An expectation, less the notation that only says that a single value is needed."""
    if isinstance(due, list):
        return list(map(_plainly, due))
    if not isinstance(due, dict):
        return due
    plain = {
        key: _plainly(value) for key, value in due.items() if (key, value) != ("$optional", False)
    }
    choices = plain.get("$one_of")
    return (
        choices[0] if len(plain) == 1 and isinstance(choices, list) and len(choices) == 1 else plain
    )
