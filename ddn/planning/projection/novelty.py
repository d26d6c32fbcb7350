"""Plans for a distant goal, by the width-based search IW(2) (Lipovetzky and Geffner, "Width and serialization of
classical planning problems", 2012).

Local search finds no slope where only a long sequence of jobs earns anything. This search heeds no utilities. It goes
breadth first, one job a step, and keeps a plan only if it is the first to make some pair of facts sure. So it keeps
few plans, and they reach many different places. It guarantees nothing: its plans are starts for local search.
"""

from collections.abc import Iterator

import numpy as np

from ddn.arrays import Floats, Ints, distinct_rows
from ddn.lanes import LANES
from ddn.model.factored import Model
from ddn.model.table import mean_outcomes
from ddn.model.variables import STEP, next_name
from ddn.planning.budget import Budget
from ddn.planning.circuit import Circuit
from ddn.planning.mean_field import MeanField
from ddn.planning.projection.search import Plans, PlanSearch

_SURE = 0.99  # a plan of dozens of steps that are each this sure still mostly works
_MOSTLY = 0.75  # the share of variables that must move with certainty, or too little stays sure to search on
_WORK = 0.5  # at most; the search usually runs out of new facts long before
_MOST_FACTS = 3000  # their pairs are held in a table
_MOST_PLANS = 1000  # each is then projected
_BATCH = 256  # cases of the circuit at once, which then stay in the cache


def best_novel_plan(search: PlanSearch, first_states: Ints) -> Plans:
    """In every lane. `first_states` are draws from the start, from which `search` is to be started too."""
    best = search.idle()
    model = search.step.model
    certain = [mean_outcomes([state.transition]) == 1 for state in model.states]
    if np.mean(certain) < _MOSTLY or sum(state.size for state in model.states) > _MOST_FACTS:
        return best
    jobs = len(search.step.job_options)
    choices = np.eye(jobs + 1, jobs, -1, np.float32)  # no job, and then each
    marginals = [
        np.eye(state.size)[drawn].mean(axis=0) for state, drawn in zip(model.states, first_states.T, strict=True)
    ]
    projection = _Projection(model, search.step.actions_in(choices))
    for plans in _novel_plans(projection, np.concatenate(marginals), search.stop):
        for first in range(0, len(plans), LANES):
            lanes = np.minimum(first + np.arange(LANES), len(plans) - 1)
            best = best.unless_better_than(search.valued(choices[plans[lanes]]))
    return best.take(np.full(LANES, best.values.argmax()))


class _Projection:
    """A mean-field step under each of some actions. A *fact* is a variable and one of its values."""

    def __init__(self, model: Model, actions: Ints) -> None:
        self.model = model
        self.actions = actions
        self.circuit = Circuit()
        sizes = {each.name: each.size for each in (*model.states, *model.decisions)} | {STEP: len(model.phase_starts)}
        self._slots = {axis: self.circuit.inputs(size) for axis, size in sizes.items()}
        field = MeanField(model, self.circuit, self._slots)
        self._now = np.concatenate([self._slots[state.name] for state in model.states])
        self._next = np.concatenate([field.marginal(next_name(state.name)) for state in model.states])

    def successors(self, marginals: Floats, step: int) -> Floats:
        """From (n, facts) to (n * actions, facts)."""
        sources, actions = np.divmod(np.arange(len(marginals) * len(self.actions)), len(self.actions))
        following = np.empty((len(sources), marginals.shape[1]))
        for first in range(0, len(sources), _BATCH):
            batch = slice(first, first + _BATCH)
            values = self.circuit.blank(len(sources[batch]))
            values[self._now] = marginals[sources[batch]].T
            values[self._slots[STEP][self.model.phase(step)]] = 1
            for decision, options in zip(self.model.decisions, self.actions[actions[batch]].T, strict=True):
                values[self._slots[decision.name][options], np.arange(len(options))] = 1
            self.circuit.forward(values)
            following[batch] = values[self._next].T
        return following


def _novel_plans(projection: _Projection, start: Floats, depth: int) -> Iterator[Ints]:
    """The plans of each length in turn, as (plans, steps) numbers of actions."""
    budget = Budget(_WORK)
    unseen = np.ones((len(start), len(start)), bool)  # pairs of facts
    marginals = start[None]
    plans = np.zeros((1, 0), np.int64)
    kept = 0
    for step in range(depth):
        budget.spend(cells=len(plans) * len(projection.actions) * projection.circuit.size)
        if budget.exhausted() or kept > _MOST_PLANS:
            return
        marginals = projection.successors(marginals, step)
        is_sure = marginals >= _SURE
        novel = []
        for child in np.sort(distinct_rows(is_sure.view(np.int8))[0]).tolist():
            pairs = np.ix_(is_sure[child], is_sure[child])
            if unseen[pairs].any():
                unseen[pairs] = False
                novel.append(child)
        if not novel:
            return
        parents, actions = np.divmod(novel, len(projection.actions))
        plans = np.column_stack([plans[parents], actions])
        marginals = marginals[novel]
        kept += len(plans)
        yield plans
