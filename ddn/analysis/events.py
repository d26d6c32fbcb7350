"""Events: conditions on state variables, counts, readings and the ending."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from ddn.analysis.conditions import is_named, listed_values, stated_pairs
from ddn.analysis.discretisation import DiscretisedColumn, cut_at_ranges, discretised
from ddn.arrays import Bools, Floats, Ints
from ddn.errors import DDNError, listed, located, unknown
from ddn.inference.belief import BLANK
from ddn.model.factored import Count, Model, Sensor
from ddn.model.table import Assignment
from ddn.model.variables import NEXT, Variable
from ddn.network.expressions import is_literal, span
from ddn.network.scope import positions_named
from ddn.planning.wear import Wear, wear_in

EventLike: TypeAlias = str | Mapping[str, object] | Iterable[str]


class Quantities:
    """What can be forecast, by name: state variables, counts of them, sensors and the ending. A numeric sensor
    goes by its columns."""

    def __init__(self, model: Model) -> None:
        self.model = model
        states = {state.name for state in model.states}
        counts = [each for each in model.stated_counts if each.axes <= states and not each.name.startswith(NEXT)]
        self.by_name: dict[str, Variable] = {each.name: each for each in (*model.states, *counts)}
        for sensor in model.emitters:
            for name in model.columns_of(sensor):
                self.by_name[name] = discretised(model, name) if sensor.density else sensor

    def named(self, name: str) -> list[Variable]:
        """One variable; or, for a name such as `pump.health` or `pump*.health`, that of every copy."""
        if name in self.by_name:
            return [self.by_name[name]]
        if copies := [each for each in self.by_name.values() if is_named(self.model, each.name, name)]:
            if len(kinds := dict.fromkeys(self.model.generic(each.name) for each in copies)) > 1:
                raise DDNError(f"{name} matches different things ({listed(kinds)}); name one of them")
            return copies
        if name in self.model.densities:
            raise DDNError(f"{name} is a group; name one of its columns: {listed(self.model.densities[name].columns)}")
        known = dict.fromkeys([*map(self.model.generic, self.by_name), *self.by_name])
        raise DDNError(unknown("state variable, count or sensor", name, known))


def counted_wears(model: Model) -> list[Wear]:
    """Whose failures are counted by default: all that are stated; or else the costliest, and all that fail like it."""
    wears = wear_in(model)
    return [each for each in wears if model.failures or each.states[0].values == wears[0].states[0].values]


def true_case(model: Model, states: Ints, readings: Ints, numbers: Mapping[str, Floats] = {}) -> dict[str, Any]:
    """Simulated (episodes, states), (episodes, readables) and numeric sensors' numbers, by name."""
    case: dict[str, Any] = dict(zip((each.name for each in model.readables), readings.T, strict=True))
    for column, (sensor, place) in model.number_columns.items():
        case[column] = numbers[sensor][:, place] if sensor in numbers else np.full(len(states), np.nan)
    return case | dict(zip((each.name for each in model.states), states.T, strict=True))


def positions_of(model: Model, variable: Variable, case: Assignment) -> Ints:
    if isinstance(variable, Count):
        return variable.total(case)
    if model.ending and variable is model.ending:
        return model.ending_in(case)
    held = np.asarray(case[variable.name])
    if isinstance(variable, DiscretisedColumn) and held.dtype.kind == "f":
        return np.where(np.isnan(held), BLANK, np.searchsorted(variable.cuts, held, side="right"))
    return held


def is_sensor(model: Model, variable: Variable) -> bool:
    return isinstance(variable, Sensor) and variable is not model.ending


@dataclass(frozen=True)
class Condition:
    name: str
    variables: tuple[Variable, ...]  # several for a name that copies share
    values: tuple[str, ...]
    text: str


@dataclass(frozen=True)
class Event:
    """Holds when all of its conditions do. A condition on a name that copies share holds when any copy meets it."""

    model: Model
    conditions: tuple[Condition, ...]

    @classmethod
    def of(cls, model: Model, stated: EventLike, what: str = "an event") -> "Event":
        """From `"name=value"`, several of those, or `{name: value}`. A value may be a list (`worn,failed` in
        text), and for a count or a number a range such as `..47`."""
        quantities = Quantities(model)
        conditions = []
        for name, value in stated_pairs(stated, what):
            variables = quantities.named(name)
            with located(f"the {what.split()[-1]}"):
                parts = listed_values(variables[0], value)
                if isinstance(variables[0], DiscretisedColumn):
                    variables[:], values = cut_at_ranges(model, [each.name for each in variables], parts)
                else:
                    values = list(dict.fromkeys(each for part in parts for each in _values(variables[0], part)))
            conditions.append(Condition(name, tuple(variables), tuple(values), f"{name}={','.join(parts)}"))
        if not conditions:
            raise DDNError(f"{what} needs at least one VARIABLE=VALUE")
        return cls(model, tuple(conditions))

    @property
    def variables(self) -> list[Variable]:
        return [variable for condition in self.conditions for variable in condition.variables]

    @property
    def needs_a_reading(self) -> bool:
        """Such an event is about readings still to come, so it does not hold now."""
        return any(is_sensor(self.model, each) for each in self.variables)

    def holds(self, case: Assignment, copies: np.ufunc = np.logical_or) -> Bools:
        """`copies` joins the answers of a condition's copies."""
        return reduce(np.logical_and, (reduce(copies, self._met(each, case)) for each in self.conditions))

    def occurrences(self, case: Assignment) -> Bools:
        """(copies, episodes) for one condition on copies, each of which counts on its own; else (1, episodes)."""
        return np.array(self._met(self.conditions[0], case) if len(self.conditions) == 1 else [self.holds(case)])

    def _met(self, condition: Condition, case: Assignment) -> list[Bools]:
        met = []
        for variable in condition.variables:
            accepted = np.zeros(variable.size + 1, bool)  # the last is for a blank reading
            accepted[[variable.index(value) for value in condition.values]] = True
            met.append(accepted[positions_of(self.model, variable, case)])
        return met

    def in_words(self, copies: str) -> str:
        """`copies` says which of them a condition is about: any, each or every."""
        texts = (f"{each.text} ({copies} copy)" if each.variables[1:] else each.text for each in self.conditions)
        return " and ".join(texts)

    def __str__(self) -> str:
        return self.in_words("any")


def _values(variable: Variable, text: str) -> list[str]:
    if isinstance(variable, Count) and ".." in text and is_literal(text):
        first, stop = span(text, {})
        if first >= variable.size:
            raise DDNError(f"{variable.name} is at most {variable.size - 1}, so it is never {text}")
        return list(variable.values[first : int(min(stop, variable.size))])
    if ".." in text and variable.is_numeric:
        return [variable.values[position] for position in positions_named(variable, text, {})]
    if text not in variable.stated_values:
        raise DDNError(f"{variable.name}: {unknown('value', text, variable.stated_values)}")
    return [text]
