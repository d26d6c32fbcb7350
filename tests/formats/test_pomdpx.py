import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ddn.errors import DDNError, ModelError, TooLargeError
from ddn.formats.foreign.cassandra import read_cassandra
from ddn.formats.foreign.pomdpx import read_pomdpx


def block(variable, parents, *entries):
    """Each entry is `instance = numbers`."""
    tag, table = ("Func", "ValueTable") if variable == "pay" else ("CondProb", "ProbTable")
    rows = "".join(
        f"<Entry><Instance>{instance}</Instance><{table}>{numbers}</{table}></Entry>\n"
        for instance, numbers in (entry.split("=") for entry in entries)
    )
    return f'<{tag}><Var>{variable}</Var><Parent>{parents}</Parent><Parameter type="TBL">\n{rows}</Parameter></{tag}>'


PLACE_START = block("place_0", "null", "- = 0.2 0.8 0")
ORE_START = block("ore_0", "place_0", "* - = uniform", "s1 - = 0.1 0.9")
PLACE = block("place_1", "act place_0", "wait - - = identity", "drive * * = 0.5", "drive * s0 = 0")
ORE = block("ore_1", "ore_0 place_1", "- * - = identity", "rich s2 - = 0.3 0.7")
PROBE = block("probe", "ore_1 act", "- * - = 0.9 0.1 0.2 0.8", "* drive * = uniform")
PAY = block("pay", "act ore_0", "* * = -1", "wait - = 0 5")
ROVER = f"""<?xml version="1.0" encoding="ISO-8859-1"?>
<pomdpx version="1.0">
<Description>A café
  rover</Description>
<Discount>0.9</Discount>
<Variable>
<StateVar vnamePrev="place_0" vnameCurr="place_1" fullyObs="true"><NumValues>3</NumValues></StateVar>
<StateVar vnamePrev="ore_0" vnameCurr="ore_1"><ValueEnum>poor rich</ValueEnum></StateVar>
<ObsVar vname="probe"><NumValues>2</NumValues></ObsVar>
<ActionVar vname="act"><ValueEnum>wait drive</ValueEnum></ActionVar>
<RewardVar vname="pay"/>
</Variable>
<RewardFunction>{PAY}</RewardFunction>
<InitialStateBelief>{PLACE_START}{ORE_START}</InitialStateBelief>
<StateTransitionFunction>{PLACE}{ORE}</StateTransitionFunction>
<ObsFunction>{PROBE}</ObsFunction>
</pomdpx>"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("pomdpx") / "rover.pomdpx"

    def edited(changes=None, text=ROVER):
        for old, new in (changes or {}).items():
            assert old in text
            text = text.replace(old, new)
        path.write_text(text, encoding="latin-1")
        return read_pomdpx(path)

    return edited


def test_variables(read):
    model = read().compile()
    assert (model.name, model.description, model.discount) == ("rover", "A café rover", 0.9)
    assert [state.observed for state in model.states] == [True, False]
    assert {each.name: each.values for each in (*model.states, *model.decisions, *model.sensors)} == {
        "place": ("s0", "s1", "s2"),
        "ore": ("poor", "rich"),
        "act": ("wait", "drive"),
        "probe": ("o0", "o1"),
    }


def test_tables(read):
    tables = dict(read().compile().tables())
    expected = {
        "place": ("place", [0.2, 0.8, 0]),
        "ore": ("place ore", [[0.5, 0.5], [0.1, 0.9], [0.5, 0.5]]),
        "next.place": ("act place next.place", [np.eye(3), [[0, 0.5, 0.5]] * 3]),
        "next.ore": ("ore next.place next.ore", [[[1, 0]] * 3, [[0, 1], [0, 1], [0.3, 0.7]]]),
        "probe": ("next.ore act probe", [[[0.9, 0.1], [0.5, 0.5]], [[0.2, 0.8], [0.5, 0.5]]]),
        "utility pay": ("act ore", [[0, 5], [-1, -1]]),
    }
    assert tables.keys() == expected.keys()
    for name, (axes, array) in expected.items():
        assert tables[name].axes == tuple(axes.split())
        assert_allclose(tables[name].dense, array)


@pytest.mark.parametrize(
    ("variables", "entry", "start"),
    [
        ("place_0 ore_0", "- - = 0.1 0.2 0 0 0.3 0.4", [0.1, 0.2, 0, 0, 0.3, 0.4]),
        ("ore_0 place_0", "- - = 0.1 0.2 0 0 0.3 0.4", [0.1, 0, 0.2, 0.3, 0, 0.4]),
        ("place_0 ore_0", "- - = uniform", [1 / 6] * 6),
    ],
)
def test_a_joint_start(read, variables, entry, start):
    assert_allclose(read({PLACE_START + ORE_START: block(variables, "null", entry)}).to_pomdp().start, start)


def test_an_observed_variable_starts_uniform_unless_told(read):
    assert_allclose(read({PLACE_START: ""}).compile().states[0].initial.dense, 1 / 3)


def test_rewards_add_and_may_use_the_outcome(read):
    more = block("pay", "null", " = 10") + block("pay", "place_1 probe", "s2 o1 = 4")
    network = read({PAY: PAY + more})
    assert list(network.compile().utilities) == ["pay", "pay_2", "pay_3"]
    assert_allclose(network.to_pomdp().rewards[0], [10, -1 + 10 + 0.5 * 0.5 * 4])


def test_several_decisions_and_no_sensor(read):
    network = read(
        {
            '<ObsVar vname="probe"><NumValues>2</NumValues></ObsVar>': (
                '<ActionVar vname="lamp"><NumValues>2</NumValues></ActionVar>'
            ),
            f"<ObsFunction>{PROBE}</ObsFunction>": "",
            'version="1.0">': 'xmlns="urn:pomdpx">',
        }
    )
    assert [each.values for each in network.compile().decisions] == [("a0", "a1"), ("wait", "drive")]


@pytest.mark.parametrize(
    ("before", "after", "names"),
    [
        ("rock1_0", "rock1_1", ["place", "rock1"]),
        ("x0", "x1", ["place", "x"]),
        ("ore_now", "ore_next", ["place", "ore"]),
        ("lode", "lode_next", ["place", "lode"]),
        ("old", "other", ["place", "old"]),
        ("place_a", "place_b", ["place_0", "place_a"]),
        ("probe_0", "probe_1", ["place", "probe_0"]),
        ("step_0", "step_1", ["place", "step_0"]),
        ("step", "then", ["place", "step_2"]),
    ],
)
def test_state_names(read, before, after, names):
    assert [state.name for state in read({"ore_0": before, "ore_1": after}).compile().states] == names


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("café", "a & b", "not valid XML: not well-formed (invalid token): line 3"),
        ("ISO-8859-1", "unheard-of", "not valid XML"),
        ("<pomdpx ", '<!DOCTYPE pomdpx [<!ENTITY a "b">]><pomdpx ', "entities are not read"),
        ("pomdpx", "smile", "must be <pomdpx>"),
        ("<Discount>0.9</Discount>", "", "needs one <Discount>"),
        (">0.9</Discount>", ">2</Discount>", "line 5: the discount lies between 0 and 1"),
        ("ObsFunction", "ObsFunctions", "did you mean 'ObsFunction'?"),
        ("<RewardVar", "<TerminalStateRewardVar", "line 11: in <Variable>: unknown element"),
        ('vname="probe"', 'vname="act"', "line 10: the name act is declared twice"),
        (' vnameCurr="ore_1"', "", "needs a `vnameCurr`"),
        ('"true"', '"partly"', "line 7, place_0: fullyObs must be true or false"),
        ("poor rich", "poor poor", "line 8, ore_0: list at least one value, none twice"),
        ('"TBL"', '"DD"', "only TBL parameters are read, not DD"),
        ("wait - <", "wiat - <", "line 15, pay: for act, unknown value 'wiat'; did you mean 'wait'?"),
        ("wait - <", "wait <", "line 15, pay: <Instance> needs 2 words"),
        ("0 5", "0 5 6", "expected 2 numbers, but found 3"),
        ("0 5", "uniform", "expected a number, not 'uniform'"),
        ("0.3 0.7", "1.3 -0.3", "ore_1: a probability cannot be negative"),
        ("0.3 0.7", "identity", "`identity` needs two `-`"),
        ("0.3 0.7", "0.3 0.6", "ore=rich, next.place=s2 sums to 0.9"),
        ("ore_1 act", "ore_0 act", "probe: ore_0 is declared as vnamePrev"),
        ("ore_1 act", "ore_1 acts", "unknown variable 'acts'"),
        ("ore_1 act", "act act", "named twice"),
        (ORE, "", "ore_1 has no table; add a <CondProb> for it under <StateTransitionFunction>"),
        (ORE_START, "", "ore_0 has no table"),
        (ORE, ORE + ORE, "ore_1 already has a table"),
        (PLACE, block("place_1", "ore_1", "* - = uniform"), "form a cycle"),
        (PLACE_START + ORE_START, block("place_0 ore_0", "null", "* * = 0.1"), "sums to 0.6"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(read, old, new, message):
    with pytest.raises(ModelError, match=r"rover\.pomdpx.*" + re.escape(message)):
        read({old: new})


@pytest.mark.parametrize("count", [10**5, 10**9])
def test_too_large(read, count):
    with pytest.raises(TooLargeError, match=r"rover\.pomdpx, line \d+, place_"):
        read({"<NumValues>3": f"<NumValues>{count}", "0.2 0.8 0": "uniform"})


def test_endless_overwriting_is_refused(read, monkeypatch):
    monkeypatch.setattr("ddn.formats.foreign.pomdpx.MOST_WRITTEN_CELLS", 1000)
    with pytest.raises(TooLargeError, match="entries cover over 1,000 cells"):
        read({PAY: block("pay", "act ore_0", *["* * = 1"] * 300)})


PIECES = re.split(r"([\w.*-]+)", ROVER)
# Words inside values and text, since a damaged tag only exercises the XML parser.
WORDS = [at for at in range(1, len(PIECES), 2) if not PIECES[at - 1].endswith(("<", "</"))]
JUNK = [*sorted({PIECES[at] for at in WORDS}), "", "step", "next.ore", "nan", "1e308", "9" * 30, "<x/>", "- -", "&"]


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from(WORDS), st.sampled_from(JUNK), min_size=1, max_size=2))
def test_a_damaged_file_loads_or_is_refused(read, changes):
    with suppress(DDNError):
        read(text="".join(changes.get(at, piece) for at, piece in enumerate(PIECES)))


def test_public_files(public_data):
    paths = sorted((public_data / "models/pomdpx").iterdir())
    with pytest.raises(ModelError, match="line 10"):
        read_pomdpx(paths.pop(paths.index(public_data / "models/pomdpx/gouldian2ExpIS_alt.pomdpx")))
    models = {path.stem: read_pomdpx(path).compile().state_space for path in paths}
    rocks = models["RockSample_11_11"]
    assert [each.name for each in rocks.variables] == ["robot", *(f"rock{number}" for number in range(11))]
    assert rocks.size == 249_856


def twins(public_data, factored, flat):
    folder = public_data / "models"
    return read_pomdpx(folder / "pomdpx" / factored).to_pomdp(), read_cassandra(folder / "pomdp" / flat).to_pomdp()


@pytest.mark.parametrize("names", [("Tiger.pomdpx", "tiger.95.POMDP"), ("Hallway.pomdpx", "hallway.POMDP")])
def test_twins_agree(public_data, names):
    factored, flat = twins(public_data, *names)
    assert factored.discount == flat.discount
    assert_allclose(factored.start, flat.start, atol=1e-6)
    assert_allclose(factored.rewards, flat.rewards, atol=1e-6)
    pairs = zip(factored.transitions + factored.observations, flat.transitions + flat.observations, strict=True)
    for ours, theirs in pairs:
        assert abs(ours - theirs).max() < 1e-6


def test_the_tag_twins_agree_but_for_four_rows(public_data):
    factored, flat = twins(public_data, "TagAvoid.pomdpx", "TagAvoid.pomdp")
    assert_allclose(factored.start, flat.start, atol=1e-6)
    assert_allclose(factored.rewards, flat.rewards)
    gaps = sum(abs(ours - theirs) for ours, theirs in zip(factored.transitions, flat.transitions, strict=True))
    # The two files give the target different moves in these states.
    assert np.flatnonzero(gaps.sum(axis=1) > 1e-4).tolist() == [589, 773, 834, 837]
