"""The RDDL reader, against pyRDDLGym's simulator and against numbers worked out by hand."""

import gzip
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import ddn
from benchmarks import ippc
from ddn.cli import main
from tests.marks import quick

pytest.importorskip("pyRDDLGym", reason="reading RDDL needs the extra `rddl`")

EXAMPLE = Path(__file__).parents[2] / "examples" / "rddl"
DOMAIN = (EXAMPLE / "domain.rddl").read_text()
STATION = (EXAMPLE / "station.rddl").read_text()


def small(tmp_path, variables="", cpfs="", reward="0", sections="", instance="", on="on"):
    """One file, with a lamp and a switch for each of twelve objects, and whatever else is given."""
    path = tmp_path / "small.rddl"
    path.write_text(
        f"""domain small {{
            types {{ item : object; colour : {{@red, @green, @blue}}; }};
            pvariables {{
                on(item) : {{state-fluent, bool, default = false}};
                press(item) : {{action-fluent, bool, default = false}};
                {variables}
            }};
            cpfs {{ on'(?i) = {on}(?i) | press(?i); {cpfs} }};
            reward = {reward};
            {sections}
        }}
        instance one {{
            domain = small;
            objects {{ item : {{{", ".join("abcdefghijkl")}}}; }};
            horizon = 5;
            {instance}
        }}"""
    )
    return path


class Level:
    """Stands in for pyRDDLGym's generator, so that a Bernoulli is true just when its chance is above the level."""

    def __init__(self, level):
        self.level = level

    def uniform(self, size=None):
        return np.full(size or (), self.level)


def chances_of_true(model, tables, case):
    return np.array([table.lookup(model.with_counts(case, table) | {table.axes[-1]: 1}) for table in tables])


def check_against_simulator(path, steps):
    """Each step puts the level just beside one of ddn's chances, so an error of 1e-9 in that one would show."""
    model = ddn.load(path).compile()
    world = ippc.World(path)
    choose = random.Random(0)
    world.reset(0)
    case = {state.name: int(state.initial.outcomes[0]) for state in model.states}
    for step in range(steps):
        assert world.named(world.env.state) == {each.name: each.values[case[each.name]] for each in model.states}
        options = model.start_options.copy()
        while (
            options == model.start_options
            or model.forbids(np.zeros((1, len(model.observed)), int), np.array([options]), 0)[0]
        ):
            options = model.start_options.copy()
            for column in choose.choices(range(len(options)), k=2):
                options[column] = choose.randrange(model.decisions[column].size)
        case |= zip(model.defaults, options, strict=True)
        moves = chances_of_true(model, [state.transition for state in model.states], case)
        unsure = sorted({each for each in moves.tolist() if 0 < each < 1})
        level = choose.choice(unsure) + choose.choice([-1e-9, 1e-9]) if unsure and step % 3 else choose.random()
        world.env.sampler.rng = Level(level)
        readings, reward, _ = world.step(model.action_space.named(options))
        case |= {f"next.{state.name}": int(chance >= level) for state, chance in zip(model.states, moves, strict=True)}
        assert sum(table.lookup(model.with_counts(case, table)) for table in model.utilities.values()) == pytest.approx(
            reward
        )
        read = chances_of_true(model, [sensor.reading for sensor in model.sensors], case)
        assert [readings[sensor.name] == "true" for sensor in model.sensors] == (read >= level).tolist()
        case = {state.name: case[f"next.{state.name}"] for state in model.states}
    assert (model.horizon, model.discount) == (world.env.horizon, world.env.discount)
    assert bool(model.observed) != world.env.sampler.is_pomdp


@pytest.mark.parametrize(
    ("folder", "track", "number"),
    quick(
        2,
        [
            *((folder, "POMDP", 3) for folder in ippc.DOMAINS.values()),
            ("IPPC2011/GameOfLife", "POMDP", 1),
            ("IPPC2014/Elevators", "MDP", 2),
        ],
    ),
)
def test_the_competitions_models_move_read_and_pay_as_in_pyrddlgym(folder, track, number):
    pytest.importorskip("rddlrepository", reason="the competition's models are in the package rddlrepository")
    check_against_simulator(ippc.instance_path(folder, track, number), steps=12)


def test_the_example_by_hand():
    network = ddn.load(EXAMPLE / "station.rddl")
    tracker = ddn.Filter(network)
    assert network.compile().defaults == {"action": "noop"}
    belief = tracker.predict(tracker.start(), "order")
    assert belief["spares"] == {"0": 0, "1": 0, "2": 1}
    assert belief["health(south)"]["failed"] == pytest.approx(3 * 0.05 * 1.1)
    # Both feel the same surge.
    assert belief.probability({"health(north)": "worn", "health(middle)": "worn"}) == pytest.approx(
        0.9 * 0.05**2 + 0.1 * 0.1**2
    )
    # The trip reads both slices: it shows a new failure, and not an old one.
    belief, log_likelihood = tracker.update(tracker.start(), "noop", {"tripped": "true"})
    assert (np.exp(log_likelihood), belief["health(south)"]["failed"]) == pytest.approx((0.165, 1))
    belief, log_likelihood = tracker.update(belief, "noop", {"tripped": "true"})
    assert np.exp(log_likelihood) < 0.03
    # The reward is taken before the move, so all three pumps earn on the first step.
    first = ddn.simulate(network, lambda belief: "repair(north)", steps=1, episodes=20)
    assert first.mean_return == 3 * 2 - 1


@pytest.mark.slow
def test_the_example_earns_what_it_does_in_pyrddlgym(tmp_path):
    # Its simulator lets no observation read the state before the move.
    (tmp_path / "domain.rddl").write_text(DOMAIN.replace("health(?p) ~= @failed ^ ", ""))
    world = ippc.World(EXAMPLE / "station.rddl", tmp_path / "domain.rddl")
    plan = ["repair(south)", "order", "noop", "repair(middle)"] * 5
    returns = []
    for seed in range(40):
        world.reset(seed)
        returns.append(sum(world.step({"action": option})[1] for option in plan))
    ours = ddn.simulate(ddn.load(EXAMPLE / "station.rddl"), lambda belief: plan[belief.step], episodes=100)
    assert abs(ours.mean_return - np.mean(returns)) < 3 * np.hypot(ours.standard_error, np.std(returns) / 40**0.5)


def test_it_converts_to_a_model_file(tmp_path):
    result = CliRunner().invoke(main, ["convert", str(EXAMPLE / "station.rddl"), str(tmp_path / "station.yaml")])
    assert result.exit_code == 0, result.output
    written, read = (ddn.load(path).compile() for path in (tmp_path / "station.yaml", EXAMPLE / "station.rddl"))
    assert written.fingerprint == read.fingerprint


def test_loading_prints_nothing_and_writes_nothing(tmp_path):
    (tmp_path / "parsetab.py").write_text("raise SystemExit('a file beside the model was run')")
    (tmp_path / "all.rddl").write_text(STATION + DOMAIN)
    code = "from ddn.formats.foreign.rddl import Path, read_rddl; read_rddl(Path('all.rddl'))"
    code = f"import sys; sys.path.append({str(EXAMPLE.parents[1])!r}); {code}"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["all.rddl", "parsetab.py"]


def test_blocks_are_found_by_name_however_they_are_saved(tmp_path):
    non_fluents, instance = STATION.split("instance station")
    (tmp_path / "another.rddl").write_text(DOMAIN.replace("pumping_station", "pumping").replace("0.05", "0.2"))
    (tmp_path / "pumps.RDDL.gz").write_bytes(
        gzip.compress(b"// caf\xe9 domain x {\r\n" + DOMAIN.replace("\n", "\r\n").encode())
    )
    (tmp_path / "layout.rddl").write_text(non_fluents)
    (tmp_path / "one.rddl").write_text("instance station" + instance, encoding="utf-8-sig")
    assert (
        ddn.load(tmp_path / "one.rddl").compile().fingerprint
        == ddn.load(EXAMPLE / "station.rddl").compile().fingerprint
    )
    (tmp_path / "old.rddl").write_text(DOMAIN.replace("0.05", "0.2"))
    with pytest.raises(ddn.ModelError, match=r"different versions \(old.rddl, pumps.RDDL.gz\)"):
        ddn.load(tmp_path / "one.rddl")
    with pytest.raises(ddn.ModelError, match="no `instance` block"):
        ddn.load(tmp_path / "old.rddl")


def test_a_missing_domain_and_a_syntax_error_are_named(tmp_path):
    (tmp_path / "station.rddl").write_text(STATION)
    with pytest.raises(ddn.ModelError, match="needs the domain pumping_station, which no"):
        ddn.load(tmp_path / "station.rddl")
    (tmp_path / "domain.rddl").write_text(DOMAIN.replace("Bernoulli(0.1);", "Bernoulli(0.1) @;"))
    line = DOMAIN[: DOMAIN.index("Bernoulli(0.1);")].count("\n") + 1
    with pytest.raises(ddn.ModelError, match=f"domain.rddl: line {line}: the character '@'"):
        ddn.load(tmp_path / "station.rddl")


def test_limits_on_actions(tmp_path):
    def allowed(model, *pressed, lit=()):
        options = model.options({f"press({each})": "true" for each in pressed})
        seen = [state.name[3] in lit for state in model.observed]
        return not model.forbids(np.array([seen], int), np.array([options]), 0)[0]

    sections = "action-preconditions { forall_{?i : item} [press(?i) => ~on(?i)]; press(a) => press(b); };"
    model = ddn.load(small(tmp_path, sections=sections, instance="max-nondef-actions = 2;")).compile()
    assert allowed(model) and allowed(model, "a", "b") and allowed(model, "c", lit="d")
    assert not (allowed(model, "a") or allowed(model, "b", "c", "d") or allowed(model, "c", lit="c"))
    model = ddn.load(
        small(tmp_path, sections="action-preconditions { if (on(a)) then ~press(b) else ~on(c); };")
    ).compile()
    assert allowed(model, "b") and not allowed(model, "b", lit="a")
    sections = "state-action-constraints { press(a) + press(b) + press(c) <= 1; };"
    decisions = ddn.load(small(tmp_path, sections=sections)).compile().decisions
    assert (decisions[0].name, list(decisions[0].values)) == ("action", ["noop", "press(a)", "press(b)", "press(c)"])
    assert len(decisions) == 10


def test_wide_sums_quantifiers_and_terminations(tmp_path):
    lit = "[sum_{?i : item} on(?i)]"
    variables = "fuse : {state-fluent, bool, default = false};"
    cpfs = f"fuse' = Bernoulli({lit} / 12 * [prod_{{?i : item}} if (on'(?i)) then 0.9 else 1]);"
    reward = f"if (exists_{{?i : item}} on(?i)) then {lit} * {lit} else -Bernoulli(0.25)"
    network = ddn.load(small(tmp_path, variables, cpfs, reward, f"termination {{ {lit} >= 4; }};"))
    assert max(table.cells for _, table in network.compile().tables()) < 400

    def press_next(belief):
        return {f"press({'abcd'[belief.step]})": "true"}

    assert ddn.simulate(network, press_next, episodes=5).mean_return == -0.25 + 1 + 4 + 9
    tracker = ddn.Filter(network)
    belief = tracker.predict(tracker.start(), {"press(a)": "true", "press(b)": "true"})
    assert tracker.predict(belief, {"press(c)": "true"})["fuse"]["true"] == pytest.approx(2 / 12 * 0.9**3)


def test_whole_numbers_enumerations_and_reserved_names(tmp_path):
    variables = """step : {state-fluent, int, default = 0}; add : {action-fluent, int, default = 0};
        shade : {state-fluent, colour, default = @red}; WEIGHT(colour) : {non-fluent, real, default = 1.0};
        heads : {interm-fluent, int}; seen : {observ-fluent, int};"""
    cpfs = """step' = min[3, step + add]; shade' = UnnormDiscrete_{?c : colour}(WEIGHT(?c));
        heads = sum_{?i : item} Bernoulli(0.5); seen = heads + floor[WEIGHT(shade')];"""
    sections = "state-invariants { step >= 0; 4 > step; }; action-preconditions { add >= 0 ^ add <= 2; };"
    network = ddn.load(
        small(tmp_path, variables, cpfs, sections=sections, instance="non-fluents { WEIGHT(@blue) = 2.0; };")
    )
    tracker = ddn.Filter(network)
    belief, log_likelihood = tracker.update(tracker.start(), {"add": 2}, {"seen": 14})
    assert (belief["step()"]["2"], belief["shade"]["blue"]) == (1, 1)
    assert np.exp(log_likelihood) == pytest.approx(0.5 * 0.5**12)


def test_a_precondition_may_keep_a_number_in_bounds(tmp_path):
    parts = ("n : {state-fluent, int, default = 0};", "n' = n + press(a);")
    bounds = "state-invariants { n >= 0; n <= 2; };"
    with pytest.raises(ddn.ModelError, match=r"n: it can come to 3, .* where n is 2, press\(a\) is true"):
        ddn.load(small(tmp_path, *parts, sections=bounds))
    network = ddn.load(small(tmp_path, *parts, "n", bounds + "action-preconditions { press(a) => n < 2; };"))
    assert ddn.simulate(network, lambda belief: {"press(a)": str(belief.step < 2).lower()}).mean_return == 0 + 1 + 2 * 3


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"variables": "heat : {state-fluent, real, default = 0.0};"}, "heat is a real-valued state-fluent"),
        ({"variables": "n : {state-fluent, int, default = 0};", "cpfs": "n' = n + 1;"}, "whole number n has no bounds"),
        ({"variables": "x : {state-fluent, bool, default = false};"}, "no formula for x'"),
        ({"reward": "Normal(0, 1)"}, "reward: the distribution Normal is not supported"),
        ({"reward": "$system[?i]"}, "the external function system is not supported"),
        ({"reward": "eval[1]"}, "the function eval is not supported"),
        ({"reward": "1 / on(a)"}, r"reward: it can come to nan, .* where on\(a\) is false"),
        ({"reward": "Bernoulli(1.5)"}, "a chance from 0 to 1, not 1.5"),
        ({"reward": "@red + 1"}, "red is neither"),
        ({"reward": "on(z)"}, "unknown name 'z'"),
        ({"reward": "on(?x)"}, r"nothing binds the variable \?x"),
        ({"reward": "~" * 5000 + "on(a)"}, "nested too deeply"),
        (
            {"reward": "sum_{?a : item, ?b : item, ?c : item, ?d : item, ?e : item, ?f : item, ?g : item} 1"},
            "groundings",
        ),
        ({"variables": "x(item) : {derived-fluent, bool};", "cpfs": "x(?i) = ~x(?i);", "on": "x"}, "depends on itself"),
        ({"instance": "init-state { of(a); };"}, "unknown state-fluent 'of'"),
        ({"instance": "init-state { on(a) = 7; };"}, r"on\(a\) cannot take the value 7"),
        (
            {
                "variables": "o : {observ-fluent, bool};",
                "cpfs": "o = on'(a);",
                "sections": "action-preconditions { press(a) => on(b); };",
            },
            r"depends on on\(b\), which the agent cannot see",
        ),
    ],
)
def test_the_rest_is_refused_by_name(tmp_path, parts, message):
    with pytest.raises(ddn.DDNError, match=message):
        ddn.load(small(tmp_path, **parts))


def damaged(seed):
    """The example, with one token dropped or replaced by another."""
    choose = random.Random(seed)
    tokens = re.findall(r"[\w?@.'-]+|[~=<>]+|\S", re.sub("//.*", "", DOMAIN) + STATION)
    place = choose.randrange(len(tokens))
    alike = [each for each in tokens if each[-1].isalnum() == tokens[place][-1].isalnum()]
    tokens[place] = choose.choice(["", *alike])
    return " ".join(tokens).replace("_ {", "_{")


def test_a_damaged_file_loads_or_is_refused(tmp_path):
    refused = 0
    for seed in range(80):
        (tmp_path / "damaged.rddl").write_text(damaged(seed))
        try:
            ddn.load(tmp_path / "damaged.rddl")
        except ddn.DDNError:
            refused += 1
    assert 40 < refused < 80


def test_the_competitions_score():
    official = {"NoopPolicy": -10.0, "RandomBoolPolicy": -20.0, "a": -6.0, "b": -30.0}
    assert ippc.scores(official, -2.0, 5.0) == {"a": 0.5, "b": 0, "ddn": 1}
    assert ippc.scores(official | {"a": -10.0}, -2.0, 5.0) == {"a": 0, "b": 0, "ddn": 0}
    assert ippc.scores(official | {"a": -10.0}, -2.0, 3.0) == {"a": 0, "b": 0, "ddn": 1}
