"""The interface of every planner: it chooses, it values actions, and it says what those values guarantee.

The rest of the package knows a planner only through this class. A new method needs `rank_actions`, and overrides
whatever else it can do faster.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.errors import DDNError, TooLargeError
from ddn.inference.belief import Belief, Beliefs
from ddn.inference.log import Log
from ddn.model.factored import Model
from ddn.model.horizons import check_one_stage, check_step, earlier
from ddn.planning.advice import FORECAST, Advice
from ddn.planning.budget import work_of
from ddn.planning.influence.tables import PolicyTable
from ddn.planning.limit_outcomes import LimitOutcome
from ddn.planning.saved import Saved, Vectors
from ddn.simulation.estimates import Estimate
from ddn.simulation.policy import Situation

# For the advised action's value, and as much again for the alternatives. People wait longer for a larger model.
_VALUE_WORK = 0.5
_VALUE_WORK_A_VARIABLE = 0.015
_MOST_VALUE_WORK = 1.5
_FEWEST_DECISIONS = 300  # with fewer, a value's error is as large as the value
_FEWEST_SIMULATED = 3  # actions: the advised one, the defaults and the runner-up
_LONGER = 7  # times the steps, where a short run tells little; the wait grows as much
_MOST_SIMULATED = 20  # more than a screen shows
_SEARCH_WORK = 0.02  # for one decision, of a search that does not say


class Cost(Enum):
    """What a planner spends on one more belief. Analyses that ask about many scale their effort by it."""

    LOW = "a matrix product"
    MEDIUM = "an optimisation over the decisions"
    HIGH = "a search of its own"


class Planner(ABC):
    """A policy that also values actions. A value is an expected utility, discounted from the belief's step."""

    method: str  # in words, for people
    cost = Cost.HIGH

    # What it guarantees.
    exact = False  # its values are the optimum, at every belief
    enumerates = False  # it works on the flat model, so it values every allowed action and any belief over its states
    earns_its_values = False  # its values come from evaluating it exactly, so an estimate need not simulate far
    values_information = True  # its values allow for the state staying hidden
    keeps_limits = False  # it keeps to limits on risk and spending, and so goes by the history and not by the belief
    outcomes: Sequence[LimitOutcome] = ()  # of those limits

    takes_stages = False  # it advises on one stage at a time, where a step's decisions come in sequence
    holds_caps = False  # it keeps to a model's hard budgets

    # What the simulator needs to know; see Policy.
    learns = False
    batched = True

    def __init__(self, model: Model, end: int | None = None) -> None:
        """Counting stops at step `end`, or at the model's horizon if that comes first."""
        if not self.takes_stages:
            check_one_stage(model, "this planner, unless `solve` or an Agent sets it up,")
        if model.caps and not self.holds_caps:
            raise TooLargeError("this planner cannot keep to a cap, unless `solve` or an Agent sets it up")
        self.model = model
        self.end = earlier(end, model.horizon)

    @abstractmethod
    def rank_actions(self, belief: Belief) -> Advice:
        """The advice with the planner's own values, which may be mere forecasts."""

    def advise(self, belief: Belief) -> Advice:
        """Values that are neither exact nor bounds are simulated, when they are first read."""
        return self._simulating(self.rank_actions(belief), belief)

    def _simulating(self, advice: Advice, belief: Belief) -> Advice:
        if advice.basis != FORECAST:
            return advice
        simulator = _Simulator(self, belief)
        is_search = self.cost is Cost.HIGH
        return replace(advice, _model=advice._model or self.model, _simulator=simulator, _is_search=is_search)

    def advise_all(self, beliefs: Sequence[Belief]) -> Iterator[Advice]:
        """Advice for many units, in order. It may list no alternative but the default decisions."""
        return map(self.advise, beliefs)

    def value(self, belief: Belief, action: Mapping[str, object] | str | None = None) -> float:
        """The planner's own value of an action (by default the advised one), with no simulation; -inf if forbidden."""
        advice = self.rank_actions(belief)
        if action is None:
            return advice.value
        return advice.value_of(self.model.action_space.named(self.model.options(action, belief.stage)))

    def decide(self, beliefs: Beliefs) -> tuple[Ints, Floats]:
        """For a batch of beliefs, the position of each decision's option, (units, decisions), and their value."""
        advised = [self.rank_actions(beliefs[unit]) for unit in range(len(beliefs))]
        options = [self.model.options(advice.action, beliefs.stage) for advice in advised]
        return np.array(options), np.array([advice.value for advice in advised])

    def choose(self, situation: Situation) -> Ints:
        assert situation.beliefs is not None
        return self.decide(situation.beliefs)[0]

    def choose_expecting(self, situation: Situation) -> tuple[Ints, Floats | None]:
        """As `choose`, with each episode's expected utility in this step if the planner knows that exactly."""
        return self.choose(situation), None

    def value_surprises(self, before: Beliefs, options: Ints, after: Beliefs) -> Floats | None:
        """How much more each belief after a step is worth than was expected, discounted to the step's start, if the
        planner knows that expectation exactly. The mean is then 0, and estimates take it out as a control variate."""
        return None

    def choice_work(self, beliefs: int) -> float:
        """About how much work one `choose` takes for so many beliefs. It sizes simulations."""
        if self.cost is Cost.HIGH:
            return _SEARCH_WORK * beliefs
        calls = 600 if self.cost is Cost.MEDIUM else 100
        return work_of(calls, cells=200 * sum(self.model.state_space.shape) * beliefs)

    def value_parts(self, belief: Belief, action: Mapping[str, str]) -> dict[str, float] | None:
        """An action's value by utility node, if the planner knows that with no simulation."""
        return None

    def after(self, belief: Belief, rows: Log) -> "Planner | None":
        """One that `keeps_limits`, once some steps have been taken from a belief; None if it did not plan for them."""
        return self

    def knows(self, belief: Belief) -> bool:
        """Whether one that `keeps_limits` has planned for this belief."""
        return True

    def window(self, step: int) -> "Planner":
        """The planner for the decisions that count from `step`."""
        return self

    def explore_beliefs(self, beliefs: Beliefs, work: float) -> None:  # noqa: B027
        """Prepare to be asked about these beliefs. Only a planner that `learns` has anything to do."""

    def explore_like(self, other: "Planner") -> None:  # noqa: B027
        """Begin from what a planner that `learns` has found for the same model with other numbers."""

    def settled(self) -> "Planner":
        """A policy that keeps to what has been found so far, and so is quick to simulate."""
        return self

    def check_step(self, step: int) -> None:
        check_step(self.model, self.end, step)

    def saved(self) -> Saved:
        """What a policy file holds: all that the planner needs in order to act."""
        raise DDNError(f"a policy by {self.method} cannot be saved; save what `solve` returns")

    def tables(self) -> dict[str, PolicyTable]:
        """Each decision's rule, if it has them as tables."""
        return {}

    def alpha_vectors(self, step: int) -> list[Vectors]:
        """Its value function at a step, as other solvers' files state one."""
        raise DDNError(f"a policy by {self.method} has no alpha vectors; use .npz, or another method")


@dataclass(frozen=True)
class _Simulator:
    planner: Planner
    belief: Belief

    def affordable(self) -> int:
        from ddn.planning.estimating import ENOUGH_EPISODES, effort_for

        effort = effort_for(self.planner.model, [self.planner.settled()], self._work, self.belief)
        return int(np.clip(effort.episodes // ENOUGH_EPISODES, _FEWEST_SIMULATED, _MOST_SIMULATED))

    def __call__(self, actions: Sequence[Mapping[str, str]]) -> list[Estimate]:
        from ddn.planning.estimating import earned_after, effort_for

        model = self.planner.model
        policy = self.planner.settled()
        effort = effort_for(model, [policy], self._work, self.belief, len(actions))
        estimates = earned_after(model, policy, effort, self.belief, actions, seed=len(actions))
        if not estimates[0].is_cut_short:
            return estimates
        longer = effort._replace(steps=_LONGER * effort.steps)  # the planner's values are too far off to close a run
        return earned_after(model, policy, longer, self.belief, actions, seed=len(actions))

    @property
    def _work(self) -> float:
        by_size = _VALUE_WORK_A_VARIABLE * len(self.planner.model.states)
        one_more = self.planner.settled().choice_work(1) - self.planner.settled().choice_work(0)
        return float(np.clip(max(by_size, _FEWEST_DECISIONS * one_more), _VALUE_WORK, _MOST_VALUE_WORK))
