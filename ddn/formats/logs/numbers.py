"""A column's numbers, with the decimal mark that the column as a whole shows."""

from collections.abc import Sequence

import numpy as np

from ddn.arrays import Floats
from ddn.formats.logs.sheet import Column, Sheet, is_blank, with_point


def is_numeric(text: str) -> bool:
    """Whether it is a number with either decimal mark."""
    return bool(with_point(text, ".") or with_point(text, ","))


def numbers_only(column: Column) -> Column:
    """With its other texts emptied."""
    if column.plain_numbers is not None:
        return column
    return Column([text if is_numeric(text) else "" for text in column.texts], column.codes)


def numbers_in(sheet: Sheet, name: str, column: Column) -> Floats:
    """The number that each of the column's texts stands for; NaN for a blank."""
    numbers = column.plain_numbers
    if numbers is None or sheet.has_decimal_commas:
        numbers = np.array([text or "nan" for text in with_points(sheet, name, column)], float)
    if np.isinf(numbers).any():
        code = np.isinf(numbers).argmax()
        raise sheet.error(column.first_row(code), f"{name}: {column.texts[code][:40]} is too large for a number")
    return numbers


def with_points(sheet: Sheet, name: str, column: Column) -> Sequence[str]:
    """The column's texts with a decimal point and no thousands marks; empty for a blank."""
    texts = column.texts
    if column.plain_numbers is not None and not sheet.has_decimal_commas:
        return texts
    by_point = [with_point(text, ".") for text in texts]
    by_comma = [with_point(text, ",") for text in texts]
    shown: dict[str, int] = {}  # the first text that only one mark can read
    doubtful = []  # those that the marks read differently, such as 1,234
    for code, (text, point, comma) in enumerate(zip(texts, by_point, by_comma, strict=True)):
        if point and comma:
            doubtful += [code] if point != comma else []
        elif point or comma:
            shown.setdefault("." if point else ",", code)
        elif not is_blank(text):
            problem = f"{text[:80]!r} is not a number; give a number, or leave it blank"
            raise sheet.error(column.first_row(code), f"{name}: {problem}")
    if len(shown) > 1:
        first, second = shown.values()
        problem = f"holds both {texts[first]} and {texts[second]}; use one decimal mark throughout the column"
        raise sheet.error(column.first_row(second), f"{name} {problem}")
    if "." in shown:
        return by_point
    has_commas = "," in shown or sheet.has_decimal_commas
    # Only a column that groups its digits elsewhere shows that 1.234 among decimal commas is no slip.
    if not any("." in text and ("," in text or text.count(".") > 1) for text in texts):
        for code in doubtful:
            if ("." if has_commas else ",") in texts[code]:
                readings = " or ".join(sorted([by_point[code], by_comma[code]], key=len))
                cure = "save the numbers without thousands marks, and with one more decimal place if this is a fraction"
                raise sheet.error(column.first_row(code), f"{name}: {texts[code]} may mean {readings}; {cure}")
    return by_comma if has_commas else by_point
