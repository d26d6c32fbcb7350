"""The true side of a simulation: draws states and readings, and pays utilities, with like tables in one batch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ddn.arrays import Floats, Ints
from ddn.inference.belief import BLANK, places_in
from ddn.inference.log import Log
from ddn.model.factored import Model
from ddn.model.table import Table
from ddn.model.variables import ENDING, STEP, next_name


@dataclass(frozen=True)
class _Batch:
    """Tables that differ only in their axes' names."""

    table: Table
    rows: Ints  # (axes, tables): where each axis lies in a case

    def lookup(self, case: Ints) -> Floats:
        """(tables, episodes), or (1, 1) summed over the tables if they have no axes."""
        if not self.table.axes:
            return np.full((1, 1), self.table.lookup({}) * self.rows.shape[1])
        return self.table.lookup(dict(zip(self.table.axes, case[self.rows], strict=True)))

    def draw(self, case: Ints, uniforms: Floats) -> None:
        parents = dict(zip(self.table.parents, case[self.rows[:-1]], strict=True))
        case[self.rows[-1]] = self.table.sample(parents, uniforms)


class World:
    """Works on a case: an (axes, episodes) array of positions, with a row for every name that a table may use."""

    def __init__(self, model: Model) -> None:
        self.model, self.size = model, len(model.states)
        names = [each.name for each in model.states]
        names += [*map(next_name, names), *(each.name for each in (*model.emitters, *model.decisions, *model.counts))]
        self._rows = {name: row for row, name in enumerate([*names, STEP])}
        self._nodes = self.size + len(model.emitters)
        self.draws = self._nodes + len(model.number_columns)  # random numbers for an episode's step
        self._decisions = slice(self.size + self._nodes, self.size + self._nodes + len(model.decisions))
        self._readables = self._rows_of(
            [*(next_name(s.name) for s in model.observed), *(s.name for s in model.emitters)]
        )
        silences = [each.size - 1 if each.sometimes_silent else BLANK for each in model.emitters]
        self._silences = np.array([BLANK] * len(model.observed) + silences, np.int32)
        readings = [each.reading for each in model.emitters]
        self._first_states = self._in_order([state.initial for state in model.initial_order])
        self._first_readings = self._batches(readings if model.read_at_start else readings[len(model.sensors) :])
        self._moves = self._in_order([*(state.transition for state in model.transition_order), *readings])
        paying = {axis for table in (*model.utilities.values(), *model.final_utilities.values()) for axis in table.axes}
        self._counts = {each.name: self._batches(each.terms) for each in model.counts if each.name in paying}
        self._utilities = self._summed_over_copies(model.utilities.items())
        self._final = self._summed_over_copies(model.final_utilities.items())
        endings = [f"({ENDING})"] if model.ending else []
        self.utility_names = [*self._utilities, *(f"final.{name}" for name in self._final), *endings]

    @property
    def cells(self) -> int:
        """The numbers held for each episode."""
        return len(self._rows) + 2 * len(self.model.number_columns)

    def begin(self, uniforms: Floats) -> tuple[Ints, Ints]:
        """From (draws, episodes) uniforms: the first (episodes, states), and (episodes, readables)."""
        case = np.zeros((len(self._rows), uniforms.shape[1]), np.int32)
        case[self._decisions] = np.array(self.model.start_options, np.int32)[:, None]
        for batch in self._first_states:
            batch.draw(case, uniforms[batch.rows[-1]])
        case[self.size : 2 * self.size] = case[: self.size]
        case[2 * self.size : self.size + self._nodes] = BLANK
        for batch in self._first_readings:
            batch.draw(case, uniforms[batch.rows[-1] - self.size])
        return self._outcome(case)

    def step(self, states: Ints, options: Ints, step: int, uniforms: Floats) -> tuple[Ints, Ints, Floats]:
        """The next states, the readings, and the (episodes, utilities) paid."""
        case = self._case(states)
        case[self._decisions], case[-1] = options.T, self.model.phase(step)
        for batch in self._moves:
            batch.draw(case, uniforms[batch.rows[-1] - self.size])
        return *self._outcome(case), self._paid(self._utilities, case)

    def measured(self, states: Ints, options: Ints, readings: Ints, step: int, uniforms: Floats) -> Log:
        """The rows of `begin` or `step`, from the same uniforms, with numbers where those gave a Gaussian sensor's
        bins. The step at the start is 0."""
        model, numbers = self.model, {}
        if model.gaussians:
            case, readings, first = self._case(states), readings.copy(), 0
            case[self.size : 2 * self.size], case[self._decisions], case[-1] = states.T, options.T, model.phase(step)
            normals = ndtri(np.maximum(uniforms[self._nodes :].T, 2.0**-54))
            for name, gaussian in model.gaussians.items():
                table, column, width = gaussian.regimes, places_in(model).readables[name], len(gaussian.columns)
                regimes = table.outcomes[table.rows({axis: case[self._rows[axis]] for axis in table.parents})]
                regimes = np.where(readings[:, column] == BLANK, len(gaussian.means), regimes)
                numbers[name] = gaussian.numbers(regimes, normals[:, first : first + width])
                readings[:, column], first = BLANK, first + width
        return Log(model, options, readings, numbers=numbers)

    def final_utilities(self, states: Ints) -> Floats:
        return self._paid(self._final, self._case(states))

    def _case(self, states: Ints) -> Ints:
        case = np.zeros((len(self._rows), len(states)), np.int32)
        case[: self.size] = states.T
        return case

    def _outcome(self, case: Ints) -> tuple[Ints, Ints]:
        readings = case[self._readables].T.copy()
        readings[readings == self._silences] = BLANK
        return case[self.size : 2 * self.size].T.copy(), readings

    def _paid(self, utilities: dict[str, list[_Batch]], case: Ints) -> Floats:
        for name, terms in self._counts.items():
            case[self._rows[name]] = sum(batch.lookup(case).sum(axis=0) for batch in terms)
        paid = np.zeros((case.shape[1], len(utilities)))
        for column, batches in enumerate(utilities.values()):
            paid[:, column] = sum(batch.lookup(case).sum(axis=0) for batch in batches)
        return paid

    def _rows_of(self, names: Iterable[str]) -> Ints:
        return np.array([self._rows[name] for name in names], np.intp)

    def _batches(self, tables: Iterable[Table]) -> list[_Batch]:
        alike: dict[object, list[Table]] = {}
        for table in tables:
            alike.setdefault(table.identity, []).append(table)
        return [_Batch(each[0], np.array([self._rows_of(t.axes) for t in each]).T) for each in alike.values()]

    def _in_order(self, tables: Sequence[Table]) -> list[_Batch]:
        """Batches that can be drawn one after another, from tables that already come after their parents."""
        depths: dict[str, int] = {}
        layers: dict[int, list[Table]] = {}
        for table in tables:
            depth = depths[table.axes[-1]] = 1 + max((depths.get(axis, 0) for axis in table.parents), default=0)
            layers.setdefault(depth, []).append(table)
        return [batch for depth in sorted(layers) for batch in self._batches(layers[depth])]

    def _summed_over_copies(self, utilities: Iterable[tuple[str, Table]]) -> dict[str, list[_Batch]]:
        tables: dict[str, list[Table]] = {}
        for name, table in utilities:
            tables.setdefault(self.model.generic(name), []).append(table)
        return {name: self._batches(each) for name, each in tables.items()}
