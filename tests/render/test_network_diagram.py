import re
from functools import cache
from itertools import combinations
from xml.etree import ElementTree

import pygraphviz
import pytest

from ddn.errors import DDNError, TooLargeError
from ddn.formats.loading import bundled_networks, load
from ddn.inference.log import Log
from ddn.network.network import DynamicDecisionNetwork
from ddn.render import style
from ddn.render.network_diagram import draw
from tests.marks import slow

DRAWN = ("pump", "plant", "tiger", "grid", "troubleshooting")  # by other tests too


class Picture:
    """A diagram read back from its DOT source. A node is known by its label and its slice."""

    def __init__(self, diagram):
        self.graph = pygraphviz.AGraph().from_string(diagram.source)
        self.plates = [dict(each.graph_attr) for each in self.graph.subgraphs() if "plate" in each.name]
        panels = [each for each in self.graph.subgraphs() if "plate" not in each.name]
        panels = sorted(panels, key=lambda panel: float(panel.graph_attr["bb"].split(",")[0]))
        self.titles = [panel.graph_attr["label"] for panel in panels]
        self.keys = {node: (node.attr["label"], index) for index, panel in enumerate(panels) for node in panel.nodes()}
        self.nodes = {key: node.attr for node, key in self.keys.items()}

    def parents(self, label, index, line=""):
        arcs = [arc for arc in self.graph.edges() if (arc.attr["style"] or "") == line]
        return {self.keys[tail] for tail, head in arcs if self.keys[head] == (label, index)}

    def boxes(self):
        """Each node's label, centre and size, in points."""
        for (label, _), node in self.nodes.items():
            yield label, *map(float, node["pos"].split(",")), float(node["width"]) * 72, float(node["height"]) * 72


@cache
def picture_of(name, **options):
    return Picture(draw(load(name), **options))


def texts_of(diagram):
    return [element.text for element in ElementTree.fromstring(diagram.svg()).findall(".//{*}text")]


def network_of(names, values=("a", "b")):
    network = DynamicDecisionNetwork()
    for name in names:
        network.add_state(name, values, initial=values[0], next=[{"if": {name: values}, "then": values[0]}])
    return network


def test_shapes_and_shading_follow_the_conventions():
    nodes = picture_of("pump").nodes
    looks = {name: (nodes[name, 0]["shape"], nodes[name, 0]["fillcolor"]) for name, index in nodes if index == 0}
    assert looks["bearing"] == ("ellipse", style.CHANCE_FILL)
    assert looks["load"] == looks["drip"] == ("ellipse", style.OBSERVED_FILL)
    assert (looks["inspect"][0], looks["work"][0]) == ("box", "diamond")


def test_arcs_follow_the_tables():
    picture = picture_of("pump")
    assert picture.titles == ["step t", "step t + 1"]
    assert picture.parents("seal", 1) == {("seal", 0), ("maintain", 0), ("bearing", 1)}
    assert picture.parents("oil_sample", 1) == {("bearing", 1), ("inspect", 0)}
    assert picture.parents("breakdown", 0) == {("bearing", 0), ("bearing", 1)}


def test_a_component_is_drawn_once_on_a_plate_that_holds_nothing_else():
    picture = Picture(draw(load("wind_farm", {"turbines": 1000})))
    (plate,) = picture.plates
    assert plate["label"] == "turbine &#215; 1,000"
    _, bottom, _, top = map(float, plate["bb"].split(","))
    own = {"health", "job", "vibration", "sales", "work"}
    for label, _, y, _, height in picture.boxes():
        inside, outside = (
            bottom < y - height / 2 and y + height / 2 < top,
            y + height / 2 < bottom or y - height / 2 > top,
        )
        assert inside if label in own else outside
    assert picture.parents("health", 1) == {("health", 0), ("job", 0), ("weather", 0)}


def test_counts_are_deterministic_nodes_in_the_slices_that_use_them():
    picture = picture_of("plant")
    assert picture.parents("outage", 0) == {("working", 1)}
    assert picture.parents("working", 1) == {("health", 1)}
    assert picture.parents("jobs", 0) == {("job", 0)}
    assert picture.nodes["jobs", 0]["peripheries"] == "2"
    assert ("working", 0) not in picture.nodes


def test_bars_on_a_plate_show_the_mean_of_the_copies():
    texts = texts_of(
        draw(load("plant"), evidence={"pump1.health": {"good": 1}, "pump2.health": {"good": 0.5, "worn": 0.5}})
    )
    assert {"health, mean", "0.750", "0.250"} <= set(texts)


@pytest.mark.slow
def test_information_arcs_come_from_what_is_seen():
    seen = {("load", 0), ("vibration", 0), ("drip", 0), ("oil_sample", 0)}
    assert picture_of("pump", information=True).parents("maintain", 0, "dashed") == seen
    assert picture_of("pump").parents("maintain", 0, "dashed") == set()
    assert "Each decision knows all" in picture_of("pump").graph.graph_attr["label"]
    assert picture_of("tiger").parents("action", 0, "dashed") == {("growl", 0)}
    assert "dashed" not in draw(load("tiger"), information=False).source


def test_the_start_has_readings_only_if_the_model_asks():
    picture = picture_of("tiger", steps=3)
    assert picture.titles == ["step 0", "step 1", "step 2", "step 3"]
    assert {index for name, index in picture.nodes if name == "growl"} == {1, 2, 3}
    assert {index for name, index in picture.nodes if name == "action"} == {0, 1, 2}
    assert ("fever", 0) in picture_of("diagnosis", steps=1).parents("action", 0, "dashed")


def test_initial_parents_readings_in_utilities_steps_and_the_horizon():
    network = network_of(["x"])
    network.horizon = 2
    network.add_state("y", ["a"], initial=[{"if": {"x": ["a", "b"]}, "then": "a"}], next="a")
    network.add_sensor("s", ["a", "b"], reading=[0.5, 0.5])
    network.add_utility("u", [{"if": {"s": "a", "step": 1}, "then": 1}])
    network.add_utility("f", [{"if": {"x": "a"}, "then": 1}], final=True)
    picture = Picture(draw(network, steps=2))
    assert (picture.parents("y", 0), picture.parents("y", 1)) == ({("x", 0)}, set())
    assert picture.parents("u", 1) == {("s", 2)}
    assert picture.parents("f", 2) == {("x", 2)}
    assert picture.titles == ["step 0", "step 1", "step 2 (the end)"]


def test_endings_are_listed_with_their_values():
    assert picture_of("grid").parents(r"ends if\ngoal: +1\ntrap: -1", 1) == {("cell", 1)}


@pytest.mark.slow
def test_final_utilities_short_of_the_horizon_get_their_own_slice():
    picture = picture_of("troubleshooting")
    assert picture.titles[-1] == "step 4 (the end)"
    assert picture.parents("plugs_left", 2) == {("plugs", 2)}
    assert picture.parents("plugs", 2, "dotted") == {("plugs", 1)}


@pytest.mark.parametrize("name", [*DRAWN, *slow(sorted(bundled_networks().keys() - DRAWN))])
def test_each_variable_keeps_its_row_and_no_nodes_overlap(name):
    for (first, x1, y1, w1, h1), (second, x2, y2, w2, h2) in combinations(picture_of(name).boxes(), 2):
        assert first != second or y1 == y2
        assert abs(x1 - x2) > (w1 + w2) / 2 or abs(y1 - y2) > (h1 + h2) / 2


def test_a_network_too_large_to_tidy_is_still_drawn_without_overlaps():
    picture = Picture(draw(network_of([f"part{number}" for number in range(75)])))
    assert len({node["pos"] for node in picture.nodes.values()}) == 150


def chain_of_parts(count, strain):
    """Each part has a sensor and a cost, and is strained by the one before, which is named by `strain`."""
    network = DynamicDecisionNetwork()
    network.add_decision("fix", ["no", "yes"])
    for k in range(count):
        causes = {f"p{k}": "a", "fix": "no"} | ({strain.format(k - 1): "a"} if k else {})
        network.add_state(f"p{k}", ["a", "b"], initial="a", next=[{"if": causes, "then": "a"}, {"then": "b"}])
        network.add_sensor(f"s{k}", ["a", "b"], reading={"given": [f"p{k}"], "table": [[0.9, 0.1], [0.2, 0.8]]})
        network.add_utility(f"u{k}", [{"if": {f"p{k}": "b"}, "then": -1}])
    return network


def test_a_large_network_gives_each_part_one_row_and_draws_its_sensor_once():
    picture = Picture(draw(chain_of_parts(20, "p{}")))
    rows = {}
    for label, _, y, _, _ in picture.boxes():
        rows.setdefault(y, []).append(label)
    assert sorted(map(sorted, rows.values())) == sorted(
        [["fix"], *([f"p{k}", f"p{k}", f"s{k}", f"u{k}"] for k in range(20))]
    )
    assert picture.parents("p7", 1) == {("p7", 0), ("p6", 0), ("fix", 0)}


def test_a_large_network_with_arcs_within_a_slice_has_them_once():
    graph = pygraphviz.AGraph().from_string(draw(chain_of_parts(8, "next.p{}")).source)
    names = {node: ", ".join(re.findall(">([^<>]+)<", node.attr["label"])) for node in graph.nodes()}
    children = {names[node]: sorted(map(names.get, graph.successors(node))) for node in names}
    assert children["p4, step t"] == ["p4, step t + 1", "u4, step t"]
    assert children["p4, step t + 1"] == ["p5, step t + 1", "s4, step t + 1"]


def test_a_log_shows_its_last_readings_in_the_first_slice():
    tiger = load("tiger")
    log = Log.from_rows(tiger, [{"action": "listen", "growl": "left"}])
    texts = texts_of(draw(tiger, evidence=log))
    assert [texts.count(text) for text in ("= left", "0.850")] == [1, 1]


def test_the_same_network_gives_the_same_picture():
    assert draw(load("diagnosis")).source == draw(load("diagnosis").compile()).source


def test_a_belief_is_drawn_once_as_bars():
    diagram = draw(load("tiger"), steps=2, evidence={"tiger": {"left": 0.75, "right": 0.25}})
    texts = texts_of(diagram)
    assert [texts.count(text) for text in ("left", "0.750", "0.250", "step t + 2")] == [1, 1, 1, 1]
    assert f'width="36" height="8" fixedsize="true" bgcolor="{style.ACCENT}"' in diagram.source


def test_only_the_likeliest_of_many_values_get_bars():
    values = [f"v{number}" for number in range(10)]
    texts = texts_of(draw(network_of(["x"], values), evidence={"x": {v: k / 45 for k, v in enumerate(values)}}))
    assert [text for text in texts if text in values] == ["v9", "v8", "v7", "v6"]
    assert texts[texts.index("6 others") + 1] == "0.333"


@pytest.mark.parametrize(
    ("belief", "message"),
    [
        ({"tigre": {}}, "did you mean 'tiger'"),
        ({"tiger": {"up": 1}}, "unknown value 'up'"),
        ({"tiger": {"left": float("nan")}}, "between 0 and 1"),
    ],
)
def test_a_belief_that_does_not_fit_is_refused(belief, message):
    with pytest.raises(DDNError, match=message):
        draw(load("tiger"), evidence=belief)


def test_names_stay_text_in_every_format(tmp_path, capfd):
    state, sensor, decision, utility, ending = names = ["<b>x</b>", 'a:b "c"', "R&amp;D \\N", "<<u>>", "süß\\"]
    values = ["<td>", "\\G & é"]
    network = network_of([state], values)
    network.add_sensor(sensor, values, reading=values[0])
    network.add_decision(decision, values)
    network.add_utility(utility, [{"if": {decision: values[0], sensor: values[0]}, "then": 1}])
    network.add_ending(ending, {state: values[1]})
    diagram = draw(network, evidence={state: dict.fromkeys(values, 0.5)})
    assert {*names, *values} <= set(texts_of(diagram))
    for suffix in ("png", "pdf", "dot"):
        diagram.save(tmp_path / f"a.{suffix}")
    assert capfd.readouterr().err == ""
    assert pygraphviz.AGraph(tmp_path / "a.dot").number_of_nodes() == 7


@pytest.mark.parametrize(("steps", "message"), [(0, "1 or more"), (1.5, "whole number"), (5, "horizon is 4")])
def test_impossible_steps_are_refused(steps, message):
    with pytest.raises(DDNError, match=message):
        draw(load("troubleshooting"), steps=steps)


@pytest.mark.parametrize(("variables", "steps"), [(1, 10**12), (251, None)])
def test_a_huge_picture_is_refused(variables, steps):
    with pytest.raises(TooLargeError, match="at most 500 nodes"):
        draw(network_of([f"part{number}" for number in range(variables)]), steps=steps)
