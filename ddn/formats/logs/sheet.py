"""A table as named columns of text, whatever it was saved as, and the ways to compare its cells."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ddn.arrays import Bools, Floats, Ints
from ddn.errors import EvidenceError, listed, unknown
from ddn.inference.log import Log
from ddn.model.variables import NO_READING, as_number

BLANKS = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "-", NO_READING])
NINES = str.maketrans("012345678", "9" * 9)  # leaves the shape of a date or a number
_SPACING = re.compile(r"[\s_]+")
_INVISIBLE = re.compile("[\u00ad\u200b\u2060\ufeff]")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_SPACED = " \u00a0\u202f'\u2019"  # between groups of digits
_NUMBER = re.compile(
    rf"[-+\u2212]?(([0-9]+|[1-9][0-9]{{0,2}}([,{_SPACED}][0-9]{{3}})+)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?"
)
_PLAIN = re.compile(r"[-+.0-9eE]*")
_SWAPPED = str.maketrans(".,", ",.")
_UNMARKED = str.maketrans("\u2212", "-", "," + _SPACED)


@dataclass(frozen=True)
class Column:
    """A column as its distinct texts, in order of first appearance, and each row's position among them."""

    texts: list[str]
    codes: Ints

    def by_row(self, by_text: Sequence[object] | NDArray[Any], dtype: type) -> NDArray[Any]:
        return np.asarray(by_text, dtype)[self.codes]

    def cells(self, rows: Ints | slice) -> list[str]:
        return list(map(self.texts.__getitem__, self.codes[rows].tolist()))

    @cached_property
    def plain_numbers(self) -> Floats | None:
        """By text, if each is empty or a number as programs write it. A long column is read at once this way."""
        if _PLAIN.fullmatch("".join(self.texts)):
            with suppress(ValueError):
                return np.array([text or "nan" for text in self.texts], float)
        return None

    def numbers(self) -> Floats:
        """By text, as `number_in` reads each on its own, or else NaN."""
        if self.plain_numbers is None:
            return np.array([*map(number_in, self.texts)], float)
        return np.where(np.isinf(self.plain_numbers), np.nan, self.plain_numbers)

    def is_filled(self) -> Bools:
        return self.by_row([not is_blank(text) for text in self.texts], bool)

    def respelled(self, texts: list[str]) -> "Column":
        """With these texts in place of its own. Those that are now alike become one."""
        if texts == self.texts:
            return self
        merged = encoded(texts)
        return Column(merged.texts, merged.codes[self.codes])

    def code_of(self, text: str) -> int:
        return self.texts.index(text) if text in self.texts else -1

    def first_row(self, code: int | np.integer[Any]) -> int:
        return int(np.argmax(self.codes == code))


def encoded(cells: Iterable[str]) -> Column:
    positions = defaultdict[str, int](count().__next__)
    codes = np.fromiter(map(positions.__getitem__, cells), np.int32)
    return Column(list(positions), codes)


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

    @cached_property
    def _headings(self) -> dict[str, list[str]]:
        headings = defaultdict(list)
        for heading in self.columns:
            headings[folded(heading)].append(heading)
        return dict(headings)

    def alike(self, name: str) -> list[str]:
        return self._headings.get(folded(name), [])

    def heading(self, name: str, among: Collection[str], *, is_needed: bool = False) -> str | None:
        """The heading that means `name`."""
        alike = [each for each in self.alike(name) if each in among]
        if len(alike) > 1:
            raise EvidenceError(f"{self.source}: the columns {listed(alike)} both mean {name}; keep one")
        if is_needed and not alike:
            raise EvidenceError(f"{self.source}: {unknown('label column', name, among)}")
        return alike[0] if alike else None

    def merge(self, name: str, values: NDArray[Any], is_filled: Bools, steps: Ints, by_step: NDArray[Any]) -> None:
        """Put each row's value in `by_step`. The rows that fill in one step must agree."""
        filled = np.flatnonzero(is_filled)
        by_step[steps[filled]] = values[filled]
        if (differs := is_filled & (by_step[steps] != values)).any():
            row = differs.argmax()
            other = self.lines[is_filled & (steps == steps[row])][-1]
            cure = "keep one, or give a shorter step length. For several machines, give the --unit-column"
            raise self.error(row, f"{name} differs from line {other}, and the two rows fall in one step; {cure}")

    def located(self, log: Log) -> Log:
        """A log of its rows, with the places that messages should name."""
        return log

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
    """What is left of a name or value once its letter case, spacing and Unicode form are set aside."""
    text = text.strip() if text.isascii() else _INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).strip()
    marked = text[:1] == "'" and text[1:].startswith(_FORMULA_STARTS)
    return _SPACING.sub(" ", text[marked:]).casefold()


def words_of(heading: str) -> str:
    """`InspectionDate` and `inspection_date (UTC)` give `inspection date` and `inspection date utc`."""
    return " ".join(re.findall(r"[^\W_]+", folded(re.sub("(?<=[a-z])(?=[A-Z])", " ", heading))))


def is_blank(text: str) -> bool:
    return not text[:1].isdigit() and folded(text) in BLANKS


def with_point(text: str, mark: str) -> str:
    """A number whose decimal mark is `mark`, as Python writes it. Empty if the text is no such number."""
    text = text.translate(_SWAPPED) if mark == "," else text
    return text.translate(_UNMARKED) if _NUMBER.fullmatch(text) else ""


def number_in(text: str) -> float | None:
    """With either decimal mark. A comma that may also be a thousands mark, as in 1,234, is not guessed at."""
    if text.isascii() and text.isdigit():
        return as_number(text)
    by_point = with_point(text, ".")
    by_comma = with_point(text, ",") if "," in text else ""
    return as_number(by_point or by_comma) if bool(by_point) != bool(by_comma) else None


def meaning_of(text: str) -> object:
    """The same for all spellings of one value, such as `1` and `1.0`, or `Down` and `down`."""
    return folded(text) if (number := number_in(text)) is None else number
