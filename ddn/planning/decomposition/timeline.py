"""The steps that are planned for, and how the shared variables move over them."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ddn.arrays import Floats
from ddn.errors import DDNError, TooLargeError
from ddn.model.factored import Model, State
from ddn.model.horizons import earlier
from ddn.model.variables import NEXT, Space, Variable
from ddn.planning.decomposition.cases import Cases, summed

MOST_LAYERS = 2000


class Timeline:
    """Plans have a layer for each step. In a finite problem one more follows, for the final utilities; in an
    endless one the last layer repeats for ever. A layer's `stage` is its phase, or one past the last if final.

    A `setting` is a joint value of the shared observed variables.
    """

    def __init__(self, model: Model, shared: Sequence[State], end: int | None) -> None:
        self.model, self.discount, self.shared = model, model.discount, tuple(shared)
        self.end = earlier(end, model.horizon)
        self.endless = self.end is None
        if self.endless and model.discount == 1:
            raise DDNError("planning with a discount of 1 needs a horizon; give the model one, or a lower discount")
        last = model.phase_starts[-1] if self.end is None else self.end
        if last > MOST_LAYERS:
            raise TooLargeError(
                f"decomposition plans for at most {MOST_LAYERS:,} distinct steps, not {last:,}; "
                "shorten the horizon, or use a discount in its place"
            )
        self.phases, self.layers = len(model.phase_starts), last + 1
        self.stages = np.array([*map(model.phase, range(last)), model.phase(last) if self.endless else self.phases])
        self.pays_finally = not self.endless and self.end == model.horizon
        self.weights = model.discount ** np.arange(self.layers, dtype=float)
        self.weights[-1] /= 1 - model.discount if self.endless else 1
        self.settings = Space(tuple(state for state in shared if state.observed))
        self._follow_shared()

    def layer(self, step: int) -> int:
        return min(step, self.layers - 1)

    def _follow_shared(self) -> None:
        model, shared, size = self.model, self.shared, Space(self.shared).size
        tables = [state.transition for state in model.transition_order if state in shared]
        self._moves = [Cases.every(shared, phase).then(tables) for phase in range(self.phases)]
        chains = [
            sparse.csr_array((each.chances, (each.index(shared, NEXT), each.index(shared))), (size, size))
            for each in self._moves
        ]
        values = Cases.every(shared)
        joints = [math.prod((values.value_of(state.initial) for state in shared), start=np.ones(size))]
        self.first = self._marginals(values, joints[0])
        for stage in self.stages[:-1]:
            joints.append(chains[stage] @ joints[-1])
        if self.endless:
            staying = np.eye(size) - self.discount * chains[-1].toarray()
            joints[-1] = np.linalg.solve(staying, joints[-1]) * (1 - self.discount)
        self._typical = np.average(joints, axis=0, weights=self.weights) + 1e-300
        self.typical = self._marginals(values, self._typical)
        setting = values.index(self.settings.variables)
        self.chances = np.array([np.bincount(setting, joint) for joint in joints])  # (layers, settings)

    def _marginals(self, values: Cases, joint: Floats) -> dict[str, Floats]:
        return {state.name: summed(values.positions[state.name], joint, state.size) for state in self.shared}

    def given_setting(self, axes: Sequence[Variable], phase: int) -> Floats:
        """(settings, joint values of some shared axes of either slice): their typical distribution in a step."""
        moves = self._moves[phase]
        chances = np.zeros((self.settings.size, Space(tuple(axes)).size))
        weights = moves.chances * self._typical[moves.index(self.shared)]
        np.add.at(chances, (moves.index(self.settings.variables), moves.index(axes)), weights)
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))
