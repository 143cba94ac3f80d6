"""What a stage check reports. None of it assigns blame."""

import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from forensics.domain.exchange import Call, ToolResult
from forensics.domain.json_values import Path
from forensics.domain.verdict import Evidence, Violation
from forensics.domain.vocabulary import Outcome, Stage, Status
from forensics.formats.attempt import Attempt
from forensics.schemas.expected import Difference
from forensics.templates.flaw import Place

Kind = Literal[
    # Before any output
    "error",
    "unanswered",
    # Between the text and the client
    "lost",  # a call was not delivered
    "garbled",  # it was delivered with unparsable arguments or another name
    "altered",  # it was delivered with other values
    "added",  # a call was delivered that was not attempted
    "contract",  # the response breaks the API's rules
    "vanished",  # there are signs of a call, and neither its text nor the call
    # In the calls themselves
    "malformed",
    "foreign",  # well formed, in a format that the server has no reason to read
    "unparsable",  # as delivered; the text is not known
    "markup",  # a piece of the format stands in a name or value
    "unknown_tool",
    "schema",
    "different",
    "other_tool",
    "missing",
    "extra",
    "duplicate",
    "disobeyed",  # `tool_choice` or `parallel_tool_calls` was not followed
    "ungrounded",  # a repeat or an invented value, after the prompt lost the facts
    "loop",  # the same call, answered in the same way, for the third time in a row
    "prose",  # a call or a tool's result is written out as text
    "rule",
    "unasked",  # the user was not asked for what is missing, or for approval
    "overrun",  # the calls are right, and generation went on past the end of the turn
    # In the tool
    "rejected",  # it failed on a value that looks wrong
    "refused",  # it failed, and no value looks wrong
    "exited",  # it ran a program, which failed
    "crashed",  # the tool's own code is at fault
    "outage",
]


class Symptom(Struct, frozen=True):
    """Something that went wrong for the client. `stage` is where it shows, if the log can tell."""

    kind: Kind
    stage: Stage | None
    outcome: Outcome
    evidence: tuple[Evidence, ...]
    call: Call | None = None
    attempt: Attempt | None = None
    path: Path = ()  # to the argument at fault
    difference: Difference | None = None
    violations: tuple[Violation, ...] = ()
    result: ToolResult | None = None
    breach: str = ""  # what one of the team's rules said
    tools: tuple[str, ...] = ()  # the names that were expected
    seen: bool = True  # false if we only infer that something went wrong
    is_clear: bool = True  # false if `stage` is only the likeliest place

    @property
    def about(self) -> set[str]:
        """The tools that were expected or called."""
        return {*self.tools, self.call.name} if self.call else set(self.tools)

    @property
    def is_cut(self) -> bool:
        return self.attempt is not None and self.attempt.has("cut", "unclosed")


class Defect(Struct, frozen=True):
    """A rule of one stage that does not hold, and the marks by which its damage can be known.

    A `fault` fails the stage, a `doubt` makes it unknown, and a `usual` one leaves it passed.
    """

    kind: str
    evidence: tuple[Evidence | str, ...]
    weight: Literal["fault", "doubt", "usual"] = "fault"
    seen: bool = True  # false if it rests on our rendering, a word, a count or a threshold
    subject: str = ""  # what the fix must name: a field, a tool, a stop string

    # What the stage lost from its input, and what its output has in that place.
    lost: str = ""
    added: str = ""
    places: tuple[Place, ...] = ()
    mark: re.Pattern[str] | None = None  # finds a copy of it in the output
    topic: re.Pattern[str] | None = None  # finds it in a server's error

    # The traits of a symptom (see `traits`) that it must, probably does, or only can produce.
    causes: tuple[str, ...] = ()
    suggests: tuple[str, ...] = ()
    allows: tuple[str, ...] = ()


def proof(kind: str, *evidence: Evidence | str, seen: bool = True, subject: str = "") -> Defect:
    """A defect that was found by following the symptom back to it."""
    return Defect(kind, evidence, "fault", seen, subject, causes=("any",))


def sign(kind: str, *evidence: Evidence | str, subject: str = "") -> Defect:
    """Indirect evidence that this stage made the symptom."""
    return Defect(kind, evidence, "doubt", False, subject, suggests=("any",))


def possibility(kind: str, *evidence: Evidence | str) -> Defect:
    """This stage could have made the symptom, and nothing shows whether it did."""
    return Defect(kind, evidence, "doubt", False, allows=("any",))


class StageResult(Struct, frozen=True):
    defects: tuple[Defect, ...] = ()
    symptoms: tuple[Symptom, ...] = ()
    needs: str | None = None  # why the stage could not be verified

    @property
    def status(self) -> Status:
        if not (self.defects or self.symptoms):
            return "unknown" if self.needs else "passed"
        weights = {defect.weight for defect in self.defects}
        if "fault" in weights or any(one.seen and one.is_clear for one in self.symptoms):
            return "failed"
        return "unknown" if self.needs or self.symptoms or "doubt" in weights else "passed"

    def adding(self, defects: Iterable[Defect]) -> "StageResult":
        return StageResult((*defects, *self.defects), self.symptoms, self.needs)


Results = dict[Stage, StageResult]
