"""The fixes of a finding. Where its failures raise the same limit, one number serves them all."""

from collections import Counter, defaultdict

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Deployment, Json
from forensics.domain.finding import MOST_FIXES
from forensics.domain.fix import Fix
from forensics.domain.quotes import count
from forensics.servers.fixes import budget_field, raise_max_tokens
from forensics.store.database import Connection, rows
from forensics.store.exchanges import request_settings

LIMITS = ("raise_max_tokens", "raise_context")

Key = tuple[str, str, str]  # deployment, cause and mechanism

# The fixes of exchanges that did not visibly fail come last.
_FIXES = """
    SELECT deployment, cause, mechanism, fix, remedy, component, fix_action, fix_value, min(exchange) AS example,
        try_cast(fix_value AS BIGINT) AS tokens, confidence = 'reproduced' AS is_proven, is_failure, count(*) AS count
    FROM (
        SELECT *, true AS is_failure FROM verdicts WHERE outcome <> 'ok' AND fix IS NOT NULL
        UNION ALL BY NAME SELECT setup_faults.*, label AS deployment, false AS is_failure
        FROM setup_faults JOIN exchange_rows USING (exchange) JOIN deployments USING (deployment_key)
    ) GROUP BY ALL ORDER BY is_failure DESC, count DESC, fix, component, fix_value
"""
_LENGTHS = """
    SELECT label, max(prompt_tokens) AS longest_prompt,
        any_value(fields ->> 'engine') AS engine, any_value(try_cast(fields ->> 'max_model_len' AS BIGINT)) AS context,
        max(max(completion_tokens) FILTER (finish_reason = 'tool_calls')) OVER (PARTITION BY model) AS longest_call,
        max(completion_tokens) AS longest_output
    FROM exchange_rows JOIN deployments USING (deployment_key) GROUP BY label, model
"""


class SharedFixes:
    def __init__(self, connection: Connection) -> None:
        lengths = {row["label"]: row for row in rows(connection, _LENGTHS)}
        self._rows: dict[Key, list[Json]] = defaultdict(list)
        for row in rows(connection, _FIXES):
            self._rows[row["deployment"], row["cause"], row["mechanism"]].append(row)
        examples = {
            key: own[0]["example"]
            for key, own in self._rows.items()
            if any(one["fix_action"] == "raise_max_tokens" for one in own)
        }
        requests = request_settings(connection, examples.values())
        for key, own in self._rows.items():
            budget = None
            if key in examples:
                budget = _budget_fix(lengths[key[0]], requests[examples[key]])
            for one in own:
                one["shared"] = _shared_fix(one, own, budget)

    def ranked(self, key: Key) -> list[tuple[Fix, int]]:
        """Each fix with the number of failures that need it, the most common first."""
        own = self._rows[key]
        return by_need(
            [(one["shared"], one["count"]) for one in own if one["is_failure"]]
            or [(one["shared"], one["count"]) for one in own]
        )

    def in_place_of(self, key: Key, fix: str | None) -> str | None:
        """What the finding advises for a failure whose own verdict advises `fix`."""
        return next((one["shared"].text for one in self._rows[key] if one["fix"] == fix), fix)


def by_need(fixes: list[tuple[Fix, int]]) -> list[tuple[Fix, int]]:
    counts: Counter[str] = Counter()
    by_text: dict[str, Fix] = {}
    for fix, number in fixes:
        counts[by_text.setdefault(fix.text, fix).text] += number
    return [(by_text[text], number) for text, number in counts.most_common()]


def fix_fields(ranked: list[tuple[Fix, int]], failures: int) -> Json:
    """The fields of a finding that give its fixes."""
    unit = "failure" if failures else "exchange"
    lines = [
        f"For {count(number, unit)}: {fix.text}" if ranked[1:] else fix.text
        for fix, number in ranked[:MOST_FIXES]
    ]
    if left := sum(number for _, number in ranked[MOST_FIXES:]):
        lines.append(
            f"These are {MOST_FIXES} of {len(ranked):,} fixes. For the other"
            f" {count(left, unit)}, see the column `fix` of the verdicts."
        )
    return {"fixes": tuple(lines), "needed": tuple(ranked)}


def _shared_fix(one: Json, fixes: list[Json], budget: Fix | None) -> Fix:
    if one["fix_action"] in LIMITS:
        alike = (
            other
            for other in fixes
            if (other["fix_action"], other["component"]) == (one["fix_action"], one["component"])
        )
        one = max(alike, key=lambda other: (other["is_proven"], other["tokens"] or 0))
    fix = Fix(one["fix_action"], one["fix"], one["remedy"], one["component"], one["fix_value"])
    is_guess = fix.action == "raise_max_tokens" and not one["is_proven"]
    return (budget if is_guess else None) or fix


def _budget_fix(seen: Json, request: Json) -> Fix | None:
    """One verdict knows only its own length. The case knows how long complete calls get."""
    room = seen["context"] - (seen["longest_prompt"] or 0) if seen["context"] else None
    longest = max(seen["longest_call"] or 0, seen["longest_output"] or 0)
    if not seen["longest_call"] or (room is not None and room <= (seen["longest_output"] or 0)):
        return None
    field = budget_field(Deployment(engine=seen["engine"]), request)
    fix = raise_max_tokens(field, longest, room)
    took = f"The longest call that this model finished took {seen['longest_call']:,} tokens."
    return replace(fix, text=f"{fix.text} {took}")
