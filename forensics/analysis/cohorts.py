"""Where a finding's failures gather: in streams, later turns, hot sampling, one deployment, or
from some hour on. These patterns change no verdict."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from math import exp, lgamma

from forensics.domain.exchange import Json
from forensics.domain.finding import Finding, Rate
from forensics.store.database import Connection, rows

SIGNIFICANT = 0.02
MAX_FINDINGS = 100
_CUBE = """
    SELECT deployment, model, mechanism, stream, turn > 1 AS later, round(temperature, 1) AS temperature,
        date_trunc('hour', v.timestamp) AS hour, count(*) AS n,
        list_contains(holds, 'expected') AS has_expected, list_contains(holds, 'tool_results') AS has_results
    FROM verdicts v JOIN (SELECT exchange, stream, turn, temperature, holds FROM exchanges) USING (exchange) GROUP BY ALL
"""

# Whether a cell of the cube is in the cohort; `None` if the log does not say.
Test = Callable[[Json], bool | None]


def patterns(connection: Connection, findings: list[Finding]) -> dict[int, tuple[str, ...]]:
    by_model: dict[str, list[Json]] = defaultdict(list)
    for cell in rows(connection, _CUBE):
        by_model[cell["model"] or cell["deployment"]].append(cell)
    found: dict[int, tuple[str, ...]] = {finding.rank: () for finding in findings}
    for finding in (one for one in findings[:MAX_FINDINGS] if one.rate.count >= 3):
        cells = _comparable(finding, by_model[finding.model or finding.deployment])
        own = [cell for cell in cells if cell["deployment"] == finding.deployment]
        found[finding.rank] = (*_within(finding, own), *_across(finding, cells))
    return found


def _comparable(finding: Finding, cells: list[Json]) -> list[Json]:
    """A failure that only `expected` or a tool's result reveals cannot be seen without one."""
    failing = [cell for cell in cells if cell["mechanism"] == finding.mechanism]
    needed = [key for key in ("has_expected", "has_results") if all(cell[key] for cell in failing)]
    return [cell for cell in cells if all(cell[key] for key in needed)]


def _within(finding: Finding, cells: list[Json]) -> Iterator[str]:
    failing = [cell for cell in cells if cell["mechanism"] == finding.mechanism]
    tests: list[tuple[str, str, Test, bool]] = [
        ("when streaming", "whole", lambda c: c["stream"], False),
        (
            "when not streaming",
            "streamed",
            lambda c: None if c["stream"] is None else not c["stream"],
            False,
        ),
        ("after the first turn", "on first turns", lambda c: c["later"], False),
    ]
    if (
        heat := min(
            (c["temperature"] for c in failing if c["temperature"] is not None), default=None
        )
    ) is not None:
        tests.append(
            (
                f"at temperature {heat:g} and above",
                "below it",
                lambda c: None if c["temperature"] is None else c["temperature"] >= heat,
                True,
            )
        )
    if hour := min((cell["hour"] for cell in failing if cell["hour"]), default=None):
        tests.append(
            (
                f"from {hour:%Y-%m-%d %H:00} UTC on",
                "before",
                lambda c: None if c["hour"] is None else c["hour"] >= hour,
                True,
            )
        )
    for inside, outside, test, fitted in tests:
        yield from _contrast(finding, cells, test, inside, outside, fitted)


def _across(finding: Finding, cells: list[Json]) -> Iterator[str]:
    return _contrast(
        finding,
        cells,
        lambda c: c["deployment"] == finding.deployment,
        "on this deployment",
        "on the model's others",
        False,
    )


def _contrast(
    finding: Finding, cells: list[Json], test: Test, inside: str, outside: str, fitted: bool
) -> Iterator[str]:
    counts = {True: [0, 0], False: [0, 0]}
    for cell in cells:
        if (side := test(cell)) is not None:
            counts[side][0] += cell["n"] * (cell["mechanism"] == finding.mechanism)
            counts[side][1] += cell["n"]
    here, there = Rate(*counts[True]), Rate(*counts[False])
    if here.count < 3 or not there.total:
        return
    # A threshold that was fitted to the first failure has used that failure up.
    only = (
        not there.count
        and _chance_of_all_here(here.count - fitted, here.total, there.total) < SIGNIFICANT
    )
    if only or (there.count and here.interval[0] > 2 * there.interval[1]):
        yield f"{'Only' if only else 'Mostly'} {inside}: {here}, against {there} {outside}."


def _chance_of_all_here(failures: int, here: int, there: int) -> float:
    """Fisher's exact test for a table with an empty cell."""
    total = here + there
    return exp(
        lgamma(here + 1)
        - lgamma(here - failures + 1)
        - lgamma(total + 1)
        + lgamma(total - failures + 1)
    )
