"""Actions, readings and numbers in the few words that fit in a picture, and the looks that graphs share."""

import html
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping

import graphviz

from ddn.render import style
from ddn.wording import significant

MOST_LINES = 6
CUT_OFF_LOOK = {"color": style.MUTED, "style": "dashed"}
ENDING_LOOK = {"shape": "octagon", "fillcolor": style.UTILITY_FILL, "margin": "0.02"}
# Okabe and Ito's, which most colour-blind readers can tell apart.
ACTION_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8c7a00", "#555555")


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
    return significant(number, digits).replace("-", "\N{MINUS SIGN}")


def stacked(
    lines: Iterable[str], notes: Iterable[str] = (), *, bold: bool = False, small: bool = False, pale: bool = True
) -> str:
    """A Graphviz label of users' lines, with smaller notes below them."""
    colour = style.MUTED if pale else style.INK
    size = style.SMALL_FONT_SIZE if small else style.FONT_SIZE
    texts = (f"<b>{style.escaped(line)}</b>" if bold else style.escaped(line) for line in lines)
    cells = [f'<font point-size="{size}">{text}</font>' for text in texts]
    cells += [
        f'<font point-size="{style.SMALL_FONT_SIZE}" color="{colour}">{style.escaped(note)}</font>' for note in notes
    ]
    rows = "".join(f"<tr><td>{cell}</td></tr>" for cell in cells or [" "])
    return f'<<table border="0" cellspacing="0" cellpadding="1">{rows}</table>>'


def caption(sentences: Iterable[str]) -> str:
    """A Graphviz label for the foot of a picture."""
    return stacked([], [line for each in sentences for line in textwrap.wrap(each, style.LONGEST_TEXT)])


def labelled_arc(graph: graphviz.Digraph, source: str, target: str, label: str, backward: bool, **look: str) -> None:
    """An arc that runs through its label, so that no label can be taken for a neighbour's.

    A `backward` arc is laid out from its target, and so does not pull that node further on.
    """
    # Other arcs keep clear of a label beside a loop only when the graph runs across the page.
    if source == target and graph.graph_attr.get("rankdir") == "LR":
        graph.edge(source, target, label, **look)
        return
    middle = f"{source} to {target}"
    graph.node(middle, label, shape="plain")
    if backward:
        graph.edge(target, middle, dir="back", **look)
        graph.edge(middle, source, dir="none", **look)
    else:
        graph.edge(source, middle, dir="none", **look)
        graph.edge(middle, target, **look)


def plain(text: str) -> str:
    """A user's text as one short line for a plot: `style.escaped` without the escapes that Graphviz needs."""
    return html.unescape(style.escaped(text)).replace("\\\\", "\\")
