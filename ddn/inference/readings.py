"""The distribution of what may be read, from a belief in any form."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ddn.arrays import Floats
from ddn.errors import EvidenceError, unknown
from ddn.inference.belief import Belief, Beliefs, as_probabilities, labelled, places_in
from ddn.inference.engine import Move
from ddn.inference.factor import Factor
from ddn.inference.refusals import check_own
from ddn.inference.tables.program import Program
from ddn.model.algebra import sizes_of
from ddn.model.factored import Model, Sensor
from ddn.model.variables import STEP, Space, Variable, next_name


class PossibleReadings(Mapping[str, dict[str, float]]):
    """What may be read: by name each one's own distribution, and from `joint()` their combinations."""

    def __init__(self, belief: Beliefs, options: Sequence[int], variables: Sequence[Variable]) -> None:
        self._belief = belief
        self._options = options
        self._variables = {each.name: each for each in variables}

    def __getitem__(self, name: str) -> dict[str, float]:
        return labelled(self._variables[name], self._chances([self._variables[name]]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def joint(self) -> list[tuple[dict[str, str], float]]:
        """Each possible combination with its probability, the likeliest first."""
        space = Space(tuple(self._variables.values()))
        chances = self._chances(space.variables)
        order = np.argsort(-chances, kind="stable")[: np.count_nonzero(chances)]
        return [(space.assignment(int(index)), float(chances[index])) for index in order]

    def __repr__(self) -> str:
        return repr(dict(self))

    def _chances(self, variables: Sequence[Variable]) -> Floats:
        belief = self._belief
        model = belief.model
        places = places_in(model)
        sensors = [each for each in variables if isinstance(each, Sensor)]
        shown = [each.name for each in variables if not isinstance(each, Sensor)]
        readings = [each.reading for each in sensors]
        parents = sizes_of(*readings)
        context = {name: self._options[column] for name, column in places.decisions.items()}
        options = dict(context)
        context[STEP] = model.phase(Move.STAY.table_step(belief.step))
        names = [each.name for each in model.states if next_name(each.name) in parents or each.name in shown]
        for name in set(names) - {*belief.uncertain, *shown}:
            context[next_name(name)] = int(belief.known[0, places.readables[name]])
            names.remove(name)
        inputs = {next_name(name): places.states[name].size for name in names}
        inputs |= {count.name: count.size for count in model.counts_in(*readings)}
        from ddn.inference.counting import joint_with_counts  # which brings in the junction tree

        joint = joint_with_counts(belief, list(inputs), options)[None].copy()
        program = Program(
            list(map(Factor, readings)),
            inputs | {each.name: each.size for each in sensors},
            list(inputs),
            [*map(next_name, shown), *(each.name for each in sensors)],
            {name: column for column, name in enumerate(context)},
        )
        row = np.array([list(context.values())], np.int32)
        outcome = program.run(joint, np.zeros(1, bool), np.arange(2), row, np.empty((1, 0)))
        return np.asarray(as_probabilities(outcome.beliefs, outcome.in_logs)[0])


def possible_readings(
    model: Model, predicted: Belief, action: Mapping[str, object] | str | None, names: Sequence[str]
) -> PossibleReadings:
    """Of everything that can be read, or of `names`."""
    check_own(model, predicted)
    readable = places_in(model).readables
    for name in names:
        if name not in readable:
            raise EvidenceError(unknown("sensor or observed variable", name, readable))
    variables = [each for each in model.readables if not names or each.name in names]
    return PossibleReadings(predicted.batch, options_behind(model, predicted, action), variables)


def options_behind(model: Model, predicted: Belief, action: Mapping[str, object] | str | None) -> list[int]:
    """Those under which a predicted belief is read. At the start no decision need have been taken."""
    return model.start_options if predicted.step == 0 and action is None else model.options(action)
