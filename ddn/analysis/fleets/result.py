"""A fleet's forecast: its figures by period, and the answer in words."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ddn.analysis.fleets.limits import limits_in_words
from ddn.analysis.fleets.measures import FAILURE, FAILURES, JOB, JOBS, NET, SPENDING, UTILITY
from ddn.errors import listed
from ddn.model.variables import ENDING
from ddn.records import Records
from ddn.units import Units
from ddn.wording import counted, percent, significant

WHOLE = "all"
_MOST_DETAILS = 4  # which fit across a screen


@dataclass(frozen=True)
class Band:
    """One run in ten comes below `low`, and one in ten above `high`. `standard_error` is that of the `mean`."""

    mean: float
    low: float
    high: float
    standard_error: float

    @property
    def in_words(self) -> tuple[str, str]:
        """The mean, and the band, which is empty if it is only the mean."""
        mean, low, high = map(_figure, (self.mean, self.low, self.high))
        return mean, "" if low == mean == high else f"{low} to {high}"

    def worded(self, mean: str = "", noun: str = "") -> str:
        """Such as `61 failures (51 to 71)`, or with the `mean` as it is given."""
        own, band = self.in_words
        return " ".join(filter(None, [mean or own, noun, band and f"({band})"]))


@dataclass(frozen=True)
class Period:
    """Its steps count from 1, which is the one that is decided now."""

    name: str
    first_step: int
    last_step: int
    figures: Mapping[str, Band] = field(repr=False)


@dataclass(frozen=True)
class FleetForecast(Records):
    """The measures are `jobs`, `failures`, `spending` (what the jobs cost) and `net` (all utilities, higher is
    better), then each job, failure, ending and utility. Money is not discounted.

    `peak_crew` and `peak_cost` are the most that any simulated step took. They pass the limits only in the share
    `overrun` of the steps, where jobs that cannot wait did."""

    periods: Sequence[Period] = field(repr=False)
    total: Period = field(repr=False)
    period_noun: str  # "year", "step" or "period"
    unit_count: int  # those that are running
    runs: int
    policy: str
    crew: float | None
    cap: float | None
    peak_crew: float
    peak_cost: float
    overrun: float
    beliefs_exact: bool
    as_of: str | None
    units: Units = field(repr=False)

    _drawn_by = "draw_forecast"

    @property
    def headlines(self) -> list[str]:
        """The measures that are totals."""
        return [name for name in (JOBS, FAILURES, SPENDING, NET) if name in self.total.figures]

    @property
    def limits_in_words(self) -> str:
        return limits_in_words(self.units, self.crew, self.cap)

    @property
    def span(self) -> str:
        return self.units.duration(self.total.last_step, 2)

    def details(self, kind: str) -> list[str]:
        """The measures of each `job`, `failure`, `ending` or `utility`."""
        return [name for name in self.total.figures if name.startswith(f"{kind} ")]

    def heading(self, measure: str) -> str:
        is_money = measure in (SPENDING, NET) or measure in self.details(UTILITY)
        return self.units.heading(measure) if is_money else measure

    def tables(self, most: int) -> list[dict[str, list[str]]]:
        """The totals, and any details that are few, as columns of text by heading. Each has a row for the whole and for
        each period; or for at `most` so many periods, evenly spaced."""
        jobs = [name for name in self.details(JOB) if self.total.figures[name].mean]
        details = jobs * (1 < len(jobs) <= _MOST_DETAILS) + self.details(ENDING)[:_MOST_DETAILS]
        return [self._table(measures, most) for measures in (self.headlines, details) if measures]

    def _table(self, measures: Sequence[str], most: int) -> dict[str, list[str]]:
        rows = [*self.periods[:: math.ceil(len(self.periods) / most)], self.total]
        columns = {self.period_noun: [each.name for each in rows]}
        if any(each.first_step < each.last_step for each in self.periods):
            columns["steps"] = [f"{each.first_step}-{each.last_step}" for each in rows]
        for name in measures:
            columns[self.heading(name).removeprefix(f"{JOB} ")] = [each.figures[name].worded() for each in rows]
        return columns

    def records(self) -> list[dict[str, Any]]:
        return [
            {"period": each.name, "first_step": each.first_step, "last_step": each.last_step, "measure": name}
            | vars(band)
            for each in (*self.periods, self.total)
            for name, band in each.figures.items()
        ]

    def summary(self) -> list[str]:
        figures = self.total.figures
        counts = [figures[name].worded(noun=name) for name in (JOBS, FAILURES) if name in figures]
        lines = [f"In the next {self.span}, expect {' and '.join(counts)} among {counted(self.unit_count, 'unit')}."]
        for name, words in ((SPENDING, "The jobs cost"), (NET, "All gains and costs come to")):
            if band := figures.get(name):
                lines.append(f"{words} {band.worded(self.units.money(band.in_words[0]))}.")
        if limits := self.limits_in_words:
            lines.append(f"Every step keeps to {limits}.")
        if self.overrun:
            peaks = (None if limit is None else max(peak, limit) for limit, peak in self._peaks)
            lines[-1] = (
                f"Jobs that cannot wait overrun {limits} in {percent(self.overrun)} of the steps; "
                f"every simulated step fits {limits_in_words(self.units, *peaks)}."
            )
        if failures := [name.removeprefix(f"{FAILURE} ") for name in self.details(FAILURE)]:
            lines.append(f"A failure is the onset of {listed(failures, 4)}.")
        doubt = "" if self.beliefs_exact else " Some beliefs are approximate."
        return [
            *lines,
            f"The figures are means of {self.runs:,} simulated runs, with 10% and 90% bands, under {self.policy}. "
            f"Money is not discounted, and the model's numbers are taken as known.{doubt}",
        ]

    @property
    def _peaks(self) -> list[tuple[float | None, float]]:
        return [(self.crew, self.peak_crew), (self.cap, self.peak_cost)]


def _figure(amount: float) -> str:
    return significant(round(amount, 9), 3)
