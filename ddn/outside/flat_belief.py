"""One episode's exact belief over the flat states of a small model, by the forward algorithm (Rabiner 1989).

A step is two products, where the general filter spends several times as long on its checks and calls.
"""

import numpy as np

from ddn.arrays import Floats, Ints, Sparse, summed
from ddn.errors import TooLargeError
from ddn.model.factored import Model
from ddn.model.flatten import flatten_to_pomdp
from ddn.model.variables import Space

_MOST_PAIRS = 200_000  # of a state and an action, or percepts; more would take over a second to flatten
_MOST_STATES = 2_000  # with more, the factored filter is as quick
_MOST_DENSE_STATES = 100  # with more, a sparse product repays its overhead
_MOST_LIKELIHOODS = 5_000  # that are kept, which bounds their memory


class FlatBelief:
    chances: Floats

    def __init__(self, model: Model) -> None:
        self._model = model
        self._pomdp = flatten_to_pomdp(model)
        self._sizes = np.array(self._pomdp.percepts.shape, int)
        self._steps: dict[tuple[bytes, int], tuple[Floats | Sparse, Sparse]] = {}
        self._columns: dict[int, Sparse] = {}
        self._likelihoods: dict[tuple[int, bytes], Floats] = {}

    @classmethod
    def if_small(cls, model: Model) -> "FlatBelief | None":
        states = model.state_space.size
        pairs = max(states * model.action_space.size, Space(model.readables).size)
        if model.densities or model.caps or states > _MOST_STATES or pairs > _MOST_PAIRS:
            return None
        try:
            return cls(model)
        except TooLargeError:
            return None

    def start(self, readings: Ints) -> None:
        self._condition(self._pomdp.start, self._pomdp.start_observations, readings)

    def advance(self, options: Ints, readings: Ints, step: int) -> None:
        key = (options.tobytes(), self._model.phase(step))
        if key not in self._steps:
            action = int(self._pomdp.actions.join(options[0]))
            stage = self._pomdp.stage(step)
            moves = stage.transitions[action].T
            is_small = len(self.chances) <= _MOST_DENSE_STATES
            self._steps[key] = (moves.toarray() if is_small else moves, stage.observations[action])
        moves, observations = self._steps[key]
        self._condition(moves @ self.chances, observations, readings)

    def _condition(self, prior: Floats, observations: Sparse, readings: Ints) -> None:
        # Flattening makes equal matrices one object, and the POMDP keeps them all alive.
        key = (id(observations), readings.tobytes())
        if key not in self._likelihoods:
            if len(self._likelihoods) >= _MOST_LIKELIHOODS:
                self._likelihoods.clear()
            self._likelihoods[key] = self._column(observations, readings)
        likelihoods = self._likelihoods[key]
        self.chances = prior * likelihoods
        self.chances /= prior @ likelihoods

    def _column(self, observations: Sparse, readings: Ints) -> Floats:
        """scipy's own indexing spends longer on its checks than a step takes."""
        if id(observations) not in self._columns:
            self._columns[id(observations)] = observations.tocsc()
        columns = self._columns[id(observations)]
        percept = int(self._pomdp.percepts.join(readings[0] % self._sizes))  # silence is a sensor's last value
        cells = slice(columns.indptr[percept], columns.indptr[percept + 1])
        return summed(columns.indices[cells], columns.data[cells], columns.shape[0])

    def __getstate__(self) -> dict[str, object]:
        """A copy's matrices have other identities."""
        return vars(self) | {"_columns": {}, "_likelihoods": {}}
