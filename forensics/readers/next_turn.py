"""A request's history holds the previous turn's reply and its tool results."""

import re

from forensics.domain.exchange import Json
from forensics.domain.messages import text_of
from forensics.domain.values import decoded_or

_ERROR = re.compile(
    r"\s*(?:<\w*error>|error\b|exception\b|traceback"
    r" \(most|\w+(?:Error|Exception):|failed\b|(?:HTTP )?[45]\d\d["
    r" :]+[A-Za-z]{2,}.{0,40}(?:error|found|unavailable|busy|gateway|time|request|forbidden|unauthori))",
    re.I,
)


def error_of(message: Json) -> str | None:
    """The error that a tool message reports. Only plain signs count: the text is free-form."""
    text = text_of(message.get("content"))
    if message.get("is_error") or _ERROR.match(text):
        return text[:2000] or "error"
    if text.startswith("{") and any(
        word in text[:300] for word in ('"error"', '"ok"', '"success"', '"isError"')
    ):
        body = decoded_or(text, {})
        if (
            body.get("error")
            or body.get("isError")
            or False in (body.get("ok"), body.get("success"))
            or body.get("status") == "error"
        ):
            return text[:2000]
    return None


def last_reply(messages: list[Json]) -> int | None:
    """The position of the assistant's last message."""
    return next(
        (i for i in range(len(messages) - 1, -1, -1) if messages[i].get("role") == "assistant"),
        None,
    )


def results_after(messages: list[Json], reply: int) -> list[Json]:
    """The tool messages after that reply, as native `tool_results`."""
    errors = ((m, error_of(m)) for m in messages[reply + 1 :] if m.get("role") == "tool")
    return [
        {"tool_call_id": m.get("tool_call_id"), "ok": error is None, "error": error}
        for m, error in errors
    ]
