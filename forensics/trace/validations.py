"""The calls of one exchange against their schemas. Many checks ask, and each call is validated once."""

from typing import Any

from msgspec import Struct

from forensics.domain.exchange import Call
from forensics.domain.json_values import encoded
from forensics.domain.verdict import Violation
from forensics.schemas.tools import Toolset
from forensics.schemas.validation import Undecided


class Validation(Struct, frozen=True):
    violations: tuple[Violation, ...] = ()
    why_not: str | None = None  # the schema could not be applied


_NOTHING_TO_APPLY = Validation()


class Validations:
    def __init__(self) -> None:
        self._known: dict[tuple[str, bytes], Validation] = {}
        self._last: tuple[str | None, Any, Validation] = None, None, _NOTHING_TO_APPLY

    def of(self, call: Call, tools: Toolset | None) -> Validation:
        if tools is None or not call.readable:
            return _NOTHING_TO_APPLY
        name, arguments, found = self._last
        if call.arguments is not arguments or call.name != name:
            found = self._look_up(call, tools) if call.name in tools else _NOTHING_TO_APPLY
            self._last = call.name, call.arguments, found
        return found

    def _look_up(self, call: Call, tools: Toolset) -> Validation:
        key = call.name, encoded(call.arguments)
        if key not in self._known:
            try:
                self._known[key] = Validation(tools.violations(call))
            except Undecided as reason:
                self._known[key] = Validation(why_not=str(reason))
        return self._known[key]
