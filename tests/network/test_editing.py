"""Changing and removing the parts of a network."""

import ast
import copy
import random
import re

import numpy as np
import pytest
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork

import ddn
from ddn import DDNError, DynamicDecisionNetwork
from ddn.files import bundled_networks
from tests import oracles
from tests.marks import quick

BLADE = ["sound", "bent"]
KEPT = [[1, 0], [0, 1]]
HUM = [{"if": {"blade": "bent", "dust": "high"}, "then": [0.1, 0.9]}, {"then": ["1 - wear", "wear"]}]
MOVES = [
    {"if": {"job": "change"}, "then": "sound"},
    {"if": {"blade": "bent"}, "then": "bent"},
    {"if": {"dust": "high"}, "then": ["1 - 2 * wear", "2 * wear"]},
    {"then": ["1 - wear", "wear"]},
]
HALL = {
    "discount": 0.9,
    "parameters": {"fans": 4, "price": 5, "spare": 1},
    "decisions": {"listen": {"options": ["no", "yes"], "default": "no"}},
    "state": {"dust": {"values": ["low", "high"], "initial": [0.7, 0.3], "next": {"given": ["dust"], "table": KEPT}}},
    "sensors": {
        "heat": {"sd": 2, "reading": [{"if": {"fan1.blade": "bent"}, "then": {"mean": 9}}, {"then": {"mean": 5}}]}
    },
    "components": {
        "fan": {
            "count": "fans",
            "parameters": {"wear": 0.02},
            "differences": {"2": {"wear": 0.3}, "1..2": {"wear": 0.1}},
            "decisions": {"job": {"options": ["none", "change"], "default": "none"}},
            "state": {"blade": {"values": BLADE, "initial": "sound", "next": MOVES}},
            "sensors": {"hum": {"values": ["no", "yes"], "when": {"listen": "yes"}, "reading": HUM}},
            "utilities": {"parts": [{"if": {"job": "change"}, "then": "-price"}]},
        }
    },
    "counts": {"bent": {"of": "fan", "if": {"blade": "bent"}}},
    "utilities": {"stop": [{"if": {"next.bent": "2.."}, "then": -50}]},
    "endings": {"choked": {"if": {"dust": "high", "fan1.blade": "bent"}}},
    "forbidden": [{"listen": "yes", "fan1.job": "change"}],
}


def hall():
    return DynamicDecisionNetwork.from_document(HALL)


def arcs_of_tables(model):
    model = model.static.stated if model.static else model
    tables = [table for state in model.states for table in (state.initial, state.transition)]
    parents = {table.axes[-1]: table.parents for table in [*tables, *(each.reading for each in model.sensors)]}
    parents |= {count.name: count.axes for count in model.counts}
    parents |= {f"utility.{name}": table.axes for name, table in model.utilities.items()}
    parents |= {f"final.{name}": table.axes for name, table in model.final_utilities.items()}
    arcs = {(parent, child) for child in parents for parent in parents[child]}
    return {*parents, *model.defaults, *(parent for parent, _ in arcs)}, arcs


def assert_sound(network, tmp_path):
    """Its graph is that of its tables, and it survives saving."""
    drawn = set(network.nodes), set(network.edges)
    assert drawn == arcs_of_tables(network.compile())
    ddn.save(network, tmp_path / "edited.yaml")
    assert ddn.load(tmp_path / "edited.yaml").compile().fingerprint == network.compile().fingerprint


def bending(network):
    """By copy, the chance that a sound blade bends in clean air."""
    tables = [state.transition for state in network.compile().states if "blade" in state.name]
    return [pytest.approx(table.dense[(0,) * len(table.parents)][1]) for table in tables]


def assert_same_tables(one, other):
    for cpd in one.get_cpds():
        assert cpd == other.get_cpds(cpd.variable)
    for name in one.compile().utilities:
        assert one.get_utility(name) == other.get_utility(name)


@pytest.mark.parametrize("name", bundled_networks())
def test_the_graph_is_that_of_the_tables(name):
    network = ddn.load(name)
    assert (set(network.nodes), set(network.edges)) == arcs_of_tables(network.compile())


@pytest.mark.parametrize("seed", quick(6, range(25)))
def test_the_tables_that_a_network_gives_can_be_given_back(seed, tmp_path):
    network = oracles.build(oracles.random_spec(seed))
    twin = network.copy()
    twin.add_cpds(*network.get_cpds())
    for name in network.compile().utilities:
        twin.set_table(f"utility.{name}", network.get_utility(name))
    assert_same_tables(network, twin)
    assert_sound(twin, tmp_path)


def static(seed):
    source = DiscreteBayesianNetwork.get_random(6, edge_prob=0.6, n_states=3, seed=seed)
    names = {node: ["a", "b", "c"] for node in source}
    for cpd in list(source.cpds):
        parents = cpd.variables[1:]
        source.cpds.remove(cpd)
        source.add_cpds(TabularCPD(cpd.variable, 3, cpd.get_values(), parents, [3] * len(parents), state_names=names))
    return source


@pytest.mark.parametrize("seed", quick(2, range(6)))
@pytest.mark.parametrize("method", ["do", "remove_node"])
def test_do_and_remove_node_agree_with_pgmpy(method, seed, tmp_path):
    source = static(seed)
    node = max(source, key=lambda each: min(source.in_degree(each), source.out_degree(each)))
    network = DynamicDecisionNetwork.from_pgmpy(source)
    changed = getattr(network, method)(node) or network
    expected = getattr(source, method)(node) or source
    assert [state.name for state in changed.compile().states] == list(expected)
    for cpd in expected.cpds:
        assert changed.get_cpds(cpd.variable) == cpd
    assert_sound(changed, tmp_path)


@pytest.mark.parametrize("seed", quick(6, range(25)))
def test_removing_an_arc_averages_the_table_at_every_step(seed, tmp_path):
    spec = oracles.random_spec(seed)
    network = oracles.build(spec)
    for tables, prefix in ((spec.next, "next."), (spec.reading, "")):
        for name, (parents, array) in tables.items():
            if parents:
                network.remove_edge(parents[0], prefix + name)
                tables[name] = parents[1:], array.mean(axis=0)
                if spec.when.get(name, [None])[0] == parents[0]:
                    # Only the rows under which it read were ever tables of its readings.
                    tables[name] = parents[1:], array[spec.when.pop(name)[1]]
    assert_same_tables(oracles.build(spec), network)
    assert_sound(network, tmp_path)


def test_an_averaged_table_keeps_its_phases_even_past_the_horizon():
    rules = [{"if": {"x": "a", "step": "..2"}, "then": "b"}, {"if": {"step": "900.."}, "then": "b"}, {"then": "a"}]
    network = DynamicDecisionNetwork(horizon=5)
    network.add_state("x", ["a", "b"], initial="a", next=rules)
    network.remove_edge("x", "next.x")
    network.horizon = None
    assert network.compile().phase_starts == (0, 3, 900)
    assert network.get_cpds("next.x").values[1].tolist() == [0.5, 0, 1]


def test_do_sets_a_value_and_leaves_the_original_and_its_agents_alone():
    network = ddn.load("tiger")
    agent = ddn.Agent(network)
    before = network.document()
    (state,) = network.compile().states
    pinned = network.do({f"next.{state.name}": state.values[1]})
    assert network.document() == before
    network.do({state.name: state.values[0], f"next.{state.name}": state.values[0]}, inplace=True)
    beliefs = []
    for each in (agent, ddn.Agent(pinned), ddn.Agent(network)):
        each.update("listen", {})
        beliefs.append(each.belief[state.name][state.values[1]])
    assert beliefs == [0.5, 1, 0]


def test_a_removed_cpd_is_missing_until_it_is_given_again():
    for node in ("dust", "next.fan3.blade", "fan2.hum"):
        network = hall()
        cpd = network.get_cpds(node)
        network.remove_cpds(cpd)
        assert network.get_cpds(node) is None and set(network.get_parents(node)) <= {"listen"}
        assert len(network.get_cpds()) == len(hall().get_cpds()) - 1
        with pytest.raises(DDNError, match="it needs `"):
            network.check_model()
        network.add_cpds(cpd)
        assert_same_tables(hall(), network)
        assert network == hall()


def test_parameters_change_in_a_model_a_component_or_one_copy(tmp_path):
    network = hall()
    assert bending(network) == [0.1, 0.1, 0.02, 0.02]
    network.set_parameter("fan.wear", 0.03)
    network.set_parameter("fan4.wear", 0.04)
    network.set_parameter("fan2.wear", 0.2)
    network.set_parameter("fan2.wear", "spare / 4")
    network.set_parameter("fans", 5)
    assert bending(network) == [0.1, 0.25, 0.03, 0.04, 0.03]
    assert_sound(network, tmp_path)
    network.add_parameter("fine", "2 * price")
    network.set_table("utility.stop", "-fine")
    assert network.get_utility("stop").values == -10


def test_a_table_changes_in_one_copy_or_in_all(tmp_path):
    network = hall()
    network.set_table("next.fan3.blade", [0.5, 0.5])
    network.set_table("next.fan4.blade", network.get_cpds("next.fan1.blade"))
    network.set_table("utility.fan2.parts", -7)
    assert bending(network) == [0.1, 0.1, 0.5, 0.1]
    assert set(network.get_parents("next.fan4.blade")) == {"fan4.job", "fan4.blade", "dust"}
    assert [table.dense.min() for table in network.compile().utilities.values()] == [-50, -5, -7, -5, -5]
    assert_sound(network, tmp_path)
    network.set_table("next.fan.blade", {"given": ["fan.blade"], "table": [[0.6, 0.4], [0, 1]]})
    network.set_table("utility.fan.parts", -1)
    assert bending(network) == [0.4] * 4
    assert [table.dense.min() for table in network.compile().utilities.values()] == [-50, -1, -1, -1, -1]
    assert_sound(network, tmp_path)


def test_removing_a_shared_cause_keeps_like_copies_alike(tmp_path):
    network = hall()
    network.set_parameter("fans", 50)
    network.remove_nodes_from(["choked", "dust"])
    assert bending(network) == [0.15] * 2 + [0.03] * 48
    assert_sound(network, tmp_path)
    assert list(network.document()["components"]["fan"]["differences"]) == ["2", "1..2", "1", "2..2"]


def test_everything_can_be_removed(tmp_path):
    network = hall()
    network.allow({"fan1.job": ["change"], "listen": "yes"})
    network.remove_parameter("spare")
    for name in ("listen", "stop", "bent", "heat", "choked", "utility.fan.parts", "fan.job", "fan.hum"):
        network.remove_node(name)
        assert_sound(network, tmp_path)
    assert bending(network) == [0.05, 0.05, 0.01, 0.01]
    network.remove_parameter("fan.wear")
    network.remove_node("fan")
    assert network.document() == {"discount": 0.9, "parameters": {"fans": 4, "price": 5}, "state": HALL["state"]}
    assert list(network.edges) == [("dust", "next.dust")]


@pytest.mark.parametrize("node", ["dust", "listen", "fan.job", "fan.blade", "bent"])
def test_a_refusal_to_remove_names_the_calls_that_clear_the_way(node, tmp_path):
    network = hall()
    for _ in range(4):
        try:
            network.remove_node(node)
            break
        except DDNError as error:
            method, argument = re.search(r"first call (\w+)\((.*?)\)", str(error)).groups()
            getattr(network, method)(ast.literal_eval(argument))
    assert node.replace("fan", "fan1") not in network
    assert_sound(network, tmp_path)


@pytest.mark.parametrize("node", ["maintain", "inspect", "load", "bearing", "seal"])
def test_the_utilities_that_name_a_removed_node_are_averaged_over_it(node, tmp_path):
    whole = ddn.load("pump")
    network = whole.copy()
    network.remove_node(node)
    for name, table in whole.compile().utilities.items():
        axes = tuple(axis for axis, each in enumerate(table.axes) if each in (node, f"next.{node}"))
        assert network.get_utility(name).values == pytest.approx(table.dense.mean(axis=axes))
    assert node not in network
    assert_sound(network, tmp_path)


def test_a_utility_is_averaged_in_every_copy_and_apart_from_a_final_one_of_its_name(tmp_path):
    network = hall()
    network.horizon = 3
    network.allow(HALL["forbidden"][0])
    network.set_table("utility.fan2.parts", {"given": ["job", "blade"], "table": [[0, -2], [-6, -6]]})
    network.add_utility("stop", {"given": ["dust"], "table": [0, -8]}, final=True)
    network.remove_nodes_from(["fan.job", "choked", "dust"])
    assert [network.get_utility(f"fan{n}.parts").values.tolist() for n in (1, 2, 3)] == [-2.5, [-3, -4], -2.5]
    assert network.get_utility("final.stop").values == -4
    assert network.get_utility("stop") == hall().get_utility("utility.stop")
    assert_sound(network, tmp_path)


@pytest.mark.parametrize("node", ["dust", "listen", "fan.blade"])
def test_do_on_a_node_with_no_parents_gives_an_equal_copy(node):
    network = hall()
    cut = network.do([node])
    assert cut is not network and cut == network and cut.document() == HALL


def test_an_arc_that_was_added_by_hand_goes_with_the_table_that_used_it():
    network = DynamicDecisionNetwork()
    network.add_edge("x", "next.x")
    network.add_state("x", ["a", "b"], initial="a", next={"given": ["x"], "table": KEPT})
    network.add_cpds(TabularCPD("next.x", 2, [[0.5], [0.5]]))
    assert network.check_model() and not network.edges


def test_a_loop_over_the_graph_may_change_the_network():
    network = ddn.load("pump")
    for node, roles in network.nodes(data="roles"):
        if roles == {"sensor"}:
            network.remove_node(node)
    assert not network.compile().sensors


def test_a_node_takes_other_keys(tmp_path):
    network = hall()
    network.change_node("fan.hum", when=None)
    network.change_node("fan", count=3)
    network.change_node("listen", options=["no", "yes", "closely"], default="closely")
    network.change_node("choked", value=-9)
    network.change_node("heat", sd=3)
    model = network.compile()
    assert [each.sometimes_silent for each in model.sensors[1:]] == [False] * 3
    assert (model.defaults["listen"], model.ending.worth) == ("closely", (0, -9))
    assert model.densities["heat"].deviations.tolist() == [[3], [3]]
    assert_sound(network, tmp_path)


def joint(network, nodes, evidence):
    found = VariableElimination(network.unroll(2)).query(nodes, evidence, show_progress=False)
    return found.values.transpose([found.variables.index(node) for node in nodes])


@pytest.mark.parametrize("seed", quick(6, range(25)))
def test_a_sensor_that_becomes_state_and_a_sensor_again_means_the_same(seed, tmp_path):
    spec = oracles.random_spec(seed)
    spec.when = {}
    network, original = oracles.build(spec), oracles.build(spec)
    nodes = [f"{name}_2" for name in (*spec.sensors, *spec.states)]
    for name in spec.sensors:
        network.set_role(name, "observed")
    assert not network.compile().sensors
    assert np.allclose(joint(network, nodes, {"d0_1": "v1"}), joint(original, nodes, {"d0_1": "v1"}))
    for name, table in original.compile().utilities.items():
        axes = tuple(f"next.{axis}" if axis in spec.sensors else axis for axis in table.axes)
        assert network.compile().utilities[name].axes == axes
    assert_sound(network, tmp_path)
    assert network.with_role("sensor", spec.sensors).compile().fingerprint == original.compile().fingerprint


def test_roles_change_as_if_they_had_been_given_on_import():
    source = static(1)
    leaves = source.get_leaves()
    network = DynamicDecisionNetwork.from_pgmpy(source).with_role("sensor", leaves)
    root = source.get_roots()[0]
    network.set_role(root, "observed")
    expected = DynamicDecisionNetwork.from_pgmpy(source, sensors=leaves, observed=[root])
    assert_same_tables(expected, network)
    assert network == expected


def test_a_decision_becomes_chance_and_a_decision_again(tmp_path):
    network = hall()
    network.allow(HALL["forbidden"][0])
    before = network.copy()
    network.set_role("fan.job", "hidden")
    network.set_role("fan.blade", "observed")
    assert set(network.get_children("next.fan2.job")) == {"next.fan2.blade", "utility.fan2.parts"}
    assert network.with_parameters({"price": 8}).get_utility("fan2.parts").values.tolist() == [0, -8]
    assert joint(network, ["fan3.blade_1"], {"dust_0": "low"})[1] == pytest.approx(0.01)
    assert_sound(network, tmp_path)
    network.set_role("fan.blade", "hidden")
    network.set_role("fan.job", "decision")
    assert network.compile().fingerprint == before.compile().fingerprint


WRONG = TabularCPD("listen", 2, [[1], [0]], state_names={"listen": ["no", "yes"]})
DUST = TabularCPD("dust", 2, [[1], [0]])


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("set_table", ["dust", [0.5, 0.6]], "cannot set the table of dust: .* sum to 1.1"),
        ("set_table", ["utility.stpo", 1], "did you mean 'utility.stop'"),
        ("set_table", ["fan5.blade", "bent"], "fan has no copy 5"),
        ("set_table", ["listen", "no"], "has no table"),
        ("set_table", ["utility.stop", DUST], "give a utility a DiscreteFactor"),
        ("set_table", ["heat", DUST], "reads numbers"),
        ("set_parameter", ["fan.wear", 0.7], "cannot be negative"),
        ("set_parameter", ["prise", 1], "did you mean 'price'"),
        ("set_parameter", ["fan9.wear", 0.1], "has no copy 9"),
        ("set_parameter", ["fans", 10**9], "at most 500,000"),
        ("remove_parameter", ["price"], r"unknown parameter 'price'.*set_table\('utility.fan.parts', "),
        ("set_role", ["fan.blade", "sensor"], "depends on the past slice"),
        ("set_role", ["fan2.blade", "observed"], "name fan.blade for all"),
        ("set_role", ["fan.hum", "observed"], "change_node"),
        ("set_role", ["dust", "seen"], "unknown role"),
        ("set_role", ["bent", "hidden"], "has a role to change"),
        ("change_node", ["utility.stop"], "it has no keys"),
        ("remove_node", ["fan.blade"], r"first call remove_node\('bent'\)$"),
        ("remove_node", ["listen"], "forbidden, entry 1: unknown name 'listen'.*allow"),
        ("remove_node", ["fan2.hum"], "name fan.hum for all"),
        ("remove_nodes_from", [["heat", "nothing"]], "unknown node 'nothing'"),
        ("remove_edge", ["dust", "heat"], "there is none from dust to heat"),
        ("remove_edge", ["next.fan1.blade", "heat"], "no CPD to average"),
        ("remove_edge", ["listen", "fan2.hum"], "share its `when`"),
        ("remove_cpds", ["dust", "listen"], "listen has no CPD"),
        ("add_cpds", [DUST, WRONG], "listen has no table"),
        ("add_cpds", [TabularCPD("listen", 4, [[0.25]] * 4)], "listen has no table"),
        ("add_state", ["x", "ab"], "`values` must be a list"),
        ("add_utility", ["stop", 1], "already declared"),
        ("allow", [{"listen": "yes"}], "what is forbidden is"),
        ("do", [{"dust": "medium"}, True], "unknown value 'medium'"),
    ],
)
def test_a_failed_edit_says_why_and_changes_nothing(method, arguments, message):
    network = hall()
    with pytest.raises(DDNError, match=message):
        getattr(network, method)(*arguments)
    assert network.document() == HALL and network == hall()
    assert network.compile().fingerprint == hall().compile().fingerprint


def test_what_was_given_can_change_without_changing_the_network():
    network, table, document = hall(), [0.5, 0.5], copy.deepcopy(HALL)
    network.set_table("dust", table)
    other, shallow = DynamicDecisionNetwork.from_document(document), copy.copy(network)
    table.reverse() or table.append(9)
    document["state"]["dust"]["initial"].clear()
    network.document()["state"]["dust"]["initial"].clear()
    shallow.remove_node("heat")
    assert network.document()["state"]["dust"]["initial"] == [0.5, 0.5] and "heat" in network
    assert other.document() == HALL


def test_a_network_that_is_built_in_any_order_has_the_same_graph():
    network = DynamicDecisionNetwork(discount=0.9)
    network.add_edges_from([("dust", "next.dust"), ("fan1.blade", "heat"), ("dust", "heat")])
    network.add_utility("stop", HALL["utilities"]["stop"])
    network.add_count("bent", {"blade": "bent"}, of="fan")
    network.add_sensor("heat", **HALL["sensors"]["heat"])
    network.add_component("fan", **HALL["components"]["fan"])
    network.add_state("dust", **HALL["state"]["dust"])
    network.add_decision("listen", ["no", "yes"])
    for name, value in HALL["parameters"].items():
        network.add_parameter(name, value)
    network.remove_edge("dust", "heat")
    assert network.check_model() and network == hall()


@pytest.mark.parametrize("seed", quick(2, range(8)))
def test_any_run_of_edits_leaves_a_sound_network(seed, tmp_path):
    rng = random.Random(seed)
    network = hall() if seed % 2 else oracles.build(oracles.random_spec(seed))
    edits = [
        lambda node: network.remove_node(node),
        lambda node: network.do(node, inplace=True),
        lambda node: network.remove_edge(
            rng.choice([*network.predecessors(node), node]) if node in network else node, node
        ),
        lambda node: network.set_role(node, rng.choice(["hidden", "observed", "sensor", "decision"])),
        lambda node: network.set_table(node, rng.choice([[0.25, 0.75], 3])),
    ]
    done = 0
    for _ in range(30):
        before = network.compile().fingerprint
        try:
            rng.choice(edits)(rng.choice(sorted(network)).replace("fan1", "fan"))
        except DDNError:
            assert network.compile().fingerprint == before
        else:
            assert_sound(network, tmp_path)
            done += 1
    assert done >= 2
