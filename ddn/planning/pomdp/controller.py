"""Closes the lower bound's plans into a finite controller, and solves for its value outright.

Backups carry value back one step at a time, which creeps when the discount is near one. A linear solve
carries it all the way.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from ddn.arrays import Floats, Ints, Sparse
from ddn.planning.pomdp.belief_space import Place, Root
from ddn.planning.pomdp.lower_bound import LowerBound
from ddn.planning.pomdp.vectors import batches

_KRYLOV_STEPS = 100
_MOST_ENTRIES = 10_000_000


def solve_controller(lower: LowerBound, roots: list[Root]) -> None:
    """Each vector that the roots lead to becomes a node, with the plan that is now best at its witness."""
    space, effort = lower.space, lower.effort
    nodes = _Nodes(lower)
    for root in roots:
        nodes.offsets(root.place, lower.at(root.place).best(root.belief[None], effort))
    done: list[tuple[Place, Ints, Ints]] = []
    rewards, moves, sights = [], [], []
    entries = arrivals = 0
    while nodes.waiting:
        place, vectors = nodes.waiting.pop(0)
        branching = space.branching(place)
        for batch in batches(space, place, len(vectors)):
            outlook = lower.look_ahead(place, lower.at(place).witnesses[vectors[batch]].astype(np.float64))
            plans = lower.best_plans(place, outlook, np.arange(len(vectors[batch])))
            done.append((place, vectors[batch], branching.actions[plans.actions]))
            rewards.append(branching.rewards.T[plans.actions].ravel())
            # Two sparse steps: the state moves, then the percept picks the next node.
            width, states = branching.move.shape
            rows, columns, chances = [], [], []
            for number, fan in enumerate(branching.fans):
                links = np.flatnonzero(branching.fan_of_branch[plans.branch] == number)
                branch = plans.branch[links] - fan.branches.start
                link, state = np.nonzero(fan.likelihoods[branch])
                first = plans.plan[links] * width + fan.columns.start + fan.block[branch] * fan.likelihoods.shape[1]
                rows.append(first[link] + state)
                columns.append(nodes.offsets(space.after(place, fan), plans.vector[links])[link] + state)
                chances.append(fan.likelihoods[branch[link], state])
            used, row = np.unique(np.concatenate([np.zeros(0, int), *rows]), return_inverse=True)
            sights.append(
                (np.concatenate([np.zeros(0), *chances]), row + arrivals, np.concatenate([np.zeros(0, int), *columns]))
            )
            move = sparse.csr_array(branching.move)[used % max(width, 1)].tocoo()
            moves.append(
                sparse.csr_array(
                    (move.data, ((used // max(width, 1))[move.row] * states + move.col, move.row)),
                    (len(plans.actions) * states, len(used)),
                )
            )
            arrivals += len(used)
            entries += len(row) + move.nnz
            effort.spend(150, 40 * (len(row) + move.nnz))
            if entries > _MOST_ENTRIES or effort.exhausted():
                return
    chances, rows, columns = map(np.concatenate, zip(*sights, strict=True))
    sight = sparse.csr_array((chances, (rows, columns)), (arrivals, nodes.cells))
    move = sparse.block_diag(moves, format="csr")
    guess = np.concatenate([lower.at(place).values[vectors].ravel() for place, vectors, _ in done])
    values = _at_most_totals(move, sight, np.concatenate(rewards), guess, lower)
    if not np.isfinite(values).all():
        return
    first = 0
    for place, vectors, actions in done:
        here = lower.at(place)
        block = values[first : first + len(vectors) * here.size].reshape(len(vectors), -1)
        here.add_witnessed(block, actions, here.witnesses[vectors])
        first += block.size
    for place in {place for place, _, _ in done}:
        lower.at(place).prune(effort)


class _Nodes:
    """Gives each (place, vector) a run of unknowns, in the order in which they wait to be worked on."""

    def __init__(self, lower: LowerBound) -> None:
        self._lower = lower
        self._offsets: dict[Place, Ints] = {}
        self.waiting: list[tuple[Place, Ints]] = []
        self.cells = 0

    def offsets(self, place: Place, vectors: Ints) -> Ints:
        here = self._lower.at(place)
        offsets = self._offsets.setdefault(place, np.full(here.count, -1))
        new = np.unique(vectors[offsets[vectors] < 0])
        if len(new):
            offsets[new] = self.cells + np.arange(len(new)) * here.size
            self.cells += len(new) * here.size
            self.waiting.append((place, new))
        return offsets[vectors]


def _at_most_totals(move: Sparse, sight: Sparse, rewards: Floats, guess: Floats, lower: LowerBound) -> Floats:
    """A rough solution, lowered by all that its residual could add up to."""
    discount = lower.space.discount

    def apply(values: Floats) -> Floats:
        lower.effort.spend(15, move.nnz + sight.nnz + 6 * len(values))
        return np.asarray(values - discount * (move @ (sight @ values)))

    system = linalg.LinearOperator((len(rewards), len(rewards)), apply, dtype=np.float64)
    with np.errstate(all="ignore"):  # a breakdown shows in the residual
        values, _ = linalg.bicgstab(system, rewards, guess, rtol=1e-7, maxiter=_KRYLOV_STEPS)
        return np.asarray(values + min((rewards - apply(values)).min(), 0) / (1 - discount))
