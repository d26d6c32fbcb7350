"""Nondeterministic filtering: the exact filter, run on the supports of the model's tables. A set holds just the states
that are possible."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import compress, islice
from typing import Any

import numpy as np

from ddn.arguments import names_wrong_arguments
from ddn.arrays import Bools, Floats
from ddn.errors import DDNError, TooLargeError, located
from ddn.inference.belief import BLANK, Belief, Beliefs, JointBeliefs
from ddn.inference.choice import Choice, engine_for
from ddn.inference.engine import Engine, Move
from ddn.inference.filter import Action, Readings
from ddn.inference.log import Log, one_row
from ddn.inference.readings import options_behind, possible_readings
from ddn.inference.refusals import check_arrays, check_own, check_row
from ddn.inference.sets.belief import SetBelief, evened
from ddn.inference.sets.bits import BitSets
from ddn.inference.whole_logs import Driver
from ddn.model.factored import Compilable, Model, model_of
from ddn.model.supports import supports_of
from ddn.model.variables import NO_READING

_Summary = tuple[int, Bools]  # a set's size, and which are possible of all variables' values end to end


@dataclass(frozen=True, eq=False)
class SetLog(Sequence[dict[str, list[str]]]):
    """As a sequence, each variable's possible values after each row."""

    log: Log
    _summary: Callable[[int], _Summary]
    _last: Callable[[], SetBelief]

    @cached_property
    def belief(self) -> SetBelief:
        """The set after the last row."""
        return self._last()

    @cached_property
    def sizes(self) -> list[int]:
        """How many states are possible after each row."""
        return [self._summary(row)[0] for row in range(len(self))]

    def __len__(self) -> int:
        return len(self.log)

    def __getitem__(self, row: Any) -> Any:
        picked = range(len(self))[row]
        states = self.log.model.states
        if isinstance(picked, range):
            return [self[each] for each in picked]
        marks = iter(self._summary(picked)[1].tolist())
        return {state.name: list(compress(state.values, islice(marks, state.size))) for state in states}

    def __repr__(self) -> str:
        return f"<SetLog of {len(self)} rows; then {self.belief}>"


class SetFilter:
    """Tracks which states are possible. Of each table it uses only which entries are not 0.

    Actions and readings are as for `Filter`. Likelihoods rule out the values at which they are 0, and a Gaussian
    sensor rules out nothing. Every method returns a new belief.
    """

    @names_wrong_arguments
    def __init__(self, network: Compilable) -> None:
        self.model = model_of(network)
        self._supports = supports_of(self.model)
        self._driver = Driver(self._supports, _EvenOdds(self._supports))

    def start(self, readings: Readings = None) -> SetBelief:
        """The set before the first decision, given anything read by then."""
        return SetBelief(Belief(self._driver.correct(None, one_row(self.model, self.model.start_options, readings))[0]))

    def update(self, belief: SetBelief, action: Action = None, readings: Readings = None) -> SetBelief:
        """One whole step: `predict`, and then `correct`."""
        return self._after(belief, one_row(self.model, self.model.options(action), readings), Move.ADVANCE)

    def predict(self, belief: SetBelief, action: Action = None) -> SetBelief:
        """Every state that the action may lead to."""
        return self.update(belief, action)

    def possible_readings(
        self, predicted: SetBelief, action: Action = None, names: Sequence[str] = ()
    ) -> list[dict[str, str]]:
        """The percepts: each combination of readings (all, or `names`) that may be seen, given a set from `predict`."""
        asked = names or [each.name for each in self.model.readables]
        discrete = [name for name in asked if name not in self.model.densities]
        if not discrete:
            return [{}]
        percepts = possible_readings(self._supports, even_belief(predicted), action, discrete).joint()
        return [{name: value for name, value in percept.items() if value != NO_READING} for percept, _ in percepts]

    def correct(self, predicted: SetBelief, action: Action = None, readings: Readings = None) -> SetBelief:
        """Keep the states of a set from `predict` that could show the readings."""
        options = options_behind(self.model, even_belief(predicted), action)
        return self._after(predicted, one_row(self.model, options, readings), Move.STAY)

    def run(self, log: Log) -> SetLog:
        """Track a whole log."""
        if (own := model_of(self.model, log)) is not self.model:
            return SetFilter(own).run(log)
        if not (isinstance(log, Log) and log.model is self.model):
            check_own(self._supports, log)
        rows = replace(log, model=self._supports, numbers={})
        check_arrays(self._supports, rows)
        horizon = self.model.horizon
        if self._bits and not log.likelihoods and (horizon is None or log.steps <= horizon):
            return self._run_on_bits(self._bits, log)
        summaries: list[_Summary] = []

        def summarise(beliefs: Beliefs) -> None:
            summaries.append(_summary(SetBelief(Belief(beliefs))))

        last = self._driver.filter(rows, watch=summarise).belief
        return SetLog(log, summaries.__getitem__, lambda: SetBelief(last))

    @cached_property
    def _bits(self) -> BitSets | None:
        return BitSets(self._supports) if BitSets.suit(self._supports) else None

    def _run_on_bits(self, bits: BitSets, log: Log) -> SetLog:
        trail, bounds = bits.track(log)

        def after(rows: int) -> SetBelief:
            return _listed(self._supports, max(rows - log.has_start, 0), bits.possible(trail, bounds, rows))

        if (done := len(bounds) - 2) < len(log):
            move = Move.STAY if log.has_start and not done else Move.ADVANCE
            with located(log.where(done)):
                self._after(after(done), log.rows(slice(done, done + 1)), move)
            raise AssertionError("the exact filter has found a state where the bits found none")

        @lru_cache(maxsize=64)  # a long log comes back to the same few sets
        def summary(possible: bytes) -> _Summary:
            return _summary(_listed(self._supports, 0, np.frombuffer(possible, bool)))

        return SetLog(
            log, lambda row: summary(bits.possible(trail, bounds, row + 1).tobytes()), lambda: after(len(log))
        )

    def _after(self, belief: SetBelief, row: Log, move: Move) -> SetBelief:
        even = even_belief(belief)
        check_own(self._supports, even)
        if move is Move.ADVANCE:
            check_row(self._supports, row, even)
        return SetBelief(Belief(self._driver.step(even.batch, row, move)[0]))


class _EvenOdds(Engine):
    """An exact filter that evens the odds after every step."""

    def __init__(self, model: Model) -> None:
        self._model = model
        try:
            # A set is counted from the tables that list its states, so none of its variables may be summed out.
            self._engine = engine_for(model, Choice("exact", None, None, 0, may_sum_out=False))
        except TooLargeError as error:
            raise _too_large(error) from None
        self.cells = self._engine.cells

    def step(self, beliefs: Beliefs, rows: Log, move: Move) -> tuple[Beliefs, Floats]:
        likelihoods = {name: np.sign(each) for name, each in rows.likelihoods.items()}
        try:
            after, logs = self._engine.step(beliefs, Log(self._model, rows.actions, rows.readings, likelihoods), move)
        except TooLargeError as error:
            raise _too_large(error) from None
        return evened(after), logs


def even_belief(belief: SetBelief) -> Belief:
    if not isinstance(belief, SetBelief):
        raise DDNError(f"a set of states comes from a SetFilter; this is a {type(belief).__name__}")
    return belief.even


def _listed(model: Model, step: int, possible: Bools) -> SetBelief:
    names = tuple(state.name for state in model.states)
    known = np.full((1, len(model.observed)), BLANK, np.int32)
    weights = possible[None] / np.count_nonzero(possible)
    return SetBelief(Belief(JointBeliefs(model, step, names, known, True, weights, np.zeros(1, bool)).settled()))


def _summary(belief: SetBelief) -> _Summary:
    return belief.size, belief.even.batch.marginals(list(belief))[0] > 0


def _too_large(error: TooLargeError) -> TooLargeError:
    """The exact filter's last clause offers other methods, which sets do not have."""
    cause = str(error).rpartition("; ")[0] or error
    return TooLargeError(f"the set of states is too large to track: {cause}; a Filter can approximate such a model")
