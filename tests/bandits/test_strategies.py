import math
import random
import sys
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import ddn
from benchmarks import bandits as plain
from ddn import jit
from ddn.bandits import Bandit, BanditPolicy, Player, PyMCSampler, SamplingPlayer, compare, rules
from ddn.bandits.gittins import index_table
from ddn.bandits.strategies import STRATEGIES, Runs, rule_for
from tests.marks import quick


def after(bandit, strategy, **rewards):
    player = Player(bandit, strategy)
    for arm, paid in rewards.items():
        for reward in paid:
            player.update(arm, reward)
    return player


def share_of(arm, player, choices=1500):
    return Counter(player.choose() for _ in range(choices))[arm] / choices


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_regret_agrees_with_plain_loops(strategy, monkeypatch):
    monkeypatch.setattr(plain, "PULLS", 64)
    random.seed(1)
    means, indices = [0.2, 0.5, 0.7], index_table((1.0, 1.0), 0.99, 64).tolist()
    expected = [plain.plain_run(strategy, random.sample(means, 3), indices) for _ in range(600)]
    (row,) = compare(Bandit(means), strategy, runs=4000, pulls=64).records()
    assert abs(row["regret"] - np.mean(expected)) < 3.5 * math.hypot(stats.sem(expected), row["standard_error"])


@pytest.mark.parametrize("sd", [None, 0.5])
def test_compiled_and_interpreted_runs_are_the_same(sd, monkeypatch):
    results = []
    for work in (0, math.inf):
        with monkeypatch.context() as patch:
            patch.setattr(rules, "play", jit.Kernel(rules._play, rules._HELPERS) if work else rules.play)
            patch.setattr(jit, "INTERPRETED_WORK", work)
            result = compare(Bandit([0.2, 0.5, 0.7], sd=sd), list(STRATEGIES)[:-1], runs=5, pulls=64)
        results.append(np.array([each.regrets for each in result.outcomes.values()]))
    assert results[0] == pytest.approx(results[1])


@pytest.mark.parametrize("strategy", [*list(STRATEGIES)[:-1], "gittins:0.5"])
def test_one_pull_at_a_time_makes_the_choices_of_a_whole_run(strategy):
    bandit, means = Bandit(3), np.array([[0.4], [0.5], [0.6]])
    rule = rule_for(bandit, strategy)
    stepped, world = Runs(rule, 3, 1, np.random.default_rng(1)), np.random.default_rng(2)
    for _ in range(64):
        arms = stepped.choose()
        stepped.learn(arms, 1.0 * (world.random(1) < means[arms, 0]))
    whole = Runs(rule._replace(indices=index_table((1.0, 1.0), 0.5, 64)), 3, 1, np.random.default_rng(1))
    whole.play(means, np.array([64]), np.random.default_rng(2))
    assert np.array_equal(stepped.by_arm(), whole.by_arm())


def test_greedy_tries_each_arm_and_then_the_best_average():
    bandit = Bandit(["a", "b", "c"])
    assert after(bandit, "greedy", a=[1], c=[1]).choose() == "b"
    assert after(bandit, "greedy", a=[1, 0], b=[0], c=[1, 1, 0]).choose() == "c"
    assert share_of("a", after(bandit, "epsilon_greedy:0.6", a=[0], b=[0], c=[1])) == pytest.approx(0.2, abs=0.03)


def test_listing_an_arm_first_does_not_favour_it():
    first, last = (compare(Bandit(means), "greedy", pulls=5).records()[0] for means in ([0.1, 0.0], [0.0, 0.1]))
    assert first["best_arm_share"] == pytest.approx(last["best_arm_share"], abs=0.05)


@pytest.mark.parametrize(("gap", "arm"), [(5.3, "b"), (5.4, "a")])
def test_ucb1_widens_with_the_sd(gap, arm):
    # 2 * 3 * sqrt(2 ln 5) * (1 - 1/2) = 5.38
    assert after(Bandit(["a", "b"], sd=3, prior=(0, 1)), "ucb1", a=[gap] * 4, b=[0]).choose() == arm


def test_exp3_weighs_a_reward_by_its_chance():
    weight = math.exp(0.5 / (0.5 * 2))
    weight *= math.exp(0.5 / ((0.5 * weight / (weight + 1) + 0.25) * 2))
    player = after(Bandit(["a", "b"]), "exp3:0.5", a=[1, 1], b=[0])
    assert share_of("a", player) == pytest.approx(0.5 * weight / (weight + 1) + 0.25, abs=0.03)


def test_exp3_survives_long_runs():
    (row,) = compare(Bandit([1.0, 0.0]), "exp3:0.5", runs=2, pulls=200_000).records()
    assert row["best_arm_share"] == pytest.approx(0.75, abs=0.005)


@pytest.mark.parametrize("shape", [0.3, 1.0, 2.5, 400.0])
def test_gamma_draws_have_their_distribution(shape):
    stream, draws, allowance = np.random.default_rng(0), [], 1.0
    for _ in range(30_000):
        draw, allowance = rules._gamma(shape, allowance, stream)
        draws.append(draw)
    assert stats.kstest(draws, stats.gamma(shape).cdf).pvalue > 0.01


def test_thompson_pulls_an_arm_as_often_as_it_is_likely_best():
    coins = after(Bandit(["a", "b"]), "thompson", a=[1], b=[0])
    assert share_of("a", coins) == pytest.approx(5 / 6, abs=0.03)
    assert (coins.pulls, coins.posteriors["a"].args) == ({"a": 1, "b": 1}, (2, 1))
    dials = after(Bandit(["a", "b"], sd=2, prior=(1, 2)), "thompson", a=[3, 2, 6])
    assert dials.posteriors["a"].args == pytest.approx((3, 1))
    assert share_of("a", dials) == pytest.approx(stats.norm.cdf(2 / math.sqrt(5)), abs=0.03)


def test_any_sampler_plays_as_the_conjugate_one_does():
    def beta(rewards, stream):
        return {arm: stream.beta(1 + paid.sum(), 1 + len(paid) - paid.sum()) for arm, paid in rewards.items()}

    result = compare(Bandit([0.2, 0.8]), {"own": beta, "built in": "thompson"}, runs=150, pulls=20)
    one, other = result.records()
    assert other["regret"] - one["regret"] < 3 * math.hypot(one["standard_error"], other["standard_error"])
    assert sum(sum(each.args) - 2 for each in result.posteriors("own").values()) == 20


def test_means_drawn_from_the_prior_give_the_known_first_regret():
    for bandit, regret in [(Bandit(2), 1 / 6), (Bandit(2, sd=1, prior=(5, 2)), 2 / math.sqrt(math.pi))]:
        low, high = compare(bandit, "greedy", runs=20_000, pulls=1).outcomes["greedy"].band
        assert low[-1] < regret < high[-1] < low[-1] * 1.06


def test_the_network_holds_the_conjugate_posterior():
    network = Bandit(["a", "b"], prior=(2, 3)).to_network(levels=3)
    agent = ddn.Agent(network, ddn.HorizonPlanner(network, 1))
    for reward in (1, 1, 0, 1):
        agent.update({"pull": "a"}, {"reward_a": reward})
    values = {each.action["pull"]: each.value for each in agent.decide().alternatives}
    assert values == pytest.approx({"a": 5 / 9, "b": 2 / 5})


def test_the_gaussian_network_reads_numbers():
    agent = ddn.Agent(Bandit(["a", "b"], sd=2, prior=(1, 2)).to_network(levels=15))
    agent.update({"pull": "a"}, {"reward_a": 4.0})
    assert sum(float(level) * p for level, p in agent.belief["quality_a"].items()) == pytest.approx(2.5, abs=0.01)


@pytest.mark.parametrize(
    ("bandit", "strategy", "best"),
    quick(
        1,
        [
            (Bandit(2), "thompson", 2 / 3),
            (Bandit(2), "gittins", 2 / 3),
            (Bandit(2, sd=1, prior=(0, 1)), "ucb1", 1 / math.sqrt(math.pi)),
        ],
    ),
)
def test_a_strategy_earns_the_same_in_the_network(bandit, strategy, best, monkeypatch):
    monkeypatch.setattr(jit, "INTERPRETED_WORK", math.inf if strategy != "gittins" else jit.INTERPRETED_WORK)
    network = bandit.to_network(levels=8, discount=1, horizon=12)
    run = ddn.simulate(network, BanditPolicy(bandit, strategy), episodes=3000)
    monkeypatch.undo()
    (row,) = compare(bandit, strategy, runs=20_000, pulls=12).records()
    assert run.mean_return == pytest.approx(12 * best - row["regret"], abs=3 * run.standard_error)
    assert run.mean_return > 12 * bandit.distribution(*bandit.prior).mean() + 10 * run.standard_error


COINS, DIALS = Bandit(["a", "b"]), Bandit({"a": -1, "b": 1}, sd=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Player(COINS).update("a", 2), "arm 'a' pays 0 or 1, not 2"),
        (lambda: Player(COINS).update("a", 0.5), "pays 0 or 1"),
        (lambda: Player(COINS).update("a", "1"), "pays 0 or 1"),
        (lambda: Player(DIALS).update("a", math.nan), "reward of arm 'a'"),
        (lambda: Player(COINS).update("c", 1), "unknown value 'c'"),
        (lambda: SamplingPlayer(2, dict, bounds=(0, 5)).update(1, 6), "reward of arm '1' is a number from 0 to 5"),
        (lambda: SamplingPlayer(2, dict).update(1, math.inf), "reward of arm '1'"),
        (lambda: SamplingPlayer(2, lambda *_: {"1": 0.5}).choose(), "draw for arm '2'"),
        (lambda: Player(COINS, "thomson"), "did you mean 'thompson'"),
        (lambda: Player(COINS, "epsilon_greedy:2"), "epsilon is a number from 0 to 1"),
        (lambda: Player(COINS, "greedy:1"), "no setting"),
        (lambda: Player(DIALS, "gittins"), "needs Bernoulli arms"),
        (lambda: Bandit([0.5, 1.5]), "mean of arm '2'"),
        (lambda: Bandit(["a", "a"]), "two arms are called 'a'"),
        (lambda: Player(COINS, seed=None), "`seed` is a whole number"),
        (lambda: Bandit(1), "at least two"),
        (lambda: Bandit(10**12), "at most 10,000 arms"),
        (lambda: Bandit(2, sd=1), "need a `prior`"),
        (lambda: Bandit(2, prior=(0, 1)), "prior's alpha"),
        (lambda: compare(COINS, runs=10**5, pulls=10**6), "at most 10,000,000,000"),
        (lambda: compare(COINS, "gittins", pulls=5001), "at most 5,000 pulls"),
        (lambda: ddn.simulate(ddn.load("tiger"), BanditPolicy(COINS)), "to_network"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ddn.DDNError, match=message):
        call()


def test_a_missing_pymc_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymc", None)
    with pytest.raises(ddn.DDNError, match=r'needs pymc, .* pip install "\.\[pymc\]"'):
        PyMCSampler(print)
