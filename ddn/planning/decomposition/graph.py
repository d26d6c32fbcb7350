"""A component's beliefs, boiled down to a few nodes between which all others are interpolated.

That makes it a small MDP, which is solved again for each set of prices in about a millisecond.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import sparse

from ddn.arrays import Floats, Ints, Sparse, grouped
from ddn.planning.decomposition.dynamics import Dynamics
from ddn.planning.decomposition.timeline import Timeline

MOST_NODES_IN_CONTEXT = 400
NODES_PER_DIMENSION = 40
_NEIGHBOURS = 4
_CORNERS = 3
_BITS = 8  # of each chance, in placing a belief among the nodes
_FORESIGHT = (0, 1, 4, 12)
_LONGEST_WALK = 60
_OTHER_STARTS = 24  # half of the walkers set out from these, if there are any
_STRAYING = 0.2  # how often a walker that has a plan leaves it

# Given a layer and the walkers' contexts and beliefs, the action that each one's plan takes.
Guide: TypeAlias = Callable[[int, Ints, Floats], Ints]


@dataclass(frozen=True)
class Step:
    """One step from each of some beliefs."""

    rewards: Floats  # (actions, beliefs); -inf where forbidden
    patterns: Floats  # (actions, beliefs, columns)
    edges: Sparse  # (actions * beliefs, nodes)

    @cached_property
    def arrivals(self) -> Sparse:
        return self.edges.T.tocsr()


class Graph:
    def __init__(self, dynamics: Dynamics, timeline: Timeline, contexts: Ints, beliefs: Floats) -> None:
        """The nodes are sorted by context, and every context has one."""
        self.dynamics, self.timeline, self.contexts, self.beliefs = dynamics, timeline, contexts, beliefs
        self.size, self.settings = len(contexts), contexts // dynamics.contexts_per_setting
        self._first = np.searchsorted(contexts, np.arange(dynamics.contexts + 1))
        self._describe = _Features(dynamics)
        self._features = self._describe(contexts, beliefs)
        chances = dynamics.start.sum(axis=1)
        possible = np.flatnonzero(chances)
        self.start = chances[possible] @ self.locate(possible, dynamics.start[possible] / chances[possible, None])
        distinct = {id(dynamics.stages[stage]): stage for stage in timeline.stages}
        steps = {key: self.look(stage, contexts, beliefs) for key, stage in distinct.items()}
        self.steps = [steps[id(dynamics.stages[stage])] for stage in timeline.stages]  # by layer

    @classmethod
    def explore(
        cls, dynamics: Dynamics, timeline: Timeline, nodes: int, random: np.random.Generator, guide: Guide | None = None
    ) -> "Graph":
        """About `nodes` nodes, spread over the beliefs that random habits of acting, or a guide, lead to."""
        contexts, beliefs = np.arange(dynamics.contexts), np.ones((dynamics.contexts, 1))
        if dynamics.hidden == 1:
            return cls(dynamics, timeline, contexts, beliefs)
        walked = _walk(dynamics, timeline, int(np.clip(nodes // 2, 64, 2000)), random, guide)
        unreached = np.setdiff1d(contexts, walked[0])
        contexts = np.concatenate([walked[0], unreached])
        beliefs = np.concatenate([walked[1], np.full((len(unreached), dynamics.hidden), 1 / dynamics.hidden)])
        distinct, copies = distinct_rows(contexts, beliefs)
        contexts, beliefs, visits = contexts[distinct], beliefs[distinct], np.bincount(copies)
        points = np.sqrt(_Features(dynamics)(contexts, beliefs))
        shares = np.sqrt(np.bincount(contexts))
        most = min(NODES_PER_DIMENSION * (dynamics.hidden - 1), MOST_NODES_IN_CONTEXT)
        quotas = np.clip(nodes * shares / shares.sum(), 8, most).astype(int)
        kept = np.concatenate([rows[_spread(points[rows], visits[rows], quotas[x])] for x, rows in grouped(contexts)])
        return cls(dynamics, timeline, contexts[kept], beliefs[kept])

    def along(self, plans: Ints, nodes: int, random: np.random.Generator) -> "Graph":
        """A graph whose nodes crowd where some (plans, layers, nodes) lead, so that it values them better."""

        def guide(layer: int, contexts: Ints, beliefs: Floats) -> Ints:
            return np.asarray(plans[np.arange(len(contexts)) % len(plans), layer, self._nearest(contexts, beliefs)])

        return self.explore(self.dynamics, self.timeline, nodes, random, guide)

    def _nearest(self, contexts: Ints, beliefs: Floats) -> Ints:
        nearest, features = self._first[contexts], self._describe(contexts, beliefs)
        for context, rows in grouped(contexts):
            nodes = self._features[self._first[context] : self._first[context + 1]]
            nearest[rows] += _gaps(features[rows], nodes).argmin(axis=1)
        return nearest

    def look(self, stage: int, contexts: Ints, beliefs: Floats) -> Step:
        """One exact step from any beliefs, which lands on the nodes."""
        each, count, actions = self.dynamics.stages[stage], len(contexts), self.dynamics.actions
        rewards, patterns = np.empty((actions, count)), np.empty((actions, count, each.patterns.shape[3]))
        for context, rows in grouped(contexts):
            rewards[:, rows] = np.where(each.allowed[context], beliefs[rows] @ each.rewards[context], -np.inf).T
            patterns[:, rows] = beliefs[rows] @ each.patterns[context].swapaxes(0, 1)
        after = self.dynamics.successors(stage, contexts, beliefs)
        cells = (after.actions * count + after.rows, np.arange(len(after.rows)))
        branches = sparse.csr_array((after.chances, cells), (actions * count, len(after.rows)))
        return Step(rewards, patterns, branches @ self.locate(after.contexts, after.beliefs))

    def locate(self, contexts: Ints, beliefs: Floats) -> Sparse:
        """(beliefs, nodes): each belief as a mixture of a few near nodes."""
        # Rounding loses far less than interpolation does, and leaves few distinct beliefs among many units.
        fractions, exponents = np.frexp(beliefs)
        beliefs = np.ldexp(np.rint(fractions * 2**_BITS), exponents - _BITS)
        distinct, copies = distinct_rows(contexts, beliefs)
        contexts, features = contexts[distinct], self._describe(contexts[distinct], beliefs[distinct])
        nodes, weights = np.zeros((len(contexts), _NEIGHBOURS), int), np.zeros((len(contexts), _NEIGHBOURS))
        for context, rows in grouped(contexts):
            first, last = self._first[context : context + 2]
            near, shares = _interpolate(features[rows], self._features[first:last])
            nodes[rows, : near.shape[1]], weights[rows, : near.shape[1]] = first + near, shares
        rows, places = np.nonzero(weights > 1e-9)
        mixtures = sparse.csr_array((weights[rows, places], (rows, nodes[rows, places])), (len(contexts), self.size))
        return mixtures[copies]


def distinct_rows(contexts: Ints, beliefs: Floats) -> tuple[Ints, Ints]:
    """One row for each distinct belief, and which of those each row is."""
    digests = np.sqrt(beliefs) @ np.sqrt(np.arange(2, beliefs.shape[1] + 2))
    _, first, copies = np.unique(contexts + 1j * digests.round(10), return_index=True, return_inverse=True)
    return first, copies


class _Features:
    """Linear features of a belief: itself, and its chances of each pattern after some steps left alone. Each
    chance is scaled by a usual size, so that beliefs which differ in a rare failure count as far apart."""

    def __init__(self, dynamics: Dynamics) -> None:
        stage, ahead = dynamics.stages[0], []
        idle = np.flatnonzero(stage.actions == 0)
        sources = np.searchsorted(stage.first_branches, idle, side="right") - 1
        chances, moves = stage.patterns[:, :, 0], stage.moves[:, idle].swapaxes(0, 1)
        for steps in range(_FORESIGHT[-1] + 1):
            if steps in _FORESIGHT:
                ahead.append(chances)
            later, chances = chances, np.zeros_like(chances)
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


def _walk(
    dynamics: Dynamics, timeline: Timeline, walkers: int, random: np.random.Generator, guide: Guide | None
) -> tuple[Ints, Floats]:
    habits = random.random((walkers, dynamics.actions)) ** 3 * random.random((walkers, 1)) + 1e-9
    habits[:, 0] = 1
    chances = dynamics.start.sum(axis=1)
    contexts: Ints = random.choice(dynamics.contexts, walkers, p=chances / chances.sum())
    beliefs = dynamics.start[contexts] / chances[contexts, None]
    for number, start in enumerate(dynamics.other_starts(_OTHER_STARTS, random)):
        some = slice(number, None, 2 * _OTHER_STARTS)
        weights = start[contexts[some]]
        beliefs[some] = weights / weights.sum(axis=1, keepdims=True)
    met = [(contexts, beliefs)]
    steps = np.arange(min(timeline.end or _LONGEST_WALK, _LONGEST_WALK))
    for layer in np.minimum(steps * max((timeline.layers - 1) / len(steps), 1), timeline.layers - 1).astype(int):
        after = dynamics.successors(timeline.stages[layer], contexts, beliefs)
        # The root favours unlikely readings, which are the ones that call for action.
        odds = habits[after.rows, after.actions] * np.sqrt(after.chances)
        if guide:
            # A quarter of the walkers keep to their habits, for the sake of beliefs that no plan foresees.
            following = (random.random(walkers) > _STRAYING) & (np.arange(walkers) < 0.75 * walkers)
            planned = after.actions == guide(layer, contexts, beliefs)[after.rows]
            odds = np.where(following[after.rows], np.sqrt(after.chances) * (planned + 1e-9), odds)
        waits, shortest = random.exponential(size=len(odds)) / odds, np.full(walkers, np.inf)
        np.minimum.at(shortest, after.rows, waits)
        winners = np.flatnonzero(waits == shortest[after.rows])
        drawn = winners[np.unique(after.rows[winners], return_index=True)[1]]
        contexts, beliefs = after.contexts[drawn], after.beliefs[drawn]
        met.append((contexts, beliefs))
    return np.concatenate([each[0] for each in met]), np.concatenate([each[1] for each in met])


def _spread(points: Floats, visits: Ints, most: int) -> Ints:
    """Greedily, the points that are far from those already taken and often met."""
    taken, gaps, squares = [int(visits.argmax())], np.full(len(points), np.inf), (points**2).sum(axis=1)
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


def _interpolate(features: Floats, nodes: Floats) -> tuple[Ints, Floats]:
    """The nearest nodes, and weights on them from a few Frank-Wolfe steps."""
    rows, count = np.arange(len(features)), min(_NEIGHBOURS, len(nodes))
    gaps = _gaps(features, nodes)
    near, weights = np.empty((len(rows), count), int), np.zeros((len(rows), count))
    for rank in range(count):  # several times quicker than a partition
        near[:, rank] = gaps.argmin(axis=1)
        gaps[rows, near[:, rank]] = np.inf
    weights[:, 0] = 1
    scales = (features + nodes[near[:, 0]] + 1e-7) ** -0.5
    offsets = (nodes[near] - features[:, None]) * scales[:, None]
    products = (offsets @ offsets.swapaxes(1, 2)).astype(float)
    squares = products.diagonal(axis1=1, axis2=2)
    for _ in range(_CORNERS - 1):
        towards = np.einsum("rij,rj->ri", products, weights)
        error = (towards * weights).sum(axis=1, keepdims=True)
        strides = np.clip((error - towards) / np.maximum(squares - 2 * towards + error, 1e-30), 0, 1)
        best = (strides * (error - towards)).argmax(axis=1)
        weights *= 1 - strides[rows, best, None]
        weights[rows, best] += strides[rows, best]
    return near, weights
