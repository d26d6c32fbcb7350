"""Times MDP solving from arrays to values, side by side on one thread: `python -m benchmarks.mdp`.

Every solver gets the same scipy.sparse matrices, a discount of 0.99 and a tolerance of 1e-6. Times are the
best of several runs in a warm process, and every answer is checked against ddn's.
"""

import argparse
import importlib.util
import time
from functools import partial

import numpy as np
from scipy import sparse

from benchmarks.harness import in_fresh_process, peak_megabytes, timed
from ddn.model.matrices import mdp_from_arrays
from ddn.planning.mdp.solve import solve_mdp

DISCOUNT, TOLERANCE = 0.99, 1e-6


def random_problem(states, actions=10, successors=10):
    random = np.random.default_rng(0)
    starts = np.arange(0, states * successors + 1, successors, dtype=np.int32)
    transitions = []
    for _ in range(actions):
        chances = random.random((states, successors))
        chances /= chances.sum(axis=1, keepdims=True)
        targets = random.integers(states, size=states * successors, dtype=np.int32)
        matrix = sparse.csr_array((chances.ravel(), targets, starts.copy()), (states, states))
        matrix.sum_duplicates()
        transitions.append(matrix)
    return transitions, random.random((states, actions))


def grid_problem(side, goal=(-1, -1)):
    """Each step costs 1 until the goal, which absorbs. A move goes as meant with 0.8, and to each side with 0.1."""
    cells = np.arange(side * side, dtype=np.int32)
    rows, columns = np.divmod(cells, side)
    at_goal = cells == cells.reshape(side, side)[goal]
    moves = []
    for down, right in ((-1, 0), (0, 1), (1, 0), (0, -1)):
        targets = (rows + down).clip(0, side - 1) * side + (columns + right).clip(0, side - 1)
        moves.append(
            sparse.csr_array((np.ones(len(cells)), (cells, np.where(at_goal, cells, targets))), (side**2,) * 2)
        )
    transitions = [0.8 * moves[way] + 0.1 * moves[way - 1] + 0.1 * moves[(way + 1) % 4] for way in range(4)]
    return transitions, np.repeat(np.where(at_goal, 0.0, -1.0)[:, None], 4, axis=1)


def with_ddn(transitions, rewards):
    solution = solve_mdp(mdp_from_arrays(transitions, rewards, DISCOUNT))
    if not solution.converged:
        raise SystemExit(f"ddn did not converge: {solution.stopped}")
    return solution.values


def with_scipy(transitions, rewards):
    """Value iteration with one product a sweep, stopping on the span and returning the middle of its bounds."""
    stacked, paid = sparse.vstack(transitions, format="csr"), rewards.T.ravel()
    values, reach = np.zeros(len(rewards)), DISCOUNT / (1 - DISCOUNT)
    while True:
        worth = stacked @ (DISCOUNT * values)
        worth += paid
        best = worth.reshape(len(transitions), -1).max(axis=0)
        change, values = best - values, best
        least, greatest = change.min(), change.max()
        if reach * (greatest - least) / 2 <= TOLERANCE:
            return values + reach * (greatest + least) / 2


def with_mdpsolver(transitions, rewards, algorithm):
    """Returns the seconds of the solve alone too, since most of the rest goes on the lists that it takes."""
    import mdpsolver

    def nested(field):
        by_action = []
        for matrix in transitions:
            cells, starts = getattr(matrix, field).tolist(), matrix.indptr.tolist()
            by_action.append([cells[starts[row] : starts[row + 1]] for row in range(len(rewards))])
        return [list(rows) for rows in zip(*by_action, strict=True)]

    model = mdpsolver.model()
    model.mdp(
        discount=DISCOUNT, rewards=rewards.tolist(), tranMatProbs=nested("data"), tranMatColumns=nested("indices")
    )
    began = time.perf_counter()
    model.solve(algorithm=algorithm, tolerance=TOLERANCE, parallel=False)
    alone = time.perf_counter() - began
    return np.array(model.getValueVector()), alone


def compare(problem, runs, has_mdpsolver):
    """One column of the table."""
    with_ddn(*problem)
    seconds, values = timed(partial(with_ddn, *problem), runs, time.perf_counter)

    def cell(theirs, their_values):
        difference = np.abs(their_values - values).max()
        warning = f", values differ by {difference:.1g}" if difference > 2 * TOLERANCE else ""
        return f"{theirs:.3g} ({theirs / seconds:.1f}x{warning})"

    column = {
        "ddn": f"{seconds:.3g}",
        "value iteration in scipy.sparse": cell(*timed(partial(with_scipy, *problem), runs, time.perf_counter)),
    }
    if has_mdpsolver:
        for algorithm, name in (("vi", "value iteration"), ("mpi", "modified policy iteration")):
            theirs, (their_values, alone) = timed(
                partial(with_mdpsolver, *problem, algorithm), max(1, runs // 3), time.perf_counter
            )
            column[f"mdpsolver, {name}"] = cell(theirs, their_values)
            column[f"mdpsolver, {name}, solve alone"] = cell(alone, their_values)
    return column


def million_states():
    """Seconds, and the peak gigabytes of the whole process, the arrays included."""
    seconds, _ = timed(partial(with_ddn, *random_problem(1_000_000)), 1, time.perf_counter)
    return seconds, peak_megabytes() / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="runs of each solver; mdpsolver gets a third as many")
    runs = parser.parse_args().runs
    # First and in its own process, so that the peak is its alone.
    seconds, gigabytes = in_fresh_process(million_states)
    has_mdpsolver = importlib.util.find_spec("mdpsolver") is not None
    columns = {
        "random, 10,000 states": compare(random_problem(10_000), runs, has_mdpsolver),
        "random, 100,000 states": compare(random_problem(100_000), runs, has_mdpsolver),
        "300 x 300 grid": compare(grid_problem(300), runs, has_mdpsolver),
    }
    print("| seconds (times ddn's) | " + " | ".join(columns) + " |\n|---" + "|---" * len(columns) + "|")
    for solver in next(iter(columns.values())):
        print(f"| {solver} | " + " | ".join(column[solver] for column in columns.values()) + " |")
    print(f"\nA million random states: {seconds:.3g} s, with a peak of {gigabytes:.2f} GB including the arrays.")
    if not has_mdpsolver:
        print("mdpsolver is not installed, so it was skipped.")


if __name__ == "__main__":
    main()
