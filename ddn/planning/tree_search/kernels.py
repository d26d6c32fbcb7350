"""The inner loops of tree search: stepping one sampled world, rolling it out, and growing the tree.

A world is a `case`: a row of positions, with a slot for each variable. Between steps a state's slot and its `next.`
slot agree, so a variable that an action leaves alone costs nothing.
"""

from typing import NamedTuple

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.jit import Kernel

# What an instruction does with the table cell that the case selects.
DRAW, PAY, TALLY, CLEAR, COPY = range(5)
# The parts of each action's program: whether it is forbidden, the step itself, and the sensors that no utility reads.
CHECK, MOVE, READ, PARTS = range(4)
PHASE_SLOT, ENDING_SLOT = 0, 1

_EXPLORATION = 0.5


class Machine(NamedTuple):
    """A factored model as a list of instructions for each action."""

    code: Ints  # (instructions, 5): what to do, the slot to write, the span of its `parents`, and its first cell
    parts: Ints  # action a's part p runs from parts[PARTS * a + p] to the next; then come the final utilities
    parents: Ints  # (n, 2): a slot and its stride
    rows: Ints  # where each row of probabilities starts in `outcomes`
    outcomes: Ints
    cumulative: Floats  # within each row
    numbers: Floats  # the tables that are not probabilities, dense
    readables: Ints  # the slots that a step reveals
    phase_starts: Ints
    worth: Floats  # of each ending
    actions: int
    slots: int
    discount: float
    horizon: int  # -1 for none


class Guide(NamedTuple):
    """A rollout policy. An action's score is its `bias` plus a row of `weights` for each of the latest readings."""

    bias: Floats  # (actions,)
    weights: Floats  # (readings' values, actions)
    first_rows: Ints  # where each readable's values start in `weights`; empty if readings are ignored
    at_random: bool


class Luck(NamedTuple):
    """Scenario k draws slot s at depth d from pool[starts[k] + d * slots + s] + shifts[k], modulo 1.

    So a scenario brings the same luck whatever is decided, and actions are compared on equal terms.
    """

    pool: Floats
    starts: Ints
    shifts: Floats


class Tree(NamedTuple):
    """Node 0 is the root. A node's edges, one an action, exist only once it has been visited enough."""

    used: Ints  # how many nodes and edges there are
    table: Ints  # a hash table of nodes, by edge and percept
    percept_codes: Ints  # a random multiplier for each readable
    nodes: Ints  # (nodes, 5): the edge into it, its percept, visits, its first edge, its most visited edge
    node_values: Floats  # (nodes, 3): its value, and the lowest and the highest return seen
    edge_visits: Ints
    edge_totals: Floats  # rewards, plus each child's value times its visits; -inf where forbidden


def _run(machine: Machine, part: int, case: Ints, pool: Floats, start: int, shift: float) -> float:
    """Carry out one part of a program, and return what it pays."""
    code, parents, paid = machine.code, machine.parents, 0.0
    for line in range(machine.parts[part], machine.parts[part + 1]):
        kind, slot, cell = code[line, 0], code[line, 1], code[line, 4]
        for parent in range(code[line, 2], code[line, 3]):
            cell += case[parents[parent, 0]] * parents[parent, 1]
        if kind == DRAW:
            first, last = machine.rows[cell], machine.rows[cell + 1] - 1
            if first < last:
                uniform = pool[start + slot] + shift
                uniform -= 1.0 * (uniform >= 1)
                while first < last:
                    middle = (first + last) >> 1
                    beyond = machine.cumulative[middle] <= uniform
                    first, last = (middle + 1 if beyond else first), (last if beyond else middle)
            case[slot] = machine.outcomes[first]
        elif kind == PAY:
            paid += machine.numbers[cell]
        elif kind == TALLY:
            case[slot] += machine.numbers[cell] > 0
        else:
            case[slot] = cell  # CLEAR has no parents, and COPY has one with a stride of 1
    return paid


def _set_phase(machine: Machine, case: Ints, step: int) -> None:
    while case[PHASE_SLOT] + 1 < len(machine.phase_starts) and machine.phase_starts[case[PHASE_SLOT] + 1] <= step:
        case[PHASE_SLOT] += 1


def _allowed(machine: Machine, action: int, case: Ints) -> bool:
    part = PARTS * action + CHECK
    return machine.parts[part] == machine.parts[part + 1] or _run(machine, part, case, machine.worth, 0, 0.0) == 0


def _guided(machine: Machine, guide: Guide, case: Ints, scores: Floats, uniform: float) -> int:
    """The rollout policy's action; -1 if none is allowed."""
    count = machine.actions
    if guide.at_random:
        for tried in range(count):
            action = int(uniform * count) + tried
            action -= count * (action >= count)
            if _allowed(machine, action, case):
                return action
        return -1
    for action in range(count):
        scores[action] = guide.bias[action]
    for column in range(len(guide.first_rows)):
        row = guide.first_rows[column] + case[machine.readables[column]]
        for action in range(count):
            scores[action] += guide.weights[row, action]
    for _ in range(count):
        best, top = 0, scores[0]
        for action in range(1, count):
            if scores[action] > top:
                best, top = action, scores[action]
        if _allowed(machine, best, case):
            return best
        scores[best] = -np.inf
    return -1


def _step(
    machine: Machine, action: int, case: Ints, step: int, pool: Floats, start: int, shift: float, read: bool
) -> float:
    """What one step pays, with the worth of any ending or horizon that it reaches."""
    paid = _run(machine, PARTS * action + MOVE, case, pool, start, shift)
    if read:
        _run(machine, PARTS * action + READ, case, pool, start, shift)
    _set_phase(machine, case, step + 1)
    if case[ENDING_SLOT]:
        paid += machine.discount * machine.worth[case[ENDING_SLOT]]
    elif step + 1 == machine.horizon:
        paid += machine.discount * _run(machine, PARTS * machine.actions, case, pool, start, shift)
    return paid


def _roll_out(
    machine: Machine,
    guide: Guide,
    case: Ints,
    step: int,
    end: int,
    luck: Luck,
    start: int,
    shift: float,
    scores: Floats,
) -> float:
    """The discounted return of following the guide until step `end`; NaN if it finds no action allowed."""
    total, weight, read = 0.0, 1.0, len(guide.first_rows) > 0
    while step < end and not case[ENDING_SLOT]:
        uniform = luck.pool[start + PHASE_SLOT] + shift  # no table draws the phase, so its number is free
        action = _guided(machine, guide, case, scores, uniform - 1.0 * (uniform >= 1))
        if action < 0:
            return np.nan
        total += weight * _step(machine, action, case, step, luck.pool, start, shift, read)
        step, start, weight = step + 1, start + machine.slots, weight * machine.discount
    return total


def _play(machine: Machine, guide: Guide, luck: Luck, cases: Ints, action: int, steps: Ints, ends: Ints) -> Floats:
    """Run each case, in place, from its step to its end: `action` first unless it is -1, and then the guide.

    Returns what each earns, or NaN where the action is forbidden.
    """
    returns, scores = np.empty(len(cases)), np.empty(machine.actions)
    for number in range(len(cases)):
        case, step, start, shift = cases[number], steps[number], luck.starts[number], luck.shifts[number]
        _set_phase(machine, case, step)
        paid, weight = 0.0, 1.0
        if action >= 0:
            if not _allowed(machine, action, case):
                returns[number] = np.nan
                continue
            paid = _step(machine, action, case, step, luck.pool, start, shift, True)
            step, start, weight = step + 1, start + machine.slots, machine.discount
        returns[number] = paid + weight * _roll_out(
            machine, guide, case, step, ends[number], luck, start, shift, scores
        )
    return returns


def _child(machine: Machine, tree: Tree, edge: int, case: Ints) -> int:
    """The node for what the case has just revealed, made if it is new; -1 if there is no room."""
    percept = 0
    for column in range(len(machine.readables)):
        percept += case[machine.readables[column]] * tree.percept_codes[column]
    mask = len(tree.table) - 1
    place = (percept + edge * 40503) & mask
    while tree.table[place]:
        node = int(tree.table[place])
        if tree.nodes[node, 0] == edge and tree.nodes[node, 1] == percept:
            return node
        place = (place + 1) & mask
    node = int(tree.used[0])
    if node == len(tree.nodes):
        return -1
    tree.used[0], tree.table[place], tree.nodes[node, 0], tree.nodes[node, 1] = node + 1, node, edge, percept
    tree.node_values[node, 1], tree.node_values[node, 2] = np.inf, -np.inf
    return node


def _select(machine: Machine, tree: Tree, node: int, case: Ints) -> int:
    """The edge to follow by UCB1, scaled by the spread of returns there; -1 while the node is still a leaf."""
    first = int(tree.nodes[node, 3])
    if not first:
        first = int(tree.used[1])
        if tree.nodes[node, 2] < _leaf_visits(machine) or first + machine.actions > len(tree.edge_visits):
            return -1
        tree.nodes[node, 3], tree.used[1] = first, first + machine.actions
        for action in range(machine.actions):
            tree.edge_totals[first + action] = 0.0 if _allowed(machine, action, case) else -np.inf
    spread = tree.node_values[node, 2] - tree.node_values[node, 1] + 1e-9
    bonus = _EXPLORATION * spread * np.sqrt(np.log(tree.nodes[node, 2]))
    best, top = -1, -np.inf
    for edge in range(first, first + machine.actions):
        visits = tree.edge_visits[edge]
        if visits:
            score = tree.edge_totals[edge] / visits + bonus / np.sqrt(visits)
            if score > top:
                best, top = edge, score
        elif tree.edge_totals[edge] == 0:
            return edge
    return best


def _leaf_visits(machine: Machine) -> int:
    """A node is valued by its rollouts until one of its actions has been tried this often."""
    return 8 + machine.actions


def _revalue(machine: Machine, tree: Tree, node: int, edge: int, earned: float) -> float:
    """Count a visit that took `edge` (-1 for a rollout), and return the change in the node's value times its visits.

    A node is worth what its most visited action is. A mean over all visits would charge it for exploring,
    and a maximum would credit it with luck.
    """
    visits, value = tree.nodes[node, 2], tree.node_values[node, 0]
    tree.nodes[node, 2] = visits + 1
    tree.node_values[node, 1] = min(tree.node_values[node, 1], earned)
    tree.node_values[node, 2] = max(tree.node_values[node, 2], earned)
    leader = tree.nodes[node, 4]
    if edge >= 0 and tree.edge_visits[edge] > (tree.edge_visits[leader] if leader else _leaf_visits(machine)):
        leader = tree.nodes[node, 4] = edge
    if leader:
        tree.node_values[node, 0] = tree.edge_totals[leader] / tree.edge_visits[leader]
    elif edge < 0:
        tree.node_values[node, 0] = value + (earned - value) / (visits + 1)
    return float((visits + 1) * tree.node_values[node, 0] - visits * value)


def _search(
    machine: Machine, guide: Guide, luck: Luck, tree: Tree, cases: Ints, actions: Ints, times: int, step: int, end: int
) -> None:
    """Simulate `times` more scenarios under each of these root actions, whose edges have the actions' numbers."""
    case, scores = np.empty(machine.slots, np.int64), np.empty(machine.actions)
    nodes, edges, rewards = np.zeros(end - step + 1, np.int64), np.zeros(end - step, np.int64), np.zeros(end - step)
    for _ in range(times):
        for root_action in actions:
            scenario = tree.edge_visits[root_action]
            start, shift = luck.starts[scenario % len(luck.starts)], luck.shifts[scenario % len(luck.starts)]
            origin = cases[scenario % len(cases)]
            for slot in range(machine.slots):
                case[slot] = origin[slot]
            depth, node, edge = 0, 0, root_action
            while edge >= 0:
                action = edge - tree.nodes[node, 3]
                rewards[depth] = _step(machine, action, case, step + depth, luck.pool, start, shift, True)
                edges[depth], depth, start = edge, depth + 1, start + machine.slots
                node = -1 if case[ENDING_SLOT] or step + depth == end else _child(machine, tree, edge, case)
                nodes[depth] = node
                edge = -1 if node < 0 else _select(machine, tree, node, case)
            earned = change = _roll_out(machine, guide, case, step + depth, end, luck, start, shift, scores)
            for level in range(depth, 0, -1):
                if nodes[level] >= 0:
                    change = _revalue(machine, tree, nodes[level], edge, earned)
                edge, earned = edges[level - 1], rewards[level - 1] + machine.discount * earned
                tree.edge_visits[edge] += 1
                tree.edge_totals[edge] += rewards[level - 1] + machine.discount * change


_STEPPING = (_run, _set_phase, _allowed, _guided, _step, _roll_out)
play = Kernel(_play, _STEPPING)
search = Kernel(_search, (*_STEPPING, _child, _select, _leaf_visits, _revalue))
