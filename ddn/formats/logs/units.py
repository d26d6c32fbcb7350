"""Which unit each of a sheet's rows belongs to, and the labels that suggest units which nobody has named."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ddn.arrays import Bools, Floats, Ints
from ddn.errors import EvidenceError, listed
from ddn.formats.logs.numbers import is_numeric
from ddn.formats.logs.sheet import Column, Sheet, folded, is_blank, words_of

TRUST = "add --trust-order (check_order=False)"
# The first two match the words of a heading.
_UNITS = re.compile(
    r"(unit|asset|machine|equipment|device|vehicle|serial|pump|motor|engine|turbine|compressor|generator|gearbox|kiln"
    r"|boiler|transformer|conveyor|robot|crane|bridge|truck|bus|aircraft)( (id|no|nr|number|name|tag|code))?"
)
_NOT_UNITS = re.compile(
    r"\b(shift|crew|team|tech\w*|operator|inspector|engineer|mechanic|fitter|worker|staff|user|by|who|initials|order"
    r"|wo|ticket|batch|lot|product|recipe|code|mode|grade|level|stage|state|status|phase|version|note|comment|remark"
    r"|weather|season|weekday)s?\b"
)
_TAG = re.compile(r"[^\W\d_]+[-_ #]?\d+")  # such as P-101
_SETTING = re.compile(r"on|off|yes|no|true|false|ok|running|stopped|-?\d+[.,]\d+")  # what a `pump` does, not which


@dataclass(frozen=True)
class Histories:
    """A sheet's rows, strung together by unit. The arrays that methods take and give are in the sheet's order."""

    sheet: Sheet
    heading: str | None  # of the column that names the units
    names: list[str]
    units: Ints  # by row, a position among the names
    rows: Ints  # unit after unit

    @classmethod
    def of(cls, sheet: Sheet, heading: str | None) -> "Histories":
        if heading is None or not any(sheet.columns[heading].texts):
            return cls(sheet, None, [""], np.zeros(len(sheet.lines), np.int32), np.arange(len(sheet.lines)))
        units = names_in(sheet, sheet.columns[heading], "unit")
        return cls(sheet, heading, units.texts, units.codes, np.argsort(units.codes, kind="stable"))

    @cached_property
    def previous(self) -> Ints:
        """The unit's row before each; -1 if there is none."""
        previous = np.full(len(self.units), -1)
        previous[self.rows[1:]] = np.where(np.diff(self.units[self.rows]) == 0, self.rows[:-1], -1)
        return previous

    @property
    def following(self) -> Ints:
        return replace(self, rows=self.rows[::-1]).previous

    @property
    def firsts(self) -> Ints:
        return self.rows[self.previous[self.rows] < 0]

    @property
    def lasts(self) -> Ints:
        return self.rows[self.following[self.rows] < 0]

    def moves(self, values: Floats | Ints) -> Floats:
        """From the row before; NaN if there is none."""
        return np.where(self.previous < 0, np.nan, values - values[self.previous])

    def accumulated(self, moves: Floats | Bools) -> Floats:
        """The values that make these moves, from 0 at each unit's first row."""
        totals = np.zeros(len(moves))
        totals[self.rows] = np.nancumsum(moves[self.rows])
        return totals - totals[self.firsts][self.units]

    def least(self, values: Floats) -> Floats:
        """Of each row's unit, blanks aside."""
        return np.fmin.reduceat(values[self.rows], np.flatnonzero(self.previous[self.rows] < 0))[self.units]

    def sorted_by(self, values: Floats | Ints) -> "Histories":
        return replace(self, rows=np.lexsort((values, self.units))) if (self.moves(values) < 0).any() else self

    def only(self, is_kept: Bools) -> "Histories":
        return replace(self, rows=self.rows[is_kept[self.rows]])

    def takes_turns(self, column: Column) -> bool:
        """Whether several values follow each other in a fixed rotation."""
        turns = self.moves(column.codes)[self.previous >= 0]
        return len(column.texts) > 1 and bool((turns % len(column.texts) == 1).all())

    def refuse_alike_names(self) -> None:
        spellings: dict[str, str] = {}
        for name in self.names:
            other = spellings.setdefault(folded(name).removesuffix(".0").lstrip("0"), name)
            if other != name:
                problem = f"{other!r} and {name!r} may be one unit; spell them alike, or if they are two, {TRUST}"
                raise EvidenceError(f"{self.sheet.source}: {problem}")

    def refuse_labels_like_units(self, labels: Iterable[str], *, may_be_readings: bool) -> None:
        """Units that are never seen at one time show only in a label: by its heading, its tags, or their rotation."""
        if self.heading is not None:
            return
        for label in labels:
            column = self.sheet.columns[label]
            if is_headed_as_units(label):
                is_like_units = sum(not is_blank(text) for text in column.texts) > 1
            elif self._may_name_units(label) and 2 * len(column.texts) <= len(self.rows):
                is_flag = set(column.texts) == {"0", "1"}
                signs = [all(map(_TAG.fullmatch, column.texts)), self.takes_turns(column) and not is_flag]
                is_like_units = all(signs) if may_be_readings else any(signs)
            else:
                continue
            if is_like_units and not all(map(_is_no_name, column.texts)):
                raise several_units(f"{self.sheet.source}: {label} holds {listed(column.texts, 3)}", label)

    def alternating(self, labels: Iterable[str]) -> Iterator[str]:
        """Those whose few words each come back again and again, in any order."""
        for label in filter(self._may_name_units, labels):
            column = self.sheet.columns[label]
            changes = np.count_nonzero(np.diff(column.codes[self.rows]))
            are_words = not any(_is_no_name(text) or is_numeric(text) for text in column.texts)
            if are_words and changes >= 2 * len(column.texts):
                yield label

    def refuse_unnamed_units(self, labels: Iterable[str], steps: Floats, evidence: str) -> None:
        """Where steps repeat or go back, name a label whose values each have an orderly history of their own."""
        for label in filter(self._may_name_units, labels):
            apart = Histories.of(self.sheet, label)
            moves = apart.moves(steps)[apart.previous >= 0]
            if (moves > 0).all() or (moves < 0).all():
                raise several_units(f"{evidence}, and each {label} has its own rows", label)

    def _may_name_units(self, label: str) -> bool:
        texts = self.sheet.columns[label].texts
        is_free = self.heading is None and not _NOT_UNITS.search(words_of(label))
        return is_free and 1 < len(texts) < len(self.rows) and "" not in texts


def _is_no_name(text: str) -> bool:
    return bool(_SETTING.fullmatch(text.lower())) or is_blank(text)


def is_headed_as_units(heading: str) -> bool:
    return bool(_UNITS.fullmatch(words_of(heading)))


def names_in(sheet: Sheet, column: Column, kind: str) -> Column:
    """A name is the same in any of its Unicode forms."""
    if "" in column.texts:
        raise sheet.error(column.first_row(column.texts.index("")), f"the {kind} is blank; name it in every row")
    return column.respelled([unicodedata.normalize("NFC", text) for text in column.texts])


def several_units(evidence: str, heading: str) -> EvidenceError:
    return EvidenceError(
        f"{evidence}, so there seem to be several units; use --unit-column {heading} (in Python, "
        f"unit_column={heading!r}). If they are one, add a `unit` column that names it"
    )
