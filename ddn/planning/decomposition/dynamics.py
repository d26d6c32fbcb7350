"""One kind of component as a small POMDP of its own.

Its *context* is the joint value of what is observed (the setting first, then its own variables), and its belief
is over the rest. Action 0 takes every default.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from ddn.arrays import Bools, Floats, Ints, Sparse, grouped, summed
from ddn.errors import ModelError, listed
from ddn.model.algebra import Cases, product, without
from ddn.model.table import Table
from ddn.model.variables import NEXT, STEP, Space, base_name, next_name
from ddn.planning.decomposition.couplings import Couplings
from ddn.planning.decomposition.limits import MOST_MOVE_CELLS, too_many_branches
from ddn.planning.decomposition.structure import Component, Role
from ddn.planning.decomposition.timeline import Timeline

# A shared hidden cause joins a component's own belief up to this many values, which a grid can still cover.
# Above it, the cause is averaged out.
MOST_CARRIED_VALUES = 100
_NEGLIGIBLE = 1e-14  # a branch's chance, below which its belief is mostly rounding
# Wear is slow if it still moves this much probability between 2^k idle steps and twice as many, for such a k.
_NOTICEABLE = 0.05
_SLOW_DOUBLINGS = range(6, 17)
_MOST_LEAP_CELLS = 300_000  # squaring a matrix with more could take seconds


@dataclass(frozen=True)
class Stage:
    """A *branch* is a context, an action, the next context and the readings. They are sorted by context."""

    rewards: Floats  # (contexts, hidden, actions)
    allowed: Bools  # (contexts, actions)
    patterns: Floats  # (contexts, hidden, actions, columns)
    first_branches: Ints  # (contexts + 1,)
    actions: Ints  # (branches,)
    targets: Ints  # (branches,) the next context
    moves: Floats  # (hidden, branches, next hidden)

    def idle_branches(self) -> tuple[Ints, Ints]:
        """The branches of action 0, and the context that each leaves."""
        idle = np.flatnonzero(self.actions == 0)
        return idle, np.searchsorted(self.first_branches, idle, side="right") - 1


@dataclass(frozen=True)
class Successors:
    rows: Ints
    actions: Ints
    chances: Floats
    contexts: Ints
    beliefs: Floats


class Dynamics:
    def __init__(
        self, members: list[int], components: Sequence[Component], timeline: Timeline, couplings: Couplings
    ) -> None:
        """The components are alike, and `members` are their numbers in the model."""
        self.members, self.components = members, components
        self.timeline, self._couplings = timeline, couplings
        self._component = first = components[0]
        causes = [state for state in timeline.shared if not state.observed]
        self.causes = causes if Space((*causes, *first.hidden)).size <= MOST_CARRIED_VALUES else []
        self._dropped = [state.name for state in causes if not self.causes]
        self._seen = (*timeline.settings.variables, *first.observed)
        self._hidden = (*self.causes, *first.hidden)
        self._states = [state for state in timeline.model.transition_order if state in (*self._seen, *self._hidden)]
        self.context_space = Space(self._seen)
        self.contexts, self.hidden = self.context_space.size, Space(self._hidden).size
        self.contexts_per_setting = self.contexts // timeline.settings.size
        choices = Space(tuple(first.decisions))
        default = choices.locate({each.name: each.default or each.values[0] for each in first.decisions})
        self._order = np.array([default, *(k for k in range(choices.size) if k != default)])
        self.actions = choices.size
        self.options = choices.split(self._order)  # (actions, decisions)
        self.start = self._start(timeline.first)
        self.stages = self._stages()
        self._latest_cases: dict[tuple[int, bool], tuple[Cases, Ints]] = {}

    def successors(self, stage: int, contexts: Ints, beliefs: Floats) -> Successors:
        """Every belief that can follow each of some beliefs, under each action."""
        each = self.stages[stage]
        rows = []
        branches = []
        joints = []
        for context, members in grouped(contexts):
            first, last = each.first_branches[context : context + 2]
            moves = each.moves[:, first:last].reshape(self.hidden, -1)
            joints.append((beliefs[members] @ moves).reshape(-1, self.hidden))
            rows.append(members.repeat(last - first))
            branches.append(np.tile(np.arange(first, last), len(members)))
        joint = np.concatenate(joints)
        chances = joint.sum(axis=1)
        possible = chances > _NEGLIGIBLE
        row = np.concatenate(rows)[possible]
        branch = np.concatenate(branches)[possible]
        chances = chances[possible]
        return Successors(row, each.actions[branch], chances, each.targets[branch], joint[possible] / chances[:, None])

    def first_beliefs(self) -> tuple[Ints, Floats]:
        """The contexts and beliefs at the first decision, after any first readings, each scaled by its chance."""
        model = self.timeline.model
        sensors = self._component.sensors if model.read_at_start else []
        states = Cases.every((*self._seen, *self._hidden))
        positions = {next_name(name): column for name, column in states.positions.items()} | {**states.positions}
        positions |= {name: np.full(self.start.size, option) for name, option in model.start_case.items()}
        cases = Cases(positions, self.start.ravel()).then(self._averaged(sensor.reading) for sensor in sensors)
        readings = Space(tuple(sensors)).size
        keys, row = np.unique(cases.index(self._seen) * readings + cases.index(sensors), return_inverse=True)
        weights = np.zeros((len(keys), self.hidden))
        np.add.at(weights, (row, cases.index(self._hidden)), cases.chances)
        return keys // readings, weights

    def expected(self, tables: Sequence[Table], phase: int, fixed: Mapping[str, int]) -> Floats:
        """(contexts, hidden, actions): the mean over a step of the sum of some tables. They name the first component's
        nodes, the shared ones, and `fixed` axes."""
        shape = (self.contexts, self.hidden, self.actions)
        total = np.zeros(math.prod(shape))
        for table in map(self._averaged, tables):
            is_later = not {*table.axes} <= {*self._cases(phase, False)[0].positions, *fixed}
            cases, cell = self._cases(phase, is_later)
            total += summed(cell, cases.chances * table.lookup({**cases.positions, **fixed}), len(total))
        return total.reshape(shape)

    def _cases(self, phase: int, moved: bool) -> tuple[Cases, Ints]:
        """Before the step, or with all that follows in it; and each one's cell of `expected`."""
        if (phase, moved) not in self._latest_cases:
            cases = Cases.every((*self._seen, *self._hidden, *self._component.decisions), phase)
            cases = self._moved(cases) if moved else cases
            cell = np.ravel_multi_index(self._places(cases), (self.contexts, self.hidden, self.actions))
            kept = {key: each for key, each in self._latest_cases.items() if key[0] == phase}
            self._latest_cases = kept | {(phase, moved): (cases, np.asarray(cell))}
        return self._latest_cases[phase, moved]

    def _moved(self, now: Cases) -> Cases:
        tables = [*(state.transition for state in self._states), *(each.reading for each in self._component.sensors)]
        return now.then(map(self._averaged, tables))

    def _places(self, cases: Cases) -> tuple[Ints, Ints, Ints]:
        """Each case's context, hidden value and action."""
        action = np.argsort(self._order)[cases.index(self._component.decisions)]
        return cases.index(self._seen), cases.index(self._hidden), action

    @cached_property
    def leaps(self) -> list[Sparse]:
        """If wear is slow, the matrices of 1, 2, 4, ... idle steps, up to half of the time that it takes."""
        powers = [self._idle_moves()]
        longest = min(2 ** _SLOW_DOUBLINGS[-1], self.timeline.end or math.inf)
        while 2 ** (len(powers) - 1) < longest and powers[-1].nnz < _MOST_LEAP_CELLS:
            powers.append(powers[-1] @ powers[-1])
        wear = [(self.start.ravel() @ power).reshape(self.start.shape).sum(axis=0) for power in powers]
        moving = np.flatnonzero(np.abs(np.diff(wear, axis=0)).sum(axis=1) / 2 > _NOTICEABLE)
        doublings = int(moving.max(initial=0))
        return powers[:doublings] if doublings in _SLOW_DOUBLINGS else []

    def _idle_moves(self) -> Sparse:
        """Over contexts and hidden values together, whatever is read, in the last phase."""
        stage = self.stages[-2]
        idle, sources = stage.idle_branches()
        value, branch, following = np.nonzero(stage.moves[:, idle])
        cells = (sources[branch] * self.hidden + value, stage.targets[idle[branch]] * self.hidden + following)
        return sparse.csr_array((stage.moves[value, idle[branch], following], cells), (self.start.size,) * 2)

    def other_starts(self, count: int, random: np.random.Generator) -> list[Floats]:
        """The start as it would look had other components told something of a cause that is averaged out."""

        def hinted(prior: Floats) -> Floats:
            """Mostly on two values drawn from the prior, but ruling none out."""
            return np.asarray(0.2 * prior + 0.8 * random.multinomial(2, prior / prior.sum()) / 2)

        if not self._dropped:
            return []
        return [self._start({name: hinted(self.timeline.first[name]) for name in self._dropped}) for _ in range(count)]

    def _start(self, causes: Mapping[str, Floats]) -> Floats:
        """(contexts, hidden)."""
        cases = Cases.every((*self._seen, *self._hidden))
        tables = (self._averaged(state.initial, causes) for state in self._states)
        return math.prod(map(cases.value_of, tables), start=cases.chances).reshape(self.contexts, self.hidden)

    def _averaged(self, table: Table, causes: Mapping[str, Floats] | None = None) -> Table:
        """With the causes that are not carried summed out, by default under their typical distributions."""
        causes = causes or self.timeline.typical
        gone = [axis for axis in table.axes if base_name(axis) in self._dropped]
        weights = (Table.from_dense((axis,), causes[base_name(axis)]) for axis in gone)
        return without(product(table, *weights), *gone) if gone else table

    def _total(self, role: Role, cases: Cases) -> Floats:
        tables = (self._averaged(each.table) for each in self._component.tables if each.role is role)
        return sum(map(cases.value_of, tables), np.zeros(len(cases.chances)))

    def _stages(self) -> list[Stage]:
        timeline = self.timeline
        banned = self._couplings.banned_patterns()
        tables = [*self._component.all_tables(), *(state.transition for state in timeline.shared)]
        if any(STEP in table.axes for table in tables) or (banned[:-1] != banned[0]).any():
            stages = [self._stage(phase, banned[phase]) for phase in range(timeline.phases)]
        else:
            stages = [self._stage(0, banned[0])] * timeline.phases
        last = stages[-1]
        paid = self._total(Role.FINAL, Cases.every((*self._seen, *self._hidden))) * timeline.pays_finally
        rewards = np.broadcast_to(paid.reshape(self.contexts, self.hidden, 1), last.rewards.shape)
        nowhere = np.zeros_like(last.first_branches)
        return [*stages, replace(last, rewards=rewards, allowed=np.ones_like(last.allowed), first_branches=nowhere)]

    def _stage(self, phase: int, banned_patterns: Bools) -> Stage:
        component = self._component
        shape = (self.contexts, self.hidden, self.actions)
        now = Cases.every((*self._seen, *self._hidden, *component.decisions), phase)
        cases = self._moved(now)
        context, value, action = self._places(cases)
        cell = np.ravel_multi_index((context, value, action), shape)
        rewards = summed(cell, cases.chances * self._total(Role.UTILITY, cases), math.prod(shape)).reshape(shape)
        patterns = self._patterns(cases, cell).reshape(*shape, -1)
        allowed = self._allowed(now, phase)
        banned = banned_patterns.repeat(self.contexts_per_setting, axis=0)
        within = allowed & (np.einsum("xhap,xp->xa", patterns, banned) == 0)
        allowed = np.where(within.any(axis=1, keepdims=True), within, allowed)

        target = cases.index(self._seen, NEXT)
        readings = Space(tuple(component.sensors)).size
        keys = ((context * self.actions + action) * self.contexts + target) * readings + cases.index(component.sensors)
        _, examples, branch = np.unique(keys, return_index=True, return_inverse=True)
        if len(examples) * self.hidden**2 > 4 * MOST_MOVE_CELLS:  # `limits` counts a row's branches, not all rows'
            raise too_many_branches(component)
        moves = np.zeros((self.hidden, len(examples), self.hidden))
        np.add.at(moves, (value, branch, cases.index(self._hidden, NEXT)), cases.chances)
        first_branches = np.searchsorted(context[examples], np.arange(self.contexts + 1))
        return Stage(rewards, allowed, patterns, first_branches, action[examples], target[examples], moves)

    def _allowed(self, now: Cases, phase: int) -> Bools:
        """(contexts, actions), by the component's own rules."""
        allowed = (self._total(Role.BAN, now) == 0).reshape(self.contexts, self.hidden, -1)[:, 0, self._order]
        if not allowed.any(axis=1).all():
            stuck = self.context_space.assignment(allowed.any(axis=1).argmin())
            raise ModelError(
                f"`forbidden` leaves no option for {listed(each.name for each in self._component.decisions)} at step "
                f"{self.timeline.model.phase_starts[phase]} when {stuck}",
                ("forbidden",),
            )
        return np.asarray(allowed)

    def _patterns(self, cases: Cases, cell: Ints) -> Floats:
        """Each pattern's chance in each cell, which is a context, a hidden value and an action."""
        # A term is 0 or 1, so a cause that was averaged out takes its likeliest value there.
        likeliest = {name: np.array(self.timeline.typical[name].argmax()) for name in self._dropped}
        fixed = {prefix + name: position for name, position in likeliest.items() for prefix in ("", NEXT)}
        counted = Cases({**cases.positions, **fixed}, cases.chances)
        couplings = self._couplings
        patterns = np.zeros(self.contexts * self.hidden * self.actions * couplings.columns)
        for coupling, first in zip(couplings.each, couplings.first_columns, strict=True):
            columns = first + coupling.patterns(self._component, counted)
            patterns += summed(cell * couplings.columns + columns, cases.chances, patterns.size)
        return patterns
