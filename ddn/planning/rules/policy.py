"""A decision list (Rivest, "Learning decision lists", 1987) as a policy, with one decision or many.

The rules are read from the top. Each one that holds sets its decisions, unless a rule above has set one of them
otherwise or the model forbids it. Decisions that no rule sets take their defaults.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.errors import DDNError
from ddn.model.factored import Model
from ddn.planning.rules.conditions import Chance, Condition, Facts, InARow, Names, chances_in
from ddn.planning.rules.granting import Choice, Wishes
from ddn.planning.rules.record import Record
from ddn.simulation.policy import Situation
from ddn.wording import counted


@dataclass(frozen=True, eq=False)
class LikeRules:
    """Rules that differ only in the variables and options that they name."""

    conditions: tuple[tuple[Condition, Names], ...]  # with the name that each rule puts in it
    columns: Ints  # (rules, width): the decisions that each sets
    options: Ints  # the same shape

    def urgency(self, facts: Facts) -> Floats | None:
        """(episodes, rules): -inf where a rule does not hold, and elsewhere the measure of its first graded
        condition, or else 1. None if none holds."""
        holds: Any = True
        grades = []
        for condition, names in self.conditions:
            measure = condition.measure(facts, names)
            holds = holds & condition.accepts(measure)
            if not holds.any():
                return None
            if condition.is_graded:
                grades.append(measure)
        urgency = np.where(holds, grades[0] if grades else 1.0, -np.inf)
        return np.broadcast_to(urgency, (len(facts.chosen), len(self.columns)))


@dataclass(frozen=True, eq=False)
class Rank:
    """Rules that share a place in the list, as those of a component's copies do. The most urgent goes first."""

    groups: tuple[LikeRules, ...]  # of one width

    def apply(self, facts: Facts, choice: Choice, least: Floats | float) -> None:
        """`least` is the urgency that a rule needs: a number, or one for each episode, as a column."""
        wishes = []
        for group in self.groups:
            if (urgency := group.urgency(facts)) is not None:
                episodes, rules = np.nonzero(urgency >= least)
                wishes.append((episodes, urgency[episodes, rules], group.columns[rules], group.options[rules]))
        if any(len(episodes) for episodes, *_ in wishes):
            choice.grant(Wishes(*map(np.concatenate, zip(*wishes, strict=True))))


@dataclass(frozen=True, eq=False)
class RulePolicy:
    """Follows a list of rules. `rules` is that list as it was stated, in plain lists, dicts and text."""

    model: Model = field(repr=False)
    rules: list[Any] = field(repr=False)
    method: str
    ranks: tuple[Rank, ...] = field(repr=False)
    history: tuple[int, Record] | None = field(default=None, repr=False)  # the steps of a log, and what they leave
    needs_history: bool = field(default=True, repr=False)  # if not, times count from wherever a simulation starts

    @cached_property
    def _conditions(self) -> list[Condition]:
        return [condition for rank in self.ranks for group in rank.groups for condition, _ in group.conditions]

    @cached_property
    def uses_beliefs(self) -> bool:
        return any(isinstance(each, Chance) for each in self._conditions)

    @cached_property
    def looks_back(self) -> bool:
        return any(each.looks_back for each in self._conditions)

    @cached_property
    def depth(self) -> int:
        """How many readings of a sensor it remembers."""
        return max((each.times for each in self._conditions if isinstance(each, InARow)), default=1)

    def choose(self, situation: Situation) -> Ints:
        return self.followed(situation).options

    def followed(self, situation: Situation) -> Choice:
        return self.choice(situation, partial(chances_in, situation.beliefs), [0.0] * len(self.ranks))

    def choice(
        self, situation: Situation, believed: Callable[[Names], Floats], least: Iterable[Floats | float]
    ) -> Choice:
        """With the chances that are `believed`, and the `least` urgency at which each rank applies."""
        model = situation.model
        choice = Choice(model, situation.observed, situation.step, situation.spending())
        step, earlier = situation.memory.get("chosen", (None, None))
        is_resumed = bool(situation.stage) and step == situation.step
        if is_resumed:
            choice.keep(earlier, np.array([model.stages.of(name) < situation.stage for name in model.defaults]))
        situation.memory["chosen"] = (situation.step, choice.options)
        record = remembered(situation, self._record_at, is_resumed) if self.looks_back else None
        facts = Facts(model, situation.step, choice.observed, believed, record, choice.options)
        for rank, needed in zip(self.ranks, least, strict=True):
            rank.apply(facts, choice, needed)
            choice.turn += 1
        return choice

    def _record_at(self, step: int) -> Record:
        if self.history and step == self.history[0]:
            return self.history[1]
        if step and self.needs_history:
            raise DDNError(
                f"these rules look back at readings or jobs, so they need the log of the {counted(step, 'step')} "
                "so far; give it to load_rules"
            )
        return Record.blank(self.model, step, self.depth)


def remembered(situation: Situation, first: Callable[[int], Record], is_resumed: bool = False) -> Record:
    """The record in a situation's memory, brought up to date. It begins as `first` gives it for a step."""
    record: Record
    if "record" in situation.memory:
        episodes, record = situation.memory["record"]
        if len(episodes) > len(situation.episodes):
            record = record.take(np.isin(episodes, situation.episodes))
    else:
        start = situation.step - (situation.options is not None)  # the caller may have given the first action
        record = first(start).take(np.zeros(len(situation.episodes), np.intp))
    if not is_resumed:
        record.note_step(situation.step - 1, situation.options, situation.readings, situation.numbers)
    if situation.stage:
        record.note_stages(range(situation.stage), situation.readings, situation.numbers)
    situation.memory["record"] = (situation.episodes, record)
    return record
