"""One step of dynamic programming, which every method shares."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ddn.arrays import Floats, Ints, Sparse
from ddn.model.tabular import MDP

EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True, eq=False)
class Bellman:
    """The matrices in force at one step. Arrays over actions and states are (actions, states), and a *row*
    is an index into such an array once flattened."""

    transitions: tuple[Sparse, ...]
    rewards: Floats  # -inf where forbidden
    discount: float

    @classmethod
    def at(cls, mdp: MDP, step: int) -> "Bellman":
        stage = mdp.stage(step)
        rewards = np.array(stage.rewards.T, np.float64, order="C")
        if not stage.allowed.all():
            rewards[~stage.allowed.T] = -np.inf
        # An ending loops on itself, so this income keeps it at its own worth with no special case.
        rewards[:, mdp.ended] = (1 - mdp.discount) * mdp.terminal_values[mdp.ended]
        return cls(stage.transitions, rewards, mdp.discount)

    @property
    def states(self) -> int:
        return int(self.rewards.shape[1])

    def action_values(self, ahead: Floats) -> Floats:
        if not ahead.any():
            return self.rewards.copy()
        worth, discounted = np.empty_like(self.rewards), self.discount * ahead
        for action, matrix in enumerate(self.transitions):
            np.add(matrix @ discounted, self.rewards[action], out=worth[action])
        return worth

    def rounding(self, *values: Floats) -> float:
        """The most by which float64 can misplace a backup between vectors of these sizes. It also covers rows
        that sum to one only up to rounding."""
        return (self._widest_row + 4) * EPSILON * sum(float(max(each.max(), -each.min())) for each in values)

    @cached_property
    def _widest_row(self) -> int:
        return max(int(np.diff(matrix.indptr).max()) for matrix in self.transitions)

    @cached_property
    def stacked(self) -> Sparse:
        """(rows, next states). It is a copy of the model, so methods that can do without it use `select`."""
        return sparse.vstack(self.transitions, format="csr")

    def select(self, rows: Ints) -> Sparse:
        """The transitions of some rows, which must ascend."""
        edges = np.searchsorted(rows, np.arange(len(self.transitions) + 1) * self.states)
        blocks = [
            matrix[rows[edges[action] : edges[action + 1]] - action * self.states]
            for action, matrix in enumerate(self.transitions)
            if edges[action] < edges[action + 1]
        ]
        return sparse.vstack(blocks, format="csr")

    def rows_of(self, actions: Ints) -> Ints:
        return np.asarray(actions * self.states + np.arange(self.states))


def first_reaching(worth: Floats, level: Floats) -> Ints:
    """In each state, the lowest action that is worth at least `level`."""
    count = len(worth)
    # A maximum over small integers is several times quicker than argmax along this axis.
    ranks = np.arange(count, 0, -1, dtype=np.min_scalar_type(count))[:, None]
    return np.asarray(count - ((worth >= level) * ranks).max(axis=0).astype(np.int64))


def greedy(bellman: Bellman, ahead: Floats) -> Ints:
    """The best action in each state; the lowest of those that differ only by rounding."""
    worth = bellman.action_values(ahead)
    best = worth.max(axis=0)
    return first_reaching(worth, best - bellman.rounding(ahead, best))
