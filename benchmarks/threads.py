"""The same work by the point-based solver on one thread and on two: python -m benchmarks.threads"""

from threadpoolctl import threadpool_limits

import ddn
from benchmarks.harness import print_header, print_row
from benchmarks.pomdps import path_of
from ddn.planning.pomdp.upper_bound import load_kernel

WORK = 8.0


def solved(network, threads):
    with threadpool_limits(threads):
        return ddn.solve(network, work=WORK)


if __name__ == "__main__":
    load_kernel()
    print_header("model", "one thread, s", "two threads, s", "speed-up", "same bounds")
    for name in ("hallway.POMDP", "hallway2.POMDP", "RockSample_7_8.pomdpx"):
        one, two = (solved(ddn.load(path_of(name)), threads) for threads in (1, 2))
        same = (one.lower, one.upper) == (two.lower, two.upper)
        print_row(name, f"{one.seconds:.1f}", f"{two.seconds:.1f}", f"{one.seconds / two.seconds:.2f}x", same)
