"""What to change, as a value that code can read without parsing its sentence."""

from typing import Any

from msgspec import Struct

from forensics.domain.verdict import Evidence
from forensics.domain.vocabulary import Component, FixAction, Remedy


class Fix(Struct, frozen=True):
    """`value` is what `action` sets: a parser's name, a number of tokens, a version..."""

    action: FixAction
    text: str
    remedy: Remedy = "setting"
    component: Component | None = None
    value: str | None = None
    because: tuple[Evidence | str, ...] = ()  # more evidence, which explains this choice of fix

    def columns(self) -> dict[str, Any]:
        """As a verdict has it."""
        return {
            "fix": self.text,
            "remedy": self.remedy,
            "component": self.component,
            "fix_action": self.action,
            "fix_value": self.value,
        }
