"""The anytime point-based solver. It keeps a lower and an upper bound on the optimum, true at every belief.

Several jobs share the work, by how fast each has lately closed the gap at the roots: backups along simulated runs
(`sampling`, `lower_bound`), HSVI trials (`search_tree`, `upper_bound`), rounds of GapMin (`gap_min`, `augmented`), and
the evaluation of a finite-state controller (`controller`), on runs or on GapMin's points. Slow wear adds backups over
long waits (`waiting`), and a long horizon sweeps of all its steps (`layer_sweep`). It stops when the gap is within the
precision, or the budget is spent.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from threadpoolctl import ThreadpoolController

from ddn.arrays import Floats
from ddn.planning.budget import Budget
from ddn.planning.pomdp.augmented import AugmentedModel
from ddn.planning.pomdp.belief_space import BeliefSpace, Place, Root
from ddn.planning.pomdp.controller import LOOP_BELIEFS, ControllerSearch
from ddn.planning.pomdp.gap_min import GapMin
from ddn.planning.pomdp.layer_sweep import MOST_PLACES, sweep_layers
from ddn.planning.pomdp.lower_bound import LowerBound
from ddn.planning.pomdp.sampling import BeliefSampler
from ddn.planning.pomdp.search_tree import SearchTree
from ddn.planning.pomdp.simple_bounds import blind_vectors, informed_vectors
from ddn.planning.pomdp.upper_bound import UpperBound
from ddn.planning.pomdp.waiting import Waiting

CONVERGED = "the bounds are within the precision"
SETTLED = "the policy has stopped improving"
ENOUGH = "the caller has what it needs"
MOST_STORED_NUMBERS = 250_000_000  # 2 GB

# These only steer the work, so no value of them can make a bound wrong.
# Runs are batched to share the cost of calls into numpy, which matters little once a batch has so many numbers.
_MOST_RUNS = 16
_CELLS_A_ROUND = 200_000
# A run lasts this many times 1 / (1 - discount) steps, after which 8% of the weight is left.
# Batches of runs stop sooner, since they cost more; what lies beyond them is left to the controller.
_RUN_HORIZONS = 2.5
_DEEPEST_RUN = 200
_WEIGHT_OF_LOWER = 4.0  # raising the lower bound improves the policy, while lowering the upper one only proves it
# Trials and GapMin each keep an upper bound. Whichever is lower at the roots is sure of more work, and GapMin
# always keeps enough to catch up, since it starts slowly.
_LEADING_SHARE = 0.6
_TRAILING_ROUNDS_SHARE = 0.3
_TRAILING_TRIALS_SHARE = 0.1
_QUICK_SEARCH = 1.5  # work within which trailing trials are not worth the half second that loading their kernel takes
_CHEAP_ROUND = 0.01  # less work than a first batch of runs
_QUICK_GAIN = 0.1  # of the gap, in one round
_CLOSE = 0.02  # of the value; a wider gap may hide a better policy, which only runs would find
_FIRST_LOOPS = 2  # since one from the blind policies leaves much to gain
_GIVEN_ROUNDS = 6  # policy iteration seldom needs more
_MEMORY = 0.3  # a job is judged by about this share of its latest work
# The policy has settled if the later half of the work has raised its value by less than this share of the first gap,
# and than this share of the value itself, which is the stricter test where blind policies are ruinous.
_SETTLED_RISE = 1e-4
_SETTLED_SHARE = 3e-3
_STEEP_RISE = 0.01  # of the value, in the second half of the work
_FIRST_ROUNDS = 4  # of runs, so that every guide has had turns before the rise is judged
_PATIENCE = 5.0  # work before a pause counts, if the whole gap is still open; less as it closes


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@dataclass(eq=False)
class _Job:
    work: Callable[[list[Root], Floats, float], None]
    least_share: float
    proves: bool = False  # whether it serves only the upper bound
    spent: float = 0.0
    owed: float = 0.0
    # Both fade, so their ratio is the recent gain for each unit of work.
    gain: float = 0.0
    cost: float = 1e-9

    def record(self, gain: float, cost: float) -> None:
        self.spent += cost
        fading = math.exp(-cost / (_MEMORY * self.spent))
        self.gain = self.gain * fading + gain
        self.cost = self.cost * fading + cost
        self.owed -= cost


def _share_out(work: float, jobs: list[_Job]) -> None:
    """Each job is owed its least share of the work, and more by its recent rate of gain."""
    rates = np.array([job.gain / job.cost + 1e-300 for job in jobs])
    shares = rates / rates.sum() + [job.least_share for job in jobs]
    for job, share in zip(jobs, shares / shares.sum(), strict=True):
        job.owed += work * share


def _at_each(roots: list[Root], bound: Callable[[Place, Floats], Floats]) -> Floats:
    values = np.empty(len(roots))
    by_place = defaultdict(list)
    for number, root in enumerate(roots):
        by_place[root.place].append(number)
    for place, numbers in by_place.items():
        values[numbers] = bound(place, np.array([roots[number].belief for number in numbers]))
    return values


class PointBasedSolver:
    """Keeps a lower and an upper bound on the optimum at every belief, and tightens them around some roots."""

    def __init__(self, space: BeliefSpace, budget: Budget | None = None) -> None:
        self.space = space
        self.budget = budget or Budget()
        self._informed = informed_vectors(space)
        self.upper = UpperBound(space, self._informed)
        self.lower = LowerBound(space, *blind_vectors(space), self.budget)
        self.tree = SearchTree(self.lower, self.upper)
        self._gap_min: GapMin | None = None  # built by its first round
        self._gap_min_leads = False
        self._sampler = BeliefSampler(self.lower, self.upper, np.random.default_rng(0))
        self._rounds = 0
        self._widest_gap = 0.0
        self._rises = [(0.0, 0.0)]  # (work, all that the lower bound had risen by then)
        reach = int(_RUN_HORIZONS / max(1 - space.discount, 1e-9))
        self._depth = space.end or min(reach, _DEEPEST_RUN) + 1
        controller = self._controller = ControllerSearch(self.lower, self._sampler, self._depth, reach)
        self._trials = _Job(self._search, _LEADING_SHARE, proves=True)
        self._looping = _Job(controller.improve, least_share=0.03)
        self._jobs = [_Job(self._back_up_runs, least_share=0.2)]
        self._later_jobs: list[_Job] = []
        is_endless = space.end is None and space.discount < 1
        if is_endless and space.discount**self._depth > 0.2:  # much of the value lies beyond a run or a trial
            self._jobs.append(_Job(controller.improve, least_share=1.0))
            self._later_jobs.append(self._trials)
        else:
            self._jobs.append(self._trials)
            if is_endless:
                self._later_jobs.append(self._looping)
        # It begins in debt by the cost of its first round, so a large model's policy does not wait for that.
        debt = AugmentedModel.first_work(space)
        # On a small model its rounds improve the policy too, and open the search for as long as they gain quickly.
        self._loops_at_points = self._is_opening = debt < _CHEAP_ROUND and space.repeats(0)
        self._mixing = _Job(self._mix, _TRAILING_ROUNDS_SHARE, proves=True, owed=-debt)
        if debt < math.inf:
            self._jobs.append(self._mixing)
        if space.end and _DEEPEST_RUN < space.end <= MOST_PLACES / space.targets:
            self._jobs.insert(0, _Job(partial(sweep_layers, self.lower, self._sampler), least_share=0.2))
        if waiting := Waiting.if_useful(self.lower, self.upper):
            self._jobs.insert(0, _Job(partial(controller.improve_by_waiting, waiting), least_share=1.0))
            self._is_opening = False

    def bounds(self, roots: list[Root]) -> tuple[Floats, Floats]:
        """The lower and the upper bound at each root."""
        lows = self._lows(roots)
        highs = self._by_trials(roots)
        if self._gap_min:
            highs = np.minimum(highs, self._gap_min.bounds(roots))
        return lows, np.maximum(highs, lows)

    def _lows(self, roots: list[Root]) -> Floats:
        return _at_each(roots, lambda place, beliefs: self.lower.value(place, beliefs)[0])

    def _by_trials(self, roots: list[Root]) -> Floats:
        return _at_each(roots, self.tree.upper_values)

    def action_bounds(self, root: Root) -> Floats:
        """An upper bound for every allowed action."""
        bounds = self.tree.action_bounds(root.place, root.belief)
        if self._gap_min:
            bounds = np.minimum(bounds, self._gap_min.action_bounds(root)[self.space.branching(root.place).actions])
        return bounds

    def improve(
        self,
        roots: list[Root],
        precision: float | None = None,
        *,
        prove: bool = True,
        report: Callable[[float, float], None] | None = None,
        is_enough: Callable[[], bool] = lambda: False,
    ) -> str:
        """Work until `self.budget` is exhausted, the bounds meet or `is_enough`, and return the reason for stopping.

        Without `prove`, only the policy is improved, and only for as long as it responds. The default precision
        is relative: a hundred-thousandth of the value, or a billionth with a horizon, where bounds can meet.
        """
        # BLAS threads gain nothing on products this small, and spin whenever another program wants a core.
        with _blas().limit(limits=1):
            return self._improve(roots, precision, prove, report, is_enough)

    def _improve(
        self,
        roots: list[Root],
        precision: float | None,
        prove: bool,
        report: Callable[[float, float], None] | None,
        is_enough: Callable[[], bool],
    ) -> str:
        chances = np.array([root.chance for root in roots])
        lows, highs = self.bounds(roots)
        low = float(chances @ lows)
        high = float(chances @ highs)
        # The widest gap ever met sets the scale, or a belief whose value is zero would never count as solved.
        widest = self._widest_gap = max(self._widest_gap, high - low)
        while True:
            if report:
                report(low, high)
            scale = max(abs(low), abs(high), 1e-3 * widest)
            target = precision or scale * (1e-5 if self.space.end is None else 1e-9)
            # A pause in the rise means little while much of the gap is still open.
            patient = self.budget.spent * widest <= _PATIENCE * (high - low)
            settled = (
                not prove and not patient and self._recent_rise() < min(_SETTLED_RISE * widest, _SETTLED_SHARE * scale)
            )
            if high - low <= target:
                return CONVERGED
            if reason := SETTLED if settled else self._limit_reached():
                return reason
            if is_enough():
                return ENOUGH
            # Gains this small, at every step, add up to a twentieth of the precision.
            self.lower.least_gain = target * max(1 - self.space.discount, 1 / self._depth) / 20
            # The later jobs would be wasted while the policy is still improving by leaps.
            if self._later_jobs and self._recent_rise() < (high - low) / 16:
                self._jobs = self._jobs + self._later_jobs
                self._later_jobs = []
            jobs = [job for job in self._jobs if prove or not job.proves]
            if self._gap_min_leads and self.budget.spent < _QUICK_SEARCH:
                jobs = [job for job in jobs if job is not self._trials]
            job = self._mixing if self._is_opening else max(jobs, key=lambda job: job.owed)
            began = self.budget.spent
            job.work(roots, highs - lows, target)
            lows, highs = self.bounds(roots)
            rise = float(chances @ lows) - low
            fall = high - float(chances @ highs)
            self._is_opening &= rise + fall * (high - low < _CLOSE * scale) > _QUICK_GAIN * (high - low)
            low = float(chances @ lows)
            high = float(chances @ highs)
            cost = self.budget.spent - began + 1e-6
            self._rises.append((self.budget.spent, self._rises[-1][1] + rise))
            job.record(_WEIGHT_OF_LOWER * max(rise, 0) + max(fall, 0), cost)
            _share_out(cost, jobs)

    def improve_at(self, beliefs: list[tuple[Place, Floats]]) -> None:
        """Point-based policy iteration at beliefs that are known to matter, with no search for more."""
        endless = [each for each in beliefs if self.space.repeats(each[0].layer) and self.space.discount < 1]
        with _blas().limit(limits=1):
            self._back_up(beliefs)
            for _ in range(_GIVEN_ROUNDS if endless else 0):
                self._controller.improve_at(endless)
                self._back_up(beliefs)

    def is_unfinished(self, roots: list[Root], share: float = _STEEP_RISE) -> bool:
        """Whether the second half of the work has raised the policy's value by more than this share of it."""
        low, high = np.dot(self.bounds(roots), [root.chance for root in roots]).tolist()
        return bool(self._recent_rise(0 if high - low < _CLOSE * abs(low) else _FIRST_ROUNDS) > share * abs(low))

    def _recent_rise(self, least_rounds: int = _FIRST_ROUNDS) -> float:
        """How much the lower bound has risen in the second half of all the work so far."""
        if self._rounds < least_rounds:
            return math.inf
        halfway = bisect_right(self._rises, (self.budget.spent / 2, math.inf)) - 1
        return self._rises[-1][1] - self._rises[halfway][1]

    def _limit_reached(self) -> str | None:
        upper_cells = self.upper.cells + self.tree.cells + (self._gap_min.model.cells if self._gap_min else 0)
        if 2 * self.lower.cells + upper_cells > MOST_STORED_NUMBERS:
            return "memory limit"
        return self.budget.exhausted()

    def _back_up_runs(self, roots: list[Root], gaps: Floats, precision: float) -> None:
        self._rounds += 1
        # Runs are batched only to share the cost of calls, which matters little beside wide branchings.
        width = self.space.branching(roots[0].place).width
        count = min(2 + self._rounds, _MOST_RUNS, max(_CELLS_A_ROUND // (width + 1), 4))
        self._back_up(self._sampler.collect(roots, count, self._depth, precision, exploration=0.5))

    def _back_up_points(self, gap_min: GapMin, roots: list[Root], gaps: Floats, precision: float) -> None:
        """Where each step has its own vectors, runs leave most of them crude, and GapMin's points cover every step."""
        self._back_up(gap_min.busiest())

    def _back_up(self, batches: Iterable[tuple[Place, Floats]]) -> None:
        for place, beliefs in batches:
            if self.budget.interruption():
                break
            self.lower.back_up(place, beliefs)

    def _mix(self, roots: list[Root], gaps: Floats, precision: float) -> None:
        is_first = self._gap_min is None
        if self._gap_min is None:
            self._gap_min = GapMin(self.lower, self._informed)
            if self.space.layers > 1:
                self._jobs.append(_Job(partial(self._back_up_points, self._gap_min), least_share=0.2, proves=True))
        chances = np.array([root.chance for root in roots])
        self._gap_min.improve(roots, float(chances @ gaps))
        if self._loops_at_points:  # they cover the likely beliefs, and cost no runs to collect
            for _ in range(_FIRST_LOOPS if is_first else 1):
                self._controller.improve_at(list(self._gap_min.busiest(LOOP_BELIEFS, fill=True)))
        leads = self._gap_min_leads = bool(chances @ self._gap_min.bounds(roots) < chances @ self._by_trials(roots))
        self._mixing.least_share = _LEADING_SHARE if leads else _TRAILING_ROUNDS_SHARE
        self._trials.least_share = _TRAILING_TRIALS_SHARE if leads else _LEADING_SHARE
        if not leads:  # even so, its bound is often the lower one at beliefs that the trials have yet to reach
            for place, beliefs in self._gap_min.busiest():
                self.tree.adopt(place, beliefs, self._gap_min.bounds([Root(place, belief) for belief in beliefs]))
        elif self._looping in self._later_jobs:  # the deep backups of the trials must come from elsewhere
            self._later_jobs.remove(self._looping)
            self._jobs.append(self._looping)
            self._looping.least_share = 0.2

    def _search(self, roots: list[Root], gaps: Floats, precision: float) -> None:
        gaps = self._by_trials(roots) - self._lows(roots)  # a trial can only close the gap to its own bound
        widest = int((gaps * [root.chance for root in roots]).argmax())
        self.tree.trial(roots[widest].place, roots[widest].belief, max(0.9 * precision, gaps[widest] / 2))
