import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import ddn

NAN = np.nan


def machine():
    network = ddn.DynamicDecisionNetwork()
    network.add_decision("do", ["wait", "fix"], default="wait")
    network.add_state("wear", ["low", "high"], initial="low", next=[0.9, 0.1])
    network.add_sensor("heat", reading={"mean": 60, "sd": 5})
    network.add_sensor("shake", columns=["radial", "axial"], sd=1, reading={"mean": [0, 0]})
    network.add_sensor("pressure", ["low", "ok", "high"], thresholds=[2, 5], reading=[0.2, 0.5, 0.3])
    return network.compile()


MODEL = machine()


def read(tmp_path, heading, cells, **settings):
    (tmp_path / "log.csv").write_text(f"step;{heading}\n" + "".join(f"{k};{cell}\n" for k, cell in enumerate(cells)))
    return ddn.read_log(MODEL, tmp_path / "log.csv", **settings)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["60.5", "", "-1e-3", ".5", "1.234"], [60.5, NAN, -0.001, 0.5, 1.234]),
        (["60,5", "NA", "1,234", "-", "7"], [60.5, NAN, 1.234, NAN, 7]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["1,234", "1,234.5", "1,234,567"], [1234, 1234.5, 1234567]),
        (["1.234", "1.234,5"], [1234, 1234.5]),
        (["1\u00a0234,5", "\u22122", "1'234"], [1234.5, -2, 1234]),
        (["1,234;2,5"], [1.234]),
    ],
)
def test_the_whole_column_settles_the_decimal_mark(tmp_path, cells, numbers):
    np.testing.assert_array_equal(read(tmp_path, "heat;other", cells).numbers["heat"][:, 0], numbers)


@pytest.mark.parametrize(
    ("heading", "cells", "message"),
    [
        ("heat", ["987", "1,234"], r"line 3: heat: 1,234 may mean 1234 or 1\.234"),
        ("heat", ["2,5", "1.234"], r"line 3: heat: 1\.234 may mean 1234 or"),
        ("heat;other", ["1.234;2,5"], r"line 2: heat: 1\.234 may mean"),
        ("heat", ["2,5", "2.5"], "line 3: heat holds both"),
        ("heat", ["1", "inf"], "line 3: heat: 'inf' is not a number"),
        ("heat", ["1", "1_0"], "line 3: heat: '1_0' is not a number"),
        ("heat", ["1", "1e999"], "line 3: heat: 1e999 is too large"),
        ("heat", ["1", "1e200"], "line 3: heat is beyond"),
        ("heat;name", ["1;a", "2;b", "3;Total"], "line 4: the row 'Total' seems to sum up"),
        ("pressure", ["1", "hihg"], "line 3: pressure: .*did you mean 'high'"),
        ("pressure", ["1", "1,234"], "line 3: pressure: 1,234 may mean"),
        ("shake", ["1"], "shake is a group; give a column each: radial, axial"),
        ("radial;axail", ["1;2"], "no column axial, but there is 'axail'"),
    ],
)
def test_a_doubtful_number_is_refused_by_line(tmp_path, heading, cells, message):
    with pytest.raises(ddn.EvidenceError, match=message):
        read(tmp_path, heading, cells)


def test_numbers_fall_into_bins_and_a_threshold_into_the_upper(tmp_path):
    log = read(tmp_path, "pressure", ["1,99", "2", "High", "", "5", "-3"])
    assert [log.read(row).get("pressure") for row in range(6)] == ["low", "ok", "high", None, "high", "low"]


def test_a_group_may_lack_a_column(tmp_path):
    log = read(tmp_path, "Axial;heat", ["0,5;62"])
    assert log.absent == ("do", "radial", "pressure")
    assert ddn.Filter(MODEL).run(log).log_likelihood == pytest.approx(norm.logpdf(0.5) + norm.logpdf(62, 60, 5))


def test_numbers_keep_their_rows_when_readings_come_first_and_steps_are_missed():
    frame = pd.DataFrame({"cycle": [1, 3], "heat": np.float32([0.1, 61]), "do": ["fix", "fix"]})
    log = ddn.read_log(MODEL, frame, order="readings-first", step_length=1)
    np.testing.assert_array_equal(log.numbers["heat"][:, 0], [0.1, NAN, 61, NAN])
    assert [log.action(row).get("do") for row in range(4)] == [None, "fix", "wait", "fix"]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl"])
def test_numbers_and_bare_bins_are_written_without_loss(tmp_path, suffix):
    generator = np.random.default_rng(0)
    cells = generator.normal(size=(30, 3)) * 10.0 ** generator.integers(-20, 20, (30, 3))
    cells[0], cells[1, 1] = NAN, NAN
    readings = np.full((30, 3), -1)
    readings[0] = 0
    log = ddn.Log(MODEL, np.zeros((30, 1), int), readings, numbers={"heat": cells[:, :1], "shake": cells[:, 1:]})
    ddn.write_logs([log], tmp_path / f"log{suffix}")
    again = ddn.read_log(MODEL, tmp_path / f"log{suffix}")
    np.testing.assert_array_equal(np.hstack([again.numbers["heat"], again.numbers["shake"]]), cells)
    np.testing.assert_array_equal(again.readings, readings)
