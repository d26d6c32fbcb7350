"""An EM iteration beside hmmlearn's, from the same start, and how often the posterior's intervals cover the truth.

Run: python -m benchmarks.learning
"""

import sys

import numpy as np
from hmmlearn import hmm

import ddn
from benchmarks.harness import print_header, print_row, timed

ITERATIONS = 20
# states, symbols (or minus the columns of a Gaussian sensor), units, rows in each
SIZES = [
    (2, 3, 1, 100),
    (3, 4, 10, 100),
    (3, 4, 2000, 15),
    (5, 8, 100, 200),
    (3, 4, 1, 1_000_000),
    (20, 20, 100, 1000),
    (100, 30, 20, 1000),
    (2, -1, 1, 100),
    (4, -1, 1, 200_000),
    (10, -6, 100, 200),
]


def random_hmm(states, symbols, random, iterations=1):
    settings = {"init_params": "", "implementation": "scaling", "tol": -np.inf, "n_iter": iterations}
    if symbols > 0:
        peer = hmm.CategoricalHMM(states, n_features=symbols, **settings)
        peer.emissionprob_ = random.dirichlet(np.ones(symbols), states)
    else:
        peer = hmm.GaussianHMM(states, "full", covars_prior=0, covars_weight=0, **settings)
        peer.means_, peer.covars_ = random.normal(size=(states, -symbols)), np.tile(np.eye(-symbols), (states, 1, 1))
        peer.n_features = -symbols
    peer.startprob_, peer.transmat_ = random.dirichlet(np.ones(states)), random.dirichlet(np.ones(states), states)
    return peer


def network_of(peer):
    values = [f"x{k}" for k in range(peer.n_components)]
    network = ddn.DynamicDecisionNetwork(read_at_start=True)
    network.add_state("x", values, initial=peer.startprob_, next={"given": ["x"], "table": peer.transmat_})
    if isinstance(peer, hmm.CategoricalHMM):
        network.add_sensor("y", range(peer.n_features), reading={"given": ["x"], "table": peer.emissionprob_})
    else:
        normals = [{"mean": m, "covariance": c} for m, c in zip(peer.means_, peer.covars_, strict=True)]
        rules = [{"if": {"x": value}, "then": normal} for value, normal in zip(values, normals, strict=True)]
        network.add_sensor("y", reading=rules, columns=[f"y{k}" for k in range(peer.n_features)])
    return network


def logs_of(network, readings, units):
    def log(rows):
        actions, is_numeric = np.zeros((len(rows), 0), np.int32), rows.dtype.kind == "f"
        codes = np.full((len(rows), 1), -1, np.int32) if is_numeric else rows.astype(np.int32)
        return ddn.Log(network.compile(), actions, codes, has_start=True, numbers={"y": rows} if is_numeric else {})

    return [log(rows) for rows in np.split(readings, units)]


def iterations():
    print_header("states", "sensor", "units x rows", "ms", "ratio", "whole fit")
    for states, symbols, units, rows in SIZES:
        truth = random_hmm(states, symbols, np.random.default_rng(0))
        readings = np.resize(
            truth.sample(min(units * rows, 20_000), random_state=0)[0], (units * rows, max(-symbols, 1))
        )
        network = network_of(random_hmm(states, symbols, np.random.default_rng(1)))
        logs = logs_of(network, readings, units)

        def ours(count, network=network, logs=logs):
            return timed(lambda: ddn.learn(network, logs, prior=0, restarts=0, iterations=count, tolerance=0))

        def theirs(count, size=(states, symbols), readings=readings, lengths=[rows] * units):
            peer = random_hmm(*size, np.random.default_rng(1), count)
            return timed(lambda: peer.fit(readings, lengths))

        def seconds(fit, repeats=3 if units * rows > 10_000 else 15):
            """For one iteration, by difference; and for a whole fit."""
            short, long = (min(fit(count)[0] for _ in range(repeats)) for count in (1, 1 + ITERATIONS))
            return (long - short) / ITERATIONS, long

        ours(200 if units * rows < 10_000 else 1)  # loads the compiled kernel
        (peer, peer_whole), (own, own_whole) = seconds(theirs), seconds(ours)
        learned = ours(ITERATIONS)[1].network.compile().states[0].transition.dense
        difference = np.abs(learned - theirs(ITERATIONS)[1].transmat_).max()
        sensor = f"{symbols} values" if symbols > 0 else f"{-symbols} Gaussian"
        if difference > 1e-10:
            sys.exit(f"with {states} states, ddn and hmmlearn disagree")
        ratios = (f"{peer / own:.1f}x", f"{peer_whole / own_whole:.1f}x")
        print_row(states, sensor, f"{units:,}x{rows:,}", f"{own * 1e3:.3g}", *ratios)


def coverage(repeats=40):
    print()
    for name in ("pump", "gearbox"):
        network, covered = ddn.load(name), []
        for seed in range(repeats):
            episodes = ddn.simulate(network, "default", steps=40, episodes=50, keep=50, seed=seed).episodes
            episodes += ddn.simulate(network, "random", steps=40, episodes=50, keep=50, seed=repeats + seed).episodes
            fit = ddn.learn(network, [each.log for each in episodes], prior=0.0)
            intervals = fit.sample(300, chains=2, warmup=100, seed=seed).records()
            covered += [b["low"] <= a["start"] <= b["high"] for a, b in zip(fit.records(), intervals, strict=True)]
        print(f"On the {name}, {np.mean(covered):.1%} of {len(covered):,} intervals of 90% hold the truth.")


if __name__ == "__main__":
    for part in (iterations, coverage):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
