"""Long gaps between visits, against powers of dense matrices and direct maximisation."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp

import ddn
from ddn.inference.flat import powers, unrolled
from ddn.learning import em
from tests.learning.test_fitting import PLAIN, fitted, network_of, simulated
from tests.marks import slow
from tests.oracles import build, random_spec

HERE = Path(__file__).parent
BOTH_WAYS = [(0, 1), (1, 0), (1, 2)]
ILLNESS_AND_DEATH = [(0, 1), (1, 0), (1, 2), (2, 1), (0, 3), (1, 3), (2, 3)]


def matrix_of(moves, rates):
    matrix = np.zeros((np.max(moves) + 1,) * 2)
    matrix[tuple(np.transpose(moves))] = rates
    return matrix + np.diag(1 - matrix.sum(axis=1))


def chain(moves, rates, **others):
    table = matrix_of(moves, rates)
    x = {"values": list(range(len(table))), "observed": True, "initial": 0, "next": {"given": ["x"], "table": table}}
    return network_of(state={"x": x}, **others)


def visits_of(table, units, gaps, seed, visits=6):
    random, rows = np.random.default_rng(seed), []
    for unit in range(units):
        day = x = 0
        for _ in range(visits):
            rows.append((unit, day, x))
            gap = int(random.integers(*gaps))
            day, x = day + gap, random.choice(len(table), p=np.linalg.matrix_power(table, gap)[x])
    return pd.DataFrame(rows, columns=["unit", "day", "x"])


def logs_of(network, frame):
    """A blank row for each day between visits."""
    model, logs = network.compile(), []
    for _, own in frame.groupby("unit"):
        days = own.day.to_numpy() - own.day.iloc[0]
        readings = np.full((days[-1] + 1, len(model.readables)), -1, np.int32)
        numbers = {name: np.full((len(readings), 1), np.nan) for name in model.densities}
        for column, each in enumerate(model.readables):
            if each.name in own:
                (numbers[each.name][:, 0] if each.name in numbers else readings[:, column])[days] = own[each.name]
        logs.append(ddn.Log(model, np.zeros((len(readings), 0), np.int32), readings, has_start=True, numbers=numbers))
    return logs


def log_likelihood_of(frame, moves):
    """As a function of the rates, by the eigenvalues of the matrix."""
    later = frame.groupby("unit").shift(-1).dropna().astype(int)
    gaps, sources, targets = np.array([later.day - frame.day[later.index], frame.x[later.index], later.x])

    def log_likelihood(rates):
        values, vectors = np.linalg.eig(matrix_of(moves, rates))
        chances = (vectors[sources] * values ** gaps[:, None] * np.linalg.inv(vectors).T[targets]).sum(axis=1)
        return np.log(chances.real.clip(1e-300)).sum()

    return log_likelihood


def maximum_of(log_likelihood, start):
    """As squares, the rates can reach zero."""
    found = optimize.minimize(
        lambda roots: -log_likelihood(roots**2 * start), np.ones(len(start)), bounds=[(-3, 3)] * len(start)
    )
    return -found.fun, found.x**2 * start


@pytest.mark.parametrize("guess", [0.3, *slow([0.1]), 0.001])
@pytest.mark.parametrize("prior", [0, 1])
def test_visits_reach_their_peak_from_any_guess(guess, prior):
    document = ddn.load(HERE / "visits.yaml").document()
    document["state"]["grade"]["next"]["table"] = matrix_of(BOTH_WAYS, guess).tolist()
    network = network_of(**document)
    logs = ddn.read_logs(network, HERE / "visits.csv", step_length=1, order="readings-first")
    fit = ddn.learn(network, logs, prior=prior)
    assert "ridge" not in fit.summary()[1]
    assert fit.converged and np.diff(fit.history).min() > -1e-9
    assert fit.log_likelihood == pytest.approx(-178.3, abs=0.05)
    assert fitted(fit, "grade.next")[1] == pytest.approx(0.000677, rel=0.03)


@pytest.mark.parametrize("guess", [0.3, *slow([0.02]), 1e-7])
@pytest.mark.parametrize("gaps", [(3, 9), (200, 600), pytest.param((5000, 9000), marks=pytest.mark.slow)])
def test_illness_and_death_reach_the_maximum(guess, gaps):
    truth = np.array([3, 2, 3, 1.5, 0.5, 0.6, 2]) / 10 / np.mean(gaps)
    frame = visits_of(matrix_of(ILLNESS_AND_DEATH, truth), 60, gaps, seed=1)
    network = chain(ILLNESS_AND_DEATH, guess)
    fit = ddn.learn(network, logs_of(network, frame), prior=0, restarts=0)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(
        maximum_of(log_likelihood_of(frame, ILLNESS_AND_DEATH), truth)[0], abs=1e-3
    )


@pytest.mark.parametrize("guess", [0.1, 0.001])
def test_heart_transplants_reach_the_maximum(guess):
    if not os.environ.get("DDN_CAV"):
        pytest.skip("set DDN_CAV to a CSV file of the data set `cav`, from R's msm package")
    cav = pd.read_csv(os.environ["DDN_CAV"])
    frame = pd.DataFrame({"unit": cav.PTNUM, "day": (cav.years * 365).round().astype(int), "x": cav.state - 1})
    network = chain(ILLNESS_AND_DEATH, guess)
    fit = ddn.learn(network, logs_of(network, frame), prior=0)
    peak = maximum_of(log_likelihood_of(frame, ILLNESS_AND_DEATH), np.linspace(3e-4, 6e-4, 7))[0]
    assert fit.converged and fit.log_likelihood == pytest.approx(peak, abs=1e-3)


@pytest.mark.parametrize("form", ["rates", "lives"])
def test_parameters_cross_gaps(form):
    frame = visits_of(matrix_of([(0, 1), (1, 0)], [0.001, 0.002]), 50, (100, 500), seed=2)
    up, down = ("a", "b") if form == "rates" else ("1 - exp(-1 / a)", "1 - exp(-1 / b)")
    table = [[f"1 - ({up})", up], [down, f"1 - ({down})"]]
    x = {"values": [0, 1], "observed": True, "initial": 0, "next": {"given": ["x"], "table": table}}
    network = network_of(state={"x": x}, parameters=dict.fromkeys("ab", 0.3 if form == "rates" else 3))
    fit = ddn.learn(network, logs_of(network, frame), prior=0)
    peak, rates = maximum_of(log_likelihood_of(frame, [(0, 1), (1, 0)]), [0.001, 0.002])
    assert fit.converged and fit.log_likelihood == pytest.approx(peak, abs=1e-3)
    assert fitted(fit, "x.next")[1:3] == pytest.approx(rates, rel=0.01)


@pytest.mark.slow
def test_hidden_wear_with_a_numeric_sensor_reaches_the_maximum():
    frame = visits_of(matrix_of(BOTH_WAYS, [0.002, 0.001, 0.001]), 40, (100, 400), seed=3)
    frame["y"] = 3 * frame.pop("x") + np.random.default_rng(0).normal(size=len(frame))
    rules = [{"if": {"x": k}, "then": {"mean": mean}} for k, mean in enumerate([1, 2.5, 5])]
    x = {"values": [0, 1, 2], "initial": 0, "next": {"given": ["x"], "table": matrix_of(BOTH_WAYS, 0.3)}}
    network = network_of(state={"x": x}, sensors={"y": {"reading": rules, "sd": 2}}, read_at_start=True)
    gaps, readings = np.diff(frame.day.to_numpy().reshape(40, 6), prepend=0), frame.y.to_numpy().reshape(40, 6)

    def misfit(numbers):
        matrix, forward = matrix_of(BOTH_WAYS, np.exp(numbers[:3])), np.tile([1.0, 0, 0], (40, 1))
        values, vectors = np.linalg.eig(matrix)
        for visit in range(6):
            moves = (vectors * values ** gaps[:, visit, None, None] @ np.linalg.inv(vectors)).real
            forward = np.einsum("ui,uij->uj", forward, moves)
            forward *= stats.norm.pdf(readings[:, visit, None], numbers[3:6], numbers[6])
        return -np.log(forward.sum(axis=1)).sum()

    fit = ddn.learn(network, logs_of(network, frame), prior=0)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(-optimize.minimize(misfit, [-6, -7, -7, 0, 3, 6, 1]).fun, abs=1e-3)


def with_gaps(log, random):
    """Each row but the first comes after a gap, under its own decisions."""
    log = log.from_start()
    lengths = np.append(1, random.integers(1, 40, len(log) - 1))
    readings = np.full((lengths.sum(), log.readings.shape[1]), -1, np.int32)
    readings[lengths.cumsum() - 1] = log.readings
    numbers = {name: np.full((len(readings), each.shape[1]), np.nan) for name, each in log.numbers.items()}
    for name, each in numbers.items():
        each[lengths.cumsum() - 1] = log.numbers[name]
    return ddn.Log(log.model, log.actions.repeat(lengths, axis=0), readings, has_start=True, numbers=numbers)


def is_possible(network, log):
    try:
        return bool(ddn.Filter(network).run(log))
    except ddn.EvidenceError:
        return False


@pytest.mark.parametrize("name", [0, 1, "gearbox", *slow([3, 5, 6, 7, 8, 9, 10, "pump", "plant"])])
def test_powers_give_the_counts_of_a_row_a_step(name, monkeypatch):
    network = ddn.load(name) if isinstance(name, str) else build(random_spec(name))
    random = np.random.default_rng(0)
    logs = [with_gaps(log, random) for log in simulated(network, 12, 4, "default" if name == "plant" else "random")]
    logs = [log for log in logs if is_possible(network, log)]
    monkeypatch.setattr(powers, "_TERM_COST", 0)
    by_numpy = ddn.learn(network, logs, iterations=1, **PLAIN)
    monkeypatch.setattr(unrolled, "_MOST_TERMS", 0)
    by_kernel = ddn.learn(network, logs, iterations=1, **PLAIN)
    monkeypatch.setattr(powers, "_MOST_TERMS", 0)
    stepwise = ddn.learn(network, logs, iterations=1, **PLAIN)
    assert stepwise.history[0] == pytest.approx(sum(ddn.Filter(network).run(log).log_likelihood for log in logs))
    for fit in (by_numpy, by_kernel):
        assert fit.history == pytest.approx(stepwise.history)
        pd.testing.assert_frame_equal(fit.to_frame(), stepwise.to_frame(), rtol=1e-7)


@pytest.mark.parametrize("most_terms", [0, 1_000_000])
def test_a_gap_too_unlikely_for_a_float_keeps_its_likelihood(most_terms, monkeypatch):
    monkeypatch.setattr(unrolled, "_MOST_TERMS", most_terms)
    network = chain([(0, 1)], 0.5)
    logs = logs_of(network, pd.DataFrame({"unit": 0, "day": [0, 99_999, 100_000], "x": [0, 0, 1]}))
    fit = ddn.learn(network, logs, iterations=1, **PLAIN)
    assert fit.history[0] == pytest.approx(100_000 * np.log(0.5))
    assert fitted(fit, "x.next") == pytest.approx([1 - 1e-5, 1e-5])
    assert len(fit._problem.chains._trellis.rows) < 25


@pytest.mark.parametrize("form", ["noisy", "alternating"])
def test_any_fast_guess_is_slowed(form):
    moves = [(0, 1), (1, 0)]
    frame = visits_of(matrix_of(moves, [0.001, 0.0005]), 60, (350, 1050), seed=2)
    tables = {
        "noisy": {"noisy_or": {"leak": 0.3, "causes": [{"if": {"x": 1}, "then": 0.6}]}},
        "alternating": {"given": ["x"], "table": matrix_of(moves, 0.999)},
    }
    network = network_of(state={"x": {"values": [0, 1], "observed": True, "initial": 0, "next": tables[form]}})
    fit = ddn.learn(network, logs_of(network, frame), prior=0)
    peak = maximum_of(log_likelihood_of(frame, moves), [0.001, 0.0005])[0]
    assert fit.converged and fit.log_likelihood == pytest.approx(peak, abs=1e-3)


def test_a_saddle_is_not_taken_for_a_peak():
    """Read every second day, a fair coin has no slope, though any persistence would fit better."""
    frame = pd.DataFrame({"unit": 0, "day": range(0, 82, 2), "x": [0] * 10 + [1] * 10 + [0] * 10 + [1] * 10 + [0]})
    network = chain([(0, 1), (1, 0)], 0.5)
    fit = ddn.learn(network, logs_of(network, frame), prior=0, restarts=0)
    assert fit.converged and fit.log_likelihood == pytest.approx(36 * np.log(0.9) + 4 * np.log(0.1), abs=1e-3)


def test_visits_that_show_only_a_ratio_are_said_to_leave_a_ridge():
    frame = pd.DataFrame({"unit": 0, "day": np.arange(41) * 300, "x": [0, 0, 1, 0] * 10 + [0]})
    network = chain([(0, 1), (1, 0)], 0.1)
    fit = ddn.learn(network, logs_of(network, frame))
    assert fit.log_likelihood == pytest.approx(30 * np.log(0.75) + 10 * np.log(0.25), abs=0.01)
    assert "on a ridge" in fit.summary()[1]


def test_a_large_fit_bounds_its_newton_steps_and_claims_no_untested_peak(monkeypatch):
    monkeypatch.setattr(em, "_FREE_WORK", 0)
    monkeypatch.setattr(em, "MOST_DIRECTIONS", 0)
    frame = visits_of(matrix_of(ILLNESS_AND_DEATH, 0.0005), 60, (200, 600), seed=1)
    network = chain(ILLNESS_AND_DEATH, 0.05)
    logs = logs_of(network, frame)
    fit = ddn.learn(network, logs, prior=0)
    assert 0 < fit._ascent.newton_passes < 2 * fit.iterations + 30
    monkeypatch.setattr(em, "_FREE_WORK", -np.inf)
    untested = ddn.learn(network, logs, prior=0, tolerance=0.1)
    assert not untested.converged and "may not be at a peak" in untested.summary()[1]


def test_a_likelihood_with_no_peak_does_not_settle():
    network = network_of(
        state={"x": {"values": ["a"], "initial": "a", "next": "a"}}, sensors={"y": {"reading": {"mean": 0, "sd": 1}}}
    )
    fit = ddn.learn(network, ddn.Log.from_rows(network, [{"y": 2}] * 5), prior=0)
    assert not fit.converged and "not at a peak" in fit.summary()[1]


@pytest.mark.slow
@pytest.mark.parametrize("gaps", [(500, 900), pytest.param((100, 300), marks=pytest.mark.slow)])
def test_intervals_across_gaps_are_those_of_quadrature(gaps):
    """With the longer gaps, the logs tell only the ratio of the rates, and the posterior is a ridge."""
    moves = [(0, 1), (1, 0)]
    frame = visits_of(matrix_of(moves, [0.002, 0.003]), 40, gaps, seed=4)
    network = chain(moves, 0.01)
    posterior = ddn.learn(network, logs_of(network, frame), prior=0).sample(400, chains=2, warmup=100)
    log_likelihood, edges = log_likelihood_of(frame, moves), np.geomspace(3e-4, 1, 110)
    grid = np.sqrt(edges[1:] * edges[:-1])
    logs = np.array([[log_likelihood([up, down]) + np.log(up * down) for down in grid] for up in grid])
    cumulative = np.exp(logsumexp(logs, axis=1) - logsumexp(logs)).cumsum()
    ranks = np.interp(posterior.draws["x.next, x=0: 1"].ravel(), edges, [0, *cumulative])
    assert np.quantile(ranks, [0.05, 0.5, 0.95]) == pytest.approx([0.05, 0.5, 0.95], abs=0.08)
    assert not any(each.fails for each in posterior.check(20))


def test_a_weak_sensor_that_is_read_daily_does_not_hide_the_gaps():
    moves, random = [(0, 1), (1, 0)], np.random.default_rng(0)
    frame = visits_of(matrix_of(moves, [0.002, 0.001]), 30, (200, 500), seed=1)
    x = {"values": [0, 1], "initial": 0, "next": {"given": ["x"], "table": matrix_of(moves, 0.3)}}
    tables = {"y": np.eye(2), "alarm": [[0.9, 0.1]] * 2}
    sensors = {name: {"values": [0, 1], "reading": {"given": ["x"], "table": each}} for name, each in tables.items()}
    network = network_of(state={"x": x}, sensors=sensors, read_at_start=True)
    logs, of_alarms = logs_of(network, frame.rename(columns={"x": "y"})), 0
    for log in logs:
        log.readings[:, 1] = random.random(len(log)) < 0.1
        of_alarms += stats.bernoulli.logpmf(log.readings[:, 1], 0.1).sum()
    fit = ddn.learn(network, logs, prior=0, fixed="alarm")
    peak = maximum_of(log_likelihood_of(frame, moves), [0.002, 0.001])[0]
    assert fit.converged and fit.log_likelihood == pytest.approx(peak + of_alarms, abs=1e-3)
