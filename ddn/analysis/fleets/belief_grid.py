"""One part's belief MDP on a grid of beliefs (Lovejoy, 1991), which is quick to solve again for each set of prices."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ddn.analysis.fleets.limits import Demands
from ddn.analysis.fleets.parts import Part, Starts
from ddn.arrays import Floats, Ints, Sparse, spans
from ddn.model.flat_beliefs import distinct_beliefs
from ddn.planning.capped.knapsack import SLACK
from ddn.planning.decomposition.dynamics import Dynamics, Stage
from ddn.planning.decomposition.grid import Grid

_MOST_CELLS = 800_000  # nodes times actions times hidden values squared, which one backup goes through
_MOST_BRANCHES = 300_000  # from all nodes; each leads to a belief that must be placed
_NODES_A_CONTEXT = 8
_FEWEST_NODES = 30


class GridStep(NamedTuple):
    """One step of the MDP over the nodes."""

    rewards: Floats  # (actions, nodes); -inf where an action is forbidden, or could never fit the limits
    demands: Floats  # (actions, nodes, 2)
    edges: Sparse  # (actions * nodes, nodes)


@dataclass(frozen=True, eq=False)
class Successors:
    """The beliefs that follow each node, by each branch of a stage."""

    grid: Grid
    stage: Stage
    nodes: Ints
    branches: Ints
    chances: Floats
    beliefs: Floats

    @classmethod
    def of(cls, grid: Grid, stage: Stage) -> "Successors":
        nodes, branches = spans(stage.first_branches[grid.contexts], np.diff(stage.first_branches)[grid.contexts])
        joints = np.einsum("nh,hnk->nk", grid.beliefs[nodes], stage.moves[:, branches])
        chances = joints.sum(axis=1)
        # A reading that a node's belief rules out can still follow another belief, so it needs a successor too.
        joints = np.where(chances[:, None] > 1e-200, joints, stage.moves.sum(axis=0)[branches])
        return cls(grid, stage, nodes, branches, chances, joints / joints.sum(axis=1, keepdims=True))

    @cached_property
    def sources(self) -> Ints:
        """Each one's action and node, as a row of `edges`."""
        return np.asarray(self.stage.actions[self.branches] * self.grid.size + self.nodes)

    @cached_property
    def places(self) -> Ints:
        """Each one's source, branch and context."""
        return np.column_stack([self.sources, self.branches, self.stage.targets[self.branches]])

    @cached_property
    def placed(self) -> Sparse:
        """(successors, nodes): each as a mixture."""
        if not len(self.nodes):
            return sparse.csr_array((0, self.grid.size))
        return self.grid.locate(self.stage.targets[self.branches], self.beliefs)

    @cached_property
    def edges(self) -> Sparse:
        shape = (self.grid.dynamics.actions * self.grid.size, len(self.nodes))
        return sparse.csr_array((self.chances, (self.sources, np.arange(len(self.nodes)))), shape) @ self.placed


def explored(dynamics: Dynamics, nodes: int) -> Grid:
    """About so many nodes; more where there are many contexts, and fewer where each is dear."""
    hidden = dynamics.hidden
    branches = np.diff(dynamics.stages[0].first_branches).mean()
    most = min(_MOST_CELLS / (dynamics.actions * hidden**2), _MOST_BRANCHES / branches)
    nodes = int(max(min(max(nodes, _NODES_A_CONTEXT * dynamics.contexts), most), _FEWEST_NODES))
    walked = Grid.explore(dynamics, nodes, np.random.default_rng(0), fineness=2)
    # A context that the walks seldom met gets the certain beliefs, so that every other lies between some nodes.
    rare = np.flatnonzero(np.diff(walked.first_nodes) < _NODES_A_CONTEXT)[: nodes // hidden]
    return _extended(dynamics, walked, rare.repeat(hidden), np.tile(np.eye(hidden), (len(rare), 1)))


def _extended(dynamics: Dynamics, grid: Grid, contexts: Ints, beliefs: Floats) -> Grid:
    contexts = np.concatenate([grid.contexts, contexts])
    beliefs = np.concatenate([grid.beliefs, beliefs])
    kept = np.sort(distinct_beliefs(beliefs, contexts)[0])
    kept = kept[np.argsort(contexts[kept], kind="stable")]
    return Grid(dynamics, contexts[kept], beliefs[kept])


class BeliefGrid:
    def __init__(self, part: Part, demands: Demands, starts: Starts, usual: Grid) -> None:
        """Its nodes are the `usual` ones, which may be a similar part's, and some of the units' own beliefs."""
        self.part = part
        self.dynamics = part.dynamics
        self._demands = demands
        self._steps: dict[tuple[int, int], GridStep] = {}
        self._successors: dict[int, Successors] = {}
        distinct = distinct_beliefs(starts.beliefs, starts.contexts)[0]
        own = np.random.default_rng(0).permutation(distinct)[: usual.size // 4]
        self.grid = _extended(self.dynamics, usual, starts.contexts[own], starts.beliefs[own])

    def stage_at(self, step: int) -> int:
        return int(self.dynamics.timeline.stages[self.dynamics.timeline.layer(step)])

    def stage(self, step: int) -> Stage:
        return self.dynamics.stages[self.stage_at(step)]

    def demands_at(self, step: int) -> Floats:
        """(contexts, actions, 2). At the horizon, nothing is left to do."""
        demands = self._demands.of(self.part.observed[:, None], self.part.options, step)
        return demands * (self.stage_at(step) < self.dynamics.timeline.phases)

    def successors(self, step: int) -> Successors:
        stage = self.stage(step)
        if id(stage) not in self._successors:
            self._successors[id(stage)] = Successors.of(self.grid, stage)
        return self._successors[id(stage)]

    def step(self, step: int) -> GridStep:
        stage = self.stage(step)
        key = (id(stage), self.part.whole.phase(step))
        if key not in self._steps:
            contexts = self.grid.contexts
            demands = self.demands_at(step)
            fits = stage.allowed & (demands <= self._demands.limits.amounts * SLACK).all(axis=2)
            possible = np.where(fits.any(axis=1, keepdims=True), fits, stage.allowed)
            expected = np.einsum("nh,nha->an", self.grid.beliefs, stage.rewards[contexts])
            rewards = np.where(possible[contexts].T, expected, -np.inf)
            self._steps[key] = GridStep(rewards, demands[contexts].swapaxes(0, 1), self.successors(step).edges)
        return self._steps[key]
