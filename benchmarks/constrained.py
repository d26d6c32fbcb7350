"""Planning within limits: published POMDPs with a budget of moves, and the crack under a yearly target.

Run as `python -m benchmarks.constrained`. The published figures are Table 1 of Walraven and Spaan, "Column generation
algorithms for constrained POMDPs", JAIR 62, 2018.
"""

from typing import NamedTuple

import numpy as np

import ddn
from benchmarks.harness import print_header, print_row, public_data, span

GOALS = {"mini-hall2": [12], "cheese.95": [10], "4x3.95": [3], "hallway": [56, 57, 58, 59]}
PUBLISHED = {  # for 1 to 4 moves: the reward, and its gap to their upper bound
    "mini-hall2": [(283.33, 0), (472.22, 0), (630.95, 0), (773.81, 0)],
    "cheese.95": [(325, 0), (575, 0), (780, 0), (950, 0)],
    "4x3.95": [(258.88, 0.05), (462.90, 0.27), (645.46, 0.12), (815.56, 0.14)],
    "hallway": [(110.88, 77.37), (166.65, 94.44), (206.54, 101.54), (240.16, 102.25)],
}
SECONDS = {"4x3.95": 5, "hallway": 19}
PAID_FOR_BEING_THERE = {"4x3.95"}  # the other files pay for arriving; this one, in the step after


def with_a_budget(folder, name, moves):
    """Ten steps. The goal pays 1,000 once. Idling is free, and reads as the first action does."""
    pomdp = ddn.load(folder / f"{name}.POMDP").to_pomdp()
    states = pomdp.states.size
    transitions = np.array([*(each.toarray() for each in pomdp.transitions), np.eye(states)])
    readings = np.array([each.toarray() for each in (*pomdp.observations, pomdp.observations[0])])
    place = {"values": list(range(states)), "initial": pomdp.start.tolist()}
    seen = {"values": list(range(readings.shape[2]))}
    document = {
        "horizon": 9 if name in PAID_FOR_BEING_THERE else 10,
        "decisions": {"action": {"options": [*range(pomdp.actions.size), "idle"]}},
        "state": {"place": place | {"next": {"given": ["action", "place"], "table": transitions.tolist()}}},
        "sensors": {"seen": seen | {"reading": {"given": ["action", "place"], "table": readings.tolist()}}},
        "utilities": {"moves": [{"if": {"action": "idle"}, "then": 0}, {"then": -1}]},
        "endings": {"goal": {"if": {"place": GOALS[name]}, "value": 1000}},
        "limits": [{"budget": "moves", "at_most": moves, "separate": True}],
    }
    return ddn.DynamicDecisionNetwork.from_document(document)


class Interval(NamedTuple):
    cost: float
    peak: float  # of the yearly chance of a fracture
    years: int
    restarts: bool  # whether a repair restarts the interval


def fixed_interval(crack, years, restarts, steps=300):
    """Exactly: inspect every so many years, and repair in the year after a crack is found or the weld leaks."""
    pomdp = crack.to_pomdp()
    wait, inspect, repair = range(3)
    moves = [each.toarray() for each in pomdp.transitions]
    is_quiet = ["crack" not in pomdp.percepts.assignment(k).values() for k in range(pomdp.percepts.size)]
    passes = [each.toarray()[:, is_quiet].sum(axis=1) for each in pomdp.observations]
    chances = np.zeros((years, 2, pomdp.states.size))  # by the years since the last inspection, and a repair being due
    chances[0, 0] = pomdp.start
    cost = peak = 0.0
    for step in range(steps):
        following = np.zeros_like(chances)
        fractures = 0.0
        for clock, is_due in np.ndindex(years, 2):
            action = repair if is_due else inspect if clock == years - 1 else wait
            now = chances[clock, is_due]
            cost -= pomdp.discount**step * now @ pomdp.rewards[:, action]
            fractures += now[:-1] @ moves[action][:-1, -1]
            after = now @ moves[action]
            sound = after * passes[action] * (np.arange(len(after)) < len(after) - 1)
            later = 0 if is_due and restarts else (clock + 1) % years
            following[later] += [sound, after - sound]
        chances = following
        peak = max(peak, fractures)
    return Interval(cost, peak, years, restarts)


def best_interval(crack, chance):
    intervals = (fixed_interval(crack, years, restarts) for years in range(1, 16) for restarts in (False, True))
    return min(each for each in intervals if each.peak <= chance)


def main():
    folder = public_data("models", "pomdp")
    ddn.solve(with_a_budget(folder, "hallway", 1), work=1)  # loads the kernels
    print_header("model", "ddn's values", "published", "ddn's gaps", "published", "longest, s")
    for name, rows in PUBLISHED.items():
        solved = [ddn.solve(with_a_budget(folder, name, k + 1), time=SECONDS.get(name)) for k in range(len(rows))]
        values, gaps = zip(*rows, strict=True)
        print_row(
            name,
            ", ".join(f"{each.lower:.2f}" for each in solved),
            ", ".join(f"{each:.2f}" for each in values),
            span((each.upper - each.lower for each in solved), ".2f"),
            span(gaps, ".2f"),
            f"{max(each.seconds for each in solved):.1f}",
        )
    crack = ddn.load("crack")
    print_header(
        "yearly chance", "ddn's cost (EUR)", "at least", "seconds", "best fixed interval", "its cost", "saving"
    )
    for chance in (0.001, 0.0001):
        found = ddn.solve(crack.with_limits(entry_risk={"depth=20": chance}))
        rival = best_interval(crack, chance)
        costs = (f"{-found.lower:,.0f}", f"{-found.upper:,.0f}", f"{found.seconds:.1f}")
        print_row(chance, *costs, f"{rival.years} years", f"{rival.cost:,.0f}", f"{1 + found.lower / rival.cost:.1%}")


if __name__ == "__main__":
    main()
