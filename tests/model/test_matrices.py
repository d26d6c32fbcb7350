import numpy as np
import pytest
from scipy import sparse

from ddn.errors import DDNError, ModelError
from ddn.model.matrices import mdp_from_arrays, pomdp_from_arrays

MOVES = np.array([[[0.9, 0.1, 0], [0, 0.5, 0.5], [0, 0, 1]], [[1, 0, 0], [1, 0, 0], [1, 0, 0]]])
SENSOR = np.array([[0.8, 0.2], [0.3, 0.7], [0, 1]])
NAMES = {"states": ["ok", "worn", "failed"], "actions": ["run", "fix"]}


def machine(**changes):
    return mdp_from_arrays(**{"transitions": MOVES, "rewards": [1, 2, 3], "discount": 0.9} | NAMES | changes)


def with_row(row):
    moves = MOVES.copy()
    moves[1, 1] = row
    return moves


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, sparse.csr_matrix, sparse.coo_array, sparse.csc_array])
def test_every_form_of_matrix(form):
    arrival = np.broadcast_to([10.0, 0, -10], (2, 3, 3))
    mdp = machine(transitions=[form(each) for each in MOVES], rewards=[form(each) for each in arrival])
    assert np.array_equal([each.toarray() for each in mdp.transitions], MOVES)
    assert mdp.rewards.tolist() == [[9, 10], [-5, 10], [-10, 10]]


def test_rewards_by_state_and_by_action():
    assert machine().rewards.tolist() == [[1, 1], [2, 2], [3, 3]]
    assert mdp_from_arrays([np.eye(2)] * 2, [[1, 2], [3, 4]], 0.5).rewards[0].tolist() == [1, 2]


def test_names():
    assert machine(start="worn").start.tolist() == [0, 1, 0]
    assert machine().states.assignment(2) == {"state": "failed"}
    assert list(mdp_from_arrays(MOVES, [0, 0, 0], 1).actions) == ["0", "1"]


def test_exact_matrices_are_shared_and_rounded_ones_rescaled_in_a_copy():
    exact, rounded = sparse.csr_array(MOVES[0]), sparse.csr_array(np.full((3, 3), 0.333333))
    mdp = machine(transitions=[exact, rounded])
    assert np.shares_memory(mdp.transitions[0].data, exact.data)
    assert mdp.transitions[1].sum(axis=1) == pytest.approx(1, abs=1e-15) and rounded[0, 0] == 0.333333


@pytest.mark.parametrize("endings", [["worn"], [1], "worn", {"worn": 0}, np.array([False, True, False])])
def test_an_ending_needs_no_row(endings):
    mdp = machine(transitions=with_row(0), endings=endings, allowed=[[1, 1], [0, 0], [1, 1]])
    assert mdp.transitions[1].toarray()[1].tolist() == [0, 1, 0]
    assert mdp.rewards[1].tolist() == [0, 0] and mdp.allowed.all() and mdp.start.tolist() == [0.5, 0, 0.5]


def test_a_forbidden_action_needs_no_row():
    mdp = machine(transitions=with_row(0), rewards=[[0, 0], [0, -np.inf], [0, 0]], allowed=[[1, 1], [1, 0], [1, 1]])
    assert not mdp.rewards.any() and mdp.transitions[1].sum(axis=1).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transitions": with_row([0.5, 0.4, 0])}, "action fix: the row for state worn sums to 0.9"),
        ({"transitions": with_row([1.5, -0.5, 0])}, "action fix: the row for state worn holds -0.5"),
        ({"transitions": with_row([np.nan, 1, 0])}, "action fix: the row for state worn holds nan"),
        ({"transitions": MOVES[0]}, "one matrix for each action"),
        ({"transitions": []}, "one matrix for each action"),
        ({"transitions": [MOVES[0], np.eye(2)]}, r"action fix: the shape must be \(3, 3\)"),
        ({"transitions": [[[1, 0], [1]]]}, "rows of equal length"),
        ({"transitions": [sparse.csr_array(([1.0] * 3, [0, 1, 7], range(4)), (3, 3))] * 2}, "column index"),
        ({"rewards": np.zeros((2, 3))}, r"\(3, 2\) by state and action"),
        ({"rewards": [0, np.inf, 0]}, "in state worn is not a finite"),
        ({"rewards": "high"}, "real numbers"),
        ({"discount": 1.1}, "between 0 and 1"),
        ({"horizon": 0}, "whole number"),
        ({"final_values": [1, 2, 3]}, "need a horizon"),
        ({"states": ["a", "b"]}, "3 names"),
        ({"actions": ["a", "a"]}, "two actions are named a"),
        ({"start": [0.5, 0.1, 0.1]}, "sum to 0.7"),
        ({"start": "warn"}, "did you mean 'worn'"),
        ({"endings": [3]}, "index 3"),
        ({"endings": [0, 1, 2]}, "every state is an ending"),
        ({"allowed": [[1, 1], [0, 0], [1, 1]]}, "state worn has no action"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ModelError, match=message):
        machine(**changes)


def watched(observations=SENSOR, **settings):
    return pomdp_from_arrays(MOVES, observations, [1, 2, 3], 0.9, readings=["low", "high"], **NAMES, **settings)


@pytest.mark.parametrize(
    "observations", [SENSOR, sparse.csr_array(SENSOR), [SENSOR] * 2, [sparse.coo_array(SENSOR)] * 2]
)
def test_successors_read_the_next_state(observations):
    after = watched(observations).successors([0.9, 0.1, 0], "run")
    joint = np.array([0.81, 0.14, 0.05]) * SENSOR.T
    assert after.reward == pytest.approx(1.1)
    assert after.percepts == [{"observation": "low"}, {"observation": "high"}]
    assert after.probabilities[:, None] * after.beliefs == pytest.approx(joint)
    assert after.beliefs.sum(axis=1) == pytest.approx(1)


def test_the_percept_reveals_the_ending():
    pomdp = watched(endings={"failed": -5})
    after = pomdp.successors({"worn": 1}, {"action": "run"})
    assert [tuple(each.values()) for each in after.percepts] == [("low", "no"), ("high", "no"), ("high", "failed")]
    assert after.probabilities == pytest.approx([0.15, 0.35, 0.5]) and after.beliefs[2].tolist() == [0, 0, 1]
    assert [pomdp.percepts.assignment(each)["ending"] for each in pomdp.start_observations.indices] == [
        "no",
        "no",
        "failed",
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: watched([SENSOR, SENSOR / 2]), "observations, action fix: the row for state ok sums to 0.5"),
        (lambda: watched([SENSOR]), "each of the 2 actions"),
        (lambda: watched(allowed=[[1, 0], [1, 1], [1, 1]]), "fix must be allowed in every state or in none"),
        (lambda: watched(allowed=[[1, 0]] * 3).successors([1, 0, 0], "fix"), "fix is forbidden"),
        (lambda: watched().successors([1, 1, 0], "run"), "belief"),
        (lambda: watched(horizon=2).successors([1, 0, 0], "run", 2), "step 2"),
    ],
)
def test_bad_pomdp_input_is_named(call, message):
    with pytest.raises(DDNError, match=message):
        call()
