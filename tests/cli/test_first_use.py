"""The mistakes that newcomers make, and the answers that must not mislead them."""

import json
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import ddn
from ddn.analysis.reasons.thresholds import Threshold
from ddn.cli import main

STATION = """\
discount: 0.9
components:
  pump:
    count: 6
    decisions:
      job: {options: [none, inspect, overhaul], default: none}
    state:
      health:
        values: [good, failed]
        initial: good
        next:
          - {if: {job: overhaul}, then: good}
          - {if: {health: good}, then: [0.95, 0.05]}
          - {then: failed}
    sensors:
      test:
        values: [ok, bad]
        when: {job: inspect}
        reading: [{if: {health: good}, then: ok}, {then: bad}]
    utilities:
      work: [{if: {job: inspect}, then: -1}, {if: {job: overhaul}, then: -20}]
counts:
  down: {of: pump, if: {health: failed}}
  jobs: {of: pump, if: {job: [inspect, overhaul]}}
utilities:
  supply: [{if: {down: 1..}, then: -100}]
forbidden:
  - {jobs: 2..}
"""


@pytest.fixture(autouse=True)
def station(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("station.yaml").write_text(STATION)


def invoke(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize(
    ("right", "wrong", "cure"),
    [
        (STATION, "# to do", "the file is empty"),
        ("[0.95, 0.05]", "[95%, 5%]", "write 7% as 0.07"),
        ("[0.95, 0.05]", "[0.75, 0.5^2]", "write a power with **"),
        ("0.9\n", "0,9\n", "with no comma"),
        ("-100}", "-1,000}", "a comma starts a new key"),
        ("[none, inspect, overhaul]", "none, inspect, overhaul", "put a list in [ ]"),
        ("    count", "\tcount", "line 4: not valid YAML: indent with spaces"),
        ("        initial", "       initial", "check the indentation"),
        ("down: 1..", "down: >0", "write a range"),
        ("{job: overhaul}", "{job:overhaul}", "put a space after the colon"),
        ("{down: 1..}", "{pump.health: failed}", "such as pump1.health, or count them"),
        ("{jobs: 2..}", "{if: {jobs: 2..}}", "with no `if`"),
    ],
)
def test_a_slip_in_the_model_is_told_its_cure(right, wrong, cure):
    Path("station.yaml").write_text(STATION.replace(right, wrong, 1))
    assert cure in invoke("check station.yaml", 2).stderr


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ("pump2.job,pump6.job\ninspect,overhaul", "forbids pump2.job=inspect, pump6.job=overhaul here"),
        ("pump2.test\nbad", "does not read under pump2.job=none (see its `when`); record the decision"),
        ("pump2.job,note\nnone,loud, hot", "put quotes around a cell"),
    ],
)
def test_a_slip_in_the_log_names_only_what_is_at_fault(log, words):
    Path("log.csv").write_text(log)
    assert words in invoke("filter station.yaml log.csv", 2).stderr


def test_the_wrong_file_is_told_its_cure():
    Path("log.ods").write_bytes(b"PK\x03\x04\xff")
    Path("log.csv").write_text("drip\ndry\n")
    assert 'a workbook; save its sheet as "CSV UTF-8"' in invoke("filter pump log.ods", 2).stderr
    assert "give the model first" in invoke("decide log.csv station.yaml", 2).stderr
    assert "did you mean station.yaml?" in invoke("check station", 2).stderr
    with pytest.raises(ddn.DDNError, match=r"a log comes from `ddn\.read_log"):
        ddn.Agent(ddn.load("pump")).follow([{"drip": "wet"}])


def test_check_says_what_would_stop_planning():
    assert "729 actions (some forbidden)" in invoke("check station.yaml").stdout
    assert "planning needs" in invoke("check station.yaml --set discount=1").stdout
    assert "planning needs" not in invoke("check station.yaml --set discount=1 --set horizon=5").stdout
    assert "planning needs" not in invoke("check grid").stdout


def test_missed_weeks_need_a_step_length():
    Path("log.csv").write_text("week,drip\n1,dry\n2,dry\n9,wet\n")
    assert "week goes from 2 to 9" in invoke("filter pump log.csv", 2).stderr
    assert len(json.loads(invoke("filter pump log.csv --json --step-length 1").stdout)["steps"]) == 9
    assert not invoke("filter pump log.csv --trust-order").stderr


def test_bounds_that_have_met_are_one_number():
    assert "The optimum at the start is 0.296467." in invoke("solve grid").stdout


def test_the_mdp_method_is_named():
    assert json.loads(invoke("solve grid --json").stdout)["method"] == "policy_iteration"
    assert ddn.solve_mdp(ddn.load("pump").to_pomdp()).method == "policy_iteration"


@pytest.mark.slow
def test_a_test_is_allowed_if_the_crew_can_leave_its_job():
    Path("station.yaml").write_text(STATION.replace("down: 1..", "down: 3..").replace("count: 6", "count: 12"))
    station = ddn.load("station.yaml")
    policy = ddn.solve(station, work=0.2, horizon=8)
    agent = ddn.Agent(station, policy)
    for pump in ("pump2", "pump5"):
        agent.update({f"{pump}.job": "inspect"}, {f"{pump}.test": "bad"})
    assert "overhaul" in agent.decide().action.values()
    assert repr(agent.decide()).endswith("(simulated, by decomposition)>")
    listed = {name for each in agent.decide().alternatives for name, job in each.action.items() if job == "inspect"}
    job = next(name for name in agent.model.defaults if name not in listed)
    tests = ddn.value_of_tests(station, agent.belief, policy=policy, sensors=[job.replace("job", "test")])
    assert agent.model.jobs(tests.readings[0].action) == {job: "inspect"}
    assert tests.readings[0].verdict != "not allowed now"


def test_a_probability_does_not_go_above_one():
    assert str(Threshold("x", "bad", 0, "above", 1, {})) == "P(x=bad) reaches 1 (now 0)"
    assert str(Threshold("x", "bad", 0.5, "below", 0.25, {})) == "P(x=bad) goes below 0.25 (now 0.5)"


def test_absent_copies_are_counted():
    Path("log.csv").write_text("pump2.job,pump2.test,pump2.health\ninspect,ok,good\n")
    printed = invoke("filter station.yaml log.csv").stdout
    assert "no column for: pump.job of 5 copies (taken as none), pump.test of 5 copies (not read).\n" in printed


def test_decide_asks_for_the_readings_on_arrival():
    assert "awaited before this decision: hard_start, misfire." in invoke("decide troubleshooting --horizon 1").stdout
    Path("log.csv").write_text("step,misfire\nstart,yes\n")
    assert "awaited" not in invoke("decide troubleshooting log.csv --horizon 1").stdout
    pump = invoke("networks pump").stdout
    assert "awaited" not in invoke("decide pump --horizon 1").stdout
    Path("pump.yaml").write_text(pump.replace("initial: low", "initial: [0.5, 0.5]"))
    assert "awaited before this decision: load." in invoke("decide pump.yaml --horizon 1").stdout


@pytest.mark.parametrize("dtype", [object, "string"])
def test_a_data_frame_with_blanks_is_a_log(dtype):
    Path("log.csv").write_text("maintain,drip\n,wet\nrepair,\n")
    log = ddn.Log.from_rows(ddn.load("pump"), pd.read_csv("log.csv", dtype=dtype))
    assert [(log.action(row)["maintain"], log.read(row)) for row in (0, 1)] == [
        ("none", {"drip": "wet"}),
        ("repair", {}),
    ]
    assert repr(log) == "<Log for 'pump': 2 steps>"


def test_a_count_is_set_apart_from_its_chance():
    printed = invoke("forecast station.yaml --event down=2.. --steps 1").stdout
    assert f"0: {0.95**6:.2f}, 1: {6 * 0.05 * 0.95**5:.2f}" in printed
