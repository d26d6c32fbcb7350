"""Compiles a model's `limits`, and reads those that are given as options."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from ddn.errors import DDNError, ModelError, unknown
from ddn.model.factored import Model
from ddn.model.limits import BUDGET, KINDS, Limit
from ddn.model.table import Table
from ddn.model.variables import ENDING, NOT_ENDED
from ddn.network.expressions import evaluate
from ddn.network.plain import as_map, one_or_many, several, within
from ddn.network.scope import Scope
from ddn.network.specification import StatedLimit

LimitsLike: TypeAlias = str | Iterable[str] | Mapping[str, float | str]

_MOST_LIMITS = 20
_FORMS = {BUDGET: "UTILITY:AMOUNT, such as work:5000"}
_RISK_FORM = "VARIABLE=VALUE:CHANCE, such as bearing=failed:0.001"


def with_limits(model: Model, stated: list[StatedLimit], scope: Scope) -> Model:
    """The utilities of a `separate` budget leave the model's own, and stay in the limit."""
    if len(stated) > _MOST_LIMITS:
        raise ModelError(f"a model has at most {_MOST_LIMITS} limits, and this has {len(stated)}", ("limits",))
    limits: dict[str, Limit] = {}
    separate: set[str] = set()
    for number, each in enumerate(stated):
        with within("limits", number, label="limits"):
            limit = _budget(each, model, scope) if _kind_of(each) == BUDGET else _risk(each, model, scope)
            if limit.name in limits:
                raise ModelError(f"the {limit.name} is limited twice")
        limits[limit.name] = limit
        if each.separate:
            separate |= {*limit.utilities, *limit.final_utilities}
    if not limits:
        return model
    utilities = {name: table for name, table in model.utilities.items() if name not in separate}
    final_utilities = {name: table for name, table in model.final_utilities.items() if name not in separate}
    return replace(model, limits=tuple(limits.values()), utilities=utilities, final_utilities=final_utilities)


def _kind_of(stated: StatedLimit) -> str:
    kinds = [kind for kind in KINDS if getattr(stated, kind) is not None]
    if len(kinds) != 1:
        raise ModelError("give one of `risk`, `entry_risk` and `budget` in each entry")
    return kinds[0]


def _subject_of(stated: StatedLimit) -> str:
    if stated.budget is not None:
        return ",".join(map(str, one_or_many(stated.budget)))
    condition = as_map(getattr(stated, _kind_of(stated)), "a condition")
    return " and ".join(f"{name}={','.join(map(str, one_or_many(values)))}" for name, values in condition.items())


def _risk(stated: StatedLimit, model: Model, scope: Scope) -> Limit:
    kind = _kind_of(stated)
    if stated.separate:
        raise ModelError("`separate` goes with a budget")
    condition = dict(as_map(getattr(stated, kind), "a condition"))
    if not condition:
        raise ModelError("name a state variable and its value, as in {bearing: failed}")
    event: dict[str, tuple[int, ...]] = {}
    if model.ending and ENDING in condition:
        names = [str(each) for each in one_or_many(condition.pop(ENDING))]
        if NOT_ENDED in names:
            raise ModelError(unknown("ending", NOT_ENDED, model.ending.values[1:]))
        event[ENDING] = tuple(map(model.ending.index, names))
    event |= {axis: tuple(positions) for axis, positions in scope.of("endings").condition(condition).items()}
    chance = evaluate(stated.at_most, scope.parameters)
    if not 0 <= chance <= 1:
        raise ModelError(f"a chance lies between 0 and 1, and {chance:g} does not")
    return Limit(kind, _subject_of(stated), chance, event)


def _budget(stated: StatedLimit, model: Model, scope: Scope) -> Limit:
    """`fan.parts` stands for that utility in every copy."""
    if model.is_averaged:
        raise ModelError(f"a budget is on discounted spending, so it does not go with the criterion {model.criterion}")
    names = [str(each) for each in one_or_many(stated.budget)]
    every = [*model.utilities, *model.final_utilities]
    if not names:
        raise ModelError("name the utility whose spending is limited")
    if strangers := [name for name in names if name not in every and name not in map(model.generic, every)]:
        raise ModelError(unknown("utility", strangers[0], dict.fromkeys(map(model.generic, every))))

    def named(tables: Mapping[str, Table]) -> dict[str, Table]:
        return {name: table for name, table in tables.items() if name in names or model.generic(name) in names}

    amount = evaluate(stated.at_most, scope.parameters)
    return Limit(BUDGET, _subject_of(stated), amount, {}, named(model.utilities), named(model.final_utilities))


def with_options(stated: list[StatedLimit], options: Mapping[str, LimitsLike | None]) -> list[StatedLimit]:
    """The stated limits, and those of the options, by kind. An option on the same subject only changes the amount."""
    limits = {(_kind_of(each), _subject_of(each)): each.written() for each in stated}
    for kind, given in options.items():
        for subject, amount in _pairs(kind, given or ()):
            entry = {kind: _condition(subject) if kind != BUDGET else _listed(subject), "at_most": amount}
            key = (kind, _subject_of(StatedLimit.read(entry)))
            limits[key] = limits.get(key, {}) | entry
    return [StatedLimit.read(each) for each in limits.values()]


def _pairs(kind: str, given: Any) -> list[tuple[str, Any]]:
    form = _FORMS.get(kind, _RISK_FORM)
    pairs = []
    for text in several(given):
        subject, _, amount = (text, ":", given[text]) if isinstance(given, Mapping) else str(text).rpartition(":")
        if not subject or amount == "" or (kind != BUDGET and "=" not in str(subject)):
            raise DDNError(f"give {'a budget' if kind == BUDGET else 'a risk'} as {form}, not {text!r}")
        pairs.append((str(subject), amount))
    return pairs


def _condition(subject: str) -> dict[str, Any]:
    name, _, values = subject.partition("=")
    return {name.strip(): _listed(values)}


def _listed(text: str) -> str | list[str]:
    parts = [part.strip() for part in text.split(",")]
    return parts if len(parts) > 1 else parts[0]
