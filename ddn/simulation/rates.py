"""A policy's cost a year and its availability, by simulation.

The first third of each episode is left out, since the start is not typical (Welch, 1983). The rest is weighted by a
Hann window, so that it matters little where in its cycle a periodic policy is cut off.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ddn.arrays import Floats
from ddn.errors import DDNError
from ddn.inference.belief import Belief
from ddn.model.factored import Model
from ddn.model.long_run import AVAILABILITY, DOWNTIME
from ddn.simulation.estimates import Estimate
from ddn.simulation.policy import Policy
from ddn.simulation.results import Simulation
from ddn.simulation.simulator import run_episodes
from ddn.units import Units
from ddn.wording import percent, rounded

_CYCLES = 15  # the first five leave under 1% of the start's effect
_MOST_STEPS = 20_000  # some seconds, even for a policy that needs no belief
_LEAST_SHOWN = 1e-12  # a smaller error is only rounding


@dataclass(frozen=True)
class Rates:
    """What a policy comes to in the long run, or over the horizon if there is one. A cost is minus the utilities."""

    cost_a_step: float
    cost_a_year: float | None  # None if the model states no step length
    availability: float | None  # the share of the time that is not down; None if the model does not say what is
    cost_error: float  # the standard error of `cost_a_step`; 0 if it is exact
    availability_error: float
    simulated_steps: int | None  # of each simulated episode; None if the figures are exact
    settled: bool  # false if the episodes may have been too short to reach the long run

    @classmethod
    def exact(cls, units: Units, utility: float, downtime: float | None) -> "Rates":
        yearly = None if units.steps_a_year is None else -utility * units.steps_a_year
        return cls(-utility, yearly, None if downtime is None else round(1 - downtime, 14) + 0.0, 0.0, 0.0, None, True)

    def cost_in_words(self, steps: float) -> str:
        """Over so many steps, with any standard error."""
        error = f" ± {rounded(self.cost_error * abs(steps), 2)}" if self.cost_error else ""
        return rounded(self.cost_a_step * steps, 4 if self.simulated_steps else 6) + error

    def availability_in_words(self) -> str:
        if self.availability is None:
            return ""
        if self.availability_error < _LEAST_SHOWN:
            return percent(self.availability, 3)
        places = max(1 - math.floor(math.log10(100 * self.availability_error)), 0)
        return f"{100 * self.availability:.{places}f}% ± {100 * self.availability_error:.{places}f}"

    def in_words(self, model: Model) -> str:
        units = model.units
        parts = []
        if model.long_run and model.long_run.costs:
            verb, sign = ("costs", 1) if self.cost_a_step >= 0 else ("earns", -1)
            parts.append(f"{verb} {units.money(self.cost_in_words(sign * units.period_steps))} a {units.period}")
        if self.availability is not None:
            state = "has no part failed" if model.long_run and model.long_run.counts_any_failure else "is available"
            parts.append(f"{state} {self.availability_in_words()} of the time")
        steps = self.simulated_steps
        basis = "exact" if steps is None else f"simulated over {units.duration(steps)}, with standard errors"
        doubt = "" if self.settled else " That may be too short for the figures to settle."
        span = "Until the horizon" if model.horizon else "In the long run"
        return f"{span} the policy {' and '.join(parts or ['costs nothing'])} ({basis}).{doubt}"


def measuring(model: Model) -> Model:
    """The same world, whose utilities are the stated ones and the downtime."""
    long_run = model.long_run
    if long_run is None:
        cure = "no `endings`" if model.ending else "a `step_length`, `criterion` or `downtime`"
        raise DDNError(f"a cost a year and an availability need a model with {cure}")
    utilities = {**long_run.costs, **({DOWNTIME: long_run.downtime} if long_run.downtime else {})}
    counts = model.counts if long_run.criterion == AVAILABILITY else (*model.counts, *long_run.counts)
    return replace(model, utilities=utilities, final_utilities={}, counts=counts)


def steps_for_rates(model: Model, now: int = 0) -> int:
    assert model.long_run is not None
    return model.horizon - now if model.horizon else min(math.ceil(_CYCLES * model.long_run.cycle), _MOST_STEPS)


def run_for_rates(
    model: Model, policy: Policy, *, steps: int, belief: Belief | None = None, **options: Any
) -> tuple[Simulation, Rates]:
    """The simulation's returns are in the criterion's own terms: the utility a year (or a step, with no step length),
    or the availability in percent. The `options` are those of `run_episodes`."""
    world = measuring(model)
    assert model.long_run is not None
    period = model.units.period_steps
    window = np.ones(steps) if model.horizon else _window(steps)
    run = run_episodes(world, policy, steps=steps, belief=belief, weights=period * window / window.sum(), **options)
    drawn = dict(run.by_utility)
    expected = dict(run.expected_by_utility)
    drawn_down = drawn.pop(DOWNTIME, None)
    down = expected.pop(DOWNTIME, None)
    utility = Estimate(sum(expected.values(), np.zeros(len(run.lengths))), run.estimate.unseen)
    downtime = None if down is None else Estimate(down / period)
    rates = replace(
        Rates.exact(model.units, utility.mean / period, downtime.mean if downtime else None),
        cost_error=utility.stated_error / period,
        availability_error=downtime.stated_error if downtime else 0.0,
        simulated_steps=steps,
        settled=bool(model.horizon) or 2 * steps >= _CYCLES * model.long_run.cycle,
    )
    if model.criterion == AVAILABILITY and drawn_down is not None and down is not None:
        drawn = {AVAILABILITY: 100 * (1 - drawn_down / period)}
        expected = {AVAILABILITY: 100 * (1 - down / period)}
        utility = Estimate(expected[AVAILABILITY])
    return replace(run, by_utility=drawn, expected_by_utility=expected, estimate=utility), rates


def _window(steps: int) -> Floats:
    skipped = steps // 3
    return np.concatenate([np.zeros(skipped), np.hanning(steps - skipped + 2)[1:-1]])
