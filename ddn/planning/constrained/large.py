"""Limits on a model that is too large to list: its usual planner, with a price on each limit."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from ddn.arrays import Floats, Ints
from ddn.errors import TooLargeError
from ddn.inference.belief import Belief, Beliefs
from ddn.model.factored import Model
from ddn.model.horizons import check_one_stage
from ddn.model.ledger import with_ledgers
from ddn.planning.advice import Advice
from ddn.planning.budget import Budget
from ddn.planning.constrained.charging import TRIES, Charge, charged, cheapest_within
from ddn.planning.constrained.measuring import is_listable
from ddn.planning.limit_outcomes import LimitOutcome
from ddn.planning.planner import Planner
from ddn.planning.saved import Saved
from ddn.planning.sizing import Family, family_of
from ddn.simulation.policy import Situation
from ddn.wording import without_caveat

CHARGING = "lagrangian_relaxation"

_PLANNING_SHARE = 0.4  # of each try; the rest simulates it
_WORK_FACTOR = 2.5  # each try plans and simulates anew, so together they get more than one plan would

# A planner for a model with no limits, given some work and the step at which counting stops.
Plan = Callable[[Model, float, int | None], Planner]


def needs_charging(model: Model, end: int | None, belief: Belief | None = None) -> bool:
    check_one_stage(model, "planning within limits")
    if not model.caps:
        return not (is_listable(model) or family_of(model, end=end) is Family.FLAT)
    if belief is not None and any(state.name in belief.batch.uncertain for state in model.observed):
        return True  # what a job will count for under a cap may then be unknown
    try:
        return not (is_listable(model) and is_listable(with_ledgers(model)))
    except TooLargeError:
        return True


def plan_by_charging(
    model: Model, plan: Plan, belief: Belief | None, end: int | None, work: float, time: float | None, budget: Budget
) -> "ChargedPlanner":
    """With `time`, that takes the place of `work`."""
    a_try = (time or _WORK_FACTOR * work) / (TRIES + 1)

    def planned(charges: list[Charge]) -> ChargedPlanner:
        return ChargedPlanner(model, plan(charged(model, charges), _PLANNING_SHARE * a_try, end), charges)

    planner, outcomes = cheapest_within(model, planned, belief, (1 - _PLANNING_SHARE) * a_try, budget)
    planner.outcomes = outcomes
    return planner


class ChargedPlanner(Planner):
    """A planner of the charged model, as one of the model itself. What it earns there is simulated."""

    keeps_limits = True
    holds_caps = True

    def __init__(self, model: Model, inner: Planner, charges: Sequence[Charge]) -> None:
        super().__init__(model, inner.end)
        self._inner = inner
        self._charges = charges
        self.method = f"{without_caveat(inner.method)}, with a price on each limit (approximate)"
        self.cost = inner.cost
        self.learns = inner.learns
        self.batched = inner.batched

    def rank_actions(self, belief: Belief) -> Advice:
        """Another action might earn more by breaking a limit, so none is listed."""
        advice = self._inner.rank_actions(Belief(self._charged(belief.batch)))
        advised = replace(advice.forecasts[0], upper=None, standard_error=None)
        return Advice([advised], self.method, False, advice._project, self.model, limits=self.outcomes)

    def decide(self, beliefs: Beliefs) -> tuple[Ints, Floats]:
        return self._inner.decide(self._charged(beliefs))

    def choose(self, situation: Situation) -> Ints:
        assert situation.beliefs is not None
        return self._inner.choose(replace(situation, model=self._inner.model, beliefs=self._charged(situation.beliefs)))

    def choice_work(self, beliefs: int) -> float:
        return self._inner.choice_work(beliefs)

    def _charged(self, beliefs: Beliefs) -> Beliefs:
        return replace(beliefs, model=self._inner.model)

    def saved(self) -> Saved:
        saved = self._inner.saved()
        own = {"charges": list(map(asdict, self._charges)), "limits": [each.figures() for each in self.outcomes]}
        return replace(saved, settings={**saved.settings, **own})

    @classmethod
    def restored(cls, model: Model, saved: Saved, read: Callable[[Model, Saved], Planner]) -> "ChargedPlanner":
        settings = dict(saved.settings)
        charges = [Charge(**each) for each in settings.pop("charges")]
        planner = cls(model, read(charged(model, charges), replace(saved, settings=settings)), charges)
        planner.outcomes = LimitOutcome.restored(settings["limits"], model.units)
        return planner
