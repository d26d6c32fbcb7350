"""Runs a solver on a model's flat matrices, and reports its policy and bounds as a `Solution`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from ddn.arrays import Floats
from ddn.errors import DDNError
from ddn.model.factored import Model
from ddn.model.flatten import flatten_to_mdp, flatten_to_pomdp
from ddn.planning.binned import on_bins, rests_on_bins
from ddn.planning.budget import WORK_LIMIT, Budget
from ddn.planning.long_run import average_policy
from ddn.planning.mdp import solve as mdp_methods
from ddn.planning.planner import Planner
from ddn.planning.policies import StatePolicy, VectorPolicy, expected, vectors_of
from ddn.planning.pomdp.belief_space import BeliefSpace
from ddn.planning.pomdp.point_based import CONVERGED, SETTLED, PointBasedSolver
from ddn.planning.pomdp.simple_bounds import blind_vectors, informed_vectors, qmdp_vectors, without_bans
from ddn.planning.pomdp.upper_bound import load_kernel
from ddn.planning.saved import Vectors
from ddn.planning.solution import Solution

BELIEF_METHODS = ("point_based", "incremental_pruning", "qmdp", "informed", "blind")
AVERAGE_METHOD = "multichain policy_iteration"
SOLVE_WORK = 10.0  # for a policy that is to be kept
QUICK_WORK = 3.0  # for one that a command needs on the way to its answer

_SETTLED_RISE = 1e-4  # of the value, in the second half of the work
_NO_SEARCH = "this method does not search"
_BINS_SOLVED = "the binned problem is solved; the upper bound is that of seeing the state"


@dataclass(frozen=True)
class SolveJob:
    """The arguments of `solve`."""

    model: Model
    time: float | None = None
    work: float | None = None
    precision: float | None = None
    horizon: int | None = None
    progress: Callable[[float, float, float], None] | None = None
    should_stop: Callable[[], bool] | None = None


class Run:
    """A flat solver's budget, and its bounds so far. Flattening is part of loading, and comes before this."""

    def __init__(self, job: SolveJob) -> None:
        self.job = job
        self.began = perf_counter()
        self.budget = Budget(job.work or (None if job.time else SOLVE_WORK), job.time, job.should_stop)
        self.trace: list[tuple[float, float, float]] = []

    def must_stop(self) -> bool:
        return self.budget.interruption() is not None

    def report(self, lower: float, upper: float) -> None:
        self.trace.append((perf_counter() - self.began, lower, upper))
        if self.job.progress:
            self.job.progress(*self.trace[-1])

    def solution(self, policy: Planner, method: str, converged: bool, stopped: str) -> Solution:
        _, lower, upper = self.trace[-1]
        if not converged and stopped != _NO_SEARCH:
            stopped = self.budget.interruption() or stopped
        return Solution(policy, lower, upper, method, converged, stopped, perf_counter() - self.began, self.trace)


class _BeliefRun(Run):
    """Bounds are reported for the roots. This adds the worth of starting in an ending, and allows for bins."""

    def __init__(self, job: SolveJob, *, heeds_readings: bool = True) -> None:
        pomdp = flatten_to_pomdp(job.model)
        super().__init__(job)
        self.space = BeliefSpace(pomdp, job.horizon)
        self.roots, self._ended_worth = self.space.start()
        # An upper bound for the bins is none for the numbers, so that of seeing the state takes its place.
        self.binned = heeds_readings and rests_on_bins(job.model, self.space.end)
        self._if_seen = self.at_start(qmdp_vectors(self.space)) if self.binned else math.inf

    def at_start(self, layers: list[Floats]) -> float:
        """The value at the roots of each layer's (vectors, states)."""
        total = 0.0
        for root in self.roots:
            vectors = layers[0][:, self.space.states[root.place.region]]
            total += root.chance * float(expected(root.belief[None], vectors).max())
        return total

    def policy(self, vectors: list[Vectors], described: str, *, is_settled: bool = False) -> VectorPolicy:
        method = on_bins(f"lookahead on {described}", self.job.model)
        return VectorPolicy(self.job.model, self.space, vectors, method, is_settled=is_settled)

    def report(self, lower: float, upper: float) -> None:
        if self.binned:
            upper = max(self._if_seen, lower)
        super().report(lower + self._ended_worth, upper + self._ended_worth)

    def solution(self, policy: Planner, method: str, converged: bool, stopped: str) -> Solution:
        if not self.binned:
            return super().solution(policy, method, converged, stopped)
        return super().solution(policy, on_bins(method, self.job.model), False, _BINS_SOLVED if converged else stopped)


def by_flat_solver(job: SolveJob, method: str) -> Solution:
    if method == "point_based" or (method == "auto" and job.model.hidden):
        return by_point_based_search(job)[0]
    if method == "incremental_pruning":
        return _incremental_pruning(job)
    if method in BELIEF_METHODS:
        return _simple_bound(job, method)
    return by_state(job, method)


def quick_flat_policy(model: Model) -> Planner:
    """No effort goes into an upper bound, or on after the policy has settled."""
    if model.hidden:
        return by_point_based_search(SolveJob(model, work=QUICK_WORK), prove=False)[0].policy
    return by_state(SolveJob(model), "auto").policy


def by_state(job: SolveJob, method: str) -> Solution:
    model = job.model
    if model.hidden:
        raise DDNError(f"{method} needs every variable observed, and {model.hidden[0].name} is hidden; use point_based")
    mdp = flatten_to_mdp(model)
    run = Run(job)
    if model.is_averaged and job.horizon is None and method in ("auto", "policy_iteration"):
        policy, gain, error = average_policy(model, run.must_stop)
        run.report(gain - error, gain + error)
        return run.solution(policy, AVERAGE_METHOD, error < math.inf, "it is exact" if error < math.inf else WORK_LIMIT)
    scale = max(float(np.abs(each).max()) for each in (mdp.terminal_values, *(stage.rewards for stage in mdp.stages)))
    tolerance = job.precision / 2 if job.precision else 1e-6 * (min(scale, 1) or 1)
    solved = mdp_methods.solve_mdp(mdp, method, tolerance=tolerance, horizon=job.horizon, should_stop=run.must_stop)
    error = min(solved.error, tolerance) if solved.converged else solved.error  # RTDP bounds only the start
    run.report(solved.start_value - error, solved.start_value + error)
    return run.solution(StatePolicy.of(model, solved), solved.method, solved.converged, solved.stopped)


def by_point_based_search(job: SolveJob, prove: bool = True) -> tuple[Solution, bool]:
    """And whether the search is unfinished."""
    if job.time:
        load_kernel()  # before the clock starts
    run = _BeliefRun(job)
    # The bins' upper bound is not reported, so by default no effort goes into one that cannot be met.
    if run.binned and not (job.time or job.work or job.precision or run.space.end):
        prove = False
    solver = PointBasedSolver(run.space, run.budget)
    stopped = solver.improve(run.roots, job.precision, prove=prove, report=run.report)
    is_settled = stopped in (CONVERGED, SETTLED) or not solver.is_unfinished(run.roots, _SETTLED_RISE)
    vectors = vectors_of(run.space, solver.lower.sets)
    policy = run.policy(vectors, "point-based values (approximate)", is_settled=is_settled)
    return run.solution(policy, "point_based", stopped == CONVERGED, stopped), solver.is_unfinished(run.roots)


def _incremental_pruning(job: SolveJob) -> Solution:
    from ddn.planning.pomdp.exact import exact_vectors

    run = _BeliefRun(job)
    found = exact_vectors(run.space, precision=job.precision or 1e-6, should_stop=run.must_stop)
    value = sum(root.chance * float((found.surfaces[root.place].vectors @ root.belief).max()) for root in run.roots)
    run.report(value, value + found.error)
    vectors = [
        Vectors(place.layer, run.space.states[place.region], surface.vectors, surface.actions)
        for place, surface in found.surfaces.items()
    ]
    policy = run.policy(vectors, "vectors from incremental pruning")
    return run.solution(policy, "incremental_pruning", found.converged, CONVERGED if found.converged else WORK_LIMIT)


def _simple_bound(job: SolveJob, method: str) -> Solution:
    """The blind policies bound the optimum from below; only their own policy is sure to earn that much."""
    run = _BeliefRun(job, heeds_readings=method != "qmdp")
    space = run.space
    below, blind_actions = blind_vectors(space)
    above = qmdp_vectors(space) if method == "qmdp" else informed_vectors(space)
    run.report(run.at_start(below), run.at_start(above))
    if method == "qmdp":
        solved = mdp_methods.solve_mdp(space.pomdp, horizon=space.end)
        return run.solution(StatePolicy.of(job.model, solved), method, False, _NO_SEARCH)
    layers = below if method == "blind" else above
    actions = blind_actions if method == "blind" else np.arange(len(above[0]))
    everywhere = np.arange(space.pomdp.states.size)
    vectors = [Vectors(layer, everywhere, without_bans(values), actions) for layer, values in enumerate(layers)]
    return run.solution(run.policy(vectors, f"the {method} bound (approximate)"), method, False, _NO_SEARCH)
