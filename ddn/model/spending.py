"""What actions spend under a model's caps, and what they may.

A step may spend what is left of the period's amount, less a *reserve* for the later steps of the period. The reserve
is the most that the cheapest allowed action can cost in them, so that action can always be paid for, and by induction
no cap is ever passed. After a history that did pass one, the cheapest action is still allowed.

Arrays have a row for each unit. `observed` is (units, observed variables), and negative where one is blank; a blank
counts as its dearest value. `options` is (units, decisions), and amounts are (units, caps).
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ddn.arrays import Bools, Floats, Ints
from ddn.errors import TooLargeError, listed
from ddn.model.algebra import grid_over, sizes_of
from ddn.model.counts import FirstMatch, sizes_behind
from ddn.model.factored import Model
from ddn.model.linking import linked
from ddn.model.table import Table
from ddn.model.variables import STEP

SLACK = 1e-12  # of an amount: what floating-point sums may pass it by, so that 0.1 + 0.2 fits in 0.3
_MOST_CASES = 1_000_000  # of some decisions that are tied together, with all that their costs and bans depend on


class _Group(NamedTuple):
    """Decisions that costs or bans tie together."""

    decisions: list[str]
    given: list[str]  # the step, then observed variables
    cheapest: Ints  # (*given, decisions)
    costs: Floats  # (*given, caps) of that choice


class Spending:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.amounts = np.array([cap.at_most for cap in model.caps])
        self.periods = np.array([cap.period for cap in model.caps])
        terms = [term for cap in model.caps for term in cap.terms]
        self._counts = model.counts_in(*terms)
        names = [STEP, *model.defaults, *(each.name for each in (*model.observed, *self._counts))]
        self._columns = {name: column for column, name in enumerate(names)}
        self._stacks = [self._stacked(cap.terms) for cap in model.caps]
        try:
            self._groups = _groups_of(model, expands=True)
            counted: Floats = np.zeros((len(model.phase_starts), len(model.caps)))
        except TooLargeError:
            self._groups = _groups_of(model, expands=False)
            counted = self._most_on_counts()
        # (phases, caps): the most that the cheapest action can cost in a step.
        self.floors = counted
        for group in self._groups:
            self.floors += group.costs.reshape(len(counted), -1, len(model.caps)).max(axis=1)

    def cost(self, observed: Ints, options: Ints, steps: Ints | int) -> Floats:
        case = self._case(observed, options, steps)
        costs = np.zeros((len(options), len(self.amounts)))
        for cap, stacks in enumerate(self._stacks):
            for tables, columns in stacks:
                costs[:, cap] += tables[(np.arange(len(tables)), *(case[:, each] for each in columns))].sum(axis=-1)
        return costs

    def cheapest(self, observed: Ints, step: int) -> Ints:
        """The options that spend least, as a share of the caps. Of equals, the defaults."""
        options = np.tile(np.array(self.model.start_options, np.int32), (len(observed), 1))
        case = np.maximum(self._case(observed, options, step), 0)
        for group in self._groups:
            places = [self._columns[name] - 1 for name in group.decisions]
            options[:, places] = group.cheapest[tuple(case[:, self._columns[name]] for name in group.given)]
        return options

    def reserve(self, step: int) -> Floats:
        """(caps,): what a step must leave for the later ones of its period."""
        return self._floors_between(np.full(len(self.periods), step + 1), (step // self.periods + 1) * self.periods)

    def tightest(self) -> Floats:
        """(caps,): the least amounts that are sure to cover every period."""
        changes = np.array(self.model.phase_starts)[:, None] // self.periods
        firsts = np.vstack([changes, changes + 1]) * self.periods
        return np.asarray(np.max([self._floors_between(first, first + self.periods) for first in firsts], axis=0))

    def room(self, spent: Floats, observed: Ints, step: int) -> Floats:
        """The most that this step may spend, given what the earlier ones of its period have."""
        left = self.amounts - spent - self.reserve(step)
        if (left < self.floors[self.model.phase(step)]).any() or (observed < 0).any():
            left = np.maximum(left, self.cost(observed, self.cheapest(observed, step), step))
        return np.asarray(left + SLACK * self.amounts)

    def exceeds(self, spent: Floats, observed: Ints, options: Ints, step: int) -> Bools:
        """(units, caps)."""
        return self.cost(observed, options, step) > self.room(spent, observed, step)

    def after(self, spent: Floats, observed: Ints, options: Ints, step: int) -> Floats:
        """What has been spent in the next step's period."""
        return np.asarray((spent + self.cost(observed, options, step)) * ((step + 1) % self.periods > 0))

    def after_many(self, spent: Floats, observed: Ints, options: Ints, step: int) -> Floats:
        """The same for one unit, with a row for each step from `step` on."""
        steps = step + np.arange(len(options))
        began = (step + len(options)) // self.periods * self.periods
        costs = self.cost(observed, options, steps) * (steps[:, None] >= began)
        return np.asarray(spent * (began <= step) + costs.sum(axis=0))

    def trimmed(self, spent: Floats, observed: Ints, options: Ints, step: int, urgency: Floats | None = None) -> Ints:
        """An action that spends too much becomes the cheapest, with as many of its own options as fit. The most urgent
        go first, and of equals the earlier decisions. If none spends too much, `options` itself is returned."""
        room = self.room(spent, observed, step)
        over = np.flatnonzero((self.cost(observed, options, step) > room).any(axis=1))
        if not len(over):
            return options
        options = options.copy()
        urgency = np.zeros(options.shape) if urgency is None else urgency
        options[over] = self.granted(room[over], observed[over], options[over], step, urgency[over])
        return options

    def granted(self, room: Floats, seen: Ints, wanted: Ints, step: int, urgency: Floats) -> Ints:
        """The cheapest action, with as many of the `wanted` options as the caps and `forbidden` allow."""
        cheapest = self.cheapest(seen, step)
        ranks = np.where(wanted == cheapest, np.inf, -urgency)
        order = np.argsort(ranks, axis=1, kind="stable")[:, : (wanted != cheapest).sum(axis=1).max()]
        kept = self._in_turn(seen, cheapest, wanted, order, room, step, heeds_bans=False)
        if (bad := self.model.forbids(seen, kept, step)).any():  # testing the bans at every turn is slow
            kept[bad] = self._in_turn(seen[bad], cheapest[bad], wanted[bad], order[bad], room[bad], step, True)
        return kept

    def _in_turn(
        self, seen: Ints, start: Ints, wanted: Ints, order: Ints, room: Floats, step: int, heeds_bans: bool
    ) -> Ints:
        kept = start.copy()
        rows = np.arange(len(kept))
        for columns in order.T:
            trial = kept.copy()
            trial[rows, columns] = wanted[rows, columns]
            fits = (self.cost(seen, trial, step) <= room).all(axis=1)
            if heeds_bans:
                fits &= self.model.forbids(seen, trial, step) <= self.model.forbids(seen, kept, step)
            kept[fits] = trial[fits]
        return kept

    def _floors_between(self, firsts: Ints, stops: Ints) -> Floats:
        """For each cap, the sum of its floors over some steps."""
        edges = np.array([*self.model.phase_starts, self.model.horizon or math.inf])[:, None]
        lengths = np.minimum(edges[1:], stops) - np.maximum(edges[:-1], firsts)
        return np.asarray((np.maximum(lengths, 0) * self.floors).sum(axis=0))

    def _case(self, observed: Ints, options: Ints, steps: Ints | int) -> Ints:
        """(units, everything that a term may name)."""
        phases = np.broadcast_to(self.model.phases(steps), len(options))
        case = np.column_stack([phases, options, observed, np.zeros((len(options), len(self._counts)), np.int64)])
        for count in self._counts:
            counted = case[:, [self._columns[axis] for axis in count.sizes]]
            total = count.total(dict(zip(count.sizes, np.maximum(counted, 0).T, strict=True)))
            case[:, self._columns[count.name]] = np.where((counted < 0).any(axis=1), -1, total)
        return case

    def _stacked(self, terms: Iterable[Table]) -> list[tuple[Floats, Ints]]:
        """Terms of one shape are looked up together: (terms, *shape), and (axes, terms) columns of a case."""
        by_shape = defaultdict(list)
        for term in terms:
            by_shape[term.shape].append(term)
        stacks = []
        for alike in by_shape.values():
            tables = np.array([term.dense for term in alike])
            for axis in range(1, tables.ndim):  # a blank is -1, and so finds this last entry
                tables = np.concatenate([tables, tables.max(axis=axis, keepdims=True)], axis=axis)
            stacks.append((tables, np.array([[self._columns[axis] for axis in term.axes] for term in alike], int).T))
        return stacks

    def _most_on_counts(self) -> Floats:
        """(phases, caps): the most that the terms on counts can come to, under the groups' cheapest options."""
        model = self.model
        possible = {name: np.array([option]) for name, option in model.start_case.items()}
        for group in self._groups:
            possible |= {name: np.unique(group.cheapest[..., k]) for k, name in enumerate(group.decisions)}

        def values_of(table: Table) -> Floats:
            return np.asarray(table.dense[np.ix_(*(possible.get(a, np.arange(n)) for a, n in sizes_of(table).items()))])

        for count in self._counts:
            most = sum(values_of(term).max() for term in count.terms)
            if not (most and isinstance(count, FirstMatch)):
                possible[count.name] = np.arange(min(int(most) + 1, count.size))
        costs = np.zeros((len(model.phase_starts), len(model.caps)))
        for phase in range(len(costs)):
            possible[STEP] = np.array([phase])
            for k, cap in enumerate(model.caps):
                costs[phase, k] = sum(values_of(term).max() for term in cap.terms if model.counts_in(term))
        return costs


spending_of = lru_cache(maxsize=8)(Spending)


def _groups_of(model: Model, expands: bool) -> list[_Group]:
    """Of the decisions that the caps depend on. Unless it `expands` them, tables on counts are left out."""
    tables = [(k, term) for k, cap in enumerate(model.caps) for term in cap.terms]
    tables += [(-1, ban) for ban in model.forbidden]
    tables = [(cap, table) for cap, table in tables if expands or not model.counts_in(table)]
    groups = linked(tables, lambda each: model.defaults.keys() & model.inputs(each[1].axes) or [each[1]])
    return [_group(model, each) for each in groups if not expands or any(cap >= 0 for cap, _ in each)]


def _group(model: Model, tables: Sequence[tuple[int, Table]]) -> _Group:
    """Each table comes with the number of its cap, or with -1 if it is a ban."""
    sizes = {STEP: len(model.phase_starts)}
    for _, table in tables:
        sizes |= sizes_behind(table, model.counts_in(table), model.inputs(table.axes))
    decisions = [axis for axis in sizes if axis in model.defaults]
    given = [axis for axis in sizes if axis not in model.defaults]
    if math.prod(sizes.values()) > _MOST_CASES:
        raise TooLargeError(f"costs and `forbidden` tie {listed(sizes, 6)} together, in over {_MOST_CASES:,} cases")
    shape = [sizes[axis] for axis in (*given, *decisions)]
    case = model.with_counts(grid_over(dict(zip((*given, *decisions), shape, strict=True))), *(t for _, t in tables))
    totals = np.zeros((*shape, len(model.caps) + 1))
    for cap, table in tables:
        totals[..., cap] += table.lookup(case)
    totals = totals.reshape(*shape[: len(given)], -1, totals.shape[-1])
    choices = np.array(list(np.ndindex(*shape[len(given) :])), np.int32).reshape(totals.shape[-2], -1)
    # Those nearest the defaults come first, and so win ties.
    order = np.argsort((choices != [model.start_case[name] for name in decisions]).sum(axis=1), kind="stable")
    weights = [1 / (cap.at_most or 1e-100) for cap in model.caps]
    shares = np.where(totals[..., -1] > 0, np.inf, totals[..., :-1] @ weights)
    best = order[shares[..., order].argmin(axis=-1)]
    costs = np.take_along_axis(totals[..., :-1], best[..., None, None], axis=-2)[..., 0, :]
    return _Group(decisions, given, choices[best], costs)
