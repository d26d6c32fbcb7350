"""A cold room with a numeric sensor and a link that drops: answers that agree with each other, and hide nothing."""

import json
from functools import partial
from itertools import pairwise
from pathlib import Path

import pytest
from click.testing import CliRunner

import ddn
from ddn.cli import main
from ddn.planning.advice import Advice, Alternative, first_decision_only
from ddn.planning.planner import Planner

ROOM = """
discount: 0.98
attributes: {site: [shop, depot]}
parameters: {test_cost: 40, loss: {site: {shop: 150, depot: 90}}}
decisions:
  job: {options: [none, recharge, defrost], default: none}
  sniff: {options: [no, yes], default: no}
state:
  charge:
    values: [full, low]
    initial: [0.8, 0.2]
    next: [{if: {job: recharge}, then: full}, {if: {charge: full}, then: [0.99, 0.01]}, {then: low}]
  coil:
    values: [clear, iced]
    initial: [0.2, 0.8]
    next: [{if: {job: defrost}, then: clear}, {if: {coil: clear}, then: [0.95, 0.05]}, {then: iced}]
sensors:
  temp:
    sd: 1.2
    reading: [{if: {charge: full, coil: clear}, then: {mean: -19}}, {then: {mean: -16}}]
  sniffer: {values: [nothing, gas], when: {sniff: yes}, reading: {given: [charge], table: [[0.97, 0.03], [0.1, 0.9]]}}
utilities:
  work: [{if: {job: recharge}, then: -450}, {if: {job: defrost}, then: -60}]
  testing: [{if: {sniff: yes}, then: -test_cost}]
  spoil: [{if: {charge: low}, then: -loss}]
  energy: [{if: {coil: iced}, then: -40}]
"""
LINK = {
    "static": True,
    "state": {
        "config": {"values": ["ok", "bad"], "initial": [0.99, 0.01]},
        "log": {"values": ["quiet", "noisy"], "initial": {"given": ["config"], "table": [[0.5, 0.5], [0.4, 0.6]]}},
        "fibre": {"values": ["ok", "bad"], "initial": [0.9, 0.1]},
        "power": {"values": ["ok", "low"], "initial": {"given": ["fibre"], "table": [[0.95, 0.05], [0.1, 0.9]]}},
        "laser": {"values": ["ok", "bad"], "initial": [0.9, 0.1]},
        "link": {
            "values": ["up", "drops"],
            "initial": [{"if": {"config": "ok", "fibre": "ok", "laser": "ok"}, "then": "up"}, {"then": "drops"}],
        },
    },
}
COSTS = {
    "symptom": {"link": "drops"},
    "repairs": {name: {"to": "ok", "cost": cost} for name, cost in (("config", 20), ("fibre", 40), ("laser", 60))},
    "tests": {"log": 1, "power": 2},
    "service": 500,
}
FAULTS = ["config=bad", "fibre=bad", "laser=bad"]


@pytest.fixture
def room(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("room.yaml").write_text(ROOM)
    return ddn.load("room.yaml")


def test_a_dearer_test_is_never_worth_more_and_a_sweep_agrees_with_a_full_search(room):
    sweep = ddn.sweep(room, parameter="test_cost", values=[15, 80])
    values = [point.value for point in sweep.points]
    assert all(dearer <= cheaper + 0.5 for cheaper, dearer in pairwise(values))
    assert sweep.value == pytest.approx(ddn.solve(room, work=1).lower, rel=2e-3)


def test_a_sweep_says_when_it_holds_the_belief(room):
    options = {"parameter": "test_cost", "values": [15], "horizon": 1}
    assert "held as it is" in ddn.sweep(room, {"coil": {"iced": 1}}, **options).summary()[-1]
    assert "held" not in " ".join(ddn.sweep(room, ddn.Log.from_rows(room, [{"temp": -16}]), **options).summary())


def test_the_tree_shows_every_next_action():
    """The pump is replaced only after readings that are not among the four likeliest."""
    pump = ddn.load("pump")
    agent = ddn.Agent(pump)
    agent.follow(ddn.read_log(pump, ddn.bundled_networks()["pump"].with_name("pump_log.csv")))
    advice = agent.decide()
    assert "replace" not in {branch.plan.action["maintain"] for branch in advice.plan(2, 4).branches}
    assert "maintain = replace" in ddn.draw_plan(advice, width=4).source.split("shape=circle")[1].split("now ->")[0]


def test_a_reading_that_no_state_explains_is_pointed_out(room):
    for reading, is_wild in ((16.3, True), (-13.0, False)):
        Path("log.csv").write_text(f"temp\n-19\n{reading}\n")
        printed = CliRunner().invoke(main, "decide room.yaml log.csv --horizon 1").stdout
        assert ("line 3 (row 2): temp=16.3 is far from" in printed) == is_wild == ("far from" in printed)


def test_an_answer_with_no_log_says_which_unit_it_is_for(room):
    assert "for a unit with site=shop" in CliRunner().invoke(main, "decide room.yaml --horizon 1").stderr
    assert not CliRunner().invoke(main, "decide room.yaml --horizon 1 --set site=depot").stderr


def test_a_static_network_takes_plain_findings_and_draws_their_effects():
    link = ddn.DynamicDecisionNetwork.from_document(LINK)
    fibre = 0.1 / (1 - 0.99 * 0.9 * 0.9)
    assert ddn.diagnose(link, {"link": "drops"}, FAULTS).belief["fibre"]["bad"] == pytest.approx(fibre)
    assert f"{fibre:.3f}" in ddn.draw(link, evidence={"link": "drops"}).source
    mixed = ddn.diagnose(link, {"link": "drops", "power": {"low": 0.3, "ok": 0.7}}, FAULTS).belief
    assert (mixed["link"]["drops"], mixed["power"]["low"]) == pytest.approx((1, 0.3))


def test_bits_are_about_the_faults_with_costs_as_without():
    free = ddn.value_of_tests(ddn.DynamicDecisionNetwork.from_document(LINK), {"link": "drops"}, faults=FAULTS)
    paid = ddn.value_of_tests(ddn.DynamicDecisionNetwork.from_document(LINK | {"troubleshooting": COSTS}))
    bits = {each.name: each.bits for each in free.readings}
    assert {each.sensor: each.bits for each in paid.readings} == pytest.approx(
        {"log.result": bits["log"], "power.result": bits["power"]}
    )


def test_an_explanation_moves_the_likeliest_faults_first():
    explanation = ddn.explain(ddn.DynamicDecisionNetwork.from_document(LINK | {"troubleshooting": COSTS}))
    assert {each.variable for each in explanation.thresholds} == {"fibre", "laser"}


STANDBY = """
step_length: 1 month
discount: 0.9
components:
  fan:
    count: 2
    decisions:
      job: {options: [none, mend], default: none}
    state:
      health:
        values: [ok, failed]
        observed: true
        initial: ok
        next: [{if: {job: none, health: failed}, then: failed}, {then: [0.9, 0.1]}]
    utilities:
      work: [{if: {job: mend}, then: -30}]
counts:
  up: {of: fan, if: {health: ok}}
utilities:
  outage: [{if: {up: 0}, then: -500}]
failures: {fan.health: failed}
"""


def test_availability_says_when_it_counts_a_standbys_failure(room):
    line = "compare fans.yaml --policies planner,default --episodes 20"
    for more, is_said in (("", True), ("downtime: [{if: {up: 0}, then: 1}]", False)):
        Path("fans.yaml").write_text(STANDBY + more)
        assert ("no part at all has failed" in CliRunner().invoke(main, line).stdout) == is_said


def test_a_live_run_tells_what_is_left_under_a_cap(room):
    Path("fans.yaml").write_text(STANDBY + "caps: {works: {of: fan.work, at_most: 50, period: 1 year}}")
    step = {"fan1.job": "mend", "fan1.health": "ok", "fan2.health": "ok"}
    printed = CliRunner().invoke(main, "run fans.yaml --live --json --horizon 1", input=json.dumps(step)).stdout
    answer = json.loads(printed.splitlines()[-1])
    assert (answer["spent"], answer["left"]) == ({"works": 30}, {"works": 20})


def test_a_value_is_simulated_for_longer_where_the_planners_own_is_far_off():
    """It earns 1 a step, and its planner says 0. The first, short runs leave an error as large as the value."""
    network = ddn.DynamicDecisionNetwork(discount=0.99)
    network.add_decision("job", ["run"], default="run")
    network.add_state("x", ["a"], initial="a", next="a")
    network.add_utility("output", 1)

    class Modest(Planner):
        method = "a guess (approximate)"

        def rank_actions(self, belief):
            advised = Alternative({"job": "run"}, 0.0)
            return Advice([advised], self.method, False, partial(first_decision_only, advised), self.model)

        def choice_work(self, beliefs):
            return 0.008 + 0.001 * beliefs

    advice = ddn.Agent(network, Modest(network.compile())).decide()
    assert advice.value == pytest.approx(100) and advice.standard_error < 15
