import gzip
import json
import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ddn.errors import DDNError, ModelError, TooLargeError
from ddn.formats.foreign.cassandra import read_cassandra
from ddn.formats.loading import load, save
from tests.marks import slow

HEADER = "discount: 0.9\nvalues: reward\nstates: a b c\nactions: stay go\nobservations: dim lit\n"
MDP_HEADER = "states: a b c\nactions: stay go\n"
ANYTHING = "T: * uniform\nO: * uniform\n"
THIRDS = [1 / 3] * 3


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("cassandra") / "model.pomdp"

    def compiled(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_cassandra(path).compile()

    return compiled


def full_reward(model):
    """(actions, states, next states, observations), whichever axes are stored."""
    shape = (model.action_space.size, *[model.state_space.size] * 2, model.sensors[0].size if model.sensors else 1)
    grid = dict(zip(("action", "state", "next.state", "observation"), np.indices(shape), strict=True))
    return np.broadcast_to(model.utilities["reward"].lookup(grid), shape)


def test_names_and_settings(read):
    model = read(HEADER + ANYTHING)
    assert (model.name, model.discount) == ("model", 0.9)
    assert [(each.name, each.values) for each in (*model.states, *model.decisions, *model.sensors)] == [
        ("state", ("a", "b", "c")),
        ("action", ("stay", "go")),
        ("observation", ("dim", "lit")),
    ]
    assert not model.observed
    assert not full_reward(model).any()


def test_layout_means_nothing(read):
    plain = read("states: 2\nactions: go-on\nobservations: 1\nT: 0\n0.5 0.5\n0 1\nO: * uniform\nR: * : 0 : * : * -20")
    odd = read(
        b"\xef\xbb\xbf# caf\xe9 T: 9\r\nobservations :1 actions:go-on states\r\n:\r\n2 T:go-on .5 # R: x\r\n"
        b"5e-1 0 1. O:*uniform R:*:0:*:*- 2E+1"
    )
    assert odd.fingerprint == plain.fingerprint
    assert odd.states[0].values == ("0", "1")
    assert odd.discount == 1


def test_a_packed_file_survives_conversion(tmp_path):
    path = tmp_path / "maze.95.POMDP.gz"
    path.write_bytes(gzip.compress(b"states: 2 actions: 1 T: 0 uniform R: 0 : 1 : 0 4"))
    network = load(path)
    save(network, tmp_path / "maze.yaml")
    assert network.name == "maze.95"
    assert load(tmp_path / "maze.yaml").compile().fingerprint == network.compile().fingerprint


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("", THIRDS),
        ("start: uniform", THIRDS),
        ("start: 0.2 0.3\n0.5", [0.2, 0.3, 0.5]),
        ("start: 0 1 0", [0, 1, 0]),
        ("start: 0.333333 0.333333 0.333333", THIRDS),
        ("start: b", [0, 1, 0]),
        ("start: 2", [0, 0, 1]),
        ("start: a c", [0.5, 0, 0.5]),
        ("start include: a 1", [0.5, 0.5, 0]),
        ("start  exclude : a", [0, 0.5, 0.5]),
    ],
)
def test_start(read, start, expected):
    assert_allclose(read(f"{HEADER}{start}\n{ANYTHING}").states[0].initial.dense, expected)


@pytest.mark.parametrize("start", ["0", "1", "1.0"])
def test_start_with_one_state(read, start):
    assert read(f"states: 1 actions: 1 start: {start} T: 0 identity").states[0].initial.dense == [1]


@pytest.mark.parametrize(
    ("statements", "under_go"),
    [
        ("T: go : a : a 0 T: 1 : 0 : c 1", [[0, 0, 1], [0, 1, 0], [0, 0, 1]]),
        ("T: go : b 0.5 0 0.5", [[1, 0, 0], [0.5, 0, 0.5], [0, 0, 1]]),
        ("T: go : b uniform", [[1, 0, 0], THIRDS, [0, 0, 1]]),
        ("T: go : * reset", [[0.4, 0, 0.6]] * 3),
        ("T: go 0 1 0  0 0 1  1 0 0", [[0, 1, 0], [0, 0, 1], [1, 0, 0]]),
        ("T: go uniform", [THIRDS] * 3),
        ("T: go uniform T: go identity", np.eye(3)),
        ("T: go : a : b 0.7 T: go : * : * 0 T: go : * : c 1", [[0, 0, 1]] * 3),
    ],
)
def test_transitions(read, statements, under_go):
    model = read(f"{HEADER}start: 0.4 0 0.6\nT: * identity\nO: * uniform\n{statements}")
    assert_allclose(model.states[0].transition.dense, [np.eye(3), under_go])


@pytest.mark.parametrize(
    ("statements", "under_go"),
    [
        ("O: go : b : dim 0.2 O: go : b : lit 0.8", [[1, 0], [0.2, 0.8], [1, 0]]),
        ("O: go : c 0.1 0.9", [[1, 0], [1, 0], [0.1, 0.9]]),
        ("O: go : a uniform", [[0.5, 0.5], [1, 0], [1, 0]]),
        ("O: go 0 1  0.3 0.7  1 0", [[0, 1], [0.3, 0.7], [1, 0]]),
        ("O: go uniform", [[0.5, 0.5]] * 3),
    ],
)
def test_observations(read, statements, under_go):
    reading = read(f"{HEADER}T: * identity\nO: * : * : dim 1\n{statements}").sensors[0].reading
    assert reading.axes == ("action", "next.state", "observation")
    assert_allclose(reading.dense, [[[1, 0]] * 3, under_go])


@pytest.mark.parametrize(
    ("header", "statement", "cells", "numbers"),
    [
        (HEADER + ANYTHING, "R: go : a : b : lit +4", (1, 0, 1, 1), 4),
        (HEADER + ANYTHING, "R: go : a : b 4 - 5", (1, 0, 1), [4, -5]),
        (HEADER + ANYTHING, "R: go : a 1 2 3 4 5 6", (1, 0), [[1, 2], [3, 4], [5, 6]]),
        (MDP_HEADER + "T: * uniform\n", "R: go : a : b 4", (1, 0, 1), 4),
        (MDP_HEADER + "T: * uniform\n", "R: go : a : b : * 4", (1, 0, 1), 4),
        (MDP_HEADER + "T: * uniform\n", "R: go : a 1 2 3", (1, 0), [[1], [2], [3]]),
        (MDP_HEADER + "T: * uniform\n", "R: go 0 1 2 3 4 5 6 7 8", 1, np.arange(9).reshape(3, 3, 1)),
    ],
)
def test_rewards(read, header, statement, cells, numbers):
    reward = full_reward(read(header + statement))
    expected = np.zeros(reward.shape)
    expected[cells] = numbers
    assert_allclose(reward, expected)


@pytest.mark.parametrize(("word", "paid"), [("reward", 3), ("rewards", 3), ("cost", -3)])
def test_costs_are_negated(read, word, paid):
    assert_allclose(full_reward(read(f"values: {word} {MDP_HEADER} T: * identity R: * : * : * 3")), paid)


def test_an_mdp_is_observed_and_has_no_sensor(read):
    model = read(MDP_HEADER + "T: * identity")
    assert model.states[0].observed
    assert not model.sensors


@pytest.mark.parametrize(
    ("statements", "axes", "stored"),
    [
        ("R: * : * : * : * 2", (), 1),
        ("R: go : a 2 2 2 2 2 2", ("action", "state"), 1),
        ("R: * : * : c : * 2", ("next.state",), 1),
        ("R: * : * : * : lit 2", ("observation",), 1),
        ("T: stay identity R: stay : * : b : * 2", ("action", "next.state"), 1),
        ("T: * identity R: go : a : a : * 2 R: go : a : b : * 7", ("action", "state"), 1),
        ("T: * : * 0.5 0.5 0 R: * : a : b : * 2 R: * : a : c : * 7", ("state", "next.state"), 1),
        ("O: go : * 1 0 R: * : * : * : lit 2 R: go : * : * : dim 3", ("action", "observation"), 2),
    ],
)
def test_a_reward_keeps_only_what_matters(read, statements, axes, stored):
    reward = read(HEADER + ANYTHING + statements).utilities["reward"]
    assert (reward.axes, len(reward.keys)) == (axes, stored)


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_overwriting_agrees_with_dense_arrays(read, seed):
    random = np.random.default_rng(seed)
    arrays = {"T": np.full((2, 3, 3), 1 / 3), "O": np.full((2, 3, 2), 1 / 2), "R": np.zeros((2, 3, 3, 2))}
    text = HEADER + ANYTHING
    for keyword in random.choice(list(arrays), 12):
        array = arrays[keyword]
        count = array.ndim - random.integers(keyword != "R", 3)
        fields = ["*" if random.random() < 0.5 else str(random.integers(size)) for size in array.shape[:count]]
        block = random.integers(-1, 3, array.shape[count:])
        if keyword != "R":
            block = random.multinomial(2, [1 / array.shape[-1]] * array.shape[-1], block.shape[:-1]) / 2
        array[tuple(slice(None) if field == "*" else int(field) for field in fields)] = block
        text += f"{keyword}: {' : '.join(fields)} {' '.join(map(str, np.ravel(block)))}\n"
    model = read(text)
    possible = arrays["T"][..., None] * arrays["O"][:, None] > 0
    assert_allclose(model.states[0].transition.dense, arrays["T"])
    assert_allclose(model.sensors[0].reading.dense, arrays["O"])
    assert_allclose(full_reward(model)[possible], arrays["R"][possible])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no `T:` statement"),
        ("\n\n3,2,1", "line 3: expected a statement"),
        ("discount: 1.5", "line 1, discount: the discount lies between 0 and 1"),
        ("values: profit", "expected `reward` or `cost`"),
        ("states: 0", "a count is a whole number"),
        ("states:\nactions: 2", "line 1, states: nothing follows it"),
        ("states: a a", "'a' is listed twice"),
        ("states: a 2b", "'2b' is not"),
        ("states: a reset", "'reset' is a word of the format"),
        ("states: 2\nT: 0 identity", "line 2, T: `actions:` must come before it"),
        ("start: 0", "`states:` must come before it"),
        (HEADER + "states: 2", "line 6, states: it is given twice"),
        (HEADER + ANYTHING + "start: a", "line 8, start: move it above"),
        (HEADER + "start: 0.5 0.1 0.1", "line 6, start: the probabilities sum to 0.7"),
        (HEADER + "start exclude: a b c", "no state is left"),
        (HEADER + "# note\nT: stey identity", "line 7, T: unknown action 'stey'; did you mean 'stay'?"),
        (HEADER + "T: go : 3 : 0 1", "there is no state 3"),
        (HEADER + "T: go : a 0.5 0.5", "expected 3 numbers, but found 2"),
        (HEADER + "T: go : a : a", "expected one number, but found 0"),
        (HEADER + "T: go : a 1.5 -0.5 0", "cannot be negative"),
        (HEADER + "T: go : a : a 0,5", "expected a number, not '0,5'"),
        (HEADER + "R: go : a : a : dim nan", "expected a finite number"),
        (HEADER + "O: go identity", "`identity` cannot be used here"),
        (HEADER + "R: go 1", "expected 2 to 4 of the fields"),
        (MDP_HEADER + "R: go : a : a : 0 1", "expected 1 to 3 of the fields"),
        (MDP_HEADER + "O: go uniform", "`observations:` must come before it"),
        (HEADER + ANYTHING + "T: go : b 0.5 0.4 0", "action=go, state=b sums to 0.9"),
        (HEADER + "T: * identity R: * : * : * : lit 1", "action=stay, next.state=a sums to 0"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(ModelError, match=r"model\.pomdp.*" + re.escape(message)):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "states: 1000000000 actions: 2 T: * identity",
        f"states: {'9' * 5000}",
        "states: 100000 actions: 2 T: * uniform",
        "states: 100000 actions: 100000 T: * : * : 0 1",
        "states: 100000 actions: 100000 T: 0 : 0 : 0 1",
        "states: 1000000 actions: 1000000 observations: 1000000 T: 0 : 0 : 0 1",
        "states: 400 actions: 1 observations: 400 T: * uniform O: * uniform R: 0 : 0 : 0 : 0 1",
    ],
    ids=lambda text: text[:50],
)
def test_too_large(read, text):
    with pytest.raises(TooLargeError, match=r"model\.pomdp"):
        read(text)


def test_a_large_sparse_file_stays_sparse(read):
    model = read(
        "states: 30000 actions: 2 observations: 500 T: * : * : * 0 T: * identity O: * : * : 7 1 "
        "R: * : * : * : * -1 R: 1 : 5 : 5 : 7 3"
    )
    assert len(model.states[0].transition.keys) == len(model.utilities["reward"].keys) == 60_000


VALID = re.split(r"(\s+)", HEADER + "start: a\n" + ANYTHING + "T: go : a reset O: go : b 1 0 R: go : * : c : lit -1")
JUNK = [*VALID, "", "#", "-", "7", "1e999", "nan", "9" * 30, "²", "٣", "\0", "identity", "start exclude:", "T:"]


@settings(max_examples=200)
@given(st.dictionaries(st.integers(0, len(VALID) - 1), st.sampled_from(JUNK) | st.text(max_size=2), max_size=3))
def test_a_damaged_file_loads_or_is_refused(read, changes):
    with suppress(DDNError):
        read("".join(changes.get(place, word) for place, word in enumerate(VALID)))


def best_value(pomdp, belief, steps):
    """By trying every action after every observation. `belief` need not sum to one."""
    values = belief @ pomdp.rewards
    for action, (moves, reads) in enumerate(zip(pomdp.transitions, pomdp.observations, strict=True)):
        joint = reads.toarray().T * (belief @ moves)
        if steps == 2:
            values[action] += pomdp.discount * (joint @ pomdp.rewards).max(axis=1).sum()
        else:
            values[action] += pomdp.discount * sum(best_value(pomdp, row, steps - 1) for row in joint if row.any())
    return values.max()


INVALID = {
    "ejs7.POMDP": "action=1, next.state=1 sums to 1.1",
    "lesser_sand_plover.pomdp": "sums to 0,",
}


@pytest.mark.parametrize("every", [8, *slow([1])])
@pytest.mark.filterwarnings("ignore::ddn.ModelWarning")  # tiger-metapopT1 is printed to three places
def test_public_files(every, public_data):
    expected = json.loads((public_data / "models/expected.json").read_text())
    paths = [path for path in (public_data / "models/pomdp").iterdir() if path.name not in INVALID]
    assert len(paths) > 40
    for path in sorted(paths)[::every]:
        pomdp = read_cassandra(path).to_pomdp()
        if path.name in expected:
            value = best_value(pomdp, pomdp.start, 3)
            assert value == pytest.approx(expected[path.name]["three_steps"], rel=1e-6, abs=1e-6), path.name


@pytest.mark.parametrize("name", INVALID)
def test_invalid_public_files(public_data, name):
    with pytest.raises(ModelError, match=f"{name}.*{INVALID[name]}"):
        read_cassandra(public_data / "models/pomdp" / name)


# In corner, half of the states are worth 0 and the others v = -0.8 + 0.95 * 0.2 * v.
@pytest.mark.parametrize(("name", "value"), [("zmdp_test12.mdp", 15.7895), ("aitoolbox_corner.MDP", -0.4 / 0.81)])
def test_public_mdps(public_data, name, value):
    mdp = read_cassandra(public_data / "models/mdp" / name).to_mdp()
    values = np.zeros(mdp.states.size)
    for _ in range(400):
        values = (mdp.rewards.T + mdp.discount * np.array([moves @ values for moves in mdp.transitions])).max(axis=0)
    assert mdp.start @ values == pytest.approx(value, abs=4e-4)
