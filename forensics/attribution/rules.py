"""A team's own rules: plain functions that look at a call which fits its schema."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from forensics.domain.errors import BadArgument
from forensics.domain.exchange import Call, Json


class WrongTool(str):
    """A rule's message that means "this tool should not be called", whatever its arguments."""


# `rule(name, arguments)` or `rule(name, arguments, request)`. It returns `None` or `True` if the
# call is fine, and otherwise a message or `False`.
Rule = Callable[..., str | bool | None]


@dataclass(frozen=True, slots=True)
class Breach:
    rule: str
    message: str
    wrong_tool: bool


def checked_rules(rules: Iterable[Rule] | Rule | None) -> tuple[Rule, ...]:
    listed = (rules,) if callable(rules) else tuple(rules or ())
    for rule in listed:
        if not callable(rule):
            raise BadArgument(
                f"`rules` holds {rule!r}. Each rule is a function: rule(name, arguments) returns a"
                " message or None."
            )
    return listed


def first_breach(rules: tuple[Rule, ...], call: Call, request: Json) -> Breach | None:
    for rule in rules:
        title = getattr(rule, "__name__", type(rule).__name__)
        wanted = (
            getattr(getattr(rule, "__code__", None), "co_argcount", 2)
            - hasattr(rule, "__self__")
            - len(getattr(rule, "__defaults__", None) or ())
        )
        given: tuple[Any, ...] = (call.name, deepcopy(call.arguments), request)
        try:
            answer = rule(*given[: 3 if wanted >= 3 else 2])
        except Exception as error:
            raise BadArgument(
                f"The rule {title} raised {type(error).__name__}: {error}, on a call to"
                f" {call.name!r}. A rule gets every valid call as (name, arguments), so check the"
                " name first; return a message to refuse."
            ) from error
        if answer is False or (isinstance(answer, str) and answer):
            return Breach(title, answer or "refused", isinstance(answer, WrongTool))
    return None
