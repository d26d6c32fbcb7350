"""What the benchmarks share."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def public_data(*parts):
    path = DATA.joinpath(*parts)
    if not path.exists():
        sys.exit(f"Skipped: the public data (../shared/data/{'/'.join(parts)}) is absent.")
    return path


def timed(job, runs=1, clock=time.process_time):
    """The least time of some runs, and that run's result."""

    def run():
        began = clock()
        result = job()
        return clock() - began, result

    return min((run() for _ in range(runs)), key=lambda each: each[0])


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def print_header(*headings):
    print()
    print_row(*headings)
    print("|" + "---|" * len(headings))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_detail(**figures):
    """One case of a benchmark whose page shows only a summary. It goes to standard error."""
    words = (f"{name.replace('_', ' ')} {value}" for name, value in figures.items())
    print("; ".join(words), file=sys.stderr, flush=True)


def span(numbers, form):
    """Their least and their greatest."""
    numbers = list(numbers)
    return " to ".join(dict.fromkeys(format(each, form) for each in (min(numbers), max(numbers))))
