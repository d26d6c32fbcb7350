"""Lists of rules, against what each condition promises and against a plain reading of one wish at a time."""

import random
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import ddn
from ddn.cli import main
from ddn.planning.rules.granting import Choice, Wishes

SPARE = Path(__file__).parent / "cases/spare.yaml"
PRACTICE = """\
rules:
  - {if: {bearing: {is: failed, chance: 0.5..}}, then: {maintain: replace}}
  - {if: {oil_sample: metal, load: [low, high]}, then: {maintain: repair}}
  - {if: {maintain: {since: [repair, replace], steps: 30..}, step: ..900}, then: {maintain: repair}}
  - worst_first:
      - {if: {step: {every: 4}, maintain: none}, then: {inspect: yes}}
"""


def episodes(network, rules, **options):
    options = {"steps": 40, "episodes": 6} | options
    return ddn.simulate(network, ddn.load_rules(network, rules), keep=options["episodes"], **options).episodes


@pytest.mark.parametrize("seed", range(3))
def test_wishes_are_granted_as_if_one_at_a_time(seed):
    model = ddn.load("wind_farm", {"turbines": 14, "crew": (2, 6, 9)[seed]}).compile()
    draw = np.random.default_rng(seed)
    weather = (draw.random((30, 1)) < 0.2).astype(int)
    choice = Choice(model, weather, 0)
    expected = [{} for _ in weather]
    for width in (1, 2, 1):
        columns = np.array([draw.permutation(14)[:width] for _ in range(300)])
        wishes = Wishes(draw.integers(30, size=300), draw.random(300), columns, draw.integers(3, size=(300, width)))
        choice.grant(wishes)
        for episode, _, decisions, options in sorted(zip(*wishes, strict=True), key=lambda wish: -wish[1]):
            trial = expected[episode] | dict(zip(decisions, options, strict=True))
            jobs = np.count_nonzero(list(trial.values()))
            if expected[episode].items() <= trial.items() and jobs <= (0 if weather[episode] else (2, 6, 9)[seed]):
                expected[episode] = trial
    assert choice.options.tolist() == [[each.get(column, 0) for column in range(14)] for each in expected]


def test_copies_keep_to_the_crew_and_the_weather_and_catch_up():
    farm = ddn.load("wind_farm", {"turbines": 8, "crew": 2})
    by_age = [{"if": {"turbine.job": {"since": "repair", "steps": "20.."}}, "then": "repair"}]
    for episode in episodes(farm, by_age, steps=39):
        jobs = episode.history.actions[1:] == 2
        assert not jobs[:19].any() and (jobs.sum(axis=0) == 1).all() and jobs.sum(axis=1).max() == 2
    for episode in episodes(farm, [{"then": "repair"}]):
        assert episode.counts["jobs"][1:].tolist() == np.where(episode.states[:-1, 0] == 0, 2, 0).tolist()


def test_the_likeliest_goes_first():
    farm = ddn.load("wind_farm", {"turbines": 5, "crew": 1})

    def worst(belief):
        risks = {f"turbine{k}.job": round(1 - belief[f"turbine{k}.health"]["good"], 9) for k in range(1, 6)}
        job = max(risks, key=risks.get)
        return {job: "repair"} if risks[job] >= 0.25 and belief["weather"]["calm"] else {}

    rules = [{"if": {"turbine.health": {"is": ["worn", "failed"], "chance": "0.25.."}}, "then": "repair"}]
    runs = [ddn.simulate(farm, each, steps=30, episodes=8) for each in (worst, ddn.load_rules(farm, rules))]
    assert runs[0].returns.tolist() == runs[1].returns.tolist()


def test_a_reading_stands_until_a_job_or_another_reading():
    rules = [
        {"if": {"oil_sample": "metal", "load": "low"}, "then": {"maintain": "repair"}},
        {"if": {"step": {"every": 5}}, "then": {"inspect": "yes"}},
    ]
    repairs = 0
    for episode in episodes(ddn.load("pump"), rules):
        metal = False
        history = episode.history
        for step, (job, inspection) in enumerate(history.actions[1:]):
            assert (job, inspection) == (metal and history.readings[step, 0] == 0, step % 5 == 4)
            metal = history.readings[step + 1, 3] == 1 if inspection else metal and not job
            repairs += job
    assert repairs > 3


def test_numbers_counts_and_endings():
    for episode in episodes(ddn.load("gearbox"), [{"if": {"temperature": "64.5.."}, "then": "overhaul"}]):
        hot = episode.history.numbers["temperature"][:-1, 0] >= 64.5
        assert hot.any() and episode.history.actions[1:, 0].tolist() == hot.tolist()
    rules = [{"if": {"step": [3, "6..7"]}, "then": {"pump1.job": "repair"}}, {"if": {"jobs": "1.."}, "then": "inspect"}]
    actions = episodes(ddn.load("plant", {"n": 3}), rules, steps=9)[0].history.actions[1:]
    assert actions.tolist() == [[2, 1, 1] if step in (3, 6, 7) else [0, 0, 0] for step in range(9)]
    for episode in episodes(ddn.load("diagnosis"), [{"if": {"fever": "yes"}, "then": "antiviral"}], episodes=20):
        assert episode.history.readings[:-1, 1].tolist() == [0] * (episode.history.steps - 1) + [1]


def test_a_stock_is_counted_with_what_is_on_order_and_what_is_being_used():
    rules = [
        {"if": {"vib": "stop"}, "then": {"job": "replace"}},
        {"if": {"spare": {"heading_for": "none"}}, "then": {"order": "yes"}},
    ]
    for episode in episodes(ddn.load(SPARE), rules, steps=80):
        jobs, orders = episode.history.actions[1:].T
        assert jobs.any() and orders.tolist() == [1, *jobs[1:]]


def test_rules_go_on_from_a_log_and_from_a_first_action():
    pump = ddn.load("pump")
    rules = [{"if": {"maintain": {"since": "repair", "steps": "5.."}}, "then": {"maintain": "repair"}}]
    log = ddn.Log.from_rows(pump, [{}, {"maintain": "repair"}, {}])
    options = {"steps": 10, "evidence": ddn.Filter(pump).run(log).belief}
    for first, jobs in ((None, [3, 8]), ({"maintain": "repair"}, [0, 5])):
        run = ddn.simulate(pump, ddn.load_rules(pump, rules, log), first_action=first, **options)
        assert np.flatnonzero(run.episodes[0].history.actions[1:, 0]).tolist() == jobs
    with pytest.raises(ddn.DDNError, match="need the log of the 3 steps"):
        ddn.simulate(pump, ddn.load_rules(pump, rules), **options)


@pytest.fixture
def practice(tmp_path):
    path = tmp_path / "practice.yaml"
    path.write_text(PRACTICE)
    return path


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run pump --policy {}", "Policy: the rules in practice.yaml"),
        ("forecast pump pump_log.csv --policy {} --event seal=leaking --episodes 10", "the rules in practice.yaml"),
        ("compare pump pump_log.csv --policies {},default --episodes 20", "Against default, practice.yaml saves"),
    ],
)
def test_commands_take_a_file_of_rules(arguments, words, practice):
    assert words in CliRunner().invoke(main, arguments.format(practice).split()).output


@pytest.mark.slow
def test_a_report_sets_the_advice_against_the_practice():
    motors = ddn.load(Path(__file__).parents[1] / "matrix/motors.yaml", {"horizon": 8})
    page = ddn.report(motors, policy=ddn.load_rules(motors, [{"if": {"step": 0}, "then": "replace"}]), episodes=100)
    comparison = page.findings.comparison
    practice = comparison["practice"]
    assert practice.description == "your own rules" and practice is not comparison.rivals[0]
    assert comparison.summary()[1].startswith(f"Against practice, planner saves {comparison.amount(practice.saving)}")
    assert comparison.summary()[-1] == "This is for a unit with make=acme, load=1."
    top = page.html.partition("<h2>")[0]
    assert all(words in top for words in ("under the present practice", "against the present practice", "make=acme"))
    assert "if left alone" not in top


def test_saved_rules_read_back_and_edits_are_kept(practice):
    pump = ddn.load("pump")
    policy = ddn.load_rules(pump, practice)
    saved = practice.with_name("saved.yaml")
    for _ in range(2):
        ddn.save_rules(policy, saved)
    assert ddn.load_rules(pump, saved).rules == policy.rules
    saved.write_text(saved.read_text().replace("30..", "20.."))
    for path in (practice, saved):
        with pytest.raises(ddn.DDNError, match="would be lost"):
            ddn.save_rules(policy, path)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("oil_sample", "oil_sampel", "line 3: rule 2: unknown name 'oil_sampel'; did you mean 'oil_sample'"),
        ("{is: failed, chance: 0.5..}", "failed", "line 2: rule 1: bearing is hidden"),
        ("0.5..", "0.5", "write 0.5.. for that or more"),
        ("0.5..", "50..", "between 0 and 1"),
        ("30..", "30..20", "line 4: rule 3: 30..20 is empty"),
        ("every: 4", "every: 0", "line 6: rule 4: `every` is a whole number"),
        ("{inspect: yes}", "yes", "line 6: rule 4: `then` is {decision: option}"),
        ("{inspect: yes}", "{load: low}", "unknown decision 'load'"),
        ("rules:\n", "", "put a line with `rules:`"),
        ("rules:", "format: 2\nrules:", "upgrade ddn"),
        (PRACTICE, "", "the file is empty; list the rules"),
    ],
)
def test_faults_are_told_with_their_lines(old, new, words, practice):
    practice.write_text(PRACTICE.replace(old, new))
    with pytest.raises(ddn.DDNError) as caught:
        ddn.load_rules(ddn.load("pump"), practice)
    assert words in str(caught.value)


def test_rules_that_cannot_work_are_refused():
    both = [{"then": {"test": "voltage", "repair": "plugs"}}]
    for name, rules, words in (
        ("troubleshooting", both, "the model forbids what it does"),
        ("grid", [], "move has no default"),
        ("plant", [{"if": {"working": "..3"}, "then": "repair"}], "counts pump.health, which is hidden"),
    ):
        with pytest.raises(ddn.ModelError, match=words):
            ddn.load_rules(ddn.load(name), rules)


def test_a_damaged_file_runs_or_is_refused(practice):
    pump = ddn.load("pump").compile()
    pieces = [*"{}[],:-.0 \n", "..", "1e999", "nan", "if", "then", "is", "step", "heading_for", "worst_first", "load"]
    draw = random.Random(0)
    outcomes = set()
    for _ in range(250):
        words = PRACTICE.replace(": ", " : ").replace("{", "{ ").replace("}", " }").split(" ")
        words[draw.randrange(len(words))] = draw.choice([*pieces, *words, "{}", "[]", "[[a]]", "{a: b}"])
        practice.write_text(" ".join(words))
        try:
            outcomes.add(ddn.simulate(pump, ddn.load_rules(pump, practice), steps=2).steps)
        except ddn.DDNError as error:
            outcomes.add(str(error).startswith(f"{practice}, line "))
    assert outcomes == {2, True}
