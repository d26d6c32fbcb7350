"""A fleet's forecast, against exact expectations."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import stats

import ddn
from benchmarks.valves import LEFT_ALONE, MOVES, PRICES, Joint, logs_of, valve, work_list_rule
from tests import oracles
from tests.analysis.test_fleet import command, fleet
from tests.marks import slow


def is_close(band, expected):
    return band.mean == pytest.approx(expected, abs=4 * band.standard_error + 1e-6)


def assert_follows(forecast, joint, rule, grades):
    moves, taken = joint.chain(rule)
    jobs = np.array(joint.actions)[taken]
    states = np.array(joint.states)
    by_state = {
        "jobs": (jobs > 0).sum(axis=1),
        "job job=replace": (jobs == 2).sum(axis=1),
        "failures": (MOVES[jobs, states, 3] * (states < 3)).sum(axis=1),
        "spending": PRICES[jobs].sum(axis=1),
        "net": joint.rewards[taken, range(len(taken))],
    }
    chances = np.eye(len(moves))[joint.states.index(grades)]
    for period in forecast.periods:
        visits = 0
        for _ in range(period.first_step, period.last_step + 1):
            visits, chances = visits + chances, chances @ moves
        for name, amounts in by_state.items():
            assert is_close(period.figures[name], visits @ amounts), (period, name)


@pytest.mark.slow
@pytest.mark.parametrize("policy", [None, "qmdp"])
def test_under_a_crew_it_follows_the_work_list(tmp_path, policy):
    network = valve(tmp_path)
    grades = (3, 2)
    forecast = ddn.forecast_fleet(network, logs_of(network, grades), policy, crew=1, steps=6, period=3, episodes=300)
    assert_follows(forecast, Joint(2, crew=1), work_list_rule(network, policy=policy, crew=1), grades)
    assert (forecast.peak_crew, forecast.overrun) == (1, 0)


def test_rules_under_a_crew_go_worst_first(tmp_path):
    network = valve(tmp_path)
    rules = ddn.load_rules(network, [{"if": {"grade": ["bad", "failed"]}, "then": "replace"}])
    forecast = ddn.forecast_fleet(network, logs_of(network, (2, 3, 2)), rules, crew=1, steps=6, period=2, episodes=400)

    def worst_first(grades):
        return [2 * (place == np.argmax(grades) and grade >= 2) for place, grade in enumerate(grades)]

    assert_follows(forecast, Joint(3, crew=1), worst_first, (2, 3, 2))


def test_rules_look_back_at_each_units_own_log(tmp_path):
    network = valve(tmp_path)
    rules = ddn.load_rules(network, [{"if": {"job": {"since": "replace", "steps": "3.."}}, "then": "replace"}])
    rows = pd.DataFrame({"unit": list("aabb"), "job": ["replace", "none", "none", "replace"], "grade": "good"})
    forecast = ddn.forecast_fleet(network, ddn.read_logs(network, rows), rules, steps=6, episodes=2)
    assert [each.figures["jobs"].mean for each in forecast.periods] == [0, 1, 1, 0, 1, 1]


def test_the_bands_are_the_binomials(tmp_path):
    network = valve(tmp_path, step_length="3 months")
    forecast = ddn.forecast_fleet(network, logs_of(network, [1] * 60), "default", steps=6, episodes=1000)
    assert [(each.first_step, each.last_step) for each in forecast.periods] == [(1, 4), (5, 6)]
    failures = stats.binom(60, np.linalg.matrix_power(LEFT_ALONE, 4)[1, 3])
    band = forecast.periods[0].figures["failures"]
    assert is_close(band, failures.mean())
    assert (band.low, band.high) == pytest.approx(failures.ppf([0.1, 0.9]), abs=1)


@pytest.mark.parametrize("seed", [1, 5, *slow([10, 14, 19])])
@pytest.mark.parametrize("policy", [None, "lookahead"])
def test_with_hidden_states_and_endings_it_earns_the_optimum(seed, policy):
    spec = oracles.random_spec(seed, most_states=2)
    spec.horizon, spec.discount, spec.final = 3, 1.0, []
    network = oracles.build(spec)
    logs = fleet(network, 3, [1, 2, 2])
    expected = 0
    for log in logs:
        belief = ddn.Filter(network).run(log).belief
        flat, states = belief.flat(), network.compile().state_space
        named = [{name: int(value[1:]) for name, value in states.assignment(k).items()} for k in np.flatnonzero(flat)]
        weights = dict(zip((tuple(each[name] for name in spec.states) for each in named), flat[flat > 0], strict=True))
        expected += 0 if oracles.has_ended(spec, named[0]) else oracles.best_value(spec, weights, belief.step, 3)
    policy = policy and ddn.HorizonPlanner(network, 3)
    assert is_close(ddn.forecast_fleet(network, logs, policy, episodes=400).total.figures["net"], expected)


@pytest.mark.slow
def test_both_limits_hold_in_every_step_unless_jobs_cannot_wait(tmp_path):
    network = valve(tmp_path)
    forecast = ddn.forecast_fleet(network, logs_of(network, [0, 1, 2, 3] * 3), crew=3, cap=180, episodes=50)
    assert (forecast.peak_crew, forecast.peak_cost, forecast.overrun) == (3, 180, 0)
    assert all(each.figures["jobs"].high <= 3 and each.figures["spending"].high <= 180 for each in forecast.periods)
    network = valve(tmp_path, forbidden=[{"grade": "failed", "job": "none"}])
    forecast = ddn.forecast_fleet(network, logs_of(network, [2] * 8), crew=1, steps=2, episodes=400)
    assert forecast.overrun == pytest.approx(stats.binom(7, 0.4).sf(1) / 2, abs=0.04)
    assert "cannot wait overrun a crew of 1" in " ".join(forecast.summary())


def test_the_command_writes_a_workbook_and_a_plot_with_text_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    valve(tmp_path, currency="$")
    Path("fleet.csv").write_text("unit,date,grade\na,2027-01-01,worn\nb,2027-01-01,good\n")
    line = "forecast valve.yaml fleet.csv --step-length 6mo --crew 1 --episodes 20"
    for _ in range(2):  # over its own output
        said = command(f"{line} -o years.xlsx")
    assert "In the next 5 years" in said
    answer = json.loads(command(f"{line} --json --plot years.svg"))
    headings, first, *_ = openpyxl.load_workbook("years.xlsx").active.values
    place = {"period": 1, "first_step": 1, "last_step": 2, "measure": "jobs"}
    assert dict(zip(headings, first, strict=True)) == place | answer["periods"][0]["figures"]["jobs"]
    assert "spending ($)" in Path("years.svg").read_text()
    Path("notes.csv").write_text("period,note\n1,mine\n")
    assert "would be lost" in command(f"{line} -o notes.csv", 2)
    assert "--crew is for a fleet" in command(f"{line} --unit a", 2)


def test_a_units_own_cap_holds_beside_the_crew(tmp_path):
    network = valve(tmp_path, caps={"work": {"of": "work", "at_most": 100, "period": 4}})
    logs = ddn.read_logs(
        network, pd.DataFrame({"unit": ["a", "b"], "job": ["replace", "none"], "grade": ["good", "failed"]})
    )
    forecast = ddn.forecast_fleet(network, logs, crew=1, steps=3, episodes=20)
    assert forecast.total.figures["spending"].high == 100
    assert forecast.periods[0].figures["job job=replace"].mean == 1


def test_the_page_shows_names_as_text(tmp_path):
    network = valve(tmp_path, description="<script>alert(1)</script>")
    logs = ddn.read_logs(network, pd.DataFrame({"unit": ["<b>a", "c"], "step": "start", "grade": "failed"}))
    page = ddn.report(network, logs, crew=1, steps=3, episodes=20, title="<i>").html
    assert not any(tag in page for tag in ("<script", "<b>", "<i>"))
    assert "&lt;b&gt;a" in page
    assert page.index("job=replace") < page.index("Cut-off") < page.rindex(">job=replace</td>") < page.index("<svg")


@pytest.mark.parametrize(("first", "replaced"), [("failed", 1), ("worn", 0)])
def test_rules_get_the_crew_in_their_order_however_small_the_later_jobs(tmp_path, first, replaced):
    network = valve(tmp_path)
    rules = [{"if": {"grade": "failed"}, "then": "replace"}, {"if": {"grade": "worn"}, "then": "repair"}]
    policy = ddn.load_rules(network, rules if first == "failed" else rules[::-1])
    settings = {"crew": 1, "effort": {"job=repair": 0.1}, "steps": 1, "episodes": 2}
    page = ddn.report(network, logs_of(network, [1] * 12 + [3]), policy=policy, **settings)
    figures = page.findings.forecast.total.figures
    assert (figures["job job=replace"].mean, figures["job job=repair"].mean) == (replaced, 10 * (1 - replaced))
    assert page.html.index("If the present practice goes on") < page.html.index('class="tiles"')


def test_a_policy_with_no_values_does_work_before_inspections():
    pump = ddn.load("pump")
    rows = pd.DataFrame({"unit": list("abcde"), "vibration": ["severe"] * 4 + ["normal"]})
    logs = ddn.read_logs(pump, rows)
    soundest = ddn.Filter(pump).run(logs[-1]).belief["bearing"]["worn"]

    def policy(belief):
        return {"maintain": "repair"} if belief["bearing"]["worn"] <= soundest + 1e-9 else {"inspect": "yes"}

    forecast = ddn.forecast_fleet(pump, logs, policy, crew=1, effort={"inspect=yes": 0.25}, steps=1, episodes=2)
    assert (forecast.total.figures["job maintain=repair"].mean, forecast.total.figures["jobs"].mean) == (1, 1)
