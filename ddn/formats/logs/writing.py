"""Logs as files that read back the same."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from ddn.arguments import names_wrong_arguments
from ddn.errors import DDNError
from ddn.files import PathLike
from ddn.formats.logs.columns import UNIT, column_names
from ddn.formats.logs.sheet import csv_lines
from ddn.formats.logs.sources import JSON_LINES, WORKBOOKS
from ddn.formats.logs.typed import is_plain_number
from ddn.formats.outputs import FLEET_FORECAST, JOB_HEADINGS, POLICY_TABLES, RULE_HEADINGS, WORK_LIST, log_output
from ddn.formats.packing import format_suffix, write_lines
from ddn.inference.belief import BLANK
from ddn.inference.log import START, Log
from ddn.model.attributes import as_text
from ddn.model.factored import Decision, Sensor
from ddn.model.variables import NO_READING, STEP

if TYPE_CHECKING:
    from ddn.planning.influence.tables import PolicyTable


@names_wrong_arguments
def write_logs(logs: Iterable[Log], path: PathLike) -> None:
    """Write logs of one model, with a `unit` column if they name their units.

    The suffix chooses among .csv, .tsv, .xlsx and .jsonl, and a further .gz packs a text file. A file that holds
    other records is never replaced.
    """
    rows = _rows(logs)
    headings = next(rows, [])
    log_output(list(headings)).check(path)
    _write_rows(headings, rows, path)


def write_work_list(records: Sequence[Mapping[str, object]], path: PathLike) -> None:
    """Only a list of jobs can be empty."""
    WORK_LIST.check(path)
    _write_records(list(records[0]) if records else JOB_HEADINGS, records, path)


def write_fleet_forecast(records: Sequence[Mapping[str, object]], path: PathLike) -> None:
    FLEET_FORECAST.check(path)
    _write_records(list(records[0]), records, path)


def _write_records(headings: Sequence[str], records: Iterable[Mapping[str, object]], path: PathLike) -> None:
    _write_rows(headings, (["" if cell is None else str(cell) for cell in each.values()] for each in records), path)


def write_policy_tables(tables: Collection["PolicyTable"], path: PathLike) -> None:
    """One under another, with a column for all that any is given, blank where a rule does not depend on it."""
    if not tables:
        raise DDNError("only an influence diagram, solved by variable elimination, has its rules as tables")
    POLICY_TABLES.check(path)
    given = list(dict.fromkeys(name for table in tables for name in table.given))
    rows = (
        [table.decision, record.pop(table.decision), *(record.get(name, "") for name in given)]
        for table in tables
        for record in table.records()
    )
    _write_rows([*RULE_HEADINGS, *given], rows, path)


def _write_rows(headings: Sequence[str], rows: Iterable[Sequence[str]], path: PathLike) -> None:
    suffix = format_suffix(path)
    if suffix in WORKBOOKS:
        from ddn.formats.logs.workbook import write_workbook  # its library is slow to import

        write_workbook(chain([headings], rows), path)
    elif suffix in JSON_LINES:
        records = (dict(zip(headings, map(_typed, row), strict=True)) for row in rows)
        write_lines(path, (json.dumps(record, ensure_ascii=False) for record in records))
    else:
        write_lines(path, csv_lines(chain([headings], rows), "\t" if suffix == ".tsv" else ","))


def _typed(cell: str) -> object:
    return json.loads(cell) if is_plain_number(cell) else cell or None


def _rows(logs: Iterable[Log]) -> Iterator[Sequence[str]]:
    """The headings, then every log's cells."""
    headings = None
    for columns in map(_written, logs):
        if headings is None:
            yield (headings := list(columns))
        elif list(columns) != headings or UNIT not in columns:
            raise DDNError("logs that share a file need the same columns, and a `unit` each")
        yield from zip(*columns.values(), strict=True)


def _written(log: Log) -> dict[str, Sequence[str]]:
    model = log.model
    if log.has_soft_evidence or (log.unit is not None and UNIT in column_names(model)):
        raise DDNError(f"a log file cannot hold soft evidence, or several units if a variable is named `{UNIT}`")
    columns: dict[str, Sequence[str]] = {} if log.unit is None else {UNIT: [log.unit] * len(log)}
    columns[STEP] = [START] * log.has_start + [str(step + 1) for step in range(log.steps)]
    for variable, codes in zip((*model.decisions, *model.readables), (*log.actions.T, *log.readings.T), strict=True):
        skipped = log.has_start and isinstance(variable, Decision)
        cells = ["" if code == BLANK else variable.values[code] for code in codes[skipped:].tolist()]
        if isinstance(variable, Decision) and 0 < log.open_stage <= model.stages.of(variable.name):
            cells[-1] = ""
        if isinstance(variable, Sensor) and variable.density:
            columns |= _numeric(log, variable.name, variable.density.columns, cells)
        else:
            columns[variable.name] = [""] * skipped + cells
    findings = [log.findings(row) for row in range(len(log))] if log.likelihoods else []
    columns |= {name: [found.get(name, "") for found in findings] for name in log.likelihoods}
    columns |= {name: [as_text(value)] * len(log) for name, value in log.attributes.items()}
    return columns | dict(log.labels)


def _numeric(log: Log, sensor: str, headings: Sequence[str], bins: list[str]) -> dict[str, Sequence[str]]:
    """A row that has only its bin names it, under the sensor's own name."""
    columns: dict[str, Sequence[str]] = {heading: [""] * len(log) for heading in headings}
    if sensor in log.numbers:
        density = log.model.densities[sensor]
        for heading, numbers in zip(headings, log.numbers[sensor].T.tolist(), strict=True):
            columns[heading] = ["" if number != number else density.as_text(number) for number in numbers]
    if set(bins) - {"", NO_READING}:
        columns[sensor] = [cell or name for cell, name in zip(columns.get(sensor, bins), bins, strict=True)]
    return columns
