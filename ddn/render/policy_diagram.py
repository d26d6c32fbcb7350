"""The policy graph: what to do, what is believed by then, and where each reading leads."""

from collections import defaultdict
from itertools import groupby

import networkx as nx

from ddn.arguments import names_wrong_arguments
from ddn.errors import DDNError
from ddn.inference.belief import likeliest
from ddn.inference.evidence import EvidenceLike, known
from ddn.model.factored import Compilable, Model
from ddn.planning.policy_graph import Arc, Node, Route, Target, Work, policy_graph
from ddn.planning.probing import Pictured, Probe
from ddn.planning.work import work_in
from ddn.render import style
from ddn.render.diagram import Diagram, styled_graph
from ddn.render.graph_parts import ACTION_LOOK, CUT_OFF_LOOK, ENDING_LOOK, STUB_LOOK, caption, labelled_arc, stacked
from ddn.render.labels import assignment_lines, case_lines, summed_percent, variable_lines
from ddn.wording import counted

MOST_NODES = 100  # more cannot be followed, even on a poster
# What can be read on one page.
_PAGE_NODES = 12
_PAGE_ARCS = 25
_MOST_RUNS = 3
_WORK_LOOK = ACTION_LOOK | {"style": "filled,rounded,dashed", "fillcolor": style.UTILITY_FILL}


@names_wrong_arguments
def draw_policy(
    network: Compilable, policy: Pictured = None, *, evidence: EvidenceLike = None, nodes: int | None = None
) -> Diagram:
    """A policy as a graph of actions joined by readings, from the start or from the `evidence`.

    Beliefs from which the policy acts alike share a node. Only the likeliest `nodes` are drawn, by default as many
    as a page holds; readings that lead elsewhere end in a stub, and the picture says that it is cut short.
    However rare they are, the branches that lead to work are shown.
    """
    model, belief = known(network, evidence)
    if nodes is not None and not (isinstance(nodes, int) and 1 <= nodes <= MOST_NODES):
        raise DDNError(f"a policy graph has from 1 to {MOST_NODES} nodes, not {nodes!r}")
    if not model.hidden:
        raise DDNError("nothing is hidden in this model, so its policy needs no graph; draw its transitions or grid")
    found = policy_graph(Probe(model, policy, belief), belief, nodes or _PAGE_NODES, None if nodes else _PAGE_ARCS)
    notes = []
    if found.merged:
        notes.append("Beliefs that were found to lead to the same actions share a node, which shows the likeliest.")
    if found.cut_short:
        notes.append(f"Cut short at {len(found.nodes)} nodes: dashed arcs lead to others.")
    if found.routes:
        notes.append("A dotted arc is one way to a job that is shown nowhere else.")
    if model.densities:
        notes.append("Numbers are drawn in bins; the policy itself follows their exact belief.")
    graph = styled_graph("policy", nodesep="0.25", ranksep="0.25", **({"label": caption(notes)} if notes else {}))
    graph.node("None", "start" if belief is None else "now", **STUB_LOOK)
    for number, node in enumerate(found.nodes):
        label = stacked(_action_lines(model, node.action), _belief_lines(node), bold=True, pale=False)
        graph.node(str(number), label, **ACTION_LOOK | {"fillcolor": _fill(model, node.action)})
    parallel: dict[tuple[int | None, Target], list[Arc]] = defaultdict(list)
    for arc in found.arcs:
        parallel[arc.source, arc.target].append(arc)
    depths = nx.shortest_path_length(nx.DiGraph((-1 if a is None else a, b) for a, b in parallel if b is not None), -1)
    endings: dict[str, str] = {}
    jobs: dict[Work, str] = {}

    def work_node(work: Work) -> str:
        if work not in jobs:
            jobs[work] = f"work {len(jobs)}"
            graph.node(jobs[work], stacked(_work_lines(model, work), bold=True), **_WORK_LOOK)
        return jobs[work]

    for (source, target), arcs in parallel.items():
        name = str(target)
        look = {}
        lines = case_lines([arc.readings for arc in arcs])
        if target is None:
            name = f"beyond {source}"
            look = CUT_OFF_LOOK
            ahead = None if source is None else found.ahead.get(source)
            graph.node(name, stacked(["…"], _ahead_lines(model, ahead) if ahead else ()), **STUB_LOOK)
        elif isinstance(target, Work):
            name = work_node(target)
            look = CUT_OFF_LOOK
        elif isinstance(target, str):
            name = endings.setdefault(target, f"ending {len(endings)}")
            graph.node(name, stacked([target]), **ENDING_LOOK)
        chance = [summed_percent(sum(arc.probability for arc in arcs))]
        joins_nodes = source is not None and isinstance(target, int)
        backward = joins_nodes and (depths[target], target) < (depths[source], source)
        if lines or source is not None:
            label = stacked(lines, chance, small=True) if lines else stacked(["always"], small=True)
            labelled_arc(graph, str(source), name, label, backward, **look)
        else:
            graph.edge("None", name)
    for route in found.routes:
        label = stacked(_route_lines(route), small=True)
        labelled_arc(graph, str(route.source), work_node(route.work), label, False, style="dotted", penwidth="1.5")
    return Diagram(graph)


def _action_lines(model: Model, action: dict[str, str]) -> list[str]:
    """Of several decisions, those that keep their defaults are left out."""
    if len(action) == 1:
        return assignment_lines(action)
    return assignment_lines(model.jobs(action), named=True) or ["no job"]


def _fill(model: Model, action: dict[str, str]) -> str:
    """So that work stands out from inspecting, and that from waiting."""
    if None in model.defaults.values():
        return style.DECISION_FILL
    return style.UTILITY_FILL if work_in(model, action) else style.DECISION_FILL if model.jobs(action) else style.PANEL


def _work_lines(model: Model, work: Work) -> list[str]:
    return assignment_lines(dict(work.options), named=len(model.decisions) > 1)


def _ahead_lines(model: Model, route: Route) -> list[str]:
    return [
        "by the likeliest way:",
        *_work_lines(model, route.work),
        f"after {model.units.duration(len(route.readings) - 1)} more",
    ]


def _route_lines(route: Route) -> list[str]:
    """Each run of like steps, and of many runs the last few."""
    runs = [(readings, len(list(run))) for readings, run in groupby(route.readings)]
    skipped = sum(length for _, length in runs[:-_MOST_RUNS])
    lines = [f"after {counted(skipped, 'step')}"] if skipped else []
    for readings, length in runs[-_MOST_RUNS:]:
        first, *others = case_lines([readings]) or ["nothing read"]
        lines += [f"then {first}" if lines else first, *others, *[f"for {length:,} steps"] * (length > 1)]
    return lines


def _belief_lines(node: Node) -> list[str]:
    lines = variable_lines({name: likeliest(chances, most=3, digits=2) for name, chances in node.belief.items()})
    return lines if node.step is None else [*lines, f"step {node.step}"]
