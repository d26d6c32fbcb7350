"""Beliefs: a batch as arrays, and a single one by name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ddn.arrays import Bools, Floats, Ints, grid_offsets
from ddn.errors import unknown
from ddn.model.factored import Model
from ddn.model.variables import Space, Variable

BLANK = -1


@dataclass(frozen=True, eq=False)
class Beliefs:
    """The beliefs of several units at one step: a joint distribution over the `uncertain` variables each."""

    model: Model
    step: int
    uncertain: tuple[str, ...]  # the hidden variables, and any observed one that some unit has not seen
    known: Ints  # (units, observed variables); BLANK for an uncertain one
    weights: Floats  # (units, joint values of `uncertain`)
    in_logs: Bools  # (units,) whether a unit's weights are log-probabilities, to keep them from underflowing

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, unit: int) -> "Belief":
        return Belief(self.take(np.array([range(len(self))[unit]])))

    def take(self, units: Ints | Bools) -> "Beliefs":
        return replace(self, known=self.known[units], weights=self.weights[units], in_logs=self.in_logs[units])

    @cached_property
    def space(self) -> Space:
        return Space(tuple(state for state in self.model.states if state.name in self.uncertain))

    @cached_property
    def probabilities(self) -> Floats:
        """(units, joint values of `uncertain`), read-only."""
        probabilities = self.weights.copy() if self.in_logs.any() else self.weights.view()
        probabilities[self.in_logs] = np.exp(self.weights[self.in_logs])
        probabilities.flags.writeable = False
        return probabilities

    def marginal(self, name: str) -> Floats:
        """(units, the variable's values)."""
        if name in self.uncertain:
            return marginal_of(self.probabilities, self.space, self.uncertain.index(name))
        for column, state in enumerate(self.model.observed):
            if state.name == name:
                return one_hot(self.known[:, column], state.size)
        raise KeyError(unknown("state variable", name, [state.name for state in self.model.states]))

    def flat_states(self) -> tuple[Ints, Ints]:
        """Cell c of unit u's weights is the flat state `first[u] + offsets[c]`. Returns (first, offsets)."""
        strides = dict(zip((state.name for state in self.model.states), self.model.state_space.strides, strict=True))
        first = np.maximum(self.known, 0) @ np.array([strides[state.name] for state in self.model.observed], np.int64)
        return first, grid_offsets(list(self.space.shape), [strides[name] for name in self.uncertain])

    def settled(self) -> "Beliefs":
        """The same beliefs, with each observed variable that every unit is sure of moved to `known`."""
        beliefs = self
        for column, state in enumerate(self.model.observed):
            if state.name not in beliefs.uncertain:
                continue
            axis = beliefs.uncertain.index(state.name)
            cells = beliefs.weights.reshape(len(self), -1, state.size, beliefs.space.strides[axis])
            possible = (cells > np.where(self.in_logs, -np.inf, 0.0)[:, None, None, None]).any(axis=(1, 3))
            if (possible.sum(axis=1) == 1).all():
                known = beliefs.known.copy()
                known[:, column] = possible.argmax(axis=1)
                weights = np.ascontiguousarray(cells[np.arange(len(self)), :, known[:, column]].reshape(len(self), -1))
                uncertain = tuple(name for name in beliefs.uncertain if name != state.name)
                beliefs = replace(beliefs, uncertain=uncertain, known=known, weights=weights)
        return beliefs


class Belief(Mapping[str, dict[str, float]]):
    """One unit's belief. `belief["bearing"]` is that variable's distribution, by value."""

    def __init__(self, batch: Beliefs) -> None:
        self.batch = batch

    @property
    def step(self) -> int:
        return self.batch.step

    def __getitem__(self, name: str) -> dict[str, float]:
        chances = self.batch.marginal(name)[0]
        return labelled(next(state for state in self.batch.model.states if state.name == name), chances)

    def __iter__(self) -> Iterator[str]:
        return (state.name for state in self.batch.model.states)

    def __len__(self) -> int:
        return len(self.batch.model.states)

    def probability(self, event: Mapping[str, object]) -> float:
        """The joint probability that each named variable has the given value, or one of a list of them."""
        states = {state.name: state for state in self.batch.model.states}
        joint = self.batch.probabilities.reshape(self.batch.space.shape)
        for name, accepted in event.items():
            chances = self.batch.marginal(name)[0]
            values = accepted if isinstance(accepted, list | tuple | set) else [accepted]
            positions = sorted({states[name].index(value) for value in values})
            if name in self.batch.uncertain:
                joint = joint.take(positions, self.batch.uncertain.index(name))
            else:
                joint = joint * chances[positions].sum()
        return float(joint.sum())

    def flat(self) -> Floats:
        """The belief as a vector over the states of `network.to_pomdp()`."""
        first, offsets = self.batch.flat_states()
        vector = np.zeros(self.batch.model.state_space.size)
        vector[first[0] + offsets] = self.batch.probabilities[0]
        return vector

    def __repr__(self) -> str:
        parts = (f"{name}: {likeliest(chances)}" for name, chances in self.items())
        return f"<Belief at step {self.step}; {'; '.join(parts)}>"


def marginal_of(joint: Floats, space: Space, axis: int) -> Floats:
    return np.asarray(joint.reshape(len(joint), -1, space.shape[axis], space.strides[axis]).sum(axis=(1, 3)))


def one_hot(positions: Ints, size: int) -> Floats:
    return np.asarray(positions[:, None] == np.arange(size), np.float64)


def labelled(variable: Variable, chances: Floats) -> dict[str, float]:
    return dict(zip(variable.values, chances.tolist(), strict=True))


def likeliest(chances: Mapping[str, float], most: int = 4, digits: int = 3) -> str:
    """A distribution in a few words: every value if they are few, else the likeliest."""
    values: Sequence[str] = [value for value, chance in chances.items() if chance > 0]
    if len(values) == 1:
        return values[0]
    shown = values if len(values) <= most else sorted(values, key=lambda value: -chances[value])[:most]
    return ", ".join(f"{value} {chances[value]:.{digits}f}" for value in shown) + (", ..." if shown != values else "")
