"""The work list, against brute force and against advice for one unit at a time."""

import csv
import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import ddn
from ddn.analysis.operations.side_by_side import filtered_together
from ddn.cli import main
from tests import oracles
from tests.marks import slow

RECORDS = Path(__file__).parents[1] / "formats" / "records"


def fleet(network, units, lengths, policy="random"):
    episodes = ddn.simulate(network, policy, steps=max(lengths), episodes=units, keep=units).episodes
    logs = [each.history for each in episodes]
    return [
        replace(log.rows(slice(1 + lengths[k % len(lengths)])), has_start=True, unit=f"u{k}")
        for k, log in enumerate(logs)
    ]


@pytest.mark.parametrize("seed", [*range(8, 12), *slow(range(12, 24))])
@pytest.mark.parametrize("batched", [True, False])
def test_the_cost_of_delay_equals_brute_force(seed, batched):
    spec = oracles.random_spec(seed, most_states=2)
    spec.horizon = 3
    network = oracles.build(spec)
    model, logs = network.compile(), fleet(network, 6, [1, 2, 3, 2])
    work = ddn.work_list(network, logs, None if batched else ddn.HorizonPlanner(network, 3))
    assert sorted(item.unit for item in work.items) == [log.unit for log in logs]
    for item in work.items:
        flat = ddn.Filter(network).run(logs[int(item.unit[1:])]).belief.flat()
        states = [{n: int(v[1:]) for n, v in model.state_space.assignment(k).items()} for k in np.flatnonzero(flat)]
        weights = dict(zip((tuple(each[n] for n in spec.states) for each in states), flat[flat > 0], strict=True))
        if oracles.has_ended(spec, states[0]) or item.step == 3:
            assert item.status == ("ended" if oracles.has_ended(spec, states[0]) else "at the horizon")
            assert item.action is item.delay_cost is None
            continue
        values = oracles.action_values(spec, weights, item.step, 3)
        assert item.value == pytest.approx(max(values.values()), abs=1e-5)
        waiting = values.get((0,) * len(spec.decisions), -math.inf)
        assert item.delay_cost == pytest.approx(max(values.values()) - waiting, abs=1e-5)
    costs = [-1 if item.action is None else item.delay_cost for item in work.items]
    assert costs == sorted(costs, reverse=True)


@pytest.mark.slow
def test_by_default_the_pumps_delay_costs_the_published_amount():
    pump = ddn.load("pump")
    log = ddn.read_log(pump, ddn.bundled_networks()["pump"].with_name("pump_log.csv"))
    fractions = []
    work = ddn.work_list(pump, [*fleet(pump, 20, [3, 9], "default"), log], progress=fractions.append)
    (item,) = (each for each in work.items if each.unit is None)
    assert item.action == {"maintain": "none", "inspect": "yes"}
    assert item.delay_cost == pytest.approx(879.7 - 852.3, abs=0.5)
    diagnosed = ddn.diagnose(pump, log).faults
    assert [each.name for each in item.faults] == ["bearing=worn", "seal=leaking", "bearing=failed"]
    assert [each.probability for each in item.faults] == pytest.approx([each.probability for each in diagnosed])
    assert not work.exact
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    assert list(work.to_frame()["rank"]) == list(range(1, 22))


@pytest.mark.slow
def test_a_large_model_is_advised_as_its_agent_is(monkeypatch):
    monkeypatch.setattr("ddn.analysis.operations.fleet._MOST_SIMULATED", 0)
    plant = ddn.load("plant")
    planner, logs = ddn.solve(plant, work=0.1).policy, fleet(plant, 3, [15], "default")
    work = ddn.work_list(plant, logs, planner)
    assert work.items[0].delay_cost > 0
    for item in work.items:
        agent = ddn.Agent(plant, planner)
        agent.follow(logs[int(item.unit[1:])])
        advised, *others = agent.decide().forecasts
        idle = next(each for each in others if set(each.action.values()) == {"none"})
        assert (item.action, item.basis) == (advised.action, "forecast")
        assert item.delay_cost == pytest.approx(advised.value - idle.value)


def test_a_policy_with_no_values_is_refused():
    with pytest.raises(ddn.DDNError, match="no value on actions"):
        ddn.work_list(ddn.load("tiger"), [], "random")


def command(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_the_command_ranks_and_keeps_names_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("fleet.csv").write_text('unit,alarm\nquiet,normal\n=1+1,abnormal\n"<a ""b"">",abnormal\n=1+1,abnormal\n')
    assert "3 units: 2 to act on, 1 on the defaults." in command("worklist maintenance fleet.csv -o work.csv")
    rows = list(csv.DictReader(Path("work.csv").read_text().splitlines()))
    assert [row["unit"] for row in rows] == ["'=1+1", '<a "b">', "quiet"]
    units = json.loads(command("worklist maintenance fleet.csv --json"))["units"]
    assert [each["unit"] for each in units] == ["=1+1", '<a "b">', "quiet"]
    assert [each["delay_cost"] for each in units] == [float(row["delay_cost"]) for row in rows]
    assert "ddn worklist" in command("decide maintenance fleet.csv", 2)
    assert "also uses that file" in command("worklist maintenance fleet.csv -o fleet.csv", 2)


def test_the_command_lists_ended_units_and_says_when_there_are_no_defaults(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    moves = ["north,x0y1", "north,x0y2", "east,x1y2", "east,x2y2", "east,x3y2"]
    Path("robots.csv").write_text("unit,move,cell\n" + "".join(f"done,{m}\n" for m in moves) + "new,north,x0y1\n")
    output = command("worklist grid robots.csv")
    assert output.index("new") < output.index("(ended)")
    assert "until every decision has a `default`" in output


def test_the_bridge_that_was_forgotten_ranks_first(tmp_path, monkeypatch):
    monkeypatch.chdir(RECORDS)
    assert "give the --step-length" in command("worklist bridge.yaml stale.csv", 2)
    assert "give the --step-length" in command("worklist bridge.yaml stale.csv --trust-order", 2)
    line = "worklist bridge.yaml stale.csv --step-length 2y --horizon 3"
    work = json.loads(command(f"{line} --json"))
    first = work["units"][0]
    assert (first["unit"], first["action"]["repair"], work["as_of"]) == ("forgotten", "rebuild", "2026-06-01")
    assert (first["last_seen"], first["steps_unseen"], first["step"]) == ("2010-06-01", 8, 9)
    assert first["faults"][0] == {"fault": "loss=failed", "probability": pytest.approx(0.49, abs=0.005)}
    for _ in range(2):  # over its own output
        said = command(f"{line} --as-of 2030-06-01 -o {tmp_path / 'work.csv'}")
    assert "10 steps, since 2010-06-01" in said
    assert sorted(pd.read_csv(tmp_path / "work.csv").steps_unseen) == [2, 10]


def test_one_unit_is_advised_as_in_the_work_list(monkeypatch):
    monkeypatch.chdir(RECORDS)
    line = "decide bridge.yaml stale.csv --unit forgotten --horizon 3"
    assert "give the --step-length" in command(line, 2)
    result = CliRunner().invoke(main, f"{line} --step-length 2y --json".split())
    assert "last seen at 2010-06-01, and is carried forward to 2026-06-01" in result.stderr
    advice = json.loads(result.stdout)
    first = json.loads(command("worklist bridge.yaml stale.csv --step-length 2y --horizon 3 --json"))["units"][0]
    assert (advice["step"], advice["action"]) == (first["step"], first["action"])
    assert advice["value"] == pytest.approx(first["value"])


def rounds(heading, times):
    return pd.DataFrame({"unit": list("aabb"), heading: times, "alarm": ["normal", "abnormal", "normal", "normal"]})


def standings(frame, as_of=None, network="maintenance", **settings):
    machine = ddn.load(network)
    logs = ddn.read_logs(machine, frame, **settings)
    work = ddn.work_list(machine, logs, ddn.HorizonPlanner(machine, 2), as_of=as_of)
    return {item.unit: (item.step, item.status, item.value and round(item.value, 6)) for item in work.items}


@pytest.mark.parametrize("order", ["actions-first", "readings-first"])
@pytest.mark.parametrize("last_job", [None, "maintain"])
@pytest.mark.parametrize(
    ("heading", "times", "length", "as_of"),
    [
        ("date", ["2027-01-04", "2027-01-11", "2027-01-20", "2027-02-03"], "7d", "2027-03-01"),
        ("date", pd.to_datetime(["2027-01-31", "2027-02-28", "2027-03-01", "2027-04-09"]), "1mo", pd.Timestamp("2028")),
        ("week", [1, 2, 4, 7], 1, 9),
        ("cycle", [1, 2, 1, 3], 1, 9),
    ],
)
def test_carrying_forward_equals_a_blank_row_at_that_time(heading, times, length, as_of, last_job, order):
    frame = rounds(heading, times).assign(action=[None, last_job, None, None])
    padded = pd.concat([frame, pd.DataFrame({"unit": ["a", "b"], heading: as_of})])
    settings = {"step_length": length, "order": order}
    assert standings(frame, as_of, **settings) == standings(padded, **settings) != standings(frame, **settings)


def test_only_a_calendar_is_shared():
    assert standings(rounds("week", [1, 2, 4, 5]), step_length=1)["a"][0] == 5
    assert standings(rounds("cycle", [1, 2, 4, 5]), step_length=1)["a"][0] == 2
    assert standings(rounds("installed", ["2020-01-01"] * 2 + ["2021-01-01"] * 2))["a"][0] == 2
    assert standings(rounds("date", ["2027-01-01 06:00", "2027-01-02 06:00"] * 2), "2027-01-02")["a"][0] == 2


@pytest.mark.parametrize(
    ("frame", "as_of", "settings", "message"),
    [
        (rounds("week", [1, 2, 4, 5]), None, {}, "give the --step-length"),
        (rounds("week", [1, 2, 1, 2]), 3, {}, "give the --step-length"),
        (rounds("seen", ["2027-01-01", "2027-02-01"] * 2).iloc[1:3], None, {}, "give the --step-length"),
        (rounds("date", pd.date_range("2027", periods=4)).assign(step=[1, 2] * 2), None, {}, "give the --step-length"),
        (rounds("week", [1, 2, 4, 5]), 4, {"step_length": 1}, "the log goes on to 5, after 4"),
        (rounds("week", [1, 2, 4, 5]), "2027-01-01", {"step_length": 1}, "give a number"),
        (rounds("week", [1, 2, 4, 5]), 1e9, {"step_length": 1}, "over 100,000 steps"),
        (rounds("date", pd.date_range("2027", periods=4)), "03/04/2027", {"step_length": "1d"}, "give a date such as"),
        (rounds("date", ["1/2/27", "", "2/3/27", ""])[::2], None, {"step_length": "1d"}, "--date-order"),
        (rounds("note", "x"), "2027-01-01", {}, "every log needs a time column"),
    ],
)
def test_a_fleet_whose_date_is_not_plain_is_refused(frame, as_of, settings, message):
    with pytest.raises(ddn.DDNError, match=message):
        standings(frame, as_of, **settings)


def test_a_unit_is_carried_no_further_than_the_horizon():
    machine = ddn.load("maintenance")
    machine.horizon = 6
    logs = ddn.read_logs(machine, rounds("week", [1, 2, 20, 21]), step_length=1)
    work = ddn.work_list(machine, logs, ddn.HorizonPlanner(machine, 2))
    assert [(item.unit, item.step, item.status) for item in work.items] == [
        ("b", 2, "running"),
        ("a", 6, "at the horizon"),
    ]


@pytest.mark.parametrize("seed", [1, 2, 3, 5, 7, 10])
def test_logs_filtered_together_end_in_the_beliefs_that_each_does_alone(seed):
    network = oracles.build(oracles.random_spec(seed))
    tracker, logs = ddn.Filter(network), fleet(network, 20, [0, 3, 2, 3])
    together = filtered_together(tracker, logs)
    assert len(together) == 20
    for log in logs:
        alone = tracker.run(log).belief
        assert together[log].step == alone.step
        assert together[log].flat() == pytest.approx(alone.flat())


def test_a_bad_row_among_many_logs_is_named():
    machine = ddn.load("maintenance")
    machine.horizon = 2
    logs = [replace(ddn.Log.from_rows(machine, [{}] * (2 + (k == 7))), unit=f"u{k}") for k in range(30)]
    with pytest.raises(ddn.DDNError, match=r"row 3 of unit u7: .* past the model's horizon"):
        ddn.work_list(machine, logs, "myopic")
