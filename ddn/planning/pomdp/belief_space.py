"""The belief MDP of a flat POMDP, laid out so that a batch of beliefs is updated by one matrix product.

Beliefs and vectors span only a *region*: the states that are possible after some percept. This generalises the
mixed observability of Ong, Png, Hsu and Lee ("Planning under uncertainty for robotic tasks with mixed observability",
2010). A `Branching` holds the update of `model.flat_beliefs` for every action and percept from one region.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ddn.arrays import Bools, Floats, Ints, Sparse, grouped, places_among, spans, summed
from ddn.errors import DDNError, TooLargeError
from ddn.model.flat_beliefs import posteriors
from ddn.model.horizons import NO_ACTION, earlier
from ddn.model.tabular import POMDP
from ddn.planning.pomdp.regions import find_regions

MOST_LIKELIHOODS = 60_000_000  # 480 MB
# A dense product is quicker if the matrix is this small, or has at least one cell in eight filled.
_ALWAYS_DENSE_CELLS = 40_000
_DENSE_CELLS_PER_ENTRY = 8


class Place(NamedTuple):
    """Where a belief lies: a step (the last layer stands for all later ones) and a set of states."""

    layer: int
    region: int


@dataclass(frozen=True)
class Fan:
    """The branches that lead into one region. They are in order of action."""

    region: int
    branches: slice  # among all of the Branching's
    columns: slice  # of `move`: one block, as wide as the region, for each way of moving there
    block: Ints  # (branches,) the block that each branch's action has
    likelihoods: Floats  # (branches, the region's states): P(percept | action, next state)


@dataclass(frozen=True)
class Branching:
    """One step from one set of states. A branch is an action with a percept that may follow it.

    Actions are numbered among the allowed ones. The worth of endings, and of the end of the horizon, is part
    of `rewards`, so no branch leads there and an action's branches may sum to less than one.
    """

    actions: Ints  # (actions,) joint action indices
    rewards: Floats  # (states, actions)
    move: Any  # (columns, states), dense or sparse
    fans: tuple[Fan, ...]
    branch_action: Ints  # (branches,)
    branch_percept: Ints  # (branches,)

    def predict(self, beliefs: Floats) -> Floats:
        """(n, states) -> (n, columns)."""
        if isinstance(self.move, np.ndarray):
            return np.asarray(beliefs @ self.move.T)
        return np.asarray((self.move @ beliefs.T).T)

    def successors(self, beliefs: Floats) -> list[Floats]:
        """For each fan, (n, branches, its states): next beliefs, each scaled by its branch's probability."""
        predicted = self.predict(beliefs)
        successors = []
        for fan in self.fans:
            blocks = predicted[:, fan.columns].reshape(len(beliefs), -1, fan.likelihoods.shape[1])
            successors.append(blocks.take(fan.block, axis=1))
            successors[-1] *= fan.likelihoods
        return successors

    def successor(self, predicted: Floats, branch: int) -> tuple[Fan, Floats]:
        """One row of `successors`, from one row of `predict`, with the fan that it is in."""
        fan = self.fans[self._fan_of_branch[branch]]
        within = branch - fan.branches.start
        blocks = predicted[fan.columns].reshape(-1, fan.likelihoods.shape[1])
        return fan, blocks[fan.block[within]] * fan.likelihoods[within]

    def pull_back(self, futures: Floats) -> Floats:
        """(n, columns) values of next states -> (n, states) their expectations now."""
        if isinstance(self.move, np.ndarray):
            return np.asarray(futures @ self.move)
        return np.asarray((self._move_back @ futures.T).T)

    def by_action(self, by_branch: Floats) -> Floats:
        """Sum (n, branches) to (n, actions)."""
        count = len(by_branch)
        width = len(self.actions)
        cells = np.arange(0, count * width, width)[:, None] + self.branch_action
        return summed(cells.ravel(), by_branch.ravel(), count * width).reshape(count, width)

    @cached_property
    def _move_back(self) -> Sparse:
        return self.move.T

    @cached_property
    def _fan_of_branch(self) -> Ints:
        return np.repeat(np.arange(len(self.fans)), [len(fan.block) for fan in self.fans])

    @cached_property
    def spans(self) -> list[list[tuple[int, slice, slice]]]:
        """For each action, its branches fan by fan: (the fan, where within it, where among all branches)."""
        spans: list[list[tuple[int, slice, slice]]] = [[] for _ in self.actions]
        for number, fan in enumerate(self.fans):
            first = fan.branches.start
            edges = [*np.flatnonzero(np.diff(self.branch_action[fan.branches], prepend=-1)).tolist(), len(fan.block)]
            for start, stop in pairwise(edges):
                span = (number, slice(start, stop), slice(first + start, first + stop))
                spans[self.branch_action[first + start]].append(span)
        return spans

    def fans_of(self, actions: Ints) -> list[Fan]:
        """The fans that any of these actions leads into."""
        numbers = {span[0] for action in set(actions.tolist()) for span in self.spans[action]}
        return [self.fans[number] for number in sorted(numbers)]

    @cached_property
    def branch_of(self) -> dict[tuple[int, int], int]:
        """(joint action, percept) -> branch."""
        pairs = zip(self.actions[self.branch_action].tolist(), self.branch_percept.tolist(), strict=True)
        return {pair: branch for branch, pair in enumerate(pairs)}

    @cached_property
    def width(self) -> int:
        """The numbers in one belief's successors."""
        return sum(fan.likelihoods.size for fan in self.fans)


@dataclass(frozen=True)
class Root:
    """A belief to plan from, with its chance of being the one that the agent starts in."""

    place: Place
    belief: Floats
    chance: float = 1.0


class BeliefSpace:
    """A POMDP's beliefs, counted up to step `end` (None for ever)."""

    def __init__(self, pomdp: POMDP, end: int | None = None) -> None:
        self.pomdp = pomdp
        self.discount = pomdp.discount
        self.end = earlier(end, pomdp.horizon)
        regions = find_regions(pomdp)
        self.region_of_percept = regions.of_percept
        self._percepts_of = dict(grouped(regions.of_percept))
        self._rank_of_percept = np.zeros(pomdp.percepts.size, np.int64)
        for percepts in self._percepts_of.values():
            self._rank_of_percept[percepts] = np.arange(len(percepts))
        # Percepts lead to the first `targets` sets. Later ones are only ever started from.
        self.states: list[Ints] = list(regions.states)
        self.targets = len(self.states)
        sizes = [len(states) for states in self.states]
        members = (np.concatenate([np.zeros(0, int), *self.states]), np.repeat(np.arange(self.targets), sizes))
        places = np.concatenate([np.zeros(0, int), *(np.arange(1, size + 1) for size in sizes)])
        # One more than a state's position in each region that holds it.
        self._membership = sparse.csr_array((places, members), (pomdp.states.size, self.targets))
        self._extra: dict[bytes, int] = {}
        self._rewards: dict[tuple[int, bool], Floats] = {}
        self._likelihoods: dict[tuple[int, int, bytes], tuple[Ints, Ints, Floats]] = {}
        self._branchings: dict[tuple[int, bool, int], Branching] = {}
        self._by_place: dict[Place, Branching] = {}

    @property
    def layers(self) -> int:
        return self.pomdp.stages[-1].first_step + 1 if self.end is None else self.end

    def is_shaped_like(self, other: "BeliefSpace") -> bool:
        """Whether the places that percepts lead to are the same in both."""
        regions = (self.states[: self.targets], other.states[: other.targets])
        return (self.layers, self.targets) == (other.layers, other.targets) and all(map(np.array_equal, *regions))

    def layer(self, step: int) -> int:
        if self.end is not None and step >= self.end:
            raise DDNError(f"no decision is left: it is step {step}, and the horizon is {self.end}")
        return min(step, self.layers - 1)

    def is_last(self, layer: int) -> bool:
        return layer + 1 == self.end

    def repeats(self, layer: int) -> bool:
        """Whether the layer leads to itself, for ever."""
        return self.end is None and layer + 1 == self.layers

    def next_layer(self, layer: int) -> int:
        return min(layer + 1, self.layers - 1)

    def after(self, place: Place, fan: Fan) -> Place:
        return Place(self.next_layer(place.layer), fan.region)

    def region_holding(self, states: Ints) -> int:
        """A region that holds these ascending states, none of them an ending; a new set if there is none."""
        starts = self._membership.indptr
        for region in self._membership.indices[starts[states[0]] : starts[states[0] + 1]].tolist():
            if places_among(self.states[region], states)[1].all():
                return int(region)
        key = states.astype(np.int64).tobytes()
        if key not in self._extra:
            self._extra[key] = len(self.states)
            self.states.append(states)
        return self._extra[key]

    def homes(self, states: Ints, beliefs: Floats) -> Ints:
        """For (n, states) beliefs, the only region that a percept can have led each to; -1 if none or several."""
        _, position, region, _ = _cells([self._membership], states)
        if len(position) == len(states) and (region == region[0]).all():
            return np.full(len(beliefs), region[0])
        regions, column = np.unique(region, return_inverse=True)
        members = sparse.csr_array((np.ones(len(column)), (position, column)), (len(states), len(regions)))
        holds = (beliefs > 0) @ members == np.count_nonzero(beliefs, axis=1)[:, None]
        return np.where(holds.sum(axis=1) == 1, holds @ regions, -1)

    def locate(self, states: Ints, beliefs: Floats, step: int) -> tuple[Place, Floats]:
        """Restate (n, states) beliefs over some ascending states as beliefs over a region."""
        region = self.region_holding(states)
        if len(states) < len(self.states[region]):
            spread = np.zeros((len(beliefs), len(self.states[region])))
            spread[:, np.searchsorted(self.states[region], states)] = beliefs
            beliefs = spread
        return Place(self.layer(step), region), beliefs

    def start(self) -> tuple[list[Root], float]:
        """The beliefs that the agent may hold at its first decision, and the worth of starting in an ending."""
        pomdp = self.pomdp
        seen = posteriors((pomdp.start * ~pomdp.ended)[None], pomdp.start_observations)
        roots = []
        for branch, chance in enumerate(seen.chances.tolist()):
            states, belief = seen.support(branch)
            place, beliefs = self.locate(states, belief[None], 0)
            roots.append(Root(place, beliefs[0], chance))
        return roots, float((pomdp.start * pomdp.terminal_values)[pomdp.ended].sum())

    def rewards(self, layer: int) -> Floats:
        """(all states, all actions), with the worth of any ending or horizon that the step reaches."""
        pomdp = self.pomdp
        stage = self.pomdp.stage(layer)
        key = (stage.first_step, self.is_last(layer))
        if key not in self._rewards:
            worth = pomdp.values_after(layer + 1) if key[1] else pomdp.terminal_values * pomdp.ended
            self._rewards[key] = stage.rewards
            if worth.any():
                reached = np.column_stack([matrix @ worth for matrix in stage.transitions])
                self._rewards[key] = stage.rewards + self.discount * reached * ~pomdp.ended[:, None]
        return self._rewards[key]

    def branching(self, place: Place) -> Branching:
        if place not in self._by_place:
            key = (self.pomdp.stage(place.layer).first_step, self.is_last(place.layer), place.region)
            if key not in self._branchings:
                self._branchings[key] = self._branch(place)
            self._by_place[place] = self._branchings[key]
        return self._by_place[place]

    def _branch(self, place: Place) -> Branching:
        states = self.states[place.region]
        stage = self.pomdp.stage(place.layer)
        actions = np.flatnonzero(stage.allowed[states].all(axis=0))
        if not len(actions):
            raise DDNError(NO_ACTION)
        rewards = np.ascontiguousarray(self.rewards(place.layer)[states][:, actions])
        # Actions that move the state alike, as inspections do, share a matrix and so a block.
        motions = {id(stage.transitions[action]): stage.transitions[action] for action in actions}
        numbers = {key: number for number, key in enumerate(motions)}
        motion_of = np.array([numbers[id(stage.transitions[action])] for action in actions])
        motion, state, arrival, chance = _cells([] if self.is_last(place.layer) else [*motions.values()], states)
        _, cell, target, position = _cells([self._membership], arrival)
        motion = motion[cell]
        state = state[cell]
        chance = chance[cell]
        position = position - 1
        fans: list[Fan] = []
        column = np.full(len(chance), -1)
        branch_action = [np.zeros(0, int)]
        branch_percept = [np.zeros(0, int)]
        for region, here in grouped(target):
            reached = np.zeros((len(motions), len(self.states[region])), bool)
            reached[motion[here], position[here]] = True
            action, percept, likelihoods = self._branches_into(region, actions, reached[motion_of], place.layer)
            if not len(action):
                continue
            branch_action.append(action)
            branch_percept.append(percept)
            blocks, block = np.unique(motion_of[action], return_inverse=True)
            size = len(self.states[region])
            first_branch, first_column = (fans[-1].branches.stop, fans[-1].columns.stop) if fans else (0, 0)
            start_of = np.full(len(motions), -size)
            start_of[blocks] = first_column + np.arange(len(blocks)) * size
            column[here] = start_of[motion[here]] + position[here]
            branches = slice(first_branch, first_branch + len(block))
            columns = slice(first_column, first_column + len(blocks) * size)
            fans.append(Fan(region, branches, columns, block, likelihoods))
        used = column >= 0
        shape = (fans[-1].columns.stop if fans else 0, len(states))
        move = sparse.csr_array((chance[used], (column[used].astype(np.int32), state[used].astype(np.int32))), shape)
        if shape[0] * shape[1] <= max(_ALWAYS_DENSE_CELLS, _DENSE_CELLS_PER_ENTRY * move.nnz):
            move = move.toarray()
        return Branching(
            actions, rewards, move, tuple(fans), np.concatenate(branch_action), np.concatenate(branch_percept)
        )

    def _branches_into(self, region: int, actions: Ints, reached: Bools, layer: int) -> tuple[Ints, Ints, Floats]:
        """Those of `_seen_in` that can happen, given the (actions, the region's states) that can be reached."""
        leading = np.flatnonzero(reached.any(axis=1))
        action, percept, likelihoods = self._seen_in(region, actions[leading], layer)
        possible = np.logical_and(reached[leading[action]], likelihoods).any(axis=1)
        return leading[action[possible]], percept[possible], likelihoods if possible.all() else likelihoods[possible]

    def _seen_in(self, region: int, actions: Ints, layer: int) -> tuple[Ints, Ints, Floats]:
        """Each (position in `actions`, percept) that leads into a region, and its likelihood over the states."""
        stage = self.pomdp.stage(layer)
        key = (stage.first_step, region, actions.tobytes())
        if key not in self._likelihoods:
            states = self.states[region]
            seen = _cells([stage.observations[action] for action in actions], states)
            inside = self.region_of_percept[seen[2]] == region
            action, position, percept, chance = seen if inside.all() else (part[inside] for part in seen)
            percepts = self._percepts_of[region]
            pair = action * len(percepts) + self._rank_of_percept[percept]
            occurs = np.bincount(pair) > 0
            pairs = np.flatnonzero(occurs)
            if len(pairs) * len(states) > MOST_LIKELIHOODS:
                raise TooLargeError(
                    f"one step branches {len(pairs):,} ways over {len(states):,} states, past the limit of "
                    f"{MOST_LIKELIHOODS:,} numbers; merge or drop some sensors or options"
                )
            likelihoods = np.zeros((len(pairs), len(states)))
            likelihoods.ravel()[((occurs.cumsum() - 1) * len(states))[pair] + position] = chance
            self._likelihoods[key] = (pairs // len(percepts), percepts[pairs % len(percepts)], likelihoods)
        return self._likelihoods[key]


def _cells(matrices: Sequence[Sparse], rows: Ints) -> tuple[Ints, Ints, Ints, Any]:
    """The stored cells in some rows of each CSR matrix: (matrix, position in `rows`, column, value).

    scipy's own row indexing spends longer on checks than on copying rows as short as these.
    """
    parts = [(np.zeros(0, np.int64),) * 4]
    positions = np.arange(len(rows))
    for number, matrix in enumerate(matrices):
        cells = matrix.indptr[rows]
        counts = matrix.indptr[rows + 1] - cells
        row = positions
        if not (counts == 1).all():
            row, cells = spans(cells, counts)
        parts.append((np.full(len(row), number), row, matrix.indices[cells], matrix.data[cells]))
    numbers, positions, columns, values = map(np.concatenate, zip(*parts, strict=True))
    return numbers, positions, columns, values
