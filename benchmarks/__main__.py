"""Measures again the figures in docs/benchmarks.md: `python -m benchmarks [NAME...]`, by default all of them.

The page lists what to run. The output of `python -m benchmarks.mdp` goes between `<!-- mdp -->` and `<!-- end -->`.
A benchmark that fails, or that lacks its data, leaves its figures as they are.
"""

import re
import subprocess
import sys
import time
from pathlib import Path

from ddn.files import replacing

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "benchmarks.md"
BLOCK = re.compile(r"^<!-- (?!end )(.+?) -->\n.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)


def with_figures(page, command, figures):
    block = f"<!-- {command} -->\n{figures.strip()}\n\n<!-- end -->"
    return BLOCK.sub(lambda found: block if found[1] == command else found[0], page)


def main(names):
    commands = BLOCK.findall(PAGE.read_text(encoding="utf-8"))
    chosen = [each for each in commands if not names or {each, each.split()[0]} & set(names)]
    if not chosen:
        sys.exit(f"Name any of: {', '.join(commands)}")
    failed = []
    for command in chosen:
        print(command, end="", flush=True)
        began, run = time.perf_counter(), [sys.executable, "-m", *f"benchmarks.{command}".split()]
        done = subprocess.run(run, cwd=ROOT, stdout=subprocess.PIPE, encoding="utf-8")
        print(f": {time.perf_counter() - began:.0f} s")
        if done.returncode:
            failed.append(command)
            continue
        with replacing(PAGE) as scratch:
            scratch.write_text(with_figures(PAGE.read_text(encoding="utf-8"), command, done.stdout), encoding="utf-8")
    sys.exit(f"Not measured: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main(sys.argv[1:])
