"""What a comparison of policies returns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np

from ddn.arrays import Floats, standard_error
from ddn.model.long_run import AVAILABILITY, AVERAGE, DISCOUNTED
from ddn.planning.limit_outcomes import LimitOutcome
from ddn.records import Records
from ddn.simulation.estimates import Estimate
from ddn.simulation.policy import Policy
from ddn.simulation.rates import Rates
from ddn.simulation.results import Simulation
from ddn.units import NO_UNITS, Units

TAIL = 0.05  # for the value at risk, and the conditional value at risk


@dataclass(frozen=True, eq=False)
class Score:
    """One policy's results. Returns are discounted and higher is better, so a cost is negative.

    Means and savings count expected utilities, as a Simulation's mean does. `returns` and their tail are as drawn.
    Under a long-run criterion a return is the utility a year (a step, with no step length), or the percent available.
    """

    name: str
    description: str
    mean_return: float
    standard_error: float
    saving: float  # how much more the reference policy earns than this one, in the same episodes
    saving_low: float  # the 95% interval on that
    saving_high: float
    percentile_5: float  # one episode in twenty returns less than this
    tail_mean: float  # the mean return of the worst twentieth
    failures: float | None  # in an episode, on average; not discounted
    failures_standard_error: float | None
    by_utility: Mapping[str, float]
    returns: Floats = field(repr=False)  # by episode
    estimate: Estimate = field(repr=False)  # of the mean return
    policy: Policy = field(repr=False)  # as tuned, for `simulate` or `forecast`
    rates: Rates | None = field(default=None, repr=False)  # the cost a year and the availability, where they apply
    limits: Sequence[LimitOutcome] = field(default=(), repr=False)  # what it comes to on each of the model's
    is_own: bool = field(default=False, repr=False)  # the user's, and no standard rival

    @property
    def breaks_limits(self) -> bool:
        return any(each.is_broken for each in self.limits)

    @classmethod
    def of(cls, name: str, policy: Policy, run: Simulation, reference: Estimate, rates: Rates | None) -> "Score":
        returns = run.returns
        count = len(run.returns)
        saving = reference - run.estimate
        saving_low, saving_high = saving.interval
        worst = np.sort(returns)[: math.ceil(TAIL * count)]
        failures = _mean_and_error(np.concatenate(run.watched)) if run.watched else (None, None)
        return cls(
            name=name,
            description=getattr(policy, "method", "your own policy"),
            mean_return=run.mean_return,
            standard_error=run.estimate.standard_error,
            saving=saving.mean,
            saving_low=saving_low,
            saving_high=saving_high,
            percentile_5=float(worst[-1]),
            tail_mean=float(worst.mean()),
            failures=failures[0],
            failures_standard_error=failures[1],
            by_utility={utility: float(paid.mean()) for utility, paid in run.expected_by_utility.items()},
            returns=returns,
            estimate=run.estimate,
            policy=policy,
            rates=rates,
        )

    def figures(self) -> dict[str, Any]:
        figures = {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
        figures |= {each.name: each.level for each in self.limits}
        figures |= {"breaks_limits": self.breaks_limits} if self.limits else {}
        return figures | (asdict(self.rates) if self.rates else {})


@dataclass(frozen=True, eq=False)
class Comparison(Records):
    """Simulated scores by name. The first is the reference, which every saving is measured for."""

    scores: Mapping[str, Score]
    left_out: Mapping[str, str]  # why each rival that does not apply does not
    failure: str | None  # the event that is counted
    steps: int
    episodes: int
    seed: int
    discount: float
    uncovered: float  # the share of the discounted future that lies past `steps`; 1 if that is not discounted
    criterion: str = DISCOUNTED
    units: Units = NO_UNITS
    unit: str = ""  # in a sentence, the attributes that it is for

    _drawn_by = "draw_comparison"

    @property
    def reference(self) -> Score:
        return next(iter(self.scores.values()))

    @property
    def rivals(self) -> list[Score]:
        """The others, the best first; those that break a limit come last."""
        return sorted(list(self.scores.values())[1:], key=lambda score: (score.breaks_limits, -score.mean_return))

    @property
    def main_rivals(self) -> list[Score]:
        """The best, and the user's own."""
        return [score for place, score in enumerate(self.rivals) if not place or score.is_own]

    def __getitem__(self, name: str) -> Score:
        return self.scores[name]

    def records(self) -> list[dict[str, Any]]:
        """A row for each policy, with a column `utility.<name>` for each utility node."""
        rows = [score.figures() for score in (self.reference, *self.rivals)]
        for row in rows:
            row |= {f"utility.{name}": paid for name, paid in row.pop("by_utility").items()}
        return rows

    def amount(self, number: float) -> str:
        """A return or a saving, to the digits that the noise allows."""
        leaders = (self.reference, *self.rivals[:1])  # a rival that is far behind must not round their digits away
        noise = max(score.standard_error or abs(score.mean_return) / 1000 for score in leaders)
        digits = min(max(1 - math.floor(math.log10(noise)) - (noise >= 3), 0), 12) if noise else 0
        return f"{round(number, digits) + 0.0:,.{digits}f}"

    def in_words(self, number: float) -> str:
        """A saving's `amount`, with its unit."""
        if self.criterion == AVAILABILITY:
            return f"{self.amount(number)} points of availability"
        return self.units.money(self.amount(number)) + f" a {self.units.period}" * (self.criterion == AVERAGE)

    def heading(self, words: str) -> str:
        """Of a column or an axis of returns or savings."""
        if self.criterion == AVAILABILITY:
            return f"{words} (% available)"
        return self.units.heading(words + f" a {self.units.period}" * (self.criterion == AVERAGE))

    def rate_columns(self) -> dict[str, list[str]]:
        """By heading, the reference's and then the rivals' costs a year and availabilities, unless those are the
        returns."""
        rates = [score.rates for score in (self.reference, *self.rivals)]
        columns = {}
        if any(rates) and self.criterion != AVERAGE:
            heading = self.units.heading(f"cost a {self.units.period}")
            columns[heading] = [each.cost_in_words(self.units.period_steps) if each else "" for each in rates]
        if any(each and each.availability is not None for each in rates) and self.criterion != AVAILABILITY:
            columns["available"] = [each.availability_in_words() if each else "" for each in rates]
        return columns

    def limit_columns(self) -> dict[str, list[str]]:
        """By the name of each limit, the reference's and then the rivals' levels."""
        columns: dict[str, list[str]] = {each.name: [] for each in self.reference.limits}
        for score in (self.reference, *self.rivals):
            words = {each.name: "over: " * each.is_broken + each.level_in_words for each in score.limits}
            for name, cells in columns.items():
                cells.append(words.get(name, ""))
        return columns

    def summary(self) -> list[str]:
        """The answer in a few sentences: against the best rival, the user's own policies, and running to failure."""
        return [*self._savings(), *filter(None, [self.unit])]

    def _savings(self) -> list[str]:
        if not self.rivals:
            return [f"{self.reference.name} earns {self.in_words(self.reference.mean_return)}, and has no rival here."]
        best = self.rivals[0]
        usual = self.scores.get("run_to_failure")
        within = " within the limits" * (bool(best.limits) and not best.breaks_limits)
        lines = [self._against(best, f"its best rival{within}, {best.name}" if self.rivals[1:] else best.name)]
        lines += [self._against(own, own.name) for own in self.main_rivals[1:]]
        if usual not in (*self.main_rivals, self.reference) and usual and not usual.breaks_limits:
            lines.append(self._against(usual, usual.name))
        if broken := [each.name for each in (self.reference, *self.rivals) if each.breaks_limits]:
            lines.append(f"{'These break' if broken[1:] else 'This breaks'} a limit: {', '.join(broken)}.")
        return lines

    def basis(self) -> str:
        """What the figures rest on."""
        text = f"Simulated: {self.episodes:,} episodes of {self.units.duration(self.steps)}"
        if self.discount < 1:
            text += f" at {self.units.discounting(self.discount)}"
        if self.criterion != DISCOUNTED:
            text += ", less the first third"
        if 0 < self.uncovered < 1:
            text += f" ({min(1 - self.uncovered, 0.999):.1%} of the discounted future)"
        return f"{text}, with common random numbers."

    def _against(self, rival: Score, called: str) -> str:
        name = self.reference.name
        low = rival.saving_low
        high = rival.saving_high
        if low <= 0 <= high:
            interval = f"a saving of {self.amount(low)} to {self.amount(high)}" if low < high else "the same returns"
            return f"No clear difference between {name} and {called} ({interval})."
        low, high = sorted((abs(low), abs(high)))
        verb = ("gains" if self.criterion == AVAILABILITY else "saves") if rival.saving > 0 else "loses"
        interval = f"95% interval {self.amount(low)} to {self.amount(high)}"
        return f"Against {called}, {name} {verb} {self.in_words(abs(rival.saving))} ({interval})."

    def __repr__(self) -> str:
        return f"<Comparison of {len(self.scores)} policies: {' '.join(self.summary())}>"


def _mean_and_error(samples: Floats) -> tuple[float, float]:
    return float(samples.mean()), standard_error(samples)
