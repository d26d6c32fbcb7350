"""Variables that the next slice does not depend on are summed out by junction trees, and their tables still learned."""

import numpy as np
import pandas as pd
import pytest

import ddn
from ddn.inference.flat import layout
from ddn.learning.problem import Problem
from tests.learning.test_fitting import PLAIN, assert_an_iteration_equals_enumeration, fitted, network_of, simulated
from tests.learning.test_gaps import with_gaps
from tests.marks import quick, slow
from tests.oracles import random_spec


def with_one_carried(seed):
    """A random network of three variables, in which all arcs from the slice before leave just one."""
    spec = next(spec for k in range(seed * 50, seed * 50 + 50) if len((spec := random_spec(k)).states) == 3)
    forgotten = set(spec.states) - {spec.states[seed % 3]}
    for name, (parents, array) in spec.next.items():
        cut = tuple(0 if parent in forgotten else slice(None) for parent in parents)
        spec.next[name] = [parent for parent in parents if parent not in forgotten], array[cut]
    return spec


@pytest.mark.parametrize("seed", quick(5, range(20)))
def test_an_iteration_equals_enumeration(seed, monkeypatch):
    monkeypatch.setattr(layout, "_FEW_CELLS", 0)
    assert_an_iteration_equals_enumeration(with_one_carried(seed), seed, longest=2)


def coin(random, *parents):
    table = random.dirichlet([1, 1], [2] * len(parents))
    return {"given": list(parents), "table": table.reshape(-1, 2).tolist()}


def gates(count, seed):
    """Four faults, and a chain of gates that each depend on one. The first fault wears through a strain."""
    random, values = np.random.default_rng(seed), ["no", "yes"]
    state = {f"f{k}": {"values": values, "initial": [0.7, 0.3], "next": coin(random, f"f{k}")} for k in range(4)}
    state["strain"] = {"values": values, "initial": "no", "next": coin(random, "f1")}
    state["f0"]["next"] = coin(random, "f0", "next.strain")
    sensors = {}
    for k in range(count):
        table = coin(random, f"f{k % 4}", f"g{k - 1}" if k else "strain")
        later = table | {"given": [f"next.{name}" for name in table["given"]]}
        state[f"g{k}"] = {"values": values, "initial": table, "next": later}
        sensors[f"a{k}"] = {"values": values, "reading": {"given": [f"g{k}"], "table": [[0.9, 0.1], [0.1, 0.9]]}}
    sensors["heat"] = {"sd": 1, "reading": [{"if": {"g1": "no"}, "then": {"mean": 0}}, {"then": {"mean": 2}}]}
    return network_of(state=state, sensors=sensors)


def test_gaps_and_numbers_give_what_carrying_every_variable_gives(monkeypatch):
    network, random = gates(2, seed=0), np.random.default_rng(0)
    logs = [with_gaps(log, random) for log in simulated(network, 4, 4, "default")] + simulated(network, 2, 5, "default")
    summed = ddn.learn(network, logs, iterations=2, **PLAIN)
    monkeypatch.setattr(layout, "_FEW_CELLS", 10**6)
    carried = ddn.learn(network, logs, iterations=2, **PLAIN)
    assert summed.history == pytest.approx(carried.history)
    pd.testing.assert_frame_equal(summed.to_frame(), carried.to_frame(), rtol=1e-7)


@pytest.mark.slow
def test_drawn_counts_average_to_the_expected_ones():
    network, random = gates(3, seed=1), np.random.default_rng(0)
    logs = [with_gaps(log, random) for log in simulated(network, 3, 4, "default")]
    problem = Problem(network, logs, (), 0)
    slots = problem.tables.free.slots
    drawn = np.array([problem.e_step(problem.start, random).counts[slots] for _ in range(200)])
    errors = drawn.mean(axis=0) - problem.e_step(problem.start).counts[slots]
    assert np.abs(errors / np.sqrt((drawn.var(axis=0) + 0.02) / 200)).max() < 4


@pytest.mark.slow
@pytest.mark.parametrize("count", [20, *slow([200])])
def test_many_gates_are_learned(count):
    middle = f"g{count // 2}"
    truth = gates(count, seed=2)
    logs, document = simulated(truth, 10, 30, "default"), truth.document()
    true_table = np.ravel(document["state"][middle]["next"]["table"])
    document["state"][middle]["next"]["table"] = [[0.5, 0.5]] * 4
    others = [name for name in (*document["state"], *document["sensors"]) if name != middle]
    fit = ddn.learn(network_of(**document), logs, fixed=others, tolerance=0.01)
    assert fit.converged
    cases = np.array([row["cases"] for row in fit.records() if row["table"] == f"{middle}.next"])
    assert (np.abs(fitted(fit, f"{middle}.next") - true_table) < 2 / np.sqrt(cases)).all()
    assert fit.log_likelihood == pytest.approx(sum(ddn.Filter(fit.network).run(log).log_likelihood for log in logs))
