"""Sending a finding's failed requests again: is it cured, still failing, or not reproduced?"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from forensics.analysis.findings import find
from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Deployment, Json
from forensics.domain.finding import Finding
from forensics.domain.fix import Fix
from forensics.domain.quotes import code, count, listed
from forensics.domain.vocabulary import STACK
from forensics.features.doctor.check import Check
from forensics.features.doctor.dictation import dictated, has_written, undictated
from forensics.features.doctor.examination import Answer, Examination
from forensics.features.doctor.minimal_request import minimise
from forensics.features.doctor.parser_fixes import with_parser_fix
from forensics.readers.log_entry import as_object
from forensics.schemas.expected import names_of
from forensics.servers.profiles import profile_of
from forensics.servers.request_fields import TRANSPORT
from forensics.store.database import Connection, Database, rows
from forensics.store.exchanges import fetch_records

Result = Literal["cured", "still failing", "not reproduced"]

MOST_FINDINGS, MOST_REQUESTS, MOST_MINIMISED = 8, 3, 3
_NOT_SENT = (*TRANSPORT, "store", "request_id", "rid")
_BY_CHANCE = 0.05
_BY_FORM = ("request_error", "parse_failure", "schema_mismatch")
# Doctor runs no tool, so it cannot bring back a failure that only a tool's answer showed.
_SENDABLE = """
    SELECT exchange FROM verdicts v JOIN exchange_rows USING (exchange)
    WHERE deployment = $deployment AND holds.request AND outcome <> 'execution_error' AND (
        (mechanism = $mechanism AND outcome <> 'ok' AND v.stages.tool IS DISTINCT FROM 'failed')
        OR exchange IN (SELECT exchange FROM setup_faults WHERE mechanism = $mechanism))
    ORDER BY outcome = 'ok', coalesce(temperature, 1) > 0, hash(exchange) LIMIT 20
"""


@dataclass(frozen=True)
class Retest:
    finding: Finding
    records: dict[int, Json]  # as logged, by the case's key
    answers: list[Answer] = field(default_factory=list)  # one for each record
    failing: list[Answer] = field(default_factory=list)
    result: Result = "not reproduced"
    evidence: str = ""
    minimal_request: Json | None = None
    fault: Check | None = None  # what the first failing answer shows

    @property
    def has_same_prompts(self) -> bool | None:
        """By their token counts. `None` if the log or the server has none."""
        counts = [
            (Answer(record).trace.prompt_tokens, answer.trace.prompt_tokens)
            for record, answer in zip(self.records.values(), self.answers, strict=True)
        ]
        # A template may print today's date.
        equal = [abs(then - now) <= 2 for then, now in counts if then and now]
        return all(equal) if equal else None

    def as_check(self) -> Check:
        finding = self.finding
        title = f"Finding {finding.rank}, {finding.mechanism} on {finding.deployment}"
        check = Check(f"finding_{finding.rank}", "output", title)
        evidence = f"{self.result.capitalize()}. {self.evidence}"
        if self.result != "still failing":
            return check.passed(evidence) if self.result == "cured" else check.unknown(evidence)
        assert self.fault
        return replace(
            self.fault, check=check.check, stage=check.stage, title=title, evidence=evidence
        )


def serves(exam: Examination, model: str | None) -> bool:
    """Owners, folders, tags and punctuation differ between a log and a server."""

    def plain(name: object) -> str:
        base = re.sub(r"(?::latest|\.gguf)$", "", str(name).rpartition("/")[2].lower())
        return re.sub(r"[\W_]", "", base)

    names = [
        one.info.deployment.get(key)
        for one in filter(None, (exam, exam.direct))
        for key in ("model", "model_path")
    ]
    return bool(model) and plain(model) in map(plain, filter(None, names))


def served_deployments(connection: Connection, exam: Examination) -> list[Json]:
    """Those with the server's model, or all if the case has only one model and the user means it."""
    deployments = rows(connection, "SELECT * EXCLUDE (fields) FROM deployments")
    if len({one["model"] for one in deployments}) > 1:
        deployments = [one for one in deployments if serves(exam, one["model"])]
    same = [one for one in deployments if has_same_engine(exam, one)]
    return same or deployments  # a move to another engine is a fix too


def has_same_engine(exam: Examination, deployment: Json) -> bool:
    logged = Deployment(engine=deployment["engine"])
    is_known = logged.server and not profile_of(logged).is_gateway
    return not (is_known and exam.engine) or logged.server == exam.engine


def plan_retests(
    database: Database, exam: Examination, tell: Callable[[str], None]
) -> list[Retest]:
    plan: list[Retest] = []
    skipped = []
    with database.reading() as connection:
        labels = [one["label"] for one in served_deployments(connection, exam)]
        findings = find(connection)
        for finding in (
            one for one in findings if one.deployment in labels and one.cause != "tool"
        ):
            if len(plan) < MOST_FINDINGS and (records := _sendable(connection, finding)):
                plan.append(Retest(finding, records))
            else:
                skipped.append(str(finding.rank))
    if not findings:
        tell(f"{database.path} has no findings, so no logged request is sent.")
    if findings and not labels:
        tell(
            f"No deployment of the case has the model {code(exam.info.model)}, so no logged request is sent."
        )
    if skipped:
        tell(
            f"Not sent again: {'findings' if skipped[1:] else 'finding'} {listed(skipped)}. Doctor takes"
            f" up to {MOST_FINDINGS} findings, needs a whole chat request in the log, and runs no tool."
        )
    return plan


def _sendable(connection: Connection, finding: Finding) -> dict[int, Json]:
    given = {"deployment": finding.deployment, "mechanism": finding.mechanism}
    keys = [row["exchange"] for row in rows(connection, _SENDABLE, given)]
    whole = []
    for key, record in fetch_records(connection, keys).items():
        capture = as_object(record.get("capture"))
        is_whole = not {"request", "tools"} & {*capture.get("cut", ()), *capture.get("lacks", ())}
        # Only Ollama's own API takes this, so the chat endpoint would seem to cure it.
        is_whole &= "num_ctx" not in record["request"]
        if is_whole and (not finding.failures or not _needs_its_tool(record)):
            whole.append((key, record))
    return dict(whole[:MOST_REQUESTS])


def _needs_its_tool(record: Json) -> bool:
    without = {key: value for key, value in record.items() if key != "tool_results"}
    return (
        without != record
        and Answer(without).verdict.outcome == "ok" != Answer(record).verdict.outcome
    )


def retest_all(exam: Examination, plan: list[Retest], checks: list[Check]) -> list[Retest]:
    done: list[Retest] = []
    for planned in plan:
        retest = _retest(exam, planned, checks)
        has_room = sum(one.minimal_request is not None for one in done) < MOST_MINIMISED
        done.append(_explained(exam, retest, has_room) if retest.failing else retest)
    return done


def _send(exam: Examination, logged: Answer, finding: Finding) -> Answer:
    """A parser's fault needs the very text that it failed on."""
    expected, text = logged.record.get("expected"), logged.trace.text
    request = {key: value for key, value in logged.request.items() if key not in _NOT_SENT}
    request = request | (
        {"stream_options": {"include_usage": True}} if request.get("stream") else {}
    )
    if finding.cause == "parser" and exam.engine == "vllm" and _is_replayable(logged):
        if has_written(answer := exam.send(request | dictated(text), expected), text):
            return undictated(answer)
    return exam.send(request, expected)


def _is_replayable(logged: Answer) -> bool:
    trace = logged.trace
    is_strict = trace.tools is not None and any(one.strict for one in trace.tools.tools.values())
    return trace.has_raw and not is_strict and not trace.request.forced


def _retest(exam: Examination, planned: Retest, checks: list[Check]) -> Retest:
    finding = planned.finding
    logged = [Answer(record) for record in planned.records.values()]
    answers = [_send(exam, one, finding) for one in logged]
    retest = replace(planned, answers=answers)
    pairs = [
        pair for pair in zip(logged, answers, strict=True) if pair[1].error_kind != "unavailable"
    ]
    sent = count(len(answers), "request")
    same_fault = next(
        (one for one in checks if one.has_failed and one.mechanism == finding.mechanism), None
    )
    failing = [now for then, now in pairs if _fails_alike(finding, then, now)]
    if failing:
        evidence = f"{len(failing)} of {sent} failed in the same way."
        fault = _fault(exam, finding, failing[0], checks)
        return replace(
            retest, result="still failing", failing=failing, evidence=evidence, fault=fault
        )
    if same_fault and pairs:
        evidence = f"The check `{same_fault.check}` shows the same fault."
        return replace(
            retest,
            result="still failing",
            failing=[pairs[0][1]],
            evidence=evidence,
            fault=same_fault,
        )
    if not pairs:
        return replace(retest, evidence="The server did not answer these requests.")
    evidence = f"None of {sent} failed in that way."
    if others := [now.verdict for _, now in pairs if now.verdict.outcome != "ok"]:
        evidence += (
            f" {len(others)} failed in another: {others[0].mechanism}, cause {others[0].cause}."
        )
    if why := _why_cured(retest, pairs, checks):
        return replace(retest, result="cured", evidence=f"{evidence} {why}")
    return replace(
        retest, evidence=f"{evidence} That can be chance: nothing shows that the server changed."
    )


def _fault(exam: Examination, finding: Finding, answer: Answer, checks: list[Check]) -> Check:
    check = Check(finding.mechanism, "output", finding.diagnosis)
    if answer.verdict.outcome == "ok":
        fix = Fix("change_server", finding.fix or "", finding.remedy or "none_known")
        return check.failed(finding.cause, finding.mechanism, "", fix, answer, seen=False)
    delivers = any(one.stage == "delivery" and one.status == "passed" for one in checks)
    return with_parser_fix(exam, check.failed_as_judged(answer), delivers=delivers)


def _fails_alike(finding: Finding, then: Answer, now: Answer) -> bool:
    verdict = now.verdict
    if finding.mechanism in (verdict.mechanism, *(one.mechanism for one in verdict.setup_faults)):
        return True
    if verdict.outcome == "ok" or then.verdict.outcome != verdict.outcome:
        return False
    # Once the stack is fixed, a weak model may fail on the same request by itself.
    is_models_now = finding.cause in STACK and verdict.cause == "model"
    return not (is_models_now and (verdict.confidence == "observed" or not finding.failures))


def _why_cured(
    retest: Retest, pairs: list[tuple[Answer, Answer]], checks: list[Check]
) -> str | None:
    finding = retest.finding
    if finding.cause == "model" and retest.has_same_prompts is not False:
        return None
    if all(then.trace.has_raw and has_written(now, then.trace.text) for then, now in pairs):
        return "The model's text was the same as in the log."
    stage = {"template": "prompt", "decoding": "generation"}.get(finding.cause)
    own = [one for one in checks if one.stage == stage]
    is_clear = any(one.status == "passed" for one in own) and not any(one.has_failed for one in own)
    if not finding.failures:
        return f"The checks of the {stage} pass." if is_clear else None
    if all(then.trace.error for then, _ in pairs) and finding.outcome == "request_error":
        return None if finding.mechanism == "server_unavailable" else "The server now takes them."
    if all(then.request.get("temperature") == 0 for then, _ in pairs):
        return "They are sent at temperature 0."
    if finding.cause == "template" and is_clear and retest.has_same_prompts is False:
        return "Their prompts have changed, and the checks of the prompt pass."
    if (1 - finding.rate.interval[0]) ** len(pairs) < _BY_CHANCE:
        return "At the logged rate, that is not chance."
    return None


def _explained(exam: Examination, retest: Retest, may_minimise: bool) -> Retest:
    """A fix in the client cannot show in a request that is sent as it was logged."""
    answer = retest.failing[0]
    verdict, expected = answer.verdict, answer.record.get("expected")
    change: Json = {}
    if verdict.fix_action == "raise_max_tokens" and answer.used_its_budget:
        change = {"max_tokens": int(verdict.fix_value or 0)}
    elif verdict.fix_action == "stop_streaming":
        change = {"stream": False}
    if change:
        replaced = ("max_completion_tokens", "stream_options")
        request = {key: value for key, value in answer.request.items() if key not in replaced}
        passes = exam.send(request | change, expected).verdict.mechanism != verdict.mechanism
        ((name, value),) = change.items()
        said = f'With `"{name}": {str(value).lower()}`, the first {"is fixed" if passes else "fails too"}.'
        return replace(retest, evidence=f"{retest.evidence} They were sent as logged. {said}")
    if verdict.outcome == "ok" or not may_minimise:
        return retest
    named = [name for call in as_object(expected).get("calls", ()) for name in names_of(call)]
    kept = {
        *named,
        *(call.name for call in answer.trace.calls),
        answer.trace.request.named_tool or "",
    }
    kept |= {one.name or "" for one in answer.trace.attempts}

    def fails(request: Json) -> bool:
        other = exam.send(request, expected).verdict
        return (other.outcome, other.cause) == (verdict.outcome, verdict.cause)

    request = {key: value for key, value in answer.request.items() if key != "logprobs"}
    if request.get("temperature") != 0 and verdict.outcome != "request_error":
        request["temperature"] = 0  # or the search would follow chance
        if not fails(request):
            return replace(
                retest, evidence=f"{retest.evidence} At temperature 0, the first does not."
            )
    minimal = minimise(request, fails, kept, by_form=verdict.outcome in _BY_FORM)
    evidence = f"{retest.evidence} {minimal.sentence}"
    return replace(retest, evidence=evidence, minimal_request=minimal.request)
