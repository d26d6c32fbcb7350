"""One component as a small POMDP of its own.

Its *context* is the joint value of what is observed (the setting first, then its own variables), and its belief
is over the rest. Action 0 takes every default.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ddn.arrays import Bools, Floats, Ints, grouped
from ddn.errors import ModelError, TooLargeError, listed
from ddn.model.factored import State
from ddn.model.table import Table
from ddn.model.variables import NEXT, STEP, Space, base_name
from ddn.planning.decomposition.cases import Cases, averaged, summed
from ddn.planning.decomposition.couplings import Couplings
from ddn.planning.decomposition.structure import Component, Role
from ddn.planning.decomposition.timeline import Timeline

# A shared hidden cause joins a component's own belief up to this many values; above it, it is averaged out.
MOST_CARRIED_VALUES = 100
MOST_MOVE_CELLS = 30_000_000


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


@dataclass(frozen=True)
class Successors:
    rows: Ints
    actions: Ints
    chances: Floats
    contexts: Ints
    beliefs: Floats


class Dynamics:
    def __init__(self, component: Component, timeline: Timeline, couplings: Couplings) -> None:
        self._component, self._timeline, self._couplings = component, timeline, couplings
        causes = [state for state in timeline.shared if not state.observed]
        self._own_hidden = [state for state in component.states if not state.observed]
        self.causes = causes if Space((*causes, *self._own_hidden)).size <= MOST_CARRIED_VALUES else []
        self._dropped = [state.name for state in causes if not self.causes]
        self._seen, self._hidden = self.variables_of(component)
        self._states = {state.name for state in (*self._seen, *self._hidden)}
        self.context_space = Space(self._seen)
        self.contexts, self.hidden = self.context_space.size, Space(self._hidden).size
        self.contexts_per_setting = self.contexts // timeline.settings.size
        choices = Space(tuple(component.decisions))
        default = choices.locate({each.name: each.default or each.values[0] for each in component.decisions})
        self._order = np.array([default, *(k for k in range(choices.size) if k != default)])
        self.options, self.actions = choices.split(self._order), choices.size  # (actions, decisions)
        self.start = self._start(timeline.first)
        self.stages = self._stages()

    def variables_of(self, component: Component) -> tuple[tuple[State, ...], tuple[State, ...]]:
        """The variables of the context and of the belief, for this component or one like it."""
        shared = (state for state in self._timeline.shared if state.observed)
        seen = (*shared, *(state for state in component.states if state.observed))
        return seen, (*self.causes, *(state for state in component.states if not state.observed))

    def successors(self, stage: int, contexts: Ints, beliefs: Floats) -> Successors:
        """Every belief that can follow each of some beliefs, under each action."""
        each, rows, branches, joints = self.stages[stage], [], [], []
        for context, members in grouped(contexts):
            first, last = each.first_branches[context : context + 2]
            moves = each.moves[:, first:last].reshape(self.hidden, -1)
            joints.append((beliefs[members] @ moves).reshape(-1, self.hidden))
            rows.append(members.repeat(last - first))
            branches.append(np.tile(np.arange(first, last), len(members)))
        joint = np.concatenate(joints)
        chances = joint.sum(axis=1)
        possible = chances > 1e-14
        row, branch, chances = np.concatenate(rows)[possible], np.concatenate(branches)[possible], chances[possible]
        return Successors(row, each.actions[branch], chances, each.targets[branch], joint[possible] / chances[:, None])

    def other_starts(self, count: int, random: np.random.Generator) -> list[Floats]:
        """The start as it would look had other components told something of a cause that is averaged out."""

        def hinted(prior: Floats) -> Floats:
            return np.asarray(0.2 * prior + 0.8 * random.multinomial(2, prior / prior.sum()) / 2)

        first = self._timeline.first
        hints = ({name: hinted(first[name]) for name in self._dropped} for _ in range(count if self._dropped else 0))
        return list(map(self._start, hints))

    def _start(self, causes: dict[str, Floats]) -> Floats:
        """(contexts, hidden)."""
        cases = Cases.every((*self._seen, *self._hidden))
        tables = (self._local(state.initial, causes) for state in (*self._seen, *self._hidden))
        return math.prod(map(cases.value_of, tables), start=cases.chances).reshape(self.contexts, self.hidden)

    def _local(self, table: Table, marginals: dict[str, Floats] | None = None) -> Table:
        marginals = marginals or self._timeline.typical
        return averaged(table, {name: marginals[name] for name in self._dropped})

    def _stages(self) -> list[Stage]:
        timeline, banned = self._timeline, self._couplings.banned_patterns()
        tables = [*self._component.all_tables(), *(state.transition for state in timeline.shared)]
        varies = any(STEP in table.axes for table in tables) or (banned[:-1] != banned[0]).any()
        stages = [self._stage(phase, banned[phase]) for phase in range(timeline.phases if varies else 1)]
        last, cases = stages[-1], Cases.every((*self._seen, *self._hidden))
        paid = self._total(Role.FINAL, cases).reshape(self.contexts, self.hidden, 1) * timeline.pays_finally
        final = replace(
            last,
            rewards=np.broadcast_to(paid, last.rewards.shape),
            allowed=np.ones_like(last.allowed),
            first_branches=np.zeros_like(last.first_branches),
        )
        return [*stages * (1 if varies else timeline.phases), final]

    def _total(self, role: Role, cases: Cases) -> Floats:
        tables = (self._local(each.table) for each in self._component.tables if each.role is role)
        return sum(map(cases.value_of, tables), np.zeros(len(cases.chances)))

    def _stage(self, phase: int, banned_patterns: Bools) -> Stage:
        component, couplings, hidden = self._component, self._couplings, self.hidden
        shape = (self.contexts, hidden, self.actions)
        now = Cases.every((*self._seen, *self._hidden, *component.decisions), phase)
        allowed = (self._total(Role.BAN, now) == 0).reshape(shape)[:, 0, self._order]
        for stuck in np.flatnonzero(~allowed.any(axis=1))[:1]:
            raise ModelError(
                f"`forbidden` leaves no option for {listed(each.name for each in component.decisions)} at step "
                f"{self._timeline.model.phase_starts[phase]} when {self.context_space.assignment(stuck)}",
                ("forbidden",),
            )
        moving = [state for state in self._timeline.model.transition_order if state.name in self._states]
        cases = now.then(map(self._local, [*(s.transition for s in moving), *(s.reading for s in component.sensors)]))
        context, value = cases.index(self._seen), cases.index(self._hidden)
        action = np.argsort(self._order)[cases.index(component.decisions)]
        cell = (context * hidden + value) * self.actions + action
        rewards = summed(cell, cases.chances * self._total(Role.UTILITY, cases), math.prod(shape)).reshape(shape)
        patterns = np.zeros((*shape, couplings.columns))
        counted = self._with_typical_causes(cases)
        for coupling, first in zip(couplings.each, couplings.first_columns, strict=True):
            columns = cell * couplings.columns + first + coupling.patterns(component, counted)
            patterns += summed(columns, cases.chances, patterns.size).reshape(patterns.shape)
        by_context = banned_patterns.repeat(self.contexts_per_setting, axis=0)
        within = allowed & (np.einsum("xhap,xp->xa", patterns, by_context) == 0)
        allowed = np.where(within.any(axis=1, keepdims=True), within, allowed)

        target, readings = cases.index(self._seen, NEXT), Space(tuple(component.sensors)).size
        keys = ((context * self.actions + action) * self.contexts + target) * readings + cases.index(component.sensors)
        _, examples, branch = np.unique(keys, return_index=True, return_inverse=True)
        if len(examples) * hidden**2 > MOST_MOVE_CELLS:
            raise TooLargeError(f"the component of {listed(component.names, 4)} has too many values and readings")
        moves = np.zeros((hidden, len(examples), hidden))
        np.add.at(moves, (value, branch, cases.index(self._hidden, NEXT)), cases.chances)
        first_branches = np.searchsorted(context[examples], np.arange(self.contexts + 1))
        return Stage(rewards, allowed, patterns, first_branches, action[examples], target[examples], moves)

    def _with_typical_causes(self, cases: Cases) -> Cases:
        """A term is 0 or 1, so a cause that was averaged out takes its likeliest value there."""
        axes = {axis for terms in self._component.terms.values() for term in terms for axis in term.axes}
        typical = self._timeline.typical
        fixed = {axis: np.array(typical[base_name(axis)].argmax()) for axis in axes if base_name(axis) in self._dropped}
        return Cases({**cases.positions, **fixed}, cases.chances)
