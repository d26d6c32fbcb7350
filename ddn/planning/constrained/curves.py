"""The curve of value against a limit's amount: the efficient frontier between the total utility and that criterion."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ddn.arguments import names_wrong_arguments
from ddn.arrays import Floats
from ddn.checks import check_seconds
from ddn.errors import DDNError, TooLargeError
from ddn.inference.evidence import EvidenceLike, known
from ddn.model.factored import Compilable, Model
from ddn.model.limits import Limit
from ddn.planning.constrained.large import needs_charging
from ddn.planning.constrained.search import Search
from ddn.planning.constrained.solving import Effort, in_reported_units, search_for
from ddn.records import Records
from ddn.wording import exactness

_WORK = 10.0  # for each limit
_POINTS = 7
_RISK_RANGE = 30  # the curve goes down to this many times less than the stated risk


@dataclass(frozen=True)
class Point:
    at_most: float
    value: float  # what the best policy that was found earns within that amount, and the other limits
    cost: float  # how much less that is than with no such limit


@dataclass(frozen=True, eq=False)
class TradeOff(Records):
    """By the name of each limit, its curve from the tightest amount to the one at which it stops costing anything.
    Mixing two neighbours' policies gives the line between them. Under a long-run criterion, figures are for a step."""

    curves: dict[str, Sequence[Point]]
    exact: bool
    is_a_step: bool
    model: Model = field(repr=False)

    _drawn_by = "draw_trade_off"

    def records(self) -> list[dict[str, Any]]:
        return [{"limit": name} | vars(point) for name, curve in self.curves.items() for point in curve]

    def heading(self, words: str) -> str:
        """Of a column or an axis of values."""
        return self.model.value_units.heading(words + " a step" * self.is_a_step)

    def summary(self) -> list[str]:
        lines = []
        for name, curve in self.curves.items():
            tightest, loosest = curve[0], curve[-1]
            cost = self.model.value_units.money(tightest.cost) + " a step" * self.is_a_step
            lines.append(
                f"With no limit the {name} is {loosest.at_most:,.5g}. Holding it to {tightest.at_most:,.5g} "
                f"costs {cost} ({exactness(self.exact)})."
            )
        return lines

    def __repr__(self) -> str:
        return f"<TradeOff: {' '.join(self.summary())}>"


@names_wrong_arguments
def trade_off(
    network: Compilable,
    evidence: EvidenceLike = None,
    *,
    horizon: int | None = None,
    time: float | None = None,
    progress: Callable[[float], None] | None = None,
) -> TradeOff:
    """For each of the network's limits, what the best policy earns as its amount varies and the others stay.

    It counts from the `evidence`, for `horizon` decisions. `time` is the seconds for all the curves, in place of
    a fixed amount of work.
    """
    model, belief = known(network, evidence)
    check_seconds(time)
    if not model.limits:
        raise DDNError(
            "this model has no limit to vary; add one under `limits`, or by --risk, --entry-risk or --budget"
        )
    end = horizon and horizon + (0 if belief is None else belief.step)
    if needs_charging(model, end, belief):
        raise TooLargeError("a curve needs a model that can be listed; solve this one at each amount")
    curves = {}
    exact = True
    for number, limit in enumerate(model.limits):
        effort = Effort(None, time / len(model.limits)) if time else Effort(_WORK, None)
        search = search_for(model, effort, belief, end)
        curves[limit.name], is_finished = _curve(search, effort, number)
        exact &= is_finished and not (model.densities or search.problem.is_rounded)
        if progress:
            progress((number + 1) / len(model.limits))
    return TradeOff(curves, exact, model.is_averaged and not horizon, model)


def _curve(search: Search, effort: Effort, number: int) -> tuple[Sequence[Point], bool]:
    """And whether every point is the optimum."""
    problem = search.problem
    limit = problem.limits[number]
    stated = np.array([each.at_most for each in problem.limits])
    unfinished: list[float] = []
    found: dict[float, float] = {}  # the best value, by the amount that was kept to

    def solved(amount: float, share: float = 1 / (_POINTS + 1)) -> float:
        """The amount, or the level where that is loose or cannot be met."""
        effort.allow(share)
        mixture = search.improve(np.where(np.arange(len(stated)) == number, amount, stated))
        level = float(search.levels_of(mixture)[number])
        kept = amount if np.isclose(level, amount, rtol=1e-6, atol=0) else level
        if effort.budget.exhausted() or not search.pricer.is_exact:
            unfinished.append(kept)
        if not np.delete(mixture.is_over, number).any():
            found[kept] = max(found.get(kept, -np.inf), mixture.reward + problem.start_worth)
        return kept

    loosest = solved(np.inf)
    if not found:
        raise DDNError(f"the other limits cannot be met even with none on the {limit.name}; `solve` says how nearly")
    far_below = loosest - 100 * max(search.master.scales[number], abs(loosest))
    lowest = min(limit.at_most, loosest) / _RISK_RANGE if limit.is_risk else far_below
    for amount in _amounts(limit, solved(lowest), loosest):
        solved(amount)
    for amount in sorted(found.keys() & unfinished)[1:-1]:  # the plans that were found later may serve here too
        solved(amount, 0)
    scale = in_reported_units(problem.model, problem.horizon)
    amounts = sorted(found)
    values = scale * np.maximum.accumulate([found[amount] for amount in amounts])
    last = int(values.argmax())
    points = [Point(float(amounts[k]), float(values[k]), float(values[last] - values[k])) for k in range(last + 1)]
    return points, not unfinished


def _amounts(limit: Limit, tightest: float, loosest: float) -> list[float]:
    """Round ones between the two, with the stated one in place of its nearest."""
    if tightest >= loosest:
        return []
    spaced: Floats = (np.geomspace if limit.is_risk and tightest > 0 else np.linspace)(tightest, loosest, _POINTS + 1)
    amounts = [float(f"{each:.2g}") for each in spaced[1:-1]]
    if len(set(amounts)) < len(amounts):
        amounts = spaced[1:-1].tolist()
    if tightest < limit.at_most < loosest:
        amounts[int(np.abs(np.subtract(amounts, limit.at_most)).argmin())] = limit.at_most
    return [each for each in amounts if tightest < each < loosest]
