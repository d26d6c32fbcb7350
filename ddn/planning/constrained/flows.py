"""What a step earns, and what it adds to each of a model's limits, by flat state and action."""

from dataclasses import replace

import numpy as np

from ddn.arrays import Bools, Floats, Ints
from ddn.model.factored import Model
from ddn.model.flatten import flatten_to_mdp
from ddn.model.limits import ENTRY_RISK, RISK, Limit
from ddn.model.tabular import MDP
from ddn.model.variables import ENDING, STEP, next_name


class Flows:
    """Counting stops at step `end`."""

    def __init__(self, model: Model, end: int | None) -> None:
        self._model = model
        self._end = end
        self._mdp = flatten_to_mdp(model)
        states = model.state_space.split(np.arange(model.state_space.size))
        self._events = {limit: holds(model, limit, states) for limit in model.limits if limit.is_risk}
        self._spending = {limit: _spending(model, limit) for limit in model.limits if not limit.is_risk}
        self._endings = np.zeros((len(model.limits), len(states)))  # 1 in those that a risk of being counts
        for number, limit in enumerate(model.limits):
            if limit.kind == RISK:
                self._endings[number] = self._events[limit] & self._mdp.ended
        self._by_phase: dict[tuple[int, bool], Floats] = {}

    def at(self, step: int) -> Floats:
        """(1 + limits, states, actions): the expected reward, then each limit's chance or expected spending."""
        key = (self._model.phase(step), step + 1 == self._end)
        if key not in self._by_phase:
            flows = [self._paid(self._mdp, step), *(self._flow(limit, step) for limit in self._model.limits)]
            self._by_phase[key] = np.array(flows)
        return self._by_phase[key]

    def lasting(self, step: int) -> Floats:
        """(limits, states, actions): the part of each chance that lies in an ending, and so counts from then on."""
        return np.array([self._expected_next(step, each) for each in self._endings])

    def lasting_at_start(self) -> Floats:
        return np.asarray(self._endings @ self._mdp.start)

    def _flow(self, limit: Limit, step: int) -> Floats:
        if not limit.is_risk:
            return -self._paid(self._spending[limit], step)
        event = self._events[limit]
        chances = self._expected_next(step, event.astype(float))
        return chances * ~event[:, None] if limit.kind == ENTRY_RISK else chances

    def _paid(self, mdp: MDP, step: int) -> Floats:
        """A step's utilities, with the worth of an ending or of the horizon that it reaches."""
        worth = mdp.values_after(step + 1) if step + 1 == self._end else mdp.terminal_values * mdp.ended
        return mdp.stage(step).rewards + mdp.discount * self._expected_next(step, worth) * ~mdp.ended[:, None]

    def _expected_next(self, step: int, worth: Floats) -> Floats:
        return np.column_stack([matrix @ worth for matrix in self._mdp.stage(step).transitions])


def _spending(model: Model, limit: Limit) -> MDP:
    """The MDP that pays only a budget's utilities."""
    ending = model.ending and replace(model.ending, worth=(0.0,) * model.ending.size)
    paying = replace(model, utilities=limit.utilities, final_utilities=limit.final_utilities, ending=ending)
    return flatten_to_mdp(paying)


def step_case(model: Model, step: int, before: Ints, options: Ints, after: Ints, readings: Ints) -> dict[str, Ints]:
    """One step of some simulated episodes, by the names that tables know."""
    case = {STEP: np.full(len(options), model.phase(step))}
    case |= zip(model.defaults, options.T, strict=True)
    case |= zip((each.name for each in model.states), before.T, strict=True)
    case |= zip((next_name(each.name) for each in model.states), after.T, strict=True)
    for sensor, read in zip(model.sensors, readings.T[len(model.observed) :], strict=False):
        case[sensor.name] = np.where(read < 0, sensor.size - 1, read)  # a sensor's silence is its last value
    return case


def holds(model: Model, limit: Limit, states: Ints) -> Bools:
    """Whether a risk's event holds in each of (n, state variables)."""
    case = model.with_counts(dict(zip((each.name for each in model.states), states.T, strict=True)))
    if ENDING in limit.event and model.ending:
        case[ENDING] = model.ending_in(case)
    met = np.ones(len(states), bool)
    for axis, positions in limit.event.items():
        met &= np.isin(case[axis], positions)
    return met
