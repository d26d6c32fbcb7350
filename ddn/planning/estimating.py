"""What a policy earns from the start, by simulation, for methods that give no bounds."""

import math

import numpy as np

from ddn.arrays import Floats, Ints, standard_error
from ddn.inference.filter import Filter
from ddn.planning.decomposition.planner import DecompositionPlanner
from ddn.planning.planner import Planner
from ddn.simulation.policy import Situation
from ddn.simulation.simulator import run_episodes

_SHORTEST_RUN, _LONGEST_RUN = 30, 300
_FEWEST_EPISODES, _ENOUGH_FOR_AN_ERROR, _MOST_EPISODES = 5, 40, 1000
_CELLS_OF_A_DECISION = 20_000  # a belief of this size takes about as long to update as a decision does
_SEED = 1_000_003  # not one that a user's own runs are likely to have


class _Expecting:
    """Notes each step's expected utility under the belief, which varies far less than the one that is drawn."""

    def __init__(self, planner: DecompositionPlanner, utilities: Floats) -> None:
        self.planner, self.utilities, self.exact = planner, utilities, planner.expects_exactly

    def choose(self, situation: Situation) -> Ints:
        assert situation.beliefs is not None
        options, self.utilities[situation.episodes, situation.step] = self.planner.decide_all(situation.beliefs)
        self.exact &= situation.beliefs.exact
        return options


def simulated_value(planner: Planner, end: int | None, decisions: float) -> tuple[float, float]:
    """The mean return and its standard error, from about so many decisions, or fewer if beliefs are large. With no
    `end`, the steps past those that are simulated are taken to earn what the last half of them did."""
    model, discount = planner.model, planner.model.discount
    steps = end or (min(math.ceil(3 / (1 - discount)), _LONGEST_RUN) if discount < 1 else _LONGEST_RUN)
    if end is None and discount < 1:
        steps = min(steps, max(int(decisions / _FEWEST_EPISODES), _SHORTEST_RUN))
    episodes = int(np.clip(decisions / steps, _FEWEST_EPISODES, _MOST_EPISODES))
    episodes = min(episodes, max(episodes * _CELLS_OF_A_DECISION // max(Filter(model).cells, 1), _ENOUGH_FOR_AN_ERROR))
    drawn, expected = np.zeros((2, episodes, steps))
    noting = _Expecting(planner, expected) if isinstance(planner, DecompositionPlanner) else None
    simulation = run_episodes(model, noting or planner, steps=steps, episodes=episodes, seed=_SEED, keep=episodes)
    for row, episode in zip(drawn, simulation.episodes, strict=True):
        row[: len(episode.utilities) - 1] = episode.utilities[1:]
    utilities = expected if noting and noting.exact else drawn
    returns = simulation.returns + (utilities - drawn) @ discount ** np.arange(steps)
    if end is None and discount < 1:
        going_on = simulation.lengths == steps
        returns += going_on * utilities[:, steps // 2 :].mean(axis=1) * discount**steps / (1 - discount)
    return float(returns.mean()), standard_error(returns)
