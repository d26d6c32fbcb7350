"""Between pgmpy's factors and ddn's tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD

from ddn.errors import ModelError
from ddn.model.algebra import sizes_of
from ddn.model.factored import Count
from ddn.model.table import Table
from ddn.model.variables import Numbered, Variable
from ddn.network.plain import within
from ddn.network.scope import checked_shape
from ddn.network.statements import NamedTable


def stated_form(table: Any, names: Mapping[Any, str] | None = None) -> Any:
    """A pgmpy CPD or factor as a NamedTable, with its variables renamed by `names`. Anything else is kept."""
    if not isinstance(table, DiscreteFactor):
        return table
    variables, array = list(table.variables), np.array(table.values, np.float64)
    given = variables
    if isinstance(table, TabularCPD):
        given, variables, array = variables[1:], [*variables[1:], variables[0]], np.moveaxis(array, 0, -1)
    for variable in given:
        if not isinstance(variable, str) and variable not in (names or {}):
            raise ModelError(f"the parent {variable!r} must be named as text: `x` now, `next.x` in the next slice")
    labels = tuple(values_of(table, variable) for variable in variables)
    return NamedTable(tuple((names or {}).get(variable, variable) for variable in given), labels, array)


def values_of(factor: Any, variable: Any) -> tuple[str, ...]:
    size = int(factor.get_cardinality([variable])[variable])
    values = tuple(map(str, factor.state_names.get(variable, range(size))))
    if len(values) != size:
        raise ModelError(
            f"the table for {factor.variables[0]} has {size} values of {variable}, but names {len(values)}"
        )
    return values


def as_cpd(table: Table, values: Mapping[str, Sequence[str]]) -> Any:
    """`values` gives the labels of each of the table's axes."""
    return TabularCPD(
        table.axes[-1],
        table.shape[-1],
        table.dense.reshape(-1, table.shape[-1]).T,
        evidence=list(table.parents) or None,
        evidence_card=list(table.shape[:-1]) or None,
        state_names={axis: list(values[axis]) for axis in table.axes},
    )


def as_factor(table: Table, values: Mapping[str, Sequence[str]]) -> Any:
    state_names = {axis: list(values[axis]) for axis in table.axes}
    return DiscreteFactor(list(table.axes), list(table.shape), table.dense.ravel(), state_names=state_names)


def count_table(count: Count) -> Table:
    """A count as an ordinary table over all that it counts, which only a small one can have."""
    with within(label=count.name):
        checked_shape([Variable(axis, Numbered(size)) for axis, size in sizes_of(*count.terms).items()], count.size)
    return count.table()


def free_choice(name: str, options: Sequence[str]) -> Any:
    """The uniform CPD that stands in for a decision, since pgmpy wants one on every node."""
    return as_cpd(Table.from_dense((name,), np.full(len(options), 1 / len(options))), {name: options})
