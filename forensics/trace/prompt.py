"""The prompt that the model saw: as logged, or else as we render it."""

from typing import Literal

from msgspec import Struct

from forensics.domain.exchange import Exchange
from forensics.domain.verdict import Evidence
from forensics.schemas.tools import Toolset
from forensics.templates.audit import audit
from forensics.templates.flaw import Flaw, FlawKind
from forensics.templates.render import encoder_of, render
from forensics.templates.sandbox import Rendering, is_jinja

Origin = Literal["logged", "server", "rendered"]

_SUBJECTS: dict[Origin, str] = {
    "logged": "The logged prompt",
    "server": "The prompt, as your server renders it now,",
    "rendered": "The prompt, as we render it from the template,",
}


class Prompt(Struct, frozen=True):
    text: str
    origin: Origin
    flaws: tuple[Flaw, ...]

    def flaw(self, *kinds: FlawKind) -> Flaw | None:
        return next((flaw for flaw in self.flaws if flaw.kind in kinds and not flaw.is_usual), None)

    def says(self, predicate: str, span: tuple[int, int] | None = None) -> Evidence:
        sentence = f"{_SUBJECTS[self.origin]} {predicate}."
        if span is None or self.origin == "rendered":
            return Evidence(sentence)
        return Evidence(sentence, "prompt", *span)

    def evidence(self, flaw: Flaw) -> Evidence:
        return self.says(flaw.sentence, flaw.span)


def can_render(exchange: Exchange, template: str | None) -> bool:
    gaps = (*exchange.capture.cut, *exchange.capture.lacks)
    if not template or not exchange.request.messages or "request" in gaps or "tools" in gaps:
        return False
    return is_jinja(template) and not encoder_of(exchange.deployment)


def rendered(exchange: Exchange, template: str | None) -> Rendering | None:
    if template is None or not can_render(exchange, template):
        return None
    return render(template, exchange.request, exchange.deployment, exchange.timestamp)


def audited(exchange: Exchange, text: str, origin: Origin, tools: Toolset | None) -> Prompt:
    request_is_whole = "request" not in exchange.capture.cut
    return Prompt(text, origin, audit(exchange.request, text, tools) if request_is_whole else ())
