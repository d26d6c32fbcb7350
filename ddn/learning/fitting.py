"""Fits a network's numbers to logs: EM from its own numbers, and from other starts where those may mislead."""

from collections.abc import Sequence
from numbers import Real

import numpy as np

from ddn.arguments import names_wrong_arguments
from ddn.arrays import Floats
from ddn.checks import check_whole_number
from ddn.errors import DDNError
from ddn.inference.engine import Progress, silent
from ddn.inference.filter import Filter
from ddn.inference.flat.chains import LONGEST_HARMLESS_SPACING
from ddn.inference.log import Log
from ddn.learning import starts
from ddn.learning.em import Ascent, Verdict, maximise
from ddn.learning.fit import Fit, HeldOut
from ddn.learning.problem import Problem
from ddn.network.blueprint import Blueprint
from ddn.network.plain import one_or_many, several

MOST_ITERATIONS, MOST_RESTARTS = 1_000_000, 1000
_RESTARTS_FROM_A_TIE = 3  # each breaks the tie, but may do so the wrong way
_WORTH_A_RESTART = 0.1  # in log-likelihood; a lesser gain may be the same fit under swapped names
_POOR_GUESS = 0.5  # the log-likelihood that a reading loses when its mean is off by one standard deviation


@names_wrong_arguments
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
    are worth, in each rule or row. The fit has `converged` once it is within `tolerance` of a peak of the log
    posterior. With a `tolerance` of 0, it is plain EM for all the `iterations`.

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
    logs = _checked(network, logs)
    random = np.random.default_rng(seed)
    fixed = several(fixed)
    training, scored = _split(network, logs, held_out, random)
    problem = Problem(network, training, fixed, prior, scored)
    search = _Search(iterations, tolerance, progress)
    best = search.from_all_starts(problem, restarts, random)
    ends = [each.history[-1] for each in search.ascents]
    score = _scored(problem, scored, best.numbers) if scored else None
    if training is not logs:
        problem = Problem(network, [*training, *scored], fixed, prior)  # in that order its slots stay as they were
        best = search.ascend(problem, best.numbers)
    return Fit(problem, best, ends, score)


def rough_fit(network: Blueprint, logs: Sequence[Log], iterations: int, tolerance: float, progress: Progress) -> Fit:
    """Plain EM until an iteration gains less than `tolerance`, for comparing many models. It never claims a peak."""
    problem = Problem(network, _checked(network, logs), (), prior=1.0)
    ascent = maximise(problem, problem.start, iterations, tolerance, progress, rough=True)
    return Fit(problem, ascent, ascent.history[-1:], None)


class _Search:
    def __init__(self, iterations: int, tolerance: float, progress: Progress) -> None:
        self._iterations, self._tolerance, self._progress = iterations, tolerance, progress
        self.ascents: list[Ascent] = []
        self._planned = 1
        self._done = 0.0

    def from_all_starts(self, problem: Problem, restarts: int | None, random: np.random.Generator) -> Ascent:
        """Returns the best ascent."""
        may_rescale = restarts != 0
        if restarts is None:
            restarts = _RESTARTS_FROM_A_TIE if starts.has_twin_rules(problem) else 0
        may_slow = problem.chains.spacing > LONGEST_HARMLESS_SPACING and self._tolerance > 0 and self._iterations > 0
        self._planned += restarts + may_slow
        start = problem.start
        self.ascend(problem, start)
        if may_slow:
            start = starts.slowed(problem)
            self.ascend(problem, start)
        if may_rescale and self._guess_was_poor(problem) and (rescaled := starts.rescaled(problem, start)) is not None:
            start = rescaled
            self.ascend(problem, start)
        for _ in range(restarts):
            self.ascend(problem, problem.perturbed(start, random, 1))
        highest = max(each.history[-1] for each in self.ascents)
        equals = [each for each in self.ascents if each.history[-1] >= highest - _WORTH_A_RESTART]
        return next((each for each in equals if each.converged), equals[0])

    def ascend(self, problem: Problem, numbers: Floats) -> Ascent:
        self._planned = max(self._planned, len(self.ascents) + 1)
        self.ascents.append(maximise(problem, numbers, self._iterations, self._tolerance, self._tell))
        return self.ascents[-1]

    def _tell(self, share: float) -> None:
        self._done = max(self._done, (len(self.ascents) + share) / self._planned)
        self._progress(self._done)

    def _guess_was_poor(self, problem: Problem) -> bool:
        first = self.ascents[0]
        rows = problem.chains.evidence.any_read(list(problem.model.densities)).sum()
        return first.verdict is not Verdict.LIMIT and first.history[-1] - first.history[0] > _POOR_GUESS * rows


def _checked(network: Blueprint, logs: Log | Sequence[Log]) -> list[Log]:
    logs = list(one_or_many(logs))
    tracker = Filter(network)
    for log in logs:
        tracker.check(log)
    if any(log.has_soft_evidence for log in logs):
        raise DDNError("learning takes readings, not likelihoods; model the doubtful source as a sensor")
    if not any(map(_has_evidence, logs)):
        raise DDNError("the logs hold no readings, so there is nothing to learn from")
    return logs


def _has_evidence(log: Log) -> bool:
    is_measured = any(np.isfinite(numbers).any() for numbers in log.numbers.values())
    return bool((log.readings >= 0).any() or is_measured or not all(each.all() for each in log.likelihoods.values()))


def _split(
    network: Blueprint, logs: list[Log], held_out: float | Log | Sequence[Log] | None, random: np.random.Generator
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
    before, after = (problem.log_likelihoods(each, chains) for each in (problem.start, numbers))
    return HeldOut(len(logs), sum(map(len, logs)), float(before.sum()), float(after.sum()))
