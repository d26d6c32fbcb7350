"""Point-based backups (Pineau, Gordon and Thrun, 2003) and simulation within one cluster's own POMDP.

Y, H and A are its joint observed values, hidden values and local actions; K is the vectors kept for each observed
value. A *layer* is a run of steps that share values. A cluster's vectors are (layers, Y, K, H).
"""

from typing import NamedTuple

import numpy as np

from ddn.arrays import Bools, Floats, Ints
from ddn.jit import Kernel

NEVER = -1e300  # the reward or the bonus of an action that cannot be taken
_TRACE = 1e-12  # is added to every chance, so that a vector is also good at beliefs that its point rules out
_ELSEWHERE = 0.05  # how much a belief counts as a point for an observed value that it was not seen with


class LocalProblem(NamedTuple):
    """In each step one row of `bonuses` is drawn, and is known before the action is chosen."""

    successors: Ints  # (Y, A, J) the observed values that may follow
    transitions: Floats  # (layers, Y, A, J, H, H)
    readings: Floats  # (layers, A, Y, joint readings, H)
    rewards: Floats  # (layers, Y, A, H)
    bonuses: Floats  # (layers, Y, draws, A)
    discounts: Floats  # (layers, Y)


def _best(vectors: Floats, weights: Floats) -> tuple[int, float]:
    best = 0
    most = -np.inf
    for k in range(len(vectors)):
        value = 0.0
        for x in range(len(weights)):
            value += vectors[k, x] * weights[x]
        if value > most:
            best = k
            most = value
    return best, most


def _slope(predicted: Floats, readings: Floats, vectors: Floats, slope: Floats, weights: Floats) -> None:
    """The expected value after the readings is `predicted` times `slope`. `weights` is scratch."""
    for x in range(len(slope)):
        slope[x] = 0.0
    for reading in range(len(readings)):
        for x in range(len(slope)):
            weights[x] = (predicted[x] + _TRACE) * readings[reading, x]
        best = _best(vectors, weights)[0]
        for x in range(len(slope)):
            slope[x] += readings[reading, x] * vectors[best, x]


def _predict(belief: Floats, transitions: Floats, predicted: Floats) -> None:
    for after in range(len(belief)):
        predicted[after] = 0.0
    for x in range(len(belief)):
        for after in range(len(belief)):
            predicted[after] += belief[x] * transitions[x, after]


class Batch(NamedTuple):
    """Room for backing up the points of one observed value. They are the last axis, so that loops are vectorised."""

    found: Floats  # (A, H + 1, K) each action's best vector at each point, and then its value there
    predicted: Floats  # (H, K)
    slopes: Floats  # (H, K)
    shares: Floats  # (A, K) of the draws in which each action is chosen
    values: Floats  # (K,)
    most: Floats  # (K,) the greatest of the values so far
    best: Ints  # (K,) what had it

    @classmethod
    def of(cls, actions: int, hidden: int, points: int) -> "Batch":
        shapes = ((actions, hidden + 1), (hidden,), (hidden,), (actions,), (), ())
        return cls._make([*(np.zeros((*shape, points)) for shape in shapes), np.zeros(points, np.int64)])


def _add_scaled(total: Floats, scale: float, row: Floats) -> None:
    for k in range(len(total)):
        total[k] += scale * row[k]


def _keep_best(batch: Batch, number: int, values: Floats, bonus: float) -> None:
    """Note `number` at the points where its values, with the bonus, are the greatest so far."""
    most = batch.most
    best = batch.best
    for k in range(len(values)):
        is_better = number == 0 or values[k] + bonus > most[k]
        best[k] = number if is_better else best[k]
        most[k] = values[k] + bonus if is_better else most[k]


def _add_reading(batch: Batch, reading: Floats, vectors: Floats) -> None:
    """As one round of `_slope`, at all the points."""
    for number in range(len(vectors)):
        batch.values[:] = 0.0
        for x in range(len(reading)):
            if reading[x] != 0:
                _add_scaled(batch.values, reading[x] * vectors[number, x], batch.predicted[x])
        _keep_best(batch, number, batch.values, 0.0)
    for x in range(len(reading)):
        for k in range(len(batch.best)):
            batch.slopes[x, k] += reading[x] * vectors[batch.best[k], x]


def _is_ruled_out(bonuses: Floats, action: int) -> bool:
    """In every draw. Most combinations of a job and a count of jobs are."""
    draw = 0
    while draw < len(bonuses) and bonuses[draw, action] <= NEVER:
        draw += 1
    return draw == len(bonuses)


def _back_up(problem: LocalProblem, layer: int, seen: int, points: Floats, later: Floats, batch: Batch) -> None:
    """Fill `batch.found` for (H, K) points."""
    size = len(points)
    for action in range(len(batch.found)):
        found = batch.found[action]
        if action and _is_ruled_out(problem.bonuses[layer, seen], action):
            found[size][:] = NEVER
            continue
        for x in range(size):
            found[x][:] = problem.rewards[layer, seen, action, x]
        for branch in range(problem.successors.shape[2]):
            after = problem.successors[seen, action, branch]
            transitions = problem.transitions[layer, seen, action, branch]
            total = 0.0
            for y in range(size):
                batch.predicted[y][:] = _TRACE
                batch.slopes[y][:] = 0.0
                for x in range(size):
                    total += transitions[x, y]
                    _add_scaled(batch.predicted[y], transitions[x, y], points[x])
            if total == 0:
                continue
            for reading in range(problem.readings.shape[3]):
                _add_reading(batch, problem.readings[layer, action, after, reading], later[after])
            for x in range(size):
                for y in range(size):
                    _add_scaled(found[x], problem.discounts[layer, seen] * transitions[x, y], batch.slopes[y])
        found[size][:] = 0.0
        for x in range(size):
            for k in range(points.shape[1]):
                found[size, k] += points[x, k] * found[x, k]


def _mix(batch: Batch, bonuses: Floats, mixed: Floats) -> None:
    """Fill `mixed`, (K, H), with the mean over the draws of the chosen action's vector and bonus."""
    count, size = mixed.shape
    actions = len(batch.found)
    for action in range(actions):
        batch.shares[action][:] = 0.0
    batch.values[:] = 0.0
    for draw in range(len(bonuses)):
        for action in range(actions):
            if action == 0 or bonuses[draw, action] > NEVER:
                _keep_best(batch, action, batch.found[action, size], bonuses[draw, action])
        for k in range(count):
            batch.shares[batch.best[k], k] += 1.0
            if bonuses[draw, batch.best[k]] > NEVER:
                batch.values[k] += bonuses[draw, batch.best[k]]
    for k in range(count):
        for x in range(size):
            total = batch.values[k]
            for action in range(actions):
                if batch.found[action, size, k] > NEVER / 2:
                    total += batch.shares[action, k] * batch.found[action, x, k]
            mixed[k, x] = total / len(bonuses)


def _sweep(
    problem: LocalProblem, layers: Ints, points: Floats, origins: Ints, origin: Floats, vectors: Floats, batch: Batch
) -> None:
    """Back up all `points`, (Y, H, K), at each of `layers` in turn: from the next layer, or from itself when it is
    repeated. As in relative value iteration, each observed value's vectors are then shifted by the value of one state:
    the belief `origin`, at its entry in `origins`."""
    observed, size, count = points.shape
    new = np.empty((observed, count, size))
    before = len(vectors) - 1
    for layer in layers:
        for y in range(observed):
            _back_up(problem, layer, y, points[y], vectors[before], batch)
            _mix(batch, problem.bonuses[layer, y], new[y])
        for y in range(observed):
            shift = _best(new[origins[y]], origin)[1]
            for k in range(count):
                for x in range(size):
                    vectors[layer, y, k, x] = new[y, k, x] - shift
        before = layer


def _greedy(
    problem: LocalProblem, layer: int, seen: int, belief: Floats, later: Floats, draw: int, scratch: Floats
) -> int:
    """The best action at a belief, with one draw of the bonuses."""
    best = 0
    most = -np.inf
    for action in range(problem.rewards.shape[2]):
        value = problem.bonuses[layer, seen, draw, action]
        if action and value <= NEVER:
            continue
        for x in range(len(belief)):
            value += belief[x] * problem.rewards[layer, seen, action, x]
        for branch in range(problem.successors.shape[2]):
            after = problem.successors[seen, action, branch]
            _predict(belief, problem.transitions[layer, seen, action, branch], scratch[0])
            _slope(scratch[0], problem.readings[layer, action, after], later[after], scratch[1], scratch[2])
            for x in range(len(belief)):
                value += problem.discounts[layer, seen] * scratch[0, x] * scratch[1, x]
        if value > most:
            best = action
            most = value
    return best


def _advance(
    problem: LocalProblem, layer: int, seen: int, action: int, belief: Floats, uniform: float, scratch: Floats
) -> int:
    """Draw what is observed, given that nothing ends, and update the belief in place. Returns the observed value."""
    total = 0.0
    drawn = seen
    for x in range(len(belief)):
        scratch[1, x] = belief[x]
    for branch in range(problem.successors.shape[2]):
        after = problem.successors[seen, action, branch]
        _predict(scratch[1], problem.transitions[layer, seen, action, branch], scratch[0])
        for reading in problem.readings[layer, action, after]:
            chance = 0.0
            for x in range(len(belief)):
                chance += scratch[0, x] * reading[x]
            if chance <= 0:
                continue
            # Reservoir sampling, in which what is left of the one uniform number is used again.
            total += chance
            share = chance / total
            if uniform >= share:
                uniform = (uniform - share) / (1 - share)
                continue
            uniform = min(uniform / share, 1 - _TRACE)
            drawn = after
            for x in range(len(belief)):
                belief[x] = scratch[0, x] * reading[x] / chance
    return drawn


def _simulate(
    problem: LocalProblem,
    vectors: Floats,
    path: Ints,
    shares: Floats,
    waits: Ints,
    goes_on: Bools,
    uniforms: Floats,
    seen: Ints,
    beliefs: Floats,
    scratch: Floats,
) -> None:
    """Follow the greedy policy. `seen`, (layers, episodes), and `beliefs` hold each episode's start in layer 0, and are
    given its state in every layer on its `path`. `shares` say how far through its layer each step is, and later
    episodes are noted later. In the last layer, that is after `waits` further steps. One that `goes_on` starts where
    the episode before it stopped."""
    last = len(seen) - 1
    used = 0
    for episode in range(seen.shape[1]):
        if goes_on[episode] and episode:
            seen[last, episode] = seen[last, episode - 1]
            for x in range(beliefs.shape[2]):
                beliefs[last, episode, x] = beliefs[last, episode - 1, x]
        now = 0  # the layer that holds its present state
        for step in range(len(path) + waits[episode]):
            layer = path[step] if step < len(path) else last
            noted = min(layer + 1, last)
            y = seen[now, episode]
            if now != layer and shares[step] <= episode / seen.shape[1]:
                seen[layer, episode] = y
                for x in range(beliefs.shape[2]):
                    beliefs[layer, episode, x] = beliefs[now, episode, x]
            later = vectors[min(layer + 1, len(vectors) - 1)]
            draw = int(uniforms[used, 0] * problem.bonuses.shape[2])
            action = _greedy(problem, layer, y, beliefs[now, episode], later, draw, scratch)
            for x in range(beliefs.shape[2]):
                beliefs[noted, episode, x] = beliefs[now, episode, x]
            seen[noted, episode] = _advance(
                problem, layer, y, action, beliefs[noted, episode], uniforms[used, 1], scratch
            )
            now = noted
            used += 1


def _spread(seen: Ints, roots: Floats, first: int, points: Floats) -> None:
    """Farthest-point sampling in the Hellinger distance. `roots` are the square roots of some beliefs, and `points`,
    (Y, K, H), has those of its `first` for each observed value, and is given the rest."""
    nearest = np.empty(len(roots))
    for y in range(points.shape[0]):
        for sample in range(len(roots)):
            nearest[sample] = np.inf
        for k in range(points.shape[1] - 1):
            farthest = 0
            for sample in range(len(roots)):
                distance = 0.0
                for x in range(points.shape[2]):
                    distance += (roots[sample, x] - points[y, k, x]) ** 2
                nearest[sample] = min(nearest[sample], distance if seen[sample] == y else distance * _ELSEWHERE)
                if nearest[sample] > nearest[farthest]:
                    farthest = sample
            if k + 1 >= first:
                for x in range(points.shape[2]):
                    points[y, k + 1, x] = roots[farthest, x]


def _slopes(
    values: Floats, predicted: Ints, readings: Ints, vectors: Floats, picks: Ints, slopes: Floats, scratch: Floats
) -> None:
    """For a circuit's `values`, fill in the derivatives of the expected next value by the `predicted` slots, which are
    (A, contexts, own observed values, H). `readings` has the same axes and one more. `picks` has each case's layer
    of vectors, and a context whose vectors stand for all, or -1. A context that cannot follow is passed over."""
    actions, contexts, own, size = predicted.shape
    likelihoods = np.empty((readings.shape[4], size))
    for action in range(actions):
        for context in range(contexts):
            for case in range(values.shape[1]):
                chance = 0.0
                first = own * (context if picks[case, 1] < 0 else picks[case, 1])
                for y in range(own):
                    for x in range(size):
                        chance += values[predicted[action, context, y, x], case]
                for y in range(own if chance > 0 or size == 1 else 0):
                    for x in range(size):
                        scratch[0, x] = values[predicted[action, context, y, x], case]
                        for reading in range(len(likelihoods)):
                            likelihoods[reading, x] = values[readings[action, context, y, x, reading], case]
                    _slope(scratch[0], likelihoods, vectors[picks[case, 0], first + y], scratch[1], scratch[2])
                    for x in range(size):
                        slopes[((action * contexts + context) * own + y) * size + x, case] = scratch[1, x]


SWEEP = Kernel(_sweep, (_best, _add_scaled, _keep_best, _add_reading, _is_ruled_out, _back_up, _mix))
SIMULATE = Kernel(_simulate, (_best, _slope, _predict, _greedy, _advance))
SPREAD = Kernel(_spread)
SLOPES = Kernel(_slopes, (_best, _slope))
KERNELS = (SWEEP, SIMULATE, SPREAD, SLOPES)
