"""Sure plans, followed through every outcome of the true state."""

import json
import math
from functools import cache
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from click.testing import CliRunner

import ddn
from ddn.cli import main
from tests.marks import slow
from tests.oracles import assignments, build, has_ended
from tests.set_oracles import first_outcomes, gambling_spec, named, outcomes, positions, sparse_spec

CLEAN = {"dirt_a": "clean", "dirt_b": "clean"}


class BruteForce:
    """A set is (step, states). The goal is the first value of the last state variable."""

    def __init__(self, spec, sensors):
        self.spec, self.sensors, self.actions = spec, sensors, assignments(spec, spec.decisions)
        self.after = cache(self._after)
        self.roots = set(self.split(first_outcomes(spec), 0).values())
        self.options, queue = {}, list(self.roots)
        for step, states in queue:
            if (step, states) not in self.options:
                allowed = [a for a in range(len(self.actions)) if all(self.after(s, a, step) for s in states)]
                found = {a: [each for s in states for each in self.after(s, a, step)] for a in allowed}
                self.options[step, states] = {a: self.split(each, min(step + 1, 2)) for a, each in found.items()}
                queue += [target for each in self.options[step, states].values() for target in each.values()]
        self.goals = {each for each in self.options if all(state[-1] == 0 for state in each[1])}

    def _after(self, state, action, step):
        if not self.sensors and has_ended(self.spec, named(self.spec, state)):
            return [((), state)]  # the rest of the sequence is not carried out
        return outcomes(self.spec, state, self.actions[action], step)

    def split(self, found, step):
        if not self.sensors:
            return {(): (step, frozenset(state for _, state in found))}
        return {seen: (step, frozenset(state for other, state in found if other == seen)) for seen, _ in found}

    def fewest_actions(self):
        solved = self.goals
        for length in range(1 + (self.spec.horizon or len(self.options))):
            if self.roots <= solved:
                return length
            solved = solved | {s for s, by in self.options.items() if any({*t.values()} <= solved for t in by.values())}
        return math.inf

    def retries_suffice(self):
        alive, before = set(self.options), None
        while alive != before and self.sensors:
            arcs = nx.DiGraph([((each, state), "goal") for each in self.goals for state in each[1]])
            arcs.add_node("goal")
            for each in alive:
                for action, targets in self.options[each].items():
                    for state in each[1] if {*targets.values()} <= alive else ():
                        found = self.after(state, action, each[0])
                        arcs.add_edges_from(((each, state), (targets[seen], after)) for seen, after in found)
            lucky = nx.ancestors(arcs, "goal")
            alive, before = {each for each in alive if all((each, state) in lucky for state in each[1])}, alive
        return self.sensors and not self.spec.horizon and self.roots <= alive

    def follow(self, plan):
        """The graph of every (plan node, true state, step) that can come about."""
        arcs, queue = nx.DiGraph(), [("start", plan.start, first_outcomes(self.spec), 0)]
        for source, branches, found, step in queue:
            assert found
            for percept, state in found:
                (node,) = {each.node for each in branches if set(each.readings.items()) <= set(percept)}
                assert node is not None or state[-1] == 0
                target = "goal" if node is None else (node, state, step)
                if node is not None and target not in arcs:
                    action = self.actions.index(positions(plan.nodes[node].action))
                    queue.append((target, plan.nodes[node].branches, self.after(state, action, step), min(step + 1, 2)))
                arcs.add_edge(source, target)
        return arcs


def check_against_brute_force(spec, sensors):
    network, oracle = build(spec), BruteForce(spec, sensors)
    fewest = oracle.fewest_actions()
    try:
        plan = ddn.sure_plan(network, goal={spec.states[-1]: "v0"}, sensors=sensors)
    except ddn.NoPlanError:
        assert fewest == math.inf and not oracle.retries_suffice()
        return "none"
    arcs = oracle.follow(plan)
    assert plan.complete and nx.ancestors(arcs, "goal") == set(arcs) - {"goal"}
    assert plan.length == (None if fewest == math.inf else fewest)
    assert plan.length is None or nx.dag_longest_path_length(arcs) == plan.length + 1
    assert sensors or plan.kind == "sequence"
    return plan.kind


@pytest.mark.parametrize("seeds", [10, *slow([35])])
def test_on_random_networks_plans_are_sure_and_shortest_or_there_are_none(seeds):
    kinds = [
        check_against_brute_force(sparse_spec(seed), sensors) for seed in range(seeds) for sensors in (True, False)
    ]
    assert set(kinds) == {"none", "sequence", "contingent", "looping"}


def test_on_random_gambles_retries_succeed_from_every_true_state():
    assert {check_against_brute_force(gambling_spec(seed), True) for seed in range(20)} == {"none", "looping"}


def test_the_vacuum_worlds_have_the_textbook_plans():
    blind = ddn.sure_plan(ddn.load("vacuum"), goal=CLEAN, sensors=False)
    assert [each["action"] for each in blind.actions] == ["left", "suck", "right", "suck"]
    seeing = ddn.sure_plan(ddn.load("vacuum"), goal=CLEAN)
    assert (seeing.kind, seeing.length) == ("contingent", 3)
    assert ddn.sure_plan(ddn.load("vacuum_slippery"), goal=CLEAN).kind == "looping"
    with pytest.raises(ddn.NoPlanError, match="without retries"):
        ddn.sure_plan(ddn.load("vacuum_slippery"), goal=CLEAN, retries=False)
    with pytest.raises(ddn.NoPlanError, match="in the 9 decisions left"):
        ddn.sure_plan(ddn.load("vacuum_slippery", {"horizon": 9}), goal=CLEAN)
    with pytest.raises(ddn.NoPlanError, match="no plan is sure to reach dirt_a=clean and dirt_b=clean"):
        ddn.sure_plan(ddn.load("vacuum_dusty"), goal=CLEAN)


def door(keys, locks):
    """A key sometimes opens the lock of its name. The door can be kicked too, which may wreck it."""
    network = ddn.DynamicDecisionNetwork()
    network.add_decision("use", [*keys, "boot"])
    fixed = {"given": ["lock"], "table": np.eye(len(locks))}
    network.add_state("lock", list(locks), initial=[1 / len(locks)] * len(locks), next=fixed)
    rules = [{"if": {"door": value}, "then": value} for value in ("open", "wrecked")]
    rules += [{"if": {"use": key, "lock": key}, "then": [0.5, 0.5, 0]} for key in keys]
    rules += [{"if": {"use": "boot"}, "then": [0, 0.5, 0.5]}, {"then": "shut"}]
    network.add_state("door", ["shut", "open", "wrecked"], initial="shut", next=rules, observed=True)
    return network


def test_a_loop_that_only_some_true_states_can_leave_is_no_plan():
    with pytest.raises(ddn.NoPlanError):
        ddn.sure_plan(door("a", "ab"), goal="door=open")


def test_keys_are_tried_in_turn_though_the_set_stays_the_same():
    plan = ddn.sure_plan(door("abc", "abc"), goal="door=open")
    assert [node.action["use"] for node in plan.nodes] == ["a", "b", "c"]
    assert [[each.node for each in node.branches] for node in plan.nodes] == [[1, None], [2, None], [0, None]]


@pytest.mark.parametrize(("slip", "sensors"), [(0, True), (0, False), (0.3, True)])
def test_a_plan_is_a_policy(slip, sensors):
    network = ddn.load("maze", {"slip": slip})
    plan = ddn.sure_plan(network, goal="ending=exit", sensors=sensors)
    run = ddn.simulate(network, plan, steps=60 if slip else None, episodes=200, keep=200)
    assert {each.log.read(-1)["ending"] for each in run.episodes} == {"exit"}
    assert run.lengths.max() == plan.length or slip


def test_a_plan_from_a_belief_runs_from_there_and_then_rests():
    network = ddn.load("vacuum_slippery")
    log = ddn.Log.from_rows(network, [{"action": "suck", "room": "A"}])
    plan = ddn.sure_plan(network, ddn.SetFilter(network).run(log).belief, goal=CLEAN)
    assert [node.action["action"] for node in plan.nodes] == ["right", "suck"]
    run = ddn.simulate(network, plan, evidence=ddn.Filter(network).run(log).belief, episodes=50, keep=50)
    assert {(*each.states[-1], each.log.action(-1)["action"]) for each in run.episodes} == {(1, 0, 0, "wait")}
    with pytest.raises(ddn.DDNError, match="begins at step 1"):
        ddn.simulate(network, plan)


def test_a_goal_on_copies_means_every_copy_and_keeps_to_the_crew():
    network = ddn.DynamicDecisionNetwork()
    rules = [{"if": {"job": "none", "part": "bad"}, "then": "bad"}, {"then": "ok"}]
    state = {"part": {"values": ["ok", "bad"], "initial": [0.5, 0.5], "next": rules}}
    network.add_component("unit", 3, state=state, decisions={"job": {"options": ["none", "fix"]}})
    network.add_count("jobs", {"job": "fix"}, of="unit")
    network.add_count("working", {"part": "ok"}, of="unit")
    network.forbid({"jobs": "2.."})
    assert [ddn.sure_plan(network, goal=goal).length for goal in ("unit.part=ok", "working=2..")] == [3, 2]


def test_a_search_that_meets_its_limit_says_so():
    network = ddn.load("maze")
    with pytest.raises(ddn.TooLargeError, match="limit of 100 outcomes"):
        ddn.sure_plan(network, goal="ending=exit", sensors=False, limit=100)
    # Luck would do at once, but the search stops before it meets the long and certain way.
    steps = [{"if": {"act": "walk", "at": k}, "then": str(k + 1)} for k in range(9)]
    steps += [{"if": {"at": 0}, "then": {"0": 0.5, "9": 0.5}}, {"then": "9"}]
    network = ddn.DynamicDecisionNetwork()
    network.add_decision("act", ["walk", "jump"])
    network.add_state("at", list(range(10)), initial="0", next=steps, observed=True)
    plan = ddn.sure_plan(network, goal="at=9", limit=4)
    assert (plan.kind, plan.complete) == ("looping", False)
    assert "may be a plan without loops" in plan.summary()[0]


def test_an_unreachable_goal_names_a_state_that_is_cut_off():
    with pytest.raises(ddn.NoPlanError, match="may be cell=r0c0, and nothing leads from there"):
        ddn.sure_plan(ddn.maze(".#.G"), goal="ending=exit")
    with pytest.raises(ddn.NoPlanError, match="nothing leads"):
        ddn.sure_plan(ddn.load("maze"), goal=["ending=exit", "cell=r0c0"])


def test_the_picture_shows_every_node_or_says_that_it_does_not():
    source = ddn.draw_sure_plan(ddn.sure_plan(ddn.load("vacuum_slippery"), goal=CLEAN)).source
    assert all(text in source for text in ("0: right", "5: suck", "dirt_b: clean or dirty", '"0 to 0" -> 0', "goal"))
    assert (
        "Cut short at 60 of 70"
        in ddn.draw_sure_plan(ddn.sure_plan(ddn.maze(f"S{'.' * 69}G"), goal="ending=exit")).source
    )


def test_the_commands(tmp_path, monkeypatch):
    def run(line, status=0):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.output) if "--json" in line else result.output

    monkeypatch.chdir(tmp_path)
    Path("hall.maze").write_text("...G\n")
    Path("walk.csv").write_text("move,west\nwest,open\n")
    Path("wrong.csv").write_text("move,west\neast,wall\n")
    assert run("filter hall.maze walk.csv --method sets --json")["steps"][0]["possible"] == {"cell": ["r0c1"]}
    assert "   1       1  r0c1\n" in run("filter hall.maze walk.csv --method sets")
    assert "line 2 (row 1): the model holds west=wall impossible" in run("filter hall.maze wrong.csv --method sets", 2)
    assert "--smooth" in run("filter hall.maze walk.csv --method sets --smooth", 2)
    assert run("plan hall.maze walk.csv --goal ending=exit --json -o a.svg")["actions"] == [{"move": "east"}] * 2
    assert "1: east" in Path("a.svg").read_text()
    assert run("plan hall.maze --goal cell=r0c0 --no-sensors --json")["length"] == 2
    assert not run("plan hall.maze --goal cell=r0c0 --set slip=0.1 --no-retries --json -o b.svg", 1)["exists"]
    assert not Path("b.svg").exists()
    assert "west is a sensor" in run("plan hall.maze --goal west=wall", 2)
    assert "a goal is VARIABLE=VALUE" in run("plan hall.maze --goal exit", 2)
    assert "limit of 1 outcome" in run("plan hall.maze --goal ending=exit --limit 1", 2)
