"""A CSV file as a sheet, whatever its separator and whatever stands above its header."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np

from ddn.errors import EvidenceError
from ddn.files import PathLike, read_text
from ddn.formats.logs import grid
from ddn.formats.logs.sheet import Column, Sheet
from ddn.inference.engine import Progress

_SEPARATORS = ",;\t|"
_CHARACTERS_SAMPLED = 1_000_000
_WORTH_PANDAS = 5_000_000  # characters, which take about as long to read as pandas does to import
_LINE_BREAK = re.compile(r"\r\n?|\n")

Rows = list[list[str]]


class Head(NamedTuple):
    separator: str
    headings: list[str]
    lines: int  # down to the last of the header


def read_delimited(path: PathLike, wanted: Sequence[str] | None, progress: Progress) -> Sheet:
    return parse_delimited(str(path), read_text(path), wanted, progress)[0]


def parse_delimited(path: str, text: str, wanted: Sequence[str] | None, progress: Progress) -> tuple[Sheet, Head]:
    if text[:200].count("\0") > 1:
        raise EvidenceError(f'{path} holds NUL characters, as UTF-16 does; save it as "CSV UTF-8"')
    separator = separator_of(text, lambda rows: grid.find_header(rows, wanted), by_names=wanted is not None)
    top = _top_rows(text, separator)
    if (found := grid.find_header(top, wanted)) is None:
        raise grid.no_header(path, wanted)
    height = max(text.count("\n"), text.count("\r"))
    # A StringIO would take four bytes for each character.
    size = len(text)
    suits_pandas = size > _WORTH_PANDAS and _is_plain(text)
    stream = io.BytesIO(text.encode())
    del text
    lines = io.TextIOWrapper(stream, "utf-8", newline="")
    reader = csv.reader(islice(lines, found.row, None), delimiter=separator, skipinitialspace=True, strict=True)

    def chunks() -> Iterator[grid.Chunk]:
        before = found.row + reader.line_num
        while rows := list(islice(reader, grid.CHUNK_ROWS)):
            after = found.row + reader.line_num
            numbers: Sequence[int] = range(before + 1, after + 1)
            if len(numbers) > len(rows):
                heights = (1 + len(_LINE_BREAK.findall(",".join(row))) for row in rows)
                numbers = [before + height for height in accumulate(heights)]
            yield numbers, rows
            before = after
            progress(min(stream.tell() / size, 1))

    try:
        header = next(reader)
        above = top[found.row - 1][: len(header)] if found.row else []
        header = grid.headings_of([cell.strip().strip('"') for cell in above], [header], wanted)
        grid.check_size(path, height, len(header))
        head = Head(separator, header, found.row + reader.line_num)
        if suits_pandas and (columns := _columns_by_pandas(stream.getvalue(), head)):
            lines_read = head.lines + 1 + np.arange(len(columns[0].codes), dtype=np.int32)
            return grid.sheet_of_columns(path, header, columns, lines_read, separator), head
        return grid.sheet_of_rows(path, header, chunks(), separator), head
    except csv.Error as error:
        raise EvidenceError(
            f"{path}, line {found.row + reader.line_num}: not valid CSV: {error}; "
            "look for a quotation mark that is not closed, here or above"
        ) from None


def _is_plain(text: str) -> bool:
    """Whether pandas is sure to see the same cells as the `csv` module, on the same lines."""
    return '"' not in text and "\0" not in text and ("\r" not in text or text.count("\r") == text.count("\r\n"))


def _columns_by_pandas(content: bytes, head: Head) -> list[Column] | None:
    """Twice as fast as the `csv` module. None if a row is longer than the header."""
    import pandas as pd

    try:
        frame = pd.read_csv(
            io.BytesIO(content),
            sep=head.separator,
            header=None,  # so that the header's own row sets the width
            skiprows=head.lines - 1,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
        )
    except ValueError:
        return None
    factorised = (pd.factorize(frame.pop(name).to_numpy()[1:]) for name in list(frame))
    return [Column(texts.tolist(), codes.astype(np.int32)) for codes, texts in factorised]


def _first_row(rows: Rows) -> grid.Header | None:
    """For a table with no headings."""
    return next((grid.Header(0, len(row), number) for number, row in enumerate(rows) if len(row) > 1), None)


def separator_of(
    text: str, header_in: Callable[[Rows], grid.Header | None] = _first_row, by_names: bool = False
) -> str:
    """The one under which the header best divides the rows below it; or `by_names`, shows the most names."""
    fits = {}
    for separator in _SEPARATORS:
        rows = _top_rows(text, separator)
        if header := header_in(rows):
            below = [row for row in rows[header.row + 1 :] if "".join(row).strip()]
            overfull = sum(any(map(str.strip, row[header.width :])) for row in below)
            divides = header.width > 1 and 2 * sum(len(row) > 1 for row in below) >= len(below) >= 2 * overfull
            # With no names to go by, commas beside another separator are decimal ones.
            fits[separator] = (divides and not by_names, header.names or separator != ",", header.width, -overfull)
    return max(fits, key=fits.__getitem__, default=",")


def _top_rows(text: str, separator: str) -> Rows:
    """A title need not be valid CSV, so quotes are only skipped."""
    rows = []
    for line in _LINE_BREAK.split(text[:_CHARACTERS_SAMPLED], grid.LINES_SAMPLED)[: grid.LINES_SAMPLED]:
        hidden = re.sub(r'"[^"]*"', lambda quoted: quoted[0].replace(separator, "\0"), line)
        rows.append([cell.replace("\0", separator) for cell in hidden.split(separator)])
    return rows
