"""Recognising what a server, a tool or a user said."""

import re


def any_of(*phrases: str) -> re.Pattern[str]:
    """A pattern that finds any of these patterns, in any case."""
    return re.compile("|".join(phrases), re.IGNORECASE)
