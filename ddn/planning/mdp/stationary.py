"""The part of an infinite horizon in which the matrices no longer change."""

from dataclasses import replace

import numpy as np

from ddn.model.tabular import MDP
from ddn.planning.mdp.bellman import Bellman
from ddn.planning.mdp.discounted import solve_discounted
from ddn.planning.mdp.progress import Progress, Stationary
from ddn.planning.mdp.undiscounted import solve_undiscounted


def solve_last_stage(mdp: MDP, method: str, progress: Progress) -> Stationary:
    bellman = Bellman.at(mdp, mdp.stages[-1].first_step)
    if mdp.discount < 1:
        answer = solve_discounted(bellman, np.where(mdp.ended, mdp.terminal_values, 0.0), method, progress)
    else:
        answer = solve_undiscounted(mdp, bellman, method, progress)
    return replace(answer, values=np.where(mdp.ended, mdp.terminal_values, answer.values))
