"""A mean that is estimated from episodes, with its error."""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # which imports scipy.special only when it is used

from ddn.arrays import Floats, standard_error

CONFIDENCE = 0.95  # the customary level
_NORMAL_QUANTILE = 1.959964  # for that level
_NO_SKEWNESS = 1e-6  # less would change nothing but the rounding
_MOST_WIDENED = 2.3  # as is the exact interval for a Poisson count of 1, the most skewed that a sample can be


@dataclass(frozen=True, eq=False)
class Estimate:
    """The mean of independent samples, one from each episode. Two that share their episodes can be subtracted."""

    samples: Floats
    unseen: float = 0.0  # an allowance for events that no episode met
    drifts: Floats | None = None  # samples of how far the steps that were not simulated may move the mean

    @property
    def mean(self) -> float:
        return float(self.samples.mean())

    @property
    def standard_error(self) -> float:
        """The samples' own, with the allowances."""
        return math.hypot(standard_error(self.samples), self._allowance)

    @property
    def interval(self) -> tuple[float, float]:
        """At 95%, by Student's t, and further on the side of a long tail."""
        count = len(self.samples)
        error = standard_error(self.samples)
        quantile = float(scipy.special.stdtrit(count - 1, (1 + CONFIDENCE) / 2))
        skewness = float((((self.samples - self.mean) / error) ** 3).sum()) / count**3 if error else 0.0  # the mean's
        allowance = _NORMAL_QUANTILE * self._allowance
        below = math.hypot(_widened(quantile, -skewness) * error, allowance)
        above = math.hypot(_widened(quantile, skewness) * error, allowance)
        return self.mean - below, self.mean + above

    @property
    def stated_error(self) -> float:
        """A standard error for readers who will double it: widened until that covers the `interval`."""
        low, high = self.interval
        return max(self.mean - low, high - self.mean) / _NORMAL_QUANTILE

    @property
    def is_cut_short(self) -> bool:
        """Whether the steps that were not simulated leave even the size of the mean in doubt."""
        noise = standard_error(self.samples) + standard_error(self._drifts)
        return abs(float(self._drifts.mean())) > abs(self.mean) / 2 + 2 * noise

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Paired episodes often run alike, so the error allows for one more in which they part ways."""
        differences = self.samples - other.samples
        parting = float(self.samples.std()) / len(differences) if differences.any() else 0.0
        unseen = 0.0 if other is self else math.hypot(self.unseen, other.unseen, parting)
        return Estimate(differences, unseen, self._drifts - other._drifts)

    def scaled(self, scale: float, shift: float) -> "Estimate":
        return Estimate(shift + scale * self.samples, scale * self.unseen, scale * self._drifts)

    def extended(self, more: "Estimate") -> "Estimate":
        """With the episodes of another seed."""
        drifts = np.append(self._drifts, more._drifts)
        return Estimate(np.append(self.samples, more.samples), min(self.unseen, more.unseen), drifts)

    @property
    def _allowance(self) -> float:
        """A drift within its own noise is in the samples' error already."""
        drift = max(abs(float(self._drifts.mean())) - standard_error(self._drifts), 0.0)
        return math.hypot(self.unseen, drift / _NORMAL_QUANTILE)

    @property
    def _drifts(self) -> Floats:
        return np.zeros_like(self.samples) if self.drifts is None else self.drifts


def _widened(quantile: float, skewness: float) -> float:
    """The upper quantile for a skewed mean, by Hall's transformation ("On the removal of skewness by transformation",
    1992). It is never made narrower."""
    if skewness < _NO_SKEWNESS:
        return quantile
    transformed = 3 / skewness * (1 - float(np.cbrt(1 - skewness * (quantile + skewness / 6))))
    return min(max(transformed, quantile), _MOST_WIDENED * quantile)
