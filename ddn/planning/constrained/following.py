"""Advice within limits for one unit, step after step."""

from dataclasses import dataclass, replace

import numpy as np

from ddn.checks import check_seconds
from ddn.errors import DDNError
from ddn.inference.belief import Belief
from ddn.inference.filter import Filter
from ddn.inference.log import Log
from ddn.model.factored import Model
from ddn.planning.advice import Advice
from ddn.planning.budget import Budget
from ddn.planning.planner import Planner

_WORK = 5.0  # for a policy that a command needs on the way to its answer


@dataclass(frozen=True)
class WithinLimits:
    """A policy that is yet to be planned, since the limits count from the belief that it will begin in."""

    time: float | None = None
    horizon: int | None = None

    def policy(self, model: Model, belief: Belief | None) -> Planner:
        from ddn.planning.constrained.large import needs_charging

        check_seconds(self.time)
        end = self.horizon and self.horizon + (0 if belief is None else belief.step)
        if needs_charging(model, end, belief):
            from ddn.planning.constrained.large import plan_by_charging
            from ddn.planning.solving import unchecked_policy

            return plan_by_charging(model, unchecked_policy, belief, end, _WORK, self.time, Budget(None, self.time))
        from ddn.planning.constrained.solving import Effort, solve_within_limits

        effort = Effort(None if self.time else _WORK, self.time)
        return solve_within_limits(model, effort, belief, end, prove=False).policy


class Follower:
    """It keeps to a policy for as long as the history does. Where there is none, it plans from the present belief."""

    def __init__(self, model: Model, policy: object, seed: int | None) -> None:
        if not isinstance(policy, Planner | WithinLimits):
            raise DDNError("this policy puts no value on actions, so it cannot advise; use a solution, or give none")
        self._model = model
        self._way = policy if isinstance(policy, WithinLimits) else WithinLimits()
        self.policy = policy if isinstance(policy, Planner) else None
        self._random = np.random.default_rng(seed)
        kept = {each.name: each for each in self.policy.outcomes} if self.policy else {}
        for limit in model.limits if self.policy else ():
            if limit.name not in kept or replace(kept[limit.name], at_most=limit.at_most).is_broken:
                raise DDNError(f"this policy was not planned to keep to the limit on the {limit.name}; give no policy")

    def record(self, tracker: Filter, belief: Belief, rows: Log) -> None:
        """Some rows have followed a belief."""
        if self.policy and rows.steps:
            first = tracker.run(rows.head(1), belief).belief if rows.has_start else belief
            self.policy = self.policy.after(first, rows.rows(slice(rows.has_start, None)))

    def advise(self, belief: Belief, horizon: int | None) -> Advice:
        """The advised action is drawn by lot. A plan for a `horizon` is not kept."""
        policy = None if horizon else self.policy
        if policy is None or not policy.knows(belief):
            if not self._model.limits:
                from ddn.planning.constrained.policy import OFF_PLAN

                raise DDNError(OFF_PLAN)
            policy = replace(self._way, horizon=horizon or self._way.horizon).policy(self._model, belief)
            self.policy = self.policy if horizon else policy
        advice = policy.advise(belief)
        if advice.forecasts[0].chance is None:
            return advice
        chances = np.array([each.chance for each in advice.forecasts])
        drawn = advice.forecasts[self._random.choice(len(chances), p=chances / chances.sum())]
        return advice.beginning_with(drawn)
