"""A path where a network or a log belongs is refused in words that say how to load it."""

import inspect

import pytest

import ddn

LOG = ddn.bundled_networks()["pump"].with_name("pump_log.csv")
TAKE_A_NETWORK = [
    name
    for name in ddn.__all__
    if callable(member := getattr(ddn, name))
    and not name.endswith(("Error", "Warning", "environment"))  # Gymnasium makes that one from a name
    and "network" in inspect.signature(member).parameters
]


@pytest.mark.parametrize("name", TAKE_A_NETWORK)
def test_a_name_in_place_of_a_network_is_refused(name):
    others = {"path": "out.yaml", "log": None, "logs": [], "horizon": 1, "event": "a=b", "goal": "a=b"}
    function = getattr(ddn, name)
    parameters = inspect.signature(function).parameters.values()
    required = [each.name for each in parameters if each.default is each.empty and each.kind is not each.VAR_KEYWORD]
    with pytest.raises(ddn.DDNError, match=r"ddn\.load"):
        function(**{each: others.get(each) for each in required} | {"network": "pump"})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: ddn.diagnose(model, LOG), "read_log"),
        (lambda model: ddn.Agent(model).follow(LOG), "read_log"),
        (lambda model: ddn.save("out.yaml", model), "ddn.load"),
        (ddn.load, "`model` is a file's path"),
        (ddn.solve_mdp, "MDP"),
    ],
)
def test_other_slips_are_refused(call, message):
    with pytest.raises(ddn.DDNError, match=message):
        call(ddn.load("tiger"))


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
