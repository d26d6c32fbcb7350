"""Mending an outage that needs more repairs than one step allows.

Forecasts see a limit only as a price, so every waiting repair looks as if it will be done next step. Starting now
then seems to gain nothing, and the same would hold at every later step.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ddn.arrays import Bools, Floats, Ints
from ddn.planning.decomposition.joint import Choices, Prospects
from ddn.planning.decomposition.outlook import Outlook

_RELIEF = 0.5  # a repair moves the chance of a component's part in some risk by more than this

Judge = Callable[[Ints, Ints], Choices]  # the worth to some units of a joint action each


class Backlog:
    """The repairs that each unit's components want, taken alone."""

    def __init__(self, outlook: Outlook, layer: int, prospects: Prospects, rows: Ints) -> None:
        homes, timeline = outlook.homes, outlook.system.timeline
        eagerness = prospects.eagerness[rows, :, homes]
        self._wanted = eagerness.argmax(axis=2)

        def risks(actions: Ints | int) -> Floats:
            now = prospects.patterns[rows, actions][..., outlook.risk_columns]
            return np.asarray(now + prospects.forecasts[rows, actions, homes, :, 0])

        relief = np.abs(risks(self._wanted) - risks(0)).max(axis=2)
        self._due = (relief > _RELIEF) & (eagerness[..., 0] > -np.inf)
        self._gains = np.where(self._due, eagerness.max(axis=2) - eagerness[..., 0], -np.inf)
        if timeline.endless:
            self._steps_left = 1 / (1 - timeline.discount)
        else:
            self._steps_left = float((timeline.discount ** np.arange(timeline.layers - 1 - layer)).sum())

    def is_ignored_by(self, actions: Ints) -> Bools:
        return np.asarray(~(self._due & (actions == self._wanted)).any(axis=1))

    def cost_of_waiting(self, values: Floats, utilities: Floats) -> Floats:
        """A step that mends nothing puts off the rest: it pays `utilities` in place of an average step."""
        return values / self._steps_left - utilities

    def begun(self, choices: Choices, judge: Judge) -> tuple[Choices, Bools]:
        """The choices, with as many repairs as are allowed wherever a queue was left standing at a loss; and where."""
        changed = np.zeros(len(self._due), bool)
        units = np.flatnonzero((self._due.sum(axis=1) > 1) & self.is_ignored_by(choices.actions))
        units = units[self.cost_of_waiting(choices.values[units], choices.utilities[units]) > 0]
        if len(units):
            units = units[judge(units, self._first(units, self._due.shape[1])).values == -np.inf]
        fields = {name: getattr(choices, name).copy() for name in ("actions", "plans", "values", "scores", "utilities")}
        count = 1
        while len(units):  # ends, since the whole queue is not allowed
            tried = judge(units, self._first(units, count))
            allowed = tried.values > -np.inf
            units, count = units[allowed], count + 1
            changed[units] = True
            for name, field in fields.items():
                field[units] = getattr(tried, name)[allowed]
        return replace(choices, **fields), changed

    def _first(self, units: Ints, count: int) -> Ints:
        ranks = np.argsort(-self._gains[units], axis=1, kind="stable").argsort(axis=1)
        return np.where(self._due[units] & (ranks < count), self._wanted[units], 0)
