"""The lookahead tree: what each action is worth now, and what would follow the advised one."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import graphviz

from ddn.arguments import names_wrong_arguments
from ddn.errors import DDNError, TooLargeError
from ddn.model.variables import ENDING
from ddn.planning.advice import FORECAST, SIMULATED, Advice, Alternative, Plan
from ddn.render import style
from ddn.render.diagram import Diagram, styled_graph
from ddn.render.graph_parts import CUT_OFF_LOOK, ENDING_LOOK, caption, stacked
from ddn.render.labels import assignment_lines, figure, summed_percent
from ddn.wording import without_caveat

MOST_NODES = 400  # about ten pages tall
_VALUE_DIGITS = 5  # close alternatives often differ only in the fourth
_ADVISED = {"color": style.ACCENT, "penwidth": "1.6"}
_PASSED_OVER = {"color": style.MUTED}


@names_wrong_arguments
def draw_plan(advice: Advice, depth: int | None = None, width: int = 6) -> Diagram:
    """The alternatives with their values, and the advised one opened into its readings and the decisions after them.

    `depth` counts decisions, the present one included: by default 2, or 1 if the readings are too many to list. A node
    shows its `width` best actions or leading readings, and sums up the rest. Values are discounted from their step.
    """
    for name, number in (("depth", 2 if depth is None else depth), ("width", width)):
        if not isinstance(number, int) or number < 1:
            raise DDNError(f"the {name} of a tree is a whole number from 1, not {number!r}")
    notes = [f"{'Exact' if advice.exact else 'Approximate'} values, by {without_caveat(advice.method)}."]
    try:
        plan = advice.plan(depth, width) if depth and depth != 2 else _next_step(advice, width)
    except TooLargeError:
        if depth:
            raise
        plan = advice.plan(1, width)
        notes.append("The readings to come are too many to list.")
    if _size(plan) + len(advice.alternatives[:width]) > MOST_NODES:
        raise TooLargeError(f"a tree is drawn with at most {MOST_NODES} nodes; lower its depth or width")
    graph = styled_graph(
        "plan", rankdir="LR", nodesep="0.12", ranksep="0.12", ordering="out", splines="line", label=caption(notes)
    )
    graph.node_attr.update(shape="box", margin="0.08,0.03", height="0.3")
    graph.edge_attr.update(arrowhead="none", tailport="e", headport="w")
    graph.node("now", "now", fillcolor=style.DECISION_FILL, width="0.45", height="0.45")
    names = map(str, count())
    for rank, alternative in enumerate(advice.alternatives[:width]):
        name = next(names)
        look = _PASSED_OVER if rank else _ADVISED
        label = stacked(assignment_lines(alternative.action), [_worth(alternative, advice)], bold=not rank)
        graph.node(name, label, fillcolor=style.PAPER if rank else style.DECISION_FILL, **look)
        _fan_out(graph, "now", name, **look)
        if not rank:
            _open(graph, name, plan, names)
    if rest := advice.alternatives[width:]:
        best = f"the best has value {figure(rest[0].value, _VALUE_DIGITS)}"
        graph.node("rest", stacked([f"{len(rest):,} more"], [best], small=True), **CUT_OFF_LOOK)
        _fan_out(graph, "now", "rest", **CUT_OFF_LOOK)
    return Diagram(graph)


def _next_step(advice: Advice, width: int) -> Plan:
    """The likeliest reading for each next action comes first, so that a rare one which leads to work is not hidden."""
    try:
        plan = advice.plan(2, None)
    except TooLargeError:
        return advice.plan(2, width)
    branches = sorted(plan.branches, key=lambda branch: -branch.probability)
    leading = {repr(branch.plan and branch.plan.action): place for place, branch in reversed(list(enumerate(branches)))}
    places = sorted(range(len(branches)), key=lambda place: place not in leading.values())
    return replace(plan, branches=[branches[place] for place in sorted(places[:width])])


def _size(plan: Plan | None) -> int:
    return 1 + sum(_size(branch.plan) for branch in plan.branches) if plan else 1


def _worth(alternative: Alternative, advice: Advice) -> str:
    value = figure(alternative.value, _VALUE_DIGITS)
    if alternative.standard_error is not None:
        return f"value {value} ± {figure(alternative.standard_error, 2)}"
    if advice.basis in (SIMULATED, FORECAST):
        return f"forecast {value}"
    upper = value if advice.exact or alternative.upper is None else figure(alternative.upper, _VALUE_DIGITS)
    return f"value {value}" if upper == value else f"value {value} to {upper}"


def _fan_out(graph: graphviz.Digraph, parent: str, child: str, **look: str) -> None:
    """A slanting line and then a level one, which keeps clear of the child's siblings."""
    bend = f"to {child}"
    graph.node(bend, "", shape="point", width="0", height="0", style="invis")
    graph.edge(parent, bend, minlen="4", headport="c", headclip="false", **look)
    graph.edge(bend, child, weight="50", tailport="c", tailclip="false", **look)


def _open(graph: graphviz.Digraph, parent: str, plan: Plan, names: Iterator[str]) -> None:
    if not plan.branches:
        return
    chance = next(names)
    graph.node(chance, "", shape="circle", width="0.16", height="0.16")
    graph.edge(parent, chance, minlen="2")

    def fork(lines: list[str], probability: float, **look: str) -> str:
        reading = next(names)
        outcome = next(names)
        graph.node(reading, stacked(lines, [summed_percent(probability)], small=True), shape="plain")
        _fan_out(graph, chance, reading, **look)
        graph.edge(reading, outcome, arrowhead="normal", weight="50", minlen="2", **look)
        return outcome

    for branch in plan.branches:
        readings = {name: seen for name, seen in branch.readings.items() if name != ENDING}
        name = fork(assignment_lines(readings, named=True) if readings else ["no reading"], branch.probability)
        if branch.plan is None:
            graph.node(name, stacked([branch.readings.get(ENDING, "the end")]), **ENDING_LOOK)
            continue
        worth = f"value {figure(branch.plan.value, _VALUE_DIGITS)}"
        graph.node(name, stacked(assignment_lines(branch.plan.action), [worth]), fillcolor=style.DECISION_FILL)
        _open(graph, name, branch.plan, names)
    left = 1 - sum(branch.probability for branch in plan.branches)
    if left > 1e-12:
        graph.node(fork(["other readings"], left, **CUT_OFF_LOOK), stacked([], ["not shown"]), **CUT_OFF_LOOK)
