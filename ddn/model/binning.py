"""The bins in which planners see a Gaussian sensor: as few as keep nearly all that it tells about its regime."""

from itertools import pairwise

import numpy as np
from scipy import special

from ddn.arrays import Floats
from ddn.model.gaussian import log_densities

MOST_BINS = 16
_MOST_COMBINATIONS = 128
_SHARE_KEPT = 0.98  # of the mutual information between the reading and a regime drawn evenly
_CANDIDATE_CUTS = 200
_POINTS = 8192
_MOST_CELLS = 500_000
_ROUNDS = 6
# No number is impossible, so no bin is.
_LEAST_CHANCE = 1e-12


def bins_each(sensors: int) -> int:
    """The most bins for each of some sensors, whose readings planners combine."""
    return int(np.clip(_MOST_COMBINATIONS ** (1 / max(sensors, 1)), 2, MOST_BINS))


def binned(means: Floats, covariances: Floats, most: int) -> tuple[tuple[str, ...], Floats]:
    """The bins' names, and their (regimes, bins) probabilities."""
    if means.shape[1] == 1:
        names, chances = _intervals(means, np.sqrt(covariances[:, 0]), most)
    else:
        chances = _patterns(means, covariances, most)
        names = tuple(f"pattern {number + 1}" for number in range(chances.shape[1]))
    chances = np.maximum(chances, _LEAST_CHANCE)
    return names, chances / chances.sum(axis=1, keepdims=True)


def _information(chances: Floats) -> Floats:
    """From (regimes, ...) probabilities of bins, each bin's term of the mutual information."""
    return np.asarray(special.entr(chances.mean(axis=0)) - special.entr(chances).mean(axis=0))


def _intervals(means: Floats, deviations: Floats, most: int) -> tuple[tuple[str, ...], Floats]:
    """The best cuts among many candidates, by dynamic programming. The probabilities are exact."""
    candidates = np.unique(means + deviations * np.linspace(-4, 4, 65))
    candidates = candidates[:: 1 + len(candidates) // _CANDIDATE_CUTS]
    edges = np.concatenate([[-np.inf], candidates, [np.inf]])
    below = special.ndtr((edges - means) / deviations)
    some = below[np.argsort(means[:, 0], kind="stable")[:: 1 + len(means) // 50]]
    starts, stops = np.triu_indices(len(edges), 1)
    gains = np.full((len(edges), len(edges)), -np.inf)
    gains[starts, stops] = _information(np.maximum(some[:, stops] - some[:, starts], 0))
    wanted = _SHARE_KEPT * gains.diagonal(1).sum() - 1e-9
    best, previous = gains[0], []
    while len(previous) + 1 < most and best[-1] < wanted:
        totals = best[:, None] + gains
        previous.append(totals.argmax(axis=0))
        best = totals.max(axis=0)
    chosen = [len(edges) - 1]
    for before in reversed(previous):
        chosen.insert(0, int(before[chosen[0]]))
    return _interval_names(edges[chosen[:-1]]), np.diff(below[:, [0, *chosen]])


def _interval_names(cuts: Floats) -> tuple[str, ...]:
    if not len(cuts):
        return ("any number",)
    digits = next(digits for digits in range(4, 18) if len({f"{cut:.{digits}g}" for cut in cuts}) == len(cuts))
    shown = [f"{cut:.{digits}g}" for cut in cuts]
    return (f"under {shown[0]}", *(f"{low} to {high}" for low, high in pairwise(shown)), f"{shown[-1]} or more")


def _patterns(means: Floats, covariances: Floats, most: int) -> Floats:
    """Readings that say much the same about the regime share a bin: k-means on their posteriors, in relative
    entropy. The probabilities are sums over a fixed sample, in which each point counts for every regime."""
    regimes, columns = means.shape
    pairs = max(min(_POINTS, _MOST_CELLS // regimes) // (2 * regimes), 1)
    strata = np.tile((np.arange(pairs) + 0.5) / (2 * pairs), (regimes, columns, 1))
    random = np.random.default_rng(0)
    normals = special.ndtri(random.permuted(strata, axis=2)) * random.choice([-1, 1], strata.shape)
    points = means[:, :, None] + np.linalg.cholesky(covariances) @ np.concatenate([normals, -normals], axis=2)
    points = points.swapaxes(1, 2).reshape(-1, columns)
    posteriors = special.softmax(log_densities(means, covariances, points), axis=1)
    entropies = special.entr(posteriors).sum(axis=1)
    sums, members = posteriors.sum(axis=0, keepdims=True), np.zeros(len(points), np.intp)

    def losses(sums: Floats) -> Floats:
        """(points, bins): what is lost by taking a bin's posterior for a point's."""
        centres = np.maximum(sums, _LEAST_CHANCE)
        return np.asarray(-(posteriors @ np.log(centres / centres.sum(axis=1, keepdims=True)).T) - entropies[:, None])

    lost = losses(sums)[:, 0]
    allowed = (1 - _SHARE_KEPT) * lost.sum() + 1e-9 * len(points)
    for _ in range(most - 1):
        if lost.sum() <= allowed:
            break
        worst = members == np.bincount(members, lost).argmax()
        spread = posteriors[worst] - posteriors[worst].mean(axis=0)
        direction = spread[lost[worst].argmax()]
        for _ in range(_ROUNDS):
            direction = spread.T @ np.sign(spread @ direction)
        members[np.flatnonzero(worst)[spread @ direction > 0]] = len(sums)
        for _ in range(_ROUNDS if posteriors.size <= _MOST_CELLS else 1):
            sums = (np.flatnonzero(np.bincount(members))[:, None] == members).astype(float) @ posteriors
            by_bin = losses(sums)
            members = by_bin.argmin(axis=1)
        lost = by_bin.min(axis=1)
    chances = (sums / sums.sum(axis=0)).T
    return np.asarray(chances[:, np.argsort(np.arange(regimes) @ chances / chances.sum(axis=0), kind="stable")])
