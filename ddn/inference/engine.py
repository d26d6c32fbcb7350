"""What every method of filtering provides. `Filter` adds names, whole logs and messages."""

from enum import Enum, auto
from typing import Protocol

import numpy as np

from ddn.arrays import Floats
from ddn.inference.belief import BLANK, Beliefs, JointBeliefs
from ddn.inference.log import Log
from ddn.model.factored import Model
from ddn.model.variables import next_name


class Move(Enum):
    """What happens to the state before the readings are folded in."""

    BEGIN = auto()  # it is drawn from the initial tables
    ADVANCE = auto()  # it moves on, which shows that it was no ending
    STAY = auto()


class Impossible(Exception):
    """A unit's row has no chance. `Filter` turns this into a message."""

    def __init__(self, unit: int) -> None:
        self.unit = unit


class Engine(Protocol):
    method: str  # in words, for people
    exact: bool
    cells: int  # how many numbers one unit's belief holds

    def step(self, beliefs: Beliefs, rows: Log, move: Move) -> tuple[Beliefs, Floats]:
        """From beliefs in any form and a row for each, the new beliefs and the rows' log-likelihoods."""


def nothing(model: Model, units: int) -> Beliefs:
    """What Move.BEGIN starts from."""
    known = np.full((units, len(model.observed)), BLANK, np.int32)
    return JointBeliefs(model, 0, (), known, np.ones((units, 1)), np.zeros(units, bool))


def phase_of(model: Model, step: int, move: Move) -> int:
    """Readings on their own belong to the step that has just been taken."""
    return model.phase(step if move is Move.ADVANCE else max(step - 1, 0))


def seen_name(name: str) -> str:
    """The context that holds a variable's reading. No variable's name can start like this."""
    return next_name(next_name(name))
