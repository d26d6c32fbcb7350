"""A unit's model as small POMDPs: one for each set of variables that shares no table with the rest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from networkx.utils import UnionFind

from ddn.analysis.fleets.limits import with_stated_utilities
from ddn.arrays import Floats, Ints
from ddn.errors import TooLargeError
from ddn.inference.belief import Belief, places_in
from ddn.model.algebra import Cases, product
from ddn.model.factored import Model, State
from ddn.model.structure import node_tables
from ddn.model.table import Table, mean_outcomes
from ddn.model.variables import ENDING, Space, amount, base_name, next_name
from ddn.planning.decomposition.couplings import Couplings, couplings_of
from ddn.planning.decomposition.dynamics import Dynamics
from ddn.planning.decomposition.limits import MOST_ACTIONS, MOST_CASES, MOST_LAYERS, MOST_OUTCOMES
from ddn.planning.decomposition.structure import Component, Decomposition, Role, Stated
from ddn.planning.decomposition.timeline import Timeline

_MOST_HIDDEN = 150  # each pair of a grid's nodes holds a matrix over these


class Starts(NamedTuple):
    """Some units' beliefs. A unit has a row for each context that it may be in, since its log may leave that open."""

    units: Ints  # ascending, from 0
    contexts: Ints
    chances: Floats
    beliefs: Floats  # (rows, hidden), given the context

    def of(self, units: Ints) -> "Starts":
        """Those of some ascending units, numbered from 0 again."""
        rows = np.isin(self.units, units)
        return Starts(
            np.searchsorted(units, self.units[rows]), self.contexts[rows], self.chances[rows], self.beliefs[rows]
        )


@dataclass(frozen=True, eq=False)
class Part:
    whole: Model
    model: Model  # with only its own variables. An ending is an observed variable there.
    dynamics: Dynamics
    is_first: bool  # then the tables that name no variable are its own

    @property
    def options(self) -> Ints:
        """(actions, the whole model's decisions), with the others at their defaults."""
        options = np.tile(np.array(self.whole.start_options), (self.dynamics.actions, 1))
        options[:, [places_in(self.whole).decisions[each.name] for each in self.model.decisions]] = (
            self.dynamics.options
        )
        return options

    @property
    def observed(self) -> Ints:
        """(contexts, the whole model's observed variables), with the others unknown."""
        positions = Cases.every(self.model.observed).positions
        unknown = np.full(self.dynamics.contexts, -1)
        columns = [positions.get(state.name, unknown) for state in self.whole.observed]
        return np.array(columns, np.int64).reshape(-1, self.dynamics.contexts).T

    def owns(self, model: Model, table: Table) -> bool:
        own = {each.name for each in (*self.model.states, *self.model.decisions, *self.model.sensors)}
        named = _variables_in(model, [table])
        return named[0] in own if named else self.is_first

    def starts(self, beliefs: Sequence[Belief]) -> Starts:
        """Given that the units have not ended."""
        states = [each for each in (*self.model.observed, *self.model.hidden) if each.name != ENDING]
        names = [state.name for state in states]
        is_going = self.whole.ending_in(self.whole.with_counts(Cases.every(states).positions)) == 0
        joints = np.array([belief.batch.joint(names)[0] for belief in beliefs]) * is_going
        joints = (joints / joints.sum(axis=1, keepdims=True)).reshape(len(beliefs), -1, self.dynamics.hidden)
        units, contexts = np.nonzero(joints.any(axis=2))  # the ending is the first axis of a context, and "no" is 0
        chances = joints[units, contexts].sum(axis=1)
        return Starts(units, contexts, chances, joints[units, contexts] / chances[:, None])


def parts_of(model: Model) -> list[Part]:
    """Or a TooLargeError that says which is too large."""
    if model.horizon is None and model.discount == 1:
        raise TooLargeError("it has neither a discount nor a horizon")
    if (model.horizon or model.phase_starts[-1]) > MOST_LAYERS:
        raise TooLargeError(f"it has over {MOST_LAYERS:,} distinct steps")
    parts = []
    for number, names in enumerate(_independent_sets(model)):
        own = _restricted(model, names, is_first=number == 0)
        parts.append(Part(model, own, _dynamics(own), number == 0))
    return parts


def _variables_in(model: Model, tables: Iterable[Table]) -> list[str]:
    places = places_in(model)
    names = (base_name(axis) for table in tables for axis in model.inputs(table.axes))
    return [name for name in names if name in places.states or name in places.decisions or name in places.readables]


def _independent_sets(model: Model) -> list[set[str]]:
    """A set that lacks a state or a decision joins the first. An ending stops them all, and so joins them all."""
    names = [each.name for each in (*model.decisions, *model.states, *model.sensors)]
    sets = UnionFind(names)
    if model.ending:
        sets.union(*names)
    else:
        for node, tables in node_tables(model).items():
            sets.union(node, *_variables_in(model, tables))
        for each in (model, with_stated_utilities(model)):
            for table in (*each.utilities.values(), *each.final_utilities.values(), *each.forbidden):
                sets.union(*_variables_in(each, [table]))
    for members in list(sets.to_sets()):
        if members.isdisjoint(model.defaults) or members.isdisjoint(places_in(model).states):
            sets.union(*members, names[0] if names[0] not in members else model.states[0].name)
    return sorted(sets.to_sets(), key=lambda members: min(map(names.index, members)))


def _restricted(model: Model, names: set[str], is_first: bool) -> Model:
    def is_own(table: Table) -> bool:
        named = _variables_in(model, [table])
        return named[0] in names if named else is_first

    states = tuple(each for each in model.states if each.name in names)
    decisions = tuple(each for each in model.decisions if each.name in names)
    _check_size(states, Space(decisions).size)
    plain = model.expanded
    own = replace(
        model,
        states=tuple(replace(each, transition=plain(each.transition)) for each in states),
        decisions=decisions,
        sensors=tuple(each.with_tables(plain) for each in model.sensors if each.name in names),
        utilities={name: plain(table) for name, table in model.utilities.items() if is_own(table)},
        final_utilities={name: plain(table) for name, table in model.final_utilities.items() if is_own(table)},
        forbidden=tuple(plain(table) for table in model.forbidden if is_own(table)),
        ending=model.ending and replace(model.ending, reading=plain(model.ending.reading)),
        counts=(),
    )
    outcomes = mean_outcomes([*(each.transition for each in own.states), *(each.reading for each in own.sensors)])
    if own.state_space.size * own.action_space.size * outcomes > MOST_OUTCOMES:
        raise TooLargeError("one step can go too many ways")
    return _with_ending_as_state(own)


def _check_size(states: Sequence[State], actions: int) -> None:
    size = Space(tuple(states)).size
    hidden = Space(tuple(each for each in states if not each.observed)).size
    if size * actions > MOST_CASES or hidden > _MOST_HIDDEN or actions > MOST_ACTIONS:
        raise TooLargeError(f"{amount(size)} states and {amount(actions)} actions are tied together")


def _with_ending_as_state(model: Model) -> Model:
    """Once a unit has ended, it earns nothing and has no job."""
    ending = model.ending
    if ending is None:
        return model
    is_going = np.arange(ending.size) == 0
    going = Table.from_dense((ENDING,), 1.0 * is_going)
    outcomes = ending.reading.outcomes.reshape(ending.reading.shape[:-1])
    staying = np.stack([outcomes, *(np.full_like(outcomes, value) for value in range(1, ending.size))])
    transition = Table.deterministic((ENDING, *ending.reading.parents, next_name(ENDING)), staying, ending.size)
    state = State(ENDING, ending.values, True, going, transition)
    worth = Table.from_dense((ENDING, next_name(ENDING)), model.discount * np.outer(is_going, ending.worth))
    jobs = (
        Table.from_dense((ENDING, each.name), 1.0 * np.outer(~is_going, np.arange(each.size) != default))
        for each, default in zip(model.decisions, model.start_options, strict=True)
    )
    return replace(
        model,
        states=(state, *model.states),
        utilities={name: product(going, table) for name, table in model.utilities.items()} | {f"({ENDING})": worth},
        final_utilities={name: product(going, table) for name, table in model.final_utilities.items()},
        forbidden=(*(product(going, table) for table in model.forbidden), *jobs),
        ending=None,
    )


def _dynamics(model: Model) -> Dynamics:
    """The whole of a model as one component, with nothing shared and no couplings."""
    tables = [
        *(Stated(Role.UTILITY, name, table) for name, table in model.utilities.items()),
        *(Stated(Role.FINAL, name, table) for name, table in model.final_utilities.items()),
        *(Stated(Role.BAN, "", table) for table in model.forbidden),
    ]
    component = Component(list(model.decisions), list(model.states), list(model.sensors), tables)
    timeline = Timeline(model, [], model.horizon)
    couplings = Couplings(couplings_of(Decomposition([component], [], [], set()), timeline))
    return Dynamics([0], [component], timeline, couplings)
