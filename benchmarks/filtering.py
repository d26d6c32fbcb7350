"""The filters' speed, memory and error, on one thread: `python -m benchmarks.filtering [section ...]`.

The chain has n three-state components, each depending on itself and on its neighbour in the previous slice, each
with a binary sensor. Times are process time, the best of several runs.

A run stops if ddn's beliefs or log-likelihoods differ from a peer's. pyAgrum's time is `makeInference` alone, which
smooths as well. hmmlearn uses its faster `scaling` implementation, and its `score` stands for filtering, though it
returns no beliefs; at n = 10 it would need 26 GiB. There pyAgrum smooths only 100 steps, and ddn all 10,000, which
costs it a second forward pass from checkpoints. A first call plans the filter, and interprets or loads its kernels.
"""

import argparse
import importlib.util
import math
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path

import numpy as np

import ddn
from benchmarks.harness import in_fresh_process, peak_megabytes, print_header, print_row, span, timed
from ddn.inference.log import joined

VALUES = ["good", "worn", "failed"]
INITIAL = np.array([0.8, 0.15, 0.05])
READING = np.array([[0.9, 0.1], [0.4, 0.6], [0.1, 0.9]])
# By the neighbour's value and then the component's own. No entry is zero, so sparse tables gain nothing.
MOVES = np.array(
    [
        [[0.94, 0.05, 0.01], [0.10, 0.80, 0.10], [0.20, 0.05, 0.75]],
        [[0.84, 0.13, 0.03], [0.06, 0.76, 0.18], [0.15, 0.05, 0.80]],
        [[0.65, 0.28, 0.07], [0.03, 0.65, 0.32], [0.10, 0.05, 0.85]],
    ]
)


def plant(count, coupling="chain"):
    """A component's neighbour is the one before it (`chain`), a fixed hidden `cause`, or nothing (`none`)."""
    network = ddn.DynamicDecisionNetwork()
    if coupling == "cause":
        network.add_state("cause", VALUES, initial=INITIAL, next={"given": ["cause"], "table": np.eye(3)})
    for k in range(count):
        neighbour = {"chain": [f"x{k - 1}"] * (k > 0), "cause": ["cause"], "none": []}[coupling]
        moves = {"given": [*neighbour, f"x{k}"], "table": MOVES if neighbour else MOVES[0]}
        network.add_state(f"x{k}", VALUES, initial=INITIAL, next=moves)
        network.add_sensor(f"s{k}", ["quiet", "alarm"], reading={"given": [f"x{k}"], "table": READING})
    return network.compile()


def simulated(model, steps):
    log = ddn.simulate(model, "default", steps=steps).episodes[0].history
    return log.rows(slice(1, None))


def row(*cells):
    print_row(*(f"{cell:.3g}" if isinstance(cell, float) else cell for cell in cells))


def ratio(theirs, ours):
    return f"{theirs / ours:.1f}x" if math.isfinite(theirs) else "not run"


def pyagrum_run(count, readings, row=-1):
    """A function that enters the readings into a ready engine, and infers every component at every step.
    It returns the seconds, the components' distributions after a `row`, and the log-likelihood."""
    import pyagrum
    from pyagrum import ktbn

    pyagrum.setNumberOfThreads(1)
    model = ktbn.KTBN(2)

    def fill(name, step, axes, array):
        """pyAgrum's first variable changes fastest."""
        tensor, axes = model.cpt(name, step), [*axes, f"{name}[{step}]"]
        tensor.fillWith(array.transpose([axes.index(each) for each in reversed(tensor.names)]).ravel().tolist())

    for k in range(count):
        model.addTemporal(pyagrum.LabelizedVariable(f"x{k}", "", 3))
        model.addTemporal(pyagrum.LabelizedVariable(f"s{k}", "", 2))
        parents = [f"x{j}" for j in (k - 1, k) if j >= 0]
        for parent in parents:
            model.addArc(parent, 0, f"x{k}", 1)
        fill(f"x{k}", 0, [], INITIAL)
        fill(f"x{k}", 1, [f"{parent}[0]" for parent in parents], MOVES if k else MOVES[0])
        for step in (0, 1):
            model.addArc(f"x{k}", step, f"s{k}", step)
            fill(f"s{k}", step, [f"x{k}[{step}]"], READING)
    engine = ktbn.KTBNInference(model)
    for k in range(count):
        engine.addTarget(f"x{k}")
    evidence = {(f"s{k}", step + 1): int(value) for (step, k), value in np.ndenumerate(readings)}

    def run(_kept_alive=model):
        engine.clearObservation()
        engine.addObservations(evidence)
        began = time.process_time()
        engine.makeInference(len(readings) + 1)
        seconds = time.process_time() - began
        last = [engine.posterior(f"x{k}", row % len(readings) + 1).toarray() for k in range(count)]
        # pyAgrum documents base 2, but 3.3 returns the natural logarithm.
        return seconds, np.array(last), engine.logObservationProbability()

    return run


def side_by_side(count, steps):
    model = plant(count)
    log = simulated(model, steps)
    began = time.process_time()
    tracker = ddn.Filter(model)
    result = tracker.run(log)
    cold = time.process_time() - began
    ours, theirs, runs = math.inf, math.inf, 400 if count < 10 else 2
    peer = pyagrum_run(count, log.readings) if importlib.util.find_spec("pyagrum") else None
    for _ in range(5 if count < 10 else 2):
        ours = min(ours, timed(lambda: tracker.run(log), runs)[0])
        if peer:
            seconds, last, log_likelihood = peer()
            theirs = min(theirs, seconds)
            ours_last = [result.marginal(f"x{k}")[-1] for k in range(count)]
            if not (np.allclose(last, ours_last, atol=1e-9) and math.isclose(log_likelihood, result.log_likelihood)):
                raise SystemExit(f"with {count} components, ddn and pyAgrum disagree")
    return cold, ours, theirs


def peer():
    steps = 100
    print_header("filtering 100 steps: n", "first call, ms", "warm, ms a step", "against pyAgrum")
    for count in (1, 3, 6, 10):
        cold, ours, theirs = in_fresh_process(side_by_side, count, steps)
        row(count, f"{1e3 * cold:,.0f}", 1e3 * ours / steps, ratio(theirs, ours))


def hmmlearn_run(count, readings):
    """A function that smooths the flattened chain, by the faster of hmmlearn's two implementations."""
    from hmmlearn.hmm import CategoricalHMM

    states = np.indices([3] * count).reshape(count, -1)
    neighbours = np.vstack([np.zeros_like(states[:1]), states[:-1]])
    model = CategoricalHMM(3**count, n_features=2**count, implementation="scaling")
    model.transmat_ = math.prod(MOVES[before, own][:, own] for before, own in zip(neighbours, states, strict=True))
    model.startprob_ = reduce(np.kron, [INITIAL] * count) @ model.transmat_
    model.emissionprob_ = reduce(np.kron, [READING] * count)
    symbols = (readings @ 2 ** np.arange(count)[::-1])[:, None]
    return lambda: model.predict_proba(symbols)


def smoothed_side_by_side(count, steps, pyagrum_steps):
    """Seconds a step for ddn, hmmlearn and pyAgrum, and ddn's first call."""
    model = plant(count)
    log, tracker = simulated(model, steps), ddn.Filter(model)
    first, result = timed(lambda: tracker.smooth(log))
    ours = first if count == 10 else timed(lambda: tracker.smooth(log), 2)[0]
    hmmlearn, pyagrum, rounds, runs = math.inf, math.inf, *{1: (10, 40), 3: (5, 10)}.get(count, (1, 1))
    peer = hmmlearn_run(count, log.readings) if count < 10 and importlib.util.find_spec("hmmlearn") else None
    for _ in range(rounds if peer else 0):
        ours = min(ours, timed(lambda: tracker.smooth(log), max(runs, 2))[0])
        seconds, joint = timed(peer, runs)
        hmmlearn = min(hmmlearn, seconds)
        if not np.allclose(joint.reshape(steps, 3, -1).sum(axis=2), result.marginal("x0"), atol=1e-9):
            raise SystemExit(f"with {count} components, ddn and hmmlearn disagree")
    if importlib.util.find_spec("pyagrum"):
        short = log.head(pyagrum_steps)
        pyagrum, middle, _ = pyagrum_run(count, short.readings, pyagrum_steps // 2)()
        result = tracker.smooth(short)
        if not np.allclose(middle, [result.marginal(f"x{k}")[pyagrum_steps // 2] for k in range(count)], atol=1e-9):
            raise SystemExit(f"with {count} components, ddn and pyAgrum disagree")
    return ours / steps, hmmlearn / steps, pyagrum / pyagrum_steps, first


def smoothing():
    steps = 10_000
    print_header(f"smoothing {steps:,} steps: n", "first call, s", "warm, µs a step", "against hmmlearn", "pyAgrum")
    for count, pyagrum_steps in ((1, steps), (3, steps), (6, steps), (10, 100)):
        ours, *peers, first = in_fresh_process(smoothed_side_by_side, count, steps, pyagrum_steps)
        row(count, first, f"{1e6 * ours:,.2f}", *(ratio(each, ours) for each in peers))


def gaussian_side_by_side(states, columns, steps):
    """Seconds a step for ddn and hmmlearn, filtering and then smoothing."""
    from hmmlearn.hmm import GaussianHMM

    random = np.random.default_rng(0)
    peer = GaussianHMM(states, "diag" if columns == 1 else "full", implementation="scaling")
    peer.transmat_ = 0.9 * np.eye(states) + 0.1 * random.dirichlet(np.ones(states), states)
    peer.startprob_, peer.means_ = peer.transmat_.mean(axis=0), random.normal(0, 2, (states, columns))
    roots = random.normal(0, 0.4, (states, columns, columns))
    covariances = np.eye(columns) + roots @ roots.swapaxes(1, 2)
    peer.covars_ = covariances[:, 0] if columns == 1 else covariances
    network = ddn.DynamicDecisionNetwork()
    moves = {"given": ["x"], "table": peer.transmat_}
    network.add_state("x", range(states), initial=np.full(states, 1 / states), next=moves)
    rules = [{"if": {"x": k}, "then": {"mean": peer.means_[k], "covariance": covariances[k]}} for k in range(states)]
    network.add_sensor("s", columns=[f"s{k}" for k in range(columns)], reading=rules)
    episodes = ddn.simulate(network, "default", steps=100, episodes=steps // 100, keep=steps // 100).episodes
    log, tracker = joined(network.compile(), [each.log for each in episodes]), ddn.Filter(network)
    numbers, best = log.numbers["s"], np.full(4, math.inf)
    jobs = (tracker.run, lambda _: peer.score(numbers), tracker.smooth, lambda _: peer.predict_proba(numbers))
    for _ in range(5):
        seconds, results = zip(*(timed(partial(job, log), 1 + 20_000 // steps) for job in jobs), strict=True)
        best = np.minimum(best, seconds)
    filtered, score, smoothed, posteriors = results
    if not (math.isclose(filtered.log_likelihood, score) and np.allclose(smoothed.marginal("x"), posteriors)):
        raise SystemExit(f"with {states} Gaussian states, ddn and hmmlearn disagree")
    return best / steps


def gaussian():
    if not importlib.util.find_spec("hmmlearn"):
        print("\nGaussian sensors are skipped: hmmlearn is not installed.")
        return
    print_header("Gaussian HMM: states, columns, steps", "filtering against hmmlearn", "smoothing")
    for case in ((3, 1, 100), (3, 1, 10_000), (4, 1, 200_000), (4, 3, 200_000), (10, 3, 50_000), (50, 14, 10_000)):
        pairs = in_fresh_process(gaussian_side_by_side, *case).reshape(2, 2)
        row(", ".join(map(str, case)), *(ratio(theirs, ours) for ours, theirs in pairs))


def write_long_logs(folder):
    """A million rows of the pump, as 10,000 units and as one. It is replaced every 20 steps."""
    pump = ddn.load("pump").compile()

    class Calendar:
        uses_beliefs = False

        def choose(self, situation):
            options = pump.options({"maintain": "none" if situation.step % 20 else "replace"})
            return np.tile(options, (len(situation.episodes), 1))

    logs = [each.log for each in ddn.simulate(pump, Calendar(), steps=100, episodes=500, keep=500).episodes] * 20
    ddn.write_logs(
        (replace(log, unit=f"pump {k}", labels={}) for k, log in enumerate(logs)), folder / "10,000 units.csv"
    )
    actions, readings = np.vstack([log.actions for log in logs]), np.vstack([log.readings for log in logs])
    hours = np.arange(len(actions)).astype("datetime64[h]").astype(str).tolist()
    ddn.write_logs([ddn.Log(pump, actions, readings, labels={"hour": hours})], folder / "one unit.csv")


def long_logs():
    print_header("a million rows through `ddn filter pump`", "seconds", "peak MB")
    with tempfile.TemporaryDirectory() as folder:
        in_fresh_process(write_long_logs, Path(folder))
        for path in sorted(Path(folder).iterdir()):
            usages = []
            for options in ([], ["--smooth"], ["--json"], ["--smooth", "--json"]):
                command = [sys.executable, Path(__file__).parents[1] / "cli.py", "filter", "pump", path, *options]
                _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
                if status:
                    raise SystemExit(f"ddn filter failed on {path.stem}")
                usages.append(usage)
            seconds = span((each.ru_utime + each.ru_stime for each in usages), ".1f")
            row(path.stem, seconds, round(max(each.ru_maxrss for each in usages) * 1024 / 1e6))


def scaled(count, coupling, steps):
    model = plant(count, coupling)
    log = simulated(model, steps)
    tracker = ddn.Filter(model)
    seconds = timed(lambda: tracker.run(log), 3 if tracker.cells > 1e5 else 8)[0]
    return tracker.method, 1e3 * seconds / steps, round(peak_megabytes())


def errors():
    """Apart, because a child process inherits its parent's peak memory."""
    in_fresh_process(compare_errors)


def compare_errors():
    print_header("approximate filter, n = 10", "mean error", "largest", "ms a step")
    model = plant(10)
    log = simulated(model, 100)
    exact = ddn.Filter(model, "exact").run(log)
    settings = [{"method": "clusters", "cluster_cells": cells} for cells in (1, 81, None)]
    for setting in settings + [{"method": "particles", "particles": count} for count in (500, None, 32_000)]:
        tracker = ddn.Filter(model, **setting)
        seconds, result = timed(lambda tracker=tracker: tracker.run(log), 2)
        gaps = np.array([abs(result.marginal(x.name) - exact.marginal(x.name)).sum(axis=1) / 2 for x in model.states])
        row(tracker.method, gaps.mean(), gaps.max(), 1e3 * seconds / len(log))


def scaling():
    print_header("n", "filter", "ms a step", "peak MB")
    row(13, *in_fresh_process(scaled, 13, "chain", 5))
    for coupling in ("none", "cause", "chain"):
        row(1000, *in_fresh_process(scaled, 1000, coupling, 20))


def main():
    sections = {each.__name__: each for each in (peer, smoothing, gaussian, long_logs, errors, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; all by default")
    for name in parser.parse_args().sections or sections:
        sections.get(name, lambda name=name: parser.error(f"there is no section {name}"))()


if __name__ == "__main__":
    main()
