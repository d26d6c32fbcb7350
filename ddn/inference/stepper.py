"""Steps batches of beliefs exactly, by building and running the right program for what is known."""

import math

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.inference.belief import BLANK, Beliefs, JointBeliefs
from ddn.inference.engine import Impossible, Move, seen_name
from ddn.inference.log import Log
from ddn.inference.program import Factor, Outcome, Program
from ddn.model.factored import Model
from ddn.model.parts import identity
from ddn.model.table import Table
from ddn.model.variables import STEP, next_name


class Stepper:
    method, exact = "exact", True

    def __init__(self, model: Model) -> None:
        self.model = model
        self._programs: dict[tuple[object, ...], Program] = {}
        self._hidden = tuple(state.name for state in model.hidden)
        self.cells = math.prod(state.size for state in model.hidden)
        self._phase_starts = np.array(model.phase_starts)
        self._sizes = {name: state.size for state in model.states for name in (state.name, next_name(state.name))}
        self._sizes |= {sensor.name: sensor.size for sensor in model.emitters}
        # The context's columns: decisions, readings, the observed variables before the step, the phase.
        self._first_reading = len(model.decisions)
        self._first_known = self._first_reading + len(model.readables)

    def step(self, beliefs: Beliefs, rows: Log, move: Move) -> tuple[JointBeliefs, Floats]:
        uncertain = self.uncertain_after(rows)
        outcome = self.run(self.adopt(beliefs), rows, move, uncertain)
        if outcome.impossible_row >= 0:
            raise Impossible(outcome.impossible_row)
        after = self.after(outcome, beliefs.step + (move is Move.ADVANCE), uncertain, rows.readings)
        return after.settled(), outcome.log_likelihoods

    def adopt(self, beliefs: Beliefs) -> JointBeliefs:
        if isinstance(beliefs, JointBeliefs):
            return beliefs
        weights, in_logs = beliefs.probabilities.copy(), np.zeros(len(beliefs), bool)
        return JointBeliefs(self.model, beliefs.step, beliefs.uncertain, beliefs.known, weights, in_logs)

    def prepare(self) -> None:
        """Plan the usual step now, so that a coupling too wide for it is refused at once."""
        self._program(Move.ADVANCE, self._hidden, self._hidden, ())

    def uncertain_after(self, rows: Log) -> tuple[str, ...]:
        """The variables that need an axis in some of these rows."""
        if not self.model.observed:
            return self._hidden
        blank = (rows.readings[:, : len(self.model.observed)] == BLANK).any(axis=0)
        unseen = {state.name for state, is_blank in zip(self.model.observed, blank, strict=True) if is_blank}
        return tuple(state.name for state in self.model.states if not state.observed or state.name in unseen)

    def run(
        self,
        beliefs: JointBeliefs,
        rows: Log,
        move: Move,
        uncertain: tuple[str, ...],
        unit_starts: Ints | None = None,
        marginals: bool = False,
    ) -> Outcome:
        """One row for each unit, unless `unit_starts` divides them; then `uncertain` must not change."""
        if unit_starts is None:
            unit_starts = np.arange(len(beliefs) + 1)
        program = self._program(move, beliefs.uncertain, uncertain, tuple(rows.likelihoods))
        soft, scale = _scaled_likelihoods(rows)
        context = self._context(beliefs, rows, move, unit_starts)
        outcome = program.run(beliefs.weights, beliefs.in_logs, unit_starts, context, soft, marginals)
        if rows.likelihoods:
            outcome.log_likelihoods[:] += scale
        return outcome

    def after(self, outcome: Outcome, step: int, uncertain: tuple[str, ...], last_readings: Ints) -> JointBeliefs:
        known = last_readings[:, : len(self.model.observed)].copy()
        for column, state in enumerate(self.model.observed):
            if state.name in uncertain:
                known[:, column] = BLANK
        return JointBeliefs(self.model, step, uncertain, known, outcome.beliefs, outcome.in_logs)

    def _program(self, move: Move, before: tuple[str, ...], after: tuple[str, ...], soft: tuple[str, ...]) -> Program:
        key = (move, before, after, soft)
        if key not in self._programs:
            self._programs[key] = self._plan(move, before, after, list(soft))
        return self._programs[key]

    def _context(self, beliefs: JointBeliefs, rows: Log, move: Move, unit_starts: Ints) -> Ints:
        observed = len(self.model.observed)
        context = np.zeros((len(rows), self._first_known + observed + 1), np.int32)
        context[:, : self._first_reading] = rows.actions
        context[:, self._first_reading : self._first_known] = rows.readings
        if observed:
            context[1:, self._first_known : -1] = rows.readings[:-1, :observed]
            busy = unit_starts[:-1] < unit_starts[1:]
            context[unit_starts[:-1][busy], self._first_known : -1] = beliefs.known[busy]
        if len(self._phase_starts) > 1:
            # Readings on their own belong to the step that has just been taken.
            first = beliefs.step if move is Move.ADVANCE else max(beliefs.step - 1, 0)
            steps = first + np.arange(len(rows)) - np.repeat(unit_starts[:-1], np.diff(unit_starts))
            context[:, -1] = np.searchsorted(self._phase_starts, steps, side="right") - 1
        return context

    def _columns(self, before: tuple[str, ...], after: tuple[str, ...]) -> dict[str, int]:
        model = self.model
        columns = {decision.name: column for column, decision in enumerate(model.decisions)}
        columns |= {seen_name(each.name): self._first_reading + column for column, each in enumerate(model.readables)}
        for column, state in enumerate(model.observed):
            if state.name not in before:
                columns[state.name] = self._first_known + column
            if state.name not in after:
                columns[next_name(state.name)] = self._first_reading + column
        return columns | {STEP: self._first_known + len(model.observed)}

    def _moves(self, move: Move) -> list[Factor]:
        model = self.model
        if move is Move.BEGIN:
            upcoming = {state.name: next_name(state.name) for state in model.states}
            return [Factor(state.initial.renamed(upcoming)) for state in model.states]
        if move is Move.STAY:
            return [Factor(identity(state.name, next_name(state.name), state.size)) for state in model.states]
        factors = [Factor(state.transition) for state in model.states]
        if model.ending:
            now = model.ending.now
            going_on = now.outcomes == 0
            keys = now.keys[going_on] // model.ending.size
            factors.append(Factor(Table(now.parents, now.shape[:-1], keys, now.weights[going_on])))
        return factors

    def _plan(self, move: Move, before: tuple[str, ...], after: tuple[str, ...], soft: list[str]) -> Program:
        model = self.model
        factors = self._moves(move)
        for state in model.observed:
            if state.name in after:
                factors.append(
                    Factor(identity(next_name(state.name), seen_name(state.name), state.size), seen_name(state.name))
                )
        factors += [
            Factor(each.reading.renamed({each.name: seen_name(each.name)}), seen_name(each.name))
            for each in model.emitters
        ]
        tables = {each.name: Table.from_dense((next_name(each.name),), np.ones(each.size)) for each in model.states}
        tables |= {sensor.name: sensor.reading for sensor in model.emitters}
        column = 0
        for name in soft:
            factors.append(Factor(tables[name], soft=column))
            column += tables[name].shape[-1]
        return Program(factors, self._sizes, before, [next_name(name) for name in after], self._columns(before, after))


def _scaled_likelihoods(rows: Log) -> tuple[Floats, Floats | float]:
    """The soft evidence side by side, each scaled to a peak of one; and the log of the scale, by row."""
    if not rows.likelihoods:
        return np.empty((len(rows), 0)), 0.0
    peaks = [array.max(axis=1, keepdims=True) for array in rows.likelihoods.values()]
    soft = np.hstack([array / peak for array, peak in zip(rows.likelihoods.values(), peaks, strict=True)])
    return soft, np.log(np.hstack(peaks)).sum(axis=1)
