"""Scores ddn on the road networks of IMP-act: `python -m benchmarks.road_networks CHECKOUT`.

CHECKOUT is github.com/AI-for-Infrastructure-Management/imp-act at commit 11e9d2d of the branch `submission`, and needs
the package igraph. Each map is stated as a network with a cap, solved by `ddn.solve`, and scored in that simulator. The
policy sees each segment's reading and age, and nothing else.

The delay to traffic is not a table, so the network approximates it. Each job's delay is measured alone, by the
simulator's traffic assignment, and a step's delays are taken to add up. As in the simulator, they all last as long as
the step's longest job.

Planning is `solve(work=60)`, and its time includes measuring the delays. The learner's return is the best of ten seeds,
from that repository's README.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

import ddn
from benchmarks.harness import print_header, print_row
from ddn.arrays import standard_error
from ddn.inference.log import Log

# The published heuristic and best learner, in millions, and the episodes to score.
MAPS = {
    "ToyExample-v2": (-274.0, -210.9, 1500),
    "Cologne-v1": (-8192, -6180, 150),
    "CologneBonnDusseldorf-v1": (-33103, -24595, 60),
}
JOBS = ["none", "inspect", "minor", "major", "replace"]
MILES_A_KILOMETRE = 0.621371
AT_ONCE = 100  # episodes


def simulator_in(checkout):
    if not (checkout / "imp_act" / "environments" / "road_env.py").is_file():
        sys.exit(f"Skipped: {checkout} is not a checkout of AI-for-Infrastructure-Management/imp-act (commit 11e9d2d).")
    sys.path.insert(0, str(checkout))
    try:
        import imp_act
    except ImportError as error:
        sys.exit(f"Skipped: the simulator needs the package {error.name}.")
    return imp_act


def segments_of(world):
    return [segment for edge in world.graph.es for segment in edge["road_edge"].segments]


def delay_of(world, edge, segment, job):
    """What one job costs the traffic, if it lasts a whole step."""

    def put(job):
        segment.base_travel_time, segment.capacity = segment.base_travel_time_table[job], segment.capacity_table[job]
        edge["road_edge"].update_edge_travel_time_factors()

    put(job)
    hours = world._get_total_travel_time() - world.base_total_travel_time
    put(0)
    return float(-world.travel_time_reward_factor * hours)


def network_of(world):
    """The simulator replaces a segment, outside the budget, once it has had the worst reading twice running. `alarms`
    counts those readings, so `grade` tells only the others apart."""
    first = segments_of(world)[0]
    readings, fees = first.observation_tables, first.state_action_reward
    worst = readings[..., -1]
    alarms = np.zeros((len(JOBS), 3, 5, 3))
    for count in range(3):
        alarms[:, count, :, 0], alarms[:, count, :, min(count + 1, 2)] = 1 - worst, worst
    grades = np.zeros((len(JOBS), 3, 5, 5))
    grades[:, 1:, :, -1] = 1
    grades[:, 0, :, :-1] = np.where(worst[..., None] < 1, readings[..., :-1], 1)
    grades /= grades.sum(axis=-1, keepdims=True)
    differences = {}
    for edge in world.graph.es:
        for segment in edge["road_edge"].segments:
            delays = {f"{job}_delay": delay_of(world, edge, segment, JOBS.index(job)) for job in JOBS[2:]}
            differences[len(differences) + 1] = {"miles": segment.segment_length * MILES_A_KILOMETRE, **delays}
    longest = [({"replacing": 1}, 4), ({"rebuilding": 1}, 3), ({}, 2)]
    delays = [
        {"if": {"job": job, **condition}, "then": f"-{job}_delay * {first.action_durations[duration]}"}
        for k, job in enumerate(JOBS)
        for condition, duration in longest
        if 2 <= k <= duration
    ]
    ages = first.deterioration_table.shape[1]
    segment = {
        "count": len(differences),
        "parameters": differences[1],
        "differences": differences,
        "decisions": {"job": {"options": JOBS, "default": "none"}},
        "state": {
            "age": {
                "values": f"0..{ages - 1}",
                "observed": True,
                "initial": 0,
                "next": [{"if": {"job": "replace"}, "then": 0}, {"then": f"min(age + 1, {ages - 1})"}],
            },
            "damage": {
                "values": "0..4",
                "initial": first.initial_damage_prob.tolist(),
                "next": {"given": ["job", "age", "damage"], "table": first.deterioration_table.ravel().tolist()},
            },
            "alarms": {
                "values": "0..2",
                "observed": True,
                "initial": {"given": ["damage"], "table": alarms[0, 0].tolist()},
                "next": {"given": ["job", "alarms", "next.damage"], "table": alarms.tolist()},
            },
        },
        "sensors": {
            "grade": {"values": "0..4", "reading": {"given": ["job", "alarms", "damage"], "table": grades.tolist()}}
        },
        "utilities": {
            "works": [
                {"if": {"alarms": 2}, "then": 0},
                *(
                    {"if": {"job": job}, "then": f"{fee} * miles"}
                    for job, fee in zip(JOBS, fees.min(axis=1), strict=True)
                ),
            ],
            "emergency": [{"if": {"alarms": 2}, "then": float(fees[-1, -1])}],
            "delay": delays,
        },
        "final_utilities": {
            "backlog": {"given": ["damage"], "table": [f"{fee} * miles" for fee in first.terminal_state_reward]}
        },
        "forbidden": [{"alarms": 2, "job": JOBS[:-1]}],
    }
    document = {
        "horizon": world.max_timesteps,
        "read_at_start": True,
        "components": {"segment": segment},
        "counts": {
            "replacing": {"of": "segment", "if": {"job": "replace"}, "up_to": 1},
            "rebuilding": {"of": "segment", "if": {"job": "major"}, "up_to": 1},
        },
        "caps": {
            "budget": {"of": "segment.works", "at_most": world.budget_amount, "period": world.budget_renewal_interval}
        },
    }
    return ddn.DynamicDecisionNetwork.from_document(document)


def played(policy, tracker, worlds, seeds):
    """The return of an episode in each world, and the number of steps in which a world had to overrule the policy."""
    model = tracker.model
    for world, seed in zip(worlds, seeds, strict=True):
        world.seed(seed)
    seen = [world.reset() for world in worlds]
    options = np.zeros((len(worlds), len(model.decisions)), np.int32)
    alarms = np.zeros_like(options)
    returns = np.zeros(len(worlds))
    beliefs = None
    overruled = 0
    for _ in range(model.horizon):
        grades, ages = (
            np.array([np.concatenate(each[key]) for each in seen])
            for key in ("edge_observations", "edge_deterioration_rates")
        )
        alarms = np.where(grades == 4, alarms + 1, 0)
        observed = np.stack([ages, alarms], axis=2).reshape(len(worlds), -1)
        rows = Log(model, options, np.hstack([observed, grades]).astype(np.int32))
        beliefs = tracker.begin(rows) if beliefs is None else tracker.advance(beliefs, rows)[0]
        options = policy.decide(beliefs)[0]
        for k, world in enumerate(worlds):
            jobs = iter(options[k].tolist())
            actions = [[next(jobs) for _ in edge["road_edge"].segments] for edge in world.graph.es]
            seen[k], reward, _, info = world.step(actions)
            returns[k] += reward
            if info["applied_actions"] != actions:
                overruled += 1
                options[k] = np.concatenate(info["applied_actions"])
    return returns, overruled


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path, nargs="?", default=Path("imp-act"))
    parser.add_argument("--maps", nargs="+", choices=MAPS, default=list(MAPS))
    parser.add_argument("--work", type=float, default=60, help="planning effort, in about seconds")
    parser.add_argument("--episodes", type=float, default=1, help="a factor on the number of episodes")
    parser.add_argument("--seed", type=int, default=1_000_000, help="of the first episode")
    arguments = parser.parse_args()
    imp_act = simulator_in(arguments.checkout)
    print_header(
        "map",
        "segments",
        "ddn",
        "best learner",
        "heuristic",
        "episodes",
        "steps overruled",
        "planning, s",
        "an episode, s",
    )
    for name in arguments.maps:
        heuristic, learner, episodes = MAPS[name]
        episodes = max(int(episodes * arguments.episodes), 2)
        began = time.process_time()
        network = network_of(imp_act.make(name))
        policy = ddn.solve(network, work=arguments.work).policy
        planning = time.process_time() - began
        tracker = ddn.Filter(network)
        worlds = [imp_act.make(name) for _ in range(min(episodes, AT_ONCE))]
        seeds = range(arguments.seed, arguments.seed + episodes)
        began = time.process_time()
        batches = [seeds[first : first + AT_ONCE] for first in range(0, episodes, AT_ONCE)]
        returns, overruled = zip(*(played(policy, tracker, worlds[: len(each)], each) for each in batches), strict=True)
        each = (time.process_time() - began) / episodes
        returns = np.concatenate(returns) / 1e6
        score = f"{returns.mean():,.1f} ± {standard_error(returns):,.1f}"
        segments = len(tracker.model.decisions)
        print_row(
            name,
            segments,
            score,
            f"{learner:,}",
            f"{heuristic:,}",
            episodes,
            sum(overruled),
            f"{planning:.0f}",
            f"{each:.2f}",
        )


if __name__ == "__main__":
    main()
