"""What `prompt_tokens` says about a prompt that we cannot see."""

import re

from forensics.attribution.facts import Facts
from forensics.domain.messages import text_of
from forensics.domain.quoting import as_json

_SYNTAX_WORDS = {
    "type",
    "function",
    "name",
    "description",
    "parameters",
    "properties",
    "required",
    "object",
    "title",
}


def _words(text: str) -> int:
    """No common tokenizer spends less than one token on a word."""
    return len(re.findall(r"\w+", text))


def too_few_for_tools(facts: Facts, *, surely: bool) -> str | None:
    """A sentence, if the prompt was too short to have held the tools.

    `surely` counts the tersest rendering that any template could have; otherwise JSON's.
    """
    counted, request = facts.prompt_tokens, facts.request
    if not counted or not request.tools or request.tool_choice == "none" or facts.capture.cut:
        return None
    messages = sum(_words(text_of(message.get("content"))) + 2 for message in request.messages)
    written = as_json(request.tools)
    if counted > messages + len(written) // 4 + 20:
        return None
    tools = sum(word not in _SYNTAX_WORDS for word in re.findall(r"\w+", written))
    least = messages + (tools * 2 // 3 + 12 if surely else max(tools, len(written) // 6) + 12)
    # A count below the messages alone leaves out cached tokens, or is not a count at all.
    if not messages <= counted < least:
        return None
    return (
        f"`prompt_tokens` is {counted:,}; the messages and the tools together need at least"
        f" {least:,}."
    )
