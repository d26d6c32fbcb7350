"""Bandit strategies over 1,000 runs of 2,000 pulls, against plain Python loops. Both sides use one core.

Each strategy has a loop of its own, on lists and the `random` module, which leaves the search for the highest score
to `max`. Both sides are given the same table of Gittins indices, whose cost is shown apart. ddn is timed warm, as the
median of three.
"""

import argparse
import math
import random
import statistics
from functools import partial

from benchmarks.harness import print_detail, print_header, print_row, timed
from ddn.bandits import Bandit, compare
from ddn.bandits.gittins import index_table

PULLS = 2000
EPSILON = SHARE = 0.1
DISCOUNT = 0.99


def greedy(means, indices, epsilon=0):
    pulls, wins, averages = [0] * len(means), [0] * len(means), [math.inf] * len(means)
    for _ in range(PULLS):
        arm = random.randrange(len(means)) if epsilon and random.random() < epsilon else averages.index(max(averages))
        pulls[arm] += 1
        wins[arm] += random.random() < means[arm]
        averages[arm] = wins[arm] / pulls[arm]
    return pulls


def epsilon_greedy(means, indices):
    return greedy(means, indices, EPSILON)


def ucb1(means, indices):
    arms, pulls, wins = range(len(means)), [1] * len(means), [int(random.random() < mean) for mean in means]
    for done in range(len(means), PULLS):
        width = 2 * math.log(done)
        bounds = [wins[each] / pulls[each] + math.sqrt(width / pulls[each]) for each in arms]
        arm = bounds.index(max(bounds))
        pulls[arm] += 1
        wins[arm] += random.random() < means[arm]
    return pulls


def exp3(means, indices):
    arms, pulls, weights, even = range(len(means)), [0] * len(means), [1.0] * len(means), SHARE / len(means)
    for _ in range(PULLS):
        scale = (1 - SHARE) / sum(weights)
        chances = [scale * weight + even for weight in weights]
        (arm,) = random.choices(arms, chances)
        pulls[arm] += 1
        if random.random() < means[arm]:
            weights[arm] *= math.exp(even / chances[arm])
    return pulls


def thompson(means, indices):
    arms, pulls, wins = range(len(means)), [0] * len(means), [0] * len(means)
    for _ in range(PULLS):
        draws = [random.betavariate(1 + wins[each], 1 + pulls[each] - wins[each]) for each in arms]
        arm = draws.index(max(draws))
        pulls[arm] += 1
        wins[arm] += random.random() < means[arm]
    return pulls


def gittins(means, indices):
    pulls, wins, scores = [0] * len(means), [0] * len(means), [indices[0][0]] * len(means)
    for _ in range(PULLS):
        arm = scores.index(max(scores))
        pulls[arm] += 1
        wins[arm] += random.random() < means[arm]
        scores[arm] = indices[pulls[arm]][wins[arm]]
    return pulls


LOOPS = {loop.__name__: loop for loop in (greedy, epsilon_greedy, ucb1, exp3, thompson, gittins)}


def plain_run(strategy, means, indices):
    """One run's regret at the end."""
    return sum(count * (max(means) - mean) for count, mean in zip(LOOPS[strategy](means, indices), means, strict=True))


def race(arms, plain_runs, indices):
    means = [(arm + 1) / (arms + 1) for arm in range(arms)]
    bandit = Bandit(means)
    ratios = []
    random.seed(0)
    for strategy in LOOPS:
        orders = [random.sample(means, len(means)) for _ in range(plain_runs)]
        trials = [timed(partial(plain_run, strategy, order, indices)) for order in orders]
        plain, regrets = 1000 * statistics.mean(each for each, _ in trials), [regret for _, regret in trials]
        repeats = [timed(partial(compare, bandit, [strategy], runs=1000, pulls=PULLS)) for _ in range(4)]
        ours, (score,) = statistics.median(each for each, _ in repeats[1:]), repeats[0][1].records()
        print_detail(
            strategy=strategy,
            plain_regret=f"{statistics.mean(regrets):.1f} ± {statistics.stdev(regrets) / len(regrets) ** 0.5:.1f}",
            ddn_regret=f"{score['regret']:.1f} ± {score['standard_error']:.1f}",
        )
        ratios.append(f"{plain / ours:.0f}x")
    print_row(arms, *ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arms", type=int, nargs="+", default=[10, 3])
    parser.add_argument("--plain-runs", type=int, default=1000, help="fewer are quicker, and are scaled up to 1,000")
    options = parser.parse_args()
    index_table((1.0, 1.0), DISCOUNT, 10)  # loads the kernel
    seconds, table = timed(lambda: index_table((1.0, 1.0), DISCOUNT, PULLS))
    print(f"The table of Gittins indices takes {seconds:.2f} s, once, and is in neither side's time.")
    print_header("arms", *LOOPS)
    for arms in options.arms:
        race(arms, options.plain_runs, [row[: pulls + 1].tolist() for pulls, row in enumerate(table)])


if __name__ == "__main__":
    main()
