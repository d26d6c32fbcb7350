"""The forward algorithm on one joint table over all the uncertain variables (Rabiner 1989).

Each step is a variable elimination, planned once for each pattern of what is known. It is exact.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ddn.arrays import Bools, Floats, Ints, distinct_rows
from ddn.inference.belief import BLANK, Beliefs, JointBeliefs, Names, places_in
from ddn.inference.engine import Engine, Impossible, Move, Run
from ddn.inference.log import Log
from ddn.inference.soft import soft_evidence, soft_names
from ddn.inference.step_tables import StepTables, uncertain_in
from ddn.inference.tables.program import Outcome, Program
from ddn.model.factored import Model
from ddn.model.variables import Space, next_name

_MANY_UNITS = 64
_SORTING_WORK = 600  # inner iterations that take as long as sorting one unit into its group
_LONG_STEP = 10  # inner iterations for each cell of a belief


class JointEngine(Engine):
    method = "exact"
    exact = True

    def __init__(self, model: Model) -> None:
        self.model = model
        self.tables = StepTables(model)
        self.cells = math.prod(state.size for state in model.hidden)
        self._programs: dict[tuple[object, ...], Program] = {}
        self._spaces: dict[Names, Space] = {}

    def prepare(self) -> None:
        """Plan the usual step now, so that a coupling too wide for it is refused at once."""
        self.program(Move.ADVANCE, self.tables.hidden, self.tables.hidden, ())

    @property
    def work(self) -> float:
        """The inner iterations of one unit's usual step."""
        return self.program(Move.ADVANCE, self.tables.hidden, self.tables.hidden, ()).work

    def step(self, beliefs: Beliefs, rows: Log, move: Move) -> tuple[JointBeliefs, Floats]:
        uncertain = uncertain_in(self.model, rows.readings)
        outcome = self._forward_each_once(self._adopt(beliefs), rows, move, uncertain)
        step = move.step_after(beliefs.step)
        after = self.beliefs(step, uncertain, rows.readings, beliefs.exact, outcome.beliefs, outcome.in_logs)
        return after.settled(), outcome.log_likelihoods

    def _forward_each_once(self, beliefs: JointBeliefs, rows: Log, move: Move, uncertain: Names) -> Outcome:
        """Many simulated units share a belief and a row. Finding those pays where a step is long for its cells."""
        is_short = self.work < _SORTING_WORK + _LONG_STEP * self.cells
        if len(beliefs) < _MANY_UNITS or rows.numbers or rows.likelihoods or is_short:
            return self.forward(beliefs, rows, move, uncertain)
        given = (beliefs.weights.view(np.int64), beliefs.in_logs, beliefs.known, rows.actions, rows.readings)
        firsts, copies = distinct_rows(np.column_stack(given).view(np.uint64))
        try:
            outcome = self.forward(beliefs.take(firsts), rows.rows(firsts), move, uncertain)
        except Impossible:  # which must name the first such row
            return self.forward(beliefs, rows, move, uncertain)
        chances = outcome.log_likelihoods[copies]
        return replace(
            outcome, beliefs=outcome.beliefs[copies], in_logs=outcome.in_logs[copies], log_likelihoods=chances
        )

    def run_length(self, belief: Beliefs, rows: Log, uncertain: Names) -> int:
        """One program takes them all, once the first has given the belief its axes."""
        return len(rows) if belief.uncertain == uncertain else 1

    def run(self, belief: Beliefs, rows: Log, uncertain: Names) -> Run:
        before = self._adopt(belief)
        starts = np.array([0, len(rows)])
        after = partial(self.beliefs, belief.step + len(rows), uncertain, rows.readings[-1:], belief.exact)
        if rows.numbers and len(rows) > 1 and not before.in_logs[0]:  # dense matrices are then quicker, if they suit
            from ddn.inference.tables.dense import dense_pass, marginals_of

            program = self.program(Move.ADVANCE, uncertain, uncertain, soft_names(rows))
            context = self.tables.context(before, rows, Move.ADVANCE, starts)
            if dense := dense_pass(program, self.tables, self.space(uncertain), before.weights, rows, context):
                last = after(dense.beliefs[-1:].copy(), before.in_logs)
                return Run(last, dense.log_likelihoods, marginals_of(dense.beliefs, self.space(uncertain)))
        outcome = self.forward(before, rows, Move.ADVANCE, uncertain, starts, marginals=True)
        return Run(after(outcome.beliefs, outcome.in_logs), outcome.log_likelihoods, outcome.marginals)

    def forward(
        self,
        beliefs: JointBeliefs,
        rows: Log,
        move: Move,
        uncertain: Names,
        unit_starts: Ints | None = None,
        marginals: bool = False,
        keep: bool = False,
    ) -> Outcome:
        """One row for each unit, unless `unit_starts` divides them; then `uncertain` must not change."""
        program = self.program(move, beliefs.uncertain, uncertain, soft_names(rows))
        context = self.tables.context(beliefs, rows, move, unit_starts)
        soft, log_scales = soft_evidence(self.model, rows)
        starts = np.arange(len(beliefs) + 1) if unit_starts is None else unit_starts
        outcome = program.run(beliefs.weights, beliefs.in_logs, starts, context, soft, marginals, keep=keep)
        if outcome.impossible_row >= 0:
            raise Impossible(outcome.impossible_row)
        if soft.size:
            outcome.log_likelihoods[:] += log_scales
        return outcome

    def beliefs(
        self, step: int, uncertain: Names, last_readings: Ints, exact: bool, weights: Floats, in_logs: Bools
    ) -> JointBeliefs:
        known = last_readings[:, : len(self.model.observed)].copy()
        for column, state in enumerate(self.model.observed):
            if state.name in uncertain:
                known[:, column] = BLANK
        return JointBeliefs(self.model, step, uncertain, known, exact, weights, in_logs)

    def space(self, names: Names) -> Space:
        if names not in self._spaces:
            self._spaces[names] = Space(tuple(places_in(self.model).states[name] for name in names))
        return self._spaces[names]

    def program(self, move: Move, before: Names, after: Names, soft: Names) -> Program:
        key = (move, before, after, soft)
        if key not in self._programs:
            factors = [factor for _, factor in self.tables.factors(move, after, soft)]
            outputs = [next_name(name) for name in after]
            columns = self.tables.columns(before, after)
            factors += self.tables.tallies(factors, columns)
            self._programs[key] = Program(factors, self.tables.sizes, before, outputs, columns)
        return self._programs[key]

    def _adopt(self, beliefs: Beliefs) -> JointBeliefs:
        if isinstance(beliefs, JointBeliefs):
            return beliefs
        weights = beliefs.probabilities.copy()
        in_logs = np.zeros(len(beliefs), bool)
        return JointBeliefs(self.model, beliefs.step, beliefs.uncertain, beliefs.known, beliefs.exact, weights, in_logs)
