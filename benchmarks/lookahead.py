"""Times exact lookahead beside pyAgrum's influence-diagram solver: `python -m benchmarks.lookahead`.

Both solve networks/maintenance.yaml on one thread, and must find the same value. ddn is timed from compiling
the network to the value, and pyAgrum from its finished diagram to the value, each as the best of several runs.
pyAgrum returns a decision for every history, and ddn the value of each first decision.
"""

import argparse
import importlib.util
import math
import time
from pathlib import Path

from benchmarks.harness import in_fresh_process, peak_megabytes

MODEL = Path(__file__).parent.parent / "networks" / "maintenance.yaml"


def with_ddn(horizon):
    """Seconds, and the value."""
    import ddn

    document = ddn.load(MODEL).document()
    agent, build = ddn.Agent, ddn.DynamicDecisionNetwork.from_document  # imports stay off the clock
    began = time.perf_counter()
    # Built anew inside the timing, since a loaded network has been compiled already.
    value = agent(build(document)).decide(horizon).value
    return time.perf_counter() - began, float(value)


def influence_diagram(horizon):
    import numpy as np
    import pyagrum

    from ddn.formats.loading import load

    pomdp = load(MODEL).to_pomdp()
    moves = np.array([matrix.toarray() for matrix in pomdp.transitions])
    readings = pomdp.observations[0].toarray()
    diagram = pyagrum.InfluenceDiagram()

    def fill(table, axes, array):
        """pyAgrum's first variable changes fastest."""
        table.fillWith(array.transpose([axes.index(name) for name in reversed(table.names)]).ravel().tolist())

    def add(adder, name, size, *parents):
        adder(pyagrum.LabelizedVariable(name, name, size))
        for parent in parents:
            diagram.addArc(parent, name)
        return [*parents, name]

    add(diagram.addChanceNode, "health0", pomdp.states.size)
    fill(diagram.cpt("health0"), ["health0"], pomdp.start)
    for step in range(horizon):
        health, action, alarm, profit = (f"{name}{step}" for name in ("health", "action", "alarm", "profit"))
        if step:
            axes = add(diagram.addChanceNode, health, pomdp.states.size, f"action{step - 1}", f"health{step - 1}")
            fill(diagram.cpt(health), axes, moves)
            axes = add(diagram.addChanceNode, alarm, pomdp.percepts.size, health)
            fill(diagram.cpt(alarm), axes, readings)
        add(diagram.addDecisionNode, action, pomdp.actions.size, *([alarm] if step else []))
        axes = add(diagram.addUtilityNode, profit, 1, health, action)
        fill(diagram.utility(profit), axes, pomdp.discount**step * pomdp.rewards[:, :, None])
    return diagram


def with_pyagrum(horizon):
    import pyagrum

    pyagrum.setNumberOfThreads(1)
    diagram = influence_diagram(horizon)
    began = time.perf_counter()
    solver = pyagrum.ShaferShenoyLIMIDInference(diagram)
    solver.addNoForgettingAssumption([f"action{step}" for step in range(horizon)])
    solver.makeInference()
    value = solver.MEU()["mean"]
    return time.perf_counter() - began, value


def measured(solve, horizon, runs):
    """The first run's seconds, the least seconds, the value, and the whole process's peak megabytes."""
    results = [solve(horizon) for _ in range(runs)]
    return results[0][0], *min(results), peak_megabytes()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="runs of each solver at each horizon")
    runs = parser.parse_args().runs
    has_pyagrum = importlib.util.find_spec("pyagrum") is not None
    print("| horizon | value | ddn, s | ddn's first run, s | ddn's peak, MB | pyAgrum, s | times ddn's |")
    print("|---" * 7 + "|")
    for horizon in (6, 8):
        first, seconds, value, peak = in_fresh_process(measured, with_ddn, horizon, runs)
        peer = "skipped | "
        if has_pyagrum:
            _, theirs, their_value, _ = in_fresh_process(measured, with_pyagrum, horizon, runs)
            if not math.isclose(value, their_value, rel_tol=1e-9):
                raise SystemExit(f"at horizon {horizon}, ddn finds {value} and pyAgrum {their_value}")
            peer = f"{theirs:.3g} | {theirs / seconds:.0f}x"
        print(f"| {horizon} | {value:.6f} | {seconds:.3g} | {first:.3g} | {peak:.0f} | {peer} |")
    print("\nBoth found the same values." if has_pyagrum else "\npyAgrum is not installed, so it was skipped.")


if __name__ == "__main__":
    main()
