"""The dynamic decision network: a pgmpy graph over two slices that remembers how each node was stated."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import networkx as nx
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork

from ddn.errors import ModelError, unknown
from ddn.model.factored import Model
from ddn.model.flatten import flatten_to_mdp, flatten_to_pomdp
from ddn.model.tabular import MDP, POMDP
from ddn.model.variables import NEXT, STEP, base_name, next_name
from ddn.network import importing
from ddn.network.compiler import SECTIONS, SETTINGS, check_layout, compile_document, parameter_values
from ddn.network.factors import as_cpd, as_factor, free_choice, stated_form, values_of
from ddn.network.statements import names_in
from ddn.network.unrolling import unrolled

_UTILITY_PREFIXES = {"utilities": "utility.", "final_utilities": "final."}


class DynamicDecisionNetwork(DiscreteBayesianNetwork):  # type: ignore[misc]
    """State variables, sensors, decisions and utilities over two slices.

    The graph's nodes are `x` and `next.x` for a state variable, a sensor's or decision's own name, and
    `utility.<name>`. Wherever a table is wanted, give a pgmpy `TabularCPD` (a `DiscreteFactor` for a utility)
    or anything that the model file accepts, as lists and dicts. The arcs follow from the tables. Nodes may be
    added in any order; `check_model` or the first use checks the whole.
    """

    def __init__(
        self,
        name: str = "",
        *,
        discount: float | str = 1.0,
        horizon: int | str | None = None,
        description: str = "",
        read_at_start: bool = False,
        parameters: Mapping[str, float | str] | None = None,
    ) -> None:
        super().__init__()
        self.name = name
        self.description = description
        self.discount = discount
        self.horizon = horizon
        self.read_at_start = read_at_start
        self._sections: dict[str, Any] = {section: [] if section == "forbidden" else {} for section in SECTIONS}
        self._sections["parameters"].update(parameters or {})
        self._compiled: tuple[object, Model] | None = None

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
    ) -> None:
        """`values` may be left to a CPD's state names, and the tables to a later `add_cpds`."""
        node = {"values": values, "observed": observed or None}
        self._declare("state", name, node, initial=initial, next=next)

    def add_sensor(
        self,
        name: str,
        values: Sequence[object] | None = None,
        *,
        reading: Any = None,
        when: Mapping[str, object] | None = None,
    ) -> None:
        """A sensor reads the next state. With `when`, it reads only under those options."""
        self._declare("sensors", name, {"values": values, "when": when}, reading=reading)

    def add_utility(self, name: str, table: Any, *, final: bool = False) -> None:
        """A utility is paid each step; a final one once, on the state after the horizon's last step."""
        if isinstance(table, TabularCPD):
            raise ModelError(f"utility {name}: give a DiscreteFactor; a TabularCPD holds probabilities")
        self._store("final_utilities" if final else "utilities", name, stated_form(table))

    def add_ending(self, name: str, condition: Mapping[str, object], value: float | str = 0.0) -> None:
        """The problem stops, and is worth `value`, in any state that meets the condition."""
        self._declare("endings", name, {"if": condition, "value": value})

    def forbid(self, condition: Mapping[str, object]) -> None:
        """Rule out a combination of options, observed variables' values and steps."""
        self._sections["forbidden"].append(copy.deepcopy(condition))
        self._compiled = None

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

    @property
    def parameters(self) -> dict[str, float]:
        return parameter_values(self._sections["parameters"])

    def with_parameters(self, changes: Mapping[str, float | str]) -> Self:
        """A copy in which some parameters, or the discount or horizon, have other values."""
        changed = self.copy()
        for name, number in changes.items():
            if name in self._sections["parameters"]:
                changed._sections["parameters"][name] = number
            elif name in ("discount", "horizon"):
                setattr(changed, name, number)
            else:
                raise ModelError(unknown("parameter", name, [*self._sections["parameters"], "discount", "horizon"]))
        return changed

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        """From nested dicts and lists in the layout of the model file."""
        check_layout(document)
        network = cls(**{key: document[key] for key in (*SETTINGS, "parameters") if key in document})
        for section in SECTIONS[1:-1]:
            for name, node in document.get(section, {}).items():
                network._store(section, name, node)
        for condition in document.get("forbidden", []):
            network.forbid(condition)
        return network

    def document(self) -> dict[str, Any]:
        """The network as it was stated, in the layout of the model file."""
        settings = {key: getattr(self, key) for key in SETTINGS}
        stated = {key: value for key, value in settings.items() if value not in (None, "") and value is not False}
        return stated | {section: copy.deepcopy(nodes) for section, nodes in self._sections.items() if nodes}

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
        return cls.from_document(settings | importing.document_of(network, [*sensors], [*observed], [*decisions]))

    def copy(self) -> Self:
        return self.from_document(self.document())

    def compile(self) -> Model:
        """Check everything, and return the immutable arrays that filters and planners use."""
        stamp = (*(getattr(self, key) for key in SETTINGS), len(self), self.number_of_edges())
        if self._compiled is None or self._compiled[0] != stamp:
            model = compile_document(self.document())
            self._check_graph()
            self._compiled = (stamp, model)
        return self._compiled[1]

    def check_model(self) -> bool:
        """True, or a ModelError that names the node and the row at fault."""
        self.compile()
        return True

    @property
    def cpds(self) -> list[Any]:
        nodes = [*self._sections["decisions"], *self._tables()]
        return [self.get_cpds(node) for node in nodes]

    @cpds.setter
    def cpds(self, cpds: list[Any]) -> None:
        self.add_cpds(*cpds)

    def get_cpds(self, node: str | None = None) -> Any:
        """A node's table as a read-only `TabularCPD`, or all of them. Change one with `add_cpds`."""
        if node is None:
            return self.cpds
        values, tables = self._axis_values(), self._tables()
        if node in self._sections["decisions"]:
            return free_choice(node, values[node])
        if node not in tables:
            raise ModelError(unknown("chance node", node, tables))
        cpd = as_cpd(tables[node], values)
        cpd.values.flags.writeable = False
        return cpd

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

    def to_pomdp(self) -> POMDP:
        """The flat POMDP, if it fits in memory."""
        return flatten_to_pomdp(self.compile())

    def to_mdp(self, *, reveal: bool = False) -> MDP:
        """The flat MDP of a network in which nothing is hidden; with `reveal`, as if nothing were."""
        model = self.compile()
        if model.hidden and not reveal:
            raise ModelError(
                f"{model.hidden[0].name} is hidden, so this is no MDP; use to_pomdp(), or to_mdp(reveal=True)"
            )
        return flatten_to_mdp(model)

    def __repr__(self) -> str:
        counts = (f"{len(self._sections[section])} {section}" for section in SECTIONS[1:5])
        return f"<DynamicDecisionNetwork {self.name!r}: {', '.join(counts)}>"

    __str__ = __repr__

    def _declare(self, section: str, name: str, node: dict[str, Any], **tables: Any) -> None:
        self._store(section, name, {key: value for key, value in node.items() if value is not None})
        for key, table in tables.items():
            if table is not None:
                self._set_table(section, name, key, table)

    def _store(self, section: str, name: str, node: Any) -> None:
        if not isinstance(name, str):
            raise ModelError(f"a node's name is text, and {name!r} is not")
        if name in self._sections[section]:
            raise ModelError(f"{name} is already declared under `{section}`")
        self._sections[section][name] = copy.deepcopy(node)
        self._link(section, name)

    def _set_table(self, section: str, name: str, key: str, table: Any) -> None:
        node = self._sections[section][name]
        if isinstance(table, TabularCPD):
            node.setdefault("values", list(values_of(table, table.variable)))
        self.remove_edges_from(self._arcs(section, name))
        node[key] = copy.deepcopy(stated_form(table))
        self._link(section, name)

    def _link(self, section: str, name: str) -> None:
        if section != "endings":
            nodes = [name, next_name(name)] if section == "state" else [_UTILITY_PREFIXES.get(section, "") + name]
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
            tables = {_UTILITY_PREFIXES[section] + name: node} if section in _UTILITY_PREFIXES else {}
        arcs = [(parent, child) for child, table in tables.items() for parent in names_in(table) if parent != child]
        if section == "sensors":
            arcs += [(parent, name) for parent in names_in([{"if": node.get("when")}])]
            arcs = [(next_name(u) if u in self._sections["state"] else u, v) for u, v in arcs]
        return arcs

    def _check_graph(self) -> None:
        """Refuse arcs that no table uses, then redraw the graph: a sensor may have named its state before
        that was declared."""
        nodes = [(section, name) for section in SECTIONS[1:6] for name in self._sections[section]]
        arcs = {arc for node in nodes for arc in self._arcs(*node)}
        sensors = self._sections["sensors"]
        for u, v in self.edges:
            if (u, v) not in arcs and not (v in sensors and (next_name(u), v) in arcs):
                raise ModelError(f"no table uses the arc {u} -> {v}; give {v} a table that has {u} as a parent")
        self.clear_edges()
        for node in nodes:
            self._link(*node)

    def _tables(self) -> dict[str, Any]:
        model = self.compile()
        tables = [table for state in model.states for table in (state.initial, state.transition)]
        return {table.axes[-1]: table for table in [*tables, *(sensor.reading for sensor in model.sensors)]}

    def _axis_values(self) -> dict[str, Sequence[str]]:
        model = self.compile()
        values = {each.name: each.values for each in (*model.states, *model.decisions, *model.sensors)}
        values |= {next_name(state.name): state.values for state in model.states}
        return values | {STEP: [str(start) for start in model.phase_starts]}
