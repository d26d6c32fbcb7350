"""What a fleet's forecast counts in each step: jobs, failures, endings and money."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from ddn.analysis.events import Event, EventLike, counted_wears
from ddn.analysis.fleets.limits import Demands
from ddn.arrays import Bools, Floats, Ints
from ddn.errors import DDNError
from ddn.model.factored import Model, State
from ddn.model.table import Table
from ddn.model.variables import ENDING, next_name

JOBS, FAILURES, SPENDING, NET = "jobs", "failures", "spending", "net"
JOB, FAILURE, UTILITY = "job", "failure", "utility"  # how the names of their details begin


def failures_in(model: Model, stated: EventLike | None) -> dict[str, Bools]:
    """By state variable, the values that count as failed: by default, those that `compare` counts."""
    if stated is None:
        return {state.name: wear.failed for wear in counted_wears(model) for state in wear.states}
    failures = {}
    for condition in Event.of(model, stated).conditions:
        for variable in condition.variables:
            if not isinstance(variable, State):
                raise DDNError(f"a fleet's forecast counts failures of state variables, and {condition.name} is none")
            failures[variable.name] = np.isin(variable.values, condition.values)
    return failures


@dataclass(frozen=True, eq=False)
class Measures:
    """For the model of one kind of unit. The copies of a component are counted together."""

    demands: Demands
    failures: Mapping[str, Bools]

    @cached_property
    def names(self) -> list[str]:
        """The totals, and then their details."""
        model = self.demands.model
        totals = [JOBS, *[FAILURES] * bool(self.failures), *[SPENDING] * (self.demands.spending is not None)]
        details = [*self._jobs.values(), *self._failures.values(), *self._endings, *self._utilities.values()]
        worth = [f"{UTILITY} ({ENDING})"] if model.ending and any(model.ending.worth) else []
        return list(dict.fromkeys([*totals, *[NET] * bool(model.utilities or worth), *details, *worth]))

    def of(self, case: Mapping[str, Ints], count: int, owns: Callable[[Model, Table], bool]) -> Floats:
        """(count, names), for steps whose options, states, next states and readings are in `case`. That may be of one
        part of the unit, which `owns` only some tables. A failure counts in the step in which it sets in."""
        model = self.demands.model
        case = model.with_counts(case)
        columns = {name: np.zeros(count) for name in self.names}

        def add(amounts: Floats | Bools, *names: str) -> None:
            for name in names:
                columns[name] += amounts

        for (decision, option), name in self._jobs.items():
            if decision in case:
                add(case[decision] == option, name, JOBS)
        for state, failed in self.failures.items():
            if state in case:
                add(failed[case[next_name(state)]] & ~failed[case[state]], self._failures[state], FAILURES)
        for node, table in model.utilities.items():
            if owns(model, table):
                add(table.lookup(case), self._utilities[node], NET)
        for table in (self.demands.spending or {}).values():
            if owns(model, table):
                add(-table.lookup(case), SPENDING)
        if model.ending:
            endings = model.ending.reading.outcomes[model.ending.reading.rows(case)]
            for position, name in enumerate(self._endings, 1):
                add(endings == position, name)
            if any(model.ending.worth):
                add(np.array(model.ending.worth)[endings], f"{UTILITY} ({ENDING})", NET)
        return np.column_stack(list(columns.values()))

    @cached_property
    def _jobs(self) -> dict[tuple[str, int], str]:
        model = self.demands.model
        return {
            (decision.name, position): f"{JOB} {model.generic(decision.name)}={option}"
            for decision in model.decisions
            for position, option in enumerate(decision.values)
            if option != decision.default
        }

    @cached_property
    def _failures(self) -> dict[str, str]:
        model = self.demands.model
        states = (state for state in model.states if state.name in self.failures)
        failed = {state.name: ",".join(compress(state.values, self.failures[state.name])) for state in states}
        return {name: f"{FAILURE} {model.generic(name)}={values}" for name, values in failed.items()}

    @cached_property
    def _endings(self) -> list[str]:
        ending = self.demands.model.ending
        return [f"{ENDING} {value}" for value in ending.values[1:]] if ending else []

    @cached_property
    def _utilities(self) -> dict[str, str]:
        return {name: f"{UTILITY} {self.demands.model.generic(name)}" for name in self.demands.model.utilities}
