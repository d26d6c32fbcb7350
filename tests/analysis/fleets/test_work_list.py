"""The work list under a crew and a cap, against the joint optimum and brute force."""

import csv
import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ddn
from benchmarks.valves import Joint, logs_of, valve, work_list_rule
from tests import oracles
from tests.analysis.test_fleet import command, fleet

CANNOT_WAIT = {"forbidden": [{"grade": "failed", "job": "none"}]}


@pytest.mark.slow
def test_following_the_list_is_close_to_the_joint_optimum(tmp_path):
    joint = Joint(3, crew=1)
    earned = joint.values(work_list_rule(valve(tmp_path), crew=1))
    best = joint.action_values().max(axis=0)
    assert earned.mean() == pytest.approx(best.mean(), rel=0.01)
    assert earned == pytest.approx(best, rel=0.03)


def test_a_deferral_costs_more_behind_a_queue(tmp_path):
    network = valve(tmp_path)
    alone = Joint(1).action_values()
    one_step = alone[:, 3].max() - alone[0, 3]
    (job,) = ddn.work_list(network, logs_of(network, [3]), crew=1).dispatch.jobs
    assert (job.job, job.status, job.cost, job.deferral_cost) == ("job=replace", "do", 100, pytest.approx(one_step))
    queue = ddn.work_list(network, logs_of(network, [3] * 5), crew=1).dispatch
    assert [job.status for job in queue.jobs] == ["do"] + ["defer"] * 4
    assert queue.jobs[1].deferral_cost > 2.5 * one_step


@pytest.mark.parametrize("seed", [1, 5, 10, 14, 19, 20])
def test_with_room_for_every_job_the_cost_of_delay_equals_brute_force(seed):
    spec = oracles.random_spec(seed, most_states=2)
    spec.horizon = 3
    network = oracles.build(spec)
    logs = fleet(network, 4, [2, 1, 3, 2])
    for item in ddn.work_list(network, logs, crew=100).items:
        flat = ddn.Filter(network).run(logs[int(item.unit[1:])]).belief.flat()
        states = network.compile().state_space
        named = [{name: int(value[1:]) for name, value in states.assignment(k).items()} for k in np.flatnonzero(flat)]
        if oracles.has_ended(spec, named[0]) or item.step == 3:
            assert item.action is None
            continue
        weights = dict(zip((tuple(each[name] for name in spec.states) for each in named), flat[flat > 0], strict=True))
        values = oracles.action_values(spec, weights, item.step, 3)
        waiting = values.get((0,) * len(spec.decisions), -math.inf)
        assert item.delay_cost == pytest.approx(max(values.values()) - waiting, abs=1e-5)


@pytest.mark.parametrize(
    ("gains", "costs"), [([[0, -1], [10, 11]], [10, 1]), ([[0, -1], [-2, 12]], [6, 6]), ([[0, 8], [10, 12]], [10, 2])]
)
def test_a_units_waiting_jobs_share_what_they_gain_together(gains, costs):
    """By whether a first job is done, and a second: the second only adds a little, both are needed, or either does."""
    job = {"options": ["no", "yes"], "default": "no"}
    document = {
        "horizon": 1,
        "decisions": {"first": job, "second": job},
        "state": {"part": {"values": ["old", "new"], "initial": "old", "next": "old"}},
        "utilities": {"gain": {"given": ["first", "second"], "table": gains}},
    }
    network = ddn.DynamicDecisionNetwork.from_document(document)
    jobs = ddn.work_list(network, [ddn.Log.from_rows(network, [])], crew=0).dispatch.jobs
    assert {job.job: job.deferral_cost for job in jobs} == {"first=yes": costs[0], "second=yes": costs[1]}


def test_only_a_unit_that_needs_work_waits():
    """Behind a long queue, a free place would be worth using on a belt that is nearly sound."""
    belt = ddn.load(Path(__file__).parents[2] / "matrix" / "belt.yaml", {"discount": 0.95, "price": 20})
    logs = fleet(belt, 40, [1, 2, 3], "default")
    needy = {item.unit for item in ddn.work_list(belt, logs).items if item.action != {"job": "none"}}
    assert {job.unit for job in ddn.work_list(belt, logs, crew=2).dispatch.jobs} == needy and 2 < len(needy) < 40


def test_wear_is_named_where_only_the_failure_is_stated(tmp_path):
    network = valve(tmp_path, failures={"grade": "failed"})
    items = ddn.work_list(network, logs_of(network, [3, 2, 0])).items
    assert [[fault.name for fault in item.faults] for item in items] == [["grade=failed"], ["grade=bad"], []]


def test_a_lesser_job_stands_in_for_one_that_does_not_fit(tmp_path):
    network = valve(tmp_path)
    work = ddn.work_list(network, logs_of(network, [3, 0]), cap=50)
    rows = work.to_frame().query("unit == 'v0'")
    assert list(zip(rows.job, rows.status, strict=True)) == [("job=repair", "do"), ("job=replace", "defer")]
    assert rows.instead_of.iloc[0] == "job=replace"
    assert "never done: job=replace for v0" in work.dispatch.summary()[2]


def test_jobs_that_cannot_wait_come_first_or_the_limits_are_refused(tmp_path):
    network = valve(tmp_path, **CANNOT_WAIT)
    logs = logs_of(network, [2, 3, 3, 2])
    jobs = ddn.work_list(network, logs, crew=2).dispatch.jobs
    assert {(job.unit, job.deferral_cost) for job in jobs if job.status == "do"} == {("v1", math.inf), ("v2", math.inf)}
    with pytest.raises(ddn.DDNError, match=r"2 units whose work cannot wait; .* is a crew of 2 and a cap of 80$"):
        ddn.work_list(network, logs, crew=1, cap=50)
    with pytest.raises(ddn.DDNError, match=r"is a crew of 2 and a cap of 140$"):
        ddn.work_list(network, logs, crew=2, cap=100, effort={"job=repair": 1.5, "job=replace": 0.5})
    assert ddn.work_list(network, logs, cap=80).dispatch.spent == 80


def test_a_history_that_broke_the_limits_still_loads(tmp_path):
    network = valve(tmp_path)
    logs = ddn.read_logs(network, pd.DataFrame({"unit": list("abc"), "job": "replace", "grade": "good"}))
    assert ddn.work_list(network, logs, crew=0, cap=0).dispatch.cut_off == 0


def test_a_cost_that_depends_on_what_is_unknown_counts_at_its_most(tmp_path):
    work = [{"if": {"job": "replace", "grade": "failed"}, "then": -130}, {"if": {"job": "replace"}, "then": -100}]
    work.append({"if": {"job": "repair"}, "then": -999})
    network = valve(tmp_path, utilities={"work": work, "loss": [{"if": {"grade": ["bad", "failed"]}, "then": -900}]})
    rows = pd.DataFrame({"unit": list("aabbcc"), "grade": ["bad", "bad", "bad", "failed", "bad", None]})
    jobs = ddn.work_list(network, ddn.read_logs(network, rows), cap=1000).dispatch.jobs
    assert {job.unit: job.cost for job in jobs} == {"a": 100, "b": 130, "c": 130}


def test_a_named_policy_keeps_to_the_limits_at_its_own_values(tmp_path):
    network = valve(tmp_path)
    dispatch = ddn.work_list(network, logs_of(network, [2, 3]), "qmdp", crew=1).dispatch
    alone = Joint(1).action_values()
    assert [(job.unit, job.status) for job in dispatch.jobs] == [("v1", "do"), ("v0", "defer")]
    assert [job.deferral_cost for job in dispatch.jobs] == pytest.approx(
        (alone.max(axis=0) - alone[0])[[3, 2]], abs=1e-3
    )
    assert not dispatch.looks_ahead


PARTS = """
discount: 0.9
attributes: {load: 1}
components:
  fan:
    count: 2
    decisions: {job: {options: [none, replace], default: none}}
    state:
      blade:
        values: [sound, bent]
        initial: sound
        next: [{if: {job: replace}, then: sound}, {if: {blade: sound}, then: [1 - load / 20, load / 20]}, {then: bent}]
    sensors: {hum: {values: [quiet, loud], reading: {given: [blade], table: [[0.9, 0.1], [0.2, 0.8]]}}}
    utilities: {parts: [{if: {job: replace}, then: -100 * load}], waste: [{if: {blade: bent}, then: -200}]}
"""


def test_many_kinds_of_unit_are_advised_as_each_is_alone_and_pay_their_own_prices(tmp_path):
    (tmp_path / "fans.yaml").write_text(PARTS)
    fans = ddn.load(tmp_path / "fans.yaml")
    loads = np.repeat([1, 1.25, 1.5, 1.75, 2], 2)
    rows = {"unit": np.repeat(list("abcde"), 2), "load": loads, "fan1.hum": "loud", "fan2.hum": ["quiet", "loud"] * 5}
    logs = ddn.read_logs(fans, pd.DataFrame(rows))
    together = {item.unit: item for item in ddn.work_list(fans, logs).items}
    (alone,) = ddn.work_list(fans, logs[3:4]).items
    assert together["d"].action == alone.action
    assert (together["d"].value, together["d"].delay_cost) == pytest.approx((alone.value, alone.delay_cost), rel=2e-3)
    jobs = ddn.work_list(fans, logs, cap=300).dispatch.jobs
    assert {(job.unit, job.cost) for job in jobs} == set(zip("abcde", 100 * loads[::2], strict=True))
    assert 200 <= sum(job.cost for job in jobs if job.status == "do") <= 300


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("maintenance", {"cap": 100}, "profit is not 0 when no job is done; name the utilities"),
        ("maintenance", {"cap": 100, "cost": {"action=maintain": 5}}, "an amount for action=replace too"),
        ("maintenance", {"cap": 100, "cost": "profits"}, "did you mean 'profit'"),
        ("maintenance", {"crew": 1, "effort": {"action=continue": 2}}, "is the default"),
        ("maintenance", {"crew": 1, "effort": {"action=replce": 2}}, "did you mean 'replace'"),
        ("maintenance", {"effort": {"action=replace": 2}}, "give a --crew"),
        ("maintenance", {"crew": -1}, "from 0 up"),
        ("maintenance", {"cap": math.nan}, "from 0 up"),
        ("grid", {"crew": 1}, "a `default`"),
    ],
)
def test_what_is_not_plain_is_asked_for(model, options, message):
    network = ddn.load(model)
    with pytest.raises(ddn.DDNError, match=message):
        ddn.work_list(network, fleet(network, 2, [1]), **options)


def test_the_command_lists_jobs_about_a_cut_off_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    valve(tmp_path)
    Path("fleet.csv").write_text("unit,step,grade\n=1+1,start,failed\nb,start,bad\nc,start,good\n")
    line = "worklist valve.yaml fleet.csv --crew 2 --effort job=replace:2"
    for _ in range(2):  # over its own output
        said = command(f"{line} -o jobs.csv")
    assert said.index("=1+1") < said.index("cut-off") < said.index(" b ")
    rows = list(csv.DictReader(Path("jobs.csv").read_text().splitlines()))
    assert [(row["unit"], row["status"], row["effort"]) for row in rows[:1]] == [("'=1+1", "do", "2.0")]
    answer = json.loads(command(f"{line} --json"))
    assert [each["deferral_cost"] for each in answer["jobs"]] == [float(row["deferral_cost"]) for row in rows]
    assert (answer["cut_off"], answer["crew_used"], len(answer["units"])) == (1, 2, 3)
    assert "not both" in command(f"{line} --cost work --cost job=repair:3", 2)
    Path("fleet.csv").write_text("unit,step,grade\n" + "".join(f"v{k},start,good\n" for k in range(9)))
    assert "No job is worth doing now." in command("worklist valve.yaml fleet.csv --crew 9 -o jobs.csv")
    assert len(Path("jobs.csv").read_text().splitlines()) == 1
    assert command("worklist valve.yaml fleet.csv").startswith("No job is worth doing now, for 9 units.")
    assert command("worklist valve.yaml fleet.csv --top 9").count("nothing") == 9
    Path("fleet.csv").write_text(Path("fleet.csv").read_text() + "w,start,failed\n")
    assert command("worklist valve.yaml fleet.csv").count("nothing") == 3


@pytest.mark.slow
def test_a_unit_of_many_parts_gets_as_many_of_its_jobs_as_fit():
    plant = ddn.load("plant")
    logs = [ddn.Log.from_rows(plant, [{}, {f"pump{k}.signal": "stopped" for k in range(1, 6)}])]
    dispatch = ddn.work_list(plant, logs, ddn.solve(plant, "decomposition", work=0.05), crew=2).dispatch
    assert [job.job.partition(".")[2] for job in dispatch.jobs if job.status == "do"] == ["job=repair"] * 2
