"""Where a job falls among its step's readings, which depends on what the model says that it does.

A job that changes the state counts from the next step, so readings that follow it in its own tell of another state.
A test changes nothing, and belongs to the step of the reading that it allows.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ddn.arrays import Bools, Ints, places_among, strides_of
from ddn.formats.logs.columns import positions_in
from ddn.formats.logs.tables.declaration import ALARMS, READINGS, WORK_ORDERS, Output
from ddn.formats.logs.tables.events import Events, moments
from ddn.formats.logs.tables.summaries import cells_of
from ddn.formats.logs.tables.timeline import Timeline, are_whole_days
from ddn.model.factored import Decision, Model
from ddn.model.table import Table
from ddn.units import DAY


def place_among_readings(model: Model, tables: Sequence[Events], timeline: Timeline) -> None:
    readings = [each for each in tables if each.rows.table.kind in (READINGS, ALARMS)]
    read = {name for each in readings for name, _, _ in _outputs(each)}
    sensors = [each.reading for each in model.sensors if not read.isdisjoint(model.columns_of(each))]
    transitions = [state.transition for state in model.states]
    decisions = {each.name: each for each in model.decisions}
    for orders in (each for each in tables if each.rows.table.kind == WORK_ORDERS):
        own_steps = orders.steps.copy()
        rows = orders.is_placed
        own_steps[rows] = timeline.period.steps(orders.rows.times[rows]) + 1 - timeline.firsts[orders.units[rows]]
        acts, tests = np.zeros((2, len(own_steps)), bool)
        for name, output, is_meant in _outputs(orders):
            if name in decisions:
                is_acting = is_meant & _matters(model, decisions[name], transitions, output, orders)
                acts |= is_acting
                tests |= is_meant & _matters(model, decisions[name], sensors, output, orders)
                for each in readings:
                    _leave_out_later(each, _of_copy(model, each, name), orders, is_acting, own_steps, timeline)
        is_free = ~np.isin(moments(orders.units, own_steps), orders.moments[acts])
        orders.steps = np.where(tests & ~acts & is_free & (own_steps >= 1), own_steps, orders.steps)


def _outputs(events: Events) -> Iterator[tuple[str, Output, Bools]]:
    """Each column that a table fills, and the rows that do so."""
    for prefix, is_picked in events.parts.items():
        for output in events.rows.table.outputs:
            yield prefix + output.name, output, is_picked & events.rows.meeting(output.where)


def _matters(model: Model, decision: Decision, tables: Iterable[Table], output: Output, orders: Events) -> Bools:
    """By row, whether some of the tables differ between its option and the default."""
    usual = model.start_case[decision.name]
    options: set[int] = set()
    for table in tables:
        if decision.name in table.axes:
            cells = [_cells_under(table, decision.name, option) for option in range(decision.size)]
            options.update(option for option, each in enumerate(cells) if each != cells[usual])
        elif decision.name in model.inputs(table.axes):
            options.update(set(range(decision.size)) - {usual})
    column = cells_of(output, orders.rows)
    return column.by_row([each in options for each in positions_in(decision, column.texts)], bool)


def _cells_under(table: Table, axis: str, position: int) -> tuple[bytes, bytes]:
    is_own = table.positions(axis) == position
    keys = table.keys[is_own] - position * strides_of(table.shape)[table.axes.index(axis)]
    return keys.tobytes(), table.weights[is_own].tobytes()


def _of_copy(model: Model, readings: Events, job: str) -> Bools:
    """The rows that may tell of what a job is done to."""
    rows = np.zeros(len(readings.units), bool)
    for name, _, is_meant in _outputs(readings):
        if len({model.copy_of(name), model.copy_of(job)} - {""}) < 2:
            rows |= is_meant
    return rows


def _leave_out_later(
    readings: Events, is_meant: Bools, orders: Events, is_job: Bools, own_steps: Ints, timeline: Timeline
) -> None:
    """At one time the reading comes first, and so it does on one day if either table gives only dates."""
    jobs = np.flatnonzero(is_job)
    if not len(jobs):
        return
    times, job_times = readings.rows.times, orders.rows.times
    if any(are_whole_days(timeline.period.length, each) for each in (times, job_times)):
        times, job_times = np.floor(times / DAY), np.floor(job_times / DAY)
    jobs = jobs[np.argsort(job_times[jobs], kind="stable")]
    busy, firsts = np.unique(moments(orders.units[jobs], own_steps[jobs]), return_index=True)
    places, has_job = places_among(busy, readings.moments)
    is_later = has_job & (times > job_times[jobs[firsts]][places])
    readings.leave_out(is_meant & is_later, "it follows a job that counts only from the next step")
