"""Each family of one column against scipy's, and through filtering, planning, forecasting, learning and saving."""

import itertools

import numpy as np
import pytest
from scipy import optimize, stats

import ddn
from tests.marks import quick, slow

SCIPY = {
    "poisson": lambda mean: stats.poisson(mean),
    "negative_binomial": lambda mean, shape: stats.nbinom(shape, shape / (shape + mean)),
    "lognormal": lambda median, sigma: stats.lognorm(sigma, scale=median),
    "gamma": lambda mean, shape: stats.gamma(shape, scale=mean / shape),
}
KEYS = {
    "poisson": ["mean"],
    "negative_binomial": ["mean", "shape"],
    "lognormal": ["median", "sigma"],
    "gamma": ["mean", "shape"],
}
# The first parameter when good and when bad, and the second.
TRUTHS = {"negative_binomial": (1, 9, 2), "lognormal": (1.5, 7, 0.4), "gamma": (1.5, 9, 3)}
MOVES = np.array([[0.9, 0.1], [0.2, 0.8]])


def machine(family, numbers=None, observed=False, parameters=None, **beside):
    good, bad, *shared = numbers or TRUTHS[family]
    key, *others = KEYS[family]
    sensor = {"distribution": family, "reading": [{"if": {"x": "good"}, "then": {key: good}}, {"then": {key: bad}}]}
    wear = [{"if": {"job": "fix"}, "then": "good"}, {"if": {"x": "good"}, "then": [0.9, 0.1]}, {"then": [0.2, 0.8]}]
    return ddn.DynamicDecisionNetwork.from_document(
        {
            "discount": 0.9,
            "parameters": parameters or {},
            "decisions": {"job": {"options": ["run", "fix"], "default": "run"}},
            "state": {"x": {"values": ["good", "bad"], "observed": observed, "initial": "good", "next": wear}},
            "sensors": {"y": sensor | dict(zip(others, shared, strict=False)) | beside},
            "utilities": {"cost": [{"if": {"job": "fix"}, "then": -12}, {"if": {"x": "bad"}, "then": -10}]},
        }
    )


def oracle(family, numbers=None):
    good, bad, *shared = numbers or TRUTHS[family]
    return SCIPY[family](np.array([good, bad]), *shared)


def log_density(distribution, numbers):
    return (distribution.logpmf if hasattr(distribution, "pmf") else distribution.logpdf)(numbers)


def drawn(family, rows, seed=0):
    """States and readings, simulated without ddn."""
    random, states = np.random.default_rng(seed), [0]
    for chance in random.random(rows):
        states.append(int(chance < MOVES[states[-1], 1]))
    return np.array(states[1:]), oracle(family).rvs((rows, 2), random)[np.arange(rows), states[1:]]


def log_of(network, numbers):
    return ddn.Log.from_rows(network, [{"y": each} for each in numbers])


def fitted(fit):
    return [row["fitted"] for row in fit.records()]


@pytest.mark.parametrize(
    ("family", "numbers"),
    [
        ("poisson", (1e-3, 4)),
        ("poisson", (120, 3e6)),
        ("negative_binomial", (0.2, 500, 0.3)),
        ("negative_binomial", (3, 1e4, 1e5)),
        ("lognormal", (1e-6, 40, 2.5)),
        ("lognormal", (1, 1e9, 0.01)),
        ("gamma", (1e-3, 50, 0.2)),
        ("gamma", (2, 1e6, 4000)),
    ],
)
def test_a_family_equals_scipys(family, numbers):
    density, truth = machine(family, numbers).compile().densities["y"], oracle(family, numbers)
    normals = np.linspace(-5, 5, 41)[:, None]
    quantiles = truth.ppf(stats.norm.cdf(normals))
    for regime in range(2):
        assert density.from_normals(np.full(41, regime), normals)[:, 0] == pytest.approx(quantiles[:, regime], rel=1e-6)
    points = quantiles.reshape(-1, 1)
    assert density.log_densities(points) == pytest.approx(log_density(truth, points), rel=1e-7)
    under, over = density.tails(0, points[:, 0])
    assert pytest.approx(truth.cdf(points - density.discrete), rel=1e-6, abs=1e-250) == under.T
    assert pytest.approx(truth.sf(points - density.discrete), rel=1e-6, abs=1e-250) == over.T
    assert density.means[:, 0] == pytest.approx(truth.mean())
    assert density.deviations[:, 0] == pytest.approx(truth.std())


@pytest.mark.parametrize("family", TRUTHS)
def test_filtering_equals_a_sum_over_every_history(family):
    readings, network = [1, None, 7, 3], machine(family)
    chances = [np.ones(2) if y is None else np.exp(log_density(oracle(family), y)) for y in readings]
    weights = np.zeros(2)
    for path in itertools.product(range(2), repeat=len(readings)):
        steps = zip((0, *path), path, chances, strict=False)
        weights[path[-1]] += np.prod([MOVES[old, new] * chance[new] for old, new, chance in steps])
    result = ddn.Filter(network).run(log_of(network, readings))
    assert result.log_likelihood == pytest.approx(np.log(weights.sum()))
    assert result.belief["x"]["bad"] == pytest.approx(weights[1] / weights.sum())


@pytest.mark.parametrize(
    ("family", "number", "support"),
    [
        ("lognormal", 0, "numbers above 0"),
        ("gamma", -0.5, "numbers above 0"),
        ("negative_binomial", 2.5, "whole numbers from 0"),
        ("negative_binomial", -1, "whole numbers from 0"),
    ],
)
def test_a_number_outside_the_support_is_refused(family, number, support, tmp_path):
    network = machine(family)
    with pytest.raises(ddn.EvidenceError, match=f"{support}, not {number}"):
        ddn.Agent(network).update(readings={"y": number})
    (tmp_path / "log.csv").write_text(f"job,y\nrun,1\nrun,{number}\n")
    for use in (ddn.Filter(network).run, lambda log: ddn.learn(network, log)):
        with pytest.raises(ddn.EvidenceError, match=f"line 3.*{support}"):
            use(ddn.read_log(network, tmp_path / "log.csv"))


@pytest.mark.parametrize("family", TRUTHS)
def test_simulated_readings_follow_the_distribution(family):
    run = ddn.simulate(machine(family, observed=True), "default", episodes=20, steps=200, seed=1, keep=20)
    logs = [episode.history for episode in run.episodes]
    states = np.concatenate([log.readings[log.has_start :, 0] for log in logs])
    numbers = np.concatenate([log.numbers["y"][log.has_start :, 0] for log in logs])
    for state, cut in itertools.product(range(2), [1, 3, 8]):
        assert np.mean(numbers[states == state] <= cut) == pytest.approx(oracle(family).cdf(cut)[state], abs=0.04)


def test_the_m_step_finds_the_closed_form_from_a_wild_guess():
    states, numbers = drawn("lognormal", 300)
    guess = machine("lognormal", (1e-9, 1e13, 0.01), observed=True)
    rows = [{"x": ["good", "bad"][state], "y": y} for state, y in zip(states, numbers, strict=True)]
    fit = ddn.learn(guess, ddn.Log.from_rows(guess, rows), prior=0, fixed="x")
    centres = np.array([np.log(numbers[states == k]).mean() for k in range(2)])
    assert fitted(fit) == pytest.approx([*np.exp(centres), np.std(np.log(numbers) - centres[states])], rel=1e-4)


@pytest.mark.parametrize("tied", [True, *slow([False])])
@pytest.mark.parametrize("family", TRUTHS)
def test_learning_with_hidden_states_and_blanks_equals_direct_maximisation(family, tied):
    numbers = np.where(np.arange(150) % 7 == 3, np.nan, drawn(family, 150)[1])

    def cost(logs):
        belief, total = np.array([1.0, 0]), 0
        for chances in np.exp(np.nan_to_num(log_density(oracle(family, list(np.exp(logs))), numbers[:, None]))):
            belief = belief @ MOVES * chances
            total -= np.log(belief.sum())
            belief /= belief.sum()
        return total

    parameters = {"low": 3, "ratio": 2, "spread": 1} if tied else None
    guess = machine(family, ("low", "low * ratio", "spread") if tied else (3, 6, 1), parameters=parameters)
    fit = ddn.learn(guess, log_of(guess, numbers), prior=0, fixed="x", tolerance=1e-7)
    assert fit.log_likelihood == pytest.approx(-optimize.minimize(cost, np.log(TRUTHS[family])).fun, abs=1e-4)


@pytest.mark.parametrize("family", quick(1, TRUTHS))
def test_a_family_is_recovered_from_a_poor_guess_and_saved(family, tmp_path):
    guess, numbers = machine(family, (200, 300, 1)), drawn(family, 3000)[1]
    fit = ddn.learn(guess, log_of(guess, numbers), fixed="x")
    assert fit.converged and fitted(fit) == pytest.approx(TRUTHS[family], rel=0.2)
    fit.save(tmp_path / "fitted.yaml")
    saved = ddn.load(tmp_path / "fitted.yaml")
    assert ddn.Filter(saved).run(log_of(saved, numbers)).log_likelihood == pytest.approx(fit.log_likelihood)


@pytest.mark.parametrize("family", ["lognormal", "gamma"])
def test_a_stuck_sensor_keeps_a_spread(family):
    guess = machine(family, observed=True)
    fit = ddn.learn(guess, ddn.Log.from_rows(guess, [{"x": "good", "y": 5}] * 200), prior=0, fixed="x")
    assert fit.network.compile().densities["y"].deviations[0, 0] == pytest.approx(5e-4, rel=0.2)


@pytest.mark.parametrize("family", quick(1, TRUTHS))
def test_the_posterior_equals_one_on_a_grid(family):
    network, numbers = machine(family, (1, 1, 1), observed=True), [1, 4, 1, 2, 1, 7, 3, 12]
    fit = ddn.learn(network, ddn.Log.from_rows(network, [{"x": "good", "y": y} for y in numbers]), fixed="x")
    sample = fit.sample(200, chains=2, warmup=20).records()
    grid = np.meshgrid(*[np.linspace(-3, 4, 71)] * 2)
    logs = sum(log_density(SCIPY[family](*np.exp(grid)), y) for y in numbers) - np.square(grid).sum(axis=0) / 2
    means = [np.average(np.exp(each), weights=np.exp(logs)) for each in grid]
    assert [sample[0]["mean"], sample[-1]["mean"]] == pytest.approx(means, rel=0.1)


def test_a_range_holds_its_lower_end_and_for_counts_both():
    counts, amounts = oracle("negative_binomial"), oracle("gamma")
    for family, text, chance in [
        ("negative_binomial", "2..4", counts.cdf(4) - counts.cdf(1)),
        ("negative_binomial", "0", counts.pmf(0)),
        ("negative_binomial", "..3", counts.cdf(3)),
        ("gamma", "2..4", amounts.cdf(4) - amounts.cdf(2)),
        ("gamma", "-1..0.5", amounts.cdf(0.5)),
    ]:
        result = ddn.forecast(machine(family), event=f"y={text}", steps=1)
        assert result.probability_by_step[1] == pytest.approx(MOVES[0] @ chance)


@pytest.mark.parametrize(("family", "numbers"), [*TRUTHS.items(), ("lognormal", (0.001, 0.05, 3))])
def test_bins_are_exact_and_the_planner_heeds_them(family, numbers):
    network, truth = machine(family, numbers), oracle(family, numbers)
    sensor = network.compile().sensors[0]
    cuts = np.array([0, *(float(name.split()[0]) for name in sensor.values[1:]), np.inf])
    expected = np.diff(truth.cdf(cuts[:, None] - sensor.density.discrete), axis=0).T
    assert sensor.reading.dense == pytest.approx(expected, abs=1e-10)
    assert expected.mean(axis=0).max() < 0.5
    for number, job in ((truth.median()[0], "run"), (truth.isf(1e-6)[1], "fix")):
        agent = ddn.Agent(network)
        agent.update(readings={"y": number})
        assert agent.decide(horizon=3).action == {"job": job}


@pytest.mark.parametrize("family", TRUTHS)
def test_the_greatest_surprise_in_a_long_log_has_twice_the_smaller_tail(family):
    network = machine(family, observed=True)
    numbers = [*oracle(family).rvs((200, 2), np.random.default_rng(0))[:, 0], None, 25]
    log = ddn.Log.from_rows(network, [{"x": "good", "y": y} for y in numbers])
    tail = oracle(family).sf(25 - (family == "negative_binomial"))[0]
    assert ddn.diagnose(network, log).surprises[0].probability == pytest.approx(2 * tail, rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("family", "numbers", "beside", "message"),
    [
        ("gamma", (0, 1, 1), {}, "rule 1: mean: it is above 0"),
        ("gamma", ([1, 2], 1, 1), {}, "give one number"),
        ("gamma", (1, 2), {}, "give `shape`, here or beside `reading`"),
        ("gamma", None, {"sd": 2}, "takes no `sd`"),
        ("gamma", None, {"columns": ["a", "b"]}, "has one column"),
        ("lognormal", (100, 200, 30), {}, "sigma: it is at most 10"),
        ("lognormal", None, {"reading": {"median": 1, "sd": 1}}, "unknown key 'sd'"),
        ("lognormal", None, {"distribution": "log-normal"}, "did you mean 'lognormal'"),
    ],
)
def test_a_faulty_statement_is_refused(family, numbers, beside, message):
    with pytest.raises(ddn.ModelError, match=message):
        machine(family, numbers, **beside).compile()
