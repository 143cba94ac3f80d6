"""Times, as logs and spreadsheets write them."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from forensics.domain.errors import BadRecord
from forensics.domain.quotes import as_json

_UNIX_TIME = re.compile(r"\d{9,19}(\.\d+)?")
_YEAR_LAST = re.compile(
    r"(\d\d?)([-/.])(\d\d?)\2(\d{4})(?:,?\s+(\d\d?)(:[\d:.]+)\s*(?i:([ap])m)?(.*))?"
)


def to_time(value: Any) -> datetime | None:
    """ISO 8601, RFC 2822, or a Unix time in any unit. A time without a zone is taken as UTC.

    A date such as 3/4/2026 could be two days, and gives `None`.
    """
    if value is None or value == "":
        return None
    try:
        if isinstance(value, str) and _UNIX_TIME.fullmatch(value.strip()):
            value = float(value)
        if isinstance(value, int | float) and not isinstance(value, bool):
            for _ in range(3):
                value = value / 1000 if value > 1e11 else value
            return datetime.fromtimestamp(value, UTC)
        moment = value if isinstance(value, datetime) else _parse_time(value.strip())
        if moment is None:
            return None
        return moment.replace(tzinfo=UTC) if moment.tzinfo is None else moment.astimezone(UTC)
    except (ValueError, OverflowError, OSError, AttributeError):
        raise BadRecord(
            f"`timestamp` is {as_json(value)[:40]}, which is not a time that we can read;"
            " write it as 2026-12-07T14:03:39Z or as a Unix time"
        ) from None


def _with_year_last(found: re.Match[str]) -> datetime | None:
    month, day = sorted((int(found[1]), int(found[3])))
    if month != day <= 12:
        return None
    hour = int(found[5] or 0)
    if half := found[7]:
        hour = hour % 12 + 12 * (half.lower() == "p")
    return _parse_time(f"{found[4]}-{month}-{day} {hour}{found[6] or ':00'}{found[8] or ''}")


def _parse_time(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        if found := re.match(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ T]+(\d\d?):(.*))?$", text):
            clock = f"T{found[4]:0>2}:{found[5]}" if found[4] else ""
            clock = re.sub(r"\s*(UTC|GMT|z)$", "Z", clock).replace(" ", "")
            return datetime.fromisoformat(f"{found[1]}-{found[2]:0>2}-{found[3]:0>2}{clock}")
        if found := _YEAR_LAST.fullmatch(text):
            return _with_year_last(found)
        if not re.search("[A-Za-z]{3}", text):
            raise
        return parsedate_to_datetime(text)
