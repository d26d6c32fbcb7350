"""The upper bound of the augmented model, alone, so that the trials' bound cannot hide a fault in it."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from scipy.optimize import linprog

import ddn
from ddn.planning.budget import Budget
from ddn.planning.lookahead import FIRST_SEARCH_WORK, SearchPlanner
from ddn.planning.pomdp import augmented
from ddn.planning.pomdp.belief_space import BeliefSpace
from ddn.planning.pomdp.gap_min import GapMin
from ddn.planning.pomdp.hull import cheapest_mixtures, made_exact
from ddn.planning.pomdp.lower_bound import LowerBound
from ddn.planning.pomdp.point_based import PointBasedSolver
from ddn.planning.pomdp.simple_bounds import blind_vectors, informed_vectors
from tests import oracles


def random_beliefs(rng, rows, states):
    """With zeros, but no chance so small that HiGHS would take it for one."""
    beliefs = (1e-3 + rng.random((rows, states)) ** 3) * (rng.random((rows, states)) < 0.8)
    beliefs[np.arange(rows), rng.integers(states, size=rows)] += 0.1
    return beliefs / beliefs.sum(axis=1, keepdims=True)


def bounds_by_round(space, rounds, budget=None):
    """The bound at the start after each round, with no better lower bound to steer by than backups at its points."""
    lower = LowerBound(space, *blind_vectors(space), budget or Budget())
    gap_min = GapMin(lower, informed_vectors(space))
    roots, at_once = space.start()
    found = []
    for _ in range(rounds):
        gap_min.improve(roots, 0.0)
        for place, beliefs in gap_min.busiest():
            lower.back_up(place, beliefs)
        found.append(at_once + np.dot([root.chance for root in roots], gap_min.bounds(roots)))
    return np.array(found)


def two_state_optimum(moves, readings, rewards, discount):
    """Value iteration on a fine grid, from the even belief. It overstates the optimum by under 1e-4 here."""
    grid = np.linspace(0, 1, 2001)
    beliefs = np.column_stack([1 - grid, grid])
    joint = np.einsum("bs,ast,ato->abot", beliefs, moves, readings)
    chances = joint.sum(axis=3)
    values = np.zeros(len(grid))
    for _ in range(150):
        ahead = (chances * np.interp(joint[..., 1] / chances, grid, values)).sum(axis=2)
        values = (beliefs @ rewards + discount * ahead.T).max(axis=1)
    return values[1000]


def random_two_states(seed):
    rng = np.random.default_rng(seed)
    moves = 0.7 * np.eye(2) + 0.3 * rng.dirichlet([1, 1], (3, 2))
    return moves, rng.dirichlet([2, 2], (3, 2)), np.array([[1, -2, 0], [-2, 1, 0]]) + rng.normal(0, 0.2, (2, 3)), 0.9


@pytest.mark.parametrize("states", [2, 5, 9])
def test_the_mixtures_are_those_of_a_linear_program(states):
    rng = np.random.default_rng(states)
    points = np.vstack([np.eye(states), random_beliefs(rng, 60, states)])
    beliefs = np.vstack([random_beliefs(rng, 16, states), points[-2:], points[:1]])
    costs = (points**2).sum(axis=1) + 0.1 * rng.random((len(beliefs), len(points)))
    weights = cheapest_mixtures(points, costs, beliefs, Budget())
    assert weights.min() >= 0
    assert weights @ points == pytest.approx(beliefs, rel=1e-12, abs=0)
    least = [linprog(own, A_eq=points.T, b_eq=belief).fun for own, belief in zip(costs, beliefs, strict=True)]
    assert (weights * costs).sum(axis=1) == pytest.approx(least, abs=1e-5)


def test_wrong_weights_are_made_into_a_true_mixture():
    rng = np.random.default_rng(0)
    points = np.vstack([np.eye(4), random_beliefs(rng, 3, 4)])
    beliefs = random_beliefs(rng, 40, 4)
    wrong = rng.normal(size=(40, 7))
    wrong[:3, 5] = [np.nan, np.inf, 1e-320]
    weights = made_exact(wrong, points, beliefs)
    assert weights.min() >= 0
    assert weights[:, 4:].any()
    assert weights @ points == pytest.approx(beliefs, rel=1e-12, abs=0)


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 5, *range(7, 18)])  # 4 is slow to enumerate, and 6 has ended at the start
def test_with_a_horizon_it_falls_to_brute_force_and_never_below(seed):
    spec = oracles.random_spec(seed, most_states=2)
    decisions = 3 if len(spec.sensors) < 2 else 2
    optimum = oracles.optimum(spec, decisions)
    found = bounds_by_round(BeliefSpace(oracles.build(spec).to_pomdp(), decisions), 4)
    assert (found >= optimum - 1e-9).all()
    assert (np.diff(found) <= 0).all()
    assert found[-1] == pytest.approx(optimum, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_with_no_horizon_it_falls_to_the_optimum_and_never_below(seed):
    arrays = random_two_states(seed)
    optimum = two_state_optimum(*arrays)
    found = bounds_by_round(BeliefSpace(ddn.pomdp_from_arrays(*arrays)), 8)
    assert (found >= optimum - 1e-4).all()
    assert found[-1] < optimum + 0.02 * (found[0] - optimum) + 1e-4


def test_it_holds_however_wrong_the_linear_solves_are(monkeypatch):
    rng = np.random.default_rng(0)
    solve = augmented._RoughChainSolver.totals
    monkeypatch.setattr(augmented._RoughChainSolver, "totals", lambda *given: solve(*given) * rng.uniform(0, 3))
    arrays = random_two_states(0)
    assert (bounds_by_round(BeliefSpace(ddn.pomdp_from_arrays(*arrays)), 6) >= two_state_optimum(*arrays) - 1e-4).all()


def test_it_holds_wherever_it_is_interrupted():
    space = BeliefSpace(ddn.load("tiger").to_pomdp())
    for looks in range(0, 30, 2):
        budget = Budget(should_stop=(look >= looks for look in count()).__next__)
        assert (bounds_by_round(space, 3, budget) >= 19.37136).all()


def test_steps_that_differ_only_in_rewards_share_points_but_not_values():
    pomdp = ddn.load("maintenance").to_pomdp()
    stage = pomdp.stages[0]
    fees = np.random.default_rng(0).uniform(0, 20, (6, pomdp.actions.size))
    stages = tuple(replace(stage, rewards=stage.rewards - fee, first_step=step) for step, fee in enumerate(fees))
    moves, readings = ([each.toarray() for each in matrices] for matrices in (stage.transitions, stage.observations))

    def best(belief, step):
        if step == len(stages):
            return 0.0
        return max(
            belief @ stages[step].rewards[:, action]
            + pomdp.discount * sum(best(belief @ moves[action] * seen, step + 1) for seen in readings[action].T)
            for action in range(len(moves))
        )

    space = BeliefSpace(replace(pomdp, stages=stages), len(stages))
    assert len(augmented.AugmentedModel(space, informed_vectors(space), Budget()).steps) == 1
    assert bounds_by_round(space, 8)[-1] == pytest.approx(best(pomdp.start, 0), abs=1e-6)


@pytest.mark.slow
def test_the_bounds_on_slow_hidden_wear_meet():
    space = BeliefSpace(ddn.load("crack").to_pomdp())
    solver, roots = PointBasedSolver(space, Budget(2.5)), space.start()[0]
    solver.improve(roots, precision=200)
    (lower,), (upper,) = solver.bounds(roots)
    assert -16_730 < lower < upper < lower + 200


def test_the_first_search_ends_once_its_action_is_proved():
    pump = ddn.load("pump")
    planner = SearchPlanner(pump)
    agent = ddn.Agent(pump, planner)
    agent.update({}, {"load": "high", "vibration": "severe"})
    assert agent.decide().regret == 0
    assert planner.solver.budget.spent < FIRST_SEARCH_WORK
