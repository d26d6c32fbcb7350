"""Bounds that need no search: blind policies below the optimum, QMDP and the fast informed bound above it.

QMDP is from Littman, Cassandra and Kaelbling ("Learning policies for partially observable environments: scaling up",
1995), and the others from Hauskrecht ("Value-function approximations for partially observable Markov decision
processes", 2000). At every belief, blind <= optimum <= fast informed <= QMDP.

Each is a list with a (vectors, states) array for every layer of the belief space; its value at a belief is
the largest dot product. All are zero at endings, whose worth the belief space counts among the rewards.
"""

import numpy as np
from scipy import sparse

from ddn.arrays import Floats, Ints, Sparse, summed
from ddn.errors import DDNError, TooLargeError
from ddn.model.tabular import MDP, Stage
from ddn.model.variables import Space
from ddn.planning.mdp.solve import solve_mdp
from ddn.planning.pomdp.belief_space import BeliefSpace

MOST_BOUND_CELLS = 150_000_000  # 1.2 GB
_MOST_INFORMED_CELLS = 30_000_000  # about 1 GB while it is built; past that, QMDP stands in
_INFORMED_WORK_CELLS = 3e8  # about half a second of sweeps
_DENSE_STATES = 200  # a dense solve of so many takes under a millisecond
_JACOBI_SWEEPS = 30  # they cost about as much as setting up the general solver


def _tolerance(space: BeliefSpace) -> float:
    rewards = space.rewards(space.layers - 1)
    return 1e-7 * max(float(rewards.max()), -float(rewards.min()), 1e-100)


def _check_size(space: BeliefSpace) -> None:
    if space.layers * space.pomdp.states.size * space.pomdp.actions.size > MOST_BOUND_CELLS:
        raise TooLargeError(
            f"{space.layers:,} distinct steps of this model need more than {MOST_BOUND_CELLS:,} values; "
            "use a shorter horizon, or a discount and no horizon"
        )


def _live(space: BeliefSpace, values: Floats) -> Floats:
    values[..., space.pomdp.ended] = 0.0
    return values


def without_bans(vectors: Floats) -> Floats:
    """Finite vectors with the same maximum at any belief whose states all allow the same actions."""
    return np.asarray(np.maximum(vectors, vectors[np.isfinite(vectors)].min()))


def blind_vectors(space: BeliefSpace) -> tuple[list[Floats], Ints]:
    """The values of taking one action for ever (or the first allowed, where it is forbidden), with each
    vector's action. With no discount, those that never end give way to acting at random, marked -1."""
    _check_size(space)
    pomdp = space.pomdp
    actions = np.arange(pomdp.actions.size)
    vectors: list[Floats]
    if space.end is not None:
        vectors = [np.zeros((len(actions), pomdp.states.size))]
    else:
        actions = actions if space.discount < 1 else np.append(actions, -1)
        values = [_for_ever(space, *_blind_chain(space, space.layers - 1, action)) for action in actions.tolist()]
        actions = actions[[each is not None for each in values]]
        if not len(actions):
            raise DDNError(
                "with a discount of 1, planning needs an ending that is certain to be reached, and acting blindly "
                "may never reach one here; use a discount below 1, or a horizon"
            )
        vectors = [np.array([each for each in values if each is not None])]
    chains: dict[tuple[int, bool], list[tuple[Sparse, Floats]]] = {}
    for layer in reversed(range(space.layers - (space.end is None))):
        key = (pomdp.stage(layer).first_step, space.is_last(layer))
        chains = {key: chains.get(key) or [_blind_chain(space, layer, action) for action in actions.tolist()]}
        pairs = zip(chains[key], vectors[-1], strict=True)
        vectors.append(
            _live(space, np.array([paid + space.discount * (chain @ ahead) for (chain, paid), ahead in pairs]))
        )
    return vectors[::-1][: space.layers], actions


def _blind_chain(space: BeliefSpace, layer: int, action: int) -> tuple[Sparse, Floats]:
    stage = space.pomdp.stage(layer)
    rewards = space.rewards(layer)
    if action >= 0 and stage.allowed[:, action].all():
        return stage.transitions[action], rewards[:, action]
    shares: Floats = stage.allowed / stage.allowed.sum(axis=1, keepdims=True)
    if action >= 0:
        taken = np.where(stage.allowed[:, action], action, stage.allowed.argmax(axis=1))
        shares = 1.0 * (taken[:, None] == np.arange(shares.shape[1]))
    return stage.chain(shares), (shares * rewards).sum(axis=1)


def _for_ever(space: BeliefSpace, chain: Sparse, rewards: Floats) -> Floats | None:
    """A lower bound on a chain's total, tight to within the tolerance; None if it has no finite one."""
    pomdp = space.pomdp
    discount = space.discount
    tolerance = _tolerance(space)
    if discount < 1:
        # Blind chains mostly stand still or run into a wall, which Jacobi's method solves in a few sweeps.
        values = np.zeros(len(rewards))
        if len(rewards) <= _DENSE_STATES:
            values = np.linalg.solve(np.eye(len(rewards)) - discount * chain.toarray(), rewards)
        leaving = 1 - discount * chain.diagonal()
        for _ in range(_JACOBI_SWEEPS):
            residual = rewards + discount * (chain @ values) - values
            if np.abs(residual).max() <= tolerance * (1 - discount):
                return _live(space, values + min(residual.min(), 0) / (1 - discount))
            values += residual / leaving
    only = Stage((chain,), rewards[:, None], np.ones((len(rewards), 1), bool))
    try:
        mdp = MDP(pomdp.states, Space(()), (only,), discount, None, pomdp.start, pomdp.ended, np.zeros(len(rewards)))
        solution = solve_mdp(mdp, tolerance=tolerance)
    except DDNError:
        if discount < 1:
            raise
        return None
    return _live(space, solution.values - solution.error) if np.isfinite(solution.error) else None


def qmdp_vectors(space: BeliefSpace) -> list[Floats]:
    """Each action's value if the state were seen from the next step on; -inf where it is forbidden."""
    _check_size(space)
    solution = solve_mdp(space.pomdp, horizon=space.end, tolerance=10 * _tolerance(space))
    if not np.isfinite(solution.error):
        raise DDNError(f"the optimum cannot be bounded ({solution.stopped}); use a discount below 1, or a horizon")
    return [_live(space, solution.action_values(layer).T + solution.error) for layer in range(space.layers)]


def informed_vectors(space: BeliefSpace) -> list[Floats]:
    """The fast informed bound: as if each state were seen one step late. It tightens QMDP by sweeps that
    each leave a true bound, and stops short if they take long."""
    vectors = qmdp_vectors(space)
    sweeps: dict[int, _InformedSweep | None] = {}
    for layer in reversed(range(space.layers)):
        stage = space.pomdp.stage(layer)
        if stage.first_step not in sweeps:
            sweeps = {stage.first_step: _InformedSweep.of(stage)}
        sweep = sweeps[stage.first_step]
        if sweep is None or space.is_last(layer):
            continue
        rewards = space.rewards(layer).T
        repeats = layer + 1 == space.layers
        for _ in range(max(int(_INFORMED_WORK_CELLS / sweep.cells), 1) if repeats else 1):
            ahead = vectors[layer if repeats else layer + 1]
            tighter = np.where(stage.allowed.T, rewards + space.discount * sweep.expect(ahead), -np.inf)
            change = _live(space, tighter)[stage.allowed.T] - vectors[layer][stage.allowed.T]
            if repeats and space.discount < 1 and change.max() < 0:
                # Every value fell, so at least the geometric sum of the smallest fall is still to come.
                tighter += change.max() * space.discount / (1 - space.discount)
            vectors[layer] = np.minimum(vectors[layer], tighter)
            if -change.min() <= _tolerance(space):
                break
    return vectors


class _InformedSweep:
    """One row for each (action, state, percept), holding the chances of the next states."""

    def __init__(self, rows: Sparse, owners: Ints, shape: tuple[int, int]) -> None:
        self._rows, self._owners, self._shape = rows, owners, shape
        self.cells = (rows.nnz + 2 * rows.shape[0]) * shape[0] + 40_000

    @classmethod
    def of(cls, stage: Stage) -> "_InformedSweep | None":
        """None if it would be too large, or could add nothing to QMDP because every move is certain."""
        states, actions = stage.rewards.shape
        pairs = list(zip(stage.transitions, stage.observations, strict=True))
        if all(moves.nnz == states for moves in stage.transitions):
            return None
        if sum(int(np.diff(seen.indptr)[moves.indices].sum()) for moves, seen in pairs) > _MOST_INFORMED_CELLS:
            return None
        blocks, owners = [], []
        for action, (matrix, observations) in enumerate(pairs):
            moves = matrix.tocoo()
            seen = observations[moves.col].tocoo()
            keys = moves.row[seen.row].astype(np.int64) * observations.shape[1] + seen.col
            keys, row = np.unique(keys, return_inverse=True)
            chances = moves.data[seen.row] * seen.data
            blocks.append(sparse.csr_array((chances, (row, moves.col[seen.row])), (len(keys), states)))
            owners.append(action * states + keys // observations.shape[1])
        rows = sparse.vstack(blocks, format="csr")
        if rows.shape[0] * actions > _MOST_INFORMED_CELLS:
            return None
        return cls(rows, np.concatenate(owners), (actions, states))

    def expect(self, ahead: Floats) -> Floats:
        """(actions, states): the expected value of the best next action for each percept."""
        best = np.ascontiguousarray((self._rows @ np.ascontiguousarray(ahead.T)).T).max(axis=0)
        return summed(self._owners, best, self._shape[0] * self._shape[1]).reshape(self._shape)
