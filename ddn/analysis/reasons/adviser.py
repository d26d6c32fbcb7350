"""A planner at one belief: its advice there, and its choices and values at beliefs nearby."""

from functools import cached_property

import numpy as np

from ddn.arrays import Floats, Ints, alike_rows, grouped
from ddn.errors import DDNError
from ddn.inference.belief import Belief, Beliefs
from ddn.inference.filter import Filter
from ddn.model.factored import Compilable, model_of
from ddn.model.horizons import earlier
from ddn.model.variables import differences
from ddn.planning.advice import Advice
from ddn.planning.choosing import PolicyLike, check_decisions, planner_for
from ddn.planning.decomposition.planner import DecompositionPlanner
from ddn.planning.lookahead import HorizonPlanner, SearchPlanner
from ddn.planning.planner import FlatPlanner, Planner
from ddn.planning.tree_search import TreeSearchPlanner
from ddn.simulation.starting import going_on

# In the units of Effort, which are about seconds.
_STUDY_WORK = 0.05
_MOST_STUDIED = 20
_MOST_FLAT, _MOST_LARGE, _MOST_SLOW = 40, 6, 2


class Adviser:
    def __init__(
        self, network: Compilable, belief: Belief | None, policy: PolicyLike | None, horizon: int | None
    ) -> None:
        self.model = model = model_of(network)
        check_decisions(model)
        if policy is not None and horizon is not None:
            raise DDNError("a policy and a horizon each choose how to decide; give only one")
        self.belief = going_on(model, Filter(model).start() if belief is None else belief)
        self.step = self.belief.step
        if horizon is not None:
            policy = HorizonPlanner(model, horizon)
        planner = planner_for(model, policy)
        self.advice: Advice = planner.advise(self.belief)
        # Later decisions look only as far as this one did, or their values would not add up to its own.
        self.planner: Planner = planner.window(self.step) if isinstance(planner, HorizonPlanner) else planner
        self.end: int | None = getattr(self.planner, "end", model.horizon)
        if isinstance(planner, TreeSearchPlanner):
            self.end = earlier(self.step + planner.depth, model.horizon)

    @property
    def exact(self) -> bool:
        """Whether values are exact at every belief, and not only at this one."""
        return isinstance(self.planner, FlatPlanner) and self.planner.exact and self.belief.exact

    @property
    def is_slow(self) -> bool:
        """Whether each further belief costs a search of its own."""
        return not isinstance(self.planner, FlatPlanner | DecompositionPlanner)

    def follower(self) -> Planner:
        """The planner as a policy that is quick to simulate: a search keeps to what it has found."""
        return self.planner.settled() if isinstance(self.planner, SearchPlanner) else self.planner

    def study(self, beliefs: Beliefs) -> bool:
        """A search knows only where it has been, so send it to these beliefs. False if there was no need."""
        if not isinstance(self.planner, SearchPlanner):
            return False
        self.planner.explore_beliefs(beliefs, _STUDY_WORK * min(len(beliefs), _MOST_STUDIED))
        return True

    def decide(self, beliefs: Beliefs) -> tuple[Ints, Floats]:
        """For each belief, the options chosen, (n, decisions), and their value."""
        planner = self.planner
        if isinstance(planner, FlatPlanner):
            first, offsets = beliefs.flat_states()
            actions, values = np.zeros(len(beliefs), np.int64), np.zeros(len(beliefs))
            for origin, units in grouped(first):
                actions[units], values[units] = flat_choices(
                    planner, origin + offsets, beliefs.probabilities[units], beliefs.step
                )
            return self.model.action_space.split(actions), values
        if isinstance(planner, DecompositionPlanner):
            return planner.best_values(beliefs)
        advised = [planner.advise(beliefs[unit]) for unit in range(len(beliefs))]
        return np.array([self.model.options(each.action) for each in advised]), np.array([e.value for e in advised])

    @cached_property
    def copies_at_stake(self) -> list[str]:
        """The components' copies that the advice gives a job, then those that its alternatives treat otherwise."""
        advised = self.advice.action
        names = list(self.model.jobs(advised))
        names += [name for each in self.advice.alternatives for name in differences(advised, each.action)]
        return list(dict.fromkeys(filter(None, map(self.model.copy_of, names))))

    def most_relevant(self, names: list[str]) -> list[str]:
        """Of too many nodes to go through, the shared ones and then those of the copies at stake."""
        ranks = {copy: rank for rank, copy in enumerate(["", *self.copies_at_stake])}

        most = _MOST_FLAT if isinstance(self.planner, FlatPlanner) else _MOST_SLOW if self.is_slow else _MOST_LARGE
        kept = set(sorted(names, key=lambda name: ranks.get(self.model.copy_of(name), len(ranks)))[:most])
        return [name for name in names if name in kept]


def flat_choices(planner: FlatPlanner, states: Ints, weights: Floats, step: int) -> tuple[Ints, Floats]:
    """The joint action and its value for (n, states) weights, given that the problem has not ended."""
    weights = weights * ~planner.mdp.ended[states]
    totals = weights.sum(axis=1)
    actions, values = np.zeros(len(weights), np.int64), np.zeros(len(weights))
    # What is allowed depends on the observed variables, so beliefs are valued together only if they agree on those.
    observed = np.array([state.observed for state in planner.model.states])
    seen = np.unique(planner.mdp.states.join(planner.mdp.states.split(states) * observed), return_inverse=True)[1]
    possible = np.zeros((len(weights), seen.max() + 1), bool)
    rows, columns = np.nonzero(weights)
    possible[rows, seen[columns]] = True
    for units in alike_rows(possible):
        support = np.flatnonzero(weights[units].any(axis=0))
        if len(support):
            beliefs = weights[np.ix_(units, support)] / totals[units, None]
            worth = planner.action_values(states[support], beliefs, step)
            actions[units] = planner.best_actions(states[support], beliefs, step, worth)
            values[units] = worth[np.arange(len(units)), actions[units]]
    return actions, values
