"""Logs whose decisions respond to their readings, and the check on a log's order."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import ddn
from tests.marks import slow
from tests.oracles import build, random_spec

HEADER = "week,maintain,inspect,load,vibration,drip,oil_sample\n"
RESPONSES = HEADER + "1,none,yes,low,raised,dry,\n2,repair,no,high,severe,wet,metal\n3,,,low,normal,dry,\n"


@pytest.fixture(scope="module")
def pump():
    return ddn.load("pump")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.csv"


def write(path, episodes, order):
    """Each episode as a unit. In the order `readings-first`, decisions move up to the readings that led to them."""
    logs = [replace(each.log, unit=str(number), labels={}) for number, each in enumerate(episodes)]
    if order == "readings-first":
        logs = [
            replace(each.history, actions=np.roll(each.history.actions, -1, axis=0), has_start=False, unit=log.unit)
            for each, log in zip(episodes, logs, strict=True)
        ]
        logs = [log if each.ending else log.head(len(log) - 1) for each, log in zip(episodes, logs, strict=True)]
    ddn.write_logs(logs, path)


def on_condition(belief):
    return {"maintain": "replace" if belief["bearing"]["good"] < 0.4 else "none"}


def test_a_decision_goes_with_the_next_rows_readings(pump, path):
    path.write_text(RESPONSES)
    log = ddn.read_log(pump, path, order="readings-first")
    rows = [
        {"step": "start", "load": "low", "vibration": "raised", "drip": "dry"},
        {"inspect": "yes", "load": "high", "vibration": "severe", "drip": "wet", "oil_sample": "metal"},
        {"maintain": "repair", "load": "low", "vibration": "normal", "drip": "dry"},
    ]
    assert list(ddn.Filter(pump).run(log)) == list(ddn.Filter(pump).run(ddn.Log.from_rows(pump, rows)))
    assert (log.steps, log.labels["week"], log.lines) == (2, ["1", "2", "3"], [2, 3, 4])


def test_a_decision_in_the_last_row_is_a_step_not_yet_read(pump, path):
    path.write_text(RESPONSES.replace("3,,", "3,replace,"))
    log = ddn.read_log(pump, path, order="readings-first")
    assert (log.steps, log.action(3)["maintain"], log.read(3), log.labels["week"][3]) == (3, "replace", {}, "")


def test_the_last_response_may_be_blank_although_it_has_no_default(path):
    network = ddn.DynamicDecisionNetwork()
    network.add_decision("job", ["run", "fix"])
    network.add_state("x", ["ok", "bad"], initial=[0.5, 0.5], next={"table": [0.5, 0.5]}, observed=True)
    path.write_text("x,job\nbad,fix\nok,\n")
    assert ddn.read_log(network, path, order="readings-first").steps == 1
    with pytest.raises(ddn.EvidenceError, match=r"line 3: job is blank.*--order readings-first"):
        ddn.read_log(network, path)


def test_a_log_that_is_possible_only_in_the_other_order_says_so(pump, path):
    path.write_text(RESPONSES)
    with pytest.raises(ddn.EvidenceError, match=r"line 3 .*oil_sample=metal.*--order readings-first"):
        ddn.read_log(pump, path)
    with pytest.raises(ddn.DDNError, match="did you mean 'readings-first'"):
        ddn.read_log(pump, path, order="readings_first")


@pytest.mark.parametrize("order, other", [("actions-first", "readings-first"), ("readings-first", "actions-first")])
@pytest.mark.parametrize("units, steps", [(20, 30), *slow([(1, 400)])])
def test_a_log_that_is_far_likelier_in_the_other_order_is_refused_unless_trusted(
    pump, path, order, other, units, steps
):
    write(path, ddn.simulate(pump, on_condition, steps=steps, episodes=units, keep=units).episodes, other)
    with pytest.raises(ddn.EvidenceError, match=f"other order.*--order {other}"):
        ddn.read_logs(pump, path, order=order)
    assert len(ddn.read_logs(pump, path, order=order, check_order=False)) == units
    assert len(ddn.read_logs(pump, path, order=other)) == units


@pytest.mark.parametrize("share", [0.2, *slow([1])])
@pytest.mark.parametrize("order", ["actions-first", "readings-first"])
def test_honest_logs_pass(share, pump, path, order):
    cases = [(pump, on_condition, 30), (pump, "random", 10), (ddn.load("tiger"), "random", 10)]
    cases += [
        (ddn.load("plant"), "random", 3),
        *((build(random_spec(seed)), "random", 3) for seed in range(round(25 * share))),
    ]
    for network, policy, count in cases:
        model, count = network.compile(), round(count * share)
        for episode in ddn.simulate(model, policy, steps=model.horizon or 30, episodes=count, keep=count).episodes:
            write(path, [episode], order)
            assert np.isfinite(ddn.Filter(model).run(ddn.read_log(model, path, order=order)).log_likelihood)


def test_a_response_that_gives_its_reading_away_is_not_taken_for_its_cause(path):
    """Testing makes an alarm likelier, and here every alarm is answered with a test."""
    network = ddn.DynamicDecisionNetwork()
    network.add_decision("test", ["no", "yes"], default="no")
    network.add_state("x", ["ok", "bad"], initial=[0.5, 0.5], next={"table": [0.5, 0.5]})
    network.add_sensor("alarm", ["no", "yes"], reading={"given": ["test"], "table": [[0.7, 0.3], [0.3, 0.7]]})
    rings = np.logical_xor.accumulate(np.random.default_rng(0).random(500) < 0.3)
    path.write_text("alarm,test\n" + "".join("yes,yes\n" if each else "no,no\n" for each in rings))
    assert ddn.read_log(network, path, order="readings-first").steps == 500


def test_the_check_reads_a_tenth_of_a_long_log(pump, path):
    path.write_text(HEADER + ",none,no,low,normal,dry,\n,replace,no,low,normal,dry,\n" * 20_000)
    with mock.patch.object(ddn.Filter, "run", autospec=True, side_effect=ddn.Filter.run) as run:
        ddn.read_log(pump, path)
    assert sum(call.args[1].steps for call in run.call_args_list) == 4000
