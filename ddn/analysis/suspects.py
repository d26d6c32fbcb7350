"""The likeliest faults at a belief."""

from dataclasses import dataclass

import numpy as np

from ddn.analysis.wording import rounded
from ddn.inference.belief import Belief
from ddn.inference.filter import Filter

_USUAL = 2 / 3
_LEAST_CHANCE = 0.005


@dataclass(frozen=True)
class Suspect:
    variable: str
    value: str
    probability: float

    def __str__(self) -> str:
        return f"{self.variable}={self.value} {rounded(100 * self.probability, 3 if self.probability > 0.99 else 2)}%"


class Suspects:
    """A fault is any value of a hidden variable but its usual one, which it starts in at least two times in three."""

    def __init__(self, tracker: Filter) -> None:
        hidden = tracker.model.hidden
        self._names = tuple(state.name for state in hidden)
        self._labels = [(state.name, value) for state in hidden for value in state.values]
        self._is_fault = tracker.start().batch.marginals(self._names)[0] < _USUAL

    def at(self, belief: Belief, most: int) -> list[Suspect]:
        chances = belief.batch.marginals(self._names)[0] * self._is_fault
        likeliest = np.argsort(-chances, kind="stable")[:most]
        return [Suspect(*self._labels[k], float(chances[k])) for k in likeliest if chances[k] >= _LEAST_CHANCE]
