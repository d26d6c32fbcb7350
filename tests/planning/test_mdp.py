"""Known answers, and how the solvers stop, refuse and label."""

import itertools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from benchmarks.mdp import grid_problem, random_problem
from ddn.errors import DDNError, TooLargeError
from ddn.formats.loading import load
from ddn.model.matrices import mdp_from_arrays
from ddn.planning.mdp.evaluation import evaluate_policy
from ddn.planning.mdp.shaping import shaped
from ddn.planning.mdp.solve import solve_mdp

GLOBAL = ["auto", "value_iteration", "policy_iteration", "modified_policy_iteration"]
every_method = pytest.mark.parametrize("method", [*GLOBAL, "rtdp"])

# By rows from the bottom, without the wall.
GRID_VALUES = {
    0.9: [0.2965, 0.2540, 0.3448, 0.1299, 0.3985, 0.4864, -1, 0.5094, 0.6496, 0.7954, 1],
    1: [0.7053, 0.6553, 0.6114, 0.3879, 0.7616, 0.6603, -1, 0.8116, 0.8678, 0.9178, 1],
}
GRID_CELLS = [(x, y) for y in range(3) for x in range(4) if (x, y) != (1, 1)]


@pytest.fixture(params=["dense", "sparse"])
def build(request):
    def built(transitions, *arguments, **settings):
        form = np.array if request.param == "dense" else lambda arrays: [sparse.csr_array(each) for each in arrays]
        return mdp_from_arrays(form(transitions), *arguments, **settings)

    return built


def slippery(cells):
    moves = [(0, 1), (1, 0), (0, -1), (-1, 0)]
    transitions = np.zeros((4, len(cells), len(cells)))
    for way, (x, y), (turn, chance) in itertools.product(range(4), cells, [(0, 0.8), (1, 0.1), (3, 0.1)]):
        dx, dy = moves[(way + turn) % 4]
        target = (x + dx, y + dy) if (x + dx, y + dy) in cells else (x, y)
        transitions[way, cells.index((x, y)), cells.index(target)] += chance
    return transitions


def grid(build, discount, step=-0.04, **settings):
    rewards = np.full(11, step)
    return build(slippery(GRID_CELLS), rewards, discount, endings={10: 1, 6: -1}, actions=[*"NESW"], **settings)


def corridor(build, length):
    cells = [(x, 0) for x in range(length)]
    return build(slippery(cells), np.zeros(length), 0.9, endings={length - 1: 1}, actions=[*"NESW"])


def machine(build, discount=0.95, **settings):
    transitions = [[[0.9, 0.1], [0, 1]], [[1, 0], [1, 0]]]
    return build(
        transitions, [[0, -20], [-10, -20]], discount, states=["ok", "bad"], actions=["run", "fix"], **settings
    )


def moves(*targets):
    """Deterministic transitions from each action's list of next states."""
    return np.eye(len(targets[0]))[np.array(targets)]


@every_method
@pytest.mark.parametrize(("discount", "policy"), [(0.9, "NENWNNEEE"), (1, "NWWWNNEEE")])
def test_grid(build, method, discount, policy):
    solution = solve_mdp(grid(build, discount), method)
    assert solution.converged and solution.error <= 1e-6
    assert solution.values == pytest.approx(GRID_VALUES[discount], abs=5e-5)
    assert "".join(solution.labelled_policy().values()) == policy
    assert solution.action_values().max(axis=1) == pytest.approx(solution.values, abs=1e-9)


@every_method
def test_corridors(build, method):
    assert solve_mdp(corridor(build, 3), method, tolerance=1e-9).values == pytest.approx([0.77096966, 0.87804878, 1])
    assert solve_mdp(corridor(build, 12), method, tolerance=1e-9).values[0] == pytest.approx(0.23916911)


@every_method
def test_faults_of_other_tools(build, method):
    def values(mdp):
        return solve_mdp(mdp, method).values

    ends = [[[0.75, 0.25], [0, 1]]]
    assert values(build(ends, [2, 2], 0.9, endings=[1])) == pytest.approx([6.153846, 0], abs=2e-6)
    assert values(build(ends, [-2, -2], 1, endings=[1])) == pytest.approx([-8, 0])
    assert values(build(ends, [2, 2], 1, endings=[1])) == pytest.approx([8, 0])
    assert values(machine(build)) == pytest.approx([-34.7032, -52.9680], abs=1e-4)
    assert values(machine(build, allowed=[[1, 1], [1, 0]])) == pytest.approx([-131.0345, -200], abs=1e-4)
    assert values(machine(build, 1, horizon=2))[0] == pytest.approx(-1)


@every_method
def test_published_value(public_data, method):
    mdp = load(public_data / "models" / "mdp" / "zmdp_test12.mdp").to_mdp()
    assert 15.7891 <= solve_mdp(mdp, method).start_value <= 15.7898


@every_method
def test_extreme_discounts(build, method):
    assert solve_mdp(machine(build, 0), method).values == pytest.approx([0, -10])
    solution = solve_mdp(machine(build, 0.9999), method)
    exact = np.linalg.solve(np.eye(2) - 0.9999 * np.array([[0.9, 0.1], [1, 0]]), [0, -20])
    assert solution.converged and len(solution.trace) < 100
    assert solution.values == pytest.approx(exact, abs=1e-6)


def test_results_are_labelled():
    solution = solve_mdp(machine(mdp_from_arrays, allowed=[[1, 0], [1, 1]]))
    assert solution.action("bad") == {"action": "fix"}
    assert solution.value({"state": "ok"}) == solution.labelled_values()["ok"] == pytest.approx(-34.7032, abs=1e-4)
    assert solution.action_values(7)[0, 1] == -np.inf
    with pytest.raises(DDNError, match="did you mean 'bad'"):
        solution.value("badd")


def test_a_pomdp_is_solved_as_if_seen():
    assert solve_mdp(load("pump").to_pomdp()).start_value == pytest.approx(1145.022462)


@every_method
@pytest.mark.parametrize("discount", [0.9, 1])
def test_ties_go_to_the_lowest_action(method, discount):
    mdp = mdp_from_arrays(moves([1, 1], [1, 1], [1, 1]), [[0, 0.3, 0.1 + 0.2], [0, 0, 0]], discount, endings=[1])
    assert solve_mdp(mdp, method).actions_at(0)[0] == solve_mdp(mdp, horizon=3).actions_at(1)[0] == 1


class TestNoDiscount:
    @every_method
    def test_a_tie_never_loops_for_ever(self, method):
        mdp = mdp_from_arrays(moves([0, 1, 2], [1, 0, 2], [0, 2, 2]), np.zeros(3), 1, endings={2: 1})
        solution = solve_mdp(mdp, method)
        assert solution.converged and solution.values.tolist() == [1, 1, 1]
        assert solution.actions_at(0)[:2].tolist() == [1, 2]

    @every_method
    def test_resting_beats_a_bad_ending(self, method):
        solution = solve_mdp(mdp_from_arrays(moves([1, 1], [0, 1]), [0, 0], 1, endings={1: -1}), method)
        assert solution.values.tolist() == [0, -1] and solution.actions_at(0)[0] == 1

    @every_method
    def test_an_absorbing_state_needs_no_declaration(self, method):
        solution = solve_mdp(mdp_from_arrays([[[0.75, 0.25], [0, 1]]], [-2, 0], 1), method)
        assert solution.converged and solution.values == pytest.approx([-8, 0])

    @every_method
    def test_free_steps_avoid_the_trap(self, method):
        mdp = grid(mdp_from_arrays, 1, step=0)
        solution = solve_mdp(mdp, method)
        assert solution.converged and solution.values[~mdp.ended] == pytest.approx(1)
        assert evaluate_policy(mdp, solution) == pytest.approx(solution.values)

    @every_method
    @pytest.mark.parametrize("mdp", [grid(mdp_from_arrays, 1, step=0.01), machine(mdp_from_arrays, 1)])
    def test_no_finite_value(self, method, mdp):
        with pytest.raises(DDNError, match=r"no finite value.*a discount below 1, or a horizon"):
            solve_mdp(mdp, method)

    def test_a_loop_whose_rewards_cancel_has_no_bound(self):
        mdp = mdp_from_arrays(moves([1, 0, 2], [2, 2, 2]), [[1, 0], [-1, 0], [0, 0]], 1, endings=[2])
        solution = solve_mdp(mdp)
        assert solution.values.tolist() == evaluate_policy(mdp, solution).tolist() == [1, 0, 0]
        assert solution.error == np.inf and not solution.converged


class TestHorizons:
    def test_the_policy_changes_near_the_end(self):
        solution = solve_mdp(machine(mdp_from_arrays, 1, horizon=6))
        assert [solution.action("bad", step)["action"] for step in (0, 5)] == ["fix", "run"]
        assert solution.values_at(6).tolist() == [0, 0]
        with pytest.raises(DDNError, match="past the horizon"):
            solution.actions_at(6)

    def test_final_values_count_only_at_the_models_horizon(self):
        mdp = mdp_from_arrays([[[1]]], [1], 0.5, horizon=2, final_values=[8])
        assert [solve_mdp(mdp, horizon=each).values[0] for each in (0, 1, 2, 9, None)] == [0, 1, 3.5, 3.5, 3.5]

    @pytest.mark.parametrize("method", GLOBAL)
    def test_the_last_stage_holds_on(self, method):
        mdp = mdp_from_arrays(moves([0], [0]), [[1, 0]], 0.5)
        later = replace(mdp.stages[0], rewards=np.array([[0, 4.0]]), first_step=2)
        mdp = replace(mdp, stages=(mdp.stages[0], later))
        solution = solve_mdp(mdp, method)
        assert [solution.values_at(step)[0] for step in (0, 1, 2, 50)] == pytest.approx([3.5, 5, 8, 8])
        assert [solution.actions_at(step)[0] for step in (0, 1, 2, 50)] == [0, 0, 1, 1]
        assert [solve_mdp(mdp, horizon=each).values[0] for each in (1, 3)] == [1, 2.5]
        assert evaluate_policy(mdp, solution) == pytest.approx([3.5])
        assert evaluate_policy(mdp, 1) == pytest.approx([2])

    def test_too_many_values(self):
        with pytest.raises(TooLargeError, match="shorter horizon"):
            solve_mdp(machine(mdp_from_arrays), horizon=10**9)


class TestStopping:
    @pytest.mark.parametrize("method", GLOBAL)
    @pytest.mark.parametrize("discount", [0.9, 1])
    def test_on_request(self, method, discount):
        solution = solve_mdp(grid(mdp_from_arrays, discount), method, should_stop=lambda: True)
        assert not solution.converged and "on request" in solution.stopped
        assert np.abs(solution.values - GRID_VALUES[discount]).max() <= solution.error

    def test_backward_induction_still_gives_allowed_actions(self):
        mdp = machine(mdp_from_arrays, horizon=9, allowed=[[0, 1], [1, 1]])
        solution = solve_mdp(mdp, should_stop=lambda: True)
        assert (solution.converged, solution.error, solution.actions_at(0)[0]) == (False, np.inf, 1)
        assert "on request" in solution.stopped

    def test_at_the_iteration_limit(self):
        solution = solve_mdp(grid(mdp_from_arrays, 0.9), "value_iteration", max_iterations=4)
        assert not solution.converged and "limit of 4" in solution.stopped
        assert len(solution.trace) == 4 and list(solution.trace) == sorted(solution.trace, reverse=True)

    @every_method
    def test_at_the_limit_of_float64(self, method):
        solution = solve_mdp(machine(mdp_from_arrays), method, tolerance=1e-30)
        assert not solution.converged and "rounding" in solution.stopped and solution.error < 1e-10

    @pytest.mark.parametrize(
        ("settings", "message"),
        [
            ({"method": "value"}, "unknown method"),
            ({"method": "backward_induction"}, "needs a horizon"),
            ({"tolerance": 0}, "above 0"),
            ({"horizon": 1.5}, "whole number"),
            ({"start": "ok"}, "only the method rtdp"),
        ],
    )
    def test_bad_settings(self, settings, message):
        with pytest.raises(DDNError, match=message):
            solve_mdp(machine(mdp_from_arrays), **settings)


class TestRTDP:
    @pytest.mark.parametrize("seed", range(3))
    def test_the_start_cell_is_right(self, build, seed):
        solution = solve_mdp(grid(build, 0.9), "rtdp", start=0, seed=seed)
        assert solution.converged and solution.values[0] == pytest.approx(0.2965, abs=5e-5)

    def test_states_off_the_policys_path_are_left_alone(self):
        cells = np.arange(200)
        mdp = mdp_from_arrays(moves((cells + 1).clip(0, 199), (cells - 1).clip(0)), -np.ones(200), 1, endings=[0])
        solution = solve_mdp(mdp, "rtdp", start=3)
        assert solution.converged and np.flatnonzero(solution.settled).tolist() == [0, 1, 2, 3]
        assert solution.values[3] == -3 and solution.values[-1] == 0 and solution.error == np.inf
        assert solution.values.tolist() == solve_mdp(mdp, "rtdp", start=3).values.tolist()
        assert solve_mdp(mdp, "rtdp", start=50, optimistic=-cells).values.tolist() == (-cells).tolist()
        assert not solve_mdp(mdp, "rtdp", start=150, should_stop=lambda: True).converged


class TestShaping:
    def test_it_points_the_way_from_the_first_sweep(self, build):
        def right_from(mdp):
            return next(sweeps for sweeps in range(1, 20) if solve_mdp(mdp, horizon=sweeps).actions_at(0)[0] == 1)

        mdp = corridor(build, 12)
        assert (right_from(mdp), right_from(shaped(mdp, np.arange(12) - 11))) == (11, 1)

    @pytest.mark.parametrize(("discount", "horizon"), [(0.9, None), (1, None), (0.9, 7)])
    def test_it_is_safe_at_endings_and_horizons(self, build, discount, horizon):
        mdp, potential = (
            grid(build, discount, horizon=horizon),
            np.array([-np.hypot(3 - x, 2 - y) for x, y in GRID_CELLS]),
        )
        plain, guided = solve_mdp(mdp), solve_mdp(shaped(mdp, potential))
        assert guided.values + potential == pytest.approx(plain.values)
        assert guided.labelled_policy() == plain.labelled_policy()

    def test_a_free_loop_cannot_take_the_potential_back(self):
        mdp = mdp_from_arrays([[[0.75, 0.25], [0, 1]]], [-2, 0], 1, states=["on", "off"])
        assert solve_mdp(shaped(mdp, {"on": 3})).values == pytest.approx([-11, 0])
        with pytest.raises(DDNError, match="through state off"):
            shaped(mdp, {"off": 3})


class TestEvaluation:
    @pytest.mark.parametrize("policy", ["run", ["run", 0], {"ok": "run", "bad": "run"}, [[1, 0], [1, 0]]])
    def test_ways_to_state_a_policy(self, policy):
        assert evaluate_policy(machine(mdp_from_arrays), policy) == pytest.approx([-131.0345, -200], abs=1e-4)

    @pytest.mark.parametrize(
        ("policy", "message"),
        [
            ("fix", "fix in state bad"),
            ({"ok": "run"}, "an action for state bad"),
            ([0], "shape"),
            (np.array([0, 2]), "index 2"),
            ([[0.5, 0.4], [1, 0]], "state ok sums to 0.9"),
        ],
    )
    def test_bad_policies(self, policy, message):
        with pytest.raises(DDNError, match=message):
            evaluate_policy(machine(mdp_from_arrays, allowed=[[1, 1], [1, 0]]), policy)

    def test_a_policy_that_never_ends(self):
        with pytest.raises(DDNError, match="no finite value"):
            evaluate_policy(grid(mdp_from_arrays, 1), "W")


def ring(states):
    cells = np.arange(states)
    steps = [sparse.csr_array((np.ones(states), (cells, (cells + jump) % states))) for jump in (1, 1, -7)]
    return steps, np.random.default_rng(0).random((states, 3))


@pytest.mark.parametrize(
    ("problem", "discount"),
    [
        (random_problem(700, 4, 5), 0.9999),
        (grid_problem(26, (9, 20)), 0.99),
        (grid_problem(26), 0.9999),
        (grid_problem(26), 1),
        (ring(600), 0.999),
    ],
)
def test_models_large_enough_for_every_part_of_auto(problem, discount):
    transitions, rewards = problem
    solution = solve_mdp(mdp_from_arrays(transitions, rewards, discount))
    dense, actions, states = (
        np.array([each.toarray() for each in transitions]),
        solution.actions_at(0),
        range(len(rewards)),
    )
    chain = discount * dense[actions, states] * (dense[actions, states, states] * discount < 1)[:, None]
    exact = np.linalg.solve(np.eye(len(rewards)) - chain, rewards[states, actions])
    assert solution.converged and solution.values == pytest.approx(exact, abs=1.1e-6, rel=0)
    assert (rewards.T + discount * dense @ exact - exact).max() < 1e-6


@pytest.mark.slow
def test_small_models_never_load_numba():
    script = (
        "import sys; from benchmarks.mdp import *; solve_mdp(mdp_from_arrays(*grid_problem(20), 0.999));"
        "print('numba' in sys.modules)"
    )
    root = sys.modules["ddn"].__path__[0] + "/.."
    assert subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True).stdout == "False\n"
