import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import ddn
from ddn.cli import main

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def answer(line):
    return json.loads(invoke(line + " --json").stdout)


def modules_after(line):
    script = f"import sys; from ddn.cli import main; main({line.split()}, standalone_mode=False); print(*sys.modules)"
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True, cwd=ROOT
    ).stdout.split()


def test_help_imports_nothing_heavy_and_the_quick_start_compiles_nothing():
    assert not {"pgmpy", "numba", "numpy"} & set(modules_after("--help"))
    assert not {"pgmpy", "numba", "matplotlib"} & set(modules_after("run maintenance"))


def test_advice_on_a_small_model_imports_no_large_library_or_planner():
    modules = set(modules_after("decide pump pump_log.csv"))
    assert "ddn.planning.pomdp.point_based" in modules
    assert not modules & {"pgmpy", "numba", "pandas", "networkx", "scipy.special", "scipy.optimize", "ddn.cli.solve"}
    assert not modules & {"ddn.planning.decomposition", "ddn.planning.fitted", "ddn.simulation.jobs"}


def test_run_prints_a_trace_and_a_summary():
    lines = invoke("run maintenance").stdout.splitlines()
    assert "20 steps" in lines[0]
    assert all(word in lines[3] for word in ("action", "true health", "alarm", "belief", "utility"))
    assert [line.split()[0] for line in lines[5:26]] == ["start", *map(str, range(1, 21))]
    assert answer("run maintenance")["standard_error"] is None


def test_run_repeats_and_never_acting_has_its_known_value():
    line = "run pump --policy default --steps 200 --episodes 4000"
    result = answer(line)
    assert result == answer(line) != answer(line + " --seed 1")
    assert result["mean_return"] == pytest.approx(322.973124, abs=4 * result["standard_error"])


def test_filter_reads_back_what_run_wrote():
    invoke("run pump --policy random --steps 6 --episodes 3 -o runs.csv")
    assert [step["unit"] for step in answer("filter pump runs.csv")["steps"]] == sorted("123" * 6)
    assert answer("decide pump runs.csv --unit 2 --horizon 1")["step"] == 6
    assert "--unit" in invoke("decide pump runs.csv", 2).stderr


def test_filter_gives_the_pumps_known_beliefs():
    result = answer("filter pump pump_log.csv")
    assert result["log_likelihood"] == pytest.approx(-16.511730779)
    assert result["steps"][4]["belief"]["seal"]["leaking"] == pytest.approx(0.539597, abs=1e-6)
    assert result["steps"][4]["belief"]["load"] == {"low": 1, "high": 0}
    assert "0.352 0.598 0.050" in invoke("filter pump pump_log.csv").stdout


def test_missing_columns_are_named():
    Path("log.csv").write_text("drip\nwet\n")
    for command in ("filter pump log.csv", "decide pump log.csv --horizon 1"):
        assert "maintain (taken as none)" in invoke(command).stdout
        assert "vibration" in answer(command)["absent_columns"]


def test_decide_follows_the_parameters():
    result = answer("decide pump pump_log.csv --horizon 3")
    assert (result["action"], result["exact"]) == ({"maintain": "none", "inspect": "yes"}, True)
    assert result["value"] == result["alternatives"][0]["value"] == pytest.approx(97.852291)
    assert answer("decide pump pump_log.csv --horizon 3 --set sample_cost=50")["action"]["inspect"] == "no"


def test_a_solved_policy_serves_run_and_decide():
    solved = answer("solve tiger --method incremental-pruning -o tiger.npz")
    assert solved["lower"] == pytest.approx(19.3714, abs=1e-4) == solved["upper"]
    assert answer("decide tiger --policy tiger.npz")["action"] == {"action": "listen"}
    assert "approximate" in invoke("decide tiger --policy tiger.npz").stdout
    run = answer("run tiger --policy tiger.npz --episodes 3000 --steps 120")
    assert run["mean_return"] == pytest.approx(19.3714, abs=4 * run["standard_error"])
    assert "another model" in invoke("run maintenance --policy tiger.npz", 2).stderr


@pytest.mark.parametrize("method", ["auto", "value_iteration", "policy_iteration", "modified_policy_iteration", "rtdp"])
def test_solve_finds_the_grids_value(method):
    solved = answer(f"solve grid --method {method}")
    assert solved["lower"] == pytest.approx(0.2965, abs=1e-4) == solved["upper"]


def test_ctrl_c_keeps_the_best_policy(monkeypatch):
    from ddn.planning.pomdp.lower_bound import LowerBound

    back_up = LowerBound.back_up
    presses = iter([False] * 200 + [True] + [False] * 10**4)

    def pressing(*arguments):
        if next(presses):
            os.kill(os.getpid(), signal.SIGINT)
        back_up(*arguments)

    monkeypatch.setattr(LowerBound, "back_up", pressing)
    solved = answer("solve pump -o pump.npz")
    assert solved["stopped"] == "interrupted"
    assert answer("decide pump --policy pump.npz")["value"] >= solved["lower"] - 1e-3 > 323


def test_a_bundled_network_can_be_copied_and_checked():
    assert {"maintenance", "pump", "tiger", "grid"} <= {each["name"] for each in answer("networks")["networks"]}
    Path("mine.yaml").write_text(invoke("networks pump").stdout)
    assert answer("check mine.yaml")["states"] == 12
    assert "pump is valid" in invoke("check mine.yaml").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check pmup", "did you mean 'pump'"),
        ("check missing.yaml", "there is no file missing.yaml"),
        ("check bad.yaml", "bad.yaml, line 5: x, next: the probabilities sum to 0.9, not 1"),
        ("check pump --set sample_cost", "NAME=VALUE"),
        ("check pump --set sample_kost=1", "did you mean 'sample_cost'"),
        ("check pump --set sample_cost=nan", "not a finite number"),
        ("filter pump missing.csv", "cannot read missing.csv"),
        ("filter pump impossible.csv", "impossible.csv, line 3 (row 2): oil_sample=metal, but"),
        ("decide pump --horizon 40", "too deep to finish"),
        ("decide pump --policy random", "cannot advise"),
        ("decide pump --policy qmdp --horizon 2", "give only one"),
        ("run pump --policy nothing", "unknown policy"),
        ("run tiger --set discount=1", "or a horizon"),
        ("run pump -o no/such/folder.csv", "its folder does not exist"),
        ("solve pump --method value_iteration", "bearing is hidden"),
        ("solve pump --time nan", "above 0"),
        ("draw pump impossible.csv -o impossible.csv", "also uses that file"),
        ("draw pump -o pump.docx", "pump.docx"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(line, message):
    Path("bad.yaml").write_text("state:\n  x:\n    values: [a, b]\n    initial: a\n    next: [0.5, 0.4]\n")
    Path("impossible.csv").write_text("inspect,oil_sample\nyes,clean\nno,metal\n")
    result = invoke(line, 2)
    assert message in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert sorted(path.name for path in Path().iterdir()) == ["bad.yaml", "impossible.csv"]


def test_filter_prints_awkward_text_as_it_is(tmp_path):
    network = ddn.DynamicDecisionNetwork()
    network.add_state("wear", ["5%", '%s"'], initial=[0.25, 0.75], next={"given": ["wear"], "table": [[1, 0], [0, 1]]})
    network.add_sensor("noise", ["low", "high"], reading=[0.5, 0.5])
    ddn.save(network, tmp_path / "model.yaml")
    (tmp_path / "log.csv").write_text("unit,note %d,noise\n1%,泵 %r,low\n1%,a,high\n", encoding="utf-8")
    line = f"filter {tmp_path / 'model.yaml'} {tmp_path / 'log.csv'}"
    step = {"unit": "1%", "step": 1, "belief": {"wear": {"5%": 0.25, '%s"': 0.75}}, "labels": {"note %d": "泵 %r"}}
    assert json.loads(invoke(f"{line} --json").stdout)["steps"][0] == step
    assert invoke(line).stdout.splitlines()[3:5] == ["   1  泵 %r    0.250 0.750", "   2  a        0.250 0.750"]
