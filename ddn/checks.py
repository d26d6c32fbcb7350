"""Checks on the plain numbers that many functions take."""

import math

from ddn.errors import DDNError


def check_whole_number(name: str, number: object, least: int, most: int) -> None:
    if number is not None and not (hasattr(number, "__index__") and least <= number.__index__() <= most):
        raise DDNError(f"`{name}` is a whole number from {least} to {most:,}, not {number!r}")


def check_seconds(time: float | None) -> None:
    if time is not None and not 0 < time < math.inf:
        raise DDNError(f"the time is a number of seconds above 0, not {time!r}")
