"""Which values count as faults, and since when one has held."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ddn.analysis.conditions import listed_values, stated_pairs, states_matching
from ddn.arrays import Floats
from ddn.errors import DDNError
from ddn.inference.belief import Belief
from ddn.model.factored import State

Faults = Mapping[str, object] | Sequence[str] | str | None
# A value is no fault if it is at least this likely at the start.
USUAL = 2 / 3


@dataclass(frozen=True, eq=False)
class Fault:
    variable: str
    values: tuple[str, ...]  # it is any of these
    probability: float  # now
    # If it holds now: for each step from 0, the probability that it began then and has held ever since.
    onset: Floats | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        return f"{self.variable}={','.join(self.values)}"

    @property
    def since(self) -> int | None:
        """If it holds now, the first step from which it has probably held: the median of `onset`."""
        return self.began_by(0.5)

    def began_by(self, probability: float) -> int | None:
        """A quantile of `onset`."""
        if self.onset is None:
            return None
        return min(int(np.searchsorted(np.cumsum(self.onset), probability - 1e-12)), len(self.onset) - 1)


def usual_values(start: Belief) -> dict[str, str]:
    """Each hidden variable's likeliest first value; each variable's, if none is hidden."""
    model = start.batch.model
    states = model.hidden or model.states
    return {each.name: each.values[int(start.batch.marginal(each.name)[0].argmax())] for each in states}


def faults_meant(start: Belief, faults: Faults) -> list[tuple[str, tuple[str, ...]]]:
    """(variable, values) for each fault. By default, each value that is not usual is a fault of its own."""
    model = start.batch.model
    if faults is None:
        names = (state.name for state in model.hidden or model.states)
        return [(name, (value,)) for name in names for value, chance in start[name].items() if chance < USUAL]
    pairs = stated_pairs(faults, "a fault")
    found = [
        (state.name, _values(state, values)) for pattern, values in pairs for state in states_matching(model, pattern)
    ]
    if not found:
        raise DDNError("name at least one fault, or leave the faults out for the default")
    return list(dict.fromkeys(found))


def _values(state: State, stated: object) -> tuple[str, ...]:
    positions = set(map(state.index, listed_values(state, stated)))
    return tuple(state.values[position] for position in sorted(positions))
