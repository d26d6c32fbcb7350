"""Nothing is lost: what each writer may replace, and that a file's content fits its suffix."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import ddn
from tests.cli.test_commands import in_an_empty_folder, invoke  # noqa: F401
from tests.marks import quick, slow

RECORDS = pd.DataFrame({"unit": "a", "step": [1, 2], "load": "low", "vibration": ["normal", "raised"], "drip": "dry"})
SAVE = {
    ".csv": lambda frame, name: frame.to_csv(name, index=False),
    ".csv.gz": lambda frame, name: frame.to_csv(name, index=False),
    ".txt": lambda frame, name: frame.to_csv(name, index=False),
    ".tsv": lambda frame, name: frame.to_csv(name, index=False, sep="\t"),
    ".xlsx": lambda frame, name: frame.to_excel(name, index=False),
    ".jsonl": lambda frame, name: frame.to_json(name, orient="records", lines=True),
    ".json": lambda frame, name: frame.to_json(name, orient="records", lines=True),
}
SIMULATE = "run pump --policy default --steps 3 -o"
RANK = "worklist pump fleet.csv --policy myopic -o"
WRITERS = [
    SIMULATE,
    RANK,
    "solve pump -o",
    "convert pump",
    "learn pump fleet.csv -o",
    "propose fleet.csv -o",
    "draw pump -o",
    "draw tiger --kind values -o",
    "report pump -o",
    "decide pump --tree",
    "plan vacuum --goal dirt_a=clean -o",
    "bandit 0.1 0.2 --network",
    "bandit 0.1 0.2 --posteriors",
    "uncertainty pump fleet.csv --trace",
    "diagnose pump fleet.csv --plot",
    *(f"{command} pump --plot" for command in ("forecast", "compare", "explain", "tests", "sensitivity")),
]


@pytest.fixture(autouse=True)
def fleet(in_an_empty_folder):  # noqa: F811
    RECORDS.to_csv("fleet.csv", index=False)


@pytest.fixture
def no_work(monkeypatch):
    for name in ("simulate", "solve", "learn", "propose", "work_list", "report", "Agent", "Filter", "draw"):
        monkeypatch.setattr(ddn, name, None)


def assert_refused(writer, name):
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    assert f"cannot write {name}" in invoke(f"{writer} {name}", 2).stderr
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


def simulated_logs():
    return [each.log for each in ddn.simulate(ddn.load("pump"), "default", steps=3).episodes]


@pytest.mark.parametrize("suffix", SAVE)
def test_no_command_replaces_records_and_each_refuses_before_its_work(suffix, no_work):
    SAVE[suffix](RECORDS, f"history{suffix}")
    for writer in WRITERS:
        assert_refused(writer, f"history{suffix}")


@pytest.mark.parametrize("suffix", [".csv", ".yaml", ".json", ".npz", ".svg", ".html", ""])
def test_a_link_does_not_lead_past_the_rule(suffix, no_work):
    RECORDS.to_csv("history.csv", index=False)
    Path(f"out{suffix}").symlink_to("history.csv")
    for writer in WRITERS:
        assert_refused(writer, f"out{suffix}")


def test_a_journal_is_never_replaced():
    pump = ddn.load("pump")
    with ddn.LiveAgent(pump, "journal.csv") as agent:
        assert_refused(SIMULATE, "journal.csv")
        agent.update(readings={"load": "low", "drip": "dry"})
        assert_refused(RANK, "journal.csv")
        for logs in (simulated_logs(), ddn.read_logs(pump, "journal.csv")):
            with pytest.raises(ddn.DDNError, match="would be lost"):
                ddn.write_logs(logs, "journal.csv")


def test_the_model_and_its_tables_are_kept_under_any_spelling():
    Path("m.yaml").write_text("state: {x: {values: [a, b], initial: a, next: {given: [x], table: moves.csv}}}")
    Path("moves.csv").write_text("0.9,0.1\n0,1\n")
    Path("sub").mkdir()
    Path("link.yaml").symlink_to("m.yaml")
    os.link("m.yaml", "twin.yaml")
    for name in ("moves.csv", "sub/../moves.csv", Path("moves.csv").resolve()):
        assert_refused("run m.yaml --policy default -o", name)
    for name in ("m.yaml", "sub/../m.yaml", "link.yaml", "twin.yaml"):
        assert_refused("convert m.yaml", name)


@pytest.mark.parametrize("suffix", [".yaml", ".json", ".pomdp", ".pomdp.gz", ".pomdpx", ".bif"])
def test_a_model_replaces_only_a_version_of_itself(suffix):
    invoke(f"convert tiger made{suffix}")
    Path(name := f"kept{suffix}").write_bytes(Path(f"made{suffix}").read_bytes())
    assert_refused("convert pump", name)
    if suffix in (".yaml", ".json"):
        assert_refused("learn pump fleet.csv -o", name)
    invoke(f"convert tiger {name} --set discount=0.5")
    assert ddn.load(name).discount == 0.5


@pytest.mark.parametrize("text", ["jobs: {nightly: backup}", "state: {x: {values: [a], initial: a, next: a}}", "a: ["])
def test_a_file_written_by_hand_is_not_replaced_by_another_model(text):
    Path("mine.yaml").write_text(text)
    for writer in ("convert pump", "learn pump fleet.csv -o", "propose fleet.csv -o"):
        assert_refused(writer, "mine.yaml")


@pytest.mark.parametrize("suffix", [".yaml", ".pomdp", ".pomdpx", ".bif"])
def test_a_model_with_no_name_can_grow_and_be_saved_again(suffix):
    network = ddn.DynamicDecisionNetwork(discount=0.9)
    network.add_decision("act", ["rest", "work"])
    network.add_utility("rent", -1)
    for name in ("x", "y"):
        network.add_state(name, ["a", "b"], initial="a", next="b")
        ddn.save(network, f"m{suffix}")
        os.utime(f"m{suffix}", (0, 0))  # as if an earlier run had written it
    assert ddn.load(f"m{suffix}").compile().state_space.size == 4


def test_a_bundled_model_is_kept(monkeypatch):
    Path("tiger.yaml").write_bytes(ddn.bundled_networks()["tiger"].read_bytes())
    monkeypatch.setattr("ddn.cli.output_files.bundled_networks", lambda: {"tiger": Path("tiger.yaml")})
    assert_refused("convert tiger", "tiger.yaml")


def test_other_arrays_and_read_only_files_are_kept():
    np.savez("spectra.npz", hertz=np.arange(3))
    assert_refused("solve tiger -o", "spectra.npz")
    invoke("convert tiger kept.yaml")
    Path("kept.yaml").chmod(0o444)
    assert_refused("convert pump", "kept.yaml")


@pytest.mark.parametrize(
    ("writer", "names"),
    [
        (SIMULATE, "a.csv a.csv.gz a.tsv a.xlsx a.jsonl a.txt"),
        ("run grid --policy random --episodes 3 -o", "a.csv"),
        ("run gearbox --policy default -o", "a.xlsx"),
        (RANK, "a.csv a.xlsx a.jsonl"),
        ("solve tiger --method qmdp -o", "a.npz a.alpha a.policy.gz a"),
        ("convert tiger", "a.yaml a.json a.json.gz a.pomdp a.bif"),
        ("convert plant", "a.json"),
        ("learn pump fleet.csv --iterations 1 -o", "a.yaml a.json"),
        ("draw tiger -o", "a.svg a.dot"),
    ],
)
def test_an_output_can_be_written_again(writer, names):
    for name in names.split():
        Path(name).touch()
        invoke(f"{writer} {name}")
        first = Path(name).stat().st_ino
        invoke(f"{writer} {name}")
        assert Path(name).stat().st_ino != first


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: pd.concat([rows, RECORDS.drop(columns="unit").assign(step=[4, 5])]),
        lambda rows: pd.concat([rows, RECORDS.drop(columns="unit").assign(step=[4, 5], **{"step.utility": 0})]),
        lambda rows: rows.assign(notes="checked"),
    ],
)
@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl"])
def test_a_simulation_that_someone_has_added_to_is_records(suffix, change):
    invoke(f"{SIMULATE} run.csv")
    SAVE[suffix](change(pd.read_csv("run.csv")), f"run{suffix}")
    assert_refused(SIMULATE, f"run{suffix}")


@pytest.mark.parametrize("added", ["4,none,no,low,normal,dry", "4,none,no,low,normal,dry,NA,NA,NA,NA", "seal changed"])
def test_a_line_typed_under_a_simulation_is_kept(added):
    invoke(f"{SIMULATE} run.csv")
    Path("run.csv").write_text(Path("run.csv").read_text() + added)
    assert_refused(SIMULATE, "run.csv")


def test_a_simulation_whose_values_look_like_blanks_is_still_one():
    Path("m.yaml").write_text("state: {leak: {values: ['-', NA], initial: '-', next: NA}}")
    for steps in (2, 3):
        invoke(f"run m.yaml --policy default --steps {steps} -o run.csv")
    assert Path("run.csv").read_text().count(",NA,") == 3


def test_costs_added_to_a_proposal_are_kept():
    heat = [60, 61, 60, 70, 71, 90]
    rows = [[unit, heat[week] + unit / 3, "down" if week == 5 else "up"] for unit in range(6) for week in range(6)]
    pd.DataFrame(rows, columns=["unit", "heat", "status"]).to_csv("motors.csv", index=False)
    line = "propose motors.csv --failure status=down --stages 2 -o"
    invoke(f"{line} motor.yaml")
    invoke(f"{line} motor.yaml")
    Path("motor.yaml").write_text(Path("motor.yaml").read_text() + "utilities: {rent: -1}\n")
    assert_refused(line, "motor.yaml")


def test_an_added_sheet_or_column_of_notes_is_kept():
    invoke(f"{SIMULATE} run.xlsx")
    book = openpyxl.load_workbook("run.xlsx")
    book.create_sheet("notes").append(["seal changed in May"])
    book.save("run.xlsx")
    assert_refused(SIMULATE, "run.xlsx")
    invoke(f"{RANK} work.csv")
    pd.read_csv("work.csv").assign(done="yes").to_csv("work.csv", index=False)
    assert_refused(RANK, "work.csv")


@pytest.mark.parametrize(
    ("writer", "names"),
    [
        ("solve tiger -o", "policy.csv policy.xlsx policy.json policy.npz.gz policy.gz"),
        (SIMULATE, "a.json a.yaml a.xls a.xlsm a.xlsx.gz a.parquet a.csv.zip a.png"),
        (RANK, "a.json a.html"),
        ("convert tiger", "a.csv a.bif.gz a.xdsl"),
        ("draw tiger -o", "a.svg.gz a.jpg"),
        ("draw tiger --kind values -o", "a.dot"),
        ("run tiger --live --journal", "a.xlsx a.jsonl a.tsv"),
    ],
)
def test_a_suffix_that_would_lie_is_refused(writer, names):
    for name in names.split():
        assert_refused(writer, name)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("a.xlsx", pd.read_excel),
        ("a.tsv", pd.read_table),
        ("a.csv.gz", pd.read_csv),
        ("a.jsonl", lambda name: pd.read_json(name, lines=True)),
    ],
)
def test_a_work_list_is_written_as_its_suffix_says(name, read):
    value = json.loads(invoke(f"{RANK} {name} --json").stdout)["units"][0]["value"]
    assert read(name)[["rank", "unit", "value"]].to_numpy().tolist() == [[1, "a", pytest.approx(value)]]


def test_a_fitted_model_is_packed_if_its_name_says_so():
    invoke("learn pump fleet.csv --iterations 1 -o a.json.gz")
    assert json.loads(gzip.decompress(Path("a.json.gz").read_bytes()))["name"] == "pump"


def test_the_api_keeps_records_too():
    pump, tiger = ddn.load("pump"), ddn.load("tiger")
    SAVE[".json"](RECORDS.head(1).assign(state="ok"), "one.json")
    ddn.write_logs(ddn.read_logs(pump, "fleet.csv"), "clean.csv")
    for write in (
        lambda: ddn.write_logs(simulated_logs(), "fleet.csv"),
        lambda: ddn.write_logs(simulated_logs(), "clean.csv"),
        lambda: ddn.write_logs([ddn.Log.from_rows(tiger, [{"action": "listen"}])], "fleet.csv"),
        lambda: ddn.save_policy(ddn.solve(tiger, "qmdp"), "fleet.csv"),
        lambda: ddn.save(tiger, "one.json"),
    ):
        with pytest.raises(ddn.DDNError, match="cannot write"):
            write()
    assert pd.read_csv("fleet.csv").equals(RECORDS)


def command(*words, **settings):
    script = Path(__file__).parents[2] / "cli.py"
    return subprocess.run([sys.executable, script, *words], stderr=subprocess.PIPE, text=True, **settings)


@pytest.mark.parametrize(
    ("code_page", "shown"), quick(1, [("cp1252", r"Š\u017c\u6cf5"), ("cp437", r"\u0160\u017c\u6cf5")])
)
def test_a_name_outside_the_code_page_is_escaped(code_page, shown):
    Path("m.yaml").write_text("state: {Šż泵: {values: [a], initial: a, next: a}}", encoding="utf-8")
    environment = os.environ | {"PYTHONIOENCODING": code_page}
    done = command("check", "m.yaml", stdout=subprocess.PIPE, env=environment, encoding=code_page)
    assert (done.returncode, done.stderr) == (0, "")
    assert shown in done.stdout


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("words", quick(1, ["--help", "networks pump", "check tiger --json"]))
def test_a_full_disk_is_one_message(words):
    with Path("/dev/full").open("w") as full:
        done = command(*words.split(), stdout=full)
    assert (done.returncode, done.stderr) == (2, "Error: cannot write the output: No space left on device\n")


@pytest.mark.parametrize("encoding", ["utf-16-le", *slow(["utf-16-be"]), "utf-8"])
@pytest.mark.parametrize("suffix", [".yaml", ".json"])
def test_a_model_file_with_a_byte_order_mark_loads(suffix, encoding):
    pump = ddn.load("pump")
    ddn.save(pump, path := Path(f"pump{suffix}"))
    path.write_text("\ufeff" + path.read_text(), encoding=encoding, newline="\r\n")
    assert ddn.load(path).compile().fingerprint == pump.compile().fingerprint
    invoke(f"learn {path} fleet.csv --iterations 1 -o fitted.yaml")
    assert ddn.load("fitted.yaml").name == "pump"
