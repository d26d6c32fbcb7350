"""A model with limits as a constrained POMDP, counted from one belief."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from ddn.arrays import Bools, Floats, Ints
from ddn.errors import DDNError, TooLargeError
from ddn.inference.belief import Belief
from ddn.model.factored import Model
from ddn.model.flat_beliefs import posteriors
from ddn.model.flatten import flatten_to_pomdp
from ddn.model.horizons import ALREADY_ENDED, NO_ACTION, earlier
from ddn.model.ledger import ledgers_of, rounding_note, with_ledgers
from ddn.model.tabular import POMDP, Stage
from ddn.model.variables import Space
from ddn.planning.constrained.flows import Flows
from ddn.planning.constrained.kernels import Dynamics, Points
from ddn.planning.pomdp.belief_space import BeliefSpace

_MOST_ENTRIES = 30_000_000  # in one stage's matrices; a sweep of a few dozen steps then takes seconds
_MOST_STEPS = 5000  # of a horizon; each is a layer of every plan


@dataclass(frozen=True)
class Roots:
    """The beliefs that the first decision may be taken in."""

    points: Points
    chances: Floats
    percepts: Ints  # what is seen before the first decision, in each


class Problem:
    """Steps count from the belief's. An ending is an ordinary state that is never left, and its worth is part of the
    reward for reaching it, so the chance of being in it goes on counting. Under caps, the state holds their ledgers."""

    def __init__(self, model: Model, belief: Belief | None = None, end: int | None = None) -> None:
        self.stated = model
        self.model = model = with_ledgers(model)
        self.is_rounded = bool(rounding_note(self.stated))  # and so the caps are a little tighter than they are stated
        self.limits = model.limits
        self.first_step = 0 if belief is None else belief.step
        self.end = earlier(end, model.horizon)
        self.horizon = None if self.end is None else self.end - self.first_step
        if self.horizon is None and model.discount == 1 and not model.ending:
            raise DDNError("with a discount of 1, planning needs a horizon, or an ending that is certain to come")
        if max(self.horizon or 0, model.phase_starts[-1] - self.first_step) > _MOST_STEPS:
            raise TooLargeError(
                f"limits are planned for over at most {_MOST_STEPS:,} steps that differ; lengthen the step"
            )
        whole = flatten_to_pomdp(model)
        self.discount = whole.discount
        self.ended = whole.ended
        endless = replace(whole, ended=np.zeros_like(whole.ended), terminal_values=np.zeros(whole.states.size))
        self.pomdp: POMDP = replace(endless.from_step(self.first_step), horizon=self.horizon)
        self.space = BeliefSpace(self.pomdp)
        self.roots = self._roots(belief)
        self.start_worth = float((whole.start * whole.terminal_values)[whole.ended].sum()) if belief is None else 0.0
        self._flows = Flows(model, self.end)
        self._dynamics: dict[int, Dynamics] = {}

    @property
    def changes_until(self) -> int:
        """The step from which the tables stay as they are."""
        return self.pomdp.stages[-1].first_step

    @cached_property
    def is_risk(self) -> Bools:
        return np.array([limit.is_risk for limit in self.limits])

    @cached_property
    def region_sizes(self) -> Ints:
        return np.array([len(states) for states in self.space.states])

    @cached_property
    def uniform_points(self) -> Points:
        """One for each region, which give every percept somewhere to lead."""
        sizes = self.region_sizes
        starts = np.append(0, sizes.cumsum())
        return Points(np.arange(len(sizes)), starts, np.concatenate(self.space.states), np.repeat(1 / sizes, sizes))

    def flows(self, step: int) -> Floats:
        """(1 + limits, states, actions): a step's expected reward, then what it adds to each limit."""
        return self._flows.at(self.first_step + step)

    def dynamics(self, step: int) -> Dynamics:
        phase = self.model.phase(self.first_step + step)
        if phase not in self._dynamics:
            self._dynamics[phase] = self._packed(self.pomdp.stage(step))
        return self._dynamics[phase]

    def stated_states(self, states: Ints) -> Ints:
        """Without the ledgers, which come last."""
        return states // (self.model.state_space.size // self.stated.state_space.size)

    def stated_percepts(self, percepts: Ints) -> Ints:
        """Without the ledgers, which follow from what was done and seen before. -1 stays as it is."""
        if not self.stated.caps:
            return percepts
        stated = {each.name for each in self.stated.readables}
        columns = [each.name in stated for each in self.model.readables]
        readings = Space(self.model.readables).split(percepts.clip(min=0))[:, columns]
        return np.where(percepts < 0, percepts, Space(self.stated.readables).join(readings)).astype(percepts.dtype)

    def _roots(self, belief: Belief | None) -> Roots:
        if belief is None:
            seen = posteriors(self.pomdp.start[None], self.pomdp.start_observations)
            beliefs, chances, percepts = seen.beliefs, seen.chances, seen.percepts
        else:
            live = belief.flat()
            for ledger, spent in zip(ledgers_of(self.stated), belief.batch.spending().T, strict=True):
                live = np.kron(live, np.arange(ledger.state.size) == ledger.positions(spent, belief.step))
            live = live * ~self.ended
            if not live.any():
                raise DDNError(ALREADY_ENDED)
            beliefs, chances, percepts = sparse.csr_array(live[None] / live.sum()), np.ones(1), np.full(1, -1)
        supports = np.split(beliefs.indices, beliefs.indptr[1:-1])
        regions = np.array([self.space.region_holding(states.astype(np.int64)) for states in supports])
        return Roots(Points.of(regions, beliefs), chances, percepts)

    def _packed(self, stage: Stage) -> Dynamics:
        if sum(matrix.nnz for matrix in (*stage.transitions, *stage.observations)) > _MOST_ENTRIES:
            raise TooLargeError(f"planning within limits lists at most {_MOST_ENTRIES:,} transitions and readings")
        uniform = self.uniform_points
        shape = (len(uniform.regions), self.pomdp.states.size)
        positions = np.arange(len(uniform.states)) - np.repeat(uniform.starts[:-1], self.region_sizes)
        members = sparse.csr_array((np.ones(len(positions)), uniform.states, uniform.starts), shape)
        places = sparse.csr_array((positions, uniform.states, uniform.starts), shape)
        moves = sparse.vstack(stage.transitions, format="csr")
        readings = sparse.vstack(stage.observations, format="csr")
        read_states = np.repeat(np.arange(readings.shape[0]), np.diff(readings.indptr)) % shape[1]
        pairs = zip(stage.transitions, stage.observations, strict=True)
        branches = sparse.vstack([(members @ move).sign() @ seen.sign() for move, seen in pairs], format="csr")
        branches.sort_indices()
        allowed = members @ ~stage.allowed == 0
        if not allowed.any(axis=1).all():
            raise DDNError(NO_ACTION)
        return Dynamics(
            region_starts=uniform.starts,
            region_states=uniform.states,
            region_of_percept=self.space.region_of_percept,
            allowed=np.ascontiguousarray(allowed),
            move_starts=moves.indptr.astype(np.int64),
            move_states=moves.indices.astype(np.int32),
            move_chances=moves.data,
            read_starts=readings.indptr.astype(np.int64),
            read_percepts=readings.indices.astype(np.int32),
            read_positions=places[self.space.region_of_percept[readings.indices], read_states].astype(np.int32),
            read_chances=readings.data,
            branch_starts=branches.indptr.astype(np.int64),
            branch_percepts=branches.indices.astype(np.int32),
        )
