"""Every way that a few variables can fall out, as parallel arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ddn.arrays import Floats, Ints, spans
from ddn.errors import TooLargeError
from ddn.model.table import Table
from ddn.model.variables import STEP, Space, Variable, base_name

MOST_CASES = 5_000_000


@dataclass(frozen=True)
class Cases:
    positions: Mapping[str, Ints]
    chances: Floats

    @classmethod
    def every(cls, variables: Sequence[Variable], phase: int = 0) -> "Cases":
        space = Space(tuple(variables))
        columns = space.split(np.arange(space.size)).T.astype(np.int32)
        positions = {each.name: column for each, column in zip(variables, columns, strict=True)}
        return cls(positions | {STEP: np.full(space.size, phase, np.int32)}, np.ones(space.size))

    def then(self, tables: Iterable[Table]) -> "Cases":
        """Branch on each table's variable in turn."""
        cases = self
        for table in tables:
            rows = np.broadcast_to(table.rows(cases.positions), cases.chances.shape)
            first, ways = table.row_starts[rows], np.diff(table.row_starts)[rows]
            if ways.sum() > MOST_CASES:
                raise TooLargeError(f"with {table.axes[-1]}, a component's step has over {MOST_CASES:,} outcomes")
            source, cells = spans(first, ways)
            positions = {axis: column[source] for axis, column in cases.positions.items()}
            positions[table.axes[-1]] = table.outcomes[cells]
            cases = Cases(positions, cases.chances[source] * table.weights[cells])
        return cases

    def index(self, variables: Iterable[Variable], prefix: str = "") -> Ints:
        """Each case's joint value of some variables, in C order."""
        index = np.zeros(len(self.chances), np.int64)
        for each in variables:
            index = index * each.size + self.positions[prefix + each.name]
        return index

    def value_of(self, table: Table) -> Floats:
        return np.broadcast_to(table.lookup(self.positions), self.chances.shape)


def summed(cells: Ints, weights: Floats, size: int) -> Floats:
    """The weights that fall in each cell."""
    return np.asarray(np.bincount(cells, weights, size), np.float64)


def averaged(table: Table, over: Mapping[str, Floats]) -> Table:
    """The table with some variables summed out, each under its own distribution."""
    gone = [axis for axis in table.axes if base_name(axis) in over]
    if not gone:
        return table
    weights, keys, kept = table.weights, np.zeros(len(table.keys), np.int64), {}
    for axis, size in zip(table.axes, table.shape, strict=True):
        if axis in gone:
            weights = weights * over[base_name(axis)][table.positions(axis)]
        else:
            keys, kept[axis] = keys * size + table.positions(axis), size
    keys, cells = np.unique(keys, return_inverse=True)
    return Table.from_cells(tuple(kept), tuple(kept.values()), keys, summed(cells, weights, len(keys)))
