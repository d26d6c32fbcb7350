"""The report: its figures, its order, what it leaves out, and that it is only text and pictures."""

import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from click.testing import CliRunner

import ddn
from ddn.cli import main

ODD = '=<script>"&\\x-->$a$'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def check_is_self_contained(self):
        ids = [attributes["id"] for _, attributes in self.tags if "id" in attributes]
        assert len(ids) == len(set(ids))
        for tag, attributes in self.tags:
            assert tag not in ("script", "iframe", "img", "object", "a")
            assert not [name for name in attributes if name.startswith(("on", "src"))]
            assert attributes.get("href", "data:,") in {"data:,"} or attributes["href"][1:] in ids
            assert set(re.findall(r"url\(#?([^)]*)", str(attributes))) <= set(ids)


@pytest.fixture(scope="module")
def pump_report():
    pump = ddn.load("pump", {"horizon": 12})
    log = ddn.read_log(pump, ddn.bundled_networks()["pump"].with_name("pump_log.csv"))
    return ddn.report(pump, log, policy=ddn.HorizonPlanner(pump, 4), episodes=100)


@pytest.mark.slow
def test_the_advice_comes_first_with_the_published_figures(pump_report):
    page = Page(pump_report.html)
    page.check_is_self_contained()
    sections = [attributes["id"] for tag, attributes in page.tags if tag == "section"]
    assert sections == ["advice", "diagram", "timeline", "forecast", "comparison"]
    assert [tag for tag, _ in page.tags].count("svg") == 5
    assert not pump_report.left_out
    # With four decisions left, sampling is worth 133.677 and waiting 117.231.
    assert re.search(r"What to do now\s+inspect: yes.*Cost of waiting16\.4\s.*Likeliest fault26\.2%", page.text, re.S)
    assert "bearing=failed" in page.text
    assert "These figures are approximate" in page.text


def test_names_stay_text(tmp_path):
    text = ddn.bundled_networks()["maintenance"].read_text()
    for name in ("maintenance", "health", "failed", "replace", "alarm", "profit"):
        text = re.sub(rf"\b{name}\b", lambda _, name=name: f"'{ODD}{name}'", text)
    (tmp_path / "odd.yaml").write_text(text + "horizon: 6\n")
    network = ddn.load(tmp_path / "odd.yaml")
    log = ddn.Log.from_rows(network, [{"action": f"{ODD}replace"}, *[{f"{ODD}alarm": "abnormal"}] * 3])
    report = ddn.report(network, log, episodes=20)
    page = Page(report.html)
    page.check_is_self_contained()
    assert not report.left_out
    for name in ("maintenance", "health", "failed", "replace", "alarm", "profit"):
        assert ODD + name in page.text


def test_a_section_that_does_not_apply_is_left_out_with_the_reason():
    diagnosis = ddn.load("diagnosis")
    ended = ddn.report(diagnosis, ddn.Log.from_rows(diagnosis, [{"action": "rest"}]))
    assert set(ended.left_out) == {"advice", "forecast", "comparison"}
    assert "no decision is left" in Page(ended.html).text


@pytest.mark.slow
def test_the_command_repeats_and_refuses_mistakes_before_writing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(line):
        return CliRunner().invoke(main, ["report", *line.split()], catch_exceptions=False)

    for line, words in [("grid -o r.pdf", "ends in .html"), ("grid -o r.html --event cel=x3y2", "did you mean 'cell'")]:
        result = invoke(line)
        assert (result.exit_code, words in result.output) == (2, True)
    assert not list(Path().iterdir())
    assert set(json.loads(invoke("grid -o a.html --json").stdout)["left_out"]) == {"forecast", "timeline"}
    invoke("grid -o b.html")
    assert Path("a.html").read_bytes() == Path("b.html").read_bytes()
    assert "--event" in Path("a.html").read_text()
    assert "forecast" not in invoke("grid -o c.html --event cell=x3y2").output
