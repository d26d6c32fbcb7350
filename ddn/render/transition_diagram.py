"""The state-transition graph of a small model."""

import math
from collections import defaultdict

import networkx as nx
import numpy as np

from ddn.arguments import names_wrong_arguments
from ddn.errors import DDNError, TooLargeError
from ddn.inference.evidence import EvidenceLike, known
from ddn.model.factored import Compilable
from ddn.model.flatten import flatten_to_mdp
from ddn.planning.probing import Pictured, Probe, ending_names
from ddn.render import style
from ddn.render.diagram import Diagram, styled_graph
from ddn.render.graph_parts import ENDING_LOOK, caption, labelled_arc, stacked
from ddn.render.labels import MOST_LINES, assignment_lines
from ddn.wording import three_digits

# A larger graph cannot be followed by eye.
MOST_STATES = 60
MOST_ARCS = 300


@names_wrong_arguments
def draw_transitions(network: Compilable, policy: Pictured = None, *, evidence: EvidenceLike = None) -> Diagram:
    """Every state, and an arc for each move with the actions that make it and their probabilities.

    With a `policy`, each state shows the action taken if that state is certain, and only its moves.
    Tables that vary with the step are drawn at the step of the `evidence`, or at the first.
    """
    model, belief = known(network, evidence)
    states, actions = model.state_space, model.action_space
    if states.size > MOST_STATES:
        raise TooLargeError(f"a transition graph has at most {MOST_STATES} states; draw this model's network instead")
    mdp = flatten_to_mdp(model)
    step = 0 if belief is None else belief.step
    if model.horizon is not None and step >= model.horizon:
        raise DDNError(f"no step is left: {step} have been taken, and the model's horizon is {model.horizon}")
    stage = mdp.stage(step)
    shown = stage.allowed & ~mdp.ended[:, None]
    chosen = None
    if policy is not None:
        chosen = Probe(model, policy, belief).by_state()[0]
        shown = chosen[:, None] == np.arange(actions.size)
    moves: dict[tuple[int, int], dict[int, float]] = defaultdict(dict)
    for action, matrix in enumerate(stage.transitions):
        cells = matrix.tocoo()
        for source, target, chance in zip(cells.row.tolist(), cells.col.tolist(), cells.data.tolist(), strict=True):
            if shown[source, action] and chance:
                moves[source, target][action] = chance
    if len(moves) > MOST_ARCS:
        cure = "give a policy, or draw the network" if policy is None else "draw the network instead"
        raise TooLargeError(f"a transition graph has at most {MOST_ARCS} arcs, and this has {len(moves):,}; {cure}")
    notes = [] if mdp.start.all() else ["A heavy outline marks a possible start."]
    if len(mdp.stages) > 1:
        notes.append(f"At step {step}.")
    graph = styled_graph("transitions", rankdir="LR", nodesep="0.25", ranksep="0.3", label=caption(notes))
    endings = ending_names(model, np.arange(states.size))
    for state in range(states.size):
        lines = assignment_lines(states.assignment(state))
        look = {"fillcolor": style.PANEL}
        notes = [] if chosen is None or mdp.ended[state] else assignment_lines(actions.assignment(int(chosen[state])))
        if mdp.ended[state]:
            notes = [endings[state]]
            look = ENDING_LOOK
        outline = "2.2" if mdp.start[state] and not mdp.start.all() else "1"
        graph.node(str(state), stacked(lines, notes, pale=False), penwidth=outline, **look)
    starts = set(np.flatnonzero(mdp.start).tolist())
    reach = nx.DiGraph([*moves, *((start, start) for start in starts)])
    depths = defaultdict(int, nx.multi_source_dijkstra_path_length(reach, starts))
    for (source, target), chances in moves.items():
        heaviest = max(chances.values())
        if chosen is not None or actions.size == 1:
            lines = [three_digits(heaviest)]
        elif len(chances) == actions.size and math.isclose(min(chances.values()), heaviest):
            lines = [f"any action: {three_digits(heaviest)}"]
        else:
            lines = [f"{actions[action]}: {three_digits(chance)}" for action, chance in chances.items()]
        if len(lines) > MOST_LINES:
            lines[MOST_LINES - 1 :] = [f"and {len(lines) - MOST_LINES + 1} more actions"]
        look = {"penwidth": f"{0.5 + heaviest:.2f}", "weight": str(1 + round(4 * heaviest))}
        backward = (depths[target], target) < (depths[source], source)
        labelled_arc(graph, str(source), str(target), stacked(lines, small=True), backward, **look)
    return Diagram(graph)
