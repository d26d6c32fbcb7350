import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import ddn
from ddn.cli import main
from tests.learning.test_fitting import gaussian_chain, network_of, simulated, with_holes


def mean_and_sd_on_a_grid(network_at, grid, logs):
    """Under a flat prior, from the filter's likelihoods."""
    filters = [ddn.Filter(network_at(each)) for each in grid]
    log_likelihoods = np.array([sum(each.run(log).log_likelihood for log in logs) for each in filters])
    weights = np.exp(log_likelihoods - log_likelihoods.max())
    mean = np.average(grid, weights=weights)
    return mean, np.sqrt(np.average((grid - mean) ** 2, weights=weights))


def assert_draws_have(draws, mean, sd):
    assert draws.mean() == pytest.approx(mean, abs=0.15 * sd)
    assert draws.std() == pytest.approx(sd, rel=0.12)


def test_with_nothing_hidden_the_draws_are_dirichlet():
    network = network_of(state={"x": {"values": ["a", "b"], "observed": True, "initial": "a", "next": [0.25, 0.75]}})
    posterior = ddn.learn(network, ddn.Log.from_rows(network, [{"x": x} for x in "aaaab"]), prior=4).sample(400)
    exact = stats.beta(1 + 1 + 4, 1 + 3 + 1)
    assert stats.kstest(posterior.draws["x.next: a"].ravel(), exact.cdf).pvalue > 0.01
    assert [posterior.records(0.8)[0][end] for end in ("low", "high")] == pytest.approx(exact.ppf([0.1, 0.9]), abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["numbers", "parameter", "noisy"])
def test_hidden_wear_has_the_posterior_that_quadrature_gives(form):
    def network_at(wear):
        moves = {
            "numbers": [{"if": {"x": "ok"}, "then": [1 - wear, wear]}, {"then": "bad"}],
            "parameter": [{"if": {"x": "ok"}, "then": ["1 - wear", "wear"]}, {"then": "bad"}],
            "noisy": {"noisy_or": {"leak": wear, "causes": [{"if": {"x": "bad"}, "then": 1}]}},
        }
        state = {"x": {"values": ["ok", "bad"], "initial": "ok", "next": moves[form]}}
        sensors = {"y": {"values": ["low", "high"], "reading": {"given": ["x"], "table": [[0.8, 0.2], [0.3, 0.7]]}}}
        return network_of(state=state, sensors=sensors, parameters={"wear": wear})

    logs = simulated(network_at(0.15), 8, 10, "default")
    posterior = ddn.learn(network_at(0.3), logs, fixed="y", prior=0).sample(700, chains=2, warmup=20)
    draws = posterior.draws["wear"] if form == "parameter" else [*posterior.draws.values()][-1]
    assert_draws_have(draws, *mean_and_sd_on_a_grid(network_at, np.linspace(0.01, 0.8, 30), logs))


@pytest.mark.slow
def test_a_group_with_blanks_has_the_spread_of_its_estimates():
    covariance = np.array([[1, 0.8], [0.8, 2]])
    truth = network_of(
        **gaussian_chain([{"mean": [0, 0]}, {"mean": [30, 30]}], columns=["u", "v"], covariance=covariance)
    )
    (log,) = simulated(truth, 1, 600, "default")
    whole = ddn.learn(truth, log, fixed="x", prior=0).sample(400, chains=2, warmup=20).draws
    numbers = log.numbers["y"][-600:]
    low = numbers[numbers[:, 0] < 15]
    found = np.cov((numbers - 30 * (numbers[:, :1] > 15)).T)
    assert_draws_have(whole["y.reading, rule 1 (x=a): mean(v)"], low[:, 1].mean(), np.sqrt(found[1, 1] / len(low)))
    error = np.sqrt((found[0, 1] ** 2 + found[0, 0] * found[1, 1]) / 600)
    assert whole["y.reading: cov(u, v)"].std() == pytest.approx(error, rel=0.12)
    fit = ddn.learn(truth, with_holes(log, 0.4), fixed="x", prior=0)
    holed = fit.sample(400, chains=2, warmup=20)
    assert [row["mean"] for row in holed.records()] == pytest.approx(fit.to_frame().fitted.tolist(), abs=0.04)
    assert holed.draws["y.reading: cov(u, v)"].std() > 1.15 * error


@pytest.mark.slow
def test_ninety_percent_intervals_cover_the_truth_that_often():
    network, covered = ddn.load("gearbox"), []
    for seed in range(8):
        fit = ddn.learn(network, simulated(network, 30, 40, "default", seed), prior=0, fixed="wear.initial")
        intervals = fit.sample(80, chains=1, warmup=20, seed=seed).records()
        covered += [b["low"] <= a["start"] <= b["high"] for a, b in zip(fit.records(), intervals, strict=True)]
    assert 0.83 < np.mean(covered) < 0.96


@pytest.mark.slow
def test_checks_pass_when_decisions_answer_readings_and_fail_for_a_wrong_model():
    class Reacts:
        uses_beliefs = False

        def choose(self, situation):
            return np.column_stack([situation.readings[:, 1] == 2, situation.readings[:, 1] == 1]) * [2, 1]

    pump = ddn.load("pump")
    logs = simulated(pump, 40, 60, Reacts())
    checks = ddn.learn(pump, logs, tolerance=0.01).sample(10, warmup=10).check(30)
    assert len(checks) == 10 and not any(each.fails for each in checks)
    assert checks[0].observed == pytest.approx(np.mean([log.readings[-60:, 0] for log in logs]))
    document = pump.document()
    document["state"]["load"]["next"] = [0.5, 0.5]
    checks = ddn.learn(network_of(**document), logs, tolerance=0.01).sample(10, warmup=10).check(30)
    assert ("load", "share unchanged") in [(each.reading, each.statistic) for each in checks if each.fails]


def lamp():
    burns = [{"if": {"x": "lit"}, "then": [0.8, 0.2]}, {"then": "out"}]
    network = network_of(
        decisions={"insure": {"options": ["no", "yes"], "default": "no"}},
        state={"x": {"values": ["lit", "out"], "observed": True, "initial": "lit", "next": burns}},
        utilities={"cost": [{"if": {"insure": "yes"}, "then": -25}, {"if": {"next.x": "out"}, "then": -100}]},
    )
    logs = [ddn.Log.from_rows(network, [{"x": "lit"}] * 4 + [{"x": "out"}])] * 3
    return network, logs, stats.beta(1 + 3, 1 + 12)


@pytest.mark.slow
def test_forecast_bands_and_advice_follow_the_posterior_of_the_hazard():
    network, logs, hazard = lamp()
    posterior = ddn.learn(network, logs, prior=0).sample(100, warmup=0)
    bands = posterior.forecast(event="x=out", steps=3, level=0.8, count=200)
    ends = hazard.ppf([0.1, 0.5, 0.9])
    assert [bands.low[3], bands.high[3]] == pytest.approx(1 - (1 - ends[::2]) ** 3, abs=0.05)
    assert bands.probability_by_step[1] == pytest.approx(hazard.mean(), abs=0.02)
    assert bands.mean_steps == pytest.approx(1 / ends[::-1], rel=0.15)
    advice = posterior.advice(horizon=1, count=150)
    assert advice.action == {"insure": "no"}
    assert advice.holds == pytest.approx(hazard.cdf(0.25), abs=0.1)
    assert advice.mean_loss == pytest.approx(hazard.expect(lambda p: max(100 * p - 25, 0)), abs=1.2)


def test_arviz_reads_the_draws():
    arviz = pytest.importorskip("arviz")
    network, logs, _ = lamp()
    posterior = ddn.learn(network, logs).sample(200, warmup=0)
    r_hat, effective = posterior.diagnostics()["x.next, rule 1 (x=lit): out"]
    assert r_hat == pytest.approx(1, abs=0.02) and effective == pytest.approx(800, rel=0.3)
    assert arviz.summary(posterior.to_arviz())["mean"].astype(float).sum() == pytest.approx(1, abs=0.01)
    assert "R-hat" in ddn.draw_traces(posterior).axes.get_title("left")


@pytest.mark.slow
def test_the_commands_write_only_what_they_should(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network, logs, hazard = lamp()
    ddn.save(network, "lamp.yaml")
    ddn.write_logs([replace(log, unit=name) for log, name in zip(logs, "abc", strict=True)], "lamps.csv")
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    def output(line, status=0):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    for options, message in [
        ("-o lamp.yaml", "also uses that file"),
        ("-o ./lamps.csv", "also uses that file"),
        ("-o out.csv", "ends in .yaml"),
        ("lamps.csv -o out.yaml", "named twice"),
        ("--held-out 20 -o out.yaml", "below 1"),
    ]:
        assert message in output(f"learn lamp.yaml lamps.csv {options}", 2)
    assert "give an --event" in output("uncertainty lamp.yaml lamps.csv --plot a.svg", 2)
    assert "unknown unit" in output("uncertainty lamp.yaml lamps.csv --unit 9", 2)
    assert before == {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    learned = json.loads(output("learn lamp.yaml lamps.csv --prior 0 --held-out 0.3 -o out.yaml --json"))
    assert learned["log_likelihood"] == pytest.approx(12 * np.log(0.8) + 3 * np.log(0.2))
    assert learned["held_out"]["rows"] == 5 and ddn.load("out.yaml").compile().states[0].transition.weights[1] == 0.2
    sure = json.loads(output("uncertainty lamp.yaml lamps.csv --prior 0 --warmup 0 --event x=out --horizon 1 --json"))
    assert sure["numbers"][1]["high"] == pytest.approx(hazard.ppf(0.95), abs=0.02)
    assert sure["forecast"]["level"] == 0.9 and 0.3 < sure["advice"]["holds"] < 0.9
