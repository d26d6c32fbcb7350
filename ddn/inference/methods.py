"""Chooses how to filter, from the model's size and structure."""

import math

from ddn.arrays import Floats
from ddn.errors import DDNError, TooLargeError, listed, unknown
from ddn.inference.belief import MOST_BELIEF_CELLS, Beliefs, amount
from ddn.inference.blanks import Dependents, filled_in
from ddn.inference.engine import Engine, Move
from ddn.inference.factored import FactoredBeliefs
from ddn.inference.independent import PartsEngine
from ddn.inference.log import Log
from ddn.inference.stepper import Stepper
from ddn.model.factored import Model
from ddn.model.parts import independent_parts, total_cells

METHODS = ("auto", "exact")
# Up to here one table is quicker than several, and is not worth splitting.
_SMALL_CELLS, _FEW_OBSERVED = 1024, 8


def engine_for(model: Model, method: str) -> Engine:
    if method not in METHODS:
        raise DDNError(unknown("method of filtering", method, METHODS))
    engine = _exact(model, frozenset())
    return engine if isinstance(engine, Stepper) else _Regrouping(model, engine)


def _exact(model: Model, unseen: frozenset[str]) -> Stepper | PartsEngine:
    few_observed = len(model.observed) <= _FEW_OBSERVED
    if few_observed and math.prod(state.size for state in model.hidden) <= _SMALL_CELLS:
        return Stepper(model)
    parts = independent_parts(model, unseen, _SMALL_CELLS)
    if total_cells(parts) > MOST_BELIEF_CELLS:
        largest = max(parts, key=lambda part: part.cells)
        raise TooLargeError(
            f"{listed(largest.hidden, 6)} are coupled, so an exact belief has {amount(total_cells(parts))} cells"
        )
    return PartsEngine(model, parts, unseen)


class _Regrouping:
    """Exact on parts. An observed variable that is blank joins the parts that depend on it, from then on."""

    def __init__(self, model: Model, usual: PartsEngine) -> None:
        self.model, self.method, self.exact, self.cells = model, usual.method, True, usual.cells
        self._engines: dict[frozenset[str], Engine] = {frozenset(): usual}
        self._dependents = Dependents(model)

    def step(self, beliefs: Beliefs, rows: Log, move: Move) -> tuple[Beliefs, Floats]:
        rows = filled_in(beliefs, rows, move)
        unseen = beliefs.unseen if isinstance(beliefs, FactoredBeliefs) else frozenset()
        unseen |= self._dependents.joining(beliefs, rows, move)
        if unseen not in self._engines:
            self._engines[unseen] = _exact(self.model, unseen)
        return self._engines[unseen].step(beliefs, rows, move)
