"""A pandas data frame as a sheet of text."""

from typing import Any

import numpy as np
import pandas as pd

from ddn.errors import DDNError, EvidenceError
from ddn.formats.logs import grid
from ddn.formats.logs.sheet import Column, Sheet, encoded
from ddn.formats.logs.typed import cell_text, without_midnights

FRAME = "the data frame"


def read_frame(frame: pd.DataFrame) -> Sheet:
    """Named levels of the index are columns too, and so are those of dates, periods or durations."""
    if not isinstance(frame, pd.DataFrame):
        raise DDNError(f"a log is a file's path or a pandas DataFrame, not a {type(frame).__name__}")
    if frame.columns.nlevels > 1:
        raise EvidenceError(f"{FRAME} has several levels of column names; give each column one name")
    pairs = []
    for level, name in enumerate(frame.index.names):
        cells = frame.index.get_level_values(level)
        if name is None and cells.inferred_type in ("datetime64", "datetime", "date", "period", "timedelta64"):
            name = next((each for each in ("time", "date", "timestamp") if each not in frame), "time index")
        if name is not None and name not in frame:
            pairs.append((name, cells))
    pairs += frame.items()
    grid.check_size(FRAME, len(frame), len(pairs))
    header = [cell_text(name) for name, _ in pairs]
    columns = [_column(cells) for _, cells in pairs]
    return without_midnights(grid.sheet_of_columns(FRAME, header, columns, np.arange(1, len(frame) + 1)))


def _column(cells: Any) -> Column:
    if cells.dtype == object and pd.api.types.infer_dtype(cells) != "string":
        cells = np.array([_text(cell) for cell in cells], object)  # True would pass for 1, and a list has no hash
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    if distinct.dtype == np.float64:  # as `cell_text` spells them, but twice as fast
        return Column([text.removesuffix(".0").replace("nan", "") for text in map(str, distinct.tolist())], codes)
    if getattr(distinct.dtype, "numpy_dtype", distinct.dtype) == np.float32:
        distinct = distinct.to_numpy(np.float32, na_value=np.nan)  # else 0.1 is widened to 0.10000000149
    else:
        distinct = (distinct.astype(str) if distinct.dtype.kind == "M" else distinct).tolist()
    texts = encoded(map(_text, distinct))
    return Column(texts.texts, texts.codes[codes])


def _text(cell: object) -> str:
    return "" if cell is pd.NA or cell is pd.NaT else cell_text(cell)
