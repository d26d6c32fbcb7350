"""Effort counted in work rather than by the clock, so that answers repeat."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

# Rough seconds for each kind of work on one core. They only steer how effort is shared and when it ends.
CALL = 2.5e-6  # one call into numpy
CELL = 1.5e-9  # one number passed through a simple loop
PRODUCT = 4e-11  # one multiply-add inside a matrix product

_MOST_THREADS = 4


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@dataclass
class Effort:
    """What has been spent, and the limits of the present spell of work."""

    spent: float = 0.0
    limit: float = math.inf
    deadline: float = math.inf
    should_stop: Callable[[], bool] | None = None
    threads: int = 1
    _pool: ThreadPoolExecutor | None = None

    def allow(self, work: float | None, seconds: float | None, should_stop: Callable[[], bool] | None = None) -> None:
        self.limit = math.inf if work is None else self.spent + work
        self.deadline = math.inf if seconds is None else time.perf_counter() + seconds
        self.should_stop = should_stop

    @contextmanager
    def on_all_cores(self) -> Iterator[None]:
        """Take over the threads that BLAS may use. Its own wait by spinning, which on products this small is
        several times slower than one thread whenever another program wants a core."""
        self.threads = min(_MOST_THREADS, *(each["num_threads"] for each in _blas().info() or [{"num_threads": 1}]))
        try:
            with _blas().limit(limits=1), ThreadPoolExecutor(self.threads) as self._pool:
                yield
        finally:
            self.threads, self._pool = 1, None

    def together(self, job: Callable[[T], R], pieces: Sequence[T]) -> list[R]:
        """Each piece's result, in no set order. The job must release the GIL to gain anything."""
        if self._pool is None or self.threads == 1 or len(pieces) == 1:
            return [job(piece) for piece in pieces]
        shares = [pieces[first :: self.threads] for first in range(min(self.threads, len(pieces)))]
        others = [self._pool.submit(list, map(job, share)) for share in shares[1:]]
        return [*map(job, shares[0]), *(result for other in others for result in other.result())]

    def spend(self, calls: float = 0, cells: float = 0, products: float = 0) -> None:
        self.spent += calls * CALL + cells * CELL + products * PRODUCT

    def is_overdue(self) -> bool:
        """Whether to drop even work in hand, which running out of counted effort does not ask for."""
        return self.exhausted() not in (None, "effort limit")

    def exhausted(self) -> str | None:
        """Why to stop, if it is time to."""
        if self.should_stop and self.should_stop():
            return "interrupted"
        if time.perf_counter() >= self.deadline:
            return "time limit"
        return "effort limit" if self.spent >= self.limit else None
