"""Faults that show only once all of a model's tables are put together."""

import math
from graphlib import CycleError, TopologicalSorter

import numpy as np

from ddn.errors import ModelError
from ddn.model.algebra import sizes_of
from ddn.model.factored import Model
from ddn.model.linking import linked
from ddn.model.table import Table
from ddn.model.variables import STEP, base_name

# Trying this many combinations takes a few milliseconds. Larger groups are left to the planners.
_MOST_CASES_TRIED = 100_000


def check_whole(model: Model) -> None:
    _check_acyclic(model, "initial", [state.initial for state in model.states])
    _check_acyclic(model, "next", [state.transition for state in model.states])
    if model.final_utilities and model.horizon is None:
        raise ModelError("final utilities are paid after the last step, so they need a `horizon`", ("final_utilities",))
    read_under = {axis for sensor in model.sensors for axis in model.inputs(sensor.reading.parents)}
    for decision in model.decisions:
        if model.read_at_start and decision.default is None and decision.name in read_under:
            raise ModelError(
                f"read_at_start reads the sensors under the default decisions, so {decision.name} needs a `default`",
                _path_of(model, "decisions", decision.name),
            )
    _check_columns(model)
    _check_some_action_is_left(model)


def _path_of(model: Model, section: str, name: str) -> tuple[str, ...]:
    """Where a node is written."""
    component, bare = model.origin(name)
    return ("components", component, section, bare) if component else (section, name)


def _check_acyclic(model: Model, key: str, tables: list[Table]) -> None:
    counts = {count.name: tuple(count.sizes) for count in model.counts_in(*tables)}
    try:
        TopologicalSorter({table.axes[-1]: table.parents for table in tables} | counts).prepare()
    except CycleError as error:
        cycle = error.args[1]
        state = next(name for name in cycle if name not in counts)
        message = f"the arcs {' -> '.join(cycle)} form a cycle within one slice; remove one of them"
        raise ModelError(message, (*_path_of(model, "state", base_name(state)), key)) from None


def _check_columns(model: Model) -> None:
    taken = {STEP, *(each.name for each in (*model.states, *model.decisions, *model.emitters))}
    for name, density in model.densities.items():
        for column in () if density.columns == (name,) else density.columns:
            if column in taken or not model.origin(column)[1].strip():
                raise ModelError(
                    f"{name}: a log could not tell the column {column!r} from another name; give it one of its own",
                    (*_path_of(model, "sensors", name), "columns"),
                )
            taken.add(column)


def _check_some_action_is_left(model: Model) -> None:
    """Entries that share a decision are tried together if their cases are few, and otherwise one by one.

    A count of decisions is taken to be free to have any value, so no valid model is refused.
    """
    chosen = {decision.name for decision in model.decisions}
    chosen |= {count.name for count in model.counts if count.axes & chosen}
    tried = set()
    for group in linked(model.forbidden, lambda table: chosen.intersection(table.axes)):
        for tables in [group] if _cases(group) <= _MOST_CASES_TRIED else [[table] for table in group]:
            sizes = sizes_of(*tables)
            pattern = tuple((table.identity, *map(list(sizes).index, table.axes)) for table in tables)
            if pattern not in tried and _cases(tables) <= _MOST_CASES_TRIED:
                tried.add(pattern)
                _check_group(model, tables, chosen)


def _cases(tables: list[Table]) -> int:
    return math.prod(sizes_of(*tables).values())


def _check_group(model: Model, tables: list[Table], chosen: set[str]) -> None:
    sizes = sizes_of(*tables)
    given = [axis for axis in sizes if axis not in chosen]
    cases = np.arange(_cases(tables))
    case = {}
    for axis in (*(axis for axis in sizes if axis in chosen), *given):
        cases, case[axis] = np.divmod(cases, sizes[axis])
    ruled_out = np.logical_or.reduce([table.lookup(case) > 0 for table in tables])
    stuck = ruled_out.reshape(math.prod(sizes[axis] for axis in given), -1).all(axis=1)
    # A state that is an ending needs no action, and not every value of a count need occur.
    unsure = {count.name for count in model.counts}
    unsure.update(model.inputs(model.ending.now.parents) if model.ending else ())
    if stuck.all() or (stuck.any() and unsure.isdisjoint(given)):
        first = int(stuck.argmax()) * (len(ruled_out) // len(stuck))
        values = {each.name: each.values for each in (*model.observed, *model.counts)}
        values[STEP] = [str(start) for start in model.phase_starts]
        where = ", ".join(f"{axis}={values[axis][case[axis][first]]}" for axis in given)
        raise ModelError(
            f"`forbidden` leaves no action{f' when {where}' if where else ''}; allow at least one", ("forbidden",)
        )
