"""The exact distribution of the time until an event first holds, under the default decisions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import linalg

from ddn.analysis.events import Event
from ddn.analysis.forecasts.default_chain import DefaultChain, ForbiddenDefaultError
from ddn.arrays import Bools, Floats
from ddn.errors import TooLargeError
from ddn.inference.belief import Belief

_FEW_CELLS = 1024  # up to here the chain is written out as a matrix
_MOST_WORK = 4e9  # for each search past the steps that were asked for
_SLACK = 1e-12  # so that a chance of exactly one half, less rounding, is the median
_RESTART = 30


@dataclass(frozen=True)
class Passage:
    """The time until an event, however it was found."""

    by_step: Floats  # cumulative, for at least the steps that were asked for
    mean: float | None
    ever: float
    quantiles: dict[float, int | None]
    searched: int | None = None  # the step at which the search for a missing quantile stopped, if it did


def quantiles_of(by_step: Floats, levels: Sequence[float]) -> dict[float, int | None]:
    found = np.searchsorted(by_step, np.array(levels) * (1 - _SLACK)).tolist()
    return {level: step if step < len(by_step) else None for level, step in zip(levels, found, strict=True)}


def exact_passage(event: Event, belief: Belief, steps: int, levels: Sequence[float]) -> Passage:
    walk, model = _Walk(event, belief), event.model
    if model.horizon is not None:
        while walk.step < model.horizon and walk.waiting.any():
            walk.advance()
        by_step = walk.cumulative(steps)
        mean = None if walk.lost or walk.waiting.any() else walk.waited
        return Passage(by_step, mean, float(by_step[-1]), quantiles_of(by_step, levels))
    while (walk.step < model.phase_starts[-1] or len(walk.hits) <= steps) and walk.waiting.any():
        walk.advance()
    tail, reached = _Tail(walk), math.fsum(walk.hits)
    visits = tail.visits(walk.waiting)
    certain = tail.is_certain and not walk.lost
    ever = 1.0 if certain else min(reached + float(visits @ tail.hazards), 1.0)
    mean = walk.waited + float(visits.sum()) if certain else None
    pending = [level for level in levels if reached < level * (1 - _SLACK) and level < ever * (1 - _SLACK)]
    if tail.matrix is not None:
        later = {level: len(walk.hits) - 1 + tail.steps_to_gain(walk.waiting, level - reached) for level in pending}
        return Passage(walk.cumulative(steps), mean, ever, quantiles_of(walk.cumulative(0), levels) | later)
    for _ in range(tail.most_steps):
        if reached >= max(pending, default=0):
            break
        reached += walk.advance()
    searched = len(walk.hits) - 1 if reached < max(pending, default=0) else None
    return Passage(walk.cumulative(steps), mean, ever, quantiles_of(walk.cumulative(0), levels), searched)


class _Walk:
    """Carries forward the chance of each cell with the event still to come."""

    def __init__(self, event: Event, belief: Belief) -> None:
        self.chain, self.step = DefaultChain(event.model, event.variables), belief.step
        self.holds = self.chain.by_cell(event.holds(self.chain.case))
        self.hits: list[float] = []
        self.waited, self.lost = 0.0, False  # the expected steps so far; whether an ending may have come first
        self._arrive(self.chain.start(belief), self.holds & (not event.needs_a_reading))

    def advance(self) -> float:
        if self.waiting[self.chain.forbidden(self.step)].any():
            raise ForbiddenDefaultError(f"at step {self.step}, before the event")
        self.waited += float(self.waiting.sum())
        self._arrive(self.chain.forward(self.waiting, self.step), self.holds)
        self.step += 1
        return self.hits[-1]

    def cumulative(self, steps: int) -> Floats:
        return np.asarray(np.minimum(np.cumsum(self.hits + [0.0] * (steps + 1 - len(self.hits))), 1.0))

    def _arrive(self, vector: Floats, holds: Bools) -> None:
        self.hits.append(float(vector[holds].sum()))
        self.lost |= bool(vector[self.chain.ended & ~holds].any())
        self.waiting: Floats = vector * ~(holds | self.chain.ended)


class _Tail:
    """The steps from where a walk stands, once the tables no longer change."""

    def __init__(self, walk: _Walk) -> None:
        self.chain, self.step = chain, step = walk.chain, walk.step
        self.most_steps, going = int(_MOST_WORK / chain.work), ~(walk.holds | chain.ended)
        self.hazards = chain.backward(walk.holds * 1.0, step)
        met = self._closure(
            walk.waiting > 0, lambda cells: (chain.forward(cells * going * 1.0, step) > 0) & ~walk.holds
        )
        if (met & going & chain.forbidden(step)).any():
            raise ForbiddenDefaultError(f"after step {step}, before the event")
        met_going = met & going
        self.hopeful = self._closure(
            met_going & (self.hazards > 0), lambda cells: met_going & (chain.backward(cells * 1.0, step) > 0)
        )
        # Decided on which moves are possible, so that no chance is too small to count.
        self.is_certain = not (met & ~self.hopeful).any()
        self.matrix: Floats | None = None
        cells = np.flatnonzero(self.hopeful)
        if len(cells) <= _FEW_CELLS and len(cells) * chain.space.size <= 8 * _FEW_CELLS**2:
            rows = chain.forward((cells[:, None] == np.arange(chain.space.size)) * 1.0, step)
            self.matrix, self._exits = rows[:, cells], rows[:, ~self.hopeful].sum(axis=1)

    def visits(self, waiting: Floats) -> Floats:
        """The expected steps in each cell from which the event may still come."""
        visits, start = np.zeros_like(waiting), waiting[self.hopeful]
        if not start.any():
            return visits
        if self.matrix is not None:
            # One less the chance of staying is taken as the sum of the others, which keeps rare moves accurate.
            moves = self.matrix - np.diag(self.matrix.diagonal())
            visits[self.hopeful] = np.linalg.solve((np.diag(self._exits + moves.sum(axis=1)) - moves).T, start)
            return visits

        def less_its_step(vector: Floats) -> Floats:
            signed = np.zeros((2, len(waiting)))
            signed[:, self.hopeful] = np.maximum([vector, -vector], 0)
            above, below = self.chain.forward(signed, self.step)[:, self.hopeful]
            return np.asarray(vector - above + below)

        system = linalg.LinearOperator((len(start), len(start)), less_its_step, dtype=np.float64)
        rounds = max(self.most_steps // _RESTART, 10)
        solved, failed = linalg.lgmres(system, start / start.sum(), rtol=1e-10, inner_m=_RESTART, maxiter=rounds)
        if failed:
            raise TooLargeError(f"the wait over its {len(start):,} joint states is too long to sum")
        visits[self.hopeful] = solved * start.sum()
        return visits

    def steps_to_gain(self, waiting: Floats, chance: float) -> int:
        """The fewest steps in which the event gains this much chance, by doubling the stride and then halving it."""
        assert self.matrix is not None
        vector, strides, steps = waiting[self.hopeful], [(self.matrix, self.hazards[self.hopeful])], 1
        chance *= 1 - _SLACK
        while vector @ strides[-1][1] < chance and len(strides) < 62:
            moves, gains = strides[-1]
            strides.append((moves @ moves, gains + moves @ gains))
        for power, (moves, gains) in reversed(list(enumerate(strides))):
            if (gained := float(vector @ gains)) < chance:
                vector, chance, steps = vector @ moves, chance - gained, steps + 2**power
        return steps

    def _closure(self, cells: Bools, neighbours: Callable[[Bools], Bools]) -> Bools:
        for _ in range(max(self.most_steps, 100)):
            grown = cells | neighbours(cells)
            if np.array_equal(grown, cells):
                return cells
            cells = grown
        raise TooLargeError(f"the paths through its {len(cells):,} joint states are too long to follow")
