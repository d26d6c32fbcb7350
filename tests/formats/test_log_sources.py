import gzip
import io
import json
import random
import zipfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import ddn
from ddn.formats.logs import delimited, read_table

PUMP = ddn.load("pump").compile()
PATH = ddn.bundled_networks()["pump"].with_name("pump_log.csv")
CLEAN = ddn.read_log(PUMP, PATH)
FRAME = pd.read_csv(PATH)
ROWS = [list(FRAME), *FRAME.astype(object).where(FRAME.notna(), None).to_numpy().tolist()]
RECORDS = Path(__file__).parent / "records"
SHEET = "xl/worksheets/sheet1.xml"


def assert_clean(log):
    assert np.array_equal(log.actions, CLEAN.actions)
    assert np.array_equal(log.readings, CLEAN.readings)


def workbook(path, change=lambda book: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(path)
    return path


def edited(path, part, edit):
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if name == part else old.read(name))
    return path


@pytest.fixture
def book(tmp_path):
    return tmp_path / "log.xlsx"


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.astype("category"),
        FRAME.astype({"week": float}),
        FRAME.set_index("week"),
        FRAME.set_index("week", drop=False),
        FRAME.set_index(["week", "load"]),
        FRAME.assign(inspect=FRAME["inspect"] == "yes"),
        FRAME.assign(inspect=(FRAME["inspect"] == "yes").astype(int)),
        FRAME.rename(columns=str.title).reindex([0, 1, 99, *range(2, 8)]),
        read_table(PATH),
    ],
)
def test_a_data_frame_reads_like_its_file(frame):
    log = ddn.read_log(PUMP, frame)
    assert_clean(log)
    assert list(log.labels.values()) == [list("12345678")]


def test_an_index_of_dates_is_the_time():
    log = ddn.read_log(PUMP, pd.DataFrame({"drip": ["dry", None]}, pd.date_range("2027-01-04", periods=2)))
    assert log.labels == {"time": ["2027-01-04", "2027-01-05"]}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (FRAME.replace("raised", "rased"), "data frame, line 2: vibration: .*did you mean 'raised'"),
        (FRAME[["week"]], "no header row that names any of"),
        (FRAME.rename(columns={"vibration": "Vibration level"}), "there is 'Vibration level'"),
        (FRAME.rename(columns={"vibration": "vibr."}), "there is 'vibr.'"),
        (pd.concat([FRAME, FRAME["drip"]], axis=1), "drip appears twice"),
        (pd.concat({"a": FRAME}, axis=1), "several levels"),
        (FRAME.assign(drip=[["wet"]] * 8), "drip: unknown value"),
        (ROWS, "a file's path or a pandas DataFrame, not a list"),
    ],
)
def test_a_bad_frame_is_refused(source, message):
    with pytest.raises(ddn.DDNError, match=message):
        ddn.read_log(PUMP, source)


def test_a_workbook_gives_its_dates_numbers_and_booleans_as_stored(book):
    rows = [[None, datetime(2027, 1, row[0]), row[0] / 4, row[1], row[2] == "yes", *row[3:]] for row in ROWS[1:]]
    log = ddn.read_log(PUMP, workbook(book, log=[["Pump 7"], [], [None, "date", "hours", *ROWS[0][1:]], *rows]))
    assert_clean(log)
    assert (log.labels["date"][0], log.labels["hours"][2:4], log.lines[0]) == ("2027-01-01", ["0.75", "1"], 4)


def test_the_sheet_that_looks_like_a_log_is_chosen(book):
    assert_clean(ddn.read_log(PUMP, workbook(book, notes=[["drip", "is seen under the seal"]], log=ROWS)))
    workbook(book, north=ROWS[:3], south=ROWS)
    with pytest.raises(ddn.EvidenceError, match="sheets north, south; choose one with --sheet"):
        ddn.read_log(PUMP, book)
    with pytest.raises(ddn.EvidenceError, match="did you mean 'south'"):
        ddn.read_log(PUMP, book, sheet="suoth")
    with pytest.raises(ddn.DDNError, match="only a workbook"):
        ddn.read_log(PUMP, PATH, sheet="south")
    assert_clean(ddn.read_log(PUMP, book, sheet="South"))
    workbook(book, lambda book: setattr(book["old"], "sheet_state", "hidden"), new=ROWS, old=ROWS[:3])
    assert_clean(ddn.read_log(PUMP, book))


def test_a_merged_cell_stands_in_each_of_its_rows(book):
    rows = [["unit", "drip"], ["A", "dry"], [None, "wet"], ["B", "dry"]]
    logs = ddn.read_logs(PUMP, workbook(book, lambda book: book["log"].merge_cells("A2:A3"), log=rows))
    assert [(log.unit, len(log)) for log in logs] == [("A", 2), ("B", 1)]


def test_a_formula_counts_by_its_saved_result(book):
    workbook(book, log=[["week", "drip"], [1, '="wet"']])
    with pytest.raises(ddn.EvidenceError, match="formula in B2 has no saved result"):
        ddn.read_log(PUMP, book)
    edited(book, SHEET, lambda xml: xml.replace(b'"B2"', b'"B2" t="str"').replace(b"</f>", b"</f><v>wet</v>"))
    assert ddn.read_log(PUMP, book).read(0) == {"drip": "wet"}


def test_a_heading_that_was_never_calculated_is_not_lost(book):
    rows = [['="unit"', "checks"], [None, "seal"], [None, "drip"], ["a", "dry"], ["b", "wet"]]
    with pytest.raises(ddn.EvidenceError, match="formula in A1 has no saved result"):
        ddn.read_logs(PUMP, workbook(book, lambda book: book["log"].merge_cells("A1:A3"), log=rows))


def test_a_zero_in_place_of_a_formulas_result_is_refused(book):
    gearbox = ddn.load("gearbox")
    book.write_bytes((RECORDS / "formulas.xlsx").read_bytes())
    with pytest.raises(ddn.EvidenceError, match="formula in C2 has no saved result"):
        ddn.read_log(gearbox, book)
    for result in (b"59", b"60", b"61"):
        edited(book, SHEET, lambda xml, result=result: xml.replace(b"</f><v>0<", b"</f><v>" + result + b"<", 1))
    assert ddn.read_log(gearbox, book).numbers["temperature"].tolist() == [[59], [60], [61]]


@pytest.mark.parametrize("calculation", [b'calcMode="manual" calcOnSave="0"', b""])
def test_a_zero_counts_only_if_the_workbook_was_calculated(book, calculation):
    book.write_bytes((RECORDS / "formulas.xlsx").read_bytes())
    edited(book, "xl/workbook.xml", lambda xml: xml.replace(b'fullCalcOnLoad="1"', calculation))
    if calculation:
        with pytest.raises(ddn.EvidenceError, match="no saved result"):
            read_table(book)
    else:
        assert list(read_table(book).temperature) == ["0", "0", "0"]


def test_a_heading_that_is_merged_down_is_kept():
    first, second = ddn.read_logs(PUMP, RECORDS / "merged_header.xlsx")
    assert (first.unit, first.steps, second.unit) == ("a", 2, "b")
    assert ddn.Filter(PUMP).run(second).belief["bearing"]["good"] == pytest.approx(0.976, abs=5e-4)
    assert list(read_table(RECORDS / "merged_header.xlsx")) == ["unit", "week", "load", "vibration", "drip"]


@pytest.mark.parametrize(
    ("header", "ranges"),
    [
        ([["unit", "load", "maintain", "checks"], [None, None, None, "drip"]], "A1:A2 B1:B2 C1:C2"),
        ([["unit", "load", "maintain", "drip"], []], "A1:A2 B1:B2 C1:C2 D1:D2"),
        ([["unit", "load", "maintain", "drip"], [None, "(level)", None, "(seen)"]], "A1:A2"),
        ([["Site"], ["unit", "round"], [None, "duty"], [None, "load", "maintain", "drip"]], "A1:D1 A2:A4 B2:D2"),
        ([["unit", "checks"], [None, "load", "maintain", "drip"]], ""),
    ],
)
def test_a_header_may_be_several_rows_high(book, header, ranges):
    rows = [*header, ["a", "low", "none", "dry"], ["b", "high", "repair", "wet"]]
    workbook(book, lambda book: [book["log"].merge_cells(each) for each in ranges.split()], log=rows)
    assert [(log.unit, log.steps, log.action(0)["maintain"], log.read(0)) for log in ddn.read_logs(PUMP, book)] == [
        ("a", 1, "none", {"load": "low", "drip": "dry"}),
        ("b", 1, "repair", {"load": "high", "drip": "wet"}),
    ]


def test_a_heading_merged_over_two_filled_columns_is_refused(book):
    workbook(book, lambda book: book["log"].merge_cells("B1:C1"), log=[["load", "drip"], ["low", None, "wet"]])
    with pytest.raises(ddn.EvidenceError, match="the heading in B1:C1 is merged over several columns"):
        ddn.read_log(PUMP, book)


def test_a_workbooks_durations_are_times(book):
    rows = [["elapsed", "drip"], *([timedelta(hours=hours), "dry"] for hours in (12, 24, 60))]
    log = ddn.read_log(PUMP, workbook(book, log=rows), step_length="12h")
    assert [row for row in range(len(log)) if log.read(row)] == [0, 1, 4]


@pytest.mark.parametrize("declared", [b"A1:XFD1048576", b"A1:A1"])
def test_the_range_that_a_sheet_declares_plays_no_part(book, declared):
    assert_clean(ddn.read_log(PUMP, edited(workbook(book, log=ROWS), SHEET, lambda x: x.replace(b"A1:G9", declared))))


@pytest.mark.parametrize(
    ("part", "old", "new", "message"),
    [
        (SHEET, b"<sheetData>", b"<sheetData>" + b" " * 2**23, "unpacks to 8 MB"),
        (SHEET, b"</sheetData>", b'<row r="9000"><c r="XFD9000"><v>1</v></c></row></sheetData>', "100,000,000 cells"),
        (SHEET, b'<row r="9"', b'<row r="999999999999"', "beyond row 1,048,576"),
        (SHEET, b"<worksheet", b'<!DOCTYPE a [<!ENTITY a "aa">]><worksheet', "cannot be read as a workbook"),
        (SHEET, b"</row>", b"", "cannot be read as a workbook"),
        ("xl/workbook.xml", b"<sheets>", b"<sheets>" + b'<sheet sheetId="1"/>' * 1001, "1,000 sheets"),
    ],
    ids=["bomb", "far cell", "far row", "entity", "damaged", "sheets"],
)
def test_a_vast_or_damaged_workbook_is_refused(book, part, old, new, message):
    with pytest.raises(ddn.DDNError, match=message):
        ddn.read_log(PUMP, edited(workbook(book, log=ROWS), part, lambda xml: xml.replace(old, new)))


def test_json_lines_may_leave_keys_out(tmp_path):
    records = [{key: cell for key, cell in zip(ROWS[0], row, strict=True) if cell is not None} for row in ROWS[1:]]
    (tmp_path / "log.jsonl").write_text("\r\n\r\n".join(map(json.dumps, records)))
    assert_clean(log := ddn.read_log(PUMP, tmp_path / "log.jsonl"))
    assert log.lines[:2] == [1, 3]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"drip": "wet"}\n{"drip": wet}', "line 2: not valid JSON lines"),
        ("a.jsonl", b'{"drip": "wet", "drip": "dry"}', "the key drip appears twice"),
        ("a.jsonl", b'{"drip": "\\ud800"}', "line 1: not valid JSON lines"),
        ("a.jsonl", b'{"a":' * 100_000, "nests too deeply"),
        ("a.jsonl", b'{"load": "low", "sensors": {"drip": "wet"}}', "no column drip, but there is 'sensors.drip'"),
        ("a.jsonl", b'{"a":' * 20 + b"1" + b"}" * 20, "nests too deeply"),
        ("a.json", b'[{"drip": "wet"}]', "not an object"),
        ("a.csv", "drip,note\nwet,très\n".encode("cp1252"), "line 2: this is not UTF-8 text; save the file as UTF-8"),
        ("a.csv", "drip\nwet\n".encode("utf-16"), "not UTF-8"),
        ("a.csv", "drip\nwet\n".encode("utf-16-le"), "as UTF-16 does"),
        ("a.csv", b"drip" + b"," * 20_000 + b"\nwet" * 20_000, "100,000,000 cells"),
        ("a.csv.gz", gzip.compress(b"drip" + b"\n" * 2**25), "unpacks to over"),
        ("a.xlsx", b"drip\nwet\n", "cannot be read as a workbook"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ddn.DDNError, match=message):
        ddn.read_log(PUMP, tmp_path / name)


def test_lines_are_counted_through_cells_that_span_several(tmp_path):
    (tmp_path / "log.csv").write_bytes(b'title\ndrip,note\nwet,"a\r\nb\nc"\n\n' + b"dry,\n" * 300)
    assert ddn.read_log(PUMP, tmp_path / "log.csv").lines == [5, *range(7, 307)]


@pytest.mark.parametrize(
    ("suffix", "read"),
    [
        (".csv.gz", pd.read_csv),
        (".tsv", pd.read_table),
        (".xlsx", pd.read_excel),
        (".jsonl", lambda path: pd.read_json(path, lines=True)),
    ],
)
def test_a_log_is_written_as_its_suffix_says(tmp_path, suffix, read):
    ddn.write_logs([CLEAN], path := tmp_path / f"log{suffix}")
    assert read(path)[list(FRAME)].fillna("").to_numpy().tolist() == FRAME.fillna("").to_numpy().tolist()
    assert_clean(ddn.read_log(PUMP, path))


def test_text_stays_text_in_a_written_workbook(book):
    notes = ["=1+1", "007", "1.10", "#N/A", "12345678901234567890", "5", "a", "b"]
    ddn.write_logs([ddn.read_log(PUMP, FRAME.assign(note=notes))], book)
    cells = [row[-1] for row in openpyxl.load_workbook(book).active.rows][1:]
    assert [cell.value for cell in cells] == ["'=1+1", *notes[1:5], 5, "a", "b"]
    assert {cell.data_type for cell in cells} == {"s", "n"}


@pytest.mark.parametrize("title", ["", "Pump 7\n", "Site;North\n\n", "Pump 7, north, weekly, 2027\n;;\n", "sep=;\n"])
def test_a_table_is_found_with_no_model_to_go_by(tmp_path, title):
    (tmp_path / "log.csv").write_text(title + "bus ;heat;note\n007; 60,5;a,b\n\n007;NA; \n8;1.200,25;1,5\n")
    assert read_table(tmp_path / "log.csv").to_dict("list") == {
        "bus": ["007", "007", "8"],
        "heat": ["60.5", None, "1200.25"],
        "note": ["a,b", None, "1,5"],
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("heat\n1,5\n2,25\n", {"heat": ["1.5", "2.25"]}),
        ("Site,North\n\nsky,road\nwet,shut\ndry,open\n", {"sky": ["wet", "dry"], "road": ["shut", "open"]}),
        (
            "sky,road\n\nwet,shut\ndry,open\n\nwet,open",
            {"sky": ["wet", "dry", "wet"], "road": ["shut", "open", "open"]},
        ),
        (",sky\n0,wet\n1,dry\n", {"column 1": ["0", "1"], "sky": ["wet", "dry"]}),
    ],
)
def test_a_narrow_table_is_found_too(tmp_path, text, expected):
    (tmp_path / "log.csv").write_text(text)
    assert read_table(tmp_path / "log.csv").to_dict("list") == expected


def test_a_table_of_bare_numbers_needs_a_header(tmp_path):
    (tmp_path / "log.csv").write_text("1,2e-3\n3,4\n")
    with pytest.raises(ddn.EvidenceError, match="add a first row that names each column"):
        read_table(tmp_path / "log.csv")


def mangled(content, generator):
    pieces = [b"", b'"', b"<", b">", b"{", b"[", b"\\", b"\n", b"\0", b"\xff", b"-", b"9" * 12, b"1e999", b",", b";"]
    for _ in range(generator.randint(1, 3)):
        at, start = generator.randrange(len(content) + 1), generator.randrange(len(content) + 1)
        piece = generator.choice([*pieces, content[start : start + 20]])
        content = content[:at] + piece + content[at + generator.choice([0, 1, 1, 8]) :]
    return content


@pytest.mark.filterwarnings("ignore::ddn.LogWarning")
@pytest.mark.parametrize(("suffix", "runs"), [(".csv", 150), (".jsonl", 150), (".xlsx", 40)])
def test_a_mangled_file_is_read_or_refused(tmp_path, suffix, runs):
    path, generator = tmp_path / f"log{suffix}", random.Random(0)
    ddn.write_logs([ddn.read_log(PUMP, FRAME.assign(date=[f"{day}/1/2027" for day in range(8, 16)]))], path)
    whole = path.read_bytes()
    for _ in range(runs):
        path.write_bytes(whole if suffix == ".xlsx" else mangled(whole, generator))
        if suffix == ".xlsx":
            edited(path, generator.choice([SHEET, "xl/workbook.xml"]), lambda xml: mangled(xml, generator))
        try:
            logs = ddn.read_logs(PUMP, path, step_length=generator.choice([None, "1d"]), check_order=False)
            assert (logs[0].actions >= 0).all()
            assert len(read_table(path).columns)
        except ddn.DDNError as error:
            assert path.name in str(error)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("last", ["", "9;low", "9;low;dry;;", "9;low;dry;wet"])
def test_a_long_file_is_read_as_a_short_one_is(ending, last, monkeypatch):
    rows = ["Pump 7", "", "step;load;drip", "1; low ;NA", "", ";;", "2;high", "3;;nass ü", " 4;low;#", last]

    def read():
        try:
            sheet, head = delimited.parse_delimited("log", ending.join(rows), ["load", "drip"], lambda share: None)
        except ddn.EvidenceError as error:
            return str(error)
        return head, sheet.lines.tolist(), {name: (x.texts, x.codes.tolist()) for name, x in sheet.columns.items()}

    expected = read()
    monkeypatch.setattr(delimited, "_WORTH_PANDAS", 0)
    assert read() == expected
