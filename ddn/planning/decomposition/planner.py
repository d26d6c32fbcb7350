"""The planner by decomposition, as a policy and as a source of advice."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from ddn.arrays import Floats, Ints
from ddn.errors import DDNError
from ddn.inference.belief import Belief, Beliefs
from ddn.model.factored import Model
from ddn.planning.advice import Advice, Alternative, first_decision_only
from ddn.planning.binned import on_bins, rests_on_bins
from ddn.planning.budget import work_of
from ddn.planning.decomposition import saving
from ddn.planning.decomposition.backlog import Backlog
from ddn.planning.decomposition.grid import Grid, Step
from ddn.planning.decomposition.information import add_value_of_information
from ddn.planning.decomposition.joint import Choices, JointProblem, Look, sweep_work
from ddn.planning.decomposition.layout import Layout, Members, near_actions
from ddn.planning.decomposition.relaxation import upper_bound
from ddn.planning.decomposition.values import LocalValues
from ddn.planning.planner import Cost, Planner
from ddn.planning.saved import Saved
from ddn.simulation.policy import Situation

_ROWS_AT_ONCE = 20_000  # units times components, which keeps their forecasts within about 100 MB
_NO_ACTION = (
    "found no action that `forbidden` allows at step {}; fill in the observed variables, or loosen the rules so that "
    "changing one component at a time leads to an allowed action"
)


class DecompositionPlanner(Planner):
    kind = "components"
    cost = Cost.MEDIUM

    def __init__(self, local: LocalValues, caution: float) -> None:
        """`caution` multiplies the risks that are forecast for later steps."""
        self.local, self.caution, self.system = local, caution, local.system
        super().__init__(self.system.model, self.system.timeline.end)
        self.method = on_bins("decomposition (approximate)", self.model)
        self.earns_its_values = not (self.model.hidden or self.system.parts.couplings)
        self._layout = Layout(self.model, self.system.kinds)

    @classmethod
    def restored(cls, model: Model, saved: Saved) -> "DecompositionPlanner":
        return cls(*saving.restored(model, saved))

    def saved(self) -> Saved:
        return Saved(self.kind, {"caution": self.caution}, saving.arrays_of(self.local))

    def choose(self, situation: Situation) -> Ints:
        return self.choose_expecting(situation)[0]

    def choose_expecting(self, situation: Situation) -> tuple[Ints, Floats | None]:
        assert situation.beliefs is not None
        options, values, utilities = self._decide(situation.beliefs)
        if (values == -np.inf).any():
            raise DDNError(_NO_ACTION.format(situation.step))
        return options, utilities if self.system.parts.is_independent and situation.beliefs.exact else None

    def value_surprises(self, before: Beliefs, options: Ints, after: Beliefs) -> Floats | None:
        """By each component's own values. Their expectation is exact only where the plans see what the filter does."""
        is_seen = after.exact and not (before.known < 0).any() and not rests_on_bins(self.model)
        if not (self.system.parts.is_independent and is_seen):
            return None
        timeline = self.system.timeline
        actions = self._layout.actions(options)
        surprises = np.zeros(len(before))
        kinds = zip(self.local.kinds, self._looks(before), self._layout.members, strict=True)
        for kind, look, members in kinds:
            values = kind.priced[timeline.layer(after.step)]
            plans = self.local.usual_plans[kind.grid.members]
            taken = actions[:, kind.grid.members] * len(look.contexts) + look.held
            contexts, chances, held = members.distinct(after)
            reached = kind.grid.locate(contexts, chances) @ values
            surprises += (reached[held, plans] - (look.step.edges @ values)[taken, plans]).sum(axis=1)
        return timeline.discount * surprises

    def decide(self, beliefs: Beliefs) -> tuple[Ints, Floats]:
        """A value is -inf if no action is allowed."""
        return self._decide(beliefs)[:2]

    def _decide(self, beliefs: Beliefs) -> tuple[Ints, Floats, Floats]:
        """Each unit's options, their value, and the utility that they are expected to bring in this step."""
        batches = math.ceil(len(beliefs) / max(_ROWS_AT_ONCE // self.system.size, 1))
        found = []
        for units in np.array_split(np.arange(len(beliefs)), batches):
            best, _ = _best(self._problem(beliefs if batches == 1 else beliefs.take(units)))
            found.append((self._layout.options(best.actions), best.values, best.utilities))
        options, values, utilities = map(np.concatenate, zip(*found, strict=True))
        return options, values, utilities

    def choice_work(self, beliefs: int) -> float:
        """Each component's next beliefs are placed on its grid, and the components are swept a few times."""
        grids = [kind.grid for kind in self.local.kinds]
        edges = [len(grid.members) * grid.steps[0].edges.nnz / grid.size for grid in grids]
        placing = np.dot(edges, [90 + 15 * grid.neighbours for grid in grids])
        return work_of(calls=600 * len(grids), cells=beliefs * (float(placing) + 3 * sweep_work(self.local)))

    def value(self, belief: Belief, action: Mapping[str, object] | str | None = None) -> float:
        if action is None:
            return super().value(belief)
        actions = self._layout.actions(np.array([self.model.options(action)]))
        return self._advice(self._problem(belief.batch), belief.step, actions).value_of(self._layout.named(actions)[0])

    def values_of(self, beliefs: Beliefs, units: Ints, options: Ints) -> Floats:
        """Of a row of options for each of some units; -inf where they are forbidden."""
        problem = self._problem(beliefs)
        size = max(_ROWS_AT_ONCE // self.system.size, 1)
        batches = (slice(first, first + size) for first in range(0, len(units), size))
        return np.concatenate([problem.valued(units[k], self._layout.actions(options[k])).scores for k in batches])

    def rank_actions(self, belief: Belief) -> Advice:
        """The alternatives are a few near the best action, and doing nothing."""
        advice = self._advice(self._problem(belief.batch), belief.step)
        return replace(advice, _upper=partial(upper_bound, self.model, self.end, belief))

    def _advice(self, problem: JointProblem, step: int, others: Ints | None = None) -> Advice:
        best, backlog = _best(problem)
        if best.values[0] == -np.inf:
            raise DDNError(_NO_ACTION.format(step))
        if others is None:
            others = np.unique([*near_actions(problem.alone[0], best.actions[0])], axis=0)
        others = others[(others != best.actions).any(axis=1)]
        valued = problem.valued(np.zeros(len(others), np.int64), others, best)
        values = np.append(best.scores, valued.scores) + (best.values[0] - best.scores[0])
        if backlog:  # forecasts flatter the actions that leave it standing
            lost = backlog.cost_of_waiting(others, best.values, valued.utilities)
            values[1:] = np.minimum(values[1:], values[0] - lost)
        actions = self._layout.named(np.vstack([best.actions, others]))
        ranked = np.argsort(-values, kind="stable")
        alternatives = [Alternative(actions[k], float(values[k])) for k in ranked if values[k] > -np.inf]
        return Advice(alternatives, self.method, False, partial(first_decision_only, alternatives[0]))

    def _problem(self, beliefs: Beliefs) -> JointProblem:
        self.check_step(beliefs.step)
        timeline = self.system.timeline
        layer = timeline.layer(beliefs.step)
        settings = beliefs.joint([each.name for each in timeline.settings.variables])
        problem = JointProblem(self.local, self.caution, layer, self._looks(beliefs), settings)
        add_value_of_information(problem, beliefs)
        return problem

    def _looks(self, beliefs: Beliefs) -> list[Look]:
        timeline = self.system.timeline
        stage = timeline.stages[timeline.layer(beliefs.step)]
        kinds = zip(self.local.kinds, self._layout.members, strict=True)
        return [_look(kind.grid, stage, beliefs, members) for kind, members in kinds]


def _best(problem: JointProblem) -> tuple[Choices, Backlog | None]:
    """The backlog is given if it has overruled some unit's choice."""
    choices = problem.best()
    couplings = problem.local.system.couplings
    if not (couplings.is_risk.any() and couplings.is_limit.any()):
        return choices, None
    backlog = Backlog(problem)
    return choices, backlog if backlog.begin(choices).any() else None


def _look(grid: Grid, stage: int, beliefs: Beliefs, members: Members) -> Look:
    if members.are_unsure(beliefs):
        return _look_unsure(grid, stage, beliefs, members.joints(beliefs))
    contexts, chances, held = members.distinct(beliefs)
    return Look(grid.look(stage, contexts, chances), contexts, held)


def _look_unsure(grid: Grid, stage: int, beliefs: Beliefs, joints: Floats) -> Look:
    """An observed variable was left blank: average over its values, and allow only what all of them allow."""
    shares = joints.sum(axis=2)
    rows, contexts = np.nonzero(shares)
    step = grid.look(stage, contexts, joints[rows, contexts] / shares[rows, contexts, None])
    mixing = sparse.csr_array((shares[rows, contexts], (rows, np.arange(len(rows)))))
    rewards, patterns = (np.array([mixing @ each for each in part]) for part in (step.rewards, step.patterns))
    if (rewards == -np.inf).all(axis=0).any():
        raise DDNError(_NO_ACTION.format(beliefs.step))
    edges = sparse.block_diag([mixing] * len(rewards), format="csr") @ step.edges
    held = np.arange(len(shares)).reshape(-1, len(beliefs)).T
    return Look(Step(rewards, patterns, edges), shares.argmax(axis=1), held)
