import numpy as np
import pytest
from scipy import stats

import ddn
from ddn.bandits import PyMCSampler, SamplingPlayer

pymc = pytest.importorskip("pymc", reason='PyMC is an optional extra: pip install ".[pymc]"')


@pytest.fixture(autouse=True)
def uncompiled():
    """These models are sampled sooner than they are compiled."""
    import pytensor

    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        yield


def counts(arms, rewards):
    rates = pymc.LogNormal("rates", 0, 1, shape=2)
    pymc.Poisson("counts", rates[arms], observed=rewards)
    return rates


def test_draws_match_a_posterior_that_is_not_conjugate():
    rewards = {"a": np.array([4.0, 6, 3, 5]), "b": np.array([0.0, 1])}
    sampler = PyMCSampler(counts, draws=500, tune=150)
    assert list(sampler(rewards, np.random.default_rng(0))) == ["a", "b"]
    rates = np.linspace(1e-4, 30, 30_000)
    for draws, paid in zip(sampler.draws.T, rewards.values(), strict=True):
        weights = stats.lognorm(1).pdf(rates) * stats.poisson.pmf(paid[:, None], rates).prod(axis=0)
        mean = np.average(rates, weights=weights)
        sd = np.average((rates - mean) ** 2, weights=weights) ** 0.5
        assert (draws.mean(), draws.std()) == pytest.approx((mean, sd), abs=0.2 * sd)


def test_a_player_learns_the_better_arm_and_refits_when_due():
    fits = []

    def counting(arms, rewards):
        fits.append(len(rewards))
        return counts(arms, rewards)

    sampler, world = PyMCSampler(counting, refit_every=12, draws=50, tune=50), np.random.default_rng(0)
    player = SamplingPlayer(["low", "high"], sampler, bounds=(0, np.inf))
    for _ in range(24):
        arm = player.choose()
        player.update(arm, world.poisson({"low": 1, "high": 9}[arm]))
    assert fits == [0, 12]
    assert len(player.rewards["high"]) >= 15
    SamplingPlayer(["low", "high"], sampler).choose()
    assert fits == [0, 12, 0]


def test_a_model_must_give_a_mean_for_each_arm():
    with pytest.raises(ddn.DDNError, match="vector of the 3 arms' means"):
        SamplingPlayer(3, PyMCSampler(counts)).choose()
