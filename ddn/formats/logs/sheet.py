"""A table as named columns of text, whatever it was saved as, and the ways to compare its cells."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ddn.arrays import Ints
from ddn.errors import EvidenceError
from ddn.model.variables import NO_READING

BLANKS = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "-", NO_READING])
NINES = str.maketrans("012345678", "9" * 9)  # leaves the shape of a date or a number
_SPACING = re.compile(r"[\s_]+")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# A comma before exactly three digits may be a thousands mark, so it is not guessed at.
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*|,([0-9]{1,2}|[0-9]{4,}))?|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")


@dataclass(frozen=True)
class Column:
    """A column as its distinct texts, in order of first appearance, and each row's position among them."""

    texts: list[str]
    codes: Ints

    def by_row(self, by_text: Sequence[object] | NDArray[Any], dtype: type) -> NDArray[Any]:
        return np.asarray(by_text, dtype)[self.codes]

    def first_row(self, code: int | np.integer[Any]) -> int:
        return int(np.argmax(self.codes == code))


@dataclass(frozen=True)
class Sheet:
    source: str
    columns: dict[str, Column]
    lines: Ints  # (rows,) where each row ends in the file
    separator: str = ""  # of a CSV file

    @cached_property
    def has_decimal_commas(self) -> bool:
        """Whether the top of some column of numbers shows them, in a file whose separator makes room for them."""
        samples = ([text for text in each.texts[:100] if text.lower() not in BLANKS] for each in self.columns.values())
        return self.separator not in ("", ",") and any(
            re.fullmatch(r"[-+0-9.,eE ]*", "".join(texts))
            and any("," in text and number_in(text) is not None for text in texts)
            for texts in samples
        )

    def error(self, row: int | np.integer[Any], message: str) -> EvidenceError:
        return EvidenceError(f"{self.source}, line {self.lines[row]}: {message}")


def as_cell(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula. `folded` takes the mark off again."""
    return "'" + cell if cell.startswith(_FORMULA_STARTS) and number_in(cell) is None else cell


def csv_lines(rows: Iterable[Iterable[object]], separator: str = ",") -> Iterator[str]:
    """Each row with no line ending, safe to open in a spreadsheet."""
    # `writerow` returns what `write` does. Its own line ending, cut off here, makes it quote both kinds of break.
    writer = csv.writer(SimpleNamespace(write=str), delimiter=separator)
    return (writer.writerow([as_cell(cell) if isinstance(cell, str) else cell for cell in row])[:-2] for row in rows)


def folded(text: str) -> str:
    """What is left of a name or value once its letter case and spacing are set aside."""
    text = text.strip()
    marked = text[:1] == "'" and text[1:].startswith(_FORMULA_STARTS)
    return _SPACING.sub(" ", text[marked:]).casefold()


def number_in(text: str) -> float | None:
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None
