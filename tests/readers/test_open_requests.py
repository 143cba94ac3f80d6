"""Requests that a server's log never ends take bounded memory and time, whatever their size."""

import tracemalloc
from datetime import UTC, datetime

import pytest
from builders.log_files import BAD, GOOD, raw, verdicts, write
from builders.server_lines import (
    body,
    llama_request,
    llama_stream,
    received,
    sglang_request,
    started,
    streamed,
    vllm_log,
)

import forensics
from forensics.readers.files.container_prefixes import Unwrapped
from forensics.readers.server_logs import bodies_by_content, server_log, sglang
from forensics.readers.server_logs.catalogue import SERVERS
from forensics.readers.server_logs.server_log import read_server_log

LIMIT = 1_000_000


def question(number):
    return f"{'rain ' * 10_000}in town {number}?"


def vllm_without_outputs(number):
    details = f"Request chatcmpl-{number} details: prompt: {question(number)!r}."
    return [body(number, question(number)), details, received(f"chatcmpl-{number}")]


def vllm_token_ids(number):
    ids = list(range(1000, 3000))
    details = f"Request chatcmpl-{number} details: prompt: None, prompt_token_ids: {ids}."
    return [details, received(f"chatcmpl-{number}")]


def llama_cpp_left_by_its_client(number):
    chunks = [line for line in llama_stream(number, "", GOOD) if "streamed chunk" in line]
    return [*llama_request(question(number)), chunks[0]]


NEVER_ENDED = {
    "vLLM without outputs": ("vllm", vllm_without_outputs),
    "vLLM with token ids": ("vllm", vllm_token_ids),
    "SGLang refuses": ("sglang", lambda n: sglang_request(f"r{n}", question(n))[:1]),
    "SGLang never answers": ("sglang", lambda n: sglang_request(f"r{n}", question(n))[:2]),
    "llama.cpp never answers": ("llama.cpp", lambda n: llama_request(question(n))),
    "llama.cpp's client leaves": ("llama.cpp", llama_cpp_left_by_its_client),
}


def entries(server, lines_of, requests):
    texts = (text for number in range(requests) for text in lines_of(number))
    lines = (Unwrapped(n, f"{text.rstrip()}\n".encode()) for n, text in enumerate(texts, 1))
    return read_server_log(SERVERS[server], lines, datetime.now(UTC), None)


@pytest.mark.parametrize("kind", NEVER_ENDED)
def test_memory_is_bounded_by_bytes(kind, monkeypatch):
    monkeypatch.setattr(server_log, "MAX_OPEN_BYTES", LIMIT)
    tracemalloc.start()
    try:
        assert sum(1 for entry in entries(*NEVER_ENDED[kind], 120) if entry.record) == 120
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2.5 * LIMIT


@pytest.mark.parametrize("kind", NEVER_ENDED)
def test_a_request_that_is_given_up_keeps_its_body_and_its_prompt(kind, monkeypatch):
    def read():
        found = sorted(entries(*NEVER_ENDED[kind], 40), key=lambda entry: entry.line)
        return [(one.line, one.record | {"capture": None}) for one in found]

    whole = read()
    monkeypatch.setattr(server_log, "MAX_OPEN_BYTES", LIMIT)
    assert read() == whole


@pytest.mark.parametrize(("arguments", "outcome"), [(GOOD, "ok"), (BAD, "schema_mismatch")])
def test_a_request_that_is_given_up_while_it_runs_gets_its_output(
    tmp_path, monkeypatch, arguments, outcome
):
    monkeypatch.setattr(server_log, "MAX_OPEN_BYTES", LIMIT)
    begun = [line for number in range(30) for line in vllm_without_outputs(number)]
    ended = [streamed(f"chatcmpl-{number}", raw(arguments)) for number in range(30)]
    found = verdicts(forensics.load(vllm_log(tmp_path, *started(), *begun, *ended)))
    assert any("open at once" in warning for one in found for warning in one.warnings)
    assert [one.outcome for one in found] == [outcome] * 30


def test_a_request_that_others_have_overtaken_is_still_unanswered(tmp_path, monkeypatch):
    monkeypatch.setattr(server_log, "MAX_OPEN_BYTES", LIMIT)
    lines = []
    for number in range(60):
        lines += sglang_request(f"r{number}", question(number))[: 3 if number % 2 else 2]
    found = verdicts(forensics.load(write(tmp_path / "sglang.log", "".join(lines))))
    expected = {f"r{number}": "none" if number % 2 else "never_answered" for number in range(60)}
    assert {one.id: one.mechanism for one in found} == expected


def test_refused_bodies_do_not_slow_down_every_later_request(monkeypatch):
    compared = []
    same = sglang._same_settings
    monkeypatch.setattr(sglang, "_same_settings", lambda *two: compared.append(1) or same(*two))
    monkeypatch.setattr(bodies_by_content, "_NEAREST", 10)

    def every_other_refused(number):
        return sglang_request(f"r{number}", f"Town {number} now?")[: 3 if number % 2 else 1]

    answered = [one.record for one in entries("sglang", every_other_refused, 400)][:200]
    assert all(one["request"]["messages"][0]["content"] in one["prompt"] for one in answered)
    assert len(compared) <= 10 * 200
