"""Every command on every kind of network and file gives a sound answer, or a refusal that docs/limits.md lists.

The slow commands, and text beside JSON, run on a few networks and wherever they are refused.
DDN_FULL_MATRIX=1 runs them on all.
"""

import json
import os
import re
import shutil
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import ddn
from ddn.cli import main

HERE = Path(__file__).parent
FULL = bool(os.environ.get("DDN_FULL_MATRIX"))

OWN = sorted(path.name for path in (HERE / "matrix").iterdir() if path.suffix not in (".csv", ""))
CONVERTED = {
    "belt.json": "belt.yaml",
    "belt.yaml.gz": "belt.yaml",
    "belt.bif": "belt.yaml",
    "belt.pomdp.gz": "belt.yaml",
    "contract.pomdpx": "contract.yaml",
    "road.mdp": "road.yaml",
}
WRITTEN_BY = {name: f"convert {source} {name}" for name, source in CONVERTED.items()} | {
    "arms.yaml": "bandit 0.3 0.6 --runs 2 --pulls 4 --strategies greedy --network arms.yaml",
    "proposed.yaml": "propose gauges.csv --stages 2 --column radial --failure ending=scrapped -o proposed.yaml",
}
SMALLER = {} if FULL else {"plant": {"n": 2}, "wind_farm": {"turbines": 17}}
FINISHED_LOGS = {"ending": "step,job,ending\n1,probe,no\n2,none,scrapped\n", "horizon": "load\n" + "low\n" * 5}
TABLES = "tables/tables.yaml"  # of one unit, in place of both logs
ALIKE = ("belt.json", "belt.yaml.gz", "belt.bif", "contract.pomdpx")  # a quick test holds each to its source
# fuses.yaml stands in for car, whose noise takes a minute to flatten.
CASES = [pytest.param(name, None, marks=pytest.mark.slow) for name in ddn.bundled_networks() if name != "car"]
CASES += [pytest.param(name, None, marks=pytest.mark.slow) for name in ALIKE]
CASES += [(name, None) for name in (*OWN, *WRITTEN_BY) if name not in ALIKE]
CASES += [pytest.param("contract.yaml", finish, marks=pytest.mark.slow) for finish in FINISHED_LOGS]
CASES += [("motors.yaml", TABLES)]

# MODEL follows the first word. `solve` comes before the commands that follow its policy.
COMMANDS = {
    "check": "check",
    "filter": "filter log.csv",
    "filter --smooth": "filter log.csv --smooth",
    "filter --method sets": "filter log.csv --method sets",
    "diagnose": "diagnose log.csv",
    "forecast": "forecast log.csv --event {event} --steps 3",
    "forecast --policy": "forecast log.csv --event {event} --steps 3 --policy random --episodes 2",
    "learn": "learn log.csv --iterations 1 --restarts 0",
    "uncertainty": "uncertainty log.csv --iterations 1 --restarts 0 --chains 2 --warmup 0 --draws 4",
    "backtest": "backtest fleet.csv --from {start} --no-fit --failure {failure} --ahead 2",
    "plan": "plan log.csv --goal {goal}",
    "solve": "solve --precision 1e6 --time 0.1 -o policy.npz",
    "run": "run --steps 2 {policy}",
    "run --policy default": "run --policy default --steps 3",
    "run --live": "run --live --history log.csv --journal journal.csv {policy}",
    "decide": "decide log.csv {policy}",
    "decide --horizon": "decide log.csv --horizon 1",
    "explain": "explain log.csv {policy} --episodes 2",
    "explain --horizon": "explain log.csv --horizon 1",
    "tests": "tests log.csv {policy}",
    "sensitivity": "sensitivity log.csv --vary {parameter}=0.5,0.6",
    "sensitivity --horizon": "sensitivity log.csv --vary {parameter}=0.5,0.6 --horizon 1",
    "worklist": "worklist fleet.csv {policy}",
    "worklist --crew": "worklist fleet.csv --crew 100",
    "forecast --crew": "forecast fleet.csv --crew 100 --steps 2 --episodes 20",
    "solve --risk": "solve --risk {event}:1 --horizon 2 --time 0.2",
    "decide --entry-risk": "decide log.csv --entry-risk {event}:1 --horizon 2",
    "card": "card --effort 0.005 --episodes 2",
    "compare": "compare log.csv --policies random,myopic,default --steps 2 --episodes 2",
    "report": "report log.csv {policy} --episodes 2 -o out.html",
    "draw": "draw log.csv -o out.dot",
    "draw --kind plan": "draw log.csv --kind plan {policy} -o out.dot",
    **{f"convert {suffix}": f"convert out{suffix}" for suffix in (".json", ".pomdp", ".mdp", ".pomdpx", ".bif")},
}
SLOW = {
    "report": ("proposed.yaml", "road.mdp", "ending"),
    "uncertainty": ("belt.pomdp.gz", "motors.yaml"),
    "forecast --policy": ("contract.yaml", "fans.yaml", "roof.xdsl", "ending", "horizon"),
    "sensitivity": ("road.yaml", "blind.yaml"),
    "card": ("blind.yaml", "contract.yaml"),
    "worklist --crew": ("fans.yaml", "gauges.yaml", "road.yaml", "capped.yaml", "motors.yaml", "lamp.rddl"),
    "forecast --crew": ("contract.yaml", "gauges.yaml", "motors.yaml"),
    "solve --risk": (*OWN, *WRITTEN_BY),
    "decide --entry-risk": (*OWN, *WRITTEN_BY, *FINISHED_LOGS),
    "explain": ("contract.yaml", "fans.yaml", "road.yaml", "visit.yaml"),
    "tests": (*OWN, *WRITTEN_BY, *FINISHED_LOGS, *(ddn.bundled_networks().keys() - {"wind_farm"})),
    "draw": ("contract.yaml", "drift.yaml", "fans.yaml", "road.mdp"),
    "text": ("fans.yaml", "roof.xdsl", "horizon"),
}

PLANNING = ("decide", "explain", "tests", "draw --kind plan")
EXACT = ("decide --horizon", "explain --horizon", "sensitivity --horizon")
ADVISING = (*PLANNING, *EXACT, "sensitivity", "decide --entry-risk")
FLEETS = ("worklist --crew", "forecast --crew")
SOLVERS_FORMATS = ("convert .pomdp", "convert .mdp", "convert .pomdpx")
# The page's rows: what a case has, the commands that refuse it, and words from their messages.
REFUSALS = {
    "no decisions": ((*ADVISING, "worklist", "worklist --crew", "card", "compare", "plan"), "no decisions"),
    "no utilities": ((*ADVISING, "worklist", *FLEETS, "card"), "no costs"),
    "a decision with no default": (("forecast", "backtest", "run --policy default", *FLEETS), "no default|a `default`"),
    "defaults that are forbidden at some step": (("forecast", "run --policy default"), "forbid"),
    "a discount of 1, and rewards that never stop": (
        (*PLANNING, "solve", "run", "sensitivity", "worklist", *FLEETS, "card"),
        "no finite value",
    ),
    "nothing to read": (("learn", "uncertainty"), "no readings"),
    "no failure that a log shows": (("backtest",), "failures that the logs show|never show"),
    "evidence, or troubleshooting": (("learn", "uncertainty"), "learn the plain network"),
    "troubleshooting": (("card",), "troubleshooting strategy"),
    "too many combinations to list": (
        (*EXACT, "plan", "convert .pomdp", "convert .pomdpx"),
        "at most|past the limit",
    ),
    "too many sets of states to search": (("plan",), "met its limit"),
    "a log that has reached an ending or the horizon": ((*ADVISING, "compare"), "no decision is left"),
    "`limits`": (
        ("explain", "explain --horizon", "tests", "sensitivity", "sensitivity --horizon", "worklist", *FLEETS, "card"),
        "--set limits=none",
    ),
    "`caps`": (("plan", "convert .bif"), "cannot keep to a cap|cannot hold the cap"),
    "decisions in sequence": (
        ("solve --risk", "decide --entry-risk", *FLEETS, "card", "plan", "convert .bif"),
        "`after`|all taken at once|come in sequence",
    ),
    "a hidden variable": (("convert .mdp",), "hides nothing"),
    "a numeric sensor": ((*SOLVERS_FORMATS, "convert .bif"), "numeric sensor"),
    "endings, forbidden options, counts or tables that vary with the step": (("convert .bif",), "cannot hold"),
}


def failure_shown(model):
    """What a simulated log shows in every row."""
    usual = (each for each in model.readables if each.name not in model.densities)
    return next((each for each in usual if not getattr(each, "sometimes_silent", False)), None)


def rarest(variable):
    cells = pd.read_csv("fleet.csv", dtype=str, keep_default_na=False)[variable.name].tolist()
    return min(variable.values, key=cells.count)


def what_it_has(name, model, finish):
    varies = len(model.phase_starts) > 1
    return {
        "no decisions": not model.decisions,
        "no utilities": name in ("drift.yaml", "proposed.yaml"),
        "a decision with no default": None in model.defaults.values(),
        "defaults that are forbidden at some step": name == "road.yaml",
        "a discount of 1, and rewards that never stop": name == "endless.yaml",
        "nothing to read": not model.readables,
        "no failure that a log shows": not failure_shown(model),
        "evidence, or troubleshooting": model.static and model.static.evidence,
        "troubleshooting": name == "fuses.yaml",
        "too many combinations to list": name == "wind_farm",
        "too many sets of states to search": name == "plant" and FULL,
        "a log that has reached an ending or the horizon": finish,
        "`limits`": model.limits,
        "`caps`": model.caps,
        "decisions in sequence": model.stages.count > 1,
        "a hidden variable": model.hidden,
        "a numeric sensor": model.densities,
        "endings, forbidden options, counts or tables that vary with the step": (
            model.ending or model.forbidden or model.counts or varies
        ),
    }


@pytest.fixture(autouse=True)
def beside_the_networks(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE / "matrix", tmp_path / "matrix"))


def invoke(line):
    return CliRunner().invoke(main, line.split(), input="", catch_exceptions=False)


def answer(line):
    result = invoke(f"{line} --json")
    assert result.exit_code == 0, f"{line}\n{result.output}"
    return json.loads(result.stdout)


def write_logs(model, finish):
    """fleet.csv is simulated, and log.csv is its longest unit short of any ending."""
    assert answer(f"run {model} --policy random --steps 2 --episodes 4 -o fleet.csv")["mean_length"] <= 2
    rows = pd.read_csv("fleet.csv", dtype=str, keep_default_na=False)
    rows = rows[rows["ending"].isin(["", "no"])] if "ending" in rows else rows
    longest = rows[rows["unit"] == rows["unit"].mode()[0]]
    Path("log.csv").write_text(FINISHED_LOGS[finish] if finish else longest.to_csv(index=False))


@pytest.mark.parametrize(("name", "log"), CASES)
def test_every_command_answers_or_refuses_for_a_stated_reason(name, log):
    finish = log if log in FINISHED_LOGS else None
    if name.endswith(".rddl"):
        pytest.importorskip("pyRDDLGym")
    if name in WRITTEN_BY:
        answer(WRITTEN_BY[name])
    settings = SMALLER.get(name, {})
    model = ddn.load(name, settings).compile()
    given = " ".join([name, *(f"--set {key}={value}" for key, value in settings.items())])
    write_logs(given, finish)
    has, state = what_it_has(name, model, finish), (model.hidden or model.states)[0]
    shown = failure_shown(model)
    blanks = {
        "event": f"{state.name}={state.values[-1]}",
        "parameter": "shape" if model.is_averaged else "discount",
        "failure": f"{shown.name}={rarest(shown)}" if shown else f"{state.name}={state.values[-1]}",
        "start": "2027-02-01" if log == TABLES else 1,
        "goal": f"{state.name}={state.values[0]}",
        "policy": "" if has["no utilities"] or name == "endless.yaml" or log == TABLES else "--policy policy.npz",
    }

    def is_run(key):
        return FULL or key not in SLOW or (finish or name) in SLOW[key]

    answers, faults = {}, []
    for key in COMMANDS:
        line = COMMANDS[key].format(**blanks).replace(" ", f" {given} ", 1) if key != "check" else f"check {given}"
        line = re.sub(r"(log|fleet)\.csv", TABLES, line) if log == TABLES else line
        reasons = [words for trait, (keys, words) in REFUSALS.items() if has[trait] and key in keys]
        reasons = [] if key == "forecast --crew" and has["no decisions"] else reasons  # nothing is planned
        if not (reasons or is_run(key)):
            continue
        for form in [""] if key.startswith("draw") else [" --json", ""][: 1 + is_run("text")]:
            Path("journal.csv").unlink(missing_ok=True)
            result = invoke(line + form)
            if reasons:
                is_right = result.exit_code == 2 and re.search("|".join(reasons), result.stderr) and not result.stdout
            else:  # status 1 is the answer that no sure plan exists
                is_right = result.exit_code == 0 or (key, result.exit_code) == ("plan", 1)
            if not is_right:
                faults.append(f"{line}{form}: status {result.exit_code}: {result.output[:300]}")
            elif form and not reasons:
                answers[key] = json.loads(result.stdout)
            for output in Path().glob("out.*"):
                assert output.stat().st_size and not reasons, line
                output.unlink()
    assert not faults, "\n".join(faults)
    check_beliefs(answers, state)
    check_advice(answers, model)


@pytest.mark.parametrize("key", REFUSALS["too many combinations to list"][0])
def test_a_large_model_is_refused_where_it_would_be_listed(key):
    Path("log.csv").write_text("weather\ncalm\n")
    line = COMMANDS[key].format(parameter="discount", goal="turbine1.health=failed")
    result = invoke(line.replace(" ", " wind_farm --set turbines=17 ", 1))
    assert result.exit_code == 2 and re.search(REFUSALS["too many combinations to list"][1], result.stderr)


def check_beliefs(answers, state):
    filtered, smoothed = answers["filter"], answers["filter --smooth"]
    belief = filtered["steps"][-1]["belief"]
    assert smoothed["log_likelihood"] == pytest.approx(filtered["log_likelihood"], abs=1e-9)
    for name, chances in belief.items():
        assert sum(chances.values()) == pytest.approx(1)
        assert smoothed["steps"][-1]["belief"][name] == pytest.approx(chances)
        assert "run --live" not in answers or answers["run --live"]["belief"][name] == pytest.approx(chances)
        assert answers["filter --method sets"]["steps"][-1]["possible"][name] == [v for v, p in chances.items() if p]
    for fault in answers["diagnose"]["faults"]:
        assert fault["probability"] == pytest.approx(sum(belief[fault["variable"]][v] for v in fault["values"]))
    if "learn" in answers:
        assert answers["learn"]["start_log_likelihood"] == pytest.approx(filtered["log_likelihood"], abs=1e-9)
    if "forecast" in answers:
        curve = answers["forecast"]["probability_by_step"]
        assert curve == sorted(curve) and curve[-1] <= 1 + 1e-9
        noise = 0 if answers["forecast"]["exact"] else 4 * answers["forecast"]["standard_errors"][0]
        assert curve[0] == pytest.approx(belief[state.name][state.values[-1]], rel=1e-6, abs=noise + 1e-12)


def check_advice(answers, model):
    if (solution := answers.get("solve")) and solution["estimate"] is None:
        assert solution["lower"] <= solution["upper"] + 1e-9
    if advice := answers.get("decide"):
        assert advice["action"].keys() == {each.name for each in model.decisions if not model.stages.of(each.name)}
        assert advice["action"] in [each["action"] for each in advice["alternatives"]]
    for same in (("decide", "explain", "run --live"), EXACT):
        for one, other in pairwise(answers[key] for key in same if key in answers):
            assert one["action"] == other["action"]
            assert one["value"] == pytest.approx(other["value"]) or other.get("basis") == "forecast"


@pytest.mark.parametrize("name", ["belt.yaml", "blind.yaml", "contract.yaml", "fans.yaml", "road.yaml"])
def test_deciding_solving_and_running_agree(name):
    """These show nothing before the first decision, so advice with no log is worth the optimum at the start."""
    advice, solution = answer(f"decide {name} --horizon 3"), answer(f"solve {name} --horizon 3 -o policy.npz")
    played = answer(f"run {name} --policy policy.npz --episodes 1000")
    assert solution["lower"] == pytest.approx(advice["value"], abs=0.01)
    assert played["mean_return"] == pytest.approx(advice["value"], abs=4 * played["standard_error"] + 1e-9)


@pytest.mark.parametrize(("name", "source"), CONVERTED.items())
def test_a_converted_file_is_worth_what_its_source_is(name, source):
    answer(WRITTEN_BY[name])
    steps = ddn.load(source).compile().horizon or 4
    converted, original = (answer(f"decide {each} --horizon {steps}")["value"] for each in (name, source))
    assert converted == pytest.approx(original)


def test_every_form_of_a_log_gives_the_same_answers():
    """The log has a start row, three units, blanks, numbers and values in one column, and an ending."""
    rows = pd.read_csv("gauges.csv")
    rows.to_csv("gauges.csv.gz", sep=";", index=False)
    rows.to_excel("gauges.xlsx", index=False)
    rows.to_json("gauges.jsonl", orient="records", lines=True)
    for line in (
        "filter gauges.yaml {} --smooth",
        "diagnose gauges.yaml {} --unit a",
        "decide gauges.yaml {} --unit a --horizon 1",
        "forecast gauges.yaml {} --unit c --event wear=failed --steps 3",
        "worklist gauges.yaml {} --horizon 1",
        "learn gauges.yaml {} --iterations 1",
        "propose {} --stages 1 --column radial -o proposed.yaml",
    ):
        first, *others = (answer(line.format(f"gauges.{form}")) for form in ("csv", "csv.gz", "xlsx", "jsonl"))
        # A kernel that is compiled between two of them may change the last digits.
        nearly = json.loads(json.dumps(first), parse_float=lambda text: pytest.approx(float(text), rel=1e-11))
        assert others == [nearly] * 3, line


def test_a_log_that_names_its_endings_is_not_also_said_to_end_in_failure():
    result = invoke("propose gauges.csv --ends-in-failure -o proposed.yaml")
    assert result.exit_code == 2 and "give the failure as ending=scrapped" in result.stderr


def test_no_command_is_left_out():
    with_no_model = {"propose", "bandit", "networks"}
    assert {key.split()[0] for key in COMMANDS} | with_no_model == set(main.list_commands(None))


def test_the_page_lists_the_same_refusals():
    section = (HERE.parent / "docs" / "limits.md").read_text(encoding="utf-8").split("\n## ")[1]
    rows = re.findall(r"^\| (.+) \| (`.+`) \| .+ \|$", section, re.MULTILINE)
    listed = {trait: set(re.findall("`(.+?)`", commands)) for trait, commands in rows}
    assert listed == {trait: set(keys) for trait, (keys, _) in REFUSALS.items()}
