"""The readings that the model least expected."""

import heapq
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ddn.inference.belief import BLANK, Belief, Beliefs, places_in
from ddn.inference.engine import Move, Progress, silent
from ddn.inference.filter import Filter
from ddn.inference.filtered import FilteredLog
from ddn.inference.log import Log
from ddn.model.table import Table
from ddn.model.variables import NEXT, STEP, base_name, next_name

# A reading that was at least this likely is no surprise.
_EXPECTED = 0.5


@dataclass(frozen=True)
class Surprise:
    step: int
    variable: str
    value: str
    probability: float  # given the earlier rows, the row's decisions and, for a sensor, the row's observed variables
    exact: bool

    @property
    def bits(self) -> float:
        return -math.log2(max(self.probability, math.ulp(0)))


def surprises(tracker: Filter, result: FilteredLog, most: int, progress: Progress = silent) -> list[Surprise]:
    """The least likely readings, in order. No reading is less likely than its whole row, so most rows of a long log
    need no look."""
    log, belief, done = result.log, tracker.start(), 0
    found: list[Surprise] = []
    bounds = np.zeros(len(log)) if log.likelihoods else np.exp(result.row_log_likelihoods)
    for row in np.flatnonzero(bounds < _EXPECTED).tolist():
        least = found[-1].probability if len(found) == most else _EXPECTED
        if bounds[row] >= least:
            continue
        if row > done:
            skipped = replace(log.rows(slice(done, row)), has_start=log.has_start and not done)
            belief, done = tracker.run(skipped, belief if done else None).belief, row
        evidence, step = log.rows(slice(row, row + 1)), result.steps[row]
        read = evidence.read(0)
        chances = _chances(tracker, belief, evidence, is_start=not step)
        found += [Surprise(step, name, read[name], chance, exact) for name, chance, exact in chances if chance < least]
        found = heapq.nsmallest(most, found, key=lambda each: each.probability)
        progress(row / len(log))
    return found


def _chances(tracker: Filter, belief: Belief, row: Log, is_start: bool) -> Iterator[tuple[str, float, bool]]:
    model, observed, before = tracker.model, len(tracker.model.observed), belief.batch
    read = {each.name: int(k) for each, k in zip(model.readables, row.readings[0], strict=True) if k != BLANK}
    case = dict(zip((each.name for each in model.decisions), row.actions[0].tolist(), strict=True))
    case[STEP] = model.phase(Move.ADVANCE.table_step(before.step))
    case |= {next_name(each.name): read[each.name] for each in model.observed if each.name in read}

    def given(columns: int) -> Beliefs:
        """The row's state, with only its first few readings."""
        readings = np.where(np.arange(row.readings.shape[1]) < columns, row.readings, BLANK).astype(np.int32)
        part = Log(model, row.actions, readings)
        return tracker.begin(part) if is_start else tracker.advance(before, part)[0]

    unread = None
    for state in (each for each in model.observed if each.name in read):
        # Under an ending, that a step follows at all says something of the state before it.
        if is_start or model.ending or any(axis.startswith(NEXT) for axis in state.transition.parents):
            unread = unread or given(0)
            yield state.name, float(unread.marginal(state.name)[0, read[state.name]]), unread.exact
        else:
            yield state.name, _expected(state.transition, case, before), before.exact
    if sensors := [each for each in model.emitters if each.name in read]:
        predicted = given(observed)
        for sensor in sensors:
            yield (
                sensor.name,
                _expected(sensor.reading, case | {sensor.name: read[sensor.name]}, predicted),
                predicted.exact,
            )


def _expected(table: Table, case: Mapping[str, int], beliefs: Beliefs) -> float:
    """A table's mean, over the axes that `case` leaves open."""
    axes, states = [axis for axis in table.axes if axis not in case], places_in(beliefs.model).states
    grids = np.indices([states[base_name(axis)].size for axis in axes], sparse=True)
    values = table.lookup({**case, **dict(zip(axes, grids, strict=True))})
    return float(values.ravel() @ beliefs.joint([base_name(axis) for axis in axes])[0])
