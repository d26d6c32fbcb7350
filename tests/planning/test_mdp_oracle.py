"""Random small MDPs against the enumeration of every policy."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ddn.errors import DDNError
from ddn.model.matrices import mdp_from_arrays
from ddn.planning.mdp.evaluation import evaluate_policy
from ddn.planning.mdp.shaping import shaped
from ddn.planning.mdp.solve import solve_mdp

METHODS = ["auto", "value_iteration", "policy_iteration", "modified_policy_iteration", "rtdp"]
seeds = st.integers(0, 10**6)


class Problem:
    """Few successors and many zero rewards, so that loops, ties and dead ends are common."""

    def __init__(self, seed, discount, horizon=None):
        random = np.random.default_rng(seed)
        self.size, count = int(random.integers(2, 6)), int(random.integers(1, 4))
        targets = np.eye(self.size)[random.integers(self.size, size=(2, count, self.size))]
        share = random.choice([1, 1, 0.5, 0.25], (count, self.size, 1))
        self.transitions = share * targets[0] + (1 - share) * targets[1]
        # Gains and losses that no loop can cancel exactly.
        self.rewards = random.choice([0, 0, 0, -1, -2, 2**0.5], (self.size, count))
        self.allowed = random.random((self.size, count)) < 0.8
        self.allowed[np.arange(self.size), random.integers(count, size=self.size)] = True
        self.ended = (random.random(self.size) < 0.35) & (np.arange(self.size) > 0)
        self.worth = random.integers(-3, 4, self.size) * self.ended
        self.discount = discount
        endings = {state: self.worth[state] for state in np.flatnonzero(self.ended)}
        self.mdp = mdp_from_arrays(
            self.transitions, self.rewards, discount, endings=endings, allowed=self.allowed, horizon=horizon
        )

    def value(self, chances):
        """The sum of 2**24 steps by doubling, or with a discount a linear solve. Infinite where it keeps moving."""
        chain = self.discount * np.einsum("sa,ast->st", chances, self.transitions) * ~self.ended[:, None]
        total = np.where(self.ended, self.worth, (chances * self.rewards).sum(axis=1))
        if self.discount < 1:
            return np.linalg.solve(np.eye(self.size) - chain, total)
        for _ in range(24):
            total, chain = total + chain @ total, chain @ chain
        return np.where(np.abs(total) > 1e3, np.copysign(np.inf, total), total)

    def following(self, actions):
        return self.value(np.eye(len(self.transitions))[list(actions)])

    def optimum(self):
        return np.max([self.following(each) for each in itertools.product(*map(np.flatnonzero, self.allowed))], axis=0)


@settings(max_examples=120)
@given(seeds, st.sampled_from([0, 0.5, 0.95, 1, 1, 1]))
def test_every_method_finds_the_optimum_and_a_policy_that_earns_it(seed, discount):
    problem = Problem(seed, discount)
    optimum = problem.optimum()
    for method in METHODS:
        if np.isinf(optimum).any():
            with pytest.raises(DDNError, match="no finite value"):
                solve_mdp(problem.mdp, method)
            continue
        solution = solve_mdp(problem.mdp, method)
        actions = solution.actions_at(0)
        assert solution.converged and np.abs(solution.values - optimum).max() <= solution.error + 1e-12 <= 1.1e-6
        assert (problem.allowed[np.arange(problem.size), actions] | problem.ended).all()
        assert problem.following(actions) == pytest.approx(optimum, abs=2e-6)


@given(seeds, st.sampled_from([0.5, 0.99, 0.9999]), st.integers(1, 5), st.sampled_from(METHODS))
def test_the_bound_holds_when_cut_short(seed, discount, iterations, method):
    problem = Problem(seed, discount)
    solution = solve_mdp(problem.mdp, method, max_iterations=iterations)
    assert np.abs(solution.values - problem.optimum()).max() <= solution.error + 1e-7


@given(seeds, st.sampled_from([0.9, 1]))
def test_rtdp_is_right_where_it_says_so_and_optimistic_elsewhere(seed, discount):
    problem = Problem(seed, discount)
    optimum = problem.optimum()
    if np.isfinite(optimum).all():
        solution = solve_mdp(problem.mdp, "rtdp", start=0, seed=seed)
        assert solution.settled[0] and (solution.values >= optimum - 1e-6).all()
        assert solution.values[solution.settled] == pytest.approx(optimum[solution.settled], abs=1e-6)
        assert problem.following(solution.actions_at(0))[0] == pytest.approx(optimum[0], abs=2e-6)


@given(seeds, st.sampled_from([0.7, 1]), st.integers(1, 3))
def test_backward_induction_equals_the_tree_search(seed, discount, horizon):
    problem = Problem(seed, discount, horizon)

    def best(state, left):
        if problem.ended[state] or not left:
            return problem.worth[state]
        ahead = [best(each, left - 1) for each in range(problem.size)]
        return (problem.rewards[state] + discount * problem.transitions[:, state] @ ahead)[problem.allowed[state]].max()

    solution, potential = solve_mdp(problem.mdp), np.random.default_rng(seed).normal(size=problem.size)
    for step in range(horizon + 1):
        assert solution.values_at(step) == pytest.approx([best(each, horizon - step) for each in range(problem.size)])
    assert evaluate_policy(problem.mdp, solution) == pytest.approx(solution.values)
    assert solve_mdp(shaped(problem.mdp, potential)).values + potential == pytest.approx(solution.values)


@given(seeds, st.sampled_from([0, 0.9, 0.9999]))
def test_stochastic_policies_are_evaluated_exactly(seed, discount):
    problem = Problem(seed, discount)
    chances = np.random.default_rng(seed).random(problem.allowed.shape) * problem.allowed
    chances /= chances.sum(axis=1, keepdims=True)
    assert evaluate_policy(problem.mdp, chances) == pytest.approx(problem.value(chances), rel=1e-9, abs=1e-7)


@given(seeds, st.sampled_from([0.9, 0.9999, 1 - 1e-9]))
def test_the_bound_covers_rounding(seed, discount):
    first, second = np.random.default_rng(seed).normal(size=2) * 1000
    solution = solve_mdp(mdp_from_arrays([[[0, 1], [1, 0]]], [first, second], discount), tolerance=1e-30)
    exact = (Fraction(first) + Fraction(discount) * Fraction(second)) / (1 - Fraction(discount) ** 2)
    assert abs(Fraction(solution.values[0]) - exact) <= solution.error
