"""Planning on a smaller, equivalent model, from which hidden variables with no memory are summed out.

Every policy earns the same in both (see `model.reduction`), so values and bounds carry over unchanged.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ddn.arrays import Floats, Ints
from ddn.inference.belief import Belief, Beliefs, places_in
from ddn.inference.stages import View
from ddn.model.factored import Model
from ddn.model.ledger import with_ledgers
from ddn.planning.advice import Advice
from ddn.planning.planner import Cost, Planner
from ddn.planning.saved import Saved
from ddn.simulation.policy import Situation


def lifted(planner: Planner, model: Model) -> Planner:
    """A planner for a reduction of the model, or of the model with its ledgers, as one for the model itself."""
    if model.caps and not planner.model.caps:
        from ddn.planning.capped.ledgers import LedgerPlanner

        return LedgerPlanner(lifted(planner, with_ledgers(model)), model)
    return planner if planner.model is model else _Lifted(planner, model)


class _Lifted(Planner):
    def __init__(self, inner: Planner, model: Model) -> None:
        super().__init__(model, inner.end)
        self._inner = inner
        self._columns = [places_in(model).readables[each.name] for each in inner.model.readables]
        self.method, self.values_information = inner.method, inner.values_information
        self.learns, self.batched = inner.learns, inner.batched
        self.cost = Cost.MEDIUM if inner.cost is Cost.LOW else inner.cost  # each belief must be marginalised first

    def rank_actions(self, belief: Belief) -> Advice:
        return self._inner.rank_actions(Belief(self._marginal(belief.batch)))

    def advise_all(self, beliefs: Sequence[Belief]) -> Iterator[Advice]:
        advised = self._inner.advise_all([Belief(self._marginal(belief.batch)) for belief in beliefs])
        return (self._simulating(advice.unsimulated(), belief) for advice, belief in zip(advised, beliefs, strict=True))

    def value(self, belief: Belief, action: Mapping[str, object] | str | None = None) -> float:
        return self._inner.value(Belief(self._marginal(belief.batch)), action)

    def decide(self, beliefs: Beliefs) -> tuple[Ints, Floats]:
        return self._inner.decide(self._marginal(beliefs))

    def choose(self, situation: Situation) -> Ints:
        assert situation.beliefs is not None
        beliefs = self._marginal(situation.beliefs)
        readings = situation.readings[:, self._columns]
        return self._inner.choose(replace(situation, model=beliefs.model, beliefs=beliefs, readings=readings))

    def choice_work(self, beliefs: int) -> float:
        return self._inner.choice_work(beliefs)

    def window(self, step: int) -> Planner:
        return _Lifted(self._inner.window(step), self.model)

    def explore_beliefs(self, beliefs: Beliefs, work: float) -> None:
        self._inner.explore_beliefs(self._marginal(beliefs), work)

    def explore_like(self, other: Planner) -> None:
        self._inner.explore_like(other._inner if isinstance(other, _Lifted) else other)

    def settled(self) -> Planner:
        return _Lifted(self._inner.settled(), self.model)

    def saved(self) -> Saved:
        saved = self._inner.saved()
        return replace(saved, settings={**saved.settings, "kept": [state.name for state in self._inner.model.states]})

    def _marginal(self, beliefs: Beliefs) -> Beliefs:
        model = self._inner.model
        uncertain = tuple(state.name for state in model.states if state.name in beliefs.uncertain)
        known = beliefs.known[:, self._columns[: len(model.observed)]]
        return View(model, beliefs.step, uncertain, known, beliefs.exact, beliefs)
