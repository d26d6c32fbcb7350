"""Planning for decisions in sequence within a step, by any planner for the unfolded model (see `model.unfolding`).

Advice is about the decisions of one stage. Its values count from the beginning of the step.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.errors import EvidenceError
from ddn.inference.belief import BLANK, Belief, Beliefs, places_in
from ddn.inference.stages import View, staged
from ddn.model.factored import Model
from ddn.model.unfolding import unfolding_of
from ddn.model.variables import ENDING, STEP
from ddn.planning.advice import Advice, Alternative, Branch, Plan, Simulator
from ddn.planning.planner import Cost, Planner
from ddn.planning.saved import Saved
from ddn.simulation.estimates import Estimate
from ddn.simulation.policy import Situation


def folded(planner: Planner, model: Model) -> Planner:
    """A planner for the unfolded model, as one for the model itself."""
    return _Folded(planner, model) if model.stages.count > 1 else planner


def unfolded_planner(planner: Planner) -> Planner | None:
    """The planner that was `folded`; None for one that takes the stages as they are."""
    return planner.inner if isinstance(planner, _Folded) else None


def unfolded_beliefs(given: Beliefs) -> Beliefs:
    """The same beliefs, about the unfolded model."""
    unfolding = unfolding_of(given.model)
    beliefs = staged(given)
    model = unfolding.model
    known = dict(zip((state.name for state in given.model.observed), beliefs.known.T, strict=True))
    known[unfolding.clock] = np.full(len(beliefs), beliefs.stage)
    for name, holder in unfolding.held.items():
        if given.model.stages.of(name) >= beliefs.stage:
            known[holder] = np.full(len(beliefs), places_in(model).states[holder].initial.outcomes[0])
        elif BLANK in known.setdefault(holder, beliefs.position(name)):
            raise EvidenceError(f"a utility depends on {name}, so the next decision needs its reading")
    uncertain = tuple(state.name for state in model.states if state.name in beliefs.uncertain)
    positions = np.column_stack([known[state.name] for state in model.observed]).astype(np.int32)
    step = beliefs.step * given.model.stages.count + beliefs.stage
    return View(model, step, uncertain, positions, beliefs.exact, beliefs.whole)


class _Folded(Planner):
    takes_stages = True

    def __init__(self, inner: Planner, model: Model) -> None:
        super().__init__(model, inner.end and inner.end // model.stages.count)
        self.inner = inner
        self._unfolding = unfolding_of(model)
        self.method = inner.method
        self.values_information = inner.values_information
        self.learns = inner.learns
        self.batched = inner.batched
        self.cost = Cost.MEDIUM if inner.cost is Cost.LOW else inner.cost  # each belief must be marginalised first

    def rank_actions(self, belief: Belief) -> Advice:
        return self.advise(belief).unsimulated()

    def advise(self, belief: Belief) -> Advice:
        self.check_step(belief.step)
        return self._advice(belief, self.inner.advise(Belief(unfolded_beliefs(belief.batch))))

    def advise_all(self, beliefs: Sequence[Belief]) -> Iterator[Advice]:
        inner = self.inner.advise_all([Belief(unfolded_beliefs(belief.batch)) for belief in beliefs])
        return map(self._advice, beliefs, inner)

    def decide(self, beliefs: Beliefs) -> tuple[Ints, Floats]:
        options, values = self.inner.decide(unfolded_beliefs(beliefs))
        return options, self._paid(beliefs) + self._unfolding.discount**beliefs.stage * values

    def choose(self, situation: Situation) -> Ints:
        assert situation.beliefs is not None
        beliefs = unfolded_beliefs(situation.beliefs)
        readings = np.full((len(beliefs), len(beliefs.model.readables)), BLANK, np.int32)
        readings[:, : len(beliefs.model.observed)] = beliefs.known
        unfolded = replace(situation, model=beliefs.model, step=beliefs.step, stage=0, readings=readings)
        return self.inner.choose(replace(unfolded, beliefs=beliefs, options=None))

    def choice_work(self, beliefs: int) -> float:
        return self.model.stages.count * self.inner.choice_work(beliefs)

    def window(self, step: int) -> Planner:
        return _Folded(self.inner.window(step * self.model.stages.count), self.model)

    def explore_beliefs(self, beliefs: Beliefs, work: float) -> None:
        self.inner.explore_beliefs(unfolded_beliefs(beliefs), work)

    def explore_like(self, other: Planner) -> None:
        self.inner.explore_like(other.inner if isinstance(other, _Folded) else other)

    def settled(self) -> Planner:
        return _Folded(self.inner.settled(), self.model)

    def saved(self) -> Saved:
        saved = self.inner.saved()
        return replace(saved, settings={**saved.settings, "end": self.inner.end, "unfolded": True})

    def _paid(self, given: Beliefs) -> Floats:
        """What each unit's earlier stages have cost, as far as the unfolded model has counted that."""
        beliefs = staged(given)
        case = dict(zip(self.model.defaults, beliefs.rows.actions.T, strict=True))
        return self._costs({**case, STEP: self.model.phases(beliefs.step)}, beliefs.stage) + np.zeros(len(beliefs))

    def _costs(self, case: dict[str, Ints], stage: int) -> Floats:
        tables = [table for table in self.model.utilities.values() if self._unfolding.paid_in(table) < stage]
        return sum((table.lookup(self.model.with_counts(case, table)) for table in tables), np.zeros(()))

    def _advice(self, belief: Belief, inner: Advice) -> Advice:
        stage = belief.batch.stage
        paid = float(self._paid(belief.batch)[0])
        scale = self._unfolding.discount**stage
        alternatives = [
            Alternative(
                self._own(each.action, stage),
                paid + scale * each.value,
                None if each.upper is None else paid + scale * each.upper,
            )
            for each in inner.forecasts
        ]
        project = partial(self._project, belief, inner)
        simulator = inner._simulator and _Simulator(inner._simulator, self.model, paid, scale)
        return replace(inner, forecasts=alternatives, _project=project, _model=self.model, _simulator=simulator)

    def _project(self, belief: Belief, inner: Advice, depth: int, width: int | None) -> Plan:
        """Each stage is a level of the tree."""
        options = staged(belief.batch).rows.actions[0]
        return self._plan(inner.unsimulated().plan(depth, width), belief.step, belief.batch.stage, options)

    def _plan(self, inner: Plan, step: int, stage: int, options: Ints) -> Plan:
        model = self.model
        action = self._own(inner.action, stage)
        options = np.array(model.options(model.action_space.named(options) | action))
        case = {**dict(zip(model.defaults, options, strict=True)), STEP: model.phases(step)}
        value = float(self._costs(case, stage)) + self._unfolding.discount**stage * inner.value
        following = divmod(step * model.stages.count + stage + 1, model.stages.count)
        read = {each.name for each in model.readables if model.stages.of(each.name) == stage} | {ENDING}
        branches = [
            Branch(
                {name: seen for name, seen in branch.readings.items() if name in read},
                branch.probability,
                branch.plan and self._plan(branch.plan, *following, options),
            )
            for branch in inner.branches
        ]
        return Plan(action, value, branches)

    def _own(self, action: dict[str, str], stage: int) -> dict[str, str]:
        return {name: option for name, option in action.items() if self.model.stages.of(name) == stage}


@dataclass(frozen=True)
class _Simulator:
    """The unfolded model's, with the same actions and values as the advice."""

    inner: Simulator
    model: Model
    paid: float
    scale: float

    def affordable(self) -> int:
        return self.inner.affordable()

    def __call__(self, actions: Sequence[Mapping[str, str]]) -> list[Estimate]:
        idle = self.model.action_space.named(self.model.start_options)
        return [each.scaled(self.scale, self.paid) for each in self.inner([{**idle, **action} for action in actions])]
