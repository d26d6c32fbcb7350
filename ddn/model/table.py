"""The one form that every table of a compiled model takes."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ddn.arrays import Floats, Ints, places_among, strides_of
from ddn.errors import TooLargeError

MOST_CELLS = 50_000_000
# Files round to six decimals, so a sum this close to one is accepted and rescaled.
SUM_TOLERANCE = 1e-5
DENSE_LOOKUP_CELLS = 1_000_000

Assignment = Mapping[str, Ints | int]


@dataclass(frozen=True, eq=False)
class Table:
    """A function of named discrete axes, stored as its nonzero cells.

    `keys` holds the cells' C-order indices, ascending. In a table of probabilities the last axis is the
    variable itself and each combination of the others is a row.
    """

    axes: tuple[str, ...]
    shape: tuple[int, ...]
    keys: Ints
    weights: Floats
    # The table that this one was renamed from. What is derived from their cells is kept once, there.
    _source: "Table | None" = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.keys.flags.writeable = self.weights.flags.writeable = False

    def __deepcopy__(self, memo: object) -> "Table":
        return self

    @classmethod
    def from_dense(cls, axes: tuple[str, ...], array: Floats) -> "Table":
        keys = np.flatnonzero(array != 0)
        return cls(axes, array.shape, keys, array.ravel()[keys].astype(np.float64, copy=False))

    @classmethod
    def from_cells(cls, axes: tuple[str, ...], shape: tuple[int, ...], keys: Ints, weights: Floats) -> "Table":
        """From distinct cells in any order."""
        order = np.argsort(keys, kind="stable")
        order = order[weights[order] != 0]
        return cls(axes, shape, keys[order].astype(np.int64), weights[order].astype(np.float64))

    @classmethod
    def deterministic(cls, axes: tuple[str, ...], outcomes: Ints, size: int) -> "Table":
        """A variable of `size` values that is a function of its parents. `outcomes` has an axis for each parent."""
        keys = np.arange(outcomes.size) * size + outcomes.ravel()
        return cls(axes, (*outcomes.shape, size), keys, np.ones(len(keys)))

    @classmethod
    def diagonal(cls, one: str, other: str, size: int) -> "Table":
        """1 where two axes agree."""
        return cls.deterministic((one, other), np.arange(size), size)

    @property
    def parents(self) -> tuple[str, ...]:
        return self.axes[:-1]

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @property
    def identity(self) -> tuple[object, ...]:
        """The same for tables that were renamed from one another, while they are alive."""
        return self.shape, id(self.keys), id(self.weights)

    @cached_property
    def dense(self) -> Floats:
        if self._source and self.cells <= MOST_CELLS:
            return self._source.dense
        if self.cells > MOST_CELLS:
            raise TooLargeError(
                f"the table over {', '.join(self.axes)} has {self.cells:,} cells; the limit is {MOST_CELLS:,}"
            )
        array = np.zeros(self.cells)
        array[self.keys] = self.weights
        array.flags.writeable = False
        return array.reshape(self.shape)

    def positions(self, axis: str) -> Ints:
        """Where each stored cell lies along one axis."""
        place = self.axes.index(axis)
        return self.keys // strides_of(self.shape)[place] % self.shape[place]

    def renamed(self, names: Mapping[str, str]) -> "Table":
        """The same cells, in the same arrays, under other names."""
        table = Table(tuple(names.get(axis, axis) for axis in self.axes), self.shape, self.keys, self.weights)
        object.__setattr__(table, "_source", self._source or self)
        return table

    def lookup(self, assignment: Assignment) -> Floats:
        """The table's value at positions that broadcast against each other."""
        keys = _flat_index(self.axes, self.shape, assignment)
        if self.cells <= DENSE_LOOKUP_CELLS:
            return np.asarray(self.dense.ravel()[keys])
        if not len(self.keys):
            return np.zeros(keys.shape)
        cells, is_stored = places_among(self.keys, keys)
        return np.where(is_stored, self.weights[cells], 0.0)

    def stored(self, assignment: Assignment) -> Ints:
        """Which of the stored cells each position is; -1 where the table is zero."""
        cells, is_stored = places_among(self.keys, _flat_index(self.axes, self.shape, assignment))
        return np.where(is_stored, cells, -1)

    def rows(self, assignment: Assignment) -> Ints:
        return _flat_index(self.parents, self.shape[:-1], assignment)

    @cached_property
    def row_starts(self) -> Ints:
        """Row r owns the stored cells from row_starts[r] up to row_starts[r + 1]."""
        if self._source:
            return self._source.row_starts
        counts = np.bincount(self.keys // self.shape[-1], minlength=math.prod(self.shape[:-1]))
        return np.concatenate(([0], np.cumsum(counts)), dtype=np.int32, casting="same_kind")

    @cached_property
    def outcomes(self) -> Ints:
        return self._source.outcomes if self._source else (self.keys % self.shape[-1]).astype(np.int32)

    @cached_property
    def _cumulative(self) -> Floats:
        return self._source._cumulative if self._source else np.concatenate(([0.0], np.cumsum(self.weights)))

    def sample(self, assignment: Assignment, uniforms: Floats) -> Ints:
        """Draw the variable given its parents, by inverting each row's distribution at `uniforms`."""
        rows = self.rows(assignment)
        first = self.row_starts[rows]
        last = self.row_starts[rows + 1] - 1
        cells = self._cumulative.searchsorted(self._cumulative[first] + uniforms, side="right") - 1
        return self.outcomes[np.minimum(cells, last)]


def _flat_index(axes: tuple[str, ...], shape: tuple[int, ...], assignment: Assignment) -> Ints:
    if not axes:
        return np.zeros((), np.int64)
    index = np.asarray(assignment[axes[0]], np.int64)
    for axis, size in zip(axes[1:], shape[1:], strict=True):
        index = index * size + np.asarray(assignment[axis], np.int64)
    return np.asarray(index)


def mean_outcomes(tables: Iterable[Table]) -> float:
    """How many joint outcomes some conditional distributions have, in a row of average width for each."""
    return math.prod(len(table.keys) / math.prod(table.shape[:-1]) for table in tables)
