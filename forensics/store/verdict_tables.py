"""A verdict as rows of `judged_verdicts`, `call_rows` and `violations`."""

from collections.abc import Container

from forensics.domain.exchange import Call, Json
from forensics.domain.json_values import dotted
from forensics.domain.verdict import Verdict, Violation
from forensics.domain.version import __version__
from forensics.schemas.expected import names_of
from forensics.store.encoding import as_text


def verdict_tables(
    verdict: Verdict, expected: Json | None, offered: Container[str]
) -> list[tuple[str, Json]]:
    """Each row with the name of its table."""
    due = expected["calls"] if expected else ()
    delivered = verdict.delivered or ()
    sides = {"delivered": delivered, "attempted": verdict.attempted or ()}
    if due:
        sides["expected"] = tuple(Call(names_of(call)[0], call.get("arguments")) for call in due)
    calls: list[Json] = [
        {
            "side": side,
            "position": position,
            "name": call.name,
            "arguments": as_text(call.arguments),
            "readable": call.readable,
            "offered": call.name in offered,
        }
        for side, own in sides.items()
        for position, call in enumerate(own)
    ]
    tools = [one.tool for one in verdict.violations] or [c["name"] for c in calls if c["offered"]]
    if verdict.failed_tool and verdict.failed_tool in offered:
        tools.insert(0, verdict.failed_tool)
    plausible = [
        call for call in delivered if call.readable and (call.name in offered or not offered)
    ]
    judged = {
        "outcome": verdict.outcome,
        "cause": verdict.cause,
        "mechanism": verdict.mechanism,
        "confidence": verdict.confidence,
        "evidence": verdict.evidence,
        "fix": verdict.fix,
        "remedy": verdict.remedy,
        "also": verdict.also,
        "unchecked": verdict.unchecked,
        "suspects": verdict.suspects,
        "warnings": verdict.warnings,
        "format": verdict.format,
        "tool": tools[0] if tools else None,
        "attempted_calls": None if verdict.attempted is None else len(verdict.attempted),
        "delivered_calls": None if verdict.delivered is None else len(delivered),
        "looked_fine": 0 < len(plausible) == len(delivered),
        "version": __version__,
        "stages": verdict.stages or None,
        "component": verdict.component,
        "fix_action": verdict.fix_action,
        "fix_value": verdict.fix_value,
        "setup_faults": verdict.setup_faults,
    }
    return [
        ("judged_verdicts", judged),
        *[("call_rows", call) for call in calls],
        *[("violations", _violation_row(one)) for one in verdict.violations],
    ]


def _violation_row(violation: Violation) -> Json:
    return {
        "tool": violation.tool,
        "path": dotted(violation.path),
        "keyword": violation.keyword,
        "declared": violation.declared,
        "message": violation.message,
    }
