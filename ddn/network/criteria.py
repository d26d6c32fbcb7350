"""Compiles a model's `criterion` and `downtime`.

Under a long-run criterion the model's discount is a tool for the methods that need one. As it nears 1, their policies
near the best long-run average (the vanishing discount; Puterman, Markov Decision Processes, 1994, section 8.2).
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ddn.errors import ModelError, unknown
from ddn.model.counts import Count
from ddn.model.factored import Model, State
from ddn.model.long_run import AVAILABILITY, CRITERIA, DISCOUNTED, DOWNTIME, LongRun
from ddn.model.table import Table
from ddn.model.variables import STEP
from ddn.network.formulas import conditions_in
from ddn.network.plain import within
from ddn.network.scope import Scope
from ddn.network.specification import Specification
from ddn.network.statements import is_rules, utility_table, wide_utility_table
from ddn.network.wide_rules import is_wide

_CYCLES_AHEAD = 10  # the discount's own horizon; the loss from discounting falls with the square of this
_SHORTEST_CYCLE = 10.0
_LONGEST_CYCLE = 10_000.0  # keeps the discount far enough from 1 for the solvers' arithmetic


def with_criterion(model: Model, specification: Specification, scope: Scope) -> Model:
    """A model that states no criterion, downtime or step length stays as it is."""
    criterion = specification.criterion or DISCOUNTED
    with within("criterion", label="criterion"):
        _check(criterion, model)
    is_wanted = criterion != DISCOUNTED or specification.downtime is not None or specification.step_length
    if model.ending or model.static or not is_wanted:
        return model
    with within("downtime", label="downtime"):
        downtime, counts = _downtime(specification.downtime, model, scope.of("utilities"))
    cycle = _cycle(model)
    counts_any_failure = specification.downtime is None and len(model.failures) > 1
    long_run = LongRun(criterion, model.utilities, downtime, tuple(counts), cycle, counts_any_failure)
    model = replace(model, long_run=long_run)
    if criterion == DISCOUNTED:
        return model
    model = replace(model, discount=1 - 1 / (_CYCLES_AHEAD * cycle))
    if criterion != AVAILABILITY:
        return model
    if downtime is None:
        raise ModelError("criterion: say what is unavailable, under `failures` or `downtime`", ("criterion",))
    loss = replace(downtime, weights=-downtime.weights)
    return replace(model, utilities={DOWNTIME: loss}, counts=(*model.counts, *counts))


def _check(criterion: str, model: Model) -> None:
    if criterion not in CRITERIA:
        raise ModelError(unknown("criterion", criterion, CRITERIA))
    if criterion != DISCOUNTED and (model.horizon or model.ending or model.static):
        cause = "a `horizon`" if model.horizon else "`endings`" if model.ending else "no steps"
        raise ModelError(f"a model with {cause} has no long run; use the criterion {DISCOUNTED}")


def _downtime(stated: Any, model: Model, scope: Scope) -> tuple[Table | None, list[Count]]:
    """By default, a step is lost if it begins with any failure."""
    if stated is None:
        stated = [{"if": {name: list(values)}, "then": 1} for name, values in model.failures.items()]
        if not stated:
            return None, []
    if is_rules(stated) and is_wide(conditions_in(stated), scope):
        table, counts = wide_utility_table(stated, scope, "downtime")
    else:
        table, counts = utility_table(stated, scope), []
    if STEP in table.axes:
        raise ModelError(f"it cannot depend on `{STEP}`")
    if not ((table.weights >= 0) & (table.weights <= 1)).all():
        raise ModelError("it is the share of a step that is lost, from 0 to 1")
    return table, list(counts)


def _cycle(model: Model) -> float:
    distinct = {state.transition.identity: state for state in model.states}
    slowest = max(_holding_times(state, model) for state in distinct.values())
    return float(np.clip(round(slowest + model.phase_starts[-1]), _SHORTEST_CYCLE, _LONGEST_CYCLE))


def _holding_times(state: State, model: Model) -> float:
    """Their sum over a variable's values, under the default decisions and the mean of its other parents."""
    table = state.transition
    if state.name not in table.parents:
        return 1.0
    values = table.positions(state.name)
    leaves = values != table.outcomes
    for decision in (each for each in model.decisions if each.name in table.parents and each.default is not None):
        leaves &= table.positions(decision.name) == decision.index(decision.default)
    first_in_row = np.unique(table.keys[leaves] // state.size, return_index=True)[1]
    rows = np.bincount(values[leaves][first_in_row], minlength=state.size)
    chances = np.bincount(values[leaves], table.weights[leaves], minlength=state.size)
    return float((rows[rows > 0] / chances[rows > 0].clip(1 / _LONGEST_CYCLE)).sum())
