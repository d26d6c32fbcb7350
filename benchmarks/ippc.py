"""The International Probabilistic Planning Competition of 2014, played in pyRDDLGym: python -m benchmarks.ippc

ddn plays through `ddn.load` and `ddn.Agent` with default settings, on one thread. Its allowance is 108 s of CPU for an
instance's 30 runs, loading and preparation included, which is a tenth of the competition's time.

On an instance, a planner scores (its mean - base) / (the best planner's mean - base), and at least 0, where the base
is the better of doing nothing and acting at random. ddn is entered beside the others. An instance on which none of
them beat the base counts only if ddn does, by two standard errors.

With --keep, each result is saved as it comes and is not played again. So a long run can be resumed, or be split over
processes that are given different --domains.
"""

import argparse
import csv
import json
import pkgutil
import time
from importlib.resources import files
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import ddn
from benchmarks.harness import print_detail, print_header, print_row, public_data
from ddn.files import replacing

DOMAINS = {
    "academic_advising": "IPPC2014/AcademicAdvising",
    "crossing_traffic": "IPPC2014/CrossingTraffic",
    "elevators": "IPPC2014/Elevators",
    "skill_teaching": "IPPC2014/SkillTeaching",
    "tamarisk": "IPPC2014/Tamarisk",
    "traffic": "IPPC2014/Traffic",
    "triangle_tireworld": "IPPC2014/TriangleTireworld",
    "wildfire": "IPPC2014/Wildfire",
    "sysadmin": "IPPC2011/SysAdmin",
}
BASES = ("NoopPolicy", "RandomBoolPolicy")
WINNERS = {"POMDP": "NUS-POMDPGroup", "MDP": "PROST2014"}
SECONDS_A_RUN = 3.6


def instance_path(folder, track, number):
    return Path(str(files("rddlrepository"))) / "archive" / "competitions" / folder / track / f"instance{number}.rddl"


class World:
    """pyRDDLGym's simulator, with ddn's names for actions and readings."""

    def __init__(self, instance, domain=None):
        from ply import yacc
        from pyRDDLGym.core.compiler.model import RDDLLiftedModel
        from pyRDDLGym.core.env import RDDLEnv
        from pyRDDLGym.core.parser.parser import RDDLParser
        from pyRDDLGym.core.parser.reader import RDDLReader

        parser = RDDLParser()
        parser.build(debug=False, write_tables=False, errorlog=yacc.NullLogger())
        text = RDDLReader(domain or instance.with_name("domain.rddl"), instance).rddltxt
        self.env = RDDLEnv(RDDLLiftedModel(parser.parse(text)), None)

    def reset(self, seed):
        """What is seen at the start: the state of an MDP, and nothing of a POMDP."""
        return self.named(self.env.reset(seed=seed)[0])

    def step(self, action):
        """The readings, the reward, and whether the run is over."""
        fluents = {}
        for decision, option in action.items():
            if decision.partition(".")[0] != "action":
                value = json.loads(option) if option in ("true", "false") or option.lstrip("-").isdigit() else option
                fluents[_gym_name(decision)] = value
            elif option != "noop":
                fluents[_gym_name(option)] = True
        seen, reward, terminated, truncated, _ = self.env.step(fluents)
        return self.named(seen), reward, terminated or truncated

    @staticmethod
    def named(fluents):
        labels = {"True": "true", "False": "false"}
        return {_ddn_name(k): labels.get(str(value), str(value)) for k, value in fluents.items() if value is not None}


def _gym_name(name):
    return name.removesuffix("()").replace("(", "___").replace(",", "__").removesuffix(")")


def _ddn_name(name):
    fluent, _, objects = name.partition("___")
    return f"{fluent}({objects.replace('__', ',')})" if objects else fluent


def do_nothing(agent):
    return agent.model.defaults


def reboot_likeliest_down(agent):
    """SysAdmin's simple rule. It waits while every computer is more likely up than down."""
    down = {state.name: agent.belief[state.name]["false"] for state in agent.model.states}
    worst = max(down, key=down.get)
    return {"action": worst.replace("running", "reboot") if down[worst] > 0.5 else "noop"}


RULES = {"noop": do_nothing, "reboot": reboot_likeliest_down}


def play(path, policy, runs):
    """Each run's return, and the CPU seconds that ddn took in all."""
    world = World(path)
    began = time.process_time()
    network = ddn.load(path)
    agent = ddn.Agent(network, pkgutil.resolve_name(policy)(network.compile()) if ":" in policy else None)
    choose = RULES.get(policy, lambda agent: agent.decide().action)
    start = agent.belief
    returns = []
    simulating = 0.0
    for seed in range(runs):
        agent.belief = start
        if seen := world.reset(seed):
            agent.observe(seen)
        returns.append(0.0)
        while True:
            action = choose(agent)
            paused = time.process_time()
            readings, reward, is_over = world.step(action)
            simulating += time.process_time() - paused
            returns[-1] += float(reward)
            if is_over:
                break
            agent.update(action, readings)
    return {"returns": returns, "seconds": time.process_time() - began - simulating}


def result_of(track, domain, number, policy, options):
    """The mean, its standard error, and the seconds."""
    kept = options.keep and options.keep / f"{track}-{domain}-{number}-{policy.replace(':', '.')}-{options.runs}.json"
    if kept and kept.exists():
        result = json.loads(kept.read_text())
    else:
        result = play(instance_path(DOMAINS[domain], track, number), policy, options.runs)
        if kept:
            options.keep.mkdir(parents=True, exist_ok=True)
            with replacing(kept) as scratch:
                scratch.write_text(json.dumps(result))
    returns = result["returns"]
    error = np.std(returns, ddof=1) / len(returns) ** 0.5 if len(returns) > 1 else np.inf
    return np.mean(returns), error, result["seconds"]


def official_means(track, domain, number):
    with public_data("benchmarks", "ippc", "results_2014.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if (row["track"], row["domain"]) == (track, domain)]
    return {row["planner"]: float(row["mean"]) for row in rows if row["instance"] == str(number)}


def scores(official, mean, error):
    """By planner, with ddn among them."""
    base = max(official[name] for name in BASES)
    means = {name: each for name, each in official.items() if name not in BASES}
    is_counted = max(means.values()) > base or mean - 2 * error > base
    means["ddn"] = mean
    best = max(means.values())
    return {name: max(each - base, 0) / (best - base) if is_counted else 0.0 for name, each in means.items()}


def competition(track, domains, numbers, options):
    winner = WINNERS[track]
    earned = {}
    slowest = 0.0
    for domain in domains:
        for number in numbers:
            mean, error, seconds = result_of(track, domain, number, options.policy, options)
            slowest = max(slowest, seconds)
            official = official_means(track, domain, number)
            ours = f"{mean:.1f} ± {error:.1f}"
            print_detail(domain=domain, instance=number, ddn=ours, seconds=f"{seconds:.0f}", others=official)
            if official:
                scored = scores(official, mean, error)
                earned.setdefault(domain, []).append((scored["ddn"], scored.get(winner, 0.0)))
    if earned:
        print_header(f"{track} domain", "ddn", winner)
        for domain, pairs in earned.items():
            print_row(domain, *(f"{each:.2f}" for each in np.mean(pairs, axis=0)))
        pairs = np.vstack(list(earned.values()))
        ours, theirs = pairs.mean(axis=0)
        ratio = f", which is {ours / theirs:.2f} times as much" if theirs else ""
        print(f"\nOver {len(pairs)} instances, {winner} scores {theirs:.3f} and ddn {ours:.3f}{ratio}.")
    print(f"The slowest instance took {slowest:.0f} s of the {SECONDS_A_RUN * options.runs:.0f} s allowed.")


def sysadmin(numbers, options):
    for number in numbers:
        mean, error, _ = result_of("POMDP", "sysadmin", number, options.policy, options)
        rule, rule_error, _ = result_of("POMDP", "sysadmin", number, "reboot", options)
        print(f"On SysAdmin {number}, ddn earns {mean:.0f} ± {error:.0f}, and the rule {rule:.0f} ± {rule_error:.0f}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tracks", nargs="+", choices=WINNERS, default=list(WINNERS))
    parser.add_argument("--domains", nargs="+", choices=DOMAINS, default=list(DOMAINS))
    parser.add_argument("--instances", nargs="+", type=int, help="by default 1 5 10; for MDPs 5, and for SysAdmin 5 10")
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--policy", default="default", help="default, noop, or MODULE:NAME to make a model's planner")
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    if options.policy not in ("default", *RULES) and ":" not in options.policy:
        parser.error(f"unknown policy {options.policy}")
    scored = [domain for domain in options.domains if domain != "sysadmin"]
    with threadpool_limits(1):
        if scored and "POMDP" in options.tracks:
            competition("POMDP", scored, options.instances or (1, 5, 10), options)
        if "sysadmin" in options.domains and "POMDP" in options.tracks:
            sysadmin(options.instances or (5, 10), options)
        if scored and "MDP" in options.tracks:
            competition("MDP", scored, options.instances or (5,), options)


if __name__ == "__main__":
    main()
