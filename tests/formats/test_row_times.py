import pytest

import ddn
from ddn.formats.logs import LogWarning

pytestmark = pytest.mark.filterwarnings("error")

PUMP = ddn.load("pump")


def read(tmp_path, heading, times, **settings):
    (tmp_path / "log.csv").write_text(f"{heading},drip\n" + "".join(f"{time},dry\n" for time in times))
    return ddn.read_logs(PUMP, tmp_path / "log.csv", **settings)


@pytest.mark.parametrize(
    ("heading", "times"),
    [
        ("Date", ["25/01/2027", "01/02/2027", "08/02/2027"]),
        ("Date", ["1/25/27", "2/1/27", "2/8/27"]),
        ("month end", ["2027-01-31", "2027-02-28", "2027-03-31"]),
        ("when", ["2027-01-31T22:00", "2027-01-31T23:00", "2027-02-01T00:00"]),
        ("when", ["25-OCT-27", "01-NOV-27", "08-NOV-27"]),
        ("Week", ["9", "10", "11"]),
    ],
)
def test_a_log_sorted_newest_first_is_refused(tmp_path, heading, times):
    assert len(read(tmp_path, heading, times)[0]) == 3
    with pytest.raises(ddn.EvidenceError, match=f"{heading} runs backwards, from {times[2]} to {times[0]}; sort"):
        read(tmp_path, heading, times[::-1])
    assert len(read(tmp_path, heading, times[::-1], check_order=False)[0]) == 3


@pytest.mark.parametrize(
    ("heading", "times"),
    [
        ("week", [51, 52, 1, 2]),
        ("weeks left", [3, 2, 1]),
        ("date,hour", [f"2027-01-{day:02},{hour}" for day in range(1, 9) for hour in (6, 14, 22)]),
    ],
)
def test_other_labels_pass(tmp_path, heading, times):
    assert len(read(tmp_path, heading, times)[0]) == len(times)


@pytest.mark.parametrize(
    ("heading", "times", "words"),
    [
        ("week", [1, 2, 3, 7], "week goes from 3 to 7"),
        ("date", ["04/01/2027", "11/01/2027", "25/01/2027"], "from 11/01/2027 to 25/01/2027"),
        ("asset,week", ["a,1", "b,1", "a,2", "b,2"], "week goes from 1 to 1"),
    ],
)
def test_missed_steps_and_mixed_machines_draw_a_warning(tmp_path, heading, times, words):
    with pytest.warns(LogWarning, match=words):
        read(tmp_path, heading, times)
