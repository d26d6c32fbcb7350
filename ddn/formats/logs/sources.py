"""Any source of a log as one kind of sheet, so that they all behave alike."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from ddn.errors import DDNError
from ddn.files import PathLike
from ddn.formats.logs import grid
from ddn.formats.logs.delimited import read_delimited
from ddn.formats.logs.sheet import Sheet
from ddn.formats.logs.typed import read_json_lines
from ddn.formats.packing import format_suffix, within_memory
from ddn.inference.engine import Progress, silent

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "PathLike | pd.DataFrame"

WORKBOOKS = (".xlsx", ".xlsm")
JSON_LINES = (".jsonl", ".ndjson", ".json")


def is_declaration(source: object) -> bool:
    """Of raw tables, which are to be joined."""
    if isinstance(source, str | os.PathLike):
        return format_suffix(source) in (".yaml", ".yml")
    return isinstance(source, Mapping)


def read_sheet(
    source: Source, wanted: Sequence[str] | None, sheet: str | None = None, progress: Progress = silent
) -> Sheet:
    """The header is the row that shows the most `wanted` names. `sheet` names one of a workbook's.

    The libraries for workbooks and data frames are slow to import, so only their own sources wait for them.
    """
    suffix = format_suffix(source) if isinstance(source, str | os.PathLike) else None
    if sheet is not None and suffix not in WORKBOOKS:
        raise DDNError("only a workbook (.xlsx) has sheets to choose from; leave the sheet's name out")
    if suffix is None:
        from ddn.formats.logs.frames import read_frame

        return _with_header(read_frame(source), wanted)
    with within_memory(source):
        if suffix in WORKBOOKS:
            from ddn.formats.logs.workbook import read_workbook

            return read_workbook(source, wanted, sheet, progress)
        if suffix in JSON_LINES:
            return _with_header(read_json_lines(source), wanted)
        return read_delimited(source, wanted, progress)


def _with_header(table: Sheet, wanted: Sequence[str] | None) -> Sheet:
    if not table.columns or (wanted and not grid.find_header([list(table.columns)], wanted)):
        raise grid.no_header(table.source, wanted)
    return table
