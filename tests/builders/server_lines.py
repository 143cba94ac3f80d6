"""Lines of vLLM's, SGLang's and llama.cpp's logs."""

import json

from builders.log_files import call, chunk, raw, request, write

FLAGS = {
    "model": "Qwen/Qwen3-8B",
    "enable_auto_tool_choice": True,
    "tool_call_parser": "hermes",
    "enable_log_outputs": True,
}


def started(version="0.33.0", **flags):
    return [f"vLLM API server version {version}", f"non-default args: {FLAGS | flags}"]


def received(name, n=1, max_tokens=99):
    params = f"SamplingParams(n={n}, temperature=0.6, max_tokens={max_tokens})"
    return f"Received request {name}: params: {params}, lora_request: None."


def streamed(name, text):
    return (
        f"Generated response {name} (streaming complete): output: {text!r}, finish_reason:"
        " streaming_complete"
    )


def delta(name, text):
    return f"Generated response {name} (streaming delta): output: {text!r}, finish_reason: None"


def body(name, question="Rain in Tromsø?"):
    return f"Request {name} JSON body: {json.dumps(request(question))}"


def vllm_log(tmp_path, *messages):
    envelope = "(APIServer pid=7) INFO 12-01 10:00:00 [logger.py:66] "
    return write(tmp_path / "vllm.log", "".join(f"{envelope}{one}\n" for one in messages))


def llama_line(text):
    return f"0.13.712.220 D {text}\n"


def llama_request(question):
    return [
        llama_line("srv  log_server_r: done request: POST /v1/chat/completions 127.0.0.1 200"),
        llama_line(f"srv  log_server_r: request:  {json.dumps(request(question, stream=True))}"),
        llama_line("srv  log_server_r: response: "),
    ]


def llama_stream(slot, question, arguments):
    """The tokens, and then the chunks. A token's text holds its line breaks as they are."""
    lines = [
        llama_line(
            f"slot process_toke: id  {slot} | task 9 | n_decoded = {number}, n_remaining = 9, next"
            f" token:  5 '{piece}'"
        )
        for number, piece in enumerate(raw(arguments).splitlines(keepends=True), start=1)
    ]
    verbose = {"content": "", "id_slot": slot, "prompt": f"forecast {question}", "stop_type": "eos"}
    events = [
        chunk({"tool_calls": [{"index": 0, **call(arguments)}]}),
        chunk({}, "tool_calls") | {"__verbose": verbose},
    ]
    data = [*(json.dumps(event | {"id": f"chatcmpl-{slot}"}) for event in events), "[DONE]"]
    return lines + [
        llama_line(f"srv    operator(): http: streamed chunk: data: {one}\n\n") for one in data
    ]


def sglang_event(event, **fields):
    return f"[2026-12-01 10:00:00] {json.dumps({'event': f'request.{event}', **fields})}\n"


def sglang_request(name, question):
    """Its body, its start and its end."""
    given = {"rid": name, "text": f"forecast {question}", "sampling_params": {"max_new_tokens": 99}}
    out = {"text": raw(), "meta_info": {"finish_reason": {"type": "stop"}}}
    return [
        sglang_event("received.openai", obj=request(question)),
        sglang_event("received", rid=name, obj=given),
        sglang_event("finished", rid=name, obj=given, out=out),
    ]
