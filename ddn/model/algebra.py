"""Products and sums of sparse tables, which visit only the cells that are not zero."""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from ddn.arrays import Ints, spans
from ddn.errors import TooLargeError, listed
from ddn.model.table import MOST_CELLS, Table

_ONE = Table.from_dense((), np.ones(()))


def sizes_of(*tables: Table) -> dict[str, int]:
    return {axis: size for table in tables for axis, size in zip(table.axes, table.shape, strict=True)}


def check_cells(sizes: Mapping[str, int], stored: int) -> None:
    if stored > MOST_CELLS or math.prod(sizes.values()) >= 2**62:
        raise TooLargeError(f"it needs a table over {listed(sizes)}, which is past the limit of {MOST_CELLS:,} cells")


def product(*tables: Table) -> Table:
    """Over all of their axes, in order of first mention."""
    return functools.reduce(_times, tables, _ONE)


def total(tables: Sequence[Table], sizes: Mapping[str, int]) -> Table:
    """The tables' sum over exactly the axes of `sizes`. Each is repeated along those it lacks, and summed over
    its others."""
    keys, weights = [], []
    for table in tables:
        for axis, size in sizes.items():
            table = table if axis in table.axes else _times(table, Table.from_dense((axis,), np.ones(size)))
        keys.append(_index(table, list(sizes)))
        weights.append(table.weights)
    distinct, cell = np.unique(np.concatenate(keys), return_inverse=True)
    sums = np.asarray(np.bincount(cell, np.concatenate(weights)), float)
    return Table.from_cells(tuple(sizes), tuple(sizes.values()), distinct, sums)


def without(table: Table, *axes: str) -> Table:
    """Summed over some axes."""
    return total([table], {axis: size for axis, size in sizes_of(table).items() if axis not in axes})


def conditional(tables: Sequence[Table], child: str) -> Table:
    """The tables' sum, with `child` as its last axis."""
    sizes = sizes_of(*tables)
    sizes[child] = sizes.pop(child)
    return total(tables, sizes)


def _times(left: Table, right: Table) -> Table:
    sizes = sizes_of(left, right)
    shared, added = [axis for axis in right.axes if axis in left.axes], list(sizes)[len(left.axes) :]
    offered, wanted = _index(right, shared), _index(left, shared)
    order = np.argsort(offered, kind="stable")
    first, stop = (offered[order].searchsorted(wanted, side) for side in ("left", "right"))
    check_cells(sizes, int((stop - first).sum()))
    own, cells = spans(first, stop - first)
    keys = left.keys[own] * math.prod(sizes[axis] for axis in added) + _index(right, added)[order[cells]]
    return Table.from_cells(tuple(sizes), tuple(sizes.values()), keys, left.weights[own] * right.weights[order[cells]])


def _index(table: Table, axes: Sequence[str]) -> Ints:
    """Each stored cell's C-order index over some of the axes."""
    index, sizes = np.zeros(len(table.keys), np.int64), sizes_of(table)
    for axis in axes:
        index = index * sizes[axis] + table.positions(axis)
    return index
