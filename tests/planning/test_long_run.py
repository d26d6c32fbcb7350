"""The long-run average, against a linear program and renewal theory."""

import numpy as np
import pytest
from scipy import optimize

import ddn
from ddn.network.blueprint import Blueprint
from ddn.planning.mdp.average import solve_average


def gains_by_linear_program(transitions, rewards):
    """Puterman's primal for multichain models: the least g with g >= P g and g + h >= r + P h."""
    states = transitions.shape[1]
    moves = (transitions - np.eye(states)).reshape(-1, states)
    own = np.tile(np.eye(states), (len(transitions), 1))
    found = optimize.linprog(
        np.r_[np.ones(states), np.zeros(states)],
        A_ub=np.block([[moves, 0 * moves], [-own, moves]]),
        b_ub=np.r_[np.zeros(len(moves)), -rewards.T.ravel()],
        bounds=(None, None),
    )
    return found.x[:states]


@pytest.mark.parametrize("seed", range(40))
def test_gains_equal_a_linear_program(seed):
    """One or two successors make periodic chains and many classes, and states that only go on make gains differ."""
    random = np.random.default_rng(seed)
    states = 9
    transitions = np.zeros((3, states, states))
    for action, state in np.ndindex(3, states):
        ends = random.integers(state // 3 * 3 if seed % 2 else 0, min(state + 3, states), random.integers(1, 3))
        np.add.at(transitions[action, state], ends, random.dirichlet(np.ones(len(ends))))
    rewards = random.normal(size=(states, 3))
    solved = solve_average(ddn.mdp_from_arrays(transitions, rewards, discount=0.5), lambda: False)
    assert solved.gains[0] == pytest.approx(gains_by_linear_program(transitions, rewards), abs=1e-7)
    assert solved.error < 1e-7


OLDEST = 40
SURVIVAL = np.exp(-((np.arange(OLDEST + 1) / 20) ** 3)) * (np.arange(OLDEST + 1) < OLDEST)


def ageing(observed=True, **settings):
    """A job takes a step."""
    ages = [
        {"if": {"part": age}, "then": {str(age + 1): kept, "failed": 1 - kept}}
        for age, kept in enumerate((SURVIVAL[1:-1] / SURVIVAL[:-2]).tolist())
    ]
    part = {"values": [*range(OLDEST), "failed"], "observed": observed, "initial": 0}
    return Blueprint.from_document(
        {
            "criterion": "average",
            "step_length": "1 month",
            "decisions": {"job": {"options": ["run", "replace"], "default": "run"}},
            "state": {"part": part | {"next": [{"if": {"job": "replace"}, "then": 0}, *ages, {"then": "failed"}]}},
            "utilities": {
                "work": [{"if": {"job": "replace"}, "then": -1}],
                "loss": [{"if": {"part": "failed"}, "then": -9}],
            },
            "failures": {"part": "failed"},
            "downtime": [{"if": {"part": "failed"}, "then": 1}, {"if": {"job": "replace"}, "then": 0.2}],
        }
        | settings
    )


def renewal_rates():
    """By the age of replacement, from 1: the cost a step, and the availability."""
    failing = 1 - SURVIVAL[1:]
    cycle = SURVIVAL[:-1].cumsum() + 1
    return (1 + 9 * failing) / cycle, 1 - (0.2 + 0.8 * failing) / cycle


@pytest.mark.parametrize("criterion", ["average", "availability"])
def test_age_replacement_equals_renewal_theory(criterion):
    costs, availabilities = renewal_rates()
    best = costs.argmin() if criterion == "average" else availabilities.argmax()
    solution = ddn.solve(ageing(criterion=criterion))
    optimum = -costs[best] if criterion == "average" else availabilities[best]
    assert (solution.lower, solution.upper) == pytest.approx((optimum, optimum))
    assert solution.rates.cost_a_year == pytest.approx(12 * costs[best])
    assert solution.rates.availability == pytest.approx(availabilities[best])
    assert solution.policy.actions[0].argmax() == best + 1


def test_a_step_in_stages_has_the_same_average():
    decisions = {
        "look": {"options": ["a", "b"]},
        "job": {"options": ["run", "replace"], "default": "run", "after": "look"},
    }
    solution = ddn.solve(ageing(decisions=decisions))
    assert solution.lower == pytest.approx(-renewal_rates()[0].min())


@pytest.mark.slow
def test_simulated_rates_are_within_their_errors():
    costs, availabilities = renewal_rates()
    seen = {"alarm": {"values": ["off", "on"], "reading": [{"if": {"part": "failed"}, "then": "on"}, {"then": "off"}]}}
    solution = ddn.solve(ageing(observed=False, sensors=seen), work=0.3)
    assert solution.upper == pytest.approx(-costs.min())
    assert solution.estimate == pytest.approx(-costs.min(), abs=3 * solution.standard_error)
    assert solution.standard_error < 0.03 * costs.min()
    rates = solution.rates
    assert rates.availability == pytest.approx(availabilities[costs.argmin()], abs=3 * rates.availability_error)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"horizon": 5}, "has no long run"),
        ({"criterion": "avg"}, "criterion"),
        ({"criterion": "availability", "failures": {}, "downtime": None}, "say what is unavailable"),
        ({"downtime": 2}, "from 0 to 1"),
    ],
)
def test_unclear_criteria_are_refused(settings, words):
    with pytest.raises(ddn.ModelError, match=words):
        ageing(**settings).compile()
