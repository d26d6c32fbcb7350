"""k-out-of-n plants of 2 and 4 components, beside published SARSOP policies: python -m benchmarks.small_plants

The models and scores are from Bhustali, Morato, Papakonstantinou and Andriotis (arXiv 2603.11884). SARSOP had 180 s.
ddn solves the infinite horizon for 18 s and, as there, is scored on the cost of the first 20 steps.
"""

import json
import sys

import numpy as np

import ddn
from benchmarks.harness import print_header, print_row, public_data

SECONDS, EPISODES = 18, 200_000


def build(setting):
    network = ddn.DynamicDecisionNetwork(discount=setting["discount"])
    working, busy = [], []
    for number, part in enumerate(setting["components"]):
        health, job = f"health{number}", f"job{number}"
        moves = np.array([part["deterioration"], part["transition_if_replaced"], part["deterioration"]])
        network.add_decision(job, ["wait", "replace", "inspect"], default="wait")
        network.add_state(
            health,
            ["good", "damaged", "failed"],
            initial=setting["initial"],
            next={"given": [job, health], "table": moves},
        )
        reading = {"given": [health], "table": part["inspection"]}
        network.add_sensor(f"finding{number}", ["good", "damaged", "failed"], reading=reading, when={job: "inspect"})
        network.add_utility(
            f"work{number}", {"given": [job], "table": [0, -part["replace_cost"], -part["inspect_cost"]]}
        )
        working.append({"if": {health: ["good", "damaged"]}})
        busy.append({"if": {job: ["replace", "inspect"]}})
    network.add_count("working", working)
    network.add_count("busy", busy)
    network.add_utility("failure", [{"if": {"working": f"..{setting['k'] - 1}"}, "then": -setting["failure_cost"]}])
    network.add_utility("mobilisation", [{"if": {"busy": "1.."}, "then": -setting["mobilisation_cost"]}])
    return network


def main():
    settings = json.loads(public_data("benchmarks", "kofn_infinite", "models.json").read_text())
    print_header("setting", "SARSOP's cost, 95% interval", "ddn's cost", "met", "SARSOP's bounds", "ddn's bounds")
    for name in sys.argv[1:] or settings:
        setting, published = settings[name], settings[name]["published_cost"]
        network = build(setting)
        solution = ddn.solve(network, time=SECONDS)
        run = ddn.simulate(network, solution, steps=setting["evaluation_steps"], episodes=EPISODES, seed=1, keep=0)
        low, high = published["sarsop_simulated_ci95"]
        print_row(
            name,
            f"{low:.2f} to {high:.2f}",
            f"{-run.mean_return:.2f} ± {run.standard_error:.2f}",
            "yes" if -run.mean_return <= high + 2 * run.standard_error else "no",
            f"{published['sarsop_lower']:.2f} to {published['sarsop_upper']:.2f}",
            f"{-solution.upper:.2f} to {-solution.lower:.2f}",
        )


if __name__ == "__main__":
    main()
