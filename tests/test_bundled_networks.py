"""The bundled networks hold the textbook numbers. Checked on their flat matrices, with no filter or planner."""

import csv
import runpy

import numpy as np
import pytest

from ddn.formats.loading import bundled_networks, load, save

NAMES = ["diagnosis", "grid", "maintenance", "pump", "tiger", "troubleshooting"]
FOLDER = bundled_networks()["pump"].parent


def weighted(pomdp, belief, action, percept):
    """The next belief, times the chance of the percept."""
    action = pomdp.actions.locate(action)
    return belief @ pomdp.transitions[action] * pomdp.observations[action].toarray()[:, pomdp.percepts.locate(percept)]


def beliefs_after(pomdp, action, percepts):
    beliefs = [pomdp.start]
    for percept in percepts:
        joint = weighted(pomdp, beliefs[-1], action, percept)
        beliefs.append(joint / joint.sum())
    return np.array(beliefs[1:])


def test_the_bundled_networks_are_found_by_name():
    assert set(NAMES) <= bundled_networks().keys()


@pytest.mark.parametrize("name", bundled_networks())
def test_each_has_its_name_and_a_one_line_description(name):
    model = load(name).compile()
    assert model.name == name
    assert 0 < len(model.description) <= 110
    assert "\n" not in model.description


@pytest.mark.parametrize("name", bundled_networks())
def test_each_survives_saving(name, tmp_path):
    save(load(name), tmp_path / "copy.yaml")
    assert load(tmp_path / "copy.yaml").compile().fingerprint == load(name).compile().fingerprint


def test_maintenance_gives_the_textbook_beliefs_and_utilities():
    pomdp = load("maintenance").to_pomdp()
    beliefs = beliefs_after(pomdp, "continue", ["normal", "abnormal", "abnormal"])
    assert beliefs[-1] == pytest.approx([0.022494, 0.557897, 0.419608], abs=1e-6)
    expected = [[96.812, -16.166, -99.690], [-32.297, 27.446, -73.519], [-179.660, 23.201, -37.059]]
    assert beliefs @ pomdp.rewards == pytest.approx(np.array(expected), abs=1e-3)


def test_the_script_builds_the_same_model_as_the_file():
    built = runpy.run_path(str(FOLDER / "maintenance.py"))["build"]()
    assert built.compile().fingerprint == load("maintenance").compile().fingerprint


def test_the_pump_log_has_its_known_likelihood():
    pomdp = load("pump").to_pomdp()
    joint = pomdp.start
    for row in csv.DictReader((FOLDER / "pump_log.csv").read_text().splitlines()):
        action = {name: row[name] for name in ("maintain", "inspect")}
        percepts = map(pomdp.percepts.assignment, range(pomdp.percepts.size))
        fitting = [each for each in percepts if all(row[name] in ("", value) for name, value in each.items())]
        joint = sum(weighted(pomdp, joint, action, percept) for percept in fitting)
    assert np.log(joint.sum()) == pytest.approx(-16.511730779)
    expected = [37.113714, 29.113714, -54.598480, -62.598480, -304.598480, -312.598480]
    assert joint / joint.sum() @ pomdp.rewards == pytest.approx(expected)


def test_growls_add_up_and_the_wrong_door_hurts():
    pomdp = load("tiger").to_pomdp()
    assert beliefs_after(pomdp, "listen", ["left"] * 3)[:, 0] == pytest.approx([0.85, 0.969799, 0.994534])
    assert pomdp.rewards.tolist() == [[-1, -100, 10], [-1, 10, -100]]


@pytest.mark.parametrize(
    ("discount", "rows_from_the_bottom"),
    [
        (0.9, [0.2965, 0.2540, 0.3448, 0.1299, 0.3985, 0.4864, -1, 0.5094, 0.6496, 0.7954, 1]),
        (1, [0.7053, 0.6553, 0.6114, 0.3879, 0.7616, 0.6603, -1, 0.8116, 0.8678, 0.9178, 1]),
    ],
)
def test_the_grid_has_the_textbook_values(discount, rows_from_the_bottom):
    mdp = load("grid", {"discount": discount}).to_mdp()
    values = mdp.terminal_values
    for _ in range(100):
        later = np.column_stack([matrix @ values for matrix in mdp.transitions])
        values = np.where(mdp.ended, mdp.terminal_values, (mdp.rewards + discount * later).max(axis=1))
    assert values == pytest.approx(rows_from_the_bottom, abs=1e-4)


def test_a_fever_on_arrival_points_to_flu():
    pomdp = load("diagnosis").to_pomdp()
    arrival = pomdp.percepts.locate({"treated": "no", "fever": "yes", "lab_result": "(no reading)", "ending": "no"})
    joint = pomdp.start * pomdp.start_observations.toarray()[:, arrival]
    assert joint[pomdp.states.locate({"disease": "flu", "treated": "no"})] / joint.sum() == pytest.approx(0.818182)


def test_only_treating_ends_the_diagnosis():
    pomdp = load("diagnosis").to_pomdp()
    ends = {
        action: pomdp.start @ matrix @ pomdp.ended
        for action, matrix in zip(pomdp.actions, pomdp.transitions, strict=True)
    }
    assert ends == pytest.approx({"wait": 0, "test": 0, "antiviral": 1, "rest": 1})


def test_troubleshooting_symptoms_are_leaky_noisy_ors():
    misfire = load("troubleshooting").get_cpds("misfire")
    assert misfire.get_value(**{"misfire": "yes", "next.filter": "ok", "next.plugs": "ok"}) == pytest.approx(0.03)
    both = misfire.get_value(**{"misfire": "no", "next.filter": "clogged", "next.plugs": "fouled"})
    assert both == pytest.approx(0.97 * 0.3 * 0.2)


def test_troubleshooting_allows_one_job_an_hour_and_charges_for_faults_left():
    pomdp = load("troubleshooting").to_pomdp()
    assert set(pomdp.allowed.sum(axis=1)) == {6}
    assert pomdp.start @ pomdp.terminal_values == pytest.approx(-400 * (0.3 + 0.25 + 0.2))
