"""ddn filter --smooth, ddn diagnose, and the order of a log's rows."""

from pathlib import Path

import pytest

import ddn
from ddn.cli import filter as filter_command
from tests.cli.test_commands import answer, in_an_empty_folder, invoke  # noqa: F401
from tests.formats.test_row_order import RESPONSES, on_condition, write
from tests.inference.cases import chain, random_log


def test_smoothing():
    result = answer("filter pump pump_log.csv --smooth")
    assert result["steps"][4]["belief"]["bearing"]["worn"] == pytest.approx(0.628327, abs=1e-6)
    assert result["smoothed"] and result["log_likelihood"] == pytest.approx(-16.511730779)
    assert "0.370 0.628 0.002" in invoke("filter pump pump_log.csv --smooth").output
    assert "smoothed beliefs are approximate" in invoke("filter pump pump_log.csv --smooth --particles 500").output


def test_a_long_log_is_printed_in_pieces_with_no_row_lost(monkeypatch):
    whole, rows = answer("filter pump pump_log.csv"), invoke("filter pump pump_log.csv").output.splitlines()
    monkeypatch.setattr(filter_command, "_ROWS_A_TABLE", 3)
    monkeypatch.setattr(filter_command, "_JSON_CELLS_AT_ONCE", 10)
    assert answer("filter pump pump_log.csv") == whole
    assert set(invoke("filter pump pump_log.csv").output.splitlines()) == set(rows)


def test_diagnosis():
    result = answer("diagnose pump pump_log.csv --fault bearing=worn,failed --plot timeline.svg")
    (fault,) = result["faults"]
    assert fault["probability"] == pytest.approx(0.293475, abs=1e-6) and Path("timeline.svg").exists()
    assert sum(each["probability"] for each in fault["onset"]) == pytest.approx(1, abs=1e-5)
    assert result["history"]["seal"][1] == {"value": "leaking", "from": 5, "to": 5}
    assert (result["surprises"][0]["step"], result["surprises"][0]["variable"]) == (5, "drip")
    assert "unknown state variable" in invoke("diagnose pump pump_log.csv --fault x=y", 2).output


def test_a_large_diagnosis_is_short_and_an_approximate_one_says_so():
    invoke("run wind_farm --policy default --steps 10 --log farm.csv")
    assert len(invoke("diagnose wind_farm farm.csv").output.splitlines()) < 50
    network = chain(20)
    ddn.save(network, "chain.yaml")
    ddn.write_logs([random_log(network, 0, start=False)], "chain.csv")
    assert "answers are approximate" in invoke("diagnose chain.yaml chain.csv").output


@pytest.mark.parametrize("command", ["filter", "diagnose", "decide --horizon 1"])
def test_commands_take_the_order(command):
    Path("log.csv").write_text(RESPONSES)
    assert "--order readings-first" in invoke(f"{command} pump log.csv", 2).output
    invoke(f"{command} pump log.csv --order readings-first")


def test_the_check_on_the_order_can_be_overridden():
    write("log.csv", ddn.simulate(ddn.load("pump"), on_condition, steps=400).episodes, "readings-first")
    assert "--order readings-first" in invoke("filter pump log.csv", 2).output
    assert "400 rows" in invoke("filter pump log.csv --trust-order").output
