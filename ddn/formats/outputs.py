"""The one rule for what ddn may write, and where.

A file's suffix must fit its content. A file that exists is replaced only if it is an output of the same kind, so that
records, journals and a model's tables are never lost. Every writer checks this, and commands do so before any work.
"""

import html
import json
import math
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ddn.errors import DDNError
from ddn.files import PathLike, is_as_written, read_bytes, writing
from ddn.formats.packing import format_suffix, is_packed

if TYPE_CHECKING:
    from ddn.model.factored import Model

# These promise no format, so they may hold comma-separated text.
_PLAIN_TEXT = ("", ".txt", ".dat", ".log", ".out")
_TEXT_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", *_PLAIN_TEXT)
_MODEL_FILES = (".yaml", ".yml", ".json")
_TEXT_MODELS = (*_MODEL_FILES, ".pomdp", ".mdp", ".pomdpx")
_TEXT_POLICIES = (".alpha", ".policy", ".policyx")
_NODE_SECTIONS = ("state", "components")
_FOREIGN_NAME = re.compile(r'(# |<\?xml.*\n<pomdpx version="1.0" id="|// ddn: .*\nnetwork )(?P<name>.*)')
PROPOSED = "proposed"  # the name of a proposed model
RULE_HEADINGS = ["rule.decision", "rule.option"]
JOB_HEADINGS = ["rank", "unit", "job", "status", "deferral_cost", "effort", "cost", "instead_of", "faults"]
_FORECAST_HEADINGS = ["period", "first_step", "last_step", "measure", "mean", "low", "high", "standard_error"]
_WORK_LIST_HEADINGS = {"rank", "unit", "step", "status", "delay_cost", "value", "faults", "last_seen", "steps_unseen"}
_WORK_LIST_HEADINGS |= {"basis", "standard_error", "delay_cost_error"}


@dataclass(frozen=True)
class Output:
    """A kind of file that ddn writes."""

    noun: str
    suffixes: tuple[str, ...]
    other_suffixes: tuple[str, ...] = ()  # allowed too, but not worth listing in a message
    packable: tuple[str, ...] = ()  # those that `.gz` may follow
    recognises: Callable[[PathLike], bool] = lambda path: True  # for suffixes that users' records may have too

    def check(self, path: PathLike) -> None:
        """Refuse a name that does not fit, a place that cannot be written, or a file that must not be replaced."""
        self._check_name(path)
        with writing(path):
            target = _writable_target(path)
            if (format_suffix(target), is_packed(target)) != (format_suffix(path), is_packed(path)):
                raise DDNError(f"cannot write {path}: it is a link to another kind of file, {target}")
            if target.exists() and target.stat().st_size and not self._holds_earlier_output(path):
                raise DDNError(
                    f"cannot write {path}: it holds something other than {self.noun} as ddn writes it, "
                    "which would be lost; choose another name, or delete the file first"
                )

    def _check_name(self, path: PathLike) -> None:
        suffix = format_suffix(path)
        if suffix not in self.suffixes + self.other_suffixes:
            endings = f"one of {', '.join(self.suffixes)}" if len(self.suffixes) > 2 else " or ".join(self.suffixes)
            raise DDNError(f"cannot write {path}: {self.noun} is saved as a file whose name ends in {endings}")
        if is_packed(path) and suffix not in self.packable:
            raise DDNError(f"cannot write {path}: such a file cannot be packed; leave out the .gz")

    def _holds_earlier_output(self, path: PathLike) -> bool:
        try:
            return self.recognises(path)
        except (ValueError, RecursionError, zipfile.BadZipFile):  # what cannot be read is not ddn's own
            return False


def check_apart(path: PathLike, others: Iterable[PathLike], why: str) -> None:
    """Refuse to write `path` if it is one of the `others`, however the two are spelled or linked."""
    for other in others:
        both_exist = os.access(path, os.F_OK) and os.access(other, os.F_OK)
        if Path(path).samefile(other) if both_exist else os.path.realpath(path) == os.path.realpath(other):
            raise DDNError(f"cannot write {path}: {why}; choose another name")


def declared_files(path: PathLike) -> list[Path]:
    """Those that a declaration of raw tables names. None for any other file: what is wrong with it is told later."""
    from ddn.formats import yaml_text

    with suppress(DDNError):
        if format_suffix(path) in (".yaml", ".yml") and "file" in yaml_text.read(path):
            from ddn.formats.logs.tables.declaration import read_declaration

            return read_declaration(path).paths
    return []


def _writable_target(path: PathLike) -> Path:
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        problem = "its folder does not exist"
    elif os.path.lexists(target) and not target.is_file():
        problem = "it is a folder" if target.is_dir() else "it is not a regular file"
    elif not os.access(target.parent, os.W_OK):
        problem = "its folder is read-only"
    elif target.exists() and not target.stat().st_mode & stat.S_IWUSR:
        problem = "it is read-only"
    else:
        return target
    raise DDNError(f"cannot write {path}: {problem}")


def _model_document(path: PathLike) -> dict[str, Any]:
    """Empty if the file is no model file."""
    from ddn.formats import yaml_text

    is_json = format_suffix(path) == ".json"
    document = json.loads(read_bytes(path)) if is_json else yaml_text.parse(yaml_text.read(path)).plain()
    sections = [document.get(key, {}) for key in _NODE_SECTIONS] if isinstance(document, dict) else []
    is_laid_out = all(isinstance(each, dict) and all(isinstance(x, dict) for x in each.values()) for each in sections)
    return document if is_laid_out and any(sections) else {}


def _is_model(path: PathLike) -> bool:
    """All that can be asked before a command has its own model."""
    return format_suffix(path) not in _MODEL_FILES or bool(_model_document(path))


def _is_version_of(model: "Model", path: PathLike) -> bool:
    """By its name, or its variables. Other tools' formats have only the name, at the top."""
    if is_as_written(path):
        return True
    if format_suffix(path) not in _MODEL_FILES:
        found = _FOREIGN_NAME.match(read_bytes(path)[:10_000].decode(errors="replace"))
        return found is not None and _letters(html.unescape(found["name"])) == _letters(model.name)
    document = _model_document(path)
    own = {*model.components, *(state.name for state in model.states)}
    shared = [node in own for key in _NODE_SECTIONS for node in document.get(key, ())]
    return (document["name"] == model.name or all(shared)) if document.get("name") else any(shared)


def _letters(name: str) -> str:
    return re.sub("[^A-Za-z0-9]", "", name).replace("unnamed", "")


def _is_policy(path: PathLike) -> bool:
    if format_suffix(path) in _TEXT_POLICIES:
        return True
    with zipfile.ZipFile(path) as archive:
        return "header.npy" in archive.namelist()


def _is_proposal(path: PathLike) -> bool:
    """ddn proposes a model with no costs, and leaves them for the user to add."""
    document = _model_document(path)
    return document.get("name") == PROPOSED and "utilities" not in document


def signature_of(text: str) -> str:
    """A last line for a file of rules, by which an edit shows."""
    return f"# written by ddn, {zlib.crc32(text.encode()):08x}"


def _is_unedited(path: PathLike) -> bool:
    text, _, last = read_bytes(path).decode().rstrip("\n").rpartition("\n")
    return last == signature_of(text)


def _columns(path: PathLike) -> dict[str, list[str]]:
    """Each column's cells. A workbook to which someone has added a sheet is refused."""
    from ddn.formats.logs.sources import read_sheet

    if format_suffix(path) == ".xlsx":
        with zipfile.ZipFile(path) as archive:
            if sum(Path(name).match("xl/*sheets/*.xml") for name in archive.namelist()) > 1:
                raise DDNError("it has several sheets")
    columns = read_sheet(path, None).columns
    return {name: column.by_row(column.texts, object).tolist() for name, column in columns.items()}


def _is_simulation(path: PathLike) -> bool:
    """Only a simulation knows the true state and the utility of every row, and it writes them last."""
    from ddn.simulation.results import TRUE_STATE, UTILITY

    columns = _columns(path)
    truths = [name for name in columns if name.startswith(TRUE_STATE)]
    if list(columns)[-1 - len(truths) :] != [*truths, UTILITY]:
        return False
    return all(all(columns[name]) for name in truths) and all(math.isfinite(float(each)) for each in columns[UTILITY])


def _is_work_list(path: PathLike) -> bool:
    columns = _columns(path)
    if list(columns) == JOB_HEADINGS:
        return all(columns["rank"])
    headings = {name for name in columns if not name.startswith("do.")}
    return {"rank", "delay_cost"} <= headings <= _WORK_LIST_HEADINGS and all(columns["rank"])


def _is_forecast(path: PathLike) -> bool:
    columns = _columns(path)
    return list(columns) == _FORECAST_HEADINGS and all(columns["standard_error"])


def _is_policy_tables(path: PathLike) -> bool:
    return list(_columns(path))[:2] == RULE_HEADINGS


MODEL = Output("a model", (".yaml", ".json", ".pomdp", ".mdp", ".pomdpx", ".bif"), (".yml",), _TEXT_MODELS, _is_model)
MODEL_FILE = Output("a fitted model", (".yaml", ".json"), (".yml",), _TEXT_MODELS, _is_model)
PROPOSAL = replace(MODEL_FILE, noun="a proposed model", recognises=_is_proposal)
POLICY = Output("a policy", (".npz", ".alpha", ".policy"), (".policyx", ".zip", ""), _TEXT_POLICIES, _is_policy)
RULES = Output("a list of rules", (".yaml",), (".yml",), recognises=_is_unedited)
SIMULATION = Output("a simulated log", (".csv", ".tsv", ".xlsx", ".jsonl"), _TEXT_TABLES, _TEXT_TABLES, _is_simulation)
WORK_LIST = replace(SIMULATION, noun="a work list", recognises=_is_work_list)
FLEET_FORECAST = replace(SIMULATION, noun="a fleet's forecast", recognises=_is_forecast)
POLICY_TABLES = replace(SIMULATION, noun="a table of rules", recognises=_is_policy_tables)
JOURNAL = Output("a journal", (".csv",), (".journal", *_PLAIN_TEXT))
PLOT = Output("a plot", (".svg", ".png", ".pdf"))
DIAGRAM = Output("a diagram", (".svg", ".png", ".pdf", ".dot"), (".gv",))
REPORT = Output("a report", (".html",), (".htm",))


def model_output(model: "Model") -> Output:
    """A model replaces only another version of itself, or a file that this program has just written."""
    return replace(MODEL, noun="this model", recognises=partial(_is_version_of, model))


def log_output(headings: list[str]) -> Output:
    """A simulation replaces only a simulation. Real records also replace their own earlier output: a file with
    the very same columns, or one that this program has written and nobody has changed since."""
    from ddn.formats.logs.columns import JOURNAL_LABELS
    from ddn.simulation.results import UTILITY

    if UTILITY in headings or JOURNAL_LABELS[-1] in headings:
        return SIMULATION

    def recognises(path: PathLike) -> bool:
        return is_as_written(path) or list(_columns(path)) == headings or _is_simulation(path)

    return replace(SIMULATION, noun="this log", recognises=recognises)
