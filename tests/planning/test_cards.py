"""Cards of rules: the search's own simulation, the cards that it finds, their safety, and their files."""

import csv
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

import ddn
from benchmarks.plant_models import Plant
from ddn.cli import main
from ddn.planning.budget import Budget
from ddn.planning.rules.cards.drafts import Rule, levers_in, policy_of
from ddn.planning.rules.cards.playing import Player, step_weights
from ddn.planning.rules.cards.safety import Guard
from ddn.planning.rules.cards.signs import signs_in
from ddn.simulation.sampler import Sampler
from tests.render.test_report import ODD, Page

MATRIX = Path(__file__).parents[1] / "matrix"
CAPPED = ddn.bundled_networks()["plant"].read_text().replace("0.95", "0.8") + (
    "caps: {money: {costs: {pump.job: {inspect: 1, repair: 3}}, at_most: 7, period: 3}}"
)
QUICK = {"effort": 0.005, "episodes": 100}


def written(tmp_path, text):
    (tmp_path / "model.yaml").write_text(text)
    return ddn.load(tmp_path / "model.yaml")


def random_cards(model, count):
    """With a player for them."""
    random = np.random.default_rng(0)
    signs, levers = signs_in(model, len(step_weights(model)) - 1), levers_in(model)
    guard = Guard(model, levers)
    actions = [((lever, k),) for lever in levers for k in range(len(lever.options))]
    actions += [a + b for a, b in itertools.combinations(actions, 2) if a[0][0] != b[0][0]]
    tests = [list(sign.tests()) for sign in signs]
    first = guard.first_draft(signs, actions, 8)

    def pick(options):
        return options[random.integers(len(options))]

    def rule():
        return Rule((), pick(actions)).with_tests(*(pick(pick(tests)) for _ in range(random.integers(1, 3))))

    drafts = (first + tuple(rule() for _ in range(4)) for _ in range(5000))
    return list(itertools.islice(filter(guard.allows, drafts), count)), Player(model, signs, levers, Budget())


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("pump", {"discount": 0.8}),
        ("plant", {"n": 3, "discount": 0.8}),
        ("wind_farm", {"turbines": 11, "crew": 2, "discount": 0.8}),
        (MATRIX / "contract.yaml", {}),
        (MATRIX / "road.yaml", {}),
        ("capped", {}),
    ],
)
def test_the_search_plays_the_very_episodes_that_the_rules_do(name, settings, tmp_path):
    model = (written(tmp_path, CAPPED) if name == "capped" else ddn.load(name, settings)).compile()
    drafts, player = random_cards(model, 6)
    assert len(drafts) == 6
    uniforms = [Sampler(model).uniforms(range(30), moment, 3) for moment in range(len(step_weights(model)))]
    for draft, returns in zip(drafts, player.played(player.cards(drafts), np.stack(uniforms, axis=1)), strict=True):
        run = ddn.simulate(model, policy_of(model, draft), steps=len(step_weights(model)) - 1, episodes=30, seed=3)
        assert returns == pytest.approx(run.returns)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gearbox", MATRIX / "gauges.yaml"])
def test_with_numeric_sensors_it_plays_episodes_with_the_same_mean(name):
    model = ddn.load(name, {"discount": 0.85}).compile()
    drafts, player = random_cards(model, 5)
    for draft, returns in zip(drafts, player.returns(drafts, 4000, np.random.default_rng(1)), strict=True):
        run = ddn.simulate(model, policy_of(model, draft), steps=len(step_weights(model)) - 1, episodes=4000, seed=2)
        assert abs(returns.mean() - run.returns.mean()) <= 4 * np.hypot(returns.std(), run.returns.std()) / 4000**0.5


@pytest.mark.slow
def test_the_pump_has_eight_rules_at_most_and_loses_under_two_percent():
    card = ddn.policy_card(ddn.load("pump"), effort=0.2, episodes=1500)
    assert len(card.rules) <= 8 and not card.uses_beliefs
    assert 0 < card.loss + 2 * card.standard_error < 0.02 * card.policy_return


def test_an_age_limit_is_that_of_renewal_theory(tmp_path):
    text = ddn.bundled_networks()["age_replacement"].read_text()
    network = written(tmp_path, text.replace("0..150", "0..15").replace("5 years", "12"))
    card = ddn.policy_card(network, rules=2, effort=0.05, episodes=30)
    (age,) = [int(rule["if"]["age"].rstrip(".")) for rule in card.rules if "age" in rule["if"]]
    # A cycle is one month of replacing, and the months that begin with the bearing working, up to the limit.
    alive = np.exp(-((np.arange(40) / 12) ** 2.5))
    costs = (1000 + 4000 * (1 - alive)) / (1 + np.cumsum(alive) - alive)
    assert costs[age] < 1.01 * costs.min()
    assert {"if": {"bearing": "failed"}, "then": {"job": "replace"}} in card.rules


@pytest.mark.slow
def test_the_stated_loss_covers_the_exact_one():
    """The tiger's best card opens a door after three like growls, of which the first may come with the last opening."""
    tiger = ddn.load("tiger")
    card = ddn.policy_card(tiger, ddn.solve(tiger, "incremental_pruning"), effort=0.05, episodes=4000)
    assert sorted(rule["if"]["growl"]["in_a_row"] for rule in card.rules) == [3, 3]
    assert ("the last 3 readings of growl are left", "action=open_right") in card.lines
    # The chain of the run of like growls, from -3 to 3, with the tiger on the side that counts as positive.
    moves, rewards = np.zeros((7, 7)), np.array([-100, -1, -1, -1, -1, -1, 10])
    for run in range(-2, 3):
        moves[run + 3, max(run, 0) + 4] += 0.85
        moves[run + 3, min(run, 0) + 2] += 0.15
    moves[np.ix_([0, 6], [2, 4])] = 0.5
    exact = np.linalg.solve(np.eye(7) - 0.95 * moves, rewards)[3]
    assert abs(card.loss - (19.3714 - exact)) < 3 * card.standard_error < 3
    assert card.relative_loss == card.loss / card.policy_return


RARE_DEMAND = """
discount: 0.8
decisions:
  job: {options: [none, patch, rebuild], default: none}
state:
  flood: {values: [no, yes], observed: true, initial: no, next: [0.999999999, 0.000000001]}
  wall:
    values: [sound, weak]
    observed: true
    initial: sound
    next: [{if: {job: [patch, rebuild]}, then: sound}, {if: {wall: sound}, then: [0.8, 0.2]}, {then: weak}]
utilities:
  work: {given: [job], table: [0, -1, -5]}
  seepage: [{if: {wall: weak}, then: -3}]
forbidden:
  - {flood: yes, job: [none, patch]}
"""


def test_a_demand_that_no_simulation_meets_is_on_the_card(tmp_path):
    network = written(tmp_path, RARE_DEMAND)
    card = ddn.policy_card(network, **QUICK)
    assert card.lines == [("flood is yes", "job=rebuild"), ("wall is weak", "job=patch")] and card.loss == 0
    flooded = written(tmp_path, RARE_DEMAND.replace("0.999999999, 0.000000001", "0.5, 0.5"))
    ddn.simulate(flooded, ddn.load_rules(flooded, card.rules), episodes=50)  # which refuses a forbidden action


def test_a_demand_at_one_step_is_met_at_that_step_alone():
    card = ddn.policy_card(ddn.load(MATRIX / "road.yaml"), **QUICK)
    assert card.lines == [("the step is 2", "job=repair"), ("surface is fair", "job=repair")]


def test_a_loss_that_is_too_rare_to_be_drawn_is_guarded_against():
    network = ddn.load(Path(__file__).parent / "cases/rare.yaml", {"p": 1e-6, "loss": 1e8, "discount": 0.8})
    card = ddn.policy_card(network, **QUICK)
    assert card.lines == [("always", "protect=yes")] and card.loss == pytest.approx(0, abs=1e-6)


def test_a_slow_policy_is_followed_for_fewer_steps():
    network = ddn.load(MATRIX / "belt.yaml", {"discount": 0.99})
    policy = ddn.solve(network, "informed").policy
    policy.choice_work = lambda beliefs: 0.02 * beliefs
    comparison = ddn.policy_card(network, policy, effort=0.005).comparison
    assert comparison.episodes == 30 and comparison.steps < 100 and comparison.uncovered > 0.3


def test_a_decision_with_no_default_gets_a_last_rule(tmp_path):
    network = written(tmp_path, RARE_DEMAND.replace(", default: none", ""))
    card = ddn.policy_card(network, **QUICK)
    assert card.lines[-1][0] == "always" and card.loss == pytest.approx(0, abs=1e-9)
    with pytest.raises(ddn.DDNError, match=r"no card of 1 rule .* allowed action"):
        ddn.policy_card(network, rules=1, **QUICK)


@pytest.fixture(scope="module")
def odd_card(tmp_path_factory):
    text = RARE_DEMAND.replace("wall", f"'{ODD}'").replace("discount", f"name: '{ODD}'\ndiscount")
    return ddn.policy_card(written(tmp_path_factory.mktemp("odd"), text), **QUICK)


def test_every_file_holds_the_rules_and_the_loss_and_names_stay_text(odd_card, tmp_path):
    for suffix in ("txt", "csv", "html", "yaml") * 2:  # its own output may be replaced
        odd_card.save(tmp_path / f"card.{suffix}")
    page = Page((tmp_path / "card.html").read_text())
    page.check_is_self_contained()
    rows = list(csv.reader((tmp_path / "card.csv").open()))
    assert rows[2] == ["2", f"'{ODD} is weak", "job=patch"] and odd_card.to_frame().shape == (3, 3)
    for text in (page.text, (tmp_path / "card.txt").read_text(), "".join(itertools.chain(*rows))):
        assert f"{ODD} is weak" in text and odd_card.summary()[0] in text
    again = ddn.load_rules(odd_card.model, tmp_path / "card.yaml")
    assert ddn.compare(odd_card.model, policies={"card": odd_card, "again": again}, episodes=30)["again"].saving == 0


@pytest.mark.parametrize("name", ["card.txt", "card.csv", "card.yaml", "card.pdf"])
def test_it_writes_over_nothing_else(odd_card, tmp_path, name):
    (tmp_path / name).write_text("step,job\n1,none\n")
    with pytest.raises(ddn.DDNError, match="cannot write"):
        odd_card.save(tmp_path / name)
    assert (tmp_path / name).read_text() == "step,job\n1,none\n"


@pytest.mark.parametrize(
    ("name", "options", "complaint"),
    [
        ("car", {}, "troubleshooting"),
        (MATRIX / "drift.yaml", {}, "no decisions|no costs"),
        (MATRIX / "roof.xdsl", {"rules": 0}, "rules"),
        ("pump", {"effort": float("nan")}, "effort"),
        ("pump", {"policy": "best"}, "policy"),
    ],
)
def test_refusals(name, options, complaint):
    with pytest.raises(ddn.DDNError, match=complaint):
        ddn.policy_card(ddn.load(name), **options)


def test_more_separate_parts_than_rules_are_refused():
    with pytest.raises(ddn.DDNError, match="9 parts each need a rule"):
        ddn.policy_card(Plant(9, one_job=True).network())


def test_the_command(tmp_path):
    written(tmp_path, RARE_DEMAND)
    arguments = [
        "card",
        str(tmp_path / "model.yaml"),
        "--effort",
        "0.005",
        "--episodes",
        "50",
        "-o",
        str(tmp_path / "c.yaml"),
    ]
    assert "2. If wall is weak: job=patch" in CliRunner().invoke(main, arguments).output
    answer = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert answer["loss"] == 0 and len(answer["rules"]) == len(
        yaml.safe_load((tmp_path / "c.yaml").read_text())["rules"]
    )


def test_readings_in_a_row_go_on_from_a_log_and_start_again_after_a_job():
    network = ddn.load("maintenance")
    rules = [{"if": {"alarm": {"is": "abnormal", "in_a_row": 3}}, "then": "replace"}]
    for alarms, job_at, expected in [
        ("aaa", None, 2),
        ("ana", None, 0),
        ("aa", None, 0),
        ("aaa", 1, 0),
        ("aaaa", 1, 2),
    ]:
        rows = [{"alarm": {"a": "abnormal", "n": "normal"}[each]} for each in alarms]
        rows = [row | {"action": "maintain" if k == job_at else "continue"} for k, row in enumerate(rows)]
        log = ddn.Log.from_rows(network, rows)
        run = ddn.simulate(
            network, ddn.load_rules(network, rules, log), evidence=ddn.Filter(network).run(log).belief, steps=1
        )
        assert run.episodes[0].history.actions[-1, 0] == expected
    with pytest.raises(ddn.DDNError, match="from 1 to 6"):
        ddn.load_rules(network, [{"if": {"alarm": {"is": "abnormal", "in_a_row": 7}}, "then": "replace"}])
