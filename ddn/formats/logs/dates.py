"""A column of dates in the common spellings, read in each order of day, month and year that fits all of it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from typing import NamedTuple

import numpy as np

from ddn.arrays import Floats
from ddn.formats.logs.sheet import NINES

DAY_FIRST, MONTH_FIRST = "day-first", "month-first"
DATE_ORDERS = (DAY_FIRST, MONTH_FIRST, "year-first")
DAY = 86_400
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:length]: k + 1 for k, name in enumerate(_MONTHS) for length in (3, 4, len(name))}
_FILLER = re.compile(r"\b((mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|of)\b|(?<=\d)(st|nd|rd|th)\b")
_CLOCK = re.compile(
    r"(\d\d?)(?::(\d\d)(?::(\d\d(?:[.,]\d+)?))?)? ?(?:([ap])\.?m\.?)? ?(?:z|utc|gmt)?(?:([-+])(\d\d):?(\d\d)?)?",
    re.ASCII,
)
_BEFORE_CLOCK = re.compile(r"(?<=\d)t(?=\d)|,? +(?=\d\d?(?::| ?[ap]\.?m))")
_ISO_SHAPE = re.compile(r"(9999-99-99([T ]99(:99(:99)?)?)?)?")
_YEAR = re.compile(r"(19|20)\d\d")
_EPOCH = date(1970, 1, 1).toordinal()
_LONGEST = 60


class Dates(NamedTuple):
    """In seconds since 1970, NaN where a text is no date."""

    local: Floats
    universal: Floats


def dates_in(texts: Sequence[str], orders: Sequence[str] = DATE_ORDERS) -> dict[str, Dates]:
    """Under each of the orders that fit the most texts."""
    if (seconds := _iso(texts)) is not None:
        return {orders[0]: Dates(seconds, seconds)}
    day_codes: dict[str, int] = {}
    clock_codes: dict[str, int] = {}
    codes = []
    for text in texts:
        day, *clock = _BEFORE_CLOCK.split(text.lower(), 1) if len(text) <= _LONGEST else [""]
        codes.append(
            (day_codes.setdefault(day, len(day_codes)), clock_codes.setdefault("".join(clock), len(clock_codes)))
        )
    days, clocks = np.array(codes, int).reshape(-1, 2).T
    times, offsets = np.array([clock_in(text or "0:00") for text in clock_codes]).reshape(-1, 2)[clocks].T
    found = {order: np.array([_day(text, order) for text in day_codes])[days] * DAY + times for order in orders}
    fewest = min(np.isnan(each).sum() for each in found.values())
    return {order: Dates(each, each - offsets) for order, each in found.items() if np.isnan(each).sum() == fewest}


def clock_in(text: str) -> tuple[float, float]:
    """A time of day and its offset from UTC, in seconds."""
    if not (match := _CLOCK.fullmatch(text.lower().replace("\u202f", " "))):
        return np.nan, 0
    hour, minute, second, half, sign, *offset = match.groups("0")
    hours, seconds = int(hour), float(second.replace(",", "."))
    if hours > (24 if half == "0" else 12) or int(minute) > 59 or seconds > 60:
        return np.nan, 0
    hours = hours if half == "0" else hours % 12 + 12 * (half == "p")
    ahead = (3600 * int(offset[0]) + 60 * int(offset[1])) * (-1 if sign == "-" else 1)
    return 3600 * hours + 60 * int(minute) + seconds, ahead


def _iso(texts: Sequence[str]) -> Floats | None:
    """The quick way, for a long column of 2027-01-31 06:00."""
    shapes = "|".join(texts).translate(NINES).split("|")
    if len(shapes) == len(texts) and all(map(_ISO_SHAPE.fullmatch, set(shapes))):
        with suppress(ValueError):
            return np.asarray((np.array(texts, "datetime64[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    return None


def _day(text: str, order: str) -> float:
    """Days since 1970. The order counts only where the text leaves it open."""
    try:
        if re.fullmatch(r"\d{8}|\d{4}-?w\d\d(-\d)?", text):
            return date.fromisoformat(text.upper()).toordinal() - _EPOCH
        year, month, day = _parts(text, order)
        if len(year) not in (2, 4) or len(day) > 2:
            return np.nan
        full_year = int(year) + (0 if len(year) == 4 else 1900 if int(year) > 68 else 2000)
        return date(full_year, _MONTH_NUMBERS.get(month) or int(month), int(day)).toordinal() - _EPOCH
    except (ValueError, OverflowError):
        return np.nan


def _parts(text: str, order: str) -> tuple[str, str, str]:
    """The year, the month and the day."""
    match re.findall(r"[^-/., ]+", re.sub(r"(?<=\d)(?=[a-z]{3})|(?<=[a-z]{3})(?=\d)", " ", _FILLER.sub(" ", text))):
        case [year, month, day] if year.isdigit() and len(year) == 4:
            return year, month, day
        case [month, day, year] if month.isalpha():
            return year, month, day
        case [day, month, year] if month.isalpha() or order == DAY_FIRST:
            return year, month, day
        case [month, day, year] if order == MONTH_FIRST:
            return year, month, day
        case [year, month, day] if len(day) <= 2:
            return year, month, day
        case [year, month] if _YEAR.fullmatch(year) and "." not in text:
            return year, month, "1"
        case [month, year] if _YEAR.fullmatch(year) and "." not in text:
            return year, month, "1"
    raise ValueError(text)
