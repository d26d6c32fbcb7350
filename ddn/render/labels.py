"""Actions, readings and numbers in the few words that fit in a picture."""

from collections import Counter
from collections.abc import Iterable, Mapping

from ddn.render import style

MOST_LINES = 6


def assignment_lines(assignment: Mapping[str, str], named: bool = False) -> list[str]:
    """A line for each variable, or the bare value if there is only one. Of many, the commonest value is counted."""
    if len(assignment) == 1 and not named:
        return list(assignment.values())
    if len(assignment) <= MOST_LINES:
        return [f"{name} = {value}" for name, value in assignment.items()]
    usual, count = Counter(assignment.values()).most_common(1)[0]
    lines = [f"{name} = {value}" for name, value in assignment.items() if value != usual]
    if lines[MOST_LINES:]:
        return [*lines[:MOST_LINES], f"and {len(assignment) - MOST_LINES} more"]
    return [*lines, f"{'the other' if lines else 'all'} {count}: {usual}"]


def percent(chance: float) -> str:
    """Never rounded to an impossibility or a certainty that it is not."""
    if 0 < chance < 0.001:
        return "<0.1%"
    if 0.999 < chance < 1 - 1e-9:
        return ">99.9%"
    return f"{chance:.1%}".replace(".0%", "%")


def figure(number: float, digits: int = 4) -> str:
    """A number to some significant digits, with thousands written out and a true minus sign."""
    text = f"{number:,.0f}" if 10**digits <= abs(number) + 0.5 < 1e12 else f"{number + 0.0:,.{digits}g}"
    return text.replace("-", "\N{MINUS SIGN}")


def stacked(lines: Iterable[str], notes: Iterable[str] = (), bold: bool = False, small: bool = False) -> str:
    """A Graphviz label of users' lines, with smaller and paler notes below them."""
    size = style.SMALL_FONT_SIZE if small else style.FONT_SIZE
    texts = (f"<b>{style.escaped(line)}</b>" if bold else style.escaped(line) for line in lines)
    cells = [f'<font point-size="{size}">{text}</font>' for text in texts]
    cells += [
        f'<font point-size="{style.SMALL_FONT_SIZE}" color="{style.MUTED}">{style.escaped(note)}</font>'
        for note in notes
    ]
    rows = "".join(f"<tr><td>{cell}</td></tr>" for cell in cells or [" "])
    return f'<<table border="0" cellspacing="0" cellpadding="1">{rows}</table>>'
