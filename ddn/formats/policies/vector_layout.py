"""Where other solvers put a model's states in their alpha vectors, and policies to and from that layout.

Those solvers know a model as ddn exports it (see plain_model), so a clock may come before its states.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ddn.arrays import Floats, Ints, grid_offsets, grouped
from ddn.errors import DDNError, TooLargeError
from ddn.formats.foreign.plain_model import Clock
from ddn.model.factored import Model
from ddn.model.flatten import flatten_to_pomdp
from ddn.model.table import MOST_CELLS
from ddn.planning.planner import Planner
from ddn.planning.policies import VectorPolicy
from ddn.planning.pomdp.belief_space import BeliefSpace
from ddn.planning.pomdp.simple_bounds import blind_vectors
from ddn.planning.saved import Vectors

# The vectors of each `obsValue`: (vectors, length) numbers, and (vectors,) actions.
Listing = dict[int, tuple[Floats, Ints]]


@dataclass(frozen=True)
class Layout:
    """If `is_split`, the clock and the observed variables make the `obsValue`, and a vector spans the hidden ones.
    Otherwise a vector spans everything. Either way the last variable changes fastest."""

    model: Model
    clock: Clock
    is_split: bool

    @cached_property
    def blocks(self) -> Ints:
        """(blocks, their states): the flat states that one vector spans at one step."""
        space = self.model.state_space

        def offsets(seen: bool) -> Ints:
            chosen = [k for k, state in enumerate(self.model.states) if (state.observed and self.is_split) == seen]
            return grid_offsets([space.shape[k] for k in chosen], [space.strides[k] for k in chosen])

        return offsets(True)[:, None] + offsets(False)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of `obsValue`s, and the length of a vector."""
        count, length = self.blocks.shape
        ticks = len(self.clock.steps)
        return (ticks * count, length) if self.is_split else (1, ticks * length)

    def place(self, step: int, block: int) -> tuple[int, slice]:
        """The `obsValue`, and the part of the vector."""
        count, length = self.blocks.shape
        tick = step + self.clock.opening
        return (tick * count + block, slice(None)) if self.is_split else (0, slice(tick * length, (tick + 1) * length))


class ListedPolicy(VectorPolicy):
    """Takes the action of the best vector, as the solvers that write such lists do. A layer is a step, and the last
    holds from then on. Only where no vector applies, as when an observed variable is blank, does it look ahead."""

    kind = "listed"

    @cached_property
    def _owners(self) -> Ints:
        """By layer and state, which of the `vectors` holds it."""
        owners = np.full((1 + max(each.layer for each in self.vectors), self.model.state_space.size), -1)
        for number, each in enumerate(self.vectors):
            owners[each.layer, each.states] = number
        return owners

    def action_values(self, states: Ints, beliefs: Floats, step: int) -> Floats:
        """The best vector that begins with each action; -inf if none does."""
        owners = self._owners[min(step, len(self._owners) - 1), states]
        values = np.full((len(beliefs), self.mdp.actions.size), -np.inf)
        if owners.min() == owners.max() >= 0:
            own = self.vectors[owners[0]]
            allowed = self.mdp.stage(step).allowed[states]
            scores = beliefs @ own.values[:, own.states.searchsorted(states)].T
            for action, members in grouped(own.actions):
                values[:, action] = scores[:, members].max(axis=1) if allowed[:, action].all() else -np.inf
        return values if np.isfinite(values).any() else super().action_values(states, beliefs, step)

    def best_actions(self, states: Ints, beliefs: Floats, step: int, values: Floats) -> Ints:
        return np.asarray(values.argmax(axis=1))

    def quick_actions(self, states: Ints, beliefs: Floats, step: int) -> Ints:
        return np.asarray(self.action_values(states, beliefs, step).argmax(axis=1))


def policy_from(listing: Listing, layout: Layout, method: str) -> ListedPolicy:
    model = layout.model
    vectors = []
    ended = flatten_to_pomdp(model).ended
    scale = layout.clock.scale(model)
    for step in range(model.horizon or layout.clock.last + 1):
        for block, states in enumerate(layout.blocks):
            seen, part = layout.place(step, block)
            if seen in listing:
                vectors.append(Vectors(step, states, listing[seen][0][:, part] / scale, listing[seen][1]))
            elif not ended[states].all():
                raise DDNError(f"there is no vector with the obsValue {seen}")
    return ListedPolicy(model, BeliefSpace(flatten_to_pomdp(model)), vectors, method)


def listing_of(policy: Planner, layout: Layout) -> Listing:
    """A policy that stops before its model does gives the vectors of its first step."""
    model = layout.model
    clock = layout.clock
    length = layout.shape[1]
    pieces: dict[int, list[tuple[Floats, Ints]]] = {}
    lister = _Lister(policy, layout)
    cells = 0

    def add(step: int, block: int, values: Floats, actions: Ints) -> None:
        nonlocal cells
        cells += len(values) * length
        _check_numbers(cells)
        seen, part = layout.place(step, block)
        whole = np.full((len(values), length), lister.floor)
        whole[:, part] = values
        pieces.setdefault(seen, []).append((whole * clock.scale(model), actions))

    for step in range(clock.last + 1):
        for block, values, actions in lister.at(step):
            add(step, block, values, actions)
            if step == 0 and clock.opening:
                add(-1, block, lister.before(block, values), np.zeros(1, int))
    return {seen: (np.vstack([v for v, _ in each]), np.hstack([a for _, a in each])) for seen, each in pieces.items()}


def _check_numbers(count: int) -> None:
    if count > MOST_CELLS:
        raise TooLargeError(f"its vectors would hold over {MOST_CELLS:,} numbers; use .npz")


class _Lister:
    """A policy's vectors, widened to whole blocks with a value that is worse than any plan's."""

    def __init__(self, policy: Planner, layout: Layout) -> None:
        self.policy = policy
        self.layout = layout
        self.mdp = flatten_to_pomdp(layout.model)
        self.block_of = np.empty(self.mdp.states.size, np.int64)
        self.block_of[layout.blocks] = np.arange(len(layout.blocks))[:, None]
        steps = policy.end or 1 / max(1 - self.mdp.discount, 1e-6)
        worst = min(0, *(stage.rewards.min() for stage in self.mdp.stages))
        self.floor = float(np.floor(2 * (worst * steps + self.mdp.terminal_values.min(initial=0)))) - 1

    def at(self, step: int) -> Iterator[tuple[int, Floats, Ints]]:
        """Each block, with its vectors and their actions."""
        blocks = self.layout.blocks
        mdp = self.mdp
        if step == mdp.horizon:
            yield from ((block, np.zeros((1, blocks.shape[1])), np.zeros(1, int)) for block in range(len(blocks)))
            return
        layer = step if self.policy.end == mdp.horizon else 0
        parts: dict[int, list[Vectors]] = {}
        for each in self.policy.alpha_vectors(layer):
            for block, columns in grouped(self.block_of[each.states]):
                parts.setdefault(block, []).append(
                    Vectors(0, each.states[columns], each.values[:, columns], each.actions)
                )
        for block, states in enumerate(blocks):
            own = parts.get(block, [])
            ended = mdp.ended[states]
            if not any(np.isin(states[~ended], each.states).all() for each in own):
                blind, actions = self._blind
                own.append(Vectors(0, states, blind[min(layer, len(blind) - 1)][:, states], actions))
            _check_numbers(sum(len(each.actions) for each in own) * len(states))
            values = np.vstack([self._widened(each, states) for each in own])
            values, actions = self._allowed(values, np.hstack([each.actions for each in own]), states, step)
            values[:, ended] = mdp.terminal_values[states[ended]] * (step == 0 < self.layout.clock.last)
            yield block, values, actions

    def _allowed(self, values: Floats, actions: Ints, states: Ints, step: int) -> tuple[Floats, Ints]:
        """Where a vector's action is forbidden, its plan takes the first allowed one, which needs its own vector."""
        allowed = self.mdp.stage(step).allowed[states]
        values = values[actions >= 0]
        actions = actions[actions >= 0]
        if not len(actions):
            raise DDNError("in some states this policy only acts at random, which the format cannot say; use .npz")
        banned = ~allowed[:, actions].T
        first = allowed.argmax(axis=1)
        parts = [(np.where(banned, self.floor, values), actions)]
        for action in np.unique(first[banned.any(axis=0)]):
            rows = banned.any(axis=1)
            own = np.where(banned[rows] & (first == action), values[rows], self.floor)
            parts.append((own, np.full(len(own), action)))
        values = np.vstack([each for each, _ in parts])
        actions = np.hstack([each for _, each in parts])
        useful = (values > self.floor).any(axis=1) | self.mdp.ended[states].all()
        return np.maximum(values[useful], self.floor), actions[useful]

    def before(self, block: int, values: Floats) -> Floats:
        """The opening step's one vector: after each first sight, the best of those for step 0."""
        states = self.layout.blocks[block]
        pomdp = self.mdp
        seen = sparse.coo_array(pomdp.start_observations[states])
        sight = np.unique(seen.col, return_inverse=True)[1]
        beliefs = sparse.csr_array(
            (seen.data * pomdp.start[states][seen.row], (sight, seen.row)), (sight.max() + 1, len(states))
        )
        best = (beliefs @ values.T).argmax(axis=1)[sight]
        return pomdp.discount * np.bincount(seen.row, seen.data * values[best, seen.row], len(states))[None]

    def _widened(self, vectors: Vectors, states: Ints) -> Floats:
        values = np.full((len(vectors.actions), len(states)), self.floor)
        values[:, states.searchsorted(vectors.states)] = vectors.values
        return values

    @cached_property
    def _blind(self) -> tuple[list[Floats], Ints]:
        return blind_vectors(BeliefSpace(self.mdp, self.policy.end))
