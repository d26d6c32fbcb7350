"""The whole public API is called in one way: the network, then the evidence. A wrong argument gets a DDNError."""

import inspect
from contextlib import suppress
from functools import cache

import pytest

import ddn
from ddn.records import Records

LOG = ddn.bundled_networks()["pump"].with_name("pump_log.csv")
FUNCTIONS = {name: member for name in ddn.__all__ if inspect.isfunction(member := getattr(ddn, name))}
CLASSES = ["Agent", "DynamicDecisionNetwork", "Filter", "SetFilter"]
CLASSES += ["HorizonPlanner", "SearchPlanner", "TreeSearchPlanner"]
CALLABLES = FUNCTIONS | {name: getattr(ddn, name) for name in CLASSES}
CALLABLES |= {f"bandits.{name}": getattr(ddn.bandits, name) for name in ddn.bandits.__all__ if name != "PyMCSampler"}
TAKE_A_NETWORK = [
    name
    for name in ddn.__all__
    if callable(member := getattr(ddn, name))
    and not name.endswith(("Error", "Warning", "environment"))  # Gymnasium makes that one from a name
    and "network" in inspect.signature(member).parameters
]
# Each with the least that it needs, and with its figures.
QUESTIONS = {
    "explain": ({}, lambda result: [result.value]),
    "value_of_tests": ({}, lambda result: [result.perfect_information]),
    "strategy": ({}, lambda result: [result.expected_cost]),
    "forecast": ({"event": "health=failed"}, lambda result: result.probability_by_step),
    "diagnose": ({}, lambda result: [each.probability for each in result.faults]),
    "sweep": ({"parameter": "wear_rate", "values": [0.08], "horizon": 1}, lambda result: [result.value]),
    "tornado": ({"parameters": ["wear_rate"], "horizon": 1}, lambda result: [result.value]),
    "compare": ({"policies": ["default", "random"], "episodes": 20}, lambda result: [result.reference.mean_return]),
    "sure_plan": ({"goal": "health=good"}, lambda result: [result.length]),
    "trade_off": ({}, lambda result: [row["value"] for row in result.records()]),
    "report": ({"episodes": 2, "policy": "myopic"}, lambda result: [result.findings.explanation.value]),
}


@cache
def machine(name=""):
    network = ddn.load("maintenance", {"horizon": 2})
    return network.with_limits(risk={"health=failed": 0.05}) if name == "trade_off" else network


def alarm_log(network):
    return ddn.Log.from_rows(network, [{"step": "start", "alarm": "abnormal"}])


def test_every_question_takes_the_evidence_second():
    second = {
        name: [*inspect.signature(each).parameters, None][1]
        for name, each in FUNCTIONS.items()
        if name != "bundled_networks"
    }
    assert {name for name in second if second[name] == "evidence"} == QUESTIONS.keys()
    for name, function in FUNCTIONS.items():
        assert name == "load_rules" or {"belief", "log"}.isdisjoint(inspect.signature(function).parameters), name


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_log_its_belief_and_those_probabilities_give_one_answer(name):
    network = machine(name)
    log = alarm_log(network)
    belief = ddn.Filter(network).run(log).belief
    options, figures = QUESTIONS[name]
    answers = [FUNCTIONS[name](network, each, **options) for each in (log, belief, dict(belief), None)]
    assert figures(answers[1]) == pytest.approx(figures(answers[0]))
    assert figures(answers[2]) == pytest.approx(figures(answers[0]))
    assert name == "sure_plan" or figures(answers[3]) != pytest.approx(figures(answers[0]))
    assert "No picture" not in answers[2]._repr_html_()


@pytest.mark.parametrize(
    "name", [name for name, each in FUNCTIONS.items() if "evidence" in inspect.signature(each).parameters]
)
@pytest.mark.parametrize(
    "evidence", ["health=failed", {"health": "failed"}, {"helth": {"good": 1}}, {"health": {"good": 2}}, 3]
)
def test_anything_else_as_evidence_is_refused(name, evidence):
    with pytest.raises(ddn.DDNError):
        FUNCTIONS[name](machine(name), evidence=evidence, **QUESTIONS.get(name, [{}])[0])


def test_probabilities_take_the_place_of_the_initial_ones():
    """The pump begins at a low load, and the crack at no depth."""
    pump = ddn.explain(ddn.load("pump"), {"load": {"high": 1}, "bearing": {"worn": 0.5, "failed": 0.5}}, horizon=1)
    assert dict(pump.belief) == {
        "load": {"low": 0, "high": 1},
        "bearing": {"good": 0, "worn": 0.5, "failed": 0.5},
        "seal": pytest.approx({"tight": 0.98, "leaking": 0.02}),
    }
    assert ddn.forecast(ddn.load("crack"), {"depth": {20: 1}}).mean_steps == 0
    with pytest.raises(ddn.EvidenceError, match=r"sum to 0\.5"):
        ddn.forecast(ddn.load("pump"), {"bearing": {"worn": 0.5}})


def test_in_a_static_network_probabilities_tell_of_their_causes():
    """By Jeffrey's rule, P(rain) = 0.9 P(rain | wet) + 0.1 P(rain | dry)."""
    state = {
        "rain": {"values": ["no", "yes"], "initial": [0.8, 0.2]},
        "grass": {"values": ["dry", "wet"], "initial": {"given": ["rain"], "table": [[0.75, 0.25], [0, 1]]}},
    }
    garden = ddn.DynamicDecisionNetwork.from_document({"static": True, "state": state})
    belief = ddn.diagnose(garden, {"grass": {"dry": 0.1, "wet": 0.9}}, {"rain": "yes"}).belief
    assert (belief["grass"]["wet"], belief["rain"]["yes"]) == pytest.approx((0.9, 0.9 * 0.5))


def test_either_solver_takes_a_network_or_its_matrices():
    grid, tiger = ddn.load("grid"), ddn.load("tiger")
    value = ddn.solve_mdp(grid.to_mdp()).start_value
    assert (ddn.solve_mdp(grid).start_value, ddn.solve(grid.to_mdp()).lower) == pytest.approx((value, value), abs=1e-4)
    assert ddn.solve(tiger.to_pomdp()).lower == pytest.approx(19.3714, abs=1e-3)


@cache
def good_arguments():
    """By parameter, or by function and parameter."""
    network = machine()
    logs = [each.log for each in ddn.simulate(network, "default", episodes=3, keep=3).episodes]
    mdp = network.to_mdp(reveal=True)
    return {
        "network": network,
        "model": "tiger",
        "logs": logs,
        "mdp": mdp,
        "transitions": [[[1.0]]],
        "observations": [[[1.0]]],
        "rewards": [[1.0]],
        "discount": 0.5,
        "potential": [0, 0, 0],
        "text": "S.G",
        "advice": ddn.Agent(network).decide(),
        "path": "out.csv",
        "solution": ddn.solve(network),
        "source": [{"then": {"action": "continue"}}],
        "horizon": 1,
        "arms": 2,
        "bandit": ddn.bandits.Bandit([0.2, 0.5]),
        "bandits.compare": {"runs": 2, "pulls": 3},
        "bandits.gittins_index": {"alpha": 1, "beta": 1},
        "bandits.gittins_indices": {"transitions": [[1.0]], "rewards": [1.0]},
        "evaluate_policy": {"policy": "continue"},
        "save": {"path": "out.yaml"},
        "save_policy": {"path": "out.npz"},
        "learn": {"iterations": 1, "restarts": 0},
        "forecast_fleet": {"episodes": 2},
        "policy_card": {"effort": 0.002, "episodes": 2},
    }


class Wrong:
    pass


@pytest.mark.parametrize("name", CALLABLES)
def test_no_argument_of_the_wrong_kind_gets_another_error(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    function, good = CALLABLES[name], good_arguments()
    parameters = [each for each in inspect.signature(function).parameters.values() if each.kind is not each.VAR_KEYWORD]
    required = {each.name: good.get(each.name, Wrong()) for each in parameters if each.default is each.empty}
    given = required | good.get(name, {}) | QUESTIONS.get(name, [{}])[0]
    given |= {"network": machine(name)} if "network" in given else {}
    for parameter in parameters:
        with suppress(ddn.DDNError):  # one that this call has no use for may pass
            function(**given | {parameter.name: Wrong()})
    if parameters:
        with pytest.raises(ddn.DDNError):
            function(**given | {parameters[0].name: Wrong()})
        with pytest.raises(ddn.DDNError):
            function(**given, beleif=None)


def test_the_error_names_the_argument():
    with pytest.raises(ddn.DDNError, match="forecast: unknown argument 'belief'"):
        ddn.forecast(machine(), belief=None)
    with pytest.raises(TypeError, match="simulate: `episodes` is a whole number, not a str"):
        ddn.simulate(machine(), "default", episodes="many")


def test_every_result_has_a_summary_and_a_table():
    network = machine()
    log = alarm_log(network)
    results = [FUNCTIONS[name](machine(name), log, **QUESTIONS[name][0]) for name in QUESTIONS.keys() - {"report"}]
    results += [ddn.solve(network), ddn.solve_mdp(ddn.load("grid")), ddn.simulate(network, episodes=3)]
    results += [ddn.Agent(network).decide(), ddn.Filter(network).run(log), ddn.Filter(network).start()]
    results += [ddn.work_list(network, [log]), ddn.diagnose(network, log).history]
    for result in results:
        assert result.summary() and len(result.to_frame()) and "<table" in result._repr_html_(), result
    for name, function in FUNCTIONS.items():
        returned = inspect.signature(function).return_annotation
        if inspect.isclass(returned) and returned.__module__.startswith(
            ("ddn.analysis", "ddn.learning", "ddn.simulation")
        ):
            assert issubclass(returned, Records), name


def test_users_text_stays_text_in_a_notebook():
    state = {"<b>x": {"values": ["<i>a", "b"], "initial": [0.5, 0.5], "next": [0.5, 0.5], "observed": True}}
    network = ddn.DynamicDecisionNetwork.from_document(
        {"horizon": 2, "state": state, "decisions": {"<u>d": {"options": ["<s>o", "p"]}}, "utilities": {"u": 1}}
    )
    agent = ddn.Agent(network)
    for shown in (network, agent.belief, agent.decide(), agent.decide().plan()):
        assert not any(tag in shown._repr_html_() for tag in ("<b>x", "<i>a", "<u>d", "<s>o"))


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
        (ddn.solve_mdp, "hidden"),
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
