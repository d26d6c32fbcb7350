"""What was done and read, step by step, encoded against a model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.errors import DDNError, EvidenceError, listed, located, unknown
from ddn.inference.belief import BLANK
from ddn.inference.findings import are_findings, finding_likelihoods, finding_text
from ddn.model.attributes import AttributeValues
from ddn.model.distributions.density import Density
from ddn.model.factored import Compilable, Model, model_of
from ddn.model.variables import NO_READING, STEP, Variable, as_number, bin_of
from ddn.wording import counted

START = "start"
MOST_IN_A_GAP = 100_000  # 270 years of days
LARGEST_NUMBER = 1e100  # its square, over a small variance, still fits a float


@dataclass(frozen=True, eq=False)
class Log:
    """One unit's history. Each row is a step: the decisions taken, then what was read after them.

    With `has_start`, the first row holds readings from before the first decision instead.
    """

    model: Model
    actions: Ints  # (rows, decisions)
    readings: Ints  # (rows, model.readables), BLANK where nothing was read
    likelihoods: Mapping[str, Floats] = field(default_factory=dict)  # soft evidence: (rows, values), 1 where none
    has_start: bool = False
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # other columns, carried along
    absent: tuple[str, ...] = ()  # decisions and readables that had no column
    unit: str | None = None
    source: str = ""
    lines: Sequence[int | str] = ()  # each row's line in the source, or its place there in words
    # By numeric sensor: (rows, its columns), NaN where blank. Where it has numbers, its cell in `readings` is BLANK.
    numbers: Mapping[str, Floats] = field(default_factory=dict)
    late_entry: int = 0  # blank rows at the top, which stand for the steps before the first one that was numbered
    open_stage: int = 0  # if the last step is under way, the stage whose decisions are next; they hold defaults
    attributes: AttributeValues = field(default_factory=dict)  # the unit's; any that is left out is the model's

    @classmethod
    def from_rows(
        cls, network: Compilable, rows: Iterable[Mapping[str, Any]], attributes: Mapping[str, Any] | None = None
    ) -> "Log":
        """From a data frame, or one dict a step, of decisions and readings by name. A first row with
        `step: "start"` holds readings from before the first decision. Any `step` numbers rise by one; if the first is
        21, 20 steps with defaults and no readings came before it. `attributes` are the unit's own."""
        model = model_of(network)
        own = _checked_attributes(model, attributes or {})
        decisions = {decision.name for decision in model.decisions}
        taken = {*model.number_columns, *(each.name for each in (*model.states, *model.emitters))}
        logs = []
        has_start = False
        open_stage = 0
        records = list(rows.to_dict("records") if hasattr(rows, "to_dict") else rows)
        if not all(isinstance(row, Mapping) for row in records):
            raise EvidenceError("`rows` is a data frame, or a list with a dict for each step, as in [{'alarm': 'on'}]")
        for number, row in enumerate(records):
            action = {name: value for name, value in row.items() if name in decisions and not _is_blank(value)}
            readings = {name: value for name, value in row.items() if name not in decisions and name != STEP}
            is_start = row.get(STEP) == START
            has_start = has_start or is_start
            with located(f"row {number + 1}"):
                if labels := sorted({"date", "time", "unit"} & readings.keys() - taken):
                    raise EvidenceError(f"the model has no {labels[0]}; for rows with times or units, use read_log")
                if is_start and (number or action):
                    raise EvidenceError("only the first row may be the start, and it takes no decisions")
                if number == len(records) - 1 and not is_start and model.stages.count > 1:
                    open_stage = stage_after(model, action | readings)
                options = model.start_options if is_start else options_before(model, open_stage, action)
                logs.append(one_row(model, options, readings))
        if late_entry := _steps_before(records[has_start:]):
            with located(f"the {counted(late_entry, 'step')} before the first that is numbered"):
                quiet = one_row(model, model.options({}), {})
            logs.insert(has_start, quiet.rows(np.zeros(late_entry, int)))
        log = replace(joined(model, logs), has_start=has_start, late_entry=late_entry)
        return replace(log, open_stage=open_stage, attributes=own)

    def __len__(self) -> int:
        return len(self.actions)

    def __repr__(self) -> str:
        unit = "" if self.unit is None else f", unit {self.unit}"
        start = " and a start row" if self.has_start else ""
        return f"<Log for {self.model.name!r}{unit}: {counted(self.steps, 'step')}{start}>"

    @property
    def steps(self) -> int:
        return len(self) - self.has_start

    @property
    def own_model(self) -> Model:
        """The model with this unit's attributes."""
        return self.model.for_unit(self.attributes)

    def rows(self, picked: Ints | slice) -> "Log":
        """Only the evidence of some rows."""
        likelihoods = {name: array[picked] for name, array in self.likelihoods.items()}
        numbers = {name: array[picked] for name, array in self.numbers.items()}
        actions, readings = self.actions[picked], self.readings[picked]
        return Log(self.model, actions, readings, likelihoods, numbers=numbers, attributes=self.attributes)

    def head(self, count: int) -> "Log":
        """The evidence of the first rows, and where they came from."""
        rows = self.rows(slice(count))
        has_start = self.has_start and count > 0
        return replace(rows, has_start=has_start, unit=self.unit, source=self.source, lines=self.lines[:count])

    def resumed_at(self, step: int) -> "Log":
        """Without the blank rows of a late entry that a belief at `step` has already been through."""
        skipped = 0 if self.has_start else min(step, self.late_entry)
        if not skipped:
            return self
        labels = {name: cells[skipped:] for name, cells in self.labels.items()}
        rows = replace(self.rows(slice(skipped, None)), labels=labels, lines=self.lines[skipped:])
        return replace(rows, absent=self.absent, unit=self.unit, source=self.source, open_stage=self.open_stage)

    def from_start(self) -> "Log":
        """Only the evidence, with a blank start row if it has none, so that row k is step k."""
        if self.has_start:
            return self
        actions = np.empty((len(self) + 1, self.actions.shape[1]), np.int32)
        readings = np.empty((len(self) + 1, self.readings.shape[1]), np.int32)
        actions[0] = self.model.start_options
        actions[1:] = self.actions
        readings[0] = BLANK
        readings[1:] = self.readings
        likelihoods = {name: np.insert(array, 0, 1.0, axis=0) for name, array in self.likelihoods.items()}
        numbers = {name: np.concatenate([[[np.nan] * each.shape[1]], each]) for name, each in self.numbers.items()}
        return Log(
            self.model, actions, readings, likelihoods, has_start=True, numbers=numbers, attributes=self.attributes
        )

    def action(self, row: int) -> dict[str, str]:
        if self.has_start and row == 0:
            return {}
        action = self.model.action_space.named(self.actions[row])
        if self.open_stage and row in (-1, len(self) - 1):
            return {name: option for name, option in action.items() if self.model.stages.of(name) < self.open_stage}
        return action

    def read(self, row: int) -> dict[str, str]:
        """As text, which for a number has all of its digits."""
        pairs = zip(self.model.readables, self.readings[row], strict=True)
        texts = {each.name: each.values[k] for each, k in pairs if k != BLANK}
        texts |= self.findings(row) if self.likelihoods else {}
        for column, number in self.measured(row).items():
            sensor, _ = self.model.number_columns[column]
            texts[column] = self.model.densities[sensor].as_text(number)
        return texts

    def findings(self, row: int) -> dict[str, str]:
        """What hidden variables were found to be, such as `good or fair`. It is held as likelihoods."""
        found = {}
        for state in (each for each in self.model.stated_hidden if each.name in self.likelihoods):
            likelihoods = self.likelihoods[state.name][row]
            if are_findings(likelihoods) and not likelihoods.all():
                found[state.name] = finding_text(state, likelihoods)
        return found

    @property
    def has_soft_evidence(self) -> bool:
        """Likelihoods that are not `findings`, and that a file cannot hold."""
        hidden = {state.name for state in self.model.stated_hidden}
        return not all(name in hidden and are_findings(each) for name, each in self.likelihoods.items())

    def measured(self, row: int) -> dict[str, float]:
        """A row's numbers, by column."""
        return {
            column: number
            for name, numbers in self.numbers.items()
            for column, number in zip(self.model.densities[name].columns, numbers[row].tolist(), strict=True)
            if number == number
        }

    def only(self, readables: int) -> "Log":
        """The decisions, and what the first few of the model's readables read."""
        readings = np.where(np.arange(self.readings.shape[1]) < readables, self.readings, BLANK).astype(np.int32)
        names = (each.name for each in self.model.readables[:readables])
        numbers = {name: self.numbers[name] for name in names if name in self.numbers}
        return Log(self.model, self.actions, readings, numbers=numbers)

    def where(self, row: int) -> str:
        """A row's place, for messages."""
        place = f"row {row + 1}" if self.unit is None else f"row {row + 1} of unit {self.unit}"
        if not len(self.lines):
            return place
        line = self.lines[row]
        return f"{self.source}, {line if isinstance(line, str) else f'line {line}'} ({place})"


def _checked_attributes(model: Model, given: Mapping[str, Any]) -> AttributeValues:
    if strangers := given.keys() - model.attributes.keys():
        raise EvidenceError(unknown("attribute", min(strangers), model.attributes))
    return {name: model.attributes[name].checked(value) for name, value in given.items()}


def _steps_before(rows: Sequence[Mapping[str, Any]]) -> int:
    """Those that came before the first row, by the rows' `step` numbers, which count from 1 or from 0."""
    numbers = [as_number(row.get(STEP)) for row in rows]
    first, *others = {number - place for place, number in enumerate(numbers) if number is not None} or {1.0}
    if others or not first.is_integer() or first > MOST_IN_A_GAP:
        raise EvidenceError(
            f"step numbers must rise by one, from at most {MOST_IN_A_GAP:,}; give a row for each step, "
            "or use read_log, which sorts rows and with a step_length fills gaps"
        )
    return max(int(first) - 1, 0)


def stage_after(model: Model, cells: Mapping[str, Any]) -> int:
    """The stage that follows the last one with a decision or reading among the cells. 0 if that was the step's last,
    or if all are blank. A variable that never changes belongs to no stage."""
    given = [model.number_columns.get(name, (name,))[0] for name, cell in cells.items() if not _is_blank(cell)]
    given = list(set(given) - {state.name for state in model.observed if state.is_constant})
    return (model.stages.latest(given) + 1) % model.stages.count if given else 0


def options_before(model: Model, open_stage: int, action: Mapping[str, object]) -> list[int]:
    """For a step that stops before a stage, or with 0, for a whole one."""
    if not open_stage:
        return model.options(action)
    for stage in range(open_stage):
        options = model.options(action, stage)
    return options


def one_row(model: Model, options: Sequence[int], readings: Mapping[str, Any] | None) -> Log:
    """A reading is a value, None, or soft evidence: likelihoods by value, as a list or a dict. A hidden variable also
    takes a finding. A numeric sensor takes a number under each column's name, or a list of them under its own."""
    columns = {each.name: column for column, each in enumerate(model.readables)}
    variables: dict[str, Variable] = {each.name: each for each in (*model.states, *model.emitters)}
    codes = np.full((1, len(columns)), BLANK, np.int32)
    likelihoods = {}
    numbers: dict[str, Floats] = {}
    for name, reading in (readings or {}).items():
        if name in model.densities or name in model.number_columns:
            for column, cell in _cells_by_column(model, name, reading).items():
                sensor, place = model.number_columns[column]
                if not _is_blank(cell):
                    row = numbers.setdefault(sensor, np.full((1, len(model.densities[sensor].columns)), np.nan))
                    row[0, place] = _number(column, cell)
                    if model.densities[sensor].outside_support(row).any():
                        raise EvidenceError(refused_number(model.densities[sensor], place, row[0, place]))
        elif name not in variables:
            known = dict.fromkeys([*columns, *model.number_columns, *(state.name for state in model.inspectable)])
            raise EvidenceError(unknown("node" if model.static else "sensor or observed variable", name, known))
        elif isinstance(reading, Mapping | list | tuple | np.ndarray):
            with located(name):
                likelihoods[name] = _likelihoods(variables[name], reading)[None]
        elif _is_blank(reading):
            continue
        elif name in columns:
            codes[0, columns[name]] = position_of(model, variables[name], reading)
        else:
            likelihoods[name] = finding_likelihoods(variables[name], str(reading))[None]
    return Log(model, np.array([options], np.int32).reshape(1, -1), codes, likelihoods, numbers=numbers)


def position_of(model: Model, variable: Variable, reading: object) -> int:
    """Of a value, or of the bin that holds a number. The compiler has made sure that the two cannot disagree."""
    if variable.name not in model.thresholds or str(reading) in variable.positions:
        return variable.index(reading)
    if (number := as_number(reading)) is None:
        raise EvidenceError(
            f"{variable.name}: {unknown('value', reading, variable.stated_values)}; a finite number also serves"
        )
    return bin_of(model.thresholds[variable.name], number)


def _cells_by_column(model: Model, name: str, reading: Any) -> Mapping[str, Any]:
    columns = model.densities[name].columns if name in model.densities else (name,)
    if isinstance(reading, Mapping) and reading.keys() <= set(columns):
        return reading
    cells = list(np.atleast_1d(reading)) if isinstance(reading, np.ndarray) else reading
    if not isinstance(cells, list | tuple):
        cells = [cells] * (len(columns) if _is_blank(cells) else 1)
    if len(cells) != len(columns):
        raise EvidenceError(f"{name}: give a number or None for each of its columns ({listed(columns)})")
    return dict(zip(columns, cells, strict=True))


def _number(column: str, cell: object) -> float:
    number = as_number(cell)
    if number is None or abs(number) > LARGEST_NUMBER:
        raise EvidenceError(
            f"{column} reads finite numbers (up to {LARGEST_NUMBER:g}), not {str(cell)[:60]!r}; "
            "correct the reading, or leave it blank"
        )
    return number


def refused_number(density: Density, place: int, number: float) -> str:
    """Why a column cannot have read a number that is outside its support."""
    return (
        f"{density.columns[place]} is {density.name}, so it reads {density.support}, not {number:.15g}; "
        "correct the reading, or leave it blank"
    )


def _is_blank(cell: object) -> bool:
    if isinstance(cell, np.ndarray) and cell.ndim:
        return False
    return cell is None or str(cell) in ("", NO_READING, "<NA>") or cell != cell  # NA and NaN are pandas' blanks


def _likelihoods(variable: Variable, stated: Any) -> Floats:
    values = variable.stated_values
    if not isinstance(stated, Mapping) and len(stated) != len(values):
        raise EvidenceError(f"give {len(values)} likelihoods, one for each value, not {len(stated)}")
    likelihoods = np.zeros(variable.size)
    for value, likelihood in stated.items() if isinstance(stated, Mapping) else zip(values, stated, strict=True):
        try:
            likelihoods[variable.index(value)] = likelihood
        except DDNError:
            raise
        except (TypeError, ValueError):
            raise EvidenceError(f"a likelihood is a number, not {likelihood!r}") from None
    if not (np.isfinite(likelihoods).all() and likelihoods.min() >= 0 and likelihoods.max() > 0):
        raise EvidenceError("likelihoods are finite, not negative, and not all zero")
    return likelihoods


def joined(model: Model, logs: Sequence[Log]) -> Log:
    """The evidence of several logs, end to end."""
    if len(logs) == 1:
        return logs[0]

    def end_to_end(parts: list[Mapping[str, Floats]], blank: float) -> dict[str, Floats]:
        widths = {name: array.shape[1] for part in parts for name, array in part.items()}
        pairs = list(zip(logs, parts, strict=True))
        return {
            name: np.concatenate([part.get(name, np.full((len(log), width), blank)) for log, part in pairs])
            for name, width in widths.items()
        }

    return Log(
        model,
        np.concatenate([np.zeros((0, len(model.decisions)), np.int32), *(log.actions for log in logs)]),
        np.concatenate([np.zeros((0, len(model.readables)), np.int32), *(log.readings for log in logs)]),
        end_to_end([log.likelihoods for log in logs], 1.0),
        numbers=end_to_end([log.numbers for log in logs], np.nan),
    )
