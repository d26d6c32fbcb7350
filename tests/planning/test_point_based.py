"""The bounds of the point-based solver, and of the simple methods that it starts from."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import ddn
from ddn import jit
from ddn.planning.budget import Budget
from ddn.planning.pomdp.belief_space import BeliefSpace
from ddn.planning.pomdp.lower_bound import WitnessedSet
from ddn.planning.pomdp.point_based import PointBasedSolver
from ddn.planning.pomdp.simple_bounds import blind_vectors, informed_vectors, qmdp_vectors
from tests import oracles

seeds = st.integers(0, 10**6)


def bounds_after(network, work, horizon=None):
    """Every pair of bounds that the solver reports within a fixed amount of work."""
    space = BeliefSpace(network.to_pomdp(), horizon)
    (roots, at_once), solver, reported = space.start(), PointBasedSolver(space), []
    solver.budget.allow(work, None)
    solver.improve(roots, report=lambda low, high: reported.append((low + at_once, high + at_once)))
    return np.array(reported)


@settings(max_examples=30)
@given(seeds)
def test_with_a_horizon_the_bounds_close_on_brute_force(seed):
    spec = oracles.random_spec(seed, most_states=2)
    decisions = 3 if spec.horizon and len(spec.sensors) < 2 else 2
    optimum = oracles.optimum(spec, decisions)
    reported = bounds_after(oracles.build(spec), 5.0, decisions)
    assert (reported[:, 0] <= optimum + 1e-9).all()
    assert (reported[:, 1] >= optimum - 1e-9).all()
    assert reported[-1] == pytest.approx([optimum, optimum], abs=1e-6)


@settings(max_examples=30)
@given(seeds)
def test_with_no_horizon_the_bounds_hold_the_exact_value(seed):
    spec = oracles.random_spec(seed, most_states=2)
    spec.horizon, spec.final, spec.discount = None, [], 0.5
    network = oracles.build(spec)
    try:
        exact = ddn.solve(
            network, "incremental_pruning", precision=1e-4, should_stop=iter([False] * 600 + [True] * 10**5).__next__
        )
    except ddn.TooLargeError:
        return
    reported = bounds_after(network, 0.1)
    assert (reported[:, 0] <= exact.upper + 1e-9).all()
    assert (reported[:, 1] >= exact.lower - 1e-9).all()
    assert (np.diff(reported[:, 0]) >= -1e-6).all()


@pytest.mark.slow
@settings(max_examples=25)
@given(seeds, st.sampled_from([0.9, 0.999]))
def test_with_nothing_hidden_the_bounds_hold_the_mdp_value(seed, discount):
    spec = oracles.random_spec(seed, hidden=False)
    spec.discount = discount
    network = oracles.build(spec)
    optimum = ddn.solve_mdp(network.to_mdp(), "policy_iteration").start_value
    reported = bounds_after(network, 0.15)
    assert (reported[:, 0] <= optimum + 1e-5).all()
    assert (reported[:, 1] >= optimum - 1e-5).all()


@given(seeds)
def test_the_simple_bounds_are_in_order(seed):
    space = BeliefSpace(oracles.build(oracles.random_spec(seed)).to_pomdp())
    layers = blind_vectors(space)[0], informed_vectors(space), qmdp_vectors(space)
    for root in space.start()[0]:
        states, allowed = space.states[root.place.region], space.branching(root.place).actions
        blind = (layers[0][0][:, states] @ root.belief).max()
        informed, qmdp = ((each[0][allowed][:, states] @ root.belief).max() for each in layers[1:])
        assert blind - 1e-9 <= informed <= qmdp + 1e-9


def test_tiger_has_its_textbook_bounds():
    tiger = ddn.load("tiger")
    assert ddn.solve(tiger, "blind").lower == pytest.approx(-20)  # listen for ever
    assert ddn.solve(tiger, "qmdp").upper == pytest.approx(-1 + 0.95 * 200, abs=1e-3)
    # One step late, the agent listens and then opens: v = 10 + g(-1 + g v).
    assert ddn.solve(tiger, "informed").upper == pytest.approx(-1 + 0.95 * 9.05 / (1 - 0.95**2), abs=1e-3)
    solution = ddn.solve(tiger)
    assert solution.converged
    assert solution.lower <= 19.371368 + 1e-6 <= solution.upper + 2e-6
    assert solution.upper - solution.lower < 1e-3


@pytest.mark.slow
def test_the_pump_lies_in_its_published_bracket():
    lower, upper = bounds_after(ddn.load("pump"), 1.5)[-1]
    assert 966 < lower < 983.71
    assert 966.15 < upper < 1000
    assert ddn.solve(ddn.load("pump"), "qmdp").upper < 1145.022463


def test_a_discount_near_one_does_not_creep():
    lower, upper = bounds_after(ddn.load("maintenance", {"discount": 0.9999}), 1.0)[-1]
    assert lower > 0.9 * upper > 0


def test_with_no_discount_a_certain_ending_is_enough():
    network = ddn.load("diagnosis", {"discount": 1})
    solution = ddn.solve(network)
    deep = ddn.solve(network, "incremental_pruning", horizon=15)
    assert solution.converged
    assert solution.lower == pytest.approx(deep.lower, abs=1e-3)


def test_with_no_discount_a_free_wait_is_not_taken_for_ever():
    document = ddn.load("diagnosis", {"discount": 1}).document()
    document["utilities"]["cost"] = document["utilities"]["cost"][1:]
    document["read_at_start"], document["sensors"] = False, {"lab_result": document["sensors"]["lab_result"]}
    network = ddn.DynamicDecisionNetwork.from_document(document)
    solution = ddn.solve(network, work=0.5)
    run = ddn.simulate(network, solution, steps=50, episodes=4000)
    assert run.lengths.max() < 50
    assert run.mean_return == pytest.approx(solution.lower, abs=4 * run.standard_error)


def test_with_no_discount_and_no_ending_the_error_names_a_way_forward():
    with pytest.raises(ddn.DDNError, match="discount below 1, or a horizon"):
        ddn.solve(ddn.load("tiger", {"discount": 1}))


def test_an_interrupted_solver_says_so_and_keeps_true_bounds():
    solution = ddn.solve(ddn.load("pump"), should_stop=lambda: True)
    assert (solution.stopped, solution.converged) == ("interrupted", False)
    assert solution.lower < 966.15 < solution.upper


@pytest.mark.slow
def test_one_thread_and_two_give_the_same_bounds():
    found = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            found.append(bounds_after(ddn.load("pump"), 0.4))
    assert np.array_equal(*found)


def test_the_interpreted_and_the_compiled_kernel_agree(monkeypatch):
    found = []
    for threshold in (np.inf, 0):
        monkeypatch.setattr(jit, "INTERPRETED_WORK", threshold)
        monkeypatch.setattr("ddn.planning.pomdp.upper_bound._interpolate._work", 0.0)
        found.append(bounds_after(ddn.load("maintenance"), 0.15))
    assert found[0] == pytest.approx(found[1], rel=1e-12)


def test_every_public_bracket_overlaps_sarsops(public_data):
    expected = json.loads((public_data / "models" / "expected.json").read_text())
    for name, known in expected.items():
        if "bounds" in known:
            network = ddn.load(next((public_data / "models").glob(f"*/{name}")))
            lower, upper = bounds_after(network, 0.15)[-1]
            digits = 1e-5 * max(map(abs, known["bounds"]))
            assert lower <= known["bounds"][1] + digits, name
            assert upper >= known["bounds"][0] - digits, name


@pytest.mark.parametrize("name", ["4x3.95.POMDP", "hallway.POMDP", "TagAvoid.pomdp", "RockSample_7_8.pomdpx"])
def test_a_public_policy_earns_its_lower_bound_with_lookahead_and_without(public_data, name, monkeypatch):
    network = ddn.load(next((public_data / "models").glob(f"*/{name}")))
    solution = ddn.solve(network, work=2.0 if "Tag" in name else 0.7)
    for dear in (0, np.inf):
        monkeypatch.setattr("ddn.planning.policies._DEAR_LOOKAHEAD", dear)
        monkeypatch.setattr("ddn.planning.policies._DEAR_IF_SETTLED", dear)
        run = ddn.simulate(network, solution, steps=100, episodes=200)
        assert solution.lower - 4 * run.standard_error <= run.mean_return <= solution.upper + 4 * run.standard_error


def test_vectors_made_for_the_start_are_not_used_after_a_revealing_reading(monkeypatch):
    monkeypatch.setattr("ddn.planning.policies._DEAR_IF_SETTLED", 0)
    stay, told = np.eye(3), np.eye(3)
    rewards = np.column_stack([np.zeros(3), 11 * np.eye(3) - 10])
    network = ddn.network_from_tabular(ddn.pomdp_from_arrays([stay] * 4, [told] * 4, rewards, 0.5))
    run = ddn.simulate(network, ddn.solve(network), steps=40, episodes=30)
    assert run.returns == pytest.approx(1.0)  # wait once, then name the state for ever: 1/2 + 1/4 + ...


def test_pruning_keeps_the_plan_for_a_state_that_no_run_visits():
    vectors = WitnessedSet(np.array([[0.0, -50.0], [-20.0, -20.0]]), np.arange(2))
    vectors.add_witnessed(np.array([[-20.0, 5.0]]), np.array([1]), np.array([[0.0, 1.0]]))
    for _ in range(2):
        vectors.prune(Budget())
    assert vectors.value(np.eye(2), Budget())[0].tolist() == [0, 5]


def test_a_policy_for_a_short_horizon_is_run_for_that_long():
    tiger = ddn.load("tiger")
    assert ddn.simulate(tiger, ddn.solve(tiger, horizon=3)).steps == 3
