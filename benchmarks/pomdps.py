"""The point-based solver beside SARSOP: python -m benchmarks.pomdps [MODEL ...]

SARSOP gets 30 s. ddn, with default settings in a fresh process, gets 15 s, and the table shows when it first had
SARSOP's final lower bound and gap. Neither clock counts loading, nor ddn's its compiled kernel.
Then ddn gets 60 s on each hallway, beside the best published upper bounds.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import time

from benchmarks.harness import in_fresh_process, peak_megabytes, print_detail, print_header, print_row, public_data

SARSOP_SECONDS, DDN_SECONDS = 30, 15
LARGEST = "RockSample_11_11.pomdpx"
# SARSOP's lower and upper bound after 30 s, and its loading time, on one core of an AMD EPYC.
RECORDED = {
    "hallway.POMDP": (0.992, 1.208, None),
    "hallway2.POMDP": (0.353, 0.907, None),
    "TagAvoid.pomdp": (-6.20, -1.96, None),
    "cit.POMDP": (0.784, 0.840, None),
    "query.s4.POMDP": (568.9, 623.6, None),
    "machine.POMDP": (537, 646, None),
    "RockSample_7_8.pomdpx": (21.10, 24.66, None),
    "RockSample_11_11.pomdpx": (20.83, 28.20, 24.0),
}
# The upper bounds that Krale, Koops, Junges, Simão and Jansen (AAMAS 2025) report after an hour.
PUBLISHED_UPPER = {"hallway.POMDP": 1.149, "hallway2.POMDP": 0.8475}
UPPER_SECONDS = 60


def path_of(name):
    return public_data("models", name.rpartition(".")[2].lower(), name)


def with_sarsop(name):
    with tempfile.TemporaryDirectory() as folder:
        # It tells formats apart by a lower-case suffix.
        copy = shutil.copy(path_of(name), f"{folder}/{name.lower()}")
        command = ["pomdpsol", copy, "--timeout", str(SARSOP_SECONDS), "--output", "/dev/null"]
        printed = subprocess.run(command, capture_output=True, text=True, check=True, cwd=folder).stdout
    last = [line.split() for line in printed.splitlines() if re.fullmatch(r"(\s+[-0-9.e+]+){8}\s*", line)][-1]
    return float(last[3]), float(last[4]), float(re.search(r"loading time : ([0-9.]+)", printed)[1])


def with_ddn(name, seconds):
    import ddn

    load = ddn.load  # ddn's own imports stay off the clock; pgmpy's comes with the first network
    began = time.perf_counter()
    network = load(path_of(name))
    network.to_pomdp()
    loading = time.perf_counter() - began
    return loading, list(ddn.solve(network, time=seconds).trace), peak_megabytes()


def first_time(trace, reached):
    return next((f"{seconds:.2f}" for seconds, lower, upper in trace if reached(lower, upper)), "not reached")


def compare(name, sarsop):
    lower, upper, their_loading = with_sarsop(name) if sarsop else RECORDED[name]
    loading, trace, megabytes = in_fresh_process(with_ddn, name, DDN_SECONDS)
    print_row(
        name,
        f"{lower:.4g} / {upper:.4g}",
        f"{trace[-1][1]:.4g} / {trace[-1][2]:.4g}",
        first_time(trace, lambda low, high: low >= lower),
        first_time(trace, lambda low, high: high - low <= upper - lower),
    )
    print_detail(model=name, SARSOP_loads_in=their_loading, ddn_loads_in=f"{loading:.2f}", peak_MB=f"{megabytes:.0f}")


def compare_upper_bounds():
    print_header("model", "published upper bound, 1 h", "ddn, 60 s", "that bound at (s)")
    for name, published in PUBLISHED_UPPER.items():
        _, trace, _ = in_fresh_process(with_ddn, name, UPPER_SECONDS)
        reached = first_time(trace, lambda _, high, published=published: high <= published)
        print_row(name, f"{published}", f"{trace[-1][1]:.4g} / {trace[-1][2]:.4g}", reached)


def main():
    sarsop = shutil.which("pomdpsol")
    print("SARSOP runs here." if sarsop else "pomdpsol is not on the PATH, so this compares with recorded figures.")
    print_header(
        "model",
        "SARSOP, 30 s",
        "ddn, 15 s",
        "its lower bound at (s)",
        "its gap at (s)",
    )
    for name in sys.argv[1:] or RECORDED:
        compare(name, sarsop)
    if not sys.argv[1:]:
        loading, _, megabytes = in_fresh_process(with_ddn, LARGEST, None)
        print(f"\n{LARGEST} loads in {loading:.1f} s, and a default solve peaks at {megabytes:.0f} MB.")
        compare_upper_bounds()


if __name__ == "__main__":
    main()
