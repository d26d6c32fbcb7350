"""Closes a stretch of backups into a finite-state controller, and solves for the value of following it for ever.

Backups carry value back one step at a time, which creeps when the discount is near one. So some sweeps are
recorded, and the vectors that they began from are replaced by the ones that they ended with, as in policy iteration
(Hansen, "Solving POMDPs by searching in policy space", 1998). Closing the loop after a single sweep would be cheaper,
but tends to make nodes that put off a repair for ever. The linear solve is inexact, so its result is lowered by all
that the residual could add up to, and stays a lower bound.
"""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np
from scipy.sparse import linalg

from ddn.arrays import Floats, Ints
from ddn.model.flat_beliefs import belief_key
from ddn.planning.pomdp.belief_space import Place, Root
from ddn.planning.pomdp.lower_bound import Addition, LowerBound
from ddn.planning.pomdp.sampling import BeliefSampler
from ddn.planning.pomdp.vectors import batches
from ddn.planning.pomdp.waiting import Waiting

LOOP_BELIEFS = 64  # in a sweep, which adds a vector for every one
_DEPTH_A_SWEEP = 8  # a sweep of all those costs about as much as this many steps of a run
_RANDOM_STEPS = 2  # at most, on average, in a run; with more it would never reach an old age
_WAITING_DEPTH = 16  # of the runs between waits, which need only cover a job and what it leads to
_WAITING_RUNS = 6
_SHORTEST_LOOP = 3  # sweeps: one to open the loop, one to close it, and one for a job that comes in two steps
_STALLED = 0.9  # of the gap is left since the last loop
_KRYLOV_STEPS = 12  # each goes once round the loop, and what they leave is allowed for

Sweep = list[tuple[Place, Floats]]  # beliefs that are backed up together: at most one batch for each place


class ControllerSearch:
    """Loops are made of a few sweeps at first. Once those stall, they follow whole runs backward, which carries news
    from the end of a long life to its start at once. The runs then double at each stall, up to `deepest` steps."""

    def __init__(self, lower: LowerBound, sampler: BeliefSampler, depth: int, deepest: int) -> None:
        self._lower = lower
        self._sampler = sampler
        self._depth = depth
        self._deepest = deepest
        self._follows_runs = False
        self._last_gap = math.inf
        self._last_cost = 0.0

    def improve(self, roots: list[Root], gaps: Floats, precision: float) -> None:
        budget = self._lower.budget
        began = budget.spent
        if gaps.sum() > _STALLED * self._last_gap and self._depth < self._deepest:
            # A loop is finished once begun, so it must not grow far past the work that is left.
            if self._follows_runs and self._last_cost < budget.left:
                self._depth = min(2 * self._depth, self._deepest)
            self._follows_runs = True
        self._last_gap = float(gaps.sum())
        steps = self._sampler.collect(roots, 2, self._depth, precision, _RANDOM_STEPS / self._depth)
        sweep = self._spread_over(steps)
        if self._follows_runs:
            sweeps = [sweep, *([step] for step in steps), sweep, sweep]
        else:
            sweeps = [sweep] * (2 + self._depth // _DEPTH_A_SWEEP)
        _close_loop(self._lower, sweeps, self._lower.sweep)
        self._last_cost = budget.spent - began

    def improve_at(self, beliefs: Sweep) -> None:
        """The shortest loop, at beliefs that already stand for their own successors."""
        _close_loop(self._lower, [self._spread_over(beliefs)] * _SHORTEST_LOOP, self._lower.sweep)

    def improve_by_waiting(self, waiting: Waiting, roots: list[Root], gaps: Floats, precision: float) -> None:
        """A loop of long waits and single steps, at beliefs that follow the roots and the ends of earlier waits."""
        steps = []
        for starts in filter(None, (roots, waiting.arrivals)):
            steps += self._sampler.collect(starts, _WAITING_RUNS, _WAITING_DEPTH, precision, 1 / _WAITING_RUNS)
        sweeps = [self._spread_over(steps)] * _SHORTEST_LOOP
        _close_loop(self._lower, sweeps, lambda sweep: waiting.sweep(sweep) + self._lower.sweep(sweep))

    def _spread_over(self, steps: Sweep) -> Sweep:
        """Some of the runs' beliefs, and one in each place next to them that the runs missed. Without those, a rare
        branch such as a failure would lead out of the loop, to a vector that it does not improve."""
        space = self._lower.space
        met: dict[Place, dict[bytes, Floats]] = defaultdict(dict)
        for place, beliefs in steps:
            met[place] |= {belief_key(belief): belief for belief in beliefs}
        skip = max(math.ceil(sum(map(len, met.values())) / LOOP_BELIEFS), 1)
        chosen = {place: np.array([*distinct.values()][::-skip]) for place, distinct in met.items()}
        for place in met:
            chosen[place] = chosen[place][batches(space, place, len(chosen[place]))[0]]
            branching = space.branching(place)
            typical = chosen[place].mean(axis=0, keepdims=True)
            for fan, successors in zip(branching.fans, branching.successors(typical), strict=True):
                if successors.any() and len(chosen) < LOOP_BELIEFS:
                    chosen.setdefault(space.after(place, fan), successors.sum(axis=1) / successors.sum())
        return list(chosen.items())


def _close_loop(lower: LowerBound, sweeps: list[Sweep], back_up: Callable[[Sweep], list[Addition]]) -> None:
    """Record the sweeps, and add the loop's vectors at the beliefs of the first."""
    groups = sweeps[0]
    record = [added for sweep in sweeps if not lower.budget.interruption() and (added := back_up(sweep))]
    if len(record) > 1 and (values := _Loop(lower, record).solved()):
        for place, beliefs in groups:
            vectors = lower.at(place)
            scores = beliefs @ values[place].T
            leaders, witnesses = np.unique(scores.argmax(axis=1), return_index=True)
            vectors.add_witnessed(values[place][leaders], vectors.actions[leaders], beliefs[witnesses])
    # The sweeps' vectors were scaffolding; one more sweep shows which of them the best plans still need.
    for place, _, slots in (addition for sweep in record for addition in sweep):
        lower.at(place).used[slots] = False
    lower.sweep(groups)
    for place, _ in groups:
        lower.at(place).prune(lower.budget)


class _Loop:
    """The unknowns are the vectors of the first sweep; each stands for the later vector that now beats it."""

    def __init__(self, lower: LowerBound, record: list[list[Addition]]) -> None:
        self._lower = lower
        self._additions = [addition for sweep in record[1:] for addition in sweep]
        self._values = {
            addition.place: lower.at(addition.place).values.copy() for sweep in record for addition in sweep
        }
        first_later = {addition.place: addition.slots.stop for addition in record[0]}
        self._links: list[tuple[Place, Ints, Ints]] = []
        for place, _, slots in record[0]:
            vectors = lower.at(place)
            replacements = vectors.value(vectors.witnesses[slots].astype(np.float64), lower.budget)[1]
            is_later = replacements >= first_later[place]
            self._links.append((place, np.arange(slots.start, slots.stop)[is_later], replacements[is_later]))

    def solved(self) -> dict[Place, Floats] | None:
        """Every vector's value in the loop, or a little less."""
        guess = np.concatenate([self._values[place][replacements].ravel() for place, _, replacements in self._links])
        if not len(guess):
            return None
        after_guess = self._once_round(guess)
        system = linalg.LinearOperator(
            (len(guess), len(guess)),
            lambda change: change - self._once_round(guess + change) + after_guess,
            dtype=float,
        )
        with np.errstate(all="ignore"):  # a breakdown shows in the residual
            rough = guess + linalg.gmres(system, after_guess - guess, rtol=1e-7, restart=_KRYLOV_STEPS, maxiter=1)[0]
            shortfall = min(float((self._once_round(rough) - rough).min()), 0.0) / (1 - self._lower.space.discount)
        if not np.isfinite(rough + shortfall).all() or self._lower.budget.interruption():
            return None
        self._once_round(rough + shortfall)
        return {place: self._at(place) for place in self._lower.sets}

    def _at(self, place: Place) -> Floats:
        return self._values[place] if place in self._values else self._lower.values_at(place)

    def _once_round(self, unknowns: Floats) -> Floats:
        first = 0
        for place, slots, _ in self._links:
            size = self._values[place].shape[1]
            self._values[place][slots] = unknowns[first : first + len(slots) * size].reshape(-1, size)
            first += len(slots) * size
        for place, evaluate, made in self._additions:
            if not self._lower.budget.interruption():
                self._values[place][made] = evaluate(self._at)
        return np.concatenate([self._values[place][replacements].ravel() for place, _, replacements in self._links])
