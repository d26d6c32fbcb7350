"""Keeping to limits with a method that knows nothing of them: Lagrangian relaxation, with one price for each limit.

The prices are found by bisection, on simulated levels. Such a policy neither mixes nor varies its prices with the step,
so it may stay well inside a limit. It serves where a model is too large to list.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from ddn.arrays import Floats
from ddn.errors import DDNError, TooLargeError
from ddn.inference.belief import Belief
from ddn.model.factored import Model
from ddn.model.limits import BUDGET, RISK, Limit
from ddn.model.table import Table
from ddn.model.variables import ENDING, internal_name, next_name
from ddn.planning.budget import Budget
from ddn.planning.constrained.measuring import Measured, measured
from ddn.planning.limit_outcomes import LimitOutcome, refusal
from ddn.simulation.policy import Policy

P = TypeVar("P", bound=Policy)

TRIES = 8
_STEP = 4.0  # by which a price is raised or lowered, until the right one is bracketed
_FIRST_SHARE = 0.3  # of the value, which the first price on a risk charges
_MARGIN = 2.0  # standard errors by which a simulated level must stay inside its limit


@dataclass(frozen=True)
class Charge:
    """A limit's price, with as much of the limit as a policy file needs."""

    kind: str
    event: Mapping[str, Sequence[int]]
    utilities: Sequence[str]
    price: float

    @classmethod
    def of(cls, limit: Limit, price: float) -> "Charge":
        event = {axis: [int(each) for each in positions] for axis, positions in limit.event.items()}
        return cls(limit.kind, event, [*limit.utilities, *limit.final_utilities], price)


def charged(model: Model, charges: Sequence[Charge]) -> Model:
    """The model with no limits, whose utilities pay for what they limited."""
    result = replace(model, limits=())
    for number, charge in enumerate(charges):
        if not charge.price:
            continue
        if charge.kind == BUDGET:
            final_utilities = _scaled(result.final_utilities, charge, [each.final_utilities for each in model.limits])
            utilities = _scaled(result.utilities, charge, [each.utilities for each in model.limits])
            result = replace(result, utilities=utilities, final_utilities=final_utilities)
        elif ENDING in charge.event and result.ending:
            worth = np.array(result.ending.worth)
            worth[list(charge.event[ENDING])] -= charge.price
            result = replace(result, ending=replace(result.ending, worth=tuple(worth.tolist())))
        else:
            utilities = {**result.utilities, internal_name("limit", number): _risk_table(model, charge)}
            result = replace(result, utilities=utilities)
    return result


def _scaled(counted: Mapping[str, Table], charge: Charge, limited: list[Mapping[str, Table]]) -> dict[str, Table]:
    """A `separate` utility is not yet counted. Like copies go on sharing their arrays."""
    tables = dict(counted)
    separate = {name: table for each in limited for name, table in each.items()}
    weights: dict[int, Floats] = {}
    for name in (each for each in charge.utilities if each in counted or each in separate):
        table = counted.get(name) or separate[name]
        scaled = weights.setdefault(id(table.weights), table.weights * (charge.price + (name in counted)))
        tables[name] = replace(table, weights=scaled)
    return tables


def _risk_table(model: Model, charge: Charge) -> Table:
    sizes = {each.name: each.size for each in (*model.states, *model.counts)}
    inside = np.zeros([sizes[axis] for axis in charge.event])
    inside[np.ix_(*charge.event.values())] = 1.0
    later = [next_name(axis) for axis in charge.event]
    if charge.kind == RISK:
        return Table.from_dense(tuple(later), -charge.price * inside)
    return Table.from_dense((*charge.event, *later), -charge.price * np.multiply.outer(1 - inside, inside))


@dataclass(frozen=True)
class _Try(Generic[P]):
    policy: P
    earned: float
    levels: Floats


def cheapest_within(
    model: Model, plan: Callable[[list[Charge]], P], belief: Belief | None, work: float, budget: Budget | None = None
) -> tuple[P, list[LimitOutcome]]:
    """The best policy that `plan` gives at any of some prices, of those that keep to the limits. Each is simulated with
    so much `work`, and the best again for its outcomes."""
    at_most = np.array([limit.at_most for limit in model.limits])
    is_risk = np.array([limit.is_risk for limit in model.limits])
    prices = np.zeros(len(at_most))
    too_low = np.zeros(len(at_most))
    enough = np.full(len(at_most), np.inf)
    tried: list[_Try[P]] = []
    while len(tried) < TRIES and not (tried and budget and budget.interruption()):
        charges = [Charge.of(limit, price) for limit, price in zip(model.limits, prices.tolist(), strict=True)]
        policy = plan(charges)
        found = measured(model, policy, belief, work)
        _check_measurable(model, found)
        errors = np.array([each.standard_error for each in found.outcomes])
        levels = np.array([each.level for each in found.outcomes]) + _MARGIN * errors
        tried.append(_Try(policy, found.earned.mean, levels))
        is_over = levels > at_most
        if not (is_over.any() or prices.any()):
            break
        too_low = np.where(is_over, prices, too_low)
        enough = np.where(is_over, np.where(enough > prices, enough, np.inf), prices)
        by_risk = _FIRST_SHARE * (abs(found.earned.mean) or 1) / (found.weight * np.maximum(levels, 1e-300))
        raised = np.where(prices > 0, _STEP * prices, np.where(is_risk, by_risk, 1.0))
        lowered = np.where(too_low > 0, np.sqrt(too_low * enough.clip(max=1e150)), enough / _STEP)
        prices = np.where(np.isinf(enough), raised, lowered)
    within = [each for each in tried if (each.levels <= at_most).all()]
    if not within:
        scales = np.maximum(np.abs(at_most), 1e-300)
        nearest = min((each.levels for each in tried), key=lambda levels: float(((levels - at_most) / scales).max()))
        raise DDNError(refusal(model.limits, nearest.tolist(), (nearest > at_most).tolist(), is_proved=False))
    best = max(within, key=lambda each: each.earned)
    cost = max(tried[0].earned - best.earned, 0.0) if len(at_most) == 1 else None
    return best.policy, [
        replace(each, cost=cost) for each in measured(model, best.policy, belief, work, seed=1).outcomes
    ]


def _check_measurable(model: Model, found: Measured) -> None:
    for limit in model.limits:
        if limit.is_risk and limit.at_most < found.least_risk:
            raise TooLargeError(
                f"on a model too large to list, the {limit.name} is checked by simulation, which can show no less than "
                f"{found.least_risk:.2g} here; allow more time, or state the limit on a model of one unit"
            )
