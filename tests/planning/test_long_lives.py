"""Parts that age unseen for up to thousands of steps, against exact renewal calculations."""

from itertools import pairwise

import numpy as np
import pytest

import ddn
from ddn.planning.budget import Budget
from ddn.planning.decomposition.tuning import plan_by_decomposition
from tests.marks import slow

LIVES = [(5, 50, 0.99), (5, 500, 0.999), (3, 1500, 0.9995), (8, 5000, 0.9999)]  # stages, mean life, discount


def aging(count, stages, life, discount, **settings):
    """Only a failure is seen. Renewing costs 100, or 1,000 after a failure."""
    rate, values = stages / life, [*(f"s{stage}" for stage in range(stages)), "failed"]
    wear = [{"if": {"health": now}, "then": {now: 1 - rate, then: rate}} for now, then in pairwise(values)]
    moves = [{"if": {"job": "renew"}, "then": "s0"}, *wear, {"then": "failed"}]
    reading = [{"if": {"health": "failed"}, "then": "no"}, {"then": "yes"}]
    costs = [({"job": "renew", "health": "failed"}, -1000), ({"job": "renew"}, -100), ({"health": "failed"}, -200)]
    network = ddn.DynamicDecisionNetwork(discount=discount, **settings)
    network.add_component(
        "part",
        count,
        decisions={"job": {"options": ["none", "renew"], "default": "none"}},
        state={"health": {"values": values, "initial": "s0", "next": moves}},
        sensors={"runs": {"values": ["yes", "no"], "reading": reading}},
        utilities={"work": [{"if": case, "then": cost} for case, cost in costs]},
    )
    return network


def survival(stages, life):
    """By age, the chance that a part has not failed."""
    moves = np.eye(stages) * (1 - stages / life) + np.eye(stages, k=1) * stages / life
    alive = [np.eye(stages)[0]]
    for _ in range(2 * life):
        alive.append(alive[-1] @ moves)
    return np.sum(alive, axis=1)


def age_replacement(stages, life, discount):
    """By the renewal-reward theorem, the value of renewing at each age from 1."""
    alive = survival(stages, life)
    weights = discount ** np.arange(1, len(alive))
    failures, survivors = (weights * -np.diff(alive)).cumsum(), weights * alive[1:]
    return -(1000 * failures + 100 * survivors) / (1 - discount * (failures + survivors))


def assert_renews_near(age, network, planner):
    agent = ddn.Agent(network, planner)
    quiet = {sensor.name: "yes" for sensor in network.compile().sensors}
    for due, option in ((int(0.97 * age), "none"), (int(1.03 * age) + 1, "renew")):
        while agent.step < due:
            agent.update({}, quiet)
        assert set(agent.decide().action.values()) == {option}


@pytest.mark.slow
@pytest.mark.parametrize(("stages", "life", "discount"), [LIVES[0], LIVES[3], *slow(LIVES[1:3])])
def test_many_parts_are_renewed_at_the_best_age(stages, life, discount):
    network, values = aging(4, stages, life, discount), age_replacement(stages, life, discount)
    planner, _ = plan_by_decomposition(network.compile(), Budget(1.0))
    assert planner.value(ddn.Filter(network).start()) == pytest.approx(4 * values.max(), rel=0.01)
    assert_renews_near(1 + values.argmax(), network, planner)


@pytest.mark.parametrize(("stages", "life", "discount"), [LIVES[1], *slow(LIVES[2:])])
def test_one_part_is_renewed_at_the_best_age(stages, life, discount):
    network, values = aging(1, stages, life, discount), age_replacement(stages, life, discount)
    solution = ddn.solve(network, "point_based", work=0.4)
    assert 1.005 * values.max() <= solution.lower <= values.max() + 1e-6
    assert_renews_near(1 + values.argmax(), network, solution)


def test_wear_that_is_never_seen_does_not_stand_still_between_nodes():
    def unseen(count):
        document = aging(count, 4, 1200, 0.9995).document()
        costs = [{"if": {"job": "renew"}, "then": -100}, {"if": {"health": "failed"}, "then": -5}]
        document["components"]["part"] |= {"sensors": {}, "utilities": {"work": costs}}
        return ddn.DynamicDecisionNetwork.from_document(document)

    weights = 0.9995 ** np.arange(2401)
    downtime = (weights * (1 - survival(4, 1200))).cumsum()
    best = (-(5 * downtime[:-1] + 100 * weights[1:]) / (1 - 0.9995 * weights[1:])).max()
    planner, _ = plan_by_decomposition(unseen(4).compile(), Budget(1.0))
    assert planner.value(ddn.Filter(unseen(4)).start()) == pytest.approx(4 * best, rel=0.02)


def test_a_long_horizon_is_planned_for_as_by_backward_induction_over_ages():
    alive = survival(5, 300)
    hazards = 1 - alive[1:] / alive[:-1]
    working, failed = np.zeros(len(hazards)), 0.0
    for _ in range(400):
        waiting = hazards * failed + (1 - hazards) * np.append(working[1:], 0)
        working, failed = np.maximum(working[0] - 100, waiting), max(working[0] - 1000, failed - 200)
    lower = ddn.solve(aging(1, 5, 300, 1, horizon=400), "point_based", work=0.5).lower
    assert 1.02 * working[0] <= lower <= working[0] + 1e-6
