"""The best action for each item, within a crew and a cap: the multiple-choice knapsack problem, solved exactly.

From a quick choice, it goes on to the optimum by dynamic programming over a core of items whose reduced costs leave
them in doubt.
"""

import math
from typing import NamedTuple

import numpy as np

from ddn.arrays import Bools, Floats, Ints, without_rounding_noise
from ddn.planning.capped.knapsack import MOST_TILT, SLACK, Allotment, Problem, allot, weights_of

_MOST_IN_DOUBT = 300  # items; with the states, this keeps the search to about a second
_MOST_STATES = 2000


class Choice(NamedTuple):
    chosen: Ints  # (items,)
    gap: float  # no choice within the limits is worth more by over this
    search: Allotment


def best_choice(values: Floats, demands: Floats, limits: Floats) -> Choice:
    """For (items, actions) values and (items, actions, 2) demands. `tightest` must be within the limits."""
    items = np.arange(len(values))
    values = np.where(could_fit(values, demands, limits), values, -math.inf)
    search = Allotment.blank(1, len(values))
    allot(Problem(values[None], items[None], demands, limits[None]), search, 12, MOST_TILT / 2)
    chosen = search.chosen[0]
    if (search.used[0] > limits * SLACK).any():  # which can happen only with both limits
        chosen = _cheapest(values, demands, limits[0])
    prices = search.prices[0] * np.array(weights_of(limits, search.tilts[0]))
    return Choice(*_optimum(values, demands, limits, chosen, prices), search)


def could_fit(values: Floats, demands: Floats, limits: Floats) -> Bools:
    """(items, actions): whether there is room for it if every other item takes the least that it can."""
    least = np.where(values[..., None] > -math.inf, demands, math.inf).min(axis=1, keepdims=True)
    return np.asarray((demands - least + least.sum(axis=0) <= limits * SLACK).all(axis=2))


def tightest(values: Floats, demands: Floats, crew: float) -> tuple[float, float]:
    """The least crew that any choice needs, and the least cost of one that needs no more than that or than `crew`."""
    least = float(np.where(values > -math.inf, demands[..., 0], math.inf).min(axis=1).sum())
    chosen = _cheapest(values, demands, max(crew, least))
    return least, float(demands[np.arange(len(values)), chosen, 1].sum())


def _cheapest(values: Floats, demands: Floats, crew: float) -> Ints:
    """The choice of least cost, within a crew that is large enough."""
    crews, costs = np.where(values > -math.inf, np.moveaxis(demands, 2, 0), math.inf)
    smallest = np.lexsort((costs, crews))[:, 0]
    is_better = costs < costs[np.arange(len(values)), smallest, None]
    is_better[np.arange(len(values)), smallest] = True
    savings = np.where(is_better, -costs, -math.inf)
    limits = np.array([crew, math.inf])
    return best_choice(savings, demands, limits).chosen if is_better.sum() > len(values) else smallest


def _optimum(values: Floats, demands: Floats, limits: Floats, start: Ints, prices: Floats) -> tuple[Ints, float]:
    """The best choice, given one that fits, and `Choice.gap`. A *state* is that choice with some items changed. It is
    dropped once its reduced costs, at any `prices`, pass the gap between the best so far and the Lagrangian bound."""
    items = np.arange(len(values))
    is_set = np.isfinite(limits)
    demands = demands[..., is_set]
    room = limits[is_set] * SLACK
    reduced = values - demands @ prices[is_set]
    regrets = reduced.max(axis=1, keepdims=True) - reduced
    gains = values - values[items, start, None]
    bound = (reduced.max(axis=1) - values[items, start]).sum() + prices[is_set] @ limits[is_set]
    noise = 1e-9 * np.abs(gains[gains > -math.inf]).max(initial=0)
    if not (gains > noise).any():
        return start, 0.0
    doubts = np.where(np.arange(values.shape[1]) == start[:, None], math.inf, regrets).min(axis=1)
    order = np.argsort(doubts, kind="stable")
    used = demands[items, start].sum(axis=0)[None]
    gain = regret = np.zeros(1)
    trail: list[tuple[Ints, Ints]] = []  # for each item so far, each state's earlier state and its action
    best = 0.0
    best_at = (0, 0)
    least_dropped = math.inf  # the regret of a state that was dropped only for want of room or time
    for item in order.tolist():
        if doubts[item] >= bound - best - noise:
            break
        if len(trail) == _MOST_IN_DOUBT:
            least_dropped = min(least_dropped, doubts[item])
            break
        states, actions = np.nonzero(regret[:, None] + regrets[item] < bound - best - noise)
        used = used[states] + demands[item, actions] - demands[item, start[item]]
        gain = gain[states] + gains[item, actions]
        regret = regret[states] + regrets[item, actions]
        ranked = np.argsort(regret, kind="stable")  # of states that use the same, the first is worth most
        kept = ranked[np.sort(np.unique(without_rounding_noise(used[ranked], 36), axis=0, return_index=True)[1])]
        least_dropped = min(least_dropped, regret[kept[_MOST_STATES:]].min(initial=math.inf))
        kept = kept[:_MOST_STATES]
        used, gain, regret = (each[kept] for each in (used, gain, regret))
        trail.append((states[kept], actions[kept]))
        fitting = np.where((used <= room).all(axis=1), gain, -math.inf)
        if fitting.max(initial=0) > best + noise:
            best = float(fitting.max())
            best_at = (len(trail), int(fitting.argmax()))
    chosen = start.copy()
    depth, state = best_at
    for item, (earlier, taken) in zip(order[:depth][::-1], trail[:depth][::-1], strict=True):
        chosen[item] = taken[state]
        state = earlier[state]
    return chosen, float(max(bound - best - least_dropped, 0))
