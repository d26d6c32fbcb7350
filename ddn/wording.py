"""Numbers, counts and caveats in words, as every layer writes them."""

_CAVEAT = " (approximate)"


def significant(value: float, digits: int = 4) -> str:
    """So many significant digits, with no exponent at everyday sizes."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value + 0.0:.{digits}g}"


def rounded(value: float, digits: int = 4) -> str:
    """As `significant`, for a difference of values, where a trace left by rounding is shown as 0."""
    return significant(round(value, 9), digits)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def exactness(exact: bool) -> str:
    return "exact" if exact else "approximate"


def caveat(exact: bool) -> str:
    return "" if exact else _CAVEAT


def without_caveat(method: str) -> str:
    """A planner's method, for a sentence that itself says whether it is exact."""
    return method.removesuffix(_CAVEAT)


def printable(text: str) -> str:
    """A user's text with no control characters, which a terminal would obey and XML forbids."""
    return text if text.isprintable() else "".join(each if each.isprintable() else " " for each in text)
