"""Forecasts against a brute-force chain over every state, and against known answers."""

import json
import math

import numpy as np
import pytest
from click.testing import CliRunner

import ddn
from ddn.analysis.forecasts import default_chain, first_passage
from ddn.cli import main
from tests import oracles
from tests.marks import slow


def brute_force(spec, weights, step, holds, steps):
    """The chance of a first hit at each step, whether some weight never hits, and the states that steps reach."""
    states = oracles.assignments(spec, spec.states)
    hit, ended = (np.array([test(s) for s in states]) for test in (holds, lambda s: oracles.has_ended(spec, s)))

    def chance(state, following, phase):
        case = state | {f"next.{n}": v for n, v in following.items()} | dict.fromkeys(spec.decisions, 0)
        return math.prod(oracles.entry(spec.next[n], case | {"step": phase}, following[n]) for n in spec.states)

    matrices = [np.array([[chance(a, b, phase) for b in states] for a in states]) for phase in range(3)]
    waiting = everything = np.array([weights.get(tuple(state.values()), 0.0) for state in states])
    hits, reached, lost = [], [], 0.0
    for now in range(step, step + steps + 1):
        hits.append(waiting[hit].sum())
        reached.append(everything)
        lost += waiting[ended & ~hit].sum()
        waiting = waiting * ~(hit | ended)
        if now == spec.horizon or (now > step + 4 and waiting.sum() < 1e-14):
            break
        waiting, everything = (each @ matrices[min(now, 2)] for each in (waiting, everything * ~ended))
    return np.array(hits), lost > 0 or waiting.sum() > (0 if spec.horizon else 1e-9), states, reached


def random_case(seed):
    spec = oracles.random_spec(seed)
    network, event = oracles.build(spec), dict.fromkeys(spec.states[: 1 + seed % 2], 1)
    belief, weights = None, oracles.start_weights(spec, seen=False)
    if seed % 3 and not all(oracles.has_ended(spec, dict(zip(spec.states, key, strict=True))) for key in weights):
        belief = ddn.Agent(network).update()
        weights = dict(
            zip((tuple(s.values()) for s in oracles.assignments(spec, spec.states)), belief.flat(), strict=True)
        )
    truth = brute_force(spec, weights, int(belief is not None), lambda state: event.items() <= state.items(), 6000)
    return spec, network, dict.fromkeys(event, "v1"), belief, truth


@pytest.mark.parametrize("seed", [*range(20), *slow(range(20, 50))])
def test_the_exact_forecast_is_the_brute_force_one(seed, monkeypatch):
    if seed % 5 < 2:
        monkeypatch.setattr(first_passage, "DENSE_STATES", 0)
    spec, network, event, belief, (hits, may_never, states, reached) = random_case(seed)
    result, cumulative = ddn.forecast(network, belief, event=event, steps=4), np.cumsum(hits)
    assert result.exact
    assert result.probability_by_step == pytest.approx([cumulative[min(k, len(hits) - 1)] for k in range(5)], abs=1e-12)
    assert result.probability_ever == pytest.approx(cumulative[-1], abs=1e-8)
    assert result.mean_steps == (None if may_never else pytest.approx(hits @ np.arange(len(hits)), rel=1e-6))
    assert result.quantiles == {q: next(iter(np.flatnonzero(cumulative >= q)), None) for q in result.quantiles}
    reached = [weights / weights.sum() for weights in reached[:5] if weights.any()]
    for name in spec.states:
        expected = [np.bincount([state[name] for state in states], weights) for weights in reached]
        assert result.predictions[name].probabilities == pytest.approx(np.array(expected))
    for name in spec.sensors if len(reached) > 1 else ():
        context = dict.fromkeys(spec.decisions, 0) | {"step": int(belief is not None)}
        chance = sum(
            weight * each
            for state, weight in zip(states, reached[1], strict=True)
            for read, each in oracles.possible_readings(
                spec, context | {f"next.{n}": v for n, v in state.items()}, [name]
            )
            if read[name] == 0
        )
        assert result.predictions[name][1]["v0"] == pytest.approx(chance)


@pytest.mark.parametrize("seed", [*range(50, 55), *slow(range(55, 62))])
def test_the_simulated_one_agrees_within_its_errors(seed, monkeypatch):
    _, network, event, belief, _ = random_case(seed)
    exact = ddn.forecast(network, belief, event=event, steps=3)
    monkeypatch.setattr(default_chain, "MOST_CHAIN_CELLS", 0)
    monkeypatch.setattr("ddn.analysis.forecasts.simulated_forecast._LONGEST_SEARCH", 300)
    result = ddn.forecast(network, belief, event=event, steps=3, episodes=4000)
    assert not result.exact and "approximate" in result.summary()[-1]
    assert result.probability_by_step == pytest.approx(exact.probability_by_step, abs=0.032)
    if exact.mean_steps and exact.mean_steps < 25:
        assert result.mean_steps == pytest.approx(exact.mean_steps, abs=4 * result.mean_standard_error + 1e-9)
    if exact.probability_ever < 0.99:
        assert result.mean_steps is None
    for name, prediction in result.predictions.items():
        if len(prediction.probabilities):
            assert prediction.probabilities[0] == pytest.approx(exact.predictions[name].probabilities[0], abs=0.06)


def command(*arguments):
    return CliRunner().invoke(main, ["forecast", *map(str, arguments)])


def test_the_pump_has_its_reference_values():
    result = json.loads(command("pump", "pump_log.csv", "--event", "bearing=failed", "--steps", 12, "--json").output)
    chances = result["probability_by_step"]
    assert [chances[k] for k in (0, 1, 4, 12)] == pytest.approx([0.031207, 0.095971, 0.222385, 0.469055], abs=1e-6)
    assert (len(chances), result["exact"], result["mean_steps"]) == (13, True, pytest.approx(19.289699, abs=1e-6))


def wearing(rate, **settings):
    network = ddn.DynamicDecisionNetwork(**settings)
    network.add_decision("act", ["run", "fix"], default="run")
    rules = [{"if": {"act": "fix"}, "then": "ok"}, {"if": {"wear": "ok"}, "then": [1 - rate, rate]}, {"then": "bad"}]
    network.add_state("wear", ["ok", "bad"], initial="ok", next=rules, observed=True)
    return network


def test_a_rare_event_is_not_cut_off():
    result = ddn.forecast(wearing(1e-9), event="wear=bad", steps=2)
    assert result.mean_steps == pytest.approx(1e9, rel=1e-9)
    assert result.quantiles[0.5] == pytest.approx(math.log(2) * 1e9, rel=1e-5)


def test_a_reading_is_an_event_still_to_come():
    network = wearing(0.0)
    network.add_sensor("alarm", ["on", "off"], reading=[0.2, 0.8])
    for policy, margin in ((None, 1e-9), ("random", 0.4)):
        result = ddn.forecast(network, event="alarm=on", policy=policy, episodes=2000)
        assert (result.probability_by_step[0], result.mean_steps) == (0, pytest.approx(5, abs=margin))
    assert "never happens" in ddn.forecast(network, event="wear=bad").summary()[0]


def test_a_policy_changes_the_wait():
    def fix_at_odd_steps(belief):
        return "fix" if belief.step % 2 else "run"

    result = ddn.forecast(wearing(0.5), event="wear=bad", policy=fix_at_odd_steps, steps=3, episodes=800)
    assert result.mean_steps == pytest.approx(3, abs=4 * result.mean_standard_error)
    assert result.predictions["wear"][2] == {"ok": 1, "bad": 0}


@pytest.mark.parametrize("cells", [0, 100])
def test_forbidden_defaults_matter_only_before_the_event(cells, monkeypatch):
    monkeypatch.setattr(default_chain, "MOST_CHAIN_CELLS", cells)
    network = wearing(0.25)
    network.add_state("lamp", ["on", "off"], initial="on", next=[0.99, 0.01])
    network.forbid({"act": "run", "wear": "bad"})
    result = ddn.forecast(network, event="wear=bad", episodes=2000)
    assert result.mean_steps == pytest.approx(4, abs=4 * (result.mean_standard_error or 1e-9))
    assert result.predictions["wear"].steps == range(2)
    with pytest.raises(ddn.DDNError, match="forbid"):
        ddn.forecast(network, event="lamp=off", steps=0)


@pytest.mark.parametrize("policy", [None, "random"])
def test_at_the_horizon_only_the_present_is_left(policy):
    network = wearing(0.5, horizon=1)
    result = ddn.forecast(network, ddn.Agent(network).update(), event="wear=bad", steps=2, policy=policy)
    assert (result.probability_by_step, result.mean_steps) == (pytest.approx([0.5] * 3, abs=0.02), None)


def test_counts_and_copies_on_large_networks():
    plant = ddn.load("plant", {"n": 3})
    exact = ddn.forecast(plant, event="working=..2")
    assert exact.exact and exact.mean_steps == pytest.approx(ddn.forecast(plant, event="pump.health=failed").mean_steps)
    mdp = plant.to_mdp(reveal=True)
    going = np.array(["failed" not in state for state in mdp.states])
    chain = mdp.transitions[0].toarray()[going][:, going]
    assert exact.mean_steps == pytest.approx(np.linalg.solve((np.eye(len(chain)) - chain).T, mdp.start[going]).sum())
    farm = ddn.load("wind_farm")
    assert ddn.forecast(farm, event={"turbine7.health": ["worn", "failed"]}, steps=1, episodes=50).exact
    result = ddn.forecast(farm, event="running=..47", episodes=200)
    assert not result.exact and result.mean_standard_error > 0 and result.predictions["weather"].standard_errors is None


def test_the_answer_comes_first_and_can_be_drawn(tmp_path):
    result = command("pump", "--event", "bearing=worn,failed", "--predict", "drip", "--plot", tmp_path / "f.svg")
    assert result.output.startswith("Under the default decisions, bearing=worn,failed comes in ")
    assert "drip then" in result.output and "50% by step" in (tmp_path / "f.svg").read_text()
    frame = ddn.forecast(ddn.load("pump"), event="bearing=failed", steps=3).to_frame()
    assert frame["probability"].tolist() == pytest.approx(frame["bearing=failed"].tolist())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["pump", "--event", "bering=failed"], "did you mean 'bearing'"),
        (["pump", "--event", "bearing=broken"], "unknown value 'broken'"),
        (["pump", "--event", "bearing"], "VARIABLE=VALUE"),
        (["pump", "--event", "bearing=failed", "--steps", 10**9], "from 0 to 100,000"),
        (["plant", "--event", "working=9.."], "at most 5"),
        (["grid", "--event", "cell=x3y2"], "move has no default"),
    ],
)
def test_bad_input_is_refused(arguments, words):
    result = command(*arguments)
    assert result.exit_code == 2 and words in result.output


def signalling(count, seed=0):
    """Four parts that wear under stress, which reaches them through a band of `count` nodes with no memory.
    Also returns the parts' chain, summed along the band by hand."""
    random, network = np.random.default_rng(seed), ddn.DynamicDecisionNetwork()
    pair = np.zeros((16, 2, 2))  # by the parts' joint state: the two latest nodes
    for k in range(count):
        given = ["part0", "part1"] if k < 2 else [f"next.n{k - 2}", f"next.n{k - 1}", f"part{k % 4}"]
        table = random.dirichlet([0.3, 0.3], [2] * len(given))
        network.add_state(f"n{k}", ["lo", "hi"], initial="lo", next={"given": given, "table": table})
        for state, parts in enumerate(np.ndindex(2, 2, 2, 2)):
            if k == 0:
                pair[state, 0] = table[parts[:2]]
            elif k == 1:
                pair[state] = np.outer(pair[state, 0], table[parts[:2]])
            else:
                pair[state] = np.einsum("ab,abc->bc", pair[state], table[:, :, parts[k % 4]])
    wear = np.array([[[0.99, 0.01], [0.1, 0.9]], [[0.8, 0.2], [0.05, 0.95]]])
    for k in range(4):
        moves = {"given": [f"next.n{count - 1}", f"part{k}"], "table": wear}
        network.add_state(f"part{k}", ["ok", "bad"], initial="ok", next=moves)
    joint = [np.kron(np.kron(each, each), np.kron(each, each)) for each in wear]
    return network, np.einsum("sv,vst->st", pair.sum(axis=1), joint)


@pytest.mark.parametrize(("count", "joined"), [(40, 100_000), (12, 0), *slow([(200, 100_000)])])
def test_nodes_with_no_memory_are_not_carried(count, joined, monkeypatch):
    monkeypatch.setattr(default_chain, "_MOST_JOINED_CELLS", joined)
    network, chain = signalling(count)
    result = ddn.forecast(network, event={f"part{k}": "bad" for k in range(4)}, steps=3)
    assert result.exact and all(each.standard_errors is None for each in result.predictions.values())
    assert result.mean_steps == pytest.approx(np.linalg.solve(np.eye(15) - chain[:15, :15], np.ones(15))[0])
    assert result.predictions["part0"][3]["bad"] == pytest.approx(np.linalg.matrix_power(chain, 3)[0, 8:].sum())
