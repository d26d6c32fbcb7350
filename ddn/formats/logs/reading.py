"""From a sheet's rows to each unit's steps."""

import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from functools import cache
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ddn.arrays import Bools, Ints
from ddn.errors import DDNError, EvidenceError, listed, unknown
from ddn.formats.logs.columns import UNIT, Columns, column_names
from ddn.formats.logs.copy_rows import gathered, own_columns
from ddn.formats.logs.dates import DATE_ORDERS
from ddn.formats.logs.grid import check_size
from ddn.formats.logs.row_order import (
    ACTIONS_FIRST,
    ORDERS,
    READINGS_FIRST,
    as_responses,
    refuse_wrong_order,
    way_to_ask,
)
from ddn.formats.logs.row_times import Rows, StepLength, check_times, steps_missed, warn
from ddn.formats.logs.sheet import NINES, Column, Sheet, folded, number_in
from ddn.formats.logs.sources import Source, read_sheet
from ddn.inference.belief import BLANK
from ddn.inference.engine import Progress, silent
from ddn.inference.log import START, Log
from ddn.model.factored import Compilable, Model, model_of
from ddn.model.variables import STEP

_SUMMARIES = ("total", "totals", "grand total", "sum", "average", "mean")


def read_log(network: Compilable, path: Source, **settings: Any) -> Log:
    """One unit's log. The settings are those of `read_logs`."""
    logs = read_logs(network, path, **settings)
    if len(logs) > 1:
        units = listed(str(log.unit) for log in logs)
        raise DDNError(f"{logs[0].source} holds {len(logs)} units ({units}); use read_logs")
    return logs[0]


def read_logs(
    network: Compilable,
    path: Source,
    *,
    order: str = ACTIONS_FIRST,
    check_order: bool = True,
    unit_column: str | None = None,
    step_length: str | float | timedelta | None = None,
    time_column: str | None = None,
    date_order: str | None = None,
    sheet: str | None = None,
    progress: Progress = silent,
) -> list[Log]:
    """A log for each unit, in order of first appearance, from a CSV, xlsx or JSON lines file, or a data frame.

    With the `order` "readings-first", a row's decisions are the response to its readings. With `check_order`, a file
    that is far likelier in the other order, or whose dates run backwards, is refused.

    With a `step_length`, such as "7d", "1 month" or a number, gaps in the time become steps with default decisions and
    no readings. `unit_column` (by default `unit`), `time_column`, `date_order` ("day-first", "month-first" or
    "year-first") and a workbook's `sheet` settle what the file leaves open.
    """
    if order not in ORDERS:
        raise DDNError(unknown("order of rows", order, ORDERS))
    if date_order not in (None, *DATE_ORDERS):
        raise DDNError(unknown("order of dates", date_order, DATE_ORDERS))
    if time_column is not None and step_length is None:
        raise DDNError("a time column counts only with a step length; give --step-length (step_length) too")
    model, length = model_of(network), None if step_length is None else StepLength.of(step_length)
    wanted = [*column_names(model), *chain(*own_columns(model).values())]
    table = read_sheet(path, wanted or [STEP], sheet, progress)
    if wide := gathered(model, table, unit_column, time_column, length, date_order):
        table, unit_column = wide, None
    reading = _Reading(model, table, order, unit_column)
    missed: Ints = np.zeros(len(reading.actions), np.int64)
    if length is None:
        reading.check_step_numbers()
        if check_order:
            check_times(reading.rows, reading.columns.labels, date_order)
    elif len(missed):
        missed = steps_missed(reading.rows, reading.times(time_column), length, date_order)
    tables = reading.tables(missed)
    if check_order:
        refuse_wrong_order(tables, order, reading.in_order)
    return [reading.in_order(each, order) for each in tables]


class _Reading:
    """A sheet's rows, encoded and checked. The arrays are in the sheet's order, and `rows` sorts them by unit."""

    def __init__(self, model: Model, sheet: Sheet, order: str, unit_column: str | None) -> None:
        self.model, self.sheet, self.order = model, sheet, order
        self.columns = columns = Columns(model, sheet)
        self._step_heading = columns.heading(STEP) or STEP
        self.steps = steps = columns.take(STEP)
        self.actions, self.readings = columns.encoded(model.decisions), columns.encoded(model.readables)
        units = columns.take(UNIT) if unit_column is None else columns.labels.pop(self._label(unit_column))
        columns.refuse_near_misses()
        is_start = np.zeros(len(sheet.lines), bool)
        if steps is not None:
            is_start = steps.by_row([text.lower() == START for text in steps.texts], bool)
        has_content = is_start | (self.actions != BLANK).any(axis=1) | (self.readings != BLANK).any(axis=1)
        for numbers in columns.numbers.values():
            has_content |= ~np.isnan(numbers).all(axis=1)
        self._refuse_strays(columns.labels.values() if steps is None else [steps], has_content, is_start)
        self._refuse_totals(filter(None, [steps, units, *list(columns.labels.values())[:1]]))
        self.units, codes = self._units(units)
        by_unit = np.argsort(codes, kind="stable")
        self.rows = Rows(sheet, by_unit, np.diff(codes[by_unit], prepend=-1) != 0, is_start[by_unit])
        for row in np.flatnonzero(self.rows.is_start & ~self.rows.is_first)[:1]:
            raise self.rows.error(row, "only a unit's first row may be the start")
        is_undecided, lasts = np.zeros(len(by_unit), bool), by_unit[np.roll(self.rows.is_first, -1)]
        is_undecided[lasts] = (self.actions[lasts] == BLANK).all(axis=1)
        self._undecided = set(sheet.lines[is_undecided].tolist())  # units' last rows that hold no decision
        self._fill_defaults(is_start, is_undecided)

    def in_order(self, table: Log, order: str) -> Log:
        if order == READINGS_FIRST:
            return as_responses(table, bool(len(table)) and table.lines[-1] not in self._undecided)
        return table

    def times(self, time_column: str | None) -> Mapping[str, Column]:
        """The columns in which to look for the time."""
        labels, steps = self.columns.labels, {} if self.steps is None else {self._step_heading: self.steps}
        if time_column is None:
            return labels | steps
        if steps and folded(time_column) == STEP:
            return steps
        return {(heading := self._label(time_column)): labels[heading]}

    def tables(self, missed: Ints) -> list[Log]:
        """Each unit's rows as the file has them, with `missed` quiet ones before each."""
        model, rows, columns = self.model, self.rows, self.columns
        for decision in model.decisions if missed.any() else ():
            if decision.default is None:
                cure = "give the decision a `default` in the model, or add the missing rows"
                raise rows.error(
                    int(missed.argmax()),
                    f"steps are missing before this row, and {decision.name} has no default; {cure}",
                )
        count, places = len(missed) + int(missed.sum()), np.cumsum(missed + 1) - 1
        check_size(self.sheet.source, count, len(column_names(model)) + len(columns.labels))

        def spread(cells: NDArray[Any], quiet: object) -> NDArray[Any]:
            full = np.full((count, *cells.shape[1:]), quiet, cells.dtype)
            full[places] = cells[rows.order]
            return full

        actions, readings = spread(self.actions, model.start_options), spread(self.readings, BLANK)
        numbers = {name: spread(cells, np.nan) for name, cells in columns.numbers.items()}
        labels = {name: spread(each.by_row(each.texts, object), "") for name, each in columns.labels.items()}
        lines = self.sheet.lines[rows.order].repeat(missed + 1)
        edges = [*(places[rows.is_first].tolist() or [0]), count]
        starts, absent = rows.is_start[rows.is_first].tolist() or [False], tuple(columns.absent)
        return [
            Log(
                model,
                actions[first:stop],
                readings[first:stop],
                has_start=has_start,
                labels={name: cells[first:stop].tolist() for name, cells in labels.items()},
                absent=absent,
                unit=unit,
                source=self.sheet.source,
                lines=lines[first:stop].tolist(),
                numbers={name: cells[first:stop] for name, cells in numbers.items()},
            )
            for unit, has_start, (first, stop) in zip(self.units, starts, pairwise(edges), strict=True)
        ]

    def check_step_numbers(self) -> None:
        if self.steps is None:
            return
        numbers = self.steps.by_row([*map(number_in, self.steps.texts)], float)[self.rows.order].clip(-1e100, 1e100)
        jumps = np.diff(numbers, prepend=np.nan)
        for row in np.flatnonzero((jumps != 1) & ~np.isnan(jumps) & ~self.rows.is_first)[:1]:
            raise self.rows.error(
                row,
                f"step {numbers[row]:g} follows step {numbers[row - 1]:g}; give one row for each step, in order "
                f"(with --step-length 1, quiet steps may be left out), and name units in a `{UNIT}` column",
            )

    def _label(self, name: str) -> str:
        if (heading := self.columns.heading(name)) is None:
            raise EvidenceError(f"{self.sheet.source}: {unknown('label column', name, self.columns.labels)}")
        return heading

    def _fill_defaults(self, is_start: Bools, is_undecided: Bools) -> None:
        responds, other_way = self.order == READINGS_FIRST, way_to_ask(READINGS_FIRST)
        needs_none = is_undecided if responds else is_start
        model = self.model
        for decision, codes, default in zip(model.decisions, self.actions.T, model.start_options, strict=True):
            for row in np.flatnonzero(needs_none & (codes != BLANK) & (codes != default))[:1]:
                raise self.sheet.error(row, f"leave {decision.name} blank in the start row; or, {other_way}")
            for row in np.flatnonzero((codes == BLANK) & ~needs_none)[:1] if decision.default is None else ():
                lack = "missing" if decision.name in self.columns.absent else "blank"
                cure = "fill it in, or give the decision a `default` in the model"
                if lack == "blank" and is_undecided[row]:
                    cure += f"; or, {other_way}"
                raise self.sheet.error(row, f"{decision.name} is {lack} and has no default; {cure}")
            codes[codes == BLANK] = default

    def _units(self, units: Column | None) -> tuple[list[str | None], Ints]:
        if units is None or not any(units.texts):
            return [None], np.zeros(len(self.sheet.lines), np.int32)
        if "" in units.texts:
            raise self.sheet.error(units.first_row(units.texts.index("")), "the unit is blank; name it in every row")
        spellings: dict[object, str] = {}
        for text in units.texts:
            if (other := spellings.setdefault(folded(text).removesuffix(".0"), text)) != text:
                message = f"{other!r} and {text!r} count as two units; spell them alike if they are one."
                warn(f"{self.sheet.source}: {message}")
                break
        return [*units.texts], units.codes

    def _refuse_totals(self, columns: Iterable[Column]) -> None:
        """Under columns of numbers, a summary would pass for readings."""
        for column in columns if len(self.sheet.lines) > 1 else ():
            name, row = column.texts[column.codes[-1]], column.first_row(column.codes[-1])
            if row == len(column.codes) - 1 and folded(name).rstrip(":") in _SUMMARIES:
                raise self.sheet.error(row, f"the row {name!r} seems to sum up the others; delete it")

    def _refuse_strays(self, columns: Iterable[Column], has_content: Bools, is_start: Bools) -> None:
        """A row with no decision or reading is a quiet step if it is numbered or dated like the others.
        Otherwise it may be a footer or a row of units, which must not pass for a step."""
        if has_content.all() or not (has_content & ~is_start).any():
            return
        fits, shape_of = [], cache(lambda text: re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "9", text)))
        for column in columns:
            shapes = [shape_of(text.translate(NINES)) for text in column.texts]
            usual = {
                shapes[code] for code in np.flatnonzero(np.bincount(column.codes[has_content & ~is_start])).tolist()
            }
            if all("9" in shape for shape in usual):
                fits.append(column.by_row([shape in usual for shape in shapes], bool))
        for row in np.flatnonzero(~has_content & ~np.any(fits, axis=0))[:1] if fits else ():
            raise self.sheet.error(
                row,
                "this row has no decision or reading, and is not numbered or dated like the others; "
                "delete it, or number it if it is a step",
            )
