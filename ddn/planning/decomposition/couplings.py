"""Shared utilities and limits, as functions of counts that the components add to independently.

What one component adds to a coupling's counts in a step is its *pattern*. A table is split into a part that is
linear in the counts, which is a plain price on patterns, and a rest that stops changing above some count. The
rest lives on a small lattice of capped counts, over which the components' patterns are convolved.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ddn.arrays import Bools, Floats, Ints
from ddn.errors import TooLargeError
from ddn.jit import Kernel
from ddn.model.table import MOST_CELLS
from ddn.model.variables import STEP, Numbered, Variable, amount, base_name
from ddn.planning.decomposition.cases import Cases
from ddn.planning.decomposition.structure import Component, Role, Stated, Structure
from ddn.planning.decomposition.timeline import Timeline

MOST_PATTERNS = 256
MOST_LATTICE_CELLS = 4_000_000  # times components


@dataclass(frozen=True)
class Coupling:
    is_limit: bool  # if so, its utility is minus the distance to the nearest counts that are allowed
    on_decisions: bool
    axes: tuple[str, ...]
    flipped: tuple[bool, ...]  # such an axis counts the terms that do not hold
    ranges: tuple[int, ...]  # how many values one component can add to each axis
    linear: Floats  # (stages, settings, patterns)
    rest: Floats  # (stages, settings, cells)
    whole: Floats  # (stages, settings, cells): for a limit, the utility itself at the capped counts
    shifts: Ints  # (patterns, cells): where each pattern leads

    def patterns(self, component: Component, cases: Cases) -> Ints:
        index = np.zeros(len(cases.chances), np.int64)
        for axis, flipped, size in zip(self.axes, self.flipped, self.ranges, strict=True):
            added = sum((cases.value_of(term) for term in component.terms.get(axis, ())), np.zeros(len(index)))
            index = index * size + (_most(component, axis) - added if flipped else added).astype(np.int64)
        return index


class Couplings:
    """All of a model's couplings side by side: their patterns are one run of columns, and their lattices one of
    cells. An arc (cell, cell after, column) says where a pattern leads."""

    def __init__(self, structure: Structure, timeline: Timeline) -> None:
        groups: dict[tuple[object, ...], list[Stated]] = {}
        counted = {axis for each in structure.components for axis in each.terms}
        for stated in structure.couplings:
            groups.setdefault((stated.role, *sorted(counted.intersection(stated.table.axes))), []).append(stated)
        if not groups:
            groups[Role.UTILITY,] = []
        self.each = [_coupling(stated, structure, timeline, counted) for stated in groups.values()]
        widths, sizes = zip(*(each.shifts.shape for each in self.each), strict=True)
        self.first_columns, self.origins = np.cumsum([0, *widths[:-1]]), np.cumsum([0, *sizes[:-1]])
        self.of_column, self.of_cell = (np.repeat(np.arange(len(groups)), each) for each in (widths, sizes))
        self.columns, self.cells = sum(widths), sum(sizes)
        arcs = []
        for each, column, cell in zip(self.each, self.first_columns, self.origins, strict=True):
            patterns, cells = np.indices(each.shifts.shape)
            arcs.append(np.stack([cells + cell, each.shifts + cell, patterns + column], axis=-1).reshape(-1, 3))
        self.arcs = np.concatenate(arcs).astype(np.uint32)
        self.linear = np.concatenate([each.linear for each in self.each], axis=2)
        self.rest = np.concatenate([each.rest for each in self.each], axis=2)
        self.barriers = np.concatenate([each.whole * each.is_limit for each in self.each], axis=2)
        self.is_limit = np.array([each.is_limit for each in self.each])
        self.is_set_up = np.array([each.on_decisions and not each.is_limit and each.rest.any() for each in self.each])
        self.is_risk = np.array([not (each.on_decisions or each.is_limit) and each.rest.any() for each in self.each])

    def banned_patterns(self) -> Bools:
        """(stages, settings, columns): what a component may not do, whatever the others do."""
        return np.concatenate([each.is_limit & (each.whole[..., each.shifts] < 0).all(axis=3) for each in self.each], 2)

    def worths(self, chances: Floats, tables: Floats) -> Floats:
        """For (components, columns, cases) chances of patterns and (cells, cases) utilities, each component's
        expected utility of each pattern, over the others' patterns."""
        worths = np.zeros(chances.shape)
        width = max(4 * MOST_LATTICE_CELLS // (len(chances) * self.cells), 1)
        for part in (slice(first, first + width) for first in range(0, chances.shape[2], width)):
            some = np.ascontiguousarray(chances[..., part])
            kernel = _leave_one_out.sized(3 * len(self.arcs) * len(some) * some.shape[2])
            worths[..., part] = kernel(some, np.ascontiguousarray(tables[:, part]), self.arcs, self.origins)
        return worths

    def expected(self, chances: Floats, tables: Floats) -> Floats:
        """For the same arguments, (cases,): the expected utility over all the components' patterns."""
        kernel = _convolved.sized(len(self.arcs) * len(chances) * chances.shape[2])
        folded = kernel(np.ascontiguousarray(chances), np.ascontiguousarray(tables), self.arcs)
        return np.asarray(folded[self.origins].sum(axis=0))


@Kernel
def _convolved(chances: Floats, tables: Floats, arcs: Ints) -> Floats:
    """(cells, cases): the expected utility from each cell, once all these components have added to it."""
    for i in range(len(chances)):
        earlier = np.zeros(tables.shape)
        for arc in range(len(arcs)):
            cell, target, column = arcs[arc, 0], arcs[arc, 1], arcs[arc, 2]
            for s in range(tables.shape[1]):
                earlier[cell, s] += chances[i, column, s] * tables[target, s]
        tables = earlier
    return tables


@Kernel
def _leave_one_out(chances: Floats, tables: Floats, arcs: Ints, origins: Ints) -> Floats:
    count, cases = len(chances), tables.shape[1]
    after = np.zeros((count + 1, len(tables), cases))
    after[count] = tables
    for i in range(count - 1, -1, -1):
        for arc in range(len(arcs)):
            cell, target, column = arcs[arc, 0], arcs[arc, 1], arcs[arc, 2]
            for s in range(cases):
                after[i, cell, s] += chances[i, column, s] * after[i + 1, target, s]
    worths, before = np.zeros(chances.shape), np.zeros(tables.shape)
    for origin in origins:
        before[origin] = 1.0
    for i in range(count):
        moved = np.zeros(tables.shape)
        for arc in range(len(arcs)):
            cell, target, column = arcs[arc, 0], arcs[arc, 1], arcs[arc, 2]
            for s in range(cases):
                worths[i, column, s] += before[cell, s] * after[i + 1, target, s]
            for s in range(cases):
                moved[target, s] += before[cell, s] * chances[i, column, s]
        before = moved
    return worths


def _most(component: Component, axis: str) -> int:
    """The most that a component can add to an axis: one for each term, or a plain variable's last position."""
    return sum(int(term.weights.max(initial=1)) for term in component.terms.get(axis, ()))


def _coupling(stated: list[Stated], structure: Structure, timeline: Timeline, counted: set[str]) -> Coupling:
    axes = tuple(sorted({axis for each in stated for axis in each.table.axes} & counted))
    is_limit = any(each.role is Role.BAN for each in stated)
    table = np.asarray(sum((_by_stage(each, axes, timeline) for each in stated), _blank(timeline, len(axes))))
    if is_limit:
        table = np.array([[_minus_distance(banned > 0) for banned in stage] for stage in table])
    ranges = tuple(1 + max(_most(each, axis) for each in structure.components) for axis in axes)
    added = np.array(list(itertools.product(*map(range, ranges))), int) if math.prod(ranges) <= MOST_PATTERNS else None
    flipped, slopes, rest = [], np.zeros((*table.shape[:2], len(axes))), table
    for axis in range(2, table.ndim):
        flip, slopes[..., axis - 2], rest = _capped(rest, axis, spare=is_limit)
        table = np.flip(table, axis) if flip else table
        flipped.append(flip)
    shape = rest.shape[2:]
    if added is None or math.prod(shape) * len(structure.components) > MOST_LATTICE_CELLS:
        raise TooLargeError(
            f"{stated[0]} tells apart {amount(math.prod(shape))} combinations of {', '.join(axes)}, too many for "
            f"{len(structure.components):,} components; let it depend on fewer counts, or on fewer of their values"
        )
    cells = np.array(list(np.ndindex(shape)), int)
    reached = np.minimum(cells + added[:, None], np.array(shape, int) - 1)
    shifts = reached @ np.array([math.prod(shape[k + 1 :]) for k in range(len(shape))], int)
    decisions = {each.name for each in structure.model.decisions}
    terms = (term for each in structure.components for axis in axes for term in each.terms.get(axis, ()))
    on_decisions = all(decisions.intersection(term.axes) for term in terms) and bool(axes)
    whole = table[tuple(map(slice, rest.shape))].reshape(*table.shape[:2], -1)
    return Coupling(
        is_limit, on_decisions, axes, tuple(flipped), ranges, slopes @ added.T, rest.reshape(whole.shape), whole, shifts
    )


def _blank(timeline: Timeline, rank: int) -> Floats:
    return np.zeros((timeline.phases + 1, timeline.settings.size, *[1] * rank))


def _by_stage(stated: Stated, axes: Sequence[str], timeline: Timeline) -> Floats:
    """(stages, settings, *axes), averaged over any shared variable that is not seen when deciding."""
    table, names = stated.table, {state.name for state in timeline.shared}
    sizes = dict(zip(table.axes, table.shape, strict=True))
    shared = [Variable(axis, Numbered(sizes[axis])) for axis in table.axes if base_name(axis) in names]
    shape = (timeline.phases + 1, timeline.settings.size, *(sizes[axis] for axis in axes))
    if math.prod(shape) > MOST_CELLS:
        raise TooLargeError(f"{stated} has over {MOST_CELLS:,} cells; let it depend on fewer counts")
    by_stage = np.zeros(shape)
    order = [axis for axis in (STEP, *(each.name for each in shared), *axes) if axis in sizes]
    dense = table.dense.transpose([table.axes.index(axis) for axis in order])
    dense = dense.reshape(sizes.get(STEP, 1), -1, *shape[2:])
    stages = [timeline.phases] * timeline.pays_finally if stated.role is Role.FINAL else range(timeline.phases)
    for stage in stages:
        chances = timeline.given_setting(shared, min(stage, timeline.phases - 1))
        by_stage[stage] = np.tensordot(chances, dense[min(stage, len(dense) - 1)], 1)
    return by_stage


def _minus_distance(banned: Bools) -> Floats:
    if banned.all() or not banned.any():
        return -1.0 * banned
    return np.asarray(-1.0 * ndimage.distance_transform_cdt(banned, metric="taxicab"))


def _capped(table: Floats, axis: int, spare: bool) -> tuple[bool, Floats, Floats]:
    """The shortest form along an axis: whether to count from the other end, the slope to take out, and the rest.
    `spare` keeps one more count, so that the first one past a limit is told from the last one within it."""
    forms, noise = [], 1e-12 * np.abs(table).max()
    for flip in (False, True):
        turned = np.moveaxis(np.flip(table, axis) if flip else table, axis, -1)
        last = (turned[..., -1] - turned[..., max(turned.shape[-1] - 2, 0)]).reshape(*table.shape[:2], -1)
        for slope in (np.zeros(table.shape[:2]), last[..., 0]):
            rest = turned - slope.reshape(*slope.shape, *[1] * (table.ndim - 2)) * np.arange(turned.shape[-1])
            changing = (np.abs(rest - rest[..., -1:]) > noise).reshape(-1, turned.shape[-1]).any(axis=0)
            size = int(np.flatnonzero(changing).max(initial=-1)) + 2 + spare
            if spare:  # past the cap, being allowed or not must stay as it is there
                differs = ((turned < 0) != (turned[..., -1:] < 0)).reshape(-1, turned.shape[-1]).any(axis=0)
                size = max(size, int(np.flatnonzero(differs).max(initial=-1)) + 2)
            forms.append((flip, slope, np.moveaxis(rest[..., :size], -1, axis).copy()))
    return min(forms, key=lambda form: form[2].size)
