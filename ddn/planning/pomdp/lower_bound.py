"""The lower bound: vectors that are each the value of a real plan, improved by backups at chosen beliefs."""

from dataclasses import dataclass

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.planning.pomdp.belief_space import BeliefSpace, Place
from ddn.planning.pomdp.effort import Effort
from ddn.planning.pomdp.vectors import Outlook, VectorSet, batches, grown, look_ahead


class WitnessedSet(VectorSet):
    """Each vector remembers the belief that it was made for, and whether it has been chosen lately."""

    def __init__(self, values: Floats, actions: Ints) -> None:
        super().__init__(values, actions)
        self._witnesses = np.full(values.shape, 1 / self.size, np.float32)
        self.used = np.ones(self.count, bool)
        self.next_pruning = self.count + 16

    @property
    def witnesses(self) -> Floats:
        return self._witnesses[: self.count]

    def add_witnessed(self, values: Floats, actions: Ints, beliefs: Floats) -> None:
        start = self.count
        self.add(values, actions)
        if self.count > len(self.used):
            room = len(self._values)
            self._witnesses, self.used = grown(self._witnesses[:start], room), grown(self.used[:start], room)
        self._witnesses[start : self.count], self.used[start : self.count] = beliefs, True

    def prune(self, effort: Effort) -> None:
        """Drop the vectors that no plan has called on since the last pruning, and that lead at no witness."""
        leaders = self.best(self.witnesses, effort)
        keep = self.used[: self.count].copy()
        keep[leaders] = True
        kept = np.flatnonzero(keep)
        self._witnesses[: len(kept)], self.used[: len(kept)] = self._witnesses[kept], False
        self.keep(kept)
        self.next_pruning = self.count + self.count // 4 + 16
        effort.spend(12, 4 * self.count * self.size)


@dataclass(frozen=True)
class Plans:
    """One-step plans at one place: an action each, and a vector to follow after each of its branches."""

    actions: Ints  # (plans,) among the allowed actions
    plan: Ints  # (links,) ascending, like `branch` within each plan
    branch: Ints  # (links,)
    vector: Ints  # (links,)


class LowerBound:
    def __init__(self, space: BeliefSpace, first_vectors: list[Floats], first_actions: Ints, effort: Effort) -> None:
        self.space, self.effort = space, effort
        self._first_vectors, self._first_actions = first_vectors, first_actions
        self.sets: dict[Place, WitnessedSet] = {}
        self.least_gain = 0.0

    def at(self, place: Place) -> WitnessedSet:
        if place not in self.sets:
            values = self._first_vectors[place.layer][:, self.space.states[place.region]]
            useful = _undominated(values)
            self.sets[place] = WitnessedSet(values[useful], self._first_actions[useful])
        return self.sets[place]

    @property
    def cells(self) -> int:
        return sum(vectors.count * vectors.size for vectors in self.sets.values())

    def value(self, place: Place, beliefs: Floats) -> tuple[Floats, Ints]:
        """The bound at (n, states) beliefs, and the joint action that earns it."""
        vectors = self.at(place)
        values, best = vectors.value(beliefs, self.effort)
        vectors.used[best] = True
        return values, vectors.actions[best]

    def look_ahead(self, place: Place, beliefs: Floats, successors: list[Floats] | None = None) -> Outlook:
        return look_ahead(self.space, self.at, place, beliefs, self.effort, successors)

    def back_up(self, place: Place, beliefs: Floats) -> None:
        for batch in batches(self.space, place, len(beliefs)):
            self.adopt(place, beliefs[batch], self.look_ahead(place, beliefs[batch]))
            self.tidy(place)

    def sweep(self, groups: list[tuple[Place, Floats]]) -> None:
        """Back up all the beliefs against the same vectors, so that none gets ahead of the others."""
        work = [
            (place, beliefs[part]) for place, beliefs in groups for part in batches(self.space, place, len(beliefs))
        ]
        outlooks = [self.look_ahead(place, beliefs) for place, beliefs in work]
        for (place, beliefs), outlook in zip(work, outlooks, strict=True):
            self.adopt(place, beliefs, outlook)
        for place, _ in groups:
            self.tidy(place)

    def adopt(self, place: Place, beliefs: Floats, outlook: Outlook) -> None:
        """Add the vector of each belief's best one-step plan, where that raises the bound."""
        vectors = self.at(place)
        present, best = vectors.value(beliefs, self.effort)
        better = outlook.action_values.max(axis=1) > present + self.least_gain
        vectors.used[best[~better]] = True
        self.effort.spend(8)
        if not better.any():
            return
        rows = np.flatnonzero(better)
        plans = self.best_plans(place, outlook, rows)
        values, actions = self.values_of(place, plans), outlook.branching.actions[plans.actions]
        if len(rows) > 1:
            leaders = np.unique((beliefs[rows] @ values.T).argmax(axis=1))
            values, actions, rows = values[leaders], actions[leaders], rows[leaders]
        vectors.add_witnessed(values, actions, beliefs[rows])

    def tidy(self, place: Place) -> None:
        """Prune if it is due. This renumbers the place's vectors, so no outlook may be waiting."""
        if self.at(place).count >= self.at(place).next_pruning:
            self.at(place).prune(self.effort)

    def best_plans(self, place: Place, outlook: Outlook, rows: Ints) -> Plans:
        """The best plans of some of an outlook's beliefs."""
        branching = outlook.branching
        actions = outlook.action_values[rows].argmax(axis=1)
        follows = np.where(branching.branch_action == actions[:, None], outlook.best[rows], -1)
        plan, branch = np.nonzero(follows >= 0)
        vector = follows[plan, branch]
        # A branch that this belief rules out can still happen at others, so it gets a sensible sequel too.
        ruled_out = np.flatnonzero(outlook.branch_values[rows[plan], branch] == 0)
        for number in set(branching.fan_of_branch[branch[ruled_out]].tolist()):
            fan, links = branching.fans[number], ruled_out[branching.fan_of_branch[branch[ruled_out]] == number]
            likelihoods = fan.likelihoods[branch[links] - fan.branches.start]
            vector[links] = self.at(self.space.after(place, fan)).best(likelihoods, self.effort)
        self.effort.spend(16, follows.size)
        return Plans(actions, plan, branch, vector)

    def values_of(self, place: Place, plans: Plans) -> Floats:
        branching = self.space.branching(place)
        futures = np.zeros((len(plans.actions), branching.move.shape[0]))
        fans = branching.fan_of_branch[plans.branch]
        for number in sorted(set(fans.tolist())):
            fan, links = branching.fans[number], np.flatnonzero(fans == number)
            following, branch, plan = (
                self.at(self.space.after(place, fan)),
                plans.branch[links] - fan.branches.start,
                plans.plan[links],
            )
            following.used[plans.vector[links]] = True
            terms = fan.likelihoods[branch] * following.values[plans.vector[links]]
            firsts = np.flatnonzero(np.diff(plan, prepend=-1))
            blocks = futures[:, fan.columns].reshape(len(futures), -1, following.size)
            blocks[plan[firsts], fan.block[branch[firsts]]] = np.add.reduceat(terms, firsts)
            self.effort.spend(20, 3 * terms.size)
        self.effort.spend(20, 3 * futures.size)
        return np.asarray(branching.rewards.T[plans.actions] + self.space.discount * branching.pull_back(futures))


def _undominated(values: Floats) -> Ints:
    kept: list[int] = []
    for number in np.argsort(-values.sum(axis=1), kind="stable").tolist():
        if not (values[kept] >= values[number]).all(axis=1).any():
            kept.append(number)
    return np.array(kept)
