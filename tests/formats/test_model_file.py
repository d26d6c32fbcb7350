"""Reading and writing ddn's own model file."""

import copy
import json
import random
import re

import pytest
import yaml

from ddn.errors import DDNError, TooLargeError
from ddn.formats.loading import bundled_networks, load, save
from ddn.formats.model_file import plain_document
from ddn.formats.yaml_edit import edited
from ddn.network.network import DynamicDecisionNetwork
from tests import oracles
from tests.marks import quick

BASE = """decisions: {d: {options: [stay, go], default: stay}}
state:
  x: {values: [a, b], initial: a, next: [0.5, 0.5]}
  y: {values: [a, b], observed: true, initial: a, next: [0.5, 0.5]}
"""


@pytest.fixture
def read(tmp_path):
    def load_text(text, **parameters):
        (tmp_path / "m.yaml").write_text(text, encoding="utf-8")
        return load(tmp_path / "m.yaml", parameters)

    return load_text


def third(initial="a", next="a"):
    return f"  z: {{values: [a, b], initial: {initial}, next: {next}}}"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (third(next="[0.5, 0.6]"), "z, next: the probabilities sum to 1.1"),
        (third(next="[1.5, -0.5]"), "cannot be negative"),
        (third(next="[nan, 1]"), "not a finite number"),
        (third(next="{given: [x], table: [[1, 0], [0.5, 0.4]]}"), "the row for x=b sums to 0.9"),
        (third(next="{given: [x], table: [[1, 0, 1], [0]]}"), "each row needs 2 numbers"),
        (third(next="{given: [x], cells: [[a, a, 1], [a, a, 1]]}"), "given twice"),
        (third(next="[{if: {x: a}, then: a}]"), "no rule covers x=b"),
        (third(next="[{then: a}, {if: {x: a}, then: b}]"), "rule 2 can never apply"),
        (third(next="[{if: {w: a}, then: a}]"), "unknown name 'w'"),
        (third(next="[{if: {x: c}, then: a}]"), "unknown value 'c'"),
        (third(next="[{if: {next.z: a}, then: a}, {then: b}]"), "form a cycle"),
        (third(initial="[{if: {d: go}, then: a}, {then: b}]"), "d cannot be used here"),
        (third(next="{noisy_or: {causes: []}}"), "at least one of `causes`"),
        ("  d: {values: [a], initial: a, next: a}", "already used under `decisions`"),
        ("  step: {values: [a], initial: a, next: a}", "reserved"),
        ("  x: {values: [a], initial: a, next: a}", "given twice"),
        ("  z: {values: [a, a], initial: a, next: a}", "lists a twice"),
        ("  z: {values: [a], initial: a, next: a, description: [b]}", "`description` must be"),
        ("description: [a]", "`description` must be"),
        ("sensors: {s: {values: [a], reading: a, when: []}}", "must be a map"),
        ("sensors: {s: {values: [a], reading: a, when: {}}}", "leave `when` out"),
        ("sensors: {s: {values: [a], reading: a, when: {d: []}}}", "can never match"),
        ("forbidden: [{d: []}]", "can never match"),
        ("forbidden: [{d: go, step: 5..3}]", "5..3 is empty"),
        ("forbidden: [{d: go, x: a}]", "x cannot be used"),
        ("forbidden: [{y: a}]", "name the decision"),
        ("forbidden: [{d: [stay, go]}]", "leaves no action;"),
        ("forbidden: [{d: go, step: 2..}, {d: stay, y: b}]", "leaves no action when step=2, y=b"),
        ("endings: {wide: {if: {x: b}}, narrow: {if: {x: b, y: b}}}", "narrow is never reached"),
        ("endings: {all: {if: {x: [a, b]}}}", "every state is an ending"),
        ("final_utilities: {f: 1}", "need a `horizon`"),
        ("utilities: {u: __import__('os').getpid()}", "is not a number"),
        ("utilities: {u: 1 / 0}", "cannot work out"),
        ("utilities: {u: 9 ** 9 ** 9}", "cannot work out"),
        ("utilities: {u: *nowhere}", "names no finished anchor"),
        ("utilities: &loop {u: *loop}", "names no finished anchor"),
    ],
)
def test_a_fault_is_named_with_its_line(line, message, read):
    with pytest.raises(DDNError, match=rf"m\.yaml, line 5: .*{re.escape(message)}"):
        read(BASE + line)


def test_a_fault_in_a_difference_is_placed_there(read):
    text = "components:\n  c:\n    count: 2\n    state: {x: {values: [a], initial: a, next: a}}\n    differences:\n"
    with pytest.raises(DDNError, match="line 6: c2: x, next"):
        read(text + "      2: {state: {x: {next: b}}}")


def test_no_action_is_needed_in_an_ending(read):
    network = read(BASE + "forbidden: [{d: [stay, go], y: b}]\nendings: {over: {if: {y: b}}}")
    assert network.to_pomdp().allowed.all()


def test_deep_nesting_and_multiplying_aliases_are_refused(read):
    with pytest.raises(TooLargeError, match="nested"):
        read("state: " + "[" * 100 + "]" * 100)
    with pytest.raises(DDNError, match="nest"):
        read("state: " + "[" * 5000 + "]" * 5000)
    levels = [f"k{k + 1}: &k{k + 1} [{', '.join([f'*k{k}'] * 10)}]" for k in range(10)]
    with pytest.raises(TooLargeError, match="aliases"):
        read("\n".join(["k0: &k0 [a]", *levels]))


def test_names_stay_as_typed_through_saving(read, tmp_path):
    values = ["yes", "on", "1", "01", "1.0", "1e3", "null", "~", "é: #", "<<", "0.90", "-0"]
    network = read(f"state: {{no: {{values: {json.dumps(values)}, initial: {{'01': 1e-2, on: 0.99}}, next: on}}}}")
    for name in ("a.yaml", "a.json"):
        save(network, tmp_path / name)
        (state,) = load(tmp_path / name).compile().states
        assert (state.name, list(state.values), state.initial.dense[3]) == ("no", values, 0.01)


def test_a_parameter_may_have_the_name_of_a_python_keyword(read):
    network = read(BASE + "parameters: {lambda: 0.5, in: 2, e: 3}\nutilities: {u: exp(-lambda * in) + 1e-1 * e + 1.e1}")
    assert network.compile().utilities["u"].dense == pytest.approx(0.367879 + 10.3)


def test_a_shorter_horizon_leaves_later_rules_idle_but_dead_ones_are_still_faults(read):
    rules = "utilities: {u: [{if: {step: ..3}, then: 1}, {if: {step: 8..9}, then: 2}, {then: 3}]}\n"
    text = BASE + rules + "forbidden: [{d: go, step: 7..}]\nhorizon: 20"
    for horizon in (1, 4, 5, 9, 20):
        pomdp = read(text, horizon=horizon).to_pomdp()
        paid = [pomdp.stage(step).rewards[0, 0] for step in range(horizon)]
        assert paid == ([1] * 4 + [3] * 4 + [2] * 2 + [3] * 10)[:horizon]
    with pytest.raises(DDNError, match="rule 2 can never apply"):
        read(text.replace("..3", "..9"), horizon=2)


@pytest.mark.parametrize("text", ["0.25,0.75\n1 - p,p\n", "0,25;0,75\r\n\r\n0;1", "0.25\t0.75\n0\t1"])
def test_rows_come_from_a_file(text, read, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    network = read(BASE + third(next="{given: [x], table: t.csv}") + "\nparameters: {p: 1}")
    assert network.compile().states[2].transition.dense.tolist() == [[0.25, 0.75], [0, 1]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "a,b\n1,0\n0,1", "t.csv: row 1: 'a' is not a number; the file holds no header"),
        ("t.csv", "1,0\n\n0,1,0", "t.csv: row 3: it has 3 cells"),
        ("../t.csv", "", "must lie in the model's folder"),
    ],
)
def test_a_faulty_table_file_is_named_with_its_row(name, text, message, read, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(DDNError, match=message):
        read(BASE + third(next=f"{{given: [x], table: {name}}}"))


@pytest.mark.parametrize("seed", quick(8, range(30)))
def test_random_networks_survive_saving(seed, tmp_path):
    network, path = oracles.build(oracles.random_spec(seed)), tmp_path / ("m.json" if seed % 2 else "m.yaml")
    save(network, path)
    assert load(path).compile().fingerprint == network.compile().fingerprint


def test_saving_keeps_the_steps_past_the_horizon(tmp_path):
    spec = next(each for each in map(oracles.random_spec, range(99)) if "step" in each.next["x0"][0])
    network = oracles.build(spec)
    save(network.with_parameters({"horizon": 1}), tmp_path / "m.yaml")
    longer = network.with_parameters({"horizon": 3})
    assert load(tmp_path / "m.yaml", {"horizon": 3}).compile().fingerprint == longer.compile().fingerprint


def test_an_invalid_network_writes_nothing(tmp_path):
    with pytest.raises(DDNError):
        save(DynamicDecisionNetwork(), tmp_path / "m.yaml")
    assert not list(tmp_path.iterdir())


ODD = [
    "",
    "-1",
    "0",
    "1e999",
    "nan",
    "9" * 400,
    "1..",
    "..",
    "step",
    "next.",
    "\0",
    "²",
    [],
    {},
    [[]],
    [{}],
    {"if": {}},
]


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def mutated(document, rng):
    """One part dropped, renamed, or replaced by something odd or by another part."""
    document = copy.deepcopy(document)
    found = list(places(document))
    (holder, key), (other, other_key) = rng.choice(found), rng.choice(found)
    kind = rng.randrange(4)
    if kind == 0:
        del holder[key]
    elif kind == 1 and isinstance(holder, dict):
        holder[rng.choice([str(other_key), rng.choice(ODD[:12])])] = holder.pop(key)
    else:
        holder[key] = copy.deepcopy(other[other_key] if kind == 2 else rng.choice(ODD))
    return document


@pytest.mark.parametrize("name", quick(1, ["pump", "plant", "wind_farm", "diagnosis", "troubleshooting"]))
def test_a_damaged_file_is_refused_cleanly_or_loads_and_survives_saving(name, read, tmp_path):
    document, rng = yaml.load(bundled_networks()[name].read_text(encoding="utf-8"), yaml.CBaseLoader), random.Random(0)
    refused = 0
    for _ in range(60):
        try:
            network = read(json.dumps(mutated(document, rng)))
        except DDNError:
            refused += 1
        else:
            save(network, tmp_path / "again.yaml")
            assert load(tmp_path / "again.yaml").compile().fingerprint == network.compile().fingerprint
    assert 20 < refused < 60


def test_damaged_text_is_refused_cleanly(read):
    rng, refused = random.Random(0), 0
    for _ in range(300):
        place = rng.randrange(len(BASE))
        try:
            read(BASE[:place] + rng.choice("[]{}:,&*!|>%@'\"\t\n\0-?#") + BASE[place + rng.randrange(3) :])
        except DDNError as error:
            refused += "m.yaml" in str(error)
    assert refused > 200


def test_a_document_fits_the_text_that_it_came_from_whatever_that_states_in_vain(read):
    component = "components: {c: {count: 1, parameters: {}, sensors: {}, utilities: {u: 1}}}\n"
    text = BASE.replace("observed: true", "observed: No") + component + "read_at_start: False  # mine\nendings: {}\n"
    document = plain_document(read(text))
    document["components"]["c"]["utilities"]["u"] = 2
    assert edited(text, document, {}) == text.replace("u: 1", "u: 2")
