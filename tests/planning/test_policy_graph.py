import numpy as np
import pytest

import ddn
from ddn.planning.policy_graph import policy_graph
from ddn.planning.probing import Probe
from tests.oracles import build, random_spec


def graph_of(network, policy, nodes=12, belief=None):
    return policy_graph(Probe(network.compile(), policy, belief), belief, nodes)


def followed(graph, node, readings):
    arcs = [arc for arc in graph.arcs if arc.source == node]
    (arc,) = [
        arc for arc in arcs if all(readings.get(name, "(no reading)") in seen for name, seen in arc.readings.items())
    ]
    return arc.target


def test_tiger_has_the_classic_five_nodes():
    network = ddn.load("tiger")
    graph = graph_of(network, ddn.solve(network, "incremental_pruning"))
    found = {round(node.belief["tiger"]["left"], 4): node.action["action"] for node in graph.nodes}
    assert found == {0.5: "listen", 0.85: "listen", 0.15: "listen", 0.9698: "open_right", 0.0302: "open_left"}
    assert len(graph.nodes) == 5 and len(graph.arcs) == 9 and not graph.cut_short and not graph.merged


def test_running_the_merged_graph_earns_the_optimum():
    network = ddn.load("maintenance")
    solution, pomdp = ddn.solve(network, "incremental_pruning"), network.to_pomdp()
    graph = graph_of(network, solution)
    assert graph.merged and not graph.cut_short
    count = len(graph.nodes)
    moves, rewards = np.zeros((count, 3, count, 3)), np.zeros((count, 3))
    for number, node in enumerate(graph.nodes):
        action = pomdp.actions.locate(node.action)
        rewards[number] = pomdp.rewards[:, action]
        for percept, likelihoods in enumerate(pomdp.observations[action].toarray().T):
            target = followed(graph, number, pomdp.percepts.assignment(percept))
            moves[number, :, target] += pomdp.transitions[action].toarray() * likelihoods
    values = np.linalg.solve(np.eye(3 * count) - 0.95 * moves.reshape(3 * count, -1), rewards.ravel())
    assert pomdp.start @ values[:3] == pytest.approx(solution.lower, abs=1e-3)


@pytest.mark.parametrize("seed", range(25))
def test_the_graph_acts_as_the_planner_does(seed):
    spec = random_spec(seed, most_states=2)
    spec.horizon = 3
    network = build(spec)
    planner, pomdp = ddn.HorizonPlanner(network, 2), network.to_pomdp()
    graph = graph_of(network, planner, nodes=100)
    for source in (None, *range(len(graph.nodes))):
        assert sum(arc.probability for arc in graph.arcs if arc.source == source) == pytest.approx(1)
    model = network.compile()
    for episode in ddn.simulate(network, planner, episodes=10, keep=10, seed=seed).episodes:
        node = None if episode.log.has_start else followed(graph, None, {})
        for row, (options, positions) in enumerate(zip(episode.log.actions, episode.log.readings, strict=True)):
            if row or not episode.log.has_start:
                assert graph.nodes[node].action == pomdp.actions.assignment(pomdp.actions.join(options))
            readings = {each.name: each.values[k] for each, k in zip(model.readables, positions, strict=True) if k >= 0}
            node = followed(graph, node, readings)
        assert node in ("over", "the horizon")
