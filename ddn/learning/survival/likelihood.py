"""Maximum likelihood for an accelerated failure time model, with censoring, intervals and late entry.

The logarithm of a unit's scale is linear in its attributes. Newton's method finds a local maximum, which is the global
one for Weibull and log-normal lives with no late entry. Standard errors come from the observed information, so they
are those of a large sample. See Meeker and Escobar, "Statistical Methods for Reliability Data" (1998).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from ddn.arrays import Bools, Floats
from ddn.learning.survival.table import LifeTable
from ddn.model import reliability
from ddn.model.distributions.gamma import Gamma
from ddn.model.distributions.lognormal import LogNormal

_DIFFERENCE = 1e-4  # the fourth root of a float's precision, at which a second difference is most accurate
_MOST_STEPS = 100  # a fit takes about ten; one that takes this many is running off to infinity
_LONGEST_STEP = 2.0  # on the logarithm of a parameter
_MOST_HALVINGS = 30
_SETTLED = 1e-7  # twice the gain that a Newton step promises, so the step is 0.0003 of a standard error
_LEAST_INFORMATION = 1e-3  # in any direction. With less, a parameter is unknown to a factor of e^30.


class Family(NamedTuple):
    """A distribution of lives. Its functions take ages, a scale and a shape."""

    key: str  # in a model file
    name: str  # for people
    scale: str  # the model file's keys for the two parameters
    shape: str
    log_density: Callable[[Floats, Floats, Floats], Floats]

    def log_survival(self, ages: Floats, scale: Floats, shape: Floats) -> Floats:
        family = reliability.FAMILIES[self.key]
        by_key = {self.scale: scale, self.shape: shape}
        return -reliability.cumulative_hazard(family, ages, *(by_key[key] for key in family.parameters))


def _weibull_log_density(ages: Floats, scale: Floats, shape: Floats) -> Floats:
    log_hazards = shape * np.log(ages / scale)
    return np.asarray(np.log(shape / ages) + log_hazards - np.exp(log_hazards))


def _gamma_log_density(ages: Floats, scale: Floats, shape: Floats) -> Floats:
    return Gamma.log_density(ages, shape * scale, shape)


FAMILIES = {
    "weibull": Family("weibull", "Weibull", "scale", "shape", _weibull_log_density),
    "lognormal": Family("lognormal", "log-normal", "median", "sigma", LogNormal.log_density),
    "gamma": Family("gamma", "gamma", "scale", "shape", _gamma_log_density),
}


@dataclass(frozen=True)
class LifeFit:
    """The `point` is the logarithms of the shape and of the scale, and then the attributes' coefficients."""

    family: Family
    point: Floats
    covariance: Floats
    log_likelihood: float

    def log_survival(self, ages: Floats, design: Floats) -> Floats:
        """(units, ages), for a (units, coefficients) design."""
        scales = np.exp(self.point[1] + design @ self.point[2:])
        return self.family.log_survival(ages, scales[:, None], np.exp(self.point[0]))

    def p_value(self, smaller: "LifeFit") -> float:
        """Of the likelihood-ratio test against a fit with fewer coefficients."""
        gain = max(self.log_likelihood - smaller.log_likelihood, 0)
        return float(special.chdtrc(len(self.point) - len(smaller.point), 2 * gain))


class _Term(NamedTuple):
    """Some rows' share of the log-likelihood, as a function of their scales and the shape."""

    function: Callable[[Floats, Floats], Floats]
    weights: Floats
    design: Floats  # with a first column of ones

    def at(self, point: Floats, shape_shift: float = 0, scale_shift: float = 0) -> Floats:
        design = self.design if len(point) > 2 else self.design[:1]  # with no attributes, all rows have one scale
        return self.weights * self.function(np.exp(design @ point[1:] + scale_shift), np.exp(point[0] + shape_shift))

    def derivatives(self, point: Floats) -> tuple[Floats, Floats]:
        """The gradient and the Hessian. Each row has two arguments, so seven values give them for any design."""
        h = _DIFFERENCE
        here = self.at(point)
        ups = np.array([self.at(point, h, 0), self.at(point, 0, h)]) - here
        downs = np.array([self.at(point, -h, 0), self.at(point, 0, -h)]) - here
        by_shape, by_scale = (ups - downs) / (2 * h)
        curvatures = (ups + downs) / h**2
        diagonal = (self.at(point, h, h) + self.at(point, -h, -h) - 2 * here) / h**2
        hessian = np.empty((len(point), len(point)))
        hessian[0, 0] = curvatures[0].sum()
        hessian[0, 1:] = hessian[1:, 0] = (diagonal - curvatures.sum(axis=0)) / 2 @ self.design
        hessian[1:, 1:] = self.design.T * curvatures[1] @ self.design
        return np.append(by_shape.sum(), by_scale @ self.design), hessian


def _terms(family: Family, table: LifeTable, design: Floats) -> list[_Term]:
    def term(function: Callable[..., Floats], rows: Bools, *ages: Floats, sign: int = 1) -> _Term:
        own, weights, columns = np.array(ages)[:, rows], sign * table.counts[rows], design[rows]
        if len(ages) == 1 and not design.size:  # rows of one age are alike
            distinct, which = np.unique(own[0], return_inverse=True)
            own, weights, columns = distinct[None], np.bincount(which, weights).astype(float), columns[: len(distinct)]
        return _Term(partial(function, *own), weights, np.column_stack([np.ones(len(weights)), columns]))

    def log_interval(low: Floats, high: Floats, scale: Floats, shape: Floats) -> Floats:
        at_low = family.log_survival(low, scale, shape)
        return np.asarray(at_low + np.log(-np.expm1(family.log_survival(high, scale, shape) - at_low)))

    terms = [
        term(family.log_density, table.is_exact, table.working),
        term(log_interval, table.is_interval, table.working, table.failed_by),
        term(family.log_survival, ~table.has_failed, table.working),
        term(family.log_survival, table.entry > 0, table.entry, sign=-1),
    ]
    return [each for each in terms if len(each.weights)]


def fit_life(
    family: Family, table: LifeTable, design: Floats, precisions: Floats, start: LifeFit | None = None
) -> LifeFit | None:
    """None if the likelihood has no peak. The columns of the `design` are centred, and about 1 in size. Their
    coefficients have normal priors about 0 with these `precisions`. A `start` may have fewer coefficients."""
    terms = _terms(family, table, design)
    precisions = np.append([0, 0], precisions)
    point = start.point if start else np.array([0, math.log(np.average(table.exits, weights=table.counts))])
    point = np.pad(point, (0, len(precisions) - len(point)))

    def objective(point: Floats) -> float:
        return float(sum(each.at(point).sum() for each in terms) - precisions @ point**2 / 2)

    with np.errstate(all="ignore"):  # a trial step may overflow, and is then halved
        value = objective(point)
        for _ in range(_MOST_STEPS):
            gradients, hessians = zip(*(each.derivatives(point) for each in terms), strict=True)
            gradient = sum(gradients) - precisions * point
            information = np.diag(precisions) - sum(hessians)
            if not np.isfinite(information).all():
                return None
            sizes, axes = np.linalg.eigh(information)
            step = axes @ (gradient @ axes / np.maximum(np.abs(sizes), _LEAST_INFORMATION))
            moved = _uphill(objective, point, step, value) if step @ gradient > _SETTLED else None
            if moved is None:
                is_peak = sizes[0] > _LEAST_INFORMATION and step @ gradient < math.sqrt(_SETTLED)
                return LifeFit(family, point + step, np.linalg.inv(information), value) if is_peak else None
            point, value = moved
    return None


def _uphill(
    objective: Callable[[Floats], float], point: Floats, step: Floats, value: float
) -> tuple[Floats, float] | None:
    """The step is halved until it helps."""
    step = step / max(np.abs(step).max() / _LONGEST_STEP, 1)
    for halvings in range(_MOST_HALVINGS):
        trial = point + step / 2**halvings
        if value < (reached := objective(trial)) < np.inf:
            return trial, reached
    return None
