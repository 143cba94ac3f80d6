"""A team's own rules: plain functions that look at a call which fits its schema."""

import inspect
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import lru_cache
from typing import Any

from msgspec import Struct

from forensics.domain.errors import BadArgument
from forensics.domain.exchange import Call, Json

_FORM = "Each rule is a function: rule(name, arguments) returns a message to refuse, or None."


class WrongTool(str):
    """A rule's message that means "this tool should not be called", whatever its arguments."""


# `rule(name, arguments)` or `rule(name, arguments, request)`. It returns `None` or `True` if the
# call is fine, and otherwise a message or `False`.
Rule = Callable[..., str | bool | None]


class Breach(Struct, frozen=True):
    rule: str
    message: str
    wrong_tool: bool


def checked_rules(rules: Iterable[Rule] | Rule | None) -> tuple[Rule, ...]:
    if rules is None:
        return ()
    listed = tuple(rules) if isinstance(rules, Iterable) and not callable(rules) else (rules,)
    for rule in listed:
        if not callable(rule):
            raise BadArgument(f"`rules` holds {rule!r}. {_FORM}")
        _takes_request(rule)
    return listed


def first_breach(rules: tuple[Rule, ...], call: Call, request: Json) -> Breach | None:
    for rule in rules:
        more = (request,) if _takes_request(rule) else ()
        try:
            answer = rule(call.name, deepcopy(call.arguments), *more)
        except Exception as error:
            raise BadArgument(
                f"The rule {_title(rule)} raised {type(error).__name__}: {error}, on a call to"
                f" {call.name!r}. A rule gets the valid calls to every tool, so check the name"
                " first; return a message to refuse."
            ) from error
        if message := _refusal(rule, answer):
            return Breach(_title(rule), message, isinstance(answer, WrongTool))
    return None


def _refusal(rule: Rule, answer: Any) -> str | None:
    """An answer of another type is an error: read as consent, it would switch the rule off."""
    if answer is None or isinstance(answer, str):
        return answer
    if type(answer).__name__ in ("bool", "bool_"):  # NumPy's too, as a DataFrame's `any()` gives
        return None if answer else f"{_title(rule)} does not allow it"
    raise BadArgument(f"The rule {_title(rule)} returned a {type(answer).__name__}. {_FORM}")


def _title(rule: object) -> str:
    function = getattr(rule, "func", rule)  # of a `functools.partial`
    return str(getattr(function, "__name__", type(function).__name__))


def _takes_request(rule: Rule) -> bool:
    try:
        return _read_signature(rule)
    except TypeError:  # an object that cannot be hashed
        return _read_signature.__wrapped__(rule)


@lru_cache(maxsize=256)
def _read_signature(rule: Rule) -> bool:
    if inspect.iscoroutinefunction(rule):
        raise BadArgument(f"The rule {_title(rule)} is `async`. Write it as a plain function.")
    signature = inspect.signature(rule)
    third = list(signature.parameters)[2:3]
    if _accepts(signature, 3) and (third == ["request"] or not _accepts(signature, 2)):
        return True
    if _accepts(signature, 2):
        return False
    raise BadArgument(f"The rule {_title(rule)} takes {signature}. {_FORM}")


def _accepts(signature: inspect.Signature, arguments: int) -> bool:
    try:
        signature.bind(*range(arguments))
    except TypeError:
        return False
    return True
