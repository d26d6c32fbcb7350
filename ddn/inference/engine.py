"""What every method of filtering provides. `Filter` adds names, whole logs and messages."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Protocol

import numpy as np

from ddn.arrays import Floats
from ddn.inference.belief import BLANK, Beliefs, JointBeliefs
from ddn.inference.log import Log
from ddn.model.factored import Model

Progress = Callable[[float], None]  # is told the share of a job that is done


def silent(share: float) -> None:
    """The progress of a job that nobody watches."""


class Move(Enum):
    """What happens to the state before the readings are folded in."""

    BEGIN = auto()  # it is drawn from the initial tables
    ADVANCE = auto()  # it moves on, which shows that it was no ending
    STAY = auto()

    def table_step(self, step: int) -> int:
        """Whose tables apply to a belief at `step`. Readings on their own belong to the step just taken."""
        return step if self is Move.ADVANCE else max(step - 1, 0)


class Impossible(Exception):
    """A unit's row has no chance or, if that is not `certain`, none that a sample found. `Filter` words the message."""

    def __init__(self, unit: int, certain: bool = True) -> None:
        self.unit, self.certain = unit, certain


class Engine(Protocol):
    method: str  # in words, for people
    exact: bool
    cells: int  # how many numbers one unit's belief holds

    def step(self, beliefs: Beliefs, rows: Log, move: Move) -> tuple[Beliefs, Floats]:
        """From beliefs in any form and a row for each, the new beliefs and the rows' log-likelihoods."""


def nothing(model: Model, units: int, step: int = 0) -> Beliefs:
    """What Move.BEGIN starts from."""
    known = np.full((units, len(model.observed)), BLANK, np.int32)
    return JointBeliefs(model, step, (), known, True, np.ones((units, 1)), np.zeros(units, bool))
