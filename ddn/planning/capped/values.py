"""The components' values under a price on spending, and the search for prices.

This is Lagrangian relaxation (Adelman and Mersereau, 2008) with a multiplier for each period: the cap need hold only on
average, so each component is solved alone, by backward induction on its grid. A price is raised while the expected
spending of its periods is over a target, and lowered while it is under. The switches are taken as random, with the
chances that the components' own plans imply, and as known before each step's decision.

A price is `scale * expm1(level)`, so that equal steps in level suit low prices and high ones. Within a period it is
constant in present value.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ddn.arrays import Bools, Floats, Ints
from ddn.jit import Kernel
from ddn.planning.budget import Budget
from ddn.planning.capped.parts import Kind, Parts, Payoffs
from ddn.planning.decomposition.grid import Grid

HIGHEST_LEVEL = 14.0  # a million times the scale, which no plan pays if it can help it
_MOST_PRICES = 10  # neighbouring periods share one, since spending slips between them at the least difference
_SLIPPING = 5.0  # how much more spending responds to a gap between neighbouring prices than to a change of all
_LEAST_MOVE = 0.005  # of a level, which is half a percent of a price
_MOST_SWEEPS = 3000  # steps of value iteration for a period that repeats
_SETTLED = 1e-4  # of one period's change in value, by which that change may differ between beliefs


@dataclass(frozen=True)
class Prices:
    levels: Floats  # (periods,)
    switches: Floats  # (steps, switches): the chance that each is on


@dataclass(frozen=True)
class Demand:
    """What following the plans from the start is expected to take."""

    spent: Floats  # (periods,)
    switches: Floats
    job: float  # the cost of a typical job: the mean, weighted by cost


class OnGrid:
    """One kind. Values are (nodes, columns), and a plan for a step is (regimes, nodes, columns) actions."""

    def __init__(self, kind: Kind, grid: Grid) -> None:
        self.kind, self.grid = kind, grid
        self.final: Floats = np.einsum("nh,nhc->nc", grid.beliefs, kind.final[grid.contexts])
        self._at_nodes: dict[tuple[int, int], tuple[Floats, Floats, Ints]] = {}

    def backup(
        self, step: int, following: Floats, price: float, regimes: Floats, budget: Budget
    ) -> tuple[Floats, Ints]:
        timeline = self.grid.timeline
        edges = self.grid.steps[timeline.layer(step)].edges
        rewards, costs, _ = self.payoffs(step)
        expected = (edges @ following).reshape(costs.shape)
        budget.spend(calls=15, cells=edges.nnz * following.shape[1] / 2 + rewards.size)
        return _backup.sized(rewards.size)(expected, timeline.discount, rewards, costs, price, regimes)

    def advance(self, step: int, visits: Floats, plan: Ints, regimes: Floats, budget: Budget) -> tuple[Floats, Floats]:
        """The next step's visits, and by column the means of the cost, of its square, and of each switch's trigger."""
        arrivals = self.grid.steps[self.grid.timeline.layer(step)].arrivals
        _, costs, triggers = self.payoffs(step)
        leaving, means = _leaving.sized(4 * plan.size)(
            visits, plan, regimes, costs, triggers, len(regimes).bit_length() - 1
        )
        budget.spend(calls=15, cells=arrivals.nnz * visits.shape[1] / 2 + 3 * plan.size + costs.size)
        return arrivals @ leaving.reshape(-1, visits.shape[1]), means

    def payoffs(self, step: int) -> tuple[Floats, Floats, Ints]:
        """Rewards by the others' regime, which are -inf where forbidden, then costs and triggers. All end in the axes
        (actions, nodes, columns)."""
        phase = self.grid.timeline.model.phase(step)
        stated, stage = self.kind.payoffs[phase], self.kind.dynamics.stages[phase]
        key = (id(stated), id(stage))
        if key not in self._at_nodes:
            self._at_nodes[key] = self._on_nodes(stated, stage.allowed[self.grid.contexts].T)
        return self._at_nodes[key]

    def _on_nodes(self, stated: Payoffs, allowed: Bools) -> tuple[Floats, Floats, Ints]:
        contexts = self.grid.contexts
        costs = np.ascontiguousarray(stated.costs[contexts].swapaxes(0, 1))
        triggers = np.ascontiguousarray(stated.triggers[contexts].swapaxes(0, 1))
        paid = np.array([np.einsum("nh,nhac->anc", self.grid.beliefs, each[contexts]) for each in stated.rewards])
        rewards = np.take_along_axis(paid, np.arange(len(paid))[:, None, None, None] | triggers, axis=0)
        return np.ascontiguousarray(np.where(allowed[..., None], rewards, -np.inf)), costs, triggers.astype(np.int8)


class Relaxation:
    """The kinds on some grids."""

    def __init__(self, parts: Parts, grids: Sequence[Grid], budget: Budget) -> None:
        self.parts, self.budget = parts, budget
        self.kinds = [OnGrid(kind, grid) for kind, grid in zip(parts.kinds, grids, strict=True)]
        self.scale = _scale(parts)
        self._repeating = [np.zeros_like(each.final) for each in self.kinds]  # the latest, from which to iterate

    def price(self, level: float, step: int) -> float:
        weight = max(self.parts.model.discount ** (step % self.parts.cap.period), 1e-6)
        return float(self.scale * np.expm1(level) / weight)

    def through(
        self, kind: OnGrid, period: int, last: Floats, level: float, switches: Floats
    ) -> tuple[list[Floats], list[Ints]]:
        """From the values after a period, those at each of its steps and after it, and each step's plan."""
        values, plans = [last], []
        for step in reversed(range(*self.parts.edges[period : period + 2])):
            found = kind.backup(step, values[-1], self.price(level, step), _regimes(switches[step]), self.budget)
            values.append(found[0])
            plans.append(found[1])
        return values[::-1], plans[::-1]

    def solved(self, prices: Prices) -> tuple[list[Floats], list[list[Ints]]]:
        """By kind: the values after each period, and the plan for each step."""
        all_values, all_plans = [], []
        for number, kind in enumerate(self.kinds):
            values = [self._for_ever(number, prices) if self.parts.timeline.endless else kind.final]
            plans: list[Ints] = []
            for period in reversed(range(len(prices.levels))):
                within, steps = self.through(kind, period, values[-1], prices.levels[period], prices.switches)
                values.append(within[0])
                plans += steps[::-1]
            all_values.append(np.array(values[-2::-1]))
            all_plans.append(plans[::-1])
        return all_values, all_plans

    def demand(self, prices: Prices, plans: Sequence[Sequence[Ints]]) -> Demand:
        costs = np.zeros((len(prices.switches), 2))
        off = np.ones(prices.switches.shape)
        for kind, own in zip(self.kinds, plans, strict=True):
            sizes = kind.kind.sizes
            visits = kind.grid.start[:, None].repeat(len(sizes), axis=1)
            for step, plan in enumerate(own):
                visits, means = kind.advance(step, visits, plan, _regimes(prices.switches[step]), self.budget)
                costs[step] += means[:2] @ sizes
                off[step] *= (np.maximum(1 - means[2:], 0) ** sizes).prod(axis=1)
        spent, squares = costs.sum(axis=0)
        return Demand(np.add.reduceat(costs[:, 0], self.parts.edges[:-1]), 1 - off, float(squares / (spent or 1)))

    def searched(self, prices: Prices, target: float, rounds: range) -> tuple[Prices, Demand]:
        """Prices at which each period is expected to spend `target`, or less for free, by projected subgradient steps.
        It takes `rounds.start` of them at least. The stride grows while they agree, and is halved when they turn."""
        periods = len(prices.levels)
        shared = np.arange(periods) * min(periods, _MOST_PRICES) // periods
        levels = np.bincount(shared, prices.levels) / np.bincount(shared)
        stride = 1.0
        direction: Floats = np.zeros(len(levels))
        for done in range(1, rounds.stop + 1):
            found = self.demand(prices, self.solved(prices)[1])
            spent = np.bincount(shared, found.spent) / np.bincount(shared)
            errors = (spent - target) / (target or spent.max() or 1)
            if direction.any():
                stride *= 0.5 if errors @ direction < 0 else 1.3
            direction = _smoothed(errors, (levels > 0) | (errors > 0))
            before = levels
            levels = np.asarray(np.clip(levels + np.clip(stride * direction, -1, 1), 0, HIGHEST_LEVEL))
            moved = np.abs(levels - before).max() + np.abs(found.switches - prices.switches).max(initial=0)
            prices = Prices(levels[shared], (prices.switches + found.switches) / 2)
            if moved < _LEAST_MOVE or self.budget.interruption() or (done >= rounds.start and self.budget.exhausted()):
                break
        return prices, found

    def _for_ever(self, number: int, prices: Prices) -> Floats:
        """Value iteration on the last period, ended by MacQueen's bounds once all values move alike."""
        period = len(prices.levels) - 1
        weight = self.parts.model.discount**self.parts.cap.period
        values = self._repeating[number]
        for _ in range(_MOST_SWEEPS // self.parts.cap.period + 2):
            before = values
            values = self.through(self.kinds[number], period, before, prices.levels[-1], prices.switches)[0][0]
            change = values - before
            size = np.abs(values).max(axis=0) * (1 - weight)
            if (np.ptp(change, axis=0) <= _SETTLED * size).all() or self.budget.interruption():
                break
        self._repeating[number] = values + weight / (1 - weight) * (change.max(axis=0) + change.min(axis=0)) / 2
        return self._repeating[number]


def _smoothed(errors: Floats, is_free: Bools) -> Floats:
    """The change of levels that would remove the errors, if spending slipped only between neighbouring periods."""
    gaps = np.diff(np.eye(len(errors)), axis=0)
    response = np.eye(len(errors)) + _SLIPPING * gaps.T @ gaps
    change = np.zeros(len(errors))
    change[is_free] = np.linalg.solve(response[np.ix_(is_free, is_free)], errors[is_free])
    return change


def _scale(parts: Parts) -> float:
    """The utility that a unit of spending usually costs, which is 1 for money. If it costs none, a guess."""
    ratios, spans = [], []
    for payoffs in {id(each): each for kind in parts.kinds for each in kind.payoffs}.values():
        rewards = payoffs.rewards[0].mean(axis=1)
        more = np.abs(payoffs.costs - payoffs.costs[:, :1])
        ratios.append(np.abs(rewards - rewards[:, :1])[more > 0] / more[more > 0])
        spans.append((np.ptp(payoffs.rewards[0]), payoffs.costs.max()))
    ratio = np.concatenate(ratios)
    reward, cost = np.max(spans, axis=0)
    return float(np.median(ratio[ratio > 0]) if ratio.any() else (reward or 1) / (cost or 1) / 10)


def _regimes(switches: Floats) -> Floats:
    """Each regime's chance, if the switches are independent."""
    chances = np.ones(1)
    for on in switches:
        chances = np.concatenate([chances * (1 - on), chances * on])
    return chances


def _best_actions(
    expected: Floats, discount: float, rewards: Floats, costs: Floats, price: float, regimes: Floats
) -> tuple[Floats, Ints]:
    actions, nodes, columns = costs.shape
    values = np.zeros((nodes, columns))
    plan = np.zeros((len(regimes), nodes, columns), np.int8)
    later = np.zeros((actions, columns))
    best = np.zeros(columns)
    chosen = np.zeros(columns)  # as wide as a value, so that the loop over columns is vectorised
    for node in range(nodes):
        for action in range(actions):
            for column in range(columns):
                later[action, column] = discount * expected[action, node, column] - price * costs[action, node, column]
        for regime in range(len(regimes)):
            best[:] = -np.inf
            for action in range(actions):
                for column in range(columns):
                    worth = rewards[regime, action, node, column] + later[action, column]
                    chosen[column] = action if worth > best[column] else chosen[column]
                    best[column] = max(worth, best[column])
            for column in range(columns):
                values[node, column] += regimes[regime] * best[column]
                plan[regime, node, column] = chosen[column]
    return values, plan


def _by_action(
    visits: Floats, plan: Ints, regimes: Floats, costs: Floats, triggers: Ints, switches: int
) -> tuple[Floats, Floats]:
    leaving = np.zeros(costs.shape)
    means = np.zeros((2 + switches, visits.shape[1]))
    for regime in range(len(regimes)):
        for node in range(len(visits)):
            for column in range(visits.shape[1]):
                action = plan[regime, node, column]
                chance = regimes[regime] * visits[node, column]
                cost = costs[action, node, column]
                leaving[action, node, column] += chance
                means[0, column] += chance * cost
                means[1, column] += chance * cost * cost
                for bit in range(switches):
                    means[2 + bit, column] += chance * (triggers[action, node, column] >> bit & 1)
    return leaving, means


_backup = Kernel(_best_actions)
_leaving = Kernel(_by_action)
