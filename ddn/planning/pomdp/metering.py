"""Effort for exact methods, which have no answer until they finish and so must see a limit coming."""

from collections.abc import Sequence

import numpy as np

from ddn.arrays import Floats
from ddn.planning.pomdp.effort import Effort


class OutOfWorkError(Exception):
    """A job would pass its allowance of work or memory. Callers turn this into advice for the user."""


class StoppedError(Exception):
    """The caller asked for a stop."""


class Meter(Effort):
    def charge(self, calls: float = 0, cells: float = 0, products: float = 0) -> None:
        """Pay for work before doing it, so that a step that cannot be afforded is never begun."""
        before = self.spent
        self.spend(calls, cells, products)
        if reason := self.exhausted():
            self.spent = before
            raise StoppedError if reason == "interrupted" else OutOfWorkError


def continued(series: Sequence[float], steps: int) -> Floats:
    """The next terms of a positive series, if it goes on growing as it lately has. It is never taken to shrink."""
    window = max(1, len(series) // 4)
    rate = 1.0 if len(series) < 2 else sum(series[-window:]) / sum(series[-2 * window : -window])
    exponents = np.arange(1, steps + 1) * (np.log(max(rate, 1.0)) / window)
    return np.asarray(series[-1] * np.exp(np.minimum(exponents, 100)))
