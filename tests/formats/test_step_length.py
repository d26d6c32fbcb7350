import json
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import ddn
from ddn.cli import main

pytestmark = pytest.mark.filterwarnings("error::ddn.LogWarning")
PUMP = ddn.load("pump").compile()


def steps_read(times, length, heading="date", **settings):
    log = ddn.read_log(PUMP, pd.DataFrame({heading: times, "drip": "dry"}), step_length=length, **settings)
    return [row for row in range(len(log)) if log.read(row)]


@pytest.mark.parametrize(
    "form",
    [
        *["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%G-W%V", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m/%d/%y %I:%M %p"],
        *["%d-%b-%y", "%d%b%Y", "%B %d, %Y", "%A, %dth of %B %Y", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M+01:00"],
    ],
)
def test_dates_in_common_spellings_give_the_same_steps(form):
    dates = [datetime(2027, 12, 20, 15) + timedelta(weeks=week) for week in (0, 1, 4, 11)]
    assert steps_read([date.strftime(form) for date in dates], "7d") == [0, 1, 4, 11]


@pytest.mark.parametrize(
    ("times", "length", "steps"),
    [
        (["2027-01-01", "2027-01-11", "2027-01-21", "2027-01-31"], "1 week", [0, 1, 3, 4]),
        (["2027-01-31", "2027-02-28", "2027-03-01", "2028-01-15"], "1 month", [0, 1, 2, 12]),
        (["Jan 2027", "April 2027", "Jan 2028"], "quarter", [0, 1, 4]),
        (["2027-12-31", "2028-01-02", "2031-06-01"], "1 year", [0, 1, 4]),
        (["2027-03-28T01:00+01:00", "2027-03-28T03:00+02:00"], "30 mins", [0, 2]),
        (["2027-02-01T00:00Z", "2027-04-01T00:00+01:00"], "1mo", [0, 2]),
        (["1/13/2027 11:00 PM", "1/14/2027 12:00 AM", "1/14/2027 12:00 PM"], timedelta(hours=1), [0, 1, 13]),
        (pd.to_datetime(["2027-01-01 00:00", "2027-01-01 16:00"]).tz_localize("UTC"), pd.Timedelta("8h"), [0, 2]),
        (["01/01/2027", "01/02/2027", "01/03/2027"], "1 month", [0, 1, 2]),
        (["2027-01-04", "2027-01-18", "2027-01-11"], "7d", [0, 1, 2]),
        (["2027-01-04", "2027-01-06", "2027-01-11"], "7d", [0, 1]),
        (["04/01/2027"], "1d", [0]),
        ([], "1d", []),
        ([0.1, 0.2, 0.5], 0.1, [0, 1, 4]),
        (["0,5", "2"], "0.5", [0, 3]),
    ],
)
def test_a_row_belongs_to_the_nearest_step(times, length, steps):
    assert steps_read(times, length) == steps


def test_an_open_order_of_day_and_month_must_be_stated():
    times = ["01/02/2027", "03/02/2027"]
    with pytest.raises(ddn.EvidenceError, match="may be day-first or month-first; say which with --date-order"):
        steps_read(times, "1d")
    assert steps_read(times, "1d", date_order="day-first") == [0, 2]
    assert steps_read(times, "1d", date_order="month-first") == [0, 59]
    assert steps_read([*times, "13/02/2027"], "1d") == [0, 2, 12]
    with pytest.raises(ddn.EvidenceError, match="year-first"):
        steps_read(["27-01-04", "27-01-11"], "7d")
    assert steps_read(["27-01-04", "27-01-11"], "7d", date_order="year-first") == [0, 1]


@pytest.mark.parametrize(
    ("times", "length", "message"),
    [
        (["2027-01-04", "2027-01-25", "2027-01-11"], "7d", r"25 to 2027-01-11 \(lines 2 and 3\), so the rows are out"),
        (["2027-01-04", None, "2027-01-18"], "7d", "line 2: date: it is blank"),
        (["2027-01-04", "2027-02-30"], "7d", "line 2: date: '2027-02-30' is not a date"),
        (["2027-01-04", "2027-01-11 10 00"], "7d", "is not a date like the others"),
        (["13/01/2027", "01/14/2027"], "1d", "is not a date like the others"),
        (["2027-01-04", "2927-01-04"], "1d", "a gap of 328,717 steps. A gap may add 100,000"),
        (np.arange(60) * 100_000, 1, "all gaps 5,000,000"),
        ([-1e308, 1e308], 1e-8, "A gap may add"),
        ([1, 2], "7d", "no column holds dates"),
        (["2027-01-04"], 7, "give the step length a unit"),
        *((["2027-01-04"], bad, "is not understood") for bad in ("1m", "0d", -1, "1.5 months", "", "7 dys", "nan")),
    ],
)
def test_rows_that_do_not_fit_the_steps_are_refused(times, length, message):
    with pytest.raises(ddn.DDNError, match=message):
        steps_read(times, length)


@pytest.mark.parametrize("order", ["actions-first", "readings-first"])
def test_leaving_quiet_rows_out_changes_nothing(order):
    generator, count = np.random.default_rng(1), 90
    full = pd.DataFrame(
        {
            "bus": np.tile(["x", "y", "z"], count // 3),
            "date": pd.Timestamp("2027") + pd.to_timedelta(np.arange(count) // 3 * 7 + np.arange(count) % 3, "D"),
            "maintain": generator.choice(["none", "repair", "replace"], count),
            "drip": generator.choice(["dry", "wet"], count),
        }
    )
    is_quiet = np.pad(generator.random(count - 6) < 0.5, 3)
    full.loc[is_quiet, ["maintain", "drip"]] = None
    settings = {"order": order, "unit_column": "Bus", "check_order": False}
    filled = ddn.read_logs(PUMP, full[~is_quiet], step_length="7d", **settings)
    for log, expected in zip(filled, ddn.read_logs(PUMP, full, **settings), strict=True):
        assert (log.unit, log.steps, len(log.lines)) == (expected.unit, 30, len(expected))
        assert np.array_equal(log.actions, expected.actions)
        assert np.array_equal(log.readings, expected.readings)


def test_the_time_column_is_found_or_named():
    frame = pd.DataFrame({"built": "2001-01-01", "day": ["4 Jan 2027", "5 Jan 2027"], "at": ["22:00", "6:00"]})
    frame["drip"] = "dry"
    assert len(ddn.read_log(PUMP, frame, step_length="4h")) == 3
    frame = frame.assign(typed=["2027-01-09", "2027-01-10"], odometer=[100, 400])
    with pytest.raises(ddn.EvidenceError, match="may be in day, typed; name it with --time-column"):
        ddn.read_log(PUMP, frame, step_length="4h")
    assert len(ddn.read_log(PUMP, frame, step_length="4h", time_column="day")) == 3
    assert len(ddn.read_log(PUMP, frame, step_length=100, time_column="odometer")) == 4
    with pytest.raises(ddn.DDNError, match="give --step-length"):
        ddn.read_log(PUMP, frame, time_column="day")


def test_step_numbers_may_skip_after_a_start_row():
    assert steps_read(["start", 1, 4], 1, "step") == [0, 1, 4]
    assert steps_read(["start", 3, 4], 1, "step") == [0, 3, 4]


def test_a_gap_needs_a_default_decision():
    with pytest.raises(ddn.EvidenceError, match="line 2: steps are missing before this row, and do has no default"):
        network = ddn.DynamicDecisionNetwork()
        network.add_decision("do", ["wait", "fix"])
        network.add_state("wear", ["low", "high"], initial="low", next=[0.9, 0.1])
        ddn.read_log(network, pd.DataFrame({"day": [1, 3], "do": "wait"}), step_length=1)


def test_a_doubled_row_is_refused_however_far_down_it_is():
    frame = pd.DataFrame({"unit": np.arange(2000) // 100, "day": np.arange(2000), "drip": "dry"})
    with pytest.raises(ddn.EvidenceError, match=r"day goes from 1999 to 1999 \(lines 2000 and 2001\)"):
        ddn.read_logs(PUMP, pd.concat([frame, frame[-1:]]))


def test_the_commands_take_the_same_settings(tmp_path):
    path = tmp_path / "log.xlsx"
    frame = pd.DataFrame({"bus": [7, 7, 7, 8], "date": ["1/2/27", "2/2/27", "9/2/27", "1/2/27"], "drip": "dry"})
    frame.to_excel(path, sheet_name="rounds", index=False)

    def run(options):
        return CliRunner().invoke(main, ["filter", "pump", str(path), "--json", *options.split()])

    settings = "--unit-column bus --unit 7 --sheet rounds --time-column date --date-order day-first --step-length 1d"
    assert len(json.loads(run(settings).stdout)["steps"]) == 9
    assert "use --unit-column" in run("--unit bus").stderr
    assert "State the --step-length" in run("--unit-column bus --unit 7").stderr


def test_a_unit_whose_weeks_stop_early_is_not_advised_as_of_its_last_row(tmp_path):
    path = tmp_path / "weeks.csv"
    path.write_text("unit,week,load\na,1,low\na,2,low\nb,1,low\nb,2,low\nb,3,low\nb,4,low\n")
    words = ["decide", "pump", str(path), "--unit", "a", "--horizon", "1"]
    assert "stop at 2, and the fleet is judged as of 4" in CliRunner().invoke(main, words).stderr
    assert "Belief at step 4" in CliRunner().invoke(main, [*words, "--step-length", "1"]).stdout


@pytest.mark.parametrize(
    ("times", "length", "filled"),
    [
        (["25/01/2027", "15/02/2027"], "7d", ["2027-02-01", "2027-02-08"]),
        (["2026-11-15", "2027-02-15"], "1 month", ["2026-12-01", "2027-01-01"]),
        (["10", "25"], 5, ["15", "20"]),
    ],
)
def test_missed_steps_get_their_times(times, length, filled):
    log = ddn.read_log(PUMP, pd.DataFrame({"time": times, "drip": "dry"}), step_length=length)
    assert log.labels["time"] == [times[0], *filled, times[1]]
