"""One way in to every solver: a policy, with bounds on the optimum at the start or an estimate of its value."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from time import perf_counter

from ddn.arguments import names_wrong_arguments
from ddn.errors import DDNError, TooLargeError, unknown
from ddn.model.factored import Compilable, Model, model_of
from ddn.model.ledger import rounding_note
from ddn.model.long_run import AVAILABILITY
from ddn.model.tabular import MDP
from ddn.model.unfolding import unfolded
from ddn.planning.binned import on_bins
from ddn.planning.bounding import optimum_bound
from ddn.planning.budget import INTERRUPTED, WORK_LIMIT, Budget
from ddn.planning.constrained import solving as constrained
from ddn.planning.constrained.large import CHARGING, needs_charging, plan_by_charging
from ddn.planning.estimating import earned, effort_for
from ddn.planning.flat_solving import (
    AVERAGE_METHOD,
    BELIEF_METHODS,
    QUICK_WORK,
    SOLVE_WORK,
    Run,
    SolveJob,
    by_flat_solver,
    by_point_based_search,
    by_state,
)
from ddn.planning.influence.planner import VARIABLE_ELIMINATION, planner_by_elimination
from ddn.planning.long_run import gain_bound, rates_of
from ddn.planning.mdp import solve as mdp_methods
from ddn.planning.planner import Cost, Planner
from ddn.planning.pomdp.point_based import CONVERGED
from ddn.planning.reduced import lifted
from ddn.planning.self_check import Candidate, candidate_of, check_work, checked
from ddn.planning.sizing import Family, challengers_of, family_of, planned_model
from ddn.planning.solution import Solution
from ddn.planning.staged import folded
from ddn.planning.troubleshooting.planner import TroubleshootingPlanner
from ddn.planning.troubleshooting.problem import problem_in

LARGE_METHODS = tuple(family.value for family in Family if family is not Family.FLAT)
METHODS = (*mdp_methods.METHODS, *BELIEF_METHODS, VARIABLE_ELIMINATION, *LARGE_METHODS)

_ESTIMATE_SHARE = 0.3  # of the work of planning, which is spent besides on simulating the policy
_PLANNING_SHARE = 0.75  # of the user's seconds; the rest is for the estimate
_TIGHT = 0.01  # bounds that differ by this share leave less to gain than a check could tell
_DISCOUNTED_SOLVED = "the problem is solved at a discount close to 1"


@names_wrong_arguments
def solve(
    network: Compilable | MDP,
    method: str = "auto",
    *,
    time: float | None = None,
    work: float | None = None,
    precision: float | None = None,
    horizon: int | None = None,
    progress: Callable[[float, float, float], None] | None = None,
    should_stop: Callable[[], bool] | None = None,
) -> Solution:
    """Find a policy for a network, an MDP or a POMDP.

    "auto" takes an MDP method if nothing is hidden, and "point_based" otherwise. For a model
    too big for those, it takes "decomposition", "fitted_values" or "projection", and checks that choice by simulation
    against the others and against simple rules. "tree_search" is the last resort.

    With `limits` on risk or spending, the policy keeps to them, and the bounds are on the best value that does.

    It stops when the bounds are within `precision`, after `time` seconds, or when `should_stop()` is true.
    With no `time`, a search stops after a fixed amount of `work` (in about seconds), so that its answer repeats.
    `horizon` plans for that many decisions and nothing after. `progress` is given (seconds, lower, upper).
    """
    if isinstance(network, MDP):
        from ddn.network.from_tabular import network_from_tabular  # which imports pgmpy

        network = network_from_tabular(network)
    model = model_of(network)
    if method not in METHODS:
        raise DDNError(unknown("method", method, METHODS))
    for name, number in (("time", time), ("work", work), ("precision", precision), ("horizon", horizon)):
        if number is not None and not 0 < number < math.inf:
            raise DDNError(f"the {name} is a number above 0, not {number!r}")
    job = SolveJob(model, time, work, precision, horizon, progress, should_stop)
    return _for_the_long_run(job, method) if model.is_averaged and horizon is None else _solved_whole(job, method)


def _for_the_long_run(job: SolveJob, method: str) -> Solution:
    """Only policy iteration bounds the average. Another method's bounds are on discounted values, and are dropped."""
    model = job.model
    began = perf_counter()
    solution = _solved_whole(replace(job, progress=None), method)
    rates = None if solution.stopped == INTERRUPTED else rates_of(model, solution.policy)
    shift = 1.0 if model.criterion == AVAILABILITY else 0.0  # from minus the downtime
    if solution.method == AVERAGE_METHOD:
        lower, upper = (shift + model.stages.count * each for each in (solution.lower, solution.upper))
        solution = replace(solution, lower=lower, upper=upper)
    else:
        upper = shift + gain_bound(model) if rates else math.inf
        stopped = _DISCOUNTED_SOLVED if solution.converged else solution.stopped
        solution = Solution(solution.policy, -math.inf, upper, solution.method, False, stopped, 0.0)
        if rates:
            estimate = rates.availability if shift else -rates.cost_a_step
            error = rates.availability_error if shift else rates.cost_error
            solution = replace(solution, estimate=estimate, standard_error=error)
    seconds = perf_counter() - began
    return replace(solution, seconds=seconds, trace=[(seconds, solution.lower, solution.upper)], rates=rates)


def _solved_whole(job: SolveJob, method: str) -> Solution:
    model = job.model
    horizon = job.horizon
    if model.limits:
        return _within_limits(job, method)
    if method == "auto" and horizon is None and problem_in(model):
        return _by_troubleshooting(TroubleshootingPlanner(model, job.work or QUICK_WORK, job.time), job.should_stop)
    if method in ("auto", VARIABLE_ELIMINATION):
        with suppress(TooLargeError) if method == "auto" else nullcontext():
            return _by_elimination(model)
    if model.stages.count > 1:
        by_stage = replace(job, model=unfolded(model), horizon=horizon and horizon * model.stages.count)
        solution = _solved_whole(by_stage, method)
        return replace(solution, policy=folded(solution.policy, model))
    planned = planned_model(model, method, horizon)
    solution = _solved(replace(job, model=planned), method)
    if model.caps and not planned.caps and (note := rounding_note(model)):  # so the caps were a little tighter
        solution = replace(solution, upper=math.inf, converged=False, stopped=solution.stopped + note, trace=())
    return replace(solution, policy=lifted(solution.policy, model))


def _within_limits(job: SolveJob, method: str) -> Solution:
    if method != "auto":
        raise DDNError(f"the method {method} does not keep to limits; name no method, or set `limits` to none")
    run = Run(job)
    if needs_charging(job.model, job.horizon):
        seconds = job.time and _PLANNING_SHARE * job.time
        planner = plan_by_charging(
            job.model, unchecked_policy, None, job.horizon, job.work or SOLVE_WORK, seconds, run.budget
        )
        found = Candidate(planner, CHARGING, run.budget.interruption() or WORK_LIMIT)
        return _estimated(job, found, -math.inf, math.inf, run.began)
    effort = constrained.Effort(job.work or (None if job.time else SOLVE_WORK), job.time, job.should_stop)
    solved = constrained.solve_within_limits(
        job.model,
        effort,
        end=job.horizon,
        precision=job.precision,
        prove=not job.model.is_averaged or job.horizon is not None,
        report=lambda lower: run.report(lower, math.inf),
    )
    run.report(solved.lower, solved.upper)
    described = on_bins(constrained.METHOD, job.model, job.horizon)
    seconds = run.trace[-1][0]
    converged = solved.stopped == CONVERGED
    return Solution(solved.policy, solved.lower, solved.upper, described, converged, solved.stopped, seconds, run.trace)


def _by_troubleshooting(planner: TroubleshootingPlanner, should_stop: Callable[[], bool] | None) -> Solution:
    began = perf_counter()
    start, stopped = planner.at_start(should_stop)
    seconds = perf_counter() - began
    if start.upper is None:
        return Solution(
            planner, -math.inf, math.inf, planner.kind, False, stopped, seconds, (), start.value, start.standard_error
        )
    is_optimal = math.isclose(start.value, start.upper)
    trace = [(seconds, start.value, start.value if is_optimal else start.upper)]
    return Solution(
        planner, *trace[0][1:], planner.kind, is_optimal, CONVERGED if is_optimal else stopped, seconds, trace
    )


def _by_elimination(model: Model) -> Solution:
    began = perf_counter()
    planner = planner_by_elimination(model)
    seconds = perf_counter() - began
    value = planner.optimum
    return Solution(
        planner, value, value, VARIABLE_ELIMINATION, True, "it is exact", seconds, [(seconds, value, value)]
    )


def _solved(job: SolveJob, method: str) -> Solution:
    began = perf_counter()
    family = family_of(job.model, method, job.horizon)
    challengers = challengers_of(job.model, family, job.horizon) if method == "auto" else []
    if family is not Family.FLAT:
        seconds = job.time and _PLANNING_SHARE * job.time
        budget = Budget(job.work or job.time or SOLVE_WORK, seconds, job.should_stop)
        favourite = candidate_of(family, job.model, budget, job.horizon)
        winner = _checked(job, favourite, challengers, began) if method == "auto" else favourite
        upper = None if winner.stopped == INTERRUPTED else optimum_bound(job.model, winner.planner.end)
        return _estimated(job, winner, -math.inf, math.inf if upper is None else upper, began)
    if not challengers:
        return by_flat_solver(job, method)
    solution, is_unfinished = by_point_based_search(job)
    if solution.converged or solution.upper - solution.lower < _TIGHT * abs(solution.lower):
        return solution
    favourite = Candidate(solution.policy, solution.method, solution.stopped, is_unfinished)
    winner = _checked(job, favourite, challengers, began)
    if winner.planner is solution.policy:
        return solution
    return replace(_estimated(job, winner, solution.lower, solution.upper, began), trace=solution.trace)


def _checked(job: SolveJob, favourite: Candidate, challengers: Sequence[Family], began: float) -> Candidate:
    """With seconds, the check has only those that the favourite left."""
    seconds = job.time and _PLANNING_SHARE * job.time - (perf_counter() - began)
    if seconds is not None and seconds <= 0:
        return favourite
    return checked(favourite, challengers, Budget(check_work(job.model, seconds or job.work), seconds, job.should_stop))


def _estimated(job: SolveJob, found: Candidate, lower: float, upper: float, began: float) -> Solution:
    model = job.model
    policy = found.planner
    estimate = error = None
    if found.stopped != INTERRUPTED and not (model.is_averaged and job.horizon is None):
        work = job.work or job.time or SOLVE_WORK
        if policy.cost is not Cost.HIGH:  # a planner that searches has had no other use for it
            work = min(_ESTIMATE_SHARE * work, (1 - _PLANNING_SHARE) * (job.time or math.inf))
        value = earned(model, policy, effort_for(model, [policy], work))
        estimate, error = value.mean, value.stated_error
    method = on_bins(found.method, model)
    return Solution(policy, lower, upper, method, False, found.stopped, perf_counter() - began, (), estimate, error)


def unchecked_policy(model: Model, work: float, end: int | None) -> Planner:
    """By the method that suits the model, with no race, bound or estimate."""
    planned = planned_model(model, end=end)
    job = SolveJob(planned, work=work, horizon=end)
    family = family_of(planned, end=end)
    if family is not Family.FLAT:
        return lifted(candidate_of(family, planned, Budget(work), end).planner.settled(), model)
    solution = by_point_based_search(job, prove=False)[0] if planned.hidden else by_state(job, "auto")
    return lifted(solution.policy, model)
