"""The inner loop of learning: how often the logs used each number, in expectation or in one drawn history.

The forward pass holds a belief as logs while its cells span more than `SMALLEST`. The backward pass works on beliefs in
hindsight, which need no such care.
"""

from typing import Any, NamedTuple

import numpy as np

from ddn.arrays import Bools, Floats, Ints
from ddn.jit import Kernel

SMALLEST = 1e-100  # three numbers of this size multiply without underflow
_LOG_SMALLEST = -230.0
_LOG_NEGLIGIBLE = -40.0  # beside one, in a float
_NEGLIGIBLE_CHANCE = 1e-40
_RESCALED_BELOW = 1e-15
_SHORT = 7  # a loop up to a constant is unrolled, and skips the set-up that a vectorised one needs
_unsigned: Any = np.uint32
_signed: Any = np.int64  # numba makes a float of the two kinds mixed


class Code(NamedTuple):
    """Sequences of rows. A row moves the belief by the sparse matrix of its case, then weighs it by its readings.

    All are unsigned, which spares numba a check for negative indices.
    """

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


class Given(NamedTuple):
    weights: Floats  # by entry
    log_weights: Floats
    chances: Floats  # laid out as `look_slots`
    densities: Floats  # at most 1, and never 0: one that is too small is just below SMALLEST
    log_densities: Floats
    uniforms: Floats


class Used(NamedTuple):
    entries: Floats
    looks: Floats  # laid out as `look_slots`
    shares: Floats  # laid out as the densities


def _log(chance: float) -> float:
    return np.log(chance) if chance > 0 else -np.inf


def _move(code: Code, room: Room, given: Given, case: int, at: int) -> None:
    weights, log_weights = given.weights, given.log_weights
    cases, runs, beliefs, predicted, spare = code.cases, code.runs, room.beliefs, room.predicted, room.spare
    if not room.in_logs[at]:
        for cell in range(cases[case, 1]):
            predicted[at, cell] = 0.0
        for run in range(cases[case, 0], cases[case + 1, 0]):
            chance, first, length, entry = beliefs[at, runs[run, 0]], runs[run, 1], runs[run, 2], runs[run, 3]
            if length > _SHORT:
                for k in range(length):
                    predicted[at, first + k] += chance * weights[entry + k]
                continue
            for k in range(_SHORT):
                if k == length:
                    break
                predicted[at, first + k] += chance * weights[entry + k]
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


def _weigh(code: Code, room: Room, given: Given, row: int, at: int) -> float:
    """Fold in a row's readings. Returns what the belief was divided by, or 0 if it might underflow."""
    rows, beliefs, size = code.rows, room.beliefs, code.cases[code.rows[row, 0], 1]
    total = 0.0
    for cell in range(size):
        chance = room.predicted[at, cell]
        for look in range(rows[row, 1], rows[row + 1, 1]):
            if chance < SMALLEST and chance:
                return 0.0
            chance *= given.chances[code.looks[look] + cell]
        for measure in range(rows[row, 2], rows[row + 1, 2]):
            if chance < SMALLEST and chance:
                return 0.0
            chance *= given.densities[code.measures[measure, 1] + code.regimes[code.measures[measure, 0] + cell]]
        if chance < SMALLEST and chance:
            return 0.0
        beliefs[at + 1, cell] = chance
        total += chance
    room.in_logs[at + 1] = False
    if total == 0:
        return 0.0
    if total > _RESCALED_BELOW:
        return 1.0
    for cell in range(size):
        beliefs[at + 1, cell] /= total
    return total


def _weigh_in_logs(code: Code, room: Room, given: Given, row: int, at: int) -> float:
    """The same, at any size. Returns the log that the belief was divided by, which is -inf if the row is impossible."""
    beliefs, size, peak, least = room.beliefs, code.cases[code.rows[row, 0], 1], -np.inf, np.inf
    for cell in range(size):
        term = room.predicted[at, cell] if room.in_logs[at] else _log(room.predicted[at, cell])
        for look in range(code.rows[row, 1], code.rows[row + 1, 1]):
            chance = given.chances[code.looks[look] + cell]
            term += 0.0 if chance == 1 else _log(chance)
        for measure in range(code.rows[row, 2], code.rows[row + 1, 2]):
            term += given.log_densities[code.measures[measure, 1] + code.regimes[code.measures[measure, 0] + cell]]
        beliefs[at + 1, cell] = term
        peak, least = max(peak, term), min(least, term if term > -np.inf else least)
    if peak > -np.inf:
        room.in_logs[at + 1] = least - peak < _LOG_SMALLEST / 2
        for cell in range(size):
            term = beliefs[at + 1, cell] - peak
            beliefs[at + 1, cell] = term if room.in_logs[at + 1] else np.exp(term)
    return peak


def _move_back(code: Code, room: Room, given: Given, used: Used, row: int, at: int, before: int) -> None:
    """Turn the belief in hindsight, in `spare[1]`, into that before the row, and count the entries that it takes."""
    weights, log_weights, uses = given.weights, given.log_weights, used.entries
    cases, runs, spare, case, logs = code.cases, code.runs, room.spare, code.rows[row, 0], room.in_logs[at]
    for cell in range(cases[case, 1]):
        spare[0, cell] = spare[1, cell] if logs or spare[1, cell] == 0 else spare[1, cell] / room.predicted[at, cell]
    for cell in range(before):
        spare[1, cell] = 0.0
    for run in range(cases[case, 0], cases[case + 1, 0]):
        chance, total = room.beliefs[at, runs[run, 0]], 0.0
        first, length, entry = runs[run, 1], runs[run, 2], runs[run, 3]
        if logs:
            for k in range(runs[run, 2]):
                if spare[0, first + k] > _NEGLIGIBLE_CHANCE:
                    share = spare[0, first + k] * np.exp(
                        chance + log_weights[entry + k] - room.predicted[at, first + k]
                    )
                    uses[entry + k] += share
                    total += share
        elif length > _SHORT:
            for k in range(length):
                share = chance * weights[entry + k] * spare[0, first + k]
                uses[entry + k] += share
                total += share
        else:
            for k in range(_SHORT):
                if k == length:
                    break
                share = chance * weights[entry + k] * spare[0, first + k]
                uses[entry + k] += share
                total += share
        spare[1, runs[run, 0]] += total


def _draw_back(code: Code, room: Room, given: Given, used: Used, row: int, at: int, cell: int) -> int:
    """Draw the cell before the row, given the one after it, and count the entry between them."""
    weights, log_weights, uniform = given.weights, given.log_weights, given.uniforms[row]
    runs, case, picked, entry = code.runs, code.rows[row, 0], 0, 0
    left = uniform if room.in_logs[at] else uniform * room.predicted[at, cell]
    for run in range(code.cases[case, 0], code.cases[case + 1, 0]):
        if left >= 0 and runs[run, 1] <= cell < runs[run, 1] + runs[run, 2]:
            chance, each = room.beliefs[at, runs[run, 0]], _signed(runs[run, 3]) + cell - _signed(runs[run, 1])
            if room.in_logs[at]:
                chance = np.exp(chance + log_weights[each] - room.predicted[at, cell])
            else:
                chance *= weights[each]
            if chance > 0:
                picked, entry, left = _signed(runs[run, 0]), each, left - chance
    used.entries[entry] += 1
    return picked


def _conclude(room: Room, at: int, size: int, uniform: float) -> tuple[float, int]:
    """Put the last belief in `spare[1]`. Returns the log of its sum, and a cell drawn from it."""
    spare, total, picked = room.spare, 0.0, 0
    for cell in range(size):
        spare[1, cell] = np.exp(room.beliefs[at, cell]) if room.in_logs[at] else room.beliefs[at, cell]
        total += spare[1, cell]
    for cell in range(size):
        spare[1, cell] /= total
        if uniform >= 0 and spare[1, cell] > 0:
            picked, uniform = _signed(cell), uniform - spare[1, cell]
    return np.log(total), picked


def _forward(code: Code, room: Room, given: Given, first: int, last: int, picks: Ints) -> float:
    """Carry the first of the room's beliefs through some rows. Returns the log of all that it was divided by."""
    logs = 0.0
    for row in range(_unsigned(first), _unsigned(last)):
        at = _unsigned(row - first)
        _move(code, room, given, code.rows[row, 0], at)
        total = 0.0 if room.in_logs[at] else _weigh(code, room, given, row, at)
        if total != 1:
            logs += np.log(total) if total else _weigh_in_logs(code, room, given, row, at)
        if logs == -np.inf:
            break
        if len(picks):
            picks[row] = _conclude(room, at + 1, code.cases[code.rows[row, 0], 1], given.uniforms[row])[1]
    return logs


def _backward(code: Code, room: Room, given: Given, used: Used, start: int, first: int, last: int, picked: int) -> int:
    """Count back through the rows that the room holds, of a sequence from `start`. Returns the cell drawn last."""
    rows, spare, is_drawn = code.rows, room.spare, len(given.uniforms) > 0
    for back in range(last - first):
        row, at = _unsigned(last - 1 - back), _unsigned(last - 1 - back - first)
        low, high = (
            _unsigned(picked if is_drawn else 0),
            _unsigned(picked + 1 if is_drawn else code.cases[rows[row, 0], 1]),
        )
        if is_drawn:
            spare[1, picked] = 1.0
        for look in range(rows[row, 1], rows[row + 1, 1]):
            slots = code.looks[look]
            for cell in range(low, high):
                used.looks[slots + cell] += spare[1, cell]
        for measure in range(rows[row, 2], rows[row + 1, 2]):
            regimes, densities = code.measures[measure, 0], code.measures[measure, 1]
            for cell in range(low, high):
                used.shares[densities + code.regimes[regimes + cell]] += spare[1, cell]
        if is_drawn:
            picked = _draw_back(code, room, given, used, row, at, picked)
        else:
            _move_back(code, room, given, used, row, at, code.cases[rows[row - 1, 0], 1] if row > start else 1)
    return picked


def _sequence(
    code: Code, room: Room, given: Given, used: Used, start: int, stop: int, counts: bool, picks: Ints
) -> float:
    """Go through the blocks and, if it `counts`, back again. Returns the log-likelihood."""
    block, log_total, picked = len(room.predicted), 0.0, 0
    blocks = (stop - start + block - 1) // block
    room.checkpoints[0, 0], room.checkpoints_in_logs[0] = 1.0, False
    for turn in range(2 * blocks - 1 if counts else blocks):
        number = min(turn, 2 * blocks - 2 - turn)
        first, last = start + number * block, min(start + (number + 1) * block, stop)
        room.in_logs[0], size = room.checkpoints_in_logs[number], code.cases[code.rows[last - 1, 0], 1]
        for cell in range(code.cases[code.rows[first - 1, 0], 1] if number else 1):
            room.beliefs[0, cell] = room.checkpoints[number, cell]
        logs = _forward(code, room, given, first, last, picks)
        if logs == -np.inf:
            return logs
        log_total += logs if turn < blocks else 0.0
        if turn < blocks - 1:
            room.checkpoints_in_logs[number + 1] = room.in_logs[last - first]
            for cell in range(size):
                room.checkpoints[number + 1, cell] = room.beliefs[last - first, cell]
        if turn == blocks - 1:
            # The first row has one cell before it, so its random number is free for the last.
            logs, picked = _conclude(room, last - first, size, given.uniforms[start] if len(given.uniforms) else 0.0)
            log_total += logs
        if counts and turn >= blocks - 1:
            picked = _backward(code, room, given, used, start, first, last, picked)
    return log_total


def _count(
    code: Code,
    room: Room,
    numbers: Floats,
    densities: Floats,
    log_densities: Floats,
    uniforms: Floats,
    log_likelihoods: Floats,
    counts: Floats,
    shares: Floats,
    picks: Ints,
) -> None:
    """Write each sequence's log-likelihood. Unless `counts` is empty, add to it each slot's uses, and to `shares`
    each regime's, laid out as `densities`. With `uniforms`, one for each row, a history is drawn and counted;
    or if there are `picks`, each is drawn from its row's belief, without hindsight."""
    entries, looks = len(code.factor_starts) - 1, len(code.look_slots)
    weights, log_weights, chances = np.ones(entries), np.empty(entries), np.empty(looks)
    for entry in range(entries):
        for factor in range(code.factor_starts[entry], code.factor_starts[entry + 1]):
            number = numbers[code.factors[factor]]
            weights[entry] = max(weights[entry] * number, SMALLEST) if min(number, weights[entry]) > 0 else 0.0
        log_weights[entry] = _log(weights[entry])
    for place in range(looks):
        number = numbers[code.look_slots[place]]
        chances[place] = max(number, SMALLEST) if number > 0 else 0.0
    given = Given(weights, log_weights, chances, densities, log_densities, uniforms)
    used = Used(np.zeros(entries), np.zeros(looks), shares)
    for sequence in range(len(log_likelihoods)):
        start, stop = code.sequences[sequence], code.sequences[sequence + 1]
        log_likelihoods[sequence] = _sequence(code, room, given, used, start, stop, len(counts) > 0, picks)
    for entry in range(entries if len(counts) else 0):
        for factor in range(code.factor_starts[entry], code.factor_starts[entry + 1]):
            counts[code.factors[factor]] += used.entries[entry]
    for place in range(looks if len(counts) else 0):
        counts[code.look_slots[place]] += used.looks[place]


_HELPERS = (_log, _move, _weigh, _weigh_in_logs, _move_back, _draw_back, _conclude, _forward, _backward, _sequence)
count = Kernel(_count, _HELPERS, reorder=True)
