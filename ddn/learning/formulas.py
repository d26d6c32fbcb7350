"""Works out a model's formulas at other values of its parameters, for all kinds of unit at once."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.errors import DDNError
from ddn.learning.vector import Names, ParameterVector
from ddn.network.expressions import evaluate, evaluate_arrays, parameter_value
from ddn.network.quantities import Cases
from ddn.network.sources import Computed, Place

Definitions = tuple[Place, ...]


@dataclass
class _Rule:
    """A computed rule, with the cases of all kinds end to end."""

    first: Computed
    definitions: Definitions
    cases: Cases
    kinds: Ints  # by case
    slots: Ints  # (cases, values)
    latest: tuple[list[Any], Floats] | None = None

    @classmethod
    def joined(cls, alike: Sequence[tuple[Ints, Computed, Names]]) -> "_Rule":
        slots, rules, names = zip(*alike, strict=True)
        kinds = np.repeat([each.kind for each in names], [each.cases.size for each in rules])
        axes = rules[0].cases.positions
        positions = {axis: np.concatenate([each.cases.positions[axis] for each in rules]) for axis in axes}
        cases = replace(rules[0].cases, positions=positions, size=len(kinds))
        return cls(rules[0], names[0].definitions, cases, kinds, np.concatenate(slots))

    def chances(self, scope: Mapping[str, Any], stated: Mapping[Place, Any]) -> Floats:
        """The latest are kept, since a parameter that is nudged leaves most rules as they were."""
        restated = {own: stated[place] for own, (_, place) in self.first.own_numbers.items() if place in stated}
        inputs = [restated, *(stated[place] for place in self.definitions)]
        if self.latest is None or self.latest[0] != inputs:
            parameters = {name: each[self.kinds] if np.ndim(each) else each for name, each in scope.items()}
            cases = replace(self.cases, parameters=parameters, restated=restated)
            self.latest = inputs, self.first.result.chances(cases)
        return self.latest[1]


class Formulas:
    """`slots` are those of the vector that they fill."""

    def __init__(self, vector: ParameterVector, constants: Sequence[Mapping[str, float]]) -> None:
        """`constants` are by kind of unit."""
        self._kinds = len(constants)
        self._evaluate = evaluate_arrays if self._kinds > 1 else evaluate
        columns = {name: np.array([each[name] for each in constants]) for name in constants[0]}
        self._constants = {name: each if np.ptp(each) else each.item(0) for name, each in columns.items()}
        texts: dict[tuple[str, Definitions], int] = {}
        rows = [texts.setdefault((text, names.definitions), len(texts)) for text, names in vector.formulas.values()]
        self._texts = list(texts)
        self._cells = np.array(rows, np.int64), np.array([each.kind for _, each in vector.formulas.values()], np.int64)
        alike: dict[Hashable, list[tuple[Ints, Computed, Names]]] = {}
        for slots, rule, names in vector.computed:
            alike.setdefault((names.definitions, _outline(rule)), []).append((slots, rule, names))
        self._rules = list(map(_Rule.joined, alike.values()))
        computed = (rule.slots.ravel() for rule in self._rules)
        self.slots: Ints = np.concatenate([np.array(list(vector.formulas), np.int64), *computed])

    def values(self, stated: Mapping[Place, Any]) -> Floats:
        """Given what stands at each place of a parameter or a curve's number. NaN if any cannot be worked out."""

        @cache
        def scope(definitions: Definitions) -> dict[str, Any]:
            values = dict(self._constants)
            for place in definitions:
                values[str(place[-1])] = parameter_value(stated[place], values, self._evaluate)
            return values

        by_kind = np.empty((len(self._texts), self._kinds))
        try:
            for row, (text, definitions) in enumerate(self._texts):
                by_kind[row] = self._evaluate(text, scope(definitions))
            computed = [rule.chances(scope(rule.definitions), stated).ravel() for rule in self._rules]
        except DDNError:
            return np.full(len(self.slots), np.nan)
        values = np.concatenate([by_kind[self._cells], *computed])
        return np.where(np.isfinite(values), values, np.nan)


def _outline(rule: Computed) -> Hashable:
    """All that may differ between kinds in a rule, besides the numbers that it names."""
    conditions = str([term.condition for each in rule.result.quantities.values() for term in each.terms])
    return rule.place, rule.result.child, tuple(rule.cases.variables), conditions
