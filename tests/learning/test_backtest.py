"""A backtest's forecasts equal a plain forward pass, and its counts those made by hand."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import ddn
from ddn.cli import main
from ddn.learning.backtesting.replay import Failure, Replay, replayed
from ddn.learning.backtesting.scores import alarms
from tests.marks import slow

MODEL = """\
step_length: 1 day
discount: 0.95
parameters: {wear: 0.05}
decisions:
  job: {options: [none, fix], default: none}
state:
  seal:
    values: [tight, worn]
    initial: tight
    next: [{if: {job: fix}, then: tight}, {if: {seal: tight}, then: [1 - wear, wear]}, {then: worn}]
  pump:
    values: [up, down]
    observed: true
    initial: up
    next:
      - {if: {job: fix}, then: [0.99, 0.01]}
      - {if: {pump: down}, then: down}
      - {if: {seal: worn}, then: [0.7, 0.3]}
      - {then: [0.98, 0.02]}
sensors:
  drip: {values: [dry, wet], reading: {given: [seal], table: [[0.9, 0.1], [0.2, 0.8]]}}
utilities:
  work: [{if: {job: fix}, then: -10}]
  outage: [{if: {pump: down}, then: -50}]
  leak: [{if: {seal: worn}, then: -1}]
"""
ENDS = MODEL + "endings:\n  wrecked: {if: {pump: down}, value: -500}\n"
MOVES = {"none": np.array([[0.95, 0.05], [0, 1]]), "fix": np.array([[1.0, 0], [1, 0]])}
HAZARDS = {"none": np.array([0.02, 0.3]), "fix": np.array([0.01, 0.01])}
DRIPS = {"dry": np.array([0.9, 0.2]), "wet": np.array([0.1, 0.8])}


@pytest.fixture
def load(tmp_path):
    def loaded(text=MODEL, **parameters):
        (tmp_path / "pump.yaml").write_text(text)
        return ddn.load(tmp_path / "pump.yaml", parameters)

    return loaded


def logs_of(network, episodes, steps):
    random = np.random.default_rng(0)

    def practice(belief):
        return "fix" if belief["pump"]["down"] or random.random() < 0.03 else "none"

    simulation = ddn.simulate(network, practice, steps=steps, episodes=episodes, keep=episodes)
    return [each.log for each in simulation.episodes]


def by_forward_pass(log, ahead):
    """For each step that begins with the pump up: its number, its chance of failure, and the risk."""
    belief, is_up = np.array([1.0, 0]), True
    for row in range(log.has_start, len(log)):
        job, read = log.action(row)["job"], log.read(row)
        if is_up:
            surviving = np.linalg.matrix_power((1 - HAZARDS["none"])[:, None] * MOVES["none"], ahead)
            yield row - log.has_start, belief @ HAZARDS[job], 1 - (belief @ surviving).sum()
        if is_up or job == "fix":
            belief = belief * (HAZARDS[job] if read["pump"] == "down" else 1 - HAZARDS[job])
        belief = belief @ MOVES[job] * DRIPS[read["drip"]]
        belief, is_up = belief / belief.sum(), read["pump"] == "up"


@pytest.mark.parametrize("ahead", [4, *slow([1])])
@pytest.mark.parametrize(("text", "name", "value"), [(MODEL, "pump", "down"), (ENDS, "ending", "wrecked")])
@pytest.mark.parametrize("batch", [1, 3])
def test_forecasts_equal_a_forward_pass(load, ahead, text, name, value, batch):
    network = load(text)
    tracker = ddn.Filter(network)
    failure = Failure(next(each for each in tracker.model.readables if each.name == name), (value,))
    logs = [log for log in logs_of(network, 8, 30) if log.steps > 3]
    groups = [logs[:batch]] if text is MODEL else [[log] * batch for log in logs]
    for group in groups:
        replays = replayed(tracker, [log.from_start() for log in group], 2, [failure], ahead)
        for log, replay in zip(group, replays, strict=True):
            steps, chances, risks = np.array([each for each in by_forward_pass(log, ahead) if each[0] >= 2]).T
            assert np.flatnonzero(replay.at_risk).tolist() == (steps - 2).tolist()
            assert replay.chance[replay.at_risk] == pytest.approx(chances)
            assert replay.risk[replay.at_risk] == pytest.approx(risks)


@pytest.mark.slow
@pytest.mark.parametrize("text", [MODEL, ENDS, MODEL.replace("initial: tight", "initial: [1 - wear, wear]")])
def test_units_of_several_kinds_get_the_forecasts_that_each_would_alone(load, text):
    network = load(text.replace("parameters:", "attributes:"))
    drawn = [log for log in logs_of(network, 30, 12) if log.steps == 12][:6]
    logs = [replace(log, attributes={"wear": 0.1 * (1 + number % 3)}) for number, log in enumerate(drawn)]

    def scored(some):
        result = ddn.backtest(network, some, 5, failure="pump=down", fit=False, thresholds=[0.3, 0.4, 0.5])
        return np.array([result.by_failure[0].expected, *(each.false + each.open for each in result.alarms)])

    assert scored(logs) == pytest.approx(sum(scored([log]) for log in logs), rel=1e-9)


@pytest.mark.slow
def test_the_true_model_is_calibrated_and_a_wrong_one_is_until_it_is_fitted(load):
    logs = logs_of(load(), 60, 100)
    true = ddn.backtest(load(), logs, 61, failure="pump=down", fit=False)
    assert true.steps == 60 * 40
    assert not true.miscalibrated
    assert ddn.backtest(load(wear=0.002), logs, 61, failure="pump=down", fit=False).miscalibrated
    fitted = ddn.backtest(load(wear=0.002), logs, 61, failure="pump=down")
    assert not fitted.miscalibrated
    past = [log.head(60 + log.has_start) for log in logs]
    assert fitted.fit.log_likelihood == pytest.approx(ddn.learn(load(wear=0.002), past).log_likelihood)


def test_costs_are_counted_where_they_show_and_estimated_where_they_do_not(load):
    network = load()
    logs = logs_of(network, 5, 40)
    work, outage, leak = ddn.backtest(network, logs, 11, failure="pump=down", fit=False).costs
    rows = [(log, row) for log in logs for row in range(10 + log.has_start, len(log))]
    assert (work.amount, work.observed) == (10 * sum(log.action(row)["job"] == "fix" for log, row in rows), True)
    down = sum(log.read(row - 1)["pump"] == "down" for log, row in rows)
    assert (outage.amount, outage.observed) == (50 * down, True)
    worn = sum(ddn.Filter(network).smooth(log).marginal("seal")[9 + log.has_start : -1, 1].sum() for log in logs)
    assert not leak.observed
    assert leak.amount == pytest.approx(worn, abs=3 * leak.standard_error)
    assert 0 < leak.standard_error < 0.05 * worn


def test_an_ending_is_paid_for(load):
    logs = logs_of(load(ENDS), 20, 12)
    result = ddn.backtest(load(ENDS), logs, 1, failure="ending=wrecked", fit=False)
    wrecked = sum(log.read(len(log) - 1)["pump"] == "down" for log in logs)
    assert result.by_failure[0].observed == wrecked > 0
    assert (result.costs[-1].amount, result.costs[-1].observed) == (500 * wrecked, True)


def test_alarms_are_sorted_as_by_hand():
    def marks(text):
        return np.array([[each != "."] for each in text])

    risk = marks("!!......!...!........!")
    fail = marks("..x..............x....")
    jobs = marks("...j.........j....j...")
    everywhere = np.ones_like(risk)
    found = alarms([Replay(risk * 0.0, risk * 0.6, everywhere, everywhere, fail, jobs, True)], 0.5, ahead=2)
    assert (found.foreseen, found.missed, found.median_lead) == (1, 1, 3)
    assert (found.false, found.cut_short, found.open) == (1, 1, 1)


def run(tmp_path, *options):
    rows = [f"2027-03-{day:02},{'fix' * (day == 8)},{'down' if day == 7 else 'up'},dry" for day in range(1, 11)]
    (tmp_path / "log.csv").write_text("\n".join(["date,job,pump,drip", *rows]))
    return CliRunner().invoke(main, ["backtest", str(tmp_path / "pump.yaml"), str(tmp_path / "log.csv"), *options])


def test_the_command_holds_out_from_a_date(load, tmp_path):
    load(MODEL + "failures: {pump: down}\n")
    answer = json.loads(run(tmp_path, "--from", "2027-03-07", "--ahead", "2 days", "--json").stdout)
    assert (answer["steps"], answer["ahead"]) == (4, 2)
    assert [answer["by_failure"][0][key] for key in ("steps", "observed")] == [3, 1]
    assert "estimated by the model" in run(tmp_path, "--from", "2027-03-07").stdout


@pytest.mark.parametrize(("weeks", "start"), [(range(10), 6), (range(4, 24, 2), 15)])
def test_evenly_numbered_rows_need_no_step_length(load, weeks, start):
    network = load(MODEL.replace("step_length: 1 day", ""))
    log = ddn.read_log(network, pd.DataFrame({"week": weeks, "pump": "up"}))
    assert ddn.backtest(network, log, start, failure="pump=down", fit=False).steps == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--from 2027-03-05", "say which value in the logs is a failure"),
        ("--from 2027-03-05 --failure seal=worn", "seal is not an observed variable"),
        ("--from 2027-03-11 --failure pump=down", "nothing is held out"),
        ("--from 2027-03-01 --failure pump=down", "nothing to fit to"),
        ("--from soon --failure pump=down", "give a date such as"),
        ("--from 2027-03-05 --failure pump=down --threshold 50", "a threshold is a chance"),
    ],
)
def test_refusals(load, tmp_path, options, message):
    load()
    result = run(tmp_path, *options.split())
    assert result.exit_code == 2
    assert message in result.stderr
