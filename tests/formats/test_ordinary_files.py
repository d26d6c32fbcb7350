"""Model files as other programs and people really write them, and exports in the tools that they are for."""

import gzip
import json
import pickle
import warnings
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pgmpy.models import DynamicBayesianNetwork
from pgmpy.readwrite import BIFReader

import ddn
from tests.cli.test_commands import in_an_empty_folder, invoke, modules_after  # noqa: F401
from tests.marks import quick
from tests.network.test_other_tools import WEATHER

EXAMPLES = files("pgmpy") / "utils" / "example_models"


def load(name, text, **roles):
    Path(name).write_text(text)
    return ddn.load(name, roles=roles)


def states(count):
    return [f"s{k}" for k in range(count)]


def yaml_with(words, next_table):
    return f"state: {{x: {{values: [{', '.join(states(len(words)))}], initial: s0, next: {next_table}}}}}"


def xdsl_with(words, element="cpt", numbers="probabilities"):
    listed = "".join(f'<state id="{each}"/>' for each in states(len(words)))
    node = f'<{element} id="x">{listed}<{numbers}>{" ".join(words)}</{numbers}></{element}>'
    return f"<smile><nodes>{node}</nodes></smile>"


def pomdpx_with(words, seen="false", moves=None):
    def block(name, parents, instance, numbers):
        entry = f"<Entry><Instance>{instance}</Instance><ProbTable>{numbers}</ProbTable></Entry>"
        return f"<CondProb><Var>{name}</Var><Parent>{parents}</Parent><Parameter>{entry}</Parameter></CondProb>"

    return f"""<pomdpx><Discount>0.9</Discount><Variable>
        <StateVar vnamePrev="x_0" vnameCurr="x_1" fullyObs="{seen}"><NumValues>{len(words)}</NumValues></StateVar>
        </Variable><InitialStateBelief>{block("x_0", "null", "-", "Uniform")}</InitialStateBelief>
        <StateTransitionFunction>{block("x_1", "x_0", "- -" if moves else "* -", moves or " ".join(words))}
        </StateTransitionFunction></pomdpx>"""


# Each way to state one row, and whether it is the initial one.
ROWS = {
    "list.yaml": (lambda w: yaml_with(w, f"[{', '.join(w)}]"), False),
    "rows.yaml": (lambda w: yaml_with(w, f"{{table: [{', '.join(w)}]}}"), False),
    "cells.yaml": (lambda w: yaml_with(w, json.dumps({"cells": list(zip(states(len(w)), w, strict=True))})), False),
    "a.xdsl": (xdsl_with, True),
    "leak.xdsl": (lambda w: xdsl_with(w, "noisymax", "parameters"), True),
    "a.bif": (
        lambda w: (
            f"variable x {{ type discrete [{len(w)}] {{ {' '.join(states(len(w)))} }}; }}"
            f"probability (x) {{ table {', '.join(w)}; }}"
        ),
        True,
    ),
    "moves.mdp": (lambda w: f"states: {len(w)} actions: 1 T: 0 : * {' '.join(w)}", False),
    "start.mdp": (lambda w: f"states: {len(w)} actions: 1 start: {' '.join(w)} T: 0 identity", True),
    "a.pomdpx": (pomdpx_with, False),
}


def row_read(name, words):
    text, is_initial = ROWS[name]
    (state,) = load(name, text(words)).compile().states
    return (state.initial if is_initial else state.transition).dense.reshape(-1, len(words))[0]


@pytest.mark.parametrize("name", ROWS)
@pytest.mark.parametrize(
    "row",
    [
        "0.3333 0.3333 0.3333",
        "0.167 " * 6,
        "0.030 " * 33,
        "0.25 0.25 0.499",  # trailing zeros dropped
        "0.333 0.0333 0.633",  # three significant digits
        "0.999 0.000 0.000",
        "0.063 0.938",  # sixteenths
        "3.33e-1 3.33e-1 3.33e-1",
    ],
    ids=lambda row: row[:20],
)
def test_a_rounded_row_is_rescaled_with_a_note(name, row):
    numbers = np.array(row.split(), float)
    with pytest.warns(ddn.ModelWarning, match=f"sums to {numbers.sum():.8g} .* rescaled"):
        assert row_read(name, row.split()) == pytest.approx(numbers / numbers.sum(), abs=1e-14)


@pytest.mark.parametrize("name", ROWS)
@pytest.mark.parametrize(
    "row",
    [
        "0.33 0.33 0.33",
        "0.03 " * 33,
        "0.333 0.333 0.343",
        "0.7000 0.2000 0.0990",
        "0.3333 0.3333 0.3330",
        "0.999 0.002",
        "0.5 0.499",
        "0.999 0.0001",
        "0.900 0.095" + " 0.000" * 20,
        "0.5 0.501 -0.001",
    ],
    ids=lambda row: row[:20],
)
def test_a_typing_error_is_refused(name, row):
    with pytest.raises(ddn.ModelError, match=r"not 1|negative"):
        row_read(name, row.split())


@given(seed=st.integers(0, 10**6), size=st.integers(2, 40), form=st.sampled_from([".3f", ".4f", ".3g", ".5f", ".2e"]))
def test_any_distribution_loads_once_it_is_printed(tmp_path_factory, seed, size, form):
    chances = np.random.default_rng(seed).dirichlet(np.ones(size))
    words = [format(chance, form) for chance in chances]
    (path := tmp_path_factory.getbasetemp() / "printed.yaml").write_text(ROWS["rows.yaml"][0](words))
    with warnings.catch_warnings(action="ignore"):
        assert ddn.load(path).compile().states[0].transition.dense == pytest.approx(chances, abs=3e-3)


@pytest.mark.filterwarnings("error::ddn.ModelWarning")
@pytest.mark.parametrize("name", ROWS)
def test_what_arithmetic_leaves_below_zero_is_zero(name):
    assert row_read(name, ["0.8", "0.2", "-5.551115123125783e-17"]).tolist() == [
        pytest.approx(0.8),
        pytest.approx(0.2),
        0,
    ]


def test_a_command_gives_the_note_once_and_keeps_its_json_clean():
    Path("thirds.bif").write_text(ROWS["a.bif"][0](["0.3333"] * 3))
    Path("thirds.yaml").write_text(ROWS["list.yaml"][0](["0.333"] * 3))
    for line in ("check thirds.bif --json", "check thirds.yaml --set discount=0.5 --json"):
        result = invoke(line)
        assert json.loads(result.stdout)["valid"]
        assert result.stderr.startswith("Note: x: ") and result.stderr.count("rescaled") == 1


FROM_PYAGRUM = """<?xml version="1.0" ?>
<!-- This network was created by pyAgrum 3.3.1 for any purpose you want -->
<smile version="1.0" id="anonymousBN"><nodes>
<cpt id="load"><state id="lo" /><state id="hi" /><probabilities>0.326171 0.673829</probabilities></cpt>
<cpt id="wear"><state id="ok" /><state id="worn" /><state id="bad" />
  <probabilities>0.540187 0.327256 0.132557</probabilities></cpt>
<cpt id="alarm"><state id="off" /><state id="on" /><parents>wear load</parents>
  <probabilities>0.456854 0.543146 0.629889 0.370111 0.429251 0.570749
  0.508226 0.491774 0.3261 0.6739 0.870231 0.129769</probabilities></cpt>
</nodes>{}</smile>"""


@pytest.mark.parametrize(
    ("extensions", "wear"),
    [
        ('<extensions><genie app="aGrUM 3.3.1"/></extensions>', [0.550, 0.377, 0.073]),
        ("", [0.550, 0.377, 0.073]),
        ('<extensions><genie app="GeNIe 4.1"/></extensions>', [0.523, 0.385, 0.093]),
    ],
)
def test_parents_are_in_the_order_of_the_program_that_saved_the_file(extensions, wear):
    belief = ddn.Agent(load("a.xdsl", FROM_PYAGRUM.format(extensions), alarm="sensor")).observe({"alarm": "on"})
    assert list(belief["wear"].values()) == pytest.approx(wear, abs=1e-3)


@pytest.mark.parametrize("suffix", [".xdsl", ".bif"])
def test_what_pyagrum_saves_gives_pyagrums_posteriors(suffix):
    gum = pytest.importorskip("pyagrum")
    gum.initRandom(1)
    source = gum.fastBN("a->d{p|q};b[3]->d;c[4]->d;a->b")
    gum.saveBN(source, f"a{suffix}")
    belief = ddn.Agent(ddn.load(f"a{suffix}", roles={"d": "sensor"})).observe({"d": "q"})
    for name in "abc":
        expected = gum.getPosterior(source, evs={"d": "q"}, target=name).tolist()
        assert list(belief[name].values()) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("strengths", ["", "<strengths/>", "<strengths>0 1 0 1 2</strengths>"])
def test_noisy_max_without_strengths_takes_the_states_in_order(strengths):
    text = f"""<smile><nodes>
    <cpt id="a"><state id="on"/><state id="off"/><probabilities>0.5 0.5</probabilities></cpt>
    <cpt id="b"><state id="hi"/><state id="lo"/><state id="off"/><probabilities>0.2 0.3 0.5</probabilities></cpt>
    <noisymax id="c"><state id="yes"/><state id="no"/><parents>a b</parents>{strengths}
    <parameters>0.8 0.2 0 1  0.6 0.4 0.3 0.7 0 1  0.1 0.9</parameters></noisymax></nodes></smile>"""
    absent = load("a.xdsl", text).compile().states[2].initial.dense[..., 1]
    assert absent == pytest.approx(0.9 * np.outer([0.2, 1], [0.4, 0.7, 1]))


def test_noisy_max_keeps_a_tiny_leak():
    (state,) = load("a.xdsl", xdsl_with(["1e-18", "1"], "noisymax", "parameters")).compile().states
    assert state.initial.dense.tolist() == [1e-18, 1]


@pytest.mark.parametrize("other", ["done", "not_yet_2"])
def test_a_state_may_be_called_not_yet(other):
    text = f"""<smile><nodes><decision id="job"><state id="wait"/><state id="fix"/></decision>
    <cpt id="work"><state id="not_yet"/><state id="{other}"/><parents>job</parents>
    <probabilities>1 0 0.25 0.75</probabilities></cpt>
    <utility id="pay"><parents>work</parents><utilities>-4 8</utilities></utility></nodes></smile>"""
    advice = ddn.Agent(load("a.xdsl", text)).decide()
    assert (advice.action, advice.value) == ({"job": "fix"}, pytest.approx(5))


def test_a_reading_may_be_called_no_reading():
    network = ddn.DynamicDecisionNetwork()
    network.add_decision("look", ["no", "yes"], default="no")
    network.add_state("x", ["a"], initial="a", next="a")
    network.add_sensor("dial", ["no_reading", "ok"], reading=[0.5, 0.5], when={"look": "yes"})
    assert network.to_pgmpy().get_cpds("next.dial").state_names["next.dial"] == ["no_reading", "ok", "no_reading_2"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("// The umbrella world", "Drawn by the network team; property of the works, 12\" wide. It's {roughly} right."),
        ("// The umbrella world", "Each variable is binary, and the probability (of rain) is a guess. First variable:"),
        ("// The umbrella world", "layout { zoom 2; }\n/* variable old { type discrete [1] {a}; } */"),
        ("world\nvariable", "world\nThe first variable is variable"),
        ("0.1, 0.8; }", "0.1, 0.8; }\nEnd of network\x1a"),
        ("position = (1, 2);", "position =\n    (1, 2);"),
        ("position = (1, 2);", 'note = "two lines; see\n http://example.org/a";'),
        ("position = (1, 2);", "colour = {1, 2};"),
        ("{ table 0.5, 0.5; }", "/* even */ { property by = me; /* a; b */ table 0.5, // yes\n 0.5; }"),
        ("(no) 0.3, 0.7;", "default 0.3 0.7;"),
        ("variable rain0 {", 'variable\n"rain0" // today\n{'),
    ],
    ids=lambda text: text[:25],
)
def test_bif_as_the_format_allows_it(old, new):
    assert old in WEATHER
    assert (
        load("a.bif", WEATHER.replace(old, new)).compile().fingerprint == load("b.bif", WEATHER).compile().fingerprint
    )


def test_quoted_names_may_hold_spaces():
    text = """variable "oil level" { type discrete[2] { "very low" "ok" }; }
    variable "lamp" { type discrete[2] { "on" "off" }; } probability ( "oil level" ) { table 0.1 0.9; }
    probability ( "lamp" "oil level" ) { ("very low") 0.9 0.1; ("ok") 0.1 0.9; }"""
    belief = ddn.Agent(load("a.bif", text, lamp="sensor")).observe({"lamp": "on"})
    assert belief["oil level"]["very low"] == pytest.approx(0.5)


@pytest.mark.parametrize("name", quick(1, ["asia", "child"]))
def test_a_published_network_has_the_tables_that_pgmpy_reads(name):

    network = ddn.load(EXAMPLES / f"{name}.bif.gz")
    for cpd in BIFReader(string=gzip.decompress((EXAMPLES / f"{name}.bif.gz").read_bytes()).decode()).get_model().cpds:
        assert network.get_cpds(cpd.variable) == cpd


def test_a_command_reads_a_bif_file_without_pgmpy():
    assert "pgmpy" not in modules_after(f"check {EXAMPLES / 'asia.bif.gz'}")


def test_a_written_bif_file_opens_in_pgmpy_and_pyagrum():
    ddn.save(pump := ddn.load("pump"), "pump.bif")
    expected = pump.to_pgmpy().get_cpds("next.bearing").values
    assert BIFReader("pump.bif").get_model().get_cpds("bearingt").values == pytest.approx(expected)
    read = pytest.importorskip("pyagrum").loadBN("pump.bif")
    assert pytest.approx(expected, abs=1e-7) == read.cpt("bearingt").toarray().T


@pytest.mark.parametrize(("seen", "observed"), [("0", False), ("1", True), (" true ", True)])
@pytest.mark.parametrize("word", ["Identity", "IDENTITY"])
def test_pomdpx_flags_and_words_as_people_spell_them(seen, observed, word):
    (state,) = load("a.pomdpx", pomdpx_with("ab", seen, word)).compile().states
    assert (state.observed, state.transition.dense.tolist()) == (observed, [[1, 0], [0, 1]])


TINY_CHANCE = """discount: 0.9
parameters: {p: 5e-7}
decisions: {job: {options: [run, stop]}}
state:
  unit:
    values: [ok, failed]
    initial: ok
    next: [{if: {unit: ok, job: run}, then: [1 - p, p]}, {if: {unit: ok}, then: ok}, {then: failed}]
sensors: {alarm: {values: [quiet, loud], reading: {given: [unit], table: [0.9, 0.1, 0.1, 0.9]}}}
utilities: {cost: [{if: {unit: failed}, then: -1000000}, {if: {job: run}, then: 1}]}
"""


@pytest.mark.parametrize(
    ("chance", "name", "cure"),
    [
        (5e-7, "a.pomdpx", "a .pomdp file"),
        (1e-12, "a.pomdpx", "longer step"),
        (1e-12, "a.pomdp", "longer step"),
        (5e-7, "a.pomdp", None),
        (2e-6, "a.pomdpx", None),
    ],
)
def test_a_chance_that_sarsop_would_drop_gets_a_note(chance, name, cure):
    Path("tiny.yaml").write_text(TINY_CHANCE)
    printed = invoke(f"convert tiny.yaml {name} --set p={chance}").stdout
    assert ("SARSOP drops" in printed) == ("SARSOP drops" in Path(name).read_text()) == bool(cure)
    assert (cure or "") in printed
    assert ddn.load(name).compile().states[0].transition.weights.min() == chance


@pytest.mark.parametrize("name", ["tiger", "pump"])
def test_a_dynamic_export_can_be_copied_and_simulated(name):
    network = ddn.load(name)
    exported = network.to_pgmpy(dynamic=True)
    for copied in (exported.copy(), pickle.loads(pickle.dumps(exported))):
        assert isinstance(copied, DynamicBayesianNetwork) and copied.check_model()
        assert (set(copied.edges), copied.cpds) == (set(exported.edges), exported.cpds)
    samples = exported.simulate(n_samples=5, n_time_slices=3, show_progress=False)
    assert samples.shape == (5, len(exported) // 2 * 3) and samples.notna().all(axis=None)


def test_pgmpy_simulates_the_tiger_as_it_is_stated():
    exported = ddn.load("tiger").to_pgmpy(dynamic=True)
    listening = {("action", time): "listen" for time in range(3)}
    samples = exported.simulate(n_samples=1000, n_time_slices=3, do=listening, seed=0, show_progress=False)
    assert (samples["tiger", 2] == samples["tiger", 0]).all()
    assert (samples["growl", 1] == samples["tiger", 1]).mean() == pytest.approx(0.85, abs=0.04)
    assert (samples["growl", 1] == samples["growl", 2]).mean() == pytest.approx(0.85**2 + 0.15**2, abs=0.05)
    assert set(samples["utility.payoff", 2]) == {"u-1"}
    heard = exported.simulate(500, 2, do=listening | {("tiger", 0): "left"}, evidence={("growl", 1): "right"}, seed=0)
    assert set(heard["tiger", 1]) == {"left"} and set(heard["growl", 1]) == {"right"}
    assert len(exported.simulate(2, 3, return_format="pd-multiindex")) == 6


@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_gymnasium_may_pass_a_render_mode():
    gymnasium = pytest.importorskip("gymnasium")
    name = "ddn.outside.gymnasium_env:ddn/Network-v0"
    made = gymnasium.make(name, network="tiger", render_mode=None)
    assert made.reset(seed=0)[0].tolist() == ddn.environment("tiger").reset(seed=0)[0].tolist()
    assert made.render() is None
    with pytest.raises(ddn.DDNError, match="draws nothing") as refusal:
        gymnasium.make(name, network="tiger", render_mode="ansi")
    assert isinstance(refusal.value, TypeError)
