"""The effects of attributes, and findings on hidden variables, are learned from simulated fleets."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import optimize, stats

import ddn
from ddn.cli import main
from ddn.network.blueprint import Blueprint

OLDEST = 40


def lives_model(shape=1.0, life=30.0, borg=1.0, stress=0.0):
    life_of_unit = {"distribution": "weibull", "shape": "shape", "scale": "life * by_make * load ** -stress"}
    return Blueprint.from_document(
        {
            "attributes": {"make": ["acme", "borg"], "load": 1, "entry": 0},
            "parameters": {
                "shape": shape,
                "life": life,
                "stress": stress,
                "by_make": {"make": {"acme": 1, "borg": borg}},
            },
            "state": {
                "age": {"values": f"0..{OLDEST + 10}", "since": "start", "initial": "entry"},
                "part": {"life": life_of_unit | {"age": "age"}},
            },
        }
    )


@pytest.fixture(scope="module")
def fleet():
    random = np.random.default_rng(0)
    units = pd.DataFrame({"make": random.choice(["acme", "borg"], 300), "load": random.choice([0.5, 1, 2], 300)})
    units["entry"] = random.choice([0, 5], 300)
    scales = 25 * np.where(units.make == "borg", 0.6, 1) * units.load**-0.5
    units["life"] = stats.weibull_min.rvs(2.5, scale=scales, random_state=random)
    return units[units.life > units.entry]


def logs_of(network, units):
    rows = []
    for unit in units.itertuples():
        states = ["working"] * (min(int(unit.life), OLDEST) - unit.entry) + ["failed"] * (unit.life < OLDEST)
        rows += [[unit.Index, unit.make, unit.load, unit.entry, state] for state in states]
    return ddn.read_logs(network, pd.DataFrame(rows, columns=["unit", "make", "load", "entry", "part"]))


def fitted(fit):
    return {row["table"]: row["fitted"] for row in fit.records()}


@pytest.mark.slow
def test_effects_on_a_life_are_those_of_the_greatest_likelihood(fleet, tmp_path):
    network = lives_model()
    fit = ddn.learn(network, logs_of(network, fleet), prior=0)

    def loss(numbers):
        shape, life, borg, stress = numbers
        alive = stats.weibull_min(shape, scale=life * np.where(fleet.make == "borg", borg, 1) * fleet.load**-stress).sf
        ends = np.floor(fleet.life)
        chances = np.where(fleet.life < OLDEST, alive(ends) - alive(ends + 1), alive(OLDEST))
        return -np.log(chances / alive(fleet.entry)).sum()

    best = optimize.minimize(loss, [2.5, 25, 0.6, 0.5], method="Nelder-Mead", options={"xatol": 1e-6})
    assert fit.converged and fit.log_likelihood == pytest.approx(-best.fun, abs=1e-3)
    assert fitted(fit) == pytest.approx(
        dict(zip(["shape", "life", "by_make[borg]", "stress"], best.x, strict=True)), 2e-3
    )
    assert best.x == pytest.approx([2.5, 25, 0.6, 0.5], rel=0.12)
    fit.save(tmp_path / "fitted.yaml")
    saved = ddn.load(tmp_path / "fitted.yaml")
    assert sum(ddn.Filter(saved).run(log).log_likelihood for log in logs_of(saved, fleet)) == pytest.approx(-best.fun)


def test_the_prior_does_not_grow_with_the_number_of_kinds(fleet):
    network = lives_model()
    logs = logs_of(network, fleet)
    assert fitted(ddn.learn(network, logs)) == pytest.approx(fitted(ddn.learn(network, logs, prior=0)), rel=0.01)


@pytest.mark.slow
def test_held_out_units_may_be_of_new_kinds(fleet):
    network = lives_model()
    heavy = fleet.load == 2
    fit = ddn.learn(network, logs_of(network, fleet[~heavy]), held_out=logs_of(network, fleet[heavy]))
    filtered = [ddn.Filter(fit.network).run(log) for log in logs_of(fit.network, fleet[heavy])]
    assert fit.held_out.log_likelihood == pytest.approx(sum(each.log_likelihood for each in filtered))
    whole = ddn.learn(network, logs_of(network, fleet), held_out=0.3)
    assert fitted(whole) == pytest.approx(fitted(ddn.learn(network, logs_of(network, fleet))), rel=0.01)


def fans(base, stress, heating):
    wear = [{"if": {"blade": "sound"}, "then": ["1 - wear", "wear"]}, {"then": "bent"}]
    heat = [{"if": {"blade": "sound"}, "then": {"mean": "50 + heating * load"}}, {"then": {"mean": 70}}]
    return Blueprint.from_document(
        {
            "attributes": {"load": 1},
            "parameters": {
                "base": base,
                "stress": stress,
                "heating": heating,
                "wear": "1 - exp(-base * load ** stress)",
            },
            "state": {"blade": {"values": ["sound", "bent"], "initial": "sound", "next": wear}},
            "sensors": {
                "heat": {"sd": 4, "reading": heat},
                "hum": {
                    "values": ["quiet", "loud"],
                    "reading": {"given": ["blade"], "table": [[0.8, 0.2], [0.3, 0.7]]},
                },
            },
        }
    )


def fan_logs(network):
    random = np.random.default_rng(1)
    rows = []
    for unit in range(240):
        load = [0.5, 1, 1.5, 2][unit % 4]
        bent = np.arange(1, 16) >= random.geometric(1 - np.exp(-0.05 * load**1.5))
        heat = random.normal(np.where(bent, 70, 50 + 3 * load), 4)
        hum = np.where(random.random(15) < np.where(bent, 0.7, 0.2), "loud", "quiet")
        rows += [[unit, load, *cells] for cells in zip(heat, hum, strict=True)]
    return ddn.read_logs(network, pd.DataFrame(rows, columns=["unit", "load", "heat", "hum"]))


@pytest.mark.slow
def test_effects_on_hidden_wear_and_on_a_numeric_sensor_are_recovered():
    network = fans(0.1, 1, 1)
    logs = fan_logs(network)
    fit = ddn.learn(network, logs)
    assert fit.start_log_likelihood == pytest.approx(sum(ddn.Filter(network).run(log).log_likelihood for log in logs))
    posterior = fit.sample(60, chains=2, warmup=20)
    for name, truth in {"base": 0.05, "stress": 1.5, "heating": 3}.items():
        draws = posterior.draws[name]
        assert abs(draws.mean() - truth) < 3 * draws.std() < truth / 2
    assert not any(check.fails for check in posterior.check(20))


def test_a_condition_that_differs_between_units_is_refused():
    rules = [{"if": {"step": "onset.."}, "then": [0.5, 0.5]}, {"then": [0.9, 0.1]}]
    state = {"x": {"values": ["a", "b"], "observed": True, "initial": "a", "next": rules}}
    network = Blueprint.from_document({"attributes": {"onset": 2}, "state": state})
    logs = ddn.read_logs(network, pd.DataFrame({"unit": [1, 2], "onset": [2, 3], "x": ["a", "b"]}))
    with pytest.raises(ddn.DDNError, match=r"onset=3.*only numbers may"):
        ddn.learn(network, logs)


def test_findings_count_as_they_do_in_the_filter():
    network = ddn.load("pump")
    rows = [{"vibration": "normal"}, {}, {}, {"bearing": "good or worn"}, {}, {}, {"bearing": "worn", "seal": "tight"}]
    log = ddn.Log.from_rows(network, rows)
    fit = ddn.learn(network, [log], iterations=0)
    assert fit.start_log_likelihood == pytest.approx(ddn.Filter(network).run(log).log_likelihood)


def test_findings_alone_give_the_rate_of_wear():
    wear = [{"if": {"x": "good"}, "then": [0.5, 0.5]}, {"then": "worn"}]
    network = Blueprint.from_document({"state": {"x": {"values": ["good", "worn"], "initial": "good", "next": wear}}})
    logs = [ddn.Log.from_rows(network, [{}, {}, {}, {"x": found}]) for found in ["good"] * 7 + ["not good"] * 3]
    assert ddn.learn(network, logs, prior=0).records()[0]["fitted"] == pytest.approx(0.7**0.25, abs=1e-4)


def test_a_journal_keeps_its_units_attributes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    moves = [{"if": {"x": "ok"}, "then": ["1 - risk", "risk"]}, {"then": "bad"}]
    document = {
        "attributes": {"make": ["acme", "borg"], "load": 1},
        "parameters": {"by_make": {"make": {"acme": 0.1, "borg": 0.2}}, "risk": "by_make * load"},
        "state": {"x": {"values": ["ok", "bad"], "initial": "ok", "next": moves}},
        "sensors": {"hum": {"values": ["no", "yes"], "reading": [0.5, 0.5]}},
    }
    Path("m.json").write_text(json.dumps(document))
    Path("past.csv").write_text("hum,make,load\nno,borg,2\n")

    def run(options):
        return CliRunner().invoke(main, f"run m.json --live --journal j.csv {options}".split(), input="")

    for options in ("--history past.csv", "", "--set make=borg"):
        assert json.loads(run(options).stdout)["belief"]["x"]["bad"] == pytest.approx(0.4)
    assert "a unit with make=borg, load=2, not make=acme, load=2" in run("--set make=acme").stderr
    with pytest.raises(ddn.DDNError, match="the journal of a unit with make=borg"):
        ddn.LiveAgent(ddn.load("m.json"), "j.csv")
