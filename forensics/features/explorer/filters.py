"""The tab of exchanges: a list that the user filters."""

from typing import Any

import pandas as pd

from forensics.domain.changed_copy import replace
from forensics.domain.errors import BadArgument
from forensics.domain.vocabulary import CAUSES, OUTCOMES
from forensics.features.explorer.choices import as_named, chosen, with_labels
from forensics.features.explorer.exchange_list import ExchangeList
from forensics.store.database import Database
from forensics.store.verdicts import Selection
from forensics.views.html import markup
from forensics.views.notebooks.panel import Action, Event, Regions

_TYPED = ("since", "until", "text")
_DEPLOYMENTS = (
    "SELECT label FROM deployments SEMI JOIN exchange_rows USING (deployment_key) ORDER BY 1"
)
_CAUSES = "SELECT cause, count(*) AS n FROM verdicts WHERE outcome <> 'ok' GROUP BY ALL"
_EMPTY = "No exchange matches. Change a filter, or press Clear."


class FilteredList(ExchangeList):
    def __init__(self, database: Database, tools: list[str]) -> None:
        super().__init__(database, can_jump=True)
        self._choices = {
            "deployment": as_named(row["label"] for row in database.query(_DEPLOYMENTS)),
            "outcome": {"failures": "Failures"} | with_labels(OUTCOMES),
            "tool": as_named(tools),
            "marked": {"overruled": "Overruled", "noted": "With a note"},
        }
        has_failures = self._count_causes()
        self._start = Selection(outcome="failures" if has_failures else None)
        self.show(self._start, _EMPTY)

    def set(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            if name not in (*self._choices, *_TYPED):
                known = ", ".join([*self._choices, *_TYPED])
                raise BadArgument(f"There is no filter {name!r}; use {known}.")
            if value and name in self._choices and value not in self._choices[name]:
                some = list(self._choices[name])[:20]
                raise BadArgument(f"`{name}` is {value!r}; use one of: {some}.")
        settings = {name: _setting(name, value) for name, value in values.items()}
        self.show(replace(self.selection, **settings), _EMPTY)

    def refresh(self) -> None:
        self._count_causes()
        super().refresh()

    def regions(self) -> Regions:
        return {
            "bar": markup("explorer.filters", self.selection, self._choices),
            **super().regions(),
        }

    def actions(self) -> dict[str, Action]:
        own: dict[str, Action] = {
            "filter": self._read,
            "clear": lambda _: self.show(self._start, _EMPTY),
        }
        return super().actions() | own

    def _count_causes(self) -> bool:
        counts = {row["cause"]: row["n"] for row in self._database.query(_CAUSES)}
        self._choices["cause"] = {
            cause: f"{cause} ({counts.get(cause, 0):,})" for cause in CAUSES if cause != "none"
        }
        return bool(counts)

    def _read(self, event: Event) -> None:
        values = {name: chosen(self._choices[name], event.fields[name]) for name in self._choices}
        values |= {name: event.fields[name].strip() for name in _TYPED}
        # A note or an overruling is as often on an exchange that is ok.
        if values["marked"] not in (None, self.selection.marked):
            values["outcome"] = None
        self.set(values)
        if values["text"] and self.detail.key is None and values["outcome"] == "failures":
            self.set({"outcome": None})


def _setting(name: str, value: Any) -> Any:
    if not value or name not in ("since", "until"):
        return value or None
    try:
        return pd.to_datetime(value, utc=True).tz_localize(None).to_pydatetime()
    except ValueError:
        raise BadArgument(
            f"`{name}` is {value!r}; write a time such as 2026-12-31 14:00."
        ) from None
