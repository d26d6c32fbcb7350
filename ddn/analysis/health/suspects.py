"""The likeliest faults at a belief, quickly enough to ask for every unit of a fleet."""

from collections.abc import Iterable

import numpy as np

from ddn.analysis.health.faults import Fault, faults_meant
from ddn.inference.belief import Belief
from ddn.planning.wear import wear_in
from ddn.wording import probability

_LEAST_CHANCE = 0.005  # less would print as 0.00


class Suspects:
    """The faults are those that `diagnose` ranks by default. `with_wear` adds the values that lead to a stated failure,
    since those are why a job is advised."""

    def __init__(self, start: Belief, *, with_wear: bool = False) -> None:
        model = start.batch.model
        meant = set(faults_meant(start, None))
        for wear in wear_in(model) if with_wear and model.failures and not model.static else ():
            worn = [value for stage in wear.stages[:1] for value in wear.values(stage)]
            graded = [state for state in wear.states if not (state.observed and state.values[0].isdigit())]  # no clock
            meant |= {(state.name, (value,)) for state in graded for value in worn}
        self._names = tuple(dict.fromkeys(name for name in start if any((name, (v,)) in meant for v in start[name])))
        self._labels = [(name, (value,)) for name in self._names for value in start[name]]
        self._is_fault = np.array([label in meant for label in self._labels], bool)

    def at(self, belief: Belief, most: int) -> list[Fault]:
        chances = belief.batch.marginals(self._names)[0] * self._is_fault
        likeliest = np.argsort(-chances, kind="stable")[:most]
        found = ((self._labels[k], float(chances[k])) for k in likeliest.tolist())
        return [Fault(name, values, chance) for (name, values), chance in found if chance >= _LEAST_CHANCE]


def fault_words(faults: Iterable[Fault]) -> str:
    return ", ".join(f"{each.name} {probability(each.probability, 2)}" for each in faults)
