"""The upper bound by Lagrangian relaxation, against exact optima."""

import numpy as np
import pytest

import ddn
from ddn.planning.decomposition.relaxation import upper_bound
from tests import oracles
from tests.marks import slow
from tests.planning.test_decomposition import OUTAGE, SET_UP, pumps
from tests.planning.test_long_lives import age_replacement, aging


def random_plant(seed):
    """Three parts, with any shared utility of their counts, and by chance limits, weather and a hidden cause."""
    random = np.random.default_rng(seed)

    def table(*given, values=2):
        sizes = [4 if name.endswith(("broken", "jobs")) else 2 for name in given]
        cells = random.dirichlet([0.5] * values, sizes) if values else random.normal(0, 5, sizes)
        return {"given": list(given), "table": cells}

    network = ddn.DynamicDecisionNetwork(discount=0.9, horizon=3, read_at_start=bool(seed % 2))
    network.add_state("sky", ["calm", "storm"], initial=[0.5, 0.5], next=table("sky"), observed=seed % 3 > 0)
    network.add_component(
        "part",
        3,
        decisions={"job": {"options": ["none", "mend"], "default": "none"}},
        state={"health": {"values": ["ok", "bad"], "initial": [0.6, 0.4], "next": table("sky", "job", "health")}},
        sensors={"noise": {"values": ["low", "high"], "reading": table("health")}},
        utilities={"own": table("job", "health", values=0)},
    )
    network.add_count("broken", {"health": "bad"}, of="part")
    network.add_count("jobs", {"job": "mend"}, of="part")
    for number, given in enumerate([("broken",), ("sky", "jobs"), ("broken", "next.broken")]):
        if random.random() < 0.4:
            network.add_utility(f"shared{number}", table(*given, values=0))
    more = {"forbidden": [{"jobs": "2.."}], "final_utilities": {"resale": table("broken", values=0)}}
    chosen = {key: value for key, value in more.items() if random.random() < 0.4}
    return ddn.DynamicDecisionNetwork.from_document(network.document() | chosen)


@pytest.mark.parametrize("seed", [0, 1, *slow(range(2, 6))])
def test_it_is_above_the_optimum_of_a_coupled_plant(seed):
    network = random_plant(seed)
    model = network.compile()
    assert upper_bound(model, 3) >= ddn.solve(network, "point_based", work=0.3).lower - 1e-8
    agent = ddn.Agent(network)
    agent.update({"part1.job": "mend"}, {"part1.noise": "high", "part2.noise": "low"} | seen_sky(model))
    assert upper_bound(model, 3, agent.belief) >= agent.decide(horizon=2).value - 1e-8


def seen_sky(model):
    return {"sky": "storm"} if model.observed else {}


@pytest.mark.parametrize("seed", [5, 6, *slow(range(7, 13))])
def test_it_is_above_the_optimum_by_brute_force(seed):
    spec = oracles.random_spec(seed, most_states=2)
    spec.ending = None
    bound = upper_bound(oracles.build(spec).compile(), 2)
    assert bound >= oracles.optimum(spec, 2) - 1e-8


@pytest.mark.parametrize(
    ("options", "slack"),
    [
        ({"utilities": {}, "lost": 20}, 1e-6),
        ({"utilities": {}, "lost": 20, "forbidden": [{"jobs": "2.."}]}, 0.35),
        ({"utilities": OUTAGE | SET_UP, "lost": 20, "weather": True}, 0.65),
    ],
    ids=["independent", "limit", "outage and set-up"],
)
def test_with_no_horizon_it_is_above_the_optimum_and_near_it(options, slack):
    network = pumps(4, observed=True, **options)
    best = ddn.solve(network, "policy_iteration").lower
    assert best <= upper_bound(network.compile(), None) <= best * (1 - slack)


def test_it_is_tight_for_independent_parts_with_noisy_signals():
    one = ddn.solve(pumps(1, {}, lost=20), work=0.3)
    assert 40 * one.lower <= upper_bound(pumps(40, {}, lost=20).compile(), None) <= 40 * one.lower * 0.998


def test_it_is_tight_for_parts_that_age_slowly():
    best = 12 * age_replacement(5, 500, 0.999).max()
    network = aging(12, 5, 500, 0.999)
    assert best <= upper_bound(network.compile(), None, ddn.Filter(network).start()) <= 0.99 * best
