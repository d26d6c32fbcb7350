"""Gittins indices, as reward rates: the most that an arm earns for each unit of discounted time, if it may be
dropped at any point after its next pull. Pulling the arm of highest index is optimal for discounted reward
(Gittins 1979, "Bandit processes and dynamic allocation indices").

For a Bernoulli arm the stopping problem is solved by backward induction to a depth whose error is bounded, so each
index is a lower bound within the stated accuracy. A finite Markov arm is solved exactly by state elimination (Sonin
2008, "A generalized Gittins index for a Markov chain and its recursive calculation").
"""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ddn.arguments import names_wrong_arguments
from ddn.arrays import Floats
from ddn.bandits.bandit import checked_number
from ddn.errors import TooLargeError
from ddn.jit import Kernel
from ddn.model.matrices import mdp_from_arrays

ACCURACY = 1e-6
TABLE_ACCURACY = 1e-3  # a table takes 1 / TABLE_ACCURACY sweeps
HIGHEST_DISCOUNT = 0.999  # the work grows as 1 / (1 - discount) squared
MOST_TABLE_PULLS = 5000  # such a table fills 200 MB
MOST_STATES = 2000  # elimination takes their cube
_NEVER = 1e-12  # a discounted chance of stopping that is lost among the rounding errors


@names_wrong_arguments
def gittins_index(alpha: float, beta: float, discount: float) -> float:
    """The index of a Bernoulli arm whose chance is Beta(alpha, beta): at most 1e-6 below the true one."""
    alpha, beta = (checked_number("a Beta parameter", each, 1e-3, 1e15) for each in (alpha, beta))
    return _index(alpha, beta, checked_number("the discount", discount, 0, HIGHEST_DISCOUNT))


@functools.lru_cache(2**14)
def _index(alpha: float, beta: float, discount: float) -> float:
    """Dinkelbach's iteration: the best stopping rule at one rate earns a higher rate, until that is the index."""
    depth = _depth(discount, ACCURACY / 2)
    index = np.full((1, 1), alpha / (alpha + beta))
    rate = -1.0
    while index[0, 0] > rate + 1e-12:
        rate = float(index[0, 0])
        _improve.sized(depth**2)(index, alpha, beta, discount, depth, rate, 1.0)
    return rate


@functools.lru_cache(1)
def index_table(prior: tuple[float, float], discount: float, pulls: int) -> Floats:
    """Indices by (pulls, successes), each at most TABLE_ACCURACY below the true one. One sweep serves them all."""
    if pulls > MOST_TABLE_PULLS:
        raise TooLargeError(f"gittins is compared over at most {MOST_TABLE_PULLS:,} pulls; ask for fewer, or omit it")
    counts = np.arange(pulls + 1)
    step = 0.9 * TABLE_ACCURACY  # between the rates tried; the rest of the error is left for the depth
    table = (prior[0] + counts) / (sum(prior) + counts[:, None])
    depth = pulls + _depth(discount, TABLE_ACCURACY - step)
    sweep = _improve.sized(depth**2 / step)
    for rate in np.arange(0, 1, step):
        sweep(table, *prior, discount, depth, rate, step)
    return table


def _depth(discount: float, error: float) -> int:
    """Learning nothing after n more pulls lowers an index by at most discount^n / (4 sqrt(n) (1 - discount))."""
    depth = 1
    while discount**depth > error * 4 * math.sqrt(depth) * (1 - discount):
        depth += 1
    return depth


def _back_up(values: Floats, later: Floats, means: Floats, slope: float, level: float, discount: float) -> None:
    """One more pull, which pays `slope * mean + level`. A loop this plain is compiled to take several at once."""
    for at in range(len(means)):
        values[at] = slope * means[at] + level + discount * (later[at] + means[at] * (later[at + 1] - later[at]))


def _sweep(table: Floats, alpha: float, beta: float, discount: float, depth: int, rate: float, reach: float) -> None:
    """Find the best rule for stopping when each pull costs `rate`, by backward induction from `depth` pulls.

    Raise `table` (pulls, successes) to the rates which that rule earns, where the mean is below `rate + reach`.
    """
    alphas = alpha + np.arange(depth + 1)
    means = alphas / (alpha + beta + depth)
    gains = np.maximum(means - rate, 0.0) / (1 - discount)
    times = (means > rate) / (1 - discount)
    later_gains = np.zeros(depth + 1)
    later_times = np.zeros(depth + 1)
    first = 0  # with fewer successes than this the rule stops
    sure = int((means <= rate).sum())  # with this many or more it never does, and so earns the mean for ever
    for pulls in range(depth - 1, -1, -1):
        gains, later_gains = later_gains, gains
        times, later_times = later_times, times
        first = max(first - 1, 0)
        share = 1 / (alpha + beta + pulls)
        sure = min(sure, pulls + 1)
        chances = means[first:sure]
        counts = alphas[first:]
        for at in range(len(chances)):
            chances[at] = counts[at] * share
        _back_up(gains[first:], later_gains[first:], chances, 1.0, -rate, discount)
        _back_up(times[first:], later_times[first:], chances, 0.0, 1.0, discount)
        wins = first
        while pulls < len(table) and wins < sure and means[wins] < rate + reach:
            table[pulls, wins] = max(table[pulls, wins], rate + gains[wins] / times[wins])
            wins += 1
        while first < sure and gains[first] <= 0:
            first += 1
        while sure > first and times[sure - 1] * (1 - discount) > 1 - _NEVER:
            sure -= 1
        gains[sure] = (alphas[sure] * share - rate) / (1 - discount)
        times[sure] = 1 / (1 - discount)
        if first:
            gains[first - 1] = times[first - 1] = 0.0


_improve = Kernel(_sweep, [_back_up])


@names_wrong_arguments
def gittins_indices(
    transitions: Any, rewards: Any, discount: float, *, states: Iterable[object] | None = None
) -> dict[str, float]:
    """The index of each state of a Markov arm, exact but for rounding. A pull pays `rewards` (S,) for the state,
    and then moves it by `transitions` (S, S), dense or sparse.

    The state with the best rate has that as its index. Folding it into the states that lead to it leaves a smaller
    arm with the same indices (Sonin's elimination).
    """
    discount = checked_number("the discount", discount, 0, 1 - 1e-9)
    arm = mdp_from_arrays([transitions], rewards, discount, states=states, actions=["pull"])
    names = list(arm.states)
    (stage,) = arm.stages
    if len(names) > MOST_STATES:
        raise TooLargeError(f"a Markov arm has at most {MOST_STATES:,} states, not {len(names):,}; merge some")
    # For each state: the discounted reward and time until the arm is next in a state that is left, and in which.
    rows = np.column_stack([stage.rewards, np.ones(len(names)), discount * stage.transitions[0].toarray()])
    indices = dict.fromkeys(names, 0.0)
    while names:
        best = int(np.argmax(rows[:, 0] / rows[:, 1]))
        names[best], names[-1] = names[-1], names[best]
        rows[[best, -1]] = rows[[-1, best]]
        rows[:, [best + 2, -1]] = rows[:, [-1, best + 2]]
        last = rows[-1]
        entering = rows[:-1, -1]
        rows = rows[:-1, :-1]
        indices[names.pop()] = float(last[0] / last[1])
        rows += np.outer(entering, last[:-1] / (1 - last[-1]))
    return indices
