"""A network as it was stated, without its graph."""

import copy
from collections.abc import Mapping
from typing import Any, Self

from ddn.errors import ModelError, unknown
from ddn.model.factored import Model
from ddn.model.flatten import flatten_to_mdp, flatten_to_pomdp
from ddn.model.tabular import MDP, POMDP
from ddn.network.compiler import compile_document
from ddn.network.expressions import evaluate
from ddn.network.layout import SECTIONS, SETTINGS, check_layout, parameter_values


class Blueprint:
    """The half of a `DynamicDecisionNetwork` that needs no pgmpy, whose import takes longer than most commands do."""

    def __init__(
        self,
        name: str = "",
        *,
        discount: float | str = 1.0,
        horizon: int | str | None = None,
        description: str = "",
        read_at_start: bool = False,
        parameters: Mapping[str, float | str] | None = None,
    ) -> None:
        super().__init__()
        self.name = name
        self.description = description
        self._discount, self._horizon = discount, horizon  # as stated, so that a parameter's name is saved
        self.read_at_start = read_at_start
        self._sections: dict[str, Any] = {section: [] if section == "forbidden" else {} for section in SECTIONS}
        self._sections["parameters"].update(parameters or {})
        self._compiled: tuple[object, Model] | None = None

    @property
    def discount(self) -> float:
        """It may be set to a parameter's name, or to arithmetic, and reads as the number that this comes to."""
        return evaluate(self._discount, self.parameters)

    @discount.setter
    def discount(self, stated: float | str) -> None:
        self._discount = stated

    @property
    def horizon(self) -> int | None:
        """The number of decisions, or None for no limit. It is set as `discount` is."""
        return None if self._horizon is None else int(evaluate(self._horizon, self.parameters))

    @horizon.setter
    def horizon(self, stated: int | str | None) -> None:
        self._horizon = stated

    def forbid(self, condition: Mapping[str, object]) -> None:
        """Rule out a combination of options, observed variables' values and steps."""
        self._sections["forbidden"].append(copy.deepcopy(condition))
        self._compiled = None

    @property
    def parameters(self) -> dict[str, float]:
        """By name; a component's are called `<component>.<parameter>`."""
        shared = parameter_values(self._sections["parameters"])
        values = dict(shared)
        for name, component in self._sections["components"].items():
            own = parameter_values(component.get("parameters", {}), shared)
            values |= {f"{name}.{key}": own[key] for key in component.get("parameters", {})}
        return values

    def with_parameters(self, changes: Mapping[str, float | str]) -> Self:
        """A copy in which some parameters, or the discount or horizon, have other values."""
        changed = self.copy()
        places = {name: (changed._sections["parameters"], name) for name in self._sections["parameters"]}
        for name, component in changed._sections["components"].items():
            places |= {f"{name}.{key}": (component["parameters"], key) for key in component.get("parameters", {})}
        for name, number in changes.items():
            if name in places:
                holder, key = places[name]
                holder[key] = number
            elif name in ("discount", "horizon"):
                setattr(changed, name, number)
            else:
                raise ModelError(unknown("parameter", name, [*places, "discount", "horizon"]))
        return changed

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        """From nested dicts and lists in the layout of the model file."""
        check_layout(document)
        network = cls(**{key: document[key] for key in (*SETTINGS, "parameters") if key in document})
        for section in SECTIONS[1:-1]:
            for name, node in document.get(section, {}).items():
                network._store(section, name, node)
        for condition in document.get("forbidden", []):
            network.forbid(condition)
        return network

    def document(self) -> dict[str, Any]:
        """The network as it was stated, in the layout of the model file."""
        settings = self._settings()
        stated = {key: value for key, value in settings.items() if value not in (None, "") and value is not False}
        return stated | {section: copy.deepcopy(nodes) for section, nodes in self._sections.items() if nodes}

    def copy(self) -> Self:
        return self.from_document(self.document())

    def compile(self) -> Model:
        """Check everything, and return the immutable arrays that filters and planners use."""
        if self._compiled is None or self._compiled[0] != self._stamp():
            model = compile_document(self.document())
            self._accept(model)
            self._compiled = (self._stamp(), model)
        return self._compiled[1]

    def to_pomdp(self) -> POMDP:
        """The flat POMDP, if it fits in memory."""
        return flatten_to_pomdp(self.compile())

    def to_mdp(self, *, reveal: bool = False) -> MDP:
        """The flat MDP of a network in which nothing is hidden; with `reveal`, as if nothing were."""
        model = self.compile()
        if model.hidden and not reveal:
            raise ModelError(
                f"{model.hidden[0].name} is hidden, so this is no MDP; use to_pomdp(), or to_mdp(reveal=True)"
            )
        return flatten_to_mdp(model)

    def _store(self, section: str, name: str, node: Any) -> None:
        if not isinstance(name, str):
            raise ModelError(f"a node's name is text, and {name!r} is not")
        if name in self._sections[section]:
            raise ModelError(f"{name} is already declared under `{section}`")
        self._sections[section][name] = copy.deepcopy(node)
        self._compiled = None

    def _settings(self) -> dict[str, Any]:
        return {key: getattr(self, f"_{key}" if key in ("discount", "horizon") else key) for key in SETTINGS}

    def _stamp(self) -> tuple[Any, ...]:
        """What can change without a call to a method."""
        return tuple(self._settings().values())

    def _accept(self, model: Model) -> None:
        """Called with each model that is newly compiled."""
