"""Runs of a fleet under any policy, on the factored model. Units whose beliefs have one form are simulated together.

Under limits, a planner offers its actions at its own values, as in the work list. A policy with no values offers its
one action. Rules are then served in their order, and any other policy's work before its inspections; among equals, the
units that are likeliest to fail soon go first.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ddn.analysis.fleets.measures import Measures
from ddn.analysis.fleets.offers import Menu, menu_of
from ddn.analysis.fleets.units import Fleet
from ddn.analysis.operations.standing import belief_about
from ddn.arrays import Bools, Floats, Ints
from ddn.inference.belief import BLANK, Beliefs, JointBeliefs, places_in
from ddn.inference.log import Log
from ddn.model.factored import Model
from ddn.planning.budget import work_of
from ddn.planning.capped.knapsack import SLACK
from ddn.planning.constrained.flows import step_case
from ddn.planning.planner import Planner
from ddn.planning.rules.granting import is_inspection
from ddn.planning.rules.policy import RulePolicy
from ddn.planning.rules.record import Record
from ddn.planning.typical_units import Kind
from ddn.planning.wear import wear_in
from ddn.simulation.jobs import filter_by, refuse_forbidden, refuse_overspending
from ddn.simulation.policy import Policy, Situation
from ddn.simulation.sampler import Sampler
from ddn.simulation.starting import going_on


@dataclass(frozen=True, eq=False)
class Batch:
    model: Model
    policy: Policy
    measures: Measures
    sampler: Sampler
    units: list[int]  # places in the fleet
    beliefs: Beliefs
    record: Record | None  # what rules look back at

    def work(self, runs: int, has_limits: bool) -> float:
        """Of one step."""
        count = runs * len(self.units)
        cells = self.sampler.cells + filter_by(self.model, "auto").cells * getattr(self.policy, "uses_beliefs", True)
        work = work_of(50 * len(self.model.states), 30 * cells * count)
        if isinstance(self.policy, Planner):
            return work + (count * self.policy.choice_work(1) if has_limits else self.policy.choice_work(count))
        return work if getattr(self.policy, "batched", True) else work + work_of(20 * count)


def batches_of(fleet: Fleet, kind: Kind, policy: Policy, measures: Measures) -> list[Batch]:
    model = kind.model
    is_timeless = model.horizon is None and not model.caps and isinstance(policy, Planner) and policy.end is None
    alike = defaultdict(list)
    for unit in kind.units.tolist():
        own = fleet.beliefs[unit]
        beliefs = belief_about(model, going_on(own.batch.model, own)).batch
        step = min(beliefs.step, model.phase_starts[-1]) if is_timeless else beliefs.step
        alike[step, beliefs.uncertain, None if isinstance(beliefs, JointBeliefs) else unit].append((unit, beliefs))
    sampler = Sampler(model)
    batches = []
    for members in alike.values():
        units = [unit for unit, _ in members]
        record = None
        if isinstance(policy, RulePolicy) and policy.looks_back:
            record = _record_of(model, [fleet.logs[unit] for unit in units], policy.depth)
        batches.append(Batch(model, policy, measures, sampler, units, _stacked([each for _, each in members]), record))
    return batches


def _stacked(beliefs: Sequence[Beliefs]) -> Beliefs:
    if len(beliefs) == 1:
        return beliefs[0]
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(each, name) for each in beliefs]) for name in ("known", "weights", "in_logs")
    }
    spent = np.concatenate([each.spending() for each in beliefs]) if beliefs[0].model.caps else None
    return replace(beliefs[0], spent=spent, **arrays)


def _record_of(model: Model, logs: Sequence[Log], depth: int) -> Record:
    records = [Record.of(model, log, depth) for log in logs]
    numbers = {name: np.concatenate([each.numbers[name] for each in records]) for name in model.densities}
    taken = np.concatenate([each.taken for each in records])
    return Record(model, taken, np.concatenate([each.readings for each in records]), numbers)


class _Episodes:
    """Each unit of a batch in each run. Those that end are dropped."""

    def __init__(self, batch: Batch, runs: int, has_limits: bool, random: np.random.Generator) -> None:
        model = batch.model
        self.batch = batch
        self.random = random
        self.has_limits = has_limits
        self.step = batch.beliefs.step
        self.numbers: Ints = np.arange(runs * len(batch.units))
        self.runs, self.units = np.divmod(self.numbers, len(batch.units))
        beliefs = batch.beliefs.take(self.units)
        self.states = beliefs.sample(1, random)[:, 0]
        self.beliefs = beliefs if has_limits or model.caps or getattr(batch.policy, "uses_beliefs", True) else None
        self.readings: Ints = np.full((len(self.numbers), len(model.readables)), BLANK, np.int32)
        columns = [places_in(model).columns[each.name] for each in model.observed]
        self.readings[:, : len(columns)] = self.states[:, columns]
        self.measured = {
            name: np.full((len(self.numbers), len(each.columns)), np.nan) for name, each in model.densities.items()
        }
        self.taken: Ints | None = None
        self.memory = {} if batch.record is None else {"record": (self.numbers, batch.record.take(self.units))}

    @property
    def is_over(self) -> bool:
        return not len(self.numbers) or self.step == self.batch.model.horizon

    def menu(self) -> Menu:
        model = self.batch.model
        policy = self.batch.policy
        if self.has_limits and isinstance(policy, Planner):
            assert self.beliefs is not None
            return Menu.joined([menu_of(policy, self.beliefs[row]) for row in range(len(self.numbers))])
        seen = (self.readings, self.beliefs, self.random, self.memory, self.measured, self.taken)
        situation = Situation(model, self.step, self.numbers, *seen)
        choice = policy.followed(situation) if isinstance(policy, RulePolicy) else None
        wanted = choice.options if choice else np.asarray(policy.choose(situation), np.int32)
        refuse_forbidden(model, self.readings, wanted, self.step, "the policy chose")
        refuse_overspending(situation, wanted, "the policy chose")
        if not self.has_limits:
            return Menu(self.units, wanted[:, None], np.zeros((len(wanted), 1)))
        defaults = np.broadcast_to(np.array(model.start_options), wanted.shape)
        must_act = model.forbids(self.observed, defaults, self.step)
        turns = choice.turns if choice else is_inspection(model, wanted)
        first = np.where(wanted != defaults, turns, turns.max() + 1).min(axis=1)
        risk = self._risk()
        values = np.column_stack([np.where(must_act, -np.inf, 0), risk / (1 + risk) - first])
        return Menu(self.units, np.stack([defaults, wanted], axis=1), values)

    @property
    def observed(self) -> Ints:
        return self.readings[:, : len(self.batch.model.observed)]

    def _risk(self) -> Floats:
        """The discounted chances of the unit's failures, if it is left alone."""
        assert self.beliefs is not None
        parts = (part for wear in wear_in(self.batch.model) for part in wear.parts)
        return sum((self.beliefs.marginal(part.state.name) @ part.risk for part in parts), np.zeros(len(self.runs)))

    def advance(self, options: Ints, totals: Floats) -> None:
        model = self.batch.model
        sampler = self.batch.sampler
        states, rows, _ = sampler.step(
            self.states, options, self.step, self.random.random((len(options), sampler.draws))
        )
        case = step_case(model, self.step, self.states, options, states, rows.readings)
        for column, amounts in enumerate(self.batch.measures.of(case, len(options), lambda *_: True).T):
            totals[:, column] += np.bincount(self.runs, amounts, len(totals))
        if self.beliefs is not None:
            self.beliefs = filter_by(model, "auto").advance(self.beliefs, rows)[0]
        self.step += 1
        self.states, self.readings, self.measured, self.taken = states, rows.readings, dict(rows.numbers), rows.actions
        if model.ending and not (is_going := rows.readings[:, -1] == 0).all():
            for name in ("numbers", "runs", "units", "states", "readings", "taken"):
                setattr(self, name, getattr(self, name)[is_going])
            self.measured = {name: each[is_going] for name, each in self.measured.items()}
            self.beliefs = None if self.beliefs is None else self.beliefs.take(is_going)


class PolicyRuns:
    """A block of runs of all the batches."""

    def __init__(self, batches: Sequence[Batch], runs: int, has_limits: bool, random: np.random.Generator) -> None:
        self._episodes = [_Episodes(each, runs, has_limits, random) for each in batches]
        self._firsts = np.cumsum([0, *(len(each.units) for each in batches)]).tolist()
        self._runs = runs
        self._limits = batches[0].measures.demands.limits.amounts
        self._has_priorities = has_limits and not isinstance(batches[0].policy, Planner)  # in place of values
        self._offered: list[tuple[_Episodes, Ints, Menu]] = []

    def offer(self, elapsed: int) -> tuple[Floats, Ints, Floats]:
        pairs = zip(self._episodes, self._firsts, strict=False)
        self._offered = [(each, first + each.units, each.menu()) for each, first in pairs if not each.is_over]
        actions = max((menu.values.shape[1] for *_, menu in self._offered), default=1)
        values = np.full((self._runs, self._firsts[-1], actions), -np.inf)
        values[..., 0] = 0  # for those that are over
        demands = np.zeros((*values.shape, 2))
        for each, items, menu in self._offered:
            cells = (each.runs, items, slice(menu.values.shape[1]))
            values[cells] = menu.values
            demands[cells] = each.batch.measures.demands.of(each.observed[:, None], menu.options, each.step)
        if self._has_priorities and self._offered:
            values[..., 1] = np.where(_served(values, demands, self._limits), 1.0, -np.inf)
        return values, np.arange(values[..., 0].size).reshape(self._runs, -1), demands.reshape(-1, actions, 2)

    def advance(self, elapsed: int, chosen: Ints, totals: Floats) -> None:
        for each, items, menu in self._offered:
            each.advance(menu.options[np.arange(len(items)), chosen[each.runs, items]].astype(np.int32), totals)


def _served(values: Floats, demands: Floats, limits: Floats) -> Bools:
    """(runs, units): whose jobs are done, if each in order of priority is as long as it fits. A unit's `values` are
    that of the defaults, which is -inf if its job cannot wait, and then its job's priority."""
    must_act = values[..., 0] == -np.inf
    order = np.argsort(-values[..., 1], axis=1, kind="stable")
    needs = demands[:, :, 1] - demands[:, :, 0]
    room = limits * SLACK - (demands[:, :, 0] + needs * must_act[..., None]).sum(axis=1, keepdims=True)
    needs = np.take_along_axis(needs, order[..., None], axis=1)
    waiting = np.take_along_axis(~must_act & (values[..., 1] > -np.inf), order, axis=1)
    served = np.zeros_like(waiting)
    while (waiting := waiting & ~served & (needs <= room).all(axis=2)).any():
        fits = waiting & ((needs * waiting[..., None]).cumsum(axis=1) <= room).all(axis=2)
        room = room - (needs * fits[..., None]).sum(axis=1, keepdims=True)
        served |= fits
    return np.asarray(must_act | np.take_along_axis(served, order.argsort(axis=1), axis=1))
