"""The network of maintenance.yaml, built from pgmpy tables. Run this file to see it advise."""

from pgmpy.factors.discrete import DiscreteFactor, TabularCPD

import ddn

HEALTH = ["good", "degraded", "failed"]
ALARM = ["normal", "abnormal"]
ACTIONS = ["continue", "maintain", "replace"]


def build() -> ddn.DynamicDecisionNetwork:
    # `health` is the state now and `next.health` the state after the step.
    initial = TabularCPD("health", 3, [[0.95], [0.04], [0.01]], state_names={"health": HEALTH})

    # As always in pgmpy, each column is a distribution, and the last parent changes fastest.
    transition = TabularCPD(
        "next.health",
        3,
        [
            # continue         maintain          replace
            [0.90, 0.00, 0.00, 0.98, 0.80, 0.00, 1.00, 1.00, 1.00],
            [0.08, 0.85, 0.00, 0.02, 0.20, 0.00, 0.00, 0.00, 0.00],
            [0.02, 0.15, 1.00, 0.00, 0.00, 1.00, 0.00, 0.00, 0.00],
        ],
        evidence=["action", "health"],
        evidence_card=[3, 3],
        state_names={"next.health": HEALTH, "action": ACTIONS, "health": HEALTH},
    )

    # A sensor reads the state that the step leads to.
    reading = TabularCPD(
        "alarm",
        2,
        [[0.95, 0.30, 0.05], [0.05, 0.70, 0.95]],
        evidence=["next.health"],
        evidence_card=[3],
        state_names={"alarm": ALARM, "next.health": HEALTH},
    )

    # A utility is a factor, not a CPD: a row for each action, a column for each health.
    profit = DiscreteFactor(
        ["action", "health"],
        [3, 3],
        [[100, 50, -500], [-20, 80, -50], [-100, -100, 50]],
        state_names={"action": ACTIONS, "health": HEALTH},
    )

    network = ddn.DynamicDecisionNetwork("maintenance", discount=0.95)
    network.add_decision("action", ACTIONS, default="continue")
    network.add_state("health", initial=initial, next=transition)
    network.add_sensor("alarm", reading=reading)
    network.add_utility("profit", profit)
    return network


if __name__ == "__main__":
    agent = ddn.Agent(build())
    for alarm in ["normal", "abnormal", "abnormal"]:
        agent.update(action={"action": "continue"}, readings={"alarm": alarm})
        belief = ", ".join(f"{value} {chance:.3f}" for value, chance in agent.belief["health"].items())
        print(f"{alarm}: {belief}; advice: {agent.decide().action['action']}")
