"""The joint decision: one step of lookahead with the true couplings, and a plan for each component after it.

Each component in turn takes the action and plan that are best given the others', with the couplings' expected
utility found by convolution, for this step and for each span of the forecasts. The ascent starts once from idling
and once from the jobs that are most wanted, since no single change gets past a set-up cost or mends a series.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.jit import Kernel
from ddn.planning.decomposition.doubt import Doubt
from ddn.planning.decomposition.graph import Step
from ddn.planning.decomposition.outlook import Outlook

FREE = -1
_MOST_SWEEPS = 4
_REPLANNED = 32  # components that may change plan, beside those that change action, when a choice is varied
_BARRIER = 1e9  # times the largest utility in play
_NOW, _LIMITS, _LATER = 0, 1, 2  # the slots of a convolution; there is one for each span from _LATER on


@dataclass(frozen=True)
class Prospects:
    """What each action and plan would bring, for some distinct beliefs of components. -inf is not allowed."""

    rewards: Floats  # (rows, actions): this step, with the linear part of the couplings left out
    values: Floats  # (rows, actions, plans): `rewards`, and the plan's value after it
    eagerness: Floats  # (rows, actions, plans): the same with risks at their prices
    patterns: Floats  # (rows, actions, columns)
    forecasts: Floats  # (rows, actions, plans, columns of risks, spans)

    @classmethod
    def of(cls, outlook: Outlook, layer: int, steps: Sequence[tuple[Step, Ints]]) -> "Prospects":
        """From each kind's steps and their settings; the kinds' rows follow one another."""
        timeline, couplings = outlook.system.timeline, outlook.system.couplings
        rows, actions = sum(len(each[1]) for each in steps), max(len(each[0].rewards) for each in steps)
        plans, following = max(each.values.shape[2] for each in outlook.repertoires), timeline.layer(layer + 1)
        rewards, (values, eagerness) = np.zeros((rows, actions)), np.full((2, rows, actions, plans), -np.inf)
        patterns = np.zeros((rows, actions, couplings.columns))
        forecasts = np.zeros((rows, actions, plans, len(outlook.risk_columns), outlook.spans), np.float32)
        linear, first = couplings.linear[timeline.stages[layer]] * ~couplings.is_limit[couplings.of_column], 0
        for (step, settings), known, prices in zip(steps, outlook.repertoires, outlook.risk_prices, strict=True):
            block = (slice(first, first + len(settings)), slice(len(step.rewards)), slice(known.values.shape[2]))
            first += len(settings)
            patterns[block[:2]] = step.patterns.swapaxes(0, 1)
            rewards[block[:2]] = now = (step.rewards + (step.patterns * linear[settings]).sum(axis=2)).T
            risked = now + (step.patterns * prices[layer, settings]).sum(axis=2).T
            values[block] = now[..., None] + timeline.discount * _expected(step, known.values[following])
            eagerness[block] = risked[..., None] + timeline.discount * _expected(step, known.priced[following])
            if outlook.spans:
                forecasts[block] = _expected(step, known.forecasts[following])
        return cls(rewards, values, eagerness, patterns, forecasts)


def _expected(step: Step, by_node: Floats) -> Floats:
    expected = step.edges.astype(by_node.dtype, copy=False) @ by_node.reshape(len(by_node), -1)
    return np.asarray(expected.reshape(*step.rewards.shape, *by_node.shape[1:]).swapaxes(0, 1))


@dataclass(frozen=True)
class Choices:
    actions: Ints  # (units, components)
    plans: Ints  # (units, components)
    values: Floats  # (units,) from now on, as forecast; -inf past a limit
    scores: Floats  # (units,) what was maximised: `values`, with future risk weighted by the caution, less any stake
    utilities: Floats  # (units,) expected in this step
    work: float  # inner iterations


def sweep_work(outlook: Outlook) -> int:
    """Inner iterations in one pass over the components."""
    arcs, choices = outlook.system.couplings.arcs, 3 * max(each.values.shape[2] for each in outlook.repertoires)
    convolving = len(arcs) * _LATER + np.isin(arcs[:, 2], outlook.risk_columns).sum() * outlook.spans
    return outlook.system.size * int(3 * convolving + choices * len(outlook.risk_columns) * outlook.spans + 50)


def choose_jointly(
    outlook: Outlook,
    caution: float,
    layer: int,
    prospects: Prospects,
    rows: Ints,
    settings: Floats,
    doubt: Doubt,
    fixed: Ints,
    near: Choices | None = None,
) -> Choices:
    """`rows` is (units, components), into the prospects, and `settings` is (units, chances of each setting).
    A row of `fixed` is FREE, or else gives every component's action. If all the rows vary one unit's choice, give
    that as `near`: the components that they leave alone then keep their plans, and are convolved only once."""
    timeline, couplings = outlook.system.timeline, outlook.system.couplings
    stage, following = timeline.stages[layer], timeline.layer(layer + 1)
    tables = np.empty((len(rows), couplings.cells, _LATER + outlook.spans))
    tables[..., _NOW] = settings @ couplings.rest[stage] * ~couplings.is_limit[couplings.of_cell]
    tables[..., _LATER:] = caution * timeline.discount * outlook.tables[following, :, : outlook.spans]
    largest = np.abs(prospects.values[prospects.values > -np.inf]).max() + np.abs(outlook.pricer.rest).max() + 1
    tables[..., _LIMITS] = (settings > 0) @ couplings.barriers[stage] * (_BARRIER * largest)
    eagerness = prospects.eagerness[rows, :, outlook.homes]
    orders = np.argsort(eagerness[..., 0] - eagerness.max(axis=2), axis=1, kind="stable")
    sweep, plans, movable = sweep_work(outlook), outlook.homes, rows.shape[1]
    if near and len(rows):
        varied = (fixed != near.actions).any(axis=0)
        orders[:] = orders[0, np.argsort(~varied[orders[0]], kind="stable")]
        plans, movable = near.plans[0], min(int(varied.sum()) + _REPLANNED, movable)
    actions, plans, totals, sweeps = _ascend.sized(len(rows) * 4 * sweep)(
        prospects.values,
        prospects.patterns,
        prospects.forecasts,
        np.ascontiguousarray(rows, np.int64),
        fixed,
        eagerness,
        orders,
        plans,
        movable,
        doubt.stakes,
        np.log(np.clip(doubt.overlaps, 1e-9, 1)),
        tables,
        couplings.arcs,
        couplings.origins,
        outlook.risk_columns,
    )
    own, now, barred, later, staked = totals.T
    known = np.where(barred < 0, -np.inf, own + now + timeline.discount * outlook.refunds[following])
    utilities = prospects.rewards[rows, actions].sum(axis=1) + now
    return Choices(actions, plans, known + later / caution, known + later + staked, utilities, sweeps * sweep)


@Kernel
def _ascend(
    values: Floats,
    patterns: Floats,
    forecasts: Floats,
    rows: Ints,
    fixed: Ints,
    eagerness: Floats,
    orders: Ints,
    homes: Ints,
    movable: int,
    stakes: Floats,
    log_overlaps: Floats,
    tables: Floats,
    arcs: Ints,
    origins: Ints,
    risk_columns: Ints,
) -> tuple[Ints, Ints, Floats, int]:
    units, count = rows.shape
    cells, slots, columns = tables.shape[1], tables.shape[2], patterns.shape[2]
    chosen, totals, sweeps = np.zeros((2, units, count), np.int64), np.zeros((units, 5)), 0
    actions, plans = np.zeros(count, np.int64), np.zeros(count, np.int64)
    held, after = np.zeros((count, columns, slots)), np.zeros((count + 1, cells, slots))
    before, moved, worths = np.zeros((cells, slots)), np.zeros((cells, slots)), np.zeros((columns, slots))

    def hold(i: int, row: int, action: int, plan: int) -> None:
        actions[i], plans[i] = action, plan
        for column in range(columns):
            held[i, column, _NOW] = held[i, column, _LIMITS] = patterns[row, action, column]
        for risk in range(len(risk_columns)):
            for s in range(slots - _LATER):
                held[i, risk_columns[risk], _LATER + s] = forecasts[row, action, plan, risk, s]

    depths = np.full(columns, _LATER)  # only risks are forecast
    for column in risk_columns:
        depths[column] = slots
    for unit in range(units):
        best_total = -np.inf
        for eager in (False, True):
            wanted, log_overlap = False, 0.0
            for i in range(count):
                action = fixed[unit, i]
                if action == FREE:
                    action = 0 if eagerness[unit, i, 0] > -np.inf else eagerness[unit, i].argmax()
                    wanted = wanted or action != eagerness[unit, i].argmax()
                hold(i, rows[unit, i], action, homes[i])
                log_overlap += log_overlaps[unit, i, action]
            if eager and not wanted:
                break
            for sweep in range(_MOST_SWEEPS + eager if fixed[unit, 0] == FREE else 1):
                sweeps += 1
                greedy = changed = eager and sweep == 0
                for cell in range(cells):
                    for s in range(slots):
                        after[count, cell, s], before[cell, s] = tables[unit, cell, s], 0.0
                for place in range(count - 1 if unit == 0 else movable - 1, 0, -1):
                    i, here, then = orders[unit, place], after[place], after[place + 1]
                    here[:] = 0.0
                    for arc in range(len(arcs)):
                        cell, target, column = arcs[arc, 0], arcs[arc, 1], arcs[arc, 2]
                        for s in range(depths[column]):
                            here[cell, s] += held[i, column, s] * then[target, s]
                for origin in origins:
                    before[origin] = 1.0
                for place in range(movable):
                    i, then = orders[unit, place], after[place + 1]
                    row = rows[unit, i]
                    worths[:], moved[:] = 0.0, 0.0
                    for arc in range(len(arcs)):
                        cell, target, column = arcs[arc, 0], arcs[arc, 1], arcs[arc, 2]
                        for s in range(depths[column]):
                            worths[column, s] += before[cell, s] * then[target, s]
                    best, best_action, best_plan = -np.inf, actions[i], plans[i]
                    log_overlap -= log_overlaps[unit, i, actions[i]]
                    for action in range(values.shape[1]):
                        if fixed[unit, i] != FREE and action != fixed[unit, i]:
                            continue
                        now = barred = 0.0
                        if stakes[unit] > 0:
                            now -= stakes[unit] * np.exp(log_overlap + log_overlaps[unit, i, action])
                        for column in range(columns):
                            now += patterns[row, action, column] * worths[column, _NOW]
                            barred += patterns[row, action, column] * worths[column, _LIMITS]
                        for plan in range(values.shape[2]):
                            score = values[row, action, plan] + now + barred
                            if greedy:
                                score = eagerness[unit, i, action] + barred if plan == homes[i] else -np.inf
                            elif score > -np.inf:
                                for risk in range(len(risk_columns)):
                                    column = risk_columns[risk]
                                    for s in range(slots - _LATER):
                                        score += forecasts[row, action, plan, risk, s] * worths[column, _LATER + s]
                            if action == actions[i] and plan == plans[i] and score > -np.inf:
                                score += 1e-9 * abs(score) + 1e-300  # a tie changes nothing
                            if score > best:
                                best, best_action, best_plan = score, action, plan
                    changed = changed or best_action != actions[i] or best_plan != plans[i]
                    hold(i, row, best_action, best_plan)
                    log_overlap += log_overlaps[unit, i, best_action]
                    for arc in range(len(arcs)):
                        cell, target, column = arcs[arc, 0], arcs[arc, 1], arcs[arc, 2]
                        for s in range(depths[column]):
                            moved[target, s] += before[cell, s] * held[i, column, s]
                    before, moved = moved, before
                if not changed:
                    break
            total = np.array([0.0, 0.0, 0.0, 0.0, -stakes[unit] * np.exp(log_overlap)])
            for i in range(count):
                total[0] += values[rows[unit, i], actions[i], plans[i]]
            for cell in range(cells):
                for s in range(slots):
                    total[1 + min(s, _LATER)] += before[cell, s] * after[movable, cell, s]
            if not eager or total.sum() > best_total:
                best_total = total.sum()
                for i in range(count):
                    chosen[0, unit, i], chosen[1, unit, i] = actions[i], plans[i]
                for part in range(5):
                    totals[unit, part] = total[part]
    return chosen[0], chosen[1], totals, sweeps
