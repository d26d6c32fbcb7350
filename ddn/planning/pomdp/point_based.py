"""The anytime point-based solver: three kinds of work, shared out by what each has lately achieved."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ddn.arrays import Floats
from ddn.planning.pomdp.belief_space import BeliefSpace, Place, Root
from ddn.planning.pomdp.controller import solve_controller
from ddn.planning.pomdp.effort import Effort
from ddn.planning.pomdp.lower_bound import LowerBound
from ddn.planning.pomdp.sampling import Sampler
from ddn.planning.pomdp.search_tree import SearchTree
from ddn.planning.pomdp.simple_bounds import blind_vectors, informed_vectors
from ddn.planning.pomdp.upper_bound import UpperBound

CONVERGED = "the bounds are within the precision"
SETTLED = "the policy has stopped improving"
MOST_STORED_NUMBERS = 250_000_000
_MOST_RUNS = 16
_FIRST_ROUNDS = 6
_FIRST_WORK = 1.5
_DEEPEST_RUN = 200
# Raising the lower bound improves the policy, while lowering the upper one only proves it.
_WEIGHT_OF_LOWER = 4.0


@dataclass
class _Job:
    work: Callable[[list[Root], Floats, float], None]
    least_share: float
    spent: float = 0.0
    owed: float = 0.0
    # Both fade, so their ratio is the recent gain for each unit of work.
    gain: float = 0.0
    cost: float = 1e-9

    def record(self, gain: float, cost: float) -> None:
        self.spent += cost
        fading = math.exp(-cost / (0.3 * self.spent))
        self.gain, self.cost, self.owed = self.gain * fading + gain, self.cost * fading + cost, self.owed - cost


class PointBasedSolver:
    """Keeps a lower and an upper bound on the optimum at every belief, and tightens them around some roots."""

    def __init__(self, space: BeliefSpace) -> None:
        self.space, self.effort = space, Effort()
        self.upper = UpperBound(space, informed_vectors(space))
        self.lower = LowerBound(space, *blind_vectors(space), self.effort)
        self.tree = SearchTree(self.lower, self.upper)
        self._sampler = Sampler(self.lower, self.upper, np.random.default_rng(0))
        self._rounds = 0
        self._runs, self._trials = _Job(self._back_up_runs, 0.2), _Job(self._search, 0.6)
        self._jobs = [self._runs, self._trials]
        if space.end is None and 0 < space.discount < 1:
            self._jobs.append(_Job(self._close_controller, 0.03))
        self._depth = (
            int(min(2.5 / max(1 - space.discount, 1e-9), _DEEPEST_RUN)) + 1 if space.end is None else space.end
        )

    def bounds(self, roots: list[Root]) -> tuple[Floats, Floats]:
        """The lower and the upper bound at each root."""
        lows, highs = np.empty(len(roots)), np.empty(len(roots))
        by_place = defaultdict(list)
        for number, root in enumerate(roots):
            by_place[root.place].append(number)
        for place, numbers in by_place.items():
            beliefs = np.array([roots[number].belief for number in numbers])
            lows[numbers], highs[numbers] = self.lower.value(place, beliefs)[0], self.tree.upper_values(place, beliefs)
        return lows, np.maximum(highs, lows)

    def improve(
        self,
        roots: list[Root],
        precision: float | None = None,
        *,
        prove: bool = True,
        report: Callable[[float, float], None] | None = None,
    ) -> str:
        """Work until `self.effort` is exhausted or the bounds meet, and return the reason for stopping.

        Without `prove`, only the policy is improved, and only for as long as it responds. The default precision
        is relative: a hundred-thousandth of the value, or a billionth with a horizon, where bounds can meet.
        """
        chances, began = np.array([root.chance for root in roots]), self.effort.spent
        lows, highs = self.bounds(roots)
        low, high = float(chances @ lows), float(chances @ highs)
        first_gap, last_rise = high - low, (began, low)
        while True:
            if report:
                report(low, high)
            scale = max(abs(low), abs(high), 1e-3 * first_gap)
            target = precision or scale * (1e-5 if self.space.end is None else 1e-9)
            if low > last_rise[1] + 1e-4 * scale:
                last_rise = (self.effort.spent, low)
            if reason := self._reason(high - low <= target, not prove and self._has_settled(began, last_rise[0])):
                return reason
            self.lower.least_gain = target * max(1 - self.space.discount, 1 / self._depth) / 20
            # The other jobs are wasted until the first runs have found something better than blind policies.
            warm = self._rounds >= _FIRST_ROUNDS or self._runs.spent > _FIRST_WORK
            jobs = [job for job in self._jobs if prove or job is not self._trials] if warm else [self._runs]
            job, before = max(jobs, key=lambda job: job.owed), self.effort.spent
            job.work(roots, highs - lows, target)
            lows, highs = self.bounds(roots)
            rise, fall = float(chances @ lows) - low, high - float(chances @ highs)
            low, high, cost = low + rise, high - fall, self.effort.spent - before + 1e-6
            job.record(_WEIGHT_OF_LOWER * max(rise, 0) + max(fall, 0), cost)
            rates = np.array([each.gain / each.cost + 1e-300 for each in jobs])
            shares = rates / rates.sum() + [each.least_share for each in jobs]
            for each, share in zip(jobs, shares / shares.sum(), strict=True):
                each.owed += cost * share

    def _reason(self, converged: bool, settled: bool) -> str | None:
        if converged or settled:
            return CONVERGED if converged else SETTLED
        if 2 * self.lower.cells + self.upper.cells + self.tree.cells > MOST_STORED_NUMBERS:
            return "memory limit"
        return self.effort.exhausted()

    def _has_settled(self, began: float, last_rise: float) -> bool:
        return self._rounds > _FIRST_ROUNDS and self.effort.spent - last_rise > max(last_rise - began, 0.1)

    def _back_up_runs(self, roots: list[Root], gaps: Floats, precision: float) -> None:
        self._rounds += 1
        count = min(2 + self._rounds, _MOST_RUNS)
        for place, beliefs in self._sampler.collect(roots, count, self._depth, precision):
            if self.effort.is_overdue():
                break
            self.lower.back_up(place, beliefs)

    def _search(self, roots: list[Root], gaps: Floats, precision: float) -> None:
        widest = int((gaps * [root.chance for root in roots]).argmax())
        self.tree.trial(roots[widest].place, roots[widest].belief, max(0.9 * precision, gaps[widest] / 2))

    def _close_controller(self, roots: list[Root], gaps: Floats, precision: float) -> None:
        """Backups in sequence leave the newest vector best everywhere, which makes a poor controller. Sweeps
        first give every belief a plan of its own."""
        by_place: dict[Place, list[Floats]] = defaultdict(list)
        for place, beliefs in self._sampler.collect(roots, 2, self._depth, precision):
            by_place[place].append(beliefs)
        groups = [(place, np.concatenate(parts)) for place, parts in by_place.items()]
        for _ in range(self._depth // 20):
            if not self.effort.exhausted():
                self.lower.sweep(groups)
        solve_controller(self.lower, roots)
