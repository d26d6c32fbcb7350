"""Sensors that read real numbers: in each regime, a normal distribution over their columns."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ddn.arrays import Floats, Ints, grouped
from ddn.model.table import Table

_CACHED_CELLS = 60_000
# Squared distances taken as a difference of squares this large still have ten decimals.
_LARGEST_SQUARE = 1e5


@dataclass(frozen=True, eq=False)
class Gaussian:
    """`regimes` is over the sensor's parents and then the regime, and is 1 on the one that applies. Regime k is
    rule k. A sensor with a `when` has one more there, for its silence, which has no mean."""

    columns: tuple[str, ...]
    regimes: Table
    means: Floats  # (regimes, columns)
    covariances: Floats  # (regimes, columns, columns)

    def __post_init__(self) -> None:
        self.means.flags.writeable = self.covariances.flags.writeable = False

    @cached_property
    def _roots(self) -> Floats:
        return np.linalg.cholesky(self.covariances)

    def numbers(self, regimes: Ints, normals: Floats) -> Floats:
        """(rows, columns) readings, from standard normal draws of that shape. NaN where the sensor is silent."""
        reads = regimes < len(self.means)
        regimes = regimes * reads
        numbers = self.means[regimes] + np.einsum("rij,rj->ri", self._roots[regimes], normals)
        return np.where(reads[:, None], numbers, np.nan)


def log_densities(means: Floats, covariances: Floats, numbers: Floats) -> Floats:
    """(rows, regimes), for (rows, columns) numbers. NaN cells are marginalised, so a row of them gives 0."""
    blank = np.isnan(numbers)
    if not blank.any():
        return _of_full_rows(means, covariances, numbers)
    logs = np.zeros((len(numbers), len(means)))
    covariances = covariances[:1] if _is_shared(covariances) else covariances
    patterns = np.zeros(len(numbers), np.int64)
    for first in range(0, blank.shape[1], 30):
        if first:
            patterns = np.unique(patterns, return_inverse=True)[1] << 30
        bits = blank[:, first : first + 30]
        patterns += bits @ (1 << np.arange(bits.shape[1]))
    for _, rows in grouped(patterns):
        if len(read := np.flatnonzero(~blank[rows[0]])):
            logs[rows] = _of_full_rows(means[:, read], covariances[:, read[:, None], read], numbers[rows][:, read])
    return logs


def _is_shared(covariances: Floats) -> bool:
    return bool((covariances == covariances[0]).all())


def _of_full_rows(means: Floats, covariances: Floats, numbers: Floats) -> Floats:
    """One covariance may stand for all."""
    regimes, columns = means.shape
    if columns == 1:
        roots = np.sqrt(covariances)
        whiteners = math.sqrt(0.5) / roots
    else:
        roots = np.linalg.cholesky(covariances[:1] if _is_shared(covariances) else covariances)
        whiteners = math.sqrt(0.5) * np.linalg.inv(roots)
    peaks = -np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1) - columns / 2 * math.log(2 * math.pi)
    if len(roots) == 1 and regimes > 8:
        centre = means.mean(axis=0)
        targets = (means - centre) @ whiteners[0].T
        if (squares := np.einsum("kc,kc->k", targets, targets)).max() < _LARGEST_SQUARE:
            points = (numbers - centre) @ whiteners[0].T
            by_row = np.column_stack([points, np.einsum("rc,rc->r", points, points), np.ones(len(points))])
            return np.asarray(by_row @ np.vstack([2 * targets.T, np.full(regimes, -1.0), peaks - squares]))
    logs = np.empty((len(numbers), regimes))
    length = max(_CACHED_CELLS // means.size, 64)
    for first in range(0, len(numbers), length):
        # Rows go innermost, where numpy's loops are long.
        gaps = np.ascontiguousarray(numbers[first : first + length].T) - means[:, :, None]
        gaps = np.multiply(gaps, whiteners, out=gaps) if columns == 1 else whiteners @ gaps
        squares = np.einsum("kcr,kcr->kr", gaps, gaps)
        logs[first : first + length] = np.subtract(peaks[:, None], squares, out=squares).T
    return logs
