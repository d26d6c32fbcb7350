"""Logs as CSV files: which column is which, and what each cell means."""

import csv
import difflib
import re
from collections.abc import Iterable, Sequence

import numpy as np

from ddn.arrays import Bools, Ints, grouped
from ddn.errors import DDNError, EvidenceError, listed, unknown
from ddn.files import PathLike, replacing
from ddn.formats.row_order import ACTIONS_FIRST, ORDERS, READINGS_FIRST, as_responses, refuse_wrong_order, way_to_ask
from ddn.formats.row_times import refuse_newest_first
from ddn.formats.sheet import Column, Sheet, as_text, folded, number_in, read_sheet
from ddn.inference.belief import BLANK
from ddn.inference.engine import Progress, silent
from ddn.inference.log import START, Log
from ddn.model.factored import Compilable, Decision, Model
from ddn.model.variables import NO_READING, STEP, Variable
from ddn.simulation.results import TRUE_STATE

UNIT = "unit"
_BLANKS = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "-", NO_READING])
# Spreadsheets and data frames turn yes and no into their own words.
_TRUTH = {"yes": True, "true": True, "no": False, "false": False}


def read_log(network: Compilable, path: PathLike, *, order: str = ACTIONS_FIRST, check_order: bool = True) -> Log:
    """One unit's log. The settings are those of `read_logs`."""
    logs = read_logs(network, path, order=order, check_order=check_order)
    if len(logs) > 1:
        raise DDNError(f"{path} holds {len(logs)} units ({listed(str(log.unit) for log in logs)}); use read_logs")
    return logs[0]


def read_logs(
    network: Compilable,
    path: PathLike,
    *,
    order: str = ACTIONS_FIRST,
    check_order: bool = True,
    progress: Progress = silent,
) -> list[Log]:
    """A log for each value of the `unit` column, in order of first appearance; one if there is none.

    With the `order` "readings-first", a row's decisions are the response to its readings. With `check_order`, a file
    that is far likelier in the other order, or whose dates run backwards, is refused.
    """
    if order not in ORDERS:
        raise DDNError(unknown("order of rows", order, ORDERS))
    model = network.compile()
    reading = _Reading(model, read_sheet(path, _names(model) or [STEP], progress), order)
    tables = reading.tables()
    if check_order:
        refuse_newest_first(tables)
        refuse_wrong_order(tables, order, reading.in_order)
    return [reading.in_order(each, order) for each in tables]


def write_logs(logs: Iterable[Log], path: PathLike) -> None:
    """Write logs of one model, with a `unit` column if they name their units."""
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer, headings = csv.writer(file, lineterminator="\n"), None
        for columns in map(_written, logs):
            if headings is None:
                headings = list(columns)
                writer.writerow(map(as_text, headings))
            elif list(columns) != headings or UNIT not in columns:
                raise DDNError("logs that share a file need the same columns, and a `unit` each")
            writer.writerows(zip(*columns.values(), strict=True))


def _written(log: Log) -> dict[str, Sequence[str]]:
    model = log.model
    if log.likelihoods or (log.unit is not None and UNIT in _names(model)):
        raise DDNError(f"a CSV log cannot hold soft evidence, or several units if a variable is named `{UNIT}`")
    columns: dict[str, Sequence[str]] = {} if log.unit is None else {UNIT: [as_text(log.unit)] * len(log)}
    columns[STEP] = [START] * log.has_start + [str(step + 1) for step in range(log.steps)]
    for variable, codes in zip((*model.decisions, *model.readables), (*log.actions.T, *log.readings.T), strict=True):
        skipped = log.has_start and isinstance(variable, Decision)
        cells = ["" if code == BLANK else as_text(variable.values[code]) for code in codes[skipped:].tolist()]
        columns[variable.name] = [""] * skipped + cells
    return columns | {name: [as_text(cell) for cell in cells] for name, cells in log.labels.items()}


def _names(model: Model) -> list[str]:
    return [each.name for each in (*model.decisions, *model.readables)]


class _Reading:
    """Takes the model's columns out of a sheet. What is left in `labels` is carried along."""

    def __init__(self, model: Model, sheet: Sheet, order: str) -> None:
        self.model, self.sheet, self.rows, self.order = model, sheet, len(sheet.lines), order
        self._undecided: set[int] = set()  # the lines of units' last rows that hold no decision
        self.labels = dict(sheet.columns)
        self.absent: list[str] = []
        self._exact_names = {*_names(model), *(state.name for state in model.states)}
        self._headings: dict[str, list[str]] = {}
        for heading in sheet.columns:
            self._headings.setdefault(folded(heading), []).append(heading)

    def in_order(self, table: Log, order: str) -> Log:
        if order == READINGS_FIRST:
            return as_responses(table, bool(len(table)) and table.lines[-1] not in self._undecided)
        return table

    def tables(self) -> list[Log]:
        """Each unit's rows as the file has them."""
        model, steps = self.model, self._take(STEP)
        actions, readings = self._encoded(model.decisions), self._encoded(model.readables)
        units = self._take(UNIT)
        self._refuse_near_misses()
        is_start = (
            np.zeros(self.rows, bool)
            if steps is None
            else steps.by_row([folded(t) == START for t in steps.texts], bool)
        )
        has_content = is_start | (actions != BLANK).any(axis=1) | (readings != BLANK).any(axis=1)
        self._refuse_strays([*self.labels.values()] if steps is None else [steps], has_content, is_start)
        by_unit, is_undecided = self._units(units), np.zeros(self.rows, bool)
        lasts = np.array([rows[-1] for _, rows in by_unit if len(rows)], int)
        is_undecided[lasts] = (actions[lasts] == BLANK).all(axis=1)
        self._undecided = set(self.sheet.lines[is_undecided].tolist())
        self._fill_defaults(actions, is_start, is_undecided)
        numbers = np.full(self.rows, np.nan) if steps is None else steps.by_row([*map(number_in, steps.texts)], float)
        labels = {name: column.by_row(column.texts, object) for name, column in self.labels.items()}
        logs = []
        for unit, rows in by_unit:
            self._check_order(rows, numbers[rows], is_start[rows])
            logs.append(
                Log(
                    model,
                    actions[rows],
                    readings[rows],
                    has_start=bool(is_start[rows[:1]].any()),
                    labels={name: cells[rows].tolist() for name, cells in labels.items()},
                    absent=tuple(self.absent),
                    unit=unit,
                    source=self.sheet.source,
                    lines=self.sheet.lines[rows].tolist(),
                )
            )
        return logs

    def _take(self, name: str) -> Column | None:
        alike = self._headings.get(folded(name), [])
        alike = [each for each in alike if each in self.labels and (each == name or each not in self._exact_names)]
        if len(alike) > 1:
            raise EvidenceError(f"{self.sheet.source}: the columns {listed(alike)} both mean {name}; keep one")
        return self.labels.pop(alike[0]) if alike else None

    def _encoded(self, variables: Sequence[Variable]) -> Ints:
        codes = np.full((self.rows, len(variables)), BLANK, np.int32)
        for number, variable in enumerate(variables):
            if (column := self._take(variable.name)) is None:
                self.absent.append(variable.name)
                continue
            positions = _positions(variable, column.texts)
            if None in positions:
                problem = unknown("value", column.texts[positions.index(None)], variable.stated_values)
                raise self.sheet.error(np.argmax(column.codes == positions.index(None)), f"{variable.name}: {problem}")
            codes[:, number] = column.by_row(positions, np.int32)
        return codes

    def _fill_defaults(self, actions: Ints, is_start: Bools, is_undecided: Bools) -> None:
        responds, other_way = self.order == READINGS_FIRST, way_to_ask(READINGS_FIRST)
        needs_none = is_undecided if responds else is_start
        for decision, codes, default in zip(self.model.decisions, actions.T, self.model.start_options, strict=True):
            for row in np.flatnonzero(needs_none & (codes != BLANK) & (codes != default))[:1]:
                raise self.sheet.error(row, f"leave {decision.name} blank in the start row; or, {other_way}")
            for row in np.flatnonzero((codes == BLANK) & ~needs_none)[:1] if decision.default is None else ():
                lack = "missing" if decision.name in self.absent else "blank"
                cure = "fill it in, or give the decision a `default` in the model"
                if lack == "blank" and is_undecided[row]:
                    cure += f"; or, {other_way}"
                raise self.sheet.error(row, f"{decision.name} is {lack} and has no default; {cure}")
            codes[codes == BLANK] = default

    def _units(self, units: Column | None) -> list[tuple[str | None, Ints]]:
        if units is None or not any(units.texts):
            return [(None, np.arange(self.rows))]
        if "" in units.texts:
            raise self.sheet.error(
                np.argmax(units.codes == units.texts.index("")), "the unit is blank; name it in every row"
            )
        return [(units.texts[code], rows) for code, rows in grouped(units.codes)]

    def _check_order(self, rows: Ints, numbers: np.ndarray, is_start: Bools) -> None:
        for row in rows[1:][is_start[1:]][:1]:
            raise self.sheet.error(row, "only a unit's first row may be the start")
        jumps = np.diff(numbers)
        for before in np.flatnonzero((jumps != 1) & ~np.isnan(jumps))[:1]:
            raise self.sheet.error(
                rows[before + 1],
                f"step {numbers[before + 1]:g} follows step {numbers[before]:g}; give one row for each step, in order "
                f"(a step with nothing to report needs only its number), and name units in a `{UNIT}` column",
            )

    def _refuse_near_misses(self) -> None:
        headings = {
            folded(name): name
            for name in self.labels
            if name not in self._exact_names and not name.startswith(TRUE_STATE)
        }
        for name in self.absent if headings else ():
            with_a_unit = [heading for heading in headings if re.split(r" ?[(\[]", heading)[0] == folded(name)]
            for close in with_a_unit or difflib.get_close_matches(folded(name), headings, n=1, cutoff=0.8):
                raise EvidenceError(
                    f"{self.sheet.source}: there is no column {name}, but there is {headings[close]!r}; "
                    f"rename it, or add an empty column {name} if they differ"
                )

    def _refuse_strays(self, columns: list[Column], has_content: Bools, is_start: Bools) -> None:
        """A row with no decision or reading is a quiet step if it is numbered or dated like the others.
        Otherwise it may be a footer or a row of units, which must not pass for a step."""
        if has_content.all() or not (has_content & ~is_start).any():
            return
        fits = []
        for column in columns:
            shapes = [re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "9", text)) for text in column.texts]
            usual = {shapes[code] for code in np.unique(column.codes[has_content & ~is_start]).tolist()}
            if all("9" in shape for shape in usual):
                fits.append(column.by_row([shape in usual for shape in shapes], bool))
        for row in np.flatnonzero(~has_content & ~np.any(fits, axis=0))[:1] if fits else ():
            raise self.sheet.error(
                row,
                "this row has no decision or reading, and is not numbered or dated like the others; "
                "delete it, or number it if it is a step",
            )


def _positions(variable: Variable, texts: list[str]) -> list[int | None]:
    """The value that each text means, BLANK, or None if it is unknown or could be two values."""
    spellings: dict[object, list[int]] = {}
    for position, value in enumerate(variable.stated_values):
        for spelling in _spellings(value):
            spellings.setdefault(spelling, []).append(position)
    positions = []
    for text in texts:
        blank = [BLANK] if folded(text) in _BLANKS else []
        alike = next((spellings[each] for each in _spellings(text) if each in spellings), blank)
        positions.append(alike[0] if len(alike) == 1 else None)
    return positions


def _spellings(text: str) -> list[tuple[str, object]]:
    """Ways to compare a cell with a value, the strictest first."""
    forms = {"typed": text, "folded": folded(text), "number": number_in(text), "truth": _TRUTH.get(folded(text))}
    return [(kind, form) for kind, form in forms.items() if form is not None]
