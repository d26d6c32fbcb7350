"""The two orders of a log's rows, and the likelihood-ratio test that a log is in the one asked for.

If the model is right, Markov's inequality holds the chance of refusing an actions-first log below 1 / `FAR_LIKELIER`.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ddn.arrays import Ints
from ddn.errors import EvidenceError, TooLargeError
from ddn.inference.belief import BLANK
from ddn.inference.filter import Filter
from ddn.inference.log import Log, joined, stage_after

ACTIONS_FIRST, READINGS_FIRST = ORDERS = ("actions-first", "readings-first")
_MEANINGS = {
    ACTIONS_FIRST: "a row's readings follow its decisions",
    READINGS_FIRST: "a row's decisions respond to its readings",
}
# If the model is right, an actions-first log reaches this ratio by chance with a probability below its inverse.
FAR_LIKELIER = 10_000
# The check reads a twentieth of the rows in each order; or more, up to these limits, while that is cheap.
_SHARE = 20
_MOST_UNITS = 200  # in that share, since a call of the filter costs as much as hundreds of rows
_CHEAP_ROWS = 1000
_CHEAP_CELLS = 10_000_000
_FEWEST_ROWS = 20


def way_to_ask(order: str) -> str:
    return f'if {_MEANINGS[order]}, use --order {order} (in Python, order="{order}")'


def open_stage(rows: Log, order: str) -> int:
    """The stage before which the last row stops, while its decisions are still BLANK where the file is; or else 0."""
    model = rows.model
    if not rows.steps:
        return 0
    taken = {name: option for name, option in zip(model.defaults, rows.actions[-1], strict=True) if option != BLANK}
    read = rows.read(-1)
    if order == READINGS_FIRST:
        read = {name: read[name] for name in read if model.number_columns.get(name, (name,))[0] in model.stages.numbers}
    return stage_after(model, taken | read)


def in_order(rows: Log, order: str, undecided: Container[int]) -> Log:
    """The log that a file's rows stand for. If readings come first, its start is the first row's readings, and each
    step is a row's decisions and the next row's readings. The last row's decisions are then a step after which nothing
    has been read, unless its line is among the `undecided`."""
    if order == ACTIONS_FIRST or not len(rows):
        return rows
    model = rows.model
    extra = int(rows.lines[-1] not in undecided and not (model.ending and rows.readings[-1, -1] > 0))

    def extended(cells: NDArray[Any], blank: float, names: list[str]) -> NDArray[Any]:
        """What is read between a step's decisions stays with them."""
        blanks = np.full((1, cells.shape[1]), blank, cells.dtype)
        stays = [name in model.stages.numbers for name in names]
        moved = np.where(stays, np.concatenate([blanks, cells]), np.concatenate([cells, blanks]))
        return moved[: len(cells) + extra]

    start = np.array([model.start_options], rows.actions.dtype)
    return replace(
        rows,
        actions=np.concatenate([start, rows.actions[: len(rows) - 1 + extra]]),
        readings=extended(rows.readings, BLANK, [each.name for each in model.readables]),
        likelihoods={name: extended(each, 1.0, [name]) for name, each in rows.likelihoods.items()},
        numbers={name: extended(each, np.nan, [name]) for name, each in rows.numbers.items()},
        has_start=True,
        labels={name: [*cells, *[""] * extra] for name, cells in rows.labels.items()},
        lines=[*rows.lines, *rows.lines[-1:][:extra]],
    )


def refuse_wrong_order(tables: Sequence[Log], order: str, undecided: Container[int]) -> None:
    """`tables` are units' rows as the file has them."""
    if not any((each.actions[1:] != each.actions[:-1]).any() for each in tables):
        return
    try:
        tracker = Filter(tables[0].model)
        is_sampled = tracker.start().batch.is_sampled
    except TooLargeError:
        return
    if is_sampled:  # its likelihoods are too noisy to compare
        return
    (other,) = set(ORDERS) - {order}
    cheap = max(min(_CHEAP_ROWS, _CHEAP_CELLS // tracker.cells), _FEWEST_ROWS)
    share = min(sum(map(len, tables)) // _SHARE, sum(map(len, tables[:_MOST_UNITS])))
    left = max(share, cheap)  # rows still to compare
    gain = 0.0  # in log-likelihood, from taking the other order
    ruled_out = 0  # units that are possible only in the other order, less those that are only in this one
    compared = []
    refusals = []
    for table in tables:
        if left <= 0:
            break
        rows = table.head(left)
        asked, alternative = (_log_likelihood(tracker, in_order(rows, each, undecided)) for each in (order, other))
        left -= len(rows)
        if isinstance(asked, float) and isinstance(alternative, float):
            gain += alternative - asked
            compared.append(rows)
        elif isinstance(asked, float):
            ruled_out -= 1
        elif isinstance(alternative, float):
            ruled_out += 1
            refusals.append(asked)
    if order == READINGS_FIRST and gain > 0:
        gain = max(gain - _given_away(joined(tracker.model, compared)), 0)
    # An impossible unit has a finite weight, so that one slip of the pen does not outweigh all the other units.
    if gain + 2 * ruled_out * math.log(FAR_LIKELIER) <= math.log(FAR_LIKELIER):
        return
    if refusals:
        raise EvidenceError(f"{refusals[0]}. But the rows are possible in the other order: {way_to_ask(other)}")
    raise EvidenceError(
        f"{tables[0].source}: the rows are at least 1e{int(gain / math.log(10))} times likelier in the other order: "
        f"{way_to_ask(other)}. This goes by the model's numbers, and rough guesses can mislead it; "
        f"if the rows are {order}, sort them oldest first and add --trust-order (check_order=False)"
    )


def _given_away(rows: Log) -> float:
    """The information, in nats, that decisions hold about their own rows' readings. A response gives its readings
    away, so taken as their cause it can seem to explain them by this much."""

    def entropy(table: Ints) -> float:
        counts = np.unique(table, axis=0, return_counts=True)[1]
        return float(-counts @ np.log(counts / len(table)))

    if rows.numbers:  # no two rows are alike, so only the upper bound is known
        return entropy(rows.actions)
    return entropy(rows.actions) + entropy(rows.readings) - entropy(np.hstack([rows.actions, rows.readings]))


def _log_likelihood(tracker: Filter, log: Log) -> float | EvidenceError:
    try:
        return tracker.run(log).log_likelihood
    except EvidenceError as error:
        return error
