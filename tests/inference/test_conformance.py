"""What every filter must do. The approximate ones are held to a tolerance."""

import pickle
from contextlib import nullcontext
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import ddn
from ddn.inference.log import joined
from tests.inference.cases import (
    always_in_parts,
    always_on_a_junction_tree,
    chain,
    fixed_fault,
    plant,
    random_log,
    rows,
    wear,
)
from tests.marks import quick
from tests.oracles import build, random_spec

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
EXACT = ("joint", "parts", "tree")
TOLERANCES = {"joint": 1e-9, "parts": 1e-9, "tree": 1e-9, "clusters": 1e-9, "particles": 0.04}


@pytest.fixture(params=TOLERANCES)
def kind(request):
    with {"parts": always_in_parts, "tree": always_on_a_junction_tree}.get(request.param, nullcontext)():
        yield request.param


def tracker_for(network, kind):
    method = "exact" if kind in EXACT else kind
    return ddn.Filter(network, method, particles=10_000 if kind == "particles" else None)


def close(value, kind):
    return pytest.approx(value, abs=max(TOLERANCES[kind], 1e-6))


@cache
def pump():
    network = ddn.load("pump")
    return network, ddn.read_log(network, ddn.bundled_networks()["pump"].with_name("pump_log.csv"))


@cache
def random_case(seed):
    """A network, a log, and the answer of the joint filter, which test_exact.py holds to pgmpy's."""
    network = build(random_spec(seed, most_states=4)) if seed else plant(3, shared="fixed")
    log = random_log(network, seed, soft=seed % 2 == 1)
    return network, log, ddn.Filter(network).run(log)


for _seed in range(12):
    random_case(_seed)  # before any test lowers the size that counts as small


def test_the_pump(kind):
    network, log = pump()
    tracker = tracker_for(network, kind)
    result = tracker.run(log)
    assert result.log_likelihood == close(-16.511730779, kind)
    assert result.marginal("bearing")[[2, 4, 7]] == close(
        np.array([[0.844030, 0.129223, 0.026748], [0.351973, 0.598259, 0.049768], [0.706525, 0.262268, 0.031207]]), kind
    )
    assert [result[row]["seal"]["leaking"] for row in (2, 4, 7)] == close([0.011445, 0.539597, 0.059113], kind)
    assert result.belief["load"] == {"low": 0, "high": 1}
    assert tracker.exact == result.exact == result.belief.exact == (kind in EXACT)


@pytest.mark.parametrize("seed", quick(4, range(12)))
def test_random_networks(kind, seed):
    network, log, expected = random_case(seed)
    result = tracker_for(network, kind).run(log)
    assert result.row_log_likelihoods == pytest.approx(expected.row_log_likelihoods, abs=3 * TOLERANCES[kind])
    for name in expected.belief:
        assert result.marginal(name) == close(expected.marginal(name), kind)


def test_a_log_equals_its_steps_and_their_halves(kind):
    network, log = pump()
    tracker = tracker_for(network, kind)
    whole, stepped, halved = tracker.run(log), tracker.start(), tracker.start()
    for row in range(len(log)):
        stepped, gained = tracker.update(stepped, log.action(row), log.read(row))
        assert gained == pytest.approx(whole.row_log_likelihoods[row])
        assert stepped.step == row + 1 and stepped["bearing"] == pytest.approx(whole[row]["bearing"])
        predicted = tracker.predict(halved, log.action(row))
        halved, gained = tracker.correct(predicted, log.action(row), log.read(row))
        assert gained == pytest.approx(whole.row_log_likelihoods[row], abs=3 * TOLERANCES[kind])
        assert halved.flat() == close(stepped.flat(), kind)
    resumed = tracker.run(log.rows(slice(3, None)), tracker.run(log.rows(slice(3))).belief)
    assert resumed.belief.flat() == pytest.approx(whole.belief.flat())


def test_a_batch_equals_its_units(kind):
    network = chain(3, "observed")
    tracker, logs = tracker_for(network, kind), [random_log(network, seed) for seed in range(3)]
    model = tracker.model
    beliefs = tracker.begin(joined(model, [log.rows(slice(1)) for log in logs]))
    alone = [tracker.begin(log.rows(slice(1))) for log in logs]
    for row in range(1, 4):
        beliefs, gained = tracker.advance(beliefs, joined(model, [log.rows(slice(row, row + 1)) for log in logs]))
        steps = [tracker.advance(each, log.rows(slice(row, row + 1))) for each, log in zip(alone, logs, strict=True)]
        alone = [step[0] for step in steps]
        assert gained == pytest.approx([step[1][0] for step in steps])
    assert (len(beliefs), beliefs.step, beliefs.model) == (3, 3, model)
    assert beliefs.known.tolist() == [[log.readings[-1, 0]] for log in logs]
    assert beliefs.probabilities == pytest.approx(np.concatenate([each.probabilities for each in alone]))
    assert beliefs[-1]["x1"] == pytest.approx(alone[2][0]["x1"])
    assert beliefs.take(np.array([2, 0, 0])).marginal("x2") == pytest.approx(beliefs.marginal("x2")[[2, 0, 0]])
    nobody = beliefs.take(np.zeros(3, bool))
    assert nobody.joint(["site", "x0"]).shape == (0, 9)
    assert len(tracker.advance(nobody, logs[0].rows(slice(0)))[0]) == 0


@pytest.mark.parametrize("shared", ["fixed", "observed"])
def test_joints_samples_and_flat_vectors_agree(kind, shared):
    network = plant(3, shared=shared)
    belief = tracker_for(network, kind).run(random_log(network, 1)).belief
    flat, beliefs = belief.flat().reshape(3, 3, 3, 3), belief.batch
    assert flat.sum() == pytest.approx(1)
    assert beliefs.joint(["x2", "site", "x0"])[0] == pytest.approx(flat.sum(axis=2).transpose(2, 0, 1).ravel())
    assert beliefs.joint([]) == pytest.approx(np.ones((1, 1)))
    assert beliefs.marginals(["x1", "site"])[0] == pytest.approx([*belief["x1"].values(), *belief["site"].values()])
    assert belief.probability({"x0": ["worn", "failed"], "x2": "good"}) == pytest.approx(flat[:, 1:, :, 0].sum())
    states = beliefs.sample(40_000, np.random.default_rng(0))
    assert states.shape == (1, 40_000, 4)
    counts = np.bincount(beliefs.model.state_space.join(states[0]), minlength=81) / 40_000
    assert counts == pytest.approx(flat.ravel(), abs=0.01) and not counts[flat.ravel() == 0].any()
    with pytest.raises(KeyError, match="did you mean 'site'"):
        beliefs.marginal("sites")


def test_possible_readings(kind):
    network, log = pump()
    tracker, action = tracker_for(network, kind), {"inspect": "yes"}
    before = tracker.run(log).belief
    possible = tracker.possible_readings(tracker.predict(before, action), action)
    combinations = possible.joint()
    assert sum(chance for _, chance in combinations) == pytest.approx(1)
    for readings, chance in combinations[:6]:
        assert np.exp(tracker.update(before, action, readings)[1]) == pytest.approx(
            chance, abs=0.02 if kind in ("clusters", "particles") else 1e-9
        )
    assert possible["drip"]["wet"] == pytest.approx(sum(p for each, p in combinations if each["drip"] == "wet"))
    silent = tracker.possible_readings(tracker.predict(before), names=["oil_sample"])
    assert dict(silent) == {"oil_sample": {"clean": 0, "metal": 0, "(no reading)": pytest.approx(1)}}


def test_the_next_state_is_read_and_keeps_its_names(kind):
    tracker = tracker_for(wear(), kind)
    belief = tracker.update(tracker.start(), readings={"gauge": "high"})[0]
    assert belief["wear"] == close({"ok": 0.549153, "bad": 0.450847}, kind)


@pytest.mark.parametrize("likelihoods", [[0.2, 0.6], {"bad": 6e300, "ok": 2e300}])
def test_soft_evidence(kind, likelihoods):
    tracker = tracker_for(wear(), kind)
    assert tracker.update(tracker.start(), readings={"wear": likelihoods})[0]["wear"]["bad"] == close(0.413043, kind)


def test_a_sensor_that_varies_by_step(kind):
    network = fixed_fault(0.5, {"given": ["step", "fault"], "table": [[0.6, 0.4], [0.4, 0.6], [0.9, 0.1], [0.1, 0.9]]})
    result = tracker_for(network, kind).run(rows(network, "alarm", ["rings", "rings"]))
    assert result.belief["fault"]["yes"] == close(0.931034, kind)


@pytest.mark.parametrize("quiet_rows", [0, 30])
def test_an_alarm_that_only_a_rare_fault_can_raise(kind, quiet_rows):
    network = fixed_fault(1e-6, {"given": ["fault"], "table": [[1, 0], [0.1, 0.9]]})
    result = tracker_for(network, kind).run(rows(network, "alarm", ["quiet"] * quiet_rows + ["rings"]))
    assert result.belief["fault"] == {"no": 0, "yes": pytest.approx(1)}
    assert result.log_likelihood == pytest.approx(np.log(1e-6 * 0.1**quiet_rows * 0.9), abs=1e-4)


def test_an_alarm_that_a_rare_fault_explains_best(kind):
    network = fixed_fault(1e-6, {"given": ["fault"], "table": [[1 - 1e-7, 1e-7], [0.1, 0.9]]})
    assert tracker_for(network, kind).run(rows(network, "alarm", ["rings"])).belief["fault"]["yes"] == close(0.9, kind)


def test_a_fault_driven_to_1e_minus_1000_comes_back(kind):
    network = fixed_fault(0.5, {"given": ["fault"], "table": [[1 - 1e-20, 1e-20], [1e-20, 1 - 1e-20]]})
    result = tracker_for(network, kind).run(rows(network, "alarm", ["quiet"] * 50 + ["rings"] * 51))
    assert result.marginal("fault")[[49, 99, 100], 1] == close([0, 0.5, 1], kind)
    assert result.log_likelihood == pytest.approx(np.log(0.5) - 1000 * np.log(10), abs=0.1)


def test_an_impossible_reading_names_its_row_and_sensor(kind):
    network = wear(reading=np.eye(2))
    network.add_sensor("noise", ["no", "yes"], reading=[0.5, 0.5])
    log = ddn.Log.from_rows(network, [{"gauge": "high"}, {"gauge": "high"}, {"gauge": "low", "noise": "no"}])
    tracker = tracker_for(network, kind)
    with pytest.raises(ddn.EvidenceError, match=r"^row 3: the model holds gauge=low impossible"):
        tracker.run(log)
    with pytest.raises(ddn.EvidenceError, match=r"^row 3 of unit B: .*gauge=low"):
        tracker.run_many([log.rows(slice(2)), replace(log, unit="B")])
    with pytest.raises(ddn.EvidenceError, match=r"^row 2: the model holds wear=ok impossible"):
        tracker.run(ddn.Log.from_rows(network, [{"gauge": "high"}, {"wear": [1, 0]}]))


def test_rows_that_break_the_rules(kind):
    network, _ = pump()
    with pytest.raises(ddn.EvidenceError, match=r"^row 2: oil_sample=metal, but oil_sample does not read"):
        tracker_for(network, kind).run(ddn.Log.from_rows(network, [{}, {"oil_sample": "metal"}]))
    with pytest.raises(ddn.EvidenceError, match=r"^row 1: the model holds load=high impossible"):
        tracker_for(network, kind).run(ddn.Log.from_rows(network, [{"step": "start", "load": "high"}]))
    network = wear(horizon=2)
    with pytest.raises(ddn.EvidenceError, match=r"^row 3: this step is past the model's horizon of 2"):
        tracker_for(network, kind).run(rows(network, "gauge", ["low"] * 3))
    network = wear()
    network.add_ending("broken", {"wear": "bad"})
    with pytest.raises(ddn.EvidenceError, match=r"^row 3: the problem has already reached an ending"):
        tracker_for(network, kind).run(rows(network, "ending", ["no", "broken", None]))
    network = plant(2, shared="observed")
    network.add_decision("job", ["none", "paint"], default="none")
    network.forbid({"job": "paint", "site": "b"})
    with pytest.raises(ddn.EvidenceError, match=r"^row 2: the model forbids job=paint"):
        tracker_for(network, kind).run(ddn.Log.from_rows(network, [{"site": "b"}, {"job": "paint"}]))


def test_an_empty_log_leaves_the_prior(kind):
    network, _ = pump()
    result = tracker_for(network, kind).run(ddn.Log.from_rows(network, []))
    assert (len(result), result.log_likelihood, result.marginal("bearing").shape) == (0, 0, (0, 3))
    assert result.belief["bearing"]["good"] == close(0.95, kind)


@pytest.mark.parametrize("source", ["exact", "clusters", "particles"])
def test_it_carries_on_from_any_filters_belief(kind, source):
    network, log = pump()
    first = pickle.loads(pickle.dumps(ddn.Filter(network, source).run(log.rows(slice(4))).belief))
    result = tracker_for(network, kind).run(log.rows(slice(4, None)), first)
    assert result.belief["bearing"]["good"] == pytest.approx(0.706525, abs=0.04)
    assert result.exact == (source == "exact" and kind in EXACT)
