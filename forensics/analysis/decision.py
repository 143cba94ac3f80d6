"""Fix the stack, or replace the model? The model is blamed last."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from forensics.domain.finding import Choice, Decision
from forensics.domain.quotes import count
from forensics.domain.stats import Rate, design_effect, percent
from forensics.servers.fixes import DOCTOR
from forensics.store.database import Connection, rows
from forensics.store.verdicts import EVERYTHING, Selection

# A handful of requests never condemns a model.
ENOUGH_EXCHANGES, ENOUGH_FAILURES = 50, 5
UNKNOWN_MODEL = "unknown model"

# A rate counts only where there is something to judge, or plain chat would dilute it.
_PER_MODEL = """
    WITH marked AS (
        SELECT *, cause = 'model' OR list_contains(also, 'model') AS is_own,
            outcome = 'ok' AND NOT holds.expected AND (holds.response OR holds.raw_output) AS is_reviewable,
            stages.prompt = 'passed' AND stages.generation = 'passed' AS is_verified,
            outcome <> 'request_error' AND (holds.response OR holds.raw_output)
                AND (outcome <> 'ok' OR attempted_calls > 0 OR delivered_calls > 0 OR holds.expected) AS is_judged,
            CASE WHEN NOT is_own THEN NULL
                WHEN cause = 'model' AND decided_by NOT IN ('judge', 'case') THEN 'confirmed'
                WHEN stages IS NULL THEN 'judged_earlier'
                WHEN is_verified THEN 'confirmed'
                WHEN stages.prompt = 'unknown' AND NOT holds.prompt THEN 'without_prompt'
                ELSE 'unverified' END AS standing
        FROM verdicts JOIN (SELECT exchange, holds, conversation_id FROM exchange_rows) USING (exchange)
        LEFT JOIN (SELECT exchange, outcome <> 'ok' AS was_wrong FROM reviews) USING (exchange) WHERE {where}
    ), conversations AS (
        SELECT model, list((own, size, times)) AS conversations FROM (
            SELECT model, own, size, count(*) AS times FROM (
                SELECT model, count(*) FILTER (is_own) AS own, count(*) AS size FROM marked WHERE is_judged OR is_own
                GROUP BY model, coalesce(conversation_id, '#' || exchange)
            ) GROUP BY ALL
        ) GROUP BY ALL
    )
    SELECT coalesce(model, '{unknown}') AS model,
        count(*) FILTER (is_judged) AS judged,
        count(*) FILTER (is_own) AS own,
        count(*) FILTER (is_own AND cause <> 'model') AS behind,
        count(*) FILTER (standing = 'confirmed') AS confirmed,
        count(*) FILTER (cause = 'model' AND standing <> 'confirmed') AS doubtful,
        count(*) FILTER (standing = 'judged_earlier') AS judged_earlier,
        count(*) FILTER (standing = 'without_prompt') AS without_prompt,
        count(*) FILTER (standing = 'unverified') AS unverified,
        arg_min(coalesce(id, ''), exchange) FILTER (standing = 'unverified') AS example_id,
        min(exchange) FILTER (standing = 'unverified') AS example,
        count(*) FILTER (cause IN ('parser', 'template', 'decoding')) AS stack,
        count(*) FILTER (cause IN ('parser', 'template', 'decoding', 'application')
            AND remedy <> 'none_known') AS fixable,
        count(*) FILTER (cause = 'undetermined') AS undetermined,
        count(*) FILTER (cause = 'undetermined' AND list_contains(suspects, 'model')) AS suspected,
        count(*) FILTER (holds.expected OR was_wrong IS NOT NULL) AS meaning_checked,
        count(*) FILTER (is_reviewable) AS reviewable,
        count(*) FILTER (is_reviewable OR is_judged OR is_own) AS answered,
        count(*) FILTER (is_reviewable AND was_wrong IS NOT NULL) AS reviewed,
        count(*) FILTER (is_reviewable AND was_wrong) AS reviewed_wrong,
        count(*) FILTER (is_reviewable AND was_wrong AND is_verified) AS reviewed_confirmed,
        count(*) FILTER (exchange IN (SELECT exchange FROM setup_faults)) AS touched,
        coalesce(any_value(conversations), []) AS conversations
    FROM marked LEFT JOIN (SELECT model AS its_model, conversations FROM conversations)
        ON its_model IS NOT DISTINCT FROM model
    GROUP BY ALL ORDER BY count(*) DESC, 1
"""


class ModelCounts(Struct, frozen=True):
    """One model's exchanges, counted for the decision."""

    model: str
    judged: int
    own: int  # failures that look like the model's
    behind: int  # those of them that another fault hides for now
    # These four add up to `own`.
    confirmed: int  # by the prompt and generation stages, an experiment, doctor or an analyst
    judged_earlier: int  # by a release that stored no stages
    without_prompt: int
    unverified: int
    example_id: str | None  # of the first that is unverified
    example: int | None
    stack: int
    fixable: int
    undetermined: int
    suspected: int  # undetermined, with the model among the suspects
    meaning_checked: int
    doubtful: int  # the model is their cause, and that is not confirmed
    reviewable: int  # they pass as ok, with no expected calls to compare with
    answered: int  # those, and the judged ones
    reviewed: int
    reviewed_wrong: int
    reviewed_confirmed: int  # wrong, with the prompt and the generation verified
    touched: int = 0  # by a broken set-up, with no failure that it visibly caused
    conversations: Sequence[tuple[int, int, int]] = ()  # as `design_effect` takes them


def model_counts(connection: Connection, selection: Selection = EVERYTHING) -> list[ModelCounts]:
    where, given = selection.where()
    query = _PER_MODEL.format(where=where, unknown=UNKNOWN_MODEL)
    return [ModelCounts(**row) for row in rows(connection, query, given)]


def decide(counts: ModelCounts, target: float, first_fix: str) -> Decision:
    """`first_fix` is the sentence that says where to start, if there is a known fix."""
    total = max(counts.own, counts.judged)
    effect = design_effect(counts.conversations)
    own = Rate(counts.own, total, effect)
    at_worst = Rate(min(total, counts.own + counts.suspected), total, effect)
    is_above = _is_above(Rate(counts.confirmed, total, effect), target) or _reviews_exceed(
        counts, counts.confirmed, counts.reviewed_confirmed, target
    )
    looks_above = _is_above(own, target) or _reviews_exceed(
        counts, counts.own, counts.reviewed_wrong, target
    )
    unseen = _estimated(counts, counts.reviewed_wrong) / (counts.answered or 1)
    choice: Choice
    if (
        is_above
        and counts.confirmed + _estimated(counts, counts.reviewed_confirmed) > counts.fixable
    ):
        choice = "trial another model"
        answer = "Yes, try another model: this one fails too often, and no other fault explains it."
        steps = ["Try another model on this traffic, and compare the two with `forensics compare`."]
    elif counts.fixable or counts.stack or counts.touched:
        choice = "fix, then measure again"
        place = "the serving stack" if counts.stack or not counts.fixable else "the application"
        then = "and plan a trial of another model too" if is_above else "then measure again"
        answer = f"Not yet: fix {place} first, {then}."
        no_fix = "No setting is known for the stack's faults, so try another engine version."
        steps = [first_fix if counts.fixable or counts.touched else no_fix]
        if is_above:
            steps.append("Plan a trial of another model too.")
        elif looks_above:
            steps += _how_to_confirm(counts)
    elif at_worst.interval[1] + unseen <= target:
        choice, steps = "keep", ["There is no reason to try another model."]
        answer = f"No, keep the model: it fails less often than your target of {percent(target)}."
    elif looks_above:
        choice, steps = "not enough evidence", list(_how_to_confirm(counts))
        answer = "Not yet: it seems to fail too often, but the serving stack is not ruled out."
    else:
        choice, steps = "not enough evidence", [_more_evidence(counts, target)]
        answer = "This log is not enough to decide."
    return Decision(
        model=counts.model,
        choice=choice,
        own=own,
        confirmed=counts.confirmed,
        stack=counts.stack,
        undetermined=counts.undetermined,
        meaning_checked=counts.meaning_checked,
        reason=" ".join(_reason(counts, own, target)),
        next_step=" ".join(steps),
        answer=answer,
    )


def _is_above(rate: Rate, target: float) -> bool:
    enough = rate.total >= ENOUGH_EXCHANGES and rate.count >= ENOUGH_FAILURES
    return enough and rate.interval[0] > target


def _estimated(counts: ModelCounts, wrong: int) -> float:
    """So many were wrong in the reviewed sample: how many of all that pass as ok are?"""
    return Rate(wrong, counts.reviewed).share * counts.reviewable


def _reviews_exceed(counts: ModelCounts, seen: int, wrong: int, target: float) -> bool:
    """Whether the `seen` failures and the fewest that the sample allows are above the target."""
    fewest = Rate(wrong, counts.reviewed).interval[0] * counts.reviewable
    enough = counts.answered >= ENOUGH_EXCHANGES and wrong >= ENOUGH_FAILURES
    return enough and seen + fewest > target * counts.answered


def _reason(counts: ModelCounts, own: Rate, target: float) -> Iterator[str]:
    if not own.total and not counts.reviewed_wrong:
        yield "The log shows no tool call of this model."
        return
    failures = f"{count(own.count, 'failure')} in {count(own.total, 'exchange')}"
    rate = f"{percent(own.share)} ({own.interval_text})"
    if counts.confirmed == own.count:
        yield f"The model caused {failures}: {rate}."
    else:
        yield f"{failures} {'looks' if own.count == 1 else 'look'} like the model's: {rate}."
        doubtful = own.count - counts.confirmed
        yield f"The template or the decoding settings are not ruled out for {doubtful:,} of them."
    if counts.behind:
        yield f"Another fault hides {counts.behind:,} of them for now."
    if counts.reviewed_wrong:
        yield (
            f"Reviews found {counts.reviewed_wrong:,} of {counts.reviewed:,} ok exchanges wrong,"
            f" which suggests about {round(_estimated(counts, counts.reviewed_wrong)):,} more."
        )
    yield f"Your target is {percent(target)}."


def _how_to_confirm(counts: ModelCounts) -> Iterator[str]:
    if counts.judged_earlier:
        yield (
            f"An earlier release judged {count(counts.judged_earlier, 'failure')} without checking"
            " each stage: run `case.rejudge()`."
        )
    if counts.without_prompt:
        yield (
            f"The prompt is missing for {count(counts.without_prompt, 'failure')}: run {DOCTOR},"
            " or load the log again with `--server URL`."
        )
    if counts.unverified:
        # An id is logged text, so only a harmless one goes into a command.
        is_plain = re.fullmatch(r"\w[\w.:/-]{0,79}", counts.example_id or "")
        name = counts.example_id if is_plain else f"'#{counts.example}'"
        yield (
            f"The prompt or the generation is not verified for {count(counts.unverified, 'failure')}:"
            f" `forensics show {name}` says what is missing, and {DOCTOR} checks the server."
        )
    if doubtful := counts.reviewed_wrong - counts.reviewed_confirmed:
        yield (
            f"The prompt or the generation is not verified for {count(doubtful, 'wrong exchange')}"
            " in the review: load the log again with `--server URL`."
        )


def _more_evidence(counts: ModelCounts, target: float) -> str:
    if counts.reviewed_wrong:
        return "Review more exchanges in `case.explore()`: the sample is too small to decide."
    if not counts.judged and not counts.suspected:
        return "Load traffic in which it calls tools, with the responses."
    if counts.suspected > counts.own:
        failures = count(counts.suspected, "failure")
        return f"Run {DOCTOR}, or log the raw output: {failures} cannot be attributed without it."
    # With no failure in n, the interval ends at about 1.96 squared over n.
    needed = count(max(round(3.85 / target), ENOUGH_EXCHANGES), "exchange")
    return (
        f"Load more traffic: you need {needed} with calls and no failure to show a rate within"
        f" {percent(target)}."
    )
