"""Finds a card by local search, from a first one that imitates a policy.

Each sweep proposes edits: small changes to each rule, and the rules and tests that imitation asks for. They are raced
on common random numbers by successive halving (Karnin, Koren and Somekh, 2013), and the winners are adopted one after
another. Every sweep has new episodes, so a lucky edit does not last. The result is a local optimum at best.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from ddn.model.factored import Model
from ddn.planning.budget import Budget
from ddn.planning.estimating import ENOUGH_EPISODES, episodes_within
from ddn.planning.rules.cards.drafts import (
    Action,
    Draft,
    Edit,
    Rule,
    inserting,
    levers_in,
    policy_of,
    replacing,
    size_of,
    small_edits,
)
from ddn.planning.rules.cards.imitation import Examples, Imitator, examples_of, lesson_weights
from ddn.planning.rules.cards.playing import Player, step_weights
from ddn.planning.rules.cards.safety import Guard
from ddn.planning.rules.cards.signs import signs_in
from ddn.planning.rules.tuning import in_turns
from ddn.planning.wear import wear_in
from ddn.simulation.policy import Policy, Valuing
from ddn.simulation.simulator import run_episodes

_STEPS = 60_000_000  # in all the races, as far as the least and the most work allow
_WORK = (5.0, 20.0)
_TYPICAL_RULES = 4
_SWEEPS = 12  # that the usual work is shared among; more effort buys both more sweeps and longer ones
_IDLE_SWEEPS = 6  # in a row that change nothing, after which the search stops
_IMITATIONS = 3  # rounds of DAgger before the first sweep
_LESSON_WORK = 0.25  # for one batch of examples
_LONGEST_LESSON = 8  # times that, past which its episodes are cut short
_LESSON_CELLS = 150_000  # levels of signs, in one batch
_EDITS = 256  # in a sweep
_FEWEST_EDITS = 32
_FINALISTS = 8
_CLEAR = 1.5  # standard errors
_MOST_EAGER = 10  # each sweep proposes new rules with some eagernesses between 1 and this
_FEWEST_EPISODES = 8  # for each card, in a round
_MOST_EPISODES = 100_000
_FEWEST_STEPS = 30
_MOST_ACTIONS = 6  # for which new rules are grown at one time
_JOINT_ACTIONS = 8  # the commonest that set several decisions
_READING_COST = 0.0005  # of the returns' standard deviation: what a test or a setting must earn to stay on the card
_SEED = 2**63  # above any seed that a user may give, so no score is on episodes that the search has seen


def search_card(
    model: Model, teacher: Policy, most_rules: int, effort: float, seed: int, progress: Callable[[float], None]
) -> Draft:
    """`effort` multiplies the usual work."""
    return _Search(model, teacher, most_rules, effort, seed).run(progress)


class _Search:
    def __init__(self, model: Model, teacher: Policy, most_rules: int, effort: float, seed: int) -> None:
        self._model = model
        self._teacher = teacher
        self._most_rules = most_rules
        self._budget = Budget()
        self._random = np.random.default_rng(seed)
        weights = step_weights(model)[:-1]
        self._signs = signs_in(model, len(weights))
        self._levers = levers_in(model)
        self._tests = [test for sign in self._signs for test in sign.tests()]
        self._guard = Guard(model, self._levers)
        self._player = Player(model, self._signs, self._levers, self._budget)
        self._work = effort * float(np.clip(_STEPS / len(weights) * self._player.episode_work(_TYPICAL_RULES), *_WORK))
        self._budget.allow(self._work)
        self._round_work = self._work / max(_SWEEPS * math.sqrt(effort), 1) / math.log2(_EDITS)
        self._lesson_work = _LESSON_WORK * math.sqrt(effort)
        weights = lesson_weights(model, weights)
        self._lesson_weights = weights[
            : steps_within(model, teacher, len(weights), _LONGEST_LESSON * self._lesson_work)
        ]
        self._actions: list[Action] = []
        self._reading_cost = 0.0
        self._asked = 0.0  # the work that the teacher has done

    def run(self, progress: Callable[[float], None]) -> Draft:
        lessons = [self._lesson(None)]
        self._actions = self._actions_in(lessons[0])
        first = self._guard.first_draft(self._signs, self._actions, self._most_rules)
        starts = [first]
        for _ in range(_IMITATIONS):
            imitated = self._imitation(Imitator(Examples.joined(lessons)), first)
            starts += imitated
            lessons.append(self._lesson(starts[-1]))
        draft = self._race(list(dict.fromkeys(starts)), 1)[0]
        imitator = Imitator(Examples.joined(lessons))
        imitation = min(starts, key=imitator.regret)
        self._reading_cost = _READING_COST * float(self._player.returns([draft], 200, self._random).std())
        idle = 0
        while self._budget.left > 0 and idle < _IDLE_SWEEPS:
            progress(self._budget.spent / self._work)
            if not idle and self._asked < self._work / 2:  # a slow policy is not asked again and again
                lessons = [lessons[0], lessons[-1], self._lesson(draft)]
                imitator = Imitator(Examples.joined(lessons))
            better = self._sweep(draft, imitator)
            idle = idle + 1 if better == draft else 0
            draft = better
        return imitation if imitation != draft and self._is_clearly_better(imitation, draft) else draft

    def _is_clearly_better(self, one: Draft, other: Draft) -> bool:
        """By the full simulator, which unlike a race allows for losses that are too rare to be drawn."""
        model = self._model
        weights = step_weights(model)[:-1]
        policies = [policy_of(model, each) for each in (one, other)]
        episodes = max(episodes_within(model, policies[0], len(weights), self._lesson_work), _FEWEST_EPISODES)
        run = partial(
            run_episodes, steps=len(weights), episodes=episodes, seed=self._new_seed(), keep=0, weights=weights
        )
        first, second = (run(model, policy).estimate for policy in policies)
        return (first - second).interval[0] > 0

    def _new_seed(self) -> int:
        return _SEED + 1 + int(self._random.integers(2**62))

    def _lesson(self, draft: Draft | None) -> Examples:
        steps = len(self._lesson_weights)
        cells = steps * sum(sign.depth * len(sign.names) for sign in self._signs)
        episodes = min(
            episodes_within(self._model, self._teacher, steps, self._lesson_work), _LESSON_CELLS // max(cells, 1)
        )
        episodes = max(episodes, _FEWEST_EPISODES)
        if isinstance(self._teacher, Valuing):
            self._asked += steps * self._teacher.choice_work(episodes)
        vocabulary = (self._signs, self._levers)
        return examples_of(
            self._model, self._teacher, draft, vocabulary, self._lesson_weights, episodes, self._new_seed()
        )

    def _actions_in(self, examples: Examples) -> list[Action]:
        """Each option alone, those that the policy takes together, and each job with the options that it needs."""
        actions: list[Action] = [
            ((lever, k),) for lever in self._levers for k in range(len(lever.options)) if k != lever.default
        ]
        together: Counter[Action] = Counter()
        for component in dict.fromkeys(lever.component for lever in self._levers):
            levers = [lever for lever in self._levers if lever.component in (component, "")]
            columns = np.broadcast_arrays(*(examples.chosen[lever] for lever in levers))
            rows, counts = np.unique(np.column_stack([each.ravel() for each in columns]), axis=0, return_counts=True)
            for row, count in zip(rows.tolist(), counts.tolist(), strict=True):
                action = tuple((lever, k) for lever, k in zip(levers, row, strict=True) if k != lever.default)
                together[action] += count
        actions += [action for action, _ in together.most_common() if len(action) > 1][:_JOINT_ACTIONS]
        by_name = {name: lever for lever in self._levers for name in lever.names}
        for part in (part for wear in wear_in(self._model) for part in wear.parts):
            for job in (*part.jobs, *part.inspections):
                options = {by_name[name]: option for name, option in ((job.decision, job.option), *job.along)}
                actions.append(
                    tuple((each, each.options.index(options[each])) for each in self._levers if each in options)
                )
        return list(dict.fromkeys(actions))

    def _imitation(self, imitator: Imitator, draft: Draft) -> list[Draft]:
        """The cards along a greedy descent of the regret."""
        found = []
        regret = imitator.regret(draft)
        least_gain = 0.005 * regret
        for _ in range(2 * self._most_rules):
            edits = self._additions(draft, imitator)[: 2 * _FINALISTS]
            edits += _best_first(imitator.refinements(draft))[:_FINALISTS] + [Edit((rule,)) for rule in draft]
            costs = {each: imitator.regret(each) + least_gain * size_of(each) for each in self._edited(draft, edits)}
            best = min(costs, key=costs.__getitem__)
            if best == draft:
                break
            draft = best
            found.append(draft)
        return found

    def _sweep(self, draft: Draft, imitator: Imitator) -> Draft:
        eagerness = [1, *(_MOST_EAGER ** ((half + self._random.random()) / 2) for half in range(2))]
        additions = in_turns([self._additions(draft, imitator, each) for each in eagerness])
        if len(draft) == self._most_rules:
            additions = self._making_room(draft, additions)
        small = list(small_edits(draft, self._actions))
        refinements = _best_first(imitator.refinements(draft))
        others = in_turns([refinements, self._random_edits(draft)])
        proposed = [*(Edit((rule,)) for rule in draft), *in_turns([additions, self._shuffled(small), others])]
        most = self._round_work / (_FEWEST_EPISODES * self._player.episode_work(len(draft)))
        edits = self._edited(draft, proposed, int(np.clip(most, _FEWEST_EDITS, _EDITS)))
        waiting = [edits[each] for each in self._race(list(edits), _FINALISTS)]
        while True:  # on new episodes, since the finalists were chosen partly for their luck
            edits = self._edited(draft, waiting)
            best = self._race(list(edits), _FINALISTS)[0]
            if best == draft:
                return draft
            waiting.remove(edits[best])
            draft = best

    def _additions(self, draft: Draft, imitator: Imitator, eagerness: float = 1) -> list[Edit]:
        """Of many actions, a few are drawn, by how much the draft lacks them."""
        actions = self._actions
        if len(actions) > _MOST_ACTIONS:
            keys = imitator.shortfalls(draft, actions) / self._random.exponential(size=len(actions))
            actions = [actions[k] for k in np.argsort(-keys)[:_MOST_ACTIONS]]
        return _best_first(imitator.additions(draft, actions, self._guard.open_places(draft), eagerness))

    def _making_room(self, draft: Draft, additions: Sequence[Edit]) -> list[Edit]:
        """Each addition in the place of either of the two rules that are missed least."""
        drops = self._edited(draft, [Edit((rule,)) for rule in draft])
        weakest = [drops[each].removed for each in self._race(list(drops), _FINALISTS) if each != draft][:2]
        return [edit._replace(removed=removed) for edit in additions for removed in weakest]

    def _random_edits(self, draft: Draft) -> list[Edit]:
        """What imitation would not think of: a rule with any test more, or any new rule of one test."""
        edits = []
        places = self._guard.open_places(draft)
        for _ in range(_EDITS if self._tests else 0):
            test = self._tests[self._random.integers(len(self._tests))]
            place = self._random.integers(len(draft) + 2)
            if place < len(draft):
                edits.append(replacing(draft[place], draft[place].with_tests(*draft[place].tests, test)))
            else:
                rule = Rule((test,), self._actions[self._random.integers(len(self._actions))])
                edits.append(inserting(rule, draft, places[len(draft) - place]))
        return edits

    def _shuffled(self, edits: Sequence[Edit]) -> list[Edit]:
        return [edits[k] for k in self._random.permutation(len(edits))]

    def _edited(self, draft: Draft, edits: Iterable[Edit], most: int = _EDITS) -> dict[Draft, Edit]:
        """The draft itself, and the first distinct cards that some edits make of it."""
        found = {draft: Edit()}
        for edit in edits:
            if len(found) == most:
                break
            if (each := edit.of(draft)) not in found and len(each) <= self._most_rules and self._guard.allows(each):
                found[each] = edit
        return found

    def _race(self, drafts: list[Draft], finalists: int) -> list[Draft]:
        """The best few, in order. The first draft runs to the end, and another is put before it only if it gains
        clearly, or is shorter and loses nothing."""
        each = self._player.episode_work(len(drafts[0]))
        gains = np.zeros((len(drafts), 0))
        while len(drafts) > 1:
            more = int(np.clip(self._round_work / each / len(drafts), _FEWEST_EPISODES, _MOST_EPISODES))
            returns = self._player.returns(drafts, more, self._random)
            gains = np.hstack([gains, returns - returns[0]])
            sizes = np.array([size_of(draft) - size_of(drafts[0]) for draft in drafts])
            means = gains.mean(axis=1) - (self._reading_cost + 1e-12) * sizes
            errors = gains.std(axis=1) / math.sqrt(gains.shape[1])
            if len(drafts) <= max(finalists, 2):
                return [drafts[k] for k in np.argsort(_CLEAR * errors * (sizes >= 0) - means, kind="stable")]
            # Of those that have acted alike so far, only the shortest goes on.
            order = np.argsort(-(means + errors), kind="stable").tolist()
            distinct = {gains[k].tobytes(): k for k in reversed(order)}.values()
            ranked = [k for k in order if k and k in distinct]
            kept = [0, *ranked[: max(len(drafts) // 2, finalists, 2) - 1]]
            drafts = [drafts[k] for k in kept]
            gains = gains[kept]
        return drafts


def steps_within(model: Model, policy: Policy, steps: int, work: float) -> int:
    """So many steps, or fewer if a few episodes of them would take more than some work."""
    while steps > _FEWEST_STEPS and episodes_within(model, policy, steps, work) < ENOUGH_EPISODES:
        steps = steps * 3 // 4
    return steps


def _best_first(scored: Iterable[tuple[float, Edit]]) -> list[Edit]:
    return [edit for _, edit in sorted(scored, key=lambda pair: -pair[0])]
