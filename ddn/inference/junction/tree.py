"""The junction tree algorithm (Lauritzen and Spiegelhalter 1988), for a product of dense tables.

The collect pass sums each clique's own variables out, and leaves their distribution given its separator. The
distribute pass multiplies that by the separator's posterior. With maxima for sums, the collect pass finds the most
probable assignment (Dawid 1992). All answers are exact, and take time in proportion to the cliques' cells. The collect
pass works in logs, so no evidence is too unlikely for it.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np

from ddn.arrays import Floats, Ints, grid_offsets, strides_of
from ddn.errors import TooLargeError, listed
from ddn.inference.tables.kernel import pick
from ddn.jit import Kernel
from ddn.model.elimination import elimination_order
from ddn.model.table import MOST_CELLS

Scope = tuple[str, ...]

# The columns of a link, which joins a table to a smaller one over some of its axes. With a BLOCK, the big one is a
# clique that is summed into the small one, and that many consecutive cells go to each. Otherwise the small one is a
# factor of the big one, whose cell i * INNER_COUNT + j meets its cell offsets[OUTER + i] + offsets[INNER + j].
BIG, SMALL, BLOCK, OUTER, INNER, INNER_COUNT = range(6)
_INNER_CELLS = 256  # long enough to hide the outer loop's cost, and short enough to stay in the cache


class JunctionTree:
    """Planned once from the tables' scopes, and then run on any numbers.

    Each method takes `logs`, (cases, `width`): the logs of all the tables, end to end, for a batch of cases. Table k
    is `logs[:, slices[k]]`, in C order. To get a variable's marginal, give it a table of its own, of zeros.
    """

    def __init__(self, scopes: Sequence[Scope], sizes: Mapping[str, int], kept: Scope = ()) -> None:
        """`kept` names the variables that `collect` does not sum out. The other methods need it to be empty."""
        order = elimination_order(scopes, sizes, kept, MOST_CELLS)
        if order is None or math.prod(sizes[name] for name in kept) > MOST_CELLS:
            names = dict.fromkeys(name for scope in scopes for name in scope)
            raise TooLargeError(f"a junction tree over {listed(names, 6)} has more than {MOST_CELLS:,} cells")
        builder = _Builder(scopes, sizes)
        for name in order:
            builder.eliminate(name, kept)
        builder.finish(kept)
        starts = [0, *accumulate(builder.cells)]
        self._places = [slice(*ends) for ends in pairwise(starts)]
        self.slices = self._places[: len(scopes)]
        self.width = starts[len(scopes)]
        self.cells = starts[-1]
        self.variables = tuple(builder.homes)  # those that are summed out
        self._scopes = builder.scopes
        self._parents = builder.parents
        self._cliques = {name: home[0] for name, home in builder.homes.items()}
        self._homes = np.array(list(builder.homes.values()), np.int64).reshape(-1, 3)
        self._links = np.array(builder.links, np.int64).reshape(-1, 6)
        self._starts = np.array(starts)
        self._offsets = np.concatenate(builder.offsets)

    def collect(self, logs: Floats, maximise: bool = False) -> Floats:
        """(cases, joint values of `kept`): the log of the product, summed or maximised over the other variables."""
        return self._run(logs, maximise)

    def posteriors(self, logs: Floats) -> tuple[Floats, Floats]:
        """Each case's log total, and the distribution over every table's scope, laid out as `logs` is.
        A case whose total is zero gets zeros."""
        posteriors = np.empty_like(logs)
        return self._run(logs, False, posteriors, distribute=True)[:, 0], posteriors

    def conditionals(self, logs: Floats) -> Floats:
        """(cases, `cells`): the normalised product as a Bayesian network. At each place that `ancestors` gives is the
        distribution of a clique's own variables, given its others."""
        tables = np.empty((len(logs), self.cells))
        self._run(logs, False, tables)
        return tables

    def ancestors(self, names: Scope) -> list[tuple[Scope, slice]]:
        """The cliques on which some variables' joint distribution depends. All others sum to one."""
        found: set[int] = set()
        for name in names:
            table = self._cliques[name]
            while table not in found and table in self._parents:
                found.add(table)
                table = self._parents[table]
        return [(self._scopes[table], self._places[table]) for table in sorted(found & set(self._cliques.values()))]

    def sample(self, logs: Floats, count: int, random: np.random.Generator) -> Ints:
        """(cases, count, `variables`): assignments drawn in proportion to the product."""
        return self._assignments(logs, False, random.random((len(logs), count, len(self.variables))))

    def likeliest(self, logs: Floats) -> Ints:
        """(cases, `variables`): the assignment with the greatest product."""
        return self._assignments(logs, True, np.full((len(logs), 1, len(self.variables)), -1.0))[:, 0]

    def _assignments(self, logs: Floats, maximise: bool, uniforms: Floats) -> Ints:
        positions = np.zeros(uniforms.shape, np.int32)
        self._run(logs, maximise, draws=(uniforms, positions))
        return positions

    def _run(
        self,
        logs: Floats,
        maximise: bool,
        tables: Floats | None = None,
        distribute: bool = False,
        draws: tuple[Floats, Ints] | None = None,
    ) -> Floats:
        roots = np.empty((len(logs), self._starts[-1] - self._starts[-2]))
        if tables is None:
            tables = np.empty((0, 0))
        uniforms, positions = draws or (np.empty((0, 0, 0)), np.empty((0, 0, 0), np.int32))
        propagate = _propagate.sized(math.inf)  # a model that needs a junction tree is too big to interpret
        tree = (self._links, self._starts, self._offsets, self._homes)
        propagate(*tree, np.ascontiguousarray(logs), maximise, distribute, uniforms, roots, tables, positions)
        return roots


class _Builder:
    """Variable elimination on scopes alone. It numbers the given tables, then each clique and its separator, and
    last the root. A table's link to its parent comes after those of its children."""

    def __init__(self, scopes: Sequence[Scope], sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self.scopes: list[Scope] = []
        self._unlinked: set[int] = set()
        self._holders: dict[str, set[int]] = {}  # the unlinked tables that have each variable
        self._offset_count = 0
        self.cells: list[int] = []
        self.parents: dict[int, int] = {}  # the next table on the way to the root
        self.links: list[tuple[int, ...]] = []
        self.offsets: list[Ints] = [np.zeros(0, np.int64)]
        self.homes: dict[str, tuple[int, int, int]] = {}  # each variable's clique, its stride there, and its size
        for scope in scopes:
            self._offer(self._new_table(scope))
        self._absorb(set(self._unlinked))

    def eliminate(self, name: str, kept: Scope) -> None:
        """Make the clique that sums a variable out, and with it any others that no further table has."""
        if name in self.homes:
            return
        names = dict.fromkeys(axis for table in sorted(self._holders[name]) for axis in self.scopes[table])
        bucket = set(self._holders[name])
        own = tuple(axis for axis in names if axis not in kept and self._holders[axis] <= bucket)
        separator = tuple(axis for axis in names if axis not in own)
        clique = self._new_table(separator + own)
        for table in self._absorb(bucket):
            self._multiply(clique, table)
        message = self._new_table(separator)
        self.links.append((clique, message, self.cells[clique] // self.cells[message], 0, 0, 0))
        self.parents[clique] = message
        self._offer(message)
        for axis, stride in self._strides(own).items():
            self.homes[axis] = (clique, stride, self._sizes[axis])

    def finish(self, kept: Scope) -> None:
        root = self._new_table(kept)
        for table in sorted(self._unlinked):
            self._multiply(root, table)

    def _absorb(self, tables: set[int]) -> list[int]:
        """Multiply each table into the smallest other that covers it, which is cheaper than into a clique.
        Returns those that are left."""
        left = []
        for table in sorted(tables, key=lambda each: (self.cells[each], each)):
            holders = sorted((self._holders[axis] for axis in self.scopes[table]), key=len)
            covering = set.intersection(*holders, tables) - {table} if holders else set()
            if covering:
                self._multiply(min(covering, key=lambda each: (self.cells[each], each)), table)
            else:
                left.append(table)
        return left

    def _multiply(self, big: int, small: int) -> None:
        self.parents[small] = big
        self._unlinked.remove(small)
        for axis in self.scopes[small]:
            self._holders[axis].remove(small)
        strides = self._strides(self.scopes[small])
        shape = [self._sizes[axis] for axis in self.scopes[big]]
        steps = [strides.get(axis, 0) for axis in self.scopes[big]]
        split = len(shape)
        while split and math.prod(shape[split:]) < _INNER_CELLS:
            split -= 1
        outer = grid_offsets(shape[:split], steps[:split])
        inner = grid_offsets(shape[split:], steps[split:])
        self.links.append((big, small, 0, self._offset_count, self._offset_count + len(outer), len(inner)))
        self.offsets += [outer, inner]
        self._offset_count += len(outer) + len(inner)

    def _new_table(self, scope: Scope) -> int:
        self.scopes.append(scope)
        self.cells.append(math.prod(self._sizes[axis] for axis in scope))
        return len(self.scopes) - 1

    def _offer(self, table: int) -> None:
        self._unlinked.add(table)
        for axis in self.scopes[table]:
            self._holders.setdefault(axis, set()).add(table)

    def _strides(self, scope: Scope) -> dict[str, int]:
        return dict(zip(scope, strides_of(tuple(self._sizes[axis] for axis in scope)), strict=True))


def _sum_out(clique: Floats, message: Floats, block: int, maximise: bool) -> None:
    """Unless maximising, this turns the clique from logs into probabilities given the separator."""
    for row in range(len(message)):
        cells = clique[row * block : (row + 1) * block]
        peak = -math.inf
        for cell in range(block):
            peak = max(peak, cells[cell])
        message[row] = peak
        if maximise:
            continue
        total = 0.0
        for cell in range(block):
            cells[cell] = math.exp(cells[cell] - peak) if cells[cell] > -math.inf else 0.0
            total += cells[cell]
        if total > 0:
            message[row] += math.log(total)
            for cell in range(block):
                cells[cell] /= total


def _collect(links: Ints, starts: Ints, offsets: Ints, tables: Floats, maximise: bool) -> None:
    for link in links:
        big = tables[starts[link[BIG]] : starts[link[BIG] + 1]]
        small = tables[starts[link[SMALL]] : starts[link[SMALL] + 1]]
        if link[BLOCK]:
            _sum_out(big, small, link[BLOCK], maximise)
            continue
        inner = offsets[link[INNER] : link[INNER] + link[INNER_COUNT]]
        for row in range(link[INNER] - link[OUTER]):
            cells = big[row * len(inner) :]
            factor = small[offsets[link[OUTER] + row] :]
            for cell in range(len(inner)):
                cells[cell] += factor[np.uint64(inner[cell])]  # unsigned, to spare numba a check


def _distribute(links: Ints, starts: Ints, offsets: Ints, tables: Floats) -> None:
    """Turn every table into the posterior over its scope."""
    tables[-1] = 1.0 if tables[-1] > -math.inf else 0.0
    for link in links[::-1]:
        big = tables[starts[link[BIG]] : starts[link[BIG] + 1]]
        small = tables[starts[link[SMALL]] : starts[link[SMALL] + 1]]
        if link[BLOCK]:
            for row in range(len(small)):
                cells = big[row * link[BLOCK] :]
                for cell in range(link[BLOCK]):
                    cells[cell] *= small[row]
            continue
        for cell in range(len(small)):
            small[cell] = 0.0
        inner = offsets[link[INNER] : link[INNER] + link[INNER_COUNT]]
        for row in range(link[INNER] - link[OUTER]):
            cells = big[row * len(inner) :]
            sums = small[offsets[link[OUTER] + row] :]
            for cell in range(len(inner)):
                sums[np.uint64(inner[cell])] += cells[cell]


def _trace(links: Ints, starts: Ints, offsets: Ints, tables: Floats, uniforms: Floats, picks: Ints) -> None:
    """Pick a cell of every table, from the root outwards. Each clique uses up one of `pick`'s uniform numbers."""
    used = 0
    for link in links[::-1]:
        if link[BLOCK]:
            first = picks[link[SMALL]] * link[BLOCK]
            cells = tables[starts[link[BIG]] + first :][: link[BLOCK]]
            picks[link[BIG]] = first + pick(cells, len(cells), uniforms[used])
            used += 1
        else:
            row, cell = divmod(picks[link[BIG]], link[INNER_COUNT])
            picks[link[SMALL]] = offsets[link[OUTER] + row] + offsets[link[INNER] + cell]


def _propagate_cases(
    links: Ints,
    starts: Ints,
    offsets: Ints,
    homes: Ints,
    logs: Floats,
    maximise: bool,
    distribute: bool,
    uniforms: Floats,
    roots: Floats,
    first_tables: Floats,
    positions: Ints,
) -> None:
    """Fills in `roots`, and as much of `first_tables` and `positions` as they have room for."""
    tables = np.empty(starts[-1])
    picks = np.zeros(len(starts), np.int64)
    width = logs.shape[1]
    for case in range(len(logs)):
        for cell in range(width):
            tables[cell] = logs[case, cell]
        tables[width:] = 0.0
        _collect(links, starts, offsets, tables, maximise)
        for cell in range(roots.shape[1]):
            roots[case, cell] = tables[starts[-2] + cell]
        for draw in range(positions.shape[1]):
            _trace(links, starts, offsets, tables, uniforms[case, draw], picks)
            for variable in range(len(homes)):
                positions[case, draw, variable] = picks[homes[variable, 0]] // homes[variable, 1] % homes[variable, 2]
        if distribute:
            _distribute(links, starts, offsets, tables)
        for cell in range(first_tables.shape[1]):
            first_tables[case, cell] = tables[cell]


_propagate = Kernel(_propagate_cases, [_sum_out, _collect, _distribute, pick, _trace])
