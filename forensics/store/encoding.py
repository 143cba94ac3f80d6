"""How values become the case's JSON and keys. A change here changes the case's format."""

import hashlib
from typing import Any

import msgspec

encode = msgspec.json.Encoder().encode


def as_text(value: Any) -> str:
    return encode(value).decode()


def digest(data: bytes) -> int:
    return int.from_bytes(hashlib.sha1(data, usedforsecurity=False).digest()[:8], signed=True)
