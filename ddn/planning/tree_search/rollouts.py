"""The cheap policies that play out a simulation beyond the tree. None of them sees a hidden variable."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ddn.arrays import Floats, Ints
from ddn.planning.tree_search import kernels
from ddn.planning.tree_search.instructions import World
from ddn.planning.tree_search.kernels import ENDING_SLOT, Guide, Luck

_ROUNDS = 8
_ROUND_WORK = 5e8
_MOST_SAMPLES = 4000
_FEWEST_SAMPLES = 50
_MOST_WEIGHTS = 5_000_000
_RIDGE = 3.0


def at_random(world: World, depth: int) -> Guide:
    return _blind(np.zeros(len(world.options)), at_random=True)


def by_default(world: World, depth: int) -> Guide:
    """The defaults, or the allowed action that departs least from them."""
    return _nearest(world, world.model.options())


def fitted(world: World, depth: int) -> Guide:
    """A rule on the latest readings, found by a few rounds of policy iteration on simulated episodes.

    The rules that it starts from compete with those it finds, on the same episodes.
    """
    model, random, count = world.model, np.random.default_rng(0), len(world.options)
    affordable = _ROUND_WORK / (count * depth * world.work)
    samples = int(np.clip(affordable, _FEWEST_SAMPLES, _MOST_SAMPLES))
    rounds = min(_ROUNDS, int(_ROUNDS * affordable / samples))
    drawn: dict[str, Ints] = {}
    for state in model.initial_order:
        drawn[state.name] = state.initial.sample(drawn, random.random(samples))
    starts = world.cases(np.column_stack([drawn[state.name] for state in model.states]), 0)
    zeros, trial = np.zeros(samples, np.int64), world.luck(samples, depth, random)

    def score(guide: Guide) -> float:
        return float(play(world, guide, trial, starts.copy(), -1, zeros, zeros + depth).mean())

    guides = [_nearest(world, model.start_options), at_random(world, depth)]
    guide = max(guides, key=score)
    first_rows = np.cumsum([0, *(each.size + 1 for each in (*model.observed, *model.sensors))], dtype=np.int64)
    weights: Floats = np.zeros(())
    for _ in range(rounds if first_rows[-1] * count <= _MOST_WEIGHTS else 0):
        cases, steps = starts.copy(), (depth * random.random(samples) ** 2).astype(np.int64)
        # Some episodes wander, so that the rule also learns what to do where it would not have gone itself.
        for walker, rows in ((guides[1], slice(samples // 4)), (guide, slice(samples // 4, None))):
            play(world, walker, world.luck(samples, depth, random), cases[rows], -1, zeros[rows], steps[rows])
        live, luck = cases[:, ENDING_SLOT] == 0, world.luck(samples, depth, random)
        cases, steps = cases[live], steps[live]
        returns = [play(world, guide, luck, cases.copy(), action, steps, steps + depth) for action in range(count)]
        # A rule that heeds only the last round swings between neglect and excess, so all rounds count alike.
        weights = weights + _advantages(cases[:, world.machine.readables], first_rows, np.column_stack(returns))
        guide = Guide(weights[-1], weights[:-1], first_rows[:-1], False)
        guides.append(guide)
    return max(guides, key=score)


ROLLOUTS: dict[str, Callable[[World, int], Guide]] = {"fitted": fitted, "default": by_default, "random": at_random}


def play(world: World, guide: Guide, luck: Luck, cases: Ints, action: int, steps: Ints, ends: Ints) -> Floats:
    ends = ends if world.model.horizon is None else np.minimum(ends, world.model.horizon)
    work = float((ends - steps).sum()) * world.work
    return kernels.play.sized(work)(world.machine, guide, luck, cases, action, steps, ends)


def _blind(bias: Floats, at_random: bool = False) -> Guide:
    return Guide(bias, np.zeros((0, len(bias))), np.zeros(0, np.int64), at_random)


def _nearest(world: World, options: list[int]) -> Guide:
    return _blind((world.options == options).sum(axis=1).astype(np.float64))


def _advantages(readings: Ints, first_rows: Ints, returns: Floats) -> Floats:
    """Each action's advantage, on a scale of 1, fitted as a row for each reading plus a last one for them all.

    An action counts as average where it is forbidden.
    """
    allowed = ~np.isnan(returns)
    means = np.nansum(returns, axis=1, keepdims=True) / allowed.sum(axis=1, keepdims=True).clip(min=1)
    columns = np.column_stack([readings + first_rows[:-1], np.full(len(readings), first_rows[-1])])
    cells = (np.ones(columns.size), columns.ravel(), np.arange(len(columns) + 1) * columns.shape[1])
    features = sparse.csr_array(cells, (len(columns), first_rows[-1] + 1))
    normal = sparse.csc_array(features.T @ features + _RIDGE * sparse.eye_array(features.shape[1]))
    weights = splu(normal).solve(features.T @ np.where(allowed, returns - means, 0))
    return np.ascontiguousarray(weights / (np.linalg.norm(features @ weights) or 1))
