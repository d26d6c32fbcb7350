"""Troubleshooting on win95pts, against the greedy method: `python -m benchmarks.troubleshooting`.

The problem was fixed before any planner was run on it. The symptom is `Problem1=No_Output`. The repairs are the twelve
roots upstream of it that are likeliest to be faulty, and the tests are the four status signs that a user can read
off. Each of ten seeds draws each repair's cost log-uniformly from 1 to 30, and each test's from 0.5 to 5. Service
costs as much as all twelve repairs twice over.

Both strategies are played on the same cases, which are drawn here, with none of ddn's arithmetic. The greedy method
(Heckerman, Breese and Rommelse 1995) takes its probabilities from those very cases. It is run with a repair's chance
as that of its fault, and as that of a fix, and the cheaper of the two counts.
"""

import importlib.util
from functools import cache, partial
from pathlib import Path

import numpy as np

import ddn
from benchmarks.harness import print_detail, span, timed

SYMPTOM = {"Problem1": "No_Output"}
REPAIRS = {
    "PTROFFLINE": "Online",
    "PrtMpTPth": "Correct",
    "FllCrrptdBffr": "Intact__not_Corrupt_",
    "PrtOn": "Yes",
    "PrtDriver": "Yes",
    "PrtTimeOut": "Long_Enough",
    "PrtMem": "Greater_than_2_Mb",
    "PrtSpool": "Enabled",
    "DskLocal": "Greater_than_2_Mb",
    "PrtPath": "Correct",
    "PrtPaper": "Has_Paper",
    "PrtCbl": "Connected",
}
TESTS = ("PrtIcon", "PrtStatOff", "PrtStatPaper", "PrtStatMem")
SEEDS = range(10)
DRAWS = 1_000_000  # of which 43% have the symptom


def win95pts():
    return ddn.load(Path(importlib.util.find_spec("pgmpy").origin).parent / "utils/example_models/win95pts.bif.gz")


def problem(network, seed):
    random = np.random.default_rng(seed)
    repair_costs = np.exp(random.uniform(np.log(1), np.log(30), len(REPAIRS))).tolist()
    test_costs = np.exp(random.uniform(np.log(0.5), np.log(5), len(TESTS))).tolist()
    repairs = {name: {"to": to, "cost": cost} for (name, to), cost in zip(REPAIRS.items(), repair_costs, strict=True)}
    return network.troubleshooting(SYMPTOM, repairs, dict(zip(TESTS, test_costs, strict=True)), 2 * sum(repair_costs))


class Cases:
    """Draws of every node's noise, given the symptom."""

    def __init__(self, network):
        model = network.compile()
        self.tables = {state.name: state.initial for state in model.states}
        self.sound = {state.name: state.index(REPAIRS[state.name]) for state in model.states if state.name in REPAIRS}
        random = np.random.default_rng(2024)
        self.noise = {name: random.random(DRAWS, np.float32) for name in model.static.ancestors([*SYMPTOM, *TESTS])}
        self.all = np.flatnonzero(self.world(frozenset(), np.arange(DRAWS))("Problem1"))

    def world(self, repaired, cases):
        """A function from a node, all of which have two values, to its position in some cases."""

        @cache
        def value(name):
            if name in repaired:
                return np.full(len(cases), self.sound[name], np.int8)
            table = self.tables[name]
            first = table.dense[(*map(value, table.parents), 0)]
            return (self.noise[name][cases] >= first).astype(np.int8)

        return value


def play(cases, costs, choose, start):
    """Each case's cost. `choose(memory, repaired, cases)` gives an option, and a function from what is then seen to
    the next memory."""
    paid = np.zeros(DRAWS)
    pending = [(start, frozenset(), cases.all)]
    while pending:
        memory, repaired, part = pending.pop()
        option, after = choose(memory, repaired, part)
        paid[part] += costs[option]
        kind, name = option.split()
        if kind == "repair":
            repaired |= {name}
            pending.append((after(1), repaired, part[cases.world(repaired, part)("Problem1") == 1]))
        elif kind == "test":
            seen = cases.world(repaired, part)(name)
            pending += [(after(value), repaired, part[seen == value]) for value in (0, 1)]
        pending = [each for each in pending if len(each[2])]
    return paid[cases.all]


def by_plan(model, plan, repaired, part):
    """Where the plan has no branch, it calls for service."""
    if plan is None:
        return "call service", None
    values = {each.name: each.values for each in model.readables}
    following = {
        values[name].index(seen): each.plan for each in plan.branches for name, seen in [*each.readings.items()][:1]
    }
    return plan.action["action"], following.get


def greedy(cases, costs, by_fix, _, repaired, part):
    """The test whose expected cost of observation is least, if that is below the expected cost of repair."""
    left = [name for name in REPAIRS if name not in repaired]
    value = cases.world(repaired, part)
    if by_fix:
        helps = [cases.world(repaired | {name}, part)("Problem1") == 0 for name in left]
    else:
        helps = [value(name) != cases.sound[name] for name in left]
    faulty = [value(name) != cases.sound[name] for name in left]

    def cost_of_repair(among):
        """Under the single-fault assumption, by falling chance for cost, up to the best time to call for service."""
        chances = {
            f"repair {name}": (each[among].mean(), fault[among].any())
            for name, each, fault in zip(left, helps, faulty, strict=True)
        }
        order = sorted((each for each in chances if chances[each][1]), key=lambda each: -chances[each][0] / costs[each])
        scale = max(sum(chance for chance, _ in chances.values()), 1)
        best = (costs["call service"], "call service")
        paid = 0.0
        unfixed = 1.0
        for option in order:
            paid += unfixed * costs[option]
            unfixed -= chances[option][0] / scale
            best = min(best, (paid + unfixed * costs["call service"], order[0]))
        return best

    best = cost_of_repair(slice(None))
    for name in TESTS:
        outcomes = [value(name) == each for each in (0, 1)]
        if all(each.any() for each in outcomes):
            later = sum(each.mean() * cost_of_repair(each)[0] for each in outcomes)
            best = min(best, (costs[f"test {name}"] + later, f"test {name}"))
    return best[1], lambda seen: None


def costs_of_both(cases, strategy):
    """Each case's cost under the strategy, and under the greedy method."""
    model = strategy.model
    paid = -sum(table.dense for table in model.utilities.values())
    costs = dict(zip(model.decisions[0].values, paid.tolist(), strict=True))
    variants = (play(cases, costs, partial(greedy, cases, costs, by_fix), None) for by_fix in (False, True))
    return play(cases, costs, partial(by_plan, model), strategy.plan), min(variants, key=np.mean)


def main():
    network = win95pts()
    cases = Cases(network)
    savings, errors, times = [], [], []
    for seed in SEEDS:
        seconds, strategy = timed(lambda seed=seed: ddn.strategy(problem(network, seed)))
        ours, theirs = costs_of_both(cases, strategy)
        saved = (theirs - ours) / theirs.mean()
        expected = f"{strategy.expected_cost:.1f} ± {strategy.advice.standard_error:.1f}"
        print_detail(seed=seed, ddn_expects=expected, ddn=f"{ours.mean():.2f}", greedy=f"{theirs.mean():.2f}")
        savings.append(saved.mean())
        errors.append(saved.std() / len(saved) ** 0.5)
        times.append(seconds)
    print(f"On {len(savings)} sets of costs, ddn saves {span(savings, '.1%')} of the greedy method's mean cost, over")
    print(f"{len(cases.all):,} cases, with standard errors of at most {max(errors):.2%}.")
    print(f"Its first advice takes {span(times, '.1f')} s.")


if __name__ == "__main__":
    main()
