"""A CSV file as named columns, whatever its separator and whatever stands above its header."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ddn.arrays import Ints
from ddn.errors import EvidenceError, listed
from ddn.files import PathLike, read_text
from ddn.inference.engine import Progress, silent

_SEPARATORS = ",;\t|"
_LINES_BEFORE_HEADER = 50
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_CHUNK_ROWS = 20_000
# A comma before exactly three digits may be a thousands mark, so it is not guessed at.
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*|,([0-9]{1,2}|[0-9]{4,}))?([eE][-+]?[0-9]{1,3})?")


@dataclass(frozen=True)
class Column:
    """A column as its distinct texts, and each row's position among them."""

    texts: list[str]
    codes: Ints

    def by_row(self, by_text: Sequence[object], dtype: type) -> NDArray[Any]:
        return np.array(by_text, dtype)[self.codes]


@dataclass(frozen=True)
class Sheet:
    source: str
    columns: dict[str, Column]
    lines: Ints  # (rows,) where each row ends in the file

    def error(self, row: int | np.integer[Any], message: str) -> EvidenceError:
        return EvidenceError(f"{self.source}, line {self.lines[row]}: {message}")


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula. `folded` takes the mark off again."""
    return "'" + cell if cell.startswith(_FORMULA_STARTS) and number_in(cell) is None else cell


def folded(text: str) -> str:
    """What is left of a name or value once its letter case and spacing are set aside."""
    text = text.strip()
    marked = text[:1] == "'" and text[1:].startswith(_FORMULA_STARTS)
    return re.sub(r"[\s_]+", " ", text[marked:]).casefold()


def number_in(text: str) -> float | None:
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def read_sheet(path: PathLike, headings: Sequence[str], progress: Progress = silent) -> Sheet:
    """The header is the first line that shows the most of `headings`. Empty rows and columns are dropped."""
    text = read_text(path)
    found = _find_header(text, {folded(heading) for heading in headings})
    if found is None:
        raise EvidenceError(f"{path}: found no header row that names any of: {listed(headings)}")
    separator, skipped = found
    # A StringIO would take four bytes for each character.
    size, stream = len(text), io.BytesIO(text.encode())
    del text
    lines = io.TextIOWrapper(stream, "utf-8", newline="")
    reader = csv.reader(islice(lines, skipped, None), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        header = [name.strip() for name in next(reader)]
        rows = ((skipped + reader.line_num, row) for row in reader if "".join(row).strip())
        columns, numbers = _columns(
            _padded(rows, len(header), path), len(header), lambda: progress(min(stream.tell() / size, 1))
        )
    except csv.Error as error:
        raise EvidenceError(f"{path}, line {skipped + reader.line_num}: not valid CSV: {error}") from None
    named: dict[str, Column] = {}
    for number, (name, column) in enumerate(zip(header, columns, strict=True)):
        if name in named:
            raise EvidenceError(f"{path}, line {skipped + 1}: the column {name} appears twice")
        if name or any(column.texts):
            named[name or f"column {number + 1}"] = column
    return Sheet(str(path), named, numbers)


def _find_header(text: str, wanted: set[str]) -> tuple[str, int] | None:
    best, found = (0, 0), None
    for number, line in enumerate(islice(io.StringIO(text[:1_000_000], newline=""), _LINES_BEFORE_HEADER)):
        for separator in _SEPARATORS:
            cells = [folded(cell.strip().strip('"')) for cell in line.split(separator)]
            score = (len(wanted.intersection(cells)), len(cells))
            if score[0] and score > best:
                best, found = score, (separator, number)
    return found


def _padded(rows: Iterable[tuple[int, list[str]]], width: int, path: PathLike) -> Iterator[tuple[int, list[str]]]:
    for line, row in rows:
        if len(row) != width:
            if "".join(row[width:]).strip():
                cure = "put quotes around a cell that holds the separator, or add a heading"
                raise EvidenceError(f"{path}, line {line}: {len(row)} cells under {width} headings; {cure}")
            row = [*row, *[""] * width][:width]
        yield line, row


def _columns(
    rows: Iterator[tuple[int, list[str]]], width: int, report: Callable[[], None]
) -> tuple[list[Column], Ints]:
    """Encoded a chunk at a time, so that a long file never exists as one string for each cell."""
    positions: list[dict[str, int]] = [{} for _ in range(width)]
    codes: list[list[Ints]] = [[np.zeros(0, np.int32)] for _ in range(width)]
    lines = [np.zeros(0, np.int64)]
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        lines.append(np.array([line for line, _ in chunk]))
        for known, parts, cells in zip(positions, codes, zip(*(row for _, row in chunk), strict=True), strict=True):
            here = {cell: known.setdefault(cell.strip(), len(known)) for cell in dict.fromkeys(cells)}
            parts.append(np.fromiter(map(here.__getitem__, cells), np.int32, len(cells)))
        report()
    columns = [Column(list(known), np.concatenate(parts)) for known, parts in zip(positions, codes, strict=True)]
    return columns, np.concatenate(lines)
