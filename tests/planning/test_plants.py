"""The default planner on ordinary plants: beside a tuned rule, beside the optimum, and through a policy file."""

from dataclasses import replace

import numpy as np
import pytest

import ddn
from benchmarks.plant_models import FAMILIES, Plant, Rule, tuned_rule
from ddn.planning.budget import WORK_LIMIT, Budget
from ddn.planning.decomposition.relaxation import upper_bound
from ddn.planning.decomposition.tuning import plan_by_decomposition
from ddn.planning.fitted.planner import plan_by_fitted_values
from ddn.planning.lookahead import HorizonPlanner
from ddn.planning.planner import Cost, Planner
from ddn.planning.self_check import Candidate, candidate_of, checked
from ddn.planning.sizing import Family, family_of
from ddn.planning.solving import unchecked_policy
from ddn.planning.wear import discounted_life
from tests.marks import slow


def earned(network, policy, episodes=60, seed=1):
    return ddn.simulate(network, policy, steps=50, episodes=episodes, seed=seed).estimate


def assert_no_worse_than_a_tuned_rule(plant, policy_for):
    network = plant.network()
    rule = tuned_rule(plant, lambda each: earned(network, each, 20, seed=2).mean)
    by_rule = earned(network, rule)
    gain = earned(network, policy_for(network.compile())) - by_rule
    assert gain.mean > 0.02 * by_rule.mean - 2 * gain.standard_error
    assert gain.standard_error < 0.05 * -by_rule.mean


SIZES = [("cascade", 6), ("which", 8), ("spares", 6), ("ending", 10), ("pairs", 8)]


@pytest.mark.slow
@pytest.mark.parametrize(("family", "parts"), [*SIZES, ("cascade", 12)])
def test_the_default_is_no_worse_than_a_tuned_rule(family, parts):
    assert_no_worse_than_a_tuned_rule(FAMILIES[family](parts), lambda model: "lookahead")


@pytest.mark.parametrize(
    ("family", "parts"), [*SIZES[::2], *(pytest.param(*each, marks=pytest.mark.slow) for each in SIZES[1::2])]
)
def test_its_favourite_is_no_worse_with_little_work(family, parts):
    assert_no_worse_than_a_tuned_rule(FAMILIES[family](parts), lambda model: unchecked_policy(model, 0.15, None))


def test_a_catastrophe_too_rare_to_be_drawn_is_worth_a_repair(monkeypatch):
    monkeypatch.setattr("ddn.planning.self_check._QUICK_WORK", (0.3, 0.3))
    plant = FAMILIES["catastrophe"](12)
    agent = ddn.Agent(plant.network())
    signals = [each.name for each in agent.model.sensors]
    for _ in range(8):
        agent.update({}, dict.fromkeys(signals, "normal") | {signals[4]: "rough"})
    (decision,) = agent.model.decisions
    assert agent.decide().action == {decision.name: decision.values[5]}


SMALL = [Plant(3, strain="neighbour"), *slow([Plant(2, shelf=1, crew=1), Plant(3, outage=1000)])]


@pytest.mark.slow
@pytest.mark.parametrize("plant", SMALL, ids=str)
def test_fitted_values_earn_about_what_the_flat_solver_does(plant):
    network = plant.network()
    flat = earned(network, ddn.solve(network, method="point_based", work=0.7), 150)
    gain = earned(network, ddn.solve(network, method="fitted_values", work=0.7), 150) - flat
    assert gain.mean > 0.02 * flat.mean - 2 * gain.standard_error


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fitted_values", "projection"])
def test_a_saved_policy_acts_as_it_did_and_keeps_to_the_crew(tmp_path, monkeypatch, method):
    monkeypatch.setattr("ddn.planning.projection.planner.DEFAULT_WORK", (0.002, 0.002))
    network = Plant(5, strain="neighbour", crew=1, wearing=0.2, horizon=8).network()
    solution = ddn.solve(network, method=method, work=0.02)
    ddn.save_policy(solution, tmp_path / "policy.npz")
    runs = [
        ddn.simulate(network, each, episodes=2, keep=2)
        for each in (solution, ddn.load_policy(network, tmp_path / "policy.npz"))
    ]
    assert runs[0].returns.tolist() == runs[1].returns.tolist()
    assert max((each.log.actions > 0).sum(axis=1).max() for each in runs[1].episodes) == 1


def test_the_check_replaces_a_planner_that_fails():
    model = Plant(4, one_job=True, wearing=0.1).network().compile()
    myopic = Candidate(HorizonPlanner(model, 1), "myopic", WORK_LIMIT)  # a repair pays only in later steps
    winner = checked(myopic, [Family.FITTED_VALUES], Budget(0.5))
    assert winner is not myopic
    assert earned(model, winner.planner).mean > earned(model, myopic.planner, 10).mean / 2


class Complacent(Planner):
    """It does nothing, and foresees no cost."""

    method = "complacency"
    cost = Cost.LOW

    def rank_actions(self, belief):
        raise AssertionError("a race asks only for decisions")

    def decide(self, beliefs):
        return np.zeros((len(beliefs), len(self.model.decisions)), int), np.zeros(len(beliefs))


def test_the_check_waits_for_long_lives_to_end():
    model = Plant(8, discount=0.995, wearing=0.004, failing=0.004, downtime=10).network().compile()
    complacent = Candidate(Complacent(model), "complacency", WORK_LIMIT)
    assert checked(complacent, [Family.FITTED_VALUES], Budget(0.5)).method == "fitted_values"


def test_no_race_is_held_that_would_end_before_anything_wears_out():
    model = Plant(8, discount=0.9999, wearing=1e-4, failing=1e-3).network().compile()
    fitted = candidate_of(Family.FITTED_VALUES, model, Budget(0.05), None)
    budget = Budget(0.5)
    assert checked(fitted, [], budget) is fitted
    assert budget.spent == 0


def test_a_life_is_the_discounted_time_to_failure():
    def before_leaving(chance):
        return 1 / (1 - 0.98 * (1 - chance))

    expected = before_leaving(0.004) * (1 + 0.98 * 0.004 * before_leaving(0.02))
    model = Plant(2, discount=0.98, wearing=0.004, failing=0.02).network().compile()
    assert discounted_life(model) == pytest.approx(expected)


SLOW_PAIRS = Plant(8, 0.98, 100, 0.004, 0.02, false_alarm=0.085, detection=0.5, inspection=1, repair=24, outage=1500)


def test_the_wear_of_a_pair_does_not_stand_still_between_nodes():
    network = SLOW_PAIRS.network()
    planner, _ = plan_by_decomposition(network.compile(), Budget(0.3))
    bound = upper_bound(network.compile(), None)
    assert 1.03 * bound < planner.value(ddn.Filter(network).start()) < bound


@pytest.mark.slow
def test_many_unlike_pairs_with_long_lives_are_not_inspected_to_excess():
    plant = replace(SLOW_PAIRS, parts=23, spread=1.0, set_up=17)
    network = plant.network()

    def run(policy, seed=1):
        return ddn.simulate(network, policy, episodes=48, seed=seed).estimate

    by_rule = run(tuned_rule(plant, lambda each: run(each, seed=2).mean))
    gain = run("lookahead") - by_rule
    assert gain.mean > 0.02 * by_rule.mean - 2 * gain.standard_error


def test_the_last_spare_is_used_though_several_parts_need_it():
    plant = Plant(6, discount=0.995, wearing=0.001, failing=0.01, downtime=12, repair=40, crew=1, shelf=1, spare=26)
    network = plant.network()
    agent = ddn.Agent(network, plan_by_fitted_values(network.compile(), Budget(0.5)))
    worn = {f"s{part}": "rough" if part < 3 else "normal" for part in range(6)} | {"stock": 1, "transit": "no"}
    agent.update({}, worn)
    agent.update({}, worn | {"s0": "stopped", "s1": "stopped", "s2": "stopped"})
    assert "repair" in agent.decide().action.values()


@pytest.mark.slow
def test_spares_are_kept_and_used_where_lives_are_long():
    rates = {"wearing": 0.004, "failing": 0.01, "downtime": 4, "repair": 39, "failed_repair": 206, "spare": 6}
    plant = Plant(5, discount=0.995, one_job=True, strain="neighbour", shelf=3, **rates)
    network = plant.network()
    policies = (plan_by_fitted_values(network.compile(), Budget(1)), Rule(plant, 0.5, 2, 1))
    planned, by_rule = (ddn.simulate(network, each, steps=300, episodes=16).mean_return for each in policies)
    assert planned > 1.2 * by_rule


def test_costs_that_depend_on_the_weather_do_not_join_the_jobs():
    assert family_of(Plant(20, strain="any", storms=True).network().compile()) is Family.FITTED_VALUES


@pytest.mark.slow
def test_a_long_horizon_is_planned_in_layers_that_heed_its_end(tmp_path):
    network = Plant(12, discount=0.99, horizon=2000, strain="neighbour", shelf=2).network()
    assert family_of(network.compile()) is Family.FITTED_VALUES
    plant = Plant(5, discount=1, horizon=400, strain="neighbour")
    network = plant.network()
    ddn.save_policy(ddn.solve(network, method="fitted_values", work=0.5), tmp_path / "policy.npz")
    policy = ddn.load_policy(network, tmp_path / "policy.npz")
    signals = [each.name for each in network.compile().sensors]
    jobs = []
    for quiet_steps in (100, 396):
        agent = ddn.Agent(network, policy)
        for signal in ["normal"] * quiet_steps + ["rough"] * 3:
            agent.update({}, dict.fromkeys(signals, "normal") | {signals[2]: signal})
        jobs.append(agent.decide().action["job2"])
    assert jobs[0] == "repair" != jobs[1]
    ours, by_rule = (ddn.simulate(network, each, episodes=30).estimate for each in (policy, Rule(plant, 0.5, 2, 0)))
    assert (ours - by_rule).mean > 0.02 * by_rule.mean - 2 * (ours - by_rule).standard_error


@pytest.mark.slow
def test_repairs_are_not_put_off_for_ever_over_a_long_horizon_with_a_stock():
    plant = Plant(20, discount=1, horizon=365, shelf=3, wearing=0.002, failing=0.02)
    network = plant.network()
    ours, by_rule = (
        ddn.simulate(network, each, steps=120, episodes=12, seed=1).estimate.mean
        for each in (plan_by_fitted_values(network.compile(), Budget(1.3)), Rule(plant, 0.5, 2, 2))
    )
    assert ours > by_rule
