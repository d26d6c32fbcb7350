"""The lower bound: alpha vectors, improved by point-based backups at chosen beliefs.

The backup is that of PBVI (Pineau, Gordon and Thrun, "Point-based value iteration: an anytime algorithm for POMDPs",
2003). As in Perseus (Spaan and Vlassis, 2005), a vector is added only where it raises the bound. Each vector is at
most the value of a real plan, so their maximum is below the optimum at every belief.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from ddn.arrays import Bools, Floats, Ints
from ddn.planning.budget import Budget
from ddn.planning.pomdp.belief_space import BeliefSpace, Fan, Place
from ddn.planning.pomdp.vectors import OneStep, VectorSet, batches, grown, look_ahead

_RIVALS = 8  # a first vector is tested for dominance against only this many, which keeps the test linear
_PRUNING_SLACK = 16  # new vectors, on top of a quarter more, before a set is pruned again


class WitnessedSet(VectorSet):
    """Each vector remembers the belief that it was made for, and whether it has been chosen lately."""

    def __init__(self, values: Floats, actions: Ints) -> None:
        super().__init__(values, actions)
        self._witnesses = np.full(values.shape, 1 / self.size, np.float32)
        self.used = np.ones(self.count, bool)
        self.next_pruning = self.count + _PRUNING_SLACK
        self._first_count = self.count

    @property
    def witnesses(self) -> Floats:
        return self._witnesses[: self.count]

    def add_witnessed(self, values: Floats, actions: Ints, beliefs: Floats) -> None:
        start = self.count
        self.add(values, actions)
        if self.count > len(self.used):
            room = len(self._values)
            self._witnesses = grown(self._witnesses[:start], room)
            self.used = grown(self.used[:start], room)
        self._witnesses[start : self.count] = beliefs
        self.used[start : self.count] = True

    def prune(self, budget: Budget) -> None:
        """Drop the vectors that no plan has called on since the last pruning, and that lead at no witness.

        The first ones always stay: they are exact at absorbing states, which no run has a reason to visit.
        """
        leaders = self.best(self.witnesses, budget)
        keep = self.used[: self.count].copy()
        keep[leaders] = True
        keep[: self._first_count] = True
        kept = np.flatnonzero(keep)
        self._witnesses[: len(kept)] = self._witnesses[kept]
        self.used[: len(kept)] = False
        self.keep(kept)
        self.next_pruning = self.count + self.count // 4 + _PRUNING_SLACK
        budget.spend(12, 4 * self.count * self.size)


@dataclass(frozen=True)
class Plans:
    """One-step plans at one place: an action each, and a vector to follow after each of its branches."""

    actions: Ints  # (plans,) among the allowed actions
    links: list[tuple[Fan, Ints, Ints, Ints]]  # by fan, matching arrays: plan (ascending), branch in it, vector


# The (plans, states) vectors of some plans, given the vectors at each place that they lead to.
Evaluation: TypeAlias = Callable[[Callable[[Place], Floats]], Floats]


class Addition(NamedTuple):
    """Where the vectors of some plans were put in their place's set."""

    place: Place
    evaluate: Evaluation
    slots: slice


class LowerBound:
    def __init__(self, space: BeliefSpace, first_vectors: list[Floats], first_actions: Ints, budget: Budget) -> None:
        self.space, self.budget = space, budget
        useful = map(_undominated, first_vectors)
        self._first = [(values[kept], first_actions[kept]) for values, kept in zip(first_vectors, useful, strict=True)]
        self.sets: dict[Place, WitnessedSet] = {}
        self.least_gain = 0.0

    def at(self, place: Place) -> WitnessedSet:
        if place not in self.sets:
            values, actions = self._first[place.layer]
            values = values[:, self.space.states[place.region]]
            useful = _undominated(values)
            self.sets[place] = WitnessedSet(values[useful], actions[useful])
        return self.sets[place]

    def values_at(self, place: Place) -> Floats:
        return self.at(place).values

    def witnesses(self, regions: int) -> list[tuple[Place, Floats]]:
        """The beliefs that the vectors of the first regions were made for, the latest layer first."""
        places = sorted((place for place in self.sets if place.region < regions), reverse=True)
        beliefs = (self.sets[place].witnesses.astype(np.float64) for place in places)
        return [(place, each / each.sum(axis=1, keepdims=True)) for place, each in zip(places, beliefs, strict=True)]

    @property
    def cells(self) -> int:
        return sum(vectors.count * vectors.size for vectors in self.sets.values())

    def value(self, place: Place, beliefs: Floats) -> tuple[Floats, Ints]:
        """The bound at (n, states) beliefs, and the joint action that earns it."""
        vectors = self.at(place)
        values, best = vectors.value(beliefs, self.budget)
        vectors.used[best] = True
        return values, vectors.actions[best]

    def look_ahead(self, place: Place, beliefs: Floats, successors: list[Floats] | None = None) -> OneStep:
        return look_ahead(self.space, self.at, place, beliefs, self.budget, successors)

    def back_up(self, place: Place, beliefs: Floats) -> None:
        for batch in batches(self.space, place, len(beliefs)):
            self.adopt(place, beliefs[batch], self.look_ahead(place, beliefs[batch]))
            self.tidy(place)

    def sweep(self, groups: list[tuple[Place, Floats]]) -> list[Addition]:
        """Back up all the beliefs against the same vectors, so that none gets ahead of the others."""
        steps = [self.look_ahead(place, beliefs) for place, beliefs in groups]
        additions = (self.adopt(*group, step) for group, step in zip(groups, steps, strict=True))
        return [addition for addition in additions if addition]

    def adopt(self, place: Place, beliefs: Floats, step: OneStep) -> Addition | None:
        """Add the vector of each belief's best one-step plan, where that raises the bound."""
        vectors = self.at(place)
        present, best = vectors.value(beliefs, self.budget)
        better = step.action_values.max(axis=1) > present + self.least_gain
        vectors.used[best[~better]] = True
        self._keep_successors(place, step)
        if not better.any():
            return None
        rows = _with_distinct_plans(step, np.flatnonzero(better))
        plans = self.best_plans(place, step, rows)
        actions = step.branching.actions[plans.actions]
        return self.add(place, partial(self.values_of, place, plans), actions, beliefs[rows])

    def add(self, place: Place, evaluate: Evaluation, actions: Ints, witnesses: Floats) -> Addition:
        vectors = self.at(place)
        first = vectors.count
        vectors.add_witnessed(evaluate(self.values_at), actions, witnesses)
        return Addition(place, evaluate, slice(first, vectors.count))

    def tidy(self, place: Place) -> None:
        """Prune if it is due. This renumbers the place's vectors, so no step or plan may be waiting."""
        if self.at(place).count >= self.at(place).next_pruning:
            self.at(place).prune(self.budget)

    def values_of(self, place: Place, plans: Plans, following: Callable[[Place], Floats]) -> Floats:
        """(plans, states), given the vectors at each place that they lead to."""
        branching = self.space.branching(place)
        futures = np.zeros((len(plans.actions), branching.move.shape[0]))
        for fan, plan, branch, vector in plans.links:
            terms = fan.likelihoods[branch] * following(self.space.after(place, fan))[vector]
            blocks = futures[:, fan.columns].reshape(len(futures), -1, terms.shape[1])
            firsts = np.searchsorted(plan, plan) == np.arange(len(plan))
            blocks[plan[firsts], fan.block[branch[firsts]]] = np.add.reduceat(terms, np.flatnonzero(firsts))
            self.budget.spend(14, 3 * terms.size)
        self.budget.spend(16, 3 * futures.size)
        return np.asarray(branching.rewards.T[plans.actions] + self.space.discount * branching.pull_back(futures))

    def _keep_successors(self, place: Place, step: OneStep) -> None:
        """A belief's value is only earned while the vectors that follow its best action are kept."""
        branching = step.branching
        actions = step.action_values.argmax(axis=1)
        follows = branching.branch_action == actions[:, None]
        for fan in branching.fans_of(actions):
            self.at(self.space.after(place, fan)).used[step.best[:, fan.branches][follows[:, fan.branches]]] = True
            self.budget.spend(4)
        self.budget.spend(12, follows.size)

    def best_plans(self, place: Place, step: OneStep, rows: Ints) -> Plans:
        return self._plans(place, step, rows, step.action_values[rows].argmax(axis=1), step.branching.branch_action)

    def plans_on(self, place: Place, beliefs: Floats, action: int, branches: Bools) -> Plans:
        """Plans that take one action, and go on only after some of the branches."""
        step = self.look_ahead(place, beliefs)
        owners = np.where(branches, step.branching.branch_action, -1)
        return self._plans(place, step, np.arange(len(beliefs)), np.full(len(beliefs), action), owners)

    def _plans(self, place: Place, step: OneStep, rows: Ints, actions: Ints, branch_action: Ints) -> Plans:
        branching = step.branching
        links: list[tuple[Fan, Ints, Ints, Ints]] = []
        for fan in branching.fans_of(actions):
            following = self.at(self.space.after(place, fan))
            plan, branch = np.nonzero(branch_action[fan.branches] == actions[:, None])
            if not len(plan):
                continue
            cells = (rows[plan], branch + fan.branches.start)
            vector = step.best[cells]
            ruled_out = np.flatnonzero(~step.possible[cells])
            if len(ruled_out):
                # A branch that this belief rules out can still happen at others, so it gets a sensible vector too.
                vector[ruled_out] = following.best(fan.likelihoods[branch[ruled_out]], self.budget)
            following.used[vector] = True
            links.append((fan, plan, branch, vector))
            self.budget.spend(12, 10 * len(plan))
        return Plans(actions, links)


def _with_distinct_plans(step: OneStep, rows: Ints) -> Ints:
    if len(rows) == 1:
        return rows
    actions = step.action_values[rows].argmax(axis=1)
    successors = np.where(step.branching.branch_action == actions[:, None], step.best[rows], -1)
    plans = zip(actions.tolist(), map(bytes, successors), strict=True)
    return np.array(list(dict(zip(plans, rows.tolist(), strict=True)).values()))


def _undominated(values: Floats) -> Ints:
    """Drop the vectors that one of the best few is nowhere below."""
    kept: list[int] = []
    for number in np.argsort(-values.sum(axis=1), kind="stable").tolist():
        if not any((values[other] >= values[number]).all() for other in kept[:_RIVALS]):
            kept.append(number)
    return np.array(kept)
