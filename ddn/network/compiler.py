"""Checks a network's declarations against each other and compiles them to a Model."""

import copy
import math
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ddn.arrays import Ints
from ddn.errors import ModelError, unknown
from ddn.model.attributes import Attribute, AttributeValues
from ddn.model.binning import with_bins
from ddn.model.factored import Count, Decision, Ending, Model, Sensor, State
from ddn.model.table import Table
from ddn.model.variables import ENDING, NOT_ENDED, STEP, Variable, base_name, next_name
from ddn.network.attributes import attributes_of, only_starting, with_values
from ddn.network.caps import caps_of, with_caps
from ddn.network.checks import check_whole
from ddn.network.components import Variant, copies_of
from ddn.network.criteria import with_criterion
from ddn.network.expressions import evaluate, is_literal
from ddn.network.failures import with_failures
from ddn.network.formulas import conditions_in, unfolded
from ddn.network.limits import with_limits
from ddn.network.names import all_with_prefix, declared_in, with_prefix
from ddn.network.numeric import copy_of_sensor, numeric_sensor, thresholds_in
from ddn.network.plain import as_map, one_or_many, within
from ddn.network.scope import Condition, Declared, Scope, checked_shape, matches, selection
from ddn.network.sequence import early_sensors, with_stages
from ddn.network.settings import discount_of, horizon_of, shared_values, units_of
from ddn.network.shorthands import placed_as_written, spelled_out
from ddn.network.specification import EndingNode, Specification, Term
from ddn.network.statements import (
    counts_steps,
    is_rules,
    probability_table,
    steps_in,
    utility_table,
    wide_utility_table,
)
from ddn.network.static import as_static
from ddn.network.wide_rules import WideRules, first_covered, is_wide

_MOST_KEPT_MODELS = 64  # enough for a fleet's makes and sites; units with numbers of their own seldom share one


@dataclass
class Nodes:
    """Compiled nodes: one variant's, or all of a model's."""

    states: list[State]
    sensors: list[Sensor]
    utilities: dict[str, Table]
    final_utilities: dict[str, Table]
    forbidden: list[Table]
    thresholds: dict[str, tuple[float, ...]]
    counts: list[Count]  # that stand for wide rules; a component's own tables have none

    def include(self, own: "Nodes", prefix: str, axes: Mapping[str, str]) -> None:
        """Add one copy of a variant. Its tables are renamed, and share their arrays with the other copies'."""

        def copied(table: Table) -> Table:
            renamed = table.renamed(axes)
            if len(set(renamed.axes)) < len(renamed.axes):
                raise ModelError(f"a table of {prefix[:-1]} names one of its nodes both in full and by its bare name")
            return renamed

        self.states += [
            State(prefix + each.name, each.values, each.observed, copied(each.initial), copied(each.transition))
            for each in own.states
        ]
        self.sensors += [copy_of_sensor(each, prefix, copied(each.reading)) for each in own.sensors]
        self.thresholds |= {prefix + name: each for name, each in own.thresholds.items()}
        self.forbidden += map(copied, own.forbidden)
        for tables, added in ((self.utilities, own.utilities), (self.final_utilities, own.final_utilities)):
            for name, table in added.items():
                if prefix + name in tables:
                    raise ModelError(f"two utilities are called {prefix}{name}; rename one")
                tables[prefix + name] = copied(table)


class Compiler:
    """Declares every name and finds the phases, so that `model` can then compile the tables."""

    def __init__(self, specification: Specification, unit_models: "UnitModels | None" = None) -> None:
        self._unit_models = unit_models or (UnitModels(specification) if specification.attributes else None)
        self._stated = specification
        self.specification = specification = spelled_out(specification)
        self.parameters = shared_values(specification)
        self.horizon = horizon_of(specification, self.parameters)
        self.shared = Variant(specification)
        self.copies = copies_of(specification.components, self.parameters)
        reserved = (STEP, ENDING) if specification.endings else (STEP,)
        self.names = declared_in(self.shared, reserved)
        components = specification.components.items()
        self.own = {name: declared_in(Variant(component, name, name), reserved) for name, component in components}
        self._declare_copies()
        if not any("next" in each.kinds for each in self.names.values()):
            raise ModelError("a model needs at least one variable under `state`")
        variants = dict.fromkeys(each for copies in self.copies.values() for each in copies.values())
        self.scopes = {variant: self._scope_of(variant) for variant in (self.shared, *variants)}
        self._declare_phases([0])
        for name, stated in specification.counts.items():
            with within("counts", name, label=f"count {name}"):
                self._declare_count(name, stated)
        self._declare_phases(sorted({0}.union(*map(self._changes, self.scopes))))

    def model(self) -> Model:
        discount = discount_of(self.specification, self.parameters)
        with placed_as_written(self._stated):
            compiled = {variant: self.nodes_of(variant) for variant in self.scopes}
            for variant, each in compiled.items():
                each.sensors = with_bins(each.sensors, bool(variant.component))
        nodes = compiled[self.shared]
        for component, copies in self.copies.items():
            for prefix, variant in copies.items():
                with within("components", component):
                    nodes.include(compiled[variant], prefix, self._axes_of_copy(component, prefix))
        variables = [each.variable for each in self.names.values()]
        ending = _ending(self.specification.endings, self.scopes[self.shared].of("endings"), nodes.counts)
        model = Model(
            name=self.specification.name,
            description=self.specification.description,
            states=tuple(nodes.states),
            decisions=tuple(each for each in variables if isinstance(each, Decision)),
            sensors=tuple(nodes.sensors),
            utilities=nodes.utilities,
            final_utilities=nodes.final_utilities,
            ending=ending,
            forbidden=tuple(nodes.forbidden),
            discount=discount,
            horizon=self.horizon,
            read_at_start=self.specification.read_at_start,
            phase_starts=self.phase_starts,
            counts=(*(each for each in variables if isinstance(each, Count)), *nodes.counts),
            components={name: tuple(copies) for name, copies in self.copies.items()},
            thresholds=nodes.thresholds,
            units=units_of(self.specification),
            attributes=self._unit_models.attributes(self.specification) if self._unit_models else {},
            recompile=self._unit_models,
        )
        check_whole(model)
        model = with_stages(model, self.specification)
        model = with_failures(model, self.specification.failures, self.parameters)
        model = as_static(model, self.specification, self.scopes[self.shared])
        caps = caps_of(model, self.specification.caps, self.parameters)  # while it has all of its utilities
        model = with_criterion(with_caps(model, caps), self.specification, self.scopes[self.shared])
        return with_limits(model, self.specification.limits, self.scopes[self.shared])

    def _declare_copies(self) -> None:
        dotted = (base_name(name).partition(".") for name in (*self.names, *self.specification.counts))
        prefixes = {first + dot for first, dot, _ in dotted if dot}
        for component, copies in self.copies.items():
            if taken := prefixes & {f"{component}.", *copies}:
                raise ModelError(
                    f"{component}: its nodes' names start with `{min(taken)}`, and so does another name; rename one",
                    ("components", component),
                )
            prefixes.update(copies)
            for prefix in copies:
                self.names |= all_with_prefix(prefix, self.own[component])

    def _axes_of_copy(self, component: str, prefix: str) -> dict[str, str]:
        return {with_prefix(f"{component}.", name): with_prefix(prefix, name) for name in self.own[component]}

    def _scope_of(self, variant: Variant) -> Scope:
        """It shares `names`, and so sees what is declared later. In a component, `blade` is also `fan.blade`."""
        if not variant.component:
            return Scope(self.names, self.parameters)
        in_full = all_with_prefix(variant.prefix, self.own[variant.component])
        bare = dict(zip(self.own[variant.component], in_full.values(), strict=True))
        return Scope(ChainMap(bare | in_full, self.names), variant.parameter_values(self.parameters))

    def _declare_phases(self, changes: list[int]) -> None:
        """A phase is a run of steps in which no table changes. The values of `step` are the phases."""
        self.phase_starts = tuple(step for step in changes if self.horizon is None or step < self.horizon)
        self.names[STEP] = Declared(Variable(STEP, tuple(map(str, self.phase_starts))), {"step"})
        if len(changes) > len(self.phase_starts):
            endless = Variable(STEP, tuple(map(str, changes)))
            self.scopes = {variant: replace(scope, endless=endless) for variant, scope in self.scopes.items()}

    def _declare_count(self, name: str, stated: Term | list[Term]) -> None:
        terms: list[Table] = []
        is_elastic = False
        most = math.inf
        for number, term in enumerate(one_or_many(stated)):
            with within(number) if isinstance(stated, list) else within():
                terms += self._terms(term)
                most = min(most, self._highest_total(term))
            is_elastic |= term.up_to is not None and not is_literal(term.up_to)
            is_elastic |= term.of is not None and not is_literal(self.specification.components[term.of].count)
        if not terms:
            raise ModelError("give at least one thing to count")
        count = Count(name, tuple(map(str, range(int(min(len(terms), most)) + 1))), tuple(terms))
        counts = [count]
        if any(next_name(axis) in self.names for axis in count.axes):
            counts.append(_twin(count, self.names))
        for each in counts:
            kinds = {"count"}.union(*(self.names[axis].kinds for axis in each.axes))
            self.names[each.name] = Declared(each, kinds, is_elastic)

    def _highest_total(self, term: Term) -> float:
        if term.up_to is None:
            return math.inf
        with within("up_to", label="up_to"):
            most = evaluate(term.up_to, self.parameters)
            if not most.is_integer() or most < 1:
                raise ModelError(f"it is a whole number, at least 1, not {most:g}")
        return most

    def _terms(self, term: Term) -> list[Table]:
        component = term.of
        if component is not None and component not in self.copies:
            raise ModelError(unknown("component", component, self.copies), ("of",))
        scope = self.scopes[self.copies[component][f"{component}1."] if component else self.shared].of("counts")
        with within("if"):
            for name in as_map(term.if_, "a condition"):
                if name in self.specification.counts and name not in self.own.get(component or "", ()):
                    raise ModelError(f"{name} cannot be used here: it is a count; list its terms in its place")
            condition = scope.condition(term.if_)
            if not condition:
                raise ModelError("give the condition that is counted")
            for axis in condition:
                if component and not axis.startswith(f"{component}."):
                    raise ModelError(f"{axis} is not a node of {component}; name it beside the count, in the rule")
            table = _indicator([condition], scope)
        if not component:
            return [table]
        return [table.renamed(self._axes_of_copy(component, prefix)) for prefix in self.copies[component]]

    def _changes(self, variant: Variant) -> set[int]:
        """The steps at which any of a variant's tables change."""
        scope = self.scopes[variant]
        steps: set[int] = set()
        for address, slot in variant.slots.items():
            if address.key != "initial" and address.section != "final_utilities":
                values = scope.names[address.name].variable.stated_values if address.key else ()
                with variant.within_slot(slot):
                    steps |= steps_in(slot.table, len(values) or 1, scope)
                    if counts_steps(slot.table, values, scope):
                        steps.update(self._every_step())
        for number, condition in enumerate(variant.nodes.forbidden):
            with variant.within("forbidden", number, label="forbidden"):
                steps |= steps_in([{"if": condition}], 1, scope)
        return steps

    def _every_step(self) -> range:
        if self.horizon is None:
            raise ModelError(
                "arithmetic on `step` needs a `horizon`; or name a clock, `time: {values: 0..100, since: start}`"
            )
        return range(self.horizon)

    def nodes_of(self, variant: Variant) -> Nodes:
        """Numeric sensors have no bins yet: they read their regimes."""
        for address, slot in variant.slots.items():
            if slot.table is None and address.key and not (address.is_next and self.specification.static):
                with variant.within_slot(slot, label=address.name):
                    raise ModelError(f"it needs `{address.key}`")
        scope = self.scopes[variant]
        early = {each.name for each in early_sensors(self.specification) if each.component == variant.component}
        states = [_state(variant, name, scope) for name in variant.nodes.state]
        sensors = [_sensor(variant, name, scope, name in early) for name in variant.nodes.sensors]
        counts: list[Count] = []
        return Nodes(
            states,
            sensors,
            _utilities(variant, "utilities", scope, counts),
            _utilities(variant, "final_utilities", scope, counts),
            list(_forbidden(variant, scope.of("forbidden"), counts)),
            thresholds_in(variant, scope),
            counts,
        )


class UnitModels:
    """Compiles a specification again for other values of its attributes, and keeps the latest few models."""

    def __init__(self, specification: Specification) -> None:
        self._specification = copy.deepcopy(specification)
        self._starting = only_starting(specification)
        self._kept: dict[tuple[float | str, ...], Model] = {}

    def __call__(self, values: AttributeValues) -> Model:
        key = tuple(values.values())
        if key not in self._kept:
            if len(self._kept) >= _MOST_KEPT_MODELS:
                del self._kept[next(iter(self._kept))]
            model = Compiler(with_values(self._specification, values), self).model()
            self._kept[key] = replace(model, own_attributes=values)
        return self._kept[key]

    def __reduce__(self) -> tuple[type, tuple[Specification]]:
        return UnitModels, (self._specification,)

    def attributes(self, specification: Specification) -> dict[str, Attribute]:
        """With their values in a variant of the specification."""
        stated = attributes_of(specification).items()
        return {name: replace(each, only_starts=name in self._starting) for name, each in stated}


def _twin(count: Count, names: Mapping[str, Declared]) -> Count:
    """The same count over the next slice."""
    later = {axis: next_name(axis) for axis in (*count.axes, *count.stands_for) if next_name(axis) in names}
    terms = tuple(term.renamed(later) for term in count.terms)
    stands_for = tuple(later[axis] for axis in count.stands_for)
    return replace(count, name=next_name(count.name), terms=terms, stands_for=stands_for)


def _state(variant: Variant, name: str, scope: Scope) -> State:
    tables = []
    for is_next, child in enumerate(scope.parents([(name, next_name(name))])):
        slot = variant.slot("state", name, bool(is_next))
        if slot.table is None:  # in a static network
            tables.append(Table.diagonal(base_name(child.name), child.name, child.size))
            continue
        with variant.within_slot(slot):
            tables.append(probability_table(slot.table, child, scope.of(slot.address.key)))
    return State(name, child.values, bool(variant.nodes.state[name].observed), *tables)


def _sensor(variant: Variant, name: str, scope: Scope, is_early: bool) -> Sensor:
    node = variant.nodes.sensors[name]
    scope = scope.of("early reading" if is_early else "reading")
    when = None
    if node.when is not None:
        with variant.within("sensors", name, "when", label=f"{name}, when"):
            when = scope.of("when").condition(node.when)
            if not when:
                raise ModelError("name the options under which it reads, or leave `when` out")
    variable = scope.names[name].variable
    blank = None
    if node.blank is not None:
        with variant.within("sensors", name, "blank", label=f"{name}, blank"):
            if node.is_numeric or when:
                raise ModelError("it is for a sensor that has `values` and no `when`")
            blank = variable.values[variable.index(node.blank)]
    if node.is_numeric:
        return numeric_sensor(variant, name, scope, when)
    slot = variant.slot("sensors", name)
    with variant.within_slot(slot):
        child = Variable(variable.name, variable.stated_values)
        return Sensor(name, variable.values, probability_table(slot.table, child, scope, when), blank=blank)


def _utilities(variant: Variant, section: str, scope: Scope, counts: list[Count]) -> dict[str, Table]:
    """Adds to `counts` any that its tables need."""
    tables = {}
    for name in getattr(variant.nodes, section):
        slot = variant.slot(section, name)
        with variant.within_slot(slot):
            if not variant.component and is_rules(slot.table) and is_wide(conditions_in(slot.table), scope):
                tables[name], added = wide_utility_table(slot.table, scope.of(section), f"{section}.{name}")
                counts += added
            else:
                tables[name] = utility_table(slot.table, scope.of(section))
    return tables


def _forbidden(variant: Variant, scope: Scope, counts: list[Count]) -> Iterator[Table]:
    """Adds to `counts` any that its tables need."""
    for number, stated in enumerate(variant.nodes.forbidden):
        with variant.within("forbidden", number, label=f"forbidden, entry {number + 1}"):
            conditions = [scope.condition(rule["if"]) for rule in unfolded([{"if": stated}], scope)]
            if not conditions:  # its arithmetic leaves no case
                continue
            if not any("decision" in scope.names[axis].kinds for axis in conditions[0]):
                raise ModelError("name the decision and the option that it forbids, or a count of options")
            if not variant.component and is_wide(conditions, scope):
                rules = WideRules(f"forbidden.{number}", conditions, scope, [1.0] * len(conditions))
                axes, chosen = rules.first_matches()
                table = Table.from_dense(axes, 1.0 * (chosen >= 0))
                counts += rules.counts
            else:
                table = _indicator(conditions, scope)
        if len(table.keys):
            yield table


def _ending(endings: Mapping[str, EndingNode], scope: Scope, counts: list[Count]) -> Ending | None:
    """Adds to `counts` any that its table needs."""
    if not endings:
        return None
    conditions = {}
    worth = [0.0]
    for name, node in endings.items():
        with within("endings", name, label=f"ending {name}"):
            conditions[name] = scope.condition(node.if_)
            if name == NOT_ENDED or not name.strip() or not conditions[name]:
                raise ModelError(f"an ending needs a condition on the state, and a name other than {NOT_ENDED!r}")
            worth.append(scope.number(0 if node.value is None else node.value))
    with within("endings", label="endings"):
        if is_wide(conditions.values(), scope):
            if (covered := first_covered(list(conditions.values()))) is not None:
                raise _never_reached(list(conditions)[covered])
            rules = WideRules(ENDING, list(conditions.values()), scope)
            axes, chosen = rules.first_matches()
            reached = chosen + 1
            counts += [each for count in rules.counts for each in (count, _twin(count, scope.names))]
        else:
            axes, reached = _first_endings(conditions, scope)
    reading = Table.deterministic((*map(next_name, axes), ENDING), reached, len(worth))
    return Ending(ENDING, (NOT_ENDED, *endings), reading, tuple(worth))


def _first_endings(conditions: Mapping[str, Condition], scope: Scope) -> tuple[tuple[str, ...], Ints]:
    """The parents, and in each of their cases the position of the ending that counts."""
    parents = scope.parents(conditions.values())
    reached = np.zeros(checked_shape(parents), np.int32)
    for position, (name, condition) in enumerate(conditions.items(), 1):
        met = matches(condition, parents) & (reached == 0)
        if not met.any():
            raise _never_reached(name)
        reached[met] = position
    if reached.all():
        raise ModelError("every state is an ending, so no decision is ever taken")
    return tuple(each.name for each in parents), reached


def _never_reached(name: str) -> ModelError:
    return ModelError(f"{name} is never reached: earlier endings cover all of its states", (name,))


def _indicator(conditions: list[Condition], scope: Scope) -> Table:
    """1 where any of them holds."""
    parents = scope.parents(conditions)
    holds = np.zeros(checked_shape(parents))
    for condition in conditions:
        holds[selection(condition, parents)] = 1
    return Table.from_dense(tuple(each.name for each in parents), holds)
