import gzip
import itertools
import json

import numpy as np
import pytest
from click.testing import CliRunner

import ddn
from ddn.cli import main
from tests import oracles
from tests.marks import quick


def converted(network, path):
    notes = ddn.save(network, path)
    return ddn.load(path), " ".join(notes)


def weights_by_name(spec, pomdp, belief):
    """A converted model's belief over the original's states, found from the names in the file alone."""
    weights = {}
    for state in np.flatnonzero(belief):
        named = {}
        for name, value in pomdp.states.assignment(state).items():
            parts = value.split("-")
            named |= zip(spec.states, parts[-len(spec.states) :], strict=True) if name == "state" else {}
            named |= zip(name.split("_"), parts, strict=False)
        weights[tuple(int(named[name][1:]) for name in spec.states)] = belief[state]
    return weights


def oracle_successors(spec, weights, action, step, sensors):
    groups = {}
    for (key, weight), following in itertools.product(weights.items(), oracles.assignments(spec, spec.states)):
        case = dict(zip(spec.states, key, strict=True)) | dict(zip(spec.decisions, action, strict=True))
        case |= {f"next.{name}": value for name, value in following.items()} | {"step": min(step, 2)}
        moved = weight * np.prod([oracles.entry(spec.next[name], case, following[name]) for name in spec.states])
        for readings, chance in oracles.possible_readings(spec, case, sensors):
            if moved * chance > 0:
                oracles._add(groups, spec, following, readings, moved * chance)
    return list(groups.values())


def matching(spec, pomdp, chances, beliefs, wanted):
    """The converted model's belief that is the oracle's, and is as likely."""
    for chance, belief in zip(chances, beliefs, strict=True):
        if weights_by_name(spec, pomdp, chance * belief) == pytest.approx(wanted, rel=1e-9):
            return belief
    raise AssertionError(f"no percept leads to {wanted}")


@pytest.mark.parametrize(
    ("seed", "suffix"),
    [
        *quick(6, itertools.product([0, 1, 2, 3, *range(5, 14)], ["pomdp", "pomdpx"])),
        *quick(2, itertools.product(range(6), ["mdp"])),
    ],
)
def test_random_networks_keep_their_beliefs_and_action_values(seed, suffix, tmp_path):
    spec = oracles.random_spec(seed, hidden=suffix != "mdp", most_states=2)
    spec.read_at_start &= bool(set(spec.states) - set(spec.observed))  # readings that tell nothing need no step
    network, notes = converted(oracles.build(spec), tmp_path / f"model.{suffix}")
    pomdp, opening, rng = network.to_pomdp(), "opening step" in notes, np.random.default_rng(seed)
    if opening:
        after = pomdp.successors(pomdp.start, 0)
        chances, beliefs = after.probabilities, after.beliefs
    else:
        joint = pomdp.start_observations.toarray().T * pomdp.start
        chances = joint.sum(axis=1)[joint.any(axis=1)]
        beliefs = joint[joint.any(axis=1)] / chances[:, None]
    groups = oracles.start_weights(spec)
    if not opening:
        first = sum(chance * (belief @ pomdp.rewards).max() for chance, belief in zip(chances, beliefs, strict=True))
    else:
        first = expectimax(pomdp, pomdp.start, 0, 2)
    assert first == pytest.approx(oracles.optimum(spec, 1), abs=1e-9)
    for step in range(spec.horizon or 4):
        live = [each for each in groups if not oracles.has_ended(spec, dict(zip(spec.states, next(iter(each)))))]  # noqa: B905
        if not live:
            break
        weights = live[rng.integers(len(live))]
        if step == 0 and spec.ending and not opening:
            # The file's agent is not told that it has not started in an ending, which changes no choice.
            over = np.array(
                [
                    oracles.has_ended(spec, dict(zip(spec.states, *weights_by_name(spec, pomdp, row), strict=True)))
                    for row in np.eye(pomdp.states.size)
                ]
            )
            joint = chances[:, None] * beliefs * ~over
            chances, beliefs = np.ones(len(joint)), joint
        belief = matching(spec, pomdp, chances, beliefs, weights)
        belief, weights = belief / belief.sum(), {key: each / sum(weights.values()) for key, each in weights.items()}
        depth = 2 if step == 0 and pomdp.states.size < 30 else 1
        expected = oracles.action_values(spec, weights, step, step + depth)
        values = [expectimax(pomdp, belief, action, depth) for action in range(pomdp.actions.size)]
        values = dict(zip(itertools.product(*[range(2)] * len(spec.decisions)), values, strict=True))
        assert {key: values[key] * spec.discount**opening for key in expected} == pytest.approx(expected, abs=1e-9)
        assert max(values, key=values.get) in expected
        action = list(expected)[rng.integers(len(expected))]
        after = pomdp.successors(belief, list(values).index(action))
        chances, beliefs = after.probabilities, after.beliefs
        groups = oracle_successors(spec, weights, action, step, [] if suffix == "mdp" else spec.sensors)


def expectimax(pomdp, belief, action, depth):
    after = pomdp.successors(belief, action)
    best = (after.beliefs @ pomdp.rewards).max(axis=1) if depth == 2 else np.zeros(len(after.beliefs))
    return after.reward + pomdp.discount * after.probabilities @ best


@pytest.mark.parametrize("suffix", ["pomdp", "pomdpx", "POMDP.gz", "pomdpx.gz"])
def test_the_pump_keeps_its_numbers(suffix, tmp_path):
    pump = ddn.load("pump")
    network, notes = converted(pump, tmp_path / f"pump.{suffix}")
    old, new = pump.to_pomdp(), network.to_pomdp()
    for one, other in zip(old.transitions + old.observations, new.transitions + new.observations, strict=True):
        np.testing.assert_allclose(other.toarray(), one.toarray(), rtol=1e-15)
    np.testing.assert_allclose(new.rewards, old.rewards, rtol=1e-14)
    np.testing.assert_allclose(new.start, old.start, rtol=1e-15)
    if "pomdpx" in suffix:
        assert new.states.assignment(3) == {"load": "low", "bearing_seal": "worn-leaking"}
        assert new.actions.assignment(3) == {"maintain": "repair", "inspect": "yes"}
        assert "one variable, bearing_seal" in notes
    else:
        assert (new.states[3], new.actions[3]) == ("low-worn-leaking", "repair-yes")
        assert "their means: breakdown" in notes


def test_merging_across_an_observed_variable(tmp_path):
    network = ddn.DynamicDecisionNetwork(discount=0.9)
    follows = [{"if": {"next.a": "p"}, "then": [0.9, 0.1]}, {"then": [0.2, 0.8]}]
    network.add_state("a", ["p", "q"], initial=[0.3, 0.7], next=[0.6, 0.4])
    network.add_state("seen", ["p", "q"], initial="p", next=[0.5, 0.5], observed=True)
    network.add_state("b", ["p", "q"], initial="q", next=follows)
    network.add_state("apart", ["p", "q"], initial="q", next="p")
    model = converted(network, tmp_path / "a.pomdpx")[0].compile()
    assert [state.name for state in model.states] == ["a_b", "seen", "apart"]
    assert model.states[0].initial.dense == pytest.approx([0, 0.3, 0, 0.7])
    assert model.states[0].transition.dense.reshape(-1, 4)[-1] == pytest.approx([0.54, 0.06, 0.08, 0.32])


@pytest.mark.parametrize("suffix", ["pomdp", "pomdpx"])
def test_counts_are_written_out(suffix, tmp_path):
    network = ddn.DynamicDecisionNetwork(discount=0.9, horizon=2)
    moves = [{"if": {"fix": "yes"}, "then": "up"}, {"if": {"x": "up"}, "then": [0.7, 0.3]}, {"then": "down"}]
    state = {"x": {"values": ["up", "down"], "initial": [0.5, 0.5], "next": moves}}
    network.add_component("part", 2, decisions={"fix": {"options": ["no", "yes"]}}, state=state)
    network.add_count("working", {"x": "up"}, of="part")
    network.add_count("jobs", {"fix": "yes"}, of="part")
    network.add_utility("output", [{"if": {"next.working": 2}, "then": 10}])
    network.add_utility("resale", [{"if": {"working": 1}, "then": 3}], final=True)
    network.forbid({"jobs": 2})
    # Fix one part and then the other: both work with chance 0.35 and then 0.7.
    expected = 3.5 + 0.9 * 7 + 0.81 * 0.3 * 3
    assert ddn.solve(converted(network, tmp_path / f"a.{suffix}")[0], horizon=3).lower == pytest.approx(expected)


NAMES = ["a b", "a_b", "T", "1st", "été", "汉", "字", "<&>", "*", "null", 'x"--\ny', "😀"]


@pytest.mark.parametrize(
    ("suffix", "spelt"),
    [
        ("pomdp", ["a_b_2", "a_b", "T_", "v1st", "ete", "v_", "v__2", "v__3", "v__4", "null", "x_--_y", "v__5"]),
        ("pomdpx", ["a_b_2", "a_b", "T", "1st", "été", "汉", "字", "<&>", "*_", "null_", 'x"--_y', "😀"]),
        ("yaml.gz", NAMES),
        ("json", NAMES),
    ],
)
def test_each_changed_name_is_reported(suffix, spelt, tmp_path):
    network = ddn.DynamicDecisionNetwork("a\nstates: 3", discount=0.5, description="--> </Description> \n T: x")
    network.add_state("my state", NAMES, initial="T", next="été")
    back, notes = converted(network, tmp_path / f"a.{suffix}")
    assert list(back.compile().states[0].values) == spelt
    for name, spelling in zip(NAMES, spelt, strict=True):
        assert (f"{name!r} is written {spelling}." in notes) == (name != spelling)


def test_json_as_other_programs_write_it(tmp_path):
    state = {"x": {"values": ["😀", "\\ud83d\\ude00"], "initial": "😀", "next": "😀"}}
    (tmp_path / "a.json").write_text(json.dumps({"format": 1.0, "state": state}, indent="\t"))
    assert ddn.load(tmp_path / "a.json").compile().states[0].values == ("😀", "\\ud83d\\ude00")


@pytest.mark.parametrize("suffix", ["pomdp", "pomdpx"])
def test_a_large_sparse_model_stays_small(suffix, tmp_path):
    size = 8000  # too many for a dense table
    moves = "".join(f"T: go : {state} : {(state + 1) % size} 1\n" for state in range(size))
    header = f"discount: 0.9 states: {size} actions: stay go observations: 1 start: 0 T: stay identity O: * uniform"
    (tmp_path / "ring.pomdp").write_text(f"{header} R: go : 7 : * : * 1e-17 {moves}")
    ring = ddn.load(tmp_path / "ring.pomdp")
    old, new = ring.to_pomdp(), converted(ring, tmp_path / f"out.{suffix}")[0].to_pomdp()
    assert not any((one != other).nnz for one, other in zip(old.transitions, new.transitions, strict=True))
    assert np.array_equal(old.rewards, new.rewards)
    assert (tmp_path / f"out.{suffix}").stat().st_size < 200 * size


def test_what_cannot_be_stated_is_refused_by_name(tmp_path):
    gaussian = ddn.load("tiger")
    gaussian.add_sensor("heat", reading={"mean": 0, "sd": 1})
    endless = ddn.load("tiger", {"discount": 1})
    endless.forbid({"action": "listen"})
    for network, suffix, message in (
        (gaussian, "pomdpx", r"no numeric sensors \(heat\)"),
        (endless, "pomdp", "no `forbidden`"),
        (ddn.load("tiger"), "mdp", "hides tiger"),
        (ddn.load("wind_farm"), "pomdpx", "count jobs"),
        (ddn.load("tiger"), "txt", "is saved as"),
    ):
        with pytest.raises(ddn.DDNError, match=f"cannot write .*{message}"):
            ddn.save(network, tmp_path / f"a.{suffix}")
    assert not list(tmp_path.iterdir())


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["convert", "pump", "pump.pomdp.gz", "--set", "discount=0.8", "--json"])
    text = gzip.decompress((tmp_path / "pump.pomdp.gz").read_bytes()).decode()
    assert "discount: 0.8\n" in text
    assert [note for note in json.loads(result.output)["notes"] if f"# {note}\n" in text][2:]
    assert "Saved the model as back.yaml" in CliRunner().invoke(main, ["convert", "pump.pomdp.gz", "back.yaml"]).output
    (tmp_path / "link.yaml").symlink_to("back.yaml")
    for name in ("./back.yaml", "link.yaml"):
        result = CliRunner().invoke(main, ["convert", "back.yaml", name, "--set", "discount=0.5"])
        assert result.exit_code == 2
    assert ddn.load("back.yaml").compile().discount == 0.8
