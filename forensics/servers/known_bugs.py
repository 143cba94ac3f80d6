"""Which vLLM version fixes a parser fault, for users who have installed no engine.

`known_bugs.csv` is written by tools/survey_engines.py, from runs of each version's own code.
"""

import csv
from collections import defaultdict
from functools import cache, lru_cache
from pathlib import Path

from msgspec import Struct

from forensics.domain.exchange import Deployment

TABLE = Path(__file__).with_suffix(".csv")

_Release = tuple[int, int]


class _Fault(Struct, frozen=True):
    release: _Release
    triggers: frozenset[str]
    fixed_in: frozenset[str]  # the later versions that delivered every such call


@lru_cache(maxsize=256)
def _release(version: str) -> _Release:
    return Deployment(engine_version=version).release or (0, 0)


@cache
def _faults() -> dict[tuple[str, ...], list[_Fault]]:
    """By parser, format, mechanism and mode."""
    faults: dict[tuple[str, ...], list[_Fault]] = defaultdict(list)
    with TABLE.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            triggers, fixed_in = (frozenset(row[key].split()) for key in ("triggers", "fixed_in"))
            key = (row["parser"], row["format"], row["mechanism"], row["mode"])
            faults[key].append(_Fault(_release(row["version"]), triggers, fixed_in))
    return dict(faults)


def fixing_version(
    deployment: Deployment, format: str, mechanism: str, streamed: bool, triggers: frozenset[str]
) -> str | None:
    """The newest version that is free of every fault like this one that the survey saw."""
    release = deployment.release
    if deployment.server != "vllm" or not release:
        return None
    key = (deployment.tool_parser or "", format, mechanism, "stream" if streamed else "whole")
    faults = _faults().get(key, [])
    # A version that was not surveyed is taken for the last one before it that had the fault.
    surveyed = max((fault.release for fault in faults if fault.release <= release), default=None)
    alike = [f.fixed_in for f in faults if f.release == surveyed and f.triggers <= triggers]
    versions = frozenset.intersection(*alike) if alike else frozenset()
    return max((one for one in versions if _release(one) > release), key=_release, default=None)
