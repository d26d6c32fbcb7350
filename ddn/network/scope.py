"""What the names in one table mean, and the conditions that rules make of them."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ddn.arrays import Bools
from ddn.errors import ModelError, TooLargeError, unknown
from ddn.model.table import MOST_CELLS
from ddn.model.variables import STEP, Variable
from ddn.network.expressions import evaluate
from ddn.network.plain import as_map, as_text, is_list, within

LAST_STEP = 1_000_000
MOST_PARENTS = 50

# For each axis that a rule names, the positions that it accepts.
Condition = dict[str, list[int]]


@dataclass(frozen=True)
class Scope:
    """`axes` maps each name that the table may use to the variable behind it, named as a compiled axis."""

    axes: Mapping[str, Variable]
    parameters: Mapping[str, float]
    refused: Mapping[str, str] = field(default_factory=dict)  # real names that this table may not use, and why

    def resolve(self, name: object) -> Variable:
        name = as_text(name, "a parent's name")
        if name in self.axes:
            return self.axes[name]
        if name in self.refused:
            raise ModelError(f"{name} cannot be used here: {self.refused[name]}")
        raise ModelError(unknown("name", name, self.axes))

    def number(self, stated: object) -> float:
        return evaluate(stated, self.parameters)

    def condition(self, stated: Any) -> Condition:
        condition: Condition = {}
        for name, accepted in as_map(stated, "a condition").items():
            with within(str(name)):
                variable = self.resolve(name)
                values = [as_text(each, "a value") for each in (accepted if is_list(accepted) else [accepted])]
                if variable.name in condition:
                    raise ModelError(f"{name} is named twice")
                if variable.name == STEP:
                    spans = [step_span(value) for value in values]
                    starts = enumerate(map(int, variable.values))
                    condition[STEP] = [k for k, start in starts if any(a <= start < b for a, b in spans)]
                else:
                    condition[variable.name] = sorted({variable.index(value) for value in values})
        return condition

    def parents(self, conditions: Iterable[Condition]) -> list[Variable]:
        """The variables that some conditions name, in order of first mention."""
        names = dict.fromkeys(axis for condition in conditions for axis in condition)
        return [self.axes[name] for name in names]


def step_span(text: str) -> tuple[int, float]:
    """`4`, `4..9` (both ends included) or `4..` as a half-open interval."""
    match = re.fullmatch(r"([0-9]{1,9})\s*(?:(\.\.)\s*([0-9]{1,9})?)?", text)
    if not match or max(int(match[1]), int(match[3] or 0)) > LAST_STEP:
        raise ModelError(f"a step is written as 4, 4..9 or 4.. and is at most {LAST_STEP:,}, not {text!r}")
    first = int(match[1])
    return first, int(match[3]) + 1 if match[3] else math.inf if match[2] else first + 1


def checked_shape(parents: list[Variable], width: int = 1) -> tuple[int, ...]:
    """The parents' sizes, if a table with `width` cells for each of their combinations fits."""
    shape = tuple(parent.size for parent in parents)
    if math.prod(shape) * width > MOST_CELLS or len(shape) > MOST_PARENTS:
        raise TooLargeError(
            f"its {len(shape)} parents make a table of {math.prod(shape) * width:,} cells, and the limit is "
            f"{MOST_CELLS:,} cells and {MOST_PARENTS} parents; split it by adding a variable in between"
        )
    return shape


def selection(condition: Condition, parents: list[Variable]) -> tuple[Any, ...]:
    """An index into an array over `parents` that picks the cases which meet the condition."""
    return np.ix_(*(np.array(condition.get(each.name, range(each.size)), np.intp) for each in parents))


def matches(condition: Condition, parents: list[Variable]) -> Bools:
    met = np.zeros(checked_shape(parents), bool)
    met[selection(condition, parents)] = True
    return met
