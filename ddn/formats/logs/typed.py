"""Tables whose cells have types, as sheets of text: data frames and JSON lines."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from ddn.errors import EvidenceError
from ddn.files import PathLike, read_text
from ddn.formats.logs import grid
from ddn.formats.sheet import Column, Sheet

FRAME = "the data frame"
_MIDNIGHT = " 00:00:00"
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+][0-9]+)?")


def cell_text(cell: object) -> str:
    """What a CSV file would hold. A whole number loses the `.0` that a column with blanks gave it."""
    if isinstance(cell, str):
        return cell
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    if isinstance(cell, float | np.floating):
        return "" if cell != cell else str(cell).removesuffix(".0")
    return str(cell).lower() if isinstance(cell, bool | np.bool_) else str(cell)


def is_plain_number(text: str) -> bool:
    """Whether a cell keeps its spelling if it is stored as a number, as `007` and `1.10` would not."""
    return bool(_PLAIN_NUMBER.fullmatch(text)) and text in (str(float(text)), cell_text(float(text)))


def without_midnights(sheet: Sheet) -> Sheet:
    """A date is stored with a time of day, which is noise if the whole column is at midnight."""
    columns = dict(sheet.columns)
    for name, column in sheet.columns.items():
        if all(text.endswith(_MIDNIGHT) for text in column.texts if text):
            columns[name] = Column([text.removesuffix(_MIDNIGHT) for text in column.texts], column.codes)
    return replace(sheet, columns=columns)


def read_frame(frame: pd.DataFrame) -> Sheet:
    """Named levels of the index are columns too."""
    if frame.columns.nlevels > 1:
        raise EvidenceError(f"{FRAME} has several levels of column names; give each column one name")
    levels = [(name, frame.index.get_level_values(level)) for level, name in enumerate(frame.index.names)]
    pairs = [*((name, cells) for name, cells in levels if name is not None and name not in frame), *frame.items()]
    grid.check_size(FRAME, len(frame), len(pairs))
    header, columns = [cell_text(name) for name, _ in pairs], [_column(cells) for _, cells in pairs]
    return without_midnights(grid.sheet_of_columns(FRAME, header, columns, np.arange(1, len(frame) + 1)))


def _column(cells: Any) -> Column:
    if cells.dtype == object and pd.api.types.infer_dtype(cells) != "string":
        cells = np.array([cell_text(cell) for cell in cells], object)  # True would pass for 1, and a list has no hash
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    if getattr(distinct.dtype, "numpy_dtype", distinct.dtype) == np.float32:
        distinct = distinct.to_numpy(np.float32, na_value=np.nan)  # else 0.1 is widened to 0.10000000149
    else:
        distinct = (distinct.astype(str) if distinct.dtype.kind == "M" else distinct).tolist()
    known: dict[str, int] = {}
    merged = [known.setdefault(cell_text(cell).strip(), len(known)) for cell in distinct]
    return Column(list(known), np.array(merged, np.int32)[codes])


def read_json_lines(path: PathLike) -> Sheet:
    """One object a line. A key that a line lacks is blank there."""
    content = read_text(path).encode()
    header: dict[str, None] = {}
    for count, (_, record) in enumerate(_records(path, content)):
        header.update(dict.fromkeys(record))
        grid.check_size(str(path), count, len(header))
    return grid.sheet_of_rows(str(path), list(header), _chunks(_records(path, content), list(header)))


def _chunks(records: Iterator[tuple[int, dict[str, Any]]], header: Sequence[str]) -> Iterator[grid.Chunk]:
    while chunk := list(islice(records, grid.chunk_rows(len(header)))):
        yield [line for line, _ in chunk], [[cell_text(each.get(name)) for name in header] for _, each in chunk]


def _records(path: PathLike, content: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
    # Numbers stay as they were typed, like those of any other file.
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=_flat)
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(content), "utf-8"), 1):
        if line.strip():
            try:
                record = decoder.decode(line)
                if not isinstance(record, dict):
                    raise ValueError("this is not an object")
                if "\\u" in line:
                    json.dumps(record, ensure_ascii=False).encode()  # half a surrogate pair could never be printed
            except (ValueError, RecursionError) as error:
                problem = "it nests too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
                raise EvidenceError(
                    f'{path}, line {number}: not valid JSON lines: {problem}; write each row as {{"column": value}}'
                ) from None
            yield number, record


def _flat(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """An inner object's keys become columns of their own, such as `turbine1.job`."""
    record: dict[str, Any] = {}
    for name, value in pairs:
        inner = [(f"{name}.{key}", each) for key, each in value.items()] if type(value) is dict else [(name, value)]
        for key, each in inner:
            if key in record:
                raise ValueError(f"the key {key} appears twice")
            record[key] = each
    return record
