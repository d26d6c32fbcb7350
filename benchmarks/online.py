"""Anytime search with 0.1 s a step, after 3 s of preparation: python -m benchmarks.online [EPISODES]

Every episode starts from a copy of the prepared planner, so none learns from another. Returns are so noisy that
the table also gives a second, unbiased estimate of the same mean. For any fixed V, the expected return is V(start)
plus the expected discounted sum of Q(belief, action taken) - V(belief), where Q looks one step ahead onto V. With V
frozen at the prepared lower bound, those terms are small.
"""

import copy
import sys
import time

import numpy as np

import ddn
from benchmarks.harness import print_header, print_row
from benchmarks.pomdps import path_of

PREPARATION, STEP_SECONDS, STEPS = 3.0, 0.1, 150
TARGETS = {"TagAvoid.pomdp": -6.2, "RockSample_7_8.pomdpx": 21.0}


class Scored:
    """Searches with its own copy of `prepared`, and adds up the advantages that `prepared` sees in its choices."""

    def __init__(self, prepared):
        self.prepared, self.advantage, self.seconds = prepared, 0.0, []
        shared = (prepared.model, prepared.mdp, prepared.space)
        self.planner = copy.deepcopy(prepared, {id(each): each for each in shared})

    def choose(self, situation):
        began = time.perf_counter()
        options = self.planner.choose(situation)
        self.seconds.append(time.perf_counter() - began)
        belief = situation.beliefs[0].flat()
        states = np.flatnonzero(belief)
        place, located = self.prepared.space.locate(states, belief[None, states], situation.step)
        value = self.prepared.solver.lower.value(place, located)[0][0]
        taken = self.prepared.action_values(states, belief[None, states], situation.step)[0, options[0, 0]]
        self.advantage += situation.model.discount**situation.step * (taken - value) + value * (situation.step == 0)
        return options


def score(name, episodes):
    network = ddn.load(path_of(name))
    prepared = ddn.SearchPlanner(network, time=STEP_SECONDS)
    prepared.prepare(PREPARATION)
    returns, estimates, seconds = [], [], []
    for seed in range(episodes):
        policy = Scored(prepared)
        returns.append(ddn.simulate(network, policy, steps=STEPS, seed=seed).mean_return)
        estimates.append(policy.advantage)
        seconds += policy.seconds
    means = [f"{np.mean(each):.2f} ± {np.std(each, ddof=1) / episodes**0.5:.2f}" for each in (returns, estimates)]
    print_row(name, episodes, *means, TARGETS[name], f"{np.quantile(seconds, 0.99):.3f}")


if __name__ == "__main__":
    print_header("model", "episodes", "mean return", "by advantages", "target", "99th percentile of a step (s)")
    for model in TARGETS:
        score(model, int(sys.argv[1]) if sys.argv[1:] else 40)
