"""The likelihood-ratio test that a log is one unit's, where a label's values might name several that take turns.

Words under an unknown heading may as well be the weather, so only the readings can tell. If the model is right and the
label has nothing to do with them, Markov's inequality holds the chance of a refusal below 1 / `_LIKELIER`.
A poor model may prefer any split, so the label must beat a shuffle of itself too.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ddn.errors import EvidenceError, TooLargeError
from ddn.formats.logs.units import several_units
from ddn.inference.filter import Filter
from ddn.inference.log import Log

_LIKELIER = 100
_MOST_ROWS = 1000
_MOST_CELLS = 10_000_000


def refuse_mixed_units(log: Log, labels: Iterable[str]) -> None:
    for label in labels:
        try:
            tracker = Filter(log.model)
        except TooLargeError:
            return
        if tracker.start().batch.is_sampled:  # its likelihoods are too noisy to compare
            return
        rows = log.rows(slice(log.has_start, min(_MOST_ROWS, _MOST_CELLS // tracker.cells)))
        owners = np.array(log.labels[label][log.has_start :][: len(rows)])
        shuffled = owners.copy()
        shuffled[owners != ""] = np.random.default_rng(0).permutation(owners[owners != ""])
        rival = max(_log_likelihood(tracker, rows), _apart(tracker, rows, shuffled))
        if _apart(tracker, rows, owners) > rival + math.log(_LIKELIER):
            raise several_units(f"{log.source}: the readings are far likelier if each {label} has its own rows", label)


def _apart(tracker: Filter, rows: Log, owners: NDArray[np.str_]) -> float:
    """The log-likelihood, if each name is a unit's. A step with no name is a gap in them all."""
    own_rows = (np.flatnonzero((owners == name) | (owners == "")) for name in np.unique(owners[owners != ""]))
    return sum(_log_likelihood(tracker, rows.rows(each)) for each in own_rows)


def _log_likelihood(tracker: Filter, log: Log) -> float:
    try:
        return tracker.run(log).log_likelihood
    except EvidenceError:
        return -math.inf
