"""What can lead where, whatever the probabilities.

`stacked` is a (rows, next states) matrix whose row r belongs to state r modulo the number of states.
"""

import numpy as np
from scipy import sparse

from ddn.arrays import Bools, Floats, Ints, Sparse


def distances_from(graph: Sparse, sources: Bools) -> Floats:
    """The fewest arcs from any source to each state; inf where there is no way."""
    if not sources.any():
        return np.full(len(sources), np.inf)
    arcs = sparse.csr_array(graph > 0)
    arcs.indices, arcs.indptr = sparse.safely_cast_index_arrays(arcs)
    return np.asarray(sparse.csgraph.dijkstra(arcs, indices=np.flatnonzero(sources), unweighted=True, min_only=True))


def distances_to(stacked: Sparse, targets: Bools) -> Floats:
    """The fewest steps from each state to a target, by any rows."""
    incoming = sparse.csr_array(stacked.T)
    states = len(targets)
    return distances_from(
        sparse.csr_array((incoming.data, incoming.indices % states, incoming.indptr), (states, states)), targets
    )


def actions_toward(stacked: Sparse, usable: Bools, targets: Bools) -> Ints:
    """For each state, a usable action that may bring it nearer to the targets; -1 at a target or with no way.

    Of those it is the one that ends nearest on average, since some others take exponentially long.
    """
    rows, ends = _arcs(stacked, usable)
    origins = rows % len(targets)
    distances = distances_from(_graph(ends, origins, len(targets)), targets)
    nearing = np.zeros(usable.size, bool)
    nearing[rows[distances[ends] < distances[origins]]] = True
    average = np.where(nearing, stacked @ np.minimum(distances, len(targets)), np.inf).reshape(usable.shape)
    return np.where(np.isfinite(average.min(axis=0)), average.argmin(axis=0), -1)


def end_components(stacked: Sparse, usable: Bools) -> tuple[Ints, Bools]:
    """The largest sets of states within which usable actions can stay and roam for ever.

    Returns a label that each such set's states share, and the (actions, states) that stay inside their set.
    """
    states = usable.shape[1]
    inside = usable.copy()
    rows, ends = _arcs(stacked, usable)
    while True:
        origins = rows % states
        _, labels = sparse.csgraph.connected_components(_graph(origins, ends, states), connection="strong")
        leaving = rows[labels[origins] != labels[ends]]
        if not len(leaving):
            return labels, inside
        inside.flat[leaving] = False
        kept = inside.ravel()[rows]
        rows, ends = rows[kept], ends[kept]


def _arcs(stacked: Sparse, usable: Bools) -> tuple[Ints, Ints]:
    rows = np.flatnonzero(usable)
    among, ends = stacked[rows].nonzero()
    return rows[among], ends


def _graph(origins: Ints, ends: Ints, states: int) -> Sparse:
    return sparse.csr_array((np.ones(len(ends)), (origins.astype(np.int32), ends.astype(np.int32))), (states, states))
