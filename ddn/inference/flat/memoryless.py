"""Sums the variables with no memory out of a step, as in Murphy's interface algorithm (2002).

Each connected set of them gets a junction tree, which is a layer of the circuit. Its collect pass leaves a factor over
the carried variables beside them. Its distribute pass gives the family marginals, and so the tables' expected counts.
"""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ddn.arrays import Floats, Ints, grouped
from ddn.errors import TooLargeError
from ddn.inference.flat.circuit import LOWEST, Circuit
from ddn.inference.flat.factors import NodeFactor, kinds_of
from ddn.inference.junction.tree import JunctionTree
from ddn.model.linking import linked
from ddn.model.table import MOST_CELLS

_DRAWS_AT_ONCE = 10_000  # of one case, which bounds the memory that a long gap takes


def summed_out(factors: Sequence[NodeFactor], axes: Collection[str], circuit: Circuit) -> list[NodeFactor]:
    """Factors whose product is that of the given ones, summed over some axes. Each given one has some of those."""
    connected = linked(factors, lambda factor: [axis for axis in factor.axes if axis in axes])
    return [_message(each, axes, circuit) for each in connected]


def _message(factors: Sequence[NodeFactor], summed: Collection[str], circuit: Circuit) -> NodeFactor:
    sizes = {axis: size for each in factors for axis, size in zip(each.axes, each.nodes.shape, strict=False)}
    kept = tuple(axis for axis in sizes if axis not in summed)
    shape = tuple(sizes[axis] for axis in kept)
    cases, examples = kinds_of([column for each in factors for column in each.columns], len(factors[0].kinds))
    if len(examples) * (math.prod(shape) + sum(each.nodes[..., 0].size for each in factors)) > MOST_CELLS:
        raise TooLargeError
    inputs = np.hstack([each.flattened(examples) for each in factors])
    outputs = circuit.new_nodes((len(examples), math.prod(shape)))
    circuit.add(_TreeLayer([each.axes for each in factors], sizes, kept, inputs, outputs))
    return NodeFactor(kept, np.zeros_like(cases), np.arange(math.prod(shape)).reshape(*shape, 1), outputs[cases, 0])


class _TreeLayer:
    """`inputs` are (cases, the tables' cells end to end), and `outputs` are (cases, joint values of `kept`)."""

    def __init__(
        self,
        scopes: list[tuple[str, ...]],
        sizes: Mapping[str, int],
        kept: tuple[str, ...],
        inputs: Ints,
        outputs: Ints,
    ) -> None:
        self.factors: tuple[Ints, ...] = (inputs,)
        self.outputs = outputs
        self._scopes, self._sizes = scopes, sizes
        self._inward = JunctionTree(scopes, sizes, kept)
        self._outward = JunctionTree([*scopes, kept], sizes)  # with one more table, for what the other rows say

    def evaluate(self, logs: Floats) -> None:
        logs[self.outputs] = self._inward.collect(logs[self.factors[0]])

    def distribute(self, logs: Floats, uses: Floats, random: np.random.Generator | None) -> None:
        if random is not None:
            self._draw(logs, uses, random)
            return
        inputs, used = self.factors[0], uses[self.outputs]
        ratios = np.log(used, out=np.full_like(used, -np.inf), where=used > 0) - np.maximum(logs[self.outputs], LOWEST)
        marginals = self._outward.posteriors(np.hstack([logs[inputs], ratios]))[1][:, : inputs.shape[1]]
        np.add.at(uses, inputs.ravel(), (marginals * used.sum(axis=1, keepdims=True)).ravel())

    def _draw(self, logs: Floats, uses: Floats, random: np.random.Generator) -> None:
        """For each use of an output, draw the summed variables given the kept ones."""
        used = uses[self.outputs]
        cases, cells = np.nonzero(used)
        for count, alike in grouped(used[cases, cells].astype(np.int64)):
            inputs = self.factors[0][cases[alike]]
            given = np.where(cells[alike, None] == np.arange(used.shape[1]), 0.0, -np.inf)
            tables = np.hstack([logs[inputs], given])
            for done in range(0, count, _DRAWS_AT_ONCE):
                drawn = self._outward.sample(tables, min(count - done, _DRAWS_AT_ONCE), random)
                np.add.at(uses, np.take_along_axis(inputs, self._cells(drawn), axis=1).ravel(), 1)

    def _cells(self, drawn: Ints) -> Ints:
        """From (cases, draws, variables), the cell of each table in each draw, as (cases, tables times draws)."""
        positions = dict(zip(self._outward.variables, np.moveaxis(drawn, 2, 0), strict=True))
        cells = []
        for scope, place in zip(self._scopes, self._inward.slices, strict=True):
            shape = [self._sizes[axis] for axis in scope]
            cells.append(place.start + np.ravel_multi_index([positions[axis] for axis in scope], shape))
        return np.hstack(cells)
