"""What a tool said, without the JSON, the content blocks or the Python `repr` around it."""

import re
from http import HTTPStatus
from typing import Any

from forensics.domain.exchange import Json
from forensics.domain.json_values import decoded_or, leaves
from forensics.domain.messages import text_of
from forensics.formats.literals import PYTHON, LiteralError, read_value
from forensics.readers.log_entry import objects

_SWE_AGENTS_LABEL = "OBSERVATION:\n"
_MOST_LAYERS = 5
_SHORT, _END = 600, 300
# Most results are data. Only a short one, or one with such a key near an end, is worth decoding.
_STATUS_KEY = re.compile(r"""rror|["'](?:ok|success|status|exit_?code|return_?code)\\*["']""", re.I)
# What `str()` makes of a result of MCP's Python client.
_PRINTED_BLOCK = re.compile(r"(?:\w+=\S+ |\w+\(|content=|\[)+TextContent\(type='text', text=")
# LangGraph gives the `repr` of an exception, and this class says nothing of its cause.
_RAISED = re.compile(r"Error: ToolException\(")
_ERROR_KEYS = ("error", "errors", "error_message", "errorMessage", "error_type")
_DETAIL_KEYS = ("detail", "details", "violations")
_HTTP_ERRORS = tuple(one.phrase for one in HTTPStatus if one >= HTTPStatus.BAD_REQUEST)
_FLAG_KEYS = ("isError", "is_error")
_EXIT_KEYS = ("exit_code", "exitCode", "returncode", "return_code")
_TEXT_KEYS = (
    "text",
    "message",
    "detail",
    "reason",
    "observation",
    "result",
    "response",
    "output",
    "stderr",
)
_MOST_OTHER_KEYS = 3


def opened(text: str) -> tuple[str, bool]:
    """The text inside, and whether a field of an envelope says that it is an error."""
    has_failed, text = False, text.removeprefix(_SWE_AGENTS_LABEL)
    for _ in range(_MOST_LAYERS):
        if (value := _value_of(text)) is None:
            break
        inner, is_flagged = _inside(value)
        has_failed |= is_flagged
        if not inner:
            break
        text = inner
    return text, has_failed


def _value_of(text: str) -> Any:
    if raised := _RAISED.match(text):
        message = _python(text, raised.end())
        return f"Error: {message}" if isinstance(message, str) else None
    is_json = text.startswith(("{", "[{", "[\n", '"'))
    printed = None if is_json or "TextContent(" not in text[:80] else _PRINTED_BLOCK.match(text)
    if not (is_json or printed):
        return None
    if len(text) > _SHORT and not _STATUS_KEY.search(text[:_END] + text[-_END:]):
        return None
    if printed:
        return {"text": _python(text, printed.end()), "isError": "isError=True" in text[-_END:]}
    return _python(text, 0) if "{'" in text[:3] else decoded_or(text)


def _python(text: str, start: int) -> Any:
    try:
        return read_value(text, start, PYTHON)[0]
    except LiteralError:
        return None


def _inside(value: Any) -> tuple[str, bool]:
    if isinstance(value, list) and (len(value) == 1 or _are_blocks(value)):
        value = value[0]
    if not isinstance(value, dict):
        return (value if isinstance(value, str) else ""), False
    said = [value[key] for key in _TEXT_KEYS if value.get(key) and isinstance(value[key], str)]
    blocks = text_of(value["content"]) if isinstance(value.get("content"), list) else ""
    said += filter(None, [blocks])
    if _has_failed(value):
        errors = (one for key in (*_ERROR_KEYS, *_DETAIL_KEYS) for _, one in leaves(value.get(key)))
        reasons = [str(one) for one in errors if type(one) in (str, int)]
        return "\n".join(dict.fromkeys([*reasons, *said])), True
    if failed := _failed_items(value):
        return "\n".join(_inside(one)[0] for one in failed), True
    if code := next(filter(None, map(value.get, _EXIT_KEYS)), None):
        return "\n".join([f"Exit code {code}", *said]), False
    # A record of several fields is data, even if one of them is called `message`.
    is_envelope = len(said) == 1 and sum(map(bool, value.values())) <= _MOST_OTHER_KEYS
    return (said[0] if is_envelope else ""), False


def _failed_items(body: Json) -> list[Json]:
    """A tool that does several things at once may list their errors beside its empty `results`."""
    if body.get("results") != [] and body.get("data") != []:
        return []
    items = [one for value in body.values() if isinstance(value, list) for one in objects(value)]
    return items if all(map(_has_failed, items)) else []


def _are_blocks(values: list[Any]) -> bool:
    return bool(values) and all(
        isinstance(one, dict) and one.get("type") == "text" for one in values
    )


def _has_failed(body: Json) -> bool:
    errors = (body.get(key) for key in _ERROR_KEYS)
    # A fraction is a measurement, and `errors` may be a count.
    if any(one and not isinstance(one, float) for one in errors) and not isinstance(
        body.get("errors"), int
    ):
        return True
    if any(body.get(key) is True for key in _FLAG_KEYS) or body.get("status") == "error":
        return True
    if type(status := body.get("status")) is int and isinstance(body.get("message"), str):
        if HTTPStatus.BAD_REQUEST <= status <= max(HTTPStatus):
            return True
    if body.keys() == {"detail"}:  # all that FastAPI says of a status, or of invalid arguments
        return body["detail"] in _HTTP_ERRORS or any(
            "loc" in one for one in objects(body["detail"])
        )
    return body.get("ok") is False or body.get("success") is False
