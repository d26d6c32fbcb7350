"""Which of a sheet's columns may tell the time, and what they say. `placing` makes steps of that."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ddn.arrays import Floats
from ddn.formats.logs.dates import clock_in, dates_in
from ddn.formats.logs.numbers import is_numeric, numbers_in, numbers_only
from ddn.formats.logs.sheet import Column, Sheet, encoded, is_blank, number_in, words_of
from ddn.formats.logs.spacing import is_uneven
from ddn.formats.logs.units import Histories
from ddn.units import DAY, StepLength

DATES, DURATIONS, NUMBERS = "dates", "durations", "numbers"

# These match the words of a heading.
_DATE_WORDS = r"date ?(time)?|time ?(stamp)?|ts|epoch|when|datum|dato|fecha|zeit(stempel)?"
_TIME_WORDS = rf"{_DATE_WORDS}|second|minute|hour|day|week|month|quarter|year|period|cycle|step"
_AGE_WORDS = r"age|elapsed|runtime|uptime|odometer|mileage"
_THE_TIME = re.compile(rf"((iso|unix|calendar) )?({_TIME_WORDS})( (no|nr|num|number|index|utc|local|ms|s|min|h|d))?")
_OF_TIME = re.compile(rf"\b({_TIME_WORDS}|{_AGE_WORDS}|t)s?\b")
_OF_DATES = re.compile(rf"\b(?!time$|time (m?s|min|h)$)({_DATE_WORDS}|data)\b")
_OF_AGE = re.compile(rf"\b({_AGE_WORDS}|steps?|cycles?|hours|miles|km)\b")
_OF_DURATION = re.compile("duration|down|elapsed|run|spent|taken|hours")
_NOT_THE_TIME = re.compile(
    r"\b(left|remaining|rul|until|to|due|next|since|per|built|install\w*|birth|version|firmware|lot|batch)\b"
)

# The least and the greatest period of a count that goes round, as weeks do each year.
_PERIODS = {"hour": (24, 24), "day": (28, 31), "week": (52, 53), "month": (12, 12), "quarter": (4, 4)}
# Numbers that stand for dates since about 1970: their range, the seconds in each, and the number of 1970.
_SERIALS = [(25_569, 60_000, DAY, 25_569), (1e8, 5e9, 1, 0), (1e11, 5e12, 1e-3, 0)]  # Excel's days, and Unix times
_WEEKDAYS = {name: number for number, name in enumerate(["mon", "tue", "wed", "thu", "fri", "sat", "sun"])}
_NUMBERED = re.compile(r"^[^\W\d_]+[ .#-]*(?=\d+$)")  # as in `week 7`
# A date that cannot be read is still a date, so that it is refused rather than ignored.
_LOOKS_DATED = re.compile(
    r"([^\W\d_]+\W+)?(\d\d?\W*)?[^\W\d_]{3,}\W+([\d: ]+ )?(19|20)\d\d\b.{0,15}"
    r"|([^\W\d_]+\W+)?(\d{4}[-/.]\d\d[-/.]\d\d|\d\d?[-/.]\d\d?[-/.]\d{4})\b.{0,25}"
)
_TEXTS_SAMPLED = 20  # enough to tell what a column holds


@dataclass(eq=False)
class TimeColumn:
    headings: tuple[str, ...]  # a date may be spread over several columns
    column: Column
    kind: str
    ways: dict[str, Floats]  # each row's time, under each way to read the cells: 04/01/2027 has two
    is_sure: bool  # else it only hints at the time, as a column of `hours` does, or one that is mostly blank
    as_stated: Floats | None = None  # if the count has gone round, as from week 52 to week 1, and the times go on

    @property
    def heading(self) -> str:
        return self.headings[0]

    @property
    def times(self) -> Floats:
        return next(iter(self.ways.values()))

    @property
    def names_the_time(self) -> bool:
        return bool(_THE_TIME.fullmatch(words_of(self.heading)))

    def moves(self, histories: Histories) -> Floats:
        return histories.moves(self.times)[histories.previous >= 0]

    def changes(self, histories: Histories) -> bool:
        return bool((abs(histories.moves(self.column.codes)) > 0).any())

    def is_a_rota(self, histories: Histories) -> bool:
        """As days 1 to 5 of each week are, which leave the time to another column."""
        moves = self.moves(histories)
        return self.kind != DATES and histories.takes_turns(self.column) and bool(moves.min() < 0 < moves.max())

    def rises_evenly(self, histories: Histories) -> bool:
        moves = self.moves(histories)
        return bool((moves > 0).all() and not is_uneven(moves).any())

    def runs_backwards(self, histories: Histories) -> bool:
        """Throughout, blanks aside, under every way to read it. One fall in a count may be a new start instead."""
        for times in self.ways.values():
            moves = histories.only(~np.isnan(times)).moves(times)
            stalls = (moves == 0).any() and not (self.is_sure or self.kind == DATES)
            if (moves > 0).any() or stalls or (moves < 0).sum() < (1 if self.is_sure and self.kind == DATES else 2):
                return False
        return True

    def move(self, histories: Histories, row: int | np.integer[Any]) -> str:
        """From the row before, in words for a message."""
        rows = np.array([histories.previous[row], row])
        before, after = self.column.cells(rows)
        lines = " and ".join(map(str, histories.sheet.lines[rows]))
        return f"{histories.sheet.source}: {self.heading} goes from {before} to {after} (lines {lines})"


class _Meaning(NamedTuple):
    """What a column's distinct texts say."""

    kind: str
    ways: Mapping[str, Any]
    is_sure: bool
    periods: tuple[float, float] | None = None


def is_an_age(heading: str) -> bool:
    """Whether it counts each unit's own life, rather than a calendar that units share."""
    return bool(_OF_AGE.search(words_of(heading)))


def time_columns(
    histories: Histories, labels: Sequence[str], length: StepLength | None, date_order: str | None, *, is_named: bool
) -> list[TimeColumn]:
    """The likeliest first: dates, then those headed as the time, then the finest. `is_named` vouches for `labels`."""
    found = []
    for headings, column in _columns(histories.sheet, labels, length).items():
        words = words_of(headings[0])
        sample = _sample(column)
        if not sample or (_NOT_THE_TIME.search(words) and not is_named):
            continue
        is_sure = is_named or bool(_THE_TIME.fullmatch(words))
        if 2 * sum(map(is_numeric, sample)) >= len(sample) and not _are_compact_dates(sample, length):
            meaning = _of_numbers(histories.sheet, headings[0], length, is_sure)
        else:
            meaning = _of_texts(column, words, length, date_order, is_sure)
        if meaning is None:
            continue
        ways = {way: column.by_row(times, float) for way, times in meaning.ways.items()}
        time = TimeColumn(headings, column, meaning.kind, ways, meaning.is_sure)
        if length is None and meaning.periods:
            _unwrap(time, histories, *meaning.periods)
        # Under `cycles` or `age`, even steps show a count of time rather than an amount for each row.
        if length is None and not time.is_sure and _OF_TIME.search(words) and not _are_weekdays(sample):
            time.is_sure = _is_steady(time.times)
        found.append(time)
    return sorted(found, key=lambda each: (each.kind != DATES, not each.names_the_time, -len(each.column.texts)))


def _columns(sheet: Sheet, labels: Sequence[str], length: StepLength | None) -> dict[tuple[str, ...], Column]:
    """The labels, with a date joined to a time of day beside it; or if none is a date, a year to its month and day."""
    headings = list(sheet.columns)
    dates = [label for label in labels if _are_dates(_sample(sheet.columns[label]))]
    joined = {}
    for label in dates:
        place = headings.index(label)
        near = [each for each in headings[max(place - 1, 0) : place + 2] if _are_clocks(_sample(sheet.columns[each]))]
        if len(near) != 1 or ":" in "".join(_sample(sheet.columns[label])) or _OF_DURATION.search(words_of(near[0])):
            continue
        # A time of day that is sometimes left out matters only to steps that are shorter than a day.
        if "" not in sheet.columns[near[0]].texts or (length and length.unit == "s" and length.size < DAY):
            joined[label, *near] = _joined(sheet, [label, *near], " ")
    named = {words_of(label): label for label in labels}
    if not dates and {"year", "month"} <= named.keys() and (length is None or length.unit):
        parts = tuple(named[part] for part in ("year", "month", "day") if part in named)
        if _are_dates(_sample(column := _joined(sheet, parts, "-"))):
            joined[parts] = column
    return joined | {(label,): sheet.columns[label] for label in labels if not any(label in each for each in joined)}


def _joined(sheet: Sheet, headings: Sequence[str], separator: str) -> Column:
    rows = zip(*(sheet.columns[heading].cells(slice(None)) for heading in headings), strict=True)
    return encoded(separator.join(cells) if all(cells) else "" for cells in rows)


def _of_numbers(sheet: Sheet, heading: str, length: StepLength | None, is_sure: bool) -> _Meaning | None:
    column = sheet.columns[heading]
    words = words_of(heading)
    if not (is_sure or _OF_TIME.search(words) or _OF_DATES.search(words) or (not length and _counts_down(column))):
        return None
    column = numbers_only(column)
    numbers = (numbers_in(sheet, heading, column) if is_sure else column.numbers()).clip(-1e100, 1e100)
    low = np.fmin.reduce(numbers)
    high = np.fmax.reduce(numbers)
    if length and length.is_calendar and 1900 <= low <= high < 2200 and not re.search("month|quarter", words):
        return _Meaning(DATES, dates_in([f"{text}-01-01" for text in column.texts]), is_sure)
    # 46,000 `hours` are no date, whatever the step length.
    says_date = _OF_DATES.search(words) or (length and not _OF_TIME.search(words))
    if length is None or length.unit:
        for least, most, seconds, epoch in _SERIALS:
            if least <= low <= high < most and (says_date or (is_sure and seconds < DAY)):
                return _Meaning(DATES, {"": (numbers - epoch) * seconds}, is_sure=True)
    return _Meaning(NUMBERS, {"": numbers}, is_sure, _PERIODS.get(words.split(" ")[0]))


def _of_texts(
    column: Column, words: str, length: StepLength | None, date_order: str | None, is_sure: bool
) -> _Meaning | None:
    sample = _sample(column)
    texts = column.texts
    if _are_clocks(sample):
        return _Meaning(DURATIONS, {"": [*map(clock_in, texts)]}, is_sure, (DAY, DAY))
    if all(map(_LOOKS_DATED.fullmatch, sample)) or _are_dates(sample):
        ways = dates_in(texts, date_order, in_utc=not (length and length.is_calendar))
        return _Meaning(DATES, ways, is_sure or column.is_filled().mean() > 0.5)
    has_month = re.fullmatch(r"\d\d?\W*[^\W\d]{3,}|[^\W\d]{3,}\W*\d?\d?", sample[0])
    if (is_sure or has_month) and not length and _are_dates([f"{text} 1970" for text in sample]):  # with no year
        ways = dates_in([f"{text} 1970" for text in texts], date_order)
        return _Meaning(NUMBERS, ways, is_sure, (365 * DAY, 365 * DAY))
    if _are_weekdays(sample):  # only a hint, since they hide whole weeks
        return _Meaning(NUMBERS, {"": [_WEEKDAYS.get(text[:3].lower()) for text in texts]}, False, (7, 7))
    if is_sure and all(map(_NUMBERED.match, sample)):
        numbers = [number_in(_NUMBERED.sub("", text)) for text in texts]
        return _Meaning(NUMBERS, {"": numbers}, is_sure, _PERIODS.get(words))
    if is_sure and re.search(r"\d\D+\d+\D+\d\d|\d{4}", sample[0]):  # dates that cannot be read
        return _Meaning(DATES, {"": [None] * len(texts)}, is_sure)
    return None


def _unwrap(time: TimeColumn, histories: Histories, shortest: float, longest: float) -> None:
    """Add a period for each turn of a count that goes round, if it then keeps one direction."""
    for way, times in time.ways.items():
        moves = histories.moves(times)
        periods = np.clip(np.fmax(times, times - moves), shortest, longest)
        turns = np.where(moves <= -periods / 2, periods, 0)
        if ((moves < 0) & (turns == 0)).any():  # it may go round backwards
            turns = np.where(moves > periods / 2, -periods, 0)
        is_one_way = not ((moves + turns < 0).any() and (moves + turns > 0).any())
        if turns.any() and is_one_way and not (times > longest).any():
            time.ways[way] = times + histories.accumulated(turns)
            time.as_stated = times


def _counts_down(column: Column) -> bool:
    """Whether numbers under any heading begin as a count, or as serial dates, would in rows that run backwards."""
    numbers = np.array([number_in(text) for text in _sample(column)[:3]], float).clip(-1e100, 1e100)
    moves = np.diff(numbers)
    is_serial = any(least <= numbers[0] < most for least, most, _, _ in _SERIALS)
    return len(moves) == 2 and bool((moves <= -1 if is_serial else moves == -1).all())


def _is_steady(times: Floats) -> bool:
    """Whether most rows move on by one amount."""
    sizes, counts = np.unique(np.diff(times).round(9), return_counts=True, equal_nan=False)
    return bool(counts[sizes != 0].max(initial=0) >= max(len(times) / 2, 2))


def _are_dates(sample: list[str]) -> bool:
    return bool(sample) and bool(np.isnan(next(iter(dates_in(sample).values()))).mean() <= 0.5)


def _are_compact_dates(sample: list[str], length: StepLength | None) -> bool:
    may_be_dates = length is None or bool(length.unit)
    return may_be_dates and all(re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d", text) for text in sample)


def _are_clocks(sample: list[str]) -> bool:
    return bool(sample) and all(":" in text and not math.isnan(clock_in(text)) for text in sample)


def _are_weekdays(sample: list[str]) -> bool:
    return all(text[:3].lower() in _WEEKDAYS and text.isalpha() for text in sample)


def _sample(column: Column) -> list[str]:
    return [text for text in column.texts[:_TEXTS_SAMPLED] if not is_blank(text)]
