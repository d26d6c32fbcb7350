"""One history, written in ever-changing ordinary ways, gives the clean log or a refusal."""

import random
import unicodedata
from collections import Counter

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ddn
from tests.marks import slow

# Every reading is as likely as any other, so that only the rows' times can be the cause of a refusal.
MODEL = ddn.DynamicDecisionNetwork.from_document(
    {
        "decisions": {"job": {"options": ["none", "fix"], "default": "none"}},
        "state": {"wear": {"values": ["low", "high"], "initial": "low", "next": [0.5, 0.5]}},
        "sensors": {name: {"values": list("abcd"), "reading": [0.25] * 4} for name in ("noise", "leak")},
    }
).compile()
MONTHS = "janvier février mars avril mai juin juillet août septembre octobre novembre décembre".split()  # noqa: SIM905
FORMS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%d-%b-%y", "%B %d, %Y", "%Y%m%d", "%Y-%m-%dT%H:%MZ"]
DATES = [
    *(lambda day, form=form: day.strftime(form) for form in FORMS),
    lambda day: day,
    lambda day: day.to_period("D"),
    lambda day: f"{day.day} {MONTHS[day.month - 1]} {day.year}",
    lambda day: (day - pd.Timestamp("1899-12-30")).days,
    lambda day: int(day.timestamp()),
    lambda day: day - pd.Timestamp("2026-01-01"),
]


def history(draw):
    """A job and two readings for each step. The first three steps and the last are never quiet."""
    count, steps = draw.randint(3, 9), []
    for step in range(count):
        cells = {"job": draw.choice(["fix", None]), "noise": draw.choice("abcd"), "leak": draw.choice([*"abcd", None])}
        is_quiet = 2 < step < count - 1 and draw.random() < 0.3
        steps.append({} if is_quiet else {name: cell for name, cell in cells.items() if cell})
    return steps


def written(draw, fleet):
    """The fleet as a frame, and the settings that its writer would give."""
    days = draw.choice([1, 7])
    heading = draw.choice(["date", "Timestamp", "cycle", "step"])
    spell, is_dated = draw.choice(DATES), heading in ("date", "Timestamp")
    unit_heading = draw.choice(["unit", "asset", "kiln", "pump"])
    drops, splits = draw.random() < 0.5, draw.random() < 0.3
    first_day, rows = pd.Timestamp("2026-01-01") + pd.Timedelta(days=draw.randrange(400)), []
    for unit, steps in fleet.items():
        start = first_day + pd.Timedelta(days=draw.randrange(3))
        for step, cells in enumerate(steps):
            day = start + pd.Timedelta(days=days * step)
            parts = [dict([cell]) for cell in cells.items()] if splits and cells and draw.random() < 0.4 else [cells]
            for part in parts if cells or not drops else []:
                name = unicodedata.normalize(draw.choice(["NFC", "NFD"]), unit)
                rows.append((day, {unit_heading: name, heading: spell(day) if is_dated else step + 1, **part}))
    order = draw.choice(["by unit", "by date", "shuffled"])
    if order == "shuffled":
        draw.shuffle(rows)
    elif order == "by date":
        rows.sort(key=lambda row: row[0])
    rows = [row for _, row in (rows[::-1] if draw.random() < 0.4 else rows)]
    if draw.random() < 0.15:
        draw.choice(rows)[heading] = None
    options = {"step_length": f"{days}d" if is_dated else 1} if draw.random() < 0.8 else {}
    options |= {"unit_column": unit_heading} if draw.random() < 0.9 else {}
    return pd.DataFrame(rows, columns=[unit_heading, heading, "job", "noise", "leak"], dtype=object), options


def saved(draw, frame, folder):
    suffix = draw.choice(["", ".csv", ".csv", ".jsonl", ".xlsx"])
    path = folder / f"log{suffix}"
    if suffix == ".csv":
        frame.to_csv(path, index=False, sep=draw.choice(",;\t"), na_rep=draw.choice(["", "NA"]))
    elif suffix == ".jsonl":
        frame.map(str, na_action="ignore").to_json(path, orient="records", lines=True)
    elif suffix == ".xlsx":
        frame.map(lambda cell: str(cell) if isinstance(cell, pd.Period | pd.Timedelta) else cell).to_excel(
            path, index=False
        )
    return path if suffix else frame.infer_objects()


def outcome(seed, folder):
    draw = random.Random(seed)
    fleet = {name: history(draw) for name in ["Süd", "Île 2", "north"][: draw.randint(1, 3)]}
    frame, options = written(draw, fleet)
    try:
        logs = ddn.read_logs(MODEL, saved(draw, frame, folder), **options)
    except ddn.EvidenceError:
        return "refused"
    read = {log.unit or "Süd": [MODEL.jobs(log.action(k)) | log.read(k) for k in range(len(log))] for log in logs}
    assert read == fleet, f"{options}\n{frame}"
    return "clean"


@pytest.mark.parametrize("examples", [80, *slow([300])])
def test_a_log_written_in_any_ordinary_way_is_clean_or_refused(examples, tmp_path):
    outcomes = Counter()

    @settings(max_examples=examples)
    @given(st.integers(0, 2**32))
    def check(seed):
        outcomes[outcome(seed, tmp_path)] += 1

    check()
    assert outcomes["clean"] > 1.5 * outcomes["refused"]
