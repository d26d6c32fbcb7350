"""Gives every variable of a small network one row and one column, the same in each slice, so that few arcs cross.

Graphviz's own engines cannot keep rows across slices. This is simulated annealing (Kirkpatrick, Gelatt and Vecchi,
1983) with a fixed seed, so the same network always gets the same picture; the layout need not be the best.
"""

from typing import NamedTuple

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.render.slices import STATES, Item, Role, Slices

# Within a slice, time runs to the right: the state, its readings, the decisions, their utilities.
_COLUMNS: dict[Role, tuple[int, ...]] = {
    "hidden": (1, 0),
    "observed": (1, 0),
    "sensor": (0, 1),
    "ending": (0, 1),
    "count": (0, 1, 2),
    "decision": (1, 2),
    "utility": (1, 2, 3),
    "final": (3,),
}
_COLUMN_COUNT = 4
_COLUMN_WIDTH = 2.2  # in rows
_NODE_RADIUS = 0.43  # in cells
_CLEAR_RADIUS = 0.58

# Costs, in crossings of two arcs. They state a taste in diagrams, and affect only the layout.
_SHARED_CELL_COST = 1e6
_BLOCKED_ARC_COST = 4.0
_CLOSE_ARC_COST = 0.8
_LENGTH_COST = 0.07
_BACKWARD_ARC_COST = 1.0
_ROW_COST = 0.6
_COLUMN_COST = 0.3
_CONVENTION_COST = 0.15
_INFORMATION_WEIGHT = 0.4

_HOTTEST = 1.2  # at first, a move that adds a crossing is often taken
# A few short runs, and fewer for a dense network, so that the time stays bounded.
_SWEEPS_PER_RESTART = 20
_MOST_SWEEPS = 120
_MOST_COMPARISONS = 250_000_000


class Cell(NamedTuple):
    row: int
    column: int


def place(slices: Slices) -> dict[Item, Cell]:
    """Rows count from the top. Rows and columns give an order; some numbers may be unused."""
    search = _Search(slices)
    count = len(search.items)
    comparisons_per_sweep = 3 * count**2 * len(slices.arcs) * (len(slices.arcs) + len(slices.nodes))
    sweeps = min(_MOST_SWEEPS, _MOST_COMPARISONS // max(comparisons_per_sweep, 1))
    restarts = max(1, sweeps // _SWEEPS_PER_RESTART)
    temperatures = np.linspace(1, 0, sweeps // restarts) ** 2 * _HOTTEST
    generator = np.random.default_rng(0)
    tries = []
    for _ in range(restarts):
        tries.append(search.anneal(temperatures, generator))
        costs = sorted(cost for cost, _, _ in tries)
        if costs[1:] and np.isclose(costs[0], costs[1]):  # a best cost that was found twice is seldom beaten
            break
    _, rows, columns = min(tries, key=lambda each: each[0])
    return {item: Cell(int(row), int(column)) for item, row, column in zip(search.items, rows, columns, strict=True)}


class _Search:
    """Arrays of rows and of columns have the shape (candidates, items)."""

    def __init__(self, slices: Slices) -> None:
        self.items = list(dict.fromkeys(node.item for node in slices.nodes))
        numbers = {node: number for number, node in enumerate(slices.nodes)}
        self.item_of_node = np.array([self.items.index(node.item) for node in slices.nodes])
        self.slice_of_node = np.array([node.slice for node in slices.nodes])
        self.tails = np.array([numbers[arc.tail] for arc in slices.arcs], np.int64)
        self.heads = np.array([numbers[arc.head] for arc in slices.arcs], np.int64)
        self.weights = np.array([_INFORMATION_WEIGHT if arc.kind == "information" else 1 for arc in slices.arcs])
        roles = np.array([item.role for item in self.items])
        self.is_state = np.isin(roles, STATES)
        # By convention, decisions lie above the state and sensors below it.
        self.side = (roles == "sensor") - 2 * (roles == "decision")
        self.plates = np.unique([item.plate for item in self.items], return_inverse=True)[1]
        names = dict.fromkeys(item.plate for item in self.items if item.plate)
        self.members = [np.array([item.plate == name for item in self.items]) for name in names]

    def anneal(self, temperatures: Floats, generator: np.random.Generator) -> tuple[float, Ints, Ints]:
        """The cost, rows and columns after one sweep over the items at each temperature."""
        cost = np.inf
        rows = np.argsort(np.lexsort((self.side, self.plates)))
        columns = np.array([_COLUMNS[item.role][-1] for item in self.items])
        for temperature in temperatures:
            for moved in generator.permutation(len(self.items)):
                new_rows, new_columns = self._moves(rows, columns, moved)
                costs = self.cost(new_rows, new_columns)
                chosen = np.argmin(costs - temperature * generator.gumbel(size=len(costs)))
                cost = costs[chosen]
                rows = new_rows[chosen]
                columns = new_columns[chosen]
        return cost, rows, columns

    def _moves(self, rows: Ints, columns: Ints, moved: int) -> tuple[Ints, Ints]:
        """One item put into each row or gap, in each column that it may take. It swaps rows with any occupant."""
        to_row, to_column = np.meshgrid(np.arange(2 * rows.max() + 3), _COLUMNS[self.items[moved].role])
        new_rows = np.tile(2 * rows + 1, (to_row.size, 1))
        new_columns = np.tile(columns, (to_row.size, 1))
        new_rows[(new_rows == to_row.reshape(-1, 1)) & (columns == to_column.reshape(-1, 1))] = 2 * rows[moved] + 1
        new_rows[:, moved] = to_row.ravel()
        new_columns[:, moved] = to_column.ravel()
        return _closed_up(new_rows), new_columns

    def cost(self, rows: Ints, columns: Ints) -> Floats:
        x = _closed_up(self.slice_of_node * _COLUMN_COUNT + columns[:, self.item_of_node]).astype(np.float32)
        y = rows[:, self.item_of_node].astype(np.float32)
        dx = x[:, self.heads] - x[:, self.tails]
        dy = y[:, self.heads] - y[:, self.tails]

        # Each node seen from each arc's tail: (candidates, nodes, arcs). These are small whole numbers, so exact.
        nodes = np.stack([x, y, np.ones_like(x)], axis=2)
        tail_x = x[:, self.tails]
        tail_y = y[:, self.tails]
        across = nodes @ np.stack([-dy, dx, dy * tail_x - dx * tail_y], axis=1)
        along = nodes @ np.stack([dx, dy, -dx * tail_x - dy * tail_y], axis=1)
        squared = (dx**2 + dy**2)[:, None]
        distances = abs(across)
        beside = (along > 0) & (along < squared)
        blocked, close = (beside & (distances < radius * squared**0.5) for radius in (_NODE_RADIUS, _CLEAR_RADIUS))
        sides = (across > 0).view(np.int8) - (across < 0).view(np.int8)
        straddles = sides[:, self.tails] * sides[:, self.heads] < 0
        crossings = (straddles & straddles.transpose(0, 2, 1)) @ self.weights @ self.weights / 2

        by_arc = _BACKWARD_ARC_COST * (dx < 0) + _LENGTH_COST * np.hypot(_COLUMN_WIDTH * dx, dy)
        cells = np.sort(x * len(self.items) + y, axis=1)
        intruders = np.zeros(len(rows))
        for inside in self.members:  # a plate is a band of rows that nothing else enters
            top = rows[:, inside].min(axis=1, keepdims=True)
            bottom = rows[:, inside].max(axis=1, keepdims=True)
            intruders += ((rows[:, ~inside] >= top) & (rows[:, ~inside] <= bottom)).sum(axis=1)
        middle = rows[:, self.is_state if self.is_state.any() else slice(None)].mean(axis=1, keepdims=True)
        return np.asarray(
            crossings
            + by_arc @ self.weights
            + _BLOCKED_ARC_COST * blocked.sum(axis=(1, 2))
            + _CLOSE_ARC_COST * close.sum(axis=(1, 2))
            + _SHARED_CELL_COST * (intruders + (np.diff(cells, axis=1) == 0).sum(axis=1))
            + _ROW_COST * rows.max(axis=1)
            + _COLUMN_COST * x.max(axis=1)
            + _CONVENTION_COST * (self.side * (rows - middle) < 0) @ abs(self.side)
        )


def _closed_up(numbers: Ints) -> Ints:
    """Each line of numbers renumbered from 0 without gaps, in the same order."""
    used = np.zeros((len(numbers), numbers.max() + 1), bool)
    np.put_along_axis(used, numbers, True, axis=1)
    return np.take_along_axis(used.cumsum(axis=1) - 1, numbers, axis=1)
