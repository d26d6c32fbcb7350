"""From a plant's records to a model: `python -m benchmarks.plant_records [FOLDER]`.

Weibull fits to life tables are timed beside lifelines. FOLDER may hold RTE's `power_transformer.csv` and
`circuit_breaker.csv`, and the `PdM_*.csv` tables of Microsoft's predictive-maintenance sample, which the two files in
`machines` turn into a fitted model, a work list and a backtest.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from lifelines import WeibullFitter

import ddn
from benchmarks.harness import DATA, print_header, print_row, timed

COMMANDS = (
    "learn machine.yaml tables.yaml -o fitted.yaml",
    "worklist fitted.yaml tables.yaml",
    "backtest machine.yaml tables.yaml --from 2020-09-01 --failure part.broken=yes",
)


def drawn(units):
    random = np.random.default_rng(0)
    lives, entries = 60 * random.weibull(3, units), random.uniform(0, 30, units)
    table = pd.DataFrame({"time": np.minimum(lives, entries + 40), "event": lives < entries + 40, "entry": entries})
    return table[lives > entries].astype(float)


def by_ddn(table):
    found = ddn.propose_life(table, "time", failure="event=1", entry="entry", distribution="weibull").parameters
    return found["shape"].value, found["scale"].value


def by_lifelines(table):
    fitter = WeibullFitter().fit(table.time, table.event, entry=table.entry)
    return fitter.rho_, fitter.lambda_


def print_life_tables(folder):
    paths = (folder / f"{name}.csv" for name in ("power_transformer", "circuit_breaker"))
    tables = {path.stem: pd.read_csv(path) for path in paths if path.exists()} | {"simulated": drawn(100_000)}
    print_header("life table", "units", "ddn's shape, scale", "lifelines'", "ddn, ms", "lifelines, ms", "ratio")
    for name, table in tables.items():
        (ours, found), (theirs, expected) = (timed(partial(fit, table), runs=3) for fit in (by_ddn, by_lifelines))
        fits = [f"{shape:.4f}, {scale:.3f}" for shape, scale in (found, expected)]
        print_row(name, f"{len(table):,}", *fits, f"{1e3 * ours:.0f}", f"{1e3 * theirs:.0f}", f"{theirs / ours:.1f}x")


def print_machines(folder):
    with tempfile.TemporaryDirectory() as scratch:
        for path in (*folder.glob("PdM_*.csv"), *(Path(__file__).parent / "machines").iterdir()):
            shutil.copy(path, scratch)
        print_header("command", "seconds")
        for command in COMMANDS:
            began, line = time.perf_counter(), [Path(sys.executable).with_name("ddn"), *command.split()]
            done = subprocess.run(line, cwd=scratch, capture_output=True, text=True, check=True)
            print_row(f"`ddn {command}`", f"{time.perf_counter() - began:.0f}")
    print("\n```text", done.stdout.split("\n\n")[0], "```", sep="\n")
    print(done.stdout, file=sys.stderr)


if __name__ == "__main__":
    where = Path(sys.argv[1]) if sys.argv[1:] else DATA / "plant_records"
    if not (where / "PdM_failures.csv").exists():
        sys.exit(f"Skipped: {where} lacks the public tables.")
    print_life_tables(where)
    print_machines(where)
