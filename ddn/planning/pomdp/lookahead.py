"""Exact values of the next few decisions."""

import numpy as np

from ddn.arrays import Floats
from ddn.errors import DDNError
from ddn.planning.pomdp.belief_space import BeliefSpace, Place

_CHUNK = 500_000


class ExactLookahead:
    """The exact value of every action when counting stops at step `space.end`."""

    def __init__(self, space: BeliefSpace) -> None:
        if space.end is None:
            raise DDNError("exact lookahead needs a horizon")
        self.space = space

    def action_values(self, place: Place, beliefs: Floats) -> Floats:
        """(n, the region's states) -> (n, the allowed actions)."""
        branching = self.space.branching(place)
        values = np.asarray(beliefs @ branching.rewards)
        if not branching.fans:
            return values
        rows = max(1, _CHUNK // branching.width)
        for first in range(0, len(beliefs), rows):
            futures = []
            for fan, successors in zip(
                branching.fans, branching.successors(beliefs[first : first + rows]), strict=True
            ):
                possible = successors.any(axis=2)
                future = np.zeros(possible.shape)
                future[possible] = self.action_values(self.space.after(place, fan), successors[possible]).max(axis=1)
                futures.append(future)
            values[first : first + rows] += self.space.discount * branching.by_action(np.hstack(futures))
        return values
