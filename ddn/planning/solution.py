"""What `solve` returns."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ddn.model.long_run import AVAILABILITY
from ddn.planning.influence.tables import PolicyTable
from ddn.planning.limit_outcomes import LimitOutcome
from ddn.planning.planner import Planner
from ddn.records import Records

if TYPE_CHECKING:
    from ddn.simulation.rates import Rates
from ddn.wording import percent, rounded, significant


@dataclass(frozen=True, eq=False)
class Solution(Records):
    """The optimum at the start lies between `lower` and `upper`. Either is infinite if it is not known.

    A method that gives no bounds gives an `estimate` of what its policy earns, by simulation. With numeric
    sensors the policy is planned on bins, as `method` says, and `upper` is the optimum if the state were seen.
    Under a long-run criterion the figures are the average utility a step, or the availability.
    """

    policy: Planner
    lower: float
    upper: float
    method: str
    converged: bool
    stopped: str  # why, in words
    seconds: float
    trace: Sequence[tuple[float, float, float]] = field(default=())  # (seconds, lower, upper)
    estimate: float | None = None
    standard_error: float | None = None  # of `estimate`
    rates: "Rates | None" = None  # under a long-run criterion, the policy's cost a year and its availability

    @property
    def fingerprint(self) -> str:
        return self.policy.model.fingerprint

    @property
    def limits(self) -> Sequence[LimitOutcome]:
        """For a policy within limits, the level that each comes to, its cost and its price."""
        return self.policy.outcomes

    @cached_property
    def tables(self) -> dict[str, PolicyTable]:
        """For an influence diagram, each decision's rule, in the order that they are taken. Otherwise empty."""
        return self.policy.tables()

    @cached_property
    def in_words(self) -> list[str]:
        """A policy that acts at thresholds, as in `Do job=replace when age reaches 30.` Otherwise empty."""
        from ddn.planning.control_limits import control_limits

        return control_limits(self.policy)

    def summary(self) -> list[str]:
        model = self.policy.model
        is_long_run = model.is_averaged and self.policy.end is None
        lines = [*(self._long_run_lines() if is_long_run else self._value_lines()), *self.in_words]
        lines += [each.in_words(model, self.policy.end) for each in self.limits]
        lines.append(f"Method: {self.method}. Stopped after {self.seconds:.2f} s: {self.stopped}.")
        if not self.converged:
            is_bounded = math.isfinite(self.lower) or math.isfinite(self.upper)
            bounds = "The bounds have not met" if is_bounded else "No bounds are known"
            lines.append(f"{bounds}, so the policy is approximate.")
        return lines

    def records(self) -> list[dict[str, Any]]:
        """One row."""
        names = ("lower", "upper", "estimate", "standard_error", "seconds", "stopped", "converged", "method")
        return [{name: getattr(self, name) for name in names}]

    def _value_lines(self) -> Iterator[str]:
        lower, upper = (self._money(each) if math.isfinite(each) else "unknown" for each in (self.lower, self.upper))
        if math.isfinite(self.lower):
            optimum = "The optimum within the limits" if self.limits else "The optimum"
            yield f"{optimum} at the start is {lower if lower == upper else f'between {lower} and {upper}'}."
        if self.estimate is not None:
            earned = f"{self._money(self.estimate)} ± {significant(self.standard_error or 0.0, 3)}"
            yield f"From the start the policy earns {earned} (a simulated estimate and its standard error)."
        if math.isfinite(self.upper) and not math.isfinite(self.lower):
            yield f"No policy can earn more than {upper}."

    def _long_run_lines(self) -> Iterator[str]:
        model = self.policy.model
        if self.rates:
            yield self.rates.in_words(model)
        if not math.isfinite(self.upper):
            return
        if model.criterion == AVAILABILITY:
            best = f"be available more than {percent(min(self.upper, 1), 3)} of the time"
        else:
            amount = model.units.money(rounded(abs(self.upper) * model.units.period_steps, 6))
            best = f"{'cost less' if self.upper <= 0 else 'earn more'} than {amount} a {model.units.period}"
        yield f"No policy can {best}{', even if it saw what is hidden' if model.hidden else ''}."

    def _money(self, value: float) -> str:
        return self.policy.model.value_units.money(significant(value, 6))

    def __repr__(self) -> str:
        worth = f"optimum in [{self.lower:.6g}, {self.upper:.6g}]"
        if self.estimate is not None:
            worth = f"earns about {self.estimate:.6g} ± {self.standard_error:.3g}"
        return f"<Solution by {self.method}: {worth}; stopped: {self.stopped}>"
