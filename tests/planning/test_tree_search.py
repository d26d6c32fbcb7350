import math

import numpy as np
import pytest

import ddn
from benchmarks.tree_search import production_line
from ddn import jit
from ddn.errors import DDNError, TooLargeError
from ddn.planning.tree_search import TreeSearchPlanner, kernels
from tests.marks import slow
from tests.oracles import build, random_spec


def values_of(advice):
    return {tuple(each.action.values()): each.value for each in advice.alternatives}


def assert_agrees(network, belief, depth, tolerance, **settings):
    exact = values_of(ddn.HorizonPlanner(network, depth).advise(belief))
    advice = TreeSearchPlanner(network, 200_000, depth, **settings).advise(belief)
    assert values_of(advice) == pytest.approx(exact, abs=tolerance)
    assert exact[tuple(advice.action.values())] >= max(exact.values()) - tolerance / 2


def plant(copies, **limits):
    network = ddn.DynamicDecisionNetwork(discount=0.9, horizon=3)
    wear = [{"if": {"job": "none", "health": "failed"}, "then": "failed"}, {"then": [0.7, 0.3]}]
    network.add_component(
        "pump",
        count=copies,
        decisions={"job": {"options": ["none", "repair"], "default": "none"}},
        state={"health": {"values": ["ok", "failed"], "observed": True, "initial": [0.5, 0.5], "next": wear}},
    )
    network.add_count("working", {"of": "pump", "if": {"health": "ok"}})
    network.add_count("jobs", {"of": "pump", "if": {"job": "repair"}})
    network.add_count("wasted", {"of": "pump", "if": {"job": "repair", "health": "ok"}})
    network.add_utility("outage", [{"if": {"next.working": "..1"}, "then": -10}])
    network.add_utility("output", [{"if": {"working": "2.."}, "then": 3}])
    network.add_utility("call_out", [{"if": {"jobs": "1.."}, "then": -2}])
    network.add_utility("resale", [{"if": {"working": "3.."}, "then": 8}], final=True)
    for name, counts in limits.items():
        network.forbid({name: counts})
    return network


@pytest.mark.parametrize("seed", [*range(6), *slow(range(6, 30))])
def test_it_agrees_with_exact_lookahead_on_random_networks(seed):
    network = build(random_spec(seed))
    rollout = ("fitted", "default", "random")[seed % 3]
    # Simulated beliefs hold readings, later steps and known observed variables.
    beliefs = []
    ddn.simulate(network, lambda belief: beliefs.append(belief), steps=2, episodes=4, seed=seed)
    for belief in beliefs[:1] + beliefs[-1:]:
        assert_agrees(network, belief, 3, 0.5, rollout=rollout)


@pytest.mark.parametrize(("growls", "action"), [(1, "listen"), (3, "open_right"), *slow([(0, "listen")])])
def test_tiger(growls, action):
    network = ddn.load("tiger")
    agent = ddn.Agent(network, TreeSearchPlanner(network))
    for _ in range(growls):
        agent.update("listen", {"growl": "left"})
    advice = agent.decide()
    assert advice.action == {"action": action}
    assert not advice.exact and advice.upper is None and "approximate" in advice.method
    assert_agrees(network, agent.belief, 3, 1.5)


def test_counts_in_utilities_final_utilities_and_bans():
    network = plant(3, jobs="3..", wasted="1..")
    seen = {"pump1.health": "ok", "pump2.health": "failed", "pump3.health": "failed"}
    assert_agrees(network, ddn.Filter(network).start(seen), 3, 0.3)


def test_an_unseen_observed_variable_rules_out_what_any_of_its_values_does():
    network = plant(3, wasted="1..")
    advice = TreeSearchPlanner(network, 100).rank_actions(ddn.Filter(network).start({"pump1.health": "failed"}))
    assert set(values_of(advice)) == {("none", "none", "none"), ("repair", "none", "none")}


def test_a_limit_on_jobs_makes_many_decisions_few_actions():
    network = plant(14, jobs="2..")
    assert len(TreeSearchPlanner(network, 100, rollout="default").advise(ddn.Filter(network).start()).forecasts) == 15


@pytest.mark.parametrize("network", [plant(100), plant(12), plant(14, jobs="9..")])
def test_too_many_actions_are_refused(network):
    with pytest.raises(TooLargeError, match=r"1,000.*merge decisions"):
        TreeSearchPlanner(network)


def test_a_fitted_rollout_finds_what_the_defaults_miss():
    network = ddn.load("maintenance")
    belief = ddn.Filter(network).start()
    best = ddn.HorizonPlanner(network, 30).advise(belief)
    fitted, default = (TreeSearchPlanner(network, 20_000, 30, each).advise(belief) for each in ("fitted", "default"))
    assert fitted.action == best.action
    assert default.value < 0.8 * best.value < fitted.value < best.value


def test_it_beats_the_defaults_on_a_model_too_big_to_flatten():
    network = production_line(20)
    with pytest.raises(TooLargeError):
        network.to_pomdp()
    planner = TreeSearchPlanner(network, 300, 8, "default")
    searched, default = (ddn.simulate(network, each, steps=25, episodes=4) for each in (planner, "default"))
    assert searched.mean_return > default.mean_return / 2
    with pytest.raises(TooLargeError, match="lower its depth or width"):
        TreeSearchPlanner(network, 2000, 8, "default").advise(ddn.Filter(network).start()).plan()


def test_the_plan_follows_the_readings_to_an_ending():
    network = ddn.load("diagnosis")
    belief = ddn.Filter(network).start()
    exact, found = (
        each.advise(belief).plan(3) for each in (ddn.HorizonPlanner(network, 3), TreeSearchPlanner(network, depth=3))
    )
    assert found.action == exact.action and len(found.branches) == 2
    for mine, theirs in zip(found.branches, exact.branches, strict=True):
        assert (mine.readings, mine.plan.action) == (theirs.readings, theirs.plan.action)
        assert mine.probability == pytest.approx(theirs.probability, abs=0.02)
        assert [each.plan for each in mine.plan.branches] == [None]


def test_answers_repeat_whether_compiled_or_not(monkeypatch):
    network = ddn.load("pump")
    belief = ddn.Filter(network).start()

    def answer(threshold, seed=0):
        monkeypatch.setattr(jit, "INTERPRETED_WORK", threshold)
        return values_of(TreeSearchPlanner(network, 600, 4, "random", seed=seed).advise(belief))

    assert answer(math.inf) == answer(0) == answer(0) != answer(0, seed=1)


@pytest.mark.parametrize(("settings", "least", "most"), [({"simulations": 999}, 990, 999), ({"time": 0.02}, 6, 10**8)])
def test_the_effort_is_as_asked(settings, least, most, monkeypatch):
    counts, sized = [], kernels.search.sized

    def counting(*arguments):
        counts.append(len(arguments[5]) * arguments[6])
        sized(math.inf)(*arguments)

    monkeypatch.setattr(kernels.search, "sized", lambda work: counting)
    network = ddn.load("pump")
    TreeSearchPlanner(network, rollout="default", **settings).advise(ddn.Filter(network).start())
    assert least <= sum(counts) <= most


def test_no_decision_is_left_after_an_ending_or_the_horizon():
    for network, action, readings in (
        (ddn.load("diagnosis"), "rest", {"treated": "yes"}),
        (ddn.load("tiger", {"horizon": 1}), "listen", {}),
    ):
        belief = ddn.Filter(network).update(ddn.Filter(network).start(), action, readings)[0]
        with pytest.raises(DDNError, match="no decision is left"):
            TreeSearchPlanner(network, 10, rollout="random").advise(belief)


@pytest.mark.parametrize("rollout", ["fitted", "default", "random"])
def test_a_dead_end_is_reported(rollout):
    network = plant(3)
    network.forbid({"working": "0", "jobs": "0.."})
    belief = ddn.Filter(network).start({f"pump{number}.health": "ok" for number in (1, 2, 3)})
    with pytest.raises(DDNError, match="leaves no action"):
        TreeSearchPlanner(network, 2000, rollout=rollout).advise(belief)


@pytest.mark.parametrize(
    "settings", [{"simulations": 0}, {"depth": 1.5}, {"depth": 10**6}, {"time": np.nan}, {"rollout": "x"}, {"seed": -1}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(DDNError, match=next(iter(settings))):
        TreeSearchPlanner(ddn.load("tiger"), **settings)
