"""What any policy comes to on a model's limits, by simulation.

On a model that can be listed, each step counts its expected flow under the belief in place of what was drawn
(Rao-Blackwellisation), so a few thousand episodes measure a chance of one in a million. A larger one counts events.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ddn.arrays import Bools, Floats, Ints
from ddn.inference.belief import Belief, Beliefs
from ddn.model.factored import Model
from ddn.model.horizons import earlier
from ddn.model.limits import RISK
from ddn.model.variables import next_name
from ddn.planning.constrained.flows import Flows, holds, step_case
from ddn.planning.estimating import ENOUGH_EPISODES, episodes_within
from ddn.planning.limit_outcomes import LimitOutcome
from ddn.planning.planner import Planner
from ddn.simulation.estimates import Estimate
from ddn.simulation.policy import Policy, Situation
from ddn.simulation.simulator import run_episodes
from ddn.simulation.watching import Moment

_WORK = 1.0
_LISTED_WORK = 0.3  # expected flows have far less noise
_LAST_WEIGHT = 0.01
_MOST_STEPS = 1000
_MOST_LISTED = 100_000  # states times actions
_SEED = 2_000_003  # not one that a user's own runs are likely to have


@dataclass(frozen=True)
class Measured:
    outcomes: list[LimitOutcome]
    earned: Estimate  # in the simulated steps
    weight: float  # the sum of their discounts
    least_risk: float  # that so many episodes can show


def is_listable(model: Model) -> bool:
    return model.state_space.size * model.action_space.size <= _MOST_LISTED and model.stages.count == 1


def outcomes_of(model: Model, policy: Policy, belief: Belief | None = None) -> Sequence[LimitOutcome]:
    """Those that the policy was planned to, if they are these limits; else by simulation."""
    own = policy.outcomes if isinstance(policy, Planner) else ()
    if [(each.name, each.at_most) for each in own] == [(each.name, each.at_most) for each in model.limits]:
        return own
    if not model.limits or getattr(policy, "costly", False):
        return own
    return measured(model, policy, belief).outcomes


def checked_steps(model: Model, first: int, end: int | None) -> int:
    """Up to the `end`, or else 99% of the discounted future."""
    if end is not None:
        return end - first
    covering = math.log(_LAST_WEIGHT) / math.log(max(model.discount, _LAST_WEIGHT)) if model.discount < 1 else math.inf
    return math.ceil(min(covering, _MOST_STEPS))


def measured(model: Model, policy: Policy, belief: Belief | None, work: float | None = None, seed: int = 0) -> Measured:
    work = work or (_LISTED_WORK if is_listable(model) else _WORK)
    first = 0 if belief is None else belief.step
    end = earlier(policy.end if isinstance(policy, Planner) else None, model.horizon)
    steps = checked_steps(model, first, end)
    episodes = max(episodes_within(model, policy, steps, work), ENOUGH_EPISODES)
    run = partial(
        run_episodes, model, steps=steps, episodes=episodes, seed=_SEED + seed, keep=0, belief=belief, expects=False
    )
    if is_listable(model):
        expected = ExpectedFlows(Flows(model, end), None if belief is None else belief.batch, steps, episodes)
        simulation = run(_Noting(policy, expected))
        flows = expected.flows
    else:
        simulation = run(policy, watch=partial(DrawnFlows, model, first, steps))
        flows = np.concatenate(simulation.watched)
    outcomes = []
    for limit, (level, error) in zip(model.limits, levels_in(model, flows, end), strict=True):
        if limit.is_risk and not is_listable(model):
            error = max(error, 1 / episodes)  # or no event would pass for no chance
        outcomes.append(LimitOutcome.of(limit, level, model.units, standard_error=error))
    weight = float((model.discount ** np.arange(steps)).sum())
    return Measured(outcomes, simulation.estimate, weight, 0.0 if is_listable(model) else ENOUGH_EPISODES / episodes)


def levels_in(model: Model, flows: Floats, end: int | None) -> list[tuple[float, float]]:
    """Each limit's level and its standard error, from (episodes, steps, limits) flows. With no `end`, spending goes on
    at its latest rate."""
    steps = flows.shape[1]
    weights = model.discount ** np.arange(steps)
    if end is None and model.discount < 1:
        weights[steps // 2 :] += model.discount**steps / (1 - model.discount) / (steps - steps // 2)
    by_limit = zip(model.limits, flows.transpose(2, 0, 1), strict=True)
    return [_peak(own if limit.is_risk else own @ weights[:, None]) for limit, own in by_limit]


def _peak(samples: Floats) -> tuple[float, float]:
    """The highest mean of some columns, and its standard error. The highest of many noisy means is too high, so each
    is first drawn toward their average, as far as noise explains their spread (empirical Bayes; Efron and Morris,
    "Data analysis using Stein's estimator and its generalizations", 1975)."""
    means = samples.mean(axis=0)
    noise = samples.var(axis=0, ddof=1) / len(samples)
    spread = max(float(means.var() - noise.mean()), 0.0)
    drawn_in = means + (means.mean() - means) * noise / np.maximum(spread + noise, np.finfo(float).tiny)
    highest = drawn_in.argmax()
    return float(drawn_in[highest]), math.sqrt(noise[highest])


class ExpectedFlows:
    """The (episodes, steps, limits) flows that some episodes' beliefs expect, from a `start` or the model's."""

    def __init__(self, source: Flows, start: Beliefs | None, steps: int, episodes: int) -> None:
        self._source = source
        self._first_step = 0 if start is None else start.step
        self.flows = np.tile(source.lasting_at_start() * (start is None), (episodes, steps, 1))

    def note(self, episodes: Ints, beliefs: Beliefs, options: Ints) -> Floats:
        """Returns the utility that each expects."""
        first, offsets = beliefs.flat_states()
        cells = (slice(None), first[:, None] + offsets, beliefs.model.action_space.join(options)[:, None])
        step = beliefs.step - self._first_step
        chances = beliefs.probabilities
        expected: Floats = (self._source.at(beliefs.step)[cells] * chances).sum(axis=2).T
        self.flows[episodes, step] += expected[:, 1:]
        if beliefs.model.ending:
            lasting = (self._source.lasting(beliefs.step)[cells] * chances).sum(axis=2).T
            self.flows[episodes, step + 1 :] += lasting[:, None]
        return expected[:, 0]


@dataclass(frozen=True)
class _Noting:
    policy: Policy
    expected: ExpectedFlows

    def choose(self, situation: Situation) -> Ints:
        options = np.asarray(self.policy.choose(situation))
        assert situation.beliefs is not None
        self.expected.note(situation.episodes, situation.beliefs, options)
        return options


class DrawnFlows:
    """The flows that a block's episodes drew."""

    def __init__(self, model: Model, first_step: int, steps: int, episodes: int) -> None:
        self._model = model
        self._first_step = first_step
        self.flows = np.zeros((episodes, steps, len(model.limits)))
        self._states = np.zeros((episodes, len(model.states)), np.int64)

    def see(self, moment: Moment) -> Bools | None:
        model = self._model
        if not model.limits:
            return None
        before = self._states[moment.rows]
        self._states[moment.rows] = moment.states
        for number, limit in enumerate(model.limits):
            flows = self.flows[:, max(moment.elapsed - 1, 0) :, number]
            if limit.kind == RISK:  # an episode that has ended stays as it is
                flows[moment.rows, : None if model.ending else 1] = holds(model, limit, moment.states)[:, None]
            elif not moment.elapsed:
                continue
            elif limit.is_risk:
                flows[moment.rows, 0] = holds(model, limit, moment.states) & ~holds(model, limit, before)
            else:
                flows[moment.rows, 0] = -self._paid(number, before, moment)
        return None

    def _paid(self, number: int, before: Ints, moment: Moment) -> Floats:
        model = self._model
        limit = model.limits[number]
        step = self._first_step + moment.elapsed - 1
        case = model.with_counts(step_case(model, step, before, moment.options, moment.states, moment.readings))
        paid = sum((table.lookup(case) for table in limit.utilities.values()), np.zeros(len(before)))
        if step + 1 == model.horizon:
            last = model.with_counts({each.name: case[next_name(each.name)] for each in model.states})
            for table in limit.final_utilities.values():
                paid = paid + model.discount * table.lookup(last) * (model.ending_in(last) == 0)
        return np.asarray(paid)

    def result(self) -> Floats:
        return self.flows
