"""A product of dense tables over named variables, which junction trees sum, maximise and sample.

A tree depends only on the tables' scopes, so products with the same scopes share it, and it is planned once.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ddn.arrays import Bools, Floats, Ints
from ddn.inference.belief import summed_to
from ddn.inference.junction.tree import JunctionTree, Scope
from ddn.inference.logspace import finite, logs_of
from ddn.model.linking import linked

Potential = tuple[Scope, Floats]
Sizes = frozenset[tuple[str, int]]

_LAYOUTS_KEPT = 64  # a model needs a few for each pattern of blank observed variables


@dataclass(frozen=True, eq=False)
class Potentials:
    """The logs of each table, (units, C-order cells). A table with one row holds for every unit."""

    sizes: Mapping[str, int]
    units: int
    tables: Mapping[Scope, Floats]

    @classmethod
    def one(cls, sizes: Mapping[str, int], units: int) -> "Potentials":
        """The product of no tables, but for the constant that holds every product's scale."""
        return cls(sizes, units, {(): np.zeros((1, 1))})

    def times(self, tables: Iterable[Potential]) -> "Potentials":
        product = dict(self.tables)
        for scope, logs in tables:
            product[scope] = product[scope] + logs if scope in product else logs
        return Potentials(self.sizes, self.units, product)

    def take(self, units: Ints | Bools) -> "Potentials":
        picked = np.arange(self.units)[units]
        tables = {scope: logs if len(logs) == 1 else logs[picked] for scope, logs in self.tables.items()}
        return Potentials(self.sizes, len(picked), tables)

    def projected(self, names: frozenset[tuple[str, str]], maximise: bool = False) -> "Potentials":
        """Summed or maximised over all but some variables. `names` pairs each of those with its new name."""
        projection = self.layout.projection(names)
        tables = [(renamed, self.tables[scope]) for scope, renamed in projection.untouched]
        for scopes, tree, kept in projection.groups:
            logs = tree.collect(self._packed(scopes), maximise)
            peaks = finite(logs.max(axis=1, keepdims=True))
            tables += [(kept, logs - peaks), ((), peaks)]
        return Potentials.one(self.sizes, self.units).times(tables)

    @cached_property
    def layout(self) -> "Layout":
        return layout_of(self.tables, self.sizes)

    def log_total(self, maximise: bool = False) -> Floats:
        """(units,): the log of the product's sum, or of its greatest cell."""
        return self.layout.tree.collect(self._logs(), maximise)[:, 0]

    def calibrate(self) -> Floats:
        """As `log_total`, by both passes, so that marginals then cost nothing."""
        return self._calibrated[0]

    def marginal(self, name: str) -> Floats:
        """(units, values), normalised."""
        return self._calibrated[1][:, self.layout.slices[name,]]

    def joint(self, names: Scope) -> Floats:
        """(units, C-order joint values), normalised."""
        if scope := self.layout.covering(names):
            shape = [self.sizes[name] for name in scope]
            return summed_to(self._calibrated[1][:, self.layout.slices[scope]], shape, list(map(scope.index, names)))
        places, tree = self.layout.query(names)
        return np.exp(tree.collect(logs_of(np.hstack([self._conditionals[:, place] for place in places]))))

    def sample(self, count: int, random: np.random.Generator) -> dict[str, Ints]:
        """Each variable's (units, count) positions, in draws from the product."""
        tree = self.layout.tree
        return dict(zip(tree.variables, np.moveaxis(tree.sample(self._logs(), count, random), 2, 0), strict=True))

    def likeliest(self) -> dict[str, Ints]:
        """Each variable's (units,) positions, in the product's greatest cell."""
        tree = self.layout.tree
        return dict(zip(tree.variables, tree.likeliest(self._logs()).T, strict=True))

    @cached_property
    def _calibrated(self) -> tuple[Floats, Floats]:
        log_totals, posteriors = self.layout.tree.posteriors(self._logs())
        np.minimum(posteriors, 1, out=posteriors)
        posteriors.flags.writeable = False
        return log_totals, posteriors

    @cached_property
    def _conditionals(self) -> Floats:
        return self.layout.tree.conditionals(self._logs())

    def _logs(self) -> Floats:
        logs = np.zeros((self.units, self.layout.tree.width))
        slices = self.layout.slices
        for scope, table in self.tables.items():
            logs[:, slices[scope]] = table
        return logs

    def _packed(self, scopes: Iterable[Scope]) -> Floats:
        tables = (self.tables[scope] for scope in scopes)
        return np.hstack([each if len(each) == self.units else each.repeat(self.units, axis=0) for each in tables])


@dataclass(frozen=True)
class Projection:
    """Tables that share a variable to be summed out form a group, which becomes one table over its other variables."""

    untouched: list[tuple[Scope, Scope]]  # each with its new names
    groups: list[tuple[list[Scope], JunctionTree, Scope]]  # likewise the last is what is kept, by its new names

    @property
    def scopes(self) -> set[Scope]:
        """Of the result."""
        return {(), *(renamed for _, renamed in self.untouched), *(kept for _, _, kept in self.groups)}

    @property
    def cells(self) -> int:
        return sum(tree.cells for _, tree, _ in self.groups)


class Layout:
    """The junction trees for some scopes. Each variable also has a scope of its own, which gives its marginal."""

    def __init__(self, scopes: frozenset[Scope], sizes: Sizes) -> None:
        self._given = sorted(scopes)
        self._sizes = sizes
        self._projections: dict[frozenset[tuple[str, str]], Projection] = {}
        self._queries: dict[Scope, tuple[list[slice], JunctionTree]] = {}
        self.variables = frozenset(name for scope in scopes for name in scope)
        own = {(name,) for name in self.variables}
        self.scopes = sorted(scopes | own, key=lambda scope: (len(scope), scope))

    @cached_property
    def tree(self) -> JunctionTree:
        return _tree(tuple(self.scopes), self._sizes)

    @cached_property
    def slices(self) -> dict[Scope, slice]:
        return dict(zip(self.scopes, self.tree.slices, strict=True))

    def covering(self, names: Scope) -> Scope | None:
        """The shortest scope that has all of some variables."""
        return next((scope for scope in self._holders[names[0]] if set(names) <= set(scope)), None)

    def query(self, names: Scope) -> tuple[list[slice], JunctionTree]:
        """For a joint distribution: where the cliques that bear on it are, and a tree that sums them down to it."""
        if names not in self._queries:
            scopes, places = zip(*self.tree.ancestors(names), strict=True)
            self._queries[names] = list(places), JunctionTree(scopes, dict(self._sizes), names)
        return self._queries[names]

    def projection(self, names: frozenset[tuple[str, str]]) -> Projection:
        if names not in self._projections:
            self._projections[names] = self._plan_projection(dict(names))
        return self._projections[names]

    @cached_property
    def _holders(self) -> dict[str, list[Scope]]:
        holders: dict[str, list[Scope]] = {name: [] for name in self.variables}
        for scope in self.scopes:
            for name in scope:
                holders[name].append(scope)
        return holders

    def _plan_projection(self, new_names: Mapping[str, str]) -> Projection:
        untouched = []
        summed = {}
        for scope in self._given:
            if names := [name for name in scope if name not in new_names]:
                summed[scope] = names
            else:
                untouched.append((scope, tuple(new_names[name] for name in scope)))
        sizes = dict(self._sizes)
        groups = []
        for scopes in linked(summed, summed.__getitem__):
            kept = tuple(sorted({name for scope in scopes for name in scope if name in new_names}))
            groups.append((scopes, JunctionTree(scopes, sizes, kept), tuple(new_names[name] for name in kept)))
        return Projection(untouched, groups)


def layout_of(scopes: Iterable[Scope], sizes: Mapping[str, int]) -> Layout:
    return _layout(frozenset(scopes) | {()}, frozenset(sizes.items()))


_layout = lru_cache(maxsize=_LAYOUTS_KEPT)(Layout)


@lru_cache(maxsize=_LAYOUTS_KEPT)
def _tree(scopes: tuple[Scope, ...], sizes: Sizes) -> JunctionTree:
    """Layouts that differ only in evidence on single variables share it."""
    return JunctionTree(scopes, dict(sizes))
