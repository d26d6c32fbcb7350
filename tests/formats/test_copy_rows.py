"""Records with a row for each copy of a component read as the same log as a column for each copy."""

import numpy as np
import pandas as pd
import pytest

import ddn

STEADY = {"values": ["ok", "worn"], "initial": "ok", "next": [0.9, 0.1]}
STATION = {
    "sensors": {"rain": {"values": ["no", "yes"], "reading": [0.5, 0.5]}},
    "components": {
        "pump": {
            "count": 3,
            "decisions": {"job": {"options": ["none", "fix"], "default": "none"}},
            "state": {"health": STEADY},
            "sensors": {"shake": {"reading": {"mean": 2, "sd": 1}}},
        }
    },
}
RECORDS = """\
Date;Pump;Job;Shake;Rain;By
17.01.2027;{0};;1,5;;AB
18.01.2027;{2};;3,5;yes;AB
01.02.2027;{2};fix;2,25;no;JK
31.01.2027;{1};;4;no;AB
"""


@pytest.fixture
def read(tmp_path):
    def reading(text, **settings):
        (tmp_path / "log.csv").write_text(text)
        return ddn.read_log(ddn.DynamicDecisionNetwork.from_document(STATION), tmp_path / "log.csv", **settings)

    return reading


def check(log):
    assert [log.read(row) for row in range(len(log))] == [
        {"rain": "yes", "pump1.shake": "1.5", "pump3.shake": "3.5"},
        {},
        {"rain": "no", "pump2.shake": "4.0", "pump3.shake": "2.25"},
    ]
    assert log.actions.tolist() == [[0, 0, 0], [0, 0, 0], [0, 0, 1]]
    assert log.labels == {"Date": ["17.01.2027", "2027-01-24", "31.01.2027"]}


@pytest.mark.parametrize("names", ["123", ("Pump 1", "pump2", "PUMP_3"), ("P-01", "P-02", "P-03")])
def test_rows_in_one_step_are_gathered(read, names):
    check(read(RECORDS.format(*names), step_length="7d"))
    check(read(RECORDS.format(*names).replace("Pump;", "Tag;"), step_length="7d", unit_column="tag"))


def test_other_names_are_numbered_in_order_with_a_warning(read):
    with pytest.warns(ddn.LogWarning, match="pump1 is P-9, pump2 is P-10, pump3 is P-101") as caught:
        check(read(RECORDS.format("P-9", "P-10", "P-101"), step_length="7d", time_column="date"))
    assert caught[0].filename == __file__


def test_shuffled_rows_give_the_table_that_they_came_from():
    shakes = np.random.default_rng(0).normal(size=(40, 3))
    rows = pd.DataFrame([(*place, shakes[place]) for place in np.ndindex(40, 3)], columns=["step", "pump", "shake"])
    rows = rows.assign(pump=rows.pump + 1).sample(frac=1, random_state=0)
    log = ddn.read_log(ddn.DynamicDecisionNetwork.from_document(STATION), rows)
    assert np.hstack([log.numbers[f"pump{k}.shake"] for k in (1, 2, 3)]) == pytest.approx(shakes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("week,shake\n1,2\n", "shake belongs to each pump"),
        ("pump,shake\n1,2\n2,2\n", "add a column of dates, or `step`"),
        ("week,pump,shake\n1,1,2\n1,1,3\n", "line 2: shake differs from line 3"),
        ("week,pump,shake\n1,1,2\n,2,3\n", "line 3: week: it is blank"),
        ("week,pump,shake\n1,1,2\n1,,3\n", "line 3: the pump is blank"),
        ("week,pump,shake\n1,north,2\n1,south,3\n", "2 names for a pump .* `count` is 3"),
        ("week,pump,shake,rain\n1,1,2,no\n1,2,3,yes\n", "line 2: rain differs from line 3"),
        ("unit,week,pump,shake\na,1,1,2\nb,2,2,3\n", "holds one unit"),
        ("date,pump,shake\n01/02/2027,1,2\n02/01/2027,2,3\n", "--date-order"),
    ],
)
def test_doubtful_records_are_refused(read, text, message):
    with pytest.raises(ddn.EvidenceError, match=message):
        read(text)
