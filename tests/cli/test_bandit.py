import json

import pytest
from click.testing import CliRunner

import ddn
from ddn.cli import main


def bandit(line):
    return CliRunner().invoke(main, ["bandit", *line.split()], catch_exceptions=False)


def test_json_holds_each_curve_with_its_band():
    answer = json.loads(bandit("good=1 bad=0 --strategies greedy,epsilon_greedy:1 --runs 200 --pulls 10 --json").stdout)
    greedy, even = answer["strategies"]
    assert answer["means"] == {"good": 1, "bad": 0}
    assert (greedy["strategy"], greedy["regret"], greedy["best_arm_share"]) == ("greedy", 1, 0.9)
    assert even["curve"]["pulls"] == list(range(11))
    assert even["curve"]["low"][-1] < 5 < even["curve"]["high"][-1]


def test_the_table_the_pictures_and_the_network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = bandit("-1 $x$=2 --sd 0.01 --runs 5 --pulls 20 --plot regret.svg --posteriors arms.svg")
    assert ["greedy", "3", "3", "95.0%"] in [line.split() for line in result.stdout.splitlines()]
    assert "thompson" in (tmp_path / "regret.svg").read_text()
    assert "$x$" in (tmp_path / "arms.svg").read_text()
    bandit("--arms 2 --prior 3 1 --strategies greedy --runs 2 --pulls 2 --network arms.yaml")
    network = ddn.load("arms.yaml")
    assert ddn.Agent(network, ddn.HorizonPlanner(network, 1)).decide().value == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "give either"),
        ("0.1 0.2 --arms 2", "give either"),
        ("0.1 high", "NAME=MEAN"),
        ("0.1 2", "mean of arm '2'"),
        ("a=0.1 a=0.2", "two arms are called"),
        ("0.1 0.2 --pull 3", "No such option"),
        ("0.1 0.2 --runs 1", "`runs`"),
        ("0.1 0.2 --strategies ucb", "did you mean 'ucb1'"),
        ("0.1 0.2 --plot a.svg --posteriors a.svg", "also uses that file"),
    ],
)
def test_bad_input_is_refused(line, message):
    result = bandit(line)
    assert result.exit_code == 2
    assert message in result.output
