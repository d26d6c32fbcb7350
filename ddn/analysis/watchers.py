"""What forecasts and comparisons note while the simulator runs."""

from collections.abc import Sequence

import numpy as np

from ddn.analysis.events import Event, positions_of, true_case
from ddn.arrays import Bools, Ints
from ddn.model.factored import Model
from ddn.model.variables import Variable
from ddn.simulation.watching import Moment

NEVER = -1


class FirstTimes:
    """When the event first holds in each episode, which then stops."""

    def __init__(self, event: Event, episodes: int) -> None:
        self.event, self.times = event, np.full(episodes, NEVER)

    def see(self, moment: Moment) -> Bools | None:
        if not moment.elapsed and self.event.needs_a_reading:
            return None
        holds = self.event.holds(true_case(self.event.model, moment.states, moment.readings, moment.numbers))
        self.times[moment.rows[holds]] = moment.elapsed
        return holds

    def result(self) -> Ints:
        return self.times


class Onsets:
    """How often in each episode the event comes to hold, having not held the step before."""

    def __init__(self, event: Event, episodes: int) -> None:
        self.event, self.counts = event, np.zeros(episodes, np.int64)

    def see(self, moment: Moment) -> None:
        holds = self.event.occurrences(true_case(self.event.model, moment.states, moment.readings, moment.numbers))
        if moment.elapsed:
            self.counts[moment.rows] += (holds & ~self._held[:, moment.rows]).sum(axis=0)
            self._held[:, moment.rows] = holds
        else:
            self._held: Bools = holds

    def result(self) -> Ints:
        return self.counts


class Tallies:
    """For each variable, (steps + 1, values): how many episodes show each value. A blank counts as the last one.

    With `from_step`, the step at which they start, episodes all stop once the defaults are forbidden in one.
    """

    def __init__(
        self, model: Model, variables: Sequence[Variable], steps: int, from_step: int | None, episodes: int
    ) -> None:
        self.model, self.variables, self.from_step, self.last = model, variables, from_step, steps
        self.tallies: list[Ints] = [np.zeros((steps + 1, each.size), np.int64) for each in variables]

    def see(self, moment: Moment) -> Bools | None:
        model, case = self.model, true_case(self.model, moment.states, moment.readings, moment.numbers)
        for variable, tally in zip(self.variables, self.tallies, strict=True):
            positions = positions_of(model, variable, case) % variable.size
            tally[moment.elapsed] = np.bincount(positions, minlength=variable.size)
        if self.from_step is None:
            return None
        banned = model.forbids(
            moment.readings[:, : len(model.observed)], moment.options, self.from_step + moment.elapsed
        )
        if (banned & (moment.readings[:, -1] == 0) if model.ending else banned).any():
            self.last = moment.elapsed
            return np.ones(len(moment.rows), bool)
        return None

    def result(self) -> tuple[list[Ints], int]:
        """And the last step that they are good for."""
        return self.tallies, self.last
