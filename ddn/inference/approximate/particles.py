"""The particle filter (Gordon, Salmond and Smith 1993), vectorised over units and particles. It is approximate.

Each variable is drawn given the readings that it completes, so a rare move is found when a reading calls for it.
No sample can hold every rare past, though. So when a reading surprises the particles, the Boyen-Koller filter is
brought up to date, and if it explains the reading much better, the particles are drawn again from its belief.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ddn.arrays import Bools, Floats, Ints
from ddn.errors import TooLargeError
from ddn.inference.approximate.boyen_koller import BoyenKollerEngine
from ddn.inference.approximate.proposal import Proposal
from ddn.inference.belief import Beliefs, Names, drawn, places_in
from ddn.inference.blanks import filled_in
from ddn.inference.engine import Engine, Move, check_possible
from ddn.inference.log import Log
from ddn.inference.logspace import finite, log_sum
from ddn.inference.soft import soft_logs
from ddn.inference.step_tables import StepTables, known_after, uncertain_in
from ddn.model.factored import Model

DEFAULT_PARTICLES = 4000  # with even weights, a chance's standard error is under 0.01
MOST_PARTICLE_CELLS = 100_000_000  # particles times variables, which a step's memory follows
_CELLS_OF_WEIGHTS = 16  # a particle's weight and a step's temporary arrays, beside its variables
_RESAMPLE_BELOW = 0.5  # the effective sample size, as a share of the particles; the usual choice
_COLLAPSED_BELOW = 0.01  # likewise; a few particles then hold all the weight
_MUCH_BETTER = math.log(2)  # a smaller gain in likelihood could be noise
_LONGEST_TRAIL = 256  # rows that wait for Boyen-Koller, which bounds the memory


@dataclass(frozen=True, eq=False)
class ParticleBeliefs(Beliefs):
    particles: Ints  # (state variables, units, particles)
    log_weights: Floats  # (units, particles), normalised
    anchor: Beliefs  # an earlier belief that has lost no hypothesis
    trail: tuple[tuple[Log, Move], ...]  # the rows since then

    is_sampled = True

    def take(self, units: Ints | Bools) -> Self:
        picked = np.arange(len(self))[units]
        return replace(
            self,
            **self._units(picked),
            particles=self.particles[:, picked],
            log_weights=self.log_weights[picked],
            anchor=self.anchor.take(picked),
            trail=tuple((rows.rows(picked), move) for rows, move in self.trail),
        )

    @cached_property
    def weights(self) -> Floats:
        return np.exp(self.log_weights)

    @cached_property
    def effective_size(self) -> Floats:
        """(units,): how many evenly weighted particles these are worth."""
        return np.asarray(1 / np.square(self.weights).sum(axis=1))

    def _joint(self, names: Names) -> Floats:
        columns = places_in(self.model).columns
        size = 1
        cells = np.zeros(self.log_weights.shape, np.int64) + np.arange(len(self))[:, None]
        for variable in map(self.variable, names):
            cells = cells * variable.size + self.particles[columns[variable.name]]
            size = size * variable.size
        sums = np.bincount(cells.ravel(), self.weights.ravel(), len(self) * size).reshape(len(self), size)
        return np.asarray(sums / sums.sum(axis=1, keepdims=True))

    def _draws(self, count: int, random: np.random.Generator) -> Iterator[tuple[Sequence[str], Ints]]:
        picks = drawn(self.weights, random.random((len(self), count)))
        states = np.take_along_axis(self.particles, picks[None], axis=2)
        yield [state.name for state in self.model.states], np.moveaxis(states, 0, 2)


class ParticleEngine(Engine):
    exact = False

    def __init__(self, model: Model, particles: int = DEFAULT_PARTICLES, seed: int = 0) -> None:
        self.model = model
        self._count = particles
        self._seed = seed
        self.method = f"{particles:,} particles"
        self.cells = particles * (len(model.states) + _CELLS_OF_WEIGHTS)
        if self.cells > MOST_PARTICLE_CELLS:
            most = MOST_PARTICLE_CELLS * particles // self.cells
            raise TooLargeError(f"{self.method} are too many for this model; use at most {most:,}")
        self._tables = StepTables(model)
        self._type = np.min_scalar_type(-max(state.size for state in model.states))

    def step(self, beliefs: Beliefs, rows: Log, move: Move) -> tuple[ParticleBeliefs, Floats]:
        # Every unit gets the same random numbers, so its belief does not depend on the batch that it is in.
        random = np.random.default_rng([self._seed, beliefs.step, move.value])
        rows = filled_in(beliefs, rows, move)
        before = self._resampled(self._adopt(beliefs, move), random)
        particles, log_weights, surprised = self._moved(before, rows, move, random)
        log_likelihoods = log_sum(log_weights, axis=1)
        log_weights -= finite(log_likelihoods)[:, None]
        with np.errstate(divide="ignore"):
            collapsed = 1 / np.exp(2 * log_weights).sum(axis=1) < _COLLAPSED_BELOW * self._count
        surprised |= collapsed | (log_likelihoods == -np.inf)
        anchor = before.anchor
        trail = (*before.trail, (rows, move))
        if self._backup is None:
            trail = ()
        elif surprised.any() or len(trail) >= _LONGEST_TRAIL:
            for earlier in trail:
                anchor, explained = self._backup.step(anchor, *earlier)
            trail = ()
            for unit in np.flatnonzero(surprised & (explained > log_likelihoods + _MUCH_BETTER)):
                particles[:, unit] = self._sample(anchor.take(np.array([unit])))[:, 0]
                log_weights[unit] = -math.log(self._count)
                log_likelihoods[unit] = explained[unit]
        check_possible(log_likelihoods, certain=False)
        step = move.step_after(beliefs.step)
        known = known_after(self.model, rows.readings)
        uncertain = uncertain_in(self.model, known)
        after = ParticleBeliefs(self.model, step, uncertain, known, False, particles, log_weights, anchor, trail)
        return after, log_likelihoods

    def _moved(
        self, before: ParticleBeliefs, rows: Log, move: Move, random: np.random.Generator
    ) -> tuple[Ints, Floats, Bools]:
        """The new particles, the logs of their weights, and which units met evidence less likely than one particle."""
        soft, log_scales = soft_logs(self.model, rows)
        proposal = Proposal(self._tables, before, before.particles, rows, move, soft)
        log_weights = before.log_weights + np.reshape(log_scales, (-1, 1))
        surprised = np.zeros(len(rows), bool)
        for logs in proposal.draw(random):
            log_weights += logs
            if logs.min(initial=0) < -math.log(self._count):  # which is seldom, and spares the exponentials
                surprised |= (before.weights * np.exp(logs)).sum(axis=1) < 1 / self._count
        return proposal.after, log_weights, surprised

    @cached_property
    def _backup(self) -> BoyenKollerEngine | None:
        try:
            return BoyenKollerEngine(self.model)
        except TooLargeError:
            return None

    def _adopt(self, beliefs: Beliefs, move: Move) -> ParticleBeliefs:
        if isinstance(beliefs, ParticleBeliefs) and beliefs.log_weights.shape[1] == self._count:
            return beliefs
        shape = (len(self.model.states), len(beliefs), self._count)
        particles = np.zeros(shape, self._type) if move is Move.BEGIN else self._sample(beliefs)
        even = np.full(shape[1:], -math.log(self._count))
        return ParticleBeliefs(
            self.model, beliefs.step, beliefs.uncertain, beliefs.known, False, particles, even, beliefs, ()
        )

    def _sample(self, beliefs: Beliefs) -> Ints:
        states = beliefs.sample(self._count, np.random.default_rng([self._seed, beliefs.step, 0]))
        return np.ascontiguousarray(np.moveaxis(states, 2, 0), self._type)

    def _resampled(self, beliefs: ParticleBeliefs, random: np.random.Generator) -> ParticleBeliefs:
        """Systematic resampling, for the units whose weights have grown uneven."""
        comb = (np.arange(self._count) + random.random()) / self._count
        uneven = np.flatnonzero(beliefs.effective_size < _RESAMPLE_BELOW * self._count)
        if not len(uneven):
            return beliefs
        picks = drawn(beliefs.weights[uneven], np.tile(comb, (len(uneven), 1)))
        particles = beliefs.particles.copy()
        log_weights = beliefs.log_weights.copy()
        particles[:, uneven] = beliefs.particles[:, uneven[:, None], picks]
        log_weights[uneven] = -math.log(self._count)
        return replace(beliefs, particles=particles, log_weights=log_weights)
