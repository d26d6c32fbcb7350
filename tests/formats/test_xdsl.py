import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import ddn
from ddn.cli import main
from ddn.errors import DDNError, TooLargeError
from tests.formats import diagrams
from tests.formats.diagrams import Node, at
from tests.marks import quick, slow

ROOF = """<?xml version="1.0" encoding="UTF-8"?>
<smile version="1.0" id="roof">
<nodes>
<cpt id="climate"><state id="wet"/><state id="dry"/><probabilities>0.4 0.6</probabilities></cpt>
<deterministic id="built" dynamic="anchor"><state id="well"/><state id="badly"/><parents>climate</parents>
  <resultingstates>badly well</resultingstates></deterministic>
<cpt id="roof" dynamic="plate"><state id="holed"/><state id="worn"/><state id="whole"/><parents>built</parents>
  <probabilities>0 0.1 0.9 0.2 0.3 0.5</probabilities></cpt>
<noisymax id="damp" dynamic="plate"><state id="puddle"/><state id="stain"/><state id="none"/>
  <parents>roof climate</parents><strengths>1 2 0 0 1</strengths>
  <parameters>0.5 0.3 0.2 0.1 0.3 0.6 0 0 1 0.1 0.2 0.7 0 0 1 0.01 0.04 0.95</parameters></noisymax>
<decision id="job" dynamic="plate"><state id="wait"/><state id="mend"/><parents>damp</parents></decision>
<utility id="cost" dynamic="plate"><parents>job roof</parents><utilities>-9 -1 0 -4 -3 -2</utilities></utility>
<mau id="total" dynamic="plate"><parents>cost</parents><weights>2</weights></mau>
</nodes>
<dynamic numslices="3">
<cpt id="roof" order="1"><parents>job roof</parents>
  <probabilities>1 0 0 0.3 0.7 0 0 0.2 0.8 0 0 1 0 0 1 0 0 1</probabilities></cpt>
<mau id="total" order="1"><parents>total</parents><weights>2 1</weights></mau>
</dynamic>
<extensions><genie version="1.0"/></extensions>
</smile>"""


@pytest.fixture
def load(tmp_path):
    def loading(text, parameters=None, **roles):
        (tmp_path / "model.xdsl").write_text(text, encoding="utf-8")
        return ddn.load(tmp_path / "model.xdsl", parameters, roles=roles)

    return loading


def optimum(network):
    solution = ddn.solve(network, precision=1e-7)
    assert solution.upper == pytest.approx(solution.lower)
    return solution.lower


def weather():
    rain = np.array([[0.7, 0.3], [0.3, 0.7]])
    return {
        "rain": Node("cpt", ["yes", "no"], [], np.array([0.5, 0.5]), "plate", ([("rain", 1)], rain)),
        "umbrella": Node("cpt", ["yes", "no"], ["rain"], np.array([[0.9, 0.1], [0.2, 0.8]]), "plate"),
    }


@pytest.mark.parametrize("seed", [0, 1, 5, *slow([2, 3, 4, 6, 7])])
def test_random_diagrams_are_worth_what_their_unrolled_forms_are(load, tmp_path, seed):
    nodes, slices = diagrams.random_diagram(seed), 3 - (seed % 6 == 5) * 2
    network = load(diagrams.xdsl(nodes, slices))
    assert optimum(network) == pytest.approx(diagrams.best_expected_utility(diagrams.unrolled(nodes, slices)))
    ddn.save(network, tmp_path / "saved.json")
    assert ddn.load(tmp_path / "saved.json").compile().fingerprint == network.compile().fingerprint


@pytest.mark.parametrize("seed", range(4))
def test_a_node_that_follows_its_decision_is_known_one_step_later(load, seed):
    nodes = diagrams.random_diagram(seed)
    flat, agent = diagrams.unrolled(nodes, 3), ddn.Agent(load(diagrams.xdsl(nodes, 3), z="observed", y="observed"))
    assert agent.observe({"z": "z1"})["b"]["not_yet"] == pytest.approx(1)
    agent.update({"d": "d1"}, {"y": "y0", "z": "z0"})
    belief = agent.update({"d": "d0"}, {"y": "y1", "z": "z1"})
    evidence = {"z": "z1", "d": "d1", "y": "y0", "z_1": "z0", "d_1": "d0", "y_1": "y1", "z_2": "z1"}
    for name, twin in {"s": "s", "first": "first", "a": "a_2", "b": "b_1"}.items():
        for value, chance in diagrams.posterior(flat, twin, evidence).items():
            assert belief[name][value] == pytest.approx(chance)


@pytest.mark.parametrize(("vehicle", "options"), quick(1, [("a", ["destra", "mantieni"]), ("b", ["Left", "Stay"])]))
def test_the_vehicles_agree_with_their_unrolled_twins(public_data, vehicle, options):
    folder = public_data / "models" / "xdsl"
    network = ddn.load(folder / f"ddn_vehicle_{vehicle}.xdsl")
    flat = diagrams.read_flat(folder / f"ddn_vehicle_{vehicle}_unrolled.xdsl")
    agent, sensor, evidence = ddn.Agent(network), "Sensore_Posizione", {}
    for time, position in enumerate([1, 2, 0, 0, 1]):
        evidence[at(sensor, time)] = reading = flat[sensor].values[position]
        if time:
            evidence[at("Comando", time - 1)] = options[time % 2]
        belief = agent.update(options[time % 2], {sensor: reading}) if time else agent.observe({sensor: reading})
        for name in (state.name for state in network.compile().states if at(state.name, 1) in flat):
            assert dict(belief[name]) == pytest.approx(diagrams.posterior(flat, at(name, time), evidence))
    assert optimum(network) == pytest.approx(diagrams.best_expected_utility(flat))
    assert optimum(ddn.load(folder / f"ddn_vehicle_{vehicle}_unrolled.xdsl")) == pytest.approx(optimum(network))


def test_every_public_file_loads_or_is_refused_by_name(public_data):
    refused = {"hybrid": "node tra: an equation node is continuous"}
    for path in (public_data / "models" / "xdsl").glob("*.xdsl"):
        if reason := next((reason for word, reason in refused.items() if word in path.name), None):
            with pytest.raises(DDNError, match=reason):
                ddn.load(path)
            continue
        model = ddn.load(path).compile()
        kept = {each.name for each in (*model.states, *model.sensors, *model.decisions)}
        stated = re.findall(r'<(?:cpt|noisymax|deterministic|decision|utility) id="(.*?)"', path.read_text("utf-8"))
        assert kept | {*model.utilities, *model.final_utilities} >= set(stated)


def test_noisy_max_and_deterministic_nodes_have_the_defined_tables(load):
    model = load(ROOF).compile()
    assert model.states[1].initial.dense.tolist() == [[0, 1], [1, 0]]
    # The strengths give `worn` the first column, `whole` the second and `holed` the one that does nothing.
    none = np.outer([1, 0.2, 0.6], [0.7, 1]) * 0.95
    puddle = 1 - np.outer([1, 0.5, 0.9], [0.9, 1]) * 0.99
    assert model.sensors[0].reading.dense == pytest.approx(np.stack([puddle, 1 - puddle - none, none], axis=-1))


def test_a_running_total_counts_each_step_once_at_any_horizon(load):
    model = load(ROOF, {"horizon": 50}).compile()
    assert model.utilities["cost"].dense.tolist() == [[-18, -2, 0], [-8, -6, -4]]
    assert (model.horizon, model.read_at_start) == (50, True)


def test_roles_add_to_what_decisions_see_or_hide_it(load):
    model = load(ROOF, roof="observed").compile()
    assert [each.name for each in model.readables] == ["roof", "damp"]
    assert not load(ROOF, damp="hidden").compile().readables
    for roles, message in [
        ({"rof": "sensor"}, "did you mean 'roof'"),
        ({"roof": "sensr"}, "did you mean 'sensor'"),
        ({"roof": "sensor"}, "roof cannot be a sensor, since other nodes depend on it"),
        ({"roof": "decision"}, "this file says which nodes are decisions"),
    ]:
        with pytest.raises(DDNError, match=message):
            load(ROOF, **roles)
    with pytest.raises(DDNError, match="roles are given only to"):
        ddn.load("tiger", roles={"tiger": "observed"})


def test_diagnostic_attributes_and_costs_are_passed_on(load):
    text = diagrams.xdsl({name: drilling()[name] for name in ("oil", "hint")})
    text = text.replace('"oil" ', '"oil" diagtype="target"').replace('"yes"', '"yes" fault="true"')
    text = text.replace('"hint" ', '"hint" diagtype="observation" ranked="true"')
    assert load(text).compile().failures == {"oil": ("yes",)}
    assert load(text).document()["test_costs"] == {"hint": 0}
    costs = '<observationcost><node id="hint"><cost>2.5</cost></node></observationcost>'
    assert load(text.replace("</nodes>", "</nodes>" + costs)).document()["test_costs"] == {"hint": 2.5}


def drilling(*sees):
    return {
        "oil": Node("cpt", ["yes", "no"], [], np.array([0.3, 0.7])),
        "hint": Node("cpt", ["good", "bad"], ["oil"], np.array([[0.8, 0.2], [0.1, 0.9]])),
        "drill": Node("decision", ["yes", "no"], ["hint"]),
        "flow": Node("cpt", ["yes", "no"], ["drill", "oil"], np.array([[[0.9, 0.1], [0, 1]], [[0, 1], [0, 1]]])),
        "insure": Node("decision", ["yes", "no"], list(sees)),
        "pay": Node("utility", [], ["flow", "drill", "insure"], np.array([[[8, 9], [0, 0]], [[-2, -4], [-1, 0]]])),
    }


def test_a_diagram_without_time_is_one_step(load):
    nodes = drilling("drill")
    assert optimum(load(diagrams.xdsl(nodes))) == pytest.approx(diagrams.best_expected_utility(nodes))
    switches = {"a": Node("decision", ["on", "off"]), "pay": Node("utility", [], ["a"], [1, 3])}
    assert optimum(load(diagrams.xdsl(switches))) == pytest.approx(3)


@pytest.mark.parametrize("sees", [["flow"], ["hint", "oil"], ["drill", "oil"]])
def test_a_decision_may_see_what_another_has_caused(load, sees):
    nodes = drilling(*sees)
    assert optimum(load(diagrams.xdsl(nodes))) == pytest.approx(diagrams.best_expected_utility(nodes))


def test_of_two_decisions_with_no_arc_between_them_the_one_that_sees_less_is_first(load):
    assert load(diagrams.xdsl(drilling())).compile().decisions_in(0) == ["insure"]
    assert load(diagrams.xdsl(drilling()), hint="observed").compile().decisions_in(0) == ["drill", "insure"]


@pytest.mark.parametrize("seed", quick(2, range(6)))
def test_a_slice_may_have_decisions_in_sequence(load, seed):
    nodes = diagrams.random_diagram(seed)
    sees = [["y"], ["b"], ["a"]][seed % 3]
    nodes["e"] = Node("decision", ["e0", "e1"], ["d", *sees], place="plate")
    nodes["v"] = Node("utility", [], ["e", "a", "b"], np.random.default_rng(seed).uniform(-2, 2, (2, 3, 2)), "plate")
    agent = ddn.Agent(load(diagrams.xdsl(nodes, 2)))
    assert agent.decide(horizon=2).value == pytest.approx(diagrams.best_expected_utility(diagrams.unrolled(nodes, 2)))


def test_arcs_of_order_two_are_compiled_away(load):
    text = (Path(__file__).parent / "influence_cases" / "order_two.xdsl").read_text()
    skewed = text.replace(".5 .5 .5 .5", ".6 .4 .3 .7")
    only_second = re.sub('<cpt id="x" order="1">.*?</cpt>', "", text).replace(">x x<", ">x<").replace(".5 " * 4, "")
    for stated, chances in [
        (text, [0.9, 0.905]),
        (text.replace(">x x<", ">x<"), [0.9, 0.905]),
        (skewed, [0.9, 0.885, 0.855 * 0.95 + 0.03 * 0.6 + 0.045 * 0.3 + 0.07 * 0.1]),
        (only_second, [1, 0.95, 0.95, 0.95**2 + 0.05 * 0.1]),
    ]:
        agent = ddn.Agent(load(stated))
        assert [agent.update()["x"]["a"] for _ in chances] == pytest.approx(chances)


def test_a_network_without_decisions_is_filtered_forecast_drawn_and_converted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "w.xdsl").write_text(diagrams.xdsl(weather(), 2))
    (tmp_path / "log.csv").write_text("step,umbrella\nstart,yes\n1,yes\n2,\n3,\n")

    def run(command):
        result = CliRunner().invoke(main, [*command.split(), "--role", "umbrella=sensor"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    steps = json.loads(run("filter w.xdsl log.csv --json"))["steps"]
    assert [round(step["belief"]["rain"]["yes"], 3) for step in steps[:2]] == [0.818, 0.883]  # Russell and Norvig
    assert json.loads(run("forecast w.xdsl --event rain=no --json"))["mean_steps"] == pytest.approx(0.5 / 0.3)
    run("draw w.xdsl -o w.svg")
    assert "umbrella" in (tmp_path / "w.svg").read_text()
    run("convert w.xdsl w.yaml")
    assert ddn.load("w.yaml").compile().sensors[0].reading.dense.tolist() == [[0.9, 0.1], [0.2, 0.8]]
    assert "umbrella=sensor" in CliRunner().invoke(main, ["check", "w.xdsl", "--role", "umbrella"]).output


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</nodes>", '<equation id="heat"/></nodes>', "line 15, node heat: an equation node is continuous"),
        ("</nodes>", '<maux id="logs"/></nodes>', "node logs: it combines utilities by a formula"),
        ("</nodes>", '<noisyadder id="sum"/></nodes>', "node sum: unknown kind of node 'noisyadder'"),
        ("</nodes>", '<decision id="site"><state id="a"/></decision></nodes>', "site is decided only once"),
        ('"roof" order="1"', '"roof" order="101"', "node roof: `order`: an arc may reach back at most 100"),
        ('"roof" order="1"', '"climate" order="1"', "node climate: <dynamic> defines only nodes of the plate"),
        (">roof climate<", ">roof built<", "node damp: built feeds only its first slice"),
        (">roof climate<", ">roof cost<", "node damp: cost cannot be its parent"),
        (">roof climate<", ">roof job<", "form a cycle"),
        ("<parents>climate", "<parents>roof", "node built: the plate node roof cannot be a parent"),
        ("<parents>damp", "<parents>dampp", "node job: unknown node 'dampp'"),
        ("0.4 0.6", "0.4 0.6 0", "node climate: expected 2 numbers, but found 3"),
        ("0.4 0.6", "0.4 0.7", "node climate: the distribution sums to 1.1"),
        ("1 2 0 0 1<", "1 1 0 0 1<", "node damp: <strengths> must list"),
        ("0.04 0.95", "0.04 0.5", "node damp: each 3 of the <parameters> must sum to 1"),
        ("badly well", "badly fine", "node built: <resultingstates>: unknown value 'fine'"),
        ("<smile ", '<!DOCTYPE smile [<!ATTLIST state id CDATA "a">]><smile ', "default attributes are not read"),
        ('numslices="3"', 'numslices="1000000000"', "numslices"),
        ("<smile ", '<!DOCTYPE smile [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><smile ', "entities are not read"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(load, old, new, message):
    with pytest.raises(DDNError, match=message):
        load(ROOF.replace(old, new))


def test_small_files_that_would_fill_the_memory_are_refused(load, monkeypatch):
    causes = [f"c{k}" for k in range(40)]
    text = diagrams.xdsl({name: Node("cpt", ["a", "b"], [], [0.5, 0.5]) for name in causes})
    effect = f'<noisymax id="e"><state id="a"/><state id="b"/><parents>{" ".join(causes)}</parents></noisymax>'
    with pytest.raises(TooLargeError, match="node e"):
        load(text.replace("</nodes>", effect + "</nodes>"))
    with pytest.raises(TooLargeError, match="nested more than"):
        load("<smile>" + "<nodes>" * 2000)
    monkeypatch.setattr("ddn.formats.foreign.xdsl.MOST_ELEMENTS", 1000)
    with pytest.raises(TooLargeError, match="XML elements"):
        load("<smile>" + "<nodes/>" * 2000)


def mutated(text, rng):
    """With a few words swapped for others, or whole elements dropped or doubled."""
    odd = ["", "0", "-1", "1e308", "nan", "step", "next.a", "not_yet", "static", "terminal", "anchor", "plate", "é"]
    for _ in range(rng.randint(1, 3)):
        pattern = rng.choice(
            [r'(?<=[">\s])[\w.-]+(?=["<\s])', r'(?<=")\w+(?=")', r"<(\w+)[^>]*/>|<(\w+)[^>]*>.*?</\2>"]
        )
        found = list(re.finditer(pattern, text))
        one, other = rng.choice(found), rng.choice(found)[0]
        text = (
            text[: one.start()] + rng.choice([other, other, f"{one[0]} {other}", rng.choice(odd)]) + text[one.end() :]
        )
    return text


def test_damaged_files_load_or_are_refused_with_a_message(load):
    rng, loaded = random.Random(0), 0
    sources = [ROOF, diagrams.xdsl(diagrams.random_diagram(1), 3), diagrams.xdsl(drilling("drill"))]
    for _ in range(200):
        try:
            loaded += load(mutated(rng.choice(sources), rng)).check_model()
        except DDNError as error:
            assert "model.xdsl" in str(error)
    assert 0 < loaded < 200
