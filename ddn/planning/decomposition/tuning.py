"""From a model to a planner: prices first, then a pattern search on the three parameters that only rollouts of the
joint policy can settle. A change stands if it wins by two standard errors, with common random numbers."""

from collections.abc import Sequence

import numpy as np

from ddn.arrays import standard_error
from ddn.model.factored import Model
from ddn.planning.budget import Budget
from ddn.planning.decomposition.grid import Grid
from ddn.planning.decomposition.local import best_plan
from ddn.planning.decomposition.planner import DecompositionPlanner
from ddn.planning.decomposition.prices import PricedPlans, PriceSearch
from ddn.planning.decomposition.rollouts import Rollouts
from ddn.planning.decomposition.system import system_of
from ddn.planning.decomposition.values import LocalValues, evaluated

_PRICING_SHARE = 0.2  # of the work, for each of two searches; rollouts are noisy, and need the most
_FEWEST_EPISODES = 4  # that give a standard error
_MOST_EPISODES = 2000
_TRIALS_PER_PARAMETER = 5  # up and down at two strides, and one success followed up
_MOST_RIVALS = 5  # calendars that get a rollout
_STRIDES = {"limit": 4.0, "set_up": 2.5, "caution": 1.5}  # factors; the rougher the first guess, the longer


def plan_by_decomposition(model: Model, budget: Budget, horizon: int | None = None) -> tuple[DecompositionPlanner, str]:
    """The planner, and why the search for it stopped."""
    work = _PRICING_SHARE * budget.left
    system = system_of(model, horizon)
    walking = np.random.default_rng(0)
    random = np.random.default_rng(0)
    grids = [Grid.explore(kind, system.nodes, walking) for kind in system.kinds]
    limit = _first_limit_price(grids)
    search = PriceSearch(system, grids, budget, 1.0, limit)
    found = search.search(work, random)[:_MOST_RIVALS]
    if model.hidden and not budget.interruption():
        search = PriceSearch(system, [_refined(grid, search, found, random) for grid in grids], budget, 1.0, limit)
        if budget.exhausted():  # the better grid is worth more than better prices
            found = [search.responses(found[0].prices)]
        else:
            found = search.search(work, random, [each.prices for each in found])[:_MOST_RIVALS]
    tuner = _Tuner(search, found[0], limit)
    tuner.tune(found[1:], random)
    stopped = budget.exhausted() or "no change of prices helps"
    return DecompositionPlanner(tuner.local, tuner.parameters["caution"]), stopped


def _first_limit_price(grids: Sequence[Grid]) -> float:
    """A tenth of the range of a component's utility in a step."""
    rewards = [grid.steps[0].rewards for grid in grids]
    return float(np.mean([np.ptp(each[each > -np.inf]) for each in rewards])) / 10 or 1.0


def _refined(grid: Grid, search: PriceSearch, found: list[PricedPlans], random: np.random.Generator) -> Grid:
    """With its nodes where the plans found so far lead, and plans for half and twice their prices."""
    groups = np.unique(search.system.group_of[grid.members])
    prices = [*found[0].prices[groups], *(rival.prices[groups[0]] for rival in found[1:])]
    prices += [search.linear + factor * found[0].marginal[groups].mean(axis=0) for factor in (0.5, 2)]
    plans = np.array([best_plan(grid, each, search.budget) for each in prices])
    search.budget.spend(calls=10_000 + 30 * grid.size)
    return grid.along(plans, search.system.nodes, random)


class _Tuner:
    """Holds the best policy so far."""

    def __init__(self, search: PriceSearch, plans: PricedPlans, limit: float) -> None:
        self._search, self._budget, self._plans = search, search.budget, plans
        self.local = evaluated(search, plans)
        self.parameters = {"limit": limit, "set_up": 1.0, "caution": 1.0}
        self._rollouts = Rollouts(self.local, self._budget)

    def tune(self, rivals: list[PricedPlans], random: np.random.Generator) -> None:
        """First the rival calendars, since the best for components alone need not be the best for the joint policy."""
        couplings = self._search.system.couplings
        matters = {"limit": couplings.is_limit, "set_up": couplings.is_set_up, "caution": couplings.is_risk}
        names = [name for name in _STRIDES if matters[name].any()]
        if not names or not self._start(_TRIALS_PER_PARAMETER * len(names) + len(rivals) + 1):
            return
        for plans in rivals:
            if not self._budget.exhausted():
                self._try(plans, evaluated(self._search, plans), self.parameters)
        for power in (1, 0.5):
            for name in names:
                if not self._scale(name, _STRIDES[name] ** power, random):
                    self._scale(name, _STRIDES[name] ** -power, random)

    def _start(self, trials: int) -> bool:
        """Share the work among so many trials, by what a short one takes, and make the first. False if it cannot."""
        rollouts, budget, began = self._rollouts, self._budget, self._budget.spent
        if budget.exhausted() or 3 * (rollouts.overhead + _FEWEST_EPISODES * rollouts.episode_work) > budget.left:
            return False
        rollouts.returns(self.local, 1.0, _FEWEST_EPISODES, seed=0)
        each = max(budget.spent - began - rollouts.overhead, 1e-6) / _FEWEST_EPISODES
        episodes = int(np.clip((budget.left / trials - rollouts.overhead) / each, _FEWEST_EPISODES, _MOST_EPISODES))
        returns = rollouts.returns(self.local, 1.0, episodes, seed=1)
        if returns is not None:
            self._returns = returns
        return returns is not None

    def _scale(self, name: str, factor: float, random: np.random.Generator) -> bool:
        """Multiply one parameter by the factor for as long as that wins. Returns whether it ever did."""
        before, grids = self.parameters, self._search.grids
        while not self._budget.exhausted():
            parameters = self.parameters | {name: self.parameters[name] * factor}
            plans, local = self._plans, self.local
            if name != "caution":
                search = PriceSearch(local.system, grids, self._budget, parameters["set_up"], parameters["limit"])
                plans = search.ascend(search.responses(plans.prices), random)
                local = evaluated(search, plans)
            if not self._try(plans, local, parameters):
                break
        return self.parameters is not before

    def _try(self, plans: PricedPlans, local: LocalValues, parameters: dict[str, float]) -> bool:
        """Keep this policy if it wins."""
        returns = self._rollouts.returns(local, parameters["caution"], len(self._returns), seed=1)
        if returns is None or not (returns - self._returns).mean() > 2 * standard_error(returns - self._returns):
            return False
        self._plans = plans
        self.local = local
        self.parameters = parameters
        self._returns = returns
        return True
