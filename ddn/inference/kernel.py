"""The filter's inner loop: run a program of table operations over rows of evidence."""

import numpy as np

from ddn.arrays import Bools, Floats, Ints
from ddn.jit import Kernel

# Columns of a program's `operations`.
TERMS, KEYS, KEY_COUNT, DIRECT, RESTS, RUN, RUN_IN, RUN_OUT, SIZE, SKIP, SOFT, FIELDS = range(12)
# The log of a number safely above float64's smallest.
LOG_FLOOR = -690.0


@Kernel
def run_rows(
    beliefs: Floats,
    in_logs: Bools,
    unit_starts: Ints,
    context: Ints,
    soft: Floats,
    operations: Ints,
    terms: Ints,
    keys: Ints,
    rests: Ints,
    cells: Ints,
    weights: Floats,
    shrinkage: float,
    widest: int,
    out_shape: Ints,
    updated: Floats,
    log_likelihoods: Floats,
    marginals: Floats,
) -> int:
    """Carry each unit's belief through its rows. Returns the first impossible row, or -1.

    A belief is held as logs (`in_logs`, updated in place) for as long as its smallest cell could underflow
    within a row, so a hypothesis is never lost however unlikely it becomes.
    """
    source, target = np.empty(widest), np.empty(widest)
    for unit in range(len(beliefs)):
        size, logs = beliefs.shape[1], in_logs[unit]
        for cell in range(size):
            source[cell] = beliefs[unit, cell]
        for row in range(unit_starts[unit], unit_starts[unit + 1]):
            zero, smallest = (-np.inf, 0.0) if logs else (0.0, 1.0)
            for cell in range(size):
                if zero < source[cell] < smallest:
                    smallest = source[cell]
            smallest = (smallest if logs else np.log(smallest)) + shrinkage
            for column in range(soft.shape[1]):
                if soft[row, column] > 0:
                    smallest += np.log(soft[row, column])
            if logs != (smallest < LOG_FLOOR):
                logs = not logs
                for cell in range(size):
                    if logs:
                        source[cell] = np.log(source[cell]) if source[cell] > 0 else -np.inf
                    else:
                        source[cell] = np.exp(source[cell])

            for op in range(len(operations) - 1):
                if operations[op, SKIP] >= 0 and context[row, operations[op, SKIP]] < 0:
                    continue
                key = 0
                for term in range(operations[op, TERMS], operations[op + 1, TERMS]):
                    key += context[row, terms[term, 0]] * terms[term, 1]
                slot = operations[op, KEYS]
                if operations[op, DIRECT]:
                    slot += key
                else:
                    slot += np.searchsorted(keys[slot : slot + operations[op, KEY_COUNT], 0], key)
                    if keys[slot, 0] != key:
                        return row
                size, run = operations[op, SIZE], np.uint64(operations[op, RUN])
                step_in, step_out = np.uint64(operations[op, RUN_IN]), np.uint64(operations[op, RUN_OUT])
                for cell in range(size):
                    target[cell] = -np.inf if logs else 0.0
                for rest in range(operations[op, RESTS], operations[op + 1, RESTS]):
                    for entry in range(keys[slot, 1], keys[slot + 1, 1]):
                        weight = weights[entry]
                        if operations[op, SOFT] >= 0:
                            weight *= soft[row, operations[op, SOFT] + cells[entry, 2]]
                        # Unsigned indices spare numba a check for negative ones, which blocks vectorising.
                        read = np.uint64(rests[rest, 0] + cells[entry, 0])
                        write = np.uint64(rests[rest, 1] + cells[entry, 1])
                        if logs:
                            weight = np.log(weight) if weight > 0 else -np.inf
                            for _ in range(run):
                                target[write] = np.logaddexp(target[write], weight + source[read])
                                read, write = read + step_in, write + step_out
                        elif step_in == step_out == 1:
                            for offset in range(run):
                                target[write + np.uint64(offset)] += weight * source[read + np.uint64(offset)]
                        else:
                            for _ in range(run):
                                target[write] += weight * source[read]
                                read, write = read + step_in, write + step_out
                source, target = target, source

            peak = 0.0
            if logs:
                peak = -np.inf
                for cell in range(size):
                    peak = max(peak, source[cell])
                if peak == -np.inf:
                    return row
            total = 0.0
            for cell in range(size):
                target[cell] = np.exp(source[cell] - peak) if logs else source[cell]
                total += target[cell]
            if total == 0:
                return row
            log_likelihoods[row] = log_total = peak + np.log(total)
            scale = 1 / total
            for cell in range(size):
                source[cell] = source[cell] - log_total if logs else source[cell] * scale

            # Peel off one leading axis at a time, so that all marginals cost about two passes.
            column, block = 0, size
            for axis in range(len(out_shape) if marginals.shape[1] else 0):
                block //= out_shape[axis]
                for value in range(out_shape[axis]):
                    mass, first = 0.0, np.uint64(value * block)
                    for cell in range(block):
                        mass += target[first + np.uint64(cell)]
                    marginals[row, column] = mass / total
                    column += 1
                    for cell in range(block if value else 0):
                        target[cell] += target[first + np.uint64(cell)]
        in_logs[unit] = logs
        for cell in range(size):
            updated[unit, cell] = source[cell]
    return -1
