"""Two slices to and from pgmpy, pyAgrum and BIF."""

import random
import re
import sys

import numpy as np
import pytest

import ddn
from ddn import DynamicDecisionNetwork
from ddn.errors import DDNError, TooLargeError
from tests import oracles
from tests.marks import quick

WEATHER = """network weather { property author = "nobody"; }
// The umbrella world
variable rain0 { type discrete [ 2 ] { yes, no }; }
variable raint { type discrete [ 2 ] { yes, no }; property position = (1, 2); }
variable umbrella0 { type discrete [ 2 ] { yes, no }; }
variable umbrellat { type discrete [ 2 ] { yes, no }; }
probability ( rain0 ) { table 0.5, 0.5; }
probability ( raint | rain0 ) { (no) 0.3, 0.7; (yes) 0.7, 0.3; }
probability ( umbrella0 | rain0 ) { (yes) 0.9, 0.1; (no) 0.2, 0.8; }
probability ( umbrellat | raint ) { table 0.9, 0.2, 0.1, 0.8; }"""


@pytest.fixture
def gum():
    return pytest.importorskip("pyagrum")


@pytest.fixture
def load(tmp_path):
    def loading(text, **roles):
        (tmp_path / "model.bif").write_bytes(text.encode())
        return ddn.load(tmp_path / "model.bif", roles=roles)

    return loading


def through(route, network, spec, folder):
    if route == "bif":
        ddn.save(network, folder / "model.bif")
        return ddn.load(folder / "model.bif")
    tool, _, dynamic = route.partition(" ")
    pytest.importorskip(tool)
    exported = getattr(network, f"to_{tool}")(dynamic=bool(dynamic))
    assert tool != "pgmpy" or exported.check_model()
    kept = ("sensors", "observed", "decisions", "discount", "horizon", "read_at_start")
    return getattr(DynamicDecisionNetwork, f"from_{tool}")(exported, **{key: getattr(spec, key) for key in kept})


def plain_spec(seed):
    spec = oracles.random_spec(seed, extras=False)
    spec.horizon, spec.final = 2, [([spec.states[0]], np.arange(spec.sizes[spec.states[0]]) - 0.5)]
    return spec


@pytest.mark.parametrize("route", ["pgmpy", "pgmpy dynamic", "pyagrum", "pyagrum dynamic", "bif"])
@pytest.mark.parametrize("seed", quick(1, range(3)))
def test_random_networks_come_back_with_the_same_optimum(route, seed, tmp_path):
    spec = plain_spec(seed)
    back = through(route, oracles.build(spec), spec, tmp_path)
    assert ddn.solve(back, precision=1e-7).lower == pytest.approx(oracles.optimum(spec, 2))


def test_the_pump_comes_back_from_bif_with_its_defaults_and_its_advice(tmp_path):
    pump = ddn.load("pump")
    assert "reads no_reading" in ddn.save(pump, tmp_path / "pump.bif")[-1]
    agents = [ddn.Agent(each) for each in (pump, ddn.load(tmp_path / "pump.bif"))]
    beliefs = [dict(agent.update({}, {"vibration": "raised"})["bearing"]) for agent in agents]
    assert beliefs[1] == pytest.approx(beliefs[0])
    assert agents[1].decide(2).value == pytest.approx(agents[0].decide(2).value)


def test_pyagrum_finds_the_same_belief_and_utility_in_an_exported_network(gum, tmp_path):
    tiger = ddn.load("tiger")
    model = tiger.compile()
    (state,), (decision,), (sensor,), (utility,) = model.states, model.decisions, model.sensors, model.utilities
    ddn.save(tiger, tmp_path / "tiger.bif")
    for network in (tiger.to_pyagrum(), gum.loadBN(str(tmp_path / "tiger.bif"))):
        heard = {f"{decision.name}0": "listen", f"{sensor.name}t": sensor.values[0]}
        assert gum.getPosterior(network, evs=heard, target=f"{state.name}t").tolist() == pytest.approx([0.85, 0.15])
        paid = gum.getPosterior(network, evs={f"{decision.name}0": decision.values[-1]}, target=f"utility.{utility}t")
        assert paid.toarray() @ [float(each[1:]) for each in paid.variable(0).labels()] == pytest.approx(-45)


def test_a_ktbn_with_a_timeless_node_filters_as_pyagrum_does(gum):
    from pyagrum.ktbn import KTBN

    gum.initRandom(1)
    source = KTBN.fromBN(gum.fastBN("site[3]->x0[4]->x1[4]<-site;x0->z0<-site;x1->z1<-site"))
    agent = ddn.Agent(DynamicDecisionNetwork.from_pyagrum(source, sensors="z"))
    for reading in "101":
        agent.update(readings={"z": reading})
    unrolled, evidence = source.unroll(4), {"z[1]": 1, "z[2]": 0, "z[3]": 1}
    for name, twin in (("x", "x[3]"), ("site", "site")):
        expected = gum.getPosterior(unrolled, evs=evidence, target=twin).tolist()
        assert list(agent.belief[name].values()) == pytest.approx(expected)
    with pytest.raises(DDNError, match="has 3 slices"):
        DynamicDecisionNetwork.from_pyagrum(KTBN(3))
    with pytest.raises(DDNError, match="not a str"):
        DynamicDecisionNetwork.from_pyagrum("model.bif")


def test_a_bif_that_pyagrum_saves_is_read_as_the_object_is(gum, tmp_path):
    source = gum.fastBN("a0{x|y}->at{x|y}<-b0[3];b0->bt[3]<-at;d0->bt")
    source.saveBIF(str(tmp_path / "model.bif"))
    saved = ddn.load(tmp_path / "model.bif", roles={"d": "decision"})
    direct = DynamicDecisionNetwork.from_pyagrum(source, decisions="d")
    for node in ("a", "b", "next.a", "next.b"):
        assert saved.get_cpds(node) == direct.get_cpds(node)


def test_without_pyagrum_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyagrum", None)
    with pytest.raises(DDNError, match=r"\[pyagrum\]"):
        ddn.load("tiger").to_pyagrum()


@pytest.mark.parametrize(
    ("first", "later"),
    [("{}0", "{}t"), ("{}_0", "{}_t"), ("{}[0]", "{}[1]"), ("{}_0", "{}_1"), ("{}0", "{}1"), ("{}", "next.{}")],
)
def test_each_way_of_naming_slices_gives_the_umbrella_world(load, first, later):
    text = re.sub(r"(rain|umbrella)([0t])", lambda node: (first, later)[node[2] == "t"].format(node[1]), WEATHER)
    agent = ddn.Agent(load(text.replace("\n", "\r\n"), umbrella="sensor"))
    agent.observe({"umbrella": "yes"})
    assert round(agent.update(readings={"umbrella": "yes"})["rain"]["yes"], 3) == 0.883  # Russell and Norvig


def test_names_that_hold_keywords_or_differ_only_in_case_are_kept_apart(load):
    for rain, umbrella in (("stable", "variable"), ("a", "A")):
        model = load(WEATHER.replace("rain", rain).replace("umbrella", umbrella), **{umbrella: "sensor"}).compile()
        assert model.states[0].transition.dense.tolist() == [[0.7, 0.3], [0.3, 0.7]]


def test_a_decision_sees_its_parents_and_a_different_first_table_is_not_read(load):
    assert load(WEATHER, umbrella="decision").compile().observed[0].name == "rain"
    assert not load(WEATHER.replace("(yes) 0.9, 0.1", "(yes) 0.5, 0.5"), umbrella="sensor").read_at_start


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rain0 { type discrete [ 2 ]", "rain0 { type discrete [ 1000000000 ]", "line 3, variable rain0: it declares"),
        ("rain0 { type discrete", "rain0 { type continuous", "variable rain0: expected `type discrete"),
        ("0.1, 0.8; }", "0.1, 0.8;", "line 10: expected a closed"),
        ("probability ( rain0 ) { table 0.5, 0.5; }", "", "rain0 has no `probability` block"),
        ("raint | rain0", "raint | rian0", "line 8, .*did you mean 'rain0'"),
        ("(no) 0.3, 0.7;", "", "needs one `table`, or 2 rows, and has 1"),
        ("(no) 0.3, 0.7;", "(nope) 0.3, 0.7;", "must name one value of each parent"),
        ("(no) 0.3, 0.7;", "(no) 0.5;", "hold 2 probabilities"),
        ("(no) 0.3, 0.7;", "(no) -0.3, 1.3;", "cannot be negative"),
        ("(no) 0.3, 0.7;", "otherwise 0.3, 0.7;", "not 'otherwise 0.3, 0.7'"),
        ("(no) 0.3, 0.7;", "(no) 0.3, 0.6;", "the row for rain0=no sums to 0.9"),
        ("{ yes, no }", "{" + "a," * 2000 + "}", "limit is 1,000 values"),
        ("// The", "// ddn: [[[", "comment: it is not valid JSON"),
        ("// The", "variable x " + "{" * 100_000, "line 2: expected a closed"),
    ],
    ids=lambda text: text[:20],
)
def test_malformed_bif_is_refused_with_its_place(load, old, new, message):
    with pytest.raises(DDNError, match=message):
        load(WEATHER.replace(old, new))


def test_a_bif_table_too_large_to_hold_is_refused(load):
    names = [f"v{k}" for k in range(40)]
    text = "".join(f"variable {name} {{ type discrete [2] {{ a, b }}; }}" for name in names)
    with pytest.raises(TooLargeError, match="numbers in a file"):
        load(text + f"probability ( {' '.join(names)} ) {{ }}")


def mutated(text, rng):
    for _ in range(rng.randint(1, 3)):
        found = list(re.finditer(rng.choice([r"[\w.]+", r"[\w.]+|\S", r".+"]), text))
        one, other = rng.choice(found), rng.choice(found)[0]
        text = text[: one.start()] + rng.choice([other, "", f"{one[0]} {other}"]) + text[one.end() :]
    return text


def test_damaged_bif_loads_or_is_refused_with_a_message(load):
    rng, loaded = random.Random(0), 0
    for _ in range(200):
        try:
            loaded += load(mutated(WEATHER, rng), umbrella="sensor").check_model()
        except DDNError as error:
            assert "model.bif" in str(error)
    assert 0 < loaded < 200


@pytest.mark.parametrize(
    ("name", "message"),
    [("grid", "the ending goal"), ("plant", "the count working"), ("troubleshooting", "what is forbidden of test")],
)
def test_what_two_slices_cannot_hold_is_refused_by_name(name, message, tmp_path):
    with pytest.raises(DDNError, match=message):
        ddn.save(ddn.load(name), tmp_path / "model.bif")
    assert not list(tmp_path.iterdir())


def test_a_table_that_varies_or_a_name_that_bif_cannot_spell_is_refused(tmp_path):
    network = DynamicDecisionNetwork()
    network.add_state("gap", ["very wide", "thin"], initial="thin", next="thin")
    with pytest.raises(DDNError, match="cannot spell 'very wide'"):
        ddn.save(network, tmp_path / "model.bif")
    network.add_utility("rent", {"given": ["step"], "table": [0, -1]})
    with pytest.raises(DDNError, match="utility rent varies with the step"):
        network.to_pgmpy()
