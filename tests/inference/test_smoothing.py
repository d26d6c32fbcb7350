"""Smoothing and whole histories, against pgmpy, enumeration and published values."""

import itertools
from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import ddn
from ddn.inference.tables import forward_backward
from ddn.inference.tables.dense import DensePass
from tests.inference.cases import (
    always_in_parts,
    always_on_a_junction_tree,
    by_pgmpy,
    chain,
    fixed_fault,
    plant,
    random_log,
    rows,
    wear,
)
from tests.marks import quick
from tests.memoryless import memoryless_spec
from tests.oracles import COUNTING, build, entry, has_ended, random_spec


def history_chances(spec, log):
    """The probability of every history given the log, with an axis for each step, from the plain arrays."""
    states = [dict(zip(spec.states, each, strict=True)) for each in np.ndindex(*map(spec.sizes.get, spec.states))]
    log, chances = log.from_start(), np.ones(())
    for step in range(len(log)):
        read = log.read(step)
        given = dict(zip(spec.decisions, log.actions[step], strict=True)) | {"step": min(max(step - 1, 0), 2)}
        moves = np.zeros((len(states), len(states)))
        for (row, before), (column, after) in itertools.product(enumerate(states), repeat=2):
            case = given | {f"next.{name}": value for name, value in after.items()} | (before if step else after)
            tables = spec.next if step else spec.initial
            chance = np.prod([entry(tables[name], case, after[name]) for name in spec.states])
            chance *= not (step and has_ended(spec, before))
            for name, value in read.items():
                if name == "ending":
                    chance *= has_ended(spec, after) == (value != "no")
                else:
                    position = int(value[1:])
                    chance *= after[name] == position if name in after else entry(spec.reading[name], case, position)
            for name, soft in log.likelihoods.items():
                if name in after:
                    chance *= soft[step, after[name]]
                elif name in spec.when and given[spec.when[name][0]] != spec.when[name][1]:
                    chance *= soft[step, -1]
                else:
                    chance *= sum(entry(spec.reading[name], case, k) * soft[step, k] for k in range(spec.sizes[name]))
            moves[row, column] = chance
        chances = chances[..., None] * moves if step else moves[0]
    return chances / chances.sum(), np.array([list(state.values()) for state in states])


@pytest.mark.parametrize("seed", [*quick(6, range(40)), *quick(3, range(40, 60)), *quick(2, COUNTING)])
def test_random_networks_equal_enumeration(seed, monkeypatch):
    spec = memoryless_spec(seed, others=2) if 40 <= seed < 60 else random_spec(seed)
    network = build(spec)
    log = random_log(network, seed, blanks=0.3 * (seed % 3 > 0), soft=seed % 4 == 0, start=seed % 5 > 1)
    chances, states = history_chances(spec, log)
    monkeypatch.setattr(forward_backward, "KEPT_CELLS", 1 if seed % 2 else forward_backward.KEPT_CELLS)
    for layout in (nullcontext, always_in_parts, always_on_a_junction_tree):
        with layout():
            tracker = ddn.Filter(network)
            (result, smoother), filtered = tracker.look_back(log), tracker.run(log)
        assert result.exact and result.smoothed
        assert result.row_log_likelihoods == pytest.approx(filtered.row_log_likelihoods)
        for column, name in enumerate(spec.states):
            assert result.belief[name] == pytest.approx(filtered.belief[name])
            assert filtered.marginal(name)[-1:] == pytest.approx(result.marginal(name)[-1:], abs=1e-12)
            for row, step in enumerate(result.steps):
                at_step = np.moveaxis(chances, step, 0).reshape(len(states), -1).sum(axis=1)
                assert result.marginal(name)[row] == pytest.approx(np.bincount(states[:, column], at_step), abs=1e-12)
            accepted = np.arange(spec.sizes[name]) > 0
            inside, held, kept = accepted[states[:, column]], [], chances
            for step in reversed(range(chances.ndim)):
                kept = kept.compress(inside, axis=step)
                held.insert(0, kept.sum())
            assert smoother.held(name, accepted) == pytest.approx(held, abs=1e-12)
        history, log_chance = smoother.likeliest()
        cells = tuple(np.ravel_multi_index(history.T, states[-1] + 1))
        assert chances[cells] == pytest.approx(chances.max()) == np.exp(log_chance)


@pytest.mark.parametrize("seed", quick(3, range(100, 112)))
def test_random_networks_equal_variable_elimination(seed):
    network = build(random_spec(seed))
    log = random_log(network, seed, blanks=0.25, soft=seed % 2)
    result, model = ddn.Filter(network).smooth(log), network.compile()
    for step in range(log.steps):
        joint = by_pgmpy(network, log, step)[0].reshape(model.state_space.shape)
        for axis, state in enumerate(model.states):
            expected = np.moveaxis(joint, axis, 0).reshape(state.size, -1).sum(axis=1)
            assert result.marginal(state.name)[step] == pytest.approx(expected, abs=1e-10)


def test_the_pump_has_its_reference_values():
    pump = ddn.load("pump")
    result = ddn.Filter(pump).smooth(ddn.read_log(pump, ddn.bundled_networks()["pump"].with_name("pump_log.csv")))
    expected = [[0.949975, 0.049863, 0.000162], [0.369663, 0.628327, 0.002010], [0.706525, 0.262268, 0.031207]]
    assert result.marginal("bearing")[[2, 4, 7]] == pytest.approx(np.array(expected), abs=1e-6)
    assert result.log_likelihood == pytest.approx(-16.511730779)
    row = result.to_frame().iloc[4]
    assert (row["step"], row["week"], row["load=low"]) == (5, "5", 1)
    assert row["bearing=worn"] == pytest.approx(0.628327, abs=1e-6)


@pytest.mark.parametrize("shared", [None, "fixed", "observed"])
@pytest.mark.parametrize("blanks", [0, 0.2])
def test_parts_equal_one_table(shared, blanks):
    network = plant(3, shared=shared)
    log = random_log(network, 1, steps=12, blanks=blanks, soft=True)
    whole, whole_smoother = ddn.Filter(network).look_back(log)
    with always_in_parts():
        tracker = ddn.Filter(network)
        parts, smoother = tracker.look_back(log)
    assert "3 independent parts" in tracker.method and parts.exact
    accepted = np.array([False, True, True])
    for name in whole.belief:
        assert parts.marginal(name) == pytest.approx(whole.marginal(name), abs=1e-12)
        assert smoother.held(name, accepted) == pytest.approx(whole_smoother.held(name, accepted), abs=1e-12)
    assert (smoother.likeliest()[0] == whole_smoother.likeliest()[0]).all()
    assert smoother.likeliest()[1] == pytest.approx(whole_smoother.likeliest()[1])


@pytest.mark.parametrize(
    ("method", "layout"),
    [("exact", always_in_parts), ("exact", always_on_a_junction_tree), ("clusters", nullcontext)],
)
def test_drawn_histories_have_the_smoothed_frequencies(method, layout):
    network, random = plant(2, shared="fixed"), np.random.default_rng(0)
    with layout():
        result, smoother = ddn.Filter(network, method).look_back(random_log(network, 2))
    draws = np.array([smoother.draw(random) for _ in range(500)])
    assert (draws[:, :, 0] == draws[:, :1, 0]).all()
    for column, name in enumerate(result.belief):
        assert (draws[:, :, column, None] == np.arange(3)).mean(axis=0) == pytest.approx(
            result.marginal(name), abs=0.08
        )


@pytest.mark.parametrize("kept", [forward_backward.KEPT_CELLS, 600])
def test_nothing_underflows(kept, monkeypatch):
    """Each half of the log alone puts the odds at 9^3000, one way and then the other."""
    monkeypatch.setattr(forward_backward, "KEPT_CELLS", kept)
    network = fixed_fault(0.5, {"given": ["fault"], "table": [[0.9, 0.1], [0.1, 0.9]]})
    readings = np.repeat([0, 1], [3000, 3001]).astype(np.int32)[:, None]
    result, smoother = ddn.Filter(network).look_back(ddn.Log(network.compile(), readings[:, :0], readings))
    assert result.marginal("fault")[:, 1] == pytest.approx(0.9)
    assert smoother.held("fault", np.array([False, True])) == pytest.approx(0.9)
    history, log_chance = smoother.likeliest()
    assert history.all() and np.exp(log_chance) == pytest.approx(0.9)


def test_matrices_and_checkpoints_change_nothing_on_a_long_log(monkeypatch):
    pump = ddn.load("pump")
    short = random_log(pump, 0, steps=300, start=False)
    actions, readings = np.tile(short.actions, (40, 1)), np.tile(short.readings, (40, 1))
    log, tracker = replace(short, actions=actions, readings=readings), ddn.Filter(pump)
    with mock.patch.object(DensePass, "smoothed", autospec=True, side_effect=DensePass.smoothed) as back:
        quick = tracker.smooth(log)
    monkeypatch.setattr(forward_backward, "KEPT_CELLS", 200)
    slow = tracker.smooth(log)
    assert back.called and quick.log_likelihood == pytest.approx(tracker.run(log).log_likelihood)
    assert all(np.allclose(quick.marginal(name), slow.marginal(name), rtol=0, atol=1e-12) for name in quick.belief)


@pytest.mark.parametrize("method", ["clusters", "particles"])
@pytest.mark.parametrize("network", [chain(6), plant(5, shared="drifting")], ids=["chain", "hub"])
def test_approximate_smoothing_says_so_and_is_far_nearer_than_filtering(network, method):
    log = random_log(network, 3, steps=30)
    tracker, settings = ddn.Filter(network), {"cluster_cells": 27} if method == "clusters" else {}
    exact, filtered = tracker.smooth(log), tracker.run(log)
    rough, smoother = ddn.Filter(network, method, **settings).look_back(log)

    def error(result):
        return np.mean([abs(result.marginal(name) - exact.marginal(name)).mean() for name in exact.belief])

    assert not rough.exact and not smoother.exact and error(rough) < error(filtered) / 2
    assert smoother.held("x0", np.array([False, True, False]))[-1] == pytest.approx(rough[-1]["x0"]["worn"])
    assert (smoother.likeliest()[0] == tracker.look_back(log)[1].likeliest()[0]).mean() > 0.6


@pytest.mark.parametrize("method", ["exact", "clusters", "particles"])
def test_bad_and_empty_logs(method):
    network = wear(reading=np.eye(2), horizon=3)
    tracker = ddn.Filter(network, method)
    with pytest.raises(ddn.EvidenceError, match=r"row 2: .*gauge=low"):
        tracker.smooth(rows(network, "gauge", ["high", "low"]))
    with pytest.raises(ddn.EvidenceError, match=r"row 4: .*horizon"):
        tracker.smooth(rows(network, "gauge", ["low"] * 4))
    result, smoother = tracker.look_back(rows(network, "gauge", []))
    assert not len(result) and smoother.likeliest()[0].tolist() == [[0]]


def test_many_units_report_their_progress():
    network, shares = chain(2), []
    logs, tracker = [random_log(network, seed, steps=seed + 1) for seed in range(3)], ddn.Filter(network)
    results = tracker.run_many(logs, smooth=True, progress=shares.append)
    assert [list(each) for each in results] == [list(tracker.smooth(log)) for log in logs]
    assert shares == sorted(shares) and 0 < shares[0] < shares[-1] == 1
