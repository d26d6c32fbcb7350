"""The best policy within a model's limits, with bounds on what any could earn, and what each limit costs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter

import numpy as np

from ddn.arrays import Floats
from ddn.errors import DDNError
from ddn.inference.belief import Belief
from ddn.model.factored import Model
from ddn.model.horizons import check_step
from ddn.model.ledger import rounding_note
from ddn.planning.binned import on_bins
from ddn.planning.budget import INTERRUPTED, Budget
from ddn.planning.constrained.bound import lagrangian_bound, stationary_bound
from ddn.planning.constrained.graphs import Graphs, Layer, side_by_side
from ddn.planning.constrained.master import Mixture
from ddn.planning.constrained.policy import MixedPolicy, Plans
from ddn.planning.constrained.pricing import Plan
from ddn.planning.constrained.problem import Problem, Roots
from ddn.planning.constrained.search import Search
from ddn.planning.limit_outcomes import LimitOutcome, refusal
from ddn.planning.pomdp.point_based import CONVERGED, SETTLED

METHOD = "column_generation"

# Shares of the effort. The bound has what is left.
_SEARCH_SHARE = 0.5
_COSTS_SHARE = 0.1
_EVEN_BOUND_SHARE = 0.2
_SHARE_WITHOUT_BOUND = 0.85
_EVEN_PRECISION = 1e-3
_PRECISION = 1e-5  # of the value, by default


@dataclass(frozen=True, eq=False)
class Solved:
    policy: MixedPolicy
    lower: float
    upper: float
    stopped: str


class Effort:
    """A budget that is spent in shares, one after another."""

    def __init__(self, work: float | None, time: float | None, should_stop: Callable[[], bool] | None = None) -> None:
        self.budget = Budget(None, time, should_stop)
        self._work = work
        self._time = time
        self._began = perf_counter()

    def allow(self, share: float | None) -> None:
        """None is all that is left."""
        work = seconds = None
        if self._work:
            work = max(self._work - self.budget.spent, 0) if share is None else share * self._work
        if self._time:
            seconds = self._began + self._time - perf_counter() if share is None else share * self._time
        self.budget.allow(work, seconds, self.budget.should_stop)


def solve_within_limits(
    model: Model,
    effort: Effort,
    belief: Belief | None = None,
    end: int | None = None,
    *,
    precision: float | None = None,
    prove: bool = True,
    report: Callable[[float], None] | None = None,
) -> Solved:
    """From a belief or the start, counting up to step `end`. Without `prove`, no effort goes into the upper bound.
    `report` is given each value within the limits as it is found."""
    search = search_for(model, effort, belief, end)
    problem = search.problem
    prove = prove and not problem.is_rounded
    is_bound_dear = prove and search.pricer.needs_points  # or else it is one sweep, or the solution of an MDP
    effort.allow(_SEARCH_SHARE if is_bound_dear else _SHARE_WITHOUT_BOUND)
    stated = np.array([limit.at_most for limit in model.limits])
    mixture = search.improve(stated, report and (lambda reward: report(reward + problem.start_worth)))
    stopped = effort.budget.exhausted() or SETTLED
    if mixture.is_over.any():
        is_proved = search.pricer.is_exact and stopped == SETTLED and not problem.is_rounded
        levels = search.levels_of(mixture).tolist()
        raise DDNError(refusal(model.limits, levels, mixture.is_over.tolist(), is_proved=is_proved))
    prices = search.prices
    even_prices = search.even_prices()
    outcomes = _outcomes(search, mixture, effort)
    lower = mixture.reward + problem.start_worth
    precision = precision or _PRECISION * abs(lower) or None
    effort.allow(None if prove else 0)
    upper = math.inf
    if (prove or search.pricer.is_exact) and stopped != INTERRUPTED and not problem.is_rounded:
        if problem.is_risk.any() and problem.horizon is None and problem.discount < 1:
            effort.allow(_EVEN_BOUND_SHARE)
            upper = stationary_bound(search.pricer, even_prices, _EVEN_PRECISION * abs(lower) or None)
            effort.allow(None)
        upper = min(upper, lagrangian_bound(search.pricer, prices, precision and precision / 2))
        upper = max(upper + problem.start_worth, lower)
    if upper - lower <= (precision or 1e-9 * search.master.value_scale):
        stopped = CONVERGED
    count = len(mixture.plans)
    method = f"{'one plan' if count == 1 else f'a mixture of {count} plans'} within the limits{rounding_note(model)}"
    method = on_bins(method + " (approximate)" * (stopped != CONVERGED), model, problem.horizon)
    policy = MixedPolicy(model, _merged(problem, mixture), problem.first_step, problem.end, method)
    policy.outcomes = outcomes
    policy.upper = upper if upper < math.inf and not model.is_averaged else None
    return Solved(policy, lower, upper, stopped)


def search_for(model: Model, effort: Effort, belief: Belief | None, end: int | None) -> Search:
    if belief is not None:
        check_step(model, model.horizon, belief.step)
    return Search(Problem(model, belief, end), effort.budget)


def in_reported_units(model: Model, horizon: int | None) -> float:
    """Under a long-run criterion, a difference of values is reported as one a step."""
    return 1 - model.discount if model.is_averaged and horizon is None else 1.0


def _outcomes(search: Search, mixture: Mixture, effort: Effort) -> list[LimitOutcome]:
    """A limit's cost takes a search with that limit lifted."""
    model = search.problem.model
    stated = np.array([limit.at_most for limit in model.limits])
    levels = np.minimum(search.levels_of(mixture), stated)  # they are over by no more than the program's tolerance
    binds = levels > stated - 1e-6 * search.master.scales
    prices = search.by_limit(mixture.prices if search.pricer.is_exact else search.prices) * binds
    scale = in_reported_units(model, search.problem.horizon)
    outcomes = []
    for number, limit in enumerate(model.limits):
        cost = 0.0
        if binds[number]:
            effort.allow(_COSTS_SHARE / binds.sum())
            lifted = search.improve(np.where(np.arange(len(stated)) == number, np.inf, stated))
            cost = max(lifted.objective - mixture.reward, 0.0)
        figures = {"cost": scale * cost, "price": scale * float(prices[number])}
        outcomes.append(LimitOutcome.of(limit, float(levels[number]), model.units, **figures))
    return outcomes


def _merged(problem: Problem, mixture: Mixture) -> Plans:
    """Each plan's layers, and then its tails."""
    graphs = []
    offsets = []
    first_nodes = []
    count = 0
    for plan in mixture.plans:
        first_nodes.append(count + plan.first_nodes)
        for layer in plan.layers:
            count += len(layer.regions)
            graphs.append(layer)
            offsets.append(count)
        for tail in plan.tails:
            graphs.append(tail.graph)
            offsets.append(count)
            count += len(tail.graph.regions)
    regions = problem.uniform_points
    evaluate = partial(_values, problem, mixture.plans)
    graph = side_by_side(graphs, offsets)
    graph = graph._replace(percepts=problem.stated_percepts(graph.percepts))
    points = problem.roots.points._replace(states=problem.stated_states(problem.roots.points.states))
    roots = Roots(points, problem.roots.chances, problem.stated_percepts(problem.roots.percepts))
    states = problem.stated_states(regions.states)
    return Plans(graph, regions.starts, states, roots, np.array(first_nodes), mixture.weights, evaluate)


def _values(problem: Problem, plans: Sequence[Plan]) -> Floats:
    graphs = Graphs(problem, Budget())
    values: list[Floats] = []
    for plan in plans:
        ahead = graphs.nothing
        if plan.tails:
            graph = side_by_side([tail.graph for tail in plan.tails])
            ahead = Layer(graph, graphs.layout(graph), np.concatenate([tail.totals[0] for tail in plan.tails]))
        backward = [ahead.values]
        for step, graph in reversed(list(enumerate(plan.layers))):
            ahead = graphs.valued(step, graph, problem.flows(step)[0], ahead)
            backward.append(ahead.values)
        values += reversed(backward)
    return np.concatenate(values)
