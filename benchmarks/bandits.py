"""Bandit strategies over 1,000 runs of 2,000 pulls, against plain Python loops. Both sides use one core.

The loops use lists and the `random` module, keep each arm's average up to date rather than recomputing it, and
leave the search for the highest score to `max`. Both sides are given the same table of Gittins indices, whose cost
is shown apart. ddn is timed warm, as the median of three.
"""

import argparse
import math
import random
import statistics
import time

from benchmarks.harness import print_header, print_row
from ddn.bandits import Bandit, compare
from ddn.bandits.gittins import index_table

PULLS = 2000
EPSILON = SHARE = 0.1
DISCOUNT = 0.99


def plain_run(strategy, means, indices):
    """One run's regret at the end."""
    arms, best = range(len(means)), max(means)
    pulls, wins, regret = [0] * len(means), [0] * len(means), 0.0
    scores = [{"exp3": 1.0, "gittins": indices[0][0]}.get(strategy, math.inf)] * len(means)
    for done in range(PULLS):
        if strategy == "epsilon_greedy" and random.random() < EPSILON:
            arm = random.randrange(len(means))
        elif strategy == "ucb1" and done >= len(means):
            width = 2 * math.log(done)
            bounds = [scores[each] + math.sqrt(width / pulls[each]) for each in arms]
            arm = bounds.index(max(bounds))
        elif strategy == "thompson":
            draws = [random.betavariate(1 + wins[each], 1 + pulls[each] - wins[each]) for each in arms]
            arm = draws.index(max(draws))
        elif strategy == "exp3":
            total = sum(scores)
            chances = [(1 - SHARE) * weight / total + SHARE / len(means) for weight in scores]
            (arm,) = random.choices(arms, chances)
        else:
            arm = scores.index(max(scores))
        reward = random.random() < means[arm]
        pulls[arm] += 1
        wins[arm] += reward
        regret += best - means[arm]
        if strategy == "exp3":
            scores[arm] *= math.exp(SHARE * reward / (chances[arm] * len(means)))
        elif strategy == "gittins":
            scores[arm] = indices[pulls[arm]][wins[arm]]
        else:
            scores[arm] = wins[arm] / pulls[arm]
    return regret


def timed(function, *arguments, **settings):
    start = time.process_time()
    result = function(*arguments, **settings)
    return time.process_time() - start, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arms", type=int, default=10)
    parser.add_argument("--plain-runs", type=int, default=1000, help="fewer are quicker, and are scaled up to 1,000")
    options = parser.parse_args()
    means = [(arm + 1) / (options.arms + 1) for arm in range(options.arms)]
    bandit = Bandit(means)
    index_table((1.0, 1.0), DISCOUNT, 10)  # loads the kernel
    seconds, table = timed(index_table, (1.0, 1.0), DISCOUNT, PULLS)
    indices = [row[: pulls + 1].tolist() for pulls, row in enumerate(table)]
    print(f"{options.arms} Bernoulli arms. The table of Gittins indices takes {seconds:.2f} s, once.")
    print_header("strategy", "plain Python, s", "ddn, s", "ratio", "50 times?", "regret, plain", "regret, ddn")
    random.seed(0)
    for strategy in ("greedy", "epsilon_greedy", "ucb1", "exp3", "thompson", "gittins"):
        orders = [random.sample(means, len(means)) for _ in range(options.plain_runs)]
        trials = [timed(plain_run, strategy, order, indices) for order in orders]
        plain, regrets = 1000 * statistics.mean(each for each, _ in trials), [regret for _, regret in trials]
        repeats = [timed(compare, bandit, [strategy], runs=1000, pulls=PULLS) for _ in range(4)]
        ours, (score,) = statistics.median(each for each, _ in repeats[1:]), repeats[0][1].records()
        print_row(
            strategy,
            f"{plain:.2f}",
            f"{ours:.4f}",
            f"{plain / ours:.0f}",
            "yes" if plain >= 50 * ours else "no",
            f"{statistics.mean(regrets):.1f} ± {statistics.stdev(regrets) / len(regrets) ** 0.5:.1f}",
            f"{score['regret']:.1f} ± {score['standard_error']:.1f}",
        )


if __name__ == "__main__":
    main()
