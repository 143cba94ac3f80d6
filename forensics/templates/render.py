"""A request as the engine hands it to the template, and the prompt that comes out."""

from datetime import datetime
from typing import Any

from forensics.domain.exchange import Deployment, Json, Request
from forensics.domain.json_values import decoded_or
from forensics.domain.lazy import kept_with_its_argument
from forensics.domain.messages import reasoning_of, text_of
from forensics.formats.identify import formats_of_model
from forensics.templates import sandbox
from forensics.templates.sandbox import Rendering

_LATEST = (10**6, 0)


@kept_with_its_argument
def encoder_of(deployment: Deployment) -> str | None:
    """The code that builds this deployment's prompts, if no Jinja template does."""
    formats = {format.name for format in formats_of_model(deployment.model)}
    engine = deployment.server
    if engine == "ollama":
        return None if deployment.chat_template else "Ollama's own renderer"
    if engine in ("vllm", "sglang") and any(name.startswith("dsml") for name in formats):
        return "DeepSeek's Python encoder"
    if engine in ("vllm", "sglang") and formats & {"kimi_k3", "inkling"}:
        return "the engine's own Python encoder"
    if engine == "vllm" and "harmony" in formats:
        return "the Harmony library"
    if engine == "vllm" and "mistral" in formats and not deployment.chat_template:
        return "mistral_common"
    return None


def render(
    template: str, request: Request, deployment: Deployment, now: datetime | None = None
) -> Rendering:
    return sandbox.run(template, template_variables(template, request, deployment), now)


def template_variables(template: str, request: Request, deployment: Deployment) -> Json:
    body = request.body
    variables: Json = {
        "bos_token": "",
        "eos_token": "",
        **(deployment.special_tokens or {}),
        "add_generation_prompt": body.get(
            "add_generation_prompt", not body.get("continue_final_message")
        ),
        "documents": body.get("documents"),
    }
    if body.get("reasoning_effort"):
        variables["reasoning_effort"] = body["reasoning_effort"]
    if isinstance(body.get("chat_template_kwargs"), dict):
        variables |= body["chat_template_kwargs"]
    variables["messages"] = [_message(one, template, deployment) for one in request.messages]
    variables["tools"] = _tools(request, deployment)
    return variables


def _tools(request: Request, deployment: Deployment) -> list[Any] | None:
    if not request.tools or (deployment.server == "sglang" and request.tool_choice == "none"):
        return None
    if deployment.server != "vllm":
        return request.tools
    return [_as_vllm_dumps(tool) for tool in request.tools]


def _as_vllm_dumps(tool: Any) -> Any:
    if not isinstance(tool, dict) or not isinstance(function := tool.get("function"), dict):
        return tool
    known = {key: function.get(key) for key in ("name", "description", "parameters")}
    strict = {"strict": function["strict"]} if function.get("strict") is not None else {}
    return {"type": "function", "function": known | strict}


def _message(message: Json, template: str, deployment: Deployment) -> Json:
    message = dict(message)
    if isinstance(calls := message.pop("tool_calls", None), list) and calls:
        message["tool_calls"] = [_with_decoded_arguments(call) for call in calls]
    if thinking := reasoning_of(message):
        message["reasoning"] = message["reasoning_content"] = thinking
    if deployment.server == "vllm":
        return _for_vllm(message, template, deployment.release or _LATEST)
    if deployment.server == "sglang":
        return _for_sglang(message, template, deployment.release or _LATEST)
    if deployment.server and not sandbox.traits(template).loops_over_content:
        message["content"] = text_of(message.get("content"))
    return message


def _with_decoded_arguments(call: Any) -> Any:
    if not isinstance(call, dict) or not isinstance(function := call.get("function"), dict):
        return call
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        arguments = decoded_or(arguments, {})
    return {**call, "function": {**function, "arguments": arguments}}


def _for_vllm(message: Json, template: str, release: tuple[int, int]) -> Json:
    traits = sandbox.traits(template)
    wants_parts = traits.loops_over_content or (traits.loops_in_macro and release >= (0, 28))
    content = message.get("content")
    if not wants_parts or (message.get("role") == "tool" and release >= (0, 20)):
        message["content"] = text_of(content)
    elif not isinstance(content, list):
        message["content"] = [] if content is None else [{"type": "text", "text": content}]
    if release <= (0, 11):
        message = {key: value for key, value in message.items() if not key.startswith("reasoning")}
    knows_developer = '"developer"' in template or "'developer'" in template
    if message.get("role") == "developer" and release >= (0, 28) and not knows_developer:
        message["role"] = "system"
    return message


def _for_sglang(message: Json, template: str, release: tuple[int, int]) -> Json:
    content = message.get("content")
    media = any(word in template for word in ("image", "audio", "video", "vision"))
    wants_parts = media or sandbox.traits(template).loops_over_content
    # Only a known, recent version is sure to flatten a tool's result for such a template.
    flattens_results = message.get("role") == "tool" and (0, 5) <= release < _LATEST
    if content is None:
        message["content"] = ""
    elif isinstance(content, list) and (flattens_results or not wants_parts):
        message["content"] = " ".join(text_of([part]) for part in content)
    return {key: value for key, value in message.items() if value is not None}
