"""What a log's dates say about its rows, each of which is one step whatever its date."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from ddn.errors import EvidenceError
from ddn.formats.sheet import folded, number_in
from ddn.inference.log import Log

_UNITS_CHECKED, _ROWS_CHECKED, _FEWEST_ROWS = 10, 500, 3
_NUMBERED = ("hour", "day", "week", "month", "year")
_DATES = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%d %b %Y", "%d %b %y")
_FORMS = [date + time for date in _DATES for time in ("", " %H:%M", " %H:%M:%S")]
_SEPARATOR = re.compile(r"[-/. ]|(?<=\d)T")
_LONG_GAP = 1.75  # times the usual one: a round that is a little late is no missed step


class _Timeline(NamedTuple):
    heading: str
    cells: Sequence[str]
    gaps: list[list[float]]  # under each way to read the cells: 04/01/2027 has two

    def runs_backwards(self) -> bool:
        return all(max(gaps) <= 0 and sum(gap < 0 for gap in gaps) > 1 for gaps in self.gaps)

    def odd_rows(self) -> list[int]:
        """The rows after which the time jumps, stands still or goes back. Plain numbers may start afresh."""
        may_restart = number_in(self.cells[0]) is not None
        found = []
        for gaps in self.gaps:
            longest = _LONG_GAP * median_low(gaps)
            found.append([k for k, gap in enumerate(gaps) if not (0 < gap <= longest or (gap < 0 and may_restart))])
        return min(found, key=len)


def refuse_newest_first(logs: Sequence[Log]) -> None:
    for log in logs[:_UNITS_CHECKED]:
        for finest in _timelines(log)[:1]:
            if finest.runs_backwards():
                raise EvidenceError(
                    f"{log.source}: {finest.heading} runs backwards, from {finest.cells[0]} to {finest.cells[-1]}; "
                    "sort the rows oldest first. If they are, add --trust-order (check_order=False)"
                )


def uneven_rows(logs: Sequence[Log]) -> str | None:
    """A warning, if no label moves on evenly, which suggests missed steps or several machines."""
    for log in logs[:_UNITS_CHECKED]:
        timelines = _timelines(log)
        if timelines and all(each.odd_rows() for each in timelines):
            (heading, cells, _), row = timelines[0], timelines[0].odd_rows()[0]
            return (
                f"{log.source}: each row counts as one step, but {heading} goes from {cells[row]} to {cells[row + 1]}. "
                "Give a missed step a row with only its date, and tell machines apart in a `unit` column."
            )
    return None


def _timelines(log: Log) -> list[_Timeline]:
    """The labels that tell the time, the finest first."""
    found = []
    for heading, column in log.labels.items() if len(log) >= _FEWEST_ROWS else ():
        cells = column[:_ROWS_CHECKED]
        if gaps := [[b - a for a, b in pairwise(times)] for times in _times(heading, cells)]:
            found.append(_Timeline(heading, cells, gaps))
    return sorted(found, key=lambda each: -len(set(each.cells)))


def _times(heading: str, cells: Sequence[str]) -> Iterator[list[float]]:
    if folded(heading) in _NUMBERED:
        numbers = [number for cell in cells if (number := number_in(cell)) is not None]
        if len(numbers) == len(cells):
            yield numbers
    for form in _FORMS if len(_SEPARATOR.findall(cells[0])) > 1 else ():
        with suppress(ValueError):
            yield [
                (datetime.strptime(_SEPARATOR.sub(" ", cell), form) - datetime.min).total_seconds() for cell in cells
            ]
