"""Fix the stack, or replace the model?"""

from forensics.domain.exchange import Json
from forensics.domain.finding import Choice, Decision, Finding, Rate, percent
from forensics.domain.quoting import count
from forensics.store.database import Connection, rows

# A handful of requests never condemns a model.
ENOUGH_EXCHANGES, ENOUGH_FAILURES = 50, 5

_PER_MODEL = """
    SELECT coalesce(model, 'unknown model') AS model, count(*) FILTER (outcome <> 'request_error') AS answered,
        count(*) FILTER (cause = 'model' OR list_contains(also, 'model')) AS own,
        count(*) FILTER (cause = 'model' AND confidence <> 'inferred') AS surely_own,
        count(*) FILTER (cause IN ('parser', 'template', 'decoding')) AS stack,
        count(*) FILTER (cause IN ('parser', 'template', 'decoding', 'application') AND remedy <> 'none_known') AS fixable,
        count(*) FILTER (cause = 'undetermined') AS undetermined,
        count(*) FILTER (list_contains(holds, 'expected') OR exchange IN (SELECT exchange FROM reviews)) AS meaning_checked,
        count(*) FILTER (list_has_any(holds, ['response', 'raw_output'])) AS with_output
    FROM verdicts JOIN (SELECT exchange, holds FROM exchanges) USING (exchange)
    GROUP BY ALL ORDER BY count(*) DESC, 1
"""


def decide(connection: Connection, findings: list[Finding], target: float) -> list[Decision]:
    return [
        _decide(row, [f for f in findings if (f.model or "unknown model") == row["model"]], target)
        for row in rows(connection, _PER_MODEL)
    ]


def _decide(row: Json, findings: list[Finding], target: float) -> Decision:
    own = Rate(row["own"], max(row["own"], min(row["answered"], row["with_output"])))
    at_worst = Rate(min(own.total, own.count + row["undetermined"]), own.total)
    enough = own.total >= ENOUGH_EXCHANGES and own.count >= ENOUGH_FAILURES
    above, below = enough and own.interval[0] > target, at_worst.interval[1] <= target
    standing = "above" if above else "within" if below else "not clearly above or within"
    reason = f"The model's own failures are {own}, {standing} your tolerance of {percent(target)}."
    first = next(
        (
            f
            for f in findings
            if f.cause != "model" and f.cause != "tool" and f.remedy != "none_known"
        ),
        None,
    )
    choice: Choice
    if above and own.count > row["fixable"]:
        choice, step = (
            "trial another model",
            (
                "Try another model on this traffic, and hold the two side by side with `forensics"
                " compare`."
            ),
        )
        if row["surely_own"] * 2 < own.count:
            step += (
                " Most of these verdicts are inferred, so log prompts and raw output before you"
                " commit to a change."
            )
    elif row["fixable"] or row["stack"]:
        choice = "fix, then measure again"
        step = (
            f"Start with finding {first.rank}, on {first.deployment}."
            if first
            else "No setting is known for the stack's faults: try another engine version."
        )
        step += (
            " Even then the model is likely to stay above the tolerance, so plan a trial of"
            " another." * above
        )
    elif below:
        choice, step = "keep", "Nothing here calls for another model."
    else:
        choice = "not enough evidence"
        needed = max(round(3.85 / target), ENOUGH_EXCHANGES)
        step = (
            f"Load more traffic: it takes {count(needed, 'exchange')} without a failure to show a"
            f" rate within {percent(target)}."
        )
        if row["undetermined"] > own.count:
            step = (
                f"Log the raw output: {count(row['undetermined'], 'failure')} cannot be attributed"
                " without it."
            )
    return Decision(
        row["model"],
        choice,
        own,
        row["stack"],
        row["fixable"],
        row["undetermined"],
        row["meaning_checked"],
        reason,
        step,
    )
