"""What the logged practice cost. A utility of hidden states is averaged over histories drawn given the whole log."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.inference.belief import BLANK
from ddn.inference.filter import Filter
from ddn.inference.filtered import FilteredLog
from ddn.inference.log import Log
from ddn.model.factored import Model
from ddn.model.table import Table
from ddn.model.variables import ENDING, STEP, next_name

# Of histories. A fleet's errors average out, so its units need fewer each.
_FEWEST_DRAWS, _MOST_DRAWS, _DRAWS_IN_ALL = 4, 40, 1000
_OF_ENDINGS = f"({ENDING})"


@dataclass(frozen=True)
class Cost:
    """Minus a utility, summed over the held-out steps without discounting. It is None if it needs a blank reading."""

    utility: str
    amount: float | None
    standard_error: float  # of the drawing
    observed: bool  # whether the logs show all that it depends on


class Ledger:
    def __init__(self, seed: int, units: int) -> None:
        self._random = np.random.default_rng(seed)
        self._draws = min(max(_DRAWS_IN_ALL // units, _FEWEST_DRAWS), _MOST_DRAWS)
        self._totals: dict[str, float] = defaultdict(float)  # by utility
        self._variances: dict[str, float] = defaultdict(float)
        self._unseen: set[str] = set()

    def add(self, tracker: Filter, log: Log, past: int) -> None:
        """The log's first `past` steps are not counted."""
        model = tracker.model
        smoothed, smoother = tracker.look_back(log)
        unseen = _unseen_axes(smoothed, past)
        tables = [(model.generic(name), table) for name, table in model.utilities.items()]
        tables += [(_OF_ENDINGS, _worth_of_endings(model))] if model.ending else []
        is_hidden = {name: False for name, _ in tables}
        for name, table in tables:
            is_hidden[name] |= not unseen.isdisjoint(model.inputs(table.axes))
        self._unseen.update(name for name in is_hidden if is_hidden[name])
        histories = [smoother.draw(self._random) for _ in range(self._draws if any(is_hidden.values()) else 1)]
        case = _case(model, log.from_start(), past, np.array(histories))
        by_name: dict[str, Floats] = defaultdict(lambda: np.zeros(len(histories)))
        for name, table in tables:
            is_known = all((case[axis] != BLANK).all() for axis in model.inputs(table.axes))
            paid = table.lookup(model.with_counts(case, table)) if is_known else np.nan
            by_name[name] -= np.broadcast_to(paid, (len(histories), log.steps - past)).sum(axis=1)
        for name, by_draw in by_name.items():
            self._totals[name] += float(by_draw.mean())
            if len(by_draw) > 1:
                self._variances[name] += float((by_draw - by_draw[0]).var(ddof=1)) / len(by_draw)

    def costs(self) -> Sequence[Cost]:
        return [
            Cost(name, None, 0.0, False)
            if math.isnan(total)
            else Cost(name, total, math.sqrt(self._variances[name]), name not in self._unseen)
            for name, total in self._totals.items()
        ]


def _unseen_axes(smoothed: FilteredLog, past: int) -> set[str]:
    """Those that are not certain in every held-out step."""
    model, log = smoothed.batch.model, smoothed.log
    unseen = {axis for state in model.hidden for axis in (state.name, next_name(state.name))}
    for state in model.observed:
        at_first = [] if log.has_start else [len(state.initial.keys) == 1]
        is_certain = np.append(at_first, smoothed.marginal(state.name).max(axis=1) > 1 - 1e-12)
        by_axis = {state.name: is_certain[past:-1], next_name(state.name): is_certain[past + 1 :]}
        unseen.update(axis for axis, each in by_axis.items() if not each.all())
    return unseen | {ENDING} if model.ending and log.readings[-1, -1] == BLANK else unseen


def _worth_of_endings(model: Model) -> Table:
    assert model.ending
    return Table.from_dense((ENDING,), np.array(model.ending.worth))


def _case(model: Model, log: Log, past: int, histories: Ints) -> dict[str, Ints]:
    """By axis, arrays that broadcast to (draws, held-out steps)."""
    held = slice(past + 1, None)
    case = dict(zip(model.defaults, log.actions[held].T, strict=True))
    case[STEP] = model.phases(np.arange(past, log.steps))
    for sensor, column in zip(model.sensors, log.readings[held, len(model.observed) :].T, strict=False):
        case[sensor.name] = np.where((column == BLANK) & sensor.sometimes_silent, sensor.size - 1, column)
    after = {state.name: histories[:, held, column] for column, state in enumerate(model.states)}
    for column, state in enumerate(model.states):
        case |= {state.name: histories[:, past:-1, column], next_name(state.name): after[state.name]}
    return case | {ENDING: model.ending_in(after)} if model.ending else case
