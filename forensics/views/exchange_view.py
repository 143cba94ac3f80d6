"""One exchange as a path from request to tool result, with the failing step and its defect marked."""

import difflib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from forensics.attribution.facts import Facts
from forensics.domain.exchange import Call, Json
from forensics.domain.messages import calls_of, text_of
from forensics.domain.quoting import as_json, count
from forensics.domain.secrets import mask_in_place
from forensics.formats.catalogue import FORMATS
from forensics.formats.reading import END_OF_TURN
from forensics.readers.record import to_exchange
from forensics.schemas.expectations import names_of
from forensics.views.text import shown, visible

# Each piece of a step's text: plain, marker, defect, label, removed, added or gap.
Piece = tuple[str, str]
HIDDEN = "…"

_FAILING_STEP = {
    "application": "Request",
    "template": "Prompt",
    "decoding": "Raw output",
    "model": "Raw output",
    "parser": "Delivered",
    "tool": "Tool result",
}


@dataclass(frozen=True)
class Step:
    title: str
    pieces: list[Piece]
    note: str = ""
    failing: bool = False


@dataclass(frozen=True)
class ExchangeView:
    verdict: Json
    steps: list[Step]


@cache
def _markers() -> re.Pattern[str]:
    every = {
        marker for format in FORMATS for marker in (*format.syntax.markers, *format.thinking)
    } | set(END_OF_TURN)
    known = "|".join(map(re.escape, sorted(every, key=lambda one: (-len(one), one))))
    return re.compile(f"({known})")


class _Viewer:
    def __init__(self, record: Json, verdict: Json, redact: bool, limit: int) -> None:
        self.facts, self.verdict, self.redact, self.limit = (
            Facts(to_exchange(record)),
            verdict,
            redact,
            limit,
        )
        tools = self.facts.tools
        self.declared = as_json(tools.definitions) if tools else ""

    def steps(self) -> list[Step]:
        found = [
            self._request(),
            self._prompt(),
            self._output(),
            self._delivered(),
            *self._expected(),
            *self._results(),
        ]
        failing = _FAILING_STEP.get(self.verdict["cause"])
        return [Step(step.title, step.pieces, step.note, step.title == failing) for step in found]

    def _marked(self, text: str, field: str, limit: int, from_end: bool = False) -> list[Piece]:
        """The part of the text around its first defect, cut into pieces."""
        spans = sorted(
            (e["start"], e["end"])
            for e in self.verdict["evidence"]
            if e["field"] == field and e["start"] is not None
        )
        start = len(text) - limit if from_end else 0
        if spans:
            start = min(spans[0][0] - limit // 3, len(text) - limit)
        start = max(0, start)
        end = min(len(text), start + limit)
        margin = max(0, start - 4000)
        masked = mask_in_place(text[margin : end + 4000])
        pieces: list[Piece] = [("gap", f"… {start:,} characters before\n")] if start else []
        position = start
        for first, last in (*spans, (end, end)):
            first, last = (min(max(edge, position), end) for edge in (first, last))
            pieces += self._split(
                masked[position - margin : first - margin], "plain"
            ) + self._split(masked[first - margin : last - margin], "defect")
            position = last
        return pieces + [("gap", f"\n… {len(text) - end:,} more characters")] * (end < len(text))

    def _split(self, text: str, kind: str) -> list[Piece]:
        return [
            (
                ("marker" if kind == "plain" else kind, part)
                if index % 2
                else (kind, self._hidden(part))
            )
            for index, part in enumerate(_markers().split(text))
            if part
        ]

    def _hidden(self, text: str) -> str:
        return re.sub(r"\S(?:.*\S)?", HIDDEN, text, flags=re.S) if self.redact else visible(text)

    def _name(self, name: str) -> str:
        return (
            HIDDEN if self.redact and not (self.facts.tools and name in self.facts.tools) else name
        )

    def _shape(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key if f"{as_json(key)}:" in self.declared else HIDDEN: self._shape(item)
                for key, item in value.items()
            }
        return [self._shape(item) for item in value] if isinstance(value, list) else HIDDEN

    def _call(self, call: Call) -> str:
        arguments = self._shape(call.arguments) if self.redact else call.arguments
        text = (
            ""
            if arguments is None
            else json.dumps(arguments, ensure_ascii=False)
            if call.readable
            else str(arguments)
        )
        return shown(f"{self._name(call.name) or '?'} {text}")[: self.limit].rstrip()

    def _request(self) -> Step:
        request, pieces = self.facts.request, []
        for message in request.messages[-4:]:
            role = (
                message.get("role")
                if message.get("role") in ("system", "developer", "user", "assistant", "tool")
                else "other"
            )
            said = self._marked(text_of(message.get("content")), "", self.limit // 4)
            pieces += [
                ("label", f"{role}: "),
                *said,
                *(("plain", self._call(call)[:300]) for call in calls_of(message)[:5]),
                ("label", "\n"),
            ]
        settings = {key: request.body.get(key) for key in ("temperature", "max_tokens", "stream")}
        notes = [f"last 4 of {len(request.messages)} messages"] * (len(request.messages) > 4)
        notes += [count(len(request.tools), "tool")] if request.tools else []
        notes += [
            f"{key} {as_json(value)}"
            for key, value in settings.items()
            if isinstance(value, int | float)
        ]
        return Step("Request", pieces[:-1], ", ".join(notes) if request.messages else "not logged")

    def _prompt(self) -> Step:
        prompt = self.facts.prompt
        if prompt is None:
            return Step("Prompt", [], "not logged")
        notes = {
            "logged": "as logged",
            "server": "as your server renders it now",
            "rendered": "as we render it",
        }
        limit = self.limit if self.verdict["cause"] == "template" else self.limit // 5
        return Step(
            "Prompt",
            self._marked(prompt.text, "prompt", min(limit, 900), from_end=True),
            notes[prompt.origin],
        )

    def _output(self) -> Step:
        output = self.facts.output
        if output is None or (not output.whole and not output.attempts):
            return Step("Raw output", [], "not logged")
        note = f"{output.reading.format.title}" if output.attempts else "no call attempted"
        note += "" if output.whole else f", as far as it survives in the response's {output.field}"
        return Step(
            "Raw output",
            self._marked(output.text, output.field, self.limit) or [("gap", "(empty)")],
            note,
        )

    def _delivered(self) -> Step:
        facts = self.facts
        if facts.error:
            return Step(
                "Delivered",
                self._marked(facts.error.message, "", self.limit),
                f"error {facts.error.status or ''}".strip(),
            )
        if facts.delivered is None:
            return Step("Delivered", [], "not logged")
        attempted = [self._call(a.call) for a in facts.attempts[:20] if a.arguments is not None]
        delivered = [self._call(call) for call in facts.delivered[:20]]
        if attempted and attempted != delivered:
            return Step(
                "Delivered",
                difference("\n".join(attempted), "\n".join(delivered)),
                "against what was attempted",
            )
        if delivered:
            return Step(
                "Delivered", [("plain", "\n".join(delivered))], count(len(facts.delivered), "call")
            )
        assert facts.response
        return Step(
            "Delivered", self._marked(facts.response.content, "", self.limit // 2), "no call"
        )

    def _expected(self) -> list[Step]:
        expected = self.facts.exchange.expected
        if expected is None:
            return []
        calls = [
            self._call(Call(names_of(call)[0], call.get("arguments")))
            for call in expected["calls"][:20]
        ]
        return [
            Step(
                "Expected",
                [("plain", "\n".join(calls))] if calls else [],
                "" if calls else "no call",
            )
        ]

    def _results(self) -> list[Step]:
        results = self.facts.exchange.tool_results
        errors = "\n".join(result.error for result in results if not result.ok)
        failed = not all(result.ok for result in results)
        return (
            [
                Step(
                    "Tool result",
                    self._marked(errors, "", self.limit // 2),
                    "failed" if failed else "ok",
                )
            ]
            if results
            else []
        )


def difference(attempted: str, delivered: str) -> list[Piece]:
    before: list[Piece] = [("label", "attempted  ")]
    after: list[Piece] = [("label", "\ndelivered  ")]
    left, right = (
        re.findall(r"\w+|\W", text[:6000].replace("\n", "\n           "))
        for text in (attempted, delivered)
    )
    for tag, a, b, c, d in difflib.SequenceMatcher(None, left, right).get_opcodes():
        before.append(("plain" if tag == "equal" else "removed", "".join(left[a:b])))
        after.append(("plain" if tag == "equal" else "added", "".join(right[c:d])))
    if not delivered:
        after.append(("added", "(no call)"))
    return [piece for piece in (*before, *after) if piece[1]]


def view_exchange(
    record: Json, verdict: Json, *, redact: bool = False, limit: int = 4000
) -> ExchangeView:
    """`verdict` is a row of the `verdicts` view, or `Verdict.to_dict()`."""
    return ExchangeView(verdict, _Viewer(record, verdict, redact, limit).steps())


def diff_pieces(lines: Sequence[str]) -> list[Piece]:
    """A unified diff."""
    kinds = {"-": "removed", "+": "added", "@": "gap"}
    return [
        piece
        for line in lines[:400]
        for piece in ((kinds.get(line[:1], "plain"), shown(line[:2000])), ("label", "\n"))
    ]
