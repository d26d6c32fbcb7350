"""Which options are open, decision by decision, without listing the joint actions."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from ddn.arrays import Bools, Ints
from ddn.model.factored import Model
from ddn.model.spending import spending_of
from ddn.model.table import Table
from ddn.model.variables import STEP
from ddn.simulation.policy import Situation

MOST_REMEMBERED = 10_000  # bounds the cache's memory in a long training run


class Masks:
    """An option is closed if one `forbidden` entry rules it out whatever else is chosen, or a cap cannot pay for it.

    That is exact for one decision. With several, open options may still clash, but no allowed action is lost.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.starts = np.cumsum([0, *model.action_space.shape])
        places = {
            each.name: range(*self.starts[column : column + 2].tolist()) for column, each in enumerate(model.decisions)
        }
        self._bans = [_Ban(model, table, places) for table in model.forbidden]

    def of(self, situation: Situation) -> Bools:
        """(episodes, every decision's options end to end)."""
        readings, step = situation.readings, situation.step
        masks = np.ones((len(readings), self.starts[-1]), bool)
        phase = self.model.phase(step)
        for ban in self._bans:
            for mask, row in zip(masks, readings.tolist(), strict=True):
                mask[ban.closed(row, phase)] = False
        return masks & self._affordable(situation) if self.model.caps else masks

    def _affordable(self, situation: Situation) -> Bools:
        """Whether each option fits in the caps, with the cheapest of every other decision."""
        spending = spending_of(self.model)
        seen, step = situation.observed, situation.step
        decisions = np.arange(len(self.model.decisions)).repeat(np.diff(self.starts))
        places = np.arange(len(decisions))
        fits = []
        for row, cheapest, room in zip(
            seen, spending.cheapest(seen, step), spending.room(situation.spending(), seen, step), strict=True
        ):
            options = np.tile(cheapest, (len(places), 1))
            options[places, decisions] = places - self.starts[decisions]
            fits.append((spending.cost(np.tile(row, (len(places), 1)), options, step) <= room).all(axis=1))
        return np.array(fits)


class _Ban:
    def __init__(self, model: Model, table: Table, places: Mapping[str, range]) -> None:
        self._table = table
        self._counts = model.counts_in(table)
        axes = set(table.axes).union(*(count.axes for count in self._counts))
        self._seen = {each.name: column for column, each in enumerate(model.observed) if each.name in axes}
        self._places = {name: places[name] for name in axes & places.keys()}
        self._remembered: dict[tuple[int, ...], Ints] = {}

    def closed(self, readings: list[int], phase: int) -> Ints:
        key = (phase, *(readings[column] for column in self._seen.values()))
        if key not in self._remembered:
            if len(self._remembered) >= MOST_REMEMBERED:
                self._remembered.clear()
            self._remembered[key] = self._find(dict(zip((STEP, *self._seen), key, strict=True)))
        return self._remembered[key]

    @cached_property
    def _cells(self) -> Ints:
        """(banned combinations, axes)."""
        return np.stack([self._table.positions(axis) for axis in self._table.axes], axis=1)

    def _find(self, known: dict[str, int]) -> Ints:
        """An option is closed if the banned cells fill the box of all that the table's axes may then be."""
        axes = self._table.axes
        box = np.array([[0, size - 1] for size in self._table.shape])
        for axis in known.keys() & axes:
            box[axes.index(axis)] = known[axis]
        terms: dict[str, list[tuple[int, Table]]] = {}
        for count in self._counts:
            box[axes.index(count.name)] = sum(_extremes(term, known) for term in count.terms)
            for term in count.terms:
                for axis in term.axes:
                    terms.setdefault(axis, []).append((axes.index(count.name), term))
        last = np.array(self._table.shape)[:, None] - 1  # at which a count saturates
        cells = _within(self._cells, np.minimum(box, last))
        if not len(cells):
            return np.array([], np.intp)
        closed = []
        for decision, places in self._places.items():
            for option, place in enumerate(places):
                narrowed = box.copy()
                if decision in axes:
                    narrowed[axes.index(decision)] = option
                for row, term in terms.get(decision, ()):
                    narrowed[row] += _extremes(term, known | {decision: option}) - _extremes(term, known)
                narrowed = np.minimum(narrowed, last)
                if len(_within(cells, narrowed)) == math.prod(high - low + 1 for low, high in narrowed.tolist()):
                    closed.append(place)
        return np.array(closed, np.intp)


def _extremes(term: Table, known: Mapping[str, int]) -> Ints:
    values = term.dense[tuple(known.get(axis, slice(None)) for axis in term.axes)]
    return np.array([values.min(), values.max()], np.int64)


def _within(cells: Ints, box: Ints) -> Ints:
    return np.asarray(cells[((cells >= box[:, 0]) & (cells <= box[:, 1])).all(axis=1)])
