"""A planner for a model with ledgers (see `model.ledger`), as one for the model with its caps."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.inference.belief import Belief, Beliefs
from ddn.inference.stages import View
from ddn.model.factored import Model
from ddn.model.ledger import ledgers_of, rounding_note
from ddn.planning.advice import Advice, Alternative, Plan
from ddn.planning.planner import Cost, Planner
from ddn.planning.saved import Saved
from ddn.simulation.policy import Situation


class LedgerPlanner(Planner):
    holds_caps = True

    def __init__(self, inner: Planner, model: Model) -> None:
        super().__init__(model, inner.end)
        self._inner = inner
        self._ledgers = ledgers_of(model)
        self._rounding = rounding_note(model)
        self.method = inner.method + self._rounding
        self.exact = inner.exact and not self._rounding
        self.earns_its_values = inner.earns_its_values and not self._rounding
        self.values_information, self.learns, self.batched = inner.values_information, inner.learns, inner.batched
        self.cost = Cost.MEDIUM if inner.cost is Cost.LOW else inner.cost

    def rank_actions(self, belief: Belief) -> Advice:
        found = self._inner.rank_actions(Belief(self._with_ledgers(belief.batch)))
        advice = replace(found, _model=self.model, _project=lambda *size: self._as_stated(found._project(*size)))
        if not self._rounding:
            return advice
        # Its values are those of a slightly tighter cap, so they are neither exact nor upper bounds.
        forecasts = [Alternative(each.action, each.value) for each in advice.forecasts]
        method = advice.method + self._rounding
        return replace(advice, forecasts=forecasts, method=method, exact=False, bounded=False, _upper=None)

    def value(self, belief: Belief, action: Mapping[str, object] | str | None = None) -> float:
        return self._inner.value(Belief(self._with_ledgers(belief.batch)), action)

    def decide(self, beliefs: Beliefs) -> tuple[Ints, Floats]:
        return self._inner.decide(self._with_ledgers(beliefs))

    def choose(self, situation: Situation) -> Ints:
        assert situation.beliefs is not None
        beliefs = self._with_ledgers(situation.beliefs)
        seen = len(self.model.observed)
        readings = np.hstack([situation.observed, beliefs.known[:, seen:], situation.readings[:, seen:]])
        return self._inner.choose(
            replace(situation, model=beliefs.model, beliefs=beliefs, readings=readings, spent=None)
        )

    def choice_work(self, beliefs: int) -> float:
        return self._inner.choice_work(beliefs)

    def window(self, step: int) -> Planner:
        return LedgerPlanner(self._inner.window(step), self.model)

    def explore_beliefs(self, beliefs: Beliefs, work: float) -> None:
        self._inner.explore_beliefs(self._with_ledgers(beliefs), work)

    def explore_like(self, other: Planner) -> None:
        self._inner.explore_like(other._inner if isinstance(other, LedgerPlanner) else other)

    def settled(self) -> Planner:
        return LedgerPlanner(self._inner.settled(), self.model)

    def saved(self) -> Saved:
        saved = self._inner.saved()
        return replace(saved, settings={**saved.settings, "ledgers": True})

    def _with_ledgers(self, beliefs: Beliefs) -> Beliefs:
        spent = zip(self._ledgers, beliefs.spending().T, strict=True)
        positions = [ledger.positions(each, beliefs.step) for ledger, each in spent]
        known = np.column_stack([beliefs.known, *positions]).astype(np.int32)
        return View(self._inner.model, beliefs.step, beliefs.uncertain, known, beliefs.exact, beliefs)

    def _as_stated(self, plan: Plan) -> Plan:
        """Without the ledgers among its readings."""
        added = {ledger.state.name for ledger in self._ledgers}
        branches = []
        for branch in plan.branches:
            readings = {name: value for name, value in branch.readings.items() if name not in added}
            branches.append(replace(branch, readings=readings, plan=branch.plan and self._as_stated(branch.plan)))
        return replace(plan, branches=branches)
