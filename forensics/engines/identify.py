"""What a running server says of itself. Only read-only endpoints are asked."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any
from urllib.parse import urlencode

from forensics.domain.changed_copy import replace
from forensics.domain.errors import Unreachable
from forensics.domain.exchange import Deployment, Json
from forensics.domain.json_values import storable, value_at
from forensics.engines.http import KeyRefused, NoAnswer, Server
from forensics.readers.log_entry import as_object, first_of, objects, present
from forensics.readers.native_record import whole_number
from forensics.readers.server_logs.sglang import sglang_deployment
from forensics.servers.request_fields import SAMPLING

PROBE_SECONDS = 10


@dataclass(frozen=True)
class ServerInfo:
    """`engine` is spelled as `Deployment.server`, and `model` is the name to send.

    `deployment` is a native record's. Its `generation_config` has the server's own defaults under
    the names of a request: the sampling fields, `stop` and `max_tokens`. `modelfile` and
    `parameters` are Ollama's, under Ollama's names.
    """

    engine: str | None = None
    models: tuple[str, ...] = ()
    model: str | None = None
    deployment: Json = field(default_factory=dict)
    modelfile: str | None = None
    parameters: Json = field(default_factory=dict)

    @property
    def has_many_templates(self) -> bool:
        """The further names on vLLM and SGLang are aliases and adapters of one model."""
        return self.engine in ("ollama", "llamacpp") and len(self.models) > 1

    def listed_as(self, model: str | None) -> str | None:
        """The server's own spelling of a name. Ollama adds `:latest` to one without a tag."""
        if not model or model in self.models:
            return model or None
        spellings = (model.lower(), f"{model.lower()}:latest")
        return next((name for name in self.models if name.lower() in spellings), None)


def identify(server: Server, model: str | None = None) -> ServerInfo:
    """Raises `Unreachable` only if nothing answers, or the key is refused for chat requests.

    Ollama tells its default context window only while the model is loaded. llama.cpp's router
    loads the model to answer, as it would for any request.
    """
    cards = _model_cards(server, model)
    models = tuple(cards)
    known = ServerInfo(None, models, model or (models[0] if len(models) == 1 else None))
    known = replace(known, deployment=present(model=known.model))
    # A gateway's list may join those of several servers, so the model's own entry counts.
    name = known.listed_as(known.model)
    owners = {str(card.get("owned_by")) for card in ([cards[name]] if name else cards.values())}
    card = cards[name] if name else next(iter(cards.values()), {})
    owner = Deployment(engine=owners.pop()).server if len(owners) == 1 else ""
    if probe := _BY_OWNER.get(owner):
        return probe(server, known, card) or _as(known, "ollama" if owner == "library" else owner)
    for probe in (_litellm, _ollama, _llama_cpp, _sglang):
        if found := probe(server, known, card):
            return found
    return known


def _model_cards(server: Server, model: str | None) -> dict[str, Json]:
    try:
        listing = as_object(server.send("/v1/models", tries=2, seconds=3 * PROBE_SECONDS).text)
    except (KeyRefused, NoAnswer):
        # A gateway may allow only chat requests. One without messages generates nothing.
        server.send("/v1/chat/completions", present(model=model), tries=1, seconds=PROBE_SECONDS)
        return {}
    return {card["id"]: card for card in objects(listing.get("data")) if _text(card.get("id"))}


def _litellm(server: Server, known: ServerInfo, card: Json) -> ServerInfo | None:
    if _text_at(server, "/health/liveliness").strip() != '"I\'m alive!"':
        return None
    version = _ask(server, "/health/readiness").get("litellm_version")
    return _as(known, "litellm", engine_version=_text(version))


def _vllm(server: Server, known: ServerInfo, card: Json) -> ServerInfo:
    return _as(
        known,
        "vllm",
        engine_version=_text(_ask(server, "/version").get("version")),
        model_path=_text(card.get("root")),
        max_model_len=whole_number(card.get("max_model_len")),
    )


def _sglang(server: Server, known: ServerInfo, card: Json) -> ServerInfo | None:
    arguments = _ask(server, "/server_info") or _ask(server, "/get_server_info")
    is_listed = card.get("owned_by") == "sglang"
    if "tool_call_parser" not in arguments:
        window = whole_number(card.get("max_model_len"))
        return _as(known, "sglang", max_model_len=window) if is_listed else None
    if not is_listed and len(known.models) > 1:
        return None  # a gateway passed the question to one of its servers
    told = sglang_deployment(arguments)
    defaults = as_object(arguments.get("preferred_sampling_params"))
    found = _as(
        known,
        "sglang",
        model_path=told.pop("model", None),
        max_model_len=whole_number(card.get("max_model_len")),
        generation_config=_defaults(defaults, defaults.get("max_new_tokens")),
    )
    return replace(found, deployment=told | found.deployment)


def _llama_cpp(server: Server, known: ServerInfo, card: Json) -> ServerInfo | None:
    props = _ask(server, "/props")
    if "chat_template" not in props and "build_info" not in props:
        return None
    version, flags = props.get("build_info"), []
    if props.get("role") == "router":
        query = urlencode({"model": known.model}, errors="replace")
        props = _ask(server, f"/props?{query}", seconds=None) if known.model else {}
        command = value_at(card, ("status", "args"))
        flags = list(pairwise(command)) if props and isinstance(command, list) else []
    elif len(known.models) > 1 and card.get("owned_by") != "llamacpp":
        return None  # a gateway passed the question to one of its servers
    settings = as_object(props.get("default_generation_settings"))
    defaults = as_object(settings.get("params"))
    # /props leaves out these two flags, and only the router lists a model's command line.
    stops = [value for flag, value in flags if flag == "--reverse-prompt"]
    limit = next((value for flag, value in flags if flag == "--n-predict"), None)
    return _as(
        known,
        "llama.cpp",
        engine_version=_text(version),
        model_path=_text(props.get("model_path")),
        chat_template=_text(props.get("chat_template")),
        special_tokens=present(**{key: _text(props.get(key)) for key in _END_TOKENS}) or None,
        max_model_len=whole_number(settings.get("n_ctx")) or None,
        generation_config=_defaults(
            defaults | present(stop=stops or None), _literal(limit) or defaults.get("n_predict")
        ),
    )


def _ollama(server: Server, known: ServerInfo, card: Json) -> ServerInfo | None:
    version = _text(_ask(server, "/api/version").get("version"))
    if version is None:
        return None
    shown = _ask(server, "/api/show", {"model": known.model}) if known.model else {}
    loaded = _ask(server, "/api/ps").get("models")
    name = known.listed_as(known.model)
    # Other programs have /api/version too, and a gateway lists models that Ollama does not know.
    is_shown = first_of(shown, "modelfile", "details", "template") is not None
    if not is_shown and card.get("owned_by") != "library" and (name or loaded is None):
        return None
    modelfile = _text(shown.get("modelfile"))
    parameters = _ollama_parameters(_text(shown.get("parameters")) or "")
    built_in = dict(re.findall(r"^(RENDERER|PARSER) (\S+)$", modelfile or "", re.MULTILINE))
    running = next((one for one in objects(loaded) if one.get("name") == name), {})
    found = _as(
        known,
        "ollama",
        engine_version=version,
        # A built-in renderer takes the place of the template.
        chat_template=None if "RENDERER" in built_in else _text(shown.get("template")),
        tool_parser=built_in.get("PARSER"),
        quantization=_text(value_at(shown, ("details", "quantization_level"))),
        max_model_len=_ollama_window(shown, parameters, running),
        generation_config=_defaults(parameters, parameters.get("num_predict")),
    )
    return replace(found, modelfile=modelfile, parameters=parameters)


def _ollama_parameters(table: str) -> Json:
    """Each line has a name and a Go literal. Only `stop` is repeated."""
    parameters: Json = {}
    for name, written in re.findall(r"^(\w+) +(.+)$", table, re.MULTILINE):
        value = _literal(written)
        parameters[name] = [*parameters.get(name, ()), value] if name == "stop" else value
    return parameters


def _ollama_window(shown: Json, parameters: Json, running: Json) -> int | None:
    """Ollama lowers `num_ctx` to the length that the model was trained with."""
    asked = whole_number(parameters.get("num_ctx"))
    if not asked:
        return whole_number(running.get("context_length")) or None
    facts = as_object(shown.get("model_info"))
    trained = whole_number(facts.get(f"{facts.get('general.architecture')}.context_length"))
    return min(asked, trained or asked)


def _defaults(given: Json, limit: Any) -> Json | None:
    """Servers keep 32-bit floats, so 0.8 comes back as 0.800000011920929."""
    found: Json = {
        name: round(given[name], 6) for name in SAMPLING if isinstance(given.get(name), int | float)
    }
    stops = given.get("stop")
    if stops := [stop for stop in (stops if isinstance(stops, list) else [stops]) if _text(stop)]:
        found["stop"] = stops
    if isinstance(limit, int) and limit > 0:
        found["max_tokens"] = limit
    return found or None


def _as(known: ServerInfo, engine: str, **fields: Any) -> ServerInfo:
    deployment = {"engine": engine} | known.deployment | present(**fields)
    return replace(known, engine=Deployment(engine=engine).server, deployment=deployment)


def _ask(
    server: Server, path: str, body: Json | None = None, seconds: float | None = PROBE_SECONDS
) -> Json:
    return as_object(_text_at(server, path, body, seconds))


def _text_at(
    server: Server, path: str, body: Json | None = None, seconds: float | None = PROBE_SECONDS
) -> str:
    with suppress(Unreachable):
        reply = server.send(path, storable(body), tries=1, seconds=seconds)
        if reply.status_code == 200:
            return reply.text
    return ""


def _text(value: Any) -> str | None:
    return value if value and isinstance(value, str) else None


def _literal(written: Any) -> Any:
    try:
        return storable(json.loads(written))
    except (TypeError, ValueError, RecursionError):
        return written


_END_TOKENS = ("bos_token", "eos_token")
# By `owned_by` in the list of models. Ollama gives the model's namespace, usually `library`.
_BY_OWNER: dict[str, Callable[[Server, ServerInfo, Json], ServerInfo | None]] = {
    "vllm": _vllm,
    "sglang": _sglang,
    "llamacpp": _llama_cpp,
    "library": _ollama,
}
