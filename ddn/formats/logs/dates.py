"""Dates, times of day and durations in their common spellings, as seconds. A text that is none is NaN.

This module brings spellings to forms that `strptime` knows, and never guesses whether the day or the month comes first.
"""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.formats.logs.sheet import NINES, encoded
from ddn.units import DAY, StepLength

# Where a text leaves it open, the order of its three numbers. `m` marks a month that was named.
_OPEN_FORMATS = {
    "day-first": ("%d %m %Y", "%d %m %y"),
    "month-first": ("%m %d %Y", "%m %d %y"),
    "year-first": ("%y %m %d", "%d %m %Y", "%m %d %Y"),
}
_PLAIN_FORMATS = (
    *("%Y %m %d", "%d m%m %Y", "%d m%m %y", "m%m %d %Y", "m%m %d %y", "%Y m%m %d"),
    *("%Y %m", "%m %Y", "m%m %Y", "%Y m%m", "%G w %V %u"),
)
DATE_ORDERS = tuple(_OPEN_FORMATS)
_MONTH_NAMES = """\
january february march april may june july august september october november december
januar februar marz april mai juni juli august september oktober november dezember
janner feber mrz april mai juni juli august september oktober november desember
janvier fevrier mars avril mai juin juillet aout septembre octobre novembre decembre
enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre
gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre
janeiro fevereiro marco abril maio junho julho agosto setembro outubro novembro dezembro
januari februari maart april mei juni juli augustus september oktober november december
januari februari mrt april maj juni juli augusti september oktober november december
januar februar marts april maj juni juli august september oktober november december
stycznia lutego marca kwietnia maja czerwca lipca sierpnia wrzesnia pazdziernika listopada grudnia
января февраля марта апреля мая июня июля августа сентября октября ноября декабря"""
_MONTHS = {
    name[:length]: f"m{number}"
    for language in _MONTH_NAMES.splitlines()
    for number, name in enumerate(language.split(), 1)
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"  # juin or juillet
}
_FILLER = re.compile(
    r"\b((mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|of|de|\u0433)\b|(?<=\d)(st|nd|rd|th|er)\b"
)
_UNMARKED = dict.fromkeys(range(0x300, 0x370), "") | dict.fromkeys(map(ord, "年月日"), " ")  # accents; year, month, day
_MAY_BE_A_DAY = re.compile(r"\d+[-/]\d|\d\.\d+\.\d|\d\W*[^\W\d_]|[^\W\d_]\W*\d")
_CLOCK = re.compile(
    r"(?:(\d{1,6}) days?,? ?)?(\d{1,7})(?::([0-5]\d)(?::([0-6]\d(?:[.,]\d+)?))?)? ?(?:([ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt)?(?:([-+]\d\d):?(\d\d)?)?",
    re.ASCII,
)
_BEFORE_CLOCK = re.compile(r"(?<=\d)t(?=\d)|,? +(?=\d\d?(?::| ?[ap]\.?m\b))")
_ISO_SHAPE = re.compile(r"(9999-99-99([T ]99:99(:99)?)?)?")
_LONGEST = 60  # no date is longer, so a note is not searched


def dates_in(texts: Sequence[str], date_order: str | None = None, *, in_utc: bool = True) -> dict[str, Floats]:
    """Seconds since 1970, under each order of day, month and year that fits the most texts.

    An order that reads the texts as an earlier one does is left out. Without `in_utc`, offsets from UTC are ignored.
    """
    orders = [date_order] if date_order else list(DATE_ORDERS)
    shapes = set("\n".join(texts).translate(NINES).split("\n"))
    if all(map(_ISO_SHAPE.fullmatch, shapes)):  # the quick way, for a long column
        with suppress(ValueError):
            return {orders[0]: (np.array(texts, "datetime64[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")}
    # Few write a two-digit year first, and those who do use dashes.
    if not date_order and not any(shape.startswith("99-99-99") and shape[8:9] != "9" for shape in shapes):
        orders.pop()
    parts = [_BEFORE_CLOCK.split(text.lower(), 1) if len(text) <= _LONGEST else [""] for text in texts]
    days = encoded(part[0] for part in parts)
    clocks = encoded(part[1] if part[1:] else "0:00" for part in parts)
    time_of_day = clocks.by_row([clock_in(text, in_utc=in_utc) for text in clocks.texts], float)
    spelled = [_respelled(text) for text in days.texts]
    found: dict[str, Floats] = {}
    for order in orders:
        seconds = days.by_row(_parsed(spelled, [*_PLAIN_FORMATS, *_OPEN_FORMATS[order]]), float) + time_of_day
        if not any(np.array_equal(seconds, other, equal_nan=True) for other in found.values()):
            found[order] = seconds
    fewest = min(np.isnan(seconds).sum() for seconds in found.values())
    return {order: seconds for order, seconds in found.items() if np.isnan(seconds).sum() == fewest}


def clock_in(text: str, *, in_utc: bool = True) -> float:
    """A time of day such as `6:30 pm`, or a duration such as `36:00:00` or `2 days 06:00:00`."""
    match = _CLOCK.fullmatch(text.lower().replace("\u202f", " ")[:_LONGEST])
    if not match:
        return np.nan
    days, hour, minute, second, half, offset_hours, offset_minutes = match.groups("0")
    hours = int(hour)
    if half != "0":
        hours = hours % 12 + (12 if half == "p" else 0)
    seconds = DAY * int(days) + 3600 * hours + 60 * int(minute) + float(second.replace(",", "."))
    offset = 3600 * int(offset_hours) + np.copysign(60 * int(offset_minutes), float(offset_hours))
    return float(seconds - offset) if in_utc else seconds


def time_texts(length: StepLength, origins: Floats, steps: Ints) -> list[str]:
    """The times that lie some steps after the `origins`; for months and years, the first of the month or year."""
    if length.is_calendar:
        firsts = origins.astype(np.int64).astype("datetime64[s]").astype(f"datetime64[{length.unit}]")
        return list((firsts + steps * int(length.size)).astype("datetime64[D]").astype(str).tolist())
    times, which = np.unique(origins + steps * length.size, return_inverse=True)
    if length.unit:
        unit = "D" if not (times % DAY).any() else "s" if not (times % 1).any() else "ms"
        dates = (times * 1000).round().astype("datetime64[ms]").astype(f"datetime64[{unit}]")
        texts = [text.replace("T", " ") for text in dates.astype(str).tolist()]
    else:
        texts = [f"{time:.15g}" for time in times.tolist()]
    return list(map(texts.__getitem__, which.tolist()))


def _respelled(text: str) -> str:
    """A day as numbers between spaces, in one of the formats above. Empty if it is surely no day."""
    text = re.sub(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3", text)
    text = re.sub(r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$", r"\1", text)  # pandas' name for a week
    text = re.sub(r"^(\d{4})-?w(\d\d)$", r"\1-w\2-1", text)
    if not _MAY_BE_A_DAY.search(text):
        return ""
    text = re.sub(r"q([1-4])\b", lambda quarter: f" {3 * int(quarter[1]):02} ", text)
    unaccented = unicodedata.normalize("NFKD", text).translate(_UNMARKED)
    words = [_MONTHS.get(word, word) for word in re.findall(r"[0-9]+|[^\W\d_]+", _FILLER.sub(" ", unaccented))]
    if len(words) == 4 and not words[0].isdigit():  # a weekday, in any language
        words.pop(0)
    return " ".join(words) if all(word[-1].isdigit() or word == "w" for word in words) else ""


def _parsed(texts: Sequence[str], formats: Sequence[str]) -> list[float]:
    """Each text by the first format that fits it."""
    shapes = encoded(text.translate(NINES) for text in texts)
    # A format that fails costs as much as one that fits, so most are ruled out by the count of digits.
    fitting = [[form for form in formats if _shape_of(form).fullmatch(shape)] for shape in shapes.texts]
    return [_seconds(text, fitting[code]) for text, code in zip(texts, shapes.codes.tolist(), strict=True)]


@cache
def _shape_of(form: str) -> re.Pattern[str]:
    return re.compile(re.sub("%.", "99?", re.sub("%[YG]", "9999", form)))


def _seconds(text: str, formats: Sequence[str]) -> float:
    for form in formats:
        with suppress(ValueError):
            return (datetime.strptime(text, form) - datetime(1970, 1, 1)).total_seconds()
    return np.nan
