"""The POMDP of one kind of cluster in given surroundings: its values, and a sample of the beliefs that it visits."""

import math
from dataclasses import dataclass

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.inference.belief import drawn
from ddn.planning.budget import work_of
from ddn.planning.circuit import ZERO
from ddn.planning.fitted.kernels import NEVER, SIMULATE, SPREAD, SWEEP, Batch, LocalProblem
from ddn.planning.fitted.step import ROUNDING, ClusterSlots

DRAWS = 64  # of the bonuses, which tells the chance that an action wins to about a twentieth
_MOST_VECTORS = 64  # a backup takes time as their square
_BACKUP_OVERHEAD = 100  # as many cells as take the time of a backup's loops, however short they are


@dataclass(frozen=True)
class Surroundings:
    """What lookahead finds, as means over the sampled beliefs. Each array's second axis is the layer, and its third
    the context's joint value."""

    slots: Floats  # by slot, the circuit's values
    prices: Floats  # by slot, the derivatives of the value
    discounts: Floats  # by cluster, the discount times the chance that no other cluster ends the problem
    bonuses: Floats  # by local action, what the other factors gain if it is taken; not a mean, but DRAWS samples


def vector_count(hidden: int) -> int:
    """For each observed value. On parts that wear in stages, more than this gain nothing measurable."""
    return 1 if hidden == 1 else min(4 * (hidden + 1), _MOST_VECTORS)


class LocalSolver:
    seen: Ints  # (layers, samples) the observed values
    beliefs: Floats  # (layers, samples, hidden values)

    def __init__(self, members: dict[int, ClusterSlots], start: Floats, vectors: Floats, samples: tuple[int, int]):
        """`members` are by their numbers. `vectors` are improved in place."""
        self._numbers = list(members)
        self._members = list(members.values())
        _, observed, count, hidden = vectors.shape
        self._start = start.reshape(observed, hidden)
        self._vectors = vectors
        self._samples = samples
        self._contexts = self._members[0].cluster.contexts
        self._scratch = np.empty((3, hidden))
        # Under each action, the observed values that can follow come first, and the rest pad the list.
        transitions = self._stacked("transitions").reshape(len(members), -1, observed, hidden, observed, hidden)
        transitions = transitions.transpose(0, 2, 1, 4, 3, 5)
        can_follow = (transitions != ZERO).any(axis=(0, 4, 5))
        order = np.argsort(~can_follow, axis=2, kind="stable")
        self._successors = np.ascontiguousarray(order[:, :, : can_follow.sum(axis=2).max()])
        self._transitions = np.take_along_axis(transitions, self._successors[None, ..., None, None], axis=3)
        branch = hidden * (2 * hidden + self._members[0].readings.shape[2] * count)
        self._backup = self._successors[0].size * branch + _BACKUP_OVERHEAD
        self._sweep = observed * count * (self._backup + DRAWS * self._successors.shape[1])
        self.step_work = work_of(cells=self._backup)
        self.sweep_work = work_of(cells=self._sweep)

    def restart(self, random: np.random.Generator) -> None:
        """Make every sample one of the start."""
        layers, count = self._samples
        chances = self._start.sum(axis=1)
        self.seen = np.tile(drawn(chances[None], random.random((1, count))), (layers, 1))
        self.beliefs = self._start[self.seen] / chances[self.seen][..., None]

    def joints(self, picks: Ints) -> Floats:
        """(joint values, layers, contexts, picks): some samples in each context, as beliefs over all its variables."""
        is_seen = self._in_each_context()[:, :, picks, None] == np.arange(len(self._start))
        joints = is_seen[..., None] * self.beliefs[:, picks, None]
        return np.asarray(joints.reshape(*is_seen.shape[:3], -1).transpose(3, 1, 0, 2))

    def sampled_values(self) -> Floats:
        """(layers, contexts, samples)."""
        vectors = self._vectors[np.arange(len(self.seen))[:, None], self._in_each_context()]
        return np.asarray((vectors @ self.beliefs[..., None]).max(axis=(3, 4)).swapaxes(0, 1))

    def problem(self, around: Surroundings) -> LocalProblem:
        """The mean of the members' problems. A cluster's effects on the others are paid to it as rewards."""
        observed, hidden = self._start.shape
        contexts = np.arange(observed) // (observed // self._contexts)
        actions = self._successors.shape[1]

        def mean(array: Floats, slots: Ints) -> Floats:
            """For slots by member and observed value, (layers, observed values, ...)."""
            return np.asarray(
                np.moveaxis(array[slots, :, contexts.reshape(-1, *[1] * (slots.ndim - 2))].mean(axis=0), -1, 0)
            )

        def by_state(name: str) -> Ints:
            """(members, observed values, local actions or 1, hidden values)."""
            return self._stacked(name).reshape(len(self._members), -1, observed, hidden).swapaxes(1, 2)

        transitions = np.maximum(mean(around.slots, self._transitions), 0)  # rounding leaves some just below
        rewards = mean(around.slots, by_state("rewards")) + mean(around.prices, by_state("seen"))
        next_prices = mean(around.prices, by_state("seen_next")[:, self._successors, 0])
        rewards += (transitions @ next_prices[..., None]).sum(axis=(3, 5))
        rewards[mean(around.slots, by_state("banned")) > ROUNDING] = NEVER
        reading_slots = self._stacked("readings").reshape(len(self._members), actions, observed, hidden, -1)
        readings = mean(around.slots, reading_slots.transpose(0, 2, 1, 4, 3)).swapaxes(1, 2)
        draws = np.arange(DRAWS)[:, None]
        rows = np.array([each.rows.start for each in self._members])[draws % len(self._members)] + np.arange(actions)
        bonuses = around.bonuses[rows, :, contexts[:, None, None], draws].transpose(3, 0, 1, 2)
        discounts = around.discounts[self._numbers].mean(axis=0)[:, contexts]
        arrays = (transitions, readings, rewards, bonuses, discounts)
        return LocalProblem(self._successors, *map(np.ascontiguousarray, arrays))

    def sweep(self, problem: LocalProblem, layers: Ints) -> None:
        """Back up the values of these layers, in turn. In each context they are relative to that of the start."""
        own = len(self._start) // self._contexts
        likeliest = int(self._start.sum(axis=1).argmax())
        origins = np.arange(len(self._start)) // own * own + likeliest % own
        origin = self._start[likeliest] / self._start[likeliest].sum()
        kernel = SWEEP.sized(self._sweep * len(layers))
        points = np.ascontiguousarray(self._points().swapaxes(1, 2))
        batch = Batch.of(self._successors.shape[1], *points.shape[1:])
        kernel(problem, layers, points, origins, origin, self._vectors, batch)

    def simulate(
        self, problem: LocalProblem, path: Ints, span: float, stride: int, random: np.random.Generator
    ) -> None:
        """Sample the beliefs again, along a `path` of each step's layer up to the last one. In an endless last layer
        they follow the discounted occupancy, which is that of a run that starts again once in `span` steps; samples
        are taken at most `stride` steps apart on it."""
        self.restart(random)
        layers, count = self._samples
        waits = (-span * np.log((random.permutation(count) + 0.5) / count)).astype(np.int64)
        goes_on = (waits > stride) & (layers == 1)
        waits = np.minimum(waits, stride)
        uniforms = random.random((int(waits.sum()) + (len(path) + 1) * count, 2))
        shares = (np.arange(len(path)) - np.searchsorted(path, path)) / np.bincount(path)[path]
        kernel = SIMULATE.sized(self._backup * len(uniforms))
        kernel(problem, self._vectors, path, shares, waits, goes_on, uniforms, self.seen, self.beliefs, self._scratch)

    def _in_each_context(self) -> Ints:
        """(contexts, layers, samples): the samples' observed values, with the context set to each of its own."""
        own = len(self._start) // self._contexts
        return np.arange(self._contexts)[:, None, None] * own + self.seen % own

    def _stacked(self, name: str) -> Ints:
        return np.array([getattr(each, name) for each in self._members])

    def _points(self) -> Floats:
        """The certain beliefs, or as many as leave room, and then the samples that lie farthest apart."""
        roots: Floats = np.zeros(self._vectors.shape[1:])
        _, count, hidden = roots.shape
        corners = np.linspace(0, hidden - 1, min(hidden, math.ceil(count / 2))).astype(int)
        roots[:, np.arange(len(corners)), corners] = 1
        samples = np.sqrt(self.beliefs.reshape(-1, hidden))
        SPREAD.sized(roots.size * len(samples))(self.seen.ravel(), samples, len(corners), roots)
        return roots**2
