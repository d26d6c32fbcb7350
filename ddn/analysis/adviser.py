"""A planner at one belief: its advice there, and its choices and values at beliefs nearby."""

from functools import cached_property

import numpy as np

from ddn.arrays import Floats, Ints, grouped
from ddn.errors import DDNError
from ddn.inference.belief import Belief, Beliefs
from ddn.inference.filter import Filter
from ddn.model.factored import Compilable
from ddn.planning.advice import Advice
from ddn.planning.choosing import PolicyLike, default_planner, policy_for
from ddn.planning.decomposition.planner import DecompositionPlanner
from ddn.planning.lookahead import HorizonPlanner, SearchPlanner
from ddn.planning.planner import FlatPlanner, Planner
from ddn.planning.policies import VectorPolicy, Vectors
from ddn.planning.pomdp.belief_space import Root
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
        self.model = model = network.compile()
        if not model.decisions:
            raise DDNError("this model has no decisions to advise on; add one under `decisions`")
        if policy is not None and horizon is not None:
            raise DDNError("a policy and a horizon each choose how to decide; give only one")
        self.belief = going_on(model, Filter(model).start() if belief is None else belief)
        self.step = self.belief.step
        if horizon is not None:
            policy = HorizonPlanner(model, horizon)
        planner = default_planner(model) if policy is None else policy_for(model, policy)
        if not isinstance(planner, Planner):
            raise DDNError("this policy puts no value on actions, so it cannot advise; use a solution or a planner")
        self.advice: Advice = planner.advise(self.belief)
        # Later decisions look only as far as this one did, or their values would not add up to its own.
        self.planner: Planner = planner.window(self.step) if isinstance(planner, HorizonPlanner) else planner
        self.end: int | None = getattr(self.planner, "end", model.horizon)
        if isinstance(planner, TreeSearchPlanner):
            self.end = min(self.step + planner.depth, model.horizon or self.step + planner.depth)

    @property
    def exact(self) -> bool:
        """Whether values are exact at every belief, and not only at this one."""
        return isinstance(self.planner, FlatPlanner) and self.planner.exact and self.belief.exact

    @property
    def is_slow(self) -> bool:
        """Whether each further belief costs a search of its own."""
        return not isinstance(self.planner, FlatPlanner | DecompositionPlanner)

    @property
    def basis(self) -> str:
        """The planner's method, for a sentence that itself says whether it is exact."""
        return self.advice.method.removesuffix(" (approximate)")

    def follower(self) -> Planner:
        """The planner as a policy that is quick to simulate: a search keeps to what it has found."""
        planner = self.planner
        if not isinstance(planner, SearchPlanner):
            return planner
        vectors = [
            Vectors(place.layer, planner.space.states[place.region], each.values, each.actions)
            for place, each in planner.solver.lower.sets.items()
        ]
        return VectorPolicy(self.model, planner.space, vectors, planner.method)

    def study(self, beliefs: Beliefs) -> bool:
        """A search knows only where it has been, so send it to these beliefs. False if there was no need."""
        if not isinstance(self.planner, SearchPlanner):
            return False
        search_from(self.planner, beliefs, _STUDY_WORK * min(len(beliefs), _MOST_STUDIED))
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
            best = planner._best(planner._see(beliefs))
            return planner._options(best.actions), best.values
        advised = [planner.advise(beliefs[unit]) for unit in range(len(beliefs))]
        return np.array([self.model.options(each.action) for each in advised]), np.array([e.value for e in advised])

    def action(self, options: Ints) -> dict[str, str]:
        return {each.name: each.values[k] for each, k in zip(self.model.decisions, options, strict=True)}

    @cached_property
    def copies_at_stake(self) -> list[str]:
        """The components' copies that the advice gives a job, then those that its alternatives treat otherwise."""
        advised = self.advice.action
        names = [each.name for each in self.model.decisions if advised[each.name] != each.default]
        names += [name for each in self.advice.alternatives for name in advised if each.action[name] != advised[name]]
        return list(dict.fromkeys(name.partition(".")[0] for name in names if self.model.origin(name)[0]))

    def most_relevant(self, names: list[str]) -> list[str]:
        """Of too many nodes to go through, the shared ones and then those of the copies at stake."""
        ranks = {copy: rank for rank, copy in enumerate(self.copies_at_stake)}

        def rank(name: str) -> int:
            return ranks.get(name.partition(".")[0], len(ranks)) if self.model.origin(name)[0] else -1

        most = _MOST_FLAT if isinstance(self.planner, FlatPlanner) else _MOST_SLOW if self.is_slow else _MOST_LARGE
        kept = set(sorted(names, key=rank)[:most])
        return [name for name in names if name in kept]


def search_from(planner: SearchPlanner, beliefs: Beliefs, work: float) -> None:
    """Improve a search's policy around some beliefs, with no effort on its upper bound."""
    roots = []
    for unit in range(len(beliefs)):
        states, chances = planner._live(beliefs[unit].flat())
        place, located = planner.space.locate(states, chances[None], beliefs.step)
        roots.append(Root(place, located[0], 1 / len(beliefs)))
    planner.solver.effort.allow(work, None)
    planner.solver.improve(roots, prove=False)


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
    for _, units in grouped(np.unique(np.packbits(possible, axis=1), axis=0, return_inverse=True)[1].ravel()):
        support = np.flatnonzero(weights[units].any(axis=0))
        if len(support):
            beliefs = weights[np.ix_(units, support)] / totals[units, None]
            worth = planner.action_values(states[support], beliefs, step)
            actions[units] = planner.best_actions(states[support], beliefs, step, worth)
            values[units] = worth[np.arange(len(units)), actions[units]]
    return actions, values
