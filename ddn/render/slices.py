"""Which nodes and arcs a picture of a model holds, slice by slice."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from ddn.model.factored import Model
from ddn.model.variables import ENDING, NEXT, STEP, base_name

Role: TypeAlias = Literal["hidden", "observed", "sensor", "ending", "decision", "utility", "final"]
ArcKind: TypeAlias = Literal["influence", "information", "skip"]


class Item(NamedTuple):
    """A variable or a utility, which may appear in many slices."""

    role: Role
    name: str


class Node(NamedTuple):
    item: Item
    slice: int


class Arc(NamedTuple):
    tail: Node
    head: Node
    kind: ArcKind


@dataclass
class Slices:
    nodes: list[Node] = field(default_factory=list)
    arcs: list[Arc] = field(default_factory=list)


def slices_of(model: Model, steps: int, *, from_start: bool, to_horizon: bool, information: bool) -> Slices:
    """Slices 0 to `steps`. Unless they reach the horizon, any final utilities get one more slice."""
    states = [Item("observed" if state.observed else "hidden", state.name) for state in model.states]
    sensors = [Item("sensor", sensor.name) for sensor in model.sensors]
    decisions = [Item("decision", decision.name) for decision in model.decisions]
    items = {item.name: item for item in (*states, *sensors, *decisions)}
    slices = Slices()

    def add(item: Item, index: int, axes: Iterable[str] = (), step: int = 0) -> None:
        """Add a node to slice `index`, with arcs from the axes of its table for `step`."""
        node = Node(item, index)
        slices.nodes.append(node)
        for axis in axes:
            if axis != STEP:
                parent = items[base_name(axis)]
                tail = Node(parent, step + (axis.startswith(NEXT) or parent.role == "sensor"))
                if tail.slice >= 0:
                    slices.arcs.append(Arc(tail, node, "influence"))

    for item, state in zip(states, model.states, strict=True):
        add(item, 0, state.initial.parents if from_start else ())
        for step in range(steps):
            add(item, step + 1, state.transition.parents, step)
    first_reading = 1 if from_start and not model.read_at_start else 0
    for item, sensor in zip(sensors, model.sensors, strict=True):
        for index in range(first_reading, steps + 1):
            add(item, index, sensor.reading.parents, index - 1)
    for step in range(steps):
        seen = [item for item in states if item.role == "observed"] + (sensors if step >= first_reading else [])
        for item in decisions:
            add(item, step)
            if information:
                slices.arcs += [Arc(Node(each, step), Node(item, step), "information") for each in seen]
        for name, table in model.utilities.items():
            add(Item("utility", name), step, table.axes, step)
        if model.ending:
            add(Item("ending", ENDING), step + 1, model.ending.reading.parents, step)
    last = steps if to_horizon else steps + 1
    if model.final_utilities and not to_horizon:
        for item in states:
            add(item, last)
            slices.arcs.append(Arc(Node(item, steps), Node(item, last), "skip"))
    for name, table in model.final_utilities.items():
        add(Item("final", name), last, table.axes, last)
    return slices
