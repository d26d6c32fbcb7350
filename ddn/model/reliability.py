"""Lives and the gamma process, in steps and on a grid. All arguments broadcast against each other.

A life's chance of failing in a step is 1 - S(age + 1) / S(age), so the survival function S is exact at every whole age.
A gamma process (van Noortwijk, A survey of the application of gamma processes in maintenance, 2009) has increments
whose mean and variance are exact on any grid that can hold them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # which imports scipy.special only when it is used

from ddn.arrays import Floats

_UNDERFLOW = 1e-290  # below it, a tail of the gamma distribution loses digits
_NARROWEST = 1e-6  # as a share of a gamma's scale: one this narrow stands for a constant


class Family(NamedTuple):
    """A distribution of positive numbers. Its parameters are positive too."""

    parameters: tuple[str, ...]
    log_survival: Callable[..., Floats]  # of a number, and then the parameters


def _log_gamma_survival(time: Floats, shape: Floats, scale: Floats) -> Floats:
    shape, x = np.broadcast_arrays(shape, time / scale)
    tail = scipy.special.gammaincc(shape, x)
    logs = np.where(tail > 0.5, np.log1p(-scipy.special.gammainc(shape, x)), np.log(tail))
    far = tail < _UNDERFLOW
    shape, x = shape[far], x[far]
    tricomi = scipy.special.hyperu(1, 1 + shape, x)  # DLMF 8.5.3
    logs[far] = shape * np.log(x) - x + np.log(tricomi) - scipy.special.gammaln(shape)
    return np.asarray(logs)


FAMILIES = {
    "weibull": Family(("shape", "scale"), lambda time, shape, scale: -((time / scale) ** shape)),
    "lognormal": Family(
        ("median", "sigma"), lambda time, median, sigma: scipy.special.log_ndtr(np.log(median / time) / sigma)
    ),
    "gamma": Family(("shape", "scale"), _log_gamma_survival),
    "loglogistic": Family(("shape", "scale"), lambda time, shape, scale: -np.log1p((time / scale) ** shape)),
    "exponential": Family(("mean",), lambda time, mean: -time / mean),
}


def cumulative_hazard(family: Family, time: Floats, *parameters: Floats) -> Floats:
    """Minus the logarithm of the survival function."""
    with np.errstate(all="ignore"):
        return -family.log_survival(time, *parameters)


def step_hazard(family: Family, age: Floats, *parameters: Floats) -> Floats:
    """The hazard, integrated from `age` to `age + 1`."""
    before = cumulative_hazard(family, age, *parameters)
    after = cumulative_hazard(family, age + 1, *parameters)
    with np.errstate(invalid="ignore"):
        return np.where(np.isinf(after), np.inf, after - before)


def gamma_increments(shape: Floats, scale: Floats, size: int) -> tuple[Floats, Floats]:
    """The chances of growing by exactly k, and by k or more, on a last axis of k from 0 to `size - 1`.

    `scale` is in units of the grid. A draw is rounded up or down at random so as to keep its mean. That adds variance,
    so it is drawn from a gamma that is narrower by just as much. The chances are NaN where none is narrow enough.
    """
    mean, scale = np.broadcast_arrays(shape * scale, scale)
    pairs, inverse = np.unique(mean + 1j * scale, return_inverse=True)  # most cases share theirs
    narrowed = _narrowed_scale(pairs.real, pairs.imag, size)
    exactly, at_least = _rounded(pairs.real / narrowed, narrowed, size)
    return exactly[inverse.reshape(mean.shape)], at_least[inverse.reshape(mean.shape)]


def _narrowed_scale(mean: Floats, scale: Floats, size: int) -> Floats:
    """Of the gamma with this mean whose variance, once it is rounded, is `mean * scale`."""
    from scipy.optimize.elementwise import find_root  # here, since the import is slow

    def excess(narrowed: Floats, mean: Floats, scale: Floats) -> Floats:
        return narrowed + _rounding_variance(mean / narrowed, narrowed, size) / mean - scale

    return np.asarray(find_root(excess, (_NARROWEST * scale, scale), args=(mean, scale)).x)


def _rounding_variance(shape: Floats, scale: Floats, size: int) -> Floats:
    """The mean of (X - k)(k + 1 - X), where k is the whole part of X. Far out it tends to 1/6."""
    tails = [_tail_moment(shape, scale, size + 1, power) for power in range(3)]
    chance, first, second = (-np.diff(each) for each in tails)
    k = np.arange(size)
    return np.asarray((-second + (2 * k + 1) * first - k * (k + 1) * chance).sum(axis=-1) + tails[0][..., -1] / 6)


def _rounded(shape: Floats, scale: Floats, size: int) -> tuple[Floats, Floats]:
    """A rounded draw is k or more with chance E(X - k + 1)+ - E(X - k)+."""
    beyond = _tail_moment(shape, scale, size + 1, 1) - np.arange(size + 1) * _tail_moment(shape, scale, size + 1, 0)
    at_least = np.insert(-np.diff(beyond), 0, 1, axis=-1).clip(0, 1)
    return (-np.diff(at_least)).clip(0), at_least[..., :-1]


def _tail_moment(shape: Floats, scale: Floats, size: int, power: int) -> Floats:
    """E[X ** power; X > k], on a last axis of k from 0 to `size - 1`."""
    shape, scale = shape[..., None], scale[..., None]
    whole = scipy.special.poch(shape, power) * scale**power
    return np.asarray(whole * scipy.special.gammaincc(shape + power, np.arange(size) / scale))
