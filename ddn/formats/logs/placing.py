"""The one place that settles time and identity: which unit each row of a sheet belongs to, and which of its steps.

It needs no model. `Placing.settle` chooses the time among the `time_columns`, counts each row's step, sorts the rows,
and refuses whatever then has no plain meaning. Every array is in the sheet's order.
"""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.errors import DDNError, EvidenceError, TooLargeError, listed, unknown
from ddn.formats.logs.columns import UNIT, WRITTEN_BY_DDN
from ddn.formats.logs.dates import DATE_ORDERS
from ddn.formats.logs.sheet import Sheet, is_blank, words_of
from ddn.formats.logs.spacing import is_uneven, keeps_a_schedule, usual
from ddn.formats.logs.time_columns import DATES, DURATIONS, NUMBERS, TimeColumn, is_an_age, time_columns
from ddn.formats.logs.units import TRUST, Histories, is_headed_as_units
from ddn.inference.log import MOST_IN_A_GAP, START
from ddn.model.variables import STEP
from ddn.units import ONE, StepLength, Units

MOST_ADDED = 5_000_000  # 1,000 units for 13 years of days
_FIRST_YEAR = 1900  # a number from here on is a date of some kind, rather than an age
_PART_OF_A_PERIOD = re.compile(r"(shift|hour|time|day|weekday|week|month|quarter)( (no|nr|number|name))?")


@dataclass(frozen=True)
class Settings:
    """Those of `read_logs` that bear on time and units."""

    unit_column: str | None = None
    step_length: str | float | timedelta | StepLength | None = None
    time_column: str | None = None
    date_order: str | None = None
    check_order: bool = True
    model_length: StepLength | None = None  # which measures dates and durations, if no step length is given

    def __post_init__(self) -> None:
        if self.date_order not in (None, *DATE_ORDERS):
            raise DDNError(unknown("order of dates", self.date_order, DATE_ORDERS))
        stated, own = self.length, self.model_length
        if stated and stated.unit and own and not math.isclose(stated.seconds, own.seconds):
            raise DDNError(
                f"the model's step is {Units(own).duration(1)}, not {self.step_length}; leave out --step-length "
                "(step_length), or change the model's `step_length` and its chances"
            )
        if stated is None and own is None and self.time_column is not None:
            raise DDNError("a time column counts only with a step length; give --step-length (step_length) too")

    @property
    def length(self) -> StepLength | None:
        return None if self.step_length is None else StepLength.of(self.step_length)


class Placing:
    """`labels` are the headings that may tell the unit or the time. The sheet's other columns hold evidence."""

    def __init__(self, sheet: Sheet, labels: Collection[str], settings: Settings) -> None:
        self.sheet = sheet
        self.settings = settings
        self.unit_heading = sheet.heading(settings.unit_column or UNIT, labels, is_needed=bool(settings.unit_column))
        self.step_heading = sheet.heading(STEP, labels)
        self.histories = Histories.of(sheet, self.unit_heading)  # sorted, once settled
        self.is_start = np.zeros(len(sheet.lines), bool)
        self.numbering = None if self.step_heading is None else self._step_numbers(self.step_heading)

        taken = (self.unit_heading, self.step_heading)
        free = [name for name in labels if name not in taken and not name.startswith(WRITTEN_BY_DDN)]
        named = settings.time_column and sheet.heading(settings.time_column, labels, is_needed=True)
        sought = [name for name in labels if name == named != self.step_heading] if named else free
        if settings.length is None and settings.model_length:
            self.settings = settings = self._with_model_length(settings.model_length, sought, is_named=bool(named))
        is_named = bool(named or (settings.length and len(labels) == 1))  # a length is meant for the only label
        self.candidates = time_columns(self.histories, sought, settings.length, settings.date_order, is_named=is_named)
        self.length = settings.length or (ONE if self.numbering else None)

        of_time = {heading for each in self.candidates for heading in each.headings}
        self.free_labels = [name for name in free if name not in of_time or is_headed_as_units(name)]
        self._parts = [name for name in free if _PART_OF_A_PERIOD.fullmatch(words_of(name))]
        self._evidence = [name for name in sheet.columns if name not in labels]

    def _with_model_length(self, length: StepLength, labels: list[str], *, is_named: bool) -> Settings:
        """The settings with the model's step length, if the sheet has a time for it to measure."""
        times = time_columns(self.histories, labels, length, self.settings.date_order, is_named=is_named)
        kinds = (DATES,) if length.is_calendar else (DATES, DURATIONS)
        is_timed = any(
            each.kind in kinds and each.is_sure and (each.names_the_time or each.changes(self.histories))
            for each in times
        )
        if is_timed or is_named:
            return replace(self.settings, step_length=length)
        return self.settings

    def settle(self) -> Ints:
        """Each row's place in its unit's log, from 0.

        Rows of one step share a place. A gap skips some, and so does a unit whose `step` numbers begin late.
        """
        if not len(self.sheet.lines):
            return np.zeros(0, np.int64)
        self._refuse_late_starts()
        as_written = self.histories
        if self.settings.check_order:
            as_written.refuse_alike_names()
            as_written.refuse_labels_like_units(self.free_labels, may_be_readings=not self._evidence)
        try:
            steps = self._row_numbers() if self.time is None else self._sorted_steps(self.time)
        except EvidenceError:
            if self.settings.check_order or self.length:
                raise
            if self.time and self.time.runs_backwards(as_written):
                self.histories = as_written.sorted_by(-np.arange(len(self.sheet.lines)))
            steps = self._row_numbers()
        if self.settings.check_order:
            self._refuse_backward_labels()
        self._refuse_late_starts()
        steps = steps + self.late_entries()[self.histories.units]
        self._refuse_long_gaps(steps)
        return steps.astype(np.int64)

    def late_entries(self) -> Floats:
        """By unit, the steps before its first `step` number."""
        if self.numbering is None or not len(self.sheet.lines):
            return np.zeros(len(self.histories.names))
        length = self.length if self.length and self.time is self.numbering else ONE
        firsts = self.numbering.times[self.histories.firsts]
        return np.fmax(length.steps(np.zeros(len(firsts)), firsts) - 1, 0)

    def refuse_unknown_age(self) -> None:
        """For a model that changes with the step: an age that begins late may mean that steps were missed."""
        if self.numbering is not None:
            return
        for time in self.candidates:
            first = np.nanmax(self.histories.least(time.times), initial=0)
            is_age = time.kind != DATES and (is_an_age(time.heading) or (time is self.time and first < _FIRST_YEAR))
            interval = self.length.size if self.length and time is self.time else usual(time.moves(self.histories))
            if is_age and round(first / (interval or 1)) > 1:
                raise EvidenceError(
                    f"{self.sheet.source}: {time.heading} begins late, at {first:g}, and the model changes with the "
                    f"step; give a `{STEP}` column, counted from when the unit was new. If it was new then, {TRUST}"
                )

    # Choosing the time

    @cached_property
    def time(self) -> TimeColumn | None:
        length = self.settings.length
        return self._measured_time(length) if length else self.numbering or self._likely_time()

    def _step_numbers(self, heading: str) -> TimeColumn | None:
        """Counted from 1, whether the column begins at 1 or at 0. A start is 0."""
        column = self.sheet.columns[heading]
        self.is_start = column.by_row([text.lower() == START for text in column.texts], bool)
        numbers = column.by_row(column.numbers(), float).clip(-1e100, 1e100)
        if np.isnan(numbers).all():
            return None
        if np.nanmin(numbers) <= 0:
            length = self.settings.length
            numbers += (length.size if length and not length.unit else 1) - np.nanmin(numbers)
        return TimeColumn((heading,), column, NUMBERS, {"": np.where(self.is_start, 0, numbers)}, is_sure=True)

    def _measured_time(self, length: StepLength) -> TimeColumn | None:
        """The only column that the step length can measure."""
        cure = "name it with --time-column (time_column)"
        for kind in {"": [NUMBERS], "s": [DATES, DURATIONS]}.get(length.unit, [DATES]):
            found = [each for each in self.candidates if each.kind == kind]
            found = [each for each in found if each.is_sure] or found
            found = [each for each in found if each.changes(self.histories)] or found[:1]
            if len(found) > 1:
                headings = listed(each.heading for each in found)
                raise EvidenceError(f"{self.sheet.source}: the time may be in {headings}; {cure}")
            if found:
                return found[0]
        if self.numbering and not length.unit:
            return self.numbering
        if length.unit:
            lack = "no column holds dates such as 2027-01-31; for a column of numbers, give the step length as a number"
        else:
            lack = f"found no time column of numbers; {cure}, or for dates give the step length a unit, as in 7d"
        raise EvidenceError(f"{self.sheet.source}: {lack}")

    def _likely_time(self) -> TimeColumn | None:
        """A date that never moves within a unit, such as when it was bought, is not the time."""
        sure = [each for each in self.candidates if each.is_sure]
        moving = [each for each in sure if each.changes(self.histories)]
        moving.sort(key=lambda each: each.is_a_rota(self.histories))
        likeliest = next(iter(moving or [each for each in sure if each.names_the_time]), None)
        if likeliest is None or (likeliest.moves(self.histories) < 0).any():
            return likeliest
        # A week's number places a row whose date is blank or late.
        counts = [each for each in moving if each is likeliest or (each.names_the_time and each.as_stated is None)]
        return next((each for each in counts if each.rises_evenly(self.histories)), likeliest)

    # Counting steps

    def counted(self, time: TimeColumn) -> tuple[Floats, Floats]:
        """Each row's time, and its step from the unit's earliest row. Leaves the time only the ways that fit."""
        times = {way: self._filled(time, each) for way, each in time.ways.items()}
        steps = {way: self._steps(each) for way, each in times.items()}
        first, *others = ways = self._likely_ways(times, steps) if len(times) > 1 else list(times)
        for other in others:
            if (differs := steps[first] != steps[other]).any():
                later = self.histories.previous >= 0
                move = time.move(self.histories, np.lexsort((~differs, ~later))[0])
                raise EvidenceError(
                    f"{move}, which may be {first} or {other}; say which with --date-order (date_order)"
                )
        time.ways = {way: time.ways[way] for way in ways}
        return times[first], steps[first]

    def _row_numbers(self) -> Floats:
        return self.histories.accumulated(np.ones(len(self.sheet.lines)))

    def _filled(self, time: TimeColumn, times: Floats) -> Floats:
        """A blank time is filled in where the rows around it leave room for just that row. A start needs none.

        With a step length, steps may have no row, so it could as well belong to a neighbour's step.
        """
        histories = self.histories
        is_lacking = np.isnan(times) & ~self.is_start
        if is_lacking.any() and len(times) > 1:
            interval = self.length.size if self.length else usual(abs(histories.moves(times)))
            guesses = (times[histories.previous] + times[histories.following]) / 2
            fits = np.isclose(abs(guesses - times[histories.previous]), interval or np.nan, rtol=0.1)  # as months do
            fits &= (histories.previous >= 0) & (histories.following >= 0) & ~time.column.is_filled()
            if len(rows := np.flatnonzero(is_lacking if self.settings.length else is_lacking & ~fits)):
                cell = time.column.cells(rows[:1])[0]
                kind = "date like the others, such as 2027-01-31" if time.kind == DATES else "time like the others"
                problem = "it is blank" if is_blank(cell) else f"{cell[:80]!r} is not a {kind}"
                cure = "give each row its time" + ("" if self.length else f", or if each is the next step, {TRUST}")
                raise self.sheet.error(rows[0], f"{', '.join(time.headings)}: {problem}; {cure}")
            times = np.where(is_lacking, guesses, times)
        return np.nan_to_num(np.where(np.isnan(times), histories.least(times), times))

    def _steps(self, times: Floats) -> Floats:
        """A row belongs to the nearest step, counted from its unit's earliest, so that lateness never adds up.
        With no step length, each distinct time is a step."""
        if self.length is None:
            by_time = self.histories.sorted_by(times)
            steps = by_time.accumulated(by_time.moves(times) > 0)
        else:
            steps = self.length.steps(self.histories.least(times), times)
        # A start has a step to itself, although the next row may have the same time.
        units = self.histories.units
        crowded = np.intersect1d(units[self.is_start], units[(steps == 0) & ~self.is_start])
        return steps + (np.isin(units, crowded) & ~self.is_start)

    def _likely_ways(self, times: dict[str, Floats], steps: dict[str, Floats]) -> list[str]:
        """Dates that are exactly regular one way, and untidy the others, show which way is meant."""
        tidy = []
        for way in times:
            moves = self.histories.moves(steps[way])[self.histories.previous >= 0]
            is_steady = self.length is not None or not is_uneven(abs(self.histories.moves(times[way]))).any()
            if is_steady and ((moves > 0).all() or (moves < 0).all()):
                if (abs(moves) > 1).any():
                    return list(times)
                tidy.append(way)
        return tidy or list(times)

    # Sorting, and steps that go back, repeat or skip

    def _sorted_steps(self, time: TimeColumn) -> Floats:
        times, steps = self.counted(time)
        self._refuse_disorder(time, steps)
        if self.length is None and any(self._divides(steps, label) for label in self._parts):
            steps = self._row_numbers()
        self.histories = self.histories.sorted_by(times)
        self._refuse_repeats(time, steps)
        if self.settings.length is None:
            self._refuse_skips(time, times)
        return steps

    def _divides(self, steps: Floats, label: str) -> bool:
        """Whether a label such as `shift` goes through all of its values, in order, at each time."""
        column = self.sheet.columns[label]
        moves = self.histories.moves(steps)
        if not ((moves == 0).any() and self.histories.takes_turns(column)) or (moves < 0).any():
            return False
        numbers = column.by_row(column.numbers(), float)
        openers = set(column.codes[moves > 0])
        is_in_order = not (self.histories.moves(numbers)[moves == 0] < 0).any()
        return is_in_order and len(openers) <= 1 and openers.isdisjoint(column.codes[moves == 0])

    def _refuse_disorder(self, time: TimeColumn, steps: Floats) -> None:
        """Rows may run backwards. Others that go back may be sorted only if they cannot be a new unit or a new life."""
        histories = self.histories
        if time.as_stated is not None:  # week 1 after week 52 is a new year, unless a label shows it to be a new unit
            turn = time.move(histories, (abs(histories.moves(time.times - time.as_stated)) > 0).argmax())
            histories.refuse_unnamed_units(self.free_labels, time.as_stated, turn)
        moves = histories.moves(steps)
        falls = np.flatnonzero(moves < 0)
        may_restart = time.kind != DATES and len(falls) == 1
        if not (may_restart or (len(falls) and (moves > 0).any())):
            return
        move = time.move(histories, falls[0])
        histories.refuse_unnamed_units(self.free_labels, steps, move)
        fills_each_step_once = not (abs(histories.sorted_by(steps).moves(steps) - 1) > 0).any()
        if may_restart or not (fills_each_step_once or (time.kind == DATES and histories.heading)):
            cure = "sort them oldest first. For several machines, give the --unit-column"
            if self.length is None:
                cure += f"; if each row is the next step, {TRUST}"
            raise EvidenceError(f"{move}, so the rows are out of order; {cure}")

    def _refuse_repeats(self, time: TimeColumn, steps: Floats) -> None:
        """Rows that fill different columns plainly share a step. Those that fill the same one may be different units,
        or with no step length, different steps."""
        if not (self.histories.moves(steps) == 0).any():
            return
        for name in self._evidence or self.free_labels:
            is_doubled = self.histories.only(self.sheet.columns[name].is_filled()).moves(steps) == 0
            if is_doubled.any():
                move = time.move(self.histories, is_doubled.argmax())
                self.histories.refuse_unnamed_units(self.free_labels, steps, move)
                if self.length is None:
                    raise _needs_length(move)

    def _refuse_skips(self, time: TimeColumn, times: Floats) -> None:
        moves = self.histories.moves(times)
        if time is self.numbering:
            skips = np.flatnonzero((moves > 0) & (moves != 1) & ~self.is_start[self.histories.previous])
            if len(skips):
                after, before = time.column.cells(np.array([skips[0], self.histories.previous[skips[0]]]))
                cure = "give a row for each step, or --step-length 1 if quiet steps are left out"
                raise self.sheet.error(skips[0], f"step {after} follows step {before}; {cure}")
            return
        skips = np.flatnonzero((moves > 0) & is_uneven(moves))
        if len(skips) and not (time.kind == DATES and keeps_a_schedule(self.histories, times)):
            raise _needs_length(time.move(self.histories, skips[0]))

    def _refuse_backward_labels(self) -> None:
        """A label that did not place the rows may still show them to be backwards: a year, a date, or else a hint."""
        if self.time is not None and self.time.kind == DATES:
            return
        for time in self.candidates:
            loses_a_year = words_of(time.heading) == "year" and (time.moves(self.histories) < 0).any()
            if loses_a_year or ((time.kind == DATES or self.time is None) and time.runs_backwards(self.histories)):
                problem = f"{time.heading} runs backwards; sort the rows oldest first. If they are, {TRUST}"
                raise EvidenceError(f"{self.sheet.source}: {problem}")

    def _refuse_late_starts(self) -> None:
        if (is_late := self.is_start & (self.histories.previous >= 0)).any():
            raise self.sheet.error(is_late.argmax(), "only a unit's first row may be the start")

    def _refuse_long_gaps(self, steps: Floats) -> None:
        missed = np.where(self.histories.previous < 0, steps, self.histories.moves(steps) - 1).clip(0)
        if missed.max() > MOST_IN_A_GAP or missed.sum() > MOST_ADDED:
            raise TooLargeError(
                f"{self.sheet.source}, line {self.sheet.lines[missed.argmax()]}: this row follows a gap of "
                f"{missed.max():,.0f} steps. A gap may add {MOST_IN_A_GAP:,}, and all gaps {MOST_ADDED:,}; "
                "check its time and the step length"
            )


def _needs_length(move: str) -> EvidenceError:
    return EvidenceError(
        f"{move}, so a row is not always one step. State the --step-length (step_length), and for several "
        f"machines the --unit-column; or if each row is the next step all the same, {TRUST}"
    )
