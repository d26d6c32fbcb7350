"""What if my numbers are off? One-way sensitivity analysis: a sweep of one parameter, or a tornado of them all."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ddn.analysis.action_words import change_words
from ddn.analysis.reasons.what_if import Flip, Point, WhatIf, point_of
from ddn.arguments import names_wrong_arguments
from ddn.errors import DDNError, TooLargeError, listed
from ddn.inference.engine import Progress
from ddn.inference.evidence import EvidenceLike
from ddn.model.factored import Model
from ddn.network.blueprint import Blueprint
from ddn.planning.advice import FORECAST, ONLY_FORECASTS
from ddn.records import Records
from ddn.wording import exactness, significant, without_caveat

MOST_SETTINGS = 1000  # each is planned for afresh
_BELIEF_HELD = "The belief was held as it is, though other numbers could have changed it; give the log to count that."


@dataclass(frozen=True, eq=False, repr=False)
class _Varied(Records):
    model: Model
    action: dict[str, str]  # the advice, and its value, with every parameter as it is
    value: float
    method: str
    exact: bool
    are_forecasts: bool = field(default=False, kw_only=True)  # the planner's own, and not what it earns
    holds_belief: bool = field(default=False, kw_only=True)  # since there was no log to filter again

    _drawn_by = "draw_reasons"

    @abstractmethod
    def flips_in_words(self) -> list[str]: ...

    def summary(self) -> list[str]:
        flips = [f"The advice changes if {line}." for line in self.flips_in_words()]
        lines = [f"Do: {self.describe(self.action)}.", *(flips or ["It holds at every setting tried."]), self.accuracy]
        return [*lines, _BELIEF_HELD] if self.holds_belief else lines

    def describe(self, action: dict[str, str]) -> str:
        """An action in words. With many decisions, only how it differs from the advice, or that from the defaults."""
        return change_words(self.model, self.action, action)

    @property
    def accuracy(self) -> str:
        if self.exact:
            return f"These figures are exact ({self.method})."
        figures = f"These figures are approximate, by {without_caveat(self.method)}, planned briefly for each setting."
        return f"{figures} {ONLY_FORECASTS}" if self.are_forecasts else figures


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(_Varied):
    """The advice along one parameter. As a table, a row for each setting."""

    parameter: str
    base: float
    points: Sequence[Point]  # ascending, with the base among them
    flips: Sequence[Flip]  # ascending
    whole: bool  # whether the parameter takes only whole numbers
    clipped: bool = False  # whether the range was cut short, where the model or the log stops being valid

    @property
    def valid(self) -> list[Point]:
        return [point for point in self.points if point.problem is None]

    @property
    def swing(self) -> float:
        """The range of the best value."""
        return float(np.ptp([point.alternatives[0].value for point in self.valid]))

    @property
    def flip_below(self) -> Flip | None:
        """The first that is met as the parameter falls from its base."""
        return next((flip for flip in reversed(self.flips) if flip.setting <= self.base), None)

    @property
    def flip_above(self) -> Flip | None:
        return next((flip for flip in self.flips if flip.setting > self.base), None)

    def flips_in_words(self) -> list[str]:
        """Such as `repair_cost goes below 126 (now 150): repair`, outwards from the base."""
        digits = 15 if self.whole else 4 if self.exact else 3
        falls = [("goes below", flip.setting, flip.below) for flip in reversed(self.flips) if flip.setting <= self.base]
        rising = "reaches" if self.whole else "goes above"
        rises = [(rising, flip.setting, flip.above) for flip in self.flips if flip.setting > self.base]
        return [
            f"{self.parameter} {verb} {significant(setting, digits)} (now {self.base:g}): {self.describe(action)}"
            for verb, setting, action in (*falls, *rises)
        ]

    def records(self) -> list[dict[str, Any]]:
        return [
            {"setting": point.setting, "action": point.action and self.describe(point.action), "value": point.value}
            | {"margin": point.margin, "value_of_advice": point.value_of(self.action), "problem": point.problem}
            for point in self.points
        ]

    def __repr__(self) -> str:
        flips = listed(f"{flip.setting:.6g}" for flip in self.flips)
        found = f"flips at {flips}" if flips else "holds"
        return f"<Sweep of {self.parameter}: the advice {found} ({exactness(self.exact)})>"


@dataclass(frozen=True, eq=False, repr=False)
class Tornado(_Varied):
    """Each parameter varied on its own. As a table, a row for each."""

    sweeps: Sequence[Sweep]  # the widest swing first
    skipped: Mapping[str, str]  # parameters that have no default range, and why

    def flips_in_words(self) -> list[str]:
        return [line for each in self.sweeps for line in each.flips_in_words()]

    def records(self) -> list[dict[str, Any]]:
        return [
            {"parameter": each.parameter, "base": each.base}
            | {"low": each.valid[0].setting, "high": each.valid[-1].setting}
            | {"value_at_low": each.valid[0].value, "value_at_high": each.valid[-1].value, "swing": each.swing}
            | {"flip_below": each.flip_below and each.flip_below.setting}
            | {"flip_above": each.flip_above and each.flip_above.setting}
            for each in self.sweeps
        ]

    def __repr__(self) -> str:
        names = listed(each.parameter for each in self.sweeps if each.flips) or "no parameter"
        return f"<Tornado: the advice turns on {names} ({exactness(self.exact)})>"


@names_wrong_arguments
def sweep(
    network: Blueprint,
    evidence: EvidenceLike = None,
    *,
    parameter: str | None = None,
    values: Iterable[float] | None = None,
    horizon: int | None = None,
    between: tuple[float, float] | None = None,
    spread: float = 0.5,
    progress: Progress | None = None,
) -> Sweep:
    """The advice and its value as one parameter varies, and the settings at which the advice flips.

    The settings are `values`, or nine `between` two ends, or by default nine within `spread` of the base. A range stops
    where the model does; one of `values` that is invalid gets a point that says why. A log is filtered again under each
    setting, while other `evidence` is held as it is. With `horizon`, values are exact for that many decisions.
    """
    study = WhatIf(network, evidence, horizon)
    if parameter is None:
        raise DDNError(f"name the `parameter` to vary: {listed(study.settings)}")
    study.check(parameter)
    if values is None:
        return _across(study, parameter, between or _usual_range(study, parameter, spread), 9, progress)
    if between is not None:
        raise DDNError("give the values to try, or two ends to try between; not both")
    return _over(study, parameter, _numbers(parameter, values), study.is_whole(parameter), progress)


@names_wrong_arguments
def tornado(
    network: Blueprint,
    evidence: EvidenceLike = None,
    *,
    parameters: Sequence[str] | Mapping[str, tuple[float, float] | None] | None = None,
    spread: float = 0.5,
    horizon: int | None = None,
    progress: Progress | None = None,
) -> Tornado:
    """A short sweep of each parameter, from `spread` below its base to as far above, ranked by its effect on the value.

    `parameters` names those to vary, or maps them to (low, high). The rest is as for `sweep`.
    """
    study = WhatIf(network, evidence, horizon)
    skipped = {}
    ranges: dict[str, tuple[float, float]] = {}
    names = network.parameters if parameters is None else [parameters] if isinstance(parameters, str) else parameters
    if not names:
        raise DDNError("there is no parameter to vary; name the uncertain numbers under `parameters`, or vary discount")
    for name in names:
        study.check(name)
        if parameters is None and (reason := _why_not_varied(study, name)):
            skipped[name] = reason
        else:
            stated = parameters[name] if isinstance(parameters, Mapping) else None
            ranges[name] = stated or _usual_range(study, name, spread)
    advice, _ = study.as_it_is
    sweeps = []
    for name, ends in ranges.items():
        sweeps.append(_across(study, name, ends, 2 if horizon is None else 5, None))
        if progress:
            progress(len(sweeps) / len(ranges))
    exact = advice.exact and all(each.exact for each in sweeps)
    sweeps.sort(key=lambda each: -each.swing)
    at_base = (study.model, advice.action, advice.value, advice.method, exact)
    return Tornado(*at_base, sweeps, skipped, are_forecasts=advice.basis == FORECAST, holds_belief=study.holds_belief)


def _across(study: WhatIf, name: str, ends: Iterable[float], count: int, progress: Progress | None) -> Sweep:
    asked = sorted(_numbers(name, ends))
    if len(asked) != 2:
        raise DDNError(f"the range of {name} is two numbers, its low and its high end")
    whole = study.is_whole(name)
    low, high = (study.furthest(name, end, whole) for end in asked)
    decimals = -math.floor(math.log10((high - low) / count or 1))  # round settings are easier to read
    evenly = np.linspace(low, high, count)[1:-1].tolist()
    inner = [round(each, min(decimals, 0) if whole else decimals) for each in evenly]
    clipped = [low, high] != [round(end) if whole else end for end in asked]
    return replace(_over(study, name, [low, *inner, high], whole, progress), clipped=clipped)


def _over(study: WhatIf, name: str, settings: Sequence[float], whole: bool, progress: Progress | None) -> Sweep:
    advice, belief = study.as_it_is
    base = study.settings[name]
    points = [point_of(base, advice, belief)]
    for setting in dict.fromkeys(settings):
        if not math.isclose(setting, base):
            points.append(study.at(name, setting))
        if progress:
            progress(len(points) / (len(settings) + 2))
    points.sort(key=lambda point: point.setting)
    valid = [point for point in points if point.problem is None]
    flips = [flip for low, high in pairwise(valid) for flip in study.flips(name, low, high, whole)]
    exact = all(point.exact for point in valid)
    at_base = (study.model, advice.action, advice.value, advice.method, exact)
    return Sweep(
        *at_base,
        name,
        base,
        points,
        flips,
        whole,
        are_forecasts=advice.basis == FORECAST,
        holds_belief=study.holds_belief,
    )


def _usual_range(study: WhatIf, name: str, spread: float) -> tuple[float, float]:
    if not 0 < spread < math.inf:
        raise DDNError(f"the spread is a share above 0, such as 0.5 for half either way, not {spread!r}")
    base = study.settings[name]
    if base == 0:
        raise DDNError(f"{name} is 0, so no share of it makes a range; give its low and high ends")
    # What matters of a discount is how far it is from 1.
    reach = spread * abs(1 - base if name == "discount" and base < 1 else base)
    return float(f"{base - reach:.12g}"), float(f"{base + reach:.12g}")


def _why_not_varied(study: WhatIf, name: str) -> str | None:
    base = study.settings[name]
    if base == 0:
        return "it is 0, so it needs a range"
    if study.is_whole(name):
        others = (base + by for by in (1, -1) if study.is_valid(name, base + by, with_evidence=False))
        if any(len(study.changed(name, each).states) != len(study.model.states) for each in others):
            return "it sets the size of the model"
    return None


def _numbers(name: str, values: Iterable[float]) -> list[float]:
    numbers = []
    for value in values:
        try:
            numbers.append(float(value))
        except (TypeError, ValueError):
            numbers.append(math.nan)
        if not math.isfinite(numbers[-1]):
            raise DDNError(f"a setting of {name} is a finite number, not {value!r}")
        if len(numbers) > MOST_SETTINGS:
            raise TooLargeError(f"a sweep has at most {MOST_SETTINGS:,} settings; flips are found between them anyway")
    return numbers
