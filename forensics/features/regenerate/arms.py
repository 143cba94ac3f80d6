"""The arms of one exchange: as it was logged, and with one thing changed at a time."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from forensics.domain.changed_copy import replace
from forensics.domain.exchange import Exchange, Json
from forensics.domain.quotes import as_json, code, listed
from forensics.domain.vocabulary import Component
from forensics.engines.completions import Completions, Order
from forensics.engines.grammars.layouts import Constraint
from forensics.features.constraints.grammar_check import constraint_of, proper_format
from forensics.features.regenerate.changes import KINDS, LOGGED, Changes
from forensics.readers.native_record import to_request
from forensics.schemas.tools import Toolset
from forensics.servers.fixes import budget_field, constrain, use_template
from forensics.servers.request_fields import PENALTIES, SAMPLING
from forensics.templates.render import render
from forensics.templates.sandbox import is_jinja
from forensics.templates.sources import Template
from forensics.trace.constraint import level_in_force
from forensics.trace.sampling import extreme_settings, penalties
from forensics.trace.trace import Trace

_PASSED_ON = (
    "ignore_eos",
    "include_stop_str_in_output",
    "logit_bias",
    "min_tokens",
    "response_format",
    "skip_special_tokens",
    "stop_token_ids",
)
# vLLM and SGLang leave these filters off where a request is silent, and llama.cpp and Ollama do not.
_UNFILTERED = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "min_p": 0.0}
_SPECIAL_TOKEN = re.compile(r"<\S+>|\[\S+\]")
# A completions endpoint has a tiny budget by default, where a chat endpoint has none.
UNSET_BUDGET = 4096


class CannotSend(Exception):
    """Says why this arm, or this whole exchange, cannot be generated."""


@dataclass(frozen=True)
class Arm:
    """`setup` is the exchange as it would have been with this change, still without an output."""

    name: str
    change: str
    setup: Exchange
    order: Order
    fix: str = ""
    component: Component | None = None  # where the fix goes, if not where its kind's does


class Arms:
    """`all` starts with the logged arm. `left_out` has the reason for each that applies and is missing."""

    def __init__(self, trace: Trace, changes: Changes, server: Completions, model: str) -> None:
        self._defaults = server.defaults(model)
        self._trace, self._changes, self._server = trace, changes, server
        self._request = trace.request
        self._logged = self._as_logged()
        self.all = [self._logged]
        self.left_out: dict[str, str] = {}
        builders: dict[str, Callable[[], Arm | None]] = {
            "template": self._template,
            "budget": self._budget,
            "no_stop": self._no_stop,
            "sampling": self._sampling,
            "unconstrained": self._unconstrained,
            "constrained": self._constrained,
            "tools": self._tools,
            "system": self._system,
            "other_model": self._other_model,
        }
        for name in KINDS:
            try:
                arm = builders[name]()
            except CannotSend as reason:
                self.left_out[name] = str(reason)
                continue
            if arm is None or (name != "other_model" and _sends_the_same(arm, self._logged)):
                continue
            if name in changes.arms:
                self.all.append(arm)
            else:
                self.left_out[name] = "it was not chosen"

    def _as_logged(self) -> Arm:
        trace, request = self._trace, self._request
        if trace.prompt is None:
            raise CannotSend(
                "The log has neither its prompt nor a template that renders it. Load it with"
                " `--model-dir` or `--server`."
            )
        settings = {name: request.body[name] for name in _PASSED_ON if request.body.get(name)}
        settings |= self._logged_sampling() | {"max_tokens": self._logged_budget()}
        if request.stop:
            settings["stop"] = list(request.stop)
        markers = trace.format.syntax.markers + trace.format.thinking if trace.format else ()
        order = Order(trace.prompt.text, settings, self._logged_constraint(), markers)
        return Arm(LOGGED, "nothing", trace.exchange, order)

    def _logged_sampling(self) -> Json:
        """What the request said, over what its server would have assumed."""
        deployment, assumed = self._trace.deployment, {}
        if deployment.server in ("vllm", "sglang"):
            assumed = _sampling_in(deployment.generation_config or {})
            if self._server.engine == "ollama":  # which also has a penalty by default
                assumed = {"repetition_penalty": 1.0} | assumed
            if self._server.engine in ("llamacpp", "ollama"):
                assumed = _UNFILTERED | assumed
        return assumed | _sampling_in(self._request.body)

    def _logged_budget(self) -> int:
        trace = self._trace
        spent = trace.completion_tokens if trace.hit_limit else None
        return self._request.max_tokens or spent or self._within_context(UNSET_BUDGET)

    def _within_context(self, tokens: int) -> int:
        window, prompt = self._trace.deployment.max_model_len, self._trace.prompt_tokens
        return max(1, min(tokens, window - prompt)) if window and prompt else tokens

    def _logged_constraint(self) -> Constraint | None:
        trace = self._trace
        level = level_in_force(trace, trace.calls[0].name if trace.calls else None)
        if level is not None:
            try:
                return replace(self._grammar(), level=level)
            except CannotSend as reason:
                raise CannotSend(f"It was generated under a constraint, and {reason}.") from None
        # llama.cpp's chat endpoint adds a grammar by itself, and its completions endpoint does not.
        if trace.deployment.server == self._server.engine == "llamacpp" and trace.delivered:
            try:
                return self._grammar()
            except CannotSend:
                return None
        return None

    def _grammar(self) -> Constraint:
        trace = self._trace
        format = proper_format(trace)
        constraint = constraint_of(trace, format, "parameter") if format else None
        if constraint is None or not constraint.schemas or not self._server.takes(constraint):
            raise CannotSend("we have no grammar for its format that this server takes")
        return constraint

    def _with(self, name: str, change: str, fix: str, settings: Json, *gone: str) -> Arm:
        """The logged arm with other settings."""
        order, request = self._logged.order, self._request
        kept = {key: value for key, value in order.settings.items() if key not in gone}
        body = {key: value for key, value in request.body.items() if key not in gone} | settings
        setup = replace(self._trace.exchange, request=to_request(body))
        return Arm(name, change, setup, replace(order, settings=kept | settings), fix)

    def _rendered(self, name: str, change: str, fix: str, template: Template, body: Json) -> Arm:
        """The logged arm with another prompt."""
        exchange = self._trace.exchange
        if not self._request.messages or {"request", "tools"} & {
            *exchange.capture.cut,
            *exchange.capture.lacks,
        }:
            raise CannotSend("the log lacks part of the request")
        deployment = replace(
            exchange.deployment,
            chat_template=template.text,
            special_tokens=template.special_tokens or exchange.deployment.special_tokens,
        )
        request = to_request(body)
        rendering = render(template.text, request, deployment, exchange.timestamp)
        if rendering.text is None:
            raise CannotSend(f"{template.name} does not render this request")
        setup = replace(exchange, deployment=deployment, request=request, prompt=rendering.text)
        return Arm(name, change, setup, replace(self._logged.order, prompt=rendering.text), fix)

    def _edited(self, name: str, change: str, fix: str, body: Json) -> Arm:
        """Another request under the logged template, which must give the logged prompt."""
        source = self._trace.deployment.chat_template
        if source is None or not is_jinja(source):
            raise CannotSend("the log has no chat template to render the edit with")
        template = Template(source, "the logged template")
        unedited = self._rendered(name, change, fix, template, self._request.body)
        if unedited.order.prompt != self._logged.order.prompt:
            raise CannotSend(
                "our render differs from the logged prompt, so two things would change"
            )
        return self._rendered(name, change, fix, template, body)

    def _template(self) -> Arm | None:
        deployment, template = self._trace.deployment, self._changes.template
        if template is None and deployment.reference_template:
            template = Template(deployment.reference_template, "the reference template")
        if template is None or template.text == deployment.chat_template:
            return None
        fix = f"Serve with {template.name}: {use_template(deployment)}."
        return self._rendered("template", template.name, fix, template, self._request.body)

    def _budget(self) -> Arm | None:
        logged, budget = self._logged.order.settings["max_tokens"], self._changes.max_tokens
        if budget is None and self._trace.hit_limit:
            budget = self._within_context(max(256, 4 * logged))
            if budget <= logged:
                raise CannotSend("the context leaves no room for a larger token limit")
        if budget is None:
            return None
        field = code(f'"max_tokens": {budget}')
        settings = {"max_tokens": budget}
        fix = f"Send {budget_field(self._trace.deployment, self._request.body).format(budget)}."
        return self._with("budget", field, fix, settings, "max_completion_tokens")

    def _no_stop(self) -> Arm:
        """The server's own stop strings go too, except the special tokens that end a turn."""
        format = self._trace.format
        in_calls = "".join(format.syntax.markers + format.thinking) if format else ""
        own = self._defaults.get("stop", [])
        kept = [stop for stop in own if _SPECIAL_TOKEN.fullmatch(stop) and stop not in in_calls]
        fix = "Leave `stop` out of requests that offer tools."
        if kept == own:
            return self._with("no_stop", "no stop strings", fix, {}, "stop")
        gone = listed([code(as_json(stop)) for stop in own if stop not in kept])
        on_server = f"Remove {gone} from the server's stop strings."
        arm = self._with("no_stop", "no stop strings", on_server, {"stop": kept})
        if self._request.stop:
            return replace(arm, fix=f"{fix} {on_server}")
        return replace(arm, component="server")

    def _sampling(self) -> Arm | None:
        """The user's settings, or the model publisher's, or else usual ones in place of extreme ones."""
        trace, logged = self._trace, self._logged.order.settings
        makers = trace.deployment.generation_config or {}
        usual = {one.field: one.advised for one in (*extreme_settings(trace), *penalties(trace))}
        on_server = {
            name: PENALTIES[name].neutral
            for name, value in _sampling_in(self._defaults).items()
            if name in PENALTIES and name not in logged and value >= PENALTIES[name].spoils_copies
        }
        wanted = _sampling_in(self._changes.sampling or usual | makers | on_server)
        changed = {name: value for name, value in wanted.items() if logged.get(name) != value}
        if not changed:
            return None
        fields = listed([code(f'"{name}": {value:g}') for name, value in changed.items()])
        arm = self._with("sampling", fields, f"Send {fields}.", changed, "repeat_penalty")
        if changed.keys() <= on_server.keys():
            return replace(arm, fix=f"Make {fields} the server's default.", component="server")
        return arm

    def _unconstrained(self) -> Arm:
        gone = ("response_format", "tool_choice", "parallel_tool_calls")
        fix = "Send such requests with no `strict`, `response_format` or forced `tool_choice`."
        arm = self._with("unconstrained", "no constraint", fix, {}, *gone)
        return replace(arm, order=replace(arm.order, constraint=None))

    def _constrained(self) -> Arm | None:
        if self._request.tool_choice == "none":
            return None
        fix = f"To make calls follow their schemas, {constrain(self._trace.deployment, 'parameter').text}."
        order = replace(self._logged.order, constraint=self._grammar())
        return Arm("constrained", "a grammar for the tools", self._trace.exchange, order, fix)

    def _tools(self) -> Arm | None:
        if not self._changes.tools:
            return None
        tools = _merged(self._request.tools or [], self._changes.tools)
        body = self._request.body | {"tools": tools}
        arm = self._edited("tools", "the edited tools", "Offer the edited tools.", body)
        constraint = arm.order.constraint
        if constraint is None:
            return arm
        constraint = replace(constraint, schemas=Toolset(tools).schemas_as_sent)
        return replace(arm, order=replace(arm.order, constraint=constraint))

    def _system(self) -> Arm | None:
        if self._changes.system is None:
            return None
        first, *rest = self._request.messages or [{}]
        if first.get("role") not in ("system", "developer"):
            first, rest = {"role": "system"}, [first, *rest]
        body = self._request.body | {"messages": [first | {"content": self._changes.system}, *rest]}
        fix = "Use the edited system prompt."
        return self._edited("system", "the edited system prompt", fix, body)

    def _other_model(self) -> Arm | None:
        model, template = self._changes.other_model, self._changes.other_template
        if model is None:
            return None
        arm = replace(self._logged, name="other_model", change=code(model))
        if template:
            arm = self._rendered(arm.name, arm.change, "", template, self._request.body)
            # It may write another format, for which the logged parser and grammar are not meant.
            deployment = replace(
                arm.setup.deployment, model=model, tool_parser=None, reference_template=None
            )
            setup = replace(arm.setup, deployment=deployment)
            format = Trace(setup).format
            markers = format.syntax.markers + format.thinking if format else ()
            arm = replace(
                arm, setup=setup, order=replace(arm.order, constraint=None, markers=markers)
            )
        return replace(arm, fix=f"Trial {code(model)}, which does not make this mistake.")


def _sends_the_same(one: Arm, other: Arm) -> bool:
    first, second = (
        (order.prompt, order.settings, order.constraint and order.constraint.key)
        for order in (one.order, other.order)
    )
    return first == second


def _sampling_in(fields: Json) -> Json:
    fields = {"repetition_penalty": fields.get("repeat_penalty"), **fields, "repeat_penalty": None}
    found = {
        name: value
        for name in SAMPLING
        if isinstance(value := fields.get(name), int | float) and not isinstance(value, bool)
    }
    return found | {"temperature": 0} if fields.get("do_sample") is False else found


def _merged(offered: list[Any], edited: list[Any]) -> list[Any]:
    """An edited tool takes the place of the offered one of its name. New names come last."""
    merged, places = list(offered), Toolset(offered).places
    for name, place in Toolset(edited).places.items():
        if name in places:
            merged[places[name]] = edited[place]
        else:
            merged.append(edited[place])
    return merged
