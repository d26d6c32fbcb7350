"""A static network keeps its meaning over time."""

import numpy as np
import pytest

import ddn
from tests.marks import quick
from tests.static.worlds import Worlds, network_of, random_tables, shipped


def curable_asia(**roles):
    network = ddn.load(shipped("asia"), roles=roles)
    network.add_decision("cure", ["no", "yes"], default="no")
    for name in ("tub", "lung"):
        rules = [{"if": {"cure": "yes"}, "then": "no"}, {"if": {name: "yes"}, "then": "yes"}, {"then": "no"}]
        network.set_table(f"next.{name}", rules)
    return network


def repairable(tables, names):
    network = network_of(tables)
    network.add_decision("repair", ["none", *names], default="none")
    for name in names:
        keep = [{"if": {name: value}, "then": value} for value in range(tables[name][1].shape[-1])]
        network.set_table(f"next.{name}", [{"if": {"repair": name}, "then": 0}, *keep])
    return network


@pytest.mark.parametrize("roles", [{}, {"xray": "sensor", "dysp": "sensor"}, {"xray": "observed", "smoke": "sensor"}])
def test_an_x_ray_counts_once_and_a_cure_flows_to_its_effects(roles):
    agent = ddn.Agent(curable_asia(**roles))
    for _ in range(2):
        agent.update(None, {"xray": "yes"})
        assert agent.belief["lung"]["yes"] == pytest.approx(0.489, abs=5e-4)
        assert agent.belief["either"]["yes"] == pytest.approx(0.576, abs=5e-4)
    assert agent.log_likelihood == pytest.approx(np.log(0.11029), abs=1e-5)
    with pytest.raises(ddn.EvidenceError, match=r"xray=no impossible .* until a repair"):
        agent.update(None, {"xray": "no"})
    agent.update({"cure": "yes"})
    assert agent.belief["either"]["yes"] == 0
    # The x-ray stays positive just where it would have been with no disease.
    assert agent.filter.update(agent.belief, None, {"xray": "yes"})[1] == pytest.approx(
        np.log(0.05 / 0.11029), abs=1e-5
    )
    assert not any(name.endswith(".noise") for name in agent.belief)


def test_waiting_cures_nothing_in_a_simulation():
    network = curable_asia(xray="sensor", dysp="sensor")
    for episode in ddn.simulate(network, lambda belief: {"cure": "yes"}, steps=4, episodes=60, keep=60).episodes:
        assert episode.history.read(1) == episode.history.read(4)
        assert episode.state(1)["either"] == "no"
        assert episode.history.read(0)["xray"] == "yes" or episode.history.read(1)["xray"] == "no"


@pytest.mark.parametrize("seed", quick(4, range(12)))
def test_filtering_and_smoothing_equal_a_list_of_every_case_of_the_noise(seed):
    random = np.random.default_rng(seed)
    tables = random_tables(random, [2, 3, 2, 2, 3, 2], roots=2)
    names = ["n0", "n1", "n3"]
    network = repairable(tables, names)
    worlds = Worlds(tables)
    truth = random.choice(len(worlds.chances), p=worlds.chances)
    weights = worlds.chances
    history = [worlds.values([])]
    rows = []
    agent = ddn.Agent(network)
    for repair in random.choice(["none", *names], 5).tolist():
        values = worlds.values([repair, *(row["repair"] for row in rows)])
        found = {name: int(values[name][truth]) for name in random.choice(list(tables), 2).tolist()}
        weights = weights * np.all([values[name] == value for name, value in found.items()], axis=0)
        rows.append({"repair": repair, **found})
        history.append(values)
        agent.update(repair, found)
        for name, chances in agent.belief.items():
            assert list(chances.values()) == pytest.approx(
                np.bincount(values[name], weights, len(chances)) / weights.sum()
            )
    assert agent.belief.exact
    assert agent.log_likelihood == pytest.approx(np.log(weights.sum()))
    smoothed = ddn.Filter(network).smooth(ddn.Log.from_rows(network, rows))
    for name in tables:
        expected = [weights @ (values[name] == 0) / weights.sum() for values in history[1:]]
        assert smoothed.marginal(name)[:, 0] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_the_flat_model_and_the_samples_agree_with_the_filter_on_the_noise(seed):
    tables = random_tables(np.random.default_rng(seed), [2, 2, 2, 2], roots=2)
    network = repairable(tables, ["n0", "n1", "n2"])
    network.set_table("next.n0", {"given": ["repair", "n0"], "table": [1, 0, 0, 1, 1, 0, 0.7, 0.3, *[1, 0, 0, 1] * 2]})
    tracker = ddn.Filter(network)
    pomdp = network.to_pomdp()
    belief = tracker.start({"n3": [0.2, 0.9]})
    for repair in ["n0", "n2", "n0", "n1"]:
        expected = belief.flat() @ pomdp.stage(0).transitions[pomdp.actions.locate(repair)]
        belief = tracker.predict(belief, repair)
        assert belief.flat() == pytest.approx(expected)
        drawn = tracker.model.state_space.join(belief.batch.sample(4000, np.random.default_rng(0))[0])
        assert np.bincount(drawn, minlength=len(expected)) / 4000 == pytest.approx(expected, abs=0.03)
        belief = tracker.correct(belief, repair, {"n3": [0.7, 0.4]})[0]


def test_alarm_takes_findings_in_any_order_on_any_node():
    findings = {"MINVOL": "HIGH", "EXPCO2": "LOW", "PRESS": "LOW", "SAO2": "LOW"}
    network = ddn.load(shipped("alarm"))
    at_once, one_by_one = ddn.Agent(network), ddn.Agent(network)
    at_once.observe(findings)
    for name in reversed(findings):
        one_by_one.update(None, {name: findings[name], "SAO2": "LOW"})
    for agent in (at_once, one_by_one):
        assert agent.belief["PULMEMBOLUS"]["TRUE"] == pytest.approx(0.066, abs=5e-4)


def test_findings_pass_through_logs_and_journals(tmp_path):
    network = curable_asia()
    (tmp_path / "log.csv").write_text("step,cure,xray,smoke\nstart,,yes,\n1,,,no\n2,yes,no,\n")
    log = ddn.read_log(network, tmp_path / "log.csv")
    assert [log.read(row) for row in range(3)] == [{"xray": "yes"}, {"smoke": "no"}, {"xray": "no"}]
    ddn.write_logs([log], tmp_path / "copy.csv")
    with ddn.LiveAgent(
        network, tmp_path / "journal.csv", history=ddn.read_log(network, tmp_path / "copy.csv")
    ) as agent:
        agent.update(None, {"dysp": "yes"})
    with ddn.LiveAgent(network, tmp_path / "journal.csv") as resumed:
        assert resumed.belief["bronc"] == pytest.approx(agent.belief["bronc"])
        assert resumed.belief["bronc"]["yes"] == pytest.approx(0.3 * 0.8 / (0.3 * 0.8 + 0.7 * 0.1))


def test_evidence_in_the_model_is_its_first_belief_and_survives_saving(tmp_path):
    network = ddn.DynamicDecisionNetwork.from_document(curable_asia().document() | {"evidence": {"xray": "yes"}})
    ddn.save(network, tmp_path / "asia.yaml")
    loaded = ddn.load(tmp_path / "asia.yaml")
    start = ddn.Filter(loaded).start()
    assert start["lung"]["yes"] == pytest.approx(0.489, abs=5e-4)
    assert start.flat() == pytest.approx(loaded.to_pomdp().start)


@pytest.mark.parametrize("roles", [{}, {"xray": "sensor", "smoke": "sensor", "dysp": "observed"}])
def test_a_network_is_still_static_after_a_trip_through_a_bif_file(roles, tmp_path):
    ddn.save(ddn.load(shipped("asia"), roles=roles), tmp_path / "asia.bif")
    agent = ddn.Agent(ddn.load(tmp_path / "asia.bif"))
    for _ in range(2):
        agent.update(None, {"xray": "yes", "either": "yes"})
    assert agent.belief["either"]["yes"] == 1
    assert agent.belief["lung"]["yes"] == pytest.approx(0.055 / (1 - 0.945 * 0.9896))


def test_faults_are_named_and_never_guessed():
    network = ddn.load(shipped("hepar2"))
    log = ddn.Log.from_rows(network, [{"jaundice": "present", "ascites": "present"}])
    assert ddn.diagnose(network, log).faults == []
    network.failures = {"PBC": "present", "Steatosis": "present"}
    assert [fault.name for fault in ddn.diagnose(network, log).faults] == ["PBC=present", "Steatosis=present"]


def test_a_network_that_is_not_static_takes_each_reading_as_a_new_one():
    network = ddn.load(shipped("asia"), roles={"xray": "sensor"})
    network.static = False
    log = ddn.Log.from_rows(network, [{"xray": "yes"}] * 2)
    assert ddn.Filter(network).run(log).belief["lung"]["yes"] == pytest.approx(0.818, abs=5e-4)


def test_learning_counts_a_repeated_finding_once():
    network = ddn.DynamicDecisionNetwork(static=True)
    network.add_state("fault", ["no", "yes"], initial=[0.5, 0.5], observed=True)
    network.add_sensor("sign", ["no", "yes"], reading={"given": ["fault"], "table": [[0.5, 0.5], [0.5, 0.5]]})
    cases = [[{"fault": "yes", "sign": "yes"}] * 5, [{"fault": "yes", "sign": "no"}], [{"fault": "no", "sign": "no"}]]
    fit = ddn.learn(network, [ddn.Log.from_rows(network, rows) for rows in cases], prior=0)
    assert fit.network.static
    assert fit.network.get_cpds("sign").values[:, 1] == pytest.approx([0.5, 0.5])
    assert fit.network.get_cpds("fault").values == pytest.approx([1 / 3, 2 / 3])


def test_a_file_adds_a_cure_to_an_imported_network(tmp_path):
    (tmp_path / "asia.bif.gz").write_bytes(shipped("asia").read_bytes())
    cure = "{next: [{if: {cure: yes}, then: no}, {if: {NODE: yes}, then: yes}, {then: no}]}"
    states = ", ".join(f"{name}: {cure.replace('NODE', name)}" for name in ("tub", "lung"))
    text = f"import: asia.bif.gz\ndecisions: {{cure: {{options: [no, yes], default: no}}}}\nstate: {{{states}}}\n"
    (tmp_path / "cure.yaml").write_text(text + "roles: {xray: sensor}\n")
    assert ddn.load(tmp_path / "cure.yaml").compile().fingerprint == curable_asia(xray="sensor").compile().fingerprint
    (tmp_path / "cure.yaml").write_text(text.replace("asia", "../asia"))
    with pytest.raises(ddn.ModelError, match=r"line 1: .* must lie in the model's folder"):
        ddn.load(tmp_path / "cure.yaml")
