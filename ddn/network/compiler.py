"""Checks a network's declarations against each other and compiles them to a Model."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from ddn.errors import ModelError, listed
from ddn.model.factored import Decision, Ending, Model, Sensor, State
from ddn.model.table import Table
from ddn.model.variables import ENDING, NEXT, NO_READING, NOT_ENDED, STEP, Variable, base_name, next_name
from ddn.network.expressions import evaluate
from ddn.network.plain import as_flag, as_list, as_map, as_text, fields, within
from ddn.network.scope import LAST_STEP, Scope, matches
from ddn.network.statements import probability_table, steps_in, utility_table

SETTINGS = ("name", "description", "discount", "horizon", "read_at_start")
SECTIONS = ("parameters", "decisions", "state", "sensors", "utilities", "final_utilities", "endings", "forbidden")
_NODE_KEYS = {
    "decisions": (["options"], ["default", "description"]),
    "state": (["values", "initial", "next"], ["observed", "description"]),
    "sensors": (["values", "reading"], ["when", "description"]),
    "endings": (["if"], ["value", "description"]),
}
_RESERVED_PREFIXES = (NEXT, "utility.", "final.")


def check_layout(document: Any) -> None:
    """Check that a document has the sections and keys of a model, whatever its tables say."""
    fields(document, "a model", optional=[*SETTINGS, *SECTIONS])
    for section in SECTIONS:
        with within(section):
            if section == "forbidden":
                as_list(document.get(section, []), "`forbidden`")
                continue
            for name, node in as_map(document.get(section, {}), f"`{section}`").items():
                if section in _NODE_KEYS:
                    with within(name, label=name):
                        fields(node, "it", *_NODE_KEYS[section])


def parameter_values(stated: Mapping[str, Any]) -> dict[str, float]:
    """Each parameter's number. One may be stated in terms of those before it."""
    values: dict[str, float] = {}
    for name, number in stated.items():
        with within("parameters", name, label=f"parameter {name}"):
            if not name.isidentifier() or name.lower() in ("nan", "inf", "infinity"):
                raise ModelError("a parameter's name is letters, digits and _, and is not a number")
            values[name] = evaluate(number, values)
    return values


def compile_document(document: Mapping[str, Any]) -> Model:
    """`document` has the layout of a model file."""
    check_layout(document)
    return _Compiler(document).model()


class _Compiler:
    def __init__(self, document: Mapping[str, Any]) -> None:
        self.document: dict[str, Any] = {section: {} for section in SECTIONS} | dict(document)
        self.parameters = parameter_values(self.document["parameters"])
        self.horizon = self._horizon()
        self.names: dict[str, str] = {}
        self.decisions = {name: self._decision(name) for name in self.document["decisions"]}
        self.now = {name: self._variable("state", name, "values") for name in self.document["state"]}
        self.sensors = {name: self._variable("sensors", name, "values") for name in self.document["sensors"]}
        self.next = {next_name(name): Variable(next_name(name), each.values) for name, each in self.now.items()}
        self.readings = {
            name: replace(each, values=(*each.values, NO_READING)) if self._node("sensors", name).get("when") else each
            for name, each in self.sensors.items()
        }
        if not self.now:
            raise ModelError("a model needs at least one variable under `state`")
        self.step = {STEP: Variable(STEP, ("0",))}
        self.step = {STEP: Variable(STEP, tuple(map(str, self._phase_starts())))}

    def model(self) -> Model:
        scopes = self._scopes()
        with within("discount", label="discount"):
            discount = evaluate(self.document.get("discount", 1), self.parameters)
            if not 0 <= discount <= 1:
                raise ModelError(f"it lies between 0 and 1, and {discount:g} does not")
        model = Model(
            name=as_text(self.document.get("name", ""), "`name`"),
            description=as_text(self.document.get("description", ""), "`description`"),
            states=tuple(self._state(name, scopes) for name in self.now),
            decisions=tuple(self.decisions.values()),
            sensors=tuple(self._sensor(name, scopes) for name in self.sensors),
            utilities=self._utilities("utilities", scopes),
            final_utilities=self._utilities("final_utilities", scopes),
            ending=self._ending(scopes["final_utilities"]),
            forbidden=tuple(self._forbidden(scopes["forbidden"])),
            discount=discount,
            horizon=self.horizon,
            read_at_start=as_flag(self.document.get("read_at_start", False), "read_at_start"),
            phase_starts=tuple(map(int, self.step[STEP].values)),
        )
        _check_cycles(model)
        _check_settings(model)
        return model

    def _node(self, section: str, name: str) -> Mapping[str, Any]:
        return as_map(self.document[section][name], name)

    def _horizon(self) -> int | None:
        if self.document.get("horizon") is None:
            return None
        with within("horizon", label="horizon"):
            horizon = evaluate(self.document["horizon"], self.parameters)
            if not (horizon.is_integer() and 1 <= horizon <= LAST_STEP):
                raise ModelError(f"it is a whole number of decisions from 1 to {LAST_STEP:,}, not {horizon:g}")
        return int(horizon)

    def _variable(self, section: str, name: str, key: str) -> Variable:
        with within(section, name, label=name):
            reserved = (STEP, ENDING) if self.document["endings"] else (STEP,)
            if name in reserved or name.startswith(_RESERVED_PREFIXES) or not name.strip():
                raise ModelError("this name is reserved; choose another")
            if name in self.names:
                raise ModelError(f"this name is already used under `{self.names[name]}`")
            self.names[name] = section
            with within(key):
                stated = as_list(self._node(section, name)[key], f"`{key}`")
                values = tuple(as_text(value, "a value") for value in stated)
                if not values or not all(value.strip() for value in values) or NO_READING in values:
                    raise ModelError(f"give at least one of `{key}`, and none that is blank or {NO_READING}")
                repeated = [value for value, count in Counter(values).items() if count > 1]
                if repeated:
                    raise ModelError(f"`{key}` lists {listed(repeated)} twice")
        return Variable(name, values)

    def _decision(self, name: str) -> Decision:
        variable = self._variable("decisions", name, "options")
        default = self._node("decisions", name).get("default")
        if default is not None:
            with within("decisions", name, "default", label="default"):
                default = variable.values[variable.index(as_text(default, "it"))]
        return Decision(name, variable.values, default)

    def _scopes(self) -> dict[str, Scope]:
        being_read = {name: self.next[next_name(name)] for name in self.now}
        observed = {name: each for name, each in self.now.items() if self._is_observed(name)}
        everything = self.decisions | self.now | self.next | self.readings | self.step

        def scope(axes: Mapping[str, Variable], rule: str) -> Scope:
            return Scope(axes, self.parameters, dict.fromkeys(everything, rule))

        return {
            "initial": scope(self.now, "an initial table depends only on other state variables at the start"),
            "next": scope(
                self.decisions | self.now | self.next | self.step,
                "a state cannot depend on a sensor; make the sensor a state variable with `observed: true`",
            ),
            "reading": scope(
                self.decisions | being_read | self.next | self.step,
                "a sensor cannot depend on a sensor; make that one a state variable with `observed: true`",
            ),
            "when": scope(self.decisions, "`when` names only decisions"),
            "utilities": scope(everything, ""),
            "final_utilities": scope(self.now, "only state variables count here, by their bare names"),
            "forbidden": scope(
                self.decisions | observed | self.step,
                "what is forbidden depends only on decisions, observed variables and the step",
            ),
        }

    def _is_observed(self, name: str) -> bool:
        with within("state", name, label=name):
            return as_flag(self._node("state", name).get("observed", False), "observed")

    def _phase_starts(self) -> list[int]:
        scope = self._scopes()["utilities"]
        tables: list[tuple[tuple[str, ...], Any, int]] = [
            *((("state", n, "next"), self._node("state", n)["next"], v.size) for n, v in self.now.items()),
            *(
                (("sensors", n, "reading"), self._node("sensors", n)["reading"], v.size)
                for n, v in self.sensors.items()
            ),
            *((("utilities", n), stated, 1) for n, stated in self.document["utilities"].items()),
            (("forbidden",), [{"if": condition} for condition in self.document["forbidden"]], 1),
        ]
        starts = {0}
        for path, stated, width in tables:
            with within(*path, label=".".join(path)):
                starts |= steps_in(stated, width, scope)
        return sorted(start for start in starts if self.horizon is None or start < self.horizon)

    def _state(self, name: str, scopes: dict[str, Scope]) -> State:
        node = self._node("state", name)
        with within("state", name, "initial", label=f"{name}, initial"):
            initial = probability_table(node["initial"], self.now[name], scopes["initial"])
        with within("state", name, "next", label=f"{name}, next"):
            transition = probability_table(node["next"], self.next[next_name(name)], scopes["next"])
        return State(name, self.now[name].values, self._is_observed(name), initial, transition)

    def _sensor(self, name: str, scopes: dict[str, Scope]) -> Sensor:
        node = self._node("sensors", name)
        with within("sensors", name, "when", label=f"{name}, when"):
            when = scopes["when"].condition(node["when"]) if node.get("when") else None
        with within("sensors", name, "reading", label=f"{name}, reading"):
            reading = probability_table(node["reading"], self.sensors[name], scopes["reading"], when)
        return Sensor(name, self.readings[name].values, reading)

    def _utilities(self, section: str, scopes: dict[str, Scope]) -> dict[str, Table]:
        tables = {}
        for name, stated in self.document[section].items():
            with within(section, name, label=f"utility {name}"):
                tables[name] = utility_table(stated, scopes[section])
        return tables

    def _ending(self, scope: Scope) -> Ending | None:
        if not self.document["endings"]:
            return None
        rules, worth = [], [0.0]
        for name, node in self.document["endings"].items():
            with within("endings", name, label=f"ending {name}"):
                if name == NOT_ENDED or not scope.condition(node["if"]):
                    raise ModelError(f"an ending needs a condition on the state, and a name other than {NOT_ENDED!r}")
                worth.append(scope.number(node.get("value", 0)))
                rules.append({"if": node["if"], "then": name})
        variable = Variable(ENDING, (NOT_ENDED, *self.document["endings"]))
        conditions = [scope.condition(rule["if"]) for rule in rules]
        parents = scope.parents(conditions)
        if np.logical_or.reduce([matches(condition, parents) for condition in conditions]).all():
            raise ModelError("every state is an ending, so no decision is ever taken", ("endings",))
        with within("endings", label="endings"):
            table = probability_table([*rules, {"then": NOT_ENDED}], variable, scope)
        reading = table.renamed({axis: next_name(axis) for axis in table.parents})
        return Ending(ENDING, variable.values, reading, tuple(worth))

    def _forbidden(self, scope: Scope) -> Iterator[Table]:
        for number, stated in enumerate(self.document["forbidden"]):
            with within("forbidden", number, label=f"forbidden, entry {number + 1}"):
                condition = scope.condition(stated)
                if not condition.keys() & self.decisions.keys():
                    raise ModelError("name the decision and the option that it forbids")
                yield Table.from_dense(tuple(condition), matches(condition, scope.parents([condition])) * 1.0)


def _check_cycles(model: Model) -> None:
    for key, tables in (
        ("initial", [state.initial for state in model.states]),
        ("next", [state.transition for state in model.states]),
    ):
        try:
            TopologicalSorter({table.axes[-1]: table.parents for table in tables}).prepare()
        except CycleError as error:
            cycle = error.args[1]
            raise ModelError(
                f"the arcs {' -> '.join(cycle)} form a cycle within one slice; remove one of them",
                ("state", base_name(cycle[0]), key),
            ) from None


def _check_settings(model: Model) -> None:
    if model.final_utilities and model.horizon is None:
        raise ModelError("final utilities are paid after the last step, so they need a `horizon`", ("final_utilities",))
    read_under = {axis for sensor in model.sensors for axis in sensor.reading.parents}
    for decision in model.decisions:
        if model.read_at_start and decision.default is None and decision.name in read_under:
            raise ModelError(
                f"read_at_start reads the sensors under the default decisions, so {decision.name} needs a `default`",
                ("decisions", decision.name),
            )
