"""What a policy earns, against exact values."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import ddn
from ddn.cli import main
from ddn.planning import planner as planners
from ddn.planning.estimating import Effort, earned, earned_after, effort_for
from ddn.simulation.policy import DefaultPolicy
from tests import oracles

CASES = Path(__file__).parent / "cases"


def values_of_defaults(mdp, steps):
    """Each state's value under the first action, by backward induction."""
    values = mdp.values_after(steps)
    for stage in map(mdp.stage, reversed(range(steps))):
        values = np.where(
            mdp.ended, mdp.terminal_values, stage.rewards[:, 0] + mdp.discount * stage.transitions[0] @ values
        )
    return values


def wearing(random):
    """A part that is never mended, whose failure may be very rare and very dear."""
    wear, failure = 10 ** random.uniform([-3, -7], -0.7)
    network = ddn.DynamicDecisionNetwork(discount=0.9)
    moves = [[1 - wear, wear, 0], [0.05, 0.95 - failure, failure], [0, 0, 1]]
    network.add_state("part", ["good", "worn", "failed"], initial="good", next={"given": ["part"], "table": moves})
    loss = {"part": "failed"} if random.random() < 0.5 else {"part": "worn", "next.part": "failed"}
    network.add_utility("loss", [{"if": loss, "then": -10 / failure}])
    network.add_utility("drag", [{"if": {"part": "worn"}, "then": -5}])
    return network


@pytest.mark.slow
def test_intervals_hold_the_truth_with_rare_losses_and_few_episodes():
    held = []
    for seed in range(40):
        network = wearing(np.random.default_rng(seed))
        mdp = network.to_mdp(reveal=True)
        low, high = earned(network.compile(), DefaultPolicy(), Effort(20, 30), seed=seed).interval
        held.append(low <= mdp.start @ values_of_defaults(mdp, 200) <= high)
    assert np.mean(held) >= 0.85


@pytest.mark.parametrize("seed", range(6))
def test_each_first_action_earns_its_exact_value(seed):
    network = oracles.build(oracles.random_spec(seed))
    agent = ddn.Agent(network)
    agent.observe(
        {
            state.name: max(agent.belief[state.name].items(), key=lambda pair: pair[1])[0]
            for state in agent.model.observed
        }
    )
    planner = ddn.HorizonPlanner(network, 3).window(0)
    exact = planner.advise(agent.belief).alternatives
    estimates = earned_after(agent.model, planner, Effort(300, 3), agent.belief, [each.action for each in exact])
    for each, estimate in zip(exact, estimates, strict=True):
        assert estimate.mean == pytest.approx(each.value, abs=4 * estimate.standard_error + 1e-6)


def test_a_run_that_is_too_short_has_an_error_to_match():
    network = ddn.load(CASES / "slow.yaml", parameters={"n": 1})
    mdp = network.to_mdp()
    low, high = earned(network.compile(), DefaultPolicy(), Effort(200, 800)).interval
    assert low < mdp.start @ values_of_defaults(mdp, 6000) < high


def test_more_work_buys_the_whole_future_and_then_more_episodes():
    model = ddn.load(CASES / "crew.yaml").compile()
    little, more, most = (effort_for(model, [DefaultPolicy()], work) for work in (0.005, 0.1, 1))
    assert little.steps < more.steps == most.steps
    assert 0.95**most.steps < 0.01
    assert more.episodes < most.episodes


def test_the_estimate_of_slow_wear_covers_the_whole_horizon():
    solution = ddn.solve(ddn.load(CASES / "slow.yaml"), work=1)
    optimum = 12 * ddn.solve(ddn.load(CASES / "slow.yaml", parameters={"n": 1})).lower
    assert optimum == pytest.approx(-12_462, abs=1)
    assert solution.estimate == pytest.approx(optimum, rel=0.02)
    assert solution.estimate == pytest.approx(optimum, abs=3 * solution.standard_error + 0.1)


@pytest.mark.slow
def test_the_advice_on_unseen_aging_is_worth_what_it_says():
    network = ddn.load(CASES / "aging.yaml")
    advice = ddn.Agent(network, ddn.solve(network, work=0.3)).decide()
    assert advice.basis == "simulated"
    assert advice.value == pytest.approx(12 * -674, abs=3 * advice.standard_error)
    assert advice.standard_error < 0.1 * 12 * 674


@pytest.fixture(scope="module")
def crew(tmp_path_factory):
    """The arguments that give the commands a plant with one crew, and a policy for it."""
    path = tmp_path_factory.mktemp("crew") / "policy.npz"
    ddn.save_policy(ddn.solve(ddn.load(CASES / "crew.yaml", parameters={"start": 0.5, "w": 0.02}), work=0.3), path)
    files = [str(CASES / "crew.yaml"), str(CASES / "crew_fleet.csv")]
    return [*files, "--set", "start=0.5", "--set", "w=0.02", "--policy", str(path)]


@pytest.mark.slow
def test_a_delay_costs_more_the_longer_the_queue_for_the_crew(crew, monkeypatch):
    monkeypatch.setattr("ddn.analysis.operations.fleet._WORK", 1.0)
    units = json.loads(CliRunner().invoke(main, ["worklist", *crew, "--json"]).output)["units"]
    assert [each["unit"] for each in units] == ["twelve", "three", "one"]
    for each, cost in zip(units, (917, 290, 96), strict=True):
        assert each["delay_cost"] == pytest.approx(cost, abs=3 * each["delay_cost_error"] + 0.01 * cost)
        assert each["delay_cost_error"] < 0.1 * cost
    assert units[0]["value"] == pytest.approx(-7600, rel=0.015)


def test_the_units_that_are_not_simulated_are_called_forecasts(crew, monkeypatch):
    monkeypatch.setattr("ddn.analysis.operations.fleet._WORK", 0.2)
    monkeypatch.setattr("ddn.analysis.operations.fleet._MOST_SIMULATED", 1)
    printed = CliRunner().invoke(main, ["worklist", *crew]).output
    assert printed.count("(forecast)") == 2 and "the last 2 units are only the planner's forecasts" in printed


@pytest.mark.slow
def test_decide_gives_simulated_values_with_their_errors(crew, monkeypatch):
    monkeypatch.setattr(planners, "_MOST_VALUE_WORK", 0.4)
    answer = json.loads(CliRunner().invoke(main, ["decide", *crew, "--unit", "twelve", "--json"]).output)
    assert answer["basis"] == "simulated"
    assert answer["value"] == pytest.approx(-7600, abs=3 * answer["standard_error"] + 50)
    (idle,) = (each for each in answer["alternatives"] if set(each["action"].values()) == {"none"})
    assert answer["value"] - idle["value"] == pytest.approx(917, abs=3 * idle["margin_error"] + 10)


def test_the_action_alone_costs_no_simulation(monkeypatch):
    network = ddn.load(CASES / "slow.yaml")
    monkeypatch.setattr("ddn.planning.estimating.earned_after", None)
    advice = ddn.Agent(network).decide()
    assert set(advice.action.values()) == {"none"} and advice.contingencies() == []
