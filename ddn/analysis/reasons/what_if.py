"""The advice under other values of a parameter."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ddn.errors import DDNError, unknown
from ddn.inference.belief import Belief
from ddn.inference.evidence import EvidenceLike, belief_of
from ddn.inference.filter import Filter
from ddn.inference.log import Log
from ddn.model.factored import Model, model_of
from ddn.network.blueprint import Blueprint
from ddn.planning.advice import Advice, Alternative
from ddn.planning.choosing import check_decisions, default_planner, planner_for
from ddn.planning.flat_solving import QUICK_WORK
from ddn.planning.lookahead import HorizonPlanner
from ddn.planning.planner import Planner
from ddn.simulation.starting import going_on

# Bisection steps. Approximate values are too noisy to be worth many, and a range's edge needs no planning.
_EXACT_HALVINGS = 10
_HALVINGS = 2
_EDGE_HALVINGS = 16
_POLISHING_WORK = 0.05
_MOST_KEPT = 200  # alternatives at each setting, which bounds a sweep's memory


@dataclass(frozen=True)
class Point:
    """The advice at one setting of a parameter; or, as `problem`, why there is none."""

    setting: float
    alternatives: Sequence[Alternative] = ()  # the advised one first
    jobs: frozenset[tuple[str, str]] = frozenset()  # its options that are not defaults, which is what can change
    exact: bool = False
    problem: str | None = None

    @property
    def action(self) -> dict[str, str] | None:
        return self.alternatives[0].action if self.alternatives else None

    @property
    def value(self) -> float | None:
        return self.alternatives[0].value if self.alternatives else None

    @property
    def margin(self) -> float | None:
        return self.alternatives[0].value - self.alternatives[1].value if self.alternatives[1:] else None

    def value_of(self, action: dict[str, str] | None) -> float | None:
        """None for an action that is not allowed here, or that the planner did not list."""
        return next((each.value for each in self.alternatives if each.action == action), None)


@dataclass(frozen=True)
class Flip:
    """The advice is `below` just under this setting, and `above` over it; a whole number is the first of `above`."""

    setting: float
    below: dict[str, str]
    above: dict[str, str]


class WhatIf:
    def __init__(self, network: Blueprint, evidence: EvidenceLike, horizon: int | None) -> None:
        if not isinstance(network, Blueprint):
            raise DDNError("give the network that `ddn.load` returns: only that has parameters to vary")
        self.network = network = network.for_unit(evidence if isinstance(evidence, Log | Belief) else None)
        log = evidence if isinstance(evidence, Log) else None
        self._evidence = (None if log is not None else belief_of(network.compile(), evidence), log)
        self._horizon = horizon
        self.model = network.compile()
        check_decisions(self.model)
        self.settings = network.parameters | ({} if self.model.is_averaged else {"discount": self.model.discount})
        if self.model.horizon is not None:
            self.settings["horizon"] = self.model.horizon

    @cached_property
    def as_it_is(self) -> tuple[Advice, Belief]:
        return self.advise(self.model)

    @cached_property
    def _guide(self) -> Planner:
        """One full search. Every setting begins from its beliefs, so each needs little more, and their errors are
        alike. Brief searches from nothing can differ by more than the parameter does."""
        planner = default_planner(model_of(self.model, self._evidence[1]), brief=True)
        planner.explore_beliefs(self._belief(self.model).batch, QUICK_WORK)
        return planner

    @property
    def holds_belief(self) -> bool:
        return self._evidence[0] is not None

    def check(self, name: str) -> None:
        if name not in self.settings:
            raise DDNError(unknown("parameter", name, self.settings))

    def advise(self, model: Model) -> tuple[Advice, Belief]:
        belief = self._belief(model)
        model = model_of(model, self._evidence[1])
        if self._horizon is None:
            planner = default_planner(model, brief=True)
        else:
            planner = planner_for(model, HorizonPlanner(model, self._horizon))
        if planner.learns:
            planner.explore_like(self._guide)
            planner.explore_beliefs(belief.batch, _POLISHING_WORK)  # and the search that follows is then a short one
        return planner.rank_actions(belief), belief

    def at(self, name: str, setting: float) -> Point:
        try:
            return point_of(setting, *self.advise(self.changed(name, setting)))
        except DDNError as error:
            return Point(setting, problem=str(error))

    def changed(self, name: str, setting: float) -> Model:
        return self.network.with_parameters({name: int(setting) if setting % 1 == 0 else setting}).compile()

    def is_valid(self, name: str, setting: float, *, with_evidence: bool = True) -> bool:
        try:
            model = self.changed(name, setting)
            if with_evidence:
                self._belief(model)
        except DDNError:
            return False
        return True

    def is_whole(self, name: str) -> bool:
        """Whether only whole numbers matter, as for a count: fractions are refused, or all give one model."""
        base = self.settings[name]
        if base % 1:
            return False
        valid = [base + by for by in (0.25, 0.5, -0.25, -0.5) if self.is_valid(name, base + by, with_evidence=False)]
        prints = [self.changed(name, each).fingerprint for each in valid[:2]]
        return not valid or (len(prints) == 2 and prints[0] == prints[1])

    def furthest(self, name: str, goal: float, whole: bool) -> float:
        """The goal, or the nearest to it on the way there under which the model and the evidence are valid."""
        good = self.settings[name]
        bad = round(goal) if whole else goal
        if self.is_valid(name, bad):
            return bad
        for _ in range(_EDGE_HALVINGS):
            middle = round((good + bad) / 2) if whole else (good + bad) / 2
            if middle in (good, bad):
                break
            good, bad = (middle, bad) if self.is_valid(name, middle) else (good, middle)
        plain = (each for each in (0.0, float(f"{good:.3g}")) if min(good, bad) <= each <= max(good, bad))
        return next((each for each in plain if self.is_valid(name, each)), good)

    def flips(self, name: str, low: Point, high: Point, whole: bool, halvings: int | None = None) -> Iterator[Flip]:
        """By halving the gap, and at last by taking the two actions' values to be straight lines across it."""
        if low.action is None or high.action is None or low.jobs == high.jobs:
            return
        if halvings is None:
            halvings = _EXACT_HALVINGS if whole or (low.exact and high.exact) else _HALVINGS
        setting = (low.setting + high.setting) // 2 if whole else (low.setting + high.setting) / 2
        if halvings and low.setting < setting and (middle := self.at(name, setting)).action is not None:
            yield from self.flips(name, low, middle, whole, halvings - 1)
            yield from self.flips(name, middle, high, whole, halvings - 1)
            return
        ahead = _lead(low, high.action)
        behind = _lead(high, low.action)
        if ahead is not None and behind is not None and ahead + behind > 0:
            setting = low.setting + (high.setting - low.setting) * ahead / (ahead + behind)
        yield Flip(high.setting if whole else setting, low.action, high.action)

    def _belief(self, model: Model) -> Belief:
        belief, log = self._evidence
        if belief is None:
            belief = Filter(model).start() if log is None else Filter(model).run(log).belief
        return going_on(model, belief)


def point_of(setting: float, advice: Advice, belief: Belief) -> Point:
    jobs = frozenset(belief.batch.model.jobs(advice.action).items())
    return Point(setting, advice.alternatives[:_MOST_KEPT], jobs, advice.exact and belief.exact)


def _lead(point: Point, rival: dict[str, str]) -> float | None:
    value = point.value_of(rival)
    return None if value is None else max(point.alternatives[0].value - value, 0.0)
