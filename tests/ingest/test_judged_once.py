"""Read, join, judge, write: the judge sees each exchange once, when it is complete."""

import gc
import gzip

import pytest
from builders.log_files import GOOD, LOGS, call, exchange, jsonl, outcomes, raw, request, write

import forensics
from forensics.ingest import revise, shards

CLIENT, SERVER = LOGS / "vllm-0.35.0.client.jsonl.gz", LOGS / "vllm-0.35.0.debug.log.gz"


@pytest.fixture
def judged(monkeypatch):
    """The exchanges that the judge was given in this process."""
    seen, judge = [], shards.judging
    monkeypatch.setattr(shards, "judging", lambda one, rules: seen.append(one) or judge(one, rules))
    return seen


@pytest.mark.parametrize("logs", [(CLIENT, SERVER), (SERVER, CLIENT), (CLIENT,), (SERVER,)])
def test_a_client_log_and_a_server_log(judged, logs):
    assert len(forensics.load(*logs).verdicts()) == len(judged) == 18


@pytest.mark.parametrize(("first", "second"), [(CLIENT, SERVER), (SERVER, CLIENT)])
def test_a_later_load_judges_what_it_completes_once_and_a_repeated_one_nothing(
    judged, tmp_path, first, second
):
    for log, times in ((first, 18), (second, 18), (second, 0)):
        judged.clear()
        case = forensics.load(log, db=tmp_path / "case.duckdb")
        assert (len(case.verdicts()), len(judged)) == (18, times)


def test_a_servers_log_that_grew_has_only_its_new_and_open_exchanges_judged(judged, tmp_path):
    text, log, db = gzip.decompress(SERVER.read_bytes()), tmp_path / "x.log", tmp_path / "x.duckdb"
    log.write_bytes(text[: text.rindex(b"\n", 0, text.rindex(b"JSON body")) + 1])
    case = forensics.load(log, db=db)
    assert len(case) == len(judged) == 17
    (still_open,) = case.sql("FROM exchanges JOIN origins USING (exchange) WHERE is_open").id
    judged.clear()
    log.write_bytes(text)
    assert len(forensics.load(log, db=db)) == 18
    assert len(judged) == 2
    assert still_open in [one.id for one in judged]


def test_a_log_of_raw_outputs_beside_one_of_whole_records(judged, tmp_path):
    whole = write(tmp_path / "whole.jsonl", jsonl(exchange("a")))
    forensics.load(whole, [{"id": "a", "raw_output": raw()}])
    assert [(one.raw_output, bool(one.response)) for one in judged] == [(raw(), True)]


def test_a_tool_result_from_the_next_turn(judged):
    result = {"role": "tool", "tool_call_id": "c1", "content": "Error: 503 Service Unavailable"}
    history = [*request()["messages"], {"role": "assistant", "tool_calls": [call(GOOD)]}, result]
    case = forensics.load([exchange("a"), exchange("b", request=request(messages=history))])
    assert outcomes(case)["a"] == "execution_error"
    assert sorted(one.id for one in judged) == ["a", "b"]


def test_an_engine_version_from_the_neighbours(judged):
    refused = {"id": "a", "request": request(), "error": {"status": 400, "message": "Too long"}}
    signed = exchange("b")
    signed["response"]["system_fingerprint"] = "vllm-0.35.0-abc"
    forensics.load([refused, signed])
    assert [one.deployment.engine_version for one in judged] == ["0.35.0", "0.35.0"]


def test_whole_records_are_judged_as_they_are_read(judged, monkeypatch, tmp_path):
    monkeypatch.setattr(revise, "fetch_records", lambda *_: pytest.fail("read back from the case"))
    logs = [write(tmp_path / f"{name}.jsonl", jsonl(exchange(name))) for name in "ab"]
    assert outcomes(forensics.load(*logs)) == {"a": "ok", "b": "ok"}
    assert len(judged) == 2


def test_a_log_of_many_batches(judged, monkeypatch):
    monkeypatch.setattr(shards, "_BATCH_BYTES", 1000)
    case = forensics.load([exchange(f"r{number}") for number in range(10)])
    assert list(outcomes(case)) == [one.id for one in judged] == [f"r{n}" for n in range(10)]
    assert gc.isenabled()


def test_a_rule_that_raises_after_the_join_leaves_the_case_as_it_was(tmp_path):
    case = forensics.load([exchange("a")], db=tmp_path / "case.duckdb")
    with pytest.raises(forensics.ForensicsError, match="ZeroDivisionError"):
        forensics.load([{"id": "a", "raw_output": raw()}], db=case.path, rules=lambda *_: 1 / 0)
    assert outcomes(case) == {"a": "ok"}
    assert "raw_output" not in case.show("a").record
