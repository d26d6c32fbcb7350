"""The filter: one step at a time, whole logs, or many units at once."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from ddn.arguments import names_wrong_arguments
from ddn.arrays import Floats
from ddn.errors import EvidenceError, located
from ddn.inference.belief import Belief, Beliefs
from ddn.inference.choice import Choice, engine_for
from ddn.inference.engine import Move, Progress, Smoother, nothing, silent
from ddn.inference.filtered import FilteredLog
from ddn.inference.log import Log, one_row
from ddn.inference.readings import PossibleReadings, options_behind, possible_readings
from ddn.inference.refusals import check_arrays, check_finishable, check_own, check_row
from ddn.inference.whole_logs import Driver
from ddn.model.factored import Compilable, model_of
from ddn.parallel import spread

__all__ = ["Action", "Filter", "FilteredLog", "Readings"]

Action = Mapping[str, object] | str | None
Readings = Mapping[str, Any] | None


class Filter:
    """Beliefs on the factored form. Every method returns a new belief.

    An action is `{decision: option}`; a decision left out takes its default. Readings are `{name: value}`
    for sensors and observed variables; one left out or None carries no information. In place of a value, a
    list or dict of likelihoods is soft evidence, which a hidden variable takes too. A numeric sensor takes a number
    for each of its columns, and a variable with thresholds takes a number or a value.

    The method `auto` is exact whenever that is affordable, and `quick` whenever a step takes about 5 ms or less;
    `rough` gives up sooner still. `exact` refuses what it cannot do exactly, `clusters` is Boyen-Koller, with at most
    `cluster_cells` joint values in a cluster, and `particles` samples from `seed`.
    """

    @names_wrong_arguments
    def __init__(
        self,
        network: Compilable,
        method: str = "auto",
        *,
        particles: int | None = None,
        cluster_cells: int | None = None,
        seed: int = 0,
    ) -> None:
        self.model = model_of(network)
        self._settings: dict[str, Any] = {
            "method": method,
            "particles": particles,
            "cluster_cells": cluster_cells,
            "seed": seed,
        }
        self._latest_unit: Filter | None = None
        engine = engine_for(self.model, Choice(**self._settings))
        self._driver = Driver(self.model, engine)
        self.method: str = engine.method  # in words, for people
        self.exact: bool = engine.exact
        self.cells: int = engine.cells  # how many numbers one unit's belief holds, for sizing batches

    def for_unit(self, evidence: Log | Belief) -> "Filter":
        """The filter for the attributes of a unit, given its log or belief. The other methods turn to it themselves."""
        model = model_of(self.model, evidence) if self.model.attributes else self.model
        if model is self.model:
            return self
        if self._latest_unit is None or self._latest_unit.model is not model:
            self._latest_unit = Filter(model, **self._settings)
        return self._latest_unit

    @names_wrong_arguments
    def start(self, readings: Readings = None) -> Belief:
        """The belief before the first decision, given anything read by then."""
        if not readings:
            return self._driver.prior
        return Belief(self.begin(one_row(self.model, self.model.start_options, readings)))

    @names_wrong_arguments
    def update(self, belief: Belief, action: Action = None, readings: Readings = None) -> tuple[Belief, float]:
        """One whole step. Returns the new belief, and the log-likelihood of the readings."""
        row = one_row(self.model, self.model.options(action), readings)
        check_own(self.model, belief)
        check_row(self.model, row, belief)
        beliefs, log_likelihoods = self.for_unit(belief).advance(belief.batch, row)
        return Belief(beliefs), float(log_likelihoods[0])

    @names_wrong_arguments
    def predict(self, belief: Belief, action: Action = None) -> Belief:
        """The belief about the next state, before anything is read."""
        return self.update(belief, action)[0]

    def possible_readings(
        self, predicted: Belief, action: Action = None, names: Sequence[str] = ()
    ) -> PossibleReadings:
        """The distribution of what will be read (all of it, or `names`), given a belief from `predict`."""
        return possible_readings(model_of(self.model, predicted), predicted, action, names)

    @names_wrong_arguments
    def correct(self, predicted: Belief, action: Action = None, readings: Readings = None) -> tuple[Belief, float]:
        """Fold readings into a belief from `predict`, without taking a step. Also returns their log-likelihood."""
        check_own(self.model, predicted)
        row = one_row(self.model, options_behind(self.model, predicted, action), readings)
        beliefs, log_likelihoods = self.for_unit(predicted)._driver.correct(predicted, row)
        return Belief(beliefs), float(log_likelihoods[0])

    def begin(self, rows: Log) -> Beliefs:
        """The first beliefs of a batch of units, from a row of readings each."""
        check_arrays(self.model, rows)
        return self._driver.step(nothing(self.model, len(rows)), rows, Move.BEGIN)[0]

    def advance(self, beliefs: Beliefs, rows: Log) -> tuple[Beliefs, Floats]:
        """One step for a batch of units, a row each. Also returns the rows' log-likelihoods."""
        check_arrays(self.model, rows)
        if len(rows) != len(beliefs):
            raise EvidenceError(f"give a row for each of the {len(beliefs)} units, not {len(rows)}")
        return self._driver.step(beliefs, rows, Move.ADVANCE)

    @names_wrong_arguments
    def run(self, log: Log, belief: Belief | None = None, *, progress: Progress = silent) -> FilteredLog:
        """Filter a whole log, from the start or from `belief`. `progress` is told the share that is done."""
        self.check(log)
        if belief is not None:
            check_own(self.model, belief)
            log = log.resumed_at(belief.step)
            if belief.step and log.has_start:
                raise EvidenceError(f"{log.where(0)}: a start row cannot follow step {belief.step}")
        return self._for_rows(log, belief)._driver.filter(log, belief, progress)

    @names_wrong_arguments
    def smooth(self, log: Log, *, progress: Progress = silent) -> FilteredLog:
        """As `run`, but each row's distributions are given the whole log. Exact wherever the filter is."""
        return self.look_back(log, progress=progress)[0]

    def look_back(self, log: Log, *, progress: Progress = silent) -> tuple[FilteredLog, Smoother]:
        """The smoothed log, and what answers questions about whole histories."""
        self.check(log)
        return self._for_rows(log, None)._driver.smooth(log, progress)

    @names_wrong_arguments
    def run_many(
        self,
        logs: Sequence[Log],
        *,
        smooth: bool = False,
        workers: int = 1,
        scheduler: str | None = None,
        progress: Progress = silent,
    ) -> list[FilteredLog]:
        """Filter or smooth many units' logs, of any lengths, in `workers` processes or on a Dask cluster."""
        results: list[FilteredLog] = []
        rows = max(sum(map(len, logs)), 1)
        done = 0

        def within_unit(share: float) -> None:
            progress((done + share * len(logs[len(results)])) / rows)

        is_here = scheduler is None and (workers == 1 or len(logs) == 1)
        job = partial(self.smooth if smooth else self.run, progress=within_unit if is_here else silent)
        for result in spread(job, logs, workers=workers, scheduler=scheduler):
            results.append(result)
            done += len(result)
            progress(done / rows)
        # What comes back from another process refers to that process's copy of the model.
        return [
            each
            if each.log is log
            else replace(each, log=log, batch=replace(each.batch, model=model_of(self.model, log)))
            for log, each in zip(logs, results, strict=True)
        ]

    def _for_rows(self, log: Log, belief: Belief | None) -> "Filter":
        with located(f"unit {log.unit}") if log.attributes and log.unit else nullcontext():
            return self.for_unit(log if log.attributes or belief is None else belief)

    def check(self, log: Log) -> None:
        """Refuse anything but a log that is encoded for this model."""
        check_own(self.model, log)
        check_arrays(self.model, log)
        if log.open_stage:
            check_finishable(log)
