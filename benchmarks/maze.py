"""Tracking a lost robot in a 100 x 100 maze: ddn's SetFilter against Python sets.

The baseline numbers the cells, and lists beforehand where each move leads and which cells show each percept. So its
step is one set comprehension and one intersection. Both sides keep the set after every row, and must agree on them.
Neither side's preparation is timed with the tracking; it is shown apart.
"""

from collections import defaultdict

import numpy as np

import ddn
from benchmarks.harness import print_detail, span, timed

SIDE, WALLS, WALKS = 100, 0.2, 3
HEADINGS = [(-1, 0), (0, 1), (1, 0), (0, -1)]
# The number of moves, and how many of them pass between readings (None for no readings at all).
CASES = [(20, 1), (200, 1), (5000, 1), (200, 10), (200, None)]


class PythonSets:
    def __init__(self, lines, slips):
        floor = [(row, column) for row, line in enumerate(lines) for column, mark in enumerate(line) if mark == "."]
        cells = {(row, column): row * SIDE + column for row, column in floor}
        self.everywhere, self.showing, self.moves = (
            set(cells.values()),
            defaultdict(set),
            [[()] * SIDE**2 for _ in HEADINGS],
        )
        for (row, column), cell in cells.items():
            beside = [cells.get((row + down, column + across), cell) for down, across in HEADINGS]
            self.showing[tuple(int(other == cell) for other in beside)].add(cell)
            for moves, other in zip(self.moves, beside, strict=True):
                moves[cell] = (other, cell) if slips and other != cell else (other,)

    def run(self, first_percept, steps):
        belief = self.everywhere & self.showing[first_percept] if first_percept else self.everywhere
        beliefs = [belief]
        for action, percept in steps:
            moves = self.moves[action]
            belief = {after for cell in belief for after in moves[cell]}
            if percept:
                belief &= self.showing[percept]
            beliefs.append(belief)
        return beliefs


def compare(network, tracker, baseline, moves, gap):
    """Seconds a walk for each side, and the mean size of the set."""
    figures = []
    for episode in ddn.simulate(network, "random", steps=moves, episodes=WALKS, keep=WALKS).episodes:
        read = np.arange(moves + 1) % gap == 0 if gap else np.zeros(moves + 1, bool)
        readings = np.where(read[:, None], episode.log.readings, -1)
        log = ddn.Log(tracker.model, episode.log.actions, readings, has_start=True)
        percepts = [tuple(row) if row[0] >= 0 else None for row in readings.tolist()]
        steps = list(zip(log.actions[1:, 0].tolist(), percepts[1:], strict=True))
        ours, tracked = timed(lambda log=log: tracker.run(log), 5)
        theirs, sets = timed(lambda first=percepts[0], steps=steps: baseline.run(first, steps), 5)
        assert tracked.sizes == list(map(len, sets))
        assert set(map(tracker.model.states[0].index, tracked.belief["cell"])) == sets[-1]
        figures.append((theirs, ours, np.mean(tracked.sizes)))
    return np.mean(figures, axis=0)


def main():
    lines = ["".join(row) for row in np.where(np.random.default_rng(0).random((SIDE, SIDE)) < WALLS, "#", ".")]
    ratios = {False: [], True: []}
    preparations = []
    for slip in (0, 0.1):
        network = ddn.maze("\n".join(lines)).with_parameters({"slip": slip})
        walk = ddn.simulate(network, "random", steps=1000).episodes[0].log
        ddn.SetFilter(network).run(walk)  # loads numba
        theirs, baseline = timed(lambda slip=slip: PythonSets(lines, slip > 0))
        tracker = ddn.SetFilter(network)
        preparations.append((theirs, timed(lambda tracker=tracker, walk=walk: tracker.run(walk.head(1)))[0]))
        for moves, gap in CASES:
            theirs, ours, size = compare(network, tracker, baseline, moves, gap)
            print_detail(slip=slip, rows=moves, read_every=gap, states=f"{size:,.1f}", ratio=f"{theirs / ours:.0f}")
            ratios[bool(size > 500)].append(theirs / ours)
    theirs, ours = 1e3 * np.mean(preparations, axis=0)
    print(f"ddn is {span(ratios[False], '.0f')} times as fast where the set holds up to 500 states on average, and")
    print(f"{span(ratios[True], '.0f')} times beyond. Preparing takes it {ours:.0f} ms, and the baseline {theirs:.0f}.")


if __name__ == "__main__":
    main()
