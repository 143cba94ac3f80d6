"""A template by itself, before it is served: what it teaches, who reads that, and what it loses."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from forensics.domain.changed_copy import replace
from forensics.domain.errors import BadArgument
from forensics.domain.exchange import Call, Deployment, Request
from forensics.domain.quotes import code
from forensics.formats.catalogue import Format
from forensics.schemas.tools import toolset
from forensics.servers.releases import releases
from forensics.templates.audit import audit
from forensics.templates.flaw import FlawKind
from forensics.templates.probe import (
    FIRST,
    PARALLEL,
    RESULT,
    TOOL,
    after_a_call,
    answering,
    calling,
    conversation,
    opens_thinking,
    probe,
    taught_by,
)
from forensics.templates.render import render
from forensics.templates.sandbox import Rendering, is_jinja
from forensics.templates.sources import Template
from forensics.templates.template_diff import prompt_difference

Renders = Callable[[Request], Rendering]

_FOREIGN = {"type": "object", "properties": {"to": {"type": "string", "enum": ["부산", "函館"]}}}
_NESTED = {
    "type": "object",
    "properties": {
        "boats": {
            "type": "array",
            "items": {
                "type": "object",
                "properties": {"draught": {"type": "number", "maximum": 17}},
                "required": ["draught"],
            },
        },
        "side": {"type": "string", "enum": ["port", "starboard"]},
        "description": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    },
    "required": ["boats", "description"],
}


@dataclass(frozen=True, slots=True)
class TemplateCheck:
    name: str
    kept: bool
    detail: str = ""


@dataclass(frozen=True)
class TemplateReview:
    template: str
    format: str | None
    format_title: str | None
    vllm: list[str]
    sglang: list[str]
    opens_thinking: bool
    checks: list[TemplateCheck]
    reference_format: str | None = None
    difference: list[str] | None = None

    @property
    def loses_something(self) -> bool:
        return not all(check.kept for check in self.checks)


@dataclass(frozen=True)
class _Trial:
    """A request to render, the flaws that it must not show, and the text that it must."""

    name: str
    request: Request
    flaws: tuple[FlawKind, ...] = ()
    needs: tuple[str, ...] = ()


def check_template(
    template: Template, tools: list[Any] | None = None, reference: Template | None = None
) -> TemplateReview:
    probed = probe(_jinja(template).text, Deployment())
    # A bare .jinja file has no special tokens, which is no difference between the templates.
    tokens = (reference.special_tokens if reference else {}) | template.special_tokens
    renders = partial(_render, replace(template, special_tokens=tokens))
    checks = _checks(renders, tools or _OUR_TOOLS, partial(renders, engine="vllm"))
    review = _review(template.name, probed.teaches, probed.opens_thinking, checks)
    if reference is None:
        return review
    return _compared(review, renders, replace(reference, special_tokens=tokens), tools)


def check_rendering(
    name: str,
    renders: Renders,
    tools: list[Any] | None,
    reference: Template | None,
    *,
    simple_schemas: bool,
) -> TemplateReview:
    """The same for a template that only its server can render.

    `simple_schemas` is for a server that drops schema keywords before any template sees them.
    """
    first, second = (renders(one).text or "" for one in (conversation(), after_a_call()))
    checks = _checks(
        renders, tools or ([TOOL, _crossing(_FOREIGN)] if simple_schemas else _OUR_TOOLS)
    )
    review = _review(name, taught_by(first, second), opens_thinking(first), checks)
    return _compared(review, renders, reference, tools) if reference else review


def _jinja(template: Template) -> Template:
    if not is_jinja(template.text):
        raise BadArgument(
            f"{template.name} is a Go template, which only Ollama can render. Create a model with"
            " it, and run: forensics check-template http://localhost:11434 --model NAME"
        )
    return template


def _review(
    name: str, taught: Format | None, opens: bool, checks: list[TemplateCheck]
) -> TemplateReview:
    vllm, sglang = (
        [one for one in taught.parsers(engine) if one in releases(engine)[-1].tool_parsers]
        if taught
        else []
        for engine in ("vllm", "sglang")
    )
    return TemplateReview(
        name,
        taught.name if taught else None,
        taught.title if taught else None,
        vllm,
        sglang,
        opens,
        checks,
    )


def _compared(
    review: TemplateReview, renders: Renders, reference: Template, tools: list[Any] | None
) -> TemplateReview:
    request = after_a_call(tools)
    ours, theirs = renders(request), _render(_jinja(reference), request)
    taught = probe(reference.text, Deployment()).teaches
    return replace(
        review,
        reference_format=taught.name if taught else None,
        difference=prompt_difference(ours.text or ours.failure, theirs.text or theirs.failure),
    )


def _render(template: Template, request: Request, engine: str | None = None) -> Rendering:
    deployment = Deployment(engine=engine, special_tokens=template.special_tokens)
    return render(template.text, request, deployment)


def _crossing(schema: Any) -> Any:
    description = "Plan a crossing of the strait."
    function = {"name": "plan_crossing", "description": description, "parameters": schema}
    return {"type": "function", "function": function}


_OUR_TOOLS = [TOOL, _crossing(_NESTED)]


def _trials(tools: list[Any]) -> list[_Trial]:
    offered = conversation(tools=tools)
    call, answer = calling(FIRST), answering(FIRST, RESULT)
    in_parts = conversation(call, answering(FIRST, [{"type": "text", "text": RESULT}]))
    abroad = Call(FIRST.name, {"harbour": "Tromsø 港"}, id=FIRST.id)
    foreign = conversation(
        calling(abroad), answering(abroad, "계류 완료"), tools=[TOOL, _crossing(_FOREIGN)]
    )
    absent: tuple[FlawKind, ...] = ("tools_not_rendered", "tools_partly_rendered")
    mangled: tuple[FlawKind, ...] = (
        "arguments_encoded_twice",
        "doubled_braces",
        "arguments_as_repr",
    )
    return [
        _Trial("tools", offered, absent),
        _Trial("schemas", offered, (*absent, "schema_lost")),
        _Trial(
            "earlier calls",
            conversation(call, answer),
            ("calls_dropped", "call_changed", *mangled),
            ("Vardholm",),
        ),
        _Trial(
            "parallel calls",
            PARALLEL,
            ("calls_dropped", "results_dropped"),
            ("Vardholm", "Kelsmouth"),
        ),
        _Trial("tool results", conversation(call, answer), ("results_dropped",)),
        _Trial("tool results in parts", in_parts, ("results_dropped", "repr_in_prompt")),
        _Trial(
            "null content", conversation(calling(FIRST, content=None), answer), ("repr_in_prompt",)
        ),
        _Trial("non-ASCII text", foreign, needs=("Tromsø 港", "계류 완료", "函館")),
        _Trial("generation prompt", conversation(), ("no_generation_prompt",)),
    ]


def _checks(
    renders: Renders, tools: list[Any], on_vllm: Renders | None = None
) -> list[TemplateCheck]:
    plain = renders(conversation())
    if plain.text is None:
        return [TemplateCheck("every request with tools", False, plain.failure)]
    return [_check(renders, trial, on_vllm) for trial in _trials(tools)]


def _check(renders: Renders, trial: _Trial, on_vllm: Renders | None) -> TemplateCheck:
    losses = _losses(renders(trial.request), trial)
    if not losses:
        return TemplateCheck(trial.name, True)
    detail = "; ".join(losses[:4])
    if len(losses) > 4:
        detail += f"; and {len(losses) - 4} more"
    if on_vllm and not _losses(on_vllm(trial.request), trial):
        detail += " (not on a current vLLM, which changes the messages first)"
    return TemplateCheck(trial.name, False, detail)


def _losses(rendering: Rendering, trial: _Trial) -> list[str]:
    prompt = rendering.text
    if prompt is None:
        return [rendering.failure]
    tools = toolset(trial.request.tools or [])
    flaws = [flaw for flaw in audit(trial.request, prompt, tools) if flaw.kind in trial.flaws]
    if flaws:
        return [f"the prompt {flaw.sentence}" for flaw in flaws]
    return [f"the prompt lacks {code(text)}" for text in trial.needs if text not in prompt]
