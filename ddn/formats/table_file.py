"""A result's table as a CSV file that is safe to open in a spreadsheet."""

import csv
from collections.abc import Mapping, Sequence

from ddn.files import PathLike, replacing
from ddn.formats.logs.sheet import as_cell


def write_table(records: Sequence[Mapping[str, object]], path: PathLike) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for row in [*records[:1], *(record.values() for record in records)]:
            writer.writerow(as_cell(cell) if isinstance(cell, str) else cell for cell in row)
