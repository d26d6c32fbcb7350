"""A CSV file as a sheet, whatever its separator and whatever stands above its header."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice

from ddn.errors import EvidenceError
from ddn.files import PathLike, read_text
from ddn.formats.logs import grid
from ddn.formats.logs.sheet import Sheet
from ddn.inference.engine import Progress

_SEPARATORS = ",;\t|"
_CHARACTERS_SAMPLED = 1_000_000
_LINE_BREAK = re.compile(r"\r\n?|\n")


def read_delimited(path: PathLike, wanted: Sequence[str] | None, progress: Progress) -> Sheet:
    text = read_text(path)
    separator, found = _layout(path, text[:_CHARACTERS_SAMPLED], wanted)
    height = max(text.count("\n"), text.count("\r"))
    # A StringIO would take four bytes for each character.
    size, stream = len(text), io.BytesIO(text.encode())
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
        grid.check_size(str(path), height, len(header))
        return grid.sheet_of_rows(str(path), header, chunks(), separator)
    except csv.Error as error:
        raise EvidenceError(
            f"{path}, line {found.row + reader.line_num}: not valid CSV: {error}; "
            "look for a quotation mark that is not closed, here or above"
        ) from None


def _layout(path: PathLike, start: str, wanted: Sequence[str] | None) -> tuple[str, grid.Header]:
    """The separator and the header that fit best. A title need not be valid CSV, so quotes are only skipped."""
    if start[:200].count("\0") > 1:
        raise EvidenceError(f'{path} holds NUL characters, as UTF-16 does; save it as "CSV UTF-8"')
    lines = [line.rstrip("\r\n") for line in islice(io.StringIO(start, newline=""), grid.LINES_SAMPLED)]
    layouts = []
    for separator in _SEPARATORS:
        rows = [_split(line, separator) for line in lines]
        if header := grid.find_header(rows, wanted):
            below = [row for row in rows[header.row + 1 :] if "".join(row).strip()]
            overfull = sum(any(map(str.strip, row[header.width :])) for row in below)
            divides = header.width > 1 and 2 * sum(len(row) > 1 for row in below) >= len(below) >= 2 * overfull
            layouts.append(((wanted is None and divides, header.names, header.width, -overfull), separator, header))
    if not layouts:
        raise grid.no_header(str(path), wanted)
    return max(layouts, key=lambda layout: layout[0])[1:]


def _split(line: str, separator: str) -> list[str]:
    hidden = re.sub(r'"[^"]*"', lambda quoted: quoted[0].replace(separator, "\0"), line)
    return [cell.replace("\0", separator) for cell in hidden.split(separator)]
