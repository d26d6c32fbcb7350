"""Lives, gamma processes and detection curves are recovered from logs that scipy draws."""

import numpy as np
import pytest
from scipy import optimize, stats

import ddn
from ddn.network.blueprint import Blueprint
from tests.marks import quick
from tests.network.test_lives import FAMILIES, growing, with_life

WEIBULL = {"distribution": "weibull", "shape": 1, "scale": 100}


def logs_of(network, lives, watched=30, **known):
    """Each unit is watched until it fails, or for some steps. Its age is not logged."""
    rows = [["working"] * watched if life > watched else ["working"] * int(life) + ["failed"] for life in lives]
    return [ddn.Log.from_rows(network, [{"part": each, **known} for each in unit]) for unit in rows]


def fitted(fit):
    return {row["table"]: row["fitted"] for row in fit.records()}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("factor", quick(1, [0.2, 4]))
def test_a_life_reaches_the_maximum_of_the_censored_likelihood(family, factor):
    numbers, truth = FAMILIES[family]
    network = Blueprint.from_document(
        with_life({"distribution": family} | {k: factor * v for k, v in numbers.items()}, 30)
    )
    lives = truth.rvs(200, random_state=0)
    fit = ddn.learn(network, logs_of(network, lives))
    ends = np.floor(lives[lives <= 30])

    def loss(logs):
        *shape, scale = np.exp(logs)
        life = truth.dist(*shape, scale=scale)
        return -np.log(life.sf(ends) - life.sf(ends + 1)).sum() - (lives > 30).sum() * life.logsf(30)

    best = optimize.minimize(loss, np.log([*truth.args, truth.kwds["scale"]]))
    assert fit.converged and fit.log_likelihood == pytest.approx(-best.fun, abs=0.02)
    assert list(fitted(fit).values()) == pytest.approx(list(numbers.values()), rel=0.15)


def test_effects_are_learned_and_written_back_in_their_units(tmp_path):
    make = {"values": ["a", "b"], "initial": [0.5, 0.5], "observed": True, "constant": True}
    life = WEIBULL | {"scale": "3 years", "hazard_ratio": [{"if": {"make": "a"}, "then": 1}, {"then": 1}]}
    network = Blueprint.from_document(with_life(life, 30, state={"make": make}, step_length="1 month"))
    lives = stats.weibull_min(2, scale=24).rvs((2, 200), random_state=1)
    logs = logs_of(network, lives[0], make="a") + logs_of(network, lives[1] / 2, make="b")
    fit = ddn.learn(network, logs, fixed="make")
    assert fitted(fit) == pytest.approx({"part.shape": 2, "part.scale": 2, "part.hazard_ratio[2]": 4}, rel=0.15)
    fit.save(tmp_path / "fitted.yaml")
    saved = ddn.load(tmp_path / "fitted.yaml")
    assert saved.document()["state"]["part"]["life"]["scale"].endswith(" years")
    assert ddn.learn(saved, logs, iterations=0).log_likelihood == pytest.approx(fit.log_likelihood)
    assert "part.shape" not in fitted(ddn.learn(network, logs, fixed=["make", "part.shape"], iterations=1))


def test_the_interval_of_a_mean_life_is_that_of_theory():
    network = Blueprint.from_document(with_life({"distribution": "exponential", "mean": "m"}, 5, parameters={"m": 5}))
    lives = stats.expon(scale=12).rvs(100, random_state=2)
    (row,) = ddn.learn(network, logs_of(network, lives)).sample(300, chains=1, warmup=20).records()
    exact = stats.invgamma((lives <= 30).sum() - 1, scale=lives.clip(0, 30).sum())
    assert (row["low"], row["high"]) == pytest.approx(exact.interval(0.9), rel=0.05)


def test_a_gamma_process_and_a_detection_curve_are_recovered():
    process = {"shape": 1, "scale": 1, "power": 1, "age": "step"}
    document = growing(process, "0..12 by 0.25") | {"horizon": 6}
    document["state"]["x"]["observed"] = True
    curve = {"distribution": "lognormal", "median": 6, "sigma": 1, "size": "x"}
    document["sensors"] = {"found": {"values": ["no", "yes"], "reading": {"detection": curve}}}
    network = Blueprint.from_document(document)
    random = np.random.default_rng(3)
    sizes = random.gamma(0.8 * np.diff(np.arange(7) ** 1.3), 0.7, (300, 6)).cumsum(axis=1)
    sizes = (np.round(4 * sizes) / 4).clip(0, 12)
    found = np.where(random.random(sizes.shape) < stats.lognorm(0.5, scale=3).cdf(sizes), "yes", "no")
    rows = [
        [{"x": f"{x:g}", "found": f} for x, f in zip(*unit, strict=True)] for unit in zip(sizes, found, strict=True)
    ]
    fit = ddn.learn(network, [ddn.Log.from_rows(network, each) for each in rows])
    truth = {"x.shape": 0.8, "x.scale": 0.7, "x.power": 1.3, "found.median": 3, "found.sigma": 0.5}
    assert fit.converged and fitted(fit) == pytest.approx(truth, rel=0.1)
