"""Infinite horizons with a discount below 1.

All methods share one loop: a full backup bounds the optimum, then the method proposes the next values. The
bound holds for any values whatever, so no proposal can make it wrong.
"""

import math
from collections.abc import Callable, Generator, Iterator
from functools import cached_property

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.planning.mdp.bellman import EPSILON, Bellman, first_reaching
from ddn.planning.mdp.chains import FEW_STATES, ChainSolver
from ddn.planning.mdp.gauss_seidel import GaussSeidel
from ddn.planning.mdp.progress import AT_ROUNDING, WITHIN_TOLERANCE, Progress, Stationary

_PARTIAL_SWEEPS = 30
# `auto` leaves a method that looks set to need more sweeps than this.
_TOO_MANY_SWEEPS = 500
_PATIENCE = 20


class Backup:
    """A full backup, and MacQueen's bounds: the optimum lies between `best` plus discount / (1 - discount)
    times the least change, and the same with the greatest. So does the value of `actions`."""

    def __init__(self, bellman: Bellman, values: Floats) -> None:
        self.bellman = bellman
        # A constant moves neither bound, and dropping it saves digits when the discount is near 1.
        self.values = values - (values.max() + values.min()) / 2
        self.worth = bellman.action_values(self.values)
        self.best = self.worth.max(axis=0)
        self.change = self.best - self.values
        self.least, greatest = float(self.change.min()), float(self.change.max())
        self.span, self.middle = greatest - self.least, (greatest + self.least) / 2
        self.rounding = bellman.rounding(self.values, self.best)
        self.reach = bellman.discount / (1 - bellman.discount)
        self.error = self.reach * (self.span / 2 + 4 * EPSILON * abs(self.middle)) + (1 + self.reach) * self.rounding

    @cached_property
    def actions(self) -> Ints:
        return first_reaching(self.worth, self.best - self.rounding)

    def answer(self, stopped: str) -> Stationary:
        values = self.best + self.reach * self.middle
        return Stationary(values, self.values + (1 + self.reach) * self.middle, self.actions, self.error, stopped)


class Search:
    """The methods, as generators of proposals. `latest` is the backup of the last proposal."""

    def __init__(self, bellman: Bellman, tolerance: float) -> None:
        self.bellman = bellman
        self.latest = Backup(bellman, np.zeros(bellman.states))
        # The span of changes at which the bound is safely within the tolerance.
        self._wanted_span = tolerance / max(self.latest.reach, EPSILON)

    def value_iteration(self) -> Iterator[Floats]:
        while True:
            yield self.latest.best

    def policy_iteration(self) -> Iterator[Floats]:
        solver = ChainSolver(self.bellman.states)
        while True:
            backup = self.latest
            rows = np.sort(self.bellman.rows_of(backup.actions))
            chain = self.bellman.select(rows)[np.argsort(rows % self.bellman.states)]
            # Solving for the correction lets each round also refine the last one's rounding.
            yield backup.values + solver.totals(self.bellman.discount * chain, backup.change - backup.middle)

    def modified_policy_iteration(self) -> Iterator[Floats]:
        while True:
            yield self._partial_sweeps()[0]

    def auto(self) -> Iterator[Floats]:
        """Each method in turn for as long as it is quick: partial sweeps suit chains that mix, Gauss-Seidel
        those that drift one way, and exact evaluation the rest."""
        if self.bellman.states > FEW_STATES:
            yield self.latest.best  # the rewards alone say too little about which actions to keep
            yield self.latest.best
            sweeps_needed = 0.0
            while sweeps_needed < _TOO_MANY_SWEEPS:
                values, sweeps_needed = self._partial_sweeps()
                yield values
            yield from self._gauss_seidel()
        yield from self.policy_iteration()

    def _partial_sweeps(self) -> tuple[Floats, float]:
        """Sweep over the greedy actions, and over their close rivals if those are few. Returns the values,
        and how many more such sweeps the tolerance would take."""
        bellman, backup = self.bellman, self.latest
        kept = backup.worth > backup.best - backup.span
        with_rivals = np.count_nonzero(kept) <= 3 * bellman.states
        if not with_rivals:
            kept[:] = False
        kept.ravel()[bellman.rows_of(backup.actions)] = True
        rows = np.flatnonzero(kept)
        matrix, rewards, owners = bellman.select(rows), bellman.rewards.ravel()[rows], rows % bellman.states
        # A policy that has no rivals to turn to is soon out of date, so it is not worth evaluating closely.
        goal = max(self._wanted_span, backup.rounding, 0 if with_rivals else backup.span / 100)
        values, spans = backup.best, [backup.span]
        while len(spans) <= _PARTIAL_SWEEPS and spans[-1] > goal:
            worth = matrix @ (bellman.discount * values)
            worth += rewards
            previous, values = values, np.full(bellman.states, -np.inf)
            np.maximum.at(values, owners, worth)
            spans.append(float(np.ptp(values - previous)))
        return values, 0.0 if spans[-1] <= goal else self._steps_needed(spans[len(spans) // 2 :])

    def _gauss_seidel(self) -> Generator[Floats, None, None]:
        sweeper = GaussSeidel(self.bellman)
        # From below, good news is taken up at once; from above, every stale action would hide bad news.
        values = self.latest.best + self.latest.reach * self.latest.least
        for _ in range(_TOO_MANY_SWEEPS // GaussSeidel.SWEEPS):
            sweeper.improve(values, self._wanted_span)
            yield values

    def _steps_needed(self, spans: list[float]) -> float:
        """How many more steps the tolerance takes, if spans go on shrinking as these did."""
        rate = min((spans[-1] / spans[0]) ** (1 / (len(spans) - 1)), self.bellman.discount)
        return math.log(self._wanted_span / spans[-1]) / math.log(rate)


def solve_discounted(bellman: Bellman, method: str, progress: Progress) -> Stationary:
    search = Search(bellman, progress.tolerance)
    propose: Callable[[], Iterator[Floats]] = getattr(search, method)
    proposals, least_error, stalled = propose(), math.inf, 0
    while True:
        backup = search.latest
        progress.trace.append(backup.error)
        stalled = stalled + 1 if backup.error >= least_error and backup.span < 1000 * backup.rounding else 0
        least_error = min(least_error, backup.error)
        if backup.error <= progress.tolerance:
            return backup.answer(WITHIN_TOLERANCE)
        if backup.span <= backup.rounding / 4 or stalled > _PATIENCE:
            return backup.answer(AT_ROUNDING)
        if reason := progress.interruption():
            return backup.answer(reason)
        search.latest = Backup(bellman, next(proposals))
