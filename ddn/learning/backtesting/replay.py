"""Replays held-out rows, and notes what the model expected before each: prequential forecasts (Dawid, 1984)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ddn.arrays import Bools, Floats, Ints
from ddn.inference.belief import BLANK, Beliefs, places_in
from ddn.inference.filter import Filter
from ddn.inference.log import Log, joined
from ddn.learning.kinds import KIND
from ddn.model.factored import Model, Sensor, State
from ddn.model.variables import ENDING, Variable

_ALL_BUT_NONE = 1e-30  # as a likelihood, it rules a failure out, and yet a certain one is not refused


@dataclass(frozen=True)
class Failure:
    """Some values of a variable that the logs show."""

    variable: Variable
    values: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.variable.name}={','.join(self.values)}"

    @property
    def accepts(self) -> Bools:
        """By value, and last for a blank."""
        return np.append(np.isin(self.variable.values, self.values), False)


@dataclass(frozen=True)
class Replay:
    """One unit's held-out steps. Each array is (steps, failures)."""

    chance: Floats  # of failing in the step, given all before it and its decisions
    risk: Floats  # of failing, or of any ending, within some steps from its start if nothing is done
    at_risk: Bools  # it was last shown not to have failed
    shown: Bools
    failed: Bools
    worked_on: Bools  # a job was done that acts on the state
    exact: bool


def replayed(tracker: Filter, logs: Sequence[Log], past: int, failures: Sequence[Failure], ahead: int) -> list[Replay]:
    """The logs are equally long, and begin with a start row. Their first `past` steps are not scored."""
    model = tracker.model
    chances, risks, exact = _forecasts(tracker, logs, past, failures, ahead)
    columns = [places_in(model).readables[each.variable.name] for each in failures]
    lasts = np.array([isinstance(each.variable, State) for each in failures])  # a sensor's failures are each new
    acting, held = _acting_on(model, failures), slice(past + 1, None)
    replays = []
    for log, chance, risk in zip(logs, chances, risks, strict=True):
        readings = log.readings[:, columns]
        failed = np.column_stack([each.accepts[column] for each, column in zip(failures, readings.T, strict=True)])
        shown = readings != BLANK
        last_shown = np.maximum.accumulate(np.where(shown, np.arange(len(log))[:, None], 0))
        at_risk = ~(np.take_along_axis(failed, last_shown, axis=0)[past:-1] & lasts)
        worked_on = (log.actions[held] != model.options(None)) @ acting
        replays.append(Replay(chance, risk, at_risk, shown[held], failed[held], worked_on, exact))
    return replays


def _forecasts(
    tracker: Filter, logs: Sequence[Log], past: int, failures: Sequence[Failure], ahead: int
) -> tuple[Floats, Floats, bool]:
    """The chances and the risks, as (units, held-out steps, failures), and whether they are exact.

    At each step every belief forks once for each failure, and the fork is told only that it did not happen. So the
    likelihood is the chance of surviving. One batch holds the units, and then blocks of forks: the first takes the
    logged decisions, and the others have done nothing for 0, 1, 2 and more steps.
    """
    units, length = len(logs), len(logs[0])
    whole, starts = joined(tracker.model, logs), length * np.arange(units)
    has_ending = tracker.model.ending is not None
    if has_ending:  # forks must outlast the log
        tracker = _never_ending(tracker.model)
        whole = replace(_with_endings_read(whole, length), model=tracker.model, attributes={})
    model = tracker.model
    beliefs = _after(tracker, whole, starts, past)
    block = units * len(failures)
    forks = _survivals(model, failures, (1 + ahead) * units)
    if has_ending:
        forks.likelihoods[ENDING][block:, 1:] = _ALL_BUT_NONE
    forking = np.arange(units).repeat(len(failures))
    idling = forks.actions[:units].copy()
    if KIND in model.defaults:
        idling[:, -1] = whole.actions[starts, -1]
        forks.actions[:] = np.tile(idling[forking], (1 + ahead, 1))
    kept = np.concatenate([np.arange(units), forking, forking, units + np.arange(block, ahead * block)])
    beliefs = beliefs.take(np.concatenate([np.arange(units), np.tile(forking, 1 + ahead)]))
    held = length - 1 - past
    logged = np.empty((held, units, len(failures)))
    idle = np.zeros((held + 2 * ahead, units, len(failures)))  # by the step at which it forked, after `ahead` rows
    for place in range(held + ahead - 1):
        rows = whole.rows(starts + past + 1 + place) if place < held else Log(model, idling, forks.readings[:units])
        forks.actions[:block] = rows.actions[forking]
        beliefs, likelihoods = tracker.advance(beliefs, joined(model, [rows, forks]))
        beliefs = beliefs.take(kept)
        by_block = likelihoods[units:].reshape(1 + ahead, units, -1)
        logged[place : place + 1] = by_block[0]
        idle[place + 1 : place + 1 + ahead] += by_block[:0:-1]
    chances, risks = (-np.expm1(each.swapaxes(0, 1).clip(max=0)) for each in (logged, idle[ahead : ahead + held]))
    return chances, risks, beliefs.exact


@lru_cache(maxsize=1)
def _never_ending(model: Model) -> Filter:
    """The ending is only a sensor in it."""
    assert model.ending
    sensor = Sensor(ENDING, model.ending.values, model.ending.reading)
    return Filter(replace(model, sensors=(*model.sensors, sensor), ending=None, attributes={}, own_attributes={}))


def _with_endings_read(rows: Log, length: int) -> Log:
    """A later row shows that the problem had not ended."""
    readings = rows.readings.copy()
    readings[np.arange(1, len(rows) + 1) % length > 0, -1] = 0
    return replace(rows, readings=readings)


def _after(tracker: Filter, whole: Log, starts: Ints, steps: int) -> Beliefs:
    if len(starts) == 1:
        return tracker.run(whole.head(steps + 1)).batch
    beliefs = tracker.begin(whole.rows(starts))
    for step in range(1, steps + 1):
        beliefs = tracker.advance(beliefs, whole.rows(starts + step))[0]
    return beliefs


def _survivals(model: Model, failures: Sequence[Failure], repeats: int) -> Log:
    """A row for each failure, again and again: nothing is done, and all that is learned is that it did not happen."""
    count = repeats * len(failures)
    variables = [*(each.variable for each in failures), *(each for each in model.sensors if each.name == ENDING)]
    likelihoods = {each.name: np.ones((count, each.size)) for each in variables}
    for row, each in enumerate(failures):
        likelihoods[each.variable.name][row :: len(failures), each.accepts[:-1]] = _ALL_BUT_NONE
    actions = np.tile(np.array(model.options(None), np.int32), (count, 1))
    return Log(model, actions, np.full((count, len(model.readables)), BLANK, np.int32), likelihoods)


def _acting_on(model: Model, failures: Sequence[Failure]) -> Bools:
    """(decisions, failures). A test acts on no state, and a copy's job on no other copy."""
    acting = set(model.inputs(axis for state in model.states for axis in state.transition.parents)) - {KIND}
    acts = np.zeros((len(model.decisions), len(failures)), bool)
    for row, decision in enumerate(model.defaults):
        for column, each in enumerate(failures):
            copies = {model.copy_of(decision), model.copy_of(each.variable.name)}
            acts[row, column] = decision in acting and len(set(filter(None, copies))) < 2
    return acts
