"""A log's cells, whether it is one sheet or a declaration of raw tables, and those cells with no model to go by."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ddn.arrays import Ints
from ddn.errors import DDNError
from ddn.formats.logs.numbers import is_numeric, with_points
from ddn.formats.logs.placing import Placing, Settings
from ddn.formats.logs.row_order import ACTIONS_FIRST, READINGS_FIRST
from ddn.formats.logs.sheet import Sheet, is_blank
from ddn.formats.logs.sources import Source, is_declaration, read_sheet
from ddn.inference.engine import Progress, silent
from ddn.model.factored import Model

if TYPE_CHECKING:
    import pandas as pd

LogSource: TypeAlias = "Source | Mapping[str, Any]"


class SettledTable(NamedTuple):
    """The cells of `read_table`, with its index, by unit and time. Rows of one step share a number, and gaps skip."""

    cells: "pd.DataFrame"
    units: Ints
    steps: Ints
    unit_column: str | None
    time_columns: tuple[str, ...]


def log_sheet(
    source: LogSource,
    wanted: Sequence[str] | None,
    sheet: str | None,
    settings: Settings,
    order: str = ACTIONS_FIRST,
    progress: Progress = silent,
    model: Model | None = None,
) -> tuple[Sheet, Settings]:
    """With the settings to place its rows by, which a declaration makes its own."""
    if not is_declaration(source):
        return read_sheet(source, wanted, sheet, progress), settings
    from ddn.formats.logs.tables.declaration import read_declaration
    from ddn.formats.logs.tables.joining import joined_sheet  # pandas is slow to import

    declaration = read_declaration(source)
    if sheet or settings.unit_column or settings.time_column or order == READINGS_FIRST:
        raise DDNError(f"{declaration.source} settles the sheets, units, times and order; leave those options out")
    return joined_sheet(declaration, settings, progress, model)


def read_table(source: LogSource, *, sheet: str | None = None) -> "pd.DataFrame":
    """A log's cells as text, with no model to go by: None for a blank, and a decimal point in columns of numbers."""
    return _as_frame(log_sheet(source, None, sheet, Settings())[0])


def settled_table(source: LogSource, *, sheet: str | None = None, order: str = "", **settings: Any) -> SettledTable:
    """Settles units and times as `read_logs` does, under its settings. The `order` within a row plays no part."""
    table, placed_by = log_sheet(source, None, sheet, Settings(**settings))
    placing = Placing(table, table.columns, placed_by)
    steps = placing.settle()
    rows = placing.histories.rows
    cells = _as_frame(table).iloc[rows]
    times = placing.time.headings if len(rows) and placing.time else ()
    return SettledTable(cells, placing.histories.units[rows], steps[rows], placing.unit_heading, times)


def _as_frame(table: Sheet) -> "pd.DataFrame":
    import pandas as pd

    columns = {}
    for name, column in table.columns.items():
        texts: Sequence[str] = ["" if is_blank(text) else text for text in column.texts]
        if all(map(is_numeric, filter(None, texts))):
            texts = with_points(table, name, column)
        columns[name] = pd.Series(column.by_row([text or None for text in texts], object), dtype=object)
    return pd.DataFrame(columns)
