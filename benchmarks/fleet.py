"""A fleet under a crew and a cap: `python -m benchmarks.fleet [time|tiny|large]`, by default all three.

Whole commands are timed on 10,000 simulated histories. Following the work list is then set against the exact joint
optimum of a few units, and against a worst-first rule on a thousand.

The valves have four grades and nothing hidden, so both of their values are exact; they are averaged over all starts. A
pump's return is discounted, over 90 weeks, with the standard error of three sets of 20 runs. Its rule has the best of
12 sets of thresholds, in either of two orders, for each limit.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import ddn
from benchmarks.harness import print_detail, print_header, print_row, span
from benchmarks.valves import Joint, valve, work_list_rule

UNITS = 10_000
# The model, the steps of history, the limits, and five years. The code was profiled on the first two models only.
TIMED = (
    ("pump", 52, "--crew 1500", "--period 52"),
    ("pump", 52, "--crew 1500 --cap 140000", "--period 52"),
    ("gearbox", 52, "--crew 300", "--period 52"),
    ("crack", 30, "--crew 500", ""),
    ("age_replacement", 60, "--crew 200", ""),
)
TINY = (
    (2, {"crew": 1}),
    (3, {"crew": 1}),
    (4, {"crew": 1}),
    (4, {"crew": 2}),
    (3, {"cap": 100}),
    (4, {"crew": 2, "cap": 140}),
)
LARGE = ({"crew": 300}, {"crew": 150}, {"crew": 60}, {"cap": 12_000}, {"crew": 150, "cap": 12_000})


def histories(network, units, steps):
    """Each of its own length, from half of `steps` up."""
    episodes = ddn.simulate(network, "qmdp", steps=steps, episodes=units, keep=units).episodes
    lengths = np.random.default_rng(0).integers(steps // 2, steps + 1, units).tolist()
    return [each.history.head(1 + length) for each, length in zip(episodes, lengths, strict=True)]


def seconds(line, folder):
    began = time.perf_counter()
    script = Path(__file__).resolve().parents[1] / "cli.py"
    subprocess.run([sys.executable, script, *line.split()], cwd=folder, capture_output=True, check=True)
    return f"{time.perf_counter() - began:.1f}"


def print_times(folder):
    print_header("model", "limits", "`worklist`, s", "`forecast`, s")
    rows = {}
    for name, steps, limits, years in TIMED:
        if name not in rows:
            logs = histories(ddn.load(name), UNITS, steps)
            ddn.write_logs(logs, folder / f"{name}.csv")
            rows[name] = sum(map(len, logs))
        lines = [
            f"worklist {name} {name}.csv {limits} -o jobs.csv",
            f"forecast {name} {name}.csv {limits} {years} -o years.xlsx --plot years.png",
        ]
        if len(rows) == 1 and "--cap" not in limits:
            seconds(lines[1], folder)  # which compiles the kernels
        print_row(name, f"`{limits}`", *(seconds(line, folder) for line in lines))


def words(limits):
    return ", ".join(f"{name} {amount:,}" for name, amount in limits.items())


def without_prices():
    return mock.patch("ddn.analysis.fleets.prices._dual_prices", lambda fleet, _: np.zeros((len(fleet.steps), 2)))


def print_tiny(folder):
    excesses = []
    network = valve(folder)
    for units, limits in TINY:
        joint = Joint(units, **limits)
        best = joint.action_values().max(axis=0)
        ours = joint.values(work_list_rule(network, **limits))
        with without_prices():
            unpriced = joint.values(work_list_rule(network, **limits))
        excesses.append((ours.mean() / best.mean() - 1, (ours / best).max() - 1))
        unpriced_excess = f"{unpriced.mean() / best.mean() - 1:.2%}"
        print_detail(valves=units, limits=words(limits), excess=f"{excesses[-1][0]:.2%}", unpriced=unpriced_excess)
    mean, worst = np.abs(excesses).T
    print(f"\nOn {len(TINY)} fleets of 2 to 4 valves, the work list costs {span(mean, '.2%')} more than the exact")
    print(f"optimum, and at most {worst.max():.1%} more from its worst start.")


def earned(pump, logs, policy, limits, seed):
    """A pump's discounted return over 90 weeks, which hold 99% of it."""
    forecast = ddn.forecast_fleet(pump, logs, policy, steps=90, episodes=20, seed=seed, **limits)
    weights = pump.discount ** np.arange(90)
    return weights @ [each.figures["net"].mean for each in forecast.periods] / len(logs)


def thresholds(pump, replace, repair, inspect, repairs_first):
    """Earlier rules get the crew and the money first."""
    worn = ["worn", "failed"]
    rules = [
        {
            "if": {"bearing": {"is": "failed", "chance": f"{replace}.."}},
            "then": {"maintain": "replace", "inspect": "no"},
        },
        {"if": {"bearing": {"is": worn, "chance": f"{repair}.."}}, "then": {"maintain": "repair", "inspect": "no"}},
        {"if": {"seal": {"is": "leaking", "chance": "0.9.."}}, "then": {"maintain": "repair", "inspect": "no"}},
        {"if": {"bearing": {"is": worn, "chance": f"{inspect}.."}}, "then": {"inspect": "yes"}},
    ]
    if repairs_first:  # a repair does nothing for a failed bearing
        repairs = {"if": {"bearing": {"is": "worn", "chance": f"{repair}.."}}, "then": rules[1]["then"]}
        rules = [repairs, rules[0], rules[2], rules[3]]
    return ddn.load_rules(pump, rules)


def print_large():
    print_header("1,000 pumps", "work list", "with no prices", "tuned rule")
    pump = ddn.load("pump")
    logs = [each.history for each in ddn.simulate(pump, "qmdp", steps=20, episodes=1000, keep=1000).episodes]
    settings = itertools.product((0.4, 0.7), (0.3, 0.5, 0.7), (0.08, 0.2), (False, True))
    rules = [thresholds(pump, *each) for each in settings]
    for limits in LARGE:
        fifth = {name: amount / 5 for name, amount in limits.items()}
        tuned = max(rules, key=lambda rule: earned(pump, logs[:200], rule, fifth, 9))
        returns = [[earned(pump, logs, policy, limits, seed) for seed in range(3)] for policy in (None, tuned)]
        with without_prices():
            returns.insert(1, [earned(pump, logs, None, limits, seed) for seed in range(3)])
        print_row(words(limits), *(f"{np.mean(each):.0f} ± {np.std(each, ddof=1) / 3**0.5:.0f}" for each in returns))


if __name__ == "__main__":
    chosen = sys.argv[1:] or ("time", "tiny", "large")
    with tempfile.TemporaryDirectory() as scratch:
        if "time" in chosen:
            print_times(Path(scratch))
        if "tiny" in chosen:
            print_tiny(Path(scratch))
    if "large" in chosen:
        print_large()
