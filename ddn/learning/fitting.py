"""Fits a network's numbers to logs by expectation-maximisation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from ddn.arrays import Floats
from ddn.checks import check_whole_number
from ddn.errors import DDNError
from ddn.inference.engine import Progress, silent
from ddn.inference.filter import Filter
from ddn.inference.log import Log
from ddn.learning.fit import Fit, HeldOut
from ddn.learning.problem import Problem, Statistics
from ddn.network.blueprint import Blueprint

MOST_ITERATIONS, MOST_RESTARTS = 1_000_000, 1000
_RESTARTS_FROM_A_TIE = 3
_WORTH_A_RESTART = 0.1  # in log-likelihood; a lesser gain may be the same fit under swapped names
_POOR_GUESS = 0.5  # what a climb gains on it, in log-likelihood a row


@dataclass(frozen=True)
class _Climb:
    numbers: Floats
    statistics: Statistics
    history: list[float]
    converged: bool


def learn(
    network: Blueprint,
    logs: Log | Sequence[Log],
    *,
    fixed: str | Sequence[str] = (),
    prior: float = 1.0,
    restarts: int | None = None,
    iterations: int = 1000,
    tolerance: float = 1e-4,
    held_out: float | Log | Sequence[Log] | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Fit:
    """Fit the network's probabilities and numeric sensors to some units' logs, starting from its own numbers.

    Zeros stay zero, and what is written once (a rule, a component, a parameter) is learned once. `fixed` names what to
    leave alone: `bearing`, `bearing.next`, a component or a parameter. `prior` is how many cases the starting numbers
    are worth, in each rule or row. A climb stops when an iteration gains less than `tolerance`.

    `restarts` more climbs begin from shaken numbers; by default none, unless a sensor starts out unable to tell
    hidden values apart. `held_out` is other logs to score, or a share of the units to score before they too are used.
    """
    if not isinstance(network, Blueprint):
        raise DDNError("learning needs the network that `ddn.load` returns, which knows how its tables are written")
    check_whole_number("iterations", iterations, 0, MOST_ITERATIONS)
    check_whole_number("restarts", restarts, 0, MOST_RESTARTS)
    check_whole_number("seed", seed, 0, 2**63)
    for name, number in (("prior", prior), ("tolerance", tolerance)):
        if not (isinstance(number, Real) and 0 <= float(number) <= 1e12):
            raise DDNError(f"`{name}` is a number from 0 to 1e12, not {number!r}")
    logs, random = _checked(network, logs), np.random.default_rng(seed)
    fixed = [fixed] if isinstance(fixed, str) else fixed
    training, scored = _split(network, logs, held_out, random)
    problem = Problem(network, training, fixed, prior)
    problem.check_possible(training, problem.chains)
    may_rescale = restarts != 0
    if restarts is None:
        restarts = _RESTARTS_FROM_A_TIE * problem.starts_tied
    climbs, rounds = list[_Climb](), restarts + 1 + (training is not logs)

    def climb(numbers: Floats) -> _Climb:
        return _climb(problem, numbers, iterations, tolerance, lambda share: progress((len(climbs) + share) / rounds))

    climbs.append(first := climb(start := problem.start))
    # From a guess on the wrong scale, one rule takes all the readings, or each takes its neighbour's.
    was_poor = first.converged and first.history[-1] - first.history[0] > _POOR_GUESS * sum(map(len, training))
    if may_rescale and was_poor and (rescaled := problem.rescaled()) is not None:
        rounds += 1
        climbs.append(climb(start := rescaled))
    for _ in range(restarts):
        climbs.append(climb(problem.shaken(start, random, 1)))
    ends = [each.history[-1] for each in climbs]
    best = climbs[int(np.argmax(ends))] if max(ends) > ends[0] + _WORTH_A_RESTART else climbs[0]
    score = _scored(problem, scored, best.numbers) if scored else None
    if training is not logs:
        problem = Problem(network, logs, fixed, prior)
        best = climb(best.numbers)
    return Fit(problem, best.numbers, best.statistics, best.history, best.converged, ends, score)


def _climb(problem: Problem, numbers: Floats, iterations: int, tolerance: float, progress: Progress) -> _Climb:
    history, done = list[float](), 0.0
    while True:
        statistics = problem.statistics(numbers)
        history.append(float(statistics.log_likelihoods.sum()) + problem.log_prior(numbers))
        gain = history[-1] - history[-2] if history[1:] else math.inf
        converged = tolerance > 0 and gain < tolerance
        if converged or len(history) > iterations or history[-1] == -math.inf:
            return _Climb(numbers, statistics, history, converged)
        if 0 < tolerance < gain < math.inf and (first := history[1] - history[0]) > gain:
            done = max(done, math.log(first / gain) / math.log(first / tolerance))  # gains shrink geometrically
        progress(max(done, len(history) / iterations))
        numbers = problem.improved(numbers, statistics)


def _checked(network: Blueprint, logs: Log | Sequence[Log]) -> list[Log]:
    logs = list(logs) if isinstance(logs, list | tuple) else [logs]  # type: ignore[list-item]
    tracker = Filter(network)
    for log in logs:
        tracker.check(log)
    if any(log.likelihoods for log in logs):
        raise DDNError("learning takes readings, not likelihoods; model the doubtful source as a sensor")
    if not any((log.readings >= 0).any() or any(np.isfinite(n).any() for n in log.numbers.values()) for log in logs):
        raise DDNError("the logs hold no readings, so there is nothing to learn from")
    return logs


def _split(
    network: Blueprint,
    logs: list[Log],
    held_out: float | Log | Sequence[Log] | None,
    random: np.random.Generator,
) -> tuple[list[Log], list[Log]]:
    if held_out is None:
        return logs, []
    if not isinstance(held_out, int | float):
        return logs, _checked(network, held_out)
    if not 0 < held_out < 1:
        raise DDNError(f"the share that is held out lies above 0 and below 1, not {held_out!r}")
    if len(logs) < 2:
        raise DDNError("whole units are held out, and there is only one; give the held-out rows as a log of their own")
    is_scored = random.permutation(len(logs)) < min(max(round(held_out * len(logs)), 1), len(logs) - 1)
    return [logs[k] for k in np.flatnonzero(~is_scored)], [logs[k] for k in np.flatnonzero(is_scored)]


def _scored(problem: Problem, logs: list[Log], numbers: Floats) -> HeldOut:
    chains = problem.chains_of(logs)
    problem.check_possible(logs, chains)
    before, after = (chains.log_likelihoods(each, problem.densities(each, chains)) for each in (problem.start, numbers))
    return HeldOut(len(logs), sum(map(len, logs)), float(before.sum()), float(after.sum()))
