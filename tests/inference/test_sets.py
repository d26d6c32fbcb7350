"""Set-valued beliefs, against published values, brute force and the exact filter."""

import numpy as np
import pytest

import ddn
from tests.marks import quick
from tests.oracles import build
from tests.set_oracles import first_outcomes, outcomes, positions, sparse_spec

IN_DIRTY_A = {"room": "A", "floor": "dirty"}


@pytest.mark.parametrize(("name", "predicted", "left"), [("vacuum", 2, [1, 1]), ("vacuum_slippery", 4, [1, 1, 2])])
def test_moving_right_in_the_vacuum_world(name, predicted, left):
    tracker = ddn.SetFilter(ddn.load(name))
    start = tracker.start(IN_DIRTY_A)
    assert (start.size, dict(start)) == (2, {"room": ["A"], "dirt_a": ["dirty"], "dirt_b": ["clean", "dirty"]})
    moved = tracker.predict(start, "right")
    assert moved.size == predicted
    percepts = tracker.possible_readings(moved, "right")
    assert sorted(tracker.correct(moved, "right", each).size for each in percepts) == left
    assert all(tracker.correct(moved, "right", each) == tracker.update(start, "right", each) for each in percepts)


def test_dirt_that_reappears():
    tracker = ddn.SetFilter(ddn.load("vacuum_dusty"))
    sucked = tracker.predict(tracker.start(IN_DIRTY_A), "suck")
    seen = tracker.correct(sucked, "suck", {"room": "A", "floor": "clean"})
    moved = tracker.predict(seen, "right")
    last = tracker.correct(moved, "right", {"room": "B", "floor": "dirty"})
    assert [each.size for each in (sucked, seen, moved, last)] == [2, 2, 4, 2]


def members(belief):
    return {tuple(positions(state).values()) for state in belief.states()}


@pytest.mark.parametrize("seed", quick(8, range(30)))
def test_on_random_networks_the_set_is_the_support_of_the_exact_belief(seed):
    spec, rng = sparse_spec(seed), np.random.default_rng(seed)
    network = build(spec)
    tracker, exact = ddn.SetFilter(network), ddn.Filter(network)
    episode = ddn.simulate(network, "random", steps=5, seed=seed).episodes[0].log.from_start()
    readings = np.where(rng.random(episode.readings.shape) < 0.3, -1, episode.readings)
    log = ddn.Log(tracker.model, episode.actions, readings, has_start=True)
    whole, found, belief = tracker.run(log), first_outcomes(spec), tracker.start(log.read(0))
    free = type(spec)(**vars(spec) | {"forbidden": None})  # a ban does not narrow down a blank variable
    for row in range(len(log)):
        if row:
            action = log.action(row)
            found = [each for state in members(belief) for each in outcomes(free, state, positions(action), row - 1)]
            percepts = tracker.possible_readings(tracker.predict(belief, action), action)
            assert sorted(tuple(sorted(each.items())) for each in percepts) == sorted({each for each, _ in found})
            belief = tracker.update(belief, action, log.read(row))
        expected = {state for percept, state in found if set(log.read(row).items()) <= set(percept)}
        support = tracker.model.state_space.split(np.flatnonzero(exact.run(log.head(row + 1)).belief.flat()))
        assert members(belief) == expected == set(map(tuple, support.tolist()))
        assert (whole[row], whole.sizes[row]) == (dict(belief), len(expected))
    assert (whole.belief, whole.belief.step) == (belief, belief.step)


def lamps(count, chance):
    """A surge that never changes, and without which no lamp blows."""
    network = ddn.DynamicDecisionNetwork()
    network.add_state("surge", ["no", "yes"], initial=[1, chance], next={"given": ["surge"], "table": np.eye(2)})
    blowing = [
        {"if": {"lamp": "out"}, "then": "out"},
        {"if": {"surge": "yes"}, "then": [1, chance]},
        {"then": "lit"},
    ]
    seen = [{"if": {"lamp": "lit"}, "then": "bright"}, {"then": [chance, 1]}]
    state = {"lamp": {"values": ["lit", "out"], "initial": "lit", "next": blowing}}
    network.add_component("post", count, state=state, sensors={"eye": {"values": ["bright", "dark"], "reading": seen}})
    return network


@pytest.mark.parametrize("count", [3, 1200])
def test_no_state_is_lost_however_unlikely_or_outnumbered(count):
    network = lamps(count, 1e-300)
    bright = {f"post{k}.eye": "bright" for k in range(1, count + 1)}
    result = ddn.SetFilter(network).run(ddn.Log.from_rows(network, [bright, bright, {"post2.eye": "dark"}]))
    assert result.sizes == [2**count + 1, 2**count + 1, 2 ** (count - 1)]
    assert [row["surge"] for row in result] == [["no", "yes"], ["no", "yes"], ["yes"]]
    assert next(result.belief.states())["post2.lamp"] == "out"


def test_the_states_of_independent_parts_are_listed_with_their_cause():
    tracker = ddn.SetFilter(lamps(10, 1e-9))
    states = [tuple(each.values()) for each in tracker.predict(tracker.start()).states()]
    assert len(set(states)) == len(states) == 1025
    assert [each for each in states if each[0] == "no"] == [("no", *["lit"] * 10)]


def test_likelihoods_rule_out_only_where_they_are_zero():
    tracker = ddn.SetFilter(ddn.load("maintenance"))
    (name,) = tracker.start()
    belief = tracker.update(tracker.start(), "continue", {name: [1e300, 0, 1e-300]})
    assert belief[name] == list(tracker.model.states[0].values[::2])


def test_a_gaussian_sensor_rules_nothing_out():
    reading = [{"if": {"part": "ok"}, "then": {"mean": 0, "sd": 1}}, {"then": {"mean": 1e6, "sd": 1}}]
    stays = [{"if": {"part": "ok", "job": "none"}, "then": "ok"}, {"if": {"part": "ok"}, "then": "scrap"}]
    stays += [{"if": {"part": "bad", "job": "none"}, "then": "bad"}, {"if": {"part": "bad"}, "then": "ok"}]
    part = {"values": ["ok", "bad", "scrap"], "initial": [0.5, 0.5, 0], "next": [*stays, {"then": "scrap"}]}
    sections = {"decisions": {"job": {"options": ["none", "fix"], "default": "none"}}, "state": {"part": part}}
    network = ddn.DynamicDecisionNetwork.from_document(sections | {"sensors": {"heat": {"reading": reading}}})
    tracker = ddn.SetFilter(network)
    assert tracker.update(tracker.start(), None, {"heat": 1e6})["part"] == ["ok", "bad"]
    assert tracker.run(ddn.Log.from_rows(network, [{"heat": 0.0}])).sizes == [2]
    assert tracker.possible_readings(tracker.start()) == [{}]
    with pytest.raises(ddn.NoPlanError):
        ddn.sure_plan(network, goal="part=ok")
    with pytest.raises(ddn.DDNError, match="heat"):
        ddn.sure_plan(network, goal="heat=3..")


@pytest.mark.parametrize("gap", [1, 7])
def test_a_maze_of_many_words_is_tracked_as_by_plain_sets(gap):
    marks = np.where(np.random.default_rng(0).random((13, 17)) < 0.25, "#", ".")
    network = ddn.maze("\n".join(map("".join, marks))).with_parameters({"slip": 0.2})
    walk = ddn.simulate(network, "random", steps=60).episodes[0].log
    rows = [walk.action(row) | (walk.read(row) if row % gap == 0 else {}) for row in range(1, len(walk))]
    floor = possible = set(map(tuple, np.argwhere(marks == ".").tolist()))
    headings = {"north": (-1, 0), "east": (0, 1), "south": (1, 0), "west": (0, -1)}

    def beside(cell, heading):
        return cell[0] + headings[heading][0], cell[1] + headings[heading][1]

    for row, found in zip(rows, ddn.SetFilter(network).run(ddn.Log.from_rows(network, rows)), strict=True):
        possible = (possible | {beside(cell, row["move"]) for cell in possible}) & floor
        for side in headings.keys() & row.keys():
            possible = {cell for cell in possible if (beside(cell, side) in floor) == (row[side] == "open")}
        assert found["cell"] == [f"r{down}c{across}" for down, across in sorted(possible)]


def test_bad_rows_and_beliefs_are_named():
    network = ddn.load("vacuum")
    tracker, rows = ddn.SetFilter(network), [{"action": "left"}, {"action": "suck", "floor": "dirty"}]
    with pytest.raises(ddn.EvidenceError, match="row 2: the model holds floor=dirty impossible"):
        tracker.run(ddn.Log.from_rows(network, rows))
    with pytest.raises(ddn.EvidenceError, match="floor=dirty impossible"):
        tracker.update(tracker.start(), "suck", {"floor": "dirty"})
    with pytest.raises(ddn.EvidenceError, match=r"row 2: .*past the model's horizon"):
        ddn.SetFilter(network.with_parameters({"horizon": 1})).run(ddn.Log.from_rows(network, [{}, {}]))
    with pytest.raises(ddn.EvidenceError, match="other variables"):
        tracker.run(ddn.Log.from_rows(ddn.load("maze"), []))
    with pytest.raises(ddn.DDNError, match="comes from a SetFilter"):
        tracker.predict(ddn.Filter(network).start())


def test_the_bundled_maze_is_that_of_its_map():
    assert ddn.maze("....#.\n.#....\n.#.#.G").compile().fingerprint == ddn.load("maze").compile().fingerprint
    assert ddn.SetFilter(ddn.maze("S.\n#S")).start()["cell"] == ["r0c0", "r1c1"]


@pytest.mark.parametrize(
    ("text", "message"), [("..\n.x", "'x' at r1c1"), ("#G", "nowhere"), ("." * 250_001, "at most")], ids=range(3)
)
def test_a_bad_map_is_refused(text, message):
    with pytest.raises(ddn.DDNError, match=message):
        ddn.maze(text)
