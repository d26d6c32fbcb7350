"""Troubleshooting strategies, against brute force over all strategies."""

import json
from functools import cache

import numpy as np
import pytest
from click.testing import CliRunner

import ddn
from benchmarks import troubleshooting as printer
from ddn.cli import main
from ddn.cli.prompts import converse
from tests.marks import quick
from tests.static.worlds import Worlds, network_of, random_tables, shipped


def random_problem(seed, roots=3, others=4):
    """The tables, the symptom's node, and the costs. The symptom is any value but 0, and a repair leaves 0."""
    random = np.random.default_rng(seed)
    while True:
        tables = random_tables(random, random.choice([2, 2, 3], roots + others), roots)
        symptom = f"n{roots + others - 1}"
        upstream = sorted(network_of(tables).compile().static.ancestors([symptom]) - {symptom})
        worlds = Worlds(tables)
        if len(upstream) >= 4 and len(worlds.chances) < 20_000 and worlds.values([])[symptom].any():
            break
    repairs = {name: random.uniform(1, 10) for name in random.choice(upstream, 4, replace=False).tolist()}
    tests = {name: random.uniform(0, 1) for name in random.choice(list(tables)[:-1], 2, replace=False).tolist()}
    return worlds, symptom, repairs, tests, random.uniform(15, 60)


def troubleshooting(worlds, symptom, repairs, tests, service):
    failing = list(range(1, worlds.tables[symptom][1].shape[-1]))
    stated = {name: {"to": 0, "cost": cost} for name, cost in repairs.items()}
    return network_of(worlds.tables).troubleshooting({symptom: failing}, stated, tests, service)


def least_cost(worlds, symptom, repairs, tests, service, steps=99):
    """Over every strategy. A test may be made again after each repair."""
    values = cache(worlds.values)

    def cost(repaired, tested, cases, steps):
        mass = worlds.chances[cases].sum()
        options = [service * mass]
        for name in repairs.keys() - repaired if steps else ():
            seen = values(repaired | {name})[symptom][cases]
            later = (cost(repaired | {name}, set(), cases[seen == each], steps - 1) for each in np.unique(seen) if each)
            options.append(repairs[name] * mass + sum(later))
        for name in tests.keys() - tested if steps else ():
            seen = values(repaired)[name][cases]
            if seen.min() < seen.max():
                later = (cost(repaired, tested | {name}, cases[seen == each], steps - 1) for each in np.unique(seen))
                options.append(tests[name] * mass + sum(later))
        return min(options)

    first = values(frozenset())[symptom]
    total = sum(cost(frozenset(), set(), np.flatnonzero(first == each), steps) for each in np.unique(first) if each)
    return total / worlds.chances[first > 0].sum()


def expected_cost(network):
    """A symptom of several values is awaited."""
    strategy = ddn.strategy(network)
    assert strategy.advice.exact
    assert sum(strategy.costs.values()) == pytest.approx(strategy.expected_cost)
    return strategy.expected_cost


@pytest.mark.parametrize("seed", quick(2, range(2, 7)))
def test_the_strategy_costs_what_brute_force_finds(seed):
    problem = random_problem(seed)
    network = troubleshooting(*problem)
    assert expected_cost(network) == pytest.approx(least_cost(*problem))
    assert expected_cost(network.with_parameters({"horizon": 2})) == pytest.approx(least_cost(*problem, 2))


def two_fuses(**changes):
    """The lamp is lit only if both fuses are whole. The bell has nothing to do with it."""
    network = ddn.DynamicDecisionNetwork("fuses", static=True)
    for name, blown in (("a", 0.2), ("b", 0.1), ("bell", 0.5)):
        network.add_state(name, ["whole", "blown"], initial=[1 - blown, blown])
    network.add_state(
        "lamp",
        ["lit", "out", "on fire"],
        initial=[{"if": {"a": "whole", "b": "whole"}, "then": "lit"}, {"then": "out"}],
    )
    network.failures = {"a": "blown", "b": "blown"}
    return network.troubleshooting(**{"symptom": {"lamp": "out"}, "repairs": {"a": 10, "b": 10}} | changes)


def test_two_faults_at_once_are_both_repaired():
    strategy = ddn.strategy(two_fuses())
    assert str(strategy) == "repair a (fixed 64%)\nrepair b (fixed 100%)"
    assert strategy.expected_cost == pytest.approx(10 + 10 * 0.1 / 0.28)
    assert strategy.costs == pytest.approx({"repairs": strategy.expected_cost, "service": 0})
    assert [row["probability"] for row in strategy.records()] == pytest.approx([1, 0.1 / 0.28])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"repairs": {"bell": {"to": "whole", "cost": 1}}}, "repair bell: it cannot affect the symptom"),
        ({"symptom": {"lamp": "on fire"}}, "evidence on lamp: the network holds this impossible"),
        ({"symptom": {"lamp": "out", "a": "blown"}}, "name one node"),
        ({"repairs": {"lamp": 1}}, "say which of lit, out, on fire it leaves"),
        ({"repairs": {"a": -1}}, "a cost is 0 or more"),
        ({"tests": {"lamp": 1}}, "the symptom is seen after every repair"),
        ({"tests": {"bel": 1}}, "did you mean 'bell'"),
    ],
)
def test_a_problem_that_makes_no_sense_is_refused(changes, words):
    with pytest.raises(ddn.ModelError, match=words):
        two_fuses(**changes).compile()


def test_an_impossible_finding_is_refused_by_name():
    agent = ddn.Agent(two_fuses())
    agent.update("repair a", {"lamp": "out"})
    with pytest.raises(ddn.EvidenceError, match="b=whole impossible"):
        agent.update(None, {"bell": "whole", "b": "whole"})


def test_a_saved_policy_earns_its_expected_cost(tmp_path):
    network = two_fuses(tests={"b": 1})
    solution = ddn.solve(network)
    assert solution.lower == solution.upper == pytest.approx(-11 - 10 * 0.02 / 0.28)
    ddn.save_policy(solution, tmp_path / "policy.npz")
    run = ddn.simulate(network, ddn.load_policy(network, tmp_path / "policy.npz"), episodes=2000)
    assert run.returns.mean() == pytest.approx(solution.lower, abs=0.25)


def test_a_comparison_is_against_the_greedy_order_of_repairs():
    comparison = ddn.compare(two_fuses(tests={"b": 1}), episodes=2000)
    assert list(comparison.scores) == ["planner", "greedy", "default"]
    assert comparison["greedy"].mean_return == pytest.approx(-10 - 10 * 0.1 / 0.28, abs=0.4)


def test_a_technician_is_led_to_the_fix(tmp_path):
    answers = ["", "", "blown", "", "y", "", "lit", "", "y"]
    with (
        ddn.LiveAgent(two_fuses(tests={"b": 1}), tmp_path / "job.csv") as agent,
        CliRunner().isolation("\n".join(answers) + "\n") as streams,
    ):
        converse(agent)
        said = streams[0].getvalue().decode()
    assert [line for line in said.splitlines() if line.startswith(("Do", "Ended"))] == [
        "Do: test b",
        "Do: repair b",
        "Ended: fixed",
    ]


@pytest.mark.slow
def test_a_short_file_gives_a_strategy_for_win95pts_that_costs_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(printer, "DRAWS", 100_000)
    (tmp_path / "win95pts.bif.gz").write_bytes(shipped("win95pts").read_bytes())
    repairs = {name: {"to": to, "cost": 30 - 2 * k} for k, (name, to) in enumerate(printer.REPAIRS.items())}
    stated = {"symptom": printer.SYMPTOM, "repairs": repairs, "tests": dict.fromkeys(printer.TESTS, 1), "service": 400}
    (tmp_path / "printer.json").write_text(json.dumps({"import": "win95pts.bif.gz", "troubleshooting": stated}))
    strategy = ddn.strategy(ddn.load("printer.json"))
    ours, theirs = printer.costs_of_both(printer.Cases(printer.win95pts()), strategy)
    assert not strategy.advice.exact
    assert ours.mean() == pytest.approx(strategy.expected_cost, abs=4 * strategy.advice.standard_error)
    assert ours.mean() < 1.005 * theirs.mean()  # the greedy method is fitted to these few cases


def test_the_command_gives_the_strategy_as_json_and_as_a_picture(tmp_path):
    ddn.save(two_fuses(tests={"b": 1}), tmp_path / "fuses.yaml")
    line = ["decide", str(tmp_path / "fuses.yaml"), "--strategy", "--json", "--tree", str(tmp_path / "tree.dot")]
    answer = json.loads(CliRunner().invoke(main, line, catch_exceptions=False).stdout)
    assert answer["exact"]
    assert [each["plan"]["action"]["action"] for each in answer["strategy"]["branches"]] == ["repair a", "repair b"]
    assert ">blown<" in (tmp_path / "tree.dot").read_text()
