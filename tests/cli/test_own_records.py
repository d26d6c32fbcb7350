"""From a plant's own records and rough guesses to answers that do not mislead."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import ddn
from ddn import jit
from ddn.cli import main

PLANT = """\
discount: 0.95
components:
  pump:
    count: 6
    decisions:
      job: {{options: [none, overhaul], default: none}}
    state:
      health:
        values: [good, worn, failed]
        initial: {initial}
        next:
          - {{if: {{job: overhaul}}, then: good}}
          - {{if: {{health: good}}, then: [0.7, 0.3, 0]}}
          - {{if: {{health: worn}}, then: [0, 0.5, 0.5]}}
          - {{then: failed}}
    sensors:
      shake:
        sd: 0.5
        reading: [{{if: {{health: good}}, then: {{mean: {0}}}}}, {{if: {{health: worn}}, then: {{mean: {1}}}}},
                  {{then: {{mean: {2}}}}}]
"""
MEANS = (2.5, 4.5, 8)


@pytest.fixture(autouse=True)
def plant(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("works.yaml").write_text(PLANT.format(*MEANS, initial="good"))
    random, rows, health = np.random.default_rng(0), [], np.zeros(6, int)
    for day in pd.date_range("2026-01-19", periods=60, freq="7D"):
        jobs = health == 2
        health = np.where(jobs, 0, health + (random.random(6) < np.where(health, 0.2, 0.06)))
        rows += [[day, k + 1, "overhaul" * int(jobs[k]), random.normal(MEANS[health[k]], 0.5)] for k in range(6)]
    table = pd.DataFrame(rows, columns=["Date", "Pump", "Job", "Shake"]).round({"Shake": 2})
    table.to_csv("records.csv", sep=";", decimal=",", index=False, date_format="%d.%m.%Y")


def invoke(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.mark.parametrize("guess", [(10, 20, 30), (1, 2, 3), (0.5, 2, 6)])
def test_learning_recovers_from_guesses_on_the_wrong_scale(guess):
    Path("guess.yaml").write_text(PLANT.format(*guess, initial="good"))
    numbers = json.loads(invoke("learn guess.yaml records.csv --json"))["numbers"]
    assert [each["fitted"] for each in numbers if each["number"] == "mean"] == pytest.approx(MEANS, abs=0.3)


def test_a_proposal_points_out_the_units_and_the_jobs():
    assert "use --unit-column Pump" in invoke("propose records.csv -o first.yaml", 2)
    command = "propose records.csv -o first.yaml --unit-column Pump --stages 2"
    assert "add --decision Job" in invoke(command, 2)
    said = invoke(f"{command} --decision Job")
    assert ddn.load("first.yaml").compile().defaults.keys() == {"Job"}
    assert "constant" not in said


def test_a_model_without_costs_gives_no_advice():
    assert "no costs" in invoke("decide works.yaml records.csv", 2)


def test_a_forecast_picks_the_failure_and_takes_a_pattern():
    def mean(options):
        return json.loads(invoke(f"forecast {options} --json"))["mean_steps"]

    assert mean("pump pump_log.csv") == mean("pump pump_log.csv --event bearing=failed")
    assert mean("works.yaml --event pump*.health=failed") == mean("works.yaml --event pump.health=failed")
    assert mean("works.yaml --event pump3*.health=failed") == pytest.approx(1 / 0.3 + 1 / 0.5)
    assert "matches different things" in invoke("forecast works.yaml --event pump1.*=failed", 2)
    assert "name an event" in invoke("forecast tiger", 2)


@pytest.mark.parametrize(("name", "row"), [("tiger", "action\nlisten"), ("grid", "move\neast"), ("maze", "move\neast")])
def test_a_place_is_no_fault(name, row):
    Path("log.csv").write_text(row)
    network = ddn.load(name)
    assert ddn.diagnose(network, ddn.read_log(network, "log.csv")).faults == []
    assert "Nothing in this model looks like a fault" in invoke(f"diagnose {name} log.csv")


def test_a_sound_value_is_no_fault_however_doubtful_the_start():
    Path("used.yaml").write_text(PLANT.format(*MEANS, initial=[0.4, 0.4, 0.2]))
    network = ddn.load("used.yaml")
    faults = ddn.diagnose(network, ddn.read_log(network, "records.csv")).faults
    assert {fault.values for fault in faults} == {("worn",), ("failed",)}


def test_independent_copies_are_filtered_apart():
    assert ddn.Filter(ddn.load("works.yaml")).cells == 6 * 3


def test_a_hidden_variables_column_is_a_finding():
    ddn.save(ddn.load("tiger"), "tiger.bif")
    Path("log.csv").write_text("action,tiger\nlisten,left\n")
    assert "1.000 0.000" in invoke("filter tiger.bif log.csv")
    assert "1.000 0.000" in invoke("filter tiger log.csv")


def test_a_bundled_name_does_not_pass_for_ones_own_file():
    Path("works.yaml").rename("plant.yaml")
    assert "for the file here, write plant.yaml" in invoke("check plant")


def test_the_help_shows_the_way():
    shown = invoke("--help")
    assert all(f"\n  {name} " in shown for name in main.list_commands(None))
    assert shown.index("Learn from records:") < shown.index("  learn ") < shown.index("Get advice:")
    assert ".xdsl" in shown
    assert "Did you mean 'learn'?" in invoke("fit works.yaml", 2)


def test_compiling_is_announced_once_and_loading_from_the_cache_is_not(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    Path("doubling.py").write_text("def double(x):\n    return 2 * x\n")
    from doubling import double

    for expected in (["compiling"], []):
        told = []
        with jit.on_compiling(lambda told=told: told.append("compiling")):
            compiled = jit.Kernel(double).sized(jit.INTERPRETED_WORK)
            assert (compiled(2), compiled(1.5)) == (4, 3)
        assert told == expected
