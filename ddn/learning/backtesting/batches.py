"""Sorts held-out logs into batches that one filter can take, since a step costs little more for many units."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ddn.inference.filter import Filter
from ddn.inference.log import Log
from ddn.learning.kinds import outline, stacked, with_kind
from ddn.model.factored import Model

_WORTH_A_BATCH = 3  # units; a lone one's past is filtered in one call
_CELLS_IN_A_BATCH = 2_000_000
_MOST_KINDS = 50  # in a batch, each of which holds a model


class Batch(NamedTuple):
    tracker: Filter
    logs: list[Log]  # of its model, equally long, and each from a start row
    past: int  # the steps that are not scored


def alike(held: Sequence[tuple[Log, int]], cells: int) -> Iterator[tuple[int, list[Log]]]:
    """Logs that are cut alike, those of one kind together. Each takes some `cells`."""
    groups: dict[tuple[int, int], list[Log]] = {}
    for log, past in sorted(held, key=lambda each: str(each[0].attributes)):
        groups.setdefault((past, log.steps), []).append(log)
    for (past, _), logs in groups.items():
        size = 1 if len(logs) < _WORTH_A_BATCH else 1 + _CELLS_IN_A_BATCH // cells
        if len({str(log.attributes) for log in logs}) > _MOST_KINDS:
            size = min(size, _MOST_KINDS)
        yield from ((past, logs[first : first + size]) for first in range(0, len(logs), size))


def batches(trackers: Sequence[Filter], logs: Sequence[Log], past: int) -> list[Batch]:
    """Each log has its unit's filter. Kinds share a batch if only their transitions and readings differ."""
    by_model = {tracker.model: tracker for tracker in trackers}
    models = list(by_model)
    pairs = [(models.index(tracker.model), log.from_start()) for tracker, log in zip(trackers, logs, strict=True)]
    first = models[0]
    if len(models) > 1 and not first.static and all(_shared(each) == _shared(first) for each in models):
        model = stacked(models)
        states = (replace(state, initial=own.initial) for state, own in zip(model.states, first.states, strict=True))
        model = replace(model, states=tuple(states), attributes={}, own_attributes={})
        return [Batch(Filter(model), [replace(with_kind(log, k, model), attributes={}) for k, log in pairs], past)]
    return [Batch(by_model[each], [log for k, log in pairs if models[k] is each], past) for each in models]


def _shared(model: Model) -> list[object]:
    arrays = [array for state in model.states for array in (state.initial.keys, state.initial.weights)]
    arrays += [np.asarray(array) for density in model.densities.values() for array in density.parameters]
    return [outline(model), model.horizon, [array.tobytes() for array in arrays]]
