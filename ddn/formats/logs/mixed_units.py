"""The likelihood-ratio test that a log is one unit's, where a label's values might name several that take turns.

Words under an unknown heading may as well be the weather, so only the readings can tell. If the model is right and the
label has nothing to do with them, Markov's inequality holds the chance of a refusal below 1 / `_LIKELIER`.
"""

import math
from collections.abc import Iterable

import numpy as np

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
        names = list(dict.fromkeys(filter(None, owners.tolist())))
        apart = sum(_log_likelihood(tracker, rows.rows(np.flatnonzero(np.isin(owners, [name, ""])))) for name in names)
        if apart > _log_likelihood(tracker, rows) + math.log(_LIKELIER):
            raise several_units(f"{log.source}: the readings are far likelier if each {label} has its own rows", label)


def _log_likelihood(tracker: Filter, log: Log) -> float:
    try:
        return tracker.run(log).log_likelihood
    except EvidenceError:
        return -math.inf
