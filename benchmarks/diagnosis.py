"""Diagnosis on junction trees, on one thread: `python -m benchmarks.diagnosis [network ...]`.

The static networks are those that pgmpy ships, with their leaves as sensors. Each case is drawn from the network.
Times are process time: the mean over the cases, of the best of several runs.
"""

import gzip
import importlib.util
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import ddn
from benchmarks.harness import print_detail, print_header, print_row, timed

NETWORKS = ("alarm", "hepar2", "win95pts", "hailfinder", "insurance", "andes", "pathfinder", "water", "pigs")
LARGE_NETWORKS = ("munin2", "munin3", "munin4")
CASES, RUNS = 3, 3


def by_ddn(tracker, case):
    return dict(tracker.start(case))


def by_pyagrum(engine, names, case):
    engine.setEvidence(case)
    engine.makeInference()
    return {name: engine.posterior(name).toarray() for name in names}


def side_by_side(name, folder):
    import pyagrum

    pyagrum.setNumberOfThreads(1)
    shipped = Path(importlib.util.find_spec("pgmpy").origin).parent / "utils" / "example_models" / f"{name}.bif.gz"
    path = folder / f"{name}.bif"
    path.write_bytes(gzip.decompress(shipped.read_bytes()))
    peer = pyagrum.loadBN(str(path))
    leaves = [each for each in peer.names() if not peer.children(each)]
    model = ddn.load(path, roles=dict.fromkeys(leaves, "sensor")).compile()
    episodes = ddn.simulate(model, "default", steps=1, episodes=CASES, keep=CASES).episodes
    planning, tracker = timed(lambda: ddn.Filter(model))
    engine = pyagrum.LazyPropagation(peer)
    ours = theirs = 0.0
    for case in (episode.log.read(-1) for episode in episodes):
        seconds, found = timed(partial(by_ddn, tracker, case), RUNS)
        ours += seconds / CASES
        seconds, expected = timed(partial(by_pyagrum, engine, list(found), case), RUNS)
        theirs += seconds / CASES
        # pyAgrum reads a file's numbers as single floats, and does not rescale rows that are off by their rounding.
        if not (tracker.exact and all(np.allclose(list(found[x].values()), expected[x], atol=1e-5) for x in found)):
            raise SystemExit(f"on {name}, ddn and pyAgrum disagree")
    print_detail(network=name, hidden=len(model.states), leaves=len(leaves), planning=f"{planning:.2f} s")
    return f"{1e3 * ours:,.2f}", f"{theirs / ours:.1f}x"


def static(names):
    if not importlib.util.find_spec("pyagrum"):
        sys.exit("Skipped: pyAgrum is not installed.")
    print_header("network", "ms", "times as fast as pyAgrum")
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            print_row(name, *side_by_side(name, Path(folder)))


def circuit(gates, faults=4):
    """Faults that persist, and a ladder of noisy gates with no memory. Every other gate has a sensor."""
    network = ddn.DynamicDecisionNetwork()
    random = np.random.default_rng(0)
    values = ["no", "yes"]
    for k in range(faults):
        wear = {"given": [f"f{k}"], "table": [[0.98, 0.02], [0, 1]]}
        network.add_state(f"f{k}", values, initial=[0.9, 0.1], next=wear)
    for k in range(gates):
        parents = [f"f{k * faults // gates}", *(f"g{j}" for j in (k - 2, k - 1) if j >= 0)]
        table = random.dirichlet([0.5, 0.5], [2] * len(parents))
        later = {"given": [f"next.{name}" for name in parents], "table": table}
        network.add_state(f"g{k}", values, initial={"given": parents, "table": table}, next=later)
        if k % 2:
            network.add_sensor(f"s{k}", values, reading={"given": [f"g{k}"], "table": [[0.9, 0.1], [0.1, 0.9]]})
    return network.compile()


def dynamic(steps=50):
    print_header("4 carried variables, and gates with no memory", "filtering, ms a step", "smoothing")
    for gates in (20, 200, 2000):
        model = circuit(gates)
        log = ddn.simulate(model, "default", steps=steps).episodes[0].log
        tracker = ddn.Filter(model)
        times = (timed(partial(job, log), 2)[0] for job in (tracker.run, tracker.smooth))
        print_row(gates, *(f"{1e3 * seconds / steps:.2f}" for seconds in times))


if __name__ == "__main__":
    static(sys.argv[1:] or NETWORKS + LARGE_NETWORKS)
    if not sys.argv[1:]:
        dynamic()
