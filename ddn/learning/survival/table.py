"""Reading a life table: when each unit came under watch, and when it failed or was last seen working."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ddn.arrays import Bools, Floats
from ddn.errors import DDNError, listed, unknown
from ddn.formats.logs.footers import refuse_totals
from ddn.formats.logs.numbers import is_numeric, numbers_in
from ddn.formats.logs.sheet import Sheet, folded, is_blank, meaning_of, words_of
from ddn.wording import counted

_NEVER = ("inf", "+inf", "infinity", "∞")
_LARGEST = 1e15  # of an age or a count; a float skips whole numbers soon after
_MOST_STATUSES = 5
# Chance alone would put this many rows on the wrong side of the lifetime, and so leaves none there once in 150 tables.
_FEWEST_CROSSINGS = 5
_SLIPS = 0.02  # the share of those that may be there all the same, as slips of the pen
_STATUS = re.compile(r"\b(censor\w*|suspen\w+|event|status|fail(ed|ure)|observed|dead)\b")
_ENTRY = re.compile(r"\b(entry|enter\w*|trunc\w*|start\w*|begin\w*|first|initial|from|left|lower|t0)\b")
_FAILED_BY = re.compile(r"\b(upper|right|end|stop|until|found|failed by)\b")
_COUNT = re.compile(r"(count|freq|frequency|qty|quantity|n|units|weights?)|number (of units|in state)")


@dataclass(frozen=True)
class LifeTable:
    """By row. A unit was watched from the age of `entry`, and failed between the ages `working` and `failed_by`. Those
    two are equal where the age at failure is known, and `failed_by` is infinite where the life is censored."""

    entry: Floats
    working: Floats
    failed_by: Floats
    counts: Floats  # of the units that the row stands for

    @property
    def has_failed(self) -> Bools:
        return self.failed_by < np.inf

    @property
    def is_exact(self) -> Bools:
        return np.asarray(self.failed_by == self.working)

    @property
    def is_interval(self) -> Bools:
        return self.has_failed & ~self.is_exact

    @property
    def exits(self) -> Floats:
        """The age at which each unit was last seen."""
        return np.where(self.has_failed, self.failed_by, self.working)

    def units(self, rows: Bools | slice = slice(None)) -> int:
        return int(self.counts[rows].sum())


class TableReader:
    """Takes the columns that are named. Those that are left may be attributes."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.left = list(sheet.columns)
        self.warnings: list[str] = []
        refuse_totals(sheet, sheet.columns.values())

    def take(self, name: str) -> str:
        """The heading that means `name`."""
        heading = self.sheet.heading(name, self.sheet.columns)
        if heading is None:
            raise DDNError(f"{self.sheet.source}: {unknown('column', name, self.sheet.columns)}")
        if heading not in self.left:
            raise DDNError(f"the column {heading} is named twice; give it one role")
        self.left.remove(heading)
        return heading

    def lives(
        self, lifetime: str, failure: str | None, entry: str | None, failed_by: str | None, count: str | None
    ) -> LifeTable:
        rows = len(self.sheet.lines)
        working = self._amounts(lifetime)
        entries = np.nan_to_num(self._amounts(entry)) if entry else np.zeros(rows)
        ends = self._amounts(failed_by, blanks=_NEVER) if failed_by else working
        if failure:
            ends = np.where(self._failures(failure), np.where(np.isnan(ends), working, ends), np.nan)
        exits = np.where(np.isnan(ends), working, ends)
        self._refuse(np.isnan(exits), f"{lifetime} is blank; fill in the age, or delete the row")
        self._refuse(ends < working, f"{failed_by} is {{:g}}, which is before {lifetime}, {{:g}}", ends, working)
        self._refuse(entries > exits, f"{entry} is {{:g}}, which is after the unit's exit at {{:g}}", entries, exits)
        counts = self._amounts(count) if count else np.ones(rows)
        self._refuse(~(counts > 0) | (counts % 1 > 0), f"{count} is a whole number of units, from 1; correct it")
        if (ends == 0).any() and exits.any():
            least = exits[exits > 0].min()
            self.warnings.append(f"A failure at an age of 0 was taken as one before {least:g}, the least other age.")
            ends = np.where(ends == 0, least, ends)
        return LifeTable(entries, np.fmax(working, entries), np.where(np.isnan(ends), np.inf, ends), counts)

    def _refuse(self, rows: Bools, problem: str, *numbers: Floats) -> None:
        """`problem` has a `{:g}` for each of the `numbers`."""
        if rows.any():
            row = rows.argmax()
            for each in numbers:
                problem = problem.replace("{:g}", f"{each[row]:.10g}", 1)
            raise self.sheet.error(row, f"{problem}; correct the row" if numbers else problem)

    def _amounts(self, name: str, blanks: Iterable[str] = ()) -> Floats:
        heading = self.take(name)
        column = self.sheet.columns[heading]
        if column.plain_numbers is None:
            column = column.respelled(["" if folded(text) in blanks else text for text in column.texts])
        numbers: Floats = column.by_row(numbers_in(self.sheet, heading, column), float)
        self._refuse(numbers < 0, f"{heading} is {{:g}}, and cannot be negative", numbers)
        self._refuse(numbers > _LARGEST, f"{heading} is {{:g}}, and cannot be above {_LARGEST:g}", numbers)
        return numbers

    def _failures(self, failure: str) -> Bools:
        name, _, stated = failure.partition("=")
        heading = self.take(name)
        column = self.sheet.columns[heading]
        shown = {meaning_of(text): text for text in reversed(column.texts) if not is_blank(text)}
        values = [stated] if meaning_of(stated.strip()) in shown else stated.split(",")
        sought = [meaning_of(value.strip()) for value in values]
        for value, meaning in zip(values, sought, strict=True):
            if meaning not in shown:
                raise DDNError(f"no row shows a failure in {heading}: {unknown('value', value, shown.values())}")
        if others := sorted(text for meaning, text in shown.items() if meaning not in sought):
            self._refuse(~column.is_filled(), f"{heading} is blank; say whether the unit failed, or delete the row")
        if len(others) > 1:
            self.warnings.append(
                f"Where {heading} is {listed(others)}, the unit counts as working when it was last seen. If some of "
                f"these are failures, list them too: {heading}={stated},VALUE."
            )
        return column.by_row([meaning_of(text) in sought for text in column.texts], bool)

    def numbers(self, heading: str) -> Floats | None:
        """By row, with NaN for a blank; None if the column holds other text."""
        column = self.sheet.columns[heading]
        if column.plain_numbers is None:
            texts = ["" if is_blank(text) or folded(text) in _NEVER else text for text in column.texts]
            column = column.respelled(texts)
            if not all(map(is_numeric, filter(None, column.texts))):
                return None
        return column.by_row(numbers_in(self.sheet, heading, column), float)

    def ask_about_censoring(self, all_failed: bool) -> None:
        """For a table in which no column was named for the failures. `all_failed` is the user's word."""
        for heading in sorted(self.left, key=lambda each: not _STATUS.search(words_of(each))):
            values = self.sheet.columns[heading].texts
            if 1 < len(values) <= _MOST_STATUSES and (_STATUS.search(words_of(heading)) or not all_failed):
                otherwise = f"--ignore '{heading}'" if all_failed else "--ends-in-failure if every unit did"
                raise DDNError(
                    f"{heading} ({listed(filter(None, values))}) may say which units failed; "
                    f"give --failure '{heading}=VALUE', or {otherwise}"
                )
        if not all_failed:
            self.warnings.append("No column says which units failed, so all were taken to have.")

    def ask_about_ages(self, table: LifeTable, lifetime: str) -> None:
        """Refuse a column that seems to bound the lives, or to count them, since the fit would be wrong without it."""
        for heading in self.left:
            numbers = self.numbers(heading)
            if numbers is None or not (numbers > 0).any():
                continue
            words, read = words_of(heading), ~np.isnan(numbers)
            own, ages = numbers[read], table.working[read]
            if np.array_equal(own, ages) and read.all():
                continue
            if _is_at_most(own, table.exits[read], is_named=bool(_ENTRY.search(words)) and not table.entry.any()):
                sign = "the age at which each unit came under watch"
                cure = f"--entry '{heading}'; or if units failed between the two ages, "
                cure += f"--lifetime '{heading}' --failed-by '{lifetime}'"
            elif _is_at_most(ages, own, is_named=bool(_FAILED_BY.search(words)) and not table.is_interval.any()):
                sign = "the age by which each unit had failed"
                cure = f"--failed-by '{heading}'; or if it is the lifetime, and {lifetime} the age at entry, "
                cure += f"--lifetime '{heading}' --entry '{lifetime}'"
            elif _COUNT.fullmatch(words) and not (own % 1).any() and own.max() > 1 and table.counts.max() == 1:
                sign = "how many units each row stands for"
                cure = f"--count '{heading}'"
            else:
                continue
            raise DDNError(f"{heading} seems to be {sign}; give {cure}. If not, name it with --column or --ignore")


def _is_at_most(lower: Floats, upper: Floats, is_named: bool) -> bool:
    """Whether nearly all rows have the one at most the other, as their headings suggest, or else beyond chance."""
    crossings = np.count_nonzero(lower > upper)
    if is_named:
        return bool(crossings <= len(lower) / 4)
    by_chance = np.sort(upper).searchsorted(lower).mean()
    return bool(by_chance >= _FEWEST_CROSSINGS and crossings <= _SLIPS * by_chance)


def in_words(table: LifeTable) -> str:
    """Such as `200 units: 150 failed, and 50 were still working`."""
    words = f"{counted(table.units(), 'unit')}: {table.units(table.has_failed):,} failed"
    if table.is_interval.any():
        words += f" ({table.units(table.is_interval):,} between two ages)"
    if not table.has_failed.all():
        words += f", {table.units(~table.has_failed):,} censored"
    if table.entry.any():
        words += f", {table.units(table.entry > 0):,} entered late"
    return words
