"""Sweeps that use each new value at once, so that news crosses a long chain in one pass."""

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.jit import Kernel
from ddn.planning.mdp.bellman import Bellman


class GaussSeidel:
    SWEEPS = 10

    def __init__(self, bellman: Bellman) -> None:
        self._bellman = bellman

    def improve(self, values: Floats, enough: float) -> None:
        """Sweep `values` in place, forwards and backwards, at most until no change exceeds `enough`."""
        matrix, rewards = self._bellman.stacked, self._bellman.rewards
        for sweep in range(self.SWEEPS):
            order = np.arange(len(values))[:: 1 if sweep % 2 else -1].copy()
            run = _sweep.sized(matrix.nnz * self.SWEEPS)
            if (
                run(matrix.indptr, matrix.indices, matrix.data, rewards, self._bellman.discount, order, values)
                <= enough
            ):
                return


@Kernel
def _sweep(
    starts: Ints, targets: Ints, chances: Floats, rewards: Floats, discount: float, order: Ints, values: Floats
) -> float:
    actions, states = rewards.shape
    largest = 0.0
    for state in order:
        best = -np.inf
        for action in range(actions):
            row = action * states + state
            ahead, stays = 0.0, 0.0
            for cell in range(starts[row], starts[row + 1]):
                if targets[cell] == state:
                    stays += chances[cell]
                else:
                    ahead += chances[cell] * values[targets[cell]]
            best = max(best, (rewards[action, state] + discount * ahead) / (1 - discount * stays))
        largest = max(largest, abs(best - values[state]))
        values[state] = best
    return largest
