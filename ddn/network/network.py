"""The dynamic decision network: a pgmpy graph over two slices that remembers how each node was stated."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import networkx as nx
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork

from ddn.errors import ModelError, unknown
from ddn.model.factored import Model
from ddn.model.variables import NEXT, STEP, base_name, next_name
from ddn.network import agrum, exporting, importing
from ddn.network.blueprint import Blueprint
from ddn.network.exporting import UTILITY_PREFIXES
from ddn.network.factors import as_cpd, as_factor, count_table, free_choice, stated_form, values_of
from ddn.network.layout import NODE_SECTIONS, TABLE_KEYS, check_layout, table_places
from ddn.network.statements import names_in
from ddn.network.unrolling import unrolled


class DynamicDecisionNetwork(Blueprint, DiscreteBayesianNetwork):  # type: ignore[misc]
    """State variables, sensors, decisions and utilities over two slices.

    The graph's nodes are `x` and `next.x` for a state variable, a sensor's or decision's own name, and
    `utility.<name>`. Wherever a table is wanted, give a pgmpy `TabularCPD` (a `DiscreteFactor` for a utility)
    or anything that the model file accepts, as lists and dicts. The arcs follow from the tables. Nodes may be
    added in any order; `check_model` or the first use checks the whole.
    """

    _drawn_by_hand: frozenset[tuple[str, str]] = frozenset()

    def add_decision(self, name: str, options: Sequence[object], default: object = None) -> None:
        """`default` is the option taken when a log or a rule does not say."""
        self._declare("decisions", name, {"options": options, "default": default})

    def add_state(
        self,
        name: str,
        values: Sequence[object] | None = None,
        *,
        initial: Any = None,
        next: Any = None,
        observed: bool = False,
        thresholds: Sequence[float | str] | None = None,
    ) -> None:
        """`values` may be left to a CPD's state names, and the tables to a later `add_cpds`.

        With `thresholds` between its values, an observed variable may be read as a number.
        """
        node = {"values": values, "observed": observed or None, "thresholds": thresholds}
        self._declare("state", name, node, initial=initial, next=next)

    def add_sensor(
        self,
        name: str,
        values: Sequence[object] | None = None,
        *,
        reading: Any = None,
        when: Mapping[str, object] | None = None,
        thresholds: Sequence[float | str] | None = None,
        columns: Sequence[str] | None = None,
        sd: Any = None,
        covariance: Any = None,
    ) -> None:
        """A sensor reads the next state. With `when`, it reads only under those options.

        With `thresholds` between its values, it bins numbers. With no values it is Gaussian: each rule gives a
        `mean`, and an `sd` or `covariance` unless it takes the one given here. A correlated group has `columns`.
        """
        numeric = {"thresholds": thresholds, "columns": columns, "sd": sd, "covariance": covariance}
        self._declare("sensors", name, {"values": values, **numeric, "when": when}, reading=reading)

    def add_utility(self, name: str, table: Any, *, final: bool = False) -> None:
        """A utility is paid each step; a final one once, on the state after the horizon's last step."""
        section = "final_utilities" if final else "utilities"
        self._store(section, name, _stated_at((section, name), table))

    def add_component(
        self,
        name: str,
        count: int | str,
        *,
        parameters: Mapping[str, float | str] | None = None,
        differences: Mapping[int | str, Mapping[str, Any]] | None = None,
        **sections: Any,
    ) -> None:
        """Nodes that are written once and repeated, as `<name>1.<node>` up to `<name><count>.<node>`.

        `sections` are `decisions`, `state`, `sensors`, `utilities`, `final_utilities` and `forbidden`, laid
        out as in the model file. In their tables a bare name is the copy's own node, or else a shared one.
        `differences` maps a copy's number, or a range such as "10..19", to other parameters or tables.
        """
        stated = {"count": count, "parameters": parameters, "differences": differences} | sections
        component: dict[str, Any] = copy.deepcopy({key: value for key, value in stated.items() if value is not None})
        for section, keys in TABLE_KEYS.items():
            nodes = component.get(section)
            for node in nodes.values() if isinstance(nodes, Mapping) else ():
                for cpd in map(node.get, keys) if isinstance(node, dict) else ():
                    if isinstance(cpd, TabularCPD):
                        node.setdefault("values", list(values_of(cpd, cpd.variable)))
        check_layout({"components": {name: component}})
        for path, holder in table_places(component):
            holder[path[-1]] = _stated_at(path, holder[path[-1]])
        self._store("components", name, component)

    def add_count(self, name: str, terms: Any, *, of: str | None = None) -> None:
        """How many copies `of` a component meet a condition, for use in utilities and in `forbid`.

        Without `of`, `terms` is as in the model file: `{"of": component, "if": condition}`, or a list of such
        terms, in which one with no `of` counts 1 when its condition on plain nodes holds.
        """
        self._store("counts", name, terms if of is None else {"of": of, "if": terms})

    def add_ending(self, name: str, condition: Mapping[str, object], value: float | str = 0.0) -> None:
        """The problem stops, and is worth `value`, in any state that meets the condition."""
        self._declare("endings", name, {"if": condition, "value": value})

    def add_cpds(self, *cpds: Any) -> None:
        """Set or replace tables: a CPD of `x` is its initial table, and one of `next.x` its transition."""
        for cpd in cpds:
            if not isinstance(cpd, TabularCPD):
                raise ModelError("add_cpds takes TabularCPDs; give a utility to add_utility")
            name = cpd.variable
            if name in self._sections["sensors"]:
                self._set_table("sensors", name, "reading", cpd)
            elif isinstance(name, str) and base_name(name) in self._sections["state"]:
                self._set_table("state", base_name(name), "next" if name.startswith(NEXT) else "initial", cpd)
            else:
                known = [*self._sections["state"], *map(next_name, self._sections["state"]), *self._sections["sensors"]]
                raise ModelError(f"declare it with add_state or add_sensor first: {unknown('node', name, known)}")

    def add_edge(self, u: Any, v: Any, *args: Any, **kwargs: Any) -> None:
        """Arcs follow from the tables, so this is optional; an arc that no table uses is an error."""
        if not (isinstance(u, str) and isinstance(v, str)):
            raise ModelError(f"cannot add the arc {u} -> {v}: the two slices' nodes are named `x` and `next.x`")
        nx.DiGraph.add_edge(self, u, v)
        self._drawn_by_hand |= {(u, v)}

    @classmethod
    def from_pgmpy(
        cls,
        network: Any,
        *,
        sensors: Iterable[str] = (),
        observed: Iterable[str] = (),
        decisions: Iterable[str] = (),
        **settings: Any,
    ) -> Self:
        """From a pgmpy `DynamicBayesianNetwork`, or a `DiscreteBayesianNetwork`.

        The latter is taken as two slices if it has nodes named `next.x`, and otherwise as a state that never
        changes. Nodes given no role become hidden state variables. `settings` go to the constructor.
        """
        return cls.from_document(settings | importing.document_of(network, sensors, observed, decisions))

    @classmethod
    def from_pyagrum(
        cls,
        network: Any,
        *,
        sensors: Iterable[str] = (),
        observed: Iterable[str] = (),
        decisions: Iterable[str] = (),
        **settings: Any,
    ) -> Self:
        """As `from_pgmpy`, from a pyAgrum `KTBN`, or a `BayesNet` whose slices are named `x0` and `xt`."""
        document = importing.document_of(agrum.as_pgmpy(network), sensors, observed, decisions, suffixed=True)
        return cls.from_document(settings | document)

    def to_pgmpy(self, *, dynamic: bool = False) -> Any:
        """Two slices as a `DiscreteBayesianNetwork` over `x` and `next.x`, or as a `DynamicBayesianNetwork`.

        Decisions are uniform roots, and `utility.<name>` is a node whose values are the amounts that it can pay.
        """
        return exporting.to_pgmpy(self.compile(), dynamic)

    def to_pyagrum(self, *, dynamic: bool = False) -> Any:
        """As `to_pgmpy`: a pyAgrum `BayesNet` over `x0` and `xt`, or a `KTBN`."""
        return agrum.to_pyagrum(self.compile(), dynamic)

    def check_model(self) -> bool:
        """True, or a ModelError that names the node and the row at fault."""
        self.compile()
        return True

    @property
    def cpds(self) -> list[Any]:
        values = self._axis_values()
        choices = [free_choice(decision.name, decision.values) for decision in self.compile().decisions]
        return [*choices, *(_read_only_cpd(table, values) for table in self._tables().values())]

    @cpds.setter
    def cpds(self, cpds: list[Any]) -> None:
        self.add_cpds(*cpds)

    def get_cpds(self, node: str | None = None) -> Any:
        """A node's table as a read-only `TabularCPD`, or all of them. Change one with `add_cpds`.

        A count has one only when it is asked for by name, and is over few enough nodes.
        """
        if node is None:
            return self.cpds
        values, tables = self._axis_values(), self._tables()
        model = self.compile()
        if any(decision.name == node for decision in model.decisions):
            return free_choice(node, values[node])
        tables |= {count.name: count_table(count) for count in model.counts if count.name == node}
        if node not in tables:
            raise ModelError(unknown("chance node", node, tables))
        return _read_only_cpd(tables[node], values)

    def remove_cpds(self, *cpds: Any) -> None:
        raise ModelError("every node needs its table; replace one with add_cpds")

    def get_utility(self, name: str) -> Any:
        """A utility's table as a pgmpy `DiscreteFactor`."""
        model = self.compile()
        tables = {**model.final_utilities, **model.utilities}
        if name not in tables:
            raise ModelError(unknown("utility", name, tables))
        return as_factor(tables[name], self._axis_values())

    def unroll(self, steps: int) -> Any:
        """A plain `DiscreteBayesianNetwork` over `steps` steps, without the utilities.

        State `x_0` is the start; decision `d_0` leads to `x_1`, which sensor `s_1` reads. Decisions are
        uniform roots: give them as evidence. So is `ending_t`, which pgmpy will not stop at.
        """
        return unrolled(self.compile(), steps)

    def __repr__(self) -> str:
        shown = [*NODE_SECTIONS[:4], *(section for section in ("components", "counts") if self._sections[section])]
        counts = (f"{len(self._sections[section])} {section}" for section in shown)
        return f"<DynamicDecisionNetwork {self.name!r}: {', '.join(counts)}>"

    __str__ = __repr__

    def _declare(self, section: str, name: str, node: dict[str, Any], **tables: Any) -> None:
        self._store(section, name, {key: value for key, value in node.items() if value is not None})
        for key, table in tables.items():
            if table is not None:
                self._set_table(section, name, key, table)

    def _store(self, section: str, name: str, node: Any) -> None:
        super()._store(section, name, node)
        self._link(section, name)

    def _set_table(self, section: str, name: str, key: str, table: Any) -> None:
        node = self._sections[section][name]
        if isinstance(table, TabularCPD):
            node.setdefault("values", list(values_of(table, table.variable)))
        self.remove_edges_from(self._arcs(section, name))
        node[key] = copy.deepcopy(stated_form(table))
        self._link(section, name)

    def _link(self, section: str, name: str) -> None:
        if section in NODE_SECTIONS:
            nodes = [name, next_name(name)] if section == "state" else [UTILITY_PREFIXES.get(section, "") + name]
            nx.DiGraph.add_nodes_from(self, nodes)
            nx.DiGraph.add_edges_from(self, self._arcs(section, name))
        self._compiled = None

    def _arcs(self, section: str, name: str) -> list[tuple[str, str]]:
        node = self._sections[section][name]
        if section == "state":
            tables = {name: node.get("initial"), next_name(name): node.get("next")}
        elif section == "sensors":
            tables = {name: node.get("reading")}
        else:
            tables = {UTILITY_PREFIXES[section] + name: node} if section in UTILITY_PREFIXES else {}
        arcs = [(parent, child) for child, table in tables.items() for parent in names_in(table) if parent != child]
        if section == "sensors":
            arcs += [(parent, name) for parent in names_in([{"if": node.get("when")}])]
            arcs = [(next_name(u) if u in self._sections["state"] else u, v) for u, v in arcs]
        return arcs

    def _stamp(self) -> tuple[Any, ...]:
        return (*super()._stamp(), len(self), self.number_of_edges())

    def _accept(self, model: Model) -> None:
        """Refuse arcs that no table uses, then draw the graph from the tables, with every copy and count."""
        tables = [table for state in model.states for table in (state.initial, state.transition)]
        tables += [sensor.reading for sensor in model.sensors]
        parents = {decision.name: () for decision in model.decisions} | {each.axes[-1]: each.parents for each in tables}
        parents |= {count.name: tuple(axis for term in count.terms for axis in term.axes) for count in model.counts}
        for section, prefix in UTILITY_PREFIXES.items():
            parents |= {prefix + name: table.axes for name, table in getattr(model, section).items()}
        sensors = {sensor.name for sensor in model.sensors}
        for u, v in sorted(self._drawn_by_hand):
            if self.has_edge(u, v) and not {u, next_name(u) if v in sensors else u} & set(parents.get(v, ())):
                raise ModelError(f"no table uses the arc {u} -> {v}; give {v} a table that has {u} as a parent")
        self.clear_edges()
        nx.DiGraph.add_nodes_from(self, parents)
        nx.DiGraph.add_edges_from(self, [(parent, node) for node, above in parents.items() for parent in above])

    def _tables(self) -> dict[str, Any]:
        model = self.compile()
        tables = [table for state in model.states for table in (state.initial, state.transition)]
        return {table.axes[-1]: table for table in [*tables, *(sensor.reading for sensor in model.sensors)]}

    def _axis_values(self) -> dict[str, Sequence[str]]:
        model = self.compile()
        values = {each.name: each.values for each in (*model.states, *model.decisions, *model.sensors, *model.counts)}
        values |= {next_name(state.name): state.values for state in model.states}
        return values | {STEP: [str(start) for start in model.phase_starts]}


def _stated_at(path: tuple[str, ...], table: Any) -> Any:
    if path[-2] in UTILITY_PREFIXES and isinstance(table, TabularCPD):
        raise ModelError(f"utility {path[-1]}: give a DiscreteFactor; a TabularCPD holds probabilities")
    return stated_form(table)


def _read_only_cpd(table: Any, values: Mapping[str, Sequence[str]]) -> Any:
    cpd = as_cpd(table, values)
    cpd.values.flags.writeable = False
    return cpd
