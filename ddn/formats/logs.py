"""Logs as CSV files, read the way people really save them."""

import csv
import difflib
import io
import re
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from ddn.arrays import Ints, grouped
from ddn.errors import DDNError, EvidenceError, listed, unknown
from ddn.files import PathLike, read_text, replacing
from ddn.inference.belief import BLANK
from ddn.inference.log import START, Log
from ddn.model.factored import Compilable, Decision, Model
from ddn.model.variables import NO_READING, STEP, Variable

UNIT = "unit"
_SEPARATORS = ",;\t|"
_LINES_BEFORE_HEADER = 50
_BLANKS = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "-", NO_READING])
# Spreadsheets and data frames turn yes and no into their own words.
_TRUTH = {"yes": True, "true": True, "no": False, "false": False}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_CHUNK_ROWS = 20_000


def read_log(network: Compilable, path: PathLike) -> Log:
    """One unit's log."""
    logs = read_logs(network, path)
    if len(logs) > 1:
        raise DDNError(f"{path} holds {len(logs)} units ({listed(str(log.unit) for log in logs)}); use read_logs")
    return logs[0]


def read_logs(network: Compilable, path: PathLike) -> list[Log]:
    """A log for each value of the `unit` column, in order of first appearance; one if there is none."""
    model = network.compile()
    table = _Table(model, path)
    step = table.take(STEP)
    is_start = np.zeros(len(table.lines), bool) if step is None else step.map([_key(v) == START for v in step.texts])
    actions = [
        table.encode(each, is_start, default)
        for each, default in zip(model.decisions, model.start_options, strict=True)
    ]
    readings = [table.encode(each, is_start, BLANK) for each in model.readables]
    units = table.take(UNIT)
    table.refuse_near_misses()
    if units and len(units.texts) > 1 and "" in units.texts:
        line = table.lines[np.argmax(units.map(units.texts == ""))]
        raise EvidenceError(f"{path}, line {line}: the unit is blank; name it in every row")
    whole = Log(model, _side_by_side(actions, len(is_start)), _side_by_side(readings, len(is_start)))
    numbers = None if step is None else step.map([_whole_number(text) for text in step.texts])
    logs = []
    for code, rows in grouped(units.codes) if units and len(is_start) else [(0, np.arange(len(is_start)))]:
        lines = table.lines[rows]
        for row in np.flatnonzero(is_start[rows[1:]])[:1]:
            raise EvidenceError(f"{path}, line {lines[row + 1]}: only a unit's first row may be the start")
        if numbers is not None:
            _check_steps(numbers[rows], lines, path)
        logs.append(
            Log(
                model,
                whole.actions[rows],
                whole.readings[rows],
                has_start=bool(is_start[rows[:1]].any()),
                labels={name: column.map(column.texts, rows) for name, column in table.columns.items()},  # type: ignore[misc]
                absent=tuple(table.absent),
                unit=units.texts[code] if units and len(rows) else None,
                source=str(path),
                lines=lines,  # type: ignore[arg-type]
            )
        )
    return logs


def write_logs(logs: Iterable[Log], path: PathLike) -> None:
    """Write logs of one model, with a `unit` column if they name their units."""
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for number, log in enumerate(logs):
            model = log.model
            columns: dict[str, Sequence[str]] = {} if log.unit is None else {UNIT: [_as_text(log.unit)] * len(log)}
            columns[STEP] = [START] * log.has_start + [str(step + 1) for step in range(log.steps)]
            if log.likelihoods or (log.unit is not None and UNIT in _names(model)):
                raise DDNError("a CSV log cannot hold soft evidence, or several units if a variable is named `unit`")
            for variable, codes in zip(
                (*model.decisions, *model.readables), (*log.actions.T, *log.readings.T), strict=True
            ):
                skipped = log.has_start and isinstance(variable, Decision)
                cells = ["" if code == BLANK else _as_text(variable.values[code]) for code in codes[skipped:].tolist()]
                columns[variable.name] = [""] * skipped + cells
            columns |= {name: [_as_text(cell) for cell in cells] for name, cells in log.labels.items()}
            if number == 0:
                writer.writerow(map(_as_text, columns))
            writer.writerows(zip(*columns.values(), strict=True))


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula. Reading takes the mark off again."""
    return "'" + cell if cell.startswith(_FORMULA_STARTS) and _number(cell) is None else cell


def _key(text: str) -> str:
    """What is left of a name or value once its letter case and spacing are set aside."""
    text = text.strip()
    return re.sub(
        r"[\s_]+", " ", text[1:] if text[:1] == "'" and text[1:].startswith(_FORMULA_STARTS) else text
    ).casefold()


def _number(text: str) -> float | None:
    # A comma before exactly three digits may be a thousands mark, so it is not guessed at.
    return (
        float(text.replace(",", ".")) if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]*|,([0-9]{1,2}|[0-9]{4,}))?", text) else None
    )


def _whole_number(text: str) -> float:
    number = _number(text.strip())
    return number if number is not None and number.is_integer() else np.nan


def _names(model: Model) -> list[str]:
    return [each.name for each in (*model.decisions, *model.readables)]


def _side_by_side(columns: list[Ints], rows: int) -> Ints:
    return np.column_stack([np.zeros((rows, 0), np.int32), *columns]).astype(np.int32)


def _check_steps(numbers: np.ndarray, lines: Ints, path: PathLike) -> None:
    jumps = np.diff(numbers)
    for row in np.flatnonzero((jumps != 1) & ~np.isnan(jumps))[:1]:
        raise EvidenceError(
            f"{path}, line {lines[row + 1]}: step {numbers[row + 1]:.0f} follows step {numbers[row]:.0f}; give one row "
            "for each step, in order (a step with nothing to report needs only its number), and name units in a "
            f"`{UNIT}` column"
        )


class _Column:
    """A column as its distinct texts, and each row's position among them."""

    def __init__(self) -> None:
        self._positions: dict[str, int] = {}
        self._chunks: list[Ints] = [np.zeros(0, np.int32)]

    def extend(self, cells: Sequence[str]) -> None:
        positions = self._positions
        for text in dict.fromkeys(cells):
            positions.setdefault(text, len(positions))
        self._chunks.append(np.fromiter(map(positions.__getitem__, cells), np.int32, len(cells)))

    def close(self) -> None:
        stripped = [text.strip() for text in self._positions]
        positions = {text: position for position, text in enumerate(dict.fromkeys(stripped))}
        self.texts = np.array(list(positions), object)
        self.codes: Ints = np.array([positions[text] for text in stripped], np.int32)[np.concatenate(self._chunks)]
        del self._positions, self._chunks

    def map(self, by_text: Sequence[object] | np.ndarray, rows: Ints | slice = slice(None)) -> np.ndarray:
        return np.asarray(by_text, None if len(by_text) else bool)[self.codes[rows]]


class _Table:
    """A CSV file's columns. Those that are not taken for the model stay in `columns`, as labels."""

    def __init__(self, model: Model, path: PathLike) -> None:
        self.path, self.model = path, model
        self.absent: list[str] = []
        text = read_text(path)
        try:
            self._read(text, *self._find_header(text))
        except csv.Error as error:
            raise EvidenceError(f"{path}, line {self._reader.line_num}: not valid CSV: {error}") from None

    def _find_header(self, text: str) -> tuple[str, int]:
        """The separator and the line that show the most of the model's names."""
        wanted = {_key(name) for name in _names(self.model)} or {STEP}
        lines = list(islice(io.StringIO(text[:1_000_000], newline=""), _LINES_BEFORE_HEADER))
        score, number, separator = max(
            (
                (len(found & wanted) * (1 + (STEP in found)), -number, separator)
                for number, line in enumerate(lines)
                for separator in _SEPARATORS
                for found in [{_key(cell.strip().strip('"')) for cell in line.split(separator)}]
            ),
            key=lambda candidate: candidate[:2],
            default=(0, 0, ","),
        )
        if not score:
            raise EvidenceError(f"{self.path}: found no header row that names any of: {listed(_names(self.model))}")
        return separator, -number

    def _read(self, text: str, separator: str, skipped: int) -> None:
        source = io.StringIO(text, newline="")
        reader = self._reader = csv.reader(
            ("\n" if number < skipped else line for number, line in enumerate(source)),
            delimiter=separator,
            skipinitialspace=True,
            strict=True,
        )
        header = [name.strip() for name in next(islice(reader, skipped, None))]
        columns, lines = [_Column() for _ in header], [np.zeros(0, np.int64)]
        rows = ((reader.line_num, row) for row in reader if "".join(row).strip())
        while chunk := list(islice(rows, _CHUNK_ROWS)):
            for line, row in chunk:
                if len(row) != len(header):
                    if "".join(row[len(header) :]).strip():
                        raise EvidenceError(f"{self.path}, line {line}: {len(row)} cells under {len(header)} headings")
                    row[:] = [*row, *[""] * len(header)][: len(header)]
            lines.append(np.array([line for line, _ in chunk]))
            for column, cells in zip(columns, zip(*(row for _, row in chunk), strict=True), strict=True):
                column.extend(cells)
        self.lines: Ints = np.concatenate(lines)
        self.columns: dict[str, _Column] = {}
        for number, (name, column) in enumerate(zip(header, columns, strict=True)):
            column.close()
            if name in self.columns:
                raise EvidenceError(f"{self.path}, line {skipped + 1}: the column {name} appears twice")
            if name or any(column.texts):
                self.columns[name or f"column {number + 1}"] = column

    def take(self, name: str) -> _Column | None:
        reserved = {*_names(self.model), *(state.name for state in self.model.states)} - {name}
        alike = [heading for heading in self.columns if _key(heading) == _key(name) and heading not in reserved]
        if len(alike) > 1:
            raise EvidenceError(f"{self.path}: the columns {listed(alike)} both mean {name}; keep one")
        return self.columns.pop(alike[0]) if alike else None

    def encode(self, variable: Variable, is_start: np.ndarray, at_start: int) -> Ints:
        column = self.take(variable.name)
        codes = np.full(len(self.lines), BLANK)
        if column is None:
            self.absent.append(variable.name)
        elif len(codes):
            positions = [_position(variable, text) for text in column.texts]
            if None in positions:
                line = self.lines[np.argmax(column.codes == positions.index(None))]
                problem = unknown("value", column.texts[positions.index(None)], variable.stated_values)
                raise EvidenceError(f"{self.path}, line {line}: {variable.name}: {problem}")
            codes = column.map(positions)
        if isinstance(variable, Decision):
            for row in np.flatnonzero(is_start & (codes != BLANK) & (codes != at_start))[:1]:
                raise EvidenceError(
                    f"{self.path}, line {self.lines[row]}: leave {variable.name} blank in the start row"
                )
            for row in np.flatnonzero((codes == BLANK) & ~is_start)[: variable.default is None]:
                raise EvidenceError(
                    f"{self.path}, line {self.lines[row]}: {variable.name} is {'blank' if column else 'missing'} and "
                    "has no default; fill it in, or give the decision a `default` in the model"
                )
            codes[codes == BLANK] = at_start
        return codes

    def refuse_near_misses(self) -> None:
        hidden = {state.name for state in self.model.states}
        headings = {_key(name): name for name in self.columns if name not in hidden and not name.startswith("true.")}
        for name in self.absent:
            with_a_unit = [heading for heading in headings if re.split(r" ?[(\[]", heading)[0] == _key(name)]
            for close in with_a_unit or difflib.get_close_matches(_key(name), headings, n=1, cutoff=0.8):
                raise EvidenceError(
                    f"{self.path}: there is no column {name}, but there is {headings[close]!r}; "
                    f"rename it, or add an empty column {name} if they differ"
                )


def _position(variable: Variable, text: str) -> int | None:
    """The value that a cell means, BLANK, or None if it is unknown or could be two values."""
    if text in variable.positions and text != NO_READING:
        return variable.positions[text]
    key, number = _key(text), _number(text)
    alike = [k for k, value in enumerate(variable.values) if _key(value) == key and value != NO_READING] if key else []
    if not alike and number is not None:
        alike = [k for k, value in enumerate(variable.values) if _number(value) == number]
    if not alike and key in _TRUTH:
        alike = [k for k, value in enumerate(variable.values) if _TRUTH.get(_key(value)) == _TRUTH[key]]
    if alike:
        return alike[0] if len(alike) == 1 else None
    return BLANK if key in _BLANKS else None
