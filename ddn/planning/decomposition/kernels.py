"""The inner loops: convolution of the components' patterns over the couplings' counts, and coordinate ascent with it.

A backward and a forward pass over the components give each one's expected utility of each pattern, given all the
others, in time linear in their number. Arrays over cells or columns have a last axis of *slots*, which are separate
convolutions done side by side.
"""

from typing import Any, NamedTuple

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.jit import Kernel

FREE = -1  # in place of a fixed action
NOW, LIMITS, LATER = 0, 1, 2  # the slots of a joint decision; there is one for each span from LATER on
_MOST_SWEEPS = 4  # each one costs as much as the first, and changes less


class Arcs(NamedTuple):
    """The pattern in `columns` leads from the counts at `sources` to those at `targets`."""

    sources: Ints
    targets: Ints
    columns: Ints
    slots: Ints  # how many of the slots the arc matters in
    origins: Ints  # (couplings,) the cells at which nothing has been counted


class Prospects(NamedTuple):
    """What each action and plan would bring, for some distinct beliefs of components. -inf is not allowed."""

    values: Floats  # (rows, actions, plans) without the risks
    patterns: Floats  # (rows, actions, columns)
    forecasts: Floats  # (rows, actions, plans, risks, spans)
    risk_columns: Ints  # (risks,)


class Units(NamedTuple):
    """The joint decisions to be made."""

    rows: Ints  # (units, components) into the prospects
    fixed: Ints  # (units, components) actions, or FREE throughout
    alone: Floats  # (units, components, actions) values with the risks at their prices
    orders: Ints  # (units, components) in which the components take their turns
    tables: Floats  # (units, cells, slots) the couplings' utilities
    stakes: Floats  # (units,) see `information`
    log_overlaps: Floats  # (units, components, actions)
    first_plans: Ints  # (components,)
    movable: int  # only so many components get a turn; the rest are the same in every unit


class _Held(NamedTuple):
    """One unit's present choice, and room for its convolution."""

    actions: Ints  # (components,)
    plans: Ints  # (components,)
    chances: Floats  # (components, columns, slots) of each pattern
    after: Floats  # (turns + 1, cells, slots) the expected utility from each cell, over the components from a turn on
    before: Floats  # (2, cells, slots) each cell's chance over the components so far; turns use the two alternately
    worths: Floats  # (columns, slots) of each pattern to the component in turn


def _copy(target: Any, source: Any) -> None:
    """Of a matrix. numba takes seconds to compile the assignment of one array to another."""
    for row in range(source.shape[0]):
        for column in range(source.shape[1]):
            target[row, column] = source[row, column]


def _contract(out: Floats, at: Ints, left: Floats, left_at: Ints, right: Floats, right_at: Ints, slots: Ints) -> None:
    """Sum a product over the arcs. Both passes and their meeting are this, with the arcs' three ends in other roles."""
    out[:] = 0.0
    for arc in range(len(at)):
        i, j, k = at[arc], left_at[arc], right_at[arc]
        for slot in range(slots[arc]):
            out[i, slot] += left[j, slot] * right[k, slot]


def _leave_one_out(chances: Floats, tables: Floats, arcs: Arcs, components: int) -> Floats:
    """For (components, columns, slots) chances of patterns and (cells, slots) utilities, the expected utility of each
    pattern to each of the first `components`, over the others' patterns."""
    after = np.empty((len(chances) + 1, *tables.shape))
    _copy(after[-1], tables)
    for i in range(len(chances) - 1, 0, -1):
        _contract(after[i], arcs.sources, chances[i], arcs.columns, after[i + 1], arcs.targets, arcs.slots)
    worths = np.empty(chances[:components].shape)
    before = np.zeros((2, *tables.shape))
    for origin in arcs.origins:
        before[0, origin] = 1.0
    for i in range(components):
        _contract(worths[i], arcs.columns, before[i % 2], arcs.sources, after[i + 1], arcs.targets, arcs.slots)
        _contract(before[1 - i % 2], arcs.targets, before[i % 2], arcs.sources, chances[i], arcs.columns, arcs.slots)
    return worths


def _hold(held: _Held, prospects: Prospects, i: int, row: int, action: int, plan: int) -> None:
    held.actions[i] = action
    held.plans[i] = plan
    for column in range(prospects.patterns.shape[2]):
        held.chances[i, column, NOW] = held.chances[i, column, LIMITS] = prospects.patterns[row, action, column]
    for risk, column in enumerate(prospects.risk_columns):
        for span in range(prospects.forecasts.shape[4]):
            held.chances[i, column, LATER + span] = prospects.forecasts[row, action, plan, risk, span]


def _best_response(
    held: _Held, prospects: Prospects, units: Units, unit: int, i: int, log_overlap: float, greedy: bool
) -> tuple[int, int]:
    """Component i's best action and plan, given the others'. A greedy one heeds only the limits."""
    row = units.rows[unit, i]
    fixed = units.fixed[unit, i]
    best = -np.inf
    best_action = held.actions[i]
    best_plan = held.plans[i]
    for action in range(prospects.values.shape[1]):
        if fixed != FREE and action != fixed:
            continue
        now = barred = 0.0
        if units.stakes[unit] > 0:
            now -= units.stakes[unit] * np.exp(log_overlap + units.log_overlaps[unit, i, action])
        for column in range(prospects.patterns.shape[2]):
            now += prospects.patterns[row, action, column] * held.worths[column, NOW]
            barred += prospects.patterns[row, action, column] * held.worths[column, LIMITS]
        for plan in range(prospects.values.shape[2]):
            score = prospects.values[row, action, plan] + now + barred
            if greedy:
                score = units.alone[unit, i, action] + barred if plan == units.first_plans[i] else -np.inf
            elif score > -np.inf:
                for risk, column in enumerate(prospects.risk_columns):
                    for span in range(prospects.forecasts.shape[4]):
                        score += prospects.forecasts[row, action, plan, risk, span] * held.worths[column, LATER + span]
            if action == held.actions[i] and plan == held.plans[i] and score > -np.inf:
                score += 1e-9 * abs(score) + 1e-300  # a tie changes nothing
            if score > best:
                best, best_action, best_plan = score, action, plan
    return best_action, best_plan


def _log_overlap(held: _Held, units: Units, unit: int) -> float:
    total = 0.0
    for i, action in enumerate(held.actions):
        total += units.log_overlaps[unit, i, action]
    return total


def _sweep(held: _Held, prospects: Prospects, units: Units, arcs: Arcs, unit: int, greedy: bool) -> bool:
    """Give each movable component a turn. Returns whether any changed."""
    after = held.after
    before = held.before
    order = units.orders[unit]
    for turn in range((len(order) if unit == 0 else units.movable) - 1, 0, -1):
        chances = held.chances[order[turn]]
        _contract(after[turn], arcs.sources, chances, arcs.columns, after[turn + 1], arcs.targets, arcs.slots)
    before[0] = 0.0
    for origin in arcs.origins:
        before[0, origin] = 1.0
    changed = False
    log_overlap = _log_overlap(held, units, unit)
    for turn in range(units.movable):
        i, reached = order[turn], before[turn % 2]
        _contract(held.worths, arcs.columns, reached, arcs.sources, after[turn + 1], arcs.targets, arcs.slots)
        log_overlap -= units.log_overlaps[unit, i, held.actions[i]]
        action, plan = _best_response(held, prospects, units, unit, i, log_overlap, greedy)
        log_overlap += units.log_overlaps[unit, i, action]
        changed = changed or action != held.actions[i] or plan != held.plans[i]
        _hold(held, prospects, i, units.rows[unit, i], action, plan)
        _contract(before[1 - turn % 2], arcs.targets, reached, arcs.sources, held.chances[i], arcs.columns, arcs.slots)
    return changed


def _start(held: _Held, prospects: Prospects, units: Units, unit: int) -> bool:
    """Hold the fixed actions, or else idle wherever that is allowed. Returns whether any component wants otherwise."""
    wanted = False
    for i, action in enumerate(units.fixed[unit]):
        if action == FREE:
            favourite = 0
            for other in range(units.alone.shape[2]):
                if units.alone[unit, i, other] > units.alone[unit, i, favourite]:
                    favourite = other
            action = 0 if units.alone[unit, i, 0] > -np.inf else favourite
            wanted = wanted or action != favourite
        _hold(held, prospects, i, units.rows[unit, i], action, units.first_plans[i])
    return wanted


def _totals(held: _Held, prospects: Prospects, units: Units, unit: int, totals: Floats) -> float:
    """After a sweep: the couplings' utility in the slots NOW, LIMITS and LATER, the components' own, and the stake.
    Returns their sum."""
    totals[:] = 0.0
    for cell in range(held.after.shape[1]):
        for slot in range(held.after.shape[2]):
            reached = held.before[units.movable % 2, cell, slot]
            totals[min(slot, LATER)] += reached * held.after[units.movable, cell, slot]
    for i, row in enumerate(units.rows[unit]):
        totals[3] += prospects.values[row, held.actions[i], held.plans[i]]
    totals[4] = -units.stakes[unit] * np.exp(_log_overlap(held, units, unit))
    score = 0.0
    for total in totals:
        score += total
    return score


def _ascend(prospects: Prospects, units: Units, arcs: Arcs) -> tuple[Ints, Ints, Floats, int]:
    """Each unit's actions, plans and `_totals`, and the number of sweeps in all."""
    count = units.rows.shape[1]
    columns = prospects.patterns.shape[2]
    cells, slots = units.tables.shape[1:]
    choice = np.zeros((2, count), np.int64)
    after = np.zeros((count + 1, cells, slots))
    before = np.zeros((2, cells, slots))
    held = _Held(choice[0], choice[1], np.zeros((count, columns, slots)), after, before, np.zeros((columns, slots)))
    best_choices = np.zeros((len(units.rows), 2, count), np.int64)
    best_totals = np.zeros((len(units.rows), 5))
    totals = np.zeros((1, 5))
    sweeps = 0
    for unit in range(len(units.rows)):
        _copy(after[count], units.tables[unit])
        best = -np.inf
        for eager in (False, True):
            if not _start(held, prospects, units, unit) and eager:
                break
            for sweep in range(_MOST_SWEEPS + eager if units.fixed[unit, 0] == FREE else 1):
                sweeps += 1
                greedy = eager and sweep == 0
                if not _sweep(held, prospects, units, arcs, unit, greedy) and not greedy:
                    break
            score = _totals(held, prospects, units, unit, totals[0])
            if not eager or score > best:
                best = score
                _copy(best_choices[unit], choice)
                _copy(best_totals[unit : unit + 1], totals)
    return best_choices[:, 0], best_choices[:, 1], best_totals, sweeps


leave_one_out = Kernel(_leave_one_out, [_copy, _contract])
ascend = Kernel(_ascend, [_copy, _contract, _hold, _best_response, _log_overlap, _sweep, _start, _totals])
