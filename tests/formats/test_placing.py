"""Time and identity: rows give the clean log, or a refusal that names the cause."""

import subprocess
import sys
import unicodedata
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ddn
from ddn.formats.logs import settled_table

pytestmark = pytest.mark.filterwarnings("error")

RECORDS = Path(__file__).parent / "records"
PUMP = ddn.load("pump").compile()
MACHINE = ddn.load("maintenance").compile()
WORSENING = ["normal", "raised", "severe"]


def frame_of(heading, times):
    """Each row has its own reading, so that their order shows."""
    return pd.DataFrame({heading: times, "vibration": WORSENING[: len(times)]})


def vibrations(source, **settings):
    log = ddn.read_log(PUMP, source, **settings)
    return [log.read(row).get("vibration") for row in range(len(log))]


def csv(tmp_path, text):
    (tmp_path / "log.csv").write_text(text.replace(" / ", "\n"))
    return tmp_path / "log.csv"


def advice(network, log):
    agent = ddn.Agent(network)
    agent.follow(log)
    return agent.decide().action["action"]


def test_newest_first_with_a_blank_date_is_read_oldest_first():
    log = ddn.read_log(MACHINE, RECORDS / "newest_first.csv")
    assert ddn.Filter(MACHINE).run(log).belief["health"]["failed"] == pytest.approx(0.586, abs=5e-4)
    assert advice(MACHINE, log) == "replace"
    assert log.lines == [7, 6, 5, 4, 3, 2]


@pytest.mark.parametrize(
    ("heading", "times", "length"),
    [
        ("Date", ["25/01/2027", "01/02/2027", "08/02/2027"], "7d"),
        ("Date", ["1/25/27", "2/1/27", "2/8/27"], "7d"),
        ("month end", ["2027-01-31", "2027-02-28", "2027-03-31"], "1 month"),
        ("when", ["2027-01-31T22:00", "2027-01-31T23:00", "2027-02-01T00:00"], "1h"),
        ("seen", ["25-OCT-27", "01-NOV-27", "08-NOV-27"], "7d"),
        ("date", [46391, 46398, 46405], "7d"),
        ("InspectionDate", [46391.25, 46391.5, 46391.75], "6h"),
        ("Datum", ["22. Februar 2027", "1. März 2027", "8. Mrz. 2027"], "7d"),
        ("relevé", ["1er juin 2027", "1 juil. 2027", "1 août 2027"], "1 month"),
        ("fecha", ["27 de diciembre de 2027", "3 ene 2028", "10 de enero de 2028"], "7d"),
        ("dzień", ["22 lutego 2027", "1 marca 2027", "8 mar 2027"], "7d"),
        ("日付", ["2027年1月25日", "2027年2月1日", "2027年2月8日"], "7d"),
        ("timestamp", [1800000000, 1800003600, 1800007200], "1h"),
        ("timestamp", [1800000000000, 1800000060000, 1800000120000], "1min"),
        ("timestamp", [10, 20, 30], 10),
        ("cycle", [1, 2, 3], 1),
        ("Cycle No.", [7, 8, 9], 1),
        ("time (s)", [0.5, 1, 1.5], 0.5),
        ("Week", ["W9", "W10", "W11"], 1),
        ("year", [2023, 2025, 2027], "2 years"),
        ("step", [1, 2, 3], 1),
        ("quarter", ["Q4 2026", "Q1 2027", "Q2 2027"], "1 quarter"),
        *(("period", pd.period_range("2026-12-30", periods=3, freq=f), "1" + f.lower()) for f in "hDWY"),
        ("month", pd.period_range("2026-12", periods=3, freq="M"), "1 month"),
        ("booked", pd.period_range("2026-12", periods=3, freq="Q"), "1 quarter"),
        ("time", pd.to_timedelta([0, 24, 48], "h"), "1d"),
        ("time", [timedelta(hours=hours) for hours in (16, 24, 32)], "8h"),
        ("time", ["16:00:00", "24:00:00", "32:00:00"], "8h"),
    ],
)
def test_rows_may_run_either_way(heading, times, length):
    frame = frame_of(heading, times)
    for rows in (frame, frame[::-1]):
        assert vibrations(rows) == vibrations(rows, step_length=length) == WORSENING
        assert vibrations(rows, check_order=False) == WORSENING


@pytest.mark.parametrize(
    ("heading", "times"),
    [
        ("week", [52, 1, 2]),
        ("month", ["Nov", "Dec", "Jan"]),
        ("day", ["25 April", "2 May", "9 May"]),
        ("time", ["14:00", "22:00", "06:00"]),
        ("cycles", [10, 20, 30]),
        ("Tag", ["Mo, 04.01.2027", "Mo, 11.01.2027", "Mo, 18.01.2027"]),
    ],
)
def test_counts_and_partial_dates_may_run_either_way(heading, times):
    assert vibrations(frame_of(heading, times)) == vibrations(frame_of(heading, times)[::-1]) == WORSENING


@pytest.mark.parametrize(("heading", "length"), [("hours", "8h"), ("time", "8h"), ("day", "1d")])
def test_large_counts_are_not_taken_for_serial_dates(heading, length):
    with pytest.raises(ddn.EvidenceError, match="give the step length as a number"):
        vibrations(frame_of(heading, [46000, 46008, 46024]), step_length=length)


def test_a_long_way_forward_is_not_a_short_way_back():
    frame = pd.DataFrame({"unit": list("aabb"), "month": [1, 12] * 2, "vibration": WORSENING[:2] * 2})
    assert [log.read(0)["vibration"] for log in ddn.read_logs(PUMP, frame)] == ["normal", "normal"]


def test_a_second_time_column_helps_or_objects():
    assert vibrations(frame_of("date", ["2027-01-04", None, None]).assign(week=[1, 2, 3])) == WORSENING
    with pytest.raises(ddn.EvidenceError, match="year runs backwards"):
        vibrations(frame_of("week", [1, 2, 3]).assign(year=[2027, 2026, 2026]))


@pytest.mark.parametrize(
    "index",
    [
        pd.period_range("2027-01", periods=3, freq="M"),
        pd.date_range("2027-01-01", periods=3, tz="Europe/Paris"),
        pd.to_timedelta([1, 2, 3], "D"),
        pd.Index(pd.date_range("2027-01-01", periods=3).date),
    ],
)
@pytest.mark.parametrize("others", [{}, {"time": ["early", "late", "early"]}, {"time": [35, 20, 45]}])
def test_an_unnamed_index_of_times_is_the_time(index, others):
    frame = pd.DataFrame({"vibration": WORSENING, **others}, index)
    assert vibrations(frame[::-1]) == WORSENING


@pytest.mark.parametrize(
    ("heading", "times", "message"),
    [
        ("running hours", [300, 120, 15], "running hours runs backwards; sort"),
        ("Woche", [3, 2, 1], "Woche runs backwards"),
        ("recorded", [1800009000, 1800003600, 1800000000], "recorded runs backwards"),
        ("day", ["25 Dec", "1 Jan", "8 Jan"], None),
        ("day", ["Sat", "Sun", "Mon"], None),
        ("T", [60.5, 61.2, 59.9], None),
        ("okres", ["marzec 2027", "luty 2027", "styczeń 2027"], "is not a date like the others"),
        ("seen", ["2027-01-03 06:00 CET", "2027-01-02 06:00 CET"], "is not a date like the others"),
        ("downtime", ["0:30", "0:50", "0:05"], None),
        ("weeks left", [3, 2, 1], None),
        ("next due", ["2027-09-01", "2027-03-01", "2027-06-09"], None),
        ("hours", [8, 6, 9], None),
        ("week", [52, 1, 2], None),
        ("time", ["14:00", "22:00", "06:00"], None),
        ("pvm", ["18 tammikuuta 2027", "11 tammikuuta 2027", "4 tammikuuta 2027"], "is not a date like the others"),
        ("cycle", [57, 1], r"cycle goes from 57 to 1 \(lines 1 and 2\), so the rows are out of order"),
        ("cycle", [2, 3, 1], "out of order"),
        ("day", ["Wed", "Tue", "Mon"], "day runs backwards"),
        ("Monat", ["März", "Februar", "Januar"], "Monat runs backwards"),
        ("oil level", [30, 20, 10], None),
        ("date", ["2027-01-04", "2027-01-11", None], "line 3: date: it is blank"),
        ("date", ["2027-01-04", None, "2027-01-11"], "line 2: date: it is blank"),
        ("date", ["02/01/2027", "01/02/2027"], "may be day-first or month-first"),
        ("week", [1, 2, 7], "week goes from 2 to 7 .* State the --step-length"),
        ("date", ["04/01/2027", "11/01/2027", "25/01/2027"], "from 11/01/2027 to 25/01/2027 .* --step-length"),
        ("date", ["2027-01-04", "2027-01-04", "2027-01-05"], "a row is not always one step"),
    ],
)
def test_other_rows_stand_or_are_refused(heading, times, message):
    frame = frame_of(heading, times)
    assert vibrations(frame, check_order=False) == list(frame.vibration)
    if message is None:
        assert vibrations(frame) == WORSENING
    else:
        with pytest.raises(ddn.EvidenceError, match=message):
            vibrations(frame)


def dated(days, form="%Y-%m-%d"):
    """Days from a Monday."""
    return [(pd.Timestamp("2027-01-04") + timedelta(day)).strftime(form) for day in days]


def numbered(columns):
    """A frame whose readings show the order of its rows, and those readings."""
    frame = pd.DataFrame(columns)
    readings = [WORSENING[row % 3] for row in range(len(frame))]
    return frame.assign(vibration=readings), readings


@pytest.mark.parametrize(
    "columns",
    [
        {"date": pd.date_range("2027-01-06", periods=12, freq="B")},
        {"date": dated([0, 1, 2, 3, 4, 7, 8, 9, 10, 11], "%d/%m/%Y")},
        {"date": dated([0, 2, 4, 7, 9, 11, 14, 16])},
        {"date": dated([2, 53, 58, 105, 118, 150])},
        {"date": dated([0, 8, 14, 20, 29, 35])},
        {"date": dated([0, 10, 14, 21, 28, 35])},
        {"date": dated(range(4)), "time": ["08:15", "16:40", "07:05", "15:10"]},
        {"year": 2027, "month": [1, 1, 2, 2], "day": [18, 25, 1, 8]},
        {"year": [2026, 2026, 2027, 2027], "month": ["Nov", "Dec", "Jan", "Feb"]},
        {"year": [2025, 2026, 2027], "month": [10, 3, 9]},
        {"year": np.repeat([2026, 2027], 4), "quarter": ["Q1", "Q2", "Q3", "Q4"] * 2},
        {"date": dated([0, 7, 14]), "time": ["08:30", None, "09:00"]},
        {"week": range(1, 7), "checked": ["yes", "no"] * 3, "flag": [0, 1] * 3},
        {"date": dated(range(6)), "technician": ["T1", "T2"] * 3, "shift": list("ABCABC")},
        {"week": range(1, 7), "pump": ["on", "off"] * 3, "sky": ["wet", "dry", "dry", "wet", "dry", "wet"]},
    ],
)
def test_ordinary_schedules_and_labels_need_no_options(columns):
    frame, readings = numbered(columns)
    assert vibrations(frame) == vibrations(frame[::-1]) == readings


@pytest.mark.parametrize(
    "columns",
    [
        {"date": dated([0, 0, 1, 1, 1, 2]), "shift": ["late", "night", "early"] * 2},
        {"week": [1, 1, 1, 2, 2, 2], "day": [1, 2, 3] * 2},
        {"day": ["Wed", "Thu", "Fri", "Mon", "Tue"]},
    ],
)
def test_shifts_and_weekdays_are_steps(columns):
    frame, readings = numbered(columns)
    assert vibrations(frame) == readings
    with pytest.raises(ddn.EvidenceError):
        vibrations(frame[::-1])


@pytest.mark.parametrize(
    "columns",
    [
        {"date": dated([0, 1, 2, 3, 4, 7, 8])},
        {"date": dated([0, 1, 2, 3, 4, 14, 15])},
        {"date": dated([0, 7, 21, 28, 42])},
        {"date": dated([0, 8, 21, 28, 34])},
        {"date": dated([0, 31, 90, 120])},
        {"date": dated([0, 0, 1, 2, 2]), "shift": ["day", "night", "day", "night", "day"]},
        {"date": dated([0, 0, 1, 1, 5, 5]), "shift": [1, 2] * 3},
        {"date": dated([0, 0, 1, 1]), "shift": [2, 1] * 2},
        {"year": [2026, 2026, 2027, 2028], "month": [11, 12, 1, 2]},
    ],
)
def test_a_missed_round_is_not_taken_for_a_schedule(columns):
    with pytest.raises(ddn.EvidenceError, match="State the --step-length"):
        vibrations(numbered(columns)[0])


@pytest.mark.parametrize("days", [[0, 7, 21], [21, 7, 0], [7, 21, 0]])
def test_trusted_rows_are_still_sorted(days):
    frame = pd.DataFrame({"date": dated(days), "vibration": [WORSENING[sorted(days).index(day)] for day in days]})
    assert vibrations(frame, check_order=False) == WORSENING


@pytest.mark.parametrize("dates", [["2027-01-05", "2027-01-04", "2027-01-04"], ["2027-01-09", "2027-01-04", None]])
def test_trusted_rows_that_run_backwards_are_turned_round(dates):
    assert vibrations(frame_of("date", dates), check_order=False) == WORSENING[::-1]


def test_an_hour_tells_apart_the_rows_of_one_date():
    frame = pd.DataFrame({"date": np.repeat(["2027-01-04", "2027-01-05"], 3), "hour": [6, 14, 22] * 2})
    assert vibrations(frame.assign(vibration=WORSENING * 2)) == WORSENING * 2
    with pytest.raises(ddn.EvidenceError, match="a row is not always one step"):
        vibrations(frame.assign(vibration=WORSENING * 2)[::-1])


def test_dates_that_run_against_the_step_numbers_are_refused():
    with pytest.raises(ddn.EvidenceError, match="date runs backwards"):
        vibrations(frame_of("date", ["2027-01-03", "2027-01-02", "2027-01-01"]).assign(step=[1, 2, 3]))


def test_two_assets_are_never_one_machine():
    with pytest.raises(ddn.EvidenceError, match="use --unit-column asset"):
        ddn.read_logs(MACHINE, RECORDS / "two_assets.csv")
    logs = ddn.read_logs(MACHINE, RECORDS / "two_assets.csv", unit_column="asset")
    assert {log.unit: advice(MACHINE, log) for log in logs} == {"A": "replace", "B": "continue"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kiln,week,drip / a,1,dry / b,1,dry / a,2,dry / b,2,dry", "--unit-column kiln"),
        ("kiln,week,drip / a,2,dry / b,2,dry / a,1,dry / b,1,dry", "--unit-column kiln"),
        ("kiln,date,drip / a,2027-01-01,dry / a,2027-01-03,dry / b,2027-01-02,dry / b,2027-01-04,wet", "column kiln"),
        ("kiln,month,drip / " + " / ".join(f"{k},{m},dry" for k in "ab" for m in range(1, 13)), "column kiln"),
        ("pump,week,drip / A,1,dry / A,2,dry / B,3,wet", "--unit-column pump"),
        ("Anlage,week,drip / K1,1,dry / K2,2,dry / K1,3,dry / K2,4,dry", "--unit-column Anlage"),
        ("Machine ID,drip / 7,dry / 7,dry / 8,wet", "--unit-column Machine ID"),
        ("cycles,drip / 1,dry / 2,dry / 1,dry / 2,dry", "out of order"),
        ("cycle,drip / 1,dry / 2,dry / 1,dry / 2,dry", "out of order"),
        ("unit,cycle,drip / a,1,dry / a,2,dry / a,1,dry / a,2,dry", "out of order"),
        ("unit,week,drip / Pump 1,1,dry / pump 1,2,dry", "'Pump 1' and 'pump 1' may be one unit"),
        ("unit,week,drip / 007,1,dry / 7,2,dry", "'007' and '7' may be one unit"),
        ("unit,week,drip / a,1,dry / a\u200b,2,dry", "may be one unit"),
    ],
)
def test_rows_that_may_be_several_units_are_refused(tmp_path, text, message):
    path = csv(tmp_path, text)
    for settings in ({}, {"step_length": "1d" if "date" in text else 1}):
        with pytest.raises(ddn.EvidenceError, match=message):
            ddn.read_logs(PUMP, path, **settings)
        with pytest.raises(ddn.EvidenceError, match=message):
            settled_table(path, **settings)


@pytest.mark.parametrize("names", [["nord", "süd"] * 3, ["K-1", "K-2", "K-2", "K-1", "K-2", "K-1"]])
def test_units_that_take_turns_show_under_any_heading(names):
    frame = pd.DataFrame({"date": dated(range(6)), "Anlage": names, "drip": "dry"})
    with pytest.raises(ddn.EvidenceError, match="use --unit-column Anlage"):
        ddn.read_logs(PUMP, frame)
    assert ddn.read_log(PUMP, frame.assign(unit="one")).steps == 6


def test_units_that_take_irregular_turns_show_in_their_readings():
    names = np.random.default_rng(0).choice(["nord", "süd"], 40)
    frame = pd.DataFrame({"date": dated(range(40)), "Anlage": names, "load": "low"})
    mixed = frame.assign(drip=np.where(names == "nord", "dry", "wet"))
    with pytest.raises(ddn.EvidenceError, match=r"likelier if each Anlage .* use --unit-column Anlage"):
        ddn.read_logs(PUMP, mixed)
    assert ddn.read_log(PUMP, mixed.assign(unit="one")).steps == 40


@pytest.mark.parametrize("seed", range(5))
def test_a_label_that_has_nothing_to_do_with_the_readings_stays_a_label(seed):
    (episode,) = ddn.simulate(PUMP, "random", steps=60, seed=seed).episodes
    frame = pd.DataFrame([episode.log.action(row) | episode.log.read(row) for row in range(60)])
    weather = np.random.default_rng(seed).choice(["sonnig", "Regen", "Nebel"], 60).tolist()
    assert ddn.read_log(PUMP, frame.assign(Wetter=weather)).labels["Wetter"] == weather


@pytest.mark.parametrize("name", ["Brücke", "펌프"])
def test_a_name_in_two_unicode_forms_is_one_unit(name):
    names = [unicodedata.normalize(form, name) for form in ("NFD", "NFC", "NFD")]
    assert vibrations(frame_of("unit", names)) == WORSENING
    assert ddn.read_log(PUMP, frame_of("unit", names)).unit == name


def ageing():
    """Its life is Weibull, with shape 2.6 and scale 22, and its hazard stays level from step 39."""
    network = ddn.DynamicDecisionNetwork()
    hazards = 1 - np.exp(-np.diff((np.arange(41) / 22) ** 2.6))
    rules = [{"if": {"part": "failed"}, "then": "failed"}]
    rules += [{"if": {"step": k if k < 39 else "39.."}, "then": [1 - h, h]} for k, h in enumerate(hazards.tolist())]
    network.add_state("part", ["ok", "failed"], observed=True, initial="ok", next=rules)
    return network


@pytest.mark.parametrize("settings", [{}, {"step_length": 1}, {"check_order": False}])
def test_a_unit_that_enters_late_keeps_its_age(settings):
    network = ageing()
    log = ddn.read_log(network, pd.DataFrame({"step": [21, 22, 23], "part": "ok"}), **settings)
    belief = ddn.Filter(network).run(log).belief
    assert belief.step == 23
    assert ddn.forecast(network, belief, event="part=failed").mean_steps == pytest.approx(6.29, abs=0.005)


def test_a_log_may_go_on_from_an_earlier_one(tmp_path):
    frame = frame_of("step", [1, 2, 3])
    with ddn.LiveAgent(PUMP, tmp_path / "journal.csv") as live:
        for agent in (ddn.Agent(PUMP), live):
            agent.follow(ddn.read_log(PUMP, frame[:2]))
            agent.follow(ddn.read_log(PUMP, frame[2:]))
            assert agent.step == 3
            assert agent.belief["bearing"] == pytest.approx(
                ddn.Filter(PUMP).run(ddn.read_log(PUMP, frame)).belief["bearing"]
            )
    assert vibrations(tmp_path / "journal.csv") == WORSENING


def test_rows_from_python_keep_their_step_numbers():
    def numbered_rows(*numbers):
        return ddn.Log.from_rows(ageing(), [{"step": number, "part": "ok"} for number in numbers])

    assert [numbered_rows(*each).steps for each in ([1, 2], [0, 1], ["start", 1, None, 3.0], ["a", "b"])] == [
        2,
        2,
        3,
        2,
    ]
    belief = ddn.Filter(ageing()).run(numbered_rows(21, 22, 23)).belief
    assert ddn.forecast(ageing(), belief, event="part=failed").mean_steps == pytest.approx(6.29, abs=0.005)
    for numbers in ([1, 2, 5], [3, 2, 1], [1, 1], [1, None, 2], [1.5]):
        with pytest.raises(ddn.EvidenceError, match="step numbers must rise by one"):
            numbered_rows(*numbers)


def test_late_entry_holds_for_each_unit_and_beside_dates():
    frame = pd.DataFrame({"unit": list("aabb"), "step": [1, 2, 9, 11], "part": "ok"})
    assert [log.steps for log in ddn.read_logs(ageing(), frame, step_length=1)] == [2, 11]
    assert [log.steps for log in ddn.read_logs(ageing(), frame.assign(step=[0, 1, 8, 9]))] == [2, 10]
    dated = frame.assign(date=["2027-01-01", "2027-01-02", "2027-01-01", "2027-01-03"])
    assert [log.steps for log in ddn.read_logs(ageing(), dated, step_length="1d")] == [2, 11]


@pytest.mark.parametrize("heading", ["age", "cycle", "month"])
def test_an_age_under_another_name_is_asked_about(heading):
    frame = pd.DataFrame({heading: [21, 22, 23], "part": "ok"})
    with pytest.raises(ddn.EvidenceError, match=f"{heading} begins late, at 21, and the model changes with the step"):
        ddn.read_log(ageing(), frame)
    assert ddn.read_log(ageing(), frame.assign(**{heading: [1, 2, 3]})).steps == 3


def test_two_jobs_of_one_day_are_one_step():
    network = ddn.load(RECORDS / "jobs.yaml")
    belief = ddn.Filter(network).run(ddn.read_log(network, RECORDS / "jobs.csv", step_length="1d")).belief
    assert [belief["belt"]["ok"], belief["seal"]["ok"]] == pytest.approx([0.81, 0.81])


@pytest.mark.parametrize("settings", [{}, {"step_length": 1}])
def test_rows_of_one_step_merge_unless_they_disagree(tmp_path, settings):
    text = "week,by,maintain,drip,vibration / 1,Al,,dry, / 1,Jo,,,raised / 2,Al,repair,, / 2,Jo,,wet,"
    log = ddn.read_log(PUMP, csv(tmp_path, text), **settings)
    assert [log.read(0), log.read(1)] == [{"vibration": "raised", "drip": "dry"}, {"drip": "wet"}]
    assert (log.action(1)["maintain"], log.labels["week"]) == ("repair", ["1", "2"])
    text = "step,drip / 1,dry / 2,Wet / 2,wet / 3,dry"
    assert ddn.read_log(PUMP, csv(tmp_path, text), **settings).steps == 3
    with pytest.raises(ddn.EvidenceError, match="line 3: drip differs from line 4, and the two rows fall in one step"):
        ddn.read_log(PUMP, csv(tmp_path, text.replace("Wet", "dry")), **settings)


def test_a_table_is_settled_with_no_model(tmp_path):
    text = "bus,date,heat / b,2027-01-25,3 / a,2027-01-11,2 / b,2027-01-04,1 / a,2027-01-04,0"
    table = settled_table(csv(tmp_path, text), unit_column="Bus", step_length="7d")
    assert list(table.cells.heat) == ["1", "3", "0", "2"]
    assert (table.units.tolist(), table.steps.tolist()) == ([0, 0, 1, 1], [0, 3, 0, 1])
    assert (table.unit_column, table.time_columns) == ("bus", ("date",))


def test_a_short_log_is_read_without_importing_pandas(tmp_path):
    (tmp_path / "log.csv").write_text("date,drip\n30 Jan 2027,dry\n31 Jan 2027,wet\n")
    words = ["filter", "pump", str(tmp_path / "log.csv")]
    program = f"import sys, ddn.cli; ddn.cli.main({words}, standalone_mode=False)"
    subprocess.run([sys.executable, "-c", f"{program}; assert 'pandas' not in sys.modules"], check=True)
