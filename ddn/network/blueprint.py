"""A network as it was stated, without its graph."""

import copy
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

from ddn.arguments import names_wrong_arguments
from ddn.errors import ModelError, unknown
from ddn.model.factored import Model
from ddn.network.addresses import find_parameter
from ddn.network.attributes import with_values
from ddn.network.compiler import Compiler
from ddn.network.components import difference_for
from ddn.network.expressions import parameter_values
from ddn.network.limits import LimitsLike, with_options
from ddn.network.plain import as_map
from ddn.network.settings import discount_of, horizon_of, shared_values
from ddn.network.specification import Specification
from ddn.network.troubleshooting import with_troubleshooting
from ddn.records import picture_html

if TYPE_CHECKING:
    from ddn.model.tabular import MDP, POMDP

Kind = TypeVar("Kind", bound="Blueprint")


class _ReadOnlyParameters(dict[str, float]):
    """A change to these numbers could not reach the network. Copies are plain dicts."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ModelError("`parameters` is read-only; use set_parameter, remove_parameter or with_parameters")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def set_parameter(specification: Specification, name: str, value: float | str) -> None:
    settings = ("discount", "horizon", "criterion")
    if name in settings and name not in specification.parameters:
        setattr(specification, name, value)
        return
    if name == "limits" and name not in specification.parameters:
        if value != "none":
            raise ModelError("`limits` can only be set to none; to add one, use --risk, --entry-risk or --budget")
        specification.limits = []
        return
    if name in specification.attributes:
        specification.attributes = with_values(specification, {name: value}).attributes
        return
    address = find_parameter(specification, name, (*settings, *specification.attributes))
    numbers = difference_for(specification, address).others if address.copy else address.siblings(specification)
    numbers[address.name] = value


def recast(blueprint: "Blueprint", kind: type[Kind]) -> Kind:
    """The same network as another class, with any model that it has compiled. The first is not to be used again."""
    network = kind._from_specification(blueprint._specification)
    network._model = blueprint._model
    return network


def _setting(key: str) -> Any:
    """A property that is kept in the specification."""
    return property(lambda self: getattr(self._specification, key), lambda self, value: self._set(key, value))


class Blueprint:
    """The half of a `DynamicDecisionNetwork` that needs no pgmpy, whose import takes longer than most commands do."""

    _specification: Specification
    _model: Model | None

    name: str = _setting("name")
    description: str = _setting("description")
    read_at_start: bool = _setting("read_at_start")
    static: bool = _setting("static")
    step_length: str | None = _setting("step_length")
    currency: str = _setting("currency")
    criterion: str | None = _setting("criterion")

    @names_wrong_arguments
    def __init__(
        self,
        name: str = "",
        *,
        discount: float | str = 1.0,
        horizon: int | str | None = None,
        description: str = "",
        read_at_start: bool = False,
        static: bool = False,
        parameters: Mapping[str, Any] | None = None,
        attributes: Mapping[str, Any] | None = None,
        step_length: str | None = None,
        currency: str = "",
        criterion: str | None = None,
    ) -> None:
        super().__init__()
        settings = {"discount": discount, "horizon": horizon, "read_at_start": read_at_start, "static": static}
        texts = {"name": name or "", "description": description or ""}
        units = {"step_length": step_length, "currency": currency, "criterion": criterion}
        numbers = {"parameters": parameters or {}, "attributes": attributes or {}}
        self._adopt(Specification.read(settings | texts | units | numbers))

    @property
    def discount(self) -> float:
        """It may be set to a parameter's name, or to arithmetic, and reads as the number that this comes to."""
        return discount_of(self._specification, shared_values(self._specification))

    @discount.setter
    def discount(self, stated: float | str) -> None:
        self._set("discount", stated)

    @property
    def horizon(self) -> int | None:
        """The number of decisions, or None for no limit. It is set as `discount` is."""
        return horizon_of(self._specification, shared_values(self._specification))

    @horizon.setter
    def horizon(self, stated: int | str | None) -> None:
        self._set("horizon", stated)

    @property
    def parameters(self) -> dict[str, float]:
        """By name, and read-only; a component's are called `<component>.<parameter>`."""
        shared = shared_values(self._specification)
        values = {name: shared[name] for name in self._specification.parameters}
        for name, component in self._specification.components.items():
            own = parameter_values(component.parameters, shared)
            values |= {f"{name}.{key}": own[key] for key in component.parameters}
        return _ReadOnlyParameters(values)

    @property
    def failures(self) -> Mapping[str, Any]:
        """The values that count as failures, as in `{"bearing": "failed"}`. To change them, set the whole map."""
        return MappingProxyType(copy.deepcopy(self._specification.failures))

    @failures.setter
    def failures(self, stated: Mapping[str, Any]) -> None:
        self._set("failures", copy.deepcopy(dict(as_map(stated, "`failures`"))))

    def with_parameters(self, changes: Mapping[str, float | str]) -> Self:
        """A copy in which some parameters or attributes, or the discount, horizon or criterion, have other values."""
        specification = copy.deepcopy(self._specification)
        for name, number in changes.items():
            set_parameter(specification, name, number)
        return self._from_specification(specification)

    def with_limits(
        self, *, risk: LimitsLike | None = None, entry_risk: LimitsLike | None = None, budget: LimitsLike | None = None
    ) -> Self:
        """A copy with more limits, as in `entry_risk={"depth=20": 0.001}` or `budget={"work": 5000}`.

        `risk` limits the chance of being in a value after each step, `entry_risk` that of coming into it in each step,
        and `budget` the expected discounted spending. One that the network has already takes the new amount.
        """
        specification = copy.deepcopy(self._specification)
        options = {"risk": risk, "entry_risk": entry_risk, "budget": budget}
        specification.limits = with_options(specification.limits, options)
        network = self._from_specification(specification)
        network.compile()
        return network

    def for_unit(self, evidence: Any) -> Self:
        """The network with a unit's attributes, given its log, its belief or a dict of them."""
        if isinstance(evidence, dict):  # A belief is a mapping too, of its variables.
            if strange := [name for name in evidence if name not in self._specification.attributes]:
                raise ModelError(unknown("attribute", strange[0], self._specification.attributes))
            return self.with_parameters(evidence)
        attributes = getattr(evidence, "attributes", {})
        changes = {name: attributes[name] for name in self._specification.attributes if name in attributes}
        return self.with_parameters(changes) if changes else self

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        """From nested dicts and lists in the layout of the model file."""
        return cls._from_specification(with_troubleshooting(copy.deepcopy(Specification.read(document, "a model"))))

    def troubleshooting(
        self,
        symptom: Mapping[str, object],
        repairs: Mapping[str, Any],
        tests: Mapping[str, float | str] | None = None,
        service: float | str | None = None,
    ) -> Self:
        """From a static network, a new one for getting rid of a symptom, `{node: value}`, at the least expected cost.

        `repairs` gives nodes `{"to": value, "cost": cost}`, or just a cost if `failures` leaves one sound value.
        `tests` gives nodes the cost of looking at them; by default, the file's. `service` is the cost of giving up; by
        default, ten times that of all the repairs.
        """
        stated = {"symptom": symptom, "repairs": repairs, "tests": tests, "service": service}
        return self.from_document(self.document() | {"troubleshooting": stated})

    def document(self) -> dict[str, Any]:
        """The network as it was stated, in the layout of the model file."""
        return self._specification.written()

    def copy(self) -> Self:
        """A network of its own: a change to one leaves the other as it is."""
        return self.with_parameters({})

    def __copy__(self) -> Self:
        return self.copy()

    def compile(self) -> Model:
        """Check everything, and return the immutable arrays that filters and planners use."""
        if self._model is None:
            self._model = Compiler(self._specification).model()
        return self._model

    def _repr_html_(self) -> str:
        return picture_html("draw", self)

    def to_pomdp(self) -> "POMDP":
        """The flat POMDP, if it fits in memory. With decisions in sequence, it has a step for each stage. Each
        cap adds an observed variable, for what has been spent."""
        from ddn.model.flatten import flatten_to_pomdp  # scipy.sparse takes longer to import than a filter to run

        return flatten_to_pomdp(self._as_planned())

    def to_mdp(self, *, reveal: bool = False) -> "MDP":
        """The flat MDP of a network in which nothing is hidden; with `reveal`, as if nothing were."""
        from ddn.model.flatten import flatten_to_mdp

        model = self._as_planned()
        if model.hidden and not reveal:
            raise ModelError(
                f"{model.hidden[0].name} is hidden, so this is no MDP; use to_pomdp(), or to_mdp(reveal=True)"
            )
        return flatten_to_mdp(model)

    def _as_planned(self) -> Model:
        from ddn.model.ledger import with_ledgers
        from ddn.model.unfolding import unfolded

        return unfolded(with_ledgers(self.compile()))

    @classmethod
    def _from_specification(cls, specification: Specification) -> Self:
        network = cls()
        network._adopt(specification)
        return network

    def _adopt(self, specification: Specification) -> None:
        self._specification = specification
        self._changed()

    def _changed(self) -> None:
        self._model = None

    def _set(self, key: str, stated: Any) -> None:
        setattr(self._specification, key, getattr(Specification.read({key: stated}), key))
        self._changed()
