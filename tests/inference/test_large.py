"""Models too big for one table: parts, causes, clusters, particles, and the choice between them."""

import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import ddn
from ddn.cli import main
from ddn.inference.approximate.clustering import Cluster, choose_clusters
from ddn.inference.tables.joint import JointEngine
from ddn.inference.whole_logs import Driver
from ddn.model.structure import Structure
from tests.inference.cases import SAME, chain, plant, random_log, wear
from tests.marks import quick

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def jointly(network, log):
    model = network.compile()
    return Driver(model, JointEngine(model)).filter(log)


def largest_error(result, exact):
    return max(abs(result.marginal(name) - exact.marginal(name)).max() for name in exact.belief)


def test_what_joins_parts():
    def hidden(network, **options):
        return [part.hidden for part in Structure.of(network.compile()).parts(**options) if part.hidden]

    network = plant(6, lambda k: [0] * (k == 1), "observed")
    network.add_sensor(
        "both", ["no", "yes"], reading=[{"if": {"x2": "good", "x3": "good"}, "then": "no"}, {"then": "yes"}]
    )
    assert hidden(network) == [("x0", "x1"), ("x2", "x3"), ("x4",), ("x5",)]
    network.add_ending("down", {"x3": "failed", "x4": "failed"})
    assert hidden(network) == [("x0", "x1"), ("x2", "x3", "x4"), ("x5",)]
    assert len(hidden(network, unseen=["site"])) == 1
    assert hidden(plant(3, shared="fixed"), split_above=1) == [("x0",), ("x1",), ("x2",)]
    assert len(hidden(plant(3, shared="drifting"), split_above=1)) == 1


@pytest.mark.parametrize(
    ("network", "method", "exact"),
    [
        (lambda: plant(3), "exact", True),
        (lambda: chain(13), "exact", True),
        (lambda: plant(40, shared="observed"), "exact, on 40 independent parts", True),
        (lambda: plant(40, shared="fixed"), "exact, on 40 independent parts given site", True),
        (lambda: plant(40, shared="drifting"), "Boyen-Koller, on 41 clusters", False),
        (lambda: chain(40), "Boyen-Koller, on 8 clusters", False),
    ],
)
def test_the_automatic_choice(network, method, exact):
    tracker = ddn.Filter(network())
    assert (tracker.method, tracker.exact) == (method, exact)


@pytest.mark.parametrize("shared", [None, "fixed", "observed"])
@pytest.mark.parametrize("blanks", [0, 0.3])
def test_like_parts_equal_the_joint_filter(shared, blanks):
    network = plant(7, shared=shared)
    log = random_log(network, 2, steps=5, blanks=blanks, soft=True)
    result, exact = ddn.Filter(network).run(log), jointly(network, log)
    assert result.exact and largest_error(result, exact) < 1e-12
    assert result.belief.flat() == pytest.approx(exact.belief.flat())
    assert result.row_log_likelihoods == pytest.approx(exact.row_log_likelihoods)


@pytest.mark.parametrize("shared", ["fixed", "observed"])
def test_parts_take_the_rows_between_blanks_at_once(shared):
    network = plant(7, shared=shared)
    log = random_log(network, 3, steps=12)
    log.readings[-1, 0] = log.readings[4:6, 1:4] = -1
    result, exact = ddn.Filter(network).run(log), jointly(network, log)
    assert largest_error(result, exact) < 1e-12 and result.belief.step == 12
    assert result.row_log_likelihoods == pytest.approx(exact.row_log_likelihoods)


def test_parts_that_disagree_about_their_cause_are_impossible():
    network = ddn.DynamicDecisionNetwork()
    network.add_state("cause", ["no", "yes"], initial=[0.5, 0.5], next={"given": ["cause"], **SAME})
    for k in range(12):
        network.add_state(
            f"x{k}", ["no", "yes"], initial={"given": ["cause"], **SAME}, next={"given": [f"x{k}"], **SAME}
        )
        network.add_sensor(f"s{k}", ["no", "yes"], reading={"given": [f"x{k}"], **SAME})
    tracker = ddn.Filter(network)
    assert "given cause" in tracker.method
    with pytest.raises(ddn.EvidenceError, match="row 2: the model holds s7=no impossible"):
        tracker.run(ddn.Log.from_rows(network, [{"s2": "yes"}, {"s3": "yes", "s7": "no", "s9": "yes"}]))


def test_the_correlated_fatigue_benchmark(public_data):
    """Against the recursion for each value of the factor, written out. The ages have no column."""
    folder = public_data / "benchmarks" / "imp_marl_kofn"
    arrays = dict(np.load(folder / "model.npz")) | dict(np.load(folder / "correlation.npz"))
    prior, first, moves = (
        arrays[key] / arrays[key].sum(axis=-1, keepdims=True)
        for key in ("factor_prior", "initial_given_factor", "deterioration")
    )
    network, found = ddn.DynamicDecisionNetwork(), arrays["detection"]
    network.add_state("factor", range(80), initial=prior, next={"given": ["factor"], "table": np.eye(80)})
    older = {"given": ["age"], "table": np.eye(31)[np.minimum(np.arange(31) + 1, 30)]}
    crack = {"initial": {"given": ["factor"], "table": first}, "next": {"given": ["age", "crack"], "table": moves}}
    network.add_component(
        "joint",
        100,
        state={
            "age": {"values": list(range(31)), "observed": True, "initial": "0", "next": older},
            "crack": {"values": list(range(30)), **crack},
        },
        sensors={"found": {"values": ["no", "yes"], "reading": {"given": ["crack"], "table": np.c_[1 - found, found]}}},
    )
    readings = np.random.default_rng(0).choice([None, "no", "yes"], (4, 100), p=[0.6, 0.38, 0.02])
    tracker = ddn.Filter(network)
    result = tracker.run(
        ddn.Log.from_rows(network, [{f"joint{k + 1}.found": v for k, v in enumerate(r)} for r in readings])
    )
    weights = np.tile(first, (100, 1, 1))
    for age, row in enumerate(readings):
        weights = (
            weights
            @ moves[age]
            * np.array([{None: 1 + 0 * found, "no": 1 - found, "yes": found}[v] for v in row])[:, None]
        )
    factor = prior * weights.sum(axis=2).prod(axis=0)
    assert tracker.method == "exact, on 100 independent parts given factor" and result.exact
    assert result.log_likelihood == pytest.approx(np.log(factor.sum()))
    expected = factor / factor.sum() @ (weights[41] / weights[41].sum(axis=1, keepdims=True))
    assert result.marginal("joint42.crack")[-1] == pytest.approx(expected)
    assert result[-1]["joint42.age"]["4"] == 1


def test_a_blank_that_joins_too_much_is_approximated_or_refused():
    network = plant(30, shared="observed")
    log = random_log(network, 0, steps=4)
    readings = log.readings.copy()
    readings[2, 0] = -1
    blank = replace(log, readings=readings)
    tracker = ddn.Filter(network)
    result = tracker.run(blank)
    assert tracker.run(log).exact and not result.exact
    # With one blank, the exact belief is a mixture over its values.
    filled = [
        tracker.run(replace(log, readings=np.where(readings != log.readings, value, readings))) for value in range(3)
    ]
    chances = np.exp([each.log_likelihood for each in filled])
    mixed = sum(chance * each.marginal("x3") for chance, each in zip(chances / chances.sum(), filled, strict=True))
    assert result.marginal("x3")[-1] == pytest.approx(mixed[-1], abs=0.03)
    with pytest.raises(ddn.TooLargeError, match=r"row 4: with site blank, 31 variables are coupled.*fill it in"):
        ddn.Filter(network, "exact").run(blank)


@pytest.mark.parametrize(
    ("network", "cells"),
    [(lambda: chain(6), 1), (lambda: chain(6), 27), (lambda: plant(6, shared="drifting"), 1024)],
)
def test_boyen_koller_is_an_exact_step_and_then_a_projection(network, cells):
    network = network()
    log, tracker = random_log(network, 3, steps=4, start=False), ddn.Filter(network, "clusters", cluster_cells=cells)
    belief, clusters = tracker.start(), choose_clusters(tracker.model, cells)
    assert len(clusters) > 1
    for row in range(len(log)):
        exact = ddn.Filter(network, "exact").run(log.rows(slice(row, row + 1)), belief)
        belief, gained = tracker.update(belief, None, log.read(row))
        assert gained == pytest.approx(exact.log_likelihood, abs=1e-4)
        for names in ((*each.own, *each.cause) for each in clusters):
            assert belief.batch.joint(names) == pytest.approx(exact.belief.batch.joint(names), abs=1e-4)


def test_clusters_keep_the_strong_couplings():
    network = ddn.DynamicDecisionNetwork()
    network.add_state("x0", ["a", "b"], initial=[0.5, 0.5], next=[0.5, 0.5])
    for k, pull in enumerate([0.01, 0.4, 0.01, 0.4], 1):
        table = [[0.5 + pull, 0.5 - pull], [0.5 - pull, 0.5 + pull]]
        network.add_state(f"x{k}", ["a", "b"], initial=[0.5, 0.5], next={"given": [f"x{k - 1}"], "table": table})
    assert choose_clusters(network.compile(), 8) == [Cluster(("x0", "x1", "x2")), Cluster(("x3", "x4"))]


@pytest.mark.parametrize(
    "network",
    quick(
        2,
        [
            lambda: chain(8),
            lambda: plant(8, lambda k: [(k - 1) % 8]),
            lambda: plant(9, lambda k: [k - 3] + [k - 1] * (k % 3 > 0)),
            lambda: chain(7, "drifting"),
        ],
    ),
    ids=["chain", "ring", "grid", "chain with a hub"],
)
def test_the_approximations_stay_near_the_exact_filter(network):
    network = network()
    log = random_log(network, 0, steps=12, blanks=0.1)
    exact = jointly(network, log)
    for tracker in (ddn.Filter(network, "clusters", cluster_cells=100), ddn.Filter(network, "particles")):
        result = tracker.run(log)
        assert 0 < largest_error(result, exact) < 0.1
        assert result.log_likelihood == pytest.approx(exact.log_likelihood, abs=0.5)


def test_particles_repeat_by_seed_and_resample_only_when_uneven():
    network = chain(4)
    log = random_log(network, 0, steps=30)
    first, again, other = (ddn.Filter(network, "particles", particles=500, seed=seed).run(log) for seed in (0, 0, 1))
    assert list(first) == list(again) != list(other)
    tracker = ddn.Filter(network, "particles", particles=500)
    belief, seen = tracker.start(), set()
    for row in range(1, len(log)):
        belief = tracker.update(belief, None, log.read(row))[0]
        before, after = belief.batch.effective_size[0], tracker.predict(belief).batch.effective_size[0]
        assert after == pytest.approx(500 if before < 250 else before)
        seen.add(bool(before < 250))
    assert seen == {True, False}


@pytest.mark.slow
def test_a_table_too_wide_for_a_cluster_falls_to_the_frontier():
    network = plant(15)
    rules = [{"if": {f"x{k}": "good" for k in range(14)}, "then": "no"}, {"then": "yes"}]
    network.add_sensor("any", ["no", "yes"], reading=rules)
    network.add_sensor(
        "pair", ["no", "yes"], reading=[{"if": {"x13": "good", "x14": "good"}, "then": "no"}, {"then": "yes"}]
    )
    with pytest.raises(ddn.TooLargeError, match=r"any ties together x0, x1.*use the method 'particles'"):
        ddn.Filter(network, "clusters")
    assert ddn.Filter(network).method == "the factored frontier"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "exact"}, r"40 variables are coupled \(x0, x1, .*1.2e19 cells.*use the method 'auto'"),
        ({"method": "particle"}, "did you mean 'particles'"),
        ({"method": "particles", "particles": 0}, "at least 1"),
        ({"method": "particles", "particles": 10**9}, "too many for this model; use at most"),
        ({"method": "exact", "particles": 10}, "a setting of the method 'particles'"),
        ({"seed": -1}, "not negative"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ddn.DDNError, match=message):
        ddn.Filter(chain(40), **settings)


def test_a_large_belief_answers_small_questions_only():
    tracker = ddn.Filter(plant(50))
    belief = tracker.start()
    assert belief.probability({"x0": "good", "x49": "worn"}) == pytest.approx(0.14)
    possible = tracker.possible_readings(belief)
    assert possible["s7"]["alarm"] == pytest.approx(0.28)
    for question in (belief.flat, belief.batch.flat_states, lambda: belief.batch.probabilities, possible.joint):
        with pytest.raises(ddn.TooLargeError):
            question()


def test_workers_give_the_same_answers():
    network = wear()
    tracker, logs = ddn.Filter(network, "particles"), [random_log(network, seed) for seed in range(3)]
    for here, there in zip(tracker.run_many(logs), tracker.run_many(logs, workers=2), strict=True):
        assert list(here) == list(there) and there.log is here.log and there.belief.batch.model is tracker.model


def test_the_command_says_which_filter_ran(tmp_path):
    def output(*arguments, status=0):
        result = CliRunner().invoke(main, ["filter", *arguments])
        assert result.exit_code == status, result.output
        return result.output

    assert "Filter: exact. The beliefs are exact." in output("pump", "pump_log.csv")
    assert "Boyen-Koller, on 1 cluster. The beliefs are approximate." in output(
        "pump", "pump_log.csv", "--method", "clusters"
    )
    answer = json.loads(output("pump", "pump_log.csv", "--particles", "2000", "--json"))
    assert (answer["method"], answer["exact"]) == ("2,000 particles", False)
    assert answer["steps"][-1]["belief"]["bearing"]["good"] == pytest.approx(0.706525, abs=0.05)
    assert "did you mean 'seal'" in output("pump", "pump_log.csv", "--show", "seals", status=2)

    path, farm = str(tmp_path / "farm.csv"), ["wind_farm", "--set", "turbines=100"]
    ddn.write_logs([ddn.simulate(ddn.load("wind_farm", {"turbines": 100}), "default", steps=5).episodes[0].log], path)
    lines = output(*farm, path).splitlines()
    assert max(map(len, lines)) <= 120 and len(lines) < 125 and any("turbine100.health" in line for line in lines)
    assert "Filter: exact, on 100 independent parts. The beliefs are exact." in lines
    shown = json.loads(output(*farm, path, "--show", "turbine7.*", "--json"))
    assert shown["exact"] and list(shown["steps"][0]["belief"]) == ["turbine7.health"]


def test_a_simulation_takes_a_filter_that_it_can_afford():
    network = chain(13)
    network.add_decision("job", ["wait", "look"], default="wait")
    run = ddn.simulate(network, lambda belief: "wait" if belief.exact else "look", episodes=40, steps=10)
    assert run.approximate_filter.startswith("Boyen-Koller")
    assert run.episodes[0].history.action(1) == {"job": "look"}
