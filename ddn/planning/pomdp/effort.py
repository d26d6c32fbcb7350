"""Effort counted in work rather than by the clock, so that answers repeat."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

# Rough seconds for each kind of work on one core. They only steer how effort is shared and when it ends.
CALL = 2.5e-6  # one call into numpy
CELL = 1.5e-9  # one number passed through a simple loop
PRODUCT = 4e-11  # one multiply-add inside a matrix product


@dataclass
class Effort:
    """What has been spent, and the limits of the present spell of work."""

    spent: float = 0.0
    limit: float = math.inf
    deadline: float = math.inf
    should_stop: Callable[[], bool] | None = field(default=None)

    def allow(self, work: float | None, seconds: float | None, should_stop: Callable[[], bool] | None = None) -> None:
        self.limit = math.inf if work is None else self.spent + work
        self.deadline = math.inf if seconds is None else time.perf_counter() + seconds
        self.should_stop = should_stop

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
