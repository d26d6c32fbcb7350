"""The inner loops of `Program`: run a program of table operations over rows of evidence, forwards or backwards.

A table is held as logs for as long as its smallest cell could underflow within a row, so a hypothesis is never lost
however unlikely it becomes. A negative weight of soft evidence is a log, so its row is always taken in logs.
"""

import numpy as np

from ddn.arrays import Bools, Floats, Ints
from ddn.jit import Kernel

# Columns of a program's `operations`. TERMS, KEYS and RESTS are its first rows in those arrays. DIRECT says that every
# slice has a key, so that none need be searched for. A run has RUN cells, with these strides in and out. SKIP is the
# column of the context that is negative where it does not apply, and its WIDTH soft weights start at column SOFT.
TERMS, KEYS, KEY_COUNT, DIRECT, RESTS, RUN, RUN_IN, RUN_OUT, SIZE_IN, SIZE_OUT, SKIP, SOFT, WIDTH, FIELDS = range(14)
# The log of a number safely above float64's smallest.
LOG_FLOOR = -690.0
# In a product of two tables that sums to more than this, whatever has underflowed is negligible.
_SAFE_TOTAL = 1e-200

# operations; terms (a column of the context, its stride); keys (a slice, its first cell); rests (the offsets of a run,
# in and out); cells (a stored cell's offsets in and out, its last axis's position); weights.
Code = tuple[Ints, Ints, Ints, Ints, Ints, Floats]


def _in_safe_form(code: Code, table: Floats, size: int, logs: bool, shrinkage: float, soft: Floats, row: int) -> bool:
    """Turn a table into logs if this row could underflow it, or back if not. Returns whether it is in logs."""
    zero = -np.inf if logs else 0.0
    smallest = 0.0 if logs else 1.0
    for cell in range(size):
        if zero < table[cell] < smallest:
            smallest = table[cell]
    log_smallest = (smallest if logs else np.log(smallest)) + shrinkage
    if soft.shape[1]:
        log_smallest += _soft_shrinkage(code[0], soft, row)
    needs_logs = log_smallest < LOG_FLOOR
    if logs != needs_logs:
        for cell in range(size):
            table[cell] = np.exp(table[cell]) if logs else _log(table[cell])
    return needs_logs


def _soft_shrinkage(operations: Ints, soft: Floats, row: int) -> float:
    """The log of the least that a row's soft evidence can multiply a cell by."""
    shrinkage = 0.0
    for op in range(len(operations) - 1):
        least = 1.0
        for column in range(operations[op, SOFT], operations[op, SOFT] + operations[op, WIDTH]):
            if soft[row, column] != 0:
                least = min(least, soft[row, column])
        if least < 1:
            shrinkage += _log(least)
    return shrinkage


def _log(chance: float) -> float:
    return np.log(chance) if chance > 0 else -np.inf


def _slot(code: Code, op: int, context: Ints, row: int) -> int:
    """The row of `keys` for the slice of a table that the context picks; -1 if that slice is all zero."""
    operations, terms, keys = code[:3]
    key = 0
    for term in range(operations[op, TERMS], operations[op + 1, TERMS]):
        key += context[row, terms[term, 0]] * terms[term, 1]
    first = int(operations[op, KEYS])
    if operations[op, DIRECT]:
        return first + key
    slot = first + int(np.searchsorted(keys[first : first + operations[op, KEY_COUNT], 0], key))
    return slot if keys[slot, 0] == key else -1


def _multiply(
    code: Code,
    op: int,
    slot: int,
    source: Floats,
    target: Floats,
    logs: bool,
    soft: Floats,
    row: int,
    backwards: int,
    maximise: bool,
) -> None:
    """Add the source times one slice of a table into the target. Each stored cell sweeps one strided run at a time."""
    operations, _, keys, rests, cells, weights = code
    # Unsigned indices spare numba a check for negative ones, which blocks vectorising.
    run = np.uint64(operations[op, RUN])
    step_in = np.uint64(operations[op, RUN_IN + backwards])
    step_out = np.uint64(operations[op, RUN_OUT - backwards])
    end = keys[slot + 1, 1]
    carried = 0.0
    for rest in range(operations[op, RESTS], operations[op + 1, RESTS]):
        for entry in range(keys[slot, 1], end):
            weight = weights[entry]
            faint = 0.0  # the log of a likelihood that is too small for a float
            if operations[op, SOFT] >= 0:
                likelihood = soft[row, operations[op, SOFT] + cells[entry, 2]]
                faint = min(likelihood, 0.0)
                weight = carried + (weight if likelihood < 0 else weight * likelihood)
                carried = 0.0
                # The values of a sensor with soft evidence are summed over, even when states are maximised.
                if (
                    entry + 1 < end
                    and cells[entry, 0] == cells[entry + 1, 0]
                    and cells[entry, 1] == cells[entry + 1, 1]
                ):
                    carried = weight
                    continue
            read = np.uint64(rests[rest, backwards] + cells[entry, backwards])
            write = np.uint64(rests[rest, 1 - backwards] + cells[entry, 1 - backwards])
            if logs or maximise:
                weight = _log(weight) + faint if logs else weight
                for _cell in range(run):
                    term = weight + source[read] if logs else weight * source[read]
                    target[write] = max(target[write], term) if maximise else np.logaddexp(target[write], term)
                    read += step_in
                    write += step_out
            elif step_in == step_out == 1:
                for offset in range(run):
                    target[write + np.uint64(offset)] += weight * source[read + np.uint64(offset)]
            else:
                for _cell in range(run):
                    target[write] += weight * source[read]
                    read += step_in
                    write += step_out


def _apply(
    code: Code,
    source: Floats,
    target: Floats,
    size: int,
    logs: bool,
    context: Ints,
    soft: Floats,
    row: int,
    backwards: int,
    maximise: bool,
) -> tuple[int, bool]:
    """Run a row's operations, or with `backwards` their transposes. Returns the result's size, which is 0 if the row
    is impossible, and whether it is in `target`."""
    operations = code[0]
    count = len(operations) - 1
    swapped = False
    for number in range(count):
        op = count - 1 - number if backwards else number
        if operations[op, SKIP] >= 0 and context[row, operations[op, SKIP]] < 0:
            continue
        slot = _slot(code, op, context, row)
        if slot < 0:
            return 0, swapped
        size = operations[op, SIZE_OUT - backwards]
        for cell in range(size):
            target[cell] = -np.inf if logs else 0.0
        _multiply(code, op, slot, source, target, logs, soft, row, backwards, maximise)
        source, target = target, source
        swapped = not swapped
    return size, swapped


def _normalise(table: Floats, size: int, logs: bool, chances: Floats) -> float:
    """Scale a table to sum to one, and copy it to `chances` as plain numbers. Returns the log of its old sum."""
    peak = 0.0
    if logs:
        peak = -np.inf
        for cell in range(size):
            peak = max(peak, table[cell])
        if peak == -np.inf:
            return peak
    total = 0.0
    for cell in range(size):
        chances[cell] = np.exp(table[cell] - peak) if logs else table[cell]
        total += chances[cell]
    if total == 0:
        return -np.inf
    log_total = _log(total)
    scale = 1 / total
    for cell in range(size):
        chances[cell] *= scale
        table[cell] = table[cell] - peak - log_total if logs else chances[cell]
    return peak + log_total


def _write_marginals(chances: Floats, size: int, shape: Ints, marginals: Floats, row: int) -> None:
    """Peel off one leading axis at a time, so that all marginals cost about two passes. Spoils `chances`."""
    column = 0
    block = size
    for axis in range(len(shape) if marginals.shape[1] else 0):
        block //= shape[axis]
        for value in range(shape[axis]):
            mass = 0.0
            first = np.uint64(value * block)
            for cell in range(block):
                mass += chances[first + np.uint64(cell)]
            marginals[row, column] = min(mass, 1.0)
            column += 1
            for cell in range(block if value else 0):
                chances[cell] += chances[first + np.uint64(cell)]


def _overlap(message: Floats, logs: bool, trail: Floats, trail_logs: bool, row: int, chances: Floats) -> float:
    """Put the normalised product of a message and a row's belief in `chances`. Returns the log of its sum."""
    size = trail.shape[1]
    total = 0.0
    if not (logs or trail_logs):
        for cell in range(size):
            chances[cell] = message[cell] * trail[row, cell]
            total += chances[cell]
    peak = 0.0
    if total < _SAFE_TOTAL:
        peak = -np.inf
        total = 0.0
        for cell in range(size):
            chances[cell] = message[cell] if logs else _log(message[cell])
            chances[cell] += trail[row, cell] if trail_logs else _log(trail[row, cell])
            peak = max(peak, chances[cell])
        if peak == -np.inf:
            return peak
        for cell in range(size):
            chances[cell] = np.exp(chances[cell] - peak)
            total += chances[cell]
    scale = 1 / total
    for cell in range(size):
        chances[cell] *= scale
    return peak + _log(total)


def pick(chances: Floats, size: int, uniform: float) -> int:
    """The cell that a uniform number draws, or the likeliest if the number is negative."""
    picked = 0
    left = uniform
    for cell in range(size):
        if uniform < 0:
            picked = cell if chances[cell] > chances[picked] else picked
        elif left >= 0 and chances[cell] > 0:
            picked = cell
            left = left - chances[cell]
    return picked


def _run_rows(
    code: Code,
    shrinkage: float,
    widest: int,
    out_shape: Ints,
    beliefs: Floats,
    in_logs: Bools,
    unit_starts: Ints,
    context: Ints,
    soft: Floats,
    maximise: bool,
    updated: Floats,
    log_likelihoods: Floats,
    marginals: Floats,
    trail: Floats,
    trail_in_logs: Bools,
) -> int:
    """Carry each unit's belief through its rows, updating `in_logs` in place. If `trail` has rows, it gets the belief
    after each. A unit stops at an impossible row, whose log-likelihood is -inf. Returns the first of those, or -1."""
    source = np.empty(widest)
    target = np.empty(widest)
    impossible = -1
    for unit in range(len(beliefs)):
        size = beliefs.shape[1]
        logs = bool(in_logs[unit])
        for cell in range(size):
            source[cell] = beliefs[unit, cell]
        for row in range(unit_starts[unit], unit_starts[unit + 1]):
            logs = _in_safe_form(code, source, size, logs, shrinkage, soft, row)
            size, swapped = _apply(code, source, target, size, logs, context, soft, row, 0, maximise)
            if swapped:
                source, target = target, source
            log_likelihoods[row] = _normalise(source, size, logs, target)
            if log_likelihoods[row] == -np.inf:
                size = 0
                impossible = row if impossible < 0 else impossible
                break
            _write_marginals(target, size, out_shape, marginals, row)
            if len(trail):
                trail_in_logs[row] = logs
                for cell in range(size):
                    trail[row, cell] = source[cell]
        in_logs[unit] = logs
        for cell in range(size):
            updated[unit, cell] = source[cell]
    return impossible


def _run_rows_back(
    code: Code,
    shrinkage: float,
    widest: int,
    out_shape: Ints,
    messages: Floats,
    in_logs: Bools,
    context: Ints,
    soft: Floats,
    trail: Floats,
    trail_in_logs: Bools,
    allowed: Bools,
    uniforms: Floats,
    updated: Floats,
    log_totals: Floats,
    log_overlaps: Floats,
    marginals: Floats,
    picks: Ints,
) -> None:
    """Carry each unit's message from the future back through its equal share of the rows. At each, the message times
    the `trail` is the smoothed belief.

    If `allowed` has cells, histories must keep within them; a unit that cannot is left unfinished. If `uniforms` has
    rows, one cell is picked at each, and the message goes on from that cell alone.
    """
    source = np.empty(widest)
    target = np.empty(widest)
    rows = len(context) // len(messages)
    for unit in range(len(messages)):
        size = messages.shape[1]
        logs = bool(in_logs[unit])
        for cell in range(size):
            source[cell] = messages[unit, cell]
        for row in range((unit + 1) * rows - 1, unit * rows - 1, -1):
            for cell in range(len(allowed)):
                if not allowed[cell]:
                    source[cell] = -np.inf if logs else 0.0
            log_overlaps[row] = _overlap(source, logs, trail, bool(trail_in_logs[row]), row, target)
            if log_overlaps[row] == -np.inf:
                size = 0
                logs = False
                break
            if len(uniforms):
                picks[row] = pick(target, size, uniforms[row])
                logs = False
                for cell in range(size):
                    source[cell] = cell == picks[row]
            _write_marginals(target, size, out_shape, marginals, row)
            logs = _in_safe_form(code, source, size, logs, shrinkage, soft, row)
            size, swapped = _apply(code, source, target, size, logs, context, soft, row, 1, False)
            if swapped:
                source, target = target, source
            log_totals[row] = _normalise(source, size, logs, target)
        in_logs[unit] = logs
        for cell in range(size):
            updated[unit, cell] = source[cell]


_HELPERS = (
    _log,
    _in_safe_form,
    _soft_shrinkage,
    _slot,
    _multiply,
    _apply,
    _normalise,
    _write_marginals,
    _overlap,
    pick,
)
run_rows = Kernel(_run_rows, _HELPERS)
run_rows_back = Kernel(_run_rows_back, _HELPERS)
