"""A model taken apart: a POMDP for each kind of component, and the couplings between them."""

from functools import lru_cache

import numpy as np

from ddn.errors import DDNError
from ddn.model.factored import Model
from ddn.model.horizons import earlier
from ddn.planning.decomposition.couplings import Couplings, couplings_of
from ddn.planning.decomposition.dynamics import Dynamics
from ddn.planning.decomposition.limits import check_plans, check_sizes, grid_nodes
from ddn.planning.decomposition.structure import decomposition_of
from ddn.planning.decomposition.timeline import Timeline

MOST_BLOCKS = 8  # enough for components to take turns, yet a round of the search for prices stays this many solves


class System:
    """Components are dealt into *blocks*, which change their plans in turn. A *group* is a block's components of one
    kind, which follow one plan."""

    def __init__(self, model: Model, end: int | None, joins: bool = True) -> None:
        if not model.decisions:
            raise DDNError("this model has no decisions to plan; add one under `decisions`")
        end = earlier(end, model.horizon)
        check_sizes(model, end)
        self.model = model
        self.parts = decomposition_of(model, joins)
        self.size = len(self.parts.components)
        self.timeline = Timeline(model, self.parts.shared, end)
        couplings = couplings_of(self.parts, self.timeline)
        check_plans(self.parts, self.timeline, couplings)
        self.couplings = Couplings(couplings)
        self.kinds = [
            Dynamics(members, [self.parts.components[k] for k in members], self.timeline, self.couplings)
            for members in self.parts.kinds
        ]
        self.nodes = grid_nodes(self.parts, self.timeline.layers)
        self.blocks = min(self.size, MOST_BLOCKS)
        kind_and_block = np.empty(self.size, int)
        kinds = np.arange(len(self.kinds)).repeat([len(members) for members in self.parts.kinds])
        kind_and_block[np.concatenate(self.parts.kinds)] = kinds * MOST_BLOCKS + np.arange(self.size) % MOST_BLOCKS
        groups, self.first_of_group, self.group_of = np.unique(kind_and_block, return_index=True, return_inverse=True)
        self.kind_of_group, self.block_of_group = np.divmod(groups, MOST_BLOCKS)


system_of = lru_cache(maxsize=1)(System)  # choosing a method builds it, and planning then uses it
