"""Failures grouped by deployment and mechanism, and ranked."""

from collections import Counter, defaultdict
from concurrent.futures import Future

from forensics.analysis.costs import Key, costs
from forensics.analysis.patterns import patterns
from forensics.analysis.shared_fixes import SharedFixes, fix_fields
from forensics.attribution.mechanisms import BY_SLUG
from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Json
from forensics.domain.finding import REFUSAL, Cost, Finding
from forensics.domain.stats import Rate, design_effect
from forensics.store.database import Connection, rows

# The mechanisms that only the case, an experiment or an analyst can give.
OTHER_DIAGNOSES = {
    "depends_on_the_setup": "The same model fails like this only on one deployment, or only since a change.",
    "history_loses_calls": "The client leaves the model's earlier calls out of the history.",
    "changed_by_gateway": "A gateway drops or changes a part of the request before the server gets it.",
    "fixed_by_template": "Another chat template removes the failure.",
    "fixed_by_budget": "A larger token limit removes the failure.",
    "fixed_without_stop": "Leaving out the stop strings removes the failure.",
    "fixed_by_sampling": "Other sampling settings remove the failure.",
    "fixed_without_constraint": "Turning off the constraint removes the failure.",
    "fixed_by_grammar": "The model makes a mistake that a grammar removes.",
    "fixed_by_tools": "The model makes a mistake that edited tools remove.",
    "fixed_by_system_prompt": "The model makes a mistake that another system prompt removes.",
    "fixed_by_model": "The model makes a mistake that another model does not make.",
    "survives_every_change": "The model makes the same mistake whatever is changed around it.",
    "overruled": "An analyst overruled the verdict; see the note.",
}

# A finding's examples are its most typical failures, and of those the shortest.
_GROUPS = f"""
    WITH touched AS (
        SELECT exchange, cause, mechanism, outcome, confidence, fix, remedy, also, looked_fine, true AS is_failure
        FROM verdicts WHERE outcome <> 'ok'
        UNION ALL SELECT exchange, cause, mechanism, 'ok', confidence, fix, remedy, [], false, false FROM setup_faults
    ), failed AS MATERIALIZED (
        SELECT touched.*, id, timestamp, label AS deployment, model, if(is_failure, tool, NULL) AS tool,
            (len(warnings), coalesce(prompt_tokens, 0) + coalesce(completion_tokens, 0), exchange) AS size
        FROM touched JOIN exchange_rows USING (exchange) JOIN deployments USING (deployment_key)
        JOIN (SELECT exchange, tool, warnings FROM judged_verdicts) USING (exchange)
    ), broken AS (
        SELECT exchange, list_sort(list(DISTINCT keyword)) AS keyword FROM violations GROUP BY ALL
    ), ranked AS (
        SELECT *, row_number() OVER (
            PARTITION BY deployment, cause, mechanism
            ORDER BY is_failure DESC, same_keyword DESC, keyword, same_fix DESC, fix,
                same_confidence DESC, confidence, same_outcome DESC, outcome, len(also), size
        ) AS place
        FROM (
            SELECT *, count(*) OVER (PARTITION BY deployment, mechanism, keyword) AS same_keyword,
                count(*) OVER (PARTITION BY deployment, mechanism, fix) AS same_fix,
                count(*) OVER (PARTITION BY deployment, mechanism, confidence) AS same_confidence,
                count(*) OVER (PARTITION BY deployment, mechanism, outcome) AS same_outcome
            FROM failed LEFT JOIN broken USING (exchange)
        )
    )
    SELECT deployment, cause, mechanism, any_value(model) AS model, count(*) AS count,
        count(*) FILTER (is_failure) AS failures, min(timestamp) AS first_seen, max(timestamp) AS last_seen,
        arg_max(confidence, (is_failure, same_confidence, confidence)) AS confidence,
        arg_max(outcome, (is_failure, same_outcome, outcome)) AS outcome,
        any_value(remedy) FILTER (place = 1) AS remedy,
        any_value(id) FILTER (place = 1) AS example_id, list(exchange ORDER BY place) FILTER (place <= 3) AS examples,
        coalesce(list_sort(list(DISTINCT tool) FILTER (tool IS NOT NULL)), []) AS tools,
        coalesce(bool_or(tool IN (FROM state_changing_tools)), false) AS changes_state,
        count(*) FILTER (looked_fine AND outcome <> 'execution_error') AS looked_fine,
        count(*) FILTER (len(also) > 0) AS would_remain
    FROM ranked GROUP BY deployment, cause, mechanism
    ORDER BY mechanism = '{REFUSAL}', mechanism = 'unexplained',
        changes_state DESC, count DESC, deployment, mechanism, cause
"""
_FAULT = "SELECT evidence FROM setup_faults WHERE exchange = ? AND mechanism = ?"
# Doctor's evidence may have given the finding another name since.
_RETESTS = """
    SELECT checked_at, v.deployment, [r.mechanism, v.mechanism] AS mechanisms, result, r.evidence
    FROM doctor_retests r JOIN verdicts v USING (exchange) ORDER BY checked_at DESC
"""
_Conversations = dict[tuple[str, str | None], list[tuple[int, int, int]]]
_CONVERSATIONS = """
    WITH sizes AS (
        SELECT label AS deployment, coalesce(conversation_id, '#' || exchange) AS conversation, count(*) AS size
        FROM exchange_rows JOIN deployments USING (deployment_key) GROUP BY ALL
    ), touched AS (
        SELECT label AS deployment, coalesce(conversation_id, '#' || exchange) AS conversation, mechanism, count(*) AS n
        FROM (SELECT exchange, mechanism FROM verdicts WHERE outcome <> 'ok'
            UNION ALL SELECT exchange, mechanism FROM setup_faults)
        JOIN exchange_rows USING (exchange) JOIN deployments USING (deployment_key) GROUP BY ALL
    )
    SELECT deployment, mechanism, n, size, count(*)
    FROM touched JOIN sizes USING (deployment, conversation) GROUP BY ALL
    UNION ALL SELECT deployment, NULL, 0, size, count(*) FROM sizes GROUP BY ALL
"""
_SIZES = (
    "SELECT label, count(*) FROM exchange_rows JOIN deployments USING (deployment_key) GROUP BY ALL"
)


def diagnosis_of(mechanism: str) -> str:
    known = BY_SLUG.get(mechanism)
    return known.summary if known else OTHER_DIAGNOSES.get(mechanism, mechanism)


def find(connection: Connection, spending: Future[dict[Key, Cost]] | None = None) -> list[Finding]:
    """`spending` gives the `costs`, if another thread works them out meanwhile."""
    groups = rows(connection, _GROUPS)
    if not groups:
        return []
    sizes = dict(connection.execute(_SIZES).fetchall())
    evidence = dict(
        connection.execute(
            """SELECT exchange, CASE WHEN decided_by <> 'analyst' THEN list_transform(evidence, lambda e: e.text)
                   WHEN note = '' THEN []
                   ELSE ['The analyst wrote «' || translate(note, '«»', '‹›') || '».'] END
               FROM verdicts WHERE exchange IN (SELECT unnest(?::BIGINT[]))""",
            [[group["examples"][0] for group in groups]],
        ).fetchall()
    )
    fixes = SharedFixes(connection)
    conversations: _Conversations = defaultdict(list)
    for label, mechanism, *counts in connection.execute(_CONVERSATIONS).fetchall():
        conversations[label, mechanism].append(tuple(counts))
    spent = spending.result() if spending else costs(connection)
    findings = []
    for rank, group in enumerate(groups, start=1):
        if not group["failures"]:
            (fault,) = rows(connection, _FAULT, [group["examples"][0], group["mechanism"]])
            said = [fault["evidence"]]
        else:
            said = evidence[group["examples"][0]]
        ranked = fixes.ranked((group["deployment"], group["cause"], group["mechanism"]))
        effect = _clustering(conversations, group["deployment"], group["mechanism"])
        group |= {
            "rank": rank,
            "diagnosis": diagnosis_of(group["mechanism"]),
            "rate": Rate(group.pop("count"), sizes[group["deployment"]], effect),
            **fix_fields(ranked, group["failures"]),
            "examples": tuple(group["examples"]),
            "evidence": tuple(said),
            "tools": tuple(group["tools"]),
            "cost": spent.get((group["deployment"], group["mechanism"]), Cost()),
        }
        findings.append(Finding(**group))
    seen = patterns(connection, findings)
    retests = rows(connection, _RETESTS)
    return [_with_last_retest(replace(one, patterns=seen[one.rank]), retests) for one in findings]


def _with_last_retest(finding: Finding, retests: list[Json]) -> Finding:
    for one in retests:
        if one["deployment"] == finding.deployment and finding.mechanism in one["mechanisms"]:
            said = f"Sent again on {one['checked_at']:%Y-%m-%d}: {one['result']}."
            noted = (f"{said} {one['evidence']}", *finding.patterns)
            return replace(finding, retest=said, patterns=noted)
    return finding


def _clustering(conversations: _Conversations, deployment: str, mechanism: str) -> float:
    touched = conversations[deployment, mechanism]
    others = Counter({size: times for _, size, times in conversations[deployment, None]})
    for _, size, times in touched:
        others[size] -= times
    return design_effect([*touched, *((0, size, times) for size, times in others.items())])
