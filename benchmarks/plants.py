"""The default planner on ordinary plants, beside a tuned rule: python -m benchmarks.plants [--random]

Both meet the same episodes, and are scored by expected utilities given the true states, so a loss that is too rare to
be drawn still counts. A plant loses if it is two standard errors behind the rule. An interval holds if `advice.value`
is within 1.96 standard errors of what a separate simulation earns, with the errors of both counted.

The planner was developed on random plants with seeds below 12, 175, and from 1,000.
"""

import json
import math
import time
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import click
import numpy as np

import ddn
from benchmarks.harness import in_fresh_process, peak_megabytes, print_detail, print_header, print_row, span, timed
from benchmarks.plant_models import FAMILIES, Plant, random_plant, tuned_rule
from ddn.files import replacing
from ddn.planning.choosing import policy_for
from ddn.simulation.estimates import Estimate

SIZES = (4, 6, 8, 12, 20, 100)
LEFT_OUT = 0.002  # the weight of the steps after the last one simulated
PART_STEPS = 400_000  # simulated for each policy
LATER_DECISIONS = 20


@dataclass(frozen=True)
class Result:
    plant: Plant
    method: str
    first_seconds: float
    value_seconds: float
    megabytes: float
    later_seconds: float
    stated: float
    stated_error: float
    upper: float | None
    earned: Estimate
    by_rule: Estimate

    @property
    def saving(self):
        """And its standard error, as shares of the rule's cost."""
        gain = self.earned - self.by_rule
        return np.array([gain.mean, gain.standard_error]) / -self.by_rule.mean

    @property
    def loses(self):
        return self.saving[0] < -2 * self.saving[1]

    @property
    def surprise(self):
        """How many standard errors the advice's value is from what a longer run earned."""
        return (self.stated - self.earned.mean) / math.hypot(self.stated_error, self.earned.standard_error)


def measured(plant):
    network = plant.network()
    agent = ddn.Agent(network)
    first_seconds, advice = timed(agent.decide)
    value_seconds, stated = timed(lambda: advice.value)
    megabytes = peak_megabytes()

    steps = plant.horizon or math.ceil(math.log(LEFT_OUT, plant.discount))
    episodes = int(np.clip(PART_STEPS / (steps * plant.parts), 32, 400))

    def run(policy, episodes=episodes, steps=steps, seed=1):
        return ddn.simulate(network, policy, steps=steps, episodes=episodes, seed=seed)

    rule = tuned_rule(plant, lambda each: run(each, episodes // 2, plant.horizon or steps // 3, seed=2).mean_return)
    simulation = run(policy_for(agent.model, "lookahead"))
    later_seconds = seconds_a_decision(agent, simulation.episodes[0].log)
    return Result(
        plant,
        advice.method.split(" (")[0],
        first_seconds,
        value_seconds,
        megabytes,
        later_seconds,
        stated,
        advice.standard_error or 0.0,
        advice.upper,
        simulation.estimate,
        run(rule).estimate,
    )


def seconds_a_decision(agent, log):
    """With the update of the belief before it, for one unit."""
    rows = range(min(len(log) - 2, LATER_DECISIONS))  # no decision follows an ending, or the horizon
    began = time.process_time()
    for row in rows:
        agent.update(log.action(row), log.read(row))
        agent.decide()
    return (time.process_time() - began) / max(len(rows), 1)


def in_percent(share, error):
    return f"{100 * share:+.1f}% ± {100 * error:.1f}"


def measured_in_family(name, size):
    result = in_fresh_process(measured, FAMILIES[name](size))
    print_detail(
        family=name,
        parts=size,
        planner=result.method,
        rule_costs=f"{-result.by_rule.mean:,.0f}",
        saved=in_percent(*result.saving),
        earned=f"{result.earned.mean:,.1f} ± {result.earned.standard_error:.1f}",
        upper_bound=result.upper,
        seconds=f"{result.first_seconds:.1f}",
        more_for_its_value=f"{result.value_seconds:.1f}",
    )
    return result


def print_families(names, sizes):
    print_header("family", "least saved", "most saved", "first advice, s", "peak MB", "later, ms")
    for name in names:
        results = [measured_in_family(name, size) for size in sizes]
        savings = sorted(tuple(each.saving) for each in results)
        print_row(
            name,
            in_percent(*savings[0]),
            in_percent(*savings[-1]),
            span((each.first_seconds for each in results), ".1f"),
            f"{max(each.megabytes for each in results):.0f}",
            span((1000 * each.later_seconds for each in results), ".0f"),
        )


def of_seed(seed, folder):
    """The figures of a random plant, which are kept in the folder if there is one."""
    path = folder and folder / f"{seed}.json"
    if path and path.exists():
        return SimpleNamespace(**json.loads(path.read_text()))
    result = measured(random_plant(seed))
    names = ("method", "first_seconds", "later_seconds", "surprise")
    figures = {name: getattr(result, name) for name in names}
    figures |= {"plant": str(result.plant), "saving": result.saving.tolist(), "loses": bool(result.loses)}
    click.echo(f"{seed}: {result.method}, {in_percent(*result.saving)}, off by {result.surprise:+.1f}", err=True)
    if path:
        folder.mkdir(exist_ok=True)
        with replacing(path) as scratch:
            scratch.write_text(json.dumps(figures))
    return SimpleNamespace(**figures)


def print_random(seeds, folder):
    results = [of_seed(seed, folder) for seed in seeds]
    worst = min(results, key=lambda each: each.saving[0])
    slowest = max(results, key=lambda each: each.first_seconds)
    print_detail(least_saving=worst.plant, slowest=slowest.plant)
    median = np.median([each.saving[0] for each in results])
    held = sum(abs(each.surprise) < 1.96 for each in results)
    print(f"Of {len(results)} plants, none is refused, and {sum(each.loses for each in results)} lose to the rule.")
    print(f"The median saving is {median:.1%}, and the least is {in_percent(*worst.saving)}.")
    print(f"The stated 95% interval holds on {held}. The slowest first advice takes {slowest.first_seconds:.1f} s.")


@click.command(help=__doc__)
@click.option("--random", "is_random", is_flag=True, help="Draw plants, in place of the six families.")
@click.option("--seeds", nargs=2, default=(100, 200), help="The first seed, and one past the last.")
@click.option("--keep", type=click.Path(path_type=Path), help="Keep each drawn plant's figures here, to resume a run.")
@click.option("--family", "names", multiple=True, default=tuple(FAMILIES), type=click.Choice(tuple(FAMILIES)))
@click.option("--parts", "sizes", multiple=True, default=SIZES)
def main(is_random, seeds, keep, names, sizes):
    if is_random:
        print_random(range(*seeds), keep)
    else:
        print_families(names, sizes)


if __name__ == "__main__":
    main()
