"""The simulator against exact expectations."""

import re
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

from ddn.cli import main
from ddn.errors import DDNError
from ddn.formats.loading import load
from ddn.network.network import DynamicDecisionNetwork
from ddn.planning.choosing import simulate
from tests import oracles


def value_of_random_decisions(mdp, steps):
    values = mdp.values_after(steps)
    for stage in map(mdp.stage, reversed(range(steps))):
        worth = stage.rewards + mdp.discount * np.column_stack([matrix @ values for matrix in stage.transitions])
        values = np.where(mdp.ended, mdp.terminal_values, (worth * stage.allowed).sum(1) / stage.allowed.sum(1))
    return mdp.start @ values


@pytest.mark.parametrize("seed", [*range(30), *oracles.COUNTING])
def test_the_mean_return_is_the_exact_one(seed):
    network = oracles.build(oracles.random_spec(seed))
    run = simulate(network, "random", steps=3, episodes=6000, seed=seed)
    exact = value_of_random_decisions(network.to_mdp(reveal=True), 3)
    assert run.mean_return == pytest.approx(exact, abs=4 * run.standard_error + 1e-9)


@pytest.mark.parametrize(("name", "size"), [("plant", {"n": 3}), ("wind_farm", {"turbines": 3, "crew": 2})])
def test_so_it_is_with_components_and_counts(name, size):
    network = load(name, size | {"horizon": 6})
    network.add_component("rent", 2, utilities={"due": -1.5}, final_utilities={"deposit": 4})
    network.add_utility("resale", [{"if": {network.compile().counts[0].name: "3"}, "then": 90}], final=True)
    run = simulate(network, "random", episodes=8000)
    exact = value_of_random_decisions(network.to_mdp(reveal=True), 6)
    assert run.mean_return == pytest.approx(exact, abs=4 * run.standard_error)
    assert run.by_utility["rent.due"][0] == pytest.approx(-3 * sum(network.compile().discount ** t for t in range(6)))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_a_policy_on_the_beliefs_earns_the_optimum(seed):
    spec = oracles.random_spec(seed, most_states=2)
    spec.horizon = 2
    run = simulate(oracles.build(spec), "lookahead", episodes=4000)
    assert run.mean_return == pytest.approx(oracles.optimum(spec, 2), abs=4 * run.standard_error + 1e-9)


def test_an_ending_stops_the_pay():
    network = DynamicDecisionNetwork(discount=0.9)
    network.add_state("well", ["wet", "dry"], initial="wet", next=[0.75, 0.25])
    network.add_utility("income", 2)
    network.add_ending("dry", {"well": "dry"})
    run = simulate(network, "default", steps=80, episodes=8000, keep=20)
    assert run.mean_return == pytest.approx(6.153846, abs=4 * run.standard_error)
    assert [len(each.history) - 1 for each in run.episodes] == run.lengths[:20].tolist()
    assert {each.ending for each in run.episodes} == {"dry"}


def test_an_episodes_luck_depends_on_neither_the_policy_nor_the_other_episodes():
    farm = load("wind_farm", {"turbines": 4})
    together = simulate(farm, "default", episodes=40, keep=40)
    apart = simulate(farm, lambda belief: None, episodes=7, keep=7)
    busy = simulate(farm, "random", episodes=7, keep=7)
    assert apart.returns.tolist() == together.returns[:7].tolist()
    assert len(set(together.returns.tolist())) > 20
    for one, other in zip(apart.episodes, busy.episodes, strict=True):
        assert one.states[:, 0].tolist() == other.states[:, 0].tolist()  # the weather


def test_a_thousand_components_follow_the_binomial_law_in_linear_memory():
    peaks = []
    for n in (100, 1000):
        network = DynamicDecisionNetwork(horizon=5)
        lamp = {"values": ["on", "off"], "initial": "on", "next": {"given": ["lamp"], "table": [[0.9, 0.1], [0, 1]]}}
        network.add_component("post", n, state={"lamp": lamp})
        network.add_count("lit", {"lamp": "on"}, of="post")
        network.add_utility("lit", {"given": ["lit"], "table": np.arange(n + 1)}, final=True)
        network.compile()
        tracemalloc.start()
        run = simulate(network, "default", episodes=400)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert run.mean_return == pytest.approx(n * 0.9**5, abs=4 * run.standard_error)
        assert run.returns.var() == pytest.approx(n * 0.9**5 * (1 - 0.9**5), rel=0.25)
    assert peaks[1] < 12 * peaks[0]


def jobs_done(network, **options):
    episodes = simulate(network, "random", keep=options["episodes"], **options).episodes
    return np.concatenate([each.history.actions[1:] for each in episodes])


def test_random_decisions_keep_to_a_tight_limit_and_still_do_jobs():
    run = simulate(load("wind_farm", {"turbines": 300}), "random", episodes=20, keep=20, steps=8)
    jobs = np.concatenate([each.counts["jobs"][1:] for each in run.episodes])
    stormy = np.concatenate([each.states[:-1, 0] == 1 for each in run.episodes])
    assert (jobs.max(), jobs[stormy].max()) == (3, 0)
    assert jobs[~stormy].mean() > 1.5


def crew(n, *forbidden, own=()):
    network = DynamicDecisionNetwork()
    network.add_state("x", ["a"], initial="a", next="a")
    network.add_component("c", n, decisions={"job": {"options": ["fix", "look", "none"]}}, forbidden=list(own))
    network.add_count("jobs", {"job": ["fix", "look"]}, of="c")
    for condition in forbidden:
        network.forbid(condition)
    return network


def test_random_decisions_are_even_over_what_is_allowed():
    tally = Counter(map(tuple, jobs_done(crew(3, {"jobs": "2.."}), episodes=350, steps=20).tolist()))
    assert len(tally) == 7
    assert all(abs(times - 1000) < 120 for times in tally.values())
    options = jobs_done(crew(200, own=[{"job": "look"}]), episodes=10, steps=2)
    assert np.bincount(options.ravel()) / options.size == pytest.approx([0.5, 0, 0.5], abs=0.03)


def test_random_decisions_meet_an_exact_quota_with_no_defaults():
    options = jobs_done(crew(60, {"jobs": ["..1", "3.."]}, own=[{"job": "look"}]), episodes=10, steps=2)
    assert ((options == 0).sum(axis=1) == 2).all()


def test_a_forbidden_choice_is_named_briefly():
    with pytest.raises(DDNError, match=r"chose turbine1\.job=repair, .*turbine4\.job=repair, which the model forbids"):
        simulate(load("wind_farm"), lambda belief: {f"turbine{k}.job": "repair" for k in range(1, 5)})


def test_the_trace_of_a_large_model_shows_jobs_and_counts():
    result = CliRunner().invoke(main, ["run", "wind_farm", "--policy", "random", "--steps", "5"])
    assert result.exit_code == 0, result.output
    heading = next(line for line in result.output.splitlines() if line.lstrip().startswith("step"))
    assert re.split(r"\s\s+", heading.strip())[:4] == ["step", "turbine.job", "running", "jobs"]
    assert re.search(r"(repair|inspect) \d+", result.output)
    assert max(map(len, result.output.splitlines())) < 170
