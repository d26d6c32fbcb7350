"""Stating a network in Python, a node at a time."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from ddn.errors import ModelError, unknown
from ddn.network.blueprint import Blueprint
from ddn.network.plain import as_map
from ddn.network.specification import UTILITY_PREFIXES, Specification, StatedCap


class Draft(Blueprint):
    """A blueprint to which nodes can be added. Nothing is checked against the rest until it is compiled."""

    def add_decision(
        self, name: str, options: Sequence[object], default: object = None, *, after: str | Sequence[str] | None = None
    ) -> None:
        """`default` is the option taken when a log or a rule does not say. It is taken later in its step than the
        sensors, observed variables and decisions that it comes `after`, and knows them."""
        self._declare("decisions", name, {"options": options, "default": default, "after": after})

    def add_state(
        self,
        name: str,
        values: Sequence[object] | None = None,
        *,
        initial: Any = None,
        next: Any = None,
        observed: bool | None = None,
        thresholds: Sequence[float | str] | None = None,
        **shorthand: Any,
    ) -> None:
        """`values` may be a range, as in "0..150", or be left to a CPD's state names, and the tables to `add_cpds`.

        With `thresholds` between its values, an observed variable may be read as a number. In place of `next`, the
        `shorthand` is `constant`, `since`, `life`, or `started_by` or `follows` with `takes`, as in the model file.
        A variable is hidden unless it is `observed`, or its shorthand makes it so.
        """
        node = {"values": values, "observed": observed if shorthand else observed or None, "thresholds": thresholds}
        node |= shorthand
        self._declare("state", name, node | {"initial": initial, "next": next})

    def add_sensor(
        self,
        name: str,
        values: Sequence[object] | None = None,
        *,
        reading: Any = None,
        when: Mapping[str, object] | None = None,
        thresholds: Sequence[float | str] | None = None,
        columns: Sequence[str] | None = None,
        distribution: str | None = None,
        blank: object = None,
        **shared: Any,
    ) -> None:
        """A sensor reads the next state. With `when`, it reads only under those options. `blank` is the value
        that a blank cell in a log stands for, where the log marks only the others.

        With `thresholds` between its values, it bins numbers. With no values its numbers follow a `distribution`,
        by default Gaussian: each rule gives a `mean`, and an `sd` or `covariance` unless it takes one that is `shared`
        here. A correlated group has `columns`.
        """
        numeric = {"thresholds": thresholds, "columns": columns, "distribution": distribution, **shared}
        self._declare("sensors", name, {"values": values, **numeric, "when": when, "blank": blank, "reading": reading})

    def add_utility(self, name: str, table: Any, *, final: bool = False) -> None:
        """A utility is paid each step; a final one once, on the state after the horizon's last step."""
        self._declare("final_utilities" if final else "utilities", name, table)

    def add_component(
        self,
        name: str,
        count: int | str,
        *,
        parameters: Mapping[str, float | str] | None = None,
        differences: Mapping[int | str, Mapping[str, Any]] | None = None,
        **sections: Any,
    ) -> None:
        """Nodes that are written once and repeated, as `<name>1.<node>` up to `<name><count>.<node>`.

        `sections` are `decisions`, `state`, `sensors`, `utilities`, `final_utilities` and `forbidden`, laid
        out as in the model file. In their tables a bare name is the copy's own node, or else a shared one.
        `differences` maps a copy's number, or a range such as "10..19", to other parameters or tables.
        """
        stated = {"count": count, "parameters": parameters, "differences": differences}
        self._declare("components", name, stated | sections)

    def add_count(self, name: str, terms: Any, *, of: str | None = None) -> None:
        """How many copies `of` a component meet a condition, for use as a parent in tables, endings and `forbid`.

        Without `of`, `terms` is as in the model file: `{"of": component, "if": condition}`, or a list of such
        terms, in which one with no `of` counts 1 when its condition on plain nodes holds.
        """
        self._declare("counts", name, terms if of is None else {"of": of, "if": terms})

    def add_ending(self, name: str, condition: Mapping[str, object], value: float | str = 0.0) -> None:
        """The problem stops, and is worth `value`, in any state that meets the condition."""
        self._declare("endings", name, {"if": condition, "value": value})

    def add_parameter(self, name: str, value: float | str) -> None:
        """A named number, or arithmetic on those before it, for use wherever a number goes."""
        self._declare("parameters", name, value)

    def forbid(self, condition: Mapping[str, object]) -> None:
        """Rule out a combination of options, observed variables' values and steps."""
        self._specification.forbidden.append(copy.deepcopy(dict(as_map(condition, "a condition"))))
        self._changed()

    def add_cap(
        self,
        name: str,
        at_most: float | str,
        *,
        of: str | Sequence[str] | None = None,
        costs: Mapping[str, Mapping[str, float | str]] | None = None,
        period: int | str | None = None,
    ) -> None:
        """A hard budget on the costs `of` some utilities, or on `costs` by decision and option, in each `period`."""
        if name in self._specification.caps:
            raise ModelError(f"there is already a cap called {name}; first call remove_cap({name!r})")
        stated = {"of": of, "costs": costs, "at_most": at_most, "period": period}
        given = {key: copy.deepcopy(value) for key, value in stated.items() if value is not None}
        self._specification.caps[name] = StatedCap.read(given)
        self._changed()

    def remove_cap(self, name: str) -> None:
        """Undo `add_cap`."""
        if self._specification.caps.pop(name, None) is None:
            raise ModelError(unknown("cap", name, self._specification.caps))
        self._changed()

    def _declare(self, section: str, name: str, stated: Any) -> None:
        if isinstance(stated, dict) and section not in ("counts", *UTILITY_PREFIXES):
            stated = {key: value for key, value in stated.items() if value is not None}
        added = Specification.read({section: {name: stated}})
        if name in getattr(self._specification, section):
            raise ModelError(f"{name} is already declared under `{section}`")
        self._restate(added)
        getattr(self._specification, section).update(copy.deepcopy(getattr(added, section)))
        self._changed()

    def _restate(self, added: Specification) -> None:
        """A subclass that takes tables in other forms turns them into the model file's here."""
