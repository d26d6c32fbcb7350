"""What a log's time column says about its rows: how many steps lie between them, or that they are out of order."""

import math
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ddn.arrays import Bools, Floats, Ints
from ddn.errors import DDNError, EvidenceError, TooLargeError, listed
from ddn.formats.logs.dates import DATE_ORDERS, DAY, DAY_FIRST, MONTH_FIRST, Dates, clock_in, dates_in
from ddn.formats.logs.numbers import is_numeric, numbers_in
from ddn.formats.logs.sheet import BLANKS, Column, Sheet, folded, number_in
from ddn.inference.log import START
from ddn.model.variables import STEP

MOST_IN_A_GAP, MOST_ADDED = 100_000, 5_000_000
_NUMBERED = ("hour", "day", "week", "month", "year")
_TIMES = (*_NUMBERED, "second", "minute", "quarter", "cycle", "period", "time", "timestamp", "date", "t")
_LONG_GAP = 1.75  # times the usual one: a round that is a little late is no missed step
_WHEN_TYPED = "journal.time"  # which need not be when the step was
_TEXTS_SAMPLED = 20
_SECONDS, _MONTHS, _YEARS, _NUMBERS = "s", "M", "Y", ""
_UNITS = {
    name: unit
    for names, unit in {
        "ms millisecond": (0.001, _SECONDS),
        "s sec second": (1, _SECONDS),
        "min minute": (60, _SECONDS),
        "h hr hour": (3600, _SECONDS),
        "d day": (DAY, _SECONDS),
        "w wk week": (7 * DAY, _SECONDS),
        "mo month": (1, _MONTHS),
        "quarter": (3, _MONTHS),
        "y yr year": (1, _YEARS),
    }.items()
    for name in names.split()
} | {"": (1, _NUMBERS)}


class LogWarning(UserWarning):
    """A log can be read, but its rows may not be what was meant."""


def warn(message: str) -> None:
    """The warning points at the line, outside ddn, that asked for the log."""
    package, level = str(Path(__file__).parents[2]) + os.sep, 1
    while (frame := sys._getframe(level)).f_back and frame.f_code.co_filename.startswith(package):
        level += 1
    warnings.warn(message, LogWarning, stacklevel=level + 1)


class StepLength(NamedTuple):
    size: float
    unit: str  # numpy's letter for seconds, months or years; empty for a plain number

    @classmethod
    def of(cls, stated: str | float | timedelta) -> "StepLength":
        text = f"{stated.total_seconds()} s" if isinstance(stated, timedelta) else str(stated)
        amount, name = re.split(r"\s*(?=[a-z]*$)", text.strip().lower()[:100], maxsplit=1)
        size = number_in(amount) if amount or not name else 1
        scale, unit = _UNITS.get(name) or _UNITS.get(name[:-1] if name[2:].endswith("s") else name, (math.nan, ""))
        if size is None or not 1e-9 < size * scale < 1e18 or (unit in (_MONTHS, _YEARS) and size * scale % 1):
            raise DDNError(
                f"the step length {text[:80]!r} is not understood; give one such as 15min, 8h, 7d, 2 weeks, 1 month "
                "or 1 year, or a plain number for a column of numbers"
            )
        return cls(size * scale, unit)

    def measured(self, times: Dates) -> Floats:
        """Months and years are the calendar's, so the day within one plays no part."""
        if self.unit in (_MONTHS, _YEARS):
            return times.local.astype(np.int64).astype("datetime64[s]").astype(f"datetime64[{self.unit}]").astype(float)
        return times.universal


@dataclass(frozen=True)
class Rows:
    """A sheet's rows, unit after unit. A start row may go without a time."""

    sheet: Sheet
    order: Ints
    is_first: Bools
    is_start: Bools

    @cached_property
    def owners(self) -> Ints:
        """The first row of each row's unit."""
        return np.maximum.accumulate(np.arange(len(self.order)) * self.is_first)

    def error(self, row: int, message: str) -> EvidenceError:
        return self.sheet.error(self.order[row], message)


@dataclass(frozen=True)
class _Timeline:
    heading: str
    columns: Sequence[Column]  # a date may have its time of day in a second one
    rows: Rows
    ways: Mapping[str, Dates]  # by row, under each way to read the cells: 04/01/2027 has two

    def cell(self, row: int) -> str:
        return " ".join(column.texts[column.codes[self.rows.order[row]]] for column in self.columns)

    def move(self, row: int) -> str:
        before, after = self.rows.sheet.lines[self.rows.order[row - 1 : row + 1]]
        return f"{self.heading} goes from {self.cell(row - 1)} to {self.cell(row)} (lines {before} and {after})"

    def moves_on(self) -> bool:
        return bool(np.diff(self.columns[0].codes[self.rows.order])[~self.rows.is_first[1:]].any())

    def unread(self) -> Bools:
        return np.asarray(np.isnan(next(iter(self.ways.values())).local) & ~self.rows.is_start)

    def refuse_unread(self, when: str) -> None:
        for row in np.flatnonzero(self.unread())[:1]:
            problem = f"{self.cell(row)[:80]!r} is not a date like the others" if self.cell(row) else "it is blank"
            example = "" if _NUMBERS in self.ways else ", such as 2027-01-31"
            raise self.rows.error(row, f"{self.heading}: {problem}; {when} each row needs its time{example}")

    @cached_property
    def gaps(self) -> list[Floats]:
        """Before each row; NaN for a unit's first."""
        return [np.where(self.rows.is_first, np.nan, np.diff(each.universal, prepend=0)) for each in self.ways.values()]

    def backward_units(self) -> Ints:
        owners, backward = self.rows.owners, True
        for gaps in self.gaps:
            backward = backward & (np.bincount(owners, gaps > 0) == 0) & (np.bincount(owners, gaps < 0) > 1)
        return np.flatnonzero(backward)

    def odd_rows(self) -> Ints:
        """The rows at which the time has jumped, stood still or gone back."""
        found = []
        for way, gaps in zip(self.ways, self.gaps, strict=True):
            known = gaps[~np.isnan(gaps)]
            usual = np.quantile(known, 0.5, method="lower") if len(known) else 0
            is_back = gaps < 0
            if way == _NUMBERS:  # which may start afresh, as weeks do each year
                is_back &= self.ways[way].local > usual
            found.append(np.flatnonzero(is_back | (gaps == 0) | (gaps > _LONG_GAP * max(usual, 0))))
        return min(found, key=len)


def check_times(rows: Rows, labels: Mapping[str, Column], date_order: str | None) -> None:
    """With no step length each row is a step whatever its date. Refuse dates that run backwards, and warn if no label
    moves on evenly, which suggests missed steps, doubled rows or several machines."""
    labels = {name: column for name, column in labels.items() if name != _WHEN_TYPED}
    headings = [name for name in labels if folded(name) in _NUMBERED and all(map(is_numeric, _sample(labels[name])))]
    found = [*_dated(rows, labels, date_order), *(_numbered(rows, name, labels[name], False) for name in headings)]
    found = [each for each in found if not each.unread().any()]
    found.sort(key=lambda each: -math.prod(len(column.texts) for column in each.columns))
    for first in found[0].backward_units()[:1] if found else ():
        last = np.flatnonzero(rows.owners == first)[-1]
        raise EvidenceError(
            f"{rows.sheet.source}: {found[0].heading} runs backwards, from {found[0].cell(first)} to "
            f"{found[0].cell(last)}; sort the rows oldest first. If they are, add --trust-order (check_order=False)"
        )
    if found and all(len(each.odd_rows()) for each in found):
        warn(
            f"{rows.sheet.source}: each row counts as one step, but {found[0].move(found[0].odd_rows()[0])}. "
            "Give one row a step, in order; state the --step-length so that gaps count as steps; "
            "and tell machines apart with --unit-column."
        )


def steps_missed(rows: Rows, labels: Mapping[str, Column], length: StepLength, date_order: str | None) -> Ints:
    """Before each row. A row belongs to the nearest step, counted from its unit's first, so lateness never adds up."""
    timeline = _only_timeline(rows, labels, length, date_order)
    timeline.refuse_unread("with a step length")
    moves = {way: _moves(rows, times, length) for way, times in timeline.ways.items()}
    way, *others = sorted(moves, key=lambda way: (moves[way] < 1).sum())
    # A log that is exactly regular one way, and impossible the other, shows which is meant.
    is_settled = (moves[way] == 1).all() and all((moves[other] < 1).any() for other in others)
    for other in others if (moves[way] >= 1).all() and not is_settled else ():
        for row in np.flatnonzero(moves[way] != moves[other])[:1]:
            raise EvidenceError(
                f"{rows.sheet.source}: {timeline.move(row)}, which may be {way} or {other}; "
                "say which with --date-order (date_order)"
            )
    for row in np.flatnonzero(moves[way] < 1)[:1]:
        if timeline.ways[way].universal[row] < timeline.ways[way].universal[row - 1]:
            problem = "so the rows are out of order; sort them oldest first"
        else:
            problem = "so two rows fall in one step; keep one, or give a shorter step length"
        raise EvidenceError(
            f"{rows.sheet.source}: {timeline.move(row)}, {problem}. For several machines, give the --unit-column"
        )
    missed = moves[way] - 1
    if missed.max(initial=0) > MOST_IN_A_GAP or missed.sum() > MOST_ADDED:
        raise TooLargeError(
            f"{rows.sheet.source}: {timeline.move(int(missed.argmax()))}, a gap of {missed.max():,.0f} steps. "
            f"A gap may add {MOST_IN_A_GAP:,}, and all gaps {MOST_ADDED:,}; check that time and the step length"
        )
    return missed.astype(np.int64)


def shared_steps(
    rows: Rows, labels: Mapping[str, Column], length: StepLength | None, date_order: str | None
) -> tuple[dict[str, Column], Ints, Ints]:
    """For rows that share steps: the time's columns, each of the sheet's rows' rank in time, and each rank's earliest
    row. With no `length`, a step is the rows that have the same time."""
    is_dated = length is None and any(_dated(rows, labels, date_order))
    if not (length or is_dated or any(folded(name).removesuffix("s") in (*_TIMES, STEP) for name in labels)):
        raise EvidenceError(f"{rows.sheet.source}: add a column of dates, or `step`, to show which rows go together")
    timeline = _only_timeline(rows, labels, length or StepLength(1, _SECONDS if is_dated else _NUMBERS), date_order)
    timeline.refuse_unread("to share a step,")
    ranks, back = {}, np.argsort(rows.order)
    for way, times in timeline.ways.items():
        counts = times.universal if length is None else length.measured(times)
        steps = counts if length is None else np.floor((counts - counts.min()) / length.size + 0.5)
        ranks[way] = np.unique(steps[back], return_inverse=True)[1]
    way, *others = ranks
    for other in (other for other in others if (ranks[other] != ranks[way]).any()):
        raise EvidenceError(
            f"{rows.sheet.source}: {timeline.heading} may be {way} or {other}; say which with --date-order (date_order)"
        )
    by_time = np.argsort(timeline.ways[way].universal[back], kind="stable")
    used = {name: each for name, each in rows.sheet.columns.items() if any(each is own for own in timeline.columns)}
    return used, ranks[way], by_time[np.unique(ranks[way][by_time], return_index=True)[1]]


def _moves(rows: Rows, times: Dates, length: StepLength) -> Floats:
    """The steps from the row before; 1 for a unit's first row that has a time."""
    is_blank = np.isnan(times.local)
    is_first = rows.is_first | np.roll(is_blank, 1)
    counts = length.measured(Dates(*map(np.nan_to_num, times)))
    origins = counts[np.maximum.accumulate(np.arange(len(counts)) * is_first)]
    return np.where(is_first, 1, np.diff(np.floor((counts - origins) / length.size + 0.5), prepend=0))


def _only_timeline(rows: Rows, labels: Mapping[str, Column], length: StepLength, date_order: str | None) -> _Timeline:
    source, cure = rows.sheet.source, "name it with --time-column (time_column)"
    if length.unit:
        found = list(_dated(rows, labels, date_order))
        lack = "no column holds dates such as 2027-01-31; for a column of numbers, give the step length as a number"
    else:
        names = [name for name in labels if len(labels) == 1 or folded(name).removesuffix("s") in _TIMES]
        names = [name for name in names if any(map(is_numeric, _sample(labels[name])))] or [
            name for name in labels if folded(name) == STEP
        ]
        found = [_numbered(rows, name, labels[name], True) for name in names]
        lack = f"found no time column of numbers; {cure}, or for dates give the step length a unit, as in 7d"
    # A date that never moves within a unit, such as when it was built, is not the time.
    found = [each for each in found if each.moves_on()] or found[:1]
    if len(found) > 1:
        raise EvidenceError(f"{source}: the time may be in {listed(each.heading for each in found)}; {cure}")
    if not found:
        raise EvidenceError(f"{source}: {lack}")
    return found[0]


def _sample(column: Column) -> list[str]:
    return [text for text in column.texts[:_TEXTS_SAMPLED] if folded(text) not in BLANKS]


def _numbered(rows: Rows, heading: str, column: Column, is_strict: bool) -> _Timeline:
    if is_strict:
        texts = ["0" if text.lower() == START else text for text in column.texts]
        numbers = numbers_in(rows.sheet, heading, Column(texts, column.codes))
    else:
        numbers = np.array([*map(number_in, column.texts)], float)
    by_row = column.by_row(numbers.clip(-1e100, 1e100), float)[rows.order]
    return _Timeline(heading, [column], rows, {_NUMBERS: Dates(by_row, by_row)})


def _dated(rows: Rows, labels: Mapping[str, Column], date_order: str | None) -> Iterator[_Timeline]:
    every = list(rows.sheet.columns.values())
    for place, (heading, column) in enumerate(rows.sheet.columns.items()):
        sample = _sample(column) if heading in labels else []
        # Few write a two-digit year first, and those who do use dashes.
        orders = [date_order] if date_order else DATE_ORDERS if "-" in "".join(sample) else [DAY_FIRST, MONTH_FIRST]
        if not sample or np.isnan(next(iter(dates_in(sample).values())).local).mean() > 0.5:
            continue
        ways = {
            way: Dates(*(column.by_row(each, float)[rows.order] for each in dates))
            for way, dates in dates_in(column.texts, orders).items()
        }
        clocks = list(filter(_is_clock, every[max(place - 1, 0) : place + 2]))
        if len(clocks) == 1 and ":" not in "".join(sample):
            times, offsets = clocks[0].by_row([*map(clock_in, clocks[0].texts)], float)[rows.order].T
            ways = {way: Dates(each.local + times, each.local + times - offsets) for way, each in ways.items()}
            yield _Timeline(heading, [column, *clocks], rows, ways)
        else:
            yield _Timeline(heading, [column], rows, ways)


def _is_clock(column: Column) -> bool:
    return all(":" in text and clock_in(text)[0] >= 0 for text in column.texts[:_TEXTS_SAMPLED])
