"""Poisson sensors, against sums over every history and closed forms."""

import itertools
import math

import numpy as np
import pytest
from scipy.optimize import brentq

import ddn

INITIAL = [0.7, 0.3]
MOVES = [[0.9, 0.1], [0.2, 0.8]]
WEAR = {"values": ["good", "worn"], "initial": INITIAL, "next": {"given": ["wear"], "table": MOVES}}
JOB = {"options": ["none", "listen"], "default": "none"}


def alarms(good, worn, **keys):
    reading = [{"if": {"wear": "good"}, "then": {"mean": good}}, {"then": {"mean": worn}}]
    return {"distribution": "poisson", "reading": reading, **keys}


def press(good=0.5, worn=4, **sections):
    document = {
        "discount": 0.9,
        "decisions": {"job": JOB},
        "state": {"wear": WEAR},
        "sensors": {"alarms": alarms(good, worn)},
    }
    return ddn.DynamicDecisionNetwork.from_document(document | sections)


def log_of(network, counts, **columns):
    return ddn.Log.from_rows(network, [{"alarms": count, **columns} for count in counts])


def log_mass(count, mean):
    return count * math.log(mean) - mean - math.lgamma(count + 1)


def enumerated(counts, means):
    """The log-likelihood, and each row's chance of `worn`, by summing over every history."""
    histories = np.array(list(itertools.product([0, 1], repeat=len(counts) + 1)))
    logs = np.log(INITIAL)[histories[:, 0]] + np.log(MOVES)[histories[:, :-1], histories[:, 1:]].sum(axis=1)
    for step, count in enumerate(counts, 1):
        if count is not None:
            logs += np.array([log_mass(count, mean) for mean in means])[histories[:, step]]
    total = np.logaddexp.reduce(logs)
    return total, np.exp(logs - total) @ histories[:, 1:]


def fitted_means(fit):
    return [rule["then"]["mean"] for rule in fit.network.document()["sensors"]["alarms"]["reading"]]


def seen(good, worn, **sections):
    """With the wear observed, each rule's cases are known, and so the estimates have closed forms."""
    return press(good, worn, state={"wear": WEAR | {"observed": True}}, **sections)


def labelled(network, good, worn, **columns):
    rows = [{"wear": "good", "alarms": count, **columns} for count in good]
    rows += [{"wear": "worn", "alarms": count, **columns} for count in worn]
    return ddn.Log.from_rows(network, rows)


def simulated(network, episodes, steps):
    run = ddn.simulate(network, "default", episodes=episodes, keep=episodes, steps=steps)
    return [episode.log for episode in run.episodes]


@pytest.mark.parametrize(
    ("means", "counts"),
    [
        ((0.5, 4), [0, 3, None, 7, 1]),
        ((1e-4, 0.01), [0, 0, 1, None, 0]),
        ((1e6, 1.001e6), [999_500, 1_000_700, None, 1_002_000]),
        ((1e-4, 1e6), [0, 5000, 0, 200_000]),
    ],
)
def test_filtering_and_smoothing_agree_with_enumeration(means, counts):
    network = press(*means)
    log = log_of(network, counts)
    total, smoothed = enumerated(counts, means)
    filtered = [enumerated(counts[:end], means)[1][-1] for end in range(1, len(counts) + 1)]
    run = ddn.Filter(network).run(log)
    assert run.log_likelihood == pytest.approx(total)
    assert list(run.to_frame()["wear=worn"]) == pytest.approx(filtered, abs=1e-8)
    assert list(ddn.Filter(network).smooth(log).to_frame()["wear=worn"]) == pytest.approx(smoothed, abs=1e-8)


def test_a_count_and_a_gaussian_reading_multiply():
    heat = {"sd": 2, "reading": [{"if": {"wear": "good"}, "then": {"mean": 60}}, {"then": {"mean": 63}}]}
    agent = ddn.Agent(press(sensors={"alarms": alarms(0.5, 4), "heat": heat}))
    agent.update(readings={"alarms": 2, "heat": 61})
    logs = np.array([log_mass(2, 0.5) - 1 / 8, log_mass(2, 4) - 4 / 8]) - math.log(2 * math.sqrt(2 * math.pi))
    joint = np.dot(INITIAL, MOVES) * np.exp(logs)
    assert agent.log_likelihood == pytest.approx(math.log(joint.sum()))
    assert agent.belief["wear"]["worn"] == pytest.approx(joint[1] / joint.sum())


@pytest.mark.parametrize("mean", [1e-4, 0.5, 30, 1e6])
def test_draws_have_the_mean_and_the_variance(mean):
    counts = np.concatenate([log.numbers["alarms"][:, 0] for log in simulated(press(mean, mean), 100, 100)])
    assert np.array_equal(counts, np.round(counts))
    assert counts.mean() == pytest.approx(mean, abs=4 * math.sqrt(mean / len(counts)))
    assert counts.var() == pytest.approx(mean, abs=4 * math.sqrt((mean + 2 * mean**2) / len(counts)))


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_counts_are_written_whole_and_read_back(tmp_path, suffix):
    network = press(3, 1e6)
    (log,) = simulated(network, 1, 30)
    path = tmp_path / f"counts.{suffix}"
    ddn.write_logs([log], path)
    assert ".0" not in path.read_text()
    assert log.read(0)["alarms"].isdigit()
    assert np.array_equal(ddn.read_log(network, path).numbers["alarms"], log.numbers["alarms"])


@pytest.mark.parametrize("bad", ["2.5", "-1"])
def test_what_is_not_a_count_is_refused_with_its_line(tmp_path, bad):
    path = tmp_path / "counts.csv"
    path.write_text(f"job,alarms\nnone,2\nnone,{bad}\n")
    network = press()
    with pytest.raises(ddn.DDNError, match=f"line 3.*whole numbers from 0, not {bad}"):
        ddn.Filter(network).run(ddn.read_log(network, path))


@pytest.mark.parametrize(("event", "counts"), [("0", [0]), ("1..3", [1, 2, 3]), ("3..", range(3, 60))])
def test_a_range_of_counts_includes_both_ends(event, counts):
    chances = np.array([sum(math.exp(log_mass(count, mean)) for count in counts) for mean in (0.5, 4)])
    not_yet = np.array(MOVES) * (1 - chances)
    forecast = ddn.forecast(press(), event=f"alarms={event}", steps=2)
    assert forecast.probability_by_step[2] == pytest.approx(1 - (INITIAL @ not_yet @ not_yet).sum())
    assert forecast.mean_steps == pytest.approx(INITIAL @ np.linalg.solve(np.eye(2) - not_yet, np.ones(2)))


@pytest.mark.parametrize("start", [1e-4, 2, 1e6])
@pytest.mark.parametrize("worn", [[3, None, 8, 4], [999_000, None, 1_002_000, 1_000_500]])
def test_maximum_likelihood_is_the_average_count(start, worn):
    good = [1] + [0] * 99
    network = seen(start, start)
    fit = ddn.learn(network, [labelled(network, good, worn)], prior=0, fixed=["wear"])
    assert fit.converged
    assert fitted_means(fit) == pytest.approx([0.01, np.mean([count for count in worn if count])], rel=1e-5)


@pytest.mark.parametrize("prior", [1, 20])
def test_the_prior_is_normal_on_the_logarithm(prior):
    def peak(total, cases, start):
        return brentq(lambda mean: total - cases * mean - prior * math.log(mean / start), 1e-9, 100)

    network = seen(0.5, 2)
    fit = ddn.learn(network, [labelled(network, [0, 0, 0], [3, 8, 4, 9])], prior=prior, fixed=["wear"])
    assert fitted_means(fit) == pytest.approx([peak(0, 3, 0.5), peak(24, 4, 2)], rel=1e-4)


@pytest.mark.parametrize("start", [1e-4, 1, 1e6])
def test_a_named_parameter_is_learned_from_every_rule(start):
    network = seen("rate", "5 * rate", parameters={"rate": start})
    fit = ddn.learn(network, [labelled(network, [0, 2, 1], [7, 12])], prior=0, fixed=["wear"])
    assert fit.network.parameters["rate"] == pytest.approx(22 / (3 + 5 * 2), rel=1e-3)


def test_copies_share_a_mean_and_only_steps_that_read_count():
    sensors = {"alarms": alarms(1, 2, when={"job": "listen"})}
    fan = {"count": 2, "decisions": {"job": JOB}, "state": {"wear": WEAR | {"observed": True}}, "sensors": sensors}
    network = ddn.DynamicDecisionNetwork.from_document({"components": {"fan": fan}})
    names = [f"fan{copy}.{node}" for copy in (1, 2) for node in ("job", "wear", "alarms")]
    rows = [
        ["listen", "good", 1, "listen", "worn", 9],
        ["none", "good", None, "listen", "good", 0],
        ["listen", "worn", 4, "listen", "good", None],
    ]
    log = ddn.Log.from_rows(network, [dict(zip(names, row, strict=True)) for row in rows])
    fit = ddn.learn(network, [log], prior=0, fixed=["fan.wear"])
    rules = fit.network.document()["components"]["fan"]["sensors"]["alarms"]["reading"]
    assert [rule["then"]["mean"] for rule in rules] == pytest.approx([0.5, 6.5], rel=1e-5)


@pytest.mark.parametrize(
    ("truth", "guess"),
    [((0.5, 4), (1, 2)), ((0.5, 4), (1e-4, 1e-3)), ((0.5, 4), (1e5, 1e6)), ((9e5, 1e6), (1, 2)), ((20, 40), (1, 1e6))],
)
def test_hidden_means_are_recovered_from_wild_guesses(truth, guess):
    network = press(*guess)
    counts = [log.numbers["alarms"][:, 0] for log in simulated(press(*truth), 10, 100)]
    fit = ddn.learn(network, [log_of(network, unit) for unit in counts])
    for mean, true_mean in zip(fitted_means(fit), truth, strict=True):
        assert mean == pytest.approx(true_mean, abs=4 * math.sqrt(true_mean / 200))


def test_a_count_that_is_also_the_name_of_a_bin_stays_a_number(tmp_path):
    network = seen(0.5, 4)
    assert {"1", "2"} <= set(network.compile().sensors[0].values)
    path = tmp_path / "counts.csv"
    path.write_text("job,wear,alarms\nnone,good,0\nnone,good,1\nnone,worn,2\nnone,worn,7\n")
    log = ddn.read_log(network, path)
    assert log.numbers["alarms"][:, 0].tolist() == [0, 1, 2, 7]
    assert fitted_means(ddn.learn(network, log, prior=0, fixed=["wear"])) == pytest.approx([0.5, 4.5], rel=1e-5)


def test_a_surprising_count_keeps_its_digits():
    network = press(1e6, 1e6)
    (surprise,) = ddn.diagnose(network, log_of(network, [1_003_001])).surprises
    assert surprise.value == "1003001"
    tail = sum(math.exp(log_mass(count, 1e6)) for count in range(1_003_001, 1_010_000))
    assert surprise.probability == pytest.approx(2 * tail)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "counts"), [(1e-4, [3, 8, 4]), (2, [0] * 20), (1e-3, [0] * 2000 + [1]), (2, [1_000_000] * 5)]
)
def test_intervals_agree_with_the_posterior_on_a_grid(start, counts):
    network = seen(start, 1)
    fit = ddn.learn(network, labelled(network, counts, []), fixed=["wear"])
    drawn = fit.sample(200, chains=2, warmup=10).records()[0]
    grid = math.log(fitted_means(fit)[0]) + np.linspace(-8, 8, 2001) / math.sqrt(1 + sum(counts))
    logs = sum(counts) * grid - len(counts) * np.exp(grid) - (grid - math.log(start)) ** 2 / 2
    shares = np.cumsum(np.exp(logs - np.logaddexp.reduce(logs)))
    assert np.interp(np.log([drawn["low"], drawn["high"]]), grid, shares) == pytest.approx([0.05, 0.95], abs=0.035)


def test_a_mean_too_large_to_draw_from_is_refused():
    with pytest.raises(ddn.ModelError, match="too extreme to draw Poisson readings"):
        simulated(press(1e20, 2e20), 1, 3)


@pytest.mark.parametrize("guess", [{"low": 1e5, "extra": 1e6}, {"low": 1e-4, "extra": 1e-3}])
def test_hidden_named_means_are_recovered_from_wild_guesses(guess):
    network = press("low", "low + extra", parameters=guess)
    counts = [log.numbers["alarms"][:, 0] for log in simulated(press(0.5, 4), 10, 100)]
    fit = ddn.learn(network, [log_of(network, unit) for unit in counts])
    assert dict(fit.network.parameters) == pytest.approx({"low": 0.5, "extra": 3.5}, rel=0.2)
