"""The decisions as factors. A table sees a joint action only through a few *choices*, and tells few of their
combinations apart: one part's wear sees a choice of 100 jobs as "mine" or "not mine". Those are its *local actions*.

A choice is a decision, or a count of decisions. Such a count is tied to them by a chain of partial counts, which are
choices too, so that a limit on jobs is met exactly without listing the joint actions.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ddn.arrays import Floats, Ints, distinct_rows
from ddn.errors import TooLargeError, listed
from ddn.model.factored import Count, Model
from ddn.model.table import Table
from ddn.model.variables import STEP

ACTION = "(local action)"  # the axis that takes the place of a table's choices
_MOST_COMBINATIONS = 200_000  # of one factor's choices
_LONGEST_CHAIN = 12  # values of a count that no ban names; one with more is taken at its distribution


@dataclass(frozen=True)
class LocalActions:
    """`index` has an axis for each choice, and holds the local action of each combination."""

    choices: tuple[str, ...]
    index: Ints

    @property
    def size(self) -> int:
        return int(self.index.max()) + 1

    def restricted(self, table: Table) -> tuple[tuple[str, ...], Floats]:
        """A table's axes and cells, with a first axis ACTION in place of its choices."""
        firsts = np.unique(self.index, return_index=True)[1]
        own = [axis for axis in table.axes if axis in self.choices]
        others = [axis for axis in table.axes if axis not in self.choices]
        cells = table.dense.transpose([table.axes.index(axis) for axis in (*own, *others)])
        if not own:
            return (ACTION, *others), np.broadcast_to(cells, (len(firsts), *cells.shape))
        examples = dict(zip(self.choices, np.unravel_index(firsts, self.index.shape), strict=True))
        return (ACTION, *others), cells[tuple(examples[axis] for axis in own)]


class Choices:
    """`sizes` has the decisions first. `chains` are the bans that hold each count to its terms."""

    def __init__(self, model: Model) -> None:
        self.sizes = {decision.name: decision.size for decision in model.decisions}
        self.chains: list[Table] = []
        known = {STEP, *self.sizes, *(state.name for state in model.observed)}
        banned = {axis for table in model.forbidden for axis in table.axes}
        for count in model.counts:
            if count.axes <= known and not count.axes.isdisjoint(model.defaults):
                size = _values_told_apart(model, count)
                if 1 < size <= _LONGEST_CHAIN or count.name in banned:
                    self._add_chain(count, size)

    def of(self, table: Table) -> list[str]:
        return [axis for axis in table.axes if axis in self.sizes]

    def local_actions(self, tables: Sequence[Table]) -> LocalActions:
        """The coarsest grouping of the tables' choices that changes none of them."""
        choices = tuple(dict.fromkeys(axis for table in tables for axis in self.of(table)))
        shape = tuple(self.sizes[axis] for axis in choices)
        if math.prod(shape) > _MOST_COMBINATIONS:
            raise TooLargeError(f"one part of it tells too many combinations of {listed(choices, 6)} apart")
        every = dict(zip(choices, np.indices(shape).reshape(len(shape), math.prod(shape)), strict=True))
        kinds = np.zeros((math.prod(shape), len(tables)), np.int64)
        for column, table in enumerate(tables):
            if own := self.of(table):
                cells = np.moveaxis(table.dense, [table.axes.index(axis) for axis in own], range(len(own)))
                own_shape = cells.shape[: len(own)]
                rows = np.ascontiguousarray(cells).reshape(math.prod(own_shape), -1)
                by_combination = distinct_rows(rows.view(np.int64))[1].reshape(own_shape)
                kinds[:, column] = by_combination[tuple(every[axis] for axis in own)]
        return LocalActions(choices, distinct_rows(kinds)[1].reshape(shape))

    def _add_chain(self, count: Count, size: int) -> None:
        before = f"{count.name} before any term"
        self.sizes[before] = 1
        for place, term in enumerate(count.terms):
            is_last = place == len(count.terms) - 1
            after = count.name if is_last else f"{count.name} up to term {place}"
            self.sizes[after] = size if is_last else min(size, place + 2)
            so_far = np.arange(self.sizes[before])
            tally = np.minimum(count.tally(so_far, place, term.dense[..., None].astype(np.int64)), size - 1)
            is_wrong = tally[..., None] != np.arange(self.sizes[after])
            self.chains.append(Table.from_dense((*term.axes, before, after), is_wrong.astype(np.float64)))
            before = after


def _values_told_apart(model: Model, count: Count) -> int:
    """How many values the count needs, if its last stands for all those above it."""
    size = 1
    for _, table in model.tables():
        if count.name in table.axes:
            cells = np.moveaxis(table.dense, table.axes.index(count.name), 0).reshape(count.size, -1)
            changes = np.flatnonzero((cells[1:] != cells[:-1]).any(axis=1))
            size = max(size, int(changes.max(initial=-1)) + 2)
    for table in model.forbidden:
        if table.axes == (count.name,):  # the values past a limit are never taken, so one stands for them all
            size = min(size, int(np.flatnonzero(table.dense == 0).max(initial=0)) + 2)
    return size
