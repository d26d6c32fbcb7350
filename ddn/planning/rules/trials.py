"""Simulates many settings of some rules side by side, in one batch and on common random numbers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ddn.arrays import Bools, Floats, Ints
from ddn.inference.belief import Beliefs
from ddn.inference.filter import Filter
from ddn.inference.log import Log
from ddn.model.factored import Model, State
from ddn.model.spending import spending_of
from ddn.model.structure import Structure, total_cells
from ddn.model.variables import Space
from ddn.planning.budget import work_of
from ddn.planning.constrained.flows import Flows
from ddn.planning.constrained.measuring import DrawnFlows, ExpectedFlows, is_listable, levels_in
from ddn.planning.rules.conditions import chances_in
from ddn.planning.rules.part_filter import PartFilter, reads_in_full
from ddn.planning.rules.policy import Rank, RulePolicy
from ddn.simulation.expectations import expectations_in
from ddn.simulation.policy import Situation
from ddn.simulation.sampler import Sampler
from ddn.simulation.stages import chosen_in_stages, heeds_chance
from ddn.simulation.starting import drawn_start
from ddn.simulation.watching import Moment

# The real filter is about as quick as its stand-in up to so many cells for each hidden value, in so many unlike parts.
_CELLS_A_VALUE = 12
_MOST_UNLIKE_PARTS = 4


class _WholeFilter:
    """The real filter, with the methods of a PartFilter."""

    def __init__(self, tracker: Filter) -> None:
        self._filter = tracker

    def begin(self, states: Ints, rows: Log, start: Beliefs | None) -> None:
        self.beliefs = self._filter.begin(rows) if start is None else start.take(np.zeros(len(states), np.intp))

    def advance(self, before: Ints, after: Ints, rows: Log, step: int) -> None:
        self.beliefs = self._filter.advance(self.beliefs, rows)[0]

    def keep(self, episodes: Bools) -> None:
        self.beliefs = self.beliefs.take(episodes)

    def chances(self, names: Sequence[str]) -> Floats:
        return chances_in(self.beliefs, names)


class Scores(NamedTuple):
    returns: Floats  # (settings,) means; -inf for one that leaves the model's demands unmet
    levels: Floats  # (settings, limits)


class Trials:
    def __init__(self, model: Model, parts: Sequence[State], start: Beliefs | None) -> None:
        """`parts` are the variables that the rules are about."""
        hidden = [part for part in parts if not part.observed]
        self._start = start
        self._parts = len(parts)
        self.share_running = 1.0  # of the last trial's steps, those that came before an ending
        self._tracker: _WholeFilter | PartFilter
        self._flows = Flows(model, model.horizon) if model.limits and is_listable(model) else None
        if tracker := Filter(model) if self._flows else _real_filter(model, hidden):
            self._tracker = _WholeFilter(tracker)
            self._belief_cells = 8 * tracker.cells + 60 * len(hidden)
            self._belief_cells += 4 * len(model.limits) * Space(model.hidden).size if self._flows else 0
        else:
            model = replace(model, sensors=tuple(replace(each, density=None) for each in model.sensors))  # in bins
            self._tracker = PartFilter(model, hidden)
            self._belief_cells = sum(3 * part.size**2 + 10 for part in hidden)
        self._model = model
        self._expectations = expectations_in(model)
        self._sampler = Sampler(model, self._expectations.lookups)
        self._expects = bool(self._expectations.expected) and not heeds_chance(model)
        self._paying = len(set(map(model.generic, model.utilities)))

    def work_of_a_step(self, ranks: int) -> tuple[float, float]:
        """For the batch, and for each episode in it."""
        model = self._model
        limited = sum(len(count.terms) for count in model.counts_in(*model.forbidden))
        calls = 120 + self._sampler.cells + ranks * (30 + 8 * len(model.forbidden) + limited)
        cells = 150 + 8 * self._sampler.cells + self._belief_cells + ranks * (30 + 4 * self._parts + 20 * limited)
        passes = 2 * model.stages.count - 1  # each later stage takes a step of its own, and a filter's
        return work_of(calls=passes * calls), work_of(cells=passes * cells)

    def scores(self, ranks: Sequence[Rank], least: Floats, episodes: int, steps: int, seed: int) -> Scores:
        """`least` is (ranks, settings): the urgency that each needs, or inf if it is not used."""
        model = self._model
        settings = least.shape[1]
        policy = RulePolicy(model, [], "", tuple(ranks), needs_history=False)
        running = np.arange(episodes * settings)
        states, rows = self._begin(episodes, settings, seed)
        first = 0 if self._start is None else self._start.step
        random = np.random.default_rng(seed)
        memory: dict[str, object] = {}
        returns = np.zeros(len(running))
        taken = 1
        spent: Floats = np.zeros((len(running), len(model.caps)))
        if self._start is not None:
            spent += self._start.spending()
        meter = ExpectedFlows(self._flows, self._start, steps, len(running)) if self._flows else None
        drawn = DrawnFlows(model, first, steps, len(running))
        drawn.see(Moment(0, running, states, rows.actions, rows.readings, returns))
        for elapsed, step in enumerate(range(first, first + steps)):
            if model.ending and not (going_on := rows.readings[:, -1] == 0).all():
                running = running[going_on]
                if not len(running):
                    break
                states = states[going_on]
                spent = spent[going_on]
                rows = rows.rows(np.flatnonzero(going_on))
                self._tracker.keep(going_on)
            uniforms = self._sampler.uniforms(range(episodes), elapsed + 1, seed)[running // settings]
            move = partial(self._sampler.step, states, step=step, uniforms=uniforms)
            before = rows.actions if elapsed else None
            situation = Situation(
                model, step, running, rows.readings, None, random, memory, rows.numbers, before, spent=spent
            )
            options, is_forbidden = self._chosen(policy, situation, least[:, running % settings, None], move)
            if model.caps:
                spent = spending_of(model).after(spent, situation.observed, options, step)
            after, rows, found = move(options)
            if meter and isinstance(self._tracker, _WholeFilter):
                earned = meter.note(running, self._tracker.beliefs, options)
            else:
                earned = self._earned(found, after, rows, step)
                drawn.see(Moment(elapsed + 1, running, after, options, rows.readings, earned))
            self._tracker.advance(states, after, rows, step)
            states = after
            taken += len(running)
            returns[running] += model.discount**elapsed * earned
            returns[running[is_forbidden]] = -np.inf
        self.share_running = min(taken / (steps * len(returns)), 1)
        flows = (meter or drawn).flows
        levels = [[level for level, _ in levels_in(model, flows[k::settings], model.horizon)] for k in range(settings)]
        return Scores(returns.reshape(episodes, settings).mean(axis=0), np.array(levels))

    def _chosen(
        self, policy: RulePolicy, situation: Situation, least: Floats, move: Callable[[Ints], tuple[Ints, Log, Floats]]
    ) -> tuple[Ints, Bools]:
        """The options, and whether they are forbidden."""
        model = self._model
        if isinstance(self._tracker, PartFilter) or model.stages.count == 1:
            choice = policy.choice(situation, self._tracker.chances, least)
            return choice.options, choice.is_forbidden
        options = chosen_in_stages(
            lambda stage: policy.choice(stage, partial(chances_in, stage.beliefs), least).options,
            replace(situation, beliefs=self._tracker.beliefs),
            lambda options: move(options)[1],
            None,
        )
        return options, model.forbids(situation.readings[:, : len(model.observed)], options, situation.step)

    def _begin(self, episodes: int, settings: int, seed: int) -> tuple[Ints, Log]:
        if self._start is None:
            states, rows = self._sampler.begin(self._sampler.uniforms(range(episodes), 0, seed))
        else:
            states, rows = drawn_start(self._start, range(episodes), seed)
        repeated = np.arange(episodes).repeat(settings)
        states = states[repeated]
        rows = rows.rows(repeated)
        self._tracker.begin(states, rows, self._start)
        return states, rows

    def _earned(self, found: Floats, states: Ints, rows: Log, step: int) -> Floats:
        """The step's expected utility, with what is paid if the problem then stops."""
        model = self._model
        earned: Floats = found[:, : self._paying].sum(axis=1)
        if self._expects:
            lookups = found[:, self._paying :]
            earned += (self._expectations.expected(lookups) - self._expectations.drawn(lookups)).sum(axis=1)
        last = self._sampler.final_utilities(states).sum(axis=1) if step + 1 == model.horizon else 0.0
        if model.ending:
            endings = rows.readings[:, -1]
            return earned + model.discount * np.where(endings > 0, np.array(model.ending.worth)[endings], last)
        return earned + model.discount * last


def _real_filter(model: Model, hidden_parts: Sequence[State]) -> Filter | None:
    """If it is quick, and its stand-in would not be exact; or if decisions come in stages, which only it follows."""
    if model.stages.count > 1:
        return Filter(model)
    structure = Structure.of(model)
    parts = [part for part in structure.parts() if part.hidden]
    if not hidden_parts or (all(len(part.hidden) == 1 for part in parts) and reads_in_full(model, hidden_parts)):
        return None
    most_cells = _CELLS_A_VALUE * sum(state.size for state in model.hidden)
    if total_cells(parts) > most_cells or len(structure.alike(parts)) > _MOST_UNLIKE_PARTS:
        return None
    tracker = Filter(model)
    return tracker if tracker.cells <= most_cells else None
