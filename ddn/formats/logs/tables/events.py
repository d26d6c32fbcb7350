"""Which step each raw row falls in, and an account of those that fall in none.

A reading, an alarm or a failure belongs to the step that holds its time. A job takes effect at the end of that step,
so it is a decision of the next one. Failures and jobs always keep their order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ddn.arrays import Bools, Ints
from ddn.formats.logs.tables.declaration import FAILURES, WORK_ORDERS
from ddn.formats.logs.tables.rows import Rows, is_among
from ddn.formats.logs.tables.timeline import NO_UNIT, STRANGER, Fleet, Timeline, are_whole_days
from ddn.units import DAY
from ddn.wording import counted

_MOST_STEPS = 10**9  # from the period, either way; any further row is as good as that far
_UNIT_STRIDE = 2**34  # more than the half steps between any two rows


@dataclass
class Events:
    """A table's rows, placed."""

    rows: Rows
    units: Ints
    steps: Ints  # the unit's own, from 1; below that for a row from before its first step
    is_placed: Bools  # in a step, or before the first if the table looks back
    notes: list[str] = field(default_factory=list)

    @property
    def moments(self) -> Ints:
        return moments(self.units, self.steps)

    @property
    def parts(self) -> dict[str, Bools]:
        """The placed rows of each part, by the prefix of its columns."""
        table = self.rows.table
        if table.part is None:
            return {"": self.is_placed}
        column = self.rows.texts[table.part]
        return {f"{name}.": self.is_placed & is_among(column, cells) for name, cells in table.parts.items()}

    def note(self, rows: Bools, what: str) -> None:
        if count := int(rows.sum()):
            others = f" and {counted(count - 1, 'other row')}" if count > 1 else ""
            self.notes.append(f"{self.rows.origins[rows.argmax()]}{others}: {what}")

    def leave_out(self, rows: Bools, why: str) -> None:
        self.note(rows & self.is_placed, f"left out, since {why}")
        self.is_placed &= ~rows


def moments(units: Ints, steps: Ints) -> Ints:
    """Numbers that sort by unit, and then by step."""
    return units.astype(np.int64) * _UNIT_STRIDE + steps


def placed(rows: Rows, fleet: Fleet, timeline: Timeline, looks_back: bool) -> Events:
    """If the table `looks_back`, rows from before the first step are kept, since they bear on the start."""
    table = rows.table
    period = timeline.period
    units = fleet.units_of(rows)
    steps = period.steps(np.nan_to_num(rows.times, nan=period.origin)).clip(-_MOST_STEPS, _MOST_STEPS).astype(np.int32)
    steps += (1 + (table.kind == WORK_ORDERS) - timeline.firsts).astype(np.int32)[units]
    events = Events(rows, units, steps, np.ones(len(rows), bool))
    events.leave_out(np.isnan(rows.times), f"{table.time[0]} is blank")
    events.leave_out(units == NO_UNIT, f"{table.unit} is blank")
    events.leave_out(units == STRANGER, "the unit is not in the register")
    if table.part:
        events.leave_out(~np.logical_or.reduce(list(events.parts.values())), f"{table.part} is none of the `parts`")
    is_used = np.logical_or.reduce([rows.meeting(each.where) for each in table.outputs])
    if not is_used.any():  # otherwise the rest are left out on purpose
        events.leave_out(~is_used, "no column's `where` holds")
    events.is_placed &= is_used
    _keep_to_service(events, fleet, timeline)
    events.leave_out(rows.times > period.end, "the period has ended by then")
    if not looks_back:
        events.leave_out(steps < 1, f"it is before the unit's first step (the period begins {period.beginning})")
    events.is_placed &= (timeline.counts > 0)[units]
    return events


def _keep_to_service(events: Events, fleet: Fleet, timeline: Timeline) -> None:
    rows = events.rows
    if fleet.register is None or not fleet.register.table.service:
        return
    is_early = rows.times < timeline.entries[events.units]
    is_outside = events.is_placed & (is_early | (rows.times > timeline.exits[events.units]))
    if rows.table.kind == FAILURES and is_outside.any():
        row = is_outside.argmax()
        entry = fleet.register.origins[(fleet.units_of(fleet.register) == events.units[row]).argmax()]
        when = "before it entered" if is_early[row] else "after it left"
        raise rows.error(row, f"the unit fails {when} service, by the register ({entry}); correct one of them")
    if rows.table.kind == WORK_ORDERS:
        is_outside &= ~is_early  # such as the fitting of its first parts
    events.leave_out(is_outside, "the register has the unit out of service then")


def keep_order(tables: Sequence[Events], timeline: Timeline) -> None:
    """Put off a failure that follows a job in one step, and any job that then follows it, so that none overtakes.

    At one time the failure comes first, and so it does on one day if some table gives only dates.
    """
    tables = [each for each in tables if each.rows.table.kind in (FAILURES, WORK_ORDERS)]
    if len({each.rows.table.kind for each in tables}) < 2:
        return
    by_day = any(are_whole_days(timeline.period.length, each.rows.times) for each in tables if len(each.rows))
    parts = [each.parts for each in tables]
    if any("" in each for each in parts):
        parts = [{"": each.is_placed} for each in tables]
    before = [each.steps.copy() for each in tables]
    for prefix in dict.fromkeys(prefix for each in parts for prefix in each):
        picked = [(each, np.flatnonzero(own[prefix])) for each, own in zip(tables, parts, strict=True) if prefix in own]
        _put_off(picked, by_day)
    for events, steps in zip(tables, before, strict=True):
        events.note(events.steps > steps, "counted in a later step, to keep failures and jobs in their order")
        last = timeline.counts[events.units] + (events.rows.table.kind == WORK_ORDERS)
        events.leave_out(events.steps > last, "that step is past the unit's last")


def _put_off(picked: Sequence[tuple[Events, Ints]], by_day: bool) -> None:
    units = np.concatenate([events.units[rows] for events, rows in picked])
    times = np.concatenate([events.rows.times[rows] for events, rows in picked])
    is_job = np.concatenate([np.full(len(rows), events.rows.table.kind == WORK_ORDERS) for events, rows in picked])
    # A step's jobs and then its failures make two half steps. Each change of kind must move on by at least one.
    halves = 2 * np.concatenate([events.steps[rows] for events, rows in picked]).astype(np.int64) - is_job
    order = np.lexsort((times, is_job, times // DAY if by_day else times, units))
    changes = np.cumsum(np.diff(is_job[order], prepend=False))
    floors = changes - units[order].astype(np.int64) * _UNIT_STRIDE  # so that no unit's rows bear on the next one's
    halves[order] = np.maximum.accumulate(halves[order] - floors) + floors
    steps = np.split((halves + is_job) // 2, np.cumsum([len(rows) for _, rows in picked]))
    for (events, rows), own in zip(picked, steps, strict=False):
        events.steps[rows] = own
