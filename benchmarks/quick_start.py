"""The first minutes of use, through the command line: python -m benchmarks.quick_start

Each `ddn run maintenance` gets an empty numba cache, as on a new machine.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import print_header, print_row

CLI = [sys.executable, str(Path(__file__).parent.parent / "cli.py")]
REPEATS = 5


def timed(command):
    with tempfile.TemporaryDirectory() as cache:
        began = time.perf_counter()
        done = subprocess.run(command, check=True, capture_output=True, env=os.environ | {"NUMBA_CACHE_DIR": cache})
        return time.perf_counter() - began, done.stdout


def main():
    commands = {
        "import pgmpy.models": [sys.executable, "-c", "import pgmpy.models"],
        **{f"ddn {line}": [*CLI, *line.split()] for line in ("--help", "run maintenance", "decide pump pump_log.csv")},
    }
    rounds = [[timed(command)[0] for command in commands.values()] for _ in range(REPEATS)]
    medians = [sorted(each)[REPEATS // 2] for each in zip(*rounds, strict=True)]
    print_header("command", f"seconds, median of {REPEATS}", "against the import")
    for name, seconds in zip(commands, medians, strict=True):
        print_row(f"`{name}`", f"{seconds:.2f}", f"{seconds / medians[0]:.2f}x")
    line = "run pump --episodes 20000 --steps 150 --json"
    seconds, printed = timed([*CLI, *line.split()])
    result = json.loads(printed)
    print(f"\n`ddn {line}`: {result['mean_return']:.1f} ± {result['standard_error']:.1f} in {seconds:.0f} s")


if __name__ == "__main__":
    main()
