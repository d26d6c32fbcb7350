"""The filters' speed, memory and error, on one thread: `python -m benchmarks.filtering [section ...]`.

The chain has n three-state components, each depending on itself and on its neighbour in the previous slice, each
with a binary sensor. Times are process time, the best of several runs.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import importlib.util
import math
import multiprocessing
import resource
import sys
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import ddn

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
_COSTS = ("planning, s", "ms a step", "MB a step", "the process's peak, MB")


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


def timed(work, runs):
    """The first run's seconds, the least of all the runs', and the result."""
    seconds = []
    for _ in range(runs):
        began = time.process_time()
        result = work()
        seconds.append(time.process_time() - began)
    return seconds[0], min(seconds), result


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def table(title, *headings):
    print(f"\n### {title}\n\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|", flush=True)


def row(*cells):
    print(f"| {' | '.join(f'{cell:.3g}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)


def pyagrum_run(count, readings):
    """A function that enters the readings into a ready engine, and infers every component at every step."""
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
        last = [engine.posterior(f"x{k}", len(readings)).toarray() for k in range(count)]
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
        ours = min(ours, timed(lambda: tracker.run(log), runs)[1])
        if peer:
            seconds, last, log_likelihood = peer()
            theirs = min(theirs, seconds)
            ours_last = [result.marginal(f"x{k}")[-1] for k in range(count)]
            if not (np.allclose(last, ours_last, atol=1e-9) and math.isclose(log_likelihood, result.log_likelihood)):
                raise SystemExit(f"with {count} components, ddn and pyAgrum disagree")
    return cold, ours, theirs


def peer():
    steps = 100
    table("The exact filter, 100 steps", "n", "first call, ms", "warm, ms a step", "pyAgrum, ms a step", "ratio")
    for count in (1, 3, 6, 10):
        cold, ours, theirs = in_fresh_process(side_by_side, count, steps)
        versus = (1e3 * theirs / steps, f"{theirs / ours:.1f}x") if math.isfinite(theirs) else ("not installed", "")
        row(count, f"{1e3 * cold:,.0f}", 1e3 * ours / steps, *versus)
    print(
        "\nThe last beliefs and the log-likelihoods agree. The first call plans the filter in a fresh process, and is"
        "\ninterpreted or loads the kernel. pyAgrum's time is `makeInference` alone, and it smooths as well."
    )


def scaled(count, coupling, method, steps):
    model = plant(count, coupling)
    log = simulated(model, steps)
    planning, _, tracker = timed(lambda: ddn.Filter(model, method), 1)
    seconds = timed(lambda: tracker.run(log), 3 if tracker.cells > 1e5 else 8)[1]
    belief, peak = tracker.start().batch, round(peak_megabytes())
    tracemalloc.start()
    tracker.advance(belief, log.rows(slice(1)))
    return tracker.method, planning, 1e3 * seconds / steps, tracemalloc.get_traced_memory()[1] / 1e6, peak


def thirteen():
    table("13 coupled components", "filter", *_COSTS)
    row(*in_fresh_process(scaled, 13, "chain", "auto", 5))


def errors():
    """Apart, because a child process inherits its parent's peak memory."""
    in_fresh_process(compare_errors)


def compare_errors():
    table("Errors on a chain of 10, over 100 steps", "filter", "mean", "largest", "log-likelihood a row", "ms a step")
    model = plant(10)
    log = simulated(model, 100)
    exact = ddn.Filter(model, "exact").run(log)
    settings = [{"method": "clusters", "cluster_cells": cells} for cells in (1, 81, None)]
    for setting in settings + [{"method": "particles", "particles": count} for count in (500, None, 32_000)]:
        tracker = ddn.Filter(model, **setting)
        _, seconds, result = timed(lambda tracker=tracker: tracker.run(log), 2)
        gaps = np.array([abs(result.marginal(x.name) - exact.marginal(x.name)).sum(axis=1) / 2 for x in model.states])
        gap = abs(result.row_log_likelihoods - exact.row_log_likelihoods).mean()
        row(tracker.method, gaps.mean(), gaps.max(), gap, 1e3 * seconds / len(log))
    print("\nAn error is the total variation distance of one component's belief from the exact one.")


def scaling():
    table("Growth with size", "coupling", "n", "filter", *_COSTS)
    for coupling in ("none", "cause", "chain"):
        for count in (100, 300, 1000):
            row(coupling, count, *in_fresh_process(scaled, count, coupling, "auto", 20))


def main():
    sections = {each.__name__: each for each in (peer, thirteen, errors, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; all by default")
    for name in parser.parse_args().sections or sections:
        sections.get(name, lambda name=name: parser.error(f"there is no section {name}"))()


if __name__ == "__main__":
    main()
