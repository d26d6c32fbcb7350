"""Models whose variables mostly have no memory, or never change."""

import gzip
import itertools
from functools import cache
from pathlib import Path

import numpy as np
import pgmpy
import pytest
from pgmpy.inference import VariableElimination
from pgmpy.readwrite import BIFReader

import ddn
from tests.inference.cases import always_on_a_junction_tree, by_pgmpy, chain, random_log
from tests.marks import quick
from tests.memoryless import memoryless_spec
from tests.oracles import build

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
ON_A_TREE = "exact, on a junction tree"
VALUES = ["no", "yes"]
# The faults that each of 20 OR gates reads, and what their alarms say at three steps.
GATES = "453 540 234 253 451 320 035 120 051 342 312 314 354 024 124 530 142 425 541 250"
ALARMS = ("10101110100111011011", "11111111111111101110", "11011111111111011010")


@cache
def shipped(name):
    path = Path(pgmpy.__file__).parent / "utils" / "example_models" / f"{name}.bif.gz"
    return BIFReader(string=gzip.decompress(path.read_bytes()).decode()).get_model()


def with_leaves_as(role, name):
    return ddn.DynamicDecisionNetwork.from_pgmpy(shipped(name), **{role: shipped(name).get_leaves()})


def gates():
    network = ddn.DynamicDecisionNetwork()
    for k in range(6):
        wear = {"given": [f"f{k}"], "table": [[0.99, 0.01], [0, 1]]}
        network.add_state(f"f{k}", VALUES, initial=[0.8, 0.2], next=wear)
    either = [[1, 0]] + [[0, 1]] * 7
    for k, faults in enumerate(GATES.split()):
        first, later = ({"given": [prefix + fault for fault in faults], "table": either} for prefix in ("f", "next.f"))
        network.add_state(f"g{k}", VALUES, initial=first, next=later)
        network.add_sensor(f"a{k}", VALUES, reading={"given": [f"g{k}"], "table": [[0.8, 0.2], [0.2, 0.8]]})
    return network


def test_gates_equal_the_recursion_over_their_faults():
    faults = np.array(list(itertools.product([0, 1], repeat=6)))
    outputs = np.column_stack([faults[:, list(map(int, each))].max(axis=1) for each in GATES.split()])
    moves = np.array([[0.99, 0.01], [0, 1]])[faults[:, None], faults].prod(axis=2)
    weights = np.where(faults, 0.2, 0.8).prod(axis=1)
    for alarms in ALARMS:
        weights = weights @ moves * np.where(outputs == np.array(list(alarms), int), 0.8, 0.2).prod(axis=1)
    network = gates()
    log = ddn.Log.from_rows(network, [{f"a{k}": VALUES[int(bit)] for k, bit in enumerate(row)} for row in ALARMS])
    tracker = ddn.Filter(network)
    result = tracker.run(log)
    assert tracker.method == ON_A_TREE and result.exact
    assert result.log_likelihood == pytest.approx(np.log(weights.sum()))
    assert result.belief["f4"]["yes"] == pytest.approx(0.629, abs=5e-4)
    assert [result.belief[f"g{k}"]["yes"] for k in range(20)] == pytest.approx(weights @ outputs / weights.sum())
    both = weights @ (outputs[:, 3] * faults[:, 0]) / weights.sum()
    assert result.belief.probability({"g3": "yes", "f0": "yes"}) == pytest.approx(both)
    assert ddn.diagnose(network, log).exact


@pytest.mark.parametrize("seed", quick(4, range(10)))
def test_random_networks_equal_variable_elimination(seed):
    network = build(memoryless_spec(seed, others=4))
    log = random_log(network, seed, steps=2, blanks=0.3, soft=seed % 2)
    with always_on_a_junction_tree():
        result = ddn.Filter(network).run(log)
    joint, log_likelihood = by_pgmpy(network, log)
    assert result.belief.flat() == pytest.approx(joint, abs=1e-10)
    assert result.log_likelihood == pytest.approx(log_likelihood)


@pytest.mark.parametrize("role", ["sensors", "observed"])
@pytest.mark.parametrize("name", quick(1, ["alarm", "insurance"]))
def test_static_networks_equal_variable_elimination(name, role):
    network = with_leaves_as(role, name)
    case = random_log(network, 0, steps=1).read(-1)
    tracker, peer = ddn.Filter(network), VariableElimination(shipped(name))
    first, second = (dict(list(case.items())[half::2]) for half in (0, 1))
    log = ddn.Log.from_rows(network, [first, second])
    beliefs = (tracker.start(case), tracker.run(log).belief, tracker.smooth(log)[0])
    assert tracker.method == ON_A_TREE and beliefs[0].exact and beliefs[1].exact
    for state in network.compile().stated_hidden:
        expected = peer.query([state.name], case, show_progress=False).values
        for belief in beliefs:
            assert list(belief[state.name].values()) == pytest.approx(expected, abs=1e-6)


def test_scattered_blanks_among_observed_variables_with_no_memory():
    spec = memoryless_spec(5, others=4)
    spec.observed = ["g0", "g1", "g3"]
    network = build(spec)
    log = random_log(network, 0, steps=8, blanks=0.4)
    expected = ddn.Filter(network).smooth(log)
    with always_on_a_junction_tree():
        result = ddn.Filter(network).smooth(log)
    assert result.row_log_likelihoods == pytest.approx(expected.row_log_likelihoods)
    for name in spec.states:
        assert result.marginal(name) == pytest.approx(expected.marginal(name))


def test_an_agent_observes_what_a_filter_starts_from():
    case = {"MINVOL": "HIGH", "EXPCO2": "LOW", "PRESS": "LOW", "SAO2": "LOW"}
    network = ddn.DynamicDecisionNetwork.from_pgmpy(shipped("alarm"), sensors=["MINVOL", "EXPCO2", "PRESS", "BP"])
    agent = ddn.Agent(network)
    for name, value in case.items():
        agent.observe({name: {value: 1} if name == "SAO2" else value})
    expected = VariableElimination(shipped("alarm")).query(["PULMEMBOLUS"], case, show_progress=False).values[0]
    assert agent.belief["PULMEMBOLUS"]["TRUE"] == pytest.approx(expected) == pytest.approx(0.066, abs=5e-4)


def test_they_agree_under_an_approximate_filter_too():
    network = chain(40)
    network.add_sensor("both", VALUES, reading=[{"if": {"x0": "good", "x39": "good"}, "then": "no"}, {"then": "yes"}])
    agent = ddn.Agent(network)
    agent.observe({"both": "yes"})
    agent.observe({"s0": "quiet"})
    log = ddn.Log.from_rows(network, [{"step": "start", "both": "yes", "s0": "quiet"}])
    expected = ddn.Filter(network).run(log)
    assert agent.belief["x39"] == pytest.approx(expected.belief["x39"])
    assert agent.log_likelihood == pytest.approx(expected.log_likelihood)
    assert ddn.Agent(network).follow(log).belief["x39"] == pytest.approx(expected.belief["x39"])


def test_a_network_that_only_its_sensors_make_wide_is_exact_while_few_are_read():
    """Each of 150 symptoms has three of 60 faults."""
    network, random = ddn.DynamicDecisionNetwork(), np.random.default_rng(0)
    for k in range(60):
        network.add_state(f"f{k}", VALUES, initial=[0.9, 0.1], next={"given": [f"f{k}"], "table": np.eye(2)})
    causes, chances = [random.choice(60, 3, replace=False) for _ in range(150)], random.dirichlet([1, 1], (2, 2, 2))
    causes[:3] = [0, 1, 2], [1, 2, 3], [3, 0, 4]
    for k, faults in enumerate(causes):
        network.add_sensor(f"s{k}", VALUES, reading={"given": [f"f{j}" for j in faults], "table": chances})
    tracker = ddn.Filter(network)
    few = tracker.smooth(ddn.Log.from_rows(network, [{"s0": "yes"}, {"s1": "yes", "s2": "yes"}]))
    weights = np.einsum("a,b,c,d,e,abc,bcd,dae->a", *[[0.9, 0.1]] * 5, *[chances[..., 1]] * 3)
    assert few.exact and few.marginal("f0") == pytest.approx(np.tile(weights / weights.sum(), (2, 1)))
    many = tracker.update(few.belief, None, {f"s{k}": "no" for k in range(150)})[0]
    assert not many.exact and not tracker.exact and "Boyen-Koller" in tracker.method


def test_gates_on_faults_that_never_change_are_static_too():
    """Gate k says whether an odd number of faults 0 to k is present."""
    network = ddn.DynamicDecisionNetwork()
    for k in range(40):
        network.add_state(f"f{k}", VALUES, initial=[0.98, 0.02], next={"given": [f"f{k}"], "table": np.eye(2)})
        inputs, table = ([f"g{k - 1}", f"f{k}"], np.eye(2)[[0, 1, 1, 0]]) if k else (["f0"], np.eye(2))
        first, later = ({"given": [prefix + name for name in inputs], "table": table} for prefix in ("", "next."))
        network.add_state(f"g{k}", VALUES, initial=first, next=later)
    network.add_sensor("s", VALUES, reading={"given": ["g39"], "table": [[0.8, 0.2], [0.2, 0.8]]})
    result = ddn.diagnose(network, ddn.Log.from_rows(network, [{"s": "yes"}] * 3))
    odd = (1 - 0.96**40) / 2
    assert result.exact and result.smoothed[0]["g39"]["yes"] == pytest.approx(64 * odd / (64 * odd + 1 - odd))
    assert result.history[0] == result.history[3] and result.history[0]["g39"] == "yes"
