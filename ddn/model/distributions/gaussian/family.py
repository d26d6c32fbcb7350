"""In each regime, a normal distribution over a sensor's columns."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import scipy  # which imports scipy.special only when it is used

from ddn.arrays import Bools, Floats, Ints, grouped
from ddn.errors import ModelError, listed
from ddn.model.distributions.density import TINY, Density, Parameter
from ddn.model.distributions.estimator import DensityEstimator, Training
from ddn.model.distributions.gaussian.log_density import LogDensity, log_densities

# Files round to six decimals, so correlations this close are the same.
_ASYMMETRY = 1e-6
# With a smaller eigenvalue, rounding could break the Cholesky factor of the correlations.
_LEAST_EIGENVALUE = 1e-12
# Up to 8 MB, copying a Cholesky factor for each row is quicker than a loop over the regimes.
_MOST_GATHERED = 1_000_000


def _by_column(stated: Any, columns: tuple[str, ...]) -> Floats:
    numbers = stated if isinstance(stated, list) else [stated]
    if len(numbers) != len(columns) or any(isinstance(each, list) for each in numbers):
        raise ModelError(f"give a number for each column ({listed(columns)}), not {len(numbers)}")
    return np.array(numbers)


class _Mean(Parameter):
    def checked(self, key: str, stated: Any, columns: tuple[str, ...]) -> Floats:
        return _by_column(stated, columns)


class _Covariance(Parameter):
    """Written whole, or as the standard deviations of independent columns."""

    @property
    def keys(self) -> tuple[str, ...]:
        return ("sd", "covariance")

    def checked(self, key: str, stated: Any, columns: tuple[str, ...]) -> Floats:
        if key == "covariance":
            return self._matrix(stated, columns)
        deviations = _by_column(stated if isinstance(stated, list) else [stated] * len(columns), columns)
        if deviations.min() < TINY:
            raise ModelError(f"it is above 0 (at least {TINY:g}), and {deviations.min():g} is not")
        return np.diag(deviations**2)

    def _matrix(self, rows: Any, columns: tuple[str, ...]) -> Floats:
        if not isinstance(rows, list):
            raise ModelError("it must be a list")
        if len(rows) != len(columns):
            raise ModelError(f"give a row for each column ({listed(columns)}), not {len(rows)}")
        matrix = np.array([_by_column(row, columns) for row in rows])
        if matrix.diagonal().min() < TINY**2:
            raise ModelError("its diagonal holds variances, which are above 0")
        correlations = matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
        if np.abs(correlations - correlations.T).max() > _ASYMMETRY:
            raise ModelError("it must be symmetric; make its rows and its columns the same")
        if np.linalg.eigvalsh(correlations + correlations.T)[0] < _LEAST_EIGENVALUE:
            raise ModelError("it must be positive definite; weaken the correlations, or drop a column that others fix")
        return np.asarray((matrix + matrix.T) / 2)

    def labels(self, key: str, stated: Any, columns: Sequence[str]) -> dict[int, str]:
        if key == "sd":
            return super().labels(key, stated, columns)
        upper = combinations_with_replacement(range(len(columns)), 2)
        return {row * len(columns) + column: f"cov({columns[row]}, {columns[column]})" for row, column in upper}


class Gaussian(Density):
    name = "Gaussian"
    signature = (_Mean("mean"), _Covariance("sd", shared=True))
    most_columns = 500

    @property
    def means(self) -> Floats:
        return self.parameters[0]

    @property
    def covariances(self) -> Floats:
        """(regimes, columns, columns)."""
        return self.parameters[1]

    @property
    def deviations(self) -> Floats:
        return np.sqrt(self.covariances.diagonal(axis1=1, axis2=2))

    @property
    def support(self) -> str:
        return "finite numbers"

    @staticmethod
    def outside_support(numbers: Floats) -> Bools:
        return np.isinf(numbers)

    @cached_property
    def _cholesky_factors(self) -> Floats:
        return np.linalg.cholesky(self.covariances)

    @cached_property
    def _without_blanks(self) -> LogDensity:
        return LogDensity(self.means, self.covariances)

    def log_densities_if_read(self, numbers: Floats) -> Floats:
        if np.isnan(numbers).any():
            return log_densities(self.means, self.covariances, numbers)
        return self._without_blanks(numbers)

    def from_normals(self, regimes: Ints, normals: Floats) -> Floats:
        if len(regimes) * len(self.columns) ** 2 <= _MOST_GATHERED:
            return np.asarray(self.means[regimes] + np.einsum("rij,rj->ri", self._cholesky_factors[regimes], normals))
        numbers = self.means[regimes]
        for regime, rows in grouped(regimes):
            numbers[rows] += normals[rows] @ self._cholesky_factors[regime].T
        return numbers

    def tails(self, column: int, cuts: Floats) -> tuple[Floats, Floats]:
        scores = (cuts - self.means[:, column, None]) / self.deviations[:, column, None]
        return scipy.special.ndtr(scores), scipy.special.ndtr(-scores)

    def _log_peaks_by_regime(self, numbers: Floats) -> Floats:
        return log_densities(np.zeros_like(self.means), self.covariances, numbers * 0)

    def log_peaks(self, numbers: Floats) -> Floats:
        return np.asarray(self._log_peaks_by_regime(numbers).max(axis=1))

    def p_values(self, reading: Floats) -> Floats:
        """The squared Mahalanobis distance is chi-squared."""
        row = reading[None]
        squares = 2 * (self._log_peaks_by_regime(row) - self.log_densities_if_read(row))[0]
        return np.asarray(scipy.special.chdtrc(np.count_nonzero(~np.isnan(reading)), np.maximum(squares, 0)))

    @classmethod
    def estimator(cls, training: Training) -> DensityEstimator[Any]:
        from ddn.model.distributions.gaussian.estimator import GaussianEstimator

        return GaussianEstimator(training)
