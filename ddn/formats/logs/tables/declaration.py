"""A declaration of raw tables: which column is which, how a step sums its rows up, and what no row means."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ddn.errors import DDNError, ModelError, unknown
from ddn.files import PathLike
from ddn.formats import yaml_text
from ddn.formats.logs.dates import DATE_ORDERS
from ddn.formats.logs.sheet import folded
from ddn.model.variables import STEP
from ddn.network.plain import as_flag, as_map, as_text, fields, one_or_many, within
from ddn.units import StepLength

REGISTER, READINGS, ALARMS, WORK_ORDERS, FAILURES = KINDS = (
    "register",
    "readings",
    "alarms",
    "work_orders",
    "failures",
)
UNIT_HEADING, TIME_HEADING = "unit", "time"
AGREE, COUNT, AGE = "agree", "count", "age"
OF_NUMBERS = ("mean", "median", "min", "max", "sum", "sd")
SUMMARIES = (AGREE, "first", "last", COUNT, AGE, *OF_NUMBERS)
_SHARED_KEYS = ("unit", "time", "date_order", "parts")  # at the top they hold for every table

Conditions = Mapping[str, tuple[str, ...]]  # the cells that pass, by heading


@dataclass(frozen=True)
class Output:
    """A column of the joined log."""

    name: str
    summary: str
    column: str | None  # of the raw table; None if only the rows themselves matter
    value: str | None  # what each row stands for, in place of a cell
    values: Mapping[str, str]  # new names for cells
    where: Conditions
    no_row: str
    until: Conditions  # the jobs that end a failure, by the joined log's headings
    at_most: int | None


@dataclass(frozen=True)
class Table:
    kind: str
    files: tuple[Any, ...]  # paths or data frames, whose rows are put end to end
    sheet: str | None
    unit: str | None
    time: tuple[str, ...]  # a date, and perhaps a time of day
    date_order: str | None
    part: str | None
    parts: Conditions  # by the name of a part in the model, what the `part` column calls it
    outputs: tuple[Output, ...]
    service: Mapping[str, str]  # of the register: the headings under `from` and `to`
    skips_others: bool  # whether the register leaves out the units that it lacks

    @property
    def number_headings(self) -> set[str]:
        return {each.column for each in self.outputs if each.column and each.summary in OF_NUMBERS}

    @property
    def text_headings(self) -> set[str]:
        copied = (each.column for each in self.outputs if each.summary not in OF_NUMBERS)
        tested = (heading for each in self.outputs for heading in each.where)
        return set(filter(None, [self.unit, self.part, *self.service.values(), *copied, *tested]))


@dataclass(frozen=True)
class Declaration:
    source: str
    tables: tuple[Table, ...]
    step_length: StepLength | None
    period: Mapping[str, str]  # the times under `from` and `to`

    @property
    def paths(self) -> list[Path]:
        return [file for table in self.tables for file in table.files if isinstance(file, Path)]


def read_declaration(source: PathLike | Mapping[str, Any]) -> Declaration:
    """From a YAML file, whose folder its paths start from, or from the same content as a dict."""
    if isinstance(source, Mapping):
        return _declaration(source, "the tables", Path())
    text = yaml_text.read(source)
    try:
        root = yaml_text.parse(text, "declare a table, such as `readings:`")
    except DDNError as error:
        raise type(error)(f"{source}, {error}") from None
    try:
        return _declaration(root.plain(), str(source), Path(source).parent)
    except DDNError as error:
        raise DDNError(f"{source}, line {root.line_of(getattr(error, 'path', ()))}: {error}") from None


def _declaration(document: Any, source: str, folder: Path) -> Declaration:
    if isinstance(document, Mapping) and document.keys() & {"state", "components"}:
        raise ModelError("this is a model, not a log or a declaration of tables; the model comes first, then the log")
    fields(document, "a declaration of tables", (), (*KINDS, *_SHARED_KEYS, "step_length", "from", "to", "description"))
    shared = {key: document[key] for key in _SHARED_KEYS if key in document}
    tables = []
    for kind in (each for each in KINDS if each in document):
        for number, stated in enumerate(one_or_many(document[kind])):
            with within(kind, *[number] * isinstance(document[kind], list), label=kind):
                tables.append(_table(kind, stated, shared, folder))
    kinds = [table.kind for table in tables]
    if set(kinds) <= {REGISTER} or kinds.count(REGISTER) > 1:
        raise ModelError(f"declare at most one register, and at least one table of {', '.join(KINDS[1:])}")
    if len({table.unit is None for table in tables}) > 1:
        raise ModelError("give `unit`, the column that names the unit, for every table or for none")
    with within("step_length"):
        length = StepLength.of(document["step_length"]) if "step_length" in document else None
    period = {key: str(document[key]) for key in ("from", "to") if key in document}
    return Declaration(source, tuple(tables), length, period)


def _table(kind: str, stated: Any, shared: Mapping[str, Any], folder: Path) -> Table:
    if kind == REGISTER:
        fields(stated, "the register", ["file"], ["sheet", "unit", "date_order", "columns", "from", "to", "complete"])
        stated = {key: shared[key] for key in ("unit", "date_order") if key in shared} | dict(stated)
    else:
        fields(stated, "a table", ["file", "columns"], ["sheet", "part", *_SHARED_KEYS])
        stated = {**shared, **stated}
    for key in ["unit" if kind == REGISTER else "time", *["parts"] * ("part" in stated)]:
        if key not in stated:
            raise ModelError(f"give `{key}`, here or at the top")
    if (date_order := _text(stated, "date_order")) not in (None, *DATE_ORDERS):
        raise ModelError(unknown("order of dates", date_order, DATE_ORDERS), ("date_order",))
    files = [folder / each if isinstance(each, str | os.PathLike) else each for each in one_or_many(stated["file"])]
    times = _texts(stated.get("time", ()))
    if not files or (kind != REGISTER and len(times) not in (1, 2)):
        raise ModelError("give a `file`, and as `time` one column, or a date and a time of day")
    with within("parts"):
        parts = _conditions(_keyed(stated["parts"])) if "part" in stated else {}
    with within("columns"):
        outputs = tuple(_outputs(kind, _keyed(stated.get("columns", {}))))
    if not outputs and kind != REGISTER:
        raise ModelError("name at least one column", ("columns",))
    return Table(
        kind,
        tuple(files),
        _text(stated, "sheet"),
        _text(stated, "unit"),
        times,
        date_order,
        _text(stated, "part"),
        parts,
        outputs,
        service={key: as_text(stated[key], key) for key in ("from", "to") if key in stated},
        skips_others=not as_flag(stated.get("complete", True), "`complete`"),
    )


def _outputs(kind: str, columns: Mapping[str, Any]) -> list[Output]:
    outputs = []
    for name, stated in columns.items():
        with within(name, label=name):
            if folded(name) in (UNIT_HEADING, TIME_HEADING, STEP):
                raise ModelError("the joined log has a column of this name already; choose another")
            outputs.append(_output(kind, name, stated if isinstance(stated, Mapping) else {"column": stated}))
    return outputs


def _output(kind: str, name: str, stated: Mapping[str, Any]) -> Output:
    keys = ["column", "values"]
    if kind != REGISTER:
        keys += ["summary", "value", "where", "no_row", "at_most", *["until"] * (kind == FAILURES)]
    fields(stated, "a column", (), keys)
    has_cells = bool(stated.keys() & {"column", "value", "values"})
    summary = _text(stated, "summary") or (COUNT if kind == ALARMS and not has_cells else AGREE)
    if summary not in SUMMARIES:
        raise ModelError(unknown("summary", summary, SUMMARIES), ("summary",))
    is_of_rows = summary in (COUNT, AGE)
    allowed = {
        "column": not is_of_rows and "value" not in stated,
        "value": summary == AGREE,
        "values": not is_of_rows and summary not in OF_NUMBERS and "value" not in stated,
        "until": not is_of_rows and summary not in OF_NUMBERS,
        "at_most": is_of_rows,
    }
    if idle := [key for key in allowed if key in stated and not allowed[key]]:
        other = "a `value`" if summary == AGREE and "value" in stated else f"the summary `{summary}`"
        raise ModelError(f"`{idle[0]}` has no meaning with {other}", (idle[0],))
    if kind in (ALARMS, FAILURES) and not is_of_rows and "no_row" not in stated:
        raise ModelError("say with `no_row` what a step with no row means, such as `no_row: no`; or `no_row: ''`")
    if not (at_most := _text(stated, "at_most") or "0").isdecimal() or len(at_most) > 9:
        raise ModelError("`at_most` is a whole number", ("at_most",))
    return Output(
        name,
        summary,
        column=_text(stated, "column") or (name if allowed["column"] else None),
        value=_text(stated, "value"),
        values={str(old): as_text(new, "a value") for old, new in as_map(stated.get("values", {}), "`values`").items()},
        where=_conditions(as_map(stated.get("where", {}), "`where`")),
        no_row=as_text(stated.get("no_row", "0" if summary == COUNT else ""), "`no_row`"),
        until=_conditions(as_map(stated.get("until", {}), "`until`")),
        at_most=int(at_most) if "at_most" in stated else None,
    )


def _keyed(stated: Any) -> Mapping[str, Any]:
    """In a list, each name stands for itself."""
    if isinstance(stated, Mapping):
        return {str(name): each for name, each in stated.items()}
    return {name: name for name in _texts(stated)}


def _conditions(stated: Mapping[Any, Any]) -> Conditions:
    return {str(name): _texts(cells) for name, cells in stated.items()}


def _texts(stated: Any) -> tuple[str, ...]:
    return tuple(as_text(each, "a name or a cell") for each in one_or_many(stated))


def _text(stated: Mapping[str, Any], key: str) -> str | None:
    with within(key):
        return as_text(stated[key], f"`{key}`") if key in stated else None
