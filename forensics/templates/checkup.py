"""A template by itself, before it is served: what it teaches, who reads that, and what it loses."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from forensics.domain.exchange import Call, Deployment, Request
from forensics.domain.quoting import code, listed
from forensics.domain.values import Path, dotted
from forensics.domain.verdict import Violation
from forensics.formats.declared import branches
from forensics.schemas.tools import toolset
from forensics.templates.audit import audit
from forensics.templates.declarations import lost_constraint
from forensics.templates.difference import prompt_difference
from forensics.templates.probe import FIRST, SECOND, TOOL, answering, calling, conversation, probe
from forensics.templates.rendering import render
from forensics.templates.sources import Template

_RESULT = "Pontoon Quillon, code 48213"
_KEYWORDS = (
    "type",
    "enum",
    "const",
    "minimum",
    "maximum",
    "pattern",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
)
_FOREIGN = {"type": "string", "enum": ["부산", "函館"]}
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
class Check:
    name: str
    kept: bool
    detail: str = ""


@dataclass(frozen=True)
class Checkup:
    template: str
    format: str | None
    format_title: str | None
    vllm: list[str]
    sglang: list[str]
    opens_thinking: bool
    checks: list[Check]
    reference_format: str | None = None
    difference: list[str] | None = None


def check_template(
    template: Template, tools: list[Any] | None = None, reference: Template | None = None
) -> Checkup:
    deployment = Deployment(special_tokens=template.special_tokens)
    probed = probe(template.text, deployment)
    taught = probed.teaches
    checkup = Checkup(
        template.name,
        taught.name if taught else None,
        taught.title if taught else None,
        taught.parsers("vllm") if taught else [],
        taught.parsers("sglang") if taught else [],
        probed.opens_thinking,
        list(_checks(template.text, deployment, tools)),
    )
    if reference is None:
        return checkup
    request = conversation(calling(FIRST), answering(FIRST, _RESULT), tools=tools)
    ours, theirs = (
        render(one.text, request, deployment).text or "" for one in (template, reference)
    )
    other = probe(reference.text, deployment).teaches
    return replace(
        checkup,
        reference_format=other.name if other else None,
        difference=prompt_difference(ours, theirs),
    )


def _function(name: str, schema: Any) -> Any:
    return {
        "type": "function",
        "function": {
            "name": name,
            "description": "Plan a crossing of the strait.",
            "parameters": schema,
        },
    }


def _checks(template: str, deployment: Deployment, tools: list[Any] | None) -> Iterator[Check]:
    def check(
        name: str, request: Request, *kinds: str, needs: tuple[str, ...] = (), schemas: bool = False
    ) -> Check:
        rendering = render(template, request, deployment)
        if rendering.text is None:
            line = f" at line {rendering.line}" if rendering.line else ""
            return Check(name, False, f"rendering fails{line}: {rendering.error}")
        offered = toolset(request.tools or [])
        losses = [
            f"the prompt {flaw.sentence}"
            for flaw in audit(request, rendering.text, offered)
            if flaw.kind in kinds
        ]
        losses += [f"the prompt lacks {code(text)}" for text in needs if text not in rendering.text]
        if schemas and not losses:
            losses = list(_lost_constraints(rendering.text, request))
        return Check(
            name,
            not losses,
            listed([*losses[:4], *[f"{len(losses) - 4} more"] * (len(losses) > 4)]),
        )

    answered = (calling(FIRST), answering(FIRST, _RESULT))
    offered = conversation(tools=tools or [TOOL, _function("plan_crossing", _NESTED)])
    foreign = Call(FIRST.name, {"harbour": "Tromsø 港"}, id=FIRST.id)
    absent = ("tools_not_rendered", "tools_partly_rendered")
    yield check("tools", offered, *absent)
    yield check("schemas", offered, *absent, schemas=True)
    yield check(
        "earlier calls",
        conversation(*answered),
        "calls_dropped",
        "arguments_encoded_twice",
        "doubled_braces",
        needs=("Vardholm",),
    )
    yield check(
        "parallel calls",
        conversation(calling(FIRST, SECOND), answered[1], answering(SECOND, "Jetty Marlow")),
        needs=("Vardholm", "Kelsmouth", "Marlow"),
    )
    yield check("tool results", conversation(*answered), "results_dropped")
    yield check(
        "tool results in parts",
        conversation(answered[0], answering(FIRST, [{"type": "text", "text": _RESULT}])),
        "results_dropped",
        "repr_in_prompt",
    )
    yield check(
        "null content", conversation(calling(FIRST, content=None), answered[1]), "repr_in_prompt"
    )
    wide = [TOOL, _function("plan_crossing", {"type": "object", "properties": {"to": _FOREIGN}})]
    yield check(
        "non-ASCII text",
        conversation(calling(foreign), answering(foreign, "계류 완료"), tools=wide),
        needs=("Tromsø 港", "계류 완료", "函館"),
    )
    yield check("generation prompt", conversation(), "no_generation_prompt")


def _lost_constraints(prompt: str, request: Request) -> Iterator[str]:
    tools = toolset(request.tools or [])
    for tool in tools.tools.values():
        hidden: list[Path] = []
        for path, keyword, constraint in _constraints(tool.schema, tool.schema, ()):
            if any(path[: len(parent)] == parent for parent in hidden):
                continue
            if loss := lost_constraint(
                prompt, tool, tools, Violation(tool.name, path, keyword, (), constraint, "")
            ):
                hidden += [path] * (f"declare {code(dotted(path))}" in loss)
                yield f"for {code(tool.name)} it {loss}"


def _constraints(schema: Any, root: Any, path: Path) -> Iterator[tuple[Path, str, Any]]:
    for branch in branches(schema, root) if len(path) < 6 else ():
        yield from (
            (path, keyword, branch[keyword])
            for keyword in _KEYWORDS
            if path and keyword in branch and branch[keyword] != "null"
        )
        properties = branch.get("properties")
        for key, inner in properties.items() if isinstance(properties, dict) else ():
            yield from _constraints(inner, root, (*path, key))
        yield from _constraints(branch.get("items"), root, (*path, 0))
