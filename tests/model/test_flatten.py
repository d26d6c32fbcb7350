"""Flat matrices against sums over every case of random networks."""

import math

import numpy as np
import pytest

from ddn.errors import ModelError
from ddn.formats.loading import load
from ddn.model.variables import NO_READING
from tests import oracles
from tests.marks import quick


@pytest.mark.parametrize("seed", [*quick(8, range(25)), *quick(3, oracles.COUNTING)])
def test_every_entry_is_the_product_of_the_stated_tables(seed):
    spec = oracles.random_spec(seed, most_states=2)
    pomdp, states = oracles.build(spec).to_pomdp(), oracles.assignments(spec, spec.states)
    start = oracles.start_weights(spec, seen=False)
    assert pomdp.start == pytest.approx([start.get(tuple(state.values()), 0) for state in states])
    assert pomdp.ended.tolist() == [oracles.has_ended(spec, state) for state in states]
    step = seed % 3
    stage = pomdp.stage(step)
    for a, action in enumerate(oracles.assignments(spec, spec.decisions)):
        moves, rewards = np.diag(pomdp.ended * 1.0), np.zeros(len(states))
        seen = np.zeros((len(states), pomdp.percepts.size))
        for j, after in enumerate(states):
            case = action | {"step": step} | {f"next.{name}": value for name, value in after.items()}
            for readings, chance in oracles.possible_readings(spec, case, spec.sensors):
                shown = {name: after[name] for name in spec.observed} | readings
                percept = {name: NO_READING if k is None else f"v{k}" for name, k in shown.items()}
                percept |= {"ending": "over" if pomdp.ended[j] else "no"} if spec.ending else {}
                seen[j, pomdp.percepts.locate(percept)] += chance
                for i in np.flatnonzero(~pomdp.ended):
                    whole = states[i] | case | readings
                    weight = chance * math.prod(oracles.entry(spec.next[x], whole, after[x]) for x in spec.states)
                    moves[i, j] += weight
                    rewards[i] += weight * sum(oracles.entry(table, whole) for table in spec.utilities)
        np.testing.assert_allclose(stage.transitions[a].toarray(), moves, atol=1e-12)
        np.testing.assert_allclose(stage.observations[a].toarray(), seen, atol=1e-12)
        np.testing.assert_allclose(stage.rewards[:, a], rewards, atol=1e-12)
        forbidden = [bool(spec.forbidden) and spec.forbidden.items() <= (state | action).items() for state in states]
        assert stage.allowed[:, a].tolist() == (pomdp.ended | ~np.array(forbidden)).tolist()


def test_hidden_state_is_no_mdp_unless_revealed():
    with pytest.raises(ModelError, match="is hidden"):
        load("tiger").to_mdp()
    assert load("tiger").to_mdp(reveal=True).states.size == 2
