"""One component alone: its best plan under prices on its patterns, and the occupancy measure of a plan.

Prices are (layers, settings, columns), and are added to the utility. A plan is (layers, nodes) actions. It is optimal
on the grid: by backward induction, after modified policy iteration for a last layer that repeats.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ddn.arrays import Floats, Ints, Sparse, grouped
from ddn.planning.budget import Budget
from ddn.planning.decomposition.grid import Grid
from ddn.planning.mdp.bellman import Bellman, backward_induction, first_reaching

_MOST_IMPROVEMENTS = 30  # policy iteration takes a handful; this only guards against cycling on rounding
_SWEEPS_PER_IMPROVEMENT = 12  # about the work of one evaluation


@dataclass(frozen=True)
class Occupancy:
    reward: float  # discounted from the start, with no prices
    patterns: Floats  # (layers, settings, columns): their chances, given the setting


def priced(grid: Grid, layer: int, prices: Floats) -> Floats:
    """For (sets, settings, columns) prices, (actions, nodes, sets): one step's utility."""
    step = grid.steps[layer]
    if prices.shape[1] == 1:
        return np.asarray(step.patterns @ prices[:, 0].T + step.rewards[..., None])
    paid = np.empty((*step.rewards.shape, len(prices)))
    for setting, nodes in grouped(grid.settings):
        paid[:, nodes] = step.patterns[:, nodes] @ prices[:, setting].T
    return np.asarray(paid + step.rewards[..., None])


def _solved(grid: Grid, prices: Floats, budget: Budget) -> Iterator[tuple[Floats, Floats]]:
    """For several sets of prices, each layer's (actions, nodes, sets) and (nodes, sets) values, the last first."""
    timeline = grid.timeline
    sets = len(prices)

    def backup(layer: int) -> Bellman:
        edges = grid.steps[layer].edges
        _pay_for_backups(edges, sets, budget)
        return Bellman((edges,), priced(grid, layer, prices[:, layer]), timeline.discount)

    last = _endless_values(grid, prices[:, -1], budget) if timeline.endless else np.zeros((grid.size, sets))
    return backward_induction(map(backup, reversed(range(timeline.layers))), last)


def best_values(grid: Grid, prices: Floats, budget: Budget) -> Floats:
    """For several sets of prices in a finite problem, the best plan's value at the start."""
    ((_, first),) = deque(_solved(grid, prices, budget), maxlen=1)
    return np.asarray(grid.start @ first)


def upper_values(grid: Grid, prices: Floats, budget: Budget) -> Floats:
    """(layers, nodes): the best plan's values, or just above them where they are found by iteration."""
    values = np.array([best[:, 0] for _, best in _solved(grid, prices[None], budget)][::-1])
    if not grid.timeline.endless:
        return values
    discount = grid.timeline.discount
    bellman = Bellman((grid.steps[-1].edges,), priced(grid, -1, prices[None, -1])[..., 0], discount)
    residual = (bellman.action_values(values[-1]).max(axis=0) - values[-1]).max()
    steps_before = np.arange(len(values))[::-1, None]
    return np.asarray(values + discount**steps_before * residual / (1 - discount))


def best_plan(grid: Grid, prices: Floats, budget: Budget) -> Ints:
    """Of actions that differ only by rounding, it takes the first."""
    layers = _solved(grid, prices[None], budget)
    plan = [first_reaching(worth[..., 0], (best - 1e-11 * np.abs(best))[:, 0]) for worth, best in layers]
    return np.array(plan[::-1], np.int8)


def occupancy(grid: Grid, plan: Ints, budget: Budget) -> Occupancy:
    timeline, visits = grid.timeline, grid.start
    in_setting = grid.settings == np.arange(timeline.settings.size)[:, None]
    reward, patterns = 0.0, []
    for layer, (step, actions) in enumerate(zip(grid.steps, plan, strict=True)):
        if timeline.repeats(layer):
            visits = policy_solver(grid, actions, budget)(visits, "T") * (1 - timeline.discount)
        rows = _rows(actions)
        reward += timeline.weights[layer] * float(visits @ step.rewards.ravel()[rows])
        shares = in_setting * (np.maximum(visits, 0) + 1e-300)
        taken = step.patterns.reshape(step.rewards.size, -1).take(rows, axis=0)
        patterns.append(shares @ taken / shares.sum(axis=1, keepdims=True))
        leaving = np.zeros(step.rewards.size)
        leaving[rows] = visits
        visits = step.arrivals @ leaving
        budget.spend(calls=20, cells=step.edges.nnz + 2 * taken.size)
    return Occupancy(reward, np.array(patterns))


def discounted_chain(grid: Grid, layer: int, actions: Ints) -> Sparse:
    """Where one layer of a plan leads from each node, discounted. For (plans, nodes) actions, it is block diagonal."""
    taken = grid.steps[layer].edges[_rows(actions).ravel()]
    firsts = np.arange(0, actions.size, grid.size).repeat(np.diff(taken.indptr[:: grid.size]))
    cells = (grid.timeline.discount * taken.data, taken.indices + firsts, taken.indptr)
    return sparse.csr_array(cells, (actions.size, actions.size))


def policy_solver(grid: Grid, actions: Ints, budget: Budget) -> Callable[..., Floats]:
    """Solves for the discounted sums of anything under the last layer's actions; with "T", for the visits."""
    factors = splu((sparse.eye_array(actions.size) - discounted_chain(grid, -1, actions)).tocsc())
    budget.spend(calls=150, cells=60 * factors.nnz)
    solve: Callable[..., Floats] = factors.solve
    return solve


def _rows(actions: Ints) -> Ints:
    nodes = actions.shape[-1]
    return np.asarray(actions.astype(int) * nodes + np.arange(nodes))


def _pay_for_backups(edges: Sparse, sets: int, budget: Budget, count: int = 1) -> None:
    budget.spend(calls=15 * count, cells=count * (edges.nnz / 4 + 2 * edges.shape[0]) * (sets + 3))


def _endless_values(grid: Grid, prices: Floats, budget: Budget) -> Floats:
    """For one set of prices. On grids this small, `solve_discounted` spends as long again on its error bounds."""
    bellman = Bellman((grid.steps[-1].edges,), priced(grid, -1, prices), grid.timeline.discount)
    values: Floats = np.zeros((grid.size, 1))
    for _ in range(_MOST_IMPROVEMENTS):
        *_, (_, before), (worth, values) = backward_induction([bellman] * _SWEEPS_PER_IMPROVEMENT, values)
        _pay_for_backups(grid.steps[-1].edges, 1, budget, _SWEEPS_PER_IMPROVEMENT)
        if np.ptp(values - before) <= 1e-7 * np.abs(values).max():
            break
        actions = worth[..., 0].argmax(axis=0)
        values = policy_solver(grid, actions, budget)(bellman.rewards[actions, np.arange(grid.size)])
    return values
