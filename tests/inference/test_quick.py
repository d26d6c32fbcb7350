"""The list of states and the factored frontier, against the joint filter; and the choice of `quick`."""

import pickle
from unittest import mock

import numpy as np
import pytest

import ddn
from benchmarks import ippc
from ddn.inference import filter as filters
from ddn.inference.approximate import listing
from ddn.inference.approximate.frontier import FrontierEngine
from ddn.inference.log import joined
from tests.inference.cases import chain, fixed_fault, plant, random_log, rows, wear
from tests.marks import quick
from tests.oracles import COUNTING, build, random_spec


def frontier(network):
    with mock.patch.object(filters, "engine_for", lambda model, _: FrontierEngine(model)):
        return ddn.Filter(network)


def listed(network):
    with mock.patch.object(filters, "engine_for", lambda model, _: listing.ListingEngine(model, FrontierEngine(model))):
        return ddn.Filter(network)


def marginals(result):
    return np.hstack([result.marginal(name) for name in result.belief])


@pytest.mark.parametrize("seed", [*quick(3, range(8)), *quick(2, COUNTING[:4])])
def test_random_networks(seed):
    network = build(random_spec(seed, most_states=4))
    log = random_log(network, seed, blanks=0.3 * (seed % 3 == 0), soft=seed % 2 == 1)
    expected = ddn.Filter(network).run(log)
    result = listed(network).run(log)
    assert result.exact
    assert result.row_log_likelihoods == pytest.approx(expected.row_log_likelihoods)
    assert marginals(result) == pytest.approx(marginals(expected))
    assert result.belief.flat() == pytest.approx(expected.belief.flat())
    rough = frontier(network).run(log)
    assert not rough.exact
    assert np.abs(marginals(rough) - marginals(expected)).mean() < 0.1  # their loops are short and strong
    assert (marginals(rough)[marginals(expected) > 0] > 0).all()


def alarm_on_a_count(parts):
    """Parts that fail independently, and one sure sensor of whether at least two have."""
    network = ddn.DynamicDecisionNetwork()
    for k in range(parts):
        moves = {"given": [f"x{k}"], "table": [[1 - (k + 1) / 20, (k + 1) / 20], [0, 1]]}
        network.add_state(f"x{k}", ["ok", "failed"], initial="ok", next=moves)
    network.add_count("down", [{"if": {f"x{k}": "failed"}} for k in range(parts)])
    network.add_sensor(
        "alarm", ["quiet", "rings"], reading=[{"if": {"down": "2.."}, "then": "rings"}, {"then": "quiet"}]
    )
    return network


@pytest.mark.parametrize("tracker_for", [frontier, listed])
def test_a_step_on_a_tree_is_exact(tracker_for):
    network = alarm_on_a_count(6)
    log = rows(network, "alarm", ["rings"])
    result, expected = tracker_for(network).run(log), ddn.Filter(network).run(log)
    assert marginals(result) == pytest.approx(marginals(expected))
    assert result.log_likelihood == pytest.approx(expected.log_likelihood)


def test_the_frontier_holds_a_tight_pair_as_one():
    network = ddn.DynamicDecisionNetwork()
    lights = [{"if": {"fuel": "left", "fire": "out"}, "then": [0.7, 0.3]}, {"then": "out"}]
    network.add_state("fire", ["out", "lit"], initial="out", next="out")
    network.add_state(
        "fuel",
        ["left", "gone"],
        initial="left",
        next=[{"if": {"fire": "out", "fuel": "left"}, "then": "left"}, {"then": "gone"}],
    )
    network.set_table("next.fire", lights)
    network.add_sensor("smoke", ["no", "yes"], reading={"given": ["fire"], "table": [[0.8, 0.2], [0.3, 0.7]]})
    log = rows(network, "smoke", ["yes", "no", "yes", "yes"])
    assert frontier(network).run(log).belief.flat() == pytest.approx(ddn.Filter(network).run(log).belief.flat())


@pytest.mark.parametrize("tracker_for", [frontier, listed])
def test_what_is_unlikely_stays_possible_and_what_is_impossible_is_named(tracker_for):
    network = fixed_fault(1e-6, {"given": ["fault"], "table": [[1, 0], [1e-30, 1 - 1e-30]]})
    assert tracker_for(network).run(rows(network, "alarm", ["quiet"] * 20 + ["rings"])).belief["fault"]["yes"] == 1
    network = wear(reading=np.eye(2))
    with pytest.raises(ddn.EvidenceError, match=r"^row 2: the model holds gauge=low impossible"):
        tracker_for(network).run(rows(network, "gauge", ["high", "low"]))


def test_each_unit_leaves_the_list_on_its_own():
    network = alarm_on_a_count(5)
    logs = [rows(network, "alarm", ["quiet", last, last]) for last in ("rings", "quiet", "rings")]
    model = logs[0].model
    tracker = listed(network)
    with mock.patch.object(listing, "MOST_STATES", 120):
        beliefs = tracker.start().batch.take(np.zeros(3, int))
        for row in range(3):
            beliefs, _ = tracker.advance(beliefs, joined(model, [log.rows(slice(row, row + 1)) for log in logs]))
        alone = [tracker.run(log).belief for log in logs]
    assert [each.exact for each in alone] == [False, True, False] and not beliefs.exact
    assert beliefs.probabilities == pytest.approx(np.array([each.flat() for each in alone]))
    taken = pickle.loads(pickle.dumps(beliefs)).take(np.array([2, 1, 1]))
    assert taken.marginal("x4") == pytest.approx(beliefs.marginal("x4")[[2, 1, 1]])
    states = beliefs.sample(4000, np.random.default_rng(0))
    assert states.mean(axis=1) == pytest.approx(beliefs.marginals(list(alone[0]))[:, 1::2], abs=0.03)
    assert states[1].sum(axis=1).max() == 1
    assert beliefs.take(np.zeros(3, bool)).joint(["x0", "x1"]).shape == (0, 4)


def test_smoothing_after_a_list_says_that_it_is_approximate():
    network = wear()
    assert not listed(network).smooth(rows(network, "gauge", ["low", "high"])).exact


@pytest.mark.parametrize(
    ("network", "method"),
    [
        (lambda: chain(6), "exact"),
        (lambda: plant(40, shared="fixed"), "exact, on 40 independent parts given site"),
        (lambda: chain(13), "Boyen-Koller, on 3 clusters"),
        (lambda: plant(30, lambda k: [k - 1, k - 5, k + 7]), "the factored frontier"),
    ],
)
def test_the_quick_choice(network, method):
    assert ddn.Agent(network()).filter.method == method


@pytest.mark.parametrize(
    ("folder", "is_exact"),
    quick(2, [("IPPC2014/TriangleTireworld", True), ("IPPC2014/Elevators", True), ("IPPC2011/GameOfLife", False)]),
)
def test_an_agent_follows_the_competitions_simulator(folder, is_exact):
    """Their sure sensors would starve particles."""
    pytest.importorskip("pyRDDLGym", reason="reading RDDL needs the extra `rddl`")
    pytest.importorskip("rddlrepository", reason="the competition's models are in the package rddlrepository")
    path = ippc.instance_path(folder, "POMDP", 4)
    world, agent = ippc.World(path), ddn.Agent(ddn.load(path))
    random = np.random.default_rng(0)
    world.reset(0)
    for _ in range(20):
        action = {each.name: random.choice(each.values) for each in agent.model.decisions}
        belief = agent.update(action, world.step(action)[0])
        truth = world.named(world.env.state)
        assert min(belief[name][value] for name, value in truth.items()) > 1e-3
    assert belief.exact == is_exact
