"""Bases for families of one column: `Counts` read 0, 1, 2 and so on, and `Amounts` read numbers above 0.

A family gives its density, its tails and its spread, and inherits the rest. It builds them on `scipy.special`, since
`scipy.stats` takes half a second to import, and a tenth of a millisecond for each call.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy  # which imports scipy.special only when it is used

from ddn.arrays import Bools, Floats, Ints, grouped
from ddn.errors import ModelError
from ddn.model.distributions.density import Density
from ddn.model.distributions.estimator import DensityEstimator, Training

# From some readings' (readings, regimes) weights, to fewer readings with the same sufficient statistics, and their
# (fewer, regimes) weights.
Condenser = Callable[[Floats], tuple[Floats, Floats]]

# Of a regime's readings, as a share of their size. With none, the likelihood would have no maximum.
LEAST_SPREAD = 1e-4
_TABULATED = 128  # counts, which are drawn by a look-up. Most sensors seldom count more.
_LARGEST_COUNT = 2.0**53  # above it, a float skips whole numbers
_DRAWN_RANGE = (1e-300, 1e100)  # of an amount, so that a log can hold it


class Univariate(Density):
    """The static methods take arrays that broadcast, with the numbers inside the support."""

    @staticmethod
    @abstractmethod
    def log_density(numbers: Floats, /, *parameters: Any, **named: Any) -> Floats: ...

    @staticmethod
    @abstractmethod
    def cdf(numbers: Floats, /, *parameters: Any, **named: Any) -> Floats:
        """The chance of reading so much or less."""

    @staticmethod
    @abstractmethod
    def sf(numbers: Floats, /, *parameters: Any, **named: Any) -> Floats:
        """The chance of reading more."""

    @classmethod
    @abstractmethod
    def condenser(cls, numbers: Floats) -> Condenser:
        """For these readings, which may hold blanks."""

    @classmethod
    def log_density_table(cls, numbers: Floats, *parameters: Floats) -> Floats:
        """(readings, regimes), with 0 for a blank. The readings lie together in memory, so numpy's loops are long."""
        blank = np.isnan(numbers)
        logs = cls.log_density(np.where(blank, 1, numbers), *(each[:, None] for each in parameters))
        logs[:, blank] = 0
        return logs.T

    @cached_property
    def _by_row(self) -> list[Floats]:
        """The parameters, as (regimes, 1)."""
        return [each[:, None] for each in self.parameters]

    @property
    def means(self) -> Floats:
        """Unless the family says otherwise, the first parameter."""
        return self._by_row[0]

    def log_densities_if_read(self, numbers: Floats) -> Floats:
        return self.log_density_table(numbers[:, 0], *self.parameters)

    def tails(self, column: int, cuts: Floats) -> tuple[Floats, Floats]:
        inside = (cuts > 0) & (cuts < np.inf)
        highest_under = np.where(inside, np.ceil(cuts) - 1 if self.discrete else cuts, 1)
        under = np.where(inside, self.cdf(highest_under, *self._by_row), cuts > 0)
        return under, np.where(inside, self.sf(highest_under, *self._by_row), cuts <= 0)

    def _p_values(self, numbers: Floats) -> Floats:
        """(regimes, numbers): twice the smaller tail."""
        smaller = np.minimum(self.cdf(numbers, *self._by_row), self.tails(0, numbers)[1])
        return np.asarray(np.minimum(2 * smaller, 1))

    def p_values(self, reading: Floats) -> Floats:
        return self._p_values(reading)[:, 0]

    @classmethod
    def estimator(cls, training: Training) -> DensityEstimator[Any]:
        from ddn.model.distributions.conditional_maximisation import ConditionalMaximisation

        return ConditionalMaximisation(cls, training)


class Counts(Univariate):
    discrete = True
    support = "whole numbers from 0"

    @staticmethod
    def outside_support(numbers: Floats) -> Bools:
        return np.asarray((numbers < 0) | (numbers > np.floor(numbers)) | np.isinf(numbers))

    @classmethod
    def log_density_table(cls, numbers: Floats, *parameters: Floats) -> Floats:
        """Where counts repeat, each is worked out once."""
        above_all = np.fmax.reduce(numbers, initial=0) + 1
        if above_all > len(numbers) / 2:
            return super().log_density_table(numbers, *parameters)
        by_count = super().log_density_table(np.append(np.arange(above_all), np.nan), *parameters)
        return np.asarray(by_count.T.take(np.fmin(numbers, above_all).astype(int), axis=1).T)

    @classmethod
    def condenser(cls, numbers: Floats) -> Condenser:
        """A histogram."""
        read = np.flatnonzero(~np.isnan(numbers))
        distinct, which = np.unique(numbers[read], return_inverse=True)
        tally = scipy.sparse.csr_array((np.ones(len(read)), (which, read)), (len(distinct), len(numbers)))
        return lambda weights: (distinct[:, None], tally @ weights)

    def log_peaks(self, numbers: Floats) -> Floats:
        return np.zeros(len(numbers))

    @cached_property
    def _highest_draws(self) -> Floats:
        """(regimes, counts): the highest normal draw that gives each small count."""
        return np.asarray(-scipy.special.ndtri(self.sf(np.arange(float(_TABULATED)), *self._by_row)))

    def from_normals(self, regimes: Ints, normals: Floats) -> Floats:
        counts = np.empty(len(regimes))
        for regime, rows in grouped(regimes):
            counts[rows] = self._highest_draws[regime].searchsorted(normals[rows, 0])
        if (large := counts == _TABULATED).any():
            counts[large] = self._bisected(regimes[large], scipy.special.ndtr(-normals[large, 0]))
        return counts[:, None]

    def _bisected(self, regimes: Ints, chances: Floats) -> Floats:
        """The least counts, from `_TABULATED` on, that are exceeded with no more than these chances."""
        parameters = [each[regimes] for each in self.parameters]
        low = np.full(len(regimes), _TABULATED - 1.0)
        high = np.maximum(np.ceil(self.means + self.deviations)[regimes, 0], _TABULATED)
        while (short := self.sf(high, *parameters) > chances).any():
            high[short] *= 2
        if high.max() > _LARGEST_COUNT:
            raise ModelError(
                f"{self.columns[0]}: its numbers are too extreme to draw {self.name} readings; use another distribution"
            )
        while (high - low > 1).any():
            middle = high - (high - low) // 2
            is_enough = self.sf(middle, *parameters) <= chances
            low = np.where(is_enough, low, middle)
            high = np.where(is_enough, middle, high)
        return np.asarray(high)


class Amounts(Univariate):
    support = "numbers above 0"

    @staticmethod
    def outside_support(numbers: Floats) -> Bools:
        return np.asarray((numbers <= 0) | np.isinf(numbers))

    @staticmethod
    @abstractmethod
    def quantiles(normals: Floats, /, *parameters: Any, **named: Any) -> Floats:
        """The numbers that have the same tails as these standard normal ones."""

    @staticmethod
    @abstractmethod
    def statistics(numbers: Floats) -> tuple[Floats, Floats]:
        """Each reading's two sufficient statistics."""

    @staticmethod
    @abstractmethod
    def pair_with(first: Floats, second: Floats, /) -> tuple[Floats, Floats]:
        """Two readings whose `statistics` have these means, or else which have the `LEAST_SPREAD`."""

    @classmethod
    def condenser(cls, numbers: Floats) -> Condenser:
        """Two readings for each regime, so the M step's work does not grow with the log."""
        terms = np.nan_to_num([~np.isnan(numbers), *cls.statistics(numbers)])

        def condense(weights: Floats) -> tuple[Floats, Floats]:
            totals, *sums = terms @ weights
            means = (np.divide(each, totals, out=np.ones_like(totals), where=totals > 0) for each in sums)
            return np.array(cls.pair_with(*means)), np.array([totals, totals]) / 2

        return condense

    def log_peaks(self, numbers: Floats) -> Floats:
        scores = scipy.special.ndtri(self._p_values(np.nan_to_num(numbers[:, 0], nan=1)) / 2)
        peaks = (self.log_densities_if_read(numbers) + scores.T**2 / 2).max(axis=1)
        return np.where(np.isnan(numbers[:, 0]), 0, peaks)

    def from_normals(self, regimes: Ints, normals: Floats) -> Floats:
        return np.clip(self.quantiles(normals, *(each[regimes] for each in self._by_row)), *_DRAWN_RANGE)
