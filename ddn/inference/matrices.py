"""A small program as one matrix for each case of its context. Over a long log, that is several times quicker.

The loops take their size as the length of a tuple, which numba treats as a constant and so unrolls them. They give up
on a table that comes near underflow, and the program itself then does the work.
"""

import math
from dataclasses import dataclass

import numpy as np

from ddn.arrays import Floats, Ints, strides_of
from ddn.inference.belief import as_probabilities
from ddn.inference.program import Program
from ddn.jit import Kernel

_MOST_CELLS, _MOST_ENTRIES, _FEWEST_ROWS = 32, 1_000_000, 5000
# A table is rescaled, and its cells held to the floor, only as often as they could have faded by this much. So a
# row need not wait for the last one's division, and two cells can still be multiplied without underflow.
_FLOOR, _FADING = 1e-100, 1e-50
_IN_REGISTERS = 8  # up to this size a sum at a time is quicker; past it, a vectorised row at a time


@dataclass(frozen=True)
class Matrices:
    forwards: Floats  # (cases, cells before, cells after)
    backwards: Floats  # their transposes
    strides: Ints  # a row's case is its context times these, plus `first`
    first: int
    period: int  # rows between rescalings

    @staticmethod
    def suit(program: Program, rows: int) -> bool:
        """For a program whose outputs match its inputs, and that has no soft evidence."""
        cells, cases = program.out_cells, math.prod(map(len, program.cases.values()))
        is_small = cells <= _MOST_CELLS and cases * cells**2 <= _MOST_ENTRIES
        return is_small and rows >= max(_FEWEST_ROWS, cases * cells) and program.shrinkage > math.log(_FADING)

    @classmethod
    def of(cls, program: Program, width: int) -> "Matrices":
        """Found by running the program from each cell in each case. `width` is the context's."""
        spans, cells = [program.cases.get(column, range(1)) for column in range(width)], program.out_cells
        shape, lows = tuple(map(len, spans)), np.array([span.start for span in spans])
        strides, count = np.array(strides_of(shape)), math.prod(shape) * cells
        context = (np.arange(count)[:, None] // cells // strides % shape + lows).astype(np.int32)
        starts = np.tile(np.eye(cells), (count // cells, 1))
        outcome = program.run(starts, np.zeros(count, bool), np.arange(count + 1), context, np.empty((count, 0)))
        rows = as_probabilities(outcome.beliefs, outcome.in_logs) * np.exp(outcome.log_likelihoods)[:, None]
        forwards = rows.reshape(-1, cells, cells)
        period = int(math.log(_FADING) / min(program.shrinkage, -1))
        strides *= np.array(shape) > 1
        return cls(forwards, forwards.swapaxes(1, 2).copy(), strides, -int(lows @ strides), period)

    def forward(self, beliefs: Floats, context: Ints) -> tuple[Floats, Floats, Ints] | None:
        """Each unit has an equal share of the rows. Returns each row's belief, likelihood and case."""
        rows, cells = len(context), beliefs.shape[1]
        trail, totals, cases = np.empty((rows, cells)), np.empty(rows), np.full(rows, self.first, np.int32)
        arguments = (self.forwards, self.period, self.strides, beliefs, context, trail, totals, cases)
        if not _forward.sized(math.inf)((0,) * cells, *arguments):
            return None
        return trail, totals, cases

    def back(self, messages: Floats, trail: Floats, cases: Ints) -> tuple[Floats, Floats] | None:
        """The messages before the rows, and each row's belief in hindsight."""
        messages, smoothed = messages.copy(), np.empty_like(trail)
        arguments = (self.backwards, self.period, cases, trail, messages, smoothed)
        return (messages, smoothed) if _back.sized(math.inf)((0,) * trail.shape[1], *arguments) else None


def _rescale(cells: int, table: Floats) -> bool:
    """Returns whether every cell is far from underflow."""
    total, is_safe = 0.0, True
    for cell in range(cells):
        total += table[cell]
    for cell in range(cells):
        table[cell] /= total
        is_safe &= not 0 < table[cell] < _FLOOR
    return is_safe


def _multiply(cells: int, matrices: Floats, case: np.uint64, source: Floats, target: Floats) -> None:
    if cells <= _IN_REGISTERS:
        for column in range(cells):
            mass = source[0] * matrices[case, 0, column]
            for cell in range(1, cells):
                mass += source[cell] * matrices[case, cell, column]
            target[column] = mass
    else:
        for column in range(cells):
            target[column] = source[0] * matrices[case, 0, column]
        for cell in range(1, cells):
            weight = source[cell]
            for column in range(cells):
                target[column] += weight * matrices[case, cell, column]


def _forward_rows(
    size: tuple[int, ...],
    matrices: Floats,
    period: int,
    strides: Ints,
    beliefs: Floats,
    context: Ints,
    trail: Floats,
    totals: Floats,
    cases: Ints,
) -> bool:
    cells, rows = len(size), len(context) // len(beliefs)
    source, target = np.empty(cells), np.empty(cells)
    for column in range(len(strides)):
        stride = strides[column]
        for row in range(len(context) if stride else 0):
            cases[row] += context[row, column] * stride
    for unit in range(len(beliefs)):
        for cell in range(cells):
            source[cell] = beliefs[unit, cell]
        for first in range(0, rows, period):
            if not _rescale(cells, source):
                return False
            scale = 1.0
            for done in range(first, min(first + period, rows)):
                at, total = np.uint64(unit * rows + done), 0.0
                _multiply(cells, matrices, np.uint64(cases[at]), source, target)
                for cell in range(cells):
                    total += target[cell]
                if total == 0:
                    return False
                totals[at], scale = total * scale, 1 / total
                for cell in range(cells):
                    source[cell], trail[at, cell] = target[cell], target[cell] * scale
    return True


def _back_rows(
    size: tuple[int, ...], matrices: Floats, period: int, cases: Ints, trail: Floats, messages: Floats, smoothed: Floats
) -> bool:
    cells, rows = len(size), len(cases) // len(messages)
    source, target = np.empty(cells), np.empty(cells)
    for unit in range(len(messages)):
        for cell in range(cells):
            source[cell] = messages[unit, cell]
        for first in range(0, rows, period):
            if not _rescale(cells, source):
                return False
            for done in range(first, min(first + period, rows)):
                at, overlap = np.uint64((unit + 1) * rows - 1 - done), 0.0
                _multiply(cells, matrices, np.uint64(cases[at]), source, target)
                for cell in range(cells):
                    overlap += source[cell] * trail[at, cell]
                share = 1 / overlap
                for cell in range(cells):
                    smoothed[at, cell], source[cell] = source[cell] * trail[at, cell] * share, target[cell]
        for cell in range(cells):
            messages[unit, cell] = source[cell]
    return True


_forward, _back = Kernel(_forward_rows, [_rescale, _multiply]), Kernel(_back_rows, [_rescale, _multiply])
