"""The bins in which planners see a numeric sensor: as few as keep nearly all that it tells about its regime.

The measure is the mutual information between the bin and a regime drawn evenly. One column is cut optimally, among
candidate cuts, by dynamic programming (Kurkoski and Yagi, 2014), and its probabilities are exact. Several are clustered
by k-means in relative entropy (Dhillon, Mallela and Kumar, 2003), and theirs are estimated from a fixed sample.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import scipy  # which imports scipy.special only when it is used

from ddn.arrays import Floats, Ints
from ddn.errors import TooLargeError, listed
from ddn.model.distributions.density import Density
from ddn.model.factored import Sensor
from ddn.model.intervals import interval_names
from ddn.model.table import MOST_CELLS, Table
from ddn.model.variables import NO_READING
from ddn.wording import significant

MOST_REGIMES = 5000
# Planners branch on every combination of bins. These allow 16 for one sensor or 3 each for four, and fewer in a
# component, since its copies multiply them again.
MOST_BINS = 16
_MOST_COMBINATIONS = 81
_MOST_IN_A_COPY = 16
_FEWEST_APART = 3  # sensors that would have fewer bins each are pooled
_SHARE_KEPT = 0.98  # of the mutual information
# The dynamic programme weighs every pair of cuts against every regime, so both are thinned to these.
_CANDIDATE_CUTS = 200
_WEIGHED_REGIMES = 50
# The sample's size, for probabilities within about 1%, unless its posteriors would have more cells than this.
_POINTS = 8192
_SAMPLE_CELLS = 500_000
_ROUNDS = 6  # of k-means after each split; later ones move few points
_MOST_COLUMNS_NAMED = 3  # a longer centre makes no readable name
# No number in the support is impossible, so no bin is.
_LEAST_CHANCE = 1e-12


def with_bins(sensors: Sequence[Sensor], repeated: bool) -> list[Sensor]:
    """The sensors, with the numeric ones' `values` and `reading` filled in. Planners list every combination of bins,
    so of many sensors, those with the same parents are pooled: the first has bins for them all."""
    densities = {each.name: each.density for each in sensors if each.density}
    combinations = _MOST_IN_A_COPY if repeated else _MOST_COMBINATIONS
    are_many = _FEWEST_APART ** len(densities) > combinations
    pools: dict[object, dict[str, Density]] = {}
    for name, each in densities.items():
        likeness = (each.regimes.parents, (each.regimes.outcomes == each.size).tobytes())
        pools.setdefault(likeness if are_many else name, {})[name] = each
    most = int(np.clip(combinations ** (1 / max(len(pools), 1)) + 1e-9, 2, MOST_BINS))
    done = {sensor.name: sensor for pool in pools.values() for sensor in _pool_with_bins(pool, most)}
    return [done.get(each.name, each) for each in sensors]


def _pool_with_bins(pool: Mapping[str, Density], most: int) -> Iterator[Sensor]:
    first, *others = pool
    reads = pool[first].regimes.outcomes < pool[first].size
    by_case = np.column_stack([each.regimes.outcomes[reads] for each in pool.values()])
    joint_regimes, cases = np.unique(by_case, axis=0, return_inverse=True)
    columns = sum(len(each.columns) for each in pool.values())
    if max(len(joint_regimes) * columns**2, len(reads) * most) > MOST_CELLS or len(joint_regimes) > MOST_REGIMES:
        raise TooLargeError(f"the bins of {listed(pool)} need too large a table; use fewer parents, rules or columns")

    def sensor(name: str, values: tuple[str, ...], chances: Floats, pooled: Sequence[str]) -> Sensor:
        density = pool[name]
        if density.sometimes_silent:
            values = (*values, NO_READING)
        table = np.zeros((len(reads), len(values)))
        table[reads, : chances.shape[1]] = chances
        table[~reads, -1] = 1
        reading = Table.from_dense(density.regimes.axes, table.reshape(*density.regimes.shape[:-1], -1))
        return Sensor(name, values, reading, density=density, pooled=tuple(pooled))

    if columns == 1:
        values, chances = _intervals(pool[first], joint_regimes[:, 0], most)
    else:
        values, chances = _patterns(*_sample(list(pool.values()), joint_regimes), most)
    chances = np.maximum(chances, _LEAST_CHANCE)
    chances /= chances.sum(axis=1, keepdims=True)
    yield sensor(first, values, chances[cases.ravel()], others)
    for name in others:
        yield sensor(name, interval_names([]), np.ones((1, 1)), ())


def _information(chances: Floats) -> Floats:
    """From (regimes, ...) probabilities of bins, each bin's term of the mutual information."""
    return np.asarray(scipy.special.entr(chances.mean(axis=0)) - scipy.special.entr(chances).mean(axis=0))


def _candidate_cuts(density: Density, regimes: Ints) -> Floats:
    """Round numbers near the quantiles of each regime. For a Gaussian, they are an eighth of a standard deviation
    apart, out to four on each side."""
    scores = np.linspace(-4, 4, 65)[:, None]
    cuts = set()
    for regime in regimes[:: 1 + len(regimes) // _CANDIDATE_CUTS]:
        quantiles = density.from_normals(np.full(len(scores), regime), scores)[:, 0].tolist()
        if density.discrete:
            cuts |= {each + 1 for each in quantiles}
        else:
            # A skewed family's lower quantiles lie closer than that, and need more decimals.
            gaps = np.gradient(quantiles)
            widths = np.minimum(density.deviations[regime, 0] / 8, np.where(gaps > 0, 2 * gaps, np.inf))
            cuts |= set(map(round, quantiles, np.ceil(-np.log10(widths)).astype(int).tolist()))
    return np.array(sorted(cuts))[:: 1 + len(cuts) // _CANDIDATE_CUTS]


def _intervals(density: Density, regimes: Ints, most: int) -> tuple[tuple[str, ...], Floats]:
    """The bins' names, and their (regimes, bins) probabilities."""
    edges = np.concatenate([[-np.inf], _candidate_cuts(density, regimes), [np.inf]])
    below = density.tails(0, edges)[0][regimes]
    weighed = below[np.argsort(density.means[regimes, 0], kind="stable")[:: 1 + len(regimes) // _WEIGHED_REGIMES]]
    starts, stops = np.triu_indices(len(edges), 1)
    gains = np.full((len(edges), len(edges)), -np.inf)
    gains[starts, stops] = _information(np.maximum(weighed[:, stops] - weighed[:, starts], 0))
    wanted = _SHARE_KEPT * gains.diagonal(1).sum() - 1e-9
    best = gains[0]  # by edge, the most information in the bins so far, if the last of them stops there
    previous: list[Ints] = []
    while len(previous) + 1 < most and best[-1] < wanted:
        totals = best[:, None] + gains
        previous.append(totals.argmax(axis=0))
        best = totals.max(axis=0)
    chosen = [len(edges) - 1]
    for before in reversed(previous):
        chosen.insert(0, int(before[chosen[0]]))
    return interval_names(edges[chosen[:-1]].tolist(), density.discrete), np.diff(below[:, [0, *chosen]])


def _pattern_names(centres: Floats) -> tuple[str, ...]:
    """By the mean reading in each, where that is short and tells them apart."""
    for digits in (2, 3, 4, 5) if centres.shape[1] <= _MOST_COLUMNS_NAMED else ():
        names = tuple(f"near ({', '.join(significant(each, digits) for each in centre)})" for centre in centres)
        if len(set(names)) == len(names):
            return names
    return tuple(f"pattern {number + 1}" for number in range(len(centres)))


def _sample(pool: Sequence[Density], joint_regimes: Ints) -> tuple[Floats, Floats]:
    """Readings of all the sensors, as many from each joint regime, and their (points, joint regimes) posteriors.
    They are a Latin hypercube with antithetic pairs."""
    widths = [len(each.columns) for each in pool]
    pairs = max(min(_POINTS, _SAMPLE_CELLS // len(joint_regimes)) // (2 * len(joint_regimes)), 1)
    strata = np.tile((np.arange(pairs) + 0.5) / (2 * pairs), (len(joint_regimes), sum(widths), 1))
    random = np.random.default_rng(0)
    normals = scipy.special.ndtri(random.permuted(strata, axis=2)) * random.choice([-1, 1], strata.shape)
    normals = np.concatenate([normals, -normals], axis=2).swapaxes(1, 2).reshape(-1, sum(widths))
    by_sensor = np.split(normals, np.cumsum(widths)[:-1], axis=1)
    points = []
    logs = np.zeros((len(normals), len(joint_regimes)))
    for density, regimes, own in zip(pool, joint_regimes.T, by_sensor, strict=True):
        points.append(density.from_normals(regimes.repeat(2 * pairs), own))
        logs += density.log_densities_if_read(points[-1])[:, regimes]
    return np.hstack(points), scipy.special.softmax(logs, axis=1)


def _patterns(points: Floats, posteriors: Floats, most: int) -> tuple[tuple[str, ...], Floats]:
    """Readings that say much the same about the regime share a bin. The bin that loses most is split in turn. The
    probabilities are sums over the sample, in which each point counts for every regime."""
    entropies = scipy.special.entr(posteriors).sum(axis=1)
    sums = posteriors.sum(axis=0, keepdims=True)
    members = np.zeros(len(points), np.intp)
    belongs = np.ones((1, len(points)))

    def fits(sums: Floats) -> Floats:
        """(points, bins): the expected log of a bin's posterior, under a point's."""
        centres = np.maximum(sums, _LEAST_CHANCE)
        return np.asarray(posteriors @ np.log(centres / centres.sum(axis=1, keepdims=True)).T)

    lost = -fits(sums)[:, 0] - entropies  # by taking the bin's posterior for the point's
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
        for _ in range(_ROUNDS if posteriors.size <= _SAMPLE_CELLS else 1):
            belongs = (np.flatnonzero(np.bincount(members))[:, None] == members).astype(float)
            sums = belongs @ posteriors
            by_bin = fits(sums)
            members = by_bin.argmax(axis=1)
        lost = -by_bin[np.arange(len(points)), members] - entropies
    order = np.argsort(sums @ np.arange(posteriors.shape[1]) / sums.sum(axis=1), kind="stable")
    centres = belongs @ points / belongs.sum(axis=1, keepdims=True)
    return _pattern_names(centres[order]), (sums[order] / sums.sum(axis=0)).T
