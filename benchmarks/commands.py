"""Every command at a usual size and at ten times that: `python -m benchmarks.commands [WORD ...]`.

Each runs in a fork of a process that has imported the libraries, so the figures are the job's own: process time, and
the memory that it adds, most of which is numba's. A cold run compiles its kernels afresh. Words pick rows.
"""

import contextlib
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

import ddn
from benchmarks.harness import peak_megabytes, print_header, print_row
from ddn.cli import main as command_line

# The usual size of what grows, and the command. `input_file` makes each file whose name holds the size.
COMMANDS = [
    (100, "run pump --steps {}"),
    (1000, "run pump --episodes {}"),
    (20_000, "filter pump pump-1-{}.csv"),
    (500, "filter pump pump-{}-20.csv"),
    (10_000, "filter gearbox gearbox-1-{}.csv --smooth"),
    (500, "filter wind_farm wind_farm-1-{}.csv --smooth"),
    (20, "filter chain-{0}.yaml chain-{0}-1-50.csv"),
    (100, "filter plant plant-1-{}.csv --method particles"),
    (1000, "filter pump pump-1-{}.csv --method sets"),
    (5000, "diagnose pump pump-1-{}.csv"),
    (200, "diagnose wind_farm wind_farm-1-{}.csv"),
    (30, "decide random-{}.yaml"),
    (20, "decide wind_farm --set turbines={}"),
    (30, "explain random-{}.yaml --horizon 3"),
    (30, "tests random-{}.yaml"),
    (30, "forecast random-{}.yaml --event x=0"),
    (200, "compare maintenance --episodes {}"),
    (1000, "sensitivity pump pump-1-{}.csv --horizon 3"),
    (50, "worklist pump pump-{}-20.csv"),
    (100, "report maintenance maintenance-1-{}.csv -o report.html"),
    (10, "propose gearbox-{}-30.csv --column temperature --column radial --column debris -o proposed.yaml"),
    (20, "learn pump pump-{}-50.csv"),
    (5, "uncertainty gearbox gearbox-{}-50.csv --draws 100 --warmup 50"),
    (30, "solve random-{}.yaml --horizon 3"),
    (10, "solve random-{}.yaml --risk x=0:0.2 --horizon 5"),
    (10, "card random-{}.yaml"),
    (100, "forecast pump pump-{}-20.csv --crew 20 --steps 52"),
    (50, "backtest pump pump-{}-50.csv --from 40 --failure vibration=severe"),
    (25, "plan maze-{}.yaml --goal cell=r0c0"),
    (1000, "bandit 0.3 0.5 0.6 --pulls {}"),
    (3, "draw chain-{}.yaml -o chain.svg"),
    (200, "check wind_farm --set turbines={}"),
    (500, "convert maze-{}.yaml maze.pomdp"),
]


def random_network(states):
    """Five successors for each state and job, and a test that reads the state roughly."""
    random, values = np.random.default_rng(states), list(map(str, range(states)))
    network = ddn.DynamicDecisionNetwork(discount=0.9)
    network.add_decision("job", ["none", "test", "mend"], default="none")
    cells = [
        [job, value, str(after), chance]
        for job in ("none", "test", "mend")
        for row, value in enumerate(values)
        for after, chance in zip((row + np.array([-1, 0, 1, 3, 7])) % states, random.dirichlet([1] * 5), strict=True)
    ]
    network.add_state("x", values, initial=[1 / states] * states, next={"given": ["job", "x"], "cells": cells})
    reading = {"given": ["x"], "table": random.dirichlet([0.5] * 4, states)}
    network.add_sensor("gauge", list("abcd"), reading=reading, when={"job": "test"})
    network.add_utility("pay", {"given": ["job", "x"], "table": random.normal(size=(3, states))})
    return network


def chain_network(count):
    random, network = np.random.default_rng(count), ddn.DynamicDecisionNetwork()
    for k in range(count):
        given = [f"x{k - 1}"] * (k > 0) + [f"x{k}"]
        moves = {"given": given, "table": random.dirichlet([1] * 3, [3] * len(given))}
        network.add_state(f"x{k}", list("abc"), initial="a", next=moves)
        network.add_sensor(f"s{k}", list("ab"), reading={"given": [f"x{k}"], "table": random.dirichlet([1, 1], 3)})
    return network


def maze_network(cells):
    side = round(cells**0.5)
    return ddn.maze("\n".join("".join(".#"[r % 2 and (r + c) % 5 > 1] for c in range(side)) for r in range(side)))


def input_file(name):
    """`<kind>-<size>.yaml` is a network, and `<network>-<units>-<rows>.csv` a log of one under random actions
    (the default ones, if some are forbidden), which repeats after 5,000 rows."""
    stem, suffix = name.split(".")
    if suffix == "yaml":
        kind, size = stem.split("-")
        makers = {"random": random_network, "chain": chain_network, "maze": maze_network}
        return ddn.save(makers[kind](int(size)), name)
    source, units, rows = stem.rsplit("-", 2)
    network, units, rows = ddn.load(source + ".yaml" * ("-" in source)), int(units), int(rows)
    policy = "default" if network.compile().forbidden else "random"
    run = ddn.simulate(network, policy, steps=min(rows, 5000), episodes=units, keep=units)
    logs = [each.log.rows(np.resize(np.arange(each.log.has_start, len(each.log)), rows)) for each in run.episodes]
    ddn.write_logs([replace(log, unit=str(k)) for k, log in enumerate(logs)], name)


def measured(words, cold):
    before, began = peak_megabytes(), time.process_time()
    with tempfile.TemporaryDirectory() as cache, Path("printed").open("w") as file, contextlib.redirect_stdout(file):
        if cold:
            os.environ["NUMBA_CACHE_DIR"] = cache
        command_line(words, standalone_mode=False)
    return time.process_time() - began, max(peak_megabytes() - before, 1)


def forked(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def cost_of(words, cold):
    """A run that had to fill numba's usual cache is taken again."""
    began, cost = time.time(), forked(measured, words, cold)
    compiled = any(each.stat().st_mtime > began for each in Path(ddn.__file__).parent.rglob("*.nbc"))
    return forked(measured, words, cold) if compiled else cost


def main(picked):
    ddn.simulate(ddn.load("pump"), "default", steps=1)
    print_header("command", "N", "cold, s", "warm, s", "at 10 N, s", "MB")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for usual, line in COMMANDS:
            if picked and not any(word in line for word in picked):
                continue
            costs = []
            for size, cold in ((usual, True), (usual, False), (10 * usual, False)):
                arguments = line.format(size).split()
                for name in (each for each in arguments if f"-{size}" in each and not Path(each).exists()):
                    forked(input_file, name)
                costs.append(cost_of(arguments, cold))
            shown = line.format("N").split(" --column")[0].split(" -o ")[0]
            print_row(f"`{shown}`", f"{usual:,}", *(f"{seconds:.1f}" for seconds, _ in costs), f"{costs[-1][1]:.0f}")


if __name__ == "__main__":
    main(sys.argv[1:])
