"""One crew, and an outage that no single repair ends."""

import pytest

import ddn
from tests.marks import slow


def station(spares, horizon=None):
    network = ddn.DynamicDecisionNetwork("station", discount=0.9, horizon=horizon)
    wear = [
        {"if": {"job": "overhaul"}, "then": "good"},
        {"if": {"health": "good"}, "then": [0.95, 0.05]},
        {"then": "failed"},
    ]
    network.add_component(
        "pump",
        5,
        decisions={"job": {"options": ["none", "overhaul"], "default": "none"}},
        state={"health": {"values": ["good", "failed"], "observed": True, "initial": "failed", "next": wear}},
        utilities={"work": [{"if": {"job": "overhaul"}, "then": -20}]},
    )
    network.add_count("down", {"health": "failed"}, of="pump")
    network.add_count("jobs", {"job": "overhaul"}, of="pump")
    network.add_utility("supply", [{"if": {"down": f"{spares + 1}.."}, "then": -100}])
    network.forbid({"jobs": "2.."})
    return network


@pytest.mark.parametrize(("spares", "horizon"), [(0, None), (1, 20), *slow([(1, None), (2, None)])])
def test_a_queue_of_repairs_is_begun(spares, horizon):
    network = station(spares, horizon)
    solution, optimum = ddn.solve(network, "decomposition", work=0.2), ddn.solve(network).lower
    advice = ddn.Agent(network, solution).decide()
    assert list(advice.action.values()).count("overhaul") == 1
    best = advice.forecasts[0].value
    assert all(each.value < best for each in advice.forecasts if "overhaul" not in each.action.values())
    run = ddn.simulate(network, solution, episodes=200, steps=horizon or 60)
    assert run.mean_return == pytest.approx(optimum, rel=0.05)
