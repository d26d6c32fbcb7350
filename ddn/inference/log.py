"""What was done and read, step by step, encoded against a model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.errors import DDNError, EvidenceError, located, unknown
from ddn.inference.belief import BLANK
from ddn.model.factored import Compilable, Model
from ddn.model.variables import NO_READING, STEP, Variable
from ddn.wording import counted

START = "start"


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
    lines: Sequence[int] = ()

    @classmethod
    def from_rows(cls, network: Compilable, rows: Iterable[Mapping[str, Any]]) -> "Log":
        """From a data frame, or one dict a step, of decisions and readings by name. A first row with
        `step: "start"` holds readings from before the first decision."""
        model = network.compile()
        decisions = {decision.name for decision in model.decisions}
        logs = []
        for number, row in enumerate(rows.to_dict("records") if hasattr(rows, "to_dict") else rows):
            action = {name: value for name, value in row.items() if name in decisions and not _is_blank(value)}
            readings = {name: value for name, value in row.items() if name not in decisions and name != STEP}
            with located(f"row {number + 1}"):
                if row.get(STEP) == START and (number or action):
                    raise EvidenceError("only the first row may be the start, and it takes no decisions")
                logs.append(
                    one_row(model, model.start_options if row.get(STEP) == START else model.options(action), readings)
                )
                logs[0] = replace(logs[0], has_start=True) if row.get(STEP) == START else logs[0]
        return replace(joined(model, logs), has_start=bool(logs and logs[0].has_start))

    def __len__(self) -> int:
        return len(self.actions)

    def __repr__(self) -> str:
        unit = "" if self.unit is None else f", unit {self.unit}"
        return (
            f"<Log for {self.model.name!r}{unit}: {counted(self.steps, 'step')}{' and a start row' * self.has_start}>"
        )

    @property
    def steps(self) -> int:
        return len(self) - self.has_start

    def rows(self, picked: Ints | slice) -> "Log":
        """Only the evidence of some rows."""
        likelihoods = {name: array[picked] for name, array in self.likelihoods.items()}
        return Log(self.model, self.actions[picked], self.readings[picked], likelihoods)

    def head(self, count: int) -> "Log":
        """The evidence of the first rows, and where they came from."""
        rows, has_start = self.rows(slice(count)), self.has_start and count > 0
        return replace(rows, has_start=has_start, unit=self.unit, source=self.source, lines=self.lines[:count])

    def from_start(self) -> "Log":
        """Only the evidence, with a blank start row if it has none, so that row k is step k."""
        if self.has_start:
            return self
        actions = np.empty((len(self) + 1, self.actions.shape[1]), np.int32)
        readings = np.empty((len(self) + 1, self.readings.shape[1]), np.int32)
        actions[0], actions[1:], readings[0], readings[1:] = (
            self.model.start_options,
            self.actions,
            BLANK,
            self.readings,
        )
        likelihoods = {name: np.insert(array, 0, 1.0, axis=0) for name, array in self.likelihoods.items()}
        return Log(self.model, actions, readings, likelihoods, has_start=True)

    def action(self, row: int) -> dict[str, str]:
        if self.has_start and row == 0:
            return {}
        return self.model.action_space.named(self.actions[row])

    def read(self, row: int) -> dict[str, str]:
        pairs = zip(self.model.readables, self.readings[row], strict=True)
        return {each.name: each.values[k] for each, k in pairs if k != BLANK}

    def where(self, row: int) -> str:
        """A row's place, for messages."""
        place = f"row {row + 1}" if self.unit is None else f"row {row + 1} of unit {self.unit}"
        return f"{self.source}, line {self.lines[row]} ({place})" if len(self.lines) else place


def one_row(model: Model, options: Sequence[int], readings: Mapping[str, Any] | None) -> Log:
    """A reading is a value, None, or soft evidence: likelihoods by value, as a list or a dict."""
    columns = {each.name: column for column, each in enumerate(model.readables)}
    variables: dict[str, Variable] = {each.name: each for each in (*model.states, *model.emitters)}
    codes, likelihoods = np.full((1, len(columns)), BLANK, np.int32), {}
    for name, reading in (readings or {}).items():
        if name not in variables:
            raise EvidenceError(unknown("sensor or observed variable", name, columns))
        if isinstance(reading, Mapping | list | tuple | np.ndarray):
            with located(name):
                likelihoods[name] = _likelihoods(variables[name], reading)[None]
        elif _is_blank(reading):
            continue
        elif name in columns:
            codes[0, columns[name]] = variables[name].index(reading)
        else:
            raise EvidenceError(f"{name} is hidden, so it has no reading; give likelihoods: {{{reading!r}: 1}}")
    return Log(model, np.array([options], np.int32).reshape(1, -1), codes, likelihoods)


def _is_blank(cell: object) -> bool:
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
    widths = {name: array.shape[1] for log in logs for name, array in log.likelihoods.items()}
    return Log(
        model,
        np.concatenate([np.zeros((0, len(model.decisions)), np.int32), *(log.actions for log in logs)]),
        np.concatenate([np.zeros((0, len(model.readables)), np.int32), *(log.readings for log in logs)]),
        {
            name: np.concatenate([log.likelihoods.get(name, np.ones((len(log), width))) for log in logs])
            for name, width in widths.items()
        },
    )
