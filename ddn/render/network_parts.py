"""How the nodes, arcs and plates of a network look."""

import heapq
import html
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import graphviz

from ddn.model.factored import Ending, Model
from ddn.planning.troubleshooting.problem import Problem
from ddn.render import style
from ddn.render.diagram import POINTS_PER_INCH, label_sizes
from ddn.render.evidence import Chances, NodeEvidence
from ddn.render.labels import figure
from ddn.render.slices import Arc, ArcKind, Item, Node, Role
from ddn.wording import probability

MOST_BARS = 5  # in one node, which would otherwise dwarf the rest
_BAR_LENGTH = 48  # in points

# Among more arcs than this, the eye loses one at a crossing. So the nodes with the most children colour theirs.
_MOST_PLAIN_ARCS = 50
_LEAST_CHILDREN_TO_COLOUR = 5
_HUES = style.ACTION_COLOURS[:-1]  # the last is grey

_ARC_LOOKS: dict[ArcKind, dict[str, str]] = {
    "influence": {},
    "initial": {"style": "dotted", "penwidth": "1.4", "color": style.ACCENT},
    "information": {"style": "dashed", "color": style.MUTED},
    "skip": {"style": "dotted", "penwidth": "1.4"},
}
PLATE_LOOK = {
    "style": "rounded",
    "color": style.ACCENT,
    "fontcolor": style.ACCENT,
    "penwidth": "1.4",
    "bgcolor": "transparent",
}


class _Look(NamedTuple):
    """A shape is `stretch` times as large as its label, plus `margin` (width, height) in points."""

    attributes: dict[str, str]
    stretch: float
    margin: tuple[float, float]


_SHADED = {"fillcolor": style.OBSERVED_FILL}
_DIAMOND = {"shape": "diamond", "fillcolor": style.UTILITY_FILL}
_CARD = {"shape": "box", "style": "filled,rounded"}  # a chance node with bars or a value
_LOOKS: dict[Role, _Look] = {
    "hidden": _Look({"shape": "ellipse", "fillcolor": style.CHANCE_FILL}, 1.15, (20, 16)),
    "observed": _Look({"shape": "ellipse"} | _SHADED, 1.15, (20, 16)),
    "sensor": _Look({"shape": "ellipse"} | _SHADED, 1.15, (20, 16)),
    "ending": _Look({"shape": "octagon", "penwidth": "2"} | _SHADED, 1.1, (22, 12)),
    "count": _Look({"shape": "ellipse", "fillcolor": style.CHANCE_FILL, "peripheries": "2"}, 1.15, (18, 12)),
    "decision": _Look({"shape": "box", "fillcolor": style.DECISION_FILL}, 1, (22, 16)),
    "utility": _Look(_DIAMOND, 1.5, (20, 22)),
    "final": _Look(_DIAMOND | {"penwidth": "2"}, 1.5, (20, 22)),
}


class Mark(NamedTuple):
    """A few words below a node's name, and a change to its look."""

    name: str  # of the item
    note: str
    look: Mapping[str, str] = {}


class Shape(NamedTuple):
    name: str  # in the DOT source
    look: dict[str, str]
    width: float  # in points
    height: float

    @property
    def attributes(self) -> dict[str, str]:
        inches = {"width": f"{self.width / POINTS_PER_INCH:.3f}", "height": f"{self.height / POINTS_PER_INCH:.3f}"}
        return self.look | inches | {"fixedsize": "true"}


def marks_of_tests(costs: Mapping[str, float]) -> list[Mark]:
    return [Mark(name, f"test {figure(cost)}", {"fillcolor": style.TEST_FILL}) for name, cost in costs.items()]


def troubleshooting_marks(model: Model, problem: Problem) -> list[Mark]:
    values = next(state.values for state in model.states if state.name == problem.symptom)
    failing = " or ".join(value for value, fails in zip(values, problem.failing, strict=True) if fails)
    repaired = {"fillcolor": style.DECISION_FILL}
    return [
        *marks_of_tests({test.node: test.cost for test in problem.tests}),
        *(Mark(repair.node, f"repair {figure(repair.cost)}", repaired) for repair in problem.repairs),
        Mark(problem.symptom, f"symptom: {failing}", {"color": style.FAULT, "penwidth": "2.5"}),
    ]


def shapes_of(
    model: Model, nodes: list[Node], evidence: NodeEvidence, marks: Iterable[Mark], titles: Sequence[str] = ()
) -> dict[Node, Shape]:
    """With `titles`, each node names its slice."""
    by_name: dict[str, list[Mark]] = {}
    for mark in marks:
        by_name.setdefault(mark.name, []).append(mark)
    looks = []
    for node in nodes:
        when = [Mark(node.item.name, titles[node.slice])] if titles else []
        looks.append(_look(model, node, evidence, when + by_name.get(node.item.name, [])))
    sizes = label_sizes([look.attributes["label"] for look in looks])
    shapes: dict[Node, Shape] = {}
    for node, (attributes, stretch, margin), (width, height) in zip(nodes, looks, sizes, strict=True):
        shapes[node] = Shape(f"n{len(shapes)}", attributes, width * stretch + margin[0], height * stretch + margin[1])
    return shapes


def add_arcs(graph: graphviz.Digraph, arcs: list[Arc], shapes: Mapping[Node, Shape]) -> None:
    """In a crowded picture, a node with many children shares a colour with the arcs to them."""
    children = Counter(arc.tail for arc in arcs if arc.kind == "influence" and len(arcs) > _MOST_PLAIN_ARCS)
    hubs = [node for node, count in children.most_common() if count >= _LEAST_CHILDREN_TO_COLOUR]
    colours = dict(zip(dict.fromkeys(node.item for node in hubs), _HUES, strict=False))
    for node, shape in shapes.items():
        if node.item in colours:
            graph.node(shape.name, color=colours[node.item], penwidth=shape.look.get("penwidth", "1.8"))
    for tail, head, kind in arcs:
        colour = {"color": colours[tail.item]} if tail.item in colours else {}
        graph.edge(shapes[tail].name, shapes[head].name, **(colour | _ARC_LOOKS[kind]))


def _look(model: Model, node: Node, evidence: NodeEvidence, marks: list[Mark]) -> _Look:
    item = node.item
    attributes, stretch, margin = _LOOKS[item.role]
    lines = _ending_lines(model.ending) if model.ending and item.role == "ending" else [_bare(item)]
    notes = ", ".join(style.escaped(mark.note) for mark in marks if mark.note)
    rows = [_row(_small(notes))] if notes else []
    changes = {key: value for mark in marks for key, value in mark.look.items()}
    if node in evidence.values:
        rows.append(_row(f"<b>= {style.escaped(evidence.values[node])}</b>"))
        if item.role != "decision":
            changes = {"penwidth": "2"} | changes | _SHADED
    if node in evidence.chances:
        lines = [f"{_bare(item)}, mean"] if item.plate else lines
        rows += _bars(evidence.chances[node], model.failures.get(item.name, ()))
        attributes, stretch, margin = _Look(_CARD | {"fillcolor": style.CHANCE_FILL}, 1, (12, 8))
    escaped = list(map(style.escaped, lines))
    table = f'<<table border="0" cellspacing="0" cellpadding="1">{"".join([*map(_row, escaped), *rows])}</table>>'
    return _Look(attributes | changes | {"label": table if rows else r"\n".join(escaped)}, stretch, margin)


def _bare(item: Item) -> str:
    return item.name.replace(f"{item.plate}.", "", 1) if item.plate else item.name


def _ending_lines(ending: Ending) -> list[str]:
    endings = list(zip(ending.values, ending.worth, strict=True))[1:]
    lines = [name + (f": {worth:+g}" if worth else "") for name, worth in endings[:MOST_BARS]]
    more = [f"and {len(endings) - MOST_BARS} more"] if len(endings) > MOST_BARS else []
    return ["ends if", *lines, *more]


def _bars(chances: Chances, failures: Collection[str]) -> list[str]:
    """A row for each value, or for the likeliest and one for the rest."""
    shown = list(chances.items())
    if len(shown) > MOST_BARS:
        likeliest = [each for each in heapq.nlargest(MOST_BARS - 1, shown, key=lambda each: each[1]) if each[1] > 0]
        rest = sum(chance for value, chance in shown if (value, chance) not in likeliest)
        shown = [*likeliest, (f"{len(shown) - len(likeliest):,} others", rest)]
    return [_bar(str(value), chance, style.FAULT if value in failures else style.ACCENT) for value, chance in shown]


def _bar(value: str, chance: float, colour: str) -> str:
    length = round(chance * _BAR_LENGTH)
    parts = "".join(
        f'<td width="{width}" height="8" fixedsize="true" bgcolor="{fill}"></td>'
        for width, fill in ((length, colour), (_BAR_LENGTH - length, style.FAINT))
        if width
    )
    return (
        f'<tr><td align="left">{_small(style.escaped(value))}</td>'
        f'<td cellpadding="2"><table border="0" cellspacing="0" cellpadding="0"><tr>{parts}</tr></table></td>'
        f'<td align="right">{_small(html.escape(probability(chance)))}</td></tr>'
    )


def _row(markup: str) -> str:
    return f'<tr><td colspan="3">{markup}</td></tr>'


def _small(markup: str) -> str:
    return f'<font point-size="{style.SMALL_FONT_SIZE}">{markup}</font>'
