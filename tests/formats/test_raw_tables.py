"""Raw tables join into the log that a plain loop over their rows gives, however they are saved."""

import gzip
import statistics
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import ddn
from ddn.cli import main
from ddn.formats.logs import read_table
from ddn.formats.logs.tables import pieces

MODEL = """\
step_length: 1 day
discount: 0.99
attributes: {make: [acme, borg]}
decisions:
  job: {options: [none, replace], default: none}
state:
  part:
    values: [working, failed]
    observed: true
    initial: working
    next:
      - {if: {job: none, part: failed}, then: failed}
      - {then: [0.9, 0.1]}
sensors:
  heat: {reading: {mean: 60, sd: 5}}
  trips: {distribution: poisson, reading: {mean: 0.5}}
utilities:
  cost: [{if: {job: replace}, then: -5}, {if: {part: failed}, then: -20}]
"""
FILES = {
    "model.yaml": MODEL,
    "tables.yaml": """\
step_length: 1 day
unit: tag
time: when
register: {file: register.csv, columns: [make]}
readings: {file: heat.csv, columns: {heat: {column: temp, summary: mean}}}
alarms: {file: alarms.csv, columns: {trips: {where: {code: trip}}}}
work_orders: {file: orders.csv, columns: {job: {column: type, values: {PM: replace, CM: replace}}}}
failures: {file: failures.csv, columns: {part: {value: failed, no_row: working, until: {job: replace}}}}
""",
    "register.csv": "tag,make\nP-1,acme\n007,borg\n",
    "heat.csv": "tag,when,temp\nP-1,2027-03-13 00:00,60\nP-1,2027-03-13 23:59,62.5\n7,2027-03-16 08:00,55\n",
    "alarms.csv": "tag,when,code\np-1,2027-03-14 00:00,trip\nP-1,2027-03-14 09:00,TRIP\n",
    "orders.csv": "tag,when,type\nP-1,2027-03-15 10:00,CM\n",
    "failures.csv": "tag,when\nP-1,2027-03-14 17:00\n",
}
JOINED = [
    "P-1,start,2027-03-12,acme,,,,working",
    "P-1,1,2027-03-13,acme,61.25,0,,working",
    "P-1,2,2027-03-14,acme,,2,,failed",
    "P-1,3,2027-03-15,acme,,0,,failed",
    "P-1,4,2027-03-16,acme,,0,replace,working",
    "007,start,2027-03-12,borg,,,,working",
    *(f"007,{step},2027-03-{12 + step},borg,,0,,working" for step in (1, 2, 3)),
    "007,4,2027-03-16,borg,55,0,,working",
]


@pytest.fixture(autouse=True)
def plant(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


@pytest.fixture(params=["as a sheet", "by pandas"])
def either_reader(request, monkeypatch):
    if request.param == "by pandas":
        monkeypatch.setattr(pieces, "LONG_BYTES", 0)
        monkeypatch.setattr(pieces, "CELLS_AT_ONCE", 6)


def add(name, *lines):
    Path(name).write_text(Path(name).read_text() + "".join(f"{line}\n" for line in lines))


def edit(name, old, new):
    assert old in Path(name).read_text()
    Path(name).write_text(Path(name).read_text().replace(old, new))


def joined(source="tables.yaml"):
    return read_table(source).to_csv(index=False, header=False).splitlines()


def command(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


@pytest.mark.usefixtures("either_reader")
def test_each_row_falls_in_its_step():
    with warnings.catch_warnings(action="error"):
        assert joined() == JOINED
    first, second = ddn.read_logs(ddn.load("model.yaml"), "tables.yaml")
    assert (first.unit, first.steps, second.attributes) == ("P-1", 4, {"make": "borg"})
    assert first.read(2) == {"part": "failed", "trips": "2"}
    assert first.action(4) == {"job": "replace"}


SAVED = {
    "semicolons": "Export\n\nTAG;When;Temp;\nP-1;13.03.2027 00:00;60;\n;;;\n"
    "P-1;13.03.2027 23:59;62,5;\n7;16.03.2027 08:00;55;\n",
    "quoted": '\ufefftag,when,temp,note\r\n"P-1","3/13/27 12:00 am","60","a\r\nb"\r\nP-1 , 3/13/27 11:59 pm, 62.5,\r\n'
    "7.0,3/16/27 8:00 am,55,\r\n7,3/16/27 9:00 am,N/A,\r\n",
    "excel serials": "tag\twhen\ttemp\n7\t46462.3\t55\nP-1\t46459.99\t62.5\nP-1\t46459\t60\n",
}


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("way", SAVED)
def test_tables_as_people_save_them(way):
    Path("heat.csv").write_bytes(SAVED[way].encode())
    assert joined() == JOINED


@pytest.mark.usefixtures("either_reader")
def test_other_sources():
    heat = pd.read_csv("heat.csv", parse_dates=["when"])
    heat[:1].to_excel("a.xlsx", startrow=2, index=False)
    Path("b.csv.gz").write_bytes(gzip.compress(heat[1:].to_csv(index=False).encode()))
    edit("tables.yaml", "heat.csv", "[a.xlsx, b.csv.gz]")
    assert joined() == JOINED
    apart = heat.assign(day=heat["when"].dt.strftime("%d %b %Y"), clock=heat["when"].dt.strftime("%H:%M"))
    readings = {"file": apart, "time": ["day", "clock"], "columns": {"heat": {"column": "temp", "summary": "max"}}}
    assert joined({"step_length": "1 month", "readings": readings}) == ["start,2027-02-01,", "1,2027-03-01,62.5"]


@pytest.mark.parametrize("length", ["6h", "7d", "2.5"])
def test_summaries_equal_a_loop_over_the_rows(length):
    random = np.random.default_rng(0)
    size = {"6h": 6, "7d": 168, "2.5": 2.5}[length]
    hours = random.permutation(np.arange(0, 12 * size, size / 8))[:60]
    frame = pd.DataFrame({"id": random.integers(1, 4, 60), "x": random.normal(size=60).round(3)})
    frame["t"] = hours if length == "2.5" else pd.Timestamp("2027-01-04") + pd.to_timedelta(hours, "h")
    ways = {"mean": statistics.mean, "median": statistics.median, "min": min, "max": max, "sum": sum}
    ways |= {"sd": lambda xs: statistics.stdev(xs) if xs[1:] else None, "first": lambda xs: xs[0]}
    ways |= {"last": lambda xs: xs[-1]}
    columns = {name: {"column": "x", "summary": name} for name in ways} | {"n": {"summary": "count"}}
    declared = {"step_length": length, "from": 0 if length == "2.5" else "2027-01-04", "unit": "id", "time": "t"}
    table = read_table(declared | {"readings": {"file": frame, "columns": columns}}).query("step != 'start'")
    assert table["n"].astype(int).sum() == 60
    for row in table.to_dict("records"):
        own = (frame["id"] == int(row["unit"])) & (hours // size + 1 == int(row["step"]))
        cells = [x for _, x in sorted(zip(hours[own], frame["x"][own], strict=True))]
        for name, way in ways.items():
            assert (row[name] and float(row[name])) == (pytest.approx(way(cells)) if cells else None), name


@given(st.lists(st.integers(0, 30), min_size=2, max_size=8))
def test_failures_and_jobs_keep_their_order(gaps):
    """Each failure is followed by its replacement, perhaps at once, and the next failure comes strictly later."""
    hours = np.cumsum([gap + (number % 2 == 0) for number, gap in enumerate(gaps)])
    tables = {"step_length": 24, "from": 0, "to": 500, "time": "t"}
    tables["failures"] = {"file": pd.DataFrame({"t": hours[::2]}), "columns": {"part": {"value": "F", "no_row": ""}}}
    tables["work_orders"] = {"file": pd.DataFrame({"t": hours[1::2]}), "columns": {"job": {"value": "J"}}}
    with warnings.catch_warnings(action="ignore"):
        table = read_table(tables).fillna("")
    assert "".join(table["job"] + table["part"]) == ("FJ" * 4)[: len(gaps)]
    earliest = 0
    for number, hour in enumerate(hours):
        step = max(hour // 24 + 1 + number % 2, earliest + number % 2)
        assert table["job" if number % 2 else "part"][step]
        earliest = step


def test_a_job_with_only_a_date_follows_that_days_failure():
    edit("orders.csv", "2027-03-15 10:00", "2027-03-14")
    assert joined()[2:4] == ["P-1,2,2027-03-14,acme,,2,,failed", "P-1,3,2027-03-15,acme,,0,replace,working"]


def test_parts_ages_and_service_dates():
    def table(text):
        return pd.DataFrame([line.split(",") for line in text.split()], columns=["id", "t", "what"])

    jobs = {"job": {"value": "new"}, "age": {"summary": "age", "at_most": 9}}
    tables = {"step_length": 10, "from": 0, "to": 39, "unit": "id", "time": "t"} | {
        "parts": {"p1": "seal", "p2": ["belt", "chain"]},
        "register": {"file": table("a,, b,15,25"), "from": "t", "to": "what"},
        "work_orders": {"file": table("a,-500,belt a,-25,seal a,5,chain b,-1,seal"), "part": "what", "columns": jobs},
        "failures": {
            "file": table("a,-3,belt a,-30,seal b,20,seal"),
            "part": "what",
            "columns": {"state": {"value": "out", "no_row": "ok", "until": {"job": "new"}}},
        },
    }
    assert list(read_table(tables))[3:] == ["p1.job", "p1.age", "p2.job", "p2.age", "p1.state", "p2.state"]
    assert joined(tables) == [
        *("a,start,-10,,2,,9,ok,out", "a,1,0,,,,,ok,out", "a,2,10,,,new,,ok,ok", "a,3,20,,,,,ok,ok"),
        *("a,4,30,,,,,ok,ok", "b,start,0,,1,,,ok,ok", "b,1,10,,,,,ok,ok", "b,2,20,,,,,out,ok"),
    ]


@pytest.mark.usefixtures("either_reader")
def test_rows_that_cannot_be_placed_are_reported():
    add("alarms.csv", ",2027-03-14,trip", "P-1,,trip", "P-1,2027-03-14,test", "P-9,2027-03-14,trip", "7,2027-03-14,x")
    add("heat.csv", "P-1,2027-03-17 00:00,1", "P-1,2027-03-12 23:59,1")
    edit("tables.yaml", "columns: [make]", "columns: [make], complete: false")
    add("tables.yaml", "from: 2027-03-13", "to: 2027-03-16")
    with pytest.warns(ddn.LogWarning) as caught:
        assert joined() == JOINED
    assert [str(each.message).replace(": left out, since", ":") for each in caught] == [
        "heat.csv, line 5: the period has ended by then",
        "heat.csv, line 6: it is before the unit's first step (the period begins 2027-03-13)",
        "alarms.csv, line 5: when is blank",
        "alarms.csv, line 4: tag is blank",
        "alarms.csv, line 7: the unit is not in the register",
    ]


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("heat.csv", "P-2,2027-03-14,60", "heat.csv, line 5: tag 'P-2' is not in the register, register.csv"),
        ("register.csv", "7,acme", "register.csv, line 4: make is 'acme', but 'borg' in register.csv, line 3"),
        ("failures.csv", "P-1,2027-03-15 08:00", "failures.csv, line 3: it fails again, .* failures.csv, line 2"),
        ("orders.csv", "P-1,2027-03-15 12:00,none", "orders.csv, line 3: type is 'none', but 'replace' in .* line 2"),
        ("orders.csv", "7,2027-03-13 12:00,oil", r"unit 007, 2027-03-14 .*orders.csv, line 3.*unknown value 'oil'"),
        ("heat.csv", "7,2027-03-14,hot", "heat.csv, line 5: temp: 'hot' is not a number"),
        ("heat.csv", "7,2027-03-14,inf", "heat.csv, line 5: temp"),
        ("heat.csv", "7,2027-03-14,60,5", "heat.csv, line 5: .*cells"),
        ("heat.csv", "7,2027-03-14,60,5,5", "heat.csv.* line 5"),
        ("heat.csv", "7,2027-02-30,60", "heat.csv, line 5: when: '2027-02-30' is not a date"),
        ("heat.csv", "7,9999-01-01,60", "steps in all|over the limit"),
    ],
)
def test_faults_are_told_with_their_row(name, line, message):
    add(name, line)
    edit("tables.yaml", "1 day", "1h" if "9999" in line else "1 day")
    with pytest.raises(ddn.DDNError, match=message):
        read_table("tables.yaml") if "9999" in line else ddn.read_logs(ddn.load("model.yaml"), "tables.yaml")


@pytest.mark.usefixtures("either_reader")
def test_the_whole_column_settles_the_order_of_day_and_month():
    Path("heat.csv").write_text("tag,when,temp\n7,01/03/2027,1\n7,02/03/2027,2\n7,03/03/2027,3\n")
    with pytest.raises(ddn.DDNError, match="may be day-first or month-first; say which with `date_order`"):
        joined()
    add("heat.csv", "7,03/03/2027,3", "7,13/03/2027,4")
    assert "007,2,2027-03-02,borg,2,0,,working" in joined()


def test_tables_that_contradict_each_other():
    Path("register.csv").write_text("tag,make,sold\nP-1,acme,2027-03-13\n007,borg,\n")
    edit("tables.yaml", "columns: [make]", "columns: [make], to: sold")
    with pytest.raises(ddn.DDNError, match=r"failures.csv, line 2: .* after it left service, .*register.csv, line 2"):
        joined()
    edit("tables.yaml", ", to: sold", "")
    edit("tables.yaml", "{trips: {where: {code: trip}}}", "{part: {value: working, no_row: ''}}")
    with pytest.raises(ddn.DDNError, match=r"failures.csv, line 2: part is 'failed', but 'working' in alarms.csv"):
        joined()


def test_what_the_model_rules_out_is_told_with_its_raw_row():
    edit("model.yaml", "[0.9, 0.1]", "working")
    result = command("filter model.yaml tables.yaml --unit P-1")
    assert "tables.yaml, 2027-03-14 [" in result.stderr
    assert "failures.csv, line 2] (row 3 of unit P-1)" in result.stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("summary: mean", "summary: maen", "line 5: readings: heat: unknown summary 'maen'; did you mean 'mean'"),
        ("column: temp", "column: tmp", "heat.csv: unknown column 'tmp'; did you mean 'temp'"),
        (" no_row: working,", "", "line 8: failures: part: say with `no_row`"),
        ("until: {job", "until: {work", "until: unknown work order column 'work'"),
        ("time: when\n", "", "line 4: readings: give `time`"),
        ("summary: mean", "summary: count", "`column` has no meaning with the summary `count`"),
        ("1 day", "7d", "another `step_length` than the model"),
        ("trips:", "heat:", "two tables sum up heat"),
        ("heat.csv", "gone.csv", "cannot read gone.csv"),
        ("unit: tag", "unit: tag\nfrom: 01/02/2027", "`from` is a date such as"),
        ("unit: tag", "unit: tag\nstate: {}", "this is a model"),
    ],
)
def test_a_wrong_declaration(old, new, message):
    edit("tables.yaml", old, new)
    with pytest.raises(ddn.DDNError, match=message):
        ddn.read_logs(ddn.load("model.yaml"), "tables.yaml")


def test_a_job_in_the_last_step_does_not_move_the_fleets_date():
    add("orders.csv", "7,2027-03-16 12:00,PM")
    model = ddn.load("model.yaml")
    work = ddn.work_list(model, ddn.read_logs(model, "tables.yaml"))
    assert work.as_of == "2027-03-16"
    assert {each.unit: (each.step, each.steps_unseen) for each in work.items} == {"P-1": (4, 0), "007": (5, 0)}


def test_no_command_writes_over_a_declared_file():
    Path("failures.csv").write_text("")  # which nothing else would protect
    for line in ("worklist model.yaml tables.yaml -o ./failures.csv", "learn model.yaml tables.yaml -o tables.yaml"):
        assert "this command also uses that file" in command(line).stderr
    with pytest.raises(ddn.DDNError, match="something other than this model"):
        ddn.save(ddn.load("pump"), "tables.yaml")


def test_a_reading_that_follows_a_renewal_in_its_step_is_left_out():
    add("heat.csv", "P-1,2027-03-15 09:00,90", "P-1,2027-03-15 11:00,50")
    with pytest.warns(ddn.LogWarning, match=r"heat.csv, line 6: left out, since it follows a job"):
        first, _ = ddn.read_logs(ddn.load("model.yaml"), "tables.yaml")
    assert (first.read(3)["heat"], first.action(4)) == ("90.0", {"job": "replace"})


def test_an_inspection_shares_a_step_with_its_reading():
    edit("model.yaml", "[none, replace]", "[none, replace, look]")
    edit("model.yaml", "{job: none, part: failed}", "{job: [none, look], part: failed}")
    edit("model.yaml", "sensors:", "sensors:\n  grade: {values: [A, B], when: {job: look}, reading: [0.5, 0.5]}")
    edit("tables.yaml", "summary: mean}", "summary: mean}, grade: {column: grade}")
    Path("heat.csv").write_text("tag,when,temp,grade\nP-1,2027-03-13 09:00,60,B\n7,2027-03-16 08:00,55,\n")
    add("orders.csv", "P-1,2027-03-13 08:00,look")
    with warnings.catch_warnings(action="error"):
        first, _ = ddn.read_logs(ddn.load("model.yaml"), "tables.yaml")
    assert [first.action(row)["job"] for row in range(1, 5)] == ["look", "none", "none", "replace"]
    assert (first.read(1)["grade"], first.read(1)["heat"]) == ("B", "60.0")
