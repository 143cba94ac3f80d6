import copy
import gzip
import json
from functools import cache

import pytest
from conftest import DATA, SAMPLE

import forensics

RAW = ("raw_output", "raw_chunks", "raw_finish_reason", "raw_token_ids")
TEMPLATES = ("deployment.chat_template", "deployment.reference_template")


def lines(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


@cache
def labelled(name):
    folder = DATA / "verdicts"
    labels = {label["id"]: label for label in lines(folder / f"{name}.labels.jsonl.gz")}
    records = lines(SAMPLE if name == "sample" else folder / f"{name}.records.jsonl.gz")
    return [(record, labels[record["id"]]) for record in records]


def is_right(verdict, label):
    return verdict.cause in (label["cause"], *label.get("also_accept", ()))


def without(record, fields):
    record = copy.deepcopy(record)
    for field in fields:
        holder, _, key = field.rpartition(".")
        (record.get(holder, {}) if holder else record).pop(key, None)
    return record


@pytest.mark.parametrize("name", ["reports", "engines", "sample"])
def test_every_cause_is_the_labels(name):
    misses = []
    for record, label in labelled(name):
        verdict = forensics.diagnose(record)
        may_abstain = not label.get("decidable", True) and verdict.cause in ("none", "undetermined")
        if not is_right(verdict, label) and not may_abstain:
            misses.append((record["id"], label["cause"], verdict))
    assert misses == []


@pytest.mark.parametrize("name", ["reports", "engines", "sample"])
def test_most_outcomes_are_the_labels(name):
    failures = [(record, label) for record, label in labelled(name) if label["cause"] != "none"]
    same = sum(forensics.diagnose(record).outcome == label["outcome"] for record, label in failures)
    assert same >= 0.8 * len(failures)


def test_no_verdict_hangs_on_a_tools_name():
    for record, _ in labelled("reports") + labelled("engines"):
        whole = without(record, ["raw_chunks"])  # a name may be split between chunks
        text = json.dumps(whole)
        for name in {tool["function"]["name"] for tool in record["request"]["tools"]}:
            text = text.replace(name, name.replace("_", "_z"))
        before, after = forensics.diagnose(whole), forensics.diagnose(json.loads(text))
        assert (after.mechanism, after.outcome) == (before.mechanism, before.outcome), record["id"]


@pytest.mark.parametrize(
    "fields",
    [
        ("prompt",),
        RAW,
        TEMPLATES,
        ("prompt", *TEMPLATES),
        ("deployment",),
        ("deployment.model", "request.model"),
        ("deployment.tool_parser", "deployment.reasoning_parser"),
        ("deployment.engine", "deployment.engine_version"),
        ("response.usage", "raw_finish_reason"),
        ("expected",),
        ("prompt", "deployment", *RAW),
    ],
    ids="+".join,
)
def test_with_less_evidence_no_verdict_is_confidently_wrong(fields):
    failed_in_sample = [pair for pair in labelled("sample") if pair[1]["cause"] != "none"]
    for record, label in labelled("reports") + labelled("engines") + failed_in_sample:
        verdict = forensics.diagnose(without(record, fields))
        if label["cause"] == "none":
            assert verdict.cause == "none", record["id"]
        elif verdict.cause != "none" and not is_right(verdict, label):
            assert verdict.confidence == "inferred", record["id"]
