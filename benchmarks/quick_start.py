"""The first minutes of use, through the command line: python -m benchmarks.quick_start

It runs a copy of the package, first as plain source and then compiled to bytecode, as pip or a first run leaves it.
The short commands get an empty numba cache, as on a new machine.
"""

import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import print_header, print_row

ROOT = Path(__file__).parent.parent
REPEATS = 5
COMMANDS = {
    "import pgmpy.models": ["-c", "import pgmpy.models"],
    **{f"ddn {line}": ["cli.py", *line.split()] for line in ("--help", "run maintenance", "decide pump pump_log.csv")},
}


def timed(arguments, folder):
    began = time.perf_counter()
    settings = {"NUMBA_CACHE_DIR": str(folder / "kernels"), "PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": str(folder)}
    done = subprocess.run(
        [sys.executable, *arguments], check=True, capture_output=True, cwd=folder, env=os.environ | settings
    )
    return time.perf_counter() - began, done.stdout


def medians(folder):
    rounds = [[timed(arguments, folder)[0] for arguments in COMMANDS.values()] for _ in range(REPEATS)]
    assert not (folder / "kernels").exists()
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part in ("ddn", "networks"):
            shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "cli.py", folder)
        plain = medians(folder)
        compileall.compile_dir(folder / "ddn", quiet=1)
        compiled = medians(folder)
        print_header("command", f"seconds, median of {REPEATS}", "against the import", "with no bytecode")
        for command, seconds, slower in zip(COMMANDS, compiled, plain, strict=True):
            print_row(f"`{command}`", f"{seconds:.2f}", f"{seconds / compiled[0]:.2f}x", f"{slower / plain[0]:.2f}x")
        line = "run pump --episodes 20000 --steps 150 --json"
        (cold, _), (warm, printed) = (timed(["cli.py", *line.split()], folder) for _ in range(2))
    result = json.loads(printed)
    earned = f"{result['mean_return']:.1f} ± {result['standard_error']:.1f}"
    print(f"\n`ddn {line}` earns {earned} in {warm:.1f} s, or {cold:.1f} s if it must compile its kernels.")


if __name__ == "__main__":
    main()
