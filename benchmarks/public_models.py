"""Every public discounted model: python -m benchmarks.public_models

ddn's bracket must overlap the one recorded from SARSOP, and simulating its policy must earn its lower bound.
"""

import json
import math

import ddn
from benchmarks.harness import print_detail, public_data

WORK, DECISIONS = 2.0, 100_000


def check(path, known):
    network = ddn.load(path)
    solution, discount = ddn.solve(network, work=WORK), network.compile().discount
    steps = math.ceil(math.log(1e-3) / math.log(discount))
    run = ddn.simulate(network, solution, steps=steps, episodes=max(DECISIONS // steps, 30), keep=0)
    scale = max(map(abs, known))
    overlaps = solution.lower <= known[1] + 1e-5 * scale and solution.upper >= known[0] - 1e-5 * scale
    slack = 3 * run.standard_error + 2e-3 * scale  # the steps that were cut off weigh a thousandth
    earns = solution.lower - slack <= run.mean_return <= solution.upper + slack
    earned = f"{run.mean_return:.5g} ± {run.standard_error:.2g}"
    bounds = f"{solution.lower:.6g} / {solution.upper:.6g}"
    print_detail(model=path.name, SARSOP=f"{known[0]} / {known[1]}", ddn=bounds, simulated=earned)
    return overlaps and earns


def main():
    expected = json.loads(public_data("models", "expected.json").read_text())
    bounds = {name: each["bounds"] for name, each in expected.items() if "bounds" in each}
    others = [name for name in bounds if not check(next(public_data("models").glob(f"*/{name}")), bounds[name])]
    print(f"Of {len(bounds)} models, {len(bounds) - len(others)} agree.")
    if others:
        print(f"These do not: {', '.join(others)}.")


if __name__ == "__main__":
    main()
