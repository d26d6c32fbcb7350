"""The default checks itself. Where no tight bound is known, the planner that suits the model best is played against
the others that can take it, and against the tuned simple rules.

This is an algorithm portfolio with one round of racing (Maron and Moore, "Hoeffding races", 1993), on common random
numbers. The favourite stays unless a challenger beats it by more than the noise. The check is there to catch a planner
that fails, and not to find the last percent.

Each planner's own values close its runs, so a race that ends before parts wear out would go to the most optimistic.
A race is therefore lengthened to a part's discounted life, and is not held if it could not cover half of that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ddn.model.factored import Model
from ddn.model.ledger import with_ledgers
from ddn.planning.budget import INTERRUPTED, WORK_LIMIT, Budget
from ddn.planning.capped.ledgers import LedgerPlanner
from ddn.planning.capped.parts import suits_knapsack
from ddn.planning.capped.pricing import plan_by_pricing
from ddn.planning.capped.tuning import plan_by_knapsack
from ddn.planning.decomposition.tuning import plan_by_decomposition
from ddn.planning.estimating import ENOUGH_EPISODES, Effort, earned, effort_for
from ddn.planning.fitted.planner import FittedPlanner, plan_by_fitted_values
from ddn.planning.following import RuleFollower
from ddn.planning.planner import Planner
from ddn.planning.projection import ProjectionPlanner
from ddn.planning.rules.tuning import best_rule
from ddn.planning.sizing import PRICING, Family
from ddn.planning.tree_search import TreeSearchPlanner
from ddn.planning.wear import discounted_life

# With these, a first answer comes within about 5 s for up to 20 parts, and 15 s for 100.
_SIZES = (24, 100)
_QUICK_WORK = (1.3, 3.5)
# The shares of a check's work. The race takes what the others leave, which is at least as much as either.
_CHALLENGER_SHARE = 0.35
_RULES_SHARE = 0.25
_LONG_RACE_SHARE = 1.0  # the most that it may take to cover a life, unless the seconds are given
# The stated errors by which a challenger must lead. Rules adapt less to a belief that the race did not meet, a
# planner that searches is raced with only a part of its effort, and a race may be shorter than a life.
_LEAD = 1.0
_CLEAR_LEAD = 2.0
_SEARCHES = "this method searches at each decision"


@dataclass(frozen=True)
class Candidate:
    planner: Planner
    method: str  # as `solve` names it
    stopped: str  # why its preparation did
    is_unfinished: bool = False  # then it is no favourite: it must beat the first challenger
    overrun: float = 0.0  # the share by which it passed its budget, which a long race must do without


def quick_work(model: Model) -> float:
    """For a favourite that a command needs on the way to its answer. People wait longer for a larger model."""
    return float(np.interp(len(model.states), _SIZES, _QUICK_WORK))


def check_work(model: Model, allowance: float | None = None) -> float:
    """As much again, unless the favourite itself is given less."""
    return min(quick_work(model), allowance or math.inf)


def candidate_of(family: Family, model: Model, budget: Budget, end: int | None, time: float | None = None) -> Candidate:
    """For any family but the flat one. A planner that searches at each decision takes `time` seconds for it."""
    if model.caps:
        return _capped_candidate(family, model, budget, end, time)
    work = budget.left
    match family:
        case Family.DECOMPOSITION:
            decomposed, stopped = plan_by_decomposition(model, budget, end)
            return Candidate(decomposed, family.value, stopped, overrun=_overrun(budget, work))
        case Family.FITTED_VALUES:
            fitted = plan_by_fitted_values(model, budget, end)
            return Candidate(fitted, family.value, budget.interruption() or WORK_LIMIT, overrun=_overrun(budget, work))
    search = ProjectionPlanner if family is Family.PROJECTION else TreeSearchPlanner
    planner = search(model, depth=end, time=time)
    return Candidate(planner.window(0) if end else planner, family.value, _SEARCHES)


def _overrun(budget: Budget, work: float) -> float:
    return -budget.left / work if budget.left < 0 < work else 0.0


def _capped_candidate(family: Family, model: Model, budget: Budget, end: int | None, time: float | None) -> Candidate:
    if family not in PRICING:
        found = candidate_of(family, with_ledgers(model), budget, end, time)
        return replace(found, planner=LedgerPlanner(found.planner, model))
    planner: Planner
    if family is Family.DECOMPOSITION and suits_knapsack(model, end):
        planner = plan_by_knapsack(model, budget, end)
    else:
        planner = plan_by_pricing(model, lambda priced: candidate_of(family, priced, budget, end).planner, budget)
    return Candidate(planner, family.value, budget.exhausted() or "no change of prices helps")


def checked(favourite: Candidate, challengers: Sequence[Family], budget: Budget) -> Candidate:
    """The favourite, or the challenger that leads it most. The simple rules are one wherever fitted values are, unless
    a race between planners needs their share of the work."""
    if favourite.stopped == INTERRUPTED:
        return favourite
    model = favourite.planner.model
    end = favourite.planner.end
    work = budget.left
    life = int(min(discounted_life(model), end or math.inf))
    most_work = work * ((_LONG_RACE_SHARE if budget.deadline == math.inf else _CHALLENGER_SHARE) - favourite.overrun)
    if not favourite.is_unfinished and _effort([favourite], most_work).steps < life:
        return favourite
    entrants = [favourite]
    for family in challengers:
        with budget.at_most(_CHALLENGER_SHARE * work / len(challengers)):
            entrants.append(candidate_of(family, model, budget, end))
    if favourite.is_unfinished and challengers and not budget.interruption():
        entrants.insert(0, entrants.pop(1))
    if not challengers or _effort(entrants, _CHALLENGER_SHARE * work).steps >= life:
        with budget.at_most(_RULES_SHARE * work):
            entrants += _rules_beside(entrants, budget)
    if len(entrants) == 1:
        return favourite
    usual_work = max(budget.left, _CHALLENGER_SHARE * work)
    work_of_a_life = usual_work * (life + 1) / _effort(entrants, usual_work).steps
    return _winner(entrants, _effort(entrants, max(usual_work, min(work_of_a_life, most_work))), life, budget)


def _effort(entrants: Sequence[Candidate], work: float) -> Effort:
    return effort_for(entrants[0].planner.model, [each.planner.settled() for each in entrants], work)


def _rules_beside(entrants: Sequence[Candidate], budget: Budget) -> list[Candidate]:
    """The best simple rules, if there are any, and some fitted values to close their runs."""
    fitted = next((each.planner for each in entrants if isinstance(each.planner, FittedPlanner)), None)
    if fitted is None or budget.interruption():
        return []
    rules = best_rule(fitted.model, budget, fitted.end)
    return [Candidate(RuleFollower(rules, fitted), RuleFollower.kind, WORK_LIMIT)] if rules else []


def _winner(entrants: Sequence[Candidate], effort: Effort, life: int, budget: Budget) -> Candidate:
    favourite = entrants[0]
    if effort.episodes < ENOUGH_EPISODES or 2 * effort.steps < life:
        return favourite
    estimates = []
    for entrant in entrants:
        if budget.interruption():
            return favourite
        estimates.append(earned(favourite.planner.model, entrant.planner.settled(), effort))
    leads = {}
    for entrant, estimate in zip(entrants[1:], estimates[1:], strict=True):
        is_level = favourite.stopped != _SEARCHES and entrant.method != RuleFollower.kind and effort.steps >= life
        gain = estimate - estimates[0]
        if gain.mean > (_LEAD if is_level else _CLEAR_LEAD) * gain.stated_error:
            leads[entrant] = gain.mean
    return max(leads, key=leads.__getitem__, default=favourite)
