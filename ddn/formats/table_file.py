"""A result's table as a CSV file that is safe to open in a spreadsheet."""

from collections.abc import Mapping, Sequence

from ddn.files import PathLike
from ddn.formats.logs.sheet import csv_lines
from ddn.formats.packing import write_lines


def write_table(records: Sequence[Mapping[str, object]], path: PathLike) -> None:
    write_lines(path, csv_lines([*records[:1], *(record.values() for record in records)]))
