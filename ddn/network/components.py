"""Sorts the copies of a repeated component into variants, so that each variant is compiled only once."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from ddn.errors import ModelError, TooLargeError
from ddn.network.expressions import evaluate, is_literal, span
from ddn.network.layout import NODE_SECTIONS, TABLE_SECTIONS, Path, parameter_values, table_places
from ddn.network.plain import within

MOST_NODES = 500_000


@dataclass(frozen=True, eq=False)
class Variant:
    """Nodes as some copies have them. The model's own nodes are the variant of no component."""

    nodes: Mapping[str, Any]  # by section
    parameters: Mapping[str, float]
    component: str = ""
    label: str = ""  # for messages
    replaced: Mapping[Path, tuple[Path, Any]] = field(default_factory=dict)  # a difference's path, and its table

    @property
    def prefix(self) -> str:
        """What its nodes' names start with until they are given to a copy."""
        return f"{self.component}." if self.component else ""

    def section(self, name: str) -> Any:
        return self.nodes.get(name, {})

    def table(self, *path: str) -> Any:
        if path in self.replaced:
            return self.replaced[path][1]
        stated: Any = self.nodes
        for key in path:
            stated = stated[key]
        return stated

    def within(self, *path: Any, label: str) -> AbstractContextManager[None]:
        """Marks errors as lying where this part of the variant is written."""
        if not self.component:
            return within(*path, label=label)
        written = self.replaced[path][0] if path in self.replaced else path
        return within("components", self.component, *written, label=f"{self.label}: {label}")


def copies_of(components: Mapping[str, Any], parameters: Mapping[str, float]) -> dict[str, dict[str, Variant]]:
    """For each component, the variant of each copy, by the copy's prefix."""
    copies: dict[str, dict[str, Variant]] = {}
    nodes = 0.0
    for name, stated in components.items():
        with within("components", name, label=name):
            if not name.strip() or "." in name or name in ("next", "utility", "final"):
                raise ModelError("a component's name has no dot, and is not next, utility or final")
            for reserved in stated.get("parameters", {}).keys() & {*TABLE_SECTIONS, "count"}:
                raise ModelError(f"a component's parameter cannot be called {reserved}", ("parameters", reserved))
            with within("count", label="count"):
                count = evaluate(stated["count"], parameters)
                if not count.is_integer() or count < 1:
                    raise ModelError(f"it is a whole number of copies, at least 1, not {count:g}")
                nodes += count * max(sum(len(stated.get(section, ())) for section in (*NODE_SECTIONS, "forbidden")), 1)
                if nodes > MOST_NODES:
                    raise TooLargeError(f"all the copies together have at most {MOST_NODES:,} nodes")
            variants: dict[tuple[Any, ...], Variant] = {}
            copies[name] = {}
            for number, keys in enumerate(_differences_by_copy(stated, int(count), parameters), 1):
                if keys not in variants:
                    variants[keys] = _variant(name, number, stated, keys, parameters)
                copies[name][f"{name}{number}."] = variants[keys]
    return copies


def _differences_by_copy(
    stated: Mapping[str, Any], count: int, parameters: Mapping[str, float]
) -> list[tuple[Any, ...]]:
    applied: list[tuple[Any, ...]] = [()] * count
    for key in stated.get("differences", {}):
        with within("differences", str(key), label=f"difference {key}"):
            first, stop = span(str(key), parameters)
            # A count that is a parameter may be set below the copies that a difference names.
            if is_literal(key) and (stop <= 1 or str(key)[0] == "0" or (first > count and is_literal(stated["count"]))):
                raise ModelError(f"the copies are numbered from 1 to {count}")
        for index in range(max(first, 1) - 1, int(min(stop - 1, count))):
            applied[index] += (key,)
    return applied


def _variant(
    name: str, number: int, stated: Mapping[str, Any], keys: tuple[Any, ...], shared: Mapping[str, float]
) -> Variant:
    """Where differences overlap, the later one wins."""
    numbers, replaced, set_by = dict(stated.get("parameters", {})), {}, {}
    for key in keys:
        difference, written = stated["differences"][key], ("differences", str(key))
        for parameter in numbers.keys() & difference.keys():
            numbers[parameter], set_by[parameter] = difference[parameter], written
        for path, holder in table_places(difference):
            replaced[path] = ((*written, *path), holder[path[-1]])
    try:
        parameters = parameter_values(numbers, shared)
    except ModelError as error:
        if error.path[-1] in set_by:
            error.path = (*set_by[error.path[-1]], error.path[-1])
        raise
    return Variant(stated, parameters, name, f"{name}{number}" if keys else name, replaced)
