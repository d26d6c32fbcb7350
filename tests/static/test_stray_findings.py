"""A finding under the wrong heading is refused, and never dropped."""

import pytest

import ddn

SURE = [[0.9, 0.1], [0.2, 0.8]]


def read(tmp_path, text):
    network = ddn.DynamicDecisionNetwork(static=True)
    network.add_state("fan", ["turning", "stopped"], initial=[0.9, 0.1])
    network.add_state("link", ["up", "drops"], initial={"given": ["fan"], "table": SURE})
    network.add_state("fan_led", ["green", "amber"], initial={"given": ["fan"], "table": SURE})
    (tmp_path / "case.csv").write_text(text)
    return ddn.read_log(network, tmp_path / "case.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("link,led\ndrops,amber", "no 'led', but that column holds values of fan_led"),
        ("link,lamp\ndrops,Amber", "no 'lamp', but that column holds values of fan_led"),
        ("node,value\nlink,drops", "give each node a column"),
        ("node,value\nlink,drops\nfan_led,amber", "give each node a column"),
    ],
)
def test_a_misplaced_finding_is_refused(tmp_path, text, message):
    with pytest.raises(ddn.EvidenceError, match=message):
        read(tmp_path, text)


def test_other_columns_stay_labels(tmp_path):
    log = read(tmp_path, "link,fan_led,note\ndrops,amber,since Monday")
    assert (log.read(0), log.labels) == ({"link": "drops", "fan_led": "amber"}, {"note": ["since Monday"]})


def test_rows_that_are_no_dicts_or_have_dates_are_told_what_to_do():
    pump = ddn.load("pump")
    with pytest.raises(ddn.EvidenceError, match="a list with a dict for each step"):
        ddn.Log.from_rows(pump, {"drip": "dry"})
    with pytest.raises(ddn.EvidenceError, match="use read_log"):
        ddn.Log.from_rows(pump, [{"date": "2027-01-31", "drip": "dry"}])
