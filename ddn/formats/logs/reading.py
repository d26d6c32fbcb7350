"""From a sheet's rows to each unit's log: encode the cells, place the rows, and lay out a row for each step."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ddn.arguments import names_wrong_arguments
from ddn.arrays import Bools, Floats, Ints
from ddn.errors import DDNError, listed, unknown
from ddn.formats.logs.cells import LogSource, log_sheet
from ddn.formats.logs.columns import JOURNAL_LABELS, Columns, column_names
from ddn.formats.logs.copy_rows import gathered, own_columns
from ddn.formats.logs.dates import time_texts
from ddn.formats.logs.footers import refuse_strays, refuse_totals
from ddn.formats.logs.found import finding_cells, finding_headings, merged_findings, with_found
from ddn.formats.logs.grid import check_size
from ddn.formats.logs.last_seen import TimedLog, spans_in
from ddn.formats.logs.mixed_units import refuse_mixed_units
from ddn.formats.logs.placing import Placing, Settings
from ddn.formats.logs.register import UnitFacts, attribute_cells
from ddn.formats.logs.row_order import (
    ACTIONS_FIRST,
    ORDERS,
    READINGS_FIRST,
    in_order,
    open_stage,
    refuse_wrong_order,
    way_to_ask,
)
from ddn.formats.logs.sheet import Column
from ddn.formats.logs.sources import Source
from ddn.formats.logs.strays import refuse_long_form, refuse_stray_findings
from ddn.formats.logs.time_columns import DURATIONS
from ddn.inference.belief import BLANK
from ddn.inference.engine import Progress, silent
from ddn.inference.findings import FOUND
from ddn.inference.log import Log
from ddn.model.factored import Compilable, Sensor, model_of
from ddn.model.variables import STEP


@names_wrong_arguments
def read_log(network: Compilable, path: LogSource, **settings: Any) -> Log:
    """One unit's log. The settings are those of `read_logs`."""
    logs = read_logs(network, path, **settings)
    if len(logs) > 1:
        units = listed(str(log.unit) for log in logs)
        raise DDNError(f"{logs[0].source} holds {len(logs)} units ({units}); use read_logs")
    return logs[0]


@names_wrong_arguments
def read_logs(
    network: Compilable,
    path: LogSource,
    *,
    order: str = ACTIONS_FIRST,
    check_order: bool = True,
    unit_column: str | None = None,
    step_length: str | float | timedelta | None = None,
    time_column: str | None = None,
    date_order: str | None = None,
    sheet: str | None = None,
    register: "Source | None" = None,
    progress: Progress = silent,
) -> list[Log]:
    """A log for each unit, in order of first appearance, from a CSV, xlsx or JSON lines file, a data frame, or a
    declaration of raw tables (a YAML file, or a dict).

    With the `order` "readings-first", a row's decisions are the response to its readings. Rows are put in the order of
    their times, and those of one step are merged. `check_order=False` does not refuse a file that is far likelier in
    the other order; with no step length, it also takes each row as the next step where the times would be refused.

    With a `step_length`, such as "7d", "1 month" or a number (for dates, by default the model's), gaps in the time
    become steps with default decisions and no readings; with none, gaps are refused. `unit_column` (by default `unit`),
    `time_column`, `date_order` ("day-first", "month-first" or "year-first") and a workbook's `sheet` settle what
    the file leaves open. A `register` has a row for each unit, with its attributes.
    """
    if order not in ORDERS:
        raise DDNError(unknown("order of rows", order, ORDERS))
    model = model_of(network)
    settings = Settings(unit_column, step_length, time_column, date_order, check_order, model.units.step_length)
    wanted = [*column_names(model), *finding_headings(model), *chain(*own_columns(model).values())]
    table, settings = gathered(model, *log_sheet(path, wanted or [STEP], sheet, settings, order, progress, model))
    if model.static:
        refuse_long_form(model, table)
    columns = Columns(model, table)
    actions = columns.encoded(model.decisions)
    readings = columns.encoded(model.readables)
    findings = finding_cells(columns, (unit_column, time_column))
    attributes = attribute_cells(columns)
    is_bare = (actions == BLANK).all(axis=1) & (readings == BLANK).all(axis=1)
    for cells in findings.values():
        is_bare &= cells.all(axis=1)
    for numbers in columns.numbers.values():
        is_bare &= np.isnan(numbers).all(axis=1)
    placing = _placing(columns, is_bare, settings)
    layout = _Layout(columns, placing)
    facts = UnitFacts(model, placing.histories, attributes, register)
    facts.fill_in(readings)
    given = {state.name for state in facts.constants}
    columns.absent = [*(name for name in columns.absent if name not in given), *facts.absent]

    actions = layout.merged(actions, [each.name for each in model.decisions], BLANK)
    readings = layout.merged(readings, [each.name for each in model.readables], BLANK)
    findings = {
        name: merged_findings(table, name, each, layout.places, len(actions)) for name, each in findings.items()
    }
    found = {name.removeprefix(FOUND): findings.pop(name) for name in list(findings) if name.startswith(FOUND)}
    is_undecided = np.zeros(len(actions), bool)  # a unit's last step, if it holds no decision
    is_undecided[layout.lasts] = (actions[layout.lasts] == BLANK).all(axis=1)
    tables = layout.logs(actions, readings, findings, facts)  # which hold views of the actions
    if model.stages.count > 1:
        tables = [replace(each, open_stage=open_stage(each, order)) for each in tables]
        is_undecided[layout.lasts] &= [not each.open_stage for each in tables if len(each)]
    open_stages = [each.open_stage for each in tables if len(each)]
    layout.fill_defaults(actions, is_undecided, order, open_stages)
    layout.fill_blanks(readings, open_stages)
    undecided = set(table.lines[layout.rows[is_undecided]].tolist())
    if settings.check_order:
        refuse_wrong_order(tables, order, undecided)
    logs = [table.located(in_order(each, order, undecided)) for each in tables]
    if settings.check_order:
        refuse_mixed_units(logs[0], placing.histories.alternating(placing.free_labels))
    for unit, (first, stop) in enumerate(pairwise(layout.edges) if found else ()):
        own = {name: cells[first:stop] for name, cells in found.items()}
        logs[unit] = with_found(logs[unit], own, is_shifted=order == ACTIONS_FIRST)
    return logs


def _placing(columns: Columns, is_bare: Bools, settings: Settings) -> Placing:
    """Takes the units and the step numbers out of the labels, and refuses the columns and rows that are in doubt."""
    hidden = {state.name for state in columns.model.states} - {settings.unit_column, settings.time_column}
    placing = Placing(columns.sheet, [name for name in columns.labels if name not in hidden], settings)
    units = columns.labels.pop(placing.unit_heading or "", None)
    numbering = columns.labels.pop(placing.step_heading or "", None)
    labels = list(columns.labels.values())
    columns.refuse_near_misses()
    if columns.model.static:
        refuse_stray_findings(columns)
    is_later = ~placing.is_start
    refuse_strays(columns.sheet, [numbering] if numbering else labels, is_later & is_bare, is_later & ~is_bare)
    refuse_totals(columns.sheet, filter(None, [numbering, units, *labels[:1]]))
    return placing


class _Layout:
    """A row for each step of each unit, end to end."""

    def __init__(self, columns: Columns, placing: Placing) -> None:
        self.columns = columns
        self.placing = placing
        self.sheet = columns.sheet
        steps = placing.settle()
        histories = placing.histories
        if len(columns.model.phase_starts) > 1 and placing.settings.check_order and len(steps):
            placing.refuse_unknown_age()
        self.edges = np.cumsum([0, *(steps[histories.lasts] + 1 if len(steps) else [0])])  # of the units
        self.lasts = self.edges[1:][self.edges[1:] > 0] - 1
        count = int(self.edges[-1])
        check_size(self.sheet.source, count, len(column_names(columns.model)) + len(columns.labels))
        self.places = self.edges[histories.units] + steps  # of each of the sheet's rows
        # Each step's earliest row in the sheet. A missed step goes by the row that follows it.
        self.rows = histories.rows.repeat(np.diff(self.places[histories.rows], prepend=-1))

    def merged(self, cells: NDArray[Any], names: Iterable[str], blank: float) -> NDArray[Any]:
        """From (rows, names) to (steps, names)."""
        by_step = np.full((len(self.rows), cells.shape[1]), blank, cells.dtype)
        for name, own, merged in zip(names, cells.T, by_step.T, strict=True):
            self.sheet.merge(name, own, ~np.isnan(own) & (own != blank), self.places, merged)
        return by_step

    def fill_defaults(self, actions: Ints, is_undecided: Bools, order: str, open_stages: list[int]) -> None:
        model = self.columns.model
        stops_at = np.full(len(actions), model.stages.count)
        stops_at[self.lasts] = [stage or model.stages.count for stage in open_stages]
        needs_none = is_undecided if order == READINGS_FIRST else self.placing.is_start[self.rows]
        other_way = way_to_ask(READINGS_FIRST)
        for decision, codes, default in zip(model.decisions, actions.T, model.start_options, strict=True):
            is_blank = codes == BLANK
            is_due = model.stages.of(decision.name) < stops_at
            if (is_wrong := needs_none & ~is_blank & (codes != default)).any():
                problem = f"leave {decision.name} blank in the start row; or, {other_way}"
                raise self.sheet.error(self.rows[is_wrong][0], problem)
            if decision.default is None and (is_wrong := is_blank & is_due & ~needs_none).any():
                step = int(is_wrong.argmax())
                lack = "missing" if decision.name in self.columns.absent else "blank"
                problem = f"{decision.name} is {lack} and has no default; fill it in"
                if self.places[self.rows[step]] != step:
                    problem = f"steps are missing before this row, and {decision.name} has no default; add their rows"
                hint = f"; or, {other_way}" if lack == "blank" and is_undecided[step] else ""
                raise self.sheet.error(
                    self.rows[step], f"{problem}, or give the decision a `default` in the model{hint}"
                )
            codes[is_blank] = default

    def fill_blanks(self, readings: Ints, open_stages: list[int]) -> None:
        """For sensors with a `blank`, in the rows that the file has and in which they have read."""
        columns, model = self.columns, self.columns.model
        if JOURNAL_LABELS[-1] in columns.labels:  # there a blank is a reading that was skipped
            return
        has_read = np.zeros(len(readings), bool)
        has_read[self.places] = model.read_at_start | ~self.placing.is_start
        has_read[self.lasts] &= np.equal(open_stages, 0)
        for sensor, codes in zip(model.readables, readings.T, strict=True):
            if isinstance(sensor, Sensor) and sensor.blank is not None and sensor.name not in columns.absent:
                codes[has_read & (codes == BLANK)] = sensor.index(sensor.blank)

    def logs(self, actions: Ints, readings: Ints, likelihoods: dict[str, Floats], facts: UnitFacts) -> list[Log]:
        """Each unit's steps, with the decisions and readings that the file gives to each."""
        model = self.columns.model
        placing = self.placing
        numbers = {
            name: self.merged(cells, model.densities[name].columns, np.nan)
            for name, cells in self.columns.numbers.items()
        }
        labels = {name: self._labels(column) for name, column in self.columns.labels.items()}
        self._date_gaps(labels)
        lines = self.sheet.lines[self.rows].tolist()
        has_starts = placing.is_start[placing.histories.firsts].tolist() or [False]
        late_entries = placing.late_entries().astype(int).tolist()
        spans = spans_in(placing, np.diff(self.edges).tolist())
        absent = tuple(self.columns.absent)
        return [
            TimedLog(
                model,
                actions[first:stop],
                readings[first:stop],
                {name: cells[first:stop] for name, cells in likelihoods.items()},
                has_start=has_starts[unit],
                labels={name: cells[first:stop] for name, cells in labels.items()},
                absent=absent,
                unit=placing.histories.names[unit] or None,
                source=self.sheet.source,
                lines=lines[first:stop],
                numbers={name: cells[first:stop] for name, cells in numbers.items()},
                late_entry=late_entries[unit],
                attributes=facts.attributes(unit),
                span=spans[unit],
            )
            for unit, (first, stop) in enumerate(pairwise(self.edges.tolist()))
        ]

    def _date_gaps(self, labels: dict[str, list[str]]) -> None:
        """A missed step's time is counted on from the row before it."""
        placing = self.placing
        missed = np.flatnonzero(self.places[self.rows] != np.arange(len(self.rows)))
        time = placing.time if len(missed) else None
        if not (time and placing.length and time.heading in labels and time.kind != DURATIONS) or time.headings[1:]:
            return
        before = placing.histories.previous[self.rows[missed]]
        is_known = (before >= 0) & ~np.isnan(time.times[before])
        missed, before = missed[is_known], before[is_known]
        texts = time_texts(placing.length, time.times[before], missed - self.places[before])
        for step, text in zip(missed.tolist(), texts, strict=True):
            labels[time.heading][step] = text

    def _labels(self, column: Column) -> list[str]:
        """A step with several rows has the earliest label that is not empty."""
        latest_first = self.placing.histories.rows[::-1]
        rows = latest_first[column.codes[latest_first] != column.code_of("")]
        codes = np.full(len(self.rows), -1)
        codes[self.places[rows]] = column.codes[rows]
        return list(np.array([*column.texts, ""], object)[codes].tolist())
