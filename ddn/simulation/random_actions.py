"""Draws actions that the model allows, even where those are a vanishing share of all actions."""

import math

import numpy as np

from ddn.arrays import Ints
from ddn.errors import DDNError
from ddn.model.factored import Model
from ddn.model.linking import linked
from ddn.model.table import Table

_EVEN_TRIES = 30  # enough to find an allowed action 19 times in 20, if one in ten is allowed
_MOST_TRIES = 10_000  # about a second, before a dead end is reported


class RandomActions:
    """Decisions that clash are drawn again, which is even over the allowed actions.

    So is drawing everything again when a count breaks its limit, but that rarely succeeds for three jobs among
    fifty. After some failures, then, a growing share of the decisions is left idle, which is no longer even.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self._sizes = np.array(model.action_space.shape, np.int64)
        columns = {decision.name: column for column, decision in enumerate(model.decisions)}
        limits = {count.name: count for count in model.counts if not count.axes.isdisjoint(columns)}
        bans_of: dict[int, list[Table]] = {column: [] for column in columns.values()}
        self._clashing = {}
        for table in model.forbidden:
            if limits.keys().isdisjoint(table.axes):
                members = [columns[axis] for axis in table.axes if axis in columns]
                for column in members:
                    bans_of[column].append(table)
                self._clashing[table] = members[0]
        self._groups = np.zeros(len(columns), np.intp)
        for group in linked(bans_of, bans_of.__getitem__):
            self._groups[group] = group[0]
        # A decision's idle option is the one that limits count least, and its default if that is as good.
        counted = [
            1.0 * (np.arange(size) != usual) for size, usual in zip(self._sizes, model.start_options, strict=True)
        ]
        for name in limits.keys() & {axis for table in model.forbidden for axis in table.axes}:
            for term in limits[name].terms:
                for axis in filter(columns.__contains__, term.axes):
                    counted[columns[axis]][term.positions(axis)] += 2
        self._idle = np.array([each.argmin() for each in counted], np.int32)

    def draw(self, observed: Ints, step: int, random: np.random.Generator) -> Ints:
        """(episodes, decisions), given (episodes, observed variables)."""
        options = random.integers(self._sizes, size=(len(observed), len(self._sizes)), dtype=np.int32)
        pending = np.arange(len(options))
        failures = np.zeros(len(options), np.int64)
        halvings = 4 + int(math.log2(len(self._sizes) + 1))
        for _ in range(_MOST_TRIES):
            clashes = np.zeros((len(pending), len(self._sizes)), bool)
            over_limit = np.zeros(len(pending), bool)
            for table, applies in self.model.violations(observed[pending], options[pending], step):
                if table in self._clashing:
                    clashes[:, self._groups[self._clashing[table]]] |= applies
                else:
                    over_limit |= applies
            refused = over_limit | clashes.any(axis=1)
            if not refused.any():
                return options
            pending = pending[refused]
            clashes = clashes[refused][:, self._groups]
            afresh = np.asarray(~clashes.any(axis=1))
            failures[pending] += afresh
            busy = 0.5 ** (np.maximum(failures[pending] - _EVEN_TRIES, 0) % halvings)
            drawn = random.integers(self._sizes, size=clashes.shape, dtype=np.int32)
            thinned = np.where(random.random(clashes.shape) < busy[:, None], drawn, self._idle)
            options[pending] = np.where(afresh[:, None], thinned, np.where(clashes, drawn, options[pending]))
        raise DDNError("`forbidden` leaves too few actions to find one at random")
