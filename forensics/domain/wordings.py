"""Patterns for the many ways in which something can be said."""

import re
from typing import Any, cast


class _CompiledOnFirstUse:
    """They are long, and most logs need few of them. Compiling all would slow every start."""

    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = vars(self)[name] = getattr(re.compile(self.pattern, self._flags), name)
        return value


def any_of(*patterns: str, flags: int = 0) -> re.Pattern[str]:
    """A pattern that finds any of these patterns, in any case. Use it through its own methods."""
    return cast(re.Pattern[str], _CompiledOnFirstUse("|".join(patterns), flags | re.IGNORECASE))
