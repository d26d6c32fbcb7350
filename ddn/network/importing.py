"""A user's pgmpy network as the start of a model. Only its graph and CPDs are read."""

from typing import Any

import numpy as np
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork, DynamicBayesianNetwork

from ddn.errors import ModelError, unknown
from ddn.model.variables import NEXT, base_name, next_name
from ddn.network.factors import stated_form, values_of
from ddn.network.statements import NamedTable

Node = tuple[str, int]  # a name, and slice 0 or 1


def document_of(network: Any, sensors: list[str], observed: list[str], decisions: list[str]) -> dict[str, Any]:
    if not isinstance(network, DiscreteBayesianNetwork | DynamicBayesianNetwork):
        raise ModelError("from_pgmpy takes a pgmpy DiscreteBayesianNetwork or DynamicBayesianNetwork")
    place = _places(network)
    cpds: dict[Node, Any] = {}
    values: dict[str, list[str]] = {}
    for cpd in network.cpds:
        if not isinstance(cpd, TabularCPD):
            raise ModelError(f"the table for {cpd.variable} is not a TabularCPD")
        cpds[place(cpd.variable)] = cpd
        for variable in cpd.variables:
            values.setdefault(place(variable)[0], list(values_of(cpd, variable)))
    names = list(dict.fromkeys([*(place(node)[0] for node in network.nodes), *values]))
    for name in (*sensors, *observed, *decisions):
        if name not in names:
            raise ModelError(unknown("node", name, names))
        if (name in sensors) + (name in observed) + (name in decisions) > 1:
            raise ModelError(f"{name} is given two roles; list it under one of sensors, observed and decisions")
    for parent, child in network.edges:
        if place(child) in cpds and place(parent) not in map(place, cpds[place(child)].variables):
            raise ModelError(f"the arc {parent} -> {child} is missing from the table for {child}")
    static = not any(time for _, time in cpds)

    def table(node: Node, shift: int = 0) -> NamedTable:
        """The CPD at `node`, as if it stood `shift` slices later."""
        if node not in cpds:
            raise ModelError(f"{node[0]} has no CPD in slice {node[1]}; add one")
        parents = {variable: place(variable) for variable in cpds[node].variables[1:]}
        if any(time + shift < 0 and name not in decisions for name, time in parents.values()):
            raise ModelError(f"{node[0]} has no CPD in slice 0 to start from; add one")
        renamed = {
            variable: next_name(name) if time + shift and name not in decisions else name
            for variable, (name, time) in parents.items()
        }
        stated: NamedTable = stated_form(cpds[node], renamed)
        return stated

    def carried(name: str) -> NamedTable:
        """The table in the next slice: its own, or else slice 0's if it has no parent in the past."""
        from_past = any(place(u)[1] == 0 and place(v) == (name, 1) for u, v in network.edges)
        return table((name, 1)) if (name, 1) in cpds or from_past else table((name, 0), shift=1)

    document: dict[str, Any] = {"decisions": {}, "state": {}, "sensors": {}}
    for name in names:
        if name not in values:
            raise ModelError(f"{name} has no CPD; add one")
        if name in decisions:
            document["decisions"][name] = {"options": values[name]}
        elif name in sensors:
            reading = carried(name)
            if any(not parent.startswith(NEXT) and parent not in decisions for parent in reading.given):
                raise ModelError(f"{name} depends on the past slice, so list it under `observed`, not `sensors`")
            document["sensors"][name] = {"values": values[name], "reading": reading}
        else:
            unchanged = NamedTable((name,), (None, None), np.eye(len(values[name])))
            document["state"][name] = {
                "values": values[name],
                "observed": name in observed,
                "initial": table((name, 1), shift=-1) if (name, 0) not in cpds else table((name, 0)),
                "next": unchanged if static else carried(name),
            }
    return document


def _places(network: Any) -> Any:
    def place(node: Any) -> Node:
        if isinstance(network, DynamicBayesianNetwork):
            if node[1] not in (0, 1):
                raise ModelError(f"{node} lies outside slices 0 and 1")
            return str(node[0]), int(node[1])
        if not isinstance(node, str):
            raise ModelError(f"the node {node} must be named as text: `x` now, `next.x` in the next slice")
        return base_name(node), int(node.startswith(NEXT))

    return place
