"""What a model's graph says before any arithmetic: which variables are carried from one slice to the next, which
parts are independent, and which of those are alike."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from ddn.model.algebra import sizes_of, total
from ddn.model.factored import Count, Decision, Model, Sensor, State
from ddn.model.linking import linked
from ddn.model.table import Table
from ddn.model.variables import base_name, next_name

MOST_CAUSE_VALUES = 100_000  # every part holds a table for each, so past this a split saves nothing

Links = Mapping[str, list[str]]  # for each node, the uncertain variables that its tables name


@dataclass(frozen=True)
class Part:
    """Nodes that are independent of all others, given the decisions, the observed variables and the `cause`."""

    nodes: tuple[str, ...]  # state variables, sensors, then counts of uncertain variables, in the model's order
    hidden: tuple[str, ...]  # those of them that need an axis, the cause aside
    cause: tuple[str, ...]  # hidden variables that never change, and that several parts depend on
    cells: int  # joint values of `hidden` and `cause`, and of the widest count of them, which a step holds too


class Structure:
    """Get it from `Structure.of`, so that each fact is worked out once for a model."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._tables = node_tables(model)
        self._states = {state.name: state for state in model.states}
        self._counts = {count.name: count for count in probability_counts(model)}
        self._tables |= {each.name: (each.reading, each.now) for each in model.ending_nodes}
        self._tables |= {name: count.terms for name, count in self._counts.items()}
        variables = (*model.states, *model.decisions, *model.split_emitters, *self._counts.values())
        self._variables = {each.name: each for each in variables}
        self._contents = TableContents()
        self._parts: dict[float, list[Part]] = {}
        self._numbers: dict[object, int] = {}  # of each likeness
        self._kinds: dict[Part, int] = {}
        self._names: dict[Part, tuple[str, ...]] = {}

    @staticmethod
    @lru_cache(maxsize=8)  # a few, since fitting and sensitivity go through many models that they use once
    def of(model: Model) -> "Structure":
        return Structure(model)

    @cached_property
    def carried(self) -> frozenset[str]:
        """The forward interface (Murphy 2002): the state variables that the next slice depends on. Given these, the
        past says nothing more of the future. A step follows only if nothing has ended, so an ending's parents count."""
        tables = [state.transition for state in self.model.states]
        if self.model.ending:
            tables.append(self.model.ending.now)
        parents = self.model.inputs(axis for table in tables for axis in table.parents)
        return frozenset(axis for axis in parents if axis in self._states)

    @cached_property
    def memoryless(self) -> frozenset[str]:
        """The hidden variables that are not carried."""
        return frozenset(state.name for state in self.model.hidden) - self.carried

    @cached_property
    def fixed(self) -> frozenset[str]:
        """The state variables that keep their first value by copying it, or as a function of others that do."""
        fixed: set[str] = set()
        for state in filter(_is_deterministic, self.model.transition_order):
            is_function = fixed.issuperset(map(base_name, state.transition.parents))
            if _copies_itself(state) or (is_function and is_alike_at_start(state.initial, state.transition)):
                fixed.add(state.name)
        return frozenset(fixed)

    def parts(self, unseen: Collection[str] = (), split_above: float = math.inf) -> list[Part]:
        """Hidden variables are joined by arcs, sensors, counts and endings. Decisions join nothing, nor do observed
        variables unless they are `unseen`. A part of over `split_above` cells is split at any fixed cause."""
        if unseen:  # there are too many such sets to keep
            return self._find_parts(unseen, split_above)
        if split_above not in self._parts:
            self._parts[split_above] = self._find_parts((), split_above)
        return list(self._parts[split_above])

    def alike(self, parts: Iterable[Part]) -> list[list[Part]]:
        """The parts, in groups that differ only in their names."""
        groups: dict[int, list[Part]] = {}
        for part in parts:
            if part not in self._kinds:
                self._kinds[part] = self._numbers.setdefault(self._likeness(part), len(self._numbers))
            groups.setdefault(self._kinds[part], []).append(part)
        return list(groups.values())

    def names(self, part: Part) -> tuple[str, ...]:
        """The part's nodes, what else their tables name, and last its cause. Like parts list them in step."""
        if part not in self._names:
            named = (self._node(axis) for table in self._own_tables(part) for axis in table.axes)
            others = dict.fromkeys(name for name in (*part.nodes, *named) if name in self._variables)
            self._names[part] = (*(name for name in others if name not in part.cause), *part.cause)
        return self._names[part]

    def cut(self, part: Part) -> Model:
        """The part with no utilities. Other parts' variables appear with tables of ones, so as to count once.
        A count whose value is known appears as a decision, and a split ending as a sensor."""
        model = self.model
        names = self.names(part)
        states = []
        for state in (self._states[name] for name in names if name in self._states):
            ones = Table.from_dense((state.name,), np.ones(state.size))
            if state.name not in part.nodes:
                state = replace(state, initial=ones, transition=ones.renamed({state.name: next_name(state.name)}))
            if state.name in part.cause:
                state = replace(state, transition=Table.diagonal(state.name, next_name(state.name), state.size))
            states.append(state)
        counts = [self._counts[name] for name in names if name in self._counts]
        known_counts = [Decision(each.name, each.values) for each in counts if each.name not in part.nodes]
        sensors = (self._variables[name] for name in part.nodes)
        return replace(
            model,
            states=tuple(states),
            decisions=(*(each for each in model.decisions if each.name in names), *known_counts),
            sensors=tuple(each for each in sensors if isinstance(each, Sensor) and each is not model.ending),
            ending=model.ending if model.ending and model.ending.name in part.nodes else None,
            utilities={},
            final_utilities={},
            forbidden=(),
            caps=(),
            counts=tuple(each for each in counts if each.name in part.nodes),
            components={},
        )

    def _node(self, axis: str) -> str:
        """A state variable is one node in both slices, while a count and its twin are two."""
        return axis if axis in self._counts else base_name(axis)

    def _own_tables(self, part: Part) -> list[Table]:
        return [table for node in part.nodes for table in self._tables[node][: 1 if node in part.cause else None]]

    def _likeness(self, part: Part) -> tuple[object, ...]:
        names = self.names(part)
        places = {next_name(name): (place, False) for place, name in enumerate(names)}
        places |= {name: (place, True) for place, name in enumerate(names)}
        variables = [self._variables[name] for name in names]
        roles = (
            (type(each), each.size, getattr(each, "observed", None), each.name in part.nodes, each.name in part.cause)
            for each in variables
        )
        tables = (
            (self._contents.number(table), *(places.get(axis, axis) for axis in table.axes))
            for table in self._own_tables(part)
        )
        densities = (
            (self._contents.number(each.regimes), each.name, *(array.tobytes() for array in each.parameters))
            for each in map(self.model.densities.get, part.nodes)
            if each
        )
        return (*roles, *tables, *densities)

    def _find_parts(self, unseen: Collection[str], split_above: float) -> list[Part]:
        uncertain = {state.name for state in self.model.states if not state.observed or state.name in unseen}
        known = {name for name, count in self._counts.items() if uncertain.isdisjoint(map(base_name, count.axes))}
        uncertain |= self._counts.keys() - known
        links = {}
        for node, tables in self._tables.items():
            if node not in known:
                named = dict.fromkeys(self._node(axis) for table in tables for axis in table.axes)
                links[node] = [name for name in named if name in uncertain]
        parts = []
        for whole in self._split(list(links), links, ()):
            parts += self._at_best_cause(whole, links) if whole.cells > split_above else [whole]
        return parts

    def _split(self, nodes: Sequence[str], links: Links, cause: tuple[str, ...]) -> list[Part]:
        parts = []
        for names in linked(nodes, lambda node: [node, *(other for other in links[node] if other not in cause)]):
            hidden = tuple(name for name in names if name in links[name] and name not in cause)
            widest = max((self._counts[name].size for name in names if name in self._counts), default=1)
            parts.append(Part(tuple(names), hidden, cause, self._cells((*hidden, *cause)) * widest))
        return parts

    def _at_best_cause(self, whole: Part, links: Links) -> list[Part]:
        """Add fixed variables to the cause, the most widely felt first, and keep the split with the fewest cells."""
        reach = Counter(other for node in whole.nodes for other in links[node])
        fixed = [name for name in whole.hidden if name in self.fixed and not self._states[name].observed]
        best = [whole]
        cause: tuple[str, ...] = ()
        for name in sorted(fixed, key=lambda name: -reach[name]):
            cause = (*cause, name)
            if self._cells(cause) > MOST_CAUSE_VALUES:
                break
            best = min(best, self._split(whole.nodes, links, cause), key=total_cells)
        return best

    def _cells(self, names: Iterable[str]) -> int:
        return math.prod(self._states[name].size for name in names)


def node_tables(model: Model) -> dict[str, tuple[Table, ...]]:
    """The tables of probabilities of each state variable and sensor."""
    tables: dict[str, tuple[Table, ...]] = {each.name: (each.initial, each.transition) for each in model.states}
    return tables | {each.name: (each.reading,) for each in model.split_emitters}


def probability_counts(model: Model) -> list[Count]:
    """The counts that `node_tables` name, and in this slice those that an ending does."""
    endings = [each.now for each in model.ending_nodes]
    return model.counts_in(*(tables[-1] for tables in node_tables(model).values()), *endings)


def total_cells(parts: Iterable[Part]) -> int:
    return sum(part.cells for part in parts)


def is_alike_at_start(initial: Table, transition: Table) -> bool:
    """Whether a variable depends on its own slice alone, and in the same way in the first slice as in later ones."""
    first = initial.renamed({axis: next_name(axis) for axis in initial.axes})
    if set(first.axes) != set(transition.axes):
        return False
    first = total([first], sizes_of(transition))
    return np.array_equal(first.keys, transition.keys) and np.array_equal(first.weights, transition.weights)


def _is_deterministic(state: State) -> bool:
    return len(state.transition.keys) * state.size == state.transition.cells


def _copies_itself(state: State) -> bool:
    table = state.transition
    return state.name in table.parents and np.array_equal(table.positions(state.name), table.outcomes)


class TableContents:
    """Numbers tables so that those with the same cells, whatever their axes are called, get the same number."""

    def __init__(self) -> None:
        self._by_arrays: dict[tuple[object, ...], tuple[int, Table]] = {}
        self._by_content: dict[tuple[object, ...], int] = {}

    def number(self, table: Table) -> int:
        arrays = table.identity
        if arrays not in self._by_arrays:
            content = (table.shape, table.keys.tobytes(), table.weights.tobytes())
            # The table is kept so that no other array can take its ids.
            self._by_arrays[arrays] = self._by_content.setdefault(content, len(self._by_content)), table
        return self._by_arrays[arrays][0]
