"""Limits as people meet them: in the model file, in an agent, in saved policies and on the command line."""

import itertools
import json

import numpy as np
import pytest
from click.testing import CliRunner

import ddn
from ddn.cli import main
from ddn.planning.binned import with_bins_read
from ddn.planning.constrained import large, measuring

BELT = {
    "discount": 0.9,
    "horizon": 4,
    "decisions": {"job": {"options": ["run", "change"], "default": "run"}},
    "state": {
        "belt": {
            "values": ["ok", "worn"],
            "initial": [0.9, 0.1],
            "next": [
                {"if": {"job": "change"}, "then": "ok"},
                {"if": {"belt": "ok"}, "then": [0.8, 0.2]},
                {"then": "worn"},
            ],
        }
    },
    "sensors": {
        "squeal": {
            "values": ["no", "yes"],
            "reading": [{"if": {"belt": "ok"}, "then": [0.8, 0.2]}, {"then": [0.3, 0.7]}],
        }
    },
    "utilities": {"work": [{"if": {"job": "change"}, "then": -20}], "slip": [{"if": {"belt": "worn"}, "then": -5}]},
}
WORN = {"risk": {"belt": "worn"}, "at_most": 0.2}


def belt(*limits, **changes):
    return ddn.DynamicDecisionNetwork.from_document(BELT | changes | {"limits": list(limits)})


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ddn.save(belt(), "belt.yaml")

    def run(line, status=0):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


def chances_of_wear(network, policy):
    """Exactly, over every history that an agent's advice can lead to: after each step, and the expected utility."""
    worn, earned = np.zeros(4), 0.0
    histories = [([], 1.0)]
    for step in range(4):
        longer = []
        for rows, chance in histories:
            agent = ddn.Agent(network, policy)
            agent.follow(ddn.Log.from_rows(network, rows))
            now = agent.belief["belt"]["worn"]
            for each in agent.decide().alternatives:
                job = each.action["job"]
                after = 0.0 if job == "change" else now + 0.2 * (1 - now)
                worn[step] += chance * each.chance * after
                earned -= 0.9**step * chance * each.chance * (20 * (job == "change") + 5 * now)
                yes = 0.2 + 0.5 * after
                longer += [
                    ([*rows, {"job": job, "squeal": squeal}], chance * each.chance * share)
                    for squeal, share in (("no", 1 - yes), ("yes", yes))
                ]
        histories = longer
    return worn, earned


def test_advice_along_every_history_keeps_to_the_limit_and_earns_the_value(tmp_path):
    solution = ddn.solve(belt(WORN))
    ddn.save_policy(solution, tmp_path / "belt.npz")
    loaded = ddn.load_policy(belt(), tmp_path / "belt.npz")  # limits are no part of what a policy must match
    worn, earned = chances_of_wear(belt(), loaded)
    assert worn.max() == pytest.approx(0.2) and earned == pytest.approx(solution.lower)
    assert loaded.limits == solution.limits


def test_an_agent_draws_its_action_by_the_chances():
    solution = ddn.solve(belt(WORN))
    advised = [ddn.Agent(belt(), solution, seed=seed).decide() for seed in range(300)]
    # Wear would be 0.28 after a step, so at least 2 in 7 belts are changed at once.
    share = next(each.chance for each in advised[0].alternatives if each.action["job"] == "change")
    assert share >= 2 / 7 - 1e-9
    assert np.mean([each.action["job"] == "change" for each in advised]) == pytest.approx(share, abs=0.1)
    assert [each.value for each in advised] == pytest.approx([solution.lower] * 300)


def test_an_agent_plans_again_when_a_reading_is_missing_and_a_saved_policy_says_that_it_cannot():
    agent = ddn.Agent(belt(WORN), seed=0)
    assert agent.decide().limits
    agent.update("run", {"squeal": "no"})
    assert not agent.decide().limits  # it goes on with its plan
    agent.update(agent.decide().action, {})
    assert agent.decide().limits[0].level <= 0.2 + 1e-9
    stray = ddn.Agent(belt(), ddn.solve(belt(WORN)))
    stray.update("run", {})
    with pytest.raises(ddn.DDNError, match="only along the histories that it planned for"):
        stray.decide()


def test_limits_count_from_the_present_belief():
    log = ddn.Log.from_rows(belt(), [{"squeal": "yes"}] * 3)  # its chance of wear has long been over the limit
    agent = ddn.Agent(belt(WORN))
    agent.follow(log)
    if_left = agent.belief["belt"]["worn"] + 0.2 * agent.belief["belt"]["ok"]
    chances = {each.action["job"]: each.chance for each in agent.decide().alternatives}
    assert chances == pytest.approx({"run": 0.2 / if_left, "change": 1 - 0.2 / if_left})
    assert ddn.simulate(belt(WORN), evidence=agent.belief, episodes=4000).by_utility["work"].mean() == pytest.approx(
        -20 * chances["change"], abs=0.5
    )


def test_a_separate_budget_is_a_criterion_of_its_own():
    """Spending nothing leaves wear at 0.1, 0.28, 0.424 and 0.5392, and spending freely leaves only the first."""
    network = belt({"budget": "work", "at_most": 0, "separate": True})
    (curve,) = ddn.trade_off(network).curves.values()
    assert (curve[0].at_most, curve[0].value) == pytest.approx((0, -5 * np.polyval([0.5392, 0.424, 0.28, 0.1], 0.9)))
    assert (curve[-1].at_most, curve[-1].value) == pytest.approx((20 * (1 + 0.9 + 0.81), -0.5))
    assert ddn.solve(network.with_limits(budget="work:1000")).lower == pytest.approx(-0.5)


def test_a_risk_may_be_that_of_an_ending():
    ending = {"snapped": {"if": {"belt": "worn"}, "value": -1}}
    network = belt({"risk": {"ending": "snapped"}, "at_most": 0.3}, endings=ending)
    run = ddn.simulate(network, episodes=20_000)
    assert (list(run.by_utility.values())[-1] < 0).mean() == pytest.approx(0.3, abs=0.015)


@pytest.mark.slow
def test_with_a_discount_of_one_an_ending_stands_for_the_horizon():
    """Each step until the belt is worn costs 10. A change puts that off for one more, and costs 2."""
    utilities = {"output": -10, "work": [{"if": {"job": "change"}, "then": -2}]}
    state = {"belt": BELT["state"]["belt"] | {"initial": "ok"}}
    changes = {"horizon": None, "discount": 1, "endings": {"worn": {"if": {"belt": "worn"}}}, "state": state}
    solution = ddn.solve(belt({"entry_risk": {"belt": "worn"}, "at_most": 0.1}, utilities=utilities, **changes), work=1)
    # Half wait in step 0; then 0.1 can go in each step while at least 0.5 are left, and a fifth of the rest after that.
    running = [1, 0.9, 0.8, 0.7, 0.6]
    best = -10 * (sum(running) + 0.5 * 5) - 2 * sum(each - 0.5 for each in running)
    assert solution.lower == pytest.approx(best, rel=1e-6) and solution.upper >= best - 1e-6


def test_numeric_readings_fall_in_their_bins_as_often_as_the_planners_think():
    model = ddn.load("gearbox").compile()
    log = ddn.simulate(model, "default", steps=1, episodes=4000, keep=4000)
    rows = [each.history for each in log.episodes]
    numbers = {name: np.array([each.numbers[name][-1] for each in rows]) for name in model.densities}
    bins = with_bins_read(model, np.array([each.readings[-1] for each in rows]), numbers)
    pomdp = ddn.load("gearbox").to_pomdp()
    expected = (pomdp.start @ pomdp.transitions[0] @ pomdp.observations[0]).reshape(pomdp.percepts.shape)
    for column, name in itertools.product(range(bins.shape[1]), model.densities):
        if model.readables[column].name == name:
            marginal = expected.sum(axis=tuple(k for k in range(expected.ndim) if k != column))
            assert np.bincount(bins[:, column], minlength=len(marginal)) / 4000 == pytest.approx(marginal, abs=0.03)


def test_a_model_too_large_to_list_keeps_to_a_budget_by_a_price(tmp_path, monkeypatch):
    for module in (large, measuring):
        monkeypatch.setattr(module, "is_listable", lambda model: False)
    monkeypatch.setattr(large, "family_of", lambda model, end: None)
    network = belt({"budget": "slip", "at_most": 3})
    solution = ddn.solve(network, work=0.3)
    ddn.save_policy(solution, tmp_path / "belt.npz")
    run = ddn.simulate(belt(), ddn.load_policy(belt(), tmp_path / "belt.npz"), episodes=4000)
    assert -run.expected_by_utility["slip"].mean() < 3 < -ddn.simulate(belt(), episodes=4000).by_utility["slip"].mean()
    assert run.mean_return == pytest.approx(solution.estimate, abs=4 * (run.standard_error + solution.standard_error))
    with pytest.raises(ddn.DDNError, match="checked by simulation, which can show no less than"):
        ddn.solve(belt({"risk": {"belt": "worn"}, "at_most": 1e-4}), work=0.3)


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ({"at_most": 1}, "give one of `risk`, `entry_risk` and `budget`"),
        ({"risk": {"belt": "worn"}, "at_most": 5}, "a chance lies between 0 and 1"),
        ({"risk": {"belt": "torn"}, "at_most": 0.1}, "torn"),
        ({"risk": {"job": "run"}, "at_most": 0.1}, "only state variables"),
        ({"risk": {}, "at_most": 0.1}, "name a state variable"),
        ({"risk": {"belt": "worn"}, "at_most": 0.1, "separate": True}, "goes with a budget"),
        ({"budget": "wrok", "at_most": 1}, "work"),
        ({"budget": "work"}, "at_most"),
        (WORN, "limited twice"),
    ],
)
def test_a_bad_limit_is_named(limit, words):
    with pytest.raises(ddn.DDNError, match=words):
        belt(WORN, limit).compile()


def test_the_commands_agree(command):
    option = "--risk belt=worn:0.2"
    solved = json.loads(command(f"solve belt.yaml {option} --curve --plot curve.svg -o belt.npz --json"))
    assert solved["lower"] == pytest.approx(ddn.solve(belt(WORN)).lower)
    stated = next(each for each in solved["curves"]["chance of belt=worn"] if each["at_most"] == 0.2)
    assert stated["cost"] == pytest.approx(solved["limits"][0]["cost"])
    for policy in (option, "--policy belt.npz"):
        assert json.loads(command(f"decide belt.yaml {policy} --json"))["value"] == pytest.approx(solved["lower"])
        run = json.loads(command(f"run belt.yaml {policy} --episodes 4000 --json"))
        assert run["mean_return"] == pytest.approx(solved["lower"], abs=4 * run["standard_error"])
    assert "Draw lots" in command(f"decide belt.yaml {option}")
    unplanned = json.loads(command(f"run belt.yaml {option} --policy default --json"))["limits"][0]
    assert unplanned["level"] == pytest.approx(1 - 0.9 * 0.8**4, abs=4 * unplanned["standard_error"])
    assert "which breaks a limit of 0.2" in command(f"run belt.yaml {option} --policy default")
    scores = json.loads(command(f"compare belt.yaml {option} --policies planner,default,threshold --json"))
    assert {each["name"]: each["breaks_limits"] for each in scores["policies"]} == {
        "planner": False,
        "threshold": False,
        "default": True,
    }


@pytest.mark.slow
def test_the_report_has_the_lots_the_cost_and_the_curve():
    page = ddn.report(belt(WORN), episodes=50)
    assert page.findings.within_limits.value == pytest.approx(ddn.solve(belt(WORN)).lower)
    assert all(words in page.html for words in ("Draw lots", "What the limits cost", "Picture: curve", "over: "))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("solve belt.yaml --risk belt:0.2", "VARIABLE=VALUE:CHANCE"),
        ("solve belt.yaml --budget work", "UTILITY:AMOUNT"),
        ("solve belt.yaml --budget work:-1", "the tightest that can be met is 0 for the spending on work"),
        ("solve belt.yaml --budget work:5 --method qmdp", "does not keep to limits"),
        ("solve belt.yaml --budget work:5 -o belt.alpha", "use .npz"),
        ("solve belt.yaml --curve", "no limit to vary"),
        ("decide belt.yaml --budget work:5 --policy qmdp", "not planned to keep to the limit"),
        ("explain limited.yaml", "--set limits=none"),
        ("tests limited.yaml", "--set limits=none"),
    ],
)
def test_what_cannot_keep_to_a_limit_is_refused(command, line, words):
    ddn.save(belt(WORN), "limited.yaml")
    assert words in " ".join(command(line, status=2).split())
    assert "Do" in command("decide limited.yaml --set limits=none")
