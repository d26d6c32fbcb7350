"""One step of lookahead on additive values, for a batch of cases.

An action's value is a sum of factors, except where a coupling multiplies clusters' next states, as an ending or an
outage does. So it is linearised about the action in hand, and the best action under that is taken if it really gains.
"""

from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy import sparse

from ddn.arrays import Bools, Floats, Ints
from ddn.planning.budget import work_of
from ddn.planning.fitted.clusters import CONTEXT
from ddn.planning.fitted.kernels import SLOPES
from ddn.planning.fitted.local import vector_count
from ddn.planning.fitted.step import ROUNDING, Step

_PASSES = 6  # over the slots and the buckets, in one linearisation
_CALLS = 100  # into numpy in the same, besides a few for each factor
_CELLS_AT_ONCE = 2_000_000  # of slots and buckets, times cases: 16 MB an array
_ROUNDS = 8  # of linearising again; each either gains, or halves the change that is tried
_BAN = 1e5  # times all the gains together: beyond any trade, and yet rounding leaves them 11 digits
_TIE = 1e-9  # times the same: the gain that it takes to leave a default
_BLUR = 1e-9  # the chance of every local action, so that an ending that is certain still has a gradient


# By cluster, (layers, observed values, vectors, hidden values). The last layer holds for all later steps.
# With a horizon it is all zeros.
Values: TypeAlias = list[Floats]


@dataclass(frozen=True)
class Outcome:
    """Of one action in each case. Arrays have the cases as their last axis."""

    taken: Floats  # (local actions,) 1 for those that make it up
    worth: Floats  # its value
    is_allowed: Bools
    gains: Floats  # (local actions,) the derivatives of the value, less a penalty for what is forbidden
    penalty: Floats
    slots: Floats  # the circuit's values
    derivatives: Floats  # of the action's value, by slot
    survival: Floats  # (clusters,) the chance that the cluster does not end the problem by itself


class Lookahead:
    def __init__(self, step: Step, end: int | None, starts: Ints) -> None:
        self.step = step
        self.end = end
        self.starts = starts  # of the layers
        clusters = step.clusters
        self._belief = np.concatenate([each.belief for each in clusters])
        self._predicted = np.concatenate([each.predicted.ravel() for each in clusters])
        self._predicted_starts = np.cumsum([0, *(each.predicted.size for each in clusters)])
        goes_on = np.concatenate([np.tile(each.goes_on, len(each.predicted)) for each in clusters])
        self._rows = slice(clusters[0].rows.start, clusters[-1].rows.stop)
        self._first_rows = np.array([each.rows.start - self._rows.start for each in clusters])
        self._cluster_of_row = np.arange(len(clusters)).repeat([len(each.predicted) for each in clusters])
        self._row_sizes = np.array([each.belief.size for each in clusters])[self._cluster_of_row]
        # (local actions, predicted slots): these sum each one's slots, and those of them that go on.
        cells = (np.arange(len(goes_on)), np.append(0, self._row_sizes.cumsum()))
        self._sums = sparse.csr_array((np.ones(len(goes_on)), *cells))
        self._going_on = sparse.csr_array((1.0 * goes_on, *cells))
        firsts = step.graph.starts
        self._first_options = firsts[: len(step.model.decisions)]
        self._decision_of_option = np.arange(len(self._first_options)).repeat(step.model.action_space.shape)
        self._insistence = 1 / (2 * len(self._first_options) + 1)  # of a penalty, so that all demands give way to a ban
        self.cases_at_once = max(_CELLS_AT_ONCE // (step.circuit.size + step.graph.cells), 1)
        moving = step.model.inputs(clusters[CONTEXT].cluster.parents)
        self.has_stock = not step.model.defaults.keys().isdisjoint(moving)
        self._uniform = np.repeat(1 / np.diff(firsts), np.diff(firsts))[:, None]

    def layers(self, steps: Ints) -> Ints:
        return np.searchsorted(self.starts, steps, side="right") - 1

    def decided(self, values: Values, beliefs: Floats, steps: Ints) -> Outcome:
        """As `best`, but no job is put off for the sake of other parts' claims on a stock. In a sum of values, each
        needy part counts on the last spare as its own, so using it seems to cost them all, and it would never be used.
        """
        if not self.has_stock:
            return self.best(values, beliefs, steps)
        if self.step.is_additive:  # then linearising once is enough
            gains = self._outcome(values, beliefs, steps, self._evenly(len(steps)), holds_context=True).gains
            wanted = self.options(self.step.graph.best(gains))
        else:
            wanted = self.options(self.best(values, beliefs, steps, holds_context=True).taken)
        return self.best(values, beliefs, steps, np.where(wanted == self.step.model.start_options, -1, wanted))

    def best(
        self, values: Values, beliefs: Floats, steps: Ints, fixed: Ints | None = None, *, holds_context: bool = False
    ) -> Outcome:
        """For the clusters' beliefs end to end, (their joint values, cases), at these steps. `fixed`, (cases,
        decisions), has options to take wherever they are allowed, and -1 for the decisions that are free. With
        `holds_context`, the other clusters are valued as if the context stayed as it is."""
        outcome = partial(self._outcome, values, beliefs, steps, holds_context=holds_context)
        start = outcome(self._evenly(len(steps)))
        demands = 0.0 if fixed is None else self._marked(fixed) * self._insistence
        graph = self.step.graph
        best = outcome(graph.best(start.gains + demands * start.penalty))
        if np.allclose(best.gains, start.gains, rtol=0, atol=_TIE * start.penalty.min() / _BAN):
            return best
        strides = np.ones(len(steps), np.int64)
        for _ in range(_ROUNDS):
            wanted = graph.best(best.gains + demands * best.penalty)
            kept = self._kept(best.taken, wanted, strides)
            if kept.any():
                wanted = graph.best(best.gains + (demands + kept * self._insistence) * best.penalty)
            if (wanted == best.taken).all():
                break
            trial = outcome(wanted)
            is_better = trial.is_allowed & (trial.worth > best.worth)
            strides = np.where(is_better, strides, 2 * strides)
            best = _mixed(is_better, trial, best)
        return best

    def at_random(self, values: Values, beliefs: Floats, steps: Ints) -> Outcome:
        """Of every factor taking its local actions evenly. That favours no cluster, and makes most couplings felt."""
        return self._outcome(values, beliefs, steps, self._evenly(len(steps)))

    def _evenly(self, cases: int) -> Floats:
        return np.repeat(self._uniform, cases, axis=1)

    def decision_work(self, cases: int) -> float:
        return (1 + self.has_stock) * self.work(cases)

    def work(self, cases: int) -> float:
        """Of one call of `best`."""
        step = self.step
        rounds = 2 if step.is_additive else 5  # as is usual
        cells = _PASSES * (step.circuit.size + step.graph.cells) + len(step.circuit.operations)
        cells += sum(
            each.readings.size // each.cluster.contexts * vector_count(each.cluster.shape[1]) for each in step.clusters
        )
        return rounds * work_of(calls=_CALLS + 6 * len(step.graph.starts), cells=cells * cases)

    def options(self, taken: Floats) -> Ints:
        """(cases, decisions): the position of each decision's option."""
        chosen = np.nonzero(taken[: len(self._decision_of_option)].T)[1]
        return np.asarray(chosen.reshape(taken.shape[1], -1) - self._first_options, np.int32)

    def _marked(self, options: Ints) -> Floats:
        """The reverse of `options`, for the decisions' own factors. A negative position leaves its decision out."""
        marks = np.zeros((len(self._uniform), len(options)))
        cases, decisions = np.nonzero(options >= 0)
        marks[self._first_options[decisions] + options[cases, decisions], cases] = 1
        return marks

    def nearest_changes(self, best: Outcome, count: int) -> Ints:
        """For one case, the options that it loses least by taking in place of the best, each as a row of `fixed`."""
        options = len(self._decision_of_option)
        regrets = self.step.graph.regrets(best.gains)[:options, 0]
        nearest = np.flatnonzero((best.taken[:options, 0] == 0) & (regrets < best.penalty[0] / 2))
        nearest = nearest[np.argsort(regrets[nearest], kind="stable")[:count]]
        decisions = self._decision_of_option[nearest]
        fixed = np.full((len(nearest), len(self._first_options)), -1)
        fixed[np.arange(len(nearest)), decisions] = nearest - self._first_options[decisions]
        return fixed

    def regrets(self, outcome: Outcome) -> Floats:
        """By local action, what the other factors lose if it is taken, against the one that suits them best. It is
        infinite where they forbid it."""
        losses = self.step.graph.regrets(outcome.gains) + outcome.gains
        starts = self.step.graph.starts
        losses -= np.minimum.reduceat(losses, starts[:-1]).repeat(np.diff(starts), axis=0)
        return np.where(losses > outcome.penalty / 2, np.inf, losses)

    def _kept(self, taken: Floats, wanted: Floats, strides: Ints) -> Floats:
        """The options to keep as they are, so that only one in `strides` of the wanted changes is made."""
        present = self.options(taken)
        changes = present != self.options(wanted)
        is_kept = changes & (changes.cumsum(axis=1) % strides[:, None] > 0)
        return self._marked(np.where(is_kept, present, -1))

    def _outcome(
        self, values: Values, beliefs: Floats, steps: Ints, taken: Floats, holds_context: bool = False
    ) -> Outcome:
        step = self.step
        model = step.model
        cases = np.arange(len(steps))
        slots = step.circuit.blank(len(steps))
        slots[self._belief] = beliefs
        slots[step.phase[model.phases(steps)], cases] = 1
        slots[step.next_phase[model.phases(steps + 1)], cases] = 1
        slots[step.taken] = taken + _BLUR * (self._uniform - taken) * (model.ending is not None)
        step.circuit.forward(slots)

        # Each cluster's next value is taken given that it does not end the problem, which `goes_on` counts once.
        layers = np.minimum(self.layers(steps + 1), len(values[0]) - 1)
        present = beliefs[: step.clusters[CONTEXT].belief.size].argmax(axis=0)
        slopes = self._slopes(values, slots, layers, np.where(holds_context, present, -1))
        chances = slots[step.taken[self._rows]]
        predicted = slots[self._predicted]
        futures = self._sums @ (predicted * slopes)
        masses = self._going_on @ predicted
        survival = np.maximum(np.add.reduceat(chances * masses, self._first_rows), np.finfo(float).tiny)
        means = np.add.reduceat(chances * futures, self._first_rows) / survival
        continues = steps + 1 != self.end
        is_last = steps + 1 == model.horizon
        later = means.sum(axis=0) + continues * slots[step.shared_next] + is_last * slots[step.final]
        weight = model.discount * slots[step.goes_on]
        worth = slots[step.shared_now] + slots[step.paid] + model.discount * slots[step.ending_worth] + weight * later

        derivatives = np.zeros_like(slots)
        derivatives[step.paid] += 1
        derivatives[step.ending_worth] += model.discount
        derivatives[step.goes_on] += model.discount * later
        derivatives[step.shared_next] += weight * continues
        derivatives[step.final] += weight * is_last
        means = means[self._cluster_of_row]
        weights = (weight / survival)[self._cluster_of_row]
        derivatives[step.taken[self._rows]] += weights * (futures - masses * means)
        slopes -= self._going_on.T @ means
        slopes *= (weights * chances).repeat(self._row_sizes, axis=0)
        derivatives[self._predicted] = slopes
        step.circuit.backward(slots, derivatives)

        is_banned = slots[step.banned] > ROUNDING
        is_allowed = ~(is_banned & (taken == 1)).any(axis=0)
        gains, penalty = self._gains(derivatives[step.taken], is_banned)
        return Outcome(taken, worth, is_allowed, gains, penalty, slots, derivatives, survival)

    def _slopes(self, values: Values, slots: Floats, layers: Ints, held: Ints) -> Floats:
        slopes = np.zeros((len(self._predicted), len(layers)))
        own_picks, picks = (np.column_stack([layers, each]) for each in (np.full_like(held, -1), held))
        for each, vectors, start in zip(self.step.clusters, values, self._predicted_starts, strict=False):
            scratch = np.empty((3, vectors.shape[3]))
            kernel = SLOPES.sized(each.readings.size * vectors.shape[2] * len(layers))
            predicted = each.predicted.reshape(len(each.predicted), each.cluster.contexts, -1, vectors.shape[3])
            readings = each.readings.reshape(*predicted.shape, -1)
            kernel(slots, predicted, readings, vectors, picks if start else own_picks, slopes[start:], scratch)
        return slopes

    def _gains(self, derivatives: Floats, is_banned: Bools) -> tuple[Floats, Floats]:
        starts = self.step.graph.starts
        gains = derivatives - np.maximum.reduceat(derivatives, starts[:-1]).repeat(np.diff(starts), axis=0)
        scale = -np.minimum.reduceat(gains, starts[:-1]).sum(axis=0)
        scale[scale == 0] = 1
        gains[self._first_options + self.step.model.start_options] += _TIE * scale
        return gains - _BAN * scale * is_banned, _BAN * scale


def _mixed(is_first: Bools, first: Outcome, second: Outcome) -> Outcome:
    pairs = zip(vars(first).values(), vars(second).values(), strict=True)
    return Outcome(*(np.where(is_first, one, other) for one, other in pairs))
