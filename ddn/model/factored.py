"""The compiled form of a network: validated, immutable, and still factored."""

import math
import operator
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any, Protocol

import numpy as np

from ddn.arrays import Bools, Ints
from ddn.errors import DDNError, EvidenceError, located, unknown
from ddn.model.attributes import Attribute, AttributeValues, in_words
from ddn.model.caps import Cap
from ddn.model.counts import Count as Count
from ddn.model.counts import FirstMatch as FirstMatch
from ddn.model.counts import sizes_behind, without_counts
from ddn.model.distributions.density import Density
from ddn.model.fingerprint import fingerprint_of
from ddn.model.limits import Limit
from ddn.model.long_run import AVAILABILITY, DISCOUNTED, LongRun
from ddn.model.stages import ONE_STAGE, Stages
from ddn.model.static.nodes import StaticNetwork
from ddn.model.table import MOST_CELLS, Assignment, Table
from ddn.model.variables import (
    ENDING,
    NO_READING,
    NOT_ENDED,
    STEP,
    Space,
    Variable,
    base_name,
    differences,
    internal_name,
    next_name,
)
from ddn.units import NO_UNITS, Units


@dataclass(frozen=True)
class Decision(Variable):
    default: str | None = None


@dataclass(frozen=True)
class State(Variable):
    """`initial` is over this slice's names; `transition` ends in the axis `next.<name>`."""

    observed: bool
    initial: Table
    transition: Table

    @property
    def is_constant(self) -> bool:
        """Whether its transition is the identity, with no other parent."""
        table = self.transition
        return table.parents == (self.name,) and np.array_equal(table.outcomes, np.arange(self.size))


@dataclass(frozen=True)
class Sensor(Variable):
    """`reading` is over decisions and `next.` names. A sensor that does not always read has NO_READING as
    its last value. With a `density` it reads numbers, and `values` and `reading` are the bins that planners use."""

    reading: Table
    density: Density | None = field(default=None, kw_only=True)
    pooled: tuple[str, ...] = field(default=(), kw_only=True)  # other sensors whose numbers its bins also stand for
    blank: str | None = field(default=None, kw_only=True)  # the value that a blank cell in a log stands for

    @property
    def sometimes_silent(self) -> bool:
        return self.values[-1] == NO_READING

    def with_tables(self, changed: Callable[[Table], Table]) -> "Sensor":
        """With the same change to its `reading` and to its density's regimes."""
        density = self.density and replace(self.density, regimes=changed(self.density.regimes))
        return replace(self, reading=changed(self.reading), density=density)

    def is_silent(self, options: Mapping[str, int]) -> bool:
        """Whether it gives no reading under these decisions' positions."""
        case = {axis: options.get(axis, 0) for axis in self.reading.parents}
        return self.sometimes_silent and bool(self.reading.lookup(case | {self.name: self.size - 1}))


@dataclass(frozen=True)
class Ending(Sensor):
    """Endings act as one perfect sensor whose first value is NOT_ENDED. `worth` is by value."""

    worth: tuple[float, ...]

    @cached_property
    def now(self) -> Table:
        """The same table over this slice's names."""
        return self.reading.renamed({axis: base_name(axis) for axis in self.reading.parents})


@dataclass(frozen=True, eq=False)
class Model:
    """A table's axes are named after states (`x`, `next.x`), decisions, sensors, or `step`.

    The `step` axis counts phases: phase k lasts from step `phase_starts[k]` until the next begins.
    Each `forbidden` table is 1 on a combination that may not be chosen.

    Any table but an initial one may also have `counts` as axes. A stated count over the state has a twin,
    `next.<name>`, over the next slice. `components` gives the prefix of each copy's names, dot included:
    {"turbine": ("turbine1.", "turbine2.")}. Like copies' tables share their `keys` and `weights`.
    """

    name: str
    description: str
    states: tuple[State, ...]
    decisions: tuple[Decision, ...]
    sensors: tuple[Sensor, ...]
    utilities: Mapping[str, Table]
    final_utilities: Mapping[str, Table]
    ending: Ending | None
    forbidden: tuple[Table, ...]
    discount: float
    horizon: int | None
    read_at_start: bool
    phase_starts: tuple[int, ...]
    counts: tuple[Count, ...] = ()
    components: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    stages: Stages = ONE_STAGE
    thresholds: Mapping[str, tuple[float, ...]] = field(default_factory=dict)  # of the variables that bin numbers
    failures: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the values that are stated to be, by state
    static: StaticNetwork | None = None  # if it is a static network
    auxiliary: frozenset[str] = (
        frozenset()
    )  # the state variables that ddn adds, such as a static network's noise; never shown
    units: Units = NO_UNITS  # of time and money
    long_run: LongRun | None = None  # if it has a criterion, a downtime or a step length, and no ending
    caps: tuple[Cap, ...] = ()
    limits: tuple[Limit, ...] = ()  # in expectation. They are no part of the fingerprint: any policy may be tried
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    recompile: "Callable[[AttributeValues], Model] | None" = None  # with other values of those
    own_attributes: AttributeValues = field(default_factory=dict)  # if it was made by `for_unit`, the unit's

    def __post_init__(self) -> None:
        # A model that is derived from a static network with other variables or tables is an ordinary one.
        if self.static and not all(map(operator.is_, self.static.parts, (self.states, self.sensors, self.ending))):
            object.__setattr__(self, "static", None)

    def compile(self) -> "Model":
        return self

    def __repr__(self) -> str:
        return f"<Model {self.name!r}>"

    @property
    def attribute_values(self) -> AttributeValues:
        return {name: each.value for name, each in self.attributes.items()}

    def for_unit(self, attributes: AttributeValues) -> "Model":
        """The model of a unit with these attributes, which may be this one."""
        values = {name: attributes.get(name, each.value) for name, each in self.attributes.items()}
        if values == self.attribute_values or self.recompile is None:
            return self
        with located(f"with {in_words(values)}"):
            return self.recompile(values)

    @property
    def criterion(self) -> str:
        return self.long_run.criterion if self.long_run else DISCOUNTED

    @property
    def is_averaged(self) -> bool:
        """Whether a policy is judged by its long-run average. `discount` is then one that is close to 1."""
        return self.criterion != DISCOUNTED

    @property
    def value_units(self) -> Units:
        """Those of what planners maximise, which under the criterion of availability is not money."""
        return replace(self.units, currency="") if self.criterion == AVAILABILITY else self.units

    @property
    def value_note(self) -> str:
        """What a reader must know of the values in advice; empty if they are plain discounted sums."""
        unit = "steps of uptime" if self.criterion == AVAILABILITY else self.units.currency
        note = f"Values are in {unit}. " * bool(unit)
        if self.is_averaged:
            note += "For the long run only their differences count: each is what an action loses, once."
        return note.strip()

    @cached_property
    def observed(self) -> tuple[State, ...]:
        return tuple(state for state in self.states if state.observed)

    @cached_property
    def hidden(self) -> tuple[State, ...]:
        return tuple(state for state in self.states if not state.observed)

    @cached_property
    def stated_states(self) -> tuple[State, ...]:
        """All but the auxiliary ones."""
        return tuple(state for state in self.states if state.name not in self.auxiliary)

    @cached_property
    def stated_hidden(self) -> tuple[State, ...]:
        return tuple(state for state in self.stated_states if not state.observed)

    @property
    def inspectable(self) -> tuple[State, ...]:
        """The hidden variables on which findings are asked for: all of a static network's, and none of another's."""
        return self.stated_hidden if self.static else ()

    @cached_property
    def densities(self) -> Mapping[str, Density]:
        """By the name of each sensor that reads numbers."""
        return {sensor.name: sensor.density for sensor in self.sensors if sensor.density}

    @cached_property
    def number_columns(self) -> Mapping[str, tuple[str, int]]:
        """For each column of a numeric sensor, the sensor and the column's place in it."""
        return {column: (name, k) for name, each in self.densities.items() for k, column in enumerate(each.columns)}

    def columns_of(self, variable: Variable) -> tuple[str, ...]:
        """Its headings in a log."""
        return self.densities[variable.name].columns if variable.name in self.densities else (variable.name,)

    def labels_of(self, variable: Variable) -> list[str]:
        """Its values; or a numeric sensor's columns, since its bins follow from its numbers."""
        return list(self.columns_of(variable) if variable.name in self.densities else variable.values)

    @cached_property
    def emitters(self) -> tuple[Sensor, ...]:
        """The sensors, and the ending if there is one."""
        return (*self.sensors, self.ending) if self.ending else self.sensors

    @cached_property
    def split_endings(self) -> tuple[Ending, ...]:
        """Where many endings are a FirstMatch, a yes-or-no ending for each. Whichever is read, or none, says of each
        of these that it holds, that it does not, or nothing. So they do not tie their variables together."""
        first, *others = self.ending.reading.parents if self.ending else ("",)
        count = self._counts_by_name.get(first)
        if others or not isinstance(count, FirstMatch):
            return ()
        endings = []
        for place, term in enumerate(count.terms, 1):
            name = internal_name(ENDING, place)
            reading = Table.deterministic((*term.axes, name), term.dense.astype(np.int64), 2)
            endings.append(Ending(name, (NOT_ENDED, "yes"), reading, (0.0, 0.0)))
        return tuple(endings)

    @cached_property
    def split_emitters(self) -> tuple[Sensor, ...]:
        """The `emitters` as inference takes them: with any `split_endings` in place of the ending."""
        return (*self.sensors, *self.split_endings) if self.split_endings else self.emitters

    @cached_property
    def ending_nodes(self) -> tuple[Ending, ...]:
        """The problem goes on while none of these holds."""
        return tuple(each for each in self.split_emitters if isinstance(each, Ending))

    @cached_property
    def readables(self) -> tuple[Variable, ...]:
        """Everything that a step reveals: observed variables, sensors, then the ending."""
        return (*self.observed, *self.emitters)

    @cached_property
    def state_space(self) -> Space:
        return Space(self.states)

    @cached_property
    def action_space(self) -> Space:
        return Space(self.decisions)

    @cached_property
    def initial_order(self) -> tuple[State, ...]:
        """The states, each after the parents of its initial table."""
        return self._parents_first({state.name: (state, state.initial) for state in self.states})

    @cached_property
    def transition_order(self) -> tuple[State, ...]:
        """The states, each after its parents in the next slice."""
        return self._parents_first({next_name(state.name): (state, state.transition) for state in self.states})

    def _parents_first(self, nodes: dict[str, tuple[State, Table]]) -> tuple[State, ...]:
        parents = {name: table.parents for name, (_, table) in nodes.items()}
        parents |= {each.name: tuple(each.sizes) for each in self.counts_in(*(table for _, table in nodes.values()))}
        graph = {name: [axis for axis in axes if axis in parents] for name, axes in parents.items()}
        return tuple(nodes[name][0] for name in TopologicalSorter(graph).static_order() if name in nodes)

    @cached_property
    def _component_by_prefix(self) -> dict[str, str]:
        return {prefix: component for component, prefixes in self.components.items() for prefix in prefixes}

    def origin(self, name: str) -> tuple[str, str]:
        """A node's component and its name there: `turbine3.job` gives (turbine, job), and `wind` ("", wind)."""
        copy, dot, bare = name.partition(".")
        component = self._component_by_prefix.get(copy + dot)
        return (component, bare) if component else ("", name)

    def generic(self, name: str) -> str:
        """The name that a node has in common with its other copies: `turbine.job` for `turbine3.job`."""
        component, bare = self.origin(name)
        return f"{component}.{bare}" if component else name

    def copy_of(self, name: str) -> str:
        """The copy that a node belongs to: `turbine3` for `turbine3.job`, and "" for a shared node."""
        return name.partition(".")[0] if self.origin(name)[0] else ""

    @cached_property
    def _counts_by_name(self) -> dict[str, Count]:
        return {count.name: count for count in self.counts}

    @cached_property
    def stated_counts(self) -> tuple[Count, ...]:
        """Those that the user has named, with their twins."""
        return tuple(count for count in self.counts if not count.stands_for)

    def counts_in(self, *tables: Table) -> list[Count]:
        """The counts that some tables name."""
        counts = self._counts_by_name
        axes = dict.fromkeys(axis for table in tables for axis in table.axes) if counts else ()
        return [counts[axis] for axis in axes if axis in counts]

    def inputs(self, axes: Iterable[str]) -> tuple[str, ...]:
        """Some axes, each once, with what each count counts in its place."""
        counts = self._counts_by_name
        groups = (counts[axis].sizes if axis in counts else (axis,) for axis in dict.fromkeys(axes))
        return tuple(dict.fromkeys(axis for group in groups for axis in group))

    def with_counts(self, case: Assignment, *tables: Table) -> dict[str, Any]:
        """An assignment of positions, and with it every count that it settles; or only those that some tables name."""
        counts = self.counts_in(*tables) if tables else self.counts
        missing = (count for count in counts if count.name not in case and count.axes <= case.keys())
        return {**case, **{count.name: count.total(case) for count in missing}}

    def ending_in(self, case: Assignment) -> Ints:
        """The position of the ending that some states are, by this slice's names; 0 where there is none."""
        if not self.ending:
            return np.zeros((), np.int32)
        table = self.ending.now
        return np.asarray(table.outcomes[table.rows(self.with_counts(case, table))])

    def stated_axes(self, table: Table) -> tuple[str, ...]:
        """A table's axes as the user would list them, with no count that stands for its rules."""
        parents = next((count.stands_for for count in self.counts_in(table) if count.stands_for), None)
        if parents is None:
            return table.axes
        return (*parents, ENDING) if self.ending and table.axes[-1] == ENDING else parents

    def expanded(self, table: Table) -> Table:
        """The same function, with what its counts count in their place."""
        counts = self.counts_in(table)
        return without_counts(table, counts, self.inputs(table.axes)) if counts else table

    def as_stated(self, table: Table) -> Table:
        """A table over its `stated_axes`, if one so large can be held."""
        axes = self.stated_axes(table)
        if axes == table.axes:
            return table
        counts = self.counts_in(table)
        given = sizes_behind(table, counts, (axis for axis in axes if axis != ENDING))
        return table if math.prod(given.values()) > MOST_CELLS else without_counts(table, counts, axes)

    def phase(self, step: int) -> int:
        return bisect_right(self.phase_starts, step) - 1

    def phases(self, steps: Ints | int) -> Ints:
        """As `phase`, for many steps. Those before the start count as step 0."""
        return np.asarray(np.searchsorted(self._later_phase_starts, steps, side="right"))

    @cached_property
    def _later_phase_starts(self) -> Ints:
        return np.array(self.phase_starts[1:], np.int64)

    def decisions_in(self, stage: int) -> list[str]:
        return [name for name in self.defaults if self.stages.of(name) == stage]

    def options(self, action: Mapping[str, object] | str | None = None, stage: int | None = None) -> list[int]:
        """The position of each decision's option. A decision that is left out takes its default. An action for one
        `stage` may also leave out those of other stages that have none."""
        names = [decision.name for decision in self.decisions]
        due = names if stage is None else self.decisions_in(stage)
        if action is not None and not isinstance(action, Mapping):
            if len(due) != 1:
                raise EvidenceError(f"give the action as {{decision: option}}; the decisions are {due}")
            action = {due[0]: action}
        action = action or {}
        if strangers := action.keys() - set(names):
            raise EvidenceError(unknown("decision", strangers.pop(), names))
        positions = []
        for decision in self.decisions:
            option = decision.default if action.get(decision.name) is None else action[decision.name]
            if option is None and decision.name in due:
                raise EvidenceError(f"{decision.name} has no default, so its option must be given")
            positions.append(0 if option is None else decision.index(option))
        return positions

    @cached_property
    def defaults(self) -> Mapping[str, str | None]:
        """Each decision's default option, or None."""
        return {each.name: each.default for each in self.decisions}

    def jobs(self, action: Mapping[str, str]) -> dict[str, str]:
        """The options of an action that are not defaults."""
        return differences(self.defaults, action)

    @cached_property
    def start_options(self) -> list[int]:
        """The options under which sensors read before the first decision: the defaults, where there are any."""
        return [0 if each.default is None else each.index(each.default) for each in self.decisions]

    @cached_property
    def start_case(self) -> Mapping[str, int]:
        """The `start_options`, by decision."""
        return dict(zip(self.defaults, self.start_options, strict=True))

    def forbids(self, observed: Ints, options: Ints, steps: Ints | int) -> Bools:
        """For (n, observed variables) and (n, decisions), whether the options are ruled out. An observed
        variable that is negative is unknown, and rules nothing out."""
        forbidden = np.zeros(len(options), bool)
        for _, applies in self.violations(observed, options, steps) if self.forbidden else ():
            forbidden |= applies
        return forbidden

    def violations(self, observed: Ints, options: Ints, steps: Ints | int) -> Iterator[tuple[Table, Bools]]:
        """As `forbids`, for each of the `forbidden` tables in turn."""
        case = dict(zip((each.name for each in self.decisions), options.T, strict=True))
        case |= zip((each.name for each in self.observed), np.maximum(observed, 0).T, strict=True)
        case[STEP] = self.phases(steps)
        blank = {self.observed[k].name: observed[:, k] < 0 for k in np.flatnonzero((observed < 0).any(axis=0))}
        for count in self.counts_in(*self.forbidden):
            case[count.name] = count.total(case)
            if unsure := [blank[axis] for axis in count.axes & blank.keys()]:
                blank[count.name] = np.logical_or.reduce(unsure)
        for table in self.forbidden:
            applies = table.lookup(case) > 0
            for axis in blank.keys() & table.axes if blank else ():
                applies = applies & ~blank[axis]
            yield table, applies

    def tables(self) -> Iterator[tuple[str, Table]]:
        for state in self.states:
            yield state.name, state.initial
            yield next_name(state.name), state.transition
        yield from ((sensor.name, sensor.reading) for sensor in self.emitters)
        yield from ((f"utility {name}", table) for name, table in self.utilities.items())
        yield from ((f"final utility {name}", table) for name, table in self.final_utilities.items())
        yield from (("forbidden", table) for table in self.forbidden)
        yield from ((f"cap {cap.name}", term) for cap in self.caps for term in cap.terms)
        yield from ((f"count {count.name}", term) for count in self.stated_counts for term in count.terms)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that a policy depends on."""
        return fingerprint_of(self)


class Compilable(Protocol):
    """A network, or a model that is already compiled."""

    def compile(self) -> Model: ...


def model_of(network: Compilable, evidence: object = None) -> Model:
    """For what a user hands in, which is often a file's name. Given a unit's log or belief, it is that unit's model."""
    if not hasattr(network, "compile"):
        raise DDNError(f"give a network, such as `ddn.load(path)` returns, not a {type(network).__name__}")
    return network.compile().for_unit(getattr(evidence, "attributes", {}))
