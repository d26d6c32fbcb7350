"""Gaussian readings under every filter, against sums over whole histories with scipy's densities."""

from contextlib import nullcontext
from itertools import product
from unittest import mock

import numpy as np
import pytest
from scipy import special, stats

import ddn
from ddn.inference.tables import dense, forward_backward
from ddn.model.distributions.gaussian.log_density import log_densities
from tests.inference.cases import always_in_parts, always_on_a_junction_tree

MOVES = np.array([[0.7, 0.2, 0.1], [0, 0.6, 0.4], [0, 0, 1]])
START = np.array([0.6, 0.3, 0.1])
COVARIANCE = [[1, 0.6], [0.6, 2]]
ROWS = [
    {"probe": "yes", "heat": 1.2, "a": 0.3, "b": -0.4},
    {"heat": 2.5},
    {"probe": "yes", "b": 2.0},
    {"probe": "yes", "heat": None, "a": 1.9, "b": 0.7},
]
SECTIONS = {
    "decisions": {"probe": {"options": ["no", "yes"], "default": "no"}},
    "state": {"x": {"values": [0, 1, 2], "initial": START, "next": {"given": ["x"], "table": MOVES}}},
    "sensors": {
        "heat": {
            "sd": 1,
            "reading": [
                {"if": {"x": 0}, "then": {"mean": "base"}},
                {"if": {"probe": "yes"}, "then": {"mean": 2, "sd": 0.5}},
                {"then": {"mean": 3, "sd": 2}},
            ],
        },
        "pair": {
            "columns": ["a", "b"],
            "covariance": COVARIANCE,
            "when": {"probe": "yes"},
            "reading": [{"if": {"x": k}, "then": {"mean": [k, k / 2]}} for k in range(3)],
        },
    },
}


def machine():
    return ddn.DynamicDecisionNetwork.from_document({"parameters": {"base": 0}, **SECTIONS})


def log_density(row, x, base):
    total = 0.0
    if row.get("heat") is not None:
        total += stats.norm(*((base, 1) if x == 0 else (2, 0.5) if "probe" in row else (3, 2))).logpdf(row["heat"])
    if read := [k for k, name in enumerate("ab") if name in row]:
        normal = stats.multivariate_normal(np.array([x, x / 2])[read], np.array(COVARIANCE)[np.ix_(read, read)])
        total += normal.logpdf([row["ab"[k]] for k in read])
    return total


def by_histories(rows, base=0):
    """Every history from step 0, its probability, the smoothed beliefs and the log-likelihood."""
    paths = np.array(list(product(range(3), repeat=len(rows) + 1)))
    densities = np.array([[log_density(row, x, base) for x in range(3)] for row in rows])
    with np.errstate(divide="ignore"):
        logs = np.log(START[paths[:, 0]] * MOVES[paths[:, :-1], paths[:, 1:]].prod(axis=1))
    logs += densities[np.arange(len(rows)), paths[:, 1:]].sum(axis=1)
    chances = special.softmax(logs)
    return paths, chances, np.array([np.bincount(step, chances, 3) for step in paths.T[1:]]), special.logsumexp(logs)


@pytest.mark.parametrize("outlier", [{}, {"heat": 1e6}, {"heat": -2e6}, {"probe": "yes", "a": -1e6}])
@pytest.mark.parametrize(
    ("method", "error"), [("exact", 1e-9), ("tree", 1e-9), ("clusters", 1e-9), ("particles", 0.03)]
)
def test_every_method_uses_the_exact_density(method, error, outlier):
    rows, network = [ROWS[0], outlier or ROWS[1], *ROWS[2:]], machine()
    # A log density of -5e11 has only four decimals.
    error = max(error, 1e-3 * bool(outlier))
    log = ddn.Log.from_rows(network, rows)
    with always_on_a_junction_tree() if method == "tree" else nullcontext():
        tracker = ddn.Filter(network, method.replace("tree", "exact"))
    filtered, smoothed = tracker.run(log), tracker.smooth(log)
    expected = [by_histories(rows[: count + 1]) for count in range(len(rows))]
    assert filtered.marginal("x") == pytest.approx(np.array([each[2][-1] for each in expected]), abs=error)
    assert smoothed.marginal("x") == pytest.approx(expected[-1][2], abs=error)
    assert [filtered.log_likelihood, smoothed.log_likelihood] == pytest.approx([expected[-1][3]] * 2, abs=2 * error)


def test_a_state_that_an_outlier_rules_out_comes_back():
    rows = [{"probe": "yes", "a": 1e6}, {"probe": "yes", "a": -3e6}]
    result = ddn.Filter(machine()).run(ddn.Log.from_rows(machine(), rows))
    assert result.marginal("x").tolist() == [[0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize("method", ["exact", "clusters"])
def test_copies_keep_their_own_numbers_and_parameters(method):
    network = ddn.DynamicDecisionNetwork()
    network.add_component("m", 3, parameters={"base": 0}, differences={3: {"base": 1e-3}}, **SECTIONS)
    own = {"m1": ROWS, "m2": [{}] * 4, "m3": ROWS[::-1]}
    rows = [{f"{copy}.{name}": cell for copy in own for name, cell in own[copy][k].items()} for k in range(4)]
    with always_in_parts():
        result = ddn.Filter(network, method).smooth(ddn.Log.from_rows(network, rows))
    expected = {copy: by_histories(each, 1e-3 * (copy == "m3")) for copy, each in own.items()}
    assert all(np.allclose(result.marginal(f"{copy}.x"), expected[copy][2], rtol=0, atol=1e-9) for copy in own)
    assert result.log_likelihood == pytest.approx(sum(each[3] for each in expected.values()), abs=1e-9)


def test_a_diagnosis_dates_faults_and_finds_far_readings():
    rows = [{"heat": -4.0}, *ROWS[1:]]
    paths, chances, *_ = by_histories(rows)
    result = ddn.diagnose(machine(), ddn.Log.from_rows(machine(), rows), ["x=2"])
    assert result.history.positions[:, 0].tolist() == paths[chances.argmax()].tolist()
    assert result.history.log_probability == pytest.approx(np.log(chances.max()))
    held = chances @ (paths == 2)
    assert result.faults[0].onset == pytest.approx(np.diff(held, prepend=0) / held[-1])
    worst, before = result.surprises[0], START @ MOVES
    assert (worst.step, worst.variable, worst.value) == (1, "heat", "-4")
    assert worst.probability == pytest.approx(before @ (2 * stats.norm.sf([4, 3.5, 3.5])))


@pytest.mark.parametrize(("states", "gap", "least"), [(3, 1, 0.1), (4, 40, 0.1), (3, 0.2, 0), (3, 40, 0), (40, 1, 0.1)])
def test_long_logs_equal_a_plain_forward_backward(states, gap, least):
    """Matrices serve where they can: on a chain that mixes even with faint weights, on others only without."""
    random = np.random.default_rng(states)
    moves = np.eye(states) + np.roll(np.eye(states), 1, axis=1) + least * random.random((states, states))
    moves /= moves.sum(axis=1, keepdims=True)
    network = ddn.DynamicDecisionNetwork()
    network.add_decision("gain", [1, 2])
    network.add_state("x", range(states), initial=0, next={"given": ["x"], "table": moves})
    cases = product(range(states), (1, 2))
    network.add_sensor("s", reading=[{"if": {"x": x, "gain": k}, "then": {"mean": gap * x, "sd": k}} for x, k in cases])
    gains, numbers = random.integers(1, 3, 90), random.random(90) * gap * states
    numbers[::7] = np.nan
    log = ddn.Log.from_rows(network, [{"gain": k, "s": s} for k, s in zip(gains, numbers, strict=True)])
    densities = np.nan_to_num(stats.norm(gap * np.arange(states), gains[:, None]).logpdf(numbers[:, None]))
    forward, backward = np.zeros((2, *densities.shape))
    with np.errstate(divide="ignore"):
        logs = np.log(moves)
    for row in range(90):
        forward[row] = densities[row] + (special.logsumexp(forward[row - 1] + logs.T, axis=1) if row else logs[0])
        backward[-1 - row] = special.logsumexp(logs + densities[-row] + backward[-row], axis=1) if row else 0
    passes, dense_pass = [], dense.dense_pass

    def noted(*arguments):
        passes.append(dense_pass(*arguments))
        return passes[-1]

    with mock.patch.object(dense, "dense_pass", noted), mock.patch.object(forward_backward, "dense_pass", noted):
        filtered, smoothed = ddn.Filter(network).run(log), ddn.Filter(network).smooth(log)
    assert [each is not None for each in passes] == [bool(least or gap < 1)] * 2
    assert filtered.marginal("x") == pytest.approx(special.softmax(forward, axis=1), abs=1e-10)
    assert smoothed.marginal("x") == pytest.approx(special.softmax(forward + backward, axis=1), abs=1e-10)
    assert [filtered.log_likelihood, smoothed.log_likelihood] == pytest.approx([special.logsumexp(forward[-1])] * 2)


@pytest.mark.parametrize("spread", [1, 1e7])
@pytest.mark.parametrize(("regimes", "columns", "shared"), [(3, 1, 0), (4, 3, 0), (70, 2, 1), (70, 2, 0), (2, 35, 0)])
def test_log_densities_equal_scipys(regimes, columns, shared, spread):
    random = np.random.default_rng(regimes)
    means, roots = 1e4 + spread * random.normal(size=(regimes, columns)), random.normal(size=(regimes, columns, 40))
    covariances = (roots @ roots.swapaxes(1, 2))[[0] * regimes if shared else slice(None)]
    numbers = means[1] + random.normal(size=(30_000 // regimes, columns))
    expected = stats.multivariate_normal(means[1], covariances[1]).logpdf(numbers)
    assert np.abs(log_densities(means, covariances, numbers)[:, 1] - expected).max() < 1e-8
    numbers[0], expected[0] = np.nan, 0
    for row, read in ((1, slice(1, None)), (2, slice(None, -1))) if columns > 1 else ():
        expected[row] = stats.multivariate_normal(means[1, read], covariances[1, read, read]).logpdf(numbers[row, read])
        numbers[row, 0 if row == 1 else -1] = np.nan
    assert np.abs(log_densities(means, covariances, numbers)[:, 1] - expected).max() < 1e-8


@pytest.mark.parametrize(
    ("readings", "message"),
    [
        ({"heat": np.inf}, "heat reads finite numbers"),
        ({"heat": 1e200}, "heat reads finite numbers"),
        ({"a": "high"}, "a reads finite numbers .* not 'high'"),
        ({"heat": True}, "not 'True'"),
        ({"pair": 1.0}, r"each of its columns \(a, b\)"),
        ({"a": 1.5}, "a=1.5, but pair does not read under probe=no"),
    ],
)
def test_bad_numbers_are_refused(readings, message):
    with pytest.raises(ddn.EvidenceError, match=message):
        ddn.Agent(machine()).update(readings=readings)


def test_bins_and_numbers_may_share_a_log():
    log = ddn.Log.from_rows(machine(), [{"heat": 1.2}, {}])
    log.readings[1, 0] = 0
    in_bin = log.model.sensors[0].reading.dense[:, 0, 0]
    expected = by_histories([{"heat": 1.2}])[2][0] @ MOVES * in_bin
    assert ddn.Filter(machine()).run(log).marginal("x")[1] == pytest.approx(expected / expected.sum())


def test_a_log_serves_under_other_parameters():
    log = ddn.Log.from_rows(machine(), ROWS)
    result = ddn.Filter(machine().with_parameters({"base": -3})).run(log)
    assert result.log_likelihood == pytest.approx(by_histories(ROWS, -3)[3])
