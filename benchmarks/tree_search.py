"""Tree search: simulations a second beside pomdp-py, and what it earns on a line too coupled to take apart.

Run as `python -m benchmarks.tree_search`.
"""

import importlib.util
import random
import time
from functools import partial

import numpy as np

import ddn
from benchmarks.harness import DATA, print_header, print_row, timed
from ddn.planning.tree_search import TreeSearchPlanner

DEPTH = 30
REPEATS = 5
MACHINES = 20
ROCK_SAMPLE = DATA / "models" / "pomdpx" / "RockSample_7_8.pomdpx"


def our_rate(network, rollout, simulations=100_000):
    planner, belief = TreeSearchPlanner(network, simulations, DEPTH, rollout), ddn.Filter(network).start()
    planner.advise(belief)  # loads the compiled code, and fits the rollout rule
    return simulations / timed(partial(planner.advise, belief), REPEATS)[0]


def their_rate(name, simulations=2000):
    """pomdp-py's POMCP on its own version of the problem, with its random rollouts."""
    import pomdp_py
    from pomdp_py.problems.rocksample.rocksample_problem import create_instance
    from pomdp_py.problems.tiger.tiger_problem import make_tiger

    random.seed(0)
    times = []
    for _ in range(REPEATS):
        agent = (make_tiger() if name == "tiger" else create_instance(7, 8)).agent
        if name == "tiger":
            agent.set_belief(pomdp_py.Particles.from_histogram(agent.belief, num_particles=200), prior=True)
        planner = pomdp_py.POMCP(
            max_depth=DEPTH,
            discount_factor=0.95,
            num_sims=simulations,
            planning_time=-1,
            exploration_const=50 if name == "tiger" else 5,
            rollout_policy=agent.policy_model,
        )
        times.append(timed(partial(planner.plan, agent))[0])
    return simulations / min(times)


def speeds():
    has_peer = importlib.util.find_spec("pomdp_py") is not None
    print_header(f"simulations a second, depth {DEPTH}", "ddn's rollouts", "ddn", "pomdp-py", "ratio")
    for name, path in (("tiger", ddn.bundled_networks()["tiger"]), ("RockSample(7,8)", ROCK_SAMPLE)):
        if not path.exists():
            print_row(name, "skipped: the public data is absent", "", "", "")
            continue
        network, theirs = ddn.load(path), their_rate(name) if has_peer else None
        for rollout in ("random", "fitted"):
            ours = our_rate(network, rollout)
            peer = (f"{theirs:,.0f}", f"{ours / theirs:.0f}x") if theirs else ("not installed", "")
            print_row(name, rollout, f"{ours:,.0f}", *peer)


def production_line(machines):
    """A ring of machines, each strained by a failed neighbour, and one mechanic."""
    network, names = ddn.DynamicDecisionNetwork(discount=0.95), [f"m{number}" for number in range(machines)]
    network.add_decision("repair", ["none", *names], default="none")
    for name, neighbour in zip(names, np.roll(names, 1).tolist(), strict=True):
        wear = [
            {"if": {"repair": name}, "then": "good"},
            {"if": {name: "failed"}, "then": "failed"},
            {"if": {name: "good", neighbour: "failed"}, "then": [0.85, 0.15, 0]},
            {"if": {name: "good"}, "then": [0.98, 0.02, 0]},
            {"if": {neighbour: "failed"}, "then": [0, 0.6, 0.4]},
            {"then": [0, 0.85, 0.15]},
        ]
        network.add_state(name, ["good", "worn", "failed"], initial=[0.9, 0.1, 0], next=wear)
        alarm = {"given": [name], "table": [[0.95, 0.05], [0.4, 0.6], [0.1, 0.9]]}
        network.add_sensor(f"{name}_alarm", ["quiet", "ringing"], reading=alarm)
        network.add_utility(f"{name}_loss", [{"if": {f"next.{name}": "failed"}, "then": -10}])
    network.add_utility("labour", [{"if": {"repair": "none"}, "then": 0}, {"then": -6}])
    return network


def myopic(belief):
    """The line's best action for one step, worked out by hand because the line is too big for exact lookahead."""
    names = list(belief)
    risks = {
        name: belief[name]["failed"]
        + 0.15 * belief[name]["worn"]
        + 0.25 * belief.probability({name: "worn", neighbour: "failed"})
        for name, neighbour in zip(names, np.roll(names, 1).tolist(), strict=True)
    }
    worst = max(risks, key=risks.get)
    return worst if 10 * risks[worst] > 6 else "none"


def likeliest_fault(belief):
    worst = min(belief, key=lambda name: belief[name]["good"])
    return worst if belief[worst]["good"] < 0.5 else "none"


def returns(episodes=20, steps=40):
    network = production_line(MACHINES)
    policies = {"default": "default", "myopic": myopic, "repair the likeliest fault, if over 50%": likeliest_fault}
    for rollout in ("default", "fitted"):
        policies[f"tree search, {rollout} rollouts"] = TreeSearchPlanner(network, 2000, 20, rollout)
    print_header(f"{MACHINES} coupled machines, {episodes} episodes of {steps} steps", "return", "ms a decision")
    for name, policy in policies.items():
        began, run = time.process_time(), ddn.simulate(network, policy, steps=steps, episodes=episodes)
        spent = 1000 * (time.process_time() - began) / (episodes * steps)
        print_row(name, f"{run.mean_return:.0f} ± {run.standard_error:.0f}", f"{spent:.1f}")


if __name__ == "__main__":
    speeds()
    returns()
