"""The exact filter against published values and pgmpy, as one table and in parts."""

import itertools
from unittest import mock

import numpy as np
import pytest
from pgmpy.factors.discrete import TabularCPD

import ddn
from ddn import jit
from ddn.inference.tables import kernel
from tests.inference.cases import always_in_parts, by_pgmpy, chain, fixed_fault, random_log, rows, wear
from tests.marks import quick
from tests.oracles import build, random_spec

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def with_a_fixed_cause(spec, seed):
    """Makes x0 hidden and constant, and the only variable that the others' moves and sensors share."""
    random = np.random.default_rng(seed)

    def drawn(parents, name):
        return parents, random.dirichlet(np.ones(spec.sizes[name]), [spec.sizes[each] for each in parents])

    spec.observed = [name for name in spec.observed if name != "x0"]
    for name in spec.states[1:]:
        spec.initial[name] = drawn(["x0"], name)
        spec.next[name] = drawn([str(random.choice(["x0", "next.x0"])), name, "d0"], name)
    spec.initial["x0"], spec.next["x0"] = drawn([], "x0"), (["x0"], np.eye(spec.sizes["x0"]))
    for name, read in zip(spec.sensors, itertools.cycle(spec.states[::-1])):
        spec.reading[name] = drawn(list(dict.fromkeys([f"next.{read}", "next.x0"])), name)
    spec.forbidden = None
    return spec


@pytest.mark.parametrize("seed", quick(15, range(60)))
def test_random_networks_equal_variable_elimination(seed):
    spec = random_spec(seed, most_states=4)
    network = build(with_a_fixed_cause(spec, seed) if seed % 3 == 0 else spec)
    log = random_log(network, seed, blanks=0.3 * (seed % 4 > 0), soft=seed % 2 == 1, start=seed % 5 > 1)
    joint, log_likelihood = by_pgmpy(network, log)
    with always_in_parts():
        in_parts = ddn.Filter(network, "exact").run(log)
    whole = ddn.Filter(network).run(log)
    for result in (whole, in_parts):
        assert result.belief.flat() == pytest.approx(joint, abs=1e-10)
        assert result.log_likelihood == pytest.approx(log_likelihood, abs=1e-9)
    for name in whole.belief if len(log) else ():
        assert whole[-1][name] == pytest.approx(whole.belief[name])
        assert whole.marginal(name) == pytest.approx(in_parts.marginal(name))


@pytest.mark.parametrize("seed", quick(6, range(20)))
def test_whole_logs_equal_steps_and_halves(seed):
    network = build(random_spec(seed, most_states=4))
    log, tracker = random_log(network, seed, blanks=0.3), ddn.Filter(network)
    whole = tracker.run(log)
    stepped = halved = tracker.start(log.read(0))
    for row in range(1, len(log)):
        action, readings = log.action(row), log.read(row)
        stepped, gained = tracker.update(stepped, action, readings)
        halved = tracker.correct(tracker.predict(halved, action), action, readings)[0]
        assert gained == pytest.approx(whole.row_log_likelihoods[row])
        assert halved.flat() == pytest.approx(stepped.flat())
    assert stepped.flat() == pytest.approx(whole.belief.flat())


def test_predictive_maintenance():
    network = ddn.load("maintenance")
    (sensor,), (state,) = network.compile().sensors, network.compile().states
    result = ddn.Filter(network).run(rows(network, sensor.name, ["normal", "abnormal", "abnormal"]))
    expected = [[0.958973, 0.038961, 0.002066], [0.296033, 0.527424, 0.176543], [0.022494, 0.557897, 0.419608]]
    assert result.marginal(state.name) == pytest.approx(np.array(expected), abs=1e-6)


def test_tiger():
    network = ddn.load("tiger")
    model = network.compile()
    row = {model.decisions[0].name: "listen", model.sensors[0].name: model.sensors[0].values[0]}
    result = ddn.Filter(network).run(ddn.Log.from_rows(network, [row] * 3))
    assert result.marginal(model.states[0].name)[:, 0] == pytest.approx([0.85, 0.969799, 0.994534], abs=1e-6)


def test_diagnosis_before_any_step():
    tracker = ddn.Filter(fixed_fault(0.6, {"given": ["fault"], "table": [[0.7, 0.3], [0.1, 0.9]]}))
    assert tracker.start({"alarm": "rings"})["fault"]["yes"] == pytest.approx(0.818182, abs=1e-6)
    assert tracker.possible_readings(tracker.start())["alarm"]["rings"] == pytest.approx(0.66)


def test_prediction_alone():
    network = ddn.DynamicDecisionNetwork()
    moves = {"given": ["place"], "table": [[0, 1, 0], [0, 0, 1], [0, 0, 1]]}
    network.add_state("place", list("ABC"), initial=[0.5, 0.3, 0.2], next=moves)
    tracker = ddn.Filter(network)
    assert tracker.predict(tracker.start())["place"] == pytest.approx({"A": 0, "B": 0.5, "C": 0.5})


def test_the_order_of_parents_does_not_matter():
    table = np.random.default_rng(0).dirichlet([1, 1], (2, 3))
    results = []
    for parents, array in ((["wear", "load"], table), (["load", "wear"], table.swapaxes(0, 1))):
        network, names = wear(), {"wear": ["ok", "bad"], "next.wear": ["ok", "bad"], "load": list("abc")}
        network.add_state("load", list("abc"), initial=[0.2, 0.3, 0.5], next=[0.6, 0.3, 0.1])
        network.add_edge("wear", "next.wear")
        network.add_edge("load", "next.wear")
        network.add_cpds(TabularCPD("next.wear", 2, array.reshape(6, 2).T, parents, array.shape[:2], names))
        results.append(ddn.Filter(network).run(rows(network, "gauge", [None, "high", "low"])).marginal("wear"))
    assert results[0] == pytest.approx(results[1])
    assert results[0][0] == pytest.approx(np.einsum("w,l,wln->n", [0.9, 0.1], [0.2, 0.3, 0.5], table))


def test_a_reading_that_depends_on_the_last_reading():
    network = wear()
    table = {"given": ["echo", "next.wear"], "table": [[0.9, 0.1], [0.5, 0.5], [0.4, 0.6], [0.1, 0.9]]}
    network.add_state("echo", ["low", "high"], initial=[0.7, 0.3], next=table, observed=True)
    log = rows(network, "echo", ["high", None, "high", "low"])
    joint, log_likelihood = by_pgmpy(network, log)
    result = ddn.Filter(network).run(log)
    assert result.belief.flat() == pytest.approx(joint) and result.log_likelihood == pytest.approx(log_likelihood)


def test_no_underflow_on_a_long_log():
    network = fixed_fault(0.5, {"given": ["fault"], "table": [[10 / 11, 1 / 11], [1 / 11, 10 / 11]]})
    readings = np.repeat(np.array([[0], [1]], np.int32), 1000, axis=0)
    result = ddn.Filter(network).run(ddn.Log(network.compile(), np.zeros((2000, 0), np.int32), readings))
    assert result.marginal("fault")[[999, 1998, 1999], 1] == pytest.approx([0, 1 / 11, 0.5])
    assert result.log_likelihood == pytest.approx(1000 * np.log(10 / 121))


def test_compiled_and_interpreted_kernels_agree():
    tiny = fixed_fault(0.5, {"given": ["fault"], "table": [[1, 1e-200], [1e-200, 1]]})
    logs = [random_log(build(random_spec(seed)), seed, blanks=0.3, soft=True) for seed in range(6)]
    logs += [random_log(chain(4), 0), rows(tiny, "alarm", ["quiet"] * 4 + ["rings"] * 4)]
    answers = []
    for work in (np.inf, 0):
        with mock.patch.object(jit, "INTERPRETED_WORK", work):
            assert hasattr(kernel.run_rows.sized(0), "py_func") == (work == 0)
            results = [ddn.Filter(log.model).run(log) for log in logs]
        answers.append(np.concatenate([[*each.belief.flat(), *each.row_log_likelihoods] for each in results]))
    assert answers[0] == pytest.approx(answers[1], rel=1e-12, abs=1e-15)


@pytest.mark.parametrize(
    ("readings", "message"),
    [
        ({"gage": "low"}, "row 2: unknown sensor or observed variable 'gage'; did you mean 'gauge'"),
        ({"gauge": "hgh"}, "row 2: gauge: unknown value 'hgh'"),
        ({"wear": "bd"}, "row 2: wear: unknown value 'bd'"),
        ({"gauge": [1, 2, 3]}, "row 2: gauge: give 2 likelihoods"),
        ({"gauge": [0, 0]}, "row 2: gauge: likelihoods are finite"),
        ({"gauge": [np.nan, 1]}, "row 2: gauge: likelihoods are finite"),
        ({"gauge": ["much", 1]}, "row 2: gauge: a likelihood is a number"),
        ({"step": "start"}, "row 2: only the first row may be the start"),
    ],
)
def test_bad_readings_name_the_row_and_the_sensor(readings, message):
    with pytest.raises(ddn.EvidenceError, match=message):
        ddn.Log.from_rows(wear(), [{}, readings])


def test_another_models_belief_is_refused():
    with pytest.raises(ddn.EvidenceError, match="belongs to a model with other variables"):
        ddn.Filter(wear()).update(ddn.Filter(chain(2)).start())


@pytest.mark.parametrize("readings", [[[2]], [[-2]], [[0, 0]], [[0.5]]])
def test_arrays_that_do_not_fit_are_refused(readings):
    model = wear().compile()
    with pytest.raises(ddn.EvidenceError, match="do not fit the model"):
        ddn.Filter(model).run(ddn.Log(model, np.zeros((1, 0), int), np.array(readings)))


def test_units_that_share_a_belief_and_a_row_get_what_each_would_alone():
    random, size = np.random.default_rng(0), 30
    moves, readings = random.dirichlet(np.ones(size), size), random.dirichlet(np.ones(3), size)
    network = ddn.DynamicDecisionNetwork()
    network.add_state("x", range(size), initial=0, next={"given": ["x"], "table": moves})
    network.add_sensor("y", range(3), reading={"given": ["x"], "table": readings})
    tracker = ddn.Filter(network)
    beliefs, expected = tracker.start().batch.take(np.zeros(100, int)), np.eye(size)[[0] * 100]
    for read in random.integers(3, size=(3, 100)):
        beliefs, log_likelihoods = tracker.advance(beliefs, ddn.Log.from_rows(network, [{"y": y} for y in read]))
        expected = expected @ moves * readings[:, read].T
        assert log_likelihoods == pytest.approx(np.log(expected.sum(axis=1)))
        expected /= expected.sum(axis=1, keepdims=True)
        assert beliefs.marginal("x") == pytest.approx(expected)
