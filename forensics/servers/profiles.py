"""What each server and version can do, and how its settings are spelt."""

import re
from functools import lru_cache
from typing import Any

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Deployment, Json
from forensics.servers.profile import Profile, Way
from forensics.servers.releases import releases

_NO_THINKING = 'send `"chat_template_kwargs": {"enable_thinking": false}`'
_TOKEN_IDS = (
    'add `"return_token_ids": true`{} to requests (no restart) and load the log with `--tokenizer`'
)
_PROMPT_TEXT = ' and `"return_prompt_text": true`'
_LOG_FLAGS = "vllm serve ... --enable-log-requests --enable-log-outputs`"
_DEBUG_LOG = ", or start with `VLLM_LOGGING_LEVEL=DEBUG " + _LOG_FLAGS

# SGLang took these from vLLM.
_LIKE_VLLM = Profile(
    reasoning_flag="--reasoning-parser {}",
    without_reasoning_parser=Way("start the server without `--reasoning-parser`"),
    without_thinking=_NO_THINKING,
    template_flag="--chat-template {}",
    long_prompts="refused",
    keep_special_tokens=Way('send `"skip_special_tokens": false`', "client"),
    add_end_token="add {} to `eos_token_id` in generation_config.json",
    grammar="on request",
)

_PROFILES = {
    "vllm": replace(
        _LIKE_VLLM,
        title="vLLM",
        source="its wheels: see releases.json, tool_parsers/ and parser/abstract_parser.py",
        fingerprint=r"vllm-(\d[\w.+]*)",
        launch="vllm serve {}",
        parser_flag="--enable-auto-tool-choice --tool-call-parser {}",
        context_flag="--max-model-len {}",
        context_in_request={"truncate_prompt_tokens": '`"truncate_prompt_tokens": {}`'},
        remove_default=(
            "Remove `{name}` from `--override-generation-config` and from the model's"
            " generation_config.json."
        ),
        default_names={"max_tokens": "max_new_tokens", "stop": None},
        strict_level_setting="--tool-strict-level {level}",
        shape_allows_calls=True,
        backend_flag="""--structured-outputs-config '{"backend": "guidance"}'""",
        compact_json_flag=(
            "--structured-outputs-config"
            """ '{"backend": "xgrammar", "disable_any_whitespace": true}'"""
        ),
        compact_json_reaches_calls=False,
        flag_to_hide_tools="--exclude-tools-when-tool-choice-none",
        how_to_log_output=_TOKEN_IDS.format(_PROMPT_TEXT) + _DEBUG_LOG,
    ),
    "sglang": replace(
        _LIKE_VLLM,
        title="SGLang",
        source="its wheels: see releases.json, function_call/ and constrained/xgrammar_backend.py",
        launch="python -m sglang.launch_server --model-path {}",
        parser_flag="--tool-call-parser {}",
        context_flag="--context-length {}",
        remove_default=(
            "Remove `{name}` from `--preferred-sampling-params` and from the model's"
            " generation_config.json."
        ),
        default_names={"max_tokens": "max_new_tokens"},
        strict_level_setting="SGLANG_TOOL_STRICT_LEVEL={number}",
        backend_flag="--grammar-backend llguidance",
        compact_json_flag="--constrained-json-disable-any-whitespace",
        compact_json_reaches_calls=False,
        how_to_log_output=(
            "start SGLang with `--log-requests --log-requests-level 3 --log-requests-format json`"
        ),
    ),
    "llamacpp": Profile(
        "llama.cpp",
        source="llama-server's `--help`, tools/server/README.md and server-common.cpp",
        fingerprint=r"(b\d{1,6})-\w+$",
        launch="llama-server --model {} --jinja",
        chooses_parser=True,
        how_to_parse=(
            "Start llama-server with `--jinja` and without `--skip-chat-parsing`. It then takes the"
            " parser from the model's template."
        ),
        without_reasoning_parser=Way('send `"reasoning_format": "none"`', "client"),
        without_thinking=_NO_THINKING,
        template_flag="--jinja --chat-template-file {}",
        context_flag="--ctx-size {}",
        keep_special_tokens=Way("start llama-server with `--special`"),
        add_end_token="pass {} to `--reverse-prompt`",
        remove_default="Start llama-server without `--{name}{value}`.",
        default_names={
            "max_tokens": "n-predict",
            "stop": "reverse-prompt",
            "temperature": "temp",
            "repeat_penalty": "repeat-penalty",
            "frequency_penalty": "frequency-penalty",
            "presence_penalty": "presence-penalty",
            "dry_multiplier": "dry-multiplier",
            "xtc_probability": "xtc-probability",
        },
        grammar="always",
        required_keys_first=True,
        not_enforced=("required", "named"),
        how_to_log_output="start llama-server with `-v --log-file FILE`",
    ),
    "ollama": Profile(
        "Ollama",
        source="ollama/ollama at fb30760: openai/openai.go, api/types.go and server/routes.go",
        fingerprint="fp_ollama$",
        parser_flag="PARSER {}",
        chooses_parser=True,
        without_thinking='send `"reasoning_effort": "none"` (`"think": false` to /api/chat)',
        keeps_call_contract=False,
        rebuilds_schemas=True,
        template_setting="`TEMPLATE` or `RENDERER` in the Modelfile",
        context_setting=(
            "`PARAMETER num_ctx {}` in the Modelfile and `ollama create` (it overrides"
            " `OLLAMA_CONTEXT_LENGTH`)"
        ),
        context_in_request={"num_ctx": '`"options": {{"num_ctx": {}}}`'},
        long_prompts="cut",
        ignored_fields=("tool_choice", "parallel_tool_calls"),
        native_budget="`options.num_predict` on /api/chat",
        keep_special_tokens=Way("upgrade Ollama, which has no setting that keeps special tokens"),
        add_end_token="add {} as a `PARAMETER stop` to the Modelfile",
        remove_default=(
            "Remove `PARAMETER {name}{value}` from the Modelfile, and run `ollama create` again."
        ),
        default_names={"max_tokens": "num_predict"},
        grammar="never",
        honours_strict=False,
        not_enforced=("required", "named", "none"),
        how_to_log_output=(
            "run Ollama with `OLLAMA_DEBUG=2 OLLAMA_DEBUG_LOG_REQUESTS=1`, and read the raw text in"
            " its `builtin parser input` lines, which are not loaded"
        ),
    ),
    "lmstudio": Profile(
        "LM Studio",
        source="lmstudio.ai/docs/cli/local-models/load",
        template_setting="the model's prompt template in LM Studio",
        context_setting="`lms load MODEL --context-length {}`",
    ),
    "tgi": Profile(
        "TGI",
        source="`text-generation-launcher --help`",
        launch="text-generation-launcher --model-id {}",
        template_setting="`chat_template` in the file that `--tokenizer-config-path` names",
        context_flag="--max-total-tokens {}",
    ),
    "tensorrtllm": Profile(
        "TensorRT-LLM",
        source="NVIDIA/TensorRT-LLM: tensorrt_llm/commands/serve.py",
        launch="trtllm-serve {}",
        parser_flag="--tool_parser {}",
        without_reasoning_parser=Way("start the server without `--reasoning_parser`"),
        context_flag="--max_seq_len {}",
    ),
    "mlxlm": Profile(
        "mlx-lm",
        source="its wheel, 0.32.2: mlx_lm/server.py",
        fingerprint=r"(\d+\.\d+\.\d+)-\d+\.\d+\.\d+\S*-macOS-",
        without_thinking=_NO_THINKING,
        template_setting='`--chat-template "$(cat FILE)"`',
        ignored_fields=("tool_choice", "parallel_tool_calls"),
        grammar="never",
        honours_strict=False,
        not_enforced=("required", "named", "none"),
    ),
    "litellm": Profile("LiteLLM", source="its wheel, 1.114.2", is_gateway=True),
    "openrouter": Profile("OpenRouter", is_gateway=True, is_hosted=True),
}
_OTHER_NAMES = {
    "textgenerationinference": "tgi",
    "trtllm": "tensorrtllm",
    "trtllmserve": "tensorrtllm",
    "mlx": "mlxlm",
}
# Providers' names in one spelling, without an ending such as "ai".
_HOSTED = re.compile(
    r"(anthropic|azure(open)?|baseten|bedrock|cerebras|chutes|dashscope|deepinfra|deepseek|fireworks"
    r"|gemini|groq|hyperbolic|minimax|mistral|moonshot|nebius|novita|open|parasail|sambanova"
    r"|siliconflow|together|vertex|x|z|zhipu)(ai)?"
)
_ON_A_PROVIDER = "ask the provider for the raw output of these requests"

# What differs from the profile above, before each release.
_BEFORE: dict[str, dict[tuple[int, int], dict[str, Any]]] = {
    "vllm": {
        (0, 35): {"shape_allows_calls": False},
        (0, 31): {"enforces_every_schema": True, "strict_level_setting": None},
        (0, 24): {"honours_strict": False, "compact_json_reaches_calls": True},
        (0, 21): {"how_to_log_output": _TOKEN_IDS.format("") + _DEBUG_LOG},
        (0, 12): {"how_to_log_output": _TOKEN_IDS.format("") + ", or start with `" + _LOG_FLAGS},
        (0, 11): {
            "backend_flag": None,
            "compact_json_flag": None,
            "flag_to_hide_tools": None,
            "how_to_log_output": "upgrade to vLLM 0.11 or later, which can return and log it",
        },
    },
    "sglang": {
        (0, 5): {
            "strict_level_setting": None,
            "compact_json_flag": None,
            "how_to_log_output": "start SGLang with `--log-requests --log-requests-level 2`",
        }
    },
}


def profile_of(deployment: Deployment) -> Profile:
    return _profile(deployment.engine, deployment.engine_version)


def profile_named(engine: str) -> Profile:
    return _profile(engine, None)


@lru_cache(maxsize=256)
def _profile(engine: str | None, version: str | None) -> Profile:
    deployment = Deployment(engine=engine, engine_version=version)
    name, number = _OTHER_NAMES.get(deployment.server, deployment.server), deployment.release
    if _HOSTED.fullmatch(name):
        return Profile(is_hosted=True, how_to_log_output=_ON_A_PROVIDER)
    # A fork keeps its parent's name in its own, and most of its behaviour.
    profile = _PROFILES.get(name) or next(
        (
            replace(one, title=None, launch=None)
            for known, one in _PROFILES.items()
            if known in name
        ),
        Profile(),
    )
    for first, changes in _BEFORE.get(name, {}).items():
        if number is not None and number < first:
            profile = replace(profile, **changes)
    # With no version, the newest. Otherwise the last one that is not newer, or else the oldest.
    surveyed = releases(name)
    earlier = [one for one in surveyed if number is None or one.number <= number]
    return replace(profile, release=earlier[-1] if earlier else next(iter(surveyed), None))


@lru_cache(maxsize=256)
@lru_cache(maxsize=256)
def signed_by(fingerprint: str) -> Json:
    """The `engine` and `engine_version` that a response's `system_fingerprint` shows."""
    for name, profile in _PROFILES.items():
        if profile.fingerprint and (found := re.match(profile.fingerprint, fingerprint)):
            engine = name if name == (profile.title or "").lower() else profile.title
            return {"engine": engine} | ({"engine_version": found[1]} if found.groups() else {})
    return {}
