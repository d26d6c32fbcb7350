"""Counts as parents, rules that are too wide for one table, and arithmetic on variables.

The random networks of `oracles.COUNTING` hold flattening, smoothing, simulation and learning to brute force too.
"""

import itertools
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from scipy import stats

import ddn
from ddn.errors import ModelError, TooLargeError
from ddn.inference import counting
from ddn.model.factored import FirstMatch
from ddn.model.flatten import flatten_to_mdp
from ddn.network import wide_rules
from ddn.planning.decomposition.structure import decomposition_of
from ddn.planning.decomposition.system import System
from tests.inference.cases import always_in_parts, always_on_a_junction_tree, random_log
from tests.marks import quick
from tests.oracles import COUNTING, build, random_spec

PLANTS = Path(__file__).with_name("plants")
network_of = ddn.DynamicDecisionNetwork.from_document
WEAR = np.array([[0.8, 0.2, 0], [0, 0.7, 0.3], [0, 0, 1]])
SIGNAL = np.array([[0.85, 0.15], [0.3, 0.7], [0.1, 0.9]])


def parts(count, **sections):
    """Independent parts, written out one by one."""
    document = {"discount": 0.95, "decisions": {}, "state": {}, "sensors": {}}
    for k in range(count):
        moves = {"given": [f"job{k}", f"p{k}"], "table": [WEAR.tolist(), [[1, 0, 0]] * 3]}
        document["decisions"][f"job{k}"] = {"options": ["none", "fix"], "default": "none"}
        document["state"][f"p{k}"] = {"values": ["good", "worn", "failed"], "initial": [0.9, 0.1, 0], "next": moves}
        reading = {"given": [f"p{k}"], "table": SIGNAL.tolist()}
        document["sensors"][f"s{k}"] = {"values": ["calm", "rough"], "reading": reading}
    return network_of(document | sections)


def bursts(count):
    return {f"burst{k}": {"if": {f"p{k}": "failed"}, "value": -k} for k in range(count)}


def outage(count):
    return [{"if": {f"p{k}": "failed", f"p{k + 1}": "failed"}, "then": -1000} for k in range(0, count, 2)]


def narrow_and_wide(make):
    """The same model with one table for each list of rules, and with counts."""
    models = []
    for saving in (np.inf, 0):
        with mock.patch.multiple(wide_rules, _LEAST_SAVING=saving, _LONGEST_CONDITION=2):
            models.append(make().compile())
    return models


def cables(count, **sections):
    """Each breaks sooner as more have broken."""
    hazard = "wear * (1 + 4 * broken / n)"
    moves = [{"if": {"strand": "broken"}, "then": "broken"}, {"then": [f"1 - {hazard}", hazard]}]
    cable = {"count": "n", "state": {"strand": {"values": ["sound", "broken"], "initial": "sound", "next": moves}}}
    document = {
        "parameters": {"n": count, "wear": 0.05},
        "components": {"cable": cable},
        "counts": {"broken": {"of": "cable", "if": {"strand": "broken"}}},
        "sensors": {"sag": {"reading": {"mean": "2 * broken", "sd": 3}}},
    }
    return network_of(document | sections)


def birth_process(count):
    """How the number of broken cables moves."""
    broken = np.arange(count + 1)[:, None]
    return stats.binom.pmf(broken.T - broken, count - broken, 0.05 * (1 + 4 * broken / count))


def test_a_hundred_endings_filter_as_independent_parts():
    network = parts(100, endings=bursts(100))
    tracker = ddn.Filter(network)
    assert tracker.method == "exact, on 100 independent parts"
    result = tracker.run(ddn.Log.from_rows(network, [{"s3": "rough", "ending": "no"}, {"ending": "burst50"}]))
    alive = np.array([1, 1, 0])
    usual = np.array([0.9, 0.1, 0]) @ WEAR * alive
    rough = usual * SIGNAL[:, 1]
    last = {"p3": rough @ WEAR * alive, "p49": usual @ WEAR * alive, "p50": 1 - alive, "p51": usual @ WEAR}
    for name, weights in last.items():
        assert result.marginal(name)[-1] == pytest.approx(weights / weights.sum())
    assert result.row_log_likelihoods[0] == pytest.approx(99 * np.log(usual.sum()) + np.log(rough.sum()))
    chances = tracker.possible_readings(tracker.predict(tracker.start()), names=["ending"])["ending"]
    assert chances["burst7"] == pytest.approx(0.97**7 * 0.03)
    for episode in ddn.simulate(network, "default", episodes=3, keep=3, steps=20).episodes:
        assert episode.ending == f"burst{episode.states[-1].tolist().index(2)}"


@pytest.mark.parametrize("seed", range(6))
def test_split_endings_equal_one_table(seed):
    endings = bursts(3) | {"both": {"if": {"p0": "worn", "p3": "worn"}, "value": 5}}
    narrow, wide = narrow_and_wide(lambda: parts(4, endings=endings))
    assert len(wide.split_endings) == 4
    log = random_log(narrow, seed, steps=8, blanks=0.3)
    same = ddn.Log(wide, log.actions, log.readings, has_start=True)
    expected = ddn.Filter(narrow).smooth(log)
    for layout in (nullcontext, always_in_parts, always_on_a_junction_tree):
        with layout():
            result = ddn.Filter(wide).smooth(same)
        assert result.row_log_likelihoods == pytest.approx(expected.row_log_likelihoods)
        for name in result.uncertain:
            assert result.marginal(name) == pytest.approx(expected.marginal(name))


@pytest.mark.parametrize("seed", quick(3, range(8)))
def test_wide_rules_mean_what_one_table_does(seed):
    random = np.random.default_rng(seed)
    values = {"step": [0, "1.."], "s0": ["calm", "rough"], "job0": ["none", "fix"], "job1": ["none", "fix"]}
    values |= {name: ["good", "worn", "failed"] for name in ("p0", "p1", "p2", "next.p0", "next.p2")}
    groups = random.permutation(list(itertools.combinations(values, 3)))[: 3 + 4 * (seed % 2)].tolist()
    conditions = [{name: values[name][random.integers(2)] for name in group} for group in groups]
    sections = {
        "horizon": "n",
        "parameters": {"n": 3},
        "utilities": {"u": [{"if": each, "then": int(random.integers(2)) - 3} for each in conditions] + [{"then": 7}]},
        "final_utilities": {"f": [{"if": {"p0": "good", "p1": "good", "p2": "worn"}, "then": 4}]},
        "forbidden": [{"job0": "fix", "job1": "fix", "job2": "fix"}],
    }
    narrow, wide = narrow_and_wide(lambda: parts(3, **sections))
    assert len(wide.counts) > 2 and not wide.stated_counts
    assert wide.fingerprint == narrow.fingerprint
    flat = [flatten_to_mdp(model) for model in (narrow, wide)]
    assert flat[0].terminal_values == pytest.approx(flat[1].terminal_values)
    for one, other in zip(flat[0].stages, flat[1].stages, strict=True):
        assert one.rewards == pytest.approx(other.rewards)
        assert (one.allowed == other.allowed).all()
    returns = [ddn.simulate(model, "default", episodes=50, seed=seed).returns for model in (narrow, wide)]
    assert returns[0] == pytest.approx(returns[1])


def test_an_outage_is_paid_once_however_many_pairs_are_down():
    network = parts(100, utilities={"outage": outage(100)})
    (episode,) = ddn.simulate(network, "default", episodes=1, steps=12).episodes
    is_down = (episode.states[:-1].reshape(12, 50, 2) == 2).all(axis=2)
    assert is_down[-1].sum() > 1
    assert episode.discounted_return == pytest.approx(-1000 * is_down.any(axis=1) @ 0.95 ** np.arange(12))
    assert len(decomposition_of(network.compile()).components) == 50


def test_a_covered_rule_is_refused_among_wide_ones():
    with pytest.raises(ModelError, match="rule 11 can never apply"):
        parts(20, utilities={"u": [*outage(20), outage(20)[3]]}).compile()
    with pytest.raises(ModelError, match="again is never reached"):
        parts(20, endings=bursts(20) | {"again": {"if": {"p0": "good", "p4": "failed"}}}).compile()


def test_decomposition_refuses_what_is_no_sum():
    unequal = [rule | {"then": -k} for k, rule in enumerate(outage(20), 1)]
    model = parts(20, utilities={"u": unequal}).compile()
    assert isinstance(model.counts[0], FirstMatch)
    with pytest.raises(TooLargeError, match="first of many rules"):
        System(model, None)
    with pytest.raises(TooLargeError, match="stock depends on the count used"):
        System(ddn.load(PLANTS / "pool.yaml").compile(), None)


def test_a_machine_keeps_its_own_make():
    document = ddn.load(PLANTS / "attributes.yaml").document()
    structure = decomposition_of(network_of(document).compile())
    assert (len(structure.components), structure.shared) == (12, [])
    agent = ddn.Agent(network_of(document))
    agent.observe({f"m{k}.make": "x" for k in range(1, 13)})
    agent.update({}, {f"m{k}.{name}": "ok" for k in range(1, 13) for name in "ab"} | {"m5.b": "bad"})
    assert agent.model.jobs(agent.decide().action) == {"m5.jb": "fix"}


@pytest.mark.parametrize("seed", COUNTING)
def test_particles_and_sets_agree_with_the_exact_filter(seed):
    network = build(random_spec(seed))
    log = random_log(network, seed, blanks=0.2)
    expected = ddn.Filter(network).run(log)
    sampled = ddn.Filter(network, "particles").run(log)
    possible = ddn.SetFilter(network).run(log).belief
    for name, chances in expected.belief.items():
        assert sampled.belief[name] == pytest.approx(chances, abs=0.06)
        assert possible[name] == [value for value, chance in chances.items() if chance > 0]


@pytest.mark.parametrize(("count", "tolerance"), [(6, 1e-9), (40, 1.0)])
def test_load_sharing_follows_its_birth_process(count, tolerance):
    network = cables(count)
    log = ddn.simulate(network, "default", steps=8, episodes=1).episodes[0].log
    result = ddn.Filter(network).run(log)
    assert result.exact == (count == 6)
    broken = np.arange(count + 1)
    belief = 1.0 * (broken == 0)
    for row, (sag,) in enumerate(log.numbers["sag"]):
        belief = belief @ birth_process(count) * stats.norm.pdf(sag, 2 * broken, 3)
        assert result.row_log_likelihoods[row] == pytest.approx(np.log(belief.sum()), abs=tolerance)
        belief /= belief.sum()
        assert count * result[row]["cable1.strand"]["broken"] == pytest.approx(belief @ broken, abs=tolerance)


def test_blanks_among_many_counted_variables_are_smoothed_approximately():
    document = cables(60, sensors={}).document()
    document["components"]["cable"]["state"]["strand"]["observed"] = True
    network = network_of(document)
    sound = {f"cable{k}.strand": "sound" for k in range(1, 61)}
    assert ddn.Filter(network).smooth(ddn.Log.from_rows(network, [sound] * 2)).exact
    result = ddn.Filter(network).smooth(ddn.Log.from_rows(network, [dict([*sound.items()][20:]), sound]))
    assert not result.exact
    assert result[0]["cable1.strand"]["sound"] == pytest.approx(1)


def test_a_count_is_forecast_up_to_its_ending():
    forecast = ddn.forecast(cables(5, endings={"fall": {"if": {"broken": "3.."}}}), event="ending=fall")
    standing = birth_process(5)[:3, :3]
    assert forecast.mean_steps == pytest.approx(np.linalg.solve(np.eye(3) - standing, np.ones(3))[0])


def test_a_wide_count_of_independent_parts_is_binomial():
    counts = {"worn": [{"if": {f"p{k}": "worn"}} for k in range(30)]}
    belief = ddn.Filter(parts(30, counts=counts)).start().batch
    joint = counting.joint_with_counts(belief, ["p0", "worn"], {}).reshape(3, 31)
    assert joint[1] == pytest.approx(0.1 * stats.binom.pmf(np.arange(31) - 1, 29, 0.1))


def test_a_parameter_in_a_formula_is_learned():
    logs = [each.log for each in ddn.simulate(cables(4), "default", steps=20, episodes=100, keep=100).episodes]
    document = ddn.learn(cables(4, parameters={"n": 4, "wear": 0.1}), logs).network.document()
    assert float(document["parameters"]["wear"]) == pytest.approx(0.05, abs=0.008)
    assert document["sensors"]["sag"]["reading"]["mean"] == "2 * broken"
    assert float(document["sensors"]["sag"]["reading"]["sd"]) == pytest.approx(3, abs=0.2)
    with pytest.raises(TooLargeError, match="must be learned together"):
        ddn.learn(cables(30), ddn.Log.from_rows(cables(30), [{"sag": 1.0}]))


def shelf(following="min(max(stock - used, 0) + order, 3)", pumps=5):
    document = ddn.load(PLANTS / "pool.yaml").document()
    document["components"]["pump"]["count"] = pumps
    document["decisions"] = {"order": {"options": [0, 1, 2], "default": 0}}
    document["state"] = {"stock": {"values": [0, 1, 2, 3], "observed": True, "initial": 2, "next": following}}
    return network_of(document | {"forbidden": [{"used": "stock + 1.."}], "utilities": {"hold": "-0.5 * stock"}})


def test_a_stock_follows_its_formula_and_limits_the_jobs():
    network = shelf(pumps=50)
    assert ddn.Filter(network).method == "exact, on 50 independent parts"
    assert set(network.get_parents("next.stock")) == {"stock", "used", "order"}
    (episode,) = ddn.simulate(network, "random", episodes=1, steps=40).episodes
    stock = episode.states[:, 0]
    used = episode.counts["used"][1:]
    assert (used <= stock[:-1]).all() and used.max() > 1
    assert (stock[1:] == np.minimum(stock[:-1] - used + episode.history.actions[1:, 0], 3)).all()
    assert episode.discounted_return == pytest.approx(-0.5 * stock[:-1] @ 0.98 ** np.arange(40))


def test_a_formula_must_come_to_a_value_wherever_it_applies():
    with pytest.raises(ModelError, match=r"where stock=0, used=1, .* to -1, and the values are 0, 1, 2, 3"):
        shelf("stock - used").compile()
    guarded = [{"if": {"used": "stock + 1.."}, "then": 0}, {"then": "stock - used"}]
    assert shelf(guarded).compile().fingerprint == shelf("max(0 * used + stock - used, 0)").compile().fingerprint
