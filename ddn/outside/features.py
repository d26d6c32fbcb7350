"""What an agent may know, as one vector. Training and scoring share this, so an agent sees the same in both."""

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.errors import DDNError, TooLargeError, unknown
from ddn.model.factored import Model
from ddn.model.variables import STEP, Space, Variable, amount
from ddn.simulation.policy import Situation

VIEWS = ("readings", "belief", "joint")
MOST_FEATURES = 1_000_000


def check_view(observe: str, views: tuple[str, ...] = VIEWS) -> None:
    if observe not in views:
        raise DDNError(f"`observe`: {unknown('choice', observe, views)}")


class Features:
    def __init__(self, model: Model, observe: str) -> None:
        check_view(observe)
        if not model.decisions:
            raise DDNError("this model has no decisions for an agent to take; add one under `decisions`")
        self.model, self.observe = model, observe
        self._joint = Space(model.hidden) if observe == "joint" and model.hidden else None
        self._variables: tuple[Variable, ...] = {
            "readings": (*model.observed, *model.sensors, *model.decisions),
            "belief": model.states,
            "joint": model.observed,
        }[observe]
        self._starts = np.cumsum([0, *(len(each.stated_values) for each in self._variables)])
        # Once the tables have stopped changing, the time matters only if there is a horizon.
        self._last_step = model.horizon or model.phase_starts[-1]
        self.size = int(self._starts[-1]) + (self._joint.size if self._joint is not None else 0) + bool(self._last_step)
        if self.size > MOST_FEATURES:
            cure = '; use observe="belief"' if observe == "joint" else ""
            raise TooLargeError(f"an observation has {amount(self.size)} numbers; the limit is {MOST_FEATURES:,}{cure}")

    def names(self) -> list[str]:
        names = [f"{each.name}={value}" for each in self._variables for value in each.stated_values]
        if self._joint is not None:
            cases = map(self._joint.assignment, range(self._joint.size))
            names += [", ".join(f"{name}={value}" for name, value in case.items()) for case in cases]
        return names + [STEP] * bool(self._last_step)

    def of(self, situation: Situation, taken: Ints) -> Floats:
        """(episodes, features), given the (episodes, decisions) last taken, which are negative at the start."""
        model, beliefs, width = self.model, situation.beliefs, self._starts[-1]
        vectors = np.zeros((len(taken), self.size), np.float32)
        if self.observe == "readings":
            read = situation.readings[:, : len(model.observed) + len(model.sensors)]
            positions = np.concatenate([read, taken], axis=1)
            rows, columns = np.nonzero(positions >= 0)
            vectors[rows, self._starts[columns] + positions[rows, columns]] = 1
        else:
            assert beliefs is not None
            vectors[:, :width] = beliefs.marginals([each.name for each in self._variables])
            if self._joint is not None:
                vectors[:, width : width + self._joint.size] = beliefs.joint([each.name for each in model.hidden])
        if self._last_step:
            vectors[:, -1] = min(situation.step / self._last_step, 1)
        return vectors
