"""Finds good settings for the usual rules by simulation, with common random numbers.

It is a local search in rounds. The first tries settings all over their ranges, later ones fewer and fewer of the
leaders' neighbours, and the last only the leaders. Each round has new random numbers, so a lucky candidate does
not last. The result is a local optimum at best, up to the noise of the simulation.

Under a model's limits, the best candidate that keeps to them leads. The optimum lies on their edge, so the search also
goes on from those that earn more and break them least.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import TypeVar

import numpy as np

from ddn.arrays import Floats
from ddn.errors import DDNError
from ddn.inference.belief import Belief
from ddn.model.factored import Model
from ddn.planning.budget import Budget
from ddn.planning.constrained.measuring import checked_steps, measured
from ddn.planning.rules.policy import Rank, RulePolicy
from ddn.planning.rules.reading import Reader, rule_policy
from ddn.planning.rules.trials import Trials
from ddn.planning.rules.usual import Role, Setting, Slot, UsualRules, Writer, order_slots
from ddn.planning.wear import EVIDENT, wear_in

# A quick search's work, which is small beside a planner's own.
_WORK_A_PART = 0.02
_LEAST_WORK = 0.5
_MOST_WORK = 2.0
_THOROUGH = 3  # times as much, for a rival: a weak one would flatter every saving
_THOROUGH_ROUNDS = 3  # at least, however long the episodes are: one of each kind
_MOST_ROUNDS = 6
_AT_THE_EDGE = 2  # times the episodes in the last two rounds, since at a limit cost is not flat as at a free optimum
_LAST_WEIGHT = 0.05  # the discount at which a trial stops
_UNDISCOUNTED_STEPS = 200  # as in a comparison
_FEWEST_EPISODES = 2  # of each candidate; with fewer, the first guess stands
_MOST_EPISODES = 1000  # past which the noise is small beside the steps of the ladders
_FEWEST_CANDIDATES = 10  # the leaders, and a step each way in a few slots
_MOST_CANDIDATES = 64  # in a round; more would each add a rule to simulate
_LEADERS = 3  # whose neighbours are tried
_FINALISTS = 5
_MOST_CONFIRMED = 8
_ROUNDING = 1e-9  # of a limit, by which a level that meets it exactly may pass it
_SEED = 1_000_003  # added to the one that scores

T = TypeVar("T")
Pick = tuple[int, int] | None  # a ladder and a place on it
Candidate = tuple[Pick, ...]  # by slot


def best_rule(model: Model, budget: Budget, end: int | None = None) -> RulePolicy | None:
    """The best simple rules that a quick search finds, counting from the start up to step `end`; None if nothing
    plainly fails that a job can put right. They look only at the belief and the observed variables."""
    try:
        tuner = Tuner(model, None, end or model.horizon)
        slots = tuner.slots(UsualRules.cure, UsualRules.threshold, UsualRules.join, UsualRules.inspect_in_doubt)
        return tuner.policy(tuner.search(slots, budget))
    except DDNError:
        return None


@dataclass(frozen=True)
class _Round:
    steps: int
    batch: int  # the episodes of all the candidates together
    seed: int


class Tuner:
    """Tunes for some `steps` from a `start`, on other random numbers than `seed` gives."""

    def __init__(self, model: Model, start: Belief | None, steps: int | None, seed: int = 0) -> None:
        if undecided := [each.name for each in model.decisions if each.default is None]:
            raise DDNError(f"{undecided[0]} has no default")
        wears = [wear for wear in wear_in(model) if wear.parts[0].jobs]
        if not wears:
            raise DDNError(
                "nothing plainly fails that a job can put right; if something does, "
                "state the model's `failures`, or give --failure"
            )
        parts = [state for wear in wears for state in wear.states]
        self._model = model
        self._belief = start
        self._steps = _weighty_steps(model.discount, steps)
        if model.limits:  # a risk holds in every step, however little that counts
            self._steps = checked_steps(model, 0 if start is None else start.step, model.horizon)
        self._seed = seed + _SEED
        self._quick_work = min(max(_WORK_A_PART * len(parts), _LEAST_WORK), _MOST_WORK)
        self._kinds = [UsualRules(model, wear, self._steps) for wear in wears]
        self._orders = list(order_slots(model, wears))
        self._trials = Trials(model, parts, None if start is None else start.batch)
        self._reader = Reader(model)
        self._ranks: dict[Writer, list[Rank]] = {}

    def slots(self, *makers: Callable[[UsualRules], Slot]) -> list[Slot]:
        """Some slots of each kind of part, and the orders for spares."""
        slots = [*(make(kind) for make in makers for kind in self._kinds), *self._orders]
        return [slot for role in Role for slot in slots if slot.role is role and slot.ladders]

    def policy(self, settings: Sequence[Setting]) -> RulePolicy:
        settings = list({setting.words: setting for setting in settings}.values())  # two slots may hold one rule
        rules = [rule for setting in settings for rule in setting.write(setting.least)]
        words = "; ".join(setting.words for setting in settings) or "the default decisions"
        return replace(rule_policy(self._model, rules, words), needs_history=False)

    def search(
        self, slots: Sequence[Slot], budget: Budget | None, needs: Role | None = None, after: Iterable[Setting] = ()
    ) -> list[Setting]:
        """With a `budget` it is quick, and with none thorough. Only candidates with a rule in the role that it `needs`
        are tried. It may begin `after` an earlier result."""
        random = np.random.default_rng(self._seed)
        rounds, steps, batch = self._effort(slots, budget)
        found = {setting.words for setting in after}
        leaders = [tuple(_first_pick(slot, found) for slot in slots)]
        earlier: list[Candidate] = []
        budget = budget or Budget()
        for number in range(rounds if batch >= _FEWEST_EPISODES * _FEWEST_CANDIDATES else 0):
            # Episodes that reach an ending leave work over for more.
            trial = _Round(steps, int(batch / self._trials.share_running), self._seed + number)
            size = min(math.isqrt(trial.batch), _MOST_CANDIDATES)
            size = max(size // max(number, 1), _FEWEST_CANDIDATES)
            if self._model.limits and number >= rounds - 2:
                trial = replace(trial, batch=_AT_THE_EDGE * trial.batch)
            proposed = _proposed(slots, leaders, size, random, number, rounds)
            fitting = [each for each in proposed if needs is None or needs in _roles(slots, each)]
            within, tempting = self._ranked(slots, fitting[:size], trial, budget)
            leaders = in_turns([within, tempting])
            earlier = [*within[:_FINALISTS], *earlier]
            if budget.interruption() or (number and len(fitting) <= _FINALISTS):  # then there is no more to try
                break
        return self._confirmed([_settings(slots, each) for each in dict.fromkeys(earlier or leaders)])

    def _confirmed(self, finalists: Sequence[list[Setting]]) -> list[Setting]:
        """The first, if it keeps to the limits in a longer simulation of its own; or else the best that does there. A
        round's few episodes tend to miss the rare ones that carry a risk."""
        if not (self._model.limits and finalists[1:]):
            return finalists[0]
        standings: list[tuple[float, float]] = []
        for settings in finalists[:_MOST_CONFIRMED]:
            found = measured(self._model, self.policy(settings), self._belief)
            (excess,) = _excesses(self._model, np.array([[each.level for each in found.outcomes]]))
            if not (excess or standings):
                return settings
            standings.append((excess, -found.earned.mean))
        return finalists[standings.index(min(standings))]

    def _effort(self, slots: Sequence[Slot], budget: Budget | None) -> tuple[int, int, int]:
        """The rounds, their steps and their episodes. At most half of the work goes on the overhead of batches."""
        overhead, each = self._trials.work_of_a_step(sum(len(slot.ladders) for slot in slots))
        if budget:
            work = min(self._quick_work, budget.left)
        else:
            work = max(_THOROUGH * self._quick_work, 2 * overhead * (self._steps + 1) * _THOROUGH_ROUNDS)
        affordable = int(work / 2 / overhead)
        steps = max(min(self._steps, affordable), 1)
        rounds = min(max(affordable // steps, 1), _MOST_ROUNDS)
        return rounds, steps, max(int((work / rounds / steps - overhead) / each), 0)

    def _ranked(
        self, slots: Sequence[Slot], candidates: list[Candidate], trial: _Round, budget: Budget
    ) -> tuple[list[Candidate], list[Candidate]]:
        """Those that keep to the limits, the best first, or else the one that is nearest to that; and those that earn
        more, the nearest first. Of equals only one is kept: that which is ready for a failure, or has fewer rules."""
        if len(candidates) == 1:
            return candidates, []
        ranks, least = self._side_by_side(slots, candidates)
        episodes = min(trial.batch // len(candidates), _MOST_EPISODES)
        means, levels = self._trials.scores(ranks, least, episodes, trial.steps, trial.seed)
        excesses = np.where(np.isfinite(means), _excesses(self._model, levels), np.inf)
        overhead, each = self._trials.work_of_a_step(len(ranks))
        budget.spent += trial.steps * (overhead + each * episodes * len(candidates) * self._trials.share_running)
        if not np.isfinite(means).any():
            raise DDNError("the model demands options that the usual rules do not take")

        def standing(number: int) -> tuple[float, float, int, int]:
            roles = _roles(slots, candidates[number])
            return excesses[number], -means[number], -roles.count(Role.CURE), len(roles)

        distinct: dict[float, int] = {}
        for number in sorted(range(len(candidates)), key=standing):
            distinct.setdefault(means[number], number)
        best, *others = distinct.values()
        within = [best, *(each for each in others if not excesses[each])]
        tempting = [each for each in others if means[each] > means[best]]
        return [candidates[each] for each in within], [candidates[each] for each in tempting]

    def _side_by_side(self, slots: Sequence[Slot], candidates: Sequence[Candidate]) -> tuple[list[Rank], Floats]:
        """All the candidates' rules in one list, and the (rules, candidates) urgency at which each applies."""
        ranks = []
        least = []
        for number, slot in enumerate(slots):
            needed: dict[Writer, list[float]] = {}
            for column, candidate in enumerate(candidates):
                if pick := candidate[number]:
                    setting = slot.ladders[pick[0]][pick[1]]
                    needed.setdefault(setting.write, [math.inf] * len(candidates))[column] = setting.least
            for write, row in needed.items():
                if write not in self._ranks:
                    self._ranks[write] = list(map(self._reader.rank, write(0)))
                ranks += self._ranks[write]
                least += [row] * len(self._ranks[write])
        return ranks, np.array(least)


def _weighty_steps(discount: float, steps: int | None) -> int:
    if discount == 1:
        return steps or _UNDISCOUNTED_STEPS
    weighty = math.ceil(math.log(_LAST_WEIGHT) / math.log(discount)) if discount else 1
    return min(weighty, steps or weighty)


def _excesses(model: Model, levels: Floats) -> Floats:
    """For (candidates, limits) levels, the most by which each breaks a limit, as a share of that."""
    at_most = np.array([limit.at_most for limit in model.limits])
    scales = np.where(at_most == 0, 1.0, np.abs(at_most))
    return np.asarray(((levels - at_most) / scales - _ROUNDING).max(axis=1, initial=0))


def _settings(slots: Sequence[Slot], candidate: Candidate) -> list[Setting]:
    return [slot.ladders[pick[0]][pick[1]] for slot, pick in zip(slots, candidate, strict=True) if pick]


def _roles(slots: Sequence[Slot], candidate: Candidate) -> list[Role]:
    return [slot.role for slot, pick in zip(slots, candidate, strict=True) if pick]


def _first_pick(slot: Slot, found: Collection[str]) -> Pick:
    """What was found before; or else a cure once a failure is evident, and a middling stock."""
    for number, ladder in enumerate(slot.ladders):
        for place, setting in enumerate(ladder):
            if setting.words in found:
                return number, place
    if slot.role is Role.CURE:
        return 0, sum(setting.least < EVIDENT for setting in slot.ladders[0][:-1])
    return (0, len(slot.ladders[0]) // 2) if slot.role is Role.ORDER else None


def _proposed(
    slots: Sequence[Slot],
    leaders: Sequence[Candidate],
    size: int,
    random: np.random.Generator,
    number: int,
    rounds: int,
) -> Iterable[Candidate]:
    """A round's candidates, the most wanted first. An inspection pays only with a threshold to suit it, so in the
    first half of the search some change both at once."""
    retuned = _scattered(slots, leaders[0], size, random, keeps_jobs=True)
    neighbours = _neighbours(slots, leaders[:_LEADERS], random)
    others: Iterable[Candidate]
    if number == 0:
        others = in_turns([_scattered(slots, leaders[0], size, random, keeps_jobs=False), retuned])
    elif number == rounds - 1:
        others = chain(leaders[:_FINALISTS], _simpler(leaders[0]))
    else:
        others = in_turns([neighbours, neighbours, retuned]) if 2 * number < rounds else neighbours
    return dict.fromkeys(chain(leaders[:_LEADERS], others))


def in_turns(sources: Iterable[Iterable[T]]) -> list[T]:
    return [each for turn in zip_longest(*sources) for each in turn if each is not None]


def _scattered(
    slots: Sequence[Slot], base: Candidate, count: int, random: np.random.Generator, keeps_jobs: bool
) -> Iterator[Candidate]:
    """A Latin hypercube over the cures, the preventive jobs and the inspections, alike for all kinds of part."""
    draws = {role: (random.permutation(count) / count, random.permutation(count) / count) for role in Role}
    for number in range(count):
        picks = list(base)
        for place, (slot, pick) in enumerate(zip(slots, base, strict=True)):
            which, where = (each[number] for each in draws[slot.role])
            ladder = int(which * len(slot.ladders))
            if slot.role is Role.CURE and pick and not keeps_jobs:
                picks[place] = ladder, pick[1]
            if slot.role is Role.PREVENT:
                if pick and keeps_jobs:  # the ends of its ladder mean always and never, which need no inspection
                    ladder = pick[0]
                    where = (1 + 2 * where) / 4
                picks[place] = ladder, int(where * len(slot.ladders[ladder]))
            if slot.role is Role.INSPECT:  # mostly often, since seldom is much like never
                rung = int(2 * where**3 * len(slot.ladders[ladder]))
                picks[place] = (ladder, rung) if rung < len(slot.ladders[ladder]) else None
        yield tuple(picks)


def _neighbours(
    slots: Sequence[Slot], leaders: Sequence[Candidate], random: np.random.Generator
) -> Iterator[Candidate]:
    """Those that differ from a leader in one slot: the first leader's first, with the slots taking turns."""
    for leader in leaders:
        changes = [
            [(*leader[:number], pick, *leader[number + 1 :]) for pick in _near(slot, leader[number], random)]
            for number, slot in enumerate(slots)
        ]
        yield from in_turns(changes[number] for number in random.permutation(len(slots)))


def _near(slot: Slot, pick: Pick, random: np.random.Generator) -> list[Pick]:
    """Small steps along its ladder, then no rule, and then the other ladders and long steps in a random order."""
    if pick is None:
        places = [(number, len(each) * k // 6) for number, each in enumerate(slot.ladders) for k in range(1, 6)]
        return [places[k] for k in random.permutation(len(places))]
    ladder, place = pick
    far = [(ladder, place + move) for move in (-4, -2, 2, 4)]
    far += [(other, min(place, len(each) - 1)) for other, each in enumerate(slot.ladders) if other != ladder]
    moves = [(ladder, place - 1), (ladder, place + 1), *(far[k] for k in random.permutation(len(far)))]
    valid: list[Pick] = [(k, at) for k, at in moves if 0 <= at < len(slot.ladders[k])]
    return [*valid[:2], None, *valid[2:]]


def _simpler(candidate: Candidate) -> Iterator[Candidate]:
    """With one rule fewer."""
    return ((*candidate[:number], None, *candidate[number + 1 :]) for number in range(len(candidate)))
