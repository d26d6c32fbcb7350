"""Online planners, which look ahead from the present belief (Ross, Pineau, Paquet and Chaib-draa, 2008).

`HorizonPlanner` is receding-horizon control: its values are exact for the decisions that it counts.
`SearchPlanner` runs the point-based solver from each belief, and bounds the optimum from both sides.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ddn.arguments import names_wrong_arguments
from ddn.arrays import Floats, Ints
from ddn.checks import check_seconds
from ddn.errors import DDNError
from ddn.inference.belief import Belief, Beliefs
from ddn.model.factored import Compilable, Model, model_of
from ddn.model.flatten import flatten_to_pomdp
from ddn.model.horizons import earlier
from ddn.model.reduction import reduced
from ddn.model.unfolding import unfolded
from ddn.planning.advice import Advice
from ddn.planning.binned import on_bins, rests_on_bins
from ddn.planning.budget import WORK_LIMIT
from ddn.planning.flat_planner import FlatPlanner
from ddn.planning.mdp.solve import solve_mdp
from ddn.planning.planner import Cost, Planner
from ddn.planning.policies import VectorPlanner, VectorPolicy, expected, vectors_of
from ddn.planning.pomdp.belief_space import BeliefSpace, Place, Root
from ddn.planning.pomdp.point_based import PointBasedSolver
from ddn.planning.pomdp.simple_bounds import qmdp_vectors
from ddn.planning.pomdp.upper_bound import load_kernel
from ddn.planning.pomdp.vectors import VectorSet
from ddn.planning.reduced import lifted
from ddn.planning.sizing import Family, obstacle, planned_model
from ddn.planning.staged import folded
from ddn.simulation.policy import Situation
from ddn.wording import counted

FIRST_SEARCH_WORK = 1.5  # as long as a person will wait for a command
LATER_SEARCH_WORK = 0.2  # a later belief is near those that were searched before
_TOP_UP_WORK = 0.04  # once it has done as much as `solve` would, another search seldom changes the action
_THOROUGH_WORK = 10.0
LONGEST_SEARCH_WORK = 4.0  # for a first decision that is in doubt
_STRETCH = 0.5  # of work, over which the bounds are watched for movement
_FIRST_LOOK = 0.1  # work within which the bounds of the smallest models meet
_GLANCE = 0.03  # of work between looks at whether the action is proved, each of which costs a lookahead
_STEADY = 5e-3  # of the value; little is still to come after a smaller rise in the later half of the work
_TIGHT = 0.01  # of the value; a first search whose bounds are this close has settled its vectors
_TRIFLE = 1e-3  # of the value; a smaller regret is no real doubt
_MOST_ROOTS = 64  # of a fleet's beliefs; each is valued again after every round of the search


class HorizonPlanner(Planner):
    """At each step, the best action for exactly `horizon` more decisions (or as many as are left) and nothing after."""

    takes_stages = True
    holds_caps = True

    @names_wrong_arguments
    def __init__(self, network: Compilable, horizon: int) -> None:
        if not isinstance(horizon, int | np.integer) or horizon < 1:
            raise DDNError(f"the horizon is a whole number of decisions from 1, not {horizon!r}")
        super().__init__(model_of(network))
        self.horizon = int(horizon)
        self.method = on_bins(f"lookahead over {counted(horizon, 'decision')}", self.model, self.horizon)
        self._planned = _model_for(unfolded(self.model), self.horizon * self.model.stages.count)
        self.enumerates = self._planned is self.model
        self.cost = Cost.LOW if self.enumerates else Cost.MEDIUM
        self._latest: _Window | None = None

    def choose(self, situation: Situation) -> Ints:
        return self.window(situation.step).choose(situation)

    def decide(self, beliefs: Beliefs) -> tuple[Ints, Floats]:
        return self.window(beliefs.step).decide(beliefs)

    def rank_actions(self, belief: Belief) -> Advice:
        return replace(self.window(belief.step).rank_actions(belief), method=self.method)

    def window(self, step: int) -> Planner:
        """The planner for the decisions that count from `step`."""
        self.check_step(step)
        # Once the model's horizon is in sight, every later step shares one window.
        first = step if self.end is None else max(min(step, self.end - self.horizon), 0)
        first *= self.model.stages.count
        if self._latest is None or not self._latest.fits(first):
            self._latest = _Window(self._planned, first, first + self.horizon * self.model.stages.count)
        return folded(lifted(self._latest.moved_to(first), unfolded(self.model)), self.model)


def _model_for(model: Model, horizon: int) -> Model:
    """One decision heeds no reading that it is not paid for, so a large model sheds its sensors for that."""
    planned = planned_model(model, Family.FLAT, horizon)
    if horizon > 1 or not obstacle(Family.FLAT, planned, horizon):
        return planned
    tables = [*model.utilities.values(), *(term for count in model.counts for term in count.terms)]
    named = {axis for table in tables for axis in table.axes}
    return reduced(replace(model, sensors=tuple(sensor for sensor in model.sensors if sensor.name in named)))


class _Window(FlatPlanner):
    """The steps from `first` to `end`, as a problem of their own."""

    def __init__(self, model: Model, first: int, end: int) -> None:
        super().__init__(model, end)
        self._first = first
        self._length = earlier(end, model.horizon) - first
        self.exact = not rests_on_bins(model, self._length)
        self.method = "exact lookahead" if self.exact else on_bins("lookahead", model)
        if model.hidden:
            from ddn.planning.pomdp.lookahead import ExactLookahead

            self._lookahead = ExactLookahead(BeliefSpace(flatten_to_pomdp(model).from_step(first), self._length))
        if not (model.hidden and self.exact):
            self._if_seen = solve_mdp(self.mdp.from_step(first), horizon=self._length)

    def fits(self, first: int) -> bool:
        """Whether a window from that step is the same problem: the tables no longer change, and no end is in sight."""
        unchanging = min(first, self._first) >= self.model.phase_starts[-1]
        endless = self.model.horizon is None or max(first, self._first) + self._length < self.model.horizon
        return first == self._first or (unchanging and endless)

    def moved_to(self, first: int) -> "_Window":
        window = copy.copy(self)
        window._first = first
        window.end = first + self._length
        return window

    def action_values(self, states: Ints, beliefs: Floats, step: int) -> Floats:
        if not self.model.hidden:
            return self._values_if_seen(states, beliefs, step)
        space = self._lookahead.space
        place, beliefs = space.locate(states, beliefs, step - self._first)
        values = np.full((len(beliefs), self.mdp.actions.size), -np.inf)
        values[:, space.branching(place).actions] = self._lookahead.action_values(place, beliefs)
        return values

    def action_bounds(self, states: Ints, belief: Floats, step: int) -> tuple[Floats, Floats | None]:
        values = self.action_values(states, belief[None], step)[0]
        return values, values if self.exact else np.maximum(self._values_if_seen(states, belief[None], step)[0], values)

    def _values_if_seen(self, states: Ints, beliefs: Floats, step: int) -> Floats:
        return expected(beliefs, self._if_seen.action_values(step - self._first)[states].T)


class SearchPlanner(VectorPlanner):
    """Searches from each belief that it is asked about, where the bounds differ most, and keeps all it learns.

    The search lasts a fixed amount of work, so that answers repeat, unless `time` gives seconds a decision.
    The first ends early once its action is proved, and goes on for longer while more work may settle a doubt.
    """

    learns = True
    batched = False

    @names_wrong_arguments
    def __init__(self, network: Compilable, time: float | None = None, later_work: float = LATER_SEARCH_WORK) -> None:
        """`later_work` is for each search after the first two."""
        check_seconds(time)
        model = model_of(network)
        super().__init__(model, BeliefSpace(flatten_to_pomdp(model)))
        self.time = time
        self._next_work = LATER_SEARCH_WORK
        self._later_work = later_work
        self._is_tight = False
        self.method = on_bins("point-based search", model)
        if time:
            load_kernel()

    @cached_property
    def solver(self) -> PointBasedSolver:
        return PointBasedSolver(self.space)

    @cached_property
    def _if_seen(self) -> list[Floats]:
        return qmdp_vectors(self.space)

    def prepare(self, time: float) -> None:
        """Spend some seconds on the beliefs that follow from the start, before the first decision is asked for."""
        self.solver.budget.allow(None, time)
        self.solver.improve(self.space.start()[0])

    def explore(self, roots: list[Root], work: float | None = None) -> None:
        """Improve the policy around some beliefs, with no effort on its upper bound; by default, as for a decision."""
        self._allow(work)
        self.solver.improve(roots, prove=False)

    def explore_beliefs(self, beliefs: Beliefs, work: float) -> None:
        self.explore([self._root(beliefs[unit], 1 / len(beliefs)) for unit in range(len(beliefs))], work)

    def explore_like(self, other: Planner) -> None:
        if isinstance(other, SearchPlanner) and self.space.is_shaped_like(other.space):
            self.solver.improve_at(other.solver.lower.witnesses(self.space.targets))

    def advise_all(self, beliefs: Sequence[Belief]) -> Iterator[Advice]:
        # One search serves them all, from a sample of their beliefs that has one at least from each place.
        shuffled = [beliefs[unit] for unit in np.random.default_rng(0).permutation(len(beliefs))]
        others = {(self.space.layer(each.step), each.batch.known.tobytes()): each for each in shuffled[_MOST_ROOTS:]}
        picked = [*others.values(), *shuffled[:_MOST_ROOTS]]
        if picked:
            self.explore([self._root(belief, 1 / len(picked)) for belief in picked])
        return super().advise_all(beliefs)

    def settled(self) -> VectorPolicy:
        """A policy that keeps to what has been found so far, and so is quick to simulate."""
        vectors = vectors_of(self.space, self.solver.lower.sets)
        return VectorPolicy(self.model, self.space, vectors, self.method, is_settled=self._is_tight)

    def vectors_at(self, place: Place) -> VectorSet:
        return self.solver.lower.at(place)

    def action_bounds(self, states: Ints, belief: Floats, step: int) -> tuple[Floats, Floats | None]:
        place, located = self.space.locate(states, belief[None], step)
        root = Root(place, located[0])
        if self.time or self.solver.budget.spent:
            self._search(root)
            return self._bounds(states, belief, step)
        return self._first_search(root, partial(self._bounds, states, belief, step))

    def _first_search(self, root: Root, find_bounds: Callable[[], tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
        budget = self.solver.budget
        next_look = _FIRST_LOOK

        def is_proved() -> bool:
            """A value that is still leaping would be a poor forecast, even for the right action."""
            nonlocal next_look
            if budget.spent < next_look:
                return False
            is_done = not self.solver.is_unfinished([root], _STEADY) and _regret(*find_bounds()) <= 0
            next_look = budget.spent + _GLANCE
            return is_done

        def search(work: float) -> bool:
            """Whether it has done all that is needed."""
            budget.allow(work)
            return self.solver.improve([root], is_enough=is_proved) != WORK_LIMIT

        is_done = search(FIRST_SEARCH_WORK - _STRETCH)
        bounds = find_bounds()
        for stretches_left in range(round((LONGEST_SEARCH_WORK - FIRST_SEARCH_WORK) / _STRETCH), -1, -1):
            if is_done:
                break
            before = bounds
            is_done = search(_STRETCH)
            bounds = find_bounds()
            is_done = is_done or not _is_worth_going_on(before, bounds, stretches_left)
        self._is_tight = bool(bounds[1].max() - bounds[0].max() < _TIGHT * abs(bounds[0].max()))
        return bounds

    def _bounds(self, states: Ints, belief: Floats, step: int) -> tuple[Floats, Floats]:
        place, located = self.space.locate(states, belief[None], step)
        values = self.action_values(states, belief[None], step)[0]
        if rests_on_bins(self.model):
            seen = self._if_seen[place.layer][:, states]
            return values, np.maximum(expected(belief[None], seen)[0], values)
        uppers = np.full_like(values, -np.inf)
        uppers[self.space.branching(place).actions] = self.solver.action_bounds(Root(place, located[0]))
        return values, np.maximum(uppers, values)

    def choose(self, situation: Situation) -> Ints:
        beliefs = situation.beliefs
        assert beliefs is not None
        for unit in range(len(beliefs)):
            self._search(self._root(beliefs[unit]))
        return super().choose(situation)

    def _root(self, belief: Belief, chance: float = 1.0) -> Root:
        states, chances = self._support(belief)
        place, located = self.space.locate(states, chances[None], belief.step)
        return Root(place, located[0], chance)

    def _search(self, root: Root) -> None:
        self._allow()
        self.solver.improve([root])

    def _allow(self, work: float | None = None) -> None:
        budget = self.solver.budget
        if work is not None:
            budget.allow(work)
        elif self.time:
            budget.allow(seconds=self.time)
        elif not budget.spent:
            budget.allow(FIRST_SEARCH_WORK)
        else:
            budget.allow(min(self._next_work, _TOP_UP_WORK if budget.spent > _THOROUGH_WORK else math.inf))
            self._next_work = self._later_work


def _regret(values: Floats, uppers: Floats) -> float:
    """The most by which another action may beat the one with the highest value."""
    return float(np.delete(uppers, values.argmax()).max(initial=-np.inf) - values.max())


def _is_worth_going_on(before: tuple[Floats, Floats], now: tuple[Floats, Floats], stretches_left: int) -> bool:
    """Given each action's bounds a stretch ago and now: whether the best is in doubt, and at this pace either the doubt
    would be gone in time or the values still rise by enough to change it."""
    values, uppers = now
    best = values.argmax()
    rivals = (np.arange(len(values)) != best) & (values > -np.inf)
    trifle = _TRIFLE * abs(values[best])
    regret = _regret(values, uppers)
    if regret <= trifle:
        return False
    earlier_regret = before[1][rivals].max() - before[0][best]
    rise = values[best] - before[0].max()
    margin = values[best] - values[rivals].max()
    return bool((earlier_regret - regret) * stretches_left >= regret or rise > max(margin, trifle))
