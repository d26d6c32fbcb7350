import numpy as np
import pytest

import ddn
from benchmarks.plant_models import Plant
from ddn.planning import circuit
from ddn.planning.sizing import Family, challengers_of, family_of, online_family_of


def six_pumps():
    network = ddn.DynamicDecisionNetwork(discount=0.9)
    wear = [{"if": {"job": "fix"}, "then": "ok"}, {"if": {"wear": "ok"}, "then": [0.9, 0.1]}, {"then": "bad"}]
    network.add_component(
        "pump",
        6,
        decisions={"job": {"options": ["wait", "look", "fix"], "default": "wait"}},
        state={"wear": {"values": ["ok", "bad"], "initial": "ok", "next": wear}},
        utilities={"loss": [{"if": {"wear": "bad"}, "then": -1}]},
    )
    network.add_count("jobs", {"job": ["look", "fix"]}, of="pump")
    return network


def test_a_limit_on_jobs_keeps_a_small_plant_with_the_solver_that_gives_bounds():
    network = six_pumps()
    assert family_of(network.compile()) is Family.DECOMPOSITION
    network.forbid({"jobs": "2.."})
    assert family_of(network.compile()) is Family.FLAT


def one_part(sensors=0):
    network = ddn.DynamicDecisionNetwork(discount=0.9)
    network.add_decision("job", ["wait", "fix"], "wait")
    wear = [{"if": {"job": "fix"}, "then": "ok"}, {"then": [0.9, 0.1]}]
    network.add_state("wear", ["ok", "bad"], initial="ok", next=wear)
    network.add_utility("loss", [{"if": {"wear": "bad"}, "then": -1}])
    return with_sensors(network, sensors, [[0.8, 0.2], [0.3, 0.7]])


def with_sensors(network, count, table):
    for k in range(count):
        network.add_sensor(f"lamp{k}", ["off", "on"], reading={"given": ["wear"], "table": table})
    return network


@pytest.mark.parametrize(
    ("network", "family"),
    [
        (one_part(10), Family.FLAT),
        (one_part(19), Family.DECOMPOSITION),  # more percepts can occur than the flat solvers list
        (with_sensors(one_part(), 19, [[1, 0], [0, 1]]), Family.FLAT),  # as many, of which two can occur
        (one_part(30), Family.PROJECTION),
    ],
)
def test_a_family_is_passed_over_before_any_work_if_it_cannot_take_the_model(network, family):
    assert family_of(network.compile()) is family


@pytest.mark.slow
def test_a_component_that_proves_too_big_as_it_is_built_is_left_to_the_next_family():
    network = ddn.DynamicDecisionNetwork(discount=0.9)
    values = [f"v{k}" for k in range(500)]
    wear = {"given": ["wear"], "table": np.roll(np.eye(500), 1, axis=1)}
    network.add_component(
        "part",
        3,
        decisions={"job": {"options": ["wait", "look"], "default": "wait"}},
        state={"wear": {"values": values, "initial": "v0", "next": wear}},
        sensors={"gauge": {"values": values, "reading": {"given": ["wear"], "table": np.eye(500)}}},
        utilities={"loss": [{"if": {"wear": "v499"}, "then": -1}]},
    )
    with pytest.raises(ddn.TooLargeError, match="too many values and readings"):
        ddn.solve(network, "decomposition")
    assert family_of(network.compile()) is Family.PROJECTION


def chained(count, decisions, horizon=None, values=("ok", "bad"), sensors=0):
    """Each link wears by the one before it, so none stands alone. The links are observed unless there are sensors."""
    network = ddn.DynamicDecisionNetwork(discount=0.5, horizon=horizon)
    for k in range(count):
        link = f"link{k}"
        rules = []
        if k < decisions:
            network.add_decision(f"job{k}", ["none", "mend"], "none")
            rules.append({"if": {f"job{k}": "mend"}, "then": "ok"})
        rules.append({"if": {link: "bad"}, "then": "bad"})
        if k:
            rules.append({"if": {f"link{k - 1}": "bad"}, "then": [1 / len(values)] * len(values)})
        rules.append({"then": [0.9, *[0.1 / (len(values) - 1)] * (len(values) - 1)]})
        network.add_state(link, list(values), initial="ok", next=rules, observed=not sensors)
        network.add_utility(f"loss{k}", [{"if": {f"next.{link}": "bad"}, "then": -1}])
        if k < sensors:
            reading = [{"if": {link: "bad"}, "then": [0.2, 0.8]}, {"then": [0.9, 0.1]}]
            network.add_sensor(f"lamp{k}", ["off", "on"], reading=reading)
    return network


@pytest.mark.parametrize(
    ("horizon", "values", "family"),
    [
        (40, ("ok", "bad"), Family.PROJECTION),
        (40, ("ok", "worn", "bad"), Family.FITTED_VALUES),
        (400, ("ok", "bad"), Family.FITTED_VALUES),
        (None, ("ok", "bad"), Family.FITTED_VALUES),
    ],
)
def test_projection_leads_on_a_plant_only_if_the_horizon_is_short_and_nothing_wears_by_degrees(horizon, values, family):
    model = chained(12, 12, horizon, values, sensors=12).compile()
    assert family_of(model) is family
    assert Family.FITTED_VALUES in (family, *challengers_of(model, family))


@pytest.mark.slow
@pytest.mark.parametrize(("sensors", "family"), [(2, Family.FLAT), (8, Family.PROJECTION)])
def test_a_flat_solver_searches_online_only_where_beliefs_branch_narrowly(sensors, family):
    model = chained(11, 3, horizon=10, sensors=sensors).compile()
    assert family_of(model) is Family.FLAT
    assert online_family_of(model) is family


@pytest.mark.parametrize(("horizon", "family"), [(10, Family.FLAT), (100, Family.FITTED_VALUES)])
def test_quick_advice_on_a_small_plant_does_not_wait_for_a_flat_pass_over_a_long_horizon(horizon, family):
    model = Plant(5, horizon=horizon, strain="neighbour").network().compile()
    assert family_of(model) is Family.FLAT
    assert online_family_of(model) is family


@pytest.fixture
def no_room_for_circuits(monkeypatch):
    monkeypatch.setattr(circuit, "MOST_OPERATIONS", 10)


def test_tree_search_is_the_last_resort(no_room_for_circuits, tmp_path, monkeypatch):
    monkeypatch.setattr("ddn.planning.tree_search.planner.DEFAULT_SIMULATIONS", 500)
    monkeypatch.setattr("ddn.planning.tree_search.rollouts._MOST_SAMPLES", 100)
    network = chained(30, 1)
    solution = ddn.solve(network, work=0.01)
    assert solution.method == "tree_search" and solution.estimate < 0 < solution.standard_error
    ddn.save_policy(solution, tmp_path / "policy.npz")
    loaded = ddn.load_policy(network, tmp_path / "policy.npz")
    belief = ddn.Filter(network).start()
    assert isinstance(loaded.policy, ddn.TreeSearchPlanner)
    assert loaded.policy.value(belief) == solution.policy.value(belief)


def test_a_model_that_nothing_can_handle_is_refused_by_name(no_room_for_circuits):
    network = chained(40, 40)
    for attempt in (ddn.solve, ddn.simulate, lambda network: ddn.Agent(network).decide()):
        with pytest.raises(ddn.TooLargeError, match=r"no method.*Projection.*link\d+ is tied to.*Tree search"):
            attempt(network)
