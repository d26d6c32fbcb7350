import itertools
import json
import tracemalloc

import numpy as np
import pytest
from click.testing import CliRunner

import ddn
from ddn.cli import main
from ddn.planning.budget import Budget
from ddn.planning.decomposition.planner import DecompositionPlanner
from ddn.planning.decomposition.structure import decomposition_of
from ddn.planning.decomposition.tuning import plan_by_decomposition
from tests import oracles
from tests.marks import slow

WEAR = [
    {"if": {"job": "repair"}, "then": "good"},
    {"if": {"health": "good"}, "then": ["1 - wear", "wear", 0]},
    {"if": {"health": "worn"}, "then": [0, 0.7, 0.3]},
    {"then": "failed"},
]
OUTAGE = {"outage": [{"if": {"next.broken": "2.."}, "then": -60}]}
SET_UP = {"call_out": [{"if": {"jobs": "1.."}, "then": -8}]}


def pumps(count, utilities=OUTAGE, *, observed=False, weather=False, lost=0, differences=None, **settings):
    health = {"values": ["good", "worn", "failed"], "initial": [0.6, 0.3, 0.1], "next": WEAR, "observed": observed}
    noise = {"given": ["health"], "table": [[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1]]}
    pump = {
        "count": count,
        "parameters": {"wear": 0.15},
        "differences": differences or {},
        "decisions": {"job": {"options": ["repair", "none"], "default": "none"}},
        "state": {"health": health},
        "sensors": {} if observed else {"noise": {"values": ["low", "high", "none"], "reading": noise}},
        "utilities": {
            "work": [{"if": {"job": "repair"}, "then": -5}],
            "lost": [{"if": {"health": "failed"}, "then": -lost}],
        },
    }
    sky = {"given": ["sky"], "table": [[0.7, 0.3], [0.6, 0.4]]}
    document = {
        "discount": 0.9,
        "state": {"sky": {"values": ["calm", "storm"], "observed": True, "initial": "calm", "next": sky}}
        if weather
        else {},
        "components": {"pump": pump},
        "counts": {
            "broken": {"of": "pump", "if": {"health": "failed"}},
            "jobs": {"of": "pump", "if": {"job": "repair"}},
        },
        "utilities": utilities,
    }
    return ddn.DynamicDecisionNetwork.from_document(document | settings)


def planned(network, work=0.3):
    return plan_by_decomposition(network.compile(), Budget(work))[0]


def exact_value(network, planner):
    """Of a planner on a model with nothing hidden, by evaluating its action in every state."""
    model, mdp, tracker = network.compile(), network.to_mdp(), ddn.Filter(network)
    states = model.state_space.split(np.arange(model.state_space.size)).astype(np.int32)
    beliefs = tracker.begin(ddn.Log(model, np.zeros((1, len(model.decisions)), np.int32), states[:1]))
    beliefs = beliefs.take(np.zeros(len(states), int))
    beliefs.known[:] = states
    actions = model.action_space.join(planner.decide(beliefs)[0])
    rows = np.arange(len(states))
    moves = np.array([matrix.toarray() for matrix in mdp.transitions])[actions, rows]
    assert mdp.stages[0].allowed[rows, actions].all()
    return mdp.start @ np.linalg.solve(np.eye(len(rows)) - model.discount * moves, mdp.rewards[rows, actions])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"utilities": {"series": [{"if": {"broken": "1.."}, "then": -40}]}},
        {"utilities": {"parallel": [{"if": {"broken": "4"}, "then": -300}]}, "differences": {1: {"wear": 0.05}}},
        {"utilities": OUTAGE | SET_UP},
        {"utilities": {}, "lost": 20, "forbidden": [{"jobs": "2.."}]},
        {"weather": True, "lost": 5, "forbidden": [{"jobs": "3.."}, {"jobs": "1..", "sky": "storm"}]},
        {"lost": 5, "forbidden": [{"jobs": "0"}, {"pump1.job": "repair", "pump2.job": "repair"}]},
    ],
    ids=["k of n", "series", "parallel", "set-up", "limit", "weather", "must act"],
)
def test_it_comes_close_to_the_optimum(options):
    network = pumps(4, observed=True, **options)
    best = ddn.solve(network, "policy_iteration").upper
    work = 1 if "differences" in options else 0.3  # which unlike pump to keep up takes several starts
    assert best * 1.07 <= exact_value(network, planned(network, work)) <= best + 1e-6


def test_components_that_share_only_a_linear_utility_are_solved_exactly():
    linear = {"lost": {"given": ["broken"], "table": [-12 * k for k in range(31)]}}
    one = ddn.solve(pumps(1, {}, lost=12, observed=True, horizon=6)).upper
    network = pumps(30, linear, observed=True, horizon=6)
    solution = ddn.solve(network, work=0.5)
    assert (solution.method, solution.lower, solution.upper) == ("decomposition", -np.inf, pytest.approx(30 * one))
    kind = solution.policy.local.kinds[0]
    assert 30 * kind.grid.start @ kind.priced[0, :, 0] == pytest.approx(30 * one, rel=1e-5)
    assert solution.estimate == pytest.approx(30 * one, abs=3 * solution.standard_error)


@pytest.mark.parametrize("seed", [*range(8), *slow(range(8, 25))])
def test_the_last_decision_is_valued_as_by_brute_force(seed):
    spec = oracles.random_spec(seed)
    spec.ending, spec.horizon, spec.read_at_start = None, 1, False
    if any("step" in table[0] for table in (*spec.next.values(), *spec.reading.values(), *spec.utilities)):
        spec.horizon = 3
    network = oracles.build(spec)
    planner = plan_by_decomposition(network.compile(), Budget(0.01), horizon=1)[0]
    agent = ddn.Agent(network, planner)
    agent.observe({name: max(agent.belief[name], key=agent.belief[name].get) for name in spec.observed})
    exact = {tuple(each.action.items()): each.value for each in agent.decide(horizon=1).alternatives}
    forecasts = agent.decide().forecasts
    assert all(tuple(each.action.items()) in exact for each in forecasts)
    if planner.system.parts.is_independent and not (spec.final and spec.horizon == 1):
        for each in forecasts:
            assert each.value == pytest.approx(exact[tuple(each.action.items())], abs=1e-6)


@pytest.mark.slow
def test_hidden_wear_and_final_utilities_are_planned_for():
    final = {"resale": {"given": ["broken"], "table": [0, -30, -80, -100]}}
    network = pumps(3, OUTAGE | SET_UP, horizon=4, final_utilities=final)
    best = ddn.Agent(network).decide(horizon=4).value
    solution = ddn.solve(network, "decomposition", work=0.3)
    run = ddn.simulate(network, solution, episodes=4000)
    assert run.mean_return == pytest.approx(best, rel=0.02, abs=3 * run.standard_error)
    assert solution.estimate == pytest.approx(best, rel=0.02, abs=4 * solution.standard_error)
    assert ddn.Agent(network, solution).decide().value == pytest.approx(best, rel=0.1)


def test_convolution_agrees_with_listing_every_outcome():
    going_down = {"down": [{"if": {"broken": "..1", "next.broken": "2.."}, "then": -1}]}
    network = pumps(4, going_down, horizon=1, differences={1: {"wear": 0.5}})
    beliefs = ddn.Filter(network).start().batch
    options, utilities = planned(network).decide(beliefs)
    assert (options == 1).all()  # a repair costs more than all the risk
    chances = {(0, 0): 0.6 + 0.3 * 0.7, (0, 1): 0.3 * 0.3, (1, 1): 0.1}
    outcomes = itertools.product(chances, repeat=4)
    down = [each for each in outcomes if sum(now for now, _ in each) < 2 <= sum(then for _, then in each)]
    assert utilities[0] == pytest.approx(-sum(np.prod([chances[pump] for pump in each]) for each in down))


@pytest.fixture(scope="module")
def crewed():
    rules = [{"jobs": "3.."}, {"jobs": "1..", "sky": "storm"}]
    network = pumps(12, OUTAGE | SET_UP, weather=True, lost=20, forbidden=rules)
    return network, ddn.solve(network, work=0.5)


@pytest.mark.slow
def test_the_crew_goes_where_it_is_needed_most(crewed):
    agent = ddn.Agent(*crewed)
    readings = {f"pump{k}.noise": "high" if k < 5 else "low" for k in range(1, 13)}
    agent.update({}, readings | {"pump7.noise": "none", "pump11.noise": "none", "sky": "calm"})
    advice = agent.decide()
    assert [name for name, option in advice.action.items() if option == "repair"] == ["pump7.job", "pump11.job"]
    values = [each.value for each in advice.forecasts]
    assert values == sorted(values, reverse=True) and 2 < len(values) < 20
    assert all(list(each.action.values()).count("repair") <= 2 for each in advice.forecasts)
    assert not advice.exact and advice.regret is None and values[0] < advice.upper < 0


@pytest.mark.parametrize("sky", ["storm", None])
def test_no_job_is_advised_if_there_may_be_a_storm(crewed, sky):
    agent = ddn.Agent(*crewed)
    agent.update({}, {"pump1.noise": "none", "sky": sky})
    assert [set(each.action.values()) for each in agent.decide().forecasts] == [{"none"}]


def test_a_saved_policy_acts_as_it_did_without_being_solved_again(crewed, tmp_path, monkeypatch):
    network, solution = crewed
    monkeypatch.delattr("ddn.planning.decomposition.local.priced")
    ddn.save_policy(solution, tmp_path / "policy.npz")
    loaded = ddn.load_policy(network.copy(), tmp_path / "policy.npz")
    assert (loaded.estimate, loaded.standard_error) == (solution.estimate, solution.standard_error)
    before, after = (ddn.simulate(network, each, episodes=20).returns for each in (solution, loaded))
    assert np.array_equal(before, after)
    arrays = dict(np.load(tmp_path / "policy.npz"))
    for name in arrays.keys() - {"header"}:
        np.savez(tmp_path / "cut.npz", **arrays | {name: arrays[name][:-1]})
        with pytest.raises(ddn.DDNError, match="damaged"):
            ddn.load_policy(network, tmp_path / "cut.npz")


def test_the_bundled_networks_come_apart():
    farm, plant = (decomposition_of(ddn.load(name).compile()) for name in ("wind_farm", "plant"))
    assert ([state.name for state in farm.shared], [len(kind) for kind in farm.kinds]) == (["weather"], [10, 40])
    assert ([state.name for state in plant.shared], [len(kind) for kind in plant.kinds]) == (["water"], [1, 4])


@pytest.mark.parametrize("padding", [0, 60], ids=["carried", "averaged out"])
def test_a_shared_hidden_cause_is_planned_for(padding):
    """Only a bad batch wears, and a failure in one pump gives the batch away."""
    document = pumps(3, {}, lost=40, horizon=4).document()
    values = ["bad", "sound", *(f"sound{k}" for k in range(padding))]
    staying = {"given": ["batch"], "table": np.eye(len(values))}
    document["state"] = {"batch": {"values": values, "initial": {"bad": 0.3, "sound": 0.7}, "next": staying}}
    health = document["components"]["pump"]["state"]["health"]
    health["next"] = [WEAR[0], {"if": {"batch": "sound", "health": ["good", "worn"]}, "then": "good"}, *WEAR[1:]]
    network = ddn.DynamicDecisionNetwork.from_document(document)
    planner = planned(network)
    assert bool(planner.system.kinds[0].causes) == (not padding)
    run = ddn.simulate(network, planner, episodes=1000)
    assert run.mean_return == pytest.approx(ddn.Agent(network).decide(4).value, rel=0.05, abs=3 * run.standard_error)


@pytest.mark.parametrize("padding", [0, 40], ids=["carried", "averaged out"])
def test_one_inspection_is_made_for_what_it_shows_of_a_shared_cause(padding):
    """Taken one by one the pumps are too unlikely to be flawed for all to fail, but a bad batch flaws them together."""
    network = ddn.DynamicDecisionNetwork(discount=0.9, horizon=3)
    values = ["bad", "sound", *(f"sound{k}" for k in range(padding))]
    staying = {"given": ["batch"], "table": np.eye(len(values))}
    network.add_state("batch", values, initial={"bad": 0.01, "sound": 0.99}, next=staying)
    initial = [{"if": {"batch": "bad"}, "then": "worn"}, {"then": "good"}]
    wear = [WEAR[0], {"if": {"health": "good"}, "then": "good"}, *WEAR[2:]]
    finding = [{"if": {"health": "good"}, "then": "sound"}, {"then": "flawed"}]
    network.add_component(
        "pump",
        3,
        decisions={"job": {"options": ["none", "inspect", "repair"], "default": "none"}},
        state={"health": {"values": ["good", "worn", "failed"], "initial": initial, "next": wear}},
        sensors={"finding": {"values": ["sound", "flawed"], "when": {"job": "inspect"}, "reading": finding}},
        utilities={"work": {"given": ["job"], "table": [0, -0.5, -20]}},
    )
    network.add_count("broken", {"health": "failed"}, of="pump")
    network.add_utility("outage", [{"if": {"next.broken": "3"}, "then": -4000}])
    exact = ddn.Agent(network).decide(3).action
    advised = ddn.Agent(network, planned(network, 0.05)).decide().action
    assert sorted(advised.values()) == sorted(exact.values()) == ["inspect", "none", "none"]


@pytest.mark.slow
def test_alternatives_on_a_large_farm_are_valued_as_if_each_were_judged_alone():
    farm = ddn.load("wind_farm", {"turbines": 80})
    planner, belief = planned(farm, 0.01), ddn.Filter(farm).start()
    alternatives = planner.advise(belief).forecasts
    actions = np.array([farm.compile().options(each.action) for each in alternatives])
    alone = planner._problem(belief.batch).valued(np.zeros(len(actions), np.int64), actions)
    assert len(alternatives) > 3
    assert planner.value(belief, alternatives[2].action) == pytest.approx(alternatives[2].value, abs=0.05)
    assert [each.value for each in alternatives] == pytest.approx(alone.values, abs=0.05)


def test_an_endless_plant_needs_a_discount():
    with pytest.raises(ddn.DDNError, match="needs a horizon"):
        ddn.solve(pumps(40, discount=1))


def test_an_ending_keeps_a_plant_from_coming_apart():
    with pytest.raises(ddn.TooLargeError, match="an ending stops every component"):
        ddn.solve(pumps(40, endings={"lost": {"if": {"pump1.health": "failed"}}}), "decomposition")


def test_a_decision_needs_memory_in_proportion_to_the_components():
    peaks = []
    for count in (100, 400):
        network = pumps(count, OUTAGE | SET_UP, horizon=3)
        planner, belief = planned(network, 0.01), ddn.Filter(network).start()
        assert isinstance(planner, DecompositionPlanner) and len(planner.advise(belief).action) == count
        tracemalloc.start()
        planner.advise(belief)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 6 * peaks[0]


@pytest.mark.slow
def test_the_commands_name_the_method_and_list_only_the_jobs(crewed, tmp_path, monkeypatch):
    def output(line):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    monkeypatch.chdir(tmp_path)
    ddn.save(crewed[0], "pumps.yaml")
    ddn.save_policy(crewed[1], "policy.npz")
    (tmp_path / "log.csv").write_text("sky,pump3.noise,pump9.noise\ncalm,none,none\n")
    said = output("decide pumps.yaml log.csv --policy policy.npz")
    assert "Do: repair: pump3.job, pump9.job (the rest take their defaults)" in said and "by decomposition" in said
    assert "No policy can earn more than -" in said
    assert "decomposition" in json.loads(output("run pumps.yaml --policy policy.npz --steps 2 --json"))["policy"]
    solved = json.loads(output("solve pumps.yaml --time 0.5 --horizon 3 --json"))
    assert (solved["method"], solved["lower"]) == ("decomposition", None)
    assert solved["estimate"] < solved["upper"] < 0 < solved["standard_error"]
