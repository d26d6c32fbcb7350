"""The steps that all tables share, and the units: which row of the joined log a unit has at each time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ddn.arrays import Bools, Floats, Ints
from ddn.errors import DDNError, TooLargeError
from ddn.formats.logs.dates import time_texts
from ddn.formats.logs.grid import MOST_CELLS
from ddn.formats.logs.sheet import Sheet
from ddn.formats.logs.tables.declaration import ALARMS, READINGS, Declaration
from ddn.formats.logs.tables.rows import Rows, Times, meaning, times_in
from ddn.units import DAY, StepLength

NO_UNIT, STRANGER = -1, -2
MOST_STEPS = MOST_CELLS // 10  # of all the units together; each costs about ten cells' memory
_INSTANT = 1e-3  # seconds; finer than any record, and coarser than a float's rounding


@dataclass(frozen=True)
class Period:
    """Step k holds the times from `origin` + k lengths up to, but not including, the next step's."""

    length: StepLength
    origin: float
    end: float  # the last time that counts

    @classmethod
    def of(cls, declaration: Declaration, length: StepLength, tables: Sequence[Rows]) -> "Period":
        """By default it begins with the readings and alarms: work orders often reach back to before those were kept."""
        timed = [each for each in tables if not np.isnan(each.times).all()]
        if not timed:
            raise DDNError(f"{declaration.source}: no table has a row with a time")
        stated = {key: _stated_time(declaration, key, length, tables) for key in declaration.period}
        watched = [each for each in timed if each.table.kind in (READINGS, ALARMS)] or timed
        first = min(float(np.nanmin(each.times)) for each in watched)
        origin = stated.get("from", _round_start(length, first))
        end = max(float(np.nanmax(each.times)) for each in timed)
        if "to" in stated:
            end = float(last_instants(length, np.array([stated["to"]]), ":" not in declaration.period["to"])[0])
        if end < origin:
            raise DDNError(f"{declaration.source}: the period ends before it begins; check `from` and `to`")
        return cls(length, origin, end)

    @property
    def beginning(self) -> str:
        return self.labels(np.zeros(1, int))[0]

    def steps(self, times: Floats) -> Floats:
        return self.length.whole_steps(self.origin, times)

    def labels(self, steps: Ints) -> list[str]:
        """When each step begins."""
        return time_texts(self.length, np.array(self.origin), steps)


def last_instants(length: StepLength, times: Floats, are_days: bool) -> Floats:
    """Of what goes on `to` these times. A day is included, and a time of day is not."""
    return times + DAY * are_days - _INSTANT if length.unit else times


def are_whole_days(length: StepLength, times: Floats) -> bool:
    return bool(length.unit) and not np.nan_to_num(times % DAY).any()


def _stated_time(declaration: Declaration, key: str, length: StepLength, tables: Sequence[Rows]) -> float:
    text = declaration.period[key]
    orders = {each.table.date_order for each in tables}
    times, *others = times_in([text], length, orders.pop() if len(orders) == 1 else None).values()
    if others or np.isnan(times[0]):
        like = "a date such as 2027-01-31 or 2027-01-31 06:00" if length.unit else "a number, as the step length is"
        raise DDNError(f"{declaration.source}: `{key}` is {like}, not {text[:80]!r}")
    return float(times[0])


def _round_start(length: StepLength, first: float) -> float:
    """Steps count from midnight, or for plain numbers from 0."""
    base = first // DAY * DAY if length.unit else 0.0
    return base if length.is_calendar else base + float(length.whole_steps(base, np.array(first))) * length.size


class Fleet:
    """The units, from the register if there is one. Their names match in any case or spacing, and `007` is `7`."""

    def __init__(self, register: Rows | None, tables: Sequence[Rows]) -> None:
        self.register = register
        spellings: dict[object, str] = {}
        for rows in [register] if register is not None else tables:
            for name in rows.texts[rows.table.unit].texts if rows.table.unit else ():
                spellings.setdefault(meaning(name), name)
        spellings.pop("", None)
        self.is_named = tables[0].table.unit is not None
        self.names = list(spellings.values()) if self.is_named else [""]
        self._numbers = {key: number for number, key in enumerate(spellings)} | {"": NO_UNIT}

    def units_of(self, rows: Rows) -> Ints:
        """Each row's unit, or NO_UNIT for a blank, or STRANGER for one that the register leaves out."""
        if rows.table.unit is None:
            return np.zeros(len(rows), np.int32)
        column = rows.texts[rows.table.unit]
        units = column.by_row([self._numbers.get(meaning(text), STRANGER) for text in column.texts], np.int32)
        is_missing = (units == STRANGER) & (~np.isnan(rows.times) if len(rows.times) else True)
        if self.register is not None and not self.register.table.skips_others and is_missing.any():
            row = int(is_missing.argmax())
            raise rows.error(
                row,
                f"{rows.table.unit} {column.texts[column.codes[row]][:80]!r} is not in the register, "
                f"{self.register.origins.sources[0]}; add it there, or to leave such units out, give the register "
                "`complete: false`",
            )
        return units

    def service(self, length: StepLength) -> tuple[Floats, Floats]:
        """When each unit entered service, and its last instant there. Infinite where the register does not say."""
        ends = {"from": np.full(len(self.names), -math.inf), "to": np.full(len(self.names), math.inf)}
        if (register := self.register) is None:
            return ends["from"], ends["to"]
        units = self.units_of(register)
        for key, heading in register.table.service.items():
            times = _register_times(register, heading, length)
            if key == "to":
                times = last_instants(length, times, are_whole_days(length, times))
            is_given = ~np.isnan(times) & (units >= 0)
            ends[key][units[is_given]] = times[is_given]
            if (differs := is_given & (ends[key][units] != times)).any():
                raise register.error(differs.argmax(), f"this unit is listed again with another {heading}; keep one")
        if (is_backwards := (ends["to"] < ends["from"])[units] & (units >= 0)).any():
            raise register.error(is_backwards.argmax(), "this unit leaves service before it enters it")
        return ends["from"], ends["to"]


def _register_times(register: Rows, heading: str, length: StepLength) -> Floats:
    times = Times([heading], length, register.table.date_order)
    sheet = Sheet(register.origins.sources[0], dict(register.texts), register.origins.lines)
    times.add(sheet, np.ones(len(register), bool))
    return times.settled()


@dataclass(frozen=True)
class Timeline:
    """Each unit has a start row, then a row for each of its steps, then one for the jobs done in its last step."""

    period: Period
    entries: Floats  # by unit, when it entered service
    exits: Floats
    firsts: Ints  # its first step
    counts: Ints  # its steps, which are none if it was never in service in the period

    @classmethod
    def of(cls, source: str, period: Period, fleet: Fleet) -> "Timeline":
        entries, exits = fleet.service(period.length)
        begins = entries.clip(period.origin, period.end)
        ends = exits.clip(period.origin, period.end)
        firsts = period.steps(begins)
        counts = np.where((entries <= period.end) & (exits >= period.origin), period.steps(ends) - firsts + 1, 0)
        if not counts.any():
            raise DDNError(f"{source}: no unit is in service in the period; check `unit`, `from` and `to`")
        if counts.sum() > MOST_STEPS:
            raise TooLargeError(
                f"{source}: the units have {counts.sum():,.0f} steps in all from {period.beginning}, "
                f"and the limit is {MOST_STEPS:,}; give a longer step, or a shorter period with `from` and `to`"
            )
        return cls(period, entries, exits, firsts.astype(np.int64), counts.astype(np.int64))

    @cached_property
    def starts(self) -> Ints:
        """Each unit's start row, and then the number of rows."""
        return np.concatenate([[0], np.cumsum(self.counts + 2)])

    @cached_property
    def units(self) -> Ints:
        """Of each row."""
        return np.arange(len(self.counts)).repeat(self.counts + 2)

    @cached_property
    def own_steps(self) -> Ints:
        """Of each row, from 0 at its unit's start row."""
        return np.asarray(np.arange(self.starts[-1]) - self.starts[self.units])

    @property
    def is_start(self) -> Bools:
        return np.asarray(self.own_steps == 0)

    @property
    def is_after(self) -> Bools:
        """Whether each row follows its unit's last step."""
        return np.asarray(self.own_steps > self.counts[self.units])
