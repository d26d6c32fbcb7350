"""Live use: bad lines, restarts, kills and journals that are not what they should be."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import ddn
from ddn.cli import main
from ddn.cli.prompts import converse

ROOT = Path(__file__).parents[2]
JOURNAL = Path("pump.journal.csv")
STEPS = [
    {"action": {"maintain": "none"}, "readings": {"load": "high", "vibration": "severe"}},
    {"inspect": "yes", "load": "low", "oil_sample": "metal", "drip": None},
    {"step": 3, "action": {"maintain": "replace"}},
]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def live(lines, options="pump", status=0):
    sent = b"".join((each if isinstance(each, bytes) else json.dumps(each).encode()) + b"\n" for each in lines)
    result = CliRunner().invoke(main, f"run {options} --live --horizon 2".split(), sent, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output if status else [json.loads(line) for line in result.stdout.splitlines()]


def test_answers_are_those_of_an_agent_and_the_journal_is_a_log():
    pump, answers = ddn.load("pump"), live(STEPS)
    agent = ddn.Agent(pump)
    agent.update(None, {"load": "high", "vibration": "severe"})
    agent.update({"inspect": "yes"}, {"load": "low", "oil_sample": "metal"})
    assert [each["step"] for each in answers] == [0, 1, 2, 3]
    assert answers[2]["belief"] == dict(agent.belief)
    assert (answers[2]["action"], answers[2]["value"]) == (agent.decide(2).action, agent.decide(2).value)
    assert answers[3]["taken"] == {"maintain": "replace", "inspect": "no"} != answers[2]["action"]
    filtered = ddn.Filter(pump).run(ddn.read_log(pump, JOURNAL))
    assert filtered[1]["bearing"] == pytest.approx(answers[2]["belief"]["bearing"])


BAD_LINES = {
    b"{oops": "not JSON",
    b"\xff\xfe": "not JSON",
    b"[" * 100_000: "not JSON",
    b"[1]": "one JSON object",
    b'{"vibraton": "severe"}': "did you mean 'vibration'",
    b'{"vibration": NaN}': "unknown value",
    b'{"vibration": [1, 2, 3]}': "one value",
    b'{"inspect": true}': "one value",
    b'{"maintain": "paint"}': "unknown value",
    b'{"oil_sample": "metal"}': "does not read",
    b'{"bearing": "worn"}': "hidden",
    b'{"readings": 3}': "unknown",
    b'{"drip": "dry", "readings": {"drip": "wet"}}': "twice",
    b'{"step": 1}': "the next step is 2",
    b'{"step": "start", "load": "low"}': "first row",
}


def test_a_bad_line_gets_an_error_and_changes_nothing():
    answers = live([STEPS[0], *BAD_LINES, b" ", STEPS[1]])
    for answer, words in zip(answers[2:-1], BAD_LINES.values(), strict=True):
        assert words in answer["error"]
        assert answer["step"] == 1
    assert answers[-1] == live(STEPS[:2], "pump --journal other.csv")[-1]
    assert len(JOURNAL.read_text().splitlines()) == 3


def test_a_kill_loses_nothing_and_a_second_process_is_refused():
    command = [sys.executable, str(ROOT / "cli.py"), "run", "pump", "--live", "--horizon", "2"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            for step in STEPS[:2]:
                print(json.dumps(step), file=process.stdin, flush=True)
                last = json.loads(process.stdout.readline())
            assert "another run is using" in live(STEPS, status=2)
        finally:
            process.kill()
    resumed, after = live(STEPS[2:])
    assert (resumed["step"], after["step"]) == (2, 3)
    assert resumed["belief"]["bearing"] == pytest.approx(last["belief"]["bearing"])


def test_a_journal_cut_at_any_byte_resumes_from_its_whole_rows():
    live(STEPS[:2])
    pump, content = ddn.load("pump").compile(), JOURNAL.read_bytes()
    for length in range(len(content) + 1):
        JOURNAL.write_bytes(content[:length])
        with ddn.LiveAgent(pump, JOURNAL) as agent:
            whole = max(content[: length + 1].count(b"\n") - 1, 0)
            assert agent.step == whole
            agent.update()
        assert len(ddn.read_log(pump, JOURNAL)) == whole + 1
    assert content.splitlines()[-1][:-1] in Path(f"{JOURNAL}.torn").read_bytes().splitlines()


def test_another_models_journal_and_other_files_are_left_alone():
    live(STEPS)
    Path("log.csv").write_text("load,vibration\nlow,normal")
    Path("twin.yaml").write_text(ddn.bundled_networks()["pump"].read_text().replace("name: pump", "name: twin"))
    before = JOURNAL.read_bytes()
    assert "journal of the model 'pump'" in live([], f"tiger --journal {JOURNAL}", 2)
    assert "journal of the model 'pump'" in live([], f"twin.yaml --journal {JOURNAL}", 2)
    assert "not a journal" in live([], "pump --journal log.csv", 2)
    assert (JOURNAL.read_bytes(), Path("log.csv").read_text()) == (before, "load,vibration\nlow,normal")
    (changed,) = live([], "pump --set sample_cost=40")
    assert changed["step"] == 3
    assert "model has changed" in changed["notes"][0]


def test_a_step_that_cannot_be_saved_is_not_taken(monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    with ddn.LiveAgent(ddn.load("pump"), JOURNAL) as agent:
        before = JOURNAL.read_bytes()
        with monkeypatch.context() as patch, pytest.raises(ddn.DDNError, match="No space left"):
            patch.setattr(os, "fsync", full)
            agent.update()
        assert (agent.step, JOURNAL.read_bytes()) == (0, before)
        assert agent.update().step == 1
        JOURNAL.unlink()
        with pytest.raises(ddn.DDNError, match="changed or removed"):
            agent.update()


def test_a_history_is_copied_once():
    assert live([{}], "pump --history pump_log.csv")[-1]["step"] == 9
    assert live([], "pump --history pump_log.csv")[0]["step"] == 9
    Path("other.csv").write_text("load\nhigh\n")
    assert "other steps" in live([], "pump --history other.csv", 2)


def test_start_readings_and_an_ending():
    lines = [{"step": "start", "fever": "yes"}, {"action": "antiviral"}, {"action": "wait"}]
    _, arrived, treated, refused = live(lines, "diagnosis")
    assert arrived["belief"]["disease"]["flu"] == pytest.approx(0.54 / 0.66)
    assert (treated["status"], treated["action"]) == ("ended", None)
    assert "ending" in refused["error"]
    assert live([], "diagnosis")[0]["belief"] == treated["belief"]


@pytest.mark.parametrize("line", ["run pump --live -o x.csv", "run pump --live --seed 0", "run pump --journal x.csv"])
def test_options_for_the_other_kind_of_run_are_refused(line):
    result = CliRunner().invoke(main, line.split())
    assert result.exit_code == 2
    assert "--live" in result.output
    assert not list(Path().iterdir())


def typed(name, answers):
    network = ddn.load(name, {"horizon": 2})
    planner = ddn.HorizonPlanner(network, 1) if name == "pump" else ddn.solve(network, "decomposition", work=0.05)
    with ddn.LiveAgent(network, "typed.csv", planner) as agent, CliRunner().isolation("\n".join(answers) + "\n"):
        converse(agent)
    return ddn.read_log(network, "typed.csv")


def test_prompts_take_first_letters_ask_again_and_can_be_declined():
    declined = ["replace", "", "h", "", "", "n"]
    log = typed("pump", [*declined, "rep", "repa", "y", "l", "loud", "SEV", "", "m", "y", "none"])
    assert len(log) == 1
    assert log.action(0) == {"maintain": "repair", "inspect": "yes"}
    assert log.read(0) == {"load": "low", "vibration": "severe", "oil_sample": "metal"}


@pytest.mark.slow
def test_many_variables_are_typed_on_one_line():
    log = typed("wind_farm", ["turbine7.job=i", "weather=calm *.vibration=n turbine7.vibration=h", "y"])
    assert log.action(0)["turbine7.job"] == "inspect"
    assert [name for name, value in log.read(0).items() if value == "high"] == ["turbine7.vibration"]
    assert len(log.read(0)) == 51
