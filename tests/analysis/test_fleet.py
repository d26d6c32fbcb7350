"""The work list, against brute force and against advice for one unit at a time."""

import csv
import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import ddn
from ddn.cli import main
from tests import oracles


def fleet(network, units, lengths, policy="random"):
    episodes = ddn.simulate(network, policy, steps=max(lengths), episodes=units, keep=units).episodes
    logs = [each.history for each in episodes]
    return [
        replace(log.rows(slice(1 + lengths[k % len(lengths)])), has_start=True, unit=f"u{k}")
        for k, log in enumerate(logs)
    ]


@pytest.mark.parametrize("seed", range(8, 24))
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


def test_a_large_model_is_advised_as_its_agent_is():
    plant = ddn.load("plant")
    planner, logs = ddn.solve(plant, work=0.1).policy, fleet(plant, 3, [15], "default")
    work = ddn.work_list(plant, logs, planner)
    assert work.items[0].delay_cost > 0
    for item in work.items:
        agent = ddn.Agent(plant, planner)
        agent.follow(logs[int(item.unit[1:])])
        idle = next(each for each in agent.decide().alternatives if set(each.action.values()) == {"none"})
        assert item.action == agent.decide().action
        assert item.delay_cost == pytest.approx(agent.decide().value - idle.value)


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
