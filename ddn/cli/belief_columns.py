"""Filtered beliefs as the cells of a table, worked out for many rows at once."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ddn.arrays import Floats
from ddn.inference.belief import labelled, likeliest
from ddn.inference.filtered import FilteredLog
from ddn.wording import ALMOST_CERTAIN, probability

_MOST_VALUES_IN_COLUMN = 4  # whose probabilities all fit in one cell


def belief_columns(pieces: Sequence[tuple[FilteredLog, slice]], names: Sequence[str]) -> dict[str, list[str]]:
    """A column for each variable, over some rows of some logs, end to end: all its probabilities if they are few,
    else the likeliest."""
    columns = {}
    model = pieces[0][0].log.model
    for state in (state for state in model.states if state.name in names):
        if state.observed and not any(state.name in each.uncertain for each, _ in pieces):
            read = np.concatenate([each.log.readings[rows, model.observed.index(state)] for each, rows in pieces])
            columns[state.name] = list(map(state.values.__getitem__, read.tolist()))
            continue
        chances = np.concatenate([each.marginal(state.name, rows) for each, rows in pieces])
        is_open = np.count_nonzero(chances, axis=1) > 1
        if state.size <= _MOST_VALUES_IN_COLUMN and not state.observed:
            texts = probabilities(np.minimum(chances.T, np.where(is_open, ALMOST_CERTAIN, 1)))
            columns[f"{state.name} ({'/'.join(state.values)})"] = list(map(" ".join, zip(*texts, strict=True)))
        else:
            cells = list(map(state.values.__getitem__, chances.argmax(axis=1).tolist()))
            for row in np.flatnonzero(is_open).tolist():
                cells[row] = likeliest(labelled(state, chances[row]), most=3, digits=2)
            columns[state.name] = cells
    return columns


def probabilities(chances: Floats) -> list[list[str]]:
    """Rows of `probability`. Most are looked up, since formatting each would be half the time of a long log."""
    thousandths, rest = np.divmod(chances * 1000 + 0.5, 1)
    texts = _thousandths().take(thousandths.astype(np.intp), mode="clip")
    # Halfway between two thousandths, the product may have been rounded the other way.
    unusual = (np.abs(rest - 0.5) > 0.4999) | (np.abs(chances - 0.5) > 0.499)
    distinct, which = np.unique(chances[unusual], return_inverse=True)
    texts[unusual] = np.array(list(map(probability, distinct.tolist())), object)[which]
    return list(texts.tolist())


@cache
def _thousandths() -> Any:
    return np.array([probability(count / 1000) for count in range(1001)], object)
