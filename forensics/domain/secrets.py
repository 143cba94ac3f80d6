"""Keys and tokens: kept out of the case file where they have a known place, masked elsewhere."""

import re
from typing import Any

from forensics.domain.exchange import Json

MASK = "[masked]"

_NAME = (
    r"(?:api[-_"
    r" ]?key|authorization|cookie|password|passwd|secret(?:[-_]?key)?|(?:hf|access|auth|api|refresh|session|bearer)[-_]?token)"
)
_SECRET_KEY = re.compile(rf"{_NAME}s?(?:_hash)?$|^token$", re.I)
_SECRET_TEXT = re.compile(
    r"\b(?:sk|pk|rk)[-_][\w-]{12,}|\bhf_\w{12,}|\bgh[pousr]_\w{16,}|\bgithub_pat_\w{16,}|\bglpat-[\w-]{12,}"
    r"|\bxox[abprs]-[\w-]{10,}|\b(?:AKIA|ASIA)[A-Z0-9]{12,}|\bAIza[\w-]{24,}|\beyJ[\w-]{8,}\.[\w-]{8,}(?:\.[\w-]*)?"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*PRIVATE KEY-----)?"
    r"|(?P<scheme>\b(?:Bearer|Basic) )(?=[\w.~+/=-]*[\d=_-])[\w.~+/=-]{8,}"
    r"|(?P<user>://[^/\s:@]{1,100}:)[^/\s@]{1,200}(?=@)"
    rf"|(?P<name>(?i:{_NAME})\\{{0,3}}[\"']?\s{{0,3}}[:=]\s{{0,3}}\[?\\{{0,3}}[\"']?(?:Bearer"
    r" |Basic )?)(?!None|null|\[masked)[^\s\"'\\,;«»{}\[\]<>]{4,}"
)
# A conversation is evidence and is stored as it is. The views mask it.
_CONVERSATION = {
    "messages",
    "tools",
    "functions",
    "choices",
    "expected",
    "deployment",
    "response_format",
    "input",
}


def mask(text: str) -> str:
    return _SECRET_TEXT.sub(lambda m: (m["scheme"] or m["user"] or m["name"] or "") + MASK, text)


def mask_in_place(text: str) -> str:
    """Masked with as many characters as it had, so that spans still fit."""

    def dots(found: re.Match[str]) -> str:
        return (found["scheme"] or found["user"] or found["name"] or "").ljust(len(found[0]), "•")

    return _SECRET_TEXT.sub(dots, text)


def without_credentials(record: Json, depth: int = 0) -> Json:
    """The record with the values of keys such as `api_key` and `Authorization` masked."""
    return {key: _cleared(key, value, depth) for key, value in record.items()}


def _cleared(key: str, value: Any, depth: int) -> Any:
    if key in _CONVERSATION and (key != "deployment" or not isinstance(value, dict)) or not value:
        return value
    if (
        key[-1:] in "yYnNeEdDtTsh"
        and _SECRET_KEY.search(key)
        and not isinstance(value, int | float)
    ):
        return MASK
    if isinstance(value, dict) and depth < 6:
        return without_credentials(value, depth + 1)
    if isinstance(value, list) and "header" in key.lower():
        return [MASK if _SECRET_KEY.search(str(_first(item))) else item for item in value]
    return (
        mask(value)
        if isinstance(value, str) and key.lower().endswith(("url", "headers", "base"))
        else value
    )


def _first(header: Any) -> Any:
    if isinstance(header, dict):
        return header.get("name", header.get("key"))
    return header[0] if isinstance(header, list) and header else str(header).partition(":")[0]
