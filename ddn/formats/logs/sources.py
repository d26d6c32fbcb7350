"""Any source of a log as one kind of sheet, so that they all behave alike."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TypeAlias

import pandas as pd

from ddn.errors import DDNError
from ddn.files import PathLike
from ddn.formats.logs import grid
from ddn.formats.logs.delimited import read_delimited
from ddn.formats.logs.numbers import is_numeric, with_points
from ddn.formats.logs.sheet import BLANKS, Sheet, folded
from ddn.formats.logs.typed import read_frame, read_json_lines
from ddn.formats.packing import format_suffix, within_memory
from ddn.inference.engine import Progress, silent

Source: TypeAlias = "PathLike | pd.DataFrame"

WORKBOOKS, JSON_LINES = (".xlsx", ".xlsm"), (".jsonl", ".ndjson", ".json")


def read_sheet(
    source: Source, wanted: Sequence[str] | None, sheet: str | None = None, progress: Progress = silent
) -> Sheet:
    """The header is the row that shows the most `wanted` names. `sheet` names one of a workbook's."""
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise DDNError(f"a log is a file's path or a pandas DataFrame, not a {type(source).__name__}")
    suffix = None if isinstance(source, pd.DataFrame) else format_suffix(source)
    if sheet is not None and suffix not in WORKBOOKS:
        raise DDNError("only a workbook (.xlsx) has sheets to choose from; leave the sheet's name out")
    with nullcontext() if suffix is None else within_memory(source):
        if suffix in WORKBOOKS:
            from ddn.formats.logs.workbook import read_workbook  # its library is slow to import

            return read_workbook(source, wanted, sheet, progress)
        if suffix not in (None, *JSON_LINES):
            return read_delimited(source, wanted, progress)
        table = read_json_lines(source) if suffix else read_frame(source)
    if not table.columns or (wanted and not grid.find_header([list(table.columns)], wanted)):
        raise grid.no_header(table.source, wanted)
    return table


def read_table(source: Source, *, sheet: str | None = None) -> pd.DataFrame:
    """A log's cells as text, with no model to go by: None for a blank, and a decimal point in columns of numbers."""
    table, columns = read_sheet(source, None, sheet), {}
    for name, column in table.columns.items():
        texts: Sequence[str] = ["" if folded(text) in BLANKS else text for text in column.texts]
        if all(map(is_numeric, filter(None, texts))):
            texts = with_points(table, name, column)
        columns[name] = pd.Series(column.by_row([text or None for text in texts], object), dtype=object)
    return pd.DataFrame(columns)
