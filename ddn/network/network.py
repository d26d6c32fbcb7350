"""The dynamic decision network: a pgmpy graph over two slices that remembers how each node was stated."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from pgmpy.factors.discrete import TabularCPD

from ddn.errors import DDNError, ModelError, listed, located, unknown
from ddn.model.factored import Model
from ddn.model.variables import STEP
from ddn.network import agrum, editing, importing, pgmpy_networks, slices
from ddn.network.addresses import Address, find, find_parameter
from ddn.network.arcs import graph_of
from ddn.network.blueprint import set_parameter
from ddn.network.compiler import Compiler
from ddn.network.components import copy_numbers
from ddn.network.draft import Draft
from ddn.network.expressions import LAST_STEP
from ddn.network.factors import Factors, stated_values
from ddn.network.graph import ReadOnlyCPDs, TwoSliceGraph, derived
from ddn.network.plain import several
from ddn.network.specification import NODE_SECTIONS, UTILITY_PREFIXES, Specification

_REPEATED = ("components", "counts")


class DynamicDecisionNetwork(Draft, TwoSliceGraph):
    """State variables, sensors, decisions and utilities over two slices.

    The graph's nodes are `x` and `next.x` for a state variable, a sensor's or decision's own name, and
    `utility.<name>`. Wherever a table is wanted, give a pgmpy `TabularCPD` (a `DiscreteFactor` for a utility)
    or anything that the model file accepts, as lists and dicts. The arcs follow from the tables. Nodes may be
    added in any order; `check_model` or the first use checks the whole.

    Other changes, `add_cpds` and `remove_cpds` aside, are checked at once: one that would spoil a valid network
    raises and changes nothing. A component's node is `fan3.blade` in one copy, and `fan.blade` in all. A method
    inherited from pgmpy or networkx either works, or raises a `DDNError` that names the way to do its job.
    """

    def add_cpds(self, *cpds: Any) -> None:
        """Set or replace tables: a CPD of `x` is its initial table, and one of `next.x` its transition."""
        changes = []
        for cpd in cpds:
            if not isinstance(cpd, TabularCPD):
                raise ModelError("add_cpds takes TabularCPDs; give a utility to add_utility")
            address = self._address(cpd.variable, "declare it with add_state or add_sensor first: ")
            if not editing.is_free_choice(self._specification, address, cpd):
                changes.append((address, editing.statement_for(self._specification, address, cpd), stated_values(cpd)))
        for address, table, values in changes:
            node = address.declaration(self._specification)
            node.values = values if node.values is None else node.values
            self._put(address, table)

    def add_edge(self, u: Any, v: Any, *args: Any, **kwargs: Any) -> None:
        """Arcs follow from the tables, so this is optional; an arc that no table uses is an error."""
        self.add_edges_from([(u, v, *args, *kwargs.values())])

    def add_edges_from(self, ebunch: Iterable[Sequence[Any]], weights: Any = None) -> None:
        edges = list(ebunch)
        for u, v, *attributes in edges:
            if not (isinstance(u, str) and isinstance(v, str)):
                raise ModelError(f"cannot add the arc {u} -> {v}: the two slices' nodes are named `x` and `next.x`")
            if weights or any(attributes):
                raise ModelError("arcs carry no weights; give a node its numbers with add_cpds")
        self._added_arcs.update((u, v) for u, v, *_ in edges)
        self._changed()

    def set_table(self, node: str, table: Any) -> None:
        """Replace the table of `x`, `next.x`, a sensor, `utility.<name>` or `final.<name>`, in any form."""
        with self._editing(f"set the table of {node}") as draft:
            address = self._address(node)
            editing.put_table(draft, address, editing.statement_for(draft, address, table))

    def set_parameter(self, name: str, value: float | str) -> None:
        """As `with_parameters`, but in place. `fan.wear` is a component's parameter, and `fan3.wear` one copy's."""
        with self._editing(f"set {name}") as draft:
            set_parameter(draft, name, value)

    def set_role(self, node: str, role: str) -> None:
        """Make a variable "hidden", "observed", a "sensor" or a "decision". The tables that name it follow."""
        self.with_role(role, [node], inplace=True)

    def with_role(self, role: str, variables: str | Iterable[str], inplace: bool = False) -> Self:
        """As `set_role`, for several variables, and on a copy unless `inplace`."""
        network = self if inplace else self.copy()
        nodes = several(variables)
        with network._editing(f"give {listed(map(str, nodes))} the role {role}") as draft:
            for address in dict.fromkeys(replace(network._address(node), is_next=False) for node in nodes):
                editing.set_role(draft, address, role, network.compile)
        return network

    def change_node(self, name: str, /, **keys: Any) -> None:
        """Give a variable, a component or an ending other keys, as in the model file. None removes a key."""
        with self._editing(f"change {name}") as draft:
            editing.change_keys(draft, self._address(name), copy.deepcopy(keys))

    def remove_cpds(self, *cpds: Any) -> None:
        """Take CPDs, or nodes' names. Those nodes then need new tables before the network is used."""
        found = [self._address(getattr(cpd, "variable", cpd)) for cpd in cpds]
        for address in found:
            if not self._has_table(address):
                raise ModelError(f"{address.node()} has no CPD to remove; remove_node removes the node itself")
        for address in found:
            self._put(address, None)

    def remove_node(self, node: str) -> None:
        """Remove a variable from both slices, or `utility.<name>`, a count, an ending or a whole component.

        As in pgmpy, its children's CPDs are averaged over its values, and so are the utilities that name it.
        Anything else that names it must change first, and the error says how.
        """
        self.remove_nodes_from([node])

    def remove_nodes_from(self, nodes: Iterable[str]) -> None:
        names = several(nodes)
        with self._editing(f"remove {listed(map(str, names))}", removes=True) as draft:
            found = {replace(self._address(name), is_next=False) for name in names}
            gone = {node for node in self if editing.is_among(draft, node, found)}
            # A child that cannot be averaged is left naming a missing node, which compiling reports.
            edges = [(u, v) for u, v in self.out_edges(gone) if v not in gone and editing.can_average(draft, v)]
            self._cut(draft, edges)
            for address in found:
                editing.remove(draft, address)
        self._added_arcs = set(filter(gone.isdisjoint, self._added_arcs))

    def remove_edge(self, u: str, v: str) -> None:
        """Average the CPD or utility of `v` over the values of `u`."""
        self.remove_edges_from([(u, v)])

    def remove_edges_from(self, ebunch: Iterable[Sequence[Any]]) -> None:
        edges = [(u, v) for u, v, *_ in ebunch]
        with self._editing("remove an arc") as draft:
            for u, v in edges:
                if not self.has_edge(u, v):
                    raise ModelError(f"there is none from {u} to {v}; get_parents lists a node's arcs")
            self._cut(draft, edges)
        self._added_arcs.difference_update(edges)

    def remove_parameter(self, name: str) -> None:
        """Nothing may still use it."""
        with self._editing(f"remove {name}", removes=True) as draft:
            editing.remove(draft, find_parameter(draft, name))

    def allow(self, condition: Mapping[str, object]) -> None:
        """Undo `forbid`, given the same condition."""
        with self._editing(f"allow {condition}") as draft:
            editing.allow(draft, condition)

    def do(self, nodes: str | Iterable[str] | Mapping[str, object], inplace: bool = False) -> Self:
        """Cut the arcs into some nodes, on a copy unless `inplace`. `x` is the start, and `next.x` every later step.

        As in pgmpy, their CPDs are averaged over any parents. With `{node: value}`, they take those values instead.
        """
        network = self if inplace else self.copy()
        names = several(nodes)
        with network._editing(f"intervene on {listed(map(str, names))}") as draft:
            found = [network._address(name) for name in names]
            children = [each.node(number) for each in found for number in copy_numbers(draft, each)]
            edges = list(network.in_edges(children))
            network._cut(draft, edges)
            if isinstance(nodes, Mapping):
                for address, value in zip(found, nodes.values(), strict=True):
                    editing.put_table(draft, address, editing.statement_for(draft, address, value))
        network._added_arcs.difference_update(edges)
        return network

    def clear(self) -> None:
        """Remove everything, the name and the settings too."""
        self._added_arcs.clear()
        self._adopt(Specification())

    def copy(self) -> Self:
        """A network of its own: a change to one leaves the other as it is."""
        twin = super().copy()
        twin.add_edges_from(self._added_arcs)
        return twin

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
        document = importing.document_of(pgmpy_networks.from_pgmpy(network), sensors, observed, decisions)
        return cls.from_document(document | settings)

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
        """As `from_pgmpy`, from a pyAgrum `KTBN`, or a `BayesNet` whose slices are named `x0` and `xt`.

        An `InfluenceDiagram` becomes a network of one step.
        """
        if nodes := agrum.diagram_of(network):
            groups = {"sensor": sensors, "observed": observed, "decision": decisions}
            roles = {name: role for role, names in groups.items() for name in several(names)}
            return cls.from_document(slices.document_of(nodes, None, roles) | settings)
        document = importing.document_of(agrum.from_pyagrum(network), sensors, observed, decisions, suffixed=True)
        return cls.from_document(document | settings)

    def to_pgmpy(self, *, dynamic: bool = False) -> Any:
        """Two slices as a `DiscreteBayesianNetwork` over `x` and `next.x`, or as a `DynamicBayesianNetwork`.

        Decisions are uniform roots, and `utility.<name>` is a node whose values are the amounts that it can pay.
        """
        return pgmpy_networks.to_pgmpy(self.compile(), dynamic)

    def to_pyagrum(self, *, dynamic: bool = False) -> Any:
        """As `to_pgmpy`: a pyAgrum `BayesNet` over `x0` and `xt`, or a `KTBN`."""
        return agrum.to_pyagrum(self.compile(), dynamic)

    def compile(self) -> Model:
        """Check everything, and return the immutable arrays that filters and planners use."""
        model = super().compile()
        self._hand_over_arcs()
        if self._added_arcs:
            u, v = min(self._added_arcs)
            raise ModelError(f"no table uses the arc {u} -> {v}; give {v} a table that has {u} as a parent")
        return model

    def check_model(self) -> bool:
        """True, or a ModelError that names the node and the row at fault."""
        self.compile()
        return True

    cpds = derived("cpds", lambda network: ReadOnlyCPDs(network.get_cpds()), "use add_cpds and remove_cpds")

    def get_cpds(self, node: str | None = None) -> Any:
        """A node's table as a read-only `TabularCPD`, or all of them. Change its `copy()`, and give that to `add_cpds`.

        A count has one only when it is asked for by name, and is over few enough nodes.
        """
        if node is None:
            tables = self._factors.tables if self._specification.state or self._specification.components else ()
            return [cpd for cpd in map(self.get_cpds, tables) if cpd is not None]
        attributes = self.nodes.get(str(node), {})
        if "utility" in attributes.get("roles", ()):
            raise ModelError(f"{node} has no CPD; use get_utility, or the plain network from to_pgmpy()")
        return self._factors.cpd(str(node)) if attributes.get("has_table", True) else None

    def get_utility(self, name: str) -> Any:
        """A utility's table as a read-only `DiscreteFactor`. Change its `copy()`, and give that to `set_table`."""
        return self._factors.utility(name)

    def unroll(self, steps: int) -> Any:
        """A plain `DiscreteBayesianNetwork` over `steps` steps, without the utilities.

        State `x_0` is the start; decision `d_0` leads to `x_1`, which sensor `s_1` reads. Decisions are
        uniform roots: give them as evidence. So is `ending_t`, which pgmpy will not stop at.
        """
        return pgmpy_networks.unrolled(self.compile(), steps)

    def __repr__(self) -> str:
        sizes = {section: len(getattr(self._specification, section)) for section in (*NODE_SECTIONS[:4], *_REPEATED)}
        shown = (f"{size} {section}" for section, size in sizes.items() if size or section not in _REPEATED)
        return f"<DynamicDecisionNetwork {self.name!r}: {', '.join(shown)}>"

    __str__ = __repr__

    @cached_property
    def _added_arcs(self) -> set[tuple[str, str]]:
        """Those that were added by hand, and are waiting for a table to use them."""
        return set()

    @cached_property
    def _drawn(self) -> Any:
        """The graph, drawn when it is first looked at after a change."""
        return graph_of(self._specification, self._added_arcs)

    @cached_property
    def _factors(self) -> Factors:
        return Factors(self._model) if self._model else editing.factors_of(self._specification)

    def _hand_over_arcs(self) -> None:
        """An added arc that a table now uses belongs to that table, and goes when it does."""
        if self._added_arcs:
            self._added_arcs = {(u, v) for u, v, is_unused in self.edges(data="unused") if is_unused}

    def _adopt(self, specification: Specification) -> None:
        editing.convert_factors(specification)
        super()._adopt(specification)

    def _changed(self) -> None:
        super()._changed()
        self.__dict__.pop("_drawn", None)
        self.__dict__.pop("_factors", None)

    def _restate(self, added: Specification) -> None:
        editing.convert_factors(added)

    def _has_table(self, address: Address) -> bool:
        return getattr(address.declaration(self._specification), address.key, None) is not None

    def _put(self, address: Address, table: Any) -> None:
        if self._has_table(address):
            self._hand_over_arcs()
        editing.put_table(self._specification, address, table)
        self._changed()

    @contextmanager
    def _editing(self, job: str, removes: bool = False) -> Iterator[Specification]:
        """Yields a copy of the specification, and adopts it unless that would spoil a valid network."""
        self._hand_over_arcs()
        draft = copy.deepcopy(self._specification)
        with located(f"cannot {job}"):
            yield draft
        try:
            model = Compiler(draft).model()
        except DDNError as error:
            if _is_valid(self._specification):
                cure = editing.way_around(draft, getattr(error, "path", ())) if removes else ""
                raise type(error)(f"cannot {job}: {error}{cure}") from None
            model = None
        self._adopt(draft)
        self._model = model

    def _address(self, node: Any, cure: str = "") -> Address:
        """A utility also answers to its own name, if no other node has that."""
        spellings = [prefix + node for prefix in ("", *UTILITY_PREFIXES.values())] if isinstance(node, str) else []
        address = next(filter(None, (find(self._specification, each) for each in spellings)), None)
        if address is None:
            raise ModelError(cure + unknown("node", node, [each for each, roles in self.nodes(data="roles") if roles]))
        if address.copy:
            copy_numbers(self._specification, address)  # which refuses one past the last
        return address

    def _cut(self, draft: Specification, edges: Iterable[tuple[str, str]]) -> None:
        parents: dict[Address, list[str]] = {}
        for u, v in edges:
            if (u, v) not in self._added_arcs:
                parents.setdefault(self._address(v), []).append(u)
        if parents:
            # The horizon hides a table's later steps, which must be there if it is ever made longer.
            factors = editing.factors_of(replace(draft, horizon=LAST_STEP)) if STEP in self else self._factors
            editing.cut(draft, parents, factors)


def _is_valid(specification: Specification) -> bool:
    try:
        Compiler(specification).model()
    except DDNError:
        return False
    return True
