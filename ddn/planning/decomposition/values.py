"""The plans that a component may follow after this step, each evaluated from every node. They are all that the
online decision needs, and so are what a policy file holds.

Besides the plans that the search found, a kind has some for lower and higher prices of risk. For each, every node
holds a value and a forecast of the component's patterns over *spans* of steps. Choosing among them when the others'
forecasts are known is what lets prices respond to the present risk.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.planning.budget import Budget
from ddn.planning.decomposition.grid import Grid
from ddn.planning.decomposition.local import best_plan, discounted_chain, policy_solver, priced
from ddn.planning.decomposition.prices import PricedPlans, PriceSearch
from ddn.planning.decomposition.system import System
from ddn.planning.decomposition.timeline import Timeline

# In steps from the next. Spans lengthen with distance, as forecasts flatten, and the last has no end.
SPAN_STARTS = np.array([0, 1, 2, 3, 5, 7, 10, 14, 19, 26])
_RISK_FACTORS = (0.0, 0.25, 0.5, 2.0, 4.0, 16.0)  # from a spare that is not needed to the last one that works


@dataclass(frozen=True)
class KindValues:
    """One kind's plans. Everything is by layer, and discounted to that layer."""

    grid: Grid
    values: Floats  # (layers, nodes, plans): all but the risks, with set-ups and limits at their prices
    priced: Floats  # (layers, nodes, plans): with the risks at their prices too
    forecasts: Floats  # (layers, nodes, plans, risks, spans): mean chances
    risk_prices: Floats  # (layers, settings, columns)


@dataclass(frozen=True)
class LocalValues:
    system: System
    kinds: Sequence[KindValues]
    usual_plans: Ints  # (components,) the ones that the search found
    risks: Floats  # (layers, cells, spans): the risks' discounted utility over the spans that begin at each layer
    refunds: Floats  # (layers,): what turns a sum of `values` back from prices into utility


def evaluated(search: PriceSearch, found: PricedPlans) -> LocalValues:
    system, couplings, timeline = search.system, search.system.couplings, search.system.timeline
    # (layers, couplings): a risk counts only in the layers in which it is paid.
    paid = (np.add.reduceat(np.abs(search.rest).sum(axis=1), couplings.origins, axis=1) > 0) & couplings.is_risk
    typical = np.einsum("lw,lwc->lc", timeline.chances, search.rest) * paid[:, couplings.of_cell]
    active = paid[:, couplings.of_column[couplings.risk_columns]].astype(float)
    real_prices = couplings.linear[timeline.stages] * ~couplings.is_limit[couplings.of_column]
    factors = _RISK_FACTORS if search.risks.any() else ()
    kinds = []
    usual_plans = np.zeros(system.size, np.int64)
    charged = np.zeros(timeline.layers)
    for grid in search.grids:
        groups, group_of, sizes = np.unique(system.group_of[grid.members], return_inverse=True, return_counts=True)
        marginal = np.average(found.marginal[groups], axis=0, weights=sizes)
        others = [search.linear + marginal * np.where(search.risks, factor, 1) for factor in factors]
        plans = np.array([best_plan(grid, prices, search.budget) for prices in (*found.prices[groups], *others)])
        _, distinct, plan_of = np.unique([plan.tobytes() for plan in plans], return_index=True, return_inverse=True)
        usual_plans[grid.members] = plan_of[group_of]
        plain = search.linear + marginal * ~search.risks
        risks = marginal * search.risks
        kinds.append(_evaluate(grid, plans[distinct], plain, risks, couplings.risk_columns, active, search.budget))
        patterns = np.tensordot(sizes, [found.occupancies[group].patterns for group in groups], 1)
        charged += np.einsum("lw,lwp,lwp->l", timeline.chances, patterns, plain - real_prices)
    real = found.shared / search.scales @ ~(couplings.is_limit | couplings.is_risk)
    refunds = _over_spans(timeline, (real - charged)[:, None]).sum(axis=(1, 2))
    return LocalValues(system, kinds, usual_plans, _over_spans(timeline, typical), refunds)


def _evaluate(
    grid: Grid, plans: Ints, plain: Floats, risks: Floats, columns: Ints, active: Floats, budget: Budget
) -> KindValues:
    """Policy evaluation, under prices without and with `risks`. `active` is 1 where a risk's column is paid."""
    timeline = grid.timeline
    nodes = np.arange(grid.size)
    lengths = np.maximum(_over_spans(timeline, active), 1e-12)
    rows = len(plans) * grid.size  # the plans are evaluated side by side
    values = np.zeros((timeline.layers, rows, 2))
    forecasts = np.zeros((timeline.layers, rows, len(columns), len(SPAN_STARTS)), np.float32)
    # tails[row, column, d]: the discounted sum of a pattern's chances from d steps ahead onwards.
    tails = np.zeros((rows, len(columns), SPAN_STARTS[-1] + 1))
    for layer in reversed(range(timeline.layers)):
        actions = plans[:, layer]
        moves = discounted_chain(grid, layer, actions)
        prices = np.array([plain[layer], plain[layer] + risks[layer]])
        paid = priced(grid, layer, prices)[actions, nodes].reshape(rows, 2)
        chances = grid.steps[layer].patterns[actions, nodes].reshape(rows, -1)[:, columns] * active[layer]
        if timeline.repeats(layer):
            summed = policy_solver(grid, actions, budget)(np.hstack([paid, chances]))
            values[layer] = summed[:, :2]
            tails[..., 0] = summed[:, 2:]
            for ahead in range(1, tails.shape[2]):
                tails[..., ahead] = moves @ tails[..., ahead - 1]
        else:
            values[layer] = paid + moves @ values[timeline.layer(layer + 1)]
            moved = (moves @ tails.reshape(rows, -1)).reshape(tails.shape)
            tails[..., 0] = chances + moved[..., 0]
            tails[..., 1:] = moved[..., :-1]
        forecasts[layer] = -np.diff(tails[..., SPAN_STARTS], append=0) / lengths[layer]
        budget.spend(calls=150, cells=tails.size * (2 + moves.nnz / rows / 4))

    def by_node(array: Floats) -> Floats:
        by_plan = array.reshape(timeline.layers, len(plans), grid.size, *array.shape[2:])
        return np.ascontiguousarray(by_plan.swapaxes(1, 2))

    return KindValues(grid, by_node(values[..., 0]), by_node(values[..., 1]), by_node(forecasts), risks)


def _over_spans(timeline: Timeline, by_layer: Floats) -> Floats:
    """From (layers, n), (layers, n, spans): discounted sums over the spans that begin at each layer."""
    tails = np.vstack([by_layer, np.zeros(by_layer.shape[1])])
    if timeline.endless:
        tails[-2] /= 1 - timeline.discount
    for layer in reversed(range(timeline.layers - 1)):
        tails[layer] += timeline.discount * tails[layer + 1]
    starts = np.minimum(np.arange(timeline.layers)[:, None] + SPAN_STARTS, timeline.layers - timeline.endless)
    return np.asarray(-np.diff(tails[starts].swapaxes(1, 2) * timeline.discount**SPAN_STARTS, append=0))
