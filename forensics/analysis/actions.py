"""The findings' fixes as one list for each deployment: server, then requests, then the check."""

import json
from dataclasses import dataclass

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Deployment, Json
from forensics.domain.finding import Finding
from forensics.domain.fix import Fix
from forensics.domain.vocabulary import FIXABLE, Component
from forensics.readers.native_record import to_deployment
from forensics.servers.command_line import TEMPLATE_FILE, Changes, command_line
from forensics.servers.fixes import DOCTOR
from forensics.store.database import Connection, rows

ACTION_COLUMNS = ("deployment", "step", "component", "action", "command", "findings")
_ORDER: tuple[Component | None, ...] = ("server", None, "gateway", "client")
_CHECK = DOCTOR.strip("`")


@dataclass(frozen=True)
class Step:
    text: str
    component: Component | None = None
    findings: tuple[int, ...] = ()  # their ranks
    command: str | None = None


@dataclass(frozen=True, slots=True)
class ActionList:
    deployment: str
    steps: tuple[Step, ...]

    def to_rows(self) -> list[Json]:
        return [
            vars(one) | {"deployment": self.deployment, "step": number, "action": one.text}
            for number, one in enumerate(self.steps, start=1)
        ]


def action_lists(connection: Connection, findings: list[Finding]) -> list[ActionList]:
    """For each deployment with a fault outside the model and the tools, the worst first."""
    wanted: dict[str, list[tuple[int, Fix]]] = {}
    for finding in (one for one in findings if one.cause in FIXABLE):
        wanted.setdefault(finding.deployment, []).extend(
            (finding.rank, fix) for fix in finding.changes
        )
    fields = {
        row["label"]: row["fields"]
        for row in rows(connection, "SELECT label, fields FROM deployments")
    }
    return [
        ActionList(label, _steps(to_deployment(json.loads(fields[label])), fixes))
        for label, fixes in wanted.items()
    ]


def merged(lists: list[ActionList]) -> list[tuple[list[str], list[Step]]]:
    """Deployments that need the same steps, and those steps with the findings of them all."""
    grouped: dict[tuple[Step, ...], list[ActionList]] = {}
    for one in lists:
        grouped.setdefault(tuple(replace(step, findings=()) for step in one.steps), []).append(one)
    return [
        (
            [one.deployment for one in alike],
            [
                replace(
                    step, findings=tuple(rank for one in alike for rank in one.steps[n].findings)
                )
                for n, step in enumerate(steps)
            ],
        )
        for steps, alike in grouped.items()
    ]


def _steps(deployment: Deployment, fixes: list[tuple[int, Fix]]) -> tuple[Step, ...]:
    changes, in_command = Changes(), []
    steps: dict[str, Step] = {}
    for rank, fix in fixes:
        own = _with(Changes(), fix)
        if command_line(deployment, own):
            changes = _with(changes, fix)
            in_command.append(rank)
            if not own.template_file:  # a template must be edited first
                continue
        step = steps.get(fix.text, Step(fix.text, fix.component))
        steps[fix.text] = replace(step, findings=(*step.findings, rank))
    found = list(steps.values())
    if command := command_line(deployment, changes):
        found.append(
            Step(_lead(deployment, changes), "server", (*dict.fromkeys(in_command),), command)
        )
    found.sort(key=lambda step: _ORDER.index(step.component))
    return (
        *found,
        Step(
            "Send the failed requests again. CASE is the file from `analyze --db`:", command=_CHECK
        ),
    )


def _with(changes: Changes, fix: Fix) -> Changes:
    """Of two fixes for one setting, the earlier finding's stands, or the larger limit."""
    if fix.component != "server" or fix.remedy == "none_known":
        return changes
    if fix.action == "raise_context" and fix.value:
        return replace(changes, context=max(changes.context or 0, int(fix.value)))
    return replace(
        changes,
        tool_parser=changes.tool_parser or _value(fix, "set_parser"),
        reasoning_parser=changes.reasoning_parser or _value(fix, "set_reasoning_parser"),
        strict_level=changes.strict_level or _value(fix, "set_constraint"),
        template_file=TEMPLATE_FILE if fix.action == "set_template" else changes.template_file,
    )


def _value(fix: Fix, action: str) -> str | None:
    return fix.value if fix.action == action else None


def _lead(deployment: Deployment, changes: Changes) -> str:
    if deployment.server == "ollama":
        return "Create a model with the name `fixed`, and use that name in requests:"
    save = f"Save the template as `{TEMPLATE_FILE}`. " if changes.template_file else ""
    return f"{save}Restart the server, with your own model path and other flags:"
