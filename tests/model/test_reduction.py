"""A reduced model is worth what brute force says that the whole one is."""

import numpy as np
import pytest

import ddn
from ddn.model.flatten import flatten_to_pomdp
from ddn.model.reduction import reduced
from ddn.model.structure import Structure
from tests.marks import quick
from tests.memoryless import memoryless_spec
from tests.oracles import build, optimum


def best_value(pomdp, weights, step, decisions):
    """Expectimax on the flat matrices."""
    if pomdp.ended[weights.argmax()]:
        return weights @ pomdp.terminal_values
    if step == decisions:
        return 0.0
    stage = pomdp.stages[min(step, len(pomdp.stages) - 1)]
    values = []
    for action, (moves, readings) in enumerate(zip(stage.transitions, stage.observations, strict=True)):
        future = value_after(pomdp, weights @ moves, readings, step + 1, decisions)
        values.append(weights @ stage.rewards[:, action] + pomdp.discount * future)
    return max(values)


def value_after(pomdp, weights, readings, step, decisions):
    return sum(best_value(pomdp, each, step, decisions) for each in readings.toarray().T * weights if each.any())


@pytest.mark.parametrize("seed", quick(4, [9, 31, 34, 36, 3, 6, 17, 18, 78, 141]))  # on each, some variable goes
def test_the_optimum_is_unchanged(seed):
    spec = memoryless_spec(seed, others=2, density=0.35)
    pomdp = flatten_to_pomdp(reduced(build(spec).compile()))
    assert value_after(pomdp, pomdp.start, pomdp.start_observations, 0, 2) == pytest.approx(optimum(spec, 2))


# On each of these, a variable with several sensors goes.
@pytest.mark.parametrize("seed", quick(2, [76, 158, 10, 13, 50]))
def test_the_optimum_is_unchanged_by_reversing_arcs(seed):
    spec = memoryless_spec(seed, others=2, density=0.35)
    model = build(spec).compile()
    smallest = reduced(model, reverse_arcs=True)
    assert len(smallest.states) < len(reduced(model).states)
    pomdp = flatten_to_pomdp(smallest)
    assert value_after(pomdp, pomdp.start, pomdp.start_observations, 0, 2) == pytest.approx(optimum(spec, 2))


def test_a_chain_of_gates_and_an_idle_variable_go():
    network = ddn.DynamicDecisionNetwork()
    noisy = [[0.9, 0.1], [0.2, 0.8]]
    for name in ("g0", "idle"):
        network.add_state(name, ["a", "b"], initial=[0.5, 0.5], next={"given": [name], "table": noisy})
    for k in range(1, 30):
        tables = ({"given": [f"{slice}g{k - 1}"], "table": noisy} for slice in ("", "next."))
        network.add_state(f"g{k}", ["a", "b"], **dict(zip(("initial", "next"), tables, strict=True)))
    network.add_sensor("s", ["a", "b"], reading={"given": ["g29"], "table": noisy})
    model = network.compile()
    assert Structure.of(model).carried == {"g0", "idle"}
    assert [state.name for state in reduced(model).states] == ["g0"]
    assert reduced(model).sensors[0].reading.dense == pytest.approx(np.linalg.matrix_power(noisy, 30))
    assert [state.name for state in reduced(model, ["g7", "idle"]).states] == ["g0", "idle", "g7"]
