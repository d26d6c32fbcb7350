"""The agent's advice, by exact lookahead and by search."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ddn
from tests import oracles

PUMP_ACTIONS = [(maintain, inspect) for maintain in ("none", "repair", "replace") for inspect in ("no", "yes")]
PUMP_VALUES = {
    1: [37.113714, 29.113714, -54.598480, -62.598480, -304.598480, -312.598480],
    2: [65.289136, 59.921306, 4.057504, -3.688967, -230.612480, -238.612480],
    3: [90.043769, 97.852291, 49.592875, 46.739270, -173.828407, -181.828407],
    4: [117.231473, 133.677343, 88.139819, 89.418361, -126.845951, -134.845951],
}


def pump_after_its_log():
    network = ddn.load("pump")
    agent = ddn.Agent(network)
    agent.follow(ddn.read_log(network, ddn.bundled_networks()["pump"].with_name("pump_log.csv")))
    return agent


def by_action(advice, part="value"):
    return {tuple(each.action.values()): getattr(each, part) for each in advice.alternatives}


@pytest.mark.parametrize("horizon", PUMP_VALUES)
def test_the_pumps_exact_action_values(horizon):
    advice = pump_after_its_log().decide(horizon)
    assert advice.exact
    assert by_action(advice) == pytest.approx(dict(zip(PUMP_ACTIONS, PUMP_VALUES[horizon], strict=True)), abs=1e-6)
    assert advice.action == {"maintain": "none", "inspect": "yes" if horizon > 2 else "no"}


def test_by_default_the_pump_is_advised_to_sample_its_oil_and_always_alike():
    advice, again = pump_after_its_log().decide(), pump_after_its_log().decide()
    assert advice == again
    assert advice.action == {"maintain": "none", "inspect": "yes"}
    published = dict(zip(PUMP_ACTIONS, [852.3, 879.7, 847.3, 855.7, 649.6, 641.6], strict=True))
    assert by_action(advice) == pytest.approx(published, abs=1.5)
    assert advice.regret == 0
    assert not advice.exact
    assert all(by_action(advice, "upper")[action] > value for action, value in published.items())
    for contingency in advice.plan().contingencies():
        assert (contingency.action["maintain"] == "none") == (contingency.readings["oil_sample"] == ["clean"])


@pytest.mark.slow
def test_the_pumps_default_policy_earns_its_optimum():
    run = ddn.simulate(ddn.load("pump"), steps=120, episodes=1500)
    assert run.mean_return == pytest.approx(966.15, abs=4 * run.standard_error)


def test_the_maintenance_textbook_run():
    agent, chosen = ddn.Agent(ddn.load("maintenance")), []
    for reading in ("normal", "abnormal", "abnormal"):
        agent.update("continue", {"alarm": reading})
        chosen.append((agent.decide(1).action["action"], round(agent.decide(1).value, 3)))
    assert chosen == [("continue", 96.812), ("maintain", 27.446), ("maintain", 23.201)]


def test_a_free_question_is_worth_asking_first():
    network = ddn.DynamicDecisionNetwork(horizon=2)
    network.add_decision("act", ["ask", "a", "b"])
    network.add_state("truth", ["a", "b"], initial=[0.6, 0.4], next={"given": ["truth"], "table": np.eye(2)})
    network.add_state("done", ["no", "yes"], initial="no", next=[{"if": {"act": "ask"}, "then": "no"}, {"then": "yes"}])
    network.add_sensor("hint", ["a", "b"], reading={"given": ["truth"], "table": [[0.95, 0.05], [0.05, 0.95]]})
    network.add_utility("right", [{"if": {"act": each, "truth": each}, "then": 5} for each in "ab"])
    network.add_ending("answered", {"done": "yes"})
    for advice in (ddn.Agent(network).decide(2), ddn.Agent(network).decide()):
        assert by_action(advice) == pytest.approx({("ask",): 4.75, ("a",): 3, ("b",): 2})
        assert [str(each) for each in advice.plan().contingencies()] == ["if hint=a (59%): a", "if hint=b (41%): b"]


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.booleans())
def test_exact_advice_equals_brute_force_even_when_observed_variables_are_unseen(seed, hidden):
    spec = oracles.random_spec(seed, most_states=2, hidden=hidden)
    weights = oracles.start_weights(spec, seen=False)
    live = {
        key: w for key, w in weights.items() if not oracles.has_ended(spec, dict(zip(spec.states, key, strict=True)))
    }
    agent = ddn.Agent(oracles.build(spec))
    if not live:
        with pytest.raises(ddn.DDNError, match="reached an ending"):
            agent.decide(2)
        return
    expected = oracles.action_values(spec, live, 0, 2)
    expected = {tuple(f"v{k}" for k in action): value / sum(live.values()) for action, value in expected.items()}
    assert by_action(agent.decide(2)) == pytest.approx(expected, abs=1e-9)


@pytest.mark.slow
@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_later_steps_use_their_own_tables_and_what_is_left_of_the_horizon(seed):
    spec = oracles.random_spec(seed, most_states=2)
    spec.horizon, spec.ending = 3, None
    network = oracles.build(spec)
    agent = ddn.Agent(network)
    agent.follow(ddn.simulate(network, "random", steps=1, seed=seed).episodes[0].history)
    states = oracles.assignments(spec, spec.states)
    weights = {tuple(state.values()): w for state, w in zip(states, agent.belief.flat(), strict=True) if w}
    expected = {
        tuple(f"v{k}" for k in action): value for action, value in oracles.action_values(spec, weights, 1, 3).items()
    }
    assert by_action(agent.decide(5)) == pytest.approx(expected, abs=1e-9)
    searched = agent.decide()
    assert searched.value == pytest.approx(max(expected.values()), abs=1e-5)
    assert all(by_action(searched, "upper")[action] >= value - 1e-9 for action, value in expected.items())


def test_a_plan_accounts_for_every_reading_and_for_its_value():
    agent = ddn.Agent(ddn.load("tiger"))
    agent.update("listen", {"growl": "left"})
    plan = agent.decide(3).plan(depth=3)
    assert sum(branch.probability for branch in plan.branches) == pytest.approx(1)
    assert plan.value == pytest.approx(-1 + 0.95 * sum(each.probability * each.plan.value for each in plan.branches))
    assert not plan.branches[0].plan.branches[0].plan.branches


def test_a_refused_step_leaves_the_agent_as_it_was():
    agent = ddn.Agent(ddn.load("pump"))
    before = agent.belief
    with pytest.raises(ddn.EvidenceError, match="oil_sample"):
        agent.update({"inspect": "no"}, {"oil_sample": "metal"})
    assert agent.belief is before


def test_no_advice_past_the_horizon_or_an_ending():
    agent = ddn.Agent(ddn.load("tiger", {"horizon": 1}))
    agent.update("listen")
    for horizon in (None, 2):
        with pytest.raises(ddn.DDNError, match="no decision is left"):
            agent.decide(horizon)
    agent = ddn.Agent(ddn.load("diagnosis"))
    agent.update("rest", {"treated": "yes"})
    with pytest.raises(ddn.DDNError, match="reached an ending"):
        agent.decide()


def test_another_models_policy_is_refused():
    solution = ddn.solve(ddn.load("grid"))
    with pytest.raises(ddn.DDNError, match="another model"):
        ddn.simulate(ddn.load("grid", {"discount": 0.5}), solution)


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.booleans())
def test_a_solved_policy_earns_its_value_in_simulation(seed, hidden):
    spec = oracles.random_spec(seed, most_states=2, hidden=hidden)
    spec.horizon = 3
    network = oracles.build(spec)
    solution = ddn.solve(network)
    for policy in (solution, ddn.HorizonPlanner(network, 3)):
        run = ddn.simulate(network, policy, episodes=8000)
        assert run.mean_return == pytest.approx(solution.lower, abs=4.5 * run.standard_error + 1e-6)
