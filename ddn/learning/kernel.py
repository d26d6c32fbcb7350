"""The inner loop of learning: how often the logs used each number, in expectation or in one drawn history.

The forward pass holds a belief as logs while its cells span more than `SMALLEST`. The backward pass works on beliefs in
hindsight, which need no such care.
"""

from typing import NamedTuple

import numpy as np

from ddn.arrays import Bools, Floats, Ints
from ddn.jit import Kernel

SMALLEST = 1e-100  # three numbers of this size multiply without underflow
_LOG_SMALLEST = -230.0
_LOG_NEGLIGIBLE = -40.0  # beside one, in a float
_NEGLIGIBLE_CHANCE = 1e-40


class Code(NamedTuple):
    """Sequences of rows. A row moves the belief by the sparse matrix of its case, then weighs it by its looks."""

    sequences: Ints  # the first row of each, and the end
    rows: Ints  # (rows + 1, 3): its case, first look and first measure
    cases: Ints  # (cases + 1, 2): its first run, and the size of the belief after it
    runs: Ints  # (runs, 4): entries from one cell to adjacent ones, as that cell, the first of those, a count, an entry
    factor_starts: Ints  # by entry, and the end
    factors: Ints  # the slots whose product is an entry
    looks: Ints  # where a discrete reading's slots begin in `look_slots`
    look_slots: Ints  # for each cell of the belief, the slot of the reading's chance there
    measures: Ints  # (measures, 2): where a numeric reading begins in `regimes`, and in the densities
    regimes: Ints  # for each cell of the belief, the regime there


class Room(NamedTuple):
    """Working memory. A long sequence goes through it in blocks, each found again from its checkpoint."""

    beliefs: Floats  # (a block's rows + 1, cells): before each row
    in_logs: Bools
    predicted: Floats  # (a block's rows, cells): after each row's move, in the form of the belief before it
    checkpoints: Floats  # (blocks, cells)
    checkpoints_in_logs: Bools
    spare: Floats  # (2, cells)


def _log(chance: float) -> float:
    return np.log(chance) if chance > 0 else -np.inf


def _move(code: Code, room: Room, weights: Floats, log_weights: Floats, case: int, at: int) -> None:
    cases, runs, beliefs, predicted, spare = code.cases, code.runs, room.beliefs, room.predicted, room.spare
    if not room.in_logs[at]:
        for cell in range(cases[case, 1]):
            predicted[at, cell] = 0.0
        for run in range(cases[case, 0], cases[case + 1, 0]):
            # Unsigned indices spare numba a check for negative ones, which blocks vectorising.
            chance, first, entry = beliefs[at, runs[run, 0]], np.uint64(runs[run, 1]), np.uint64(runs[run, 3])
            for k in range(runs[run, 2]):
                predicted[at, first + np.uint64(k)] += chance * weights[entry + np.uint64(k)]
        return
    for cell in range(cases[case, 1]):
        predicted[at, cell], spare[0, cell] = -np.inf, 0.0
    for run in range(cases[case, 0], cases[case + 1, 0]):
        chance = beliefs[at, runs[run, 0]]
        for k in range(runs[run, 2] if chance > -np.inf else 0):
            cell, term = runs[run, 1] + k, chance + log_weights[runs[run, 3] + k]
            if term > -np.inf:
                gap = term - predicted[at, cell]
                lesser = np.exp(-abs(gap)) if -abs(gap) > _LOG_NEGLIGIBLE else 0.0
                spare[0, cell] = spare[0, cell] * lesser + 1 if gap > 0 else spare[0, cell] + lesser
                predicted[at, cell] = max(predicted[at, cell], term)
    for cell in range(cases[case, 1]):
        if spare[0, cell] > 1:
            predicted[at, cell] += np.log(spare[0, cell])


def _log_density(code: Code, densities: Floats, row: int, cell: int) -> float:
    total = 0.0
    for measure in range(code.rows[row, 2], code.rows[row + 1, 2]):
        total += densities[code.measures[measure, 1] + code.regimes[code.measures[measure, 0] + cell]]
    return total


def _weigh(code: Code, room: Room, chances: Floats, densities: Floats, row: int, at: int) -> tuple[float, float]:
    """Fold in a row's readings. Returns a factor and a log that the belief was divided by; 0 if it might underflow."""
    rows, beliefs, spare, size = code.rows, room.beliefs, room.spare, code.cases[code.rows[row, 0], 1]
    total, least, peak = 0.0, 1.0, 0.0
    if rows[row, 2] < rows[row + 1, 2]:
        peak = -np.inf
        for cell in range(size):
            spare[0, cell] = _log_density(code, densities, row, cell)
            peak = max(peak, spare[0, cell])
    for cell in range(size):
        chance = room.predicted[at, cell]
        if rows[row, 2] < rows[row + 1, 2] and chance > 0 and spare[0, cell] < peak:
            chance *= np.exp(max(spare[0, cell] - peak, 1.1 * _LOG_SMALLEST))
        least = min(least, chance if chance > 0 else 1.0)
        for look in range(rows[row, 1], rows[row + 1, 1]):
            chance *= chances[np.uint64(code.looks[look] + cell)]
            least = min(least, chance if chance > 0 else 1.0)
        beliefs[at + 1, cell] = chance
        total += chance
    if least < SMALLEST or total == 0:
        return 0.0, 0.0
    scale = 1 / total
    for cell in range(size):
        beliefs[at + 1, cell] *= scale
    room.in_logs[at + 1] = False
    return total, peak


def _weigh_in_logs(code: Code, room: Room, chances: Floats, densities: Floats, row: int, at: int) -> float:
    """The same, at any size. Returns the log that the belief was divided by, which is -inf if the row is impossible."""
    beliefs, size, peak, least = room.beliefs, code.cases[code.rows[row, 0], 1], -np.inf, np.inf
    for cell in range(size):
        term = room.predicted[at, cell] if room.in_logs[at] else _log(room.predicted[at, cell])
        for look in range(code.rows[row, 1], code.rows[row + 1, 1]):
            chance = chances[code.looks[look] + cell]
            term += 0.0 if chance == 1 else _log(chance)
        beliefs[at + 1, cell] = term = term + _log_density(code, densities, row, cell)
        peak, least = max(peak, term), min(least, term if term > -np.inf else least)
    if peak > -np.inf:
        room.in_logs[at + 1] = least - peak < _LOG_SMALLEST / 2
        for cell in range(size):
            term = beliefs[at + 1, cell] - peak
            beliefs[at + 1, cell] = term if room.in_logs[at + 1] else np.exp(term)
    return peak


def _move_back(
    code: Code, room: Room, weights: Floats, log_weights: Floats, row: int, at: int, before: int, uses: Floats
) -> None:
    """Turn the belief in hindsight, in `spare[1]`, into that before the row, and count the entries that it takes."""
    cases, runs, spare, case, logs = code.cases, code.runs, room.spare, code.rows[row, 0], room.in_logs[at]
    for cell in range(cases[case, 1]):
        spare[0, cell] = spare[1, cell] if logs or spare[1, cell] == 0 else spare[1, cell] / room.predicted[at, cell]
    for cell in range(before):
        spare[1, cell] = 0.0
    for run in range(cases[case, 0], cases[case + 1, 0]):
        chance, total = room.beliefs[at, runs[run, 0]], 0.0
        first, entry = np.uint64(runs[run, 1]), np.uint64(runs[run, 3])
        for k in range(0 if logs else runs[run, 2]):
            share = chance * weights[entry + np.uint64(k)] * spare[0, first + np.uint64(k)]
            uses[entry + np.uint64(k)] += share
            total += share
        for k in range(runs[run, 2] if logs else 0):
            cell, each = first + np.uint64(k), entry + np.uint64(k)
            if spare[0, cell] > _NEGLIGIBLE_CHANCE:
                share = spare[0, cell] * np.exp(chance + log_weights[each] - room.predicted[at, cell])
                uses[each] += share
                total += share
        spare[1, runs[run, 0]] += total


def _draw_back(
    code: Code, room: Room, weights: Floats, log_weights: Floats, row: int, at: int, cell: int, uniform: float
) -> tuple[int, int]:
    """The cell before the row, drawn given the one after it, and the entry between them."""
    runs, case, picked, entry = code.runs, code.rows[row, 0], 0, 0
    left = uniform if room.in_logs[at] else uniform * room.predicted[at, cell]
    for run in range(code.cases[case, 0], code.cases[case + 1, 0]):
        if left >= 0 and 0 <= cell - runs[run, 1] < runs[run, 2]:
            chance, each = room.beliefs[at, runs[run, 0]], runs[run, 3] + cell - runs[run, 1]
            if room.in_logs[at]:
                chance = np.exp(chance + log_weights[each] - room.predicted[at, cell])
            else:
                chance *= weights[each]
            if chance > 0:
                picked, entry, left = runs[run, 0], each, left - chance
    return picked, entry


def _conclude(room: Room, at: int, size: int, uniform: float) -> tuple[float, int]:
    """Put the last belief in `spare[1]`. Returns the log of its sum, and a cell drawn from it."""
    spare, total, picked = room.spare, 0.0, 0
    for cell in range(size):
        spare[1, cell] = np.exp(room.beliefs[at, cell]) if room.in_logs[at] else room.beliefs[at, cell]
        total += spare[1, cell]
    for cell in range(size):
        spare[1, cell] /= total
        if uniform >= 0 and spare[1, cell] > 0:
            picked, uniform = cell, uniform - spare[1, cell]
    return np.log(total), picked


def _count(
    code: Code,
    room: Room,
    numbers: Floats,
    densities: Floats,
    uniforms: Floats,
    log_likelihoods: Floats,
    counts: Floats,
    shares: Floats,
    picks: Ints,
) -> None:
    """Write each sequence's log-likelihood. Unless `counts` is empty, add to it each slot's uses, and to `shares`
    each regime's, laid out as `densities`. With `uniforms`, one for each row, a history is drawn and counted;
    or if there are `picks`, each is drawn from its row's belief, without hindsight."""
    rows, spare, block = code.rows, room.spare, len(room.predicted)
    weights, chances = np.ones(len(code.factor_starts) - 1), np.zeros(len(code.look_slots))
    log_weights, uses, sightings = np.empty(len(weights)), np.zeros(len(weights)), np.zeros(len(chances))
    for entry in range(len(weights)):
        for factor in range(code.factor_starts[entry], code.factor_starts[entry + 1]):
            number = numbers[code.factors[factor]]
            weights[entry] = max(weights[entry] * number, SMALLEST) if min(number, weights[entry]) > 0 else 0.0
        log_weights[entry] = _log(weights[entry])
    for place in range(len(chances)):
        number = numbers[code.look_slots[place]]
        chances[place] = max(number, SMALLEST) if number > 0 else 0.0
    for sequence in range(len(log_likelihoods)):
        start, stop = code.sequences[sequence], code.sequences[sequence + 1]
        blocks, log_total, picked = (stop - start + block - 1) // block, 0.0, 0
        room.checkpoints[0, 0], room.checkpoints_in_logs[0] = 1.0, False
        for turn in range(2 * blocks - 1 if len(counts) else blocks):  # through the blocks and back again
            number = min(turn, 2 * blocks - 2 - turn)
            first, last = start + number * block, min(start + (number + 1) * block, stop)
            for cell in range(code.cases[rows[first - 1, 0], 1] if number else 1):
                room.beliefs[0, cell] = room.checkpoints[number, cell]
            room.in_logs[0], product, logs = room.checkpoints_in_logs[number], 1.0, 0.0
            for row in range(first, last):
                at, total, peak = row - first, 0.0, 0.0
                _move(code, room, weights, log_weights, rows[row, 0], at)
                if not room.in_logs[at]:
                    total, peak = _weigh(code, room, chances, densities, row, at)
                if total == 0:
                    total, peak = 1.0, _weigh_in_logs(code, room, chances, densities, row, at)
                product, logs = product * total, logs + peak
                if product < SMALLEST:
                    product, logs = 1.0, logs + np.log(product)
                if peak == -np.inf:
                    break
                if len(picks):
                    picks[row] = _conclude(room, at + 1, code.cases[rows[row, 0], 1], uniforms[row])[1]
            log_total += logs + np.log(product) if turn < blocks else 0.0
            if log_total == -np.inf:
                break
            size = code.cases[rows[last - 1, 0], 1]
            if turn < blocks - 1:
                room.checkpoints_in_logs[number + 1] = room.in_logs[last - first]
                for cell in range(size):
                    room.checkpoints[number + 1, cell] = room.beliefs[last - first, cell]
                continue
            if turn == blocks - 1:
                # The first row has one cell before it, so its random number is free for the last.
                logs, picked = _conclude(room, last - first, size, uniforms[start] if len(uniforms) else 0.0)
                log_total += logs
            for row in range(last - 1, first - 1 if len(counts) else last, -1):
                low, high = (picked, picked + 1) if len(uniforms) else (0, size)
                if len(uniforms):
                    spare[1, picked] = 1.0
                for look in range(rows[row, 1], rows[row + 1, 1]):
                    for cell in range(low, high):
                        sightings[np.uint64(code.looks[look] + cell)] += spare[1, np.uint64(cell)]
                for measure in range(rows[row, 2], rows[row + 1, 2]):
                    for cell in range(low, high):
                        regime = code.regimes[code.measures[measure, 0] + cell]
                        shares[code.measures[measure, 1] + regime] += spare[1, cell]
                size = code.cases[rows[row - 1, 0], 1] if row > start else 1
                if len(uniforms):
                    picked, entry = _draw_back(
                        code, room, weights, log_weights, row, row - first, picked, uniforms[row]
                    )
                    uses[entry] += 1
                else:
                    _move_back(code, room, weights, log_weights, row, row - first, size, uses)
        log_likelihoods[sequence] = log_total
    for entry in range(len(weights) if len(counts) else 0):
        for factor in range(code.factor_starts[entry], code.factor_starts[entry + 1]):
            counts[code.factors[factor]] += uses[entry]
    for place in range(len(chances) if len(counts) else 0):
        counts[code.look_slots[place]] += sightings[place]


_HELPERS = (_log, _move, _log_density, _weigh, _weigh_in_logs, _move_back, _draw_back, _conclude)
count = Kernel(_count, _HELPERS, reorder=True)
