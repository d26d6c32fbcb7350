"""Runs the examples in the README and the manual, each page from top to bottom in an empty folder."""

import json
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from ddn.cli import main
from docs import reference

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)(?: title=(\S+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")


def prose_of(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """The names that GitHub gives its headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def run_commands(block, shows_output):
    """In a `console` block, each line shown after a command must be in its output; `...` stands for a gap."""
    for entry in re.split(r"^\$ ", block, flags=re.MULTILINE) if shows_output else block.splitlines():
        command, _, shown = entry.partition("\n")
        if not command.startswith("ddn "):
            continue
        command, _, target = command.partition(" > ")
        result = CliRunner().invoke(main, shlex.split(command, comments=True)[1:], catch_exceptions=False)
        assert result.exit_code == (2 if shown.startswith("Error") else 0), f"{command}\n{result.output}"
        for line in set(shown.splitlines()) - {"", "..."}:
            assert line in result.output, f"{command}\n{result.output}"
        if target:
            Path(target.split()[0]).write_text(result.stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_to_files_and_headings(page):
    for target, anchor in LINK.findall(prose_of(page)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            assert anchor in anchors_of(linked), f"{target}#{anchor}"


def test_every_page_and_picture_is_linked():
    linked = {(page.parent / target).resolve() for page in PAGES for target, _ in LINK.findall(prose_of(page))}
    files = {path.resolve() for path in [*PAGES[1:], *(ROOT / "docs" / "images").iterdir()]}
    assert files - linked == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {}
    for language, title, block in BLOCK.findall(text):
        if title:
            Path(title).write_text(block)
        elif language == "python":
            exec(compile(block, str(page), "exec"), names)
        elif language in ("sh", "console"):
            run_commands(block, shows_output=language == "console")


def test_the_notebook_runs_and_was_saved_with_its_answers():
    cells = json.loads((ROOT / "examples" / "valve.ipynb").read_text(encoding="utf-8"))["cells"]
    names = {}
    for cell in (each for each in cells if each["cell_type"] == "code"):
        *statements, shown = "".join(cell["source"]).splitlines()
        exec("\n".join(statements), names)
        (output,) = cell["outputs"]
        for html in (eval(shown, names)._repr_html_(), "".join(output["data"]["text/html"])):
            assert re.search("<img|<table|<details", html) and "No picture" not in html


@pytest.mark.parametrize("path", reference.PAGES, ids=lambda path: path.name)
def test_the_reference_pages_are_current(path):
    assert path.read_text(encoding="utf-8") == reference.PAGES[path](), "run: python -m docs.reference"
