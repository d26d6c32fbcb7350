"""Grid-based approximation of a component's belief MDP (Lovejoy, 1991; Hauskrecht, 2000).

A few beliefs, the *nodes*, are chosen among those that random walks reach, and every other belief is replaced by a
convex combination of near nodes. That leaves a small MDP, which is solved again for each set of prices in about a
millisecond. The combination matches a belief only approximately, so the values are no bound.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ddn.arrays import Floats, Ints, Sparse, grouped, without_rounding_noise
from ddn.model.flat_beliefs import distinct_beliefs
from ddn.planning.decomposition.dynamics import Dynamics
from ddn.planning.decomposition.limits import MOST_DIMENSIONS
from ddn.planning.decomposition.walks import Guide, walk

# Placing a belief compares it with every node of its context, so those are kept few.
_MOST_NODES_IN_CONTEXT = 400
_NODES_PER_DIMENSION = 40
_FEWEST_NODES_IN_CONTEXT = 8
# A belief whose neighbours all lie behind it stands still, so its wear is never counted. It takes two for each
# dimension to surround it.
_NEIGHBOURS = (4, 2 * MOST_DIMENSIONS)
_CORNERS = 3  # that it mixes at most, to keep the MDP sparse
_NEARER = 0.99  # of neighbours that serve alike the nearer is taken, since a move to a far one is free information
_BITS = 8  # of each chance, in placing a belief; interpolation loses far more
# Under slow wear a step is far shorter than the way to the next node, so the nodes are more evenly spaced. Under the
# slowest, nothing is rounded and every belief has the most neighbours.
_SLOW_MOST_VISITS = 16
_SLOWEST_LEAPS = 8  # a life of about 250 steps
_FORESIGHT = (0, 1, 4, 12)  # steps ahead at which beliefs are compared, from now to a usual time between jobs


@dataclass(frozen=True)
class Step:
    """One step from each of some beliefs."""

    rewards: Floats  # (actions, beliefs); -inf where forbidden
    patterns: Floats  # (actions, beliefs, columns)
    edges: Sparse  # (actions * beliefs, nodes)

    @cached_property
    def arrivals(self) -> Sparse:
        return self.edges.T.tocsr()


class Grid:
    def __init__(self, dynamics: Dynamics, contexts: Ints, beliefs: Floats) -> None:
        """The nodes are sorted by context, and every context has one."""
        self.dynamics, self.timeline, self.members = dynamics, dynamics.timeline, dynamics.members
        self.contexts, self.beliefs = contexts, beliefs
        self.size = len(contexts)
        self.settings = contexts // dynamics.contexts_per_setting
        self.first_nodes = np.searchsorted(contexts, np.arange(dynamics.contexts + 1))
        self._describe = _Features(dynamics)
        self._features = self._describe(contexts, beliefs)

    @cached_property
    def neighbours(self) -> int:
        """How many of the nearest nodes a belief chooses its corners from."""
        if len(self.dynamics.leaps) >= _SLOWEST_LEAPS:
            return _NEIGHBOURS[1]
        return int(np.clip(2 * (self.dynamics.hidden - 1), *_NEIGHBOURS))

    @cached_property
    def start(self) -> Floats:
        return self.placed(*self.dynamics.first_beliefs())

    def placed(self, contexts: Ints, weights: Floats) -> Floats:
        """(nodes,): where the weight of some unnormalised beliefs lies."""
        totals = weights.sum(axis=1)
        possible = np.flatnonzero(totals)
        beliefs = weights[possible] / totals[possible, None]
        return np.asarray(totals[possible] @ self.locate(contexts[possible], beliefs))

    @cached_property
    def steps(self) -> list[Step]:
        """From the nodes, by layer."""
        distinct = {id(self.dynamics.stages[stage]): stage for stage in self.timeline.stages}
        steps = {key: self.look(stage, self.contexts, self.beliefs) for key, stage in distinct.items()}
        return [steps[id(self.dynamics.stages[stage])] for stage in self.timeline.stages]

    @classmethod
    def explore(
        cls, dynamics: Dynamics, nodes: int, random: np.random.Generator, guide: Guide | None = None, fineness: int = 1
    ) -> "Grid":
        """About `nodes` nodes, spread over the beliefs that random habits of acting, or a guide, lead to. The most that
        one context may have is multiplied by `fineness`."""
        if dynamics.hidden == 1:
            return cls(dynamics, np.arange(dynamics.contexts), np.ones((dynamics.contexts, 1)))
        contexts, beliefs = walk(dynamics, int(np.clip(nodes // 2, 64, 2000)), random, guide)
        unreached = np.setdiff1d(np.arange(dynamics.contexts), contexts)
        contexts = np.concatenate([contexts, unreached])
        beliefs = np.concatenate([beliefs, np.full((len(unreached), dynamics.hidden), 1 / dynamics.hidden)])
        distinct, copies = distinct_beliefs(beliefs, contexts)
        contexts = contexts[distinct]
        beliefs = beliefs[distinct]
        visits = np.bincount(copies)
        if dynamics.leaps:
            visits = np.minimum(visits, _SLOW_MOST_VISITS)
        points = np.sqrt(_Features(dynamics)(contexts, beliefs))
        shares = np.sqrt(np.bincount(contexts))
        most = fineness * min(_NODES_PER_DIMENSION * (dynamics.hidden - 1), _MOST_NODES_IN_CONTEXT)
        quotas = np.clip(nodes * shares / shares.sum(), _FEWEST_NODES_IN_CONTEXT, most).astype(int)
        kept = np.concatenate([rows[_spread(points[rows], visits[rows], quotas[x])] for x, rows in grouped(contexts)])
        return cls(dynamics, contexts[kept], beliefs[kept])

    def along(self, plans: Ints, nodes: int, random: np.random.Generator) -> "Grid":
        """A grid whose nodes crowd where some (plans, layers, nodes) lead, so that it values them better."""

        def guide(layer: int, contexts: Ints, beliefs: Floats) -> Ints:
            return np.asarray(plans[np.arange(len(contexts)) % len(plans), layer, self._nearest(contexts, beliefs)])

        return self.explore(self.dynamics, nodes, random, guide)

    def _nearest(self, contexts: Ints, beliefs: Floats) -> Ints:
        nearest = self.first_nodes[contexts]
        features = self._describe(contexts, beliefs)
        for context, rows in grouped(contexts):
            nodes = self._features[self.first_nodes[context] : self.first_nodes[context + 1]]
            nearest[rows] += _gaps(features[rows], nodes).argmin(axis=1)
        return nearest

    def look(self, stage: int, contexts: Ints, beliefs: Floats) -> Step:
        """One exact step from any beliefs, which lands on the nodes."""
        each = self.dynamics.stages[stage]
        count = len(contexts)
        actions = self.dynamics.actions
        rewards = np.empty((actions, count))
        patterns = np.empty((actions, count, each.patterns.shape[3]))
        for context, rows in grouped(contexts):
            rewards[:, rows] = np.where(each.allowed[context], beliefs[rows] @ each.rewards[context], -np.inf).T
            patterns[:, rows] = beliefs[rows] @ each.patterns[context].swapaxes(0, 1)
        after = self.dynamics.successors(stage, contexts, beliefs)
        cells = (after.actions * count + after.rows, np.arange(len(after.rows)))
        branches = sparse.csr_array((after.chances, cells), (actions * count, len(after.rows)))
        return Step(rewards, patterns, branches @ self.locate(after.contexts, after.beliefs))

    def locate(self, contexts: Ints, beliefs: Floats) -> Sparse:
        """(beliefs, nodes): each belief as a mixture of a few near nodes."""
        if len(self.dynamics.leaps) < _SLOWEST_LEAPS:
            beliefs = without_rounding_noise(beliefs, _BITS)  # which leaves few distinct beliefs among many units
        distinct, copies = distinct_beliefs(beliefs, contexts)
        contexts, features = contexts[distinct], self._describe(contexts[distinct], beliefs[distinct])
        counts = np.diff(self.first_nodes)[contexts]
        gaps = np.full((len(contexts), counts.max(initial=1)), np.inf, features.dtype)
        for context, rows in grouped(contexts):
            first, last = self.first_nodes[context : context + 2]
            gaps[rows, : last - first] = _gaps(features[rows], self._features[first:last])
        nodes = self.first_nodes[contexts, None] + _nearest(gaps, self.neighbours)
        weights = _interpolate(features, self._features[nodes])
        rows, places = np.nonzero(weights > 1e-9)
        mixtures = sparse.csr_array((weights[rows, places], (rows, nodes[rows, places])), (len(contexts), self.size))
        return mixtures[copies]


class _Features:
    """Linear features of a belief: itself, and its chances of each pattern after some steps left alone. Each
    chance is scaled by a usual size, so that beliefs which differ in a rare failure count as far apart."""

    def __init__(self, dynamics: Dynamics) -> None:
        stage, ahead = dynamics.stages[0], []
        idle, sources = stage.idle_branches()
        chances = stage.patterns[:, :, 0]
        moves = stage.moves[:, idle].swapaxes(0, 1)
        for steps in range(_FORESIGHT[-1] + 1):
            if steps in _FORESIGHT:
                ahead.append(chances)
            later = chances
            chances = np.zeros_like(chances)
            np.add.at(chances, sources, moves @ later[stage.targets[idle]])
        usual = np.tile(np.einsum("xh,kxhp->kp", dynamics.start, ahead).max(axis=0), len(ahead))
        maps = np.concatenate(ahead, axis=2)
        telling = np.ptp(maps, axis=1).max(axis=0) > 1e-12
        self._maps = maps[..., telling] / np.maximum(usual[telling], 1e-3)

    def __call__(self, contexts: Ints, beliefs: Floats) -> Floats:
        features = np.empty((len(contexts), self._maps.shape[2]))
        for context, rows in grouped(contexts):
            features[rows] = beliefs[rows] @ self._maps[context]
        return np.hstack([beliefs, features]).astype(np.float32)


def _spread(points: Floats, visits: Ints, most: int) -> Ints:
    """Farthest-point sampling, with each distance weighted by how often the point was met."""
    taken = [int(visits.argmax())]
    gaps = np.full(len(points), np.inf)
    squares = (points**2).sum(axis=1)
    while len(taken) < most:
        gaps = np.minimum(gaps, squares + squares[taken[-1]] - 2 * points @ points[taken[-1]])
        gaps[taken[-1]] = 0
        worst = int(((gaps - 1e-5) * visits).argmax())
        if gaps[worst] <= 1e-5:
            break
        taken.append(worst)
    return np.array(taken)


def _gaps(features: Floats, nodes: Floats) -> Floats:
    """(beliefs, nodes): squared Hellinger distances, less a constant for each belief."""
    return np.asarray(nodes.sum(axis=1) - 2 * np.sqrt(features) @ np.sqrt(nodes).T)


def _nearest(gaps: Floats, neighbours: int) -> Ints:
    """For each row, its least gaps in order. It spoils `gaps`. A row with too few ends in repeats."""
    rows = np.arange(len(gaps))
    near = np.empty((len(gaps), min(neighbours, gaps.shape[1])), int)
    for rank in range(near.shape[1]):  # several times quicker than a partition
        near[:, rank] = gaps.argmin(axis=1)
        gaps[rows, near[:, rank]] = np.inf
    return near


def _interpolate(features: Floats, near: Floats) -> Floats:
    """Weights on each row's near nodes, (rows, nodes, features), from a few Frank-Wolfe steps."""
    rows, count = np.arange(len(features)), near.shape[1]
    weights = np.zeros((len(rows), count))
    weights[:, 0] = 1
    scales = (features + near[:, 0] + 1e-7) ** -0.5
    offsets = (near - features[:, None]) * scales[:, None]
    squares = np.einsum("rnf,rnf->rn", offsets, offsets).astype(float)
    for _ in range(_CORNERS - 1):
        residuals = weights[:, None].astype(offsets.dtype) @ offsets
        towards = np.einsum("rnf,rf->rn", offsets, residuals[:, 0]).astype(float)
        error = (towards * weights).sum(axis=1, keepdims=True)
        strides = np.clip((error - towards) / np.maximum(squares - 2 * towards + error, 1e-30), 0, 1)
        best = (strides * (error - towards) * _NEARER ** np.arange(count)).argmax(axis=1)
        weights *= 1 - strides[rows, best, None]
        weights[rows, best] += strides[rows, best]
    return weights
