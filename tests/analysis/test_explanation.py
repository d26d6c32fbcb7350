import copy
from pathlib import Path

import numpy as np
import pytest

import ddn
from tests import oracles
from tests.analysis.starts import key_of, live_start, small_specs
from tests.marks import slow


@pytest.fixture(scope="module")
def pump():
    network = ddn.load("pump")
    log = ddn.read_log(network, ddn.bundled_networks()["pump"].with_name("pump_log.csv"))
    return network, ddn.Filter(network).run(log).belief


def scaled(spec, node, factor):
    spec = copy.deepcopy(spec)
    if node == "(ending)":
        spec.ending = (*spec.ending[:2], spec.ending[2] * factor)
    else:
        tables = spec.final if node.startswith("final.") else spec.utilities
        tables[int(node[-1])][1][...] *= factor
    return spec


@pytest.mark.parametrize("spec", [*small_specs(20, 16)[:6], *slow(small_specs(20, 16)[6:])])
def test_each_part_is_the_slope_of_the_brute_force_value_in_its_node(spec):
    network, belief, weights = live_start(spec)
    decisions = 3 if spec.horizon or len(spec.states) == 1 else 2
    explanation = ddn.explain(network, belief, horizon=decisions, leading=4, variables=[])
    values = oracles.action_values(spec, weights, 0, decisions)
    ranked = sorted(values.values(), reverse=True)
    assert explanation.exact
    assert (
        explanation.margin == pytest.approx(ranked[0] - ranked[1], abs=1e-9) if ranked[1:] else not explanation.margin
    )
    for each in explanation.actions:
        assert sum(each.parts.values()) == pytest.approx(values[key_of(each.action)], abs=1e-9)
    for node in explanation.actions[0].parts:
        nudged = oracles.action_values(scaled(spec, node, 1 + 1e-6), weights, 0, decisions)
        for each in explanation.actions:
            key = key_of(each.action)
            assert each.parts[node] == pytest.approx((nudged[key] - values[key]) / 1e-6, abs=1e-6)


def moved(spec, weights, name, value, chance):
    """Jeffrey's rule on the oracle's weights."""
    axis, result = spec.states.index(name), {}
    now = sum(weight for state, weight in weights.items() if state[axis] == value)
    for state, weight in weights.items():
        result[state] = weight * (chance / now if state[axis] == value else (1 - chance) / (1 - now))
        if now == 0:
            twin = (*state[:axis], value, *state[axis + 1 :])
            result[twin] = result.get(twin, 0) + weight * chance
    return result


def test_the_brute_force_advice_changes_at_each_threshold_and_not_before():
    found = 0
    for spec in small_specs(36, 18):
        network, belief, weights = live_start(spec)
        explanation = ddn.explain(network, belief, horizon=2, leading=1)
        stated = {(each.variable, each.value, each.direction): each for each in explanation.thresholds[::-1]}

        def shortfall(action, name, value, chance, spec=spec, weights=weights):
            values = oracles.action_values(spec, moved(spec, weights, name, int(value[1:]), chance), 0, 2)
            return max(values.values()) - values[key_of(action)]

        for name in explanation.variables:
            for value, now in belief[name].items():
                if now > 1 - 1e-9 or (spec.ending and spec.ending[:2] == (name, int(value[1:]))):
                    continue
                for direction, end in [("above", 1.0), ("below", 0.0)][: 1 + (len(belief[name]) > 2 and now > 0)]:
                    threshold = stated.pop((name, value, direction), None)
                    edge, nudge = threshold.probability if threshold else end, 1e-6 * np.sign(end - now)
                    for chance in np.linspace(now, edge - nudge, 4)[1:]:
                        assert shortfall(explanation.action, name, value, chance) < 1e-9
                    if threshold:
                        found += 1
                        assert shortfall(threshold.action, name, value, edge + nudge) < 1e-9
                        assert shortfall(explanation.action, name, value, edge + nudge) > 0
        assert not stated
    assert found > 10


def test_the_pump_after_its_log(pump):
    explanation = ddn.explain(*pump, horizon=4)
    assert explanation.action == {"maintain": "none", "inspect": "yes"}
    assert explanation.runner_up == {"maintain": "none", "inspect": "no"}
    assert explanation.margin == pytest.approx(133.677343 - 117.231473, abs=2e-6)
    assert sum(explanation.margin_parts.values()) == pytest.approx(explanation.margin)
    assert "on breakdown" in explanation.reason.partition("loses")[0]
    assert any("metal" in str(case) and case.action["maintain"] == "repair" for case in explanation.plan)
    totals = explanation.to_frame().groupby("action")["value"].sum()
    assert totals["maintain=repair, inspect=yes"] == pytest.approx(89.418361, abs=1e-6)


def test_a_plan_too_wide_to_list_is_simulated_and_agrees_with_the_listed_one(pump, monkeypatch):
    exact = ddn.explain(*pump, horizon=4, variables=[])
    monkeypatch.setattr("ddn.analysis.reasons.value_parts._MOST_BELIEFS", 3)
    simulated = ddn.explain(*pump, horizon=4, variables=[])
    assert not simulated.exact
    assert "simulated" in simulated.accuracy
    for truth, each in zip(exact.actions, simulated.actions, strict=True):
        assert sum(each.parts.values()) == pytest.approx(truth.value)
        for node, part in truth.parts.items():
            assert each.parts[node] == pytest.approx(part, abs=4 * each.standard_errors[node] + 1e-9)


def test_the_long_run_tiger_opens_a_door_where_the_solved_policy_does():
    tiger = ddn.load("tiger")
    explanation = ddn.explain(tiger, episodes=50)
    assert explanation.value == pytest.approx(19.3714, abs=0.01)
    # Opening is worth 110 p - 100 + 0.95 * 19.3714, and meets the published vector of listening, (3.01, 24.70).
    crossing = (3.0148 + 100 - 0.95 * 19.3714) / (110 - (24.6957 - 3.0148))
    assert [each.probability for each in explanation.thresholds] == pytest.approx([crossing] * 2, abs=0.005)
    assert not explanation.exact


@pytest.mark.slow
def test_a_large_networks_thresholds_are_where_its_planner_changes_its_mind():
    plant = ddn.load("plant")
    policy, tracker = ddn.solve(plant, work=0.1).policy, ddn.Filter(plant)
    belief = tracker.run(ddn.Log.from_rows(plant, [{}, {}, {"pump2.signal": "rough"}])).belief
    explanation = ddn.explain(plant, belief, policy=policy, episodes=2, leading=2, variables=["pump1.health"])
    assert set(explanation.margin_parts) == {"outage", "call_out", "pump.work", "(remainder)"}
    assert "approximate" in explanation.accuracy
    nearest = next(each for each in explanation.thresholds if each.direction == "above")
    for nudge, action in ((-0.005, explanation.action), (0, nearest.action)):
        chance, now = nearest.probability + nudge, nearest.now
        odds = {
            value: chance / now if value == nearest.value else (1 - chance) / (1 - now)
            for value in belief["pump1.health"]
        }
        assert policy.advise(tracker.correct(belief, {}, {"pump1.health": odds})[0]).action == action


def test_tree_search_finds_the_tigers_thresholds_roughly():
    tiger = ddn.load("tiger")
    explanation = ddn.explain(tiger, policy=ddn.TreeSearchPlanner(tiger, 600, depth=1))
    assert [each.probability for each in explanation.thresholds] == pytest.approx([0.9, 0.9], abs=0.07)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variables": ["baring"]}, "did you mean 'bearing'"),
        ({"policy": "random"}, "no value on actions"),
        ({"policy": "qmdp", "horizon": 2}, "only one"),
        ({"episodes": 1}, "at least 2"),
    ],
)
def test_bad_input_is_refused(pump, options, message):
    with pytest.raises(ddn.DDNError, match=message):
        ddn.explain(*pump, **options)


def bridge_at(chances, folder):
    text = (Path(__file__).parents[1] / "formats/records/bridge.yaml").read_text()
    (folder / "bridge.yaml").write_text(text.replace("initial: under5", f"initial: {chances}"))
    return ddn.load(folder / "bridge.yaml")


def test_the_reason_is_about_the_job_and_not_the_way_of_inspecting(tmp_path):
    explanation = ddn.explain(bridge_at([0, 0, 0, 0, 1], tmp_path), horizon=4)
    values = {tuple(each.action.values()): each.value for each in explanation.advice.alternatives}
    assert explanation.action["repair"] == explanation.runner_up["repair"] == "rebuild"
    assert explanation.contrast.value == max(value for action, value in values.items() if "rebuild" not in action)
    assert explanation.reason.startswith(f"It beats {explanation.describe(explanation.contrast.action)} by")
    assert "on works" in explanation.reason and explanation.reason.endswith("a matter of inspection alone.")
    gains = explanation.gains_on(explanation.contrast_parts)
    assert sum(gains.values()) == pytest.approx(explanation.value - explanation.contrast.value)


def test_a_change_of_inspection_does_not_hide_the_threshold_for_a_job():
    explanation = ddn.explain(ddn.load("pump"), horizon=4)
    look, job = [each for each in explanation.thresholds if (each.value, each.direction) == ("worn", "above")]
    assert explanation.action == {"maintain": "none", "inspect": "no"}
    assert look.action == {"maintain": "none", "inspect": "yes"} and job.action["maintain"] == "repair"
    assert look.probability < job.probability
