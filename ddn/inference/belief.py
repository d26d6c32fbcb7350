"""Beliefs: a batch as arrays, and a single one by name."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import islice
from string import ascii_letters
from typing import Any, Self

import numpy as np

from ddn.arrays import Bools, Floats, Ints, grid_offsets
from ddn.errors import EvidenceError, TooLargeError, listed, unknown
from ddn.model.attributes import AttributeValues
from ddn.model.factored import Model, State
from ddn.model.variables import Space, Variable, amount
from ddn.records import Records
from ddn.wording import ALMOST_CERTAIN, exactness, probability

Names = tuple[str, ...]

BLANK = -1  # the position of a value that was not read
_LONG_BLOCK = 200  # cells, from which numpy's sum beats einsum
_NAMES_SHOWN = 12  # in a repr, which then takes a few lines
MOST_BELIEF_CELLS = 50_000_000  # 400 MB, and a step needs a few such tables


@dataclass(frozen=True)
class Places:
    """Where a model's variables are, by name."""

    states: Mapping[str, State]
    columns: Mapping[str, int]  # among the state variables
    readables: Mapping[str, int]  # observed variables come first, so these are also their columns in `known`
    decisions: Mapping[str, int]
    hidden: Names


@lru_cache(maxsize=32)
def places_in(model: Model) -> Places:
    def columns(variables: Sequence[Variable]) -> dict[str, int]:
        return {each.name: column for column, each in enumerate(variables)}

    states = {state.name: state for state in model.states}
    hidden = tuple(state.name for state in model.hidden)
    return Places(states, columns(model.states), columns(model.readables), columns(model.decisions), hidden)


@dataclass(frozen=True, eq=False)
class Beliefs(ABC):
    """The beliefs of several units at one step. Each kind of filter has its own form, and all meet this interface."""

    model: Model
    step: int
    uncertain: tuple[str, ...]  # the hidden variables, and any observed one that some unit has not seen
    known: Ints  # (units, observed variables); BLANK for an uncertain one
    exact: bool  # whether every step so far was
    spent: Floats | None = field(default=None, kw_only=True)  # (units, caps) in this period, if the model has caps

    stage = 0  # of a step that is under way; see `inference.stages`
    is_sampled = False

    @abstractmethod
    def take(self, units: Ints | Bools) -> Self: ...

    @abstractmethod
    def _joint(self, names: tuple[str, ...]) -> Floats:
        """(units, C-order joint values) of distinct uncertain variables."""

    @abstractmethod
    def _draws(self, count: int, random: np.random.Generator) -> Iterator[tuple[Sequence[str], Ints]]:
        """One joint sample in pieces: some uncertain variables, and their (units, count, variables) positions."""

    def __len__(self) -> int:
        return len(self.known)

    def spending(self) -> Floats:
        """(units, caps): what has been spent under each in the present period."""
        if self.spent is not None:
            return self.spent
        if any(self.step % cap.period for cap in self.model.caps):
            raise EvidenceError("this belief does not say what has been spent under the caps; take it from a log")
        return np.zeros((len(self), len(self.model.caps)))

    def _units(self, units: Ints | Bools) -> dict[str, Any]:
        """What `take` changes in every form of belief."""
        return {"known": self.known[units], "spent": None if self.spent is None else self.spent[units]}

    def __getitem__(self, unit: int) -> "Belief":
        return Belief(self.take(np.array([range(len(self))[unit]])))

    def marginal(self, name: str) -> Floats:
        """(units, the variable's values)."""
        return self.joint((name,))

    def marginals(self, names: Sequence[str]) -> Floats:
        """(units, the variables' values end to end). For many variables, quicker than asking for each."""
        return np.hstack([np.zeros((len(self), 0)), *map(self.marginal, names)])

    def joint(self, names: Sequence[str]) -> Floats:
        """(units, C-order joint values of some state variables)."""
        places = places_in(self.model)
        sizes = [self.variable(name).size for name in names]
        if len(set(names)) < len(names):
            raise EvidenceError(f"name each variable once, not {listed(names)}")
        cells = math.prod(sizes)
        if cells > MOST_BELIEF_CELLS or (len(names) > 1 and cells * len(self) > 4 * MOST_BELIEF_CELLS):
            raise TooLargeError(
                f"the joint belief about {listed(names, 6)} has {amount(cells * len(self))} cells, which is too many "
                "to list; ask about fewer variables at a time"
            )
        seen = {name for name in names if name not in self._uncertain_names}
        unseen = tuple(name for name in names if name not in seen)
        joint = self._joint(unseen) if unseen else np.ones((len(self), 1))
        for axis, name in reversed(list(enumerate(names))):
            if name in seen:
                after = math.prod(sizes[axis + 1 :])
                certain = one_hot(self.known[:, places.readables[name]], sizes[axis])
                joint = joint.reshape(len(self), joint.shape[1] // after, 1, after) * certain[:, None, :, None]
                joint = joint.reshape(len(self), math.prod(joint.shape[1:]))
        return joint

    def settled(self) -> "Beliefs":
        """The same beliefs, with each observed variable that every unit is sure of in `known`, if that can be told."""
        return self

    def sample(self, count: int, random: np.random.Generator) -> Ints:
        """(units, count, all state variables): the positions of states drawn from each unit's belief."""
        columns = places_in(self.model).columns
        states = np.empty((len(self), count, len(columns)), np.int32)
        states[:, :, [columns[state.name] for state in self.model.observed]] = self.known[:, None]
        for names, positions in self._draws(count, random):
            states[:, :, [columns[name] for name in names]] = positions
        return states

    def variable(self, name: str) -> State:
        states = places_in(self.model).states
        if name not in states:
            raise KeyError(unknown("state variable", name, states))
        return states[name]

    @cached_property
    def _uncertain_names(self) -> frozenset[str]:
        return frozenset(self.uncertain)

    @cached_property
    def space(self) -> Space:
        return Space(tuple(map(self.variable, self.uncertain)))

    @cached_property
    def probabilities(self) -> Floats:
        """(units, joint values of `uncertain`)."""
        return self.joint(self.uncertain)

    def flat_states(self) -> tuple[Ints, Ints]:
        """Cell c of unit u's probabilities is the flat state `first[u] + offsets[c]`. Returns (first, offsets)."""
        if self.space.size > MOST_BELIEF_CELLS or self.model.state_space.size >= 2**63:
            raise TooLargeError(f"the model's {amount(self.model.state_space.size)} states are too many to list")
        strides = dict(zip((state.name for state in self.model.states), self.model.state_space.strides, strict=True))
        first = np.maximum(self.known, 0) @ np.array([strides[state.name] for state in self.model.observed], np.int64)
        return first, grid_offsets(list(self.space.shape), [strides[name] for name in self.uncertain])


@dataclass(frozen=True, eq=False)
class JointBeliefs(Beliefs):
    """One table over all the uncertain variables for each unit."""

    weights: Floats  # (units, joint values of `uncertain`)
    in_logs: Bools  # (units,) whether a unit's weights are log-probabilities, to keep them from underflowing

    def take(self, units: Ints | Bools) -> Self:
        return replace(self, **self._units(units), weights=self.weights[units], in_logs=self.in_logs[units])

    @cached_property
    def probabilities(self) -> Floats:
        return as_probabilities(self.weights, self.in_logs)

    def marginal(self, name: str) -> Floats:
        """Planners ask this often of small models, so it skips the general route."""
        if name not in self.uncertain:
            size = self.variable(name).size
            return one_hot(self.known[:, places_in(self.model).readables[name]], size)
        axis = self.uncertain.index(name)
        size = self.space.shape[axis]
        stride = self.space.strides[axis]
        cells = self.probabilities.reshape(len(self.known), self.space.size // (size * stride), size, stride)
        return np.asarray(np.einsum("uavb->uvb", cells).sum(axis=2))

    def _joint(self, names: tuple[str, ...]) -> Floats:
        return summed_to(self.probabilities, self.space.shape, [self.uncertain.index(name) for name in names])

    def _draws(self, count: int, random: np.random.Generator) -> Iterator[tuple[Sequence[str], Ints]]:
        yield self.uncertain, self.space.split(drawn(self.probabilities, random.random((len(self), count))))

    def settled(self) -> "JointBeliefs":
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


class Belief(Mapping[str, dict[str, float]], Records):
    """One unit's belief. `belief["bearing"]` is that variable's distribution, by value."""

    def __init__(self, batch: Beliefs) -> None:
        self.batch = batch

    @property
    def step(self) -> int:
        return self.batch.step

    @property
    def stage(self) -> int:
        """How many stages of the next step have been taken, if its decisions come in sequence."""
        return self.batch.stage

    @property
    def exact(self) -> bool:
        return self.batch.exact

    @property
    def spent(self) -> dict[str, float]:
        """By cap, what has been spent in the present period."""
        return dict(zip((cap.name for cap in self.batch.model.caps), self.batch.spending()[0].tolist(), strict=True))

    @property
    def attributes(self) -> AttributeValues:
        """The unit's, where its log gave it others than the network's."""
        return self.batch.model.own_attributes

    def __getitem__(self, name: str) -> dict[str, float]:
        return labelled(self.batch.variable(name), self.batch.marginal(name)[0])

    def __iter__(self) -> Iterator[str]:
        return (state.name for state in self.batch.model.stated_states)

    def __len__(self) -> int:
        return len(self.batch.model.stated_states)

    def probability(self, event: Mapping[str, object]) -> float:
        """The joint probability that each named variable has the given value, or one of a list of them."""
        variables = [self.batch.variable(name) for name in event]
        joint = self.batch.joint(list(event)).reshape([each.size for each in variables])
        for axis, (variable, accepted) in enumerate(zip(variables, event.values(), strict=True)):
            values = accepted if isinstance(accepted, list | tuple | set) else [accepted]
            joint = joint.take(np.array(sorted({variable.index(value) for value in values}), int), axis)
        return float(joint.sum())

    def flat(self) -> Floats:
        """The belief as a vector over the states of `network.to_pomdp()`."""
        first, offsets = self.batch.flat_states()
        if self.batch.model.state_space.size > MOST_BELIEF_CELLS:
            raise TooLargeError(f"the model's {amount(self.batch.model.state_space.size)} states are too many to list")
        vector = np.zeros(self.batch.model.state_space.size)
        vector[first[0] + offsets] = self.batch.probabilities[0]
        return vector

    def summary(self) -> list[str]:
        return [f"The belief at step {self.step} ({exactness(self.exact)})."]

    def records(self) -> list[dict[str, Any]]:
        """A row for each value that is possible."""
        return [
            {"variable": name, "value": value, "probability": chance}
            for name in self
            for value, chance in self[name].items()
            if chance
        ]

    def __repr__(self) -> str:
        parts = [f"{name}: {likeliest(self[name])}" for name in islice(self, _NAMES_SHOWN)]
        if len(self) > _NAMES_SHOWN:
            parts.append("...")
        return f"<{'Belief' if self.exact else 'Approximate belief'} at step {self.step}; {'; '.join(parts)}>"


def as_probabilities(weights: Floats, in_logs: Bools) -> Floats:
    """Read-only. `in_logs` spans the leading axes of `weights`."""
    probabilities = weights.view()
    if in_logs.any():
        probabilities = weights.copy()
        probabilities[in_logs] = np.exp(weights[in_logs])
    probabilities.flags.writeable = False
    return probabilities


def summed_to(joint: Floats, shape: Sequence[int], axes: Sequence[int]) -> Floats:
    """(rows, joint values of `shape`) -> (rows, joint values of some of its axes, in the order given)."""
    shape = list(shape)
    for axis in (axis for axis in range(len(shape)) if axis not in axes):
        # A sum of long blocks is vectorised, which einsum's over many short axes is not.
        if (block := math.prod(shape[axis + 1 :])) >= _LONG_BLOCK:
            joint = joint.reshape(len(joint), math.prod(shape[:axis]), shape[axis], block).sum(axis=2)
            shape[axis] = 1
    letters = dict(zip((axis for axis, size in enumerate(shape) if size > 1), ascii_letters, strict=False))
    tensor = joint.reshape(len(joint), *(shape[axis] for axis in letters))
    kept = "".join(letters.get(axis, "") for axis in axes)
    summed: Floats = np.einsum(f"Z{''.join(letters.values())}->Z{kept}", tensor)
    return summed.reshape(len(joint), math.prod(shape[axis] for axis in axes))


def drawn(chances: Floats, uniforms: Floats, rows: Ints | None = None) -> Ints:
    """Invert distributions, (rows, values), at `uniforms`: each in its own row, or in the one that `rows` names."""
    cumulative = np.cumsum(chances, axis=1)
    size = chances.shape[1]
    first = (np.arange(len(chances))[:, None] if rows is None else rows) * size + np.zeros_like(uniforms, int)
    low = first
    high = first + size - 1
    flat = cumulative.ravel()
    targets = uniforms * flat[high]
    for _ in range((size - 1).bit_length()):
        middle = (low + high) >> 1
        beyond = flat[middle] <= targets
        low = np.where(beyond, np.minimum(middle + 1, high), low)
        high = np.where(beyond, high, middle)
    return np.asarray(low - first)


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
    gap = ": " if all(value[-1:].isdigit() and not value[:1].isalpha() for value in values) else " "  # not "2 0.19"
    words = ", ".join(f"{value}{gap}{probability(min(chances[value], ALMOST_CERTAIN), digits)}" for value in shown)
    return words + (", ..." if shown != values else "")
