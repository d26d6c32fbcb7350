"""Another tool's Bayesian network, of one slice or two, as a document in the layout of the model file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ddn.errors import ModelError, unknown
from ddn.model.naming import unused
from ddn.model.table import Table
from ddn.model.variables import NEXT, base_name, next_name
from ddn.network.exporting import AMOUNT, Node
from ddn.network.plain import several
from ddn.network.roles import ROLES
from ddn.network.specification import UTILITY_PREFIXES
from ddn.network.statements import NamedTable, renamed

# How other tools end a node's name in the two slices. A pair with digits alone counts only if every node has one.
_SUFFIXES = (("[0]", "[1]"), ("_0", "_t"), ("0", "t"))
_NUMBERED = (("_0", "_1"), ("0", "1"))


@dataclass(frozen=True)
class BayesNet:
    """Under the tool's own names. A node may lack a table, as a decision or a repeated slice does."""

    tables: Mapping[str, NamedTable]
    nodes: list[str]
    arcs: list[tuple[str, str]]

    @classmethod
    def of(cls, tables: Mapping[str, NamedTable]) -> "BayesNet":
        return cls(tables, list(tables), [(parent, node) for node, table in tables.items() for parent in table.given])


def document_of(network: BayesNet, *roles: Iterable[str], suffixed: bool = False) -> dict[str, Any]:
    """`roles` are the sensors, the observed variables and the decisions. With `suffixed`, `x0` and `xt` are slices."""
    return _TwoSlices(network, suffixed).document(*map(several, roles))


def document_by_roles(network: BayesNet, roles: Mapping[str, str]) -> dict[str, Any]:
    """For a network from a file. A decision sees its parents, and sensors read at the start if slice 0 says so."""
    slices = _TwoSlices(network, suffixed=True)
    slices.check_known(roles)
    seen = {parent: "observed" for (parent, _), (child, _) in slices.arcs if roles.get(child) == "decision"}
    groups = ([name for name, role in {**seen, **roles}.items() if role == wanted] for wanted in ROLES[:3])
    document = slices.document(*groups)
    sensors = document["sensors"]
    return document | {"read_at_start": bool(sensors) and all(map(slices.reads_at_start, sensors))}


class _TwoSlices:
    """The network with each node known by its name and its slice."""

    def __init__(self, network: BayesNet, suffixed: bool) -> None:
        self.suffixed = _by_suffix(network.nodes) if suffixed else {}
        self.timeless = set(network.nodes) - set(self.suffixed) if self.suffixed else set()
        self.tables = {self.place(node): table for node, table in network.tables.items()}
        self.arcs = [(self.place(parent), self.place(child)) for parent, child in network.arcs]
        self.is_static = not any(time for _, time in self.tables)
        self.decisions: list[str] = []
        self.values: dict[str, list[str]] = {self.place(node)[0]: [] for node in network.nodes}
        for node, table in network.tables.items():
            for axis, values in reversed(table.values_by_axis(node).items()):
                name, _ = self.place(axis)
                self.values[name] = self.values.get(name) or values
        for parent, child in network.arcs:
            if child in network.tables and parent not in network.tables[child].given:
                raise ModelError(f"the arc {parent} -> {child} is missing from the table for {child}")

    def place(self, node: str) -> Node:
        return self.suffixed.get(node) or (base_name(node), int(node.startswith(NEXT)))

    def check_known(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.values:
                raise ModelError(unknown("node", name, self.values))

    def document(self, sensors: list[str], observed: list[str], decisions: list[str]) -> dict[str, Any]:
        self.check_known([*sensors, *observed, *decisions])
        self.decisions = decisions
        document: dict[str, Any] = {section: {} for section in ("decisions", "state", "sensors", *UTILITY_PREFIXES)}
        if self.is_static:
            document["static"] = True
        for name, values in self.values.items():
            if (name in sensors) + (name in observed) + (name in decisions) > 1:
                raise ModelError(f"{name} is given two roles; list it under one of sensors, observed and decisions")
            if not values:
                raise ModelError(f"{name} has no CPD; add one")
            if section := next((key for key, prefix in UTILITY_PREFIXES.items() if name.startswith(prefix)), None):
                document[section][name.partition(".")[2]] = self._utility(name, section == "final_utilities", sensors)
            elif name in decisions:
                document["decisions"][name] = {"options": values}
            elif name in sensors:
                document["sensors"][name] = {"values": values, "reading": self._reading(name)}
            else:
                document["state"][name] = {"values": values, "observed": name in observed, **self._dynamics(name)}
        if self.is_static:
            _give_values_to_inner_sensors(document)
        return document

    def reads_at_start(self, sensor: str) -> bool:
        """Whether it has the same table in both slices, with no decision among its parents."""
        if (sensor, 0) not in self.tables:
            return False
        first = self.tables[sensor, 0]
        later = self.tables.get((sensor, 1), first)
        parents, later_parents = ([self.place(parent)[0] for parent in table.given] for table in (first, later))
        if sorted(parents) != sorted(later_parents) or set(parents) & set(self.decisions):
            return False
        return np.array_equal(first.array, later.array.transpose(*map(later_parents.index, parents), len(parents)))

    def _table(self, name: str, time: int, shift: int = 0) -> NamedTable:
        """The table in slice `time`, as if it stood `shift` slices later."""
        if (name, time) not in self.tables:
            raise ModelError(f"{name} has no CPD in slice {time}; add one")
        given = []
        for node in self.tables[name, time].given:
            parent, parent_time = (node, time) if node in self.timeless else self.place(node)
            if parent_time + shift < 0 and parent not in self.decisions:
                raise ModelError(f"{name} has no CPD in slice 0 to start from; add one")
            given.append(next_name(parent) if parent_time + shift and parent not in self.decisions else parent)
        return replace(self.tables[name, time], given=tuple(given))

    def _next_table(self, name: str) -> NamedTable:
        """Slice 1's own table, or else slice 0's if the node has no parent in the past."""
        if (name, 1) in self.tables or any(time == 0 and child == (name, 1) for (_, time), child in self.arcs):
            return self._table(name, 1)
        return self._table(name, 0, shift=1)

    def _dynamics(self, name: str) -> dict[str, Any]:
        initial = self._table(name, 0) if (name, 0) in self.tables else self._table(name, 1, shift=-1)
        if self.is_static or name in self.timeless:
            return {"initial": initial, "next": Table.diagonal(name, next_name(name), len(self.values[name]))}
        return {"initial": initial, "next": self._next_table(name)}

    def _reading(self, name: str) -> NamedTable:
        reading = self._next_table(name)
        if any(not parent.startswith(NEXT) and parent not in self.decisions for parent in reading.given):
            raise ModelError(f"{name} depends on the past slice, so list it under `observed`, not `sensors`")
        return reading

    def _utility(self, name: str, is_final: bool, sensors: list[str]) -> NamedTable:
        """The expected amount, of a node whose values are amounts."""
        table = self._table(name, int(not is_final and (name, 1) in self.tables))
        try:
            amounts = np.array([float(value.removeprefix(AMOUNT)) for value in table.labels[-1] or ()])
        except ValueError:
            raise ModelError(f"{name} is named as a utility, so its values are amounts, such as {AMOUNT}-2.5") from None
        given = tuple(base_name(axis) if base_name(axis) in sensors else axis for axis in table.given)
        with np.errstate(all="ignore"):
            return NamedTable(given, table.labels[:-1], np.asarray(table.array @ amounts))


def _give_values_to_inner_sensors(document: dict[str, Any]) -> None:
    """In a static network, a sensor that other nodes depend on reads a hidden variable that stands in its place."""
    state, sensors = document["state"], document["sensors"]
    tables = [*(node["initial"] for node in state.values()), *(node["reading"] for node in sensors.values())]
    inner = {base_name(parent) for table in tables for parent in table.given} & sensors.keys()
    if not inner:
        return
    standing = {name: unused(f"{name}.value", [*state, *sensors]) for name in sensors if name in inner}

    def parent_for(name: str) -> str:
        return standing.get(base_name(name), base_name(name))

    for nodes, key in ((state, "initial"), (sensors, "reading")):
        for node in nodes.values():
            node[key] = renamed(node[key], parent_for)
    for name, hidden in standing.items():
        size = len(sensors[name]["values"])
        stays = Table.diagonal(hidden, next_name(hidden), size)
        state[hidden] = {"values": sensors[name]["values"], "initial": sensors[name]["reading"], "next": stays}
        sensors[name]["reading"] = NamedTable((hidden,), (None, None), np.eye(size))


def _by_suffix(nodes: list[str]) -> dict[str, Node]:
    """The nodes that lie in a slice, by the first pair of suffixes that some variable has both of."""
    known = set(nodes)
    if any(node.startswith(NEXT) for node in nodes):
        return {}
    for ends in (*_SUFFIXES, *_NUMBERED):
        found = {
            node: (node.removesuffix(end), time)
            for node in nodes
            for time, end in enumerate(ends)
            if node.endswith(end) and node != end
        }
        paired = [name for name, time in found.values() if time and name + ends[0] in known]
        if paired and (ends in _SUFFIXES or len(found) == len(nodes)):
            for name, _ in found.values():
                if f"{name}[2]" in known:
                    raise ModelError(f"{name}[2] lies outside slices 0 and 1")
                if name in known and name not in found:
                    raise ModelError(f"{name} names both a node in the slices and one outside them; rename one")
            return found
    return {}
