"""Every public function takes a path for a network or a log, and refuses a wrong type in words."""

import inspect
import pickle

import pandas as pd
import pytest

import ddn

LOG = ddn.bundled_networks()["pump"].with_name("pump_log.csv")
TAKE_A_NETWORK = [
    name
    for name in ddn.__all__
    if callable(member := getattr(ddn, name))
    and not name.endswith(("Error", "Warning"))
    and "network" in inspect.signature(member).parameters
]


def test_a_path_or_a_frame_gives_what_the_loaded_thing_does():
    pump = ddn.load("pump")
    expected = ddn.Filter(pump).run(ddn.read_log(pump, LOG)).log_likelihood
    agent = ddn.Agent(ddn.bundled_networks()["pump"])
    assert isinstance(agent, ddn.Agent)
    assert agent.follow(LOG).log_likelihood == expected
    assert ddn.Filter(network="pump").run(log=pd.read_csv(LOG)).log_likelihood == expected
    assert ddn.diagnose("pump", str(LOG)).smoothed.log_likelihood == pytest.approx(expected)
    assert ddn.learn("pump", pd.read_csv(LOG), iterations=0).start_log_likelihood == pytest.approx(expected)
    assert ddn.Log.from_rows("pump", [{"drip": "wet"}]).read(0) == {"drip": "wet"}


@pytest.mark.parametrize("name", TAKE_A_NETWORK)
def test_what_is_no_network_is_refused(name):
    with pytest.raises(ddn.DDNError, match=r"`network` is a network, .* but this is a dict"):
        getattr(ddn, name)(network={})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: ddn.read_log(LOG, model), "looks like a log; give the model first"),
        (lambda model: ddn.save("out.yaml", model), "`path` is a file's path"),
        (ddn.load, "`model` is a file's path"),
        (ddn.solve_mdp, "MDP"),
        (lambda model: ddn.network_from_tabular(None), "MDP"),
    ],
)
def test_other_slips_are_refused(call, message):
    with pytest.raises(ddn.DDNError, match=message):
        call(ddn.load("tiger"))


def test_public_functions_can_be_sent_to_other_processes():
    assert pickle.loads(pickle.dumps(ddn.simulate)) is ddn.simulate


def test_the_discount_and_horizon_read_as_numbers_and_are_saved_as_stated(tmp_path):
    (tmp_path / "lamp.yaml").write_text(
        "parameters: {interest: 0.25, years: 2}\ndiscount: 1 / (1 + interest)\nhorizon: 12 * years\n"
        "state: {lamp: {values: [lit, out], initial: lit, next: [0.5, 0.5]}}\n"
    )
    lamp = ddn.load(tmp_path / "lamp.yaml")
    assert (lamp.discount, lamp.horizon, ddn.load("pump").discount, ddn.load("pump").horizon) == (0.8, 24, 0.95, None)
    ddn.save(lamp, tmp_path / "again.yaml")
    again = ddn.load(tmp_path / "again.yaml", {"interest": 1, "years": 1})
    assert (again.discount, again.horizon) == (0.5, 12)
    again.horizon += 1
    assert again.compile().horizon == 13
