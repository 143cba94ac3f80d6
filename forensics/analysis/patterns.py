"""Where a finding's failures gather: in streams, later turns, hot sampling, one deployment, or
from some hour on. These patterns change no verdict."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from operator import not_
from typing import Any

from msgspec import Struct

from forensics.domain.exchange import Json
from forensics.domain.finding import Finding
from forensics.domain.stats import SIGNIFICANT, Rate, fisher
from forensics.store.database import Connection, rows

MAX_FINDINGS = 100
_CUBE = """
    SELECT deployment, model, mechanism, stream, turn > 1 AS later, round(temperature, 1) AS temperature,
        date_trunc('hour', v.timestamp) AS hour, count(*) AS n,
        holds.expected AS has_expected, holds.tool_results AS has_results
    FROM verdicts v JOIN (SELECT exchange, stream, turn, temperature, holds FROM exchange_rows) USING (exchange)
    GROUP BY ALL
"""


class _Cohort(Struct, frozen=True):
    inside: str
    outside: str
    column: str
    admits: Callable[[Any], bool]
    is_fitted: bool = False  # its threshold was taken from the first failure


def patterns(connection: Connection, findings: list[Finding]) -> dict[int, tuple[str, ...]]:
    by_model: dict[str, list[Json]] = defaultdict(list)
    for cell in rows(connection, _CUBE):
        by_model[cell["model"] or cell["deployment"]].append(cell)
    found: dict[int, tuple[str, ...]] = {finding.rank: () for finding in findings}
    for finding in (one for one in findings[:MAX_FINDINGS] if one.failures >= 3):
        cells = _comparable(finding, by_model[finding.model or finding.deployment])
        own = [cell for cell in cells if cell["deployment"] == finding.deployment]
        home = finding.deployment.__eq__
        here = _Cohort("on this deployment", "on the model's others", "deployment", home)
        sentences = [_contrast(finding, own, cohort) for cohort in _cohorts(finding, own)]
        found[finding.rank] = tuple(filter(None, [*sentences, _contrast(finding, cells, here)]))
    return found


def _comparable(finding: Finding, cells: list[Json]) -> list[Json]:
    """A failure that only `expected` or a tool's result reveals cannot be seen without one."""
    failing = [cell for cell in cells if cell["mechanism"] == finding.mechanism]
    needed = [key for key in ("has_expected", "has_results") if all(cell[key] for cell in failing)]
    return [cell for cell in cells if all(cell[key] for key in needed)]


def _cohorts(finding: Finding, cells: list[Json]) -> Iterator[_Cohort]:
    yield _Cohort("when streaming", "without streaming", "stream", bool)
    yield _Cohort("when not streaming", "with streaming", "stream", not_)
    yield _Cohort("after the first turn", "on first turns", "later", bool)
    failing = [cell for cell in cells if cell["mechanism"] == finding.mechanism]
    heat, hour = (
        min((cell[column] for cell in failing if cell[column] is not None), default=None)
        for column in ("temperature", "hour")
    )
    if heat is not None:
        hot = f"at temperature {heat:g} and above"
        yield _Cohort(hot, "below it", "temperature", lambda value: value >= heat, is_fitted=True)
    if hour is not None:
        late = f"from {hour:%Y-%m-%d %H:00} UTC on"
        yield _Cohort(late, "before", "hour", lambda value: value >= hour, is_fitted=True)


def _contrast(finding: Finding, cells: list[Json], cohort: _Cohort) -> str | None:
    """Cells where the log does not say are left out."""
    failures: Counter[bool] = Counter()
    totals: Counter[bool] = Counter()
    for cell in cells:
        if cell[cohort.column] is not None:
            side = cohort.admits(cell[cohort.column])
            totals[side] += cell["n"]
            if cell["mechanism"] == finding.mechanism:
                failures[side] += cell["n"]
    here, there = (Rate(failures[side], totals[side]) for side in (True, False))
    if here.count < 3 or not there.total:
        return None
    if there.count:
        word, is_clear = "Mostly", here.interval[0] > 2 * there.interval[1]
    else:
        # A threshold that was fitted to the first failure has used that failure up.
        free = Rate(here.count - 1, here.total) if cohort.is_fitted else here
        word, is_clear = "Only", fisher(free, there, only_fewer=True) < SIGNIFICANT
    others = f"{there.count:,} of {there.total:,} {cohort.outside}"
    return f"{word} {cohort.inside}: {here}, compared with {others}." if is_clear else None
