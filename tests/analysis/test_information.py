import itertools
import json
from collections import defaultdict

import numpy as np
import pytest

import ddn
from tests import oracles
from tests.analysis.starts import key_of, live_start, small_specs


def outcomes(spec, weights, action):
    """Each (next state, readings, chance, utility) of the first step."""
    for (key, weight), following in itertools.product(weights.items(), oracles.assignments(spec, spec.states)):
        case = dict(zip(spec.states + spec.decisions, key + action, strict=True)) | {"step": 0}
        case |= {f"next.{name}": value for name, value in following.items()}
        moved = weight * np.prod([oracles.entry(spec.next[name], case, following[name]) for name in spec.states])
        for readings, chance in oracles.possible_readings(spec, case, spec.sensors):
            if moved * chance > 0:
                yield (
                    following,
                    readings,
                    moved * chance,
                    sum(oracles.entry(t, case | readings) for t in spec.utilities),
                )


def value_ignoring(spec, weights, action, sensor, end):
    total, groups = 0.0, defaultdict(lambda: defaultdict(float))
    for state, readings, chance, utility in outcomes(spec, weights, action):
        total += chance * utility
        seen = (
            *(state[n] for n in spec.observed),
            *(readings | {sensor: None}).values(),
            oracles.has_ended(spec, state),
        )
        groups[seen][tuple(state.values())] += chance
    return total + spec.discount * sum(oracles.best_value(spec, group, 1, end) for group in groups.values())


def information(spec, weights, action, sensor):
    given, rows = [n for n in spec.observed if f"next.{n}" in spec.reading[sensor][0]], []
    for state, readings, chance, _ in outcomes(spec, weights, action):
        rows.append((state | {sensor: readings[sensor]}, chance))

    def entropy(names):
        chances = defaultdict(float)
        for case, chance in rows:
            chances[tuple(case[name] for name in names)] += chance
        return -sum(chance * np.log2(chance) for chance in chances.values())

    return entropy([*given, sensor]) - entropy(given) - entropy([*spec.states, sensor]) + entropy(spec.states)


def test_readings_and_perfect_information_equal_brute_force():
    valuable = ordered = 0
    for spec in small_specs(60, 24, sensors=1):
        network, belief, weights = live_start(spec)
        end = 3 if len(spec.states + spec.sensors + spec.decisions) == 3 else 2
        tests, values = ddn.value_of_tests(network, belief, horizon=end), oracles.action_values(spec, weights, 0, end)
        assert tests.exact
        for reading in (each for each in tests.readings if each.action):
            action, sensor = key_of(reading.action), reading.sensor
            assert reading.bits == pytest.approx(information(spec, weights, action, sensor), abs=1e-9)
            ignored = value_ignoring(spec, weights, action, sensor, end)
            if reading.instead is None:
                assert (reading.value, reading.cost) == pytest.approx((values[action] - ignored, 0), abs=1e-8)
            else:
                instead = key_of(reading.instead)
                assert max(values[action], values[instead]) == pytest.approx(max(values.values()))
                assert reading.net == pytest.approx(values[action] - values[instead], abs=1e-8)
                forgone = value_ignoring(spec, weights, instead, sensor, end)
                assert reading.cost == pytest.approx(forgone - ignored, abs=1e-8)
                ordered += 1
            valuable += reading.value > 1e-6
        for each in tests.perfect:
            groups = defaultdict(dict)
            for key, weight in weights.items():
                groups[key if each.variable is None else key[spec.states.index(each.variable)]][key] = weight
            told = sum(oracles.best_value(spec, group, 0, end) for group in groups.values())
            assert each.value == pytest.approx(told - max(values.values()), abs=1e-8)
    assert min(valuable, ordered) > 5


def asking_first():
    """A guess at 60% is right; a reply makes it 95%, and each reply leaves the odds at 95 to 5."""
    says_a = (0.6 - 0.05) / 0.9
    network = ddn.DynamicDecisionNetwork(horizon=2)
    network.add_decision("move", ["ask", "a", "b"])
    stays = [{"if": {"truth": each}, "then": each} for each in "ab"]
    network.add_state("truth", ["a", "b"], initial=[0.6, 0.4], next=stays)
    answering = [{"if": {"move": "ask"}, "then": "no"}, {"then": "yes"}]
    network.add_state("answered", ["no", "yes"], initial="no", next=answering, observed=True)
    chances = {"a": says_a * 0.95 / 0.6, "b": says_a * 0.05 / 0.4}
    replies = [{"if": {"truth": each}, "then": [chance, 1 - chance]} for each, chance in chances.items()]
    network.add_sensor("reply", ["a", "b"], reading=replies, when={"move": "ask"})
    network.add_utility("prize", [{"if": {"move": each, "truth": each}, "then": 5} for each in "ab"])
    network.add_ending("over", {"answered": "yes"})
    return network


def test_asking_first_is_worth_the_textbook_amount():
    tests = ddn.value_of_tests(asking_first(), horizon=2)
    assert (tests["reply"].value, tests["reply"].cost, tests.perfect_information) == pytest.approx((1.75, 0, 0.25))
    assert tests["reply"].bits == pytest.approx(0.970951 - 0.286397, abs=1e-6)  # the entropies of 60% and of 95%
    assert ddn.value_of_tests(asking_first(), horizon=1).perfect_information == pytest.approx(2)
    assert tests.to_frame()["verdict"].tolist() == ["worth it"]


def test_the_sampled_route_agrees_with_the_listed_one():
    network = asking_first()
    tests = ddn.value_of_tests(network, policy=ddn.TreeSearchPlanner(network, 2000))
    assert not tests.exact
    assert (tests["reply"].value, tests["reply"].cost, tests.perfect_information) == pytest.approx(
        (1.75, 0, 0.25), abs=0.3
    )


@pytest.mark.parametrize(("horizon", "net"), [(1, -8), (2, 59.921306 - 65.289136), (4, 133.677343 - 117.231473)])
def test_the_oil_sample_pays_only_in_the_longer_run(horizon, net):
    pump = ddn.load("pump")
    log = ddn.read_log(pump, ddn.bundled_networks()["pump"].with_name("pump_log.csv"))
    sample = ddn.value_of_tests(pump, ddn.Filter(pump).run(log).belief, horizon=horizon)["oil_sample"]
    assert (sample.cost, sample.net) == pytest.approx((8, net), abs=2e-6)
    assert sample.verdict == ("worth it" if net > 0 else "not worth it")


@pytest.mark.slow
def test_an_inspection_in_a_large_network_costs_its_job_and_the_vessel_and_a_storm_forbids_it():
    farm = ddn.load("wind_farm", {"turbines": 12})
    policy, tracker = ddn.solve(farm, work=0.1), ddn.Filter(farm)
    inspection, routine = ddn.value_of_tests(farm, policy=policy, sensors=["turbine11.vibration"]).readings
    assert (inspection.cost, routine.cost) == pytest.approx((1 + 12, 0))
    assert inspection.bits > routine.bits > 0
    assert inspection.value > 0
    stormy = tracker.update(tracker.start(), None, {"weather": "storm"})[0]
    tests = ddn.value_of_tests(farm, stormy, policy=policy, sensors="turbine11.vibration")
    assert [each.verdict for each in tests.readings] == ["not allowed now", "comes anyway"]


def test_bad_input_is_refused():
    with pytest.raises(ddn.DDNError, match="did you mean 'drip'"):
        ddn.value_of_tests(ddn.load("pump"), sensors=["drop"])
    with pytest.raises(ddn.DDNError, match="values no test"):
        ddn.value_of_tests(ddn.load("pump"), policy="qmdp")


def mediastinet(data):
    """Luque, Diez and Disdier's model of staging lung cancer: five tests in a free order, then a treatment."""
    two, tests, treatments = ["no", "yes"], list(data["positive"]), list(data["treatments"])
    results, euro = ["none", "no", "yes"], data["qaly_per_eur"]

    def by(axes, chances):
        cases = itertools.product(*map(enumerate, axes.values()))
        rules = (
            (dict(zip(axes, (v for _, v in c), strict=True)), np.array(chances)[*(k for k, _ in c)]) for c in cases
        )
        return [{"if": case, "then": {"no": 1 - float(chance), "yes": float(chance)}} for case, chance in rules]

    def stays(name, values):
        return [{"if": {name: value}, "then": value} for value in values]

    network = ddn.DynamicDecisionNetwork("mediastinet", horizon=len(tests) + 1)
    network.add_decision("do", tests + treatments)
    network.add_state("spread", two, initial=[1 - data["prevalence"], data["prevalence"]], next=stays("spread", two))
    network.add_state("CT", two, initial=by({"spread": two}, data["ct_positive"]), next=stays("CT", two), observed=True)
    scans = [
        rule | {"if": rule["if"] | {"do": "PET"}} for rule in by({"spread": two, "CT": two}, data["positive"]["PET"])
    ]
    network.add_state("scan", results, initial="none", next=scans + stays("scan", results), observed=True)
    network.forbid({"do": "PET", "scan": two})
    for name, options in {"treated": treatments, **{f"had_{test}": test for test in tests if test != "PET"}}.items():
        done = [{"if": {"do": options}, "then": "yes"}, *stays(name, two)]
        network.add_state(name, two, initial="no", next=done, observed=True)
    for test in (test for test in tests if test != "PET"):
        axes = {"spread": two, "CT": two} | ({} if test == "TBNA" else {"scan": results})
        network.add_sensor(f"{test}_result", two, reading=by(axes, data["positive"][test]), when={"do": test})
        network.forbid({"do": test if test == "TBNA" else [test, "PET"], f"had_{test}": "yes"})
    network.add_ending("over", {"treated": "yes"})
    prices = {test: data["test_cost_eur"][test] for test in tests}
    prices |= {name: each["cost_eur"] + data["test_cost_eur"]["CT"] for name, each in data["treatments"].items()}
    network.add_utility("money", [{"if": {"do": name}, "then": -euro * price} for name, price in prices.items()])
    network.add_utility("harm", [{"if": {"do": t}, "then": -loss} for t, loss in data["test_qaly_loss"].items()])
    life = [
        {
            "if": {"do": name, "spread": spread, "had_MED": had},
            "then": alive * (each["survival"] * years - data["qaly_loss_if_alive_after_tests"]),
        }
        for name, each in data["treatments"].items()
        for spread, years in zip(two, each["qaly"], strict=True)
        for had, alive in zip(two, (1, data["med_survival"]), strict=True)
    ]
    network.add_utility("life", life)
    return network


def test_mediastinet_gives_its_published_optimum(public_data):
    network = mediastinet(json.loads((public_data / "benchmarks" / "mediastinet" / "model.json").read_text()))
    solution = ddn.solve(network)
    assert (solution.lower, solution.upper) == pytest.approx((1.4710368294,) * 2, abs=1e-10)
    tracker, total = ddn.Filter(network), 0.0
    for result, chance in tracker.start()["CT"].items():
        explanation = ddn.explain(network, tracker.start({"CT": result}), horizon=6, leading=1, variables=[])
        total += chance * sum(explanation.actions[0].parts.values())
    assert total == pytest.approx(1.4710368294, abs=1e-10)
