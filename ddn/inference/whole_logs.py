"""Takes an engine through one unit's log, in as few calls as it allows, and words what it refuses."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.errors import located
from ddn.inference.belief import BLANK, Belief, Beliefs, Names, one_hot, places_in
from ddn.inference.blanks import filled_in
from ddn.inference.clocks import with_clocks
from ddn.inference.engine import Engine, Impossible, Move, Progress, Run, Smoother, nothing, silent
from ddn.inference.filtered import FilteredLog
from ddn.inference.log import Log, one_row
from ddn.inference.refusals import check_row, first_refused, refuse_impossible
from ddn.inference.step_tables import uncertain_in
from ddn.inference.tables.joint import JointEngine
from ddn.model.factored import Model
from ddn.model.spending import spending_of

Watch = Callable[[Beliefs], None]

_CELLS_IN_A_RUN = 1_000_000  # a tenth of a second's work, so that progress shows


class Driver:
    def __init__(self, model: Model, engine: Engine) -> None:
        self.model = model
        self.engine = engine

    @cached_property
    def prior(self) -> Belief:
        """The first belief, if nothing is read."""
        row = one_row(self.model, self.model.start_options, None)
        return Belief(self.step(nothing(self.model, 1), row, Move.BEGIN)[0])

    def step(self, beliefs: Beliefs, rows: Log, move: Move) -> tuple[Beliefs, Floats]:
        if isinstance(self.engine, JointEngine):  # the others do so themselves, once for all of their parts
            rows = filled_in(beliefs, rows, move)
        try:
            after, log_likelihoods = self.engine.step(beliefs, rows, move)
            return self._with_spending(beliefs, rows, move, after), log_likelihoods
        except Impossible as impossible:
            unit = np.array([impossible.row])
        refuse_impossible(self.model, self.engine, beliefs.take(unit), rows.rows(unit), move)

    def _with_spending(self, before: Beliefs, rows: Log, move: Move, after: Beliefs) -> Beliefs:
        if not self.model.caps:
            return after
        spent = before.spent
        if move is Move.ADVANCE and (spent is not None or not before.step):
            spent = spending_of(self.model).after(before.spending(), before.known, rows.actions, before.step)
        return replace(after, spent=spent)

    def _with_all_spending(self, before: Beliefs, rows: Log, after: Beliefs) -> Beliefs:
        """The same for many steps of one unit."""
        if not self.model.caps or (before.spent is None and before.step):
            return after
        seen = np.vstack([before.known, rows.readings[:, : len(self.model.observed)]])[:-1]
        return replace(
            after, spent=spending_of(self.model).after_many(before.spending(), seen, rows.actions, before.step)
        )

    def correct(self, belief: Belief | None, row: Log) -> tuple[Beliefs, Floats]:
        """Readings that follow the prior go in with the initial tables, so that no approximation comes between."""
        if belief is None or belief is vars(self).get("prior"):
            return self.step(nothing(self.model, 1), row, Move.BEGIN)
        return self.step(belief.batch, row, Move.STAY)

    def filter(
        self,
        log: Log,
        belief: Belief | None = None,
        progress: Progress = silent,
        watch: Watch | None = None,
        singly: bool = False,
    ) -> FilteredLog:
        """`watch` is shown the belief after each row that is taken on its own. With `singly`, every row is."""
        return self._as_logged(self._filter(self._with_clocks(log, belief), belief, progress, watch, singly), log)

    def _with_clocks(self, log: Log, belief: Belief | None) -> Log:
        if BLANK not in log.readings[:, : len(self.model.observed)]:
            return log
        rows = np.arange(len(log))
        first = nothing(self.model, 1) if log.has_start else self._first(belief)
        return with_clocks(self.model, log, rows if log.has_start else rows + first.step + 1, first.known, rows == 0)

    def _as_logged(self, result: FilteredLog, log: Log) -> FilteredLog:
        if result.log is log:
            return result
        uncertain = self._uncertain(log)
        marginals = np.hstack([np.zeros((len(log), 0)), *map(result.marginal, uncertain)])
        return replace(result, log=log, uncertain=uncertain, _marginals=marginals)

    def _uncertain(self, log: Log) -> Names:
        return tuple(name for name in uncertain_in(self.model, log.readings) if name not in self.engine.unreported)

    def _filter(
        self, log: Log, belief: Belief | None, progress: Progress, watch: Watch | None, singly: bool
    ) -> FilteredLog:
        uncertain = self._uncertain(log)
        runs = self._runs(log, belief, uncertain, watch, singly)
        run = next(runs, None)
        if run and len(run.log_likelihoods) == len(log):
            progress(1.0)
            return FilteredLog(log, run.log_likelihoods, uncertain, run.marginals, run.last.settled())
        log_likelihoods = np.empty(len(log))
        marginals = np.empty((len(log), self._width(uncertain)))
        last = None
        done = 0
        while run:
            rows = slice(done, done + len(run.log_likelihoods))
            last, log_likelihoods[rows], marginals[rows] = run
            done = rows.stop
            progress(done / len(log))
            run = next(runs, None)
        last = self._first(belief) if last is None else last.settled()
        return FilteredLog(log, log_likelihoods, uncertain, marginals, last)

    def smooth(self, log: Log, progress: Progress) -> tuple[FilteredLog, Smoother]:
        full = self._with_clocks(log, None)
        if isinstance(self.engine, JointEngine):
            result, smoother = self._smooth_one_table(self.engine, full, progress)
        else:
            result, smoother = self._smooth_exactly(full, progress) or self._smooth_approximately(full, progress)
        into = {name: result.marginal(name) for name in result.uncertain}
        smoother.write_marginals(into, result.steps.start)
        return self._as_logged(result, log), smoother

    def _first(self, belief: Belief | None) -> Beliefs:
        return (self.prior if belief is None else belief).batch

    def _width(self, names: Names) -> int:
        states = places_in(self.model).states
        return sum(states[name].size for name in names)

    def _runs(
        self, log: Log, first: Belief | None, uncertain: Names, watch: Watch | None, singly: bool
    ) -> Iterator[Run]:
        def single(beliefs: Beliefs, log_likelihoods: Floats) -> Run:
            if watch:
                watch(beliefs)
            return Run(beliefs, log_likelihoods, beliefs.marginals(uncertain))

        if log.has_start:
            with located(log.where(0)):
                beliefs, log_likelihoods = self.correct(first, log.rows(slice(1)))
            yield single(beliefs, log_likelihoods)
        else:
            beliefs = self._first(first)
        row = int(log.has_start)
        most_rows = 1 + _CELLS_IN_A_RUN // self.engine.cells
        while row < len(log):
            many = None if singly else self._run(beliefs, _stretch(log, row, most_rows), uncertain)
            run = many or single(*self._advance(beliefs.settled(), log, row))
            yield run
            beliefs = run.last
            row += len(run.log_likelihoods)

    def _run(self, belief: Beliefs, rows: Log, uncertain: Names) -> Run | None:
        """As many rows as the engine takes at once. It stops short of a refused one, which is then taken alone."""
        count = self.engine.run_length(belief, rows, uncertain)
        if count:
            count = first_refused(self.model, _stretch(rows, 0, count), belief.settled())
        while count:
            try:
                taken = _stretch(rows, 0, count)
                run = self.engine.run(belief, taken, uncertain)
                return run._replace(last=self._with_all_spending(belief, taken, run.last))
            except Impossible as impossible:
                count = impossible.row
        return None

    def _advance(self, belief: Beliefs, log: Log, row: int) -> tuple[Beliefs, Floats]:
        evidence = log.rows(slice(row, row + 1))
        with located(log.where(row)):
            check_row(self.model, evidence, Belief(belief))
            return self.step(belief, evidence, Move.ADVANCE)

    def _smooth_one_table(self, engine: JointEngine, log: Log, progress: Progress) -> tuple[FilteredLog, Smoother]:
        """The smoother's forward pass serves as the filter too, which is run only to word an error."""
        from ddn.inference.tables.smoothing import Copies, TableSmoother

        whole = log.from_start()
        start = self.prior.batch
        if self.model.observed:
            start = self.filter(log.head(1)).batch if log.has_start else start
            whole = _with_known(whole, start.known)
        if first_refused(self.model, whole.rows(slice(1, None)), start) < log.steps:
            self.filter(log)
        try:
            smoother = TableSmoother(whole, [Copies.of_whole(engine, whole)], progress)
        except Impossible:
            self.filter(log)
            raise
        (forward,) = smoother.passes
        axes = tuple(each.name for each in forward.stretches[-1].space.variables)
        last: Beliefs = engine.beliefs(log.steps, axes, whole.readings[-1:], True, *forward.last).settled()
        last = self._with_all_spending(start, whole.rows(slice(1, None)), last)
        rows = slice(len(whole) - len(log), None)
        uncertain = uncertain_in(self.model, log.readings)
        marginals = np.empty((len(log), self._width(uncertain)))
        result = FilteredLog(log, forward.log_likelihoods[0, rows], uncertain, marginals, last, smoothed=True)
        for column, state in enumerate(self.model.observed):
            if state.name in uncertain:
                result.marginal(state.name)[:] = one_hot(whole.readings[rows, column], state.size)
        return result, smoother

    def _smooth_exactly(self, log: Log, progress: Progress) -> tuple[FilteredLog, Smoother] | None:
        """The filter finds what blank observed variables must have been, and whether it can stay exact."""
        if not (self.engine.exact or self.prior.exact):
            return None
        known = np.full((log.steps + 1, len(self.model.observed)), BLANK, np.int32)

        def note_known(beliefs: Beliefs) -> None:
            known[beliefs.step] = beliefs.known[0]

        result = self._watched(log, progress, note_known, singly=False)
        smoother = result.exact and self.engine.smoother(_with_known(log.from_start(), known), result.batch)
        return (result, smoother) if smoother else None

    def _smooth_approximately(self, log: Log, progress: Progress) -> tuple[FilteredLog, Smoother]:
        from ddn.inference.approximate.smoothing import ApproximateSmoother

        smoother = ApproximateSmoother(log.from_start())
        result = self._watched(log, progress, smoother.add, singly=True)
        return replace(result, batch=replace(result.batch, exact=False)), smoother

    def _watched(self, log: Log, progress: Progress, watch: Watch, singly: bool) -> FilteredLog:
        """The filtered log, whose marginals a smoother is to overwrite. `watch` is shown step 0 too."""
        if not log.has_start:
            watch(self.prior.batch)
        return replace(self.filter(log, None, progress, watch, singly), smoothed=True)


def _stretch(log: Log, first: int, count: int) -> Log:
    return log if first == 0 and count >= len(log) else log.rows(slice(first, first + count))


def _with_known(log: Log, known: Ints) -> Log:
    """The log, with the blank observed variables of its first rows filled in."""
    readings = log.readings.copy()
    observed = readings[: len(known), : known.shape[1]]
    np.copyto(observed, known, where=observed == BLANK)
    return replace(log, readings=readings)
