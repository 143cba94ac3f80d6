"""Lines that the servers write in settings which the sample logs do not cover."""

import json

import pytest
from builders.log_files import (
    BAD,
    GOOD,
    TOKENIZER,
    jsonl,
    outcomes,
    raw,
    rejected,
    request,
    response,
    verdicts,
    write,
)
from builders.server_lines import (
    body,
    delta,
    llama_line,
    llama_request,
    llama_stream,
    received,
    started,
    streamed,
    vllm_log,
)

import forensics


@pytest.mark.parametrize("startup", [started(max_log_len=100), []])
def test_max_log_len_is_never_blamed_on_the_model(tmp_path, startup):
    text = raw(json.dumps({"city": "x" * 200}))[:100]
    log = vllm_log(tmp_path, *startup, received("chatcmpl-a"), streamed("chatcmpl-a", text))
    (verdict,) = verdicts(forensics.load(log))
    assert verdict.outcome == "ok"
    assert any("shortened `raw_output`" in warning for warning in verdict.warnings)


def test_no_output_is_a_finding_only_for_chat_and_where_outputs_are_logged(tmp_path):
    log = vllm_log(
        tmp_path,
        *started(enable_log_outputs=False),
        received("chatcmpl-quiet"),
        *started(),
        received("embd-1"),
        received("cmpl-1"),
        received("chatcmpl-lost"),
        received("chatcmpl-left"),
        "Aborted request(s) chatcmpl-left-1b2c3d4e.",
    )
    found = {verdict.id: verdict.mechanism for verdict in verdicts(forensics.load(log))}
    assert found == {
        "chatcmpl-quiet": "none",
        "chatcmpl-left": "none",
        "chatcmpl-lost": "never_answered",
    }


def test_each_choice_is_an_exchange(tmp_path):
    outputs = [streamed("chatcmpl-a", raw(arguments)) for arguments in (GOOD, BAD)]
    log = vllm_log(tmp_path, *started(), body("a"), received("chatcmpl-a", n=2), *outputs)
    assert outcomes(forensics.load(log)) == {"chatcmpl-a": "ok", "chatcmpl-a#1": "schema_mismatch"}


def test_bodies_with_ids_of_their_own_are_matched_to_their_prompts(tmp_path):
    lines = [body("x1", 'Is it "wet" in Oslo?'), body("x2", "And Bergen?")]
    for name, prompt in (
        ("chatcmpl-oslo", 'Is it \\"wet\\" in Oslo?'),
        ("chatcmpl-bergen", "And Bergen?"),
    ):
        lines += [
            f"Request {name} details: prompt: {prompt!r}, prompt_token_ids: None.",
            received(name),
        ]
    case = forensics.load(vllm_log(tmp_path, *started(), *lines))
    asked = dict(case.sql("SELECT id, asked FROM exchanges").itertuples(index=False))
    assert asked == {"chatcmpl-oslo": 'Is it "wet" in Oslo?', "chatcmpl-bergen": "And Bergen?"}


def test_a_last_piece_that_the_deltas_miss_is_not_the_parsers_loss(tmp_path):
    pieces = delta("chatcmpl-a", f"[tool_calls: {GOOD[:-2]}]")
    log = vllm_log(
        tmp_path, *started("0.19.0"), received("chatcmpl-a"), pieces, streamed("chatcmpl-a", raw())
    )
    assert outcomes(forensics.load(log)) == {"chatcmpl-a": "ok"}


def test_the_debug_response_body_completes_the_summary(tmp_path):
    summary = "Generated response chatcmpl-a: output: 'One moment.', finish_reason: tool_calls"
    exact = "response_body={" + json.dumps(response(BAD, id="chatcmpl-a")) + "}"
    log = vllm_log(tmp_path, *started(), body("a"), received("chatcmpl-a"), summary, exact)
    assert outcomes(forensics.load(log)) == {"chatcmpl-a": "schema_mismatch"}


def test_the_json_formatter(tmp_path):
    messages = [*started(), body("a"), received("chatcmpl-a"), streamed("chatcmpl-a", raw(BAD))]
    lines = [
        {"asctime": "2026-12-01 10:00:00,120", "levelname": "INFO", "message": m} for m in messages
    ]
    (verdict,) = verdicts(forensics.load(write(tmp_path / "log", jsonl(*lines))))
    assert (verdict.outcome, str(verdict.timestamp)) == ("schema_mismatch", "2026-12-01 10:00:00")


def test_a_tokenizer_counts_a_stream_that_has_no_finish_reason(tmp_path):
    tokenizer = json.loads(TOKENIZER.read_text(encoding="utf-8"))
    text = '<tool_call>{"name":"forecast","arguments":{"city":"Tr'
    vocabulary = {character: number for number, character in enumerate(sorted(set(text)))}
    tokenizer |= {"added_tokens": [], "model": {"type": "BPE", "vocab": vocabulary, "merges": []}}
    by_character = write(tmp_path / "tokenizer.json", json.dumps(tokenizer))
    lines = [received("chatcmpl-a", max_tokens=len(text)), streamed("chatcmpl-a", text)]
    log = vllm_log(tmp_path, *started(), *lines)
    assert verdicts(forensics.load(log))[0].cause == "undetermined"
    assert verdicts(forensics.load(log, tokenizer=by_character))[0].cause == "decoding"


def test_keys_never_reach_the_case_file(tmp_path):
    flags = started(api_key=["hunter2-a"], hf_token="hunter2-b", ssl_phrase="hunter2-c")
    vllm_log(tmp_path, *flags, flags[1][:-3], received("chatcmpl-a"), streamed("chatcmpl-a", raw()))
    headers = {"Authorization": "Bearer hunter2-d", "X-Api-Key": "hunter2-e"}
    pair = {
        "request_headers": headers,
        "request": request(api_key="hunter2-f"),
        "response": response(),
    }
    write(tmp_path / "client.jsonl", jsonl(pair, pair)[:-20])
    case = forensics.load(tmp_path)
    assert len(rejected(case)) == 2
    for table in case.sql("SHOW TABLES").name:
        assert "hunter2" not in case.sql(f"FROM {table}").to_csv()


def test_llama_cpps_concurrent_streams_get_their_own_requests_and_tokens(tmp_path):
    lines = [
        llama_line("build 9222 (3c585b3) with GNU"),
        *llama_request("Oslo?"),
        *llama_request("Bergen?"),
    ]
    lines += [*llama_stream(1, "Bergen?", BAD), *llama_stream(0, "Oslo?", GOOD)]
    case = forensics.load(write(tmp_path / "server.log", "".join(lines)))
    found = case.sql("SELECT asked, raw_output FROM exchanges ORDER BY id").values.tolist()
    assert found == [["Oslo?", raw(GOOD)], ["Bergen?", raw(BAD)]]
    assert {verdict.deployment for verdict in verdicts(case)} == {"m / llama.cpp b9222"}


def test_vllm_numbers_the_generations_of_a_responses_request_and_not_its_answer(tmp_path):
    asked = json.dumps({"model": "m", "input": "Rain in Tromsø?"})
    log = vllm_log(
        tmp_path,
        *started(),
        *(f"Request resp_{name} JSON body: {asked}" for name in ("a1", "b2", "c3", "d4")),
        *(received(f"resp_{name}") for name in ("a1_0", "b2_0", "c3_0", "d4_0", "b2_1")),
        "Generated response resp_a1: output: 'Dry.', finish_reason: stop",
        streamed("resp_b2", "Wet."),
        "Aborted request(s) resp_c3_0-8150b7f5.",
    )
    case = forensics.load(log)
    assert [(one.id, one.mechanism) for one in verdicts(case)] == [
        ("resp_a1", "none"),
        ("resp_b2", "none"),
        ("resp_c3", "none"),
        ("resp_d4", "none"),  # still pending
    ]
    record = case.show("resp_b2").record
    assert record["request"]["messages"][-1]["content"] == "Rain in Tromsø?"
    assert (record["request"]["temperature"], record["raw_output"]) == (0.6, "Wet.")


def test_a_server_log_in_another_encoding_is_reported_once(tmp_path):
    log = vllm_log(tmp_path, *started(), *(streamed(f"chatcmpl-{n}", raw()) for n in range(2)))
    case = forensics.load(write(log, log.read_text("utf-8").encode("cp1252")))
    assert len(case) == 2
    assert [(one.line, "not UTF-8" in one.reason) for one in rejected(case)] == [(3, True)]


def test_a_space_at_the_end_of_a_line_is_no_part_of_the_finish_reason(tmp_path):
    answer = "Generated response chatcmpl-1: output: 'It is', finish_reason: length "
    case = forensics.load(vllm_log(tmp_path, *started(), received("chatcmpl-1"), answer))
    assert case.show("chatcmpl-1").record["raw_finish_reason"] == "length"
