from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from ddn.errors import ModelError
from ddn.formats.loading import load, save
from ddn.model.matrices import mdp_from_arrays, pomdp_from_arrays
from ddn.network.from_tabular import network_from_tabular
from ddn.planning.mdp.solve import solve_mdp
from tests.marks import slow


def best_value(pomdp, belief, left):
    if not left:
        return belief @ pomdp.terminal_values
    outcomes = [pomdp.successors(belief, action) for action in range(pomdp.actions.size)]
    return max(
        each.reward + pomdp.discount * each.probabilities @ [best_value(pomdp, b, left - 1) for b in each.beliefs]
        for each in outcomes
    )


@given(st.integers(0, 10**6), st.sampled_from([None, 3]))
def test_an_mdp_keeps_its_values(seed, horizon):
    random = np.random.default_rng(seed)
    mdp = mdp_from_arrays(
        random.dirichlet(np.ones(5), (3, 5)),
        random.normal(size=(3, 5, 5)),
        0.9,
        horizon=horizon,
        states=["a", "b", "no", "c", "d"],
        start=random.dirichlet(np.ones(5)),
        endings={"no": 1, "d": random.integers(3)},
        allowed=(random.random((5, 3)) < 0.5) | [False, True, False],
        final_values=horizon and random.normal(size=5),
    )
    back = network_from_tabular(mdp).to_mdp()
    assert list(back.states) == list(mdp.states) and back.start == pytest.approx(mdp.start)
    assert solve_mdp(back).action_values() == pytest.approx(solve_mdp(mdp).action_values())


def test_a_pomdp_keeps_its_values_through_a_file(tmp_path):
    random = np.random.default_rng(0)
    moves, sensor = random.dirichlet(np.ones(4), (2, 4)), random.dirichlet(np.ones(2), (2, 4))
    pomdp = pomdp_from_arrays(moves, sensor, random.normal(size=(4, 2)), 0.9, endings={3: 2}, readings=["low", "high"])
    save(network_from_tabular(pomdp), tmp_path / "model.yaml")
    back = load(tmp_path / "model.yaml").to_pomdp()
    assert list(back.percepts) == list(pomdp.percepts)
    assert best_value(back, back.start, 3) == pytest.approx(best_value(pomdp, pomdp.start, 3))


@pytest.mark.parametrize("name", ["tiger", *slow(["pump"]), "grid"])
def test_a_flattened_network_comes_back_with_equal_values(name):
    pomdp = load(name).to_pomdp()
    back = network_from_tabular(pomdp).to_pomdp()
    assert list(back.states) == list(pomdp.states) and list(back.actions) == list(pomdp.actions)
    assert best_value(back, back.start, 2) == pytest.approx(best_value(pomdp, pomdp.start, 2))


def test_a_reading_before_the_first_decision_is_kept():
    tiger = load("tiger").to_pomdp()
    listening = tiger.observations[tiger.actions.locate("listen")]
    back = network_from_tabular(replace(tiger, start_observations=listening)).to_pomdp()
    assert back.start_observations.toarray() == pytest.approx(listening.toarray())


def test_what_cannot_be_carried_over_is_named():
    tiger = load("tiger").to_pomdp()
    stage = tiger.stages[0]
    refused = {
        "vary with the step": replace(tiger, stages=(stage, replace(stage, first_step=3))),
        "start_observations": replace(tiger, start_observations=sparse.eye_array(2, tiger.percepts.size, format="csr")),
        "state is hidden": replace(tiger, stages=(replace(stage, allowed=~np.eye(2, 3, dtype=bool)),)),
        "give an MDP": load("tiger"),
    }
    for message, model in refused.items():
        with pytest.raises(ModelError, match=message):
            network_from_tabular(model)
