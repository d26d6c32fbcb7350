"""A column's numbers, with the decimal mark that the column as a whole shows."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ddn.arrays import Floats
from ddn.formats.logs.sheet import BLANKS, Column, Sheet, folded

_PLAIN = re.compile(r"[-+.0-9eE]*")
_SPACED = " \u00a0\u202f'\u2019"
_SWAPPED = str.maketrans(".,", ",.")
_UNMARKED = str.maketrans("\u2212", "-", "," + _SPACED)
_WITH_POINT = re.compile(
    rf"[-+\u2212]?(([0-9]+|[1-9][0-9]{{0,2}}([,{_SPACED}][0-9]{{3}})+)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?"
)
_MAY_BE_THOUSANDS = re.compile(r"[-+\u2212]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def is_numeric(text: str) -> bool:
    """Whether it is a number with either decimal mark."""
    return bool(_WITH_POINT.fullmatch(text) or _WITH_POINT.fullmatch(text.translate(_SWAPPED)))


def numbers_in(sheet: Sheet, name: str, column: Column) -> Floats:
    """The number that each of the column's texts stands for; NaN for a blank."""
    numbers = _plain(sheet, column.texts)
    if numbers is None:
        numbers = np.array([text or "nan" for text in with_points(sheet, name, column)], float)
    for code in np.flatnonzero(np.isinf(numbers))[:1]:
        raise sheet.error(column.first_row(code), f"{name}: {column.texts[code][:40]} is too large for a number")
    return numbers


def with_points(sheet: Sheet, name: str, column: Column) -> Sequence[str]:
    """The column's texts with a decimal point and no thousands marks; empty for a blank."""
    texts = column.texts
    if _plain(sheet, texts) is not None:
        return texts
    pointed = [text if _WITH_POINT.fullmatch(text) else None for text in texts]
    swapped = [
        text if text == other and text.isdigit() else _swapped(text) for text, other in zip(texts, pointed, strict=True)
    ]
    needs_point = needs_comma = either = None
    for code, (text, point, comma) in enumerate(zip(texts, pointed, swapped, strict=True)):
        if point is None and comma is None:
            if folded(text) not in BLANKS:
                raise sheet.error(
                    column.first_row(code), f"{name}: {text[:80]!r} is not a number; give a number, or leave it blank"
                )
        elif point is None:
            needs_comma = code if needs_comma is None else needs_comma
        elif comma is None:
            needs_point = code if needs_point is None else needs_point
        elif either is None and _MAY_BE_THOUSANDS.fullmatch(text):
            either = code
    has_commas = needs_comma is not None
    if needs_comma is not None and needs_point is not None:
        first, second = sorted([needs_comma, needs_point])
        raise sheet.error(
            column.first_row(second),
            f"{name} holds both {texts[first]} and {texts[second]}; use one decimal mark throughout the column",
        )
    if either is not None and needs_point is None:
        has_commas = has_commas or sheet.has_decimal_commas
        shows_groups = any("." in text and ("," in text or text.count(".") > 1) for text in texts)
        # Only a column that groups its digits elsewhere shows that 1.234 among decimal commas is no slip.
        doubtful = "," if not has_commas else "" if shows_groups else "."
        for code, text in enumerate(texts if doubtful else ()):
            if doubtful in text:
                readings = f"{text.replace(doubtful, '')} or {text.replace(',', '.')}"
                raise sheet.error(
                    column.first_row(code),
                    f"{name}: {text} may mean {readings}; save the numbers without thousands marks, "
                    "and with one more decimal place if this is a fraction",
                )
    return [(text or "").translate(_UNMARKED) for text in (swapped if has_commas else pointed)]


def _plain(sheet: Sheet, texts: Sequence[str]) -> Floats | None:
    """The quick way, for a column as programs write it."""
    if _PLAIN.fullmatch("".join(texts)) and not sheet.has_decimal_commas:
        with suppress(ValueError):
            return np.array([text or "nan" for text in texts], float)
    return None


def _swapped(text: str) -> str | None:
    text = text.translate(_SWAPPED)
    return text if _WITH_POINT.fullmatch(text) else None
