"""The multiple-choice knapsack problem with two constraints: one action for each item, with the most value that fits.

It is solved approximately, and quickly enough for every step of a simulation: by bisection on the Lagrange multiplier
of a weighted sum of the limits. What is left is filled in the same way, and all is tried again with the item that just
missed forced in.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.jit import Kernel

SLACK = 1 + 1e-9  # a sum may pass its limit by rounding
_MOST_ROUNDS = 8  # of filling; each leaves room only for smaller jobs
_MOST_BISECTIONS = 60
_LOWER = 0.93  # than the last price, since a first trial that just fails to fit settles most items
_MOST_FORCED = 3
_WORTH_FORCING = 0.01  # of the whole gain
MOST_TILT = 8.0  # the log of the two limits' weights' ratio; neither may vanish, or some jobs would weigh nothing


class Problem(NamedTuple):
    """The same items in each of some runs."""

    values: Floats  # (runs, items, actions); -inf for an action that is not on offer
    rows: Ints  # (runs, items): each item's row of `demands`
    demands: Floats  # (rows, actions, 2): what it takes of each limit
    limits: Floats  # (runs, 2); infinite where there is none


class Allotment(NamedTuple):
    """`prices` and `tilts` are also where the search starts, so one allotment serves step after step."""

    chosen: Ints  # (runs, items)
    used: Floats  # (runs, 2); past the limits only where no choice was found that keeps to them
    prices: Floats  # (runs,) the multiplier of the weighted sum
    tilts: Floats  # (runs,)

    @classmethod
    def blank(cls, runs: int, items: int, price: float = 1.0, tilt: float = 0.0) -> "Allotment":
        return cls(np.zeros((runs, items), np.int64), np.zeros((runs, 2)), np.full(runs, price), np.full(runs, tilt))


def weights_of(limits: Floats, tilt: float) -> tuple[float, float]:
    return math.exp(-tilt / 2) / (limits[0] or 1.0), math.exp(tilt / 2) / (limits[1] or 1.0)


def _best_fitting(
    values: Floats, demands: Floats, base: int, room: tuple[float, float], prices: tuple[float, float]
) -> int:
    """One item's best action at these prices, of those that need no more `room` than `base` does."""
    best = base
    most = values[base] - prices[0] * demands[base, 0] - prices[1] * demands[base, 1]
    for action in range(len(values)):
        worth = values[action] - prices[0] * demands[action, 0] - prices[1] * demands[action, 1]
        fits = (demands[action, 0] - demands[base, 0] <= room[0]) & (demands[action, 1] - demands[base, 1] <= room[1])
        if (worth > most) & fits:
            best = action
            most = worth
    return best


def _lightest(values: Floats, demands: Floats, weights: tuple[float, float]) -> int:
    best = 0
    least = math.inf
    for action in range(len(values)):
        weight = weights[0] * demands[action, 0] + weights[1] * demands[action, 1]
        if values[action] > -math.inf and (weight < least or (weight == least and values[action] > values[best])):
            best = action
            least = weight
    return best


def _move(demands: Floats, before: int, after: int, room: tuple[float, float]) -> tuple[float, float]:
    """The room that is left once an item changes its action."""
    return room[0] - demands[after, 0] + demands[before, 0], room[1] - demands[after, 1] + demands[before, 1]


def _bisect(
    item_arrays: Any, lists: Any, count: int, room: tuple[float, float], weights: tuple[float, float], price: float
) -> tuple[int, tuple[float, float], float]:
    """Lower the price until the `count` open items no longer fit. `taken` always fits, and `wanted` never does. An item
    on which they agree is settled, so each pass is shorter. Returns the items left open, the room and the price."""
    values, rows, demands = item_arrays
    taken, wanted, trial, open_items = lists
    first_room = room
    low = 0.0
    high = math.inf
    for _ in range(_MOST_BISECTIONS):
        if count <= 1 or high - low <= 1e-7 * low:
            break
        left = room
        for item in open_items[:count]:
            prices = (price * weights[0], price * weights[1])
            trial[item] = _best_fitting(values[item], demands[rows[item]], taken[item], first_room, prices)
            left = _move(demands[rows[item]], taken[item], trial[item], left)
        fits = left[0] >= 0 and left[1] >= 0
        settled = taken if fits else wanted
        still = 0
        for item in open_items[:count]:
            settled[item] = trial[item]
            open_items[still] = item
            still += taken[item] != wanted[item]
        count = still
        if fits:
            room = left
            high = price
        else:
            low = price
        price = 2 * low if high == math.inf else (low + high) / 2
    return count, room, price


def _fill(
    item_arrays: Any, lists: Any, room: tuple[float, float], weights: tuple[float, float], price: float
) -> tuple[tuple[float, float], float, int, int, int]:
    """Improve on `taken` while there is room. Returns the room and, from the first round: the price, the item and the
    action that just missed (or -1), and which limit they missed by (-1 the first, 1 the second, 0 both)."""
    values, rows, demands = item_arrays
    taken, wanted, _, open_items = lists
    first_price = price
    price *= _LOWER
    missed = missed_action = -1
    side = 0
    for number in range(_MOST_ROUNDS):
        count = 0
        left = room
        for item in range(len(taken)):
            wanted[item] = _best_fitting(values[item], demands[rows[item]], taken[item], room, (0.0, 0.0))
            left = _move(demands[rows[item]], taken[item], wanted[item], left)
            open_items[count] = item
            count += wanted[item] != taken[item]
        is_last = left[0] >= 0 and left[1] >= 0
        if not is_last:
            count, room, price = _bisect(item_arrays, lists, count, room, weights, price)
        for item in open_items[:count]:
            left = _move(demands[rows[item]], taken[item], wanted[item], room)
            if is_last or (left[0] >= 0 and left[1] >= 0):
                room = left
                taken[item] = wanted[item]
            elif number == 0 and missed < 0:
                missed = item
                missed_action = wanted[item]
                side = int(left[1] < 0) - int(left[0] < 0)
        if number == 0 and not is_last:
            first_price = price
        if is_last or (weights[1] == 0 and room[0] * weights[0] < 1e-6):  # or the only limit is reached
            break
    return room, first_price, missed, missed_action, side


def _allot(problem: Problem, result: Allotment, turns: int, stride: float) -> None:
    demands = problem.demands
    items = problem.rows.shape[1]
    base, taken, wanted, trial, open_items = np.zeros((5, items), np.int64)
    for run in range(len(problem.rows)):
        limits = problem.limits[run] * SLACK
        values = problem.values[run]
        rows = problem.rows[run]
        best = -math.inf
        for turn in range(turns):
            weights = weights_of(limits, result.tilts[run])
            for item in range(items):
                base[item] = _lightest(values[item], demands[rows[item]], weights)
            side = 0
            for forced in range(_MOST_FORCED + 1):
                room = (limits[0], limits[1])
                for item in range(items):
                    taken[item] = base[item]
                    room = (room[0] - demands[rows[item], base[item], 0], room[1] - demands[rows[item], base[item], 1])
                if room[0] < 0 or room[1] < 0:
                    side = side if forced else int(room[1] < 0) - int(room[0] < 0)
                    if best == -math.inf:
                        for item in range(items):
                            result.chosen[run, item] = base[item]
                    break
                lists = (taken, wanted, trial, open_items)
                room, price, missed, action, by = _fill(
                    (values, rows, demands), lists, room, weights, result.prices[run]
                )
                if not forced:
                    result.prices[run] = price
                    side = by
                total = gain = 0.0
                for item in range(items):
                    total += values[item, taken[item]]
                    gain += values[item, taken[item]] - values[item, base[item]]
                if total > best:
                    best = total
                    for item in range(items):
                        result.chosen[run, item] = taken[item]
                is_full = room[0] < 1e-6 * limits[0] and limits[1] == math.inf and not forced
                if (
                    missed < 0
                    or is_full
                    or values[missed, action] - values[missed, base[missed]] < _WORTH_FORCING * gain
                ):
                    break
                base[missed] = action
            if side == 0 or max(limits[0], limits[1]) == math.inf:
                break
            result.tilts[run] = min(max(result.tilts[run] + side * stride / 2**turn, -MOST_TILT), MOST_TILT)
        for limit in range(2):
            used = 0.0
            for item in range(items):
                used += demands[rows[item], result.chosen[run, item], limit]
            result.used[run, limit] = used


_kernel = Kernel(_allot, [weights_of, _best_fitting, _lightest, _move, _bisect, _fill])


def allot(problem: Problem, result: Allotment, turns: int, stride: float) -> None:
    """With both limits, their weights are bisected on for some `turns`, from a first `stride` in `tilts`."""
    _kernel.sized(30 * turns * problem.values.size)(problem, result, turns, stride)


def best_within(values: Floats, costs: Floats, room: Floats) -> Ints:
    """(units, items), for (units, items, actions) values that are -inf where barred, (units, items, actions, caps)
    costs and (units, caps) room. Of many caps, it heeds each unit's two tightest. Where nothing fits, the answer is
    merely cheap."""
    units, items, actions, caps = costs.shape
    room = np.maximum(room, 0)
    if caps == 1:
        costs = np.concatenate([costs, np.zeros_like(costs)], axis=3)
        room = np.column_stack([room, np.full(units, math.inf)])
    elif caps > 2:
        wanted = np.take_along_axis(costs, values.argmax(axis=2)[..., None, None], axis=2).sum(axis=(1, 2))
        tightest = np.argsort(np.arctan2(room, wanted), axis=1, kind="stable")[:, :2]
        costs = np.take_along_axis(costs, tightest[:, None, None], axis=3)
        room = np.take_along_axis(room, tightest, axis=1)
    rows = np.arange(units * items).reshape(units, items)
    result = Allotment.blank(units, items)
    problem = Problem(np.ascontiguousarray(values), rows, costs.reshape(-1, actions, 2), room / SLACK)
    allot(problem, result, 1 if caps == 1 else 4, MOST_TILT / 2)
    return result.chosen
